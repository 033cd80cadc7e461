"""``expdesign collect`` and ``expdesign export``."""

import dataclasses
from typing import Annotated

from cyclopts import Parameter

import expdesign as xd
from expdesign.cli.options import CommonOptions, ProblemOptions, SamplingOptions, Source, option
from expdesign.cli.outputs import Outputs
from expdesign.cli.terminal import Answer
from expdesign.support.errors import InputError

Log = Annotated[str, option("samples.csv", "Write the samples: CSV, TSV, Excel or Parquet.")]


def collect(
    source: Source,
    /,
    *,
    plan: Annotated[str, option("plan.csv", "Samples of each pair, or a behaviour policy.")],
    output: Log,
    sampling: SamplingOptions = SamplingOptions(),
    problem: ProblemOptions = ProblemOptions(),
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Draw the samples of a plan from a model or a simulator."""
    from expdesign.design.plans import batch_id
    from expdesign.reporting.plans import collected

    outputs = Outputs([*problem.files(source), plan], output=output, store=sampling.store)
    loaded, in_hand = problem.load(source)
    drawable = require_drawable(loaded, source)
    order = xd.read_plan(plan, drawable.problem)
    order.require_within_caps(in_hand)
    if in_hand.samples:  # A plan that is used again then gives new draws, under any seed.
        order = dataclasses.replace(order, batch=batch_id(in_hand, order.batch))
    with xd.Collector(
        drawable,
        rng=common.seed,
        jobs=common.workers,
        scheduler=sampling.scheduler,
        store=sampling.store,
    ) as collector:
        drawn = collector.collect(
            order.on_scenarios(sampling.draws or order.draws, in_hand, collector.stream)
        )
        outputs.samples(drawn, "output", paid=isinstance(drawable, xd.Simulator))
    seed = collector.stream.seed
    facts = {"samples": drawn.samples, "cost": drawn.cost, "batch": min(drawn.batches), "seed": seed}
    facts |= {"draws": drawn.draws, "withheld": list(drawn.violations), "output": output}
    notes = [on_simulating(drawable, problem), outputs.written]
    return Answer(lambda: facts, lambda: collected(drawn, order, seed), notes)


def export(
    store: Annotated[str, Parameter(help="The file of --store, or a rescue file.")],
    /,
    *,
    output: Log,
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Write the samples of a store as a log, or the returns of a run with features."""
    from expdesign.collection.store import open_store
    from expdesign.reporting.plans import exported

    outputs = Outputs([store], output=output)
    if (held := open_store(store)).holds_rollouts:
        returns = held.returns()
        outputs.returns(lambda: returns, "output", paid=True)
        size = int(returns["rollouts"].sum())
        facts, screen = {"rollouts": size}, exported(store, size, is_damaged=held.is_damaged)
    else:
        outputs.samples(counts := held.counts(), "output", paid=True)
        facts, screen = {"samples": counts.samples}, exported(store, counts, is_damaged=held.is_damaged)
    return Answer(
        lambda: {**facts, "damaged": held.is_damaged, "output": output}, lambda: screen, [outputs.written]
    )


def require_drawable(loaded: "xd.MDP | xd.Counts | xd.Simulator", source: str) -> "xd.MDP | xd.Simulator":
    """`loaded`, unless it is only data."""
    if isinstance(loaded, xd.Counts):
        raise InputError(
            f"{source} is no model and no simulator, so nothing can be drawn from it. "
            "For a log, plan says what to collect, and certify says how good its policy is"
        )
    return loaded


def on_simulating(source: "xd.MDP | xd.Simulator", problem: ProblemOptions) -> str:
    """A sentence where observations of parameters are not real ones."""
    from expdesign.reporting.plans import simulated_at

    is_simulated = isinstance(source, xd.MDP) and source.problem.parameters
    return simulated_at(has_truth=problem.truth is not None) if is_simulated else ""

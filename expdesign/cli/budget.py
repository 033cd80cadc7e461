"""``expdesign budget``."""

import dataclasses
from typing import Annotated

from cyclopts import Parameter

import expdesign as xd
from expdesign.cli.options import (
    SOURCES,
    CommonOptions,
    Figures,
    ProblemOptions,
    Report,
    SamplingOptions,
    check_budget,
    given_words,
    option,
    option_words,
    parameter,
)
from expdesign.cli.outputs import Outputs
from expdesign.cli.terminal import Answer, command_line
from expdesign.support.errors import InputError
from expdesign.support.flags import count
from expdesign.support.job_options import BUDGET, EPSILON, PAIRS, PILOT, RUNS_EFFORT


def budget(
    source: Annotated[str | None, Parameter(help=f"{SOURCES} Without one, give --pairs.")] = None,
    /,
    *,
    epsilon: Annotated[float | None, parameter(EPSILON, "What does this regret take?")] = None,
    budget: Annotated[
        float | None, parameter(BUDGET, "What regret do these samples buy? Money where there are costs.")
    ] = None,
    pilot: Annotated[float | None, parameter(PILOT)] = None,
    states: Annotated[int | None, option("S", "Without a source: the number of states.", count)] = None,
    pairs: Annotated[int | None, parameter(PAIRS)] = None,
    effort: Annotated[float, parameter(RUNS_EFFORT)] = 1.0,
    output: Annotated[str | None, option("curve.csv", "Write the curve of epsilon against budget.")] = None,
    samples: Annotated[str | None, option("samples.csv", "Write the pilot, and --data too.")] = None,
    report: Report = None,
    figures: Figures = None,
    sampling: SamplingOptions = SamplingOptions(),
    problem: ProblemOptions = ProblemOptions(),
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Say how many samples a good policy takes: predicted, certifiable, and at worst."""
    files = {"output": output, "samples": samples, "store": sampling.store}
    outputs = Outputs(problem.files(source), **files, report=report, figures=figures)
    if samples and pilot is None:
        raise InputError("--samples writes the pilot: give it a budget with --pilot")
    loaded, in_hand = _load(source, states, pairs, problem)
    if loaded is not None:
        check_budget(budget, loaded.problem, "--budget")
        check_budget(pilot, loaded.problem, "--pilot")
    is_paid, held = isinstance(loaded, xd.Simulator), 0 if in_hand is None else in_hand.samples
    plan = xd.plan_budget(
        loaded,
        epsilon=epsilon,
        budget=budget,
        delta=common.risk,
        data=None if isinstance(loaded, xd.Counts) else in_hand,
        pilot=pilot,
        draws=sampling.draws,
        pairs=pairs,
        discount=problem.discount if loaded is None else None,
        periods=problem.declared.horizon if loaded is None else None,
        reward_range=problem.reward_range if loaded is None else None,
        effort=effort,
        jobs=common.jobs if pilot is None else common.workers,
        scheduler=sampling.scheduler,
        store=sampling.store,
        keep=lambda counts: outputs.samples(counts, paid=is_paid, new=counts.samples > held),
        rng=common.seed,
    )
    with outputs:
        outputs.table("the curve", plan.curve)
        outputs.report(plan)
    given = dataclasses.replace(problem, data=None) if outputs.samples_file else problem
    given = given.with_data([outputs.kept] if outputs.kept else [])
    notes = [outputs.written, _next_step(plan, source, given, isinstance(loaded, xd.Counts))]
    return Answer(lambda: plan.to_dict() | {"samples_file": outputs.samples_file}, plan.screen, notes)


def _load(
    source: str | None, states: int | None, pairs: int | None, problem: ProblemOptions
) -> "tuple[xd.MDP | xd.Counts | xd.Simulator | None, xd.Counts | None]":
    """The source and the samples in hand, or neither where sizes stand in for them."""
    if source is not None:
        if states or pairs:
            raise InputError("--states and --pairs take the place of SOURCE: give them or it, not both")
        return problem.load(source)
    if pairs is None:
        raise InputError("give a SOURCE, or --states and --pairs with --discount for the worst case alone")
    if states is not None and pairs < states:
        raise InputError(f"--pairs counts state-action pairs, so {states:,} states have more than {pairs:,}")
    if unused := given_words(
        dataclasses.replace(
            problem, discount=None, periods=None, reward_range=None, minimize=False, maximize=False
        )
    ):
        raise InputError(
            f"{unused[0]} needs a SOURCE: sizes go with --discount, --periods and --reward-range"
        )
    return None, None


def _next_step(plan: "xd.BudgetPlan", source: str | None, problem: ProblemOptions, is_log: bool) -> str:
    """How to get a pilot that can tell."""
    from expdesign.reporting.budgets import next_step

    if source is None or not plan.collect_first:
        return ""
    if is_log:
        words = ["plan", source, *option_words("--budget", plan.collect_first), "--strategy", "maximin"]
    else:
        question = ("--budget", plan.budget) if plan.epsilon is None else ("--epsilon", plan.epsilon)
        words = ["budget", source, *option_words(*question), *option_words("--pilot", plan.collect_first)]
    return next_step(command_line([*words, *given_words(problem)]), is_log=is_log)

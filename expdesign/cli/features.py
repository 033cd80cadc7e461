"""``--features``: the options, and what ``plan`` and ``run`` do with them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

import expdesign as xd
from expdesign.cli.options import CommonOptions, ProblemOptions, SamplingOptions, count, given_words, option
from expdesign.cli.outputs import Outputs
from expdesign.cli.strategies import StrategyOptions, read_behavior, strategy_file
from expdesign.cli.terminal import Answer
from expdesign.support.errors import InputError

_FEATURES = "polynomial:DEGREE, piecewise-linear:KNOTS, aggregation:CELLS, file.py:function, or a table."


@Parameter(name="*", group=Group("Linear features", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """The features, and the candidates where states are continuous."""

    features: Annotated[list[str] | None, option("NAME|FILE", _FEATURES)] = None
    box: Annotated[
        list[tuple[float, float]] | None,
        option("LO HI", "States are continuous: the range of an axis. Repeat it for each."),
    ] = None
    states: Annotated[
        str | None, option("FILE", "States are continuous: those to start from, a column for each axis.")
    ] = None

    @property
    def given(self) -> bool:
        """Whether the command is to work with features."""
        if self.features is None and (words := given_words(self)):
            raise InputError(f"{words[0]} needs --features")
        return self.features is not None

    @property
    def only(self) -> str:
        """The features, for a command that takes one kind."""
        first, *others = self.features or [""]
        if others:
            raise InputError("give --features once: only compare takes several")
        return first

    def files(self) -> list[str]:
        """The files that these options may name."""
        names = [name for field in dataclasses.fields(self) for name in _texts(getattr(self, field.name))]
        return [strategy_file(name) or name for name in names]

    def task(self, source: str, features: str, problem: ProblemOptions) -> "xd.FeatureTask":
        """`source` with `features`."""
        if problem.data:
            raise InputError(
                "--data holds single steps, and a fit takes whole rollouts: only plan can credit it"
            )
        return xd.feature_task(
            problem.resolve(source), features, problem.declared, states=self.states, box=self.box
        )


@Parameter(name="*", group=Group("Linear features", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class RolloutOptions(FeatureOptions):
    """Also how rollouts are taken and used."""

    horizon: Annotated[
        int | None, option("T", "The most steps of a rollout (until the discount is 0.001).", count)
    ] = None
    iterations: Annotated[int | None, option("K", "Policy iterations (5).", count)] = None
    evaluate: Annotated[
        str | None, option("random|FILE|file.py:function", "Fit this policy's action values, and no more.")
    ] = None

    @property
    def steps(self) -> int:
        """The number of evaluations."""
        from expdesign.linear.iteration import ITERATIONS

        if self.evaluate is not None and self.iterations is not None:
            raise InputError("--evaluate fits one policy, so it takes no --iterations")
        return 1 if self.evaluate is not None else self.iterations or ITERATIONS


def _texts(value: object) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def refuse_unused(groups: Sequence[Any], others: Mapping[str, object], *, but: Sequence[str] = ()) -> None:
    """Raise if an option of `groups`, or one of `others`, was given and is not among those that apply."""
    flags = [word.partition("=")[0] for word in given_words(*groups) if word.startswith("--")]
    flags += [flag for flag, value in others.items() if value is not None and value is not False]
    if unused := [flag for flag in flags if flag not in but]:
        raise InputError(f"{unused[0]} does not go with --features")


def read_rollout_policy(name: str | None, task: "xd.FeatureTask") -> Any:
    """The policy called `name`, as a fit takes it."""
    from expdesign.collection import load_function
    from expdesign.linear.tasks import TabularTask

    if name in (None, "random"):
        return None
    if strategy_file(name):
        return load_function(str(name))
    policy = read_behavior(name, task.problem) if isinstance(task, TabularTask) else str(name)
    if isinstance(policy, str):
        kinds = "a policy's file, " if isinstance(task, TabularTask) else ""
        raise InputError(f"a policy for {task.name} is random, {kinds}or file.py:function, not {name!r}")
    return policy


def plan_with_features(
    source: str, budget: float, outputs: Outputs, linear: FeatureOptions, problem: ProblemOptions
) -> Answer:
    """The G-optimal design. Without a `source`, the table of features lists the candidates itself."""
    from expdesign.reporting.features import design_screen
    from expdesign.reporting.text import records

    candidates, counts = _candidates(source, linear, problem)
    design = xd.optimal_design(candidates, budget)
    frame = design.to_frame()
    outputs.write("the plan", lambda path: _write_design(design, counts, path))

    def facts() -> dict[str, Any]:
        return {
            "strategy": "g-optimal",
            "samples": int(design.samples.sum()),
            "cost": design.cost,
            "in_hand": int(candidates.in_hand.sum()),
            "rank": design.rank,
            "leverage": design.leverage,
            "least_leverage": design.least_leverage,
            "rounded_leverage": float(design.leverages.max()),
            "plan": records(frame),
        }

    return Answer(facts, lambda: design_screen(design, is_written=bool(outputs.written)), [outputs.written])


def _candidates(
    source: str, linear: FeatureOptions, problem: ProblemOptions
) -> "tuple[xd.Candidates, xd.Counts | None]":
    """The candidates and, where the source lists its pairs, the samples in hand."""
    from expdesign.linear.features import is_table
    from expdesign.sources.continuous import is_continuous

    if not source:
        if not is_table(linear.only):
            raise InputError(f"{linear.only} needs a SOURCE: only a table of features lists its own pairs")
        if words := given_words(problem, dataclasses.replace(linear, features=None)):
            raise InputError(
                f"{words[0]} needs a SOURCE. A table of features may have columns cost and in_hand"
            )
        return xd.read_features(linear.only), None
    if is_continuous(source, problem.declared, bool(linear.box or linear.states)):
        any_discount = dataclasses.replace(problem, discount=0.0)  # A design does not depend on it.
        return linear.task(source, linear.only, any_discount).candidates, None
    counts = problem.load(source)[1]
    return xd.pair_candidates(counts, linear.only), counts


def _write_design(design: "xd.FeatureDesign", counts: "xd.Counts | None", path: str) -> None:
    """A design on listed pairs is a plan like any other, which ``collect`` can carry out."""
    from expdesign.linear.features import as_allocation
    from expdesign.support.files import write_table

    if counts is None:
        write_table(design.to_frame(), path)
    else:
        xd.write_plan(as_allocation(design, counts), path)


def run_with_features(
    source: str,
    budget: float | None,
    outputs: Outputs,
    design: StrategyOptions,
    sampling: SamplingOptions,
    linear: RolloutOptions,
    problem: ProblemOptions,
    common: CommonOptions,
) -> Answer:
    """Least-squares policy iteration or, with ``--evaluate``, one policy's values."""
    from expdesign.reporting.features import FitReport
    from expdesign.reporting.text import records

    if budget is None:
        raise InputError("run with --features needs --budget, in calls of the simulator")
    task, behavior = linear.task(source, linear.only, problem), design.choices["behavior"]
    strategy = design.strategy or ("behavior" if behavior else "g-optimal")
    fit = xd.fit_policy(
        task,
        budget,
        policy=read_rollout_policy(linear.evaluate, task),
        iterations=linear.steps,
        strategy=strategy,
        horizon=linear.horizon,
        behavior=read_rollout_policy(behavior, task),
        keep=lambda fit: outputs.returns(fit.returns, paid=task.model is None),
        **sampling.keywords(common),
    )
    report = FitReport(task, fit, strategy, bool(linear.evaluate), common.risk)
    with outputs:
        outputs.table(report.subject, lambda: report.fitted)
        outputs.report(report)

    def facts() -> dict[str, Any]:
        rows, bound = records(report.fitted), report.bound
        policy = {row["state"]: row["action"] for row in rows}
        return {
            "strategy": strategy,
            "draws": fit.draws,
            "seed": fit.stream.seed,
            "true_regret": report.true_regret,
            "samples": fit.calls,
            "cost": fit.cost,
            "rollouts": sum(each.rollouts for each in fit.evaluations),
            "weights": fit.evaluations[-1].weights.tolist(),
            "linear_bound": dataclasses.asdict(bound) if bound and bound.constant < math.inf else None,
            # A bound that rests on an unknown misfit certifies nothing.
            **dict.fromkeys(["regret_bound", "value_interval", "certified"]),
            **({"values": rows} if report.evaluates else {"policy": policy}),
        }

    return Answer(facts, report.screen, [outputs.written])

"""``expdesign plan``."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import expdesign as xd
from expdesign.cli.features import FeatureOptions, refuse_unused
from expdesign.cli.options import (
    CommonOptions,
    ProblemOptions,
    Source,
    check_budget,
    given_words,
    option,
    option_words,
    parameter,
)
from expdesign.cli.outputs import Outputs, unused_name
from expdesign.cli.strategies import StrategyOptions, strategy_file
from expdesign.cli.terminal import Answer, command_line
from expdesign.support.errors import InputError
from expdesign.support.flags import amount
from expdesign.support.job_options import BUDGET, DRAWS, EPSILON, Draws

if TYPE_CHECKING:
    from expdesign.reporting.screen import Screen


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class AimOptions:
    """What a plan is for, and its limits."""

    budget: Annotated[float, parameter(BUDGET, "Samples to plan; money where there are costs.")]
    epsilon: Annotated[float | None, parameter(EPSILON, "Work toward a guarantee of this regret.")] = None
    draws: Annotated[Draws | None, parameter(DRAWS)] = None
    group_budget: Annotated[
        list[tuple[str, float]] | None,
        option("STATES N", "Spend at most N in these states: labels between commas, or a file. Repeatable."),
    ] = None


def plan(
    source: Source = "",
    /,
    *,
    aim: AimOptions,
    output: Annotated[str | None, option("plan.csv", "Write the plan.")] = None,
    prior: Annotated[bool, Parameter(help="SOURCE is a model: design from it, as your best guess.")] = False,
    design: StrategyOptions = StrategyOptions(),
    linear: FeatureOptions = FeatureOptions(),
    problem: ProblemOptions = ProblemOptions(),
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Say where to spend a budget next, given the samples in hand."""
    from expdesign.reporting.plans import PlanReport

    inputs = [*problem.files(source), *(states for states, _ in aim.group_budget or ()), *design.files()]
    outputs = Outputs([*inputs, *linear.files()], output=output)
    if linear.given:
        from expdesign.reporting.features import DesignReport
        from expdesign.sources.features import write_design

        allowed = ["--budget", "--strategy"] if design.strategy == "g-optimal" else ["--budget"]
        refuse_unused([aim, design], {"--prior": prior}, but=allowed)
        candidates, held = linear.candidates(source, problem)
        sites = DesignReport(xd.optimal_design(candidates, aim.budget), is_written=output is not None)
        outputs.write("the plan", partial(write_design, sites.design, held))
        return Answer(sites.to_dict, sites.screen, [outputs.written])
    if not source:
        raise InputError("plan needs a SOURCE: a model, a log or a simulator")
    loaded, counts = problem.load(source)
    check_budget(aim.budget, counts.problem, "--budget")
    model = loaded if isinstance(loaded, xd.MDP) else None
    if counts.problem.parameters and (prior or aim.group_budget):
        raise InputError(
            "--prior and --group-budget are about state-action pairs, and do not go with parameters"
        )
    if prior and model is None:
        raise InputError(f"--prior needs a model as SOURCE, and {source} is none: give a log with --data")
    strategy = xd.get_strategy(
        delta=common.risk,
        epsilon=aim.epsilon,
        model=model,
        data=counts,
        episode_length=problem.episode_length,
        **design.keywords(counts.problem),
    )
    if prior and strategy.growth is None:
        prior = False
        warnings.warn(f"--prior changes nothing in the plan of {strategy.name}", stacklevel=1)
    planned = xd.allocate(
        counts,
        aim.budget,
        strategy=strategy,
        draws=_draws(aim, counts, can_draw=not isinstance(loaded, xd.Counts)),
        prior=model if prior else None,
        constraints=_group_budgets(aim.group_budget or (), counts.problem),
        rng=common.seed or 0,
    )
    outputs.write("the plan", partial(xd.write_plan, planned))
    is_informed = counts.samples or counts.problem.parameters or prior or strategy_file(design.strategy)
    report = PlanReport(
        plan=planned,
        counts=counts,
        strategy=strategy,
        pilot=not (is_informed or planned.follows_trajectories),
        prior=prior,
        assumptions=counts.problem.assumptions if loaded is counts and counts.samples else (),
        is_written=output is not None,
    )

    def screen() -> "Screen":
        if aim.epsilon is None or not counts.samples:
            return report.screen()
        in_hand = counts if model is None else problem.load(source, nominal=True)[1]
        return report.screen(aim.epsilon if _is_certified(in_hand, aim.epsilon, common.risk) else None)

    samples, target = unused_name("samples.csv"), output or unused_name("plan.csv")
    choices = given_words(problem.with_data([samples]), aim, design, CommonOptions(delta=common.delta))
    again = command_line(["plan", source, *choices, *option_words("--output", target)])
    files = [*option_words("--plan", target), "--output", samples]
    is_by_hand = isinstance(loaded, xd.Counts) or (model is not None and counts.problem.parameters)
    collect = None if is_by_hand else command_line(["collect", source, *given_words(problem), *files])
    steps = report.next_steps(collect, again, plan_file=target, samples_file=samples)
    return Answer(report.to_dict, screen, [outputs.written, steps])


def _draws(aim: AimOptions, counts: "xd.Counts", *, can_draw: bool) -> Draws | None:
    """The draws of the plan. None is those of the data, but only ``collect`` can follow stratified ones."""
    from expdesign.model.scenarios import checked_draws

    if aim.draws is not None:
        return checked_draws(aim.draws, aim.epsilon)
    return "independent" if counts.draws == "stratified" and not can_draw else None


def _group_budgets(groups: Sequence[tuple[str, float]], problem: "xd.Problem") -> "list[xd.Constraint]":
    from expdesign.sources import read_labels

    return [
        xd.Constraint.group_budget(
            problem, read_labels(states, problem.states), at_most=amount(str(most), "--group-budget")
        )
        for states, most in groups
    ]


def _is_certified(counts: "xd.Counts", epsilon: float, delta: float) -> bool:
    from expdesign.bounds import regret_bound, withheld

    if counts.problem.discount is None or withheld(counts):
        return False
    return regret_bound(counts, delta=delta).overall <= epsilon

"""From what a strategy asks for to a plan that keeps the budget and every limit."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expdesign.design.plans import Allocation, LoggingPlan, Plan, batch_id
from expdesign.design.programs import (
    SLACK,
    Constraint,
    InfeasibleError,
    Objective,
    Region,
    Solver,
    least_at,
    round_samples,
    solve_direct,
    solve_region,
)
from expdesign.design.protocol import Design, Logging, Strategy, StrategyRefusedError
from expdesign.design.study_plans import Studies
from expdesign.model import Counts, Problem
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError, whole
from expdesign.support.streams import Stream

EPISODE_LENGTH = 100


class Draft(NamedTuple):
    """An allocation on top of `counts` whose `samples` are still real numbers."""

    counts: Counts
    region: Region
    samples: Floats
    design: Design | None

    @classmethod
    def of(
        cls, request: Design | ArrayLike, counts: Counts, region: Region, solver: Solver = None
    ) -> "Draft":
        """What comes closest to what a strategy asks for, within `region`."""
        design = request if isinstance(request, Design) else None
        return cls(counts, region, requested_samples(request, region, solver), design)

    def rounded(self, rng: np.random.Generator) -> Allocation:
        """The plan in whole samples. `rng` breaks ties."""
        counts, link = self.counts, self.counts.problem.parameters
        if link and link.study.max() + 1 < link.n_units:
            samples = Studies.of(counts).rounded(self.samples, counts.problem.costs, self.region.budget, rng)
        else:
            samples = round_samples(self.samples, self.region, rng)
        return Allocation(counts.problem, samples, batch_id(counts, samples), counts.n, self.design)


def plan_round(
    strategy: Strategy,
    counts: Counts,
    budget: float,
    stream: Stream,
    constraints: Sequence[Constraint] = (),
    solver: Solver = None,
) -> Plan:
    """One round of `strategy`."""
    problem, rng = counts.problem, design_generator(counts, stream)
    if problem.actions_assumed:
        raise InputError(
            "the logged actions differ by state, and a plan must not order impossible samples: "
            "say which are possible with --actions all, logged or a file (actions= in Python)"
        )
    if problem.parameters:
        problem.parameters.require_noise(problem.caps > 0)
        if strategy.follows_trajectories or not strategy.takes_parameters:
            raise StrategyRefusedError(
                f"{strategy.name} samples state-action pairs, and is not defined for parameters"
            )
    request = strategy.design(problem, counts, budget, rng)
    if isinstance(request, Logging):
        if constraints:
            raise InputError(f"{strategy.name} follows trajectories, and takes no constraints on samples")
        return _logging_plan(request, counts, budget)
    return Draft.of(request, counts, region_of(counts, budget, constraints), solver).rounded(rng)


def unrounded_round(strategy: Strategy, counts: Counts, budget: float) -> Floats:
    """The new samples of one round, as real numbers, for forecasts."""
    request = strategy.design(counts.problem, counts, budget, np.random.default_rng(0))
    assert not isinstance(request, Logging)
    return requested_samples(request, region_of(counts, budget))


def design_generator(counts: Counts, stream: Stream) -> np.random.Generator:
    """The random numbers of a round's design. The data address them, so a resumed run decides the same."""
    return stream.child("design", batch_id(counts)).generator()


def region_of(counts: Counts, budget: float, constraints: Sequence[Constraint] = ()) -> Region:
    """What `budget` can add to `counts` within the problem's limits."""
    problem = counts.problem
    return Region.of(budget, problem.costs, problem.floors, problem.caps, counts.n, constraints)


def requested_samples(request: Design | ArrayLike, region: Region, solver: Solver = None) -> Floats:
    """The new samples, as real numbers, that come closest to a strategy's design, or to its proportions."""
    objective = request.objective if isinstance(request, Design) else Objective.minimax(b=request)
    if len(objective.a) != len(region.costs):
        raise InputError(f"the strategy gave {len(objective.a)} weights for {len(region.costs)} pairs")
    if not isinstance(request, Design):
        return solve_region(objective, dataclasses.replace(region, in_hand=0 * region.in_hand), solver)
    raised = dataclasses.replace(
        region,
        least=np.clip(request.floor - region.in_hand, region.least, region.most),
        in_hand=region.in_hand + request.prior_samples,
    )
    if region.costs @ raised.least >= region.budget:
        floors = np.broadcast_to(request.floor, region.costs.shape)
        return solve_region(Objective.minimax(b=floors), region, solver)
    if not len(region.rows):
        return solve_region(objective, raised, solver)
    return _solve_with_constraints(objective, region, raised, solver)


def _solve_with_constraints(objective: Objective, region: Region, raised: Region, solver: Solver) -> Floats:
    """A strategy's floors give way where they conflict with the user's constraints."""
    try:
        return solve_region(objective, raised, solver)
    except InfeasibleError:
        totals = region.in_hand + solve_direct(objective, raised)
        return solve_region(least_at(totals, region.costs), region, solver)


def episode_length_of(problem: Problem, given: int | None) -> int:
    """The longest episode: as given, else the source's own, else 100. No episode outlasts the last period."""
    default = problem.episode_length or problem.periods or EPISODE_LENGTH
    length = whole(default if given is None else given, "the episode length", 1)
    return min(length, problem.periods or length)


def _logging_plan(request: Logging, counts: Counts, budget: float) -> LoggingPlan:
    problem = counts.problem
    problem.require_same_pairs(request.policy.problem, "the behaviour policy")
    policy = request.policy.on(problem)
    length = episode_length_of(problem, request.episode_length)
    steps = int(budget * (1 + SLACK) / problem.costs[problem.link.to_units(policy.probabilities) > 0].min())
    batch = batch_id(counts, request.policy.probabilities, f"{steps} {length}")
    return LoggingPlan(problem, policy, steps, length, batch, budget, request.note)

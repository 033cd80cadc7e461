"""One round of design for users who collect the samples themselves, from data or from a nominal model."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Unpack

import numpy as np

from expdesign.design.planning import plan_round, region_of, requested_samples
from expdesign.design.plans import Plan
from expdesign.design.programs import Constraint, Solver, checked_budget, least_at
from expdesign.design.protocol import Design, Logging, Strategy, next_round
from expdesign.design.strategies import StrategyLike, get_strategy
from expdesign.model import MDP, Counts, Problem
from expdesign.model.scenarios import Draws, checked_draws
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError
from expdesign.support.job_options import StrategyChoices
from expdesign.support.progress import muted, report
from expdesign.support.streams import Seed, as_stream

#: A rehearsal has no noise to react to, so it needs no smaller steps than this.
_REHEARSAL_GROWTH = 1.3


def allocate(
    data: Counts | Problem | MDP,
    budget: float,
    *,
    strategy: StrategyLike | None = None,
    draws: Draws | None = None,
    epsilon: float | None = None,
    delta: float = 0.05,
    prior: MDP | None = None,
    constraints: Sequence[Constraint] = (),
    solver: Solver = None,
    rng: Seed = 0,
    **choices: Unpack[StrategyChoices],
) -> Plan:
    """Say where to spend `budget` next. The data in hand are credited, and pairs never seen are covered.

    Parameters
    ----------
    data
        The samples so far. Of a model only the problem is read; without samples the plan is an even pilot.
    budget
        Samples, or money where the problem has costs.
    strategy
        A name, a `Strategy` or a function; see `get_strategy`.
    draws
        ``"stratified"``, ``"common"`` or ``"independent"``; by default, those of the data. A coupled plan
        goes on with the data's scenarios, and `Allocation.calls` lists its seeds for another program.
    epsilon, delta
        Work toward a guarantee that the regret is at most `epsilon`, with probability 1 − `delta`.
    prior
        A model to design from, as the user's best guess.
    constraints
        Further linear constraints on the new samples, such as `Constraint.group_budget`.
    solver
        ``"direct"`` or ``"cvxpy"``; by default the first, unless there are constraints.
    rng
        Breaks ties, and chooses new scenarios. The same data and seed give the same plan.
    **choices
        The strategy's own options; see `get_strategy`. With `policies`, the design is for measuring their
        values, and not for finding the best policy.

    Returns
    -------
    Allocation or LoggingPlan
        The samples of each pair or, for a strategy that follows trajectories, a behaviour policy.

    Examples
    --------
    >>> import expdesign as xd
    >>> allocate(xd.load("riverswim"), 120).samples[:3]
    array([10, 10, 10])
    """
    if not isinstance(data, Counts | Problem | MDP):
        raise InputError(f"allocate needs Counts, a Problem or an MDP, not {type(data).__name__}")
    counts = (
        data if isinstance(data, Counts) else Counts.empty(data.problem if isinstance(data, MDP) else data)
    )
    model = data if isinstance(data, MDP) else prior
    chosen = get_strategy(
        strategy, epsilon=epsilon, delta=delta, model=model, data=counts, solver=solver, **choices
    )
    if prior is not None:
        chosen = with_prior(chosen, prior)
    money = checked_budget(budget, counts.problem.costs)
    stream = as_stream(rng)
    plan = plan_round(chosen, counts, money, stream, constraints, solver)
    plan.require_within_caps(counts)
    usual = "independent" if plan.follows_trajectories else counts.draws
    return plan.on_scenarios(checked_draws(draws, epsilon) if draws else usual, counts, stream)


def expected_counts(model: MDP, totals: Floats) -> Counts:
    """The data that `totals` samples of each unit give on average. The counts are not whole."""
    return Counts(model.problem, model.outcomes.scaled(totals))


def with_prior(strategy: Strategy, model: MDP) -> Strategy:
    """One round that takes the samples that `strategy` would, were every draw as `model` expects.

    Parameters
    ----------
    strategy
        A strategy that works by rounds.
    model
        The nominal model: a guess, which steers the design and enters no bound.

    Returns
    -------
    Strategy
        A strategy of one round.
    """
    if strategy.growth is None:
        return strategy
    stepping = dataclasses.replace(strategy, growth=max(strategy.growth, _REHEARSAL_GROWTH))
    return Strategy(f"{strategy.name}+prior", partial(_rehearse, strategy=stepping, model=model), oracle=True)


def _rehearse(
    problem: Problem,
    counts: Counts,
    budget: float,
    rng: np.random.Generator,
    *,
    strategy: Strategy,
    model: MDP,
) -> Design | Logging:
    problem.require_same_units(model.problem, "the nominal model")
    problem.require_same_sense(model.problem, "the nominal model")
    model, totals, left = MDP(problem, model.outcomes), counts.n, budget
    while left > 1e-9 * budget:
        imagined = expected_counts(model, totals)
        # The rounds grow by a factor, so the time goes with the logarithm of the cost.
        first = counts.cost + (problem.cost_of_one_each or budget)
        report("design", 100 * math.log1p((budget - left) / first) / math.log1p(budget / first), 100)
        with muted():
            step = next_round(strategy, imagined, left, checking=False)
            request = strategy.design(problem, imagined, step, rng)
        if isinstance(request, Logging):
            even = np.full(problem.n_units, max(budget / problem.costs.sum(), 1.0))
            request = strategy.design(problem, expected_counts(model, counts.n + even), budget, rng)
            assert isinstance(request, Logging)
            return request
        totals, left = totals + requested_samples(request, region_of(imagined, step)), left - step
    return Design(least_at(totals, problem.costs), reasons="its share if the nominal model is right")

"""`plan_budget`: check the question, draw any pilot, and gather the answers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import numpy as np

from expdesign.collection import Simulator, worker_count
from expdesign.design import allocate
from expdesign.design.planning import region_of
from expdesign.design.programs import checked_budget
from expdesign.model import MDP, Counts, Problem
from expdesign.model.scenarios import Draws
from expdesign.reporting.budget_notes import SIZES_ALONE
from expdesign.reporting.budgets import BudgetPlan
from expdesign.studies.budget import forecasts
from expdesign.studies.budget.pilots import FEW_SAMPLES
from expdesign.studies.budget.search import Search
from expdesign.studies.budget.worst_case import WorstCase
from expdesign.studies.run import run
from expdesign.support.errors import InputError, interval, typed_discount, whole
from expdesign.support.job_options import DELTA, DRAWS, EPSILON, PAIRS, PILOT, RUNS_EFFORT
from expdesign.support.progress import Progress, reporting_to, stages
from expdesign.support.streams import Seed, Stream, as_stream

#: After a pilot that is too thin, bring every pair to this many samples, or to this many times the fewest.
_FIRST_SAMPLES, _FIRST_GROWTH = 50, 4
#: The stages of a search, with their usual shares of the time.
_STAGES = {
    "predicted, uniform": 0.2,
    "predicted, designed": 0.45,
    "certifiable, uniform": 0.07,
    "certifiable, certificate": 0.28,
}


def plan_budget(
    source: MDP | Counts | Simulator | Problem | None = None,
    *,
    epsilon: float | None = None,
    budget: float | None = None,
    delta: float = 0.05,
    data: Counts | None = None,
    pilot: float | None = None,
    draws: Draws | None = None,
    pairs: int | None = None,
    discount: float | str | None = None,
    periods: int | None = None,
    reward_range: Sequence[float] | None = None,
    certifiable: bool = True,
    effort: float = 1.0,
    jobs: int | None = 1,
    scheduler: str | None = None,
    store: str | PathLike[str] | None = None,
    keep: Callable[[Counts], object] | None = None,
    rng: Seed = None,
    progress: Progress | None = None,
) -> BudgetPlan:
    """How much to spend for a policy within `epsilon` of the best, or which epsilon `budget` buys.

    There are three answers, each for uniform and for designed sampling. *Predicted*: the regret is within ε
    in a share 1 − δ of simulated runs. *Certifiable*: a run toward ε is expected to stop. Both are forecasts.
    *Worst case*: J·2w²H⁶·log(4J/δ)/ε² samples are enough for any model of this size.

    Parameters
    ----------
    source
        A model, the samples of a pilot, or a simulator. Without samples, a simulator or a problem gives the
        worst case alone, and what to collect first.
    epsilon, budget
        One of them. The budget is for new samples, and is money where the problem has costs.
    data
        Samples in hand. They are credited.
    pilot
        Spend this on an even pilot first, and plan from its samples, which the result holds as ``data``.
    draws
        Those of the run whose regret is predicted, and of the pilot. By default as in `run`; for samples in
        hand without a pilot, their own.
    pairs, discount, periods, reward_range
        In the place of `source`: the sizes, for the worst case alone. Rewards are from 0 to 1 by default.
    certifiable
        False leaves that answer out, which saves time.
    effort
        Scales the number of simulated runs, and so the time. Four times as many halve a Monte Carlo interval.
    jobs
        Processes; None or −1 is one for each core.
    scheduler, store, keep
        For the pilot, as in `run`.
    rng
        The seed. Without one a pilot is drawn afresh, and the same source gives the same forecast.
    delta
        The share of runs that may miss ε, and the probability with which a guarantee may fail.
    progress
        Called as the work goes on, with a task's name, how much is done and the total.

    Returns
    -------
    BudgetPlan
        The three answers, with `to_frame`, `curve` and `report`.

    Examples
    --------
    >>> import expdesign as xd
    >>> plan = xd.plan_budget(pairs=20, discount=0.9, epsilon=0.5)
    >>> plan.worst_case["uniform"].budget.value > 1e8
    True
    """
    if (epsilon is None) == (budget is None):
        raise InputError("give either an epsilon to reach or a budget to spend (--epsilon or --budget)")
    epsilon, delta = EPSILON.checked(epsilon), DELTA.required(delta)
    draws, pilot = DRAWS.checked(draws), PILOT.checked(pilot)
    if pilot is None and (store or scheduler):
        raise InputError("a store and a scheduler serve the pilot: give it a budget (--pilot)")
    if source is None:
        if data is not None or pilot is not None:
            raise InputError("samples need a source: sizes alone give only the worst case")
        return _from_sizes(pairs, discount, periods, reward_range, epsilon, budget, delta)
    if (pairs, discount, periods, reward_range) != (None, None, None, None):
        raise InputError("a source has its own pairs, horizon and reward range: give it or them, not both")
    data = _in_hand(source, data)
    search = Search(
        data=data,
        epsilon=epsilon,
        budget=None if budget is None else checked_budget(budget, data.problem.costs),
        delta=delta,
        effort=RUNS_EFFORT.required(effort),
        jobs=worker_count(jobs),
        stream=as_stream(0 if rng is None else rng),
        certifiable=certifiable,
    )
    with reporting_to(progress):
        if pilot is not None:
            return _after_pilot(search, source, pilot, draws, keep, scheduler=scheduler, store=store, rng=rng)
        if search.budget is not None:
            region_of(data, search.budget).cheapest()  # Raises where the floors cost more.
        return _plan(search, source if isinstance(source, MDP) else None, draws)


def _after_pilot(
    search: Search,
    source: object,
    pilot: float,
    draws: Draws | None,
    keep: Callable[[Counts], object] | None,
    **options: Any,
) -> BudgetPlan:
    """Draw the pilot, with further `options` of `run`, and plan from its samples."""
    if not isinstance(source, MDP | Simulator):
        raise InputError("a pilot is drawn from a simulator or a model, and this source is neither")
    plans = []

    def forecast(counts: Counts) -> None:
        """Runs while a failure would still leave the pilot in the rescue store."""
        if keep is not None:
            keep(counts)
        plans.append(_plan(dataclasses.replace(search, data=counts, stream=Stream(0)), None, draws))

    options |= {"draws": draws, "data": search.data, "jobs": search.jobs}
    drawn = run(source, pilot, strategy="maximin", keep=forecast, **options)
    return dataclasses.replace(plans[0], seed=drawn.stream.seed, pilot=drawn.spent)


def _in_hand(source: object, data: Counts | None) -> Counts:
    """All samples in hand, for a problem on which samples can be planned."""
    if not isinstance(source, MDP | Counts | Simulator | Problem):
        raise InputError(f"plan_budget needs a model, Counts or a simulator, not {type(source).__name__}")
    if not isinstance(data, Counts | None):
        raise InputError(f"the data must be Counts, such as read_log gives, not {type(data).__name__}")
    problem = source if isinstance(source, Problem) else source.problem
    if problem.parameters:
        raise InputError(
            "a model with parameters has priors, so `expdesign value` answers this: "
            "give it --budget or --population"
        )
    problem.gamma  # noqa: B018 - asks for a missing discount before anything is spent
    counts = source if isinstance(source, Counts) else Counts.empty(problem)
    if problem.actions_assumed:
        allocate(counts, problem.costs.max(), strategy="uniform")  # Asks which actions are possible.
    # This is a forecast, for which a model's own range may stand.
    return counts if data is None else counts.replace(inferred=frozenset()) + data


def _plan(search: Search, model: MDP | None, draws: Draws | None) -> BudgetPlan:
    data = search.data
    draws = draws or ("independent" if model is not None else data.draws)
    is_told = draws in ("independent", data.draws) or data.draws == "stratified"
    if model is None and data.samples and not is_told:
        raise InputError(
            f"{data.draws} samples cannot tell what {draws} draws gain: draw a pilot with those (--pilot)"
        )
    if model is not None:
        model.solve()
    # Regrets and budgets have no sign.
    search = dataclasses.replace(search, data=data.as_rewards(), draws=draws)
    with stages("forecasts", _STAGES):
        found = (
            forecasts.from_pilot(search)
            if model is None
            else forecasts.from_model(search, model.as_rewards())
        )
    formula = WorstCase.of(model or data.problem, data, search.delta)
    return BudgetPlan(
        epsilon=search.epsilon,
        budget=search.budget,
        delta=search.delta,
        basis="pilot" if model is None else "model",
        predicted=found.predicted,
        certifiable=found.certifiable,
        worst_case=formula.answers(search.epsilon, search.budget),
        data=data,
        draws=draws,
        models=found.models,
        thin=found.thin,
        collect_first=_first_budget(data) if found.thin else None,
        seed=search.stream.seed,
    )


def _first_budget(data: Counts) -> float:
    """What an even top-up that is worth another look costs. A long log needs only its gaps filled."""
    problem = data.problem
    has_gaps = (data.n < np.minimum(FEW_SAMPLES, problem.caps)).any()
    has_only_gaps = has_gaps and data.n.mean() >= _FIRST_SAMPLES
    each = FEW_SAMPLES if has_only_gaps else max(_FIRST_SAMPLES, _FIRST_GROWTH * data.n_min)
    wanted = np.minimum(each, problem.caps)
    return float(problem.costs @ (np.maximum(wanted, problem.floors) - data.n).clip(min=0))


def _from_sizes(
    pairs: int | None,
    discount: float | str | None,
    periods: int | None,
    reward_range: Sequence[float] | None,
    epsilon: float | None,
    budget: float | None,
    delta: float,
) -> BudgetPlan:
    if periods is not None:
        periods, discount = whole(periods, "the number of periods", 1), 1 if discount is None else discount
    if pairs is None or discount is None:
        raise InputError("give a source, or the number of pairs and the discount (--pairs and --discount)")
    low, high = interval((0.0, 1.0) if reward_range is None else reward_range, "the reward range")
    budget = None if budget is None else whole(budget, "without costs, the budget")
    formula = WorstCase(
        pairs=PAIRS.required(pairs),
        discount=typed_discount(discount),
        width=max(high, 0.0) - min(low, 0.0),
        delta=delta,
        periods=periods,
    )
    horizon = f"discount {formula.discount:g}" + (f", {periods:,} periods" if periods else "")
    unknown = forecasts.missing(SIZES_ALONE)
    return BudgetPlan(
        epsilon=epsilon,
        budget=budget,
        delta=delta,
        basis="sizes",
        predicted=unknown,
        certifiable=unknown,
        worst_case=formula.answers(epsilon, budget),
        sizes=f"{formula.pairs:,} pairs, {horizon} and rewards from {low:g} to {high:g}",
    )

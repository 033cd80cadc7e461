"""`value_of_information`: what more data are worth, which study to run, and whether to run one at all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.design import Allocation, LoggingPlan
from expdesign.design.information import Preposterior, SimulatedMean
from expdesign.design.study_plans import Studies, StudySearch
from expdesign.model import MDP, Counts
from expdesign.reporting.information import NEARLY, ValueOfInformation
from expdesign.sources import SourceOptions, load_with_data
from expdesign.sources.plans import read_plan
from expdesign.studies.top_up import Forecast, forecast, next_plan
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError
from expdesign.support.job_options import BUDGET, DRAWS_EFFORT, POPULATION, SETUP_COST
from expdesign.support.limits import MAX_SAMPLES, refuse_above
from expdesign.support.options import combine
from expdesign.support.progress import Progress, reporting_to, stages, tracked
from expdesign.support.streams import Seed, Stream, as_stream

#: The sizes on the curve, as multiples of the study's: around the best net benefit, and around any other.
_AROUND_BEST, _AROUND = (1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 2, 3, 5, 10), (1 / 16, 1 / 4, 1 / 2, 2, 4)
#: The stages with parameters, and their usual shares of the time.
_STAGES = {"candidates": 0.15, "draws": 0.2, "parameters": 0.3, "study": 0.2, "curve": 0.15}


class _PricedStudy(NamedTuple):
    """New samples by unit, what they cost with setting up, and their EVSI."""

    samples: Floats
    cost: float
    evsi: SimulatedMean

    def net_benefit(self, population: float) -> float:
        return population * self.evsi.mean - self.cost


class _Question(NamedTuple):
    """The checked arguments of `value_of_information`."""

    budget: float | None
    plan: Any
    population: float | None
    setup_cost: float
    effort: float
    stream: Stream

    @property
    def most(self) -> float:
        return math.inf if self.budget is None else self.budget


def value_of_information(
    source: Any,
    *,
    budget: float | None = None,
    plan: Any = None,
    population: float | None = None,
    setup_cost: float = 0.0,
    data: Any = None,
    effort: float = 1.0,
    rng: Seed = 0,
    progress: Progress | None = None,
    options: SourceOptions | None = None,
    **fields: Any,
) -> ValueOfInformation:
    """Say what perfect information is worth, and which study is worth its cost.

    Parameters
    ----------
    source
        A model with parameters, or its file with ``parameters=``; or plain data: a log, a store or a run.
    budget
        The most that a study may cost, set-up included. Alone, it asks for the plan with the most EVSI.
    plan
        A study to judge: a table ``parameter, samples``, a mapping from names to samples, or an `Allocation`.
    population
        How many times the decision will be made with the study's result. Without a `plan`, it asks for the
        study with the best net benefit, which may be none. For plain data with prices it is 1 by default.
    setup_cost
        The cost of collecting anything at all.
    data
        Observations in hand, which update the priors; or further logs.
    effort
        Multiplies the number of draws.
    rng
        The seed.
    progress
        Is told how far the work has come.
    options, **fields
        How to read `source`, as for `load`.

    Returns
    -------
    ValueOfInformation
        EVPI and EVPPI, and any study with its EVSI and net benefit, with their Monte Carlo errors.

    References
    ----------
    Raiffa and Schlaifer, Applied Statistical Decision Theory, 1961, for the definitions.

    Examples
    --------
    >>> import expdesign as xd
    >>> bet = {"state": ["s"] * 2, "action": ["pass", "bet"], "next_state": ["end"] * 2,
    ...        "probability": [1, 1], "reward": ["0", "200 * p - 100"]}
    >>> found = xd.value_of_information(bet, parameters={"p": ("beta(1, 1)", 1)}, periods=1, budget=1)
    >>> round(found.evpi), round(found.evsi), found.plan
    (25, 17, {'p': 1})
    """
    if budget is not None and plan is not None:
        raise InputError("give --budget to have a study planned, or --plan to have one judged, not both")
    budget, population = BUDGET.checked(budget), POPULATION.checked(population)
    setup_cost, effort = SETUP_COST.required(setup_cost), DRAWS_EFFORT.required(effort)
    loaded, counts = load_with_data(getattr(source, "counts", source), data, combine(options, fields))
    problem, stream = counts.problem, as_stream(rng)
    problem.gamma  # noqa: B018 - asks for a missing discount before any work
    if budget is not None:
        refuse_above(budget / problem.costs.min(), MAX_SAMPLES, "samples")
    question = _Question(budget, plan, population, setup_cost, effort, stream)
    if problem.parameters:
        with reporting_to(progress), stages("value", _STAGES):
            return _of_parameters(counts, question)
    if not counts.samples:
        advice = "give --parameters, with priors" if isinstance(loaded, MDP) else "draw a pilot with run"
        raise InputError(
            f"{problem.name} has neither priors nor samples: {advice}, or give a log with --data"
        )
    with reporting_to(progress), stages("value", {"top-up": 1}):
        return _of_pairs(counts, question)


def _of_parameters(counts: Counts, question: _Question) -> ValueOfInformation:
    problem, link = counts.problem, counts.problem.parameters
    assert link is not None
    budget, plan, population, setup_cost, effort, stream = question
    given = None if plan is None else _plan(plan, counts).samples
    is_asked = given is None and (budget is not None or population is not None)
    if is_asked and not problem.caps.any():
        raise InputError("no parameter can be sampled: give each one that can its price, in a column 'cost'")
    link.require_noise((problem.caps > 0) & is_asked if given is None else given > 0)
    studies = Studies.of(counts, setup_cost)
    studies.require_affordable(question.most)
    analysis = Preposterior(counts, stream, effort)
    evppi = {name: analysis.evppi(unit) for unit, name in enumerate(tracked("parameters", link.names))}

    def judged(sizes: Floats) -> _PricedStudy:
        return _PricedStudy(
            sizes[studies.of_unit], studies.cost(sizes), analysis.evsi(sizes[studies.of_unit])
        )

    study, curve = None, []
    if given is not None:
        sizes = np.zeros(len(studies.costs))
        sizes[studies.of_unit] = given
        study = judged(sizes)
        curve = _curve([study, *(judged(np.minimum(np.rint(x * sizes), studies.most)) for x in _AROUND)])
    elif is_asked:
        search = StudySearch(analysis, studies, np.array([figure.mean for figure in evppi.values()]))
        money = question.most if population is None else search.best_budget(population, question.most)
        study = judged(search.best_for(min(money, question.most)) if money < math.inf else studies.least)
        if search.least_budget <= money < math.inf:
            fixed, factors = search.fixed_cost, _AROUND if population is None else _AROUND_BEST
            budgets = [max(fixed + factor * (money - fixed), search.least_budget) for factor in factors]
            others = [judged(search.best_for(other, refine=False)) for other in tracked("curve", budgets)]
            curve = _curve([study, *others])
        if population is not None:
            study = _best(study, curve, question, is_owed=bool(studies.least.any()))
    return _result(
        counts, analysis, evppi, study, curve, question, is_optimised=is_asked and population is not None
    )


def _of_pairs(counts: Counts, question: _Question) -> ValueOfInformation:
    """Plain data have no priors, so the question is what the next round of the usual design would gain."""
    budget, plan, population, setup_cost, effort, stream = question
    problem, plans = counts.problem, []
    is_optimised = plan is None and population is not None
    if plan is not None:
        plans = [_plan(plan, counts)]
    elif budget is not None or population is not None:
        # With no budget to start from, the sizes tried lie around that of the data in hand.
        money = counts.cost if budget is None else max(budget - setup_cost, 0.0)
        plans = [next_plan(counts, money, stream)]
        factors = (*_AROUND, *[1 / 64, 1 / 8] * is_optimised, *[16, 64] * (budget is None))
        plans += [
            next_plan(counts, factor * money, stream) for factor in factors if factor * money >= counts.owed
        ]
    if population is None and plans and ((problem.costs != 1).any() or setup_cost):
        question = question._replace(population=1.0)
    analysis = forecast(counts, plans, stream, effort)
    curve = [
        _PricedStudy(each.samples.astype(np.float64), each.cost + setup_cost * (each.size > 0), gain)
        for each, gain in zip(plans, analysis.gains, strict=True)
    ]
    study, curve = curve[0] if curve else None, _curve(curve)
    if study is not None and is_optimised:
        study = _best(study, curve, question, is_owed=counts.owed > 0)
    return _result(counts, analysis, {}, study, curve, question, is_optimised=is_optimised)


def _plan(given: Any, counts: Counts) -> Allocation:
    plan = given if isinstance(given, Allocation | LoggingPlan) else read_plan(given, counts.problem)
    if plan.follows_trajectories:
        raise InputError("value judges a plan of samples, and this is a policy to follow")
    return plan.checked(counts.problem)


def _curve(studies: Sequence[_PricedStudy]) -> list[_PricedStudy]:
    """Those of `studies` that collect something, in the order of their costs. Of equal ones, the first."""
    found = {study.cost: study for study in reversed(studies)}
    return [found[cost] for cost in sorted(found) if cost > 0]


def _best(
    study: _PricedStudy, curve: Sequence[_PricedStudy], question: _Question, *, is_owed: bool
) -> _PricedStudy:
    """`study`, unless another does clearly better, or none pays. The best of noisy figures is too high."""
    population = question.population or 0.0
    rivals = [each for each in curve if each.cost <= question.most]
    best = max([study, *rivals], key=lambda each: each.net_benefit(population))
    lead = best.net_benefit(population) - study.net_benefit(population)
    if lead <= 2 * population * best.evsi.error and study.net_benefit(population) > 0:
        best = study
    if is_owed or best.net_benefit(population) > 0:
        return best
    return _PricedStudy(np.zeros_like(best.samples), 0.0, SimulatedMean(0.0, 0.0))


def _near_best(
    curve: Sequence[_PricedStudy], study: _PricedStudy, population: float, most: float
) -> tuple[float, float]:
    """The costs around `study`'s at which the net benefit is nearly as high, by interpolating EVSI."""
    if len(curve) < 2:
        return study.cost, study.cost
    costs = np.array([each.cost for each in curve])
    evsi = scipy.interpolate.PchipInterpolator(np.log(costs), [each.evsi.mean for each in curve])
    grid = np.union1d(np.geomspace(costs[0], min(costs[-1], most), 2000), [study.cost])
    misses = grid[population * evsi(np.log(grid)) - grid < NEARLY * study.net_benefit(population)]
    low, high = (
        misses[misses < study.cost].max(initial=grid[0]),
        misses[misses > study.cost].min(initial=grid[-1]),
    )
    return float(low), float(high)


def _result(
    counts: Counts,
    analysis: Preposterior | Forecast,
    evppi: dict[str, SimulatedMean],
    study: _PricedStudy | None,
    curve: Sequence[_PricedStudy],
    question: _Question,
    *,
    is_optimised: bool,
) -> ValueOfInformation:
    population = question.population
    rows = [(each.cost, int(each.samples.sum()), *each.evsi) for each in curve]
    frame = pd.DataFrame(rows, columns=["cost", "samples", "evsi", "evsi_error"])
    errors: dict[str, Any] = {"value": analysis.value.error, "evpi": analysis.evpi.error}
    errors |= {"evppi": {name: figure.error for name, figure in evppi.items()}, "evsi": None, "enbs": None}
    found: dict[str, Any] = {}
    if study is not None:
        found = {"samples": study.samples.astype(np.int64), "cost": study.cost, "evsi": study.evsi.mean}
        errors["evsi"] = study.evsi.error
        if population is not None:
            found["enbs"], errors["enbs"] = study.net_benefit(population), population * study.evsi.error
            frame["enbs"] = population * frame["evsi"] - frame["cost"]
            if is_optimised and found["enbs"] > 0:
                found["near_best"] = _near_best(curve, study, population, question.most)
    return ValueOfInformation(
        counts=counts,
        policy=analysis.policy,
        value=analysis.value.mean,
        evpi=analysis.evpi.mean,
        evppi={name: figure.mean for name, figure in evppi.items()},
        population=population,
        curve=frame,
        errors=errors,
        is_optimised=is_optimised,
        draws=analysis.draws,
        seed=question.stream.seed,
        **found,
    )

"""The certifiable budget: where a run toward ε is expected to stop.

The regret bound on the data that a model gives on average is a forecast without noise, at the price of a few
bounds. Where they are affordable, a few simulated runs then move it to their median.
"""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from expdesign.bounds.regret import regret_bound
from expdesign.collection import Collector
from expdesign.design import expected_counts, get_strategy
from expdesign.design.planning import unrounded_round
from expdesign.model import Counts
from expdesign.studies.budget.curves import Band, Curve
from expdesign.studies.budget.search import AssumedModel, Search, bound_work, budget_up_to
from expdesign.studies.experiment import Experiment
from expdesign.support.arrays import Floats
from expdesign.support.progress import report
from expdesign.support.streams import Stream

#: The factor between the forecast's rounds, and the halvings of the round in which the bound reaches ε.
_FORECAST_GROWTH, _HALVINGS = 3.0, 4
#: For each strategy, about how many bounds a forecast and a simulated run take.
_FORECAST_BOUNDS = {"uniform": 18, "certificate": 70}
_RUN_BOUNDS = {"uniform": 35, "certificate": 170}
#: How far real runs end above the forecast, which wastes nothing on noise.
_WASTE = {"uniform": 1.0, "certificate": 1.1}
#: The work allowed on a known model and on a pilot, and the fewest and the most runs or posterior samples.
_WORK, _PILOT_WORK, _FEWEST_RUNS, _MOST_RUNS = 0.6, 3.0, 3, 9
#: Posterior samples look easier than the truth, above all to a guarantee, which must tell all rivals apart.
#: With s the standard deviation of their log costs, the range reaches this many times √s from their median.
_REACH = (-0.75, 2.35)
#: A simulated uniform run skips the checks below this share of the forecast. Any gives up this far above it.
_SKIPPED, _PATIENCE = 0.2, 100.0


def _forecast(
    assumed: AssumedModel, name: str, costs: list[float], epsilon: float | None, delta: float, stage: str = ""
) -> Curve:
    """The bound at each of `costs`, up to one past `epsilon`, were every draw as the model expects."""
    model, strategy = assumed.model, get_strategy(name, delta=delta)
    problem, in_hand, points = model.problem, assumed.data.n, []

    def imagined(totals: Floats) -> Counts:
        if assumed.is_posterior_sample:
            counts = expected_counts(model, totals)
        else:
            counts = Counts(problem, assumed.data.outcomes) + expected_counts(model, totals - in_hand)
        return dataclasses.replace(counts, risk_shares=assumed.data.risk_shares)

    def certifies(totals: Floats) -> bool:
        bound = regret_bound(imagined(totals), delta=delta).overall
        points.append((float(problem.costs @ totals), float(totals.sum()), bound))
        report(stage, 0, None)
        return bound <= (epsilon or 0.0)

    totals, crossed = in_hand, False
    for cost in costs:
        before, counts = totals, imagined(totals)
        if (step := budget_up_to(cost, counts)) > 0:
            totals = totals + unrounded_round(strategy, counts, step)
        if certifies(totals) and crossed:
            break
        crossed = points[-1][2] <= (epsilon or 0.0)
        if crossed and len(points) > 1:
            short, enough = before, totals
            for _ in range(_HALVINGS):
                middle = (short + enough) / 2
                short, enough = (short, middle) if certifies(middle) else (middle, enough)
    curve, spent = Curve.through(points), assumed.data.cost
    return curve if costs[0] == costs[-1] else curve.scaled(spent, _WASTE[name], keep_end=epsilon is None)


def certifiable(search: Search, assumed: AssumedModel, strategy: str) -> tuple[Band, int]:
    """The band for `strategy` on a known model, and the number of runs that corrected and spread it."""
    work, task = bound_work(assumed.model), f"certifiable, {strategy}"
    search.afford(work * _FORECAST_BOUNDS[strategy], 2 * _WORK, 1, 1)
    grid = search.cost_grid(_FORECAST_GROWTH)
    curve = _forecast(assumed, strategy, grid, search.epsilon, search.delta, stage=task)
    spent, work = assumed.data.cost, work * _RUN_BOUNDS[strategy]
    runs = int(search.effort * min(_WORK / work, _MOST_RUNS))
    expected = search.top if search.epsilon is None else curve.cost_of(search.epsilon)
    if runs < _FEWEST_RUNS or not spent < expected < math.inf:
        return Band(curve, curve, curve), 0
    budget = min(budget_up_to(search.top, assumed.data), _PATIENCE * expected)
    tasks = [
        (assumed, strategy, budget, search.epsilon, search.delta, expected, search.stream.child(task, run))
        for run in range(runs)
    ]
    ends = np.array(search.map(_simulate, tasks, work * runs, task))
    if search.epsilon is None:
        return Band(*(_ending_at(curve, pick(ends[:, 1])) for pick in (np.median, min, max))), runs
    ratios = np.where(ends[:, 1] <= search.epsilon, (ends[:, 0] - spent) / (expected - spent), np.inf)
    return Band(*(curve.scaled(spent, pick(ratios)) for pick in (np.median, min, max))), runs


def certifiable_range(search: Search, assumed_models: Sequence[AssumedModel], strategy: str) -> Band:
    """The range of the forecasts on as many posterior samples as are affordable."""
    work = bound_work(assumed_models[0].model) * _FORECAST_BOUNDS[strategy]
    chosen = assumed_models[: search.afford(work, _PILOT_WORK, _FEWEST_RUNS, _MOST_RUNS)]
    grid = search.cost_grid(_FORECAST_GROWTH)
    tasks = [(assumed, strategy, grid, search.epsilon, search.delta) for assumed in chosen]
    curves = search.map(_forecast, tasks, work * len(chosen), f"certifiable, {strategy}")
    band, spent = Band.among(curves), search.data.cost
    level = max(curve.regrets[-1] for curve in curves) if search.epsilon is None else search.epsilon
    costs = np.array([curve.cost_of(level) for curve in curves])
    if np.isinf(costs).any():
        return band
    low, high = np.exp(np.multiply(_REACH, math.sqrt(np.log(costs).std(ddof=1))))
    if search.epsilon is None:  # No model went past the budget.
        return band._replace(high=band.middle.scaled(spent, high, keep_end=True))
    return Band(band.middle, band.middle.scaled(spent, low), band.middle.scaled(spent, high))


def _simulate(
    assumed: AssumedModel,
    strategy: str,
    budget: float,
    epsilon: float | None,
    delta: float,
    expected: float,
    stream: Stream,
) -> tuple[float, float]:
    """The cost of all data, and the bound, at the end of one run."""
    model, data, skipped = assumed.model, assumed.data, _SKIPPED * (expected - assumed.data.cost)
    experiment = partial(Experiment, model.problem, strategy=strategy, delta=delta, rng=stream)
    with Collector(model, rng=stream) as collector:
        if strategy == "uniform" and epsilon is not None and not model.problem.floors.any():
            start = experiment(budget=skipped, data=data)
            start.advance(collector.collect)
            data, budget = start.counts, budget - start.spent
        run = experiment(budget=budget, epsilon=epsilon, data=data)
        run.run(collector)
    return run.counts.cost, regret_bound(run.counts, delta=delta).overall


def _ending_at(curve: Curve, bound: float) -> Curve:
    """`curve` with the `bound` that runs found in the place of its last point."""
    return Curve(curve.costs, curve.samples, np.append(np.maximum(curve.regrets[:-1], bound), bound))

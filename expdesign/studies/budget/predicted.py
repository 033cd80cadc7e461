"""The predicted budget on a known model: where a share 1 − δ of simulated runs are within ε."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from expdesign.design import get_strategy
from expdesign.model import Counts
from expdesign.studies.budget.curves import Band, Curve, quantile
from expdesign.studies.budget.search import AssumedModel, Runs, Search, draw_work, round_work, steps_between
from expdesign.studies.intervals import share_interval
from expdesign.support.arrays import Floats
from expdesign.support.progress import report

#: The work allowed for each strategy, and the most runs, in units of 1/δ.
_UNIFORM_WORK, _DESIGNED_WORK = 1.0, 1.4
_UNIFORM_RUNS, _DESIGNED_RUNS = 60, 25
#: The step between costs while looking for the answer, the step near it, and how many such steps are taken.
COARSE, _FINE, _FINE_STEPS = 2.0, 2**0.25, 11
#: The runs at each cost of the coarse search.
_COARSE_RUNS = 40
#: Success can be luck, so a search goes on until it has held over this factor in cost.
_HELD = 2.0
#: Rounds this many times below the budget of ``uniform`` hardly matter, and are simulated two in one.
_EARLY = 30.0
_ROUNDS_AT_ONCE, _USUAL_ROUNDS, _TASKS = 2, 30, 8
#: With fewer runs than this many over δ, each cost borrows the runs of this many neighbours on either side.
_FEW, _NEIGHBOURS = 8, 3


def _fewest_runs(delta: float) -> int:
    """The fewest runs whose second largest regret is the 1 − δ point."""
    return math.ceil(2 / delta) - 1


def predict_uniform(search: Search, assumed: AssumedModel) -> tuple[Band, int]:
    """The band for ``uniform``, and its number of runs: a few on a coarse grid, then all near the answer."""
    work, fewest = draw_work(assumed.model) * assumed.slowness, _fewest_runs(search.delta)
    steps = _FINE_STEPS if search.budget is None else 1
    runs = search.afford(work * (steps + 12), _UNIFORM_WORK, fewest, round(_UNIFORM_RUNS / search.delta))
    coarse = _coarse_curve(search, assumed, min(runs, max(_COARSE_RUNS, fewest)))
    near = _near(search, coarse)
    while True:
        stream = search.stream.child("uniform")
        tasks = [(near, part, stream) for part in _shared_out(runs)]
        found = Runs.joined(search.map(assumed.uniform, tasks, work * runs * len(near), "predicted, uniform"))
        band = _band(search, near, found)
        if near[-1] >= search.top or band.middle.regrets[-1] <= search.target:
            break
        near = [min(cost * COARSE**2, search.top) for cost in near]  # The coarse search was too low.
    return Band(*(_spliced(coarse, curve) for curve in band)), runs


def _coarse_curve(search: Search, assumed: AssumedModel, runs: int) -> Curve:
    points: list[tuple[float, float, float]] = []
    for cost in search.cost_grid(COARSE):
        found = assumed.uniform([cost], range(runs), search.stream.child("scouts"))
        points.append((cost, found.samples[0], quantile(found.regrets, 1 - search.delta)[0]))
        report("predicted, uniform", found.samples[0], None)
        if Curve.through(points).cost_of(search.target) * _HELD**2 <= cost:
            break
    return Curve.through(points)


def _near(search: Search, coarse: Curve) -> list[float]:
    """The costs at which all runs are judged."""
    middle = coarse.cost_of(search.target)
    if search.budget is not None or middle == math.inf:
        return [search.top]
    steps = np.arange(_FINE_STEPS) - _FINE_STEPS // 2
    return np.unique(np.clip(np.ceil(middle * _FINE**steps), search.bottom, search.top)).tolist()


def _spliced(coarse: Curve, close: Curve) -> Curve:
    """The `close` curve, and the `coarse` one on either side of it, which does not overrule it."""
    before, after = coarse.costs < close.costs[0], coarse.costs > close.costs[-1]
    regrets = np.where(after, np.minimum(coarse.regrets, close.regrets[-1]), coarse.regrets)
    outer = np.column_stack([coarse.costs, coarse.samples, regrets])[before | after]
    return Curve.through([*outer, *zip(close.costs, close.samples, close.regrets, strict=True)])


def predict_designed(search: Search, assumed: AssumedModel, reach: float) -> tuple[Band, int]:
    """The band for ``variance-weighted``, which should need no more than `reach`, and its number of runs."""
    costs = rounds_of(search)
    costs = [
        cost
        for at, cost in enumerate(costs)
        if at < 2 or at % 2 or cost * _EARLY > reach or cost == costs[-1]
    ]
    rounds = sum(cost <= reach * _HELD for cost in costs)
    work = round_work(assumed.model) * assumed.slowness * rounds
    runs = search.afford(
        work, _DESIGNED_WORK, _fewest_runs(search.delta), round(_DESIGNED_RUNS / search.delta)
    )
    parts = _shared_out(runs)
    for done, found in simulate_designed(search, costs, [assumed] * len(parts), parts, work * runs, rounds):
        band = _band(search, done, found)
        if band.middle.cost_of(search.target) * _HELD <= done[-1]:
            break
    return band, runs


def rounds_of(search: Search) -> list[float]:
    """The cost so far after each round of ``variance-weighted``. Runs to different budgets share these."""
    strategy, problem = get_strategy("variance-weighted"), search.data.problem
    assert strategy.growth is not None
    pilot = min(strategy.pilot * problem.cost_of_one_each, search.top)
    costs = [search.bottom, pilot] if search.bottom < pilot else [search.bottom]
    steps = steps_between(costs[-1], search.top, strategy.growth)
    later = costs[-1] * strategy.growth ** np.arange(1.0, steps + 1)
    return np.unique([*costs, *np.minimum(later, search.top)]).tolist()


def simulate_designed(
    search: Search,
    costs: list[float],
    assumed_models: Sequence[AssumedModel],
    parts: Sequence[range],
    work: float,
    expected: int = _USUAL_ROUNDS,
) -> Iterator[tuple[list[float], Runs]]:
    """The costs and the runs of ``variance-weighted`` so far, every few rounds.

    Each part has its model. Progress is told against the `expected` number of rounds.
    """
    stream = search.stream.child("designed")
    reached: list[list[Counts] | None] = [None] * len(parts)
    stages = []
    for done in range(0, len(costs), _ROUNDS_AT_ONCE):
        stage = costs[done : done + _ROUNDS_AT_ONCE]
        tasks = [
            (assumed, stage, part, stream, at)
            for assumed, part, at in zip(assumed_models, parts, reached, strict=True)
        ]
        results = search.map(AssumedModel.designed, tasks, work)
        stages.append(Runs.joined([found for found, _ in results]))
        reached = [ends for _, ends in results]
        report("predicted, designed", done + len(stage), max(expected, done + len(stage) + 1))
        yield costs[: done + len(stage)], Runs(*(np.hstack(part) for part in zip(*stages, strict=True)))


def _shared_out(runs: int) -> list[range]:
    """The runs, in tasks. Their number does not depend on the workers, and so neither does any result."""
    edges = np.linspace(0, runs, min(_TASKS, runs) + 1).round().astype(int)
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]


def _band(search: Search, costs: Sequence[float], found: Runs) -> Band:
    """The 1 − δ point of the regret, with its 95% interval.

    Too little costs more than too much, so the middle is taken half a standard error above 1 − δ.
    """
    runs, delta = len(found.regrets), search.delta
    failing = share_interval(round(delta * runs), runs)
    pools = [_pool(np.array(costs), found.regrets, at, runs * delta < _FEW) for at in range(len(costs))]
    error = math.sqrt(delta * (1 - delta) / max(map(len, pools)))
    shares = 1 - delta + error / 2, 1 - failing.high, 1 - failing.low
    return Band(*(Curve.of_runs(costs, found.samples, pools, share, search.epsilon) for share in shares))


def _pool(costs: Floats, regrets: Floats, at: int, borrow: bool) -> Floats:
    """The regrets at one cost, and if it may `borrow`, those of its neighbours less their trend.

    Runs are few on large problems. There a regret is a sum of many small losses, whose spread changes slowly
    with the cost. A regret of 0 shows that this is not such a problem.
    """
    reach = min(_NEIGHBOURS, at, len(costs) - 1 - at) if borrow else 0
    near = slice(at - reach, at + reach + 1)
    if reach == 0 or not ((regrets[:, near] > 0) & (regrets[:, near] < np.inf)).all():
        return regrets[:, at]
    distance, means = np.log(costs[near] / costs[at]), np.log(regrets[:, near].mean(axis=0))
    return (regrets[:, near] * np.exp(-np.polyfit(distance, means, 1)[0] * distance)).ravel()

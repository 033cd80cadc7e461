"""Curves of regret against the cost of all samples, those in hand included, to be read in both directions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expdesign.design.budgets import BudgetAnswer
from expdesign.model import Counts
from expdesign.support.arrays import Floats
from expdesign.support.display import Interval

#: The middle, the low and the high quantile of a range over posterior samples.
_SHARES = (0.5, 0.07, 0.85)


@dataclass(frozen=True, eq=False)
class Curve:
    """At each of the rising `costs`, the samples that it buys and the regret that is met from there on."""

    costs: Floats
    samples: Floats
    regrets: Floats

    @classmethod
    def through(cls, points: ArrayLike) -> "Curve":
        """From rows of (cost, samples, regret) in any order. A regret is raised to any larger later one."""
        costs, samples, regrets = np.asarray(points, dtype=np.float64).T
        order = np.argsort(costs, kind="stable")
        return cls(costs[order], samples[order], np.maximum.accumulate(regrets[order][::-1])[::-1])

    @classmethod
    def of_runs(
        cls,
        costs: ArrayLike,
        samples: ArrayLike,
        regrets: Sequence[Floats],
        share: float,
        epsilon: float | None,
    ) -> "Curve":
        """The quantile `share` of the runs' `regrets` at each of the rising `costs`.

        A quantile can jump from one cost to the next, where the share of runs within `epsilon` moves
        smoothly. So that share gives one more point, at `epsilon` itself.
        """
        points = np.column_stack([costs, samples, [quantile(runs, share) for runs in regrets]])
        curve = cls.through(points)
        if epsilon is None or not 0 < (at := int(np.count_nonzero(curve.regrets > epsilon))) < len(points):
            return curve
        within = [np.count_nonzero(runs <= epsilon) / (len(runs) + 0.5) for runs in regrets[at - 1 : at + 1]]
        if not within[0] < share < within[1]:
            return curve
        cost = float(_power_law(1 - share, 1 - np.array(within), curve.costs[at - 1 : at + 1]))
        return cls.through([*points, (cost, float(curve.samples_at(cost)), epsilon)])

    def cost_of(self, epsilon: float) -> float:
        """The least cost at which the regret is within `epsilon`; infinite if the curve never gets there."""
        first = int(np.count_nonzero(self.regrets > epsilon))
        if first == len(self.costs):
            return math.inf
        ends = slice(first - 1, first + 1)
        if first == 0 or not (self.regrets[first] > 0 and self.regrets[first - 1] < math.inf):
            return float(self.costs[first])
        return float(_power_law(epsilon, self.regrets[ends], self.costs[ends]))

    def regret_at(self, cost: ArrayLike) -> Floats:
        """The regret at each `cost`: infinite before the curve begins, and level after it ends."""
        cost, end = np.asarray(cost, dtype=np.float64), len(self.costs) - 1
        last = np.searchsorted(self.costs, cost * (1 + 1e-9), side="right") - 1
        ends = np.clip([last, last + 1], 0, end)
        regrets = _power_law(cost, self.costs[ends], self.regrets[ends])
        return np.where(
            last < 0, np.inf, np.fmin(np.where(regrets > 0, regrets, np.inf), self.regrets[ends[0]])
        )

    def samples_at(self, cost: ArrayLike) -> Floats:
        """The samples that each `cost` buys. Past the ends, the mean price stays as it is."""
        cost = np.asarray(cost, dtype=np.float64)
        return cost * np.interp(cost, self.costs, self.samples / np.maximum(self.costs, 1e-300))

    def moved(self, costs: Floats) -> "Curve":
        """The same regrets at other `costs`."""
        return Curve(costs, self.samples_at(costs), self.regrets)

    def scaled(self, spent: float, factor: float, *, keep_end: bool = False) -> "Curve":
        """With all spending after the first point multiplied by `factor`, which may be infinite."""
        if factor == math.inf:
            return Curve(self.costs[:1], self.samples[:1], self.regrets[:1])
        first, later = max(spent, self.costs[0]), spent + factor * (self.costs - spent)
        moved = self.moved(np.where(self.costs > first, np.maximum(later, first), self.costs))
        return Curve(self.costs, self.samples, moved.regret_at(self.costs)) if keep_end else moved


def _power_law(x: ArrayLike, xs: Floats, ys: Floats) -> Floats:
    """y at `x`, on the line through two points on log axes. It means nothing where one of them is 0 or ∞."""
    with np.errstate(all="ignore"):
        return ys[0] * (ys[1] / ys[0]) ** (np.log(np.divide(x, xs[0])) / np.log(xs[1] / xs[0]))


class Band(NamedTuple):
    """A curve, between a lower and a higher one."""

    middle: Curve
    low: Curve
    high: Curve

    @classmethod
    def among(cls, curves: Sequence[Curve], shares: Sequence[float] = _SHARES) -> "Band":
        """At each cost, the quantiles of `curves` at the middle, the low and the high one of `shares`."""
        costs = np.unique(np.concatenate([curve.costs for curve in curves]))
        samples = np.mean([curve.samples_at(costs) for curve in curves], axis=0)
        regrets = np.array([curve.regret_at(costs) for curve in curves])
        return cls(*(Curve(costs, samples, quantile(regrets, share)) for share in shares))

    def answer(self, data: Counts, epsilon: float | None, budget: float | None, runs: int) -> BudgetAnswer:
        """The budget for `epsilon`, rounded up to three digits, or else the regret after `budget`."""
        spent, is_whole = data.cost, bool((data.problem.costs == 1).all())
        if epsilon is None:
            assert budget is not None
            needed, reached, total = exactly(budget), self._regret_at(spent + budget), exactly(spent + budget)
        else:
            costs = _ordered(*(curve.cost_of(epsilon) for curve in self))
            needed = Interval(*(_rounded_up(cost - spent, 1e-9 * spent, is_whole) for cost in costs))
            enough = (max(math.ceil(min(cost, spent) - 1e-6), 1) if is_whole else cost for cost in costs)
            total = Interval(
                *(spent + more if more else cost for more, cost in zip(needed, enough, strict=True))
            )
            reached = exactly(epsilon)
        samples = needed.value
        if 0 < samples < math.inf and not is_whole:
            samples = max(round(float(self.middle.samples_at(total.value)) - data.samples), 0)
        curve = partial(self._regret_if_simulated, spent)
        return BudgetAnswer(
            budget=needed, epsilon=reached, samples=samples, total=total, runs=runs, curve=curve
        )

    def _regret_at(self, cost: float) -> Interval:
        return _ordered(*(float(curve.regret_at(cost)) for curve in self))

    def _regret_if_simulated(self, spent: float, budget: float) -> Interval:
        middle, cost = self.middle, spent + budget
        is_simulated = middle.costs[0] <= cost * (1 + 1e-9) and cost <= 1.5 * middle.costs[-1]
        return self._regret_at(cost) if is_simulated or middle.regret_at(cost) == 0 else Interval()


def exactly(value: float) -> Interval:
    """A figure without a range."""
    return Interval(value, value, value)


def _ordered(value: float, low: float, high: float) -> Interval:
    return Interval(value, min(low, value), max(high, value))


def _rounded_up(budget: float, rounding: float, is_whole: bool) -> float:
    if budget <= rounding or budget == math.inf:
        return budget if budget == math.inf else 0.0
    digits = 2 - math.floor(math.log10(budget))
    digits = min(digits, 0) if is_whole else digits
    return round(math.ceil(budget * 10.0**digits - 1e-6) / 10.0**digits, digits)


def quantile(values: Floats, share: float) -> Floats:
    """For each column, the value that one more draw is under with probability `share`. ∞ is welcome."""
    ordered, place = np.sort(values, axis=0), np.clip(share * (len(values) + 1) - 1, 0, len(values) - 1)
    below, above, part = ordered[math.floor(place)], ordered[math.ceil(place)], place % 1
    return below if part == 0 else (1 - part) * below + part * above

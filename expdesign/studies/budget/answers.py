"""One answer for one allocation, read off its curves or off the worst-case formula."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from expdesign.bounds.worst_case import reward_width, worst_case_regret, worst_case_samples
from expdesign.design import InfeasibleError, get_strategy
from expdesign.design.budgets import BudgetAnswer
from expdesign.design.planning import unrounded_round
from expdesign.model import MDP, Counts, Problem
from expdesign.studies.budget.curves import Band
from expdesign.support.display import Interval


def _exactly(value: float) -> Interval:
    return Interval(value, value, value)


@dataclass(frozen=True, eq=False)
class _BandByBudget:
    """A band as a function of the budget."""

    band: Band
    spent: float

    def __call__(self, budget: float) -> Interval:
        middle, cost = self.band.middle, self.spent + budget
        is_simulated = middle.costs[0] <= cost * (1 + 1e-9) and cost <= 1.5 * middle.costs[-1]
        return self.at(budget) if is_simulated or middle.regret_at(cost) == 0 else Interval()

    def at(self, budget: float) -> Interval:
        return _ordered(*(float(curve.regret_at(self.spent + budget)) for curve in self.band))


def _ordered(value: float, low: float, high: float) -> Interval:
    return Interval(value, min(low, value), max(high, value))


def from_band(
    band: Band, data: Counts, epsilon: float | None, budget: float | None, runs: int
) -> BudgetAnswer:
    """Read the answer off a `band`. Budgets are rounded up to three digits."""
    spent, reading = data.cost, _BandByBudget(band, data.cost)
    if epsilon is None:
        assert budget is not None
        needed, reached, total = _exactly(budget), reading.at(budget), _exactly(spent + budget)
    else:
        costs = _ordered(*(curve.cost_of(epsilon) for curve in band))
        is_whole = bool((data.problem.costs == 1).all())
        needed = Interval(*(_rounded_up(cost - spent, 1e-9 * spent, is_whole) for cost in costs))
        enough = (max(math.ceil(min(cost, spent) - 1e-6), 1) if is_whole else cost for cost in costs)
        total = Interval(*(spent + more if more else cost for more, cost in zip(needed, enough, strict=True)))
        reached = _exactly(epsilon)
    samples = needed.value
    if 0 < samples < math.inf and not (data.problem.costs == 1).all():
        samples = max(round(float(band.middle.samples_at(total.value)) - data.samples), 0)
    return BudgetAnswer(
        budget=needed, epsilon=reached, samples=samples, total=total, runs=runs, curve=reading
    )


def _rounded_up(budget: float, rounding: float, is_whole: bool) -> float:
    if budget <= rounding or budget == math.inf:
        return budget if budget == math.inf else 0.0
    digits = 2 - math.floor(math.log10(budget))
    digits = min(digits, 0) if is_whole else digits
    return round(math.ceil(budget * 10.0**digits - 1e-6) / 10.0**digits, digits)


@dataclass(frozen=True, eq=False, kw_only=True)
class WorstCase:
    """Bound (3), which depends on the fewest samples of a pair. Without `data`, only the sizes are known."""

    pairs: int
    discount: float
    width: float
    delta: float
    periods: int | None = None
    data: Counts | None = None
    strategy: str = "uniform"

    @classmethod
    def of(cls, source: MDP | Problem, data: Counts, delta: float, strategy: str) -> "WorstCase":
        """For ``uniform`` or ``maximin`` on a problem."""
        problem = data.problem
        return cls(
            pairs=problem.n_units,
            discount=problem.gamma,
            width=reward_width(source),
            delta=delta,
            periods=problem.periods,
            data=data,
            strategy=strategy,
        )

    @property
    def is_endless(self) -> bool:
        """Whether neither a discount nor a last period bounds the values, so that there is no formula."""
        return self.discount == 1 and self.periods is None

    @property
    def _sizes(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("pairs", "discount", "width", "delta", "periods")}

    def answer(self, epsilon: float | None, budget: float | None) -> BudgetAnswer:
        """The budget for `epsilon`, or else the bound at `budget`."""
        if epsilon is None:
            assert budget is not None
            samples, reached = self._spend(budget)[0], self(budget)
        else:
            (budget, samples), reached = self._need(epsilon), _exactly(epsilon)
        total = _exactly(budget + (0.0 if self.data is None else self.data.cost))
        return BudgetAnswer(
            budget=_exactly(budget), epsilon=reached, samples=samples, total=total, curve=self
        )

    def __call__(self, budget: float) -> Interval:
        """The bound after `budget` is spent; unknown where that cannot pay for the floors."""
        try:
            n_min = self._spend(budget)[1]
        except InfeasibleError:
            return Interval()
        return _exactly(worst_case_regret(n_min, **self._sizes))

    def _spend(self, budget: float) -> tuple[float, int]:
        """The samples that `budget` buys, and the fewest that a pair then has."""
        if self.data is None:
            return budget, int(budget // self.pairs)
        data, problem = self.data, self.data.problem
        new = unrounded_round(get_strategy(self.strategy), data, budget) if budget else 0 * data.n
        totals = np.floor((data.n + new) * (1 + 1e-12))[~problem.known_pairs]
        return round(new.sum()), int(totals.min(initial=2**62))

    def _need(self, epsilon: float) -> tuple[float, float]:
        """The budget that `epsilon` takes, and its samples."""
        samples = worst_case_samples(epsilon, **self._sizes)
        if self.data is None or samples == math.inf:
            return samples, samples
        problem, n = self.data.problem, self.data.n
        wanted = np.where(problem.known_pairs, 0.0, np.maximum(samples / self.pairs, problem.floors))
        if (wanted > np.maximum(problem.caps, n)).any():
            return math.inf, math.inf
        new = (wanted - n).clip(min=0)
        if self.strategy == "uniform":
            new = np.minimum((problem.costs * new).max() / problem.costs, (problem.caps - n).clip(min=0))
        return float(problem.costs @ new), float(np.floor(new * (1 + 1e-12)).sum())

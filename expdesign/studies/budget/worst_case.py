"""The worst-case answer: the formula of bound (3), solved for the budget or for epsilon."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from expdesign.bounds.worst_case import reward_width, worst_case_regret, worst_case_samples
from expdesign.design import InfeasibleError, get_strategy
from expdesign.design.budgets import BudgetAnswer
from expdesign.design.planning import unrounded_round
from expdesign.model import MDP, Counts, Problem
from expdesign.reporting import budget_notes as notes
from expdesign.studies.budget.curves import exactly
from expdesign.support.display import Interval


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
    def of(cls, source: MDP | Problem, data: Counts, delta: float) -> "WorstCase":
        """The formula for a problem."""
        problem, width = data.problem, reward_width(source)
        return cls(
            pairs=problem.n_units,
            discount=problem.gamma,
            width=width,
            delta=delta,
            periods=problem.periods,
            data=data,
        )

    def answers(self, epsilon: float | None, budget: float | None) -> dict[str, BudgetAnswer]:
        """For ``uniform``, and for ``maximin`` where that differs."""
        is_endless = self.discount == 1 and self.periods is None
        if self.width == math.inf and not is_endless:
            return {"uniform": BudgetAnswer(note=notes.NO_REWARD_RANGE)}
        data, found = self.data, {"uniform": self._answer(epsilon, budget)}
        if data is not None and (np.ptp(data.n) or np.ptp(data.problem.costs)):
            found["designed"] = replace(self, strategy="maximin")._answer(epsilon, budget)
        for name, answer in found.items():
            if math.inf in (answer.budget.value, answer.epsilon.value):
                found[name] = replace(answer, note=notes.no_formula(data, epsilon, is_endless=is_endless))
        return found

    @property
    def _sizes(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("pairs", "discount", "width", "delta", "periods")}

    def _answer(self, epsilon: float | None, budget: float | None) -> BudgetAnswer:
        """The budget for `epsilon`, or else the bound at `budget`."""
        if epsilon is None:
            assert budget is not None
            samples, reached = self._spend(budget)[0], self(budget)
        else:
            (budget, samples), reached = self._need(epsilon), exactly(epsilon)
        total = exactly(budget + (0.0 if self.data is None else self.data.cost))
        return BudgetAnswer(budget=exactly(budget), epsilon=reached, samples=samples, total=total, curve=self)

    def __call__(self, budget: float) -> Interval:
        """The bound after `budget` is spent; unknown where that cannot pay for the floors."""
        try:
            n_min = self._spend(budget)[1]
        except InfeasibleError:
            return Interval()
        return exactly(worst_case_regret(n_min, **self._sizes))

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

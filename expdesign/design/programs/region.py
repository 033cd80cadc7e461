"""The allocations that a budget, per-pair limits and further linear constraints allow."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from expdesign.model import Label, Problem
from expdesign.support.arrays import Floats
from expdesign.support.display import amount
from expdesign.support.errors import InputError

#: Sums of prices may pass a limit by this share of it: 3 × 0.1 is above 0.3 in floating point.
SLACK = 8e-16


class InfeasibleError(InputError):
    """No allocation meets the request. `least_budget` would do; it is infinite where no budget would.

    Parameters
    ----------
    budget
        The budget that was given.
    least_budget
        The least that meets the floors and the constraints.
    """

    def __init__(self, budget: float, least_budget: float) -> None:
        super().__init__(budget, least_budget)
        self.budget, self.least_budget = budget, least_budget

    def __str__(self) -> str:
        if self.least_budget == math.inf:
            return "no budget is feasible: the constraints and the limits on pairs contradict each other"
        return (
            f"a budget of {amount(self.budget)} cannot pay for the fewest samples asked for: "
            f"the least feasible budget is {amount(self.least_budget)}"
        )


@dataclass(frozen=True, eq=False)
class Constraint:
    """at_least ≤ Σ_j weights_j·n_j ≤ at_most, on the new samples n.

    Attributes
    ----------
    weights
        A coefficient for each unit.
    at_most, at_least
        The limits on the weighted sum.
    """

    weights: ArrayLike
    at_most: float = math.inf
    at_least: float = -math.inf

    @classmethod
    def group_budget(
        cls, problem: Problem, states: Iterable[Label], *, at_most: float = math.inf, at_least: float = 0.0
    ) -> "Constraint":
        """Limits on what is spent in a group of states. A pool counts in the state where it is drawn.

        Parameters
        ----------
        problem
            Gives the pairs and their prices.
        states
            The labels of the group's states.
        at_most, at_least
            Limits on the cost of the new samples there.

        Returns
        -------
        Constraint
        """
        if problem.parameters:
            raise InputError(f"the samples of {problem.name} are of parameters, which belong to no state")
        drawn_in = problem.pair_state[problem.link.pair]
        inside = np.isin(drawn_in, [problem.state(label) for label in states])
        return cls(problem.costs * inside, at_most, at_least)


@dataclass(frozen=True, eq=False)
class Region:
    """New samples n with least ≤ n ≤ most, costs·n ≤ budget and rows·n ≤ bounds, on top of `in_hand`."""

    budget: float
    costs: Floats
    in_hand: Floats
    least: Floats
    most: Floats
    rows: Floats
    bounds: Floats

    @classmethod
    def of(
        cls,
        budget: float,
        costs: Floats,
        floors: Floats,
        caps: Floats,
        in_hand: Floats,
        constraints: Sequence[Constraint] = (),
    ) -> "Region":
        """The region in which the totals in_hand + n lie between `floors` and `caps`, where data allow."""
        rows, bounds = [], []
        for place, constraint in enumerate(constraints, 1):
            weights = np.asarray(constraint.weights, np.float64)
            limits = np.array([constraint.at_most, -constraint.at_least], np.float64)
            if weights.shape != costs.shape or not np.isfinite(weights).all() or not (limits > -np.inf).all():
                raise InputError(
                    f"constraint {place} needs {len(costs)} finite weights, and numbers as limits"
                )
            rows += [sign * weights for sign, limit in zip((1, -1), limits, strict=True) if limit < np.inf]
            bounds += [limit for limit in limits if limit < np.inf]
        least, most = np.maximum(floors - in_hand, 0.0), np.maximum(caps - in_hand, 0.0)
        return cls(budget, costs, in_hand, least, most, np.reshape(rows, (-1, len(costs))), np.array(bounds))

    def cheapest(self) -> Floats:
        """The allocation of least cost. Raises `InfeasibleError` where the budget does not cover it."""
        samples = self.least
        if (self.rows @ samples > self.bounds).any():
            samples = self._cheapest_constrained()
        if (cost := float(self.costs @ samples)) > self.budget * (1 + 4 * SLACK):
            raise InfeasibleError(self.budget, cost)
        return samples

    def _cheapest_constrained(self) -> Floats:
        from scipy.optimize import linprog

        unit, sizes = max(np.abs(self.bounds).max(), self.least.max(), 1.0) ** 0.5, self.row_sizes()
        answer = linprog(
            self.costs / self.costs.max(),
            A_ub=self.rows / sizes[:, None],
            b_ub=self.bounds / sizes / unit,
            bounds=np.column_stack([self.least, self.most]) / unit,
        )
        if not answer.success:
            raise InfeasibleError(self.budget, math.inf)
        return np.clip(answer.x * unit, self.least, self.most)

    def row_sizes(self) -> Floats:
        """The largest weight of each constraint, to scale it by."""
        sizes = np.abs(self.rows).max(axis=1)
        return np.where(sizes > 0, sizes, 1.0)

    def with_budget_row(self) -> tuple[Floats, Floats]:
        """The rows and bounds of all linear constraints, the budget first."""
        return np.concatenate([self.costs[None], self.rows]), np.concatenate([[self.budget], self.bounds])

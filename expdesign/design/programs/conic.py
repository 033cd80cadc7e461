"""The cvxpy solver, which takes further linear constraints.

A conic solver is reliable only where variables, weights and constraints are all near 1. So the variable is
each pair's total relative to a guess, and the program is solved again where the answer is far from the guess.
"""

import dataclasses
import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from expdesign.design.programs.direct import solve_direct
from expdesign.design.programs.objectives import Objective, least_at
from expdesign.design.programs.region import Region
from expdesign.support.arrays import Floats
from expdesign.support.errors import ExpdesignError

_ACCURACY = 1e-10
_VIOLATION = 1e-7
_ATTEMPTS = 5


class SolverError(ExpdesignError):
    """The conic solver found no answer."""


def run_solver(program: cp.Problem, *, accuracy: float = _ACCURACY) -> None:
    """Solve a well-scaled `program` in place, or raise `SolverError`. The caller checks the answer."""
    settings = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)  # The status says the same.
        try:
            program.solve(solver=cp.CLARABEL, **settings)
        except cp.SolverError as error:
            raise SolverError("the convex solver failed: loosen the constraints, or state fewer") from error
    if program.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise SolverError(f"the convex solver ended as {program.status}: loosen the constraints")


def expression(objective: Objective, relative: Any, guess: Floats) -> Any:
    """The objective at m = guess·relative as a cvxpy expression, scaled to be 1 at the guess."""
    scale = objective.value(guess)
    terms: Any = cp.Constant(np.zeros(len(guess)))
    for weights, power in zip(objective.terms(guess), (-0.5, -1), strict=True):
        if len(used := np.flatnonzero(weights)):
            spread = sparse.csc_array(
                (weights[used] / scale, (used, np.arange(len(used)))), shape=(len(guess), len(used))
            )
            terms = terms + spread @ cp.power(relative[used], power)
    return cp.max(terms) if objective.worst else cp.sum(terms)


def solve_conic(objective: Objective, region: Region) -> Floats:
    """The optimal new samples, as real numbers."""
    objective = objective.only(_can_have_data(region))
    if not (objective.a.any() or objective.b.any()):
        objective = Objective.maximin(len(region.costs)).only(_can_have_data(region))
    free = solve_direct(objective, region)
    samples = _minimise(objective, region, _first_guess(region, free))
    if not (objective.worst and len(region.rows)):
        return samples
    # The worst term says nothing of the pairs below it. Keep its level, and share the rest in proportion.
    level = objective.value(region.in_hand + samples) * (1 + _VIOLATION)
    needed = ((objective.a + np.sqrt(objective.a**2 + 4 * objective.b * level)) / (2 * level)) ** 2
    kept = dataclasses.replace(region, least=np.clip(needed - region.in_hand, region.least, samples))
    proportional = least_at((region.in_hand + free) * (needed > 0), region.costs)
    try:
        return _minimise(proportional, kept, samples)
    except SolverError:
        return samples


def _can_have_data(region: Region) -> np.ndarray:
    """False for the pairs that must stay empty, whose infinite terms would hide all others."""
    barred = (region.rows >= 0).all(axis=1) & (region.rows @ region.least >= region.bounds)
    can_grow = (region.most > 0) & ~region.rows[barred].any(axis=0)
    return (region.in_hand + region.least > 0) | (can_grow & (region.costs @ region.least < region.budget))


def _first_guess(region: Region, free: Floats) -> Floats:
    """The optimum without the further constraints, shrunk in each group that overspends."""
    samples = free.copy()
    for row, bound in zip(region.rows, region.bounds, strict=True):
        if (row >= 0).all() and row @ samples > bound:
            samples[row > 0] *= bound / (row @ samples)
    return np.maximum(samples, region.cheapest())


def _minimise(objective: Objective, region: Region, samples: Floats) -> Floats:
    rows, bounds = region.with_budget_row()
    weighted = (objective.a > 0) | (objective.b > 0)
    even = max(region.budget, 1e-9) / region.costs.sum()
    for _ in range(_ATTEMPTS):
        totals = region.in_hand + samples
        guess = np.where(weighted & (totals > 0), totals, np.maximum(totals, even))
        samples = _solve_once(objective, region, guess)
        relative = (region.in_hand + samples)[weighted] / guess[weighted]
        feasible = rows @ samples - bounds <= _VIOLATION * np.maximum(np.abs(rows) @ guess, np.abs(bounds))
        if feasible.all() and relative.min(initial=1) > 1e-3:
            return samples
    raise SolverError("the convex solver's answer breaks the constraints: loosen them, or state fewer")


def _solve_once(objective: Objective, region: Region, guess: Floats) -> Floats:
    relative = cp.Variable(len(guess))
    rows, bounds = region.with_budget_row()
    sizes = np.maximum(np.abs(rows) @ guess, 1e-300)
    low, high = (region.in_hand + region.least) / guess, (region.in_hand + region.most) / guess
    capped = np.flatnonzero(region.costs * region.most < region.budget)
    constraints = [
        (rows * guess / sizes[:, None]) @ relative <= (bounds + rows @ region.in_hand) / sizes,
        relative >= low,
    ]
    if len(capped):
        sizes = np.maximum(high[capped], 1.0)
        constraints.append(cp.multiply(1 / sizes, relative[capped]) <= high[capped] / sizes)
    run_solver(cp.Problem(cp.Minimize(expression(objective, relative, guess)), constraints))
    return np.clip(guess * np.asarray(relative.value) - region.in_hand, region.least, region.most)

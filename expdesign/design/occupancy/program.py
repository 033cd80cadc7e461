"""The allocation programs under flow constraints, and their two solvers.

Where only episodes can be run, the new samples n must be an occupancy measure: in each state, as many leave
as arrive or begin there. The corners of that set are the occupancy measures of deterministic policies, so
Frank-Wolfe needs one MDP solve a step. cvxpy also takes a worst-term objective and a floor on the return.
"""

from dataclasses import dataclass

import numpy as np

from expdesign.design.occupancy.floor import ReturnFloor
from expdesign.design.occupancy.model import EpisodeModel
from expdesign.design.programs import Objective
from expdesign.model import Policy
from expdesign.model.solving import optimise
from expdesign.model.transitions import summing_matrix
from expdesign.support.arrays import Floats, kernel

_EXCHANGES = 8
_ACCURACY = 1e-8
#: How far an answer may be from the exact occupancy measure of its own policy, as a share of its total.
_VIOLATION = 1e-3


@dataclass(frozen=True, eq=False)
class OccupancyProgram:
    """Minimise `objective` at m = in_hand + n, over the occupancy measures n of `model` that cost `budget`.

    The objective and `in_hand`, which is above 0, have an entry for each of the model's rows.
    """

    model: EpisodeModel
    objective: Objective
    in_hand: Floats
    budget: float

    def value(self, occupancy: Floats) -> float:
        """The objective with `occupancy` added to the data in hand."""
        return self.objective.value(self.in_hand + occupancy)

    def gains(self, occupancy: Floats) -> Floats:
        """How fast a sum objective falls with each row's samples: a/(2·m^1.5) + b/m²."""
        totals = self.in_hand + occupancy
        return (self.objective.a * np.sqrt(totals) / 2 + self.objective.b) / totals**2


def solve_occupancy_conic(program: OccupancyProgram, floor: ReturnFloor | None = None) -> Floats:
    """The optimum for any objective, above any `floor`. The variable is n in even shares, and so near 1."""
    import cvxpy as cp

    from expdesign.design.programs.conic import SolverError, expression, run_solver

    model, size = program.model, len(program.in_hand)
    unit = program.budget / model.costs.sum()
    shares = cp.Variable(size, nonneg=True)
    # One variable for the episodes keeps the matrix sparse. Summing the balances gives restarts·n.
    episodes = cp.Variable()
    constraints = [
        model.balance() @ shares == episodes * model.start,
        (model.costs / model.costs.mean()) @ shares == size,
    ]
    barred = ~model.allowed
    if floor is not None:
        barred[:-1] &= floor.baseline.probabilities == 0
        in_state = (summing_matrix(model.transitions.state_offsets) @ shares)[model.problem.pair_state]
        constraints += floor.constraints(shares[:-1], episodes, in_state)
    if barred.any():
        constraints.append(shares[barred] == 0)
    guess = program.in_hand + unit
    relative = cp.multiply(unit / guess, shares) + program.in_hand / guess
    goal = cp.Minimize(expression(program.objective, relative, guess))
    run_solver(cp.Problem(goal, constraints), accuracy=_ACCURACY)
    answer = unit * np.asarray(shares.value).clip(min=0) * ~barred
    occupancy = model.occupancy(model.policy(answer), program.budget)
    if np.abs(occupancy - answer).sum() > _VIOLATION * occupancy.sum():
        raise SolverError("the convex solver's answer is not an occupancy measure: use shorter episodes")
    return occupancy


def frank_wolfe(program: OccupancyProgram, *, tolerance: float = 0.02, steps: int = 12) -> Floats:
    """The optimal occupancy measure for a sum objective, as a mixture of policies' occupancy measures.

    With gains g and the price λ = g·n/budget, a policy improves on n exactly if its value is above 0 for the
    rewards g − λ·c. Each step adds the best such policy and weighs the mixture anew, until that promises
    less than `tolerance` of g·n, or `steps` times. The defaults stop early: the model is an estimate, and
    further steps saved no samples.
    """
    model, objective = program.model, program.objective
    corners, weights = np.empty((steps + 1, len(model.costs))), np.zeros(steps + 1)
    at_random = model.policy(model.allowed.astype(np.float64))
    corners[0], weights[0], values = model.occupancy(at_random, program.budget), 1.0, None
    occupancy = corners[0]
    for size in range(2, steps + 2):
        gains = program.gains(occupancy)
        if gains @ occupancy == 0:  # Acting at random gets to no pair that is wanted, so no policy does.
            break
        rewards = gains * (program.budget / (gains @ occupancy)) - model.costs
        rewards = np.where(model.allowed, rewards / model.costs.max(), -np.inf)
        slack = tolerance * max(1.0, rewards.max())
        values, rows, _ = optimise(model.transitions, rewards, model.survival, tolerance=slack, guess=values)
        corners[size - 1] = model.occupancy(Policy.from_pairs(model.problem, rows[:-1]), program.budget)
        if gains @ corners[size - 1] <= (1 + tolerance) * (gains @ occupancy):
            break
        _reweigh(corners[:size], weights[:size], objective.a, objective.b, program.in_hand + occupancy)
        occupancy = weights[:size] @ corners[:size]
    return occupancy


@kernel
def _reweigh(corners: Floats, weights: Floats, a: Floats, b: Floats, totals: Floats) -> None:
    """Move weight from the worst corner in use to the best, by an exact line search, a few times over."""
    for _ in range(_EXCHANGES):
        scores = np.zeros(len(weights))
        for j in range(len(totals)):
            gain = (a[j] * np.sqrt(totals[j]) / 2 + b[j]) / totals[j] ** 2
            for k in range(len(weights)):
                scores[k] += gain * corners[k, j]
        best = worst = -1
        for k in range(len(weights)):
            best = k if best < 0 or scores[k] > scores[best] else best
            worst = k if weights[k] > 0 and (worst < 0 or scores[k] < scores[worst]) else worst
        low, high, step = 0.0, np.inf, 0.0
        for _ in range(40):
            slope = curve = 0.0
            for j in range(len(totals)):
                change = corners[best, j] - corners[worst, j]
                inverse = 1 / (totals[j] + step * change)
                root = a[j] / np.sqrt(inverse) if a[j] > 0 else 0.0
                slope += change * inverse**2 * (root / 2 + b[j])
                curve += change**2 * inverse**3 * (0.75 * root + 2 * b[j])
            low, high = (step, high) if slope > 0 else (low, step)
            if abs(slope) <= 0.01 * (scores[best] - scores[worst]) and abs(slope) <= 0.01 * step * curve:
                break
            if low == weights[worst] or curve == 0:
                break
            step = min(step + slope / curve, weights[worst])
            step = step if low < step < high else (low + high) / 2
        weights[best] += step
        weights[worst] -= step
        for j in range(len(totals)):
            totals[j] += step * (corners[best, j] - corners[worst, j])

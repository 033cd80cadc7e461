"""Linear systems in I − γP for the chain P of one policy: values and occupancy measures."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.model.elimination import DENSE_STATES, FACTORED_STATES, solve_by_elimination
from expdesign.model.iteration import iterate
from expdesign.model.transitions import Transitions
from expdesign.support.arrays import Floats

#: These stand in for γ = 1 where a chain may not end, so that I − γP is regular. The first, with an effective
#: horizon of 1e4, keeps a loop's rewards on the scale of the others, for designs and estimates. The second
#: leaves values as they are, and only makes a loop without rewards, such as death, worth 0 and not 0/0.
NEARLY_ONE, ALL_BUT_ONE = 1 - 1e-4, 1 - 1e-12
#: The default accuracy, as a share of the largest value that the rewards allow.
PRECISION = 1e-13
_SWEEPS = 2000
#: Where steps go no further than `_NARROW` states, LU costs about as much as `_FIRST_SWEEPS` sweeps.
_NARROW, _FIRST_SWEEPS = 16, 150
_KRYLOV_STEPS, _RESTARTS = 150, 4
#: Long jumps into, or out of, this few states leave the factors sparse.
_HUBS = 50
#: LU loses as many digits as an episode's number of steps has. Up to the first number that is harmless, and
#: up to the second, iterative refinement wins them back. Beyond, only elimination without subtraction works.
_FEW_STEPS, _MOST_STEPS, _REFINEMENTS = 1e5, 1e10, 3

_LinearSolve: TypeAlias = Callable[[Floats], Floats]


def chain_values(chain: Transitions, rewards: Floats, discount: float) -> Floats:
    """(I − γP)⁻¹·r. At γ = 1 the chain must end from every state."""
    if chain.n_states <= DENSE_STATES:
        return solve_by_elimination(chain, discount, rewards, False)
    if not is_far_sighted(discount):
        tolerance = PRECISION * float(np.abs(rewards).max()) / (1 - discount)
        zeros = np.zeros(len(rewards))
        values, _, error = iterate(chain, rewards, discount, zeros, tolerance, _FIRST_SWEEPS)
        if error > tolerance and chain.n_states > FACTORED_STATES and not _is_local(chain.matrix(), _NARROW):
            values, _, error = iterate(chain, rewards, discount, values, tolerance, _SWEEPS)
        if error <= tolerance:
            return values
    if chain.n_states <= FACTORED_STATES:
        return solve_by_elimination(chain, discount, rewards, False)
    solve = _sparse_solver(chain.matrix(), discount)
    steps = _longest_episode(chain, discount, solve, False)
    if steps > _MOST_STEPS:
        return solve_by_elimination(chain, discount, rewards, False)
    values = solve(rewards)
    for _ in range(0 if steps <= _FEW_STEPS else _REFINEMENTS):
        values += solve(advantages(chain, rewards, discount, values))
    return values


def chain_occupancy(chain: Transitions, start: Floats, discount: float) -> Floats:
    """μᵀ(I − γP)⁻¹, the occupancy measure of the states. At γ = 1 the chain must end from every state."""
    if chain.n_states > FACTORED_STATES:
        solve = _sparse_solver(chain.matrix().T, discount)
        if _longest_episode(chain, discount, solve, True) <= _MOST_STEPS:
            return solve(start)
    return solve_by_elimination(chain, discount, start, True)


def is_far_sighted(discount: float) -> bool:
    """Whether γ is so near 1 that 1/(1 − γ) is no useful limit on how much an error can grow."""
    return (1 - discount) * _FEW_STEPS < 1


def advantages(transitions: Transitions, rewards: Floats, discount: float, values: Floats) -> Floats:
    """r + γPv − v for each row, summed over differences v(s′) − v(s), so that equal values cancel exactly."""
    own = values[transitions.row_states()]
    rows = np.repeat(np.arange(len(own)), np.diff(transitions.offsets))
    changes = transitions.probability * (values[transitions.next_state] - own[rows])
    leak = 1 - discount + discount * transitions.ending
    return rewards + discount * np.bincount(rows, changes, len(own)) - leak * own


def _longest_episode(chain: Transitions, discount: float, solve: _LinearSolve, transposed: bool) -> float:
    """About the most steps that an episode takes on average, which is the factor by which rounding grows.

    It is infinite unless the steps t that `solve` gives really satisfy (I − γP)·t = 1. The transposed system
    gives the visits to each state from all starts together, which serve in the same way.
    """
    if not is_far_sighted(discount):
        return 1 / (1 - discount)
    steps, matrix = solve(np.ones(chain.n_states)), chain.matrix()
    with np.errstate(all="ignore"):
        fits = np.abs(steps - discount * ((matrix.T if transposed else matrix) @ steps) - 1) < 0.5
    return float(steps.max()) if fits.all() and steps.min() > 0 else np.inf


def _sparse_solver(matrix: "scipy.sparse.sparray", discount: float) -> _LinearSolve:
    """LU is quick on chains and grids, and a Krylov method on the well-connected models where LU fills in."""
    size = matrix.shape[0]
    system = scipy.sparse.csc_array(scipy.sparse.eye_array(size) - discount * matrix)
    factorise = _is_local(system, 2 * np.sqrt(size))
    factors = functools.cache(lambda: scipy.sparse.linalg.splu(system))

    def solve(right: Floats) -> Floats:
        nonlocal factorise
        if not right.any():
            return np.zeros(size)
        if not factorise and (answer := _solve_krylov(system, right)) is not None:
            return answer
        factorise = True
        try:
            return factors().solve(right)
        except RuntimeError:  # Singular in double precision.
            return np.full(size, np.nan)

    return solve


def _is_local(matrix: "scipy.sparse.sparray", reach: float) -> bool:
    """Whether every step stays within `reach` states, but for those into, or out of, a few hubs."""
    entries = matrix.tocoo(copy=False)
    rows, columns = entries.coords
    far = (np.abs(rows - columns) > reach) & (entries.data != 0)
    return bool(min(np.count_nonzero(np.bincount(ends[far])) for ends in (rows, columns)) <= _HUBS)


def _solve_krylov(system: "scipy.sparse.sparray", right: Floats) -> Floats | None:
    """The answer, if it is found to full precision."""
    scale = np.abs(right).max()
    # An uneven first guess keeps the method from breaking down on a right side with a single entry.
    answer = np.linspace(0.5, 1.0, len(right))
    last = np.inf
    with np.errstate(all="ignore"):
        for _ in range(_RESTARTS):  # The residual that the method tracks drifts from the true one.
            answer, _ = scipy.sparse.linalg.bicgstab(
                system, right / scale, answer, rtol=1e-15, maxiter=_KRYLOV_STEPS
            )
            residual = np.abs(system @ answer - right / scale).max() / np.abs(answer).max()
            if residual <= PRECISION:
                return scale * answer
            if not residual < min(last / 10, 1e-3):  # At this pace, the restarts will not get there.
                break
            last = residual
    return None

"""How sampling noise reaches a policy's action values, to first order, for either horizon.

A sample of a unit is an outcome (R, S′). Through X = R + γ·v(S′) it moves the mean of each of the unit's
pairs, in each period that it serves (`SampleNoise`). Those errors then spread along the policy (`Influence`).
Arrays by pair have the shape ``problem.pair_shape``, and one more axis at the end for several cases at once.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.model.chains import NEARLY_ONE
from expdesign.model.mdp import MDP
from expdesign.model.policy import Policy
from expdesign.model.solving import period_occupancy
from expdesign.model.transitions import summing_matrix
from expdesign.support.arrays import Floats

#: Up to this many states the system is factored. Above it, a series is summed, which is all a design needs.
_DENSE_STATES = 1000
_TERMS = 200
_SERIES_TOLERANCE = 0.01


class Influence:
    """The influence function: the linear map G from errors in the pairs' mean returns to changes in q^π.

    G solves g = e + γ·P·Π·g, where Π averages a state's pairs by `policy`. With a finite horizon that is
    g_t = e_t + γ·P_t·Π_{t+1}·g_{t+1}, and exact. Without one it is exact up to 1,000 states, and within about
    1% above.
    """

    def __init__(self, model: MDP, policy: Policy) -> None:
        problem = model.problem
        self._model, self._policy = model, policy.on(problem).probabilities[..., None]
        self._discount = problem.gamma if problem.periods else min(problem.gamma, NEARLY_ONE)
        stages = len(problem.link.index) if problem.link.by_period else 1
        steps = [self._discount * model.stage(t)[0].matrix() for t in range(stages)]
        self._steps = steps * ((problem.periods or 1) // stages)
        self._steps_back = [step.T for step in steps] * ((problem.periods or 1) // stages)

    def forward(self, errors: Floats) -> Floats:
        """G·e: the changes in the action values, for each column of `errors`."""
        problem, policy = self._model.problem, self._policy
        sums = summing_matrix(problem.state_offsets)
        if problem.periods is None:
            return errors + self._steps[0] @ self._solve(sums @ (policy * errors), False)
        changes = np.array(np.broadcast_to(errors, problem.pair_shape + errors.shape[-1:]), np.float64)
        for t in reversed(range(problem.periods - 1)):
            changes[t] += self._steps[t] @ (sums @ (policy[t + 1] * changes[t + 1]))
        return changes

    def backward(self, weights: Floats) -> Floats:
        """Gᵀ·w: the gradient in e of Σ_j w_j·q_j, for each column of `weights`."""
        problem, policy = self._model.problem, self._policy
        if problem.periods is None:
            return weights + policy * self._solve(self._steps_back[0] @ weights, True)[problem.pair_state]
        gradient = np.array(weights, np.float64)
        for t in range(problem.periods - 1):
            gradient[t + 1] += policy[t + 1] * (self._steps_back[t] @ gradient[t])[problem.pair_state]
        return gradient

    def state_occupancy(self) -> Floats:
        """The occupancy measure of the states from the start, (S,) or (T, S)."""
        origin = self._model.problem.origin
        if self._model.problem.periods is None:
            return np.maximum(self._solve(origin[:, None], True)[:, 0], 0.0)
        return period_occupancy(self._model.stage, self._discount, self._policy[..., 0], origin)

    @cached_property
    def _chain(self) -> "scipy.sparse.csr_array":
        return self._discount * self._model.transitions.chain(self._policy[:, 0]).matrix()

    @cached_property
    def _factors(self) -> tuple[Floats, np.ndarray]:
        system = np.eye(self._chain.shape[0]) - self._chain.toarray()
        return scipy.linalg.lu_factor(system, check_finite=False)

    def _solve(self, right: Floats, transposed: bool) -> Floats:
        """(I − γ·P_π)⁻¹, or its transpose, times `right`."""
        if len(right) <= _DENSE_STATES:
            return scipy.linalg.lu_solve(self._factors, right, trans=int(transposed), check_finite=False)
        chain = (self._chain.T.tocsr() if transposed else self._chain).astype(np.float32)
        scale = max(float(np.abs(right).max()), 1e-300)
        term = (right / scale).astype(np.float32)
        total, first = term.copy(), np.abs(term).sum()
        for step in range(_TERMS):
            term = chain @ term
            total += term
            if step % 4 == 3 and np.abs(term).sum() <= _SERIES_TOLERANCE * first:
                break
        return scale * total.astype(np.float64)


class SampleNoise:
    """The covariance over periods of X_t = R + γ·v_{t+1}(S′), for one sample of a unit that serves them all.

    It is held as a factor, with a column for each next state of a unit and one for the spread of its rewards
    given the next state. So the work grows with T, not T², and not with the number of distinct rewards.
    The link of `model` is not by period, and `values` is (T, S).
    """

    def __init__(self, model: MDP, values: Floats) -> None:
        outcomes, problem = model.outcomes, model.problem
        offsets, self._states, self._rewards, self._chances = outcomes.with_mean_rewards()
        self._starts, self._sizes = offsets[:-1], np.diff(offsets)
        errors = outcomes.reward - self._rewards[np.cumsum(outcomes.first_of_moves()) - 1]
        self._within = outcomes.pair_sum(outcomes.weight * errors**2)
        self._future = problem.gamma * np.pad(problem.next_values(values), ((0, 0), (0, 1)))

    def _factors(self, *, transposed: bool = False) -> "Iterator[scipy.sparse.sparray]":
        """For each period in turn, √p·(E[X_t | S′] − E X_t), with a row for each unit."""
        factor, roots = summing_matrix(np.append(self._starts, len(self._states))), np.sqrt(self._chances)
        factor = factor.T if transposed else factor
        for future in self._future:
            returns = self._rewards + future[self._states]
            means = np.add.reduceat(self._chances * returns, self._starts)
            factor.data[:] = roots * (returns - np.repeat(means, self._sizes))
            yield factor

    def draw(self, columns: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Random errors, (K, `columns`) for each period, with the covariance of one sample of each unit."""
        by_state, by_unit = (random_signs((len(part), columns), rng) for part in (self._states, self._starts))
        by_state, of_rewards = by_state.astype(np.float64), np.sqrt(self._within)[:, None] * by_unit
        return (factor @ by_state + of_rewards for factor in self._factors())

    def variances(self, weights: Iterable[Floats]) -> Floats:
        """Var Σ_t w_t·X_t for each unit and column, from `weights` of shape (K, columns) for each period."""
        by_state: Floats | float = 0.0
        by_unit: Floats | float = 0.0
        for factor, weight in zip(self._factors(transposed=True), weights, strict=True):
            by_state += factor @ weight
            by_unit += weight
        return np.add.reduceat(by_state**2, self._starts) + self._within[:, None] * by_unit**2


def random_signs(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Independent draws of ±1. The mean of (A·z)² over such probes z estimates the squared rows of A."""
    return rng.integers(2, size=shape, dtype=np.int8) * 2 - 1

"""Many models with the same pairs, solved and evaluated together along the last axis of each array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expdesign.model.chains import ALL_BUT_ONE, chain_occupancy, chain_values
from expdesign.model.parameters.dynamics import summing
from expdesign.model.problem import Problem
from expdesign.model.transitions import Transitions
from expdesign.support.arrays import Floats, Ints
from expdesign.support.limits import MAX_ITERATIONS

#: Up to this many states, the models' linear systems are solved in one dense batch.
_DENSE_STATES = 80
#: Action values within this share of the largest are tied.
_TIE = 1e-10


@dataclass(frozen=True, eq=False)
class Ensemble:
    """N models of `problem`, with rewards to maximise.

    A deterministic policy is given by its `choices`, the pair taken in each state: (T, S), with T = 1 for an
    infinite horizon. Choices of shape (T, S, N) give each model a policy of its own.

    Attributes
    ----------
    next_state
        (J, W): each pair's distinct next states, padded with the end S.
    probability, reward
        (P, J, W, N) and the mean rewards (P, J, N), where P is 1 or the number of periods.
    """

    problem: Problem
    next_state: Ints
    probability: Floats
    reward: Floats

    @classmethod
    def at(cls, problem: Problem, coordinates: Sequence[Floats]) -> "Ensemble":
        """The models at the (D, N) `coordinates` of each parameter. Costs become negative rewards."""
        assert problem.parameters is not None
        end, merged = problem.n_states, []
        for rows in problem.parameters.models(coordinates):
            pairs, states, chances, means = rows.merged(problem.n_pairs)
            goes_on = states < end
            merged.append(((pairs * (end + 1) + states)[goes_on], chances[:, goes_on], problem.sign * means))
        keys = np.unique(np.concatenate([part[0] for part in merged]))
        pairs, states = np.divmod(keys, end + 1)
        columns = np.arange(len(keys)) - np.searchsorted(pairs, pairs)
        successors = np.full((problem.n_pairs, columns.max(initial=0) + 1), end)
        successors[pairs, columns] = states
        rewards = np.concatenate([part[2] for part in merged], axis=-1)
        probabilities, first = np.zeros((len(rewards), *successors.shape, rewards.shape[-1])), 0
        for own, chances, _ in merged:
            slot = np.searchsorted(keys, own)
            probabilities[:, pairs[slot], columns[slot], first : first + chances.shape[-1]] = chances
            first += chances.shape[-1]
        return cls(problem, successors, probabilities, rewards)

    def __len__(self) -> int:
        return self.reward.shape[-1]

    @property
    def work(self) -> tuple[float, float]:
        """Roughly the nanoseconds, for one model, of `value` and of `optimum`. They size a simulation."""
        size, (n_pairs, width) = self.problem.n_states, self.next_state.shape
        if self.problem.periods:
            return 3.0 * self._stages * size * (width + 1), 4.0 * self._stages * n_pairs * (width + 3)
        solve = 500 + 15.0 * size**2 if size <= _DENSE_STATES else 1e5 + 500.0 * size * width
        return solve, 4 * (solve + 4.0 * n_pairs * (width + 3))

    def value(self, choices: Ints) -> Floats:
        """The policy's value at the start, in each model."""
        return self.problem.origin @ self._values(choices)[0, :-1]

    def optimum(self) -> tuple[Floats, Ints]:
        """Each model's optimal value at the start, and its optimal choices (T, S, N)."""
        values = np.zeros((self.problem.n_states + 1, len(self)))
        choices = np.empty((self._stages, self.problem.n_states, len(self)), np.int64)
        for period in reversed(range(self._stages)):
            values[:-1], choices[period] = self._greedy(self._action_values(period, values))
        # Policy iteration, in which a state changes only for more than rounding.
        for _ in range(0 if self.problem.periods else MAX_ITERATIONS):
            values = self._values(choices)[0]
            best, greedy = self._greedy(self._action_values(0, values))
            least = 1e-3 * _TIE * np.abs(values).max(axis=0)
            is_better = (best - values[:-1] > least) & (greedy != choices[0])
            if not is_better.any():
                break
            choices[0] = np.where(is_better, greedy, choices[0])
        return self.problem.origin @ values[:-1], choices

    def advantages(self, choices: Ints) -> Floats:
        """(T, J, N): each pair's action value under the policy, less its state's value."""
        values, owner = self._values(choices), self.problem.pair_state
        return np.array(
            [self._action_values(t, values[t + 1]) - values[t][owner] for t in range(self._stages)]
        )

    def improved(self, choices: Ints, steps: int = 50) -> Ints:
        """`choices`, changed while that raises their mean value over the models.

        The gain of a switch to pair j is, to first order, the mean over the models of its state's occupancy
        times its advantage. The switches with a gain are tried all at once, then the better half, and so on.
        """
        owner, value = self.problem.pair_state, self.value(choices).mean()
        for _ in range(steps):
            gains = (self.occupancy(choices)[:, owner] * self.advantages(choices)).mean(axis=-1)
            best, greedy = (array.T for array in self._greedy(gains.T))
            order = np.argsort(-best, axis=None)[: np.count_nonzero(best > _TIE * abs(value))]
            while len(order):
                proposal = choices.copy()
                proposal.flat[order] = greedy.flat[order]
                if (proposed := self.value(proposal).mean()) > value:
                    break
                order = order[: len(order) // 2]
            else:
                break
            choices, value = proposal, proposed
        return choices

    @cached_property
    def reachable(self) -> np.ndarray:
        """(T, S): whether some policy can be in a state in a period. Choices elsewhere change nothing."""
        possible = self.probability.max(axis=-1) > 0
        found = [np.append(self.problem.origin > 0, False)]
        while len(found) != self.problem.periods:
            later = np.zeros_like(found[0]) if self.problem.periods else found[-1].copy()
            steps = possible[(len(found) - 1) % len(possible)] & found[-1][self.problem.pair_state, None]
            later[self.next_state[steps]] = True
            if not self.problem.periods and (later == found.pop()).all():
                return later[None, :-1]
            found.append(later)
        return np.array(found)[:, :-1]

    @property
    def _stages(self) -> int:
        return self.problem.periods or 1

    @property
    def _discount(self) -> float:
        return self.problem.gamma if self.problem.periods else min(self.problem.gamma, ALL_BUT_ONE)

    def _action_values(self, period: int, later: Floats, pairs: Ints | slice = slice(None)) -> Floats:
        stage = period % len(self.reward)
        future = np.einsum("jwn,jwn->jn", self.probability[stage][pairs], later[self.next_state[pairs]])
        future *= self._discount
        future += self.reward[stage][pairs]
        return future

    def _greedy(self, action_values: Floats) -> tuple[Floats, Ints]:
        """For each state and column, the first pair that ties with the best, and its value."""
        offsets, tie = self.problem.state_offsets, _TIE * np.abs(action_values).max(axis=0)
        best = action_values[offsets[:-1]]
        pairs = np.repeat(offsets[:-1, None], best.shape[1], axis=1)
        for action in range(1, int(np.diff(offsets).max())):
            rivals = np.minimum(offsets[:-1] + action, offsets[1:] - 1)
            is_better = action_values[rivals] > best + tie
            np.copyto(best, action_values[rivals], where=is_better)
            np.copyto(pairs, rivals[:, None], where=is_better)
        return best, pairs

    def _values(self, choices: Ints) -> Floats:
        """(T + 1, S + 1, N): the values in each period and after the last, with 0 for the end."""
        values = np.zeros((self._stages + 1, self.problem.n_states + 1, len(self)))
        if not self.problem.periods:
            values[:, :-1] = self._solve(choices[0], transposed=False)
            return values
        for t in reversed(range(self._stages)):
            if choices.ndim == 2:
                values[t, :-1] = self._action_values(t, values[t + 1], choices[t])
            else:
                values[t, :-1] = np.take_along_axis(self._action_values(t, values[t + 1]), choices[t], 0)
        return values

    def occupancy(self, choices: Ints) -> Floats:
        """(T, S, N): the discounted chance of each state in each period, or summed over all time."""
        if not self.problem.periods:
            return self._solve(choices[0], transposed=True)[None]
        found = [np.repeat(self.problem.origin[:, None], len(self), axis=1)]
        for t, pairs in enumerate(choices[:-1]):
            flows = self.probability[t % len(self.probability)][pairs] * found[-1][:, None]
            arrivals = summing(self.next_state[pairs].ravel(), self.problem.n_states + 1)
            found.append(self._discount * (arrivals @ flows.reshape(-1, len(self)))[:-1])
        return np.array(found)

    def _solve(self, pairs: Ints, *, transposed: bool) -> Floats:
        """(I − γP_π)⁻¹·r_π in each model, or if `transposed` the occupancy μᵀ(I − γP_π)⁻¹."""
        size, models = self.problem.n_states, np.arange(len(self))[:, None]
        taken = np.broadcast_to(pairs.T, (len(self), size))
        chances, states = self.probability[0][taken, :, models], self.next_state[taken]
        right = (
            np.broadcast_to(self.problem.origin, taken.shape) if transposed else self.reward[0][taken, models]
        )
        if size > _DENSE_STATES:
            solve = chain_occupancy if transposed else chain_values
            chains = map(_chain, states, chances)
            return np.transpose(
                [solve(*each, self._discount) for each in zip(chains, right.copy(), strict=True)]
            )
        system = np.zeros((len(self), size, size + 1))
        np.put_along_axis(system, states, -self._discount * chances, axis=2)
        system = system[..., :-1] + np.eye(size)
        return np.linalg.solve(system.mT if transposed else system, right[..., None])[..., 0].T


def _chain(next_state: Ints, probability: Floats) -> Transitions:
    kept = probability > 0
    offsets = np.append(0, np.cumsum(kept.sum(axis=1))).astype(np.uint32)
    ending = (1 - probability.sum(axis=1)).clip(0)
    return Transitions(
        np.arange(len(kept) + 1), offsets, next_state[kept].astype(np.uint32), probability[kept], ending
    )

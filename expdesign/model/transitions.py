"""The transition matrix P in the form that the solvers read."""

from typing import NamedTuple

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.
from numpy.typing import NDArray

from expdesign.model.outcomes import Outcomes, segment_sums, take_segments
from expdesign.support.arrays import Floats, Ints, kernel, light_kernel

#: Unsigned, so that compiled loops index without checking for negative positions.
Indices = NDArray[np.uint32]


class Transitions(NamedTuple):
    """P as J sparse rows over the S states, and each row's chance of ending. Rewards are kept apart.

    The rows of state s are ``state_offsets[s]:state_offsets[s + 1]``. A policy's chain has one row a state.
    """

    state_offsets: Ints
    offsets: Indices
    next_state: Indices
    probability: Floats
    ending: Floats

    @classmethod
    def from_outcomes(cls, state_offsets: Ints, outcomes: Outcomes) -> "Transitions":
        """Add up the probabilities of `outcomes` that differ only in their rewards."""
        rows = cls.blank(state_offsets, len(outcomes.offsets) - 1, len(outcomes.weight))
        _collapse(outcomes.offsets, outcomes.next_state, outcomes.weight, rows.n_states, *rows[1:])
        return rows.trimmed()

    @classmethod
    def from_matrix(
        cls, state_offsets: Ints, matrix: "scipy.sparse.csr_array", ending: Floats
    ) -> "Transitions":
        """The inverse of `matrix`."""
        offsets, states = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
        return cls(state_offsets, offsets, states, matrix.data, ending)

    @classmethod
    def blank(cls, state_offsets: Ints, n_rows: int, room: int) -> "Transitions":
        """Arrays for `n_rows` rows with up to `room` entries in all, for a kernel to fill."""
        offsets = np.zeros(n_rows + 1, np.uint32)
        return cls(state_offsets, offsets, np.empty(room, np.uint32), np.empty(room), np.zeros(n_rows))

    def trimmed(self) -> "Transitions":
        """The same rows, without the room that was left over in `blank`."""
        state_offsets, offsets, state, chance, ending = self
        size = int(offsets[-1])
        return Transitions(state_offsets, offsets, state[:size], chance[:size], ending)

    @property
    def n_states(self) -> int:
        """S."""
        return len(self.state_offsets) - 1

    def row_states(self) -> Ints:
        """The state of each row."""
        return np.repeat(np.arange(self.n_states), np.diff(self.state_offsets))

    def matrix(self) -> "scipy.sparse.csr_array":
        """P as a J × S array."""
        parts = (self.probability, self.next_state.astype(np.int32), self.offsets.astype(np.int32))
        return scipy.sparse.csr_array(parts, shape=(len(self.ending), self.n_states))

    def take(self, rows: Ints) -> "Transitions":
        """The `rows` in that order, for the same states."""
        offsets, entries = take_segments(self.offsets, rows)
        parts = (self.next_state[entries], self.probability[entries], self.ending[rows])
        return Transitions(self.state_offsets, offsets.astype(np.uint32), *parts)

    def expect(self, values: Floats) -> Floats:
        """P·v for each row, with v(end) = 0."""
        means = np.empty(len(self.ending))
        _expect(self.offsets, self.next_state, self.probability, values, means)
        return means

    def chain(self, policy: Floats) -> "Transitions":
        """P_π, for the probability that a policy gives each row. A next state may be listed twice."""
        chain = self.blank(np.arange(self.n_states + 1), self.n_states, len(self.next_state))
        _mix(*self, policy, *chain[1:])
        return chain.trimmed()


def summing_matrix(offsets: Ints) -> "scipy.sparse.csr_array":
    """The matrix that sums the rows between `offsets`, several times faster than ``np.add.reduceat`` does."""
    return scipy.sparse.csr_array((np.ones(offsets[-1]), np.arange(offsets[-1]), offsets))


def average(state_offsets: Ints, policy: Floats, values: Floats) -> Floats:
    """For each state, the mean of its rows' `values` under `policy`. A row never taken may be infinite."""
    return segment_sums(state_offsets, policy * np.where(policy > 0, values, 0.0))


@kernel
def _collapse(
    offsets: Ints,
    state: Ints,
    weight: Floats,
    end: int,
    ends: Indices,
    states: Indices,
    chances: Floats,
    ending: Floats,
) -> None:
    size = 0
    for j in range(len(ending)):
        for k in range(offsets[j], offsets[j + 1]):
            if state[k] == end:
                ending[j] += weight[k]
            elif k > offsets[j] and state[k] == state[k - 1]:
                chances[size - 1] += weight[k]
            else:
                states[size], chances[size] = state[k], weight[k]
                size += 1
        ends[j + 1] = size


@light_kernel
def _expect(offsets: Indices, state: Indices, chance: Floats, values: Floats, means: Floats) -> None:
    for j in range(len(means)):
        total = 0.0
        for k in range(offsets[j], offsets[j + 1]):
            total += chance[k] * values[state[k]]
        means[j] = total


@kernel
def _mix(
    state_offsets: Ints,
    offsets: Indices,
    state: Indices,
    chance: Floats,
    ending: Floats,
    policy: Floats,
    ends: Indices,
    states: Indices,
    chances: Floats,
    endings: Floats,
) -> None:
    size = 0
    for s in range(len(endings)):
        for j in range(state_offsets[s], state_offsets[s + 1]):
            if policy[j] > 0:
                endings[s] += policy[j] * ending[j]
                for k in range(offsets[j], offsets[j + 1]):
                    states[size], chances[size] = state[k], policy[j] * chance[k]
                    size += 1
        ends[s + 1] = size

"""The one representation of models and data: for each pair, a sparse list of (next state, reward)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expdesign.support.arrays import Bools, Floats, Ints, by_halves, kernel

#: How far from 1 a pair's probabilities may sum through rounding in a file.
SUM_TOLERANCE = 1e-3
#: From this many rows on, there are quicker ways to sort than `numpy.lexsort`.
_MANY_ROWS = 20_000


class Outcomes(NamedTuple):
    """Pair j has the outcomes ``offsets[j]:offsets[j + 1]``, distinct and sorted by next state, then reward.

    The next state S is the end. Weights are above 0: probabilities in a model, counts in data. Models and
    data have one such list for each unit, which is a pair unless there are pools or outcomes by period.
    """

    offsets: Ints
    next_state: Ints
    reward: Floats
    weight: Floats

    @classmethod
    def empty(cls, n_pairs: int) -> "Outcomes":
        """No outcome for any pair."""
        return cls(np.zeros(n_pairs + 1, np.int64), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))

    @classmethod
    def gather(
        cls, n_pairs: int, pair: ArrayLike, next_state: ArrayLike, reward: ArrayLike, weight: ArrayLike
    ) -> "Outcomes":
        """Collect rows in any order. Equal rows add up, and rows of weight 0 are dropped."""
        pairs, states = np.asarray(pair, np.int64), np.asarray(next_state, np.int64)
        rewards = np.asarray(reward, np.float64)
        weights = np.broadcast_to(np.asarray(weight, np.float64), pairs.shape)
        width = int(states.max(initial=0)) + 1
        keys = pairs * width
        keys += states
        if not (kept := weights > 0).all():
            keys, rewards, weights = keys[kept], rewards[kept], weights[kept]
        # No kernel for a few rows: a worker that counts its samples need not start numba.
        keys, rewards, weights = _sort_rows(keys, rewards, weights)
        rewards += 0.0  # −0.0 and 0.0 are one reward.
        is_first = np.ones(len(keys), np.bool_)
        is_first[1:] = (keys[1:] != keys[:-1]) | (rewards[1:] != rewards[:-1])
        if not is_first.all():  # One at a time, so that each can take the memory of the one before.
            first, again = np.flatnonzero(is_first), np.flatnonzero(~is_first)
            repeated, weights = weights[again], weights[first]
            np.add.at(weights, again - np.arange(1, len(again) + 1), repeated)
            keys = keys[first]
            rewards = rewards[first]
        offsets = np.searchsorted(keys, np.arange(n_pairs + 1) * width).astype(np.int64)
        return cls(offsets, np.remainder(keys, width, out=keys), rewards, weights)

    def pairs(self) -> Ints:
        """The pair of each outcome."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def keys(self, n_states: int) -> Ints:
        """A number for each outcome's pair and next state, in rising order."""
        return self.pairs() * (n_states + 1) + self.next_state

    def first_of_moves(self) -> Bools:
        """Which outcomes are the first of their move: a pair and a next state, with any reward."""
        is_first = np.ones(len(self.weight) + 1, np.bool_)
        is_first[1:-1] = self.next_state[1:] != self.next_state[:-1]
        is_first[self.offsets] = True
        return is_first[:-1]

    def without_rewards(self) -> "Outcomes":
        """One outcome for each move, with a reward of 0."""
        if (is_first := self.first_of_moves()).all():
            return self._replace(reward=np.zeros(len(is_first)))
        first = np.flatnonzero(is_first)
        offsets, weights = np.searchsorted(first, self.offsets), np.add.reduceat(self.weight, first)
        return Outcomes(offsets, self.next_state[first], np.zeros(len(first)), weights)

    def with_mean_rewards(self) -> "Outcomes":
        """One outcome for each move, with its mean reward. That is all that values depend on."""
        moves = self.without_rewards()
        totals = np.add.reduceat(self.weight * self.reward, np.flatnonzero(self.first_of_moves()))
        return moves._replace(reward=totals / moves.weight + 0.0)

    def pair_sum(self, values: Floats) -> Floats:
        """For each pair, the sum of `values` over its outcomes."""
        return segment_sums(self.offsets, values)

    def reweighted(self, weight: Floats) -> "Outcomes":
        """The same outcomes with other weights, less those whose weight is 0."""
        return Outcomes(*self[:3], weight).merged(Outcomes.empty(len(self.offsets) - 1), above=0.0)

    def scaled(self, factors: Floats | Bools) -> "Outcomes":
        """The same outcomes, with each pair's weights multiplied by its entry of `factors`."""
        return self.reweighted(self.weight * factors[self.pairs()])

    def take(self, pairs: Ints) -> "Outcomes":
        """The outcomes of `pairs`, in that order. A pair may come more than once."""
        offsets, taken = take_segments(self.offsets, pairs)
        return Outcomes(offsets, self.next_state[taken], self.reward[taken], self.weight[taken])

    def regrouped(self, groups: Ints, n_groups: int) -> "Outcomes":
        """The outcomes of each group, which are those of all the pairs whose entry of `groups` it is."""
        return Outcomes.gather(n_groups, groups[self.pairs()], self.next_state, self.reward, self.weight)

    def normalised(self) -> "Outcomes":
        """The same outcomes with weights that sum to 1 for each pair that has any."""
        shares = np.empty(len(self.weight))
        _sum_segments(self.offsets, self.weight, shares, True)
        return Outcomes(self.offsets, self.next_state, self.reward, shares)

    def negated(self) -> "Outcomes":
        """The same outcomes with the sign of each reward changed."""
        n_pairs = len(self.offsets) - 1
        return Outcomes.gather(n_pairs, self.pairs(), self.next_state, -self.reward, self.weight)

    def merged(self, other: "Outcomes", *, above: float = -np.inf) -> "Outcomes":
        """The outcomes of both, with the weights of equal ones added, where that sum is `above` a limit."""
        room, offsets = len(self.weight) + len(other.weight), np.zeros(len(self.offsets), np.int64)
        states, rewards, weights = np.empty(room, np.int64), np.empty(room), np.empty(room)
        _merge(*self, *other, above, offsets, states, rewards, weights)
        size = offsets[-1]
        return Outcomes(offsets, states[:size], rewards[:size], weights[:size])

    def moments(self, values: Floats, discount: float) -> tuple[Floats, Floats]:
        """The mean and the variance of X = R + γ·v(S′) for each pair, with v(end) = 0; 0 without outcomes."""
        means, variances = np.zeros(len(self.offsets) - 1), np.zeros(len(self.offsets) - 1)
        _moments(*self, np.append(discount * values, 0.0), means, variances)
        return means, variances


def take_segments(offsets: np.ndarray, index: Ints) -> tuple[Ints, Ints]:
    """The offsets of the segments at `index` when put side by side, and their entries' old positions."""
    sizes = np.diff(offsets)[index].astype(np.int64, copy=False)
    joined = np.append(0, np.cumsum(sizes))
    return joined, np.repeat(offsets[index] - joined[:-1], sizes) + np.arange(joined[-1])


def segment_sums(offsets: Ints, values: Floats) -> Floats:
    """The sum of each ``values[offsets[j]:offsets[j + 1]]``."""
    sums = np.empty(len(offsets) - 1)
    _sum_segments(offsets, values, sums, False)
    return sums


@kernel
def _sum_segments(offsets: Ints, values: Floats, out: Floats, as_shares: bool) -> None:
    """Fill `out` with the sum of each segment, or with each value's share of that sum."""
    for j in range(len(offsets) - 1):
        total = 0.0
        for k in range(offsets[j], offsets[j + 1]):
            total += values[k]
        if as_shares:
            for k in range(offsets[j], offsets[j + 1]):
                out[k] = values[k] / total
        else:
            out[j] = total


@kernel
def _merge(
    offsets_a: Ints,
    state_a: Ints,
    reward_a: Floats,
    weight_a: Floats,
    offsets_b: Ints,
    state_b: Ints,
    reward_b: Floats,
    weight_b: Floats,
    above: float,
    ends: Ints,
    states: Ints,
    rewards: Floats,
    weights: Floats,
) -> None:
    a = b = size = 0
    for j in range(1, len(ends)):
        while a < offsets_a[j] or b < offsets_b[j]:
            take_a, take_b = a < offsets_a[j], b < offsets_b[j]
            if take_a and take_b:
                if state_a[a] == state_b[b]:
                    take_a, take_b = reward_a[a] <= reward_b[b], reward_b[b] <= reward_a[a]
                else:
                    take_a, take_b = state_a[a] < state_b[b], state_b[b] < state_a[a]
            weights[size] = 0.0
            if take_a:
                states[size], rewards[size] = state_a[a], reward_a[a]
                weights[size] += weight_a[a]
                a += 1
            if take_b or not take_a:
                states[size], rewards[size] = state_b[b], reward_b[b]
                weights[size] += weight_b[b]
                b += 1
            size += weights[size] > above
        ends[j] = size


@kernel
def _moments(
    offsets: Ints,
    state: Ints,
    reward: Floats,
    weight: Floats,
    future: Floats,
    means: Floats,
    variances: Floats,
) -> None:
    for j in range(len(means)):
        if offsets[j] == offsets[j + 1]:
            continue
        # Measured from the first outcome, so that a constant has a variance of exactly 0.
        origin = reward[offsets[j]] + future[state[offsets[j]]]
        total = shift = spread = 0.0
        for k in range(offsets[j], offsets[j + 1]):
            total += weight[k]
            shift += weight[k] * (reward[k] + future[state[k]] - origin)
        means[j] = origin + shift / total
        for k in range(offsets[j], offsets[j + 1]):
            error = reward[k] + future[state[k]] - means[j]
            spread += weight[k] * (error * error)
        variances[j] = spread / total


def _sort_rows(keys: Ints, rewards: Floats, weights: Floats) -> tuple[Ints, Floats, Floats]:
    """The rows by key, then by reward. `keys`, which are 0 or more, may be overwritten.

    Each row is packed into one number: its key, the rough size of its reward in the bits that are spare, and
    its position. Sorting those is many times quicker than an argsort, and leaves little to put right.
    """
    row_bits = len(keys).bit_length()
    spare = 63 - int(keys.max(initial=0)).bit_length() - row_bits
    if len(keys) < _MANY_ROWS or spare < 0:
        order = np.lexsort((rewards, keys))
        return keys[order], rewards[order], weights[order]
    rewards = np.ascontiguousarray(rewards).view()
    rewards.flags.writeable = False  # As Arrow gives them: the kernel is compiled for that kind alone.
    _pack(keys, rewards, rewards.min(), rewards.max(), spare, row_bits)
    keys.partition(len(keys) // 2)
    ordered, moved = np.empty(len(keys)), np.empty(len(keys))

    def sort(half: slice) -> None:
        keys[half].sort()
        _unpack(keys[half], row_bits, rewards, weights, ordered[half], moved[half])

    by_halves(sort, len(keys))
    _sort_runs(keys, ordered, moved)
    keys >>= spare
    return keys, ordered, moved


@kernel
def _pack(keys: Ints, rewards: Floats, low: float, high: float, spare: int, row_bits: int) -> None:
    top = (1 << spare) - 1
    for k in range(len(keys)):
        share = (rewards[k] - low) / (high - low)
        rough = int(share * top) if share < 1 else top
        keys[k] = (keys[k] << spare | rough) << row_bits | k


@kernel
def _unpack(
    keys: Ints, row_bits: int, rewards: Floats, weights: Floats, ordered: Floats, moved: Floats
) -> None:
    for k in range(len(keys)):
        row = keys[k] & ((1 << row_bits) - 1)
        ordered[k], moved[k] = rewards[row], weights[row]
        keys[k] >>= row_bits


@kernel
def _sort_runs(keys: Ints, rewards: Floats, weights: Floats) -> None:
    """Shell's sort by reward, within each run of equal keys."""
    first = 0
    for stop in range(1, len(keys) + 1):
        if stop < len(keys) and keys[stop] == keys[first]:
            continue
        gap = stop - first
        while gap > 1:
            gap = gap // 5 * 2 + 1
            for k in range(first + gap, stop):
                reward, weight, place = rewards[k], weights[k], k
                while place - gap >= first and rewards[place - gap] > reward:
                    rewards[place], weights[place] = rewards[place - gap], weights[place - gap]
                    place -= gap
                rewards[place], weights[place] = reward, weight
        first = stop

"""Confidence sets of outcome distributions, one for each unit, and how far a mean can move within them.

With z = x_max − X ≥ 0, the largest E_q X over KL(p̂ ‖ q) ≤ η is the least, over ν ≥ 0, of

    x_max + ν − exp(Ê log(ν + z) − η).

Every ν gives an upper bound, so an unfinished search is safe. The best q is p̂ tilted by 1/(ν + z), and
what that leaves over goes to the best possible outcome.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expdesign.bounds.layout import Bracket, Layout
from expdesign.model import Outcomes
from expdesign.model.transitions import Indices, Transitions
from expdesign.support.arrays import Bools, Floats, Ints, kernel, light_kernel

_SEARCH_STEPS = 40


class Extreme(NamedTuple):
    """For each pair: the centre's mean, the largest mean, η·∂/∂η of that, and the transitions that attain it.

    The last entry of each row of `transitions` is the chance of an outcome that was never seen. Those of all
    the periods of a finite horizon are too large to keep: see `ConfidenceSets.attaining`.
    """

    mean: Floats
    value: Floats
    slope: Floats
    transitions: Transitions | None

    @classmethod
    def of_periods(cls, parts: "list[Extreme]") -> "Extreme":
        """One period after another."""
        mean, value, slope = (np.concatenate(column) for column in zip(*(p[:3] for p in parts), strict=True))
        return cls(mean, value, slope, None)


class Deviation(NamedTuple):
    """For each pair, a bound on (q − p̂)·u, the part of it that goes with √η, and η·∂/∂η of the bound."""

    value: Floats
    root: Floats
    slope: Floats


class _Period(NamedTuple):
    """The `units` of one period, their outcomes, and each pair's position among them."""

    units: Ints | slice
    position: Ints | slice
    centre: Outcomes
    successors: Outcomes | None

    def summed(self, by_pair: np.ndarray) -> np.ndarray:
        """The sum over each unit's pairs."""
        return by_pair if isinstance(self.position, slice) else np.bincount(self.position, by_pair)


@dataclass(frozen=True, eq=False)
class ConfidenceSets:
    """For each unit, the distributions q of possible outcomes, seen or not, with KL(centre ‖ q) ≤ radius.

    The attributes are by unit. The methods take vectors by state and give vectors by pair, as in `layout`.

    Attributes
    ----------
    centre
        Shares that sum to 1. A unit without outcomes has an infinite radius, and its centre counts as
        ending with reward 0.
    reward
        What each unit's reward can be.
    outside
        For each period, what a next state outside the problem's list can be worth; 0, which is the same as
        ending, where the list is closed.
    """

    layout: Layout
    centre: Outcomes
    radius: Floats
    reward: Bracket
    outside: Bracket

    @cached_property
    def mirrored(self) -> "ConfidenceSets":
        """The same sets with every reward negated: the smallest mean at v is −``mirrored.up(−v)``."""
        centre = self.centre._replace(reward=-self.centre.reward)
        return ConfidenceSets(self.layout, centre, self.radius, self.reward.negated, self.outside.negated)

    @cached_property
    def moves(self) -> "ConfidenceSets":
        """The sets of the next state alone: no rewards, and states outside the list are worth 0."""
        reward, outside = (Bracket(*np.zeros((2, len(each.low)))) for each in (self.reward, self.outside))
        return ConfidenceSets(self.layout, self.centre.without_rewards(), self.radius, reward, outside)

    @cached_property
    def pair_radius(self) -> Floats:
        """The radius for each pair."""
        return self.radius[self.layout.unit]

    @cached_property
    def transitions(self) -> Transitions:
        """P̂, the transitions of the centres."""
        rows = Transitions.from_outcomes(self.layout.problem.state_offsets, self.centre)
        rows = rows._replace(ending=np.where(np.diff(self.centre.offsets) == 0, 1.0, rows.ending))
        if self.layout.problem.link.identity:
            return self.layout.stacked([rows] * self.layout.periods)
        return self.layout.stacked([rows.take(units) for units in self.layout.by_period(self.layout.unit)])

    @cached_property
    def _periods(self) -> list[_Period]:
        problem, everything = self.layout.problem, slice(None)
        link, successors = problem.link, None if problem.knowledge is None else problem.knowledge.successors
        if not link.by_period:
            index = link.index if link.pooled else everything
            return [_Period(everything, index, self.centre, successors)] * self.layout.periods
        return [
            _Period(units, index, self.centre.take(units), successors and successors.take(units))
            for units, index in (np.unique(row, return_inverse=True) for row in link.index)
        ]

    def _by_pair(self, by_unit: Callable[..., Floats], *vectors: Floats) -> Floats:
        """``by_unit(period, *next values)`` for every period, as one vector by pair."""
        following = zip(*map(self.layout.following, vectors), strict=True)
        return np.concatenate(
            [by_unit(t, *rows)[self._periods[t].position] for t, rows in enumerate(following)]
        )

    def valued_outside(self, low: Floats | float, high: Floats | float) -> "ConfidenceSets":
        """The same sets, where states outside the list, if there can be any, are worth `low` to `high`.

        A limit that is a vector by state must be the same for all states of a period.
        """
        if self.layout.problem.closed:
            return self
        ends = (self.layout.following(np.full(self.layout.n_states, end))[:, 0] for end in (low, high))
        return dataclasses.replace(self, outside=Bracket(*ends))

    def best_successors(self, period: int, following: Floats) -> tuple[Floats, Ints]:
        """For each unit of `period`, the largest of `following` over all possible next states, and where."""
        _, _, centre, successors = self._periods[period]
        extended, size = np.append(following, max(self.outside.high[period], 0.0)), len(centre.offsets) - 1
        place = int(np.argmax(extended))
        best, target = np.full(size, extended[place]), np.full(size, place)
        if successors is not None:
            extended[-1] = 0.0
            _best_listed(*successors[:2], extended, best, target)
        return best, target

    def backup(self, period: int, following: Floats, used: Bools | None = None) -> Extreme:
        """`up` for the pairs of one period, whose next states are worth `following`."""
        problem, own = self.layout.problem, self._periods[period]
        best, target = self.best_successors(period, following)
        mean, value, slope, *rows = tilt(
            *own.centre,
            np.append(problem.gamma * following, 0.0),
            self.reward.high[own.units] + problem.gamma * best,
            target,
            self.radius[own.units],
            np.ones(len(best), np.bool_) if used is None else own.summed(used) > 0,
        )
        transitions = Transitions(problem.state_offsets, *rows)  # type: ignore[arg-type]
        if not isinstance(own.position, slice):
            transitions = transitions.take(own.position)
        return Extreme(mean[own.position], value[own.position], slope[own.position], transitions)

    def up(self, values: Floats, used: Bools | None = None) -> Extreme:
        """The largest E_q[R + γ·v(S′)] in each set, for the pairs that are `used` (all by default)."""
        if not self.layout.finite:
            return self.backup(0, values, used)
        masks = [None] * self.layout.periods if used is None else self.layout.by_period(used)
        rows = enumerate(self.layout.following(values))
        return Extreme.of_periods(
            [self.backup(t, row, masks[t])._replace(transitions=None) for t, row in rows]
        )

    def lo(self, values: Floats, used: Bools | None = None) -> Floats:
        """The smallest E_q[R + γ·v(S′)] in each set."""
        return -self.mirrored.up(-values, used).value

    def attaining(self, found: Extreme, values: Floats, used: Bools) -> Transitions:
        """The transitions of `found`, which is ``up(values)``. Only the rows that are `used` are right."""
        if found.transitions is not None:
            return found.transitions
        masks, rows = self.layout.by_period(used), enumerate(self.layout.following(values))
        stages = (self.backup(t, row, masks[t]).transitions for t, row in rows)
        return self.layout.stacked([stage for stage in stages if stage is not None])

    def expect(self, values: Floats) -> Floats:
        """Ê v(S′) under each centre, with v(end) = 0."""

        def by_unit(period: int, following: Floats) -> Floats:
            centre = self.moves._periods[period].centre
            return centre.pair_sum(centre.weight * np.append(following, 0.0)[centre.next_state])

        return self._by_pair(by_unit, values)

    def arrivals(self, mass: Floats) -> Floats:
        """The transpose of `expect`: what reaches each state when each pair sends `mass`."""
        sent = np.empty((self.layout.periods, self.layout.problem.n_states + 1))
        for period, own in enumerate(self.moves._periods):
            offsets, state, _, share = own.centre
            by_outcome = np.repeat(own.summed(self.layout.by_period(mass)[period]), np.diff(offsets))
            sent[period] = np.bincount(state, share * by_outcome, sent.shape[1])
        return self.layout.arriving(sent[:, :-1])

    def spread(self, low: Floats, high: Floats) -> Floats:
        """The most that the standard deviation of u(S′) can be under each centre, for low ≤ u ≤ high."""

        def by_unit(period: int, least: Floats, most: Floats) -> Floats:
            offsets, state, _, share = self.moves._periods[period].centre
            return _spread(offsets, state, share, np.append(least, 0.0), np.append(most, 0.0))

        return self._by_pair(by_unit, low, high)

    def deviation(self, low: Floats, high: Floats, spread: Floats) -> Deviation:
        """Bound (q − p̂)·u over each set, for low ≤ u ≤ high whose standard deviation is within `spread`.

        With M = max high − Ê low, that is min(M, √(2η)·spread + η·M). u is 0 at the end and outside the list.
        For (p̂ − q)·u, pass −high and −low.
        """
        largest = self._by_pair(lambda period, row: self.moves.best_successors(period, row)[0], high)
        return deviation(self.pair_radius, spread, np.maximum(largest - self.expect(low), 0.0))


def deviation(radius: Floats, spread: Floats, room: Floats) -> Deviation:
    """min(M, √(2η)·σ + η·M), for the `radius` η, the `spread` σ and the `room` M above the mean."""
    radius = np.minimum(radius, 1.0)
    root = np.minimum(np.sqrt(2 * radius) * spread, (1 - radius) * room)
    slope = np.where(root < (1 - radius) * room, root / 2 + radius * room, 0.0)
    return Deviation(root + radius * room, root, slope)


@kernel
def _best_listed(offsets: Ints, state: Ints, values: Floats, best: Floats, target: Ints) -> None:
    for j in range(len(best)):
        for k in range(offsets[j], offsets[j + 1]):
            if k == offsets[j] or values[state[k]] > best[j]:
                best[j], target[j] = values[state[k]], state[k]


def _spread(offsets: Ints, state: Ints, share: Floats, low: Floats, high: Floats) -> Floats:
    """Var u ≤ Ê(u − c)² for any c: the smaller of c = the mean midpoint and c = u(likeliest successor)."""
    variances = np.empty(len(offsets) - 1)
    _largest_variances(offsets, state, share, low, high, variances)
    return np.sqrt(variances)


@light_kernel
def _largest_variances(
    offsets: Ints, state: Ints, share: Floats, low: Floats, high: Floats, variances: Floats
) -> None:
    for j in range(len(variances)):
        middle, likeliest = 0.0, offsets[j]
        for k in range(offsets[j], offsets[j + 1]):
            middle += share[k] * (low[state[k]] + high[state[k]]) / 2
            if share[k] > share[likeliest]:
                likeliest = k
        centred = anchored = 0.0
        for k in range(offsets[j], offsets[j + 1]):
            s, anchor = state[k], state[likeliest]
            reach = max(high[s] - middle, middle - low[s])
            centred += share[k] * (reach * reach)
            if k != likeliest:
                reach = max(high[s] - low[anchor], high[anchor] - low[s])
                anchored += share[k] * (reach * reach)
        variances[j] = min(centred, anchored)


@kernel
def _search(share: Floats, gap: Floats, radius: float) -> tuple[float, float]:
    """ν, and Ê log((ν + z)/(ν + 1)) there, for gaps z of mean 1: Newton's method on log KL against log ν."""
    variance = 0.0
    for k in range(len(share)):
        variance += share[k] * ((gap[k] - 1) * (gap[k] - 1))
    least = low = 1e-13
    high = max(math.sqrt(variance / radius), least)
    nu = max(high / math.sqrt(2) - 1, least)
    for step in range(_SEARCH_STEPS + 1):
        logs = excess = square = 0.0
        scale = 1 / (nu + 1)
        for k in range(len(share)):
            change, ratio = (gap[k] - 1) * scale, (nu + gap[k]) * scale
            logs += share[k] * ((math.log1p(change) if ratio > 0.5 else math.log(ratio)) - change)
            relative = change / ratio
            excess += share[k] * change * relative
            square += share[k] * (relative * relative)
        divergence = max(logs + math.log1p(excess), 1e-300)
        miss = math.log(divergence / radius)
        if abs(miss) < 1e-5 or (miss < 0 and nu == least) or step == _SEARCH_STEPS:
            break
        low, high = (nu, high) if miss > 0 else (low, nu)
        fall = nu * scale * (square - excess * excess) / (1 + excess) / divergence
        nu *= math.exp(min(miss / fall, 60.0))
        if nu <= low == least and miss < 0:
            nu = least
        elif not low < nu < high:
            nu = max(math.sqrt(low * high), high / 8 if miss > 0 else 0.0)
    return nu, logs


def tilt(
    offsets: Ints,
    state: Ints,
    reward: Floats,
    share: Floats,
    future: Floats,
    top: Floats,
    target: Ints,
    radius: Floats,
    used: Bools,
) -> tuple[Floats, Floats, Floats, Indices, Indices, Floats, Floats]:
    """For X = reward + future[state] ≤ `top`: Ê X, the largest mean, η times its slope in η, and the best q.

    q comes as rows of transitions, whose last entry is the leftover chance of going to `target`.
    Units that are not `used` get zeros. A unit without outcomes gets `top`.
    """
    size = len(top)
    means, values, slopes = np.zeros((3, size))
    rows, gap = Transitions.blank(offsets, size, len(state) + size), np.empty(np.diff(offsets).max())
    given = (offsets, state, reward, share, future, top, target, radius, used)
    _tilt(*given, gap, means, values, slopes, *rows[1:])
    return means, values, slopes, *rows.trimmed()[1:]


@kernel
def _tilt(
    offsets: Ints,
    state: Ints,
    reward: Floats,
    share: Floats,
    future: Floats,
    top: Floats,
    target: Ints,
    radius: Floats,
    used: Bools,
    gap: Floats,
    means: Floats,
    values: Floats,
    slopes: Floats,
    ends: Indices,
    states: Indices,
    chances: Floats,
    ending: Floats,
) -> None:
    """`gap` is scratch for one unit: its distances from the best outcome, and then its tilted shares."""
    end, count = len(future) - 1, 0
    for j in range(len(top)):
        first = offsets[j]
        size = offsets[j + 1] - first if used[j] else 0
        own = share[first : first + size]
        # A set of radius 0 has no slack to cover the rounding of a distance from a far top.
        best = -np.inf if radius[j] == 0 and size else top[j]
        mean, kept, shift, level = 0.0, 0.0, 1.0, 1.0
        for k in range(size):
            gap[k] = reward[first + k] + future[state[first + k]]
            best = max(best, gap[k])
        for k in range(size):
            gap[k] = best - gap[k]
            mean += own[k] * gap[k]
        if used[j]:
            means[j], values[j] = best - mean if size else 0.0, best - mean
        tilted = radius[j] > 0 and mean > 1e-280
        if tilted:
            for k in range(size):
                gap[k] /= mean
            shift, logs = _search(own, gap, radius[j])
            level = (shift + 1) * math.exp(logs - radius[j])
            gain = -(shift + 1) * math.expm1(logs - radius[j])
            values[j] += mean * min(gain, 1.0)
            slopes[j] = mean * level * radius[j] if gain < 1 else 0.0
        for k in range(size):
            gap[k] = own[k] * level / (shift + gap[k]) if tilted else own[k]
            kept += gap[k]
        # Away from ν = 0 nothing is left over, but for the search's own error.
        total, previous = kept if kept > 1 or (size > 0 and shift > 1e-12) else 1.0, end
        for k in range(size):
            following, chance = state[first + k], gap[k] / total
            if following == end:
                ending[j] += chance
            elif following == previous:
                chances[count - 1] += chance
            else:
                states[count], chances[count], previous = following, chance, following
                count += 1
        left = 1 - kept / total
        states[count], chances[count] = (0, 0.0) if target[j] == end else (target[j], left)
        ending[j] += left - chances[count]
        count += 1
        ends[j + 1] = count

"""Confidence sets of outcome distributions, one for each unit, and how far a mean can move within them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expdesign.bounds.layout import Bracket, Layout
from expdesign.bounds.tilting import tilt
from expdesign.model import Outcomes
from expdesign.model.transitions import Transitions
from expdesign.support.arrays import Bools, Floats, Ints, kernel, light_kernel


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

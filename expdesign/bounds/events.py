"""Bounds for known dynamics whose events have unknown probabilities θ. Proofs: docs/proofs/regret.md.

Each pair is affine in the θ of one unit, and one confidence set holds that θ for all pairs and periods. With
v̂ a policy's value at the observed shares θ̂, and ε its true value less v̂, pair j has the error

    e_j = (θ − θ̂)·X_j(v̂) + z_j,   z_j = γ·(θ − θ̂)·(P_j·ε),   and   ε = N·e_π.

A value or an advantage is a linear function of e. Its first-order part is summed over the pairs *before* the
worst θ is taken, so that what the pairs have in common cancels. So is the second-order remainder.
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import betaln

from expdesign.bounds.confidence import SamplesByDraws, radius_of, stirling
from expdesign.bounds.fixed_points import narrowed, optimistic
from expdesign.bounds.layout import Bracket, Layout, is_sparse
from expdesign.bounds.sensitivity import SOFTNESS
from expdesign.bounds.sets import Extreme, deviation
from expdesign.bounds.tilting import tilt
from expdesign.model import Counts, Outcomes
from expdesign.model.transitions import Transitions
from expdesign.support.arrays import Bools, Floats, Ints

#: The most multiplications that the sums over pairs may take. Beyond it, each pair has its own worst θ.
_MOST_WORK = 3e10
#: The remainder is used to narrow itself at most so often, and while it falls to this share or less.
_PASSES, _PROGRESS = 20, 0.95
#: Added for rounding, as a share of the largest value, for each step of the longest episode.
_ROUNDING = 1e-13
#: A radius at which the largest mean is that of the best event, to the last digit.
_EVERYTHING = 1e3
_UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class EventSets:
    """For each unit, the probabilities θ of its E events with KL(shares ‖ θ) ≤ radius, and the pairs' models.

    Attributes
    ----------
    shares, possible, radius
        By unit, with one more unit of radius 0 for the pairs that are known exactly. A unit without samples
        has equal shares and an infinite radius.
    unit
        For each of the J pairs.
    steps, rewards
        For each period, or for all: the transitions, (J·E, S), and the mean rewards, (J, E), of each pair if
        each event were certain.
    """

    layout: Layout
    shares: Floats
    possible: Bools
    radius: Floats
    unit: Ints
    steps: list[sparse.csr_array]
    rewards: Floats

    @cached_property
    def mirrored(self) -> "EventSets":
        """The same sets with every reward negated."""
        return dataclasses.replace(self, rewards=-self.rewards)

    @cached_property
    def moves(self) -> "EventSets":
        """The same sets without rewards."""
        return dataclasses.replace(self, rewards=0 * self.rewards)

    def returns(self, period: int, following: Floats) -> Floats:
        """X: for each pair of `period` and each event, the mean of R + γ·v(S′), where v is `following`."""
        stage = min(period, len(self.steps) - 1)
        return self.rewards[stage] + self.layout.gamma * (self.steps[stage] @ following).reshape(
            len(self.unit), -1
        )

    def largest(self, table: Floats, units: Ints) -> tuple[Floats, Floats, Floats, sparse.csr_array]:
        """For each row of `table` and its unit: the mean, the largest mean, its slope, and the best θ."""
        row, event = np.nonzero(self.shares[units])
        allowed = np.where(self.possible[units], table, -np.inf)
        mean, value, slope, offsets, events, chances, _ = tilt(
            np.searchsorted(row, np.arange(len(units) + 1)),
            np.ascontiguousarray(event),
            table[row, event],
            self.shares[units[row], event],
            np.zeros(table.shape[1] + 1),
            allowed.max(axis=1),
            allowed.argmax(axis=1),
            np.minimum(self.radius, _EVERYTHING)[units],
            np.ones(len(units), np.bool_),
        )
        best = sparse.csr_array((chances, events.astype(np.int64), offsets.astype(np.int64)), table.shape)
        return mean, value, slope, best

    def mixed(self, period: int, chances: sparse.csr_array) -> sparse.csr_array:
        """The transitions of `period`, (J, S), where each pair's events have the given `chances`, (J, E)."""
        pairs, size = chances.shape
        columns = chances.indices + size * np.repeat(np.arange(pairs), np.diff(chances.indptr))
        weights = sparse.csr_array((chances.data, columns, chances.indptr), (pairs, pairs * size))
        return weights @ self.steps[min(period, len(self.steps) - 1)]

    def matrix(self, chances: Floats) -> sparse.csr_array:
        """Like `mixed`, for the pairs and the states of all periods. The `chances` may be negative."""
        layout, weights = self.layout, sparse.csr_array(chances)
        stages = [
            _transitions(layout.problem.state_offsets, self.mixed(t, weights)) for t in range(len(self.steps))
        ]
        return layout.stacked(stages * (layout.periods // len(stages))).matrix()

    def backup(self, period: int, following: Floats, used: Bools | None = None) -> Extreme:
        """The largest E[R + γ·v(S′)] of each pair of `period`, each at its own worst θ."""
        mean, value, slope, chances = self.largest(self.returns(period, following), self.unit)
        if self.layout.finite:
            return Extreme(mean, value, slope, None)
        # A θ in the set may make a probability negative. Newton's method needs only a nearby chain.
        rows = self.mixed(period, chances).maximum(0)
        rows = sparse.diags_array(1 / np.maximum(rows.sum(axis=1), 1.0)) @ rows
        return Extreme(mean, value, slope, _transitions(self.layout.state_offsets, rows))

    def plug_in_pairs(self) -> Ints:
        """The best pair in each state at the observed shares, (S,) or (T, S)."""
        layout, (least, most) = self.layout, self.layout.value_range
        solved = optimistic(
            dataclasses.replace(self, radius=np.zeros(len(self.radius))), floor=least, cap=most
        )
        return layout.shaped(layout.likeliest(solved.choice) % layout.problem.n_pairs)


def _transitions(state_offsets: Ints, rows: sparse.csr_array) -> Transitions:
    ending = 1 - rows.sum(axis=1)
    return Transitions.from_matrix(state_offsets, rows, np.where(ending > 1e-15, ending, 0.0))


def event_sets(counts: Counts, delta: float) -> EventSets:
    """The sets that hold the true θ of every unit, at every sample size, but with probability `delta`.

    No prior is used. `counts` are in the user's sign, and the sets are those of the problem that maximises.
    """
    problem, link = counts.problem, counts.problem.parameters
    assert link is not None and link.events is not None
    events, size = link.events, len(link.events.reward)
    sizes, samples = np.maximum(events.sizes, 1), SamplesByDraws(counts)

    def penalty(seen: Outcomes) -> tuple[Outcomes, Floats]:
        return seen, mixture_penalty(link.tallies(seen), sizes)

    level = math.log(max(len(set(events.unit) - {-1}), 1) / delta)
    radius = np.append(radius_of(counts.outcomes, samples.threshold(penalty, level)), 0.0)
    possible = np.arange(size) < np.append(sizes, 1)[:, None]
    tallies = np.vstack([link.tallies(counts.outcomes), np.zeros(size)])
    weights = np.where(tallies.any(axis=1, keepdims=True), tallies, possible)

    # A table's probabilities may miss 1 through rounding, and the model is the one in which they do not.
    totals = np.add.reduceat(events.probability, np.searchsorted(events.pair, range(problem.n_pairs)), axis=2)
    chances, inside = events.probability / totals[..., events.pair], events.next_state < problem.n_states
    rewards = problem.sign * np.moveaxis(events.reward / totals, 0, -1)
    rows = (events.pair[inside] * size + np.arange(size)[:, None]).ravel()
    places = rows, np.tile(events.next_state[inside], size)
    shape = problem.n_pairs * size, problem.n_states
    steps = [
        sparse.csr_array((stage[:, inside].ravel(), places), shape) for stage in np.moveaxis(chances, 1, 0)
    ]
    for step in steps:
        step.eliminate_zeros()
    paid = rewards[:, possible[events.unit]]
    layout = Layout(problem.as_rewards().replace(reward_range=(paid.min(), paid.max())))
    shares = weights / weights.sum(axis=1, keepdims=True)
    return EventSets(layout, shares, possible, radius, events.unit % len(radius), steps, rewards)


def mixture_penalty(tallies: Floats, sizes: Ints) -> Floats:
    """log of the best likelihood of `tallies` over their mean likelihood under Dirichlet(½, …, ½).

    That mixture is Krichevsky and Trofimov's. It is written with Stirling's remainders, so that no digits
    cancel.
    """
    total, half = tallies.sum(axis=1), sizes / 2
    by_event = stirling(tallies) + betaln(tallies + 0.5, 0.5) - math.log(math.pi)
    return stirling(total) - betaln(total + 1, half) - np.log(total + half) - by_event.sum(axis=1)


class Functional(NamedTuple):
    """For each target, `weights` times e_π; plus the pair's own error if the targets are the `pairs`."""

    weights: Floats
    pairs: bool = False


class Expansion:
    """A policy's true values and advantages around those at the observed shares. See `Expansion.of`."""

    def __init__(
        self, sets: EventSets, policy: Floats, known: Bracket, centre: sparse.csr_array, resolvent: Floats
    ) -> None:
        layout = sets.layout
        self.sets, self.resolvent, self.centre = sets, resolvent, centre
        self.average = layout.averaging(policy)
        unit = layout.by_pair(sets.unit)
        self.units = np.unique(unit[sets.radius[unit] > 0])
        self.values = resolvent @ (
            self.average @ (self._returns(np.zeros(layout.n_states)) * sets.shares[unit]).sum(axis=1)
        )
        returns = self._returns(self.values)
        means = (returns * sets.shares[unit]).sum(axis=1)
        self.gains = means - self.values[layout.pair_state]
        self._rounding = _ROUNDING * np.abs(returns).max() * np.abs(resolvent).sum(axis=1).max()
        # Both are centred at θ̂, which changes no product with θ − θ̂.
        self._first = (returns - means[:, None])[:, None] * (unit[:, None] == self.units)[..., None]
        self._by_state = self.average @ self._first.reshape(layout.n_pairs, -1)
        self._changes = [
            [
                layout.gamma * sets.matrix((sets.unit == k)[:, None] * (certain - sets.shares[k]))
                for certain in np.eye(len(sets.shares[k]))[sets.possible[k]]
            ]
            for k in self.units
        ]
        self._second = self._settled(Bracket(known.low - self.values, known.high - self.values).size)

    @classmethod
    def of(cls, sets: EventSets, policy: Floats, known: Bracket) -> "Expansion | None":
        """Expand around `policy`, whose values are within `known`. None if too large, or if it never ends."""
        layout = sets.layout
        if is_too_large(sets):
            return None
        centre = sets.matrix(sets.shares[sets.unit])
        resolvent = layout.resolvent(_transitions(layout.state_offsets, centre).chain(policy), layout.gamma)
        return None if resolvent is None else cls(sets, policy, known, centre, resolvent)

    def _returns(self, values: Floats) -> Floats:
        return np.vstack(
            [self.sets.returns(t, row) for t, row in enumerate(self.sets.layout.following(values))]
        )

    def _settled(self, distance: Floats) -> Floats:
        """A bound on |z_π|: first from |ε| ≤ `distance`, and then from the bound before."""
        own = Functional(np.eye(len(distance)))
        second = np.zeros(len(distance))
        for unit, changes in zip(self.units, self._changes, strict=True):
            second += self._moved(
                unit, np.column_stack([abs(self.average @ change) @ distance for change in changes])
            )
        for _ in range(_PASSES):
            before, second = second, np.minimum(second, self._remainder(own, second))
            if second.sum() >= _PROGRESS * before.sum():
                break
        return second

    def _moved(self, unit: int, sizes: Floats) -> Floats:
        """Bound |(θ − θ̂)·f| for each row f whose mean at θ̂ is 0, and whose entries are within ±`sizes`."""
        shares = self.sets.shares[unit, : sizes.shape[1]]
        return deviation(self.sets.radius[unit], np.sqrt(sizes**2 @ shares), sizes.max(axis=1)).value

    def _remainder(self, functional: Functional, second: Floats) -> Floats:
        """Bound the size of `functional` at z, given |z_π| ≤ `second`. ε is N·(first-order part + z_π)."""
        total = np.zeros(len(functional.weights))
        for unit, changes in zip(self.units, self._changes, strict=True):
            sizes = np.empty((len(total), len(changes)))
            for event, change in enumerate(changes):
                rows = functional.weights @ (self.average @ change @ self.resolvent)
                if functional.pairs:
                    rows += change @ self.resolvent
                linear = np.abs(rows @ self._by_state).reshape(len(total), len(self.units), -1)
                moved = (
                    self._moved(k, linear[:, at, self.sets.possible[k]]) for at, k in enumerate(self.units)
                )
                sizes[:, event] = sum(moved) + np.abs(rows) @ second
            total += self._moved(unit, sizes)
        return total

    def first_order(self, functional: Functional) -> Floats:
        """For each target, unit and event, the coefficient of θ − θ̂."""
        summed = (functional.weights @ self._by_state).reshape(
            len(functional.weights), *self._first.shape[1:]
        )
        return summed + self._first if functional.pairs else summed

    def remainder(self, functional: Functional) -> Floats:
        """For each target, the most that the rest can be in size, rounding included."""
        return self._remainder(functional, self._second) + self._rounding

    def bracket(self, middle: Floats, first: Floats, remainder: Floats) -> Bracket:
        """Bracket `middle` + (θ − θ̂)·`first` ± `remainder` over the sets."""
        low, high = middle - remainder, middle + remainder
        for at, unit in enumerate(self.units):
            units = np.full(len(middle), unit)
            low = low - self.sets.largest(-first[:, at], units)[1]
            high = high + self.sets.largest(first[:, at], units)[1]
        return Bracket(low, high)

    @cached_property
    def advantage_terms(self) -> tuple[Floats, Floats, Floats]:
        """The arguments of `bracket` for each pair's true action value less its state's value."""
        layout = self.sets.layout
        contrast = layout.gamma * (self.centre @ self.resolvent) - self.resolvent[layout.pair_state]
        functional = Functional(contrast, pairs=True)
        return self.gains, self.first_order(functional), self.remainder(functional)

    @cached_property
    def advantages(self) -> Bracket:
        """For each pair, its true action value less its state's value."""
        return self.bracket(*self.advantage_terms)

    @cached_property
    def value_terms(self) -> tuple[Floats, Floats, Floats]:
        """The arguments of `bracket` for the value in each state, and last at the start."""
        origin = self.sets.layout.problem.origin
        values = Functional(np.vstack([self.resolvent, origin @ self.resolvent[: len(origin)]]))
        middle = np.append(self.values, origin @ self.values[: len(origin)])
        return middle, self.first_order(values), self.remainder(values)


def is_too_large(sets: EventSets) -> bool:
    """Whether the sums over pairs are left out, so that the bounds are looser."""
    layout, events = sets.layout, sets.shares.shape[1] * len(np.unique(sets.unit))
    work = events * float(layout.n_pairs) * layout.n_states * (layout.n_states + events)
    return is_sparse(layout.problem) or work > _MOST_WORK


class Evaluated(NamedTuple):
    """A policy, and a bracket of its values. Their mean at the start lies within `at_start`."""

    policy: Floats
    values: Bracket
    at_start: tuple[float, float]
    expansion: Expansion | None


def _split(found: Bracket) -> tuple[Bracket, tuple[float, float]]:
    return Bracket(found.low[:-1], found.high[:-1]), (found.low[-1], found.high[-1])


def evaluated(sets: EventSets, policy: Floats, *, expand: bool = True) -> Evaluated:
    """Bracket the values of `policy`: with each pair at its own worst θ, and then with one θ for all."""
    values = narrowed(sets, policy, sets.layout.value_range)
    if not expand or (expansion := Expansion.of(sets, policy, values)) is None:
        return Evaluated(policy, values, _UNBOUNDED, None)
    by_state, at_start = _split(expansion.bracket(*expansion.value_terms))
    return Evaluated(policy, values.within(by_state), at_start, expansion)


def event_regret(sets: EventSets, found: Evaluated) -> tuple[Floats, Floats]:
    """For each state, a bound on the regret D = max_j (A_j + γ·P_j·D) of a policy, and one on v*."""
    layout, (low, high) = sets.layout, found.values
    best = optimistic(sets, floor=layout.value_range.low, cap=layout.value_range.high, guess=high).values
    cap = np.maximum(best - low, 0.0)
    if found.expansion is None:
        return cap, best
    bonus = np.where(found.policy == 1, 0.0, found.expansion.advantages.high)
    regret = optimistic(sets.moves, floor=0.0, cap=cap, bonus=bonus).values
    return regret, np.minimum(best, high + regret)


def event_sensitivity(sets: EventSets, found: Evaluated) -> Floats:
    """For each unit, about how far the regret bound falls as its log n grows by 1. It proves nothing.

    That is the slope of each state's largest advantage, softened as in `sensitivity`, times the state's
    visits.
    """
    by_unit, layout, expansion = np.zeros(len(sets.radius) - 1), sets.layout, found.expansion
    if expansion is None:
        return by_unit
    (gains, first, _), is_rival = expansion.advantage_terms, found.policy < 1
    action_values = np.where(is_rival, expansion.advantages.high, 0.0)
    scale = SOFTNESS * np.maximum(expansion.advantages.high - gains, 1e-200) / 2
    choice = np.exp((action_values - layout.state_max(action_values)[layout.pair_state]) / scale)
    occupancy = layout.problem.origin @ expansion.resolvent[: layout.problem.n_states]
    mass = is_rival * choice * (occupancy / layout.state_sum(choice))[layout.pair_state]
    for at, unit in enumerate(expansion.units):
        by_unit[unit] = mass @ sets.largest(first[:, at], np.full(len(mass), unit))[1] / 2
    return np.maximum(by_unit, 0.0)


def event_difference(
    sets: EventSets, policy: Evaluated, baseline: Evaluated
) -> tuple[Bracket, tuple[float, float]]:
    """Bracket v^π − v^β in each state, and at the start."""
    layout, ours, theirs = sets.layout, policy.expansion, baseline.expansion
    agree = layout.state_sum(np.abs(policy.policy - baseline.policy)) == 0
    if agree.all():
        return Bracket(*np.zeros((2, layout.n_states))), _UNBOUNDED
    known = Bracket(policy.values.low - baseline.values.high, policy.values.high - baseline.values.low)
    if ours is None or theirs is None:
        return known, _UNBOUNDED
    (middle, first, rest), (other_middle, other_first, other_rest) = ours.value_terms, theirs.value_terms
    by_state, at_start = _split(ours.bracket(middle - other_middle, first - other_first, rest + other_rest))
    # The difference is also the value of π for the baseline's advantages, whose mean is 0 where they agree.
    gains = Bracket(*(np.where(agree[layout.pair_state], 0.0, end) for end in theirs.advantages))
    return narrowed(sets.moves, policy.policy, known.within(by_state), gains), at_start

"""Brackets for the value of a policy, and for its improvement on another. Proofs: docs/proofs/values.md.

With q the action values of β, the difference D = v^π − v^β is the value of π for the rewards
A(s) = Σ_a (π − β)(a|s)·q(s, a), which are 0 wherever the two agree. So errors that the policies share cancel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from expdesign.bounds.advantages import linear_spread
from expdesign.bounds.confidence import Confidence
from expdesign.bounds.fixed_points import narrowed
from expdesign.bounds.layout import Bracket, is_sparse, lists_every_pair
from expdesign.bounds.sets import ConfidenceSets
from expdesign.support.arrays import Bools, Floats
from expdesign.support.progress import report

#: How often the errors of the pairs are used to narrow one another.
_PASSES = 3
#: N is taken at no higher discount than this, so that it exists even where the estimated model never ends.
_NEARLY_ONE = 1 - 1e-9
#: Added for rounding, as a share of the size of the terms that are summed.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Ambiguity:
    """For a vector u, a pair's true E[R + γ·u(S′)] is its mean under some q in `sets`, plus an `extra`."""

    sets: ConfidenceSets
    extra: Bracket

    @classmethod
    def of(cls, sets: ConfidenceSets) -> "Ambiguity":
        """The ambiguity set of confidence sets that need no extra reward."""
        return cls(sets, Bracket(*np.zeros((2, sets.layout.n_pairs))))

    @classmethod
    def apart(cls, moves: ConfidenceSets, rewards: ConfidenceSets) -> "Ambiguity":
        """Next states from `moves`, and mean rewards from `rewards`, which hold for the vector 0."""
        rewards, nothing = rewards.valued_outside(0.0, 0.0), np.zeros(moves.layout.n_states)
        extra = Bracket(rewards.lo(nothing), rewards.up(nothing).value)
        return cls(moves.valued_outside(*moves.layout.value_range), extra)

    def values(self, policy: Floats, known: Bracket) -> Bracket:
        """Narrow `known`, which holds a vector u with u = the policy's average of E[R + γ·u(S′)]."""
        return narrowed(self.sets, policy, known, self.extra)

    def backups(self, vector: Bracket, spread: Floats | float = np.inf) -> Bracket:
        """Bracket t_j = E_j[R + γ·u(S′)] − γ·P̂_j·(u − û), for the u in `vector`, whose midpoints are û.

        What is not known about u enters t through (q − p̂)·(u − û) alone, which is of second order.
        `spread` bounds the standard deviation of (u − û)(S′) under each centre, where more is known of it.
        """
        sets, middle, reach = self.sets, vector.middle, vector.reach
        spread = np.minimum(spread, sets.spread(-reach, reach))
        slack = sets.layout.gamma * sets.deviation(-reach, reach, spread).value
        return Bracket(
            self.extra.low + sets.lo(middle) - slack, self.extra.high + sets.up(middle).value + slack
        )


def for_every_vector(confidence: Confidence) -> list[Ambiguity]:
    """The two ambiguity sets that hold however a policy was chosen: whole outcomes, and rewards apart."""
    return [Ambiguity.of(confidence.outcomes), Ambiguity.apart(confidence.moves, confidence.rewards)]


class Side(NamedTuple):
    """A policy, the ambiguity sets that hold for its values, and a bracket of those values."""

    policy: Floats
    ambiguities: Sequence[Ambiguity]
    values: Bracket

    @classmethod
    def of(cls, policy: Floats, ambiguities: Sequence[Ambiguity], known: Bracket) -> "Side":
        """Narrow the `known` values of `policy` by each of `ambiguities` in turn."""
        for ambiguity in ambiguities:
            known = ambiguity.values(policy, known)
        return cls(policy, ambiguities, known)


def difference(policy: Side, baseline: Side, moves: ConfidenceSets, *, follows: bool) -> Bracket:
    """Bracket v^π − v^β in each state: by the two values apart, then from each policy's action values.

    `follows` says that π acts as β does in the states that are not listed or whose actions are unknown.
    Otherwise the two may differ there by the whole range of values.
    """
    layout = moves.layout
    unknown = layout.width * (not (follows or lists_every_pair(layout.problem)))
    if not unknown.any() and np.array_equal(policy.policy, baseline.policy):
        return Bracket(*np.zeros((2, layout.n_states)))
    apart = Bracket(policy.values.low - baseline.values.high, policy.values.high - baseline.values.low)
    forward = _accumulate(policy.policy, baseline, moves, apart, unknown)
    report("improvement", 1, 2)
    return _accumulate(baseline.policy, policy, moves, forward.negated, unknown).negated


def _accumulate(
    policy: Floats, anchor: Side, moves: ConfidenceSets, known: Bracket, unknown: Floats
) -> Bracket:
    """Narrow `known`, the value of `policy` less that of `anchor`, which may gain ±`unknown` off the list."""
    low, high = reduce(Bracket.within, (advantage(each, policy, anchor) for each in anchor.ambiguities))
    layout = moves.layout
    is_unknown, states = layout.unknown_pairs, layout.pair_state
    gains = Bracket(
        *(np.where(is_unknown, far[states], end[states]) for far, end in ((-unknown, low), (unknown, high)))
    )
    outside = Bracket(-unknown, unknown)
    if layout.finite and not unknown.any():
        # Off the list, D averages the D of later periods, for which no next state of this period stands in.
        outside = _ever_after(known, layout.periods)
    return Ambiguity(moves.valued_outside(*outside), gains).values(policy, known)


def _ever_after(known: Bracket, periods: int) -> Bracket:
    """For each state, the range of 0 and of `known` over all states of all later periods."""

    def largest(vector: Floats) -> Floats:
        by_period = np.append(vector.reshape(periods, -1).max(axis=1)[1:], 0.0)
        return np.repeat(np.maximum.accumulate(by_period[::-1])[::-1], len(vector) // periods)

    return Bracket(-largest(-known.low), largest(known.high))


def advantage(ambiguity: Ambiguity, policy: Floats, anchor: Side) -> Bracket:
    """Bracket A = W·q in each state, for W = `policy` less the anchor's, and q the anchor's action values."""
    layout, rows = ambiguity.sets.layout, ambiguity.sets.transitions
    change, backups = layout.averaging(policy - anchor.policy), ambiguity.backups(anchor.values)
    nothing, discount = sparse.csr_array((layout.n_states, layout.n_states)), min(layout.gamma, _NEARLY_ONE)
    resolvent = None if is_sparse(layout.problem) else layout.resolvent(rows.chain(anchor.policy), discount)
    if resolvent is None:
        return _combine(ambiguity, backups, anchor, change, nothing)
    ahead = rows.matrix() @ resolvent
    backups = _narrowed(ambiguity, anchor, backups, resolvent, ahead, (policy > 0) | (anchor.policy > 0))
    plain = _combine(ambiguity, backups, anchor, change, nothing)
    return plain.within(_combine(ambiguity, backups, anchor, change, layout.gamma * (change @ ahead)))


def _combine(
    ambiguity: Ambiguity, backups: Bracket, anchor: Side, change: sparse.csr_array, later: Any
) -> Bracket:
    """Bracket G·q − Z·u = G·t − Z·û + (γ·G·P̂ − Z)·(u − û), for W = `change`, Z = `later` and G = W + Z·β.

    That is A, whatever Z is. Z = γ·W·P̂·N makes the last term vanish. G would have S × J entries, so it is
    held in two parts that share none: those of a state's own pairs, and the rest of Z times β.
    """
    layout, moves, values = ambiguity.sets.layout, ambiguity.sets.transitions.matrix(), anchor.values
    average, diagonal = layout.averaging(anchor.policy), sparse.diags_array(later.diagonal())
    own, others = change + diagonal @ average, later - diagonal
    left = layout.gamma * (own @ moves + others @ (average @ moves)) - later
    middle = own @ backups.middle + others @ (average @ backups.middle) - later @ values.middle
    errors = backups.reach + _ROUNDING * backups.size
    reach = abs(own) @ errors + abs(others) @ (average @ errors) + abs(left) @ values.reach
    reach += _ROUNDING * (abs(later) @ values.size)
    return Bracket(middle - reach, middle + reach)


def _narrowed(
    ambiguity: Ambiguity, anchor: Side, backups: Bracket, resolvent: Floats, ahead: Floats, used: Bools
) -> Bracket:
    """Narrow t with u − û = N·(β·t − û): what a pair's successors share of that error does not move its t."""
    layout = ambiguity.sets.layout
    leak = max(layout.gamma - _NEARLY_ONE, 0.0) * anchor.values.reach.max()
    for _ in range(_PASSES):
        shift = resolvent @ (layout.state_sum(anchor.policy * backups.middle) - anchor.values.middle)
        half = layout.state_sum(anchor.policy * backups.reach) + leak
        spread = linear_spread(ambiguity.sets.transitions, resolvent, ahead, shift, half, used)
        rounding = _ROUNDING * resolvent.sum(axis=1).max() * (np.abs(shift) + resolvent @ half).max()
        backups = ambiguity.backups(anchor.values, spread + rounding)
    return backups

"""Optimistic values over confidence sets, always ending on the safe side.

The operator is (Tv)(s) = clip(max or π-average over the pairs of s of [bonus + up(v)], floor, cap). What is
returned lies above every x with x ≤ Tx. It comes from Newton's method, or from backward induction where the
horizon is finite. A pessimistic value is the mirror image.
"""

from typing import NamedTuple, Protocol

import numpy as np

from expdesign.bounds.layout import Bracket, Layout
from expdesign.bounds.sets import Extreme
from expdesign.model.chains import chain_values
from expdesign.model.elimination import DENSE_STATES
from expdesign.model.iteration import iterate
from expdesign.model.transitions import Transitions
from expdesign.support.arrays import Bools, Floats

_NEWTON_STEPS = 60
#: So many steps may release a state from its cap at will. Later ones wait for convergence, and cannot cycle.
_FREE_STEPS = 8
#: The residual at which to stop, as a share of the largest value.
_TOLERANCE = 1e-11
#: A residual may be off by this share of the largest value.
_ROUNDING = 1e-15
#: At γ = 1, the chance of ending that keeps a Newton step finite.
_LEAK = 1e-12


class Backups(Protocol):
    """Sets of models over which a pair's largest mean can be taken, such as `ConfidenceSets`."""

    @property
    def layout(self) -> Layout:
        """The positions of the states and the pairs."""

    @property
    def mirrored(self) -> "Backups":
        """The same with every reward negated."""

    def backup(self, period: int, following: Floats, used: Bools | None = None) -> Extreme:
        """The largest E[R + γ·v(S′)] of the pairs of one period, where v is `following`."""


class FixedPoint(NamedTuple):
    """Safe `values`; bounds on the `action_values` at them; the pairs taken; the `capped` states."""

    values: Floats
    action_values: Floats
    choice: Floats
    capped: Bools
    extreme: Extreme


def optimistic(
    sets: Backups,
    *,
    floor: Floats | float,
    cap: Floats | float,
    policy: Floats | None = None,
    bonus: Floats | float = 0.0,
    guess: Floats | None = None,
) -> FixedPoint:
    """The largest value that the sets allow, of `policy` (a probability for each pair) or of the best one.

    `floor` and `cap` are finite limits for each state, and the cap must be known to hold. `bonus` is added to
    each pair's reward. The values to start from, `guess`, affect the time and never the safety.
    """
    layout = sets.layout
    cap = np.broadcast_to(cap, layout.n_states)
    floor = np.minimum(floor, cap)
    if layout.finite:
        return _backward_induction(sets, floor, cap, policy, np.broadcast_to(bonus, layout.n_pairs))
    # At γ = 1 only a strict Tv < v proves anything, so each step is paid a little more than it earns.
    margin = 4 * _TOLERANCE * max(np.abs(floor).max(), np.abs(cap).max()) if layout.gamma == 1 else 0.0

    def step(values: Floats) -> FixedPoint:
        extreme = sets.backup(0, values, None if policy is None else policy > 0)
        action_values = extreme.value + bonus + margin
        choice = _greedy(layout, action_values) if policy is None else policy
        updated = layout.state_sum(choice * action_values)
        return FixedPoint(np.clip(updated, floor, cap), action_values, choice, updated >= cap, extreme)

    values = np.clip(np.zeros(layout.n_states) if guess is None else guess, floor, cap)
    last, held = step(values), np.zeros(layout.n_states, np.bool_)
    for count in range(_NEWTON_STEPS):
        residual, tolerance = last.values - values, margin / 4 or _TOLERANCE * np.abs(values).max()
        if np.abs(residual).max() <= tolerance:
            break
        held = last.capped if count < _FREE_STEPS or residual.max() <= tolerance else held | last.capped
        sunk = layout.state_sum(last.choice * last.action_values) < floor
        assert last.extreme.transitions is not None
        chain = damped_chain(
            last.extreme.transitions, last.choice, np.where(held | sunk, 0.0, 1.0), layout.gamma
        )
        change = _solve(chain, np.where(held, cap - values, residual), layout.gamma)
        values = np.clip(values + change, floor, cap)
        last = step(values)
    residual = last.values - values + _ROUNDING * np.abs(values).max()
    rise = safe_rise(float(residual.max()), layout.gamma, margin)
    safe = np.minimum(last.values + rise, cap)
    return last._replace(
        values=safe, action_values=last.action_values + layout.gamma * max((safe - values).max(), 0.0)
    )


def _backward_induction(
    sets: Backups, floor: Floats, cap: Floats, policy: Floats | None, bonus: Floats
) -> FixedPoint:
    """T applied to each period in turn, from the last."""
    layout, problem = sets.layout, sets.layout.problem
    floors, caps, bonuses = map(layout.by_period, (floor, cap, bonus))
    values, extremes = np.zeros((layout.periods + 1, problem.n_states)), list[Extreme]()
    for t in reversed(range(layout.periods)):
        taken = None if policy is None else layout.by_period(policy)[t]
        extreme = sets.backup(t, values[t + 1], None if taken is None else taken > 0)
        action_values = extreme.value + bonuses[t]
        updated = (
            problem.state_max(action_values) if taken is None else problem.state_sum(taken * action_values)
        )
        values[t] = np.clip(
            updated + _ROUNDING * np.abs(updated.clip(floors[t], caps[t])).max(), floors[t], caps[t]
        )
        extremes.append(extreme._replace(transitions=None))
    extreme, safe = Extreme.of_periods(extremes[::-1]), values[:-1].ravel()
    action_values = extreme.value + bonus
    choice = _greedy(layout, action_values) if policy is None else policy
    return FixedPoint(safe, action_values, choice, safe >= cap, extreme)


def narrowed(sets: Backups, policy: Floats, known: Bracket, extra: Bracket | None = None) -> Bracket:
    """Narrow `known`, which holds the value of `policy` in a model within `sets`, with `extra` rewards."""
    (floor, cap), (least, most) = known, extra or (0.0, 0.0)
    low = -optimistic(sets.mirrored, floor=-cap, cap=-floor, policy=policy, bonus=-least).values
    return known.within(
        Bracket(low, optimistic(sets, floor=floor, cap=cap, policy=policy, bonus=most).values)
    )


def safe_rise(residual: float, discount: float, margin: float) -> float:
    """What to add to Tv so that it is an upper bound, given the largest entry of Tv − v.

    Below γ = 1 that is γH times the residual. At γ = 1, where T includes `margin`, a residual under half of
    it shows that the plain operator strictly lowers v; any other shows nothing.
    """
    if discount < 1:
        return max(residual, 0.0) * discount / (1 - discount)
    return margin if residual <= margin / 2 else np.inf


def damped_chain(transitions: Transitions, choice: Floats, going: Floats, discount: float) -> Transitions:
    """The chain of `choice` that leaves each state with the chance `going`, and at γ = 1 surely ends."""
    chain = transitions.chain(choice)
    going = going * (1.0 if discount < 1 else 1 - _LEAK)
    return chain.chain(going)._replace(ending=1 - going + going * chain.ending)


def _greedy(layout: Layout, action_values: Floats) -> Floats:
    """The policy that shares each state equally among its best pairs."""
    best = (action_values == layout.state_max(action_values)[layout.pair_state]).astype(np.float64)
    return best / layout.state_sum(best)[layout.pair_state]


def _solve(chain: Transitions, residual: Floats, discount: float) -> Floats:
    """(I − γP)⁻¹·residual, to the few digits that a Newton step needs."""
    if chain.n_states > DENSE_STATES and discount < 1:
        tolerance = 1e-3 * float(np.abs(residual).max())
        change, _, error = iterate(chain, residual, discount, np.zeros(len(residual)), tolerance, 2000)
        if error <= tolerance:
            return change
    return chain_values(chain, residual, discount)

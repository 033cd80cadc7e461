"""The steps from confidence sets to a regret bound in each state, numbered as in docs/proofs/regret.md.

Q is a model within the sets of the means whose optimal values are the true ones, u the policy's value in Q,
and D_Q = v* − u its regret there. The steps bound D_Q, and carry that over to the true model.
"""

from typing import NamedTuple

import numpy as np

from expdesign.bounds.advantages import Advantages, advantage_bounds
from expdesign.bounds.confidence import Confidence
from expdesign.bounds.fixed_points import FixedPoint, optimistic
from expdesign.bounds.layout import Bracket, Layout, is_sparse
from expdesign.bounds.sets import Deviation, Extreme
from expdesign.support.arrays import Bools, Floats
from expdesign.support.progress import report


class ValueBounds(NamedTuple):
    """Step 1: v* ≤ `best` and −`low` ≤ u ≤ `high`. Lower bounds are kept as they are solved, negated."""

    best: FixedPoint
    low: FixedPoint
    high: FixedPoint


class Transfer(NamedTuple):
    """Step 4: the true regret is at most D_Q + `excess`, which adds up the two deviations along the way."""

    excess: FixedPoint
    outward: Deviation
    inward: Deviation


class Direct(NamedTuple):
    """Step 5: −v^π is at most the `joint` value, on whole outcomes, and that with the rewards `apart`.

    The second is tried only where some next state was seen with several rewards. `rewards` are its bonuses.
    """

    joint: FixedPoint
    apart: FixedPoint | None = None
    rewards: Extreme | None = None

    @property
    def values(self) -> Floats:
        """The smaller of the two, since the first caps the second."""
        return (self.apart or self.joint).values


class Derivation(NamedTuple):
    """What each step found. `regret` is the bound, and the rest tells what it owes to each unit."""

    confidence: Confidence
    policy: Floats
    bracket: ValueBounds
    ahead: Extreme
    advantages: Advantages | None
    advantage: Floats
    inner: FixedPoint
    transfer: Transfer
    direct: Direct
    regret: FixedPoint

    @property
    def values(self) -> Bracket:
        """v^π = u − Z = v* − D with u ≤ v*, so it lies in this bracket. The upper end holds for v* too."""
        low = -self.bracket.low.values - np.minimum(self.transfer.excess.values, self.regret.values)
        return Bracket(np.maximum(low, -self.direct.values), self.bracket.best.values)


def derive(confidence: Confidence, policy: Floats, guess: Floats) -> Derivation:
    """Bound the regret of `policy`, a probability for each pair. `guess` is near the values, to save time."""
    means, layout = confidence.means, confidence.layout
    report("regret bound", 0, 100)
    bracket = _bracket(confidence, policy, guess)
    report("regret bound", 40, 100)
    best, low, high = bracket.best.values, -bracket.low.values, bracket.high.values

    # Step 2: the advantages over the policy in Q.
    ahead, lift = means.up(high), _lift(layout, policy, bracket)
    advantage = ahead.value - low[layout.pair_state]
    advantages = None if is_sparse(layout.problem) else advantage_bounds(confidence, policy, low, high, lift)
    if advantages is not None:
        advantage = np.minimum(advantage, advantages.bound)
    advantage[certain_pairs(layout, policy)] = 0.0

    # Step 3: the regret in Q.
    inner = optimistic(means.moves, floor=0.0, cap=np.maximum(best - low, 0.0), bonus=advantage)
    report("regret bound", 70, 100)
    transfer, direct = carry_over(confidence, policy, inner.values), _direct(confidence, policy, low)
    cap = np.clip(np.minimum(inner.values + transfer.excess.values, best + direct.values), 0.0, layout.width)
    regret = _from_gaps(confidence, policy, inner, cap)
    report("regret bound", 100, 100)
    return Derivation(
        confidence, policy, bracket, ahead, advantages, advantage, inner, transfer, direct, regret
    )


def certain_pairs(layout: Layout, policy: Floats) -> Bools:
    """The pairs with no advantage over the policy: those of the unit that it always takes in their state."""
    taken = layout.state_max(np.where(policy == 1, layout.unit, -1.0))
    return layout.unit == taken[layout.pair_state]


def _bracket(confidence: Confidence, policy: Floats, guess: Floats) -> ValueBounds:
    means, (least, most) = confidence.means, confidence.layout.value_range
    best = optimistic(means, floor=least, cap=most, guess=guess)
    low = optimistic(means.mirrored, floor=-most, cap=-least, policy=policy, guess=-guess)
    high = optimistic(means, floor=least, cap=most, policy=policy, guess=guess)
    return ValueBounds(best, low, high._replace(values=np.minimum(high.values, best.values)))


def _lift(layout: Layout, policy: Floats, bracket: ValueBounds) -> Floats:
    """The most that u gains in one step by being kept above the lowest possible value."""
    return np.maximum(layout.value_range.low + layout.state_sum(policy * bracket.low.action_values), 0.0)


def carry_over(confidence: Confidence, policy: Floats, inner: Floats) -> Transfer:
    """Step 4: Z = D − D_Q obeys Z ≤ γ·P_π·Z + γ·(P − Q)_π·D_Q, where 0 ≤ D_Q ≤ `inner`."""
    means, moves, layout = confidence.means, confidence.moves, confidence.layout
    nothing, width = np.zeros(layout.n_states), layout.width
    outward = moves.deviation(nothing, inner, moves.spread(nothing, inner))
    inward = means.deviation(-inner, nothing, means.spread(nothing, inner))
    recentring = confidence.firsts[layout.unit] * moves.expect(inner)
    bonus = _or_unknown(layout, layout.gamma * (outward.value + recentring + inward.value))
    excess = optimistic(moves.valued_outside(0.0, width), floor=0.0, cap=width, policy=policy, bonus=bonus)
    return Transfer(excess, outward, inward)


def _direct(confidence: Confidence, policy: Floats, guess: Floats) -> Direct:
    """Step 5: the policy's true value, bounded from below without Q."""
    layout, (least, most) = confidence.layout, confidence.layout.value_range
    joint = optimistic(confidence.outcomes.mirrored, floor=-most, cap=-least, policy=policy, guess=-guess)
    if not rewards_vary(confidence):
        return Direct(joint)
    rewards = confidence.rewards.valued_outside(0.0, 0.0).mirrored.up(np.zeros(layout.n_states), policy > 0)
    moves = confidence.moves.valued_outside(least, most).mirrored
    apart = optimistic(moves, floor=-most, cap=joint.values, policy=policy, bonus=rewards.value, guess=-guess)
    return Direct(joint, apart, rewards)


def rewards_vary(confidence: Confidence) -> bool:
    """Whether some unit has shown one next state with several rewards."""
    return len(confidence.means.moves.centre.weight) < len(confidence.means.centre.weight)


def _from_gaps(confidence: Confidence, policy: Floats, inner: FixedPoint, cap: Floats) -> FixedPoint:
    """Step 6: the regret adds up the gaps of the policy's actions, which are 0 where those are told apart."""
    layout = confidence.layout
    moves = confidence.moves.valued_outside(0.0, layout.width)
    gaps = layout.state_max(
        np.where(certain_pairs(layout, policy), 0.0, np.maximum(inner.action_values, 0.0))
    )
    bonus = _or_unknown(layout, gaps[layout.pair_state])
    if layout.problem.closed and not bonus.any() and not layout.finite:
        # At γ = 1, optimal actions make an optimal policy only if it ends, which the cap's absence shows.
        ending = optimistic(moves, floor=0.0, cap=layout.width, policy=policy)
        if layout.gamma < 1 or (ending.values < layout.width).all():
            return ending._replace(values=np.zeros(layout.n_states))
    return optimistic(moves, floor=0.0, cap=cap, policy=policy, bonus=bonus, guess=cap)


def _or_unknown(layout: Layout, bonus: Floats) -> Floats:
    """In a state whose actions nobody knows, everything can be lost."""
    return np.where(layout.unknown_pairs, layout.width[layout.pair_state], bonus)

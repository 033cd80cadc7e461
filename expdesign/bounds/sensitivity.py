"""What the regret bound owes to each unit: g_k ≈ −∂(bound)/∂ log n_k. It guides designs, and proves nothing.

Weight flows backward through the steps of the bound, along the occupancies of their optimistic solutions.
Every maximum is softened, so that a pair which would take over after a modest change has its share.
"""

import numpy as np

from expdesign.bounds.derivation import Derivation, certain_pairs
from expdesign.bounds.fixed_points import FixedPoint, damped_chain
from expdesign.bounds.sets import ConfidenceSets, Deviation
from expdesign.model.chains import chain_occupancy
from expdesign.model.elimination import DENSE_STATES
from expdesign.model.transitions import Indices, Transitions
from expdesign.support.arrays import Floats, kernel

#: A rival counts 1/e as much as the leader if it would draw level after this change in log n.
SOFTNESS = 0.25


def sensitivity(found: Derivation, softness: float = SOFTNESS) -> Floats:
    """g for each unit, in the units of the regret."""
    layout, tape = found.confidence.layout, _Tape(found, softness)
    start, first = found.confidence.start.weights(found.regret.values), np.zeros(layout.n_states)
    if start is None:
        regret = np.where(layout.problem.acting_states, layout.by_period(found.regret.values)[0], 0.0)
        start = tape.leaders(regret, regret.max())
    first[: len(start)] = start
    tape.advantages(tape.inner(tape.outer(first)))
    tape.bracket()
    return np.bincount(layout.unit, np.maximum(tape.by_pair, 0.0), layout.problem.n_units).astype(np.float64)


class _Tape:
    """The backward pass. `best`, `low` and `high` gather the weight on the values of step 1."""

    def __init__(self, found: Derivation, softness: float) -> None:
        self.found, self.softness, self.layout = found, softness, found.confidence.layout
        self.by_pair = np.zeros(self.layout.n_pairs)
        self.best, self.low, self.high = np.zeros((3, self.layout.n_states))
        self.widths = np.maximum(found.bracket.best.values + found.bracket.low.values, 0.0)
        self.certain = certain_pairs(self.layout, found.policy)

    def outer(self, start: Floats) -> Floats:
        """Steps 4 and 5; gives the weight on the inner regret. Step 6 gains too little to follow."""
        found, confidence, discount = self.found, self.found.confidence, self.layout.gamma
        inner, transfer = found.inner.values, found.transfer
        carried, direct = inner + transfer.excess.values, found.bracket.best.values + found.direct.values
        share = self._prefer(carried, direct, np.minimum(carried, direct))
        self.best += start * (1 - share)
        self._direct(start * (1 - share))
        moves = confidence.moves.valued_outside(0.0, self.layout.width)
        mass = discount * self._follow(moves, transfer.excess, start * share, transfer.excess.values)[0]
        nothing = np.zeros(len(inner))
        outward, _ = self._deviation(confidence.moves, transfer.outward, mass, nothing, inner, inner)
        _, inward = self._deviation(confidence.means, transfer.inward, mass, -inner, nothing, inner)
        return start * share + outward + inward

    def _direct(self, weight: Floats) -> None:
        confidence, (joint, apart, rewards) = self.found.confidence, self.found.direct
        if apart is not None and rewards is not None:
            moves = confidence.moves.valued_outside(*self.layout.value_range).mirrored
            mass = self._follow(moves, apart, weight * ~apart.capped, self.widths)[0]
            self.by_pair += mass * rewards.slope
            weight = weight * apart.capped
        self._follow(confidence.outcomes.mirrored, joint, weight, self.widths)

    def inner(self, weight: Floats) -> Floats:
        """Step 3; gives the weight on each pair's advantage."""
        found, layout = self.found, self.layout
        estimate = found.ahead.mean - found.bracket.high.values[layout.pair_state]
        if found.advantages is not None:
            estimate = found.advantages.estimate
        scale = np.where(self.certain, 0.0, np.abs(found.advantage - estimate) / 2)
        choice = self._choose(found.inner.action_values, scale + found.inner.extreme.slope)
        free = layout.state_max(found.inner.action_values)
        share = self._prefer(free, self.widths, self.widths / 4)
        mass, stopped = self._follow(
            found.confidence.means.moves, found.inner, weight, found.inner.values, choice, share
        )
        self.best += stopped
        self.low += stopped
        return np.where(self.certain, 0.0, mass)

    def advantages(self, mass: Floats) -> None:
        """Step 2."""
        found, layout, dense = self.found, self.layout, self.found.advantages
        means = found.confidence.means
        plain = mass if dense is None else mass * (found.advantage < dense.bound)
        self.by_pair += plain * self._slope(means, found.ahead.slope)
        ahead = means.attaining(found.ahead, found.bracket.high.values, plain > 0)
        self.high += layout.gamma * (plain @ ahead.matrix())
        self.low += layout.state_sum(plain)
        if dense is None:
            return
        mass = mass - plain
        rows = np.flatnonzero(mass > 1e-6 * mass.max())
        contrast = dense.contrast[rows]
        signed, size = mass[rows] @ contrast, mass[rows] @ np.abs(contrast)
        rise = dense.own * mass + found.policy * ((size + signed) / 2)[layout.pair_state]
        fall = found.policy * ((size - signed) / 2)[layout.pair_state]
        self.by_pair += rise * self._slope(means, dense.rise.slope) + fall * self._slope(
            means, dense.fall.slope
        )
        low, high = -found.bracket.low.values - dense.values, found.bracket.high.values - dense.values
        on_high, on_low = self._deviation(means, dense.rise.deviation, layout.gamma * rise, low, high, high)
        self.high += on_high
        self.low += on_low
        on_low, on_high = self._deviation(means, dense.fall.deviation, layout.gamma * fall, -high, -low, -low)
        self.high += on_high
        self.low += on_low

    def bracket(self) -> None:
        """Step 1."""
        means, (best, low, high) = self.found.confidence.means, self.found.bracket
        choice = self._choose(best.action_values, self._slope(means, best.extreme.slope))
        self._follow(means, best, self.best, self.widths, choice)
        self._follow(means.mirrored, low, self.low, self.widths)
        self._follow(means, high, self.high, self.widths)

    def leaders(self, values: Floats, scale: Floats | float) -> Floats:
        """A soft argmax along the last axis: weights that sum to 1."""
        behind = values.max(axis=-1, keepdims=True) - values
        weights = np.exp(-behind / np.maximum(self.softness * scale / 2, 1e-300))
        return weights / weights.sum(axis=-1, keepdims=True)

    def _prefer(self, first: Floats, second: Floats, scale: Floats) -> Floats:
        """A soft indicator of first < second."""
        return (1 + np.tanh((second - first) / np.maximum(self.softness * scale, 1e-200))) / 2

    def _choose(self, action_values: Floats, scale: Floats) -> Floats:
        """A soft argmax in each state, where `scale` is how far each value moves with log n."""
        layout, owner = self.layout, self.layout.pair_state
        behind = layout.state_max(action_values)[owner] - action_values
        scale = scale + layout.state_max(np.where(behind == 0, scale, 0.0))[owner]
        weights = np.exp(-behind / np.maximum(self.softness * scale, 1e-200))
        return weights / layout.state_sum(weights)[owner]

    def _slope(self, sets: ConfidenceSets, slope: Floats) -> Floats:
        """A set that holds everything has no slope, and yet owes its whole width to the lack of samples."""
        return np.where(
            sets.pair_radius > 3, np.maximum(slope, self.layout.width[self.layout.pair_state]), slope
        )

    def _follow(
        self,
        sets: ConfidenceSets,
        solved: FixedPoint,
        weight: Floats,
        scale: Floats,
        choice: Floats | None = None,
        going: Floats | float = 1.0,
    ) -> tuple[Floats, Floats]:
        """Charge the radii along a solution's occupancy measure; give that measure, and what stops."""
        layout = self.layout
        if not weight.any():
            return np.zeros(layout.n_pairs), weight
        choice = solved.choice if choice is None else choice
        rows = sets.attaining(solved.extreme, solved.values, choice > 1e-6)
        # What goes to the best of all states is shared among the states that are nearly as good.
        unseen, chances = rows.offsets[1:] - 1, rows.probability.copy()
        leak = chances[unseen] * (rows.next_state[unseen] == np.argmax(solved.values))
        chances[unseen] -= leak
        rows = rows._replace(probability=chances, ending=rows.ending + leak)
        chain = damped_chain(rows, choice, np.broadcast_to(going, layout.n_states), layout.gamma)
        occupancy = _occupancy(chain, weight, layout.gamma)
        leaks = layout.gamma * going * layout.state_sum(choice * leak)
        if occupancy @ leaks > 1e-4 * weight.sum():
            again = _occupancy(chain, self.leaders(solved.values, scale), layout.gamma)
            occupancy += again * (occupancy @ leaks) / max(1 - float(again @ leaks), 1e-6)
        mass = choice * (occupancy * going)[layout.pair_state]
        self.by_pair += mass * self._slope(sets, solved.extreme.slope)
        return mass, occupancy * (1 - going)

    def _deviation(
        self, sets: ConfidenceSets, found: Deviation, mass: Floats, low: Floats, high: Floats, peaks: Floats
    ) -> tuple[Floats, Floats]:
        """Charge the radii of a deviation; give the weight on its upper and on its lower vector.

        The weight of outcomes never seen goes to the next states at which `peaks` is highest.
        """
        self.by_pair += mass * (found.value - found.root / 2)
        width, linear = np.maximum(high - low, 0.0), mass * np.minimum(sets.pair_radius, 1.0)
        both = width * sets.arrivals(mass * found.root / np.maximum(sets.expect(width**2), 1e-200))
        following = self.layout.following(peaks)
        leaders = self.leaders(following, following.max(axis=1, keepdims=True))
        unseen = self.layout.arriving(self.layout.by_period(linear).sum(axis=1, keepdims=True) * leaders)
        return both + unseen, both + sets.arrivals(linear)


def _occupancy(chain: Transitions, start: Floats, discount: float) -> Floats:
    """The occupancy measure from `start`, to the three digits that a design needs."""
    if chain.n_states > DENSE_STATES:
        occupancy, finished = _push(*chain[1:4], discount, start.copy())
        if finished:
            return occupancy
    return chain_occupancy(chain, start, discount)


@kernel
def _push(
    offsets: Indices, state: Indices, chance: Floats, discount: float, left: Floats
) -> tuple[Floats, bool]:
    """Pass on what is `left` in each state, sweeping back and forth, until little remains."""
    size = len(left)
    occupancy, total = np.zeros(size), left.sum()
    for sweep in range(1000):
        for step in range(size):
            s = size - 1 - step if sweep % 2 else step
            if left[s] > 1e-6 * total / size:
                amount, left[s] = left[s], 0.0
                occupancy[s] += amount
                for k in range(offsets[s], offsets[s + 1]):
                    left[state[k]] += discount * chance[k] * amount
        if left.sum() <= 1e-3 * total:
            return occupancy, True
    return occupancy, False

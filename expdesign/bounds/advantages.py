"""How much better than a policy each pair can be, in any model within the confidence sets.

Let u be the policy's value in such a model, v̂ its value at the centres, and e = (q − p̂)·X(u) each pair's
error. Then u = v̂ + N·e_π with N = (I − γP̂_π)⁻¹, and the advantage of pair j in state s is

    Â_j + e_j + K_j·e_π,   K_j = γ·P̂_j·N − N[s].

An error that both actions lead to cancels in K, and those that remain cannot all be at their worst at once.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from expdesign.bounds.confidence import Confidence
from expdesign.bounds.layout import Layout
from expdesign.bounds.sets import Deviation, Extreme
from expdesign.model.transitions import Indices, Transitions
from expdesign.support.arrays import Bools, Floats, kernel, light_kernel

#: How often the errors of the policy's own pairs are used to narrow one another.
_PASSES = 2
#: Added for rounding, as a share of the largest value, for each step of the longest episode.
_ROUNDING = 1e-14
_BLOCK = 15_000


class ErrorBound(NamedTuple):
    """A bound on one side of each pair's error; η·∂/∂η of its first-order part; and its second-order part."""

    value: Floats
    slope: Floats
    deviation: Deviation


class Advantages(NamedTuple):
    """An upper bound for each pair, and its parts: v̂, Â, and the errors upward and downward.

    `own` and `contrast` are the coefficients of e_j and of e_π: 1 and K, but for what pools move between
    them.
    """

    bound: Floats
    values: Floats
    estimate: Floats
    rise: ErrorBound
    fall: ErrorBound
    own: Floats
    contrast: Floats


def advantage_bounds(
    confidence: Confidence, policy: Floats, low: Floats, high: Floats, lift: Floats
) -> Advantages | None:
    """Bound the advantages over `policy`, whose value lies between `low` and `high`.

    `lift` is the most that the declared range of returns can add to that value in one step. The answer is
    None where the policy does not end at the centres, or hardly does.
    """
    sets, layout, discount = confidence.means, confidence.layout, confidence.layout.gamma
    resolvent = layout.resolvent(sets.transitions.chain(policy), discount)
    if resolvent is None:
        return None
    ahead = sets.transitions.matrix() @ resolvent
    rewards = sets.centre.pair_sum(sets.centre.weight * sets.centre.reward)[layout.unit]
    values = resolvent @ layout.state_sum(policy * rewards)
    upward, downward = sets.up(values), sets.mirrored.up(-values)
    low, high = low - values, high - values

    def errors(spread: Floats) -> tuple[ErrorBound, ErrorBound, Floats, Floats]:
        """Both sides of e, and the middle and the half-width of e_π."""
        rise = _error(upward, sets.deviation(low, high, spread), discount)
        fall = _error(downward, sets.deviation(-high, -low, spread), discount)
        above, below = layout.state_sum(policy * rise.value), layout.state_sum(policy * fall.value)
        return rise, fall, (above - below) / 2, (above + below) / 2

    spread = sets.spread(low, high)
    rise, fall, middle, half = errors(spread)
    for used in [policy > 0] * _PASSES + [np.ones(layout.n_pairs, np.bool_)]:
        shift = resolvent @ (middle + lift / 2)
        narrowed = linear_spread(sets.transitions, resolvent, ahead, shift, half + lift / 2, used)
        spread = np.minimum(spread, narrowed)
        rise, fall, middle, half = errors(spread)
    contrast = ahead  # In place, since it has J × S entries.
    for rows in _blocks(contrast):
        contrast[rows] *= discount
        contrast[rows] -= resolvent[layout.pair_state[rows]]
    estimate, own = upward.mean - values[layout.pair_state], np.ones(layout.n_pairs)
    rounding = _ROUNDING * np.abs(upward.value).max() * np.abs(resolvent).sum(axis=1).max()
    bound = estimate + rounding + np.maximum(contrast[:, lift > 0], 0.0) @ lift[lift > 0]
    if layout.problem.link.pooled:
        own, contrast = merged_by_unit(layout, policy, contrast)
    widths = np.concatenate([np.abs(contrast[rows]) @ half for rows in _blocks(contrast)])
    bound += own * rise.value + contrast @ middle + widths
    found = Advantages(bound, values, estimate, rise, fall, own, contrast)
    return found._replace(bound=bound - joint_saving(confidence, policy, found))


def _blocks(matrix: Floats) -> list[slice]:
    """Runs of rows that fit in the processor's cache, so that several passes over them read memory once."""
    step = max(_BLOCK // matrix.shape[1], 1)
    return [slice(first, first + step) for first in range(0, len(matrix), step)]


def _error(extreme: Extreme, moved: Deviation, discount: float) -> ErrorBound:
    return ErrorBound(extreme.value - extreme.mean + discount * moved.value, extreme.slope, moved)


def merged_by_unit(layout: Layout, policy: Floats, contrast: Floats) -> tuple[Floats, Floats]:
    """The coefficients of e_j and e_π, with those of one unit in one period added up: they have one error.

    Of the states in which the policy always takes a unit, the first gets the whole coefficient.
    """
    lead, states = layout.likeliest(policy), np.arange(layout.n_states)
    group = np.unique(
        np.arange(layout.n_pairs) // layout.problem.n_pairs + layout.periods * layout.unit,
        return_inverse=True,
    )[1]
    certain, first = np.flatnonzero(policy[lead] == 1), np.full(group.max() + 1, layout.n_states)
    np.minimum.at(first, group[lead[certain]], certain)
    target = np.where(policy[lead] == 1, first[group[lead]], states)
    merged = contrast @ sparse.csr_array((np.ones(len(states)), (states, target)), shape=(len(states),) * 2)
    is_taken = first[group] < layout.n_states
    merged[is_taken, first[group[is_taken]]] += 1
    return np.where(is_taken, 0.0, 1.0), merged


def joint_saving(confidence: Confidence, policy: Floats, found: Advantages) -> Floats | float:
    """What each advantage gains because few of its units can need their whole radius.

    A unit's error falls by at least c for each nat that it leaves unused, as it is concave in the radius. The
    least saving pairs the largest c with the smallest rebate. Each state counts by its likeliest pair, and no
    unit may count twice: with pools, only the merged coefficients do.
    """
    if confidence.rebates is None:
        return 0.0
    layout, contrast = confidence.layout, found.contrast
    nats, lead = confidence.thresholds[layout.unit], layout.likeliest(policy)
    up, down = (
        (side.slope + layout.gamma * side.deviation.slope) / nats for side in (found.rise, found.fall)
    )
    counted = (policy == 1) * 1.0 if layout.problem.link.pooled else policy
    own, rising, falling = (
        np.where(policy > 0, 0.0, found.own * up),
        (counted * up)[lead],
        (counted * down)[lead],
    )
    rebates, savings = confidence.rebates[::-1].copy(), np.empty(layout.n_pairs)
    for rows in _blocks(contrast):
        block = contrast[rows]
        rates = np.empty((len(block), layout.n_states + 1))
        rates[:, 0] = own[rows]
        np.multiply(block, np.where(block > 0, rising, -falling), out=rates[:, 1:])
        rates.sort(axis=1)
        savings[rows] = rates @ rebates
    return np.maximum(savings, 0.0)


def linear_spread(
    transitions: Transitions, resolvent: Floats, ahead: Floats, shift: Floats, half: Floats, used: Bools
) -> Floats:
    """The most that the standard deviation of (shift + N·e)(S′) can be, for |e| ≤ half; 0 at the end.

    It is infinite for the rows that are not `used`.
    """
    spreads = np.full(len(used), np.inf)
    _linear_spread(*transitions[1:], resolvent, ahead, shift, half, used, np.zeros(len(half)), spreads)
    return np.sqrt(spreads)


@light_kernel
def _linear_spread(
    offsets: Indices,
    state: Indices,
    chance: Floats,
    ending: Floats,
    resolvent: Floats,
    ahead: Floats,
    shift: Floats,
    half: Floats,
    used: Bools,
    zeros: Floats,
    variances: Floats,
) -> None:
    for j in range(len(used)):
        if not used[j]:
            continue
        mean = 0.0
        for k in range(offsets[j], offsets[j + 1]):
            mean += chance[k] * shift[state[k]]
        reach = abs(mean) + _distance(zeros, ahead[j], half) if ending[j] > 0 else 0.0
        total = ending[j] * (reach * reach)
        for k in range(offsets[j], offsets[j + 1]):
            reach = abs(shift[state[k]] - mean) + _distance(resolvent[state[k]], ahead[j], half)
            total += chance[k] * (reach * reach)
        variances[j] = total


@kernel
def _distance(row: Floats, centre: Floats, weights: Floats) -> float:
    """Σ weights·|row − centre|, in two sums that the processor can work on at once."""
    even = odd = 0.0
    for t in range(len(row) // 2):
        even += weights[2 * t] * abs(row[2 * t] - centre[2 * t])
        odd += weights[2 * t + 1] * abs(row[2 * t + 1] - centre[2 * t + 1])
    return even + odd + len(row) % 2 * weights[-1] * abs(row[-1] - centre[-1])

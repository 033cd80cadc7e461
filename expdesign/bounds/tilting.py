"""The largest mean over the distributions within a Kullback-Leibler divergence of a centre.

With z = x_max − X ≥ 0, the largest E_q X over KL(p̂ ‖ q) ≤ η is the least, over ν ≥ 0, of

    x_max + ν − exp(Ê log(ν + z) − η).

Every ν gives an upper bound, so an unfinished search is safe. The best q is p̂ tilted by 1/(ν + z), and
what that leaves over goes to the best possible outcome.
"""

import math

import numpy as np

from expdesign.model.transitions import Indices, Transitions
from expdesign.support.arrays import Bools, Floats, Ints, kernel

_SEARCH_STEPS = 40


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
    rows, gap = Transitions.blank(offsets, size, len(state) + size), np.empty(np.diff(offsets).max(initial=0))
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

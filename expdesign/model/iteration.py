"""Modified policy iteration: the fast path of solving and evaluating, for γ < 1.

With d = Tv − v, the optimal values lie in Tv + γH·[min d, max d] (MacQueen), where the end counts as a state
with d = 0. The greedy policy is then within γH·(max d − min d) of optimal, which is the error returned.
"""

from typing import Any

import numpy as np

from expdesign.model.elimination import DENSE_STATES, eliminate, scratch_for
from expdesign.model.transitions import Indices, Transitions
from expdesign.support.arrays import Floats, Ints, kernel

#: A sweep that leaves more than this share of the residual is slow, as on grids and chains.
_SLOW = 0.8
_SWEEPS_PER_POLICY = 24
#: On a small model, sweeps only find the policy, and elimination finds its values.
_FEW_SWEEPS = 8
#: What rounding leaves of the span, as a share of the values.
_ROUNDING = 4e-15


def iterate(
    transitions: Transitions, rewards: Floats, discount: float, guess: Floats, tolerance: float, sweeps: int
) -> tuple[Floats, Ints, float]:
    """Sweep until the error is within `tolerance`, or `sweeps` times; give values, greedy rows and error."""
    size, room = len(guess), len(transitions.next_state)
    values, rows = guess.copy(), np.zeros(size, np.int64)
    scratch: tuple[Any, ...] = (
        *(np.empty(size), np.empty(size), np.full(size, -1)),
        *(np.zeros(size + 1, np.uint32), np.zeros(size, np.uint32)),
        *(np.empty(room, np.uint32), np.empty(room)),
    )
    # From values of 0, the first step comes out the same with empty rows, and is spared a pass over P.
    read = transitions.offsets if np.count_nonzero(guess) else np.zeros(len(transitions.offsets), np.uint32)
    given = (*transitions, rewards, discount, tolerance)
    error, sweeps = _iterate(*given, sweeps, False, values, rows, read, *scratch)
    # Elimination is called from here, since the kernel would take much longer to compile with it inside.
    while error == -1:
        values = rewards[rows]
        eliminate(rows, *transitions[1:], discount, values, False, scratch_for(size))
        error, sweeps = _iterate(*given, sweeps, True, values, rows, transitions.offsets, *scratch)
    return values, rows, error


def improve(
    transitions: Transitions, rewards: Floats, discount: float, values: Floats
) -> tuple[Floats, Ints]:
    """One Bellman step: Tv, and in each state the first row that attains it."""
    best, rows = np.empty(len(values)), np.empty(len(values), np.int64)
    _improve(*transitions[:4], rewards, discount, values, best, rows)
    return best, rows


@kernel
def _improve(
    state_offsets: Ints,
    offsets: Indices,
    state: Indices,
    chance: Floats,
    rewards: Floats,
    discount: float,
    values: Floats,
    best: Floats,
    rows: Ints,
) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for s in range(len(best)):
        top, row = -np.inf, np.uint64(state_offsets[s])
        for index in range(state_offsets[s], state_offsets[s + 1]):
            j, total = np.uint64(index), 0.0
            for k in range(offsets[j], offsets[j + np.uint64(1)]):
                total += chance[k] * values[state[k]]
            total = rewards[j] + discount * total
            if total > top:
                top, row = total, j
        best[s], rows[s] = top, row
        low, high = min(low, top - values[s]), max(high, top - values[s])
    return low, high


@kernel
def _sweep(
    first: Indices,
    last: Indices,
    state: Indices,
    chance: Floats,
    gain: Floats,
    old: Floats,
    new: Floats,
    backward: bool,
) -> tuple[float, float]:
    """new = gain + chance·old. Where `old` is `new`, this is a Gauss-Seidel sweep."""
    low, high = np.inf, -np.inf
    for step in range(len(gain)):
        s = np.uint64(len(gain) - 1 - step if backward else step)
        total = gain[s]
        for k in range(first[s], last[s]):
            total += chance[k] * old[state[k]]
        low, high = min(low, total - old[s]), max(high, total - old[s])
        new[s] = total
    return low, high


@kernel
def _iterate(
    state_offsets: Ints,
    offsets: Indices,
    state: Indices,
    chance: Floats,
    ending: Floats,
    rewards: Floats,
    discount: float,
    tolerance: float,
    sweeps: int,
    resumed: bool,
    answer: Floats,
    rows: Ints,
    read: Indices,
    spare: Floats,
    gain: Floats,
    copied: Ints,
    first: Indices,
    last: Indices,
    own_state: Indices,
    own_chance: Floats,
) -> tuple[float, int]:
    """Improve `answer` and fill `rows`. Return the error, and the sweeps that are left.

    An error of −1 asks for the exact values of `rows`, and to be `resumed` from those. The arrays after
    `read` are scratch.
    """
    values, size, reach = answer, len(answer), discount / (1 - discount)
    ends = False
    # The greedy rows are copied side by side, where sweeps read them fastest: state s has first[s]:last[s],
    # with room for its longest row.
    for s in range(size):
        longest = np.int64(0)
        for j in range(state_offsets[s], state_offsets[s + 1]):
            ends |= ending[j] > 0
            longest = max(longest, np.int64(offsets[j + 1] - offsets[j]))
        first[s + 1] = first[s] + longest
    # Plain sweeps shrink the span at the chain's mixing rate, which is fast on well-connected models.
    # Where they are slow, or the end pins the span to 0, sweeps in place carry values further.
    in_place = ends or resumed
    while True:
        low, high = _improve(state_offsets, read, state, chance, rewards, discount, values, spare, rows)
        values, spare, read = spare, values, offsets
        if ends:
            low, high = min(low, 0.0), max(high, 0.0)
        sweeps -= 1
        if reach * (high - low) <= tolerance or sweeps <= 0:
            for s in range(size):
                answer[s] = values[s] + (0.0 if ends else reach * (low + high) / 2)
            return reach * (high - low), sweeps

        # Plain sweeps do not notice a constant, and one this large would keep the span from its goal.
        if not in_place and _ROUNDING * abs(values[0]) * reach > tolerance:
            constant = values[0]
            for s in range(size):
                values[s] -= constant

        changed = 0
        for s in range(size):
            if rows[s] != copied[s]:
                copied[s] = j = rows[s]
                changed, used, stay = changed + 1, np.int64(first[s]), 0.0
                for k in range(offsets[j], offsets[j + 1]):
                    if in_place and state[k] == s:
                        stay += discount * chance[k]
                    else:
                        own_state[used], own_chance[used] = state[k], discount * chance[k]
                        used += 1
                if stay > 0:  # Solve for the state's own value.
                    for k in range(first[s], used):
                        own_chance[k] /= 1 - stay
                gain[s], last[s] = rewards[j] / (1 - stay), used

        # The less the policy moves, the more its own values are worth refining.
        span = high - low
        goal = max(span * changed / size / (64 if in_place else 2), tolerance / reach / 2)
        slow, can_eliminate = 0, in_place and size <= DENSE_STATES
        for step in range(_FEW_SWEEPS if can_eliminate else _SWEEPS_PER_POLICY * (1 if changed else 8)):
            sweeps -= 1
            target, backward = values if in_place else spare, in_place and step % 2 == 1
            low, high = _sweep(first, last, own_state, own_chance, gain, values, target, backward)
            if in_place:
                span = max(high, 0.0) - min(low, 0.0)
            else:
                values, spare = spare, values
                slow, span = slow + (high - low > _SLOW * span), high - low
            if span <= goal or sweeps <= 0:
                break
        if can_eliminate and not changed and span > goal:
            return -1.0, sweeps - 2 * _SWEEPS_PER_POLICY
        if slow > _SWEEPS_PER_POLICY // 2:
            in_place = True
            for s in range(size):
                values[s], copied[s] = values[s] + reach * low, -1

"""Optimal values and a policy's values, for any rewards on given transitions. Never silently unconverged.

A finite horizon takes one sweep over the transitions for each period, and keeps one vector a period.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from expdesign.model.chains import PRECISION, advantages, chain_occupancy, chain_values, is_far_sighted
from expdesign.model.elimination import DENSE_STATES
from expdesign.model.endings import (
    EndlessError,
    reaching,
    recurrent_states,
    safe_rows,
    stopped_at,
    without_traps,
)
from expdesign.model.iteration import improve, iterate
from expdesign.model.transitions import Transitions, average
from expdesign.support.arrays import Floats, Ints
from expdesign.support.errors import ExpdesignError

#: Sweeps before exact policy iteration takes over, for small and for large models.
_SWEEPS_SMALL, _SWEEPS_LARGE = 250, 5000
_DEEPEST = 256
#: Each level of `_magnified` looks at this share of the last one's values. The digits are odd on purpose: a
#: round value should not lie between two steps of the grid.
_MAGNIFIED = 1.2345e-5

#: Gives a period's transitions and the mean reward of each pair in it.
Stages: TypeAlias = Callable[[int], tuple[Transitions, Floats]]


class Optimum(NamedTuple):
    """Optimal values, an optimal row for each state, and how far both may be off, rounding apart.

    At γ = 1 there is no contraction to bound the error with, and `error` is the Bellman residual.
    """

    values: Floats
    rows: Ints
    error: float


def one_hot(rows: Ints, size: int) -> Floats:
    """The probabilities of the policy that takes `rows`, which are (S,) or (T, S)."""
    policy = np.zeros((*rows.shape[:-1], size))
    policy[rows if rows.ndim == 1 else (np.arange(len(rows))[:, None], rows)] = 1.0
    return policy


def policy_values(transitions: Transitions, rewards: Floats, discount: float, policy: Floats) -> Floats:
    """v^π = (I − γP_π)⁻¹·r_π. At γ = 1, a loop that only loses is worth −∞, and one that pays is an error."""
    chain = transitions.chain(policy)
    earned = average(transitions.state_offsets, policy, rewards)
    if discount < 1:
        return chain_values(chain, earned, discount)
    looping = recurrent_states(chain)
    if (paying := looping & (earned > 0)).any():
        raise EndlessError("a loop that never ends pays rewards for ever", np.flatnonzero(paying))
    values = chain_values(stopped_at(chain, looping), np.where(looping, 0.0, earned), discount)
    if (losing := looping & (earned < 0)).any():
        values[reaching(chain, losing)] = -np.inf
    return values


def policy_occupancy(transitions: Transitions, discount: float, policy: Floats, start: Floats) -> Floats:
    """d^π: the discounted uses of each row from `start`. At γ = 1, entering an endless loop counts once."""
    chain = transitions.chain(policy)
    if discount == 1:
        chain = stopped_at(chain, recurrent_states(chain))
    return np.maximum(chain_occupancy(chain, start, discount), 0.0)[transitions.row_states()] * policy


def backward_induction(
    stage: Stages, periods: int, discount: float, policy: Floats | None = None
) -> tuple[Floats, Ints]:
    """Solve v_t = max_a (r_t + γ·P_t·v_{t+1}) from v_T = 0, or take the mean under a policy for the maximum.

    `policy` is (T, J). The values and the first optimal pairs are (T, S); with a policy there are no pairs.
    Rewards of −∞ are as in `optimise`. See Puterman, *Markov Decision Processes* (1994), section 4.5.
    """
    size = stage(0)[0].n_states
    values = np.zeros((periods + 1, size))
    pairs = np.empty((periods if policy is None else 0, size), np.int64)
    for t in reversed(range(periods)):
        transitions, rewards = stage(t)
        if policy is None:
            values[t], pairs[t] = improve(transitions, rewards, discount, values[t + 1])
        else:
            action_values = rewards + discount * transitions.expect(values[t + 1])
            values[t] = average(transitions.state_offsets, policy[t], action_values)
    return values[:-1], pairs


def period_occupancy(stage: Stages, discount: float, policy: Floats, start: Floats) -> Floats:
    """γ^t times the chance of being in each state in period t, (T, S), under `policy` from `start`."""
    occupancy, owner = np.empty((len(policy), len(start))), stage(0)[0].row_states()
    occupancy[0] = start
    for t in range(len(policy) - 1):
        transitions = stage(t)[0]
        mass = np.repeat(occupancy[t, owner] * policy[t], np.diff(transitions.offsets))
        arrivals = np.bincount(transitions.next_state, mass * transitions.probability, len(start))
        occupancy[t + 1] = discount * arrivals
    return occupancy


def optimise(
    transitions: Transitions,
    rewards: Floats,
    discount: float,
    *,
    tolerance: float | None = None,
    guess: Floats | None = None,
) -> Optimum:
    """Solve v = max_a (r + γPv). A row of reward −∞ is ruled out; every state needs another.

    The default `tolerance` is near the limit of double precision. Where sweeps do not reach it, exact policy
    iteration finishes the job, and stops once rounding is all that is left.
    """
    if discount == 1:
        return _iterate_policies(transitions, rewards, discount, safe_rows(transitions, rewards))
    if tolerance is None:
        if is_far_sighted(discount):
            greedy = improve(transitions, rewards, 0.0, np.zeros(transitions.n_states))[1]
            return _iterate_policies(transitions, rewards, discount, greedy)
        best = np.maximum.reduceat(rewards, transitions.state_offsets[:-1])
        tolerance = PRECISION * float(np.abs(best).max()) / (1 - discount)
    size = transitions.n_states
    sweeps = _SWEEPS_SMALL if size <= DENSE_STATES else min(_SWEEPS_LARGE, 2 * size)
    start = np.zeros(size) if guess is None else guess
    values, rows, error = iterate(transitions, rewards, discount, start, tolerance, sweeps)
    if error <= tolerance:
        return Optimum(values, rows, error)
    return _iterate_policies(transitions, rewards, discount, rows)


def optimise_fully(
    transitions: Transitions, rewards: Floats, discount: float, *, tolerance: float | None = None
) -> Optimum:
    """Like `optimise`, with the further care that a known model's answer needs when γ is 1 or near it.

    A state from which every policy may lose for ever is worth −∞, and is no error. And a gain is found even
    where it is too small to show in one step, because it adds up over an astronomically long episode.
    """
    if not is_far_sighted(discount):
        return optimise(transitions, rewards, discount, tolerance=tolerance)
    traps = np.zeros(transitions.n_states, np.bool_)
    if discount == 1:
        transitions, rewards, traps = without_traps(transitions, rewards)
    best = optimise(transitions, rewards, discount)
    while _has_faint_steps(transitions, best.values):
        rows = _magnified(transitions, rewards, discount, best)
        values = policy_values(transitions, rewards, discount, one_hot(rows, len(rewards)))
        if not (values - best.values).sum() > 1e-9 * np.abs(best.values).max():
            break
        best = _iterate_policies(transitions, rewards, discount, rows)
    return best._replace(values=np.where(traps, -np.inf, best.values))


def _has_faint_steps(transitions: Transitions, values: Floats) -> bool:
    """Whether some chance, or some difference between neighbours' values, is tiny and yet no rounding.

    A gain that is lost in rounding comes from a tiny chance, or from a product of chances that passes through
    this window on its way down.
    """
    chances = np.append(transitions.probability, transitions.ending)
    own = np.repeat(values[transitions.row_states()], np.diff(transitions.offsets))
    steps, scale = np.abs(values[transitions.next_state] - own), np.abs(values).max()
    return bool(
        ((chances > 0) & (chances < 1e-5)).any() or ((steps > 1e-13 * scale) & (steps < 1e-7 * scale)).any()
    )


def _magnified(transitions: Transitions, rewards: Floats, discount: float, best: Optimum) -> Ints:
    """The rows that policy iteration takes when it looks ever closer at the rows that seem tied.

    Shaping by a potential Φ, r′ = r + γPΦ − Φ, keeps the optimal policies and leaves the values v − Φ (Ng,
    Harada and Russell, 1999). With v rounded to a grid as Φ, what is left has digits to spare.
    """
    values, rows, _ = best
    while (step := _MAGNIFIED * np.abs(values).max()) > 1e-280:
        tied = advantages(transitions, rewards, discount, values) > -1e-4 * step
        tied[rows] = True
        if tied.sum() == len(rows):
            break
        shaped = advantages(transitions, rewards, discount, step * np.round(values / step))
        rewards = np.where(tied, shaped, -np.inf)
        try:
            values, rows, _ = _iterate_policies(transitions, rewards, discount, rows)
        except ExpdesignError:  # A loop that pays only rounding: there is nothing finer to see.
            break
        if np.abs(values).max() > 2 * step:
            break
    return rows


def _iterate_policies(transitions: Transitions, rewards: Floats, discount: float, rows: Ints) -> Optimum:
    """Policy iteration. Values must rise at each step, so it cannot cycle among ties."""

    def evaluate(chosen: Ints) -> Floats:
        policy = one_hot(chosen, len(rewards))
        if discount < 1:
            return chain_values(transitions.chain(policy), rewards[chosen], discount)
        return policy_values(transitions, rewards, discount, policy)

    values = evaluate(rows)
    # At γ = 1, a step into a loop on the strength of rounding alone would look like an endless reward.
    margin = 4e-15 if discount < 1 else 1e-12
    depth = 1
    while margin < 1e-6:
        least = margin * np.abs(values).max()
        proposal, residual = _look_ahead(transitions, rewards, discount, values, rows, least, depth)
        if (proposal == rows).all():
            return Optimum(values, rows, residual / (1 - discount if discount < 1 else 1))
        proposed = evaluate(proposal)
        if (proposed - values).sum() > 0:
            rows, values, depth = proposal, proposed, min(2 * depth, _DEEPEST)
        else:
            margin *= 10
    raise ExpdesignError("the model cannot be solved in double precision: use a discount further from 1")


def _look_ahead(
    transitions: Transitions,
    rewards: Floats,
    discount: float,
    values: Floats,
    rows: Ints,
    least: float,
    depth: int,
) -> tuple[Ints, float]:
    """Better rows after `depth` Bellman steps from the `values` of `rows`, and the first step's residual.

    A state changes only for a gain above `least`. Along a chain a step improves one state, hence the depth.
    """
    for step in range(depth):
        best, greedy = improve(transitions, rewards, discount, values)
        better = best - values > least
        if step == 0:
            residual = float(np.abs(best - values).max())
        if not (better & (greedy != rows) if step == 0 else better).any():
            break
        rows, values = np.where(better, greedy, rows), np.where(better, best, values)
    return rows, residual

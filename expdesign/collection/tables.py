"""Samples from a known model."""

import numpy as np
from numpy.random import Generator

from expdesign.collection.variates import SETUP, Handle, binomial, handle_of, poisson
from expdesign.design import LoggingPlan, Plan
from expdesign.model import MDP, UNKNOWN_ACTION, Outcomes, Policy, Problem
from expdesign.support.arrays import Bools, Floats, Ints, kernel
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_OUTCOMES, refuse_above
from expdesign.support.progress import report
from expdesign.support.streams import Stream

#: A kernel cannot be interrupted, so a walk comes back after this many steps.
_STEPS_AT_ONCE = 20_000_000
#: Below this chance p, numpy's binomial loses the digits of log(1 − p). Poisson's law is then the closer one:
#: it is within p of the binomial in total variation.
_RARE = 1e-8


def sample_table(mdp: MDP, plan: Plan, stream: Stream) -> Outcomes:
    """How often each outcome of `mdp` occurs when `plan` is carried out.

    An allocation gives outcomes by unit, and episodes give them by row of the link: by the pair that was
    taken.
    """
    if mdp.problem.minimize:  # Outcomes are sorted by reward, and a seed should not depend on the sign.
        return sample_table(mdp.as_rewards(), plan, stream).negated()
    outcomes, rng = mdp.outcomes, stream.generator()
    if not plan.follows_trajectories:
        if mdp.problem.parameters:
            return mdp.problem.parameters.observe(outcomes, plan.samples, rng)
        return outcomes.reweighted(_multinomials(outcomes, plan.samples, rng))
    by_row = outcomes.take(mdp.problem.link.index.ravel()) if mdp.problem.link.pooled else outcomes
    return by_row.reweighted(_trajectories(mdp.problem, by_row, plan, rng))


def _trajectories(problem: Problem, outcomes: Outcomes, plan: LoggingPlan, rng: Generator) -> Floats:
    # Nobody can act in a state whose actions are unknown, so an episode stops there as it does at the end.
    stops = np.append(problem.pair_action[problem.state_offsets[:-1]] == UNKNOWN_ACTION, True)
    origin = np.where(stops[:-1], 0.0, problem.origin)
    if not origin.any():
        raise InputError(f"{problem.name} starts in a state whose actions are unknown")
    pairs, next_state, weight = outcomes.pairs(), outcomes.next_state, outcomes.weight
    offsets, rules, prices = outcomes.offsets, np.atleast_2d(plan.policy.probabilities), plan.prices[pairs]
    firsts, copies = problem.state_offsets, 1
    if problem.link.by_period or (rules != rules[0]).any():
        # The walk then moves among (period, state), and has each outcome once in each period.
        size, copies = problem.n_states, 1 if problem.link.by_period else len(rules)
        refuse_above(copies * len(pairs), MAX_OUTCOMES, "outcomes over all periods, for a policy by period,")
        pairs = (pairs + problem.n_pairs * np.arange(copies)[:, None]).ravel()
        next_state, weight, prices = (
            np.tile(next_state, copies),
            np.tile(weight, copies),
            np.tile(prices, copies),
        )
        later = (pairs // problem.n_pairs + 1) * size + next_state
        next_state = np.minimum(np.where(next_state == size, rules.size, later), len(rules) * size)
        stops = np.append(np.tile(stops[:-1], len(rules)), True)
        offsets = np.searchsorted(pairs, np.arange(rules.size + 1))
        firsts = np.append(firsts[:-1] + problem.n_pairs * np.arange(len(rules))[:, None], rules.size)
    # A state's outcomes lie side by side, so one draw gives both the action and what comes of it.
    moves = offsets[firsts], *_aliases(offsets[firsts], weight * rules.ravel()[pairs])
    starts = _running_shares(np.array([0, problem.n_states]), origin)
    chain = starts, *moves, prices, next_state, stops
    seen, cursor, money = np.zeros(len(pairs)), np.zeros(2, np.int64), float(plan.budget)
    for done in range(0, plan.steps, _STEPS_AT_ONCE):
        if done:
            report("sampling", done, plan.steps)
        steps = min(_STEPS_AT_ONCE, plan.steps - done)
        money = _walk(rng, chain, int(plan.episode_length), int(steps), money, cursor, seen)
        if money < 0:
            break
    return seen.reshape(copies, -1).sum(axis=0)


def roll_out(
    mdp: MDP, costs: Floats, policy: Policy, starts: Ints, counts: Ints, horizon: int, stream: Stream
) -> tuple[Floats, int, float]:
    """`counts` rollouts from each pair of `starts`: its summed returns, and the calls and cost of all."""
    problem, outcomes, rng = mdp.problem, mdp.as_rewards().outcomes, stream.generator()
    chances = _running_shares(outcomes.offsets, outcomes.weight)
    model = outcomes.offsets, chances, outcomes.next_state, problem.sign * outcomes.reward, costs
    choices = problem.state_offsets, _running_shares(problem.state_offsets, policy.probabilities)
    sums, calls, cost, size = np.zeros(len(starts)), 0, 0.0, max(_STEPS_AT_ONCE // horizon, 1)
    while counts.any():
        now = np.diff(np.minimum(np.cumsum(counts), size), prepend=0)
        more = _roll(*model, *choices, starts, now, horizon, problem.gamma, rng)
        sums, calls, cost, counts = sums + more[0], calls + more[1], cost + more[2], counts - now
    return sums, calls, cost


def _multinomials(outcomes: Outcomes, samples: Ints, rng: Generator) -> Floats:
    """How often each outcome occurs among its pair's `samples`."""
    seen, samples = np.zeros(len(outcomes.weight)), np.ascontiguousarray(samples, np.int64)
    _binomials(
        handle_of(rng), outcomes.offsets, outcomes.weight, samples, seen, np.empty(len(seen)), np.zeros(SETUP)
    )
    return seen


@kernel
def _binomials(
    rng: Handle, offsets: Ints, chance: Floats, samples: Ints, seen: Floats, before: Floats, setup: Floats
) -> None:
    """Each pair's multinomial as a chain of binomials, from its last outcome to its first, into `seen`."""
    for j in range(len(samples)):
        left, total = float(samples[j]), 0.0
        if left == 0:
            continue
        # Sums of chances, and never differences, keep the digits of a rare outcome.
        for k in range(offsets[j], offsets[j + 1]):
            before[k] = total
            total += chance[k]
        k = offsets[j + 1] - 1
        while k > offsets[j] and left > 0:
            p = min(chance[k], before[k]) / (chance[k] + before[k])
            if p < _RARE:
                rarer = min(float(poisson(rng, left * p)), left)
            else:
                rarer = float(binomial(rng, p, int(left), setup.ctypes.data))
            seen[k] = rarer if chance[k] <= before[k] else left - rarer
            left -= seen[k]
            k -= 1
        seen[offsets[j]] = left


@kernel
def _running_shares(offsets: Ints, weight: Floats) -> Floats:
    """Within each segment, the cumulative weights over their sum. The last is exactly 1."""
    shares = np.empty(len(weight))
    for j in range(len(offsets) - 1):
        total = 0.0
        for k in range(offsets[j], offsets[j + 1]):
            total += weight[k]
            shares[k] = total
        for k in range(offsets[j], offsets[j + 1]):
            shares[k] /= total
    return shares


@kernel
def _pick(shares: Floats, first: int, stop: int, u: float) -> int:
    """The first position in ``first:stop`` whose running share exceeds `u`."""
    size = stop - first
    while size > 1:
        half = size // 2
        first += half * (shares[first + half - 1] <= u)
        size -= half
    return first


@kernel
def _aliases(offsets: Ints, chance: Floats) -> tuple[Floats, Ints]:
    """Walker's alias table of each segment, whose chances sum to 1.

    A slot is drawn uniformly. It stands for itself with probability `kept`, and otherwise for its `alias`.
    """
    kept, alias = np.empty(len(chance)), np.empty(len(chance), np.int64)
    for j in range(len(offsets) - 1):
        first, stop = offsets[j], offsets[j + 1]
        for k in range(first, stop):
            kept[k], alias[k] = chance[k] * (stop - first), k
        large = first
        for k in range(first, stop):
            small = k
            # A large slot that has given too much is filled in its turn, at once if it was passed already.
            while small <= k and kept[small] < 1:
                while large < stop and kept[large] < 1:
                    large += 1
                if large == stop:  # What is missing is rounding.
                    break
                alias[small] = large
                kept[large] -= 1 - kept[small]
                small = large
    return kept, alias


@kernel
def _walk(
    rng: Generator,
    chain: tuple[Floats, Ints, Floats, Ints, Floats, Ints, Bools],
    length: int,
    steps: int,
    money: float,
    cursor: Ints,
    seen: Floats,
) -> float:
    """Add `steps` steps to `seen`, and return the money left: below 0 if a step could not be paid for.

    `cursor` carries the state, and the steps left in its episode, from one call to the next.
    """
    starts, offsets, kept, alias, costs, next_state, stops = chain
    state, left = cursor[0], cursor[1]
    for _ in range(steps):
        if left == 0 or stops[state]:
            state, left = _pick(starts, 0, len(starts), rng.random()), length
        slot = offsets[state] + int(rng.random() * (offsets[state + 1] - offsets[state]))
        k = slot + (alias[slot] - slot) * (rng.random() >= kept[slot])
        money -= costs[k]
        if money < 0:
            break
        seen[k] += 1
        state, left = next_state[k], left - 1
    cursor[0], cursor[1] = state, left
    return money


@kernel
def _roll(
    offsets: Ints,
    chances: Floats,
    next_state: Ints,
    reward: Floats,
    costs: Floats,
    state_offsets: Ints,
    choices: Floats,
    starts: Ints,
    counts: Ints,
    horizon: int,
    discount: float,
    rng: Generator,
) -> tuple[Floats, int, float]:
    sums, calls, cost = np.zeros(len(starts)), 0, 0.0
    for i in range(len(starts)):
        for _ in range(counts[i]):
            pair, weight = starts[i], 1.0
            for _ in range(horizon):
                k = _pick(chances, offsets[pair], offsets[pair + 1], rng.random())
                sums[i] += weight * reward[k]
                weight, calls, cost = weight * discount, calls + 1, cost + costs[pair]
                if next_state[k] == len(state_offsets) - 1:
                    break
                pair = _pick(
                    choices, state_offsets[next_state[k]], state_offsets[next_state[k] + 1], rng.random()
                )
    return sums, calls, cost

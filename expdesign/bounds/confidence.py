"""How large the confidence sets must be, to hold for all units and sample sizes at once.

Each radius is a threshold in nats over a number of samples. A threshold is a *level*, log(1/δ_k) for the
unit's share δ_k of the risk, plus a *penalty* for holding at every sample size.
Proofs: docs/proofs/regret.md.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from expdesign.bounds.layout import Bracket, Layout
from expdesign.bounds.sets import ConfidenceSets
from expdesign.bounds.tilting import tilt
from expdesign.model import Counts, Outcomes, Problem
from expdesign.model.scenarios import Coupled, independent_part
from expdesign.support.arrays import Floats

#: The share of δ for each kind of set. Only the first acts at first order, and the others feel theirs less.
SHARES = {"means": 0.8, "moves": 0.09, "outcomes": 0.09, "rewards": 0.02}
#: Of the first share, the part for single units. Groups of i units get 1/(i·(i − 1)) of the rest.
_SINGLES = 0.8
#: The share of δ that is set aside where the start was read from a log.
_START = 0.1
#: With common draws: the share of a unit's risk for the case that one unbroken sequence is all it has; the
#: share of the rest for a sequence without gaps; and κ of the e-value κ·x^(1 − κ) that serves all other
#: cases.
_UNBROKEN, _NO_GAP, _KAPPA = 0.8, 0.8, 0.1

#: For samples of each unit: the weights of the set's centre, and the penalty.
Penalty = Callable[[Outcomes], tuple[Outcomes, Floats]]


class StartSet(NamedTuple):
    """The start distributions q with KL(centre ‖ q) ≤ radius."""

    centre: Outcomes
    radius: Floats

    def up(self, values: Floats, outside: float) -> tuple[float, Floats]:
        """The largest mean of `values`, where a state outside the list is worth `outside`; and its q."""
        future = np.append(values, outside)
        place = np.argmax(future, keepdims=True)
        _, most, _, _, state, chance, _ = tilt(
            *self.centre, future, future[place], place, self.radius, np.ones(1, np.bool_)
        )
        return float(most[0]), np.bincount(state, chance, len(values)).astype(np.float64)


class Start(NamedTuple):
    """Takes bounds by state to the start, with the start's own error where it was read from a log.

    `whole` holds the true start distribution, and `mean` one with the true mean of v*. Both are None where
    the start was declared, or there is none.
    """

    layout: Layout
    whole: StartSet | None = None
    mean: StartSet | None = None

    def regret(self, by_state: Floats) -> float:
        """The most that the regret can be at the start, or in the worst state where there is none."""
        if self.whole is None:
            return self.layout.problem.overall(self.layout.shaped(by_state))
        return self._most(self.whole, by_state, self.layout.width[0])

    def weights(self, by_state: Floats) -> Floats | None:
        """The start distribution that attains `regret`; None where there is no start."""
        if self.whole is None:
            return self.layout.problem.start
        return self.whole.up(self.layout.by_period(by_state)[0], self._outside(self.layout.width[0]))[1]

    def between(
        self, vector: Bracket, outside: tuple[float, float], *, optimal: bool = False
    ) -> tuple[float, float]:
        """Bracket the mean of `vector` at the start, or over the states where there is none.

        It lies within `outside` in a state that is not listed. `optimal` says that the vector is v*.
        """
        (low, high), problem = vector, self.layout.problem
        if (starts := self.mean if optimal else self.whole) is not None:
            return 0.0 - self._most(starts, -low, -outside[0]), self._most(starts, high, outside[1])
        # A mean over k states may be off by k roundings.
        slack = (np.count_nonzero(problem.origin) - 1) * 2.0**-52
        low, high = map(self.layout.shaped, (low - slack * np.abs(low), high + slack * np.abs(high)))
        return problem.at_start(low), problem.at_start(high)

    def _most(self, starts: StartSet, vector: Floats, outside: float) -> float:
        return starts.up(self.layout.by_period(vector)[0], self._outside(outside))[0]

    def _outside(self, value: float) -> float:
        return -math.inf if self.layout.problem.closed else value


class Confidence(NamedTuple):
    """The confidence sets of the four events, and what else the data show.

    Attributes
    ----------
    means, rewards
        Hold a distribution with the true mean of R + γ·v(S′): for v = v*, and for v = 0.
    moves, outcomes
        Hold the true distribution: of the next state, and of (reward, next state).
    firsts
        For each unit, the share of its samples that the centre of `moves` leaves out.
    thresholds
        n·η for each set of the means, in nats; infinite where there is nothing to spare.
    rebates
        The sets of the means of any i units leave at least the first i of these unused, in nats, between
        them.
        None where that is not proved: with common draws or drop-outs, or a unit of several periods.
    """

    means: ConfidenceSets
    moves: ConfidenceSets
    outcomes: ConfidenceSets
    rewards: ConfidenceSets
    start: Start
    firsts: Floats
    thresholds: Floats
    rebates: Floats | None

    @property
    def layout(self) -> Layout:
        """The positions of the states and the pairs."""
        return self.means.layout


def confidence_sets(counts: Counts, delta: float) -> Confidence:
    """The sets that all hold, at every sample size, but with probability `delta`. `counts` are rewards."""
    samples = SamplesByDraws(counts)
    start, risk = samples.start(delta)
    risks = {name: share * risk for name, share in SHARES.items()}
    # Groups of units multiply their martingales, which needs one martingale for each unit.
    single = _SINGLES if samples.periods_served.max() == 1 else 1.0
    means, sampled = samples.means(single * risks["means"]), (counts.n > 0) & ~counts.problem.known_pairs
    size = np.where(sampled, counts.n, np.inf)
    repeats = samples.weights(_repeats_of_moves)
    return Confidence(
        means,
        samples.moves(risks["moves"]),
        samples.outcomes(risks["outcomes"]),
        samples.means(risks["rewards"], by_period=False),
        start,
        np.maximum(counts.n - repeats.pair_sum(repeats.weight), 0.0) / size,
        size * np.where(sampled, means.radius, 1.0),
        None if counts.sequences or single == 1 else _rebates(samples, risks["means"]),
    )


class SamplesByDraws:
    """The data as the proofs see them: the independent samples, and those on each sequence of scenarios.

    `counts` are rewards, and their draws are not stratified.
    """

    def __init__(self, counts: Counts) -> None:
        self.counts, self.layout = counts, Layout(counts.problem)
        self._independent = independent_part(counts.outcomes, counts.sequences)
        self._found: dict[Penalty, list[tuple[Outcomes, Floats]]] = {}

    @property
    def periods_served(self) -> Floats:
        """For each unit, the number of periods that use it, each with its own vector of next values."""
        link = self.layout.problem.link
        return np.where(link.period < 0, float(self.layout.periods), 1.0)

    @property
    def n_weighted(self) -> int:
        """J: the units of a closed list that share the risk. Unknown actions count as all actions."""
        problem = self.layout.problem
        hidden = (len(problem.actions) - 1) * int((~problem.acting_states).sum())
        hidden *= self.layout.periods if problem.link.by_period else 1
        return max(int((~problem.known_pairs).sum()) + hidden, 1)

    def start(self, delta: float) -> tuple[Start, float]:
        """The sets of the start, where it was read from a log; and what they leave of `delta`."""
        problem, states = self.layout.problem, np.arange(self.layout.problem.n_states)
        if problem.start is None or problem.start_episodes is None:
            return Start(self.layout), delta
        seen = Outcomes.gather(
            1, 0 * states, states, 0.0 * states, np.round(problem.start * problem.start_episodes)
        )
        sets = (
            StartSet(weights.normalised(), radius_of(weights, math.log(2 / (_START * delta)) + penalty))
            for weights, penalty in (_repeats(seen), _betting(seen))
        )
        return Start(self.layout, *sets), (1 - _START) * delta

    def means(self, delta: float, *, by_period: bool = True) -> ConfidenceSets:
        """Sets that each hold a distribution with the true mean of R + γ·v(S′), for one v fixed in advance.

        Unless v is the same in each period, a unit's risk is split among the periods that it serves.
        """
        return self._sets(_betting, self._level(delta) + by_period * np.log(self.periods_served))

    def moves(self, delta: float) -> ConfidenceSets:
        """Sets that hold the true distribution of the next state, but with probability `delta`."""
        return self._sets(_repeats_of_moves, self._level(delta)).moves

    def outcomes(self, delta: float) -> ConfidenceSets:
        """Sets that hold the true distribution of (reward, next state), but with probability `delta`.

        They serve every vector and policy at once, and say nothing where rewards never repeat.
        """
        return self._sets(_repeats, self._level(delta))

    def weights(self, penalty: Penalty) -> Outcomes:
        """The weights of the centres: those of the independent samples and of each sequence, added up."""
        total, *others = (weights for weights, _ in self._parts(penalty))
        for weights in others:
            total = total.merged(weights)
        return total

    def threshold(self, penalty: Penalty, level: Floats | float) -> Floats:
        """n·η for each unit, at `level`.

        A design that has seen a scenario through one unit may choose another's count for it. So a sequence is
        paid for by the highest that its martingale ever gets, which costs little only where it is all there
        is.
        """
        own, *others = (nats for _, nats in self._parts(penalty))
        if not others:
            return level + own
        gaps = sum(_gap_nats(part, len(own)) for part in self.counts.coupled)
        each = -math.log((1 - _UNBROKEN) * _NO_GAP * _KAPPA)
        general = (level + own + len(others) * each + gaps) / (1 - _KAPPA)
        is_unbroken = (len(others) == 1) & (gaps == 0) & (np.diff(self._independent.offsets) == 0)
        return np.where(is_unbroken, level - math.log(_UNBROKEN), general) + np.sum(others, axis=0)

    def _parts(self, penalty: Penalty) -> list[tuple[Outcomes, Floats]]:
        if penalty not in self._found:
            self._found[penalty] = [penalty(seen) for seen in (self._independent, *self.counts.sequences)]
        return self._found[penalty]

    def _level(self, delta: float) -> Floats | float:
        """log(1/δ_k), where the units' δ_k add up to `delta`.

        Where the list of states is open, the data chose the units. The i-th to be sampled gets the share
        1/log₂(i + 1) − 1/log₂(i + 2), and the last has the least. Once scenarios have been seen, that order
        proves nothing, and what is left, 1/log₂(i + 2) at least, is shared by the units' names.

        Where the data chose how a panel is read, that reading has only its own share of `delta`.
        """
        problem, delta = self.layout.problem, delta * math.prod(self.counts.risk_shares)
        if problem.closed:
            return math.log(self.n_weighted / delta)
        last = max(int(np.count_nonzero(self.counts.n)), 1)
        level = -math.log(delta * (1 / math.log2(last + 1) - 1 / math.log2(last + 2)))
        if not self.counts.sequences:
            return level
        return np.maximum(level, _name_nats(problem) + math.log(math.log2(last + 2) / delta))

    def _sets(self, penalty: Penalty, level: Floats | float) -> ConfidenceSets:
        """The sets around the data, and of radius 0 for the units that are known exactly."""
        problem, weights = self.layout.problem, self.weights(penalty)
        centre, radius = weights.normalised(), radius_of(weights, self.threshold(penalty, level))
        reward = Bracket(*(np.full(len(radius), end) for end in problem.reward_range or (-np.inf, np.inf)))
        if (knowledge := problem.knowledge) is not None:
            centre, radius = knowledge.overlay(centre), np.where(problem.known_pairs, 0.0, radius)
            reward = reward.within(Bracket(knowledge.reward_low, knowledge.reward_high))
        sets = ConfidenceSets(
            self.layout, centre, radius, reward, Bracket(*np.zeros((2, self.layout.periods)))
        )
        return sets.valued_outside(*self.layout.value_range)


def radius_of(weights: Outcomes, threshold: Floats) -> Floats:
    """Each unit's `threshold` over the sum of its `weights`; infinite where it has none."""
    total = weights.pair_sum(weights.weight)
    return np.divide(threshold, total, out=np.full(len(total), np.inf), where=total > 1e-200)


def _betting(seen: Outcomes) -> tuple[Outcomes, Floats]:
    """For one mean: all samples count, and the penalty is log(√π·Γ(n + 1)/Γ(n + ½)) (Orabona and Jun)."""
    return seen, math.log(math.pi) - betaln(seen.pair_sum(seen.weight) + 0.5, 0.5)


def _repeats(seen: Outcomes) -> tuple[Outcomes, Floats]:
    """For a whole distribution: an outcome seen c times counts c − 1 times, n′ in all.

    The penalty is Σ (c − 1)·log((c − 1)/n′) − log(Π (c − 1)!/n!). The last term is the probability of the
    data under the Chinese restaurant process, which needs no list of the possible outcomes.
    """
    repeats = seen.reweighted(np.maximum(seen.weight - 1, 0.0))
    total = repeats.pair_sum(repeats.weight)
    # Written with Stirling's remainders, since the terms themselves cancel to 15 digits at large counts.
    firsts = np.maximum(seen.pair_sum(np.minimum(seen.weight, 1.0)), 1e-9)
    falling = gammaln(firsts) - betaln(total + 1, firsts)
    return repeats, falling + stirling(total) - repeats.pair_sum(stirling(repeats.weight))


def _repeats_of_moves(seen: Outcomes) -> tuple[Outcomes, Floats]:
    return _repeats(seen.without_rewards())


def stirling(count: Floats) -> Floats:
    """log c! − c·log c + c."""
    small, large = np.clip(count, 1e-300, 1e4), np.maximum(count, 1e4)
    series = np.log(2 * np.pi * large) / 2 + 1 / (12 * large)
    return np.where(count < 1e4, gammaln(small + 1) - small * np.log(small) + small, series)


def _rebates(samples: SamplesByDraws, delta: float) -> Floats:
    """0, then log(i·ω_i/(ω_(i−1)·ω_1·δ)) for i = 2, 3, …, where ω_i is the share of the groups of i units.

    A closed list of J units has fewer such groups than J^i/i!, which adds log(J/(J − i + 1)).
    """
    rank, size = np.arange(2, samples.layout.n_states + 2), samples.n_weighted
    shares = np.append(_SINGLES, (1 - _SINGLES) / (rank * (rank - 1)))
    fewer = size / np.maximum(size - rank + 1, 1) if samples.layout.problem.closed else 1.0
    return np.append(0.0, np.log(fewer * rank * shares[1:] / shares[:-1] / (_SINGLES * delta)))


def _gap_nats(part: Coupled, n_units: int) -> Floats:
    """For each unit, the price of naming the scenarios that it skipped before its last.

    A gap of b scenarios after a − 1 that were kept has the weight (1 − _NO_GAP)/(a·(a + 1)·b·(b + 1)).
    """
    position = np.arange(len(part.unit))
    is_first = np.diff(part.unit, prepend=-1) != 0
    skipped = np.where(is_first, part.scenario, np.diff(part.scenario, prepend=0) - 1)
    run_start = np.maximum.accumulate(np.where(is_first | (skipped > 0), position, 0))
    gaps = np.flatnonzero(skipped > 0)
    a, b = np.where(is_first[gaps], 1.0, gaps - run_start[gaps - 1] + 1.0), skipped[gaps].astype(np.float64)
    return np.bincount(part.unit[gaps], np.log(a * (a + 1) * b * (b + 1) / (1 - _NO_GAP)), n_units).astype(
        np.float64
    )


def _name_nats(problem: Problem) -> Floats:
    """For each unit, log(1/weight), for weights that depend on its name alone and add up to 1 over all names.

    A name is a pool's, or a state and an action, and then perhaps a period. Each byte has a fixed chance, and
    each label ends with the chance 1/8.
    """
    chances = np.full(256, 3 / 64 / 256)
    chances[list(b"0123456789")], chances[list(b"abcdefghijklmnopqrstuvwxyz ,()._-")] = 1 / 32, 1 / 64
    link, costs = problem.link, -np.log(chances)

    def nats(labels: Iterable[object]) -> Floats:
        return np.array([costs[list(str(label).encode())].sum() + math.log(8) for label in labels])

    by_pair = nats(problem.states)[problem.pair_state] + nats(problem.actions)[problem.pair_action]
    if link.pools:
        by_pair = np.where([pool is None for pool in link.pools], by_pair, nats(link.pools))
    return math.log(2) + by_pair[link.pair] + link.by_period * math.log(Layout(problem).periods)

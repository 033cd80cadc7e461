"""The model that behaviour policies are planned in: the estimated transitions, with restarts and optimism."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from expdesign.design.protocol import StrategyRefusedError
from expdesign.design.tuning import TUNING, Tuning
from expdesign.model import Counts, Policy, Problem
from expdesign.model.outcomes import Outcomes
from expdesign.model.pairs import UNKNOWN_ACTION
from expdesign.model.solving import policy_occupancy
from expdesign.model.transitions import Transitions, summing_matrix
from expdesign.support.arrays import Bools, Floats

#: A pair whose outcomes are declared exactly counts as sampled this often.
_CERTAIN = 1e12
#: A chance below this share of its state's largest is left out of the policy.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True, eq=False)
class EpisodeModel:
    """Episodes that begin from `start`, and go on after each step with probability `survival`.

    To the problem's states it adds a last one, *elsewhere*, with one row that costs nothing. A pair leads
    there with a chance that falls as its samples grow, and from there the walk goes on in a seldom-seen
    state. So vectors have S + 1 or J + 1 entries. `evidence` is the data, with pairs known exactly as if well
    sampled. `worth_sampling` marks the rows of which more is wanted, which include those not listed yet.
    """

    evidence: Counts
    transitions: Transitions
    start: Floats
    episode_length: int
    allowed: Bools
    worth_sampling: Bools
    tuning: Tuning

    @classmethod
    def of(
        cls, counts: Counts, episode_length: int, budget: float, tuning: Tuning = TUNING
    ) -> "EpisodeModel":
        """The optimistic model of the data, for a round whose episodes cannot outlast its `budget`."""
        counts = by_pair(counts)
        length = max(min(episode_length, round(budget / counts.problem.costs.min())), 1)
        start, allowed = np.append(estimated_start(counts), 0.0), np.append(_allowed_pairs(counts), True)
        evidence, known = counts, counts.problem.known_pairs
        if known.any():
            evidence = Counts(counts.problem, counts.shares().scaled(np.where(known, _CERTAIN, counts.n)))
        transitions = _optimistic(evidence, tuning.stay)
        return cls(evidence, transitions, start, length, allowed, _worth_sampling(counts), tuning)

    @property
    def problem(self) -> Problem:
        """The problem, without the added state."""
        return self.evidence.problem

    @property
    def survival(self) -> float:
        """A time limit L is taken as a restart with chance 1/L a step, which keeps the constraints linear."""
        return 1 - 1 / self.episode_length

    @property
    def discount(self) -> float:
        """The problem's discount, as far as an episode reaches."""
        return min(self.problem.gamma, self.survival)

    @property
    def costs(self) -> Floats:
        """The price of each row."""
        return np.append(self.problem.costs, 0.0)

    @property
    def restarts(self) -> Floats:
        """The chance that an episode is over after each row. Samples n have ``restarts @ n`` episodes."""
        return 1 - self.survival * (1 - self.transitions.ending)

    def balance(self) -> sparse.csr_array:
        """B, departures less arrivals: n is the occupancy measure of e episodes if B·n = e·start."""
        return summing_matrix(self.transitions.state_offsets) - self.survival * self.transitions.matrix().T

    def occupancy(self, policy: Policy, budget: float) -> Floats:
        """The expected uses of each row where `policy` spends `budget`."""
        chances = np.append(policy.probabilities, 1.0)
        occupancy = policy_occupancy(self.transitions, self.survival, chances, self.start)
        return occupancy * (budget / (self.costs @ occupancy))

    def policy(self, occupancy: Floats) -> Policy:
        """The policy n(s, a)/Σ_a n(s, a) of an occupancy measure, with any allowed action where n is 0."""
        is_idle = (self.problem.state_sum(occupancy[:-1]) == 0)[self.problem.pair_state]
        return Policy.from_weights(self.problem, np.where(is_idle, self.allowed[:-1], occupancy[:-1]))

    def spread(self) -> Policy:
        """Random actions, more often those that are cheap and seldom tried."""
        weights = self.allowed[:-1] / (1 + self.evidence.n) / np.sqrt(self.problem.costs)
        return Policy.from_weights(self.problem, weights)

    def hedged(self, policy: Policy, other: Policy | None = None) -> Policy:
        """Mix in `other`, or `spread`, where `policy` relies on barely tried pairs, which may circle."""
        problem, other = self.problem, other or self.spread()
        share = self.tuning.hedge * policy.average(1 / (1 + self.evidence.n) ** 3)[problem.pair_state]
        chances = (1 - share) * policy.probabilities + share * other.probabilities
        likeliest = problem.state_max(chances)[problem.pair_state]
        return Policy.from_weights(problem, np.where(chances < _NEGLIGIBLE * likeliest, 0.0, chances))


def by_pair(counts: Counts) -> Counts:
    """The data without periods, and with each pair of a pool holding all the pool's samples.

    A behaviour policy that is planned on these is the same in every period.
    """
    problem = counts.problem
    if problem.link.by_period:
        raise StrategyRefusedError(
            f"the outcomes of {problem.name} differ by period, so no behaviour policy can be designed: "
            "follow a given one (--strategy behavior), or set the states"
        )
    if problem.link.identity and problem.periods is None:
        return counts
    return Counts(problem.replace(periods=None, pools=None), problem.link.outcomes(counts.outcomes))


def _allowed_pairs(counts: Counts) -> Bools:
    """The pairs under their caps, and those known exactly, which need no samples but may be the way to some.

    A state that has none must still be left somehow, so it keeps them all.
    """
    problem = counts.problem
    is_open = (counts.n < problem.caps) | problem.known_pairs
    return is_open | (problem.state_sum(is_open.astype(np.float64)) == 0)[problem.pair_state]


def _worth_sampling(counts: Counts) -> Bools:
    problem = counts.problem
    wanted = (counts.n < problem.caps) & ~problem.known_pairs
    return np.append(wanted | (problem.pair_action == UNKNOWN_ACTION), not problem.closed)


def estimated_start(counts: Counts) -> Floats:
    """The declared start. Without one: where the data leave a state more often than they enter it."""
    problem, outcomes = counts.problem, counts.outcomes
    if problem.start is not None:
        return problem.start
    arrivals = np.bincount(outcomes.next_state, outcomes.weight, problem.n_states + 1)[:-1]
    starts = np.maximum(problem.state_sum(counts.n) - arrivals, 0.0) + problem.origin
    return starts / starts.sum()


def _optimistic(counts: Counts, stay: float) -> Transitions:
    """The counts, and for each pair 1/(n + 1) imagined samples that `stay` put, or lead elsewhere."""
    problem, seen = counts.problem, counts.outcomes
    elsewhere, pairs = problem.n_states, np.arange(problem.n_pairs)
    imagined = 1 / (1 + counts.n)
    parts = [
        (seen.pairs(), seen.next_state + (seen.next_state == elsewhere), seen.weight),
        (pairs, problem.pair_state, stay * imagined),
        (pairs, np.full(len(pairs), elsewhere), (1 - stay) * imagined),
        (np.full(elsewhere, len(pairs)), np.arange(elsewhere), 1 / (1 + problem.state_sum(counts.n))),
    ]
    row, state, weight = (np.concatenate(column) for column in zip(*parts, strict=True))
    outcomes = Outcomes.gather(len(pairs) + 1, row, state, np.zeros(len(row)), weight).normalised()
    return Transitions.from_outcomes(np.append(problem.state_offsets, len(pairs) + 1), outcomes)

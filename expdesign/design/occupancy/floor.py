"""Conservative exploration: a floor on the behaviour policy's estimated return, relative to a baseline.

The return is the sum of an episode's rewards. It is estimated in a cautious model, in which an untried pair
pays the lowest reward and leads to the place that is worst for the baseline.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from expdesign.design.occupancy.model import EpisodeModel
from expdesign.model import MDP, Counts, Policy
from expdesign.model.posterior import sure_outcomes
from expdesign.model.solving import policy_values
from expdesign.support.arrays import Bools, Floats

#: The baseline is known once the data are as long as so many of its episodes, or so many steps, and at most
#: this share of its steps take a pair with under two samples.
_EPISODES, _ENOUGH_STEPS, _UNKNOWN = 10, 10_000, 0.2
#: Past this many steps, an episode is taken to go on earning at its last rate.
_EXACT_STEPS = 5_000
_HALVINGS = 6


def episode_return(mdp: MDP, policy: Policy, start: Floats, length: int) -> float:
    """Σ_t μᵀ·P_π^t·r_π over t < `length`: under the time limit itself, and not a chance of restarting."""
    chain, ahead = mdp.transitions.chain(policy.probabilities), policy.average(mdp.rewards)
    total, steps = np.zeros(len(ahead)), min(length, _EXACT_STEPS)
    for _ in range(steps):
        total += ahead
        ahead = chain.expect(ahead)
    return float(start @ (total + (length - steps) * ahead))


@dataclass(frozen=True, eq=False)
class ReturnFloor:
    """Keep the estimated return at J − (1 − `share`)·|J| or more, where J is that of `baseline`."""

    model: EpisodeModel
    baseline: Policy
    share: float

    @property
    def counts(self) -> Counts:
        """What the estimates rest on."""
        return self.model.evidence

    @property
    def is_known(self) -> bool:
        """Whether the data are enough to estimate the baseline's return."""
        n, steps = self.counts.n, self.baseline_uses.sum()
        enough = n.sum() >= min(_EPISODES * steps, _ENOUGH_STEPS)
        return bool(enough and self.baseline_uses[n < 2].sum() <= _UNKNOWN * steps)

    @property
    def unknown(self) -> Bools:
        """The pairs of the states without data, where the baseline is followed."""
        problem = self.counts.problem
        return (problem.state_sum(self.counts.n) == 0)[problem.pair_state]

    @cached_property
    def baseline_uses(self) -> Floats:
        """How often an episode of the baseline takes each pair."""
        return self._uses(self.baseline)

    @cached_property
    def baseline_return(self) -> float:
        """J."""
        return self.estimated_return(self.baseline)

    @property
    def slack(self) -> float:
        """What an episode may lose. Caution about the baseline's untried pairs must not add to it."""
        generous = self.baseline_return + self.presumed_losses @ self.baseline_uses
        return (1 - self.share) * abs(float(np.clip(0.0, self.baseline_return, generous)))

    @cached_property
    def presumed_losses(self) -> Floats:
        """What caution charges each untried pair. A policy gets no credit for avoiding that."""
        return np.maximum(-self.advantages, 0.0) * (self.counts.n == 0)

    @cached_property
    def advantages(self) -> Floats:
        """A, such that an occupancy measure n earns A·n more than as many episodes of the baseline."""
        return self._action_values - self._values[self.counts.problem.pair_state]

    @cached_property
    def errors(self) -> Floats:
        """Each advantage's standard error.

        It allows for one more sample with the worst outcome, since a rare loss may not have come up yet. A
        pair that has shown only its bad outcome is as uncertain, so there the sample is a typical one.
        """
        counts, survival = self.counts, self.model.survival
        _, variances = counts.outcomes.moments(self._values, survival)
        worst = self._lowest_reward + survival * np.append(self._values, 0.0)[self._places].min()
        typical = np.average(self._action_values, weights=counts.n)
        distance = np.maximum(self._action_values - worst, (typical - self._action_values) * (counts.n > 0))
        return np.sqrt(counts.n * variances + distance**2) / (counts.n + 1)

    def estimated_return(self, policy: Policy) -> float:
        """The return of `policy` in the cautious model."""
        return episode_return(self._cautious, policy, self.model.start[:-1], self.model.episode_length)

    def enforced(self, policy: Policy) -> Policy:
        """`policy` where there are data, mixed with enough of the baseline to clear the floor."""
        baseline = self.baseline
        policy = Policy(policy.problem, np.where(self.unknown, baseline.probabilities, policy.probabilities))
        if self._clears(policy):
            return policy
        kept, lost = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (kept + lost) / 2
            kept, lost = (middle, lost) if self._clears(baseline.mixed(policy, middle)) else (kept, middle)
        return baseline.mixed(policy, kept)

    def describe(self, policy: Policy, *, as_costs: bool = False) -> str:
        """A sentence on the return of `policy`, or on its cost, which is the return's negative."""
        sign, what, limit, beyond = (
            (-1, "cost", "ceiling", "over") if as_costs else (1, "return", "floor", "under")
        )
        ours, theirs = sign * self.estimated_return(policy), sign * self.baseline_return
        return (
            f"The estimated {what} of an episode is {ours:.4g}, against the baseline's {theirs:.4g} and a "
            f"{limit} of {theirs - sign * self.slack:.4g}. "
            f"These are estimates from the data: the true {what} can be {beyond} the {limit}."
        )

    def constraints(self, n: Any, episodes: Any, in_state: Any) -> list[Any]:
        """The floor in cvxpy, on the samples `n` of so many `episodes`, and their sum in each pair's state.

        A·n + slack·episodes must cover the margin of `_clears` for n − episodes·d, with d an episode of the
        baseline. Errors cancel where the two agree, so the baseline itself has no margin to clear.
        """
        import cvxpy as cp

        tuning = self.model.tuning
        scale = max(np.abs(self.advantages).max(), self.errors.max(), self.slack) or 1.0
        spare = (self.advantages / scale) @ n + (self.slack / scale) * episodes
        more = n - episodes * self.baseline_uses
        if len(untried := np.flatnonzero(self.presumed_losses)):
            spare -= (self.presumed_losses[untried] / scale) @ cp.neg(more[untried])
        errors = cp.multiply(self.errors / scale, more)
        constraints = [
            tuning.return_margin * cp.norm(errors) + tuning.selection_bias * cp.norm1(errors) <= spare
        ]
        if len(bound := np.flatnonzero(self.unknown)):
            constraints.append(n[bound] == cp.multiply(self.baseline.probabilities[bound], in_state[bound]))
        return constraints

    def _clears(self, policy: Policy) -> bool:
        more, tuning = self._uses(policy) - self.baseline_uses, self.model.tuning
        errors = np.abs(self.errors * more)
        margin = tuning.return_margin * np.linalg.norm(errors) + tuning.selection_bias * errors.sum()
        margin += self.presumed_losses @ np.maximum(-more, 0.0)
        return bool(self.estimated_return(policy) - margin >= self.baseline_return - self.slack)

    def _uses(self, policy: Policy) -> Floats:
        occupancy = self.model.occupancy(policy, 1.0)
        return occupancy[:-1] / (self.model.restarts @ occupancy)

    @cached_property
    def _lowest_reward(self) -> float:
        declared = self.counts.problem.reward_range
        return declared[0] if declared else float(self.counts.outcomes.reward.min())

    @cached_property
    def _places(self) -> Bools:
        """Where an untried pair may lead: the states with data, and the end if the data have one."""
        problem = self.counts.problem
        ends = (self.counts.outcomes.next_state == problem.n_states).any()
        return np.append(problem.state_sum(self.counts.n) > 0, ends)

    @cached_property
    def _cautious(self) -> MDP:
        """The worst place is judged in the model in which untried pairs lead back to the start."""
        values = np.append(self._baseline_values(self._untried_to(int(self.model.start.argmax()))), 0.0)
        return self._untried_to(int(np.where(self._places, values, np.inf).argmin()))

    @cached_property
    def _values(self) -> Floats:
        return self._baseline_values(self._cautious)

    @cached_property
    def _action_values(self) -> Floats:
        return self._cautious.rewards + self.model.survival * self._cautious.transitions.expect(self._values)

    def _untried_to(self, place: int) -> MDP:
        counts, untried = self.counts, np.flatnonzero(self.counts.n == 0)
        imagined = sure_outcomes(counts.problem, untried, place, self._lowest_reward)
        return MDP(counts.problem, counts.outcomes.merged(imagined).normalised())

    def _baseline_values(self, mdp: MDP) -> Floats:
        return policy_values(mdp.transitions, mdp.rewards, self.model.survival, self.baseline.probabilities)

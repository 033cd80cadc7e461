"""The designs for measuring values: of given policies, and of the improvement on a baseline.

A design for the best policy leaves an action behind once it looks bad. If that is the baseline's action, the
improvement cannot be measured, and looks too large: sampling stopped on bad luck. So a share of every round
goes to the pairs in which the two policies differ, by how often they are used and not by how good they look.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from expdesign.design import parameters
from expdesign.design.plug_in import Noise, PlugIn, unit_max
from expdesign.design.programs import Objective, Region, solve_direct
from expdesign.design.protocol import GROWTH, Design, Strategy, for_rewards
from expdesign.design.tuning import TUNING, Tuning
from expdesign.model import Counts, Policy, Posterior, Problem, estimate
from expdesign.model.influence import Influence
from expdesign.model.posterior import shrunk
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError


@for_rewards
class Evaluation(Strategy):
    """Minimise the summed variance of the plug-in values of `policies`, Σ_π Σ_k Var(Σ_j d^π_j·X^π_j)/m_k.

    The inner sum is over the pairs and periods of unit k, d^π is the occupancy measure, and X^π = R +
    γ·v^π(S′). Units that no policy takes get no samples.
    """

    name: str = "evaluation"
    growth: float | None = GROWTH
    policies: Sequence[Policy] = ()
    tuning: Tuning = TUNING

    def __post_init__(self) -> None:
        if not self.policies:
            raise InputError(
                "the strategy evaluation needs a policy to evaluate (--policy, or policies= in Python)"
            )

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Design:
        if problem.parameters:
            return parameters.for_values(counts, rng, self.policies)
        policies = [policy.on(problem) for policy in self.policies]
        taken = unit_max(problem, np.max([policy.probabilities for policy in policies], axis=0))
        weights = np.zeros(problem.n_units)
        if counts.n[taken > 0].any():
            weights = np.sum([_weights(counts, policy, self.tuning) for policy in policies], axis=0)
        if not weights.any():
            reason = "an even pilot of the pairs that are taken"
            return Design(Objective.total(b=taken**2), np.sign(taken), reason)
        money = budget + float(problem.costs @ (counts.n * (taken > 0)))
        # Each unit that a policy takes has at least √n samples where an even split among those gives it n.
        floor = np.ceil(np.sqrt(money * taken / (taken.sum() * problem.costs)))
        reason = "the policy's value rests on it: it is used often, or noisy"
        return Design(Objective.total(b=weights + 1e-12 * weights.max() * taken), floor, reason)


def _weights(counts: Counts, policy: Policy, tuning: Tuning) -> Floats:
    problem, model = counts.problem, estimate(counts, estimator="plug-in").model
    influence = Influence(model, policy)
    plug_in = PlugIn.at(counts, model, policy.average(influence.forward(model.rewards[..., None])[..., 0]))
    occupancy = influence.state_occupancy()[..., problem.pair_state] * policy.probabilities
    # Sampling by a unit's own variance biases its mean, and these biases add up where the noise cancels. So
    # the more units share the policy's time, the more samples it takes for a variance to be believed.
    uses = problem.link.to_units(occupancy)
    prior_size = tuning.evaluation_prior_size * uses.sum() ** 2 / (uses @ uses)
    pooled = float(np.average(plug_in.variances, weights=occupancy))
    return Noise(plug_in, pooled, prior_size).by_unit(occupancy[..., None])[:, 0]


def comparison_totals(counts: Counts, budget: float, baseline: Policy, tuning: Tuning) -> Floats:
    """The totals that measure the improvement on `baseline` best, for a share of `budget`; 0 where met."""
    problem = counts.problem
    if not (weights := _difference_weights(counts, baseline, tuning)).any():
        return weights
    # Coupled counts rise by doubling, for which one round's share is too little: theirs is of all rounds.
    coupled = sum((np.bincount(part.unit, minlength=problem.n_units) for part in counts.coupled), 0 * weights)
    share, rest = tuning.comparison_share * (budget + float(problem.costs @ coupled)), counts.n - coupled
    region = Region.of(share, problem.costs, 0 * rest, np.maximum(problem.caps, counts.n), rest)
    totals = rest + solve_direct(Objective.total(b=weights), region)
    return np.where(totals > counts.n, totals, 0.0)


def _difference_weights(counts: Counts, baseline: Policy, tuning: Tuning) -> Floats:
    """b_k in Var(v^π − v^β) ≈ Σ_k b_k/m_k, where b_k = (d^π − d^β)_k²·σ_k².

    The two actions of a state get the larger of their weights: with equal counts, common errors cancel. An
    untried action is as likely as the policy's own to end up in the new policy.
    """
    problem, posterior, fitted = counts.problem, Posterior(counts), estimate(counts, prior=tuning)
    baseline = baseline.on(problem)
    ours, theirs = (fitted.model.occupancy(policy) for policy in (fitted.policy, baseline))
    uses, most = np.abs(ours - theirs), np.maximum(fitted.policy.probabilities, baseline.probabilities)
    uses = np.maximum(uses, most * problem.state_max(uses)[..., problem.pair_state])
    untried = 1.0 - problem.link.to_pairs(counts.seen)
    untried /= problem.state_sum(untried)[..., problem.pair_state] + 1
    uses = problem.link.to_units(uses + untried * problem.state_sum(ours)[..., problem.pair_state])
    uses[(uses < 1e-9 * ours.sum()) | ~problem.needs_samples] = 0.0
    if not uses.any():
        return uses
    variances = counts.shares().moments(posterior.future[:-1], 1.0)[1]
    pooled = float(uses @ variances / uses.sum()) or 1.0
    return uses**2 * shrunk(variances, counts.n, pooled, tuning.comparison_prior_size)

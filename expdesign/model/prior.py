"""The tuned constants of all estimates, together, so that a study can vary them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from expdesign.support.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class Prior:
    """What is assumed beyond the data. No guarantee rests on any of it.

    Attributes
    ----------
    prior_size
        The prior sample size with which a pair's variance is shrunk toward a pooled one.
    policy_prior_size, state_prior_size
        ``variance-weighted``: the prior sample sizes of the mean variance of the policy's pairs, and of the
        state's pairs.
    evaluation_prior_size
        ``evaluation``: the prior sample size for each unit among which the policy divides its time.
    comparison_prior_size
        Against a baseline. It is large, since counts that follow a unit's own samples bias its mean.
    pessimism, unevenness
        The pessimistic estimator takes ``pessimism·(1 − (n + 1)/n_max)^unevenness`` standard errors off a
        pair that has n samples, where the most sampled pair of its state has n_max.
    refutation
        That penalty is divided by 1 + `refutation`·ρ, where ρ is the share of the clear comparisons that the
        most sampled pair loses.
    clear_lead, clear_by_chance
        A comparison is clear at `clear_lead` standard errors. Of the others, about the share
        `clear_by_chance` seems so.
    least_rarity
        Counts are even, and get no pessimism, where no pair would lose this share of the full penalty.
    new_outcomes
        The most outcomes that a posterior sample adds to those that a unit has shown.
    hub_ratio
        Those may lead to a hub, like the end or a restart: a state that this many times more states lead to
        than to most.
    thin_share
        Data are too thin for an estimate where more than this share of a policy's steps would have an outcome
        that has not been seen.
    rare_units
        In a problem with up to this many units, any one of them may hide an extreme outcome. In a larger one,
        each is less likely to.
    margin
        Where many actions trail by about one standard error, the true regret is up to 1.38 times its
        posterior mean. So the regret's limit adds this share of the posterior's 95% point's excess over the
        plug-in regret.
    few_samples
        With a few samples of a unit, much of its distribution is unseen and the posterior is too sure. So
        that excess is also multiplied by 1 + `few_samples` times the mean of 1/(n + 1) over the units.
    optimism_error
        The standard error of the correction for optimism, as a share of that correction.
    unvalidated_samples
        With this many samples of a unit, resampling sees about half of its luck.
    coupled_error
        With coupled draws, limits and intervals take the resampled error to be this many times as large. The
        control variates and the counts were chosen on the same few scenarios, which resampling does not see.
    stratified_error
        With stratified draws, the improvement's error is taken to be up to this many times as large again,
        but no larger than on independent scenarios. Where a call takes many random numbers, part of the error
        is common to the whole sequence, so that comparing its blocks overstates what stratifying gains.
    """

    prior_size: float = 4.0
    policy_prior_size: float = 0.7
    state_prior_size: float = 0.5
    evaluation_prior_size: float = 6.0
    comparison_prior_size: float = 20.0
    pessimism: float = 2.0
    unevenness: float = 4.0
    refutation: float = 12.0
    clear_lead: float = 2.0
    clear_by_chance: float = 0.02
    least_rarity: float = 0.01
    new_outcomes: int = 8
    hub_ratio: float = 2.0
    thin_share: float = 0.25
    rare_units: float = 16.0
    margin: float = 0.4
    few_samples: float = 16.0
    optimism_error: float = 0.5
    unvalidated_samples: float = 4.0
    coupled_error: float = 1.35
    stratified_error: float = 2.0


PRIOR = Prior()


def rarity(n: Floats, most: Floats, prior: Prior) -> Floats:
    """(1 − (n + 1)/n_max)^unevenness, for a pair with `n` samples where one of its state has `most`.

    It is near 0 for the differences that chance or a design makes, and near 1 for an action that the log's
    policy avoided.
    """
    return np.maximum(1 - (n + 1) / most, 0.0) ** prior.unevenness

"""Designs whose units are a model's parameters.

As for pairs, regret arises where noise reverses the order of two actions. The gap Δ_j of a rival pair now has
the variance s_j² = Σ_k Var_k·(∂Δ_j/∂θ_k)²/(n⁰_k + n_k), with Var_k that of one observation and n⁰_k the
prior's sample size. So the expected regret is about ½·Σ_k b_k/(n⁰_k + n_k), with

    b_k = Var_k·Σ_j d(s_j)·f_j·(∂Δ_j/∂θ_k)²,

where f_j is the density of the true gap at 0. The derivative passes through all the pairs and periods that a
parameter touches before it is squared. It is taken by solving the model with one parameter at a time drawn
from its posterior, which needs no formula for the link and stays within each parameter's range.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from expdesign.design.programs import Objective
from expdesign.design.protocol import Design
from expdesign.design.tuning import Tuning
from expdesign.model import MDP, Counts, Policy
from expdesign.model.parameters.ensemble import Ensemble
from expdesign.support.arrays import Floats

#: Draws of each parameter, from so many equally likely slices. A distribution gets four times as many.
_PROBES = 8
#: The most transition probabilities, and the most parameters, whose probes are worked out together.
_ENTRIES_AT_ONCE, _MOST_AT_ONCE = 1_000_000, 16


def for_best_policy(counts: Counts, rng: np.random.Generator, tuning: Tuning) -> Design:
    """Minimise the expected regret, to second order."""
    problem = counts.problem
    means, probes = _probes(counts, rng)
    if problem.n_units == 1:
        return _design(counts, np.ones(1), "the only unknown")
    centre = Ensemble.at(problem, means)
    choices = centre.optimum()[1][..., 0]
    advantages = centre.advantages(choices)
    by_parameter, gaps = [], -advantages[..., 0]
    # Working out the formulas costs about as much for the probes of several parameters as for those of one.
    at_once = int(np.clip(_ENTRIES_AT_ONCE // (_PROBES * centre.probability.size), 1, _MOST_AT_ONCE))
    while batch := list(islice(probes, at_once)):
        models = Ensemble.at(problem, [np.hstack(parts) for parts in zip(*batch, strict=True)])
        ends = np.cumsum([probe[0].shape[1] for probe in batch[:-1]], dtype=np.int64)
        errors = np.split(models.advantages(choices) - advantages, ends, axis=-1)
        by_parameter += [(each**2).mean(axis=-1) for each in errors]
    variances = np.array(by_parameter)
    spread = np.sqrt(variances.sum(axis=0))
    spread[spread <= 1e-9 * np.abs(centre.reward).max()] = np.inf  # The policy's own pairs, and their twins.
    density = tuning.density(gaps / spread) / spread
    risk = centre.occupancy(choices)[:, problem.pair_state, 0] * density
    return _design(counts, (variances * risk).sum(axis=(1, 2)), "it may change the choice between actions")


def for_values(counts: Counts, rng: np.random.Generator, policies: Sequence[Policy]) -> Design:
    """Minimise the sum of the posterior variances of the values of `policies`."""
    problem, variances = counts.problem, []
    assert problem.parameters is not None
    for probe in _probes(counts, rng)[1]:
        points = (problem.parameters.point(draw) for draw in zip(*(each.T for each in probe), strict=True))
        values = [[*map(MDP(problem, point).value, policies)] for point in points]
        variances.append(np.var(values, axis=0).sum())
    return _design(counts, np.array(variances), "the policy's value depends on it")


def _design(counts: Counts, losses: Floats, reason: str) -> Design:
    """The design for `losses`, which are each parameter's today and fall as 1/(n⁰ + n)."""
    link = counts.problem.parameters
    assert link is not None
    prior_samples = np.nan_to_num(link.sample_sizes, nan=1.0)
    weights = (losses if losses.any() else np.ones(len(losses))) * (prior_samples + counts.n)
    weights = np.maximum(weights, 1e-12 * weights.max())  # Money that the limits leave over is still spent.
    # The parameters of one study are observed together, and share its price equally: so too its weight.
    weights = (np.bincount(link.study, weights) / np.bincount(link.study))[link.study]
    return Design(Objective.total(b=weights), reasons=reason, prior_samples=prior_samples)


def _probes(counts: Counts, rng: np.random.Generator) -> tuple[list[Floats], Iterator[list[Floats]]]:
    """The coordinates at the posterior means; and for each parameter in turn, with that one drawn."""
    link = counts.problem.parameters
    assert link is not None
    beliefs = link.posterior(counts.outcomes)
    means = [belief.mean[:, None] for belief in beliefs]

    def probes() -> Iterator[list[Floats]]:
        for unit, belief in enumerate(beliefs):
            size = _PROBES * (1 if belief.size == 1 else 4)
            slices = rng.permuted(np.tile(np.arange(size), (belief.size, 1)), axis=1)
            coordinates = [np.broadcast_to(mean, (len(mean), size)) for mean in means]
            coordinates[unit] = belief.quantile((slices + 0.5) / size)
            yield coordinates

    return means, probes()

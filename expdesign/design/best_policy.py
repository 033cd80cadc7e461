"""`variance-weighted`: the design for the best policy at a budget.

Regret arises where noise reverses the order of two actions. The estimated gap Δ_j of a rival pair j has the
variance s_j² = Σ_k V_jk/m_k, where m_k is the number of samples of unit k, and V_jk is the variance that one
of them adds through the influence function; errors common to both actions cancel in it. A reversal costs the
true gap at each of the state's d visits, so

    expected regret ≈ ½·Σ_j d(s_j)·f_j·s_j² = ½·Σ_k b_k/m_k,    b_k = Σ_j d(s_j)·f_j·V_jk,

with f_j the density, given the data, of the true gap at 0. With periods, j runs over the pairs of every
period. Both sums over V come from a few random probes, so no J × K matrix is formed. Outcomes that have not
come up yet add to b. Where draws are coupled, V counts only what a pair does not share with its state's best
on their common scenarios, and counts rise by doubling (`coupling`).
"""

import numpy as np
from numpy.random import Generator

from expdesign.design import parameters
from expdesign.design.coupling import ErrorRegression, doubled_totals
from expdesign.design.evaluation import comparison_totals
from expdesign.design.plug_in import Noise, PlugIn, even_totals, mean_total, unit_max
from expdesign.design.programs import Objective, least_at
from expdesign.design.protocol import GROWTH, Design, Strategy, even_design, for_rewards
from expdesign.design.tuning import TUNING, Tuning
from expdesign.model import Counts, Policy, Problem
from expdesign.model.influence import Influence, random_signs
from expdesign.model.problem import each_period
from expdesign.support.arrays import Floats

_REASONS = np.array(
    [
        "close to the best action of its state",
        "the choice between actions rests on its value",
        "an outcome not seen yet could change the choice",
        "it tells the new policy and the baseline apart",
    ],
    dtype=object,
)


@for_rewards
class VarianceWeighted(Strategy):
    """The least expected regret, Σ b_k/m_k; and a measure of the improvement on any `baseline`."""

    name: str = "variance-weighted"
    growth: float | None = 1.2
    baseline: Policy | None = None
    tuning: Tuning = TUNING

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Design:
        tuning = self.tuning
        if problem.parameters:
            return parameters.for_best_policy(counts, rng, tuning)
        if not counts.n.any() or not (plug_in := PlugIn.optimal(counts)).variances.any():
            return even_design(counts)
        reversals, unseen = _weights(counts, plug_in, rng, tuning)
        compared = np.zeros(problem.n_units)
        if self.baseline is not None:
            compared = comparison_totals(counts, budget, self.baseline, tuning)

        def reasons() -> np.ndarray:
            is_taken = problem.link.to_units(plug_in.is_best * 1.0) > 0
            return _REASONS[np.select([compared > 0, unseen > reversals], [3, 2], is_taken)]

        floor = np.maximum(tuning.floor * even_totals(counts, budget) ** tuning.floor_power, 1.0)
        floor = np.maximum(floor, compared)
        if not counts.coupled:
            weights = (reversals + unseen) ** _flattening(counts, budget, tuning)
            return Design(Objective.total(b=weights), floor, reasons)
        totals = doubled_totals(counts, budget, reversals + unseen, floor, tuning)
        return Design(least_at(totals, problem.costs), reasons=reasons)


def _weights(counts: Counts, plug_in: PlugIn, rng: Generator, tuning: Tuning) -> tuple[Floats, Floats]:
    """The two parts of each b_k: for the noise that has shown, and for outcomes that have not."""
    problem, extremes = plug_in.problem, _extreme_returns(plug_in)
    noise = _shrunk_noise(plug_in, extremes[1], tuning)
    coupling = ErrorRegression.of(counts, plug_in, noise.variances, tuning)
    influence = Influence(plug_in.model, _likely_policy(coupling, noise, tuning))
    occupancy = influence.state_occupancy()[..., problem.pair_state]
    unseen = problem.link.to_units(_unseen_outcomes(coupling, extremes, occupancy, tuning))
    return _reversals(coupling, noise, influence, occupancy, rng, tuning), unseen


def _flattening(counts: Counts, budget: float, tuning: Tuning) -> float:
    """A power for the weights, from ½ to 1. Nothing mends the mistakes of a large round on thin data."""
    unchecked = np.clip(1 - tuning.small_round * counts.cost / (counts.cost + budget), 0.0, 0.5)
    return 1 - unchecked / (1 + (mean_total(counts, 0.0) / tuning.thin_data) ** 2)


def _shrunk_noise(plug_in: PlugIn, highest: Floats, tuning: Tuning) -> Noise:
    """σ², shrunk toward its mean over the policy's pairs and over the state's actions, in the same period."""
    problem, variances = plug_in.problem, plug_in.variances
    of_policy = np.take_along_axis(variances, plug_in.best, -1).mean(axis=-1, keepdims=True)
    of_state = (problem.state_sum(variances) / np.diff(problem.state_offsets))[..., problem.pair_state]
    pooled = tuning.policy_prior_size * of_policy + tuning.state_prior_size * of_state
    pooled += 1e-6 * variances.mean()
    size = tuning.policy_prior_size + tuning.state_prior_size
    scale = unit_max(problem, _upward_share(plug_in, highest, tuning))
    return Noise(plug_in, pooled / size, size, np.where(problem.known_pairs, 1e-12, scale))


def _upward_share(plug_in: PlugIn, highest: Floats, tuning: Tuning) -> Floats:
    """The share of each rival's variance that could close its gap Δ.

    A rival whose variance comes from a disaster is further behind than Δ/σ says: the disaster would have to
    be far rarer than it was. Take the two-point law with the pair's mean and variance whose upper point is
    the state's best outcome, W above the mean. Its lower point has the chance p = W²/(W² + σ²), which must
    fall to p·(1 − Δ/W). A normal law with the same Kullback-Leibler divergence has the variance Δ²/(2·KL).
    """
    problem, gaps, variances = plug_in.problem, plug_in.gaps, plug_in.variances
    is_rival = (gaps > 1e-4 * np.sqrt(variances)) & (variances > 0)
    gap, variance = gaps[is_rival], variances[is_rival]
    room = np.maximum((highest[..., problem.pair_state] - plug_in.means)[is_rival], tuning.least_room * gap)
    low = room**2 / (room**2 + variance)
    divergence = -low * np.log1p(-gap / room) - (1 - low) * np.log1p(room * gap / variance)
    shares = np.ones(gaps.shape)
    shares[is_rival] = gap**2 / np.maximum(2 * divergence * variance, gap**2)
    return shares


def _own_variances(coupling: ErrorRegression, noise: Noise) -> Floats:
    """The variance of each gap if only the two pairs' own means were in error."""
    return coupling.gap_variances(noise.variances / np.maximum(coupling.plug_in.n, 0.5))


def _likely_policy(coupling: ErrorRegression, noise: Noise, tuning: Tuning) -> Policy:
    """Each action about as often as it is likely to be the best, so that routes not taken count too."""
    scores = coupling.plug_in.gaps / np.sqrt(_own_variances(coupling, noise))
    odds = tuning.odds_of_best(scores)
    return Policy.from_weights(coupling.plug_in.problem, np.where(odds > 1e-6, odds, 0.0))


def _reversals(
    coupling: ErrorRegression,
    noise: Noise,
    influence: Influence,
    occupancy: Floats,
    rng: Generator,
    tuning: Tuning,
) -> Floats:
    """b_k = Σ_j d(s_j)·f_j·V_jk. Probes go forward to give each gap's s_j, and backward to give each b_k."""
    plug_in, problem = coupling.plug_in, coupling.plug_in.problem
    probes = int(np.clip(tuning.probe_entries // plug_in.gaps.size, tuning.fewest_probes, tuning.probes))
    signs = random_signs((*problem.pair_shape, probes), rng)
    errors = noise.errors(signs.reshape(-1, probes)[problem.link.rows], rng)
    errors /= np.sqrt(np.maximum(plug_in.n, 0.5))[..., None]
    errors = influence.forward(coupling.forward(errors))
    errors -= plug_in.of_best(errors)
    spread = np.sqrt(np.einsum("...k,...k", errors, errors) / probes + 1e-6 * _own_variances(coupling, noise))
    risk = np.where(plug_in.is_best, 0.0, occupancy * tuning.density(plug_in.gaps / spread) / spread)
    contrasts: Floats = np.sqrt(risk)[..., None] * signs
    of_rivals = np.add.reduceat(contrasts, problem.state_offsets[:-1], -2)
    contrasts[plug_in.is_best] = -of_rivals.reshape(-1, probes)
    return noise.by_unit(coupling.backward(influence.backward(contrasts))).mean(axis=1)


def _unseen_outcomes(
    coupling: ErrorRegression, extremes: tuple[Floats, Floats], occupancy: Floats, tuning: Tuning
) -> Floats:
    """The weight of each pair's unseen outcomes: good ones for rivals, and bad ones for the best pairs.

    An outcome that lies W from the mean overturns a gap Δ if its chance is above Δ/W, and then n samples miss
    it with probability exp(−n·Δ/W) or less. What a state's pairs share says nothing of their order, so the
    terms for its own outcomes shrink with their mean correlation.
    """
    plug_in, apart = coupling.plug_in, 1 - max(coupling.mean_correlation, 0.0)
    problem, means, is_best = plug_in.problem, plug_in.means, plug_in.is_best
    (lowest, highest), states = extremes, problem.pair_state
    margin = -problem.state_max(np.where(is_best, -np.inf, -plug_in.gaps))[..., states]

    def weight(distance: Floats, gap: Floats) -> Floats:
        distance = np.maximum(distance, 1e-9 * (highest.max() - lowest.min()))
        return distance * np.exp(-np.maximum(plug_in.n, 0.5) * gap / distance)

    near_loss = apart * tuning.near_loss * weight(means - lowest[..., states], margin / 2)
    far_loss = tuning.far_loss * weight(means - lowest.min(axis=-1, keepdims=True), margin)
    near_gain = apart * tuning.near_gain * weight(highest[..., states] - means, plug_in.gaps)
    # A reward far above today's values would draw the policy anywhere, so this term ignores the occupancy.
    most_reward = (problem.reward_range or (0, plug_in.model.outcomes.reward.max()))[1]
    future = problem.gamma * problem.next_values(plug_in.values)
    upside = most_reward + future.max(axis=-1, keepdims=True, initial=0.0) - means
    value_size = np.average(np.abs(plug_in.values).ravel(), weights=occupancy[is_best])
    share = upside.max() / (upside.max() + tuning.upside_ratio * value_size)
    far_gain = tuning.far_gain * share**2 * occupancy.mean() * weight(upside, plug_in.gaps)
    return occupancy * np.where(is_best, near_loss + far_loss, near_gain) + far_gain


def _extreme_returns(plug_in: PlugIn) -> tuple[Floats, Floats]:
    """For each state, the lowest and the highest X among the outcomes of its pairs."""
    problem, by_unit = plug_in.problem, plug_in.model.outcomes
    shared = None if problem.link.by_period else problem.link.outcomes(by_unit)

    def extremes(period: int, following: Floats) -> tuple[Floats, Floats]:
        outcomes = shared or problem.link.outcomes(by_unit, period)
        returns = outcomes.reward + np.append(problem.gamma * following, 0.0)[outcomes.next_state]
        starts = outcomes.offsets[problem.state_offsets[:-1]]
        return np.minimum.reduceat(returns, starts), np.maximum.reduceat(returns, starts)

    return tuple(each_period(problem, extremes, plug_in.values))


@for_rewards
class VarianceMinimax(Strategy):
    """Minimise Bernstein's bound on the worst error of a unit, which is what bound (1) depends on.

    With L = log(4K/δ) at δ = 0.05 and W the width of R + γ·v̂(S′), the error of unit k is at most
    σ_k·√(2L/m_k) + W·L/(3·m_k), where σ_k is the largest over its periods.
    """

    name: str = "variance-minimax"
    growth: float | None = GROWTH
    tuning: Tuning = TUNING

    takes_parameters = False

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Design:
        if not counts.n.any():
            return even_design(counts)
        plug_in = PlugIn.optimal(counts)
        noise = Noise(plug_in, float(plug_in.variances[plug_in.n > 0].mean()), self.tuning.prior_size)
        variances = unit_max(problem, noise.variances)
        rewards = problem.reward_range or counts.outcomes.reward
        width = np.ptp(rewards) + problem.gamma * np.ptp(np.append(plug_in.values, 0))
        confidence = np.log(4 * problem.n_units / 0.05)
        objective = Objective.minimax(np.sqrt(2 * confidence * variances), width * confidence / 3)
        return Design(objective, floor=1.0, reasons="its estimate is among the noisiest")

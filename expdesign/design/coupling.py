"""What a design does differently where draws are coupled: errors that pairs share, and counts that double."""

from typing import NamedTuple

import numpy as np

from expdesign.design.plug_in import PlugIn
from expdesign.design.tuning import Tuning
from expdesign.model import Counts
from expdesign.model.control_variates import leading_scenarios, returns_of
from expdesign.model.posterior import shrunk
from expdesign.model.scenarios import Coupled
from expdesign.support.arrays import Floats, Ints

#: Halvings in the search for the budget's multiplier, which leave it exact to about 1e-9.
_BISECTIONS = 40


class ErrorRegression(NamedTuple):
    """Each pair's error regressed on that of its state's best pair: e_j = slope_j·e_best + own_j·ε_j.

    Here ε_j is the error that pair j would have on its own. With a correlation r on the scenarios that the
    two share, the slope is r·σ_j/σ_best and `own` is √(1 − r²). With independent draws they are 0 and 1.
    """

    plug_in: PlugIn
    slope: Floats
    own: Floats
    mean_correlation: float

    @classmethod
    def of(cls, counts: Counts, plug_in: PlugIn, variances: Floats, tuning: Tuning) -> "ErrorRegression":
        """Estimate it from the data's longest sequence of scenarios. `variances` are the pairs' σ²."""
        if not counts.coupled:
            return cls(plug_in, np.zeros(variances.shape), np.ones(variances.shape), 0.0)
        problem, part = counts.problem, _longest(counts)
        units = np.broadcast_to(problem.link.index, problem.pair_shape)
        keys, which = np.unique(units * problem.n_units + plug_in.of_best(units), return_inverse=True)
        returns = returns_of(part, problem, plug_in.values)
        r, mean = _correlations(part, returns, *np.divmod(keys, problem.n_units), counts.n, tuning)
        r = r[which].reshape(variances.shape)
        return cls(plug_in, r * np.sqrt(variances / plug_in.of_best(variances)), np.sqrt(1 - r**2), mean)

    def forward(self, errors: Floats) -> Floats:
        """From columns of ε to those of e."""
        if not self.slope.any():
            return errors
        return self.own[..., None] * errors + self.slope[..., None] * self.plug_in.of_best(errors)

    def backward(self, gradients: Floats) -> Floats:
        """The transpose of `forward`."""
        if not self.slope.any():
            return gradients
        starts = self.plug_in.problem.state_offsets[:-1]
        passed = np.add.reduceat(self.slope[..., None] * gradients, starts, -2)
        gradients = self.own[..., None] * gradients
        gradients[self.plug_in.is_best] += passed.reshape(-1, gradients.shape[-1])
        return gradients

    def gap_variances(self, of_means: Floats) -> Floats:
        """Var(e_j − e_best), from the variance of each ε."""
        return self.own**2 * of_means + (1 - self.slope) ** 2 * self.plug_in.of_best(of_means)


def _longest(counts: Counts) -> Coupled:
    return max(counts.coupled, key=lambda part: len(part.unit))


def _correlations(
    part: Coupled, returns: Floats, ours: Ints, theirs: Ints, n: Floats, tuning: Tuning
) -> tuple[Floats, float]:
    """The correlation of each unit in `ours` with that in `theirs`, shrunk toward the mean; and the mean."""
    first, leading = leading_scenarios(part, len(n))
    shared = np.where(ours == theirs, 0, np.minimum(leading[ours], leading[theirs]))
    entry, size = np.repeat(np.arange(len(ours)), shared), len(ours)
    scenario = np.arange(len(entry)) - (np.cumsum(shared) - shared)[entry]

    def mean(values: Floats) -> Floats:
        return np.bincount(entry, values, size) / np.maximum(shared, 1)

    x, y = (returns[first[units][entry] + scenario] for units in (ours, theirs))
    x, y = x - mean(x)[entry], y - mean(y)[entry]
    covariance, scale = mean(x * y), np.sqrt(mean(x * x) * mean(y * y))
    varies = scale > (1e-9 * np.abs(returns).max()) ** 2
    if not varies.any():
        return np.zeros(size), 0.0
    overall, freedom = covariance[varies].sum() / scale[varies].sum(), (shared - 1) * varies
    r = shrunk(covariance / np.where(varies, scale, 1.0), freedom, overall, tuning.correlation_prior_size)
    r = np.clip(r, -tuning.most_correlation, tuning.most_correlation)
    # Samples outside the sequence, such as a log's, share nothing.
    inside = leading / np.maximum(n, 1)
    return r * np.sqrt(inside[ours] * inside[theirs]) * (ours != theirs), overall * leading.sum() / n.sum()


def doubled_totals(counts: Counts, budget: float, weights: Floats, floor: Floats, tuning: Tuning) -> Floats:
    """The totals that minimise Σ b_k/m_k^α, with each term interpolated linearly between powers of 2.

    That program is convex too, and its solution has a power of 2 scenarios for all units but the few on which
    the budget runs out. The first 2^i Sobol points are evenly spread, and units with equal counts have seen
    the same scenarios. Without the interpolation m_k ∝ (b_k/c_k)^(1/(1 + α)), which is rounded here on a log
    scale.
    """
    problem, n = counts.problem, counts.n
    held = np.bincount(_longest(counts).unit, minlength=len(n))
    others, following = n - held, 2 ** np.ceil(np.log2(np.maximum(held, 1)))
    shares = (np.maximum(weights / weights.max(), 1e-30) / problem.costs) ** (1 / (1 + tuning.coupled_rate))
    least, most = np.maximum(n, problem.floors), np.maximum(n, problem.caps)

    def rounded(totals: Floats) -> Floats:
        scenarios = np.maximum(totals - others, 1e-9)
        powers = np.floor(2 ** np.round(np.log2(scenarios)))
        # A doubling that is partly paid for is cheaper to finish.
        is_finished = tuning.finishing_ratio * scenarios >= following
        powers = np.where(is_finished, np.maximum(powers, following), powers)
        return np.clip(others + powers, least, most)

    def cost(totals: Floats) -> float:
        return float(problem.costs @ (totals - n))

    floors = rounded(floor)
    if cost(floors) >= budget:  # The floors come first, and the units that matter most get theirs first.
        most, floors = floors, least
    low = np.log(0.1 / shares.max())
    high = np.log(4 * (n.max() + budget / problem.costs.min()) / shares.min())
    below, above = floors, np.maximum(rounded(np.exp(high) * shares), floors)
    for _ in range(_BISECTIONS):
        totals = np.maximum(rounded(np.exp(middle := (low + high) / 2) * shares), floors)
        if cost(totals) > budget:
            high, above = middle, totals
        else:
            low, below = middle, totals
        if np.count_nonzero(above != below) <= 1:
            break
    rest = np.clip((budget - cost(below)) / max(cost(above) - cost(below), 1e-300), 0, 1)
    return below + rest * (above - below)

"""What the designs read from the data: plug-in statistics, and their noise after shrinkage.

Arrays by pair have the shape ``problem.pair_shape``, with a leading axis for any periods.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expdesign.model import MDP, Counts, Problem, estimate
from expdesign.model.influence import SampleNoise
from expdesign.model.pairs import best_pairs
from expdesign.model.posterior import shrunk
from expdesign.support.arrays import Bools, Floats, Ints

#: Differences below this share of the largest return are rounding. Reading them as 0 makes the designs
#: independent of the unit of the rewards.
_RESOLUTION = 1e-9


@dataclass(frozen=True, eq=False)
class PlugIn:
    """Statistics of X = R + γ·v(S′) in the plug-in model, at some values v.

    Attributes
    ----------
    problem, model
        The data's problem, and the plug-in model, whose discount is just below 1 if its rewards never stop.
    n
        For each pair, the samples of its unit.
    means, variances
        Those of X, for each pair.
    best
        Each state's first pair with the largest mean.
    gaps
        How far a pair's mean lies below that. A pair never seen could be the best, and has a gap of 0.
    """

    problem: Problem
    model: MDP
    values: Floats
    n: Floats
    means: Floats
    variances: Floats
    best: Ints
    gaps: Floats

    @classmethod
    def optimal(cls, counts: Counts) -> "PlugIn":
        """At the plug-in optimal values."""
        fitted = estimate(counts, estimator="plug-in")
        return cls.at(counts, fitted.model, fitted.values)

    @classmethod
    def at(cls, counts: Counts, model: MDP, values: Floats) -> "PlugIn":
        """At `values`, in the plug-in `model` of `counts`."""
        problem, link = counts.problem, counts.problem.link
        means, variances = model.moments(values)
        rounding = _RESOLUTION * np.abs(means).max()
        gaps = problem.state_max(means)[..., problem.pair_state] - means
        gaps[gaps <= rounding] = 0.0
        variances[variances <= rounding**2] = 0.0
        best = best_pairs(problem, -gaps)
        n = np.broadcast_to(link.to_pairs(counts.n), means.shape)
        gaps *= link.to_pairs(counts.seen)
        return cls(problem, model, values, n, means, variances, best, gaps)

    @cached_property
    def is_best(self) -> Bools:
        """Whether each pair is its state's entry of `best`."""
        return self.best[..., self.problem.pair_state] == np.arange(self.problem.n_pairs)

    def of_best(self, values: np.ndarray) -> np.ndarray:
        """For each pair, the entry of `values` at the best pair of its state. Further axes are kept."""
        periods = np.indices(self.means.shape, sparse=True)[:-1]
        return values[(*periods, self.best[..., self.problem.pair_state])]


class Noise:
    """The covariance of X over the pairs and periods that one sample of a unit serves, after shrinkage.

    The variances of `plug_in` are `shrunk` toward `pooled` with `prior_size`, and multiplied by each unit's
    `scale`. The prior's share moves all of a unit's pairs and periods together, as one unseen outcome would.
    """

    def __init__(
        self, plug_in: PlugIn, pooled: Floats | float, prior_size: float, scale: Floats | float = 1.0
    ) -> None:
        problem, n = plug_in.problem, plug_in.n
        self._link, self._by_period = problem.link, None
        scale = self._link.to_pairs(np.broadcast_to(scale, problem.n_units))
        self.variances: Floats = shrunk(plug_in.variances, n, pooled, prior_size) * scale
        #: The part of each pair's standard deviation that moves in step with the rest of its unit.
        self._in_step = np.sqrt(self.variances)[..., None]
        if problem.shares_periods:
            self._by_period = SampleNoise(plug_in.model, plug_in.values)
            self._observed = (n / (n + prior_size) * scale)[0, self._link.pair, None]
            self._in_step = np.sqrt(prior_size * pooled / (n + prior_size) * scale)[..., None]

    def errors(self, signs: np.ndarray, rng: np.random.Generator) -> Floats:
        """Probes of one sample's error for each pair, from random `signs` of shape (K, probes)."""
        errors = self._in_step * self._link.to_pairs(signs)
        if self._by_period is not None:
            scale = np.sqrt(self._observed)
            for period, observed in zip(errors, self._by_period.draw(signs.shape[1], rng), strict=True):
                period += self._link.to_pairs(scale * observed)
        return errors

    def by_unit(self, gradients: Floats) -> Floats:
        """For each unit, Var Σ_t Σ_j w_tj·X_tj of one sample, for each column w of `gradients`."""
        link = self._link
        squares = link.to_units(self._in_step * gradients, columns=True) ** 2
        if self._by_period is not None:
            by_period = (link.to_units(each, columns=True) for each in gradients)
            squares += self._observed * self._by_period.variances(by_period)
        return squares


def unit_max(problem: Problem, values: Floats) -> Floats:
    """For each unit, the largest of `values` over its pairs and periods."""
    by_row = (values.max(axis=0) if problem.shares_periods else values).ravel()
    return by_row[problem.link.first_rows(-by_row)] if problem.link.pooled else by_row


def mean_total(counts: Counts, budget: float) -> float:
    """The samples a unit that the data and `budget` would make if they were spread evenly."""
    return (counts.cost + budget) / float(counts.problem.costs.sum())


def even_totals(counts: Counts, budget: float) -> Floats:
    """The samples of each unit if each had an equal share of `budget` and of what the data cost."""
    return (counts.cost + budget) / (counts.problem.n_units * counts.problem.costs)

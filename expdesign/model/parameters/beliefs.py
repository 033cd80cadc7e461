"""Conjugate priors of single unknowns: what one observation is, and how observations update the belief.

In each family a belief is a mean and a sample size n⁰, and n observations with mean x̄ move them to
(n⁰·mean + n·x̄)/(n⁰ + n) and n⁰ + n. The lognormal does so on the log scale. The mean may have a further,
last axis, to hold the posteriors after many simulated studies at once.
"""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.model.outcomes import SUM_TOLERANCE
from expdesign.model.parameters.formulas import Vector
from expdesign.support.arrays import Bools, Floats
from expdesign.support.errors import InputError, number
from expdesign.support.limits import MAX_ROWS, refuse_above
from expdesign.support.streams import Stream

#: Above this variance a count's normal approximation, with its skewness, is right to well under one count.
_LARGE_VARIANCE = 400.0


@dataclass(frozen=True, eq=False)
class Belief(ABC):
    """A belief about one unknown, which has D coordinates: one, or a Dirichlet's probabilities.

    Attributes
    ----------
    mean
        The mean of the coordinates, (D,) or (D, N).
    sample_size
        How many observations the belief is worth. NaN where the noise of an observation was not given.
    """

    mean: Floats
    sample_size: float

    #: What the parameter can be.
    limits = (-math.inf, math.inf)

    @property
    @abstractmethod
    def observation(self) -> str:
        """What one sample is, for messages."""

    @property
    def size(self) -> int:
        """D."""
        return len(self.mean)

    @property
    def variance(self) -> Floats:
        """The variance of each coordinate."""
        at_mean, _, curvature = self._stein_kernel(self.mean)
        return at_mean / (1 - curvature) + np.zeros_like(self.mean)

    @property
    def expected(self) -> Floats:
        """The mean of the parameter itself, on its own scale."""
        return self.mean

    def natural(self, coordinates: Floats) -> Floats:
        """The parameter's value at `coordinates`."""
        return coordinates

    def coordinates(self, values: Floats) -> Floats:
        """The inverse of `natural`."""
        return values

    def as_value(self, coordinates: Floats) -> Any:
        """What formulas see of the parameter at `coordinates`."""
        return self.natural(coordinates[0])

    def moments(self, centre: Floats, scale: Floats, degree: int) -> Floats:
        """E z^d for d = 0..`degree` and each coordinate, with z = (θ − `centre`)/`scale`.

        Stein's identity E (θ − mean)·g(θ) = E τ(θ)·g′(θ) holds with a quadratic τ in all these families.
        With g = z^d it gives each moment from the two before, and nothing cancels however narrow the belief.
        """
        constant, slope, curvature = self._stein_kernel(centre)
        mean = (self.mean - centre) / scale
        found = [np.ones_like(mean), mean]
        for d in range(1, degree):
            rest = constant / scale**2 * found[d - 1] + slope / scale * found[d]
            found.append((mean * found[d] + d * rest) / (1 - d * curvature))
        return np.array(found)

    def updated(self, total: Floats, n: float) -> Self:
        """The posterior after `n` observations whose coordinates sum to `total`, (D,) or (D, N)."""
        if n == 0:
            return self
        mean = self.mean.reshape(self.mean.shape + (1,) * (total.ndim - self.mean.ndim))
        size = self.sample_size + n
        return dataclasses.replace(self, mean=(self.sample_size * mean + total) / size, sample_size=size)

    def total(self, observations: Floats, counts: Floats) -> Floats:
        """The sufficient statistic of `observations`, each of which was seen `counts` times."""
        return np.array([counts @ self.coordinates(observations)])

    def allows(self, observations: Floats) -> Bools:
        """Which `observations` can occur."""
        return np.isfinite(observations)

    def checked(self, value: Any, name: str) -> Floats:
        """The coordinates of a `value` of the parameter that a user gave."""
        return self.coordinates(np.array([number(value, name, *self.limits)]))

    def record(self) -> dict[str, Any]:
        """The belief as JSON values, for `belief_of`."""
        size = None if math.isnan(self.sample_size) else self.sample_size
        return vars(self) | {"family": type(self).__name__, "mean": self.mean.tolist(), "sample_size": size}

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central credible interval of each coordinate, on the parameter's own scale."""
        low, high = self.natural(self._marginal(np.array([[1 - level, 1 + level]]) / 2)).T
        return low, high

    def quantile(self, uniforms: Floats) -> Floats:
        """Draws of the coordinates, by inversion from (D, N) `uniforms`."""
        return self._marginal(uniforms)

    @abstractmethod
    def study(self, truth: Floats, n: int, uniforms: Floats) -> Floats:
        """The `total` of `n` observations at each of the (D, N) coordinates `truth`, by inversion."""

    @abstractmethod
    def observe(self, truth: Floats, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """`n` observations at the (D,) coordinates `truth`, and how often each was seen."""

    @abstractmethod
    def _marginal(self, uniforms: Floats) -> Floats:
        """The quantiles of each coordinate alone."""

    @abstractmethod
    def _stein_kernel(self, at: Floats) -> tuple[Any, Any, float]:
        """τ, τ′ and τ″/2 at a point."""


class _Shares(Belief):
    """Probabilities, each of which has a beta distribution."""

    limits = (0.0, 1.0)

    def _marginal(self, uniforms: Floats) -> Floats:
        hits = self.mean[:, None] * self.sample_size
        return scipy.special.betaincinv(hits, self.sample_size - hits, uniforms)

    def _stein_kernel(self, at: Floats) -> tuple[Any, Any, float]:
        return at * (1 - at) / self.sample_size, (1 - 2 * at) / self.sample_size, -1 / self.sample_size


class Beta(_Shares):
    """A probability. An observation is 1 if the event happened, and 0 if not."""

    observation = "0 or 1"
    counts_events = True

    def allows(self, observations: Floats) -> Bools:
        return (observations == 0) | (observations == 1)

    def study(self, truth: Floats, n: int, uniforms: Floats) -> Floats:
        return _binomial_quantile(uniforms, n, truth)

    def observe(self, truth: Floats, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        hits = rng.binomial(n, truth[0])
        return np.array([0.0, 1.0]), np.array([n - hits, hits], np.float64)


@dataclass(frozen=True, eq=False)
class Dirichlet(_Shares):
    """The probabilities of the events `labels`. An observation is an event, held as its position."""

    labels: tuple[str, ...]

    @property
    def observation(self) -> str:
        return f"one of the events {', '.join(self.labels[:8])}{', ...' * (self.size > 8)}"

    def checked(self, value: Any, name: str) -> Floats:
        if isinstance(value, Mapping):
            by_label = {str(label): chance for label, chance in value.items()}
            value = [by_label.get(label, 0.0) for label in self.labels]
        chances = np.array([number(each, name, 0, 1) for each in np.atleast_1d(value).tolist()])
        if len(chances) != self.size or abs(chances.sum() - 1) > SUM_TOLERANCE:
            raise InputError(f"{name} must be {self.size} probabilities that sum to 1")
        return chances / chances.sum()

    def as_value(self, coordinates: Floats) -> Vector:
        return Vector(list(coordinates), self.labels)

    def total(self, observations: Floats, counts: Floats) -> Floats:
        return np.bincount(observations.astype(np.int64), counts, self.size).astype(np.float64)

    def allows(self, observations: Floats) -> Bools:
        return np.isin(observations, np.arange(self.size))

    def quantile(self, uniforms: Floats) -> Floats:
        # Independent gammas over their sum, in logarithms: with a small shape a gamma underflows to 0,
        # and there its distribution function is x^shape/Γ(shape + 1).
        shapes = self.mean[:, None] * self.sample_size
        tiny = (np.log(uniforms) + scipy.special.gammaln(shapes + 1)) / shapes
        gammas = scipy.special.gammaincinv(shapes, uniforms)
        return scipy.special.softmax(np.where(gammas > 1e-100, np.log(gammas.clip(1e-100)), tiny), axis=0)

    def study(self, truth: Floats, n: int, uniforms: Floats) -> Floats:
        tails = np.cumsum(truth[::-1], axis=0)[::-1].clip(1e-300)
        counts, left = np.empty_like(truth), np.full(truth.shape[1], float(n))
        for event in range(self.size - 1):
            counts[event] = _binomial_quantile(uniforms[event], left, truth[event] / tails[event])
            left -= counts[event]
        counts[-1] = left
        return counts

    def observe(self, truth: Floats, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return np.arange(float(self.size)), rng.multinomial(n, truth).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Gamma(Belief):
    """A rate, or a positive mean. An observation is `dispersion` times a Poisson count, with mean θ.

    At a dispersion of 1 that is the number of events in one unit of exposure. Any other gives a positive
    measurement with the variance dispersion·θ.
    """

    dispersion: float = 1.0
    limits = (0.0, math.inf)

    @property
    def counts_events(self) -> bool:
        """Whether an observation is a count."""
        return self.dispersion == 1

    @property
    def observation(self) -> str:
        if self.counts_events:
            return "a count of events in one unit of exposure (for a measurement, give its prior noise=)"
        return "a number of 0 or more"

    def allows(self, observations: Floats) -> Bools:
        is_whole = (observations == np.floor(observations)) | (self.dispersion != 1)
        return np.isfinite(observations) & (observations >= 0) & is_whole

    def study(self, truth: Floats, n: int, uniforms: Floats) -> Floats:
        return self.dispersion * _poisson_quantile(uniforms, n * truth / self.dispersion)

    def observe(self, truth: Floats, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        counts = rng.poisson(truth[0] / self.dispersion, _one_by_one(n))
        return (self.dispersion * counts).astype(np.float64), np.ones(n)

    def _marginal(self, uniforms: Floats) -> Floats:
        rate = self.sample_size / self.dispersion
        return scipy.special.gammaincinv(self.mean[:, None] * rate, uniforms) / rate

    def _stein_kernel(self, at: Floats) -> tuple[Any, Any, float]:
        return at * self.dispersion / self.sample_size, self.dispersion / self.sample_size, 0.0


@dataclass(frozen=True, eq=False)
class Normal(Belief):
    """A mean, with the standard deviation `sd`. An observation is normal, with the sd ``sd·√sample_size``."""

    sd: float
    observation = "a number"

    def updated(self, total: Floats, n: float) -> Self:
        if n == 0:
            return self
        posterior = super().updated(total, n)
        return dataclasses.replace(posterior, sd=self._noise / math.sqrt(posterior.sample_size))

    def study(self, truth: Floats, n: int, uniforms: Floats) -> Floats:
        return n * truth + math.sqrt(n) * self._noise * scipy.special.ndtri(uniforms)

    def observe(self, truth: Floats, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return self.natural(rng.normal(truth[0], self._noise, _one_by_one(n))), np.ones(n)

    @property
    def _noise(self) -> float:
        return self.sd * math.sqrt(self.sample_size)

    def _marginal(self, uniforms: Floats) -> Floats:
        return self.mean[:, None] + self.sd * scipy.special.ndtri(uniforms)

    def _stein_kernel(self, at: Floats) -> tuple[Any, Any, float]:
        return self.sd**2, 0.0, 0.0


class LogNormal(Normal):
    """A positive number whose logarithm is `Normal`. So is that of an observation."""

    observation = "a number above 0"
    limits = (1e-300, math.inf)

    @property
    def expected(self) -> Floats:
        return np.exp(self.mean + self.sd**2 / 2)

    def natural(self, coordinates: Floats) -> Floats:
        return np.exp(coordinates)

    def coordinates(self, values: Floats) -> Floats:
        return np.log(values)

    def allows(self, observations: Floats) -> Bools:
        return np.isfinite(observations) & (observations > 0)


def uniforms(beliefs: Sequence[Belief], n: int, stream: Stream, sets: int = 1) -> list[Floats]:
    """`n` points of a scrambled Sobol sequence, as `sets` times a (D, n) array for each belief."""
    sizes = [belief.size for belief in beliefs] * sets
    points = scipy.stats.qmc.Sobol(sum(sizes), seed=stream.generator()).random(n)
    return np.split(np.ascontiguousarray(points.T) + 2.0**-31, np.cumsum(sizes)[:-1])


def posterior_draws(beliefs: Sequence[Belief], n: int, stream: Stream) -> list[Floats]:
    """`n` draws of each belief's coordinates, for `n` a power of 2."""
    return [belief.quantile(each) for belief, each in zip(beliefs, uniforms(beliefs, n, stream), strict=True)]


def belief_of(record: Mapping[str, Any]) -> Belief:
    """The inverse of `Belief.record`."""
    family: Any = {each.__name__: each for each in (Beta, Dirichlet, Gamma, Normal, LogNormal)}[
        record["family"]
    ]
    fields = {
        key: tuple(value) if key == "labels" else value for key, value in record.items() if key != "family"
    }
    return family(
        **fields | {"mean": np.array(record["mean"]), "sample_size": record["sample_size"] or math.nan}
    )


def _one_by_one(n: int) -> int:
    refuse_above(n, MAX_ROWS, "measurements of one parameter in a round")
    return n


def _binomial_quantile(uniforms: Floats, n: Any, chance: Floats) -> Floats:
    n, chance = np.broadcast_arrays(np.asarray(n, np.float64), chance.clip(0, 1))
    counts, is_small = _skewed_normal(uniforms, n * chance, n * chance * (1 - chance), 1 - 2 * chance)
    counts[is_small] = scipy.stats.binom.ppf(uniforms[is_small], n[is_small], chance[is_small])
    return counts.clip(0, n)


def _poisson_quantile(uniforms: Floats, mean: Floats) -> Floats:
    counts, is_small = _skewed_normal(uniforms, mean, mean, 1.0)
    counts[is_small] = scipy.stats.poisson.ppf(uniforms[is_small], mean[is_small])
    return counts.clip(0)


def _skewed_normal(uniforms: Floats, mean: Floats, variance: Floats, skew: Any) -> tuple[Floats, Bools]:
    """The Cornish–Fisher quantiles of counts with the third cumulant skew·variance, and where they fail."""
    z = scipy.special.ndtri(uniforms)
    return np.rint(mean + np.sqrt(variance) * z + skew * (z * z - 1) / 6), variance < _LARGE_VARIANCE

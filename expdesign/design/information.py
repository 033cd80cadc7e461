"""The value of information about a model's parameters, without nested simulation.

With V(π, θ) a policy's value and π₀ the best policy under today's belief,

    EVPI = E max_π V(π, θ) − E V(π₀, θ),        EVSI(n) = E max_π E[V(π, θ) | data] − E V(π₀, θ),

and EVPPI is EVSI with one parameter known exactly. The optimal policies of some draws of θ are the
candidates. Each candidate's gain over π₀ is fitted by a polynomial in θ, whose mean under any posterior is a
sum of products of conjugate moments. That picks a policy for each simulated study.

Each figure is then the true gain of the picked policies on fresh draws, with the polynomial as a control
variate. So a poor fit or a missing candidate lowers a figure, and nothing raises it but Monte Carlo error.
That error comes from independent scrambles of a Sobol sequence.
"""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from expdesign.model import Counts, Policy
from expdesign.model.parameters.beliefs import Belief, posterior_draws, uniforms
from expdesign.model.parameters.ensemble import Ensemble
from expdesign.support.arrays import Floats, Ints
from expdesign.support.progress import tracked
from expdesign.support.streams import Stream

_SCRAMBLES = 8
#: The most draws in a scramble, and the fewest unless memory forbids. `_WORK`, in nanoseconds, sets the
#: number.
_MOST_DRAWS, _FEWEST_DRAWS, _WORK, _MOST_NUMBERS = 1024, 64, 6e9, 4e7
_CANDIDATES = 96
#: The polynomial has all linear terms, and up to this many others, up to this degree.
_TERMS, _DEGREE = 128, 8
#: Where the candidates reach less than this share of EVPI, each study's posterior mean is solved as well.
_COVERED = 0.99
_GRID = 128


class SimulatedMean(NamedTuple):
    """A simulated mean, and its Monte Carlo standard error."""

    mean: float
    error: float

    @classmethod
    def of(cls, draws: Floats) -> "SimulatedMean":
        """From `draws`, whose consecutive eighths are independent of each other."""
        means = draws.reshape(_SCRAMBLES, -1).mean(axis=1)
        return cls(float(means.mean()), float(means.std(ddof=1) / math.sqrt(_SCRAMBLES)))


class Preposterior:
    """What information about the parameters is worth, given the priors and the observations in `counts`.

    Parameters
    ----------
    counts
        Observations of a problem with parameters.
    stream
        Addresses the draws.
    effort
        Multiplies their number.

    Attributes
    ----------
    policy, value
        The best policy under today's belief, and its expected value in the user's sign.
    evpi
        The expected value of perfect information.
    """

    def __init__(self, counts: Counts, stream: Stream, effort: float = 1.0) -> None:
        self.problem, link = counts.problem, counts.problem.parameters
        assert link is not None
        self.beliefs = link.posterior(counts.outcomes)
        at_mean = self._models([belief.mean[:, None] for belief in self.beliefs])
        to_value, to_solve = at_mean.work
        to_solve += link.dynamics.overhead + 20 * at_mean.probability.size

        def draws(work: float) -> int:
            wanted = effort * np.clip(_WORK / (_SCRAMBLES * work), _FEWEST_DRAWS, _MOST_DRAWS)
            return 2 ** int(math.log2(max(min(wanted, _MOST_NUMBERS / 10 / at_mean.probability.size), 8)))

        limit = int(np.clip(_WORK / (_SCRAMBLES * 4 * _FEWEST_DRAWS * to_value), 8, _CANDIDATES))
        n = draws(limit * to_value + 2 * to_solve)
        candidates = self._candidates(
            at_mean, posterior_draws(self.beliefs, n // 2, stream.child("pool")), limit
        )
        self._training = posterior_draws(self.beliefs, 2 * n, stream.child("training"))
        models = self._models(self._training)
        values = np.array([models.value(choices) for choices in tracked("candidates", candidates)])
        self._choices = models.improved(candidates[int(values.mean(axis=1).argmax())])
        today = models.value(self._choices)
        gains = np.vstack([np.zeros(len(today)), values - today])
        self._covers = gains.max(axis=0).mean() >= _COVERED * (models.optimum()[0] - today).mean() - _noise(
            today
        )
        self._fit = _Polynomial(self.beliefs, self._training, gains)
        # Most figures change one parameter, and can reuse the moments of all the others.
        self._prior_moments = self._fit.moments(self.beliefs)
        self._moments_after = functools.lru_cache(2 * len(self.beliefs))(self._approximate_moments)
        if not self._covers:
            n = min(n, draws(len(self.beliefs) * to_solve / 4 + 12 * to_solve))
        self._simulate(candidates, n, stream)

    def _simulate(self, candidates: Sequence[Ints], n: int, stream: Stream) -> None:
        """Draw the fresh parameters, and work out on them all that no study changes."""
        scrambles = [uniforms(self.beliefs, n, stream.child("fresh", k), 2) for k in range(_SCRAMBLES)]
        points, size = [np.hstack(parts) for parts in zip(*scrambles, strict=True)], len(self.beliefs)
        self._truth = [belief.quantile(each) for belief, each in zip(self.beliefs, points, strict=False)]
        self._noise = points[size:]
        self._parts = [slice(k * n, (k + 1) * n) for k in range(_SCRAMBLES)]
        self._ensembles, columns = [], []
        for part in tracked("draws", self._parts):
            models = self._models([truth[:, part] for truth in self._truth])
            columns.append([models.optimum()[0], *map(models.value, [self._choices, *candidates])])
            self._ensembles += [] if self._covers else [models]
        values = np.hstack(columns)
        self._today, regrets = values[1], values[0] - values[1]
        regrets[regrets <= _noise(values[0])] = 0.0
        self._residuals = values[1:] - self._today - self._fit.expected(self._fit.moments(self._truth))
        self.value, self.evpi = SimulatedMean.of(self.problem.sign * self._today), SimulatedMean.of(regrets)

    @property
    def draws(self) -> int:
        """The number of fresh draws behind each figure."""
        return len(self._today)

    @property
    def policy(self) -> Policy:
        """The best policy under today's belief."""
        return Policy.from_pairs(self.problem, self._choices if self.problem.periods else self._choices[0])

    def evppi(self, unit: int) -> SimulatedMean:
        """The expected value of knowing one parameter exactly."""
        if len(self.beliefs) == 1:
            return self.evpi
        return self._judged([self._truth[k] if k == unit else each for k, each in enumerate(self.beliefs)])

    def evsi(self, samples: Floats) -> SimulatedMean:
        """The expected value of a study with `samples` observations of each parameter."""
        if not samples.any():
            return SimulatedMean(0.0, 0.0)
        studied = zip(self.beliefs, self._truth, samples.astype(np.int64).tolist(), self._noise, strict=True)
        return self._judged(
            [each.updated(each.study(truth, n, noise), n) if n else each for each, truth, n, noise in studied]
        )

    def approximate_evsi(self, samples: Floats) -> float:
        """EVSI as a smooth function of real `samples`, for a search. It uses none of the fresh draws.

        The posterior mean is taken to be mean + √(n/(n⁰ + n))·(θ − mean), which has the right mean and
        variance (the Gaussian approximation of Jalal and Alarid-Escudero).
        """
        gains = self._fit.expected([self._moments_after(*each) for each in enumerate(samples.tolist())])
        # Without data each candidate's gain is the same in all draws, and so is no gain from information.
        return float(gains.max(axis=0).mean() - gains.mean(axis=1).max())

    def _approximate_moments(self, unit: int, n: float) -> Floats:
        belief = self.beliefs[unit]
        mean, stretch = belief.mean[:, None], math.sqrt(n * (belief.sample_size + n)) if n else 0.0
        return self._fit.moments_of(
            unit, belief.updated(n * mean + stretch * (self._training[unit] - mean), n)
        )

    def _judged(self, known: Sequence[Belief | Floats]) -> SimulatedMean:
        """The gain from acting on `known`: for each parameter, a belief or a value in each fresh draw."""
        moments = [
            self._prior_moments[unit] if each is self.beliefs[unit] else self._fit.moments_of(unit, each)
            for unit, each in enumerate(known)
        ]
        gains, draws = self._fit.expected(moments), np.arange(self.draws)
        picked = gains.argmax(axis=0)
        figure = SimulatedMean.of(gains[picked, draws] + self._residuals[picked, draws])
        if not self._covers:
            figure = max(figure, self._at_posterior_means(known))
        return figure._replace(mean=min(max(figure.mean, 0.0), self.evpi.mean))

    def _at_posterior_means(self, known: Sequence[Belief | Floats]) -> SimulatedMean:
        """The gain from the policy that is optimal at the mean of what is `known`, in each fresh draw."""
        means = [each.coordinates(each.expected) if isinstance(each, Belief) else each for each in known]
        means = [np.broadcast_to(mean.reshape(len(mean), -1), (len(mean), self.draws)) for mean in means]
        varying = [row for mean in means for row in mean if np.ptp(row) > 0]
        if len(varying) == 1:  # The policy then depends on one number, and a grid of its values will do.
            grid = np.argsort(varying[0])[np.unique(np.linspace(0, self.draws - 1, _GRID).astype(np.int64))]
            nearest = np.searchsorted((varying[0][grid[1:]] + varying[0][grid[:-1]]) / 2, varying[0])
            optima = self._models([mean[:, grid] for mean in means]).optimum()[1]
            choices = (optima[..., nearest[part]] for part in self._parts)
        else:
            choices = (self._models([mean[:, part] for mean in means]).optimum()[1] for part in self._parts)
        values = [models.value(each) for models, each in zip(self._ensembles, choices, strict=True)]
        return SimulatedMean.of(np.concatenate(values) - self._today)

    def _models(self, coordinates: Sequence[Floats]) -> Ensemble:
        return Ensemble.at(self.problem, coordinates)

    def _candidates(self, at_mean: Ensemble, draws: Sequence[Floats], limit: int) -> list[Ints]:
        """The most frequent optima: at `draws`, halfway there from the mean, and with one parameter drawn."""
        n, varied = draws[0].shape[1], []
        for unit, (belief, drawn) in enumerate(zip(self.beliefs, draws, strict=True)):
            mean, is_turn = belief.mean[:, None], np.arange(n) * len(draws) // n == unit
            varied.append(np.hstack([drawn, (mean + drawn) / 2, np.where(is_turn, drawn, mean)]))
        models, usual = self._models(varied), at_mean.optimum()[1]
        optima = np.where(models.reachable[..., None], models.optimum()[1], usual)
        tally = Counter(choices.tobytes() for choices in np.moveaxis(optima, -1, 0))
        kept = dict.fromkeys([usual.tobytes(), *(key for key, _ in tally.most_common(limit - 1))])
        return [np.frombuffer(key, np.int64).reshape(usual.shape[:2]) for key in kept]


def _noise(values: Floats) -> float:
    """Differences of `values` below this are rounding."""
    return 1e-9 * float(np.abs(values).max())


class _Polynomial:
    """Least-squares polynomials, one for each row of `gains`, in the standardised coordinates of `draws`.

    A term is a product of powers of coordinates of different parameters. Those are independent under every
    belief, so the term's mean is the product of their moments.
    """

    def __init__(self, beliefs: Sequence[Belief], draws: Sequence[Floats], gains: Floats) -> None:
        self._centres = [belief.mean[:, None] for belief in beliefs]
        self._scales = [np.sqrt(belief.variance)[:, None] for belief in beliefs]
        self._places = [(unit, k) for unit, belief in enumerate(beliefs) for k in range(belief.size)]
        self._use([Counter([place]) for place in self._places])
        slopes = _least_squares(self._features(self.moments(draws)), gains)[:, 1:]
        wins = np.bincount(gains.argmax(axis=0), minlength=len(gains))
        higher = self._higher_terms(np.sqrt((wins + 1) @ slopes**2))[: gains.shape[1] // 8]
        self._use(self._terms + higher)
        features, half = self._features(self.moments(draws)), gains.shape[1] // 2

        def held_out_error(size: int) -> float:
            fitted = _least_squares(features[:size, :half], gains[:, :half])
            return float(wins @ ((fitted @ features[:size, half:] - gains[:, half:]) ** 2).mean(axis=1))

        linear = len(self._places) + 1
        size = min(sorted({linear, *(linear + len(higher) // 2**k for k in range(7))}), key=held_out_error)
        self._use(self._terms[: size - 1])
        self._weights = _least_squares(features[:size], gains)

    def _use(self, terms: list[Counter[tuple[int, int]]]) -> None:
        self._terms, self._degrees = terms, [1] * len(self._centres)
        for term in terms:
            for (unit, _), power in term.items():
                self._degrees[unit] = max(self._degrees[unit], power)

    def moments_of(self, unit: int, known: Belief | Floats) -> Floats:
        """The mean of each power of one parameter's coordinates, given either a belief or their values."""
        centre, scale, degree = self._centres[unit], self._scales[unit], self._degrees[unit]
        if isinstance(known, Belief):
            belief = dataclasses.replace(known, mean=known.mean.reshape(known.size, -1))
            return belief.moments(centre, scale, degree)
        powers = itertools.accumulate([(known - centre) / scale] * degree, np.multiply)
        return np.array([np.ones_like(known), *powers])

    def moments(self, known: Sequence[Belief | Floats]) -> list[Floats]:
        """`moments_of` each parameter."""
        return [self.moments_of(unit, each) for unit, each in enumerate(known)]

    def expected(self, moments: Sequence[Floats]) -> Floats:
        """Each polynomial's mean, from the `moments` of all parameters."""
        return self._weights @ self._features(moments)

    def _features(self, moments: Sequence[Floats]) -> Floats:
        features = np.ones((len(self._terms) + 1, max(each.shape[-1] for each in moments)))
        for row, term in zip(features[1:], self._terms, strict=True):
            for (unit, k), power in term.items():
                row *= moments[unit][power, k]
        return features

    def _higher_terms(self, slopes: Floats) -> list[Counter[tuple[int, int]]]:
        """Terms of degree 2 and more, with those in the coordinates of the largest `slopes` first."""
        # The size that each coordinate's factor is expected to have. A term's is the product of its factors'.
        sizes = 0.3 * np.sqrt((slopes / max(slopes.max(), 1e-300)).clip(0.01))
        leading, places = np.argsort(-sizes)[:16].tolist(), self._places

        def best(terms: set[tuple[int, ...]]) -> list[tuple[int, ...]]:
            return sorted(terms, key=lambda term: (-math.prod(sizes[k] for k in term), term))[:_TERMS]

        level, found = best({(k,) for k in range(len(places))}), set()
        for _ in range(_DEGREE - 1):
            grown = {tuple(sorted((*term, k))) for term in level for k in (*leading, *term)}
            level = best({term for term in grown if len({places[k][0] for k in term}) == len(set(term))})
            found |= set(level)
        return [Counter(places[k] for k in term) for term in best(found)]


def _least_squares(features: Floats, targets: Floats) -> Floats:
    """The weights, a row for each row of `targets`. Collinear features, as a Dirichlet's are, do no harm."""
    sizes = np.sqrt((features**2).sum(axis=1)).clip(1e-300)
    scaled = features / sizes[:, None]
    gram = scaled @ scaled.T + 1e-11 * np.eye(len(scaled))
    return np.linalg.solve(gram, scaled @ targets.T).T / sizes

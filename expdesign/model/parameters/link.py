"""Parameters as units: unknowns with priors, which a non-linear link turns into many pairs' outcomes."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.model.outcomes import Outcomes
from expdesign.model.parameters.beliefs import Belief, Beta, Dirichlet, belief_of
from expdesign.model.parameters.dynamics import Dynamics, Rows, dynamics_of
from expdesign.model.units import Link
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_PARAMETERS, MAX_SAMPLES, refuse_above
from expdesign.support.streams import digest

#: Models are built in parts of about this many numbers.
_PART = 2_000_000


class Events(NamedTuple):
    """A model in which each pair is affine in the probabilities θ of at most one unit's events.

    Pair j has the outcome r with the probability Σ_e θ[unit[j], e]·probability[e, t, r], and likewise its
    mean reward. Entries past a unit's last event are padding. A beta unit has two events, 0 and 1.

    Attributes
    ----------
    unit, sizes
        For each pair its unit, or −1 if it is known exactly; and for each unit its number of events.
    pair, next_state
        For each of R outcomes, sorted by pair.
    probability, reward
        (E, P, R) and (E, P, J), where P is 1 or the number of periods. Rewards have the problem's sign.
    """

    unit: Ints
    sizes: Ints
    pair: Ints
    next_state: Ints
    probability: Floats
    reward: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ParameterLink(Link):
    """K uncertain parameters, independent of each other, and the model that their values give.

    A sample of unit k is one observation of parameter k. `Outcomes` hold it in the place of the reward, so it
    changes sign with the rewards, and an event is held as its position. A model holds the parameters' values
    in the same form: see `point`. No pair stands behind a unit, so `index` only gives the shape of the model.

    Attributes
    ----------
    names, priors
        For each parameter.
    dynamics
        The model at given values.
    studies, setup_costs
        For each parameter, the name of the study that observes it, and its share of that study's set-up cost.
    sign
        −1 in the view of costs as rewards.
    """

    names: tuple[str, ...]
    priors: tuple[Belief, ...]
    dynamics: Dynamics
    studies: tuple[str, ...]
    setup_costs: Floats
    sign: int = 1

    def __post_init__(self) -> None:
        refuse_above(sum(prior.size for prior in self.priors), MAX_PARAMETERS, "uncertain numbers")

    @cached_property
    def n_units(self) -> int:
        return len(self.names)

    @property
    def pooled(self) -> bool:
        return False

    @property
    def identity(self) -> bool:
        return False

    @cached_property
    def rows(self) -> Ints:
        return np.zeros(self.n_units, np.int64)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies what the observations are of. Data still hold if priors or formulas change."""
        kinds = [(type(prior).__name__, getattr(prior, "labels", ())) for prior in self.priors]
        return digest(json.dumps([self.names, kinds]))

    def to_pairs(self, values: np.ndarray) -> np.ndarray:
        """Only what holds for all parameters alike can be said of the pairs."""
        if (values != values[0]).any():
            self._has_no_pairs()
        return np.broadcast_to(values[0], self.index.shape + values.shape[1:]).copy()

    def _has_no_pairs(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "this needs samples of state-action pairs, but those of this model are of its parameters"
        )

    unit = to_units = outcomes = unpool = _has_no_pairs

    @property
    def periods(self) -> int | None:
        """The number of periods, if the model differs between them."""
        return len(self.index) if self.by_period else None

    @cached_property
    def negated(self) -> "ParameterLink":
        """The link of the same model with its costs as rewards."""
        return dataclasses.replace(self, sign=-self.sign)

    @cached_property
    def study(self) -> Ints:
        """For each parameter, the position of its study."""
        return pd.factorize(np.array(self.studies))[0]

    @cached_property
    def sample_sizes(self) -> Floats:
        """How many observations each prior is worth."""
        return np.array([prior.sample_size for prior in self.priors])

    def require_noise(self, sampled: Bools) -> None:
        """Raise unless it is known, for each `sampled` parameter, how much one observation tells."""
        if (vague := sampled & np.isnan(self.sample_sizes)).any():
            raise InputError(
                f"the prior of {self.names[int(np.argmax(vague))]!r} does not say how noisy one observation "
                "is. Add its standard deviation, as in normal(5, 1, noise=12), or the number of observations "
                "behind the prior, as in normal(5, 1, n=144)"
            )

    def gather(self, unit: ArrayLike, value: ArrayLike, count: ArrayLike = 1) -> Outcomes:
        """Check and collect observations, each of which was seen `count` times."""
        units, values = np.asarray(unit, np.int64), np.asarray(value, np.float64)
        counts = np.broadcast_to(np.asarray(count, np.float64), units.shape)
        is_sound = (units >= 0) & (units < self.n_units) & (counts >= 0) & (counts == np.floor(counts))
        if values.shape != units.shape or not is_sound.all():
            raise InputError(
                f"an observation needs a parameter in 0..{self.n_units - 1}, a value and a whole count"
            )
        refuse_above(counts.sum(), MAX_SAMPLES, "observations")
        observed = Outcomes.gather(self.n_units, units, np.zeros_like(units), self.sign * values, counts)
        self.require_noise(np.diff(observed.offsets) > 0)
        for name, (prior, seen, _) in zip(self.names, self._by_unit(observed), strict=True):
            if not (fits := prior.allows(seen)).all():
                raise InputError(f"an observation of {name!r} is {prior.observation}, not {seen[~fits][0]:g}")
        return observed

    def frame(self, observed: Outcomes) -> pd.DataFrame:
        """``parameter, observation, count``."""
        rows = [
            (name, prior.labels[int(value)] if isinstance(prior, Dirichlet) else _plain(value), int(count))
            for name, (prior, values, counts) in zip(self.names, self._by_unit(observed), strict=True)
            for value, count in zip(values.tolist(), counts.tolist(), strict=True)
        ]
        frame = pd.DataFrame(rows, columns=["parameter", "observation", "count"], dtype=object)
        has_events = any(isinstance(prior, Dirichlet) for prior in self.priors)
        return frame.astype({"count": np.int64, "observation": str if has_events else object})

    def posterior(self, observed: Outcomes) -> list[Belief]:
        """Each parameter's prior, updated by the `observed` values."""
        return [
            prior.updated(prior.total(values, counts), float(counts.sum()))
            for prior, values, counts in self._by_unit(observed)
        ]

    def summary(self, observed: Outcomes) -> pd.DataFrame:
        """Each parameter's posterior ``mean``, its 95% credible interval, and the samples behind them."""
        frames, beliefs = [], self.posterior(observed)
        for name, belief, (prior, _, counts) in zip(
            self.names, beliefs, self._by_unit(observed), strict=True
        ):
            columns = {
                "parameter": [f"{name}[{label}]" for label in getattr(belief, "labels", ())] or [name],
                "family": type(belief).__name__.lower(),
                **dict(
                    zip(("mean", "mean_low", "mean_high"), (belief.expected, *belief.interval()), strict=True)
                ),
                "prior_samples": prior.sample_size,
                "observations": int(counts.sum()),
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def point(self, coordinates: Sequence[Floats]) -> Outcomes:
        """Values of the parameters as outcomes: a distribution's events, or a number with probability 1."""
        parts = [
            (np.arange(prior.size), each)
            if isinstance(prior, Dirichlet)
            else (prior.natural(each), np.ones(1))
            for prior, each in zip(self.priors, coordinates, strict=True)
        ]
        values, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
        units = np.repeat(np.arange(self.n_units), [prior.size for prior in self.priors])
        return Outcomes.gather(self.n_units, units, np.zeros_like(units), self.sign * values, weights)

    def coordinates(self, point: Outcomes) -> list[Floats]:
        """The inverse of `point`."""
        return [prior.total(values, weights) for prior, values, weights in self._by_unit(point)]

    def with_values(self, point: Outcomes, values: Mapping[str, Any]) -> Outcomes:
        """`point`, with the `values` that a user gave for some parameters."""
        coordinates = self.coordinates(point)
        for name, value in values.items():
            if name not in self.names:
                raise InputError(
                    f"{name!r} is not an uncertain parameter. Those are: {', '.join(self.names[:20])}"
                )
            unit = self.names.index(name)
            coordinates[unit] = self.priors[unit].checked(value, f"the value of {name!r}")
        return self.point(coordinates)

    def observe(self, point: Outcomes, samples: Ints, rng: np.random.Generator) -> Outcomes:
        """Simulate `samples` observations of each parameter, where their true values are `point`."""
        self.require_noise(samples > 0)
        drawn = zip(self.priors, self.coordinates(point), samples.tolist(), strict=True)
        values, counts = zip(*(prior.observe(truth, n, rng) for prior, truth, n in drawn), strict=True)
        units = np.repeat(np.arange(self.n_units), [*map(len, values)])
        return self.gather(units, np.concatenate(values), np.concatenate(counts))

    def models(self, coordinates: Sequence[Floats], *, check: bool = True) -> Iterator[Rows]:
        """The models at N draws of the coordinates, (D, N) for each parameter, in parts of bounded size."""
        n, step = coordinates[0].shape[1], max(_PART // self.size, 1)
        for first in range(0, n, step):
            part = zip(self.names, self.priors, coordinates, strict=True)
            values = {name: prior.as_value(each[:, first : first + step]) for name, prior, each in part}
            rows = self.dynamics.rows(values, min(step, n - first), self.periods, check=check)
            yield rows if self.sign > 0 else rows._replace(reward=0.0 - rows.reward)

    @property
    def size(self) -> int:
        """About how many outcomes a model has, over all the periods in which it differs."""
        return self.dynamics.size * (self.periods or 1)

    def by_row(self, point: Outcomes) -> Outcomes:
        """The outcomes of each pair, in each period if they differ, at the parameters' values `point`."""
        return next(self.models([each[:, None] for each in self.coordinates(point)])).outcomes(self.n_pairs)

    def record(self) -> dict[str, Any]:
        """The link as JSON values. Of a user's function, which is not kept, only the parameters remain."""
        return {
            "shape": self.index.shape,
            "names": self.names,
            "priors": [prior.record() for prior in self.priors],
            "dynamics": self.dynamics.record(),
            "studies": self.studies,
            "setup_costs": self.setup_costs.tolist(),
        }

    @classmethod
    def restored(cls, record: Mapping[str, Any], name: str) -> "ParameterLink":
        """The inverse of `record`, for a model that messages call `name`."""
        return cls(
            np.arange(math.prod(record["shape"])).reshape(record["shape"]),
            names=tuple(record["names"]),
            priors=tuple(map(belief_of, record["priors"])),
            dynamics=dynamics_of(record["dynamics"], name),
            studies=tuple(record["studies"]),
            setup_costs=np.array(record["setup_costs"]),
        )

    def _by_unit(self, outcomes: Outcomes) -> Iterator[tuple[Belief, Floats, Floats]]:
        """Each parameter's prior, values and weights."""
        parts = (
            np.split(each, outcomes.offsets[1:-1])
            for each in (self.sign * outcomes.reward + 0.0, outcomes.weight)
        )
        return zip(self.priors, *parts, strict=True)

    @cached_property
    def events(self) -> Events | None:
        """The model as `Events`, where its form shows that it is one."""
        unknowns = self.dynamics.affine_unknowns(self.n_pairs)
        shares = {name for name, prior in zip(self.names, self.priors, strict=True) if _n_events(prior)}
        if unknowns is None or not {*unknowns} <= {"", *shares}:
            return None
        sizes = np.array([_n_events(prior) for prior in self.priors])
        certain = np.arange(max(sizes.max(), 1))
        vertices = [
            np.eye(size)[:, certain.clip(max=size - 1)][-prior.size :]
            if size
            else np.repeat(prior.mean[:, None], len(certain), axis=1)
            for prior, size in zip(self.priors, sizes, strict=True)
        ]
        merged = [rows.merged(self.n_pairs) for rows in self.models(vertices, check=False)]
        pairs, states, *parts = zip(*merged, strict=True)
        probability, reward = (np.moveaxis(np.concatenate(each, -1), -1, 0) for each in parts)
        unit = np.array([self.names.index(name) if name else -1 for name in unknowns])
        return Events(unit, sizes, pairs[0], states[0], probability, reward)

    def tallies(self, observed: Outcomes) -> Floats:
        """(K, E): how often each event of each beta or Dirichlet unit was `observed`."""
        found = np.zeros((self.n_units, max(1, *map(_n_events, self.priors))))
        for row, (prior, values, counts) in zip(found, self._by_unit(observed), strict=True):
            if _n_events(prior):
                np.add.at(row, values.astype(np.int64), counts)
        return found


def _n_events(prior: Belief) -> int:
    return prior.size if isinstance(prior, Dirichlet) else 2 * isinstance(prior, Beta)


def _plain(value: float) -> int | float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value

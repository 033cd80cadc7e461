"""The pairs at which a design may measure, with their features."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.collection.simulators import plain
from expdesign.linear.information import orthonormalising
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_FEATURE_ENTRIES, MAX_FEATURES, MAX_SAMPLES, refuse_above


def refuse_large(candidates: int, features: int) -> None:
    """Raise if a feature matrix of this size is past the limits."""
    refuse_above(features, MAX_FEATURES, "features")
    refuse_above(candidates * features, MAX_FEATURE_ENTRIES, "feature values (candidates times features)")


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Tabular):
    """A row of features for each candidate, its cost, its samples in hand and, if known, its labels.

    Attributes
    ----------
    features
        A matrix with a row φ for each candidate.
    costs
        The price of a sample: one number, or one for each candidate.
    in_hand
        The samples that each has already.
    states, actions
        The labels of each candidate.
    floors, caps
        The fewest and the most samples of each, those in hand included.
    """

    features: Floats
    costs: Floats = dataclasses.field(default_factory=lambda: np.array(1.0))
    in_hand: Floats = dataclasses.field(default_factory=lambda: np.array(0.0))
    states: Sequence[Any] | None = None
    actions: Sequence[Any] | None = None
    floors: Floats = dataclasses.field(default_factory=lambda: np.array(0.0))
    caps: Floats = dataclasses.field(default_factory=lambda: np.array(np.inf))

    def __post_init__(self) -> None:
        try:
            features = np.ascontiguousarray(self.features, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"the features must be rows of numbers, all of one length: {error}") from error
        if features.ndim != 2 or features.size == 0:
            raise InputError(f"the features need a row for each candidate, not the shape {features.shape}")
        refuse_large(*features.shape)
        object.__setattr__(self, "features", features)
        object.__setattr__(self, "costs", self._each(self.costs, "the costs"))
        object.__setattr__(self, "in_hand", self._each(self.in_hand, "the samples in hand"))
        object.__setattr__(self, "floors", np.ceil(self._each(self.floors, "the floors")))
        object.__setattr__(self, "caps", np.floor(self._each(self.caps, "the caps")))
        self._require(np.isfinite(self.floors) & (self.floors >= 0), "the fewest samples must be 0 or more")
        self._require(self.caps >= self.floors, "the most samples must be at least the fewest")
        self._require(np.asarray(np.isfinite(features).all(axis=1)), "every feature must be a finite number")
        self._require(np.isfinite(self.costs) & (self.costs > 0), "the cost must be a number above 0")
        self._require(
            np.isfinite(self.in_hand) & (self.in_hand >= 0), "the samples in hand must be 0 or more"
        )
        refuse_above(self.in_hand.sum(), MAX_SAMPLES, "samples")
        if not features.any():
            raise InputError("every feature is 0 at every candidate")

    def _each(self, values: ArrayLike, name: str) -> Floats:
        size = len(self.features)
        try:
            return np.array(np.broadcast_to(np.asarray(values, dtype=np.float64), size))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be one number, or one for each of {size} candidates") from error

    def _require(self, holds: Bools, message: str) -> None:
        if not holds.all():
            labels = self.labelled(np.array([np.argmin(holds)])).iloc[0]
            place = ", ".join(f"{column} {str(label)!r}" for column, label in labels.items())
            raise InputError(f"{place}: {message}")

    @classmethod
    def of(
        cls,
        given: Candidates | ArrayLike,
        *,
        costs: ArrayLike | None = None,
        in_hand: ArrayLike | None = None,
    ) -> Candidates:
        """`given` as candidates, with other costs or samples in hand where those are passed.

        Parameters
        ----------
        given
            Candidates, or a matrix with a row of features for each.
        costs, in_hand
            One number, or one for each candidate.

        Returns
        -------
        Candidates
        """
        known = given if isinstance(given, Candidates) else cls(given)  # type: ignore[arg-type]
        changes: dict[str, Any] = {"costs": costs, "in_hand": in_hand}
        changes = {field: value for field, value in changes.items() if value is not None}
        return dataclasses.replace(known, **changes) if changes else known

    @cached_property
    def transform(self) -> Floats:
        """The matrix that takes features to the coordinates of `points`."""
        return orthonormalising(self.features)

    @cached_property
    def points(self) -> Floats:
        """The features in coordinates in which their columns are orthonormal."""
        return self.features @ self.transform

    @cached_property
    def twins(self) -> Ints:
        """A number for each candidate, which it shares with those of the same features and cost."""
        rows = pd.DataFrame(self.features, copy=False).assign(cost=self.costs)
        return pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0].astype(np.int64)

    @property
    def rank(self) -> int:
        """The number of independent features."""
        return self.transform.shape[1]

    def labelled(self, rows: Ints | None = None) -> pd.DataFrame:
        """``state, action`` for `rows` (all by default), or without labels ``candidate``, the position.

        Parameters
        ----------
        rows
            Positions of candidates.

        Returns
        -------
        DataFrame
        """
        rows = np.arange(len(self.features)) if rows is None else rows
        if self.states is None or self.actions is None:
            return pd.DataFrame({"candidate": rows})
        states, actions = ([plain(labels[row]) for row in rows] for labels in (self.states, self.actions))
        return pd.DataFrame({"state": states, "action": actions}, dtype=object)

    def to_frame(self) -> pd.DataFrame:
        """The labels, ``cost, in_hand``, and a column for each feature.

        Returns
        -------
        DataFrame
        """
        labels = self.labelled().assign(cost=self.costs, in_hand=self.in_hand)
        return labels.join(pd.DataFrame(self.features).add_prefix("feature_"))

    def __repr__(self) -> str:
        return f"Candidates({len(self.features):,} candidates, {self.features.shape[1]} features)"

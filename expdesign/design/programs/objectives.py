"""The objectives of the allocation programs, stated once for both solvers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError, whole


@dataclass(frozen=True, eq=False)
class Objective:
    """Minimise the sum, or if `worst` the largest, of the terms a_j/√m_j + b_j/m_j.

    m_j is the number of samples of pair j, data in hand included.

    Attributes
    ----------
    a, b
        The weights of each unit.
    worst
        Whether the largest term counts, and not the sum.
    """

    a: Floats
    b: Floats
    worst: bool

    @classmethod
    def maximin(cls, n_pairs: int) -> Objective:
        """max min_j m_j, stated as min max_j 1/m_j.

        Parameters
        ----------
        n_pairs
            The number of units.

        Returns
        -------
        Objective
        """
        size = whole(n_pairs, "the number of pairs", 1)
        return cls(np.zeros(size), np.ones(size), worst=True)

    @classmethod
    def minimax(cls, a: ArrayLike = 0.0, b: ArrayLike = 0.0) -> Objective:
        """min max_j (a_j/√m_j + b_j/m_j). Without limits, m ∝ a² where b = 0, and m ∝ b where a = 0.

        Parameters
        ----------
        a, b
            The weights of 1/√m and of 1/m, for each unit.

        Returns
        -------
        Objective
        """
        return cls(*_weights(a, b), worst=True)

    @classmethod
    def total(cls, a: ArrayLike = 0.0, b: ArrayLike = 0.0) -> Objective:
        """min Σ_j (a_j/√m_j + b_j/m_j). Without limits, m ∝ (a/c)^⅔ where b = 0, and √(b/c) where a = 0.

        Parameters
        ----------
        a, b
            The weights of 1/√m and of 1/m, for each unit.

        Returns
        -------
        Objective
        """
        return cls(*_weights(a, b), worst=False)

    def terms(self, totals: Floats) -> tuple[Floats, Floats]:
        """a/√m and b/m. A weight of 0 gives 0 even without samples.

        Parameters
        ----------
        totals
            m: the samples of each unit.

        Returns
        -------
        tuple[ndarray, ndarray]
        """
        with np.errstate(divide="ignore"):
            return (
                np.divide(self.a, np.sqrt(totals), out=np.zeros(len(totals)), where=self.a > 0),
                np.divide(self.b, totals, out=np.zeros(len(totals)), where=self.b > 0),
            )

    def value(self, totals: ArrayLike) -> float:
        """The objective at m = `totals`.

        Parameters
        ----------
        totals
            m: the samples of each unit.

        Returns
        -------
        float
        """
        terms = np.add(*self.terms(np.asarray(totals, np.float64)))
        return float(terms.max() if self.worst else terms.sum())

    def only(self, pairs: np.ndarray) -> Objective:
        """The objective with weight 0 outside the mask `pairs`.

        Parameters
        ----------
        pairs
            True for the units that keep their weights.

        Returns
        -------
        Objective
        """
        return Objective(self.a * pairs, self.b * pairs, self.worst)


def least_at(totals: Floats, costs: Floats) -> Objective:
    """Σ c·totals²/m, whose best m are in proportion to `totals`, as far as the data and the limits allow."""
    return Objective.total(b=costs * totals**2)


def _weights(a: ArrayLike, b: ArrayLike) -> tuple[Floats, Floats]:
    try:
        first, second = np.asarray(a, np.float64), np.asarray(b, np.float64)
        first, second = first + np.zeros(second.shape), second + np.zeros(first.shape)
    except (TypeError, ValueError) as error:
        raise InputError("the weights must be numbers, equally many for a and b") from error
    if first.ndim != 1 or len(first) == 0:
        raise InputError(f"the weights must be a vector with one entry a pair, not of shape {first.shape}")
    for weights in (first, second):
        if not 0 <= weights.min() <= weights.max() < np.inf:
            pair = int(np.argmin(np.isfinite(weights) & (weights >= 0)))
            raise InputError(f"the weight of pair {pair} must be finite and 0 or more, not {weights[pair]:g}")
    return first, second

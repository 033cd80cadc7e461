"""What is sampled. Decisions are about pairs; samples are of units, and a link joins the two."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.model.outcomes import Outcomes
from expdesign.support.arrays import Floats, Ints
from expdesign.support.errors import InputError
from expdesign.support.streams import digest


@dataclass(frozen=True, eq=False, repr=False)
class Link:
    """Which of K units gives each pair its distribution of outcomes.

    Attributes
    ----------
    index
        The unit of each pair. Its shape is (J,) if a pair has one distribution for all periods, and (T, J) if
        it has one for each. A *row* is a position in the flattened index.
    pools
        For each pair, the name of its pool, or an empty text. Empty where there are no pools.
    sites
        For each unit, the row at which a simulator draws it. By default that is its first.
    """

    index: Ints
    pools: Sequence[str] = ()
    sites: Ints | None = None

    @classmethod
    def separate(cls, n_pairs: int, periods: int | None = None) -> "Link":
        """A unit for each pair, which is the identity; or for each pair in each of `periods` periods."""
        return cls(np.arange(periods * n_pairs).reshape(periods, -1) if periods else np.arange(n_pairs))

    @cached_property
    def n_units(self) -> int:
        """The number of units, K."""
        return int(self.index.max(initial=-1)) + 1

    @property
    def n_pairs(self) -> int:
        """The number of pairs, J."""
        return self.index.shape[-1]

    @property
    def by_period(self) -> bool:
        """Whether a pair's outcomes differ from period to period."""
        return self.index.ndim == 2

    @property
    def pooled(self) -> bool:
        """Whether some pairs share a unit."""
        return self.n_units < self.index.size

    @property
    def identity(self) -> bool:
        """Whether unit j is simply pair j."""
        return not (self.by_period or self.pooled)

    @cached_property
    def rows(self) -> Ints:
        """For each unit, the row at which it is drawn."""
        if self.sites is not None:
            return self.sites
        return np.unique(self.index, return_index=True)[1] if self.pooled else np.arange(self.n_units)

    @cached_property
    def pair(self) -> Ints:
        """For each unit, the pair at which it is drawn."""
        return self.rows % self.n_pairs

    @cached_property
    def period(self) -> Ints:
        """For each unit, the period in which it is drawn, or −1 if it serves all periods."""
        return self.rows // self.n_pairs if self.by_period else np.full(self.n_units, -1)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies which pairs and periods share their samples."""
        return "" if self.identity else digest(str(self.index.shape), self.index)

    def row(self, pairs: ArrayLike, periods: ArrayLike | None = None) -> Ints:
        """The row of each of `pairs`, taken in `periods`. Those are needed only if the link is by period."""
        if not self.by_period:
            return np.asarray(pairs, np.int64)
        if periods is None:
            raise InputError("the outcomes differ by period, so each sample needs its period")
        return np.asarray(periods, np.int64) * self.n_pairs + np.asarray(pairs, np.int64)

    def unit(self, pairs: ArrayLike, periods: ArrayLike | None = None) -> Ints:
        """The unit of each of `pairs`, taken in `periods`."""
        return self.index.ravel()[self.row(pairs, periods)]

    def to_pairs(self, values: np.ndarray) -> np.ndarray:
        """Give each pair its unit's entry of `values`: from (K, ...) to (J, ...) or (T, J, ...)."""
        return values if self.identity else values[self.index]

    def to_units(self, values: np.ndarray, columns: bool = False) -> Floats:
        """Sum `values`, (J,) or (T, J), over each unit's pairs and periods: the transpose of `to_pairs`.

        With `columns` they have one more axis at the end, which is kept.
        """
        if values.ndim - columns > self.index.ndim:
            values = values.sum(axis=0)
        by_row = values
        if self.by_period:
            kept = values.shape[-1:] if columns else ()
            if values.shape != self.index.shape + kept:  # Copied, since callers may change the result.
                values = np.broadcast_to(values, self.index.shape + kept).copy()
            by_row = values.reshape(-1, *kept)
        if not self.pooled:
            return by_row
        order, starts = self._members
        return np.add.reduceat(by_row[order].astype(np.float64, copy=False), starts)

    @cached_property
    def _members(self) -> tuple[Ints, Ints]:
        """The rows in the order of their units, and where each unit's begin."""
        order = np.argsort(self.index, axis=None, kind="stable")
        return order, np.searchsorted(self.index.ravel()[order], np.arange(self.n_units))

    def first_rows(self, rank: np.ndarray) -> Ints:
        """For each unit, the first of its rows with the lowest `rank`, which has an entry for each row."""
        return np.lexsort((rank, self.index.ravel()))[self._members[1]]

    def outcomes(self, outcomes: Outcomes, period: int = 0) -> Outcomes:
        """The outcomes of each pair in `period`, from those of the units."""
        if self.identity:
            return outcomes
        return outcomes.take(self.index[period] if self.by_period else self.index)

    def pool(self, by_row: Outcomes) -> Outcomes:
        """Counts by unit, from counts by row."""
        return by_row.regrouped(self.index.ravel(), self.n_units) if self.pooled else by_row

    def unpool(self, by_unit: Outcomes) -> Outcomes:
        """Counts by row, with all of a unit's samples at the row where it is drawn."""
        return by_unit.regrouped(self.rows, self.index.size) if self.pooled else by_unit


@dataclass(frozen=True, eq=False, repr=False)
class Units:
    """The K things that can be sampled: a pair, a pair in one period, or a pool of pairs.

    Attributes
    ----------
    link
        Which pairs each unit stands for.
    costs, floors, caps
        For each unit, the price of a sample, and the fewest and most samples (data in hand included).
    """

    link: Link
    costs: Floats
    floors: Floats
    caps: Floats

    @classmethod
    def of(cls, link: Link) -> "Units":
        """The units of `link`, at a price of 1 and without limits."""
        return cls(link, np.ones(link.n_units), np.zeros(link.n_units), np.full(link.n_units, np.inf))

    def __len__(self) -> int:
        return self.link.n_units

    def per_unit(self, values: ArrayLike, name: str) -> Floats:
        """One number, one for each unit or one for each pair, as a vector of length K."""
        try:
            given = np.asarray(values, dtype=np.float64)
            if given.shape != (len(self),) and not self.link.identity:
                given = np.broadcast_to(given, self.link.index.shape).ravel()[self.link.rows]
            return np.array(np.broadcast_to(given, len(self)), order="C")
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} must be one number, or one for each of {self.link.n_pairs} pairs"
            ) from error

    def by_period(self, periods: int) -> "Units":
        """A copy of these units, whose link is not by period, for each of `periods` periods."""
        link, steps = self.link, np.arange(periods)[:, None]
        sites = (link.rows + link.n_pairs * steps).ravel() if link.pooled else None
        limits = (np.tile(values, periods) for values in (self.costs, self.floors, self.caps))
        return Units(Link(link.index + len(self) * steps, link.pools, sites), *limits)

    def regrouped(self, pools: Sequence[Hashable], pairs: Ints | None = None) -> "Units":
        """The units in which pairs with the same entry of `pools` are one, in each period.

        `pools` has a name or None for each pair, or for each of `pairs` if only those are kept, or is empty.
        A pool is drawn at its cheapest pair that may be sampled, and has that pair's price and cap. Its floor
        is the highest among its pairs. Units are numbered by period, and then by their first pairs.
        """
        old = self.link.index if pairs is None else self.link.index[..., pairs]
        names = ["" if name is None or name != name else str(name) for name in pools]
        groups = np.arange(old.shape[-1])
        if any(names):
            codes = pd.factorize(np.array([name or None for name in names], dtype=object))[0]
            groups = pd.factorize(np.where(codes < 0, groups, -1 - codes))[0].astype(np.int64)
        if self.link.by_period:
            groups = groups + (groups.max() + 1) * np.arange(len(old))[:, None]
        link = Link(groups, tuple(names) if any(names) else ())
        costs, floors, caps = (values[old.ravel()] for values in (self.costs, self.floors, self.caps))
        sites = link.first_rows(np.where(caps > 0, costs, np.inf))
        highest = floors[link.first_rows(-floors)]
        link = Link(groups, link.pools, sites if link.pooled else None)
        return Units(link, costs[sites], highest, caps[sites])

    def __repr__(self) -> str:
        return f"Units({len(self):,} for {self.link.n_pairs:,} pairs)"

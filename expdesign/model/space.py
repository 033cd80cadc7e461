"""What is sampled in a problem: its units, with their labels, and the pools that join pairs into one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.model.outcomes import Outcomes
from expdesign.model.pairs import Pairs
from expdesign.model.parameters import ParameterLink
from expdesign.model.units import Link, Units
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError

#: How far the probabilities of pooled pairs may differ through rounding in a file.
_ROUNDING = 1e-3
#: The default of `Problem.units`, which stands for a unit for each pair.
_EACH_PAIR = Units.of(Link.separate(0))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Space(Pairs, Tabular):
    """The pairs and the K units, which suffice to name an outcome. `Problem` describes the attributes."""

    minimize: bool = False
    units: Units = _EACH_PAIR

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.units is _EACH_PAIR:
            self._set("units", Units.of(Link.separate(self.n_pairs)))
        if self.link.by_period and self.periods != (own := len(self.link.index)):
            raise InputError(
                f"{self.name} has outcomes for {own} periods, so --periods cannot be {self.periods or 'none'}"
            )

    @property
    def payoff(self) -> str:
        """What a step's number is called in output and files: ``"cost"`` or ``"reward"``."""
        return "cost" if self.minimize else "reward"

    @property
    def n_units(self) -> int:
        """The number of things that can be sampled, K."""
        return len(self.units)

    @property
    def link(self) -> Link:
        """Which pairs and periods each unit stands for."""
        return self.units.link

    @cached_property
    def parameters(self) -> ParameterLink | None:
        """The link, where the units are uncertain parameters; None where they stand for pairs."""
        return self.link if isinstance(self.link, ParameterLink) else None

    @property
    def shares_periods(self) -> bool:
        """Whether there are periods, and one sample serves them all."""
        return self.periods is not None and not self.link.by_period

    @property
    def costs(self) -> Floats:
        """The price of a sample of each unit."""
        return self.units.costs

    @property
    def floors(self) -> Floats:
        """The fewest samples of each unit, data in hand included."""
        return self.units.floors

    @property
    def caps(self) -> Floats:
        """The most samples of each unit, data in hand included."""
        return self.units.caps

    def describe_row(self, row: int) -> str:
        """A row of the link in words: a pair, and its period if outcomes differ by period.

        Parameters
        ----------
        row
            The row's position.

        Returns
        -------
        str
        """
        period, pair = divmod(int(row), self.n_pairs)
        return f"period {period}, " * self.link.by_period + self.describe(pair)

    @property
    def unit_noun(self) -> str:
        """What output calls one of the things that are sampled."""
        return "parameter" if self.parameters else "pair"

    def describe_unit(self, unit: int) -> str:
        """A unit in words.

        Parameters
        ----------
        unit
            The unit's position.

        Returns
        -------
        str
        """
        if self.parameters:
            return f"the parameter {self.parameters.names[unit]!r}"
        pool = self.link.pools[self.link.pair[unit]] if self.link.pools else None
        return self.describe_row(self.link.rows[unit]) + (f" (pool {pool!r})" if pool else "")

    def require_units(self, holds: Bools, message: str) -> None:
        """Raise `message`, naming the first unit at which `holds` is false.

        Parameters
        ----------
        holds
            A mask of shape (K,).
        message
            The text of the error.
        """
        if not holds.all():
            raise InputError(f"{self.describe_unit(int(np.argmin(holds)))}: {message}")

    def require_same_units(self, other: Space, what: str) -> None:
        """Raise unless `what`, which belongs to `other`, has this problem's pairs and link.

        Parameters
        ----------
        other
            The problem to compare with.
        what
            What the error calls the thing that belongs to `other`.
        """
        self.require_same_pairs(other, what)
        if other.link.fingerprint != self.link.fingerprint:
            differs = "pools" if other.link.index.shape == self.link.index.shape else "outcomes by period"
            differs = "parameters" if self.parameters or other.parameters else differs
            raise InputError(f"{what} belongs to a problem with other {differs} than {self.name}")

    def labelled_rows(self, rows: Ints, /, **columns: ArrayLike) -> pd.DataFrame:
        """Like `labelled`, for rows of the link.

        Parameters
        ----------
        rows
            Positions of rows of the link.
        **columns
            Further columns, with an entry for each row.

        Returns
        -------
        DataFrame
        """
        periods, pairs = np.divmod(rows, self.n_pairs)
        return self.labelled(pairs, periods if self.link.by_period else None, **columns)

    def labelled_units(self, units: Ints | None = None, /, **columns: ArrayLike) -> pd.DataFrame:
        """Like `labelled`, for `units`: where each is drawn and any ``pool``, or its ``parameter``.

        Parameters
        ----------
        units
            Positions of units.
        **columns
            Further columns, with an entry for each row.

        Returns
        -------
        DataFrame
        """
        if self.parameters:
            names = np.array(self.parameters.names, dtype=object)
            return pd.DataFrame({"parameter": names if units is None else names[units], **columns})
        rows = self.link.rows if units is None else self.link.rows[units]
        if self.link.pools:
            columns = {"pool": np.array(self.link.pools, dtype=object)[rows % self.n_pairs], **columns}
        return self.labelled_rows(rows, **columns)

    def to_frame(self) -> pd.DataFrame:
        """The units, with their costs and limits.

        Returns
        -------
        DataFrame
        """
        return self.labelled_units(cost=self.costs, min=self.floors, max=self.caps)

    def labelled_outcomes(self, outcomes: Outcomes) -> pd.DataFrame:
        """``state, action, reward`` (or ``cost``), ``next_state, terminated``, from outcomes by row.

        An ending has no next state. A column ``period`` comes first where the outcomes differ by period.

        Parameters
        ----------
        outcomes
            The outcomes of each row of the link.

        Returns
        -------
        DataFrame
        """
        return self.labelled_rows(
            outcomes.pairs(),
            **{self.payoff: outcomes.reward},
            next_state=np.fromiter([*self.states, None], dtype=object)[outcomes.next_state],
            terminated=outcomes.next_state == self.n_states,
        )


def pool_names(problem: Space, pools: Any) -> list[Hashable]:
    """The pool of each pair, or None.

    `pools` maps an action, or a (state, action), to the name of a pool. Or it has an entry for each pair.
    """
    if pools is None:
        return []
    if not isinstance(pools, Mapping):
        names = list(pools) if isinstance(pools, Iterable) and not isinstance(pools, str) else []
        if len(names) != problem.n_pairs:
            raise InputError(
                "pools must map an action or a (state, action) to the name of a pool, "
                f"or have an entry for each of {problem.n_pairs} pairs"
            )
        return names
    chosen = np.full(problem.n_pairs, None, dtype=object)
    for key, name in pools.items():
        if (action := problem.find_actions([key])[0]) >= 0:
            chosen[problem.pair_action == action] = str(name)
        elif isinstance(key, tuple) and len(key) == 2:
            chosen[problem.pair(*key)] = str(name)
        else:
            raise InputError(f"pools: {problem.name} has no action {key!r}")
    return chosen.tolist()


def shared_outcomes(problem: Space, by_row: Outcomes) -> Outcomes:
    """Probabilities by unit, from those by row. Rows that have any must agree within each pool."""
    link = problem.link
    if not link.pooled:
        return by_row
    is_given = np.diff(by_row.offsets) > 0
    source = link.first_rows(~is_given)
    shared = by_row.take(source)
    expected = shared.take(link.index.ravel()).scaled(is_given)
    # Rewards are compared in single precision, so that rounding in a formula is no difference.
    given, expected = (
        o._replace(reward=o.reward.astype(np.float32).astype(float)) for o in (by_row, expected)
    )
    difference = given.merged(expected._replace(weight=-expected.weight))
    if (differs := difference.pair_sum(np.abs(difference.weight)) > 2 * _ROUNDING).any():
        row = int(np.argmax(differs))
        one, other = problem.describe_row(row), problem.describe_row(source[link.index.flat[row]])
        raise InputError(
            f"the pool {link.pools[row % link.n_pairs]!r} cannot be right: {one} has other next states, "
            f"chances or {problem.payoff}s than {other}"
        )
    return shared

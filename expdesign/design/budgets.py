"""The figures of a power analysis: the budget that an epsilon needs, or the epsilon that a budget buys."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from expdesign.model import Counts
from expdesign.model.scenarios import Draws
from expdesign.support.display import Interval, Tabular

KINDS = ("predicted", "certifiable", "worst_case")
#: The most budgets in a table of the curve.
_ROWS = 14


def _unknown(budget: float) -> Interval:
    return Interval()


@dataclass(frozen=True, eq=False, kw_only=True)
class BudgetAnswer:
    """What one allocation needs for an epsilon, or reaches with a budget. NaN is unknown, and ∞ is never.

    Attributes
    ----------
    budget, epsilon
        One was asked and the other is the answer, with its range. The budget is for new samples.
    samples
        How many new samples the budget buys.
    total
        The budget and the cost of the data in hand. From a pilot it can be less than they cost: a part of
        them would have been enough.
    runs
        How many simulated runs the answer rests on.
    note
        Why there is no answer, where there is none.
    curve
        The epsilon that any budget buys, as far as the search went.
    """

    budget: Interval = field(default_factory=Interval)
    epsilon: Interval = field(default_factory=Interval)
    samples: float = math.nan
    total: Interval = field(default_factory=Interval)
    runs: int = 0
    note: str = ""
    curve: Callable[[float], Interval] = field(default=_unknown, repr=False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BudgetFigures(Tabular):
    """Three answers to one question: each maps ``"uniform"`` and ``"designed"`` to a `BudgetAnswer`.

    Attributes
    ----------
    epsilon, budget
        The one that was given; the other is None.
    predicted, certifiable
        Forecasts, not guarantees.
    worst_case
        The formula. It has ``"designed"`` only where the costs or the data in hand are uneven.
    data, pilot
        All samples in hand, and what was spent on those of them that were drawn as a pilot.
    draws
        The draws that the predicted answer is for.
    models
        How many posterior samples of a pilot were simulated.
    thin, collect_first
        Why a pilot is too thin to tell, and the budget to spend with ``maximin`` before asking again.
    sizes
        The problem in words, where there was no source.
    delta
        The share of runs that may miss ε.
    basis
        What the forecasts rest on.
    seed
        The seed that repeats them.
    """

    epsilon: float | None
    budget: float | None
    delta: float
    basis: Literal["model", "pilot", "sizes"]
    predicted: Mapping[str, BudgetAnswer]
    certifiable: Mapping[str, BudgetAnswer]
    worst_case: Mapping[str, BudgetAnswer]
    data: Counts | None = None
    pilot: float = 0.0
    draws: Draws = "independent"
    models: int = 0
    thin: str = ""
    collect_first: float | None = None
    sizes: str = ""
    seed: int | None = None

    @property
    def priced(self) -> bool:
        """Whether budgets are money, and not samples."""
        return self.data is not None and bool((self.data.problem.costs != 1).any())

    def answers(self) -> Iterator[tuple[str, str, BudgetAnswer]]:
        """Each answer, after its kind and its allocation.

        Returns
        -------
        Iterator[tuple[str, str, BudgetAnswer]]
        """
        return ((kind, name, answer) for kind in KINDS for name, answer in getattr(self, kind).items())

    def to_frame(self) -> pd.DataFrame:
        """``answer, allocation, epsilon, budget, samples, total, runs, note``. Ranges add _low and _high.

        Returns
        -------
        DataFrame
        """
        return pd.DataFrame(
            {"answer": kind, "allocation": name}
            | answer.epsilon.columns("epsilon")
            | answer.budget.columns("budget")
            | {"samples": answer.samples}
            | answer.total.columns("total")
            | {"runs": answer.runs, "note": answer.note}
            for kind, name, answer in self.answers()
        )

    def curve(self, budgets: list[float] | None = None) -> pd.DataFrame:
        """``answer, allocation, budget, epsilon, epsilon_low, epsilon_high``, as far as each search went.

        Parameters
        ----------
        budgets
            The budgets at which to read ε; by default, the range that was searched.

        Returns
        -------
        DataFrame
        """
        columns = ["answer", "allocation", "budget", "epsilon", "epsilon_low", "epsilon_high"]
        rows = [
            (kind, name, budget, *answer.curve(budget))
            for kind, name, answer in self.answers()
            for budget in (self._round_budgets() if budgets is None else budgets)
        ]
        return pd.DataFrame(rows, columns=columns).dropna(subset="epsilon").reset_index(drop=True)

    def _span(self) -> tuple[float, float]:
        """The budgets worth showing: from about one sample a pair, to past the last forecast."""
        found = {kind: [one.budget.value for one in getattr(self, kind).values()] for kind in KINDS}
        forecasts = [value for value in found["predicted"] + found["certifiable"] if 0 < value < math.inf]
        formulas = [value for value in found["worst_case"] if 0 < value < 1e290]
        least = 1.0 if self.data is None else max(self.data.problem.costs.sum(), self.data.cost / 10)
        high = self.budget or 3 * max(forecasts or formulas or [1e3 * least])
        return min(least if forecasts else max(least, high / 1e6), high / 30), high

    def _round_budgets(self) -> list[float]:
        low, high = self._span()
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        ones = [10.0**power for power in powers]
        budgets = [digit * one for one in ones for digit in (1, 3) if low <= digit * one <= high]
        budgets = budgets if len(budgets) <= _ROWS else [one for one in ones if low <= one <= high]
        return sorted({*budgets, *([self.budget] if self.budget else [])})

"""What `plan_budget` gives back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from expdesign.reporting import Chart, Page, Reportable, Table, versions
from expdesign.reporting import budgets as wording
from expdesign.reporting.budgets import BudgetAnswer, BudgetFigures
from expdesign.reporting.charts import plot_curves
from expdesign.reporting.screen import Screen
from expdesign.support.display import Tabular

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("predicted", "certifiable", "worst_case")
_CURVE = "Epsilon against budget"
#: The most budgets in a table of the curve. A figure has this many points for each factor of ten.
_ROWS, _POINTS = 14, 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BudgetPlan(BudgetFigures, Tabular, Reportable):
    """The predicted, the certifiable and the worst-case answer, with their tables, figure and page.

    `BudgetFigures` describes the attributes.
    """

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

    def to_dict(self) -> dict[str, Any]:
        """The question and the answers as JSON values. What is unknown or out of reach is None.

        Returns
        -------
        dict[str, object]
        """
        in_hand = 0 if self.data is None else self.data.samples
        return {kind: self._facts(getattr(self, kind)) for kind in KINDS} | {
            "epsilon": self.epsilon,
            "budget": self.budget,
            "delta": self.delta,
            "basis": self.basis,
            "draws": self.draws,
            "in_hand": in_hand,
            "too_thin": self.thin or None,
            "collect_first": self.collect_first,
            "seed": self.seed,
            "curve": [
                {key: _plain(cell) for key, cell in row.items()} for row in self.curve().to_dict("records")
            ],
            "assumptions": wording.assumptions(self),
        }

    def _facts(self, answers: Mapping[str, BudgetAnswer]) -> dict[str, Any]:
        asked = {name: one.epsilon if self.epsilon is None else one.budget for name, one in answers.items()}
        return {name: _plain(found.value) for name, found in asked.items()} | {
            "range": {name: [_plain(found.low), _plain(found.high)] for name, found in asked.items()},
            "samples": {name: _plain(one.samples) for name, one in answers.items()},
            "total": {name: _plain(one.total.value) for name, one in answers.items()},
            "total_range": {name: [_plain(end) for end in one.total[1:]] for name, one in answers.items()},
            "runs": {name: one.runs for name, one in answers.items()},
            "note": {name: one.note or None for name, one in answers.items()},
        }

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
        budgets = [
            digit * 10.0**power for power in powers for digit in (1, 3) if low <= digit * 10.0**power <= high
        ]
        budgets = (
            budgets
            if len(budgets) <= _ROWS
            else [10.0**power for power in powers if low <= 10.0**power <= high]
        )
        return sorted({*budgets, *([self.budget] if self.budget else [])})

    def _named_curve(self, budgets: list[float] | None = None) -> pd.DataFrame:
        frame = self.curve(budgets)
        names = [wording.label(kind, name) for kind, name, _ in self.answers()]
        labels = [wording.label(*row) for row in zip(frame["answer"], frame["allocation"], strict=True)]
        return frame.drop(columns=["answer", "allocation"]).assign(curve=pd.Categorical(labels, names))

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Epsilon against budget on log axes. Beside forecasts, the far larger worst case is left out.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        low, high = self._span()
        frame = self._named_curve(
            np.geomspace(low, high, math.ceil(_POINTS * math.log10(high / low))).tolist()
        )
        forecasts = frame[~frame["curve"].astype(str).str.startswith("worst")]
        return plot_curves(
            frame if forecasts.empty else forecasts,
            x="budget",
            y="epsilon",
            by="curve",
            ax=ax,
            title=_CURVE,
            xlabel="cost of new samples" if self.priced else "new samples",
            marks={"ε": self.epsilon} if self.epsilon else {},
        )

    def tables(self) -> list[Table]:
        """The answers, and the curve, as they are shown.

        Returns
        -------
        list[Table]
        """
        frame = self.to_frame().assign(answer=lambda rows: rows["answer"].str.replace("_", " "))
        asked = "epsilon" if self.epsilon is None else "budget"
        shown = ["answer", "allocation", asked, f"{asked}_low", f"{asked}_high", *["samples"] * self.priced]
        if self.epsilon is not None and self.data is not None and self.data.samples:
            shown += ["total", "total_low", "total_high"]
        frame = frame.dropna(subset=asked)[shown]
        curve = (
            self._named_curve()
            .drop(columns=["epsilon_low", "epsilon_high"])
            .sort_values("budget", kind="stable")
        )
        blank = "A blank lies beyond the budgets that were simulated."
        tables = [
            Table("answers", wording.question(self), frame, notes=wording.table_notes(self)),
            Table(
                "curve",
                _CURVE,
                curve,
                pivot=("budget", "curve", "epsilon"),
                notes=[blank] * (self.basis != "sizes"),
                digits=2,
            ),
        ]
        return [
            table
            for table in tables
            if np.isfinite(table.frame.filter(["epsilon", "budget"]).iloc[:, -1]).any()
        ]

    def screen(self) -> Screen:
        return wording.screen(self, self.tables())

    def page(self) -> Page:
        """The answer, what each of the three means, the table, the curve and the assumptions.

        Returns
        -------
        Page
        """
        tables = self.tables()
        note = "Bands are the ranges of the table. A triangle on the edge is 0 or ∞."
        charts = [Chart("curve", _CURVE, lambda ax: self.plot(ax=ax), note=note, size=(7, 4.2))]
        parts: list[Table | Chart | str] = [*tables[:1], *wording.explanations(self)]
        parts += [*charts, *tables[1:]] if len(tables) > 1 else []
        facts = ({} if self.seed is None else {"Seed": self.seed}) | {"Versions": versions()}
        title = "A budget" if self.data is None else f"A budget for {self.data.problem.name}"
        return Page(title, wording.headline(self), parts, assumptions=wording.assumptions(self), facts=facts)

    def __repr__(self) -> str:
        return f"BudgetPlan({wording.headline(self)})"


def _plain(value: Any) -> Any:
    """A JSON value: None for NaN and ∞, and a whole number as one."""
    if isinstance(value, str) or not math.isfinite(value):
        return value if isinstance(value, str) else None
    return int(value) if value == int(value) and abs(value) < 2**53 else float(value)

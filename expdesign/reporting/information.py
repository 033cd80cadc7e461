"""What more data are worth, as sentences, tables, JSON and a page."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from expdesign.design.valuation import NEARLY, Valuation
from expdesign.model import Counts
from expdesign.reporting.charts import (
    BLACK,
    BLUE,
    GREY,
    ORANGE,
    Chart,
    axes_or_new,
    label_log_axis,
    plot_bars,
)
from expdesign.reporting.pages import Page, Reportable, provenance
from expdesign.reporting.policies import runs
from expdesign.reporting.screen import Screen, bullets, contradictions, fields, table_forms, whole_table
from expdesign.reporting.tables import Table
from expdesign.support.arrays import Ints
from expdesign.support.display import amount, at_a_cost, counted, digits_to_show, paragraph, rounded

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNRESOLVED = "The gain is too small to tell from 0 in this many draws (--effort)."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValueOfInformation(Valuation, Reportable):
    """What perfect information, and a study, are expected to gain. Forecasts, not guarantees."""

    def to_dict(self) -> dict[str, Any]:
        """The figures as JSON values.

        Returns
        -------
        dict[str, object]
        """
        gains = ("value", "evpi", "evppi", "plan", "cost", "evsi", "population", "enbs")
        return {name: getattr(self, name) for name in (*gains, "worthwhile", "near_best")} | {
            "errors": dict(self.errors),
            "policy": self.policy.to_dict(text=True),
            "minimize": self.counts.problem.minimize,
            "curve": self.curve.to_dict("records"),
            "in_hand": self.counts.samples,
            "draws": self.draws,
            "seed": self.seed,
            "assumptions": self.assumptions(),
        }

    def headline(self) -> str:
        """The answer, in a few sentences.

        Returns
        -------
        str
        """
        if self.samples is None or self.cost is None or self.evsi is None:
            return self._on_perfect_information()
        if not self.samples.any():
            return self._on_collecting_nothing()
        said = self._on_study(self.samples, self.cost, self.evsi)
        return f"{said} {_UNRESOLVED}" if self.evsi < 2 * self.errors["evsi"] else said

    def _on_study(self, samples: Ints, cost: float, evsi: float) -> str:
        count, gain = samples.sum(), f"expected to {self._gain(evsi)}"
        size, price = counted(count, "more sample"), f"at a cost of {amount(cost)}"
        they, are = ("It", "is") if count == 1 else ("They", "are")
        if self.enbs is None:
            share = f", {evsi / self.evpi:.0%} of what perfect information would" if self.evpi else ""
            return f"{size}{at_a_cost(cost, count, ',')} {are} {gain}{share}."
        verdict = "Collect" if self.is_optimised else "Worth collecting:"
        verdict = verdict if self.enbs > 0 else "Not worth collecting:"
        outcome = f"a net {'benefit' if self.enbs > 0 else 'loss'} of {rounded(abs(self.enbs))}"
        said = f"{verdict} {size}, {price}. {they} {are} {gain}: {outcome}."
        return f"{said} {self._on_other_sizes()}".strip()

    def _gain(self, each: float) -> str:
        """``gain 12``, or ``save 12`` of costs, and what that comes to over a population."""
        said = f"{'save' if self.counts.problem.minimize else 'gain'} {rounded(each)}"
        if self.population is None or self.population == 1:
            return said
        in_all, population = rounded(each * self.population), amount(self.population)
        return f"{said} each time the decision is made, or {in_all} over a population of {population}"

    def _on_perfect_information(self) -> str:
        if self.evpi == 0:
            return "One policy is the best in every model drawn, so more data are not expected to change it."
        said = f"Perfect information is expected to {self._gain(self.evpi)}, and no study can do more."
        if len(self.evppi) > 1 and (most := max(self.evppi.values())) > 0:
            name = max(self.evppi, key=self.evppi.__getitem__)
            worth = rounded(most) + " each time" * (self.population not in (None, 1))
            said += f" What matters most is {name}: knowing it alone is worth {worth}."
        return said

    def _on_collecting_nothing(self) -> str:
        verdict = "Collect nothing: no study within reach is worth its cost."
        verdict = verdict if self.is_optimised else "The plan buys no samples."
        return f"{verdict if self.evpi else 'Collect nothing.'} {self._on_perfect_information()}"

    def _on_other_sizes(self) -> str:
        if self.near_best is not None and self.near_best[0] < self.near_best[1]:
            low, high = (rounded(end, 2) for end in self.near_best)
            return f"Spending from {low} to {high} keeps {NEARLY:.0%} of that."
        if self.is_optimised or self.curve.empty or self.enbs is None:
            return ""
        cost, best = self.curve[["cost", "enbs"]].to_numpy()[self.curve["enbs"].argmax()]
        if best <= 0:
            return "Stop: no other size that was tried pays either."
        if best > self.enbs + 2 * self.errors["enbs"]:
            return f"Spending {rounded(cost)} would do better, with a net benefit of {rounded(best)}."
        return ""

    def figures(self) -> Table:
        """The main figures, with their Monte Carlo errors.

        Returns
        -------
        Table
        """
        what = "cost" if self.counts.problem.minimize else "value"
        names = {
            "value": f"Expected {what} of today's best policy",
            "evpi": "Value of perfect information (EVPI)",
            "evsi": "Value of the study (EVSI)",
            "enbs": "Net benefit of the study (ENBS)",
        }
        keys = [key for key in names if getattr(self, key) is not None] if self.cost else ["value", "evpi"]
        texts = [self._to_its_error(key, 6 if key == "value" else 4) for key in keys]
        columns = {
            "figure": [names[key] for key in keys],
            "estimate": [text.rjust(max(map(len, texts))) for text in texts],
            "Monte Carlo error": [self.errors[key] for key in keys],
        }
        return Table("figures", "The figures", pd.DataFrame(columns), digits=2)

    def _to_its_error(self, key: str, most: int) -> str:
        """A figure in at `most` so many digits, and in none far below its error."""
        value, error = getattr(self, key), self.errors[key]
        return rounded(value, min(max(digits_to_show(value, error), 2), most) if error > 0 else most)

    def by_unit(self) -> Table:
        """The parameters, most valuable first, or the pairs that get the most samples.

        Returns
        -------
        Table
        """
        frame = self.to_frame()
        if self.samples is not None and not self.samples.any():
            frame = frame.drop(columns=["samples", "cost"])
        elif self.samples is not None and (self.counts.problem.costs == 1).all():
            frame = frame.drop(columns="cost")
        keys = [key for key in ("evppi", "samples") if key in frame]
        frame = frame.sort_values(keys, ascending=False, kind="stable") if keys else frame.iloc[:0]
        if "cost" in frame and (frame["cost"] % 1 == 0).all():
            frame = frame.astype({"cost": np.int64})
        title = (
            "By parameter (EVPPI: the value of knowing it alone)" if self.evppi else "Where the samples go"
        )
        return Table("plan", title, frame.rename(columns={"evppi": "EVPPI", "evppi_error": "error"}))

    def by_size(self) -> Table:
        """The `curve`: what studies of other sizes cost and gain.

        Returns
        -------
        Table
        """
        names = {"evsi": "EVSI", "evsi_error": "error", "enbs": "net benefit"}
        return Table("sizes", "Studies of other sizes", self.curve.rename(columns=names))

    def policy_table(self) -> Table:
        """Today's best policy. With periods, a row is a run of periods with one action.

        Returns
        -------
        Table
        """
        frame = self.policy.to_frame().drop(columns="probability")
        if "period" in frame:
            rows = [
                (state, action, f"{first} to {last}" if first < last else str(first))
                for state, own in frame.groupby("state", sort=False)
                for first, last, action in runs(own["action"].to_numpy())
            ]
            frame = pd.DataFrame(rows, columns=["state", "action", "periods"])
        return Table("policy", "The best policy under today's belief", frame.astype(str))

    def assumptions(self) -> list[str]:
        """Sentences on what the figures rest on.

        Returns
        -------
        list[str]
        """
        problem = self.counts.problem
        if problem.parameters:
            said = [
                "The figures are expectations under the priors and the data in hand, not guarantees. The "
                "parameters are independent of each other, and so are their observations.",
                "A policy is chosen once, before or after the study, and learns nothing while it is "
                "followed.",
            ]
            if closed := [problem.parameters.names[k] for k in np.flatnonzero(problem.caps == 0)]:
                said.append(f"Without a cost, or with a max of 0, and so not sampled: {', '.join(closed)}.")
        else:
            said = [
                "The figures are forecasts, not guarantees: they are means over models drawn from the "
                "posterior of the data in hand. That takes the pairs to be unrelated, and cannot know how "
                "much an outcome that has never been seen matters.",
            ]
        if problem.start is None:
            said.append("No start was given, so values are means over all states (--start).")
        if self.population is not None:
            said.append(
                "Prices are in the same money as the values. The population is how many times the decision "
                "will be made with the study's result, discounted to today: "
                f"{amount(self.population)} (--population)."
            )
        return [*said, *self.counts.violations, *problem.assumptions]

    def plot_evppi(self, *, ax: Axes | None = None) -> Axes:
        """EVPPI by parameter, as bars beside EVPI. Of many parameters it shows the first 20.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        ax = axes_or_new(ax)
        plot_bars(ax, self.evppi, {name: 2 * self.errors["evppi"][name] for name in self.evppi})
        ax.axvline(self.evpi, color=GREY, linestyle=":", label="all parameters (EVPI)")
        ax.set(title="The value of knowing one parameter", xlabel="EVPPI", xlim=(0, 1.05 * self.evpi or 1))
        ax.xaxis.set_major_formatter(lambda value, _: rounded(value))
        ax.legend(loc="lower right", fontsize="small", edgecolor="none")
        return ax

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Net benefit against the study's cost; without a population, EVSI.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        ax, key = axes_or_new(ax), "evsi" if self.population is None else "enbs"
        cost, values = self.curve["cost"].to_numpy(), self.curve[key].to_numpy()
        margin = 2 * (self.population or 1) * self.curve["evsi_error"].to_numpy()
        ax.plot(cost, values, "o-", color=BLUE, linewidth=1.4, markersize=3.5)
        ax.fill_between(cost, values - margin, values + margin, color=BLUE, alpha=0.14, linewidth=0)
        ax.axhline(0, color=BLACK, linewidth=0.6)
        if key == "evsi":
            ax.axhline(self.evpi, color=GREY, linestyle=":", label="perfect information (EVPI)")
        if self.near_best is not None:
            ax.axvspan(
                *self.near_best, color=ORANGE, alpha=0.1, linewidth=0, label=f"{NEARLY:.0%} of the best"
            )
        if self.cost:
            ax.plot(self.cost, getattr(self, key), "D", color=ORANGE, label="this study")
        name = "EVSI" if key == "evsi" else "Net benefit"
        is_counted = (self.curve["cost"] == self.curve["samples"]).all()
        ax.set(xscale="log", title=f"{name} against the size of the study", ylabel=name)
        ax.set(xlabel="new samples" if is_counted else "cost of the study")
        label_log_axis(ax.xaxis, 30)
        ax.xaxis.set_major_formatter(lambda value, _: _short(value))
        ax.yaxis.set_major_formatter(lambda value, _: _short(value))
        if ax.get_legend_handles_labels()[0]:
            ax.legend(fontsize="small", edgecolor="none")
        return ax

    def screen(self) -> Screen:
        units = self.by_unit()
        figures = fields({name: f"{value} ± {error}" for name, value, error in self.figures().cells[1:]})
        hint = "--budget B plans a study, and --population N finds its best size." * (self.samples is None)
        if self.population == 1:
            hint = "This is for a decision that is made once: --population N says how often it is."
        return Screen(
            [paragraph(self.headline()), figures, table_forms(units.title, units.frame)],
            self._details(),
            violations=self.counts.violations,
            assumptions=self.counts.problem.assumptions,
            footer=["Forecasts, not guarantees; ± is the Monte Carlo error.", hint],
        )

    def _details(self) -> Iterator[str]:
        yield from map(whole_table, self._tables())
        yield bullets("Assumptions:", self.assumptions())
        yield f"From {self.draws:,} draws, with seed {self.seed}."

    def _tables(self) -> list[Table]:
        tables = [self.by_unit(), self.policy_table(), self.by_size()]
        tables += [belief_table(self.counts)] if self.counts.problem.parameters else []
        return [table for table in tables if not table.frame.empty]

    def page(self) -> Page:
        """The answer, EVPPI by parameter, net benefit against size, the plan, the policy and the beliefs.

        Returns
        -------
        Page
        """
        note, charts = "The margins are two Monte Carlo errors.", []
        if self.evppi:
            charts.append(Chart("evppi", "EVPPI by parameter", lambda ax: self.plot_evppi(ax=ax), note=note))
        if not self.curve.empty:
            charts.append(
                Chart("sizes", "The study's worth by its size", lambda ax: self.plot(ax=ax), note=note)
            )
        return Page(
            f"The value of information for {self.counts.problem.name}",
            self.headline(),
            [*charts, self.figures(), *self._tables()],
            warnings=contradictions(self.counts.violations),
            assumptions=self.assumptions(),
            facts=provenance(self.seed, Draws=f"{self.draws:,}"),
        )

    def __repr__(self) -> str:
        return f"ValueOfInformation({self.headline()})"


def belief_table(counts: Counts) -> Table:
    """What the priors and the observations in `counts` say about each parameter."""
    assert counts.problem.parameters is not None
    note = "With 95% credible intervals. Prior samples: how many observations the prior is worth."
    return Table(
        "parameters", "The parameters", counts.problem.parameters.summary(counts.outcomes), notes=[note]
    )


def _short(value: float) -> str:
    """A tick's label: ``2.5M`` for 2,500,000."""
    size, letter = next(
        ((s, c) for s, c in ((1e9, "bn"), (1e6, "M"), (1e3, "k")) if abs(value) >= s), (1, "")
    )
    return f"{value / size:.6g}{letter}"

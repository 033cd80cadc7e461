"""What more data are worth, as sentences, tables, JSON and a page."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from expdesign.design.plans import Allocation, batch_id
from expdesign.model import Counts, Policy
from expdesign.reporting.charts import Chart, axes_or_new
from expdesign.reporting.pages import Page, Reportable, versions
from expdesign.reporting.plots import label_log_axis
from expdesign.reporting.screen import Screen, bullets, fields, paragraph, table_forms, whole_table
from expdesign.reporting.tables import Table
from expdesign.reporting.text import figure_text, significant
from expdesign.support.arrays import Ints
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A size does "nearly as well" if it keeps this share of the best net benefit.
NEARLY = 0.95
_UNRESOLVED = "The gain is too small to tell from 0 in this many draws (--effort)."
_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#777777"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValueOfInformation(Tabular, Reportable):
    """What perfect information, and a study, are expected to gain. All figures are forecasts, not guarantees.

    Attributes
    ----------
    counts
        The problem, and the data in hand.
    policy, value
        The best policy under today's belief, and its expected value.
    evpi, evppi
        The expected gain from knowing everything, and from knowing each parameter alone. Gains are positive
        for costs too.
    samples, cost, evsi
        The study by unit, its cost with setting it up, and its expected gain. None where none was asked
        about.
    population, enbs
        How many times the decision is made, and population·evsi − cost.
    near_best
        The least and the most that a study may cost and keep 95% of the best net benefit.
    curve
        ``cost, samples, evsi, evsi_error``, and ``enbs`` with a population, for studies of other sizes.
    errors
        The Monte Carlo standard errors of ``value, evpi, evppi, evsi`` and ``enbs``.
    is_optimised
        Whether the study was chosen here, and not given.
    draws, seed
        The number of Monte Carlo draws, and the seed that repeats them.
    """

    counts: Counts
    policy: Policy
    value: float
    evpi: float
    evppi: Mapping[str, float] = field(default_factory=dict)
    samples: Ints | None = None
    cost: float | None = None
    evsi: float | None = None
    population: float | None = None
    enbs: float | None = None
    near_best: tuple[float, float] | None = None
    curve: pd.DataFrame
    errors: Mapping[str, Any]
    is_optimised: bool = False
    draws: int
    seed: int

    @property
    def plan(self) -> dict[str, int] | None:
        """The new samples of each parameter by name; or of each ``"state, action"`` that gets some."""
        if self.samples is None:
            return None
        problem = self.counts.problem
        units = np.arange(problem.n_units) if problem.parameters else np.flatnonzero(self.samples)
        labels = problem.labelled_units(units).drop(columns="pool", errors="ignore").astype(str)
        return {
            ", ".join(row): n for row, n in zip(labels.to_numpy(), self.samples[units].tolist(), strict=True)
        }

    @property
    def allocation(self) -> Allocation:
        """The study as a plan, for `write_plan` and `collect`."""
        if self.samples is None:
            raise InputError("there is no plan: ask for one with a budget or a population")
        return Allocation(
            self.counts.problem, self.samples, batch_id(self.counts, self.samples), self.counts.n
        )

    @property
    def worthwhile(self) -> bool | None:
        """Whether the study is expected to gain more than it costs. None without a population or prices."""
        return None if self.enbs is None else self.enbs > 0

    def to_frame(self) -> pd.DataFrame:
        """A row for each parameter, or each pair that gets samples: its EVPPI, new samples and their cost.

        Returns
        -------
        DataFrame
        """
        problem, columns = self.counts.problem, dict[str, Any]()
        if self.evppi:
            columns |= {
                "evppi": list(self.evppi.values()),
                "evppi_error": list(self.errors["evppi"].values()),
            }
        if self.samples is not None:
            columns |= {"samples": self.samples, "cost": self.samples * problem.costs}
        frame = problem.labelled_units(np.arange(problem.n_units), **columns)
        return frame if problem.parameters or self.samples is None else frame[self.samples > 0]

    def to_dict(self) -> dict[str, Any]:
        """The figures as JSON values.

        Returns
        -------
        dict[str, object]
        """
        names = (
            "value",
            "evpi",
            "evppi",
            "plan",
            "cost",
            "evsi",
            "population",
            "enbs",
            "worthwhile",
            "near_best",
        )
        return {name: getattr(self, name) for name in names} | {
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
        size, price = f"{samples.sum():,} more samples", f"at a cost of {_money(cost, 15)}"
        if self.enbs is None:
            subject = size if cost == samples.sum() else f"{size}, {price},"
            share = f", {evsi / self.evpi:.0%} of what perfect information would" if self.evpi else ""
            return f"{subject} are expected to {self._gain(evsi)}{share}."
        verdict = (
            "Not worth collecting:"
            if self.enbs <= 0
            else "Collect"
            if self.is_optimised
            else "Worth collecting:"
        )
        outcome = f"a net {'benefit' if self.enbs > 0 else 'loss'} of {_money(abs(self.enbs))}"
        said = f"{verdict} {size}, {price}. They are expected to {self._gain(evsi)}: {outcome}."
        return f"{said} {self._on_other_sizes()}".strip()

    def _gain(self, each: float) -> str:
        """``gain 12``, or ``save 12`` of costs, and what that comes to over a population."""
        said = f"{'save' if self.counts.problem.minimize else 'gain'} {_money(each)}"
        if self.population is None or self.population == 1:
            return said
        in_all, population = _money(each * self.population), _money(self.population, 15)
        return f"{said} each time the decision is made, or {in_all} over a population of {population}"

    def _on_perfect_information(self) -> str:
        if self.evpi == 0:
            return "One policy is the best in every model drawn, so more data are not expected to change it."
        said = f"Perfect information is expected to {self._gain(self.evpi)}, and no study can do more."
        if len(self.evppi) > 1 and (most := max(self.evppi.values())) > 0:
            name = max(self.evppi, key=self.evppi.__getitem__)
            said += f" What matters most is {name}: knowing it alone is worth {_money(most)}."
        return said

    def _on_collecting_nothing(self) -> str:
        if self.evpi == 0:
            return f"Collect nothing. {self._on_perfect_information()}"
        if not self.is_optimised:
            return f"The plan buys no samples. {self._on_perfect_information()}"
        return f"Collect nothing: no study within reach is worth its cost. {self._on_perfect_information()}"

    def _on_other_sizes(self) -> str:
        if self.near_best is not None and self.near_best[0] < self.near_best[1]:
            low, high = (_money(end, 2) for end in self.near_best)
            return f"Spending from {low} to {high} keeps {NEARLY:.0%} of that."
        if self.is_optimised or self.curve.empty or self.enbs is None:
            return ""
        cost, best = self.curve[["cost", "enbs"]].to_numpy()[self.curve["enbs"].argmax()]
        if best <= 0:
            return "Stop: no other size that was tried pays either."
        if best > self.enbs + 2 * self.errors["enbs"]:
            return f"Spending {_money(cost)} would do better, with a net benefit of {_money(best)}."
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
        rows = [
            (
                title,
                _money(getattr(self, key), 6 if key == "value" else 4, self.errors[key]),
                self.errors[key],
            )
            for key, title in names.items()
            if getattr(self, key) is not None and (key in ("value", "evpi") or self.cost)
        ]
        frame = pd.DataFrame(rows, columns=["figure", "estimate", "Monte Carlo error"])
        width = frame["estimate"].str.len().max()
        return Table(
            "figures", "The figures", frame.assign(estimate=frame["estimate"].str.rjust(width)), digits=2
        )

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
            rows = []
            for state, group in frame.groupby("state", sort=False):
                for action, run in itertools.groupby(
                    zip(group["action"], group["period"], strict=True), lambda x: x[0]
                ):
                    first, *later = (period for _, period in run)
                    rows.append((state, action, f"{first} to {later[-1]}" if later else str(first)))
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
                f"{_money(self.population, 15)} (--population)."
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
        ax, names = axes_or_new(ax), sorted(self.evppi, key=self.evppi.__getitem__)[-20:]
        errors = [2 * self.errors["evppi"][name] for name in names]
        ax.barh(range(len(names)), [self.evppi[name] for name in names], xerr=errors, color=_BLUE, height=0.6)
        ax.set_yticks(range(len(names)), [figure_text(name, 30) for name in names])
        ax.axvline(self.evpi, color=_GREY, linestyle=":", label="all parameters (EVPI)")
        ax.set(title="The value of knowing one parameter", xlabel="EVPPI", xlim=(0, 1.05 * self.evpi or 1))
        ax.xaxis.set_major_formatter(lambda value, _: _money(value))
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
        ax.plot(cost, values, "o-", color=_BLUE, linewidth=1.4, markersize=3.5)
        ax.fill_between(cost, values - margin, values + margin, color=_BLUE, alpha=0.14, linewidth=0)
        ax.axhline(0, color="#222222", linewidth=0.6)
        if key == "evsi":
            ax.axhline(self.evpi, color=_GREY, linestyle=":", label="perfect information (EVPI)")
        if self.near_best is not None:
            ax.axvspan(
                *self.near_best, color=_ORANGE, alpha=0.1, linewidth=0, label=f"{NEARLY:.0%} of the best"
            )
        if self.cost:
            ax.plot(self.cost, getattr(self, key), "D", color=_ORANGE, label="this study")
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
            assumptions=self.assumptions(),
            facts={"Seed": self.seed, "Draws": f"{self.draws:,}", "Versions": versions()},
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


def _money(value: float, digits: int = 3, error: float = 0.0) -> str:
    """`value` with separators, to `digits` significant digits, and to none far below its `error`."""
    if error > 0 and value:
        digits = int(
            np.clip(math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 1, 2, digits)
        )
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.15g}" if 1e-4 <= abs(rounded) < 1e15 else significant(rounded, min(digits, 3))


def _short(value: float) -> str:
    """A tick's label: ``2.5M`` for 2,500,000."""
    size, letter = next(
        ((s, c) for s, c in ((1e9, "bn"), (1e6, "M"), (1e3, "k")) if abs(value) >= s), (1, "")
    )
    return f"{value / size:.6g}{letter}"

"""What `compare` returns."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from expdesign.design import StrategyRefusedError
from expdesign.reporting import Page, Reportable, Table
from expdesign.reporting import comparison_figures as figures
from expdesign.reporting.comparison_tables import TABLES, make_tables, screen
from expdesign.reporting.comparisons import MEAN_OVER_PROBLEMS, Findings
from expdesign.reporting.heat_map import plot_samples
from expdesign.reporting.pages import provenance
from expdesign.reporting.screen import Screen
from expdesign.studies.intervals import summarise
from expdesign.studies.lineup import ComparedProblem, baseline_among
from expdesign.studies.savings import savings, savings_until_certified
from expdesign.studies.trials import Trial
from expdesign.support.arrays import Floats
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError
from expdesign.support.files import FilePath, check_output, write_table, write_whole
from expdesign.support.job_options import CompareOptions
from expdesign.support.streams import Stream

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabular, Reportable):
    """The runs of a comparison, and their summaries.

    Attributes
    ----------
    runs
        A row for each run: ``problem, strategy, budget, replicate, regret`` and the other measures.
    problems
        By name, each with the ``model`` that judged it.
    samples
        By problem and strategy, the mean new samples of each pair at the largest budget.
    refusals
        By problem and strategy, why the strategy was not run.
    options
        The settings of the comparison.
    stream
        The random numbers from which each run's are derived.
    title, description, notes
        Text for the report.
    """

    runs: pd.DataFrame
    options: CompareOptions
    problems: Mapping[str, ComparedProblem]
    stream: Stream
    samples: Mapping[tuple[str, str], Floats]
    refusals: Mapping[tuple[str, str], StrategyRefusedError]
    title: str = "Comparison of strategies"
    description: str = ""
    notes: tuple[str, ...] = ()

    def stream_of(self, problem: str, replicate: int) -> Stream:
        """The `rng` with which `run` repeats a replicate, under any strategy and at any budget.

        Parameters
        ----------
        problem
            The problem's name.
        replicate
            The number of the replicate, as in `runs`.

        Returns
        -------
        Stream
        """
        return self.stream.child(self._problem(problem).name, replicate)

    def against(self, baseline: str, *, by: Literal["baseline", "strategy"] | None = None) -> Comparison:
        """The same runs, with their savings over another strategy.

        Parameters
        ----------
        baseline
            The label of one of the strategies.
        by
            Whose budgets the savings are read at.

        Returns
        -------
        Comparison
        """
        label, by = baseline_among(self._methods, baseline), by or self.options.savings_by
        return dataclasses.replace(
            self, options=dataclasses.replace(self.options, baseline=label, savings_by=by)
        )

    @cached_property
    def baseline(self) -> str:
        """The label of the strategy over which savings are measured."""
        return baseline_among(self._methods, self.options.baseline)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each problem, strategy and budget, with means and 95% intervals."""
        return summarise(self.runs)

    @cached_property
    def savings(self) -> pd.DataFrame:
        """The `baseline`'s budget over each strategy's, for the same mean regret or the same guarantee."""
        options = self.options
        repeats = [(name, label) for name, problem in self.problems.items() for label in problem.repeats]
        is_repeat = pd.MultiIndex.from_frame(self.runs[["problem", "strategy"]]).isin(repeats)
        runs = self.runs[~is_repeat | (self.runs["strategy"] == self.baseline)]
        if options.until_certified:
            return savings_until_certified(runs, baseline=self.baseline)
        return savings(
            runs if runs.groupby("problem")["budget"].nunique().max() > 1 else runs[:0],
            measure=options.saving_of,
            baseline=self.baseline,
            by=options.savings_by,
            at=options.savings_at,
        )

    @cached_property
    def findings(self) -> Findings:
        """The summaries, with what it takes to put them in tables and words."""
        options = self.options
        return Findings(
            summary=self.summary,
            savings=self.savings,
            problems=self.problems,
            strategies={label: trial.columns["oracle"] for label, trial in self._trials.items()},
            estimators={method.estimator for method in self._methods.values() if method},
            refusals=self.refusals,
            baseline=self.baseline,
            is_by_baseline=options.savings_by == "baseline",
            measure=options.saving_of,
            delta=options.delta,
            is_epsilon_given=options.epsilon is not None,
            behavior="random" if options.behavior is None else options.behavior,
            logged=options.logged,
            rounds=options.rounds,
            notes=self.notes,
        )

    @cached_property
    def tables(self) -> list[Table]:
        """The problems, the regrets, the other measures, the bounds and the savings."""
        return make_tables(self.findings)

    @property
    def answer(self) -> str:
        """The main finding, in a sentence or two."""
        return self.findings.answer

    def table(self, name: str) -> Table:
        """One of `tables`, such as ``"savings"``. It has `to_latex`, `to_markdown` and `to_frame`.

        Parameters
        ----------
        name
            The table's name.

        Returns
        -------
        Table
        """
        tables = {table.name: table for table in self.tables}
        if name not in tables:
            raise InputError(f"there is no table {name!r}: choose from {', '.join(tables)}")
        return tables[name]

    def to_frame(self) -> pd.DataFrame:
        """The `summary`.

        Returns
        -------
        DataFrame
        """
        return self.summary

    def to_text(self) -> str:
        """The tables and the answer, for a terminal.

        Returns
        -------
        str
        """
        return "\n\n".join([*(table.to_text() for table in self.tables), self.answer])

    def to_dict(self) -> dict[str, Any]:
        """The answer and the summaries as plain values for strict JSON: what is not finite is None.

        Returns
        -------
        dict[str, object]
        """
        frames = {"problems": self.table("problems").frame, "summary": self.summary, "savings": self.savings}
        refusals: dict[str, list[dict[str, str]]] = {"too_slow": [], "not_defined": []}
        for (p, s), why in self.refusals.items():
            refusals[why.verdict.replace(" ", "_")].append({"problem": p, "strategy": s, "reason": str(why)})
        records = {
            name: json.loads(frame.to_json(orient="records", double_precision=15))
            for name, frame in frames.items()
        }
        facts = {"seed": self.stream.seed, "baseline": self.baseline, "savings_by": self.options.savings_by}
        return {"answer": self.answer, **facts, **records, **refusals}

    def plot_regret(self, problem: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Mean regret against budget on log axes, with 95% bands. By default, of the first problem.

        Parameters
        ----------
        problem
            The problem's name.
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        if self.options.until_certified:
            raise InputError("runs until certified have no budgets to plot against")
        return figures.plot_regret(self.findings, self._problem(problem).name, ax)

    def plot_savings(self, problem: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The saving against the budget. By default, the geometric mean over the problems.

        Parameters
        ----------
        problem
            The problem's name.
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        if self.savings.empty or self.options.until_certified:
            raise InputError("a plot of savings needs two strategies, and two budgets or more")
        overall = problem is None and len(self.problems) > 1
        return figures.savings_of(
            self.findings, MEAN_OVER_PROBLEMS if overall else self._problem(problem).name, ax
        )

    def plot_samples(self, strategy: str, problem: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Where `strategy` put its samples at the largest budget, on average.

        Parameters
        ----------
        strategy, problem
            Their names in this comparison.
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        one = self._problem(problem)
        if one.model is None or (one.name, strategy) not in self.samples:
            raise InputError(f"there are no samples by pair of {strategy!r} on {one.name}")
        title = f"{one.name}: where {strategy} sampled"
        return plot_samples(one.model.problem, self.samples[one.name, strategy], ax=ax, title=title)

    def screen(self) -> Screen:
        return screen(self.findings, self.tables, self.stream.seed)

    def page(self) -> Page:
        """The answer, the savings, figures for each problem, the other tables and the assumptions.

        Returns
        -------
        Page
        """
        first = [table for table in self.tables if table.name == "savings"]
        others = [table for table in self.tables if table not in first]
        charts = figures.charts(self.findings, self.samples)
        return Page(
            self.title,
            self.answer,
            [*filter(None, [self.description]), *first, *charts, *others],
            assumptions=self.findings.assumptions(),
            facts=provenance(self.stream.seed),
        )

    def save(self, folder: FilePath, *, inputs: Iterable[FilePath] = ()) -> Path:
        """Write runs.csv, report.html, report.md, each table as CSV and LaTeX, and the figures.

        Parameters
        ----------
        folder
            Where to write. The model of a reference sample goes there too, to serve as a later `truth`.
        inputs
            Files that may not be overwritten.

        Returns
        -------
        Path
            The folder.
        """
        inputs = list(inputs)
        target = check_folder(folder, inputs)
        write_table(self.runs, target / "runs.csv")
        for position, (name, problem) in enumerate(self.problems.items(), 1):
            if problem.reference and problem.model is not None:
                path = target / f"reference-{figures.file_stem(position, name)}.csv"
                write_table(problem.model.to_frame(), check_output(path, inputs))
        page = self.page()
        page.save_tables(target)
        write_whole(target / "report.md", page.to_markdown())
        page.save_figures(target)
        page.save(target / "report.html")
        return target

    @property
    def _trials(self) -> dict[str, Trial]:
        return {label: trial for each in self.problems.values() for label, trial in each.trials.items()}

    @property
    def _methods(self) -> dict[str, Any]:
        return {label: getattr(trial, "method", None) for label, trial in self._trials.items()}

    def _problem(self, name: str | None) -> ComparedProblem:
        if name is not None and name not in self.problems:
            raise InputError(f"there is no problem {name!r}: choose from {', '.join(self.problems)}")
        return self.problems[next(iter(self.problems)) if name is None else name]

    def __repr__(self) -> str:
        return f"Comparison({len(self.runs):,} runs of {', '.join(np.unique(self.runs['strategy']))})"


def check_folder(folder: FilePath, inputs: Iterable[FilePath] = ()) -> Path:
    """Raise unless `Comparison.save` can write into `folder` and spare `inputs`. Call it before the work."""
    tables = [f"{name}.{suffix}" for name in TABLES for suffix in ("csv", "tex")]
    spared = list(inputs)
    for name in ("runs.csv", "report.md", "report.html", *tables):
        check_output(Path(folder, name), spared)
    return Path(folder)

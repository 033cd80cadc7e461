"""The figures of a comparison."""

import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from expdesign.reporting.charts import Chart, plot_curves
from expdesign.reporting.comparisons import Findings
from expdesign.reporting.heat_map import samples_chart
from expdesign.support.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_regret(found: Findings, problem: str, ax: "Axes | None") -> "Axes":
    """The mean regret, or what else savings are measured on, against the budget."""
    return plot_curves(
        _coloured(found, found.distinct(problem)),
        x="budget",
        y=found.measure,
        by="strategy",
        ax=ax,
        title=problem,
        ylabel=f"mean {found.measure.replace('_', ' ')}",
        marks={"ε": found.problems[problem].epsilon} if found.measure == "regret" else {},
    )


def savings_of(found: Findings, problem: str, ax: "Axes | None") -> "Axes":
    """`plot_savings` for one problem of a comparison."""
    savings = _coloured(found, found.savings)
    return plot_savings(savings, problem, ax, baseline=found.baseline, is_by_baseline=found.is_by_baseline)


def plot_savings(
    savings: pd.DataFrame,
    problem: str,
    ax: "Axes | None",
    *,
    baseline: str = "uniform",
    is_by_baseline: bool = True,
) -> "Axes":
    """The saving against the budget of the baseline, or else of each strategy."""
    per_pair = "per_pair" in savings
    return plot_curves(
        savings[savings["problem"] == problem],
        x="per_pair" if per_pair else "budget",
        y="saving",
        by="strategy",
        ax=ax,
        title=problem,
        xlabel=f"{baseline if is_by_baseline else 'the strategy'}'s budget{' a pair' * per_pair}",
        ylabel=f"saving over {baseline}",
        marks={"no saving": 1.0},
    )


def charts(found: Findings, samples: Mapping[tuple[str, str], Floats]) -> list[Chart]:
    """For each problem its regrets, its savings, and where the best strategy put its `samples`."""
    made = []
    for position, (name, facts) in enumerate(found.problems.items(), 1):
        stem, own = file_stem(position, name), found.distinct(name)
        if own[found.measure].isna().all():
            continue
        if not found.until_certified:
            title = f"{name}: mean {found.measure} against budget"
            note = "Bands are 95% intervals. A triangle on the edge is a mean of 0 or ∞."
            made.append(Chart(f"regret-{stem}", title, partial(plot_regret, found, name), note=note))
            if found.savings.loc[found.savings["problem"] == name, "saving"].notna().any():
                title = f"{name}: saving over {found.baseline}"
                note = "A hollow triangle is a saving known from one side: it points to where the truth lies."
                made.append(Chart(f"savings-{stem}", title, partial(savings_of, found, name), note=note))
        last = own[(own["budget"] == own["budget"].max()) & (own["strategy"] != found.baseline)]
        if facts.model is not None and len(last):
            ranked = last.sort_values(
                ["oracle", "spent" if found.until_certified else "regret"], kind="stable"
            )
            best = ranked["strategy"].iloc[0]
            when = "until certified" if found.until_certified else "at the largest budget"
            title = f"{name}: where {found.labels[best]} sampled {when}, on average"
            made.append(samples_chart(f"samples-{stem}", title, facts.model.problem, samples[name, best]))
    return made


def _coloured(found: Findings, frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with oracles marked, and its strategies in the one order that gives each its colour."""
    return frame.assign(
        strategy=pd.Categorical(frame["strategy"].map(found.labels), [*found.labels.values()])
    )


def file_stem(position: int, problem: str) -> str:
    """A part of a file name that is safe on every system, whatever the problem is called."""
    return "-".join([str(position), *re.findall("[a-z0-9]+", problem[:40].lower())])

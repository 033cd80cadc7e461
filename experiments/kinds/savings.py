"""The saving over uniform of variants of the strategies: other rounds, other forced exploration."""

import dataclasses
from functools import partial

import pandas as pd

from expdesign.design import get_strategy
from expdesign.reporting import Chart, Table
from expdesign.reporting.comparison_figures import plot_savings
from expdesign.reporting.comparisons import MEAN_OVER_PROBLEMS
from expdesign.studies.intervals import summarise
from expdesign.studies.savings import savings
from expdesign.studies.study_file import Strict, StudySettings
from experiments.lab import Lab
from experiments.suite import problem

DEFINITION = (
    "The saving is uniform's budget, divided by the budget at which a strategy reaches the same {}; "
    "below 1 it is a loss. Columns are uniform's samples a pair. Brackets are 95% bootstrap intervals."
)


class Variant(Strict):
    strategy: str
    rounds: int | None = None
    #: For the published methods: the forced exploration, and whether to re-plan as the total grows.
    exploration: float | None = None
    sequential: bool = False

    def method(self) -> dict[str, object]:
        """The variant as `compare` takes it."""
        strategy = get_strategy(self.strategy)
        if self.exploration is not None:
            strategy = dataclasses.replace(strategy, exploration=self.exploration)
        if self.sequential:
            strategy = dataclasses.replace(strategy, pilot_share=None)
        return {"strategy": strategy, "rounds": self.rounds}


class SavingSettings(StudySettings):
    """The budgets a pair, those at which savings are read, and the replicates of each problem."""

    problems: list[str]
    per_pair: list[float]
    savings_at: list[float]
    replicates: int
    replicates_for: dict[str, int] = {}  # noqa: RUF012 - pydantic copies defaults

    def replicates_of(self, name: str) -> int:
        return self.replicates_for.get(name, self.replicates)


class Settings(SavingSettings):
    variants: dict[str, Variant]


def saving_tables(runs, at, measure, meaning):
    """The savings of `runs`, and their tables: the geometric means first, then each problem."""
    found = savings(runs, measure=measure, at=at)
    overall = found["problem"] == MEAN_OVER_PROBLEMS
    means = Table(
        "mean-savings",
        "Saving over uniform: geometric mean over the problems",
        found[overall],
        notes=[DEFINITION.format(meaning)],
        pivot=("strategy", "per_pair", "saving"),
    )
    pivot = ("problem", "strategy", "per_pair", "saving")
    return found, [means, Table("savings", "Saving over uniform, by problem", found[~overall], pivot=pivot)]


def measure(settings: Settings, lab: Lab):
    names = lab.available(settings.problems)
    result = lab.compare(
        {name: problem(name) for name in names},
        strategies={"uniform": "uniform"}
        | {label: each.method() for label, each in settings.variants.items()},
        per_pair=settings.per_pair,
        replicates=[settings.replicates_of(name) for name in names],
        estimator="plug-in",
    )
    lab.notes.extend(
        f"{label} was not run on {name}: {why}." for (name, label), why in result.refusals.items()
    )
    runs = result.runs
    found, tables = saving_tables(runs, settings.savings_at, "regret", "mean regret with the same estimator")
    summary = summarise(runs[runs["per_pair"].isin(settings.savings_at)])
    regrets = summary[["problem", "strategy", "per_pair", "regret", "regret_low", "regret_high"]]
    ordered = found.assign(strategy=pd.Categorical(found["strategy"], ["uniform", *settings.variants]))
    return [
        *tables,
        Chart("savings", "Saving over uniform", partial(plot_savings, ordered, MEAN_OVER_PROBLEMS)),
        Table("regret", "Mean regret", regrets, pivot=("problem", "strategy", "per_pair", "regret")),
    ]

"""The saving over uniform of variants of the strategies: other rounds, other forced exploration."""

import dataclasses
from functools import partial

import pandas as pd

from expdesign.design import Strategy, get_strategy
from expdesign.reporting import Chart, Table
from expdesign.reporting.comparison_figures import plot_savings
from expdesign.reporting.comparisons import MEAN_OVER_PROBLEMS
from expdesign.studies.compare import compare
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

    def build(self) -> Strategy:
        strategy = get_strategy(self.strategy)
        if self.exploration is not None:
            strategy = dataclasses.replace(strategy, exploration=self.exploration)
        return dataclasses.replace(strategy, pilot_share=None) if self.sequential else strategy


class Settings(StudySettings):
    problems: list[str]
    variants: dict[str, Variant]
    per_pair: list[float]
    savings_at: list[float]
    replicates: int
    replicates_for: dict[str, int] = {}  # noqa: RUF012 - pydantic copies defaults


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
    frames = []
    for label, variant in {"uniform": Variant(strategy="uniform"), **settings.variants}.items():
        result = compare(
            {name: problem(name) for name in names},
            strategies={label: variant.build()},
            per_pair=settings.per_pair,
            replicates=[settings.replicates_for.get(name, settings.replicates) for name in names],
            rounds=variant.rounds,
            estimator="plug-in",
            mapper=lab.as_finished,
            rng=lab.stream(),
            progress=lab.progress,
        )
        lab.notes.extend(
            f"{label} was not run on {name}: {why}." for (name, _), why in result.refusals.items()
        )
        frames.append(result.runs)
    runs = pd.concat(frames, ignore_index=True)
    found, tables = saving_tables(runs, settings.savings_at, "regret", "mean regret with the same estimator")
    summary = summarise(runs[runs["per_pair"].isin(settings.savings_at)])
    regrets = summary[["problem", "strategy", "per_pair", "regret", "regret_low", "regret_high"]]
    ordered = found.assign(strategy=pd.Categorical(found["strategy"], ["uniform", *settings.variants]))
    return [
        *tables,
        Chart("savings", "Saving over uniform", partial(plot_savings, ordered, MEAN_OVER_PROBLEMS)),
        Table("regret", "Mean regret", regrets, pivot=("problem", "strategy", "per_pair", "regret")),
    ]

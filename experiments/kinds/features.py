"""Rollouts from the G-optimal design against uniformly drawn pairs and behaviour data, at equal budgets."""

import functools
from dataclasses import dataclass
from typing import Any

import pandas as pd

from expdesign.reporting import Table
from expdesign.studies.comparison import Comparison
from expdesign.studies.feature_trials import FeatureTrials
from expdesign.studies.features import feature_task
from expdesign.studies.study_file import Strict, StudySettings
from expdesign.support.streams import Stream
from experiments.lab import Lab


class Part(Strict):
    """One table: a source with each of `features`. Most keys are options of `feature_task` and its trials."""

    title: str
    note: str = ""
    source: str
    env_options: dict[str, Any] | None = None
    discount: float | None = None
    box: list[tuple[float, float]] | None = None
    features: list[str]
    evaluate: bool = False
    iterations: int = 1
    horizon: int
    episodes: int = 10
    budgets: list[float]
    replicates: int


class Settings(StudySettings):
    parts: dict[str, Part]


@functools.cache
def _trials(part_as_json: str, features: str) -> FeatureTrials:
    part = Part.model_validate_json(part_as_json)
    task = feature_task(
        part.source, features, box=part.box, discount=part.discount, env_options=part.env_options
    )
    return FeatureTrials(
        task, evaluate=part.evaluate, iterations=part.iterations, horizon=part.horizon, episodes=part.episodes
    )


@dataclass(frozen=True)
class _Subject:
    """Trials that each worker builds once for itself, so that their features and designs do not travel."""

    part_as_json: str
    name: str

    strategies = FeatureTrials.strategies
    assumptions = ()

    def replicate(self, strategy: str, budget: int, stream: Stream) -> dict[str, float]:
        return _trials(self.part_as_json, self.name).replicate(strategy, budget, stream)


def _tables(name: str, part: Part, result: Comparison) -> list[Table]:
    def by_features(frame: pd.DataFrame) -> pd.DataFrame:
        return frame[frame["problem"].isin(part.features)].rename(columns={"problem": "features"})

    notes = [part.note] * bool(part.note) + [
        f"Means of {part.replicates} runs, with 95% intervals. Budgets are simulator calls."
    ]
    means = by_features(result.summary).drop(columns=["oracle", "replicates"], errors="ignore")
    tables = [Table(name, part.title, means.dropna(axis="columns", how="all"), notes=notes)]
    if part.evaluate:
        saving = by_features(result.savings)
        note = (
            "Uniform's budget, divided by the budget at which the strategy reaches the same mean deviation, "
            "with 95% intervals. Under 1 is a loss. More than, less than: that budget lies outside those "
            "that were run."
        )
        pivot = ("features", "strategy", "budget", "saving")
        tables.insert(
            0,
            Table(
                f"{name}-savings", f"{part.title}: the saving in rollouts", saving, notes=[note], pivot=pivot
            ),
        )
    return tables


def measure(settings: Settings, lab: Lab) -> list[Table]:
    """For each part, the means and, where a policy is evaluated, the savings in its deviation."""
    tables = []
    for name, part in settings.parts.items():
        result = lab.compare(
            [_Subject(part.model_dump_json(), features) for features in part.features],
            name,
            budgets=part.budgets,
            replicates=part.replicates,
            saving_of="deviation" if part.evaluate else "regret",
        )
        tables += _tables(name, part, result)
    return tables

"""How often the limit on the likely regret covers the true regret, and how close the estimates come."""

import numpy as np
import pandas as pd

from expdesign.bounds.likely import likely
from expdesign.model import estimate
from expdesign.reporting import Table
from expdesign.studies.intervals import mean_interval, share_interval
from expdesign.studies.run import run
from expdesign.studies.study_file import Strict, StudySettings
from expdesign.support.streams import Stream
from experiments.lab import Cell, Lab
from experiments.simulators import source_and_model

#: The options of `run` for each way of collecting.
_DESIGNS: dict[str, dict[str, str]] = {
    "uniform": {"strategy": "uniform"},
    "variance-weighted": {},
    "random log": {"behavior": "random"},
    "near-optimal log": {"behavior": "egreedy:0.2"},
    "common": {"draws": "common"},
    "stratified": {"draws": "stratified"},
}
_COLUMNS = ["true", "likely", "limit", "plug_in", "error", "stated"]


class Part(Strict):
    """One table: each problem, with its replicates, on each kind and size of data."""

    title: str
    data: list[str]
    samples_a_pair: list[int]
    replicates: dict[str, int]


class Settings(StudySettings):
    parts: dict[str, Part]


def judged(name: str, design: str, size: int, stream: Stream) -> np.ndarray:
    """The `_COLUMNS` of one run, in shares of the random policy's regret. What is withheld is NaN."""
    source, mdp = source_and_model(name)
    counts = run(source, size * mdp.problem.n_units, rng=stream, **_DESIGNS[design]).counts
    fitted, found = estimate(counts), likely(counts)
    value = mdp.value(fitted.policy)
    error = None if found.value is None else found.value - value
    regrets = (mdp.regret(fitted.policy), found.regret, found.limit)
    return (
        np.array([*regrets, fitted.solution.value - value, error, found.value_error], float)
        / mdp.random_regret
    )


def _coverage(runs: pd.DataFrame) -> dict[str, float]:
    given, point = runs.dropna(subset="limit"), runs["true"].quantile(0.95)
    medians = {
        f"median_{key}": np.nan if given.empty else given[key].median() for key in ("true", "likely", "limit")
    }
    return (
        {"runs": len(runs), "too_thin": len(runs) - len(given)}
        | share_interval((given["true"] <= given["limit"]).sum(), len(given)).columns("coverage")
        | medians
        | {"limit_over_95th": medians["median_limit"] / point if point > 1e-9 else np.nan}
    )


def _values(runs: pd.DataFrame) -> dict[str, float]:
    given = runs.dropna(subset="error")
    squares, is_near = (given**2).mean(), given["error"].abs() <= 2 * given["stated"]
    return (
        mean_interval(given["plug_in"]).columns("plug_in_bias")
        | mean_interval(given["error"]).columns("likely_bias")
        | {"plug_in_error": np.sqrt(squares["plug_in"]), "likely_error": np.sqrt(squares["error"])}
        | share_interval(is_near.sum(), len(given)).columns("within_two")
    )


def measure(settings: Settings, lab: Lab) -> list[Table]:
    cells = [
        (key, name, design, size, replicates)
        for key, part in settings.parts.items()
        for name, replicates in part.replicates.items()
        for design in part.data
        for size in part.samples_a_pair
    ]
    planned = [Cell(cell[1:4], lab.stream(*cell[1:4]), cell[4]) for cell in cells]
    measured = [pd.DataFrame(rows, columns=_COLUMNS) for rows in lab.repeat(judged, planned, per_task=10)]
    keys = pd.DataFrame([cell[:4] for cell in cells], columns=["part", "problem", "data", "samples_a_pair"])
    coverage, values = (
        keys.drop(columns="part").join(pd.DataFrame(map(summary, measured)))
        for summary in (_coverage, _values)
    )
    scale = "Regrets and values are shares of the random policy's regret. 95% intervals."
    notes = [
        "Coverage is among the runs that gave a limit. Limit over 95th is the median limit over the 95th "
        "percentile of the true regret, and blank where that is 0.",
        scale,
    ]
    errors = (
        "Bias is the mean of the estimate less the policy's true value, and error its root mean square. "
        "Within two is the share of runs whose likely value is off by at most twice its give or take, which "
        "does not allow for an extreme outcome that has not shown."
    )
    return [
        *(
            Table(key, part.title, coverage[keys["part"] == key], notes=notes)
            for key, part in settings.parts.items()
        ),
        Table("value", "The likely value against the plug-in value", values, notes=[errors, scale], digits=2),
    ]

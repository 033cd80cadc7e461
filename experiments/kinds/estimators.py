"""The regret of each estimator on the same data, by kind of data."""

import numpy as np
import pandas as pd

from expdesign.model import MDP, Policy, estimate
from expdesign.reporting import Table
from expdesign.studies.intervals import resampled_means
from expdesign.studies.run import run
from expdesign.studies.study_file import StudySettings
from expdesign.support.display import Interval
from expdesign.support.streams import Stream
from experiments.lab import Cell, Lab
from experiments.suite import problem

_ESTIMATORS = ("plug-in", "pessimistic", "lecture")
_DATA = ("near-optimal log", "half-wrong log", "random log", "variance-weighted", "uniform")
#: Mean regrets are taken to be at least this share of the random policy's, so that 0 over 0 is 1.
_LEAST = 1e-6


class Settings(StudySettings):
    replicates: dict[str, int]
    samples_a_pair: list[int]


def _options(mdp: MDP, data: str, generator: np.random.Generator) -> dict[str, object]:
    if not data.endswith("log"):
        return {"strategy": data}
    if data != "half-wrong log":
        return {"behavior": "random" if data == "random log" else "egreedy:0.2"}
    offsets = mdp.problem.state_offsets
    is_wrong = generator.random(mdp.problem.n_states) < 0.5
    pairs = np.where(is_wrong, generator.integers(offsets[:-1], offsets[1:]), mdp.solve().pairs)
    return {"behavior": Policy.from_pairs(mdp.problem, pairs).mixed(Policy.random(mdp.problem), 0.2)}


def regrets(name: str, data: str, size: int, stream: Stream) -> np.ndarray:
    """Of each estimator, in shares of the random policy's regret."""
    mdp = problem(name)
    options = _options(mdp, data, stream.child("habit").generator())
    counts = run(mdp, size * mdp.problem.n_units, rng=stream, **options).counts
    return (
        np.array([mdp.regret(estimate(counts, estimator=one).policy) for one in _ESTIMATORS])
        / mdp.random_regret
    )


def _log_ratios(found: np.ndarray, stream: Stream) -> np.ndarray:
    """The log of each mean regret over the plug-in's: in the data, and then in paired resamples."""
    means = np.log(np.vstack([found.mean(axis=0), resampled_means(found, stream)]) + _LEAST)
    return means[:, 1:] - means[:, :1]


def _cells(logs: np.ndarray) -> dict[str, float]:
    cells: dict[str, float] = {}
    for name, ratios in zip(_ESTIMATORS[1:], np.exp(logs).T, strict=True):
        cells |= Interval(ratios[0], *np.quantile(ratios[1:], [0.025, 0.975])).columns(name)
    return cells


def measure(settings: Settings, lab: Lab) -> list[Table]:
    names = lab.available(settings.replicates)
    cells = [(name, data, size) for data in _DATA for name in names for size in settings.samples_a_pair]
    planned = [Cell(cell, lab.stream(*cell), settings.replicates[cell[0]]) for cell in cells]
    found = [np.array(rows) for rows in lab.repeat(regrets, planned, per_task=10)]
    logs = {
        cell: _log_ratios(one, lab.stream("resamples", *cell)) for cell, one in zip(cells, found, strict=True)
    }
    rows = [
        {"data": data, "problem": name, "samples_a_pair": size, "plug_in_regret": one[:, 0].mean()}
        | _cells(logs[name, data, size])
        for (name, data, size), one in zip(cells, found, strict=True)
    ]
    means = [
        {"data": data} | _cells(np.mean([logs[cell] for cell in cells if cell[1] == data], axis=0))
        for data in _DATA
    ]
    notes = [
        "Cells are an estimator's mean regret over the plug-in's on the same data. 95% intervals.",
        "The near-optimal log follows the best policy, and the half-wrong log one whose action is "
        "drawn at random in half of the states. Both take a random action one time in five.",
    ]
    scale = "The regret is a share of the random policy's."
    return [
        Table("means", "Geometric means over problems and sizes", pd.DataFrame(means), notes=notes),
        Table("ratios", "By problem", pd.DataFrame(rows), notes=[scale]),
    ]

"""The likely improvement on a baseline: its bias, its interval, and how often it shows what is there."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import expdesign as xd
from examples.pumps import world
from expdesign.reporting import Table
from expdesign.studies.intervals import mean_interval, share_interval
from expdesign.studies.study_file import Strict, StudySettings
from expdesign.support.streams import Stream
from experiments import jobs
from experiments.lab import Cell, Lab
from experiments.simulators import EXAMPLE_STEPS, source_and_model
from experiments.suite import EXAMPLES

_DATA = ("run --baseline", "run, then certify", "log")
_Row = tuple[float, float | None, float | None, float | None, bool]


class Clinic(Strict):
    draws: str
    calls: int
    runs: int


class Settings(StudySettings):
    clinic: list[Clinic]
    pump_logs: int
    pump_bins: list[str]
    pump_budgets: list[float]
    samples_a_pair: int
    replicates: dict[str, int]


def _row(certificate: xd.Certificate, truth: float) -> _Row:
    low, high = certificate.likely_improvement_interval or (None, None)
    return truth, certificate.likely_improvement, low, high, certificate.evidence != "none"


def clinic(draws: str, calls: int, stream: Stream) -> _Row:
    simulator, truth, current = jobs.clinic()
    result = xd.run(simulator, calls, baseline=current, draws=draws, rng=stream)
    return _row(result.certificate, truth.value(current) - truth.value(result.policy))


def pumps(bins: str, budget: float, stream: Stream) -> _Row:
    """The steps of docs/pumps.md on a new workbook. `bins` is their number, or their edges."""
    numbers, generator = [float(part) for part in bins.split(",")], stream.generator()
    read = partial(
        xd.read_log,
        bins={"Vibration": numbers if len(numbers) > 1 else int(bins)},
        actions=EXAMPLES / "pumps" / "actions.csv",
        discount=0.99,
        start=1.5,
    )
    counts = read(log := world.history(generator))
    if budget:
        plan = xd.allocate(counts, budget, baseline="logged", rng=stream)
        counts = read([log, world.trials(plan.to_frame(), generator)])
    certificate = xd.certify(counts, baseline="logged")
    edges = [float(band[1:].split(",")[0]) for band in counts.problem.states[1:]]
    return _row(certificate, jobs.pump_cost(None) - jobs.pump_cost(certificate.policy, edges))


def other(name: str, baseline: str, data: str, size: int, stream: Stream) -> _Row:
    source, mdp = source_and_model(name)
    pairs, rival = mdp.problem.n_units, mdp.solve().policy
    if baseline == "rough":
        rival = xd.run(mdp, 5 * pairs, strategy="uniform", rng=1).policy
    options = {
        "run --baseline": {"baseline": rival},
        "run, then certify": {},
        "log": {"behavior": rival.mixed(xd.Policy.random(mdp.problem), 0.2)},
    }
    certificate = xd.certify(xd.run(source, size * pairs, rng=stream, **options[data]).counts, baseline=rival)
    return _row(certificate, mdp.value(certificate.policy) - mdp.value(rival))


def _summaries(
    lab: Lab, function: Callable[..., _Row], cells: list[tuple[tuple, int]], columns: list[str]
) -> pd.DataFrame:
    planned = [Cell(cell, lab.stream(function.__name__, *map(str, cell)), runs) for cell, runs in cells]
    rows = []
    for (cell, runs), found in zip(cells, lab.repeat(function, planned, per_task=10), strict=True):
        truth, likely, low, high, shown = np.array(found, float).T
        given, slack = ~np.isnan(likely), 1e-9 * np.abs(truth).max() + 1e-9
        covered = (low - slack <= truth) & (truth <= high + slack)
        rows.append(
            dict(zip(columns, cell, strict=False))
            | {"runs": runs, "too_thin": runs - given.sum(), "true_improvement": truth.mean()}
            | mean_interval((likely - truth)[given]).columns("bias")
            | share_interval(covered.sum(), given.sum()).columns("coverage")
            | share_interval(int(shown.sum()), runs).columns("called_better")
        )
    return pd.DataFrame(rows)


def measure(settings: Settings, lab: Lab) -> list[Table]:
    cells = [
        ((name, baseline, data, settings.samples_a_pair), runs)
        for baseline in ("rough", "optimal")
        for name, runs in settings.replicates.items()
        for data in (_DATA[:1] if name in EXAMPLE_STEPS else _DATA)
    ]
    others = _summaries(lab, other, cells, ["problem", "baseline", "data"])
    at_clinic = _summaries(
        lab, clinic, [((one.draws, one.calls), one.runs) for one in settings.clinic], ["draws", "calls"]
    )
    cells = [(cell, settings.pump_logs) for cell in product(settings.pump_bins, settings.pump_budgets)]
    at_pumps = _summaries(lab, pumps, cells, ["bins", "budget"])
    notes = [
        "Bias is the mean of the likely improvement less the true one. Coverage is that of its 95% "
        "interval, among the runs that gave one. Called better: likely or guaranteed. 95% intervals."
    ]
    binned = "The truth is the cost in the continuous world, so the bias includes that of the bands."
    rough = (
        f"{settings.samples_a_pair} samples a pair. The rough baseline is the policy from 5 a pair. A log "
        "follows the baseline, with a random action one time in five. queue and wear are stratified."
    )
    is_rough = others.pop("baseline") == "rough"
    return [
        Table("clinic", "The clinic against its current rota", at_clinic, notes=notes),
        Table("pumps", "The pumps against the logged habit", at_pumps, notes=[binned]),
        Table("rough", "Against a rough policy", others[is_rough], notes=[rough]),
        Table("optimal", "Against the optimal policy, which nothing beats", others[~is_rough]),
    ]

"""Whether the forecasts of `plan_budget` come true."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from expdesign.reporting import Table
from expdesign.reporting.budgets import STRATEGIES
from expdesign.studies.budget import plan_budget
from expdesign.studies.intervals import median_interval, share_interval
from expdesign.studies.run import run
from expdesign.studies.study_file import Strict, StudySettings
from expdesign.support.streams import Stream
from experiments.lab import Cell, Lab
from experiments.suite import problem

#: A uniform run toward a guarantee draws this share of the forecast before it first checks.
_FIRST_BATCH = 0.1
#: The totals at which a run that begins with a pilot is judged, as multiples of the pilot.
_AFTER_PILOT = 1.2 ** np.arange(16)
_SUCCESS, _FACTOR, _COVERAGE, _SPAN = (0.92, 0.99), 1.5, 0.8, 10.0


class Replicates(Strict):
    uniform: int
    designed: int
    certified: int


class Settings(StudySettings):
    problems: dict[str, Replicates]
    share_of_gap: float
    pilots: dict[str, int]
    pilot_samples_a_pair: int
    pilots_with_certifiable: int
    runs_after_pilot: int
    effort: float = 1.0


def forecast(name: str, share: float, effort: float, stream: Stream) -> pd.DataFrame:
    """The answers from the true model."""
    plan = plan_budget(problem(name), epsilon=share * problem(name).random_regret, effort=effort, rng=stream)
    return plan.to_frame().assign(problem=name)


def succeeds(name: str, share: float, strategy: str, budget: float, stream: Stream) -> bool:
    """Whether a fresh run ends within epsilon."""
    mdp = problem(name)
    return run(mdp, budget, strategy=strategy, rng=stream).true_regret <= share * mdp.random_regret


def certified_at(name: str, share: float, strategy: str, expected: float, stream: Stream) -> float:
    """The samples of one run until it is certified."""
    mdp, data = problem(name), None
    if strategy == "uniform":
        data = run(mdp, round(_FIRST_BATCH * expected), strategy=strategy, rng=stream).counts
    return run(mdp, epsilon=share * mdp.random_regret, strategy=strategy, data=data, rng=stream).samples


def from_pilot(name: str, share: float, size: int, effort: float, both: bool, stream: Stream) -> pd.DataFrame:
    """The answers from one pilot, which knows nothing else of the model."""
    mdp = problem(name)
    pilot = run(mdp, size * mdp.problem.n_pairs, strategy="uniform", rng=stream).counts
    plan = plan_budget(pilot, epsilon=share * mdp.random_regret, certifiable=both, effort=effort, rng=stream)
    frame = plan.to_frame().assign(problem=name, too_thin=bool(plan.thin))
    return frame[frame["answer"].isin(["predicted", *["certifiable"] * both])]


def fails_after_pilot(name: str, share: float, size: int, stream: Stream) -> list[bool]:
    """At each total, whether a designed run that begins with a pilot misses epsilon."""
    mdp, fails = problem(name), []
    start = size * mdp.problem.n_pairs
    counts = run(mdp, start, strategy="uniform", rng=stream).counts
    for total in start * _AFTER_PILOT:
        ended = run(mdp, max(math.floor(total - counts.samples) - 1, 0), data=counts, rng=stream)
        counts = ended.counts
        fails.append(ended.true_regret > share * mdp.random_regret)
    return fails


def _least_total(start: float, fails: list[list[bool]]) -> float:
    """The least total from which 95 runs of 100 succeed; 0 if they do so with the pilot alone."""
    rates = np.maximum.accumulate(np.mean(fails, axis=0)[::-1])
    return (
        float(np.interp(0.05, rates, start * _AFTER_PILOT[::-1], left=math.inf)) if rates[-1] > 0.05 else 0.0
    )


def _predicted(settings: Settings, lab: Lab, answers: pd.DataFrame) -> Table:
    cells = list(answers[answers["answer"] == "predicted"].itertuples())
    share, strategies = settings.share_of_gap, STRATEGIES["predicted"]
    planned = [
        Cell(
            (cell.problem, share, strategies[cell.allocation], cell.budget),
            lab.stream("fresh", cell.problem, cell.allocation),
            getattr(settings.problems[cell.problem], cell.allocation),
        )
        for cell in cells
    ]
    rows = []
    for cell, hits in zip(cells, lab.repeat(succeeds, planned, per_task=50), strict=True):
        runs, success = len(hits), share_interval(sum(hits), len(hits))
        is_least = cell.samples <= problem(cell.problem).problem.n_pairs
        is_met = _SUCCESS[0] <= success.value and (success.value <= _SUCCESS[1] or is_least)
        rows.append(
            _forecast_cells(cell) | {"fresh_runs": runs} | success.columns("success") | {"met": is_met}
        )
    notes = [
        "The forecast has its 95% Monte Carlo interval, and the share of fresh runs within epsilon its own.",
        "Met: from 92% to 99% succeed, or more where the budget is one sample a pair.",
    ]
    return Table("predicted", "Fresh runs at the predicted budget", pd.DataFrame(rows), notes=notes)


def _forecast_cells(cell: tuple) -> dict[str, object]:
    row = cell._asdict()  # type: ignore[attr-defined]
    kept = {key: row[key] for key in ("problem", "allocation")}
    ends = {f"forecast{end}": row[f"budget{end}"] for end in ("", "_low", "_high")}
    return kept | ends | {"simulated_runs": row["runs"]}


def _certifiable(settings: Settings, lab: Lab, answers: pd.DataFrame) -> Table:
    cells = list(answers[answers["answer"] == "certifiable"].itertuples())[::-1]  # The slowest first.
    planned = [
        Cell(
            (cell.problem, settings.share_of_gap, strategy, cell.budget),
            lab.stream(strategy, cell.problem),
            settings.problems[cell.problem].certified,
        )
        for cell in cells
        for strategy in [STRATEGIES["certifiable"][cell.allocation]]
    ]
    rows = []
    for cell, ends in zip(cells, lab.repeat(certified_at, planned), strict=True):
        runs, real = len(ends), median_interval(ends)
        ratio = cell.budget / real.value
        measured = {"real_runs": runs} | real.columns("median") | {"ratio": ratio}
        rows.append(_forecast_cells(cell) | measured | {"met": 1 / _FACTOR <= ratio <= _FACTOR})
    notes = [
        "The forecast has the least and the most of its own simulated runs, where it could afford any. "
        "The median of real runs has its 95% interval where there are six or more.",
        "Uniform runs draw a tenth of the forecast before their first check.",
        "Met: the forecast is within a factor of 1.5 of the median.",
    ]
    return Table("certifiable", "Runs until certified", pd.DataFrame(rows[::-1]), notes=notes)


def _pilots(settings: Settings, lab: Lab, answers: pd.DataFrame) -> Table:
    share, size, effort = settings.share_of_gap, settings.pilot_samples_a_pair, settings.effort
    tasks = [
        (name, share, size, effort, each < settings.pilots_with_certifiable, lab.stream("pilot", name, each))
        for name, count in settings.pilots.items()
        for each in range(count)
    ]
    ranges = pd.concat(lab.map(from_pilot, tasks))
    truths = answers.set_index(["problem", "answer", "allocation"])["total"].to_dict()
    planned = [
        Cell((name, share, size), lab.stream("after", name), settings.runs_after_pilot)
        for name in settings.pilots
    ]
    for name, fails in zip(settings.pilots, lab.repeat(fails_after_pilot, planned, per_task=20), strict=True):
        total = _least_total(size * problem(name).problem.n_pairs, fails)
        truths[name, "predicted", "designed"] = total or truths[name, "predicted", "uniform"]
    notes = [
        f"Pilots have {size} samples a pair, and budgets are totals that count them. The true answer is the "
        "true model's; for predicted and designed, that of runs which begin with such a pilot.",
        "A pilot that is too thin to tell misses, with an infinite span. Span is the high end over the low "
        "end, and ratio the pilot's answer over the true one: medians, with 95% intervals.",
        "Met: the range contains the true answer for 80% of pilots, and its median span is at most 10.",
    ]
    return Table("pilots", "Ranges from a pilot", pd.DataFrame(_pilot_rows(ranges, truths)), notes=notes)


def _pilot_rows(ranges: pd.DataFrame, truths: dict[tuple, float]) -> Iterator[dict[str, object]]:
    keys = ["problem", "answer", "allocation"]
    for key, rows in ranges.groupby(keys, sort=False):
        truth, low, high = truths[key], rows["total_low"], rows["total_high"]
        covered = share_interval(int(((low <= truth) & (truth <= high)).sum()), len(rows))
        span = median_interval((high / low).fillna(math.inf))
        yield (
            dict(zip(keys, key, strict=True))
            | {"true": truth, "pilots": len(rows), "too_thin": int(rows["too_thin"].sum())}
            | covered.columns("contains")
            | span.columns("span")
            | median_interval(rows["total"] / truth).columns("ratio")
            | {"met": covered.value >= _COVERAGE and span.value <= _SPAN}
        )


def measure(settings: Settings, lab: Lab) -> list[Table]:
    names = lab.available(settings.problems)
    tasks = [(name, settings.share_of_gap, settings.effort, lab.stream("forecast", name)) for name in names]
    answers = pd.concat(lab.map(forecast, tasks[::-1])[::-1])
    shown = answers.assign(column=answers["answer"].str.replace("_", " ") + " " + answers["allocation"])
    title = "The three answers, in samples"
    return [
        Table(
            "answers", title, shown[["problem", "column", "budget"]], pivot=("problem", "column", "budget")
        ),
        _predicted(settings, lab, answers),
        _certifiable(settings, lab, answers),
        _pilots(settings, lab, answers),
    ]

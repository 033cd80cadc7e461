"""Whether the forecasts of `plan_budget` come true."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from expdesign.reporting import Table
from expdesign.reporting.budgets import STRATEGIES
from expdesign.studies.budget import plan_budget
from expdesign.studies.intervals import median_interval, share_interval
from expdesign.studies.run import run
from expdesign.studies.study_file import StudySettings
from expdesign.support.streams import Stream
from experiments.lab import Lab
from experiments.suite import problem

_RUNS_A_TASK = 50
#: A uniform run toward a guarantee draws this share of the forecast before it first checks.
_FIRST_BATCH = 0.1
_SUCCESS, _FACTOR, _COVERAGE, _SPAN = (0.92, 0.99), 1.5, 0.8, 10.0


class Replicates(BaseModel):
    model_config = ConfigDict(extra="forbid")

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


def successes(name: str, share: float, strategy: str, budget: float, runs: range, stream: Stream) -> int:
    """How many fresh runs end within epsilon."""
    mdp = problem(name)
    policies = (run(mdp, budget, strategy=strategy, rng=stream.child(each)).policy for each in runs)
    return sum(mdp.regret(policy) <= share * mdp.random_regret for policy in policies)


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


def after_pilot(name: str, share: float, size: int, runs: int, stream: Stream) -> float:
    """The least total at which designed runs that begin with a pilot succeed in 95 cases of 100."""
    mdp = problem(name)
    start = size * mdp.problem.n_pairs
    totals, failures = start * 1.2 ** np.arange(16), np.zeros(16)
    for each in range(runs):
        counts = run(mdp, start, strategy="uniform", rng=stream.child(each)).counts
        for at, total in enumerate(totals):
            ended = run(
                mdp, max(math.floor(total - counts.samples) - 1, 0), data=counts, rng=stream.child(each)
            )
            counts = ended.counts
            failures[at] += mdp.regret(ended.policy) > share * mdp.random_regret
    rates = np.maximum.accumulate(failures[::-1]) / runs
    return float(np.interp(0.05, rates, totals[::-1], left=math.inf)) if rates[-1] > 0.05 else 0.0


def _predicted(settings: Settings, lab: Lab, answers: pd.DataFrame) -> Table:
    cells = list(answers[answers["answer"] == "predicted"].itertuples())
    share, strategies = settings.share_of_gap, STRATEGIES["predicted"]
    tasks = [
        (cell.problem, share, strategies[cell.allocation], cell.budget, part, stream)
        for cell in cells
        for stream in [lab.stream("fresh", cell.problem, cell.allocation)]
        for part in _parts(getattr(settings.problems[cell.problem], cell.allocation))
    ]
    hits, rows = iter(lab.map(successes, tasks)), []
    for cell in cells:
        runs = getattr(settings.problems[cell.problem], cell.allocation)
        success = share_interval(sum(next(hits) for _ in _parts(runs)), runs)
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


def _parts(runs: int) -> list[range]:
    return [range(start, min(start + _RUNS_A_TASK, runs)) for start in range(0, runs, _RUNS_A_TASK)]


def _forecast_cells(cell: tuple) -> dict[str, object]:
    row = cell._asdict()  # type: ignore[attr-defined]
    kept = {key: row[key] for key in ("problem", "allocation")}
    ends = {f"forecast{end}": row[f"budget{end}"] for end in ("", "_low", "_high")}
    return kept | ends | {"simulated_runs": row["runs"]}


def _certifiable(settings: Settings, lab: Lab, answers: pd.DataFrame) -> Table:
    cells = list(answers[answers["answer"] == "certifiable"].itertuples())[::-1]  # The slowest first.
    tasks = [
        (cell.problem, settings.share_of_gap, strategy, cell.budget, lab.stream(strategy, cell.problem, each))
        for cell in cells
        for strategy in [STRATEGIES["certifiable"][cell.allocation]]
        for each in range(settings.problems[cell.problem].certified)
    ]
    ends, rows = iter(lab.map(certified_at, tasks)), []
    for cell in cells:
        runs = settings.problems[cell.problem].certified
        real = median_interval([next(ends) for _ in range(runs)])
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
    designed = lab.map(
        after_pilot,
        [
            (name, share, size, settings.runs_after_pilot, lab.stream("after", name))
            for name in settings.pilots
        ],
    )
    for name, total in zip(settings.pilots, designed, strict=True):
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

"""The value of information: right answers, speed, growth, and forecasts against real top-ups."""

import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import expdesign as xd
from expdesign.reporting import Table
from expdesign.studies.intervals import mean_interval
from expdesign.studies.study_file import StudySettings
from expdesign.studies.top_up import expected_gain, next_plan
from expdesign.support.streams import Stream
from experiments import jobs
from experiments.benchmarks.timing import once
from experiments.lab import Cell, Lab
from experiments.suite import EXAMPLES, problem

_NAMES = ("mild_usual", "mild_drug", "moderate_usual", "moderate_drug")
_HITS, _MISSES = np.array([36.0, 4, 40, 6]), np.array([264.0, 46, 160, 34])
_PERIODS, _DISCOUNT, _SAMPLES = 20, 1 / 1.035, 200
_REPEATS = 6
#: By quadrature over the policies that stop the drug at some age, rounded to 10 pounds.
_RIGHT = {
    "best expected value": 129_160,
    "EVPI": 7_900,
    **{f"EVPPI of {name}": right for name, right in zip(_NAMES, (1_060, 5_010, 710, 2_040), strict=True)},
    "EVSI of 200 each": 6_450,
    "EVSI of 800 each": 7_410,
    "EVSI of 48 each, for 500,000": 4_460,
    "EVSI of the best plan for 500,000": 4_790,
    "best ENBS, in thousands": 120_600,
}


class Settings(StudySettings):
    seeds: int
    nested_seconds: float
    top_ups: dict[str, int]
    effort: float = 1.0
    growth: int = 10


def health() -> xd.MDP:
    folder = EXAMPLES / "health"
    options = {"periods": _PERIODS, "discount": _DISCOUNT, "start": "mild"}
    return xd.load(folder / "model.csv", parameters=folder / "parameters.csv", **options)


def figures(effort: float, stream: Stream) -> list[float]:
    """The figures of `_RIGHT`, in its order."""

    def ask(**question: Any) -> xd.ValueOfInformation:
        return xd.value_of_information(health(), effort=effort, rng=stream, **question)

    best, even = ask(budget=500_000), [ask(plan=dict.fromkeys(_NAMES, n)).evsi for n in (_SAMPLES, 800, 48)]
    net = ask(population=17_200, setup_cost=250_000).enbs
    return [best.value, best.evpi, *best.evppi.values(), *even, best.evsi, net / 1000]


def _mean_values(theta: np.ndarray) -> np.ndarray:
    """The values of the 21 × 21 policies that stop the drug at some age, averaged over θ (4, outer, inner).

    This is written for the one model, as a careful user would: a value is what is earned while mild, plus the
    flow into the moderate state times that state's value, so all policies take one matrix product.
    """
    death, stops = 0.007 * np.exp(0.095 * np.arange(_PERIODS)), np.arange(_PERIODS + 1)[:, None, None]
    shape = (_PERIODS, _PERIODS + 1, *theta.shape[1:])
    later, flows, severe, moderate = np.empty(shape), np.empty(shape), 0.0, 0.0
    for t in reversed(range(_PERIODS)):
        later[t], worsens = moderate, np.where(t < stops, theta[3], theta[2])
        ahead = (1 - 1.5 * death[t]) * (moderate + worsens * (severe - moderate))
        moderate = 11_100 - 2_400 * (t < stops) + _DISCOUNT * ahead
        severe = -3_000 + _DISCOUNT * (1 - 3.5 * death[t]) * severe
    mild, earned = np.ones(shape[1:]), 0.0
    for t in range(_PERIODS):
        earned += mild * (16_500 - 2_400 * (t < stops))
        mild *= _DISCOUNT * (1 - death[t])
        flows[t] = mild * np.where(t < stops, theta[1], theta[0])
        mild -= flows[t]
    left, right = (
        each.transpose(2, 1, 0, 3).reshape(theta.shape[1], _PERIODS + 1, -1) for each in (flows, later)
    )
    return (earned.mean(axis=-1).T[..., None] + left @ right.mT / theta.shape[2]).reshape(theta.shape[1], -1)


def nested(inner: int, seconds: float, today: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The gains over the policy `today` by nested simulation, for studies of 200 each; and its time."""
    gains, outer, start = [], max(256 // inner, 1), time.process_time()
    while time.process_time() - start < seconds or len(gains) < 2:
        hits = rng.binomial(_SAMPLES, rng.beta(_HITS, _MISSES, (outer, 4))).T[..., None]
        shapes = _HITS[:, None, None] + hits, _MISSES[:, None, None] + _SAMPLES - hits
        values = _mean_values(rng.beta(*shapes, (4, outer, inner)))
        gains.append(values.max(axis=1) - values[:, today])
    return np.concatenate(gains), time.process_time() - start


def _speed(settings: Settings, error: float, lab: Lab) -> Table:
    """Nested simulation has the squared error σ²/N + (β/M)², and takes τ·N·M. Its best N and M are used."""
    rng, plan = lab.stream("nested").generator(), dict.fromkeys(_NAMES, _SAMPLES)
    job = partial(xd.value_of_information, plan=plan, effort=settings.effort)
    ours = min(once(lambda: job(health()), time.process_time)[0] for _ in range(3))
    prior = rng.beta(_HITS[:, None, None], _MISSES[:, None, None], (4, 1, int(20_000 * settings.effort)))
    today = int(_mean_values(prior).argmax())
    (one, _), (many, seconds) = (nested(inner, settings.nested_seconds, today, rng) for inner in (1, 16))
    # With one inner draw, nested simulation gives EVPI.
    bias, pace = one.mean() - _RIGHT["EVSI of 200 each"], seconds / (16 * len(many))
    inner, outer = np.sqrt(3) * bias / error, 1.5 * many.var() / error**2
    measured = np.hypot(many.std() / np.sqrt(len(many)), bias / 16)
    rows = [
        ("value", "measured", np.nan, np.nan, error, ours),
        ("nested", "measured", len(many), 16, measured, seconds),
        ("nested", "extrapolated", outer, inner, error, pace * outer * inner),
    ]
    frame = pd.DataFrame(rows, columns=["method", "how", "outer_draws", "inner_draws", "error", "seconds"])
    notes = [
        "The figure is EVSI of 200 samples of each parameter. The time of value is processor time without "
        "start-up, and includes reading the files, EVPI, four EVPPIs and five other sizes. Its error is the "
        "root mean square distance from the right answer, over the seeds.",
        "The nested simulation is vectorised numpy, written for this model, and is told which policies to "
        f"consider and which is today's best. It takes {1e6 * pace:.2g} µs a draw for 441 policies, and gave "
        f"{many.mean():,.0f}.",
    ]
    return Table(
        "speed", "Against nested Monte Carlo", frame.assign(times_longer=frame["seconds"] / ours), notes=notes
    )


def disease(stages: int, periods: int) -> xd.MDP:
    """A progressive disease with two uncertain parameters for each stage."""
    rows, parameters = [], {"death": f"0.01 + 0.04 * period / {periods}"}
    for stage in range(stages):
        for action, prior, price in (("usual", "beta(15, 85)", 0), ("drug", "beta(4, 36)", 0.12)):
            name, reward = f"{action}{stage}", 1 - stage / stages - price / stages
            parameters[name] = (prior, 1)
            moves = (("dead", "death"), (stage + 1, f"(1 - death) * {name}"), (stage, "C"))
            rows += [(stage, action, to, chance, reward) for to, chance in moves]
    frame = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward"])
    return xd.load(frame, parameters=parameters, periods=periods, discount=0.97, start=0)


def _growth(settings: Settings) -> Table:
    rows, more = [], settings.growth
    for stages, periods in ((2, 10), (2, 10 * more), (2 * more, 10)):
        job = partial(xd.value_of_information, disease(stages, periods), budget=400, effort=settings.effort)
        seconds, found = once(job, time.process_time)
        rows.append((2 * stages, periods, found.draws, found.errors["evsi"] / found.evpi, seconds))
    frame = pd.DataFrame(rows, columns=["parameters", "periods", "draws", "error_over_EVPI", "seconds"])
    note = "The best plan for a budget, on a chain with two parameters a stage: the model grows with them."
    return Table(
        "growth", "How the time grows", frame.assign(ratio=frame["seconds"] / rows[0][-1]), notes=[note]
    )


def top_up(name: str, stream: Stream) -> list[tuple[str, float, float, float]]:
    """For each kind of data: the forecast that `run` prints, its error, and what top-ups gained in truth."""
    streams = [stream.child("top-up", k) for k in range(2 if name == "clinic" else _REPEATS)]
    if name == "pumps":
        counts, readings = jobs.pump_log(stream.generator())
        plan = next_plan(counts, 250_000, stream)
        trials = [jobs.pump_trials(plan.samples, readings, each.generator()) for each in streams]
        before, *after = (
            jobs.pump_cost(xd.estimate(data).policy) for data in [counts, *(counts + new for new in trials)]
        )
        forecast = expected_gain(counts, 250_000, rng=stream)
        return [("a log, then 250,000 of trials", *forecast, before - float(np.mean(after)))]
    if name == "clinic":
        source, truth, _ = jobs.clinic()
        kinds = {f"5,000 {draws} calls": (5000, {"draws": draws}) for draws in ("stratified", "independent")}
    else:
        source = truth = problem(name)
        size = 20 * truth.problem.n_pairs
        kinds = {
            "20 a pair, even": (size, {"strategy": "uniform"}),
            "20 a pair, designed": (size, {}),
            "a log of as many steps, egreedy:0.1": (size, {"behavior": "egreedy:0.1"}),
        }
    rows = []
    for kind, (budget, options) in kinds.items():
        counts = xd.run(source, budget, rng=stream, **options).counts
        plan = next_plan(counts, budget, stream)
        topped_up = [counts + xd.collect(source, plan, rng=each) for each in streams]
        before, *after = (truth.regret(xd.estimate(data).policy) for data in [counts, *topped_up])
        rows.append((kind, *expected_gain(counts, budget, rng=stream), before - float(np.mean(after))))
    return rows


def _top_ups(settings: Settings, lab: Lab) -> Table:
    found = lab.repeat(
        top_up, [Cell((name,), lab.stream(name), count) for name, count in settings.top_ups.items()]
    )
    runs = pd.DataFrame(
        [
            (name, *row)
            for name, own in zip(settings.top_ups, found, strict=True)
            for rows in own
            for row in rows
        ],
        columns=["problem", "data", "forecast", "error", "gain"],
    )
    rows = [
        {"problem": name, "data": kind, "runs": len(own)}
        | {"forecast": own["forecast"].mean(), "error": own["error"].mean()}
        | mean_interval(own["gain"]).columns("real_gain")
        | {"ratio": own["forecast"].mean() / own["gain"].mean() if own["gain"].mean() > 0 else np.nan}
        for (name, kind), own in runs.groupby(["problem", "data"], sort=False)
    ]
    note = (
        "Means over runs, with 95% intervals. But for the pumps, the top-up is as large as the data in hand. "
        f"A run's real gain is the mean of {_REPEATS} top-ups (2 on the clinic). The error is the Monte "
        "Carlo error of one quick forecast, as `run` prints it; `value` takes four times the draws."
    )
    return Table("top-ups", "Forecasts against real top-ups", pd.DataFrame(rows), notes=[note])


def measure(settings: Settings, lab: Lab) -> list[Table]:
    found = np.array(*lab.repeat(figures, [Cell((settings.effort,), lab.stream("health"), settings.seeds)]))
    right = np.array(list(_RIGHT.values()))
    frame = pd.DataFrame(
        {"figure": list(_RIGHT), "right": right, "mean": np.rint(found.mean(axis=0)).astype(int)}
    )
    frame = frame.assign(
        sd=found.std(axis=0, ddof=1).round(1),
        worst_miss=np.rint(np.abs(found - right).max(axis=0)).astype(int),
    )
    note = (
        f"In pounds, over {settings.seeds} seeds. ENBS: a population of 17,200, and a set-up cost of 250,000."
    )
    error = float(np.sqrt(np.mean((found - right)[:, list(_RIGHT).index("EVSI of 200 each")] ** 2)))
    answers = Table("health", "examples/health against quadrature", frame, notes=[note], digits=2)
    return [answers, _speed(settings, error, lab), _growth(settings), _top_ups(settings, lab)]

"""Drawing and reading samples, against the plainest way of doing each."""

import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import expdesign as xd
from expdesign.collection import Collector
from experiments.benchmarks.timing import Race, race
from experiments.suite import EXAMPLES, problem

_STATES = 50


def _walk(env, steps):
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=steps).tolist():
        _, _, ended, cut = env.step(action)[:4]
        if ended or cut:
            env.reset()


def trajectories(settings):
    mdp, steps = problem("Lake"), settings.steps
    plan = xd.allocate(mdp, steps, strategy="behavior")
    times = race(
        partial(xd.collect, mdp, plan, rng=0), partial(_walk, gymnasium.make("FrozenLake8x8-v1"), steps)
    )
    yield Race(f"{steps:,} steps of trajectories on Lake", "Gymnasium's env.step", *times, at_least=100)


def large_budgets(settings):
    for name in ("Lake", "Garnet", "Sepsis"):
        mdp = problem(name)
        draws = [partial(xd.collect, mdp, xd.allocate(mdp, budget), rng=0) for budget in (1e12, 1e6)]
        yield Race(f"1e12 samples from {name}", "1e6 samples", *race(*draws), at_most=2)


def _busy_step(seconds, states, state, action, rng):
    end = time.perf_counter() + seconds
    outcome = (state + action + (rng.random() < 0.5)) % states, rng.random(), False
    while time.perf_counter() < end:
        pass
    return outcome


def _pairs(states):
    return [(state, action) for state in range(states) for action in range(2)]


def _simulator(seconds, states):
    pairs = pd.DataFrame(_pairs(states), columns=["state", "action"])
    return xd.from_function(partial(_busy_step, seconds, states), actions=pairs, reward_range=(0, 1))


def _against_a_loop(states, calls):
    fast, pairs, rng = _simulator(5e-6, states), _pairs(states), np.random.default_rng(0)
    plan, repeated = xd.allocate(fast.problem, calls), pairs * (calls // len(pairs))
    times = race(
        lambda: xd.collect(fast.replace(), plan, rng=0),  # A copy has no lookups prepared.
        lambda: [_busy_step(5e-6, states, state, action, rng) for state, action in repeated],
    )
    job = f"{calls:,} calls of a 5 µs function, {len(pairs):,} pairs"
    return Race(job, "a bare Python loop", *times, at_most=2)


def stratified_calls(settings):
    folder = EXAMPLES / "clinic"
    clinic = xd.from_function(f"{folder / 'clinic.py'}:step", actions=folder / "actions.csv")
    for name, source, calls, most in [
        ("the clinic", clinic, settings.slow_calls, 1.3),
        ("a 5 µs function", _simulator(5e-6, _STATES), settings.steps, 4),
    ]:
        plan = xd.allocate(source.problem, calls, strategy="uniform", draws="stratified")
        given = [source.arguments[pair] for pair in plan.coupling.calls(plan.samples)[0]]
        times = race(partial(xd.collect, source, plan), partial(_bare_calls, source.code, given))
        yield Race(f"{calls:,} stratified calls of {name}", "a bare Python loop", *times, at_most=most)


def _bare_calls(step, given):
    rng = np.random.default_rng(0)
    for state, action in given:
        step(state, action, rng)


def functions(settings):
    for states in (_STATES, settings.steps // 2):
        yield _against_a_loop(states, settings.steps)
    slow = _simulator(1e-3, _STATES)
    plan = xd.allocate(slow.problem, settings.slow_calls)

    def on(jobs):
        with Collector(slow, rng=0, jobs=jobs) as collector:
            collector.collect(plan)

    job = f"{settings.slow_calls:,} calls of a 1 ms function on two workers"
    yield Race(job, "one worker", *race(partial(on, 2), partial(on, 1)), at_least=1.7)


def _log_columns(rows, rng):
    """Logs by kind: numbered states with few rewards or continuous ones, and episodes among named states."""
    import pyarrow as pa

    def steps(labels):
        states, actions, moves = (rng.integers(count, size=rows) for count in (len(labels), 4, 8))
        next_states = labels.take((states + moves) % len(labels))
        return {"state": labels.take(states), "action": actions, "next_state": next_states}

    few, numbered = rng.integers(3, size=rows) / 2, steps(np.arange(1000))
    yield "three rewards", {**numbered, "reward": few}
    yield "continuous rewards", {**numbered, "reward": rng.random(rows).round(6)}
    named = steps(pa.array([f"site-{number}" for number in range(100_000)]))
    yield "100,000 named states, episodes", {"episode": np.arange(rows) // 50, **named, "reward": few}


def logs(settings):
    from pyarrow import csv, table

    rows = settings.log_rows
    with tempfile.TemporaryDirectory() as folder:
        for kind, columns in _log_columns(rows, np.random.default_rng(settings.seed)):
            path = Path(folder, "log.csv")
            csv.write_csv(table(columns), path, csv.WriteOptions(quoting_style="none"))
            times = race(partial(xd.read_log, path), partial(pd.read_csv, path))
            yield Race(f"read a log of {rows:,} rows, {kind}", "pandas.read_csv", *times, at_most=2)

"""Every public function, on inputs of each kind that grow with a `scale`.

``python -m experiments.benchmarks.functions 1 100`` prints the seconds at those scales, as JSON.
"""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import expdesign as xd
from expdesign.reporting import Reportable
from experiments.kinds.value import disease


def _built_in(name, discount, periods=None, **sizes):
    return xd.load(name, discount=discount, periods=periods, env_options=sizes)


def _step(state, action, rng):
    return (state + action + (rng.random() < 0.5)) % 10, rng.random(), False


def readers(timed, scale):
    states, rng = 200 * scale, np.random.default_rng(0)
    about = f"garnet, {states:,} states"
    model = timed(about, xd.load, "garnet", env_options={"size": states})
    model.to_frame().to_csv("model.csv", index=False)
    timed(about, xd.read_model, "model.csv", discount=0.9)
    plan = timed(about, xd.allocate, model.problem, 500 * states)
    timed(about, xd.write_plan, plan, "plan.csv")
    timed(about, xd.read_plan, "plan.csv", model.problem)
    counts = timed(about, xd.collect, model, plan, rng=0, store="store.db")
    timed(about, xd.read_store, "store.db")
    timed(about, xd.write_log, counts, "log.csv")
    timed(about, xd.read_log, "log.csv")
    timed(about, xd.inspect, "log.csv")
    fitted = timed(about, xd.estimate, counts)
    timed(about, xd.read_policy, fitted.policy.to_frame(), model.problem)
    timed(about, xd.sensitivity_bound, model, fitted)
    timed(about, xd.entrywise_bound, model, 100)
    timed(about, xd.worst_case_bound, model, 100)
    timed(about, xd.worst_case_samples, 0.1, pairs=5 * states, discount=0.9)
    prior = timed(about, xd.with_prior, timed(about, xd.get_strategy), model)
    timed(f"{about}, a nominal model", xd.allocate, model.problem, 500 * states, strategy=prior)
    timed(about, xd.pair_candidates, model.problem, "polynomial:3")
    table = rng.dirichlet(np.ones(10 * scale), (4, 10 * scale))
    timed(f"dense, {10 * scale:,} states", xd.from_arrays, table, table[:, :, 0].T, discount=0.9)
    walks = [(rng.integers(50, size=21), rng.integers(4, size=20), rng.random(20)) for _ in range(states)]
    timed(f"{states:,} episodes", xd.from_episodes, walks)
    lake = ["S" + "F" * 9, *["F" * 9 + "H"] * scale, "F" * 9 + "G"]
    options = {"env_options": {"desc": lake}, "discount": 0.9}
    timed(f"a lake of {10 * len(lake):,} states", xd.from_gymnasium, "FrozenLake-v1", **options)
    timed(f"{50 * states:,} pairs", xd.solve_program, xd.Objective.total(rng.random(50 * states), 1), 1e9)


def shapes(timed, scale):
    """`run` with its whole answer, on each way in which a problem can be large."""
    pooled = _built_in("inventory", 0.95, size=2 * scale + 5).to_frame()
    pairs = pooled[["state", "action"]].drop_duplicates()
    pairs["pool"] = pairs["state"] + pairs["action"]
    pooled["reward"] = pooled["next_state"]  # A pool's pairs have the same rewards.
    models = {
        f"a chain of {10 * scale:,} states": _built_in("riverswim", 0.999, size=10 * scale),
        f"{10 * scale:,} actions": _built_in("garnet", 0.9, size=20, actions=10 * scale),
        f"{scale + 1} periods of {10 * scale:,} states": _built_in("garnet", 1, scale + 1, size=10 * scale),
        f"{len(pairs):,} pairs in pools": xd.read_model(pooled, actions=pairs, discount=0.95),
    }
    for about, model in models.items():
        result = timed(about, xd.run, model, 100 * model.problem.n_units, rng=0)
    timed(f"{about}, a baseline", xd.certify, result.counts, baseline="random")
    simulator = timed(
        "20 pairs", xd.from_function, _step, actions=dict.fromkeys(range(10), (0, 1)), discount=0.9
    )
    timed(f"{2000 * scale:,} calls of a function", xd.run, simulator, 2000 * scale, rng=0)


def studies(timed, scale):
    size, effort, epsilon = 5 * scale, min(scale / 100, 1), 5 / scale**0.5
    about, model = f"garnet, {size:,} states", _built_in("garnet", 0.9, size=size)
    timed(f"{about}, until certified", xd.run, model, epsilon=epsilon, rng=0)
    timed(about, xd.plan_budget, model, epsilon=epsilon, effort=effort)
    timed(f"{about}, 10 replicates", xd.compare, model, per_pair=[10, 100], replicates=10, jobs=1, rng=0)
    Path("study.toml").write_text('problems = ["garnet"]')
    timed("one problem", xd.read_study, "study.toml")


def parameters(timed, scale):
    def sell(stock, order, demand):
        sold = min(stock + order, demand)
        return stock + order - sold, 3 * sold - order

    def wear(breaks):
        chances = (1 - breaks) * np.eye(size) + breaks * np.roll(np.eye(size), 1, axis=1)
        return xd.from_arrays(chances, np.arange(size), discount=0.9)

    size, model = scale + 2, disease(scale, 10)
    timed(f"{2 * scale} parameters", xd.value_of_information, model, budget=400, effort=min(scale / 10, 1))
    orders = {stock: range(size - stock) for stock in range(size)}
    timed(f"{size} states and events", xd.from_events, sell, range(size), actions=orders, discount=0.9)
    timed(f"{size} states", xd.from_parameters, wear, {"breaks": ("beta(1, 9)", 1)})


def features(timed, scale):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200 * scale, 20))).add_prefix("x")
    about, calls = f"{len(table):,} points, d = 20", 5000 * scale
    candidates = timed(about, xd.read_features, table.assign(state=table.index, action=0))
    timed(about, xd.optimal_design, candidates, 1e6)
    model = _built_in("queue", 0.9, size=20 * scale)
    task = timed(f"a queue of {20 * scale:,} states", xd.feature_task, model, "polynomial:3")
    about = f"the queue, {calls:,} calls"
    timed(about, xd.fit_values, task, calls, horizon=10, rng=0, store="rollouts.db")
    timed(about, xd.read_returns, "rollouts.db")
    timed(about, xd.fit_policy, task, calls, horizon=10, iterations=3, rng=0)
    options = {"horizon": 10, "iterations": 3, "replicates": 2, "jobs": 1, "rng": 0}
    timed(f"{about}, 2 replicates", xd.compare_features, task, budgets=[calls], **options)


def measure(scale):
    """A row for each call. A result with an answer in words counts as done once that has been written."""
    rows = []

    def timed(about, function, *arguments, **keywords):
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        if isinstance(result, Reportable):
            str(result)
        rows.append({"function": function.__name__, "input": about, "seconds": time.perf_counter() - start})
        return result

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for group in (readers, shapes, studies, parameters, features):
            group(timed, scale)
    return rows


if __name__ == "__main__":
    json.dump([measure(int(scale)) for scale in sys.argv[1:]], sys.stdout)

"""Any number of workers, here or on a cluster, gives what one process gives."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from expdesign import (
    Collector,
    ExpdesignError,
    InputError,
    Problem,
    collect,
    feature_task,
    fit_policy,
    read_store,
)
from expdesign.collection import FunctionSimulator, GymSimulator, workers
from expdesign.collection.chunks import Ledger
from expdesign.collection.pairs import order_of
from expdesign.collection.records import counts_of
from expdesign.design import Allocation, LoggingPlan
from expdesign.model import Policy

#: While the file `fault` exists, calls in state 2 do what it says. Every call leaves its process id.
FAULTY = """
import os, pathlib, signal, time
HERE = pathlib.Path(__file__).parent
def step(state, action, rng):
    (HERE / f"{os.getpid()}.pid").touch()
    time.sleep(0.001)
    if state == 2 and (HERE / "fault").exists():
        if (HERE / "fault").read_text() == "raise":
            raise ValueError("no licence")
        try:
            (HERE / "fault").rename(HERE / "killed")
            os.kill(os.getpid(), signal.SIGKILL)
        except FileNotFoundError:
            pass
    return ring(state, action, rng)
"""


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.usefixtures("tiny_chunks")
def test_any_order_and_length_of_chunks_gives_the_same_samples_and_no_call_more(watched, even, walk, seed):
    plan = [even(9), walk(80), walk(80, 1000), walk(80, 3, np.arange(1, 9) / 10, 17.3)][seed % 4]
    (simulator, calls), rng = watched(), np.random.default_rng(seed)
    with Collector(simulator, rng=0) as collector:
        expected, order = (
            collector.collect(plan),
            order_of(plan, simulator, collector.stream.child("collect", plan.batch)),
        )
    ledger, running = Ledger(order), []
    while not ledger.is_complete:
        while len(running) < 4 and (task := ledger.shared_task(running, 5)):
            running.append(task)
        task = running.pop(rng.integers(len(running)))
        for _, chunk in zip(range(rng.integers(6)), order.run(simulator, task), strict=False):
            if chunk.stop > chunk.start or chunk.is_last:
                ledger.add(chunk)
    assert counts_of(plan.problem, ledger.chunks).fingerprint == expected.fingerprint
    assert len(calls) == 2 * expected.samples


def test_two_workers_give_what_one_gives(from_file, even, walk):
    simulator = from_file(FAULTY)
    plans = even(10), walk(90), walk(90, costs=[1, 3] * 4, budget=100, batch="b3")
    with Collector(simulator, rng=0, jobs=2) as collector:
        shared = [collector.collect(plan).fingerprint for plan in plans]
    assert str(os.getpid()) not in (pids := {path.stem for path in Path().glob("*.pid")})
    assert 1 <= len(pids) <= 2
    assert shared == [collect(simulator, plan, rng=0).fingerprint for plan in plans]


def test_closures_batches_and_environments_run_on_workers(problem, even):
    gym = pytest.importorskip("gymnasium")
    lake = Problem.from_pairs([(state, action) for state in range(16) for action in range(4)])
    env = GymSimulator(lake, gym.make("FrozenLake-v1"))
    for simulator, plan in [
        (
            FunctionSimulator(problem, lambda s, a, rng: (s, rng.random(len(s)), False), batch_size=7),
            even(10),
        ),
        (env, Allocation(lake, np.full(64, 10), "b1")),
        (env, LoggingPlan(lake, Policy.random(lake), 400, 20, "b1")),
    ]:
        assert (
            collect(simulator, plan, rng=0, jobs=2).fingerprint == collect(simulator, plan, rng=0).fingerprint
        )


def test_copies_of_a_functions_own_generator_do_not_repeat(problem, even):
    own = np.random.default_rng(0)
    simulator = FunctionSimulator(problem, lambda state, action, rng: (0, own.random(), False))
    batches = [collect(simulator, even(20, batch), rng=0, jobs=2) for batch in ("b1", "b2")]
    assert len(set((batches[0] + batches[1]).outcomes.reward)) == 320


@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "raised ValueError: no licence"), ("die", "worker failed")]
)
def test_a_failure_in_a_worker_keeps_the_rest(from_file, even, fault, message):
    simulator = from_file(FAULTY)
    Path("fault").write_text(fault)
    with pytest.raises(ExpdesignError, match=message):
        collect(simulator, even(20), rng=0, jobs=2, store="run.db")
    assert 0 < read_store("run.db").samples < 160
    Path("fault").unlink(missing_ok=True)
    resumed = collect(simulator, even(20), store="run.db")
    assert resumed.fingerprint == collect(simulator, even(20), rng=0).fingerprint


def test_what_cannot_be_sent_to_workers_is_refused(problem, even):
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to other processes"):
        collect(FunctionSimulator(problem, lambda s, a, rng: (s, lock.locked(), False)), even(1), jobs=2)
    with pytest.raises(InputError, match="number of jobs"):
        collect(FunctionSimulator(problem, lambda s, a, rng: (s, 0, False)), even(1), jobs=0)


@pytest.fixture
def cluster():
    """A scheduler and two worker processes on loopback. Nothing restarts a worker that dies."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", protocol="tcp", scheduler_port=0, dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False}, silence_logs=50,
    ) as local:  # fmt: skip
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
        options = ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        options += ["--dashboard-address=127.0.0.1:0"]
        processes = [subprocess.Popen(command + options, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            local.wait_for_workers(2, timeout=120)
            yield local.scheduler_address, processes
        finally:
            for process in processes:
                process.kill()
                process.wait()


def test_a_dask_cluster_that_loses_a_worker_gives_the_same(cluster, from_file, even, walk):
    (address, processes), simulator = cluster, from_file(FAULTY)
    Path("fault").write_text("die")
    Path("simulator.py").unlink()  # The workers need not see the file.
    with Collector(simulator, rng=0, scheduler=address) as collector:
        shared = [collector.collect(plan).fingerprint for plan in (even(20), walk(50))]
    assert [process.poll() for process in processes].count(-9) == 1
    assert {int(path.stem) for path in Path().glob("*.pid")} == {process.pid for process in processes}
    task, options = feature_task(simulator, "polynomial:0"), {"horizon": 3, "strategy": "behavior", "rng": 0}
    returns = fit_policy(task, 100, scheduler=address, **options).returns()
    assert not Path(f"{os.getpid()}.pid").exists()
    assert returns.equals(fit_policy(task, 100, **options).returns())
    assert shared == [collect(simulator, plan, rng=0).fingerprint for plan in (even(20), walk(50))]


def test_a_scheduler_that_does_not_answer_is_named(ring, even, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"no Dask scheduler answers at tcp://127\.0\.0\.1"):
            collect(ring, even(1), scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")

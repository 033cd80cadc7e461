"""A run with features pays for no call twice, and gives what an unbroken run gives."""

import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import random_mdp

from expdesign import ExpdesignError, InputError, feature_task, fit_policy, fit_values, read_returns
from expdesign.collection import FunctionSimulator, chunks
from expdesign.collection.records import state_from, state_record

OPTIONS = {"budget": 600, "iterations": 2, "horizon": 6}


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Every call is a piece, as with a slow simulator."""
    monkeypatch.setattr(chunks, "CHUNK_SECONDS", 0.0)


def watched(kind="continuous", hook=lambda number: None, **fields):
    """A task and its calls so far. Each call first tells `hook` its number, and its reward is continuous."""
    calls = []

    def step(state, action, rng):
        calls.append(state)
        hook(len(calls))
        noise = (rng if kind == "listed" else rng.spawn(1)[0]).random() + rng.integers(3, dtype=np.int32)
        reached = int(rng.integers(6)) if kind == "listed" else state / 2 + action
        return reached, float(np.sum(state)) + noise, rng.random() < 0.1

    if kind == "listed":
        problem = random_mdp(0, discount=0.5).problem.replace(reward_range=None, costs=np.arange(1, 19) / 17)
        return feature_task(FunctionSimulator(problem, step), "polynomial:1"), calls
    where = {"states": [np.array([x, x * x]) for x in (-1.0, 0.0, 1.0)]}
    fields = where | {"actions": [0, 1], "discount": 0.5, "features": "polynomial:1"} | fields
    return feature_task(step, **fields), calls


def failing(at, fault):
    def hook(number):
        if number == at:
            raise fault

    return hook


def outcome(fit):
    return fit.calls, fit.cost, fit.evaluations[-1].weights.tolist(), fit.returns().to_csv()


@pytest.mark.parametrize("kind", ["continuous", "listed"])
@pytest.mark.parametrize("strategy", ["g-optimal", "uniform", "behavior"])
def test_a_larger_budget_extends_a_fit_and_reuses_every_call(kind, strategy):
    (task, calls), options = watched(kind), {"horizon": 6, "strategy": strategy, "store": "run.db", "rng": 0}
    first = fit_policy(task, 600, iterations=2, **options)
    longer = fit_policy(task, 900, iterations=2, **options)
    assert len(calls) == longer.calls
    assert 890 < longer.cost <= 900
    assert longer.evaluations[0].weights.tolist() == first.evaluations[0].weights.tolist()
    assert longer.evaluations[1].rollouts > 1.5 * first.evaluations[1].rollouts
    further = fit_policy(task, 1200, iterations=4, **options)
    assert (len(calls), len(further.evaluations)) == (further.calls, 4)
    assert 1190 < further.cost <= 1200
    assert outcome(fit_policy(task, 1200, iterations=4, **options)) == outcome(further)
    assert read_returns("run.db").to_csv() == further.returns().to_csv()
    with pytest.raises(InputError, match="too small"):
        fit_policy(task, 1200, iterations=9, **options)
    assert len(calls) == further.calls


def test_a_flag_may_be_any_number_that_is_0_or_1():
    task = feature_task(lambda s, a, rng: (s, 1, 0.0), "polynomial:0", states=[0], actions=[0], discount=0.5)
    assert fit_values(task, 20, horizon=2).weights == pytest.approx([1.5])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("store", ["run.db", None])
def test_a_killed_run_repeats_only_the_call_in_flight(monkeypatch, store):
    options, rng = OPTIONS | {"strategy": "behavior"}, np.random.default_rng(0)
    unbroken = fit_policy(watched()[0], rng=0, **options)
    for at in [10, *rng.integers(30, 80, 2).tolist()]:  # The first is within the log.
        ours, theirs = multiprocessing.Pipe()

        def hook(number, at=at, theirs=theirs):
            if number == at:
                theirs.send(None)
                time.sleep(60)

        with monkeypatch.context() as patch:
            patch.setattr(chunks, "CHUNK_SECONDS", 0.0)
            child = multiprocessing.get_context("fork").Process(
                target=fit_policy, args=[watched(hook=hook)[0]], kwargs=options | {"rng": 0, "store": store}
            )
            child.start()
        try:
            assert ours.poll(60)
        finally:
            child.kill()
            child.join()
        assert child.exitcode == -signal.SIGKILL
        (left,), (task, calls) = Path().glob("*.db"), watched()
        assert outcome(fit_policy(task, store=left, **options)) == outcome(unbroken)
        assert len(calls) == unbroken.calls - (at - 1)
        left.unlink()


@pytest.mark.parametrize("kind", ["continuous", "listed"])
@pytest.mark.parametrize("strategy", ["g-optimal", "uniform", "behavior"])
@pytest.mark.parametrize(("at", "fault"), [(9, RuntimeError("licence")), (400, KeyboardInterrupt())])
def test_after_a_failure_only_the_failed_call_is_repeated(kind, strategy, at, fault):
    options = OPTIONS | {"strategy": strategy, "store": "run.db"}
    task, calls = watched(kind, failing(at, fault))
    with pytest.raises((KeyboardInterrupt, ExpdesignError), match=f"{at - 1} samples drawn so far are safe"):
        fit_policy(task, rng=3, **options)
    resumed, again = fit_policy(task, **options), fit_policy(task, **options)
    assert len(calls) == resumed.calls + 1
    assert outcome(resumed) == outcome(again) == outcome(fit_policy(task, rng=3, **options | {"store": None}))
    assert read_returns("run.db").to_csv() == resumed.returns().to_csv()
    assert [*Path().iterdir()] == [Path("run.db")]


def test_a_failure_on_workers_keeps_the_rest():
    options, fault = {"budget": 9000, "iterations": 1, "horizon": 6, "rng": 0}, Path("fault").resolve()
    fault.touch()
    task, _ = watched(hook=lambda number: 1 / (number < 2500 or not fault.exists()))
    with pytest.raises(ExpdesignError, match="ZeroDivisionError"):
        fit_policy(task, jobs=2, store="run.db", **options)
    assert read_returns("run.db")["rollouts"].sum() >= 2499 // 6
    fault.unlink()
    assert outcome(fit_policy(task, jobs=2, store="run.db", **options)) == outcome(
        fit_policy(task, **options)
    )


@pytest.mark.usefixtures("tiny_pieces")
def test_an_environment_resumes_within_an_episode():
    gymnasium = pytest.importorskip("gymnasium")
    steps = []

    class Failing(gymnasium.Wrapper):
        def step(self, action):
            steps.append(action)
            failing(8, OSError())(len(steps))
            return self.env.step(action)

    def fit(**options):
        env = Failing(gymnasium.make("CartPole-v1"))
        task = feature_task(env, "polynomial:0", states=[[0, 0, 0, 0]], discount=0.9)
        return fit_policy(task, 200, iterations=1, strategy="behavior", rng=0, **options)

    with pytest.raises(ExpdesignError):
        fit(store="run.db")
    resumed = fit(store="run.db")
    assert len(steps) == resumed.calls + 1
    assert outcome(resumed) == outcome(fit())


class Thing:
    pass


@pytest.mark.usefixtures("tiny_pieces")
def test_states_that_a_store_cannot_hold_are_kept_by_whole_rollouts():
    calls = []

    def step(state, action, rng):
        calls.append(state)
        failing(15, OSError())(len(calls))
        return Thing(), rng.random(), False

    def fit(**options):
        task = feature_task(step, lambda s, a: [1], states=things, actions=[0], discount=0.5)
        things.append(Thing())
        del things[0]  # As in another process, where it has another address.
        return fit_values(task, 60, horizon=6, rng=0, **options).weights

    things = [Thing()]
    with pytest.raises(ExpdesignError, match="The 12 samples"):
        fit(store="run.db")
    resumed = fit(store="run.db")
    assert len(calls) == 63
    assert resumed == fit()
    with pytest.warns(UserWarning, match="pays again for the log"):
        assert fit(store="log.db", strategy="behavior") == fit(strategy="behavior")


@pytest.mark.parametrize(
    "state",
    [
        None,
        0.1,
        "007",
        (1, [2.0, True]),
        {(1, 2): {"dtype": 1}},
        np.float32(0.1),
        np.float64(1),
        np.eye(2, dtype="i1"),
    ],
)
def test_a_state_reads_back_with_its_types(state):
    assert repr(state_from(json.loads(json.dumps(state_record(state))))) == repr(state)


def test_a_resumed_run_does_not_repeat_the_draws_of_a_simulators_own_generator():
    draws = []

    def fit():
        own = np.random.default_rng(0)

        def step(state, action, rng):
            draws.append(own.random())
            failing(20, OSError())(len(draws))
            return state, 1.0, False

        fit_values(
            feature_task(step, "polynomial:0", states=[0], actions=[0], discount=0.5), 60, store="run.db"
        )

    with pytest.raises(ExpdesignError):
        fit()
    fit()
    assert (len(set(draws)), len(draws)) == (60, 61)  # The failed call alone is made again.


def test_the_store_of_another_run_is_refused_and_left_as_it_is():
    options = OPTIONS | {"store": "run.db", "policy": lambda state: 0}
    fit_policy(watched()[0], rng=0, **options)
    before = Path("run.db").read_bytes()
    for fields, changes, message in [
        ({"discount": 0.6}, {}, r"another discount \(0.5, not 0.6\)"),
        ({"features": "polynomial:2"}, {}, "another set of features"),
        ({"states": [np.array([x, x * x]) for x in (-2.0, 0.0, 2.0)]}, {}, "another list of states"),
        ({"actions": [0, 2]}, {}, "another list of actions"),
        ({"start": (0, 0)}, {}, "another start"),
        ({}, {"policy": lambda state: 1}, "another first policy"),
        ({}, {"behavior": lambda state: 1}, "another behaviour"),
        ({}, {"budget": 500}, "cost more than the budget"),
        ({}, {"horizon": 5}, "another horizon"),
        ({}, {"iterations": 1}, "more iterations than 1"),
        ({}, {"strategy": "uniform"}, "another strategy"),
        ({}, {"rng": 1}, "another seed"),
    ]:
        with pytest.raises(InputError, match=message):
            fit_policy(watched(**fields)[0], **options | changes)
    assert Path("run.db").read_bytes() == before


def test_a_store_in_use_is_refused():
    def second_run(_):
        with pytest.raises(InputError, match="in use"):
            fit_policy(watched()[0], store="run.db", **OPTIONS)

    fit_policy(watched()[0], store="run.db", keep=second_run, **OPTIONS)


def test_a_failure_to_save_the_result_keeps_the_rescue_store():
    with pytest.raises(OSError, match="expdesign export"):
        fit_policy(watched()[0], keep=lambda fit: fit.returns().to_csv("absent/returns.csv"), **OPTIONS)
    (rescue,) = Path().glob("*.db")
    assert set(read_returns(rescue)["iteration"]) == {1, 2}

import sys
import time
from pathlib import Path

import pytest

import expdesign as xd
from expdesign.cli.progress import showing_progress
from expdesign.support import files
from expdesign.support.progress import report, reporting_to


def test_progress_waits_then_goes_to_standard_error(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    reports = [(0.1, "calls", 5), (1.0, "sampling", 0), (2.5, "sampling", 2), (3.0, "sampling", 5)]
    reports += [(4.0, "calls", 9), (20.1, "calls", 105), (30.0, "rounds", 500), (42.0, "guarantee", 0)]
    for quiet in (True, False):
        clock[0] = 0.0
        with showing_progress("run", quiet=quiet):
            for clock[0], task, done in reports:
                report(task, done, 1000)
    assert capsys.readouterr() == (
        "",
        "after 3 s, sampling: 5 of 1,000, about 7 min left\n"
        "after 20 s, calls: 105 of 1,000, about 3 min left\n"
        "after 42 s, run: 57%, about 19 s left\n",
    )
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress("collect", quiet=False):
        clock[0] += 2
        report("[red]task", 5, None)
    assert "[red]task" in capsys.readouterr().err


@pytest.mark.parametrize("job", ["budget", "value"])
def test_a_job_in_stages_tells_its_progress_against_the_whole(job):
    told = []
    if job == "budget":
        xd.plan_budget(xd.load("riverswim"), epsilon=1, effort=0.1, progress=lambda *at: told.append(at))
    else:
        health = Path(__file__).parents[2] / "examples" / "health"
        model = xd.load(health / "model.csv", parameters=health / "parameters.csv", periods=5, start="mild")
        xd.value_of_information(model, budget=5e5, effort=0.05, progress=lambda *at: told.append(at))
    tasks, done, totals = zip(*told, strict=True)
    assert (len(set(tasks)), set(totals)) == (1, {100})
    assert list(done) == sorted(done)
    assert done[0] < 10 and 80 < done[-1] <= 100


def _heard(job):
    told = []
    with reporting_to(lambda *at: told.append(at)):
        job()
    return told


@pytest.mark.parametrize("goal", [{"budget": 1e5}, {"epsilon": 1.0}])
def test_a_run_on_a_table_foresees_its_rounds(goal):
    results = []
    told = _heard(lambda: results.append(xd.run(xd.load("garnet"), rng=0, **goal)))
    tasks, done, totals = zip(*told, strict=True)
    rounds = len(results[0].history)
    assert (set(tasks), done) == ({"rounds"}, tuple(range(rounds + 1)))
    assert rounds / 2 <= totals[rounds // 2] <= 2 * rounds


def test_a_simulator_s_run_toward_a_guarantee_is_measured_against_a_forecast():
    def step(state, action, rng):
        return state, float(rng.random() < 0.4 + 0.2 * action), False

    coins = xd.from_function(step, actions={0: [0, 1]}, discount=0.5, reward_range=(0, 1))
    told = []
    result = xd.run(coins, 1e9, epsilon=0.05, rng=0, progress=lambda *at: told.append(at))
    task, done, total = told[-1]
    assert (task, done) == ("spent, against a forecast", result.spent)
    assert total == pytest.approx(result.spent, rel=0.5)


def test_an_answer_tells_the_progress_of_each_of_its_stages():
    model = xd.load("garnet")
    counts = xd.collect(model, xd.allocate(model.problem, 5000), rng=0)
    told = _heard(lambda: str(xd.certify(counts, baseline="random")))
    assert list(dict.fromkeys(task for task, _, _ in told)) == ["guarantee", "estimates", "top-up"]


def test_a_long_table_is_written_in_parts_that_make_the_same_file(tmp_path, monkeypatch):
    frame = xd.load("riverswim").to_frame()
    monkeypatch.setattr(files, "_ROWS_AT_ONCE", 7)
    told = _heard(lambda: files.write_table(frame, tmp_path / "model.csv"))
    assert (tmp_path / "model.csv").read_text() == frame.to_csv(index=False)
    assert told == [("writing", first, len(frame)) for first in range(0, len(frame), 7)]


@pytest.mark.parametrize(
    ("reports", "left"),
    [
        ([(0, "samples", 0, 1000), (0.1, "samples", 900, 1000), (10, "samples", 910, 1000)], "90 s"),
        ([(0, "value", 0, 100), (0.1, "value", 88.9, 100), (7, "value", 89, 100)], "3 s"),
    ],
)
def test_the_time_left_is_misled_neither_by_a_store_nor_by_a_pause(reports, left, monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with showing_progress("collect", quiet=False):
        for clock[0], *standing in reports:
            report(*standing)
    assert capsys.readouterr().err.endswith(f"about {left} left\n")

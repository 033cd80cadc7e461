"""``expdesign budget``."""

import math
from pathlib import Path

import pandas as pd

import expdesign as xd

QUICK = "--effort 0.02 --jobs 1"


def test_a_model_gives_three_answers_and_its_files(cli):
    found = cli.json("budget riverswim --epsilon 60 --output curve.csv --report page.html", QUICK)
    assert found["predicted"]["uniform"] < found["certifiable"]["uniform"] < found["worst_case"]["uniform"]
    assert found["certifiable"]["designed"] < found["certifiable"]["uniform"]
    assert len(pd.read_csv("curve.csv")) == len(found["curve"])
    assert "Epsilon against budget" in Path("page.html").read_text(encoding="utf-8")


def test_sizes_alone_give_the_worst_case(cli):
    sizes = "budget --states 10 --pairs 40 --discount 0.5 --reward-range 1 3"
    found = cli.json(sizes, "--epsilon 0.1")
    assert found["worst_case"]["uniform"] == 40 * math.ceil(2 * 3**2 * 2**6 * math.log(3200) / 0.1**2)
    assert found["predicted"]["uniform"] is None
    assert "is at most" in cli(sizes, "--budget 1e6").words
    assert "--start needs a SOURCE" in cli.refuses(sizes, "--epsilon 1 --start 0")
    assert "not both" in cli.refuses("budget riverswim --pairs 4 --epsilon 1")
    assert "--discount" in cli.refuses("budget --pairs 4 --epsilon 1")


def test_a_simulator_is_not_called_without_a_pilot_and_the_next_command_works(cli, machine):
    done = cli("budget", machine, "--epsilon 0.5")
    assert not Path("calls.txt").exists()
    found = cli.json(done.suggested[0], QUICK)
    assert cli.calls == found["in_hand"] == xd.read_log(found["samples_file"]).samples == 200
    assert found["basis"] == "pilot" and found["certifiable"]["uniform"] > 0


def test_a_stored_pilot_is_paid_for_once(cli, machine):
    first, again = (
        cli.json("budget", machine, "--budget 1e3 --pilot 100 --store run.db", QUICK) for _ in "12"
    )
    assert cli.calls == 100 and first == again


def test_a_failed_forecast_leaves_the_pilot(cli, machine, monkeypatch):
    def interrupt(search):
        raise KeyboardInterrupt

    monkeypatch.setattr("expdesign.studies.budget.forecasts.from_pilot", interrupt)
    done = cli("budget", machine, "--epsilon 0.5 --pilot 100 --samples pilot.csv", status=1)
    assert xd.read_log("pilot.csv").samples == 100 and "are safe in" in done.err


def test_a_thin_log_gets_a_plan(cli):
    Path("log.csv").write_text("state,action,reward,next_state\nA,x,1,A\nA,y,0,A\n")
    words = cli("budget log.csv --discount 0.9 --epsilon 0.1").words
    assert "Too thin to tell" in words and "expdesign plan log.csv --budget 98 --strategy maximin" in words


def test_a_pilot_that_draws_nothing_writes_no_file(cli, machine):
    assert cli.json("budget", machine, "--epsilon 0.5 --pilot 0")["samples_file"] is None


def test_a_curve_without_a_finite_point_is_left_out(cli):
    words = cli("budget --pairs 10 --discount 1 --epsilon 1 --verbose --report page.html").words
    assert "needs a discount below 1" in words and "∞" not in words

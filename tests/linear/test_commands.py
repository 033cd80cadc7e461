"""``--features`` on the command line."""

import json
from pathlib import Path

import pandas as pd
import pytest

from expdesign.cli import main

SIMULATOR = """
calls = 0

def step(state, action, rng):
    return state / 2, float(action == (1 if state > 0 else -1)), False

def failing(state, action, rng):
    global calls
    calls += 1
    return state, FAULT if calls == 25 else 0, False

def signs(state, action):
    return [1, action * (1 if state > 0 else -1)]

def left(state):
    return -1
"""
CONTINUOUS = "--box -1 1 --actions=-1,1 --discount 0.5 --features model.py:signs"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Gives its JSON, or its message if it is to end with `status`."""
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(SIMULATOR)

    def run(line, status=0):
        found, printed = main([*line.split(), "--json"]), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return run


def test_a_plan_can_be_collected_and_the_next_credits_it(command):
    planned = command(
        "plan queue --env-option size=101 --features polynomial:2 --budget 120 --output plan.csv"
    )
    assert {(row["state"], row["samples"]) for row in planned["plan"]} == {("0", 10), ("50", 10), ("100", 10)}
    assert planned["leverage"] == pytest.approx(planned["rank"], rel=1e-3)
    command("collect queue --env-option size=101 --plan plan.csv --output samples.csv")
    again = command("plan queue --env-option size=101 --features polynomial:3 --budget 40 --data samples.csv")
    assert (again["in_hand"], again["samples"]) == (120, 40)
    assert not {row["state"] for row in again["plan"]} & {"0", "50", "100"}


def test_a_table_of_features_needs_no_source(command):
    Path("features.csv").write_text("state,action,cost,in_hand,x,y\n007,go,1,4,1,0\n7,go,3,0,0,1\n")
    command("plan --features features.csv --budget 36 --strategy g-optimal --output plan.csv")
    assert pd.read_csv("plan.csv", dtype=str)[["state", "samples"]].to_numpy().tolist() == [
        ["007", "6"],
        ["7", "10"],
    ]


def test_a_plan_on_continuous_states_needs_no_discount(command):
    planned = command("plan model.py:step --box -2 2 --actions=-1,1 --features polynomial:1 --budget 4")
    assert {row["state"] for row in planned["plan"]} == {"-2.0", "2.0"}


def test_a_run_on_continuous_states_gives_the_policy_and_keeps_its_returns(command):
    result = command(
        f"run model.py:step {CONTINUOUS} --reward-range 0 1 --budget 2000 --iterations 2 --seed 0"
    )
    assert (result["policy"]["-1.0"], result["policy"]["1.0"], result["samples"]) == ("-1", "1", 2000)
    assert result["regret_bound"] is None
    assert result["linear_bound"]["per_misfit"] == pytest.approx(8 * (1 + 2**0.5))
    assert pd.read_csv("expdesign-rollouts.csv")["rollouts"].sum() == result["rollouts"] == 200


def test_a_run_evaluates_a_policy_from_a_file(command):
    options = "--box -2 -1 --actions=-1,1 --discount 0.5 --features polynomial:0 --budget 100"
    command(f"run model.py:step {options} --evaluate model.py:left --output values.csv")
    values = pd.read_csv("values.csv").groupby("action")["value"].mean()
    assert values.tolist() == pytest.approx([2, 1], abs=0.002)


@pytest.mark.parametrize(("fault", "cause"), [("1 / 0", "ZeroDivisionError"), ("exit()", "SystemExit")])
def test_a_failed_run_leaves_a_store_that_exports_and_resumes_after_a_repair(command, fault, cause):
    Path("model.py").write_text(SIMULATOR.replace("FAULT", fault))
    line = f"run model.py:failing {CONTINUOUS} --budget 1000"
    message, (rescue,) = command(line, status=1), Path().glob("expdesign-rescue-*.db")
    assert cause in message
    assert f"The 24 samples drawn so far are safe in {rescue.resolve()}" in " ".join(message.split())
    assert command(f"export {rescue} --output returns.csv")["rollouts"] == 2
    Path("model.py").write_text(SIMULATOR.replace("FAULT", "0"))
    resumed = command(f"{line} --store {rescue} --samples resumed.csv")
    assert resumed == command(f"{line} --seed {resumed['seed']} --samples unbroken.csv")
    command(f"export {rescue} --output returns.csv")
    assert len({Path(f"{name}.csv").read_text() for name in ("returns", "resumed", "unbroken")}) == 1
    assert [*Path().glob("*.db")] == [rescue]


def test_stores_of_rollouts_and_of_steps_are_not_mistaken_for_each_other(command):
    steps, rollouts = "run queue --env-option size=9 --budget 1e5 --discount 0.5", "--features polynomial:1"
    command(f"{steps} --strategy uniform --store steps.db")
    fitted = command(f"{steps} {rollouts} --store rollouts.db")
    assert command(f"{steps} {rollouts} --store rollouts.db") == fitted
    assert command("export rollouts.db --output returns.csv")["rollouts"] == fitted["rollouts"]
    for line, message in [
        (f"{steps} {rollouts} --store steps.db", "a run without features"),
        (f"{steps} --store rollouts.db", "a run with features"),
        (f"{steps} --data rollouts.db", "no log of single steps"),
        ("inspect rollouts.db", "no log of single steps"),
    ]:
        assert message in " ".join(command(line, status=2).split())


def test_a_report_has_the_answer_and_keeps_labels_as_text(command):
    Path("model.py").write_text("def step(state, action, rng): return state, float(action == '<b>'), False")
    options = "--box 0 1 --actions=<b>,a --discount 0.5 --features polynomial:0 --reward-range 0 1"
    command(f"run model.py:step {options} --budget 200 --iterations 1 --seed 0 --report run.html")
    page = Path("run.html").read_text()
    assert all(
        text in page for text in ["from 200 calls", "the regret is at most", "of 4,097 rows", "&lt;b&gt;"]
    )
    assert "<b>" not in page


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize("options", ["", "--reward-range 0 1", "--reward-range 0 1 --evaluate random"])
def test_the_short_answer_shows_the_fit_and_claims_no_guarantee(capsys, options):
    assert main(f"run model.py:step {CONTINUOUS} --budget 2000 --seed 0 {options}".split()) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "How sure? These are estimates, with no guarantee." in text
    assert ("states -1 to 0: action -1; states 0.00048828125 to 1: action 1." in text) != ("eval" in options)


def test_compare_takes_several_features(command):
    features = "--features polynomial:1 --features aggregation:2"
    command(f"compare queue --discount 0.5 {features} --budgets 1e3,2e3 --replicates 2 --jobs 1 --output out")
    runs = pd.read_csv("out/runs.csv")
    assert runs.groupby(["problem", "strategy"])["regret"].count().tolist() == [4] * 6


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run queue --budget 1e6 --horizon 5", "--horizon needs --features"),
        ("run queue --features polynomial:1 --budget 1e6 --store model.py", "not an expdesign store"),
        ("run queue --features polynomial:1 --budget 1e6 --epsilon 0", "--epsilon does not go with"),
        ("run queue --features polynomial:1 --budget 1e6 --strategy maximin", "one of g-optimal"),
        ("run queue --features polynomial:1 --budget 10", "need at least"),
        ("run queue --features missing.csv --budget 1e6", "missing.csv"),
        ("run queue --features model.py:signs --budget 1e6 --output model.py", "model.py"),
        ("run model.py:step --box 0 1 --discount 0.5 --features polynomial:1 --budget 99", "list of actions"),
        ("plan --features polynomial:1 --budget 10", "needs a SOURCE"),
        ("plan queue --features polynomial:1 --budget 10 --strategy uniform", "--strategy does not go"),
        ("plan --budget 10", "needs a SOURCE"),
        ("compare queue --features polynomial:1", "--budgets"),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, line, message):
    assert message in command(line, status=2)


def test_an_empty_cost_is_not_taken_for_one(command):
    Path("features.csv").write_text("state,action,cost,x\na,b,,1\na,c,5,2\n")
    assert "line 2: the cost is empty" in command("plan --features features.csv --budget 20", status=2)

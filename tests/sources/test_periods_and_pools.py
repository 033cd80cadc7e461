import json

import numpy as np
import pandas as pd
import pytest

import expdesign as xd
from expdesign.cli import main
from expdesign.sources.plans import read_plan, write_plan
from expdesign.support.errors import InputError
from tests.helpers import ROOT

SEASON = pd.DataFrame(
    [
        (None, "unsold", "wait", "unsold", 1, 0),
        (0, "unsold", "sell", "sold", 0.9, 6),
        (0, "unsold", "sell", "unsold", 0.1, 0),
        (1, "unsold", "sell", "sold", 0.5, 14),
        (1, "unsold", "sell", "unsold", 0.5, 0),
    ],
    columns=["period", "state", "action", "next_state", "probability", "reward"],
)
PAIRS = [(state, action) for state in range(3) for action in ("run", "new")]
POOLED = pd.DataFrame(PAIRS, columns=["state", "action"]).assign(
    pool=["", "fresh"] * 3, cost=[1, 3, 1, 2, 1, 3]
)


def command(capsys, *words):
    assert main([*map(str, words), "--json"]) in (0, None)
    return json.loads(capsys.readouterr().out)


def wear(state, action, rng):
    if action == "new":
        return int(rng.random() < 0.2), -1.0, False
    return min(state + int(rng.random() < 0.5), 2), 1.0 - state, False


def test_a_time_limit_that_matters_is_asked_about():
    with pytest.raises(InputError, match=r"0\.7442.*0\.8235.*--periods 100 or --periods none"):
        xd.load("gym:FrozenLake-v1", discount=1)
    assert xd.load("gym:FrozenLake-v1", periods=100).solve().value == pytest.approx(0.7442, abs=5e-5)
    assert xd.load("gym:FrozenLake-v1", discount=1, periods="none").solve().value == pytest.approx(14 / 17)
    assert xd.load("gym:FrozenLake-v1", discount=0.95).problem.periods is None


def test_a_model_with_a_period_column():
    model = xd.load(SEASON)
    assert model.solve().policy.to_dict() == [{"unsold": "wait"}, {"unsold": "sell"}]
    assert xd.load(model.to_frame()).solve().value == model.solve().value == 7
    tally = xd.run(model, 600, rng=0).counts.to_frame()
    assert not xd.read_log(tally, model.problem).violations
    assert xd.load(SEASON, periods=1).solve().value == pytest.approx(5.4)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (SEASON, {"periods": "none"}, "2 periods"),
        (SEASON, {"periods": 3}, "period 2, state 'unsold', action 'sell': it has no rows"),
        (SEASON, {"periods": 0}, "--periods takes"),
        (SEASON.drop(4), {}, "in period 1 sum to 0.5"),
        (SEASON.fillna(1).assign(period=[1, 1, 1, 2, 2]), {}, "count from 0"),
        (SEASON.assign(period=[None, 0, 0, 1.5, 1.5]), {}, "not a whole number"),
    ],
)
def test_faults_of_periods_are_named(table, options, message):
    with pytest.raises(InputError, match=message):
        xd.load(table, **options)


def test_states_that_exist_only_in_some_periods():
    rows = [(0, "a", "go", "b", 1, -1), (1, "b", "go", "a", 1, -2), (2, "b", "go", "b", 1, -4)]
    model = xd.load(pd.DataFrame(rows, columns=SEASON.columns))
    assert model.solve().value == -3
    assert xd.allocate(model, 30).to_frame()["period"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "step",
    [
        lambda state, action, rng, period: (state, 1.0 * period * (action == "run"), False),
        lambda state, action, period, rng: (state, 1.0 * period * (action == "run"), False),
        lambda t, state, action, rng: (state, 1.0 * t * (action == "run"), False),
        lambda state, action, rng, *, period: (state, 1.0 * period * (action == "run"), False),
    ],
)
@pytest.mark.parametrize("options", [{}, {"batch_size": 7}])
def test_a_function_may_take_the_period(step, options):
    with pytest.raises(InputError, match="--periods"):
        xd.from_function(step, actions=PAIRS, **options)
    simulator = xd.from_function(step, actions=PAIRS, periods=4, **options)
    for strategy in ("uniform", "behavior"):
        counts = xd.run(simulator, 600, strategy=strategy, rng=0).counts
        assert xd.estimate(counts).values[:, 0].tolist() == [6, 6, 5, 3]


@pytest.mark.parametrize("strategy", ["variance-weighted", "behavior"])
@pytest.mark.parametrize("timed", [False, True])
def test_stores_logs_and_plans_keep_periods_and_pools(tmp_path, strategy, timed):
    step = (lambda state, action, rng, period: wear(state, action, rng)) if timed else wear
    simulator = xd.from_function(step, actions=POOLED, periods=3, reward_range=(-1, 1), start=0)
    problem, store = simulator.problem, tmp_path / "run.db"
    xd.run(simulator, 200, strategy=strategy, store=store, rng=0)
    counts = xd.run(simulator, 400, strategy=strategy, store=store, rng=0).counts
    assert problem.n_units == (12 if timed else 4)
    assert 398 <= counts.cost <= 400
    taken = set(counts.to_frame().query("action == 'new'")["state"].astype(str))
    assert taken == ({"0", "1", "2"} if strategy == "behavior" else {"1"})
    log = xd.write_log(counts, tmp_path / "log.csv")
    for again in (xd.read_store(store), xd.read_log(log, problem), xd.load(log, periods=3, actions=POOLED)):
        assert (again.problem.periods, again.problem.n_units) == (3, problem.n_units)
        assert sorted(again.n) == sorted(counts.n)
        assert sorted(again.n_taken.ravel()) == sorted(counts.n_taken.ravel())
    plan = xd.allocate(counts, 300, strategy=strategy)
    again = read_plan(write_plan(plan, tmp_path / "plan.csv"), problem)
    assert again.to_frame().iloc[:, :3].equals(plan.to_frame().iloc[:, :3])
    assert xd.collect(simulator, again, rng=1).n.tolist() == xd.collect(simulator, plan, rng=1).n.tolist()
    with pytest.raises(InputError, match="pools"):
        xd.run(simulator.replace(pools=None), 500, strategy=strategy, store=store, rng=0)


def episodes(**columns):
    """Episodes of three periods that pay 1, 2 and 3, and never end by themselves."""
    period = np.tile([0, 1, 2], 40)
    fixed = {"episode": np.repeat(np.arange(40), 3), "period": period, "state": "s", "action": "a"}
    return pd.DataFrame({**fixed, "reward": period + 1.0, **{k: f(period) for k, f in columns.items()}})


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"done": lambda t: t == 2},
        {"next_state": lambda t: np.where(t == 2, "", "s")},
        {"next_state": lambda t: "s", "done": lambda t: t == 2},
        {"next_state": lambda t: "s", "terminated": lambda t: t == 2},
    ],
)
def test_the_last_period_of_a_log_is_no_chance_of_ending(columns):
    log = episodes(**columns)
    timed = xd.load(log, periods=3, reward_range=(1, 3), closed=True)
    assert xd.estimate(timed).values[:, 0].tolist() == [6, 5, 3]
    assert xd.certify(timed).regret_bound == 0
    alike = xd.load(log.assign(reward=1.0), periods=3, columns={"period": ""})
    assert (alike.problem.n_units, xd.estimate(alike).values[0, 0]) == (1, 3)
    with pytest.raises(InputError, match="past the last"):
        xd.load(log, periods=2)


def test_the_pumps_can_pool_their_replacements():
    actions = pd.read_csv(ROOT / "examples/pumps/actions.csv").assign(pool=["", "", "new"])
    options = {"bins": {"Vibration": [2, 2.8, 3.6, 4.5, 5.5, 7.1, 9]}, "discount": 0.99}
    log = ROOT / "examples/pumps/maintenance.xlsx"
    counts = xd.load(log, actions=actions, **options)
    assert (counts.problem.n_pairs, counts.problem.n_units, counts.violations) == (24, 17, ())
    plan = xd.allocate(counts, 250_000, strategy="uniform").to_frame()
    assert plan.query("action == 'Replace'")["pool"].tolist() == ["new"]
    wrong = counts.replace(pools={"Run": "all"})
    assert "contradict the pool 'all'" in wrong.violations[0]


def test_the_commands_with_periods(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = ["riverswim", "--periods", 9, "--discount", 1]
    optimal = command(capsys, "inspect", *source)["optimal_value"]
    outputs = ["--output", "policy.csv", "--samples", "log.csv", "--report", "run.html"]
    ran = command(capsys, "run", *source, "--budget", 5e4, "--seed", 0, *outputs)
    assert len(ran["policy"]) == 9
    assert ran["policy"][0] != ran["policy"][-1]
    assert pd.read_csv("policy.csv").columns[0] == "period"
    checked = command(capsys, "certify", *source, "--data", "log.csv", "--policy", "policy.csv")
    assert checked["policy"] == ran["policy"]
    assert checked["value_interval"][0] <= optimal - checked["true_regret"] <= checked["value_interval"][1]
    command(capsys, "plan", *source, "--data", "log.csv", "--budget", 100, "--output", "plan.csv")
    command(capsys, "collect", *source, "--plan", "plan.csv", "--output", "more.csv")
    assert pd.read_csv("more.csv")["count"].sum() == 100
    POOLED.to_csv("pooled.csv", index=False)
    assert "fresh" in str(command(capsys, "plan", "pooled.csv", "--periods", 3, "--budget", 50))
    assert command(capsys, "budget", *source, "--epsilon", 0.1, "--effort", 0.05)
    assert command(
        capsys, "compare", *source, "--budgets", "50,500", "--replicates", 2, "--jobs", 1, "--output", "o"
    )


def test_a_state_whose_way_out_is_pooled_is_not_taken_for_an_end():
    rows = [("new", "run", 1, "broken"), ("broken", "run", 0, "broken"), ("new", "replace", -1, "new")]
    log = pd.DataFrame(rows, columns=["state", "action", "reward", "next_state"]).assign(count=50)
    actions = pd.DataFrame({"state": ["new", "new", "broken", "broken"], "action": ["run", "replace"] * 2})

    def advises_an_end(actions):
        problem = xd.read_log(log, actions=actions, discount=0.9).problem
        return any("--terminal" in note for note in problem.assumptions)

    assert advises_an_end(actions) and not advises_an_end(actions.assign(pool=["", "fresh"] * 2))

import ast
import dataclasses
import importlib
import inspect

import pandas as pd
import pytest

import expdesign as xd
from expdesign.cli.app import COMMANDS
from expdesign.studies.study_file import CompareSettings, ProblemEntry, checked, read_toml
from experiments import running, suite
from experiments.benchmarks import functions
from experiments.lab import Cell, Lab

COINS = "state,action,next_state,probability,reward\ns,a,s,.5,0\ns,a,s,.5,1\ns,b,s,1,.4\n"
STUDY = """
title = "Coins"
seed = 4
problems = ["Coins", "Gone", "riverswim"]
suite = "models/suite.toml"
discount = 0.5
strategies = ["uniform", "maximin"]
budgets = [40, 80]
replicates = 3
replicates_for = { Coins = 6 }
data = { Coins = "log.csv" }
savings_at = [80]
"""
calls = []


def counted(value):
    calls.append(value)
    if value == "stop" and calls.count("stop") == 1:
        raise KeyboardInterrupt
    return value * 2


@pytest.fixture
def study(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/coins.csv").write_text(COINS)
    (tmp_path / "models/suite.toml").write_text(
        '[Coins]\nsource = "coins.csv"\n[Gone]\nsource = "x.csv"\noptional = true'
    )
    (tmp_path / "log.csv").write_text("state,action,reward,next_state,count\ns,a,1,s,7\n")
    (tmp_path / "study.toml").write_text(STUDY + "[quick]\nreplicates = 1")
    return tmp_path / "study.toml"


def test_a_study_file_is_the_call_that_it_spells_out(study):
    result = xd.read_study(study).run(jobs=1)
    coins = xd.load(study.parent / "models/coins.csv", discount=0.5)
    expected = xd.compare(
        {"Coins": coins, "riverswim": xd.load("riverswim", discount=0.5)},
        strategies=["uniform", "maximin"],
        budgets=[40, 80],
        replicates=[6, 3],
        data=[xd.read_log(study.parent / "log.csv", coins.problem), None],
        rng=4,
    )
    pd.testing.assert_frame_equal(result.runs, expected.runs)
    assert set(result.savings["budget"]) == {80}
    assert "Gone was skipped" in result.to_text()
    assert {study.parent / "log.csv", study.parent / "models/coins.csv"} <= set(xd.read_study(study).files())


def test_options_replace_the_keys_of_the_file(study):
    runs = xd.read_study(study).run(jobs=1, overrides={"per_pair": [3], "replicates": 1}).runs
    assert runs["budget"].tolist() == [6, 6, 36, 36]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sead", "study.toml: sead: unknown key"),
        ("replicates = 3", "replicates = 2.5", "replicates: .*integer"),
        ("seed = 4", "seed = ", "not valid TOML.*line 3"),
        ("Coins = 6", "Coin = 6", "'Coin', which is not a problem"),
        ("at = [80]", "at = [90]", "90, which is not one of"),
        ("seed = 4", 'kind = "speed"', "python -m experiments study"),
        ('"riverswim"', '"log.csv"', "not a model"),
        ("savings_at = [80]", '[models.X]\nsource = "lock"\nperiod = 3', "models.X.period: unknown key"),
        (
            "savings_at = [80]",
            '[models.X]\nsource = "lock"\nreward_range = 3',
            "models.X.reward_range: [^;]*$",
        ),
        ("savings_at = [80]", "[models.X]\nstart = 3", "models.X.source: Field required"),
    ],
)
def test_a_fault_in_a_study_file_is_named(study, old, new, message):
    study.write_text(STUDY.replace(old, new))
    with pytest.raises(xd.InputError, match=message):
        xd.read_study(study).run(jobs=1)


def test_every_option_of_a_source_and_of_a_comparison_is_a_key():
    assert {field.name for field in dataclasses.fields(xd.SourceOptions)} < set(ProblemEntry.model_fields)
    assert {field.name for field in dataclasses.fields(xd.CompareOptions)} < set(CompareSettings.model_fields)


def test_a_study_of_a_simulator_with_labels_and_a_strategy_of_its_own(study, monkeypatch):
    folder = study.parent
    (folder / "own.py").write_text(
        "def step(state, action, rng):\n    return state, 0.4 if action == 'b' else rng.integers(2), False\n"
        "def second(problem, counts, budget, rng):\n    return [1, 3]\n"
    )
    study.write_text(
        'per_pair = [2, 8]\nreplicates = 2\n[strategies]\nmine = "own.py:second"\n'
        'even = { strategy = "uniform", draws = "independent" }\n[models.Coins]\nsource = "own.py:step"\n'
        'truth = "models/coins.csv"\nactions = { s = ["a", "b"] }\nperiods = 3\n'
    )
    monkeypatch.chdir(folder / "models")
    result = xd.read_study(study).run()
    assert result.baseline == "even" and set(result.savings["strategy"]) == {"mine"}
    assert result.runs.groupby("strategy")["draws"].first().to_dict() == {
        "even": "independent",
        "mine": "stratified",
    }
    assert result.table("problems").frame["optimal_value"].item() == pytest.approx(1.5)
    assert {folder / "own.py", folder / "models/coins.csv"} <= set(xd.read_study(study).files())


def test_a_study_with_features(tmp_path):
    (tmp_path / "s.toml").write_text(
        'problems = ["riverswim"]\ndiscount = 0.5\nfeatures = "polynomial:1"\nevaluate = true\n'
        'saving_of = "deviation"\nbudgets = [1000, 4000]\nreplicates = 2'
    )
    result = xd.read_study(tmp_path / "s.toml").run(jobs=1)
    assert "g-optimal" in set(result.savings["strategy"])
    assert (result.summary["deviation"] >= 0).all()


def test_a_stopped_map_repeats_only_what_was_unfinished(tmp_path):
    lab, tasks = Lab(seed=0, cache=tmp_path, jobs=1), [("a",), ("stop",), ("c",)]
    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        lab.map(counted, tasks)
    assert lab.map(counted, tasks) == ["aa", "stopstop", "cc"]
    assert calls == ["a", "stop", "stop", "c"]


def test_replicates_have_their_own_streams_however_they_are_grouped(tmp_path):
    lab = Lab(seed=0, cache=tmp_path, jobs=1)
    cells = [Cell((), lab.stream("a"), 5), Cell((), lab.stream("b"), 2)]
    expected = [[repr(lab.stream(name, k)) for k in range(count)] for name, count in (("a", 5), ("b", 2))]
    assert lab.repeat(repr, cells) == lab.repeat(repr, cells, per_task=3) == expected


def test_a_resumed_comparison_does_not_depend_on_what_its_model_has_cached(tmp_path):
    lab, model = Lab(seed=0, cache=tmp_path, jobs=1), xd.load("riverswim")
    options = {"strategies": ["variance-weighted"], "budgets": [60], "replicates": 1}
    lab.compare(model, **options)
    kept = set(tmp_path.iterdir())
    lab.compare(model, **options)
    lab.compare(xd.load("riverswim"), **options)
    assert set(tmp_path.iterdir()) == kept
    lab.compare(model.replace(discount=0.5), **options)
    assert len(set(tmp_path.iterdir()) - kept) == 1


def test_results_are_reused_only_under_the_same_settings_and_code(tmp_path, monkeypatch):
    path, code = tmp_path / "tiny.toml", tmp_path / "expdesign/room.py"
    keys = 'problems = ["riverswim"]\nstrategies = ["uniform"]\nbudgets = [24]\nreplicates = 2\n'
    code.parent.mkdir()
    monkeypatch.setattr(running, "ROOT", tmp_path)
    monkeypatch.setattr("expdesign.reporting.Page.save_figures", lambda *_, **__: None)

    def kept(settings, source):
        path.write_text(settings)
        code.write_text(source)
        assert running.run_study(path, root=tmp_path, jobs=1) == tmp_path / "results/tiny"
        return {(file, file.stat().st_ino) for file in tmp_path.rglob("*.pickle")}

    first = kept(keys, "")
    assert len(first) == 2
    assert kept(keys, "") == first
    assert not kept(keys, "# changed") & first
    assert not kept(keys + "delta = 0.1", "") & first


def test_quick_mode_leaves_results_alone_and_records_how_it_was_made(tmp_path):
    folder = running.run_study(running.study_files()["costs"], root=tmp_path, quick=True, jobs=1)
    page = (folder / "README.md").read_text(encoding="utf-8")
    assert not (tmp_path / "results").exists()
    assert all(fact in page for fact in ("python -m experiments --quick costs", "Seed: 3", "numpy", "cores"))
    assert set(pd.read_csv(folder / "regret.csv")["problem"]) == {"Garnet"}


@pytest.mark.parametrize("name", running.study_files())
def test_every_study_is_valid_in_full_and_has_a_quick_mode(name):
    full, quick = (read_toml(running.study_files()[name], quick=mode) for mode in (False, True))
    assert full != quick
    for keys in (full, quick):
        checked(
            importlib.import_module(f"experiments.kinds.{keys.pop('kind', 'compare')}").Settings, keys, name
        )


@pytest.mark.parametrize(("name", "gap"), [("RiverSwim", 6090), ("Garnet", 7.22), ("Stock", 53.4)])
def test_the_suite_has_its_known_gaps_and_no_range_of_returns(name, gap):
    assert suite.problem(name).random_regret == pytest.approx(gap, rel=1e-3)
    assert suite.problem(name).problem.return_range is None


def test_the_speed_study_times_every_public_function_and_command():
    public = {name for name in xd.__all__ if inspect.isfunction(getattr(xd, name))}
    calls = [node for node in ast.walk(ast.parse(inspect.getsource(functions))) if isinstance(node, ast.Call)]
    assert {call.args[1].attr for call in calls if ast.unparse(call.func) == "timed"} == public
    lines = read_toml(running.study_files()["speed"], quick=False)["commands"]
    timed = {line.split()[1] for line in lines if line.startswith("expdesign")}
    assert timed == {command.__name__ for command in COMMANDS}

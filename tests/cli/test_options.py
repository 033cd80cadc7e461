"""Python and the command line take the same options, with the same checks."""

import dataclasses
import inspect
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

import expdesign as xd
from expdesign.cli.app import COMMANDS, build_app
from expdesign.cli.options import CommonOptions, SamplingOptions, given_words
from expdesign.support.flags import flags_of
from expdesign.support.job_options import StrategyChoices

FLAGS = flags_of(xd.SourceOptions)
#: For each option with a check: a wrong value as it is typed and in Python, then a right one.
CHECKED = {
    "discount": ("1.5", 1.5, "3%", "3%"),
    "periods": ("0", "0", "1e1", 10),
    "reward_range": ("5 1", (5, 1), "0 1", [0, 1]),
    "return_range": ("0 inf", (0, float("inf")), "0 9", (0, 9)),
    "episode_length": ("2.5", "2.5", "1e2", 100.0),
    "batch_size": ("0", 0, "64", 64),
    "stops": ("never", "never", "censored", "censored"),
    "repeats": ("all", "all", "drop", "drop"),
    "autoreset": ("yes", "yes", "none", "none"),
}
MAPPINGS = {"env_options", "columns", "bins"}


def parsed(*words):
    return build_app().parse_args(["inspect", "riverswim", *words])[1].arguments["problem"]


def test_every_field_is_a_flag_and_is_described(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    page = cli("inspect --help").out
    assert list(FLAGS) == [field.name for field in dataclasses.fields(xd.SourceOptions)]
    assert {key for key, flag in FLAGS.items() if flag.check} == CHECKED.keys() | MAPPINGS
    for key, flag in FLAGS.items():
        assert re.search(rf"{flag.name} .*{re.escape(flag.help)}", page)
        assert re.search(rf"^ *(\w+, )*{key}(, \w+)*$", xd.SourceOptions.__doc__, re.MULTILINE)


@pytest.mark.parametrize("key", FLAGS)
def test_a_flag_and_its_keyword_give_the_same_options(key):
    flag = FLAGS[key]
    text, value = (
        CHECKED[key][2:] if key in CHECKED else ("a=b", {"a": "b"}) if key in MAPPINGS else ("x", "x")
    )
    if not flag.metavar:
        text, value = "", True
    typed = parsed(flag.name, *text.split())
    keyword = xd.SourceOptions(**{key: [value] if flag.words == list[str] else value})
    assert vars(typed.declared) == vars(keyword) != vars(xd.SourceOptions())
    assert vars(parsed(*given_words(typed)).declared) == vars(keyword)


@pytest.mark.parametrize("key", CHECKED)
def test_a_wrong_value_is_refused_in_the_same_words(cli, key):
    flag, (text, value, *_) = FLAGS[key], CHECKED[key]
    with pytest.raises(xd.InputError) as refusal:
        xd.load("riverswim", **{key: value})
    cause = str(refusal.value).removeprefix(flag.noun or flag.name)
    assert cause in " ".join(cli.refuses("inspect riverswim", flag.name, text).split())


@pytest.mark.parametrize("key", sorted(MAPPINGS))
def test_assignments_are_refused_without_names(cli, key):
    assert FLAGS[key].name in cli.refuses("inspect riverswim", FLAGS[key].name, "8")
    with pytest.raises(xd.InputError, match=key):
        xd.load("riverswim", **{key: 8})


@pytest.mark.parametrize(("key", "value"), [("return_floor", "2"), ("flow_objective", "best")])
def test_a_strategy_option_has_one_check(cli, key, value):
    flag = flags_of(StrategyChoices)[key]
    with pytest.raises(xd.InputError) as refusal:
        xd.get_strategy(**{key: value})
    cause = str(refusal.value).removeprefix(flag.noun)
    assert cause in " ".join(cli.refuses("plan riverswim --budget 9", flag.name, value).split())


def test_the_sampling_options_are_keywords():
    for function in (xd.run, xd.collect, xd.plan_budget, xd.fit_policy):
        assert set(vars(SamplingOptions())) <= set(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("command", "function", "key", "value"),
    [
        ("run --budget 9", partial(xd.run, budget=9), "rounds", "1e5"),
        ("budget --epsilon 1", partial(xd.plan_budget, epsilon=1), "effort", "0.001"),
        ("value", xd.value_of_information, "population", "1e16"),
        ("compare", xd.compare, "reference", "4"),
        ("compare", xd.compare, "per_pair", "-1"),
        ("compare", xd.compare, "savings_by", "me"),
    ],
)
def test_an_option_of_a_job_has_one_check(cli, command, function, key, value):
    with pytest.raises(xd.InputError) as refusal:
        function(xd.load("riverswim"), **{key: value})
    cause, flag = str(refusal.value).partition(" must ")[2], "--" + key.replace("_", "-")
    assert f"{flag} must {cause}" in " ".join(cli.refuses(command, "riverswim", f"{flag}={value}").split())


def test_commands_have_the_defaults_of_their_functions():
    functions = {
        "run": xd.run,
        "certify": xd.certify,
        "budget": xd.plan_budget,
        "value": xd.value_of_information,
    }
    for command in (command for command in COMMANDS if command.__name__ in functions):
        typed = {key: each.default for key, each in inspect.signature(command).parameters.items()}
        typed["delta"] = CommonOptions().risk
        for key, keyword in inspect.signature(functions[command.__name__]).parameters.items():
            assert key == "source" or typed.get(key, keyword.default) == keyword.default, key


def test_a_run_goes_round_a_trap_at_discount_1(cli):
    found = cli.json("run", ROOT / "tests/cases/trap.csv", "--discount 1 --start s --budget 1000 --seed 0")
    assert (found["policy"]["s"], found["true_regret"]) == ("b", 0)


def test_a_baseline_is_compared_where_outcomes_differ_by_period(cli):
    rows = [
        f"{t},s,{action},s,0.5,{cost + t + noise}"
        for t in range(3)
        for action, cost in (("a", 1), ("b", 3))
        for noise in (0, 1)
    ]
    Path("model.csv").write_text("\n".join(["period,state,action,next_state,probability,cost", *rows]))
    Path("today.csv").write_text("state,action\ns,b\n")
    found = cli.json("run model.csv --start s --periods 3 --baseline today.csv --budget 600 --seed 0")
    assert found["policy"] == [{"s": "a"}] * 3 and found["evidence"] == "guaranteed"


def test_features_on_listed_pairs_of_a_file_function_work_on_two_jobs(cli):
    Path("walk.py").write_text(
        "def step(state, action, rng):\n    return action, rng.random() + state, False\n"
    )
    Path("actions.csv").write_text("state,action\n0,0\n0,1\n1,0\n1,1\n")
    command = "run walk.py:step --actions actions.csv --discount 0.9 --features polynomial:1 --horizon 3"
    one, two = (
        cli.json(command, f"--budget 300 --seed 0 --jobs {jobs} --samples {jobs}.csv") for jobs in (1, 2)
    )
    assert one["policy"] == two["policy"] and Path("1.csv").read_text() == Path("2.csv").read_text()


def test_continuous_states_take_the_option_for_fixed_seeds():
    def step(state, action, rng):
        return state, np.random.default_rng(7).random() + rng.random(), False

    options = {"states": [0.0, 1.0], "actions": [0], "discount": 0.5, "allow_fixed_seeds": True}
    fit = xd.fit_values(xd.feature_task(step, "polynomial:0", **options), 2000, horizon=1, rng=0)
    assert fit.values == pytest.approx(np.random.default_rng(7).random() + 0.5, abs=0.05)
    with pytest.raises(xd.InputError, match="--column does not apply"):
        xd.feature_task(step, "polynomial:0", columns={"state": "x"}, **options)


def test_an_option_given_as_an_iterator_can_be_read_twice(tmp_path):
    (known := tmp_path / "known.csv").touch()
    options = xd.SourceOptions(known=tmp_path.glob("*.csv"))
    assert options.files() == options.files() == [known]

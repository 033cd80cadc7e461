"""Public models and environments against values that two independent solvers agree on."""

import numpy as np
import pandas as pd
import pytest
from helpers import shared_file

from expdesign import InputError, inspect
from expdesign.sources import load


@pytest.mark.parametrize(
    ("file", "options", "value"),
    [
        ("riverswim6.csv", {"discount": 0.95, "start": 0}, 6137.931464),
        ("machine_replacement.csv", {"discount": 0.9, "start": "0"}, -5.338297),
        ("inventory.csv", {"discount": 0.9, "start": 0}, 219.401983),
        ("riverswim20_outcomes.csv", {"discount": 0.98, "start": 0, "model": 0}, 1249.497993),
        ("ruin.csv", {"discount": 0.95, "start": 2}, 6.326848),
    ],
)
def test_model_files(file, options, value):
    assert inspect(shared_file(f"real/{file}"), **options).optimal_value == pytest.approx(value, abs=1e-6)


def test_a_file_of_many_models_asks_which():
    with pytest.raises(InputError, match=r"holds 100 models.*--model"):
        load(shared_file("real/riverswim20_outcomes.csv"), discount=0.98)


def test_a_state_without_rows_ends_the_episode_and_a_file_gives_the_start():
    start = str(shared_file("real/recommender_initial.csv"))
    mdp = load(shared_file("real/recommender.csv"), discount=0.95, start=start)
    assert list(mdp.problem.terminals) == ["0"]
    assert mdp.solve().value == pytest.approx(12.344823, abs=2e-6)


def test_tic_tac_toe_counts():
    file = shared_file("real/tictactoe_counts.csv")
    facts = inspect(file).to_dict()
    assert (facts["samples"], facts["states"], facts["pairs"]) == (406_541, 1893, 4626)
    assert (facts["pairs_allowed"], facts["n_min"], len(facts["next_only"])) == (1893 * 9, 0, 870)
    assert load(file).problem.actions_assumed
    problem = load(file, actions="logged", terminal="unacted").problem
    assert (problem.n_states, problem.n_pairs, problem.actions_assumed) == (1893, 4626, False)


def test_the_panel_of_bus_engines():
    file = shared_file("real/rust_group4_panel.csv")
    assert inspect(file).to_dict()["samples"] == 4292
    with pytest.raises(InputError, match="--rewards"):
        load(file)
    costs = pd.DataFrame([(s, a, -10.0 if a else -0.002 * s) for s in range(90) for a in (0, 1)])
    counts = load(file, rewards=costs.set_axis(["state", "decision", "reward"], axis=1))
    steps = pd.read_csv(file).groupby("Bus_ID").head(-1)
    paid = np.where(steps["decision"] == 1, -10, -0.002 * steps["state"]).sum()
    assert counts.samples == 4292
    assert counts.outcomes.reward @ counts.outcomes.weight == pytest.approx(paid)


@pytest.mark.parametrize(
    ("name", "parameters", "states", "values"),
    [
        ("FrozenLake-v1", {}, 11, (0.180472, 0.542026, 0.823529)),
        ("FrozenLake8x8-v1", {}, 53, (0.048250, 0.414640, 1.0)),
        ("CliffWalkingSlippery-v1", {}, 37, (-18.756831, -46.352672, -64.709176)),
        ("Taxi-v4", {"is_rainy": "true"}, 400, (-1.910009, 2.247629, 3.954575)),
    ],
)
def test_gymnasium_tables(name, parameters, states, values):
    mdp = load(f"gym:{name}", env_options=parameters)
    assert mdp.problem.n_states == states
    for discount, value in zip((0.95, 0.99, 1), values, strict=True):
        assert mdp.replace(discount=discount).solve().value == pytest.approx(value, abs=1e-6)


def test_the_dry_taxi_ends_at_its_goal():
    assert load("gym:Taxi-v4", discount=0.99).solve().value == pytest.approx(6.33, abs=0.005)


def test_icu_sepsis():
    mdp = load("icu-sepsis")
    problem = mdp.problem
    assert (problem.n_states, problem.n_pairs, problem.discount, problem.return_range) == (
        713,
        2238,
        1,
        (0, 1),
    )
    assert mdp.solve().value == pytest.approx(0.875142, abs=1e-6)
    assert mdp.value(mdp.behavior) == pytest.approx(0.782, abs=5e-4)
    assert mdp.regret(mdp.replace(discount=0.95).solve().policy) == pytest.approx(0.036, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("riverswim", "real/riverswim6.csv"),
        ("sixarms", "models/sixarms.csv"),
        ("inventory", "models/stock21.csv"),
    ],
)
def test_built_in_problems_equal_their_files(name, file):
    ours, theirs = load(name), load(shared_file(file))
    assert ours.problem.fingerprint == theirs.problem.fingerprint
    for mine, other in zip(ours.outcomes, theirs.outcomes, strict=True):
        np.testing.assert_allclose(mine, other, atol=1e-9)

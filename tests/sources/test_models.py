"""Model files, arrays and built-in problems, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from helpers import random_mdp
from scipy import sparse

from expdesign import InputError, Policy, inspect
from expdesign.sources import PROBLEMS, from_arrays, load
from expdesign.support.files import write_table

HEADER = "state,action,next_state,probability,reward"


@pytest.mark.parametrize(
    ("rewards", "discount", "values"), [((1, 3), 0.99, (195.1923, 204.8077)), ((2, 2), 0.9, (20, 20))]
)
def test_two_states_that_seldom_swap(write, rewards, discount, values):
    rows = [f"{s},go,{t},{0.9 if s == t else 0.1},{rewards[s]}" for s in (0, 1) for t in (0, 1)]
    mdp = load(write("m.csv", HEADER, *rows), discount=discount)
    assert mdp.solve().values == pytest.approx(values, abs=1e-4)


def test_a_ring_of_100_000_states_stays_sparse(write):
    rows = (f"{s},go,{(s + 1) % 100_000},1,1" for s in range(100_000))
    mdp = load(write("ring.csv", HEADER, *rows), discount=0.9)
    assert len(mdp.outcomes.weight) == 100_000
    np.testing.assert_allclose(mdp.solve().values, 10)


def test_rounded_probabilities_are_mended_and_wrong_ones_named(write):
    rows = [f"{s},go,{t},0.333333,{s}" for s in range(3) for t in range(3)]
    assert load(write("m.csv", HEADER, *rows), discount=0.9).solve().values == pytest.approx([9, 10, 11])
    with pytest.raises(InputError, match=r"line 3: .*action 'y' in state 'A' sum to 1\.2"):
        load(write("bad.csv", HEADER, "A,x,A,1,0", "A,y,A,.6,0", "A,y,A,.6,1"))


def test_rewards_depend_on_the_outcome(write):
    mdp = load(write("m.csv", HEADER, "s,go,end,.5,0", "s,go,end,.5,4"), discount=0.9)
    assert np.ravel(mdp.outcomes.moments(np.zeros(1), 0.9)).tolist() == [2, 4]
    assert "'end'" in mdp.problem.assumptions[0]


def test_discount_1(write):
    game = write("m.csv", HEADER, "s,go,win,.3,1", "s,go,lose,.2,0", "s,go,s,.5,0")
    assert inspect(game, discount=1).to_dict()["optimal_value"] == pytest.approx(0.6)
    with pytest.raises(InputError, match="'loop'"):
        load(write("loop.csv", HEADER, "loop,go,loop,1,1"), discount=1).solve()


def test_a_file_gives_no_discount(write):
    file = write("m.csv", HEADER, "s,go,s,1,1")
    assert inspect(file).optimal_value is None
    with pytest.raises(InputError, match="--discount"):
        load(file).solve()


def test_labels_stay_as_typed(write):
    rows = ["007,0,7,1,1", "7,5,NA,1,2", "NA,20,007,1,3"]
    problem = load(write("m.csv", HEADER, *rows)).problem
    assert (problem.states, problem.actions, problem.n_pairs) == (["007", "7", "NA"], ["0", "5", "20"], 3)


def test_next_states_saved_as_floats_are_the_same_states(write):
    mdp = load(write("m.csv", HEADER, "0,a,1.0,1,1", "1,a,,1,5"), discount=0.5)
    assert mdp.solve().values == pytest.approx([3.5, 5])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_a_written_model_reads_back(tmp_path, suffix):
    mdp = random_mdp(0, ending=0.1, discount=0.9)
    again = load(write_table(mdp.to_frame(), tmp_path / f"m.{suffix}"), discount=0.9)
    np.testing.assert_allclose(again.solve().values, mdp.solve().values, rtol=1e-12)


def test_options_narrow_a_model(write):
    actions = write("a.csv", "state,action,cost,max", "0,0,3,", "1,0,1,7", "1,1,2,")
    mdp = load("riverswim", actions=actions, terminal="5")
    problem = mdp.problem
    assert (problem.n_states, problem.n_pairs, problem.return_range) == (5, 9, None)
    assert (problem.costs[:4].tolist(), problem.caps[:2].tolist()) == ([3, 1, 2, 1], [np.inf, 7])
    assert mdp.solve().value == pytest.approx(5 / 0.05)
    assert load("riverswim", actions=write("c.csv", "action,cost", "0,1", "1,9")).problem.costs.sum() == 60
    with pytest.raises(InputError, match="no state '9'"):
        load("riverswim", terminal="9")


def test_a_range_of_returns_that_the_model_breaks_is_refused(write):
    with pytest.raises(InputError, match="worth 10"):
        load(write("m.csv", HEADER, "s,go,s,1,1"), discount=0.9, return_range=(0, 5))


def test_start_files(write):
    assert load("riverswim", start=write("s.csv", "state,count", "1,1", "2,3")).problem.start[2] == 0.75
    assert load("riverswim", start=write("s.csv", "state", "1", "2")).problem.start[2] == 0.5
    with pytest.raises(InputError, match=r"sum to 0\.5"):
        load("riverswim", start=write("s.csv", "state,probability", "1,.5"))
    with pytest.raises(InputError, match="no column 'probability'"):
        load("riverswim", start=write("s.csv", "state,mass", "1,.2", "2,.8"))


def test_arrays_in_every_order_agree_with_quantecon(tmp_path):
    from quantecon.markov import DiscreteDP

    rng = np.random.default_rng(0)
    chances, rewards = rng.dirichlet(np.ones(3), size=(3, 3)), rng.normal(size=(3, 3))
    rewards[1, 2] = -np.inf
    values = DiscreteDP(rewards, chances, 0.9).solve("policy_iteration").v
    by_action = chances.swapaxes(0, 1)
    np.savez(tmp_path / "m.npz", P=by_action, R=rewards, axes="ASS")
    for mdp in (
        from_arrays(chances, rewards, axes="SAS"),
        from_arrays(by_action, np.repeat(rewards.T[..., None], 3, axis=2), axes="ASS"),
        from_arrays([sparse.csr_array(matrix) for matrix in by_action], rewards),
        load(tmp_path / "m.npz"),
    ):
        assert mdp.problem.n_pairs == 8
        np.testing.assert_allclose(mdp.replace(discount=0.9).solve().values, values)
    with pytest.raises(InputError, match=r"two ways.*--axes"):
        from_arrays(chances, rewards)


def test_a_state_of_an_array_without_actions_ends_the_episode():
    mdp = from_arrays([[[0.5, 0.5]], [[0, 0]]], [1, 0], discount=1, start=[1, 0], state_labels=["on", "off"])
    assert (mdp.solve().value, mdp.problem.terminals) == (pytest.approx(2), ["off"])


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "m.npz", P=np.array([{}]), R=np.zeros(1))
    pd.DataFrame({"state": [0]}).to_pickle(tmp_path / "log.pkl")
    with pytest.raises(InputError, match="pickles are never loaded"):
        load(tmp_path / "m.npz")
    with pytest.raises(InputError, match="are not read"):
        load(tmp_path / "log.pkl")


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name != "icu-sepsis"])
@pytest.mark.parametrize("discount", [None, 0.5])
def test_built_in_ranges_cover_the_best_and_the_worst_policy(name, discount):
    mdp = load(name, discount=discount, env_options={"size": "5"})
    frame = mdp.to_frame()
    worst = load(frame.assign(reward=-frame["reward"]), discount=mdp.problem.discount)
    low, high = mdp.problem.return_range
    assert low - 1e-9 <= -worst.solve().values.max() < mdp.solve().values.max() <= high + 1e-9
    assert load(name, return_range="none").problem.return_range is None


def test_the_lock_needs_its_whole_combination():
    mdp = load("lock", env_options={"size": 10, "actions": 3})
    assert mdp.solve().value == pytest.approx(0.95**9)
    for action in range(3):
        assert mdp.value(Policy.from_dict(mdp.problem, dict.fromkeys(range(10), action))) == pytest.approx(0)


def test_a_grid_without_slipping_is_crossed_by_the_shortest_way():
    assert load("gridworld", env_options={"size": 5, "slip": 0}).solve().value == pytest.approx(0.99**7)


def test_garnet_successors_are_distinct_and_spread_evenly():
    outcomes = load("garnet", env_options={"size": 6, "actions": 2000, "branching": 3}).outcomes
    assert (np.diff(outcomes.offsets) == 3).all()
    np.testing.assert_allclose(np.bincount(outcomes.next_state), 6000, rtol=0.04)


def test_the_queue_has_the_geometric_law_of_a_birth_and_death_chain():
    mdp = load("queue", discount=1 - 1e-6, env_options={"size": 8})
    visits = mdp.occupancy(Policy.from_dict(mdp.problem, dict.fromkeys(range(8), 1)))[1::4]
    np.testing.assert_allclose(visits[1:] / visits[:-1], 0.2 / 0.4, rtol=1e-3)


@pytest.mark.parametrize(
    ("source", "parameters", "message"),
    [
        ("riverswim", {"states": 3}, "no parameter 'states'.*size"),
        ("riverswim", {"size": 2.7}, "whole number"),
        ("queue", {"size": "1e12"}, "more than the limit"),
        ("gridworld", {"size": 10**5}, "more than the limit"),
        ("riverswin", {}, "Did you mean riverswim"),
        ("Taxi-v4", {}, "Did you mean gym:Taxi-v4"),
        ("log.csv", {"size": 3}, "applies only to"),
    ],
)
def test_bad_sources(source, parameters, message):
    with pytest.raises(InputError, match=message):
        load(source, env_options=parameters)


@pytest.mark.parametrize(
    ("option", "value", "own"),
    [("model", 0, "models"), ("axes", "SAS", "arrays"), ("rewards", {"reward": [1.0]}, "log")],
)
def test_an_option_for_another_kind_of_source_is_refused(write, tmp_path, option, value, own):
    np.savez(tmp_path / "m.npz", P=np.ones((1, 1, 1)), R=np.ones((1, 1)), axes="SAS")
    sources = {
        "models": write("m.csv", HEADER + ",model", "0,0,0,1,1,0"),
        "arrays": tmp_path / "m.npz",
        "log": write("log.csv", "state,action,next_state,reward", "0,0,0,1"),
        "built-in": "riverswim",
        "loaded": random_mdp(0),
    }
    assert load(sources.pop(own), **{option: value}).problem.n_pairs == 1
    for source in sources.values():
        with pytest.raises(InputError, match=f"--{option} applies only to"):
            load(source, **{option: value})


def test_rewards_serve_the_data_beside_a_model(write):
    model, log = write("m.csv", HEADER, "0,0,0,1,1"), write("log.csv", "state,action,next_state", "0,0,0")
    found = inspect(model, data=log, rewards={"reward": [1.0]}, discount=0.5)
    assert found.counts.outcomes.reward.tolist() == [1.0]

"""Policies, models and plans in numpy's terms."""

import numpy as np
import pandas as pd
import pytest
from helpers import mdp_of
from quantecon.markov import DiscreteDP

import expdesign as xd
from expdesign import InputError, Policy

ROWS = [
    ("a", "stay", "a", 1, 1),
    ("a", "go", "b", 1, 0),
    ("b", "stay", "b", 0.9, 3),
    ("b", "stay", None, 0.1, 0),
]


def test_every_form_of_a_policy_is_the_same_policy():
    mdp = mdp_of(ROWS, discount=0.9)
    best = mdp.solve().policy
    table = pd.DataFrame({"go": [1, 0], "stay": [0, 1]}, ["a", "b"])
    for form in (
        best.to_dict(),
        pd.Series(best.to_dict()),
        best.to_frame(),
        table,
        best.to_array(),
        [1, 0],
        ["go", "stay"],
    ):
        assert mdp.evaluate(form) == pytest.approx(np.array([0.9, 1]) * 2.7 / 0.19)
    assert (best["a"], Policy.random(mdp.problem)["a"]) == ("go", {"stay": 0.5, "go": 0.5})
    with pytest.raises(KeyError):
        best["c"]
    for wrong, message in [
        ([1, 1], "no action 'go' in state 'b'"),
        ([0], "shape"),
        ({"a": "go"}, "no action in state 'b'"),
        ("best", "not 'best'"),
        ([[0.5, 0.5]] * 2, "sum to 0.5"),
    ]:
        with pytest.raises(InputError, match=message):
            mdp.value(wrong)


def test_a_policy_by_period():
    mdp = mdp_of(ROWS, periods=3)
    best = mdp.solve().policy
    assert (best[0, "a"], best[2, "a"]) == ("go", "stay")
    for form in (best.to_dict(), best.to_frame(), best.to_array(), best.to_array().argmax(axis=-1)):
        assert mdp.regret(form) == 0


@pytest.mark.parametrize("source", ["gym:FrozenLake-v1", "inventory", mdp_of(ROWS)])
def test_arrays_go_to_quantecon_and_its_policy_comes_back(source):
    mdp = xd.load(source, discount=0.9)
    chances, rewards = mdp.to_arrays()
    peer = DiscreteDP(rewards, chances, 0.9).solve()
    places = [0, 1] if isinstance(source, xd.MDP) else list(mdp.problem.states)
    assert peer.v[places] == pytest.approx(mdp.solve().values)
    assert mdp.regret(peer.sigma[:2] if isinstance(source, xd.MDP) else peer.sigma) == 0
    assert xd.from_arrays(chances, rewards, discount=0.9, axes="SAS").solve().values == pytest.approx(peer.v)


@pytest.mark.parametrize("form", [np.ones(6, int), dict.fromkeys(range(6), 1)])
def test_a_dict_or_an_array_serves_wherever_a_policy_does(form):
    mdp = xd.load("riverswim")
    policy = Policy.from_dict(mdp.problem, dict.fromkeys(range(6), 1))

    def results(given):
        counts = xd.run(mdp, budget=300, behavior=given, rng=0).counts
        study = xd.compare(
            mdp, strategies=["behavior"], behavior=given, budgets=[50], replicates=2, jobs=1, rng=0
        )
        certificate = xd.certify(counts, policy=given, baseline=given)
        plan = xd.allocate(counts, 100, policies=[given])
        assert plan.to_array().ravel().tolist() == plan.samples.tolist()
        return counts.fingerprint, plan.batch, study.runs["regret"].tolist(), certificate.value_interval

    assert results(form) == results(policy)


def test_numpy_takes_policies_and_plans_and_gives_them_back():
    river = xd.load("riverswim")
    policy, plan = river.solve().policy, xd.allocate(river, 100, strategy="uniform", rng=0)
    assert np.array_equal(policy, policy.to_array())
    assert policy[np.array([[5, 0], [0, 2]])].tolist() == [[policy[5], policy[0]], [policy[0], policy[2]]]
    assert xd.collect(river, np.asarray(plan), rng=0).n.tolist() == plan.samples.tolist()
    with pytest.raises(InputError, match=r"entry \[0, 0\] is 0.5, but must be a whole number"):
        xd.collect(river, np.full((6, 2), 0.5))
    with pytest.raises(InputError, match=r"entry \[1, 1\] is 1, but must be 0"):
        xd.collect(mdp_of(ROWS), np.ones((2, 2)))


def test_a_state_may_be_an_array_without_axes():
    assert mdp_of(ROWS, discount=0.5).solve().policy[np.array("b")] == "stay"


def test_a_plan_comes_back_from_its_array_although_a_state_has_no_known_actions():
    log = pd.DataFrame({"state": ["a", "a"], "action": ["x", "y"], "next_state": ["b", "a"], "reward": 1})
    problem = xd.read_log(log, discount=0.5).problem
    plan = xd.Allocation.from_array(problem, [[3, 4], [0, 0]]).checked(problem)
    assert plan.samples.tolist() == [3, 4, 0]


def test_a_plan_for_parameters_is_no_array():
    rows = {"state": "a", "action": "x", "next_state": ["a", "end"], "probability": ["p", "C"], "reward": 1}
    priors = pd.DataFrame({"parameter": ["p"], "value": "beta(2, 2)", "cost": 1})
    problem = xd.load(pd.DataFrame(rows), parameters=priors, terminal=["end"], discount=0.5).problem
    with pytest.raises(InputError, match="are of parameters"):
        xd.allocate(problem, 10, strategy="uniform").to_array()


def test_a_policy_by_period_may_have_the_states_first():
    river = xd.load("riverswim", periods=4)
    best = river.solve().policy
    actions = best.to_array().argmax(axis=-1)
    assert np.array_equal(Policy.of(river.problem, actions.T).probabilities, best.probabilities)

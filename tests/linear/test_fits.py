"""Least squares on rollouts, against exact values."""

import contextlib
import math

import numpy as np
import pytest
from helpers import random_mdp

from expdesign import FeatureTrials, InputError, Policy, feature_task, fit_policy, fit_values, from_function
from expdesign.collection import FunctionSimulator
from expdesign.linear import LinearBound
from expdesign.support.streams import Stream

STRATEGIES = ["g-optimal", "uniform", "behavior"]


def action_values(mdp, policy):
    return mdp.rewards + mdp.problem.gamma * mdp.transitions.expect(mdp.evaluate(policy))


def drift(state, action, rng):
    """Under the action 0, q(s, a) = s/(1 − γ/2) + a·γ/(1 − γ/2): linear, for each action."""
    return state / 2 + action + rng.normal(0, 0.1), state, False


def drifting(step=drift, features="polynomial:1", **options):
    return feature_task(step, features, box=(-3, 3), actions=[0, 1], discount=0.5, **options)


def test_one_hot_features_give_the_true_values_of_a_stochastic_policy():
    mdp = random_mdp(0, ending=0.1, discount=0.8)
    policy = Policy.from_weights(mdp.problem, np.random.default_rng(0).random(18))
    fit = fit_values(feature_task(mdp, np.eye(18)), 2e6, policy=policy, rng=0)
    assert fit.values == pytest.approx(action_values(mdp, policy), abs=0.03)
    assert fit.leverage == pytest.approx(18, rel=0.01)


def test_policy_iteration_finds_the_optimal_policy_of_a_table():
    mdp = random_mdp(1, discount=0.8)
    fit = fit_policy(feature_task(mdp, np.eye(18)), 4e7, iterations=4, rng=0)
    assert mdp.regret(fit.policy) == 0


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_step_function_gets_its_closed_form_values(strategy):
    task = drifting(features=lambda state, action: [1, state, action])
    fit = fit_values(task, 10_000, policy=lambda state: 0, strategy=strategy, rng=0)
    assert fit.weights == pytest.approx([0, 4 / 3, 2 / 3], abs=0.03)


def test_policy_iteration_learns_to_steer_a_continuous_state():
    def step(state, action, rng):
        state += action + rng.normal(0, 0.05, 2)  # In place, which must not move the candidates.
        return state, -float(state @ state), False

    task = feature_task(step, "polynomial:2", box=[(-2, 2)] * 2, actions=[-0.2, 0.2], discount=0.6)
    policy = fit_policy(task, 8000, iterations=2, rng=0).policy
    assert [policy([1.0, 0.5]), policy([-1.0, -0.5])] == [-0.2, 0.2]
    assert task.candidates.states[0].tolist() == [-2, -2]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_call_is_charged_and_early_endings_buy_more_rollouts(strategy):
    calls = []

    def step(state, action, rng):
        calls.append(state)
        return state, 1.0, rng.random() < 0.5

    fit = fit_policy(drifting(step), 3000, iterations=3, horizon=20, strategy=strategy, rng=0)
    assert 3000 - 20 < len(calls) == fit.calls == fit.cost <= 3000
    assert strategy != "g-optimal" or np.ptp(fit.evaluations[-1].to_frame()["rollouts"]) <= 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_labelled_simulator_pays_the_cost_of_each_pair_it_passes(strategy):
    problem, spent = (
        random_mdp(0, discount=0.5).problem.replace(costs=np.arange(1, 19) / 4, reward_range=None),
        [],
    )

    def step(state, action, rng):
        spent.append(problem.costs[problem.pair(state, action)])
        return int(rng.integers(6)), float(action), False

    task = feature_task(FunctionSimulator(problem, step), "polynomial:0")
    fit = fit_values(task, 5000, policy=lambda state: 2, strategy=strategy, rng=0)
    assert 5000 - 10 * 4.5 < sum(spent) == fit.cost <= 5000
    assert fit.weights == pytest.approx([2, 3, 4], abs=0.01)


def test_a_table_is_charged_by_its_costs():
    mdp = random_mdp(0, discount=0.9).replace(costs=np.tile([1, 2, 5], 6))
    fit = fit_values(feature_task(mdp, "polynomial:1"), 10_000, policy=lambda state: 1, horizon=10, rng=0)
    starts = fit.to_frame()
    assert fit.cost == starts["rollouts"] @ (np.array([1, 2, 5])[starts["action"].tolist()] + 9 * 2)
    assert 10_000 - 50 < fit.cost <= 10_000


def test_the_seed_and_not_the_number_of_jobs_decides_the_result():
    def step(state, action, rng):
        return state / 2, rng.normal(), rng.random() < 0.1

    task = drifting(step)
    first, again, other = (
        fit_policy(task, 12_000, iterations=2, jobs=jobs, rng=seed).evaluations
        for jobs, seed in [(1, 0), (2, 0), (1, 1)]
    )
    assert (first[1].weights == again[1].weights).all()
    assert (first[0].weights != other[0].weights).all()
    assert (first[0].weights != first[1].weights).all()


def test_the_bound_is_the_lectures_formula():
    mdp = random_mdp(0, discount=0.5, reward_range=(-1, 1))
    fit = fit_policy(feature_task(mdp, np.eye(18)), 2 * 18 * 10 * 100, iterations=2, horizon=10, rng=0)
    # Half of δ is kept for rollouts that early endings might have bought.
    error = math.sqrt(18) * 2 * (0.5**10 + 2 * math.sqrt(math.log(2 * 18 / (0.05 / 2 / 2)) / (2 * 100)))
    assert fit.evaluations[0].error_bound(0.025).at(0.1) == pytest.approx(error + 0.1 * (1 + math.sqrt(18)))
    assert fit.regret_bound().at(0) == pytest.approx(0.5**2 * 2 * 2 + 2 * 2**2 * error)


def test_the_printed_bound_is_rounded_up():
    assert str(LinearBound(1.23401, 5.00001, 0.05, "")) == "1.235 + 5.001·ε"
    assert str(LinearBound(math.inf, math.inf, 0.05, "")) == "inf + inf·ε"


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_holds_under_misfit_and_early_endings(seed):
    mdp = random_mdp(seed, ending=0.2, discount=0.6)
    true = action_values(mdp, Policy.random(mdp.problem))
    features = (true + np.random.default_rng(seed).uniform(-0.2, 0.2, 18))[:, None]
    fit = fit_values(feature_task(mdp, features), 1e6, strategy=STRATEGIES[seed % 3], rng=seed)
    error = np.abs(fit.values - true).max()
    assert error <= fit.error_bound().at(0.2)
    assert seed % 3 or fit.error_bound().at(0) < error  # A design's bound is tight enough to need the misfit.


def test_starts_that_miss_a_direction_get_no_bound():
    task = drifting(reward_range=(-9, 9), start=0)
    fit = fit_values(task, 1000, strategy="behavior", behavior=lambda state: 0, rng=0)
    assert fit.leverage == fit.error_bound().at(0) == math.inf


def test_a_cell_is_measured_by_all_its_states():
    task = drifting(lambda state, action, rng: (state, state, True), "aggregation:2")
    assert fit_values(task, 8000, horizon=1, rng=0).weights == pytest.approx([-1.5, 1.5, -1.5, 1.5], abs=0.1)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_fit_approaches_the_limit_that_a_comparison_measures_from(strategy):
    mdp = random_mdp(2, states=12, discount=0.7, start=0, episode_length=3)
    trials = FeatureTrials(feature_task(mdp, "polynomial:1"), evaluate=True, horizon=3)
    run = trials.replicate(strategy, 3_000_000, Stream(0))
    assert run["deviation"] < 0.05 * run["bias"]
    assert run["error"] == pytest.approx(run["bias"], abs=run["deviation"] + 1e-12)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ((0.0, math.nan, False), "the reward must be a finite number"),
        ((math.nan, 0.0, False), "holds a NaN"),
        ((0.0, 0.0), "must return"),
        ((0.0, 0.0, "no"), "True or False"),
    ],
)
def test_a_bad_return_names_the_call(returned, message):
    with pytest.raises(InputError, match=f"at state -3.0, action 0 returned .*{message}"):
        fit_values(drifting(lambda state, action, rng: returned, reward_range=(-1, 1)), 1000, rng=0)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("reward", [1.0, 7.0])
def test_a_reward_outside_the_range_costs_the_error_bound_and_not_the_run(listed, reward):
    def step(state, action, rng):
        return 0, reward, False

    task = drifting(step, reward_range=(-1, 1))
    if listed:
        simulator = from_function(step, actions=[(0, 0), (0, 1)], discount=0.5, reward_range=(-1, 1))
        task = feature_task(simulator, "polynomial:1")
    fit = fit_values(task, 1000, rng=0)
    with contextlib.nullcontext() if reward == 1 else pytest.raises(InputError, match="holds every reward"):
        assert fit.error_bound().constant > 0


def test_too_small_a_budget_is_told_the_least():
    with pytest.raises(InputError, match="need at least 200"):
        fit_policy(drifting(), 199)
    assert fit_policy(drifting(), 200).calls == 200


def test_the_bound_holds_where_a_log_leaves_the_span_of_the_candidates():
    def step(state, action, rng):
        return rng.random(), 4 * state * (1 - state), False

    options = {"states": [0.0, 1.0], "actions": [0], "start": 0.5, "discount": 0, "reward_range": (0, 1)}
    task = feature_task(step, lambda state, action: [1, state, state**2], **options)
    fit = fit_values(task, 4000, strategy="behavior", rng=0)
    assert fit.values == pytest.approx([0, 0], abs=1e-9)
    assert fit.error_bound().at(0) < math.inf


@pytest.mark.parametrize("listed", [True, False])
def test_costs_are_minimised(listed):
    where = {"actions": [(0, 0), (0, 1)]} if listed else {"states": [0], "actions": [0, 1]}
    task = feature_task(
        lambda state, action, rng: (0, 3.0 - action, False),
        "polynomial:0",
        discount=0.5,
        minimize=True,
        **where,
    )
    fit = fit_policy(task, 400, iterations=2, horizon=20, rng=0)
    assert task.policy_frame(fit.policy)["action"].tolist() == [1]
    assert fit.evaluations[-1].values == pytest.approx([5, 4], abs=1e-4)

"""Where no proof covers the data, there are estimates and no guarantee."""

import dataclasses
import json

import numpy as np
import pytest
from helpers import random_mdp

import expdesign as xd
from expdesign.bounds import regret_bound
from expdesign.model.scenarios import Coupled

MDP = random_mdp(3, ending=0.05, discount=0.8, start=0)
PLENTY = xd.run(MDP, 10**7 * MDP.problem.n_pairs, strategy="uniform", rng=0).counts
STRATIFIED = Coupled("stratified", "a", *np.zeros((3, 1), np.int64), np.zeros(1))
UNCOVERED = {
    "not Markov": dataclasses.replace(PLENTY, violations=("The log is not Markov.",)),
    "stratified": dataclasses.replace(PLENTY, coupled=(STRATIFIED,)),
    "--reward-range": PLENTY.replace(reward_range=None),
    "--return-range": PLENTY.replace(discount=1),
}


@pytest.mark.parametrize("reason", UNCOVERED)
def test_estimates_remain_and_every_bound_is_null(reason):
    counts = UNCOVERED[reason]
    found = xd.certify(counts, baseline=xd.Policy.random(counts.problem))
    facts = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    for key in ("regret_bound", "value_interval", "improvement_bound", "improvement_interval"):
        assert facts[key] is None
    assert reason in facts["withheld"][0]
    assert facts["likely_improvement"] > 0
    assert reason.lower() in found.summary().lower()
    assert "Guaranteed" not in found.summary()
    assert found.to_frame()[["regret_bound", "value_low", "improvement_low"]].isna().all(axis=None)
    with pytest.raises(xd.InputError, match=reason):
        regret_bound(counts)


@pytest.mark.parametrize("reason", ["not Markov", "stratified"])
def test_nothing_is_spent_on_a_guarantee_that_cannot_come(reason):
    assert xd.certify(PLENTY, epsilon=1).certified
    result = xd.run(MDP, 1000, epsilon=1, data=UNCOVERED[reason], rng=0)
    assert (result.spent, result.to_dict()["stopped"], result.certificate.certified) == (0, "withheld", False)
    forecast = xd.plan_budget(UNCOVERED[reason], epsilon=1, rng=0)
    assert reason in forecast.certifiable["uniform"].note


def test_an_epsilon_needs_a_range():
    with pytest.raises(xd.InputError, match="--reward-range"):
        xd.certify(UNCOVERED["--reward-range"], epsilon=1)
    with pytest.raises(xd.InputError, match="--reward-range"):
        xd.Experiment(MDP.problem.replace(reward_range=None), epsilon=1)


def test_samples_outside_a_declared_range_are_kept_until_it_is_declared_anew():
    problem = MDP.problem.replace(reward_range=(0, 1))
    wild = xd.Counts.measured(problem, [0, 1], [0, 0], [0.5, 7.0])
    total = (
        xd.Counts.from_rows(problem, [2], [0], [1.0]) + wild + xd.Counts.from_rows(problem, [2], [0], [0.0])
    )
    assert (total.samples, total.problem.reward_range) == (4, None)
    assert "declared --reward-range [0, 1]" in xd.certify(total, epsilon=1).withheld[0]
    assert xd.certify(total.replace(reward_range=(0, 10))).withheld == ()
    assert xd.Counts.measured(problem, [0], [0], [0.5]).problem is problem


def test_a_range_that_was_guessed_too_narrow_costs_the_guarantee_and_not_the_run(tmp_path):
    def wild(state, action, rng):
        return 0, 5.0 if rng.random() < 0.1 else action, False

    simulator = xd.from_function(wild, actions=[(0, 0), (0, 1)], discount=0.5, reward_range=(0, 1))
    for budget in (100, 200):  # The second run takes up the store.
        result = xd.run(
            simulator, budget, strategy="certificate", draws="common", store=tmp_path / "kept.db", rng=0
        )
        assert (result.samples, result.certificate.regret_bound) == (budget, None)
    stored = xd.read_store(tmp_path / "kept.db")
    assert stored.samples == 200
    assert "declared --reward-range [0, 1]" in xd.certify(stored).withheld[0]
    assert xd.certify(stored.replace(reward_range=(0, 5))).regret_bound is not None
    assert xd.run(simulator, 10**4, epsilon=0, rng=0).samples < 200


def test_rows_counted_on_a_guessed_model_get_no_guarantee_from_its_range():
    guess = xd.from_arrays([[[1.0], [1.0]]], [[1.0, 0.0]], axes="sas", discount=0.5)
    counts = xd.Counts.from_rows(guess.problem, [0, 1], [0, 0], [1.0, 0.0], 1000)
    assert xd.certify(counts).regret_bound is None
    assert xd.certify(counts.replace(reward_range=(0, 1), closed=True)).regret_bound == 0

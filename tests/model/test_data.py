from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import counts_of, random_mdp

import expdesign as xd
from expdesign.model import Counts, Outcomes, Policy, Problem, estimate
from expdesign.support.errors import InputError


def test_adding_counts_is_counting_all_the_rows():
    problem, rng = random_mdp(0).problem.replace(reward_range=(0, 2)), np.random.default_rng(0)
    rows = np.column_stack([rng.integers(size, size=500) for size in (17, 7, 3)])
    total = Counts.from_rows(problem, *rows[:200].T) + Counts.from_rows(problem, *rows[200:].T)
    found = total.outcomes
    listed = list(
        zip(zip(found.pairs(), found.next_state, found.reward, strict=True), found.weight, strict=True)
    )
    assert listed == sorted(Counter(map(tuple, rows)).items())
    assert total.fingerprint == Counts.from_rows(problem, *rows.T).fingerprint
    assert (total.samples, total.n_min, total.coverage) == (500, 0, 17 / 18)


def test_one_batch_cannot_count_twice():
    batch = Counts.from_rows(random_mdp(0).problem, [0], [0], [0.0], batches=frozenset({"b1"}))
    with pytest.raises(InputError, match="batch b1 is already"):
        batch + batch


def test_a_reward_outside_the_range_is_named():
    with pytest.raises(InputError, match=r"state 'A', action 'x': the reward 2 lies outside"):
        counts_of([("A", "x", None, 1, 2)], reward_range=(0, 1))


def test_an_untried_action_is_chosen_only_by_the_textbook_estimate():
    counts = counts_of([("A", "x", None, 50, -1)], [("A", "z")], discount=0.9, reward_range=(-1, 1))
    assert estimate(counts).policy.to_dict() == {"A": "x"}
    assert estimate(counts, unseen="uniform").policy.to_dict() == {"A": "z"}


def test_an_estimate_that_never_ends_still_gives_a_policy():
    fitted = estimate(counts_of([("A", "x", "A", 3, 1), ("A", "y", None, 3, 1)], discount=1))
    assert fitted.endless.tolist() == [0]
    assert fitted.policy.to_dict() == {"A": "x"}


def test_policies_by_label():
    problem = random_mdp(0, states=2, actions=2).problem
    table = {0: {0: 0.25, 1: 0.75}, 1: {1: 1.0}}
    assert Policy.from_dict(problem, table).to_dict() == table
    with pytest.raises(InputError, match="no action in state '1'"):
        Policy.from_dict(problem, {0: 1})
    with pytest.raises(InputError, match="no action 7 in state 0"):
        Policy.from_dict(problem, {0: 7, 1: 0})


def test_without_a_start_the_worst_state_is_one_that_was_acted_from():
    problem = Problem(states=["A", "B", "new"], actions=["x"], pair_state=[0, 1, 2], pair_action=[0, 0, -1])
    assert problem.overall(np.array([1.0, 2.0, 9.0])) == 2
    assert problem.at_start(np.array([1.0, 2.0, 9.0])) == 1.5


def test_a_range_of_returns_does_not_outlive_its_discount():
    mdp = random_mdp(0, discount=0.5, return_range=(-2, 2))
    assert mdp.replace(start=0).problem.return_range == (-2, 2)
    assert mdp.replace(discount=0.9).problem.return_range is None


def test_merging_keeps_differences_and_reweighting_drops_zeros():
    ours = Outcomes.gather(2, [0, 0, 1], [0, 1, 1], [0.0, 1.0, 2.0], [1.0, 2.0, 3.0])
    theirs = Outcomes.gather(2, [0, 1, 1], [1, 0, 1], [1.0, 5.0, 2.0], [2.0, 4.0, 1.0])
    assert ours.merged(theirs._replace(weight=-theirs.weight)).weight.tolist() == [1, 0, -4, 2]
    kept = ours.reweighted(np.array([0.0, 7.0, 0.0]))
    assert [part.tolist() for part in kept] == [[0, 1, 1], [1], [1.0], [7.0]]


@pytest.mark.parametrize("periods", [None, 3])
def test_arrays_of_the_wrong_size_are_refused_before_a_compiled_loop_reads_past_them(periods):
    mdp, short = random_mdp(0).replace(periods=periods, discount=0.9), np.zeros(2)
    for call in (mdp.action_values, mdp.moments, mdp.optimise, mdp.shortfall):
        with pytest.raises(InputError, match=r"must have the shape .*, not \(2,\)"):
            call(short)
    values = mdp.solve().values
    assert mdp.action_values(values.tolist()) == pytest.approx(mdp.moments(values)[0])


def test_mistaken_arguments_get_an_error_that_says_what_is_wanted():
    mdp = random_mdp(0, discount=0.9)
    problem, policy = mdp.problem, Policy.random(mdp.problem)
    for call, message in [
        (lambda: mdp.optimise(mdp.rewards, guess=np.zeros(2)), "the guess must have the shape"),
        (lambda: Policy.from_pairs(problem, np.zeros(6, int)), "one of its own pairs"),
        (lambda: Policy(problem, np.ones(2)), "must have the shape"),
        (lambda: policy.mixed(policy, 2), "the share must be at most 1"),
        (lambda: mdp.solve(tolerance="fine"), "the tolerance must be above 0"),
        (lambda: mdp.replace(start=["a", "b"]), "holds probabilities"),
        (lambda: estimate(mdp), "needs Counts, not MDP"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_series_gives_the_start_by_its_labels():
    start = random_mdp(0).replace(start=pd.Series({4: 0.75, 1: 0.25})).problem.start
    assert start.tolist() == [0, 0.25, 0, 0, 0.75, 0]


def test_what_is_about_pairs_is_refused_where_the_units_are_parameters():
    mdp = xd.from_events(lambda s, a, event: (s, event * a), [0, 1], actions={0: [0, 1]}, discount=0.5)
    for call in (
        lambda: mdp.replace(pools={0: "alike"}),
        lambda: xd.Knowledge.from_labels(mdp.problem, rewards={(0, 0): 0}),
        lambda: xd.Constraint.group_budget(mdp.problem, [0], at_most=5),
    ):
        with pytest.raises(InputError, match="are of parameters"):
            call()

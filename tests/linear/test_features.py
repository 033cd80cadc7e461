"""Ready-made features, and features from functions and files."""

import numpy as np
import pandas as pd
import pytest
from helpers import counts_of, random_mdp

from expdesign import InputError, Problem, feature_task, optimal_design, pair_candidates, read_features
from expdesign.linear.bases import Basis

LINE = np.linspace(0, 10, 11)[:, None]


def test_polynomials_span_the_monomials_of_their_total_degree():
    states = np.random.default_rng(0).uniform(-3, 5, (50, 2))
    features = Basis.named("polynomial:3", states)(states)
    monomials = np.column_stack(
        [states[:, 0] ** i * states[:, 1] ** j for i in range(4) for j in range(4 - i)]
    )
    assert features.shape == (50, 10)
    assert np.linalg.matrix_rank(features) == np.linalg.matrix_rank(np.hstack([features, monomials])) == 10


def test_hats_interpolate_and_hold_their_value_outside_the_box():
    states, heights = np.linspace(-2, 12, 57)[:, None], np.array([3.0, -1.0, 4.0])
    fitted = Basis.named("piecewise-linear:3", LINE)(states) @ heights
    assert fitted == pytest.approx(np.interp(states[:, 0], [0, 5, 10], heights))


def test_aggregation_puts_each_state_in_one_cell():
    assert Basis.named("aggregation:2", LINE)(LINE).tolist() == [[1, 0]] * 5 + [[0, 1]] * 6


def test_each_action_has_its_own_block():
    problem = Problem.from_pairs([("0", "a"), ("0", "b"), ("4", "b")])
    assert pair_candidates(problem, "polynomial:1").features.tolist() == [
        [1, -1, 0, 0],
        [0, 0, 1, -1],
        [0, 0, 1, 1],
    ]


def test_a_function_gets_the_numbers_that_labels_spell_and_a_log_is_in_hand():
    log = counts_of([("1", "0", "2", 7, 0.0)], unseen=[("2", "0")])
    candidates = pair_candidates(log, lambda state, action: [state + action, 1])
    assert candidates.features.tolist() == [[1, 1], [2, 1]]
    assert optimal_design(candidates, 9).samples.tolist() == [1, 8]


def test_a_file_is_read_as_people_save_it_and_matched_by_label(tmp_path):
    path = tmp_path / "features.csv"
    path.write_text("My features\nState;Action;Cost;x;y\nB;go;2;0;1,5\n\nA;go;1;0,5;0\n")
    alone = read_features(path)
    assert (alone.states, alone.features.tolist(), alone.costs.tolist()) == (
        ["B", "A"],
        [[0, 1.5], [0.5, 0]],
        [2, 1],
    )
    assert optimal_design(alone, 30).to_frame()["samples"].tolist() == [10, 10]
    matched = pair_candidates(Problem.from_pairs([("A", "go"), ("B", "go")]), path)
    assert (matched.features.tolist(), matched.costs.tolist()) == ([[0.5, 0], [0, 1.5]], [1, 2])
    with pytest.raises(InputError, match=r"state 'C', action 'go': .* has no row"):
        pair_candidates(Problem.from_pairs([("A", "go"), ("B", "go"), ("C", "go")]), path)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("cubic", "is not polynomial:DEGREE"),
        ("polynomial:2.5", "whole number"),
        ("piecewise-linear:1", "at least 2"),
        ("aggregation:1e9", "at most"),
        (np.ones((5, 2)), "5 rows"),
        (lambda state, action: [1] * (state + 1), "state 1, action 0 are 2 numbers"),
        (lambda state, action: [1 / state], "state 0, action 0 failed: ZeroDivisionError"),
        (lambda state, action: [np.nan if state == 2 else 1], "state 2, action 0 are not all finite"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(InputError, match=message):
        pair_candidates(random_mdp(0).problem, features)


def test_ready_made_features_need_numeric_states():
    with pytest.raises(InputError, match="states that are numbers"):
        pair_candidates(Problem.from_pairs([("low", "a"), ("high", "a")]), "polynomial:1")


def test_a_grid_in_many_dimensions_is_fine_enough_to_determine_a_cubic():
    task = feature_task(print, "polynomial:3", box=[(0, 1)] * 7, actions=[0], discount=0.5)
    assert task.candidates.rank == 120


def test_candidate_states_and_actions_come_from_files(tmp_path):
    (tmp_path / "states.csv").write_text("Position,Speed\n0,1\n\n2.5,-1\n")
    (tmp_path / "actions.csv").write_text("action\n-1\n1\n")
    files = {"states": tmp_path / "states.csv", "actions": str(tmp_path / "actions.csv")}
    task = feature_task(print, lambda state, action: [*state, action], discount=0.5, **files)
    assert task.candidates.features.tolist() == [[0, 1, -1], [0, 1, 1], [2.5, -1, -1], [2.5, -1, 1]]


def test_periods_and_pools_are_refused():
    problem = Problem.from_pairs([(0, "a"), (1, "a")], discount=0.9)
    for changes, message in [({"periods": 3}, "leave out --periods"), ({"pools": ["p", "p"]}, "pooled")]:
        with pytest.raises(InputError, match=message):
            pair_candidates(problem.replace(**changes), "polynomial:0")


def test_the_names_of_the_rows_in_a_file_of_states_are_no_coordinate(tmp_path):
    pd.DataFrame({"stock": [0.5, 1.5, 4.0]}).to_csv(file := tmp_path / "states.csv")
    task = feature_task(
        lambda s, a, rng: (s, s, True), "polynomial:1", states=file, actions=[0], discount=0.5
    )
    assert list(task.candidates.states) == [0.5, 1.5, 4.0]

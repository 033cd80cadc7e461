"""G-optimal designs against cvxpy, closed forms and the maximin program."""

from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

from expdesign import Candidates, InputError, optimal_design, read_features
from expdesign.design import Objective, solve_program
from expdesign.linear import solvers


def largest_leverage(features, counts):
    """max φᵀM⁻¹φ, straight from its definition."""
    return np.einsum(
        "ij,ji->i", features, np.linalg.solve((features.T * counts) @ features, features.T)
    ).max()


def amounts(design, budget):
    return design.shares * budget / (design.candidates.costs @ design.shares)


@pytest.mark.parametrize("seed", range(3))
def test_the_design_maximises_log_det_as_cvxpy_does(seed):
    features = np.random.default_rng(seed).normal(size=(60, 5))
    shares = cp.Variable(60, nonneg=True)
    best = cp.Problem(cp.Maximize(cp.log_det(features.T @ cp.diag(shares) @ features)), [cp.sum(shares) == 1])
    best.solve(solver=cp.CLARABEL)
    design = optimal_design(features, 1000, tolerance=1e-6)
    assert np.linalg.slogdet((features.T * design.shares) @ features)[1] == pytest.approx(
        best.value, abs=1e-5
    )
    assert design.shares == pytest.approx(shares.value, abs=2e-3)


def test_many_candidates_get_few_sites_within_a_thousandth_of_the_rank():
    features = np.random.default_rng(0).normal(size=(5000, 12))
    design = optimal_design(features, 10**6)
    assert 12 <= largest_leverage(features, design.shares) <= 12.012
    assert design.leverage == pytest.approx(largest_leverage(features, design.shares))
    assert design.leverages.max() == pytest.approx(largest_leverage(features, design.samples / 10**6))
    assert design.least_leverage == pytest.approx(12)
    assert design.samples.sum() == 10**6
    assert np.count_nonzero(design.samples) <= 12 * 13 / 2


def test_a_design_that_is_far_from_unique_keeps_to_the_support_of_the_theorem():
    features = np.random.default_rng(0).normal(size=(500, 4))
    design = optimal_design(features / np.linalg.norm(features, axis=1, keepdims=True), 1000)
    assert np.count_nonzero(design.shares) <= 10
    assert design.leverage <= 4.004


@pytest.mark.parametrize("degree", [1, 2, 3, 5, 8])
def test_polynomials_get_equal_shares_at_the_ends_and_the_extrema_of_legendre(degree):
    grid = np.linspace(-1, 1, 2001)
    design = optimal_design(np.vander(grid, degree + 1), 100 * (degree + 1))
    classical = [-1, *np.polynomial.Legendre.basis(degree).deriv().roots(), 1]
    assert grid[design.samples > 0] == pytest.approx(classical, abs=2e-3)
    assert (design.samples[design.samples > 0] == 100).all()


@pytest.mark.parametrize(("priced", "held"), [(False, False), (True, False), (False, True), (True, True)])
def test_one_hot_features_give_maximin(priced, held):
    rng = np.random.default_rng(1)
    costs = 10 ** rng.uniform(-2, 2, 30) if priced else np.ones(30)
    in_hand = rng.integers(200, size=30) if held else np.zeros(30)
    budget = 50.5 * costs.sum()
    maximin = solve_program(Objective.maximin(30), budget, costs=costs, in_hand=in_hand)
    design = optimal_design(np.eye(30), budget, costs=costs, in_hand=in_hand)
    assert design.shares == pytest.approx(maximin.shares, abs=1e-5)
    assert (design.samples + in_hand).min() == (maximin.samples + in_hand).min()


@pytest.mark.parametrize("seed", range(4))
def test_with_costs_and_data_the_largest_leverage_is_that_of_a_semidefinite_program(seed):
    rng = np.random.default_rng(seed)
    features, costs = rng.normal(size=(25, 3)), rng.uniform(1, 10, 25)
    in_hand = rng.poisson(0.1, 25) * 5 * (seed % 2)
    counts = cp.Variable(25, nonneg=True)
    information = features.T @ cp.diag(counts + in_hand) @ features / 30
    worst = cp.max(cp.hstack([cp.matrix_frac(row, information) for row in features]))
    best = cp.Problem(cp.Minimize(worst), [costs @ counts <= 100]).solve(solver=cp.CLARABEL) / 30
    design = optimal_design(features, 100, costs=costs, in_hand=in_hand)
    totals = amounts(design, 100) + in_hand
    assert largest_leverage(features, totals) == pytest.approx(best, rel=1e-3)
    assert design.least_leverage / totals.sum() <= best * (1 + 1e-6)


def test_units_and_repeated_columns_change_nothing():
    features = np.random.default_rng(0).normal(size=(200, 4))
    spoiled = np.column_stack(
        [features * [1e-150, 1, 1e150, 1e9], features[:, 0] - features[:, 1], np.zeros(200)]
    )
    design = optimal_design(spoiled, 1000)
    assert design.rank == 4
    assert design.shares == pytest.approx(optimal_design(features, 1000).shares, abs=1e-4)


def test_raw_powers_of_a_long_queue_keep_their_rank():
    design = optimal_design(np.vander(np.arange(10_001.0), 4), 400)
    assert np.flatnonzero(design.samples) == pytest.approx(
        5000 + 5000 * np.array([-1, -(0.2**0.5), 0.2**0.5, 1]), abs=10
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_plan_is_certified_whole_affordable_and_regular(seed):
    rng = np.random.default_rng(seed)
    size, width = int(rng.integers(8, 150)), int(rng.integers(1, 7))
    features = [
        rng.standard_cauchy((size, width)),
        np.vander(np.linspace(0, 1, size), width),
        np.eye(width)[rng.integers(width, size=size)],
    ][seed % 3]
    costs = 10 ** rng.uniform(-1, 1, size) if seed % 2 else np.ones(size)
    in_hand = rng.poisson(0.03, size) * 100 * (seed % 4 > 1)
    budget = costs.max() * width * 10 ** rng.choice([0, 0.2, 2, 9])
    design = optimal_design(features, budget, costs=costs, in_hand=in_hand)
    assert design.least_leverage * (1 - 1e-9) <= design.leverage <= design.least_leverage * 1.001
    assert budget - costs[design.shares > 0].min() < design.cost <= budget * (1 + 1e-15)
    assert np.linalg.matrix_rank(features[design.samples + in_hand > 0]) == design.rank


def test_a_candidate_without_features_gets_nothing_however_cheap():
    assert optimal_design([[0, 0], [1, 0], [0, 1]], 3.5, costs=[0.1, 1, 2]).samples.tolist() == [0, 1, 1]


def test_the_least_budget_is_that_of_the_cheapest_basis():
    features, costs = np.array([[1, 0], [2, 0], [0, 1], [5, 5]]), [1, 1.5, 4, 100]
    assert optimal_design(features, 5, costs=costs).samples.tolist() == [1, 0, 1, 0]
    with pytest.raises(InputError, match="the least is 5"):
        optimal_design(features, 4.9, costs=costs)
    assert optimal_design(features, 1, costs=costs, in_hand=[0, 0, 3, 0]).samples.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        ([[1, 0], [np.nan, 1]], {}, "candidate '1': every feature must be a finite number"),
        ([[1, 0], [1]], {}, "all of one length"),
        ([1, 2, 3], {}, "a row for each candidate"),
        (np.zeros((3, 2)), {}, "every feature is 0"),
        (np.eye(2), {"costs": [1, 0]}, "candidate '1': the cost"),
        (np.eye(2), {"in_hand": [1, 2, 3]}, "one for each of 2 candidates"),
        (np.ones((1, 3000)), {}, "more than the limit"),
    ],
)
def test_bad_input_is_named(features, options, message):
    with pytest.raises(InputError, match=message):
        optimal_design(features, 10, **options)


def test_a_column_max_is_a_cap_and_no_feature():
    design = optimal_design(read_features(Path(__file__).parents[1] / "cases" / "features_max.csv"), 4)
    assert (design.rank, design.samples.tolist()) == (2, [1, 1, 0, 0, 1, 1])


@pytest.mark.parametrize("seed", range(8))
def test_floors_and_caps_are_kept_at_the_optimum(seed):
    import cvxpy

    rng, size, budget = np.random.default_rng(seed), 20, [30, 60, 500, 25][seed % 4]
    points, costs = rng.normal(size=(size, 3)), rng.uniform(1, 2, size) if seed % 2 else np.ones(size)
    caps = rng.choice([0, 1, 2, 5, np.inf if seed < 4 else 9], size)
    floors, held = np.minimum(caps, rng.random(size) < 0.2), np.minimum(caps, rng.random(size) < 0.2)
    design = optimal_design(Candidates(points, costs, held, floors=floors, caps=caps), budget)
    assert design.cost <= budget
    assert ((floors <= design.samples + held) & (design.samples + held <= caps)).all()
    n = cvxpy.Variable(size, nonneg=True)
    information = points.T @ cvxpy.diag(n + held) @ points
    worst = cvxpy.max(cvxpy.hstack([cvxpy.matrix_frac(point, information) for point in points]))
    limits = [costs @ n <= budget, n + held >= floors, n + held <= np.minimum(caps, budget)]
    best = cvxpy.Problem(cvxpy.Minimize(worst), limits).solve(solver="CLARABEL")
    reached = points.T * (held + design.shares * (costs @ n.value) / (costs @ design.shares)) @ points
    assert np.diag(points @ np.linalg.solve(reached, points.T)).max() == pytest.approx(best, rel=2e-3)


def test_with_many_capped_sites_the_low_rank_form_finds_the_dense_optimum(monkeypatch):
    features = np.random.default_rng(0).normal(size=(200, 3))
    candidates = replace(Candidates.of(features), caps=np.ones(200))
    design = optimal_design(candidates, 80)
    monkeypatch.setattr(solvers, "_MANY_SITES", np.inf)
    assert design.leverage == pytest.approx(optimal_design(candidates, 80).leverage, rel=1e-6)
    assert design.leverage <= 1.001 * design.least_leverage
    assert design.samples.max() == 1

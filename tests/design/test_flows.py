"""The flow programs: their model, and both solvers against independent answers."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import counts_of, random_mdp

import expdesign as xd
from expdesign.design import expected_counts
from expdesign.design.occupancy.model import EpisodeModel, estimated_start
from expdesign.design.occupancy.program import OccupancyProgram, frank_wolfe, solve_occupancy_conic


def random_program(seed, budget=300.0, worst=False):
    rng = np.random.default_rng(seed)
    mdp = random_mdp(seed, ending=0.05 * (seed % 2), discount=0.9, start=0, costs=rng.uniform(1, 5, 18))
    counts = xd.collect(mdp, xd.allocate(mdp, 100, strategy="behavior"), rng=seed)
    a, b = (np.append(rng.uniform(0, 1, 18), 0.0) for _ in range(2))
    objective = xd.Objective.minimax(a, b) if worst else xd.Objective.total(a, b)
    return OccupancyProgram(
        EpisodeModel.of(counts, 20, budget), objective, np.append(counts.n, 0) + 1, budget
    )


def by_hand(program):
    """The program written out state by state, on raw counts."""
    model, n = program.model, cp.Variable(len(program.in_hand), nonneg=True)
    moves, states = model.transitions.matrix().toarray(), model.transitions.row_states()
    episodes = (1 - model.survival * moves.sum(axis=1)) @ n
    constraints = [model.costs @ n == program.budget]
    for state, begins in enumerate(model.start):
        arrivals = model.survival * moves[:, state] @ n + begins * episodes
        constraints.append(cp.sum(n[states == state]) == arrivals)
    totals, objective = program.in_hand + n, program.objective
    terms = cp.multiply(objective.a, totals**-0.5) + cp.multiply(objective.b, totals**-1)
    total = cp.max(terms) if objective.worst else cp.sum(terms)
    return cp.Problem(cp.Minimize(total), constraints).solve(solver=cp.CLARABEL)


@pytest.mark.parametrize("worst", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_cvxpy_solves_the_program_as_written_by_hand(seed, worst):
    program = random_program(seed, worst=worst)
    assert program.value(solve_occupancy_conic(program)) == pytest.approx(by_hand(program), rel=1e-5)


@pytest.mark.parametrize("budget", [10.0, 1e4, 1e11])
@pytest.mark.parametrize("seed", range(3))
def test_the_solvers_agree_at_any_budget(seed, budget):
    program = random_program(seed, budget)
    best = program.value(solve_occupancy_conic(program))
    flow = frank_wolfe(program, tolerance=1e-5, steps=200)
    assert program.value(flow) == pytest.approx(best, rel=1e-4)
    assert program.model.costs @ flow == pytest.approx(budget)
    assert flow == pytest.approx(
        program.model.occupancy(program.model.policy(flow), budget), abs=1e-9 * budget
    )
    assert program.value(frank_wolfe(program)) <= 1.05 * best


@pytest.mark.parametrize("solver", ["direct", "cvxpy"])
def test_one_state_gives_the_generative_optimum(solver):
    """Nothing constrains the flow, so m ∝ √(b/c): (1/1, 2/2, 3/1), less the data in hand."""
    rows = [("s", action, "s", 1000, 0.0) for action in "xyz"]
    counts = counts_of(rows, discount=0.9, costs=np.array([1.0, 4.0, 1.0]))
    objective = xd.Objective.total(b=[1, 4, 9])
    strategy = xd.get_strategy("designed-behavior", flow_objective=objective, solver=solver)
    plan = xd.allocate(counts, 1e9, strategy=strategy)
    assert plan.policy.probabilities == pytest.approx([0.2, 0.2, 0.6], abs=0.01)


@pytest.mark.parametrize("closed", [True, False])
def test_maximin_under_flow_constraints(closed):
    """Both actions of `far` need a step by `go`, so `go` is taken twice as often as `stay`."""
    rows = [("near", "stay", "near"), ("near", "go", "far"), ("far", "x", None), ("far", "y", None)]
    counts = counts_of([(*row, 1000, 0.0) for row in rows], discount=0.9, start="near", closed=closed)
    strategy = xd.get_strategy("designed-behavior", flow_objective="maximin", episode_length=100_000)
    plan = xd.allocate(counts, 1e9, strategy=strategy)
    assert plan.policy.probabilities == pytest.approx([1 / 3, 2 / 3, 0.5, 0.5], abs=1e-3)


def test_the_flow_is_what_the_policy_collects():
    mdp = random_mdp(0, ending=0.2, discount=0.9, start=0)
    policy = xd.Policy.from_weights(mdp.problem, np.arange(1, 19))
    flow = EpisodeModel.of(expected_counts(mdp, np.full(18, 1e4)), 10_000, 1e6).occupancy(policy, 1e6)
    strategy = xd.get_strategy("behavior", behavior=policy, episode_length=10_000)
    assert xd.run(mdp, 1e6, strategy=strategy, rng=0).counts.n == pytest.approx(flow[:-1], abs=1500)


def test_a_start_that_is_not_declared_is_read_from_the_data():
    rows = [("b", "go", "c", 50, 0.0), ("c", "go", None, 50, 1.0)]
    counts = counts_of(rows, unseen=[("a", "go")], discount=0.9)
    assert estimated_start(counts)[counts.problem.state("b")] > 0.98

import itertools

import cvxpy as cp
import numpy as np
import pytest

from expdesign.design import Constraint, InfeasibleError, Objective, allocate, solve_program
from expdesign.model import Problem
from expdesign.support.errors import InputError

SOLVERS = ["direct", "cvxpy"]
FORMS = {
    "maximin": lambda a, b: Objective.maximin(len(a)),
    "minimax": Objective.minimax,
    "minimax-a": lambda a, b: Objective.minimax(a),
    "total": Objective.total,
    "total-a": lambda a, b: Objective.total(a),
    "total-b": lambda a, b: Objective.total(b=b),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("budget", [600, 6e12])
@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_the_square_root_rule_at_any_scale(solver, budget, scale):
    solution = solve_program(Objective.total(b=scale * np.array([1, 4, 9])), budget, solver=solver)
    assert solution.shares == pytest.approx([1 / 6, 2 / 6, 3 / 6], abs=1e-5)
    assert solution.samples.sum() == budget


def test_closed_forms_with_costs():
    a, costs = np.array([1.0, 2, 7]), np.array([3.0, 1, 0.5])
    for objective, rule in [(Objective.total(a), (a / costs) ** (2 / 3)), (Objective.minimax(a), a**2)]:
        assert solve_program(objective, 1e3, costs=costs).relaxed == pytest.approx(
            1e3 * rule / (rule @ costs)
        )


def test_ties_favour_no_pair():
    plans = [solve_program(Objective.maximin(3), 10, rng=seed).samples for seed in range(30)]
    assert all(sorted(plan) == [3, 3, 4] for plan in plans)
    assert {int(plan.argmax()) for plan in plans} == {0, 1, 2}


def test_an_infeasible_request_names_the_least_budget():
    with pytest.raises(InfeasibleError, match=r"least feasible budget is 3$"):
        solve_program(Objective.maximin(3), 2, floors=1)
    with pytest.raises(InfeasibleError, match=r"least feasible budget is 42$"):
        solve_program(
            Objective.maximin(3), 9, costs=2, floors=1, constraints=[Constraint([1, 1, 0], at_least=20)]
        )
    with pytest.raises(InfeasibleError, match="contradict"):
        solve_program(Objective.maximin(3), 9, floors=1, constraints=[Constraint([1, 1, 0], at_most=1)])


def random_limits(rng, size, budget):
    even = budget / size
    return {
        "costs": 10 ** rng.uniform(-1, 0.5, size),
        "floors": np.floor(even * rng.uniform(0, 0.3, size) * (rng.random(size) < 0.3)),
        "caps": np.where(rng.random(size) < 0.2, np.ceil(even * rng.uniform(0.5, 3, size)), np.inf),
        "in_hand": np.floor(even * rng.uniform(0, 2, size) * (rng.random(size) < 0.3)),
    }


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("budget", [1e2, 1e7, 1e12])
@pytest.mark.parametrize("limited", [False, True])
def test_the_solvers_agree_over_twelve_orders_of_magnitude(form, budget, limited):
    rng = np.random.default_rng(int(np.log10(budget)))
    objective = FORMS[form](*10 ** rng.uniform(-6, 6, (2, 40)))
    limits = random_limits(rng, 40, budget) if limited else {}
    direct, conic = (solve_program(objective, budget, solver=solver, **limits) for solver in SOLVERS)
    assert direct.value == pytest.approx(conic.value, rel=1e-6, abs=0)
    for solution in (direct, conic):
        region, samples = solution.region, solution.samples
        assert (region.least <= samples).all()
        assert (samples <= region.most).all()
        left = budget - region.costs @ samples
        assert -1e-15 * budget <= left < region.costs[samples < region.most].min() + 1e-15 * budget


@pytest.mark.parametrize("worst", [False, True])
def test_against_a_program_written_out_by_hand(worst):
    rng = np.random.default_rng(0)
    (a, b), limits = rng.uniform(0.5, 3, (2, 8)), random_limits(rng, 8, 60)
    group = np.arange(8) < 3
    n = cp.Variable(8, nonneg=True)
    m = n + limits["in_hand"]
    terms = cp.multiply(a, cp.power(m, -0.5)) + cp.multiply(b, cp.inv_pos(m))
    rules = [
        limits["costs"] @ n <= 60,
        m >= limits["floors"],
        m <= np.clip(limits["caps"], limits["in_hand"], 1e4),
    ]
    for extra, constraints in [([], []), ([group @ n <= 7], [Constraint(group, at_most=7)])]:
        expected = cp.Problem(cp.Minimize(cp.max(terms) if worst else cp.sum(terms)), rules + extra).solve()
        solution = solve_program(Objective(a, b, worst), 60, constraints=constraints, **limits)
        assert solution.value == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("budget", [100, 1e11])
def test_a_group_budget_holds_and_the_rest_is_spread_evenly(budget):
    constraints = [Constraint([1, 1, 0, 0, 0], at_most=0.1 * budget)]
    samples = solve_program(Objective.maximin(5), budget, constraints=constraints).samples
    assert samples == pytest.approx(budget * np.array([0.05, 0.05, 0.3, 0.3, 0.3]), rel=1e-4)
    assert samples[:2].sum() <= 0.1 * budget
    assert samples.sum() == budget


@pytest.mark.parametrize("kind", ["pairs", "pools", "periods"])
def test_a_group_of_states_keeps_its_budget_whatever_the_units_are(kind):
    problem = Problem.from_pairs(itertools.product("abc", "xy"), periods=2)
    if kind != "pairs":
        changes = {"pools": {"y": "alike"}} if kind == "pools" else {"units": problem.units.by_period(2)}
        problem = problem.replace(**changes)
    group = Constraint.group_budget(problem, ["b"], at_most=8)
    plan = allocate(problem, 600, constraints=[group]).to_frame()
    assert (plan["samples"].sum(), plan["samples"][plan["state"] == "b"].sum()) == (600, 8)


def test_rounding_keeps_lower_limits_and_equalities():
    constraints = [
        Constraint([1, 1, 1, 0, 0], at_least=80),
        Constraint([0, 0, 0, 1, -1], at_most=0, at_least=0),
    ]
    samples = solve_program(Objective.total(b=[1, 1, 1, 50, 90]), 100, constraints=constraints).samples
    assert (sorted(samples[:3]), samples[3], samples[4]) == ([26, 27, 27], 10, 10)


def test_a_group_may_be_barred():
    samples = solve_program(Objective.maximin(3), 10, constraints=[Constraint([1, 0, 0], at_most=0)]).samples
    assert samples.tolist() == [0, 5, 5]


@pytest.mark.parametrize("seed", range(10))
def test_rounding_is_near_the_best_whole_numbers(seed):
    objective = Objective.total(b=np.random.default_rng(seed).uniform(1, 20, 3))
    plans = [(*plan, 17 - sum(plan)) for plan in itertools.product(range(1, 16), repeat=2) if sum(plan) < 17]
    best = min(objective.value(plan) for plan in plans)
    assert objective.value(solve_program(objective, 17).samples) == pytest.approx(best)


def test_weights_of_zero_and_caps():
    assert solve_program(Objective.total(b=[0, 0]), 10).samples.tolist() == [5, 5]
    assert solve_program(Objective.total(b=[0, 1]), 10).samples.tolist() == [0, 10]
    assert solve_program(Objective.total(b=[0, 1]), 10, caps=[20, 3]).samples.tolist() == [7, 3]
    assert solve_program(Objective.maximin(2), 10, caps=3).samples.tolist() == [3, 3]
    assert solve_program(Objective.maximin(3), 10, in_hand=[0, 4, 50]).samples.tolist() == [7, 3, 0]
    assert solve_program(Objective.maximin(3), 0.3, costs=0.1).samples.tolist() == [1, 1, 1]
    assert solve_program(Objective.maximin(2), 0).samples.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": [1, 0]}, "costs must be numbers above 0, not 0 as at pair 1"),
        ({"floors": [1, 2, 3]}, "one for each of 2 pairs"),
        ({"floors": 3, "caps": 2}, "above its cap"),
        ({"budget": 1e30}, "more than the limit"),
        ({"budget": np.nan}, "finite number"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        solve_program(Objective.maximin(2), **{"budget": 10, **options})

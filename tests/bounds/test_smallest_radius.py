"""The bound holds at the smallest radii, and stops holding when any one of its precautions is taken away.

Counting failures is a weak test, since the radii have slack. So each radius is set to the smallest at which
its event holds for the true model. The models are tiny, with rare catastrophes, near ties, unseen pairs,
missing states and stochastic policies. Pools, finite horizons, common draws and starts read from a log each
have a precaution of their own to remove. test_steps.py checks steps 1 to 4 against the model Q, and
test_events.py has the same test for models with events.
"""

import functools

import numpy as np
import pytest
from helpers import counts_of, mdp_of

from expdesign.bounds import advantages, confidence, derivation, fixed_points, layout, sets
from expdesign.bounds.sets import ConfidenceSets
from expdesign.model import MDP, Counts, Policy, Problem
from experiments.nasty_models import Case, nasty_case
from experiments.smallest_radius import judge

CASES, EXTENDED_CASES = 1200, 500


@functools.cache
def case(seed, extended=False):
    return nasty_case(np.random.default_rng(seed), extended=extended)


def test_the_bound_holds_in_every_state_and_is_often_nearly_met():
    verdicts = [judge(case(seed)) for seed in range(CASES)]
    assert [seed for seed, verdict in enumerate(verdicts) if not verdict.holds] == []
    assert sum(verdict.tightness > 0.9 for verdict in verdicts) > CASES / 20


def test_it_holds_with_pools_periods_common_draws_and_a_start_from_a_log():
    cases = [case(seed, True) for seed in range(EXTENDED_CASES)]
    verdicts = [judge(each) for each in cases]
    assert [seed for seed, verdict in enumerate(verdicts) if not verdict.holds] == []
    tight = [each for each, verdict in zip(cases, verdicts, strict=True) if verdict.tightness > 0.9]
    links = [each.counts.problem.link for each in tight]
    assert any(link.pooled for link in links) and any(link.by_period for link in links)
    assert any(each.counts.coupled for each in tight) and any(each.start is not None for each in tight)


@pytest.mark.parametrize("steps", [0, 1])
def test_unfinished_iterations_are_safe(monkeypatch, steps):
    monkeypatch.setattr(fixed_points, "_NEWTON_STEPS", steps)
    assert all(judge(case(seed)).holds for seed in range(200))


def test_the_sparse_bound_holds(monkeypatch):
    monkeypatch.setattr(derivation, "is_sparse", lambda problem: True)
    assert all(judge(case(seed)).holds for seed in range(200))


def no_carrying_over(patch):
    carry_over = derivation.carry_over
    patch(derivation, "carry_over", lambda evidence, policy, inner: carry_over(evidence, policy, 0 * inner))


def seen_successors_only(patch):
    def best_successors(self, period, values):
        best, target = np.zeros(len(self.radius)), np.full(len(self.radius), len(values))
        everywhere = real(self, period, values)
        sets._best_listed(*self.centre[:2], np.append(values, 0.0), best, target)
        unseen = np.diff(self.centre.offsets) == 0
        return np.where(unseen, everywhere[0], best), np.where(unseen, everywhere[1], target)

    real = ConfidenceSets.best_successors
    patch(ConfidenceSets, "best_successors", best_successors)


def no_end_among_the_successors(patch):
    def best_successors(self, period, values):
        best, target = real(self, period, values)
        free = self.layout.problem.closed and self.layout.problem.knowledge is None
        return (0 * best + values.max(), 0 * target + values.argmax()) if free else (best, target)

    real = ConfidenceSets.best_successors
    patch(ConfidenceSets, "best_successors", best_successors)


def unseen_pairs_taken_at_their_centre(patch):
    def backup(self, *given):
        found = real(self, *given)
        return found._replace(value=np.where(np.isinf(self.radius), found.mean, found.value))

    real = ConfidenceSets.backup
    patch(ConfidenceSets, "backup", backup)


def no_advantage_wherever_the_policy_goes(patch):
    patch(derivation, "certain_pairs", lambda layout, policy: policy > 0)


def a_range_of_values_without_the_end(patch):
    def value_range(self):
        if self.return_range is not None:
            return real(self)
        return self.effective_horizon * self.reward_range[0], self.effective_horizon * self.reward_range[1]

    real = Problem.value_range
    patch(Problem, "value_range", value_range)


def unfinished_iterations_taken_as_they_are(patch):
    patch(fixed_points, "_NEWTON_STEPS", 0)
    patch(fixed_points, "safe_rise", lambda residual, discount, margin: 0.0)


def no_regret_outside_the_list(patch):
    patch(ConfidenceSets, "valued_outside", lambda self, low, high: self)


def no_regret_from_unknown_actions(patch):
    patch(derivation, "_or_unknown", lambda problem, bonus: bonus)


def no_second_order_errors(patch):
    patch(ConfidenceSets, "deviation", lambda self, low, high, spread: sets.Deviation(*[0 * spread] * 3))


def every_pair_at_the_largest_rebate(patch):
    def joint_saving(given, *rest):
        return real(given._replace(rebates=0 * given.rebates + given.rebates.max()), *rest)

    real = advantages.joint_saving
    patch(advantages, "joint_saving", joint_saving)


@pytest.mark.parametrize(
    "remove",
    [
        every_pair_at_the_largest_rebate,
        no_carrying_over,
        seen_successors_only,
        no_end_among_the_successors,
        unseen_pairs_taken_at_their_centre,
        no_advantage_wherever_the_policy_goes,
        a_range_of_values_without_the_end,
        unfinished_iterations_taken_as_they_are,
        no_regret_outside_the_list,
        no_regret_from_unknown_actions,
        no_second_order_errors,
    ],
)
def test_the_test_fails_without_a_precaution(monkeypatch, remove):
    cases = [case(seed) for seed in range(CASES)]
    remove(monkeypatch.setattr)
    assert not all(judge(each).holds for each in cases)


def a_start_without_error(patch):
    patch(confidence.SamplesByDraws, "start", lambda self, delta: (confidence.Start(self.layout), delta))


def no_start_outside_the_list(patch):
    patch(confidence.Start, "_outside", lambda self, worth: -np.inf)


def next_values_from_the_same_period(patch):
    patch(layout.Layout, "following", layout.Layout.by_period)


@pytest.mark.parametrize(
    "remove", [a_start_without_error, no_start_outside_the_list, next_values_from_the_same_period]
)
def test_the_extended_test_fails_without_a_precaution(monkeypatch, remove):
    cases = [case(seed, True) for seed in range(EXTENDED_CASES)]
    remove(monkeypatch.setattr)
    assert not all(judge(each).holds for each in cases)


def built(true, seen, actions, **declared):
    """A case whose data are ten times the weights in `seen`."""
    model = mdp_of(true, discount=0.9, reward_range=(-1, 1), **declared)
    problem, size = model.problem, model.problem.n_pairs
    counts = Counts(problem, counts_of([(*row[:3], 10 * row[3], row[4]) for row in seen]).outcomes)
    policy = Policy.from_dict(problem, actions)
    return Case(model, counts, np.arange(size), policy, np.zeros(size))


def test_the_lift_from_the_floor_is_needed(monkeypatch):
    """In Q the bad action loops, which the floor cuts short. Without the lift, going to t looks hopeless."""
    rows = [("s", "stay", None, 1, 0), ("s", "go", "t", 1, 1), ("t", "good", None, 1, 0)]
    true = [*rows, ("t", "bad", "t", 0.5, -1), ("t", "bad", None, 0.5, -1)]
    found = built(true, [*rows, ("t", "bad", "t", 1, -1)], {"s": "stay", "t": "bad"}, return_range=(-2, 1))
    assert judge(found).holds
    monkeypatch.setattr(derivation, "_lift", lambda *given: np.zeros(2))
    assert not judge(found).holds


def test_the_shift_to_the_shares_of_the_repeats_is_needed(monkeypatch):
    """The one ending was a fluke. Q keeps it, the repeats leave it out, and both radii are next to 0."""
    rows = [("t", "good", None, 1, 0), ("t", "bad", None, 1, -1)]
    true = [("s", "go", "t", 1 - 1e-9, 0), ("s", "go", None, 1e-9, 0), *rows]
    found = built(true, [("s", "go", "t", 0.9, 0), ("s", "go", None, 0.1, 0), *rows], {"s": "go", "t": "bad"})
    assert judge(found).holds
    real = derivation.carry_over
    monkeypatch.setattr(
        derivation, "carry_over", lambda given, *rest: real(given._replace(firsts=np.zeros(3)), *rest)
    )
    assert not judge(found).holds


def test_a_pool_earns_its_rebate_once(monkeypatch):
    """The pool has no nats to spare. Counted apart, its second pair would get a rebate."""
    problem = Problem.from_pairs(
        [("s", "stay"), ("s", "go"), ("t", "on"), ("u", "on")], discount=0.9, reward_range=(-1, 1)
    )
    problem = problem.replace(pools={"on": "one"})
    rows = {"pair": [0, 1, 2, 2, 3, 3], "next_state": [3, 1, 2, 3, 2, 3], "reward": [0, 0, 1, -1, 1, -1]}
    model = MDP.from_rows(problem, probability=[1, 1, 0.55, 0.45, 0.55, 0.45], **rows)
    counts = Counts.from_rows(problem, count=[10**6] * 2 + [250] * 4, **rows)
    policy = Policy.from_dict(problem, {"s": "stay", "t": "on", "u": "on"})
    found = Case(model, counts, np.arange(4), policy, np.array([3.0, 3.0, 0.0]))
    assert judge(found).holds
    monkeypatch.setattr(advantages, "merged_by_unit", lambda layout, policy, K: (np.ones(len(K)), K))
    assert not judge(found).holds

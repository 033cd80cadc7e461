"""Value intervals and improvements, with each set as small as it can be and still hold the truth.

The models are tiny, with rare extreme outcomes, unseen pairs, unlisted states, unknown actions, declarations
by pair, pools, periods and γ up to 1. Every bracket, that of the advantage included, must hold in every
state. It must fail without the deviation, σ, step 4's sets or the value of unlisted states, and where
policies that differ in those states are taken to agree.
"""

import dataclasses

import numpy as np
import pytest
from helpers import counts_of

from expdesign.bounds import evaluation
from expdesign.bounds.confidence import SamplesByDraws
from expdesign.bounds.evaluation import Ambiguity, Side, advantage, difference
from expdesign.bounds.guarantees import guarantees
from expdesign.bounds.layout import lists_every_pair
from expdesign.bounds.sets import ConfidenceSets, Deviation
from expdesign.model import Policy
from experiments.nasty_models import nasty_case
from experiments.smallest_radius import least_confidence

#: The cases past the first number have pools or periods.
CASES, ALL_CASES = 200, 320


def two_policies(case, rng):
    """Policies of the true model, and whether they agree in its last state, which the data may not list."""
    problem, follows = case.model.problem, rng.random() < 0.5
    first, second = (
        Policy.from_weights(problem, rng.random(problem.pair_shape) ** rng.choice([1, 200])) for _ in "ab"
    )
    share = rng.choice([0, 0.1, 1], problem.n_states)
    share[-1] *= not follows or lists_every_pair(case.counts.problem)
    share = share[problem.pair_state]
    return [first, Policy(problem, (1 - share) * first.probabilities + share * second.probabilities)], follows


def around_means(case, sets, vector, means):
    """The smallest sets in which R + γ·vector(S′) can have the true `means`."""
    vector, means = vector[..., : case.counts.problem.n_states].ravel(), means[..., case.pairs].ravel()
    low, high = np.full(len(sets.radius), -35.0), np.full(len(sets.radius), 5.0)
    for _ in range(16):
        trial = dataclasses.replace(sets, radius=np.exp((low + high) / 2))
        misses = (trial.lo(vector) > means + 1e-12) | (means - 1e-12 > trial.up(vector).value)
        holds = np.bincount(sets.layout.unit, misses) == 0
        low, high = np.where(holds, low, (low + high) / 2), np.where(holds, (low + high) / 2, high)
    sampled = np.isfinite(sets.radius) & (sets.radius > 0)
    return dataclasses.replace(sets, radius=np.where(sampled, np.exp(high), sets.radius))


def smallest_ambiguities(case, values, kind):
    """One kind of ambiguity set alone, so that no other hides a fault; and the sets for the difference."""
    mdp, (means, moves, outcomes, rewards, *_) = case.model, least_confidence(case)
    if kind == "outcomes":
        return [[Ambiguity.of(outcomes)]] * 2, moves
    if kind == "apart":
        return [[Ambiguity.apart(moves, rewards)]] * 2, moves
    own = [[Ambiguity.of(around_means(case, means, v, mdp.action_values(v)))] for v in values]
    gain, width = values[0] - values[1], means.layout.width
    ahead = mdp.action_values(gain) - mdp.rewards
    return own, around_means(case, means.moves.valued_outside(-width, width), gain, ahead)


def margins(seed):
    """How far the truth lies inside the brackets of both values, their difference and A, in widths."""
    rng, kind = np.random.default_rng(seed), ["outcomes", "apart", "own"][seed % 3]
    case = nasty_case(rng, extended=seed >= CASES)
    (policies, follows), problem = two_policies(case, rng), case.counts.problem
    values = [case.model.evaluate(policy) for policy in policies]
    ambiguities, moves = smallest_ambiguities(case, values, kind)
    follows &= kind != "own"  # Only the default policy follows, and that is never prespecified.
    listed = [Policy.from_weights(problem, each.probabilities[..., case.pairs]) for each in policies]
    sides = [
        Side.of(policy.probabilities.ravel(), own, moves.layout.value_range)
        for policy, own in zip(listed, ambiguities, strict=True)
    ]
    gains = advantage(ambiguities[1][0], sides[0].policy, sides[1])
    brackets = [sides[0].values, sides[1].values, difference(*sides, moves, follows=follows), gains]
    truths = [
        *values,
        values[0] - values[1],
        policies[0].average(case.model.action_values(values[1])) - values[1],
    ]
    found = []
    for bracket, truth, size in zip(
        brackets, truths, [problem.n_states] * 3 + [problem.acting_states.sum()], strict=True
    ):
        low, high = (moves.layout.shaped(end)[..., :size] for end in bracket)
        inside = np.minimum(truth[..., :size] - low, high - truth[..., :size])
        found.append(np.min((inside + 1e-7) / (np.abs(high - low) + 1e-7)))
    return found


@pytest.mark.parametrize("sparse", [False, True])
def test_brackets_hold_on_the_smallest_sets_and_often_just(monkeypatch, sparse):
    monkeypatch.setattr(evaluation, "is_sparse", lambda problem: sparse)
    found = np.array([margins(seed) for seed in range(0, ALL_CASES, 1 + sparse)])
    assert found.min() >= 0
    assert ((found < 0.05).mean(axis=0) > 0.03).all()


def no_deviation(sets, low, high, spread):
    return Deviation(*[0 * spread] * 3)


def no_spread(rows, *rest):
    return np.zeros(len(rows.ending))


def no_movement(policy, anchor, moves, *rest, real=evaluation._accumulate):
    still = dataclasses.replace(moves, radius=np.where(np.isinf(moves.radius), np.inf, 0.0))
    return real(policy, anchor, still, *rest)


@pytest.mark.parametrize(
    "fault",
    [
        (ConfidenceSets, "deviation", no_deviation),
        (evaluation, "linear_spread", no_spread),
        (evaluation, "_accumulate", no_movement),
        (
            ConfidenceSets,
            "valued_outside",
            lambda sets, low, high: dataclasses.replace(sets, outside=sets.moves.outside),
        ),
    ],
    ids=["second order", "spread", "true transitions", "unlisted states"],
)
def test_the_smallest_sets_catch_a_step_left_out(monkeypatch, fault):
    monkeypatch.setattr(*fault)
    assert any(min(margins(seed)) < 0 for seed in range(CASES))


def test_the_smallest_sets_catch_policies_taken_to_agree_in_unlisted_states(monkeypatch):
    monkeypatch.setitem(
        globals(), "difference", lambda *given, follows: evaluation.difference(*given, follows=True)
    )
    assert any(min(margins(seed)) < 0 for seed in range(CASES))


@pytest.mark.parametrize(
    ("prespecified", "own_vectors"),
    [((False, False), 0), ((True, False), 1), ((False, True), 1), ((True, True), 3)],
)
def test_the_events_share_delta(monkeypatch, prespecified, own_vectors):
    """The sets of the means are charged once for each vector that they serve."""
    spent = []

    def charged(real):
        return lambda self, delta, **options: spent.append(delta) or real(self, delta, **options)

    for name in ("means", "moves", "outcomes"):
        monkeypatch.setattr(SamplesByDraws, name, charged(getattr(SamplesByDraws, name)))
    counts = counts_of([("A", "x", "A", 9, 1)], discount=0.5, reward_range=(0, 1))
    guarantees(counts, *[Policy.random(counts.problem)] * 2, delta=0.06, prespecified=prespecified)
    # The first call is for single units, which have 0.8 of the share of v*; groups of units have the rest.
    assert spent[0] / 0.8 + sum(spent[1:4]) + own_vectors * sum(spent[4:]) == pytest.approx(0.06)

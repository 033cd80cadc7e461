"""The confidence sets under common draws, against a sampler that has seen every scenario."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from helpers import random_mdp
from scipy.special import gammaln, xlogy

from expdesign.bounds import regret_bound
from expdesign.bounds.confidence import SamplesByDraws, _gap_nats, _name_nats, confidence_sets
from expdesign.model import Counts, Problem
from expdesign.model.scenarios import Coupled

COIN = Problem.from_pairs([("s", "a")], discount=0, reward_range=(0, 1))


def on_scenarios(rewards, scenario=None, sequence="a", problem=COIN, unit=0):
    size = len(rewards)
    units, ends = np.full(size, unit), np.full(size, problem.n_states)
    part = Coupled(
        "common", sequence, units, np.arange(size) if scenario is None else scenario, ends, 1.0 * rewards
    )
    return dataclasses.replace(Counts.from_rows(problem, units, ends, part.reward), coupled=(part,))


def misses(counts, *, as_independent=False):
    """Whether the sets of the means, or of the outcomes, rule out a fair coin at δ = 0.05."""
    samples = SamplesByDraws(dataclasses.replace(counts, coupled=()) if as_independent else counts)
    nothing = np.zeros(counts.problem.n_states)
    return any((sets.lo(nothing) > 0.5).any() for sets in (samples.means(0.05), samples.outcomes(0.05)))


def luckiest_prefixes(rng):
    """Each of many sequences is stopped where it is furthest ahead."""
    total = Counts.empty(COIN)
    for sequence, flips in enumerate(rng.random((25, 60)) < 0.5):
        total += on_scenarios(flips[: np.argmax(np.cumsum(flips - 0.5)) + 1], sequence=str(sequence))
    return total


def lucky_scenarios(rng):
    """Only the scenarios that went well come back."""
    kept = np.flatnonzero(rng.random(300) < 0.5)
    return on_scenarios(np.ones(len(kept)), kept)


def luckiest_pair(rng):
    """Of very many pairs in an open list, the one that did best is the only one sampled."""
    heads = rng.binomial(40, 0.5, 300_000)
    problem = Problem.from_pairs([(int(heads.argmax()), "a")], discount=0, reward_range=(0, 1), closed=False)
    return on_scenarios(np.arange(40) < heads.max(), problem=problem)


@pytest.mark.parametrize("cheat", [luckiest_prefixes, lucky_scenarios, luckiest_pair])
def test_looking_ahead_breaks_the_independent_sets_and_not_these(cheat):
    data = [cheat(np.random.default_rng(seed)) for seed in range(10)]
    assert sum(misses(counts, as_independent=True) for counts in data) >= 5
    assert not any(misses(counts) for counts in data)


def test_the_thresholds_are_those_of_the_proof():
    flips, level = np.arange(100) % 2, math.log(1 / 0.05)

    def penalty(n):
        return math.log(math.pi) / 2 + gammaln(n + 1) - gammaln(n + 0.5)

    def nats(counts):
        return SamplesByDraws(counts).means(0.05).radius[0] * counts.samples

    each = -math.log(0.2 * 0.1 * 0.8)
    assert nats(on_scenarios(flips)) == pytest.approx(level - math.log(0.8) + penalty(100))
    mixed = on_scenarios(flips) + Counts.from_rows(COIN, [0], [1], [1.0], 30)
    assert nats(mixed) == pytest.approx((level + penalty(30) + each) / 0.9 + penalty(100))
    broken = on_scenarios(flips, np.append(np.arange(3, 63), np.arange(70, 110)))
    gaps = math.log(1 * 2 * 3 * 4 / 0.2) + math.log(61 * 62 * 7 * 8 / 0.2)
    assert nats(broken) == pytest.approx((level + each + gaps) / 0.9 + penalty(100))


def test_the_weights_of_gaps_and_of_names_add_up_to_less_than_one():
    patterns = [np.flatnonzero([*kept, 1]) for kept in itertools.product([0, 1], repeat=9)]
    weights = [0.8 * math.exp(-_gap_nats(on_scenarios(0 * kept, kept).coupled[0], 1)[0]) for kept in patterns]
    assert 0.9 < sum(weights) < 1
    names = ["", *map(chr, range(1, 128))]
    assert np.exp(-_name_nats(Problem.from_pairs(itertools.product(names, names)))).sum() < 0.5 * (2 / 8) ** 2


def test_one_sequence_fails_no_more_often_than_delta_at_any_length():
    ones, n = np.cumsum(np.random.default_rng(0).random((2000, 200)) < 0.5, axis=1), np.arange(1, 201)
    radius = [SamplesByDraws(on_scenarios(np.zeros(size))).means(0.3).radius[0] for size in n]
    divergence = xlogy(ones / n, 2 * ones / n) + xlogy(1 - ones / n, 2 - 2 * ones / n)
    assert 0.1 < (divergence > radius).any(axis=1).mean() < 0.3


def test_common_draws_cost_the_rebates_and_little_else():
    model, uniforms = random_mdp(3, discount=0.8, start=0), np.random.default_rng(0).random(3000)
    offsets, state, reward, chance = model.outcomes
    rows = np.concatenate(
        [a + np.searchsorted(np.cumsum(chance[a:b])[:-1], uniforms) for a, b in itertools.pairwise(offsets)]
    )
    unit, scenario = np.divmod(np.arange(len(rows)), len(uniforms))
    declared = model.problem.replace(reward_range=model.problem.reward_range, closed=True)
    apart = Counts.from_rows(declared, unit, state[rows], reward[rows])
    common = dataclasses.replace(
        apart, coupled=(Coupled("common", "a", unit, scenario, state[rows], reward[rows]),)
    )
    assert confidence_sets(common, 0.05).rebates is None
    bound = regret_bound(common)
    assert (
        model.regret(bound.policy)
        <= regret_bound(apart).overall
        < bound.overall
        < 1.5 * regret_bound(apart).overall
    )

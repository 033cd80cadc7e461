"""`mdp-nas` and `psrl`, against the papers' definitions."""

import dataclasses

import cvxpy as cp
import numpy as np
import pytest
from helpers import counts_of, mdp_of, random_mdp
from scipy import integrate, stats

import expdesign as xd
from expdesign.design import expected_counts
from expdesign.design.occupancy.model import EpisodeModel
from expdesign.design.published import NavigationBound


@pytest.mark.parametrize("seed", range(3))
def test_mdp_nas_solves_the_papers_program_over_stationary_distributions(seed):
    mdp = random_mdp(seed, states=3, discount=0.7, reward_range=(-1, 1), start=0)
    matrix, values, best = mdp.transitions.matrix().toarray(), mdp.solve().values / 2, mdp.solve().pairs
    rivals, horizon = np.delete(np.arange(9), best), 1 / 0.3
    gaps = (np.repeat(values, 3) - mdp.rewards / 2 - 0.7 * matrix @ values)[rivals]
    deviations, ratio = values - (matrix @ values)[:, None], horizon / gaps.min()
    spread, reach = (matrix * deviations**2).sum(axis=1), np.abs(deviations).max(axis=1)
    hard = 2 / gaps**2 + np.maximum(16 * spread[rivals] / gaps**2, 6 * (reach[rivals] / gaps) ** (4 / 3))
    noisy = max(16 * ratio**2 * spread[best].max(), 6 * (ratio * reach[best].max()) ** (4 / 3))
    star = 2 * ratio**2 + min(27 * horizon * ratio**2, noisy)
    shares = cp.Variable(9, nonneg=True)
    bound = cp.max(cp.multiply(hard / star, cp.inv_pos(shares[rivals]))) + cp.max(cp.inv_pos(shares[best]))
    navigation = np.kron(np.eye(3), np.ones(3)) @ shares == matrix.T @ shares
    least = cp.Problem(cp.Minimize(bound), [cp.sum(shares) == 1, navigation]).solve()

    counts = expected_counts(mdp, np.full(9, 1e5))
    flow = NavigationBound.of(counts).best_occupancy(EpisodeModel.of(counts, 10**6, 1e6), np.zeros(9), 1e6)[
        :-1
    ]
    shares.value = flow / flow.sum()
    assert np.max(navigation.violation()) < 1e-4
    assert bound.value == pytest.approx(least, rel=0.01)


def test_mdp_nas_makes_up_for_the_counts_in_hand():
    # The weights are √320, 8 and 2 (test_klb_weights_by_hand), and one state constrains nothing.
    mdp = mdp_of([(0, action, 0, 1, reward) for action, reward in enumerate([1, 0.5, 0])], discount=0.5)
    counts = expected_counts(mdp, np.array([1e4, 2e5, 5e4]))
    totals = counts.n + 1e6 * xd.allocate(counts, 1e6, strategy="mdp-nas").policy.probabilities
    weights = np.array([np.sqrt(320), 8, 2])
    assert totals / totals.sum() == pytest.approx(weights / weights.sum(), abs=0.01)


def test_psrl_on_a_bandit_is_thompson_sampling():
    rows = [
        ("s", "a", "s", 6, 1.0),
        ("s", "a", "s", 4, 0.0),
        ("s", "b", "s", 4, 1.0),
        ("s", "b", "s", 5, 0.0),
    ]
    counts = counts_of(rows, discount=0.5, start="s", reward_range=(0, 1))
    flat = dataclasses.replace(xd.get_strategy("psrl"), prior_size=2.0, optimism=0.5, models=2000)
    chance = integrate.quad(lambda x: stats.beta.pdf(x, 7, 5) * stats.beta.cdf(x, 5, 6), 0, 1)[0]
    plan = xd.allocate(counts, 1000, strategy=flat, rng=0)
    assert plan.policy.probabilities[0] == pytest.approx(chance, abs=0.03)


@pytest.mark.parametrize("strategy", ["mdp-nas", "psrl"])
def test_a_lock_opens(strategy):
    assert xd.run(xd.load("lock", env_options={"size": 20}), 8000, strategy=strategy, rng=0).true_regret == 0


@pytest.mark.parametrize("strategy", ["mdp-nas", "psrl"])
def test_a_barred_pair_is_never_taken(strategy):
    rows = [("s", action, "s", 0.5, reward) for action in "xyz" for reward in (0.0, 1.0)]
    mdp = mdp_of(rows, discount=0.9, costs=np.array([1.0, 5.0, 1.0]), caps=np.array([np.inf, np.inf, 0]))
    counts = xd.run(mdp, 3000, strategy=strategy, rng=0).counts
    assert counts.n[:2].min() > 0 == counts.n[2]


@pytest.mark.parametrize("strategy", ["mdp-nas", "psrl"])
def test_a_log_with_open_states_gets_a_plan(strategy, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("state,action,reward,next_state,count\na,x,0,a,40\na,y,0,b,40\nb,x,1,a,39\nb,y,0,c,1\n")
    plan = xd.allocate(xd.read_log(path, discount=0.9, actions="logged"), 40, strategy=strategy, rng=0)
    assert set(plan.to_frame()["state"]) == {"a", "b"}

import numpy as np
import pytest
from helpers import counts_of, mdp_of, random_mdp
from scipy import optimize

import expdesign as xd
from expdesign.bounds.regret import regret_bound
from expdesign.design.allocation import expected_counts
from expdesign.design.certificate import ForCertificate
from expdesign.model import Counts


def data(model, samples):
    return expected_counts(model, np.broadcast_to(np.asarray(samples, float), model.problem.n_pairs))


def plan(counts, budget):
    return xd.allocate(counts, budget, strategy="certificate", rng=0)


@pytest.mark.parametrize("costs", [[1, 1, 1], [1, 9, 2]])
def test_one_large_round_comes_close_to_the_best_allocation(costs):
    arms = {"a": 0.5, "b": 0.49, "c": 0.3}
    rows = [
        ("s", arm, None, chance, reward) for arm, p in arms.items() for chance, reward in ((p, 1), (1 - p, 0))
    ]
    model = mdp_of(rows, discount=0, costs=costs)
    counts, budget = data(model, 100), 30_000

    def bound(logs):
        return regret_bound(data(model, 100 + budget * np.exp(logs) / np.exp(logs).sum() / costs)).overall

    best = optimize.minimize(bound, [0, 0, -2.5], method="Nelder-Mead", options={"maxfev": 80}).fun
    assert regret_bound(data(model, 100 + plan(counts, budget).samples)).overall < 1.05 * best


def test_the_design_certifies_with_far_fewer_samples_than_uniform():
    model = random_mdp(7, states=10, actions=5, discount=0.9, start=0)
    epsilon = 0.05 * model.random_regret
    designed, uniform = (xd.run(model, epsilon=epsilon, strategy=name, rng=0) for name in (None, "uniform"))
    assert model.regret(designed.policy) <= regret_bound(designed.counts).overall <= epsilon
    assert designed.counts.samples < uniform.counts.samples / 2


@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_rescaling_the_rewards_changes_no_plan(factor):
    counts = data(random_mdp(8, discount=0.9), 500)
    problem = counts.problem.replace(reward_range=factor * np.array(counts.problem.reward_range))
    rescaled = Counts(problem, counts.outcomes._replace(reward=factor * counts.outcomes.reward))
    assert plan(rescaled, 20_000).samples == pytest.approx(plan(counts, 20_000).samples, abs=1)


def test_an_unseen_pair_is_sampled_and_each_row_has_its_reason():
    rows = [("A", "x", None, 50, -1), ("A", "y", None, 25, -1), ("A", "y", None, 25, 0)]
    frame = plan(counts_of(rows, [("A", "z")], discount=0.9, reward_range=(-1, 1)), 3000).to_frame()
    reasons = dict(zip(frame["action"], frame["reason"], strict=True))
    assert frame.set_index("action")["samples"]["z"] >= 500
    assert "never sampled" in reasons["z"] and "policy's own" in reasons["y"]


def test_while_no_guarantee_is_in_reach_the_plan_is_even():
    counts = data(random_mdp(8, discount=0.99), np.arange(18) % 2)
    assert set((counts.n + plan(counts, 27).samples).round()) == {2}


def test_known_pairs_get_no_samples():
    model, known = random_mdp(8, discount=0.9), np.arange(18) % 3 == 0
    model = model.replace(knowledge=xd.Knowledge.from_model(model, exact=known))
    counts = xd.run(model, epsilon=0.1 * model.random_regret, rng=0).counts
    assert ((counts.n == 0) == known).all()


def test_rounds_shrink_as_the_guarantee_nears():
    counts = data(random_mdp(8, discount=0.9), 100)
    now = regret_bound(counts).overall
    assert ForCertificate(epsilon=0.99 * now).pace(counts) < 0.05 * counts.cost
    assert ForCertificate(epsilon=0.01 * now).pace(counts) > 0.4 * counts.cost

import cvxpy as cp
import numpy as np
import pytest
from helpers import mdp_of, random_mdp

from expdesign.design import TooSlowError, allocate, expected_counts, published
from expdesign.design.plug_in import PlugIn


def gaps_of(mdp, rewards):
    """The gaps of the optimal policy's rivals under other mean rewards, by dense algebra."""
    problem, best, matrix = mdp.problem, mdp.solve().pairs, mdp.transitions.matrix().toarray()
    values = np.linalg.solve(np.eye(problem.n_states) - problem.gamma * matrix[best], rewards[best])
    return np.delete(values[problem.pair_state] - rewards - problem.gamma * matrix @ values, best)


@pytest.mark.parametrize("seed", range(3))
def test_q_ocba_solves_the_papers_program(seed):
    mdp = random_mdp(seed, states=4, discount=0.8)
    gaps = gaps_of(mdp, mdp.rewards)
    gradients = np.column_stack([gaps_of(mdp, mdp.rewards + unit) - gaps for unit in np.eye(12)])
    terms = gradients**2 * mdp.outcomes.moments(mdp.solve().values, 0.8)[1] / gaps[:, None] ** 2
    terms /= terms.max()
    shares = cp.Variable(12)
    best = cp.Problem(cp.Minimize(cp.max(terms @ cp.inv_pos(shares))), [cp.sum(shares) <= 1]).solve()
    counts = expected_counts(mdp, np.ones(12))
    totals = 1 + allocate(counts, 1e9, strategy=published.QOcba(exploration=0)).samples
    assert (terms @ (totals.sum() / totals)).max() == pytest.approx(best, rel=0.025)


def test_klb_weights_by_hand():
    # v = 2 and H = 2; the gaps are 1/2 and 1, and the next state never varies, so V = M = 0.
    mdp = mdp_of([(0, action, 0, 1, reward) for action, reward in enumerate([1, 0.5, 0])], discount=0.5)
    weights = published.klb_weights(PlugIn.optimal(expected_counts(mdp, np.ones(3))))
    assert weights == pytest.approx([np.sqrt(32 * 10), 8, 2])


def test_klb_weights_minimise_the_papers_bound():
    mdp = random_mdp(0, states=3, discount=0.7, reward_range=(-1, 1))
    matrix, values, best = mdp.transitions.matrix().toarray(), mdp.solve().values / 2, mdp.solve().pairs
    gaps, rivals, horizon = gaps_of(mdp, mdp.rewards) / 2, np.delete(np.arange(9), best), 1 / 0.3
    deviations = values - (matrix @ values)[:, None]
    spread, reach = (matrix * deviations**2).sum(axis=1), np.abs(deviations).max(axis=1)
    hard = 2 / gaps**2 + np.maximum(16 * spread[rivals] / gaps**2, 6 * (reach[rivals] / gaps) ** (4 / 3))
    least = gaps.min()
    noisy = max(
        16 * horizon**2 * spread[best].max() / least**2, 6 * (horizon * reach[best].max() / least) ** (4 / 3)
    )
    star = 2 * horizon**2 / least**2 + min(27 * horizon**3 / least**2, noisy)
    shares = cp.Variable(9)
    bound = cp.max(cp.multiply(hard / star, cp.inv_pos(shares[rivals]))) + cp.max(cp.inv_pos(shares[best]))
    cp.Problem(cp.Minimize(bound), [cp.sum(shares) <= 1]).solve()
    weights = published.klb_weights(PlugIn.optimal(expected_counts(mdp, np.ones(9))))
    assert weights / weights.sum() == pytest.approx(shares.value, abs=1e-3)


def test_q_ocba_refuses_a_problem_too_large_for_it():
    with pytest.raises(TooSlowError, match="dense matrix"):
        allocate(random_mdp(0, states=3000, discount=0.9), 1e5, strategy="q-ocba")

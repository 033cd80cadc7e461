"""Choosing a policy from data."""

import gc
import weakref

import numpy as np
import pytest
from helpers import counts_of

import expdesign as xd


def chosen(rows, unseen=(), **options):
    return xd.estimate(counts_of(rows, unseen, discount=0.9), **options).policy["A"]


def test_a_rarely_tried_action_needs_more_than_luck():
    usual = [("A", "usual", None, 600, 1), ("A", "usual", None, 400, 0)]
    lucky = [("A", "rare", None, 3, 1), ("A", "rare", None, 1, 0)]
    assert chosen(usual + lucky, estimator="plug-in") == "rare"
    assert chosen(usual + lucky) == "usual"
    assert chosen([*usual, ("A", "rare", None, 20, 1)]) == "rare"


def test_changing_an_estimate_leaves_the_next_one_alone():
    counts = counts_of([("A", "good", None, 9, 1), ("A", "bad", None, 9, 0)], (), discount=0.9)
    first = xd.estimate(counts)
    first.values[:], first.allowed[:], first.policy.probabilities[:] = -5, False, 0.5
    second = xd.estimate(counts)
    assert (second.values.tolist(), second.policy["A"], counts.seen.all()) == ([1.0], "good", True)


def test_the_history_does_not_keep_the_models_of_earlier_rounds():
    river = xd.load("riverswim")
    experiment = xd.Experiment(river.problem, budget=100, rng=0)
    experiment.tell(xd.collect(river, experiment.ask(), rng=0))
    model = weakref.ref(xd.estimate(experiment.counts).model)
    experiment.tell(xd.collect(river, experiment.ask(), rng=1))
    gc.collect()
    assert model() is None
    assert experiment.history[0].counts.samples == experiment.history[0].samples


def test_even_counts_get_the_plug_in():
    mdp = xd.load("inventory")
    counts = xd.run(mdp, 10 * mdp.problem.n_pairs + 100, strategy="uniform", rng=0).counts
    assert xd.estimate(counts).policy.to_dict() == xd.estimate(counts, estimator="plug-in").policy.to_dict()


def test_the_lecture_prefers_an_untried_action_to_a_loss():
    rows = [("A", "tried", None, 10, -1)]
    assert chosen(rows, [("A", "untried")], estimator="lecture") == "untried"
    assert chosen(rows, [("A", "untried")], estimator="plug-in") == "tried"


def test_pessimism_lowers_the_regret_on_near_optimal_logs():
    mdp = xd.load("garnet")
    logs = [xd.run(mdp, 5000, behavior="egreedy:0.2", rng=seed).counts for seed in range(10)]
    cautious, plain = (
        np.mean([mdp.regret(xd.estimate(log, estimator=one).policy) for log in logs])
        for one in ("pessimistic", "plug-in")
    )
    assert cautious < 0.35 * plain
    fitted = xd.estimate(logs[0])
    assert fitted.values == pytest.approx(fitted.model.evaluate(fitted.policy))
    result = xd.run(mdp, 5000, behavior="egreedy:0.2", estimator="plug-in", rng=0)
    assert result.certificate.policy.to_dict() == result.policy.to_dict() != fitted.policy.to_dict()


def test_posterior_samples_follow_the_given_priors_unevenness():
    """A rare action in a quiet state borrows less from a noisy state's outcomes, the rarer it counts."""
    problem = xd.Problem.from_pairs([(s, a) for s in range(2) for a in range(2)], discount=0.5)
    pairs, rng = np.repeat(np.arange(4), [400, 2, 2, 2]), np.random.default_rng(0)
    rewards = rng.normal(size=len(pairs)) * np.where(pairs < 2, 0.01, 10)
    counts = xd.Counts.from_rows(problem, pairs, np.arange(len(pairs)) % 2, rewards)

    def spread(unevenness):
        models = xd.Posterior(counts, xd.Prior(unevenness=unevenness)).models(50, rng=0)
        return np.std([model.rewards[1] for model in models])

    assert spread(4.0) < spread(1e4) / 3

import numpy as np
import pytest
from helpers import mdp_of, random_mdp

import expdesign as xd
from expdesign.collection import Collector
from expdesign.design import STRATEGIES
from expdesign.studies.outcome import Stop

COIN = mdp_of([("s", "flip", None, 0.5, 0), ("s", "flip", None, 0.5, 1)], discount=0.9)


@pytest.mark.parametrize("strategy", sorted(set(STRATEGIES) - {"evaluation"}))
def test_every_sample_is_charged_and_a_seed_repeats_the_run(strategy):
    mdp = random_mdp(0, discount=0.9)
    first, second = (xd.run(mdp, 1500, strategy=strategy, rng=1) for _ in range(2))
    assert first.samples == first.spent == 1500
    assert first.counts.fingerprint == second.counts.fingerprint
    priced = xd.run(mdp.replace(costs=np.linspace(0.3, 2.9, 18)), 1500, strategy=strategy, rng=1)
    assert 1500 - 2.9 < priced.counts.cost <= 1500 + 1e-9


def test_two_rounds_under_one_seed_differ():
    heads = []
    for seed in range(5):
        history = xd.run(
            COIN, 2000, strategy=xd.Strategy("halves", lambda *_: [1], pilot_share=0.5), rng=seed
        ).history
        first, both = (done.counts.outcomes.weight[1] for done in history)
        heads.append((first, both - first))
    assert sum(first != second for first, second in heads) >= 4


@pytest.mark.parametrize("rounds", [1, 2, 4, 8])
def test_the_number_of_rounds_is_kept(rounds):
    result = xd.run(random_mdp(0, discount=0.9), 9000, rounds=rounds, rng=0)
    assert (len(result.history), result.samples) == (rounds, 9000)


def test_data_in_hand_are_credited_and_not_charged():
    mdp = random_mdp(0, discount=0.9)
    log = xd.run(mdp, 500, strategy="behavior", rng=0).counts
    result = xd.run(mdp, 4000, strategy="maximin", data=log, rng=0)
    assert (result.samples, result.spent, result.counts.n_min) == (4500, 4000, 250)


def test_a_run_stops_at_the_first_round_that_is_certified():
    result = xd.run(random_mdp(1, states=3, discount=0.5), epsilon=0, rng=0)
    bounds = [done.regret_bound for done in result.history]
    assert (result.stop, bounds[-1], result.true_regret) == (Stop.CERTIFIED, 0, 0)
    assert min(bounds[:-1]) > 0


def test_floors_and_caps_hold_across_rounds():
    mdp = random_mdp(0, discount=0.9).replace(floors=50, caps=70)
    assert xd.run(mdp, 1000, rng=0).counts.n_min >= 50
    full = xd.run(mdp, 1e6, rng=0)
    assert (full.samples, full.stop) == (70 * 18, Stop.CAPS)
    with pytest.raises(xd.InfeasibleError, match="least feasible budget is 900"):
        xd.run(mdp, 899)


def test_ask_and_tell_takes_other_samples_than_those_asked_for():
    mdp = random_mdp(0, discount=0.9)
    experiment = xd.Experiment(mdp.problem, budget=300, rng=0)
    assert experiment.ask().batch == experiment.ask().batch
    other = xd.collect(mdp, xd.allocate(mdp, 250), rng=0)
    experiment.tell(other)
    assert experiment.ask().size <= 50
    with pytest.raises(xd.InputError, match="already in the data"):
        experiment.tell(other)
    assert experiment.spent == 250


@pytest.mark.parametrize("strategy", ["uniform", "variance-weighted", "q-ocba"])
def test_a_sweep_gives_what_separate_runs_give(strategy):
    mdp, budgets = random_mdp(0, discount=0.9), [100, 700, 3000]
    with Collector(mdp, rng=3) as collector:
        experiment = xd.Experiment(mdp.problem, budget=3000, strategy=strategy, rng=3)
        swept = [done.counts.fingerprint for done in experiment.sweep(budgets, collector.collect)]
    assert swept == [xd.run(mdp, budget, strategy=strategy, rng=3).counts.fingerprint for budget in budgets]


@pytest.mark.parametrize(
    ("source", "discount"), [("gym:FrozenLake8x8-v1", 0.99), ("garnet", 0.95), ("inventory", 0.95)]
)
def test_variance_weighted_beats_uniform_at_600_samples_a_pair(source, discount):
    mdp = xd.load(source, discount=discount)
    uniform, designed = (
        np.mean(
            [
                xd.run(mdp, 600 * mdp.problem.n_pairs, strategy=name, rng=seed).true_regret
                for seed in range(12)
            ]
        )
        for name in ("uniform", "variance-weighted")
    )
    assert designed < uniform / 1.5


def test_a_behaviour_is_followed_and_its_episodes_may_be_endless():
    mdp = random_mdp(0, discount=0.9)
    result = xd.run(mdp, 50, behavior=mdp.solve().policy, episode_length=1e30, rng=0)
    assert result.samples == result.counts.n[mdp.solve().policy.probabilities > 0].sum() == 50


def test_runs_that_would_never_end_are_refused_or_stopped(monkeypatch):
    mdp = random_mdp(0, discount=0.9)
    simulator = xd.from_function(lambda *_: 1 / 0, actions=[(0, 0)], discount=0.9)
    for source, options in [(simulator, {}), (mdp, {"strategy": "explorer"}), (mdp, {"rounds": 1e9})]:
        with pytest.raises(xd.InputError, match=r"limit|at most"):
            xd.run(source, 1e12, **options)
    monkeypatch.setattr("expdesign.studies.experiment.MAX_STEPS", 100)
    result = xd.run(mdp, epsilon=0, strategy="behavior", rng=0)
    assert result.stop.name == "LIMIT" and 50 < result.samples <= 100


def test_a_table_says_that_it_needs_no_scheduler():
    with pytest.warns(UserWarning, match="scheduler is not used"):
        assert xd.run(random_mdp(0, discount=0.9), 50, scheduler="unused").samples == 50


def test_arguments_of_the_wrong_kind_say_what_to_pass():
    for call, advice in [
        (lambda: xd.Experiment(COIN, budget=5), "mdp.problem"),
        (lambda: xd.run(COIN, 5, data="log.csv"), "read_log"),
        (lambda: xd.run(COIN, 5, behavior=object()), "read_policy"),
    ]:
        with pytest.raises(xd.InputError, match=advice):
            call()

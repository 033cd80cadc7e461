"""Comparisons of the strategies for features."""

import numpy as np
import pytest

import expdesign as xd


def test_the_design_needs_under_half_of_uniforms_rollouts_for_a_cubic_on_a_queue():
    task = xd.feature_task("queue", "polynomial:3", discount=0.9, env_options={"size": 1000})
    result = xd.compare_features(
        task,
        evaluate=True,
        budgets=[2e4, 4e4],
        strategies=["uniform", "g-optimal"],
        replicates=60,
        horizon=60,
        jobs=1,
        rng=0,
    )
    deviation = result.summary.set_index(["strategy", "budget"])["deviation"]
    assert deviation["g-optimal", 2e4] < deviation["uniform", 4e4]


def test_a_run_of_a_comparison_is_that_of_fit_policy():
    model = xd.load("queue", discount=0.9)
    task = xd.feature_task(model, "piecewise-linear:3")
    result = xd.compare_features({"hats": task}, budgets=[2e4], replicates=3, iterations=2, jobs=1, rng=0)
    assert len(result.runs) == 9
    for run in result.runs.itertuples():
        stream = result.stream_of("hats", run.replicate)
        fit = xd.fit_policy(task, 2e4, iterations=2, strategy=run.strategy, rng=stream)
        assert (run.regret, run.value) == pytest.approx((model.regret(fit.policy), model.value(fit.policy)))


def test_continuous_states_are_judged_by_further_episodes():
    def step(state, action, rng):
        return state, float(action), False

    task = xd.feature_task(step, "polynomial:0", box=(0, 1), actions=[0, 1], discount=0.5, episode_length=3)
    runs = xd.compare_features(task, budgets=[2000], replicates=2, jobs=1, rng=0).runs
    assert set(zip(runs["value"], runs["episode_return"], strict=True)) == {(1.75, 3)}
    with pytest.raises(xd.InputError, match="not a model"):
        xd.compare_features(task, budgets=[2000], evaluate=True)


def test_an_evaluation_is_compared_on_its_deviation_however_it_is_asked_for(tmp_path):
    (folder := tmp_path / "study").mkdir()
    (folder / "phi.py").write_text("def line(state, action): return [1, state, action]")
    (folder / "s.toml").write_text(
        'problems = ["riverswim"]\ndiscount = 0.5\nfeatures = "phi.py:line"\nevaluate = true\n'
        "budgets = [1000, 4000]\nreplicates = 2\nseed = 0"
    )
    study = xd.read_study(folder / "s.toml")
    trials = xd.FeatureTrials(xd.feature_task("riverswim", "study/phi.py:line", discount=0.5), evaluate=True)
    filed, direct = study.run(jobs=1), xd.compare(trials, budgets=[1000, 4000], replicates=2, jobs=1, rng=0)
    assert filed.answer == direct.answer
    assert "deviation" in filed.answer
    assert folder / "phi.py" in study.files()


def test_a_behaviour_policy_implies_its_strategy_and_is_not_passed_over_in_silence():
    task, options = xd.feature_task("riverswim", "polynomial:1"), {"horizon": 5, "rng": 0}
    assert xd.fit_policy(task, 2000, **options).strategy == "g-optimal"
    assert xd.fit_policy(task, 2000, behavior=[1] * 6, **options).strategy == "behavior"
    with pytest.warns(UserWarning, match="uniform does not follow"):
        xd.fit_policy(task, 2000, strategy="uniform", behavior="random", **options)


def test_without_features_g_optimal_is_the_design_for_one_feature_a_pair():
    model = xd.load("riverswim").replace(costs=np.arange(1, 13))
    one_hot = xd.optimal_design(np.eye(12), 780, costs=model.problem.costs)
    assert xd.allocate(model, 780, strategy="g-optimal").samples.tolist() == one_hot.samples.tolist()

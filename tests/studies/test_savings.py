import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from expdesign.studies.intervals import geometric_mean, mean_interval, median_interval, share_interval
from expdesign.studies.savings import budget_to_reach, savings, savings_until_certified
from expdesign.support.arrays import falling

BUDGETS = np.array([10, 100, 1000, 10_000])


def runs_of(problem="p", **curves):
    """Runs from a curve for each strategy: one row of regrets for all replicates, or one for each."""
    rows = []
    for strategy, curve in curves.items():
        for replicate, regrets in enumerate(np.broadcast_to(curve, (max(len(np.atleast_2d(curve)), 5), 4))):
            rows += [
                (problem, strategy, *cell) for cell in zip(BUDGETS, [replicate] * 4, regrets, strict=True)
            ]
    return pd.DataFrame(rows, columns=["problem", "strategy", "budget", "replicate", "regret"])


def test_power_laws_give_their_exact_saving_and_are_never_extrapolated():
    found = savings(runs_of(uniform=BUDGETS**-0.5, good=(4 * BUDGETS) ** -0.5, bad=(BUDGETS / 20) ** -0.5))
    good, bad = (found[found["strategy"] == name] for name in ("good", "bad"))
    assert good["saving"].tolist() == pytest.approx([1, 4, 4, 4])
    assert good["saving_limit"].tolist() == ["more than", "", "", ""]
    assert bad["saving"].tolist() == pytest.approx([0.05, 0.05, 0.1, 1])
    assert bad["saving_limit"].tolist() == ["", "", "less than", "less than"]


def test_equal_curves_save_nothing_even_where_they_are_flat_or_rise():
    curve = [5.0, 2.0, 3.0, 2.5]
    found = savings(runs_of(uniform=curve, twin=curve))
    assert found[["saving", "saving_low", "saving_high"]].to_numpy() == pytest.approx(1)
    assert set(found["saving_limit"]) == {""}


def test_zero_and_infinite_regrets():
    found = savings(runs_of(uniform=[np.inf, 2, 1, 0], other=[np.inf, 2, 0, 0]))
    assert found["saving"][[0, 1, 3]].tolist() == pytest.approx([np.nan, 1, np.nan], nan_ok=True)
    assert 1 < found["saving"][2] < 10


@pytest.mark.parametrize("by", ["baseline", "strategy"])
def test_a_regret_of_zero_saves_more_than_a_small_one(by):
    uniform, curves = [0.2, 0.2, 0.1, 0.005], {"a": [0.2, 0.2, 0, 0], "b": [0.2, 0.2, 0.01, 0.01]}
    found = savings(runs_of(uniform=uniform, **curves), by=by, at=[1000]).set_index("strategy")["saving"]
    assert found["a"] > found["b"] > 1


@pytest.mark.parametrize("by", ["baseline", "strategy"])
def test_a_lower_regret_never_saves_less(by):
    """Curves with zeros, ties, rises and infinities. A saving known from one side is an interval."""
    rng, levels = np.random.default_rng(0), [0, 0, 1e-9, 0.001, 0.01, 0.1, 0.1, 0.2, 0.5, 3, np.inf]
    for _ in range(12):
        curves = -np.sort(-rng.choice(levels, size=(7, 4)))
        curves[:2] = rng.permuted(curves[:2], axis=1)
        lowered = np.minimum.accumulate(curves[1:])
        runs = runs_of(uniform=curves[0], **{str(k): curve for k, curve in enumerate(lowered)})
        for _, rows in savings(runs, by=by).dropna(subset="saving").groupby("budget"):
            for open_side, end in [("less than", 0), ("more than", np.inf)]:
                ends = rows["saving"].mask(rows["saving_limit"] == open_side, end).to_numpy()
                assert (ends[1:] >= ends[:-1] * (1 - 1e-9)).all(), (curves[0], lowered, rows)


def test_savings_at_the_budgets_of_the_strategy():
    runs = runs_of(slow=BUDGETS**-0.5, fast=10 / BUDGETS**0.75)
    found = savings(runs, baseline="slow", by="strategy")
    # 10/n^0.75 = 1/√m at m = n^1.5/100.
    assert found["saving"].tolist() == pytest.approx([1, 0.1, 0.1**0.5, 1])
    assert found["saving_limit"].tolist() == ["less than", "less than", "", ""]


def test_savings_until_certified_are_one_sided_where_a_run_was_cut():
    spent = {"uniform": [80, 120] * 3, "cut": [400] * 6, "good": [20, 30] * 3}
    runs = pd.DataFrame([("p", k, v, k != "cut") for k in spent for v in spent[k]])
    found = savings_until_certified(runs.set_axis(["problem", "strategy", "spent", "certified"], axis=1))
    assert found[["saving", "saving_limit"]].to_numpy().tolist() == [[0.25, "less than"], [4, ""]]
    assert found[["saving_low", "saving_high"]].iloc[1].tolist() == pytest.approx([4, 4])


def test_geometric_mean_keeps_a_limit_and_refuses_to_mix_two():
    curves = {"a": 2, "b": 8, "c": 0.5}
    runs = {name: runs_of(name, uniform=1 / BUDGETS, x=1 / (gain * BUDGETS)) for name, gain in curves.items()}
    both = savings(pd.concat([runs["a"], runs["b"]])).query("problem == 'geometric mean'")
    assert both["saving"].tolist() == pytest.approx([1, 4, 4, 4])
    assert both["saving_limit"].tolist() == ["more than", "", "", ""]
    mixed = savings(pd.concat([runs["b"], runs["c"]]), at=[100, 10_000]).query("problem == 'geometric mean'")
    assert mixed["saving"].tolist() == pytest.approx([2, 8**0.5])
    assert mixed["saving_limit"].tolist() == ["", "less than"]
    apart = pd.concat([runs_of("b", uniform=1 / BUDGETS, x=1e-9), runs_of("c", uniform=1 / BUDGETS, x=9.0)])
    assert savings(apart).query("problem == 'geometric mean'")["saving"].isna().all()


def test_the_interval_of_a_saving_covers_the_truth():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(60):
        noise = rng.exponential(size=(2, 40, 4))
        row = savings(runs_of(uniform=noise[0] / BUDGETS, x=noise[1] / (3 * BUDGETS)), at=[1000]).iloc[0]
        covered += row["saving_low"] <= 3 <= row["saving_high"]
        assert row["saving_high"] / row["saving_low"] < 4
    assert covered >= 53


def test_budget_to_reach():
    regrets = np.tile(1 / BUDGETS, (5, 1))
    assert budget_to_reach(BUDGETS, regrets, 1 / 250)[:3] == pytest.approx([250] * 3)
    assert budget_to_reach(BUDGETS, regrets, 1)[::3] == (10, "less than")
    assert budget_to_reach(BUDGETS, regrets, 1e-9)[::3] == (10_000, "more than")


def test_the_falling_fit_is_isotonic_regression():
    curves = np.random.default_rng(1).exponential(size=(30, 7))
    expected = [optimize.isotonic_regression(curve, increasing=False).x for curve in curves]
    assert falling(curves) == pytest.approx(np.array(expected))


def test_mean_interval_is_near_students_on_normal_data():
    for size in (60, 3000):
        data = np.random.default_rng(size).normal(size=size)
        low, high = stats.ttest_1samp(data, 0).confidence_interval()
        assert mean_interval(data) == pytest.approx((data.mean(), low, high), abs=0.06 * (high - low))


def test_intervals_of_constant_infinite_single_and_missing_values():
    assert mean_interval([0.0] * 9) == (0, 0, 0)
    assert mean_interval([1.0] * 9 + [np.inf]) == (np.inf, 1, np.inf)
    assert mean_interval([2.0, np.nan]) == pytest.approx((2, np.nan, np.nan), nan_ok=True)
    assert np.isnan(mean_interval([])).all()
    assert geometric_mean([2, 8]) == pytest.approx(4)


@pytest.mark.parametrize("successes", [0, 7, 20])
def test_share_interval_is_the_exact_one(successes):
    assert share_interval(successes, 20)[1:] == pytest.approx(stats.binomtest(successes, 20).proportion_ci())


def test_median_interval_is_the_exact_one():
    data = np.random.default_rng(2).normal(size=25)
    assert median_interval(data)[1:] == pytest.approx(stats.quantile_test(data).confidence_interval())
    assert median_interval([1, 2, 9]) == pytest.approx((2, np.nan, np.nan), nan_ok=True)

import re

import numpy as np
import pandas as pd
import pytest

import expdesign as xd

#: The chance that an action sells a unit, and its cost. A sale brings 3. Stock is refilled when out.
ACTIONS = {"low": (0.3, 0.2), "high": (0.6, 1.0)}
PAIRS = [(stock, action) for stock in (1, 2, 3) for action in ACTIONS]
calls = []


def sell(stock, action, rng):
    calls.append(stock)
    chance, cost = ACTIONS[action]
    sold = rng.random() < chance
    return (stock - 1 or 3) if sold else stock, 3 * sold - cost * stock**0.1, False


def simulator(**options):
    return xd.load(sell, actions=PAIRS, discount=0.8, start=3, **options)


def truth_table():
    """In another order than the simulator's pairs, with text for labels, and with a pair that it lacks."""
    rows = [
        (str(stock), action, str(following), p, 3 * sold - cost * stock**0.1)
        for stock, action in PAIRS[::-1]
        for chance, cost in [ACTIONS[action]]
        for sold, following, p in [(1, stock - 1 or 3, chance), (0, stock, 1 - chance)]
    ]
    columns = ["state", "action", "next_state", "probability", "reward"]
    return pd.DataFrame([*rows, ("1", "cheat", "1", 1, 99)], columns=columns)


TRUE = xd.load(truth_table()[:-1], discount=0.8, start="3")


def test_each_cell_is_what_run_gives_under_its_draws_judged_by_the_truth():
    draws = ["stratified", "common", "independent"]
    result = xd.compare(simulator(), truth=truth_table(), draws=draws, per_pair=[3, 8], replicates=2, rng=1)
    assert len(result.runs) == 2 * 3 * 2 * 2 and result.runs["regret"].max() > 0
    assert result.baseline == "uniform (independent)"
    for row in result.runs.itertuples():
        name, stream = row.strategy.split()[0], result.stream_of(row.problem, row.replicate)
        alone = xd.run(simulator(), row.budget, strategy=name, draws=row.draws, rng=stream)
        assert row.strategy.endswith(f"({alone.counts.draws})")
        assert row.regret == pytest.approx(TRUE.regret(alone.policy.to_dict()), abs=1e-9)
        assert row.bounds_hold == (row.strategy in ("uniform (common)", "uniform (independent)"))


def test_draws_side_by_side_on_a_table():
    strategies = ["uniform", "maximin", "behavior"]
    result = xd.compare(
        TRUE,
        strategies=strategies,
        draws=["stratified", "independent"],
        per_pair=[8, 64],
        replicates=12,
        rng=0,
    )
    errors = result.summary.query("per_pair == 64").set_index("strategy")["value_error"]
    assert errors["uniform (stratified)"] < errors["uniform (independent)"] / 3
    assert set(result.savings["strategy"]) == {"uniform (stratified)", "behavior (independent)"}


def test_a_reference_sample_is_announced_first_charged_to_none_and_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("expdesign.reporting.comparison_figures.charts", lambda *_: [])
    said, options = [], {"strategies": ["uniform"], "per_pair": [4], "replicates": 6, "rng": 0}
    source = simulator()
    calls.clear()
    result = xd.compare(source, reference=512, announce=lambda s: said.append((len(calls), s)), **options)
    ((before, sentence),) = said
    assert before == 0 and "up to 144 times" in sentence and "3,072 calls" in sentence
    assert len(calls) == 144 + 3072 and set(result.runs["samples"]) == {24}
    exact = xd.compare(source, truth=truth_table(), **options).runs["regret"]
    assert result.runs["regret"].tolist() == pytest.approx(exact.tolist(), abs=0.05)
    result.save(tmp_path)
    again = xd.compare(source, truth=next(tmp_path.glob("reference-*.csv")), **options)
    assert again.runs["regret"].tolist() == pytest.approx(result.runs["regret"].tolist())
    with pytest.warns(UserWarning, match="6,144 calls"):
        xd.compare(source, **options | {"replicates": 1})


def test_the_reference_reports_its_own_error():
    def noisy(state, action, rng):
        # Too many numbers for stratifying to remove the noise. The first action is better by 1.
        return state, -action + np.prod(rng.choice([-1, 1], 40 + action)) * 2.0, True

    def worse_only(problem, counts, budget, rng):
        return [0, 1]

    source = xd.load(noisy, actions=[(0, 0), (0, 1)], discount=0.5)
    options = {"strategies": [worse_only], "budgets": [4], "replicates": 1, "reference": 64}
    runs = pd.concat([xd.compare(source, rng=seed, **options).runs for seed in range(16)])
    actual, reported = (np.sqrt(np.mean(each**2)) for each in (runs["regret"] - 1, runs["reference_error"]))
    assert 0.6 < reported / actual < 1.6
    assert "raise --reference" in xd.compare(source, rng=2, **options | {"reference": 8}).answer


def test_a_live_environment_is_judged_by_its_table_with_periods():
    options = {"periods": 20, "strategies": ["uniform"], "per_pair": [6], "replicates": 1, "rng": 0}
    table = xd.load("gym:FrozenLake-v1", periods=20)
    result = xd.compare("gym:FrozenLake-v1", live=True, truth="gym:FrozenLake-v1", **options)
    assert result.table("problems").frame["optimal_value"].item() == pytest.approx(table.solve().value)


def test_until_certified_on_a_simulator_stops_at_its_cap():
    options = {"truth": truth_table(), "until_certified": True, "epsilon": 0.001, "replicates": 1, "rng": 0}
    result = xd.compare(simulator(reward_range=(-2, 3)), budgets=60, strategies="certificate", **options)
    assert result.runs[["spent", "certified", "samples"]].values.tolist() == [[60, False, 60]]
    assert "more than 60" in result.to_text() and "No strategy was certified" in result.answer


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": truth_table()[2:]}, "state '?3.*action 'high'.*lacks this pair"),
        ({"truth": truth_table().rename(columns={"reward": "cost"})}, "holds costs.*--minimize"),
        (
            {"truth": truth_table().replace({"state": {"1": "0"}, "next_state": {"1": "0"}})},
            "lacks this pair",
        ),
        ({"truth": truth_table().drop(columns="probability")}, "must be a model"),
        ({"truth": truth_table(), "reference": 64}, "has no truth, and there is none"),
        ({"reference": 10**12}, "more than the limit"),
        ({"draws": ["sobol"]}, "draws must be"),
        ({"draws": "common", "strategies": "behavior"}, "samples chosen pairs"),
        ({"baseline": "best"}, "none of the strategies"),
        ({"strategies": ["best"]}, "no strategy 'best'"),
        ({"strategies": [{"strategy": "uniform", "draw": "common"}]}, "not strategy, draw"),
        ({"until_certified": True}, "need a budget as a cap"),
        ({"until_certified": True, "budgets": 99}, "range"),
        ({"until_certified": True, "budgets": 99, "draws": "stratified"}, "no guarantee can come"),
        ({"referenc": 64}, "'referenc' is no option"),
    ],
)
def test_bad_input_is_refused_before_a_call(options, message):
    source = simulator()
    calls.clear()
    with pytest.raises(xd.InputError, match=message):
        xd.compare(source, **options)
    assert not calls


@pytest.mark.parametrize(
    "options",
    [{"per_pair": [4, 8], "logged": 10}, {"until_certified": True, "epsilon": 0.5, "budgets": [300]}],
)
def test_a_comparison_resumes_from_its_stores_and_pays_for_no_call_twice(options, tmp_path):
    calls, failing = [], []

    def step(state, action, rng):
        if len(calls) in failing:
            raise RuntimeError("power cut")
        calls.append(action)
        return None, float(rng.random() < 0.4 + 0.2 * action), True

    declared = {"discount": 0.5, "reward_range": (0, 1), "return_range": (0, 1), "start": "s"}
    source = xd.from_function(step, actions={"s": [0, 1]}, **declared)
    options = {"strategies": ["uniform", "q-ocba"], "replicates": 2, "reference": 16, **options}
    expected, total = xd.compare(source, **options, rng=3).runs, len(calls)
    calls.clear()
    failing.append(total - 5)
    with pytest.raises(xd.ExpdesignError, match=r"--store (\S+)") as failure:
        xd.compare(source, **options, rng=3, store=tmp_path / "kept")
    failing.clear()
    named = re.search(r"--store '?([^' ]+)", str(failure.value))[1]
    for store in (named, tmp_path / "kept"):
        assert xd.compare(source, **options, store=store).runs.equals(expected)
        assert len(calls) <= total
    with pytest.raises(xd.InputError, match="another seed"):
        xd.compare(source, **options, rng=4, store=tmp_path / "kept")
    with pytest.raises(xd.InputError, match="there is none here"):
        xd.compare("garnet", store=tmp_path / "other")

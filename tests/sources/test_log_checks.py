"""A log is checked against itself: what is asked, that each answer works, and what withholds a guarantee."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import shared_file

from expdesign import InputError, allocate, certify, collect, estimate, inspect, load, read_log
from expdesign.cli.app import main
from expdesign.sources.logs.markov import log_evidence

CASES = Path(__file__).parents[1] / "cases"


def case(name):
    return pd.read_csv(CASES / f"{name}.csv")


def value(counts):
    return counts.problem.at_start(estimate(counts).values)


def transitions(counts):
    frame = counts.to_frame().fillna("END")
    return {f"{a}>{b}": n for (a, b), n in frame.groupby(["state", "next_state"])["count"].sum().items()}


def results(counts):
    return {check.name: check.result for check in counts.checks}


def walk(chance, episodes=200, steps=20, seed=0):
    """Episodes between two states, where ``chance(episode, step, previous state)`` is that of reaching 1."""
    rng, episode, frames = np.random.default_rng(seed), np.arange(episodes), []
    state = previous = np.zeros(episodes, int)
    for step in range(steps):
        after = (rng.random(episodes) < chance(episode, step, previous)).astype(int)
        columns = {"state": state, "action": "go", "reward": state, "next_state": after}
        frames.append(pd.DataFrame({"episode": episode, "t": step, **columns}))
        previous, state = state, after
    return pd.concat(frames).sort_values(["episode", "t"], ignore_index=True)


def test_series_that_stop_early_are_asked_about():
    with pytest.raises(InputError, match=r"397 of 400 series stop early.*--stops ended.*--stops censored"):
        load(CASES / "churn.csv", discount=0.95)
    ended = load(CASES / "churn.csv", discount=0.95, stops="ended")
    assert (ended.samples, ended.violations) == (2468 - 3, ())
    assert estimate(ended).policy.to_dict() == {"loyal": "low", "new": "low"}
    assert load(CASES / "churn.csv", stops="all-ended").samples == 2468
    assert load(CASES / "churn.csv", stops="censored").samples == 2468 - 400
    only_high = read_log(case("churn"), stops="ended").to_frame().query("action == 'high'")
    assert np.average(only_high["terminated"], weights=only_high["count"]) == pytest.approx(0.3, abs=0.01)


def test_series_that_stop_in_a_declared_end_or_miss_their_last_visit_are_not():
    panel = case("churn")
    last = ~panel.duplicated("customer_id", keep="last")
    panel.loc[last, ["state", "reward"]] = ["gone", 0]
    for terminal in ("gone", "unacted"):
        assert results(read_log(panel, terminal=terminal)).get("stops") is None
    panel = walk(lambda *_: 0.5).drop(columns="next_state").sample(frac=0.9, random_state=0)
    assert results(read_log(panel))["stops"] == "passed"


def test_rewards_that_only_last_rows_hold_are_not_dropped_unasked():
    panel = pd.DataFrame(
        {"id": np.arange(40) // 2, "state": ["a", "b"] * 20, "action": "x", "r": [0, 5] * 20}
    )
    with pytest.raises(InputError, match="--stops all-ended"):
        read_log(panel)
    assert value(read_log(panel, stops="all-ended", discount=1)) == 5


@pytest.mark.parametrize("form", ["panel", "blank", "blank, no episodes"])
def test_done_at_a_time_limit(form):
    log = case("done_timeout")
    if form != "panel":
        log["next_state"] = log.groupby("episode")["state"].shift(-1)
        log = log.drop(columns=["episode", "t"] if "no episodes" in form else [])
    with pytest.raises(InputError, match=r"may mark time-outs.*truncated='done'.*--terminal"):
        read_log(log, discount=0.99)
    counts = read_log(log, discount=0.99, columns={"truncated": "done"})
    assert (counts.samples, counts.violations) == (3600, ())
    assert estimate(counts).policy.to_dict()[0] == "invest"


def test_done_that_is_sometimes_an_ending():
    with pytest.raises(InputError, match="--terminal STATES"):
        load(CASES / "done_mixed.csv")
    mixed = load(CASES / "done_mixed.csv", discount=0.9, columns={"truncated": "done"}, terminal="G")
    assert value(mixed) == pytest.approx(0.8333, abs=1e-4)
    lives = np.random.default_rng(0).geometric(0.2, 1000)

    def panel(limit):
        rows = [(k, "s", "x", 1, t + 1 == n) for k, n in enumerate(lives.clip(max=limit)) for t in range(n)]
        return pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "done"])

    assert value(read_log(panel(1000), discount=1)) == pytest.approx(lives.mean())
    with pytest.raises(InputError, match="--episode-length 6"):
        read_log(panel(6))
    assert value(read_log(panel(6), discount=1, episode_length=6)) == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize("title", ["Inspection date", "When", "Datum der Prüfung"])
def test_the_column_of_dates_orders_a_panel(title):
    counts = read_log(case("newest_first").rename(columns={"Inspection date": title}))
    assert transitions(counts) == {"new>used": 1, "used>worn": 1, "worn>broken": 1}
    assert counts.problem.states[counts.problem.start.argmax()] == "new"


@pytest.mark.parametrize(("title", "cells"), [("Visit date", list("dcba")), ("week", [4, 3, 2, 1])])
def test_times_that_cannot_be_trusted_are_asked_about(title, cells):
    panel = case("newest_first").drop(columns="Inspection date").assign(**{title: cells})
    with pytest.raises(InputError, match=f"{title}.*--column time="):
        read_log(panel)
    assert "broken>worn" in transitions(read_log(panel, columns={"time": ""}))


@pytest.mark.parametrize("times", [None, "unreadable"])
def test_episodes_that_are_listed_backwards_or_shuffled(times):
    rows = [(k, s, "x", 0, s + 1) for k in range(5) for s in range(3)]
    log = pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "next_state"])
    log = log.assign(date=[f"day {k}?" for k in range(15)]) if times else log
    assert read_log(log[::-1], discount=0.9).problem.start.tolist() == [1, 0, 0, 0]
    shuffled = log.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"do not chain.*--start"):
        read_log(shuffled, discount=0.9)
    assert read_log(shuffled, discount=0.9, start=0).samples == 15
    assert read_log(shuffled, discount=0.9, columns={"episode": ""}).problem.start is None


def test_swapped_states_are_asked_about():
    log = walk(lambda *_: 0.5).rename(columns={"state": "next_state", "next_state": "state"})
    with pytest.raises(InputError, match="states are swapped"):
        read_log(log)


def test_steps_of_unequal_length():
    with pytest.raises(InputError, match=r"unequal length: 2 on average after 'old', and 3 .*--step row"):
        load(CASES / "unequal_steps.csv")
    assert set(load(CASES / "unequal_steps.csv", step=3).to_frame()["action"]) == {"new"}
    assert load(CASES / "unequal_steps.csv", step="row").samples == 3000
    with pytest.raises(InputError, match="no step of about 12"):
        load(CASES / "unequal_steps.csv", step=12)


def test_gaps_that_depend_on_the_state():
    log = walk(lambda *_: 0.3)
    log["t"] = (1 + log["state"]).groupby(log["episode"]).cumsum() - 1 - log["state"]
    with pytest.raises(InputError, match=r"unequal length.*in state '1'"):
        read_log(log.drop(columns="next_state"))
    assert "unequal length" in read_log(log).violations[0]
    assert read_log(log, step="row").violations == ()


def test_visits_that_come_early_because_of_their_outcome():
    log = walk(lambda *_: 0.08)
    length = np.where(log["next_state"] == 1, 0.5, 1)
    log["t"] = pd.Series(length).groupby(log["episode"]).cumsum() - length
    assert results(read_log(log.drop(columns="next_state"), stops="censored"))["gap"] == "failed"


def test_at_discount_0_each_row_is_a_sample():
    counts = load(CASES / "one_step.csv", discount=0)
    assert (counts.samples, counts.outcomes.reward @ counts.outcomes.weight) == (12, 4)
    assert read_log(CASES / "one_step.csv", counts.problem).samples == 12


@pytest.mark.parametrize("cell", ["NA", ""])
def test_a_missed_visit_is_a_gap(tmp_path, cell):
    file = tmp_path / "panel.csv"
    file.write_text((CASES / "missed_visit.csv").read_text().replace("NA", cell))
    counts = load(file)
    assert transitions(counts) == {"ill>ill": 1, "well>well": 1}
    assert any("no state" in sentence and "gap" in sentence for sentence in counts.problem.assumptions)


def test_na_is_a_state_where_it_is_declared():
    actions = {state: ["wait"] for state in ("well", "ill", "NA")}
    assert load(CASES / "missed_visit.csv", actions=actions).samples == 4


@pytest.mark.parametrize("dropped", [[], ["terminated", "truncated"], ["episode", "step"]])
def test_a_reset_that_is_logged_as_the_next_state(dropped):
    log = case("autoreset").drop(columns=dropped)
    with pytest.raises(InputError, match=r"vector environment.*--autoreset same-step"):
        read_log(log, discount=0.9)
    assert value(read_log(log, discount=0.9, start=0, autoreset="same-step")) == pytest.approx(9)
    assert read_log(log, autoreset="none").samples == 600


def test_a_reset_that_is_logged_as_a_step():
    episode = [(0, 0, 1, 0), (1, 1, 1, 0), (1, 1, 1, 1), (1, 0, 0, 0)] * 50
    log = pd.DataFrame(episode, columns=["state", "reward", "next_state", "truncated"]).assign(action="go")
    with pytest.raises(InputError, match="--autoreset next-step"):
        read_log(log)
    for frame in (log, log.assign(episode=(log.index + 1) // 4)):
        start = None if "episode" in frame else 0
        assert value(read_log(frame, discount=0.9, start=start, autoreset="next-step")) == pytest.approx(9)


def test_starts_are_weighted_by_their_counts():
    counts = load(CASES / "weighted_starts.csv", discount=0.9)
    assert (value(counts), counts.problem.start_episodes) == (pytest.approx(0.19), 20_000)


def test_rows_that_repeat_an_episode_and_a_time():
    log = walk(lambda *_: 0.5, episodes=10)
    for frame in (log, log.drop(columns="next_state")):
        twice = pd.concat([frame, frame[:70]])
        with pytest.raises(InputError, match=r"is there twice.*70 exact copies, give --repeats drop"):
            read_log(twice)
        assert read_log(twice, repeats="drop").fingerprint == read_log(frame).fingerprint
    assert read_log(pd.concat([log, log[:70]]), repeats="keep").samples == 270


def test_two_logs_that_overlap():
    log = walk(lambda *_: 0.5, episodes=10)
    with pytest.raises(InputError, match="69 more are in the table too"):
        read_log([log, log[:70]])
    assert read_log([log, log[:70]], repeats="keep").samples == 270
    assert read_log([log, walk(lambda *_: 0.5, episodes=10, seed=1)]).samples == 400


def test_panels_that_may_hold_several_series_or_run_backwards():
    panel = pd.DataFrame({"state": list("cbacba"), "action": "x", "reward": 0})
    with pytest.raises(InputError, match="--column unit='Machine'"):
        read_log(panel.assign(t=range(6), Machine=list("pqpqpq")))
    for columns in ({"terminated": [1, 0, 0] * 2}, {"age": [62, 61, 60] * 2}):
        backwards = panel.assign(episode=[0, 0, 0, 1, 1, 1], **columns)
        with pytest.raises(InputError, match="--column time="):
            read_log(backwards)
        assert read_log(backwards, columns={"time": ""}).samples == 4


def test_a_missed_visit_without_a_date():
    panel = {
        "id": 1,
        "t": [0, 1, "NA", 3, 4],
        "state": ["a", "b", "NA", "c", "d"],
        "action": "x",
        "reward": 0,
    }
    assert transitions(read_log(panel)) == {"a>b": 1, "c>d": 1}


def test_trials_are_no_part_of_the_logged_policy():
    trials = {"state": [0], "action": "try", "reward": 0, "next_state": 1, "count": 500}
    counts = read_log([walk(lambda *_: 0.5, episodes=10), trials])
    assert counts.logged_policy().to_dict() == {0: "go", 1: "go"}


def test_a_noisy_pair_hides_no_drift_in_a_quiet_one():
    log = walk(lambda episode, *_: 0.2 + 0.6 * (episode >= 2500), episodes=5000)
    gamble = {"episode": np.arange(5000, 25_000), "t": 0, "state": 2, "action": "go", "next_state": 2}
    noise = np.random.default_rng(0).choice([-30, 30], 20_000)
    assert results(read_log(pd.concat([log, pd.DataFrame(gamble).assign(reward=noise)])))["time"] == "failed"


@pytest.mark.parametrize("discount", [0.9, 0.9999])
def test_the_public_panel_of_bus_engines_passes(discount):
    costs = [(state, action, 10 if action else 0.002 * state) for state in range(90) for action in (0, 1)]
    costs = pd.DataFrame(costs, columns=["state", "action", "cost"])
    assert load(shared_file("real/rust_group4_panel.csv"), rewards=costs, discount=discount).violations == ()


def test_a_hidden_state_withholds_the_guarantee():
    declared = {"discount": 0.8, "reward_range": (0, 1), "closed": True}
    counts = load(CASES / "hidden_severity.csv", **declared)
    certificate = certify(counts, epsilon=1, rng=0)
    assert (certificate.regret_bound, certificate.value_interval) == (None, None)
    assert "depend on the step before" in certificate.withheld[0]
    assert read_log([counts]).violations == counts.violations
    for assumed in (
        load(CASES / "hidden_severity.csv", assume_markov=True, **declared),
        counts.assuming_markov(),
    ):
        assert certify(assumed, rng=0).regret_bound is not None
        assert "--assume-markov" in assumed.problem.assumptions[0]


@pytest.mark.parametrize(
    ("chance", "failed"),
    [
        (lambda episode, step, previous: 0.5, set()),
        (lambda episode, step, previous: 0.3 + 0.4 * previous, {"previous step"}),
        (lambda episode, step, previous: 0.35 + 0.3 * episode / 200, {"time"}),
        (lambda episode, step, previous: 0.35 + 0.3 * step / 20, {"time"}),
    ],
)
def test_dependence_on_the_step_before_and_on_time(chance, failed):
    log = walk(chance)
    for frame in (log, log.drop(columns="next_state"), log.sample(frac=1, random_state=0)):
        found = {name for name, result in results(read_log(frame)).items() if result == "failed"}
        assert found >= failed and bool(found) == bool(failed)


def test_a_sure_effect_that_is_too_small_to_matter_passes():
    log = walk(lambda episode, *_: 0.48 + 0.04 * (episode >= 5000), episodes=10_000)
    late, one = (log["episode"] >= 5000).to_numpy(), np.zeros(len(log), int)
    assert log_evidence(one, late, log["next_state"].to_numpy() == 1, one + 1.0)[0] > 100
    assert read_log(log).violations == ()


def test_the_evidence_is_an_e_value():
    """Its mean under any one chance is at most 1: by summing over all outcomes of two groups of five."""
    outcomes = (np.arange(1024)[:, None] >> np.arange(10)) & 1
    strata, groups = np.repeat(np.arange(1024), 10), np.tile(np.arange(10) // 5, 1024)
    evidence = np.exp(log_evidence(strata, groups, outcomes.ravel() == 1, np.ones(10_240)))
    for chance in (0.01, 0.3, 0.5):
        assert np.where(outcomes, chance, 1 - chance).prod(axis=1) @ evidence <= 1


def test_absorbing_states_of_a_log_are_pointed_out():
    log = case("sinks").assign(count=lambda model: model.pop("probability") * 10)
    assert "'lost', 'won' stays there" in " ".join(read_log(log).problem.assumptions)
    assert "absorbing" not in results(read_log(log, terminal="won,lost"))


def test_inspect_shows_what_the_checks_found(capsys):
    facts = json.loads(json.dumps(inspect(CASES / "hidden_severity.csv").to_dict()))
    assert {check["name"]: check["result"] for check in facts["checks"]}["previous step"] == "failed"
    assert main(["inspect", str(CASES / "hidden_severity.csv")]) == 0
    text = capsys.readouterr().out
    assert text.startswith("These data can give no guarantee") and "order: passed" in text


def stopping(chances, seed=0):
    """Episodes in one state, which stop after each action with its chance, or after 30 steps."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(200):
        for t in range(30):
            action = int(rng.integers(2))
            stops = rng.random() < chances[action]
            rows.append((episode, t, "in", "ab"[action], 1.0, "in", stops))
            if stops:
                break
    return pd.DataFrame(rows, columns=["episode", "t", "state", "action", "reward", "next_state", "flag"])


def test_episodes_with_next_states_that_stop_by_their_action_are_asked_about():
    log = stopping([0.3, 0.03]).drop(columns="flag")
    with pytest.raises(InputError, match=r"stop early.*--stops ended"):
        read_log(log, discount=0.9)
    assert value(read_log(log, discount=0.9, stops="ended")) == pytest.approx(1 / (1 - 0.9 * 0.97), rel=0.1)
    assert value(read_log(log, discount=0.9, stops="censored")) == pytest.approx(10)
    for seed in range(5):
        assert value(
            read_log(stopping([0.1, 0.1], seed).drop(columns="flag"), discount=0.9)
        ) == pytest.approx(10)


@pytest.mark.parametrize(("title", "dropped"), [("quit", []), ("game_over", ["episode", "t"])])
def test_an_unread_flag_that_may_mark_endings_is_asked_about(title, dropped):
    log = stopping([0.1, 0.1]).rename(columns={"flag": title}).drop(columns=dropped)
    with pytest.raises(InputError, match=f"--column terminated={title}; if not"):
        read_log(log)
    assert transitions(read_log(log, columns={"terminated": title}))["in>END"] == log[title].sum()
    assert "in>END" not in transitions(read_log(log, columns={"terminated": ""}))
    harmless = read_log(log.drop(columns=title).assign(explored=np.arange(len(log)) % 2))
    assert any("'explored'" in note for note in harmless.problem.assumptions)


def test_done_that_falls_alike_on_all_pairs_may_be_a_time_out_at_a_random_length():
    def panel(chances):
        return stopping(chances).drop(columns="next_state").rename(columns={"flag": "done"})

    with pytest.raises(InputError, match="may mark time-outs"):
        read_log(panel([0.2, 0.2]))
    assert read_log(panel([0.4, 0.1])).violations == ()


def test_an_action_whose_steps_are_all_left_out_is_still_allowed():
    counts = load(CASES / "unequal_steps.csv", step=2, discount=0.9, terminal="ill", reward_range=(-1, 0))
    assert dict(zip(counts.problem.actions, counts.n, strict=True)) == {"new": 0, "old": 1500}
    assert certify(counts.replace(closed=True)).regret_bound > 0.5


@pytest.mark.parametrize(
    "dates", [[20240205, 20240129, 20240122, 20240115], [202402, 202401, 202312, 202311]]
)
def test_dates_without_separators_have_no_gap_at_the_turn_of_a_month_or_year(dates):
    log = case("newest_first").assign(**{"Inspection date": dates})
    assert transitions(read_log(log)) == {"new>used": 1, "used>worn": 1, "worn>broken": 1}


def test_a_row_of_totals_is_no_action():
    actions = pd.DataFrame({"action": ["go", "stay", "Total"], "cost": [1, 2, 3]})
    with pytest.raises(InputError, match="'Total' looks like a row of totals"):
        read_log(walk(lambda *_: 0.5, episodes=2), actions=actions)


def river(episodes=40, steps=25, slip=0.4):
    """Episodes on a line of five states, where a random action moves left or right unless it slips."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        state = 2
        for _ in range(steps):
            action = int(rng.integers(2))
            after = state if rng.random() < slip else min(max(state + 2 * action - 1, 0), 4)
            rows.append((episode, state, action, float(state == 4), after))
            state = after
    return pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "next_state"])


@pytest.mark.parametrize("dropped", [[], ["episode"], ["next_state"]])
@pytest.mark.parametrize(("shift", "rows"), [(0, 1000), (100, 1000), (100, 200)])
def test_episodes_that_are_there_twice_without_times(dropped, shift, rows):
    log = river()
    assert read_log(log.drop(columns=dropped)).violations == ()
    twice = pd.concat([log, log[:rows].assign(episode=log["episode"][:rows] + shift)]).drop(columns=dropped)
    assert "Remove the copies" in read_log(twice).violations[0]
    assert "copies" not in results(read_log(twice, repeats="keep"))


@pytest.mark.parametrize("dropped", [[], ["next_state"]])
def test_a_log_without_times_that_is_part_of_another(dropped):
    log = river().drop(columns=dropped)
    with pytest.raises(InputError, match=r"row \d+: from here on, the log holds the same samples"):
        read_log([log, log[300:600]])
    assert read_log([log, log[300:600]], repeats="keep").samples > 1200
    assert read_log([log[:500], log[500:]]).violations == ()


@pytest.mark.parametrize("dropped", [[], ["next_state"]])
def test_short_episodes_of_which_some_are_there_twice(dropped):
    log = river(episodes=200, steps=25).drop(columns=dropped)
    copies = log[log["episode"] % 5 == 0].assign(episode=lambda rows: rows["episode"] + 200)
    assert read_log(log).violations == ()
    assert "are copies of those" in read_log(pd.concat([log, copies])).violations[0]


def test_copies_that_are_shuffled_or_counted():
    garnet = load("garnet", env_options={"size": 6})
    tally = collect(garnet, allocate(garnet, 600, strategy="uniform"), rng=0).to_frame()
    single = tally.loc[tally.index.repeat(tally["count"])].drop(columns="count")
    for log in (tally, single, single.sample(frac=1, random_state=0)):
        assert read_log(log).violations == ()
        twice = pd.concat([log, log]).sample(frac=1, random_state=0)
        assert "every row is there 2 times" in read_log(twice).violations[0]


def test_a_deterministic_model_repeats_itself_by_right():
    one = river(episodes=1, steps=300, slip=0)
    log = pd.concat([one.assign(episode=episode) for episode in range(10)])
    assert read_log(log).violations == read_log(log.drop(columns="next_state")).violations == ()


def test_where_a_deterministic_series_is_cut_off_is_no_outcome_that_could_be_copied():
    rows = [(start, step, (start + step) % 100, "go", 1.0) for start in range(200) for step in range(3)]
    panel = pd.DataFrame(rows, columns=["episode", "time", "state", "action", "reward"])
    last = panel["time"] == 2
    listed = panel.assign(next_state=(panel["state"] + 1) % 100, done=last, truncated=last)
    assert read_log(panel).violations == read_log(listed).violations == ()


def test_a_long_log_whose_equal_lines_are_tallied_is_still_checked_in_its_order(tmp_path):
    file, columns = tmp_path / "log.csv", ["state", "action", "reward", "next_state"]
    states = np.random.default_rng(0).integers(2, size=130_001)
    clean = pd.DataFrame({"state": states[:-1], "action": "go", "reward": 0, "next_state": states[1:]})
    sticky = walk(lambda episode, step, previous: 0.3 + 0.4 * previous, episodes=650, steps=200)[columns]
    for log, failed in ((clean, []), (pd.concat([clean, clean]), ["copies"]), (sticky, ["previous step"])):
        log.to_csv(file, index=False)
        assert [name for name, result in results(read_log(file)).items() if result == "failed"] == failed


def test_a_panel_without_times_whose_actions_explain_the_row_before():
    panel = river().drop(columns="next_state")
    assert "rows run forward" in " ".join(
        getattr(n, "brief", "") for n in read_log(panel).problem.assumptions
    )
    with pytest.raises(InputError, match=r"listed backwards.*--column time="):
        read_log(panel[::-1])
    assert read_log(panel[::-1], columns={"time": ""}).samples == 960


@pytest.mark.parametrize("draws", ["independent", "common", "stratified"])
@pytest.mark.parametrize("dropped", [["draw"], ["draw", "count"]])
def test_coupled_samples_that_have_lost_their_draws_and_their_batch(draws, dropped):
    model = load("riverswim")
    rows = collect(model, allocate(model, 2400, strategy="uniform", draws=draws), rng=0).to_frame()
    rows = rows.loc[rows.index.repeat(rows["count"])].assign(count=1)
    assert read_log(rows).violations == ()
    found = read_log(rows.drop(columns=dropped, errors="ignore")).violations
    assert found == () if draws == "independent" else f"as on {draws} draws" in found[-1]


def test_batches_that_are_each_sorted_by_their_outcomes_are_not_taken_for_common_draws():
    model = load("garnet")
    plan = allocate(model, 750, strategy="uniform")
    rows = pd.concat([collect(model, plan, rng=seed).to_frame() for seed in range(4)], ignore_index=True)
    assert read_log(rows.loc[rows.index.repeat(rows["count"])].drop(columns="count")).violations == ()


def ring(episodes, steps, stay, keep=0.0):
    """Episodes on a ring of six states, which no action bears on. The reward tells the move that was made.

    The action is the state's parity, unless the one before is kept, which it is with the chance `keep`.
    """
    rng, parts = np.random.default_rng(0), []
    state = rng.integers(6, size=episodes)
    action = state % 2
    for step in range(steps):
        action = np.where(rng.random(episodes) < keep, action, state % 2)
        after = (state + rng.choice(3, episodes, p=[stay, (1 - stay) / 2, (1 - stay) / 2])) % 6
        columns = {"state": state, "action": action, "reward": 6.0 * state + after, "next_state": after}
        parts.append(pd.DataFrame({"episode": range(episodes), "t": step, **columns}))
        state = after
    return pd.concat(parts).sort_values(["episode", "t"], ignore_index=True)


@pytest.mark.parametrize("stay", [0.3, 0.95])
def test_lagged_rewards_are_no_sign_of_copies_or_of_shared_draws(stay):
    panel = ring(800, 8, stay).drop(columns="next_state")
    panel[["action", "reward"]] = panel.groupby("episode")[["action", "reward"]].shift()
    assert read_log(panel).violations == read_log([panel[:3200], panel[3200:]]).violations == ()
    twice = pd.concat([panel, panel[:3200].assign(episode=lambda rows: rows["episode"] + 800)])
    assert "are copies of those" in read_log(twice).violations[0]


def test_cells_that_are_empty_at_a_time_limit_are_no_sign_of_stratified_draws():
    log = ring(800, 8, 0.95)
    last = log["t"] == 7
    listed = log.assign(next_state=log["next_state"].mask(last), truncated=last)
    panel = log.assign(reward=log["reward"].mask(last)).drop(columns="next_state")
    assert read_log(listed).violations == read_log(panel).violations == ()


def test_at_discount_0_a_schedule_of_states_is_no_outcome_that_could_be_copied():
    states = np.tile(np.repeat(np.arange(30), 4), 30)
    clicks = np.random.default_rng(0).random(len(states)) < 0.02
    log = pd.DataFrame({"state": states, "action": "show", "reward": clicks.astype(int)})
    assert read_log(log, discount=0).violations == ()
    assert read_log([log[:1800], log[1800:]], discount=0).violations == ()
    assert "Remove the copies" in read_log(pd.concat([log, log[:2400]]), discount=0).violations[0]


def test_actions_that_are_kept_for_a_while_are_no_sign_of_a_panel_that_runs_backwards():
    panel = ring(200, 20, 0.3, keep=0.7).drop(columns=["t", "next_state"])
    assert read_log(panel).violations == ()


def test_a_flag_may_be_missing_in_one_of_several_panels():
    panel = ring(40, 5, 0.3).drop(columns="next_state").assign(terminated="NA")
    assert read_log([panel[:100], panel[100:]]).samples == 160

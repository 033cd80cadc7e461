"""Logs: what they are taken to say, and what is assumed where they say nothing."""

import dataclasses
import json
import types

import numpy as np
import pandas as pd
import pytest

from expdesign import Experiment, InputError, allocate, certify, estimate, inspect
from expdesign.bounds.confidence import confidence_sets
from expdesign.collection import collect
from expdesign.model.posterior import scaled_counts
from expdesign.sources import from_episodes, load, load_with_data, read_log, write_log

HEADER = "state,action,reward,next_state"
UNEVEN = (HEADER, "A,x,-1,B", "A,y,0,A", "B,x,-1,C")


def pairs(problem):
    return ["".join(map(str, pair)) for pair in problem.labelled().fillna("?").to_numpy()]


def transitions(counts):
    frame = counts.to_frame().fillna("END")
    return sorted(f"{row.state}>{row.next_state}" for row in frame.itertuples() for _ in range(row.count))


@pytest.mark.parametrize(
    ("flags", "cells", "value"),
    [
        ("truncated", "1", 10),
        ("terminated", "1", 1),
        ("terminated,truncated", "1,1", 1),
        ("done,truncated", "1,1", 10),
    ],
)
def test_truncation_is_not_ending(write, flags, cells, value):
    counts = load(write("l.csv", f"{HEADER},{flags}", f"A,x,1,A,{cells}"), discount=0.9)
    assert estimate(counts).values == pytest.approx([value])


def test_done_that_may_be_a_time_out_is_asked_about(write):
    file = write("l.csv", f"{HEADER},done", "A,x,1,A,0", "A,x,1,A,1")
    with pytest.raises(InputError, match=r"line 3.*time-outs"):
        load(file)
    assert transitions(load(file, columns={"truncated": "done"})) == ["A>A", "A>A"]


def test_the_safe_defaults(write):
    counts = load(write("l.csv", *UNEVEN), discount=0.9)
    problem, said = counts.problem, " ".join(counts.problem.assumptions)
    assert pairs(problem) == ["Ax", "Ay", "Bx", "By", "C?"]
    assert (problem.closed, problem.reward_range, problem.start, list(problem.terminals)) == (
        False,
        None,
        None,
        [],
    )
    assert all(word in said for word in ("Markov", "--actions", "--closed", "--terminal", "--start"))
    assert estimate(counts).policy.to_dict()["B"] == "x"
    with pytest.raises(InputError, match="--actions"):
        allocate(counts, 100)
    with pytest.raises(InputError, match=r"reward.range"):
        certify(counts, epsilon=0.1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"actions": "logged"}, ["Ax", "Ay", "Bx", "C?"]),
        ({"actions": "all"}, ["Ax", "Ay", "Bx", "By", "Cx", "Cy"]),
        ({"actions": "logged", "terminal": "C"}, ["Ax", "Ay", "Bx"]),
        ({"actions": "all", "terminal": "unacted"}, ["Ax", "Ay", "Bx", "By"]),
        ({"actions": {"A": "xy", "B": "xz", "D": "x"}}, ["Ax", "Ay", "Bx", "Bz", "C?", "Dx"]),
        ({"actions": {"A": "xy", "B": "x", "C": "z"}, "terminal": "unacted"}, ["Ax", "Ay", "Bx", "Cz"]),
    ],
)
def test_declarations_change_the_pairs(write, options, expected):
    problem = load(write("l.csv", *UNEVEN), **options).problem
    assert (pairs(problem), problem.actions_assumed) == (expected, False)


@pytest.mark.parametrize("lines", [("state", "C"), ("C",), ("state,terminal", "B,0", "C,1")])
def test_terminal_files(write, lines):
    assert transitions(load(write("l.csv", *UNEVEN), terminal=write("t.txt", *lines))) == [
        "A>A",
        "A>B",
        "B>END",
    ]


def test_steps_after_the_end_are_left_out_unless_they_matter(write):
    counts = load(write("l.csv", *UNEVEN, "C,x,0,C"), terminal="C")
    assert counts.samples == 3
    assert any("Left out" in sentence for sentence in counts.problem.assumptions)
    with pytest.raises(InputError, match="line 5: the state 'C' ends the episode"):
        load(write("l.csv", *UNEVEN, "C,x,1,C"), terminal="C")


def test_a_declared_action_that_was_never_seen(write):
    log = write("l.csv", f"{HEADER},terminated,count", "A,x,-1,,1,50")
    actions = write("a.csv", "state,action", "A,x", "A,z")
    counts = load(log, actions=actions, discount=0.9, reward_range=(-1, 1), closed=True)
    assert estimate(counts).policy.to_dict() == {"A": "x"}
    assert allocate(counts, 20, rng=0).samples[1] > 0
    assert certify(counts, rng=0).regret_bound >= 11


def test_data_that_contradict_a_declaration(write):
    log = write("l.csv", *UNEVEN)
    with pytest.raises(InputError, match=r"line 2: the reward -1 lies outside .*\[0, 1\]"):
        load(log, reward_range=(0, 1))
    with pytest.raises(InputError, match=r"line 3: action 'y' in state 'A' is not a pair of a\.csv"):
        load(log, actions=write("a.csv", "state,action", "A,x", "B,x"))
    with pytest.raises(InputError, match="line 2: the next state '6' is not a state of riverswim"):
        load_with_data("riverswim", write("r.csv", HEADER, "5,1,0,6"))
    assert load(log, reward_range=(-1 + 1e-12, 0)).samples == 3


def test_the_start_is_given_or_else_that_of_the_episodes(write):
    log = write("l.csv", f"{HEADER},episode,t", "B,x,0,A,1,1", "A,x,0,B,1,0", "B,x,0,A,2,0", "A,x,0,B,3,0")
    assert load(log).problem.start == pytest.approx([2 / 3, 1 / 3])
    assert (load(log).problem.start_episodes, load(log, start="B").problem.start_episodes) == (3, None)
    assert load(log, start="B").problem.start.tolist() == [0, 1]


def test_a_table_of_actions_is_a_source_without_data(write):
    actions = write("a.csv", "State,Action,Cost", "A,x,1", "A,y,2", "B,x,3")
    assert (load(actions).samples, load(actions).problem.costs.tolist()) == (0, [1, 2, 3])
    assert load_with_data(actions, write("l.csv", *UNEVEN))[1].cost == 6


def test_labels_are_ordered_as_people_count(write):
    labels = ["-2", "007", "7", "10", "a", "s2", "s10"]
    assert (
        load(write("l.csv", HEADER, *(f"{label},x,0,a" for label in labels[::-1]))).problem.states == labels
    )


def test_several_logs_make_one_problem(write):
    source, counts = load_with_data(write("a.csv", *UNEVEN), [write("b.csv", "s;a;r;sp", "C;x;0,5;A")])
    assert source is counts
    assert transitions(counts) == ["A>A", "A>B", "B>C", "C>A"]


def test_samples_count_only_once(write, tmp_path):
    log, copy = write("a.csv", *UNEVEN), write("b.csv", HEADER, *UNEVEN[:0:-1])
    for logs in ([log, log], [log, copy], [log, pd.read_csv(log)]):
        with pytest.raises(InputError, match="holds the same samples"):
            load(logs)
    counts = load(log)
    with pytest.raises(InputError, match="only once"):
        counts + read_log(copy, counts.problem)
    merged = write_log(load([log, write("c.csv", HEADER, "C,x,0,A")]), tmp_path / "all.csv")
    with pytest.raises(InputError, match=r"is in both .*all\.csv and .*b\.csv"):
        load([merged, copy])


def test_batches(write):
    header, rows = f"{HEADER},count,batch", ["A,x,0,A,3,b1", "A,x,1,A,2,b1"]
    first, second = write("a.csv", header, *rows), write("b.csv", header, *(row[:-1] + "2" for row in rows))
    assert load([first, second]).batches == {"b1", "b2"}
    with pytest.raises(InputError, match="batch 'b1' is in both"):
        load([first, write("part.csv", header, rows[0])])
    with pytest.raises(InputError, match="line 4: the batch 'b1' starts again"):
        load(write("twice.csv", header, *rows, *rows))


@pytest.mark.parametrize(
    ("distinct_rewards", "extra"), [(3, "note"), (3, "episode"), (10**9, "note"), (10**9, "count")]
)
def test_a_long_log_is_counted_as_pandas_counts_it(tmp_path, distinct_rewards, extra):
    rng = np.random.default_rng(0)
    columns = {"state": 9, "action": 3, "next_state": 9, "reward": distinct_rewards}
    frame = pd.DataFrame({name: rng.integers(size, size=250_000) for name, size in columns.items()})
    frame[extra] = rng.integers(1, 3, size=len(frame))
    frame.to_csv(tmp_path / "l.csv", index=False)
    groups = frame.groupby(list(columns))
    expected = groups["count"].sum() if extra == "count" else groups.size()
    outcomes = load(tmp_path / "l.csv").outcomes
    assert np.array_equal(outcomes.weight, expected)
    assert np.array_equal(outcomes.reward, expected.index.get_level_values("reward"))
    with (tmp_path / "l.csv").open("a") as file:
        file.write("\n1,1,1,-500,1")
    with pytest.raises(InputError, match="line 250003: the reward -500"):
        load(tmp_path / "l.csv", reward_range=(0, 1e9))


PANEL = (
    "Bus_ID,period,state,decision",
    "7,2,C,x",
    "7,0,A,x",
    "7,1,B,y",
    "8,0,A,x",
    "8,1,A,x",
    "8,5,B,x",
    "8,6,C,",
)


def test_a_panel_is_sorted_and_not_linked_across_units_or_gaps(write):
    counts = load(write("p.csv", *PANEL), rewards=write("r.csv", "action,reward", "x,1", "y,5"))
    assert transitions(counts) == ["A>A", "A>B", "B>C", "B>C"]
    assert counts.outcomes.reward @ counts.outcomes.weight == 8
    assert counts.problem.start.tolist() == [1, 0, 0]
    assert "1 gaps" in " ".join(counts.problem.assumptions)


def test_faults_of_panels(write):
    with pytest.raises(InputError, match=r"p\.csv, line 4: .*r\.csv gives no reward for action 'y'"):
        load(write("p.csv", *PANEL), rewards=write("r.csv", "action,reward", "x,1"))
    with pytest.raises(InputError, match="line 3: action 'x' is listed twice"):
        load(write("p.csv", *PANEL), rewards=write("r.csv", "action,reward", "x,1", "x,2"))
    with pytest.raises(InputError, match="line 9: the time '0' is there twice"):
        inspect(write("p.csv", *PANEL, "8,0,B,x"))


def test_a_panel_with_dates_and_endings(write):
    lines = ["1,2024-02-01,B,x,2,1", "1,2024-01-01,A,x,1,0", "2,2024-02-01,A,x,1,0", "2,2024-03-01,dead,,,1"]
    assert transitions(load(write("p.csv", "id,date,state,action,reward,terminated", *lines))) == [
        "A>B",
        "A>END",
        "B>END",
    ]


def test_dates_are_read_unless_day_and_month_can_be_swapped(write):
    header = "id,date,state,action,reward"
    for first, second in (
        ("12.01.2024", "13.01.2024"),
        ("1/31/2024", "2/1/2024"),
        ("31 Jan 2024", "1 Feb 2024"),
    ):
        assert transitions(load(write("p.csv", header, f"1,{second},B,x,0", f"1,{first},A,x,0"))) == ["A>B"]
    with pytest.raises(InputError, match="line 2: the time '1/2/2024' may have the day or the month first"):
        load(write("p.csv", header, "1,1/2/2024,B,x,0", "1,2/1/2024,A,x,0"))


def test_a_store_is_a_log(write, tmp_path):
    simulator = load(
        lambda state, action, rng: ("B", rng.random(), False), actions={"A": "x", "B": "x"}, discount=0.9
    )
    drawn = collect(simulator, allocate(simulator.problem, 10), rng=0, store=tmp_path / "run.db")
    assert load(tmp_path / "run.db").fingerprint == drawn.fingerprint
    assert load([tmp_path / "run.db", write("l.csv", *UNEVEN)]).samples == 13
    with pytest.raises(InputError, match="is in both"):
        load([tmp_path / "run.db", write_log(drawn, tmp_path / "export.csv")])


def test_a_uniform_start_covers_the_logged_states(write):
    assert load(write("l.csv", *UNEVEN), start="uniform").problem.start.tolist() == [0.5, 0.5, 0]


def test_episodes_as_arrays():
    cut_short = (np.array([0, 1, 0]), np.array([5, 5]), np.array([1.0, 2.0]))
    ended = {"states": [0, 1], "actions": [5, 5], "rewards": [1, 2], "terminated": True}
    flagged = types.SimpleNamespace(
        observations=[1, 9], actions=[5], rewards=[2], terminations=np.array([True])
    )
    counts = from_episodes([cut_short, ended, flagged], discount=0.9)
    assert transitions(counts) == ["0>1", "0>1", "1>0", "1>END", "1>END"]
    assert counts.problem.start == pytest.approx([2 / 3, 1 / 3])
    with pytest.raises(InputError, match="episode 0 has 2 actions, so it needs 3 states"):
        from_episodes([([0, 1], [5, 5], [1, 2])])


def test_inspecting_a_log(write):
    inspection = inspect(write("l.csv", f"{HEADER},count", "A,x,-1,B,30", "A,y,0,A,10", "B,x,-1,C,2"))
    facts = json.loads(json.dumps(inspection.to_dict(), allow_nan=False))
    expected = {"samples": 42, "states": 2, "pairs": 3, "pairs_unseen": 1, "pairs_thin": 1, "n_min": 0}
    assert {key: facts[key] for key in expected} == expected
    assert (facts["next_only"], facts["logged_policy"]) == (
        ["C"],
        {"A": {"x": 0.75, "y": 0.25}, "B": {"x": 1}},
    )
    assert inspection.to_frame()["coverage"].tolist() == ["seen", "seen", "thin", "unseen"]
    assert "samples=42" in inspection._repr_html_()


def test_what_is_known(write):
    log = write("l.csv", *UNEVEN)
    known = [
        write("r.csv", "state,action,reward_min,reward_max", "A,x,-2,-1"),
        write("s.csv", "state,action,next_state", "A,y,A", "A,y,B"),
        write("e.csv", "state;action;next_state;probability;reward", "B;y;A;0,5;1", "B;y;;0,5;3"),
    ]
    problem = load(log, known=known).problem
    assert (problem.knowledge.reward_low[0], problem.knowledge.successors.next_state.tolist()) == (-2, [0, 1])
    assert (problem.knowledge.exact.next_state.tolist(), problem.caps[3]) == ([0, 3], 0)
    with pytest.raises(InputError, match="not among the declared successors"):
        load(log, known=write("s.csv", "state,action,next_state", "A,x,A"))


def watched_coins(limits):
    """A panel in which each step ends with chance 1/2, and series k is watched for `limits[k]` steps."""
    lives = np.random.default_rng(0).geometric(0.5, len(limits))
    rows = [
        (unit, step, "s", "x", 1.0, step + 1 == life)
        for unit, (life, limit) in enumerate(zip(lives, limits, strict=True))
        for step in range(min(life, limit))
    ]
    return pd.DataFrame(rows, columns=["id", "time", "state", "action", "reward", "terminated"])


@pytest.mark.parametrize("staggered", [False, True])
def test_a_watch_that_stops_does_not_favour_endings(staggered):
    limits = np.resize([1, 2, 3], 6000) if staggered else np.full(6000, 2)
    panel = watched_coins(limits)
    panel["time"] += 3 - limits[panel["id"]]
    counts, before = read_log(panel), panel[panel["time"] < 2]
    rows = counts.to_frame()
    assert (counts.samples, rows["terminated"] @ rows["count"]) == (len(before), before["terminated"].sum())
    assert counts.violations == ()


def test_a_watch_that_stops_at_one_age_keeps_its_guarantee():
    panel = watched_coins(np.full(600, 3))
    counts = read_log(panel.assign(time=panel["time"] + panel["id"] % 7))
    assert (counts.samples, counts.violations) == ((panel["time"] < 2).sum(), ())


def test_an_experiment_asks_at_once_for_the_range_that_a_guess_does_not_lend_to_its_data():
    guess = load("riverswim").replace(inferred=frozenset(["reward_range"]))
    rows = collect(guess, allocate(guess, 120, strategy="uniform"), rng=0).to_frame()
    with pytest.raises(InputError, match="a guarantee needs the range"):
        Experiment(guess.problem, epsilon=1, data=read_log(rows, guess.problem))


def test_the_readings_of_a_panel_share_delta():
    declared = {"discount": 0.9, "reward_range": (0, 1), "closed": True, "start": "s"}
    whole, aged = watched_coins([99] * 600), watched_coins([3] * 600)
    endless = aged[~aged.groupby("id")["terminated"].transform("any")]
    dropping = watched_coins(np.resize([1, 2, 30], 600))
    by_age = 0.1 * (1 / np.log2(4) - 1 / np.log2(5))
    for panel, share in ((whole, 0.4), (aged, by_age), (endless, 0.05), (dropping, 0.05)):
        counts = read_log(panel, **declared)
        assert counts.risk_shares == pytest.approx([share])
        unshared = dataclasses.replace(counts, risk_shares=())
        radii = [confidence_sets(*each).means.radius for each in ((counts, 0.05), (unshared, 0.05 * share))]
        assert radii[0] == pytest.approx(radii[1])
        exported = read_log(counts.to_frame()).violations
        assert ["exported from a panel" in each for each in exported] == ([] if panel is whole else [True])
        assert read_log([counts]).risk_shares == counts.risk_shares
        assert scaled_counts(counts, 2 * counts.n).risk_shares == counts.risk_shares  # As forecasts see them.
    assert read_log([whole, aged], repeats="keep").risk_shares == pytest.approx([0.4, by_age])
    assert read_log(endless.drop(columns="terminated")).risk_shares == ()


def test_the_last_wave_is_left_out_whole_although_only_its_last_row_went_on():
    rows = [(unit, unit + step, "s", "x", 1.0, step == 1) for unit in range(4) for step in range(2)]
    rows += [(4, 3, "s", "x", 1.0, False), (4, 4, "s", "x", 1.0, False)]
    counts = read_log(pd.DataFrame(rows, columns=["id", "time", "state", "action", "reward", "terminated"]))
    assert (counts.samples, counts.risk_shares) == (8, (0.4,))


def test_a_first_state_counts_although_no_step_from_it_was_seen():
    rows = [(unit, time, "a", "x", 1.0) for unit in range(30) for time in range(3)]
    rows += [(unit, 2, "b", "x", 1.0) for unit in range(30, 40)]
    problem = read_log(pd.DataFrame(rows, columns=["id", "time", "state", "action", "reward"])).problem
    assert (problem.states, problem.start.tolist()) == (["a", "b"], [0.75, 0.25])


def test_an_episode_that_is_first_seen_in_a_later_period_shows_no_start():
    rows = [(0, 0, "a", "x", 0, "b"), (0, 1, "b", "x", 1, "b"), (1, 1, "b", "x", 1, "b")]
    log = pd.DataFrame(rows, columns=["episode", "period", "state", "action", "reward", "next_state"])
    assert read_log(log, periods=2).problem.start.tolist() == [1, 0]


@pytest.mark.parametrize("limits", [np.resize([1, 2, 30], 3000), [1] * 20 + [30] * 980])
def test_drop_outs_leave_the_beginning_of_a_sequence_and_a_guarantee(limits):
    panel = watched_coins(limits)
    counts = read_log(panel, discount=0.9, reward_range=(0, 1), closed=True)
    rows = counts.to_frame()
    shown = panel["id"].duplicated(keep="last").sum()
    kept = panel["terminated"][(~panel["terminated"]).cumsum() <= shown]
    assert (counts.samples, rows["terminated"] @ rows["count"]) == (len(kept), kept.sum())
    low, high = certify(counts).value_interval
    assert 1.5 < low < 1 / 0.55 < high < 2.3
    assert confidence_sets(counts, 0.05).rebates is None
    exported = read_log(rows)
    assert "needs the panel itself" in exported.violations[0] and not exported.may_mislead


def test_drop_outs_in_a_log_that_is_sorted_by_its_endings_give_estimates_only():
    panel = watched_coins(np.resize([1, 2, 30], 3000))
    panel["id"] += 3000 * panel.groupby("id")["terminated"].transform("any")
    counts = read_log(panel.sort_values(["id", "time"]))
    rows = counts.to_frame()
    ends = rows["terminated"] @ rows["count"]
    assert ends == pytest.approx(panel["terminated"].mean() * counts.samples, abs=0.5)
    assert "no proof" in counts.assuming_markov().violations[0] and not counts.may_mislead


def test_labels_that_look_alike_stay_apart_and_are_named(write):
    problem = read_log(write("log.csv", HEADER, "caf\u00e9,run,0,cafe\u0301", "caf\u00e9,Run,0,b")).problem
    notes = " ".join(problem.assumptions)
    assert "'Run' and 'run' are different actions" in notes and "are different states" in notes


def test_a_list_of_pairs_with_remarks_is_a_source_once_it_is_called_the_actions(write):
    path = write("pairs.csv", "state,action,remarks", "a,x,cheap", "a,y,")
    with pytest.raises(InputError, match="as --actions too"):
        load(path)
    assert pairs(load(path, actions=path).problem) == ["ax", "ay"]


def test_columns_under_other_names_are_read_or_named(write):
    log = write("log.csv", HEADER + ",is_done,seen", "a,x,1,a,1,7")
    actions = write("actions.csv", "state,action,Unit cost,max_samples,at most", "a,x,3,20,5")
    counts = read_log(log, actions=actions)
    assert transitions(counts) == ["a>END"] and (counts.problem.costs[0], counts.problem.caps[0]) == (3, 20)
    notes = " ".join(counts.problem.assumptions)
    assert "not read: 'seen'" in notes and "not read: 'at most'" in notes
    assert "not read" not in " ".join(read_log(log, columns={"count": "seen"}).problem.assumptions)


@pytest.mark.parametrize("lines", [['"B"', '"C"'], ["B,", "C,"], ["B;C"], ["B, C"]])
def test_a_bare_list_of_ends_as_a_spreadsheet_saves_it(write, lines):
    log = write("log.csv", HEADER, "A,x,0,B", "A,x,0,C")
    assert transitions(read_log(log, terminal=write("ends.csv", *lines))) == ["A>END", "A>END"]


def test_states_saved_as_floats_are_the_next_states_saved_as_integers(write):
    log = write("log.csv", HEADER, "1.0,x,0,2", "2.0,x,0,1", "2.0,x,0,3")
    assert transitions(read_log(log, terminal="unacted")) == ["1.0>2.0", "2.0>1.0", "2.0>END"]


def test_endings_and_drop_outs_that_meet_only_in_a_pool_or_across_logs_give_no_guarantee():
    panel = watched_coins(np.resize([1, 2, 30], 900))
    ended = panel.groupby("id")["terminated"].transform("any")
    split = read_log([panel[ended], panel[~ended]], stops="censored")
    assert "put all series in one file" in split.violations[-1]
    apart = read_log(panel.assign(action=np.where(panel["terminated"], "x", "y")), assume_markov=True)
    assert apart.violations == () and apart.replace(pools=["p", "p"]).violations

from pathlib import Path

import pandas as pd
import pytest

SIMULATOR = """
def step(state, action, rng):
    return state, (1 if action == "safe" else 4 * (rng.random() < 0.2)), False
"""
TRUTH = "state,action,next_state,probability,cost\ns,risky,s,.8,0\ns,risky,s,.2,4\ns,safe,s,1,1\n"
QUICK = "--replicates 5 --seed 0 --jobs 1"


@pytest.fixture
def simulator(cli):
    Path("sim.py").write_text(SIMULATOR)
    Path("truth.csv").write_text(TRUTH)
    Path("actions.csv").write_text("state,action\ns,safe\ns,risky\n")
    return f"compare sim.py:step --actions actions.csv --discount 0.5 --per-pair 2,8 {QUICK}"


@pytest.mark.parametrize(
    "job",
    [
        "riverswim lock --strategies uniform,maximin,behavior --per-pair 2,4,8,16,32",
        "riverswim lock queue --strategies uniform,behavior,behavior,behavior,behavior --per-pair 2,4,8",
        "riverswim --strategies uniform,behavior --per-pair " + ",".join(map(str, range(1, 60))),
    ],
)
def test_the_answer_ends_at_most_forty_lines(cli, job):
    command = f"compare {job} {QUICK}"
    short = cli(command)
    assert len(short.out.splitlines()) <= 40 and max(map(len, short.out.splitlines())) <= 80
    assert "Saving over uniform" in short.out
    assert short.words.endswith(cli.json(command)["answer"])


def test_verbose_adds_the_other_tables_and_keeps_the_answer_last(cli):
    command = f"compare riverswim --strategies uniform,behavior --per-pair 2,8 {QUICK}"
    short, full = cli(command), cli(command, "--verbose")
    assert "Bound 1 (sensitivity)" in full.words and "Bound 1" not in short.words
    assert full.out.split("\n\n")[-1] == short.out.split("\n\n")[-1]


def test_a_simulator_is_judged_by_its_truth(cli, simulator):
    assert "--minimize" in cli.refuses(simulator, "--truth truth.csv")
    options = "--minimize --truth truth.csv --draws stratified,independent --strategies uniform"
    facts = cli.json(simulator, options, "--savings-by strategy")
    assert facts["problems"][0]["optimal_cost"] == pytest.approx(1.6)
    assert (facts["baseline"], facts["savings_by"]) == ("uniform (independent)", "strategy")
    # A run loses 0.4 or nothing.
    assert {round(row["regret"] * 5 / 0.4, 9) % 1 for row in facts["summary"]} == {0}


def test_a_reference_sample_is_priced_first_and_its_error_is_shown(cli, simulator):
    shown = cli(simulator, "--minimize --strategies uniform --reference 256")
    assert "512 calls" in " ".join(shown.err.split())
    assert "reference sample of 256 a pair, whose own best policy loses about" in shown.words


def test_a_strategy_of_ones_own_gets_every_table(cli, monkeypatch):
    monkeypatch.setattr("expdesign.reporting.comparison_figures.charts", lambda *_: [])
    Path("mine.py").write_text(
        "def right(problem, counts, budget, rng):\n    return 1 + problem.pair_action\n"
    )
    command = f"compare riverswim --strategies maximin,mine.py:right {QUICK} --output out"
    cli(command, "--per-pair 4,16 --baseline maximin")
    for name in ("regret", "measures", "bounds", "savings"):
        assert "mine.py:right" in set(pd.read_csv(f"out/{name}.csv")["strategy"])
        assert rf"\label{{tab:{name}}}" in Path(f"out/{name}.tex").read_text()
    assert "Saving over maximin" in Path("out/savings.tex").read_text()


def test_a_study_of_a_simulator_resumes_from_its_store(cli):
    Path("coin.py").write_text(
        "def step(state, action, rng):\n"
        "    with open('calls.txt', 'a') as calls:\n"
        "        calls.write('.')\n"
        "    return state, rng.random() * (action == 'b'), False\n"
    )
    Path("study.toml").write_text(
        "per_pair = [2, 8]\nreplicates = 2\nreference = 8\n"
        '[models.Coin]\nsource = "coin.py:step"\nactions = { s = ["a", "b"] }\ndiscount = 0.5\n'
    )
    first, calls = cli.json("compare study.toml --store kept"), Path("calls.txt").read_text()
    assert cli.json("compare study.toml --store kept") == first
    assert Path("calls.txt").read_text() == calls


def test_folders_are_checked_before_any_call(cli, machine):
    for flag in ("--output", "--store"):
        assert f"{flag} needs a name" in cli.refuses("compare", machine, [flag, ""])
        assert "both name" in cli.refuses("compare", machine, flag, "a.html --report a.html")
    assert cli.calls == 0


def test_a_failed_output_names_the_stores(cli, simulator, monkeypatch):
    def fail(*_, **__):
        raise OSError("the disk is full")

    monkeypatch.setattr("expdesign.Comparison.save", fail)
    assert (
        "safe in kept"
        in cli(simulator, "--minimize --truth truth.csv --store kept --output out", status=1).err
    )

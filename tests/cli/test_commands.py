"""Each command does its job, and they work together through files."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import shared_file

import expdesign as xd
from expdesign.support.files import write_table

RIVER = "--discount 0.95 --reward-range 0 1e4 --closed --start 0"
LOG = "state,action,reward,next_state,count\n"


def policy_file(name, action):
    Path(name).write_text("state,action\n" + "".join(f"{state},{action}\n" for state in range(6)))


@pytest.mark.parametrize(
    ("name", "options", "value"),
    [
        ("riverswim6.csv", "--discount .95 --start 0", 6137.931464),
        ("machine_replacement.csv", "--discount .9 --start 0", -5.338297),
        ("inventory.csv", "--discount .9 --start 0", 219.401983),
        ("riverswim20_outcomes.csv", "--discount .98 --start 0 --model 0", 1249.497993),
        ("ruin.csv", "--discount .95 --start 2", 6.326848),
    ],
)
def test_inspect_solves_real_models(cli, name, options, value):
    facts = cli.json("inspect", shared_file(f"real/{name}"), options)
    assert facts["optimal_value"] == pytest.approx(value, abs=1e-6)


def test_inspect_reports_coverage(cli):
    Path("log.csv").write_text(LOG + "a,x,0,b,30\na,y,0,a,10\nb,x,1,c,3\n")
    facts = cli.json("inspect log.csv --output pairs.csv")
    assert (facts["samples"], facts["states"], facts["pairs"], facts["next_only"]) == (43, 2, 3, ["c"])
    assert pd.read_csv("pairs.csv")["samples"].tolist() == [30, 10, 3, 0]
    words = cli("inspect log.csv").words
    assert "pairs unseen 1 of the 4" in words and "pairs thin 1" in words and "a x 30 0.750" in words


def test_the_printed_commands_carry_the_loop(cli, machine):
    done = cli("plan", machine, "--budget 100 --output plan.csv")
    assert "even pilot" in done.words and cli.calls == 0
    assert pd.read_csv("plan.csv")["samples"].tolist() == [25] * 4
    for _ in range(2):
        draw, again = done.suggested
        cli(draw)
        done = cli(again)
    assert "from the 200 samples in hand" in done.words
    facts = cli.json("certify samples.csv samples-2.csv", machine.removeprefix("machine.py:step"))
    assert (facts["samples"], cli.calls, facts["certified"]) == (200, 200, None)
    assert facts["policy"] == {"new": "use", "worn": "repair"}
    assert "batch" in cli.refuses("plan", machine, "--budget 9 --data samples.csv --data samples.csv")


def test_plan_asks_which_actions_are_allowed(cli):
    Path("log.csv").write_text(LOG + "a,x,0,b,30\na,y,0,a,10\nb,x,1,a,3\n")
    command = "plan log.csv --discount 0.9 --budget 17 --strategy maximin"
    assert "--actions" in cli.refuses(command)
    rows = cli.json(command, "--actions logged")["plan"]
    assert [(row["state"], row["action"], row["samples"]) for row in rows] == [("a", "y", 5), ("b", "x", 12)]


def test_plan_from_a_prior_for_policies_and_with_group_budgets(cli):
    def spent(*options):
        facts = cli.json("plan riverswim --budget 1.2e4", *options)
        frame = pd.DataFrame(facts["plan"])
        assert frame["samples"].sum() == facts["samples"] == 12_000
        return frame.set_index(["state", "action"])["samples"]

    policy_file("right.csv", 1)
    policy_file("left.csv", 0)
    assert set(spent()) == {1000}
    assert spent("--prior").max() > 2000
    assert spent("--prior --policy right.csv").groupby("action").sum()["1"] > 11_000
    assert len(spent("--policy right.csv --policy left.csv")) > 6
    limited = spent("--group-budget 0,1 100 --group-budget 5 1e1").groupby("state").sum()
    assert (limited["0"] + limited["1"], limited["5"]) == (100, 10)


def test_a_logging_plan_is_written_and_collected(cli):
    cli("plan riverswim --budget 500 --trajectories --episode-length 20 --output plan.csv")
    assert list(pd.read_csv("plan.csv"))[:3] == ["state", "action", "probability"]
    assert cli.json("collect riverswim --plan plan.csv --output log.csv")["samples"] == 500


def test_a_plan_used_again_gives_new_draws_and_replaces_none(cli, machine):
    Path("plan.csv").write_text("state,action,samples\nnew,use,500\n")
    command = f"collect {machine} --plan plan.csv --seed 1"
    first = cli.json(command, "--output a.csv")
    assert cli.json(command, "--output a.csv") == first and not Path("earlier-a.csv").exists()
    assert cli.json(command, "--output b.csv --data a.csv")["batch"] != first["batch"]
    paid = Path("a.csv").read_text()
    assert "earlier-a.csv" in cli(command, "--output a.csv --data b.csv").out
    assert Path("earlier-a.csv").read_text() == paid != Path("a.csv").read_text()


def test_run_is_the_librarys_run_and_writes_its_files(cli):
    files = "--output policy.csv --samples log.csv --by-state states.csv --report page.html --figures figures"
    facts = cli.json("run riverswim --budget 3000 --seed 4", files)
    result = xd.run(xd.load("riverswim"), 3000, rng=4)
    assert (facts["samples"], facts["regret_bound"]) == (3000, result.certificate.regret_bound)
    assert facts["true_regret"] == result.true_regret
    policy = pd.read_csv("policy.csv", dtype=str)
    assert dict(zip(policy["state"], policy["action"], strict=True)) == facts["policy"]
    assert cli.json("certify riverswim --data log.csv")["regret_bound"] == facts["regret_bound"]
    assert len(pd.read_csv("states.csv")) == 6 and "<html" in Path("page.html").read_text(encoding="utf-8")
    assert {path.suffix for path in Path("figures").iterdir()} == {".png", ".svg", ".pdf"}


def test_run_stops_when_certified_and_not_certified_is_no_failure(cli):
    facts = cli.json("run riverswim --epsilon 600 --seed 0")
    assert facts["certified"] and facts["true_regret"] <= facts["regret_bound"] <= 600
    assert facts["strategy"] == "certificate"
    out = cli("run riverswim --epsilon 600 --budget 100 --seed 0").out
    assert out.startswith("Not certified") and max(map(len, out.splitlines())) <= 80


def test_a_designed_policy_runs_by_reset_and_step(cli, monkeypatch):
    lake = pytest.importorskip("gymnasium.envs.toy_text").FrozenLakeEnv
    steps, step = [], lake.step
    monkeypatch.setattr(lake, "step", lambda env, action: steps.append(action) or step(env, action))
    facts = cli.json(
        "run gym:FrozenLake-v1 --discount 0.95 --budget 300 --strategy designed-behavior --seed 0"
    )
    assert facts["samples"] == len(steps) == 300 and facts["true_regret"] >= 0


def test_behaviour_from_a_file_and_a_strategy_of_ones_own(cli):
    policy_file("left.csv", 0)
    Path("mine.py").write_text("def last(problem, counts, budget, rng):\n    return [0] * 11 + [1]\n")
    for options, pair in [("--behavior left.csv", [0, 0]), ("--strategy mine.py:last", [5, 1])]:
        cli("run riverswim --budget 50 --samples log.csv", options)
        assert pd.read_csv("log.csv")[["state", "action"]].drop_duplicates().to_numpy().tolist() == [pair]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--output actions.csv", "is an input"),
        ("--samples machine.py", "is an input"),
        ("--store ./actions.csv", "is an input"),
        ("--report actions.csv/page.html", "cannot be written"),
        ("--figures actions.csv", "cannot be written"),
        ("--output .", "is a folder"),
        ("--output a.csv --samples ./a.csv", "both name"),
    ],
)
def test_outputs_are_checked_before_a_sample_is_paid_for(cli, machine, options, cause):
    assert cause in cli.refuses("run", machine, "--budget 20", options)
    assert cli.calls == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--reward-range -2 1 --budget 20", "--discount"),
        ("--discount 0.9 --budget 20 --epsilon 1", "--reward-range"),
        ("--discount 1 --reward-range -2 1 --budget 20 --epsilon 1", "--return-range"),
        ("--discount 0.9 --reward-range -2 1 --epsilon 1", "--budget"),
    ],
)
def test_what_a_run_needs_is_asked_for_before_a_sample_is_paid_for(cli, machine, options, cause):
    assert cause in cli.refuses("run machine.py:step --actions actions.csv", options)
    assert cli.calls == 0


def test_paid_samples_are_kept_by_default(cli, machine):
    path = cli.json("run", machine, "--budget 60")["samples_file"]
    assert cli.json("inspect", path)["samples"] == cli.calls == 60
    cli(f"run {machine} --store stratified.db --budget 40")
    assert "and no --epsilon" in cli.refuses(
        f"run {machine} --store stratified.db --budget 60 --epsilon 0.01"
    )


def test_samples_that_cannot_be_written_stay_in_the_rescue_store(cli, machine, monkeypatch):
    def full(*_):
        raise xd.ExpdesignError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("expdesign.sources.write_log", full)
        assert "safe in" in cli("run", machine, "--budget 60", status=1).err
    assert cli.json("export", *Path().glob("*.db"), "--output log.csv")["samples"] == 60


def test_a_failed_run_resumes_and_exports(cli, machine, monkeypatch):
    command = f"run {machine} --budget 300 --seed 2 --store"
    monkeypatch.setenv("FAIL", "150")
    assert "the rig is down" in cli(command, "run.db", status=1).err
    assert cli.json(command, "run.db") == cli.json(command, "unbroken.db")
    assert (
        cli.json("export run.db --output log.csv")["samples"] == pd.read_csv("log.csv")["count"].sum() == 300
    )


def test_certify_evaluates_a_policy_and_keeps_a_better_baseline(cli):
    cli("run riverswim --budget 1e7 --strategy uniform --seed 0 --samples log.csv")
    policy_file("left.csv", 0)
    policy_file("right.csv", 1)
    low, high = cli.json("certify log.csv", RIVER, "--policy left.csv")["value_interval"]
    assert low <= 5 / (1 - 0.95) <= high < 1000
    assert cli("certify log.csv", RIVER, "--baseline logged").out.startswith("Use the new policy")
    out = cli("certify log.csv", RIVER, "--policy left.csv --baseline right.csv --output best.csv").out
    assert out.startswith("Keep the baseline") and set(pd.read_csv("best.csv")["action"]) == {1}
    assert "is an input" in cli.refuses("certify log.csv", RIVER, "--policy left.csv --output left.csv")
    assert "--reward-range" in cli.refuses("certify log.csv --discount 0.95 --epsilon 1")
    assert "nothing can be drawn" in cli.refuses("run log.csv --budget 5")


def test_compare_writes_runs_and_prints_each_format(cli):
    command = "compare riverswim lock --strategies uniform,behavior --budgets 1e2,300 --replicates 5"
    command += " --seed 0 --jobs 1"
    assert max(map(len, cli(command, "--output out").out.splitlines())) <= 80
    runs = pd.read_csv("out/runs.csv")
    assert list(runs)[:5] == ["problem", "strategy", "budget", "replicate", "regret"] and len(runs) == 40
    Path("summary.csv").write_text(cli(command, "--format csv").out)
    means = runs.groupby(["problem", "strategy", "budget"], sort=False)["regret"].mean().tolist()
    assert pd.read_csv("summary.csv")["regret"].tolist() == pytest.approx(means)
    assert [row["regret"] for row in cli.json(command)["summary"]] == pytest.approx(means)
    assert "| riverswim" in cli(command, "--format markdown").out
    assert r"\begin{table}" in cli(command, "--format latex").out


def test_a_study_file_is_a_source(cli):
    study = 'strategies = ["uniform"]\nbudgets = [50]\nreplicates = 2\nproblems = '
    Path("one.toml").write_text(study + '["riverswim"]')
    Path("two.toml").write_text(study + '["riverswim", "lock"]')
    assert cli.json("inspect one.toml")["pairs"] == 12
    assert [facts["pairs"] for facts in cli.json("inspect two.toml")["problems"]] == [12, 24]
    assert cli.json("run one.toml --budget 30")["samples"] == 30
    assert "2 problems" in cli.refuses("run two.toml --budget 30")
    assert [row["budget"] for row in cli.json("compare two.toml --budgets 70 --jobs 1")["summary"]] == [
        70,
        70,
    ]
    assert "--discount" in cli.refuses("compare two.toml --discount 0.5")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run riverswim --budget 9 --strategy uniform --behavior random", "would not follow"),
        ("plan riverswim --budget 9 --trajectories --behavior random", "would not follow"),
        ("run riverswim --budget 9 --strategy explorer --flow-objective maximin", "not explorer"),
        ("compare riverswim --strategies uniform --behavior random", "nothing would follow"),
        ("run riverswim --budget 9 --samples log.xls", "writes no .xls"),
        ("run riverswim --budget 9 --report page.pdf", "in .html"),
    ],
)
def test_an_option_that_would_not_be_obeyed_is_refused(cli, command, cause):
    assert cause in cli.refuses(command)


def test_plan_says_what_it_did_not_use_and_what_is_not_needed(cli):
    policy_file("left.csv", 0)
    for option in ("--prior", "--policy left.csv"):
        with pytest.warns(UserWarning, match="changes nothing"):
            assert "guess" not in cli("plan riverswim --budget 24 --strategy uniform", option).words
    assert "--delta" in cli("plan riverswim --budget 24 --epsilon 9 --delta 0.01").suggested[-1]
    assert "oracle" in cli("plan riverswim --budget 24 --behavior egreedy:0.1").words
    Path("log.csv").write_text(LOG + "a,x,1,a,9000\na,y,1,a,900\n")
    command = "plan log.csv --closed --discount 0.5 --reward-range 0 1 --budget 5 --epsilon"
    assert "already certify" in cli(command, "1").words and "already" not in cli(command, "0").words


def test_logging_plans_keep_a_max(cli):
    Path("caps.csv").write_text("state,action,max\n0,0,30\n0,1,\n")
    assert "max of 30" in cli.refuses("plan riverswim --actions caps.csv --trajectories --budget 31")
    cli("plan riverswim --trajectories --budget 31 --output plan.csv")
    assert "max of 30" in cli.refuses("collect riverswim --actions caps.csv --plan plan.csv --output log.csv")


def test_the_baseline_may_be_random(cli):
    Path("log.csv").write_text(LOG + "a,x,1,a,9000\na,y,0,a,9000\n")
    command = "certify log.csv --closed --discount 0.5 --reward-range 0 1 --baseline random"
    assert "likely improvement is 1 " in cli(command).words


def test_a_failing_strategy_is_named(cli):
    Path("mine.py").write_text("def bad(problem, counts, budget, rng):\n    return 1 / 0\n")
    message = cli("run riverswim --budget 50 --strategy mine.py:bad", status=1).err
    assert "mine.py:bad raised ZeroDivisionError" in message and "line 2" in message


def test_a_refused_store_gives_advice_that_works(cli, machine):
    command = f"run {machine} --store run.db --budget"
    cli(command, "40 --draws common")
    assert "repeat the command" not in cli.refuses(command, "20")
    assert "--strategy variance-weighted" in cli.refuses(command, "60 --epsilon 0.01")
    assert cli.json(command, "60 --epsilon 0.01 --strategy variance-weighted")["samples"] == cli.calls == 60


def test_paid_rollouts_replace_no_file_and_outlast_a_failed_write(cli, monkeypatch):
    Path("line.py").write_text("def step(x, a, rng):\n    return x / 2, rng.random(), False\n")
    command = "run line.py:step --box 0 1 --actions 0,1 --features polynomial:1 --budget 200"
    command += " --discount factor:0.1"
    Path("paid.csv").write_text("earlier returns")
    cli(command, "--samples paid.csv")
    assert Path("earlier-paid.csv").read_text() == "earlier returns"

    def full(frame, path):
        if Path(path).name == "full.csv":
            raise xd.ExpdesignError("the disk is full")
        return write_table(frame, path)

    monkeypatch.setattr("expdesign.support.files.write_table", full)
    assert "safe in" in cli(command, "--samples full.csv", status=1).err
    (rescue,) = Path().glob("expdesign-rescue-*.db")
    assert cli.json(f"export {rescue} --output returns.csv")["rollouts"] > 50
    assert "safe in kept.csv" in cli(command, "--samples kept.csv --output full.csv", status=1).err

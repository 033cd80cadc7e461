"""Each answer fits a screen, answers the user's four questions, and leaves the rest to --verbose."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

import expdesign as xd

PUMPS = "pumps/maintenance.xlsx --bins Vibration=8 --actions pumps/actions.csv --discount 0.99"
HEALTH = "health/model.csv --parameters health/parameters.csv --periods 20 --discount 3.5% --start mild"
CONFOUNDED = "hidden_severity.csv --discount 0.8 --reward-range 0 1"
QUICK = "--effort 0.05 --jobs 1"


@pytest.fixture
def examples(cli):
    shutil.copytree(ROOT / "examples", Path.cwd(), dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/cases/hidden_severity.csv", Path.cwd())


@pytest.mark.parametrize(
    "command",
    [
        "run inventory --budget 3000 --baseline random --output a.csv --samples b.csv --by-state c.csv",
        "run inventory --periods 12 --budget 3000 --epsilon 1",
        "run clinic/truth.csv --discount 0.98 --budget 600 --strategy uniform --baseline clinic/current.csv",
        f"run {HEALTH} --budget 50000 --rounds 1",
        "run riverswim --features polynomial:2 --budget 6000",
        f"certify {PUMPS} --baseline logged --reward-range 0 5e4 --epsilon 1 --output a.csv --by-state b.csv",
        f"certify {CONFOUNDED} --baseline logged",
        f"plan {PUMPS} --budget 250000 --baseline logged --draws common --output plan.csv",
        f"plan {HEALTH} --budget 100000",
        "plan inventory --budget 500 --strategy designed-behavior",
        "plan inventory --features polynomial:2 --budget 300",
        f"budget riverswim --budget 500 {QUICK}",
        f"budget {PUMPS} --epsilon 1000 {QUICK}",
        f"value {HEALTH} --budget 1e6 --population 5000 --effort 0.02 --output plan.csv",
        f"value {PUMPS} --budget 250000 --effort 0.02",
    ],
)
def test_an_answer_fits_a_screen(cli, examples, command):
    out = cli(command, "--seed 0").out
    assert len(out.splitlines()) <= 25 and max(map(len, out.splitlines())) <= 80
    assert "blame" not in out


def test_verbose_puts_the_rest_before_the_answer(cli):
    command = "run riverswim --budget 2000 --seed 0"
    short, long = cli(command).out, cli(command, "--verbose").out
    assert long.endswith(short.removesuffix("\nFor the details, add --verbose.\n"))
    assert "The discount is 0.95" in long and "discount" not in short


@pytest.mark.parametrize(
    ("command", "job"),
    [
        ("inspect", xd.inspect),
        ("run --budget 500", lambda model: xd.run(model, 500, rng=0)),
        (
            f"budget --budget 50 {QUICK}",
            lambda model: xd.plan_budget(model, budget=50, effort=0.05, jobs=1, rng=0),
        ),
        (
            "compare --budgets 50 --replicates 2 --jobs 1",
            lambda model: xd.compare(model, budgets=[50], replicates=2, jobs=1, rng=0),
        ),
    ],
)
def test_a_result_prints_as_its_command_does(cli, command, job):
    words = cli(command, "riverswim --seed 0").words.replace(" For the details, add --verbose.", "")
    assert " ".join(str(job(xd.load("riverswim"))).split()) == words


def test_a_verdict_on_a_study_says_if_it_is_for_one_decision(cli):
    Path("log.csv").write_text("state,action,reward,next_state\ns,a,0,s\ns,a,2,s\ns,b,1,s\ns,b,0,s\n")
    Path("prices.csv").write_text("action,cost\na,2\nb,3\n")
    command = "value log.csv --actions prices.csv --discount 0.5 --budget 20 --effort 0.02"
    assert "made once" in cli(command).words and "made once" not in cli(command, "--population 40").words


def test_the_four_answers_are_in_the_users_units(cli, machine):
    command = f"run {machine} --budget 400 --baseline random --seed 0"
    facts, words = cli.json(command), cli(command).words
    assert words.startswith("Use the new policy: it is likely better") and "worn: repair" in words
    total, a_step = re.search(r"likely improvement is (\S+) \((\S+) a step\)", words).groups()
    assert float(total) == pytest.approx(facts["likely_improvement"], rel=0.01)
    assert float(a_step) == pytest.approx(facts["likely_improvement"] * (1 - 0.9), rel=0.01)
    assert "How sure?" in words and "A further 400 samples" in words
    assert (
        "\n  Stratified draws give estimates only: for a guarantee, run with --epsilon.\n" in cli(command).out
    )


def test_costs_are_called_costs_and_guesses_stay_in_view(cli, examples):
    words = cli(f"certify {PUMPS} --baseline logged --report page.html").words
    assert all(each in words for each in ("likely cost", "saving", "8 bins", "7 days", "'Failure'"))
    page = re.sub(r"<[^>]*>|reward[-_]range|reward or cost", " ", Path("page.html").read_text())
    assert "reward" not in page and "likely value" not in page and "maintenance.xlsx" in page


def test_a_confounded_log_is_said_first_and_recommends_no_change(cli, examples):
    """The log shows 'none' as far better than the habit, since the drug went to the worse cases."""
    command = f"certify {CONFOUNDED} --baseline logged"
    facts, words = cli.json(command), cli(command).words
    assert words.startswith("No guarantee can be given. In hidden_severity.csv") and "Keep the base" in words
    assert facts["likely_improvement_interval"][0] > 0
    assert (facts["evidence"], facts["recommended"]) == ("none", "baseline")
    for job in ("value --effort 0.02", "budget --epsilon 0.1 --effort 0.01 --jobs 1"):
        assert cli(job, CONFOUNDED, "--report page.html").out.startswith("No guarantee can be given.")
        assert '<p class="warning">No guarantee can be given.' in Path("page.html").read_text("utf-8")
    assert cli.json(command, "--assume-markov")["evidence"] != "none"


def test_a_gain_above_the_likely_regret_is_explained(cli):
    words = cli("run garnet --budget 4000 --seed 0 --strategy maximin").words
    regret, gain = (float(re.search(rf"{lead} (\S+)", words)[1]) for lead in (r"policy\) is", "gain about"))
    assert ("a mean, so it can exceed the likely regret, a median" in words) == (gain > regret)


def test_a_screen_can_be_shown_again():
    result = xd.run(xd.load("inventory"), 1000, rng=0)
    screen = result.screen()
    for verbose in (False, True, True, False):
        assert screen.to_text(verbose=verbose) == result.screen().to_text(verbose=verbose)


def test_the_true_regret_of_a_policy_that_never_ends_is_null(cli):
    columns = "state,action,next_state,reward,terminated"
    Path("model.csv").write_text(f"{columns},probability\na,go,end,-1,1,1\na,stay,a,-1,0,1\n")
    Path("log.csv").write_text(f"{columns}\n" + "a,go,end,-1,1\na,stay,a,-1,0\n" * 5)
    Path("stay.csv").write_text("state,action\na,stay\n")
    assert cli.json("certify model.csv --data log.csv --discount 1 --policy stay.csv")["true_regret"] is None

"""The commands on a model with parameters, and ``value`` on plain data."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT

HEALTH, PUMPS = ROOT / "examples" / "health", ROOT / "examples" / "pumps"
MODEL = [str(HEALTH / "model.csv"), "--parameters", str(HEALTH / "parameters.csv")]
MODEL += ["--periods", "20", "--discount", "3.5%", "--start", "mild"]

#: Each call adds a line to calls.txt, and call number FAIL raises.
TRIAL = """
import os

def patient(parameter, rng):
    with open("calls.txt", "a") as calls:
        calls.write("\\n")
    if os.path.getsize("calls.txt") == int(os.environ.get("FAIL", 0)):
        raise RuntimeError("the clinic is shut")
    return rng.random() < (0.3 if parameter == "mild_drug" else 0.15)

def wrong(parameter, rng):
    return 0.5
"""


def test_one_command_recommends_a_trial_on_one_screen(cli):
    question = "--population 17200 --setup-cost 250000 --effort 0.25"
    done = cli("value", MODEL, question, "--report page.html --output plan.csv")
    assert done.out.startswith("Collect") and len(done.out.splitlines()) <= 25
    page = Path("page.html").read_text()
    assert "EVPPI by parameter" in page and "worth by its size" in page
    facts = cli.json("value", MODEL, question, "--plan plan.csv")
    assert facts["plan"] == dict(pd.read_csv("plan.csv")[["parameter", "samples"]].to_numpy())
    assert facts["enbs"] == pytest.approx(17_200 * facts["evsi"] - facts["cost"])
    assert facts["enbs"] == pytest.approx(120.6e6, rel=0.02)
    assert len(facts["policy"]) == 20 and set(facts["evppi"]) == set(facts["errors"]["evppi"])


def test_a_plan_follows_the_priors_and_the_observations(cli):
    def plan(*more):
        facts = cli.json("plan", MODEL, "--budget 500000", *more)
        assert 499_000 < facts["cost"] <= 500_000 and not facts["pilot"]
        return {row["parameter"]: row["samples"] for row in facts["plan"]}

    first = plan("--output plan.csv")
    # The best plan found by simulation is worth 4,790, and equal counts 4,460.
    assert cli.json("value", MODEL, "--plan plan.csv --effort 0.5")["evsi"] > 4_700
    Path("trial.csv").write_text("parameter,samples,events\nmild_drug,5000,400\n")
    assert plan("--data trial.csv").get("mild_drug", 0) < first["mild_drug"] / 10


def test_a_run_calls_the_sampler_once_for_each_observation_and_resumes(cli, monkeypatch):
    Path("trial.py").write_text(TRIAL)
    command = "run", MODEL, "--budget 200000 --rounds 2 --sampler trial.py:patient --store run.db --seed 1"
    monkeypatch.setenv("FAIL", "30")
    assert "the parameter 'mild_" in cli(*command, status=1).err
    monkeypatch.delenv("FAIL")
    facts = cli.json(*command, "--report page.html")
    assert cli.calls == facts["samples"] + 1
    assert facts["draws"] == "independent" and "true_regret" not in facts
    cli("export run.db --output seen.csv")
    for source in (["run.db"], [*MODEL, "--data", "seen.csv"]):
        again = cli.json("certify", source)
        assert (again["regret_bound"], again["policy"]) == (facts["regret_bound"], facts["policy"])
        assert "true_regret" not in again
    assert "only once" in cli.refuses("certify", MODEL, "--data seen.csv --data run.db")


def test_a_rehearsal_says_that_it_is_one_and_learns_the_truth(cli):
    Path("truth.csv").write_text("parameter,value\nmild_drug,0.3\n")
    done = cli("run", MODEL, "--budget 1e7 --rounds 2 --truth truth.csv --seed 0 --output policy.csv")
    assert "The observations are simulated" in done.words
    assert set(pd.read_csv("policy.csv").query("state == 'mild'")["action"]) == {"usual"}


def test_formulas_that_allow_no_proof_give_estimates_only(cli):
    Path("model.csv").write_text(
        "state,action,next_state,probability,cost\n"
        "up,run,up,exp(-rate),1\nup,run,end,C,30\nup,stop,end,1,20\n"
    )
    Path("parameters.csv").write_text('parameter,value,cost\nrate,"gamma(2, 20)",1\n')
    Path("seen.csv").write_text("parameter,samples,events\nrate,4000,40\n")
    facts = cli.json("certify model.csv --parameters parameters.csv --data seen.csv --discount 0.9")
    assert facts["regret_bound"] is None and facts["withheld"] and facts["policy"] == {"up": "run"}
    assert facts["likely_value"] == pytest.approx(11.9, abs=0.2)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["value", *MODEL, "--budget 1 --plan plan.csv"], "not both"),
        (["value", *MODEL[:1], "--periods 20"], "needs --parameters"),
        (["value", *MODEL[:3], "--discount 0.9"], "--periods"),
        (["value riverswim"], "neither priors nor samples"),
        (
            ["run riverswim --budget 9 --sampler trial.py:patient"],
            "only to a model with uncertain parameters",
        ),
        (["run", *MODEL, "--budget 1e4 --draws common --sampler trial.py:patient"], "independent draws"),
        (["plan", *MODEL, "--budget 1e4 --strategy klb-ts"], "not defined for parameters"),
    ],
)
def test_what_does_not_fit_is_refused(cli, command, cause):
    Path("trial.py").write_text(TRIAL)
    words = [[word] if word in MODEL else word for word in command]
    assert cause in " ".join(cli.refuses(*words).split())


def test_a_sampler_that_returns_no_observation_is_named(cli):
    Path("trial.py").write_text(TRIAL)
    assert "returned 0.5, but an observation is 0 or 1" in cli.refuses(
        "run", MODEL, "--budget 1e4 --sampler trial.py:wrong"
    )


def test_value_says_whether_trials_of_the_pumps_pay(cli):
    source = (
        PUMPS / "maintenance.xlsx",
        "--actions",
        PUMPS / "actions.csv",
        "--bins Vibration=8 --discount 0.99",
    )
    one = cli.json("value", *source, "--budget 250000 --effort 0.1")
    assert 0 <= one["evsi"] <= one["evpi"] and one["worthwhile"] is False and one["cost"] <= 250_000
    fleet = cli.json("value", *source, "--budget 1e6 --effort 0.1 --population 40000")
    assert fleet["worthwhile"] and sum(fleet["plan"].values()) > 0


def test_compare_draws_the_truth_and_sets_parameters_against_pairs(cli):
    """One chance is shared by ten states, so a sample of it is worth ten samples of pairs."""
    rows = [f"{k},safe,{k + 1},1,0.5\n{k},risky,{k + 1},p,1\n{k},risky,{k + 1},C,0\n" for k in range(10)]
    Path("model.csv").write_text("state,action,next_state,probability,reward\n" + "".join(rows))
    Path("parameters.csv").write_text('parameter,value,cost\np,"beta(1, 1)",1\n')
    command = "compare model.csv --parameters parameters.csv --discount 1 --start 0 --budgets 30 --rounds 1"
    facts = cli.json(command, "--replicates 30 --seed 0 --jobs 1")
    regret = {row["strategy"]: row["regret"] for row in facts["summary"]}
    assert regret["pair-by-pair"] > 3 * regret["variance-weighted"] + 0.2
    Path("truth.csv").write_text("parameter,value\np,0.99\n")
    facts = cli.json(command, "--replicates 3 --seed 0 --jobs 1 --truth truth.csv --strategies uniform")
    assert facts["summary"][0]["regret"] == 0

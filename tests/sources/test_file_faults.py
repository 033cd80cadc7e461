"""Files that are easy to misread: each gives the right answer, or an error that names the cause."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import expdesign as xd
from expdesign import InputError, load

CASES = Path(__file__).parents[1] / "cases"
LOG = ["state", "action", "reward", "next_state"]


@pytest.mark.parametrize("title", ["cost", "Cost (EUR)", "COSTS", "cost_usd", "Loss", "expense", "stepCost"])
def test_a_column_of_costs_is_minimised(title):
    frame = pd.read_csv(CASES / "cost_model.csv").rename(columns={"cost": title})
    for columns in (None, {"reward": title}, {"cost": title}):
        solution = load(frame, discount=0.9, start="good", columns=columns).solve()
        assert (round(solution.value, 2), solution.policy.to_dict()["worn"]) == (22.88, "repair")
    assert load(frame, discount=0.9, start="good", maximize=True).solve().value == pytest.approx(
        64.29, abs=0.01
    )


def test_an_unclear_column_of_costs_is_asked_about():
    frame = pd.read_csv(CASES / "cost_model.csv")
    assert load(
        frame.rename(columns={"cost": "repair_cost"}), columns={"reward": "repair_cost"}
    ).problem.minimize
    for table, options, message in [
        (frame.rename(columns={"cost": "total_cost"}), {}, "cost=NAME"),
        (
            frame.rename(columns={"cost": "cost_saved"}),
            {"columns": {"reward": "cost_saved"}},
            "better or worse",
        ),
        (frame.eval("cost = -cost"), {"columns": {"reward": "cost"}}, "better or worse"),
        (frame, {"columns": {"reward": "profit"}}, "no column 'profit'"),
        (frame.assign(reward=1), {"minimize": True}, "which to minimise"),
        (frame, {"minimize": True, "maximize": True}, "not both"),
    ]:
        with pytest.raises(InputError, match=message):
            load(table, **options)


def test_costs_read_back_as_costs_and_do_not_mix_with_rewards(write, tmp_path):
    rewards = write("rewards.csv", ",".join(LOG), "good,run,0,worn")
    model = load(CASES / "cost_model.csv")
    counts = xd.read_log(rewards, model.problem, minimize=True)
    costs = xd.write_log(counts, tmp_path / "costs.csv")
    assert load(costs).problem.minimize
    assert load(model.to_frame()).problem.minimize
    for mix in (
        lambda: load([rewards, costs]),
        lambda: xd.read_log(rewards, model.problem),
        lambda: load(
            CASES / "cost_model.csv", known=pd.DataFrame({"state": ["good"], "action": "run", "reward": 0})
        ),
        lambda: counts + counts.replace(minimize=False),
    ):
        with pytest.raises(InputError, match="cannot be mixed"):
            mix()


def test_a_second_table_gives_a_model_its_rewards():
    frame = pd.read_csv(CASES / "cost_model.csv")
    costs = frame[["state", "action", "cost"]].drop_duplicates()
    model = load(frame.drop(columns="cost"), rewards=costs, discount=0.9, start="good")
    assert model.solve().value == pytest.approx(22.88, abs=0.01)


def test_a_discount_rate_is_no_factor():
    path = CASES / "discount_rate.csv"
    for model in (load(path, discount="3%"), load(path).replace(discount="3 %")):
        assert (model.solve().value, model.solve().policy.to_dict()) == (
            pytest.approx(20.6),
            {"well": "vaccine"},
        )
    with pytest.raises(InputError, match=r"--discount 3% .* --discount factor:0.03"):
        load(path, discount=0.03)
    with pytest.raises(InputError, match="factor or a rate"):
        load(path, discount="95%")
    assert load(path, discount="factor:0.03").problem.discount == 0.03


def test_an_unread_column_of_flags_in_a_model_is_asked_about():
    path = CASES / "game_over.csv"
    with pytest.raises(InputError, match="--column terminated=game_over"):
        load(path, discount=0.9)
    for title, value in [("game_over", 1 / 0.55), ("", 10)]:
        assert load(path, discount=0.9, columns={"terminated": title}).solve().value == pytest.approx(value)


def test_a_state_that_only_loops_is_an_end():
    model = load(CASES / "sinks.csv", discount=1, start="s", return_range=(0, 1))
    assert (list(model.problem.states), sorted(model.problem.terminals)) == (["s"], ["lost", "won"])
    assert xd.run(model, epsilon=0.2, budget=1e5, rng=0).certificate.certified
    assert load(CASES / "sinks.csv", discount=1, start={"s": 0.5, "won": 0.5}).solve().value == pytest.approx(
        0.3
    )


@pytest.mark.parametrize(
    ("cell", "message"), [("=A2", "D2: the formula has no saved value"), ("#N/A", "D2: #N/A")]
)
def test_a_cell_without_a_value_is_named(tmp_path, cell, message):
    book = openpyxl.Workbook()
    book.active.append(["state", "action", "probability", "next_state", "reward", "note"])
    book.active.append(["s", "a", 1, cell, 1, "=1/0"])
    book.save(tmp_path / "model.xlsx")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model.xlsx")
    if cell == "=A2":  # As XlsxWriter saves it.
        with (
            zipfile.ZipFile(tmp_path / "model.xlsx") as old,
            zipfile.ZipFile(tmp_path / "zero.xlsx", "w") as new,
        ):
            for name in old.namelist():
                new.writestr(
                    name, old.read(name).replace(b"<v />", b"<v>0</v>").replace(b"<v></v>", b"<v>0</v>")
                )
        with pytest.raises(InputError, match=message):
            load(tmp_path / "zero.xlsx")
    book.active["D2"] = None
    book.save(tmp_path / "model.xlsx")
    assert load(tmp_path / "model.xlsx", discount=0.9).solve().value == 1


def test_an_error_value_in_a_csv_is_no_state(write):
    with pytest.raises(InputError, match="line 3: the next state '#N/A' is a spreadsheet's error"):
        load(write("log.csv", ",".join(LOG), "s,a,1,s", "s,a,1,#N/A"))


@pytest.mark.parametrize("name", ["log.csv", "log.tsv.gz", "log.xlsx", "log.parquet"])
def test_odd_labels_survive_a_file(tmp_path, name):
    states = ["a\rb", "a\nb", "#N/A"]
    counts = load(pd.DataFrame({"state": states, "action": "x", "reward": 1, "next_state": states[::-1]}))
    assert load(xd.write_log(counts, tmp_path / name)).fingerprint == counts.fingerprint
    if name.endswith(".gz"):
        assert gzip.decompress((tmp_path / name).read_bytes()).startswith(b"state\taction")


def test_a_data_frame_keeps_its_labels():
    frame = pd.DataFrame([[(0, 1), 3, 1.0, (0, 2)], [(0, 2), 10, 0.0, (0, 1)]], columns=LOG)
    expected = {(0, 1): 3, (0, 2): 10}
    assert load(frame.assign(probability=1), discount=0.5).solve().policy.to_dict() == expected
    assert load(frame, actions="logged").logged_policy().to_dict() == expected


def test_a_start_is_found_however_its_number_is_written(write):
    path = write("log.csv", ",".join(LOG), "1.00000000,a,0,0.00000000", "0.00000000,a,0,1.00000000")
    assert (
        load(path, start="0").problem.start.tolist() == load(path, start=0).problem.start.tolist() == [1, 0]
    )


def test_an_index_survives_parquet_and_arrow_is_read(tmp_path):
    frame = pd.DataFrame(
        {"action": "a", "reward": 1.0, "next_state": [5, 3]}, pd.RangeIndex(3, 7, 2, name="state")
    )
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_feather(tmp_path / "log.feather")
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(tmp_path / "log.arrow", table.schema) as stream:
        stream.write_table(table)
    for source in (table, *tmp_path.iterdir()):
        assert load(source).fingerprint == load(frame).fingerprint


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["discount: 0.9", "values: reward", "states: 2", "actions: 1", "T: 0", "identity"], "Cassandra"),
        (["id,state_1,action_1,state_2,action_2", "1,a,x,b,y"], "wide table.*one row a step"),
    ],
)
def test_a_form_that_is_not_read_is_named(write, lines, message):
    with pytest.raises(InputError, match=message):
        load(write("input.txt", *lines))


def test_a_guessed_model_declares_no_range_and_no_states():
    log = pd.DataFrame([["good", "run", 40, "good"]], columns=["state", "action", "cost", "next_state"])
    problem = xd.sources.load_with_data(CASES / "cost_model.csv", log, nominal=True)[1].problem
    assert (problem.reward_range, problem.closed) == (None, False)
    assert np.array_equal(problem.pair_state, [0, 1, 1])

    def lent(model, **options):
        problem = xd.read_log(log, model.problem, **options).problem
        return problem.reward_range, problem.closed

    guess, declared = load(CASES / "cost_model.csv"), {"reward_range": (0, 9000), "closed": True}
    assert lent(guess) == (None, False)
    assert lent(guess, **declared) == lent(load(CASES / "cost_model.csv", **declared)) == ((0, 9000), True)
    river = load("riverswim")
    own = xd.read_log(xd.run(river, 24, rng=0).counts.to_frame(), river.problem).problem
    assert (own.reward_range, own.closed) == (river.problem.reward_range, True)


def test_real_samples_take_no_range_from_a_guess_that_they_are_added_to(tmp_path):
    guess = load(CASES / "cost_model.csv", discount=0.9, start="good")
    plan = xd.allocate(guess.problem, 300, strategy="uniform")
    own, log = (
        xd.collect(guess, plan, rng=0, store=tmp_path / "own.db"),
        xd.collect(guess, plan, rng=1).to_frame(),
    )

    def told(samples):
        experiment = xd.Experiment(guess.problem, budget=1000, epsilon=1)
        experiment.tell(samples)
        return experiment.result().counts

    real = xd.read_log(log, guess.problem)
    simulator = xd.FunctionSimulator(guess.problem, lambda state, action, rng: ("good", rng.random(), False))
    stored, simulated = xd.read_store(tmp_path / "own.db"), xd.collect(simulator, plan, rng=2)
    for counts in (told(real), told(simulated), own + real, real + own, stored + real):
        assert (counts.problem.reward_range, counts.problem.closed) == (None, False)
        assert xd.certify(counts).regret_bound is None
    dear = xd.read_log(log.assign(cost=log["cost"] + 5000), guess.problem, reward_range=(0, 9000))
    assert told(dear).problem.reward_range == (own + dear).problem.reward_range == (0, 9000)
    # In a run on the model, the model is the truth.
    for counts in (told(own), own + xd.Counts.empty(real.problem), xd.run(guess, 30, data=real).counts):
        assert counts.problem.reward_range == guess.problem.reward_range
        assert xd.certify(counts).regret_bound is not None


def test_klb_ts_at_discount_one_is_not_called_slow():
    model = load(CASES / "sinks.csv", discount=1)
    result = xd.compare(model, strategies=["uniform", "klb-ts"], budgets=[20], replicates=2, jobs=1, rng=0)
    assert ("not defined" in result.to_text(), "too slow" in result.to_text()) == (True, False)


def test_a_next_state_in_other_letter_case_is_no_silent_ending():
    model = pd.read_csv(CASES / "cost_model.csv")
    model.loc[1, "next_state"] = "Worn"
    with pytest.raises(xd.InputError, match="'Worn' has no rows"):
        xd.load(model, discount=0.9)

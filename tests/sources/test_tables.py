"""Files as people save them read like clean ones, or fail with the place and the cause."""

import gzip

import openpyxl
import pandas as pd
import pytest

from expdesign import InputError
from expdesign.sources import load, read_log, read_policy

CLEAN = "state,action,reward,next_state,terminated,count\nA,x,1.5,B,false,1200\nB,y,-0.25,A,true,3\n"
EXPECTED = [["A", "x", 1.5, "B", False, 1200], ["B", "y", -0.25, None, True, 3]]


def rows(source, **options):
    frame = read_log(source, **options).to_frame().astype(object)
    return frame.where(frame.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1\xa0200"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("A,x", 'A, "x"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\nB", "\n\n   \n,,,,,\nB") + "\n\n",
        "State, action and reward of trial 3\nexported,today\n\n" + CLEAN,
        CLEAN.replace("state,action,reward,next_state", "STATE,Action,Reward (USD),Next State"),
        CLEAN.replace("state,action,reward,next_state", "s,a,r,s'"),
        CLEAN.replace("state,action,reward,next_state,terminated", "obs,act,rew,next_obs,done"),
        CLEAN.replace("false", "0").replace("true", "1.0"),
        CLEAN.replace("false", "").replace("true", "TRUE"),
        CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"−0,25"'),
        CLEAN.replace("1.5", "$1.50").replace("-0.25", "($0.25)").replace("1200", '"1,200"'),
        CLEAN.replace("1.5", "150%").replace("1200", "1.2E+03"),
    ],
)
def test_forms_of_one_log(tmp_path, text):
    (tmp_path / "log.CSV").write_bytes(text.encode())
    assert rows(tmp_path / "log.CSV") == EXPECTED


def test_other_formats(tmp_path, write):
    frame = pd.read_csv(write("log.csv", CLEAN))
    frame.astype({"state": "category"}).to_parquet(tmp_path / "log.parquet")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="data", startrow=3, startcol=1)
    files = [tmp_path / name for name in ("log.parquet", "log.csv.gz", "log.xlsx")]
    for source in (*files, frame, frame.set_index(["state", "action"]), frame.to_dict("list")):
        assert rows(source) == EXPECTED


def test_whole_numbers_with_gaps_stay_whole():
    frame = pd.DataFrame({"s": [1, 2], "a": [0, 0], "r": [0, 1], "sp": [2, None], "terminated": [0, 1]})
    assert rows(frame) == [[1, 0, 0, 2, False, 1], [2, 0, 1, None, True, 1]]


def test_a_log_may_carry_the_columns_of_its_plan(write):
    file = write(
        "log.csv", "state,action,samples,cost,batch,reward,next_state", "A,x,2,2,b1,1,A", "A,x,2,2,b1,1,A"
    )
    assert rows(file) == [["A", "x", 1, "A", False, 2]]


def test_the_users_own_names(write):
    file = write("log.csv", "From,Dose,state,Gain,To", "A,x,Ohio,2,A")
    names = {"state": "from", "action": "Dose", "reward": "Gain", "next_state": "To"}
    assert rows(file, columns=names) == [["A", "x", 2, "A", False, 1]]
    with pytest.raises(InputError, match=r"no column 'action'.*'Dose'.*--column action=NAME"):
        load(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-0.25", "n/a"), "line 3: the reward 'n/a' is not a finite number"),
        ("Title\n\n" + CLEAN.replace("\nB", "\n \n\nB").replace("-0.25", "NaN"), "line 7: the reward 'NaN'"),
        (CLEAN.replace("-0.25", ""), "line 3: the reward is empty"),
        (CLEAN.replace("1200", "2.7"), "line 2: the count '2.7' is not a whole number"),
        (CLEAN.replace("true", "maybe"), "line 3: the terminated 'maybe'"),
        (CLEAN.replace("B,false", ",false"), "line 2: the next state is empty"),
        (CLEAN + "Total,,1.25,,,1203", "line 4: the action is empty"),
        (CLEAN + "A,x,1", "line 4: 'A,x,1' has 3 fields"),
        ('s,a,r,sp,note\nA,x,1,A,"fine\nA,x,2,A,ok', "line 2: a quote opens a cell"),
        (CLEAN + CLEAN, "line 4: "),
        (CLEAN.replace(",", ";").replace("1200", "1.000"), "line 2: the count '1.000' has a decimal mark or"),
        (CLEAN.replace("1.5", '"1,500"').replace("-0.25", "2"), "line 2: the reward '1,500' has a decimal"),
        (CLEAN.replace("count", "Reward"), "could both be the reward"),
        (CLEAN.replace("count", "samples") + "A,x,0,A,false,7", "--column count=NAME"),
        (CLEAN.replace("count", "n"), "--column count=NAME"),
        (CLEAN.replace("next_state", "result"), "no column 'next_state'"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "is empty"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(InputError, match=r"log\.csv") as caught:
        load(write("log.csv", text))
    assert message in str(caught.value)


def test_files_that_are_not_what_they_seem(tmp_path):
    (tmp_path / "a.csv").write_bytes(CLEAN.replace("A", "Ä").encode("cp1252"))
    (tmp_path / "a.xlsx").write_text(CLEAN)
    (tmp_path / "a.parquet").write_text(CLEAN)
    for name, message in (("a.csv", "UTF-8"), ("a.xlsx", "cannot be read"), ("a.parquet", "cannot be read")):
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


def test_a_second_sheet_of_samples_is_not_lost(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("day 2")):
        for line in CLEAN.splitlines():
            sheet.append(line.split(","))
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match="'day 2' both fit"):
        load(tmp_path / "log.xlsx")


def test_limits(write, monkeypatch):
    monkeypatch.setattr("expdesign.sources.table.MAX_STATES", 1)
    with pytest.raises(InputError, match="2 different labels for the state"):
        load(write("log.csv", CLEAN.strip()))
    monkeypatch.setattr("expdesign.sources.text.MAX_ROWS", 1)
    with pytest.raises(InputError, match=r"2 rows in .* more than the limit of 1"):
        load(write("log.csv", CLEAN.strip()))


@pytest.mark.parametrize("above", [[], ["Now,,Next year,,"]])
def test_a_matrix_whose_chances_fall_evenly_or_have_exponents_holds_no_times(write, above):
    rows = ["a,x,7.5E-01,2.5E-01,1", "a,y,5.0E-01,5.0E-01,0", "b,x,2.5E-01,7.5E-01,0"]
    model = load(write("m.csv", *above, "state,action,a,b,reward", *rows), discount=0.5)
    assert model.solve().values == pytest.approx([5 / 3, 1 / 3])


def test_a_policy_names_its_rows_that_match_no_state(write):
    with pytest.raises(InputError, match="Its rows for 'O' match no state"):
        read_policy(
            write("p.csv", "state,action", "O,0", "1,0"), load("riverswim", env_options={"size": 2}).problem
        )

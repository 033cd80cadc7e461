"""Parsing, exit statuses, and what reaches which stream."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers import ROOT

import expdesign as xd
from expdesign.cli import main
from expdesign.cli.app import COMMANDS
from expdesign.cli.options import SOURCES
from expdesign.cli.terminal import command_line

NAMES = [command.__name__ for command in COMMANDS]
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /dev/full")


def test_help_and_version(cli):
    assert all(name in cli("--help").out for name in NAMES)
    assert cli().out == cli("--help").out
    assert cli("--version").out.strip() == f"expdesign {version('expdesign')}"


def test_help_and_parser_errors_import_no_library():
    code = (
        "import sys; from expdesign.cli import main;"
        f"[main([name, word]) for name in {NAMES} for word in ('--help', '--wrong')];"
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=ROOT).returncode == 0


def test_a_plain_run_imports_nothing_that_it_does_not_use():
    heavy = {
        "cvxpy",
        "matplotlib",
        "joblib",
        "gymnasium",
        "pydantic",
        "scipy.stats",
        "jinja2",
        "rich",
        "openpyxl",
    }
    code = (
        "import sys; from expdesign.cli import main;"
        "assert main('run riverswim --budget 500 --quiet'.split()) == 0;"
        f"sys.exit(', '.join({heavy} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT).stderr == ""


def test_the_manual_and_the_help_name_the_same_options(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    option = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
    known = {"--help", "--version"}
    for name in NAMES:
        options = set(option.findall(cli(name, "--help").out))
        assert {"--json", "--seed"} <= options
        assert f"| `{name} " in (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
        known |= options
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]:
        text = re.sub(r"`ruff [^`]*`", "", page.read_text(encoding="utf-8"))
        assert set(option.findall(text)) - known == set(), page.name
    manual = " ".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md"))
    assert known - set(option.findall(manual)) <= {"--version"}


def test_help_names_every_problem():
    from expdesign import sources

    assert set(sources.PROBLEMS) <= set(re.findall(r"[\w-]+", SOURCES))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("simulate riverswim", "simulate"),
        ("run", "SOURCE"),
        ("run riverswim", "--budget"),
        ("plan riverswim", "--budget"),
        ("run riverswim --bugdet 10", "--budget?"),
        ("run riverswim --budget ten", "--budget must be a finite number"),
        ("run riverswim --budget nan", "--budget must be a finite number"),
        ("run riverswim --budget -5", "error: --budget must be at least 0"),
        ("run riverswim --budget 2.7", "whole number"),
        ("plan riverswim --budget 100.5", "whole number"),
        ("compare riverswim --budgets 100.5", "whole number"),
        ("run riverswim --budget 1e30", "limit"),
        ("run riverswim --budget 10 --rounds 2.7", "--rounds must be a whole number"),
        ("run riverswim --budget 10 --seed 1.5", "--seed must be a whole number"),
        ("run riverswim --budget 10 --jobs 0", "--jobs"),
        ("run riverswim --budget 10 --delta 1", "--delta"),
        ("run riverswim --budget 10 --strategy best", "variance-weighted"),
        ("run riverswim --budget 10 --strategy uniform --trajectories", "--trajectories"),
        ("inspect riverswim --discount 1.5", "discount"),
        ("inspect riverswim --reward-range 5 1", "low end first"),
        ("inspect riverswim --reward-range 5", "--reward-range"),
        ("inspect riverswim --env-option size", "'='"),
        ("inspect riverswim --env-option size=3 --env-option size=4", "twice"),
        ("inspect riverswim extra", "'extra'"),
        ("inspect absent.csv", "absent.csv"),
        ("inspect absent.toml", "absent.toml"),
        ("certify riverswim", "no samples"),
        ("compare --replicates 2.5", "--replicates must be a whole number"),
        ("compare --budgets 10,,20", "--budgets"),
        ("export absent.db --output log.csv", "absent.db"),
    ],
)
def test_bad_input_names_its_cause(cli, command, cause):
    assert cause in cli.refuses(command, "--json")


def test_numbers_as_people_type_them(cli):
    facts = cli.json(
        "run riverswim --budget 1e3 --reward-range -1e2 1e4 --rounds 2e0 --seed 12345678901234567891"
    )
    assert (facts["samples"], facts["rounds"], facts["seed"]) == (1000, 2, 12345678901234567891)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(MemoryError(), "out of memory"), (KeyboardInterrupt(), "interrupted"), (KeyError(7), "KeyError")],
)
def test_any_failure_is_a_message(cli, monkeypatch, capsys, fault, cause):
    def fail(*_, **__):
        fault.add_note("a way out")
        raise fault

    monkeypatch.setattr(xd, "inspect", fail)
    assert main(["inspect", "riverswim"]) == 1
    out, err = capsys.readouterr()
    assert out == "" and cause in err and "a way out" in err and "Traceback" not in err


def test_labels_stay_text(cli):
    Path("log.csv").write_text('state,action,reward,next_state\n[bold]a[/b],"\x1b[2Jgo",1,[bold]a[/b]\n')
    options = "log.csv --discount 0.5 --reward-range 0 1"
    for command in ("inspect", "certify", "plan --budget 5"):
        out = cli(command, options).out
        assert "[bold]a[/b]" in out and "\x1b" not in out
    assert cli.json("certify", options)["policy"] == {"[bold]a[/b]": "\x1b[2Jgo"}
    assert "[/red]" in cli.refuses("certify", options, "--start [/red]")


def test_a_printed_command_reads_back():
    words = ["plan", "my log.csv", "--start=-a", *["--data", "it's; $long" * 3] * 3]
    assert shlex.split(command_line(words).replace("\\\n", "")) == ["expdesign", *words]


def test_json_stands_alone_whatever_a_simulator_prints(cli, machine):
    with Path("machine.py").open("a") as file:
        file.write("import atexit; print('hello'); os.write(1, b'from C'); atexit.register(print, 'bye')\n")
    out, err = cli.start("run", machine, "--budget 40 --json").communicate()
    assert json.loads(out)["samples"] == 40
    assert "hello" in err and "from C" in err and "bye" in err


@posix
def test_a_closed_pipe_is_quiet_and_a_full_disk_is_a_failure(cli):
    reader, writer = os.pipe()
    os.close(reader)
    for command in ("inspect riverswim", "--help"):
        process = cli.start(command, stdout=writer)
        assert (process.communicate()[1], process.returncode) == ("", 0)
    os.close(writer)
    with Path("/dev/full").open("w") as full:
        process = cli.start("inspect riverswim", stdout=full)
        assert process.communicate()[1] == "error: the answer could not be printed: No space left on device\n"
    assert process.returncode == 1


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_says_where_its_samples_are(cli, machine, stop):
    process = cli.start(
        "run", machine, "--budget 1e8", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while process.poll() is None and cli.calls <= 50:
        time.sleep(0.02)
    process.send_signal(stop)
    out, err = process.communicate()
    assert (process.returncode, out) == (1, "")
    assert "error: interrupted" in err and "Traceback" not in err
    assert cli.json(re.search(r"expdesign (export .*)", err)[1])["samples"] >= 8

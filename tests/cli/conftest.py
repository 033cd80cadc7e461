"""Ways to run commands, in an empty folder."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import ROOT

from expdesign.cli import main

#: A machine that wears out. Each call adds a line to calls.txt, and call number FAIL raises.
MACHINE = """
import os

def step(state, action, rng):
    with open("calls.txt", "a") as calls:
        calls.write("\\n")
    if os.path.getsize("calls.txt") == int(os.environ.get("FAIL", 0)):
        raise RuntimeError("the rig is down")
    if action == "repair":
        return "new", -2.0, False
    worn = state == "worn" or rng.random() < 0.2
    return "worn" if worn else "new", 0.0 if worn else 1.0, False
"""


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def words(self):
        """The output with its line breaks taken out."""
        return " ".join(self.out.split())

    @property
    def suggested(self):
        """The commands that the answer prints."""
        lines = self.out.replace("\\\n", "").splitlines()
        return [shlex.split(line)[1:] for line in lines if line.startswith("  expdesign ")]


class Commands:
    """Runs commands in this process. A text is split at spaces; a path or a list is taken as it is."""

    def __init__(self, capture):
        self._capture = capture

    @staticmethod
    def split(parts):
        pieces = (p.split() if isinstance(p, str) else p if isinstance(p, list) else [str(p)] for p in parts)
        return [word for piece in pieces for word in piece]

    def __call__(self, *parts, status=0):
        done = Done(main(self.split(parts)), *self._capture.readouterr())
        assert done.status == status, done.err
        assert "Traceback" not in done.err and "unexpected" not in done.err
        return done

    def json(self, *parts):
        return json.loads(self(*parts, "--json").out, parse_constant=_refuse)

    def refuses(self, *parts):
        """The message for bad input."""
        done = self(*parts, status=2)
        assert done.out == ""
        return done.err

    @property
    def calls(self):
        """How often the simulator in the folder has been called."""
        return Path("calls.txt").stat().st_size if Path("calls.txt").exists() else 0

    def start(self, *parts, **options):
        """The command as a process of its own."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen([sys.executable, "-m", "expdesign", *self.split(parts)], text=True, **streams)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("EXPDESIGN_TRACEBACK", raising=False)
    return Commands(capsys)


@pytest.fixture
def machine(cli):
    """SOURCE and its options, for a simulator that has been written into the folder."""
    Path("machine.py").write_text(MACHINE)
    Path("actions.csv").write_text("state,action\nnew,use\nnew,repair\nworn,use\nworn,repair\n")
    return "machine.py:step --actions actions.csv --discount 0.9 --reward-range -2 1 --start new"

"""The problems of suite.toml, by name."""

from functools import cache
from pathlib import Path

from expdesign.model import MDP
from expdesign.studies.study_file import ProblemEntry, read_suite
from expdesign.support.errors import InputError

FOLDER = Path(__file__).parent
EXAMPLES = FOLDER.parent / "examples"


@cache
def entries() -> dict[str, ProblemEntry]:
    """How to load each problem."""
    return read_suite(FOLDER / "suite.toml")


def entry(name: str) -> ProblemEntry:
    """How to load one problem."""
    if name not in entries():
        raise InputError(f"suite.toml has no problem {name!r}: choose from {', '.join(entries())}")
    return entries()[name]


@cache
def problem(name: str) -> MDP:
    """One model, loaded once in each process."""
    return entry(name).load(name, FOLDER)

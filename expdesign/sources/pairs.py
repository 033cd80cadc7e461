"""Which pairs a problem has: those of its tables, those of ``--actions``, and the ends of ``--terminal``."""

import csv
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from expdesign.model import UNKNOWN_ACTION, Label, Problem
from expdesign.sources.columns import MissingColumnError, Wanted
from expdesign.sources.labels import Labels, find, in_order, some, spell, split_labels
from expdesign.sources.table import InputTable, read_table
from expdesign.support.arrays import Ints
from expdesign.support.errors import InputError
from expdesign.support.files import is_file
from expdesign.support.limits import MAX_PAIRS, refuse_above
from expdesign.support.options import SourceOptions

_LIMITS = ("cost", "min", "max", "pool")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_TOTALS = [
    form(word) for word in ("total", "totals", "grand total", "sum") for form in (str.title, str.upper)
]


def problem_of(
    states: Sequence[Label], actions: Sequence[Label], state: Ints, action: Ints, name: str
) -> Problem:
    """The problem with the pairs at these positions. A state without any gets the pair of unknown actions."""
    if len(state) == 0:
        raise InputError(f"{name} has no state that can be acted from")
    state, action = np.divmod(np.sort(pd.unique(state * len(actions) + action)), len(actions))
    idle = np.flatnonzero(np.bincount(state, minlength=len(states)) == 0)
    places = np.searchsorted(state, idle)
    return Problem(
        states=states,
        actions=actions,
        pair_state=np.insert(state, places, idle),
        pair_action=np.insert(action, places, UNKNOWN_ACTION),
        name=name,
    )


def problem_of_tables(tables: Sequence[InputTable], idle: Iterable[str] = ()) -> Problem:
    """The problem with the pairs that `tables` list, and the `idle` states, whose actions are unknown."""
    _, logged_states, logged_actions = zip(*(table.distinct_pairs for table in tables), strict=True)
    states = in_order(itertools.chain(idle, *(labels.used() for labels in logged_states)))
    actions = in_order(name for labels in logged_actions for name in labels.used())
    state = np.concatenate([labels.positions(states) for labels in logged_states])
    action = np.concatenate([labels.positions(actions) for labels in logged_actions])
    labels = typed_labels(states, tables, "state", "next_state"), typed_labels(actions, tables, "action")
    return problem_of(*labels, state, action, problem_name(tables))


def problem_name(tables: Sequence[InputTable]) -> str:
    """What messages call the problem of `tables`."""
    return " + ".join(Path(table.name).name for table in tables[:3]) + " + ..." * (len(tables) > 3)


def typed_labels(names: Sequence[str], tables: Sequence[InputTable], *fields: str) -> list[Label]:
    """`names`, each as the number or tuple that a data frame among `tables` holds for it in these columns."""
    typed = {text: label for table in tables for text, label in table.typed_labels(*fields).items()}
    return [typed.get(name, name) for name in names] if typed else list(names)


def every_pair(n_states: int, n_actions: int) -> tuple[Ints, Ints]:
    """The positions of every action in every state."""
    refuse_above(n_states * n_actions, MAX_PAIRS, "state-action pairs (list fewer with --actions)")
    return np.divmod(np.arange(n_states * n_actions), n_actions)


def listed_pairs(actions: Any) -> list[tuple[Label, Label]] | None:
    """The pairs of a list of (state, action) or a mapping from states to actions; None for a table."""
    if isinstance(actions, Mapping) and "action" not in actions:
        return [(state, action) for state, allowed in actions.items() for action in allowed]
    if not isinstance(actions, list | tuple):
        return None
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in actions):
        raise InputError("a list of actions must hold (state, action) pairs")
    return [(state, action) for state, action in actions]


def is_list_of_actions(header: Sequence[str]) -> bool:
    """Whether a table has the columns of a table of actions, and no other."""
    required, fields, _ = Wanted(["state", "action"], _LIMITS).score(header)
    return required == 2 and fields == sum(bool(title.strip()) for title in header)


def read_actions(options: SourceOptions, states: Sequence[Label] = ()) -> InputTable:
    """The table of ``--actions``. Without a column of states, its rows hold for each of `states`."""
    source: Any = options.actions
    if isinstance(source, str) and not Path(source).suffix and not is_file(source):
        raise InputError(f"--actions takes all, logged or a file, not {source!r}")
    if (pairs := listed_pairs(source)) is not None:
        source = pd.DataFrame(pairs, columns=["state", "action"], dtype=object)
    table = read_table(source, ["action"], ["state", *_LIMITS], others=True)
    if not table.has("state") and states and not table.others:
        if len(table) > 2:
            is_total = table.labels("action").among(_TOTALS) & (np.arange(len(table)) == len(table) - 1)
            table.check(~is_total, "action", "looks like a row of totals: remove it, or rename the action")
        state, row = every_pair(len(states), len(table))
        table = table.take(row).with_column("state", Labels(state, [str(label) for label in states]))
    table.need("state")
    return table


def with_limits(problem: Problem, table: InputTable) -> Problem:
    """`problem` with the ``cost``, ``min``, ``max`` and ``pool`` that a table of actions gives."""
    pairs = table.pairs(problem)
    changes: dict[str, Any] = {}
    if table.has("cost"):
        changes["costs"] = table.numbers("cost")
        table.check(changes["costs"] > 0, "cost", "is not above 0")
    if table.has("min"):
        changes["floors"] = table.numbers("min", default=0, whole=True)
    if table.has("max"):
        changes["caps"] = table.numbers("max", default=math.inf, whole=True)
        table.check(changes["caps"] >= changes.get("floors", 0), "max", "is below the min")
    if changes or table.has("pool"):
        table.require_distinct(pairs, table.describe)
    for field, values in changes.items():
        changes[field] = problem.link.to_pairs(getattr(problem, field)).copy()
        changes[field][..., pairs] = values
    if table.has("pool"):
        names, changes["pools"] = table.labels("pool", empty=True), np.full(problem.n_pairs, None)
        changes["pools"][pairs] = np.array(names.names, dtype=object)[names.codes]
    unread = (
        f"Columns of {table.name} that are not read: {some(table.others)} (cost, min, max, pool would be)."
    )
    notes = [unread] if table.others else []
    return problem.replace(**changes, assumptions=tuple(dict.fromkeys([*problem.assumptions, *notes])))


def names_a_file(value: Any) -> bool:
    """Whether an option that takes labels or a file was given a file, be it one that does not exist."""
    is_text = isinstance(value, str) and value.lower().endswith(_TABLE_SUFFIXES)
    return is_text or isinstance(value, Path) or is_file(value)


def ends_where_unacted(terminal: Any) -> bool:
    """Whether ``--terminal`` makes an end of every state that is never acted from."""
    return isinstance(terminal, str) and terminal == "unacted"


def terminal_labels(terminal: Any, known: Sequence[Label]) -> list[str]:
    """The labels that ``--terminal`` names."""
    return [] if terminal is None or ends_where_unacted(terminal) else read_labels(terminal, known)


def read_labels(given: Any, known: Sequence[Label] = ()) -> list[str]:
    """The labels in a list, a text ``"a,b"``, or a file, spelled as in `known` where they are there."""
    if isinstance(given, str) and given in map(str, known):
        names = [given]
    elif names_a_file(given) or isinstance(given, pd.DataFrame):
        names = _labels_in(given, known)
    elif isinstance(given, str):
        names = split_labels(given)
    else:
        names = [spell(label) for label in (given if isinstance(given, Iterable) else [given])]
    found = find(names, known, respelled=True).tolist()
    return [name if at < 0 else str(known[at]) for name, at in zip(names, found, strict=True)]


def _labels_in(source: Any, known: Sequence[Label]) -> list[str]:
    """The lines of a bare list, or a table's ``state`` (where its ``terminal``, if it has one, is true)."""
    try:
        table = read_table(source, ["state"], ["terminated"], empty=True)
    except MissingColumnError:
        if isinstance(source, pd.DataFrame) or Path(source).suffix.lower() not in (".csv", ".tsv", ".txt"):
            raise
        lines = Path(source).read_text("utf-8-sig", "replace").splitlines()
        labels = set(map(str, known))
        return [
            name for line in map(str.strip, lines) for name in ([line] if line in labels else _cells(line))
        ]
    return (
        (table.take(table.flags("terminated")) if table.has("terminated") else table).labels("state").used()
    )


def _cells(line: str) -> list[str]:
    """The labels of a line as a spreadsheet saves it: perhaps quoted, several, or beside empty cells."""
    if line.startswith("("):  # A tuple.
        return [line]
    cells = next(csv.reader([line], delimiter=";" if ";" in line else ",", skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]

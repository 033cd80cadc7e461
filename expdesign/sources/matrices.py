"""Models in other layouts, as tables of outcomes: transition matrices, and PRISM's explicit files."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from expdesign.model import MDP
from expdesign.sources.arrays import ONLY_ACTION
from expdesign.sources.columns import Wanted
from expdesign.sources.labels import beyond, find, some
from expdesign.sources.models import MODEL_FIELDS, model_of
from expdesign.sources.pairs import read_labels
from expdesign.sources.table import InputTable, read_table
from expdesign.support.errors import InputError
from expdesign.support.files import is_file
from expdesign.support.limits import MAX_FILE_BYTES, refuse_above
from expdesign.support.options import SourceOptions, TableSource, combine

#: What may stand around a next state in its column's title: ``p_worn``, ``to worn``, ``P(worn)``, R's ``X2``.
_AROUND_STATE = re.compile(r"(?:(?:p|prob|probability|to|next)[ _.(]+)+(.+?)\)?|[XVp](\d+)", re.IGNORECASE)


def read_matrix(source: TableSource, options: SourceOptions) -> MDP | None:
    """Read a table with a row for each state or pair, and a column for each next state; None for any other.

    The states are in the first column, or in one named so. ``action`` and ``reward`` are optional.
    """
    table = read_table(source, [], others=True, empty=True)
    if len(titles := table.others) < 2 or len(table) == 0:
        return None
    own = (options.columns or {}).get("state", "state").casefold()
    first = next((title for title in titles if title.casefold() == own), titles[0])
    states = table.labels(first, empty=True).used()
    targets = _next_states([title for title in titles if title != first], states)
    if 2 * sum(target is not None for target in targets.values()) < max(len(states), 2):
        return None
    rest = [title for title, target in targets.items() if target is None]
    names = {field: own for field, own in (options.columns or {}).items() if field != "state"}
    located = Wanted([], ["action", "reward"], names).locate(rest, table.name)
    fields = {"state": first} | {field: rest[k] for field, k in located.items()}
    # Of the other columns, those with numbers are ends, which need no row, and those with text are remarks.
    ends = {
        title: _bare(title) for title in rest if title not in fields.values() and _has_numbers(table, title)
    }
    if ends and (unmatched := beyond(states, filter(None, targets.values()))):
        raise InputError(
            f"{table.name} has a row for {unmatched[0]!r} but no column, and a column {next(iter(ends))!r} "
            "but no row. Spell each state in one way, and give each a column, be it of zeros"
        )
    columns = {title: target for title, target in targets.items() if target is not None} | ends
    chances = np.column_stack([table.numbers(title, default=0.0) for title in columns])
    table.require(np.count_nonzero(chances, axis=1) > 0, "this row of the matrix has no probabilities")
    row, column = np.nonzero(chances)
    outcomes = {
        "next_state": pa.array(list(columns.values())).take(column),
        "probability": pa.array(chances[row, column]),
        "action": pa.repeat(ONLY_ACTION, len(row)),
    }
    return model_of(table.take(row, *fields.values()).reshaped(fields, outcomes), options)


def _bare(title: str) -> str:
    match = _AROUND_STATE.fullmatch(title)
    return (match[1] or match[2]) if match else title


def _next_states(titles: list[str], states: list[str]) -> dict[str, str | None]:
    """The state that each column's title names, if need be in another case."""
    bare, folded = [*map(_bare, titles)], Counter(state.casefold() for state in states)
    loose = {state.casefold(): state for state in states if folded[state.casefold()] == 1}
    found = zip(titles, bare, *(find(names, states, respelled=True) for names in (titles, bare)), strict=True)
    return {
        title: states[k if k >= 0 else j] if max(k, j) >= 0 else loose.get(name.casefold())
        for title, name, k, j in found
    }


def _has_numbers(table: InputTable, title: str) -> bool:
    return any(re.fullmatch(r"[\d.,%eE+ -]*\d[ %]*", cell) for cell in table.labels(title, empty=True).names)


def read_prism(path: Path, options: SourceOptions) -> MDP:
    """Read PRISM's ``.tra`` file of an MDP or a DTMC, with the ``.srew``, ``.trew`` and ``.lab`` beside it.

    States keep their numbers. ``rewards`` may name another file of rewards, or a label: reaching it then pays
    1 and ends the episode. ``terminal`` may name labels too.
    """
    header = _prism_header(path)
    if len(header) not in (2, 3) or not all(map(str.isdecimal, header)):
        raise InputError(
            f"{path} must begin with the sizes of an MDP or a DTMC, as PRISM's -exportmodel writes"
        )
    keys = ["state", "choice", "next_state"] if len(header) == 3 else ["state", "next_state"]
    rows = _prism_rows(path, keys, "probability")
    if len(rows) != int(header[-1]):
        raise InputError(f"{path} has {len(rows):,} transitions, but its first line says {int(header[-1]):,}")
    rows["action"] = _prism_actions(rows) if "choice" in keys else ONLY_ACTION
    labels, changes = _prism_labels(path.with_suffix(".lab")), dict[str, Any](rewards=None)
    named = read_labels(options.terminal) if options.terminal is not None else []
    if isinstance(options.rewards, str) and options.rewards in labels:
        rows["reward"] = 1.0 * rows["next_state"].isin(labels[options.rewards])
        named.append(options.rewards)
    else:
        rows["reward"] = _prism_rewards(path, rows, keys, options.rewards, list(labels))
    if named:
        changes["terminal"] = [state for name in named for state in labels.get(name, [name])]
    if options.start is None and labels.get("init"):
        changes["start"] = dict.fromkeys(labels["init"], 1 / len(labels["init"]))
    table = read_table(rows.filter(["state", "action", *MODEL_FIELDS]), ["state", "action"], MODEL_FIELDS)
    return model_of(table.named(str(path)), combine(options, changes))


def _prism_header(path: Path) -> list[str]:
    refuse_above(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path}")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return next((line.split() for line in file if line.strip() and not line.startswith("#")), [])


def _prism_rows(path: Path, keys: list[str], value: str) -> pd.DataFrame:
    """The lines below the sizes: whole numbers for the `keys`, the `value`, and perhaps an action's name."""
    try:
        rows = pd.read_csv(
            path,
            sep=r"\s+",
            comment="#",
            names=[*keys, value, "name"],
            dtype=str,
            na_filter=False,
            index_col=False,
        )
        return rows[1:].astype({**dict.fromkeys(keys, np.int64), value: np.float64}).reset_index(drop=True)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} needs lines of {', '.join(keys)} and {value}: {error}") from error


def _prism_actions(rows: pd.DataFrame) -> pd.Series:
    """Each choice's name; its number where it has none, and both where a state has that name twice."""
    number, name = rows["choice"].astype(str), rows["name"]
    is_shared = rows.groupby(["state", "name"])["choice"].transform("nunique") > 1
    return name.mask(is_shared, name + "_" + number).mask(name == "", number)


def _prism_rewards(
    path: Path, rows: pd.DataFrame, keys: list[str], given: Any, labels: list[str]
) -> pd.Series:
    """The state's reward plus the transition's, for each of `rows`."""
    chosen = path if given is None else Path(str(given))
    files = [file for suffix in (".srew", ".trew") if is_file(file := chosen.with_suffix(suffix))]
    if not files:
        raise InputError(
            f"there is no {chosen.with_suffix('.srew')} or .trew. With --rewards, name a file of rewards"
            + (f", or a label to reach ({some(labels)})" if labels else "")
        )
    total = pd.Series(0.0, rows.index)
    for file in files:
        on = ["state"] if file.suffix == ".srew" else keys
        paid = _prism_rows(file, on, "reward").groupby(on)["reward"].sum()
        total += rows[on].join(paid, on=on)["reward"].fillna(0.0)
    return total


def _prism_labels(path: Path) -> dict[str, list[int]]:
    """The states that bear each label."""
    text = path.read_text("utf-8-sig", "replace") if is_file(path) else ""
    names = dict(re.findall(r'(\d+)="([^"]*)"', text))
    labels: dict[str, list[int]] = {name: [] for name in names.values()}
    for state, numbers in re.findall(r"^(\d+):(.*)$", text, re.MULTILINE):
        for number in names.keys() & numbers.split():
            labels[names[number]].append(int(state))
    return labels

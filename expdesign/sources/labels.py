"""Labels: their text, their order, and recognising them after a spreadsheet has respelled them."""

import itertools
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from expdesign.model import Label
from expdesign.support.arrays import Bools, Floats, Ints

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_PADDED = re.compile(r"\+|-?0\d")  # No spreadsheet turns 7 into 007 or +7.
#: The label of a bin, with its edges.
INTERVAL = re.compile(r"\[(-inf|-?[\d.]+(?:e[+-]\d+)?), (inf|-?[\d.]+(?:e[+-]\d+)?)\)")
#: What R, pandas, SQL, Stata and people write for a value that is missing.
MISSING = frozenset(("", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null", ".", "?"))


class Labels(NamedTuple):
    """A column of labels: row k bears ``names[codes[k]]``. The empty name is an empty cell."""

    codes: Ints
    names: list[str]

    def at(self, row: int) -> str:
        """The label of one row."""
        return self.names[self.codes[row]]

    def take(self, rows: Ints | Bools) -> "Labels":
        """The labels of `rows`."""
        return self if rows.dtype == np.bool_ and rows.all() else Labels(self.codes[rows], self.names)

    def renamed(self, names: Sequence[str]) -> "Labels":
        """The same rows under other `names`, one for each old one. Names that coincide become one."""
        index: dict[str, int] = {}
        merged = [index.setdefault(name, len(index)) for name in names]
        return Labels(self.codes if len(index) == len(merged) else np.array(merged)[self.codes], list(index))

    def among(self, names: Iterable[str]) -> Bools:
        """Which rows bear one of `names`."""
        if not (sought := set(names)) or sought.isdisjoint(self.names):
            return np.zeros(len(self.codes), np.bool_)
        return np.fromiter(map(sought.__contains__, self.names), np.bool_, len(self.names))[self.codes]

    def is_empty(self) -> Bools:
        """Which rows are empty."""
        return self.codes == self.names.index("") if "" in self.names else np.zeros(len(self.codes), np.bool_)

    def emptied(self, rows: Bools) -> "Labels":
        """The same labels, with an empty cell in `rows`."""
        names = self.names if "" in self.names else [*self.names, ""]
        return Labels(np.where(rows, names.index(""), self.codes), names)

    def ranks(self) -> Floats:
        """For each row, the place of its label in the order of `in_order`."""
        return self.positions(in_order(self.used())).astype(np.float64)

    def used(self) -> list[str]:
        """The names that some row bears."""
        borne = np.zeros(len(self.names), np.bool_)
        borne[self.codes] = True
        return list(itertools.compress(self.names, borne.tolist()))

    def positions(self, known: Sequence[Label], *, respelled: bool = False) -> Ints:
        """For each row, the position of its label in `known`, or −1. See `find`."""
        return find(self.names, known, respelled=respelled)[self.codes]


def group_numbers(first: Ints, *others: Ints) -> Ints:
    """Numbers from 0, as they first appear, for the rows that agree in all these columns of codes."""
    keys = first.astype(np.int64)
    for codes in others:
        size = int(codes.max(initial=0)) + 1
        if int(keys.max(initial=0)) * size >= 2**62:
            keys = pd.factorize(keys)[0]
        keys *= size
        keys += codes
    return pd.factorize(keys)[0]


def first_rows(groups: Ints) -> Ints:
    """The first row of each group, where groups are numbered as they appear."""
    if not len(groups):
        return groups
    highest = np.maximum.accumulate(groups[: groups.argmax() + 1])
    return np.searchsorted(highest, np.arange(highest[-1] + 1, dtype=groups.dtype))


def spell(value: Any) -> str:
    """The text of a typed cell. A column of whole numbers with gaps is held as floats, so 7.0 is ``7``."""
    if isinstance(value, float | np.floating) and value.is_integer() and -(2**53) < float(value) < 2**53:
        return str(int(value))
    if isinstance(value, tuple):
        return str(tuple(part.item() if isinstance(part, np.generic) else part for part in value))
    return "" if value is None or value is pd.NA or value != value else str(value)


def as_label(value: Any) -> Label:
    """A typed cell as the plain Python value whose text `spell` gives. Lists and arrays become tuples."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple):
        return tuple(part if isinstance(part, float) else as_label(part) for part in value)
    return int(value) if isinstance(value, float) and spell(value) != str(value) and value == value else value


def as_respelled(name: str) -> Decimal | str:
    """What is left of a label in a spreadsheet: ``007`` and ``7,0`` are 7, and ``true`` is ``TRUE``."""
    if _NUMBER.fullmatch(name):
        return Decimal(name.replace(",", "."))
    return name.upper() if name.upper() in ("TRUE", "FALSE") else name.strip()


def find(names: Sequence[str], known: Sequence[Label], *, respelled: bool = False) -> Ints:
    """The position of each name in `known`, or −1.

    With `respelled`, a name that is not there matches the label that a spreadsheet would confuse with it,
    if there is only one.
    """
    labels = [*map(str, known)]
    places = pc.index_in(pa.array(names, pa.string()), pa.array(labels, pa.string()))
    found = places.fill_null(-1).to_numpy().astype(np.int64)
    missing = [k for k in np.flatnonzero(found < 0).tolist() if names[k] and not _PADDED.match(names[k])]
    if respelled and missing:
        loose: dict[Decimal | str, int] = {}
        for position, label in enumerate(labels):
            key = as_respelled(label)
            loose[key] = -1 if key in loose else position
        found[missing] = [loose.get(as_respelled(names[k]), -1) for k in missing]
    return found


def beyond(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """The names that are not `known`, in order. A column with gaps is often saved with ``7.0`` for ``7``."""
    present = set(known)
    others = set(names) - present
    return in_order(name for name in others if present.isdisjoint((name.removesuffix(".0"), name + ".0")))


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names: numbers by value, then text with ``s2`` before ``s10``. Row order never matters."""
    texts = pa.array(list(set(names)), pa.string())
    if pc.any(pc.match_substring_regex(texts, INTERVAL.pattern)).as_py():
        return sorted(texts.to_pylist(), key=_by_edges)
    numerals = pc.if_else(pc.match_substring_regex(texts, f"^(?:{_NUMBER.pattern})$"), texts, "inf")
    padded = pc.replace_substring_regex(texts, r"\d+", "0" * 20 + r"\0")
    keys = {
        "value": pc.replace_substring(numerals, ",", ".").cast(pa.float64()),
        "padded": pc.replace_substring_regex(padded, r"0*(\d{20})", r"\1"),
        "text": texts,
    }
    return pa.table(keys).sort_by([(key, "ascending") for key in keys])["text"].to_pylist()


def _by_edges(name: str) -> tuple[bool, list[str | float], str]:
    """A key that puts bins first, and compares the numbers within labels by value."""
    parts = re.split(r"(-?inf\b|-?\d+(?:\.\d+)?(?:e[+-]\d+)?)", name)
    return "[" not in name, [float(part) if k % 2 else part for k, part in enumerate(parts)], name


def split_labels(text: str) -> list[str]:
    """The labels between the commas of `text`. A comma within brackets belongs to its label."""
    labels, depth = [""], 0
    for piece in re.split(r"([,()\[\]])", text):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == "," and depth <= 0:
            labels.append("")
        else:
            labels[-1] += piece
    return [label.strip() for label in labels if label.strip()]


def some(labels: Sequence[Label], most: int = 5) -> str:
    """The first few labels, for a message."""
    shown = ", ".join(repr(str(label)) for label in labels[:most])
    return shown if len(labels) <= most else f"{shown} and {len(labels) - most:,} more"

"""States from readings: numbers put into bins, and several columns joined into one label.

A bin's label carries its edges, as in ``[2, 2.8)``. So every plan, policy and store states its bins, and a
later log with raw readings can be matched to them.
"""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expdesign.sources.columns import same_title, titled
from expdesign.sources.labels import INTERVAL, MISSING, Labels, first_rows, group_numbers, spell, split_labels
from expdesign.sources.pairs import names_a_file
from expdesign.sources.table import InputTable, read_table
from expdesign.support.arrays import Floats
from expdesign.support.display import Note
from expdesign.support.errors import InputError, number, whole
from expdesign.support.options import SourceOptions, literal

_MOST_BINS = 10_000
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


def _titles(options: SourceOptions, field: str) -> list[str]:
    """The titles of the columns that make up the state or the next state, where the user gave any."""
    given = (options.columns or {}).get(field)
    if not given:
        return [title for title in options.bins or () if title != "state"] if field == "state" else []
    return split_labels(given) if isinstance(given, str) else [str(title) for title in given]


def _next_titles(title: str) -> tuple[str, str]:
    return f"next {title}", re.sub(r"(\s[(\[].*)?$", r" next\1", title, count=1)


def columns_to_read(options: SourceOptions) -> tuple[dict[str, str], list[str]]:
    """The user's names for single columns, and the further fields that may hold a part of a state."""
    names, titles = dict(options.columns or {}), _titles(options, "state")
    further = [*titles, *(each for title in titles for each in _next_titles(title))]
    for field in ("state", "next_state"):
        if field in names and len(_titles(options, field)) > 1:
            given = names.pop(field)
            further += _titles(options, field) + ([given] if isinstance(given, str) else [])
        elif field in names and not isinstance(names[field], str):
            names[field] = _titles(options, field)[0]
    return names, [titled(title) for title in dict.fromkeys(further)]


def _fields(table: InputTable, options: SourceOptions, field: str) -> list[str]:
    """The table's columns for the state or the next state: its parts if all are there, else the whole."""
    titles, given = _titles(options, field), (options.columns or {}).get(field)
    choices = [[given]] if isinstance(given, str) and len(titles) > 1 else []  # A title may have a comma.
    choices += [titles]
    if field == "next_state" and not table.has(field):
        spellings = map(_next_titles, _titles(options, "state"))
        choices += [[first if table.has(titled(first)) else second for first, second in spellings]]
    for choice in choices:
        if choice and all(table.has(titled(title)) for title in choice):
            return [titled(title) for title in choice]
    if not table.has(field) and (titles or field == "state"):
        missing = next((title for title in titles if not table.has(titled(title))), field)
        table.need(titled(missing) if titles else field, fills=field)
    return [field] if table.has(field) else []


def bin_labels(edges: Sequence[float]) -> list[str]:
    """The labels of the bins that `edges` cut the real line into. An edge belongs to the bin above it."""
    return [f"[{low:.12g}, {high:.12g})" for low, high in itertools.pairwise([-np.inf, *edges, np.inf])]


def _parts(label: str, size: int) -> list[str]:
    """The `size` parts of a label. One that has no such parts, such as an end's, is its own first part."""
    value = literal(label) if size > 1 else label
    is_joined = isinstance(value, tuple) and len(value) == size
    return [spell(part) for part in value] if is_joined else [label, *[""] * (size - 1)]


def _edges_in(labels: Iterable[str], part: int, size: int) -> list[float]:
    """The edges that the bins among these states' labels carry."""
    found = (INTERVAL.fullmatch(_parts(label, size)[part]) for label in labels if "[" in label)
    return sorted({float(edge) for match in found if match for edge in match.groups()} - {-np.inf, np.inf})


@dataclass(frozen=True)
class States:
    """How the states of some logs are made.

    Attributes
    ----------
    edges
        For each part of a state, the edges of its bins, or None where it is a label already.
    declared
        Labels that may stand among readings, such as those of ends.
    """

    options: SourceOptions
    edges: Sequence[Sequence[float] | None]
    declared: Collection[str]

    @property
    def is_binned(self) -> bool:
        """Whether any part of a state is a reading."""
        return any(edges is not None for edges in self.edges)

    def of(self, table: InputTable) -> InputTable:
        """The table with a column of labels for the state, and one for the next state if it tells that."""
        for field in ("state", "next_state"):
            fields = _fields(table, self.options, field)
            if fields and (self.is_binned or len(fields) > 1):
                table, fields = _split(table, fields, len(self.edges))
                labels = self._labels(table, fields)
                for part, source in enumerate(fields if field == "state" else ()):
                    table = table.with_field(f"reading {part}", source)
                table = table.with_column(field, labels)
            elif fields and not table.has(field):
                table = table.with_field(field, fields[0])
        return table

    def readings(self, table: InputTable) -> list[Floats]:
        """The numbers that `of` put into bins for the states of `table`, a column for each binned part."""
        parts = [part for part, edges in enumerate(self.edges) if edges is not None]
        return [_readings(table, f"reading {part}", self.declared) for part in parts]

    def are_all_in(self, tables: Iterable[InputTable]) -> bool:
        """Whether the state is one binned reading, and `tables` act from every bin: no other can occur."""
        if len(self.edges) > 1 or self.edges[0] is None:
            return False
        acted = {label for table in tables for label in table.labels("state").used()}
        return acted.issuperset(bin_labels(self.edges[0]))

    def label(self, state: Any) -> Any:
        """The label of a state that is given as one reading; anything else as it is."""
        if len(self.edges) == 1 and self.edges[0] is not None:
            with contextlib.suppress(InputError):
                place = np.searchsorted(self.edges[0], number(state, "the state"), "right")
                return bin_labels(self.edges[0])[place]
        return state

    def notes(self) -> list[str]:
        """A sentence on each binned reading."""
        titles = _titles(self.options, "state") or ["state"]
        notes: list[str] = []
        for title, edges in zip(titles, self.edges, strict=False):
            if edges is not None and self.options.bins:
                given = ",".join(f"{edge:.12g}" for edge in edges) + ("," if len(edges) == 1 else "")
                sentence = (
                    "Readings are binned, so the model is only roughly Markov, and all bounds are for that "
                    f"model (--bins '{title}={given}')."
                )
                notes.append(Note(sentence, f"{len(edges) + 1} bins of {title} are fine enough (--bins)"))
        return notes

    def _labels(self, table: InputTable, fields: list[str]) -> Labels:
        if len(fields) != len(self.edges):
            raise InputError(
                f"{table.name}: --column names more or fewer columns for the next state than the state"
            )
        parts = [
            table.labels(field, empty=True) if edges is None else self._binned(table, field, edges)
            for field, edges in zip(fields, self.edges, strict=True)
        ]
        if len(parts) == 1 or not len(table):
            return parts[0]
        codes = group_numbers(*(part.codes for part in parts))
        names = [self._joined([part.at(row) for part in parts]) for row in first_rows(codes)]
        return Labels(codes, names).renamed(names)

    def _joined(self, parts: list[str]) -> str:
        """The label of a Python tuple, as a simulator's states have; empty if a part is missing."""
        if parts[0] in self.declared and not any(parts[1:]):
            return parts[0]
        if any(part in MISSING and not any(repr(part) in each for each in self.declared) for part in parts):
            return ""
        texts = (
            re.sub(r"\.0+$", "", part) if _PLAIN_NUMBER.fullmatch(part) else repr(part) for part in parts
        )
        return f"({', '.join(texts)})"

    def _binned(self, table: InputTable, field: str, edges: Sequence[float]) -> Labels:
        values, names = _readings(table, field, self.declared), [*bin_labels(edges), ""]
        codes = np.searchsorted(edges, values, "right")
        if (rows := np.flatnonzero(np.isnan(values))).size:
            part = table.take(rows)
            words = part.labels(field, empty=True)
            words = words.renamed(["" if name in MISSING else name for name in words.names])
            names += [name for name in words.names if name not in names and not INTERVAL.fullmatch(name)]
            codes[rows] = words.positions(names)
            part.check(
                codes[rows] >= 0,
                field,
                f"is none of the bins with the edges {', '.join(f'{edge:g}' for edge in edges)}. Give --bins "
                "the edges that the plan was made with, or a file of a policy on those bins",
            )
        return Labels(codes, names)


def _split(table: InputTable, fields: list[str], size: int) -> tuple[InputTable, list[str]]:
    """A column for each part of the state, where the table has one column of joined labels."""
    if len(fields) > 1 or size == 1:
        return table, fields
    labels = table.labels(fields[0], empty=True)
    parts = [_parts(name, size) for name in labels.names]
    fields = [f"part {k + 1} of the {fields[0]}" for k in range(size)]
    for k, field in enumerate(fields):
        table = table.with_column(field, labels.renamed([each[k] for each in parts]))
    return table, fields


def _readings(table: InputTable, field: str, declared: Collection[str]) -> Floats:
    """A column of numbers, with NaN where a cell is missing, a bin already, or a `declared` label."""
    return table.readings(field, lambda cell: cell in declared or INTERVAL.fullmatch(cell) is not None)


def states_of(tables: Sequence[InputTable], options: SourceOptions, declared: Collection[str]) -> States:
    """Decide how `tables` give states. `declared` are the labels of states that are known already.

    Edges that are not given come from the bins among `declared`, or else are quantiles of the first table
    with readings, so that a further log does not move them.
    """
    titles = _titles(options, "state") or ["state"]
    if tables and len(fields := _fields(tables[0], options, "state")) < len(titles) and fields != ["state"]:
        titles = [(options.columns or {})["state"]]
    asked_bins: list[Any] = [None] * len(titles)
    for title, asked in (options.bins or {}).items():
        places = [k for k, each in enumerate(titles) if title == "state" or same_title(title, each)]
        if not places and len(titles) == 1 and any(same_title(title, each.title("state")) for each in tables):
            places = [0]
        if not places:
            raise InputError(
                f"--bins {title}=...: the state is {', '.join(titles)}. Add it to --column state="
            )
        for place in places:
            asked_bins[place] = asked
    _require_state(tables, options, titles, declared)
    size = len(titles)
    if not options.bins and titles == ["state"]:  # The problem's own labels may be joined.
        example = next((literal(label) for label in declared if "'[" in label), None)
        size = len(example) if isinstance(example, tuple) else 1
        asked_bins = [None] * size

    def columns(part: int) -> Iterator[tuple[InputTable, str]]:
        for table, fields in (_split(each, _fields(each, options, "state"), size) for each in tables):
            yield table, fields[part]

    edges = [_edges(asked, declared, (part, size), columns(part)) for part, asked in enumerate(asked_bins)]
    return States(options, edges, declared)


def _require_state(
    tables: Sequence[InputTable], options: SourceOptions, titles: list[str], declared: Collection[str]
) -> None:
    """Where ``--bins`` alone names the state's columns, raise if the logs lack them or have another."""
    if not tables or titles == ["state"] or (options.columns or {}).get("state"):
        return
    having = [table for table in tables if table.has(titled(titles[0]))]
    if not having:  # A log that was collected to a plan has bins as its states.
        states = (each.labels("state", empty=True).names for each in tables if each.has("state"))
        if not any(map(INTERVAL.search, itertools.chain(declared, *states))):
            tables[0].need(titled(titles[0]), fills="state")
    for table in having:
        if table.has("state") and not any(same_title(title, table.title("state")) for title in titles):
            raise InputError(
                f"{table.name} has the state {table.title('state')!r} beside the columns of --bins. Say "
                f"which make up the state, as in --column state={','.join([table.title('state'), *titles])!r}"
            )


def _edges(
    asked: Any, declared: Collection[str], place: tuple[int, int], columns: Iterable[tuple[InputTable, str]]
) -> list[float] | None:
    """The edges for one part of the state, whose `place` is (its position, the number of parts)."""
    known = _edges_in(declared, *place)
    if asked is None:
        parts = (_parts(label, place[1])[place[0]] for label in declared)
        return known if known and {part for part in parts if "[" in part} <= {*bin_labels(known)} else None
    if names_a_file(asked):
        edges = _edges_in(read_table(asked, ["state"]).labels("state").used(), *place)
        if not edges:
            raise InputError(f"--bins: the states of {asked} are no bins")
        return edges
    if isinstance(asked, int | np.integer) or (isinstance(asked, str) and asked.strip().isdecimal()):
        count = whole(asked, "the number of --bins", 2, _MOST_BINS)
        return known or _quantile_edges(columns, declared, count)
    given = split_labels(asked) if isinstance(asked, str) else np.atleast_1d(asked).tolist()
    finite = [each for each in given if str(each).lower().lstrip("+-") != "inf"]
    edges = [float(f"{number(edge, 'an edge of --bins'):.12g}") for edge in finite]
    if not edges or any(low >= high for low, high in itertools.pairwise(edges)):
        raise InputError(f"--bins takes a number of bins, or edges that rise, as in 2,2.8,3.6, not {asked!r}")
    return edges


def _quantile_edges(
    columns: Iterable[tuple[InputTable, str]], declared: Collection[str], count: int
) -> list[float]:
    """Round edges for `count` bins with about as many of the first log's readings each.

    A log that was collected to a plan names the plan's bins. If it names them all, they stand.
    """
    readings, named = [], set[float]()
    for table, field in columns:
        values = _readings(table, field, declared)
        if np.isfinite(values).any():
            readings.append(np.sort(values[np.isfinite(values)]))
        named.update(_edges_in(table.take(np.isnan(values)).labels(field, empty=True).names, 0, 1))
    if len(named) == count - 1 or (named and not readings):
        return sorted(named)
    values = readings[0] if readings else np.zeros(1)
    exact = np.unique(values[len(values) * np.arange(1, count) // count])
    exact = exact[exact > values[0]] if (exact > values[0]).any() else values[values > values[0]][:1]
    if not len(exact):
        raise InputError(
            "--bins needs a log with different readings to find edges. Give the edges themselves"
        )
    for digits in range(2, 13):
        edges = np.array([float(f"{edge:.{digits}g}") for edge in exact])
        moved = np.abs(np.searchsorted(values, edges) - np.searchsorted(values, exact))
        if moved.max() <= 0.1 * len(values) / count and (np.diff(edges, prepend=values[0]) > 0).all():
            break
    return np.unique(edges).tolist()

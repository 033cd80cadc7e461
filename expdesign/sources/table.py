"""The one table reader: columns as labels, numbers or flags, with errors that name the line and the value."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from expdesign.model import Label, Problem
from expdesign.sources.columns import Cells, Wanted, missing_column, title_suggests, titled
from expdesign.sources.formats import read_cells
from expdesign.sources.labels import MISSING, Labels, as_label, group_numbers, spell
from expdesign.sources.values import as_flags, distinct, flag, is_blank, labels_of, numbers, take
from expdesign.support.arrays import Bools, Floats, Ints, on_threads
from expdesign.support.errors import InputError
from expdesign.support.files import ERROR_VALUE
from expdesign.support.limits import MAX_STATES, refuse_above
from expdesign.support.options import TableSource


class InputTable:
    """The rows of a table that are not empty. Columns go by the name of their field."""

    def __init__(
        self, cells: Cells, others: Sequence[str] = (), read_more: Callable[[list[str]], Cells] | None = None
    ) -> None:
        self._cells, self._read_more, self._labels = cells, read_more, dict[str, Labels]()
        self.name, self.header, self.file_order = cells.name, cells.header, cells.file_order
        #: The titles of the columns that are no field, where those were asked for.
        self.others = list(others)

    def _with(self, **changes: Any) -> "InputTable":
        return InputTable(self._cells._replace(**changes), self.others, self._read_more)

    def __len__(self) -> int:
        return len(self._cells.lines)

    def has(self, field: str) -> bool:
        """Whether there is a column for `field`."""
        return field in self._cells.columns

    def title(self, field: str) -> str:
        """The title that the column for `field` has in the source."""
        return self.header[self._cells.positions[field]].strip() if field in self._cells.positions else field

    def need(self, field: str, fills: str | None = None) -> None:
        """Raise unless there is a column for `field`, which may be one that `fills` another."""
        if not self.has(field):
            raise missing_column(self.name, field, self.header, fills or field)

    def take(self, rows: Ints | Bools, *fields: str) -> "InputTable":
        """The table of `rows`, which keep their line numbers; with only these `fields`, if any are named."""
        chosen = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows.astype(np.int64, copy=False)
        columns, lines = self._cells.columns, self._cells.lines
        return self._with(
            columns={field: take(columns[field], chosen) for field in filter(self.has, fields or columns)},
            lines=chosen + lines.start if isinstance(lines, range) else lines[chosen],
        )

    def without_blank_rows(self) -> "InputTable":
        """The table without the rows whose cells are all empty."""
        blank = np.ones(len(self), np.bool_)
        for field, column in self._cells.columns.items():
            if blank.any() and (field != "count" or self.file_order is None):
                blank &= is_blank(column)
        if not blank.any():
            return self
        if (order := self.file_order) is not None:
            order = (np.cumsum(~blank) - 1)[order[~blank[order]]]
        return self.take(~blank)._with(file_order=order)

    def untallied(self, lines: Ints) -> "InputTable":
        """These `lines` of a table that has a `file_order`, each as a row of its own."""
        assert self.file_order is not None
        rows = self.without_fields("count").take(self.file_order[lines])
        return rows._with(lines=lines + self._cells.lines[0], file_order=None)

    def named(self, name: str) -> "InputTable":
        """The same table under another name in messages."""
        return self._with(name=name)

    def without_states(self, labels: Iterable[Label]) -> "InputTable":
        """The table without the rows for these states."""
        dropped = self.labels("state").among(map(str, labels))
        return self.take(~dropped) if dropped.any() else self

    def with_column(self, field: str, labels: Labels) -> "InputTable":
        """The table with `labels` as the column for `field`."""
        column = pa.chunked_array([pa.array(labels.names, pa.string()).take(labels.codes)])
        table = self._with(columns={**self._cells.columns, field: column})
        table._labels = {**self._labels, field: labels}
        return table

    def without_fields(self, *fields: str) -> "InputTable":
        """The table as if it had no columns for `fields`."""
        columns = {field: column for field, column in self._cells.columns.items() if field not in fields}
        return self._with(columns=columns) if len(columns) < len(self._cells.columns) else self

    def with_field(self, field: str, source: str, other: "InputTable | None" = None) -> "InputTable":
        """The table with the column for `source`, its own or an `other` table's, as that for `field`."""
        ours, theirs = self._cells, (self if other is None else other)._cells
        changes = {
            part: {**getattr(ours, part), field: getattr(theirs, part)[source]}
            for part in ("columns", "positions", "typed")
            if source in getattr(theirs, part)
        }
        return self._with(**changes)

    def reshaped(self, titles: Mapping[str, str], others: Mapping[str, pa.Array]) -> "InputTable":
        """A table whose fields are the columns with these `titles`, and for the rest, `others`."""
        table = self._with(
            columns={field: pa.chunked_array([values]) for field, values in others.items()}, typed={}
        )
        for field, title in titles.items():
            table = table.with_field(field, title, self)
        positions = {field: k for k, field in enumerate(titles)}
        return InputTable(table._cells._replace(header=list(titles.values()), positions=positions))

    def unread(self) -> list[str]:
        """The titles of the columns that are no field."""
        read = {"", *map(self.title, self._cells.columns)}
        return [title for title in dict.fromkeys(map(str.strip, self.header)) if title not in read]

    def read_more(self, titles: Sequence[str]) -> "InputTable":
        """The same rows in the columns with these `titles`, each under the field that `titled` gives."""
        if not titles or self._read_more is None:
            return self._with(columns={})
        more = InputTable(self._read_more([*map(titled, titles)]))
        if isinstance(self._cells.lines, range):
            return more
        return more.take(np.searchsorted(np.asarray(more._cells.lines), self._cells.lines))

    def unread_flags(self, titles: Sequence[str]) -> dict[str, Bools]:
        """Those of these unread columns that hold flags, by title."""
        found = {}
        with contextlib.suppress(InputError):  # Columns that cannot be read hold no flags.
            more = self.read_more(titles)
            for title in (title for title in titles if more.has(titled(title))):
                if (flags := as_flags(more._cells.columns[titled(title)])) is not None:
                    found[title] = flags
        return found

    def line(self, row: int) -> str:
        """The line of a row, for messages."""
        return f"{self._cells.unit} {self._cells.lines[row]}"

    def place(self, row: int) -> str:
        """The file and the line of a row, for messages."""
        return f"{self.name}, {self.line(row)}"

    def require(self, holds: Bools, fault: str | Callable[[int], str]) -> None:
        """Raise at the first row where `holds` is false. `fault` is the message, or makes it from the row."""
        if not holds.all():
            row = int(np.argmin(holds))
            raise InputError(f"{self.place(row)}: {fault if isinstance(fault, str) else fault(row)}")

    def check(self, holds: Bools, field: str, fault: str) -> None:
        """Like `require`, for a message about one cell: "the `field` 'value' `fault`"."""

        def describe(row: int) -> str:
            value, what = spell(self._cells.columns[field][row].as_py()).strip(), field.replace("_", " ")
            if field in self.others:
                what = f"value of {field}"
            elif field == "reward" and title_suggests(self.title(field)) == "cost":
                what = "cost"
            return f"the {what} {value[:80]!r} {fault}" if value else f"the {what} is empty"

        self.require(holds, describe)

    def prepare(self, fields: Iterable[str]) -> None:
        """Find the labels of several long columns at once, on threads."""
        on_threads(lambda field: self.labels(field, empty=True), filter(self.has, fields), len(self))

    def labels(self, field: str, *, empty: bool = False) -> Labels:
        """A column as typed, but for spaces around each label. Cells may be `empty` only if that is said."""
        if field not in self._labels:
            self.need(field)
            codes, values = distinct(self._cells.columns[field])
            if field in ("state", "next_state", "action"):
                refuse_above(len(values), MAX_STATES, f"different labels for the {field} in {self.name}")
            if self._cells.separator and field not in self.others and values.type == pa.string():
                failed = pc.match_substring_regex(values, "^" + ERROR_VALUE.pattern.replace(r"\Z", "$"))
                if pc.any(failed).as_py():
                    holds = ~failed.to_numpy(zero_copy_only=False)[codes]
                    self.check(holds, field, "is a spreadsheet's error value: mend that cell")
            self._labels[field] = labels_of(codes, values)
        labels = self._labels[field]
        if not empty and "" in labels.names:
            self.check(~labels.is_empty(), field, "is empty")
        return labels

    def entries(self, field: str, joiner: str | None = None) -> list[str]:
        """The distinct entries of an optional column, whose cells may each hold several between `joiner`."""
        cells = self.labels(field, empty=True).used() if self.has(field) else []
        parts = (part.strip() for cell in cells for part in (cell.split(joiner) if joiner else [cell]))
        return list(dict.fromkeys(filter(None, parts)))

    def groups(self, *fields: str, within: Ints | None = None) -> Ints:
        """Numbers from 0 for the rows that agree in `within`, and in those of `fields` that the table has."""
        columns = (
            self._labels.get(each) or distinct(self._cells.columns[each]) for each in fields if self.has(each)
        )
        first = np.zeros(len(self), np.int64) if within is None else within
        return group_numbers(first, *(codes for codes, _ in columns))

    def typed_labels(self, *fields: str) -> dict[str, Label]:
        """The numbers and tuples that a data frame holds in these columns, by their text."""
        columns = [self._cells.typed[field] for field in fields if field in self._cells.typed]
        values = [as_label(value) for column in columns for value in column.dropna().unique()]
        return {str(value): value for value in values if not isinstance(value, str)}

    def numbers(self, field: str, *, default: float | None = None, whole: bool = False) -> Floats:
        """A column of finite numbers, or of `whole` numbers from 0 up. `default` fills what is not given."""
        if default is not None and not self.has(field):
            return np.full(len(self), default)
        self.need(field)
        values, ambiguous = numbers(self._cells.columns[field], self._cells.separator, whole=whole)
        self.check(
            ~ambiguous,
            field,
            "has a decimal mark or a separator of thousands, and nothing tells which. Save the file with "
            "commas between fields, decimal points, and no separator of thousands",
        )
        given = np.isfinite(values)
        if default is not None and not given.all():
            unset = is_blank(self._cells.columns[field]) | (values == default)
            values, given = np.where(unset, default, values), given | unset
        self.check(given, field, "is not a finite number")
        if whole:
            fits = ~np.isfinite(values) | ((values >= 0) & (values == np.floor(values)))
            self.check(fits, field, "is not a whole number of 0 or more")
        return values

    def readings(self, field: str, is_word: Callable[[str], bool] = MISSING.__contains__) -> Floats:
        """A column of numbers, with NaN where a value is missing or the cell `is_word`."""
        with contextlib.suppress(InputError):
            return self.numbers(field, default=np.nan)
        labels, values = self.labels(field, empty=True), np.full(len(self), np.nan)
        is_number = ~labels.among(name for name in labels.names if name in MISSING or is_word(name))
        values[is_number] = self.take(is_number).numbers(field)
        return values

    def iso_days(self, field: str) -> Floats | None:
        """A column of dates in days, if all are plain ISO 8601. Arrow reads those much faster than pandas."""
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                dates = self._cells.columns[field].cast(kind)
                return None if dates.null_count else dates.cast(pa.int64()).to_numpy() / 86_400e6
        return None

    def flags(self, field: str) -> Bools:
        """A column of TRUE/FALSE, yes/no or 1/0. An empty cell is false, and so is an absent column."""
        if not self.has(field):
            return np.zeros(len(self), np.bool_)
        labels = self.labels(field, empty=True)
        values = np.array([flag(name) for name in labels.names], np.int8)[labels.codes]
        self.check(values >= 0, field, "is neither TRUE nor FALSE, nor 1 or 0")
        return values == 1

    def states(self, problem: Problem, field: str = "state") -> Ints:
        """For each row, the position of its state in `problem`."""
        found = self.labels(field).positions(problem.states, respelled=True)
        self.check(found >= 0, field, f"is not a state of {problem.name} that can be acted from")
        return found

    def pairs(self, problem: Problem) -> Ints:
        """For each row, the position of its state and action among the pairs of `problem`."""
        rows, state, action = self.distinct_pairs
        positions = (
            state.positions(problem.states, respelled=True),
            action.positions(problem.actions, respelled=True),
        )
        found = problem.find_pairs(*positions)
        if (found < 0).any():
            self.states(problem)
            self.require(
                found[rows] >= 0, lambda row: f"{self.describe(row)} is not a pair of {problem.name}"
            )
        return found[rows]

    @cached_property
    def distinct_pairs(self) -> tuple[Ints, Labels, Labels]:
        """Each row's position among the distinct pairs of labels, and the states and actions of those."""
        state, action = self.labels("state"), self.labels("action")
        rows = state.codes.astype(np.int64)
        rows *= len(action.names)
        rows += action.codes
        if (size := len(state.names) * len(action.names)) < len(rows):  # A lookup table beats hashing.
            is_used = np.bincount(rows, minlength=size) > 0
            keys = np.flatnonzero(is_used)
            (np.cumsum(is_used) - 1).take(rows, out=rows, mode="clip")
        else:
            rows, keys = pd.factorize(rows)
        states, actions = np.divmod(keys, max(len(action.names), 1))
        return rows, Labels(states, state.names), Labels(actions, action.names)

    def next_states(self, problem: Problem, ended: Bools) -> Ints:
        """For each row, the position of its next state: S where it `ended` or names a terminal state."""
        known = [*problem.states, *problem.terminals]
        found = self.labels("next_state", empty=True).positions(known, respelled=True)
        found[ended] = problem.n_states
        fault = f"is not a state of {problem.name}. If it ends the episode, name it in --terminal"
        self.check(found >= 0, "next_state", fault)
        return np.minimum(found, problem.n_states, out=found)

    def describe(self, row: int) -> str:
        """The pair of a row in words, for messages."""
        return f"action {self.labels('action').at(row)!r} in state {self.labels('state').at(row)!r}"

    def require_distinct(self, keys: Ints, what: str | Callable[[int], str]) -> None:
        """Raise at the first row whose key an earlier row has. `what` is the key in words."""
        is_first = np.zeros(len(keys), np.bool_)
        is_first[np.unique(keys, return_index=True)[1]] = True
        self.require(is_first, lambda row: f"{what if isinstance(what, str) else what(row)} is listed twice")


def read_table(
    source: TableSource,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    names: Mapping[str, str] | None = None,
    others: bool = False,
    lenient: bool = False,
    empty: bool = False,
    tally: bool = False,
) -> InputTable:
    """Read the columns for some fields from a CSV, TSV, Excel or Parquet file, or a data frame.

    Parameters
    ----------
    required, optional
        The fields. Each is found under its usual names, in any case, in the header below any titles.
    names
        The user's own name for a field's column.
    others
        Whether to keep the remaining columns too, under the titles listed in ``others``. If no field is
        sought, that includes a first column without a title, as pandas and R write the rows' names.
    lenient
        Whether an optional column may be absent although `names` names it.
    empty
        Whether the table may have no rows.
    tally
        Whether equal lines of a long log may come back as one row, with a ``count``.
    """
    names = {field: str(own) for field, own in (names or {}).items()}
    cells = read_cells(source, Wanted(required, optional, names, others, lenient, tally))

    def read_more(fields: list[str]) -> Cells:
        return read_cells(source, Wanted(required, [*optional, *fields], names, lenient=lenient))

    further = [title for title in cells.columns if title not in (*required, *optional)]
    table = InputTable(cells, further, read_more).without_blank_rows()
    if len(table) == 0 and not empty:
        raise InputError(f"{table.name} has no rows below its header")
    return table

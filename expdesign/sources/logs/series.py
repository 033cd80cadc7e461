"""The order of a log's rows: the series that they form, and their times."""

import contextlib
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from expdesign.sources.columns import title_words, titled
from expdesign.sources.labels import Labels, find, group_numbers
from expdesign.sources.table import InputTable
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.errors import InputError, number
from expdesign.support.options import SourceOptions

#: Columns that tell a log's series apart or order them, and those that mark the last row of an episode.
SERIES_FIELDS, FLAG_FIELDS = ("episode", "unit", "time"), ("terminated", "truncated", "done")
#: The statistical checks read this many rows of a longer log, in blocks that are spread evenly over it.
#: Where the log is a file pasted 2 to 6 times, some blocks are then copies of others.
_SAMPLE_ROWS, _BLOCKS = 150_000, 60
#: Rows further apart than this many usual steps have a row missing between them.
GAP = 1.5
#: A step may be this much longer or shorter than the usual one, as 9 or 5 days are for a week.
JITTER = 0.3
#: Words in the title of a column of dates, and in that of one that counts time.
_DATE_WORDS = re.compile(r"\b(date|datetime|timestamp|datum|fecha)\b")
_TIME_WORDS = re.compile(
    r"((time|visit|calendar) )?(t|time|timestep|step|period|year|quarter|month|week|day|hour|visit|wave|round"
    r"|cycle)( (no|nr|num|number|index))?"
)
#: Cells that look like a number or are empty, and those that look like a date.
_NUMBER, _DATE = re.compile(r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?"), re.compile(r"\d[-/. ]\w+[-/., ]+\d\d")
#: Titles that count the steps themselves, and so go before a clock's.
_COUNTERS = ("t", "step", "timestep", "time step", "period")

_Array = TypeVar("_Array", bound=np.ndarray)


def sample_of(size: int) -> Ints:
    """The positions that the statistical checks read, among `size` rows."""
    if size <= _SAMPLE_ROWS:
        return np.arange(size)
    return (np.arange(_BLOCKS)[:, None] * size // _BLOCKS + np.arange(_SAMPLE_ROWS // _BLOCKS)).ravel()


@dataclass(eq=False)
class Series:
    """A table's rows, series by series and in the order of time. Every array here is in that order.

    Attributes
    ----------
    order
        The table's row at each position; None where the table is in order already.
    begins
        The first row of each series.
    when, dated
        The times, if there are any, and whether they are dates, which count in days.
    named
        Whether the table tells its series apart. If not, all its rows are taken as one.
    ordered
        Whether each row is known to follow the one before. The checks of the order set it.
    """

    table: InputTable
    order: Ints | None
    begins: Bools
    when: Floats | None
    dated: bool
    named: bool
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.begins)

    def of(self, values: _Array) -> _Array:
        """`values`, which are in the table's order, in this one."""
        return values if self.order is None else cast(_Array, values.take(self.order))

    def back(self, values: _Array) -> _Array:
        """`values`, which are in this order, in the table's."""
        if self.order is None:
            return values
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def part(self, rows: Ints, *fields: str) -> InputTable:
        """The table of the rows at these positions; with only these `fields`, if any are named."""
        return self.table.take(rows if self.order is None else self.order[rows], *fields)

    def labels(self, field: str) -> Labels:
        """A column of labels, which may be empty."""
        labels = self.table.labels(field, empty=True)
        return Labels(self.of(labels.codes), labels.names)

    def flags(self, field: str) -> Bools:
        """A column of flags, false where there is none."""
        return self.of(self.table.flags(field)) if self.table.has(field) else np.zeros(len(self), np.bool_)

    def mask(self, rows: Bools | Ints) -> Bools:
        """A flag for each row, set at `rows`."""
        flags = np.zeros(len(self), np.bool_)
        flags[rows] = True
        return flags

    def ask(self, rows: Bools | Ints, question: str) -> None:
        """Raise `question` at the first of `rows`, if there is one."""
        if rows.any() if rows.dtype == np.bool_ else len(rows):
            self.table.require(self.back(~self.mask(rows)), question)

    @cached_property
    def state(self) -> Labels:
        """The states."""
        return self.labels("state")

    @cached_property
    def action(self) -> Labels:
        """The actions."""
        return self.labels("action")

    @cached_property
    def pairs(self) -> Ints:
        """Each row's state and action, and its period if outcomes differ by that, as a number from 0."""
        return self.pairs_of(np.arange(len(self)))

    def pairs_of(self, rows: Ints, *, by_period: bool = True) -> Ints:
        """Like `pairs`, numbered among these `rows` alone."""
        periods = [self.labels("period")] if by_period and self.table.has("period") else []
        return group_numbers(*(labels.codes[rows] for labels in (self.state, self.action, *periods)))

    @cached_property
    def counts(self) -> Floats:
        """How often each row was seen."""
        if not self.table.has("count"):
            return np.broadcast_to(1.0, len(self))
        return self.of(self.table.numbers("count", whole=True))

    @cached_property
    def flagged(self) -> Bools:
        """The rows that are marked as the last of an episode, for whatever reason."""
        return self.flags("terminated") | self.flags("truncated") | self.flags("done")

    @cached_property
    def closes(self) -> Bools:
        """The last row of each episode: that of its series, or one that is flagged."""
        return np.roll(self.begins, -1) | self.flagged

    def steps(self, rows: Ints) -> Ints:
        """For each of `rows`, how many rows of its episode come before it."""
        firsts = np.flatnonzero(np.roll(self.closes, 1))
        return rows - firsts[np.searchsorted(firsts, rows, "right") - 1]

    @cached_property
    def sample(self) -> Ints:
        """The rows that the statistical checks read."""
        return sample_of(len(self))

    @cached_property
    def lengths(self) -> Floats:
        """The time from each row to the next of its episode; NaN where there is none."""
        if self.when is None:
            return np.broadcast_to(np.nan, len(self))
        return np.where(self.closes, np.nan, np.diff(self.when, append=np.nan))

    @cached_property
    def usual_step(self) -> float:
        """The lower median of `lengths`; NaN where the times are absent or too coarse to tell steps apart."""
        lengths = self.lengths[self.sample]
        lengths = lengths[np.isfinite(lengths)]
        return float(np.quantile(lengths, 0.5, method="lower")) if len(lengths) and lengths.all() else np.nan

    def step_length(self, step: float | str | None) -> float:
        """The length of one step in the log's units: the user's, else the usual one. NaN for ``"row"``."""
        if step is None:
            return self.usual_step
        if step == "row" or self.when is None:
            return np.nan
        if self.dated and isinstance(step, str) and step[-1:].isalpha():
            with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
                step = pd.Timedelta(step) / pd.Timedelta(days=1)
        length = number(step, "--step (row, or a length of time such as 7, or 12h for dates)", 0)
        if length == 0:
            raise InputError("--step must be above 0")
        return length

    def rewards(self, rows: Ints) -> Floats:
        """The rewards in `rows`, which need not be counted and so may have none: NaN there."""
        with contextlib.suppress(InputError):
            return self.part(rows, "reward").readings("reward")
        return np.full(len(rows), np.nan)

    def as_states(self, labels: Labels, rows: Ints) -> Ints:
        """The labels of `rows` as positions among the names of the states, or −1."""
        return find(labels.names, self.state.names, respelled=True)[labels.codes[rows]]

    def reversed(self) -> "Series":
        """The same series, each from its last row to its first."""
        firsts = np.flatnonzero(self.begins)
        sizes = np.diff(firsts, append=len(self))
        mirror = np.repeat(2 * firsts + sizes - 1, sizes) - np.arange(len(self))
        order = mirror if self.order is None else self.order[mirror]
        return Series(self.table, order, self.begins, None, False, self.named, True)


class Moves(NamedTuple):
    """What followed each row of `series`.

    Attributes
    ----------
    acts
        The rows that have a state and an action, and count as steps.
    ended, arrived
        Those of them after which the episode ended, and those that went on to a `next_state` that was seen.
        A row that acts and is neither is known not to have ended, unless `unsure`.
    unsure
        The rows after which even an ending would not have been seen.
    """

    series: Series
    next_state: Labels
    acts: Bools
    ended: Bools
    arrived: Bools
    unsure: Bools

    def without(self, rows: Bools) -> "Moves":
        """The same, where `rows` are no steps."""
        if not rows.any():
            return self
        return Moves(self.series, self.next_state, *(flags & ~rows for flags in self[2:]))


def arrange(table: InputTable, *, needs_times: bool) -> Series:
    """Sort the rows of a log by series and time. Times that cannot be read are passed over unless needed."""
    when, dated = None, False
    if table.has("time"):
        with contextlib.nullcontext() if needs_times else contextlib.suppress(InputError):
            when, dated = _times(table)
    keys = _keys(table)
    if keys is None and when is not None and not dated:
        keys = _restarts(when)
    named = keys is not None
    keys = np.zeros(len(table), np.int8) if keys is None else keys
    order = None
    if (keys[1:] < keys[:-1]).any():  # Sorting keys and rows in one number is a quick stable argsort.
        order = np.sort((pd.factorize(keys, sort=True)[0] << 32) + np.arange(len(keys))) & 0xFFFFFFFF
        keys, when = keys[order], None if when is None else when[order]
    begins = np.append(True, keys[1:] != keys[:-1])[: len(table)]
    if when is not None and ((when[1:] < when[:-1]) & ~begins[1:]).any():
        by_time = np.lexsort((when, keys))
        order, when = by_time if order is None else order[by_time], when[by_time]
    return Series(table, order, begins, when, dated, named)


def _keys(table: InputTable) -> Ints | None:
    """For each row, a number that tells its episode, or its unit, or its episode of its unit."""
    is_panel = not table.has("next_state")
    fields = list(filter(table.has, ("unit", "episode")))
    if not (is_panel or table.has("episode")) and fields and "" in table.labels("unit", empty=True).names:
        return None
    columns = [table.labels(field) for field in fields]
    if len(columns) == 2 and len(columns[0].names) == len(table):  # An id of the row, and of no unit.
        del columns[0]
    if table.has("episode") and table.has("batch") and not is_panel:  # Each batch may count from 0 again.
        columns.insert(0, table.labels("batch", empty=True))
    if len(columns) < 2:
        return columns[0].codes if columns else None
    return group_numbers(*(labels.codes for labels in columns))


def _restarts(when: Floats) -> Ints | None:
    """The series of a table without ids, where its times count steps and start again with each series."""
    back = np.append(False, when[1:] <= when[:-1])
    if back.any() and when[0] in (0, 1) and (when[back] == when[0]).all() and when.max() > when[0]:
        return np.cumsum(back)
    return None


def _times(table: InputTable, field: str = "time") -> tuple[Floats, bool]:
    """A column of times, and whether they are dates, which count in days."""
    if _NUMBER.fullmatch(_first_cell(table, field)):
        numbers = table.numbers(field)
        days = _compact_days(numbers)
        return (numbers, False) if days is None else (days, True)
    if (days := table.iso_days(field)) is not None:
        return days, True
    labels = table.labels(field)
    readings = [_days(labels.names, form) for form in ("ISO8601", *_date_formats(labels.at(0)))]
    whole = [days for days in readings if np.isfinite(days).all()]
    best = max(readings, key=lambda days: np.isfinite(days).sum())
    advice = "Write dates like 2024-01-31, or go by the order of the rows with --column time="
    table.check(np.isfinite(best)[labels.codes], field, f"is neither a number nor a date. {advice}")
    if best is not readings[0]:
        table.check(
            (whole[0] == whole[-1])[labels.codes], field, f"may have the day or the month first. {advice}"
        )
    return best[labels.codes], True


def _first_cell(table: InputTable, field: str) -> str:
    return "".join(table.take(np.arange(min(len(table), 1)), field).labels(field, empty=True).names)


def _compact_days(numbers: Floats) -> Floats | None:
    """Numbers such as 20240131 or 202401 in days, if all are such dates, whose digits rise unevenly."""
    for form, scale in (("%Y%m%d", 10_000), ("%Y%m", 100)):
        if len(numbers) and 1900 * scale < numbers[0] < 2100 * scale and not (numbers % 1).any():
            codes, distinct = pd.factorize(numbers.astype(np.int64))
            days = _days(list(map(str, distinct)), form)
            return days[codes] if np.isfinite(days).all() else None
    return None


def _date_formats(example: str) -> list[str]:
    """The formats that a date may have: with the day first, and with the month first."""
    with warnings.catch_warnings(action="ignore"):  # It warns where only the other order fits.
        guess = guess_datetime_format(example, dayfirst=True)
    if guess is None or "%m" not in guess:
        return [guess] if guess else []
    return [guess, guess.replace("%d", "%_").replace("%m", "%d").replace("%_", "%m")]


def _days(names: list[str], form: str) -> Floats:
    dates = pd.to_datetime(pd.Series(names), format=form, errors="coerce", utc=True)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy() / 86_400


def _is_named_as_time(title: str) -> bool:
    """Whether a title is that of a column of dates, or of one that counts time."""
    words = " ".join(title_words(title).split())
    return bool(_DATE_WORDS.search(words) or _TIME_WORDS.fullmatch(words))


def with_time_column(table: InputTable, options: SourceOptions) -> InputTable:
    """The table with an unread column as its times, if one holds them.

    That is a column of dates, or of numbers under a title such as ``week``, that tells the rows of each
    series apart. In a panel, one that speaks against the order of the rows and cannot be used is asked about.
    """
    # A log with next states needs no times, so only a column that is named like one may hold them.
    titles = [title for title in table.unread() if not table.has("next_state") or _is_named_as_time(title)]
    if not titles or len(table) < 2 or table.has("time") or "time" in (options.columns or {}):
        return table
    listed, more = arrange(table, needs_times=False), table.read_more(titles)
    within = ~listed.begins[1:]
    rising, unsorted, unclear = list[tuple[int, str]](), list[str](), list[str]()
    for field in filter(more.has, map(titled, titles)):
        title, example = more.title(field), _first_cell(more, field)
        is_named = _is_named_as_time(title) or bool(_DATE.search(example) and not _NUMBER.fullmatch(example))
        try:
            when, dated = _times(more, field) if is_named else (more.numbers(field), False)
        except InputError:
            if is_named and "" not in (labels := more.labels(field, empty=True)).names:
                steps = np.diff(listed.of(labels.ranks()))[within]
                is_dated = _DATE_WORDS.search(title_words(title)) or not _is_named_as_time(title)
                if (steps != 0 if is_dated else steps < 0).any():
                    unclear.append(field)
            continue
        when = listed.of(when)
        steps = np.diff(when)[within]
        if not is_named:  # A number that falls evenly may be an age in a table that is listed backwards.
            if len(steps) > 1 and steps[0] < 0 and (steps == steps[0]).all():
                unclear.append(field)
        elif (steps > 0).all():
            rising.append((0 if title_words(title).strip() in _COUNTERS else 1 if dated else 2, field))
        elif (steps < 0).any():
            is_distinct = not pd.Index(np.cumsum(listed.begins) + 1j * when).has_duplicates
            is_date = dated or _DATE_WORDS.search(title_words(title))
            (unsorted if is_date and is_distinct else unclear).append(field)
    if rising and not (unsorted and min(rising)[0] == 2):
        return table.with_field("time", min(rising)[1], more)
    if len(unsorted) == 1:
        return table.with_field("time", unsorted[0], more)
    if (unsorted or unclear) and not table.has("next_state"):
        title = more.title((unsorted + unclear)[0])
        raise InputError(
            f"{table.name}: the column {title!r} looks like a time, but does not show that the rows are in "
            f"order. Name the column to sort by, as in --column time={title!r}, or go by the order of the "
            "rows with --column time=. If the file holds several series, name theirs with --column unit=NAME"
        )
    return table

"""Samples may count only once: finding rows that are copies of others, in one log or across two.

Without times or ids of batches, only the outcomes can show a copy. A pair that always has the same outcome
gives no evidence: a deterministic model repeats itself by right.
"""

import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from expdesign.model import Counts
from expdesign.sources.labels import group_numbers
from expdesign.sources.logs.report import Report
from expdesign.sources.logs.series import FLAG_FIELDS, Series, arrange
from expdesign.sources.table import InputTable, read_table
from expdesign.sources.values import flag
from expdesign.support.arrays import Bools, Floats, Ints, by_halves
from expdesign.support.errors import InputError
from expdesign.support.options import SourceOptions

#: Rows count as copies where chance has odds below exp(−this) of making them so: about one in a million.
_COPIED = 14.0
#: So many first rows of each of several logs are compared with the others'.
_FIRST_ROWS = 20_000
#: Arithmetic on this many rows at a time stays in the processor's cache.
_CACHED_ROWS = 1 << 15
_PAIR = ("state", "action", "period", "batch")
_OUTCOME = ("reward", "next_state", "terminated", "done")
_SERIES = ("unit", "episode", "truncated")


def arranged(table: InputTable, report: Report, *, is_linked: bool) -> Series:
    """The rows by series and time, without the copies that ``--repeats drop`` leaves out."""
    series = arrange(table, needs_times=is_linked)
    if len(copies := _repeated_rows(series, report, is_linked=is_linked)):
        return arranged(table.take(np.delete(np.arange(len(table)), copies)), report, is_linked=is_linked)
    return series


def _repeated_rows(series: Series, report: Report, *, is_linked: bool) -> Ints:
    """The table's rows to leave out for repeating the series and time of another.

    In a log that `is_linked` row to row, no time may repeat. In another, dates may be too coarse to tell
    steps apart, so that only copies, or steps of an episode with one number, raise the question.
    """
    table, when, choice = series.table, series.when, report.options.repeats
    none = np.zeros(0, np.int64)
    if when is None or not (series.named or is_linked):
        return none
    tied = np.append(False, when[1:] == when[:-1]) & ~series.begins
    if not tied.any():
        report.passed("repeats", "No series has a time twice.")
        return none
    rows = np.flatnonzero(tied | np.roll(tied, -1))
    alike = series.part(rows).groups("state", "action", *_OUTCOME, "count", within=np.cumsum(~tied[rows]))
    copies = rows[pd.Index(alike).duplicated()]
    if choice == "drop" and len(copies):
        report.noted("repeats", f"Left out of {table.name}: {len(copies):,} copies of rows (--repeats drop).")
        return copies if series.order is None else series.order[copies]
    counts_steps = table.has("episode") and not series.dated and not table.has("count")
    if is_linked or (choice != "keep" and (counts_steps or 2 * len(copies) > tied.sum())):
        ways = ["If the file holds several series, name their column with --column unit=NAME"]
        if len(copies):
            ways.append(f"To leave out the {len(copies):,} exact copies, give --repeats drop")
        if not is_linked:
            ways.append("If each row is a step of its own, give --repeats keep")
        ways.append("To go by the order of the rows, give --column time=")
        table.check(series.back(~tied), "time", f"is there twice in one series. {'. '.join(ways)}")
    return none


def check_overlap(tables: Sequence[InputTable], options: SourceOptions) -> None:
    """Ask about two logs that share rows, as when one is a later export of the other."""
    if len(tables) > 1 and options.repeats != "keep":
        _compare_by_time(
            [each for each in tables if each.has("time") and (each.has("unit") or each.has("episode"))]
        )
        heads = [each for each in map(_head, tables) if not (each.has("count") or each.has("batch"))]
        _compare_heads(heads, _in_next_row(options))


def _in_next_row(options: SourceOptions, lagged: Collection[str] = ()) -> list[str]:
    """The fields in which a panel shows the outcome of a row one row later. At discount 0 no state is one."""
    fields = [] if options.discount == 0 else ["state"]
    return [*fields, "reward"] if "reward" in lagged else fields


def _head(table: InputTable) -> InputTable:
    if table.file_order is None:
        return table.take(np.arange(min(len(table), _FIRST_ROWS)))
    return table.untallied(np.arange(min(len(table.file_order), _FIRST_ROWS)))


def _compare_heads(heads: Sequence[InputTable], later: Sequence[str]) -> None:
    """Raise where the first rows of two logs have a stretch in common."""
    fields = [field for field in (*_PAIR, *_OUTCOME, *_SERIES) if all(head.has(field) for head in heads)]
    if len(heads) < 2 or "state" not in fields:
        return
    if later and "next_state" not in fields:  # Whether a panel's rewards are lagged is not known yet.
        fields = [field for field in fields if field != "reward"]
    owner = np.repeat(np.arange(len(heads)), [len(head) for head in heads])
    cells = {"time": np.arange(len(owner))}  # So that no row is passed over as empty.
    for field in fields:
        columns = [head.labels(field, empty=True) for head in heads]
        if field in FLAG_FIELDS:  # A cell that is no flag is dealt with when its own log is read.
            columns = [each.renamed([str(flag(name) == 1) for name in each.names]) for each in columns]
        cells[field] = np.concatenate([np.array(names, object)[codes] for codes, names in columns])
    twins = _repeated_stretch(*_codes(read_table(cells, list(cells)), later)) if len(owner) else None
    if twins and owner[twins[0]] != owner[twins[1]]:
        first, again = (
            heads[owner[row]].place(row - int(np.searchsorted(owner, owner[row]))) for row in twins
        )
        raise InputError(
            f"{again}: from here on, the log holds the same samples as {first}, and samples may count only "
            "once. Remove them from one file. If they were drawn separately, give --repeats keep"
        )


def _compare_by_time(timed: Sequence[InputTable]) -> None:
    """Raise where the rows of two logs agree wherever they have the same series and time."""
    if len(timed) < 2:
        return
    rows = [
        (table, _hashes(table, "unit", "episode", "time"), _hashes(table, "state", "action", "reward"))
        for table in timed
    ]
    for (first, keys, cells), (second, other_keys, other_cells) in itertools.combinations(rows, 2):
        shared = np.isin(other_keys, keys)
        copies = np.isin(other_keys + other_cells, keys + cells) & shared
        # Logs that were drawn separately may number their episodes alike, and a few steps then agree.
        if copies.sum() >= max(10, 0.95 * shared.sum()):
            second.require(
                ~copies,
                f"this row and {copies.sum() - 1:,} more are in {first.name} too, and samples may count only "
                "once. Join the two files and give --repeats drop. If they were drawn separately, give "
                "--repeats keep",
            )


def _hashes(table: InputTable, *fields: str) -> np.ndarray:
    """For each row, a checksum of its cells in those of `fields` that the table has."""
    hashes = np.zeros(len(table), np.uint64)
    for labels in (table.labels(field, empty=True) for field in fields if table.has(field)):
        hashes = pd.util.hash_array(hashes + pd.util.hash_array(np.array(labels.names, object))[labels.codes])
    return hashes


def check_copies(series: Series, lagged: Collection[str], report: Report) -> None:
    """Fail a log whose rows are all there several times, or in which stretches or episodes come again."""
    table, sample, later = series.table, series.sample, _in_next_row(report.options, lagged)
    if table.has("batch") and table.has("count") and table.file_order is None:
        _refuse_repeated_batch(table, later)
    if report.options.repeats == "keep" or len(table) < 2:
        return
    remedy = "Remove the copies; if they were drawn separately, give --repeats keep"
    if (times := _multiplicity(table, later)) > 1:
        report.failed(
            "copies", f"every row is there {times} times or a multiple of that, as copies are", remedy
        )
        return
    listings = [sample] if series.order is None else [sample, series.order[sample]]
    # Rows with counts are sorted by their outcomes, so their order is no matter of chance.
    for rows in [] if table.has("count") else listings:
        pair, cell = _codes(table.take(rows, *_PAIR, *_OUTCOME, *_SERIES), later)
        twins = _repeated_stretch(pair, cell)
        if not twins and rows is listings[-1]:
            twins = _repeated_episode(pair, cell, series.closes[sample] | (np.diff(sample, append=-1) != 1))
        if twins:
            first, again = (table.line(rows[row]) for row in twins)
            clause = f"the rows from {again} on are copies of those from {first} on, outcomes included"
            report.failed("copies", clause, remedy)
            return
    report.passed("copies", "No rows repeat others more often than chance explains.")


def _refuse_repeated_batch(table: InputTable, later: Sequence[str]) -> None:
    """Raise if a batch of counts was pasted in twice: its outcomes vary, yet every row has an exact twin."""
    pair, cell = _codes(table, later)
    if (again := pd.Index(cell).duplicated()).any():
        batch = table.labels("batch", empty=True)
        is_random = (np.bincount(pair, ~again)[pair] > 1) & (table.numbers("count") > 1) & ~batch.is_empty()
        has_single, has_random = (
            np.bincount(batch.codes, rows) > 0 for rows in (np.bincount(cell)[cell] == 1, is_random)
        )
        is_copy = again & (has_random & ~has_single)[batch.codes]
        table.check(~is_copy, "batch", "starts again: samples may count only once")


def _codes(table: InputTable, later: Sequence[str]) -> tuple[Ints, Ints]:
    """For each row, numbers from 0 for its pair, and for its pair and outcome together.

    That a series is cut off is no outcome, so a pair's rows where that happens count as a pair of their own.
    A panel has the `later` fields of an outcome in the next row of the same series.
    """
    pair = table.groups(*_PAIR, "truncated")
    outcome = [*_OUTCOME, "count"] if table.file_order is None else _OUTCOME
    if table.has("next_state") or not later:
        return pair, table.groups(*outcome, within=pair)
    outcome = [field for field in outcome if field not in later]
    ends = table.flags("terminated") | table.flags("done")
    stops = ends | table.flags("truncated") | (np.diff(table.groups("unit", "episode"), append=-1) != 0)
    following = np.where(stops, len(table), np.roll(table.groups(*later), -1))
    pair = group_numbers(pair, (stops & ~ends).astype(np.int64))
    return pair, group_numbers(table.groups(*outcome, within=pair), following)


def _multiplicity(table: InputTable, later: Sequence[str]) -> int:
    """The greatest common divisor of how often the distinct rows occur, or 1 if chance may explain it.

    Given a pair's number of samples, the counts of all its outcomes but one are free, and each is even with
    a chance of about a half at most.
    """
    lines = None if table.file_order is None else table.numbers("count")

    def divisor(codes: Ints) -> int:
        return int(np.gcd.reduce(np.bincount(codes, lines).astype(np.int64)))

    quick = (
        table.labels(field, empty=True) for field in ("action", "state", "next_state") if table.has(field)
    )
    if any(divisor(labels.codes) == 1 for labels in quick):
        return 1
    pair, cell = _codes(table, later)
    return divisor(cell) if (cell.max() - pair.max()) * math.log(2) > _COPIED else 1


def _surprise(pair: Ints, cell: Ints) -> Floats:
    """For each row, −log P̂(outcome | pair)."""
    return np.asarray(np.log(np.bincount(pair)[pair] / np.bincount(cell)[cell]))


def _repeated_episode(pair: Ints, cell: Ints, closes: Bools) -> tuple[int, int] | None:
    """The first rows of two equal episodes, if too many are equal, though each may be short.

    An episode that equals one of the m − 1 others has the e-value 1/(m·P̂(its outcomes)), and any other has 0.
    The evidence is Π (0.9 + 0.1·e). A row like the one before does not count, since some series just stay.
    """
    firsts = np.flatnonzero(np.roll(closes, 1))
    step = np.arange(len(cell)) - np.repeat(firsts, np.diff(firsts, append=len(cell)))
    hashes = np.add.reduceat(pd.util.hash_array(cell * len(cell) + step), firsts)
    surprise = np.add.reduceat(_surprise(pair, cell) * (cell != np.roll(cell, 1)), firsts)
    evidence = np.where(pd.Index(hashes).duplicated(), surprise - math.log(len(firsts)), -np.inf)
    if np.logaddexp(math.log(0.9), math.log(0.1) + evidence).sum() < _COPIED:
        return None
    again = evidence.argmax()
    return int(firsts[np.argmax(hashes == hashes[again])]), int(firsts[again])


def _repeated_stretch(pair: Ints, cell: Ints) -> tuple[int, int] | None:
    """The first rows of two equal stretches whose outcomes are too unlikely to have come twice.

    From each row, a stretch runs until Σ −log P̂(outcome | pair) passes `_COPIED` + 2·log n, which allows for
    the n² ways to choose two. So that a sorted log passes, an outcome counts only where it differs from its
    pair's last, and a stretch that overlaps its own repetition does not count.
    """
    size = len(pair)
    is_new = pd.Series(cell).groupby(pair, sort=False).shift().to_numpy() != cell
    surprise = is_new * _surprise(pair, cell)
    total = np.append(0.0, np.cumsum(surprise))
    stop = np.searchsorted(total, total[:-1] + _COPIED + 2 * math.log(size))
    starts = np.flatnonzero((stop <= size) & (surprise > 0))
    # Polynomial hashes modulo 2⁶⁴, all shifted to the same power.
    powers = np.cumprod(np.full(size + 1, 0x9E3779B97F4A7C15, np.uint64))
    prefix = np.append(np.uint64(0), np.cumsum(pd.util.hash_array(cell) * powers[:-1]))
    hashes = (prefix[stop[starts]] - prefix[starts]) * powers[size - starts]
    is_twin = pd.Index(hashes).duplicated(keep=False)
    twins = pd.Series(starts[is_twin]).groupby(hashes[is_twin], sort=False)
    again, before = starts[is_twin], twins.shift(fill_value=-1).to_numpy()
    is_periodic = np.isin(hashes[is_twin], hashes[is_twin][(before >= 0) & (again < stop[before])])
    found = np.flatnonzero((before >= 0) & ~is_periodic)
    return (int(before[found[0]]), int(again[found[0]])) if len(found) else None


def content_id(counts: Counts) -> str:
    """A checksum of the samples by their labels, which survives sorting, regrouping and another format."""
    problem, outcomes, mix = counts.problem, counts.taken, pd.util.hash_array
    states, actions = (
        mix(np.array([*map(str, labels), ""], dtype=object), categorize=False)
        for labels in (problem.states, problem.actions)
    )
    pairs = mix(mix(states[problem.pair_state]) + actions[problem.pair_action])
    if problem.link.by_period:
        pairs = mix((pairs + np.arange(len(problem.link.index), dtype=np.uint64)[:, None]).ravel())
    rows = np.repeat(pairs, np.diff(outcomes.offsets))

    def scramble(half: slice) -> None:
        for start in range(half.start, half.stop, _CACHED_ROWS):
            part = slice(start, min(start + _CACHED_ROWS, half.stop))
            # The last digits of a reward do not survive a spreadsheet.
            rewards = outcomes.reward[part].view(np.uint64) >> np.uint64(24)
            mixed = mix(rows[part] + states[outcomes.next_state[part]] + rewards)
            rows[part] = mixed * outcomes.weight[part].astype(np.uint64)

    by_halves(scramble, len(rows))
    return f"log{int(rows.sum()):016x}"

"""Tests that a log's samples are separate draws: none is a copy, and no pairs share their random numbers.

Both rest on the outcomes alone, so they need no ids and no times. A pair that always has the same outcome
gives no evidence: a deterministic model repeats itself by right.
"""

import math

import numpy as np
import pandas as pd

from expdesign.sources.logs import evidence
from expdesign.sources.logs.report import Report
from expdesign.sources.logs.series import Series
from expdesign.sources.table import InputTable
from expdesign.support.arrays import Floats, Ints

#: Rows count as copies where chance has odds below exp(−this) of making them so: about one in a million.
_COPIED = 14.0
#: Shared random numbers are sought in so many first rows, among the pairs that fill a block of samples there.
_FIRST_ROWS, _BLOCK = 50_000, 8
_PAIR = ("state", "action", "period", "batch")
_OUTCOME = ("reward", "next_state", "terminated", "done")


def check_copies(series: Series, report: Report) -> None:
    """Fail a log whose rows are all there several times, or in which a stretch of rows comes again."""
    table, sample = series.table, series.sample
    if report.options.repeats == "keep" or len(table) < 2:
        return
    remedy = "Remove the copies; if they were drawn separately, give --repeats keep"
    if (times := _multiplicity(table)) > 1:
        report.failed(
            "copies", f"every row is there {times} times or a multiple of that, as copies are", remedy
        )
        return
    listings = [sample] if series.order is None else [sample, series.order[sample]]
    # Rows with counts are sorted by their outcomes, so their order is no matter of chance.
    for rows in [] if table.has("count") else listings:
        if twins := _repeated_stretch(*_codes(table.take(rows))):
            first, again = (table.line(rows[row]) for row in twins)
            clause = f"the rows from {again} on are copies of those from {first} on, outcomes included"
            report.failed("copies", clause, remedy)
            return
    report.passed("copies", "No rows repeat others more often than chance explains.")


def _codes(table: InputTable) -> tuple[Ints, Ints]:
    """For each row, numbers from 0 for its pair, and for its pair and outcome together."""
    pair = table.groups(*_PAIR)
    cell = table.groups(*_OUTCOME, *(["count"] if table.file_order is None else []), within=pair)
    if not table.has("next_state"):  # A panel's next state is in the next row of the same series.
        goes_on = np.diff(table.groups("unit", "episode"), append=-1) == 0
        following = np.where(goes_on, np.roll(table.groups("state"), -1), len(table))
        cell = pd.factorize(cell * (len(table) + 1) + following)[0]
    return pair, cell


def _multiplicity(table: InputTable) -> int:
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
    pair, cell = _codes(table)
    return divisor(cell) if (cell.max() - pair.max()) * math.log(2) > _COPIED else 1


def _repeated_stretch(pair: Ints, cell: Ints) -> tuple[int, int] | None:
    """The first rows of two equal stretches whose outcomes are too unlikely to have come twice.

    From each row, a stretch runs until Σ −log P̂(outcome | pair) passes `_COPIED` + 2·log n, which allows for
    the n² ways to choose two. So that a sorted log passes, an outcome counts only where it differs from its
    pair's last, and a stretch that overlaps its own repetition does not count.
    """
    size = len(pair)
    is_new = pd.Series(cell).groupby(pair, sort=False).shift().to_numpy() != cell
    surprise = is_new * np.log(np.bincount(pair)[pair] / np.bincount(cell)[cell])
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


def check_shared_draws(series: Series, report: Report) -> None:
    """Fail a log that names no draws, if its samples look like those of common or stratified ones."""
    rows = np.flatnonzero(series.counts[:_FIRST_ROWS] == 1)
    pair = series.part(rows).groups("state", "action", "period")
    rows, pair = (each[np.bincount(pair)[pair] >= _BLOCK] for each in (rows, pair))
    if not len(rows):
        return
    is_by_pair = np.count_nonzero(np.diff(pair)) < len(rows) / 4  # As in an export.
    by_pair = np.argsort(pair, kind="stable")
    rows, pair = rows[by_pair], pair[by_pair]
    rank = np.arange(len(rows)) - np.searchsorted(pair, pair)
    outcomes = {"rewards": np.nan_to_num(series.rewards(rows))}
    if series.table.has("next_state"):
        next_state = series.labels("next_state").take(rows)
        outcomes["next states"] = np.where(next_state.is_empty(), len(rows), next_state.ranks())
    is_adjacent = (np.diff(rows) == 1) & (rank[1:] > 0)
    changes = (np.sign(np.diff(values))[is_adjacent] for values in outcomes.values())
    if any(abs(signs.sum()) > max(0.7 * (signs @ signs), _BLOCK) for signs in changes):
        return  # The rows are sorted by their outcomes, so the order of drawing is lost.
    for what, values in outcomes.items():
        if _move_together(pair, rank, values):
            clause = f"the {what} of different pairs rise and fall together, as on common draws"
        elif is_by_pair and _are_too_even(pair, rank, values):
            clause = f"each pair's {what} are spread more evenly than by chance, as on stratified draws"
        else:
            continue
        report.failed("draws", clause, "Bring back the column 'draw' or 'seed'")
        return
    report.passed("draws", "The samples show no sign of shared random numbers.")


def _move_together(pair: Ints, rank: Ints, values: Floats) -> bool:
    """Whether the samples of one `rank` in different pairs rise and fall together.

    Of independent samples 2k and 2k + 1 of a pair, either is as likely to be the greater, whatever those of
    another pair did. On shared random numbers, the two pairs tend to agree, or to disagree.
    """
    seconds = np.flatnonzero((rank % 2 == 1) & (values != np.roll(values, 1)))
    seconds = seconds[np.argsort(rank[seconds], kind="stable")]
    rises = values[seconds] > values[seconds - 1]
    follows = np.flatnonzero(np.diff(rank[seconds]) == 0) + 1  # Those after another pair's of their rank.
    if not len(follows):
        return False
    strata, before = pair[seconds[follows]], rises[follows - 1].astype(np.int64)
    found = evidence.log_evidence(strata, before, rises[follows], np.ones(len(follows)))
    return evidence.is_strong(found[np.bincount(strata) > 0])


def _are_too_even(pair: Ints, rank: Ints, values: Floats) -> bool:
    """Whether the numbers of high `values` in a pair's blocks of samples vary less than binomial counts do.

    Pearson's statistic is then far below its d degrees of freedom. A χ² falls short of d − 2·√(d·x) with a
    chance below exp(−x) (Laurent and Massart, 2000).
    """
    is_whole = rank < np.bincount(pair)[pair] // _BLOCK * _BLOCK
    high = evidence.is_high(pair, values, np.ones(len(pair)))[is_whole].reshape(-1, _BLOCK).mean(axis=1)
    owner = pair[is_whole][::_BLOCK]
    chance = evidence.means(owner, high, np.ones(len(high)))[owner]
    varies = (chance > 0) & (chance < 1)
    statistic = _BLOCK * ((high - chance)[varies] ** 2 / (chance * (1 - chance))[varies]).sum()
    freedom = varies.sum() - len(np.unique(owner[varies]))
    return bool(statistic < freedom - 2 * math.sqrt(freedom * evidence.STRONG))

"""Coupled draws in a log or a plan: the columns ``draw`` and ``seed``, and the signs that those were lost."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from expdesign.model.scenarios import (
    OWN_SEQUENCE,
    SEED_SCENARIO_BITS,
    Coupled,
    Draws,
    by_sequence,
    checked_draws,
    scenarios_of,
)
from expdesign.sources.labels import MISSING
from expdesign.sources.logs import evidence
from expdesign.sources.logs.report import Report
from expdesign.sources.logs.series import Moves
from expdesign.sources.table import InputTable
from expdesign.sources.values import read_numbers
from expdesign.support.arrays import Floats, Ints

_KIND = re.compile("(stratified|common)-", re.IGNORECASE)
_LABEL = re.compile(_KIND.pattern + r"([0-9a-f]{12}|seeds[0-7][0-9a-f]{2}|own)-([0-9]{1,16})", re.IGNORECASE)
_ONE_BATCH = re.compile(_KIND.pattern + r"\w+")
_FIELDS = ("seed", "draw")
#: The chance that a column of someone else's seeds is taken for that of a plan.
_FALSE_MATCH = 1e-4
#: Shared random numbers are sought in so many first rows, among the pairs that fill a block of samples there.
_FIRST_ROWS, _BLOCK = 50_000, 8


class RowDraws(NamedTuple):
    """Row k ran on ``scenarios[k]`` of ``sequences[which[k]]``, or independently where `which` is −1."""

    sequences: list[tuple[Draws, str]]
    which: Ints
    scenarios: Ints


def read_draws(table: InputTable, field: str = "draw") -> RowDraws:
    """The scenarios in a column. Labels that are the user's own stand for common random numbers."""
    labels = table.labels(field, empty=True)
    found = (_of_draws if field == "draw" else _of_seeds)(labels.names)
    if field == "draw":
        is_sound = [bool(_LABEL.fullmatch(name)) for name in labels.names]
        is_ours = any(map(_KIND.match, labels.names))
    else:
        is_sound = [each is not None for each in found]
        is_ours = any(is_sound)
    if is_ours:
        holds = np.array(is_sound)[labels.codes] | labels.among(MISSING)
        table.check(holds, field, "is not as expdesign wrote it")
    sequences: dict[tuple[Draws, str], int] = {}
    which = [-1 if each is None else sequences.setdefault(each[:2], len(sequences)) for each in found]
    scenarios = [-1 if each is None else each[2] for each in found]
    return RowDraws(list(sequences), *(np.array(each, np.int64)[labels.codes] for each in (which, scenarios)))


def _of_draws(names: Sequence[str]) -> list[tuple[Draws, str, int] | None]:
    found: list[tuple[Draws, str, int] | None] = []
    # Of 52 bits, which a float holds exactly.
    hashes = pd.util.hash_array(np.array(names, dtype=object), categorize=False) >> np.uint64(12)
    for name, hashed in zip(names, hashes.tolist(), strict=True):
        if match := _LABEL.fullmatch(name.casefold()):
            found.append((checked_draws(match[1]), match[2], int(match[3])))
        elif number := re.fullmatch(r"(\d{1,15})(\.0*)?", name, re.ASCII):
            found.append(("common", OWN_SEQUENCE, int(number[1])))
        else:
            found.append(None if name in MISSING else ("common", OWN_SEQUENCE, hashed))
    return found


def _of_seeds(names: Sequence[str]) -> list[tuple[Draws, str, int] | None]:
    """Many logs have a column of seeds. Those of a plan are known by their scenarios, which are small."""
    found: list[tuple[Draws, str, int] | None] = [None] * len(names)
    seeds = read_numbers(pa.array(names, pa.string()), "", whole=True)[0]
    given = np.flatnonzero((seeds >= 0) & (seeds < 2**31) & (seeds == np.floor(seeds)))
    if not len(given):
        return found
    sequences, scenarios = scenarios_of(seeds[given].astype(np.int64))
    # Of d chance seeds, k lie in a share x of the range with a chance below 2^d·x^k. Half are enough.
    half = (len(given) + 1) // 2
    share = (int(np.sort(scenarios)[half - 1]) + 1) / 2**SEED_SCENARIO_BITS
    if min(4 * share, 1) ** half < _FALSE_MATCH:
        for k, sequence, scenario in zip(given.tolist(), sequences, scenarios.tolist(), strict=True):
            found[k] = "common", sequence, scenario
    return found


def has_draws(table: InputTable) -> bool:
    """Whether some row of a log ran on a shared scenario."""
    return any(read_draws(table, field).sequences for field in filter(table.has, _FIELDS))


def coupled_rows(
    table: InputTable, unit: Ints, state: Ints, reward: Floats, count: Floats
) -> tuple[Coupled, ...]:
    """Those rows of a log that ran on shared scenarios. A plan's seed counts before the row's draw."""
    parts, is_left = [], count > 0
    for field in filter(table.has, _FIELDS):
        sequences, which, scenarios = read_draws(table, field)
        if not sequences:
            continue
        which = np.where(is_left, which, -1)
        again = pd.DataFrame({"sequence": which, "unit": unit, "scenario": scenarios}).duplicated().to_numpy()
        table.check(
            (which < 0) | ~(again | (count > 1)),
            field,
            "comes twice for one pair, and samples may count only once. If this column does not name the "
            f"random numbers that a sample was drawn on, give --column {field}=",
        )
        for k, sequence in enumerate(sequences):
            if (rows := which == k).any():
                parts.append(Coupled(*sequence, unit[rows], scenarios[rows], state[rows], reward[rows] + 0.0))
        is_left = is_left & (which < 0)
    return by_sequence(parts)


def lost_draws(table: InputTable, batches: Collection[str], coupled: Sequence[Coupled]) -> tuple[str, ...]:
    """A sentence if a log's batch was drawn on scenarios that its rows, or some of them, do not name."""
    kinds = {match[1].lower() for match in map(_KIND.match, batches) if match}
    lost = kinds - {part.draws for part in coupled}
    if kinds - lost and table.has("batch"):
        is_bare = np.all([read_draws(table, field).which < 0 for field in filter(table.has, _FIELDS)], axis=0)
        cells = table.labels("batch", empty=True).take(is_bare).used()
        lost |= {match[1] for match in map(_ONE_BATCH.fullmatch, cells) if match}
    return tuple(
        f"{table.name} has a batch of {draws} draws, but has lost their column 'draw' or 'seed': "
        "bring it back."
        for draws in sorted(lost)
    )


def check_shared_draws(moves: Moves, lagged: Collection[str], report: Report) -> None:
    """Fail a log that names no draws, if its samples look like those of common or stratified ones."""
    series, head = moves.series, slice(_FIRST_ROWS)
    # A row that gives no sample has empty cells, which come as regularly as a time limit does.
    rows = np.flatnonzero((moves.ended[head] | moves.arrived[head]) & (series.counts[head] == 1))
    pair = series.pairs_of(rows)
    rows, pair = (each[np.bincount(pair)[pair] >= _BLOCK] for each in (rows, pair))
    if not len(rows):
        return
    is_by_pair = np.count_nonzero(np.diff(pair)) < len(rows) / 4  # As in an export.
    by_pair = np.argsort(pair, kind="stable")
    rows, pair = rows[by_pair], pair[by_pair]
    rank = np.arange(len(rows)) - np.searchsorted(pair, pair)
    outcomes = {"rewards": np.nan_to_num(series.rewards(rows + 1 if "reward" in lagged else rows))}
    if series.table.has("next_state"):
        next_state = moves.next_state.take(rows)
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

"""The columns ``draw`` and ``seed``, which say on which scenario each row of a log or a plan ran."""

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
from expdesign.sources.table import InputTable
from expdesign.sources.text import read_numbers
from expdesign.support.arrays import Floats, Ints

_KIND = re.compile("(stratified|common)-", re.IGNORECASE)
_LABEL = re.compile(_KIND.pattern + r"([0-9a-f]{12}|seeds[0-7][0-9a-f]{2}|own)-([0-9]{1,16})", re.IGNORECASE)
_ONE_BATCH = re.compile(_KIND.pattern + r"\w+")
_FIELDS = ("seed", "draw")
#: The chance that a column of someone else's seeds is taken for that of a plan.
_FALSE_MATCH = 1e-4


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

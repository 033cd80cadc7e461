"""Problems, states and chunks as a store keeps them, and chunks as data. Nothing is pickled."""

import dataclasses
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from expdesign.collection.chunks import BY_ROW, ROW, Chunk
from expdesign.collection.simulators import plain
from expdesign.model import Counts, Label, Link, Problem, Units
from expdesign.model.parameters import ParameterLink
from expdesign.model.scenarios import Coupled, by_sequence

_CONTAINERS = {"list": list, "tuple": tuple, "dict": dict}
#: Deeper than any plain state, and short of Python's own limit.
_MOST_DEPTH = 50


def _labels(labels: Sequence[Label]) -> list[int | str]:
    """Labels other than integers become their text."""
    return [value if type(value := plain(label)) is int else str(label) for label in labels]


def _numbers(values: Any) -> Any:
    return np.asarray(values).tolist()


#: The arguments of `Problem` that a store keeps, each with what makes JSON of it. One that an older store
#: lacks takes its default.
_PROBLEM_FIELDS: dict[str, Callable[[Any], Any]] = {
    "name": str,
    "states": _labels,
    "actions": _labels,
    "terminals": _labels,
    "pair_state": _numbers,
    "pair_action": _numbers,
    "closed": bool,
    "minimize": bool,
    "discount": _numbers,
    "periods": _numbers,
    "episode_length": _numbers,
    "start": _numbers,
    "start_episodes": _numbers,
    "reward_range": _numbers,
    "return_range": _numbers,
    "costs": _numbers,
    "floors": _numbers,
    "caps": lambda caps: [None if cap == math.inf else cap for cap in caps.tolist()],
}


def problem_record(problem: Problem) -> dict[str, Any]:
    """The attributes of `problem` as JSON values."""
    record = {field: write(getattr(problem, field)) for field, write in _PROBLEM_FIELDS.items()}
    if problem.inferred:
        record["inferred"] = sorted(problem.inferred)
    if problem.parameters:
        record["parameters"] = problem.parameters.record()
    elif not (link := problem.link).identity:
        record["link"] = [link.index.tolist(), list(link.pools), link.rows.tolist()]
    return record


def problem_from(record: dict[str, Any]) -> Problem:
    """The inverse of `problem_record`."""
    fields, link = dict(record), Link.separate(len(record["pair_state"]))
    if "parameters" in fields:
        link = ParameterLink.restored(fields.pop("parameters"), record["name"])
    elif "link" in fields:
        index, pools, sites = fields.pop("link")
        link = Link(np.array(index, np.int64), tuple(pools), np.array(sites, np.int64))
    fields["inferred"] = frozenset(fields.get("inferred", ()))
    fields["caps"] = [math.inf if cap is None else cap for cap in record["caps"]]
    limits = [np.array(fields.pop(key), np.float64) for key in ("costs", "floors", "caps")]
    return Problem(**fields, units=Units(link, *limits))


def rows_of(chunks: Iterable[Chunk]) -> np.ndarray:
    """The rows of `chunks`, in their order."""
    return np.concatenate([np.zeros(0, ROW), *(chunk.rows for chunk in chunks)])


def counts_of(
    problem: Problem, chunks: Sequence[Chunk], batches: Iterable[str] = (), violations: Iterable[str] = ()
) -> Counts:
    """The samples of `chunks` as data. They stand, and a declared range that they contradict falls."""
    rows = rows_of(chunks)
    link, pair, period = problem.link, rows["unit"], None
    if not (link.identity or problem.parameters):
        by_row = np.repeat([BY_ROW.keys() <= c.details.keys() for c in chunks], [len(c.rows) for c in chunks])
        place = np.where(by_row, pair, link.rows.take(pair, mode="clip"))
        period, pair = np.divmod(place, link.n_pairs)
    columns = rows["next_state"], rows["reward"], rows["count"]
    counts = Counts.measured(problem, pair, *columns, period=period, batches=frozenset(batches))
    sequences = defaultdict(list)
    for chunk in chunks:
        if "sequence" in chunk.details:
            sequences[chunk.details["draws"], chunk.details["sequence"]].append(chunk)
    coupled = [
        Coupled(*key, *(own[column] for column in ("unit", "scenario", "next_state", "reward")))
        for key, own in zip(sequences, map(rows_of, sequences.values()), strict=True)
    ]
    return dataclasses.replace(
        counts, coupled=by_sequence(coupled), violations=(*counts.violations, *violations)
    )


class UnwritableError(Exception):
    """A state holds an object that could not be read back as it is."""


def state_record(state: Any, depth: int = 0) -> Any:
    """Numbers and text as they are; lists, tuples, dicts and numpy's arrays and numbers with their type."""
    kind = type(state)
    if state is None or kind in (bool, int, float, str):
        return state
    if kind in _CONTAINERS.values() and depth < _MOST_DEPTH:
        parts = state.items() if kind is dict else state
        return {kind.__name__: [state_record(part, depth + 1) for part in parts]}
    is_numpy = kind is np.ndarray or isinstance(state, np.generic)
    if is_numpy and (state.dtype.kind == "U" or (state.dtype.kind in "biuf" and state.itemsize <= 8)):
        shape = state.shape if kind is np.ndarray else None
        return {"dtype": state.dtype.str, "shape": shape, "values": state.ravel().tolist()}
    raise UnwritableError(kind.__name__)


def state_from(record: Any) -> Any:
    """The inverse of `state_record`."""
    if not isinstance(record, dict):
        return record
    if "dtype" in record:
        values = np.array(record["values"], record["dtype"])
        return values[0] if record["shape"] is None else values.reshape(record["shape"])
    ((kind, parts),) = record.items()
    return _CONTAINERS[kind](map(state_from, parts))


def checksum(values: Iterable[Any]) -> int:
    """The CRC-32 that ends each row of a store."""
    total = 0
    for value in values:
        total = zlib.crc32(value if isinstance(value, bytes) else f"{value}\n".encode(), total)
    return total


def _verified(*values: Any) -> tuple[Any, ...]:
    if checksum(values[:-1]) != values[-1]:
        raise ValueError("wrong checksum")
    return values[:-1]


def plan_from_row(*row: Any) -> tuple[str, dict[str, Any], bytes]:
    """The batch id and the `BasePlan.record` in a row of the table of rounds."""
    batch, fields, weights = _verified(*row)
    return batch, json.loads(fields), weights


def chunk_row(chunk: Chunk) -> tuple[Any, ...]:
    """A row of the table of chunks, between its batch id and its checksum."""
    state = json.dumps(state_record(chunk.state))
    details = json.dumps({key: state_record(value) for key, value in chunk.details.items()})
    start, stop, calls, is_last = map(int, (chunk.start, chunk.stop, chunk.calls, chunk.is_last))
    return start, stop, state, calls, chunk.rows.tobytes(), details, is_last


def chunk_from_row(*row: Any) -> tuple[str, Chunk]:
    """The batch id and the chunk in a row of the table of chunks."""
    batch, start, stop, state, calls, rows, details, is_last = _verified(*row)
    state = state_from(json.loads(state))
    details = {key: state_from(value) for key, value in json.loads(details).items()}
    return batch, Chunk(start, stop, state, calls, np.frombuffer(rows, ROW), details, bool(is_last))

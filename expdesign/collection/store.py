"""The SQLite file that keeps each chunk as it arrives, and which run may use it."""

import json
import secrets
import shlex
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from expdesign.collection.chunks import Chunk
from expdesign.collection.database import connect, explaining, prepare_writing, read_tables, sole_writer
from expdesign.collection.findings import examined
from expdesign.collection.migration import from_format_1
from expdesign.collection.records import (
    checksum,
    chunk_from_row,
    chunk_row,
    counts_of,
    plan_from_row,
    problem_from,
    rows_of,
)
from expdesign.model import Counts
from expdesign.model.scenarios import marked_batch
from expdesign.support.errors import ExpdesignError, InputError
from expdesign.support.files import FilePath, spare_folder
from expdesign.support.streams import Stream, digest

FORMAT = 2
#: The ``kind`` of the store of a run with features.
ROLLOUTS = "rollouts"

_SCHEMA = {
    "expdesign": "key TEXT PRIMARY KEY, value TEXT NOT NULL",
    "rounds": "batch TEXT, plan TEXT, weights BLOB, checksum INTEGER",
    "chunks": "batch TEXT, start INTEGER, stop INTEGER, state TEXT, samples INTEGER, rows BLOB, "
    "details TEXT, is_last INTEGER, checksum INTEGER",
}
_TABLES = (*_SCHEMA, "walks")


class StoreRefusedError(InputError):
    """A store does not fit the run, so repeating the command would not help."""


class Store:
    """What a store held when it was opened and, for its one writer, what has been added since.

    A store of an earlier format, or a damaged one, is rewritten by the first `update`, and not before.

    Attributes
    ----------
    settings
        What describes the run. It is empty in a new store.
    plans
        By batch id and in order, the `BasePlan.record` of each round.
    chunks
        By batch id, the results so far.
    """

    def __init__(self, path: FilePath, *, write: bool, durable: bool = True) -> None:
        self.path, self._file, self._durable = Path(path), Path(path).resolve(), durable
        self.settings: dict[str, Any] = {}
        self.plans: dict[str, tuple[dict[str, Any], bytes]] = {}
        self.chunks: dict[str, list[Chunk]] = {}
        self.is_damaged = False
        with ExitStack() as stack, explaining(self.path):
            if write:
                stack.enter_context(sole_writer(self._file))
            self._db = connect(self._file)
            stack.callback(lambda: self._db.close())
            self._read()
            self._open = stack.pop_all()

    def _read(self) -> None:
        tables, self.is_damaged = read_tables(self._db, self._file, _TABLES)
        if not tables and not self.is_damaged:
            return
        if "expdesign" not in tables and not self.is_damaged:
            raise InputError(f"{self.path} is not an expdesign store")
        self.settings = {key: json.loads(value or "") for key, value in tables["expdesign"]}
        if self.settings["format"] not in (1, FORMAT):
            raise InputError(
                f"{self.path} is a store of format {self.settings['format']}, and this version of expdesign "
                f"reads formats up to {FORMAT}: upgrade expdesign"
            )
        plans: Iterable[Any] = self._intact(plan_from_row, tables["rounds"])
        chunks: Iterable[Any] = self._intact(chunk_from_row, tables["chunks"])
        if self.settings["format"] == 1:
            plans, chunks = from_format_1(self.settings, tables, self._intact)
        if not {"run", "code", "finished", "violations"} <= self.settings.keys():
            raise KeyError("the settings are incomplete")
        self.plans = {batch: (fields, weights) for batch, fields, weights in plans}
        # Two writers, which only a file system without locks lets in, would store the same draws twice.
        for batch, chunk in {(batch, *chunk[:2]): (batch, chunk) for batch, chunk in chunks}.values():
            self.chunks.setdefault(batch, []).append(chunk)

    def _intact(self, read: Callable[..., Any], rows: Iterable[Any]) -> Iterator[Any]:
        for row in rows:
            try:
                yield read(*row)
            except (ValueError, TypeError, AttributeError):
                self.is_damaged = True

    @property
    def holds_rollouts(self) -> bool:
        """Whether a run with features made the store."""
        return self.settings.get("kind") == ROLLOUTS

    @property
    def calls(self) -> int:
        """The number of samples in all."""
        return sum(chunk.calls for chunks in self.chunks.values() for chunk in chunks)

    @property
    def stream(self) -> Stream | None:
        """The stream that the samples came from, unless the store is new."""
        if not self.settings:
            return None
        seed, *address = self.settings["run"]["seed"]
        return Stream(seed, tuple(address))

    @property
    def way_out(self) -> str:
        """What the user can do about a store that does not fit the run."""
        if self.holds_rollouts:
            return "use another store; expdesign export writes the returns in this one"
        return "use another store; to build on these samples all the same, pass this one as data (--data)"

    def adopt(self, settings: Mapping[str, Any], stream: Stream) -> None:
        """Record the run in a new store, and refuse a run that did not make this one.

        Of the `settings`, ``kind`` and ``run`` must be as they were, and ``code`` once the run has finished.
        """
        # Through JSON, so that values compare as they will when they are read back.
        run = json.loads(json.dumps({**settings["run"], "seed": [stream.seed, *stream.address]}, default=str))
        if self.settings:
            if self.holds_rollouts != (settings.get("kind") == ROLLOUTS):
                how = "with" if self.holds_rollouts else "without"
                raise StoreRefusedError(f"{self.path} belongs to a run {how} features: use another store")
            if self.plans or self.chunks or not self.holds_rollouts:  # A run that could not begin may change.
                self._require_same(run)
            # While a run is unfinished, a change is taken to be the repair that lets it go on.
            if self.settings["code"] != settings["code"] and self.settings["finished"] == len(self.plans) > 0:
                what = "simulator or a policy" if self.holds_rollouts else "simulator"
                raise StoreRefusedError(
                    f"the {what} has changed since the run in {self.path} finished: {self.way_out}"
                )
        self.update({**settings, "run": run, "finished": self.settings.get("finished", 0)})

    def _require_same(self, run: dict[str, Any]) -> None:
        stored = self.settings["run"]
        for key in {**run, **stored}:
            if stored.get(key) != run.get(key):
                was, now = _shown(stored.get(key)), _shown(run.get(key))
                values = f" ({was}, not {now})" if was and now else ""
                keep = f"keep it with --strategy {was}, or " if key == "strategy" and was else ""
                if keep and any(plan.get("draws") == "stratified" for plan, _ in self.plans.values()):
                    keep = f"keep it with --strategy {was} and no --epsilon (its draws are stratified), or "
                raise StoreRefusedError(
                    f"{self.path} belongs to a run with another {key}{values}: {keep}{self.way_out}"
                )

    def update(self, settings: Mapping[str, Any]) -> None:
        """Write settings in one transaction, with all else where the file is not yet in this format."""
        is_current = self.settings.get("format") == FORMAT and not self.is_damaged
        new = {**self.settings, **settings, "format": FORMAT}
        changed = [key for key in new if not is_current or self.settings.get(key) != new[key]]
        with explaining(self.path):
            if self.is_damaged:
                self._set_aside()
            prepare_writing(self._db, durable=self._durable)
            with self._db:
                self._db.execute("BEGIN")
                if not is_current:
                    self._rewrite()
                self._db.executemany(
                    "INSERT OR REPLACE INTO expdesign VALUES (?, ?)",
                    [(key, json.dumps(new[key])) for key in changed],
                )
        self.settings = new

    def _set_aside(self) -> None:
        self._db.close()
        aside = self._file.rename(
            self._file.with_name(f"damaged-{time.strftime('%Y%m%d-%H%M%S')}-{self._file.name}")
        )
        self._db, self.is_damaged = connect(self._file), False
        if self.holds_rollouts:
            self._drop_after_loss()
        self.warn_of_damage(f"and any others are drawn again. The damaged file is now {aside}")

    def _drop_after_loss(self) -> None:
        """Rollouts after a loss followed policies that were fitted to it, and new draws may give others."""
        kept = []
        for batch, drawn in zip(self.plans, self.chunks, strict=False):
            if batch != drawn:
                break
            kept.append(batch)
            (fields, weights), chunks = self.plans[batch], self.chunks[batch]
            if "iteration" in fields:
                is_whole = rows_of(chunks)["count"].sum() >= np.frombuffer(weights, "<i8").sum()
            else:
                is_whole = sum(chunk.calls for chunk in chunks) >= fields["steps"]
            if not is_whole:
                break
        self.plans = {batch: self.plans[batch] for batch in kept}
        self.chunks = {batch: self.chunks[batch] for batch in kept}

    def warn_of_damage(self, sequel: str) -> None:
        """Say that the file is damaged, and what could be saved."""
        warnings.warn(
            f"{self.path} is damaged: {self.calls:,} samples could be saved, {sequel}", stacklevel=4
        )

    def _rewrite(self) -> None:
        for table in _TABLES:
            self._db.execute(f"DROP TABLE IF EXISTS {table}")
        for table, columns in _SCHEMA.items():
            self._db.execute(f"CREATE TABLE {table} ({columns})")
        for batch, (fields, weights) in self.plans.items():
            self._insert("rounds", batch, json.dumps(fields), weights)
        for batch, chunks in self.chunks.items():
            for chunk in chunks:
                self._insert("chunks", batch, *chunk_row(chunk))

    def _insert(self, table: str, *values: Any) -> None:
        self._db.execute(f"INSERT INTO {table} VALUES ({'?, ' * len(values)}?)", [*values, checksum(values)])

    def enter(self, batch: str, fields: dict[str, Any], weights: np.ndarray) -> list[Chunk]:
        """The chunks so far of the round that draws `batch`. A new round is stored with its plan."""
        record = fields, weights.tobytes()
        if batch not in self.plans:
            with explaining(self.path):
                self._insert("rounds", batch, json.dumps(fields), record[1])
            self.plans[batch] = record
        elif self.plans[batch] != record:
            name = fields.get("batch", batch)
            raise InputError(f"{self.path} holds another plan under the batch id {name}: use a new store")
        return self.chunks.get(batch, [])

    def add(self, batch: str, chunk: Chunk) -> None:
        """Keep a chunk, in a transaction of its own. Raises `UnwritableError` if it holds other objects."""
        with explaining(self.path):
            self._insert("chunks", batch, *chunk_row(chunk))
        self.chunks.setdefault(batch, []).append(chunk._replace(failure=None))

    def counts(self) -> Counts:
        """All samples, those of an unfinished round included."""
        with explaining(self.path):
            problem = problem_from(self.settings["problem"])
        chunks = [chunk for own in self.chunks.values() for chunk in own]
        batches = [marked_batch(self.plans.get(key, ({},))[0].get("draws"), key) for key in self.chunks]
        violations = list(self.settings.get("violations", ()))
        if not violations and self.settings["finished"] < len(self.plans):  # Rounds are tested as they end.
            violations = examined([chunk.details for chunk in chunks], problem)[0]
        return counts_of(problem, chunks, batches, violations)

    def returns(self) -> pd.DataFrame:
        """The finished rollouts of a run with features, as in `read_returns`."""
        labels: dict[int, tuple[Any, Any]] = {}
        totals: dict[tuple[int, int], tuple[int, float]] = {}
        for batch, (plan, _) in self.plans.items():
            if "iteration" in plan:
                labels.update(zip(plan["rows"], zip(plan["state"], plan["action"], strict=True), strict=True))
                rows = rows_of(sorted(self.chunks.get(batch, ()), key=lambda chunk: chunk.start))
                for row, rollouts, returned in rows[["unit", "count", "reward"]].tolist():
                    n, total = totals.get((plan["iteration"], row), (0, 0.0))
                    totals[plan["iteration"], row] = n + rollouts, total + returned
        return pd.DataFrame(
            [(*labels[row], n, total / n, at) for (at, row), (n, total) in sorted(totals.items())],
            columns=["state", "action", "rollouts", "mean_return", "iteration"],
        )

    def explain_recovery(self, error: BaseException) -> None:
        """Add to `error` where the samples are, and how to go on."""
        quoted = shlex.quote(str(self.path))
        table, name = ("the returns", "returns") if self.holds_rollouts else ("a log of them", "samples")
        go_on = f"To go on, repeat the command with --store {quoted} (store= in Python).\n"
        advice = (
            f"The {self.calls:,} samples drawn so far are safe in {self.path}.\n"
            f"{'' if isinstance(error, InputError) and self.settings.get('violations') else go_on}"
            f"For {table}, run: expdesign export {quoted} --output {name}.csv"
        )
        if isinstance(error, ExpdesignError):
            error.args = (f"{error}\n{advice}", *error.args[1:])
        else:
            error.add_note(advice)

    def close(self) -> None:
        """Release the file."""
        self._open.close()


def open_store(path: FilePath) -> Store:
    """What an existing store holds at this moment, even while a run writes to it."""
    if not Path(path).is_file():
        raise InputError(f"there is no store {path}")
    with closing(Store(path, write=False)) as store:
        if not store.settings:
            raise InputError(f"{path} is empty")
    if store.is_damaged:
        store.warn_of_damage("and others may be lost")
    return store


def read_store(path: FilePath) -> Counts:
    """Read every sample in a store. The simulator is not needed, and the run may still be going.

    Parameters
    ----------
    path
        A store, or a rescue store. If it is damaged, a warning says so, and the intact samples are read.

    Returns
    -------
    Counts
        The samples, with the problem as it was declared.
    """
    store = open_store(path)
    if store.holds_rollouts:
        raise InputError(
            f"{path} holds the rollouts of a run with features, which are no log of single steps: "
            "expdesign export writes their returns (expdesign.linear.read_returns in Python)"
        )
    return store.counts()


def read_returns(path: FilePath) -> pd.DataFrame:
    """Read the finished rollouts in the store of a run with features.

    Parameters
    ----------
    path
        A store, or a rescue store. The run may still be going.

    Returns
    -------
    pandas.DataFrame
        ``state, action, rollouts, mean_return, iteration``, as in `PolicyFit.returns`.
    """
    store = open_store(path)
    if not store.holds_rollouts:
        raise InputError(f"{path} holds single steps and no rollouts: read it with read_store")
    return store.returns()


def _shown(value: Any) -> str:
    """A setting for a message; nothing for a fingerprint."""
    text = "/".join(map(str, value)) if isinstance(value, list) else "none" if value is None else str(value)
    return "" if len(text) == len(digest()) and text.isalnum() else text


def rescue_store() -> Store:
    """A new store in the current folder, or in the temporary one where that cannot be written.

    It outlasts its process, however that ends. It does not wait for the disk, so a power cut can spoil it.
    """
    name = f"expdesign-rescue-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}.db"
    return Store(spare_folder().absolute() / name, write=True, durable=False)

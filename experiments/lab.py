"""What a kind of study measures with: problems, random streams, and a parallel map that resumes."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from joblib.hashing import NumpyHasher

from expdesign.collection.workers import in_parallel
from expdesign.studies.compare import compare
from expdesign.studies.comparison import Comparison
from expdesign.support.files import write_whole
from expdesign.support.progress import in_order
from expdesign.support.streams import Stream
from experiments import suite

_Result = TypeVar("_Result")


class Cell(NamedTuple):
    """The arguments of a measurement, the stream under which its replicates have theirs, and their number."""

    arguments: tuple[Any, ...]
    stream: Stream
    replicates: int


@dataclass(frozen=True, kw_only=True)
class Lab:
    """One run of one study. `cache` is a folder that belongs to these settings and this code alone."""

    seed: int
    cache: Path
    jobs: int | None = None
    #: Sentences for the top of the study's page, and for its end. A kind may add its own.
    notes: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)

    def stream(self, *address: int | str) -> Stream:
        """The stream at `address` under the study's seed. Pass it as ``rng=``."""
        return Stream(self.seed, address)

    def available(self, names: Iterable[str]) -> list[str]:
        """Those of the suite's problems `names` that can be loaded here. The page names the others."""
        absent = {name: suite.entry(name).is_absent(suite.FOLDER) for name in names}
        self.notes.extend(f"{name} was skipped: its file is absent." for name in absent if absent[name])
        return [name for name in absent if not absent[name]]

    def map(self, function: Callable[..., _Result], tasks: Iterable[tuple[Any, ...]]) -> list[_Result]:
        """``[function(*task) for task in tasks]``, on all cores, with each result kept as it arrives."""
        tasks = list(tasks)
        return in_order(function.__name__, self.as_finished(function, tasks), len(tasks))

    def repeat(
        self, function: Callable[..., _Result], cells: Iterable[Cell], *, per_task: int = 1
    ) -> list[list[_Result]]:
        """For each cell, ``function(*arguments, stream.child(k))`` for each replicate k, as in `map`."""
        cells = list(cells)
        tasks = [
            (function, arguments, stream, range(count)[first : first + per_task])
            for arguments, stream, count in cells
            for first in range(0, count, per_task)
        ]
        finished = in_order(function.__name__, self.as_finished(_repeated, tasks), len(tasks))
        results = itertools.chain.from_iterable(finished)
        return [list(itertools.islice(results, cell.replicates)) for cell in cells]

    def compare(self, problems: Any, *address: int | str, **options: Any) -> Comparison:
        """A comparison on the stream at `address`, whose tasks are kept as in `map`."""
        return compare(problems, mapper=self.as_finished, rng=self.stream(*address), **options)

    def as_finished(
        self, function: Callable[..., _Result], tasks: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, _Result]]:
        """The position and the result of each task: first those kept from an earlier run, then the others."""
        name = f"{function.__module__}.{function.__qualname__}"
        if "<" in name:
            raise TypeError(
                f"{name} must be defined at the top of a module, with all its inputs as arguments"
            )
        paths = [self.cache / f"{_TaskHasher().hash((name, task))}.pickle" for task in tasks]
        missing = []
        for position, path in enumerate(paths):
            if path.exists():
                yield position, pickle.loads(path.read_bytes())
            else:
                missing.append(position)
        todo = [tasks[position] for position in missing]
        for index, result in in_parallel(function, todo, jobs=self.jobs, head_start=0.5):
            write_whole(paths[missing[index]], pickle.dumps(result))
            yield missing[index], result


def _repeated(
    function: Callable[..., _Result], arguments: tuple[Any, ...], stream: Stream, replicates: range
) -> list[_Result]:
    return [function(*arguments, stream.child(replicate)) for replicate in replicates]


class _TaskHasher(NumpyHasher):
    """Leaves out cached properties: which of them a model has depends on the tasks that ran before."""

    def reducer_override(self, value: object) -> Any:
        if not (cached := _cached_names(type(value))):
            return NotImplemented
        return type(value), (), {name: each for name, each in vars(value).items() if name not in cached}


@cache
def _cached_names(kind: type) -> set[str]:
    return {name for name in dir(kind) if isinstance(getattr(kind, name, None), cached_property)}

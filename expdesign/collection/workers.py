"""Who calls the simulator, or runs a study's tasks: this process, joblib's workers, or a Dask cluster."""

import functools
import math
import multiprocessing
import os
import pickle
import secrets
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from expdesign.support.errors import ExpdesignError, InputError, import_extra, whole
from expdesign.support.progress import muted

_Result = TypeVar("_Result")

#: How often a waiting collector looks for hung calls, and for workers that have joined the cluster.
_POLL_SECONDS = 2.0
_CONNECT_SECONDS = 10
#: A call is reported once it has taken this many seconds, and this many times the longest chunk so far.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 15.0, 10

_held = threading.local()

#: ``work(subject, task)`` makes about a second of calls, and returns a named tuple with ``seconds`` and
#: ``failure``. The subject has a ``title``, and a task is a tuple that begins with its position.
Work: TypeAlias = Callable[[Any, Any], Any]
#: The next task, if there is one for now, from those that are running and the number of workers.
NextTask: TypeAlias = Callable[[Collection[Any], int], Any]


def worker_count(jobs: int | None) -> int:
    """`jobs` as a number of processes: None or −1 is one for each core."""
    if jobs is None or jobs == -1:
        import joblib

        jobs = joblib.cpu_count()
    count = whole(jobs, "the number of jobs", 1)
    # A worker of multiprocessing's pool may have no children, and results do not depend on the number.
    return 1 if multiprocessing.current_process().daemon else count


class Watchdog:
    """Tells a hung call from a slow one, by the calls before it."""

    def __init__(self) -> None:
        #: The seconds of the longest chunk so far.
        self.longest = 0.0
        self._heard = time.monotonic()

    @property
    def patience(self) -> float:
        """The seconds after which a call is reported."""
        return max(_PATIENCE_SECONDS, _PATIENCE_FACTOR * self.longest)

    def heard(self, seconds: float) -> None:
        """Note that a chunk has arrived, which took `seconds`."""
        self.longest, self._heard = max(self.longest, seconds), time.monotonic()

    def report(self, title: str, seconds: float, sequel: str) -> None:
        """Warn of a call that has not returned."""
        warnings.warn(
            f"a call of {title} has not returned for {seconds:,.0f} s, and may be hung. {sequel}",
            stacklevel=2,
        )

    @contextmanager
    def watching(self, title: str) -> Iterator[None]:
        """Watch the calls that this thread makes in the block, from another."""

        def watch() -> None:
            reported = None
            while not is_over.wait(_POLL_SECONDS):
                if (waited := time.monotonic() - self._heard) > self.patience and reported != self._heard:
                    reported = self._heard
                    self.report(title, waited, "Ctrl-C stops the run, and keeps its samples.")

        is_over, self._heard = threading.Event(), time.monotonic()
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()


@dataclass
class _Flight:
    """A task that a worker has been given."""

    task: Any
    began: float = field(default_factory=time.monotonic)
    is_reported: bool = False
    is_repeated: bool = False


class Pool:
    """Worker processes, or the cluster at `scheduler`. They start with the first task."""

    def __init__(self, jobs: int, scheduler: str | None) -> None:
        self._jobs, self._scheduler = jobs, scheduler
        self._stack = ExitStack()
        self._running: dict[Future[Any], _Flight] = {}
        #: Tasks whose results are no longer wanted, but which may still hold a worker.
        self._abandoned: list[Future[Any]] = []
        self._subject, self._parcel, self._is_open = None, ("", b""), False
        self._submit: Callable[[Callable[[], Any]], Future[Any]]
        self._width: Callable[[], int]

    def _prepare(self, subject: Any) -> None:
        if subject is not self._subject:
            self._parcel, self._subject = (secrets.token_hex(8), _packed(subject)), subject
        if not self._is_open:
            if self._scheduler is None:
                self._start_processes(self._jobs)
            else:
                self._connect(self._scheduler)
            self._is_open = True

    def _start_processes(self, jobs: int) -> None:
        from joblib.parallel import LokyBackend, Parallel

        # Tasks depend on earlier results, so they go to the backend one by one, not through a generator.
        backend = LokyBackend(nesting_level=0)
        self._stack.enter_context(Parallel(jobs, backend=backend, max_nbytes=None))
        self._stack.callback(lambda: self._busy() and backend.abort_everything(ensure_ready=False))
        self._submit = lambda work: backend.submit(functools.partial(_as_child_of, os.getpid(), work))
        self._width = lambda: jobs

    def _connect(self, scheduler: str) -> None:
        distributed = import_extra("distributed", "dask")
        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        self._stack.callback(client.close)
        self._submit = client.get_executor(pure=False).submit
        self._width = lambda: sum(client.nthreads().values())

    def run(
        self, subject: Any, work: Work, next_task: NextTask, watchdog: Watchdog
    ) -> Generator[Any, None, None]:
        """Yield the result of each task. Each worker keeps its own copy of `subject`.

        The caller enters a result before the next is asked for. After a failure nothing new is started, the
        results in flight are awaited unless they are hung, and the failure of the earliest task is raised.
        """
        self._prepare(subject)
        failures: list[tuple[int, BaseException]] = []
        width, counted = -1, -math.inf
        try:
            while True:
                try:
                    if not failures and time.monotonic() - counted >= _POLL_SECONDS:
                        width, counted = self._count_workers(width), time.monotonic()
                    if not failures:
                        self._fill(work, next_task, max(width, 1), watchdog)
                except Exception as error:
                    failures.append(
                        (0, error if isinstance(error, ExpdesignError) else _lost(subject, error))
                    )
                self._report_hung(subject, watchdog)
                if not self._running or (failures and all(f.is_reported for f in self._running.values())):
                    break
                for future in wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    if future not in self._running:  # Its repeat came first.
                        continue
                    position = self._land(future)
                    try:
                        result = future.result()
                    except Exception as error:
                        failures.append((position, _lost(subject, error)))
                        continue
                    if result.failure is not None:
                        failures.append((position, result.failure))
                    watchdog.heard(result.seconds)
                    yield result._replace(failure=None)
            if failures:
                raise min(failures, key=lambda failure: failure[0])[1]
        except BaseException:
            self.close()  # The tasks in flight belong to this call, and to no later one.
            raise

    def _count_workers(self, before: int) -> int:
        if (width := self._width()) == 0:
            if before != 0:
                warnings.warn(
                    f"the cluster at {self._scheduler} has no workers: waiting for one", stacklevel=2
                )
            for flight in self._running.values():
                flight.began = time.monotonic()
        return width

    def _busy(self) -> int:
        self._abandoned = [future for future in self._abandoned if not future.done()]
        return len(self._running) + len(self._abandoned)

    def _fill(self, work: Work, next_task: NextTask, width: int, watchdog: Watchdog) -> None:
        """Give idle workers new tasks or, where there are none, one more try at a task that seems hung.

        Positions address the random numbers, so the second try makes the same calls, and either may count.
        """
        while self._busy() < width or not self._running:
            flights = self._running.values()
            new = _Flight(next_task([flight.task for flight in flights], width))
            if new.task is None:
                long_ago = time.monotonic() - 2 * watchdog.patience
                hung = [flight for flight in flights if flight.began < long_ago and not flight.is_repeated]
                if not (hung and watchdog.longest):
                    return
                hung[0].is_repeated, new = True, _Flight(hung[0].task, is_repeated=True)
            self._running[self._submit(functools.partial(_work, *self._parcel, work, new.task))] = new

    def _report_hung(self, subject: Any, watchdog: Watchdog) -> None:
        for flight in self._running.values():
            if (waited := time.monotonic() - flight.began) > watchdog.patience and not flight.is_reported:
                flight.is_reported = True
                watchdog.report(subject.title, waited, "Other workers go on, and Ctrl-C keeps the samples.")

    def _land(self, future: Future[Any]) -> int:
        """The position of a finished task. Any other try at it is abandoned."""
        task = self._running.pop(future).task
        for other in [other for other, flight in self._running.items() if flight.task is task]:
            self._abandoned.append(other)
            del self._running[other]
        return task[0]

    def close(self) -> None:
        """Let the workers go, and stop those that are still busy."""
        try:
            self._stack.close()
        finally:
            self._running, self._abandoned, self._is_open = {}, [], False


def _lost(subject: Any, error: Exception) -> ExpdesignError:
    cause = (
        "the scheduler was lost" if isinstance(error, CancelledError) else f"{type(error).__name__}: {error}"
    )
    failure = ExpdesignError(f"a worker failed to run {subject.title}: {cause}")
    failure.__cause__ = error
    return failure


def _packed(subject: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(subject))
    except Exception as error:
        raise InputError(
            f"{subject.title} cannot be sent to other processes ({error}): "
            "put it in a file and name it as file.py:function, or use one job"
        ) from error


def _work(token: str, packed: bytes, work: Work, task: Any) -> Any:
    """The result of a task, in a worker."""
    if getattr(_held, "token", None) != token:
        _held.subject, _held.token = pickle.loads(packed), token
    result = work(_held.subject, task)
    if result.failure is not None and (cause := result.failure.__cause__) is not None:
        # The user's exception may not survive the journey, so its traceback goes as text.
        result.failure.__cause__ = result.failure.__context__ = None
        if not isinstance(result.failure, InputError):
            result.failure.add_note("".join(traceback.format_exception(cause)).rstrip())
    return result


def _as_child_of(parent: int, work: Callable[[], Any]) -> Any:
    _watch(parent)
    return work()


@functools.cache
def _watch(parent: int) -> None:
    """End this worker when the process that it serves is killed: its samples could no longer be kept."""

    def watch() -> None:
        if sys.platform == "win32":  # There a process keeps its parent's id after the parent has ended.
            import _winapi

            _winapi.WaitForSingleObject(
                _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE
            )
        else:
            while os.getppid() == parent:
                time.sleep(0.5)
        os._exit(1)

    if sys.platform == "win32" or os.getppid() == parent:  # Not so behind a launcher.
        threading.Thread(target=watch, daemon=True).start()


def in_parallel(
    function: Callable[..., _Result],
    tasks: Sequence[tuple[Any, ...]],
    *,
    jobs: int | None,
    head_start: float = 0.0,
) -> Iterator[tuple[int, _Result]]:
    """Yield the position of each task and ``function(*task)``, as they finish, with one BLAS thread each.

    For the first `head_start` seconds tasks run in this process. So a small job never waits for workers to
    start, and those of a large one find the kernels compiled.
    """
    import joblib
    from threadpoolctl import threadpool_limits

    workers, began, done = worker_count(jobs), time.perf_counter(), 0
    with threadpool_limits(1):
        while done < len(tasks):
            if min(workers, len(tasks) - done) > 1 and time.perf_counter() - began >= head_start:
                break
            with muted():  # As it would be in a worker.
                result = function(*tasks[done])
            yield done, result
            done += 1
    if done == len(tasks):
        return
    try:
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            # Arrays that joblib maps into memory are read-only, and kernels would compile again for them.
            pool = joblib.Parallel(workers, return_as="generator_unordered", max_nbytes=None)
            yield from pool(
                joblib.delayed(_placed)(at, function, tasks[at]) for at in range(done, len(tasks))
            )
    except pickle.PicklingError as error:
        raise InputError(
            "a function of yours holds something that cannot be sent to another process, such as an open "
            "file: use one job (--jobs 1, or jobs=1 in Python)"
        ) from error


def _placed(position: int, function: Callable[..., _Result], task: tuple[Any, ...]) -> tuple[int, _Result]:
    return position, function(*task)

"""Carrying out plans on any source."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import ExitStack, closing, suppress
from types import TracebackType
from typing import Any, Protocol, Self, overload, runtime_checkable

import numpy as np

from expdesign.collection import chunks as chunking
from expdesign.collection.chunks import Chunk, Ledger, Order, Task
from expdesign.collection.pairs import PairSource
from expdesign.collection.records import UnwritableError
from expdesign.collection.simulators import Simulator
from expdesign.collection.store import Store, StoreRefusedError, rescue_store
from expdesign.collection.strays import restoring
from expdesign.collection.watching import FixedSeedError
from expdesign.collection.workers import Pool, Watchdog, worker_count
from expdesign.design.plans import Allocation, BasePlan, Plan
from expdesign.model import MDP, Counts
from expdesign.model.scenarios import Draws
from expdesign.support.errors import ExpdesignError, InputError
from expdesign.support.files import FilePath, check_output
from expdesign.support.progress import Progress, report, reporting_to
from expdesign.support.streams import Seed, Stream, as_stream

#: A shorter task is not worth sending to a worker.
_LEAST_TASK_SECONDS = 0.02


@runtime_checkable
class Source(Protocol):
    """What a `Collector` draws from. A model or a simulator of pairs becomes one as a `PairSource`."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def is_paid(self) -> bool:
        """Whether samples come from the user's code, so that they go to workers and are always kept."""

    def settings(self) -> dict[str, Any]:
        """For a store: ``run``, which must match to resume; ``code``, a version; ``kind``, ``problem``."""

    def collect(self, plan: Any, collector: Any) -> Any:
        """The samples of `plan`, by way of `Collector.draw`."""


class Collector:
    """Draws the samples of plan after plan, and keeps its workers and its store open in between.

    Use it in a ``with`` block. A plan's samples depend on the seed and on the plan's batch id alone: not on
    the workers, nor on where an earlier attempt broke off.

    Parameters
    ----------
    source
        A model or a simulator.
    rng
        The seed. None is the seed of the store if that has one, and otherwise a fresh one.
    jobs, scheduler
        How many processes call a simulator (−1 for one on each core), or the address of a Dask scheduler.
    store
        An SQLite file that keeps every chunk, and supplies those that it already has.
    rescue
        Without a `store`, a simulator's chunks go to ``expdesign-rescue-*.db``, which is removed when the
        block ends well. False keeps nothing.
    identity
        Plain values that describe the run. A store that was made with others is refused.
    progress
        Is told how far the samples have come.
    """

    def __init__(
        self,
        source: MDP | Simulator | Source,
        *,
        rng: Seed = None,
        jobs: int | None = 1,
        scheduler: str | None = None,
        store: FilePath | None = None,
        rescue: bool = True,
        identity: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
    ) -> None:
        if isinstance(source, MDP | Simulator):
            source = PairSource(source)
        elif not isinstance(source, Source):
            given = type(source).__name__
            raise InputError(f"samples are drawn from a model or a simulator, not from {given}")
        if scheduler is not None and not source.is_paid:
            warnings.warn(
                f"the scheduler is not used: {source.name} is a table, which one process draws from",
                stacklevel=2,
            )
        self.source: Source = source
        self.progress, self._identity = progress, identity or {}
        self.stream: Stream = as_stream(rng)
        self.store: Store | None = None
        #: Sentences on how the source was seen to break an assumption. All its samples carry them.
        self.violations: tuple[str, ...] = ()
        is_shared = (jobs := worker_count(jobs)) > 1 or scheduler is not None
        self._pool = Pool(jobs, scheduler) if is_shared and source.is_paid else None
        self._watchdog = Watchdog()
        self._is_rescue = rescue and store is None and source.is_paid
        self._spending: tuple[float, float | None] | None = None
        self._pace = 0.0  # Positions a second, on one worker.
        if store is not None:
            with suppress(OSError):  # Opening the store then says what is wrong.
                check_output(store).parent.mkdir(parents=True, exist_ok=True)
            self._open(Store(store, write=True), keep_its_seed=rng is None)

    @overload
    def collect(self, plan: Plan, *, spending: Any = None) -> Counts: ...
    @overload
    def collect(self, plan: BasePlan, *, spending: Any = None) -> Any: ...
    def collect(self, plan: BasePlan, *, spending: tuple[float, float | None] | None = None) -> Any:
        """Carry out one plan.

        Parameters
        ----------
        plan
            What to draw. If the store has part of it, only the rest is drawn.
        spending
            What a run has spent before this plan, and its budget. Progress is then told in those terms.

        Returns
        -------
        Counts
            The samples, under a batch id of their own.
        """
        if not isinstance(plan, BasePlan):
            raise InputError(f"a plan is an Allocation or a LoggingPlan, not {type(plan).__name__}")
        self._spending = spending
        with reporting_to(self.progress):
            samples = self.source.collect(plan, self)
            if spending is not None:
                report("budget spent", spending[0] + samples.cost, spending[1])
        return samples

    def draw(
        self, plan: BasePlan, order: Order, simulator: Any, check: Callable[[Chunk], object] | None = None
    ) -> list[Chunk]:
        """The chunks of `order`, by position: those in the store, and the rest from `simulator`.

        Parameters
        ----------
        plan
            The plan that is being carried out.
        order
            Its samples, cut into chunks.
        simulator
            What to call.
        check
            Sees each new chunk once that is kept, and may raise before more is spent.

        Returns
        -------
        list[Chunk]
        """
        if self.store is None and self._is_rescue:
            self._open(rescue_store())
        batch = order.stream.batch
        ledger = Ledger(order, () if self.store is None else self.store.enter(batch, *plan.record()))
        if not ledger.is_complete:
            self._show(ledger)
            with closing(self._results(simulator, ledger)) as results:
                for chunk in results:
                    if chunk.stop > chunk.start or chunk.is_last:
                        self._keep(batch, chunk)
                        ledger.add(chunk)
                    if chunk.failure is not None:
                        raise chunk.failure
                    if check is not None:
                        check(chunk)
                    self._show(ledger)
        return sorted(ledger.chunks, key=lambda chunk: chunk.start)

    def _results(self, simulator: Any, ledger: Ledger) -> Generator[Chunk, None, None]:
        """Yield what `ledger` lacks. The caller enters each chunk before the next."""
        if not self.source.is_paid:
            yield from ledger.order.run(simulator, ledger.first_task())
        elif self._pool is not None:
            yield from self._shared_results(simulator, ledger, self._pool)
        else:
            with restoring(simulator.strays), self._watchdog.watching(simulator.title):
                while not ledger.is_complete:
                    for chunk in ledger.order.run(simulator, ledger.first_task()):
                        self._watchdog.heard(chunk.seconds)
                        yield chunk

    def _shared_results(self, simulator: Any, ledger: Ledger, pool: Pool) -> Generator[Chunk, None, None]:
        """Give each idle worker a share of what is left: at most a chunk's worth, so a hang holds little."""

        def next_task(running: Collection[Task], width: int) -> Task | None:
            share = max(ledger.steps_left // (2 * width), self._pace * _LEAST_TASK_SECONDS)
            return ledger.shared_task(running, 1 + int(min(share, self._pace * chunking.CHUNK_SECONDS)))

        work = functools.partial(_first_chunk, ledger.order)
        with closing(pool.run(simulator, work, next_task, self._watchdog)) as results:
            for chunk in results:
                if chunk.stop > chunk.start:
                    self._pace = (chunk.stop - chunk.start) / chunk.seconds
                yield chunk

    def _keep(self, batch: str, chunk: Chunk) -> None:
        try:
            if self.store is not None:
                self.store.add(batch, chunk)
        except UnwritableError as error:
            if not self._is_rescue:
                warnings.warn(
                    f"a store cannot hold a state with a {error}, so a resumed run pays again for the log "
                    "of the behaviour policy: use numbers, text, arrays, tuples, lists or dicts",
                    stacklevel=2,
                )

    def _show(self, ledger: Ledger) -> None:
        if self._spending is None:
            report("samples", ledger.calls, ledger.order.size)
        else:
            report("budget spent", self._spending[0] + ledger.cost, self._spending[1])

    def stored_records(self) -> list[tuple[dict[str, Any], bytes]]:
        """The `BasePlan.record` of each of the store's rounds, in order.

        Returns
        -------
        list[tuple[dict[str, object], bytes]]
        """
        return [] if self.store is None else list(self.store.plans.values())

    def record_violation(self, sentence: str) -> None:
        """Note that the source breaks an assumption. The store remembers, and guarantees are withheld.

        Parameters
        ----------
        sentence
            What was found, in words for the user.
        """
        self.violations = tuple(dict.fromkeys([*self.violations, sentence]))
        if self.store is not None:
            self.store.update({"violations": list(self.violations)})

    @property
    def notes(self) -> dict[str, Any]:
        """Plain values that the caller keeps in the store from one attempt to the next; none without one."""
        return {} if self.store is None else dict(self.store.settings.get("notes", {}))

    @notes.setter
    def notes(self, values: Mapping[str, Any]) -> None:
        if self.store is not None:
            self.store.update({"notes": dict(values)})

    @property
    def way_out(self) -> str:
        """What the user can do about a store that does not fit the run."""
        return "" if self.store is None else self.store.way_out

    def _open(self, store: Store, *, keep_its_seed: bool = False) -> None:
        try:
            self.stream = (keep_its_seed and store.stream) or self.stream
            self.violations += tuple(store.settings.get("violations", ()))
            settings = self.source.settings()
            settings |= {"run": {**settings["run"], **self._identity}, "violations": list(self.violations)}
            store.adopt(settings, self.stream)
        except BaseException:
            self._release(store, is_wanted=False)
            raise
        self.store = store

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        store, self.store = self.store, None
        with ExitStack() as stack:
            if self._pool is not None:
                stack.callback(self._pool.close)
            if store is None:
                return
            stack.callback(self._release, store, is_wanted=error is not None and store.calls > 0)
            if isinstance(error, FixedSeedError):  # A repaired simulator must not build on these samples.
                store.update({"violations": [*self.violations, "The simulator repeated its random numbers."]})
            if error is None:
                with suppress(ExpdesignError):  # The samples are in; a failure here must not hide them.
                    store.update({"finished": len(store.plans)})
            elif store.calls and not isinstance(error, StoreRefusedError):
                store.explain_recovery(error)

    def _release(self, store: Store, *, is_wanted: bool) -> None:
        store.close()
        if self._is_rescue and not is_wanted:
            store.path.unlink(missing_ok=True)


def _first_chunk(order: Order, simulator: Any, task: Task) -> Chunk:
    return next(order.run(simulator, task, may_pause=simulator.can_pause))


def collect(
    source: MDP | Simulator,
    plan: Plan | np.ndarray,
    *,
    draws: Draws | None = None,
    rng: Seed = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    store: FilePath | None = None,
    progress: Progress | None = None,
) -> Counts:
    """Carry out one plan.

    Parameters
    ----------
    source
        A model or a simulator.
    plan
        What to draw, as `allocate`, `read_plan` or `Experiment.ask` give it; or an array n[s, a].
    draws
        ``"stratified"`` or ``"common"`` puts a plan that has no scenarios on new ones.
    rng, jobs, scheduler, store, progress
        As for `Collector`.

    Returns
    -------
    Counts
        The new samples.

    Examples
    --------
    >>> import expdesign as xd
    >>> river = xd.load("riverswim")
    >>> xd.collect(river, xd.allocate(river.problem, 120, strategy="uniform"), rng=0).n_min
    10
    """
    with Collector(
        source, rng=rng, jobs=jobs, scheduler=scheduler, store=store, progress=progress
    ) as collector:
        if isinstance(plan, np.ndarray):
            plan = Allocation.from_array(source.problem, plan)
        if draws is not None and isinstance(plan, Plan):
            plan = plan.on_scenarios(draws, Counts.empty(source.problem), collector.stream)
        return collector.collect(plan)

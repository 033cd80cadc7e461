"""How jobs tell their progress. A loop reports to whoever listens, so no function has to pass that on."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

#: Called with what is being done, how much is done, and the total (None where that is unknown).
Progress: TypeAlias = Callable[[str, float, float | None], None]

#: Turns a report into the one to pass on, or into None to drop it.
Relay: TypeAlias = Callable[[str, float, float | None], tuple[str, float, float | None] | None]

_Item = TypeVar("_Item")

#: A stage whose total is unknown counts as half done after this many reports.
_USUAL_STEPS = 8

_LISTENER: ContextVar[Progress] = ContextVar("listener", default=lambda task, done, total: None)


def report(task: str, done: float, total: float | None) -> None:
    """Tell the listener, if there is one, how far `task` is."""
    _LISTENER.get()(task, done, total)


def tracked(task: str, items: Iterable[_Item], total: int | None = None) -> Iterator[_Item]:
    """The `items`, with a `report` before the first and after each. `total` is by default their number."""
    total = len(items) if total is None and isinstance(items, Sized) else total
    report(task, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        report(task, done, total)


def in_order(task: str, finished: Iterable[tuple[int, _Item]], total: int) -> list[_Item]:
    """The `total` results that come as (position, result) in any order, with a `report` after each."""
    results = dict(tracked(task, finished, total))
    return [results[position] for position in range(total)]


@contextlib.contextmanager
def reporting_to(progress: Progress | None) -> Iterator[None]:
    """Within the block, `progress` is the listener. None keeps the present one."""
    token = _LISTENER.set(_LISTENER.get() if progress is None else progress)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def relayed(relay: Relay) -> contextlib.AbstractContextManager[None]:
    """Within the block, reports reach the present listener only through `relay`."""
    listener = _LISTENER.get()

    def listen(task: str, done: float, total: float | None) -> None:
        if (passed := relay(task, done, total)) is not None:
            listener(*passed)

    return reporting_to(listen)


def muted() -> contextlib.AbstractContextManager[None]:
    """Within the block, reports are dropped. It is for work that is one step of a longer task."""
    return reporting_to(lambda task, done, total: None)


def stages(job: str, shares: Mapping[str, float]) -> contextlib.AbstractContextManager[None]:
    """Within the block, reports on the stages of `job` become one on `job`, in percent. Others are dropped.

    `shares` has the stages in order, each with its usual share of the time. A job can be a stage of another.
    """
    return relayed(in_stages(job, shares))


def in_stages(job: str, shares: Mapping[str, float]) -> Relay:
    """The relay of `stages`. The percentage never falls."""
    starts = dict(zip(shares, itertools.accumulate(shares.values(), initial=0.0), strict=False))
    steps, reached = dict.fromkeys(shares, 0), 0.0

    def relay(stage: str, done: float, total: float | None) -> tuple[str, float, float] | None:
        nonlocal reached
        if stage not in shares:
            return None
        steps[stage] += 1
        part = min(done / total, 1.0) if total else steps[stage] / (steps[stage] + _USUAL_STEPS)
        reached = max(reached, (starts[stage] + part * shares[stage]) / sum(shares.values()))
        return job, 100 * reached, 100

    return relay

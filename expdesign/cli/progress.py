"""Progress on standard error: a bar on a terminal, a line now and then elsewhere, none for a quick job."""

import collections
import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from expdesign.support.display import harmless
from expdesign.support.progress import in_stages, relayed, reporting_to

if TYPE_CHECKING:
    import rich.progress

#: Seconds before anything is shown, and between the lines of a log.
_PATIENCE, _PAUSE = 2.0, 10.0
#: Seconds after which a terminal that has shown nothing gets a sign of life.
_SILENCE = 4.0
#: What is left of a job in stages is taken to go at most this many times slower than the job has so far.
_SLOWEST = 3
#: The usual shares of the time, for the commands that are more than one job of the library. Reading and a
#: simulator's calls are in no proportion to the rest, and are shown as tasks of their own.
_CERTIFYING = {"guarantee": 4, "estimates": 4, "top-up": 1}
_STAGES = {"run": {"rounds": 12} | _CERTIFYING, "certify": _CERTIFYING}


@contextlib.contextmanager
def showing_progress(command: str, *, quiet: bool) -> Iterator[None]:
    """Show what the library reports while `command` runs in the block."""
    if quiet or sys.stderr is None:
        yield
        return
    whole = in_stages(command, _STAGES.get(command, {}))
    with (
        contextlib.closing(_Display()) as display,
        reporting_to(display.show),
        relayed(lambda *report: whole(*report) or report),
    ):
        yield


class _Pace:
    """The rate of one task over the later half of its time so far.

    What came first says little about what is left: it may have come from a store, or been another stage.
    """

    def __init__(self, now: float, done: float) -> None:
        self._first, self._reports = (now, done), collections.deque([(now, done)])

    def seconds_left(self, now: float, done: float, total: float | None) -> float:
        """Take a report. The answer is 0 where it is not known yet."""
        reports = self._reports
        # The task has begun anew, or its lone first call has also loaded and compiled what it needs.
        if done < reports[-1][1] or (reports[-1][1], done) == (0, 1):
            self._first = now, done
            reports.clear()
        reports.append((now, done))
        while len(reports) > 1 and reports[1][0] <= (self._first[0] + now) / 2:
            reports.popleft()
        if not total or not reports[0][1] < done < total:
            return 0.0
        if done < total / 100 and now - self._first[0] < _PATIENCE:  # So far, most of it was starting up.
            return 0.0
        lately, overall = ((now - then) / (done - before) for then, before in (reports[0], self._first))
        # Percentages rest on usual shares, and can all but stand still for a moment.
        return (total - done) * (min(lately, _SLOWEST * overall) if total == 100 else lately)


class _Display:
    """Shows the latest report, with the time that its task will still take."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._due = self._began + _PATIENCE
        self._paces: dict[str, _Pace] = {}
        self._bar: rich.progress.Progress | None = None
        self._watch = threading.Timer(_SILENCE, self._reassure)
        if sys.stderr.isatty():
            self._watch.start()

    def close(self) -> None:
        self._watch.cancel()
        if self._bar is not None:
            self._bar.stop()

    def _reassure(self) -> None:
        if self._bar is None:
            sys.stderr.write("Working. The first use after an install also compiles the inner loops, once.\n")

    def show(self, task: str, done: float, total: float | None) -> None:
        now = time.monotonic()
        left = self._paces.setdefault(task, _Pace(now, done)).seconds_left(now, done, total)
        if now < self._due:
            return
        standing = f"{int(done):,}" + ("%" if total == 100 else f" of {total:,.0f}" if total else "")
        line = f"{harmless(task)}: {standing}" + (f", about {_duration(left)} left" if left else "")
        with contextlib.suppress(OSError):  # A log that cannot be written must not end paid work.
            if sys.stderr.isatty():
                self._bar = self._bar or _start_bar()
                (bar,) = self._bar.tasks
                bar.description, bar.completed, bar.total = line, done, total
            elif left or (done and not total):  # A line should say how far it is, and how long.
                self._due = now + _PAUSE
                sys.stderr.write(f"after {now - self._began:.0f} s, {line}\n")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _start_bar() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bar = Progress(
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("")
    bar.start()
    return bar

"""Progress on standard error: a bar on a terminal, a line now and then elsewhere, none for a quick job."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from expdesign.cli.terminal import harmless
from expdesign.support.progress import in_stages, relayed, reporting_to

if TYPE_CHECKING:
    import rich.progress

#: Seconds before anything is shown, and between the lines of a log.
_PATIENCE, _PAUSE = 2.0, 10.0
#: Seconds after which a terminal that has shown nothing gets a sign of life.
_SILENCE = 4.0
#: What is done within these seconds of a task's start came from a store, and says nothing about its rate.
_REPLAY = 0.5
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


class _Display:
    """Shows the latest report, with the time that its task will still take at the rate so far."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._due = self._began + _PATIENCE
        #: For each task, the time and the amount done from which its rate is measured.
        self._origins: dict[str, tuple[float, float]] = {}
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
        left = self._seconds_left(task, done, total, now)
        if now < self._due:
            return
        standing = f"{done:,.0f}" + ("%" if total == 100 else f" of {total:,.0f}" if total else "")
        line = f"{harmless(task)}: {standing}" + (f", about {_duration(left)} left" if left >= 1 else "")
        with contextlib.suppress(OSError):  # A log that cannot be written must not end paid work.
            if sys.stderr.isatty():
                self._bar = self._bar or _start_bar()
                (bar,) = self._bar.tasks
                bar.description, bar.completed, bar.total = line, done, total
            elif left >= 1 or (done and not total):  # A line should say how far it is, and how long.
                self._due = now + _PAUSE
                sys.stderr.write(f"after {now - self._began:.0f} s, {line}\n")

    def _seconds_left(self, task: str, done: float, total: float | None, now: float) -> float:
        """0 where that is not known yet."""
        began, first = self._origins.get(task, (now, done))
        if done < first or now - began < _REPLAY:
            began, first = began if done >= first else now, done
        elif (first, done) == (0, 1):  # A lone first call also loads and compiles what it needs.
            began, first = now, done
        self._origins[task] = began, first
        return (total - done) * (now - began) / (done - first) if total and first < done < total else 0.0


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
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

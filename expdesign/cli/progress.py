"""Progress on standard error: bars on a terminal, a line now and then elsewhere, none for a quick job."""

import contextlib
import sys
import threading
import time
from typing import TYPE_CHECKING, Self

from expdesign.cli.terminal import harmless
from expdesign.support.progress import reporting_to

if TYPE_CHECKING:
    import rich.progress

#: Seconds before anything is shown, and between the lines of a log.
_PATIENCE, _PAUSE = 2.0, 10.0
#: Seconds after which a terminal that has shown nothing gets a sign of life.
_SILENCE = 4.0
#: What is done within these seconds of a task's start came from a store, and says nothing about its rate.
_REPLAY = 0.5


class ProgressDisplay:
    """A `Progress` that shows itself while its ``with`` block lasts."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet or sys.stderr is None
        self._began = time.monotonic()
        self._due = self._began + _PATIENCE
        self._latest: dict[str, str] = {}
        #: For each task, the time and the amount done from which its rate is measured.
        self._origins: dict[str, tuple[float, float]] = {}
        self._bars: rich.progress.Progress | None = None
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._watch = threading.Timer(_SILENCE, self._reassure)
        self._listening = reporting_to(self)

    def __enter__(self) -> Self:
        self._listening.__enter__()
        if not self._quiet and sys.stderr.isatty():
            self._watch.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listening.__exit__(None, None, None)
        self._watch.cancel()
        if self._bars is not None:
            self._bars.stop()

    def _reassure(self) -> None:
        if self._bars is None:
            sys.stderr.write("Working. The first use after an install also compiles the inner loops, once.\n")

    def __call__(self, task: str, done: float, total: float | None) -> None:
        task, now = harmless(task), time.monotonic()
        began, first = self._origins.get(task, (now, done))
        if done < first or now - began < _REPLAY:
            began, first = began if done >= first else now, done
        elif (first, done) == (0, 1):  # A lone first call also loads and compiles what it needs.
            began, first = now, done
        self._origins[task] = began, first
        left = (total - done) * (now - began) / (done - first) if total and first < done < total else None
        self._latest[task] = _standing(done, total) + (
            "" if left is None else f", about {_duration(left)} left"
        )
        if self._quiet or now < self._due:
            return
        with contextlib.suppress(OSError):  # A log that cannot be written must not end paid work.
            if sys.stderr.isatty():
                self._draw(task, done, total)
            elif left is not None or (done and not total):  # A line should say how far it is, and how long.
                self._due = now + _PAUSE
                tasks = "; ".join(f"{name}: {latest}" for name, latest in self._latest.items())
                sys.stderr.write(f"after {now - self._began:.0f} s, {tasks}\n")

    def _draw(self, task: str, done: float, total: float | None) -> None:
        standing = self._latest[task]
        if self._bars is None:
            self._bars = _start_bars()
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(task, total=total, standing=standing)
        self._bars.update(self._tasks[task], completed=done, total=total, standing=standing)


def _standing(done: float, total: float | None) -> str:
    return f"{done:,.0f}" + (f" of {total:,.0f}" if total else "")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _start_bars() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[standing]}"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bars.start()
    return bars

"""Timing two ways of doing a job, side by side."""

import time
from typing import NamedTuple

#: Repeats stop once a pair of jobs has taken this many seconds, or at this count.
_SECONDS, _REPEATS = 1.0, 200
#: A peer that takes more seconds than this runs once: warming up changes little at that length.
_SLOW = 3.0


class Race(NamedTuple):
    """Seconds for our job and for the one that it is set against, and the target for their ratio.

    With `at_least`, the ratio is theirs over ours. With `at_most`, it is ours over theirs.
    """

    job: str
    against: str
    ours: float
    theirs: float
    at_least: float | None = None
    at_most: float | None = None

    def row(self):
        limit = self.at_most is not None
        ratio = self.ours / self.theirs if limit else self.theirs / self.ours
        target, met = "", ""
        if limit or self.at_least is not None:
            target = f"at most {self.at_most:g}" if limit else f"at least {self.at_least:g}"
            met = "yes" if (ratio <= self.at_most if limit else ratio >= self.at_least) else "NO"
        return {
            "job": self.job,
            "against": self.against,
            "our_seconds": self.ours,
            "their_seconds": self.theirs,
            "ratio": ratio,
            "target": f"{target} times {'the time' if limit else 'as fast'}" if target else "",
            "met": met,
        }


def once(job, clock=time.perf_counter):
    """The seconds that `job` takes, and what it returns."""
    start = clock()
    result = job()
    return clock() - start, result


def race(ours, theirs, check=None):
    """The best time of each, taken in turns. `check` gets both results, and raises if they differ."""
    times, start = [], time.perf_counter()
    while len(times) < 2 or (time.perf_counter() - start < _SECONDS and len(times) < _REPEATS):
        (first, mine), (second, other) = once(ours), once(theirs)
        times.append((first, second))
        if second > _SLOW:
            times.append((once(ours)[0], second))
    if check is not None:
        check(mine, other)
    return tuple(map(min, zip(*times, strict=True)))

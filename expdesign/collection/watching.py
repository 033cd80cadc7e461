"""Watching some of a simulator's own calls, for random numbers that are the same in every call.

A function that seeds a generator with a constant repeats one draw for ever, and its outcomes look like those
of a deterministic one. So it is told by what it does to generators. Where that is out of sight, in another
program or a compiled library, outcomes that never vary are asked about. No call is made for this purpose.
"""

import gc
import os
import pickle
import random
import secrets
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from expdesign.collection.strays import (
    PYTHON_GLOBAL,
    Strays,
    compiled_library,
    is_library,
    may_draw,
    state_of,
)
from expdesign.support.errors import InputError

#: A generator that is set to the same state in this many calls, each with other random numbers, is reported.
_REPEATS = 3
#: So many calls are watched at first. Then pauses last this many calls, or this share of those so far.
_FIRST_CALLS, _PAUSE, _PAUSE_SHARE = 24, 100, 0.05
#: A replay begins where a copy of a simulator does, so each records only its first outcomes.
_RECORDED = 30_000
#: The events that are followed in a call. Seeding comes early, and following slows the call down.
#: The first few calls are followed further, for a function that seeds after a long preparation.
_EVENTS, _FIRST_EVENTS = 600, 200_000
#: Code whose seeding is out of sight is reported once this many calls gave nothing but repeats.
_UNSEEN_REPEATS = 20
_PROGRAM = (subprocess.Popen.__init__.__code__, subprocess.Popen.communicate.__code__)
_PYTHON_SEED = random.Random.seed.__code__
#: numpy is compiled, but its every seeding passes through the Python wrapper that ``errstate`` makes.
_NUMPY_SEED = np.errstate()(len).__code__
#: Seedings by these modules make a copy of a generator, or work out a scenario.
_NOT_THE_USERS = ("numpy.random._pickle", "expdesign.")
_SHARED_GENERATORS = threading.RLock()
#: The titles of the simulators that were seen to use no generator but their `rng`.
_SELF_CONTAINED: set[str] = set()


class FixedSeedError(InputError):
    """The simulator draws the same random numbers in every call."""


class Watch:
    """One process's calls of the simulator `title`, whose generators, beside its `rng`, are `strays`.

    Attributes
    ----------
    session
        Identifies this copy of the simulator. A generator that is out of sight starts afresh in each.
    recorded, most_recorded
        How many of its outcomes have been recorded in their order, and how many may be.
    unset
        An attribute that an environment's steps change, and that setting its state leaves out; or nothing.
    """

    def __init__(self, title: str, strays: Strays, *, allows_fixed_seeds: bool = False) -> None:
        self.session, self.recorded, self.most_recorded = secrets.token_hex(6), 0, _RECORDED
        self.unset = ""
        self._title, self._strays, self._allows_fixed_seeds = title, strays, allows_fixed_seeds
        self._calls = self._watched = self._next_watched = self._next_checked = 0
        self._by_unit: Counter[Hashable] = Counter()
        #: For each state that a generator was left in, the addresses of the calls that left it so.
        self._seedings: dict[str, set[str]] = {}
        self._uses_rng = self._uses_strays = self._runs_program = False
        self._library = self._fault = ""
        #: What each call of code out of sight returned, by its arguments; None once that has varied.
        self._returns: dict[str, str] | None = None if allows_fixed_seeds else {}
        self._repeats = 0

    def call(
        self, unit: Hashable, rng: np.random.Generator, function: Callable[..., Any], *given: Any
    ) -> Any:
        """``function(*given)``, which is a call of `unit` with `rng`. Raises once earlier calls repeated."""
        self._calls += 1
        if self._calls < self._next_checked:
            return function(*given)
        if self._fault:
            raise FixedSeedError(f"{self._title} {self._fault}, give --allow-fixed-seeds")
        is_due = self._calls >= self._next_watched and self._by_unit[unit] < _REPEATS
        returned = self._watched_call(unit, rng, function, given) if is_due else function(*given)
        is_out_of_sight = self._runs_program or (self._library and not (self._uses_rng or self._uses_strays))
        if is_out_of_sight and self._returns is not None:
            self._compare(self._returns, repr([unit, *(each for each in given if each is not rng)]), returned)
        elif not self._fault:
            self._next_checked = self._next_watched
        return returned

    def _compare(self, returns: dict[str, str], arguments: str, returned: Any) -> None:
        """Count a call that only repeats an earlier one. The first to differ ends the comparing."""
        self._repeats += arguments in returns
        outcome = repr(returned)
        if returns.setdefault(arguments, outcome) != outcome or len(returns) > _RECORDED:
            self._returns = None
        elif self._repeats >= _UNSEEN_REPEATS:
            does = f"calls compiled code ({self._library}) without drawing from rng"
            self._fault = (
                f"{'runs another program' if self._runs_program else does}, and {self._repeats} calls gave "
                "just what an earlier one had, so that code may seed itself alike each time. Hand it "
                "int(rng.integers(2**32)) as its seed, and start without the samples so far. If it is "
                "deterministic, or its outcomes seldom vary"
            )

    def _watched_call(
        self, unit: Hashable, rng: np.random.Generator, function: Callable[..., Any], given: tuple[Any, ...]
    ) -> Any:
        strays, address = self._strays.generators, _fingerprint(rng.bit_generator)
        _mark_globals()
        before = list(map(_fingerprint, strays))
        with _following(_FIRST_EVENTS if self._watched < 2 * _REPEATS else _EVENTS) as seen:
            returned = function(*given)
        changed = [each for each, mark in zip(strays, before, strict=True) if _fingerprint(each) != mark]
        self._uses_strays |= bool(changed)
        (_SELF_CONTAINED.discard if self._uses_strays else _SELF_CONTAINED.add)(self._title)
        self._uses_rng |= _fingerprint(rng.bit_generator) != address or getattr(rng, "has_drawn", False)
        self._runs_program |= bool(seen.programs)
        if not (self._library or self._uses_rng):
            libraries = (compiled_library(frame, self._strays) for frame in seen.frames.values())
            self._library = next(filter(None, libraries), "")
            # The first pairs to be called may be deterministic, and the others draw from rng.
            self._uses_rng = bool(self._library) and may_draw(list(seen.frames.values()), rng)
        # Different batches share scenarios, so a seed that was drawn for a row may rightly come again.
        if not (self._allows_fixed_seeds or getattr(rng, "has_drawn_by_row", False)):
            self._note_seedings([*changed, *seen.seeded], address)
        self._by_unit[unit] += 1
        self._watched += 1
        if self._watched >= _FIRST_CALLS:
            self._next_watched = self._calls + max(_PAUSE, int(_PAUSE_SHARE * self._calls))
        return returned

    def _note_seedings(self, generators: list[Any], address: str) -> None:
        for generator in filter(_has_drawn, generators):
            addresses = self._seedings.setdefault(_fingerprint(generator), set())
            addresses.add(address)
            if len(addresses) >= _REPEATS:
                self._fault = (
                    f"seeds {_name(generator)} alike in every call, so its calls repeat the same random "
                    "numbers. Draw from rng, or seed it with int(rng.integers(2**32)), and start without the "
                    "samples so far. If those numbers are meant as constants"
                )

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other threads out, unless the simulator is seen to leave the process's generators alone."""
        if self._title not in _SELF_CONTAINED:
            with _SHARED_GENERATORS:
                if self._title not in _SELF_CONTAINED:  # The thread before may have found that out.
                    yield
                    return
        yield


def _mark_globals() -> None:
    """Change the global generators' states but not their numbers, so that the same seeding again shows.

    A Mersenne Twister that has put out its first word never looks at that word's low bits again.
    """
    version, (first, *rest), spare = random.getstate()
    if rest[-1] > 0:
        random.setstate((version, (first + 1 & 0x7FFFFFFF | first & 0x80000000, *rest), spare))
    state = state_of(np.random)
    if state["state"].get("pos", 0) > 0:
        first = int(state["state"]["key"][0])
        state["state"]["key"][0] = first + 1 & 0x7FFFFFFF | first & 0x80000000
        np.random.set_state(state)  # noqa: NPY002


def _fingerprint(generator: Any) -> str:
    state = state_of(generator)
    if isinstance(state, dict):  # A RandomState adds its spare normal number to the state of its bits.
        state = [np.asarray(value).tolist() for value in state["state"].values()]
    return str(hash(pickle.dumps(state)))


def _has_drawn(generator: Any) -> bool:
    """Whether numbers were taken since the seeding. A seed that nothing is drawn from does no harm."""
    state = state_of(generator)
    if not isinstance(state, dict):
        return bool(state[1][-1] != 624)
    if "pos" in state["state"]:
        return bool(state["state"]["pos"] < 623)
    seeds = getattr(generator, "seed_seq", None)
    return seeds is None or _fingerprint(type(generator)(seeds)) != _fingerprint(generator)


def _name(generator: Any) -> str:
    if generator is random or generator is PYTHON_GLOBAL:
        return "Python's global generator (random.seed)"
    return "numpy's global generator (np.random.seed)" if generator is np.random else "a generator of its own"


class _Seen(NamedTuple):
    """The generators that a call seeded, its calls of other programs, and the user's functions that ran."""

    seeded: list[Any]
    programs: list[str]
    frames: dict[CodeType, FrameType]


@contextmanager
def _following(left: int) -> Iterator[_Seen]:
    """What the block does within `left` events."""
    seen = found, programs, frames = _Seen([], [], {})

    def follow(frame: FrameType, event: str, called: Any) -> None:
        nonlocal left
        if (left := left - 1) == 0:
            sys.setprofile(None)
        if called is os.system or (event == "call" and frame.f_code in _PROGRAM):
            programs.append(event)
        if event != "call":
            return
        caller = frame.f_back or frame
        is_called_by_user = caller.f_code in frames or _module(caller).startswith(
            ("expdesign.", "gymnasium.")
        )
        if is_called_by_user and not is_library(_module(frame)):
            frames[frame.f_code] = frame
        if frame.f_code is _PYTHON_SEED and frame.f_locals["a"] is not None:
            found.append(frame.f_locals["self"])
        elif frame.f_code is _NUMPY_SEED and not _module(caller).startswith(_NOT_THE_USERS):
            seeds = next(iter(frame.f_locals["args"]), None)
            if isinstance(seeds, np.random.SeedSequence):
                young = (each for generation in (0, 1) for each in gc.get_objects(generation))
                bits = (each for each in young if issubclass(type(each), np.random.BitGenerator))
                found.extend(each for each in bits if each.seed_seq is seeds)

    if sys.getprofile() is not None:  # The user's profiler comes first.
        yield seen
        return
    sys.setprofile(follow)
    try:
        yield seen
    finally:
        sys.setprofile(None)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))

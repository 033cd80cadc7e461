"""Calling a simulator, and cutting what it returns into chunks of about a second.

Every call of a plan has a position, which addresses its random numbers. An allocation numbers its samples
unit by unit. Step t of episode e has the position e·L + t, for episodes of at most L steps, and an episode
that ends early skips the rest of its positions. A task is a run of positions, and a chunk is its result.
"""

import dataclasses
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from expdesign.collection.findings import trace
from expdesign.collection.functions import FunctionSimulator
from expdesign.collection.loading import users_folder
from expdesign.collection.seeding import Scenarios, addressed, sequence_stream
from expdesign.collection.simulators import BadReturnError, Simulator
from expdesign.collection.strays import Strays, reseed
from expdesign.collection.watching import FixedSeedError
from expdesign.model import Outcomes
from expdesign.model.scenarios import Coupling
from expdesign.support.arrays import Floats
from expdesign.support.errors import ExpdesignError, InputError, describe_exception
from expdesign.support.streams import Stream

CHUNK_SECONDS = 1.0
#: Samples as they are stored: each is a unit, a category (for a pair, the next state, with S for the end) and
#: a number. A coupled sample has a row of its own with its scenario; independent ones have the scenario −1.
ROW = np.dtype(
    [("unit", "<i8"), ("next_state", "<i8"), ("reward", "<f8"), ("count", "<i8"), ("scenario", "<i8")]
)
#: The details of a chunk whose column ``unit`` holds rows of the link: the pairs that episodes took.
BY_ROW = {"by_row": True}
#: Beyond every position.
FAR = 2**62

#: Three values for `Order.result`, then the position and the state after the call.
Call: TypeAlias = tuple[Any, Any, Any, int, Any]


class Task(NamedTuple):
    """The positions ``start:stop``, the state at `start` within an episode, and what may be spent."""

    start: int
    stop: int
    state: Any
    steps: int
    money: float


class Chunk(NamedTuple):
    """The result of the `calls` at the positions ``start:stop``.

    Attributes
    ----------
    state
        The checkpoint: what an episode that is unfinished at `stop` needs to go on.
    rows
        The samples, as an array of `ROW`.
    details
        Plain values that are stored with the rows. Coupled rows need ``draws`` and ``sequence`` here.
    is_last
        Whether the plan has nothing more to draw, although it has positions left.
    """

    start: int
    stop: int
    state: Any
    calls: int
    rows: np.ndarray
    details: Mapping[str, Any] = {}
    is_last: bool = False
    seconds: float = 0.0
    failure: BaseException | None = None


def as_rows(unit: Any, next_state: Any, reward: Any, count: Any = 1, scenario: Any = -1) -> np.ndarray:
    """Columns as an array of `ROW`."""
    rows = np.empty(len(unit), ROW)
    for name, column in zip(ROW.names or (), (unit, next_state, reward, count, scenario), strict=True):
        rows[name] = column
    return rows


def outcome_rows(outcomes: Outcomes) -> np.ndarray:
    """Counted outcomes as an array of `ROW`."""
    return as_rows(outcomes.pairs(), *outcomes[1:])


def _joined(values: Any) -> np.ndarray:
    """One array from the values of single calls, or from the arrays of batched ones."""
    return np.concatenate(values) if len(values) and isinstance(values[0], np.ndarray) else np.asarray(values)


class _OutOfMoneyError(Exception):
    """The next step of an episode costs more than is left."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Order(ABC):
    """What a worker needs of a plan, and how it makes the calls. A new kind of plan gets a subclass.

    Attributes
    ----------
    size, end
        The most calls, and the position at which the plan ends if it has not made them by then.
    stride
        Workers share the positions in multiples of this: an episode, or one call of a batched function.
    prices, budget
        The cost of a call of each unit, and the money at which episodes stop.
    """

    stream: Stream
    size: int
    end: int = FAR
    stride: int = 1
    prices: Floats = dataclasses.field(default_factory=lambda: np.ones(1))
    budget: float = math.inf

    @abstractmethod
    def run(self, simulator: Any, task: Task, *, may_pause: bool = True) -> Iterator[Chunk]:
        """Yield the task's results. A failure ends them, and comes with the samples before it.

        Without `may_pause`, a chunk ends only where an episode does.
        """

    def cost(self, chunk: Chunk) -> float:
        """What the calls of `chunk` cost."""
        if "cost" in chunk.details:
            return float(chunk.details["cost"])
        return float(self.prices[chunk.rows["unit"]] @ chunk.rows["count"])


@dataclass(frozen=True, eq=False, kw_only=True)
class AtOnce(Order):
    """A model's samples, which `draw` gives as one chunk."""

    draw: Callable[[], Chunk]

    def run(self, simulator: Any, task: Task, *, may_pause: bool = True) -> Iterator[Chunk]:
        yield self.draw()._replace(is_last=True)


class CallOrder(Order):
    """Calls of the user's code. The simulator needs a ``title``, ``strays``, ``watch`` and ``can_pause``."""

    @abstractmethod
    def calls(self, simulator: Any, task: Task) -> Iterator[Call]:
        """Make the task's calls, one for each item."""

    def result(self, start: int, *columns: Any) -> tuple[int, np.ndarray, Mapping[str, Any]]:
        """The number of calls, the rows and the details, from the three values of each call since `start`."""
        units, states, rewards = map(_joined, columns)
        outcomes = Outcomes.gather(int(units.max(initial=0)) + 1, units, states, rewards, 1.0)
        return len(units), outcome_rows(outcomes), {}

    def is_checkpoint(self, state: Any) -> bool:
        """Whether a store can hold the state of an unfinished episode."""
        return True

    def traced(self, *columns: Any) -> tuple[Any, ...]:
        """The arguments of `trace` for these calls: their kind, units, categories and numbers; or none."""
        return ()

    def run(self, simulator: Any, task: Task, *, may_pause: bool = True) -> Iterator[Chunk]:
        calls, stride = self.calls(simulator, task), self.stride
        clock, start, state, is_over = time.perf_counter, task.start, task.state, False
        while not is_over:
            made: list[Any] = []
            began, is_over, is_last, failure = clock(), True, False, None
            try:
                with simulator.watch.turn(), users_folder():
                    if start == task.start:
                        reseed(simulator.strays.generators, self.stream.child("strays", start))
                    began = clock()
                    deadline = began + CHUNK_SECONDS
                    for call in calls:
                        made += call  # In one step, so that Ctrl-C cannot part a sample from its position.
                        if clock() > deadline and (
                            call[3] % stride == 0 or (may_pause and self.is_checkpoint(call[4]))
                        ):
                            is_over = False
                            break
            except _OutOfMoneyError:
                is_last = True
            except (ExpdesignError, KeyboardInterrupt) as error:
                failure = error
            while failure is not None and made and not self.is_checkpoint(made[-1]):
                del made[-5:]
            stop, state = made[-2:] or (start, state)
            columns = made[0::5], made[1::5], made[2::5]
            outcomes = (
                self.traced(*columns) if simulator.watch.recorded < simulator.watch.most_recorded else ()
            )
            traced = trace(simulator.watch, *outcomes) if outcomes else {}
            size, rows, details = self.result(start, *columns)
            yield Chunk(
                start, stop, state, size, rows, {**details, **traced}, is_last, clock() - began, failure
            )
            start = stop


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(CallOrder):
    """`samples` of each unit, from ``simulator.draw(unit, rng) -> (category, number)``.

    With a `coupling`, the calls run on its scenarios.
    """

    samples: np.ndarray
    coupling: Coupling | None = None

    def traced(self, *columns: Any) -> tuple[Any, ...]:
        return "independent" if self.coupling is None else self.coupling.draws, *map(_joined, columns)

    def calls(self, simulator: Any, task: Task) -> Iterator[Call]:
        if getattr(simulator, "batch_size", None):
            return self._batched(simulator, task.start, task.stop, simulator.batch_size)
        return self._single(simulator, task.start, task.stop)

    def result(self, start: int, *columns: Any) -> tuple[int, np.ndarray, Mapping[str, Any]]:
        if self.coupling is None:
            return super().result(start, *columns)
        _, states, rewards = map(_joined, columns)
        units, scenarios = self.coupling.calls(self.samples, start, start + len(states))
        details = {"draws": self.coupling.draws, "sequence": self.coupling.sequence}
        return len(units), as_rows(units, states, rewards + 0.0, 1, scenarios), details

    def _scenarios(self, strays: Strays | None = None) -> Scenarios:
        assert self.coupling is not None
        return Scenarios(sequence_stream(self.coupling.sequence), self.coupling.draws, strays)

    def _single(self, simulator: Simulator, start: int, stop: int) -> Iterator[Call]:
        ends, draw = np.cumsum(self.samples), simulator.draw
        # A call's address is its position, plus its unit's shift where that makes it the scenario.
        if self.coupling is None:
            generator_at, shifts = addressed(self.stream, simulator.strays), np.zeros_like(ends)
        else:
            generator_at = self._scenarios(simulator.strays).at
            shifts = self.coupling.first + self.samples - ends
        lowest, highest = ends.searchsorted([start, stop - 1], "right")
        units = lowest + np.flatnonzero(self.samples[lowest : highest + 1])
        spans = zip(units.tolist(), shifts[units].tolist(), ends[units].clip(max=stop).tolist(), strict=True)
        unit = position = 0
        try:
            for unit, shift, end in spans:
                for position in range(start, end):
                    state, reward = draw(unit, generator_at(position + shift))
                    yield unit, state, reward, position + 1, 0
                start = end
        except (Exception, SystemExit) as error:
            where = f"{simulator.problem.describe_unit(unit)} (call {position + 1:,})"
            raise failed(simulator, where, error) from error

    def _spans(self, start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
        """The positions of each batched call that has some of ``start:stop``.

        Under common draws a call has one unit only. Its rows then have different scenarios, so that a unit's
        samples are independent however the function deals its random numbers out to them.
        """
        ends = np.cumsum(self.samples)
        cuts = ends if self.coupling is not None and self.coupling.draws == "common" else ends[-1:]
        while start < stop:
            k, whole = int(cuts.searchsorted(start, "right")), start - start % size
            first, start = max(whole, int(cuts[k - 1]) if k else 0), min(whole + size, int(cuts[k]))
            yield first, start

    def _batched(self, simulator: FunctionSimulator, start: int, stop: int, size: int) -> Iterator[Call]:
        """A call always covers the same positions: one that failed halfway is made again whole."""
        ends, stream = np.cumsum(self.samples), self.stream.child("batches of", size)
        generator_at, scenarios = addressed(stream, simulator.strays), self.coupling and self._scenarios()
        for first, last in self._spans(start, stop, size):
            units, rng, good = ends.searchsorted(np.arange(first, last), "right"), generator_at(first), 0
            if self.coupling and scenarios:
                rng = scenarios.by_row(self.coupling.calls(self.samples, first, last)[1], rng)
                reseed(simulator.strays.generators, stream.child("strays", first))
            try:
                for states, rewards in simulator.draw_many(units, rng):
                    good = len(states)
                    new = slice(max(start - first, 0), min(stop - first, good))
                    if new.start < new.stop:
                        yield units[new], states[new], rewards[new], first + new.stop, 0
            except (Exception, SystemExit) as error:
                call = f"call {first // size + 1:,}"
                if isinstance(error, BadReturnError):
                    where = f"{simulator.problem.describe_unit(units[good])} (row {good + 1:,} of {call})"
                else:
                    where = f"{call} (first row: {simulator.problem.describe_unit(units[0])})"
                raise failed(simulator, where, error) from error


@dataclass(frozen=True, eq=False, kw_only=True)
class Episodes(CallOrder):
    """Episodes of at most `stride` steps, in which each pair is taken with its entry of `probabilities`.

    Those may have a row for each period. Samples and `prices` are by row of the link, not by unit.
    """

    probabilities: Floats

    def traced(self, *columns: Any) -> tuple[Any, ...]:
        return "episodes", *map(_joined, columns)

    def result(self, start: int, *columns: Any) -> tuple[int, np.ndarray, Mapping[str, Any]]:
        return *super().result(start, *columns)[:2], BY_ROW

    def calls(self, simulator: Simulator, task: Task) -> Iterator[Call]:
        problem, length = simulator.problem, self.stride
        offsets, chances = problem.state_offsets.tolist(), np.atleast_2d(self.probabilities).tolist()
        shift = problem.n_pairs * problem.link.by_period
        generator_at = addressed(self.stream, simulator.strays)
        reset_at = addressed(self.stream.child("reset"), simulator.strays)
        position, stop, state, steps, money = task
        if not simulator.can_pause:
            position -= position % length  # The episode is played again up to where it broke off.
        pair, costs = -1, self.prices.tolist()
        try:
            while position < stop and steps > 0:
                if position % length == 0:
                    pair = -1
                    state = simulator.begin(reset_at(position))
                rng = generator_at(position)
                period = position % length % len(chances)
                pair = period * shift + choose(
                    chances[period], offsets[state], offsets[state + 1], rng.random()
                )
                if is_new := position >= task.start:
                    steps, money = steps - 1, money - costs[pair]
                    if money < 0:
                        break
                state, reward, is_timed_out = simulator.advance(pair, rng)
                position += length - position % length if is_timed_out or state == problem.n_states else 1
                if is_new:
                    yield pair, state, reward, position, state
        except (Exception, SystemExit) as error:
            episode, step = divmod(position, length)
            what = "the reset" if pair < 0 else problem.describe_row(pair)
            raise failed(
                simulator, f"{what} (step {step + 1:,} of episode {episode + 1:,})", error
            ) from error
        if money < 0:
            raise _OutOfMoneyError


def choose(chances: list[float], first: int, stop: int, u: float) -> int:
    """The pair in ``first:stop`` at which the sum of the chances passes `u`."""
    chosen = first
    for pair in range(first, stop):
        if chances[pair] > 0:
            chosen, u = pair, u - chances[pair]
            if u < 0:
                break
    return chosen


def failed(simulator: Any, call: str, error: BaseException) -> ExpdesignError:
    """The error for a `call` that raised, or returned something unusable."""
    if isinstance(error, FixedSeedError):
        return FixedSeedError(*error.args)
    if isinstance(error, BadReturnError):
        return InputError(f"{simulator.title}, at {call}, {error}")
    return ExpdesignError(f"{simulator.title}, at {call}, raised {describe_exception(error)}")

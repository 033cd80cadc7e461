"""Calling a simulator, and cutting what it returns into chunks of about a second.

Every call of a plan has a position, which addresses its random numbers. An allocation numbers its samples
unit by unit. Step t of episode e has the position e·L + t, for episodes of at most L steps, and an episode
that ends early skips the rest of its positions. A task is a run of positions, and a chunk is its result.
"""

import dataclasses
import math
import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from expdesign.collection.findings import trace
from expdesign.collection.loading import users_folder
from expdesign.collection.simulators import BadReturnError
from expdesign.collection.strays import reseed
from expdesign.collection.watching import FixedSeedError
from expdesign.model import Outcomes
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

#: Three values for `CallOrder.result`, then the position and the state after the call.
Call: TypeAlias = tuple[Any, Any, Any, int, Any]
#: The positions ``start:stop``, and the state at one of the two.
_Span: TypeAlias = tuple[int, int, Any]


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


def joined(values: Any) -> np.ndarray:
    """One array from the values of single calls, or from the arrays of batched ones."""
    return np.concatenate(values) if len(values) and isinstance(values[0], np.ndarray) else np.asarray(values)


class OutOfMoneyError(Exception):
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
        units, states, rewards = map(joined, columns)
        outcomes = Outcomes.gather(int(units.max(initial=0)) + 1, units, states, rewards, 1.0)
        return len(units), outcome_rows(outcomes), {}

    def is_checkpoint(self, state: Any) -> bool:
        """Whether a store can hold the state of an unfinished episode."""
        return True

    def traced(self, *columns: Any) -> tuple[Any, ...]:
        """The arguments of `trace` for these calls: their kind, units, categories and numbers; or none."""
        return ()

    def run(self, simulator: Any, task: Task, *, may_pause: bool = True) -> Iterator[Chunk]:
        calls, stride, watch = self.calls(simulator, task), self.stride, simulator.watch
        clock, start, state, is_over = time.perf_counter, task.start, task.state, False
        while not is_over:
            made: list[Any] = []  # The five values of each `Call`, one call after another.
            began, is_over, is_last, failure = clock(), True, False, None
            try:
                with watch.turn(), users_folder():
                    if start == task.start:
                        reseed(simulator.strays, self.stream.child("strays", start))
                    began = clock()
                    deadline = began + CHUNK_SECONDS
                    for call in calls:
                        made += call  # In one step, so that Ctrl-C cannot part a sample from its position.
                        if clock() > deadline and (
                            call[3] % stride == 0 or (may_pause and self.is_checkpoint(call[4]))
                        ):
                            is_over = False
                            break
            except OutOfMoneyError:
                is_last = True
            except (ExpdesignError, KeyboardInterrupt) as error:
                failure = error
            while failure is not None and made and not self.is_checkpoint(made[-1]):
                del made[-5:]
            stop, state = made[-2:] or (start, state)
            columns = made[0::5], made[1::5], made[2::5]
            size, rows, details = self.result(start, *columns)
            if watch.recorded < watch.most_recorded and (outcomes := self.traced(*columns)):
                details = {**details, **trace(watch, *outcomes)}
            yield Chunk(start, stop, state, size, rows, details, is_last, clock() - began, failure)
            start = stop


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


class Ledger:
    """The chunks of one plan. Whatever their order, they add up to what a single worker would have drawn."""

    def __init__(self, order: Order, chunks: Iterable[Chunk] = ()) -> None:
        self.order = order
        self.chunks: list[Chunk] = []
        self.calls, self.cost = 0, 0.0
        self._is_cut_short = False
        self._drawn: list[_Span] = []  # Sorted and apart.
        for chunk in chunks:
            self.add(chunk)

    @property
    def steps_left(self) -> int:
        """The most calls that remain."""
        return self.order.size - self.calls

    @property
    def is_complete(self) -> bool:
        """Whether the plan has nothing more to draw."""
        return self.steps_left <= 0 or self._is_cut_short or next(_gaps(self._drawn))[0] >= self.order.end

    def add(self, chunk: Chunk) -> None:
        """Enter a chunk."""
        self.chunks.append(chunk)
        self.calls, self.cost = self.calls + chunk.calls, self.cost + self.order.cost(chunk)
        self._is_cut_short |= chunk.is_last
        start, stop, state = chunk[:3]
        first = last = bisect_left(self._drawn, start, key=itemgetter(0))
        if first > 0 and self._drawn[first - 1][1] == start:
            first, start = first - 1, self._drawn[first - 1][0]
        if last < len(self._drawn) and self._drawn[last][0] == stop:
            last, (_, stop, state) = last + 1, self._drawn[last]
        self._drawn[first:last] = [(start, stop, state)]

    def first_task(self) -> Task:
        """The first positions not yet drawn. Run alone, it may spend all that is left."""
        start, stop, state = next(_gaps(self._drawn))
        return self._task(start, min(stop, self.order.end), state)

    def shared_task(self, running: Collection[Task], size: int) -> Task | None:
        """About `size` positions that can be drawn beside `running`, if there are any.

        Nobody knows when an episode will end or what it will cost. So one is started beside others only if it
        could be paid for even were it, and every unfinished one before it, as long and as dear as can be.
        """
        if self.is_complete:
            return None
        taken = sorted([*self._drawn, *(task[:3] for task in running)], key=itemgetter(0))
        stride = self.order.stride
        start, stop, state = next(_gaps(taken), (FAR, FAR, 0))
        stop = min(stop, self._sure_end(), -(-(start + size) // stride) * stride)
        if start < stop:
            return self._task(start, stop, state)
        return None if running else self.first_task()

    def _sure_end(self) -> int:
        """The position below which everything is sure to be drawn."""
        order, sure = self.order, self.steps_left
        if order.end < FAR:
            return order.end
        if (money := order.budget - self.cost) < sure * order.prices.max():
            sure = int(money // order.prices.max())
        for start, stop, _ in _gaps(self._drawn):
            if sure < stop - start:
                break
            sure -= stop - start
        return start + sure - (start + sure) % order.stride

    def _task(self, start: int, stop: int, state: Any) -> Task:
        return Task(start, stop, state, self.steps_left, self.order.budget - self.cost)


def _gaps(taken: Iterable[_Span]) -> Iterator[_Span]:
    """The start, stop and first state of each run of positions outside `taken`."""
    position = state = 0
    for start, stop, last_state in [*taken, (FAR, FAR, 0)]:
        if position < start:
            yield position, start, state
        if position < stop:
            position, state = stop, last_state

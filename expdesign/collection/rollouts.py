"""Episodes of a simulator whose states need not be listed: rollouts, and the log of a behaviour policy."""

import copy
import math
import reprlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from expdesign.collection.chunks import Call, CallOrder, Chunk, Task, as_rows, failed
from expdesign.collection.functions import own_code
from expdesign.collection.records import UnwritableError, state_record
from expdesign.collection.seeding import Scenarios, addressed
from expdesign.collection.simulators import BadReturnError, step_fault
from expdesign.collection.strays import Strays, stray_generators
from expdesign.collection.watching import FixedSeedError, Watch
from expdesign.design.plans import exact_prices
from expdesign.model.scenarios import Draws
from expdesign.support.arrays import Floats, Ints
from expdesign.support.errors import ExpdesignError, InputError, describe_exception

Step: TypeAlias = Callable[[Any, Any, np.random.Generator], Any]
Actor: TypeAlias = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Walker:
    """A step function and a policy. It is small, so that it travels to worker processes.

    Attributes
    ----------
    step
        ``step(state, action, rng) -> (next_state, reward, terminated)``.
    price, describe
        The cost of a call, and the call in words, each from the state and the action.
    code
        The user's own functions and objects.
    """

    title: str
    step: Step
    act: Actor
    price: Callable[[Any, Any], float]
    describe: Callable[[Any, Any], str]
    code: tuple[Any, ...]
    allow_fixed_seeds: bool = False

    can_pause: ClassVar[bool] = True

    @cached_property
    def strays(self) -> Strays:
        """The generators that the user's code might draw from in the place of its `rng`."""
        return stray_generators(*map(own_code, self.code))

    @cached_property
    def watch(self) -> Watch:
        """What this process has seen of the calls."""
        return Watch(self.title, self.strays, allows_fixed_seeds=self.allow_fixed_seeds)

    def call(self, state: Any, action: Any, rng: np.random.Generator) -> tuple[Any, float, bool]:
        """One checked step: the next state, the reward, and whether the episode has ended."""
        try:
            # The function may change its copy of the state in place.
            returned = self.watch.call(None, rng, self.step, _copied(state), action, rng)
        except FixedSeedError:
            raise
        except BadReturnError as error:
            raise InputError(f"{self.describe(state, action)} {error}") from None
        except (Exception, SystemExit) as error:
            raise ExpdesignError(
                f"{self.describe(state, action)} failed: {describe_exception(error)}"
            ) from error
        if fault := step_fault(returned) or (not returned[2] and _nan_fault(returned[0])):
            raise InputError(f"{self.describe(state, action)} returned {reprlib.repr(returned)}: {fault}")
        return None if returned[2] else _copied(returned[0]), float(returned[1]), bool(returned[2])


class _UnlistedOrder(CallOrder):
    """An order whose states may be any objects."""

    def is_checkpoint(self, state: Any) -> bool:
        try:
            state_record(state)
        except UnwritableError:
            return False
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class Rollouts(_UnlistedOrder):
    """`counts` rollouts of at most `stride` steps from each unit, state and action of `starts`.

    A finished rollout is a row whose number is Σ γᵗ·R_t. An unfinished one has the checkpoint (state, that
    sum so far, γᵗ). Unless `draws` are independent, a start's rollouts run on the scenarios from its `first`.
    """

    starts: Sequence[tuple[int, Any, Any]]
    counts: Ints
    discount: float
    most_cost: float
    draws: Draws
    first: Ints

    def calls(self, simulator: Walker, task: Task) -> Iterator[Call]:
        ends, generator_at = np.cumsum(self.counts).tolist(), addressed(self.stream, simulator.strays)
        shifts, scenarios = (self.first + self.counts - ends).tolist(), None
        if self.draws != "independent":
            scenarios = Scenarios(self.stream.child("scenarios"), self.draws, simulator.strays, self.stride)
        position, checkpoint, length = task.start, task.state, self.stride
        while position < task.stop:
            rollout, step = divmod(position, length)
            unit, state, action = self.starts[k := bisect_right(ends, rollout)]
            rng = (
                generator_at(position) if scenarios is None else scenarios.at_step(rollout + shifts[k], step)
            )
            total, weight = 0.0, 1.0
            if step:
                state, total, weight = checkpoint
                action = simulator.act(state, rng)
            reached, reward, is_over = simulator.call(state, action, rng)
            price, total = simulator.price(state, action), total + weight * reward
            if is_over or step + 1 == length:
                position += length - step
                yield unit, total, (price, reward), position, 0
            else:
                position, checkpoint = position + 1, (reached, total, weight * self.discount)
                yield -1, 0.0, (price, reward), position, checkpoint

    def traced(self, *columns: Any) -> tuple[Any, ...]:
        units, totals = np.array(columns[0], np.int64), np.array(columns[1])
        return self.draws, units[units >= 0], 0 * units[units >= 0], totals[units >= 0]

    def result(self, start: int, *columns: list[Any]) -> tuple[int, np.ndarray, Mapping[str, Any]]:
        units, totals, paid = map(np.array, columns)
        prices, rewards = paid.reshape(-1, 2).T
        details = {"cost": float(exact_prices(prices, self.most_cost).sum()), **_extremes(rewards.tolist())}
        return len(units), as_rows(units[units >= 0], 0, totals[units >= 0]), details


@dataclass(frozen=True, eq=False, kw_only=True)
class LoggedStates(_UnlistedOrder):
    """`size` calls, in episodes of at most `stride` steps. The details list the states and actions."""

    begin: Callable[[np.random.Generator], Any]
    actions: Sequence[Any]

    def calls(self, simulator: Walker, task: Task) -> Iterator[Call]:
        generator_at, reset_at = addressed(self.stream), addressed(self.stream.child("reset"))
        position, stop, state, steps, _ = task
        while position < stop and steps > 0:
            episode, step = divmod(position, self.stride)
            try:
                state = state if step else self.begin(reset_at(position))
            except (Exception, SystemExit) as error:
                raise failed(simulator, f"the start of episode {episode + 1:,}", error) from error
            action = simulator.act(state, rng := generator_at(position))
            reached, reward, is_over = simulator.call(state, action, rng)
            position, steps = position + (self.stride - step if is_over else 1), steps - 1
            checkpoint = reached if position % self.stride else 0
            yield state, self.actions.index(action), reward, position, checkpoint
            state = reached

    def result(self, start: int, *columns: list[Any]) -> tuple[int, np.ndarray, Mapping[str, Any]]:
        visits = list(zip(*columns[:2], strict=True))
        details = {"visits": visits, "cost": len(visits), **_extremes(columns[2])}
        return len(visits), as_rows([], [], []), details


def _extremes(rewards: Sequence[float]) -> dict[str, list[float]]:
    return {"rewards": [min(rewards), max(rewards)] if rewards else []}


def extreme_rewards(chunks: Sequence[Chunk]) -> Floats:
    """The least and the most that a single call paid in each of `chunks`."""
    return np.array([reward for chunk in chunks for reward in chunk.details.get("rewards", ())], np.float64)


def _copied(state: Any) -> Any:
    if isinstance(state, float | int | str):
        return state
    return state.copy() if isinstance(state, np.ndarray) else copy.deepcopy(state)


def _nan_fault(state: Any) -> str:
    parts = state.ravel().tolist() if isinstance(state, np.ndarray) else state
    for part in parts if isinstance(parts, list | tuple) else (parts,):
        if isinstance(part, float | np.floating) and math.isnan(part):
            return "the next state holds a NaN"
    return ""

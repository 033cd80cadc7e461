"""What every simulator offers, and the checks on what it returns."""

import ast
import dataclasses
import math
import numbers
import re
import reprlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from expdesign.collection.strays import Strays, stray_generators
from expdesign.collection.watching import Watch
from expdesign.model import UNKNOWN_ACTION, Label, Problem
from expdesign.model.problem import beyond_model


class BadReturnError(Exception):
    """A simulator returned something unusable. Whoever made the call adds which call it was."""


@dataclass(frozen=True, eq=False, repr=False)
class Simulator(ABC):
    """A source whose samples of `problem` are drawn one call at a time, and are worth keeping.

    Attributes
    ----------
    problem
        The pairs, and what is declared about them.
    allow_fixed_seeds
        Whether the simulator may seed a generator with the same number in every call.
    """

    problem: Problem
    allow_fixed_seeds: bool = dataclasses.field(default=False, kw_only=True)

    #: Whether an episode can be left at any step and taken up later from its state alone.
    can_pause: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "problem", beyond_model(self.problem))
        known = self.problem.pair_action != UNKNOWN_ACTION
        self.problem.require(known, "a simulator needs the actions of every state")

    @property
    @abstractmethod
    def title(self) -> str:
        """What messages call the simulator, and what a store knows it by."""

    @property
    @abstractmethod
    def code(self) -> Any:
        """The user's own object: a function or an environment."""

    @property
    def version(self) -> str:
        """Changes when the simulator's code does, as far as that can be seen."""
        return ""

    @property
    def text_labels(self) -> bool:
        """Whether labels may be the text of the numbers that the simulator expects."""
        return True

    @abstractmethod
    def draw(self, unit: int, rng: np.random.Generator) -> tuple[int, float]:
        """One checked sample of a unit: the position of the next state (S for the end), and the reward.

        Parameters
        ----------
        unit
            The unit's position.
        rng
            The random numbers to use.

        Returns
        -------
        tuple[int, float]
        """

    def begin(self, rng: np.random.Generator) -> int:
        """Start an episode, and return the position of its first state.

        Parameters
        ----------
        rng
            The random numbers to use.

        Returns
        -------
        int
        """
        return bisect_right(self._origin, rng.random() * self._origin[-1])

    def advance(self, row: int, rng: np.random.Generator) -> tuple[int, float, bool]:
        """One step of an episode, at a row of the link: as `draw`, and whether the simulator's time is up.

        Parameters
        ----------
        row
            The pair's position, or that of its period and pair where outcomes differ by period.
        rng
            The random numbers to use.

        Returns
        -------
        tuple[int, float, bool]
        """
        return *self.draw(int(self.problem.link.index.flat[row]), rng), False

    @cached_property
    def rows(self) -> list[int]:
        """The row of the link at which each unit is drawn."""
        return self.problem.link.rows.tolist()

    def replace(self, **changes: Any) -> Self:
        """The same simulator with other attributes of the problem, as in `Problem.replace`.

        Parameters
        ----------
        **changes
            As for `Problem.replace`.

        Returns
        -------
        Simulator
        """
        return dataclasses.replace(self, problem=self.problem.replace(**changes))

    @cached_property
    def labels(self) -> tuple[list[Label], list[Label]]:
        """The states and the actions as the simulator knows them."""
        read = typed if self.text_labels else list
        return read(self.problem.states), read(self.problem.actions)

    @cached_property
    def arguments(self) -> list[tuple[Label, Label]]:
        """The state and the action of each pair."""
        states, actions = self.labels
        positions = zip(self.problem.pair_state.tolist(), self.problem.pair_action.tolist(), strict=True)
        return [(states[state], actions[action]) for state, action in positions]

    @cached_property
    def positions(self) -> dict[Label, int]:
        """The position of each next state, by value and by text. A terminal label stands for the end."""
        problem = self.problem
        ends = [*problem.terminals, *(typed([str(label)])[0] for label in problem.terminals)]
        return {
            **{str(label): position for position, label in enumerate(problem.states)},
            **{label: position for position, label in enumerate(self.labels[0])},
            **dict.fromkeys([*ends, *map(str, ends)], problem.n_states),
        }

    @cached_property
    def strays(self) -> Strays:
        """The generators that the simulator might draw from in the place of its `rng`."""
        return stray_generators(self.code)

    @cached_property
    def watch(self) -> Watch:
        """What this process has seen of the simulator's calls."""
        watch = Watch(self.title, self.strays, allows_fixed_seeds=self.allow_fixed_seeds)
        if self.needs_episodes:  # The samples of all pairs are compared with them.
            watch.most_recorded *= 30
        return watch

    @property
    def needs_episodes(self) -> bool:
        """Whether samples of chosen pairs may differ from real steps, so that a run should compare them."""
        return False

    @property
    def hidden_state(self) -> str:
        """A sentence if the state is known to leave out something that matters."""
        return ""

    @cached_property
    def _origin(self) -> list[float]:
        return np.cumsum(self.problem.origin).tolist()

    def checked(self, returned: Any) -> tuple[int, float]:
        """The position of the next state and the reward, from ``(next_state, reward, terminated)``.

        Parameters
        ----------
        returned
            What the user's code returned.

        Returns
        -------
        tuple[int, float]
        """
        try:  # The usual case, at the least cost.
            state, reward, ended = returned
            reward = float(reward + 0)  # Text has no sum with 0.
            if math.isfinite(reward) and ended in (False, True):
                return (self.problem.n_states if ended else self.positions[state]), reward
        except (TypeError, ValueError, KeyError):
            pass
        try:
            if fault := step_fault(values := plain(returned)):
                raise BadReturnError(fault)
            state, reward, ended = values
            return (self.problem.n_states if ended else self.position(state)), float(reward)
        except BadReturnError as error:
            raise BadReturnError(f"returned {reprlib.repr(returned)}: {error}") from None

    def position(self, state: Any) -> int:
        """The position of a state that the simulator named.

        Parameters
        ----------
        state
            The state's label.

        Returns
        -------
        int
        """
        state = plain(state)
        for key in (state, str(state)):
            if isinstance(key, Label) and key in self.positions:
                return self.positions[key]
        raise BadReturnError(
            f"{reprlib.repr(state)} is not a state of {self.problem.name}: "
            "list it among the pairs, or declare it an end (--terminal)"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return f"Simulator({self.title!r}, {self.problem.n_states} states, {self.problem.n_pairs} pairs)"


def step_fault(returned: Any) -> str:
    """What is wrong with the form of ``(next_state, reward, terminated)``, or nothing."""
    if not isinstance(returned, tuple | list) or len(returned) != 3:
        return "it must return (next_state, reward, terminated)"
    _, reward, ended = returned
    if not isinstance(reward, float | numbers.Real | np.bool_) or not math.isfinite(reward):
        return "the reward must be a finite number"
    is_flag = isinstance(ended, bool | numbers.Real | np.bool_) and ended in (0, 1)
    return "" if is_flag else "terminated must be True or False"


def plain(value: Any) -> Any:
    """`value` without numpy's types, and with tuples for its arrays and lists."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def without_addresses(text: str) -> str:
    """`text` without the addresses of objects, which differ from process to process."""
    return re.sub(r" at 0x\w+", "", text)


def typed(labels: Sequence[Label]) -> list[Label]:
    """The numbers or tuples that `labels` spell, if every one is written as Python prints it; else `labels`.

    So ``0, 1, -2`` become integers, while ``007, 7`` and ``1, 2, broken`` stay text.
    """
    values = []
    for label in labels:
        try:
            value = label if not isinstance(label, str) else _literal(label)
            hash(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(labels)
        if str(value) != str(label):
            return list(labels)
        values.append(value)
    return values if len(set(values)) == len(values) else list(labels)


def _literal(text: str) -> Label:
    return int(text) if text.isdigit() else ast.literal_eval(text)

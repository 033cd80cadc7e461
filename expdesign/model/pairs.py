"""What is decided: a problem's states, actions and periods, with their labels and their places in arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.errors import InputError, whole
from expdesign.support.limits import MAX_PAIR_PERIODS, MAX_PAIRS, MAX_PERIODS, MAX_STATES, refuse_above
from expdesign.support.streams import digest

Label: TypeAlias = Hashable
#: The action of the one pair that stands for a state whose actions nobody knows. It is never sampled.
UNKNOWN_ACTION = -1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pairs:
    """The S states and the J feasible (state, action) pairs. `Problem` describes the attributes."""

    states: Sequence[Label]
    actions: Sequence[Label]
    pair_state: Ints
    pair_action: Ints
    periods: int | None = None
    terminals: Sequence[Label] = ()
    name: str = "problem"

    def __post_init__(self) -> None:
        refuse_above(len(self.states), MAX_STATES, "states")
        refuse_above(len(self.pair_state), MAX_PAIRS, "state-action pairs")
        self._set("pair_state", np.ascontiguousarray(self.pair_state, dtype=np.int64))
        self._set("pair_action", np.ascontiguousarray(self.pair_action, dtype=np.int64))
        if self.n_pairs == 0:
            raise InputError(f"{self.name} has no state that can be acted from")
        if (np.diff(self.pair_state) < 0).any() or (np.diff(self.state_offsets) == 0).any():
            raise InputError("pairs must be sorted by state, and every state needs an action")
        if self.periods is not None:
            self._set("periods", whole(self.periods, "the number of periods", 1))
            refuse_above(self.periods, MAX_PERIODS, "periods")
            refuse_above(self.periods * self.n_pairs, MAX_PAIR_PERIODS, "state-action pairs times periods")

    def _set(self, field: str, value: Any) -> None:
        object.__setattr__(self, field, value)

    @property
    def n_states(self) -> int:
        """S. As a next state, this index stands for the end."""
        return len(self.states)

    @property
    def n_pairs(self) -> int:
        """The number of feasible (state, action) pairs, J."""
        return len(self.pair_state)

    @property
    def pair_shape(self) -> tuple[int, ...]:
        """The shape of a policy, of action values and of an occupancy measure: (J,), or (T, J)."""
        return (self.n_pairs,) if self.periods is None else (self.periods, self.n_pairs)

    @cached_property
    def state_offsets(self) -> Ints:
        """The pairs of state s are ``state_offsets[s]:state_offsets[s + 1]``."""
        return np.searchsorted(self.pair_state, np.arange(self.n_states + 1)).astype(np.int64)

    @cached_property
    def acting_states(self) -> Bools:
        """The states whose actions are known. Where there is no start, these are the ones that count."""
        return self.pair_action[self.state_offsets[:-1]] != UNKNOWN_ACTION

    def state_sum(self, values: Floats) -> Floats:
        """For each state, the sum of `values` over its pairs, which are the last axis.

        Parameters
        ----------
        values
            Shape (..., J).

        Returns
        -------
        ndarray
            Shape (..., S).
        """
        return np.add.reduceat(values, self.state_offsets[:-1], axis=-1)

    def state_max(self, values: Floats) -> Floats:
        """For each state, the largest of `values` over its pairs, which are the last axis.

        Parameters
        ----------
        values
            Shape (..., J).

        Returns
        -------
        ndarray
            Shape (..., S).
        """
        return np.maximum.reduceat(values, self.state_offsets[:-1], axis=-1)

    @cached_property
    def _state_index(self) -> dict[str, int]:
        return {str(label): index for index, label in enumerate(self.states)}

    @cached_property
    def _pair_index(self) -> pd.Index:
        return pd.Index(self.pair_state * (len(self.actions) + 1) + self.pair_action + 1)

    def find_states(self, labels: Iterable[Label]) -> Ints:
        """The position of each label among the states, or −1.

        Parameters
        ----------
        labels
            Labels of states.

        Returns
        -------
        ndarray
        """
        return np.array([self._state_index.get(str(label), -1) for label in labels], dtype=np.int64)

    def find_actions(self, labels: Iterable[Label]) -> Ints:
        """The position of each label among the actions, or −1.

        Parameters
        ----------
        labels
            Labels of actions.

        Returns
        -------
        ndarray
        """
        index = {str(label): position for position, label in enumerate(self.actions)}
        return np.array([index.get(str(label), -1) for label in labels], dtype=np.int64)

    def find_pairs(self, states: Ints, actions: Ints) -> Ints:
        """The pair for each position of a state and of an action, or −1.

        Parameters
        ----------
        states, actions
            Positions, as from `find_states` and `find_actions`.

        Returns
        -------
        ndarray
        """
        keys = np.where((states < 0) | (actions < 0), -1, states * (len(self.actions) + 1) + actions + 1)
        return self._pair_index.get_indexer(pd.Index(keys)).astype(np.int64)

    def state(self, label: Label) -> int:
        """The position of one state.

        Parameters
        ----------
        label
            The state's label.

        Returns
        -------
        int
        """
        if str(label) not in self._state_index:
            raise InputError(f"{self.name} has no state {label!r} that can be acted from")
        return self._state_index[str(label)]

    def pair(self, state: Label, action: Label) -> int:
        """The position of one pair.

        Parameters
        ----------
        state, action
            Their labels.

        Returns
        -------
        int
        """
        found = int(self.find_pairs(np.array([self.state(state)]), self.find_actions([action]))[0])
        if found < 0:
            raise InputError(f"{self.name} has no action {action!r} in state {state!r}")
        return found

    def describe(self, pair: int) -> str:
        """A pair in words, for messages.

        Parameters
        ----------
        pair
            The pair's position.

        Returns
        -------
        str
        """
        action = self.pair_action[pair]
        what = "any action" if action == UNKNOWN_ACTION else f"action {str(self.actions[action])!r}"
        return f"state {str(self.states[self.pair_state[pair]])!r}, {what}"

    def require(self, holds: Bools, message: str) -> None:
        """Raise `message`, naming the first pair, or period and pair, at which `holds` is false.

        Parameters
        ----------
        holds
            A mask of shape (J,), or (T, J).
        message
            The text of the error.
        """
        if not holds.all():
            period, pair = divmod(int(np.argmin(holds)), self.n_pairs)
            raise InputError(f"period {period}, " * (holds.ndim == 2) + f"{self.describe(pair)}: {message}")

    def per_pair(self, values: ArrayLike, name: str) -> Floats:
        """One number, or one for each pair, as a vector of length J; or one for each period and pair.

        Parameters
        ----------
        values
            The number or numbers.
        name
            What an error calls them.

        Returns
        -------
        ndarray
        """
        try:
            given = np.asarray(values, dtype=np.float64)
            return np.array(np.broadcast_to(given, self.pair_shape[-max(given.ndim, 1) :]), order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be one number, or one for each of {self.n_pairs} pairs") from error

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the pairs and their order. Problems that share it can share data and policies."""
        labels = repr([[str(label) for label in listed] for listed in (self.states, self.actions)])
        return digest(labels, self.pair_state, self.pair_action)

    def require_same_pairs(self, other: Pairs, what: str) -> None:
        """Raise unless `what`, which belongs to `other`, has this problem's pairs.

        Parameters
        ----------
        other
            The problem to compare with.
        what
            What the error calls the thing that belongs to `other`.
        """
        if other is not self and other.fingerprint != self.fingerprint:
            raise InputError(f"{what} belongs to a problem with other states or actions than {self.name}")

    def labelled(
        self, pairs: Ints | None = None, periods: Ints | None = None, /, **columns: ArrayLike
    ) -> pd.DataFrame:
        """A table with `periods` if given, the labels of `pairs` (all by default), and then `columns`.

        Parameters
        ----------
        pairs
            Positions of pairs.
        periods
            The period of each.
        **columns
            Further columns, with an entry for each row.

        Returns
        -------
        DataFrame
        """
        chosen = slice(None) if pairs is None else pairs
        states = np.fromiter(self.states, dtype=object)[self.pair_state[chosen]]
        actions = np.fromiter([*self.actions, None], dtype=object)[self.pair_action[chosen]]
        first = {} if periods is None else {"period": periods}
        return pd.DataFrame({**first, "state": states, "action": actions, **columns})


def named_pairs(problem: Pairs, states: Sequence[Label], actions: Sequence[Label]) -> Ints:
    """The pair for each label of a state and of an action. Raises at the first that is none, naming it."""
    pairs = problem.find_pairs(problem.find_states(states), problem.find_actions(actions))
    if (pairs < 0).any():
        problem.pair(states[row := int(np.argmin(pairs))], actions[row])
    return pairs


def by_state(problem: Pairs, values: ArrayLike, name: str) -> Floats:
    """`values` as a number for each state, in each period if there are any."""
    return shaped(values, name, (*problem.pair_shape[:-1], problem.n_states))


def shaped(values: ArrayLike, name: str, *shapes: tuple[int, ...]) -> Floats:
    """`values` as floats of one of the `shapes`. Compiled loops would read past a shorter array's end."""
    try:
        array = np.asarray(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers") from error
    if array.shape not in shapes:
        wanted = " or ".join(map(str, dict.fromkeys(shapes)))
        raise InputError(f"{name} must have the shape {wanted}, not {array.shape}")
    return array


def best_pairs(problem: Pairs, scores: Floats) -> Ints:
    """For each state, the first of its pairs with the largest of `scores`, whose last axis is the pairs."""
    is_best = scores == problem.state_max(scores)[..., problem.pair_state]
    positions = np.where(is_best, np.arange(problem.n_pairs), problem.n_pairs)
    return np.minimum.reduceat(positions, problem.state_offsets[:-1], axis=-1)

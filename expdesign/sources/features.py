"""The user's features, in whatever form they come: as candidates, and as a function of any state."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.collection import load_function
from expdesign.collection.simulators import typed
from expdesign.design.plans import Allocation, batch_id
from expdesign.linear.bases import Basis, coordinates
from expdesign.linear.candidates import Candidates, refuse_large
from expdesign.linear.design import FeatureDesign
from expdesign.model import UNKNOWN_ACTION, Counts, Problem
from expdesign.sources.plans import write_plan
from expdesign.sources.table import InputTable, read_table
from expdesign.support.arrays import Floats, Ints
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError, describe_exception
from expdesign.support.files import FilePath, is_file, write_table
from expdesign.support.options import TableSource

FeatureFunction: TypeAlias = Callable[[Any, Any], ArrayLike]
#: A name such as ``"polynomial:3"``, φ(state, action) or its ``"file.py:function"``, a table, or an array.
Features: TypeAlias = TableSource | FeatureFunction | ArrayLike

_NO_LIMITS = "with features a pair can have no min or max, since rollouts pass through any pair"


def is_table(features: Features) -> TypeGuard[TableSource]:
    """Whether `features` is a table, or the path of one."""
    if isinstance(features, str):
        return is_file(features) or (":" not in features and "." in features)
    return isinstance(features, pd.DataFrame | dict | os.PathLike)


@dataclass(frozen=True)
class FeatureMap:
    """φ(state, action) for any state: ready-made features for each action, or the user's function."""

    function: Basis | FeatureFunction
    actions: Sequence[Any]

    @classmethod
    def of(cls, features: Features, states: Sequence[Any], actions: Sequence[Any]) -> FeatureMap:
        """Ready-made features get the box around `states`."""
        if isinstance(features, str) and ".py:" in features:
            features = load_function(features)
        if callable(features):
            return cls(features, actions)
        if is_table(features) or not isinstance(features, str):
            raise InputError(
                "rollouts reach states that no table lists: give the features as a function, or by a "
                "name such as polynomial:3"
            )
        return cls(Basis.named(features, coordinates(states)), actions)

    def matrix(self, states: Sequence[Any], choices: Sequence[int] | Ints, size: int = 0) -> Floats:
        """φ for each state and the position of its action: `size` finite numbers, or as many as the first."""
        if isinstance(self.function, Basis):
            return self.function.per_action(coordinates(states), np.array(choices), len(self.actions))

        def place(position: int) -> str:
            state, action = states[position], self.actions[choices[position]]
            return f"the features of state {reprlib.repr(state)}, action {action!r}"

        rows = np.empty((0, size))
        for position, (state, choice) in enumerate(zip(states, choices, strict=True)):
            try:
                row = np.asarray(self.function(state, self.actions[choice]), dtype=np.float64).ravel()
            except Exception as error:
                raise InputError(f"{place(position)} failed: {describe_exception(error)}") from error
            if position == 0:
                refuse_large(len(states), size := size or len(row))
                rows = np.empty((len(states), size))
            if len(row) != size:
                raise InputError(f"{place(position)} are {len(row)} numbers, and those of other pairs {size}")
            rows[position] = row
        if not (is_finite := np.isfinite(rows)).all():
            raise InputError(f"{place(int(np.argmin(is_finite.all(axis=1))))} are not all finite numbers")
        return rows

    def candidates(self, states: Sequence[Any], choices: Sequence[int], size: int = 0) -> Candidates:
        """The `matrix` with its labels."""
        actions = [self.actions[choice] for choice in choices]
        return Candidates(self.matrix(states, choices, size), states=states, actions=actions)

    def scores(self, state: Any, weights: Floats) -> Floats:
        """φ(state, a)·weights for each action. Each step of a rollout asks, so no blocks of 0 are formed."""
        if isinstance(self.function, Basis):
            row = self.function(np.array(state, dtype=np.float64).reshape(1, -1))[0]
            return weights.reshape(len(self.actions), -1) @ row
        return self.matrix([state] * len(self.actions), range(len(self.actions)), len(weights)) @ weights


@dataclass(frozen=True, eq=False, repr=False)
class LinearPolicy(Tabular):
    """``policy(state)`` is the action with the best φ(state, action)·weights, the first among equals.

    The best is the largest, or with a `sign` of −1, for costs, the least.
    """

    features: FeatureMap
    weights: Floats
    sign: int = 1

    def __call__(self, state: Any) -> Any:
        return self.features.actions[int(self.features.scores(state, self.sign * self.weights).argmax())]

    def to_frame(self) -> pd.DataFrame:
        """``feature, weight``."""
        return pd.DataFrame({"feature": np.arange(len(self.weights)), "weight": self.weights})

    def __repr__(self) -> str:
        return f"LinearPolicy({len(self.weights)} weights, {len(self.features.actions)} actions)"


def read_features(source: TableSource) -> Candidates:
    """Read a table of candidates and their features.

    Parameters
    ----------
    source
        A file or a DataFrame with ``state, action``; optionally ``cost``, ``in_hand``, ``min`` and ``max``;
        and every other column as a feature.

    Returns
    -------
    Candidates
        One for each row.
    """
    table = _feature_table(source)
    states, actions = table.labels("state"), table.labels("action")
    table.require_distinct(states.codes * len(actions.names) + actions.codes, table.describe)
    costs = table.numbers("cost") if table.has("cost") else np.ones(len(table))
    in_hand = table.numbers("in_hand", default=0.0, whole=True)
    table.require(costs > 0, "the cost must be above 0")
    labels = [[column.names[code] for code in column.codes] for column in (states, actions)]
    return Candidates(_columns(table), costs, in_hand, labels[0], labels[1], *_limits(table))


def _feature_table(source: TableSource) -> InputTable:
    table = read_table(source, ["state", "action"], ["cost", "in_hand", "min", "max"], others=True)
    if not table.others:
        raise InputError(f"{table.name} has no columns of features beside state and action")
    refuse_large(len(table), len(table.others))
    return table


def _limits(table: InputTable) -> tuple[Floats, Floats]:
    return table.numbers("min", default=0.0, whole=True), table.numbers("max", default=np.inf, whole=True)


def _columns(table: InputTable) -> Floats:
    try:
        return np.column_stack([table.numbers(title) for title in table.others])
    except InputError as error:
        raise InputError(f"{error}. Each further column is a feature: remove any that is not") from None


def pair_candidates(source: Problem | Counts, features: Features) -> Candidates:
    """Give features to the pairs of a problem.

    Parameters
    ----------
    source
        A problem, or samples in hand.
    features
        As for `feature_task`.

    Returns
    -------
    Candidates
        The pairs that can be sampled, with their features, their costs and any samples in hand.
    """
    problem, in_hand = (
        (source.problem, source.n) if isinstance(source, Counts) else (source, np.zeros(source.n_pairs))
    )
    if problem.periods is not None:
        raise InputError(
            "features fit one policy for all periods: leave out --periods (--horizon ends a rollout)"
        )
    if not problem.link.identity:
        raise InputError("with features no pairs can be pooled: give alike pairs the same features instead")
    known = problem.pair_action != UNKNOWN_ACTION
    problem.require(~known | ((problem.floors == 0) & (problem.caps == np.inf)), _NO_LIMITS)
    pairs, costs = np.flatnonzero(known), problem.costs
    if is_table(features):
        table = _feature_table(features)
        table.require_distinct(listed := table.pairs(problem), table.describe)
        problem.require(
            ~known | np.isin(np.arange(problem.n_pairs), listed), f"{table.name} has no row for it"
        )
        floors, caps = _limits(table)
        table.require((floors == 0) & (caps == np.inf), _NO_LIMITS)
        order = np.argsort(listed)
        matrix = _columns(table)[order]
        in_hand = in_hand + np.bincount(listed, table.numbers("in_hand", default=0.0, whole=True), len(known))
        if table.has("cost"):
            costs = np.bincount(listed, table.numbers("cost"), len(known)).astype(np.float64)
    else:
        matrix = _matrix(problem, pairs, features)
    labels = problem.labelled(pairs)
    return Candidates(
        matrix, costs[pairs], in_hand[pairs], labels["state"].tolist(), labels["action"].tolist()
    )


def _matrix(problem: Problem, pairs: Ints, features: Features) -> Floats:
    if isinstance(features, str) or callable(features):
        labels = typed(problem.states)
        states = [labels[state] for state in problem.pair_state[pairs].tolist()]
        return FeatureMap.of(features, states, typed(problem.actions)).matrix(
            states, problem.pair_action[pairs]
        )
    matrix = Candidates.of(features).features  # type: ignore[arg-type]
    if len(matrix) != problem.n_pairs:
        raise InputError(
            f"the features have {len(matrix):,} rows, and {problem.name} has {problem.n_pairs:,} pairs"
        )
    return matrix[pairs]


def write_design(design: FeatureDesign, counts: Counts | None, path: FilePath) -> None:
    """Write a design. One on the `pair_candidates` of `counts` is a plan that `collect` can carry out."""
    if counts is None:
        write_table(design.to_frame(), path)
        return
    known = counts.problem.pair_action != UNKNOWN_ACTION
    samples, costs, in_hand = np.zeros(len(known), np.int64), counts.problem.costs.copy(), counts.n.copy()
    samples[known] = design.samples
    costs[known], in_hand[known] = design.candidates.costs, design.candidates.in_hand
    write_plan(
        Allocation(counts.problem.replace(costs=costs), samples, batch_id(counts, samples), in_hand), path
    )

"""How the values of the unknowns give the pairs' outcomes: by formulas, or by known dynamics under events."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.model.outcomes import SUM_TOLERANCE, Outcomes
from expdesign.model.parameters.formulas import PERIOD, Dependence, Formula, Vector, identifier
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_FORMULA_CELLS, refuse_above

#: A probability may leave [0, 1] by this much through rounding.
_ROUNDING = 1e-9

#: For each unknown, by name: its values in N models, (N,), or for a distribution a `Vector` of those.
Values = Mapping[str, Any]


class Rows(NamedTuple):
    """The R outcomes of N models. `probability` and `reward` are (P, R, N), where P is 1 or the periods."""

    pair: Ints
    next_state: Ints
    probability: Floats
    reward: Floats

    def outcomes(self, n_pairs: int) -> Outcomes:
        """Those of the first model, for each pair in each of the P periods in turn."""
        rows = np.arange(len(self.probability))[:, None] * n_pairs + self.pair
        columns = (
            rows,
            np.broadcast_to(self.next_state, rows.shape),
            self.reward[..., 0],
            self.probability[..., 0],
        )
        return Outcomes.gather(len(rows) * n_pairs, *(column.ravel() for column in columns))

    def merged(self, n_pairs: int) -> tuple[Ints, Ints, Floats, Floats]:
        """The distinct pairs and next states in order, their probabilities, and the pairs' mean rewards."""
        width = int(self.next_state.max()) + 1
        keys, slot = np.unique(self.pair * width + self.next_state, return_inverse=True)
        by_key, by_pair = summing(slot, len(keys)), summing(self.pair, n_pairs)
        probability = np.array([by_key @ stage for stage in self.probability])
        reward = np.array([by_pair @ stage for stage in self.probability * self.reward])
        return keys // width, keys % width, probability, reward


class Dynamics(ABC):
    """A map from the values of the unknowns to a model."""

    #: Roughly the nanoseconds that one model takes beyond the size of its rows, to choose how many to draw.
    overhead = 0.0

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many outcomes a model has in one period."""

    @property
    def varies(self) -> bool:
        """Whether the model differs from period to period."""
        return False

    @abstractmethod
    def rows(self, values: Values, n: int, periods: int | None, *, check: bool = True) -> Rows:
        """The outcomes of `n` models. With `check`, one that is no model raises an error.

        `periods` is None unless the model `varies`.
        """

    def affine_unknowns(self, n_pairs: int) -> list[str] | None:
        """For each pair, the one unknown in which its probabilities and mean reward are affine.

        That is "" for a pair that uses none. The answer is None unless this holds, by form, for all pairs.
        """
        return None

    def record(self) -> dict[str, Any] | None:
        """The fields as JSON values, for `dynamics_of`. None where the dynamics are a user's code."""
        return None


def summing(groups: Ints, size: int) -> "scipy.sparse.csr_array":
    """The matrix that adds each row of an array to the row `groups` of `size` rows."""
    rows = np.arange(len(groups))
    return scipy.sparse.csr_array((np.ones(len(groups)), (groups, rows)), shape=(size, len(groups)))


class Column(NamedTuple):
    """Cells that hold numbers or formulas. Row r has ``formulas[formula[r]]``, or at −1 ``numbers[r]``."""

    numbers: Floats
    formula: Ints
    formulas: Sequence[Formula]


@dataclass(frozen=True, eq=False)
class FormulaDynamics(Dynamics):
    """A model file whose probabilities and rewards are formulas.

    Attributes
    ----------
    unknowns, definitions
        The names of the uncertain parameters, and the formulas of the others in an order of evaluation.
    pair, next_state, period
        For each row. A row with the period −1 holds in all periods.
    is_rest
        The rows whose probability is 1 less the others of their pair.
    places
        For each row, its file and line.
    """

    unknowns: Sequence[str]
    definitions: Mapping[str, Formula]
    pair: Ints
    next_state: Ints
    period: Ints
    probability: Column
    reward: Column
    is_rest: Bools
    places: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.pair)

    def rows(self, values: Values, n: int, periods: int | None, *, check: bool = True) -> Rows:
        stages = periods or 1
        refuse_above(stages * len(self.pair), MAX_FORMULA_CELLS, "outcomes with formulas, over all periods,")
        known = {identifier(name): value for name, value in values.items()}
        if periods:
            known[PERIOD] = np.arange(float(stages))[:, None]
        for name, formula in self.definitions.items():
            try:
                if name in self.needed:
                    known[name] = formula.evaluate(known)
            except InputError as error:
                raise InputError(f"the parameter {name!r} is {formula.text[:80]!r}: {error}") from None
        chances, rewards = (self._filled(field, known, (stages, n)) for field in ("probability", "reward"))
        is_idle = (self.period >= 0) & (self.period != np.arange(stages)[:, None])
        chances[is_idle], rewards[is_idle] = 0.0, 0.0
        with np.errstate(all="ignore"):
            missing = 1 - np.array([self._by_pair @ stage for stage in chances])
        if check:
            self._require(_is_chance(chances), chances, "probability", "outside [0, 1]", known)
            self._require(np.isfinite(rewards), rewards, "reward", "not a finite number", known)
        rest = np.flatnonzero(self.is_rest)
        chances[:, rest] = missing[:, self.pair[rest]] * ~is_idle[:, rest, None]
        if check:
            self._require(_is_chance(chances), chances, "probability", "outside [0, 1]", known)
            chances = chances.clip(0, 1)
            sums = np.array([self._by_pair @ stage for stage in chances])[:, self.pair]
            self._require(np.abs(sums - 1) <= SUM_TOLERANCE, sums, "sum", "not 1", known)
            chances /= sums
        return Rows(self.pair, self.next_state, chances, rewards)

    def affine_unknowns(self, n_pairs: int) -> list[str] | None:
        of_names = {identifier(name): Dependence(frozenset([name])) for name in self.unknowns}
        for name, formula in self.definitions.items():
            of_names[name] = formula.dependence(of_names)
        chances, rewards = (
            [*(formula.dependence(of_names) for formula in column.formulas), Dependence()]
            for column in (self.probability, self.reward)
        )
        found = []
        for rows in np.split(
            np.argsort(self.pair), np.cumsum(np.bincount(self.pair, minlength=n_pairs))[:-1]
        ):
            of_rows = [chances[k] for k in self.probability.formula[rows]]
            total = rest = functools.reduce(Dependence.plus, of_rows, Dependence())
            is_shared = len(set(self.reward.formula[rows])) == 1  # Then the mean reward is that formula.
            for row, chance in zip(rows, of_rows, strict=True):
                reward = rewards[self.reward.formula[row]]
                total = total.plus(
                    reward if is_shared else reward.times(rest if self.is_rest[row] else chance)
                )
            if not total.affine or len(total.unknowns) > 1:
                return None
            found.append(min(total.unknowns, default=""))
        return found

    def record(self) -> dict[str, Any]:
        columns = {"probability": self.probability, "reward": self.reward}
        return {
            "unknowns": list(self.unknowns),
            "definitions": [[name, formula.text] for name, formula in self.definitions.items()],
            **{name: getattr(self, name).tolist() for name in ("pair", "next_state", "period", "is_rest")},
            **{
                name: [
                    column.numbers.tolist(),
                    column.formula.tolist(),
                    [each.text for each in column.formulas],
                ]
                for name, column in columns.items()
            },
        }

    @cached_property
    def _by_pair(self) -> "scipy.sparse.csr_array":
        return summing(self.pair, int(self.pair.max()) + 1)

    @cached_property
    def needed(self) -> set[str]:
        """The names that the cells use, directly or not."""
        return self._used([*self.probability.formulas, *self.reward.formulas])

    @property
    def varies(self) -> bool:
        return bool((self.period >= 0).any()) or PERIOD in self.needed

    def _used(self, formulas: Sequence[Formula]) -> set[str]:
        """The names that `formulas` use, directly or through definitions."""
        defined = {*self.definitions, *map(identifier, self.unknowns)}
        used = {name for formula in formulas for name in formula.names(defined)}
        for name in reversed(list(self.definitions)):
            if name in used:
                used |= self.definitions[name].names(defined)
        return used

    def _filled(self, field: str, known: Values, shape: tuple[int, int]) -> Floats:
        column: Column = getattr(self, field)
        distinct = np.zeros((shape[0], len(column.formulas) + 1, shape[1]))
        for position, formula in enumerate(column.formulas):
            try:
                distinct[:, position] = formula.number(known)
            except InputError as error:
                place = self.places[int(np.argmax(column.formula == position))]
                raise InputError(f"{place}: the {field} is {formula.text[:80]!r}: {error}") from None
        cells = distinct[:, column.formula]
        cells += column.numbers[:, None]
        return cells

    def _require(self, holds: Bools, cells: Floats, field: str, fault: str, known: Values) -> None:
        """Raise at the first cell where `holds` is false, naming it and the parameters behind it."""
        if holds.all():
            return
        period, row, draw = np.unravel_index(np.argmin(holds), holds.shape)
        column = self.reward if field == "reward" else self.probability
        is_of_pair = field == "sum" or (field == "probability" and self.is_rest[row])
        positions = column.formula[self.pair == self.pair[row] if is_of_pair else [row]]
        formulas = [column.formulas[k] for k in positions if k >= 0]
        if field == "sum":
            what = "the sum of the probabilities of this state and action"
        else:
            text = "C" if is_of_pair else formulas[0].text[:80] if formulas else ""
            what = f"the {field} {text!r}" if text else f"the {field}"
        used = self._used(formulas)
        settings = [
            f"{name} = {_shown(known[name], (len(cells), cells.shape[2]), (period, draw))}"
            for name in known
            if name in used or (name == PERIOD and self.period.max() >= 0)
        ]
        raise InputError(
            f"{self.places[int(row)]}: {what} is {cells[period, row, draw]:.6g}, which is {fault}"
            + (f", at {', '.join(settings[:12])}" if settings else "")
        )


def _is_chance(values: Floats) -> Bools:
    return (values >= -_ROUNDING) & (values <= 1 + _ROUNDING)


def _shown(value: Any, shape: tuple[int, int], place: tuple[Any, Any]) -> str:
    if isinstance(value, Vector):
        entries = [_shown(entry, shape, place) for entry in value.entries[:6]]
        return f"[{', '.join(entries)}{', ...' * (len(value.entries) > 6)}]"
    return f"{np.broadcast_to(value, shape)[place]:.6g}"


@dataclass(frozen=True, eq=False)
class EventDynamics(Dynamics):
    """Known dynamics: under event e of the distribution `unknown`, pair j has the outcome ``[j, e]``."""

    unknown: str
    next_state: Ints
    reward: Floats

    @property
    def size(self) -> int:
        return self.reward.size

    def rows(self, values: Values, n: int, periods: int | None, *, check: bool = True) -> Rows:
        n_pairs, n_events = self.reward.shape
        chances = np.tile(values[self.unknown].entries, (n_pairs, 1))[None]
        rewards = np.broadcast_to(self.reward.reshape(1, -1, 1), chances.shape)
        return Rows(np.repeat(np.arange(n_pairs), n_events), self.next_state.ravel(), chances, rewards)

    def affine_unknowns(self, n_pairs: int) -> list[str]:
        varies = (np.ptp(self.next_state, axis=1) > 0) | (np.ptp(self.reward, axis=1) > 0)
        return [self.unknown if each else "" for each in varies]

    def record(self) -> dict[str, Any]:
        return {
            "unknown": self.unknown,
            "next_state": self.next_state.tolist(),
            "reward": self.reward.tolist(),
        }


class _Unrecorded(Dynamics):
    """Stands for a user's function in a store."""

    size = 1

    def rows(self, values: Values, n: int, periods: int | None, *, check: bool = True) -> Rows:
        raise InputError(
            "the store holds observations, but not the model's function: pass it with that as data="
        )


def dynamics_of(record: Mapping[str, Any] | None, name: str) -> Dynamics:
    """The inverse of `Dynamics.record`, for a model that messages call `name`."""
    if record is None:
        return _Unrecorded()
    if "unknown" in record:
        return EventDynamics(record["unknown"], np.array(record["next_state"]), np.array(record["reward"]))
    probability, reward = (
        Column(np.array(numbers), np.array(formula), [*map(Formula, texts)])
        for numbers, formula, texts in (record["probability"], record["reward"])
    )
    return FormulaDynamics(
        unknowns=record["unknowns"],
        definitions={key: Formula(text) for key, text in record["definitions"]},
        **{key: np.array(record[key]) for key in ("pair", "next_state", "period", "is_rest")},
        probability=probability,
        reward=reward,
        places=[f"{name}, row {row + 1}" for row in range(len(record["pair"]))],
    )

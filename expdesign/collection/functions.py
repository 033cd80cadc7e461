"""A Python function as a simulator, or as the observer of a model's parameters."""

import functools
import inspect
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from expdesign.collection.loading import FileFunction
from expdesign.collection.simulators import BadReturnError, Simulator, plain
from expdesign.model import Label
from expdesign.model.parameters import ParameterLink
from expdesign.model.parameters.beliefs import Dirichlet
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.errors import InputError, whole
from expdesign.support.streams import digest


@dataclass(frozen=True, eq=False, repr=False)
class FunctionSimulator(Simulator):
    """``step(state, action, rng) -> (next_state, reward, terminated)`` as a source of samples.

    Where the problem's outcomes differ by period, the function also gets its parameter ``period``.

    Attributes
    ----------
    problem
        The pairs, and what is declared about them.
    batch_size
        Given for a batched function, which takes arrays of at most this many states and actions, and returns
        three arrays as long.
    text_labels
        Whether the labels came from a file, so that the function should get the numbers that they spell.
    name
        What messages and stores call the function; by default, its own name.
    step
        The user's function.
    allow_fixed_seeds
        Whether the simulator may seed a generator with the same number in every call.
    """

    step: Callable[..., Any]
    _: KW_ONLY
    batch_size: int | None = None
    text_labels: bool = False
    name: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size is not None:
            object.__setattr__(self, "batch_size", whole(self.batch_size, "the batch size", 1))
        self._check_signature()

    def _check_signature(self) -> None:
        by_period, has_period = self.problem.link.by_period, period_parameter(self.code) is not None
        if by_period and not has_period:
            raise InputError(f"the outcomes differ by period, so {self.title} needs a parameter 'period'")
        bind = self._with_period(functools.partial(_mismatch, self.code))
        if fault := bind("state", "action", "rng", *["period"] * by_period):
            if has_period and not by_period:
                raise InputError(
                    f"{self.title} takes the period: give --periods (periods= in Python), or make it a "
                    "function of (state, action, rng)"
                )
            raise InputError(f"{self.title} must be a function of (state, action, rng): {fault}")

    def _with_period(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, which has the user's signature, as one of (state, action, rng) and any period."""
        place = period_parameter(self.code) if self.problem.link.by_period else None
        if isinstance(place, str):
            return lambda *given: function(*given[:3], **{place: given[3]})
        if place is not None:
            return lambda *given: function(*given[:place], given[3], *given[place:3])
        return function

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self._with_period(self.code)

    @property
    def title(self) -> str:
        return self.name or code_title(self.step)

    @cached_property
    def code(self) -> Callable[..., Any]:
        return own_code(self.step)

    @property
    def version(self) -> str:
        return code_version(self.step)

    def draw(self, unit: int, rng: np.random.Generator) -> tuple[int, float]:
        return self.advance(self.rows[unit], rng)[:2]

    def advance(self, row: int, rng: np.random.Generator) -> tuple[int, float, bool]:
        if self.batch_size is not None:
            states, rewards = next(self._call_many(np.array([row]), rng))
            return int(states[0]), float(rewards[0]), False
        if self.problem.link.by_period:
            period, pair = divmod(row, len(self.arguments))
            returned = self.watch.call(row, rng, self._function, *self.arguments[pair], rng, period)
        else:
            state, action = self.arguments[row]
            returned = self.watch.call(row, rng, self.code, state, action, rng)
        return *self.checked(returned), False

    def draw_many(self, units: Ints, rng: np.random.Generator) -> Iterator[tuple[Ints, Floats]]:
        """Call a batched function once, and yield its checked rows up to the first bad one, which raises.

        Parameters
        ----------
        units
            The unit of each row.
        rng
            The random numbers to use.

        Returns
        -------
        Iterator[tuple[ndarray, ndarray]]
        """
        return self._call_many(self.problem.link.rows[units], rng)

    def _call_many(self, rows: Ints, rng: np.random.Generator) -> Iterator[tuple[Ints, Floats]]:
        problem, (states, actions) = self.problem, self._label_arrays
        periods, pairs = np.divmod(rows, problem.n_pairs)
        given = states[problem.pair_state[pairs]], actions[problem.pair_action[pairs]], rng
        returned = self.watch.call(
            int(rows[0]), rng, self._function, *given, *[periods] * problem.link.by_period
        )
        columns = _columns(returned, len(pairs))
        next_states, rewards, is_sound = self._screened(*columns)
        for row in np.flatnonzero(~is_sound).tolist():
            try:
                next_states[row], rewards[row] = self.checked(tuple(column[row] for column in columns))
            except BadReturnError:
                if row > 0:
                    yield next_states[:row], rewards[:row]
                raise
        yield next_states, rewards

    def _screened(
        self, states: np.ndarray, rewards: np.ndarray, ended: np.ndarray
    ) -> tuple[Ints, Floats, Bools]:
        """Positions and rewards, and the rows in which they are plainly sound."""
        size = len(states)
        if not all(column.ndim == 1 and column.dtype.kind in "fiub" for column in (rewards, ended)):
            return np.zeros(size, np.int64), np.zeros(size), np.zeros(size, np.bool_)
        positions = np.full(size, -1)
        if states.ndim == 1:
            with suppress(TypeError):  # States that cannot be hashed, such as lists.
                codes, distinct = pd.factorize(states, use_na_sentinel=False)
                positions = np.array([self.positions.get(state, -1) for state in distinct.tolist()])[codes]
        positions[ended == 1] = self.problem.n_states
        values = rewards.astype(np.float64)
        return positions, values, (positions >= 0) & np.isfinite(values) & (ended == (ended != 0))

    @cached_property
    def _label_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return _as_array(self.labels[0]), _as_array(self.labels[1])


def _mismatch(function: Any, /, *given: Any, **named: Any) -> str:
    """Why `function` cannot take these arguments, or nothing."""
    try:
        with suppress(ValueError):  # Compiled functions may have no signature.
            inspect.signature(function).bind(*given, **named)
    except TypeError as error:
        return str(error)
    return ""


def period_parameter(function: Any) -> int | str | None:
    """Where a function takes the period: a position among its first four parameters, a keyword, or None.

    That is the parameter called ``period``. Or it is one of four that have no default: ``t``, or else the
    last.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None
    names = [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    required = [each.name for each in parameters if each.name in names and each.default is each.empty]
    if "period" in names[:4]:
        return names.index("period")
    if any(each.name == "period" for each in parameters):
        return None if "period" in getattr(function, "keywords", ()) else "period"
    if len(required) != 4:
        return None
    return required.index("t") if "t" in required else 2 if required[3] == "rng" else 3


def own_code(function: Any) -> Any:
    """The user's own object, where `function` is a ``file.py:function``."""
    return function.function if isinstance(function, FileFunction) else function


def code_title(function: Any) -> str:
    """What messages and stores call a user's function."""
    function = function.func if isinstance(function, functools.partial) else function
    if isinstance(function, FileFunction):
        return str(function)
    return str(getattr(function, "__name__", type(function).__name__))


def code_version(function: Any) -> str:
    """A fingerprint of a function's file or source, or nothing where there is none."""
    if isinstance(function, FileFunction):
        return digest(function.source.hex())
    bound = []
    if isinstance(function, functools.partial):
        given = [*enumerate(function.args), *sorted(function.keywords.items())]
        function, bound = function.func, [item for item in given if isinstance(item[1], int | float | str)]
    try:
        return digest(inspect.getsource(function), repr(bound))
    except (OSError, TypeError):
        return ""


def _as_array(labels: Sequence[Label]) -> np.ndarray:
    """Numbers as an array of numbers, and other labels as objects."""
    if all(isinstance(label, int | float | np.number) for label in labels):
        return np.array(labels)
    return np.fromiter(labels, dtype=object)


def _columns(returned: Any, size: int) -> tuple[np.ndarray, ...]:
    """Three arrays of `size` rows. One reward or one flag stands for all rows."""
    with suppress(TypeError, ValueError):
        states, rewards, ended = returned
        states = np.fromiter(states, dtype=object) if isinstance(states, list | tuple) else np.asarray(states)
        others = [
            np.full(size, column) if np.ndim(column) == 0 else np.asarray(column)
            for column in (rewards, ended)
        ]
        if all(column.shape[:1] == (size,) for column in (states, *others)):
            return states, *others
    raise BadReturnError(f"did not return (next_states, rewards, terminated), each with {size:,} rows")


@dataclass(frozen=True, eq=False, repr=False)
class Sampler(FunctionSimulator):
    """``step(parameter, rng) -> observation`` as the source of samples of a problem with parameters.

    The function is given the parameter's name. It returns what the parameter's prior takes: 0 or 1, an
    event's label, a count or a measurement.
    """

    def _check_signature(self) -> None:
        if fault := _mismatch(self.code, "parameter", "rng"):
            raise InputError(f"{self.title} must be a function of (parameter, rng): {fault}")

    @cached_property
    def _link(self) -> ParameterLink:
        assert self.problem.parameters is not None
        return self.problem.parameters

    @cached_property
    def _events(self) -> list[dict[str, int] | None]:
        return [
            {label: event for event, label in enumerate(prior.labels)}
            if isinstance(prior, Dirichlet)
            else None
            for prior in self._link.priors
        ]

    def draw(self, unit: int, rng: np.random.Generator) -> tuple[int, float]:
        returned: Any = plain(self.watch.call(unit, rng, self.code, self._link.names[unit], rng))
        prior, events, value = self._link.priors[unit], self._events[unit], math.nan
        if events is not None:
            is_whole = isinstance(returned, float) and returned.is_integer() and str(returned) not in events
            value = events.get(str(int(returned) if is_whole else returned), math.nan)
        elif isinstance(returned, int | float) and abs(returned) < 1e300:
            value = float(returned)
        if not (value >= 0 if events else prior.allows(np.array(value))):
            raise BadReturnError(
                f"returned {reprlib.repr(returned)}, but an observation is {prior.observation}"
            )
        return self.problem.n_states, float(value)

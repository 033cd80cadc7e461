"""Models with parameters: a table of formulas, a function that builds a model, or dynamics under events."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expdesign.collection import load_function
from expdesign.collection.functions import Sampler
from expdesign.collection.simulators import BadReturnError
from expdesign.model import MDP, Counts, Label, Link, Outcomes, Problem, Units
from expdesign.model.parameters.dynamics import Column, Dynamics, EventDynamics, FormulaDynamics, Rows, Values
from expdesign.model.parameters.formulas import Vector, identifier
from expdesign.sources.declarations import declare, declare_model, narrow
from expdesign.sources.functions import from_function
from expdesign.sources.labels import group_numbers, some
from expdesign.sources.models import listed_periods, model_structure, one_model
from expdesign.sources.parameters import Parameters, formula_column, read_parameters, read_values
from expdesign.sources.priors import dirichlet
from expdesign.sources.rewards import sense_of
from expdesign.sources.table import InputTable
from expdesign.support.errors import InputError, describe_exception, number
from expdesign.support.limits import MAX_EVENTS, MAX_FORMULA_CELLS, refuse_above
from expdesign.support.options import SourceOptions, combine

#: A new model is tried at draws from its priors, with about this many outcomes in all.
_TRIED = 1e6


def formula_model(table: InputTable, options: SourceOptions) -> MDP:
    """The model in a table whose probabilities and rewards are formulas of ``options.parameters``."""
    (table, notes), parameters = one_model(table, options), read_parameters(options.parameters)
    is_rest = table.labels("probability").among(["C", *(["c"] * ("c" not in parameters.names))])
    chances, rewards = formula_column(table, "probability", is_rest), formula_column(table, "reward")
    problem, pairs, next_states = model_structure(table, np.zeros(len(table), np.bool_), notes)
    periods, count = listed_periods(table, options)
    problem, kept, position = narrow(
        problem.replace(minimize=bool(sense_of(table, options).minimize)), options
    )
    rows = np.flatnonzero(np.isin(pairs, kept))
    dynamics = FormulaDynamics(
        list(parameters.priors),
        parameters.definitions,
        np.searchsorted(kept, pairs[rows]),
        position[next_states[rows]],
        periods[rows],
        _taken(chances, rows),
        _taken(rewards, rows),
        is_rest[rows],
        [table.place(row) for row in rows.tolist()],
    )
    options = combine(options, {"periods": count} if count else {})
    _require_one_rest(table.take(is_rest), pairs[is_rest], periods[is_rest])
    if unused := [name for name in parameters.priors if identifier(name) not in dynamics.needed]:
        problem = problem.replace(assumptions=(*problem.assumptions, f"No formula uses {some(unused)}."))
    return _linked(problem, parameters, dynamics, options)


def _taken(column: Column, rows: np.ndarray) -> Column:
    used, positions = np.unique(np.append(-1, column.formula[rows]), return_inverse=True)
    return Column(column.numbers[rows], positions[1:] - 1, [column.formulas[k] for k in used[1:]])


def _require_one_rest(rows: InputTable, pairs: np.ndarray, periods: np.ndarray) -> None:
    """A row without a period holds in all, so no other row of its pair may be ``C`` beside it."""
    keys = group_numbers(pairs, np.where(np.isin(pairs, pairs[periods < 0]), 0, periods))
    rows.require_distinct(keys, lambda row: f"C, the rest of 1, for {rows.describe(row)}")


def _linked(problem: Problem, parameters: Parameters, dynamics: Dynamics, options: SourceOptions) -> MDP:
    """The model at the priors' means. Without any priors it is a plain one."""
    if options.known is not None or options.rewards is not None:
        raise InputError(
            "a model with parameters says itself what is known: it takes no --known and no --rewards"
        )
    options = combine(options, {"parameters": None, "actions": None, "terminal": None, "model": None})
    problem = declare(Counts.empty(problem), options).problem
    if not parameters.priors:
        periods = problem.periods if dynamics.varies else None
        problem = problem.replace(units=Units.of(Link.separate(problem.n_pairs, periods)))
        outcomes = dynamics.rows({}, 1, periods).outcomes(problem.n_pairs)
        problem.check_outcomes(outcomes)
        return MDP(problem.modelled_by(outcomes), outcomes)
    problem = problem.replace(units=parameters.units(dynamics, problem))
    model, link = MDP(problem, Counts.empty(problem).shares()).at(), problem.parameters
    assert link is not None
    # A prior that gives no model should show now, and not once samples are paid for.
    rng, n = np.random.default_rng(0), int(np.clip(_TRIED / (link.size + dynamics.overhead / 10), 2, 1024))
    for _ in link.models([prior.quantile(1 - rng.random((prior.size, n))) for prior in link.priors]):
        pass
    return model


def with_source_of_samples(loaded: Any, options: SourceOptions) -> Any:
    """`loaded` at the values ``options.truth``, or as the simulator that calls ``options.sampler``."""
    if options.truth is None and options.sampler is None:
        return loaded
    if not (isinstance(loaded, MDP) and loaded.problem.parameters):
        raise InputError(
            "--sampler and --truth apply only to a model with uncertain parameters (--parameters)"
        )
    if options.sampler is None:
        return loaded.at(**read_values(options.truth))
    if options.truth is not None:
        raise InputError("give --sampler to draw real observations, or --truth to simulate them, not both")
    loaded.problem.parameters.require_noise(loaded.problem.caps > 0)
    step = options.sampler
    return Sampler(loaded.problem, load_function(step) if isinstance(step, str) else step)


def from_events(
    transition: Callable[[Any, Any, Any], tuple[Any, ...]],
    events: Sequence[Label] | Mapping[Label, float],
    options: SourceOptions | None = None,
    *,
    prior: Any = 1.0,
    cost: float = 1.0,
    name: str = "event",
    **fields: Any,
) -> MDP | Sampler:
    """Make a model of known dynamics under an unknown distribution of events, such as a day's demand.

    One observed event then tells about every state and action.

    Parameters
    ----------
    transition
        ``(state, action, event) -> (next_state, reward)``, or with ``terminated`` as a third.
    events
        The events that can occur; or a mapping from each to its true probability, to simulate runs with.
    prior
        The weights of the Dirichlet prior: one for all events, or one for each. A guarantee does not use it.
    cost
        The price of observing one event.
    name
        What the distribution is called in plans, in tables of observations, and by a ``sampler``.
    options, **fields
        See `SourceOptions`. ``actions`` must list the pairs, and ``sampler`` may give real events.

    Returns
    -------
    MDP or Simulator
        The model; or with a ``sampler``, the simulator that calls it.

    Examples
    --------
    >>> def sell(stock, order, demand):
    ...     sold = min(stock + order, demand)
    ...     return stock + order - sold, 3 * sold - order
    >>> shop = from_events(sell, range(3), actions={s: range(3 - s) for s in range(3)}, discount=0.9)
    >>> shop.problem.n_units, round(shop.at(event=[0, 0, 1]).solve().value)
    (1, 41)
    """
    options = combine(options, fields)
    refuse_above(len(events), MAX_EVENTS, "events")
    weights = np.array([number(weight, "a weight of the prior") for weight in np.atleast_1d(prior).tolist()])
    belief = dirichlet(
        [*map(str, events)], np.repeat(weights, len(events)) if np.ndim(prior) == 0 else weights
    )
    simulator = from_function(transition, SourceOptions(actions=options.actions, terminal=options.terminal))
    problem = simulator.problem.replace(costs=1.0, floors=0.0, caps=np.inf, pools={})
    refuse_above(problem.n_pairs * len(events), MAX_FORMULA_CELLS, "state-action pairs times events")
    outcomes = []
    for pair, (state, action) in enumerate(simulator.arguments):
        for event in events:
            try:
                returned = transition(state, action, event)
                is_pair = isinstance(returned, tuple | list) and len(returned) == 2
                outcomes.append(simulator.checked((*returned, False) if is_pair else returned))
            except Exception as error:
                fault = error if isinstance(error, BadReturnError) else f"raised {describe_exception(error)}"
                place = f"{problem.name} at {problem.describe(pair)}, event {event!r}"
                raise InputError(f"{place}, {fault}") from error
    next_state, reward = (np.reshape(column, (problem.n_pairs, -1)) for column in zip(*outcomes, strict=True))
    prices = np.array([number(cost, "the cost of an event")]), np.zeros(1), np.full(1, np.inf)
    parameters = Parameters({name: belief}, {}, *prices, (name,), np.zeros(1))
    model = _linked(problem, parameters, EventDynamics(name, next_state, reward), options)
    return with_source_of_samples(
        model.at(**{name: events}) if isinstance(events, Mapping) else model, options
    )


def from_parameters(
    build: Callable[..., MDP], parameters: Any, options: SourceOptions | None = None, **fields: Any
) -> MDP | Sampler:
    """Make a model with parameters of a function that builds a model from their values.

    Parameters
    ----------
    build
        Takes the parameters as keywords, a distribution as an array, and returns an `MDP` with the same
        states and actions every time. It is called some thousands of times by `value_of_information`.
    parameters
        A table ``parameter, value, cost``, or a mapping from each name to its value or to (value, cost).
    options, **fields
        See `SourceOptions`. What they leave open is as in the model that `build` returns.

    Returns
    -------
    MDP or Simulator
        The model at the priors' means; or with a ``sampler``, the simulator that calls it.

    Examples
    --------
    >>> import expdesign as xd
    >>> def machine(breaks):
    ...     chances = [[[1 - breaks, breaks]], [[0, 1]]]
    ...     return xd.from_arrays(chances, [[1], [0]], axes="SAS", discount=0.9, start=0)
    >>> round(from_parameters(machine, {"breaks": ("beta(1, 9)", 5)}).solve().value, 2)
    5.26
    """
    options, read = combine(options, fields), read_parameters(parameters)
    if options.actions is not None or options.terminal is not None:
        raise InputError("give actions= and terminal= inside the function, to the model that it builds")
    means = {
        name: prior.as_value(prior.coordinates(prior.expected)[:, None])
        for name, prior in read.priors.items()
    }
    dynamics = _FunctionDynamics(build, read)
    first = dynamics.models(means, 1)[0]
    if not read.priors:
        return with_source_of_samples(declare_model(first, options), options)
    own, name = first.problem, getattr(build, "__name__", "model")
    plain = Units.of(Link.separate(own.n_pairs, own.periods if own.link.by_period else None))
    problem = own.replace(units=plain, knowledge=None, reward_range=None, return_range=None, name=name)
    model = _linked(problem, read, dataclasses.replace(dynamics, first=first), options)
    return with_source_of_samples(model, options)


@dataclass(frozen=True, eq=False)
class _FunctionDynamics(Dynamics):
    """A user's function from the parameters to a model, and the `first` model that it gave."""

    build: Callable[..., MDP]
    parameters: Parameters
    first: MDP | None = None

    overhead = 1e6

    @property
    def size(self) -> int:
        return 1 if self.first is None else len(self.first.outcomes.weight)

    @property
    def varies(self) -> bool:
        return self.first is not None and self.first.problem.link.by_period

    def models(self, values: Values, n: int) -> list[MDP]:
        """The function's models. It gets the parameters that it names, or all if it takes any keyword."""
        known = {identifier(name): value for name, value in values.items()}
        for name, formula in self.parameters.definitions.items():
            known[name] = formula.evaluate(known)
        taken = inspect.signature(self.build).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in taken.values())
        columns = {
            name: np.transpose([np.broadcast_to(entry, n) for entry in value.entries])
            if isinstance(value, Vector)
            else np.broadcast_to(value, n).astype(np.float64).tolist()
            for name, value in known.items()
            if takes_all or name in taken
        }
        return [self._built({name: column[k] for name, column in columns.items()}) for k in range(n)]

    def _built(self, keywords: dict[str, Any]) -> MDP:
        try:
            model = self.build(**keywords)
            if not isinstance(model, MDP) or model.problem.parameters:
                raise InputError(
                    f"it must return an MDP, such as from_arrays gives, not {type(model).__name__}"
                )
            if self.first is not None:
                self.first.problem.require_same_pairs(model.problem, "this model")
        except Exception as error:
            settings = ", ".join(f"{name} = {np.round(value, 6)}" for name, value in keywords.items())
            fault = str(error) if isinstance(error, InputError) else describe_exception(error)
            raise InputError(
                f"{getattr(self.build, '__name__', 'the function')}({settings}): {fault}"
            ) from error
        return model

    def rows(self, values: Values, n: int, periods: int | None, *, check: bool = True) -> Rows:
        stages: list[Outcomes] = [
            model.problem.link.outcomes(model.outcomes, t)
            for model in self.models(values, n)
            for t in range(periods or 1)
        ]
        parts = [(np.full(len(each.weight), k), each.pairs(), *each[1:]) for k, each in enumerate(stages)]
        stage, pair, state, reward, weight = map(np.concatenate, zip(*parts, strict=True))
        draw, period = np.divmod(stage, periods or 1)
        # Several models share a row for each next state, with its mean reward. One keeps all its rewards.
        kinds = np.unique(reward, return_inverse=True)[1] if n == 1 else np.zeros_like(pair)
        keys, row = np.unique(np.column_stack([pair, state, kinds]), axis=0, return_inverse=True)
        chances, earned = np.zeros((2, periods or 1, len(keys), n))
        np.add.at(chances, (period, row.ravel(), draw), weight)
        np.add.at(earned, (period, row.ravel(), draw), weight * reward)
        return Rows(
            keys[:, 0], keys[:, 1], chances, np.divide(earned, chances, out=earned, where=chances > 0)
        )

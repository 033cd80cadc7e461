"""The table of parameters, ``parameter, value, cost``."""

import ast
import graphlib
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from expdesign.model import Link, Problem, Units
from expdesign.model.parameters import ParameterLink
from expdesign.model.parameters.beliefs import Belief
from expdesign.model.parameters.dynamics import Column, Dynamics
from expdesign.model.parameters.formulas import PERIOD, Formula, Vector, identifier, is_name, parse
from expdesign.sources.priors import is_prior, prior
from expdesign.sources.table import InputTable, read_table
from expdesign.support.arrays import Bools, Floats
from expdesign.support.errors import InputError

#: A cell that is one number, however it is written. `InputTable.numbers` reads these.
_NUMERAL = re.compile(r"[-+−(]?[$€£¥]? ?[-−]?[\d.,][\d.,'’\s]*([eE][+-]?\d+)? ?[%$€£¥]?\)?")


class Parameters(NamedTuple):
    """What a table of parameters says.

    Attributes
    ----------
    priors
        Of the uncertain parameters, by name. The arrays and `studies` have an entry for each of these.
    definitions
        The formulas of all others, in an order in which they can be evaluated.
    """

    priors: dict[str, Belief]
    definitions: dict[str, Formula]
    costs: Floats
    floors: Floats
    caps: Floats
    studies: tuple[str, ...]
    setup_costs: Floats

    @property
    def names(self) -> set[str]:
        """Those of all parameters."""
        return {*self.priors, *self.definitions}

    def units(self, dynamics: Dynamics, problem: Problem) -> Units:
        """The uncertain parameters as the units of `problem`, with these `dynamics`."""
        link = ParameterLink(
            Link.separate(problem.n_pairs, problem.periods if dynamics.varies else None).index,
            names=tuple(self.priors),
            priors=tuple(self.priors.values()),
            dynamics=dynamics,
            studies=self.studies,
            setup_costs=self.setup_costs,
        )
        return Units(link, self.costs, self.floors, self.caps)


def read_parameters(source: Any) -> Parameters:
    """Read ``parameter, value``, with an optional ``cost, min, max, study, setup_cost``.

    The `source` may also map each name to its value, or to (value, cost).
    """
    if isinstance(source, Mapping) and "parameter" not in source:
        rows = [
            (name, *(entry if isinstance(entry, tuple) else (entry, None))) for name, entry in source.items()
        ]
        if any(len(row) != 3 for row in rows):
            raise InputError("each parameter needs a value, or (value, cost)")
        source = pd.DataFrame([(k, str(v), c) for k, v, c in rows], columns=["parameter", "value", "cost"])
    table = read_table(source, ["parameter", "value"], ["cost", "min", "max", "study", "setup_cost"])
    labels = table.labels("parameter")
    names = [labels.at(row) for row in range(len(table))]
    keys = [identifier(name) for name in names]
    rule = "cannot be used in formulas: a name has letters, digits and underscores, and no digit first"
    table.check(np.array([is_name(name) for name in names]), "parameter", rule)
    is_free = np.array([key != "C" and key.casefold() != PERIOD for key in keys])
    table.check(
        is_free, "parameter", "needs another name: in a model, C is the rest of 1 and period the period"
    )
    table.require_distinct(pd.factorize(np.array(keys))[0], lambda row: f"the parameter {names[row]!r}")
    priors, definitions = _values(table, keys)
    is_uncertain = np.array([key in priors for key in keys])
    named = {name: priors[key] for name, key in zip(names, keys, strict=True) if key in priors}
    return Parameters(named, definitions, *_prices(table, is_uncertain, names))


def read_values(source: Any) -> Mapping[str, Any]:
    """Values of parameters by name, from a mapping or a table ``parameter, value`` of numbers and lists."""
    if isinstance(source, Mapping) and "parameter" not in source:
        return source
    table = read_table(source, ["parameter", "value"])
    names, column, values = table.labels("parameter"), formula_column(table, "value"), {}
    table.require_distinct(names.codes, lambda row: f"the parameter {names.at(row)!r}")
    for row, position in enumerate(column.formula):
        with naming_cell(table, row, "value"):
            value = column.numbers[row] if position < 0 else column.formulas[position].evaluate({})
        values[names.at(row)] = value.entries if isinstance(value, Vector) else float(value)
    return values


@contextmanager
def naming_cell(table: InputTable, row: int, field: str) -> Iterator[None]:
    """Give the errors of a formula the place and the text of its cell."""
    try:
        yield
    except InputError as error:
        text = table.labels(field, empty=True).at(row)
        raise InputError(f"{table.place(row)}: the {field} is {text[:80]!r}: {error}") from None


def _numerals(table: InputTable, field: str) -> tuple[Floats, Bools]:
    """The cells that are plain numbers, with 0 for the others, and which those are."""
    labels = table.labels(field)
    is_number = labels.among(filter(_NUMERAL.fullmatch, labels.names))
    numbers = np.zeros(len(table))
    if is_number.any():
        numbers[is_number] = table.take(is_number).numbers(field)
    return numbers, is_number


def formula_column(table: InputTable, field: str, skipped: Bools | bool = False) -> Column:
    """A column of numbers and formulas, in which the `skipped` rows count as 0. A text is parsed once."""
    numbers, is_number = _numerals(table, field)
    labels, rows = table.labels(field), np.flatnonzero(~(is_number | skipped))
    positions, formulas = np.full(len(table), -1), []
    _, firsts, positions[rows] = np.unique(labels.codes[rows], return_index=True, return_inverse=True)
    for row in rows[firsts]:
        with naming_cell(table, row, field):
            tree = parse(labels.at(row))
            if is_prior(tree):
                raise InputError(
                    "a prior belongs in the table of parameters, under a name that this cell uses"
                )
            formulas.append(Formula(labels.at(row)))
    return Column(numbers, positions, formulas)


def _values(table: InputTable, keys: list[str]) -> tuple[dict[str, Belief], dict[str, Formula]]:
    """The priors and the formulas. Each is tried once here, so that a fault is reported at its line."""
    numbers, is_number = _numerals(table, "value")
    texts = [
        repr(float(numbers[k])) if is_number[k] else table.labels("value").at(k) for k in range(len(table))
    ]
    rows, trees = {key: row for row, key in enumerate(keys)}, dict[str, ast.expr]()
    for key, row in rows.items():
        with naming_cell(table, row, "value"):
            trees[key] = parse(texts[row])
    uses = {key: Formula(tree).names(rows) for key, tree in trees.items()}
    graph = {key: sorted(used - {PERIOD}) for key, used in uses.items()}
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise InputError(
            f"{table.place(rows[cycle[0]])}: {' uses '.join(reversed(cycle))}, in a circle"
        ) from None
    priors, definitions = dict[str, Belief](), dict[str, Formula]()
    typical: dict[str, Any] = {PERIOD: np.float64(0)}
    varying = {PERIOD}
    for key in order:
        with naming_cell(table, rows[key], "value"):
            if not is_prior(trees[key]):
                definitions[key] = Formula(texts[rows[key]])
                typical[key] = definitions[key].evaluate(typical)
            elif loose := sorted(uses[key] & varying):
                raise InputError(f"a prior takes fixed numbers, and {loose[0]} varies")
            else:
                priors[key] = prior(trees[key], typical)
                typical[key] = priors[key].as_value(priors[key].mean)
        if key in priors or uses[key] & varying:
            varying.add(key)
    return priors, definitions


def _prices(
    table: InputTable, is_uncertain: Bools, names: list[str]
) -> tuple[Floats, Floats, Floats, tuple[str, ...], Floats]:
    """The costs, floors, caps, studies and set-up costs of the uncertain parameters.

    The rows of one study give each of its figures once, or alike. Its costs are shared equally among them.
    """
    named = table.labels("study", empty=True) if table.has("study") else None
    studies = [(named and named.at(row)) or name for row, name in enumerate(names)]
    study = pd.factorize(np.array(studies))[0]
    found = {}
    for field in ("cost", "min", "max", "setup_cost"):
        values = np.full(len(table), math.nan)
        given = np.zeros(len(table), np.bool_)
        if table.has(field):
            given = ~table.labels(field, empty=True).is_empty()
        if given.any():
            default = math.inf if field == "max" else None
            values[given] = table.take(given).numbers(field, default=default, whole=field in ("min", "max"))
            table.check(~(values <= 0 if field == "cost" else values < 0), field, "is not above 0")
        if fixed := np.flatnonzero(given & ~is_uncertain).tolist():
            raise InputError(
                f"{table.place(fixed[0])}: {names[fixed[0]]!r} has a {field.replace('_', ' ')} but no prior, "
                "so there is nothing to learn about it. Give it one, such as beta(mean=0.2, se=0.05)"
            )
        found[field] = pd.Series(values).groupby(study).transform("first").to_numpy()
        table.check(~given | (values == found[field]), field, "differs from that of the same study above")
    costs, floors, caps, setups = (values[is_uncertain] for values in found.values())
    table.require(~(found["min"] > 0) | (found["cost"] > 0), "there is a min, but no cost of a sample")
    table.require(~(found["max"] < found["min"]), "the max is below the min")
    members = np.bincount(study[is_uncertain], minlength=len(table))[study[is_uncertain]]
    return (
        np.where(costs > 0, costs / members, np.nanmax([*costs, 1.0])),
        np.nan_to_num(floors),
        np.where(costs > 0, np.where(np.isnan(caps), np.inf, caps), 0.0),
        tuple(name for name, kept in zip(studies, is_uncertain, strict=True) if kept),
        np.nan_to_num(setups) / members,
    )

"""Files of policies and plans."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from expdesign.design import Allocation, LoggingPlan
from expdesign.design.planning import episode_length_of
from expdesign.design.plans import Plan, batch_id
from expdesign.model import Counts, Policy, Problem
from expdesign.model.scenarios import OWN_SEQUENCE, Coupling
from expdesign.sources.labels import INTERVAL, as_respelled, some
from expdesign.sources.logs.draws import read_draws
from expdesign.sources.periods import periods_of, rows_by_period
from expdesign.sources.table import InputTable, read_table
from expdesign.support.arrays import Floats, Ints
from expdesign.support.errors import InputError
from expdesign.support.files import FilePath, write_table
from expdesign.support.limits import MAX_SAMPLES, refuse_above
from expdesign.support.options import TableSource

_LOGGING_FIELDS = ("probability", "steps", "episode_length", "budget")
_PLAN_FIELDS = ("samples", *_LOGGING_FIELDS, "batch", "pair", "period", "draw")


def read_policy(source: TableSource, problem: Problem) -> Policy:
    """Read a table ``state, action``, with a ``probability`` if the policy is stochastic.

    Where the problem has periods, a column ``period`` may say in which one a row holds. Without one, or where
    it is empty, the row holds in all.

    Every state of `problem` whose actions are known needs a row. Rows for any other state are passed over:
    ends, states that cannot be reached, and states from which a log shows no action.

    Parameters
    ----------
    source
        A file or a data frame.
    problem
        The problem whose labels the rows use.

    Returns
    -------
    Policy
        The probability of each pair of `problem`.
    """
    return _policy(read_table(source, ["state", "action"], ["probability", "pair", "period"]), problem)


def _policy(table: InputTable, problem: Problem) -> Policy:
    chances = table.numbers("probability") if table.has("probability") else np.ones(len(table))
    table.check((chances >= 0) & (chances <= 1.001), "probability", "does not lie between 0 and 1")
    state = table.labels("state").positions([*problem.states, *problem.terminals], respelled=True)
    is_bin = table.labels("state").among(filter(INTERVAL.fullmatch, table.labels("state").names))
    if is_bin.any() and len(set(state[state >= 0].tolist())) < problem.acting_states.sum():
        fault = f"is no bin of {problem.name}. To use this file's bins, give --bins COLUMN={table.name}"
        table.check(~is_bin | (state >= 0), "state", fault)
    unknown = table.labels("state").take(state < 0).used()
    is_blank = np.append(~problem.acting_states, True)
    unused = is_blank[np.minimum(state, problem.n_states)]  # The last entry also answers for −1.
    table, chances = table.take(~unused & (chances > 0)), chances[~unused & (chances > 0)]
    periods, count = np.zeros(len(table), np.int64), 1
    if table.has("period"):
        rows, periods = rows_by_period(
            periods_of(table, problem.periods, empty=True), count := problem.periods or 1
        )
        table, chances = table.take(rows), chances[rows]
    pairs = _pairs(table, problem)
    if table.has("probability"):
        table.require_distinct(periods * problem.n_pairs + pairs, table.describe)
    else:
        states = table.labels("state")
        table.require_distinct(
            periods * problem.n_states + problem.pair_state[pairs],
            lambda row: f"with no column 'probability', state {states.at(row)!r}",
        )
    totals = np.bincount(periods * problem.n_pairs + pairs, chances, count * problem.n_pairs)
    try:
        return Policy.from_probabilities(problem, totals.reshape(count, -1) if count > 1 else totals)
    except InputError as error:
        unmatched = f". Its rows for {some(unknown)} match no state" if unknown else ""
        raise InputError(f"{table.name}: {error}{unmatched}") from None


def read_plan(source: TableSource, problem: Problem) -> Plan:
    """Read a table ``state, action, samples``, or a behaviour policy with ``steps`` and ``episode_length``.

    A plan that names no ``batch`` gets an id from its content. One with coupled draws has a row for each
    call, with its ``draw``. For a problem with parameters the table is ``parameter, samples``.

    Parameters
    ----------
    source
        A file or a data frame.
    problem
        The problem whose labels the rows use.

    Returns
    -------
    Plan
        A plan for `collect`.
    """
    if problem.parameters:
        samples, table = _read_sizes(source, problem)
    else:
        table = read_table(source, ["state", "action"], _PLAN_FIELDS, empty=True)
    batches = table.entries("batch")
    if len(batches) > 1:
        raise InputError(
            f"{table.name} mixes the batches {batches[0]!r} and {batches[1]!r}: give each its own file"
        )

    def batch(*content: Any) -> str:
        return batches[0] if batches else batch_id(Counts.empty(problem), *content)

    if problem.parameters:
        return Allocation(problem, samples, batch(samples))
    if table.has("probability") and not table.has("samples"):
        policy = _policy(table, problem)
        steps = int(_setting(table, "steps"))
        length = int(_setting(table, "episode_length", episode_length_of(problem, None)))
        refuse_above(steps, MAX_SAMPLES, "steps")
        name = batch(policy.probabilities, f"{steps} {length}")
        return LoggingPlan(problem, policy, steps, length, name, _setting(table, "budget", math.inf))
    numbers, link = table.numbers("samples", whole=True), problem.link
    refuse_above(numbers.sum(), MAX_SAMPLES, "samples")
    rows = link.row(_pairs(table, problem), periods_of(table, problem.periods) if link.by_period else None)
    if not (is_coupled := table.has("draw") and len(table) > 0):
        table.require_distinct(rows, table.describe)
    units = link.index.ravel()[rows]
    samples = np.bincount(units, numbers, problem.n_units).astype(np.int64)
    coupling = _coupling(table, units, numbers, len(samples)) if is_coupled else None
    return Allocation(problem, samples, batch(samples), coupling=coupling)


def _read_sizes(source: Any, problem: Problem) -> tuple[Ints, InputTable]:
    """The new samples of each parameter, from a table ``parameter, samples`` or a mapping, and that table.

    A row may name a study. Either way, all parameters of a study get its samples.
    """
    link = problem.parameters
    assert link is not None
    if isinstance(source, Mapping) and "parameter" not in source:
        source = pd.DataFrame(source.items(), columns=["parameter", "samples"])
    table = read_table(source, ["parameter", "samples"], ["batch"], empty=True)
    units = table.labels("parameter").positions([*link.names, *link.studies])
    table.check(units >= 0, "parameter", f"is not one of those with a prior: {some(link.names)}")
    table.require_distinct(units, lambda row: repr(table.labels("parameter").at(row)))
    units, numbers = units % link.n_units, table.numbers("samples", whole=True)
    refuse_above(numbers.sum(), MAX_SAMPLES, "samples")
    is_open = (problem.caps[units] > 0) | (numbers == 0)
    table.check(
        is_open, "parameter", "cannot be sampled: the table of parameters gives it no cost, or a max of 0"
    )
    sizes = np.zeros(link.n_units, np.int64)
    sizes[link.study[units]] = numbers
    table.check(
        sizes[link.study[units]] == numbers, "samples", "differ from those of the same study's other row"
    )
    return sizes[link.study], table


def _coupling(table: InputTable, units: Ints, numbers: Floats, n_units: int) -> Coupling:
    """The scenarios of a plan that has a row for each call."""
    sequences, which, scenarios = read_draws(table)
    table.check(which == which[0], "draw", "is of another sequence than that of the first row")
    is_planned = which[0] >= 0 and sequences[which[0]][1] != OWN_SEQUENCE
    table.check(np.array([is_planned]), "draw", "is not as expdesign plan wrote it")
    table.check(
        numbers == 1, "samples", "is not 1, though a plan with a column 'draw' has a row for each call"
    )
    table.require_distinct(
        scenarios * n_units + units, lambda row: f"{table.describe(row)} on draw {scenarios[row]}"
    )
    first, samples = np.full(n_units, scenarios.max()), np.bincount(units, minlength=n_units)
    np.minimum.at(first, units, scenarios)
    table.check(
        scenarios < (first + samples)[units], "draw", "follows a gap: remove only a pair's last draws"
    )
    draws, sequence = sequences[which[0]]
    return Coupling(draws, sequence, first * (samples > 0))


def _setting(table: InputTable, field: str, default: float | None = None) -> float:
    """The one value of a column that holds for the whole plan."""
    if default is not None and not table.has(field):
        return default
    values = table.numbers(field, whole=field != "budget")
    table.check(values > 0, field, "is not above 0")
    table.check(values == values[0], field, "differs from that of the first row")
    return float(values[0])


def _pairs(table: InputTable, problem: Problem) -> Ints:
    """The pair of each row: by its labels, or by its number where a spreadsheet may merge two labels."""
    if not (table.has("pair") and _is_confusable(problem)):
        return table.pairs(problem)
    pairs = table.numbers("pair", whole=True)
    table.check(pairs < problem.n_pairs, "pair", f"is not a pair of {problem.name}")
    expected = problem.labelled(pairs.astype(np.int64))
    for field in ("state", "action"):
        labels = table.labels(field)
        fits = [
            as_respelled(labels.at(row)) == as_respelled(str(label))
            for row, label in enumerate(expected[field])
        ]
        table.check(np.array(fits, np.bool_), field, "does not go with the number in the column 'pair'")
    return pairs.astype(np.int64)


def _is_confusable(problem: Problem) -> bool:
    """Whether a spreadsheet would make one label of two, as it does of ``007`` and ``7``."""
    return any(
        len({as_respelled(str(label)) for label in each}) < len(each)
        for each in (problem.states, problem.actions)
    )


def write_plan(plan: Plan, path: FilePath, *, inputs: Iterable[FilePath] = ()) -> Path:
    """Write `plan` as a table that `read_plan` reads back, whole and never over one of `inputs`.

    Parameters
    ----------
    plan
        As from `allocate`.
    path
        The file to write.
    inputs
        Files that must not be replaced.

    Returns
    -------
    Path
        The file that was written.
    """
    frame, problem = plan.file_frame(), plan.problem
    if _is_confusable(problem) and not problem.parameters:
        frame["pair"] = problem.find_pairs(
            problem.find_states(frame["state"]), problem.find_actions(frame["action"])
        )
    return write_table(frame, path, inputs=inputs)

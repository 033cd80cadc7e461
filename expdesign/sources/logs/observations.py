"""Tables of observations of a model's parameters."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from expdesign.collection import is_store, read_store
from expdesign.model import Counts, Problem
from expdesign.model.parameters.beliefs import Belief, Beta, Dirichlet, Gamma, LogNormal
from expdesign.model.violations import REASON_JOINER
from expdesign.sources.labels import find, some
from expdesign.sources.logs.steps import BATCH_JOINER
from expdesign.sources.table import InputTable, read_table
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError
from expdesign.support.files import is_file
from expdesign.support.options import TableSource

_FIELDS = ("parameter", "observation", "count", "samples", "events", "mean", "batch", "withheld")


def read_observations(sources: Sequence[TableSource | Counts], problem: Problem) -> Counts:
    """Read observations of the parameters of `problem`.

    Each source is a table ``parameter, observation``, with an optional ``count``; or totals, ``parameter,
    samples`` with ``events`` or ``mean``; or a column for each parameter and a row for each participant; or a
    store.
    """
    files = Counter(Path(str(source)).resolve() for source in sources if is_file(source))
    if files and files.most_common(1)[0][1] > 1:
        raise InputError(
            f"{files.most_common(1)[0][0].name} is given twice: observations may count only once"
        )
    return sum((_read(source, problem) for source in sources), Counts.empty(problem))


def _read(source: Any, problem: Problem) -> Counts:
    link = problem.parameters
    assert link is not None
    if isinstance(source, Counts) or (is_file(source) and is_store(source)):
        kept = source if isinstance(source, Counts) else read_store(source)
        problem.require_same_units(kept.problem, "the data" if kept is source else str(source))
        return dataclasses.replace(kept, problem=problem)
    table = read_table(source, [], _FIELDS, others=True)
    parts = []
    if not table.has("parameter"):
        table = read_table(source, [], ["count", "batch", "withheld"], others=True)
        units = find(table.others, link.names)
        if (units < 0).all():
            raise InputError(
                f"{table.name} needs the columns parameter and observation, or a column for one of the "
                f"parameters {some(link.names)}. Its columns are: {some(table.header, 20)}"
            )
        for title, unit in zip(table.others, units.tolist(), strict=True):
            if unit >= 0:
                rows = table.take(~table.labels(title, empty=True).is_empty())
                parts.append((unit, *_single(rows, title, link.names[unit], link.priors[unit])))
    else:
        units = table.labels("parameter").positions(link.names)
        table.check(units >= 0, "parameter", f"is not one of those with a prior: {some(link.names)}")
        for unit in np.unique(units).tolist():
            rows, name, prior = table.take(units == unit), link.names[unit], link.priors[unit]
            if table.has("samples") and not table.has("observation"):
                parts.append((unit, *_totals(rows, name, prior)))
            else:
                parts.append((unit, *_single(rows, "observation", name, prior)))
    owners = np.concatenate([np.full(len(values), unit) for unit, values, _ in parts])
    values, counts = (np.concatenate([part[k] for part in parts]) for k in (1, 2))
    observed = link.gather(owners, values, counts)
    batches, reasons = table.entries("batch", BATCH_JOINER), table.entries("withheld", REASON_JOINER)
    return Counts(problem, observed, frozenset(batches), violations=tuple(reasons))


def _single(rows: InputTable, field: str, name: str, prior: Belief) -> tuple[Floats, Floats]:
    """The observations in a column, and their counts."""
    if len(rows) == 0:
        return np.zeros(0), np.zeros(0)
    if isinstance(prior, Dirichlet):
        values = rows.labels(field).positions(prior.labels, respelled=True).astype(np.float64)
    else:
        rows.labels(field)  # Raises at an empty cell, which `flags` would take for 0.
        values = rows.flags(field).astype(np.float64) if isinstance(prior, Beta) else rows.numbers(field)
    rows.check(prior.allows(values), field, f"cannot be one of {name!r}: that is {prior.observation}")
    return values, rows.numbers("count", whole=True) if rows.has("count") else np.ones(len(rows))


def _totals(rows: InputTable, name: str, prior: Belief) -> tuple[Floats, Floats]:
    """Observations with the totals in `rows`, which is all that the posterior depends on."""
    if isinstance(prior, Dirichlet | LogNormal):
        raise InputError(
            f"{rows.place(0)}: a total does not tell enough about {name!r}. List its observations"
        )
    n, is_count = rows.numbers("samples", whole=True), isinstance(prior, Beta | Gamma) and prior.counts_events
    field = "events" if is_count else "mean"
    rows.require(
        np.full(len(rows), rows.has(field)), f"beside its samples, {name!r} needs a column {field!r}"
    )
    values = rows.numbers(field, whole=is_count)
    if not is_count:
        rows.check(prior.allows(values), field, f"cannot be one of {name!r}: that is {prior.observation}")
        return values, n
    rows.check((values <= n) | (isinstance(prior, Gamma) & (n > 0)), field, "is more than the samples allow")
    each, extra = np.divmod(values, np.maximum(n, 1))
    return np.append(each, each + 1), np.append(n - extra, extra)

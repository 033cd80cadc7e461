"""Logs of transitions, into `Counts` and back."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from expdesign.model import Check, Counts, Problem
from expdesign.model.knowledge import is_outside
from expdesign.model.problem import beyond_model
from expdesign.sources.declarations import absorbing_states, declare
from expdesign.sources.labels import some
from expdesign.sources.logs.assumptions import declared_labels, problem_of_logs, with_start
from expdesign.sources.logs.censoring import split_by_endings
from expdesign.sources.logs.copies import content_id
from expdesign.sources.logs.draws import coupled_rows, lost_draws
from expdesign.sources.logs.observations import read_observations
from expdesign.sources.logs.report import FEW
from expdesign.sources.logs.steps import BATCH_JOINER, LogSource, Steps, read_steps
from expdesign.sources.pairs import problem_name
from expdesign.sources.periods import by_period, periods_of
from expdesign.sources.rewards import common_sense
from expdesign.support import progress
from expdesign.support.errors import InputError
from expdesign.support.files import FilePath, write_table
from expdesign.support.options import SourceOptions, combine, listed


def read_log(
    logs: LogSource | Sequence[LogSource],
    problem: Problem | None = None,
    options: SourceOptions | None = None,
    **fields: Any,
) -> Counts:
    """Read one log or several, and check each against itself.

    Parameters
    ----------
    logs
        Files, stores or data frames. The columns are ``state, action, reward, next_state``, and optionally
        ``terminated``, ``truncated``, ``episode``, ``time``, ``count`` and ``batch``. A panel has an id and a
        time in the place of the next state.
    problem
        The problem that the rows must fit. Only ``reward_range``, ``closed`` and the options on how to read a
        log matter then, and raw readings go into the bins that its states name. A model from a file or from
        arrays lends no range and no closed list unless those were declared. Without one, the problem is made
        from the logs.
        If it has parameters, the logs are tables of their observations, such as ``parameter, observation``.
    options, **fields
        See `SourceOptions`, whose fields can be given as keywords.

    Returns
    -------
    Counts
        The samples. Their ``checks`` say what was found, ``violations`` why there can be no guarantee, and
        ``problem.assumptions`` what was assumed.

    Raises
    ------
    InputError
        Where a log can be read in two ways. The message names the options that settle it.

    Examples
    --------
    >>> panel = {"week": [1, 2, 3], "level": [0.4, 1.7, 0.2], "action": ["wait", "tap", ""], "cost": 1}
    >>> read_log(panel, bins={"level": [1.0]}).problem.states
    ['[-inf, 1)', '[1, inf)']
    """
    options = combine(options, fields)
    if problem is not None and problem.parameters:
        return read_observations(listed(logs), problem)
    if problem is not None:
        options = dataclasses.replace(options, terminal=list(problem.terminals), periods=problem.periods)
        if problem.shares_periods:
            options = dataclasses.replace(options, columns={**(options.columns or {}), "period": ""})
        if problem.discount == 0 and options.discount is None:
            options = dataclasses.replace(options, discount=0)
    sources = listed(logs)
    steps, states = read_steps(sources, options, declared_labels(options, problem) if sources else ())
    if sources:
        progress.report("reading", 65, 100)
    minimize = common_sense((log.sense for log in steps), problem)
    if problem is not None:
        counts = _count_all(steps, _as_declared(problem, options) if sources else problem)
        return counts.assuming_markov() if options.assume_markov else counts
    options = combine(options, {"closed": options.closed or states.are_all_in(log.table for log in steps)})
    problem = problem_of_logs(steps, options).replace(reward_range=options.reward_range, minimize=minimize)
    if options.horizon and any(log.table.has("period") for log in steps):
        problem = by_period(problem, options.horizon)
    counts = _count_all(steps, problem.replace(assumptions=(*problem.assumptions, *states.notes())))
    problem = counts.problem if options.start is not None else with_start(counts.problem, steps, options)
    if steps:  # Until here a table of actions gave the name, for faults that are about its pairs.
        problem = problem.replace(name=problem_name([log.table for log in steps]))
    counts = dataclasses.replace(counts, problem=problem)
    return declare(counts, combine(options, {"rewards": None, "start": states.label(options.start)}))


def _as_declared(problem: Problem, options: SourceOptions) -> Problem:
    """`problem` without what only a model's rows suggest: the model may be a guess, and the logs are real."""
    problem = beyond_model(problem, closed=options.closed)
    return problem if options.reward_range is None else problem.replace(reward_range=options.reward_range)


def _count_all(logs: Sequence[Steps], problem: Problem) -> Counts:
    """The samples of all `logs`, each batch once. A log that names no batch is known by its content."""
    parts, notes = [], [note for log in logs for note in log.notes]
    owners: dict[str, str] = {}
    contents: dict[str, Steps] = {}
    endless: list[tuple[Counts, str]] = []
    for log in logs:
        counts = _count(log, problem)
        if idle := int(log.samples.sum()) - counts.samples:
            notes.append(
                f"Left out of {log.table.name}: {idle:,} steps after an episode had ended (--terminal)."
            )
        if counts.samples == 0:
            continue
        content = content_id(counts)
        twin = contents.setdefault(content, log)
        if twin is not log and not (twin.batches and log.batches):
            raise InputError(
                f"{log.table.name} holds the same samples as {twin.table.name}: samples may count only once. "
                "If they were drawn separately, give each log a column 'batch' with a name of its own"
            )
        batches = log.batches or frozenset([content])
        if repeated := batches & owners.keys():
            raise InputError(
                f"batch {min(repeated)!r} is in both {owners[min(repeated)]} and {log.table.name}: samples "
                "may count only once. One plan under one seed gives the same draws, so keep one. Only if "
                "they hold different parts of the batch, join them"
            )
        owners.update(dict.fromkeys(batches, log.table.name))
        parts.append(dataclasses.replace(counts, batches=batches))
        if log.censoring.lacks_endings:
            endless.append((counts, log.table.name))
    total = functools.reduce(operator.add, parts) if parts else Counts.empty(problem)
    checks = tuple(check for log in logs for check in log.checks)
    if logs and (note := absorbing_note(total)):
        notes.append(note)
        checks += (Check(problem.name, "absorbing", "noted", notes[-1]),)
    if notes:
        problem = problem.replace(assumptions=tuple(dict.fromkeys([*problem.assumptions, *notes])))
    violations = tuple(dict.fromkeys([*(each for log in logs for each in log.violations), *total.violations]))
    for part, name in endless:
        violations += split_by_endings(part, total, name)
    return dataclasses.replace(total, problem=problem, violations=violations, checks=checks)


def absorbing_note(counts: Counts) -> str:
    """A sentence if every sample from some states, of more than a few, stayed there at no reward."""
    problem = counts.problem
    if problem.parameters:
        return ""
    is_tried = problem.state_sum(np.atleast_2d(counts.n_taken).sum(axis=0)) > FEW
    is_end = is_tried & absorbing_states(problem, counts.outcomes)
    if not (ends := list(itertools.compress(problem.states, is_end))):
        return ""
    return (
        f"Every sample from {some(ends)} stays there at no {problem.payoff}. If that is the end, "
        "say so with --terminal: else it takes samples, and widens the bounds."
    )


def _count(log: Steps, problem: Problem) -> Counts:
    table, reward, count = log.table, log.reward, log.samples
    next_state = table.next_states(problem, log.ended)
    # Some logs go on after the end, staying there at no reward.
    idle = table.labels("state").among(map(str, problem.terminals))
    if idle.any():
        fault = "ends the episode, yet this row leaves it or is paid"
        table.check(~idle | ((next_state == problem.n_states) & (reward == 0)), "state", fault)
        table, next_state, reward, count = table.take(~idle), next_state[~idle], reward[~idle], count[~idle]
    if problem.reward_range is not None:
        low, high = problem.reward_range
        table.require(
            ~is_outside(reward, low, high) | (count == 0),
            lambda row: f"the reward {reward[row]:.10g} lies outside the declared range [{low:g}, {high:g}]",
        )
    pairs = table.pairs(problem)
    periods = periods_of(table, problem.periods) if problem.link.by_period else None
    counts = Counts.from_rows(problem, pairs, next_state, reward, count, period=periods)
    coupled = coupled_rows(table, problem.link.unit(pairs, periods), next_state, reward, count)
    lost = lost_draws(table, log.batches, coupled)
    followed = counts.n_taken if log.is_followed else None
    counts = dataclasses.replace(
        counts,
        coupled=coupled,
        violations=counts.violations + lost,
        followed=followed,
        risk_shares=log.censoring.shares,
    )
    if log.censoring.has_drop_outs:
        counts = dataclasses.replace(counts, censored=(counts.outcomes,))
        return counts if problem.link.identity and not coupled else counts.regrouped()
    return counts


def write_log(counts: Counts, path: FilePath, *, inputs: Iterable[FilePath] = ()) -> Path:
    """Write `counts` as a log that `read_log` reads back, whole and never over one of `inputs`.

    The id of a single batch stands in every row; those of several stand together in the first.

    Parameters
    ----------
    counts
        The samples to write.
    path
        The file to write.
    inputs
        Files that must not be replaced.

    Returns
    -------
    Path
        The file that was written.
    """
    frame, ids = counts.to_frame(), BATCH_JOINER.join(sorted(counts.batches))
    if ids:
        frame["batch"] = ids if len(counts.batches) == 1 else pd.Series([ids]).reindex(frame.index)
    return write_table(frame, path, inputs=inputs)

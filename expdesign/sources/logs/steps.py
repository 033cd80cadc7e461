"""One log, read and checked, before its labels are matched to a problem."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from expdesign.collection import is_store, read_store
from expdesign.model import Check, Counts
from expdesign.model.violations import REASON_JOINER
from expdesign.sources.labels import MISSING, Labels, first_rows, group_numbers
from expdesign.sources.logs import copies, endings, markov, order, panels
from expdesign.sources.logs.censoring import Censoring, allow_for_censoring
from expdesign.sources.logs.draws import check_shared_draws, has_draws
from expdesign.sources.logs.readings import States, columns_to_read, states_of
from expdesign.sources.logs.report import Report
from expdesign.sources.logs.resets import settle_resets
from expdesign.sources.logs.series import FLAG_FIELDS, Moves, sample_of, with_time_column
from expdesign.sources.periods import periods_of
from expdesign.sources.rewards import Sense, rewards_of
from expdesign.sources.table import InputTable, read_table
from expdesign.support import progress
from expdesign.support.arrays import Bools, Floats
from expdesign.support.errors import InputError
from expdesign.support.files import is_file
from expdesign.support.options import SourceOptions, TableSource

#: A table, a store, or data in memory.
LogSource: TypeAlias = TableSource | Counts

#: Columns that a log may have and a model may not.
_LOG_ONLY = ("truncated", "episode", "count", "batch")
_SAMPLING = ("n", "samples", "probability", "draw", "seed", "withheld")
LOG_FIELDS = ("next_state", "reward", "terminated", "done", "unit", "time", "period", *_SAMPLING, *_LOG_ONLY)
#: Joins the ids of several batches in one cell.
BATCH_JOINER = "+"
#: So many rows of a long log show whether its rows repeat.
_SAMPLE_ROWS = 50_000


class FirstStates(NamedTuple):
    """The first states of a log's episodes, and how often each was seen. `doubt` says why they may not be."""

    states: Labels
    counts: Floats
    doubt: str | None = None


class Steps(NamedTuple):
    """The transitions of a log.

    Attributes
    ----------
    table, reward, samples, ended
        The labels, and for each row its reward, how often it counts, and whether the episode ended.
    left_out
        The state and the action of each step that was taken, but gave no sample.
    sense
        Whether the rewards are costs.
    is_followed
        Whether the rows are trajectories, and so show the policy that was followed.
    censoring
        How the rows without a next state were allowed for.
    notes, checks, violations
        What was assumed in reading the log, what its checks found, and why it can give no guarantee.
    """

    table: InputTable
    reward: Floats
    samples: Floats
    ended: Bools
    left_out: set[tuple[str, str]]
    starts: FirstStates
    batches: frozenset[str]
    sense: Sense
    is_followed: bool
    censoring: Censoring
    notes: Sequence[str]
    checks: tuple[Check, ...]
    violations: tuple[str, ...]


def is_model(table: InputTable) -> bool:
    """Whether the columns are those of a model. A log, too, may record the probability of its action."""
    return table.has("probability") and not any(map(table.has, _LOG_ONLY))


def read_log_table(
    source: TableSource, options: SourceOptions, more: Sequence[str] = (), *, empty: bool = True
) -> InputTable:
    """Read the columns of a log, and those for `more` fields."""
    names, parts = columns_to_read(options)
    required = ["action"] if parts and "state" not in names else ["state", "action"]
    fields = [field for field in ("state", *LOG_FIELDS, *more, *parts) if field not in required]
    # Resets and a last period are found by the order of the rows, so those are not tallied.
    tally = options.autoreset is None and not options.horizon
    # Parsing takes about 30% of the time, the checks 35%, and counting the rest.
    progress.report("reading", 0, 100)
    return read_table(source, required, fields, names=names, empty=empty, tally=tally)


def read_steps(
    logs: Sequence[LogSource | InputTable], options: SourceOptions, declared: Collection[str]
) -> tuple[list[Steps], States]:
    """The checked transitions of each of `logs`, and how their states were made.

    `declared` are the labels of states and actions that are known beforehand.
    """
    read = [_opened(log, options) for log in logs]
    stored = [str(label) for log, _ in read if isinstance(log, Counts) for label in log.problem.states]
    tables = [log for log, _ in read if isinstance(log, InputTable)]
    copies.check_overlap(tables, options)
    states = states_of(tables, options, {*declared, *stored})
    return [
        _steps_of_counts(log, name, options) if isinstance(log, Counts) else _steps_of_table(log, states)
        for log, name in read
    ], states


def _opened(log: LogSource | InputTable, options: SourceOptions) -> tuple[Counts | InputTable, str]:
    if is_file(log) and is_store(log):
        return read_store(log), str(log)
    if isinstance(log, Counts):
        return log, log.problem.name
    table = log if isinstance(log, InputTable) else read_log_table(log, options)
    return table if is_model(table) else with_time_column(table, options), table.name


def _steps_of_counts(counts: Counts, name: str, options: SourceOptions) -> Steps:
    table = read_table(counts.to_frame(), ["state", "action"], LOG_FIELDS, empty=True).named(name)
    minimize = counts.problem.minimize if options.costs is None else options.costs
    plain = SourceOptions(minimize=minimize, periods=options.periods)
    return _steps_of_table(table, States(plain, [None], ()))._replace(
        batches=counts.batches,
        censoring=Censoring(shares=counts.risk_shares),
        checks=counts.checks,
        violations=counts.regrouped().violations,
    )


def _steps_of_table(given: InputTable, states: States) -> Steps:
    options, report = states.options, Report(given.name, states.options)
    table = _with_period_settled(states.of(given), report)
    _check_columns(table)
    withheld = [reason for reason in table.entries("withheld", REASON_JOINER) if reason.endswith(".")]
    table.prepare(("state", "action", "next_state", *FLAG_FIELDS, "episode", "batch"))
    if table.has("next_state"):
        moves, lagged = _listed_moves(table, states, report), set[str]()
    else:
        moves, lagged = panels.panel_moves(table, states.declared, report)
    series, kept = moves.series, moves.series.back(moves.ended | moves.arrived)
    is_whole, is_coupled = bool(kept.all()), has_draws(table)
    table = series.table if is_whole else series.table.take(kept)

    def of_kept(values: np.ndarray) -> np.ndarray:
        return series.back(values) if is_whole else series.back(values)[kept]

    if not table.has("next_state"):
        codes, names = moves.next_state.emptied(moves.ended)
        table = table.with_column("next_state", Labels(of_kept(codes), names))
    is_late = "reward" in lagged and options.rewards is None
    paid = series.part(of_kept(np.roll(np.arange(len(series)), -1))) if is_late else table
    reward, sense = rewards_of(paid, options)
    if options.rewards is not None and table.has("reward") and sense.name == table.name:
        report.notes.append(
            f"{table.name} keeps its own rewards (--column reward= takes those of --rewards)."
        )

    if not is_coupled:  # Rows that name their draws are checked by those.
        copies.check_copies(series, lagged, report)
        check_shared_draws(moves, lagged, report)
    sampled = _sampled_rewards(moves, reward, kept, has_own=options.rewards is None and not is_late)
    readings = states.readings(series.part(series.sample)) if states.is_binned else []
    markov.check_markov(moves, sampled, readings, -1.0 if sense.minimize else 1.0, report)
    censoring = allow_for_censoring(moves, report)
    is_followed = series.ordered and bool((moves.arrived[:-1] & moves.acts[1:] & ~series.closes[:-1]).any())
    if given.file_order is not None:  # Equal lines were tallied, so a sample of them is checked in its order.
        listed = _steps_of_table(given.untallied(sample_of(len(given.file_order))), states)
        findings = [check for check in report.checks if check.result in ("noted", "failed")]
        report.checks = findings + [check for check in listed.checks if check.result != "noted"]
        is_followed = listed.is_followed

    is_counted = censoring.counts is not None or table.has("count")
    counts = series.counts if censoring.counts is None else censoring.counts
    samples = of_kept(counts) if is_counted else np.broadcast_to(1.0, len(table))
    steps = Steps(
        table=table,
        reward=reward,
        samples=samples,
        ended=of_kept(moves.ended) | (samples == 0),
        left_out=_left_out(moves, options),
        starts=_starts(moves, options),
        batches=frozenset(table.entries("batch", BATCH_JOINER)),
        sense=sense,
        is_followed=is_followed,
        censoring=censoring,
        notes=[*report.notes, *(check.detail for check in report.checks if check.result == "noted")],
        checks=tuple(report.checks),
        violations=(*(check.detail for check in report.checks if check.result == "failed"), *withheld),
    )
    return steps if is_coupled else _grouped(steps, is_counted)


def _with_period_settled(table: InputTable, report: Report) -> InputTable:
    """The table with its column ``period`` only where there is a horizon."""
    options, name = report.options, table.name
    if table.has("period") and options.horizon:
        periods_of(table, options.horizon)
        report.notes.append(
            f"Each row of {name} serves only its own period (with --column period= it serves all)."
        )
        return table
    if table.has("period") and options.periods is None:
        report.notes.append(f"Outcomes are taken to be alike in every period of {name} (see --periods).")
    return table.without_fields("period")


def _listed_moves(table: InputTable, states: States, report: Report) -> Moves:
    """The moves of a log that lists its next states."""
    series = order.in_chain(copies.arranged(table, report, is_linked=False), report)
    # A reading that is missing leaves its row out, where a label that is missing is a fault.
    acts = ~series.table.labels("state", empty=states.is_binned).is_empty()
    acts = series.of(acts) & order.timely_rows(series, report)
    series.ask(acts & series.action.is_empty(), "the action is empty")
    next_state, truncated = series.labels("next_state"), series.flags("truncated")
    ended = series.flags("terminated") if table.has("terminated") else series.flags("done") & ~truncated
    is_empty, last = next_state.is_empty(), endings.last_period(series, report.options.horizon)
    if is_empty.any() and not states.is_binned:
        series.ask(
            acts & is_empty & ~(ended | last | truncated),
            "the next state is empty. If the episode ended here, say so in a column 'terminated'",
        )
    moves = Moves(series, next_state, acts, acts & ended, acts & ~(ended | is_empty), np.zeros_like(acts))
    if report.options.discount == 0:
        return moves
    return settle_resets(endings.settle_endings(moves, last, report), report)


def _sampled_rewards(moves: Moves, reward: Floats, kept: Bools, *, has_own: bool) -> Floats:
    """The rewards of ``series.sample``, given those of the table's `kept` rows.

    Rows before a gap are not kept, yet their own rewards show whether gaps depend on outcomes.
    """
    series, sample = moves.series, moves.series.sample
    rows = sample if series.order is None else series.order[sample]
    if len(reward) == len(kept):
        return reward[rows]
    sampled = np.where(kept[rows], np.append(np.nan, reward)[np.cumsum(kept)[rows]], np.nan)
    if has_own:
        before_gap = moves.acts[sample] & ~kept[rows] & ~series.closes[sample]
        sampled[before_gap] = series.rewards(sample[before_gap])
    return sampled


def _left_out(moves: Moves, options: SourceOptions) -> set[tuple[str, str]]:
    """The pairs of the rows that gave no sample, less resets, and last rows that may only close a series."""
    series = moves.series
    if options.autoreset == "next-step":
        return set()
    rows = np.flatnonzero(~(moves.ended | moves.arrived | series.closes))
    rows = rows[first_rows(series.pairs_of(rows))]
    pairs = ((series.state.at(row), series.action.at(row)) for row in rows.tolist())
    return {(state, action) for state, action in pairs if state and action not in MISSING}


def _starts(moves: Moves, options: SourceOptions) -> FirstStates:
    series, table = moves.series, moves.series.table
    if table.has("next_state"):
        first = np.flatnonzero(series.begins & table.has("episode"))
        if options.autoreset == "next-step":  # An episode whose first row is a reset begins with its second.
            first = first[moves.acts[first] | ~series.closes[first]]
            first += ~moves.acts[first]
    else:
        first = panels.episode_starts(series) if series.ordered or series.named else np.zeros(0, np.int64)
    if table.has("period"):  # A series that is first seen in a later period does not show its start.
        first = first[series.of(table.numbers("period", whole=True))[first] == 0]
    states, counts, doubt = series.state.take(first), series.counts[first], None
    if len(first) and table.has("next_state") and not series.ordered:
        doubt = f"the rows of {table.name} do not chain: many do not begin where the row before arrived"
    elif table.has("count") and (np.diff(series.counts)[~series.begins[1:]] != 0).any():
        counts = np.ones(len(first))
        if len(states.used()) > 1:
            doubt = f"the counts of {table.name} differ within an episode, so they do not count episodes"
    return FirstStates(states, counts, doubt)


def _grouped(steps: Steps, is_counted: bool) -> Steps:
    """A long log with each distinct row once, where a sample shows that rows repeat. It only saves time."""
    table, fields = steps.table, ("state", "action", "next_state", "period")
    if len(table) < 4 * _SAMPLE_ROWS:
        return steps
    sample = np.arange(0, len(table), len(table) // _SAMPLE_ROWS)
    columns = [table.labels(field, empty=True).codes for field in fields if table.has(field)]
    distinct = group_numbers(pd.factorize(steps.reward[sample])[0], *(codes[sample] for codes in columns))
    if distinct.max() > 0.98 * len(sample):
        return steps
    groups = group_numbers(pd.factorize(steps.reward)[0], steps.ended.view(np.int8), *columns)
    count = np.bincount(groups, steps.samples if is_counted else None).astype(np.float64)
    rows = first_rows(groups)
    return steps._replace(
        table=table.take(rows), reward=steps.reward[rows], samples=count, ended=steps.ended[rows]
    )


def _check_columns(table: InputTable) -> None:
    if is_model(table):
        raise InputError(
            f"{table.name} has probabilities, so it is a model and not a log. "
            "If it is a log, ignore that column with --column probability="
        )
    if table.has("count"):
        return
    # A column copied from the plan is the same for all rows of a pair.
    if table.has("samples") and len(table) > 0:
        pair = table.groups("state", "action")
        if table.groups("samples", within=pair).max() > pair.max():
            raise _may_be_counts(table, "samples", "samples")
    if table.has("n"):
        raise _may_be_counts(table, "n", "n, weight or visits")


def _may_be_counts(table: InputTable, field: str, titles: str) -> InputError:
    return InputError(
        f"{table.name} has a column that may say how often each row was seen ({titles}). "
        f"If it does, give --column count=NAME; if not, --column {field}="
    )

"""One log, read and checked, before its labels are matched to a problem."""

import contextlib
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from expdesign.collection import is_store, read_store
from expdesign.model import Check, Counts
from expdesign.model.violations import REASON_JOINER
from expdesign.sources import panels
from expdesign.sources.checks import Report, endings, markov, order
from expdesign.sources.columns import missing_column, titled
from expdesign.sources.draws import has_draws
from expdesign.sources.label_lists import terminal_labels
from expdesign.sources.labels import MISSING, Labels, joint_codes
from expdesign.sources.periods import periods_of
from expdesign.sources.readings import States, columns_to_read, states_of
from expdesign.sources.rewards import Sense, rewards_of
from expdesign.sources.series import Moves, Series, arrange, is_named_as_time, time_column
from expdesign.sources.table import InputTable, read_table
from expdesign.sources.text import first_rows
from expdesign.support.arrays import Bools, Floats
from expdesign.support.errors import InputError
from expdesign.support.files import is_file
from expdesign.support.options import SourceOptions, TableSource

#: A table, a store, or data in memory.
LogSource: TypeAlias = TableSource | Counts

#: Columns that a log may have and a model may not.
_LOG_ONLY = ("truncated", "episode", "count", "batch")
LOG_FIELDS = (
    "next_state",
    "reward",
    "terminated",
    "done",
    "unit",
    "time",
    "period",
    "n",
    "samples",
    "probability",
    "draw",
    "seed",
    "withheld",
    *_LOG_ONLY,
)
#: Columns that tell a panel's series apart, or order them.
SERIES_FIELDS = ("episode", "unit", "time", "terminated", "truncated", "done")
#: Joins the ids of several batches in one cell.
BATCH_JOINER = "+"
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
    notes, checks, violations
        What was assumed in reading the log, what its checks found, and why it can give no guarantee.
    """

    table: InputTable
    reward: Floats
    samples: Floats
    ended: Bools
    left_out: tuple[Labels, Labels]
    starts: FirstStates
    batches: frozenset[str]
    sense: Sense
    is_followed: bool
    notes: Sequence[str]
    checks: tuple[Check, ...]
    violations: tuple[str, ...]


def is_model(table: InputTable) -> bool:
    """Whether the columns are those of a model. A log, too, may record the probability of its action."""
    return table.has("probability") and not any(map(table.has, _LOG_ONLY))


def read_log_table(
    source: TableSource, options: SourceOptions, more: Sequence[str] = (), *, empty: bool = True
) -> InputTable:
    """Read the columns of a log, and those for `more` fields. Times under another title are found too."""
    names, parts = columns_to_read(options)
    required = ["action"] if parts and "state" not in names else ["state", "action"]
    fields = [field for field in ("state", *LOG_FIELDS, *more, *parts) if field not in required]
    table = read_table(source, required, fields, names=names, empty=empty)
    if is_model(table) or len(table) < 2:
        return table
    # The table is read again for the other columns that may hold its times, or mark its endings.
    # A log with next states needs no times, so only a column that is named like one may.
    times = [titled(each) for each in table.unread() if not table.has("next_state") or is_named_as_time(each)]
    times = [] if table.has("time") or "time" in names else list(dict.fromkeys(times))
    has_series = any(map(table.has, SERIES_FIELDS[:3]))
    flags = [titled(each) for each in table.unread() if endings.may_mark_endings(each, has_series=has_series)]
    if "terminated" in names or options.discount == 0 or any(map(table.has, ("terminated", "done"))):
        flags = []
    if not (times or flags):
        return table
    wider = read_table(source, required, list(dict.fromkeys([*fields, *times, *flags])), names=names)
    if len(wider) != len(table):
        return table
    for field in filter(wider.has, flags):
        with contextlib.suppress(InputError):  # A column that cannot be read holds no flags.
            head = wider.take(np.arange(min(len(wider), 999)))
            if len(head.labels(field, empty=True).names) <= 3 and wider.holds_flags(field):
                labels = wider.labels(field, empty=True)
                labels = labels.renamed(["1" if name in ("x", "X") else name for name in labels.names])
                table = table.with_column(endings.UNREAD_FLAG + wider.title(field).strip(), labels)
    found = time_column(wider, times) if times else None
    return table if found is None else table.with_field("time", found, wider)


def read_steps(
    logs: Sequence[LogSource | InputTable], options: SourceOptions, declared: Collection[str]
) -> tuple[list[Steps], States]:
    """Read and check `logs`.

    Parameters
    ----------
    declared
        The labels of states and actions that are known beforehand.

    Returns
    -------
    list of Steps, States
        Each log's transitions, and how their states were made.
    """
    read = [_opened(log, options) for log in logs]
    stored = [str(label) for log, _ in read if isinstance(log, Counts) for label in log.problem.states]
    tables = [log for log, _ in read if isinstance(log, InputTable)]
    order.check_overlap(tables, options)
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
    return table, table.name


def _steps_of_counts(counts: Counts, name: str, options: SourceOptions) -> Steps:
    table = read_table(counts.to_frame(), ["state", "action"], LOG_FIELDS, empty=True).named(name)
    minimize = counts.problem.minimize if options.costs is None else options.costs
    steps = _steps_of_table(
        table, States(SourceOptions(minimize=minimize, periods=options.periods), [None], ())
    )
    return steps._replace(
        batches=counts.batches, checks=counts.checks, violations=counts.regrouped().violations
    )


def _steps_of_table(table: InputTable, states: States) -> Steps:
    options, notes = states.options, list[str]()
    table, report = states.of(table), Report(table.name, options)
    if table.has("period") and not options.horizon:
        table = table.without_field("period")
        if options.periods is None:
            notes.append(f"Outcomes are taken to be alike in every period of {table.name} (see --periods).")
    elif table.has("period"):
        periods_of(table, options.horizon)
        notes.append(
            f"Each row of {table.name} serves only its own period (with --column period= it serves all)."
        )
    _check_columns(table)
    cells = table.labels("withheld", empty=True).used() if table.has("withheld") else []
    withheld = [reason for cell in cells for reason in cell.split(REASON_JOINER) if reason.endswith(".")]
    table.prepare(("state", "action", "next_state", "terminated", "truncated", "done", "episode", "batch"))
    if table.has("next_state"):
        (moves, is_ordered), lagged = _listed_moves(table, states, report), set[str]()
    else:
        (moves, lagged), is_ordered = _panel_moves(table, states, report, notes), options.discount != 0
    series, kept = moves.series, moves.ended | moves.arrived
    is_whole, rows = bool(kept.all()), series.back(kept)
    table = series.table if is_whole else series.table.take(rows)

    def of_kept(values: np.ndarray) -> np.ndarray:
        return series.back(values) if is_whole else series.back(values)[rows]

    if not table.has("next_state"):
        names = moves.next_state.names
        codes = np.where(moves.ended, names.index(""), moves.next_state.codes)
        table = table.with_column("next_state", Labels(of_kept(codes), names))
    is_late = "reward" in lagged and options.rewards is None
    following = of_kept(np.roll(np.arange(len(series)), -1)) if is_late else None
    reward, sense = rewards_of(table if following is None else series.part(following), options)
    if options.rewards is not None and table.has("reward") and sense.name == table.name:
        notes.append(f"{table.name} keeps its own rewards (--column reward= takes those of --rewards).")
    sampled = _sampled_rewards(moves, reward, rows, has_own=options.rewards is None and not is_late)
    readings = states.readings(series.part(series.sample)) if states.is_binned else []
    sign = -1.0 if sense.minimize else 1.0
    markov.check_markov(moves, sampled, readings, sign, report, is_ordered=is_ordered)
    fair = endings.fair_counts(moves, report, is_ordered=is_ordered)
    if is_counted := fair is not None or table.has("count"):
        samples = of_kept(series.counts if fair is None else fair)
    else:
        samples = np.broadcast_to(1.0, len(table))
    lost = np.flatnonzero(~kept)
    lost = lost[~(series.state.take(lost).among([""]) | series.action.take(lost).among(MISSING))]
    # A series' last row may only close it, and a reset is no step.
    lost = lost[~series.closes[lost] & (options.autoreset != "next-step")]
    steps = Steps(
        table=table,
        reward=reward,
        samples=samples,
        ended=of_kept(moves.ended) | (samples == 0),
        left_out=(series.state.take(lost), series.action.take(lost)),
        starts=_starts(moves, options, is_ordered),
        batches=_batches(table),
        sense=sense,
        is_followed=is_ordered and bool((moves.arrived[:-1] & moves.acts[1:] & ~series.closes[:-1]).any()),
        notes=[*notes, *(check.detail for check in report.checks if check.result == "noted")],
        checks=tuple(report.checks),
        violations=(*(check.detail for check in report.checks if check.result == "failed"), *withheld),
    )
    _refuse_repeated_batch(steps)
    return _grouped(steps, is_counted)


def _arranged(table: InputTable, report: Report, *, is_linked: bool) -> Series:
    series = arrange(table, needs_times=is_linked)
    copies = order.repeated_rows(series, report, is_linked=is_linked)
    if not len(copies):
        return series
    return _arranged(table.take(np.delete(np.arange(len(table)), copies)), report, is_linked=is_linked)


def _listed_moves(table: InputTable, states: States, report: Report) -> tuple[Moves, bool]:
    """The moves of a log that lists its next states, and whether its rows chain."""
    series, is_ordered = order.in_chain(_arranged(table, report, is_linked=False), report)
    # A reading that is missing leaves its row out, where a label that is missing is a fault.
    acts = ~series.table.labels("state", empty=states.is_binned).among([""])
    acts = series.of(acts) & order.timely_rows(series, report, is_linked=False, is_ordered=is_ordered)
    series.ask(acts & series.action.among([""]), "the action is empty")
    next_state, truncated = series.labels("next_state"), series.flags("truncated")
    ended = series.flags("terminated") if table.has("terminated") else series.flags("done") & ~truncated
    is_empty = next_state.among([""])
    last = endings.last_period(series, report.options.horizon, is_ordered=is_ordered)
    series.ask(
        acts & is_empty & ~(ended | last | truncated | states.is_binned),
        "the next state is empty. If the episode ended here, say so in a column 'terminated'",
    )
    moves = Moves(series, next_state, acts, acts & ended, acts & ~(ended | is_empty), np.zeros_like(acts))
    if report.options.discount != 0:
        endings.check_unread_flags(moves, is_ordered=is_ordered)

        def settle(moves: Moves) -> Moves:
            moves = endings.settle_done(moves, report, is_ordered=is_ordered)
            if not is_ordered:
                return moves
            terminals = terminal_labels(report.options.terminal, next_state.names)
            return endings.settle_listed_stops(moves, report, terminals)

        moves = endings.settle_horizon(moves, last, report, settle)
        moves = endings.settle_resets(moves, report, is_ordered=is_ordered)
    return moves, is_ordered


def _panel_moves(
    table: InputTable, states: States, report: Report, notes: list[str]
) -> tuple[Moves, set[str]]:
    """The moves of a log whose next states are in its next rows, and its columns that are lagged."""
    options, is_linked = report.options, report.options.discount != 0
    if len(table) == 0:
        table.need("next_state")
    # Flags alone tell episodes apart, unless another column may be the next state.
    has_series = any(map(table.has, SERIES_FIELDS[:3] if table.unread() else SERIES_FIELDS))
    if is_linked and not (has_series or "time" in (options.columns or {}) or options.lagged is not None):
        raise InputError(
            f"{missing_column(table.name, 'next_state', table.header, 'next_state')}. If the rows are one "
            "series in order, give --column time=; if each is a decision by itself, --discount 0"
        )
    for field in ("terminated", "truncated", "done"):
        table = panels.blanked(table, field, MISSING)
    table = panels.without_undated(table, states.declared)
    series = panels.without_markers(_arranged(table, report, is_linked=is_linked), states.declared, notes)
    lagged = panels.lagged_fields(series, options)
    series = panels.with_actions_moved(series, lagged)
    if not is_linked:
        notes.append(f"At discount 0, each row of {table.name} is a decision by itself, with no next state.")
        return panels.unlinked(series), lagged
    order.check_panel(series, report)
    notes.append(panels.describe(series, lagged))
    moves = panels.link(series, order.timely_rows(series, report, is_linked=True, is_ordered=True))
    if options.stops is None:
        endings.check_unread_flags(moves, is_ordered=True)
    terminals = terminal_labels(options.terminal, series.state.names)
    if isinstance(options.terminal, str) and options.terminal == "unacted":
        terminals = list(set(series.state.names) - set(series.state.take(~series.closes).used()))

    def settle(moves: Moves) -> Moves:
        return endings.settle_stops(endings.settle_done(moves, report, is_ordered=True), report, terminals)

    last = endings.last_period(series, options.horizon, is_ordered=True)
    return endings.settle_horizon(moves, last, report, settle), lagged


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


def _starts(moves: Moves, options: SourceOptions, is_ordered: bool) -> FirstStates:
    series, table = moves.series, moves.series.table
    if table.has("next_state"):
        first = np.flatnonzero(series.begins & table.has("episode"))
        if options.autoreset == "next-step":  # An episode whose first row is a reset begins with its second.
            first = first[moves.acts[first] | ~series.closes[first]]
            first += ~moves.acts[first]
    else:
        first = panels.first_rows(series) if is_ordered or series.named else np.zeros(0, np.int64)
    if table.has("period"):  # A series that is first seen in a later period does not show its start.
        first = first[series.of(table.numbers("period", whole=True))[first] == 0]
    states, counts, doubt = series.state.take(first), series.counts[first], None
    if len(first) and table.has("next_state") and not is_ordered:
        doubt = f"the rows of {table.name} do not chain: many do not begin where the row before arrived"
    elif table.has("count") and (np.diff(series.counts)[~series.begins[1:]] != 0).any():
        counts = np.ones(len(first))
        if len(states.used()) > 1:
            doubt = f"the counts of {table.name} differ within an episode, so they do not count episodes"
    return FirstStates(states, counts, doubt)


def _grouped(steps: Steps, is_counted: bool) -> Steps:
    """A long log with each distinct row once, where a sample shows that rows repeat. It only saves time."""
    fields = filter(steps.table.has, ("state", "action", "next_state", "period"))
    columns = [steps.table.labels(field, empty=True) for field in fields]
    sample = slice(None, None, len(steps.table) // _SAMPLE_ROWS + 1)
    if sample.step < 5 or has_draws(steps.table):
        return steps
    sampled = joint_codes(*(Labels(each.codes[sample], each.names) for each in columns))
    if pd.Index(sampled + 1j * steps.reward[sample]).duplicated().mean() < 0.02:
        return steps
    codes, rewards = pd.factorize(steps.reward)
    flags = Labels(steps.ended.view(np.int8), ["0", "1"])
    groups, _ = pd.factorize(joint_codes(*columns, flags, Labels(codes, [""] * len(rewards))))
    count = np.bincount(groups, steps.samples if is_counted else None).astype(np.float64)
    rows = first_rows(groups)
    return steps._replace(
        table=steps.table.take(rows), reward=steps.reward[rows], samples=count, ended=steps.ended[rows]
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
        columns = [table.labels(field, empty=True) for field in ("state", "action", "samples")]
        if len(pd.unique(joint_codes(*columns))) > len(pd.unique(joint_codes(*columns[:2]))):
            raise _may_be_counts(table, "samples", "samples")
    if table.has("n"):
        raise _may_be_counts(table, "n", "n, weight or visits")


def _may_be_counts(table: InputTable, field: str, titles: str) -> InputError:
    return InputError(
        f"{table.name} has a column that may say how often each row was seen ({titles}). "
        f"If it does, give --column count=NAME; if not, --column {field}="
    )


def _batches(table: InputTable) -> frozenset[str]:
    cells = table.labels("batch", empty=True).used() if table.has("batch") else []
    return frozenset(part.strip() for cell in cells for part in cell.split(BATCH_JOINER) if part.strip())


def _refuse_repeated_batch(steps: Steps) -> None:
    """Raise if a batch of counts was pasted in twice: its outcomes vary, yet every row has an exact twin."""
    table = steps.table
    if not (steps.batches and table.has("count")) or has_draws(table):
        return
    rows = pd.DataFrame(
        {
            "batch": table.labels("batch", empty=True).codes,
            "pair": table.distinct_pairs[0],
            "period": table.labels("period").codes if table.has("period") else 0,
            "next_state": table.labels("next_state", empty=True).codes,
            "reward": steps.reward,
            "count": steps.samples,
        }
    )
    again = rows.duplicated()
    if again.any():
        varies = rows[~again].duplicated(["batch", "pair", "period"]).reindex(rows.index, fill_value=False)
        is_copy = rows.duplicated(keep=False).groupby(rows["batch"]).transform("all")
        is_random = (varies & (rows["count"] > 1)).groupby(rows["batch"]).transform("any")
        table.check(
            ~(again & is_copy & is_random).to_numpy(), "batch", "starts again: samples may count only once"
        )

"""Panels: logs whose next state is in the next row."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np

from expdesign.sources.columns import missing_column, title_words
from expdesign.sources.labels import MISSING, Labels, some
from expdesign.sources.logs import copies, endings, order
from expdesign.sources.logs.report import Report
from expdesign.sources.logs.series import FLAG_FIELDS, SERIES_FIELDS, Moves, Series
from expdesign.sources.table import InputTable
from expdesign.support.arrays import Bools, Ints
from expdesign.support.display import Note
from expdesign.support.errors import InputError
from expdesign.support.options import SourceOptions

_EARLIER = re.compile(r"\b(prev|previous|prior|last|since|lag|lagged)\b")


def panel_moves(table: InputTable, declared: Collection[str], report: Report) -> tuple[Moves, set[str]]:
    """The moves of a panel, and its columns that are lagged. No `declared` label is a missing value."""
    options, is_linked = report.options, report.options.discount != 0
    if len(table) == 0:
        table.need("next_state")
    # Flags alone tell episodes apart, unless another column may be the next state.
    has_series = any(map(table.has, SERIES_FIELDS if table.unread() else (*SERIES_FIELDS, *FLAG_FIELDS)))
    if is_linked and not (has_series or "time" in (options.columns or {}) or options.lagged is not None):
        raise InputError(
            f"{missing_column(table.name, 'next_state', table.header, 'next_state')}. If the rows are one "
            "series in order, give --column time=; if each is a decision by itself, --discount 0"
        )
    for field in FLAG_FIELDS:
        table = _blanked(table, field, MISSING)
    series = copies.arranged(_without_undated(table, declared), report, is_linked=is_linked)
    series = _without_markers(series, declared, report)
    lagged = _lagged_fields(series, options)
    series = _with_actions_moved(series, lagged)
    if not is_linked:
        report.notes.append(
            f"At discount 0, each row of {table.name} is a decision by itself, with no next state."
        )
        return _unlinked(series), lagged
    series.ordered = True
    order.check_panel(series, report)
    report.notes.append(_describe(series, lagged))
    moves = _link(series, order.timely_rows(series, report))
    return endings.settle_endings(moves, endings.last_period(series, options.horizon), report), lagged


def _blanked(table: InputTable, field: str, markers: Collection[str]) -> InputTable:
    """The table with an empty cell wherever the column for `field` has one of `markers`."""
    if not table.has(field):
        return table
    labels = table.labels(field, empty=True)
    if not any(name and name in markers for name in labels.names):
        return table
    return table.with_column(
        field, labels.renamed(["" if name in markers else name for name in labels.names])
    )


def _without_undated(table: InputTable, declared: Collection[str]) -> InputTable:
    """The panel without the missed visits that have neither a state nor a time. The times show their gaps."""
    missed = np.flatnonzero(table.labels("state", empty=True).among(MISSING.difference(declared)))
    if not (table.has("time") and len(missed)):
        return table
    undated = missed[table.take(missed).labels("time", empty=True).among(MISSING)]
    return table.take(np.delete(np.arange(len(table)), undated)) if len(undated) else table


def _without_markers(series: Series, declared: Collection[str], report: Report) -> Series:
    """A panel in which ``NA`` and its like are empty cells, unless they are `declared` as labels.

    As an action, such a marker stays a label if it is found where the series goes on both sides of it.
    """
    table, markers = series.table, MISSING.difference(declared)
    missed = series.state.among(markers | {""}) & ~series.flagged
    if missed.any():
        spelled = sorted(set(series.state.take(missed).used()) - {""})
        sentence = (
            f"{missed.sum():,} rows of {table.name} have no state. Each is a gap: no transition is counted "
            "into it or out of it."
        )
        if spelled:
            sentence += f" {some(spelled)} is read as missing, unless --actions lists it as a state."
        marked = f"of {some(spelled)} or " if spelled else ""
        report.notes.append(Note(sentence, f"{missed.sum():,} rows {marked}with no state are gaps"))
    is_marked = series.action.among(markers - {""}) & ~missed & ~series.closes
    is_lagged = series.action.among(markers)[series.begins].all()
    is_label = (is_marked & ~series.begins if is_lagged else is_marked).any()
    for field in ("state",) if is_label else ("state", "action"):
        table = _blanked(table, field, markers)
    return series if table is series.table else dataclasses.replace(series, table=table)


def _lagged_fields(series: Series, options: SourceOptions) -> set[str]:
    """Which of the action and the reward belong to the step that led to their row."""
    table = series.table
    if options.lagged is not None:
        given = options.lagged.split(",") if isinstance(options.lagged, str) else options.lagged
        fields = {field.strip().replace("cost", "reward") for field in given} - {"none"}
        if not fields <= {"action", "reward"}:
            raise InputError(f"--lagged takes action, reward, action,reward or none, not {options.lagged!r}")
        return fields
    firsts = np.flatnonzero(np.roll(series.closes, 1) & ~series.closes & ~series.state.is_empty())
    fields = set(filter(table.has, ("action", "reward")))
    part = series.part(firsts, *fields)
    blank = {field for field in fields if len(part) and part.labels(field, empty=True).among(MISSING).all()}
    titled = [field for field in sorted(fields - blank) if _EARLIER.search(title_words(table.title(field)))]
    if titled or (blank == {"action"} and "reward" in fields):
        cause = (
            f"the title {table.title(titled[0])!r} suggests"
            if titled
            else "each series begins without an action, which suggests"
        )
        raise InputError(
            f"{table.name}: {cause} that a row tells of the step that led to it. Say which columns do: "
            "--lagged action,reward, --lagged action, --lagged reward, or --lagged none"
        )
    return blank


def _with_actions_moved(series: Series, lagged: Collection[str]) -> Series:
    """The panel with each action beside the state that it was taken in. An episode's last row has none."""
    if not lagged:
        return series
    codes = np.roll(series.action.codes, -1) if "action" in lagged else series.action.codes
    action = Labels(series.back(codes), series.action.names).emptied(series.back(series.closes))
    return dataclasses.replace(series, table=series.table.with_column("action", action))


def _link(series: Series, timely: Bools) -> Moves:
    """Give each row the state of the next, where that is one step later (`timely`) and was seen."""
    state, has_action = series.state, ~series.action.is_empty()
    has_state = ~state.is_empty()
    ends = series.flags("terminated") | (series.flags("done") & ~series.flags("truncated"))
    goes_on = has_state & ~series.closes & timely
    # A row that is marked as an end and has no action is the final state: the row before it ends.
    is_final = np.roll(ends & ~has_action, -1)
    arrived = goes_on & np.roll(has_state, -1)
    series.ask(~has_action & (arrived | (goes_on & is_final)), "the action is empty")
    acts = has_state & has_action
    ended = acts & (ends | (goes_on & is_final))
    next_state = Labels(np.roll(state.codes, -1), state.names).emptied(~arrived)
    # Only where endings stand in the acting row does a row without that mark show that it did not end.
    unsure = acts & ~ended & ~arrived & (not (acts & ends).any())
    return Moves(series, next_state, acts, ended, arrived & ~ended, unsure)


def _unlinked(series: Series) -> Moves:
    """Each row as an episode of one step."""
    acts, none = ~(series.state.is_empty() | series.action.is_empty()), np.zeros(len(series), np.bool_)
    return Moves(series, Labels(np.zeros(len(series), np.int64), [""]), acts, acts, none, none)


def episode_starts(series: Series) -> Ints:
    """The row at which each episode of a panel begins."""
    has_ids = series.table.has("unit") or series.table.has("episode")
    return np.flatnonzero(series.begins if has_ids else np.roll(series.closes, 1))


def _describe(series: Series, lagged: Collection[str]) -> str:
    """A sentence on how a panel is read."""
    table = series.table
    listing = "in the order of the file (--column time=NAME sorts them)"
    listing = listing if series.when is None else f"by {table.title('time')!r}"
    action, reward = ("the next row's" if field in lagged else "that row's" for field in ("action", "reward"))
    assumed = [] if lagged else ["a row's action follows its state (--lagged)"]
    if series.when is None:
        assumed.insert(0, "rows run forward in time (--column time=NAME)")
    return Note(
        f"{table.name} is a panel of {len(episode_starts(series)):,} series, with rows {listing}: in a row's "
        f"state, {action} action has {reward} reward or cost, and leads to the next row's state "
        "(see --lagged).",
        ", ".join(assumed),
    )

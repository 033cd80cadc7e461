"""Do a log's rows chain, do they run forward, and are its steps of equal length?"""

import math
import re

import numpy as np
import pandas as pd
from scipy import special

from expdesign.sources.columns import title_words
from expdesign.sources.logs import evidence
from expdesign.sources.logs.report import FEW, Report
from expdesign.sources.logs.series import GAP, JITTER, Series
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.display import Note
from expdesign.support.errors import InputError

#: Rows are in order if this share of them begin where the row before arrived.
_CHAINED = 0.95
_UNIT_WORDS = re.compile(
    r"\b(id|machine|asset|device|vehicle|customer|client|user|account|person|site|store)\s*$"
)


def in_chain(series: Series, report: Report) -> Series:
    """A log with next states, in the order in which its rows chain: ``ordered`` says whether they do."""
    table, rows = series.table, series.sample[:-1]
    rows = rows[~series.begins[rows + 1]]
    arrival = series.labels("next_state")
    here, there = series.as_states(arrival, np.append(rows, rows + 1)).reshape(2, -1)
    forward, backward = here == series.state.codes[rows + 1], there == series.state.codes[rows]
    excused = series.flagged[rows] | arrival.take(rows).is_empty() | series.state.take(rows + 1).is_empty()
    excused |= series.lengths[rows] > GAP * series.usual_step
    # Links that hold in both directions, as those of a state that stays, say nothing about the order.
    forwards, broken = int((forward & ~backward).sum()), int((~forward & ~backward & ~excused).sum())
    may_be_reversed = table.has("episode") & (series.when is None) & ~series.flagged[rows + 1]
    backwards = int((backward & ~forward & (~excused | may_be_reversed)).sum())
    total = forwards + backwards + broken
    is_shown = series.named or series.when is not None or forwards >= 20 or (total == 0 and _is_mixed(series))
    is_tally = table.has("count") and not series.named  # Its rows may chain by the way that they are sorted.
    if forwards >= _CHAINED * total and is_shown and not is_tally:
        but = f", but for {total - forwards:,} of {len(rows):,}" if forwards < total else ""
        report.passed("order", f"Rows begin in the state where the row before arrived{but}.")
        series.ordered = True
        return series
    if total and backwards >= _CHAINED * total and series.named:
        if series.when is not None:
            raise InputError(
                f"{table.name}: by {table.title('time')!r}, each row arrives where the row before it began. "
                "If that column counts down, give --column time=. If the states are swapped, give --column "
                f"state={table.title('next_state')!r} --column next_state={table.title('state')!r}"
            )
        report.noted("order", f"{table.name} lists each episode from its last step, so it is read backwards.")
        return series.reversed()
    report.skipped(
        "order",
        f"{total - forwards:,} of {len(rows):,} rows do not begin where the row before arrived, so "
        "the rows are read as separate samples.",
    )
    return series


def _is_mixed(series: Series) -> bool:
    """Whether the rows are neither counts, nor grouped by their actions, nor sorted by their rewards."""
    if series.table.has("count") or np.count_nonzero(np.diff(series.action.codes)) < 20:
        return False
    steps = np.diff(series.rewards(series.sample))
    return bool(min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) >= 20)


def check_panel(series: Series, report: Report) -> None:
    """Ask about a panel that seems to hold several series under no id, or to list its series backwards."""
    table, named = series.table, report.options.columns or {}
    ids = [title for title in table.unread() if _UNIT_WORDS.search(title_words(title))]
    if ids and not (series.named or "unit" in named):
        raise InputError(
            f"{table.name}: does the column {ids[0]!r} tell several series apart? If so, give --column "
            f"unit={ids[0]!r}. If all rows are one series, give --column unit="
        )
    if series.when is not None or "time" in named:
        return
    ways = "Name a column to sort by with --column time=NAME, or keep this order with --column time="
    is_last = np.roll(series.begins, -1)
    first, last = series.flagged & series.begins & ~is_last, series.flagged & is_last & ~series.begins
    # Without ids of episodes it takes more than a few: a unit's first episode may just be one step long.
    is_telling = table.has("episode") or (first.sum() > FEW and not (series.flagged & ~series.begins).any())
    if is_telling and not last.any():
        series.ask(
            first,
            "an episode begins with its ending, and none finishes with one, so they may be listed backwards. "
            + ways,
        )
    if report.options.lagged is None and _seems_reversed(series):
        raise InputError(
            f"{table.name}: a row's action bears on the state of the row before, and not on that of the "
            "next, so the rows may be listed backwards. If so, reverse them; if a row has the action that "
            f"led to it, give --lagged action. {ways}"
        )


def _seems_reversed(series: Series) -> bool:
    """Whether, given a row's state, its action depends on the state before and not on the state after.

    Forwards it is the other way round, if actions have an effect and are chosen by the state. An action that
    tends to be kept, as a treatment is, also depends on the state before, but more so on the action before.
    Each state has a Bayes factor, with a Jeffreys prior on the neighbours that it was seen beside.
    """
    rows = series.sample[~series.closes[series.sample] & ~series.closes[series.sample - 1]]
    rows = rows[~series.action.take(rows).is_empty()]
    if not len(rows):
        return False
    state = pd.factorize(series.state.codes[rows])[0]
    pair, owner = evidence.cells(state, series.action.codes[rows])

    def log_factors(neighbour: Ints) -> Floats:
        kinds = np.bincount(evidence.cells(state, neighbour)[1])
        by_action = np.bincount(owner, _log_likelihood(pair, neighbour, kinds[owner]))
        return np.asarray(by_action - _log_likelihood(state, neighbour, kinds))

    before = log_factors(series.state.codes[rows - 1])
    if not evidence.is_strong(before) or evidence.is_strong(log_factors(series.state.codes[rows + 1])):
        return False
    kept = log_factors(series.action.codes[rows - 1])
    return not (evidence.is_strong(kept) and kept.sum() > before.sum())


def _log_likelihood(groups: Ints, outcomes: Ints, kinds: Ints) -> Floats:
    """For each group, the log probability of its `outcomes` under a Dirichlet(½) prior on its `kinds`."""
    cell, group = evidence.cells(groups, outcomes)
    seen = np.bincount(group, special.gammaln(np.bincount(cell) + 0.5) - special.gammaln(0.5))
    return np.asarray(seen + special.gammaln(kinds / 2) - special.gammaln(np.bincount(groups) + kinds / 2))


def timely_rows(series: Series, report: Report) -> Bools:
    """The rows whose next row is one step later, or is not known to be at another distance."""
    given, is_linked = report.options.step, not series.table.has("next_state")
    step, table = series.step_length(given), series.table
    if math.isnan(step) or not series.ordered:
        return np.ones(len(series), np.bool_)
    ratio = series.lengths / step
    untimely = (ratio > GAP) & is_linked if given is None else np.abs(ratio - 1) > JITTER
    rows = series.sample[np.isfinite(ratio[series.sample]) & ~series.state.take(series.sample).is_empty()]
    rows = rows if given is None else rows[~untimely[rows]]
    unit = " days" if series.dated else ""
    if given is not None and not len(rows) and untimely.any():
        usual = f"{series.usual_step:g}{unit}"
        raise InputError(
            f"{table.name} has no step of about {step:g}{unit} (--step): the usual one is {usual}"
        )
    # A row without a state makes the step before it one longer.
    before_gap = series.state.take(np.minimum(rows + 1, len(series) - 1)).is_empty() & (given is None)
    cause = _length_by_pair(series, rows, ratio[rows] + before_gap, step, unit)
    uneven = np.abs(ratio[rows] - np.round(ratio[rows]).clip(min=1)) > JITTER
    if is_linked and given is None and (cause or uneven.sum() > 0.1 * len(rows)):
        low, high = np.quantile(series.lengths[rows], [0.05, 0.95], method="nearest")
        raise InputError(
            f"{table.name} has steps of unequal length: {cause or f'from {low:.3g} to {high:.3g}{unit}'}. "
            f"Chances over unequal times cannot be compared. Say what a step is: --step {step:.3g} counts "
            "only steps of about that length, and --step row counts each row to the next as one, however long"
        )
    if cause:
        report.failed("steps", f"the steps are of unequal length: {cause}", "Say what a step is with --step")
    elif untimely.any():
        report.noted(
            "steps",
            Note(
                f"A step of {table.name} is {step:.3g}{unit} long. No transition is counted across its "
                f"{untimely.sum():,} gaps of another length (--step row counts them).",
                f"a step is {step:.3g}{unit} (--step)",
            ),
        )
    else:
        report.passed("steps", f"A step is about {step:.3g}{unit} long, whatever the state and the action.")
    return ~untimely


def _length_by_pair(series: Series, rows: Ints, ratio: Floats, step: float, unit: str) -> str | None:
    """A clause on the actions or states whose steps are longer than others', on strong evidence."""
    if not len(rows) or np.ptp(ratio) < 0.05:
        return None
    state, action = series.state.take(rows), series.action.take(rows)
    one, weight, ratio = np.zeros(len(rows), np.int64), np.ones(len(rows)), ratio.clip(max=10)
    groupings = (
        (action.codes, lambda row: f"after {action.at(row)!r}"),
        (state.codes, lambda row: f"in state {state.at(row)!r}"),
        (
            series.pairs_of(rows, by_period=False),
            lambda row: f"after {action.at(row)!r} in state {state.at(row)!r}",
        ),
    )
    for codes, phrase in groupings:
        groups = pd.factorize(codes)[0]
        found = max(
            evidence.log_evidence(one, groups, side, weight)[0] for side in (ratio > 1.1, ratio < 0.9)
        )
        if found >= evidence.STRONG and evidence.effects(one, groups, ratio, weight)[0] >= 0.05:
            lengths = evidence.means(groups, ratio, weight)
            surprise = (lengths - ratio.mean()) * np.sqrt(np.bincount(groups))
            return ", and ".join(
                f"{lengths[group] * step:.3g}{unit} on average {phrase(int(np.argmax(groups == group)))}"
                for group in (surprise.argmin(), surprise.argmax())
            )
    return None

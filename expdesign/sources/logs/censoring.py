"""Rows that went on to a state that was not seen, and the endings that must be left out with them.

A row that ends shows its whole outcome, while one that goes on may be lost, so endings would count too much.
The data decide which way of reading the log applies, so each way has a fixed share of δ.
Proof: docs/proofs/regret.md, "Rows without a next state".
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from expdesign.model import Counts
from expdesign.model.counts import ALL_ROWS_SHARE
from expdesign.model.violations import ALLOWED_FOR
from expdesign.sources.logs.report import RARE, Report
from expdesign.sources.logs.series import Moves
from expdesign.support.arrays import Bools, Floats, Ints

#: The shares of δ for all limits on age, no endings, and drop-outs. With twice `ALL_ROWS_SHARE` they make 1.
_AGES_SHARE, _NO_ENDINGS_SHARE, _DROP_OUTS_SHARE = 0.1, 0.05, 0.05
#: So many standard deviations show that the order of a log's series depends on how they ended.
_SORTED = 4.0


class Censoring(NamedTuple):
    """How a log's rows without a next state were allowed for.

    Attributes
    ----------
    counts
        How often to count each row of the series; None where that is as often as the log says.
    shares
        The share of δ of the case that the data chose; empty where the log's columns allow only one.
    has_drop_outs
        Whether each pair keeps the beginning of a sequence of independent draws, cut at a length of its own.
    lacks_endings
        Whether rows were lost, and none ends.
    """

    counts: Floats | None = None
    shares: tuple[float, ...] = ()
    has_drop_outs: bool = False
    lacks_endings: bool = False


def allow_for_censoring(moves: Moves, report: Report) -> Censoring:
    """Decide how often each row counts, so that those without a next state favour no outcome."""
    series, table, options = moves.series, moves.series.table, report.options
    unseen = moves.acts & ~(moves.ended | moves.arrived)
    can_end = table.has("terminated") or table.has("done") or options.stops in ("ended", "all-ended")
    can_end |= bool(moves.ended.any())  # As in the last period.
    if not moves.ended.any() and unseen.any():
        report.passed("drop-outs", "No row ends, so leaving out those without a next state favours nothing.")
        return Censoring(shares=(_NO_ENDINGS_SHARE,) if can_end else (), lacks_endings=True)
    if not (lost := unseen & ~moves.unsure).any():
        is_linked = not table.has("next_state") and options.discount != 0
        can_lose = is_linked or options.autoreset == "same-step"
        return Censoring(shares=(ALL_ROWS_SHARE,) if can_end and can_lose else ())
    counts = np.array(series.counts, np.float64)
    for is_late, share in _censoring_limits(moves, lost):
        if is_late[lost].all():
            if late := counts[is_late & moves.ended].sum():
                report.noted(
                    "endings",
                    f"The last steps that {report.name} watched do not show where they led. So that endings "
                    f"do not count too much, {late:,.0f} endings among them are left out too.",
                )
            return Censoring(np.where(is_late, 0.0, counts) if late else None, (share,))
    cause = f"In {report.name}, {counts[lost].sum():,.0f} rows went on to a state that was not seen"
    if series.ordered and not table.has("count") and (later := _later_endings(moves, lost)) is not None:
        report.noted(
            "censoring", f"{cause}. So that endings do not count too much, {len(later):,} are left out."
        )
        counts[later] = 0.0
        return Censoring(counts, (_DROP_OUTS_SHARE,), has_drop_outs=True)
    report.uncovered(
        "endings",
        f"{cause}, while endings always show. {ALLOWED_FOR}, but no proof does: for a guarantee, add each "
        "such state, in a row without an action if its series stops there.",
    )
    counts[moves.ended] = _in_proportion(moves, lost)
    return Censoring(counts)


def _censoring_limits(moves: Moves, lost: Bools) -> list[tuple[Bools, float]]:
    """The rows from the time, and from the age, after which no next state is seen; and each one's share of δ.

    A row is picked by its place alone, and not by its outcome. A limit of L earlier steps has the weight
    1/log₂(L + 2) − 1/log₂(L + 3).
    """
    series, when, found = moves.series, moves.series.when, []
    # Times that start alike in every episode count its steps, and do not say which episode came first.
    is_calendar = when is not None and (series.dated or np.ptp(when[np.roll(series.closes, 1)]) > 0)

    def limit_of(clock: np.ndarray) -> float:
        """The first value at a lost row after the last next state that was seen; else one past all rows."""
        is_after = clock > clock[moves.arrived].max(initial=clock.min() - 1)
        return float(clock[lost & is_after].min(initial=clock.max() + 1))

    if when is not None and is_calendar:
        found.append((when >= limit_of(when), ALL_ROWS_SHARE))
    elif when is not None and not series.ordered:
        age = np.floor(when - when.min())
        found.append((age >= limit_of(age), _share_of_age(limit_of(age))))
    if series.ordered and lost[-1] and (when is None or not is_calendar or when[-1] == when.max()):
        found.append((np.arange(len(lost)) == len(lost) - 1, ALL_ROWS_SHARE))  # A log may stop anywhere.
    if series.ordered:
        age = series.steps(np.arange(len(series)))
        found.append((age >= limit_of(age), _share_of_age(limit_of(age))))
    return found


def _share_of_age(limit: float) -> float:
    return _AGES_SHARE * (1 / math.log2(limit + 2) - 1 / math.log2(limit + 3))


def _later_endings(moves: Moves, lost: Bools) -> Ints | None:
    """The endings after each pair's (m + 1)-th row that went on, where m of those show their next state.

    Without them, the pair's samples are the beginning of a sequence of independent draws. In an order that
    ignores the outcomes their number is negative hypergeometric. The answer is None where it is far from
    that, as in a log that was sorted by how its series ended.
    """
    series = moves.series
    rows = np.flatnonzero(moves.arrived | moves.ended | lost)
    if series.dated and series.when is not None:
        rows = rows[np.argsort(series.when[rows], kind="stable")]
    pairs, is_end = series.pairs[rows], moves.ended[rows]
    seen, unseen, ends = (np.bincount(pairs, kind[rows]) for kind in (moves.arrived, lost, moves.ended))
    is_later = is_end & (pd.Series(~is_end).groupby(pairs).cumsum().to_numpy() > seen[pairs])
    gaps = seen + unseen + 1
    variance = (ends * unseen * (seen + 1) * (ends + gaps) / (gaps**2 * (gaps + 1))).sum()
    excess = abs(is_later.sum() - (ends * unseen / gaps).sum())
    return rows[is_later] if excess <= _SORTED * (math.sqrt(variance) + 1) else None


def _in_proportion(moves: Moves, lost: Bools) -> Floats:
    """Whole counts for the endings, at which each pair keeps the same share of them as of its other rows."""
    pairs, counts, ended = moves.series.pairs, moves.series.counts, moves.ended
    seen, unseen = (np.bincount(pairs, counts * rows) for rows in (moves.arrived, lost))
    share = (seen.clip(min=1) / (seen.clip(min=1) + unseen))[pairs[ended]]
    running = pd.Series(counts[ended]).groupby(pairs[ended]).cumsum().to_numpy()
    return np.asarray(np.floor(share * running + 0.5) - np.floor(share * (running - counts[ended]) + 0.5))


def split_by_endings(part: Counts, total: Counts, name: str) -> tuple[str, ...]:
    """A violation if the panel `part`, which lost rows and has no ending, should have had some by `total`."""
    own, ends = (
        each.outcomes.pair_sum(each.outcomes.weight * (each.outcomes.next_state == total.problem.n_states))
        for each in (part, total)
    )
    if own.any() or part.n @ (ends / total.n.clip(min=1)) < -math.log(RARE):
        return ()
    return (
        f"No series of {name} ends, though the same pairs often do in the other data. Endings then count too "
        "much against its rows without a next state: put all series in one file.",
    )

"""Why do a log's episodes stop: by ending, by a time limit, or because nobody watched on?"""

import math
import re
import shlex

import numpy as np
from scipy import special

from expdesign.sources.columns import title_words
from expdesign.sources.logs.evidence import means
from expdesign.sources.logs.report import FEW, RARE, Report
from expdesign.sources.logs.series import JITTER, Moves, Series
from expdesign.sources.models import marks_endings
from expdesign.sources.pairs import ends_where_unacted, terminal_labels
from expdesign.support.arrays import Bools, Ints
from expdesign.support.display import Note

#: After this share of a step, a series' next row is due. February is 0.9 of the longest month.
_DUE = 0.85
#: Endings fall alike on all pairs if there are at least so many, and no p-value is below this.
_ENOUGH_ENDINGS, _ALIKE = 30, 0.003
#: Words in the title of a column that may mark endings.
_END_WORDS = re.compile(
    r"\b(over|ends?|final|finished|last|stop(ped)?|churn(ed)?|dead|death|died|absorbed|exit(ed)?|left|lost"
    r"|cancel\w*|terminal|terminated|done)\b"
)


def last_period(series: Series, periods: int | None) -> Bools:
    """The rows in the last of `periods`: by their column ``period``, or else by their place in an episode."""
    if periods and series.table.has("period"):
        return series.of(series.table.numbers("period", whole=True)) == periods - 1
    if periods and periods > 1 and series.ordered and (series.named or series.flagged.any()):
        last = series.steps(np.arange(len(series))) == periods - 1
        return last & series.closes[last].all()
    return np.zeros(len(series), np.bool_)


def settle_endings(moves: Moves, last: Bools, report: Report) -> Moves:
    """Settle why episodes stop before the `last` period, in which they stop whatever happens.

    Where outcomes differ by period, only the rewards of those rows matter. Where a row serves all periods,
    the horizon must not pass for a chance of ending: unless the log shows how they went on, the rows are left
    out.
    """
    table, last = moves.series.table, last & moves.acts
    if table.has("next_state") or report.options.stops is None:
        _check_unread_flags(moves, report)
    earlier = _settle_stops(_settle_done(moves.without(last), report), report)
    if not last.any():
        return earlier
    arrived, ended = last & moves.arrived, last & ~moves.arrived
    if not table.has("period") and (not arrived.any() or (ended & ~moves.ended).any()):
        report.noted(
            "horizon",
            f"Left out of {table.name}: {last.sum():,} rows of the last period, which do not show what would "
            "have followed (give them a next state, and mark them 'truncated').",
        )
        return earlier
    return earlier._replace(
        acts=earlier.acts | last, ended=earlier.ended | ended, arrived=earlier.arrived | arrived
    )


def _settle_done(moves: Moves, report: Report) -> Moves:
    """Tell endings from time-outs in a log that marks both as ``done``."""
    series, table, ended = moves.series, moves.series.table, moves.ended
    if not table.has("done") or table.has("terminated") or table.has("truncated") or not ended.any():
        return moves
    title, pairs, went_on = table.title("done"), series.pairs, moves.acts & ~ended & ~moves.unsure
    is_named = ~moves.next_state.is_empty()
    suspect = ended & (np.bincount(pairs, went_on) > 0)[pairs]
    keys = pairs * len(moves.next_state.names) + moves.next_state.codes
    twins = ended & is_named & np.isin(keys, keys[moves.arrived]) & table.has("next_state")
    limit = None
    if series.ordered and (series.named or not table.has("next_state")):
        is_state = series.as_states(moves.next_state, np.arange(len(series))) >= 0
        steps = series.steps(np.arange(len(series)))
        limit, at_limit = int(steps[moves.acts].max()) + 1, moves.acts & (steps == steps[moves.acts].max())
        if limit == report.options.episode_length and (ended & at_limit).any():
            report.noted(
                "done",
                f"In {table.name}, {title!r} at step {limit:,} is a time-out (--episode-length), and any "
                "earlier one is an ending.",
            )
            return moves._replace(
                ended=ended & ~at_limit,
                arrived=moves.arrived | (at_limit & is_named),
                unsure=moves.unsure | (at_limit & ~is_named),
            )
        suspect &= is_state | ~is_named
        is_blind = _fall_alike(moves, suspect, steps)
        if not _pile_up(moves, at_limit, suspect, limit > 1):
            limit, is_last = None, np.zeros(len(series), np.bool_)
            if series.when is not None and series.dated:
                is_last = moves.acts & (series.when >= series.when[moves.acts].max() - series.usual_step / 2)
            at_limit = is_last & _pile_up(moves, is_last, suspect, False)
        suspect &= at_limit | is_blind
    else:
        suspect &= ~is_named
    cause = "is true here, although the same action goes on from this state elsewhere"
    cause = "is true here and false for the same transition elsewhere" if twins.any() else cause
    cause = f"is true wherever an episode reaches step {limit:,}" if limit else cause
    series.ask(
        twins | suspect,
        f"{title!r} {cause}, so it may mark time-outs. Add a column 'truncated', or give --column "
        f"terminated={title!r} (all are ends), --column truncated={title!r} (none is), or that with "
        "--terminal STATES (only arriving in those is)"
        + (f", or --episode-length {limit} (only the earlier ones are)" if limit else ""),
    )
    report.noted(
        "done", f"Each {title!r} is a real ending and no time-out (a column 'truncated' tells them apart)."
    )
    return moves


def _fall_alike(moves: Moves, suspect: Bools, steps: Ints) -> bool:
    """Whether the `suspect` endings fall on all pairs alike at each step, as time-outs at random lengths do.

    Pearson's statistic sets the endings of each pair, state and action against the chance at their steps.
    """
    if suspect.sum() < _ENOUGH_ENDINGS:
        return False
    rows = np.flatnonzero(suspect | (moves.acts & ~moves.ended & ~moves.unsure))
    series, ends, step = moves.series, suspect[rows], steps[rows]
    chance = means(step, ends.astype(float), np.ones(len(rows)))[step]
    p_values = []
    for groups in (series.pairs[rows], series.state.codes[rows], series.action.codes[rows]):
        excess, variance = np.bincount(groups, ends - chance), np.bincount(groups, chance * (1 - chance))
        terms = excess[variance > 0] ** 2 / variance[variance > 0]
        p_values += [special.chdtrc(len(terms) - 1, terms.sum())] if len(terms) > 1 else []
    return bool(min(p_values, default=0) > _ALIKE)


def _pile_up(moves: Moves, last: Bools, suspect: Bools, is_later: bool) -> bool:
    """Whether all the `last` rows end, and more of them than the pairs' chances elsewhere explain."""
    ended, pairs, elsewhere = moves.ended, moves.series.pairs, moves.acts & ~moves.unsure & ~last
    if not (last & suspect).any() or (last & ~ended).any():
        return False
    if is_later and not (suspect & ~last).any():
        return True
    chance = (np.bincount(pairs, ended & elsewhere) + 0.5) / (np.bincount(pairs, elsewhere) + 1)
    logs = np.log(chance[pairs[last & suspect]])
    # The longest episode ends at its last step whatever the cause, and long episodes make that likelier.
    return bool(logs.sum() - logs.min() < math.log(10 * RARE))


def _settle_stops(moves: Moves, report: Report) -> Moves:
    """Decide whether the series of a log that marks no endings ended where their rows stop."""
    series, choice, terminal = moves.series, report.options.stops, report.options.terminal
    is_panel = not series.table.has("next_state")
    if is_panel:
        if choice is None and series.flagged.any():
            return moves
        final, last = series.state, moves.acts & series.closes & ~series.flagged
    elif series.ordered and series.named and not series.flagged.any() and choice != "censored":
        final, last = moves.next_state, moves.arrived & series.closes
    else:
        return moves
    terminals = set(terminal_labels(terminal, final.names))
    if is_panel and ends_where_unacted(terminal):
        terminals = set(final.names) - set(final.take(~series.closes).used())
    rows = np.flatnonzero(last & ~final.among(terminals))
    if not len(rows):
        return moves
    early = rows[~_watched_to_the_end(series, rows)]
    if choice in ("ended", "all-ended"):
        ends = series.mask(rows if choice == "all-ended" else early)
        censored = series.mask(rows) & ~ends & is_panel
        detail = f"{ends.sum():,} series of {report.name} end with their last row (--stops {choice})."
        rest = f" Those that last as long as the log does ({censored.sum():,}) are censored."
        report.noted("stops", detail + rest if censored.any() else detail)
        return moves._replace(ended=moves.ended | ends, arrived=moves.arrived & ~ends, unsure=censored)
    if not is_panel:
        _ask_if_stops_depend_on_pairs(moves, early)
        return moves
    if choice is None:
        _ask_why_a_panel_stops(moves, rows, early)
    if len(early):
        detail = (
            f"{len(early):,} series of {report.name} stop early, and are taken to go on unseen "
            "(--stops ended counts them as endings)."
        )
        report.noted("stops", Note(detail, f"{len(early):,} series that stop early go on unseen (--stops)"))
    else:
        report.passed("stops", "No series stops before the log does.")
    return moves


def _ask_why_a_panel_stops(moves: Moves, last: Ints, early: Ints) -> None:
    """Ask where many of a panel's `last` rows come `early`, or they hold rewards that would be lost."""
    series = moves.series
    if len(early) > FEW or 2 * len(early) > max(len(last), 2):
        series.ask(
            early,
            f"{len(early):,} of {series.begins.sum():,} series stop early, and this one stops here. Did they "
            "end, or are they censored? If they ended, give --stops ended: their last rows count, as "
            "endings. If they went on unseen, give --stops censored. If every series ended, even the "
            "longest, give --stops all-ended. Or mark the endings in a column 'terminated'",
        )
    if not moves.arrived.any() or _last_rewards_differ(moves, last):
        series.ask(
            last,
            "a series stops here, and last rows like it hold rewards that no other row does. If they "
            "ended, give --stops all-ended: their last rows count. If they went on unseen, give "
            "--stops censored. If each row is a decision by itself, give --discount 0",
        )


def _ask_if_stops_depend_on_pairs(moves: Moves, early: Ints) -> None:
    """Ask where the state or the action bears on whether a series stops `early`, as it would on an ending.

    In a log with next states, a series that is merely cut off loses nothing.
    """
    series, ends = moves.series, moves.series.mask(early)
    # A next state that is never acted from counts as unknown already.
    sample = series.sample[moves.arrived[series.sample]]
    sample = sample[series.as_states(moves.next_state, sample) >= 0]
    sample = sample[ends[sample] | ~series.closes[sample]]
    # Series of one row, from a state that no longer series acts in, are samples of chosen pairs.
    state, is_alone = series.state.codes[sample], series.begins[sample] & series.closes[sample]
    sample = sample[np.isin(state, state[~is_alone])]
    if ends[sample].sum() <= FEW:
        return
    stops, steps, weight = ends[sample], series.steps(sample), np.ones(len(sample))
    chance = means(steps, stops.astype(float), weight)[steps]
    for labels in (series.action, series.state, moves.next_state):
        codes = labels.codes[sample]
        seen, expected = np.bincount(codes, stops), np.bincount(codes, chance)
        surprise = special.kl_div(seen, expected)  # Chernoff's exponent, for each label's count of stops.
        if surprise.max() > math.log(np.count_nonzero(expected) / RARE + 1):
            series.ask(
                sample[stops],
                f"{ends.sum():,} of {series.begins.sum():,} series stop early, as this one does here, and "
                "the state or the action bears on that. If they ended, give --stops ended, or mark the "
                "endings in a column 'terminated'. If they went on unseen, give --stops censored",
            )


def _check_unread_flags(moves: Moves, report: Report) -> None:
    """Ask about an unread column of flags that is set only where series stop, or is named like an end."""
    series, table = moves.series, moves.series.table
    if marks_endings(table, report.options) or len(table) < 2:
        return
    has_stops = series.ordered and series.named
    titles = [title for title in table.unread() if has_stops or _END_WORDS.search(title_words(title))]
    for title, flags in table.unread_flags(titles).items():
        is_set = series.of(flags)
        if (moves.arrived & is_set).any():  # It makes no difference where nothing follows the next state.
            is_set = is_set & (series.as_states(moves.next_state, np.arange(len(series))) >= 0)
        if has_stops and not (
            series.closes[is_set].all() and is_set.sum() > FEW and series.closes.mean() < 0.5
        ):
            continue
        series.ask(
            is_set,
            f"the flag {title!r} is set here, and is not read. If it marks the steps that end an episode, "
            f"give --column {shlex.quote(f'terminated={title}')}; if not, --column terminated=",
        )


def _watched_to_the_end(series: Series, rows: Ints) -> Bools:
    """Which of these last `rows` lie at the log's last time or greatest age, but for missed visits."""
    firsts, step = np.flatnonzero(series.begins), series.usual_step
    is_timed = not math.isnan(step)
    when = series.when / step if series.when is not None and is_timed else np.arange(float(len(series)))
    age = when - np.repeat(when[firsts], np.diff(firsts, append=len(series)))
    short = np.minimum(age.max() - age[rows], when.max() - when[rows] if is_timed else np.inf)
    is_due = short >= _DUE
    missed = np.round(np.diff(when)[~series.begins[1:]] - 1).clip(min=0)
    is_brief = short.max() < min(missed.max(initial=0), 2) + 1 + JITTER
    if series.dated and np.median(age[rows]) >= 5 and is_brief:
        return np.ones(len(rows), np.bool_)  # None stopped for long, so the last round was still under way.
    # A series may seem to stop because its last visits were missed, as often as others are.
    near = is_due & (short < missed.max(initial=0) + 2 * JITTER)
    expected = len(rows) * missed.sum() / max(missed.sum() + len(missed), 1)
    is_explained = near.any() and special.pdtrc(near.sum() - 1, expected) > 10 * RARE
    return np.asarray(~is_due | (near & is_explained))


def _last_rewards_differ(moves: Moves, last: Ints) -> bool:
    """Whether more of the `last` rows have rewards beyond those of all other rows than chance explains."""
    sample = moves.series.sample
    others = moves.series.rewards(sample[moves.arrived[sample]])
    rewards = moves.series.rewards(np.intersect1d(last, sample))
    if np.isnan(others).all() or not len(rewards):
        return False
    beyond = int(((rewards < np.nanmin(others)) | (rewards > np.nanmax(others))).sum())
    is_all = beyond == len(rewards) and beyond > FEW
    return is_all or beyond * math.log(len(rewards) / (len(rewards) + len(others))) < math.log(RARE)

"""Why do a log's episodes stop: by ending, by a time limit, by a reset, or because nobody watched on?"""

import math
import re
import shlex
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
from scipy import special

from expdesign.model import Counts, Label
from expdesign.model.violations import ALLOWED_FOR
from expdesign.sources.checks import Report, markov
from expdesign.sources.columns import title_words
from expdesign.sources.labels import Labels, joint_codes
from expdesign.sources.series import JITTER, Moves, Series
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.display import Note

#: Patterns that chance gives more seldom than this are asked about.
_RARE = 1e-4
#: So few rows show no pattern, and as lost endings they weigh less than the log(1/δ) in any confidence set.
_FEW = 2
#: After this share of a step, a series' next row is due. February is 0.9 of the longest month.
_DUE = 0.85
#: Endings fall alike on all pairs if there are at least so many, and no p-value is below this.
_ENOUGH_ENDINGS, _ALIKE = 30, 0.003
#: So many standard deviations show that the order of a log's series depends on how they ended.
_SORTED = 4.0
#: The name of the check that leaves each pair the beginning of a sequence of independent draws.
CENSORED = "censoring"
#: The name of the check that a log passes if it has rows without a next state, and no ending.
NO_ENDINGS = "drop-outs"
#: With its title, the field of a column of flags that has no known meaning.
UNREAD_FLAG = "flag "
#: Words in the title of a column that may mark endings.
_END_WORDS = re.compile(
    r"\b(over|ends?|final|finished|last|stop(ped)?|churn(ed)?|dead|death|died|absorbed|exit(ed)?|left|lost"
    r"|cancel\w*|terminal|terminated|done)\b"
)


def last_period(series: Series, periods: int | None, *, is_ordered: bool) -> Bools:
    """The rows in the last of `periods`: by their column ``period``, or else by their place in an episode."""
    if periods and series.table.has("period"):
        return series.of(series.table.numbers("period", whole=True)) == periods - 1
    if periods and periods > 1 and is_ordered and (series.named or series.flagged.any()):
        last = series.steps(np.arange(len(series))) == periods - 1
        return last & series.closes[last].all()
    return np.zeros(len(series), np.bool_)


def settle_horizon(moves: Moves, last: Bools, report: Report, settle: Callable[[Moves], Moves]) -> Moves:
    """`settle` the rows before the `last` period, in which an episode stops whatever happens.

    Where outcomes differ by period, only the rewards of those rows matter. Where a row serves all periods,
    the horizon must not pass for a chance of ending: unless the log shows how they went on, the rows are left
    out.
    """
    if not (last := last & moves.acts).any():
        return settle(moves)
    earlier = settle(Moves(moves.series, moves.next_state, *(mask & ~last for mask in moves[2:])))
    arrived, ended = last & moves.arrived, last & ~moves.arrived
    table = moves.series.table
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


def settle_done(moves: Moves, report: Report, *, is_ordered: bool) -> Moves:
    """Tell endings from time-outs in a log that marks both as ``done``."""
    series, table, ended = moves.series, moves.series.table, moves.ended
    if not table.has("done") or table.has("terminated") or table.has("truncated") or not ended.any():
        return moves
    title, pairs, went_on = table.title("done"), series.pairs, moves.acts & ~ended & ~moves.unsure
    is_named = ~moves.next_state.among([""])
    suspect = ended & (np.bincount(pairs, went_on) > 0)[pairs]
    keys = joint_codes(Labels(pairs, [""] * len(pairs)), moves.next_state)
    twins = ended & is_named & np.isin(keys, keys[moves.arrived]) & table.has("next_state")
    limit = None
    if is_ordered and series.named | (not table.has("next_state")):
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
    rows = np.flatnonzero(suspect | (moves.acts & ~moves.ended & ~moves.unsure))
    if suspect.sum() < _ENOUGH_ENDINGS:
        return False
    series, ends, step = moves.series, suspect[rows], steps[rows]
    chance = (np.bincount(step, ends) / np.bincount(step).clip(min=1))[step]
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
    return bool(logs.sum() - logs.min() < math.log(10 * _RARE))


def settle_stops(moves: Moves, report: Report, terminals: Collection[str]) -> Moves:
    """Decide whether the series of a panel that marks no endings ended where their rows stop."""
    series, table, choice = moves.series, moves.series.table, report.options.stops
    last = moves.acts & series.closes & ~series.flagged & ~series.state.among(terminals)
    if not last.any() or (choice is None and series.flagged.any()):
        return moves
    rows = np.flatnonzero(last)
    early = rows[~_watched_to_the_end(series, rows)]
    if choice in ("ended", "all-ended"):
        ends = np.zeros(len(series), np.bool_)
        ends[rows if choice == "all-ended" else early] = True
        rest = f" Those that last as long as the log does ({len(rows) - ends.sum():,}) are censored."
        detail = f"{ends.sum():,} series of {table.name} end with their last row (--stops {choice})."
        report.noted("stops", detail + rest * bool(ends.sum() < len(rows)))
        return moves._replace(ended=moves.ended | ends, unsure=last & ~ends)
    if choice is None:
        ways = (
            "If they ended, give --stops ended: their last rows count, as endings. If they went on unseen, "
            "give --stops censored. If every series ended, even the longest, give --stops all-ended. "
            "Or mark the endings in a column 'terminated'"
        )
        if len(early) > _FEW or 2 * len(early) > max(len(rows), 2):
            question = f"{len(early):,} of {series.begins.sum():,} series stop early, and this one stops here"
            series.ask(early, f"{question}. Did they end, or are they censored? {ways}")
        if not moves.arrived.any() or _last_rewards_differ(moves, rows):
            series.ask(
                rows,
                "a series stops here, and last rows like it hold rewards that no other row does. If they "
                "ended, give --stops all-ended: their last rows count. If they went on unseen, give "
                "--stops censored. If each row is a decision by itself, give --discount 0",
            )
    if len(early):
        report.noted(
            "stops",
            Note(
                f"{len(early):,} series of {table.name} stop early, and are taken to go on unseen "
                "(--stops ended counts them as endings).",
                f"{len(early):,} series that stop early go on unseen (--stops)",
            ),
        )
    else:
        report.passed("stops", "No series stops before the log does.")
    return moves


def settle_listed_stops(moves: Moves, report: Report, terminals: Collection[str]) -> Moves:
    """Decide the same for a log with next states, in which a series that is merely cut off loses nothing.

    It is asked about only where the state or the action bears on whether a series stops, as on an ending.
    """
    series, choice = moves.series, report.options.stops
    if not series.named or series.flagged.any() or choice == "censored":
        return moves
    rows = np.flatnonzero(moves.arrived & series.closes & ~moves.next_state.among(terminals))
    early = rows[~_watched_to_the_end(series, rows)] if len(rows) else rows
    ends = np.zeros(len(series), np.bool_)
    ends[rows if choice == "all-ended" else early] = True
    if choice is not None:
        detail = f"{ends.sum():,} series of {report.name} end with their last row (--stops {choice})."
        report.noted("stops", detail)
        return moves._replace(ended=moves.ended | ends, arrived=moves.arrived & ~ends)
    # A next state that is never acted from counts as unknown already.
    sample = series.sample[moves.arrived[series.sample]]
    sample = sample[series.as_states(moves.next_state, sample) >= 0]
    sample = sample[ends[sample] | ~series.closes[sample]]
    # Series of one row, from a state that no longer series acts in, are samples of chosen pairs.
    state, is_alone = series.state.codes[sample], series.begins[sample] & series.closes[sample]
    sample = sample[np.isin(state, state[~is_alone])]
    if ends[sample].sum() <= _FEW:
        return moves
    stops, steps, weight = ends[sample], series.steps(sample), np.ones(len(sample))
    chance = markov.means(steps, stops.astype(float), weight)[steps]
    for labels in (series.action, series.state, moves.next_state):
        codes = labels.codes[sample]
        seen, expected = np.bincount(codes, stops), np.bincount(codes, chance)
        surprise = special.kl_div(seen, expected)  # Chernoff's exponent, for each label's count of stops.
        if surprise.max() > math.log(np.count_nonzero(expected) / _RARE + 1):
            series.ask(
                sample[stops],
                f"{ends.sum():,} of {series.begins.sum():,} series stop early, as this one does here, and "
                "the state or the action bears on that. If they ended, give --stops ended, or mark the "
                "endings in a column 'terminated'. If they went on unseen, give --stops censored",
            )
    return moves


def check_unread_flags(moves: Moves, *, is_ordered: bool) -> None:
    """Ask about an unread column of flags that is set only where series stop, or is named like an end."""
    series = moves.series
    for title in series.table.unread():
        if not series.table.has(UNREAD_FLAG + title):
            continue
        is_set = series.flags(UNREAD_FLAG + title)
        if (moves.arrived & is_set).any():  # It makes no difference where nothing follows the next state.
            is_set = is_set & (series.as_states(moves.next_state, np.arange(len(series))) >= 0)
        if is_ordered and series.named:
            is_suspect = series.closes[is_set].all() and is_set.sum() > _FEW and series.closes.mean() < 0.5
        else:
            is_suspect = _END_WORDS.search(title_words(title)) is not None
        series.ask(
            is_set & is_suspect,
            f"the flag {title!r} is set here, and is not read. If it marks the steps that end an episode, "
            f"give --column {shlex.quote(f'terminated={title}')}; if not, --column terminated=",
        )


def may_mark_endings(title: str, *, has_series: bool) -> bool:
    """Whether `check_unread_flags` could ask about the column with this `title`."""
    return has_series or _END_WORDS.search(title_words(title)) is not None


def _watched_to_the_end(series: Series, rows: Ints) -> Bools:
    """Which of these last `rows` lie at the log's last time or greatest age, but for missed visits."""
    firsts, step = np.flatnonzero(series.begins), series.usual_step
    is_timed = not math.isnan(step)
    when = series.when / step if series.when is not None and is_timed else np.arange(float(len(series)))
    age = when - np.repeat(when[firsts], np.diff(firsts, append=len(series)))
    short = np.minimum(age.max() - age[rows], when.max() - when[rows] if is_timed else np.inf)
    is_due = short >= _DUE
    missed = np.round(np.diff(when)[~series.begins[1:]] - 1).clip(min=0)
    if (
        series.dated
        and np.median(age[rows]) >= 5
        and short.max() < min(missed.max(initial=0), 2) + 1 + JITTER
    ):
        return np.ones(len(rows), np.bool_)  # None stopped for long, so the last round was still under way.
    # A series may seem to stop because its last visits were missed, as often as others are.
    near = is_due & (short < missed.max(initial=0) + 2 * JITTER)
    expected = len(rows) * missed.sum() / max(missed.sum() + len(missed), 1)
    is_explained = near.any() and special.pdtrc(near.sum() - 1, expected) > 10 * _RARE
    return np.asarray(~is_due | (near & is_explained))


def _last_rewards_differ(moves: Moves, last: Ints) -> bool:
    """Whether more of the `last` rows have rewards beyond those of all other rows than chance explains."""
    sample = moves.series.sample
    others = moves.series.rewards(sample[moves.arrived[sample]])
    rewards = moves.series.rewards(np.intersect1d(last, sample))
    if np.isnan(others).all() or not len(rewards):
        return False
    beyond = int(((rewards < np.nanmin(others)) | (rewards > np.nanmax(others))).sum())
    is_all = beyond == len(rewards) and beyond > _FEW
    return is_all or beyond * math.log(len(rewards) / (len(rewards) + len(others))) < math.log(_RARE)


def settle_resets(moves: Moves, report: Report, *, is_ordered: bool) -> Moves:
    """Notice a vector environment's reset, logged as the last step's next state or as a step of its own."""
    series, table, choice = moves.series, moves.series.table, report.options.autoreset
    has_episodes = is_ordered and table.has("episode")
    cut = moves.arrived & (series.flagged | (series.closes & has_episodes))
    if choice == "none" or not (series.flagged.any() or has_episodes):
        return moves
    if choice == "same-step":
        detail = f"The next states of {cut.sum():,} last steps in {table.name} are resets (--autoreset)."
        report.noted("resets", detail)
        return moves._replace(arrived=moves.arrived & ~cut)
    rows = np.arange(len(series)) if choice else series.sample
    after = rows[series.flagged[rows - 1] & (rows > 0) & ~series.flagged[rows]]
    resumed = after[series.as_states(moves.next_state, after - 1) == series.state.codes[after]]
    if choice == "next-step":
        report.noted("resets", f"Left out of {table.name}: {len(resumed):,} resets (--autoreset).")
        kept = np.ones(len(series), np.bool_)
        kept[resumed] = False
        return moves._replace(acts=moves.acts & kept, ended=moves.ended & kept, arrived=moves.arrived & kept)
    if len(resumed) > max(_FEW, 0.8 * len(after)) and (series.rewards(resumed) == 0).all():
        elsewhere = np.bincount(
            series.state.codes[np.setdiff1d(rows, resumed)], minlength=len(series.state.names)
        )
        is_final = not elsewhere[series.state.codes[resumed]].any()
        if is_final or _forgets_its_pair(moves, resumed):
            series.ask(
                resumed,
                "after each episode, a row like this leads from its final state to a first state, with no "
                "reward. A vector environment logs its reset so. If these are resets, give --autoreset "
                "next-step, which leaves them out; if they are real steps, --autoreset none",
            )
    suspect = rows[cut[rows]]
    if _forgets_its_pair(moves, suspect, series.state.codes[series.begins] if has_episodes else None):
        series.ask(
            suspect,
            "where an episode is cut off, as here, the next state is a first state of an episode, unlike "
            "that of the same action elsewhere. A vector environment that resets itself (autoreset) logs "
            "that. Name the true final state with --column next_state=NAME, or give --autoreset same-step, "
            "which leaves these rows out; if the next states are real, --autoreset none",
        )
    report.passed("resets", "Episodes' last steps lead where other steps do.")
    return moves


def _forgets_its_pair(moves: Moves, suspect: Ints, firsts: Ints | None = None) -> bool:
    """Whether the next states of the `suspect` rows follow a law of resets, μ, and not that of their pairs.

    The score of a row is log(μ(s')/P(s'|pair)). μ is from the episodes' `firsts` states if those are known,
    and else from the other suspects. P is from the ordinary rows, with the Good–Turing share of unseen next
    states spread as μ. Ordinary rows are also the control, since thin pairs can lose to μ too.
    """
    series = moves.series
    if len(suspect) <= _FEW:
        return False
    ordinary = series.sample[moves.arrived[series.sample]]
    rows = np.append(suspect, ordinary[~np.isin(ordinary, suspect)])
    is_suspect, weight = np.arange(len(rows)) < len(suspect), series.counts[rows]
    pair = pd.factorize(joint_codes(series.state.take(rows), series.action.take(rows)))[0]
    arrival, names = pd.factorize(moves.next_state.codes[rows])
    cell = pd.factorize(pair * len(names) + arrival)[0]
    resets, usual, own = weight * is_suspect, weight * ~is_suspect, ~is_suspect
    drawn, total = np.bincount(arrival, resets)[arrival], resets.sum()
    if firsts is not None:
        tally = np.bincount(firsts, minlength=len(series.state.names) + 1)  # The last is for no state.
        drawn, total = tally[series.as_states(moves.next_state, rows)], len(firsts)
        if (drawn[is_suspect] > 0).mean() < 0.5:
            return False
    mu = ((drawn - is_suspect).clip(min=0) + 1 / len(names)) / (total - is_suspect + 1)
    hits, n = np.bincount(cell, usual)[cell], np.bincount(pair, usual)[pair] - own
    unseen = ((np.bincount(pair, (hits == 1) * usual)[pair] + 1) / (n.clip(min=0) + 1)).clip(max=1)
    score = np.log(mu / ((1 - unseen) * (hits - own).clip(min=0) / n.clip(min=1) + unseen * mu))
    resets, usual = resets * (n > 0), usual * (n > 0)
    if resets.sum() <= _FEW:
        return False
    mean = resets @ score / resets.sum()
    excess = mean - max(usual @ score / max(usual.sum(), 1), 0)
    error = math.sqrt(resets @ (score - mean) ** 2) / resets.sum()
    return bool(excess > max(0.1, 3 * error, -math.log(_RARE) / resets.sum()))


def fair_counts(moves: Moves, report: Report, *, is_ordered: bool) -> Floats | None:
    """How often to count each row, where some rows lack their next state; None where that changes nothing.

    A row that ends shows its whole outcome, while one that goes on may be lost, so endings would count too
    much. Where the watch stopped at one time, all rows from then on are left out, which the proofs cover.
    For other losses, a pair that shows m next states keeps the endings before its (m + 1)-th row that went
    on: its samples are then the beginning of a sequence of independent draws. Where the rows have no order
    that allows that, it keeps the same share of its endings as of its other rows, which no proof covers.
    """
    lost = moves.acts & ~(moves.ended | moves.arrived | moves.unsure)
    if not moves.ended.any() and (moves.acts & ~moves.arrived).any():
        report.passed(NO_ENDINGS, "No row ends, so leaving out those without a next state favours nothing.")
    if not (lost.any() and moves.ended.any()):
        return None
    series, pairs = moves.series, moves.series.pairs
    is_late = _after_the_watch(moves, lost, is_ordered=is_ordered)
    fair, unseen_rows = np.array(series.counts, np.float64), series.counts[lost].sum()
    if not (lost & ~is_late).any():
        if not (late := fair[is_late & moves.ended].sum()):
            return None
        report.noted(
            "endings",
            f"The last steps that {report.name} watched do not show where they led. So that endings do not "
            f"count too much, {late:,.0f} endings among them are left out too.",
        )
        return np.where(is_late, 0.0, fair)
    cause = f"In {report.name}, {unseen_rows:,.0f} rows went on to a state that was not seen"
    if is_ordered and not series.table.has("count") and (later := _later_endings(moves, lost)) is not None:
        report.noted(
            CENSORED, f"{cause}. So that endings do not count too much, {len(later):,} are left out."
        )
        fair[later] = 0.0
        return fair
    seen, unseen = (np.bincount(pairs, fair * rows) for rows in (moves.arrived, lost))
    share, rows = seen.clip(min=1) / (seen.clip(min=1) + unseen), np.flatnonzero(moves.ended)
    running = pd.Series(fair[rows]).groupby(pairs[rows]).cumsum().to_numpy()
    before, after = (np.floor(share[pairs[rows]] * total + 0.5) for total in (running - fair[rows], running))
    fair[rows] = after - before
    report.uncovered(
        "endings",
        f"{cause}, while endings always show. {ALLOWED_FOR}, but no proof does: for a guarantee, add each "
        "such state, in a row without an action if its series stops there.",
    )
    return fair


def split_by_endings(part: Counts, total: Counts, name: str) -> tuple[str, ...]:
    """A violation if the panel `part`, which lost rows and has no ending, should have had some by `total`."""
    outcomes = total.outcomes
    ends = outcomes.pair_sum(outcomes.weight * (outcomes.next_state == total.problem.n_states))
    own = part.outcomes.weight[part.outcomes.next_state == total.problem.n_states].sum()
    if own or part.n @ (ends / total.n.clip(min=1)) < -math.log(_RARE):
        return ()
    return (
        f"No series of {name} ends, though the same pairs often do in the other data. Endings then count too "
        "much against its rows without a next state: put all series in one file.",
    )


def _later_endings(moves: Moves, lost: Bools) -> Ints | None:
    """The endings after each pair's (m + 1)-th row that went on, where m of those show their next state.

    In an order that ignores the outcomes their number is negative hypergeometric. The answer is None where it
    is far from that, as in a log that was sorted by how its series ended.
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


def _after_the_watch(moves: Moves, lost: Bools, *, is_ordered: bool) -> Bools:
    """The rows from the time, or the age, at which the log stops showing next states.

    A row is picked by its place alone, and not by its outcome. Of the two clocks, the one that explains more
    of the `lost` rows is taken.
    """
    series, found = moves.series, np.zeros(len(lost), np.bool_)
    found[-1] = is_ordered and lost[-1]  # A log may stop anywhere.
    ages = [series.steps(np.arange(len(series)))] if is_ordered else []
    for clock in ages if series.when is None else [series.when, *ages]:
        if (late := lost & (clock > clock[moves.arrived].max(initial=clock.min() - 1))).any():
            found = max(clock >= clock[late].min(), found, key=lambda rows: (rows & lost).sum())
    return found


def absorbing_states(counts: Counts) -> list[Label]:
    """The states from which every sample, of more than a few, stayed there with a reward of 0."""
    problem, outcomes = counts.problem, counts.taken
    owner = problem.pair_state[outcomes.pairs() % problem.n_pairs]
    stays = (outcomes.next_state == owner) & (outcomes.reward == 0)
    n, stayed = (np.bincount(owner, outcomes.weight * kept, problem.n_states) for kept in (1, stays))
    return [problem.states[state] for state in np.flatnonzero((n > _FEW) & (stayed == n)).tolist()]

"""Noticing a vector environment's reset, logged as the last step's next state or as a step of its own."""

import math

import numpy as np
import pandas as pd

from expdesign.sources.labels import group_numbers
from expdesign.sources.logs.report import FEW, RARE, Report
from expdesign.sources.logs.series import Moves
from expdesign.support.arrays import Ints


def settle_resets(moves: Moves, report: Report) -> Moves:
    """Leave out the resets that ``--autoreset`` names, or ask about rows that look like resets."""
    series, table, choice = moves.series, moves.series.table, report.options.autoreset
    has_episodes = series.ordered and table.has("episode")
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
        return moves.without(series.mask(resumed))
    if len(resumed) > max(FEW, 0.8 * len(after)) and (series.rewards(resumed) == 0).all():
        state = series.state.codes
        is_final = not np.isin(state[resumed], state[np.setdiff1d(rows, resumed)]).any()
        if is_final or _look_like_resets(moves, resumed):
            series.ask(
                resumed,
                "after each episode, a row like this leads from its final state to a first state, with no "
                "reward. A vector environment logs its reset so. If these are resets, give --autoreset "
                "next-step, which leaves them out; if they are real steps, --autoreset none",
            )
    suspect = rows[cut[rows]]
    if _look_like_resets(moves, suspect, series.state.codes[series.begins] if has_episodes else None):
        series.ask(
            suspect,
            "where an episode is cut off, as here, the next state is a first state of an episode, unlike "
            "that of the same action elsewhere. A vector environment that resets itself (autoreset) logs "
            "that. Name the true final state with --column next_state=NAME, or give --autoreset same-step, "
            "which leaves these rows out; if the next states are real, --autoreset none",
        )
    report.passed("resets", "Episodes' last steps lead where other steps do.")
    return moves


def _look_like_resets(moves: Moves, suspect: Ints, firsts: Ints | None = None) -> bool:
    """Whether the next states of the `suspect` rows follow a law of resets, μ, and not that of their pairs.

    The score of a row is log(μ(s')/P(s'|pair)). μ is from the episodes' `firsts` states if those are known,
    and else from the other suspects. P is from the ordinary rows, with the Good–Turing share of unseen next
    states spread as μ. Ordinary rows are also the control, since thin pairs can lose to μ too.
    """
    series = moves.series
    if len(suspect) <= FEW:
        return False
    ordinary = series.sample[moves.arrived[series.sample]]
    rows = np.append(suspect, ordinary[~np.isin(ordinary, suspect)])
    is_suspect, weight = np.arange(len(rows)) < len(suspect), series.counts[rows]
    pair = series.pairs_of(rows, by_period=False)
    arrival, names = pd.factorize(moves.next_state.codes[rows])
    cell = group_numbers(pair, arrival)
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
    if resets.sum() <= FEW:
        return False
    mean = resets @ score / resets.sum()
    excess = mean - max(usual @ score / max(usual.sum(), 1), 0)
    error = math.sqrt(resets @ (score - mean) ** 2) / resets.sum()
    return bool(excess > max(0.1, 3 * error, -math.log(RARE) / resets.sum()))

"""Tests of the Markov assumption: does a pair's outcome depend on the step before, on time, or on the gap?

A dependence counts where the evidence is strong and the effect matters.

Evidence. A pair's rows are split into groups by a context, and its outcomes into high and low. The e-value
of `evidence.log_evidence` tests that the groups have one chance of a high outcome.

Effect. With X = reward + γ·v(next state), it is the standard deviation between the groups of a pair's mean
X. It matters from a tenth of the standard deviation of X within the pair, unless it is below
the log(1/δ)·(span of X)/n that any bound from n samples already allows for outcomes that were never seen.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from expdesign.sources.labels import Labels
from expdesign.sources.logs.evidence import cells, effects, is_high, is_strong, log_evidence, means, sums
from expdesign.sources.logs.report import Report
from expdesign.sources.logs.series import Moves
from expdesign.support.arrays import Bools, Floats, Ints

#: The least effect that matters.
_LEAST_EFFECT = 0.1
#: The same for what bins hide. The step before always tells a little about where in its bin a reading lies.
_LEAST_EFFECT_OF_BINS = 0.5
#: Other effects are sought among readings that lie close together, in this many parts of each bin.
_PARTS_OF_A_BIN = 8
#: Pairs with fewer rows than this cannot give strong evidence.
_FEWEST_ROWS = 16
#: The sweeps of value iteration, and the z of the pooled score test that is strong evidence.
_SWEEPS, _STRONG_Z = 60, 4.5

PREVIOUS, TIME, GAP = "the step before", "time", "the time to the next row"
#: For each of those, the name of its check and what to do if it fails.
_REMEDIES = {
    PREVIOUS: ("previous step", "Add what the states leave out (--column state=A,B, or finer --bins)"),
    TIME: ("time", "Use only the rows that describe today, or make time part of the state"),
    GAP: ("gap", "Say what a step is with --step"),
}


class Sample(NamedTuple):
    """Rows of a log in their order, as the tests read them.

    Attributes
    ----------
    state, action, reward, weight
        What was seen, and how often. A reward that is not known is NaN.
    next_state
        A position in ``state.names``; −1 where the episode ended or the state is never acted from.
    ended, arrived
        Whether the episode ended, and whether it went on to a next state that was seen.
    follows
        Whether the row before is the step before.
    step, when, episode, gap
        The steps since the episode began, the time, the episode's rank, and the time to the next row in
        usual steps. Each is NaN where it is not known.
    """

    state: Labels
    action: Labels
    reward: Floats
    weight: Floats
    next_state: Ints
    ended: Bools
    arrived: Bools
    follows: Bools
    step: Floats
    when: Floats
    episode: Floats
    gap: Floats


class _Context(NamedTuple):
    """Groups of rows (−1 for none), and a phrase for the group of a row."""

    kind: str
    group: Ints
    phrase: Callable[[int], str]


class _Statistic(NamedTuple):
    """A part of X, compared within `strata` on some `rows`.

    `scale` is the standard deviation of X within pairs, `spread` that within each row's own pair, and `span`
    the range of X.
    """

    name: str
    values: Floats
    strata: Ints
    rows: Bools
    scale: float
    spread: Floats
    span: float

    def least(self, share: float, samples: Floats | float, spread: Floats | float) -> Floats:
        """The least effect that matters in a pair. One noisy pair must not hide the effects in quiet ones."""
        scale = np.clip(spread, self.scale / 10, self.scale) if share <= _LEAST_EFFECT else self.scale
        return np.maximum(share * scale, math.log(1 / 0.05) * self.span / np.maximum(samples, 1))


def check_markov(moves: Moves, rewards: Floats, readings: list[Floats], sign: float, report: Report) -> None:
    """Test a log's outcomes by the step before, by time and by gap.

    Parameters
    ----------
    rewards, readings
        The rewards of ``series.sample``, and the numbers from which its states were binned, if they were.
    sign
        −1 where the rewards are costs, and else 1.
    """
    series, options = moves.series, report.options
    used = moves.acts[series.sample] & ~moves.unsure[series.sample] & (series.counts[series.sample] > 0)
    if not (used.any() and (series.ordered or series.when is not None or series.table.has("episode"))):
        report.skipped("markov", "Without an order of the rows, nothing can be tested.")
        return
    rows = series.sample[used]
    pair = series.pairs_of(rows, by_period=False)
    found: dict[str, str | None] = {}
    if np.bincount(pair, series.counts[rows]).max() >= _FEWEST_ROWS:
        sample = _sample(moves, rows, rewards[used], options.step)
        discount = 0.95 if options.discount is None else min(options.discount, 0.99)
        values = _state_values(sample, pair, discount, sign)
        strata = pair = series.pairs_of(rows)  # Each period has outcomes of its own.
        for reading in readings:
            parts = max(round(_PARTS_OF_A_BIN ** (1 / len(readings))), 2)
            rank = pd.Series(reading[used]).groupby(pair).rank(pct=True).fillna(0).to_numpy()
            strata = pd.factorize(strata * (parts + 1) + np.ceil(rank * parts))[0]
        found = _dependences(sample, strata, values, sign, _LEAST_EFFECT)
        if readings:
            coarse = _dependences(sample, pair, values, sign, _LEAST_EFFECT_OF_BINS)
            found = {kind: found.get(kind) or clause for kind, clause in coarse.items()}
    for kind, clause in found.items():
        name, remedy = _REMEDIES[kind]
        if clause:
            report.failed(name, f"outcomes depend on {kind}, so it is not Markov: {clause}", remedy)
        else:
            report.passed(name, f"No strong evidence that outcomes depend on {kind} enough to matter.")
    if not found:
        report.skipped("markov", "No pair has enough varied outcomes in a known order to be tested.")


def _sample(moves: Moves, rows: Ints, rewards: Floats, step_option: float | str | None) -> Sample:
    series, is_ordered = moves.series, moves.series.ordered
    nothing = np.full(len(rows), np.nan)
    next_state = np.where(moves.arrived[rows], series.as_states(moves.next_state, rows), -1)
    follows = np.append(False, (np.diff(rows) == 1) & (next_state[:-1] == series.state.codes[rows[1:]]))
    follows &= ~series.closes[rows - 1] & is_ordered
    step = series.step_length(step_option) if is_ordered else math.nan
    # Where a step lies in its episode is known from its row only if the log marks every episode.
    is_marked = is_ordered and (series.named or not series.table.has("next_state"))
    episode = series.labels("episode").take(rows).ranks() if series.table.has("episode") else nothing
    when = series.when[rows] if series.when is not None else nothing
    return Sample(
        state=series.state.take(rows),
        action=series.action.take(rows),
        reward=rewards,
        weight=series.counts[rows],
        next_state=next_state,
        ended=moves.ended[rows],
        arrived=moves.arrived[rows],
        follows=follows,
        step=series.steps(rows).astype(np.float64) if is_marked else nothing,
        when=rows.astype(np.float64) if series.when is None and is_ordered and not series.named else when,
        episode=episode,
        gap=series.lengths[rows] / step,
    )


def _dependences(
    sample: Sample, pair: Ints, values: list[Floats], sign: float, least: float
) -> dict[str, str | None]:
    """For each kind of context that can be tested, a clause on an effect of `least` or more, or None."""
    enough = np.bincount(pair, sample.weight)[pair] >= _FEWEST_ROWS
    if not enough.any():
        return {}
    responses = [each._replace(rows=each.rows & enough) for each in _responses(sample, pair, values, sign)]
    found: dict[str, str | None] = {}
    if not responses:
        return found
    for context in _contexts(sample, pair, values[0]):
        groups = context.group[enough & (context.group >= 0)]
        if found.get(context.kind) is None and len(groups) and groups.min() < groups.max():
            clauses = (_dependence(sample, response, context, least, sign) for response in responses)
            found[context.kind] = next(filter(None, clauses), None)
    if PREVIOUS in found and not any(found.values()) and (sample.weight == 1).all():
        clauses = (_persistence(sample, response, least, sign) for response in responses)
        found[PREVIOUS] = next(filter(None, clauses), None)
    return found


def _state_values(sample: Sample, pair: Ints, discount: float, sign: float) -> list[Floats]:
    """Rough γ·v(s) of the logged policy and of the best, by value iteration. The last entry is the end's."""
    rows, size = sample.ended | sample.arrived, len(sample.state.names) + 1
    pair, weight = pd.factorize(pair[rows])[0], sample.weight[rows]
    if not len(pair):
        return [np.zeros(size)]
    cell, source = cells(pair, sample.next_state[rows] % size)
    target, state = np.zeros(len(source), np.int64), np.zeros(pair.max() + 1, np.int64)
    target[cell], state[pair] = sample.next_state[rows], sample.state.codes[rows]
    n, reward = sums(pair, weight), sign * means(pair, sample.reward[rows], weight)
    chance = np.bincount(cell, weight) / n[source]
    logged, best = np.zeros(size), np.zeros(size)
    for _ in range(_SWEEPS):
        logged = discount * means(state, reward + np.bincount(source, chance * logged[target]), n, size)
        q = discount * (reward + np.bincount(source, chance * best[target]))
        best[state] = -np.inf
        np.maximum.at(best, state, q)
    return [logged, best]


def _responses(sample: Sample, pair: Ints, values: list[Floats], sign: float) -> Iterator[_Statistic]:
    """The reward, the ending and the next state's value. Each is tested on the rows that show it."""
    whole, strata = sample.ended | sample.arrived, 2 * pair + sample.ended
    reward, weight = sign * np.nan_to_num(sample.reward), sample.weight * whole
    for number, value in enumerate(values):
        ahead = value[sample.next_state]
        x = reward + ahead
        variances = means(pair, (x - means(pair, x, weight)[pair]) ** 2, weight)[pair]
        scale = math.sqrt(weight @ variances / max(weight.sum(), 1))
        if scale <= 1e-9 * np.abs(x).max():
            continue
        size = scale, np.sqrt(variances), float(np.ptp(x[whole]))
        if number == 0:
            yield _Statistic("reward", reward, strata, np.isfinite(sample.reward), *size)
        if sample.ended.any():
            yield _Statistic("ending", means(strata, x, weight)[strata], pair, np.ones_like(whole), *size)
        yield _Statistic("next state", ahead, pair, sample.arrived, *size)


def _contexts(sample: Sample, pair: Ints, value: Floats) -> Iterator[_Context]:
    """The ways to group rows, the plainest first."""
    state, action, reward = sample.state, sample.action, np.nan_to_num(sample.reward)
    high = is_high(pair, reward, sample.weight)

    def previous(group: Ints | Bools, phrase: Callable[[int], str]) -> _Context:
        return _Context(
            PREVIOUS, np.where(sample.follows, np.roll(group, 1), -1), lambda row: phrase(row - 1)
        )

    def result(row: int) -> str:
        return f"a {'high' if high[row] else 'low'} result"

    rise = np.sign(np.roll(value[state.codes], -1) - value[state.codes]).astype(np.int64) + 1
    yield previous(action.codes, lambda row: f"after {action.at(row)!r}")
    yield previous(high, lambda row: f"after {result(row)}")
    yield previous(state.codes, lambda row: f"after state {state.at(row)!r}")
    yield previous(rise, lambda row: f"after {('a better', 'an equal', 'a worse')[rise[row]]} state")
    yield previous(
        2 * pair + high, lambda row: f"after {action.at(row)!r} in {state.at(row)!r} with {result(row)}"
    )
    for times, what in ((sample.when, "the times"), (sample.episode, "the episodes")):
        for parts, name in ((2, "half"), (8, "eighth")):
            yield _by_quantile(times, parts, f"{name} of {what}")
    doublings = np.nan_to_num(np.log2(sample.step + 1), nan=-1).astype(np.int64)
    yield _Context(TIME, doublings, lambda row: _steps(2 ** int(doublings[row])))
    last = sample.step == np.fmax.reduce(sample.step)
    yield _Context(
        TIME,
        np.where(np.isnan(sample.step), -1, last),
        lambda row: f"{'at' if last[row] else 'before'} an episode's last possible step",
    )
    length = np.where(np.isnan(sample.gap), -1, np.digitize(sample.gap, [0.85, 1.15, 1.5]))
    lengths = ("shorter than usual", "as usual", "longer than usual", "a gap")
    yield _Context(GAP, length, lambda row: f"where that is {lengths[length[row]]}")


def _by_quantile(times: Floats, parts: int, name: str) -> _Context:
    known = np.isfinite(times)
    edges = np.quantile(times[known], np.arange(1, parts) / parts) if known.any() else np.zeros(0)
    part = np.where(known, np.searchsorted(edges, times), -1)
    ordinals = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "last")
    return _Context(TIME, part, lambda row: f"in the {ordinals[part[row]]} {name}")


def _steps(first: int) -> str:
    return "at an episode's first step" if first == 1 else f"at steps {first} to {2 * first - 1}"


def _dependence(
    sample: Sample, response: _Statistic, context: _Context, least: float, sign: float
) -> str | None:
    """A clause on the pair with most evidence, if the pairs whose effect matters give strong evidence."""
    rows = np.flatnonzero(response.rows & (context.group >= 0))
    if not len(rows):
        return None
    strata, groups = response.strata[rows], context.group[rows]
    values, weight = response.values[rows], sample.weight[rows]
    high = is_high(strata, values, weight)
    evidence = log_evidence(strata, groups, high, weight)
    if evidence.max() <= 0:
        return None
    smallest = response.least(least, sums(strata, weight), means(strata, response.spread[rows], weight))
    evidence[effects(strata, groups, values, weight) < smallest] = -np.inf
    if not is_strong(evidence[np.bincount(strata) > 0]):
        return None
    return _clause(sample, response, context, rows[strata == evidence.argmax()], sign)


def _clause(sample: Sample, response: _Statistic, context: _Context, rows: Ints, sign: float) -> str:
    """The two groups of `rows`, which are one pair's, that lie furthest from the pair's mean."""
    groups, values, weight = context.group[rows], response.values[rows], sample.weight[rows]
    excess = means(groups, values - np.average(values, weights=weight), weight)
    surprise = excess * np.sqrt(np.bincount(groups, weight))
    sides = [rows[groups == group] for group in (surprise.argmin(), surprise.argmax())]
    if response.name == "reward":
        what, shown = f"the mean {'reward' if sign > 0 else 'cost'}", sample.reward
    elif response.name == "ending":
        what, shown = "the chance of ending", sample.ended.astype(np.float64)
    else:
        size = len(sample.state.names) + 1
        shares = [
            np.bincount(sample.next_state[side] % size, sample.weight[side], size) / sample.weight[side].sum()
            for side in sides
        ]
        target = int(np.abs(shares[0] - shares[1])[:-1].argmax())
        what = f"the chance of reaching {sample.state.names[target]!r}"
        shown = (sample.next_state == target).astype(np.float64)
    figures = (
        f"{np.average(shown[side], weights=sample.weight[side]):.3g} {context.phrase(side[0])}"
        for side in sides
    )
    pair = f"action {sample.action.at(rows[0])!r} in state {sample.state.at(rows[0])!r}"
    return f"for {pair}, {what} is {', and '.join(figures)}"


def _persistence(sample: Sample, response: _Statistic, least: float, sign: float) -> str | None:
    """A clause on a trait that the states omit: residuals that follow their episode's earlier ones.

    This score test pools all pairs, so it has power where each pair has too few rows. It is one-sided
    because estimating the pairs' means biases the correlation downward.
    """
    if response.name == "ending":
        return None
    strata, used = response.strata, response.rows.astype(np.float64)
    residual = (response.values - means(strata, response.values, used)[strata]) * used
    rows = np.arange(len(residual))
    first = np.maximum.accumulate(np.where(sample.follows, 0, rows))
    before = np.cumsum(residual) - residual
    samples = float(used @ np.bincount(strata, used)[strata]) / max(used.sum(), 1)
    smallest = response.least(least, samples, response.scale)
    used = used * sample.follows
    for history in (np.roll(residual, 1), (before - before[first]) / (rows - first + 4)):
        history = (history - means(strata, history, used)[strata]) * used
        scores = residual * history
        is_clear = scores.sum() > _STRONG_Z * math.sqrt(scores @ scores)
        if is_clear and scores.sum() >= smallest * math.sqrt(used.sum() * (history @ history)):
            correlation = scores.sum() / math.sqrt((used @ residual**2) * (history @ history))
            what = "next states" if response.name != "reward" else "rewards" if sign > 0 else "costs"
            return (
                f"{what} that are better or worse than usual for their pair come in runs "
                f"(correlation {correlation:.2f})"
            )
    return None

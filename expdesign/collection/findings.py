"""Testing a simulator's outcomes, in the order of its calls, against what a guarantee assumes.

No search finds every generator that a simulator may hold, or everything that it may remember. These tests use
only the samples that were drawn anyway.
"""

import base64
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from expdesign.collection.watching import Watch
from expdesign.model import Problem
from expdesign.support.arrays import Floats, Ints

_CALL = np.dtype([("unit", "<i4"), ("next_state", "<i4"), ("reward", "<f4"), ("digits", "<u2")])
#: The chance that one test speaks against a sound simulator.
_FALSE_ALARM = 1e-6
#: The longest sessions that are compared call by call.
_SESSIONS = 8
#: The circumstances of a sample whose state was set, and of an episode's first. Others: the action before.
_SET, _FIRST = -1, -2


def trace(watch: Watch, kind: str, units: Ints, states: Ints, rewards: Floats) -> dict[str, Any]:
    """For a chunk's details: its outcomes in the order of the calls. `kind` is the draws, or "episodes"."""
    calls = np.empty(max(min(len(units), watch.most_recorded - watch.recorded), 0), _CALL)
    if not len(calls):
        return {}
    rewards = np.asarray(rewards[: len(calls)], np.float64)
    calls["unit"], calls["next_state"] = units[: len(calls)], states[: len(calls)]
    calls["reward"], calls["digits"] = rewards.clip(-1e38, 1e38), rewards.view(np.uint64) % np.uint64(65521)
    first, watch.recorded = watch.recorded, watch.recorded + len(calls)
    packed = base64.b64encode(zlib.compress(calls.tobytes(), 1)).decode()
    return {"trace": [watch.session, first, kind, packed]} | ({"unset": watch.unset} if watch.unset else {})


def examined(details: Sequence[Mapping[str, Any]], problem: Problem) -> tuple[list[str], str]:
    """Sentences on what the chunks' traces say against the assumptions, and any that blames set states."""
    calls = recorded_calls(details)
    if problem.link.pooled and not problem.parameters:  # Episodes are traced by row of the link, not by unit.
        rows = problem.link.rows.take(calls["unit"], mode="clip")
        calls["unit"] = np.where(calls["episodes"], calls["unit"], rows)
    memory = _remembered(calls, problem) if calls["episodes"].any() else ""
    sentences = [replayed(calls, problem.describe_row), memory]
    if (unset := [each["unset"] for each in details if "unset" in each]) and not calls["episodes"].any():
        sentences.append(
            f"The environment keeps more than its state: its steps change {unset[0]}, which is not set with "
            "it. Use run, which compares set states with real episodes, or give --assume-markov."
        )
    return [*filter(None, sentences)], "" if calls["episodes"].all() else memory


def recorded_calls(details: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """The traces of chunks as one table, by session and then in the order of the calls."""
    traces = sorted(each["trace"] for each in details if "trace" in each)
    parts = [np.frombuffer(zlib.decompress(base64.b64decode(each[3])), _CALL) for each in traces]
    calls, sizes = pd.DataFrame(np.concatenate([np.zeros(0, _CALL), *parts])), [len(part) for part in parts]
    calls["session"] = np.repeat(np.unique([each[0] for each in traces], return_inverse=True)[1], sizes)
    for kind in ("episodes", "common", "stratified"):
        calls[kind] = np.repeat(np.array([each[2] == kind for each in traces], np.bool_), sizes)
    return calls


def replayed(calls: pd.DataFrame, describe: Callable[[int], str]) -> str:
    """A sentence if a stretch of a unit's outcomes comes twice, and is too unlikely for that to be chance.

    Give each outcome the surprisal log(1/p), from its share of the unit's samples. Among n independent calls,
    two stretches of surprisal T or more are equal with a chance below n²·exp(−T). Stratified draws are
    regular by design and are left out. Under common draws different units agree by design, and are not
    compared.
    """
    calls = calls[~calls["stratified"]]
    if (size := len(calls)) < 8:
        return ""
    unit, is_common = calls["unit"].to_numpy(np.int64), calls["common"].to_numpy()
    series = (unit * 2 + is_common) * (int(calls["session"].max()) + 1) + calls["session"].to_numpy()
    outcome = pd.util.hash_pandas_object(calls[["next_state", "reward", "digits"]], index=False).to_numpy()
    own = outcome + pd.util.hash_array(unit)
    kinds = pd.factorize(own)[0]
    surprisal = np.log(np.bincount(unit)[unit] / np.bincount(kinds)[kinds])
    order = np.argsort(series, kind="stable")
    series, sums = series[order], np.append(0.0, np.cumsum(surprisal[order]))
    stop = sums.searchsorted(sums[:-1] + math.log(size**2 / _FALSE_ALARM) + 5)
    start = np.flatnonzero(stop <= series.searchsorted(series, "right"))
    stop = stop[start]
    # A stretch's hash is Σ code_k·B^(k − start), modulo 2^64.
    base = 0x9E3779B97F4A7C15
    powers, inverses = (np.cumprod(np.full(size, b, np.uint64)) for b in (base, pow(base, -1, 2**64)))
    totals = np.cumsum(np.append(np.uint64(0), np.where(is_common, own, outcome)[order] * powers))
    again = pd.Index((totals[stop] - totals[start]) * inverses[start]).duplicated()
    if again.any():
        k = int(np.argmax(again))
        copies = f"{stop[k] - start[k]:,} outcomes in a row of {describe(int(unit[order[start[k]]]))}"
    elif agreeing := _agreeing_calls(calls["session"].to_numpy(), unit, own, surprisal):
        copies = f"{agreeing:,} outcomes in another process"
    else:
        return ""
    return (
        f"The simulator repeats itself: {copies} are a copy of earlier ones. It has random "
        "numbers that do not come from its rng: draw from rng, or seed the others from it in each call."
    )


def _agreeing_calls(session: Ints, unit: Ints, outcome: np.ndarray, surprisal: Floats) -> int:
    """How many k-th calls of two sessions are of one unit, if all of them agree and chance cannot explain it.

    A generator that starts afresh in each process gives the k-th call the same numbers there. That shows even
    where rounds are too short for a stretch of outcomes to be surprising. Independent calls all agree with
    the chance exp(−Σ surprisal).
    """
    spans = np.split(np.arange(len(session)), np.flatnonzero(np.diff(session)) + 1)
    spans = sorted(spans, key=len)[-_SESSIONS:]
    for shorter, longer in itertools.combinations(spans, 2):
        is_shared = unit[shorter] == unit[longer[: len(shorter)]]
        first, second = shorter[is_shared], longer[: len(shorter)][is_shared]
        is_surprising = surprisal[first].sum() > math.log(len(spans) ** 2 / _FALSE_ALARM) + 5
        if is_surprising and (outcome[first] == outcome[second]).all():
            return len(first)
    return 0


def _remembered(calls: pd.DataFrame, problem: Problem) -> str:
    """A sentence if a unit's outcomes depend on how its state came about.

    A sample's circumstance is the action before it in an episode, or that its state was set. Each
    circumstance is compared with the unit's others, for each next state and for a reward above the unit's
    mean, by a G-test with Bonferroni's correction. That needs no independence between units.
    """
    action = np.roll(problem.pair_action[calls["unit"] % problem.n_pairs], 1)
    action[np.roll(calls["next_state"] == problem.n_states, 1)] = _FIRST
    calls = calls.assign(after=np.where(calls["episodes"], action, _SET))
    is_high = calls["reward"] > calls["reward"].astype(np.float64).groupby(calls["unit"]).transform("mean")
    events = pd.concat([calls, calls[is_high].assign(next_state=-1)])
    cells = (
        calls.value_counts(["unit", "after"])
        .reset_index(name="trials")
        .merge(events.value_counts(["unit", "next_state"]).loc[lambda n: n >= 10].reset_index(name="total"))
        .merge(events.value_counts(["unit", "after", "next_state"]).reset_index(name="hits"), how="left")
    )
    if cells.empty:
        return ""
    hits, trials, total = cells[["hits", "trials", "total"]].fillna(0).to_numpy(np.float64).T
    size = np.bincount(calls["unit"])[cells["unit"]]
    seen = np.array([hits, trials - hits, total - hits, size - trials - total + hits])
    expected = np.array([[trials], [size - trials]]) * np.array([total, size - total]) / size
    evidence = special.rel_entr(seen, expected.reshape(4, -1)).sum(axis=0)
    if evidence.max() <= math.log(len(cells) / _FALSE_ALARM):
        return ""
    k = int(np.argmax(evidence))
    unit, after, state = (int(cells[name].iloc[k]) for name in ("unit", "after", "next_state"))
    what = f"has a high {problem.payoff}" if state < 0 else "ends the episode"
    if 0 <= state < problem.n_states:
        what = f"leads to state {problem.states[state]!r}"
    when = "its state is set" if after == _SET else "it begins an episode"
    if after >= 0:
        when = f"it follows the action {problem.actions[after]!r}"
    return (
        f"The simulator's state does not say all that matters: {problem.describe_row(unit)} {what} in "
        f"{hits[k]:,.0f} of {trials[k]:,.0f} calls when {when}, and in {total[k] - hits[k]:,.0f} of "
        f"{size[k] - trials[k]:,.0f} otherwise."
    )

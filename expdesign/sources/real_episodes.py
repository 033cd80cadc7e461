"""Checking an environment's table against what its ``reset`` and ``step`` really do."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import special

from expdesign.collection.environments import is_unchanged
from expdesign.collection.simulators import plain
from expdesign.collection.strays import reseed, restoring, stray_generators
from expdesign.model import MDP, Label
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError, describe_exception
from expdesign.support.streams import Stream

#: The resets, the steps of each walk, the walks, and the seconds after which a slow environment is let off.
_RESETS, _STEPS, _WALKS, _SECONDS = 2000, 2000, 10, 5.0
#: The chance that a true table is refused.
_FALSE_ALARM = 1e-6


@contextmanager
def _trying(env: Any, name: str) -> Iterator[None]:
    """Play episodes on a fixed seed, and leave the user's generators as they were."""
    strays, own = stray_generators(env.unwrapped), env.np_random
    try:
        with restoring(strays):
            reseed(strays, Stream(0))
            env.reset(seed=0)
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed in a trial episode: {describe_exception(error)}") from error
    finally:
        env.np_random = own


def _can_differ(env: Any) -> bool:
    """Whether the environment has code of its own that may not follow its table."""
    inherited = (getattr(getattr(env.unwrapped, method), "__module__", "") for method in ("reset", "step"))
    return not is_unchanged(env) and "gymnasium.core" not in inherited  # There they are abstract.


def first_states(env: Any, name: str) -> Counter[Label]:
    """How often resets of `env` began in each state. Gymnasium's own are taken on trust."""
    seen: Counter[Label] = Counter()
    if _can_differ(env):
        with _trying(env, name):
            deadline = time.monotonic() + _SECONDS
            while seen.total() < _RESETS and time.monotonic() < deadline:
                seen[plain(env.reset()[0])] += 1
    return seen


def check_start(seen: Counter[Label], chances: dict[Label, float], name: str) -> None:
    """Raise unless the first states that were `seen` fit the environment's ``initial_state_distrib``."""
    states = list({**chances, **seen})
    counts = np.array([seen[state] for state in states], np.float64)
    expected = np.array([chances.get(state, 0.0) for state in states])
    if (worst := _misfit(counts, np.full(len(states), seen.total()), expected, 1)) is not None:
        raise InputError(
            f"{seen[states[worst]]:,} of {seen.total():,} resets of {name} began in state {states[worst]!r}, "
            f"whose chance in initial_state_distrib is {expected[worst]:.3g}: mend that, or give --start"
        )


def check_table(mdp: MDP, env: Any) -> None:
    """Raise unless real episodes of the unwrapped `env` fit `mdp`, which was read from its table."""
    if not _can_differ(env):
        return
    problem, outcomes, owner = mdp.problem, mdp.outcomes, mdp.outcomes.pairs()
    counts, deadline, rng = np.zeros(len(owner)), time.monotonic() + _SECONDS, np.random.default_rng(0)
    advice = "Step it with --live (live=True), or mend the table"
    with _trying(env, problem.name):
        for _ in range(_WALKS):
            appeal = _appeal(mdp, outcomes.pair_sum(counts))
            for pair, state, position, reward in _walk(mdp, env, appeal, rng, deadline):
                rows = range(outcomes.offsets[pair], outcomes.offsets[pair + 1])
                fitting = [
                    (abs(outcomes.reward[row] - reward), row)
                    for row in rows
                    if outcomes.next_state[row] == position
                    and math.isclose(outcomes.reward[row], reward, rel_tol=1e-6, abs_tol=1e-12)
                ]
                if not fitting:
                    where = "the end" if position == problem.n_states else f"state {state!r}"
                    raise InputError(
                        f"{problem.name} does not follow its table: in a real episode, "
                        f"{problem.describe(pair)} led to {where} with the reward {reward:g}, which the "
                        f"table rules out. {advice}"
                    )
                counts[min(fitting)[1]] += 1
    trials = outcomes.pair_sum(counts)
    if (row := _misfit(counts, trials[owner], outcomes.weight, int(np.count_nonzero(trials)))) is not None:
        raise InputError(
            f"{problem.name} does not follow its table: in real episodes, an outcome of "
            f"{problem.describe(owner[row])} came {counts[row]:,.0f} times in {trials[owner[row]]:,.0f}, "
            f"and the table gives it the chance {outcomes.weight[row]:.3g}. {advice}"
        )


def _appeal(mdp: MDP, tried: Floats) -> Floats:
    """Action values for the reward 1/(1 + n), by some sweeps: they lead to the pairs least tried."""
    problem, outcomes, owner = mdp.problem, mdp.outcomes, mdp.outcomes.pairs()
    values = np.zeros(problem.n_states + 1)
    for _ in range(40):
        later = np.bincount(owner, outcomes.weight * values[outcomes.next_state], problem.n_pairs)
        appeal = np.maximum(1 / (1 + tried), 0.98 * later)
        values[:-1] = problem.state_max(appeal)
    return appeal


def _walk(
    mdp: MDP, env: Any, appeal: Floats, rng: np.random.Generator, deadline: float
) -> Iterator[tuple[int, Label, int, float]]:
    """Steps of real episodes: the pair, the next state, its position (S for the end), and the reward."""
    problem = mdp.problem
    positions, offsets = {state: k for k, state in enumerate(problem.states)}, problem.state_offsets
    here, left = -1, 0
    for u in rng.random(_STEPS).tolist():
        if time.monotonic() > deadline:
            return
        if left == 0:
            first = plain(env.reset()[0])
            here, left = positions.get(first, -1), problem.episode_length or _STEPS
            if here < 0:
                raise InputError(
                    f"{problem.name} began an episode in {first!r}, which its table never reaches"
                )
        own = appeal[offsets[here] : offsets[here + 1]]
        choices = np.flatnonzero(own == own.max()) if u < 0.7 else range(len(own))
        pair = int(offsets[here] + choices[int(1000 * u % 1 * len(choices))])
        state, reward, terminated, truncated, _ = env.step(problem.actions[problem.pair_action[pair]])
        state = plain(state)
        here, left = positions.get(state, -1), 0 if terminated or truncated else left - 1
        yield pair, state, problem.n_states if terminated else here, float(reward)


def _misfit(counts: Floats, trials: Floats, chances: Floats, groups: int) -> int | None:
    """The outcome that fits its chance worst, if it alone or all together are too unlikely.

    Alone, by Chernoff's bound on a binomial count. Together, by the G-test over the `groups` distributions,
    with its statistic divided by 1.25, since small counts inflate it by up to a fifth.
    """
    expected = trials * chances.clip(0, 1)
    terms = special.rel_entr(counts, expected)
    alone = terms + special.rel_entr(trials - counts, trials - expected)
    if not trials.any():
        return None
    freedom = np.count_nonzero(expected) - groups
    is_unlikely = alone.max() > math.log(4 * len(counts) / _FALSE_ALARM) or (
        freedom > 0 and special.chdtrc(freedom, 2 * terms.sum() / 1.25) < _FALSE_ALARM / 2
    )
    return int(np.argmax(alone)) if is_unlikely else None

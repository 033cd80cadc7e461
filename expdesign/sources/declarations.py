"""Applying what the user declares: the start, the ranges, what is known, and the actions and ends."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from expdesign.collection import Simulator
from expdesign.model import MDP, Counts, Knowledge, Label, Outcomes, Policy, Problem
from expdesign.model.outcomes import SUM_TOLERANCE
from expdesign.model.space import shared_outcomes
from expdesign.sources.labels import find, some, spell
from expdesign.sources.pairs import names_a_file, read_actions, terminal_labels, with_limits
from expdesign.sources.rewards import common_sense, sense_of
from expdesign.sources.table import InputTable, read_table
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.errors import InputError
from expdesign.support.options import SourceOptions, combine, listed

_KNOWN_FIELDS = ("next_state", "probability", "reward", "reward_min", "reward_max", "terminated")

_Loaded = TypeVar("_Loaded", bound=MDP | Counts | Simulator)
#: Options for one kind of source. The reader of that kind clears its own before it calls `declare`.
_ONLY_FOR = {
    "model": "a table that holds several models",
    "axes": "arrays of probabilities, as in an .npz file",
    "rewards": "a log or a model that is read from a table",
}


def declare(loaded: _Loaded, options: SourceOptions) -> _Loaded:
    """`loaded` with the discount, periods, start, ranges and knowledge that `options` give."""
    for option, kind in _ONLY_FOR.items():
        if getattr(options, option) is not None:
            raise InputError(f"--{option} applies only to {kind}, and {loaded.problem.name} is none")
    names = ("discount", "reward_range", "return_range", "episode_length")
    changes = {name: value for name in names if (value := getattr(options, name)) is not None}
    if options.periods is not None:
        changes["periods"] = options.horizon
    if options.costs not in (None, loaded.problem.minimize):
        changes["minimize"] = options.costs
    if isinstance(options.return_range, str) and options.return_range == "none":
        changes["return_range"] = None
    if options.start is not None:
        changes["start"] = _start(options.start, loaded.problem)
    if options.known is not None:
        changes["knowledge"] = _read_knowledge(options, loaded.problem)
    declared: Any = loaded.replace(**changes) if changes else loaded
    return declared.assuming_markov() if options.assume_markov and isinstance(loaded, Counts) else declared


def declare_model(mdp: MDP, options: SourceOptions, *, ends_absorbing: bool = False) -> MDP:
    """Like `declare`, after narrowing the model to the actions and terminal states of `options`.

    With `ends_absorbing`, a state that only loops at no reward becomes an end, unless episodes start there.
    """
    if options.actions is not None or options.terminal is not None:
        mdp = _narrowed(mdp, options)
    if ends_absorbing and (ends := _absorbing(mdp, options.start)):
        notes = (*mdp.problem.assumptions, f"Episodes end on arrival in {some(ends)}: nothing follows there.")
        if isinstance(options.start, list | np.ndarray):
            options = combine(options, {"start": np.delete(options.start, mdp.problem.find_states(ends))})
        mdp = _narrowed(mdp, SourceOptions(terminal=ends)).replace(assumptions=notes)
    mdp = declare(mdp.replace(closed=True) if options.closed else mdp, options)
    if options.return_range is not None:
        _check_returns(mdp)
    return mdp


def _narrowed(mdp: MDP, options: SourceOptions) -> MDP:
    problem, pairs, position = narrow(mdp.problem, options)
    old = mdp.outcomes.take(mdp.problem.link.index[..., pairs].ravel())
    by_row = Outcomes.gather(problem.link.index.size, old.pairs(), position[old.next_state], *old[2:])
    behavior = mdp.behavior and Policy.from_weights(problem, mdp.behavior.probabilities[..., pairs])
    return MDP(problem, shared_outcomes(problem, by_row), behavior)


def absorbing_states(problem: Problem, outcomes: Outcomes) -> Bools:
    """The states in which all `outcomes`, given by unit, stay there at no reward."""
    if problem.link.pooled:
        outcomes = outcomes.take(problem.link.index.ravel())
    owner, sizes = np.resize(problem.pair_state, len(outcomes.offsets) - 1), np.diff(outcomes.offsets)
    moves, only = sizes > 1, outcomes.offsets[:-1][sizes == 1]
    moves[sizes == 1] = (outcomes.next_state[only] != owner[sizes == 1]) | (outcomes.reward[only] != 0)
    return np.bincount(owner, moves, problem.n_states) == 0


def _absorbing(mdp: MDP, start: Any) -> list[Label]:
    """The absorbing states of a model, less those in which `start` begins."""
    problem, absorbing = mdp.problem, absorbing_states(mdp.problem, mdp.outcomes)
    if absorbing.any() and start is not None and not (isinstance(start, str) and start == "uniform"):
        absorbing &= problem.replace(start=_start(start, problem)).origin == 0
    return [] if absorbing.all() else list(itertools.compress(problem.states, absorbing))


def declare_simulator(simulator: Simulator, options: SourceOptions) -> Simulator:
    """Like `declare`, after narrowing the simulator to the actions and terminal states of `options`."""
    return declare(dataclasses.replace(simulator, problem=narrow(simulator.problem, options)[0]), options)


def _check_returns(mdp: MDP) -> None:
    """Raise if the model's optimal values lie outside the range of returns that the user declared."""
    problem = mdp.problem
    if problem.return_range is None or problem.discount is None:
        return
    values, (low, high) = mdp.solve().values, problem.return_range
    excess = np.maximum(low - values, values - high)
    if excess.max() > 1e-6 * max(abs(low), abs(high)):
        worst = int(np.argmax(excess))
        raise InputError(
            f"state {str(problem.states[worst % problem.n_states])!r} of {problem.name} is worth "
            f"{values.flat[worst]:.7g}, outside the declared range of returns [{low:g}, {high:g}]"
        )


def _start(start: Any, problem: Problem) -> Any:
    """The start in a form that `Problem` takes. A state's label wins over a file of that name."""
    if isinstance(start, Mapping | np.ndarray | list):
        return start
    if isinstance(start, str) and start == "uniform" and problem.find_states([start])[0] < 0:
        return problem.acting_states / problem.acting_states.sum()
    if not isinstance(start, pd.DataFrame) and problem.find_states([start])[0] >= 0:
        return start
    if isinstance(start, pd.DataFrame) or names_a_file(start):
        return _read_start(start, problem)
    found = find([spell(start)], problem.states, respelled=True)[0]  # 0 is the state 0.000, if only one fits.
    return start if found < 0 else {problem.states[found]: 1.0}


def _read_start(source: Any, problem: Problem) -> Floats:
    """Read a table ``state, probability``, or ``state, count``, or one of equally likely states."""
    table = read_table(source, ["state"], ["probability", "count"], others=True)
    if table.others and not (table.has("probability") or table.has("count")):
        table.need("probability")
    field = "probability" if table.has("probability") else "count"
    weights = table.numbers(field, whole=field == "count") if table.has(field) else np.ones(len(table))
    table.check(weights >= 0, field, "is below 0")
    total = weights.sum()
    if total == 0 or (field == "probability" and abs(total - 1) > SUM_TOLERANCE):
        raise InputError(f"{table.name}: the probabilities of the start sum to {total:g}, not 1")
    return (
        np.bincount(table.take(weights > 0).states(problem), weights[weights > 0], problem.n_states) / total
    )


def _read_knowledge(options: SourceOptions, problem: Problem) -> Knowledge:
    """Read the tables of ``--known``: ``state, action`` and more. Pairs that are not named stay unknown.

    - ``reward``, or ``reward_min, reward_max``: what each single reward of the pair can be.
    - ``next_state``: the pair's possible successors, one a row.
    - ``next_state, probability, reward``: the pair is known exactly.

    With both ``next_state`` and rewards, a pair's rewards lie between the least and the most of its rows.
    For costs, the columns are ``cost``, ``cost_min`` and ``cost_max``.
    """
    parts: dict[str, list[pd.DataFrame]] = {"rewards": [], "successors": [], "exact": []}
    for source in listed(options.known):
        table = read_table(source, ["state", "action"], _KNOWN_FIELDS)
        if options.costs is None:
            paid = filter(table.has, ("reward", "reward_min", "reward_max"))
            common_sense([sense_of(table, SourceOptions(), field) for field in paid], problem)
        for kind, frame in _declared(table, problem).items():
            parts[kind].append(frame)
    rewards, successors, exact = (
        pd.concat(each, ignore_index=True) if each else None for each in parts.values()
    )
    return Knowledge.from_labels(problem, rewards=rewards, successors=successors, exact=exact)


def _declared(table: InputTable, problem: Problem) -> dict[str, pd.DataFrame]:
    pairs = table.pairs(problem)
    frame, declared = problem.labelled(pairs), {}
    if table.has("next_state") or table.has("probability"):
        ended = table.flags("terminated") | table.labels("next_state", empty=True).is_empty()
        labels = np.fromiter([*problem.states, None], dtype=object)[table.next_states(problem, ended)]
        declared["successors"] = frame.assign(next_state=pd.Series(labels, dtype=object))
    if table.has("probability"):
        chances, rewards = table.numbers("probability"), table.numbers("reward")
        return {"exact": declared["successors"].assign(probability=chances, reward=rewards)}
    if any(map(table.has, ("reward", "reward_min", "reward_max"))):
        low, high = (
            table.numbers("reward" if table.has("reward") else end) for end in ("reward_min", "reward_max")
        )
        table.check(low <= high, "reward_max", "is below the reward min")
        least, most = (
            pd.Series(low).groupby(pairs).transform("min"),
            pd.Series(high).groupby(pairs).transform("max"),
        )
        declared["rewards"] = frame.assign(low=least, high=most)
    if not declared:
        raise InputError(
            f"{table.name} declares nothing: it needs reward, reward_min and reward_max, or next_state"
        )
    return declared


def narrow(problem: Problem, options: SourceOptions) -> tuple[Problem, Ints, Ints]:
    """End episodes at the terminal states of `options`, and keep only the actions that they allow.

    A state that the table of actions does not name keeps all its actions. With the problem come the old
    position of each of its pairs, and the new position of each old next state.
    """
    labels = terminal_labels(options.terminal, [*problem.states, *problem.terminals])
    found = find(labels, [*problem.states, *problem.terminals])
    if (found < 0).any():
        raise InputError(f"--terminal: {problem.name} has no state {labels[int(np.argmin(found))]!r}")
    ends = np.isin(np.arange(problem.n_states), found)
    kept = ~ends[problem.pair_state]
    if options.action_rule == "table":
        table = read_actions(options, problem.states).without_states(problem.terminals)
        problem, pairs = with_limits(problem, table), table.pairs(problem)
        barred = np.isin(problem.pair_state, problem.pair_state[pairs])
        barred[pairs] = False
        if barred.any():
            note = f"Left out, as {table.name} does not list them: {barred.sum():,} pairs (--actions)."
            problem = problem.replace(assumptions=(*problem.assumptions, note))
        kept &= ~barred
    position = np.append(np.where(ends, (~ends).sum(), np.cumsum(~ends) - 1), (~ends).sum())
    pairs = np.flatnonzero(kept)
    return problem if kept.all() else _subset(problem, pairs, position), pairs, position


def _subset(problem: Problem, pairs: Ints, position: Ints) -> Problem:
    stays = position[:-1] < position[-1]
    ended = list(itertools.compress(problem.states, ~stays))
    start = None if problem.start is None or not problem.start[stays].any() else problem.start[stays]
    notes = [f"Episodes end on arrival in {some(ended)} (--terminal)."] if ended else []
    pools = problem.link.pools
    return problem.replace(
        states=list(itertools.compress(problem.states, stays)),
        pair_state=position[problem.pair_state[pairs]],
        pair_action=problem.pair_action[pairs],
        start=None if start is None else start / start.sum(),
        return_range=None if ended else problem.return_range,
        knowledge=None,
        units=problem.units.regrouped([pools[pair] for pair in pairs] if pools else (), pairs),
        terminals=(*problem.terminals, *ended),
        assumptions=(*problem.assumptions, *notes),
    )

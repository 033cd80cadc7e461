"""Models as arrays, dense or sparse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from expdesign.model import MDP, Label
from expdesign.sources.declarations import declare_model
from expdesign.sources.labels import as_label, some
from expdesign.sources.pairs import problem_of
from expdesign.sources.periods import by_period, model_by_period, period_count
from expdesign.support.arrays import Floats, Ints
from expdesign.support.errors import InputError
from expdesign.support.options import SourceOptions, combine

#: The action of a Markov chain, which offers no choice.
ONLY_ACTION = "continue"


class _Entries(NamedTuple):
    """The probabilities other than 0, and their positions (s, a, s′). `size` is (S, A).

    `forms` has each shape that the rewards may have, with the positions of the entries in it.
    """

    size: tuple[int, int]
    state: Ints
    action: Ints
    next_state: Ints
    chance: Floats
    forms: dict[tuple[int, ...], tuple[Ints, ...]]


def from_arrays(
    transitions: Any,
    rewards: Any,
    options: SourceOptions | None = None,
    *,
    s_indices: ArrayLike | None = None,
    a_indices: ArrayLike | None = None,
    state_labels: Sequence[Label] | None = None,
    action_labels: Sequence[Label] | None = None,
    name: str = "arrays",
    **fields: Any,
) -> MDP:
    """Build a model from arrays, dense or sparse.

    A pair whose probabilities are all 0, or whose reward is −∞ (a cost of +∞), is not allowed. A state with
    no allowed pair ends the episode, and at discount 1 so does one that only loops at no reward.

    Parameters
    ----------
    transitions
        ``P[s, a, s′]`` with ``axes="SAS"``, or ``P[a, s, s′]`` with ``axes="ASS"``; `axes` may be left out
        where the shape allows only one of them. Or a square matrix for each action, in a list or a mapping;
        or one square matrix, for a Markov chain. Data frames give their own labels. With four axes, the first
        is the period.
    rewards
        ``R[s]``, ``R[s, a]`` (under either order of axes), or shaped like `transitions`. One more axis in
        front is the period.
    s_indices, a_indices
        QuantEcon's form by pairs: row k of `transitions` and of `rewards` belongs to this state and action.
    state_labels, action_labels
        By default, the numbers from 0.
    options, **fields
        See `SourceOptions`, whose fields can be given as keywords.
    name
        What output calls the problem.

    Returns
    -------
    MDP
        The model, checked.

    Examples
    --------
    >>> from_arrays([[0.9, 0.1], [0.0, 1.0]], [1.0, 0.0], discount=0.5, start=0).solve()
    Solution(value=1.818182, 2 states)
    """
    options = combine(options, fields)
    transitions, rewards, own_states, own_actions = _unlabelled(transitions, rewards)
    stages = _stages(transitions, rewards, options, s_indices, a_indices)
    entries = stages[0][0]
    n_states, n_actions = entries.size
    rows = [(*own[1:5], reward, np.full(len(reward), t)) for t, (own, reward) in enumerate(stages)]
    columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
    allowed = columns[4] != (np.inf if options.costs else -np.inf)
    state, action, next_state, chance, reward, period = (column[allowed] for column in columns)
    labels = _labels(own_states if state_labels is None else state_labels, n_states, "state")
    own_actions = [ONLY_ACTION] if s_indices is None and _rank(transitions) == 2 else own_actions
    actions = _labels(own_actions if action_labels is None else action_labels, n_actions, "action")
    acts = np.bincount(state, minlength=n_states) > 0
    position = np.where(acts, np.cumsum(acts) - 1, acts.sum())
    states, ends = ([labels[k] for k in np.flatnonzero(mask).tolist()] for mask in (acts, ~acts))
    problem = problem_of(states, actions, position[state], action, name)
    if ends:
        note = f"Episodes end on arrival in {some(ends)}: the arrays allow no action there."
        problem = problem.replace(terminals=ends, assumptions=(note,))
        if isinstance(options.start, list | np.ndarray) and np.shape(options.start) == (n_states,):
            options = combine(options, {"start": np.asarray(options.start)[acts]})
    pairs = problem.find_pairs(position[state], action)
    if len(stages) > 1:
        problem = by_period(problem, len(stages))
        mdp = model_by_period(problem, period, pairs, position[next_state], chance, reward)
    else:
        mdp = MDP.from_rows(problem, pairs, position[next_state], chance, reward)
    # An absorbing state does harm only in an endless sum, and keeping it keeps the positions of the others.
    is_endless = options.discount == 1 and not (options.horizon or mdp.problem.periods)
    return declare_model(mdp, combine(options, {"axes": None}), ends_absorbing=is_endless)


def _stages(
    transitions: Any, rewards: Any, options: SourceOptions, s_indices: Any, a_indices: Any
) -> list[tuple[_Entries, Floats]]:
    """The entries and their rewards: once, or for each period if either array has a time axis."""
    is_timed, axes = _rank(transitions) == (4 if s_indices is None else 3), options.axes
    if axes is not None and len(str(axes)) == 4:
        axes = str(axes).upper().removeprefix("T")
    entries = [
        _entries(each, axes)
        if s_indices is None and a_indices is None
        else _entries_by_pair(each, s_indices, a_indices)
        for each in (transitions if is_timed else [transitions])
    ]
    if not entries or len({each.size for each in entries}) > 1:
        raise InputError("the transitions of all periods must have one shape, and there must be a period")
    # Where the rewards' shape fits with a time axis and without one, they are read as the transitions are.
    readings = [[rewards]]
    if _rank(rewards) > 1 and not sparse.issparse(rewards) and (not is_timed or len(rewards) == len(entries)):
        by_time = list(rewards)
        if is_timed or options.horizon == len(by_time) or _rank(rewards) > 2:
            readings.insert(0 if is_timed and _rank(rewards) > 2 else 1, by_time)
    faults = []
    for paid in readings:
        count = max(len(entries), len(paid))
        try:
            stages = [(entries[t % len(entries)], paid[t % len(paid)]) for t in range(count)]
            read = [(own, _rewards(reward, own)) for own, reward in stages]
        except InputError as fault:
            faults.append((len(paid), fault))
            continue
        if count == 1 and not is_timed:
            return read
        return read[: period_count(count, options, "the time axis")]
    raise min(faults, key=lambda each: each[0])[1]


def _is_list(values: Any) -> bool:
    return isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype == object)


def _rank(values: Any) -> int:
    """The number of axes of an array, or of lists of arrays."""
    if _is_list(values):
        return 1 + (_rank(values[0]) if len(values) else 0)
    return int(getattr(values, "ndim", 0))


def _unlabelled(transitions: Any, rewards: Any) -> tuple[Any, Any, list[Label] | None, list[Label] | None]:
    """Arrays in the place of mappings and data frames, and the states and actions that those name."""
    states = actions = None
    if isinstance(transitions, Mapping):
        actions, given = list(transitions), transitions.values()
        transitions = [
            each if isinstance(each, pd.DataFrame) else _matrix(each, "transitions") for each in given
        ]
    frames = transitions if isinstance(transitions, list | tuple) else [transitions]
    if frames and all(isinstance(frame, pd.DataFrame) for frame in frames):
        states = [as_label(label) for label in frames[0].index]
        matrices = [sparse.coo_array(_aligned(frame, states, states)) for frame in frames]
        transitions = matrices if frames is transitions else matrices[0]
    if isinstance(rewards, Mapping) and actions is not None and rewards.keys() == set(actions):
        rewards = _numbers([_aligned(rewards[action], states, states) for action in actions], "rewards")
        if rewards.ndim < 3:  # One for each action, or for each action and state.
            rewards = rewards.T + np.zeros((transitions[0].shape[0], 1))
    else:
        rewards = _aligned(rewards, states, actions or states)
    return transitions, rewards, states, actions


def _aligned(values: Any, rows: Sequence[Label] | None, columns: Sequence[Label] | None) -> Any:
    """A data frame, series or mapping as an array in the order of these labels; anything else as it is."""
    if rows is None or not isinstance(values, pd.DataFrame | pd.Series | Mapping):
        return values
    table = pd.Series(values) if isinstance(values, Mapping) else values
    orders = []
    for axis, labels in zip(table.axes, (rows, columns or ()), strict=False):
        own = {str(as_label(label)): position for position, label in enumerate(axis)}
        if len(axis) != len(labels) or own.keys() != set(map(str, labels)):
            raise InputError(f"a table has the labels {some(list(axis))}, where it needs {some(labels)}")
        orders.append([own[str(label)] for label in labels])
    return _numbers(table, "table")[np.ix_(*orders)]


def _numbers(values: Any, name: str) -> Floats:
    try:
        return np.asarray(values.toarray() if sparse.issparse(values) else values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the {name} must be an array of numbers: {error}") from error


def _matrix(values: Any, name: str) -> sparse.csr_array:
    table = values if sparse.issparse(values) else _numbers(values, name)
    if table.ndim != 2:
        raise InputError(f"the {name} need a matrix here, not the shape {table.shape}")
    return sparse.csr_array(table, dtype=np.float64)


def _by_action(values: Any, name: str) -> sparse.csr_array | None:
    """One square matrix for each action, stacked; None unless `values` is such a list with sparse ones."""
    if not (_is_list(values) and (any(map(sparse.issparse, values)) or getattr(values, "ndim", 0) == 1)):
        return None
    matrices = [_matrix(each, name) for each in values]
    if any(matrix.shape != (matrices[0].shape[0],) * 2 for matrix in matrices):
        raise InputError(f"the matrices of the {name} must be square, and of one size")
    return sparse.vstack(matrices, format="csr")


def _nonzero(matrix: sparse.csr_array) -> tuple[Ints, Ints, Floats]:
    cells = matrix.tocoo()
    kept = cells.data != 0
    return cells.row[kept].astype(np.int64), cells.col[kept].astype(np.int64), cells.data[kept]


def _entries(transitions: Any, axes: str | None) -> _Entries:
    stacked, order = _by_action(transitions, "transitions"), "ASS"
    table = (
        transitions
        if stacked is not None or sparse.issparse(transitions)
        else _numbers(transitions, "transitions")
    )
    if stacked is None and table.ndim == 2:
        stacked, order = _matrix(table, "transitions"), "SS"
        if table.shape[0] != table.shape[1]:
            raise InputError(
                f"the transitions have the shape {table.shape}, which is not square. If each row is a "
                "state-action pair, as in QuantEcon, say which with s_indices and a_indices"
            )
    if stacked is not None:
        (row, next_state, chance), n_states = _nonzero(stacked), stacked.shape[1]
        (action, state), n_actions = np.divmod(row, n_states), stacked.shape[0] // n_states
    else:
        table = _numbers(table, "transitions")
        order = _order_of_axes(table.shape, axes)
        table = table if order == "SAS" else table.swapaxes(0, 1)
        (state, action, next_state), (n_states, n_actions) = np.nonzero(table), table.shape[:2]
        chance = table[state, action, next_state]
    sizes, positions = {"S": n_states, "A": n_actions}, {"S": state, "A": action}
    forms: dict[tuple[int, ...], tuple[Ints, ...]] = {
        (n_states,): (state,),
        (n_states, n_actions): (state, action),
    }
    forms[tuple(sizes[axis] for axis in order)] = (*(positions[axis] for axis in order[:-1]), next_state)
    return _Entries((n_states, n_actions), state, action, next_state, chance, forms)


def _order_of_axes(shape: tuple[int, ...], axes: str | None) -> str:
    fitting = [order for k, order in enumerate(("SAS", "ASS")) if len(shape) == 3 and shape[k] == shape[2]]
    chosen = [order for order in fitting if axes is None or order == str(axes).upper()]
    if len(chosen) != 1:
        fault = "can be read in two ways" if chosen else f"does not fit {axes or 'either order of axes'}"
        raise InputError(
            f"the shape {shape} of the transitions {fault}: give --axes (axes= in Python) "
            "as SAS for P[state, action, next state], or ASS for P[action, state, next state]"
        )
    return chosen[0]


def _entries_by_pair(transitions: Any, s_indices: Any, a_indices: Any) -> _Entries:
    matrix = _matrix(transitions, "transitions")
    (n_pairs, n_states), states, actions = matrix.shape, np.asarray(s_indices), np.asarray(a_indices)
    for indices, limit in ((states, n_states), (actions, np.inf)):
        is_whole = indices.shape == (n_pairs,) and indices.dtype.kind in "iu"
        if not (is_whole and ((indices >= 0) & (indices < limit)).all()):
            raise InputError(
                f"s_indices and a_indices each need {n_pairs} whole numbers from 0, one for each row of the "
                f"transitions, with states below {n_states}"
            )
    row, next_state, chance = _nonzero(matrix)
    state, action = states.astype(np.int64)[row], actions.astype(np.int64)[row]
    forms: dict[tuple[int, ...], tuple[Ints, ...]] = {(n_pairs,): (row,), matrix.shape: (row, next_state)}
    return _Entries((n_states, int(actions.max()) + 1), state, action, next_state, chance, forms)


def _rewards(rewards: Any, entries: _Entries) -> Floats:
    """The reward of each entry."""
    (n_states, n_actions), state, action, next_state, _, forms = entries
    needed = (
        "(S,), (S, A) or that of the transitions" if len(forms) > 2 else "one for each row of the transitions"
    )
    table: Any = _by_action(rewards, "rewards")
    if table is not None:
        forms = {(n_actions * n_states, n_states): (action * n_states + state, next_state)}
    else:
        table = (_matrix if sparse.issparse(rewards) and rewards.ndim == 2 else _numbers)(rewards, "rewards")
    if table.shape not in forms:
        raise InputError(f"the rewards have the shape {table.shape}: they need {needed}")
    return np.asarray(table[forms[table.shape]]).ravel()


def _labels(labels: Sequence[Label] | None, size: int, what: str) -> Sequence[Label]:
    if labels is None:
        return range(size)
    if len(labels) != size or len(set(map(str, labels))) != size:
        raise InputError(f"the arrays need {size} distinct {what} labels")
    return labels.tolist() if isinstance(labels, np.ndarray) else list(labels)

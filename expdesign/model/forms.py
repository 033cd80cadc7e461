"""How people hold policies and models: mappings, data frames and arrays of states × actions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from expdesign.model.pairs import UNKNOWN_ACTION, Label, named_pairs
from expdesign.model.problem import Problem
from expdesign.model.transitions import Transitions
from expdesign.support.arrays import Floats, Ints
from expdesign.support.errors import InputError, number
from expdesign.support.limits import MAX_OUTCOMES, refuse_above

#: What to do in each state: one action, or the probability of each.
Rule: TypeAlias = Mapping[Label, Label | Mapping[Label, float]]


def policy_chances(problem: Problem, given: Any) -> Floats:
    """The probability of each pair, perhaps by period, from a form that `Policy.of` takes."""
    rules = _frame_rules(given) if isinstance(given, pd.DataFrame) else given
    if isinstance(rules, Mapping | pd.Series):
        return rule_chances(problem, _acting(problem, rules))
    if isinstance(rules, list | tuple) and rules and isinstance(rules[0], Mapping | pd.Series):
        return np.array([rule_chances(problem, _acting(problem, rule)) for rule in rules])
    return _array_chances(problem, rules)


def rule_chances(problem: Problem, rule: Rule) -> Floats:
    """The probability that `rule` gives each pair."""
    if not isinstance(rule, Mapping):
        raise InputError(f"a policy maps each state to an action, not {rule!r}")
    rows = [
        (state, action, number(chance, f"the probability of action {action!r} in state {state!r}"))
        for state, choice in rule.items()
        for action, chance in (choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)])
    ]
    pairs = named_pairs(problem, [row[0] for row in rows], [row[1] for row in rows])
    return np.bincount(pairs, [row[2] for row in rows], problem.n_pairs).astype(np.float64)


def _acting(problem: Problem, rule: Rule | pd.Series) -> dict[Label, Any]:
    """`rule` in the states that can be acted from, less the actions that it never takes."""
    choices: dict[Label, Any] = dict(rule.items())
    acts = np.append(problem.acting_states, False)[problem.find_states(choices)]
    return {
        state: {a: p for a, p in choice.items() if p != 0} if isinstance(choice, Mapping) else choice
        for (state, choice), kept in zip(choices.items(), acts, strict=True)
        if kept
    }


def _frame_rules(frame: pd.DataFrame) -> Rule | list[Rule]:
    """The rule in a table ``state, action`` or of states × actions; with a ``period``, the rule of each."""
    if "action" not in frame:
        return {state: row.to_dict() for state, row in frame.fillna(0).iterrows()}
    if "period" in frame:
        return [_frame_rules(rows.drop(columns="period")) for _, rows in frame.groupby("period")]  # type: ignore[misc]
    rule: dict[Label, dict[Label, float]] = {}
    chances = frame.get("probability", [1.0] * len(frame))
    for state, action, chance in zip(frame.get("state", frame.index), frame["action"], chances, strict=True):
        rule.setdefault(state, {})[action] = chance
    return rule


def _array_chances(problem: Problem, given: Any) -> Floats:
    """The probability of each pair, from an array of actions or of probabilities, perhaps by period."""
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"the policy is no array: {error}") from error
    # With periods, a matrix of whole numbers or of text has the actions of each period.
    is_whole = array.ndim == 2 and array.dtype.kind not in "fb"
    if (
        is_whole
        and len(array) != problem.periods
        and array.shape[1] == problem.periods != len(problem.actions)
    ):
        array = array.T  # States × periods, as pymdptoolbox gives.
    is_by_period = is_whole and len(array) == problem.periods
    has_actions = array.ndim == 1 or is_by_period
    axis = -1 if has_actions else -2
    states = _places_in(problem.states, array.shape[axis]) if 0 < array.ndim <= 3 else None
    if states is not None and has_actions:
        chances = [
            rule_chances(problem, _array_rule(problem, row)) for row in np.atleast_2d(array[..., states])
        ]
        return np.reshape(chances, (*array.shape[:-1], -1))
    if states is not None and array.dtype.kind in "fiub":
        actions = _places_in(problem.actions, array.shape[-1])
        if actions is not None:
            return array[..., states[problem.pair_state], actions[problem.pair_action]].astype(np.float64)
    what = f"an array of shape {array.shape}" if array.ndim else f"{given!r:.60}"
    raise InputError(
        f"a policy is a Policy, a mapping from states to actions, an action for each of {problem.n_states} "
        f"states, or their chances of {len(problem.actions)} actions; not {what}. For a file, see read_policy"
    )


def _array_rule(problem: Problem, row: np.ndarray) -> Rule:
    """The rule that takes the action ``row[s]``: a label or, where labels are no numbers, a position."""
    actions = [int(each) if isinstance(each, float) and each.is_integer() else each for each in row.tolist()]
    if _numbers_of(problem.actions) is None and (problem.find_actions(actions) < 0).all():
        positions = dict(enumerate(problem.actions))
        actions = [positions.get(each, each) for each in actions]
    return _acting(problem, dict(zip(problem.states, actions, strict=True)))


def _numbers_of(labels: Sequence[Label]) -> Ints | None:
    """The labels as numbers, if all are whole numbers from 0 up."""
    texts = [str(label) for label in labels]
    is_numbered = all(text.isdecimal() and len(text) < 10 and str(int(text)) == text for text in texts)
    return np.array(texts, np.int64) if is_numbered else None


def _places_in(labels: Sequence[Label], size: int) -> Ints | None:
    """Where each label lies along a user's axis of `size`: at its number, or else at its position."""
    if (numbers := _numbers_of(labels)) is not None and numbers.max() < size:
        return numbers
    return np.arange(size) if size == len(labels) else None


def _axis_of(labels: Sequence[Label], ends: Sequence[Label] = ()) -> tuple[Ints, int]:
    """Each label's place on an axis, and its size. Labels that with `ends` count from 0 are their places."""
    numbers = _numbers_of([*labels, *ends])
    if numbers is not None and numbers.max() == len(numbers) - 1:
        return numbers[: len(labels)], len(numbers)
    return np.arange(len(labels)), len(labels)


def _pair_places(problem: Problem) -> tuple[Ints, Ints, tuple[int, int]]:
    """The row and the column of each pair in an array of states × actions, and that array's shape."""
    states, height = _axis_of(problem.states, problem.terminals)
    actions, width = _axis_of(problem.actions)
    refuse_above(height * width, MAX_OUTCOMES, "entries of an array of states × actions")
    return states[problem.pair_state], actions[problem.pair_action], (height, width)


def by_state_and_action(problem: Problem, values: Floats | Ints) -> np.ndarray:
    """`values` by pair, on their last axis, as states × actions. What is no pair gets 0."""
    (rows, columns, shape), known = _pair_places(problem), problem.pair_action != UNKNOWN_ACTION
    table = np.zeros((*values.shape[:-1], *shape), values.dtype)
    table[..., rows[known], columns[known]] = values[..., known]
    return table


def dense_model(problem: Problem, stages: Sequence[Transitions], rewards: Floats) -> tuple[Floats, Floats]:
    """The arrays of `MDP.to_arrays`, from the transitions of each period that has its own."""
    rows, columns, (size, width) = _pair_places(problem)
    places = _axis_of(problem.states, problem.terminals)[0]
    size += size == problem.n_states and any(stage.ending.any() for stage in stages)
    ends, shape = np.setdiff1d(np.arange(size), places), (len(stages), size, width)
    refuse_above(math.prod(shape) * size, MAX_OUTCOMES, "entries of a dense model (use to_frame)")
    chances, means = np.zeros((*shape, size)), np.full(shape, -problem.sign * np.inf)
    chances[:, ends, :, ends], means[:, ends], means[:, rows, columns] = 1.0, 0.0, rewards
    for table, stage in zip(chances, stages, strict=True):
        table[rows[:, None], columns[:, None], places] = stage.matrix().toarray()
        table[rows[:, None], columns[:, None], ends[:1]] = stage.ending[:, None]
    return (chances, means) if problem.link.by_period else (chances[0], means[0])

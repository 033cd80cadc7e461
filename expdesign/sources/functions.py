"""A user's function, with the list of its pairs, as a simulator."""

from collections.abc import Callable
from typing import Any

from expdesign.collection import FunctionSimulator, Simulator, load_function
from expdesign.collection.functions import own_code, period_parameter
from expdesign.model import Problem
from expdesign.sources.declarations import declare
from expdesign.sources.pairs import (
    listed_pairs,
    problem_of_tables,
    read_actions,
    terminal_labels,
    with_limits,
)
from expdesign.sources.periods import by_period
from expdesign.support.errors import InputError
from expdesign.support.options import SourceOptions, combine


def from_function(
    step: Callable[..., Any] | str, options: SourceOptions | None = None, **fields: Any
) -> Simulator:
    """Make a simulator of ``step(state, action, rng) -> (next_state, reward, terminated)``.

    If it has a parameter ``period``, it gets the period, from 0, and each period has samples of its own.

    Parameters
    ----------
    step
        The function, or ``"file.py:function"``. With ``batch_size``, it takes and returns arrays.
    options, **fields
        See `SourceOptions`, whose fields can be given as keywords. ``actions`` must list the pairs.

    Returns
    -------
    Simulator
        A source for `run`, `collect`, `plan_budget` and `compare`.

    Examples
    --------
    >>> import expdesign as xd
    >>> def step(state, action, rng):
    ...     return state, float(rng.random() < 0.5), False
    >>> xd.from_function(step, actions=[("on", "wait"), ("on", "act")], discount=0.9).problem.n_pairs
    2
    """
    options = combine(options, fields)
    name = (
        step.replace("\\", "/").rpartition("/")[2]
        if isinstance(step, str)
        else getattr(step, "__name__", "step")
    )
    if options.action_rule != "table":
        raise InputError(f"{name} needs the list of its pairs: give --actions FILE (actions= in Python)")
    if (pairs := listed_pairs(options.actions)) is not None:
        ends = set(terminal_labels(options.terminal, [state for state, _ in pairs]))
        problem = Problem.from_pairs([pair for pair in pairs if str(pair[0]) not in ends], name=name)
    else:
        table = read_actions(options)
        ends = set(terminal_labels(options.terminal, table.labels("state").names))
        table = table.without_states(ends)
        problem = with_limits(problem_of_tables([table]), table).replace(name=name)
    function = load_function(step) if isinstance(step, str) else step
    if options.horizon and period_parameter(own_code(function)) is not None:
        note = f"{name} takes the period, so each period has samples of its own."
        problem = by_period(problem.replace(assumptions=(*problem.assumptions, note)), options.horizon)
    simulator = FunctionSimulator(
        problem.replace(terminals=sorted(ends)),
        function,
        batch_size=options.batch_size,
        allow_fixed_seeds=options.allow_fixed_seeds,
        text_labels=pairs is None,
    )
    return declare(simulator, options)

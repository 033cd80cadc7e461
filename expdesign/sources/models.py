"""Model files: one row for each outcome, with its probability."""

import re
import shlex

import numpy as np

from expdesign.model import MDP, Problem
from expdesign.model.outcomes import SUM_TOLERANCE
from expdesign.sources.declarations import declare_model
from expdesign.sources.labels import MISSING, beyond, in_order, some, spell
from expdesign.sources.pairs import problem_of_tables, typed_labels
from expdesign.sources.periods import by_period, model_by_period, period_count, periods_of, rows_by_period
from expdesign.sources.rewards import rewards_of
from expdesign.sources.table import InputTable
from expdesign.support.arrays import Bools, Ints
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_PERIODS
from expdesign.support.options import SourceOptions, combine

MODEL_FIELDS = ("next_state", "probability", "reward", "terminated", "done", "model", "period", "time")
_FORMULA = re.compile(r"^C$|[a-z)] ?[-+*/]|[-+*/] ?[a-z(]")


def model_of(table: InputTable, options: SourceOptions) -> MDP:
    """The model in a table that was read with `MODEL_FIELDS`."""
    table, notes = one_model(table, options)
    periods, count = listed_periods(table, options)
    if count:
        rows, periods = rows_by_period(periods, count)
        table = table.take(rows)
    try:
        chances = table.numbers("probability")
    except InputError as error:
        if any(map(_FORMULA.search, set(table.labels("probability").names) - MISSING)):
            raise InputError(f"{error}. A model with formulas needs --parameters FILE") from None
        raise
    table.check(
        (chances >= 0) & (chances <= 1 + SUM_TOLERANCE), "probability", "does not lie between 0 and 1"
    )
    problem, pairs, next_states = model_structure(table, chances == 0, notes)
    if count:
        problem = by_period(problem, count)
    rows = problem.link.row(pairs, periods)
    sums = np.bincount(rows, chances)[rows]
    table.require(
        np.abs(sums - 1) <= SUM_TOLERANCE,
        lambda row: (
            f"the probabilities of {table.describe(row)}{f' in period {periods[row]}' if count else ''} "
            f"sum to {sums[row]:.6g}, not 1. "
            "(If this is a log, ignore that column with --column probability=)"
        ),
    )
    rewards, sense = rewards_of(table, options)
    if options.rewards is not None and table.has("reward") and sense.name == table.name:
        raise InputError(
            f"--rewards applies only to a table without rewards, and {table.name} has "
            f"{table.title('reward')!r}. To replace that column, add --column reward="
        )
    problem = problem.replace(minimize=bool(sense.minimize))
    columns = pairs, next_states, chances, rewards
    mdp = model_by_period(problem, periods, *columns) if count else MDP.from_rows(problem, *columns)
    return declare_model(mdp, combine(options, {"model": None, "rewards": None}), ends_absorbing=True)


def model_structure(table: InputTable, impossible: Bools, notes: list[str]) -> tuple[Problem, Ints, Ints]:
    """The problem of a model's table, and each row's pair and next state. `impossible` rows lead nowhere."""
    problem, next_state = problem_of_tables([table]), table.labels("next_state", empty=True)
    flagged = table.flags("terminated") | table.flags("done") | next_state.is_empty() | impossible
    acted = table.labels("state").used()
    if ends := beyond(next_state.take(~flagged).used(), acted):
        spellings = {label.casefold() for label in acted if len(label) > 1}
        table.check(
            flagged | ~next_state.among(end for end in ends if end.casefold() in spellings),
            "next_state",
            "has no rows, so it would end the episode, but it is a state in other letter case. Spell it as "
            "that state, or if it is an end, leave the cell empty",
        )
        notes = [*notes, f"Episodes end on arrival in {some(ends)}: the file gives no action there."]
    terminals = typed_labels(beyond(next_state.names, ["", *acted]), [table], "next_state")
    problem = problem.replace(terminals=terminals, assumptions=tuple(notes))
    return problem, table.pairs(problem), table.next_states(problem, flagged)


def listed_periods(table: InputTable, options: SourceOptions) -> tuple[Ints, int]:
    """Each row's period, −1 for all; and the number of periods, or 0 if no row names one."""
    periods = periods_of(table, MAX_PERIODS, empty=True) if table.has("period") else np.full(len(table), -1)
    if not (periods >= 0).any():
        return periods, 0
    listed = int(periods.max()) + 1
    if (periods < 0).any():
        listed = max(listed, options.horizon or 0)
    return periods, period_count(listed, options, table.name)


def marks_endings(table: InputTable, options: SourceOptions) -> bool:
    """Whether a table has a column for its endings, or the user says that it has none."""
    return table.has("terminated") or table.has("done") or "terminated" in (options.columns or {})


def one_model(table: InputTable, options: SourceOptions) -> tuple[InputTable, list[str]]:
    """The rows of the model that `options` name, and a sentence on any columns that were passed over."""
    titles = table.unread()
    if not marks_endings(table, options) and (flags := list(table.unread_flags(titles))):
        raise InputError(
            f"{table.name} has a column of flags, {flags[0]!r}, that is not read. If it marks the outcomes "
            f"that end an episode, give --column {shlex.quote(f'terminated={flags[0]}')}; "
            "if not, --column terminated="
        )
    notes = [f"Columns of {table.name} that are not read: {some(titles)}."] if titles else []
    if options.model is None and len(table.entries("model")) < 2:
        return table, notes
    models = table.labels("model")
    if options.model is None or spell(options.model) not in models.names:
        names = in_order(models.names)
        raise InputError(f"{table.name} holds {len(names):,} models ({some(names)}): say which, with --model")
    return table.take(models.among([spell(options.model)])), notes

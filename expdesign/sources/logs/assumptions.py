"""The problem that some logs describe, under the assumptions that make a certificate weakest."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from expdesign.model import Label, Problem
from expdesign.sources.labels import beyond, in_order, some
from expdesign.sources.logs.steps import Steps
from expdesign.sources.pairs import (
    ends_where_unacted,
    every_pair,
    problem_name,
    problem_of,
    problem_of_tables,
    read_actions,
    terminal_labels,
    with_limits,
)
from expdesign.sources.table import InputTable, read_table
from expdesign.support.display import Note
from expdesign.support.errors import InputError
from expdesign.support.options import SourceOptions

_DECIMAL = re.compile(r"^[+-]?\d*[.,]\d*[1-9]\d*(?:[eE][+-]?\d+)?$", re.MULTILINE)
_MANY_DECIMALS = 100


def problem_of_logs(logs: Sequence[Steps], options: SourceOptions) -> Problem:
    """The states and pairs of `logs`, with a sentence for each assumption and the option that changes it."""
    acted = set[str]().union(*(log.table.distinct_pairs[1].used() for log in logs))
    next_states = [log.table.labels("next_state", empty=True).take(~log.ended) for log in logs]
    unacted = beyond({label for labels in next_states for label in labels.used()}, acted)
    ends = terminal_labels(options.terminal, [*acted, *unacted])
    ends_unacted = ends_where_unacted(options.terminal)
    tables = [log.table for log in logs]
    if options.action_rule == "table":
        tables = [read_actions(options, in_order(acted if ends_unacted else [*acted, *unacted]))]
        unacted = beyond(unacted, tables[0].labels("state").used())
    elif not acted:
        raise InputError(f"{tables[0].name} holds no transitions" if tables else "no log was given")
    ends = unacted if ends_unacted else ends
    if options.start is None:  # Episodes that began in a state count, even if no step from it was seen.
        firsts = {label for log in logs if not log.starts.doubt for label in log.starts.states.used()}
        listed = {*acted, *unacted} if options.action_rule != "table" else tables[0].labels("state").used()
        unacted = [*unacted, *beyond(firsts - {"", *unacted}, listed)]
    unknown, tables = beyond(unacted, ends), [table.without_states(ends) for table in tables]
    if options.action_rule == "table":
        problem = with_limits(problem_of_tables(tables, unknown), tables[0])
    else:
        tables += _pairs_left_out(logs, acted.difference(ends))
        problem = _widened(problem_of_tables(tables, unknown), options.action_rule)
        problem = problem.replace(name=problem_name(tables[: len(logs)]))
    notes = (
        *_decimals(problem.states, sum(log.samples.sum() for log in logs)),
        *_sentences(options, unknown, ends),
        *_lookalikes([*problem.states, *ends], "states"),
        *_lookalikes(problem.actions, "actions"),
    )
    notes = (*problem.assumptions, *notes, *_unread(logs))
    return problem.replace(closed=options.closed, terminals=ends, assumptions=notes)


def with_start(problem: Problem, logs: Sequence[Steps], options: SourceOptions) -> Problem:
    """`problem` with the start of the logs' episodes, if they have any. Only values need a start."""
    doubt = next(filter(None, (log.starts.doubt for log in logs)), None)
    if doubt and options.discount is not None:
        raise InputError(
            f"where do episodes begin? It cannot be read, since {doubt}. Give --start, or name a column that "
            "orders the rows with --column time=NAME, or take the worst state with --column episode="
        )
    starts = np.zeros(problem.n_states)
    for log in () if doubt else logs:
        found = log.starts.states.positions(problem.states, respelled=True)
        starts += np.bincount(found[found >= 0], log.starts.counts[found >= 0], problem.n_states)
    if not starts.any():
        note = "No start is given, so regret is taken in the worst logged state (--start gives one)."
        if doubt:
            note += f" None can be read, since {doubt}."
        note = Note(note, "no start, so regret is the worst state's (--start)")
        return problem.replace(assumptions=(*problem.assumptions, note))
    episodes = int(starts.sum())
    note = f"The start is estimated from the first states of {episodes:,} episodes (--start gives another)."
    note = Note(note, f"episodes start as these {episodes:,} did (--start)")
    return problem.replace(
        start=starts / episodes, start_episodes=episodes, assumptions=(*problem.assumptions, note)
    )


def _pairs_left_out(logs: Sequence[Steps], states: Collection[str]) -> list[InputTable]:
    """The pairs in these `states` whose rows gave no sample. They were taken, and so are allowed."""
    pairs = sorted({pair for log in logs for pair in log.left_out if pair[0] in states})
    return (
        [read_table(pd.DataFrame(pairs, columns=["state", "action"]), ["state", "action"])] if pairs else []
    )


def declared_labels(options: SourceOptions, problem: Problem | None) -> set[str]:
    """The states and actions that `problem` has, or else that the options name."""
    if problem is not None:
        return {*map(str, problem.states), *map(str, problem.terminals), *map(str, problem.actions)}
    labels = {*terminal_labels(options.terminal, ()), options.start if isinstance(options.start, str) else ""}
    if options.action_rule == "table":
        table = read_actions(options, [""])
        labels.update(*(table.labels(field, empty=True).names for field in ("state", "action")))
    return labels - {""}


def _decimals(states: Sequence[Label], samples: float) -> list[str]:
    """A sentence on states that look like readings, with a warning where they leave few samples to each."""
    decimals = len(_DECIMAL.findall("\n".join(map(str, states[:100_000]))))
    if decimals < _MANY_DECIMALS:
        return []
    sentence = (
        f"The {len(states):,} states look like readings, and each distinct number is a state of its own. "
        "Put them into bins: --bins state=8, or --bins state=EDGE,EDGE,..."
    )
    if samples < 50 * len(states):
        warnings.warn(sentence, stacklevel=1)
    return [sentence]


def _unread(logs: Sequence[Steps]) -> list[str]:
    """A sentence on the columns that were passed over: one may mark endings, or count the rows."""
    titles = list(dict.fromkeys(title for log in logs for title in log.table.unread()))
    advice = "--column terminated=NAME or count=NAME reads one"
    sentence = f"Columns that are not read: {some(titles)} ({advice})."
    return [Note(sentence, f"{some(titles)} can go unread (--column)")] if titles else []


def _widened(logged: Problem, rule: str | None) -> Problem:
    """Every action in every state that was acted from; under ``"all"``, in the other states too."""
    if rule == "logged":
        return logged
    states = np.flatnonzero(logged.acting_states | (rule == "all"))
    state, action = every_pair(len(states), len(logged.actions))
    problem = problem_of(logged.states, logged.actions, states[state], action, logged.name)
    return problem.replace(actions_assumed=rule is None and problem.n_pairs > logged.n_pairs)


def _lookalikes(labels: Sequence[Label], kind: str) -> list[str]:
    """A sentence on labels that a slip of the hand may have made of one, such as ``run`` and ``Run``."""
    if (text := "".join(map(str, labels))).isascii() and text == text.lower():
        return []
    first: dict[str, str] = {}
    for label in map(str, labels):
        if (twin := first.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)) != label:
            return [f"Labels count as typed, so {twin!r} and {label!r} are different {kind}."]
    return []


def _sentences(options: SourceOptions, unknown: Sequence[str], ends: Sequence[str]) -> tuple[str, ...]:
    actions = {
        None: Note(
            "Every action seen anywhere may be allowed in every state (--actions narrows this).",
            "any action may be allowed in any state (--actions)",
        ),
        "all": Note("Every action seen anywhere is allowed in every state, and no other is (--actions all)."),
        "logged": Note("In each state, only the actions logged there are allowed (--actions logged)."),
        "table": Note("Only the listed actions are allowed (--actions)."),
    }
    sentences = [
        Note(
            "The log is Markov in its states, and no rows were filtered by their outcome or repeated.",
            "the log is Markov in its states",
        ),
        actions[options.action_rule],
        Note("The log names every state (--closed).")
        if options.closed
        else Note(
            "There may be states not yet seen, of any value (--closed rules that out).",
            "states may be unseen (--closed)",
        ),
    ]
    if unknown:
        sentences.append(
            Note(
                f"A label seen only as a next state is unknown, not an end: {some(unknown)} "
                "(--terminal declares ends).",
                f"episodes do not end in {some(unknown)} (--terminal)",
            )
        )
    if ends:
        sentences.append(Note(f"Episodes end on arrival in {some(ends)} (--terminal)."))
    return tuple(sentences)

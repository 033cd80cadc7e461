"""A whole policy at a glance: a grid where states are tuples or there are periods, else a list in order."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from expdesign.model import Label, Policy
from expdesign.model.pairs import best_pairs
from expdesign.reporting.tables import Table
from expdesign.reporting.text import one_line
from expdesign.sources.labels import INTERVAL
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.options import literal

#: A choice is close where the action is the best one in less than this share of the posterior samples.
SETTLED = 0.9
#: The most cells on a page, the most columns that a grid would like, and the most actions with a colour.
_MOST_CELLS, _MOST_COLUMNS, _COLOURS = 20_000, 25, 8
#: The characters that fit across a page.
_CHARACTERS = 135
#: The terminal tries a grid up to this size, and else lists so many rules on so many lines.
_MOST_TEXT_CELLS, _MOST_TEXT_ROWS, _MOST_RULES, _MOST_LINES = 400, 12, 40, 4


class Cell(NamedTuple):
    """One state's `action`, and the baseline's where that is another. `colour` counts from 0, or is -1."""

    state: str
    action: str
    was: str
    is_close: bool
    colour: int


class Panel(NamedTuple):
    """Some columns of a grid: their `header`, and each row's label and cells."""

    header: list[str]
    rows: list[tuple[str, list[Cell | None]]]


@dataclass(frozen=True, eq=False)
class PolicyGrid:
    """A policy as a part of a page: `panels` where the states have several axes, else `cells` in order."""

    table: Table
    panels: Sequence[Panel]
    cells: Sequence[Cell]
    corner: str
    legend: Sequence[Cell]
    notes: Sequence[str]

    @property
    def is_long(self) -> bool:
        """Whether it is taller than about half a screen."""
        return len(self.cells) > 100 or sum(len(panel.rows) for panel in self.panels) > 15


@dataclass(frozen=True, eq=False)
class PolicyView:
    """A policy beside its baseline. Arrays are by period and by state, for the states with known actions."""

    policy: Policy
    baseline: Policy | None = None

    @cached_property
    def _states(self) -> Ints:
        return np.flatnonzero(self.policy.problem.acting_states)

    def _likeliest(self, policy: Policy) -> Ints:
        """The pair that `policy` takes most often."""
        return best_pairs(self.policy.problem, np.atleast_2d(policy.probabilities))[:, self._states]

    @cached_property
    def _pairs(self) -> Ints:
        return self._likeliest(self.policy)

    @cached_property
    def _old_pairs(self) -> Ints:
        return self._pairs if self.baseline is None else self._likeliest(self.baseline)

    def _chances(self, policy: Policy, pairs: Ints) -> Floats:
        return np.take_along_axis(np.atleast_2d(policy.probabilities), pairs, axis=1)

    @property
    def size(self) -> int:
        """The number of decisions."""
        return self._pairs.size

    @cached_property
    def differs(self) -> Bools:
        """Where the baseline mostly does something else."""
        if self.baseline is None:
            return np.zeros(self._pairs.shape, np.bool_)
        return self._chances(self.baseline, self._pairs) <= self._chances(self.policy, self._pairs) / 2

    def _actions(self, policy: Policy, pairs: Ints, least: float) -> np.ndarray:
        """The labels of `pairs`' actions, with the chance of each that is taken less than `least`."""
        problem, chances = self.policy.problem, self._chances(policy, pairs)
        names = np.array([one_line(action) for action in problem.actions], object)[problem.pair_action[pairs]]
        if (mixed := chances < least).any():
            names[mixed] += np.array([f" {chance:.0%}" for chance in chances[mixed]], object)
        return names

    @cached_property
    def _names(self) -> np.ndarray:
        return self._actions(self.policy, self._pairs, 0.995)

    @cached_property
    def _old_names(self) -> np.ndarray:
        """The baseline's action where it differs. One that spreads evenly has none to name."""
        if self.baseline is None:
            return np.full(self._pairs.shape, "", object)
        names = self._actions(self.baseline, self._old_pairs, 0.0)
        is_mixed = self._chances(self.baseline, self._old_pairs) <= 0.5
        return np.where(self.differs, np.where(is_mixed, "mixed", names), "")

    @cached_property
    def _labels(self) -> list[str]:
        return [one_line(self.policy.problem.states[state]) for state in self._states]

    @cached_property
    def _axes(self) -> list[pd.Categorical]:
        """Each state's place along each part of the labels: one part, unless all are tuples of a length."""
        values = [literal(label) if label.startswith("(") else label for label in self._labels]
        tuples = [value for value in values if isinstance(value, tuple)]
        is_joined = len(tuples) == len(values) and len({len(each) for each in tuples}) == 1 and tuples[0]
        axes = [_ordered(part) for part in zip(*tuples, strict=True)] if is_joined else []
        # Mostly empty grids show nothing, and labels such as (1, 2) and ('1', 2) must not share a cell.
        is_dense = math.prod(len(axis.categories) for axis in axes) <= 20 * len(values)
        is_distinct = len(set(zip(*axes, strict=True))) == len(values)
        return axes if axes and is_dense and is_distinct else [_ordered(self._labels)]

    @cached_property
    def _order(self) -> Ints:
        return np.lexsort([axis.codes for axis in self._axes[::-1]])

    def _layout(self, is_close: Bools) -> tuple[str, list[str], dict[str, dict[int, tuple[int, int]]]] | None:
        """The corner's text, the columns' headings, and by row and column a (period, state).

        Neighbouring periods that look alike in every state share a column.
        """
        if self.policy.problem.periods:
            looks = np.hstack([self._names, self._old_names, is_close.astype(object)])
            firsts = [0, *np.flatnonzero((looks[1:] != looks[:-1]).any(axis=1)) + 1]
            lasts = np.array([*firsts[1:], len(looks)]) - 1
            rows = {
                self._labels[state]: {k: (first, state) for k, first in enumerate(firsts)}
                for state in self._order[: _MOST_CELLS // len(firsts) + 1]
            }
            header = [f"{a}-{b}" if a < b else f"{a}" for a, b in zip(firsts, lasts, strict=True)]
            return "state \\ period", header, rows
        if len(self._axes) == 1:
            return None
        # The longest part that fits one panel runs across, since a screen is wider than it is high.
        sizes = [len(axis.categories) for axis in self._axes]
        across = max(range(len(sizes)), key=lambda k: (sizes[k] * (sizes[k] <= _MOST_COLUMNS), -sizes[k], k))
        down = [axis.codes for k, axis in enumerate(self._axes) if k != across]
        rows = {}
        for state in np.lexsort(down[::-1])[:_MOST_CELLS]:
            label = ", ".join("x" if k == across else axis[state] for k, axis in enumerate(self._axes))
            rows.setdefault(f"({label})", {})[self._axes[across].codes[state]] = (0, state)
        return "state \\ x", list(self._axes[across].categories), rows

    def to_frame(self) -> pd.DataFrame:
        """``state, action`` as text, after any ``period``, and the ``baseline``'s action where it differs."""
        periods = np.repeat(np.arange(len(self._pairs)), len(self._order))
        columns = {"period": periods} if self.policy.problem.periods else {}
        columns["state"] = np.tile(np.array(self._labels, object)[self._order], len(self._pairs))
        columns["action"] = self._names[:, self._order].ravel()
        return pd.DataFrame(columns | {"baseline": self._old_names[:, self._order].ravel()})

    def texts(self, width: int) -> Iterator[str]:
        """The policy for a terminal, indented and within `width`, in ever shorter forms."""
        is_small = len(self._states) <= _MOST_TEXT_CELLS
        if (
            is_small
            and (layout := self._layout(np.zeros_like(self.differs)))
            and len(layout[2]) <= _MOST_TEXT_ROWS
        ):
            corner, header, rows = layout
            marked = self._names + np.where(self.differs, "*", " " * bool(self.differs.any())).astype(object)
            table = [[corner, *(heading + " " * bool(self.differs.any()) for heading in header)]]
            table += [
                [label, *(marked[row[k]] if k in row else "" for k in range(len(header)))]
                for label, row in rows.items()
            ]
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            if sum(widths) + len(widths) < width - 1:
                key = ["  * differs from the baseline"] * bool(self.differs.any())
                texts = (" ".join([a.ljust(widths[0]), *map(str.rjust, b, widths[1:])]) for a, *b in table)
                yield "\n".join([*(f"  {text}".rstrip() for text in texts), *key])
        lines = [" "]
        for rule in (rules := list(itertools.islice(self._rules(), _MOST_RULES + 1)))[:_MOST_RULES]:
            if len(rule) >= width - 8:
                rule = rule[: width - 13].rsplit(", ", 1)[0] + " ..."
            if lines[-1].strip() and len(lines[-1]) + len(rule) > width - 6:
                lines.append(" ")
            lines[-1] += f" {rule};"
        for count in range(min(len(lines), _MOST_LINES), 0, -1):
            text = "\n".join(lines[:count])
            is_whole = count == len(lines) and len(rules) <= _MOST_RULES
            yield text[:-1] if text.endswith("...;") else f"{text[:-1]}." if is_whole else f"{text} ..."

    def _rules(self) -> Iterator[str]:
        """What to do where. Neighbours in an order, or periods, with one action are named together."""

        def named(noun: str, label: str) -> str:
            return f"{noun} {label}" if label.lstrip("-")[:1].isdigit() else label

        if self.policy.problem.periods:
            for state in self._order:
                spells = runs(self._names[:, state])
                acts = (named("action", name) + f" from period {a}" * bool(a) for a, _, name in spells)
                yield f"{named('state', self._labels[state])}: {', '.join(acts)}"
            return
        labels, names = [self._labels[state] for state in self._order], self._names[0, self._order]
        is_ordered = len(self._axes) == 1 and self._axes[0].ordered
        for first, last, name in runs(names) if is_ordered else ((k, k, x) for k, x in enumerate(names)):
            low, high = INTERVAL.fullmatch(labels[first]), INTERVAL.fullmatch(labels[last])
            span = (
                named("state", labels[first])
                if first == last
                else f"states {labels[first]} to {labels[last]}"
            )
            yield f"{_band(f'[{low[1]}, {high[2]})') if low and high else span}: {named('action', name)}"

    def grid(self, title: str, chance_best: Floats) -> PolicyGrid:
        """The policy for a page, where `chance_best` is each state's chance that its action is the best."""
        problem, is_close = self.policy.problem, np.atleast_2d(chance_best)[:, self._states] < SETTLED
        taken = problem.pair_action[self._pairs]
        used = np.unique(taken)
        used = used[np.argsort(_ordered([problem.actions[action] for action in used]).codes)]
        colours = {action: k if len(used) <= _COLOURS else -1 for k, action in enumerate(used)}
        frame = self.to_frame().assign(close=is_close[:, self._order].ravel())
        close = f"under a {SETTLED:.0%} chance that the action is the best"
        notes = [f"Close, in {is_close.sum():,} of {self.size:,}: {close}."]

        corner, header, rows = self._layout(is_close) or ("", [], {})
        names = {name: name for name in dict.fromkeys([*self._names.ravel(), *self._old_names.ravel()])}

        def fitting() -> int:
            """How many columns fit. "was" and the baseline's action are in type of 3/4 the size."""
            olds = (0.75 * len(f"was {names[name]}") for name in set(self._old_names.ravel()) if name)
            widest = max(*(len(name) + 1 for name in names.values()), *map(len, header), *olds, 0)
            return max(int(_CHARACTERS / (widest + 1.5)), 1)

        if len(header) > fitting() and (short := _abbreviated(list(names))) != names:
            names = short
            notes.append("; ".join(f"{code}: {name}" for name, code in names.items() if code != name) + ".")

        def cell(at: tuple[int, int]) -> Cell:
            action, was = names[self._names[at]], names[self._old_names[at]]
            return Cell(_band(self._labels[at[1]]), action, was, bool(is_close[at]), colours[taken[at]])

        cells = [] if rows else [cell((0, state)) for state in self._order[:_MOST_CELLS]]
        notes += ["Each box has a state over its action."] * bool(cells)
        columns = np.array_split(np.arange(len(header)), math.ceil(len(header) / fitting())) if rows else []
        panels = [
            Panel(
                [header[k] for k in part],
                [(label, [cell(row[k]) if k in row else None for k in part]) for label, row in rows.items()],
            )
            for part in columns
        ]
        shown = len(cells) + len({state for row in rows.values() for _, state in row.values()})
        if shown < len(self._states):
            notes.append(
                f"The first {shown:,} of {len(self._states):,} states. --output FILE writes them all."
            )
        legend = [Cell("still close", "", "", True, -1)]
        legend += [Cell("differs from the baseline", "", " ", False, -1)] * (self.baseline is not None)
        return PolicyGrid(Table("policy", title, frame), panels, cells, corner, legend, notes)


def _ordered(labels: Sequence[Label]) -> pd.Categorical:
    """Labels as text: `ordered` by size if all are numbers or bins, and else in the order that they come."""
    texts = pd.Series([one_line(label) for label in labels])
    names = texts.drop_duplicates()
    sizes = pd.to_numeric(names.map(lambda name: (INTERVAL.fullmatch(name) or (name, name))[1]), "coerce")
    if sizes.isna().any():
        return pd.Categorical(texts, names)
    return pd.Categorical(texts, names.iloc[np.argsort(sizes.to_numpy(), kind="stable")], ordered=True)


def _abbreviated(names: list[str]) -> dict[str, str]:
    """The first letters of a few words, as many as tell them apart. Numbers stay whole."""
    for length in (1, 2, 3, 4) if len(names) <= _COLOURS + 2 else ():
        codes = {name: name[:length] if name[:1].isalpha() and "%" not in name else name for name in names}
        if len(set(codes.values())) == len(names):
            return codes
    return {name: name for name in names}


def _band(label: str) -> str:
    """A bin in words, and any other label as it is."""
    if not (edges := INTERVAL.fullmatch(label)):
        return label
    low, high = edges.groups()
    if low == "-inf":
        return "any reading" if high == "inf" else f"under {high}"
    return f"{low} and over" if high == "inf" else f"{low} to {high}"


def runs(names: np.ndarray) -> list[tuple[int, int, str]]:
    """The first and the last position of each run of equal `names`, and its name."""
    firsts = [0, *np.flatnonzero(names[1:] != names[:-1]) + 1]
    return [(a, b - 1, names[a]) for a, b in zip(firsts, [*firsts[1:], len(names)], strict=True)]

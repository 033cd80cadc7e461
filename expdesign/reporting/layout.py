"""Fitting the cells of a table into a width, on a terminal or on paper, with none cut or dropped."""

import itertools
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from expdesign.reporting.text import latex, one_line

Row = list[str]

#: In points, a column of the standard two-column article.
COLUMN_WIDTH = 229.0
_PAPER_GAP, _WIDEST_LABEL = 5.0, 100.0
#: The layouts to try: the lines that an interval takes under its value, and the characters of a label's line.
_ON_PAPER = ((0, 24), (1, 24), (1, 12), (2, 24), (2, 12))
#: Lines of a float, so that it fits a page with its caption and notes; and characters of a line of notes.
_FLOAT_LINES, _NOTE_CHARACTERS = 50, 60
#: Upper bounds on the widths of Computer Modern at 8 points. Bold is 16% wider, and 7 points are 6% narrower.
_WIDTHS = {2.4: ".,:;!'[]il", 2.9: " -fj", 3.4: "()Irst", 4.26: '0123456789acegoz"/*$', 4.8: "bdhknpquvxy_S"}
_WIDTHS |= {7.1: "mwABCDEFGHJKLNOPQRTUVXYZ+=<>%#&"}
_POINTS = {character: width for width, characters in _WIDTHS.items() for character in characters}
_WIDEST, _BOLD, _SMALLER = 8.8, 1.16, 0.94


@dataclass(frozen=True, eq=False)
class Grid:
    """One layout of `cells`, whose first row is the header.

    The first `folded` columns become headings, an interval goes on `stacked` lines under its value, and
    labels wrap at `label_length` characters. `measure` gives the width of a line of the cell at a row and a
    column. Where the columns need several panels, each repeats the labels and the first `keys` columns.
    """

    cells: Sequence[Row]
    numeric: Sequence[bool]
    keys: int
    folded: int
    stacked: int
    label_length: int | None
    measure: Callable[[str, int, int], float]
    gap: float

    @classmethod
    def fitted(
        cls,
        cells: Sequence[Row],
        numeric: Sequence[bool],
        keys: int,
        width: float,
        tightenings: Sequence[tuple[int, int | None]] = ((0, None), (1, None)),
        measure: Callable[[str, int, int], float] = lambda text, row, column: len(text),
        gap: float = 2,
    ) -> "Grid":
        """The plainest layout that fits `width`, or else one with the fewest panels.

        `tightenings` are the values of `stacked` and `label_length` to try, in order.
        """
        foldable, tried = range(_repeated_labels(cells, numeric) + 1), []
        for (stacked, length), folded in itertools.product(tightenings, foldable):
            tried.append(grid := cls(cells, numeric, keys, folded, stacked, length, measure, gap))
            if grid.width(grid.columns) <= width:
                return grid
        return min(tried, key=lambda grid: grid.demerits(width))

    def demerits(self, width: float) -> tuple[float, int]:
        """By how much the widest panel exceeds `width`, and the number of panels."""
        panels = self.panels(width)
        return max(width, *map(self.width, panels)) - width, len(panels)

    @property
    def columns(self) -> list[int]:
        """Those that are not folded."""
        return list(range(self.folded, len(self.numeric)))

    @cached_property
    def lines(self) -> list[list[Row]]:
        """For the header and for each row, its lines."""
        header, *body = self.cells
        names = [name.rsplit(" ", 1) if self.folded or self.stacked else [name] for name in header]
        names = [[line for part in name for line in self._label(part)] for name in names]
        top = _side_by_side([name[::-1] * (k >= self.folded) for k, name in enumerate(names)])[::-1]
        return [top, *(_side_by_side([self._parts(*each) for each in enumerate(row)]) for row in body)]

    def _parts(self, column: int, cell: str) -> list[str]:
        if column < self.folded:
            return []
        if not self.numeric[column]:
            return self._label(cell)
        value, mark, rest = cell.partition(" [") if self.stacked else (cell, "", "")
        ends = rest.replace(" ", "\n", self.stacked - 1) if mark else ""
        return [value, *f"[{ends}".split("\n")] if mark else [value]

    def _label(self, text: str) -> list[str]:
        if self.label_length is None:
            return [text]
        lines = textwrap.wrap(text, self.label_length, break_long_words=False)
        return [part for line in lines for part in _wrapped(line, _WIDEST_LABEL)]

    def heading(self, row: int) -> str:
        """What the folded columns of `row` say."""
        return ", ".join(self.cells[row][: self.folded])

    @cached_property
    def widths(self) -> list[float]:
        """Of each column."""
        return [
            max(self.measure(line[column], row, column) for row, own in enumerate(self.lines) for line in own)
            for column in range(len(self.numeric))
        ]

    def width(self, columns: Sequence[int]) -> float:
        """The width of a panel of `columns`."""
        return sum(self.widths[column] + self.gap for column in columns) - self.gap

    def panels(self, width: float) -> list[list[int]]:
        """Even groups of columns that fit `width`."""
        leading = itertools.takewhile(
            lambda column: column < self.keys or not self.numeric[column], self.columns
        )
        labels = list(leading) or self.columns[:1]
        rest = self.columns[len(labels) :]

        def dealt(most: int) -> list[list[int]]:
            panels = [list(labels)]
            for column in rest:
                held = len(panels[-1]) - len(labels)
                if held and (held == most or self.width([*panels[-1], column]) > width):
                    panels.append(list(labels))
                panels[-1].append(column)
            return panels

        greedy = dealt(len(rest))
        return min(dealt(math.ceil(len(rest) / len(greedy))), greedy, key=len)

    def padded(self, line: Row, columns: Sequence[int]) -> str:
        """One line of plain text."""
        cells = ((str.rjust if self.numeric[k] else str.ljust)(line[k], int(self.widths[k])) for k in columns)
        return (" " * int(self.gap)).join(cells).rstrip()


def _side_by_side(cells: Sequence[Sequence[str]]) -> list[Row]:
    return [list(line) for line in itertools.zip_longest(*cells, fillvalue="")] or [[""] * len(cells)]


def _repeated_labels(cells: Sequence[Row], numeric: Sequence[bool]) -> int:
    """How many leading columns hold labels that stand for two rows or more, on average."""
    for column in range(len(numeric) - 1):
        runs = sum(1 for _ in itertools.groupby(row[: column + 1] for row in cells[1:]))
        if numeric[column] or 2 * runs > len(cells) - 1:
            return column
    return len(numeric) - 1


def text_lines(cells: Sequence[Row], numeric: Sequence[bool], width: float, keys: int = 0) -> list[str]:
    """The table for a terminal of `width` characters. Every panel repeats the first `keys` columns."""
    grid, lines = Grid.fitted(cells, numeric, keys, width), []
    for columns in grid.panels(width):
        lines += ["", *filter(None, (grid.padded(line, columns) for line in grid.lines[0]))]
        lines.append("-" * int(grid.width(columns)))
        for heading, rows in itertools.groupby(range(1, len(cells)), grid.heading):
            lines += [f"{heading}:"] if heading else []
            lines += filter(None, (grid.padded(line, columns) for row in rows for line in grid.lines[row]))
    return lines[1:]


@dataclass(frozen=True, eq=False)
class Paper:
    """`cells` in LaTeX, within `width` points. `bold` holds the row and column of each cell to stress."""

    cells: Sequence[Row]
    numeric: Sequence[bool]
    bold: frozenset[tuple[int, int]]
    width: float
    keys: int

    @cached_property
    def _grid(self) -> Grid:
        def short(column: int, cell: str) -> str:
            signed = cell.replace("more than ", ">").replace("less than ", "<")
            return re.sub(r"(?<![A-Za-z])-", "−", signed) if self.numeric[column] else cell

        cells = [self.cells[0], *([short(*each) for each in enumerate(row)] for row in self.cells[1:])]
        return Grid.fitted(cells, self.numeric, self.keys, self.width, _ON_PAPER, self._measure, _PAPER_GAP)

    @cached_property
    def panels(self) -> list[list[int]]:
        """The columns of each tabular."""
        return self._grid.panels(self.width)

    @property
    def clutter(self) -> tuple[int, bool]:
        """The number of panels, and whether intervals are broken over two lines."""
        return len(self.panels), self._grid.stacked > 1

    def _split(self, text: str, row: int, column: int) -> tuple[str, str]:
        """The value, and the interval or a line of it."""
        if not (row and self.numeric[column]):
            return text, ""
        value, mark, rest = text.partition("[")
        return (value, mark + rest) if mark or not text.endswith("]") else ("", text)

    def _measure(self, text: str, row: int, column: int) -> float:
        value, interval = self._split(text, row, column)
        return _points(value) * (_BOLD if (row, column) in self.bold else 1) + _points(interval) * _SMALLER

    def _cell(self, text: str, row: int, column: int) -> str:
        value, interval = (latex(part.strip()) for part in self._split(text, row, column))
        value = rf"\textbf{{{value}}}" if value and (row, column) in self.bold else value
        return " ".join(filter(None, [value, interval and rf"{{\scriptsize {interval}}}"]))

    def _lines(self, row: int, columns: Sequence[int]) -> list[str]:
        lines = (" & ".join(self._cell(line[k], row, k) for k in columns) for line in self._grid.lines[row])
        kept = [line + r" \\" for line in lines if line.strip("& ")]
        return [*kept[:-1], kept[-1] + "[1.5pt]"] if row and len(kept) > 1 else kept

    def _tabular(self, rows: Sequence[int], columns: Sequence[int]) -> list[str]:
        grid, align = self._grid, "".join("lr"[self.numeric[column]] for column in columns)
        lines = [rf"\begin{{tabular}}{{@{{}}{align}@{{}}}}", r"\toprule", *self._lines(0, columns)]
        for heading, own in itertools.groupby(rows, grid.heading):
            lines.append(r"\midrule")
            across = rf"\multicolumn{{{len(columns)}}}{{@{{}}l@{{}}}}"
            lines += [
                rf"{across}{{\itshape {latex(part)}}} \\" for part in _wrapped(heading, self.width / _BOLD)
            ]
            lines += [line for row in own for line in self._lines(row, columns)]
        return [*lines, r"\bottomrule", r"\end{tabular}"]

    def _tabulars(self, room: int) -> Iterator[list[str]]:
        """Each panel, in pieces of at most `room` lines. Rows under one heading stay together if they can."""
        for columns in self.panels:
            held: list[int] = []
            for _, own in itertools.groupby(range(1, len(self.cells)), self._grid.heading):
                group = list(own)
                is_long = len(self._tabular(group, columns)) > room
                for rows in [[row] for row in group] if is_long else [group]:
                    if held and len(self._tabular(held + rows, columns)) > room:
                        yield self._tabular(held, columns)
                        held = []
                    held += rows
            yield self._tabular(held, columns)

    def floats(self, title: str, label: str, notes: Sequence[str]) -> str:
        """As many ``table`` environments as it takes, under one number. The notes end the last."""
        room = max(_FLOAT_LINES - sum(map(len, notes)) // _NOTE_CHARACTERS, _FLOAT_LINES // 2)
        bodies: list[list[str]] = []
        for tabular in self._tabulars(room):
            if bodies and len(bodies[-1]) + len(tabular) <= room + 4:
                bodies[-1] += [r"\par\medskip", *tabular]
            else:
                bodies.append(tabular)
        if notes:
            bodies[-1].append(rf"\par\smallskip{{\raggedright\scriptsize {_prose(' '.join(notes))}\par}}")
        lines = [r"% \usepackage{booktabs}"]
        for position, body in enumerate(bodies):
            first = rf"\sloppy\caption{{{_prose(title)}}}\label{{{label}}}"
            later = rf"\addtocounter{{table}}{{-1}}\sloppy\caption{{{_prose(title)} (continued)}}"
            style = rf"\smallskip\centering\footnotesize\setlength{{\tabcolsep}}{{{_PAPER_GAP / 2}pt}}"
            lines += [r"\begin{table}[tbp]", later if position else first, style, *body, r"\end{table}"]
        return "\n".join(lines) + "\n"


def _prose(text: str) -> str:
    """LaTeX for a caption or a note, whose lines may break inside a long word, such as a strategy's name."""
    pieces = re.sub(r"\S{8}(?=\S{12})", "\\g<0>\n", one_line(text)).split("\n")
    return r"\allowbreak{}".join(map(latex, pieces))


def _wrapped(text: str, points: float) -> list[str]:
    """`text` in lines of at most `points`, broken inside a word only where that alone is wider."""
    for length in range(min(len(text), int(points)), 1, -1):
        if max(map(_points, lines := textwrap.wrap(text, length)), default=0) <= points:
            return lines
    return list(text)


def _points(text: str) -> float:
    return sum(_POINTS.get(character, _WIDEST) for character in text)

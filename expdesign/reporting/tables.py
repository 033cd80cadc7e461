"""A titled table, for the terminal, Markdown, LaTeX and HTML."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

import pandas as pd

from expdesign.reporting.layout import COLUMN_WIDTH, Paper, text_lines
from expdesign.reporting.text import COMPANIONS, column_cells, markdown, one_line, shown
from expdesign.support.display import Tabular, paragraph


@dataclass(frozen=True, eq=False, repr=False)
class Table(Tabular):
    """A tidy frame, and how to show it. Every text in it is shown as it is, in each format.

    Attributes
    ----------
    name
        The stem of the table's files.
    frame
        A column ``x`` is shown in one cell with ``x_low`` and ``x_high``, its interval, and with ``x_limit``,
        words that go before it such as "more than". Columns that are blank throughout are not shown.
    notes
        Sentences that go under the table.
    pivot
        The names of columns, as ``(*rows, across, value)``: show `value` alone, in a column for each
        entry of `across`.
    digits
        Significant digits.
    bold
        For a column, whether each row has the best value. LaTeX shows those in bold.
    keys
        The columns that identify a row. Where a table is too wide, each of its panels repeats them.
    hidden
        Columns that are in the frame and its file, but are not shown.
    """

    name: str
    title: str
    frame: pd.DataFrame
    _: KW_ONLY
    notes: Sequence[str] = ()
    pivot: Sequence[str] = ()
    digits: int = 3
    bold: Mapping[str, Sequence[bool]] = field(default_factory=dict)
    keys: Sequence[str] = ()
    hidden: Sequence[str] = ()

    def to_frame(self) -> pd.DataFrame:
        """The tidy frame, at full precision."""
        return self.frame

    @cached_property
    def cells(self) -> list[list[str]]:
        """The header, then each row, as text."""
        columns = self._pivoted() if self.pivot else self._tidy()
        return [[one_line(cell) for cell in row] for row in zip(*columns, strict=True)]

    @property
    def numeric(self) -> list[bool]:
        """For each column shown, whether it holds numbers, which are set to the right."""
        names = self.pivot[:-2] if self.pivot else self._shown_columns
        kinds = [self.frame[name].dtype.kind in "iuf" for name in names]
        return kinds + [True] * (len(self.cells[0]) - len(kinds))

    @cached_property
    def _shown_columns(self) -> list[str]:
        frame = self._visible
        merged = {f"{name}{suffix}" for name in frame for suffix in COMPANIONS}
        return [
            name for name in frame if name not in merged and (frame.empty or any(column_cells(frame, name)))
        ]

    @cached_property
    def _visible(self) -> pd.DataFrame:
        return self.frame.drop(columns=list(self.hidden), errors="ignore")

    def _tidy(self) -> list[list[str]]:
        return [
            [_heading(name), *column_cells(self._visible, name, self.digits)] for name in self._shown_columns
        ]

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        """Where each row of a pivoted frame goes among the `cells`."""
        *keys, across, _ = self.pivot
        rows = self.frame.groupby(keys, sort=False, dropna=False, observed=True).ngroup() + 1
        columns = pd.factorize(self.frame[across], use_na_sentinel=False)[0] + len(keys)
        return list(zip(rows.tolist(), columns.tolist(), strict=True))

    def _pivoted(self) -> list[list[str]]:
        *keys, across, value = self.pivot
        cells = dict(zip(self._places, column_cells(self._visible, value, self.digits), strict=True))
        rows = self.frame.drop_duplicates(keys)
        return [[_heading(key), *column_cells(rows, key, self.digits)] for key in keys] + [
            [shown(entry), *(cells.get((row + 1, column), "") for row in range(len(rows)))]
            for column, entry in enumerate(self.frame[across].unique(), len(keys))
        ]

    @property
    def _key_count(self) -> int:
        return len(self.pivot) - 2 if self.pivot else sum(name in self.keys for name in self._shown_columns)

    def to_text(self, width: int = sys.maxsize) -> str:
        """Plain text in aligned columns, within `width` characters.

        Where it is too wide, its leading labels become headings; then intervals go under their values; and
        then the columns are dealt into several panels.
        """
        title, *notes = (paragraph(one_line(text), width=width) for text in [self.title, *self.notes])
        return "\n".join([title, *text_lines(self.cells, self.numeric, width, self._key_count), *notes])

    def to_markdown(self) -> str:
        """A section of GitHub's Markdown."""
        columns = []
        for cells, is_numeric in zip(zip(*self.cells, strict=True), self.numeric, strict=True):
            texts = [markdown(cell) for cell in cells]
            width = max(2, *map(len, texts))  # The rule under the header needs a hyphen beside its colon.
            header, *body = (text.rjust(width) if is_numeric else text.ljust(width) for text in texts)
            columns.append([header, (":" if is_numeric else "").rjust(width, "-"), *body])
        grid = "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
        return "\n\n".join([f"## {markdown(self.title)}", grid, *map(markdown, self.notes)]) + "\n"

    def to_latex(self, *, width: float = COLUMN_WIDTH, label: str | None = None) -> str:
        """A float for a paper, with a caption, a label and the best values in bold. It needs booktabs.

        The layout gives way as in `to_text`, after dropping to two digits if that keeps it plainer. A
        table that is longer than a page is continued in further floats.

        Parameters
        ----------
        width
            In points. By default it fits a column of a two-column article; a one-column article has 345.
        label
            By default ``tab:`` and the table's name.

        Returns
        -------
        str
        """
        coarse = [replace(self, digits=2)] if (self.pivot or self.bold) and self.digits > 2 else []
        paper = min((each._paper(width) for each in [self, *coarse]), key=lambda paper: paper.clutter)
        notes = [*self.notes, *["Bold: the best."] * bool(paper.bold)]
        return paper.floats(self.title, label or "tab:" + re.sub("[^A-Za-z0-9]+", "-", self.name), notes)

    def _paper(self, width: float) -> Paper:
        if self.pivot:
            marked = zip(self._places, self.bold.get(self.pivot[-1], ()), strict=False)
            bold = frozenset(place for place, is_bold in marked if is_bold)
        else:
            bold = frozenset(
                (row, column)
                for column, name in enumerate(self._shown_columns)
                for row, is_bold in enumerate(self.bold.get(name, ()), 1)
                if is_bold
            )
        return Paper(self.cells, self.numeric, bold, width, self._key_count)

    def __repr__(self) -> str:
        return self.to_text()


def _heading(name: str) -> str:
    return name if name == "n_min" else str(name).replace("_", " ")

"""A result as plain text: an answer that fits a screen, and the paragraphs, lists and tables that make it."""

import re
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import pandas as pd

from expdesign.reporting.tables import Table
from expdesign.support.display import WIDTH, briefly, harmless, paragraph

#: A block of text, or its forms from the longest to the shortest.
Block = str | list[str]

WRITES_ALL = "--output FILE writes them all."
_MOST_ASSUMED = 12


@dataclass(frozen=True)
class Screen:
    """What a command prints of a result, and ``print`` too. Generators among its parts run only if shown.

    Attributes
    ----------
    blocks
        The answer.
    details
        What a verbose text adds. With any, the answer is shortened to at most `lines`.
    violations, assumptions
        How the data contradict the assumptions, which goes before the answer; and those, which go after it.
    footer
        Lines on how the result came about.
    ending
        A block that stays last.
    """

    blocks: Iterable[Block] = ()
    details: Iterable[str] | None = None
    _: KW_ONLY
    violations: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    footer: Sequence[str] = ()
    ending: str = ""
    lines: int = 25

    def to_text(self, *, verbose: bool = False, notes: Sequence[str] = (), hint: str = "") -> str:
        """The text. A `verbose` one begins with the details, so that the answer is still in view at the end.

        `notes` go under the footer, and then a `hint` at the details where those are left out.
        """
        footer = "\n".join(filter(None, [*self.footer, *notes]))
        hint = "" if verbose or self.details is None else hint
        blocks = [_contradicted(self.violations), *self._blocks, _assumed(self.assumptions), footer, hint]
        forms = [[each] if isinstance(each, str) else copy(each) for each in [*blocks, self.ending] if each]
        if self.details is None:
            return harmless("\n\n".join(each[0] for each in forms))
        return harmless("\n\n".join([*(self._details if verbose else ()), self._fitted(forms)]))

    # A generator runs once, and a screen may be shown again.
    @cached_property
    def _blocks(self) -> list[Block]:
        return list(self.blocks)

    @cached_property
    def _details(self) -> list[str]:
        return list(filter(None, self.details or ()))

    def _fitted(self, blocks: list[list[str]]) -> str:
        """Shorten the block that loses the least share of its lines, until all fit. Gaps need spare room."""

        def joined(gap: str) -> str:
            return gap.join(forms[0] for forms in blocks if forms[0])

        def loss(forms: list[str]) -> tuple[bool, float]:
            now, then = (len(form.splitlines()) for form in forms[:2])
            return isinstance(forms, _Essential), 1 - then / max(now, 1)

        while joined("\n").count("\n") >= self.lines and (longer := [each for each in blocks if each[1:]]):
            del min(reversed(longer), key=loss)[0]
        return spaced if (spaced := joined("\n\n")).count("\n") < self.lines else joined("\n")


class _Essential(list[str]):
    """The forms of a block that is shortened only when no other can be."""


def contradictions(violations: Sequence[str]) -> list[str]:
    """How the data speak against the assumptions. It is said before all else."""
    return [f"No guarantee can be given. {sentence}" for sentence in violations[:1]] + list(violations[1:])


def _contradicted(violations: Sequence[str]) -> _Essential:
    found = [paragraph(sentence, rest="  ") for sentence in contradictions(violations)]
    return _Essential(
        "\n".join(found[:count] + [f"  And {len(found) - count} more."] * (count < len(found)))
        for count in range(len(found), 0, -1)
    )


def _assumed(sentences: Sequence[str]) -> _Essential:
    """A paragraph on those assumptions that could change the answer."""
    clauses = [brief.rstrip(".") for brief in map(briefly, sentences) if brief]
    clauses = [re.sub(r"^[A-Z](?=[a-z]* )", lambda first: first[0].lower(), clause) for clause in clauses]
    return _Essential(
        paragraph(f"Assumed: {'; '.join(first_few(clauses, count))}.", rest="  ")
        for count in range(min(len(clauses), _MOST_ASSUMED), 0, -1)
    )


def first_few(items: Sequence[str], most: int) -> list[str]:
    """At `most` so many `items`, and then how many more there are."""
    return [*items[:most], *[f"and {len(items) - most:,} more"] * (len(items) > most)]


def bullets(heading: str, items: Iterable[str]) -> str:
    """A list under its heading; nothing where there are no items."""
    lines = [paragraph(item, first="  - ", rest="    ") for item in items]
    return "\n".join([paragraph(heading), *lines]) if lines else ""


def fields(rows: Mapping[str, str | None]) -> str:
    """Names and values in two columns, less the values that are None."""
    shown = {name: value for name, value in rows.items() if value is not None}
    width = max(map(len, shown), default=0) + 4
    return "\n".join(
        paragraph(value, first=f"  {name}".ljust(width), rest=" " * width) for name, value in shown.items()
    )


def whole_table(shown: Table) -> str:
    """A table with its title and notes, in the plainest layout that fits."""
    width = max(WIDTH, shutil.get_terminal_size().columns) if sys.stdout and sys.stdout.isatty() else WIDTH
    return shown.to_text(width)


def table(title: str, frame: pd.DataFrame, *, most: int = 12, rest: str = "") -> str:
    """The first rows of `frame`, and how many are left out. `rest` says where to find those."""
    notes = [f"... and {len(frame) - most:,} more. {rest}"] if len(frame) > most else []
    return "" if frame.empty else whole_table(Table("", title, frame.head(most), notes=notes))


def table_forms(title: str, frame: pd.DataFrame, *, rest: str = "") -> list[str]:
    """`table` with ever fewer rows, and at last nothing: a block that can be fitted to a screen."""
    return [*dict.fromkeys(table(title, frame, most=most, rest=rest) for most in (12, 8, 6, 4, 3, 2)), ""]

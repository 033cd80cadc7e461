"""How results show themselves in a notebook, and how numbers are worded."""

import decimal
import html
import math
import re
import textwrap
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # The command line's help loads this module, and no pandas.
    import pandas as pd

#: The significant digits in which a bound is shown.
DIGITS = 4
#: The characters of a line of text.
WIDTH = 80
#: What a terminal would obey rather than show.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Tabular(ABC):
    """A result with a table. In a notebook it shows as its ``repr`` over the first rows."""

    @abstractmethod
    def to_frame(self) -> "pd.DataFrame":
        """The result as a table, with labels.

        Returns
        -------
        DataFrame
        """

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>{self.to_frame().to_html(max_rows=20, index=False)}"


class Listed(Tabular):
    """A result whose table is its answer, so that ``print`` shows the rows as well."""

    def __str__(self) -> str:
        rows = self.to_frame()
        return repr(self) if rows.empty else f"{self!r}\n{rows.to_string(max_rows=20, index=False)}"


class Interval(NamedTuple):
    """An estimate and its 95% interval. All three are NaN without data, and the ends with too few."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def columns(self, name: str) -> dict[str, float]:
        """The three as the columns that a `Table` shows in one cell."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


class Note(str):
    """A sentence on an assumption, which also has a `brief` form for short answers.

    That is empty where the sentence only repeats what the user declared. A plain string is shown in full.
    """

    brief: str

    def __new__(cls, sentence: str, brief: str = "") -> "Note":
        """The `sentence`, with its `brief` form."""
        note = super().__new__(cls, sentence)
        note.brief = brief
        return note


def briefly(sentence: str) -> str:
    """The brief form of a `Note`, or a plain sentence itself."""
    return getattr(sentence, "brief", sentence)


def harmless(text: str) -> str:
    """`text` with its control characters spelled out."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def paragraph(*sentences: str, first: str = "", rest: str = "", width: int = WIDTH) -> str:
    """The sentences, wrapped at spaces, behind the margins of the `first` line and of the `rest`."""
    return textwrap.fill(
        " ".join(filter(None, sentences)),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def counted(count: float, thing: str) -> str:
    """``1 pair``, ``1,200 pairs``."""
    return f"{count:,.0f} {thing}{'' if count == 1 else 's'}"


def amount(value: float) -> str:
    """A count or a sum of money in full, with separators: ``12,000`` or ``7.5``."""
    return f"{value:,.15g}"


def at_a_cost(cost: float, samples: float, end: str = "") -> str:
    """``, at a cost of 7.5`` and `end`; nothing where the cost is just the number of `samples`."""
    return "" if cost == samples else f", at a cost of {amount(cost)}{end}"


def confidence(delta: float) -> str:
    """1 − `delta` as a percentage, which never rounds to 100."""
    return f"{100 * (1 - max(delta, 1e-12)):.14g}%"


def rounded(value: float, digits: int = 3, direction: str = decimal.ROUND_HALF_EVEN) -> str:
    """An `amount` in `digits` significant digits. `direction` is a rounding of the module ``decimal``."""
    # Through 14 digits, so that a range which ends at 99.99999999999991 reads as 100.
    return amount(float(decimal.Context(digits, direction).create_decimal(f"{value:.14g}")) + 0.0)


def digits_to_show(value: float, spread: float) -> int:
    """The significant digits of `value` that reach the first digit of `spread`."""
    return decimal.Decimal(value).adjusted() - decimal.Decimal(spread).adjusted() + 1


def rounded_up(value: float) -> str:
    """An upper bound in a few digits, which is still an upper bound."""
    return rounded(value, DIGITS, decimal.ROUND_CEILING)

"""Text for tables and figures: labels that stay text in any markup, and numbers to significant digits."""

import math
import re
import unicodedata
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

#: A column ``x`` is shown in one cell with the columns ``x_limit``, ``x_low`` and ``x_high``.
COMPANIONS = ("_limit", "_low", "_high")

# An underscore inside a word, and a bracket that opens no link, mean nothing in Markdown: they stay readable.
_MARKDOWN = re.compile(r"[\\`*<>|&~#$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^[-+=]|(?<=^\d)[.)](?= )")

_GREEK = {
    chr(code): unicodedata.name(chr(code)).split()[-1].lower() for code in range(ord("α"), ord("ω") + 1)
}
_LATEX = str.maketrans(
    {letter: rf"$\{name}$" for letter, name in _GREEK.items()}
    | {
        "λ": r"$\lambda$",
        "ο": "o",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "∞": r"$\infty$",
        "−": "$-$",
        "Δ": r"$\Delta$",
    }
    | {sign: "\\" + sign for sign in "&%$#_{}"}
    # After the end of a row, a bare [ or * would be read as its option.
    | {"[": "{[}", "*": "{*}", "\\": r"\textbackslash{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
)


def one_line(text: object) -> str:
    """`text` with a space in the place of each line break or other control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))


def markdown(text: object) -> str:
    """Markdown that shows `text` as it is, in a cell or a paragraph."""
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def latex(text: object) -> str:
    """LaTeX that shows `text` as it is, in a cell or a paragraph."""
    # A hyphen beside another would become a dash.
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX))


def figure_text(text: object, longest: int = 60) -> str:
    """What matplotlib shows as `text` and never as a formula, cut to `longest` characters."""
    line = one_line(text)
    return (line if len(line) <= longest else line[: longest - 1] + "…").replace("$", r"\$")


def significant(value: float, digits: int = 3) -> str:
    """`value` to `digits` significant digits: ``0.0123``, ``12,300``, ``1.23e9``. NaN is left blank."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    power = int(exponent)
    if not -4 <= power < 6:
        return f"{mantissa}e{power}"
    return f"{float(mantissa) * 10.0**power:,.{max(digits - 1 - power, 0)}f}"


def shown(value: object, digits: int = 3) -> str:
    """Any cell as text. Integers are counts, and are given in full up to ten million."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral) and abs(int(value)) < 10**7:
        return f"{value:,}"
    if isinstance(value, Real):
        return significant(float(value), digits)
    return "" if value is None or value is pd.NA else str(value)


def column_cells(frame: pd.DataFrame, column: str, digits: int = 3) -> list[str]:
    """The cells of `column`, as ``more than 2.0 [1.5, ∞]`` where it has a limit and an interval."""
    limits, lows, highs = (
        [shown(value, digits) for value in frame.get(f"{column}{suffix}", [None] * len(frame))]
        for suffix in COMPANIONS
    )
    cells = []
    for value, limit, low, high in zip(frame[column], limits, lows, highs, strict=True):
        text = shown(value, digits)
        interval = f"[{low}, {high}]" if low and high and not low == high == text else ""
        cells.append(" ".join(part for part in (limit, text, interval) if part))
    return cells


def labels_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """So that the state 1000 is not shown as an amount, nor the state 0.12345 rounded."""
    labels = frame.filter(["state", "action"])
    return frame.assign(**{name: labels[name].map(str, na_action="ignore") for name in labels})


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """The rows of a table with labels, for JSON."""
    return labels_as_text(frame).to_dict("records")

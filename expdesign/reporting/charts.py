"""A titled figure, the one style that all figures share, and curves and bars in that style."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from expdesign.reporting.text import figure_text, significant
from expdesign.support.errors import InputError
from expdesign.support.files import FilePath, write_whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

#: For each format, the metadata that keeps the date out of the file, so that equal figures are equal files.
FORMATS: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}

#: matplotlib warns of each letter, each time that it is drawn.
_NO_GLYPH = "Glyph .* missing|Matplotlib currently does not support"
_BOXES = (
    "the font lacks some letters of the labels, which are boxes in PNG and PDF. SVG and the page show them"
)

BLACK, GREY, BLUE, ORANGE, GREEN = "#222222", "#777777", "#0072b2", "#d55e00", "#009e73"
#: Black, then Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = (BLACK, BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "osDPX"
_MOST_BARS = 20
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.usetex": False,
    "text.parse_math": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "expdesign",
    "pdf.fonttype": 42,
}


@dataclass(frozen=True, eq=False)
class Chart:
    """A figure that is drawn when it is needed.

    Attributes
    ----------
    name
        The stem of the figure's files.
    draw
        Draws it on matplotlib axes.
    note
        A caption.
    size
        Width and height in inches.
    """

    name: str
    title: str
    draw: Callable[[Axes], object]
    _: KW_ONLY
    note: str = ""
    size: tuple[float, float] = (5.4, 3.7)

    def render(self, suffix: str) -> bytes:
        """The figure in one of `FORMATS`."""
        if suffix not in FORMATS:
            raise InputError(f"a figure's file must end in .png, .svg or .pdf, not {suffix!r}")
        import matplotlib

        content = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", _NO_GLYPH)
            self._figure.savefig(content, format=suffix, dpi=150, metadata=FORMATS[suffix])
        others = [each for each in caught if not re.match(_NO_GLYPH, str(each.message))]
        for each in others:
            warnings.warn(each.message, stacklevel=2)
        if len(others) < len(caught) and suffix != "svg":  # Its viewer has fonts for every script.
            warnings.warn(_BOXES, stacklevel=1)
        return content.getvalue()

    @cached_property
    def _figure(self) -> Figure:
        """Drawn and laid out once, for all formats."""
        from matplotlib.figure import Figure
        from matplotlib.layout_engine import ConstrainedLayoutEngine

        layout = ConstrainedLayoutEngine()
        figure = Figure(figsize=self.size, layout=layout)
        self.draw(figure.subplots())
        layout.execute(figure)
        figure.set_layout_engine(None)
        return figure

    def save(self, path: FilePath) -> None:
        """Write the figure, in the format that the ending of `path` names."""
        write_whole(path, self.render(Path(path).suffix.lower().lstrip(".")))


def axes_or_new(ax: Axes | None) -> Axes:
    """The user's axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plot_bars(ax: Axes, values: Mapping[str, float], margins: Mapping[str, float] | None = None) -> None:
    """Draw a bar for each of the largest `values`, by name, with any `margins` of error."""
    names = sorted(values, key=values.__getitem__)[-_MOST_BARS:]
    errors = None if margins is None else [margins[name] for name in names]
    ax.barh(range(len(names)), [values[name] for name in names], xerr=errors, color=BLUE, height=0.6)
    ax.set_yticks(range(len(names)), [figure_text(name, 30) for name in names])


def log_range(values: np.ndarray) -> tuple[float, float]:
    """The range of those `values` that a log scale can show, widened where they are about equal."""
    usable = values[(values > 0) & (values < np.inf)]
    low, high = (usable.min(), usable.max()) if usable.size else (1.0, 1.0)
    return (low, high) if high > 2 * low else (low / 1.5, high * 1.5)


def plot_curves(
    frame: pd.DataFrame,
    *,
    x: str,
    y: str,
    by: str | None = None,
    ax: Axes | None = None,
    title: str = "",
    xlabel: str | None = None,
    ylabel: str | None = None,
    marks: Mapping[str, float] | None = None,
) -> Axes:
    """Draw `y` against `x` on log axes, a line for each entry of the column `by`.

    The columns ``{y}_low`` and ``{y}_high`` give a band. A value of 0 or ∞ is a triangle on the edge of the
    axes, and one that ``{y}_limit`` calls "more than" or "less than" is a hollow triangle; no line joins
    either. `marks` are named levels. Where `by` is categorical, an entry keeps its colour in every figure.
    """
    ax, marks = axes_or_new(ax), {name: level for name, level in (marks or {}).items() if 0 < level < np.inf}
    frame = frame[frame[x] > 0]
    ax.set(xscale="log", yscale="log", title=figure_text(title))
    ax.set(xlabel=figure_text(xlabel or x), ylabel=figure_text(ylabel or y))
    _fit_limits(ax, frame, x, y, list(marks.values()))
    groups = frame[by] if by else pd.Series("", frame.index)
    names = list(groups.cat.categories if groups.dtype == "category" else groups.unique())
    lines = {
        figure_text(name, 40): _draw_curve(ax, rows.sort_values(x), x, y, index)
        for index, name in enumerate(names)
        if (rows := frame[(groups == name).to_numpy()])[y].notna().any()
    }
    lines = lines if by else {}
    for name, level in marks.items():
        lines[figure_text(name)] = ax.axhline(level, color=GREY, linestyle=":", linewidth=1)
    if lines:
        ax.legend(lines.values(), lines.keys(), fontsize="small", edgecolor="none")
    ax.grid(color="#e8e8e8", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def _fit_limits(ax: Axes, frame: pd.DataFrame, x: str, y: str, levels: list[float]) -> None:
    """Fix the limits around all that a log axis can show, so that bands can run to the edge."""
    heights = np.append(frame.filter([y, f"{y}_low", f"{y}_high"]).to_numpy(np.float64), levels)
    ax.update_datalim(np.transpose([log_range(frame[x].to_numpy(np.float64)), log_range(heights)]))
    ax.autoscale_view()
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    label_log_axis(ax.xaxis, 30)
    label_log_axis(ax.yaxis, 200)


def label_log_axis(axis: Axis, few: float) -> None:
    """Plain numbers on a log axis: at 1, 2 and 5 too where it spans a factor under `few`."""
    from matplotlib import ticker

    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < few * low else (1,)))
    axis.set_major_formatter(lambda value, _: significant(value, 1 if high > 5 * low else 2))
    axis.set_minor_formatter(ticker.NullFormatter())


def _draw_curve(ax: Axes, rows: pd.DataFrame, x: str, y: str, index: int) -> Line2D:
    colour, (bottom, top) = _COLOURS[index % len(_COLOURS)], ax.get_ylim()
    places, values = rows[x].to_numpy(np.float64), rows[y].to_numpy(np.float64)
    limits = rows[f"{y}_limit"].to_numpy() if f"{y}_limit" in rows else np.full(len(rows), "")
    inside = (values > 0) & (values < np.inf) & ~np.isin(limits, ["more than", "less than"])
    (line,) = ax.plot(places, np.where(inside, values, np.nan), color=colour, linewidth=1.4, markersize=3.5)
    line.set(marker=_MARKERS[index % len(_MARKERS)], markevery=list(inside))
    if f"{y}_low" in rows:
        low, high = (rows[f"{y}_{end}"].to_numpy(np.float64).clip(bottom, top) for end in ("low", "high"))
        ax.fill_between(places, low, high, color=colour, alpha=0.14, linewidth=0)
    for chosen, marker, face in [
        (values == 0, "v", colour),
        (values == np.inf, "^", colour),
        (limits == "less than", "v", "white"),
        (limits == "more than", "^", "white"),
    ]:
        if chosen.any():
            heights = values[chosen].clip(bottom, top)
            size = max(10 - 1.5 * index, 4)  # So that later curves hide no earlier one's triangle.
            ax.plot(places[chosen], heights, marker, color=colour, mfc=face, markersize=size, clip_on=False)
    return line

"""Where the samples went: a cell for each pair."""

import math
from typing import TYPE_CHECKING

import numpy as np

from expdesign.model import UNKNOWN_ACTION, Problem
from expdesign.reporting.charts import Chart, axes_or_new, label_log_axis, log_range, plot_bars
from expdesign.reporting.text import figure_text
from expdesign.support.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More cells than this are too small to see, so neighbouring pairs share one.
_MOST_CELLS = 6000
_ONE_STRIP = 60
_MOST_ROW_LABELS = 40
#: The characters of small type that fit across the figure.
_CHARACTERS_ACROSS = 130


def samples_chart(name: str, title: str, problem: Problem, samples: Floats) -> Chart:
    """`plot_samples` as a figure, as tall as its rows need."""

    def draw(ax: "Axes") -> None:
        plot_samples(problem, samples, ax=ax, title=title)

    if problem.parameters:
        return Chart(name, title, draw)
    by_pair = _by_pair(problem, samples)
    rows = len(_strips(problem, by_pair) if _fits_strips(problem) else _in_reading_order(by_pair)[0])
    note = "Red: no sample. White: no such pair."
    return Chart(name, title, draw, note=note, size=(10.5, min(1.2 + 0.16 * rows, 6.0)))


def _by_pair(problem: Problem, samples: Floats) -> Floats:
    """The units' `samples` that serve each pair: its pool's, and those of all periods together."""
    return np.atleast_2d(problem.link.to_pairs(samples)).sum(axis=0)


def plot_samples(problem: Problem, samples: Floats, *, ax: "Axes | None" = None, title: str = "") -> "Axes":
    """Draw the samples of each pair on a log scale of colour, and a pair without any in red.

    States run across and actions down, in several strips where there are many states. Where most states lack
    most actions, or there are too many pairs, the pairs follow each other like the words on a page.
    Parameters get a bar each.
    """
    from matplotlib import colormaps
    from matplotlib.colors import LogNorm

    ax = axes_or_new(ax)
    if problem.parameters:
        plot_bars(ax, dict(zip(problem.parameters.names, samples, strict=True)))
        ax.set(title=figure_text(title), xlabel="samples")
        return ax
    samples = np.where(problem.pair_action == UNKNOWN_ACTION, np.nan, _by_pair(problem, samples))
    if _fits_strips(problem):
        cells = _strips(problem, samples)
        _label_strips(ax, problem, cells.shape)
    else:
        cells, pooled = _in_reading_order(samples)
        _label_rows(ax, problem, cells.shape, pooled)
    low, high = log_range(cells)
    colours = colormaps["viridis"].with_extremes(under="#e0584b", bad="white")
    image = ax.imshow(
        np.where(cells == 0, low / 10, cells),
        colours,
        LogNorm(low, high),
        aspect="auto",
        interpolation="none",
    )
    bar = ax.figure.colorbar(image, ax=ax, label="samples", pad=0.015, aspect=min(5 + len(cells), 30))
    label_log_axis(bar.ax.yaxis, 100)
    ax.set_title(figure_text(title, 100))
    ax.tick_params(length=0, labelsize="x-small")
    ax.set_frame_on(False)
    return ax


def _fits_strips(problem: Problem) -> bool:
    cells = problem.n_states * len(problem.actions)
    return len(problem.actions) <= _MOST_ROW_LABELS and cells <= min(
        max(3 * problem.n_pairs, 600), _MOST_CELLS
    )


def _strips(problem: Problem, samples: Floats) -> Floats:
    """Each strip has a row for each action, then an empty one for the labels of its states."""
    height = len(problem.actions) + 1
    strips = 1 if problem.n_states <= _ONE_STRIP else math.ceil(math.sqrt(problem.n_states / height / 2.5))
    width = math.ceil(problem.n_states / strips)
    cells, known = np.full((strips * height, width), np.nan), problem.pair_action != UNKNOWN_ACTION
    strip, column = np.divmod(problem.pair_state[known], width)
    cells[strip * height + problem.pair_action[known], column] = samples[known]
    return cells


def _label_strips(ax: "Axes", problem: Problem, shape: tuple[int, ...]) -> None:
    (rows, width), height = shape, len(problem.actions) + 1
    labels = [figure_text(state, 14) for state in problem.states]
    step = math.ceil(width * (max(map(len, labels)) + 1.5) / _CHARACTERS_ACROSS)
    for state, label in enumerate(labels):
        strip, column = divmod(state, width)
        if column % step == 0:
            ax.text(column, (strip + 1) * height - 1, label, size="x-small", ha="center", va="center")
    labelled = rows if rows <= 1.5 * _MOST_ROW_LABELS else height
    ticks = [row for row in range(labelled) if row % height < height - 1]
    ax.set_yticks(ticks, [figure_text(problem.actions[row % height], 20) for row in ticks])
    ax.set(xticks=[], xlabel="state", ylabel="action")


def _in_reading_order(samples: Floats) -> tuple[Floats, int]:
    """The cells, and how many pairs each is the mean of."""
    pooled = math.ceil(len(samples) / _MOST_CELLS)
    width = math.ceil(math.sqrt(2 * len(samples) / pooled))
    padded = np.append(samples, np.full(-len(samples) % (width * pooled), np.nan))
    return np.ma.masked_invalid(padded.reshape(-1, width, pooled)).mean(axis=2).filled(np.nan), pooled


def _label_rows(ax: "Axes", problem: Problem, shape: tuple[int, ...], pooled: int) -> None:
    rows, width = shape
    ticks = range(0, rows, math.ceil(rows / _MOST_ROW_LABELS))
    states = problem.pair_state[np.array(ticks) * width * pooled]
    ax.set_yticks(ticks, [figure_text(problem.states[state], 20) for state in states])
    cell = "a cell for each pair" if pooled == 1 else f"each cell the mean of {pooled} pairs"
    ax.set(xticks=[], xlabel=f"pairs by state and then action, {cell}", ylabel="first state of the row")

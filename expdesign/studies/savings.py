"""The saving over a baseline: its budget over a strategy's, for the same mean regret or the same guarantee.

Each curve of means is fitted by the nearest one that never rises, and read between budgets on log axes.
Nothing is extrapolated: where a curve does not cross the level, the answer is known from one side only.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.reporting.comparisons import MEAN_OVER_PROBLEMS
from expdesign.studies.intervals import BOOTSTRAP, percentile_ends, resampled_means
from expdesign.support.arrays import Floats, falling

#: Means this close, relatively, are equal: they differ by the order of a sum.
_TIE = 1e-9
#: Below this share of the target, the log axis goes on as a straight one, so that 0 has a place.
_LINEAR_BELOW = 0.1
_COLUMNS = ["saving", "saving_low", "saving_high", "saving_limit", "problems"]


class Bounded(NamedTuple):
    """An estimate and its 95% interval. `limit` is "more than" or "less than" if one side is unknown."""

    value: float
    low: float
    high: float
    limit: str

    def columns(self, name: str) -> dict[str, float | str]:
        """The four as the columns that a `Table` shows in one cell."""
        return dict(zip([name, f"{name}_low", f"{name}_high", f"{name}_limit"], self, strict=True))


class _Range(NamedTuple):
    """What a positive quantity can be: first in the data, then in each resample of its replicates."""

    least: Floats
    most: Floats
    replicates: int
    problems: int = 1

    def bounded(self) -> Bounded:
        least, most = float(self.least[0]), float(self.most[0])
        if least == 0 and most == math.inf:
            return Bounded(math.nan, math.nan, math.nan, "")
        limit = "more than" if most == math.inf else "less than" if least == 0 else ""
        return Bounded(least or most, *percentile_ends(self.least[1:], self.most[1:], self.replicates), limit)


#: By problem, strategy and budget.
_Cells = dict[tuple[str, str, float], _Range]


def budget_to_reach(budgets: ArrayLike, regrets: ArrayLike, target: float) -> Bounded:
    """The budget at which the mean of `regrets`, a row for each replicate, falls to `target`.

    The columns of `regrets` belong to `budgets`, which rise.
    """
    values = np.asarray(regrets, dtype=np.float64)
    curves = falling(_means(values, ""))
    least, most = _crossing(np.asarray(budgets, dtype=np.float64), curves, np.full(len(curves), target))
    return _Range(least, most, len(values)).bounded()


def savings(
    runs: pd.DataFrame,
    *,
    measure: str = "regret",
    baseline: str = "uniform",
    by: Literal["baseline", "strategy"] = "baseline",
    at: Sequence[float] | None = None,
) -> pd.DataFrame:
    """The saving of each strategy over `baseline`: the ratio of their budgets, for the same mean `measure`.

    Parameters
    ----------
    runs
        ``problem, strategy, budget, replicate`` and `measure`, which is 0 or more and falls with the budget.
        Where there is a column ``per_pair``, it matches the budgets of different problems.
        Strategies may have different budgets and numbers of replicates.
    by
        At whose budgets to read it. The other's budget is the one at which its curve is as low.
    at
        The budgets to report, a pair where `runs` has that column. All of them by default.

    Returns
    -------
    ``problem, strategy, budget`` or ``per_pair``, and ``saving`` with its interval and limit. The saving is
    blank where a mean of 0 or ∞ leaves nothing to match. Geometric means, over the problems that have a
    saving, follow as one more problem, and ``problems`` counts those behind each row.
    """
    columns = ["budget", "per_pair"] if "per_pair" in runs else ["budget"]
    axis = columns[-1]
    cells: _Cells = {}
    for problem, own in runs.dropna(subset=measure).groupby("problem", sort=False):
        grids = {
            name: rows.pivot(index="replicate", columns=columns, values=measure).dropna()
            for name, rows in own.sort_values("budget", kind="stable").groupby("strategy", sort=False)
        }
        if baseline in grids:
            for name in (name for name in runs["strategy"].unique() if name in grids and name != baseline):
                found = _savings(grids[baseline], grids[name], str(problem), by == "baseline")
                cells |= {(str(problem), name, level): cell for level, cell in found.items()}
    frame = _frame(cells, runs["problem"].nunique() > 1, axis)
    return frame if at is None else frame[frame[axis].isin(np.ravel(at))].reset_index(drop=True)


def savings_until_certified(runs: pd.DataFrame, *, baseline: str = "uniform") -> pd.DataFrame:
    """What `baseline` spends on average until it is certified, over what each strategy does.

    Parameters
    ----------
    runs
        ``problem, strategy, spent, certified``, with each strategy's replicates in the same order. A run that
        was not certified would have spent more, so its strategy's mean is known from below only.

    Returns
    -------
    As for `savings`, without the budgets.
    """
    cells: _Cells = {}
    for problem, own in runs.groupby("problem", sort=False):
        spent = {}
        for name, rows in own.groupby("strategy", sort=False):
            ends = np.column_stack([rows["spent"], rows["spent"].where(rows["certified"], np.inf)])
            least, most = _means(ends, str(problem)).T
            spent[name] = _Range(least, most, len(rows))
        if (base := spent.pop(baseline, None)) is not None:
            for name, other in spent.items():
                with np.errstate(all="ignore"):
                    least, most = base.least / other.most, base.most / other.least
                # Data in hand may certify both at no cost.
                least, most = np.nan_to_num([least, most], nan=1.0, posinf=np.inf)
                cells[str(problem), str(name), 0] = _Range(
                    least, most, min(base.replicates, other.replicates)
                )
    return _frame(cells, runs["problem"].nunique() > 1, "budget").drop(columns="budget")


def _frame(cells: _Cells, with_means: bool, axis: str) -> pd.DataFrame:
    cells = cells | _means_over_problems(cells) if with_means else cells
    rows = [(*key, *cell.bounded(), cell.problems) for key, cell in cells.items()]
    return pd.DataFrame(rows, columns=["problem", "strategy", axis, *_COLUMNS])


def _savings(
    baseline: pd.DataFrame, other: pd.DataFrame, problem: str, by_baseline: bool
) -> dict[float, _Range]:
    """Each frame has a row for each replicate and a column for each budget."""
    given, searched = (baseline, other) if by_baseline else (other, baseline)
    targets, curves = (falling(_means(each.to_numpy(), problem)) for each in (given, searched))
    budgets = searched.columns.get_level_values(0).to_numpy(np.float64)
    levels = zip(given.columns.get_level_values(0), given.columns.get_level_values(-1), strict=True)
    found = {}
    for (budget, level), target in zip(levels, targets.T, strict=True):
        least, most = _crossing(budgets, curves, target)
        beside = curves[:, budgets == budget]
        # Where both curves stand at one level, neither is ahead, however long they have stood there.
        tied = np.isclose(beside, target[:, None], rtol=_TIE, atol=0).any(axis=1)
        least[tied] = most[tied] = budget
        undefined = ((target == 0) | (target == np.inf)) & (tied | by_baseline)
        least[undefined], most[undefined] = 0.0, np.inf
        with np.errstate(divide="ignore"):
            ends = (budget / most, budget / least) if by_baseline else (least / budget, most / budget)
        found[level] = _Range(*ends, min(len(baseline), len(other)))
    return found


def _means_over_problems(cells: _Cells) -> _Cells:
    groups: dict[tuple[str, str, float], list[_Range]] = {}
    for (_, strategy, level), cell in cells.items():
        if cell.least[0] > 0 or cell.most[0] < np.inf:
            groups.setdefault((MEAN_OVER_PROBLEMS, strategy, level), []).append(cell)
    means = {}
    for key, group in groups.items():
        least, most, replicates, _ = zip(*group, strict=True)
        with np.errstate(divide="ignore"):
            least_mean, most_mean = np.exp(np.log([least, most]).mean(axis=1))
        means[key] = _Range(least_mean, most_mean, min(replicates), len(group))
    return means


def _means(values: Floats, problem: str) -> Floats:
    """The means of the columns, then those of each resample.

    Strategies on one problem share their random streams, so they are resampled alike.
    """
    return np.vstack([values.mean(axis=0), resampled_means(values, BOOTSTRAP.child(problem))])


def _crossing(budgets: Floats, curves: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The least and the most that the first budget can be at which each falling curve reaches its target."""
    above = np.count_nonzero(curves > targets[:, None] * (1 + _TIE), axis=1)
    left, right = np.maximum(above - 1, 0), np.minimum(above, len(budgets) - 1)
    before, after = curves[np.arange(len(curves)), left], curves[np.arange(len(curves)), right]
    with np.errstate(all="ignore"):
        # Heights over the target. They rise with the means, so a lower curve never crosses later.
        high, ratio = np.log(before / targets), after / targets / _LINEAR_BELOW
        low = np.log(_LINEAR_BELOW) + np.where(ratio < 1, ratio - 1, np.log(ratio))
        share = high / (high - low)
    # A fall from ∞, or to a target of 0, is read as a late step.
    share = np.where(np.isfinite(share), np.clip(share, 0, 1), 1.0)
    found = budgets[left] * (budgets[right] / budgets[left]) ** share
    return np.where(above == 0, 0.0, found), np.where(above == len(budgets), np.inf, found)

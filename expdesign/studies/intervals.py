"""95% intervals for what replicates measure. Constant data and infinite values are welcome."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from expdesign.support.arrays import Floats
from expdesign.support.display import Interval
from expdesign.support.streams import Stream

#: The chance that an interval misses, on each side.
TAIL = 0.025
RESAMPLES = 2000
#: Resamples stay within the range of the data, which with fewer replicates misses too often.
FEWEST_REPLICATES = 5
#: Resamples are always drawn alike, so a summary is a function of the runs alone.
BOOTSTRAP = Stream(0, ("bootstrap",))
_MOST_BLOCKS = 1000
_KEYS = ("problem", "strategy", "budget", "per_pair", "draws", "oracle")
#: One run with a pair unseen would make the mean of these infinite.
_MEDIANS = ("bound_1", "bound_2", "bound_3")


def resampled_means(values: Floats, stream: Stream) -> Floats:
    """The means of `RESAMPLES` bootstrap resamples of the rows of `values`, which are 0 or more or finite.

    A row is one replicate, so columns that were measured on the same run stay together. Rows past
    `_MOST_BLOCKS` are resampled in that many blocks, which are as independent as the rows.
    """
    edges = np.linspace(0, len(values), min(len(values), _MOST_BLOCKS) + 1).round().astype(np.int64)
    sums, uses = np.add.reduceat(values, edges[:-1]), _uses(len(edges) - 1, stream)
    means = ((uses @ np.where(np.isinf(sums), 0.0, sums)).T / (uses @ np.diff(edges))).T
    if np.isinf(sums).any():
        means[uses @ np.isinf(sums) > 0] = np.inf
    return means


@lru_cache(maxsize=2)
def _uses(size: int, stream: Stream) -> Floats:
    """How often each resample holds each of `size` rows."""
    drawn = stream.generator().integers(size, size=(RESAMPLES, size)) + size * np.arange(RESAMPLES)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(np.float64)


def percentile_ends(low_draws: Floats, high_draws: Floats, replicates: int) -> tuple[float, float]:
    """The ends of a bootstrap interval, from the lowest and the highest value that each resample allows.

    The plain percentiles are too close together for few replicates n, so the tail is Φ(√(n/(n − 1))·t),
    with t the quantile of Student's distribution at n − 1 degrees of freedom.
    """
    if replicates < FEWEST_REPLICATES:
        return math.nan, math.nan
    tail = special.ndtr(math.sqrt(replicates / (replicates - 1)) * special.stdtrit(replicates - 1, TAIL))
    low, high = (
        np.quantile(low_draws, tail, method="lower"),
        np.quantile(high_draws, 1 - tail, method="higher"),
    )
    return float(low), float(high)


def mean_interval(values: ArrayLike) -> Interval:
    """The mean of the values that are not NaN, with a percentile bootstrap interval.

    On constant data the interval is that one point: it cannot speak of what no replicate showed.
    """
    data = _present(values)
    if len(data) == 0:
        return Interval()
    if len(data) >= FEWEST_REPLICATES and data.min() == data.max():
        return Interval(*[float(data[0])] * 3)
    means = resampled_means(data, BOOTSTRAP)
    return Interval(float(data.mean()), *percentile_ends(means, means, len(data)))


def share_interval(successes: int, trials: int) -> Interval:
    """`successes`/`trials`, with the exact interval of Clopper and Pearson."""
    if trials == 0:
        return Interval()
    low = special.betaincinv(successes, trials - successes + 1, TAIL) if successes > 0 else 0.0
    high = special.betaincinv(successes + 1, trials - successes, 1 - TAIL) if successes < trials else 1.0
    return Interval(successes / trials, float(low), float(high))


def median_interval(values: ArrayLike) -> Interval:
    """The median of the values that are not NaN, between two order statistics. That takes six values."""
    data = np.sort(_present(values))
    if len(data) == 0:
        return Interval()
    outside = np.count_nonzero(special.bdtr(np.arange(len(data)), len(data), 0.5) <= TAIL)
    ends = (float(data[outside - 1]), float(data[-outside])) if outside else (math.nan, math.nan)
    return Interval(float(np.median(data)), *ends)


def geometric_mean(values: ArrayLike) -> float:
    """exp(mean(log(values)))."""
    return float(np.exp(np.log(np.asarray(values, dtype=np.float64)).mean()))


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """The mean of each measure of `runs`, with its 95% interval in ``…_low`` and ``…_high``.

    `runs` has ``problem, strategy, budget, replicate``, and every other column but ``per_pair``, ``draws``
    and ``oracle`` is a measure. One that is true or false gives a share, and the bounds give medians.
    """
    keys = [key for key in _KEYS if key in runs]
    measures = [name for name in runs if name not in (*keys, "replicate")]
    rows = []
    for values, cell in runs.groupby(keys, sort=False, dropna=False):
        row: dict[str, Any] = {**dict(zip(keys, values, strict=True)), "replicates": len(cell)}
        for name in measures:
            row |= _summary(name, cell[name].dropna().infer_objects().to_numpy())
        rows.append(row)
    return pd.DataFrame(rows)


def _summary(name: str, values: np.ndarray) -> dict[str, Any]:
    if len(values) == 0:
        return {name: np.nan}
    if name in _MEDIANS:
        return {name: np.quantile(values, 0.5, method="higher")}
    if name == "bounds_hold":
        return {name: bool(values.all())}
    if values.dtype == np.bool_:
        return share_interval(int(values.sum()), len(values)).columns(name)
    return mean_interval(values).columns(name)


def _present(values: ArrayLike) -> Floats:
    data = np.asarray(values, dtype=np.float64)
    return data[~np.isnan(data)]

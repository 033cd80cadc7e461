"""The samples until Stock's regret is certified, pair by pair and with its demand as one unknown."""

import functools
import itertools

import numpy as np
import pandas as pd
from scipy import stats

import expdesign as xd
from expdesign.bounds import regret_bound
from expdesign.design.protocol import CHECK_GROWTH
from expdesign.reporting import Table
from expdesign.studies.intervals import median_interval
from expdesign.studies.study_file import StudySettings
from expdesign.support.limits import MAX_SAMPLES
from expdesign.support.streams import Stream
from experiments.lab import Cell, Lab
from experiments.suite import problem

_CAPACITY, _MEAN_DEMAND = 20, 6
_SEPARATE, _ROBUST, _SHARED = _METHODS = ("pair by pair", "shared, robust DP", "shared")


class Settings(StudySettings):
    """ε as `shares` of the random policy's regret, and the runs for each."""

    shares: list[float]
    replicates: int


def sell(stock: int, order: int, demand: int) -> tuple[int, float]:
    """One day of Stock: an item sells for 4, costs 2 and 0.2 a night, and an order costs 4."""
    left = max(stock + order - demand, 0)
    return left, 4 * (stock + order - left) - 2 * order - 4 * (order > 0) - 0.2 * left


@functools.cache
def shared_stock() -> xd.MDP:
    """The suite's Stock as known dynamics. The last event is a demand of the whole capacity or more."""
    chances = np.diff(stats.poisson.cdf(np.arange(_CAPACITY), _MEAN_DEMAND), prepend=0.0, append=1.0)
    orders = {stock: range(_CAPACITY + 1 - stock) for stock in range(_CAPACITY + 1)}
    model = xd.from_events(sell, dict(enumerate(chances)), actions=orders, discount=0.95, start=0)
    assert isinstance(model, xd.MDP)
    assert abs(model.solve().value - problem("Stock").solve().value) < 1e-6, "this is not the suite's Stock"
    return model


def certified(method: str, share: float, stream: Stream) -> tuple[float, float]:
    """The samples until ε is certified, and the true regret then, over ε."""
    model = problem("Stock") if method == _SEPARATE else shared_stock()
    epsilon = share * problem("Stock").random_regret
    if method != _ROBUST:
        result = xd.run(model, epsilon=epsilon, rng=stream)
        return result.samples, model.regret(result.policy) / epsilon
    counts = xd.Counts.empty(model.problem)
    while (bound := regret_bound(counts, method="robust")).overall > epsilon and counts.samples < MAX_SAMPLES:
        plan = xd.allocate(counts, max(round((CHECK_GROWTH - 1) * counts.samples), 1000), strategy="uniform")
        counts += xd.collect(model, plan, rng=stream.child(counts.samples))
    return counts.samples, model.regret(bound.policy) / epsilon


def measure(settings: Settings, lab: Lab) -> list[Table]:
    """One table."""
    cells, size = list(itertools.product(settings.shares, _METHODS)), settings.replicates
    runs = np.array(
        lab.repeat(certified, [Cell((method, share), lab.stream(), size) for share, method in cells])
    )
    rows = [
        {
            "share": share,
            "method": method,
            **median_interval(own[:, 0]).columns("samples"),
            "worst_true_regret": own[:, 1].max(),
        }
        for (share, method), own in zip(cells, runs, strict=True)
    ]
    notes = [
        f"Medians of {size} runs, with 95% intervals. δ = 0.05. ε is a share of the random policy's regret.",
        "Pair by pair is a plain run with the certificate's design. With a shared demand a sample is one "
        "day's demand, and no prior is used. Robust DP then lets each pair have its own worst distribution.",
        "The worst true regret is the largest among the runs, as a share of ε.",
    ]
    return [Table("samples", "Samples to a guarantee", pd.DataFrame(rows), notes=notes)]

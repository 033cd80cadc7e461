"""The returns in the store of a run with features."""

from collections import defaultdict
from typing import Any

import pandas as pd

from expdesign.collection.records import rows_of
from expdesign.collection.store import Store, open_store
from expdesign.support.errors import InputError
from expdesign.support.files import FilePath


def read_returns(path: FilePath) -> pd.DataFrame:
    """Read the finished rollouts in the store of a run with features.

    Parameters
    ----------
    path
        A store, or a rescue store. The run may still be going.

    Returns
    -------
    pandas.DataFrame
        ``state, action, rollouts, mean_return, iteration``, as in `PolicyFit.returns`.
    """
    store = open_store(path)
    if not store.holds_rollouts:
        raise InputError(f"{path} holds single steps and no rollouts: read it with read_store")
    return returns_in(store)


def returns_in(store: Store) -> pd.DataFrame:
    """As `read_returns`, from an open store."""
    labels: dict[int, tuple[Any, Any]] = {}
    totals: dict[tuple[int, int], list[Any]] = defaultdict(lambda: [0, 0.0])
    for batch, (plan, _) in store.plans.items():
        if "iteration" in plan:
            labels.update(zip(plan["rows"], zip(plan["state"], plan["action"], strict=True), strict=True))
            rows = rows_of(sorted(store.chunks.get(batch, ()), key=lambda chunk: chunk.start))
            for row, rollouts, returned in rows[["unit", "count", "reward"]].tolist():
                total = totals[plan["iteration"], row]
                total[:] = total[0] + rollouts, total[1] + returned
    return pd.DataFrame(
        [(*labels[row], n, returned / n, at) for (at, row), (n, returned) in sorted(totals.items())],
        columns=["state", "action", "rollouts", "mean_return", "iteration"],
    )

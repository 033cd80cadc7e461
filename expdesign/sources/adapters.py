"""Models held as arrays: in ``.npz`` files, mappings, and QuantEcon's and pymdptoolbox's objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from expdesign.model import MDP
from expdesign.sources.arrays import from_arrays
from expdesign.sources.labels import as_label
from expdesign.support.errors import InputError
from expdesign.support.options import SourceOptions, combine

_TRANSITION_NAMES = ("transitions", "p", "t", "q")
_REWARD_NAMES, _COST_NAMES = ("rewards", "reward", "r"), ("costs", "cost", "c")


def from_objects(source: Any, options: SourceOptions) -> MDP:
    """The model in anything that `named_arrays` knows."""
    return from_named_arrays(named_arrays(source) or {}, options, "arrays")


def from_named_arrays(arrays: Mapping[str, Any], options: SourceOptions, name: str) -> MDP:
    """Read ``P`` and ``R`` (or the costs ``C``), and any of the other names that the manual lists.

    The names are in lower case, and `options` win over what the arrays say.
    """
    transitions, rewards, costs = (
        next((arrays[key] for key in keys if arrays.get(key) is not None), None)
        for keys in (_TRANSITION_NAMES, _REWARD_NAMES, _COST_NAMES)
    )
    own = {key: np.asarray(arrays[key]).tolist() for key in ("axes", "start", "periods") if key in arrays}
    if (discount := arrays.get("discount", arrays.get("beta"))) is not None:
        own["discount"] = f"factor:{discount}"
    own = {key: value for key, value in own.items() if getattr(options, key) is None}
    if rewards is None and costs is not None:
        rewards, own["minimize"] = costs, options.costs is not False
    elif rewards is None:
        rewards, own["rewards"] = options.rewards, None
    if transitions is None or rewards is None:
        held = ", ".join(arrays) or "none"
        raise InputError(f"{name} needs the arrays P and R (rewards= in Python gives R), but holds: {held}")
    return from_arrays(
        transitions,
        rewards,
        combine(options, own),
        s_indices=arrays.get("s_indices"),
        a_indices=arrays.get("a_indices"),
        state_labels=arrays.get("states"),
        action_labels=arrays.get("actions"),
        name=name,
    )


def named_arrays(source: Any) -> dict[str, Any] | None:
    """What `from_named_arrays` needs, from a model that is held in memory as arrays; else None.

    Other libraries' objects are known by their attributes, so that none of them has to be installed.
    """
    if _is_array(source):
        return {"p": source}
    if isinstance(source, list | tuple) and len(source) == 2 and all(map(_is_array, source)):
        return {"p": source[0], "r": source[1]}
    if isinstance(source, Mapping):
        arrays = {str(key).lower(): value for key, value in source.items()}
        if any(
            _is_array(each) and getattr(each, "ndim", 3) > 1 for each in map(arrays.get, _TRANSITION_NAMES)
        ):
            return arrays
        return {"p": source} if source and all(map(_is_square, source.values())) else None
    if isinstance(source, pd.DataFrame):
        return None
    if _has(source, "R", "Q", "beta", "s_indices", "a_indices"):  # QuantEcon's DiscreteDP.
        pairs = {"s_indices": source.s_indices, "a_indices": source.a_indices}
        return {"p": source.Q, "r": source.R, "discount": source.beta, "axes": "SAS", **pairs}
    if _has(source, "P", "state_values"):  # QuantEcon's MarkovChain.
        values = source.state_values
        return {"p": source.P, "states": None if values is None else [as_label(value) for value in values]}
    if _has(source, "P", "R", "S", "A", "discount"):  # A solver of pymdptoolbox, which keeps R[a][s].
        rewards = np.column_stack(source.R) if isinstance(source.R, tuple) else source.R
        # Relative value iteration has a discount of 1, but maximises the mean reward a step.
        discount = None if hasattr(source, "average_reward") else source.discount
        periods = getattr(source, "N", None)  # Of its FiniteHorizon.
        if periods is not None and np.any(source.V[:, periods]):
            raise InputError(
                "rewards after the last period (h) are not read: give from_arrays rewards by period"
            )
        return {"p": source.P, "r": rewards, "discount": discount, "axes": "ASS", "periods": periods}
    return None


def _has(source: Any, *names: str) -> bool:
    return all(hasattr(source, name) for name in names)


def _is_array(value: Any) -> bool:
    """Whether `value` is an array, a list of sparse ones, or a data frame whose columns are its rows."""
    if isinstance(value, pd.DataFrame):
        return _is_square(value) and set(map(str, value.index)) == set(map(str, value.columns))
    if isinstance(value, list | tuple):
        return bool(value) and all(map(sparse.issparse, value))
    return isinstance(value, np.ndarray) or sparse.issparse(value)


def _is_square(value: Any) -> bool:
    shape = getattr(value, "shape", ())
    return len(shape) == 2 and len(set(shape)) == 1

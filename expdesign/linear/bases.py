"""Ready-made features of states that are numbers: polynomials, hat functions and indicators of cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from expdesign.linear.candidates import refuse_large
from expdesign.support.arrays import Floats, Ints, kernel
from expdesign.support.errors import InputError, whole
from expdesign.support.limits import MAX_FEATURES

#: Each kind, what its number counts, and the least that the number can be.
KINDS = {"polynomial": ("degree", 0), "piecewise-linear": ("knots", 2), "aggregation": ("cells", 1)}
_POLYNOMIAL, _PIECEWISE = 0, 1


def parse(name: str) -> tuple[str, int]:
    """The kind and the number of a name such as ``polynomial:3``."""
    kind, _, text = name.partition(":")
    if kind not in KINDS or not text:
        raise InputError(
            f"{name!r} is not polynomial:DEGREE, piecewise-linear:KNOTS, aggregation:CELLS, "
            "file.py:function or a file"
        )
    return kind, whole(text, f"the {KINDS[kind][0]} of {name!r}", KINDS[kind][1], MAX_FEATURES)


def coordinates(states: Sequence[Any]) -> Floats:
    """A row of numbers for each state."""
    try:
        rows = np.array(states, dtype=np.float64).reshape(len(states), -1)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"ready-made features need states that are numbers, or equally long tuples of them ({error}): "
            "give a file or a function of features"
        ) from error
    if not np.isfinite(rows).all():
        raise InputError(f"the state {states[int(np.argmin(np.isfinite(rows).all(axis=1)))]!r} is not finite")
    return rows


@dataclass(frozen=True, eq=False)
class Basis:
    """Products of one function of each coordinate, on a box. A state outside it counts as the nearest inside.

    ``polynomial:K`` has the Chebyshev polynomials of total degree up to K, ``piecewise-linear:K`` the hat
    functions on K even knots an axis, and ``aggregation:K`` the indicators of K even cells an axis.

    Attributes
    ----------
    kind
        The position in `KINDS`.
    terms
        For each feature, which function it takes of each coordinate.
    """

    kind: int
    terms: Ints
    low: Floats
    width: Floats

    @classmethod
    def named(cls, name: str, states: Floats) -> Basis:
        """The features called `name`, such as ``polynomial:3``, on the box around the rows of `states`."""
        (kind, size), axes = parse(name), states.shape[1]
        refuse_large(
            len(states), math.comb(size + axes, axes) if kind == "polynomial" else min(size**axes, 10**18)
        )
        if kind == "polynomial":
            factors = itertools.combinations_with_replacement(range(axes + 1), size)
            terms = np.array(
                [np.bincount(np.array(each, np.int64), minlength=axes + 1)[1:] for each in factors]
            )
        else:
            terms = np.array(list(itertools.product(range(size), repeat=axes)))
        width = np.ptp(states, axis=0)
        return cls(
            list(KINDS).index(kind),
            terms.astype(np.int64),
            states.min(axis=0),
            np.where(width > 0, width, 1.0),
        )

    @cached_property
    def _functions(self) -> int:
        return int(self.terms.max()) + 1

    def __call__(self, states: Floats) -> Floats:
        """The features of each row of `states`."""
        if states.shape[1] != len(self.low):
            raise InputError(
                f"a state has {states.shape[1]} numbers, and the candidates have {len(self.low)}"
            )
        return _products(states, self.low, self.width, self.terms, self.kind, self._functions)

    def per_action(self, states: Floats, actions: Ints, n_actions: int) -> Floats:
        """φ(s, a) for pairs: the features of s in the block of a, and 0 in the other blocks."""
        refuse_large(len(states), n_actions * len(self.terms))
        blocks = np.zeros((len(states), n_actions, len(self.terms)))
        blocks[np.arange(len(states)), actions] = self(states)
        return blocks.reshape(len(states), -1)


@kernel
def _products(states: Floats, low: Floats, width: Floats, terms: Ints, kind: int, size: int) -> Floats:
    features, table = np.ones((len(states), len(terms))), np.empty(size)
    for i in range(len(states)):
        for axis in range(len(low)):
            u = min(max((states[i, axis] - low[axis]) / width[axis], 0.0), 1.0)
            for k in range(size):
                if kind == _POLYNOMIAL:
                    table[k] = (
                        1.0 if k == 0 else 2 * u - 1 if k == 1 else 2 * table[1] * table[k - 1] - table[k - 2]
                    )
                elif kind == _PIECEWISE:
                    table[k] = max(1 - abs(u * (size - 1) - k), 0.0)
                else:
                    table[k] = 1.0 if min(int(u * size), size - 1) == k else 0.0
            for term in range(len(terms)):
                features[i, term] *= table[terms[term, axis]]
    return features

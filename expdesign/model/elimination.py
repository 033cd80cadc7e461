"""Gaussian elimination without subtraction (Grassmann, Taksar, Heyman): γ near 1 loses no digits."""

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.model.endings import EndlessError
from expdesign.model.transitions import Indices, Transitions
from expdesign.support.arrays import Bools, Floats, Ints, kernel
from expdesign.support.errors import ExpdesignError

#: Up to this many states, dense elimination is quicker than sweeps.
DENSE_STATES = 128
#: Up to this many, it is still quicker than any sparse factorisation.
FACTORED_STATES = 500
#: Sparse elimination goes over to dense once this share of the entries is filled, up to so many states.
_FILLED, _FILLED_STATES = 0.05, 4000
_MOST_ENTRIES = 10_000_000
_MOST_STEPS = 1e290


def solve_by_elimination(chain: Transitions, discount: float, right: Floats, transposed: bool) -> Floats:
    """(I − γP)⁻¹·`right`, or its transpose's, however long episodes last. Raises where doubles cannot say."""

    def solve(side: Floats, by_columns: bool) -> Floats:
        if chain.n_states <= FACTORED_STATES:
            return _eliminate_dense(chain, discount, side, by_columns)
        with np.errstate(all="ignore"):
            leak = 1 - discount + discount * chain.ending
            return _eliminate_sparse(discount * chain.matrix(), leak, side, by_columns)

    # A product of chances that underflows matters only if episodes last about as many steps as its inverse.
    may_underflow = discount == 1 and chain.probability.min(initial=1.0) ** chain.n_states < 1 / _MOST_STEPS
    if may_underflow and (slow := ~(solve(np.ones(len(right)), False) < _MOST_STEPS)).any():
        raise EndlessError("episodes last too long for double precision", np.flatnonzero(slow))
    return solve(right, transposed)


def _eliminate_sparse(
    weights: "scipy.sparse.csr_array", leak: Floats, right: Floats, transposed: bool
) -> Floats:
    """Remove, in each pass, states that are not neighbours, and pass their weights on to the others.

    A state's pivot is its chance of going elsewhere, found as a sum and never as 1 − P(s, s).
    """
    passes = []
    while (size := len(leak)) > DENSE_STATES and (size > _FILLED_STATES or weights.nnz < _FILLED * size**2):
        if weights.nnz > _MOST_ENTRIES:
            raise ExpdesignError(
                "episodes last too long to find the values of so many states: use a lower discount"
            )
        weights = scipy.sparse.csr_array(scipy.sparse.triu(weights, 1) + scipy.sparse.tril(weights, -1))
        gone = _independent_states(weights)
        out, into = weights[gone][:, ~gone], weights[~gone][:, gone]
        pivot = leak[gone] + out.sum(axis=1)
        passes.append((gone, into.T if transposed else out, right[gone], pivot))
        right = right[~gone] + (out.T if transposed else into) @ (right[gone] / pivot)
        weights = weights[~gone][:, ~gone] + into @ (scipy.sparse.diags_array(1 / pivot) @ out)
        leak = leak[~gone] + into @ (leak[gone] / pivot)
    rest = Transitions.from_matrix(np.arange(size + 1), weights, leak)
    answer = _eliminate_dense(rest, 1.0, right, transposed)
    for gone, links, own, pivot in reversed(passes):
        kept, answer = answer, np.empty(len(gone))
        answer[~gone], answer[gone] = kept, (own + links @ kept) / pivot
    return answer


def _independent_states(weights: "scipy.sparse.csr_array") -> Bools:
    """The states with fewer links than each neighbour, ties broken at random. They fill in least."""
    size, (source, target) = weights.shape[0], weights.nonzero()
    links = np.bincount(source, minlength=size) * np.bincount(target, minlength=size)
    rank = np.argsort(np.lexsort((np.random.default_rng(0).random(size), links)))
    chosen = np.ones(size, np.bool_)
    chosen[np.where(rank[source] > rank[target], source, target)] = False
    return chosen


def _eliminate_dense(chain: Transitions, discount: float, right: Floats, transposed: bool) -> Floats:
    answer = np.array(right, np.float64)
    eliminate(*chain, discount, answer, transposed, scratch_for(len(answer)))
    return answer


def scratch_for(size: int) -> Floats:
    """The memory in which `eliminate` works on `size` states: a row for each, and two more."""
    return np.empty((size + 2, size))


@kernel
def eliminate(
    rows: Ints,
    offsets: Indices,
    state: Indices,
    chance: Floats,
    ending: Floats,
    discount: float,
    x: Floats,
    transposed: bool,
    matrix: Floats,
) -> None:
    """Replace `x` by (I − γP)⁻¹·`x`, or its transpose's, where state s takes the row ``rows[s]`` of P.

    A chain has one row a state, so its ``state_offsets`` serve as `rows`. `matrix` is from `scratch_for`.
    """
    size = len(x)
    leak, pivot = matrix[size], matrix[size + 1]
    for s in range(size):
        leak[s] = 1 - discount + discount * ending[rows[s]]
        for i in range(size):
            matrix[s, i] = 0.0
        for k in range(offsets[rows[s]], offsets[rows[s] + 1]):
            matrix[s, state[k]] += discount * chance[k]
    for s in range(size):
        last = size
        while last > s + 1 and matrix[s, last - 1] == 0:
            last -= 1
        row, total = matrix[s, s + 1 : last], leak[s]
        for t in range(len(row)):
            total += row[t]
        pivot[s] = total
        for i in range(s + 1, size):
            if matrix[i, s] != 0:
                share, target = matrix[i, s] / total, matrix[i, s + 1 : last]
                leak[i] += share * leak[s]
                for t in range(len(row)):
                    target[t] += share * row[t]
    for s in range(size):
        x[s] /= pivot[s]
        for i in range(s + 1, size):
            x[i] += (matrix[s, i] if transposed else matrix[i, s]) * x[s]
    for s in range(size - 1, -1, -1):
        total = 0.0
        for i in range(s + 1, size):
            total += (matrix[i, s] if transposed else matrix[s, i]) * x[i]
        x[s] += total / pivot[s]

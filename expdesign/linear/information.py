"""The information matrix M = M₀ + Σ n_j·φ_j·φ_jᵀ, and the leverages φᵀM⁻¹φ that it gives."""

from typing import NamedTuple

import numpy as np

from expdesign.support.arrays import Floats, Ints

#: With columns of one size, a direction this much weaker than the strongest is rounding.
_RANK_TOLERANCE = 1e-12
#: A sample adds a direction if this share of its length lies outside the span of the others.
_INDEPENDENCE = 1e-8
#: The most candidates, beyond the highest, that `newcomers` looks through.
_POOL = 2000


def triangular(rows: Floats) -> Floats:
    """R with RᵀR = rowsᵀ·rows, and no more rows than columns."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def orthonormalising(features: Floats) -> Floats:
    """A matrix T such that ``features @ T`` has orthonormal columns, as many as the features have rank.

    Leverages and fits depend on the span of the columns alone, so T removes their units and repetitions.
    """
    scale = np.maximum(features.max(axis=0), -features.min(axis=0))
    scale[scale == 0] = 1.0
    _, strength, directions = np.linalg.svd(triangular(features / scale), full_matrices=False)
    kept = strength > _RANK_TOLERANCE * strength[0]
    return directions[kept].T / strength[kept] / scale[:, None]


def squared_norms(rows: Floats) -> Floats:
    """‖row‖² for each row."""
    return np.einsum("ij,ij->i", rows, rows)


class Support(NamedTuple):
    """A design: positions among the candidates, and the number of samples at each, not yet whole."""

    sites: Ints
    amounts: Floats


class Program(NamedTuple):
    """Minimise the largest leverage of `points`, of full rank, subject to Σ costs·n ≤ budget and n ≤ caps.

    The data in hand enter as rows `prior` with M₀ = priorᵀ·prior.
    """

    points: Floats
    costs: Floats
    budget: float
    prior: Floats
    caps: Floats

    @property
    def is_plain(self) -> bool:
        """Whether costs are equal, with no data and no caps, as in Kiefer and Wolfowitz's theorem."""
        return len(self.prior) == 0 and not self.is_capped and bool((self.costs == self.costs[0]).all())

    @property
    def is_capped(self) -> bool:
        """Whether the budget could pass a cap."""
        return bool((self.caps * self.costs < self.budget).any())

    @property
    def open_points(self) -> Floats:
        """`points`, with 0 for those that may have no sample."""
        return self.points if self.caps.all() else self.points * (self.caps > 0)[:, None]

    def best_vertex(self, gains: Floats) -> tuple[Ints, Floats]:
        """The sites and the money for each that maximise Σ gains·money: the best first, each to its cap."""
        order = np.array([gains.argmax()])
        if self.is_capped:
            order = np.flatnonzero(self.caps)[np.argsort(-gains[self.caps > 0])]
        money = np.cumsum((self.caps * self.costs)[order])
        count = np.searchsorted(money, self.budget, side="right") + 1
        return order[:count], np.diff(np.minimum(money[:count], self.budget), prepend=0)

    def root(self, design: Support) -> Floats:
        """Rows R with RᵀR = M. M itself is never formed, since that would square the condition number."""
        return np.vstack([self.prior, np.sqrt(design.amounts)[:, None] * self.points[design.sites]])

    def whitening(self, design: Support) -> Floats:
        """A matrix W with W·Wᵀ = M⁻¹, so that the leverage of φ is ‖φ·W‖²."""
        return np.asarray(np.linalg.inv(triangular(self.root(design))), dtype=np.float64)

    def leverages(self, design: Support) -> Floats:
        """φᵀM⁻¹φ for every candidate."""
        return squared_norms(self.points @ self.whitening(design))

    def spending(self, sites: Ints, amounts: Floats) -> Support:
        """The design in proportion to `amounts` that costs the budget."""
        return Support(sites, amounts * (self.budget / (self.costs[sites] @ amounts)))


def newcomers(whitened: Floats, scores: Floats, limit: float, members: Ints) -> Ints:
    """Candidates for a working set: in the direction of each of its `members`, the highest above `limit`.

    The highest overall would be neighbours around one local maximum, and a round would lower that one alone.
    """
    above = np.flatnonzero(scores > limit)
    above = above[np.argsort(-scores[above])]
    best = 2 * len(members)
    pool = np.concatenate([above[:best], above[best :: len(above) // _POOL + 1]])
    directions = whitened[members] / np.sqrt(squared_norms(whitened[members]))[:, None]
    nearest = np.abs(whitened[pool] @ directions.T).argmax(axis=1)
    return pool[np.unique(nearest, return_index=True)[1]]


def spanning(points: Floats, known: Floats, penalties: Floats) -> Ints:
    """Rows of `points` that complete the span of the rows `known`, as far as they can.

    Each in turn has the largest log(squared distance from the span so far) − penalty.
    """
    _, strength, directions = np.linalg.svd(known)
    rank = np.count_nonzero(strength > _INDEPENDENCE * strength.max(initial=0))
    rest, chosen = points @ directions[rank:].T, []
    noise = _INDEPENDENCE**2 * squared_norms(points)
    for _ in range(rest.shape[1]):
        distances = squared_norms(rest)
        outside = np.flatnonzero(distances > noise)
        if len(outside) == 0:
            break
        excess = penalties[outside] - penalties[outside].min()  # Or a large one would swamp the distances.
        pick = outside[np.argmax(np.log(distances[outside]) - excess)]
        rest -= np.outer(rest @ rest[pick], rest[pick] / distances[pick])
        chosen.append(pick)
    return np.array(chosen, np.int64)

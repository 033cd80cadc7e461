"""G-optimal design: where to measure, so that a least-squares fit is most precise where it is worst."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.linear.candidates import Candidates
from expdesign.linear.information import Program, Support, spanning, triangular
from expdesign.linear.rounding import affordable_basis, thinned, whole_counts
from expdesign.linear.solvers import Saddle, reweigh, solve_general, solve_plain, solve_restricted
from expdesign.support.arrays import Floats, Ints
from expdesign.support.display import Listed, amount
from expdesign.support.errors import InputError, number
from expdesign.support.limits import MAX_SAMPLES, refuse_above


@dataclass(frozen=True, eq=False, repr=False)
class FeatureDesign(Listed):
    """Samples for each candidate, and how near the optimum they are.

    A leverage is N·φᵀM⁻¹φ, with M = Σ n·φφᵀ over new samples and those in hand, and N their number before
    rounding. Divided by N, it is the variance of the fit at φ in units of one measurement's variance.

    Attributes
    ----------
    candidates
        What the design chose from.
    samples
        The new samples: whole numbers within the budget.
    shares
        The optimum before rounding, as shares of the new samples.
    leverage
        The largest leverage of that optimum.
    least_leverage
        No design within the budget has a lower one. At equal costs without data it is the features' rank.
    leverages
        The leverage of each candidate under `samples`.
    """

    candidates: Candidates
    samples: Ints
    shares: Floats
    leverage: float
    least_leverage: float
    leverages: Floats

    @property
    def rank(self) -> int:
        """d: the number of independent features."""
        return self.candidates.rank

    @property
    def cost(self) -> float:
        """What the new samples cost."""
        return float(self.candidates.costs @ self.samples)

    def to_frame(self) -> pd.DataFrame:
        """The candidates that get samples: their labels, ``samples, share, leverage``.

        Returns
        -------
        DataFrame
        """
        used = np.flatnonzero(self.samples)
        return self.candidates.labelled(used).assign(
            samples=self.samples[used], share=self.shares[used], leverage=self.leverages[used]
        )

    def __repr__(self) -> str:
        return (
            f"FeatureDesign({amount(self.samples.sum())} samples at {np.count_nonzero(self.samples):,} of "
            f"{len(self.samples):,} candidates, largest leverage {self.leverages.max():.5g}, "
            f"least possible {self.least_leverage:.5g})"
        )


def optimal_design(
    candidates: Candidates | ArrayLike,
    budget: float,
    *,
    costs: ArrayLike | None = None,
    in_hand: ArrayLike | None = None,
    tolerance: float = 1e-3,
) -> FeatureDesign:
    """Minimise max_z φ(z)ᵀM⁻¹φ(z), with M = Σ (n⁰_j + n_j)·φ_j·φ_jᵀ, subject to Σ c_j·n_j ≤ `budget`.

    At equal costs without data this is the design that maximises log det M. Otherwise the two differ, and
    this one still minimises the largest leverage: with one-hot features it is ``maximin``.

    Parameters
    ----------
    candidates
        A row of features for each candidate, in any units and of any rank. `Candidates` may have floors and
        caps, which the design keeps.
    budget
        What the new samples may cost.
    costs, in_hand
        c and n⁰: one number, or one for each candidate. By default those of `candidates`, else 1 and 0.
    tolerance
        The design's ``leverage`` is at most 1 + `tolerance` times its ``least_leverage``.

    Returns
    -------
    FeatureDesign
        Whole numbers of samples, and a bound on how much better any design could be.

    References
    ----------
    Kiefer and Wolfowitz (1960), "The equivalence of two extremum problems", Canadian Journal of Mathematics.

    Examples
    --------
    >>> import expdesign as xd
    >>> xd.optimal_design([[1, 0], [1, 1], [1, 2]], 10).samples.tolist()
    [5, 0, 5]
    """
    known = Candidates.of(candidates, costs=costs, in_hand=in_hand)
    budget, tolerance = number(budget, "the budget", 0), number(tolerance, "the tolerance", 1e-7, 1)
    refuse_above(budget / known.costs.min(), MAX_SAMPLES, "samples")
    owed = (known.floors - known.in_hand).clip(min=0).round()
    program = _program(known, budget, owed)
    design, targets, least = _solve(program, tolerance)
    samples, amounts = whole_counts(program, design, targets), owed.copy()
    amounts[design.sites] += design.amounts
    total = amounts.sum() + known.in_hand.sum()
    rounded = Support(np.flatnonzero(samples), samples[samples > 0].astype(np.float64))
    return FeatureDesign(
        known,
        samples + owed.astype(np.int64),
        amounts / (amounts.sum() or 1),
        float(total * program.leverages(design).max()),
        float(total * least),
        total * program.leverages(rounded),
    )


def _program(known: Candidates, budget: float, owed: Floats) -> Program:
    """What is left to decide once the samples `owed` to the floors are bought."""
    if (left := budget - float(known.costs @ owed)) < -1e-12 * budget:
        raise InputError(
            f"a budget of {amount(budget)} cannot pay for the fewest samples, {amount(budget - left)}"
        )
    held = known.in_hand + owed
    prior = triangular(np.sqrt(held[held > 0])[:, None] * known.points[held > 0])
    program = Program(
        known.points, known.costs, max(left, 0.0), prior, np.floor(known.caps - held).clip(min=0)
    )
    if not program.caps.all() and np.linalg.matrix_rank(np.vstack([prior, program.open_points])) < known.rank:
        raise InputError(
            f"the candidates that may be sampled cannot determine {known.rank} independent features"
        )
    if left < known.rank * known.costs.max():
        affordable_basis(program)
    if budget == 0:
        raise InputError("the budget must be above 0")
    return program


def _solve(program: Program, tolerance: float) -> Saddle:
    """The optimum on few sites, from the solver that fits."""
    if program.budget == 0 or program.caps @ program.costs <= program.budget:  # There is no choice.
        sites = np.flatnonzero(program.caps if program.budget else [])
        design = Support(sites, program.caps[sites])
        return Saddle(design, sites, float(program.leverages(design).max()))
    if program.is_plain:
        design = solve_plain(program, tolerance)
        least = program.points.shape[1] / design.amounts.sum()
        design = thinned(
            program, design, (1 + tolerance) * least, lambda d: reweigh(program, d, tolerance / 10)
        )
        return Saddle(design, design.sites, least)
    basis = spanning(program.points, program.prior[:0], np.zeros(len(program.costs)))
    design, targets, least = solve_general(program, basis, tolerance / 2)
    if not program.is_capped:
        design = thinned(
            program, design, (1 + tolerance) * least, lambda d: solve_restricted(program, d.sites, targets)[0]
        )
    return Saddle(design, targets, least)

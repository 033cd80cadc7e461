"""Least squares on rollouts, and the results that it gives."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from expdesign.linear.bounds import BoundInputs, LinearBound, evaluation_bound, iteration_bound
from expdesign.linear.candidates import Candidates
from expdesign.linear.information import orthonormalising, squared_norms
from expdesign.model.scenarios import Draws
from expdesign.support.arrays import Floats, Ints
from expdesign.support.display import Listed
from expdesign.support.streams import Stream

#: A direction in which the starts are this much weaker than in the best is one that they do not determine.
_UNDETERMINED = 1e-10


class Measurements(NamedTuple):
    """The rows of `pool` that had rollouts, how many, and the sum of their returns."""

    pool: Candidates
    rows: Ints
    counts: Ints
    sums: Floats

    def to_frame(self) -> pd.DataFrame:
        """``state, action, rollouts, mean_return``."""
        return self.pool.labelled(self.rows).assign(rollouts=self.counts, mean_return=self.sums / self.counts)


def least_squares(
    candidates: Candidates, features: Floats, counts: Floats, means: Floats
) -> tuple[Floats, float]:
    """The θ that minimises Σ counts·(features·θ − means)², and the largest leverage of a candidate.

    Where `features` leave θ open, the leverage is infinite, and θ has the least squared values at the
    candidates: a rule that does not depend on the features' units.
    """
    roots, (transform, points) = np.sqrt(counts / counts.sum()), _coordinates(candidates, features)
    left, strength, right = np.linalg.svd(roots[:, None] * (features @ transform), full_matrices=False)
    kept = strength > _UNDETERMINED * strength[0]
    whitening = right[kept].T / strength[kept]
    weights = transform @ (whitening @ ((roots * means) @ left[:, kept]))
    if kept.sum() < transform.shape[1]:
        return weights, math.inf
    return weights, float(squared_norms(points @ whitening).max())


def _coordinates(candidates: Candidates, features: Floats) -> tuple[Floats, Floats]:
    """A map to independent features, and the candidates in it. Starts from a log can add directions."""
    if candidates.rank < features.shape[1]:
        wider = orthonormalising(np.vstack([candidates.features, features]))
        if wider.shape[1] > candidates.rank:
            return wider, candidates.features @ wider
    return candidates.transform, candidates.points


@dataclass(frozen=True, eq=False, repr=False)
class ValueFit(Listed):
    """The action values of `policy`, q(s, a) ≈ φ(s, a)·weights, and the calls that they took.

    Attributes
    ----------
    policy
        The policy that was rolled out.
    candidates
        The pairs and their features.
    weights
        The least-squares coefficients.
    measurements
        The rollouts' starts and returns.
    evidence
        What `error_bound` needs.
    calls, cost
        The simulator calls, and their price.
    """

    policy: Any
    candidates: Candidates
    weights: Floats
    measurements: Measurements
    evidence: BoundInputs
    calls: int
    cost: float

    @property
    def values(self) -> Floats:
        """The fitted value of each candidate."""
        return self.candidates.features @ self.weights

    @property
    def rollouts(self) -> int:
        """The number of rollouts."""
        return int(self.measurements.counts.sum())

    @property
    def mean_return(self) -> float:
        """The mean return of the rollouts. The iterations of a fit share their starts, so theirs compare."""
        return float(self.measurements.sums.sum()) / self.rollouts

    @property
    def leverage(self) -> float:
        """The largest leverage of a candidate: d at best, and infinite if the fit is not determined."""
        return self.evidence.leverage

    def error_bound(self, delta: float = 0.05) -> LinearBound:
        """A bound on the error at every candidate, in terms of the features' misfit.

        Parameters
        ----------
        delta
            The probability with which a bound may fail.

        Returns
        -------
        LinearBound
        """
        return evaluation_bound(self.evidence, delta)

    def to_frame(self) -> pd.DataFrame:
        """The pairs that had rollouts: ``state, action, rollouts, mean_return, fitted``.

        Returns
        -------
        DataFrame
        """
        pool, rows, _, _ = self.measurements
        return self.measurements.to_frame().assign(fitted=pool.features[rows] @ self.weights)

    def __repr__(self) -> str:
        return f"ValueFit({self.rollouts:,} rollouts, {self.calls:,} calls, leverage {self.leverage:.4g})"


@dataclass(frozen=True, eq=False, repr=False)
class PolicyFit(Listed):
    """The policy that is greedy for the last of `evaluations`.

    On listed pairs it is a `Policy`, and on continuous states a function of the state. With a large misfit
    an iteration can make the policy worse: each evaluation keeps its own ``policy`` and ``mean_return``.

    Attributes
    ----------
    policy
        The last greedy policy.
    evaluations
        The fit of each iteration.
    stream
        The random numbers that repeat the run.
    draws
        How the rollouts' random numbers were chosen.
    strategy
        The name of the strategy that chose their starts.
    """

    policy: Any
    evaluations: tuple[ValueFit, ...]
    stream: Stream
    draws: Draws = "independent"
    strategy: str = "g-optimal"

    @property
    def calls(self) -> int:
        """The simulator calls in all."""
        return sum(fit.calls for fit in self.evaluations)

    @property
    def rollouts(self) -> int:
        """The number of rollouts in all."""
        return sum(fit.rollouts for fit in self.evaluations)

    @property
    def cost(self) -> float:
        """What the calls cost."""
        return sum(fit.cost for fit in self.evaluations)

    def returns(self) -> pd.DataFrame:
        """What was measured: ``state, action, rollouts, mean_return, iteration``.

        Returns
        -------
        DataFrame
        """
        frames = [
            fit.measurements.to_frame().assign(iteration=at + 1) for at, fit in enumerate(self.evaluations)
        ]
        return pd.concat(frames, ignore_index=True)

    def regret_bound(self, delta: float = 0.05) -> LinearBound:
        """A bound on the regret in every state, in terms of the features' misfit.

        Parameters
        ----------
        delta
            The probability with which a bound may fail.

        Returns
        -------
        LinearBound
        """
        return iteration_bound([fit.evidence for fit in self.evaluations], delta)

    def to_frame(self) -> pd.DataFrame:
        """``iteration, rollouts, calls, cost, leverage, mean_return``.

        Returns
        -------
        DataFrame
        """
        rows = [
            (at + 1, fit.rollouts, fit.calls, fit.cost, fit.leverage, fit.mean_return)
            for at, fit in enumerate(self.evaluations)
        ]
        return pd.DataFrame(
            rows, columns=["iteration", "rollouts", "calls", "cost", "leverage", "mean_return"]
        )

    def __repr__(self) -> str:
        return f"PolicyFit({len(self.evaluations)} iterations, {self.calls:,} calls)"

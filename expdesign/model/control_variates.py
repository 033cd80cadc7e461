"""Control variates for coupled draws: the units that ran on more scenarios correct those that ran on fewer.

A unit with m samples has seen the first m scenarios of the sequence. The units with more samples show how
those m differ from the rest: their mean of X = R + γ·v(S′) over the first m is off by a known d. Regressing
the unit's own X on theirs, with a ridge penalty λ, removes the part of its error that they share. That is the
same as giving the m scenarios the weights

    w = 1/m − (ZᵀZ + λI)⁻¹·Zᵀ·d,

where Z holds the controls' centred X, a row each (the regression estimator of survey sampling). All units
with m samples get the same weights, so what they share still cancels between them.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from expdesign.model.counts import Counts
from expdesign.model.outcomes import Outcomes
from expdesign.model.problem import Problem
from expdesign.model.scenarios import Coupled
from expdesign.support.arrays import Floats, Ints

#: The penalties that cross-validation chooses from, as shares of the controls' total variance. With fewer
#: than three scenarios there is nothing to validate on, and the last choice stands.
_PENALTIES = np.array([0.1, 0.3, 1.0, 3.0, 30.0])
#: The most controls of one regression, and the most numbers in it.
_MOST_CONTROLS, _MOST_ENTRIES = 256, 2**17
#: No scenario's weight falls below this share of 1/m, so that every outcome that was seen stays possible.
_LEAST_WEIGHT = 0.02


def reweighted(counts: Counts, values: Floats) -> Counts:
    """The data, with control-variate weights for the coupled samples. Each unit keeps its total.

    `values` are near the optimal ones. Where no unit has more scenarios than another, it is `counts` itself.
    """
    size, outcomes = len(counts.n), counts.outcomes
    for part in counts.coupled:
        extra = ControlVariates(part, returns_of(part, counts.problem, values), size).weights - 1
        for sign in (1, -1) if extra.any() else ():
            change = Outcomes.gather(size, part.unit, part.next_state, part.reward, sign * extra)
            outcomes = outcomes.merged(change._replace(weight=sign * change.weight))
    return counts if outcomes is counts.outcomes else dataclasses.replace(counts, outcomes=outcomes)


def returns_of(part: Coupled, problem: Problem, values: Floats) -> Floats:
    """X = R + γ·v(S′) for each sample. With periods, v is the mean over them."""
    future = problem.gamma * np.atleast_2d(problem.next_values(values)).mean(axis=0)
    return part.reward + np.append(future, 0.0)[part.next_state]


def leading_scenarios(part: Coupled, size: int) -> tuple[Ints, Ints]:
    """For each of `size` units, its first sample, and how many scenarios it has from 0 on without a gap."""
    first = np.searchsorted(part.unit, np.arange(size))
    in_place = part.scenario == np.arange(len(part.unit)) - first[part.unit]
    return first, np.bincount(part.unit[in_place], minlength=size)


class _Regression(NamedTuple):
    """For the `units` that have m scenarios: their samples and returns, each a row of m, and their controls.

    `controls_returns` is Z, and `operator` is (ZᵀZ + λI)⁻¹·Zᵀ with the controls' scales taken in.
    """

    units: Ints
    samples: Ints
    returns: Floats
    controls: Ints
    controls_returns: Floats
    operator: Floats


class ControlVariates:
    """The regressions for the samples of `size` units on one sequence of scenarios, with X as `returns`.

    Attributes
    ----------
    weights
        A weight for each sample, whose mean is 1 within each unit.
    leverages
        For each unit, the mean leverage h of its regression: the share of its degrees of freedom in use.
    """

    def __init__(self, part: Coupled, returns: Floats, size: int) -> None:
        first, leading = leading_scenarios(part, size)
        # Rounded down to three binary digits, so that there are at most four regressions an octave.
        shift = np.maximum(np.frexp(leading)[1] - 3, 0)
        levels, n = leading >> shift << shift, np.maximum(np.bincount(part.unit, minlength=size), 1)
        means = np.bincount(part.unit, returns, size) / n
        self._unit, self._n, self._deviations = part.unit, n, returns - means[part.unit]
        self.weights, self._regressions = np.ones(len(returns)), list[_Regression]()
        self.leverages = np.zeros(size)
        variances = np.bincount(part.unit, self._deviations**2, size) / n
        varies = variances > (1e-9 * np.abs(means).max()) ** 2
        if not varies.any():
            return
        # Halfway between raw and standardised returns: units that matter more count more, and none dominates.
        scales = (variances / variances.mean() + 1e-3) ** -0.25 / np.sqrt(variances.mean())
        by_level, penalty = np.argsort(-levels, kind="stable"), _PENALTIES[1]
        for m in np.unique(levels[levels > 1])[-2::-1].tolist():
            own, controls = np.flatnonzero(levels == m), by_level[(varies & (levels > m))[by_level]]
            controls = controls[: np.clip(_MOST_ENTRIES // m, 8, _MOST_CONTROLS)]
            if not len(controls):
                continue
            rows = first[own, None] + np.arange(m)
            theirs, ours = returns[first[controls, None] + np.arange(m)], returns[rows]
            scale = scales[controls] / np.sqrt(scales[controls] ** 2 @ variances[controls])
            operator, penalty = _ridge(
                _centred(theirs) * scale[:, None], _centred(ours) * scales[own, None], penalty
            )
            operator *= scale
            shares = np.maximum(1 / m - operator @ (theirs.mean(axis=1) - means[controls]), _LEAST_WEIGHT / m)
            self.weights[rows] = shares = m * shares / shares.sum()
            self.leverages[own] = np.einsum("ic,ci", operator, _centred(theirs)) / (m - 1)
            means[own] += ours @ (shares - 1) / n[own]
            self._regressions.append(
                _Regression(own, rows, _centred(ours), controls, _centred(theirs), operator)
            )

    def response(self, changes: Floats) -> Floats:
        """How `weights` change, to first order, if each sample counts 1 + its entry of `changes` times.

        A regression fits its own scenarios better than new ones. So what it leaves of a change is divided by
        1 − h, as in leave-one-out residuals.
        """
        shifts = np.bincount(self._unit, changes * self._deviations, len(self._n)) / self._n
        response = changes.copy()
        for units, samples, returns, controls, theirs, operator in self._regressions:
            m, given = samples.shape[1], changes[samples[0]]
            left = (given - given.mean() - operator @ (theirs @ given)) / (1 - self.leverages[units[0]])
            response[samples] = new = left + m * operator @ shifts[controls]
            shifts[units] += returns @ (new - given) / self._n[units]
        return response


def _centred(rows: Floats) -> Floats:
    return rows - rows.mean(axis=1, keepdims=True)


def _ridge(controls: Floats, targets: Floats, penalty: float) -> tuple[Floats, float]:
    """(ZᵀZ + λI)⁻¹·Zᵀ, and the λ that predicts `targets` best by generalised cross-validation."""
    left, singular, right = np.linalg.svd(controls, full_matrices=False)
    if (m := controls.shape[1]) > 2:
        along = ((targets @ right.T) ** 2).sum(axis=0)
        fitted = singular**2 / (singular**2 + _PENALTIES[:, None])
        residual = max((targets**2).sum() - along.sum(), 0.0) + (1 - fitted) ** 2 @ along
        penalty = _PENALTIES[np.argmin(residual / (m - 1 - fitted.sum(axis=1)) ** 2)]
    return (right.T * (singular / (singular**2 + penalty))) @ left.T, penalty

"""The design that reaches a guarantee with the fewest samples.

At the best totals m, the bound falls equally fast for each unit of money at every unit that is sampled:
g_j/(c_j·m_j) is level, where g_j = −∂(bound)/∂ log m_j. g moves quickly with m, as other units come to
decide the bound, so it is recomputed on the data scaled to the planned totals until the plan settles.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from expdesign.design.planning import region_of, requested_samples
from expdesign.design.programs import Objective, Region, least_at
from expdesign.design.protocol import GROWTH, Design, Strategy, even_design, for_rewards, smallest_round
from expdesign.design.tuning import TUNING, Tuning
from expdesign.model import Counts, Policy, Problem
from expdesign.model.posterior import scaled_counts
from expdesign.support.arrays import Bools, Floats
from expdesign.support.progress import muted, tracked

if TYPE_CHECKING:  # The bounds load on first use, so that workers start sooner.
    from expdesign.bounds.regret import RegretBound

#: A step changes log m_j by this share of the log of its gain against the mean, and by at most its stride,
#: which shrinks whenever the direction turns.
_DAMPING, _STRIDE, _SHRINK = 0.25, 0.7, 0.6
#: The steps for the smallest round, for each factor e by which it grows the total, and at most.
_STEPS, _STEPS_PER_LOG, _MOST_STEPS = 2, 4, 16
#: The direct bound ignores the states that the policy rarely reaches, and can hide a cheaper plan that knows
#: them all. Rounds in this range of growth look for one from even totals. Larger ones start near those.
_RESTART_GROWTHS, _RESTART_STEPS = (1.1, 2.0), 8


@for_rewards
class ForCertificate(Strategy):
    """The least guaranteed regret at confidence 1 − `delta`, in rounds that shrink as it nears `epsilon`."""

    name: str = "certificate"
    growth: float | None = GROWTH
    pilot: float = 4.0
    ramp: float = 0.5
    delta: float = 0.05
    epsilon: float | None = None
    tuning: Tuning = TUNING

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Design:
        from expdesign.bounds.coverage import require_ranges
        from expdesign.bounds.layout import lists_every_pair

        even = even_design(counts, "no guarantee is in reach yet: sample evenly")
        if counts.violations:
            return even
        require_ranges(problem)  # Before the pilot is paid for.
        if not counts.samples or not problem.caps.any() or problem.n_units == 1:
            return even
        if problem.n_pairs == problem.n_states and lists_every_pair(problem):
            # The regret is 0 whatever the data, and all that moves the bound is rounding.
            return even_design(counts, "no state has a choice of actions: sample evenly")
        region, growth = region_of(counts, budget), 1 + budget / counts.cost
        mean = (counts.cost + budget) / problem.cost_of_one_each
        least = min(max(math.sqrt(mean), self.tuning.even_share * mean * (1 - 1 / growth) ** 2), mean / 2)
        floor = np.where(counts.seen, least, mean / 2)
        settle = partial(_settle, counts, region, floor, self.delta)
        steps = min(_STEPS + round(_STEPS_PER_LOG * math.log(growth)), _MOST_STEPS)
        best = settle(counts.n + (growth - 1) * counts.n.mean() / 4, steps)
        if best is None:
            return even
        if _RESTART_GROWTHS[0] < growth < _RESTART_GROWTHS[1] and _is_direct(best.bound):
            other = settle(np.ones(problem.n_units), _RESTART_STEPS)
            best = other if other is not None and other.bound.overall < best.bound.overall else best
        reasons = partial(_reasons, counts, best.bound.policy, best.totals > 1.01 * floor)
        return Design(_toward(problem, best.target), floor, reasons)

    def pace(self, counts: Counts) -> float | None:
        """The next round's budget: large while a guarantee of `epsilon` is far, and small once it is near."""
        if (epsilon := self.epsilon) is None:
            return None
        problem, tuning = counts.problem, self.tuning
        smallest, pilot = smallest_round(counts), self.pilot * problem.cost_of_one_each
        if counts.cost <= pilot / 2:
            return max(pilot - counts.cost, smallest)

        def falls_short(scale: float) -> bool:
            totals = np.maximum(np.minimum(scale * np.maximum(counts.n, 1), problem.caps), counts.n)
            bound = _forecast(counts, totals, self.delta)
            return bound is None or bound.overall > epsilon

        growth = next((growth for scale, growth in tuning.paces if falls_short(scale)), tuning.last_pace)
        return max((growth - 1) * counts.cost, smallest)


class _Settled(NamedTuple):
    """The proportions to aim for, and the last totals that were tried, with their bound."""

    target: Floats
    totals: Floats
    bound: RegretBound


def _settle(
    counts: Counts, region: Region, floor: Floats, delta: float, target: Floats, steps: int
) -> _Settled | None:
    """Move `target` toward the pairs that lower the bound most. None where no guarantee is in reach."""
    problem = counts.problem
    stride, before = np.full(problem.n_units, _STRIDE), np.zeros(problem.n_units)
    for _ in tracked("design", range(steps)):
        totals = counts.n + requested_samples(Design(_toward(problem, target), floor), region)
        bound = _forecast(counts, totals, delta)
        if bound is None or bound.trivial:
            return None
        log_gain = _log_gain(bound.blame, problem.costs * totals, totals < problem.caps)
        stride = np.where(log_gain * before < 0, _SHRINK * stride, stride)
        target, before = totals * np.exp(np.clip(_DAMPING * log_gain, -stride, stride)), log_gain
        settled = _Settled(target, totals, bound)
    return settled


def _is_direct(bound: RegretBound) -> bool:
    """Whether step 5 decides the bound, on a problem small enough for errors to cancel in step 2."""
    found = bound.derivation
    if found is None or found.advantages is None:
        return False
    return bound.start.regret(found.inner.values + found.transfer.excess.values) > 1.01 * bound.overall


def _forecast(counts: Counts, totals: Floats, delta: float) -> RegretBound | None:
    """The bound at `totals`; None where shares from too few samples point outside the range of returns."""
    from expdesign.bounds.regret import ReturnRangeError, regret_bound

    try:
        with muted():
            return regret_bound(scaled_counts(counts, totals), delta=delta)
    except ReturnRangeError:
        return None


def _log_gain(sensitivity: Floats, spent: Floats, has_room: Bools) -> Floats:
    """log of the fall of the bound for a unit of money at each unit, against the mean of those with room."""
    if not sensitivity[has_room].any():
        return np.zeros(len(sensitivity))
    shares = sensitivity / sensitivity[has_room].sum()
    return np.log(np.maximum(shares * spent[has_room].sum() / np.maximum(spent, 1e-200), 1e-12))


def _toward(problem: Problem, target: Floats) -> Objective:
    return least_at(target / target.max(), problem.costs)


def _reasons(counts: Counts, policy: Policy, above_floor: Bools) -> ArrayLike:
    if counts.problem.parameters is not None:
        return np.where(above_floor, "its error weighs on the guarantee", "kept at a minimum")
    return np.select(
        [~counts.seen, ~above_floor, counts.problem.link.to_units(policy.probabilities) > 0],
        [
            "never sampled: the guarantee must allow for anything here",
            "kept at a minimum, in case a rare outcome was missed",
            "the policy's own action: its error weighs on the guarantee",
        ],
        "a rival action that is not yet told apart from the policy's",
    )

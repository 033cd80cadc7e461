"""All the guarantees on one policy, which hold together: its regret, its value and its improvement."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expdesign.bounds.confidence import SamplesByDraws
from expdesign.bounds.coverage import require_covered
from expdesign.bounds.evaluation import Ambiguity, Side, difference, for_every_vector
from expdesign.bounds.events import evaluated, event_difference, event_sets
from expdesign.bounds.layout import Bracket
from expdesign.bounds.regret import RegretBound, regret_bound
from expdesign.model import Counts, Policy
from expdesign.support.progress import stages


@dataclass(frozen=True, eq=False, repr=False)
class Improvement:
    """How much better a policy is than `baseline`: between `low` and `high` at the start, and `by_state`.

    It is positive where the policy earns more, or costs less. The bounds are None where they are withheld.
    """

    baseline: Policy
    by_state: Bracket | None = None
    low: float | None = None
    high: float | None = None

    @property
    def shown(self) -> bool:
        """Whether the data guarantee that the policy is better."""
        return self.low is not None and self.low > 0

    def __repr__(self) -> str:
        bounds = "no guarantee" if self.low is None else f"{self.low:.4g} to {self.high:.4g}"
        return f"Improvement({'shown' if self.shown else 'not shown'}, {bounds})"


class Guarantees(NamedTuple):
    """The regret `bound`, the policy's `values` in the user's sign, and its improvement on a baseline."""

    bound: RegretBound
    values: Bracket
    value_interval: tuple[float, float]
    improvement: Improvement | None


class _Found(NamedTuple):
    """Brackets of rewards by state, and intervals at the start that may be narrower than their means."""

    bound: RegretBound
    values: Bracket
    gain: Bracket | None
    value_interval: tuple[float, float] = (-np.inf, np.inf)
    gain_interval: tuple[float, float] = (-np.inf, np.inf)


def guarantees(
    counts: Counts,
    policy: Policy,
    baseline: Policy | None = None,
    *,
    delta: float = 0.05,
    prespecified: tuple[bool, bool] = (False, False),
    follows: bool = False,
) -> Guarantees:
    """Bound a policy's regret, value and improvement, all together with probability 1 − δ.

    How the policies were chosen does not matter. `prespecified` says for each whether it was fixed before the
    data, which narrows its interval. `follows` says that `policy` acts as `baseline` does in the states that
    are not listed or whose actions are unknown.
    """
    require_covered(counts)
    with stages("guarantee", {"regret bound": 1, "improvement": 1.5 * (baseline is not None)}):
        if counts.problem.parameters is None:
            found = _of_pairs(counts, policy, baseline, delta, prespecified, follows)
        else:
            found = _of_events(counts, policy, baseline, delta)
    start, problem = found.bound.start, counts.problem
    layout, values = start.layout, Bracket(np.minimum(*found.values), found.values.high)
    possible = (float(layout.value_range.low[0]), float(layout.value_range.high[0]))
    interval = problem.signed(_common(start.between(values, possible), found.value_interval))
    values = Bracket(*map(layout.shaped, values.negated if problem.minimize else values))
    if baseline is None or found.gain is None:
        return Guarantees(found.bound, values, interval, None)
    # No baseline is better than optimal, so the policy loses no more against it than its regret.
    gain = Bracket(np.maximum(found.gain.low, 0.0 - found.bound.by_state.ravel()), found.gain.high)
    outside = (
        (gain.low.min(initial=0.0), gain.high.max(initial=0.0))
        if follows
        else (-layout.width[0], layout.width[0])
    )
    low, high = _common(start.between(gain, outside), found.gain_interval)
    return Guarantees(
        found.bound, values, interval, Improvement(baseline, Bracket(*map(layout.shaped, gain)), low, high)
    )


def _common(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    high = min(first[1], second[1])
    return float(min(max(first[0], second[0]), high)), float(high)


def _of_pairs(
    counts: Counts,
    policy: Policy,
    baseline: Policy | None,
    delta: float,
    fixed: tuple[bool, bool],
    follows: bool,
) -> _Found:
    """The events of the regret bound serve every policy. Prespecified ones add their own, with half of δ."""
    fixed = (fixed[0], fixed[1] and baseline is not None)
    bound = regret_bound(counts, delta=delta / 2 if any(fixed) else delta, policy=policy)
    assert bound.derivation is not None
    confidence, known = bound.derivation.confidence, bound.derivation.values
    shared, own, moves = for_every_vector(confidence), [], confidence.moves
    if any(fixed):
        means = SamplesByDraws(counts.as_rewards()).means(delta / 2 / (3 if all(fixed) else 1))
        own, moves = [Ambiguity.of(means)], means.moves if all(fixed) else moves
    ours = Side.of(bound.derivation.policy, own if fixed[0] else shared, known)
    if any(fixed):
        narrower = np.clip(confidence.layout.shaped(known.high - ours.values.low), 0.0, bound.by_state)
        bound = dataclasses.replace(bound, by_state=narrower, delta=delta)
    interval, possible = (-np.inf, np.inf), confidence.layout.value_range
    if confidence.start.mean is not None:  # v^π = v* − D, and the start's mean of v* has a set of its own.
        low, high = confidence.start.between(known, (possible.low[0], possible.high[0]), optimal=True)
        interval = (low - bound.overall, high)
    if baseline is None:
        return _Found(bound, ours.values, None, interval)
    theirs = Side.of(
        baseline.probabilities.ravel(), own if fixed[1] else shared, Bracket(possible.low, known.high)
    )
    return _Found(bound, ours.values, difference(ours, theirs, moves, follows=follows), interval)


def _of_events(counts: Counts, policy: Policy, baseline: Policy | None, delta: float) -> _Found:
    """One event, that the sets hold the true θ, serves every policy."""
    sets = event_sets(counts, delta)
    ours = evaluated(sets, policy.probabilities.ravel())
    bound = RegretBound.from_events(policy, delta, sets, ours)
    if baseline is None:
        return _Found(bound, ours.values, None, ours.at_start)
    gain, at_start = event_difference(sets, ours, evaluated(sets, baseline.probabilities.ravel()))
    return _Found(bound, ours.values, gain, ours.at_start, at_start)

"""A bound on a policy's regret from the data alone, which holds at all sample sizes at once."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pandas as pd

from expdesign.bounds.confidence import SamplesByDraws, Start, confidence_sets
from expdesign.bounds.coverage import require_covered
from expdesign.bounds.derivation import Derivation, derive
from expdesign.bounds.evaluation import Ambiguity, Side
from expdesign.bounds.events import (
    Evaluated,
    EventSets,
    evaluated,
    event_regret,
    event_sensitivity,
    event_sets,
    is_too_large,
)
from expdesign.bounds.fixed_points import optimistic
from expdesign.bounds.layout import Bracket, is_sparse
from expdesign.bounds.sensitivity import sensitivity
from expdesign.model import Counts, Policy, estimate
from expdesign.support.arrays import Floats
from expdesign.support.display import Tabular, rounded_up
from expdesign.support.errors import InputError, fraction

#: A bound above this share of the range of possible values says nothing that the declarations did not.
_TRIVIAL = 0.9


class ReturnRangeError(InputError):
    """The data contradict the declared range of returns."""


@dataclass(frozen=True, eq=False, repr=False)
class RegretBound(Tabular):
    """With probability 1 − `delta`, a policy's regret is at most `by_state`, and its value is bracketed.

    With a finite horizon, the vectors have a row for each period.

    Attributes
    ----------
    policy, delta
        What the bound is about, and the chance that it may fail.
    by_state
        The most that the regret can be in each state.
    value_low, value_high
        These hold both the policy's value and the optimal one, in the user's sign.
    sparse
        Whether the problem was too large for the dense step, so that the bound is looser.
    start
        Takes bounds by state to the start.
    derivation
        What each step found; None for the robust method and for a model with parameters.
    """

    policy: Policy
    delta: float
    by_state: Floats
    value_low: Floats
    value_high: Floats
    sparse: bool
    start: Start
    derivation: Derivation | None = None
    _sensitivity: Callable[[], Floats] | None = None

    @classmethod
    def of(
        cls, policy: Policy, delta: float, regret: Floats, values: Bracket, sparse: bool, start: Start
    ) -> "RegretBound":
        """The bound that vectors in the order of ``start.layout`` give, whose `values` are rewards."""
        low, high = map(start.layout.shaped, values.negated if policy.problem.minimize else values)
        return cls(policy, delta, start.layout.shaped(regret), low, high, sparse, start)

    @classmethod
    def from_derivation(cls, policy: Policy, delta: float, found: Derivation) -> "RegretBound":
        """Read the bounds off the steps."""
        sparse, start = is_sparse(policy.problem), found.confidence.start
        bound = cls.of(policy, delta, found.regret.values, found.values, sparse, start)
        return dataclasses.replace(bound, derivation=found, _sensitivity=partial(sensitivity, found))

    @classmethod
    def from_events(cls, policy: Policy, delta: float, sets: EventSets, found: Evaluated) -> "RegretBound":
        """The bound for a model with parameters, where `found` has evaluated `policy` on `sets`."""
        (regret, best), start = event_regret(sets, found), Start(sets.layout)
        bound = cls.of(policy, delta, regret, Bracket(found.values.low, best), is_too_large(sets), start)
        return dataclasses.replace(bound, _sensitivity=partial(event_sensitivity, sets, found))

    @cached_property
    def overall(self) -> float:
        """The bound under the start, or in the worst state where there is none."""
        return self.start.regret(self.by_state.ravel())

    @property
    def trivial(self) -> bool:
        """Whether the bound is about as wide as the range of possible values."""
        return bool(self.overall > _TRIVIAL * self.start.layout.width[0])

    @cached_property
    def blame(self) -> Floats:
        """For each unit, about how far the bound falls as log n grows by 1. Near rivals count, even at 0."""
        if self._sensitivity is None:
            raise InputError("only the method 'certificate' can tell how the bound depends on each pair")
        return self._sensitivity()

    def to_frame(self) -> pd.DataFrame:
        """``state, regret_bound, value_low, value_high``, after a ``period`` where the horizon is finite."""
        layout, states = self.start.layout, list(self.policy.problem.states)
        labels = {"period": np.arange(layout.n_states) // len(states)} if layout.finite else {}
        columns = {"regret_bound": self.by_state, "value_low": self.value_low, "value_high": self.value_high}
        vectors = {name: column.ravel() for name, column in columns.items()}
        return pd.DataFrame({**labels, "state": states * layout.periods, **vectors})

    def __repr__(self) -> str:
        said = "no guarantee yet" if self.trivial else f"regret ≤ {rounded_up(self.overall)}"
        return f"RegretBound({said}, delta={self.delta:g})"


def regret_bound(
    counts: Counts,
    *,
    delta: float = 0.05,
    policy: Policy | None = None,
    method: Literal["certificate", "robust"] = "certificate",
) -> RegretBound:
    """Bound the regret of a policy, which may have been chosen from the same data.

    The bound holds with probability 1 − δ at all sample sizes at once: after adaptive rounds, after stopping
    early, and on trajectories. It covers pools, finite horizons, common draws, and models whose pairs are
    affine in the probabilities of unknown events. docs/proofs/regret.md has its assumptions and its proof.

    Parameters
    ----------
    counts
        The data. Fractional weights, such as expected counts, give a forecast of the bound.
    delta
        The chance that the bound may fail.
    policy
        Any policy, stochastic or not. By default, the one that `estimate` chooses.
    method
        ``"robust"`` is plain robust dynamic programming: an optimistic v* less a pessimistic v^π.

    Returns
    -------
    RegretBound
        The bound at the start and by state, with an interval for the values.

    Raises
    ------
    InputError
        Where no proof covers the data; see `withheld`.

    Examples
    --------
    >>> import expdesign as xd
    >>> counts = xd.run(xd.load("riverswim", discount=0.95), epsilon=0, rng=0).counts
    >>> regret_bound(counts).overall
    0.0
    """
    delta, problem = fraction(delta, "delta"), counts.problem
    if method not in ("certificate", "robust"):
        raise InputError(f"the method must be 'certificate' or 'robust', not {method!r}")
    if policy is not None:
        problem.require_same_pairs(policy.problem, "the policy")
    require_covered(counts)
    if problem.parameters is not None:
        return _parametric_bound(counts, policy, delta, method)
    fitted = estimate(counts, estimator="pessimistic" if policy is None else "plug-in")
    policy, guess = (policy or fitted.policy).on(problem), problem.sign * fitted.values.ravel()
    if method == "robust":
        return _robust_bound(counts.as_rewards(), policy, delta, guess)
    found = derive(confidence_sets(counts.as_rewards(), delta), policy.probabilities.ravel(), guess)
    _check_return_range(policy, found)
    return RegretBound.from_derivation(policy, delta, found)


def _check_return_range(policy: Policy, found: Derivation) -> None:
    """Raise if every model within the sets puts a value of the policy outside the range of returns."""
    problem, layout, bracket = policy.problem, found.confidence.layout, found.bracket
    if problem.return_range is None:
        return
    least, most = problem.signed(problem.return_range)
    rounding, sides = 1e-6 * max(abs(least), abs(most)), ["below", "above"][:: problem.sign]
    for solved, limit, side in zip((bracket.high, bracket.low), (least, -most), sides, strict=True):
        values = layout.state_sum(found.policy * solved.action_values)[: problem.n_states]
        if (wrong := values < limit - rounding).any():
            state = str(problem.states[int(np.argmax(wrong))])
            raise ReturnRangeError(
                f"state {state!r}: the data show that the policy's value lies {side} "
                f"the declared range of returns [{problem.return_range[0]:g}, {problem.return_range[1]:g}]"
            )


def _robust_bound(counts: Counts, policy: Policy, delta: float, guess: Floats) -> RegretBound:
    """v^π is bounded on sets of whole outcomes, and, for rewards that never repeat, with rewards apart."""
    samples = SamplesByDraws(counts)
    start, risk = samples.start(delta)
    least, most = known = samples.layout.value_range
    best = optimistic(samples.means(risk / 2), floor=least, cap=most, guess=guess).values
    apart = Ambiguity.apart(samples.moves(risk / 20), samples.means(risk / 20, by_period=False))
    ambiguities = [Ambiguity.of(samples.outcomes(0.4 * risk)), apart]
    low = Side.of(policy.probabilities.ravel(), ambiguities, known).values.low
    return RegretBound.of(policy, delta, np.maximum(best - low, 0.0), Bracket(low, best), False, start)


def _parametric_bound(counts: Counts, policy: Policy | None, delta: float, method: str) -> RegretBound:
    """The robust method lets each pair have its own worst θ."""
    sets, problem = event_sets(counts, delta), counts.problem
    policy = (policy or Policy.from_pairs(problem, sets.plug_in_pairs())).on(problem)
    found = evaluated(sets, policy.probabilities.ravel(), expand=method == "certificate")
    return RegretBound.from_events(policy, delta, sets, found)

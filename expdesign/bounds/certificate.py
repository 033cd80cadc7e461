"""What the data show about a policy: the figures of a certificate."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from expdesign.bounds.guarantees import Improvement
from expdesign.bounds.layout import Bracket, Layout
from expdesign.bounds.likely import Likely, likely
from expdesign.bounds.optimism import finite_values, solved_from
from expdesign.bounds.regret import RegretBound
from expdesign.model import Counts, Estimator, Policy, Posterior, estimate
from expdesign.support.arrays import Floats
from expdesign.support.display import Tabular
from expdesign.support.progress import stages, tracked
from expdesign.support.streams import Stream

#: The most and the fewest posterior samples for `chance_best`. Between them, they have `_WORK` outcomes.
_MOST_DRAWS, _FEWEST_DRAWS, _WORK = 200, 20, 4e6
#: A lower bound on a value within this share of the way up from the lowest possible is as good as none.
_NEAR_FLOOR = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Tabular):
    """Bounds on a policy's regret, value and improvement, which hold together with probability 1 − `delta`.

    `likely` has estimates beside them. A `Certificate` adds the words.

    Attributes
    ----------
    counts
        The data on which the bounds rest.
    policy
        The policy that the bounds are about.
    withheld
        Sentences on why the data can give no guarantee. Where there are any, every bound is None.
    bound
        The regret bound in each state.
    values
        The least and the most that the policy can be worth in each state, and in each period if there are
        any.
    value_interval
        Holds the policy's value at the start, or its mean over the states where there is none.
    improvement
        Over the baseline, where one was given.
    is_given, baseline_kind
        Whether the user gave the policy; and whether the baseline is "given", "logged" or "random".
    declared_fixed
        Whether the user declared that the given policies were fixed before the data.
    estimator, require_guarantee
        As given to `certify`.
    epsilon, delta
        The regret that was asked for, if any, and the probability with which the bounds may fail.
    stream
        The random numbers of the estimates.
    """

    counts: Counts
    policy: Policy
    withheld: tuple[str, ...]
    bound: RegretBound | None
    values: Bracket | None
    value_interval: tuple[float, float] | None
    improvement: Improvement | None
    epsilon: float | None
    delta: float
    is_given: bool
    baseline_kind: str | None
    declared_fixed: bool
    stream: Stream | None
    estimator: Estimator = "pessimistic"
    require_guarantee: bool = False

    @property
    def prespecified(self) -> bool:
        """Whether the policy is one that was declared to be fixed before the data."""
        return self.declared_fixed and self.is_given

    @property
    def evidence(self) -> Literal["guaranteed", "likely", "none"] | None:
        """That the policy is better than the baseline; None without one.

        It is likely where the 95% interval of the estimated improvement lies above 0, and the data do not
        contradict the model behind that estimate: a confounded log can show the worse action as the better.
        """
        if self.improvement is None:
            return None
        if self.improvement.shown:
            return "guaranteed"
        interval = None if self.counts.may_mislead else self.likely_improvement_interval
        return "likely" if interval is not None and interval[0] > 0 else "none"

    @property
    def recommended(self) -> Policy:
        """The policy to use: the baseline, where there is one and the `evidence` against it is too weak."""
        if self.improvement is None or self.improvement.shown:
            return self.policy
        is_enough = not self.require_guarantee and self.evidence == "likely"
        return self.policy if is_enough else self.improvement.baseline

    @property
    def samples(self) -> int:
        """The number of samples behind the certificate."""
        return self.counts.samples

    @property
    def regret_bound(self) -> float | None:
        """The most that the regret can be under the start, or in the worst state where there is none."""
        return None if self.bound is None else self.bound.overall

    @property
    def by_state(self) -> Floats | None:
        """The most that the regret can be in each state."""
        return None if self.bound is None else self.bound.by_state

    @property
    def certified(self) -> bool | None:
        """Whether the regret is guaranteed to be within `epsilon`; None without one."""
        if self.epsilon is None:
            return None
        return self.regret_bound is not None and self.regret_bound <= self.epsilon

    @property
    def trivial(self) -> bool:
        """Whether the regret bound says next to nothing.

        It does where it is about as wide as the range of possible values; and where it is over half the range
        of a reward while the policy's value could be about the lowest possible.
        """
        if self.bound is None or self.value_interval is None:
            return True
        problem, (low, high) = (
            self.bound.start.layout.problem,
            self.counts.problem.signed(self.value_interval),
        )
        least, (smallest, largest) = problem.value_range()[0], problem.reward_range or (0.0, 0.0)
        floored = (
            low - least <= _NEAR_FLOOR * (high - least) and self.bound.overall > (largest - smallest) / 2
        )
        return self.bound.trivial or floored

    @property
    def sparse(self) -> bool:
        """Whether the problem was too large for the dense steps, so that the bounds are looser."""
        return self.bound is not None and self.bound.sparse

    @cached_property
    def likely(self) -> Likely:
        """Estimates of the policy's regret, value and improvement, inside the guarantees."""
        gain = self.improvement
        shares = {"posterior samples": 3, "optimism": 3, "stress tests": 1, "selection": 3 * bool(gain)}
        with stages("estimates", shares):
            found = likely(
                self.counts,
                self.policy,
                None if gain is None else gain.baseline,
                estimator=self.estimator,
                prespecified=self.prespecified,
                rng=self.stream,
            )
        if self.bound is None or self.value_interval is None:
            return found
        gains = None if gain is None or gain.low is None or gain.high is None else (gain.low, gain.high)
        return found.within(self.bound.overall, self.bound.by_state, self.value_interval, gains)

    @property
    def likely_improvement(self) -> float | None:
        """An estimate of the improvement; None without a baseline, or where the data are too thin."""
        return self.likely.improvement

    @property
    def likely_improvement_interval(self) -> tuple[float, float] | None:
        """Holds the improvement about 95 times in 100. It is an estimate, and no guarantee."""
        return self.likely.improvement_interval

    @cached_property
    def blame(self) -> pd.DataFrame:
        """``state, action, samples, share``: the units whose lack of samples holds the bound up, worst first.

        Empty where the policy is certified, or shown to be optimal, and where the guarantee is withheld.
        """
        problem, n = self.counts.problem, self.counts.n
        if self.bound is None or self.certified or self.regret_bound == 0:
            weights = np.zeros(problem.n_units)
        elif not (weights := self.bound.blame).any():
            weights = ~problem.known_pairs / (n + 1)
        units = np.lexsort((n, -weights))[: np.count_nonzero(weights > 0)]
        shares = weights[units] / weights[units].sum()
        return problem.labelled_units(units, samples=n[units].astype(np.int64), share=shares)

    @cached_property
    def steps(self) -> float:
        """The policy's expected number of steps, discounted: a total over it is a figure a step."""
        problem = self.counts.problem
        if not problem.parameters and (self.counts.outcomes.next_state < problem.n_states).all():
            return problem.effective_horizon if np.isfinite(problem.effective_horizon) else 1.0
        model = estimate(self.counts, estimator="plug-in").model
        return min(
            float(model.plain.occupancy(Policy(model.problem, self.policy.probabilities)).sum()),
            problem.effective_horizon,
        )

    @cached_property
    def chance_best(self) -> Floats:
        """For each state, and each period, the posterior chance that the policy's action is the best one."""
        posterior, problem = Posterior(self.counts.as_rewards()), self.counts.problem
        draws = int(np.clip(_WORK / posterior.size / (problem.periods or 1), _FEWEST_DRAWS, _MOST_DRAWS))
        wins = np.zeros(problem.pair_shape)
        for model in tracked("chances of being best", posterior.models(draws, rng=self.stream or 0), draws):
            best = solved_from(model.plain, finite_values(model.plain, self.policy))
            values = model.plain.action_values(best.values)
            tolerance = 1e-9 * np.abs(values).max()
            wins += values >= problem.state_max(values)[..., problem.pair_state] - tolerance
        return self.policy.average(wins / draws)

    def to_frame(self) -> pd.DataFrame:
        """One row a state: ``state, action, regret_bound, likely_regret, value_low, value_high``.

        A finite horizon adds a ``period`` in front.
        The action is the policy's likeliest; a stochastic policy adds its ``probability``. A baseline adds
        ``improvement_low, improvement_high``. A withheld bound is NaN, as is an estimate for which the data
        are too thin.

        Returns
        -------
        DataFrame
        """
        problem, chances, layout = (
            self.counts.problem,
            self.policy.probabilities.ravel(),
            Layout(self.counts.problem),
        )
        taken, blank = layout.likeliest(chances), np.full(layout.n_states, np.nan)
        columns = {} if self.policy.is_deterministic else {"probability": chances[taken]}
        columns["regret_bound"] = blank if self.by_state is None else self.by_state
        columns["likely_regret"] = blank if self.likely.by_state is None else self.likely.by_state
        columns["value_low"], columns["value_high"] = self.values or (blank, blank)
        if self.improvement is not None:
            gain = self.improvement.by_state or (blank, blank)
            columns["improvement_low"], columns["improvement_high"] = gain
        periods, pairs = np.divmod(taken, problem.n_pairs)
        vectors = {name: column.ravel() for name, column in columns.items()}
        return problem.labelled(pairs, periods if layout.finite else None, **vectors)

"""What a policy's regret, value and improvement are likely to be. These are estimates, never guarantees.

The central figures come from the data and the posterior alone, and so do not move with a declared range. The
95% limits also allow for an extreme outcome that has not shown yet. docs/estimates.md has the method.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.bounds.extremes import LEVEL, StressTests
from expdesign.bounds.optimism import Selection, best_against, finite_values
from expdesign.model import MDP, Counts, Estimator, Policy, Posterior, estimate
from expdesign.model.prior import PRIOR, Prior
from expdesign.support.arrays import Floats
from expdesign.support.progress import tracked
from expdesign.support.streams import Seed, Stream, as_stream

#: The posterior samples number 20k − 1, so that the k-th largest regret is the 95% point. k is as large as
#: the work allows, counted in outcomes with `_PAIR_WORK` more for each pair.
_WORK, _PAIR_WORK, _MOST_TWENTIES = 5e6, 20, 10
#: Data in this many batches are taken to have been placed adaptively.
_ADAPTIVE_BATCHES = 3
#: With this many samples of every unit, the regret has a limit however many outcomes are still unseen.
_FEW_SAMPLES = 5
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Likely:
    """Estimates for one policy. Those for which the data are too thin are None.

    Attributes
    ----------
    regret, limit
        The posterior median of the regret, and a limit that the true regret is under 95 times in 100.
    extreme
        The regret if one action has an outcome at an end of the declared range of rewards, as often as is
        possible without its having shown. None where no range is declared.
    by_state
        The median regret in each state.
    value, value_error
        The value at the start, less what picking the policy on the same data adds, and its typical error.
    improvement, improvement_interval
        How much better the policy is than the baseline, corrected in the same way, and a 95% interval.
    """

    regret: float | None = None
    limit: float | None = None
    extreme: float | None = None
    by_state: Floats | None = None
    value: float | None = None
    value_error: float | None = None
    improvement: float | None = None
    improvement_interval: tuple[float, float] | None = None

    def within(
        self,
        regret: float,
        by_state: Floats,
        values: tuple[float, float],
        improvements: tuple[float, float] | None = None,
    ) -> "Likely":
        """The estimates, kept inside bounds on the regret (also by state), the value and the improvement."""

        def kept(estimate: float | None, low: float, high: float) -> float | None:
            return None if estimate is None else min(max(estimate, low), high)

        low, high = improvements or (-math.inf, math.inf)
        ends = self.improvement_interval
        return replace(
            self,
            regret=0.0 if regret == 0 else kept(self.regret, 0.0, regret),
            limit=0.0 if regret == 0 else kept(self.limit, 0.0, regret),
            extreme=kept(self.extreme, 0.0, regret),
            by_state=None if self.by_state is None else np.minimum(self.by_state, by_state),
            value=kept(self.value, *values),
            value_error=kept(self.value_error, 0.0, values[1] - values[0]),
            improvement=kept(self.improvement, low, high),
            improvement_interval=ends and (min(max(ends[0], low), high), min(max(ends[1], low), high)),
        )


def likely(
    counts: Counts,
    policy: Policy | None = None,
    baseline: Policy | None = None,
    *,
    estimator: Estimator = "pessimistic",
    prespecified: bool = False,
    prior: Prior = PRIOR,
    rng: Seed = None,
) -> Likely:
    """Estimate the regret and the value of a policy, and its improvement on a baseline.

    The arguments are as for `certify`, but no declared range is needed. `baseline` must not have been chosen
    for doing well on these data. Unless `policy` is `prespecified`, its value is put no higher than that of
    the estimator's own policy, corrected for selection. The value has the problem's own sign.
    """
    rewards = counts.as_rewards()
    stream = Stream(0, (rewards.fingerprint,)) if rng is None else as_stream(rng)
    if counts.problem.parameters:
        found = _from_priors(
            rewards, policy or estimate(rewards, estimator=estimator).policy, baseline, stream
        )
    else:
        found = _Analysis(
            Posterior(rewards, prior), estimator, policy, baseline, prespecified, stream
        ).likely()
    return found if found.value is None else replace(found, value=counts.problem.sign * found.value + 0.0)


def _models(posterior: Posterior, twenties: int, stream: Stream) -> Iterator[MDP]:
    count = 20 * twenties - 1
    return tracked("posterior samples", posterior.models(count, rng=stream), count)


def _from_priors(counts: Counts, policy: Policy, baseline: Policy | None, stream: Stream) -> Likely:
    """The estimates for a model with parameters. A posterior from stated priors needs no corrections."""
    problem, link = counts.problem, counts.problem.parameters
    assert link is not None
    twenties = int(np.clip(_WORK / link.size // 20, 1, _MOST_TWENTIES))
    regrets, values, gains = [], [], []
    for model in _models(Posterior(counts), twenties, stream):
        own = finite_values(model.plain, policy)
        regrets.append(model.shortfall(own))
        values.append(problem.at_start(own))
        if baseline is not None:
            gains.append(values[-1] - problem.at_start(finite_values(model.plain, baseline)))
    overall = np.sort([problem.overall(row) for row in regrets])
    found = Likely(
        regret=float(np.median(overall)),
        limit=float(overall[-twenties]),
        by_state=np.median(regrets, axis=0),
        value=float(np.mean(values)),
        value_error=float(np.std(values)),
    )
    if baseline is None:
        return found
    low, high = np.quantile(gains, [0.025, 0.975], method="weibull").tolist()
    return replace(found, improvement=float(np.mean(gains)), improvement_interval=(low, high))


class _PosteriorValues(NamedTuple):
    """By posterior sample: the policy's regret in each state, its value, and the baseline's."""

    regrets: Floats
    values: Floats
    baseline_values: Floats
    #: The share of the steps of the samples' own best policies that would have an unseen outcome.
    unseen_share: float


class _Analysis:
    """The parts that the estimates for one policy share, in rewards."""

    def __init__(
        self,
        posterior: Posterior,
        estimator: Estimator,
        policy: Policy | None,
        baseline: Policy | None,
        prespecified: bool,
        stream: Stream,
    ) -> None:
        self._posterior, self._stream = posterior, stream
        self._counts, self._prior, self._prespecified = posterior.counts, posterior.prior, prespecified
        self._problem = problem = self._counts.problem
        # What the lecture's estimator makes of unseen pairs is no basis for judging any policy.
        self._fit = estimate(self._counts, estimator="plug-in")
        self._occupancy = cache(self._fit.model.occupancy)
        own = estimate(self._counts, estimator=estimator, prior=self._prior)
        self._selection = Selection(posterior, self._fit if own.estimator == "lecture" else own)
        self._policy = Policy(problem, (policy or own.policy).probabilities)
        self._is_own = np.array_equal(self._policy.probabilities, own.policy.probabilities)
        self._baseline = baseline and Policy(problem, baseline.probabilities)
        work = (posterior.size + _PAIR_WORK * problem.n_pairs) * (1 + (problem.periods or 0) / _PAIR_WORK)
        self._twenties = int(np.clip(_WORK / work // 20, 1, _MOST_TWENTIES))

    def likely(self) -> Likely:
        """All the estimates that the data allow."""
        found, (low, high) = Likely(), self._problem.value_range()
        # Without a choice there is no optimism, so that even a few samples give a fair estimate.
        has_value = not self._is_thin(self._policy) or (self._counts.seen.all() and not self._has_choice)
        if has_value:
            found = self._with_value(found)
        if self._counts.n_min >= _FEW_SAMPLES or (has_value and not self._are_rivals_thin()):
            found = self._with_regret(found)
        if has_value and self._baseline is not None and not self._is_thin(self._baseline):
            found = self._with_improvement(found, self._baseline)
        widest = high - low
        found = found.within(widest, np.array(widest), (low, high), (-widest, widest))
        if found.regret is None or found.value is None or self._problem.start is None:
            return found
        # The two are estimated apart, and together may not pass the best value that there can be.
        return replace(found, regret=min(found.regret, high - found.value))

    @property
    def _has_choice(self) -> bool:
        return self._problem.n_pairs > self._problem.n_states

    def _is_thin(self, policy: Policy) -> bool:
        return self._unseen_share(self._occupancy(policy)) > self._prior.thin_share

    def _step_shares(self, uses: Floats) -> Floats:
        """The share of the steps that each unit takes, under the occupancy measure `uses`."""
        by_unit = self._problem.link.to_units(uses)
        return by_unit / by_unit.sum()

    def _unseen_share(self, uses: Floats) -> float:
        """The share of the steps that would have an outcome which is not in the data."""
        return float(self._step_shares(uses) @ self._posterior.unseen_mass)

    def _are_rivals_thin(self) -> bool:
        """Whether many actions are untried where the policy goes, or the best policies little known."""
        problem, uses = self._problem, self._occupancy(self._policy)
        untried = problem.state_sum(1.0 - problem.link.to_pairs(self._counts.seen)) / np.diff(
            problem.state_offsets
        )
        limit = self._prior.thin_share
        return (
            problem.state_sum(uses) * untried
        ).sum() > limit * uses.sum() or self._samples.unseen_share > limit

    def _plug_in(self, policy: Policy) -> Floats | None:
        """The plug-in values. None if they rest on a unit without samples, where that model is no guide."""
        if self._step_shares(self._occupancy(policy))[~self._counts.seen].sum() > _TOLERANCE:
            return None
        return finite_values(self._fit.model, policy)

    @cached_property
    def _samples(self) -> _PosteriorValues:
        problem = self._problem
        regrets, values, unseen = [], [], list[float]()
        # Where no unit is thin, neither is any policy.
        may_be_thin = self._posterior.unseen_mass.max() > self._prior.thin_share
        for model in _models(self._posterior, self._twenties, self._stream.child("models")):
            own = finite_values(model, self._policy)
            best, losses = best_against(model, own)
            if may_be_thin and len(unseen) < max(2 * self._twenties - 1, 5):
                unseen.append(self._unseen_share(model.occupancy(best.policy)))
            regrets.append(losses)
            theirs = own if self._baseline is None else finite_values(model, self._baseline)
            values.append([problem.at_start(own), problem.at_start(theirs)])
        ours, others = np.clip(values, *problem.value_range()).T
        return _PosteriorValues(np.array(regrets), ours, others, float(np.mean(unseen or 0.0)))

    @cached_property
    def _stress(self) -> StressTests:
        return StressTests(self._posterior, self._fit.model, tries=1 + self._twenties // 4)

    def _with_regret(self, found: Likely) -> Likely:
        """The limit is the plug-in regret plus the effects of noise and of an extreme, added in squares."""
        problem, regrets, policy = self._problem, self._samples.regrets, self._policy
        overall, plugged = np.sort([problem.overall(row) for row in regrets]), self._plug_in(policy)
        evident = 0.0 if plugged is None else problem.overall(np.maximum(self._fit.values - plugged, 0.0))
        n = self._counts.n[self._counts.n > 0]
        few = 0.0 if self._counts.coupled or not len(n) else self._prior.few_samples * np.mean(1 / (n + 1))
        noise = (
            (1 + few)
            * (1 + self._prior.margin)
            * self._coupled_factor(1)
            * (overall[-self._twenties] - evident)
        )
        extreme = self._stress.regret(policy) - evident if plugged is not None else 0.0
        least = self._stress.resolution(policy) if self._has_choice else 0.0
        median = float(np.median(overall))
        limit = max(evident + math.hypot(max(noise, 0.0), max(extreme, 0.0)), median, least)
        if limit == 0 and self._has_choice:  # All outcomes were alike, and nothing is declared.
            return found
        has_range = problem.reward_range is not None and plugged is not None
        declared = self._stress.regret(policy, declared=True) if has_range else None
        by_state = np.median(regrets, axis=0)
        return replace(found, regret=median, limit=float(limit), extreme=declared, by_state=by_state)

    def _with_value(self, found: Likely) -> Likely:
        """The value's error comes from noise, from outcomes not yet seen, and from the correction."""
        value = self._uncorrected_value
        noise = math.sqrt(np.mean((self._samples.values - value) ** 2))
        correction, error = self._correction_for(self._occupancy(self._policy))
        return replace(found, value=value - correction, value_error=math.hypot(noise, error))

    def _correction_for(self, uses: Floats) -> tuple[float, float]:
        """What to take off an estimate that rests on these `uses` of the pairs, and the error left."""
        # First-order terms, which a slow chain's huge occupancy would take past every posterior sample.
        most = np.ptp([self._uncorrected_value, *self._samples.values])
        luck, error = (float(min(term, most)) for term in self._selection.unvalidated(uses))
        correction = self._correction + luck * (self._has_choice and not self._prespecified)
        return correction, math.hypot(error, self._prior.optimism_error * correction)

    @cached_property
    def _uncorrected_value(self) -> float:
        plugged = self._plug_in(self._policy)
        return float(np.median(self._samples.values)) if plugged is None else self._problem.at_start(plugged)

    @cached_property
    def _correction(self) -> float:
        """What picking the policy on these data has added to its value."""
        if self._prespecified or not self._has_choice:
            return 0.0
        optimism = self._selection.optimism(self._twenties + 1, self._stream.child("optimism").generator())
        return max(self._uncorrected_value - (self._selection.fitted.solution.value - optimism), 0.0)

    def _with_improvement(self, found: Likely, baseline: Policy) -> Likely:
        """The interval allows for noise, the correction's error and an extreme, added in squares."""
        policy, samples = self._policy, self._samples
        uses, gains = self._occupancy(policy), samples.values - samples.baseline_values
        quantile = _normal_quantile(2) * self._coupled_factor(2)
        if not (uses * (policy.probabilities != baseline.probabilities)).any():
            # They differ at most in states to which the data show no way.
            is_same = np.array_equal(policy.probabilities, baseline.probabilities)
            reach = max(self._stress.resolution(policy), quantile * math.sqrt(np.mean(gains**2)))
            reach *= not is_same
            return replace(found, improvement=0.0, improvement_interval=(0.0 - reach, reach))
        ours, theirs = self._plug_in(policy), self._plug_in(baseline)
        extra_uses = uses - self._occupancy(baseline)
        correction, error = self._correction_for(extra_uses)
        gain = float(np.median(gains))
        lower = higher = selected = left_behind = lucky = 0.0
        if ours is not None and theirs is not None:
            gain = self._problem.at_start(ours - theirs)
            lower, higher = self._stress.difference(policy, baseline)
        if self._correction > 0 or (self._is_own and not self._prespecified):
            generator = self._stream.child("selection").generator()
            count = 10 * self._twenties + 10
            errors, left_behind, lucky, lucky_error = self._selection.against(baseline, count, generator)
            above = np.maximum(errors - errors.mean(), 0.0)
            selected = errors.mean() - self._correction + quantile * math.sqrt(2 * np.mean(above**2))
            selected = max(selected, quantile * lucky_error)
        noise = math.sqrt(np.mean((gains - gain) ** 2)) * self._stratified_factor(extra_uses)
        reach = quantile * math.hypot(noise, error)
        centre = gain - correction - left_behind * (len(self._counts.batches) >= _ADAPTIVE_BATCHES)
        low = gain - correction - left_behind - lucky - math.hypot(max(reach, selected), lower)
        # A given policy may owe nothing to these data, and then there was nothing to correct.
        # Nor is more of the gain owed to luck than there is: the rest was in actions that both policies take.
        high = gain - min(correction, max(gain, 0.0)) * self._is_own + math.hypot(reach, higher)
        return replace(found, improvement=centre, improvement_interval=(low, high))

    def _stratified_factor(self, uses: Floats) -> float:
        """`Prior.stratified_error`, or less if that would take back more than stratifying seems to gain."""
        weights = np.abs(self._problem.link.to_units(uses))
        scale = float(weights @ self._posterior.resampler.noise_scales)
        return min(self._prior.stratified_error, float(weights.sum()) / scale) if scale > 0 else 1.0

    def _coupled_factor(self, sides: int) -> float:
        """Student's quantile over the normal one, Bessel's correction, and `Prior.coupled_error`.

        Independent units pool their degrees of freedom, and have new outcomes besides. Coupled ones do not.
        """
        if not self._counts.coupled:
            return 1.0
        shares = self._step_shares(self._occupancy(self._policy)) * ~self._problem.known_pairs
        n = max(1 / max(float(shares @ (1 / np.maximum(self._counts.n, 1.0))), _TOLERANCE), 2.0)
        student = scipy.special.stdtrit(n - 1, 1 - LEVEL / sides)
        return self._prior.coupled_error * float(
            student / _normal_quantile(sides) * math.sqrt((n + 1) / (n - 1))
        )


def _normal_quantile(sides: int) -> float:
    return float(scipy.special.ndtri(1 - LEVEL / sides))

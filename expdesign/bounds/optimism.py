"""How much too good a policy looks, because it was picked on the same noise. All values are rewards."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from expdesign.model import MDP, Estimate, Outcomes, Policy, Posterior, Solution, estimate
from expdesign.model.endings import EndlessError
from expdesign.model.posterior import nearly_undiscounted, shrunk
from expdesign.support.arrays import Floats
from expdesign.support.progress import tracked

_FOLDS = 5
#: A design's counts stop following a rival's own samples once it trails by about this many standard errors.
_SETTLED = 3.0
#: A lead of about this many standard errors is more than luck.
_CLEAR = 2.0
#: The accuracy of regrets in resampled models, as a share of their values.
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Selection:
    """The choice of the `fitted` policy, to be repeated on resampled data."""

    posterior: Posterior
    fitted: Estimate

    def optimism(self, repeats: int, generator: np.random.Generator) -> float:
        """How much too high the plug-in value is, by so many `repeats` of K-fold cross-validation.

        With V_k the value in the data without fold k of K, and V that in all data, a policy's value in the
        fold is K·V − (K − 1)·V_k. So for the policy π_k that is fitted without the fold, V overstates it by
        (K − 1)·(V_k(π_k) − V(π_k)). The first-order noise of these terms cancels in their mean over k.
        With control variates it does not, as weights are cut off at 0, so the fitted policy's own is taken
        off.
        """
        fitted, gains = self.fitted, []
        for _ in tracked("optimism", range(repeats)):
            for refit in map(self._refit, self.posterior.resampler.training_sets(_FOLDS, generator)):
                gains.append(refit.values - finite_values(fitted.model, refit.policy))
                if self.posterior.counts.coupled:
                    gains[-1] -= finite_values(refit.model, fitted.policy) - fitted.values
        return max((_FOLDS - 1) * fitted.model.problem.at_start(np.mean(gains, axis=0)), 0.0)

    def against(
        self, baseline: Policy, count: int, generator: np.random.Generator
    ) -> tuple[Floats, float, float, float]:
        """What selection does to the plug-in improvement on `baseline`, from `count` bootstrap samples.

        Returns
        -------
        errors : ndarray
            The improvement of each sample's own policy in that sample, less its improvement in the data.
            Their spread includes the close states in which the fitted policy happens to agree with the
            baseline.
        left_behind : float
            The bias if the samples were placed adaptively. A design leaves a rival behind when it looks bad,
            and so freezes its bad luck. That is about one standard error of its gap, times the share 1 −
            n/n_best of samples that it went without, at each of the baseline's extra uses of it.
        lucky : float
            The same for the policy's actions that have fewer samples than the baseline's, as in a log. If the
            baseline is the better one, these were picked for their luck. Resampling takes that luck for the
            truth, and so corrects least where there was most of it. A lucky action has not shown its bad
            outcomes, so its variance is taken to be at least that of its state.
        lucky_error : float
            The standard error of the improvement from those actions, at that variance.
        """
        fitted, counts = self.fitted, self.posterior.counts
        model, policy, problem = fitted.model, fitted.policy, counts.problem

        def at_pairs(quantity: Floats) -> Floats:
            """The mean of `quantity` in each pair's state, under the policy and under the baseline."""
            return np.array([one.average(quantity)[..., problem.pair_state] for one in (policy, baseline)])

        def gaps(of: MDP) -> Floats:
            returns = of.action_values(fitted.values)
            return at_pairs(returns) - returns

        plain, theirs = gaps(model), finite_values(model, baseline)
        errors, squares = np.empty(count), np.zeros(plain.shape)
        for at in tracked("selection", range(count)):
            refit = self._refit(self.posterior.resampler.bootstrap(generator))
            there = refit.values - finite_values(refit.model, baseline)
            errors[at] = problem.at_start(there - finite_values(model, refit.policy) + theirs)
            squares += (gaps(refit.model) - plain) ** 2 / count
        n = np.broadcast_to(problem.link.to_pairs(counts.n), plain.shape[1:])
        missed = np.maximum(1 - n / np.maximum(at_pairs(n), 1.0), 0.0)
        extra = np.maximum(np.multiply.outer([1, -1], model.occupancy(baseline) - model.occupancy(policy)), 0)
        if not counts.coupled:
            squares[1] = np.maximum(squares[1], problem.link.to_pairs(self._pooled_errors**2))
        scores = np.divide(plain**2, squares, out=np.zeros(plain.shape), where=squares > 0)
        terms = extra * missed * np.sqrt(squares)
        left_behind, lucky = (
            float((bias * np.exp(-score / (2 * reach**2))).sum())
            for bias, score, reach in zip(terms, scores, (_SETTLED, _CLEAR), strict=True)
        )
        return errors, left_behind, lucky, float(np.linalg.norm(problem.link.to_units(terms[1])))

    def unvalidated(self, uses: Floats) -> tuple[float, float]:
        """The optimism and the standard error that resampling misses, in Σ_j `uses`_j·X̄_j.

        A unit with a few samples looks much the same in every resample, however lucky it was, and among
        better known units a policy picks it only if it was. Its mean is taken to be one standard error too
        high, at the pooled variance, with the weight (1 − n/n̄)·k²/(n² + k²). That is 0 where counts are
        even.
        """
        counts, prior, problem = self.posterior.counts, self.posterior.prior, self.posterior.counts.problem
        if counts.coupled:  # Their luck is shared.
            return 0.0, 0.0
        n = np.maximum(counts.n, 1.0)
        weights = np.maximum(1 - n / n.mean(), 0.0) / (1 + (n / prior.unvalidated_samples) ** 2)
        errors = problem.link.to_units(uses) * self._pooled_errors * weights
        return float(errors[errors > 0].sum()), float(np.linalg.norm(errors))

    @cached_property
    def _pooled_errors(self) -> Floats:
        """The standard error of each unit's mean return, at the pooled variance of its state."""
        counts, prior, problem = self.posterior.counts, self.posterior.prior, self.posterior.counts.problem
        n = np.maximum(counts.n, 1.0)
        squares = counts.n * counts.shares().moments(self.posterior.future[:-1], 1.0)[1]
        states = problem.pair_state[problem.link.pair]
        freedom, totals = (np.bincount(states, part)[states].astype(float) for part in (n - 1, squares))
        overall = squares.sum() / max((n - 1).sum(), 1.0)
        pooled = shrunk(totals / np.maximum(freedom, 1.0), freedom, overall, prior.prior_size)
        return np.sqrt(pooled / n) * ~problem.known_pairs

    def _refit(self, outcomes: Outcomes) -> Estimate:
        counts = replace(self.posterior.counts, outcomes=outcomes, coupled=(), by_pair=None)
        return estimate(
            counts, estimator=self.fitted.estimator, guess=self.fitted.values, prior=self.posterior.prior
        )


def finite_values(model: MDP, policy: Policy) -> Floats:
    """v^π, at a discount just below 1 where the policy's rewards would otherwise never stop."""
    try:
        values = model.evaluate(policy)
    except EndlessError:
        values = np.array(np.inf)
    if np.isfinite(values).all():
        return values
    return np.where(np.isfinite(values), values, nearly_undiscounted(model).evaluate(policy))


def solved_from(model: MDP, values: Floats, tolerance: float | None = None) -> Solution:
    """The solution of `model`, found from a policy's `values`. From 0, a long chain takes many more steps."""
    if model.problem.gamma == 1 and model.problem.periods is None:
        return model.solve()
    return model.optimise(model.rewards, guess=values, tolerance=tolerance)


def best_against(model: MDP, values: Floats) -> tuple[Solution, Floats]:
    """The solution of `model`, and the regret in each state of the policy that has these `values`."""
    tolerance = _TOLERANCE * max(np.abs(values).max(), np.abs(model.rewards).max())
    best = solved_from(model, values, tolerance)
    losses = best.values - values
    return best, np.where(losses > 2 * tolerance, losses, 0.0)

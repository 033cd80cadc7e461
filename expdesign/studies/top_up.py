"""What more samples of pairs are expected to gain: a preposterior analysis of plain data."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from expdesign.bounds.optimism import solved_from
from expdesign.collection.tables import sample_table
from expdesign.design import Allocation, allocate
from expdesign.design.information import Preposterior, SimulatedMean
from expdesign.model import MDP, Counts, Estimate, Policy, estimate
from expdesign.model.gap_prior import shrunk_models
from expdesign.model.posterior import Posterior
from expdesign.model.resampling import condensed
from expdesign.reporting.answers import TopUp
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError
from expdesign.support.progress import tracked
from expdesign.support.streams import Seed, Stream, as_stream

#: The most and the fewest posterior samples. Between them, their outcomes together number about `_WORK`.
_MOST_DRAWS, _FEWEST_DRAWS, _WORK = 400, 24, 2e6
#: Within `_WORK`, they are drawn up to this many times over, until the relative error is this small.
_MOST_ROUNDS, _PRECISION = 4, 0.15
#: The prior on gaps picks among at least this many posterior samples, where `_WORK` allows.
_POOL = 48
#: The effort of a forecast that comes with every answer, and the most outcomes for which one is made.
_QUICK, _MOST_OUTCOMES = 0.25, 3e5


class Forecast(NamedTuple):
    """Today's policy, its expected value and regret, and the expected gain of each of some plans."""

    policy: Policy
    value: SimulatedMean
    evpi: SimulatedMean
    gains: list[SimulatedMean]
    draws: int


def next_plan(counts: Counts, budget: float, stream: Stream) -> Allocation:
    """The round that `allocate` would give by default."""
    plan = allocate(counts, budget, rng=stream)
    assert not plan.follows_trajectories
    return plan


def forecast(counts: Counts, plans: Sequence[Allocation], stream: Stream, effort: float = 1.0) -> Forecast:
    """Take each posterior sample for the truth, carry out each plan in it, and judge the new policy in it.

    The policy is chosen from the simulated data alone, as it would be in fact, so no maximum over noise
    enters. The samples of independent data follow a learned prior on the gaps between actions.
    """
    problem, posterior = counts.problem, Posterior(counts.as_rewards())
    fitted, size = estimate(posterior.counts), posterior.size * (problem.periods or 1)
    draws = 8 * math.ceil(effort * np.clip(_WORK / size, _FEWEST_DRAWS, _MOST_DRAWS) / 8)
    most = draws * int(np.clip(effort * _WORK / (size * draws), 1, _MOST_ROUNDS))
    # A pool's samples are in memory together. The models that are picked from it share its error.
    batch = min(draws, max(int(2 * _WORK / size), 8))
    pool = max(batch, min(_POOL, int(_WORK / size)))
    widening = 1.0 if counts.coupled else math.sqrt(1 + batch / pool)
    rows: list[list[float]] = []
    for row in tracked("top-up", _simulated_values(posterior, fitted, plans, batch, pool, stream), most):
        rows.append(row)
        if len(rows) % draws == 0:
            value, evpi, *gains = _means(np.array(rows).T, widening)
            largest = max(gains, default=evpi)
            if len(rows) == most or largest.error <= _PRECISION * largest.mean:
                break
    gains = [gain._replace(mean=max(gain.mean, 0.0)) for gain in gains]
    value = value._replace(mean=problem.sign * value.mean)
    return Forecast(Policy(problem, fitted.policy.probabilities), value, evpi, gains, len(rows))


def _simulated_values(
    posterior: Posterior, fitted: Estimate, plans: Sequence[Allocation], batch: int, pool: int, stream: Stream
) -> Iterator[list[float]]:
    """For one truth after another, the values of today's policy, the best, and that after each plan."""
    counts, generator = posterior.counts, stream.child("truth").generator()
    in_hand, earlier = condensed(counts.outcomes), None
    if counts.coupled:
        earlier = posterior.draw(generator)
        truths: Iterator[MDP] = (posterior.draw(generator) for _ in count())
    else:
        truths = chain.from_iterable(shrunk_models(posterior, batch, pool, generator) for _ in count())
    for draw, truth in enumerate(truths):
        policies = []
        for plan in plans:
            if earlier is not None:
                policies.append(_after_coupled(counts, plan, fitted.model, fitted.values, truth, earlier))
            else:
                new = sample_table(truth, plan, stream.child("top-up", draw))
                data = Counts(counts.problem, in_hand.merged(new))
                policies.append(estimate(data, guess=fitted.values).policy)
        today = truth.evaluate(fitted.policy)
        best = solved_from(truth, today)
        yield [counts.problem.at_start(today), best.value, *map(truth.value, policies)]
        earlier = earlier and truth


def _means(values: Floats, widening: float) -> list[SimulatedMean]:
    """The mean of the first row of `values`, and of each other row's lead over it."""
    if not np.isfinite(values).all():
        raise InputError(
            "at discount 1, the data leave open that a policy never ends, so its expected value is not "
            "finite: use a discount below 1, or --periods"
        )
    leads = values[1:] - values[0]
    leads[np.abs(leads) <= 1e-12 * np.abs(values).max()] = 0.0  # Rounding, between equal policies.
    means = map(SimulatedMean.of, [values[0], *leads])
    return [each._replace(error=widening * each.error) for each in means]


def _after_coupled(
    counts: Counts, plan: Allocation, fitted: MDP, values: Floats, truth: MDP, other: MDP
) -> Policy:
    """The policy after a top-up on shared scenarios, whose errors a model's table cannot reproduce.

    With λ = m/(n + m) for m new samples of a unit, its new estimate is (1 − λ)·today's + λ·the truth, plus
    noise with λ·(1 − λ) times today's variance. That noise is the error of an `other` posterior sample, in
    which the units' errors cancel as they do in the data.
    """
    problem, share = counts.problem, plan.samples / np.maximum(counts.n + plan.samples, 1.0)
    model = MDP(problem, fitted.outcomes.scaled(1 - share).merged(truth.outcomes.scaled(share)))
    errors = other.action_values(values) - fitted.action_values(values)
    noise = problem.link.to_pairs(np.sqrt(share * (1 - share))) * errors
    is_seen = problem.link.to_pairs(counts.seen | (plan.samples > 0))
    is_allowed = is_seen | (problem.state_max(is_seen) == 0)[..., problem.pair_state]
    best = model.optimise(np.where(is_allowed, model.rewards + noise, -np.inf))
    return Policy(problem, best.policy.probabilities)


def expected_gain(counts: Counts, budget: float, *, rng: Seed = 0) -> SimulatedMean:
    """The quick forecast of what one more round of `budget` gains at the start: positive for costs too."""
    stream = as_stream(rng)
    return forecast(counts, [next_plan(counts, budget, stream)], stream, _QUICK).gains[0]


class TopUps:
    """Quick forecasts for multiples of the samples in hand, each made once.

    Where designed trials were added to a log, the multiples are of the trials: the log cost nothing.
    """

    def __init__(self, counts: Counts, stream: Stream | None) -> None:
        self._counts, self._stream = counts, stream or as_stream(0)
        self._made: dict[float, TopUp] = {}

    def __call__(self, multiples: Sequence[float]) -> list[TopUp]:
        """A forecast for each of `multiples` that buys a sample. None at all if no plan can be judged."""
        if missing := [each for each in multiples if each not in self._made]:
            try:
                self._made.update(zip(missing, self._forecasts(missing), strict=False))
            except InputError:  # The actions are not declared, or a policy may never end.
                return []
        return [self._made[each] for each in multiples if each in self._made and self._made[each].samples]

    def _forecasts(self, multiples: Sequence[float]) -> list[TopUp]:
        counts, problem = self._counts, self._counts.problem
        if not counts.samples or Posterior(counts).size * (problem.periods or 1) > _MOST_OUTCOMES:
            return []
        if problem.parameters:
            analysis = Preposterior(counts, self._stream, _QUICK)
            sizes = [
                np.rint(each * counts.n).clip(0, (problem.caps - counts.n).clip(0)) for each in multiples
            ]
            return [TopUp(int(n.sum()), float(problem.costs @ n), *analysis.evsi(n)) for n in sizes]
        logged = 0.0 if counts.followed is None else problem.costs @ problem.link.to_units(counts.followed)
        budget = float(counts.cost - logged if counts.cost - logged >= problem.costs.min() else counts.cost)
        plans = [next_plan(counts, each * budget, self._stream) for each in multiples]
        gains = forecast(counts, plans, self._stream, _QUICK).gains
        return [TopUp(plan.size, plan.cost, *gain) for plan, gain in zip(plans, gains, strict=True)]

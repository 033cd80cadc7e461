"""The one place for what is believed beyond the data: unsampled units, shrinkage, and unseen outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from expdesign.model.chains import NEARLY_ONE
from expdesign.model.counts import Counts
from expdesign.model.endings import EndlessError
from expdesign.model.mdp import MDP
from expdesign.model.outcomes import Outcomes
from expdesign.model.prior import PRIOR, Prior
from expdesign.model.problem import Problem
from expdesign.model.resampling import Resampler, condensed
from expdesign.model.unseen import NewOutcomes, novelty
from expdesign.support.arrays import Floats, Ints
from expdesign.support.limits import MAX_ROWS, refuse_above
from expdesign.support.streams import Seed, as_stream

#: What a point estimate makes of a unit without samples.
Unseen: TypeAlias = Literal["pessimistic", "uniform"]

#: A unit that is known exactly counts as sampled this often.
_EXACT = 1e24
#: The plug-in models of the data that are in use. A model keeps its solution, which many estimates ask for.
_PLUG_INS: WeakKeyDictionary[Counts, dict[Unseen, MDP]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """The distribution over models, given some data: a Bayesian bootstrap, with outcomes not yet seen.

    A unit's outcomes get Dirichlet weights, with their counts as parameters. Samples that share a scenario
    share a weight. Beside them stand new outcomes, without which thin data would look too sure. Declared
    successors and exactly known pairs are kept to. A declared range of rewards does not move the posterior.

    Where the problem has parameters, the posterior is instead that of their own priors.

    Parameters
    ----------
    counts
        The data.
    prior
        The constants.

    References
    ----------
    Rubin (1981), The Bayesian bootstrap. Good (1953), The population frequencies of species.

    Examples
    --------
    >>> import expdesign as xd
    >>> counts = xd.run(xd.load("riverswim"), 1200, strategy="uniform", rng=0).counts
    >>> values = [model.solve().value for model in xd.Posterior(counts).models(20, rng=0)]
    >>> min(values) < xd.estimate(counts).solution.value < max(values)
    True
    """

    counts: Counts
    prior: Prior = PRIOR

    def plug_in(self, unseen: Unseen = "pessimistic") -> MDP:
        """The model whose probabilities are the observed shares.

        Parameters
        ----------
        unseen
            What to make of a unit without samples. ``"pessimistic"``: it ends the episode, with the value of
            getting the worst reward seen at every step. ``"uniform"``: reward 0 and a uniform next state.

        Returns
        -------
        MDP
        """
        counts, models = self.counts, _PLUG_INS.setdefault(self.counts, {})
        if unseen not in models:
            outcomes = counts.shares()
            if len(missing := np.flatnonzero(~counts.seen)):
                fill = _uniform_outcomes if unseen == "uniform" else _worst_outcomes
                outcomes = outcomes.merged(self._signed(fill(counts.as_rewards(), missing)))
            models[unseen] = MDP(counts.problem, outcomes)
        return models[unseen]

    @cached_property
    def unseen_mass(self) -> Floats:
        """For each unit, the expected chance of an outcome that it has not shown: 1 without samples.

        Coupled samples leave the chance of one more scenario, which all units miss together.
        """
        missing = np.maximum(self._novelty[0], self._independent < self.counts.n)
        return missing / (missing + self._n)

    @property
    def size(self) -> int:
        """About how many outcomes a posterior sample has: the work of drawing one."""
        return len(self.resampler.outcomes.weight) + len(self._new_outcomes.owners)

    def draw(self, generator: np.random.Generator) -> MDP:
        """One posterior sample.

        Parameters
        ----------
        generator
            The source of randomness.

        Returns
        -------
        MDP
            A model that can be solved. At discount 1, where the data show no way out of a loop that has
            rewards, an ending is among the new outcomes.
        """
        problem = self.counts.problem
        if link := problem.parameters:
            beliefs = link.posterior(self.counts.outcomes)
            draws = [belief.quantile(1 - generator.random((belief.size, 1)))[:, 0] for belief in beliefs]
            return MDP(problem, link.point(draws))
        outcomes = _with_known(problem.as_rewards(), self.resampler.bootstrap(generator))
        outcomes = outcomes.merged(self._new_outcomes.draw(generator))
        while True:
            model = MDP(problem, self._signed(outcomes.normalised()))
            if not len(stuck := self._stuck_units(model, outcomes)):
                return model
            rewards = outcomes.moments(np.zeros(problem.n_states), 0.0)[0][stuck]
            ends, weights = np.full(len(stuck), problem.n_states), generator.standard_exponential(len(stuck))
            outcomes = outcomes.merged(Outcomes.gather(problem.n_units, stuck, ends, rewards, weights))

    def models(self, count: int, *, rng: Seed = None) -> Iterator[MDP]:
        """Posterior samples. The first ones do not depend on how many are asked for.

        Parameters
        ----------
        count
            How many.
        rng
            The seed.

        Returns
        -------
        iterator of MDP
        """
        generator = as_stream(rng).generator()
        return (self.draw(generator) for _ in range(count))

    @cached_property
    def future(self) -> Floats:
        """γ·v̂ for each state and for the end, as rewards: the scale on which outcomes are compared.

        With periods it is the mean over them. A state without samples gets the median of the others.
        """
        counts = self.counts.as_rewards()
        problem, model = counts.problem, Posterior(counts).plug_in()
        if problem.gamma == 1 and problem.periods is None:
            model = nearly_undiscounted(model)
        values = np.atleast_2d(problem.next_values(model.solve().values)).mean(axis=0)
        is_sampled = np.atleast_2d(problem.state_max(problem.link.to_pairs(counts.seen))).any(axis=0)
        if is_sampled.any():
            values[~is_sampled] = np.median(values[is_sampled])
        return np.append(problem.gamma * values, 0.0)

    @cached_property
    def resampler(self) -> Resampler:
        """Reweights the data, as rewards."""
        return Resampler(self.counts.as_rewards(), self.future)

    @cached_property
    def _n(self) -> Floats:
        return np.where(self.counts.problem.known_pairs, _EXACT, self.counts.n)

    @cached_property
    def _independent(self) -> Floats:
        """For each unit, its samples that were drawn on no shared scenario."""
        return self.counts.as_rewards().outcomes.pair_sum(self.resampler.independent)

    @cached_property
    def _seen(self) -> Outcomes:
        """The data, condensed: rewards that never repeat would otherwise all count as singletons."""
        counts = self.counts.as_rewards()
        return _with_known(counts.problem, condensed(counts.outcomes))

    @cached_property
    def _novelty(self) -> tuple[Floats, Floats]:
        """Coupled samples get no new outcomes: drawn unit by unit, those would not cancel as real ones do."""
        mean, scale = novelty(self.counts.problem, self._seen, self._n)
        is_coupled = self._independent < self.counts.n
        return mean * np.where(is_coupled, self._independent / np.maximum(self._n, 1), 1.0), scale

    @cached_property
    def _new_outcomes(self) -> NewOutcomes:
        problem = self.counts.problem.as_rewards()
        return NewOutcomes(problem, self._seen, self.future, *self._novelty, self.prior)

    def _signed(self, outcomes: Outcomes) -> Outcomes:
        return outcomes.negated() if self.counts.problem.minimize else outcomes

    def _stuck_units(self, model: MDP, outcomes: Outcomes) -> Ints:
        """The units that cannot end, in the states from which the rewards of `model` never stop."""
        problem = model.problem
        if problem.gamma < 1 or problem.periods is not None:
            return np.zeros(0, np.int64)
        try:
            model.solve()
        except EndlessError as error:
            if problem.start is not None:  # The start may only lead to the loops, which lie elsewhere.
                return self._stuck_units(MDP(problem.replace(start=None), model.outcomes), outcomes)
            is_stuck = problem.link.to_units(np.isin(problem.pair_state, error.states) * 1.0) > 0
            can_end = outcomes.next_state[outcomes.offsets[1:] - 1] == problem.n_states
            return np.flatnonzero(is_stuck & ~can_end & ~problem.known_pairs)
        return np.zeros(0, np.int64)

    def __repr__(self) -> str:
        return f"Posterior({self.counts.samples:,} samples)"


def nearly_undiscounted(model: MDP) -> MDP:
    """`model` at a discount just below 1, at which all values are finite."""
    return MDP(model.problem.replace(discount=NEARLY_ONE), model.outcomes)


def shrunk(variances: Floats, n: Floats, pooled: Floats | float, prior_size: float) -> Floats:
    """(n·σ̂² + k·σ̄²)/(n + k): the `variances` of `n` samples, with `prior_size` more at the `pooled` one.

    A pair whose rare outcome has not come up shows σ̂² = 0, and would be trusted, or starved, for that.
    """
    return (n * variances + prior_size * pooled) / (n + prior_size)


def _with_known(problem: Problem, counted: Outcomes) -> Outcomes:
    """The `counted` outcomes, with each unit that is known exactly as if it had been sampled without end."""
    if problem.knowledge is None:
        return counted
    return problem.knowledge.overlay(counted).scaled(np.where(problem.known_pairs, _EXACT, 1.0))


def scaled_counts(counts: Counts, totals: Floats) -> Counts:
    """The data that `totals` independent samples of each unit would give if the observed shares held.

    A unit without data ends at once with a low reward, but one that a single sample could have.
    """
    problem, shares = counts.problem, counts.outcomes.normalised()
    if len(missing := np.flatnonzero(~counts.seen)):
        lowest = np.clip(shares.reward.min(initial=0.0), *problem.value_range())
        shares = shares.merged(sure_outcomes(problem, missing, problem.n_states, lowest))
    return Counts(problem, shares.scaled(totals), risk_shares=counts.risk_shares)


def sure_outcomes(problem: Problem, units: Ints, next_state: int, reward: float) -> Outcomes:
    """One outcome with a weight of 1 for each of `units`, which are sorted: what stands in for data."""
    size, offsets = len(units), np.searchsorted(units, np.arange(problem.n_units + 1)).astype(np.int64)
    return Outcomes(offsets, np.full(size, next_state, np.int64), np.full(size, float(reward)), np.ones(size))


def _worst_outcomes(counts: Counts, units: Ints) -> Outcomes:
    """Each of `units` ends at once, with the worst reward seen for every step, as far as that is possible."""
    problem = counts.problem
    steps = problem.effective_horizon if problem.effective_horizon < np.inf else problem.n_states
    lowest = max(steps * counts.shares().reward.min(initial=0.0), problem.value_range()[0])
    return sure_outcomes(problem, units, problem.n_states, lowest)


def _uniform_outcomes(counts: Counts, units: Ints) -> Outcomes:
    size = counts.problem.n_states
    refuse_above(len(units) * size, MAX_ROWS, "outcomes for the unseen pairs")
    rows, states = np.repeat(units, size), np.tile(np.arange(size), len(units))
    return Outcomes.gather(counts.problem.n_units, rows, states, np.zeros(len(rows)), 1 / size)

"""A fully known model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.model.endings import NEVER_ENDS, EndlessError
from expdesign.model.forms import dense_model
from expdesign.model.outcomes import SUM_TOLERANCE, Outcomes
from expdesign.model.pairs import by_state, shaped
from expdesign.model.policy import Policy, PolicyLike, Solution
from expdesign.model.problem import Problem, each_period, gather_rows
from expdesign.model.solving import (
    backward_induction,
    optimise,
    optimise_fully,
    period_occupancy,
    policy_occupancy,
    policy_values,
)
from expdesign.model.space import shared_outcomes
from expdesign.model.transitions import Transitions
from expdesign.model.units import Link, Units
from expdesign.support.arrays import Floats
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError

#: A regret below this share of the largest value is rounding, and is reported as 0.
_REGRET_RESOLUTION = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class MDP(Tabular):
    """A problem, the probability of each unit's outcomes, and the source's own behaviour policy, if any.

    Where the problem has periods, values, policies and whatever is by pair have a leading axis for the
    period. Where it has parameters, `outcomes` holds their values, and `plain` the outcomes of the pairs.

    Attributes
    ----------
    problem
        The pairs and the objective.
    outcomes
        Each unit's next states and rewards, with their probabilities.
    behavior
        The policy that ``behavior`` follows by default.

    References
    ----------
    Puterman, *Markov Decision Processes* (1994).

    Examples
    --------
    >>> import expdesign as xd
    >>> mdp = xd.from_arrays([[[1.0]]], [[1.0]], axes="SAS", discount=0.5)
    >>> round(mdp.solve().value, 6)
    2.0
    """

    problem: Problem
    outcomes: Outcomes
    behavior: Policy | None = None

    @classmethod
    def from_rows(
        cls,
        problem: Problem,
        pair: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        period: ArrayLike | None = None,
    ) -> MDP:
        """Check and collect rows of positions, where the next state S is the end.

        Where the problem declares no range of rewards, it gets the range of these rows. `period` is needed
        where its link is by period.

        Parameters
        ----------
        problem
            The problem.
        pair, next_state
            The positions of each row's pair and next state.
        probability, reward
            Each row's probability, and its reward or cost.
        period
            Each row's period, from 0.

        Returns
        -------
        MDP
        """
        outcomes = gather_rows(problem, pair, next_state, reward, probability, "probability", period)
        sums = outcomes.pair_sum(outcomes.weight)
        fits = np.abs(sums - 1) <= SUM_TOLERANCE
        message = f"the probabilities sum to {sums[np.argmin(fits)]:.6g}, not 1"
        problem.require(fits.reshape(problem.link.index.shape), message)
        problem = problem.modelled_by(outcomes)
        return cls(problem, shared_outcomes(problem, outcomes.normalised()))

    def replace(self, **changes: Any) -> MDP:
        """The same model with other attributes of the problem, as in `Problem.replace`.

        Parameters
        ----------
        **changes
            As for `Problem.replace`.

        Returns
        -------
        MDP
        """
        problem = self.problem.replace(**changes)
        outcomes = self.outcomes
        if problem.link is not self.problem.link:
            outcomes = shared_outcomes(problem, outcomes.take(self.problem.link.index.ravel()))
        problem.check_outcomes(outcomes)
        return MDP(problem, outcomes, self.behavior and self.behavior.on(problem))

    def as_rewards(self) -> MDP:
        """The equivalent model that maximises, as in `Problem.as_rewards`.

        Returns
        -------
        MDP
        """
        return self._negated if self.problem.minimize else self

    @cached_property
    def _negated(self) -> MDP:
        problem = self.problem.as_rewards()
        behavior = self.behavior and Policy(problem, self.behavior.probabilities)
        return replace(self, problem=problem, outcomes=self.outcomes.negated(), behavior=behavior)

    def at(self, **values: Any) -> MDP:
        """The model with other values of some of its uncertain parameters.

        Parameters
        ----------
        **values
            By name: a number, or for a distribution the probabilities of its events.

        Returns
        -------
        MDP
            With the same priors. A run on it draws its observations at these values.
        """
        if (link := self.problem.parameters) is None:
            raise InputError(f"{self.problem.name} has no uncertain parameters")
        model = replace(self, outcomes=link.with_values(self.outcomes, values))
        model.plain  # noqa: B018 - raises at values that give no model
        return model

    @property
    def plain(self) -> MDP:
        """The model without parameters, whose units are its pairs: itself, unless it has parameters."""
        return self._expanded if self.problem.parameters else self

    @cached_property
    def _expanded(self) -> MDP:
        link = self.problem.parameters
        assert link is not None
        problem = self.problem.replace(units=Units.of(Link.separate(link.n_pairs, link.periods)))
        outcomes = link.by_row(self.outcomes)
        return MDP(problem.modelled_by(outcomes), outcomes)

    @cached_property
    def _stages(self) -> list[Transitions]:
        if self.problem.parameters:
            return self.plain._stages
        link, offsets = self.problem.link, self.problem.state_offsets
        periods = range(len(link.index) if link.by_period else 1)
        return [Transitions.from_outcomes(offsets, link.outcomes(self.outcomes, t)) for t in periods]

    @property
    def transitions(self) -> Transitions:
        """The transition matrix P, by pair. If it differs by period, use `stage`."""
        if self.problem.link.by_period:
            raise InputError(
                f"the outcomes of {self.problem.name} differ by period, which this does not allow"
            )
        return self._stages[0]

    @cached_property
    def rewards(self) -> Floats:
        """The mean reward of each pair, or its mean cost: (J,), or (T, J) if outcomes differ by period."""
        link, outcomes = self.plain.problem.link, self.plain.outcomes
        return link.to_pairs(outcomes.pair_sum(outcomes.weight * outcomes.reward))

    def stage(self, period: int) -> tuple[Transitions, Floats]:
        """The transitions and the mean rewards of the pairs in `period`.

        Parameters
        ----------
        period
            From 0. It matters only where outcomes differ by period.

        Returns
        -------
        tuple[Transitions, ndarray]
        """
        if self.problem.link.by_period:
            return self._stages[period], self.rewards[period]
        return self._stages[0], self.rewards

    def action_values(self, values: Floats) -> Floats:
        """q = r + γ·P·v for each pair, where v is what follows by `Problem.next_values`.

        Parameters
        ----------
        values
            v: shape (S,), or (T, S) with periods.

        Returns
        -------
        ndarray
            Shape (J,), or (T, J).
        """
        future = each_period(self.problem, lambda t, following: self.stage(t)[0].expect(following), values)
        return self.rewards + self.problem.gamma * future

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance of X = R + γ·v(S′) for each pair, with v as in `action_values`.

        Parameters
        ----------
        values
            v: shape (S,), or (T, S) with periods.

        Returns
        -------
        tuple[ndarray, ndarray]
            Each of shape (J,), or (T, J).
        """
        if self.problem.parameters:
            return self.plain.moments(values)
        problem, link = self.problem, self.problem.link

        def moments(period: int, following: Floats) -> Sequence[Floats]:
            if link.by_period:
                return link.outcomes(self.outcomes, period).moments(following, problem.gamma)
            return [link.to_pairs(each) for each in self.outcomes.moments(following, problem.gamma)]

        means, variances = each_period(problem, moments, values)
        return means, variances

    def optimise(
        self, rewards: Floats, *, guess: Floats | None = None, tolerance: float | None = None
    ) -> Solution:
        """Maximise other mean `rewards` on this model's transitions.

        Parameters
        ----------
        rewards
            For each pair, or for each period and pair. −∞ rules a pair out; every state needs another.
        guess, tolerance
            Values to start from, and the error allowed. Backward induction is exact, and needs neither.

        Returns
        -------
        Solution
            Its values are sums of `rewards`, whatever the problem's sense.
        """
        problem = self.problem
        rewards = shaped(rewards, "the rewards", (problem.n_pairs,), problem.pair_shape)
        if problem.periods is None:
            guess = None if guess is None else by_state(problem, guess, "the guess")
            best = optimise(self.transitions, rewards, problem.gamma, guess=guess, tolerance=tolerance)
            return Solution(problem, *best)

        def stage(period: int) -> tuple[Transitions, Floats]:
            return self.stage(period)[0], rewards[period] if rewards.ndim == 2 else rewards

        return Solution(problem, *backward_induction(stage, problem.periods, problem.gamma), 0.0)

    def solve(self, *, tolerance: float | None = None) -> Solution:
        """The optimal values and policy, to `tolerance`: by default, near the limit of double precision.

        Parameters
        ----------
        tolerance
            The error that is allowed in the values.

        Returns
        -------
        Solution
        """
        if tolerance is None:
            return self._solution
        if not (isinstance(tolerance, float | Real) and tolerance > 0):
            raise InputError(f"the tolerance must be above 0, not {tolerance!r}")
        return self._solve(tolerance)

    @cached_property
    def _solution(self) -> Solution:
        return self._solve(None)

    def _solve(self, tolerance: float | None) -> Solution:
        if self.problem.minimize:
            best = self._negated.solve(tolerance=tolerance)
            return replace(best, problem=self.problem, values=0.0 - best.values)
        if self.problem.periods:
            return self.optimise(self.rewards)
        with self._naming_loops():
            optimum = optimise_fully(self.transitions, self.rewards, self.problem.gamma, tolerance=tolerance)
            if (
                self.problem.gamma == 1
                and (lost := np.isinf(optimum.values) & (self.problem.origin > 0)).any()
            ):
                raise EndlessError(NEVER_ENDS, np.flatnonzero(lost))
        return Solution(self.problem, *optimum)

    def evaluate(self, policy: PolicyLike) -> Floats:
        """The values of a policy.

        Parameters
        ----------
        policy
            Anything that `Policy.of` takes. One without periods is followed in every period.

        Returns
        -------
        ndarray
            The expected discounted return v^π from each state: (S,), or from each period on, (T, S).
        """
        problem, policy = self.problem, Policy.of(self.problem, policy)
        if problem.minimize:
            return 0.0 - self._negated.evaluate(policy)
        if problem.periods:
            return backward_induction(self.stage, problem.periods, problem.gamma, policy.probabilities)[0]
        with self._naming_loops():
            return policy_values(self.transitions, self.rewards, problem.gamma, policy.probabilities)

    def value(self, policy: PolicyLike) -> float:
        """v^π at the start, or its mean over the states where there is no start.

        Parameters
        ----------
        policy
            Anything that `Policy.of` takes.

        Returns
        -------
        float
        """
        return self.problem.at_start(self.evaluate(policy))

    def shortfall(self, values: Floats) -> Floats:
        """How much worse than v* `values` are in each state, with rounding noise set to 0.

        Parameters
        ----------
        values
            A policy's values, as from `evaluate`.

        Returns
        -------
        ndarray
        """
        best, values = self._solution.values, by_state(self.problem, values, "the values")
        losses = self.problem.sign * np.subtract(best, values, out=np.zeros_like(best), where=best != values)
        losses[losses <= self._resolution] = 0.0
        return losses

    @cached_property
    def _resolution(self) -> float:
        values = self._solution.values
        return _REGRET_RESOLUTION * float(np.abs(values[np.isfinite(values)]).max())

    def regret(self, policy: PolicyLike) -> float:
        """|v* − v^π| under the start, or in the worst state where there is none.

        Parameters
        ----------
        policy
            Anything that `Policy.of` takes.

        Returns
        -------
        float
            Never negative, for costs too.
        """
        return self.problem.overall(self.shortfall(self.evaluate(policy)))

    @cached_property
    def random_regret(self) -> float:
        """The regret of acting at random: the natural scale of a problem's regrets."""
        return self.regret(Policy.random(self.problem))

    def occupancy(self, policy: PolicyLike) -> Floats:
        """d^π: the discounted uses of each pair (in each period) from the start, or from all states.

        Parameters
        ----------
        policy
            Anything that `Policy.of` takes.

        Returns
        -------
        ndarray
            The occupancy measure: shape (J,), or (T, J).
        """
        problem, chances = self.problem, Policy.of(self.problem, policy).probabilities
        if problem.periods:
            states = period_occupancy(self.stage, problem.gamma, chances, problem.origin)
            return states[:, problem.pair_state] * chances
        return policy_occupancy(self.transitions, problem.gamma, chances, problem.origin)

    @contextmanager
    def _naming_loops(self) -> Iterator[None]:
        try:
            yield
        except EndlessError as error:
            labels = ", ".join(repr(str(self.problem.states[state])) for state in error.states[:5])
            message = f"at discount 1, from state {labels}, {error}: add an ending or use a discount below 1"
            if self.problem.start is None and str(error) == NEVER_ENDS:
                message += ". If no episode begins there, give --start"
            raise EndlessError(message, error.states) from None

    def to_frame(self) -> pd.DataFrame:
        """``state, action, next_state, probability, reward`` (or ``cost``), ``terminated``.

        Returns
        -------
        DataFrame
        """
        if self.problem.parameters:
            return self.plain.to_frame()
        link = self.problem.link
        by_row = self.outcomes.take(link.index.ravel()) if link.pooled else self.outcomes
        frame = self.problem.labelled_outcomes(by_row).assign(probability=by_row.weight)
        columns = ["state", "action", "next_state", "probability", self.problem.payoff, "terminated"]
        return frame[["period"] * link.by_period + columns]

    def to_arrays(self) -> tuple[Floats, Floats]:
        """The model as dense arrays, as `from_arrays` and QuantEcon's ``DiscreteDP`` take them.

        States that, with the terminal ones, are numbered from 0 lie at their numbers, and any others in the
        order of ``problem.states``; actions likewise. Every ending leads to the first terminal state, or to
        one more state where the axis has none. Those states loop at no reward.

        Returns
        -------
        P : ndarray
            ``P[s, a, s′]``. Where outcomes differ by period, both arrays have that as a first axis.
        R : ndarray
            The mean reward ``R[s, a]``, which is −∞ (as a cost, +∞) where an action is not allowed.
        """
        return dense_model(self.problem, self._stages, self.rewards)

    def __repr__(self) -> str:
        return repr(self.problem).replace("Problem", "MDP", 1)

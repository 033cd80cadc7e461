"""What a strategy is: a stateless function of the problem and the data, and a schedule of rounds."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike

from expdesign.design.programs import Objective
from expdesign.model import MDP, Counts, Policy, Problem
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError

#: How fast the total grows between checks of the certificate, for a strategy without rounds of its own.
CHECK_GROWTH = 1.05
#: The growth of rounds for a user's function, and for designs that change slowly with the data.
GROWTH = 1.5


class StrategyRefusedError(InputError):
    """A strategy is not defined for a problem. Tables show the `verdict` in the place of its results."""

    verdict = "not defined"


class TooSlowError(StrategyRefusedError):
    """A strategy refuses a problem on which it would take too long."""

    verdict = "too slow"


@dataclass(frozen=True, eq=False)
class Design:
    """Sample so as to minimise `objective`, on the totals with the data in hand.

    Attributes
    ----------
    objective
        What to minimise.
    floor
        A total that each unit should have first, as far as the budget goes: one, or one for each unit.
    reasons
        A plan's column ``reason``: one text, one for each unit, or a function that gives either when needed.
    prior_samples
        The prior sample size, which is added to the totals in the objective alone: one, or one for each unit.
    """

    objective: Objective
    floor: Floats | float = 0.0
    reasons: ArrayLike | Callable[[], ArrayLike] | None = None
    prior_samples: Floats | float = 0.0


@dataclass(frozen=True, eq=False)
class Logging:
    """Follow `policy` in episodes.

    Attributes
    ----------
    policy
        The behaviour policy.
    episode_length
        The most steps before a restart: by default the source's own limit, else 100.
    note, cost_note
        A sentence for the user, which the plan carries, and the same in terms of costs.
    """

    policy: Policy
    episode_length: int | None = None
    note: str = ""
    cost_note: str = ""


#: Called with the problem, the data so far, this round's budget and a generator. An array of J weights asks
#: for new samples in those proportions.
DesignFunction: TypeAlias = Callable[
    [Problem, Counts, float, np.random.Generator], Design | Logging | ArrayLike
]


@dataclass(frozen=True)
class Strategy:
    """A way to spend a budget. It sees the problem and the data, never the true model, and keeps no state.

    Wrap a function, or derive a class that overrides `design` and has its options as further fields.

    Parameters
    ----------
    name
        What tables and stores call it.
    function
        ``(problem, counts, budget, rng)`` → a `Design`, a `Logging` or a weight for each pair.
    growth
        The factor by which each round grows the total. None: the data change nothing, so one round will do.
    oracle
        Whether the true model went into the strategy. Tables mark it.
    pilot
        The samples a pair in the first round.
    pilot_share
        If given, there are two rounds, and the first takes this share of the budget.
    ramp
        Where the number of rounds is fixed, the total to this power rises in equal steps.

    Examples
    --------
    >>> Strategy("dear first", lambda problem, counts, budget, rng: problem.costs).name
    'dear first'
    """

    name: str
    function: DesignFunction | None = None
    growth: float | None = None
    oracle: bool = False
    pilot: float = 2.0
    pilot_share: float | None = None
    ramp: float = 0.75

    #: Whether the strategy follows trajectories, and so never sets a state.
    follows_trajectories: ClassVar[bool] = False
    #: Whether the strategy can plan for a problem whose units are parameters.
    takes_parameters: ClassVar[bool] = True
    #: Whether the strategy can say where the rollouts of a fit with features start.
    takes_features: ClassVar[bool] = False

    def design(
        self, problem: Problem, counts: Counts, budget: float, rng: np.random.Generator
    ) -> Design | Logging | ArrayLike:
        """What to collect for `budget`, on top of `counts`.

        Parameters
        ----------
        problem
            What is known in advance.
        counts
            The samples in hand.
        budget
            What this round may spend.
        rng
            The random numbers to use.

        Returns
        -------
        Design | Logging | ArrayLike
            A `Design`, a `Logging` policy, or a number for each unit.
        """
        if self.function is None:
            raise InputError(f"the strategy {self.name} needs a function, or a method `design` of its own")
        return self.function(problem, counts, budget, rng)

    def pace(self, counts: Counts) -> float | None:
        """The next round's budget, where that depends on the data; None leaves it to `growth` and `pilot`.

        Parameters
        ----------
        counts
            The samples in hand.

        Returns
        -------
        float | None
        """
        return None

    def bound_to(self, model: MDP | None, data: Counts | None) -> Self:
        """The strategy with those of its options looked up that name a policy of `model` or of `data`.

        Parameters
        ----------
        model
            The source's model, if it has one.
        data
            The samples in hand, if any.

        Returns
        -------
        Strategy
        """
        return self


StrategyClass = TypeVar("StrategyClass", bound=type[Strategy])


@dataclass_transform(frozen_default=True, kw_only_default=True)
def for_rewards(cls: StrategyClass) -> StrategyClass:
    """Make the strategy `cls` a frozen dataclass, whose fields `get_strategy` fills.

    Its `design` and `pace` are written for rewards, and get a problem of costs with the sign changed.
    """
    design, pace = cls.design, cls.pace

    @functools.wraps(design)
    def signed_design(
        self: Strategy, problem: Problem, counts: Counts, budget: float, rng: np.random.Generator
    ) -> Any:
        request = design(self, problem.as_rewards(), counts.as_rewards(), budget, rng)
        if not isinstance(request, Logging):
            return request
        note = request.cost_note if problem.minimize and request.cost_note else request.note
        problem.require_same_pairs(request.policy.problem, "the behaviour policy")
        return dataclasses.replace(request, policy=Policy(problem, request.policy.probabilities), note=note)

    cls.design = signed_design  # type: ignore[method-assign]
    cls.pace = functools.wraps(pace)(lambda self, counts: pace(self, counts.as_rewards()))  # type: ignore[method-assign]
    dataclass(frozen=True, kw_only=True)(cls)
    return cls


def even_design(counts: Counts, reason: str = "") -> Design:
    """The largest n_min. Every design falls back on it while the data give nothing to go by."""
    usual = "among the least sampled" if counts.samples else "an even pilot"
    return Design(Objective.maximin(counts.problem.n_units), reasons=reason or usual)


def next_round(strategy: Strategy, counts: Counts, left: float, *, checking: bool) -> float:
    """The next round's budget where rounds are free.

    It depends on what is `left` only by being cut to it, so runs to different budgets share their rounds.
    `checking` says that the run stops once it is certified.
    """
    if (paced := strategy.pace(counts)) is not None:
        return min(left, paced)
    growth = strategy.growth or (CHECK_GROWTH if checking else None)
    if growth is None:
        return left
    spent, pilot = counts.cost, strategy.pilot * counts.problem.cost_of_one_each
    return min(left, max((growth - 1) * spent, pilot - spent, smallest_round(counts)))


def next_of_few(strategy: Strategy, counts: Counts, left: float, rounds_left: int) -> float:
    """The next round's budget where only `rounds_left` rounds remain.

    At the usual ramp, two rounds split the budget 40 to 60, and four 16, 24, 28 and 32. Smaller first rounds
    leave the large last one to rest on too little.
    """
    if rounds_left <= 1:
        return left
    if strategy.pilot_share is not None and rounds_left == 2:
        step = strategy.pilot_share * left
    else:
        now, final = counts.cost**strategy.ramp, (counts.cost + left) ** strategy.ramp
        step = (now + (final - now) / rounds_left) ** (1 / strategy.ramp) - counts.cost
    return min(left, max(step, smallest_round(counts, samples=1)))


def smallest_round(counts: Counts, *, samples: int = 4) -> float:
    """A budget that pays for the floors, and for so many `samples` of any pair that may have some."""
    costs = counts.problem.costs
    return max(samples * float(costs[counts.problem.caps > 0].max(initial=costs.min())), counts.owed)

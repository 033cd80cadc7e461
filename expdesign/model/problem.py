"""What is known before any sample is drawn: the objective, and what the user declares."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.model.knowledge import Knowledge, check_returns, check_rewards
from expdesign.model.outcomes import SUM_TOLERANCE, Outcomes
from expdesign.model.pairs import UNKNOWN_ACTION, Label, by_state
from expdesign.model.space import Space, pool_names
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.errors import InputError, discount_factor, interval, number, whole

_LIMITS = ("costs", "floors", "caps")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Problem(Space):
    """The states, the J feasible (state, action) pairs and the K units, the objective, and what is declared.

    Labels are matched by their text, so the state ``7`` of an array is the state ``"7"`` of a file.

    Attributes
    ----------
    states, actions
        The labels. Every state has at least one pair; ending is a transition, not a state.
    pair_state, pair_action
        For each pair, positions in `states` and `actions`. Pairs are sorted by state.
    periods
        The number of decisions T of a finite horizon, or None. With periods the discount is 1 unless given,
        and values, policies and other arrays by state or by pair have a leading axis for the period.
    terminals
        Labels that mean the end when they appear as a next state.
    name
        What output calls the problem.
    minimize
        Whether the numbers called rewards are costs, so that lower values are better. Rewards, ranges and
        values keep the user's sign; regret and improvement are positive either way.
    units
        What is sampled, at what price and within what limits: by default each pair, at 1. Set them with
        ``replace(costs=, floors=, caps=, pools=)``.
    discount
        In [0, 1]. None where it was not given: counting works, and anything about values asks for it.
    start
        A distribution over `states`, or None, in which case regret is taken in the worst state.
    start_episodes
        The number of episodes whose first states gave `start`, which is then an estimate. None if declared.
    reward_range, return_range
        What one reward, and the return of any policy from any state, can be.
    knowledge
        What is known about single pairs. A pair that is known exactly gets a cap of 0.
    closed
        Whether `states` lists every state that can occur.
    inferred
        Which of ``"reward_range"`` and ``"closed"`` were read off a model's rows, and not declared. They hold
        for that model's own samples, and for no others.
    actions_assumed
        Whether some pairs were neither logged nor declared, and so may be impossible. No plan is made then.
    episode_length
        The source's own limit on an episode.
    assumptions
        Sentences on what was assumed while reading the source, for the output to repeat.
    """

    discount: float | None = None
    start: Floats | None = None
    start_episodes: int | None = None
    reward_range: tuple[float, float] | None = None
    return_range: tuple[float, float] | None = None
    knowledge: Knowledge | None = None
    closed: bool = True
    inferred: frozenset[str] = frozenset()
    actions_assumed: bool = False
    episode_length: int | None = None
    assumptions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.periods is not None and self.discount is None:
            self._set("discount", 1.0)
        if self.discount is not None:
            self._set("discount", discount_factor(self.discount))
        if self.episode_length is not None:
            self._set("episode_length", whole(self.episode_length, "the episode length", 1))
        for field in ("reward_range", "return_range"):
            if getattr(self, field) is not None:
                self._set(field, interval(getattr(self, field), "the " + field.replace("_", " ")))
        if self.start is not None:
            self._set("start", self._distribution(self.start))
        if self.knowledge is not None:
            self.knowledge.require_fit(self, self.reward_range)
            self.check_outcomes(self.knowledge.exact)
        self._check_limits()

    def _check_limits(self) -> None:
        costs, floors, caps = self.costs, self.floors, self.caps
        self.require_units(np.isfinite(costs) & (costs > 0), "the cost must be a number above 0")
        self.require_units(np.isfinite(floors) & (floors >= 0), "the fewest samples must be 0 or more")
        self.require_units(np.floor(caps) >= np.ceil(floors), "the most samples must be at least the fewest")
        floors, caps = (np.where(self.needs_samples, each, 0.0) for each in (np.ceil(floors), np.floor(caps)))
        self._set("units", dataclasses.replace(self.units, floors=floors, caps=caps))

    def _distribution(self, start: Any) -> Floats:
        """Read a label, ``"uniform"``, a mapping from labels to chances, or a vector over the states."""
        start = start.to_dict() if isinstance(start, pd.Series) else start
        if not isinstance(start, Mapping | np.ndarray | list):
            if str(start) == "uniform" and "uniform" not in self._state_index:
                return np.full(self.n_states, 1 / self.n_states)
            start = {start: 1.0}
        if isinstance(start, Mapping):
            chances = np.zeros(self.n_states)
            for label, chance in start.items():
                chances[self.state(label)] += number(chance, f"the start probability of state {label!r}")
        else:
            try:
                chances = np.array(start, dtype=np.float64)
            except (TypeError, ValueError) as error:
                raise InputError("a list as the start holds probabilities: map labels to theirs") from error
        sums_to_one = abs(chances.sum() - 1) <= SUM_TOLERANCE
        if chances.shape != (self.n_states,) or not (chances >= 0).all() or not sums_to_one:
            raise InputError(
                f"the start must be {self.n_states} probabilities that sum to 1; "
                f"these {chances.size} sum to {chances.sum():g}"
            )
        return chances / chances.sum() if abs(chances.sum() - 1) > 1e-12 else chances

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[Label, Label]], **declared: Any) -> Problem:
        """Build a problem from (state, action) labels. Pairs are grouped by state, in order of appearance.

        Parameters
        ----------
        pairs
            The feasible (state, action) labels.
        **declared
            Other attributes, such as ``discount``, ``reward_range`` or ``costs``.

        Returns
        -------
        Problem
        """
        by_state: dict[Label, dict[int, None]] = {}
        actions: dict[Label, int] = {}
        for state, action in pairs:
            by_state.setdefault(state, {})[actions.setdefault(action, len(actions))] = None
        sampling = {key: declared.pop(key) for key in (*_LIMITS, "pools") if key in declared}
        problem = cls(
            states=list(by_state),
            actions=list(actions),
            pair_state=np.repeat(np.arange(len(by_state)), [len(listed) for listed in by_state.values()]),
            pair_action=np.array([action for listed in by_state.values() for action in listed]),
            **declared,
        )
        return problem.replace(**sampling) if sampling else problem

    def replace(self, **changes: Any) -> Problem:
        """A copy with other attributes.

        Parameters
        ----------
        **changes
            Any attribute. `start` may be a label, ``"uniform"``, a mapping or a vector. `costs`, `floors` and
            `caps` are one number, or one for each unit or pair. `pools` maps an action, or a (state, action),
            to the name of a pool: pairs with the same name share one distribution of outcomes, and their
            samples.

        Returns
        -------
        Problem
            A range of returns holds for one discount and horizon, so a change of either drops it.
        """
        if self.parameters and changes.pop("pools", None) is not None:
            raise InputError(
                f"pools join state-action pairs, but the samples of {self.name} are of parameters"
            )
        units = changes.get("units", self.units)
        limits = {key: units.per_unit(changes.pop(key), key) for key in _LIMITS if key in changes}
        changes["units"] = units = dataclasses.replace(units, **limits)
        if "pools" in changes:
            changes["units"] = units.regrouped(pool_names(self, changes.pop("pools")))
            if (knowledge := changes.pop("knowledge", self.knowledge)) is not None:
                pooled = self.replace(**changes, knowledge=None)
                return pooled.replace(knowledge=knowledge.linked(pooled, units.link.index.ravel()))
            changes["knowledge"] = None
        if changes.get("periods", self.periods) != self.periods:
            changes.setdefault("return_range", None)
        if self.discount is not None and changes.get("discount", self.discount) != self.discount:
            changes.setdefault("return_range", None)
        if "start" in changes:
            changes.setdefault("start_episodes", None)
        changes.setdefault("inferred", self.inferred.difference(changes))
        return dataclasses.replace(self, **changes)

    def modelled_by(self, outcomes: Outcomes) -> Problem:
        """The problem of a model with these `outcomes`, which give the range of rewards unless it has one.

        Parameters
        ----------
        outcomes
            The outcomes of each unit.

        Returns
        -------
        Problem
        """
        if self.reward_range is not None:
            return self.replace(inferred=self.inferred | {"closed"})
        ends = (outcomes.reward.min(), outcomes.reward.max())
        return self.replace(reward_range=ends, inferred=frozenset(["reward_range", "closed"]))

    @property
    def sign(self) -> int:
        """−1 for costs and +1 for rewards: the factor between this problem's values and `as_rewards`'."""
        return -1 if self.minimize else 1

    def signed(self, limits: tuple[float, float]) -> tuple[float, float]:
        """An interval of `as_rewards`' values in this problem's sign, or the reverse.

        Parameters
        ----------
        limits
            The low end and the high end.

        Returns
        -------
        tuple[float, float]
        """
        return (0.0 - limits[1], 0.0 - limits[0]) if self.minimize else limits

    def require_same_sense(self, other: Problem, what: str) -> None:
        """Raise if one problem has costs and the other, to which `what` belongs, has rewards.

        Parameters
        ----------
        other
            The problem to compare with.
        what
            What the error calls the thing that belongs to `other`.
        """
        if other.minimize != self.minimize:
            raise InputError(
                f"{what} holds {other.payoff}s, but {self.name} holds {self.payoff}s: they cannot be mixed"
            )

    def as_rewards(self) -> Problem:
        """The equivalent problem that maximises: costs, and what is declared about them, change sign.

        Returns
        -------
        Problem
        """
        return self._negated if self.minimize else self

    @cached_property
    def _negated(self) -> Problem:
        link = self.parameters.negated if self.parameters else self.link
        return dataclasses.replace(
            self,
            units=dataclasses.replace(self.units, link=link),
            minimize=False,
            reward_range=self.reward_range and self.signed(self.reward_range),
            return_range=self.return_range and self.signed(self.return_range),
            knowledge=self.knowledge and self.knowledge.negated(),
        )

    def check_outcomes(self, outcomes: Outcomes) -> None:
        """Raise if an outcome contradicts a declaration, naming the pair and the declaration.

        Parameters
        ----------
        outcomes
            The outcomes of each unit.
        """
        if self.parameters:  # Observations are no rewards.
            return
        if self.reward_range is not None:
            check_rewards(self, outcomes, *self.reward_range, "the declared range")
        if self.return_range is not None and self.discount is not None:
            check_returns(self, outcomes, self.discount, *self.return_range)
        if self.knowledge is not None:
            self.knowledge.check_outcomes(self, outcomes)

    @cached_property
    def known_pairs(self) -> Bools:
        """The units whose outcomes are declared exactly."""
        return np.zeros(self.n_units, np.bool_) if self.knowledge is None else self.knowledge.known_pairs

    @cached_property
    def needs_samples(self) -> Bools:
        """The units that can be sampled, and are not known exactly."""
        return (self.pair_action[self.link.pair] != UNKNOWN_ACTION) & ~self.known_pairs

    @cached_property
    def cost_of_one_each(self) -> float:
        """What one sample of every unit costs, less those that may have none."""
        return float(self.costs[self.caps > 0].sum())

    @property
    def gamma(self) -> float:
        """The discount, for code that cannot do without it."""
        if self.discount is None:
            raise InputError(f"{self.name} gives no discount: pass one (--discount, or discount= in Python)")
        return self.discount

    @property
    def effective_horizon(self) -> float:
        """H = Σ_t γ^t over the periods. Without periods it is 1/(1 − γ), and infinite at γ = 1."""
        if self.periods is not None:
            return float(np.sum(self.gamma ** np.arange(self.periods)))
        return 1 / (1 - self.gamma) if self.gamma < 1 else math.inf

    def value_range(self) -> tuple[float, float]:
        """What a state's value can be: [min(r_lo, H·r_lo), max(r_hi, H·r_hi)] within the range of returns.

        An end is infinite where nothing declared bounds it.

        Returns
        -------
        tuple[float, float]
        """
        low, high = self.reward_range or (-math.inf, math.inf)
        low *= self.effective_horizon if low < 0 else 1
        high *= self.effective_horizon if high > 0 else 1
        least, most = self.return_range or (low, high)
        return max(low, least), min(high, most)

    @property
    def origin(self) -> Floats:
        """Where episodes begin: the start, or every state alike where there is none."""
        return self.acting_states / self.acting_states.sum() if self.start is None else self.start

    def at_start(self, values: Floats) -> float:
        """The mean of `values` under the start, or over all states where there is none; in period 0.

        Parameters
        ----------
        values
            Shape (S,), or (T, S).

        Returns
        -------
        float
        """
        used, chances = self._starts
        return float(chances @ np.atleast_2d(values)[0, used])

    def next_values(self, values: Floats) -> Floats:
        """The values that follow a step: `values` themselves, or the next period's, 0 after the last.

        Parameters
        ----------
        values
            Shape (S,), or (T, S).

        Returns
        -------
        ndarray
        """
        return values if self.periods is None else np.pad(values[1:], ((0, 1), (0, 0)))

    @cached_property
    def _starts(self) -> tuple[Ints, Floats]:
        used = np.flatnonzero(self.origin)
        return used, self.origin[used]

    def overall(self, regrets: Floats) -> float:
        """One regret from those of the states: under the start, or the worst where there is none.

        Parameters
        ----------
        regrets
            Shape (S,), or (T, S).

        Returns
        -------
        float
        """
        if self.start is None:
            return float(np.atleast_2d(regrets)[0, self.acting_states].max())
        return self.at_start(regrets)

    def __repr__(self) -> str:
        sizes = f"{self.n_states} states, {self.n_pairs} pairs"
        sizes += f", {self.n_units} parameters" * bool(self.parameters)
        sizes += f", {self.n_units} units" * self.link.pooled
        sizes += f", {self.periods} periods" * bool(self.periods)
        return f"Problem({self.name!r}, {sizes}, discount={self.discount})"


def beyond_model(
    problem: Problem, reward_range: tuple[float, float] | None = None, closed: bool = False
) -> Problem:
    """The problem of samples from elsewhere, in which these declarations replace what is `inferred`.

    The model may be a guess, and a guarantee on real samples rests only on what was declared.
    """
    if not problem.inferred:
        return problem
    declared = {"reward_range": reward_range, "closed": closed}
    note = f"The allowed actions and the endings are those of {problem.name}, but not its numbers."
    changes = {name: declared[name] for name in problem.inferred}
    return problem.replace(**changes, assumptions=(*problem.assumptions, note))


def joint_problem(problem: Problem, other: Problem) -> Problem:
    """`problem` once samples of `other` are added: itself, if all that it inferred was inferred there too."""
    inferred = problem.inferred & other.inferred
    if all(name in inferred and getattr(problem, name) == getattr(other, name) for name in problem.inferred):
        return problem
    return beyond_model(problem, other.reward_range, other.closed).replace(inferred=inferred)


def each_period(problem: Problem, measure: Callable[[int, Floats], Any], values: Floats) -> Any:
    """``measure(t, v)`` for each period t and the values v that follow it; without periods, for t = 0 alone.

    `measure` gives a vector, or several. With periods, each of them gets a row for each period.
    """
    values = by_state(problem, values, "the values")
    if problem.periods is None:
        return measure(0, values)
    for period, following in enumerate(problem.next_values(values)):
        row = np.asarray(measure(period, following))
        if period == 0:
            found = np.empty((*row.shape[:-1], problem.periods, row.shape[-1]))
        found[..., period, :] = row
    return found


def gather_rows(
    problem: Problem,
    pair: ArrayLike,
    next_state: ArrayLike,
    reward: ArrayLike,
    weight: ArrayLike,
    name: str,
    period: ArrayLike | None = None,
) -> Outcomes:
    """Check rows of positions, whose weights are called `name`, and collect them by row of the link."""
    pairs, states = np.asarray(pair, np.int64), np.asarray(next_state, np.int64)
    rewards = np.asarray(reward, np.float64)
    weights = np.broadcast_to(np.asarray(weight, np.float64), pairs.shape)
    if not pairs.shape == states.shape == rewards.shape or ((pairs < 0) | (pairs >= problem.n_pairs)).any():
        raise InputError(f"each row needs a pair in 0..{problem.n_pairs - 1}, a next state and a reward")
    link = problem.link
    rows = link.row(pairs, period)
    if ((rows < 0) | (rows >= link.index.size)).any():
        raise InputError(f"each row needs a period in 0..{len(link.index) - 1}")
    for holds, values, message in (
        ((states >= 0) & (states <= problem.n_states), states, "the position {:g} is not a next state"),
        (np.isfinite(weights) & (weights >= 0), weights, f"the {name} must be 0 or more, not {{:g}}"),
        (np.isfinite(rewards) | (weights == 0), rewards, "the reward must be a finite number, not {:g}"),
    ):
        if not holds.all():
            row = int(np.argmin(holds))
            raise InputError(f"{problem.describe_row(rows[row])}: {message.format(values[row])}")
    outcomes = Outcomes.gather(link.index.size, rows, states, rewards, weights)
    problem.check_outcomes(link.pool(outcomes))
    return outcomes

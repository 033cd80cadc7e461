"""A simulator with features, as a fit from rollouts needs it; and the kind whose pairs are listed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from expdesign.collection import Collector, Simulator
from expdesign.collection.chunks import choose
from expdesign.collection.functions import FunctionSimulator
from expdesign.collection.pairs import PairSource
from expdesign.collection.rollouts import Walker
from expdesign.collection.simulators import typed
from expdesign.design.planning import episode_length_of
from expdesign.design.plans import BasePlan, LoggingPlan
from expdesign.linear.candidates import Candidates
from expdesign.linear.design import FeatureDesign, optimal_design
from expdesign.model import MDP, Policy
from expdesign.model.pairs import best_pairs
from expdesign.support.arrays import Floats
from expdesign.support.streams import Stream


@dataclass(frozen=True, eq=False)
class LogPlan(BasePlan):
    """`steps` calls in episodes of `policy` from the start, none of which costs more than `dearest`."""

    policy: Any
    steps: int
    dearest: float

    @property
    def size(self) -> int:
        return self.steps

    @property
    def most_cost(self) -> float:
        return self.steps * self.dearest

    def record(self) -> tuple[dict[str, Any], np.ndarray]:
        return {"steps": self.steps}, np.zeros(0)

    def collect(self, task: FeatureTask, collector: Collector) -> LoggedPairs:
        """Follow the policy in `task`."""
        return task.logged_pairs(self, collector, collector.stream.child("behavior"))


class LoggedPairs(NamedTuple):
    """Pairs that a policy visited, how often, what that took, and rewards that include the extremes."""

    pool: Candidates
    frequencies: Floats
    samples: int
    cost: float
    rewards: Floats


def is_random(policy: Any) -> bool:
    """Whether a user's `policy` stands for acting at random."""
    return policy is None or (isinstance(policy, str) and policy == "random")


class FeatureTask(ABC):
    """A simulator with features. Build one with `feature_task`.

    Attributes
    ----------
    candidates
        The pairs from which a rollout may start, and at which a fit should be good.
    reward_range
        What one reward can be, if that is known. Error bounds need it.
    model
        The source, if it is a known model.
    """

    name: str
    candidates: Candidates
    discount: float
    reward_range: tuple[float, float] | None
    model: MDP | None = None
    checking_calls = 0

    @abstractmethod
    def identity(self) -> tuple[dict[str, Any], str]:
        """What a store knows the simulator and the candidates by, and the version of the code.

        Returns
        -------
        tuple[dict[str, object], str]
        """

    @abstractmethod
    def as_policy(self, policy: Any) -> Any:
        """A user's policy, checked, in the form that the other methods take.

        Parameters
        ----------
        policy
            A function of the state or, on listed pairs, what `Policy.of` takes. None is ``"random"``.

        Returns
        -------
        object
        """

    @abstractmethod
    def walker(self, policy: Any) -> Walker:
        """The simulator under `policy`.

        Parameters
        ----------
        policy
            As from `as_policy`.

        Returns
        -------
        Walker
        """

    @abstractmethod
    def start(self, pool: Candidates, row: int) -> tuple[Any, Any]:
        """The state and the action of a row of `pool`, as the walker takes them.

        Parameters
        ----------
        pool, row
            Candidates, and the position of one of them.

        Returns
        -------
        tuple[object, object]
        """

    @abstractmethod
    def greedy(self, weights: Floats) -> Any:
        """The policy argmax_a φ(s, a)·weights, or argmin for costs.

        Parameters
        ----------
        weights
            A coefficient for each feature.

        Returns
        -------
        object
            A `Policy` on listed pairs, and otherwise a function of the state.
        """

    @abstractmethod
    def policy_frame(self, policy: Any) -> pd.DataFrame:
        """``state, action``: what a greedy policy does in each candidate state.

        Parameters
        ----------
        policy
            As from `greedy`.

        Returns
        -------
        DataFrame
        """

    @abstractmethod
    def logged_pairs(self, plan: LogPlan, collector: Collector, stream: Stream) -> LoggedPairs:
        """The pairs that a behaviour policy meets, from which rollouts can then start.

        Parameters
        ----------
        plan, collector, stream
            The policy and its number of steps; what draws and keeps them; and their random numbers.

        Returns
        -------
        LoggedPairs
        """

    def check(self) -> None:  # noqa: B027
        """Raise unless the simulator can start from a chosen state, at the price of `checking_calls`."""

    def prices(self, pool: Candidates, horizon: int) -> Floats:
        """The most that a rollout from each row of `pool` can cost.

        Parameters
        ----------
        pool, horizon
            Candidates, and the most steps in a rollout.

        Returns
        -------
        ndarray
        """
        return pool.costs + (horizon - 1) * self.candidates.costs.max()

    def design(self, budget: float, horizon: int) -> FeatureDesign:
        """The G-optimal rollouts for `budget`, kept for the next fit that asks.

        Parameters
        ----------
        budget, horizon
            What the rollouts may cost, and the most steps in each.

        Returns
        -------
        FeatureDesign
        """
        if (budget, horizon) not in self._designs:
            prices = self.prices(self.candidates, horizon)
            self._designs[budget, horizon] = optimal_design(self.candidates, budget, costs=prices, in_hand=0)
        return self._designs[budget, horizon]

    @cached_property
    def _designs(self) -> dict[tuple[float, int], FeatureDesign]:
        return {}

    def __repr__(self) -> str:
        size, features = self.candidates.features.shape
        return (
            f"FeatureTask({self.name!r}, {size:,} candidates, {features} features, discount={self.discount})"
        )


class TabularTask(FeatureTask):
    """The candidates are the source's pairs, in their order. Policies are `Policy` objects."""

    def __init__(self, source: MDP | Simulator, candidates: Candidates) -> None:
        self.source, self.problem, self.candidates = source, source.problem, candidates
        self.name, self.discount = self.problem.name, self.problem.gamma
        self.reward_range = self.problem.reward_range
        self.model = source if isinstance(source, MDP) else None

    def identity(self) -> tuple[dict[str, Any], str]:
        settings = PairSource(self.source).settings()
        return settings["run"] | {"episode length": episode_length_of(self.problem, None)}, settings["code"]

    def as_policy(self, policy: Any) -> Policy:
        if is_random(policy):
            return Policy.random(self.problem)
        if callable(policy):
            policy = dict(zip(self.problem.states, map(policy, typed(self.problem.states)), strict=True))
        return Policy.of(self.problem, policy)

    def walker(self, policy: Any) -> Walker:
        assert isinstance(self.source, Simulator)
        steps = _PairSteps(self.source, policy.probabilities.tolist(), self.candidates.costs)
        # A function from a file must travel to the workers with that file, and not by its module's name.
        code = (self.source.step if isinstance(self.source, FunctionSimulator) else self.source.code,)
        allowed = self.source.allow_fixed_seeds
        return Walker(self.source.title, steps.step, steps.act, steps.price, steps.describe, code, allowed)

    def start(self, pool: Candidates, row: int) -> tuple[int, int]:
        return int(self.problem.pair_state[row]), int(row)

    def greedy(self, weights: Floats) -> Policy:
        scores = self.problem.sign * (self.candidates.features @ weights)
        return Policy.from_pairs(self.problem, best_pairs(self.problem, scores))

    def policy_frame(self, policy: Policy) -> pd.DataFrame:
        return policy.to_frame()[["state", "action"]]

    def logged_pairs(self, plan: LogPlan, collector: Collector, stream: Stream) -> LoggedPairs:
        length = episode_length_of(self.problem, None)
        episodes = LoggingPlan(self.problem, plan.policy, plan.steps, length, stream.key[:12])
        counts = PairSource(self.source).collect(episodes, collector, stream)
        cost = float(self.candidates.costs @ counts.n)
        return LoggedPairs(self.candidates, counts.n, counts.samples, cost, counts.outcomes.reward)


@dataclass(frozen=True)
class _PairSteps:
    """A simulator as a walker sees it: a state is its position, and an action is the position of a pair."""

    simulator: Simulator
    chances: list[float]
    costs: Floats

    def step(self, state: int, pair: int, rng: np.random.Generator) -> tuple[int, float, bool]:
        next_state, reward = self.simulator.draw(pair, rng)
        return next_state, reward, next_state == self.simulator.problem.n_states

    def act(self, state: int, rng: np.random.Generator) -> int:
        offsets = self.simulator.problem.state_offsets
        return choose(self.chances, offsets[state], offsets[state + 1], rng.random())

    def price(self, state: int, pair: int) -> float:
        return self.costs[pair]

    def describe(self, state: int, pair: int) -> str:
        return f"{self.simulator.title} at {self.simulator.problem.describe(pair)}"

"""What the forecasts share: the question, the costs to try, simulated runs, and the work they may take."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from expdesign.bounds.layout import is_sparse
from expdesign.collection import Collector, collect
from expdesign.collection.workers import in_parallel
from expdesign.design import Allocation, get_strategy
from expdesign.design.planning import plan_round
from expdesign.model import MDP, Counts, estimate
from expdesign.model.scenarios import Draws
from expdesign.studies.experiment import Experiment
from expdesign.support.arrays import Floats
from expdesign.support.limits import MAX_SAMPLES
from expdesign.support.progress import in_order
from expdesign.support.streams import Stream

_Result = TypeVar("_Result")

#: Less work than this is over before workers have started.
_WORTH_WORKERS = 5.0
#: The fewest runs, or models, are still simulated where they take up to this much work.
_MOST_WORK = 45.0


class TooLargeError(Exception):
    """One forecast would take too long. `effort` is the least at which it is made."""

    def __init__(self, effort: float) -> None:
        self.effort = effort


@dataclass(frozen=True, eq=False, kw_only=True)
class Search:
    """One question: the cost of `epsilon`, or else the regret after `budget` more is spent.

    Work is reckoned from sizes, in about seconds, and never timed: the same seed gives the same answer.
    """

    data: Counts
    epsilon: float | None
    budget: float | None
    delta: float
    effort: float
    jobs: int | None
    stream: Stream
    certifiable: bool = True
    #: The draws of the run whose regret is predicted. A run toward a guarantee draws independently.
    draws: Draws = "independent"

    @property
    def target(self) -> float:
        """The regret at which a search may stop."""
        return self.epsilon or 0.0

    @cached_property
    def top(self) -> float:
        """The highest cost to try, data in hand included."""
        problem = self.data.problem
        room = float(problem.costs @ (problem.caps - self.data.n).clip(min=0))
        limit = MAX_SAMPLES / 2 * float(problem.costs.min()) if self.budget is None else self.budget
        return self.data.cost + min(room, limit)

    @cached_property
    def bottom(self) -> float:
        """The lowest cost to try: the data in hand and the floors, or else one sample a pair."""
        least = 0.0 if self.data.samples else self.data.problem.cost_of_one_each
        return min(self.data.cost + max(self.data.owed, least), self.top)

    def cost_grid(self, growth: float) -> list[float]:
        """Costs from `bottom` to `top`, each `growth` times the last and at least a sample more."""
        costs, price = [self.bottom], float(self.data.problem.costs.max())
        while costs[-1] < self.top:
            costs.append(min(max(growth * costs[-1], costs[-1] + price), self.top))
        return costs

    def afford(self, work: float, allowance: float, fewest: int, most: int) -> int:
        """How many times `work` fits into `allowance`, from `fewest` to `most`, all scaled by the effort."""
        if fewest * work > _MOST_WORK * self.effort:
            raise TooLargeError(fewest * work / _MOST_WORK)
        return max(int(self.effort * min(allowance / work, most)), fewest)

    def map(
        self, function: Callable[..., _Result], tasks: Sequence[tuple[Any, ...]], work: float, stage: str = ""
    ) -> list[_Result]:
        """``function(*task)`` for each task, in parallel if `work` is worth it. Progress is on `stage`."""
        finished = in_parallel(function, tasks, jobs=self.jobs if work > _WORTH_WORKERS else 1)
        return in_order(stage, finished, len(tasks))


class Runs(NamedTuple):
    """At each cost, the mean number of samples; and the regret of each run at each cost."""

    samples: Floats
    regrets: Floats

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> "Runs":
        """The runs of all `parts`, which were judged at the same costs."""
        regrets = np.concatenate([part.regrets for part in parts])
        return cls(np.mean([part.samples for part in parts], axis=0), regrets)


@dataclass(frozen=True, eq=False)
class AssumedModel:
    """A model to simulate on, and the data in hand.

    Where the model `is_posterior_sample`, it was itself fitted to the data. So each run draws data of
    the same size afresh, and a cost below theirs stands for a part of them.
    """

    model: MDP
    data: Counts
    is_posterior_sample: bool = False
    draws: Draws = "independent"

    @property
    def slowness(self) -> float:
        """Coupled samples are drawn and kept one by one, which takes about this many times longer."""
        return 1.0 if self.draws == "independent" else 10.0

    def uniform(self, costs: Sequence[float], runs: range, stream: Stream) -> Runs:
        """`runs` of ``uniform``, with new draws at each of `costs`."""
        samples, regrets = [], []
        for cost in costs:
            own = stream.child(f"{cost:.12g}")
            kept, wanted = self._uniform_samples(cost, own.child(runs.start))
            samples.append(kept.n.sum() + wanted.sum())
            regrets.append([self._regret(self._topped_up(kept, wanted, own.child(run))) for run in runs])
        return Runs(np.array(samples), np.transpose(regrets))

    def designed(
        self, costs: Sequence[float], runs: range, stream: Stream, reached: Sequence[Counts] | None
    ) -> tuple[Runs, list[Counts]]:
        """Take `runs` of ``variance-weighted`` on from the data they `reached`, in a round for each cost."""
        strategy, problem = get_strategy("variance-weighted"), self.model.problem
        one_round = partial(Experiment, problem, strategy=strategy, rounds=1, draws=self.draws)
        samples, regrets, ends = np.zeros(len(costs)), np.zeros((len(runs), len(costs))), []
        for row, run in enumerate(runs):
            own = stream.child(run)
            counts = self._start(own) if reached is None else reached[row]
            with Collector(self.model, rng=own) as collector:
                for column, cost in enumerate(costs):
                    if (step := budget_up_to(cost, counts)) >= problem.costs.min():
                        one = one_round(budget=step, data=counts, rng=own)
                        one.advance(collector.collect)
                        counts = one.counts
                    samples[column] += counts.samples / len(runs)
                    regrets[row, column] = self._regret(counts)
            ends.append(counts)
        return Runs(samples, regrets), ends

    def _start(self, stream: Stream) -> Counts:
        if not self.is_posterior_sample:
            return self.data
        return self._topped_up(Counts.empty(self.model.problem), self.data.n, stream)

    def _uniform_samples(self, cost: float, stream: Stream) -> tuple[Counts, np.ndarray]:
        """The data that are kept as they are, and the samples to draw beside them."""
        data, new = self.data, np.zeros(self.model.problem.n_units)
        if cost > data.cost:
            plan = plan_round(get_strategy("uniform"), data, budget_up_to(cost, data), stream)
            assert not plan.follows_trajectories
            new += plan.samples
        if not self.is_posterior_sample:
            return data, new
        return Counts.empty(data.problem), new + np.ceil(data.n * min(cost / data.cost, 1.0) - 1e-9)

    def _topped_up(self, counts: Counts, samples: np.ndarray, stream: Stream) -> Counts:
        plan = Allocation(self.model.problem, samples.astype(np.int64), "")
        drawn = collect(self.model, plan.on_scenarios(self.draws, counts, stream), rng=stream)
        return counts + drawn if counts.samples else drawn

    def _regret(self, counts: Counts) -> float:
        # Started from the true values, the solver would break the data's ties in the truth's favour.
        return self.model.regret(estimate(counts).policy)


def draw_work(model: MDP) -> float:
    """The work to draw data from `model`, solve them and judge the policy. Long horizons take more sweeps."""
    size = len(model.outcomes.weight) + model.problem.n_pairs
    if model.problem.shares_periods:
        return 1.2e-4 + 1e-7 * size + (model.problem.periods or 0) * (2e-5 + 1e-8 * size)
    sweeps = min(model.problem.effective_horizon, model.problem.n_states) if is_sparse(model.problem) else 0.0
    return 1.2e-4 + size * (1e-7 + 1e-8 * sweeps)


def round_work(model: MDP) -> float:
    """The work of one round of ``variance-weighted``."""
    problem = model.problem
    return 5e-4 + 1.5e-6 * math.prod(problem.pair_shape) + 1e-4 * (problem.periods or 0) + draw_work(model)


def bound_work(model: MDP) -> float:
    """The work of one regret bound."""
    problem = model.problem
    dense = 0.0 if is_sparse(problem) else 1e-8 * problem.n_states * problem.n_pairs
    return 1e-3 + 12 * draw_work(model) + dense


def budget_up_to(cost: float, counts: Counts) -> float:
    """What takes `counts` to `cost` in all. Rounding in the difference must not leave the floors unpaid."""
    return max(cost - counts.cost, counts.owed)


def steps_between(low: float, high: float, growth: float) -> int:
    """How many steps by the factor `growth` lead from `low` to `high`; at least one."""
    return max(math.ceil(math.log(high / low, growth)), 1) if low > 0 else 1

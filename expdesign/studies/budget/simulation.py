"""Simulated runs on a model, and the true regret of the policy that each ends with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expdesign.collection import Collector, collect
from expdesign.design import Allocation, get_strategy
from expdesign.design.planning import plan_round
from expdesign.model import MDP, Counts, estimate
from expdesign.model.scenarios import Draws
from expdesign.studies.budget.search import budget_up_to
from expdesign.studies.experiment import Experiment
from expdesign.support.arrays import Floats
from expdesign.support.streams import Stream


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
        samples, regrets, ends = np.zeros(len(costs)), np.zeros((len(runs), len(costs))), []
        for row, run in enumerate(runs):
            own = stream.child(run)
            counts = self._start(own) if reached is None else reached[row]
            with Collector(self.model, rng=own) as collector:
                for column, cost in enumerate(costs):
                    if (step := budget_up_to(cost, counts)) >= problem.costs.min():
                        one = Experiment(
                            problem,
                            budget=step,
                            strategy=strategy,
                            data=counts,
                            rounds=1,
                            draws=self.draws,
                            rng=own,
                        )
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

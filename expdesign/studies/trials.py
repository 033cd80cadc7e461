"""One strategy on one problem: running its replicates, and what is measured on each."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd

from expdesign.bounds.worst_case import entrywise_bound, sensitivity_bound, worst_case_bound
from expdesign.collection import Collector, Simulator
from expdesign.design import Allocation, Logging, Plan, Strategy, StrategyRefusedError
from expdesign.design.planning import Draft, design_generator, plan_round, region_of
from expdesign.design.strategies import Maximin, Uniform
from expdesign.model import MDP, Counts, Posterior, estimate
from expdesign.model.estimation import Estimator
from expdesign.model.scenarios import Draws
from expdesign.studies.experiment import Experiment
from expdesign.studies.outcome import Stop
from expdesign.studies.run import experiment_on
from expdesign.studies.truth import Truth, is_left_to_priors, pair_by_pair
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError
from expdesign.support.streams import Stream

Measures: TypeAlias = Mapping[str, float]

#: About a tenth of a second of a one-round strategy, counted in outcomes of the model.
_TASK_WORK = 1e6
_ROUND_WORK = 2000
_ADAPTIVE_ROUNDS = 20


@runtime_checkable
class Subject(Protocol):
    """A problem that is not a table, such as one with features, and that runs its own strategies."""

    @property
    def name(self) -> str:
        """What tables call it."""

    @property
    def strategies(self) -> tuple[str, ...]:
        """The names of its strategies."""

    @property
    def assumptions(self) -> tuple[str, ...]:
        """Sentences for the report."""

    def replicate(self, strategy: str, budget: int, stream: Stream) -> Measures:
        """One run: its ``regret``, and any other numbers to summarise."""


@dataclass(frozen=True, eq=False)
class SubjectTrial:
    """One of a `Subject`'s strategies."""

    subject: Subject
    strategy: str
    budgets: tuple[float, ...]

    replicates_per_task = 5

    @property
    def columns(self) -> dict[str, Any]:
        """What is the same in all its rows of the runs."""
        return {"oracle": False}

    def replicate(self, stream: Stream) -> Iterator[tuple[Measures, Floats | None]]:
        """The measures at each budget."""
        return ((self.subject.replicate(self.strategy, int(budget), stream), None) for budget in self.budgets)


class Method(NamedTuple):
    """What a row of the tables stands for: a strategy, and the options of `run` that go with it."""

    strategy: Strategy
    draws: Draws
    estimator: Estimator
    rounds: int | None
    #: Whether a model with parameters is sampled pair by pair instead.
    by_pair: bool = False


class FreshLog(NamedTuple):
    """A log that each replicate draws for itself: `steps` steps of a logging `strategy`."""

    strategy: Strategy
    steps: int


class Stores(NamedTuple):
    """Where a comparison keeps the samples of what it calls `name`, if it has a `folder` for them.

    Each run has a store of its own, since runs go on side by side and a store has one writer.
    """

    folder: Path | None
    name: str

    def of(self, stream: Stream) -> Path | None:
        """The store of the run on `stream`."""
        if self.folder is None:
            return None
        title = re.sub(r"\W+", "-", self.name, flags=re.ASCII)[:60]
        return self.folder / f"{title}-{stream.child(self.name).batch}.db"


@dataclass(frozen=True, eq=False, kw_only=True)
class TabularTrial:
    """A method that draws from `source`, after the `data` in hand and a `log`, and is judged by `truth`.

    With `until_certified` a run stops once `epsilon` is certified, and its one budget is a cap. Where a
    model's parameters have no true values, each replicate draws its own from their priors and `data`.
    """

    source: MDP | Simulator
    truth: Truth
    method: Method
    budgets: tuple[float, ...]
    epsilon: float
    delta: float
    data: Counts | None
    log: FreshLog | None
    certificate: bool
    until_certified: bool
    stores: Stores

    @property
    def columns(self) -> dict[str, Any]:
        """What is the same in all its rows of the runs."""
        return {"oracle": self.method.strategy.oracle, "draws": self.method.draws}

    @property
    def replicates_per_task(self) -> int:
        """Enough to be worth sending to a worker, and few enough for progress to show."""
        if self.until_certified or isinstance(self.source, Simulator):
            return 1
        rounds = len(self.budgets) + _ADAPTIVE_ROUNDS * (self._adapts + self.certificate * len(self.budgets))
        return max(int(_TASK_WORK / (rounds * (len(self.source.outcomes.weight) + _ROUND_WORK))), 1)

    @property
    def _adapts(self) -> bool:
        return self.method.strategy.growth is not None or self.method.strategy.pilot_share is not None

    def replicate(self, stream: Stream) -> Iterator[tuple[Measures, Floats | None]]:
        """At each budget, the measures of what `run` gives with ``rng=stream``, and its new samples."""
        if is_left_to_priors(self.source):
            posterior = Posterior(self.data or Counts.empty(self.source.problem))
            drawn = posterior.draw(stream.child("truth").generator())
            yield from replace(self, source=drawn, truth=Truth(drawn)).replicate(stream)
        elif self.method.by_pair:
            plain, method = pair_by_pair(self.truth.model), self.method._replace(by_pair=False)
            trial = replace(self, source=plain, truth=Truth(plain), method=method, data=None)
            yield from ((measures, None) for measures, _ in trial.replicate(stream))
        else:
            yield from self._replicate(stream)

    def _replicate(self, stream: Stream) -> Iterator[tuple[Measures, Floats | None]]:
        with Collector(self.source, rng=stream, store=self.stores.of(stream), rescue=False) as collector:
            if self.until_certified:
                yield self._until_certified(collector)
            elif self._fixed_plans:
                for plan in self._fixed_plans:
                    if isinstance(plan, Draft):
                        plan = plan.rounded(design_generator(plan.counts, stream))
                    counts = collector.collect(plan)
                    yield self._measures(counts, True), counts.n
            else:
                yield from self._sweep(collector)

    def _until_certified(self, collector: Collector) -> tuple[Measures, Floats]:
        cap, data = self.budgets[0], self._data_in_hand(collector.stream)
        experiment = self._experiment(cap if cap < math.inf else None, data, collector.stream)
        while experiment.advance(collector.collect):  # A store supplies samples, but never its plans.
            pass
        result = experiment.result()
        if result.stop is Stop.WITHHELD:
            from expdesign.bounds import withheld

            raise InputError(f"no guarantee can come from its samples. {withheld(result.counts)[0]}")
        regret, certified = self.truth.model.regret(result.policy), result.stop is Stop.CERTIFIED
        measures = {
            "regret": regret,
            "spent": experiment.spent,
            "certified": certified,
            "wrong": certified and regret > self.epsilon,
            "samples": result.counts.samples,
            "rounds": len(result.history),
        }
        return measures, result.counts.n - experiment.data.n

    def _sweep(self, collector: Collector) -> Iterator[tuple[Measures, Floats]]:
        data, walked = self._data_in_hand(collector.stream), []

        def collect(plan: Plan) -> Counts:
            walked.append(plan.follows_trajectories)
            return collector.collect(plan)

        # Runs to different budgets share their early rounds, unless they play episodes in proportion to it.
        is_apart = isinstance(self.source, Simulator) and self.source.needs_episodes
        for budgets in [(budget,) for budget in self.budgets] if is_apart else [self.budgets]:
            for ended in self._experiment(budgets[-1], data, collector.stream).sweep(budgets, collect):
                is_fixed = (len(ended.history) <= 1 or not self._adapts) and data is None and not any(walked)
                yield self._measures(ended.counts, is_fixed), ended.counts.n - ended.data.n

    def _experiment(self, budget: float | None, data: Counts | None, stream: Stream) -> Experiment:
        return experiment_on(
            self.source,
            budget=budget,
            epsilon=self.epsilon if self.until_certified else None,
            strategy=self.method.strategy,
            data=data,
            rounds=self.method.rounds,
            draws=self.method.draws,
            estimator=self.method.estimator,
            delta=self.delta,
            rng=stream,
        )

    @cached_property
    def _fixed_plans(self) -> list[Allocation | Draft]:
        """The plan for each budget, where one round that needs no data spends it all; otherwise none.

        All replicates share such a plan, but each breaks the ties of a budget that does not divide evenly.
        """
        problem, strategy = self.source.problem, self.method.strategy
        is_plain = isinstance(self.source, MDP) and self.method.draws == "independent" and not self._adapts
        is_even = isinstance(strategy, Uniform | Maximin) and np.ptp(problem.costs) == 0
        if not (is_plain and is_even) or self.data or self.log:
            return []
        plans: list[Allocation | Draft] = []
        empty, rng = Counts.empty(problem), Stream(0).generator()
        for budget in self.budgets:
            plan = self._experiment(budget, None, Stream(0)).ask()
            if plan is None or plan.follows_trajectories or plan.cost != budget:
                return []
            request = strategy.design(problem, empty, budget, rng)
            assert not isinstance(request, Logging)
            has_ties = np.ptp(plan.samples) > 0
            plans.append(Draft.of(request, empty, region_of(empty, budget)) if has_ties else plan)
        return plans

    def _data_in_hand(self, stream: Stream) -> Counts | None:
        """The same for every strategy. A log is counted in steps, whatever the prices."""
        if self.log is None:
            return self.data
        free, own = self.source.replace(costs=1.0), stream.child("log")
        given = Counts.empty(free.problem) if self.data is None else self.data.replace(costs=1.0)
        with Collector(free, rng=own, store=self.stores.of(own), rescue=False) as collector:
            return given + collector.collect(plan_round(self.log.strategy, given, self.log.steps, own))

    @cached_property
    def _known_bounds(self) -> dict[int, Measures]:
        return {}

    def _bounds(self, n_min: int) -> Measures:
        if n_min not in self._known_bounds:
            self._known_bounds[n_min] = {
                "bound_2": entrywise_bound(self.truth.model, n_min, delta=self.delta),
                "bound_3": worst_case_bound(self.truth.model, n_min, delta=self.delta),
            }
        return self._known_bounds[n_min]

    def _measures(self, counts: Counts, is_fixed: bool) -> Measures:
        """`is_fixed` says that the counts were chosen before any data."""
        model, fitted = self.truth.model, estimate(counts, estimator=self.method.estimator)
        problem, regret = model.problem, model.regret(fitted.policy)
        errors = fitted.values - model.solve().values
        error = problem.overall(np.abs(errors)) if problem.start is None else abs(problem.at_start(errors))
        n_min = counts.n_min
        measures = {
            "regret": regret,
            "within_epsilon": regret <= self.epsilon,
            "value_error": error,
            "samples": counts.samples,
            "n_min": n_min,
            "coverage": counts.coverage,
            "bound_1": sensitivity_bound(model, fitted),
            **self._bounds(n_min),
            # Hoeffding's inequality needs a pair's samples to be independent. Stratified ones are not.
            "bounds_hold": is_fixed and counts.draws != "stratified" and not counts.violations,
        }
        if self.truth.halves:
            measures["reference_error"] = self.truth.error(fitted.policy)
        if self.certificate:
            from expdesign.bounds import regret_bound, withheld

            bound = None if withheld(counts) else regret_bound(counts, delta=self.delta, policy=fitted.policy)
            measures["certificate"] = math.nan if bound is None else bound.overall
        return measures


Trial: TypeAlias = TabularTrial | SubjectTrial


class Replicates(NamedTuple):
    """Some replicates' rows, and the sum of their new samples at the last budget; or why there are none."""

    rows: pd.DataFrame
    samples: Floats | None = None
    refusal: StrategyRefusedError | None = None


def run_replicates(trial: Trial, place: str, stream: Stream, replicates: range) -> Replicates:
    """Run `replicates` of the trial that messages call `place`, each on its own stream under `stream`."""
    rows, samples = [], None
    for replicate in replicates:
        try:
            ends = list(trial.replicate(stream.child(replicate)))
        except StrategyRefusedError as error:
            return Replicates(pd.DataFrame(), refusal=error.with_traceback(None))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        except Exception as error:
            error.add_note(f"in replicate {replicate} of {place}")
            raise
        for budget, (measures, _) in zip(trial.budgets, ends, strict=True):
            rows.append({"budget": budget, "replicate": replicate, "regret": np.nan, **measures})
        if (last := ends[-1][1]) is not None:
            samples = last if samples is None else samples + last
    return Replicates(pd.DataFrame(rows), samples)

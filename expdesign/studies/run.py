"""`run`: the loop of design and collection, on a model or a simulator."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from os import PathLike
from typing import Any, Unpack

import numpy as np

from expdesign.collection import Collector, Simulator
from expdesign.collection.pairs import default_draws
from expdesign.design import LoggingPlan, Plan, StrategyLike, get_strategy
from expdesign.design.planning import episode_length_of
from expdesign.design.plans import batch_id
from expdesign.design.strategies import with_policies
from expdesign.model import MDP, Counts, Policy, estimate
from expdesign.sources.logs import absorbing_note
from expdesign.studies.experiment import Experiment
from expdesign.studies.outcome import RunResult
from expdesign.support.errors import InputError
from expdesign.support.job_options import Draws, Estimator, StrategyChoices
from expdesign.support.limits import MAX_STEPS, refuse_above
from expdesign.support.progress import Progress, reporting_to
from expdesign.support.streams import Seed, digest

#: Real episodes get this share of the samples, between these numbers, and of the budget at most.
_EPISODE_SHARE, _LEAST_STEPS, _MOST_STEPS = 0.1, 500, 20_000


def run(
    source: MDP | Simulator,
    budget: float | None = None,
    *,
    epsilon: float | None = None,
    strategy: StrategyLike | None = None,
    data: Counts | None = None,
    rounds: int | None = None,
    draws: Draws | None = None,
    estimator: Estimator = "pessimistic",
    require_guarantee: bool = False,
    delta: float = 0.05,
    jobs: int = 1,
    scheduler: str | None = None,
    store: str | PathLike[str] | None = None,
    keep: Callable[[Counts], object] | None = None,
    rng: Seed = None,
    progress: Progress | None = None,
    **choices: Unpack[StrategyChoices],
) -> RunResult:
    """Design and collect by rounds, until the budget is spent or the regret is certified within `epsilon`.

    Parameters
    ----------
    source
        What to draw from. The strategy sees its problem and the samples, and never a model's probabilities.
    budget, epsilon, strategy, data, rounds, estimator, delta
        As for `Experiment`. A simulator always needs a `budget`, as a cap.
    draws
        ``"stratified"`` needs the fewest calls and gives estimates only; ``"common"`` and ``"independent"``
        also give a guarantee. A simulator's default is stratified. With an `epsilon`, or on a model, it is
        independent. A store goes on with the draws that it began with.
    require_guarantee
        As for `certify`.
    jobs, scheduler, store
        As for `Collector`: worker processes, a Dask scheduler's address, and a file that keeps every sample.
        A run takes up its store where that broke off, and a larger budget extends a finished one.
    keep
        Called with all samples at the end, while a failure would still leave them in the rescue store.
    rng
        The same seed gives the same run, on any number of workers.
    **choices
        The strategy's own options, such as `baseline`, `behavior`, `return_floor` or `policies`; see
        `get_strategy`.
    progress
        Called as the work goes on, with a task's name, how much is done and the total.

    Returns
    -------
    RunResult
        The samples, the policy and its `certificate`.

    References
    ----------
    Glasserman and Yao (1992), "Some guidelines and guarantees for common random numbers", Management
    Science.

    Examples
    --------
    >>> import expdesign as xd
    >>> result = xd.run(xd.load("riverswim"), budget=2000, rng=0)
    >>> result.samples
    2000
    """
    if not isinstance(source, MDP | Simulator):
        raise InputError(f"run needs a model or a simulator, such as load gives, not {type(source).__name__}")
    if require_guarantee and choices.get("baseline") is None:
        raise InputError("--require-guarantee is about the improvement on a baseline: give --baseline")
    model = source if isinstance(source, MDP) else None
    if budget is None and model is None:
        raise InputError(
            "a run on a simulator needs a budget as a cap (--budget): a guarantee can cost a lot"
        )
    choices = with_policies(choices, source.problem)
    chosen = get_strategy(strategy, delta=delta, epsilon=epsilon, model=model, data=data, **choices)
    experiment = experiment_on(
        source,
        budget=budget,
        epsilon=epsilon,
        strategy=chosen,
        data=data,
        rounds=rounds,
        draws=draws,
        baseline=choices.get("baseline"),
        estimator=estimator,
        delta=delta,
    )
    if model is None and epsilon is None:
        problem = source.problem
        room = (problem.caps - experiment.data.n).clip(min=0).sum()
        refuse_above(min(experiment.left / problem.costs.max(), room), MAX_STEPS, "samples from a simulator")
    behavior: Any = choices.get("behavior") or "random"
    flow_objective = choices.get("flow_objective")
    identity = {
        "strategy": chosen.name,
        "set of data in hand": experiment.data.fingerprint,
        "behavior": behavior if isinstance(behavior, str) else digest(behavior.probabilities),
        "episode length": choices.get("episode_length"),
        "return floor": choices.get("return_floor"),
        "objective": flow_objective if isinstance(flow_objective, str) else None,
    }
    collector = Collector(source, rng=rng, jobs=jobs, scheduler=scheduler, store=store, identity=identity)
    with collector, reporting_to(progress):
        experiment.run(collector)
        if keep is not None:
            keep(experiment.counts)
    return dataclasses.replace(experiment.result(), model=model, require_guarantee=require_guarantee)


def experiment_on(source: MDP | Simulator, **options: Any) -> Experiment:
    """The `Experiment` that `run` carries out on `source`."""
    if isinstance(source, Simulator):
        return _SimulatorRun(source, **options)
    # The model is the truth of this run, so what was inferred from its rows holds for the data in hand too.
    has_data = getattr(options.get("data"), "samples", 0) > 0
    return Experiment(source.problem.replace(inferred=frozenset()) if has_data else source.problem, **options)


class _SimulatorRun(Experiment):
    """What a simulator adds to an experiment: coupled draws, and checks that cost no extra calls.

    Where a sample of a chosen pair may differ from a real step, some rounds play real episodes, with which
    the collector compares the others. Their steps are samples like any other.
    """

    def __init__(self, simulator: Simulator, **options: Any) -> None:
        super().__init__(simulator.problem, **options)
        self.draws = self._asked_draws or default_draws(simulator, guarantee=self.epsilon is not None)
        if self.epsilon is not None and self.data.draws == "common" and not self._asked_draws:
            self.draws = "common"  # A guarantee is looser from a mix of kinds.
        # Episodes go where chance takes them, so they could break a cap.
        self._plays_episodes = simulator.needs_episodes and bool(np.isinf(self.problem.caps).all())
        self._steps, self._is_warned, self._last_batch = 0, False, ""

    def ask(self) -> Plan | None:
        plan = super().ask()
        if self._plays_episodes and plan is not None and not plan.follows_trajectories:
            plan = self._episodes_before(plan) or plan
        self._last_batch = "" if plan is None else plan.batch
        return plan

    def restore(self, fields: dict[str, Any], weights: bytes) -> Plan:
        plan = super().restore(fields, weights)
        self._last_batch = plan.batch
        return plan

    def tell(self, samples: Counts) -> None:
        if self._last_batch.startswith("episodes-"):
            self._steps += samples.samples
            self.rounds = self.rounds and self.rounds + 1  # The strategy keeps all its own.
        super().tell(samples)
        # At discount 1 such a state takes most of the budget, so this cannot wait for the end.
        if self.problem.gamma == 1 and not self._is_warned and (note := absorbing_note(self.counts)):
            self._is_warned = True
            warnings.warn(note, stacklevel=2)

    def result(self) -> RunResult:
        result, problem = super().result(), self.counts.problem
        if (note := absorbing_note(self.counts)) in ("", *problem.assumptions):
            return result
        noted = problem.replace(assumptions=(*problem.assumptions, note))
        return dataclasses.replace(result, counts=dataclasses.replace(result.counts, problem=noted))

    def _episodes_before(self, plan: Plan) -> LoggingPlan | None:
        """The episodes that are due, if they would double those so far: half random, half the best policy."""
        problem, price = self.problem, float(self.problem.costs.max())
        due = np.clip(_EPISODE_SHARE * (self.counts.samples + plan.size), _LEAST_STEPS, _MOST_STEPS)
        due = min(due, _EPISODE_SHARE * (self.spent + self.left) / price)
        steps = int(min(due - self._steps, (self.left - self.counts.owed) / price / 2))
        if steps < max(self._steps, 1):
            return None
        chances = Policy.random(problem).probabilities
        if self.counts.samples:
            chances = (chances + estimate(self.counts).policy.probabilities) / 2
        batch = f"episodes-{batch_id(self.counts, chances, str(steps))}"
        return LoggingPlan(problem, Policy(problem, chances), steps, episode_length_of(problem, None), batch)

"""The G-optimal design against other ways to start rollouts, as a problem of `compare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from expdesign.design.planning import episode_length_of
from expdesign.design.strategies import Behavior, GOptimal, feature_strategies
from expdesign.linear.fits import least_squares
from expdesign.model import MDP
from expdesign.sources.continuous import ContinuousTask
from expdesign.sources.tasks import FeatureTask
from expdesign.studies.compare import compare
from expdesign.studies.comparison import Comparison
from expdesign.studies.features import ITERATIONS, fit_policy
from expdesign.studies.policy_iteration import LOG_SHARE, Starts, rollout_horizon
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError, whole
from expdesign.support.options import listed
from expdesign.support.streams import Stream


@dataclass(frozen=True, eq=False)
class FeatureTrials:
    """The strategies of `fit_policy` on `task`, for `compare`.

    Runs of policy iteration measure the ``regret`` and the ``value`` on a model. On continuous states they
    measure the discounted ``value`` and the plain ``episode_return`` of `episodes` further episodes.

    With `evaluate`, a run fits the action values of `policy` on a model, and measures three largest
    differences over the pairs. ``deviation``: between the fit and its limit, the fit that the strategy would
    give with infinite data. ``bias``: between that limit and the true values. ``error``: between the fit and
    the true values.

    Attributes
    ----------
    task
        The simulator and its features.
    evaluate
        Whether to fit one policy's values, and not to iterate.
    policy, iterations, horizon, behavior
        As for `fit_policy`.
    episodes
        The episodes by which a policy is judged on continuous states.
    """

    task: FeatureTask
    _: KW_ONLY
    evaluate: bool = False
    policy: Any = None
    iterations: int = ITERATIONS
    horizon: int | None = None
    behavior: Any = None
    episodes: int = 20

    strategies = feature_strategies()

    def __post_init__(self) -> None:
        whole(self.episodes, "the number of episodes", 1)
        if self.evaluate or not isinstance(self.task, ContinuousTask):
            _ = self._model

    @property
    def name(self) -> str:
        """What tables call the problem."""
        return self.task.name

    @property
    def measure(self) -> str:
        """What savings are read on, unless `compare` is told otherwise."""
        return "deviation" if self.evaluate else "regret"

    @property
    def assumptions(self) -> tuple[str, ...]:
        """Sentences for the report."""
        job = (
            "fits one policy's action values"
            if self.evaluate
            else f"takes {self.iterations} policy iterations"
        )
        return (
            f"each run {job} by least squares on {self.task.candidates.rank} independent features, from "
            f"rollouts of at most {self._horizon:,} steps, and pays for every step. Strategies differ only "
            "in where rollouts start: behavior draws the starts from a log, which takes "
            f"{LOG_SHARE:.0%} of its budget.",
        )

    def replicate(self, strategy: str, budget: int, stream: Stream) -> dict[str, float]:
        """The measures of one run.

        Parameters
        ----------
        strategy, budget
            As for `fit_policy`.
        stream
            The source of random numbers.

        Returns
        -------
        dict[str, float]
        """
        fit = fit_policy(
            self.task,
            budget,
            policy=self.policy,
            iterations=1 if self.evaluate else self.iterations,
            strategy=strategy,
            horizon=self.horizon,
            behavior=self.behavior if strategy == Behavior.name else None,
            rescue=False,
            rng=stream,
        )
        if self.evaluate:
            fitted, limit, true = fit.evaluations[0].values, self._limit(strategy, budget), self._true
            differences = {"deviation": fitted - limit, "bias": limit - true, "error": fitted - true}
            measures = {name: float(np.abs(values).max()) for name, values in differences.items()}
        elif isinstance(self.task, ContinuousTask):
            measures = self._episodes(self.task, fit.policy, stream.child("episodes"))
        else:
            values, problem = self._model.evaluate(fit.policy), self._model.problem
            measures = {
                "regret": problem.overall(self._model.shortfall(values)),
                "value": problem.at_start(values),
            }
        return measures | {"rollouts": fit.rollouts}

    def _episodes(self, task: ContinuousTask, policy: Any, stream: Stream) -> dict[str, float]:
        """These episodes judge the policy and do not inform it, so the budget does not pay for them."""
        rewards = [task.rewards(policy, stream.child(at).generator()) for at in range(self.episodes)]
        return {
            "value": float(np.mean([each @ task.discount ** np.arange(len(each)) for each in rewards])),
            "episode_return": float(np.mean([each.sum() for each in rewards])),
        }

    @cached_property
    def _horizon(self) -> int:
        return rollout_horizon(self.task, self.horizon)

    @property
    def _model(self) -> MDP:
        if self.task.model is None:
            raise InputError(f"{self.name} is not a model: this comparison needs its true values")
        return self.task.model

    @cached_property
    def _true(self) -> Floats:
        return self._model.action_values(self._model.evaluate(self.task.as_policy(self.policy)))

    @cached_property
    def _truncated(self) -> Floats:
        """The mean return of a rollout from each pair."""
        policy, returns = self.task.as_policy(self.policy), self._model.rewards
        for _ in range(self._horizon - 1):
            returns = self._model.action_values(policy.average(returns))
        return returns

    @cached_property
    def _logged(self) -> Floats:
        """The occupancy measure of an episode of the behaviour policy."""
        problem, arrivals = self._model.problem, self._model.transitions.matrix().T
        chances, present = self.task.as_policy(self.behavior).probabilities, problem.origin
        occupancy = np.zeros(problem.n_pairs)
        for _ in range(episode_length_of(problem, None)):
            taken = present[problem.pair_state] * chances
            occupancy, present = occupancy + taken, arrivals @ taken
        return occupancy

    def _limit(self, strategy: str, budget: int) -> Floats:
        """The values that the strategy's fit tends to with infinitely many rollouts."""
        candidates = self.task.candidates
        if strategy == GOptimal.name:
            chances = Starts.designed(candidates, self.task.design(budget, self._horizon)).chances
        else:
            chances = self._logged if strategy == Behavior.name else np.ones(len(candidates.costs))
        used = chances > 0
        weights, _ = least_squares(
            candidates, candidates.features[used], chances[used], self._truncated[used]
        )
        return candidates.features @ weights


def compare_features(
    tasks: FeatureTask | Sequence[FeatureTask] | Mapping[str, FeatureTask], **options: Any
) -> Comparison:
    """`compare` the `FeatureTrials` of `tasks`.

    Parameters
    ----------
    tasks
        One or several from `feature_task`, or a mapping from their names.
    **options
        Those of `FeatureTrials`, such as ``evaluate`` and ``horizon``; and those of `compare`, of which
        ``budgets`` is needed. The ``strategies`` are those of `fit_policy`.

    Returns
    -------
    Comparison
        Savings are in the regret or, with ``evaluate``, in the deviation.
    """
    given = listed(tasks.values() if isinstance(tasks, Mapping) else tasks)
    if not all(isinstance(task, FeatureTask) for task in given):
        raise InputError("compare_features takes tasks: build each with feature_task(source, features)")
    own = {field.name: options.pop(field.name) for field in fields(FeatureTrials) if field.name in options}
    trials = [FeatureTrials(task, **own) for task in given]
    return compare(dict(zip(tasks, trials, strict=True)) if isinstance(tasks, Mapping) else trials, **options)

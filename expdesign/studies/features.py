"""Jobs with features: a source as a task, and fits of values and policies from its rollouts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from expdesign.collection import Collector
from expdesign.collection.loading import users_folder
from expdesign.design.strategies import feature_strategy
from expdesign.linear import PolicyFit, ValueFit
from expdesign.model import Counts
from expdesign.model.scenarios import Draws
from expdesign.sources import load
from expdesign.sources.continuous import ContinuousTask, is_continuous
from expdesign.sources.features import Features, pair_candidates
from expdesign.sources.rollouts import FeatureSource
from expdesign.sources.tasks import FeatureTask, TabularTask
from expdesign.studies.policy_iteration import PolicyIteration
from expdesign.support.errors import InputError
from expdesign.support.files import FilePath
from expdesign.support.options import SourceOptions, TableSource, combine
from expdesign.support.progress import Progress, reporting_to
from expdesign.support.streams import Seed

ITERATIONS = 5


def feature_task(
    source: Any,
    features: Features,
    options: SourceOptions | None = None,
    *,
    states: Sequence[Any] | TableSource | None = None,
    box: ArrayLike | None = None,
    **fields: Any,
) -> FeatureTask:
    """A simulator with features, for `fit_values`, `fit_policy` and `compare_features`.

    Parameters
    ----------
    source
        A model or a simulator, as for `load`, whose pairs are the candidates. Or, with continuous states,
        ``step(state, action, rng)`` or a Gymnasium environment that keeps its state in ``unwrapped.state``.
    features
        ``"polynomial:DEGREE"``, ``"piecewise-linear:KNOTS"`` or ``"aggregation:CELLS"``, each per action, or
        a function φ(state, action). Listed pairs may also have a table or an array with a row for each.
    states, box
        For continuous states, those from which rollouts may start: a list, a table with a column for each
        coordinate, or (low, high) for each axis of a grid. An environment's default is its observation space.
    options, **fields
        The fields of `SourceOptions`. With continuous states, ``actions`` is a list of actions, and ``start``
        is a state or a function of a generator; by default an episode starts in a random candidate state.

    Returns
    -------
    FeatureTask
        The candidates with their features, and the means to roll out from them.

    Examples
    --------
    >>> import expdesign as xd
    >>> def step(level, refill, rng):
    ...     level = min(max(level + refill - rng.exponential(0.5), 0.0), 10.0)
    ...     return level, -abs(level - 3), False
    >>> task = xd.feature_task(step, "piecewise-linear:5", box=(0, 10), actions=[0, 1], discount=0.8)
    >>> fit = xd.fit_policy(task, 10_000, iterations=2, horizon=10, rng=0)
    >>> fit.policy(0.5), fit.policy(7.5)
    (1, 0)
    """
    options = combine(options, fields)
    if is_continuous(source, options, states is not None or box is not None):
        return ContinuousTask(source, features, options, states, box)
    loaded = load(source, options)
    if isinstance(loaded, Counts):
        raise InputError(f"{loaded.problem.name} is a log: rollouts need a model or a simulator")
    return TabularTask(loaded, pair_candidates(loaded.problem, features))


def fit_values(task: FeatureTask, budget: float, *, policy: Any = None, **options: Any) -> ValueFit:
    """Fit the action values of one policy from its rollouts.

    Parameters
    ----------
    task, budget, **options
        As for `fit_policy`.
    policy
        The policy to evaluate. By default it acts at random.

    Returns
    -------
    ValueFit
        The weights, the fitted values and a bound on their error.
    """
    return fit_policy(task, budget, policy=policy, iterations=1, **options).evaluations[0]


def fit_policy(
    task: FeatureTask,
    budget: float,
    *,
    policy: Any = None,
    iterations: int = ITERATIONS,
    strategy: str | None = None,
    horizon: int | None = None,
    behavior: Any = None,
    draws: Draws | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    store: FilePath | None = None,
    rescue: bool = True,
    keep: Callable[[PolicyFit], object] | None = None,
    rng: Seed = None,
    progress: Progress | None = None,
) -> PolicyFit:
    """Roll out a policy, fit its returns by least squares, take the greedy policy, and repeat.

    Parameters
    ----------
    task
        The simulator and its features, from `feature_task`.
    budget
        For all calls of the simulator: their number, or money where pairs have costs. The iterations share it
        evenly.
    policy
        The first policy. By default it acts at random.
    iterations
        The number of fits.
    strategy
        Where rollouts start. ``"g-optimal"``: at the sites of `optimal_design`. ``"uniform"``: at candidates
        drawn at random. ``"behavior"``: at pairs drawn from a log, which takes 5% of the budget. The default
        is the first, or with a `behavior` the last.
    horizon
        The most steps in a rollout. By default the discount falls to 0.001 over it.
    behavior
        The policy that the strategy ``"behavior"`` logs. By default it acts at random.
    draws
        Whether a simulator's rollouts from different starts share their random numbers. The default is
        ``"independent"`` where a range of rewards is declared, which only the error bound needs, and else
        ``"stratified"``, from which there is no bound. ``"common"`` has one.
    jobs, scheduler, store, rescue
        As for `Collector`. The same call takes up its store where that broke off. A larger budget adds
        rollouts to the last iteration, or is shared with further `iterations`.
    keep
        Called with the result, to save it while the rescue store still exists.
    rng, progress
        The seed, and what is told how much of the budget is spent.

    Returns
    -------
    PolicyFit
        The last greedy policy, and each iteration's fit.

    References
    ----------
    Lattimore, Szepesvári and Weisz (2020), "Learning with good feature representations in bandits and in RL
    with a generative model", ICML.

    Examples
    --------
    >>> import expdesign as xd
    >>> xd.fit_policy(xd.feature_task("riverswim", "polynomial:1"), 3000, iterations=2, horizon=6, rng=0)
    PolicyFit(2 iterations, 3,000 calls)
    """
    chosen = feature_strategy(strategy, has_behavior=behavior is not None)
    loop = PolicyIteration(task, budget, policy, iterations, chosen, horizon, behavior, draws)
    collector = Collector(
        FeatureSource(task, {"first policy": loop.policy, "behaviour": loop.behavior}),
        rng=rng,
        jobs=jobs,
        scheduler=scheduler,
        store=store,
        rescue=rescue,
        identity={"strategy": chosen.name, "horizon": loop.horizon},
    )
    with collector, reporting_to(progress):
        if not collector.stored_records():
            with users_folder():
                task.check()
        loop.run(collector)
        result = PolicyFit(loop.policy, tuple(loop.fits), collector.stream, loop.draws, chosen.name)
        if keep is not None:
            keep(result)
    return result

"""The strategies by name, and their one resolver. Each is a small class beside its mathematics."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias, Unpack

from numpy.random import Generator

from expdesign.design.best_policy import VarianceMinimax, VarianceWeighted
from expdesign.design.certificate import ForCertificate
from expdesign.design.evaluation import Evaluation
from expdesign.design.occupancy.behavior import Behavior, DesignedBehavior, Explorer
from expdesign.design.programs import Objective, Solver
from expdesign.design.protocol import (
    GROWTH,
    Design,
    DesignFunction,
    Strategy,
    StrategyClass,
    even_design,
    for_rewards,
)
from expdesign.design.published import KlbTs, MdpNas, Psrl, QOcba
from expdesign.model import MDP, Counts, Policy, Problem
from expdesign.model.estimation import baseline_policy
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError
from expdesign.support.flags import flags_of
from expdesign.support.job_options import StrategyChoices

StrategyLike: TypeAlias = str | Strategy | DesignFunction


@for_rewards
class Uniform(Strategy):
    """An equal share of the budget for every unit, whatever data are in hand."""

    name: str = "uniform"

    takes_features = True

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Floats:
        return 1 / problem.costs


@for_rewards
class Maximin(Strategy):
    """The largest n_min, which is all that the worst-case bounds depend on."""

    name: str = "maximin"

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Design:
        return even_design(counts)


@for_rewards
class GOptimal(Strategy):
    """The least largest leverage of the features. Without any, each pair is its own, which gives maximin."""

    name: str = "g-optimal"

    takes_features = True

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Design:
        return even_design(counts)


#: The strategies by name, in the order in which messages list them.
STRATEGIES: dict[str, type[Strategy]] = {
    each.name: each
    for each in (
        *(Uniform, Maximin, GOptimal, VarianceWeighted, VarianceMinimax, ForCertificate, Evaluation),
        *(Behavior, DesignedBehavior, Explorer),
        *(QOcba, KlbTs, MdpNas, Psrl),
    )
}


def registered(cls: StrategyClass) -> StrategyClass:
    """Add the class of a further strategy to `STRATEGIES`. It is written as `for_rewards` says."""
    STRATEGIES[vars(cls)["name"]] = for_rewards(cls)
    return cls


def get_strategy(
    strategy: StrategyLike | None = None,
    *,
    delta: float = 0.05,
    epsilon: float | None = None,
    model: MDP | None = None,
    data: Counts | None = None,
    solver: Solver = None,
    **choices: Unpack[StrategyChoices],
) -> Strategy:
    """Resolve a strategy from its name, from a function, or from the options alone.

    Every command and function chooses its strategy here.

    Parameters
    ----------
    strategy
        A name, a function or a `Strategy`. By default the first that applies: ``designed-behavior`` with
        `trajectories`, a `return_floor` or a `flow_objective`; ``behavior`` with a `behavior`;
        ``evaluation`` with `policies`; ``certificate`` with an `epsilon`; and ``variance-weighted``.
    delta, epsilon
        The guarantee that ``certificate`` works toward.
    model
        Read only for the source's own behaviour policy and for ``egreedy``, which is marked as an oracle.
    data
        Read only for the policy ``"logged"``.
    solver
        Whether ``designed-behavior`` uses cvxpy where it need not.
    trajectories
        States cannot be set, so the strategy must follow trajectories.
    behavior
        What ``behavior`` follows, and the baseline of a `return_floor`: a policy, ``"random"``,
        ``"logged"`` or ``"egreedy:E"``.
    episode_length
        For the strategies that follow trajectories; by default the source's own, else 100.
    return_floor
        The share of the return of `behavior` that ``designed-behavior`` keeps.
    flow_objective
        What ``designed-behavior`` minimises: an `Objective`, or that of a strategy.
    policies
        The policies whose values ``evaluation`` measures.
    baseline
        The policy to improve on: a policy, ``"logged"`` or ``"random"``. ``variance-weighted`` spends a share
        of each round on measuring the improvement. Other strategies plan as they would without it.
    **choices
        The keywords above, from `trajectories` on.

    Returns
    -------
    Strategy
        Ready for `run`, `allocate`, `compare` or an `Experiment`.

    Examples
    --------
    >>> get_strategy(epsilon=0.1).name
    'certificate'
    """
    known = model or data
    choices = with_policies(choices, None if known is None else known.problem)
    if (baseline := choices.get("baseline")) is not None and not isinstance(baseline, Policy):
        if known is None:
            raise InputError("without a model or data, the baseline must be a Policy: see Policy.of")
        if isinstance(baseline, str) and baseline == "logged" and not (data and data.samples):
            raise InputError("the logged policy as a baseline needs the log (--data, or data= in Python)")
        choices["baseline"] = baseline_policy(data or Counts.empty(known.problem), baseline)
    given = _given(choices)
    if strategy is None:
        if "policies" in given and epsilon is not None:
            raise InputError("--policy designs for a policy's value, and --epsilon for the regret: give one")
        strategy = default_strategy(epsilon=epsilon, **choices)
    taken: set[str] = set()
    if isinstance(strategy, Strategy):
        chosen = strategy
    elif callable(strategy):
        chosen = Strategy(getattr(strategy, "__name__", "custom"), strategy, GROWTH)
    elif isinstance(strategy, str) and strategy in STRATEGIES:
        options = {"delta": delta, "epsilon": epsilon, "solver": solver, **given}
        if strategy == DesignedBehavior.name:
            options["goal"], taken = _goal(given, delta, epsilon), {"flow_objective", "policies"}
        fields = {field.name for field in dataclasses.fields(STRATEGIES[strategy])} & set(options)
        chosen = STRATEGIES[strategy](**{key: options[key] for key in fields}).bound_to(model, data)
        taken |= fields
    else:
        raise InputError(f"there is no strategy {strategy!r}: choose from {', '.join(STRATEGIES)}")
    _refuse_unused(chosen, given, taken)
    return chosen


def default_strategy(*, epsilon: float | None = None, **choices: Unpack[StrategyChoices]) -> str:
    """The name of the strategy that the options imply."""
    given = _given(choices)
    if given.keys() & {"trajectories", "return_floor", "flow_objective"}:
        return DesignedBehavior.name
    if "behavior" in given:
        return Behavior.name
    if "policies" in given:
        return Evaluation.name
    return VarianceWeighted.name if epsilon is None else ForCertificate.name


def feature_strategies() -> tuple[str, ...]:
    """The names of the strategies that take features, the default first."""
    names = [name for name, kind in STRATEGIES.items() if kind.takes_features]
    return tuple(dict.fromkeys([GOptimal.name, *names]))


def feature_strategy(name: str | None, *, has_behavior: bool) -> Strategy:
    """`get_strategy` for a fit with features. That keeps the behaviour policy, which may be a function."""
    name = name or (Behavior if has_behavior else GOptimal).name
    if name not in (known := feature_strategies()):
        raise InputError(f"with features the strategy is one of {', '.join(known)}, not {name!r}")
    if has_behavior and name != Behavior.name:
        warnings.warn(f"{name} does not follow --behavior: only the strategy behavior does", stacklevel=3)
    return get_strategy(name)


def _goal(given: dict[str, Any], delta: float, epsilon: float | None) -> Objective | Strategy:
    """What ``designed-behavior`` works toward: the objective that was `given`, or else a strategy's."""
    if isinstance(objective := given.get("flow_objective"), Objective):
        return objective
    flags_of(StrategyChoices)["flow_objective"].checked(objective)
    policies = () if objective else given.get("policies", ())
    return get_strategy(objective, delta=delta, epsilon=epsilon, policies=policies)


def with_policies(choices: StrategyChoices, problem: Problem | None) -> StrategyChoices:
    """`choices` with each mapping or array that stands for a policy made into one for `problem`."""

    def converted(policy: Any) -> Policy:
        if isinstance(policy, Policy):
            return policy
        if problem is None:
            raise InputError("without a model or data, a policy must be a Policy: see Policy.of")
        return Policy.of(problem, policy)

    changed = choices.copy()
    if not isinstance(choices.get("behavior"), str | None):
        changed["behavior"] = converted(choices["behavior"])
    if (policies := choices.get("policies")) is not None:
        is_single = isinstance(policies, Policy | Mapping)
        changed["policies"] = [*map(converted, [policies] if is_single else policies)]
    return changed


def _given(choices: StrategyChoices) -> dict[str, Any]:
    """The choices that were made, checked for their names."""
    if unknown := sorted(choices.keys() - StrategyChoices.__optional_keys__):
        known = ", ".join(StrategyChoices.__annotations__)
        raise InputError(f"{unknown[0]!r} is not an option. Those of the strategies are: {known}")
    unset = [key for key in ("trajectories", "policies") if not choices.get(key)]
    return {key: value for key, value in choices.items() if value is not None and key not in unset}


def _refuse_unused(strategy: Strategy, given: dict[str, Any], taken: set[str]) -> None:
    """Raise at a choice that `strategy`, which has `taken` some of them, would pass over."""
    name, unused = strategy.name, given.keys() - taken
    if "trajectories" in given and not strategy.follows_trajectories:
        raise InputError(f"--trajectories needs a strategy that follows them, not {name}")
    for key in sorted(unused & {"return_floor", "flow_objective"}):
        what = "a floor on the return" if key == "return_floor" else "a flow objective"
        raise InputError(f"only the strategy designed-behavior, given by name, takes {what}, not {name}")
    is_planned = isinstance(strategy, DesignedBehavior)
    if "behavior" in unused or ("behavior" in given and is_planned and "return_floor" not in given):
        raise InputError(
            f"{name} would not follow --behavior: that needs --strategy behavior, "
            "or --return-floor to make it a baseline"
        )
    if "policies" in unused or ("policies" in given and "flow_objective" in given):
        warnings.warn(f"a policy to evaluate (--policy) changes nothing in the plan of {name}", stacklevel=3)

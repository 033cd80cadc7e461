"""From the options of a comparison, and its defaults, to the trials on each problem."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from expdesign.collection import Simulator
from expdesign.collection.loading import load_strategy
from expdesign.collection.pairs import default_draws
from expdesign.design import Strategy, StrategyLike, get_strategy
from expdesign.design.programs import checked_budget
from expdesign.design.strategies import Behavior, Maximin, Uniform, default_strategy
from expdesign.model import MDP, Counts
from expdesign.model.scenarios import checked_draws
from expdesign.reporting.comparisons import EPSILON_SHARE, MEAN_OVER_PROBLEMS, ProblemFacts
from expdesign.studies.trials import FreshLog, Method, Stores, Subject, SubjectTrial, TabularTrial, Trial
from expdesign.studies.truth import Truth, default_size
from expdesign.support.errors import InputError, whole
from expdesign.support.job_options import ESTIMATOR, REFERENCE_PARTS, ROUNDS, CompareOptions
from expdesign.support.limits import MAX_SAMPLES, MAX_STEPS, refuse_above
from expdesign.support.options import listed

Compared: TypeAlias = MDP | Simulator | Subject
#: A strategy, or a mapping with one under ``strategy`` and its own ``draws``, ``estimator`` or ``rounds``.
MethodLike: TypeAlias = StrategyLike | Mapping[str, Any]


class _Defaults(NamedTuple):
    strategies: tuple[str, ...]
    per_pair: tuple[float, ...]
    replicates: int


_ON_MODELS = _Defaults(
    ("uniform", "maximin", "variance-weighted", "variance-minimax", "behavior"), (10, 30, 100, 300, 1000), 40
)
#: Fewer of each, since a simulator's calls are dear.
_ON_SIMULATORS = _Defaults(("uniform", "variance-weighted"), (4, 8, 16, 32, 64), 10)
_UNTIL_CERTIFIED = _Defaults(("uniform", "certificate"), (math.inf,), 10)
#: On a model with parameters: the usual design, but of its pairs and without its priors.
PAIR_BY_PAIR = "pair-by-pair"
_OWN_OPTIONS = ("draws", "estimator", "rounds")


@dataclass(frozen=True, eq=False, kw_only=True)
class ComparedProblem(ProblemFacts):
    """One problem of a comparison, and the trial of each strategy on it."""

    trials: Mapping[str, Trial]


@dataclass(frozen=True, eq=False)
class Lineup:
    """`options`, with the defaults that suit the kind of problems."""

    options: CompareOptions
    has_simulators: bool

    @property
    def defaults(self) -> _Defaults:
        """What holds where the options say nothing."""
        if self.options.until_certified:
            return _UNTIL_CERTIFIED
        return _ON_SIMULATORS if self.has_simulators else _ON_MODELS

    @property
    def per_pair(self) -> bool:
        """Whether `levels` are samples a pair."""
        return self.options.budgets is None and self.levels[0] < math.inf

    @cached_property
    def levels(self) -> tuple[float, ...]:
        """The budgets as they were given, in total or a pair, in rising order."""
        options = self.options
        found = tuple(options.budgets or options.per_pair or self.defaults.per_pair)
        if options.until_certified and len(found) > 1:
            raise InputError("runs until certified take one budget, as a cap")
        if found[0] == math.inf and self.has_simulators:
            raise InputError("runs until certified on a simulator need a budget as a cap (--budgets)")
        if stray := set(listed(options.savings_at)) - set(found):
            raise InputError(f"savings_at has {min(stray):g}, which is not one of the budgets")
        return found

    def budgets(self, source: MDP | Simulator) -> tuple[float, ...]:
        """What runs may spend. A budget a pair is the money that buys so many samples of each."""
        problem = source.problem
        if not problem.caps.any():
            raise InputError(
                f"no pair of {problem.name} may be sampled: each is known exactly, or has a max of 0"
            )
        if self.levels[0] == math.inf:
            return self.levels
        unit = problem.cost_of_one_each if self.per_pair else 1.0
        return tuple(checked_budget(level * unit, problem.costs) for level in self.levels)

    def reference_size(self, simulator: Simulator) -> int:
        """The samples a pair of the reference, which divide evenly among its parts."""
        size = self.options.reference or default_size(simulator.problem, self.budgets(simulator)[-1])
        refuse_above(size * simulator.problem.needs_samples.sum(), MAX_STEPS, "calls for a reference sample")
        return REFERENCE_PARTS * math.ceil(size / REFERENCE_PARTS)

    def most_calls(self, simulator: Simulator) -> float:
        """An upper bound on the calls of one replicate of all strategies."""
        log, spent = self._log(simulator), sum(self.budgets(simulator))
        each = math.floor(spent / simulator.problem.costs.min()) + (log.steps if log else 0)
        refuse_above(each, MAX_STEPS, "samples from a simulator")
        return each * len(self.methods(simulator))

    def methods(self, source: MDP | Simulator) -> dict[str, Method]:
        """The method under each label. A label names its draws, unless they alone were asked for."""
        options = self.options
        given = options.strategies or self.defaults.strategies
        if not options.strategies and source.problem.parameters:
            designed = default_strategy(epsilon=0.0 if options.until_certified else None)
            given = ("uniform", designed, PAIR_BY_PAIR)
        entries = [_entry(each) for each in (given.values() if isinstance(given, Mapping) else given)]
        strategies = [self._strategy(entry["strategy"], source) for entry in entries]
        names = map(str, given) if isinstance(given, Mapping) else (each.name for each in strategies)
        coupled = set(listed(options.draws)) - {"independent"}
        if coupled and all(each.follows_trajectories for each in strategies):
            raise InputError(
                f"{min(coupled)} draws need a strategy that samples chosen pairs: leave out --draws"
            )
        found = []
        for name, entry, strategy in zip(names, entries, strategies, strict=True):
            own = {key: entry.get(key, getattr(options, key)) for key in _OWN_OPTIONS}
            kinds = listed(own["draws"] or default_draws(source, guarantee=options.until_certified))
            kinds = [checked_draws(kind, 0.0 if options.until_certified else None) for kind in kinds]
            estimator, rounds = ESTIMATOR.required(own["estimator"]), ROUNDS.checked(own["rounds"])
            by_pair = strategy.name == PAIR_BY_PAIR and source.problem.parameters is not None
            for draws in dict.fromkeys(["independent"] if strategy.follows_trajectories else kinds):
                label = f"{name} ({draws})" if own["draws"] and set(kinds) != {draws} else name
                found.append((label, Method(strategy, draws, estimator, rounds, by_pair)))  # type: ignore[arg-type]
        return dict(zip(numbered(label for label, _ in found), (method for _, method in found), strict=True))

    def _strategy(self, strategy: StrategyLike, source: MDP | Simulator) -> Strategy:
        """``behavior=POLICY`` names a behaviour of its own, so that one table can hold several."""
        options = self.options
        name, _, policy = strategy.partition("=") if isinstance(strategy, str) else ("", "", "")
        resolve = partial(
            get_strategy,
            delta=options.delta,
            epsilon=options.epsilon if options.until_certified else None,
            episode_length=options.episode_length,
            model=source if isinstance(source, MDP) else None,
            data=None if isinstance(source, MDP) else Counts.empty(source.problem),
        )
        if name == PAIR_BY_PAIR and source.problem.parameters:
            return dataclasses.replace(resolve(), name=PAIR_BY_PAIR)
        if name != Behavior.name:
            return resolve(load_strategy(strategy) if isinstance(strategy, str) else strategy)
        behavior = policy or ("random" if options.behavior is None else options.behavior)
        return dataclasses.replace(resolve(behavior=behavior), name=str(strategy))

    def _log(self, source: MDP | Simulator) -> FreshLog | None:
        if self.options.logged is None:
            return None
        steps = round(self.options.logged * (source.problem.n_units if self.per_pair else 1))
        return FreshLog(self._strategy("behavior", source), whole(steps, "the log's steps", 1, MAX_SAMPLES))

    def tabular(
        self, source: MDP | Simulator, truth: Truth, data: Counts | None, folder: Path | None, **facts: Any
    ) -> ComparedProblem:
        """The trials on a model or a simulator, with stores in `folder`. `facts` are further fields."""
        options, problem, log = self.options, source.problem, self._log(source)
        for model in (truth.model, *truth.halves):
            model.solve()  # Once, and before anything is sent to a worker.
        epsilon = EPSILON_SHARE * _scale(truth.model) if options.epsilon is None else options.epsilon
        methods = Lineup(dataclasses.replace(options, epsilon=epsilon), self.has_simulators).methods(source)
        trials = {
            label: TabularTrial(
                source=source,
                truth=truth,
                method=method,
                budgets=self.budgets(source),
                epsilon=epsilon,
                delta=options.delta,
                data=data,
                log=log,
                certificate=options.certificate,
                until_certified=options.until_certified,
                stores=Stores(folder, label),
            )
            for label, method in methods.items()
        }
        is_plain = not (data or log) and problem.costs.min() == problem.costs.max()
        repeats = _uniform_again(methods) if is_plain else ()
        in_hand = data.samples if data else 0
        return ComparedProblem(
            model=truth.model, trials=trials, epsilon=epsilon, in_hand=in_hand, repeats=repeats, **facts
        )

    def subject_trials(self, subject: Subject) -> dict[str, Trial]:
        """The trials on a problem that runs its own strategies."""
        options = self.options
        tabular = ("draws", "rounds", "logged", "certificate", "until_certified")
        if self.per_pair or any(getattr(options, name) for name in tabular):
            raise InputError(
                f"{subject.name} is not tabular: give total budgets, and no draws, log, rounds or certificate"
            )
        names = list(options.strategies or subject.strategies)
        if unknown := [name for name in names if name not in subject.strategies]:
            choices = ", ".join(subject.strategies)
            raise InputError(f"{subject.name} has no strategy {unknown[0]!r}: choose from {choices}")
        budgets = tuple(float(whole(level, "a budget", 1)) for level in self.levels)
        return {str(name): SubjectTrial(subject, str(name), budgets) for name in names}


def _uniform_again(methods: Mapping[str, Method]) -> tuple[str, ...]:
    """The labels of ``maximin`` that repeat a row of ``uniform``, as they do without data and prices."""
    uniform = [method[1:] for method in methods.values() if isinstance(method.strategy, Uniform)]
    return tuple(
        label
        for label, method in methods.items()
        if isinstance(method.strategy, Maximin) and not method.rounds and method[1:] in uniform
    )


def baseline_among(methods: Mapping[str, Method | None], asked: str | None) -> str:
    """The label over which savings are measured. A name stands for its strategy's least coupled draws."""
    name = "uniform" if asked is None else asked
    labels = [name + draws for draws in ("", " (independent)", " (common)", " (stratified)")]
    if asked is None:
        uniform = [label for label, one in methods.items() if one and isinstance(one.strategy, Uniform)]
        first = (uniform or list(methods))[0]
        labels += [first.rpartition(" (")[0] + draws for draws in (" (independent)", " (common)")] + [first]
    for label in labels:
        if label in methods:
            return label
    raise InputError(f"the baseline {asked!r} is none of the strategies: choose from {', '.join(methods)}")


def _entry(given: MethodLike) -> Mapping[str, Any]:
    entry = given if isinstance(given, Mapping) else {"strategy": given}
    if "strategy" not in entry or set(entry) - {"strategy", *_OWN_OPTIONS}:
        raise InputError(
            "a strategy with options of its own has the key strategy, and any of draws, estimator and "
            f"rounds; not {', '.join(map(str, entry)) or 'none'}"
        )
    return entry


def _scale(model: MDP) -> float:
    """The regret of acting at random or, where that is infinite, the size of the optimal values."""
    sizes = abs(model.solve().values)
    return model.random_regret if model.random_regret < math.inf else float(sizes[sizes < math.inf].max())


def numbered(names: Iterable[str]) -> list[str]:
    """`names`, with a number after each that is taken."""
    taken = dict.fromkeys([MEAN_OVER_PROBLEMS])
    for name in names:
        options = (name if count == 1 else f"{name} ({count})" for count in range(1, len(taken) + 2))
        taken[next(option for option in options if option not in taken)] = None
    return list(taken)[1:]

"""``--features``: the options, and the candidates, tasks and policies that they name."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

import expdesign as xd
from expdesign.cli.options import ProblemOptions, given_words, option
from expdesign.cli.strategies import read_behavior, strategy_file
from expdesign.support.errors import InputError
from expdesign.support.flags import count

_FEATURES = "polynomial:DEGREE, piecewise-linear:KNOTS, aggregation:CELLS, file.py:function, or a table."


@Parameter(name="*", group=Group("Linear features", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """The features, and the candidates where states are continuous."""

    features: Annotated[list[str] | None, option("NAME|FILE", _FEATURES)] = None
    box: Annotated[
        list[tuple[float, float]] | None,
        option("LO HI", "States are continuous: the range of an axis. Repeat it for each."),
    ] = None
    states: Annotated[
        str | None, option("FILE", "States are continuous: those to start from, a column for each axis.")
    ] = None

    @property
    def given(self) -> bool:
        """Whether the command is to work with features."""
        if self.features is None and (words := given_words(self)):
            raise InputError(f"{words[0]} needs --features")
        return self.features is not None

    @property
    def only(self) -> str:
        """The features, for a command that takes one kind."""
        first, *others = self.features or [""]
        if others:
            raise InputError("give --features once: only compare takes several")
        return first

    def files(self) -> list[str | None]:
        """The files that these options may name."""
        return [self.states, *(strategy_file(name) or name for name in self.features or ())]

    def task(self, source: str, features: str, problem: ProblemOptions) -> "xd.FeatureTask":
        """`source` with `features`."""
        if problem.data:
            raise InputError(
                "--data holds single steps, and a fit takes whole rollouts: only plan can credit it"
            )
        return xd.feature_task(
            problem.resolve(source), features, problem.declared, states=self.states, box=self.box
        )

    def tasks(self, sources: Sequence[str], problem: ProblemOptions) -> "dict[str, xd.FeatureTask]":
        """Each source with each of the features, by a name for tables."""
        from expdesign.studies.lineup import numbered

        made = [
            (self.task(source, name, problem), name) for source in sources for name in self.features or ()
        ]
        names = numbered(f"{task.name}, {name}" for task, name in made)
        return {name: task for name, (task, _) in zip(names, made, strict=True)}

    def candidates(self, source: str, problem: ProblemOptions) -> "tuple[xd.Candidates, xd.Counts | None]":
        """The candidates and, if `source` lists its pairs, the samples in hand. A table needs no source."""
        from expdesign.sources.continuous import is_continuous
        from expdesign.sources.features import is_table

        if not source:
            if not is_table(self.only):
                raise InputError(f"{self.only} needs a SOURCE: only a table of features lists its own pairs")
            if words := given_words(problem, dataclasses.replace(self, features=None)):
                raise InputError(
                    f"{words[0]} needs a SOURCE. A table of features may have columns cost and in_hand"
                )
            return xd.read_features(self.only), None
        if is_continuous(source, problem.declared, bool(self.box or self.states)):
            any_discount = dataclasses.replace(problem, discount=0.0)  # A design does not depend on it.
            return self.task(source, self.only, any_discount).candidates, None
        counts = problem.load(source)[1]
        return xd.pair_candidates(counts, self.only), counts


@Parameter(name="*", group=Group("Linear features", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class RolloutOptions(FeatureOptions):
    """Also how rollouts are taken and used."""

    horizon: Annotated[
        int | None, option("T", "The most steps of a rollout (until the discount is 0.001).", count)
    ] = None
    iterations: Annotated[int | None, option("K", "Policy iterations (5).", count)] = None
    evaluate: Annotated[
        str | None, option("random|FILE|file.py:function", "Fit this policy's action values, and no more.")
    ] = None

    def files(self) -> list[str | None]:
        """Also the policy to evaluate."""
        return [*super().files(), strategy_file(self.evaluate) or self.evaluate]

    def keywords(self, task: "xd.FeatureTask", behavior: str | None) -> dict[str, Any]:
        """These options and `behavior` as `fit_policy` takes them, with their files read."""
        from expdesign.studies.features import ITERATIONS

        if self.evaluate is not None and self.iterations is not None:
            raise InputError("--evaluate fits one policy, so it takes no --iterations")
        return {
            "policy": _read_policy(self.evaluate, task),
            "iterations": 1 if self.evaluate is not None else self.iterations or ITERATIONS,
            "horizon": self.horizon,
            "behavior": _read_policy(behavior, task),
        }


def refuse_unused(groups: Sequence[Any], others: Mapping[str, object], *, but: Sequence[str] = ()) -> None:
    """Raise if an option of `groups`, or one of `others`, was given and is not among those that apply."""
    flags = [word.partition("=")[0] for word in given_words(*groups) if word.startswith("--")]
    flags += [flag for flag, value in others.items() if value is not None and value is not False]
    if unused := [flag for flag in flags if flag not in but]:
        raise InputError(f"{unused[0]} does not go with --features")


def _read_policy(name: str | None, task: "xd.FeatureTask") -> Any:
    """The policy called `name`, as a fit takes it."""
    from expdesign.collection import load_function
    from expdesign.sources.tasks import TabularTask

    if name in (None, "random"):
        return name
    if strategy_file(name):
        return load_function(str(name))
    policy = read_behavior(name, task.problem) if isinstance(task, TabularTask) else str(name)
    if isinstance(policy, str):
        kinds = "a policy's file, " if isinstance(task, TabularTask) else ""
        raise InputError(f"a policy for {task.name} is random, {kinds}or file.py:function, not {name!r}")
    return policy

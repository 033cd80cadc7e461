"""``expdesign compare``."""

import dataclasses
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import expdesign as xd
from expdesign.cli.features import RolloutOptions, refuse_unused
from expdesign.cli.options import (
    SOURCES,
    CommonOptions,
    Figures,
    ProblemOptions,
    Report,
    check_budget,
    given_words,
    is_study,
    option,
    parameter,
    with_flags,
)
from expdesign.cli.outputs import Outputs
from expdesign.cli.strategies import read_behavior, strategy_file
from expdesign.cli.terminal import Answer
from expdesign.support.display import harmless, paragraph
from expdesign.support.errors import InputError
from expdesign.support.job_options import REPLICATES, CompareOptions

if TYPE_CHECKING:
    from expdesign.reporting.screen import Screen

    _Declared = CompareOptions  # Type checkers cannot see the fields that `with_flags` adds.
else:
    _Declared = object

Format = Literal["text", "markdown", "latex", "csv"]
_WITH_FEATURES = ("--strategies", "--budgets", "--replicates", "--behavior", "--baseline", "--savings-by")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
@with_flags(CompareOptions)
class StudyOptions(_Declared):
    """The options of `compare`. None leaves one to its default, or to the study's file."""

    replicates: Annotated[int | None, parameter(REPLICATES)] = None


def compare(
    *sources: Annotated[str, Parameter(help=f"{SOURCES} By default, three built-in problems.")],
    study: StudyOptions = StudyOptions(),
    output: Annotated[str | None, option("DIR", "Write runs.csv, the tables, figures and report.")] = None,
    store: Annotated[str | None, option("DIR", "Keep a simulator's samples, and resume from them.")] = None,
    format: Annotated[Format, option("text|markdown|latex|csv", "How to print the tables.")] = "text",
    report: Report = None,
    figures: Figures = None,
    linear: RolloutOptions = RolloutOptions(),
    problem: ProblemOptions = ProblemOptions(),
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Measure strategies against each other on models or simulators."""
    from expdesign.studies.comparison import check_folder

    named = [strategy_file(study.behavior) or study.behavior, *map(strategy_file, study.strategies or ())]
    inputs = [*problem.files(*sources), *filter(None, [*named, *linear.files()])]
    outputs = Outputs(inputs, report=report, figures=figures)
    outputs.add_folders(output=output, store=store)
    if output is not None:
        check_folder(output, inputs)
    given = vars(study) | {"delta": common.delta, "episode_length": problem.episode_length}
    given |= {"rng": common.seed, "jobs": common.jobs, "store": store}
    options = {name: value for name, value in given.items() if value is not None}
    options["announce"] = (lambda _: None) if common.quiet else _announce
    if linear.given:
        result = _with_features(sources, study, linear, problem, options)
    elif any(map(is_study, sources)):
        result = _of_study(sources, study, problem, options)
    else:
        result = _of_sources(sources, study, problem, options)
    with outputs:
        outputs.write("runs.csv, the tables and report.html", lambda path: result.save(path, inputs=inputs))
        outputs.report(result)
    if format != "text":
        return Answer(result.to_dict, lambda: _for_a_file(result, format))
    return Answer(result.to_dict, result.screen, [outputs.written])


def _with_features(
    sources: Sequence[str],
    study: StudyOptions,
    linear: RolloutOptions,
    problem: ProblemOptions,
    options: dict[str, Any],
) -> "xd.Comparison":
    refuse_unused([study], {"--store": options.get("store")}, but=_WITH_FEATURES)
    if not sources or not study.budgets:
        raise InputError("compare with --features needs a SOURCE, and --budgets in calls of the simulator")
    tasks = linear.tasks(sources, problem)
    options |= linear.keywords(next(iter(tasks.values())), study.behavior)
    return xd.compare_features(tasks, evaluate=linear.evaluate is not None, **options)


def _of_study(
    sources: Sequence[str], study: StudyOptions, problem: ProblemOptions, options: dict[str, Any]
) -> "xd.Comparison":
    if extra := [*sources[1:], *given_words(dataclasses.replace(problem, episode_length=None))]:
        raise InputError(f"a study's file describes its problems, so {extra[0]} cannot be given beside it")
    filed = xd.read_study(sources[0])
    if study.behavior is not None:
        options["behavior"] = _behavior(study.behavior, filed.problems())
    return filed.run(overrides=options)


def _of_sources(
    sources: Sequence[str], study: StudyOptions, problem: ProblemOptions, options: dict[str, Any]
) -> "xd.Comparison":
    from expdesign.studies.compare import DEFAULT_PROBLEMS

    plain = dataclasses.replace(problem, truth=None)
    loaded = [plain.load(source) for source in sources or DEFAULT_PROBLEMS]
    models = [model for model, _ in loaded]
    is_followed_by_default = not study.until_certified and all(
        isinstance(model, xd.MDP) and not model.problem.parameters for model in models
    )
    is_followed = "behavior" in study.strategies if study.strategies else is_followed_by_default
    if study.behavior is not None and study.logged is None and not is_followed:
        raise InputError("nothing would follow --behavior: add the strategy behavior, or give --logged N")
    for model, budget in itertools.product(models, study.budgets or ()):
        check_budget(budget, model.problem, "--budgets")
    options["behavior"] = _behavior(study.behavior, models)
    if (truth := problem.truth) is not None:
        # A truth that is no file is built with the options of the environment that it judges.
        declared = xd.SourceOptions(
            env_options=problem.declared.env_options, periods=problem.declared.periods
        )
        options["truth"] = truth if Path(str(truth)).is_file() else xd.load(truth, declared)
    options["data"] = [counts for _, counts in loaded] if problem.data else None
    return xd.compare(models, **options)


def _announce(sentence: str) -> None:
    if sys.stderr is not None:
        sys.stderr.write(harmless(paragraph(sentence)) + "\n")


def _behavior(name: str | None, models: Sequence[Any]) -> Any:
    return read_behavior(name, models[0].problem) if models else name


def _for_a_file(result: "xd.Comparison", form: Format) -> "Screen":
    """The tables alone, fit to be sent to a file as they are."""
    from expdesign.reporting.screen import Screen
    from expdesign.support.files import escape

    if form == "csv":
        safe = result.summary.map(lambda cell: escape(cell) if isinstance(cell, str) else cell)
        return Screen([safe.to_csv(index=False, lineterminator="\n").rstrip("\n")])
    return Screen(
        (each.to_latex() if form == "latex" else each.to_markdown()).rstrip() for each in result.tables
    )

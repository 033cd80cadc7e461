"""`compare`: problems × strategies × budgets × replicates."""

from __future__ import annotations  # So that help() shows the names of the types, and not their expansions.

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from expdesign.collection import Collector, Simulator, is_store, worker_count
from expdesign.collection.workers import in_parallel
from expdesign.model import MDP, Counts
from expdesign.reporting.comparisons import cost_of_calls, on_parameters
from expdesign.sources import SourceOptions, load
from expdesign.studies.comparison import Comparison
from expdesign.studies.lineup import (
    Compared,
    ComparedProblem,
    Lineup,
    baseline_among,
    numbered,
)
from expdesign.studies.trials import Replicates, Stores, Subject, run_replicates
from expdesign.studies.truth import Truth, is_left_to_priors, matched, of_reference, reference_part
from expdesign.support.errors import InputError
from expdesign.support.files import FilePath
from expdesign.support.job_options import REFERENCE_PARTS, REPLICATES, CompareOptions
from expdesign.support.limits import MAX_RUNS, refuse_above
from expdesign.support.options import listed
from expdesign.support.progress import Progress, in_order, report, reporting_to
from expdesign.support.streams import Seed, Stream, as_stream

#: Given a function and its tasks, gives the position and the result of each task, in any order.
Mapper: TypeAlias = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], Iterable[tuple[int, Any]]]
_Case: TypeAlias = tuple[str, str]

DEFAULT_PROBLEMS = ("garnet", "inventory", "gridworld")
#: Seconds of work before workers are started, which is about what starting them takes.
_HEAD_START = 2.0
_FEWEST_TASKS = 4
_SEED_STORE = "seed.db"


def compare(
    problems: Any = None,
    *,
    truth: Any = None,
    replicates: int | Sequence[int] | None = None,
    data: Counts | Sequence[Counts | None] | None = None,
    jobs: int | None = None,
    mapper: Mapper | None = None,
    store: FilePath | None = None,
    rng: Seed = None,
    progress: Progress | None = None,
    announce: Callable[[str], object] | None = None,
    **options: Any,
) -> Comparison:
    """Run each strategy many times at each budget, and measure the regret of the policies that result.

    Parameters
    ----------
    problems
        Models, simulators or what `load` takes; a mapping names them. By default, three built-in problems.
    truth, replicates, data
        Once, or for each problem: the model that judges a simulator (by default, that of a large reference
        sample); the runs at each budget; and samples that every run has in hand for free.
    jobs, mapper
        Processes, by default one a core for models and one in all for simulators; or a `Mapper` that runs
        the tasks in their place. The result depends on neither.
    store
        A folder that keeps the samples of simulators, with a store for each run. The same call then pays only
        for what is missing, as does one with more replicates or strategies.
    rng, progress
        As for `run`, which repeats any run with ``rng=comparison.stream_of(problem, replicate)``.
    announce
        Is told what a simulator's calls will come to, before the first. Without it, a reference sample that
        was not asked for gives a warning.
    **options
        ``strategies``, ``budgets`` or ``per_pair``, ``draws``, ``baseline``, ``until_certified`` and the
        rest of `CompareOptions`; and those of `SourceOptions`, such as ``discount``, for every problem.

    Returns
    -------
    Comparison
        The runs, their means, the savings, tables and figures.

    Examples
    --------
    >>> found = compare("garnet", strategies=["uniform", "q-ocba"], per_pair=[10, 40], replicates=5, rng=0)
    >>> found.savings[["strategy", "per_pair"]].values.tolist()
    [['q-ocba', 10], ['q-ocba', 40]]
    """
    chosen, declared = _split(options)
    sources = _sources(DEFAULT_PROBLEMS if problems is None else problems, declared)
    if chosen.saving_of == "regret":  # A subject may measure something else in its place.
        first = next(iter(sources.values()))
        chosen = dataclasses.replace(chosen, saving_of=getattr(first, "measure", "regret"))
    lineup = Lineup(chosen, any(isinstance(source, Simulator) for source in sources.values()))
    entries = _entries(lineup, sources, truth, replicates, data)
    _check_and_announce(lineup, entries, announce)
    workers = worker_count(1 if jobs is None and lineup.has_simulators else jobs)
    mapper = mapper or partial(in_parallel, jobs=workers, head_start=_HEAD_START)
    folder, stream = (None, as_stream(rng)) if store is None else _opened(store, sources, rng)
    with reporting_to(progress):
        laid_out = {entry.name: _laid_out(entry, lineup, stream, mapper, folder) for entry in entries}
        results = _run_trials(laid_out, stream, chosen.saving_of, mapper)
    return _gathered(results, lineup, laid_out, stream)


class _Entry(NamedTuple):
    """What was given for one problem."""

    name: str
    source: Compared
    truth: MDP | None
    replicates: int
    data: Counts | None


def _split(options: Mapping[str, Any]) -> tuple[CompareOptions, dict[str, Any]]:
    """The options of the comparison, and those of its sources."""
    own = [field.name for field in dataclasses.fields(CompareOptions)]
    declared = {key: value for key, value in options.items() if key not in own}
    if unknown := sorted(declared.keys() - {field.name for field in dataclasses.fields(SourceOptions)}):
        raise InputError(f"{unknown[0]!r} is no option of a source, nor of compare: {', '.join(own)}")
    given = {key: value for key, value in options.items() if key in own and value is not None}
    return CompareOptions(**given), declared


def _sources(problems: Any, declared: Mapping[str, Any]) -> dict[str, Compared]:
    """The problems by name."""
    sources: list[Compared] = []
    for given in listed(problems.values() if isinstance(problems, Mapping) else problems):
        is_ready = isinstance(given, Subject) or (isinstance(given, MDP | Simulator) and not declared)
        source = given if is_ready else load(given, **declared)
        if isinstance(source, Counts):
            raise InputError(
                "compare draws new samples, so it needs a known model or a simulator: "
                f"{source.problem.name} is data"
            )
        sources.append(source)
    if not sources:
        raise InputError("give at least one problem")
    own = (source.name if isinstance(source, Subject) else source.problem.name for source in sources)
    names = numbered(map(str, problems) if isinstance(problems, Mapping) else own)
    return {
        name: source if isinstance(source, Subject) else source.replace(name=name)
        for name, source in zip(names, sources, strict=True)
    }


def _entries(
    lineup: Lineup, sources: Mapping[str, Compared], truths: Any, replicates: Any, data: Any
) -> list[_Entry]:
    def for_each(given: Any, what: str) -> list[Any]:
        values = [None] if given is None else listed(given)
        if len(values) not in (1, len(sources)):
            raise InputError(
                f"give {what} once, or for each of {len(sources)} problems, not {len(values)} times"
            )
        return values * (len(sources) // len(values))

    entries = []
    given = for_each(truths, "the truth"), for_each(replicates, "the replicates"), for_each(data, "the data")
    for (name, source), truth, size, log in zip(sources.items(), *given, strict=True):
        if not isinstance(log, Counts | None):
            raise InputError(f"the data must be Counts, such as read_log gives, not {type(log).__name__}")
        if not isinstance(source, Subject):
            source.problem.gamma  # noqa: B018 - asks for a missing discount before anything is spent
            log = Counts.empty(source.problem) + log if log and log.samples else None
            source, truth = _with_truth(source, truth)
        elif log is not None or truth is not None:
            raise InputError(f"{name} is not tabular, and takes no data or truth")
        size = REPLICATES.checked(size) or lineup.defaults.replicates
        entries.append(_Entry(name, source, truth, size, log))
    return entries


def _with_truth(source: MDP | Simulator, truth: Any) -> tuple[Any, MDP | None]:
    """The source, and any other model that judges it. With parameters, `truth` sets their values."""
    problem = source.problem
    if problem.parameters and isinstance(source, Simulator):
        raise InputError("compare simulates the parameters' observations: give --truth, not --sampler")
    if truth is None:
        return source, None
    if problem.parameters:
        return load(source, truth=truth), None
    model = truth if isinstance(truth, MDP) else load(truth, periods=problem.periods or "none")
    if not isinstance(model, MDP):
        raise InputError(f"the truth must be a model, with probabilities, and {model.problem.name} is none")
    return source, matched(model, problem)


def _check_and_announce(
    lineup: Lineup, entries: Sequence[_Entry], announce: Callable[[str], object] | None
) -> None:
    """Raise at what can be seen to fail before a simulator is called, then say what its calls come to."""
    methods: dict[str, Any] = {}
    runs, costs = 0, {}
    for name, source, truth, replicates, _ in entries:
        own = (
            dict.fromkeys(lineup.subject_trials(source))
            if isinstance(source, Subject)
            else lineup.methods(source)
        )
        methods, runs = methods | own, runs + replicates * len(own) * len(lineup.levels)
        if isinstance(source, Simulator):
            if lineup.options.until_certified:
                from expdesign.bounds.coverage import require_ranges

                require_ranges(source.problem)
            size = lineup.reference_size(source) if truth is None else 0
            pairs, calls = int(source.problem.needs_samples.sum()), replicates * lineup.most_calls(source)
            costs[cost_of_calls(name, calls, size, pairs)] = size
    refuse_above(runs, MAX_RUNS, "runs")
    baseline_among(methods, lineup.options.baseline)
    if lineup.options.reference is not None and not any(costs.values()):
        raise InputError("a reference sample judges a simulator that has no truth, and there is none here")
    for sentence, size in costs.items():
        if announce is not None:
            announce(sentence)
        elif size and lineup.options.reference is None:
            warnings.warn(sentence, stacklevel=3)


def _opened(store: FilePath, sources: Mapping[str, Compared], rng: Seed) -> tuple[Path, Stream]:
    """The folder of the stores, and the seed of their runs, which a store without samples keeps."""
    simulators = [source for source in sources.values() if isinstance(source, Simulator)]
    if not simulators:
        raise InputError("a store keeps the samples of a simulator of pairs, and there is none here")
    # A failure names the store of its run, so that stands for its folder.
    folder = Path(store).absolute().parent if is_store(store) else Path(store).absolute()
    if folder.is_file() or (is_store(store) and not (folder / _SEED_STORE).exists()):
        raise InputError(f"compare keeps a store for each run, so it needs a folder, and {store} is a file")
    with Collector(simulators[0], rng=rng, store=folder / _SEED_STORE) as collector:
        return folder, collector.stream


def _laid_out(
    entry: _Entry, lineup: Lineup, stream: Stream, mapper: Mapper, folder: Path | None
) -> ComparedProblem:
    """The trials on one problem, after drawing its reference sample if it needs one."""
    name, source, truth, replicates, data = entry
    facts: dict[str, Any] = {"name": name, "replicates": replicates}
    if isinstance(source, Subject):
        return ComparedProblem(assumptions=source.assumptions, trials=lineup.subject_trials(source), **facts)
    assumptions = source.problem.assumptions
    if source.problem.parameters:
        assumptions += on_parameters(is_left_to_priors(source))
    if truth is not None:
        judge, facts["is_truth_given"] = Truth(truth), True
    elif isinstance(source, MDP):
        judge = Truth(source)
    else:
        size, own = lineup.reference_size(source), stream.child(name, "reference")
        stores, streams = Stores(folder, f"reference of {size}"), map(own.child, range(REFERENCE_PARTS))
        tasks = [(source, size // REFERENCE_PARTS, each, stores.of(each)) for each in streams]
        parts = in_order(f"reference sample of {name}", mapper(reference_part, tasks), len(tasks))
        assumptions += next((part.violations for part in parts if part.violations), ())
        judge = of_reference(source.problem, parts)
        facts |= {"reference": size, "reference_error": judge.error(judge.model.solve().policy)}
    kept = folder if isinstance(source, Simulator) else None
    return lineup.tabular(source, judge, data, kept, assumptions=assumptions, **facts)


def _run_trials(
    problems: Mapping[str, ComparedProblem], stream: Stream, saving_of: str, mapper: Mapper
) -> dict[_Case, list[Replicates]]:
    """The results of each problem and strategy, in the order of their replicates."""
    planned = []
    for name, problem in problems.items():
        everyone = range(problem.replicates)
        for label, trial in problem.trials.items():
            size = min(trial.replicates_per_task, math.ceil(problem.replicates / _FEWEST_TASKS))
            for first in everyone[::size]:
                task = (trial, f"{label} on {name}", stream.child(name), everyone[first : first + size])
                planned.append((first / problem.replicates, (name, label), task))
    # Trials advance together: a fault shows early, and progress is even.
    planned.sort(key=lambda plan: plan[0])
    tasks, results, done = [task for _, _, task in planned], {}, 0
    total = sum(len(task[-1]) for task in tasks)
    report("compare", done, total)
    for position, result in mapper(run_replicates, tasks):
        if not result.refusal and saving_of not in result.rows:
            raise InputError(f"savings cannot be measured on {saving_of!r}: the runs have no such column")
        results[position], done = result, done + len(tasks[position][-1])
        report("compare", done, total)
    found: dict[_Case, list[Replicates]] = {}
    for position, (_, case, _) in enumerate(planned):
        found.setdefault(case, []).append(results[position])
    return found


def _gathered(
    results: Mapping[_Case, list[Replicates]],
    lineup: Lineup,
    problems: Mapping[str, ComparedProblem],
    stream: Stream,
) -> Comparison:
    frames, samples, refusals = [], {}, {}
    for (name, label), own in results.items():
        if reasons := [part.refusal for part in own if part.refusal]:
            refusals[name, label] = reasons[0]
            continue
        trial = problems[name].trials[label]
        rows = pd.concat([part.rows for part in own]).sort_values(["budget", "replicate"])
        if lineup.per_pair:
            rows["per_pair"] = rows["budget"].map(dict(zip(trial.budgets, lineup.levels, strict=True)))
        frames.append(rows.assign(problem=name, strategy=label, **trial.columns))
        if sums := [part.samples for part in own if part.samples is not None]:
            samples[name, label] = np.sum(sums, axis=0) / problems[name].replicates
    if not frames:
        raise InputError(f"no strategy could be run: {next(iter(refusals.values()))}")
    runs = pd.concat(frames, ignore_index=True)
    for column in runs.columns.intersection(["budget", "per_pair"]):
        if runs[column].map(lambda level: float(level).is_integer()).all():
            runs[column] = runs[column].astype(np.int64)
    runs = runs[list(dict.fromkeys(["problem", "strategy", *runs.columns]))]
    return Comparison(runs, lineup.options, problems, stream, samples, refusals)

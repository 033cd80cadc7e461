"""A study's TOML file: its checked keys, the problems that it names, and the comparison that it asks for."""

import dataclasses
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, create_model

from expdesign.collection import Simulator
from expdesign.model import MDP, Counts, Policy
from expdesign.sources import SourceOptions, load, read_log, read_policy, source_files
from expdesign.studies.compare import compare
from expdesign.studies.comparison import Comparison
from expdesign.studies.feature_trials import compare_features
from expdesign.studies.features import feature_task
from expdesign.support.errors import InputError
from expdesign.support.files import FilePath, is_file
from expdesign.support.job_options import CompareOptions
from expdesign.support.progress import Progress
from expdesign.support.streams import Stream

_Method = str | dict[str, Any]
_Settings = TypeVar("_Settings", bound="Strict")


class Strict(BaseModel):
    """A table of a study file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


class StudySettings(Strict):
    """The keys that every study has."""

    title: str = "Comparison of strategies"
    description: str = ""
    seed: int = Field(default=0, ge=0)


def _keys_of(options: type) -> Any:
    """A `Strict` table with a key for each field of the dataclass `options`, so that none is listed twice."""
    fields: dict[str, Any] = {
        field.name: (field.type, field.default) for field in dataclasses.fields(options)
    }
    return create_model(options.__name__, __base__=Strict, **fields)


class ProblemEntry(_keys_of(SourceOptions)):  # type: ignore[misc]
    """How to load a model or a simulator. The other keys are the options of `load`.

    Paths start at the file that holds them. An `optional` problem is skipped where its file is absent.
    """

    source: str
    optional: bool = False

    @property
    def judge(self) -> Any:
        """The model that judges a simulator. With parameters, `truth` gives their values instead."""
        return None if self.parameters else self.truth

    def is_absent(self, folder: Path) -> bool:
        """Whether the problem is to be skipped."""
        return self.optional and not source_files(_located(self.source, folder))

    def files(self, folder: Path) -> list[Path]:
        """The files that the keys name."""
        sources = [_located(name, folder) for name in (self.source, self.judge) if name]
        return [*source_files(sources), *self._options(folder).files()]

    def load(self, name: str, folder: Path) -> MDP | Simulator:
        """The model or the simulator, called `name`."""
        loaded = load(_located(self.source, folder), self._options(folder))
        if isinstance(loaded, Counts):
            raise InputError(
                f"{self.source} is not a model or a simulator: a study needs to draw new samples"
            )
        return loaded.replace(name=name)

    def _options(self, folder: Path) -> SourceOptions:
        own = {"source", "optional", *["truth"] * (self.judge is not None)}
        given = {key: getattr(self, key) for key in self.model_fields_set - own}
        return SourceOptions(**{key: _with_paths(value, folder) for key, value in given.items()})


class CompareSettings(StudySettings, _keys_of(CompareOptions)):  # type: ignore[misc]
    """The keys of a study file. Those not described here are the fields of `CompareOptions`.

    Attributes
    ----------
    problems
        Names from `models` or from the file `suite`, or else sources. By default, all of `models`.
    discount
        For the problems that state none.
    replicates, replicates_for, data
        The number of replicates; and by problem, a number of its own, and the file of a log in hand.
    random_costs
        Each pair gets a price between these two, log-uniformly, once for the whole study.
    features, evaluate
        Compare the strategies for linear features on the models; see `feature_task` and `FeatureTrials`.
    """

    problems: list[str] = Field(default_factory=list)
    models: dict[str, ProblemEntry] = Field(default_factory=dict)
    suite: str | None = None
    discount: float | str | None = None
    strategies: list[_Method] | dict[str, _Method] | None = None
    behavior: str | None = None
    replicates: int | None = None
    replicates_for: dict[str, int] = Field(default_factory=dict)
    data: dict[str, str] = Field(default_factory=dict)
    random_costs: tuple[PositiveFloat, PositiveFloat] | None = None
    features: str | None = None
    evaluate: bool = False


@dataclass(frozen=True)
class Study:
    """A comparison's settings, and the folder at which their paths start."""

    settings: CompareSettings
    folder: Path

    def problems(self) -> list[MDP | Simulator]:
        """The models and simulators, less the optional ones whose files are absent."""
        present = {name: found for name, found in self._entries().items() if not found[0].is_absent(found[1])}
        return [self._priced(entry.load(name, folder)) for name, (entry, folder) in present.items()]

    def files(self) -> list[Path]:
        """The files that the study reads, which no output may replace."""
        settings = self.settings
        named = [settings.suite, settings.behavior, *settings.data.values()]
        own = [self.folder / name for name in named if name]
        own += source_files(settings.features and _located(settings.features, self.folder))
        own += source_files([method["strategy"] for method in self._methods().values()])
        return own + [path for entry, folder in self._entries().values() for path in entry.files(folder)]

    def run(
        self,
        *,
        jobs: int | None = None,
        progress: Progress | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Comparison:
        """Run the comparison.

        Parameters
        ----------
        jobs, progress
            As for `compare`.
        overrides
            Keywords of `compare` that replace those of the file.

        Returns
        -------
        Comparison
        """
        settings, models = self.settings, {model.problem.name: model for model in self.problems()}
        options = self._options(models)
        if overrides and {"budgets", "per_pair"} & set(overrides):
            options |= {"budgets": None, "per_pair": None, "savings_at": None}
        options |= {"jobs": jobs, "progress": progress, **(overrides or {})}
        if settings.features is None:
            result = compare(models, **options)
        else:
            features = _located(settings.features, self.folder)
            tasks = {name: feature_task(model, features) for name, model in models.items()}
            result = compare_features(tasks, evaluate=settings.evaluate, **options)
        notes = [f"{name} was skipped: its file is absent." for name in self._entries() if name not in models]
        if settings.random_costs:
            low, high = sorted(settings.random_costs)
            notes.append(f"Each pair's price was drawn once, log-uniformly between {low:g} and {high:g}.")
        return dataclasses.replace(
            result, title=settings.title, description=settings.description, notes=tuple(notes)
        )

    def _options(self, models: Mapping[str, MDP | Simulator]) -> dict[str, Any]:
        settings, entries = self.settings, self._entries()
        options = {field.name: getattr(settings, field.name) for field in dataclasses.fields(CompareOptions)}
        if settings.strategies is not None and settings.features is None:
            methods = self._methods()
            options["strategies"] = methods if isinstance(settings.strategies, dict) else [*methods.values()]
        return options | {
            "replicates": [settings.replicates_for.get(name, settings.replicates) for name in models],
            "data": [
                read_log(self.folder / settings.data[name], model.problem) if name in settings.data else None
                for name, model in models.items()
            ],
            "truth": [
                entry.judge and _located(entry.judge, folder)
                for entry, folder in (entries[name] for name in models)
            ],
            "behavior": self._behavior(list(models.values())),
            "rng": settings.seed,
        }

    def _methods(self) -> dict[Any, dict[str, Any]]:
        """Each strategy as a mapping, in which a user's ``file.py:function`` starts at the study's folder."""
        given, methods = self.settings.strategies or {}, {}
        for label, each in given.items() if isinstance(given, dict) else enumerate(given):
            entry = each if isinstance(each, dict) else {"strategy": each}
            methods[label] = entry | {"strategy": _located(str(entry.get("strategy")), self.folder)}
        return methods

    def _entries(self) -> dict[str, tuple[ProblemEntry, Path]]:
        """How to load each problem of the study, and the folder at which its paths start."""
        settings, known = self.settings, {}
        if settings.suite is not None:
            path = self.folder / settings.suite
            known = {name: (entry, path.parent) for name, entry in read_suite(path).items()}
        known |= {name: (entry, self.folder) for name, entry in settings.models.items()}
        names = settings.problems or list(settings.models)
        if not names:
            raise InputError("the study names no problem: give problems = [...], or a table [models.NAME]")
        if stray := sorted({*settings.replicates_for, *settings.data} - {*known, *names}):
            raise InputError(
                f"the study gives replicates or data for {stray[0]!r}, which is not a problem of it"
            )
        entries = {}
        for name in names:
            entry, folder = known.get(name) or (ProblemEntry(source=name), self.folder)
            discount = settings.discount if entry.discount is None else entry.discount
            entries[name] = entry.model_copy(update={"discount": discount}), folder
        return entries

    def _priced(self, model: MDP | Simulator) -> MDP | Simulator:
        if self.settings.random_costs is None:
            return model
        generator = Stream(self.settings.seed, ("costs", model.problem.name)).generator()
        low, high = np.log(sorted(self.settings.random_costs))
        return model.replace(costs=np.exp(generator.uniform(low, high, model.problem.n_units)))

    def _behavior(self, models: list[MDP | Simulator]) -> Policy | str | None:
        name = self.settings.behavior
        if name and models and is_file(self.folder / name):
            return read_policy(self.folder / name, models[0].problem)
        return name


def read_study(path: FilePath) -> Study:
    """Read and check a study file.

    Parameters
    ----------
    path
        A TOML file; see docs/compare.md.

    Returns
    -------
    Study
        The study, ready to run.
    """
    keys = read_toml(Path(path))
    if (kind := keys.pop("kind", "compare")) != "compare":
        raise InputError(f"{path} is a study of kind {kind!r}: run python -m experiments {Path(path).stem}")
    return Study(checked(CompareSettings, keys, path), Path(path).parent)


def _located(source: str, folder: Path) -> str:
    """`source` as seen from `folder`, if it names a file there or a function in one; otherwise as it is."""
    return str(folder / source) if source_files(str(folder / source)) else source


def _with_paths(value: Any, folder: Path) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_paths(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_paths(each, folder) for each in value]
    return _located(value, folder) if isinstance(value, str) else value


def read_toml(path: Path, *, quick: bool = False) -> dict[str, Any]:
    """The keys of a file. Those of its ``[quick]`` table replace the others, but only if `quick`."""
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    overrides = keys.pop("quick", {})
    if not isinstance(overrides, dict):
        raise InputError(f"{path}: quick must be a table of the keys to replace")
    return keys | overrides if quick else keys


def checked(model: type[_Settings], keys: Mapping[str, Any], place: object) -> _Settings:
    """`keys` as a `model`, or an error that names `place` and each key at fault."""
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        faults: dict[str, str] = {}  # A key of several types fails once for each, and the first will do.
        for fault in error.errors():
            message = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.setdefault(_key_at(keys, fault["loc"], is_missing=fault["type"] == "missing"), message)
        raise InputError(f"{place}: {'; '.join(map(': '.join, faults.items()))}") from None


def _key_at(keys: Any, location: Sequence[Any], *, is_missing: bool) -> str:
    """The dotted key at `location`, less the names of types that pydantic puts among its steps."""
    path: list[Any] = []
    for step in location:
        if (isinstance(keys, Mapping) and step in keys) or (isinstance(keys, list) and isinstance(step, int)):
            path, keys = [*path, step], keys[step]
    return ".".join(map(str, [*path, *(location[-1:] if is_missing else ())]))


def read_suite(path: Path) -> dict[str, ProblemEntry]:
    """The problems of a file that has one table for each, by name."""
    return {name: checked(ProblemEntry, keys, f"{path}, {name}") for name, keys in read_toml(path).items()}

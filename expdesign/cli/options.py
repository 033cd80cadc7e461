"""The options that commands share. A group is a dataclass; the library's own come from `support.options`."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

from cyclopts import Group, Parameter, Token

import expdesign as xd
from expdesign.support.errors import InputError, whole
from expdesign.support.flags import COMMAS, Checker, Flag, count, flags_of
from expdesign.support.job_options import DELTA, DRAWS, SCHEDULER, STORE, Draws
from expdesign.support.options import SourceOptions

_Class = TypeVar("_Class", bound=type)
#: The sections of a help page that the library's options name, by their titles.
_GROUPS = {
    title: Group(title, sort_key=rank)
    for title, rank in [("A model with parameters", 2), ("Reading the source", 2), ("Reading a log", 3)]
}


def option(metavar: str, description: str, read: Checker | None = None) -> Parameter:
    """An option of the command line alone. Its value is text unless there is a way to `read` it."""
    return parameter(Flag(metavar, description, read))


def parameter(flag: Flag, description: str = "") -> Parameter:
    """The command line's form of an option. A `description` says what it means to one command."""
    settings: dict[str, Any] = {"help": description or flag.help, "metavar": flag.metavar, "name": flag.name}

    def convert(_: type, tokens: Sequence[Token]) -> Any:
        assert flag.check is not None
        text = tokens[0].value
        value = [part.strip() for part in text.split(",")] if flag.words is COMMAS else text
        return flag.check(value, tokens[0].keyword or "the value")

    if flag.check is not None and flag.words in (str, COMMAS):
        settings |= {"converter": convert, "n_tokens": 1, "show_choices": False}
    settings["group"] = _GROUPS.get(flag.group)
    return Parameter(**{key: value for key, value in settings.items() if value not in (None, "")})


def with_flags(options: type) -> Callable[[_Class], _Class]:
    """Give a class, before it is made a dataclass, a field for each `Flag` of the library's `options`.

    Unless the class inherits a default, None stands for an option that was not given.
    """

    def extended(cls: _Class) -> _Class:
        for key, flag in flags_of(options).items():
            words: Any = bool if not flag.metavar else list[str] if flag.words is dict else flag.words
            if flag.check is not None:  # The check may make numbers of the text.
                words = {str: str | float, COMMAS: list[str | float]}.get(words, words)
            cls.__annotations__[key] = Annotated[words | None, parameter(flag)]
            default = getattr(cls, key, None)
            setattr(cls, key, dataclasses.field(default=default, metadata={"flag": flag.name}))
        return cls

    return extended


def _assigned(assignments: Iterable[str], flag: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments:
        key, sign, value = (part.strip() for part in assignment.partition("="))
        if not (key and sign):
            raise InputError(f"{flag} takes a name and a value around '=', not {assignment!r}")
        if values.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key!r} twice: as {values[key]!r} and as {value!r}")
    return values


def check_budget(budget: float | None, problem: "xd.Problem", flag: str) -> None:
    """Where there are no prices, a budget counts samples."""
    if budget is not None and (problem.costs == 1).all():
        whole(budget, f"without costs, {flag}")


def _seed(text: str, name: str) -> int:
    return whole(int(text) if text.isdecimal() else text, name)  # A float would round a long seed.


def _jobs(text: str, name: str) -> int:
    return -1 if text == "-1" else count(text, name)


def given_words(*groups: Any) -> list[str]:
    """The options of `groups` that were given, as they could be typed again."""
    words: list[str] = []
    for group in groups:
        for field in dataclasses.fields(group):
            flag = field.metadata.get("flag", "--" + field.name.replace("_", "-"))
            value = getattr(group, field.name)
            if isinstance(value, dict):
                value = [f"{key}={text}" for key, text in value.items()]
            if value is not False and value != field.default:
                for each in value if isinstance(value, list) else [value]:
                    words += [flag] if each is True else option_words(flag, each)
    return words


def option_words(flag: str, value: object) -> list[str]:
    """One option with its value or values, as it could be typed."""
    values = value if isinstance(value, tuple) else (value,)
    texts = [repr(each).removesuffix(".0") if isinstance(each, float) else str(each) for each in values]
    return [f"{flag}={value}"] if isinstance(value, str) and value.startswith("-") else [flag, *texts]


SOURCES = (
    "A built-in problem (riverswim, sixarms, garnet, inventory, queue, gridworld, lock, icu-sepsis), gym:ID, "
    "a model file, a log, file.py:function, or a study's TOML file."
)
Source = Annotated[str, Parameter(help=SOURCES)]
Report = Annotated[str | None, option("FILE.html", "Write a report as one self-contained page.")]
Figures = Annotated[str | None, option("DIR", "Write the report's figures as PNG, SVG and PDF.")]

_SAMPLING = Group("Sampling", sort_key=0)
_COMMON = Group("Every command", sort_key=9)


@Parameter(name="*", group=Group("The problem", sort_key=1))
@dataclass(frozen=True, eq=False, kw_only=True)
@with_flags(SourceOptions)
class ProblemOptions(SourceOptions):
    """What the user says about a source, and the samples in hand."""

    data: Annotated[list[str] | None, option("LOG", "Samples in hand. Repeat it for each file.")] = None

    def __post_init__(self) -> None:
        for key, flag in flags_of(SourceOptions).items():
            if flag.words is dict and isinstance(typed := getattr(self, key), list):
                object.__setattr__(self, key, _assigned(typed, flag.name))
        super().__post_init__()

    @cached_property
    def declared(self) -> SourceOptions:
        """These options as the library takes them."""
        return SourceOptions(**{key: getattr(self, key) for key in flags_of(SourceOptions)})

    def with_data(self, logs: Sequence[str]) -> "ProblemOptions":
        """These options, with `logs` in hand as well."""
        return dataclasses.replace(self, data=[*(self.data or ()), *logs])

    def load(
        self, source: str, *, nominal: bool = False
    ) -> "tuple[xd.MDP | xd.Counts | xd.Simulator, xd.Counts]":
        """The source, and all samples in hand: those of --data, and its own if it is a log.

        A `nominal` model lends the samples its pairs, but nothing that a guarantee rests on.
        """
        from expdesign.sources import load_with_data

        return load_with_data(self.resolve(source), self.data or [], self.declared, nominal=nominal)

    def resolve(self, source: str) -> "str | xd.MDP | xd.Simulator":
        """`source`, or its one problem if it is a study."""
        if not is_study(source):
            return source
        problems = xd.read_study(source).problems()
        if len(problems) != 1:
            raise InputError(f"{source} has {len(problems)} problems: only compare takes more than one")
        return problems[0]

    def files(self, *sources: str | None) -> list[Any]:
        """The files that `sources` and these options name. No output may replace one."""
        from expdesign.sources import source_files

        files = [*super().files(), *(self.data or [])]
        for source in filter(None, sources):
            files += [source, *source_files(source)]
            if is_study(source):
                files += xd.read_study(source).files()
        return files


def is_study(source: str) -> bool:
    """Whether `source` names a study's file."""
    return source.lower().endswith(".toml")


@Parameter(name="*", group=_SAMPLING)
@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """How and where a simulator is called, and where its samples are kept."""

    draws: Annotated[Draws | None, parameter(DRAWS)] = None
    store: Annotated[str | None, parameter(STORE)] = None
    scheduler: Annotated[str | None, parameter(SCHEDULER)] = None

    def keywords(self, common: "CommonOptions") -> dict[str, Any]:
        """These options, with the workers and the seed, as the library's runs take them."""
        return vars(self) | {"jobs": common.workers, "rng": common.seed}


@Parameter(name="*", group=_COMMON)
@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """What every command takes, as its parameter ``common``."""

    delta: Annotated[float | None, parameter(DELTA)] = None
    seed: Annotated[int | None, option("N", "The same seed gives the same result.", _seed)] = None
    jobs: Annotated[int | None, option("N", "Processes; -1 is one a core.", _jobs)] = None
    json: Annotated[bool, Parameter(help="Print one JSON object, and nothing else.")] = False
    verbose: Annotated[bool, Parameter(help="Add everything that the short answer leaves out.")] = False
    quiet: Annotated[bool, Parameter(help="Show no progress.")] = False

    @property
    def risk(self) -> float:
        """--delta, or its default."""
        return self.delta or 0.05

    @property
    def workers(self) -> int:
        """--jobs for calling a simulator, which by default is not run in parallel."""
        return 1 if self.jobs is None else self.jobs

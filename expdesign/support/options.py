"""What the user says about a source, as Python, the command line and study files all take it."""

import ast
import dataclasses
import io
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, TypeAlias, runtime_checkable

from expdesign.support.errors import InputError, interval, typed_discount, typed_periods
from expdesign.support.flags import Flag, check_fields, choice, count, short_signature


@runtime_checkable
class Frame(Protocol):
    """A pandas data frame, named without loading pandas."""

    columns: Any


#: A CSV, TSV, Excel or Parquet file, a data frame, or a mapping from column names to arrays.
TableSource: TypeAlias = str | os.PathLike[str] | Frame | Mapping[str, Any]


def _interval_or_none(value: Any, name: str) -> tuple[float, float] | str:
    return value if isinstance(value, str) and value == "none" else interval(value, name)


def _mapping(value: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} takes a mapping from names to values, such as a dict, not {value!r}")
    return value


_PARAMETERS, _READING, _LOG = "A model with parameters", "Reading the source", "Reading a log"
_RANGE = partial(Flag, "LO HI", words=tuple[float, float])
_ASSIGNMENTS = partial(Flag, check=_mapping, words=dict, group=_READING)


@short_signature
@dataclass(frozen=True, eq=False, kw_only=True)
class SourceOptions:
    """What the user says about a source. Each field is a command-line option of the same name.

    Attributes
    ----------
    discount
        The factor γ in [0, 1], or a rate such as ``"3%"``, which is γ = 1/1.03. A factor below 0.2 looks
        like a rate, and is written ``"factor:0.1"``. Only built-in problems have a discount of their own.
    periods
        The number of decisions of a finite horizon, with which the discount is 1 unless the source or the
        user gives one. ``"none"`` says that there is no last period, whatever an environment's time limit.
    minimize, maximize
        Whether the numbers are costs, or rewards. By default a table's header tells, and all else is rewards.
    start
        A state, ``"uniform"``, a table ``state, probability``, a mapping, or a vector over the states.
    reward_range, return_range
        What one reward, and the return of any policy from any state, can be. ``return_range="none"`` drops
        the range that a built-in problem declares.
    actions
        ``"all"`` (every action in every state), ``"logged"``, a table ``state, action`` with optional
        ``cost, min, max, pool``, a list of (state, action), or a mapping from each state to its actions.
    closed
        Whether a log names every state.
    terminal
        The states that end an episode: labels, a table of them, or ``"unacted"``.
    known
        Tables of what is known beforehand: rewards, their ranges, successors or probabilities.
    episode_length
        The most steps in an episode.
    parameters
        A table ``parameter, value, cost``, or a mapping from names to a value or (value, cost). A model's
        probabilities and rewards may then be formulas.
    sampler
        For a model with parameters: ``(parameter, rng) -> observation``, or ``"file.py:function"``.
    truth
        Without a `sampler`: the values at which observations are simulated, as a table ``parameter, value``
        or a mapping. By default, the priors' means.
    env_options
        Parameters of a built-in problem or of a Gymnasium environment.
    live
        Whether to step a Gymnasium environment, in place of reading its table.
    batch_size
        The most samples in one call of a function that takes and returns arrays.
    allow_fixed_seeds
        Whether a simulator may seed a generator with the same number in every call, as to make constants.
    model
        Which model to read from a file that holds several.
    axes
        The order of the axes of an array of probabilities: ``"SAS"`` or ``"ASS"``.
    columns
        The user's name for a column, as in ``{"state": "Mileage"}``. An empty name ignores the column.
        Several names, as in ``{"state": ["Age", "Stage"]}`` or ``"Age,Stage"``, make one state together.
    bins
        For a column of readings, the number of bins of about equal counts, their edges, or a policy file
        whose states are bins: ``{"Vibration": [2, 2.8, 3.6]}``.
    lagged
        Which of ``"action"`` and ``"reward"`` in a panel's row belong to the step that led to that row.
    step
        The length of a step in a log's units of time (days for dates), or ``"row"`` for any length.
    stops
        Why a panel's series stop: ``"ended"`` (those that stop early), ``"all-ended"`` or ``"censored"``.
    repeats
        ``"drop"`` or ``"keep"`` the rows that repeat another's episode and time.
    autoreset
        How a vector environment logged its resets: ``"same-step"``, ``"next-step"`` or ``"none"``.
    assume_markov
        Whether to give guarantees although a log's own data speak against the Markov assumption.
    rewards
        A table of the rewards of a log or a model that has none.
    """

    discount: Annotated[
        Any, Flag("G|R%", "A factor from 0 to 1, or a rate, as 3%.", typed_discount, noun="the discount")
    ] = None
    periods: Annotated[
        int | str | None, Flag("T|none", "A finite horizon of T decisions, or none.", typed_periods)
    ] = None
    minimize: Annotated[bool | None, Flag("", "The numbers are costs (the default for a column 'cost').")] = (
        None
    )
    maximize: Annotated[bool | None, Flag("", "The numbers are rewards, whatever their column's name.")] = (
        None
    )
    start: Annotated[Any, Flag("LABEL|uniform|FILE", "Where episodes begin.")] = None
    reward_range: Annotated[
        Sequence[float] | None, _RANGE("What one reward, or cost, can be.", interval, noun="the reward range")
    ] = None
    return_range: Annotated[
        Sequence[float] | Literal["none"] | None,
        _RANGE("What the return can be, from any state.", _interval_or_none, noun="the return range"),
    ] = None
    actions: Annotated[
        TableSource | Sequence[tuple[Hashable, Hashable]] | None,
        Flag("all|logged|FILE", "The actions of each state. A file may add cost, min, max, pool."),
    ] = None
    closed: Annotated[bool, Flag("", "The log names every state.")] = False
    terminal: Annotated[
        TableSource | Sequence[Hashable] | int | None,
        Flag("LABELS|FILE|unacted", "The states that end an episode."),
    ] = None
    known: Annotated[
        TableSource | Sequence[TableSource] | None,
        Flag("FILE", "Known rewards, their ranges, successors or probabilities.", words=list[str]),
    ] = None
    episode_length: Annotated[
        int | None,
        Flag(
            "N",
            "The most steps of an episode (the source's own, else 100).",
            count,
            noun="the episode length",
        ),
    ] = None
    parameters: Annotated[
        TableSource | None,
        Flag("FILE", "parameter, value, cost: what the model's formulas use.", group=_PARAMETERS),
    ] = None
    sampler: Annotated[
        Callable[..., Any] | str | None,
        Flag("file.py:function", "Observes one parameter, given its name.", group=_PARAMETERS),
    ] = None
    truth: Annotated[
        TableSource | None,
        Flag("FILE", "The parameters' true values; in compare, the model that judges a simulator."),
    ] = None
    env_options: Annotated[
        Mapping[str, Any] | None,
        _ASSIGNMENTS(
            "KEY=VALUE",
            "For a gym: or built-in problem, as size=20.",
            name="--env-option",
            noun="env_options",
        ),
    ] = None
    live: Annotated[
        bool, Flag("", "Step a gym: environment, and leave its table unread.", group=_READING)
    ] = False
    batch_size: Annotated[
        int | None,
        Flag("N", "The function draws up to N samples a call.", count, group=_READING, noun="the batch size"),
    ] = None
    allow_fixed_seeds: Annotated[
        bool, Flag("", "The simulator seeds a generator alike in each call, on purpose.", group=_READING)
    ] = False
    columns: Annotated[
        Mapping[str, Any] | None,
        _ASSIGNMENTS(
            "FIELD=NAME", "Your name for a column, as state=Age,Stage.", name="--column", noun="columns"
        ),
    ] = None
    rewards: Annotated[
        TableSource | None, Flag("FILE", "The rewards of a table with none.", group=_READING)
    ] = None
    model: Annotated[Hashable | None, Flag("ID", "Which model of a file with several.", group=_READING)] = (
        None
    )
    axes: Annotated[str | None, Flag("SAS|ASS", "The order of an .npz file's axes.", group=_READING)] = None
    bins: Annotated[
        Mapping[str, Any] | None,
        _ASSIGNMENTS("COLUMN=N|EDGE,...", "Make states from a column of readings.", group=_LOG, noun="bins"),
    ] = None
    lagged: Annotated[
        str | Sequence[str] | None,
        Flag("action,reward", "These tell of the step that led to their row.", group=_LOG),
    ] = None
    step: Annotated[float | str | None, Flag("LENGTH|row", "The time that one step takes.", group=_LOG)] = (
        None
    )
    stops: Annotated[
        str | None, choice(("ended", "all-ended", "censored"), "Why a panel's series stop.", group=_LOG)
    ] = None
    repeats: Annotated[
        str | None, choice(("drop", "keep"), "For rows that repeat an episode and a time.", group=_LOG)
    ] = None
    autoreset: Annotated[
        str | None, choice(("same-step", "next-step", "none"), "How resets were logged.", group=_LOG)
    ] = None
    assume_markov: Annotated[
        bool, Flag("", "Give a guarantee although the log seems not to be Markov.", group=_LOG)
    ] = False

    def __post_init__(self) -> None:
        check_fields(self, SourceOptions)
        if self.minimize and self.maximize:
            raise InputError("give --minimize or --maximize, not both")

    @property
    def horizon(self) -> int | None:
        """The number of periods, where one was given."""
        return self.periods if isinstance(self.periods, int) else None

    @property
    def costs(self) -> bool | None:
        """Whether the user said that the numbers are costs; None where nothing was said."""
        if self.minimize or self.maximize:
            return bool(self.minimize)
        return None if self.minimize is None else False

    def files(self) -> list[Path]:
        """The files that these options name, which no output may replace.

        Returns
        -------
        list[Path]
        """
        from expdesign.support.files import is_file

        sampler = isinstance(self.sampler, str) and self.sampler.rpartition(":")[0]
        named = [self.start, self.actions, self.terminal, self.rewards, *listed(self.known)]
        named += [self.parameters, self.truth, sampler, *(self.bins or {}).values()]
        return [Path(value) for value in named if is_file(value)]

    def environment_options(self) -> dict[str, Any]:
        """`env_options`, with text such as ``"false"`` or ``"1e4"`` read as the value that it spells.

        Returns
        -------
        dict[str, object]
        """
        return {key: literal(value) for key, value in (self.env_options or {}).items()}

    @property
    def action_rule(self) -> str | None:
        """``"all"``, ``"logged"``, ``"table"``, or None where nothing was said about the actions."""
        if self.actions is None:
            return None
        return (
            self.actions if isinstance(self.actions, str) and self.actions in ("all", "logged") else "table"
        )


def combine(options: SourceOptions | None, changes: Mapping[str, Any]) -> SourceOptions:
    """`options` with `changes`, for the functions that take the fields as keywords too."""
    fields = [field.name for field in dataclasses.fields(SourceOptions)]
    if unknown := sorted(set(changes) - set(fields)):
        raise InputError(f"{unknown[0]!r} is not an option of a source. The options are: {', '.join(fields)}")
    return dataclasses.replace(options or SourceOptions(), **changes)


def listed(value: Any) -> list[Any]:
    """None, one thing or several, as a list. A table is one thing, in any form, and so is an open file."""
    is_vector = getattr(value, "ndim", 0) == 1 and not getattr(value.dtype, "names", None)
    is_several = isinstance(value, list | tuple | range | Set | ValuesView | Iterator)
    if is_vector or (is_several and not isinstance(value, io.IOBase)):
        return list(value)
    return [] if value is None else [value]


def literal(value: Any) -> Any:
    """The number, truth value, tuple or list that a text spells; anything else as it is."""
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval(value.title() if value.lower() in ("true", "false", "none") else value)
    except (ValueError, SyntaxError, TypeError):
        return value

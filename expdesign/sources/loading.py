"""`load`: the one entry for every kind of source."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from expdesign.collection import Simulator, is_store, read_store
from expdesign.model import MDP, Counts, Problem
from expdesign.sources.adapters import from_named_arrays, from_objects, named_arrays
from expdesign.sources.builtin import BUILT_IN, built_in, icu_sepsis
from expdesign.sources.columns import AmbiguousColumnError, MissingColumnError, missing_column, title_suggests
from expdesign.sources.declarations import declare, declare_model, declare_simulator
from expdesign.sources.environments import from_gymnasium
from expdesign.sources.episodes import episodes_frame, is_d4rl, is_episode
from expdesign.sources.functions import from_function
from expdesign.sources.logs import read_log
from expdesign.sources.logs.readings import states_of
from expdesign.sources.logs.series import FLAG_FIELDS, SERIES_FIELDS, with_time_column
from expdesign.sources.logs.steps import LOG_FIELDS, LogSource, is_model, read_log_table
from expdesign.sources.matrices import read_matrix, read_prism
from expdesign.sources.models import MODEL_FIELDS, model_of
from expdesign.sources.pairs import is_list_of_actions
from expdesign.sources.parametric import formula_model, with_source_of_samples
from expdesign.sources.rewards import MissingRewardsError
from expdesign.sources.table import read_table
from expdesign.support.errors import InputError
from expdesign.support.files import is_array_file, is_file, read_arrays
from expdesign.support.options import SourceOptions, TableSource, combine, listed

Loaded: TypeAlias = MDP | Counts | Simulator

#: The names of the built-in problems.
PROBLEMS = (*BUILT_IN, "icu-sepsis")
_FUNCTION = re.compile(r"(.+\.py):[\w.]+")


def load(source: Any, options: SourceOptions | None = None, **fields: Any) -> Loaded:
    """Load a model (`MDP`), data (`Counts`) or a `Simulator`.

    Parameters
    ----------
    source
        The name of a built-in problem; ``"gym:ID"`` or an environment; a file or a data frame, whose columns
        tell a model from a log and from a table of actions (no data yet); a list of logs; a store;
        a transition matrix, ``(P, R)`` or an ``.npz`` file; an object of QuantEcon or pymdptoolbox;
        PRISM's ``.tra`` file; a Minari dataset, ``"minari:ID"`` or D4RL's arrays; a function or
        ``"file.py:function"``; or something already loaded, to apply options to.
    options, **fields
        See `SourceOptions`, whose fields can be given as keywords.

    Returns
    -------
    MDP, Counts or Simulator
        Whichever the source holds, with the declarations applied to its ``problem``.

    Examples
    --------
    >>> load("riverswim", discount=0.9, env_options={"size": 12})
    MDP('riverswim', 12 states, 24 pairs, discount=0.9)
    """
    return load_with_data(source, (), combine(options, fields))[0]


def read_model(source: TableSource, options: SourceOptions | None = None, **fields: Any) -> MDP:
    """Read a table ``state, action, next_state, probability, reward``, and maybe ``terminated, period``.

    The names ``idstatefrom, idaction, idstateto`` serve too. Rows that repeat add up, and a next state that
    is empty or has no rows of its own ends the episode. A row with an empty period holds in all of them.
    With ``parameters``, cells may be formulas.

    Parameters
    ----------
    source
        A file or a data frame.
    options, **fields
        See `SourceOptions`, whose fields can be given as keywords.

    Returns
    -------
    MDP
        The model, checked.
    """
    options = combine(options, fields)
    table = read_table(source, ["state", "action"], MODEL_FIELDS, names=options.columns)
    return model_of(table, options) if options.parameters is None else formula_model(table, options)


def from_episodes(
    episodes: Iterable[Any],
    problem: Problem | None = None,
    options: SourceOptions | None = None,
    **fields: Any,
) -> Counts:
    """Count the transitions of episodes.

    Parameters
    ----------
    episodes
        Each is ``(states, actions, rewards)`` or ``(states, actions, rewards, terminated)``, or has those as
        keys or attributes (``observations`` and ``terminations`` serve too). For T actions there are T + 1
        states; an episode that terminated may leave out the last. States with several components may be a
        tuple or a mapping of arrays, one for each component, as in Minari. ``terminated`` is one flag for the
        episode or one for each step. Without it, the episode was cut short, which is no ending.
    problem, options, **fields
        As for `read_log`.

    Returns
    -------
    Counts
        The samples, as from `read_log`.
    """
    options = combine(options, fields)
    if problem is not None and options.costs is None:  # Arrays have no title to say what the numbers are.
        options = combine(options, {"minimize": problem.minimize})
    return read_log(episodes_frame(episodes), problem, options)


def load_with_data(
    source: Any,
    data: LogSource | Sequence[LogSource] | None = (),
    options: SourceOptions | None = None,
    *,
    nominal: bool = False,
) -> tuple[Loaded, Counts]:
    """Load `source` and the samples in hand. A source that is itself a log is read as one with `data`.

    A `nominal` model is only a guess at where the data came from. Unless it is built in or Gymnasium's, the
    data then get a range of rewards and a closed set of states only from `options`.
    """
    options, source, logs = options or SourceOptions(), _joined(source), listed(_joined(data))
    try:
        loaded = _load(source, combine(options, {"rewards": None}) if logs else options)
    except MissingRewardsError:  # The second table serves the model as well as the logs.
        loaded = _load(source, options)
    loaded = with_source_of_samples(loaded, options)
    if isinstance(loaded, list):
        if not loaded:
            options = combine(options, {"actions": listed(source)[0]})
        elif isinstance(loaded[0], Counts) and options.periods is None:
            options = combine(options, {"periods": loaded[0].problem.periods})
        counts = read_log([*loaded, *logs], None, options)
        return counts, counts
    problem = loaded.problem
    if problem.inferred and not nominal:
        problem = problem.replace(inferred=frozenset())
    counts = read_log(logs, problem, options)
    if isinstance(loaded, Counts):
        counts = loaded + counts
        return counts, counts
    return loaded, counts


def _joined(source: Any) -> Any:
    """A list of Minari's episodes as one log; anything else as it is."""
    is_episodes = isinstance(source, list | tuple) and source and all(map(is_episode, source))
    return episodes_frame(source) if is_episodes else source


def source_files(source: Any) -> list[Path]:
    """The files that a source names, which no output may replace."""
    named = [
        match[1] if isinstance(each, str) and (match := _FUNCTION.fullmatch(each)) else each
        for each in listed(source)
    ]
    files = [Path(each) for each in named if is_file(each)]
    beside = [
        file.with_suffix(end) for file in files if file.suffix == ".tra" for end in (".srew", ".trew", ".lab")
    ]
    return [*files, *filter(is_file, beside)]


def _load(source: Any, options: SourceOptions) -> Loaded | list[Any]:
    """What `source` is. Logs come as a list, still to be counted, and a table of actions as an empty one."""
    if options.parameters is not None:
        if not (_is_path(source) or isinstance(source, pd.DataFrame | Mapping)):
            raise InputError(
                "--parameters applies only to a model in a table (in Python, see from_parameters)"
            )
        if _is_path(source) and _existing(source).is_file() and is_store(source):
            raise InputError(f"{source} has its own model and parameters. To use others, give it as --data")
        _refuse_stray(source, options)
        return read_model(source, options)
    if isinstance(source, list | tuple) and named_arrays(source) is None:
        if not source:
            raise InputError("no source was given")
        return _load(source[0], options) if len(source) == 1 else list(source)
    _refuse_stray(source, options)
    read = next((read for is_kind, read in KINDS if is_kind(source)), _load_table)
    return read(source, options)


def _load_counts(counts: Counts, options: SourceOptions) -> Counts | list[Any]:
    return declare(counts, options) if options.actions is None and options.terminal is None else [counts]


def _load_file(source: str | os.PathLike[str], options: SourceOptions) -> Loaded | list[Any]:
    path = _existing(source)
    if is_array_file(path) and not is_d4rl(stored := read_arrays(path)):
        return from_named_arrays(stored, options, path.name)
    if path.suffix.lower() == ".tra":
        return read_prism(path, options)
    if path.is_file() and is_store(path):
        return _load(read_store(path), options)
    return _load_table(source, options)


def _load_table(source: Any, options: SourceOptions) -> MDP | list[Any]:
    """A model, a log or a table of actions, as the columns tell."""
    try:
        table = read_log_table(source, options, MODEL_FIELDS, empty=False)
    except (MissingColumnError, AmbiguousColumnError):
        if (model := read_matrix(source, options)) is None:
            raise
        return model
    if not table.has("next_state"):
        if is_list_of_actions(table.header) if options.actions is None else _is_same(source, options.actions):
            return []
        if not any(map(table.has, SERIES_FIELDS)) and (model := read_matrix(source, options)):
            return model
        is_paid = table.has("reward") and title_suggests(table.title("reward")) != "cost"
        is_listed = "time" in (options.columns or {}) or options.lagged is not None or options.discount == 0
        is_log = is_paid or is_listed or any(map(table.has, (*SERIES_FIELDS, *FLAG_FIELDS, "probability")))
        if not (is_log or (table := with_time_column(table, options)).has("time")):
            raise InputError(
                f"{missing_column(table.name, 'next_state', table.header, 'next_state')}. "
                "If it only lists the allowed pairs, give it as --actions too"
            )
    if not is_model(table):
        return [table]
    if options.bins:
        raise InputError(f"--bins applies only to a log, and {table.name} is a model")
    table = table.without_fields(*(field for field in LOG_FIELDS if field not in MODEL_FIELDS))
    return model_of(states_of([table], options, ()).of(table), options)


def _is_same(source: Any, other: Any) -> bool:
    return source is other or (is_file(source) and is_file(other) and Path(source).samefile(other))


def _is_built_in(source: Any) -> bool:
    return isinstance(source, str) and source.lower() in PROBLEMS


def _is_environment(source: Any) -> bool:
    return source.startswith("gym:") if isinstance(source, str) else hasattr(type(source), "unwrapped")


def _is_function(source: Any) -> bool:
    return _FUNCTION.fullmatch(source) is not None if isinstance(source, str) else callable(source)


def _is_path(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or str(source).startswith("minari:"):
        return False
    return not (_is_built_in(source) or _is_function(source) or _is_environment(source))


def _refuse_stray(source: Any, options: SourceOptions) -> None:
    """Raise at an option that says how to build or call a source of another kind."""
    if options.env_options and not (
        _is_built_in(source) or _is_environment(source) or options.parameters is not None
    ):
        raise InputError("--env-option applies only to built-in problems and to gym:ID")
    if isinstance(source, Simulator):
        return
    if options.live and not _is_environment(source):
        raise InputError("--live applies only to a Gymnasium environment")
    if options.batch_size is not None and not _is_function(source):
        raise InputError("--batch-size applies only to a function")


def _built_in(name: str, options: SourceOptions) -> MDP:
    if name in BUILT_IN:
        model = built_in(name, options.environment_options(), options.discount)
    elif options.env_options:
        raise InputError(f"{name} has no parameters")
    else:
        model = icu_sepsis(options.discount)
    return model.replace(inferred=frozenset())  # It is the problem itself, and no guess at one.


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(source)
    if path.suffix == ".py":
        raise InputError(f"name the function in {path}, as in {path}:step")
    if os.path.exists(path):  # noqa: PTH110
        return path
    close = difflib.get_close_matches(str(source).lower(), PROBLEMS, 1, 0.7) if not path.suffix else []
    guess = f"gym:{source}" if re.search(r"-v\d+$", str(source)) else close[0] if close else None
    raise InputError(
        f"{str(source)!r} is no file, and no built-in problem ({', '.join(PROBLEMS)})"
        + (f". Did you mean {guess}?" if guess else "")
    )


#: The kinds of source, each as a test and a reader. The first that passes is read; the rest are tables.
KINDS: list[tuple[Callable[[Any], bool], Callable[[Any, SourceOptions], Loaded | list[Any]]]] = [
    (_is_built_in, lambda name, options: declare_model(_built_in(name.lower(), options), options)),
    (_is_environment, from_gymnasium),
    (lambda source: isinstance(source, MDP), declare_model),
    (lambda source: isinstance(source, Simulator), declare_simulator),
    (lambda source: isinstance(source, Counts), _load_counts),
    (_is_function, from_function),
    (lambda source: named_arrays(source) is not None, from_objects),
    (_is_path, _load_file),
]

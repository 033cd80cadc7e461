"""Episodes held as arrays, as Minari, D4RL and other reinforcement-learning libraries keep them, as a log."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from expdesign.sources.labels import as_label
from expdesign.support.errors import InputError, import_extra
from expdesign.support.files import is_array_file, read_arrays

_PARTS = (("states", "observations"), ("actions",), ("rewards",), ("terminated", "terminations"))
_D4RL = {"observations", "actions", "rewards", "terminals"}


def steps_frame(source: Any) -> pd.DataFrame | None:
    """The log in a Minari dataset, episode or ``"minari:ID"``, or in D4RL's arrays; else None."""
    if isinstance(source, str) and source.startswith("minari:"):
        try:
            source = import_extra("minari", "minari").load_dataset(source.removeprefix("minari:"))
        except FileNotFoundError as error:
            raise InputError(f"{source} is not among Minari's local datasets: {error}") from error
    if hasattr(source, "iterate_episodes"):
        return episodes_frame(source.iterate_episodes())
    if is_episode(source):
        return episodes_frame([source])
    if is_array_file(source):
        arrays = read_arrays(source)
        if not is_d4rl(arrays):
            raise InputError(f"{source} is no log: it needs the arrays {', '.join(sorted(_D4RL))}")
        source = arrays
    return _d4rl_frame(source) if is_d4rl(source) else None


def is_episode(source: Any) -> bool:
    """Whether `source` is one episode with attributes, as Minari's are."""
    return not isinstance(source, pd.DataFrame) and all(
        hasattr(source, name) for name in ("observations", "rewards")
    )


def is_d4rl(source: Any) -> bool:
    """Whether `source` maps D4RL's names to arrays with an entry for each step."""
    return isinstance(source, Mapping) and source.keys() >= _D4RL


def episodes_frame(episodes: Iterable[Any]) -> pd.DataFrame:
    """The log of episodes in the forms that `from_episodes` takes."""
    fields = ("state", "action", "reward", "next_state", "terminated", "truncated", "episode")
    columns: dict[str, list[Any]] = {field: [] for field in fields}
    for number, episode in enumerate(episodes):
        states, actions, rewards, ended = _parts(episode, number)
        steps = len(actions)
        flags = ended if isinstance(ended, list) else [False] * (steps - 1) + [ended][:steps]
        if len(states) == steps and any(flags[-1:]):
            states = [*states, None]
        if (len(states), len(rewards), len(flags)) != (steps + 1, steps, steps):
            raise InputError(
                f"episode {number} has {steps} actions, so it needs {steps + 1} states, {steps} rewards and "
                f"{steps} flags or one; it has {len(states)}, {len(rewards)} and {len(flags)}"
            )
        cut = [False] * (steps - 1) + [not flag for flag in flags[-1:]]
        parts = (states[:-1], actions, rewards, states[1:], flags, cut, [number] * steps)
        for column, part in zip(columns.values(), parts, strict=True):
            column += part
    return pd.DataFrame(columns)


def _parts(episode: Any, number: int) -> list[Any]:
    """The states, actions, rewards and ending of an episode, as plain lists."""
    if isinstance(episode, list | tuple):
        parts = [*episode, None][:4] if len(episode) in (3, 4) else [None] * 4
    else:
        get = episode.get if isinstance(episode, Mapping) else lambda name: getattr(episode, name, None)
        parts = [next((get(name) for name in names if get(name) is not None), None) for names in _PARTS]
    if not all(isinstance(part, Iterable) for part in parts[:3]):
        raise InputError(f"episode {number} must have states, actions and rewards, and optionally terminated")
    rewards = _plain(parts[2])
    return [_by_step(parts[0], len(rewards) + 1), _by_step(parts[1], len(rewards)), rewards, _plain(parts[3])]


def _by_step(part: Any, size: int) -> list[Any]:
    """A label for each step. Minari keeps a Tuple or Dict space as one array of `size` for each component."""
    if isinstance(part, Mapping):
        part = tuple(part[key] for key in sorted(part))  # Gymnasium sorts a Dict space's keys too.
    elif not (isinstance(part, tuple) and part and all(_is_component(each, size) for each in part)):
        return _plain(part)
    components = [_by_step(each, size) for each in part]
    if len(set(map(len, components))) > 1:
        raise InputError("the components of an episode's observations or actions differ in length")
    return list(zip(*components, strict=True))


def _is_component(part: Any, size: int) -> bool:
    if isinstance(part, Mapping) or (isinstance(part, tuple) and part and _is_component(part[0], size)):
        return True
    return isinstance(part, np.ndarray | list) and np.ndim(part) > 0 and len(part) in (size, size - 1)


def _plain(part: Any) -> Any:
    """An array or a list as a list of numbers, text or tuples. A column vector is a vector."""
    if isinstance(part, np.ndarray) and part.dtype != object and part.size == len(part) > 0:
        return part.ravel().tolist()
    values = part.tolist() if isinstance(part, np.ndarray | np.generic) else part
    return (
        [as_label(value) if isinstance(value, list | np.ndarray) else value for value in values]
        if isinstance(values, Iterable)
        else values
    )


def _d4rl_frame(arrays: Mapping[str, Any]) -> pd.DataFrame:
    """The steps of D4RL's arrays, in which one episode follows another.

    Without ``next_observations``, a step leads to the next entry. A step that times out then has no known
    next state. It is left out even if it ends, since endings would count too much; so is a last step that
    does not end.
    """
    names = [name for name in (*sorted(_D4RL), "timeouts", "next_observations") if name in arrays]
    parts = {name: _plain(np.asarray(arrays[name])) for name in names}
    if len({len(part) for part in parts.values()}) > 1:
        sizes = ", ".join(f"{name} {len(part):,}" for name, part in parts.items())
        raise InputError(f"D4RL's arrays need an entry for each step, but their lengths are: {sizes}")
    states, ended = parts["observations"], np.asarray(parts["terminals"], np.bool_)
    cut = np.array(parts.get("timeouts", np.zeros(len(ended))), np.bool_)
    cut[-1:] |= ~ended[-1:]
    following = [None if end else state for state, end in zip(states[1:] + states[:1], ended, strict=True)]
    frame = pd.DataFrame(
        {
            "state": states,
            "action": parts["actions"],
            "reward": parts["rewards"],
            "next_state": parts.get("next_observations", following),
            "terminated": parts["terminals"],
        }
    )
    if "next_observations" in parts and "timeouts" not in parts:  # Single steps, perhaps shuffled.
        return frame
    frame["episode"] = np.cumsum(ended | cut) - (ended | cut)
    if "next_observations" in parts:
        return frame.assign(truncated=cut & ~ended)
    return frame.assign(truncated=np.roll(cut, -1) & ~ended)[~cut]

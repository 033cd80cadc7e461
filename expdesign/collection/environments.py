"""A live Gymnasium environment as a simulator."""

import dis
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np

from expdesign.collection.inversion import ScenarioGenerator
from expdesign.collection.simulators import BadReturnError, Simulator, plain, without_addresses
from expdesign.collection.strays import Strays, stray_generators
from expdesign.model import Label
from expdesign.support.errors import InputError

#: Where environments keep their state.
_STATE_ATTRIBUTES = ("s", "state")
#: Wrappers that leave observations, actions and rewards as they are.
_NEUTRAL_WRAPPERS = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics")
#: What Gymnasium keeps on an environment for rendering and seeding, which has no effect on its steps.
_DRAWN = ("lastaction", "_np_random_seed")
#: The attributes that are followed from call to call, and how many values of each.
_SCALARS, _MOST_VALUES = (int, float, str, np.generic, type(None)), 64
#: Gymnasium's wrappers that remember earlier steps. Those of users are found out by what they do.
_WRAPPERS_WITH_MEMORY = ("StickyAction", "DelayObservation", "NormalizeReward")


@dataclass(frozen=True, eq=False, repr=False)
class GymSimulator(Simulator):
    """An environment with discrete observations and actions, stepped through all its wrappers.

    Trajectories use ``reset`` and ``step`` alone. A sample of a chosen pair is a reset, which clears the
    wrappers' counters, then the setting of the state, then one step.

    Attributes
    ----------
    problem
        The pairs, and what is declared about them.
    set_state
        ``set_state(env, state)`` puts the unwrapped environment in a state. By default the state is written
        to ``env.s`` or ``env.state``, whichever holds the observation.
    name
        What messages and stores call the environment; by default, its id and options.
    env
        The environment, with its wrappers.
    allow_fixed_seeds
        Whether the simulator may seed a generator with the same number in every call.
    """

    env: Any
    _: KW_ONLY
    set_state: Callable[[Any, Label], object] | None = None
    name: str = ""

    can_pause: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_hidden_state(self.env, self.title)

    @property
    def title(self) -> str:
        return self.name or environment_title(self.env)

    @property
    def code(self) -> Any:
        return self.env.unwrapped

    @property
    def version(self) -> str:
        return str(self.env)  # Names the wrappers.

    @cached_property
    def strays(self) -> Strays:
        return stray_generators(self.env)  # With its wrappers.

    @property
    def needs_episodes(self) -> bool:
        return not is_unchanged(self.env)

    @property
    def hidden_state(self) -> str:
        core = self.env.unwrapped
        if type(core).__name__ == "BlackjackEnv" and (core.sab or core.natural):
            return (
                "Blackjack pays a natural 21 more than another, and the observation does not tell them "
                "apart: for a guarantee, give --env-option sab=False."
            )
        return ""

    def require_settable(self) -> None:
        """Raise unless the environment can be put in a chosen state."""
        _ = self._state_attribute

    def draw(self, unit: int, rng: np.random.Generator) -> tuple[int, float]:
        pair = self.rows[unit]
        state, core = self.arguments[pair][0], self.env.unwrapped
        attribute = self._state_attribute
        self._reset(rng)
        if self.set_state is not None:
            self.set_state(core, state)
        else:
            setattr(core, attribute, _like(getattr(core, attribute), state))
        next_state, reward, _ = self.advance(pair, rng)
        if attribute and next_state < self.problem.n_states:
            held = getattr(core, attribute)
            if self.positions.get(plain(held)) != next_state:
                raise BadReturnError(
                    f"left env.{attribute} at {held!r}, which is not the observation: give set_state"
                )
        self._notice_memory(attribute)
        return next_state, reward

    def _notice_memory(self, state_attribute: str) -> None:
        """After a step, look for an attribute that steps move back and forth, and that is not set.

        A counter never comes back to an earlier value. The user's `set_state` answers for the whole core.
        """
        if self.watch.unset or not self._layers:
            return
        core = self.env.unwrapped
        for depth, layer in enumerate(self._layers):
            if layer is core and not state_attribute:
                continue
            kind: type = type(layer)
            for name, value in vars(layer).items():
                if isinstance(value, _SCALARS) and not (layer is core and name in (state_attribute, *_DRAWN)):
                    earlier = self._values.setdefault((depth, name), [])
                    if value in earlier[:-1] and value != earlier[-1] and _may_read(kind, name):
                        self.watch.unset = f"{kind.__name__}.{name}"
                    elif value not in earlier and len(earlier) < _MOST_VALUES:
                        earlier.append(value)

    @cached_property
    def _layers(self) -> list[Any]:
        """The wrappers and the core that are the user's own."""
        return [each for each in _layers(self.env) if not type(each).__module__.startswith("gymnasium.")]

    @cached_property
    def _values(self) -> dict[tuple[int, str], list[Any]]:
        """The values that each attribute of each layer has taken, in the order of their first showing."""
        return {}

    def begin(self, rng: np.random.Generator) -> int:
        state = self.position(self._reset(rng))
        if state == self.problem.n_states:
            raise BadReturnError("began the episode in a state that is declared an end")
        return state

    def advance(self, row: int, rng: np.random.Generator) -> tuple[int, float, bool]:
        action: Any = self.arguments[row][1]
        if self._has_array_actions:
            action = np.array(action)
        observation, reward, terminated, truncated, _ = self.watch.call(row, rng, self.env.step, action)
        return *self.checked((observation, reward, terminated)), bool(truncated)

    def _reset(self, rng: np.random.Generator) -> Any:
        # A copy of an environment repeats its draws, and not every environment heeds the seed: do both.
        self.env.unwrapped.np_random = rng
        observation = self.env.reset(seed=int(rng.integers(2**32)))[0]
        if isinstance(rng, ScenarioGenerator):
            self.env.unwrapped.np_random = rng
        return observation

    @cached_property
    def _has_array_actions(self) -> bool:
        return bool(self.env.action_space.shape)

    @cached_property
    def _state_attribute(self) -> str:
        """The attribute that holds the observation; nothing where `set_state` is given."""
        if self.set_state is not None:
            return ""
        observation = plain(self._reset(np.random.default_rng(0)))
        for attribute in _STATE_ATTRIBUTES:
            if plain(getattr(self.env.unwrapped, attribute, None)) == observation:
                return attribute
        raise InputError(
            f"the state of {self.title} cannot be set, as neither env.s nor env.state is its observation: "
            "use the strategy behavior or designed-behavior, or give set_state= in Python"
        )


@cache
def _may_read(kind: type, attribute: str) -> bool:
    """Whether a class's ``step`` may use an attribute's earlier value: not if it first writes over it."""
    code = getattr(getattr(kind, "step", None), "__code__", None)
    uses = [each.opname for each in dis.get_instructions(code) if each.argval == attribute] if code else []
    return next((name for name in uses if name.endswith("_ATTR")), "") != "STORE_ATTR"


def _layers(env: Any) -> list[Any]:
    return [env] if env is env.unwrapped else [env, *_layers(env.env)]


def wrappers(env: Any) -> list[str]:
    """The names of the environment's wrappers, from the outside in."""
    return [type(each).__name__ for each in _layers(env)[:-1]]


def changing_wrappers(env: Any) -> list[str]:
    """The wrappers that may change an observation, an action or a reward."""
    return [name for name in wrappers(env) if name not in _NEUTRAL_WRAPPERS]


def is_unchanged(env: Any) -> bool:
    """Whether `env` is one of Gymnasium's own, as it was shipped."""
    core = env.unwrapped
    is_own = type(core).__module__.startswith("gymnasium.") and not {"step", "reset"} & set(vars(core))
    return is_own and not changing_wrappers(env)


def refuse_hidden_state(env: Any, name: str) -> None:
    """Raise if a step of `env` is known to depend on more than the observation and the action."""
    causes = [f"the wrapper {each}" for each in wrappers(env) if each in _WRAPPERS_WITH_MEMORY]
    if getattr(env.unwrapped, "fickle_passenger", False):
        causes.append("fickle_passenger=True")
    if causes:
        raise InputError(
            f"{name} with {causes[0]} is not Markov in its observations: a step depends on earlier ones. "
            "Leave that out, or add what it remembers to the observation"
        )


def environment_title(env: Any) -> str:
    """The id of an environment and its options, or else its class."""
    spec = env.unwrapped.spec
    if spec is None:
        return type(env.unwrapped).__name__
    options = ", ".join(f"{key}={value!r}" for key, value in sorted(spec.kwargs.items()))
    return without_addresses(f"{spec.id}({options})") if options else str(spec.id)


def _like(held: Any, state: Label) -> Any:
    """`state` in the container that the environment keeps it in."""
    if isinstance(held, np.ndarray):
        return np.array(state, held.dtype)
    return list(state) if isinstance(held, list) and isinstance(state, tuple) else state

"""Features on a simulator whose states cannot be listed: a step function, or a Gymnasium environment."""

import itertools
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.collection import Collector, load_function
from expdesign.collection.environments import environment_title
from expdesign.collection.functions import code_title, code_version
from expdesign.collection.loading import users_folder
from expdesign.collection.rollouts import LoggedStates, Walker, extreme_rewards
from expdesign.collection.simulators import plain, typed, without_addresses
from expdesign.design.planning import EPISODE_LENGTH
from expdesign.linear.bases import KINDS, coordinates, parse
from expdesign.linear.candidates import Candidates
from expdesign.sources.environments import make_environment
from expdesign.sources.features import FeatureMap, Features, LinearPolicy
from expdesign.sources.table import read_table
from expdesign.sources.tasks import FeatureTask, LoggedPairs, LogPlan, is_random
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError, describe_exception, interval
from expdesign.support.files import is_file
from expdesign.support.flags import flags_of
from expdesign.support.limits import MAX_STATES, refuse_above
from expdesign.support.options import SourceOptions, literal
from expdesign.support.streams import Stream, digest

#: The steps that it takes to find out whether a state can be set.
_PROBES = 2

#: A box gets an even grid of about this many states, and never fewer than three on an axis.
_GRID_STATES = 4096
#: The fields of `SourceOptions` that do not speak of listed states.
_CONTINUOUS_OPTIONS = (
    "discount",
    "start",
    "reward_range",
    "actions",
    "episode_length",
    "env_options",
    "live",
    "minimize",
    "maximize",
    "allow_fixed_seeds",
)


class _SettableEnvironment:
    """Steps an environment, through its wrappers, from any value of ``env.unwrapped.state``.

    That state, and not the observation, is what features and policies see. It has `size` numbers. A time
    limit is ignored.
    """

    def __init__(self, env: Any) -> None:
        self.env, self.core = env, env.unwrapped
        self.name = env.spec.id if env.spec else type(self.core).__name__
        self.episode_length = env.spec.max_episode_steps if env.spec else None
        self._takes_arrays, self._spare = bool(env.action_space.shape), np.random.default_rng(0)
        self._observation = env.reset(seed=0)[0]
        try:
            self._first = np.array(self.core.state, dtype=np.float64).reshape(-1)
            self._shape = np.shape(self.core.state)
        except (AttributeError, TypeError, ValueError):
            raise self._unsettable("it keeps no numbers in env.unwrapped.state") from None
        self.size = self._first.size

    def _unsettable(self, reason: str) -> InputError:
        return InputError(
            f"the state of {self.name} cannot be set: {reason}. Wrap it in step(state, action, rng)"
        )

    def __call__(self, state: Any, action: Any, rng: np.random.Generator) -> tuple[Floats, Any, bool]:
        self.core.state, self.core.np_random = np.array(state, dtype=np.float64).reshape(self._shape), rng
        if self._takes_arrays:
            action = np.array(action, self.env.action_space.dtype).reshape(self.env.action_space.shape)
        _, reward, terminated, _, _ = self.env.step(action)
        reached = self._state()
        if terminated:  # An environment remembers that it has ended.
            self.core.np_random = self._spare
            self.env.reset()
        return reached, reward, bool(terminated)

    def _state(self) -> Floats:
        return np.array(self.core.state, dtype=np.float64).reshape(-1)

    def begin(self, rng: np.random.Generator) -> Floats:
        """The first state of an episode."""
        self.env.reset(seed=int(rng.integers(2**32)))
        return self._state()

    def probe(self, action: Any) -> None:
        """Step twice from one state with the same draws. The results differ if ``state`` is only a copy."""
        first, second = (self(self._first, action, np.random.default_rng(0)) for _ in range(_PROBES))
        if not np.allclose(first[0], second[0], rtol=1e-9, atol=0):
            raise self._unsettable("its step depends on more than env.unwrapped.state and env.np_random")

    def own_box(self) -> Floats:
        """The two ends of each coordinate, where the observation is the state and is bounded."""
        space = self.env.observation_space
        observed = np.ravel(self._observation)
        is_state = observed.size == self.size and np.allclose(observed, self._first)
        if not is_state or not hasattr(space, "low") or not (np.abs([space.low, space.high]) < 1e30).all():
            raise InputError(
                f"say where the {self.size} numbers of the state of {self.name} lie: --box LOW HIGH "
                "for each, or --states FILE (box= or states= in Python)"
            )
        # By way of text, a single-precision −1.2 stays −1.2.
        return np.column_stack([space.low.ravel(), space.high.ravel()]).astype(str).astype(np.float64)

    def own_actions(self) -> list[int]:
        """The actions of a discrete action space."""
        space = self.env.action_space
        if self._takes_arrays or not hasattr(space, "n"):
            raise InputError(f"{self.name} has no finite set of actions: list some, as in --actions=-1,0,1")
        return list(range(int(space.start), int(space.start + space.n)))


@dataclass(frozen=True)
class _AnyOf:
    """Draws one of `states`."""

    states: list[Any]

    def __call__(self, rng: np.random.Generator) -> Any:
        return self.states[rng.integers(len(self.states))]


class ContinuousTask(FeatureTask):
    """The candidates are `states`, or a grid on `box`, with every action. A policy is a function."""

    def __init__(
        self, source: Any, features: Features, options: SourceOptions, states: Any, box: Any
    ) -> None:
        for key, flag in flags_of(SourceOptions).items():
            value = getattr(options, key)
            if key not in _CONTINUOUS_OPTIONS and value is not None and value is not False:
                raise InputError(f"{flag.name} does not apply to continuous states")
        made = _environment(source, options)
        self._env = env = None if made is None else _SettableEnvironment(made)
        self.step, self._options = env or _function(source), options
        self.name = env.name if env else getattr(self.step, "__name__", str(self.step))
        if options.discount is None:
            raise InputError(f"{self.name} gives no discount: pass one (--discount, or discount= in Python)")
        self.discount, self.checking_calls = float(options.discount), _PROBES if env else 0
        self.reward_range = (
            None if options.reward_range is None else interval(options.reward_range, "the range")
        )
        if env and states is None and box is None:
            box = env.own_box()
        self._states = _states(states, box, features)
        self._actions = env.own_actions() if env and options.actions is None else _actions(options.actions)
        if env and (size := coordinates(self._states).shape[1]) != env.size:
            raise InputError(f"the state of {self.name} has {env.size} numbers, not {size}")
        self._begin = env.begin if env and options.start is None else _beginning(options.start, self._states)
        self._episode_length = options.episode_length or (env and env.episode_length) or EPISODE_LENGTH
        self.features = FeatureMap.of(features, self._states, self._actions)
        states = [state for state in self._states for _ in self._actions]
        self.candidates = self.features.candidates(states, [*range(len(self._actions))] * len(self._states))

    def identity(self) -> tuple[dict[str, Any], str]:
        begin, env = self._begin, self._env
        return {
            "simulator": environment_title(env.env) if env else code_title(self.step),
            "list of states": _fingerprint(self._states),
            "list of actions": _fingerprint(self._actions),
            "discount": self.discount,
            "sense": "minimize" if self._options.minimize else None,
            "start": _fingerprint(begin.states) if isinstance(begin, _AnyOf) else code_title(begin),
            "episode length": self._episode_length,
        }, str(env.env) if env else code_version(self.step)

    def as_policy(self, policy: Any) -> Any:
        if is_random(policy):
            return None
        if not callable(policy):
            raise InputError(
                f"a policy for {self.name} is a function of the state, not {reprlib.repr(policy)}"
            )
        return policy

    def walker(self, policy: Any) -> Walker:
        agent, allowed = _Agent(self.name, self._actions, policy), self._options.allow_fixed_seeds
        code = (self._env.core if self._env else self.step, policy)
        return Walker(self.name, self.step, agent.act, agent.price, agent.describe, code, allowed)

    def start(self, pool: Candidates, row: int) -> tuple[Any, Any]:
        assert pool.states is not None and pool.actions is not None
        return pool.states[row], pool.actions[row]

    def greedy(self, weights: Floats) -> LinearPolicy:
        return LinearPolicy(self.features, weights, -1 if self._options.minimize else 1)

    def policy_frame(self, policy: LinearPolicy) -> pd.DataFrame:
        scores = self.candidates.features @ (policy.sign * policy.weights)
        best = scores.reshape(len(self._states), -1).argmax(axis=1)
        return self.candidates.labelled(np.arange(len(self._states)) * len(self._actions) + best)

    def check(self) -> None:
        if self._env:
            self._env.probe(self._actions[-1])

    def rewards(self, policy: Any, rng: np.random.Generator) -> Floats:
        """The rewards of one episode."""
        walker, rewards, is_over = self.walker(policy), list[float](), False
        with users_folder():
            state = self._begin(rng)
            while not is_over and len(rewards) < self._episode_length:
                state, reward, is_over = walker.call(state, walker.act(state, rng), rng)
                rewards.append(reward)
        return np.array(rewards)

    def logged_pairs(self, plan: LogPlan, collector: Collector, stream: Stream) -> LoggedPairs:
        size, length = plan.steps, self._episode_length
        order = LoggedStates(
            stream=stream, size=size, stride=length, begin=self._begin, actions=self._actions
        )
        chunks = collector.draw(plan, order, self.walker(plan.policy))
        states, choices = zip(*(visit for chunk in chunks for visit in chunk.details["visits"]), strict=True)
        pool = self.features.candidates(states, choices, self.candidates.features.shape[1])
        return LoggedPairs(pool, np.ones(size), size, size, extreme_rewards(chunks))


def _fingerprint(labels: Sequence[Any]) -> str:
    return digest(without_addresses(repr([plain(label) for label in labels])))


@dataclass(frozen=True)
class _Agent:
    name: str
    actions: Sequence[Any]
    policy: Callable[[Any], Any] | None

    def act(self, state: Any, rng: np.random.Generator) -> Any:
        if self.policy is None:
            return self.actions[int(rng.random() * len(self.actions))]
        try:
            action = self.policy(state)
            is_known = action in self.actions
        except Exception as error:
            raise InputError(
                f"the policy failed at state {reprlib.repr(state)}: {describe_exception(error)}"
            ) from error
        if not is_known:
            raise InputError(
                f"the policy chose {action!r} at state {reprlib.repr(state)}, which is not an action"
            )
        return action

    def price(self, state: Any, action: Any) -> float:
        return 1.0

    def describe(self, state: Any, action: Any) -> str:
        return f"{self.name} at state {reprlib.repr(state)}, action {action!r}"


def is_continuous(source: Any, options: SourceOptions, has_states: bool) -> bool:
    """Whether `source` is to be taken as a simulator whose states are not listed."""
    if has_states:
        return True
    env = _environment(source, options)
    return env is not None and hasattr(env.observation_space, "low")


def _environment(source: Any, options: SourceOptions) -> Any:
    """The Gymnasium environment that `source` is or names, if any."""
    if not (isinstance(source, str) and source.startswith("gym:")):
        return source if hasattr(source, "unwrapped") else None
    return make_environment(source.removeprefix("gym:"), options.environment_options())


def _function(source: Any) -> Any:
    if isinstance(source, str) and ".py:" in source:
        return load_function(source)
    if not callable(source):
        raise InputError("--states and --box are for a step function or a Gymnasium environment, not a table")
    return source


def _states(states: Any, box: Any, features: Features) -> list[Any]:
    """The candidate states. Those of a grid or a table are numbers, or arrays if they have several."""
    if states is not None and box is not None:
        raise InputError("give the candidate states or a box, not both")
    if isinstance(states, list | tuple | range | np.ndarray):
        refuse_above(len(states), MAX_STATES, "states")
        if len(states) == 0:
            raise InputError("give at least one candidate state")
        return states.tolist() if isinstance(states, np.ndarray) and states.ndim == 1 else list(states)
    if states is not None:
        table = read_table(states, [], others=True)
        # A first column without a title holds the rows' names, as pandas and R write them.
        rows = np.column_stack([table.numbers(title) for title in table.others if title])
    else:
        rows = _grid(box, features)
    return rows[:, 0].tolist() if rows.shape[1] == 1 else list(rows)


def _grid(box: ArrayLike, features: Features) -> Floats:
    """An even grid, with enough points on an axis to determine ready-made `features`."""
    is_named = isinstance(features, str) and features.partition(":")[0] in KINDS
    fewest = parse(str(features))[1] + 1 if is_named else 0
    try:
        ends = [interval(axis, "an axis of the box") for axis in np.array(box, np.float64, ndmin=2).tolist()]
    except (TypeError, ValueError) as error:
        raise InputError(f"the box needs (low, high) for each axis: {error}") from error
    # An odd number, so that the middle of each axis is a candidate.
    side = max(2 * round(_GRID_STATES ** (1 / len(ends)) / 2) + 1, 3, fewest)
    refuse_above(
        min(side ** len(ends), 10**18), MAX_STATES, "states on the box's grid (list some with --states)"
    )
    return np.array(list(itertools.product(*(np.unique(np.linspace(*axis, side)) for axis in ends))))


def _actions(actions: Any) -> list[Any]:
    """A list, the text ``a,b,c``, or a table with a column ``action``."""
    if is_file(actions):
        return typed(read_table(actions, ["action"]).labels("action").names)
    if isinstance(actions, str) and "," in actions:
        actions = [literal(text.strip()) for text in actions.split(",")]
    if isinstance(actions, np.ndarray):
        actions = actions.tolist()
    if not isinstance(actions, list | tuple | range) or len(actions) == 0:
        raise InputError(
            "continuous states need a list of actions, as in --actions=0,1,2 or actions=[0, 1, 2]"
        )
    return list(dict.fromkeys(plain(action) for action in actions))


def _beginning(start: Any, states: list[Any]) -> Any:
    if callable(start):
        return start
    if start is None or (isinstance(start, str) and start == "uniform"):
        return _AnyOf(states)
    state = literal(start)
    if isinstance(states[0], np.ndarray | float):
        if (row := coordinates([state])[0]).size != np.size(states[0]):
            raise InputError(f"the start {start!r} must have {np.size(states[0])} numbers, as the states do")
        state = row if isinstance(states[0], np.ndarray) else float(row[0])
    return _AnyOf([state])

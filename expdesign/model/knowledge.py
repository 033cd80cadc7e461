"""What the user knows about single pairs before any sample, and the checks of outcomes against it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from expdesign.model.outcomes import SUM_TOLERANCE, Outcomes
from expdesign.model.pairs import named_pairs
from expdesign.model.space import Space, shared_outcomes
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.errors import InputError

#: How far outside its declared range a reward may lie through rounding, as a share of the range's size.
REWARD_ROUNDING = 1e-7
#: A table with the columns ``state, action, ...``, or a mapping from (state, action).
Declared: TypeAlias = pd.DataFrame | Mapping[tuple[Any, Any], Any]


class _Model(Protocol):
    """What `Knowledge.from_model` reads of an `MDP`, which is itself built on declarations."""

    @property
    def problem(self) -> Space: ...

    @property
    def outcomes(self) -> Outcomes: ...


@dataclass(frozen=True, eq=False, repr=False)
class Knowledge:
    """Declarations about pairs. They tighten guarantees, and data that contradict them are an error.

    Build it with `from_labels` or `from_model`, and attach it with ``counts.replace(knowledge=...)``.
    The arrays have an entry for each unit of the problem.

    Attributes
    ----------
    reward_low, reward_high
        What each pair's reward can be; infinite where nothing is declared.
    successors
        The next states that each pair can have. A pair without any can lead anywhere.
    exact
        The outcomes of the pairs that are known exactly. Those need no samples, and enter the estimate.
    fingerprint
        That of the problem whose pairs these are.
    """

    reward_low: Floats
    reward_high: Floats
    successors: Outcomes
    exact: Outcomes
    fingerprint: str

    @classmethod
    def from_labels(
        cls,
        problem: Space,
        *,
        rewards: Declared | None = None,
        successors: Declared | None = None,
        exact: Declared | None = None,
    ) -> "Knowledge":
        """Read declarations by label. Pairs that are not named stay unknown.

        A next state that is None, empty or one of the problem's terminals is the end, as is a row of a table
        whose ``terminated`` is true. Where the problem minimises, ``cost`` serves for ``reward``.

        Parameters
        ----------
        problem
            The problem whose labels are used.
        rewards
            ``{(state, action): reward or (low, high)}``, or the columns ``state, action`` with ``reward``
            or with ``low, high``. They hold for every single sample, not just for the mean.
        successors
            ``{(state, action): [next states]}``, or the columns ``state, action, next_state``.
        exact
            ``{(state, action): [(next state, probability, reward), ...]}``, or a model's columns.

        Returns
        -------
        Knowledge
        """
        possible = known = Outcomes.empty(problem.n_pairs)
        if problem.minimize:
            rewards, exact = (
                each.rename(columns={"cost": "reward"})
                if isinstance(each, pd.DataFrame) and "reward" not in each
                else each
                for each in (rewards, exact)
            )
        if successors is not None:
            table = _table(successors, "successors", ["next_state"])
            pairs = _pairs(problem, table)
            possible = Outcomes.gather(problem.n_pairs, pairs, _next(problem, table), np.zeros(len(pairs)), 1)
        if exact is not None:
            known = _exact(problem, _table(exact, "exact", ["next_state", "probability", "reward"]))
        by_pair = cls(*_reward_ranges(problem, rewards), possible, known, problem.fingerprint)
        return by_pair.linked(problem, np.arange(problem.link.index.size) % problem.n_pairs)

    def linked(self, problem: Space, entries: Ints) -> "Knowledge":
        """The declarations for the units of `problem`, whose link's rows have these `entries` here.

        What is declared for one pair of a pool holds for the whole pool.

        Parameters
        ----------
        problem
            The problem.
        entries
            For each row of the link, the position of its declarations.

        Returns
        -------
        Knowledge
        """
        link = problem.link
        if problem.parameters:
            raise InputError(
                f"declarations are about pairs, but the samples of {problem.name} are of parameters"
            )
        if link.identity and len(self.reward_low) == link.n_units:
            return self
        low, high = self.reward_low[entries], self.reward_high[entries]
        low, high = low[link.first_rows(-low)], high[link.first_rows(high)]
        problem.require_units(low <= high, "no reward fits what is declared")
        successors, exact = (shared_outcomes(problem, o.take(entries)) for o in (self.successors, self.exact))
        return replace(self, reward_low=low, reward_high=high, successors=successors, exact=exact)

    @classmethod
    def from_model(
        cls, model: _Model, *, rewards: bool = False, successors: bool = False, exact: Bools | None = None
    ) -> "Knowledge":
        """For studies: a model's range of `rewards` by pair, its `successors`, and its `exact` pairs.

        Parameters
        ----------
        model
            The true model.
        rewards, successors
            Whether to declare these.
        exact
            A mask of the pairs whose outcomes are declared.

        Returns
        -------
        Knowledge
        """
        outcomes, size = model.outcomes, model.problem.n_units
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        possible = known = Outcomes.empty(size)
        if rewards:
            starts = outcomes.offsets[:-1]
            low, high = (end.reduceat(outcomes.reward, starts) for end in (np.minimum, np.maximum))
        if successors:
            possible = Outcomes.gather(size, outcomes.pairs(), outcomes.next_state, 0 * outcomes.reward, 1)
        if exact is not None:
            known = outcomes.scaled(model.problem.units.per_unit(exact, "exact"))
        return cls(low, high, possible, known, model.problem.fingerprint)

    def require_fit(self, problem: Space, reward_range: tuple[float, float] | None) -> None:
        """Raise unless the declarations belong to `problem`, and agree with its range of rewards.

        Parameters
        ----------
        problem
            The problem.
        reward_range
            The problem's range of rewards.
        """
        if self.fingerprint != problem.fingerprint or len(self.reward_low) != problem.n_units:
            raise InputError(
                f"the declarations belong to a problem with other states or actions than {problem.name}"
            )
        low, high = reward_range or (-np.inf, np.inf)
        fits = (self.reward_low <= high) & (self.reward_high >= low)
        problem.require_units(
            fits, f"the declared reward lies outside the range of rewards [{low:g}, {high:g}]"
        )

    def check_outcomes(self, problem: Space, outcomes: Outcomes) -> None:
        """Raise if an outcome contradicts what is declared for its pair.

        Parameters
        ----------
        problem
            The problem.
        outcomes
            The outcomes of each unit.
        """
        low, high = self.reward_low[outcomes.pairs()], self.reward_high[outcomes.pairs()]
        check_rewards(problem, outcomes, low, high, "the pair's declared range")
        _check_successors(problem, outcomes, self.successors)
        _check_successors(problem, outcomes, self.exact)
        _check_known_rewards(problem, outcomes, self.exact)

    @property
    def known_pairs(self) -> Bools:
        """The pairs that are known exactly."""
        return np.diff(self.exact.offsets) > 0

    def negated(self) -> "Knowledge":
        """The same declarations about the rewards with their sign changed.

        Returns
        -------
        Knowledge
        """
        low, high = 0.0 - self.reward_high, 0.0 - self.reward_low
        return replace(self, reward_low=low, reward_high=high, exact=self.exact.negated())

    def overlay(self, shares: Outcomes) -> Outcomes:
        """`shares`, with the known probabilities in their place for the pairs that are known exactly.

        Parameters
        ----------
        shares
            The observed share of each outcome.

        Returns
        -------
        Outcomes
        """
        return shares.scaled(~self.known_pairs).merged(self.exact)

    def __repr__(self) -> str:
        rewards = np.count_nonzero(np.isfinite(self.reward_low) | np.isfinite(self.reward_high))
        return (
            f"Knowledge(rewards of {rewards} pairs, successors of "
            f"{np.count_nonzero(np.diff(self.successors.offsets))}, {self.known_pairs.sum()} known exactly)"
        )


def _table(declared: Declared, name: str, columns: list[str]) -> pd.DataFrame:
    """A declaration as a table that has `columns`. A mapping gives a list of rows for each pair."""
    names = ["state", "action", *columns]
    if isinstance(declared, pd.DataFrame):
        if missing := [column for column in names if column not in declared]:
            raise InputError(f"the table of {name} has no column {missing[0]!r}: it needs {', '.join(names)}")
        return declared
    rows = []
    for pair, listed in declared.items():
        entries = list(listed) if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
        cells = [[entry] if len(columns) == 1 or np.isscalar(entry) else list(entry) for entry in entries]
        if not isinstance(pair, tuple) or len(pair) != 2 or {len(row) for row in cells} != {len(columns)}:
            raise InputError(
                f"{name} maps (state, action) to {', '.join(columns)}, not {pair!r} to {listed!r}"
            )
        rows += [[*pair, *row] for row in cells]
    return pd.DataFrame(rows, columns=names, dtype=object)


def _pairs(problem: Space, table: pd.DataFrame) -> Ints:
    return named_pairs(problem, table["state"].tolist(), table["action"].tolist())


def _next(problem: Space, table: pd.DataFrame) -> Ints:
    labels = table["next_state"]
    ends = labels.isna() | labels.astype(str).isin(["", *map(str, problem.terminals)])
    if "terminated" in table:
        if not table["terminated"].isin([True, False]).all():
            raise InputError("the column 'terminated' of a declaration must hold True or False")
        ends |= table["terminated"].astype(bool)
    states = np.where(ends, problem.n_states, problem.find_states(labels))
    if (states < 0).any():
        problem.state(labels.iloc[int(np.argmin(states))])  # Raises, naming the label.
    return states


def _numbers(problem: Space, table: pd.DataFrame, column: str) -> Floats:
    values = pd.to_numeric(table[column], errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        place = problem.describe(_pairs(problem, table)[row])
        raise InputError(f"{place}: the declared {column} must be a number, not {table[column].iloc[row]!r}")
    return values


def _reward_ranges(problem: Space, rewards: Declared | None) -> tuple[Floats, Floats]:
    low, high = np.full(problem.n_pairs, -np.inf), np.full(problem.n_pairs, np.inf)
    if rewards is None:
        return low, high
    if not isinstance(rewards, pd.DataFrame):
        rewards = {
            pair: [(given, given) if np.ndim(given) == 0 else given] for pair, given in rewards.items()
        }
    elif "reward" in rewards:
        rewards = rewards.assign(low=rewards["reward"], high=rewards["reward"])
    table = _table(rewards, "rewards", ["low", "high"])
    pairs = _pairs(problem, table)
    np.maximum.at(low, pairs, _numbers(problem, table, "low"))
    np.minimum.at(high, pairs, _numbers(problem, table, "high"))
    problem.require(low <= high, "no reward fits what is declared")
    return low, high


def _exact(problem: Space, table: pd.DataFrame) -> Outcomes:
    pairs, chances = _pairs(problem, table), _numbers(problem, table, "probability")
    named, negative, sums = (
        np.bincount(pairs, each, problem.n_pairs) for each in (None, chances < 0, chances)
    )
    fits = (named == 0) | ((np.abs(sums - 1) <= SUM_TOLERANCE) & (negative == 0))
    problem.require(fits, "the declared probabilities must be 0 or more, and sum to 1")
    rewards = _numbers(problem, table, "reward")
    return Outcomes.gather(problem.n_pairs, pairs, _next(problem, table), rewards, chances).normalised()


def is_outside(values: Floats, low: Floats | float, high: Floats | float) -> Bools:
    """Which `values` lie outside [`low`, `high`] by more than rounding."""
    slack = REWARD_ROUNDING * np.maximum(np.abs(low), np.abs(high))
    return (values < low - slack) | (values > high + slack)


def check_rewards(
    problem: Space, outcomes: Outcomes, low: Floats | float, high: Floats | float, what: str
) -> None:
    """Raise at a reward outside [`low`, `high`], which the message calls `what`."""
    if (outside := is_outside(outcomes.reward, low, high)).any():
        row = int(np.argmax(outside))
        least, most = (np.broadcast_to(end, outside.shape)[row] for end in (low, high))
        raise InputError(
            f"{problem.describe_unit(outcomes.pairs()[row])}: the reward {outcomes.reward[row]:.10g} "
            f"lies outside {what} [{least:g}, {most:g}]"
        )


def check_returns(problem: Space, outcomes: Outcomes, discount: float, low: float, high: float) -> None:
    """A reward and the return that follows it, which is 0 at the end, must be able to add up to a return."""
    weight = np.where(outcomes.next_state == problem.n_states, 0.0, discount)
    what = f"what the declared range of returns [{low:g}, {high:g}] allows at that step, which is"
    check_rewards(problem, outcomes, low - weight * high, high - weight * low, what)


def _check_successors(problem: Space, outcomes: Outcomes, possible: Outcomes) -> None:
    pairs = outcomes.pairs()
    listed = np.isin(outcomes.keys(problem.n_states), possible.keys(problem.n_states))
    if (wrong := (np.diff(possible.offsets) > 0)[pairs] & ~listed).any():
        row = int(np.argmax(wrong))
        state = outcomes.next_state[row]
        what = "the end" if state == problem.n_states else f"the next state {str(problem.states[state])!r}"
        raise InputError(f"{problem.describe_unit(pairs[row])}: {what} is not among the declared successors")


def _check_known_rewards(problem: Space, outcomes: Outcomes, exact: Outcomes) -> None:
    """Each reward must lie among those that are declared for its pair and next state."""
    keys, declared = outcomes.keys(problem.n_states), exact.keys(problem.n_states)
    first, last = np.searchsorted(declared, keys), np.searchsorted(declared, keys, side="right") - 1
    padded = np.append(exact.reward, 0.0)
    low, high = np.where(first <= last, padded[first], -np.inf), np.where(first <= last, padded[last], np.inf)
    check_rewards(problem, outcomes, low, high, "what is declared for that outcome")

"""Policies, stochastic or not, and an optimal one with its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.model.forms import Rule, by_state_and_action, policy_chances, rule_chances
from expdesign.model.pairs import UNKNOWN_ACTION, Label, shaped
from expdesign.model.problem import Problem
from expdesign.model.solving import one_hot
from expdesign.model.transitions import average
from expdesign.support.arrays import Floats, Ints
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError, number, whole

#: Whatever `Policy.of` takes.
PolicyLike: TypeAlias = "Policy | Rule | Sequence[Rule] | pd.Series | pd.DataFrame | ArrayLike"


@dataclass(frozen=True, eq=False, repr=False)
class Policy(Tabular):
    """π(a|s) for each pair of `problem`. Build one with the class methods, which check their input.

    Attributes
    ----------
    problem
        The problem whose pairs are chosen.
    probabilities
        Of shape (J,), or (T, J) where the problem has periods. One row is then repeated for all of them.
    """

    problem: Problem
    probabilities: Floats

    def __post_init__(self) -> None:
        if self.probabilities.shape == self.problem.pair_shape:
            return
        if self.probabilities.shape[1:] == (self.problem.n_pairs,):
            periods = len(self.probabilities)
            raise InputError(
                f"the policy is for {periods} periods, but {self.problem.name} has "
                f"{self.problem.periods or 'no last period'}: pass --periods {periods} (periods= in Python)"
            )
        rule = shaped(self.probabilities, "a policy's probabilities", (self.problem.n_pairs,))
        object.__setattr__(self, "probabilities", np.tile(rule, (self.problem.periods or 1, 1)))

    def on(self, problem: Problem) -> "Policy":
        """This policy for `problem`, which must have its pairs, and its periods if it has any.

        Parameters
        ----------
        problem
            The problem.

        Returns
        -------
        Policy
        """
        problem.require_same_pairs(self.problem, "the policy")
        return self if problem is self.problem else Policy(problem, self.probabilities)

    @classmethod
    def of(cls, problem: Problem, policy: PolicyLike) -> "Policy":
        """Make a policy for `problem` from any of the forms in which people hold one.

        Every function that takes a policy takes these forms.

        Parameters
        ----------
        problem
            Gives the states and the actions.
        policy
            A `Policy`; a mapping or a series from states to actions, or to ``{action: probability}``; a data
            frame as `to_frame` gives, or of states × actions; an array of each state's action; or an array of
            probabilities, states × actions. With periods, also a list of these, one for each. Along an axis,
            labels that are whole numbers lie at their number, and others at their position in `problem`.
            Entries for ends, and for states that `problem` does not have, are passed over.

        Returns
        -------
        Policy

        Examples
        --------
        >>> problem = Problem.from_pairs([(0, "stay"), (0, "go"), (1, "stay")])
        >>> Policy.of(problem, [1, 0])[0], Policy.of(problem, [[0.25, 0.75], [1, 0]])[0]
        ('go', {'stay': 0.25, 'go': 0.75})
        """
        if isinstance(policy, Policy):
            return policy.on(problem)
        return cls.from_probabilities(problem, cls(problem, policy_chances(problem, policy)).probabilities)

    @classmethod
    def from_pairs(cls, problem: Problem, pairs: Ints) -> "Policy":
        """The policy that takes the given pair in each state, or in each period and state.

        Parameters
        ----------
        problem
            The problem.
        pairs
            Positions of pairs: shape (S,), or (T, S).

        Returns
        -------
        Policy
        """
        chosen, offsets = np.asarray(pairs), problem.state_offsets
        fits = chosen.ndim in (1, 2) and chosen.shape[-1] == problem.n_states and chosen.dtype.kind in "iu"
        if not fits or ((chosen < offsets[:-1]) | (chosen >= offsets[1:])).any():
            raise InputError(
                "each state needs the position of one of its own pairs: for actions, see Policy.of"
            )
        return cls(problem, one_hot(chosen, problem.n_pairs))

    @classmethod
    def from_weights(cls, problem: Problem, weights: ArrayLike) -> "Policy":
        """π(a|s) ∝ the pair's weight; uniform in a state whose weights are all 0.

        Parameters
        ----------
        problem
            The problem.
        weights
            Not negative: shape (J,), or (T, J).

        Returns
        -------
        Policy
        """
        shares = problem.per_pair(weights, "a policy's weights")
        problem.require(np.isfinite(shares) & (shares >= 0), "a policy's weight must be 0 or more")
        shares[(problem.state_sum(shares) == 0)[..., problem.pair_state]] = 1.0
        return cls(problem, shares / problem.state_sum(shares)[..., problem.pair_state])

    @classmethod
    def from_probabilities(cls, problem: Problem, probabilities: ArrayLike) -> "Policy":
        """The policy with these probabilities, which must sum to 1 in each state, rounding apart.

        Parameters
        ----------
        problem
            The problem.
        probabilities
            π(a|s) for each pair: shape (J,), or (T, J).

        Returns
        -------
        Policy
        """
        chances = problem.per_pair(probabilities, "a policy's probabilities")
        chances[..., problem.pair_action == UNKNOWN_ACTION] = 1.0
        sums = problem.state_sum(chances)
        if (wrong := ~(np.abs(sums - 1) <= 0.011)).any():
            period, state = divmod(int(np.argmax(wrong)), problem.n_states)
            total, when = sums[wrong][0], f" in period {period}" * (sums.ndim == 2)
            fault = "no action" if total == 0 else f"probabilities that sum to {total:g}"
            raise InputError(f"the policy has {fault} in state {str(problem.states[state])!r}{when}")
        return cls.from_weights(problem, chances)

    @classmethod
    def from_dict(cls, problem: Problem, actions: Rule | Sequence[Rule]) -> "Policy":
        """Read ``{state: action}`` or ``{state: {action: probability}}``, or a list of them by period.

        Parameters
        ----------
        problem
            The problem.
        actions
            The mapping, by label.

        Returns
        -------
        Policy
        """
        if isinstance(actions, Mapping):
            return cls.from_probabilities(problem, rule_chances(problem, actions))
        by_period = np.array([rule_chances(problem, rule) for rule in actions]).reshape(-1, problem.n_pairs)
        return cls.from_probabilities(problem, cls(problem, by_period).probabilities)

    @classmethod
    def random(cls, problem: Problem) -> "Policy":
        """Every action of a state equally often.

        Parameters
        ----------
        problem
            The problem.

        Returns
        -------
        Policy
        """
        return cls.from_weights(problem, 1.0)

    def mixed(self, other: "Policy", share: float) -> "Policy":
        """Follow `other` with probability `share` at each step, and this policy otherwise.

        Parameters
        ----------
        other
            A policy for the same problem.
        share
            From 0 to 1.

        Returns
        -------
        Policy
        """
        share = number(share, "the share", 0, 1)
        return Policy(self.problem, (1 - share) * self.probabilities + share * other.probabilities)

    @property
    def is_deterministic(self) -> bool:
        """Whether each state has a single action, in each period."""
        return bool(
            np.count_nonzero(self.probabilities) == self.problem.n_states * (self.problem.periods or 1)
        )

    def average(self, values: Floats) -> Floats:
        """For each state (and period), the mean of the pairs' `values` under the policy.

        Parameters
        ----------
        values
            Shape (J,), or (T, J).

        Returns
        -------
        ndarray
            Shape (S,), or (T, S).
        """
        offsets, values = self.problem.state_offsets, np.ascontiguousarray(values, np.float64)
        if self.problem.periods is None:
            return average(offsets, self.probabilities, values)
        return self.problem.state_sum(self.probabilities * np.where(self.probabilities > 0, values, 0.0))

    def to_frame(self) -> pd.DataFrame:
        """``state, action, probability`` for the pairs taken, after ``period`` if there are periods.

        Returns
        -------
        DataFrame
        """
        taken = (self.probabilities > 0) & (self.problem.pair_action != UNKNOWN_ACTION)
        *periods, pairs = np.nonzero(taken)
        return self.problem.labelled(pairs, *periods, probability=self.probabilities[taken])

    def to_dict(self, *, text: bool = False) -> Any:
        """``{state: action}``, or ``{state: {action: probability}}`` for a stochastic policy.

        Where the problem has periods, a list with one such mapping for each. With `text`, labels are strings.

        Parameters
        ----------
        text
            Whether to give labels as strings, as JSON needs.

        Returns
        -------
        object
            A dict, or a list of dicts.
        """
        frame, single = self.to_frame(), self.is_deterministic
        if text:
            frame = frame.assign(state=frame["state"].map(str), action=frame["action"].map(str))
        rules: list[dict[Label, Any]] = [{} for _ in range(self.problem.periods or 1)]
        columns = (frame[name].tolist() for name in ("state", "action", "probability"))
        periods = frame["period"].tolist() if self.problem.periods else [0] * len(frame)
        for period, state, action, chance in zip(periods, *columns, strict=True):
            if single:
                rules[period][state] = action
            else:
                rules[period].setdefault(state, {})[action] = chance
        return rules if self.problem.periods else rules[0]

    def to_array(self) -> Floats:
        """π[s, a], or π[t, s, a] with periods, on the axes that `MDP.to_arrays` describes.

        Returns
        -------
        ndarray
        """
        return by_state_and_action(self.problem, self.probabilities)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.to_array(), dtype)

    def __getitem__(self, key: Any) -> Any:
        """A state's action, or ``{action: probability}`` if it has several. With periods, ``[t, s]``.

        An array of states gives an array, unless the states are tuples and it is one of them.
        """
        problem, chances = self.problem, self.probabilities
        if problem.periods:
            if not (isinstance(key, tuple) and len(key) == 2):
                raise InputError(f"this policy depends on the period: use policy[period, state], not {key!r}")
            chances, key = chances[whole(key[0], "the period", 0, problem.periods - 1)], key[1]
        if not isinstance(key, np.ndarray) or key.ndim == 0:
            return self._choice(chances, key)
        if key.ndim == 1 and problem.find_states([state := tuple(key.tolist())])[0] >= 0:
            return self._choice(chances, state)
        states, places = np.unique(key, return_inverse=True)
        choices = pd.Series([self._choice(chances, state) for state in states.tolist()])
        return choices.to_numpy()[places].reshape(key.shape)

    def _choice(self, chances: Floats, label: Label) -> Any:
        problem = self.problem
        if (state := problem.find_states([label])[0]) < 0 or not problem.acting_states[state]:
            raise KeyError(label)
        pairs = range(*problem.state_offsets[state : state + 2])
        taken = {problem.actions[problem.pair_action[j]]: float(chances[j]) for j in pairs if chances[j] > 0}
        return taken if len(taken) > 1 else next(iter(taken))

    __iter__ = None  # Python would otherwise iterate by trying the states 0, 1, 2, ...

    def __repr__(self) -> str:
        kind = "deterministic" if self.is_deterministic else "stochastic"
        periods = f", {self.problem.periods} periods" if self.problem.periods else ""
        return f"Policy({kind}, {self.problem.n_states} states{periods})"


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Tabular):
    """v* for each state, an optimal pair in each, and a bound on the error of both, rounding apart.

    Attributes
    ----------
    problem
        The problem.
    values
        v*: shape (S,), or (T, S) with periods.
    pairs
        The position of an optimal pair, in the same shape.
    error
        The bound on the error.
    """

    problem: Problem
    values: Floats
    pairs: Ints
    error: float

    @cached_property
    def policy(self) -> Policy:
        """An optimal policy."""
        return Policy(self.problem, one_hot(self.pairs, self.problem.n_pairs))

    @property
    def value(self) -> float:
        """The optimal value at the start, or its mean over the states where there is no start."""
        return self.problem.at_start(self.values)

    def to_frame(self) -> pd.DataFrame:
        """``state, action, value``, after ``period`` if there are any.

        Returns
        -------
        DataFrame
        """
        periods = np.indices(self.pairs.shape)[:-1].reshape(-1, self.pairs.size)
        return self.problem.labelled(self.pairs.ravel(), *periods, value=self.values.ravel())

    def __repr__(self) -> str:
        return f"Solution(value={self.value:.7g}, {self.problem.n_states} states)"

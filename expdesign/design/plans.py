"""What to collect next: samples of chosen pairs, or steps of a behaviour policy."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.design.protocol import Design
from expdesign.model import Counts, Policy, Problem
from expdesign.model.forms import by_state_and_action
from expdesign.model.pairs import shaped
from expdesign.model.scenarios import (
    SEED_SCENARIO_BITS,
    Coupling,
    Draws,
    checked_draws,
    draw_labels,
    marked_batch,
    seeds_of,
)
from expdesign.support.arrays import Floats, Ints
from expdesign.support.display import Listed, amount
from expdesign.support.errors import InputError, whole
from expdesign.support.limits import MAX_COUPLED, MAX_SAMPLES, MAX_STEPS, refuse_above
from expdesign.support.streams import Stream, digest


def batch_id(counts: Counts, *plan: str | np.ndarray) -> str:
    """An id for a plan on top of the data in hand. It addresses the plan's random stream.

    The data enter by their numbers alone, which rise with every batch, so the unit of the rewards changes no
    draw. The leading letter keeps a spreadsheet from reading the id as a number.
    """
    return "b" + digest(counts.problem.fingerprint, counts.n, *plan)[:14]


def exact_prices(costs: Floats, budget: float) -> Floats:
    """`costs`, cut to the last binary digit of `budget`, so that they add up exactly in any order."""
    return costs if budget == math.inf else costs - costs % np.spacing(float(budget))


class BasePlan(ABC):
    """One round of an experiment: samples of chosen units, episodes of a policy, or rollouts."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The most samples that the plan draws."""

    @property
    @abstractmethod
    def most_cost(self) -> float:
        """The most that the plan can cost."""

    @abstractmethod
    def record(self) -> tuple[dict[str, Any], np.ndarray]:
        """The plan for a store: JSON values, and an array of little-endian numbers.

        Returns
        -------
        tuple[dict[str, object], ndarray]
        """


class _PlanOfUnits(BasePlan, Listed):
    """A plan whose samples are `Counts`."""

    #: As for a strategy. The outcomes then come by row of the link, the pair that was taken, and not by unit.
    follows_trajectories: ClassVar[bool]
    coupling: Coupling | None = None

    @property
    def draws(self) -> Draws:
        """How the random numbers of the calls are chosen."""
        return "independent" if self.coupling is None else self.coupling.draws

    def can_couple(self, counts: Counts) -> bool:
        """Whether the plan can go on scenarios: it has no episodes, and its samples can be kept one by one.

        Parameters
        ----------
        counts
            The samples in hand.

        Returns
        -------
        bool
        """
        return not self.follows_trajectories and counts.samples + self.size <= MAX_COUPLED

    @abstractmethod
    def on_scenarios(self, draws: Draws, counts: Counts, stream: Stream) -> Self:
        """The same plan under `draws`.

        Parameters
        ----------
        draws
            ``"independent"`` or, unless the plan follows trajectories, ``"stratified"`` or ``"common"``.
        counts, stream
            The samples in hand, whose scenarios the plan continues; and else the source of new ones.

        Returns
        -------
        Plan
        """

    @abstractmethod
    def checked(self, problem: Problem) -> Self:
        """The plan, if it can be carried out.

        Parameters
        ----------
        problem
            That of the model or the simulator.

        Returns
        -------
        Plan
        """

    def require_within_caps(self, counts: Counts, money: float | None = None) -> None:
        """Raise unless trajectories are sure to keep every cap. An allocation is made within the caps.

        Parameters
        ----------
        counts
            The samples in hand.
        money
            What this walk and later ones may spend. By default, what the plan itself can.
        """

    @abstractmethod
    def file_frame(self) -> pd.DataFrame:
        """The table of the plan's file: `to_frame` with the settings of episodes, or the `calls` if coupled.

        Returns
        -------
        DataFrame
        """

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """What JSON says of this kind of plan alone.

        Returns
        -------
        dict[str, object]
        """


@dataclass(frozen=True, eq=False, repr=False)
class Allocation(_PlanOfUnits):
    """Draw `samples` of each pair. `in_hand` and `design`, where known, explain why.

    Attributes
    ----------
    problem
        The problem.
    samples
        The new samples of each unit.
    batch
        The id by which the samples are known, so that they are not counted twice.
    in_hand
        The samples that the design allowed for.
    design
        The objective that was minimised.
    coupling
        The scenarios on which the calls run. Without it their random numbers are independent.
    """

    problem: Problem
    samples: Ints
    batch: str
    in_hand: Floats | None = None
    design: Design | None = None
    coupling: Coupling | None = None

    follows_trajectories: ClassVar[Literal[False]] = False

    @property
    def cost(self) -> float:
        """What the samples cost."""
        return float(self.problem.costs @ self.samples)

    @property
    def size(self) -> int:
        """The number of samples in all."""
        return int(self.samples.sum())

    @property
    def most_cost(self) -> float:
        return self.cost

    @property
    def prices(self) -> Floats:
        """The cost of one sample of each unit."""
        return self.problem.costs

    def record(self) -> tuple[dict[str, Any], np.ndarray]:
        if self.coupling is None:
            return {"batch": self.batch}, self.samples.astype("<i8")
        draws, sequence, first = self.coupling
        fields = {"batch": self.batch, "draws": draws, "sequence": sequence}
        return fields, np.append(self.samples, first).astype("<i8")

    def on_scenarios(self, draws: Draws, counts: Counts, stream: Stream) -> Self:
        if self.coupling is not None and draws != self.draws:
            raise InputError(f"the plan was made for {self.draws} draws, not {draws}: leave out --draws")
        if self.coupling is not None:
            return dataclasses.replace(self, coupling=self.coupling.past(counts.coupled))
        if checked_draws(draws) == "independent":
            return self
        refuse_above(self.size, MAX_COUPLED, f"samples with {draws} draws, which are kept one by one,")
        new = stream.child("scenarios", draws, self.batch).key[:12]
        coupling = Coupling.after(counts.coupled, draws, len(self.samples), new)
        batch = marked_batch(draws, "b" + digest(self.batch, coupling.sequence)[:14])
        return dataclasses.replace(self, batch=batch, coupling=coupling)

    def file_frame(self) -> pd.DataFrame:
        return self.calls() if self.coupling else self.to_frame()

    def facts(self) -> dict[str, Any]:
        return {"cost": self.cost}

    def calls(self) -> pd.DataFrame:
        """A coupled plan call by call: ``state, action, samples, draw, batch``, and a ``seed`` if common.

        A program in any language has common random numbers if it sets each call's seed. Its log must bring
        back the ``seed`` or the ``draw``.

        Returns
        -------
        DataFrame
        """
        if self.coupling is None:
            raise InputError('the calls of this plan have no seeds: ask for draws="common"')
        units, scenarios = self.coupling.calls(self.samples)
        draws, sequence, _ = self.coupling
        columns: dict[str, Any] = {"samples": 1}
        if draws == "common":
            refuse_above(scenarios.max(initial=0), 2**SEED_SCENARIO_BITS - 1, "seeds for one pair")
            columns["seed"] = seeds_of(sequence, scenarios)
        labels = draw_labels(draws, sequence, scenarios)
        return self.problem.labelled_units(units, **columns, draw=labels, batch=self.batch)

    def checked(self, problem: Problem) -> Self:
        problem.require_same_units(self.problem, "the plan")
        samples, units = self.samples, len(problem.costs)
        if samples.shape != (units,) or samples.dtype.kind not in "iu" or samples.min() < 0:
            raise InputError(f"a plan needs a whole number of samples, 0 or more, for each of {units} pairs")
        refuse_above(samples.sum(dtype=float), MAX_SAMPLES, "samples")
        return self

    def to_array(self) -> np.ndarray:
        """The samples n[s, a], or n[t, s, a] where outcomes differ by period, on the axes of `MDP.to_arrays`.

        A pool's samples stand at the pair from which they are drawn.

        Returns
        -------
        ndarray
        """
        link = self.problem.link
        if self.problem.parameters:
            raise InputError(
                f"the samples of {self.problem.name} are of parameters, so a plan is no array of states × "
                "actions: see to_frame"
            )
        samples = np.zeros(link.index.shape, np.int64)
        samples[(link.period.clip(min=0), link.pair) if link.by_period else link.pair] = self.samples
        return by_state_and_action(self.problem, samples)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.to_array(), dtype)

    @classmethod
    def from_array(cls, problem: Problem, samples: ArrayLike) -> "Allocation":
        """The inverse of `to_array`.

        Parameters
        ----------
        problem
            The problem.
        samples
            Whole numbers n[s, a], with 0 where there is no pair to draw from.

        Returns
        -------
        Allocation
        """
        units = cls(problem, np.arange(1, problem.n_units + 1), "").to_array()
        given, is_unit = shaped(samples, "a plan's samples", units.shape), units > 0
        fits = (given >= 0) & (given <= MAX_SAMPLES * is_unit) & (given == np.floor(given))
        if not fits.all():
            place = np.argwhere(~fits)[0].tolist()
            fault = "a whole number, 0 or more" if is_unit[*place] else "0, as there is no pair to draw from"
            raise InputError(f"the plan's entry {place} is {given[*place]:g}, but must be {fault}")
        by_unit = np.zeros(problem.n_units, np.int64)  # A state whose actions are unknown has no entry.
        by_unit[units[is_unit] - 1] = given[is_unit]
        return cls(problem, by_unit, batch_id(Counts.empty(problem), by_unit))

    def reasons(self) -> np.ndarray:
        """For each pair, why it is sampled.

        Returns
        -------
        ndarray
            A text for each unit.
        """
        in_hand = np.zeros(len(self.samples)) if self.in_hand is None else self.in_hand
        totals = in_hand + self.samples
        reasons = np.full(len(totals), "its share of the budget", dtype=object)
        if self.design is not None:
            if self.design.reasons is not None:
                reasons[:] = self.design.reasons() if callable(self.design.reasons) else self.design.reasons
            reasons[totals <= np.ceil(self.design.floor)] = "too few samples to judge it by"
        reasons[totals <= self.problem.floors] = "the fewest samples asked for"
        if in_hand.any() and not self.problem.parameters:
            reasons[in_hand == 0] = "never sampled"
        return reasons

    def to_frame(self) -> pd.DataFrame:
        """``state, action, samples, in_hand, cost, reason, batch`` for the units that get samples.

        A ``period`` comes first where outcomes differ by period. A pool has one row, which names its
        ``pool``.

        Returns
        -------
        DataFrame
        """
        chosen = np.flatnonzero(self.samples)
        return self.problem.labelled_units(
            chosen,
            samples=self.samples[chosen],
            in_hand=0 if self.in_hand is None else self.in_hand[chosen].astype(np.int64),
            cost=(self.problem.costs * self.samples)[chosen],
            reason=self.reasons()[chosen],
            batch=self.batch,
        )

    def __repr__(self) -> str:
        noun = "pairs" if self.problem.link.identity else "parameters" if self.problem.parameters else "units"
        where = f"{np.count_nonzero(self.samples):,} of {self.problem.n_units:,} {noun}"
        return f"Allocation({self.size:,} samples of {where}, cost {amount(self.cost)})"


@dataclass(frozen=True, eq=False, repr=False)
class LoggingPlan(_PlanOfUnits):
    """Follow `policy` for `steps` steps, and restart after an ending or `episode_length` steps.

    Attributes
    ----------
    problem
        The problem.
    policy
        The behaviour policy.
    steps
        The number of steps in all.
    episode_length
        The most steps before a restart.
    batch
        The id by which the samples are known, so that they are not counted twice.
    budget
        With unequal costs the price of a walk is not known in advance, so collection also stops before the
        first step that would take the cost above this.
    note
        A sentence for the user, such as what a floor on the return came to.
    """

    problem: Problem
    policy: Policy
    steps: int
    episode_length: int
    batch: str
    budget: float = np.inf
    note: str = ""

    follows_trajectories: ClassVar[Literal[True]] = True

    @property
    def size(self) -> int:
        return self.steps

    @property
    def most_cost(self) -> float:
        return min(self.budget, self.steps * float(self.problem.costs.max()))

    @property
    def prices(self) -> Floats:
        """The cost of one step for each row of the link, as it is charged against `budget`."""
        return self.problem.link.to_pairs(exact_prices(self.problem.costs, self.budget)).ravel()

    def record(self) -> tuple[dict[str, Any], np.ndarray]:
        fields = {
            "batch": self.batch,
            "steps": int(self.steps),
            "episode_length": int(self.episode_length),
            "budget": None if self.budget == math.inf else float(self.budget),
        }
        return fields, self.policy.probabilities.astype("<f8")

    def checked(self, problem: Problem) -> Self:
        problem.require_same_units(self.problem, "the plan")
        problem.require_same_pairs(self.policy.problem, "the behaviour policy")
        length = whole(self.episode_length, "the episode length", 1)
        refuse_above(whole(self.steps, "the number of steps"), MAX_STEPS, "steps along trajectories")
        length = min(length, problem.periods or MAX_STEPS)
        return dataclasses.replace(self, policy=self.policy.on(problem), episode_length=length)

    def on_scenarios(self, draws: Draws, counts: Counts, stream: Stream) -> Self:
        if checked_draws(draws) != "independent":
            raise InputError(
                f"{draws} draws need a strategy that samples chosen pairs, and this one follows "
                "trajectories: leave out --draws"
            )
        return self

    def require_within_caps(self, counts: Counts, money: float | None = None) -> None:
        # A walk cannot be told to stop at a count. So a pair at its cap must have no chance, and any other
        # must have room for all the steps that the money buys.
        problem = counts.problem
        room = np.where(problem.needs_samples, problem.caps - counts.n, np.inf)
        is_taken = (room <= 0) & (problem.link.to_units(self.policy.probabilities) > 0)
        if is_taken.any():
            pair = int(np.argmax(is_taken))
            raise InputError(
                f"{problem.describe_unit(pair)} is at its max of {problem.caps[pair]:,.0f}, and the "
                "behaviour policy would take it: raise the max, leave the pair out of the actions, or log by "
                "another policy"
            )
        spendable = np.minimum(self.budget, self.steps * problem.costs) if money is None else money
        safe = np.where(room > 0, room * problem.costs, np.inf)
        if (spendable >= safe + problem.costs).any():
            pair = int(np.argmin(safe))
            raise InputError(
                f"{problem.describe_unit(pair)} has a max of {problem.caps[pair]:,.0f}, which trajectories "
                "could pass: remove the max, make it 0 to bar the pair, or spend at most "
                f"{amount(safe[pair])}"
            )

    def to_frame(self) -> pd.DataFrame:
        """``state, action, probability``.

        Returns
        -------
        DataFrame
        """
        return self.policy.to_frame()

    def file_frame(self) -> pd.DataFrame:
        frame = self.to_frame().assign(steps=self.steps, episode_length=self.episode_length, batch=self.batch)
        return frame.assign(budget=self.budget) if math.isfinite(self.budget) else frame

    def facts(self) -> dict[str, Any]:
        return {"episode_length": self.episode_length, "note": self.note}

    def __repr__(self) -> str:
        return f"LoggingPlan({self.steps:,} steps in episodes of at most {self.episode_length:,})"


#: The plans whose samples are `Counts`.
Plan: TypeAlias = Allocation | LoggingPlan


def plan_from(problem: Problem, fields: dict[str, Any], weights: bytes) -> Plan:
    """The inverse of `BasePlan.record`."""
    if "steps" not in fields:
        numbers = np.frombuffer(weights, "<i8").astype(np.int64)
        if "draws" not in fields:
            return Allocation(problem, numbers, fields["batch"])
        samples, first = np.split(numbers, 2)
        coupling = Coupling(fields["draws"], fields["sequence"], first)
        return Allocation(problem, samples, fields["batch"], coupling=coupling)
    policy = Policy(problem, np.frombuffer(weights, "<f8").astype(np.float64).reshape(problem.pair_shape))
    budget = math.inf if fields["budget"] is None else fields["budget"]
    return LoggingPlan(problem, policy, fields["steps"], fields["episode_length"], fields["batch"], budget)

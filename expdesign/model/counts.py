"""Data: how often each outcome of each pair was seen."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from expdesign.model.outcomes import Outcomes
from expdesign.model.pairs import UNKNOWN_ACTION
from expdesign.model.policy import Policy
from expdesign.model.problem import Problem, beyond_model, gather_rows, joint_problem
from expdesign.model.scenarios import Coupled, Draws, by_sequence, draw_labels, independent_part
from expdesign.model.violations import (
    ALLOWED_FOR,
    CONTRADICTED,
    EXPORTED,
    REASON_JOINER,
    REFUTED,
    REGROUPED,
    Check,
    copies,
    pool_violations,
    without_refuted_ranges,
)
from expdesign.support.arrays import Bools, Floats
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_SAMPLES, refuse_above
from expdesign.support.streams import digest

#: The share of δ for a panel that could have lost rows beside its endings and lost none; and as much again
#: for one that lost none before some time.
ALL_ROWS_SHARE = 0.4


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Tabular):
    """The samples in hand for `problem`, and how they came about. Counts add with ``+``.

    Attributes
    ----------
    problem
        The problem that the samples belong to.
    outcomes
        How often each outcome of each unit was seen, in all samples.
    batches
        The ids of the batches, none of which may count twice.
    coupled
        Those of the samples that were drawn on shared scenarios.
    violations
        Sentences on how the data speak against an assumption of the guarantees, which are then withheld.
    checks
        What the checks of the logs found, where the samples were read from logs.
    followed
        Where some logs were trajectories: their part of `n_taken`. Designed trials show no one's policy.
    by_pair
        Where there are pools: the same samples by the pair that was taken (by row of the link).
    censored
        Those of the samples that came from panels with drop-outs, a panel each. How many a pair kept depends
        on rows that were left out, and the guarantees allow for that.
    risk_shares
        For each log whose data chose how its rows without a next state are read, that reading's share of δ.
    """

    problem: Problem
    outcomes: Outcomes
    batches: frozenset[str] = frozenset()
    coupled: tuple[Coupled, ...] = ()
    violations: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    followed: Floats | None = None
    by_pair: Outcomes | None = None
    censored: tuple[Outcomes, ...] = ()
    risk_shares: tuple[float, ...] = ()

    @classmethod
    def empty(cls, problem: Problem) -> Counts:
        """No samples yet.

        Parameters
        ----------
        problem
            The problem.

        Returns
        -------
        Counts
        """
        return cls(problem, Outcomes.empty(problem.n_units))

    @classmethod
    def from_rows(
        cls,
        problem: Problem,
        pair: ArrayLike,
        next_state: ArrayLike,
        reward: ArrayLike,
        count: ArrayLike = 1,
        *,
        period: ArrayLike | None = None,
        batches: frozenset[str] = frozenset(),
    ) -> Counts:
        """Check and collect rows of positions, where the next state S is the end.

        `period` is needed where the problem's link is by period. Where it has parameters, a row is an
        observation: `pair` is the position of its parameter, and `reward` its value.

        Parameters
        ----------
        problem
            The problem. The rows may come from anywhere, so a range that was inferred from a model is
            dropped.
        pair, next_state
            The positions of each row's pair and next state.
        reward
            Each row's reward, or cost.
        count
            How often each row was seen.
        period
            Each row's period, from 0.
        batches
            The ids of the plans that the rows came from.

        Returns
        -------
        Counts
        """
        if problem.parameters:
            return cls(problem, problem.parameters.gather(pair, reward, count), batches)
        problem = beyond_model(problem)
        outcomes = gather_rows(problem, pair, next_state, reward, count, "count", period)
        fractions = outcomes.pair_sum(np.ceil(outcomes.weight) - outcomes.weight)
        problem.require(fractions.reshape(problem.link.index.shape) == 0, "counts must be whole numbers")
        refuse_above(outcomes.weight.sum(), MAX_SAMPLES, "samples")
        return cls(problem, outcomes, batches).pooled(problem, outcomes)

    def pooled(self, problem: Problem, by_pair: Outcomes) -> Counts:
        """The data with the samples `by_pair` merged into the pools of `problem`, and tested against them.

        Parameters
        ----------
        problem
            The problem.
        by_pair
            The samples, by the pair that was taken.

        Returns
        -------
        Counts
        """
        regrouped = self.regrouped()
        kept = tuple(sentence for sentence in regrouped.violations if not sentence.startswith(CONTRADICTED))
        return dataclasses.replace(
            regrouped,
            problem=problem,
            outcomes=problem.link.pool(by_pair),
            by_pair=by_pair if problem.link.pooled else None,
            violations=kept + pool_violations(problem, by_pair),
        )

    @property
    def taken(self) -> Outcomes:
        """The samples by the pair that was taken: by row of the link, which is by unit without pools."""
        return self.problem.link.unpool(self.outcomes) if self.by_pair is None else self.by_pair

    @cached_property
    def n_taken(self) -> Floats:
        """How often each pair was taken: (J,), or (T, J) where outcomes differ by period."""
        return self.taken.pair_sum(self.taken.weight).reshape(self.problem.link.index.shape)

    @classmethod
    def measured(cls, problem: Problem, *rows: Any, **fields: Any) -> Counts:
        """Like `from_rows`, for samples that were paid for: a range that they contradict is dropped.

        The result's problem then lacks that range, and `violations` says so.

        Parameters
        ----------
        problem
            The problem.
        *rows, **fields
            The arguments of `from_rows`.

        Returns
        -------
        Counts
        """
        unranged = problem.replace(reward_range=None, return_range=None)
        counts = cls.from_rows(unranged, *rows, **fields)
        problem, violations = without_refuted_ranges(problem, counts.outcomes)
        return dataclasses.replace(counts, problem=problem, violations=counts.violations + violations)

    def replace(self, **changes: Any) -> Counts:
        """The same data with other attributes of the problem, as in `Problem.replace`.

        Parameters
        ----------
        **changes
            As for `Problem.replace`.

        Returns
        -------
        Counts
        """
        problem = self.problem.replace(**changes)
        if problem.link is not self.problem.link:
            if self.coupled:
                raise InputError("samples on shared scenarios cannot be pooled anew: declare the pools first")
            ranges = {key: changes[key] for key in REFUTED if key in changes}
            return self.pooled(problem, self.taken).replace(**ranges)
        problem.check_outcomes(self.outcomes)
        lifted = tuple(opening for key, opening in REFUTED.items() if changes.get(key) is not None)
        violations = tuple(sentence for sentence in self.violations if not sentence.startswith(lifted))
        return dataclasses.replace(self, problem=problem, violations=violations)

    def regrouped(self) -> Counts:
        """The data, ready to be regrouped. That loses the order of `censored`, and so any guarantee.

        Returns
        -------
        Counts
        """
        if not self.censored:
            return self
        return dataclasses.replace(self, censored=(), violations=(*self.violations, REGROUPED))

    @property
    def may_mislead(self) -> bool:
        """Whether a violation can bias the estimates too. A range that was too narrow cannot."""
        ranges = tuple(REFUTED.values())
        return not all(each.startswith(ranges) or ALLOWED_FOR in each for each in self.violations)

    def assuming_markov(self) -> Counts:
        """The same data, with their evidence against the Markov assumption among the assumptions instead.

        Returns
        -------
        Counts
        """
        waived = [sentence for sentence in self.violations if "--assume-markov" in sentence]
        if not waived:
            return self
        notes = (
            f"{each.rsplit('. ', 1)[0]}. Guarantees assume that away (--assume-markov)." for each in waived
        )
        return dataclasses.replace(
            self,
            problem=self.problem.replace(assumptions=(*notes, *self.problem.assumptions)),
            violations=tuple(sentence for sentence in self.violations if sentence not in waived),
        )

    def as_rewards(self) -> Counts:
        """The same data for the equivalent problem that maximises, as in `Problem.as_rewards`.

        Returns
        -------
        Counts
        """
        return self._negated if self.problem.minimize else self

    @cached_property
    def _negated(self) -> Counts:
        return dataclasses.replace(
            self,
            problem=self.problem.as_rewards(),
            outcomes=self.outcomes.negated(),
            by_pair=self.by_pair and self.by_pair.negated(),
            coupled=tuple(part._replace(reward=0.0 - part.reward) for part in self.coupled),
            censored=tuple(part.negated() for part in self.censored),
        )

    def __add__(self, other: Counts) -> Counts:
        self.problem.require_same_units(other.problem, "the data")
        self.problem.require_same_sense(other.problem, "the data")
        if repeated := self.batches & other.batches:
            raise InputError(f"batch {min(repeated)} is already in the data: samples may count only once")
        problem, violations = self.problem, other.violations
        if other.problem is not problem:
            if other.samples and (problem := joint_problem(problem, other.problem)) is not self.problem:
                problem.check_outcomes(self.outcomes)
            if any(sentence.startswith(tuple(REFUTED.values())) for sentence in violations):
                problem, refuted = without_refuted_ranges(problem, other.outcomes)
                violations += refuted
            problem.check_outcomes(other.outcomes)
        followed = [each.followed for each in (self, other) if each.followed is not None]
        outcomes = self.outcomes.merged(other.outcomes)
        if not (self.coupled or other.coupled):  # Those are regular by design, and name their draws.
            violations += copies(self.outcomes, other.outcomes, outcomes)
        total = Counts(
            problem,
            outcomes,
            self.batches | other.batches,
            by_sequence(self.coupled + other.coupled),
            tuple(dict.fromkeys(self.violations + violations)),
            self.checks + other.checks,
            np.sum(followed, axis=0) if followed else None,
            censored=self.censored + other.censored,
            risk_shares=self.risk_shares + other.risk_shares,
        )
        return total.pooled(problem, self.taken.merged(other.taken)) if problem.link.pooled else total

    @property
    def draws(self) -> Draws:
        """The most coupled kind of draw among the samples."""
        kinds = {part.draws for part in self.coupled}
        return "stratified" if "stratified" in kinds else "common" if kinds else "independent"

    @cached_property
    def sequences(self) -> tuple[Outcomes, ...]:
        """The parts that guarantees take apart from the independent samples: `coupled`, then `censored`."""
        return (*(part.counted(self.problem.n_units) for part in self.coupled), *self.censored)

    @cached_property
    def n(self) -> Floats:
        """The number of samples of each unit: whole numbers, held as floats."""
        return self.outcomes.pair_sum(self.outcomes.weight)

    @cached_property
    def seen(self) -> Bools:
        """The units that have a sample or a prior, or are known exactly."""
        return (self.n > 0) | self.problem.known_pairs | bool(self.problem.parameters)

    def shares(self) -> Outcomes:
        """The observed share of each outcome, or its declared probability where the pair is known exactly.

        Returns
        -------
        Outcomes
        """
        if link := self.problem.parameters:  # Their posterior means.
            return link.point([each.coordinates(each.expected) for each in link.posterior(self.outcomes)])
        observed, knowledge = self.outcomes.normalised(), self.problem.knowledge
        return observed if knowledge is None else knowledge.overlay(observed)

    @property
    def samples(self) -> int:
        """The number of samples in all."""
        return int(self.n.sum())

    @property
    def cost(self) -> float:
        """What the samples cost, at the problem's prices."""
        return float(self.problem.costs @ self.n)

    @property
    def owed(self) -> float:
        """The cost of bringing every pair to its floor."""
        return float(self.problem.costs @ (self.problem.floors - self.n).clip(min=0))

    @property
    def n_min(self) -> int:
        """The fewest samples of any pair that needs them."""
        return int(self.n[self.problem.needs_samples].min(initial=self.n.max()))

    @property
    def coverage(self) -> float:
        """The share of the pairs that have a sample or are known exactly."""
        if self.n.all():
            return 1.0
        if self.problem.parameters:
            return float(np.mean(self.n > 0))
        seen = self.problem.link.to_pairs(self.seen)
        return float(seen[..., self.problem.pair_action != UNKNOWN_ACTION].mean())

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the samples, in whatever order and batches they came."""
        return digest(self.problem.fingerprint, *self.outcomes)

    def logged_policy(self) -> Policy:
        """The policy that the data suggest was followed: n(s, a)/n(s), and uniform where n(s) = 0.

        Where some of the data are trajectories, only those count.

        Returns
        -------
        Policy
        """
        return Policy.from_weights(self.problem, self.n_taken if self.followed is None else self.followed)

    def to_frame(self) -> pd.DataFrame:
        """The data as a log: ``state, action, reward, next_state, terminated, count``.

        A coupled sample has a row of its own, with its ``draw``. Reasons to withhold a guarantee that the
        rows could not show again stand in the first cell of ``withheld``. With parameters, the columns are
        ``parameter, observation, count``.

        Returns
        -------
        DataFrame
        """
        link = self.problem.parameters
        frame = link.frame(self.outcomes) if link else self._steps()
        shown_again = (CONTRADICTED, *REFUTED.values())
        reasons = [each for each in self.violations if not each.startswith(shown_again)]
        # A log of counts gets all of δ, which only one way to read a panel may have.
        if self.censored or min(self.risk_shares, default=1) < ALL_ROWS_SHARE:
            reasons.append(EXPORTED)
        if reasons:
            frame["withheld"] = pd.Series([REASON_JOINER.join(reasons)]).reindex(frame.index)
        return frame

    def _steps(self) -> pd.DataFrame:
        link, rest = self.problem.link, self.taken
        placed = [part._replace(unit=link.rows[part.unit]) for part in self.coupled]
        if placed:
            rest = independent_part(rest, (part.counted(link.index.size) for part in placed))
            if rest.weight.sum() + sum(len(part.unit) for part in placed) != self.samples:
                # Some were taken at other pairs of their pools, and which ones is not kept.
                by_unit = (part.counted(link.n_units) for part in self.coupled)
                rest = link.unpool(independent_part(self.outcomes, by_unit))
        frames = [self.problem.labelled_outcomes(rest).assign(count=rest.weight.astype(np.int64))]
        for part in placed:
            order = np.argsort(part.unit, kind="stable")
            offsets = part.unit[order].searchsorted(np.arange(len(rest.offsets)))
            rows = Outcomes(offsets, part.next_state[order], part.reward[order], np.ones(len(order)))
            labels = draw_labels(part.draws, part.sequence, part.scenario[order])
            frames.append(self.problem.labelled_outcomes(rows).assign(count=1, draw=labels))
        return pd.concat([each for each in frames if len(each)] or frames[:1], ignore_index=True)

    def __repr__(self) -> str:
        if self.problem.parameters:
            return f"Counts({self.samples:,} observations of {np.count_nonzero(self.n):,} parameters)"
        return f"Counts({self.samples:,} samples, {self.coverage:.0%} of pairs seen, n_min={self.n_min:,})"

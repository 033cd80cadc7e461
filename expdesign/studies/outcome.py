"""What a run gives back."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from expdesign.design import Strategy
from expdesign.model import MDP, Counts, Estimator, Policy, estimate
from expdesign.reporting import Page, Reportable, runs
from expdesign.reporting.answers import Answers
from expdesign.reporting.heat_map import plot_samples
from expdesign.reporting.screen import Screen
from expdesign.studies.certificate import Certificate, certify
from expdesign.support.display import Tabular, amount, counted, paragraph
from expdesign.support.progress import muted, tracked
from expdesign.support.streams import Stream

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Stop(enum.StrEnum):
    """Why a run ended."""

    CERTIFIED = "the regret was certified"
    WITHHELD = "no guarantee can come from these data"
    BUDGET = "the budget was spent"
    CAPS = "every pair reached its cap"
    LIMIT = "the limit on samples was reached"
    OPEN = "no more was collected"


class Round(NamedTuple):
    """Where a run stood after one round. The bound is there only where the run was checking it.

    The data so far are kept while they are small, so that a report can judge the earlier rounds too.
    """

    samples: int
    spent: float
    n_min: int
    regret_bound: float | None
    counts: Counts | None = None


@dataclass(frozen=True, eq=False, repr=False)
class RunResult(Tabular, Reportable):
    """The data of a run, and the policy and the certificate that follow from them.

    Attributes
    ----------
    counts
        All samples, those in hand included.
    strategy
        The strategy that planned them.
    history
        A record of each round.
    stop
        Why the run ended.
    budget, epsilon, delta, baseline, estimator, require_guarantee
        As given to `run`.
    stream
        The random numbers that repeat the run.
    model
        The true model, where the source was one. It serves `true_regret` alone.
    in_hand
        The number of samples before the run.
    """

    counts: Counts
    strategy: Strategy
    history: tuple[Round, ...]
    stop: Stop
    budget: float | None
    epsilon: float | None
    delta: float
    stream: Stream
    model: MDP | None = None
    baseline: Policy | None = None
    estimator: Estimator = "pessimistic"
    require_guarantee: bool = False
    in_hand: int = 0

    @cached_property
    def policy(self) -> Policy:
        """The policy that the estimator chooses."""
        return estimate(self.counts, estimator=self.estimator).policy

    @cached_property
    def certificate(self) -> Certificate:
        """The guarantee on `policy`, its likely regret, and the evidence that it beats any baseline."""
        return certify(
            self.counts,
            epsilon=self.epsilon,
            delta=self.delta,
            baseline=self.baseline,
            estimator=self.estimator,
            require_guarantee=self.require_guarantee,
        )

    @property
    def samples(self) -> int:
        """All samples, data in hand included."""
        return self.counts.samples

    @property
    def spent(self) -> float:
        """The cost of the new samples."""
        return self.history[-1].spent if self.history else 0.0

    @property
    def true_regret(self) -> float | None:
        """The regret of `policy` in the true model, where that is known."""
        return None if self.model is None else self.model.regret(self.policy)

    def to_frame(self) -> pd.DataFrame:
        """One row a round: ``round, samples, spent, n_min, regret_bound``.

        Returns
        -------
        DataFrame
        """
        rows = [done[:-1] for done in self.history]
        frame = pd.DataFrame(rows, columns=list(Round._fields[:-1])).astype({"regret_bound": float})
        if self.counts.violations:  # What contradicts an assumption voids the earlier rounds' bounds too.
            frame["regret_bound"] = np.nan
        frame.insert(0, "round", np.arange(1, len(frame) + 1))
        return frame

    def to_dict(self) -> dict[str, Any]:
        """The certificate's entries and the run's own, as JSON values.

        Returns
        -------
        dict[str, object]
        """
        facts = {
            "strategy": self.strategy.name,
            "oracle": self.strategy.oracle,
            "draws": self.counts.draws,
            "samples": self.samples,
            "spent": self.spent,
            "rounds": len(self.history),
            "stopped": self.stop.name.lower(),
            "seed": self.stream.seed,
        }
        if (regret := self.true_regret) is not None:
            facts["true_regret"] = regret if np.isfinite(regret) else None
        return self.certificate.to_dict() | facts

    def plot_rounds(self, *, ax: Axes | None = None) -> Axes:
        """The likely regret, any guarantee and the true regret where known, against the samples so far.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        return runs.plot_rounds(self.answers, self._judged_rounds, ax)

    def plot_samples(self, *, ax: Axes | None = None) -> Axes:
        """Where the samples went, as a heat map.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        return plot_samples(self.counts.problem, self.counts.n, ax=ax, title="Where the samples went")

    def screen(self) -> Screen:
        return self.answers.screen(paragraph(self.story()))

    def page(self) -> Page:
        """The certificate's page, with the likely regret by round and the story of the run.

        Returns
        -------
        Page
        """
        return runs.certificate_page(
            self.answers, rounds=self._judged_rounds, story=self.story(), seed=self.stream.seed
        )

    @cached_property
    def answers(self) -> Answers:
        """The certificate's sentences, with the true regret where it is known."""
        return replace(self.certificate.answers, true_regret=self.true_regret)

    def story(self) -> str:
        """How the run went, in a sentence.

        Returns
        -------
        str
        """
        return runs.story(
            samples=self.samples - self.in_hand,
            spent=self.spent,
            rounds=len(self.history),
            strategy=self.strategy.name,
            oracle=self.strategy.oracle,
            seed=self.stream.seed,
            stop=self.stop,
            simulated=self.model is not None and bool(self.counts.problem.parameters),
        )

    @cached_property
    def _judged_rounds(self) -> pd.DataFrame:
        """`to_frame`, with the regret's bound, estimates and true value in up to a dozen of the rounds."""
        columns = ["regret_bound", "likely_regret", "regret_limit", "true_regret"]
        frame = self.to_frame().assign(**dict.fromkeys(columns[1:], np.nan))
        for at in tracked("earlier rounds", runs.spread_out(len(self.history))):
            if at == len(self.history) - 1:
                found = self.certificate
            elif (counts := self.history[at].counts) is not None:
                # What contradicts an assumption voids the earlier rounds' bounds too.
                counts = replace(counts, violations=self.counts.violations)
                with muted():
                    found = certify(counts, delta=self.delta, estimator=self.estimator)
            else:
                continue
            truth = None if self.model is None else self.model.regret(found.policy)
            with muted():
                figures = [found.regret_bound, found.likely.regret, found.likely.limit, truth]
            frame.loc[at, columns] = np.array(figures, np.float64)
        return frame

    def __repr__(self) -> str:
        spending = (
            f"{self.samples:,} samples, {amount(self.spent)} spent in {counted(len(self.history), 'round')}"
        )
        return f"RunResult({self.strategy.name}: {spending}; {self.stop})"

"""`certify`, and its result: the figures of bounds/, with the words and the page of reporting/."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from expdesign.bounds import Assessment, Improvement, withheld
from expdesign.bounds.coverage import require_ranges
from expdesign.bounds.guarantees import guarantees
from expdesign.model import Counts, Estimator, Policy, estimate
from expdesign.model.estimation import baseline_policy, checked_estimator
from expdesign.model.policy import PolicyLike
from expdesign.reporting import Page, Reportable
from expdesign.reporting.answers import Answers
from expdesign.reporting.assumptions import assumptions
from expdesign.reporting.runs import certificate_page
from expdesign.reporting.screen import Screen
from expdesign.studies.top_up import TopUps
from expdesign.support.errors import InputError
from expdesign.support.job_options import DELTA, EPSILON
from expdesign.support.streams import Seed, as_stream

#: How many pairs `to_dict` lists, the most sensitive first.
_MOST_LISTED = 10
#: The columns of that table that are no labels.
_NUMBERS = ("period", "samples", "share")


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Assessment, Reportable):
    """Bounds on a policy's regret, value and improvement, which hold together with probability 1 − `delta`.

    `likely` has estimates beside them. `summary` puts both in words, and `report` writes a page for a
    manager.
    """

    @property
    def assumptions(self) -> tuple[str, ...]:
        """Sentences on what the figures take for granted, each with the option that changes it."""
        return assumptions(self)

    @cached_property
    def answers(self) -> Answers:
        """The sentences that the terminal, `summary` and `page` share."""
        return Answers(self, TopUps(self.counts, self.stream))

    def summary(self, *, verbose: bool = False) -> str:
        """Say what to do, how much better it is, how sure that is, and whether to collect more.

        Parameters
        ----------
        verbose
            Add the method, the samples that the guarantee needs most, and every assumption in full.

        Returns
        -------
        str
            The text of ``expdesign certify``.
        """
        return self.screen().to_text(verbose=verbose)

    def screen(self) -> Screen:
        return self.answers.screen()

    def page(self) -> Page:
        """The verdict, the whole policy, the improvement, what more samples would gain, and the method.

        Returns
        -------
        Page
        """
        return certificate_page(self.answers)

    def to_dict(self) -> dict[str, Any]:
        """The answer as strict JSON values, with labels as text. docs/answers.md lists the keys.

        Returns
        -------
        dict[str, object]
        """
        facts = {
            "samples": self.samples,
            "regret_bound": self.regret_bound,
            "value_interval": self.value_interval and list(self.value_interval),
            "withheld": list(self.withheld),
            "certified": self.certified,
            "epsilon": self.epsilon,
            "delta": self.delta,
            "estimator": self.estimator,
            "trivial": self.trivial,
            "sparse": self.sparse,
            "likely_regret": self.likely.regret,
            "likely_regret_limit": self.likely.limit,
            "unseen_extreme_regret": self.likely.extreme,
            "likely_value": self.likely.value,
            "likely_value_error": self.likely.value_error,
            "policy": self.policy.to_dict(text=True),
            "blame": [
                {
                    key: value if key in _NUMBERS else None if pd.isna(value) else str(value)
                    for key, value in row.items()
                }
                for row in self.blame.head(_MOST_LISTED).to_dict("records")
            ],
            "assumptions": list(self.assumptions),
        }
        if self.improvement is not None:
            facts["improvement_bound"] = self.improvement.low
            facts["improvement_interval"] = (
                None if self.withheld else [self.improvement.low, self.improvement.high]
            )
            facts["likely_improvement"] = self.likely_improvement
            facts["likely_improvement_interval"] = (ends := self.likely_improvement_interval) and list(ends)
            facts["evidence"] = self.evidence
            facts["recommended"] = "policy" if self.recommended is self.policy else "baseline"
        return facts

    def __repr__(self) -> str:
        return f"Certificate({self.answers.brief()})"


def certify(
    counts: Counts,
    *,
    epsilon: float | None = None,
    delta: float = 0.05,
    policy: PolicyLike | None = None,
    baseline: PolicyLike | None = None,
    estimator: Estimator = "pessimistic",
    prespecified: bool = False,
    require_guarantee: bool = False,
    assume_markov: bool = False,
    rng: Seed = None,
) -> Certificate:
    """Say how good a policy is, from the data alone.

    The bounds hold together with probability 1 − δ at all sample sizes at once: after adaptive rounds, after
    stopping early, and on logged trajectories.

    Parameters
    ----------
    counts
        The data. A guarantee needs a declared range of rewards, and at discount 1 one of returns. Without it,
        or where no proof covers the data, there are estimates only, and `Certificate.withheld` says why.
    epsilon
        The regret to certify. 0 asks for exact optimality. A missing range is then an error.
    delta
        The chance that any bound may fail.
    policy
        The policy to evaluate, stochastic or not, and fitted on these data or not. By default, the one that
        `estimator` chooses.
    baseline
        A policy to improve on. ``"logged"`` is the one that the data suggest was followed, and ``"random"``
        takes all actions alike.
    estimator
        How the policy is chosen; see `estimate`.
    prespecified
        Declares that `policy` and `baseline`, where they are given as policies, were fixed without a look at
        these data, which narrows their intervals. The bounds are void if that is not so.
    require_guarantee
        Recommend the baseline unless the improvement is guaranteed. By default a likely one is enough.
    assume_markov
        Give the guarantees although a log's own data speak against the Markov assumption.
    rng
        For the estimates; the bounds use no randomness. Without it, the same data give the same answer.

    Returns
    -------
    Certificate
        The policy, its guarantees and its estimates. `summary` puts them in words.

    References
    ----------
    Orabona and Jun, "Tight concentrations and confidence sequences from the regret of universal portfolio"
    (2024). Iyengar, "Robust dynamic programming" (2005).

    Examples
    --------
    >>> import expdesign as xd
    >>> counts = xd.run(xd.load("riverswim"), 1200, strategy="uniform", rng=0).counts
    >>> certify(counts, baseline="random").evidence
    'likely'
    """
    if not isinstance(counts, Counts):
        raise InputError(
            f"certify needs data (Counts), not {type(counts).__name__}: `run` samples and certifies"
        )
    epsilon, delta = EPSILON.checked(epsilon), DELTA.required(delta)
    counts, estimator = counts.assuming_markov() if assume_markov else counts, checked_estimator(estimator)
    if require_guarantee and baseline is None:
        raise InputError("--require-guarantee is about the improvement on a baseline: give --baseline")
    given = None if policy is None else Policy.of(counts.problem, policy)
    rival = None if baseline is None else baseline_policy(counts, baseline)
    kind = baseline if baseline is None or isinstance(baseline, str) else "given"
    if epsilon is not None and not counts.violations:
        require_ranges(counts.problem)
    chosen = given or estimate(counts, estimator=estimator).policy.on(counts.problem)
    bound, values, interval, improvement = None, None, None, None if rival is None else Improvement(rival)
    if not (reasons := withheld(counts)):
        # Even the random policy counts as fixed only if declared so: the data may have given its actions.
        fixed = (prespecified and given is not None, prespecified and kind != "logged")
        bound, values, interval, improvement = guarantees(
            counts,
            chosen,
            rival,
            delta=delta,
            prespecified=fixed,
            follows=rival is not None and given is None,
        )
    return Certificate(
        counts,
        chosen,
        reasons,
        bound,
        values,
        interval,
        improvement,
        epsilon,
        delta,
        is_given=given is not None,
        baseline_kind=kind,
        declared_fixed=prespecified,
        stream=None if rng is None else as_stream(rng),
        estimator=estimator,
        require_guarantee=require_guarantee,
    )

"""A certificate in the user's words: what to do, how much better it is, how sure, and whether to go on.

Each sentence is written here once, for the terminal and the page. Bounds are rounded outward, and an
estimate or a forecast is always called one.
"""

import decimal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from expdesign.bounds import Assessment
from expdesign.model import Problem
from expdesign.reporting.assumptions import assumptions
from expdesign.reporting.policies import PolicyView
from expdesign.reporting.screen import WRITES_ALL, Block, Screen, bullets, table
from expdesign.support.display import (
    DIGITS,
    WIDTH,
    at_a_cost,
    briefly,
    confidence,
    counted,
    digits_to_show,
    paragraph,
    rounded,
    rounded_up,
)

QUESTIONS = ("What to do", "How much better?", "How sure?", "Collect more?")

#: How many of the units that the guarantee needs most are named.
_NAMED = 5
#: With fewer expected steps than this, a figure a step would only repeat the total.
_FEW_STEPS = 1.5


class TopUp(NamedTuple):
    """A further round of samples, and the forecast of what it would gain, with its Monte Carlo error."""

    samples: int
    cost: float
    gain: float
    error: float


@dataclass(frozen=True, eq=False)
class Answers:
    """The sentences on one certificate.

    Attributes
    ----------
    found
        The figures.
    top_ups
        Forecasts further rounds, for multiples of the samples so far; none where that cannot be done.
    true_regret
        Where the true model is known.
    """

    found: Assessment
    top_ups: Callable[[Sequence[float]], list[TopUp]]
    true_regret: float | None = None

    @property
    def problem(self) -> Problem:
        """The problem of the data."""
        return self.found.counts.problem

    @cached_property
    def policy(self) -> PolicyView:
        """The policy beside its baseline."""
        return PolicyView(self.found.policy, gain.baseline if (gain := self.found.improvement) else None)

    @property
    def gain_name(self) -> str:
        """What an improvement is called."""
        return "saving" if self.problem.minimize else "improvement"

    def verdict(self) -> str:
        """What to do, in a sentence."""
        found, gain = self.found, self.found.improvement
        if gain is None:
            data = f"these {counted(found.samples, 'sample')}" if found.samples else "no samples"
            if self.is_settled:
                goal = "it is optimal" if found.regret_bound == 0 else f"its regret is within {self._epsilon}"
                return f"Certified: use this policy. With {confidence(found.delta)} confidence, {goal}."
            short = "" if found.epsilon is None else f"Not certified at a regret of {self._epsilon}. "
            if found.counts.may_mislead:
                return f"{short}Do not rely on this policy: for that reason, the data may favour a worse one."
            if found.likely.value is None:
                return f"{short}Do not rely on this policy yet: with {data}, too much about it is unknown."
            if found.is_given:
                return f"{short}This is the given policy, judged by {data}."
            return f"{short}Use this policy, the best choice from {data}."
        if found.evidence == "guaranteed":
            return "Use the new policy: it is guaranteed better than the baseline."
        if gain.high is not None and gain.high < 0:
            loss = rounded(-gain.high, DIGITS, decimal.ROUND_FLOOR)
            return f"Keep the baseline: the new policy is worse, by at least {loss}."
        if found.recommended is found.policy:
            return "Use the new policy: it is likely better than the baseline, though not guaranteed."
        if found.evidence == "likely":
            return "Keep the baseline: the new policy is likely better, but a guarantee was required."
        if np.array_equal(found.policy.probabilities, gain.baseline.probabilities):
            return "Keep the baseline: the new policy is the same."
        if found.counts.may_mislead:
            return "Keep the baseline: for that reason, an improvement is not shown by these data."
        return "Keep the baseline: an improvement on it is not shown by these data."

    def changes(self) -> str:
        """Where the policy differs from the baseline; empty without one."""
        if self.found.improvement is None:
            return ""
        cases = counted(self.policy.size, "case" if self.problem.periods else "state")
        role = "" if self.found.recommended is self.found.policy else ", which is not recommended,"
        return f"The new policy{role} differs in {self.policy.differs.sum():,} of {cases}."

    def improvement(self) -> str:
        """The estimated improvement with its interval; empty without a baseline."""
        likely = self.found.likely
        if self.found.improvement is None:
            return ""
        if likely.improvement is None or likely.improvement_interval is None:
            return f"The data are too thin to estimate the {self.gain_name}."
        gain, interval = self.figure(likely.improvement), self.figure(*likely.improvement_interval)
        return f"The likely {self.gain_name} is {gain}, with a 95% interval of {interval}."

    def value(self) -> str:
        """The policy's estimated value, or cost."""
        value, error = self.found.likely.value, self.found.likely.value_error
        whose = "The policy's" if self.found.improvement is None else "The new policy's"
        if value is None or error is None:
            return f"The data are too thin to estimate {whose.lower()} {self._value_name}."
        figure = self.figure(value, digits=_digits(value, error))
        return f"{whose} likely {self._value_name} is {figure}, give or take {rounded(error, 2)}."

    def regret(self) -> str:
        """The estimates of the regret, and its true value where that is known."""
        likely, sentences = self.found.likely, []
        if self.found.regret_bound == 0:
            pass
        elif likely.regret is None or likely.limit is None:
            sentences += ["The data are too thin to estimate the regret: too much has not been tried."]
        else:
            regret, limit = self.figure(likely.regret, digits=2), rounded(likely.limit, 2)
            sentences += [f"The likely regret (the loss against the best policy) is {regret},"]
            sentences += [f"with a 95% limit of {limit}."]
            if (extreme := rounded(max(likely.extreme or 0.0, likely.limit), 2)) != limit:
                rare = f"A {self.problem.payoff} not seen yet, at an end of the declared range,"
                sentences += [f"{rare} could make it {extreme}."]
        if self.true_regret is not None:
            sentences += [f"The true regret, in the known model, is {rounded(self.true_regret)}."]
        return " ".join(sentences)

    def guarantee(self, *, full: bool = False) -> str:
        """What is guaranteed, or why nothing is. Bounds that say nothing are left out, unless `full`."""
        found, gain = self.found, self.found.improvement
        if found.regret_bound is None or found.value_interval is None:
            reasons = [each for each in found.withheld if each not in found.counts.violations]
            if full:
                return " ".join(["No guarantee can be given.", *reasons]) if reasons else ""
            if found.counts.may_mislead:
                return "These estimates assume what the data contradict, and may be far off."
            if not reasons:
                return "These are estimates, which need no range. A wider one may give a guarantee."
            return briefly(reasons[0])
        bounds = []
        if full or not self.is_vacuous:
            bounds += [f"regret at most {rounded_up(found.regret_bound)}"]
        if full or not self.is_vacuous or found.is_given:
            bounds += [f"{self._value_name} {between(*found.value_interval)}"]
        if gain is not None and gain.low is not None and gain.high is not None and (bounds or gain.shown):
            bounds += [f"{self.gain_name} {between(gain.low, gain.high)}"]
        opening = ""
        if gain is not None and found.epsilon is not None:  # Without a baseline, the verdict says so.
            opening = f"{'Certified' if found.certified else 'Not certified'} at {self._epsilon}. "
        if not bounds:
            return f"{opening}No guarantee yet: these data prove no useful bound."
        return f"{opening}Guaranteed with {confidence(found.delta)} confidence: {'; '.join(bounds)}."

    @property
    def is_vacuous(self) -> bool:
        """Whether there is no bound on the regret that says anything."""
        return self.found.trivial and not self.found.certified

    @property
    def is_settled(self) -> bool:
        """Whether the policy is guaranteed to be as good as was asked, or optimal."""
        return bool(self.found.certified) or self.found.regret_bound == 0

    @property
    def can_forecast(self) -> bool:
        """Whether more samples are in question, and the data are sound and enough to say what they gain."""
        return not (self.is_settled or self.found.counts.may_mislead or self.found.likely.value is None)

    @property
    def has_steps(self) -> bool:
        """Whether episodes are long enough for a figure a step to say more than the total."""
        return self.found.steps >= _FEW_STEPS

    def more(self) -> str:
        """Whether to collect more, and what that would gain."""
        found, problem = self.found, self.problem
        if self.is_settled:
            return "No: the policy is certified."
        if found.counts.may_mislead:
            return "Not yet: more data of the same kind would mislead in the same way."
        is_short = found.certified is False and not found.withheld
        aim = " A guarantee needs more: expdesign budget says how many." * is_short
        if not self.can_forecast:
            unseen = (problem.needs_samples & ~found.counts.seen).sum()
            lack = f" There are no samples of {counted(unseen, problem.unit_noun)}." * bool(unseen)
            return f"Yes: too little is known even to forecast the gain.{lack}"
        if not (top_ups := self.top_ups([1.0])):
            return f"No number of samples can gain more than the regret.{aim}"
        samples, cost, gain, error = top_ups[0]
        price = at_a_cost(cost, samples, ",")
        gains = f"about {self.figure(gain, digits=2)}"
        if gain <= 2 * error and found.likely.regret is None:
            return f"Yes, to learn how good the other actions are. The gain cannot be forecast yet.{aim}"
        if gain <= 2 * error:
            gains = f"under {self.figure(gain + 2 * error, digits=2)}" if error > 0 else "next to nothing"
        elif found.likely.regret is not None and gain > found.likely.regret:
            gains += ": a mean, so it can exceed the likely regret, a median"
        verb = "is" if samples == 1 else "are"
        return f"A further {counted(samples, 'sample')}{price} {verb} forecast to gain {gains}.{aim}"

    def screen(self, *footer: str) -> Screen:
        """The answer to each of `QUESTIONS`, with the policy under the first."""
        found = self.found
        return Screen(
            self._blocks(),
            self._details(),
            violations=found.counts.violations,
            assumptions=assumptions(found, is_model=self.true_regret is not None),
            footer=footer,
        )

    def _blocks(self) -> Iterator[Block]:
        verdict = paragraph(self.verdict(), self.changes(), rest="  ")
        yield [*(f"{verdict}\n{text}" for text in self.policy.texts(WIDTH)), verdict]
        better = self.improvement() or "Name what you do now with --baseline, to compare."
        worth = [better, self.value()] if self.found.improvement else [self.value(), better]
        yield paragraph(QUESTIONS[1], *worth, rest="  ")
        first, *others = filter(None, [self.regret(), self.guarantee()])
        indented = (paragraph(text, first="  ", rest="  ") for text in others)
        yield "\n".join([paragraph(QUESTIONS[2], first, rest="  "), *indented])
        yield paragraph(QUESTIONS[3], self.more(), rest="  ")

    def _details(self) -> Iterator[str]:
        yield table("The policy", self.policy.to_frame(), most=1000, rest=WRITES_ALL)
        yield bullets("Method:", filter(None, [self.method(), self.guarantee(full=True)]))
        yield bullets("The guarantee most needs samples of:", self.least_known())
        yield bullets("Against the assumptions:", self.found.counts.violations)
        yield bullets("Assumptions:", assumptions(self.found))

    def least_known(self) -> list[str]:
        """The units to whose samples the regret bound is most sensitive, with their shares of it."""
        rows, lines = self.found.blame, []
        for row in rows.head(_NAMED).to_dict("records"):
            if "parameter" in row:
                unit = row["parameter"]
            else:
                action = "its actions unknown" if pd.isna(row["action"]) else f"action {str(row['action'])!r}"
                unit = f"state {str(row['state'])!r}, {action}"
            lines.append(f"{unit}: {counted(row['samples'], 'sample')}, {rounded(100 * row['share'], 2)}%")
        return lines + [f"and {len(rows) - _NAMED:,} more"] * (len(rows) > _NAMED)

    def method(self) -> str:
        """What the figures mean, and how they were made."""
        found, problem = self.found, self.problem
        span = f"over {counted(problem.periods, 'period')}" if problem.periods else "over all future steps"
        sentences = [f"Totals are expected sums {span}, with a discount of {problem.gamma:.6g} a step."]
        if self.has_steps:
            steps = f"{rounded(found.steps)}, the expected number of steps, discounted alike"
            sentences += [f"A figure a step is the total divided by {steps}."]
        sentences += ["Likely figures are estimates, from models that fit the data, and not guarantees."]
        if not (found.prespecified or problem.parameters):
            sentences += ["They take into account that the same data picked the policy."]
        return " ".join(sentences)

    def figure(self, *totals: float, digits: int = 3) -> str:
        """A total or an interval, and what it comes to a step: ``1,410 to 3,060 (28.2 to 61.2 a step)``."""
        text = " to ".join(rounded(total, digits) for total in totals)
        if not self.has_steps or not any(totals):
            return text
        each = (rounded(total / self.found.steps, min(digits, DIGITS)) for total in totals)
        return f"{text} ({' to '.join(each)} a step)"

    def brief(self) -> str:
        """The bounds in a few words."""
        found = self.found
        if found.regret_bound is None or found.value_interval is None:
            return "no guarantee, estimates only"
        parts = ["no guarantee yet" if self.is_vacuous else f"regret ≤ {rounded_up(found.regret_bound)}"]
        parts.append(f"{self._value_name} {between(*found.value_interval)}")
        if found.certified is not None:
            parts.append(f"{'' if found.certified else 'not '}certified at {self._epsilon}")
        if found.improvement is not None:
            parts.append(f"improvement {'' if found.improvement.shown else 'not '}shown")
        return ", ".join([*parts, f"delta={found.delta:g}"])

    @property
    def _epsilon(self) -> str:
        return f"{self.found.epsilon:.14g}"

    @property
    def _value_name(self) -> str:
        return "cost" if self.problem.minimize else "value"


def between(low: float, high: float) -> str:
    """An interval in a few digits, rounded outward."""
    digits = _digits(max(abs(low), abs(high)), high - low)
    return f"{rounded(low, digits, decimal.ROUND_FLOOR)} to {rounded(high, digits, decimal.ROUND_CEILING)}"


def _digits(value: float, spread: float) -> int:
    """Enough digits of `value` to show two of `spread`."""
    return min(max(digits_to_show(value, spread) + 1, DIGITS), 10) if spread > 0 else DIGITS

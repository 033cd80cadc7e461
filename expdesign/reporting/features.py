"""What a design with features, and a fit from rollouts, say: as JSON, on a screen and on a page."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from expdesign.design.strategies import GOptimal
from expdesign.linear import FeatureDesign, LinearBound, PolicyFit
from expdesign.model import Policy, Problem
from expdesign.reporting.answers import QUESTIONS
from expdesign.reporting.pages import Page, Printable, Reportable, provenance
from expdesign.reporting.policies import PolicyView
from expdesign.reporting.screen import WRITES_ALL, Block, Screen, table, table_forms
from expdesign.reporting.tables import Table
from expdesign.reporting.text import labels_as_text, records
from expdesign.sources.tasks import FeatureTask
from expdesign.support.display import WIDTH, at_a_cost, confidence, counted, paragraph

#: The most rows of a table in the details, and on a page, where they are evenly spaced.
_ROWS = 100
_MORE = "More calls lower the noise of the fit, but not the misfit of the features. There is no forecast."


@dataclass(frozen=True, eq=False)
class DesignReport(Printable):
    """A `design` as a plan. One that `is_written` needs no hint on where to find all its rows."""

    design: FeatureDesign
    is_written: bool

    def to_dict(self) -> dict[str, Any]:
        """The design as JSON values."""
        design = self.design
        return {
            "strategy": GOptimal.name,
            "samples": int(design.samples.sum()),
            "cost": design.cost,
            "in_hand": int(design.candidates.in_hand.sum()),
            "rank": design.rank,
            "leverage": design.leverage,
            "least_leverage": design.least_leverage,
            "rounded_leverage": float(design.leverages.max()),
            "plan": records(design.to_frame()),
        }

    def screen(self) -> Screen:
        design, samples, title = self.design, self.design.samples, "Where the samples go"
        what = paragraph(
            f"Take {counted(samples.sum(), 'sample')} at {(samples > 0).sum():,} of "
            f"{counted(len(samples), 'candidate')}{at_a_cost(design.cost, samples.sum())}. A sample is one "
            "measurement of the value that you will fit, such as the return of a rollout from that pair."
        )
        how_good = paragraph(
            f"With {counted(design.rank, 'independent feature')}, the largest leverage is "
            f"{design.leverages.max():.5g} ({design.leverage:.5g} before rounding). No design within the "
            f"budget has less than {design.least_leverage:.5g}."
        )
        largest = design.to_frame().sort_values("samples", ascending=False, kind="stable")
        shown = table_forms(title, largest, rest="" if self.is_written else WRITES_ALL)
        return Screen([what, how_good, shown], [table(title, largest, most=_ROWS)])


def _brief(state: Any) -> str:
    """A state without the noise in the last digits of a grid's numbers."""
    if isinstance(state, tuple):
        return f"({', '.join(map(_brief, state))})"
    return f"{state:.10g}" if isinstance(state, float) else str(state)


@dataclass(frozen=True, eq=False)
class FitReport(Reportable):
    """A `fit` of `task`: of the best policy or, if it `evaluates`, of one policy's values.

    It takes up the questions of any run. Its one bound, at confidence 1 − `delta`, has the features' unknown
    misfit in it, and so is never called a guarantee.
    """

    task: FeatureTask
    fit: PolicyFit
    evaluates: bool
    delta: float

    @property
    def subject(self) -> str:
        """What was fitted."""
        return "the action values" if self.evaluates else "the policy"

    def to_frame(self) -> pd.DataFrame:
        """The value of each candidate, or the policy."""
        return self._fitted

    @cached_property
    def _fitted(self) -> pd.DataFrame:
        if self.evaluates:
            return self.task.candidates.labelled().assign(value=self.fit.evaluations[-1].values)
        return self.task.policy_frame(self.fit.policy)

    @cached_property
    def _true_regret(self) -> float | None:
        return None if self.evaluates or self.task.model is None else self.task.model.regret(self.fit.policy)

    @cached_property
    def _bound(self) -> LinearBound | None:
        """The bound on the error or on the regret, if the data allow a finite one."""
        last = self.fit.evaluations[-1]
        if last.evidence.reward_range is None or last.evidence.withheld:
            return None
        bound = last.error_bound(self.delta) if self.evaluates else self.fit.regret_bound(self.delta)
        return bound if bound.constant < math.inf else None

    def to_dict(self) -> dict[str, Any]:
        """The fit as JSON values."""
        fit, rows, regret = self.fit, records(self._fitted), self._true_regret
        return {
            "strategy": fit.strategy,
            "draws": fit.draws,
            "seed": fit.stream.seed,
            "true_regret": None if regret == math.inf else regret,
            "samples": fit.calls,
            "cost": fit.cost,
            "rollouts": fit.rollouts,
            "weights": fit.evaluations[-1].weights.tolist(),
            "linear_bound": self._bound and dataclasses.asdict(self._bound),
            **dict.fromkeys(["regret_bound", "value_interval", "certified"]),
            **({"values": rows} if self.evaluates else {"policy": {r["state"]: r["action"] for r in rows}}),
        }

    def screen(self) -> Screen:
        return Screen(self._blocks(), self._details(), footer=[paragraph(self._story())])

    def _blocks(self) -> Iterator[Block]:
        verdict = paragraph(self._verdict(), rest="  ")
        if self.evaluates:
            yield from (verdict, table_forms("The action values", self._fitted, rest=WRITES_ALL))
        else:
            yield [
                *(f"{verdict}\n{text}" for text in PolicyView(self._listed_policy()).texts(WIDTH)),
                verdict,
            ]
            yield paragraph(QUESTIONS[1], self._improvement(), rest="  ")
        yield paragraph(QUESTIONS[2], self._assurance(full=False), rest="  ")
        yield paragraph(QUESTIONS[3], _MORE, rest="  ")

    def _details(self) -> Iterator[str]:
        yield table(self.subject.capitalize(), self._fitted, most=_ROWS, rest=WRITES_ALL)
        yield table("The evaluations", self._evaluations(), most=_ROWS)
        yield paragraph(self._assurance(full=True))

    def page(self) -> Page:
        frames = {
            "The evaluations": self._evaluations(),
            self.subject.capitalize(): self._fitted,
            "The last rollouts": self.fit.evaluations[-1].to_frame(),
        }
        parts: list[Table | str] = [] if self.evaluates else [self._improvement()]
        parts += [self._assurance(full=True), _MORE, self._story()]
        for number, (title, frame) in enumerate(frames.items(), 1):
            shown = labels_as_text(frame.iloc[:: math.ceil(len(frame) / _ROWS)])
            notes = [f"{len(shown)} of {len(frame):,} rows."] * (len(shown) < len(frame))
            parts.append(Table(f"table-{number}", title, shown, notes=notes, digits=4))
        facts = provenance(self.fit.stream.seed)
        return Page(f"A run with features on {self.task.name}", self._verdict(), parts, facts=facts)

    def _listed_policy(self) -> Policy:
        """The policy or, on continuous states, the only one of a problem that has just its choices."""
        if isinstance(self.fit.policy, Policy):
            return self.fit.policy
        choices = dict(zip(map(_brief, self._fitted["state"]), map(str, self._fitted["action"]), strict=True))
        return Policy.random(Problem.from_pairs(list(choices.items())))

    def _evaluations(self) -> pd.DataFrame:
        return self.fit.to_frame().drop(columns=["cost"] if self.fit.cost == self.fit.calls else [])

    def _verdict(self) -> str:
        features = counted(self.task.candidates.rank, "independent feature")
        return f"Fitted {self.subject} on {features} from {counted(self.fit.calls, 'call')} of the simulator."

    def _improvement(self) -> str:
        first, last = self.fit.evaluations[0], self.fit.evaluations[-1]
        if first is last:
            return "That was not measured: only the policy before this one was rolled out."
        return (
            f"From the rollouts' starts, the mean return was {first.mean_return:,.4g} at first, and "
            f"{last.mean_return:,.4g} one iteration before this policy, which was not rolled out."
        )

    def _assurance(self, *, full: bool) -> str:
        """What is known of the error. Unless `full`, a bound that says nothing takes a line."""
        bound, inputs = self._bound, self.fit.evaluations[-1].evidence
        what = "the error at every candidate" if self.evaluates else "the regret"
        if inputs.withheld:
            hint = " For a bound, give --reward-range LO HI and no --draws."
            about = inputs.withheld + hint * (self.fit.draws == "stratified")
        elif inputs.reward_range is None:
            about = f"A bound on {what} needs --reward-range LO HI, with a range that holds every reward."
        elif bound is None:
            about = f"A bound on {what} needs a discount below 1, and starts that span the features."
        elif not full and bound.constant * (1 - inputs.discount) >= inputs.rewards()[0]:
            about = f"The bound on {what} still says nothing, even if the features fit exactly."
        else:
            about = (
                f"With {confidence(bound.delta)} confidence, {what} is at most {bound}. {bound.assumption}"
            )
        regret = self._true_regret
        truth = "" if regret is None else f" The true regret, in the known model, is {regret:.4g}."
        return f"These are estimates, with no guarantee. {about}{truth}"

    def _story(self) -> str:
        fit, horizon = self.fit, self.fit.evaluations[-1].evidence.horizon
        return (
            f"Drew {counted(fit.rollouts, 'rollout')} of at most {counted(horizon, 'step')}"
            f"{at_a_cost(fit.cost, fit.calls, ',')} in {counted(len(fit.evaluations), 'iteration')} with "
            f"the strategy {fit.strategy} and seed {fit.stream.seed}."
        )

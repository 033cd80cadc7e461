"""What a design with features, and a fit from rollouts, say in words and on a page."""

import math
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from expdesign.linear import FeatureDesign, FeatureTask, LinearBound, PolicyFit
from expdesign.reporting.pages import Page, Reportable, versions
from expdesign.reporting.screen import WRITES_ALL, Screen, paragraph, table, table_forms
from expdesign.reporting.tables import Table
from expdesign.reporting.text import labels_as_text
from expdesign.support.display import counted

#: A longer table is shown on a page by evenly spaced rows.
_ROWS = 100


def design_screen(design: FeatureDesign, *, is_written: bool) -> Screen:
    """The design's largest orders, under `design_paragraphs`."""
    title, largest = (
        "The largest orders",
        design.to_frame().sort_values("samples", ascending=False, kind="stable"),
    )
    shown = table_forms(title, largest, rest="" if is_written else WRITES_ALL)
    return Screen([*map(paragraph, design_paragraphs(design)), shown], [table(title, largest, most=100)])


def design_paragraphs(design: FeatureDesign) -> list[str]:
    """What to take, and how near to the best design that is."""
    samples = design.samples
    price = "" if design.cost == samples.sum() else f", at a cost of {design.cost:,.10g}"
    return [
        f"Take {counted(samples.sum(), 'sample')} at {(samples > 0).sum():,} of "
        f"{counted(len(samples), 'candidate')}{price}. A sample is one measurement of the value that you "
        "will fit, such as the return of a rollout from that pair.",
        f"With {counted(design.rank, 'independent feature')}, the largest leverage is "
        f"{design.leverages.max():.5g} ({design.leverage:.5g} before rounding). No design within the budget "
        f"has less than {design.least_leverage:.5g}.",
    ]


@dataclass(frozen=True, eq=False)
class FitReport(Reportable):
    """A `fit` of `task` by `strategy`: of the best policy or, if it `evaluates`, of one policy's values."""

    task: FeatureTask
    fit: PolicyFit
    strategy: str
    evaluates: bool
    delta: float

    @property
    def subject(self) -> str:
        """What was fitted."""
        return "the action values" if self.evaluates else "the policy"

    @cached_property
    def true_regret(self) -> float | None:
        """The policy's regret, where the source is a model."""
        return None if self.evaluates or self.task.model is None else self.task.model.regret(self.fit.policy)

    @cached_property
    def bound(self) -> LinearBound | None:
        """The bound on the error or on the regret, at confidence 1 − `delta`, if the data allow one."""
        last = self.fit.evaluations[-1]
        if last.evidence.reward_range is None or last.evidence.withheld:
            return None
        return last.error_bound(self.delta) if self.evaluates else self.fit.regret_bound(self.delta)

    @cached_property
    def fitted(self) -> pd.DataFrame:
        """The value of each candidate, or the policy."""
        if self.evaluates:
            return self.task.candidates.labelled().assign(value=self.fit.evaluations[-1].values)
        return self.task.policy_frame(self.fit.policy)

    def evaluations(self) -> pd.DataFrame:
        """A row for each iteration."""
        return self.fit.to_frame().drop(columns=["cost"] if self.fit.cost == self.fit.calls else [])

    def headline(self) -> str:
        """What was fitted, and from what."""
        fit, regret = self.fit, self.true_regret
        price = "" if fit.cost == fit.calls else f", at a cost of {fit.cost:,.10g}"
        return (
            f"Fitted {self.subject} on {counted(self.task.candidates.rank, 'independent feature')} from "
            f"{counted(fit.calls, 'call')} of the simulator{price}: rollouts of at most "
            f"{counted(fit.evaluations[-1].evidence.horizon, 'step')}, strategy {self.strategy}, "
            f"seed {fit.stream.seed}."
        ) + ("" if regret is None else f" True regret, from the model: {regret:.4g}.")

    def guarantee(self, *, full: bool = True) -> str:
        """The bound, or why there is none. Unless `full`, one that says nothing takes a line."""
        bound, what = self.bound, "the error at every candidate" if self.evaluates else "the regret"
        if withheld := self.fit.evaluations[-1].evidence.withheld:
            hint = " For a bound, give --reward-range LO HI and no --draws."
            return f"These are estimates. {withheld}" + hint * (self.fit.draws == "stratified")
        if bound is None:
            return f"A bound on {what} needs --reward-range LO HI, with a range that holds every reward."
        if bound.constant == math.inf:
            return f"No bound on {what}: it needs a discount below 1, and starts that span the features."
        inputs = self.fit.evaluations[-1].evidence
        low, high = inputs.reward_range or (0.0, math.inf)
        if not full and bound.constant * (1 - inputs.discount) >= max(high, 0) - min(low, 0):
            return f"No guarantee yet: the bound on {what} still says nothing."
        return f"With probability {1 - bound.delta:.10g}, {what} is at most {bound}. {bound.assumption}"

    def screen(self) -> Screen:
        shown = table_forms(self.subject.capitalize(), self.fitted, rest=WRITES_ALL)
        return Screen(
            [paragraph(self.headline()), shown, paragraph(self.guarantee(full=False))],
            [table("The evaluations", self.evaluations()), paragraph(self.guarantee())],
        )

    def page(self) -> Page:
        frames = {
            "The evaluations": self.evaluations(),
            self.subject.capitalize(): self.fitted,
            "The last rollouts": self.fit.evaluations[-1].to_frame(),
        }
        parts: list[Table | str] = [self.guarantee()]
        for title, frame in frames.items():
            shown = labels_as_text(frame.iloc[:: math.ceil(len(frame) / _ROWS)])
            notes = [f"{len(shown)} of {len(frame):,} rows."] * (len(shown) < len(frame))
            parts.append(Table(f"table-{len(parts)}", title, shown, notes=notes, digits=4))
        title = f"A run with features on {self.task.name}"
        return Page(title, self.headline(), parts, facts={"Versions": versions()})

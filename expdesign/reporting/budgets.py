"""The answers of `plan_budget` in words, tables and a figure. A forecast is never worded as a guarantee."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from expdesign.design.budgets import KINDS, BudgetAnswer, BudgetFigures
from expdesign.reporting.charts import Chart, plot_curves
from expdesign.reporting.pages import Page, Reportable, provenance
from expdesign.reporting.screen import Block, Screen, bullets, contradictions, whole_table
from expdesign.reporting.tables import Table
from expdesign.reporting.text import significant
from expdesign.support.display import Note, amount, confidence, paragraph, rounded_up

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE = "Epsilon against budget"
#: The points of a figure for each factor of ten.
_POINTS = 6
#: For each answer, the strategy that stands behind each allocation.
STRATEGIES = {
    "predicted": {"uniform": "uniform", "designed": "variance-weighted"},
    "certifiable": {"uniform": "uniform", "designed": "certificate"},
    "worst_case": {"uniform": "uniform", "designed": "maximin"},
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BudgetPlan(BudgetFigures, Reportable):
    """The predicted, the certifiable and the worst-case answer, with their tables, figure and page."""

    def to_dict(self) -> dict[str, Any]:
        """The question and the answers as JSON values. What is unknown or out of reach is None.

        Returns
        -------
        dict[str, object]
        """
        in_hand = 0 if self.data is None else self.data.samples
        return {kind: self._facts(getattr(self, kind)) for kind in KINDS} | {
            "epsilon": self.epsilon,
            "budget": self.budget,
            "delta": self.delta,
            "basis": self.basis,
            "draws": self.draws,
            "in_hand": in_hand,
            "too_thin": self.thin or None,
            "collect_first": self.collect_first,
            "seed": self.seed,
            "curve": [
                {key: _plain(cell) for key, cell in row.items()} for row in self.curve().to_dict("records")
            ],
            "assumptions": _assumptions(self),
        }

    def _facts(self, answers: Mapping[str, BudgetAnswer]) -> dict[str, Any]:
        asked = {name: one.epsilon if self.epsilon is None else one.budget for name, one in answers.items()}
        return {name: _plain(found.value) for name, found in asked.items()} | {
            "range": {name: [_plain(found.low), _plain(found.high)] for name, found in asked.items()},
            "samples": {name: _plain(one.samples) for name, one in answers.items()},
            "total": {name: _plain(one.total.value) for name, one in answers.items()},
            "total_range": {name: [_plain(end) for end in one.total[1:]] for name, one in answers.items()},
            "runs": {name: one.runs for name, one in answers.items()},
            "note": {name: one.note or None for name, one in answers.items()},
        }

    def _named_curve(self, budgets: list[float] | None = None) -> pd.DataFrame:
        frame = self.curve(budgets)
        names = [f"{kind} {name}".replace("_", " ") for kind, name, _ in self.answers()]
        labels = (frame.pop("answer") + " " + frame.pop("allocation")).str.replace("_", " ")
        return frame.assign(curve=pd.Categorical(labels, names))

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Epsilon against budget on log axes. Beside forecasts, the far larger worst case is left out.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
        """
        low, high = self._span()
        frame = self._named_curve(
            np.geomspace(low, high, math.ceil(_POINTS * math.log10(high / low))).tolist()
        )
        forecasts = frame[~frame["curve"].astype(str).str.startswith("worst")]
        return plot_curves(
            frame if forecasts.empty else forecasts,
            x="budget",
            y="epsilon",
            by="curve",
            ax=ax,
            title=_CURVE,
            xlabel="cost of new samples" if self.priced else "new samples",
            marks={"ε": self.epsilon} if self.epsilon else {},
        )

    def tables(self) -> list[Table]:
        """The answers, and the curve, as they are shown.

        Returns
        -------
        list[Table]
        """
        frame = self.to_frame().assign(answer=lambda rows: rows["answer"].str.replace("_", " "))
        asked = "epsilon" if self.epsilon is None else "budget"
        shown = ["answer", "allocation", asked, f"{asked}_low", f"{asked}_high", *["samples"] * self.priced]
        if self.epsilon is not None and self.data is not None and self.data.samples:
            shown += ["total", "total_low", "total_high"]
        frame = frame.dropna(subset=asked)[shown]
        answers = Table("answers", _question(self), frame, notes=_table_notes(self))
        points = self._named_curve()[["budget", "epsilon", "curve"]].sort_values("budget", kind="stable")
        notes = ["A blank lies beyond the budgets that were simulated."] * (self.basis != "sizes")
        curve = Table("curve", _CURVE, points, pivot=("budget", "curve", "epsilon"), notes=notes, digits=2)
        both = [(answers, frame[asked]), (curve, points["epsilon"])]
        return [table for table, figures in both if np.isfinite(figures.astype(float)).any()]

    def screen(self) -> Screen:
        tables, said = self.tables(), _remarks(self)
        blocks: list[Block] = [paragraph(_headline(self))]
        blocks += [[whole_table(table), whole_table(replace(table, notes=())), ""] for table in tables[:1]]
        blocks.append([paragraph(*said[:count]) for count in range(len(said), 0, -1)])
        details = [*map(paragraph, _explanations(self)), *map(whole_table, reversed(tables))]
        pilot = f"The pilot cost {amount(self.pilot)}, and was drawn with seed {self.seed}."
        return Screen(
            blocks,
            [*details, bullets("Assumptions:", _assumptions(self))],
            violations=self.data.violations if self.data else (),
            assumptions=_assumptions(self),
            footer=[paragraph(pilot)] * bool(self.pilot),
        )

    def page(self) -> Page:
        """The answer, what each of the three means, the table, the curve and the assumptions.

        Returns
        -------
        Page
        """
        tables = self.tables()
        note = "Bands are the ranges of the table. A triangle on the edge is 0 or ∞."
        charts = [Chart("curve", _CURVE, lambda ax: self.plot(ax=ax), note=note, size=(7, 4.2))]
        parts: list[Table | Chart | str] = [*tables[:1], *_explanations(self)]
        parts += [*charts, *tables[1:]] if len(tables) > 1 else []
        title = "A budget" if self.data is None else f"A budget for {self.data.problem.name}"
        warnings = contradictions(self.data.violations if self.data else ())
        return Page(
            title,
            _headline(self),
            parts,
            warnings=warnings,
            assumptions=_assumptions(self),
            facts=provenance(self.seed),
        )

    def __repr__(self) -> str:
        return f"BudgetPlan({_headline(self)})"


def next_step(command: str, *, is_log: bool) -> str:
    """What to do about too thin a pilot. `command` plans more samples for a log, and else draws them."""
    if not is_log:
        return f"To draw those samples and ask again:\n{command}"
    value = "To weigh a budget now, use `expdesign value` with these options and --budget."
    return f"{value}\nTo see what to collect:\n{command}"


def _question(plan: BudgetFigures) -> str:
    """The title of the table of answers."""
    if plan.epsilon is None:
        return f"The regret (epsilon) after {_spending(plan, plan.budget or 0.0, exact=True)}"
    return f"{'The cost of' if plan.priced else 'The number of'} new samples for {_goal(plan)}"


def _headline(plan: BudgetFigures) -> str:
    """The answer in two or three sentences."""
    sentences = [_forecast(plan, kind) for kind in ("predicted", "certifiable")]
    if plan.thin:
        first = _spending(plan, plan.collect_first or 0.0, exact=True).removesuffix(" in costs")
        advice = f"First spend {first} on the least sampled pairs (maximin), and ask again."
        sentences = [f"Too thin to tell: {plan.thin}.", advice * bool(plan.collect_first)]
    if plan.thin or not any(sentences):
        sentences.append(_formula(plan))
    return " ".join(filter(None, sentences)) or "There is no answer: see the notes."


def _forecast(plan: BudgetFigures, kind: str) -> str:
    found = {name: one for name, one in getattr(plan, kind).items() if math.isfinite(_value(plan, one))}
    if not found:
        never = plan.certifiable["uniform"].budget.value == math.inf and kind == "certifiable"
        return "No budget is expected to give a guarantee." * never
    share = confidence(plan.delta)
    if plan.epsilon is None:
        figures = " and ".join(
            f"{significant(one.epsilon.value, 2)} if {name}" for name, one in found.items()
        )
        if kind == "predicted":
            spending = _spending(plan, plan.budget or 0.0, exact=True)
            return f"After {spending}, expect a regret within about {figures}, in {share} of runs."
        return f"Expect to be able to guarantee a regret within about {figures}."
    if all(one.budget.value == 0 for one in found.values()):
        if kind == "certifiable":
            return "They should be enough for a guarantee too: certify will tell."
        if (most := max(one.budget.high for one in found.values())) == 0:
            return f"The samples in hand are probably enough for {_goal(plan)}."
        more = "far more" if most == math.inf else f"up to {_spending(plan, most)}"
        doubt = f"With bad luck, or an outcome too rare to have shown, it takes {more}."
        return f"The samples in hand cannot tell whether they are enough for {_goal(plan)}. {doubt}"
    figures = " or ".join(f"{_spending(plan, one.budget.value)} if {name}" for name, one in found.items())
    if kind == "predicted":
        return f"For {_goal(plan)} in {share} of runs, expect to need about {figures}."
    return f"A guarantee is expected to take about {figures}."


def _formula(plan: BudgetFigures) -> str:
    best = min(plan.worst_case.values(), key=lambda one: _value(plan, one))
    if not math.isfinite(_value(plan, best)):
        return "" if plan.thin else f"There is no worst case to give. {best.note}"
    if plan.epsilon is None:
        spending = _spending(plan, plan.budget or 0.0, exact=True)
        return f"In the worst case, the regret after {spending} is at most {rounded_up(best.epsilon.value)}."
    return f"In the worst case, {_goal(plan)} takes about {_spending(plan, best.budget.value)}."


def _explanations(plan: BudgetFigures) -> Iterator[str]:
    """A paragraph for each answer: what it means, or why it is missing."""
    share = confidence(plan.delta)
    meanings = {
        "predicted": f"Predicted: the policy is this good in {share} of simulated runs, with {plan.draws} "
        "draws. It is a forecast, and the data will not prove it.",
        "certifiable": "Certifiable: where a run is expected to reach a guarantee from its own data, with "
        f"{share} confidence. It is a forecast too: about half of all runs do worse.",
        "worst_case": f"Worst case: enough for every model of this size, with {share} confidence, if "
        "the counts are fixed before the data are seen. It is far more than most problems need.",
    }
    for kind, meaning in meanings.items():
        answers: dict[str, BudgetAnswer] = getattr(plan, kind)
        notes = {one.note: name for name, one in answers.items()}
        if all(math.isnan(_value(plan, one)) for one in answers.values()):
            meaning = f"{meaning.partition(':')[0]}: no answer."
        elif "designed" in answers and math.isfinite(_value(plan, answers["designed"])):
            meaning += f" Designed is the strategy {STRATEGIES[kind]['designed']}."
        said = [
            note if len(notes) == 1 else f"{name.title()}: {note}" for note, name in notes.items() if note
        ]
        yield " ".join([meaning, *said])


def _remarks(plan: BudgetFigures) -> list[str]:
    """The short form of `_explanations`: that these are forecasts, and why an answer is missing."""
    notes = {
        one.note: kind for kind in reversed(STRATEGIES) for one in getattr(plan, kind).values() if one.note
    }
    said = [f"{kind.replace('_', ' ').capitalize()}: {note}" for note, kind in reversed(notes.items())]
    if plan.thin or plan.basis == "sizes":
        return []
    return ["Predicted and certifiable are forecasts, not guarantees.", *said]


def _table_notes(plan: BudgetFigures) -> list[str]:
    """What the brackets and the columns of the table of answers mean."""
    notes = []
    if plan.models:
        notes.append(f"Brackets: the likely range, over {plan.models} models that fit the pilot.")
    elif plan.predicted["uniform"].runs:
        runs = " and ".join(dict.fromkeys(f"{one.runs:,}" for one in plan.predicted.values() if one.runs))
        notes.append(f"Brackets: for predicted, the 95% Monte Carlo interval from {runs} runs.")
        if any(one.runs for one in plan.certifiable.values()):
            notes.append("For certifiable, the least and the most of a few runs.")
    if plan.data is not None and plan.data.samples and plan.epsilon is not None:
        cost = f", which cost {amount(plan.data.cost)}" * plan.priced
        notes.append(f"The total counts the {plan.data.samples:,} samples in hand{cost}.")
        if any(one.total.low < plan.data.cost for one in plan.predicted.values()):
            notes.append("A smaller total means that a part of them would have done.")
    return [" ".join(notes)] if notes else []


def _assumptions(plan: BudgetFigures) -> list[str]:
    """What the answers rest on."""
    if plan.data is None:
        return [f"The problem has {plan.sizes} (--reward-range), and any pair can be sampled at will."]
    problem = plan.data.problem
    where = "in the worst state" if problem.start is None else "from the start"
    where += f" over {problem.periods:,} periods" if problem.periods else ""
    sentences: list[str] = [
        Note(
            f"Regret is measured {where}, at discount {problem.gamma:g}. Any pair can be sampled at will.",
            "any pair can be sampled at will",
        )
    ]
    if plan.basis == "model":
        truth = "The forecasts take the model as true. The simulated strategies saw only samples."
        sentences.append(Note(truth, "the model is true"))
    elif plan.models:
        sentences.append(
            Note(
                "The forecasts take the true model to be like those that fit the pilot. "
                "The predicted range allows for an extreme outcome that is too rare to have shown in it.",
                "the truth is like the models that fit the pilot",
            )
        )
        if plan.epsilon == 0:
            sentences.append(
                "A pilot cannot rule out that two actions tie. If they do, 0 is never certified."
            )
    return [*sentences, *problem.assumptions]


def _value(plan: BudgetFigures, answer: BudgetAnswer) -> float:
    return (answer.epsilon if plan.epsilon is None else answer.budget).value


def _goal(plan: BudgetFigures) -> str:
    return "an optimal policy" if plan.epsilon == 0 else f"a regret within {plan.epsilon:g}"


def _spending(plan: BudgetFigures, budget: float, *, exact: bool = False) -> str:
    figure = amount(budget) if exact or budget < 100 else significant(budget)
    more = " more" * (plan.data is not None and plan.data.samples > 0)
    return f"{figure}{more} in costs" if plan.priced else f"{figure}{more} sample{'s' * (budget != 1)}"


def _plain(value: Any) -> Any:
    """A JSON value: None for NaN and ∞, and a whole number as one."""
    if isinstance(value, str) or not math.isfinite(value):
        return value if isinstance(value, str) else None
    return int(value) if value == int(value) and abs(value) < 2**53 else float(value)

"""The answers of `plan_budget`, and their words. A forecast is never worded as a guarantee."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from expdesign.model import Counts
from expdesign.model.scenarios import Draws
from expdesign.reporting.screen import Block, Screen, bullets, paragraph, whole_table
from expdesign.reporting.tables import Table
from expdesign.reporting.text import Interval, significant
from expdesign.support.display import Note, amount, confidence, rounded_up

#: For each answer, the strategy that stands behind each allocation.
STRATEGIES = {
    "predicted": {"uniform": "uniform", "designed": "variance-weighted"},
    "certifiable": {"uniform": "uniform", "designed": "certificate"},
    "worst_case": {"uniform": "uniform", "designed": "maximin"},
}


def _unknown(budget: float) -> Interval:
    return Interval()


@dataclass(frozen=True, eq=False, kw_only=True)
class BudgetAnswer:
    """What one allocation needs for an epsilon, or reaches with a budget. NaN is unknown, and ∞ is never.

    Attributes
    ----------
    budget, epsilon
        One was asked and the other is the answer, with its range. The budget is for new samples.
    samples
        How many new samples the budget buys.
    total
        The budget and the cost of the data in hand. From a pilot it can be less than they cost: a part of
        them would have been enough.
    runs
        How many simulated runs the answer rests on.
    note
        Why there is no answer, where there is none.
    curve
        The epsilon that any budget buys, as far as the search went.
    """

    budget: Interval = field(default_factory=Interval)
    epsilon: Interval = field(default_factory=Interval)
    samples: float = math.nan
    total: Interval = field(default_factory=Interval)
    runs: int = 0
    note: str = ""
    curve: Callable[[float], Interval] = field(default=_unknown, repr=False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BudgetFigures:
    """Three answers to one question: each maps ``"uniform"`` and ``"designed"`` to a `BudgetAnswer`.

    Attributes
    ----------
    epsilon, budget
        The one that was given; the other is None.
    predicted, certifiable
        Forecasts, not guarantees.
    worst_case
        The formula. It has ``"designed"`` only where the costs or the data in hand are uneven.
    data, pilot
        All samples in hand, and what was spent on those of them that were drawn as a pilot.
    draws
        The draws that the predicted answer is for.
    models
        How many posterior samples of a pilot were simulated.
    thin, collect_first
        Why a pilot is too thin to tell, and the budget to spend with ``maximin`` before asking again.
    sizes
        The problem in words, where there was no source.
    delta
        The share of runs that may miss ε.
    basis
        What the forecasts rest on.
    seed
        The seed that repeats them.
    """

    epsilon: float | None
    budget: float | None
    delta: float
    basis: Literal["model", "pilot", "sizes"]
    predicted: Mapping[str, BudgetAnswer]
    certifiable: Mapping[str, BudgetAnswer]
    worst_case: Mapping[str, BudgetAnswer]
    data: Counts | None = None
    pilot: float = 0.0
    draws: Draws = "independent"
    models: int = 0
    thin: str = ""
    collect_first: float | None = None
    sizes: str = ""
    seed: int | None = None

    @property
    def priced(self) -> bool:
        """Whether budgets are money, and not samples."""
        return self.data is not None and bool((self.data.problem.costs != 1).any())


def screen(plan: BudgetFigures, tables: Sequence[Table]) -> Screen:
    """The headline over the table of answers."""
    blocks: list[Block] = [paragraph(headline(plan))]
    blocks += [[whole_table(table), whole_table(replace(table, notes=())), ""] for table in tables[:1]]
    said = remarks(plan)
    blocks.append([paragraph(*said[:count]) for count in range(len(said), 0, -1)])

    def details() -> Iterator[str]:
        yield from map(paragraph, explanations(plan))
        yield from map(whole_table, reversed(tables))
        yield bullets("Assumptions:", assumptions(plan))

    pilot = f"The pilot cost {plan.pilot:,.10g}, and was drawn with seed {plan.seed}."
    return Screen(
        blocks,
        details(),
        violations=plan.data.violations if plan.data else (),
        assumptions=assumptions(plan),
        footer=[paragraph(pilot)] * bool(plan.pilot),
    )


def next_step(command: str, *, is_log: bool) -> str:
    """What to do about too thin a pilot. `command` plans more samples for a log, and else draws them."""
    if not is_log:
        return f"To draw those samples and ask again:\n{command}"
    value = "To weigh a budget now, use `expdesign value` with these options and --budget."
    return f"{value}\nTo see what to collect:\n{command}"


def label(kind: str, allocation: str) -> str:
    """The name of one curve."""
    return f"{kind.replace('_', ' ')} {allocation}"


def question(plan: BudgetFigures) -> str:
    """The title of the table of answers."""
    if plan.epsilon is None:
        return f"The regret that {_spending(plan, plan.budget or 0.0, exact=True)} can be held to"
    return f"{'The cost of' if plan.priced else 'The number of'} new samples for {_goal(plan)}"


def headline(plan: BudgetFigures) -> str:
    """The answer in two or three sentences."""
    sentences = [_forecast(plan, kind) for kind in ("predicted", "certifiable")]
    if plan.thin:
        first = _spending(plan, plan.collect_first or 0.0, exact=True)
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
        return f"Expect to be able to guarantee about {figures}."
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
    return f"A guarantee should take about {figures}."


def _formula(plan: BudgetFigures) -> str:
    best = min(plan.worst_case.values(), key=lambda one: _value(plan, one))
    if not math.isfinite(_value(plan, best)):
        return "" if plan.thin else f"There is no worst case to give. {best.note}"
    if plan.epsilon is None:
        spending = _spending(plan, plan.budget or 0.0, exact=True)
        return f"In the worst case, the regret after {spending} is at most {rounded_up(best.epsilon.value)}."
    return f"In the worst case, {_goal(plan)} takes about {_spending(plan, best.budget.value)}."


def explanations(plan: BudgetFigures) -> Iterator[str]:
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


def remarks(plan: BudgetFigures) -> list[str]:
    """What a short answer keeps of `explanations`: that these are forecasts, and why an answer is missing."""
    notes = {
        one.note: kind for kind in reversed(STRATEGIES) for one in getattr(plan, kind).values() if one.note
    }
    said = [f"{kind.replace('_', ' ').capitalize()}: {note}" for note, kind in reversed(notes.items())]
    if plan.thin or plan.basis == "sizes":
        return []
    return ["Predicted and certifiable are forecasts, not guarantees.", *said]


def table_notes(plan: BudgetFigures) -> list[str]:
    """What the brackets and the columns of the table of answers mean."""
    notes = []
    if plan.models:
        notes.append(f"Brackets: the likely range, over {plan.models} models that fit the pilot.")
    elif plan.predicted["uniform"].runs:
        runs = " and ".join(f"{one.runs:,}" for one in plan.predicted.values() if one.runs)
        notes.append(f"Brackets: for predicted, the 95% Monte Carlo interval from {runs} runs.")
        if any(one.runs for one in plan.certifiable.values()):
            notes.append("For certifiable, the least and the most of a few runs.")
    if plan.data is not None and plan.data.samples and plan.epsilon is not None:
        cost = f", which cost {amount(plan.data.cost)}" * plan.priced
        notes.append(f"The total counts the {plan.data.samples:,} samples in hand{cost}.")
        if any(one.total.low < plan.data.cost for one in plan.predicted.values()):
            notes.append("A smaller total means that a part of them would have done.")
    return [" ".join(notes)] if notes else []


def assumptions(plan: BudgetFigures) -> list[str]:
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

"""The page of a certificate, for a manager: the four answers first, and the method last."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from expdesign.reporting.answers import QUESTIONS, Answers
from expdesign.reporting.assumptions import assumptions
from expdesign.reporting.charts import BLACK, GREEN, GREY, Chart, plot_curves
from expdesign.reporting.heat_map import samples_chart
from expdesign.reporting.pages import Heading, Page, Part, provenance
from expdesign.reporting.policies import PolicyGrid
from expdesign.reporting.screen import contradictions
from expdesign.reporting.tables import Table
from expdesign.reporting.text import labels_as_text
from expdesign.support.display import at_a_cost, counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The most rows of a table of rounds or of pairs.
_ROWS = 12
#: The further rounds that are forecast, as multiples of the samples so far.
_TOP_UPS = (0.25, 1.0, 4.0)
_CURVES = {
    "regret_bound": "guarantee",
    "likely_regret": "likely regret",
    "regret_limit": "its 95% limit",
    "true_regret": "true regret",
}


def spread_out(count: int) -> list[int]:
    """Up to a dozen of the positions 0 … `count` − 1, evenly spaced, the last included."""
    return np.unique(np.linspace(count - 1, 0, min(count, _ROWS)).round()).astype(int).tolist()


def story(
    *,
    samples: int,
    spent: float,
    rounds: int,
    strategy: str,
    oracle: bool,
    seed: object,
    stop: str,
    simulated: bool,
) -> str:
    """How a run went, in a sentence. Observations of parameters may have been `simulated`."""
    price = at_a_cost(spent, samples, ",")
    drawn = counted(samples, "simulated sample" if simulated else "sample")
    caveat = " (an oracle: it saw the true model)" * oracle
    return (
        f"Drew {drawn}{price} in {counted(rounds, 'round')} with the strategy {strategy}{caveat} "
        f"and seed {seed}, until {stop}."
    )


def plot_rounds(answers: Answers, rounds: pd.DataFrame, ax: "Axes | None") -> "Axes":
    """The regret by round. A guarantee that says nothing, and was not the aim, would flatten the rest."""
    epsilon = answers.found.epsilon
    is_idle = answers.is_vacuous and epsilon is None
    names = {key: name for key, name in _CURVES.items() if not (is_idle and key == "regret_bound")}
    curves = rounds.rename(columns=names).melt("samples", list(names.values()), "curve", "regret").dropna()
    marks = {"ε": epsilon} if epsilon else {}
    title = "The regret by round"
    return plot_curves(curves, x="samples", y="regret", by="curve", ax=ax, title=title, marks=marks)


def _plot_improvement(answers: Answers, ax: "Axes") -> None:
    """The estimate and its interval, beside the line of no change."""
    likely, colour = answers.found.likely, GREEN if answers.found.evidence != "none" else GREY
    assert likely.improvement is not None and likely.improvement_interval is not None
    ax.axvline(0, color=BLACK, linewidth=1)
    ax.plot(likely.improvement_interval, [0, 0], "|-", color=colour, linewidth=3, markersize=14, mew=2)
    ax.plot(likely.improvement, 0, "o", color=colour, markersize=10)
    ax.annotate("the baseline", (0, 0.8), (4, 0), textcoords="offset points", size="small")
    ax.set(yticks=[], ylim=(-1, 1.2), xlabel=f"{answers.gain_name}, in total")
    ax.xaxis.set_major_formatter(lambda value, _: f"{value + 0.0:,.10g}")
    ax.spines["left"].set_visible(False)


def certificate_page(
    answers: Answers, *, rounds: pd.DataFrame | None = None, story: str = "", seed: int | None = None
) -> Page:
    """The report on a certificate. A run adds its judged `rounds`, its `story` and its `seed`."""
    found = answers.found
    rounds = pd.DataFrame() if rounds is None else rounds
    grid = answers.policy.grid("The new policy" if found.improvement else "The policy", found.chance_best)
    sections = (_policy(answers, grid), _improvement(answers), _certainty(answers, rounds), _top_ups(answers))
    parts: list[Part] = []
    for question, section in zip(QUESTIONS, sections, strict=True):
        parts += [Heading(question), *filter(None, section)]
    parts += [Heading(grid.table.title), grid] if grid.is_long else []
    parts += [Heading("Method"), *filter(None, _method(answers, rounds, story))]
    return Page(
        f"A policy for {answers.problem.name}",
        f"{answers.verdict()} {answers.improvement() or answers.value()}",
        parts,
        warnings=contradictions(found.counts.violations),
        assumptions=assumptions(found),
        facts=provenance(seed),
    )


def _policy(answers: Answers, grid: PolicyGrid) -> Iterator[Part]:
    yield answers.changes()
    yield "The whole policy is shown further down." if grid.is_long else grid


def _improvement(answers: Answers) -> Iterator[Part]:
    if answers.found.improvement is None:
        yield "No baseline was given, so the policy is not compared with what is done now (--baseline)."
    else:
        yield from (answers.improvement(), answers.value())
    if any(answers.found.likely.improvement_interval or ()):
        title = f"The likely {answers.gain_name}, and its 95% interval"
        yield Chart(
            "improvement", title, partial(_plot_improvement, answers), note=f"{title}.", size=(7, 1.2)
        )


def _certainty(answers: Answers, rounds: pd.DataFrame) -> Iterator[Part]:
    yield from (answers.regret(), answers.guarantee())
    if len(rounds) and rounds.filter(_CURVES).count().max() > 1:
        note = "What each round's policy was estimated to lose. A triangle on the edge is 0 or ∞."
        draw = partial(plot_rounds, answers, rounds)
        yield Chart("rounds", "The regret by round", draw, note=note, size=(7, 3.3))


def _top_ups(answers: Answers) -> Iterator[Part]:
    yield answers.more()
    if answers.can_forecast and (top_ups := answers.top_ups(_TOP_UPS)):
        frame = pd.DataFrame(top_ups, columns=["further_samples", "cost_of_samples", "gain", "error"])
        reach = 2 * frame.pop("error")
        frame = frame.assign(gain_low=(frame["gain"] - reach).clip(0), gain_high=frame["gain"] + reach)
        frame = frame.assign(
            gain_a_step=frame["gain"] / answers.found.steps if answers.has_steps else math.nan
        )
        if (frame["cost_of_samples"] >= 100).all():  # Whole numbers are shown in full.
            frame["cost_of_samples"] = frame["cost_of_samples"].round().astype(np.int64)
        if (answers.problem.costs == 1).all():
            frame = frame.drop(columns="cost_of_samples")
        note = "Forecasts, not guarantees: simulated in models that fit the data, with the noise in brackets."
        yield Table("top-ups", "What more samples would gain", frame, notes=[note], digits=2)


def _method(answers: Answers, rounds: pd.DataFrame, story: str) -> Iterator[Part]:
    problem, n = answers.problem, answers.found.counts.n
    yield from (story, answers.method())
    yield "" if (full := answers.guarantee(full=True)) == answers.guarantee() else full
    if not problem.parameters:
        yield samples_chart("samples", "Where the samples went", problem, n)
    units = np.argsort(-n, kind="stable")[: min(_ROWS, np.count_nonzero(n))]
    frame = problem.labelled_units(units, samples=n[units].astype(np.int64), share=n[units] / n.sum())
    yield Table("pairs", f"The most sampled {problem.unit_noun}s", labels_as_text(frame))
    if len(rounds):
        shown = rounds.iloc[spread_out(len(rounds))].rename(columns={"n_min": "fewest_of_one"})
        shown = shown.drop(columns=["spent"] * bool((problem.costs == 1).all()))
        notes = [f"{len(shown)} of {len(rounds):,} rounds."] * (len(shown) < len(rounds))
        yield Table("rounds", "Rounds", shown, notes=notes)

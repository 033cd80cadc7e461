"""Steps of logging to a target regret: designed logging, against published explorers and simple ones."""

import math

import numpy as np
import pandas as pd
from pydantic import Field

from expdesign.model import MDP
from expdesign.reporting import Table
from expdesign.studies.intervals import median_interval
from expdesign.studies.outcome import Stop
from expdesign.studies.run import run
from expdesign.studies.savings import Bounded, budget_to_reach
from expdesign.studies.study_file import ProblemEntry, Strict, StudySettings
from expdesign.support.streams import Stream
from experiments import suite
from experiments.lab import Cell, Lab

#: The strategies, by what the tables call them.
LOGGERS = {
    "designed": "designed-behavior",
    "MDP-NaS": "mdp-nas",
    "PSRL": "psrl",
    "explorer": "explorer",
    "random": "behavior",
}
#: The factor between neighbouring budgets.
_SPACING = 1.4


class Case(Strict):
    """A problem, from the suite unless `model` is given, and the range of steps in which to look.

    `slower` gives another range for those of the `LOGGERS` that need one.
    """

    name: str
    model: ProblemEntry | None = None
    episode_length: int = 100
    replicates: int
    steps: tuple[float, float]
    slower: dict[str, tuple[float, float]] = Field(default_factory=dict)
    tuned_on: bool = False


class Guarantee(Strict):
    """Runs that stop once the target is certified, or at `most_steps`."""

    problems: list[str]
    replicates: int
    most_steps: float


class Settings(StudySettings):
    target: float
    cases: list[Case]
    guarantee: Guarantee


def budget_grid(span: tuple[float, float]) -> list[int]:
    """Whole budgets from one end of `span` to the other, evenly spaced on a log axis."""
    size = math.ceil(math.log(span[1] / span[0], _SPACING)) + 1
    return np.unique(np.geomspace(*span, size).round()).astype(int).tolist()


def steps_to_reach(
    model: MDP, strategy: str, target: float, span: tuple[float, float], replicates: int, lab: Lab
) -> Bounded:
    """The budget at which the mean regret of `strategy` falls to the share `target` of a random policy's."""
    budgets = budget_grid(span)
    runs = lab.compare(model, strategy, strategies=[strategy], budgets=budgets, replicates=replicates).runs
    regrets = runs.pivot(index="replicate", columns="budget", values="regret")
    return budget_to_reach(budgets, regrets, target * model.random_regret)


def ratio(above: Bounded, below: Bounded) -> Bounded:
    """above/below, for independent estimates: on a log axis, the arms of their intervals add in squares."""
    if below.limit:
        if above.limit == below.limit:
            return Bounded(math.nan, math.nan, math.nan, "")
        limit = "more than" if below.limit == "less than" else "less than"
    else:
        limit = above.limit
    value = above.value / below.value
    if limit:
        return Bounded(value, math.nan, math.nan, limit)
    with np.errstate(divide="ignore"):
        down = np.hypot(*np.log(np.divide([above.low, below.high], [above.value, below.value])))
        up = np.hypot(*np.log(np.divide([above.high, below.low], [above.value, below.value])))
    return Bounded(value, value * math.exp(-down), value * math.exp(up), "")


def steps_to_certify(name: str, strategy: str, target: float, most_steps: float, stream: Stream) -> float:
    """The samples of one run, or infinity if it ends uncertified."""
    model = suite.problem(name)
    result = run(model, most_steps, epsilon=target * model.random_regret, strategy=strategy, rng=stream)
    return result.counts.samples if result.stop is Stop.CERTIFIED else math.inf


def guarantees(settings: Settings, lab: Lab) -> Table:
    wanted, rows = settings.guarantee, []
    for name in wanted.problems:
        rows.append({"problem": name})
        for label, strategy in (LOGGERS | {"generative": "certificate"}).items():
            arguments = name, strategy, settings.target, wanted.most_steps
            cell = Cell(arguments, lab.stream("guarantee", name, label), wanted.replicates)
            median = median_interval(*lab.repeat(steps_to_certify, [cell]))
            beyond = Bounded(wanted.most_steps, math.nan, math.nan, "more than")
            rows[-1] |= (beyond if median.value == math.inf else Bounded(*median, "")).columns(label)
    notes = [
        f"Medians of {wanted.replicates} runs at δ = 0.05, with 95% intervals.",
        "The generative design (certificate) may set the state.",
    ]
    title = f"Steps until a regret of {settings.target:.0%} of a random policy's is certified"
    return Table("guarantee", title, pd.DataFrame(rows), notes=notes)


def measure(settings: Settings, lab: Lab):
    present = lab.available(case.name for case in settings.cases if case.model is None)
    steps, savings = [], []
    for case in (case for case in settings.cases if case.model or case.name in present):
        model = case.model.load(case.name, suite.FOLDER) if case.model else suite.problem(case.name)
        model, found = model.replace(episode_length=case.episode_length), {}
        for label, strategy in LOGGERS.items():
            span = case.slower.get(label, case.steps)
            found[label] = steps_to_reach(model, strategy, settings.target, span, case.replicates, lab)
        steps.append({"problem": case.name, "pairs": model.problem.n_pairs, "replicates": case.replicates})
        savings.append({"problem": case.name, "tuned_on": "yes" if case.tuned_on else "no"})
        for label in LOGGERS:
            steps[-1] |= found[label].columns(label)
        for label in list(LOGGERS)[1:]:
            savings[-1] |= ratio(found[label], found["designed"]).columns(f"over_{label}")
    return [
        Table(
            "savings",
            "How many times fewer steps designed logging needs",
            pd.DataFrame(savings),
            notes=[
                "Below 1 is a loss. 95% intervals, combined from those of the steps.",
                "Our defaults and the rivals' were chosen on problems marked as tuned on, with other seeds.",
            ],
        ),
        Table(
            "steps",
            f"Steps to a mean regret of {settings.target:.0%} of a random policy's",
            pd.DataFrame(steps),
            notes=["95% bootstrap intervals over the replicates."],
        ),
        guarantees(settings, lab),
    ]

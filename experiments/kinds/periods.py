"""A finite horizon whose samples serve all periods, against the same problem unrolled into S·T states."""

import time

import numpy as np
import pandas as pd

from expdesign.model import MDP, Problem
from expdesign.reporting import Table
from expdesign.sources import load
from expdesign.studies.intervals import summarise
from expdesign.studies.run import run
from expdesign.studies.savings import savings
from expdesign.studies.study_file import Strict, StudySettings
from experiments.benchmarks.timing import once
from experiments.lab import Lab

BASELINE = "unrolled, variance-weighted"


class Scaling(Strict):
    states: int
    periods: list[int]
    per_pair: int


class Settings(StudySettings):
    source: str
    periods: int
    budgets: list[int]
    #: The unrolled problem has many more pairs, and is run from this budget on.
    unrolled_from: int
    savings_at: list[int]
    replicates: int
    scaling: Scaling


def unrolled(model: MDP) -> MDP:
    """The model with a state for each (period, state) that can be reached, which ends after the last."""
    problem, outcomes = model.problem, model.outcomes
    owner = problem.pair_state[outcomes.pairs()]
    reached = [problem.origin > 0]
    for _ in range(problem.periods - 1):
        arrivals = np.bincount(outcomes.next_state[reached[-1][owner]], minlength=problem.n_states + 1)
        reached.append(arrivals[:-1] > 0)
    reached = np.array(reached)
    position = np.full((problem.periods + 1, problem.n_states + 1), reached.sum())
    position[:-1, :-1][reached] = np.arange(reached.sum())
    period, pair = np.nonzero(reached[:, problem.pair_state])
    rows = outcomes.take(pair)
    flat = Problem(
        states=range(reached.sum()),
        actions=problem.actions,
        pair_state=position[period, problem.pair_state[pair]],
        pair_action=problem.pair_action[pair],
        discount=problem.discount,
        start=np.pad(problem.origin[reached[0]], (0, reached[1:].sum())),
        name=problem.name,
    )
    next_state = position[period[rows.pairs()] + 1, rows.next_state]
    return MDP.from_rows(flat, rows.pairs(), next_state, rows.weight, rows.reward)


def scaling(settings: Scaling, lab: Lab) -> Table:
    model, rows = load("garnet", env_options={"size": settings.states}, discount=1, periods=2), []
    budget = settings.per_pair * model.problem.n_pairs
    run(model, model.problem.n_pairs * 4, rng=lab.stream("warm")).to_dict()
    for periods in settings.periods:
        own = model.replace(periods=periods)
        solving, _ = once(own.solve, time.process_time)
        running, _ = once(
            lambda own=own: run(own, budget, rng=lab.stream("run")).to_dict(), time.process_time
        )
        rows.append({"periods": periods, "solve": solving, "run": running})
    note = f"garnet with {settings.states:,} states. A run designs {budget:,} samples, and certifies."
    return Table("seconds", "CPU seconds by the number of periods", pd.DataFrame(rows), notes=[note])


def measure(settings: Settings, lab: Lab):
    shared = load(settings.source, periods=settings.periods)
    flat, frames = unrolled(shared), []
    assert np.isclose(flat.solve().value, shared.solve().value)
    for form, model, least in (("unrolled", flat, settings.unrolled_from), ("periods", shared, 0)):
        runs = lab.compare(
            {settings.source: model},
            form,
            strategies=["uniform", "variance-weighted"],
            budgets=[budget for budget in settings.budgets if budget >= least],
            replicates=settings.replicates,
        ).runs
        frames.append(runs.assign(strategy=f"{form}, " + runs["strategy"].astype(str)))
    runs = pd.concat(frames, ignore_index=True).drop(columns="per_pair", errors="ignore")
    found = savings(runs, baseline=BASELINE, at=settings.savings_at)
    notes = [
        "The unrolled problem's budget, divided by the budget at which a row reaches the same mean regret. "
        f"{settings.replicates} replicates, 95% bootstrap intervals.",
        f"The problem has {shared.problem.n_pairs:,} pairs, and {flat.problem.n_pairs:,} when unrolled.",
    ]
    regrets = summarise(runs).sort_values("budget", kind="stable")
    regrets = regrets[["strategy", "budget", "regret", "regret_low", "regret_high"]]
    return [
        Table(
            "savings", f"Saving over {BASELINE}", found, notes=notes, pivot=("strategy", "budget", "saving")
        ),
        Table("regret", "Mean regret", regrets, pivot=("budget", "strategy", "regret")),
        scaling(settings.scaling, lab),
    ]

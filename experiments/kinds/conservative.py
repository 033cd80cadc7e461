"""What a floor on the behaviour policy's return costs in steps, and how often the true return is under it."""

import numpy as np
import pandas as pd

from expdesign.collection import Collector
from expdesign.design import get_strategy
from expdesign.design.occupancy.behavior import InEpisodes
from expdesign.design.occupancy.floor import episode_return
from expdesign.model import MDP, Policy, estimate
from expdesign.reporting import Table
from expdesign.studies.experiment import Experiment
from expdesign.studies.intervals import mean_interval
from expdesign.studies.savings import budget_to_reach
from expdesign.studies.study_file import Strict, StudySettings
from expdesign.support.streams import Stream
from experiments.kinds.trajectories import budget_grid, ratio
from experiments.lab import Cell, Lab
from experiments.suite import problem

EPISODE_LENGTH = 100
FREE, BASELINE = "no floor", "baseline alone"


class Case(Strict):
    """A problem whose baseline is optimal at the short-sighted `discount`, but for random `slips`."""

    name: str
    discount: float
    slips: float
    steps: tuple[float, float]


class Settings(StudySettings):
    target: float
    floors: list[float]
    replicates: int
    cases: list[Case]


def baseline_of(case: Case, model: MDP) -> Policy:
    """The policy that is in use before the study."""
    hasty = Policy.from_pairs(model.problem, model.replace(discount=case.discount).solve().pairs)
    return hasty.mixed(Policy.random(model.problem), case.slips)


def true_return(model: MDP, policy: Policy) -> float:
    return episode_return(model, policy, model.problem.origin, EPISODE_LENGTH)


def rounds_of(case: Case, floor: float | str, stream: Stream) -> pd.DataFrame:
    """One run: each round's steps and true return, and the regret after it."""
    model = problem(case.name).replace(episode_length=EPISODE_LENGTH)
    baseline = baseline_of(case, model)
    share = None if isinstance(floor, str) else floor
    if floor == BASELINE:
        strategy = InEpisodes("baseline", get_strategy(behavior=baseline).design)
    else:
        strategy = get_strategy(
            trajectories=True, behavior=None if share is None else baseline, return_floor=share
        )
    experiment, rows = Experiment(model.problem, budget=case.steps[1], strategy=strategy, rng=stream), []
    with Collector(model, rng=stream) as collector:
        while (plan := experiment.ask()) is not None:
            experiment.tell(collector.collect(plan))
            regret = model.regret(estimate(experiment.counts).policy)
            rows.append((plan.steps, true_return(model, plan.policy), regret))
    return pd.DataFrame(rows, columns=["steps", "earned", "regret"])


def steps_needed(case: Case, runs: list[pd.DataFrame], target: float):
    budgets = budget_grid(case.steps)
    regrets = [np.interp(budgets, run["steps"].cumsum(), run["regret"]) for run in runs]
    return budget_to_reach(budgets, regrets, target * problem(case.name).random_regret)


def earnings(runs: list[pd.DataFrame], usual: float, floor: float | str) -> dict[str, float]:
    """The true returns, with each round weighed by its steps."""
    means = [np.average(run["earned"], weights=run["steps"]) for run in runs]
    row = {"mean_return": np.mean(means), "worst_round": min(run["earned"].min() for run in runs)}
    if isinstance(floor, str):
        return row
    level = usual - (1 - floor) * abs(usual)
    under = [np.average(run["earned"] < level, weights=run["steps"]) for run in runs]
    return row | {
        "level": level,
        **mean_interval(under).columns("steps_under"),
        "runs_under": np.mean(np.array(means) < level),
    }


def measure(settings: Settings, lab: Lab):
    costs, returns = [], []
    for case in settings.cases:
        model = problem(case.name)
        usual = true_return(model, baseline_of(case, model))
        for floor in (FREE, *settings.floors, BASELINE):
            cell = Cell((case, floor), lab.stream(case.name, str(floor)), settings.replicates)
            [runs] = lab.repeat(rounds_of, [cell])
            steps, key = (
                steps_needed(case, runs, settings.target),
                {"problem": case.name, "floor": str(floor)},
            )
            if floor == FREE:
                free = steps
            price = {} if floor == FREE else ratio(steps, free).columns("times_no_floor")
            costs.append(key | steps.columns("steps") | price)
            returns.append(key | earnings(runs, usual, floor))
    return [
        Table(
            "cost",
            f"Steps to a mean regret of {settings.target:.0%} of a random policy's",
            pd.DataFrame(costs),
            notes=[f"{settings.replicates} replicates from no data, with 95% bootstrap intervals."],
        ),
        Table(
            "returns",
            "The true return of an episode while logging",
            pd.DataFrame(returns),
            notes=[
                "The level is the floor at the baseline's true return, which the design does not know.",
                "Steps under: the share of steps taken by a policy whose true expected return is under the "
                "level. Runs under: the share of runs whose mean over all steps is under it.",
                "The worst round is over all replicates.",
            ],
        ),
    ]

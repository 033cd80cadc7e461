"""The error of a policy's estimated value under the evaluation design, uniform and on-policy data."""

import dataclasses

import numpy as np
import pandas as pd

from expdesign.collection import Collector
from expdesign.design import Strategy, get_strategy
from expdesign.model import Policy, estimate
from expdesign.studies.experiment import Experiment
from expdesign.studies.study_file import StudySettings
from experiments.kinds.savings import saving_tables
from experiments.lab import Lab
from experiments.suite import problem

_REPLICATES_PER_TASK = 10


class Settings(StudySettings):
    problems: list[str]
    #: By name, the policies to evaluate together, each as the share of random actions mixed into the optimum.
    targets: dict[str, list[float]]
    per_pair: list[float]
    savings_at: list[float]
    replicates: int
    replicates_for: dict[str, int] = {}  # noqa: RUF012 - pydantic copies defaults


def strategies(policies):
    mixture = Policy.from_weights(policies[0].problem, sum(policy.probabilities for policy in policies))
    return {
        "uniform": get_strategy("uniform"),
        "evaluation": get_strategy("evaluation", policies=policies),
        "even where taken": Strategy("even", lambda *_: mixture.probabilities > 0),
        "on-policy": get_strategy("behavior", behavior=mixture),
    }


def squared_error(counts, policy, truth):
    """Of the plug-in value. Untried actions are left out, so that trajectories are not charged the worst."""
    tried = counts.problem.state_sum(policy.probabilities * counts.seen) > 0
    kept = policy.probabilities * (counts.seen | ~tried[counts.problem.pair_state])
    return (estimate(counts).model.value(Policy.from_weights(counts.problem, kept)) - truth) ** 2


def errors(name, shares, per_pair, stream, replicates):
    mdp = problem(name)
    policies = [mdp.solve().policy.mixed(Policy.random(mdp.problem), share) for share in shares]
    truths, budgets = [mdp.value(policy) for policy in policies], np.multiply(per_pair, mdp.problem.n_pairs)
    rows = []
    for label, strategy in strategies(policies).items():
        for replicate in replicates:
            rng = stream.child(label, replicate)
            experiment = Experiment(mdp.problem, budget=budgets[-1], strategy=strategy, rng=rng)
            with Collector(mdp, rng=rng) as collector:
                for level, done in zip(per_pair, experiment.sweep(budgets, collector.collect), strict=True):
                    error = np.mean(
                        [squared_error(done.counts, *both) for both in zip(policies, truths, strict=True)]
                    )
                    rows.append((name, label, done.budget, level, replicate, error))
    return pd.DataFrame(rows, columns=["problem", "strategy", "budget", "per_pair", "replicate", "error"])


def measure(settings: Settings, lab: Lab):
    parts, names = [], lab.available(settings.problems)
    for position, (target, shares) in enumerate(settings.targets.items(), 1):
        tasks = []
        for name in names:
            everyone = range(settings.replicates_for.get(name, settings.replicates))
            for first in everyone[::_REPLICATES_PER_TASK]:
                some = everyone[first : first + _REPLICATES_PER_TASK]
                tasks.append((name, shares, settings.per_pair, lab.stream(target, name), some))
        runs = pd.concat(lab.map(errors, tasks), ignore_index=True)
        _, tables = saving_tables(runs, settings.savings_at, "error", "mean squared error of the value")
        parts += [
            dataclasses.replace(table, name=f"{table.name}-{position}", title=f"{target}. {table.title}")
            for table in tables
        ]
    return parts

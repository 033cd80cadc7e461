"""The error of a policy's estimated value under the evaluation design, uniform and on-policy data."""

import dataclasses
import itertools
from functools import cache

import numpy as np
import pandas as pd

from expdesign.collection import Collector
from expdesign.design import Strategy, get_strategy
from expdesign.model import Policy, estimate
from expdesign.studies.experiment import Experiment
from experiments.kinds.savings import SavingSettings, saving_tables
from experiments.lab import Cell, Lab
from experiments.suite import problem

_STRATEGIES = ("uniform", "evaluation", "even where taken", "on-policy")


class Settings(SavingSettings):
    #: By name, the policies to evaluate together, each as the share of random actions mixed into the optimum.
    targets: dict[str, tuple[float, ...]]


@cache
def targets(name, shares):
    """The policies to evaluate, their true values, and the strategies by label."""
    mdp = problem(name)
    policies = [mdp.solve().policy.mixed(Policy.random(mdp.problem), share) for share in shares]
    mixture = Policy.from_weights(mdp.problem, sum(policy.probabilities for policy in policies))
    strategies = (
        get_strategy("uniform"),
        get_strategy("evaluation", policies=policies),
        Strategy("even", lambda *_: mixture.probabilities > 0),
        get_strategy("behavior", behavior=mixture),
    )
    return (
        policies,
        [mdp.value(policy) for policy in policies],
        dict(zip(_STRATEGIES, strategies, strict=True)),
    )


def squared_error(counts, policy, truth):
    """Of the plug-in value. Untried actions are left out, so that trajectories are not charged the worst."""
    tried = counts.problem.state_sum(policy.probabilities * counts.seen) > 0
    kept = policy.probabilities * (counts.seen | ~tried[counts.problem.pair_state])
    return (estimate(counts).model.value(Policy.from_weights(counts.problem, kept)) - truth) ** 2


def errors(name, shares, label, per_pair, stream):
    """One run's budget and mean squared error, at each of the budgets a pair."""
    mdp, (policies, truths, strategies) = problem(name), targets(name, shares)
    budgets = np.multiply(per_pair, mdp.problem.n_pairs)
    experiment = Experiment(mdp.problem, budget=budgets[-1], strategy=strategies[label], rng=stream)
    with Collector(mdp, rng=stream) as collector:
        return [
            (
                done.budget,
                np.mean([squared_error(done.counts, *both) for both in zip(policies, truths, strict=True)]),
            )
            for done in experiment.sweep(budgets, collector.collect)
        ]


def measure(settings: Settings, lab: Lab):
    parts, cases = [], list(itertools.product(lab.available(settings.problems), _STRATEGIES))
    for position, (target, shares) in enumerate(settings.targets.items(), 1):
        cells = [
            Cell(
                (name, shares, label, settings.per_pair),
                lab.stream(target, name, label),
                settings.replicates_of(name),
            )
            for name, label in cases
        ]
        rows = [
            (*case, replicate, level, *end)
            for case, found in zip(cases, lab.repeat(errors, cells, per_task=10), strict=True)
            for replicate, ends in enumerate(found)
            for level, end in zip(settings.per_pair, ends, strict=True)
        ]
        runs = pd.DataFrame(rows, columns=["problem", "strategy", "replicate", "per_pair", "budget", "error"])
        _, tables = saving_tables(runs, settings.savings_at, "error", "mean squared error of the value")
        parts += [
            dataclasses.replace(table, name=f"{table.name}-{position}", title=f"{target}. {table.title}")
            for table in tables
        ]
    return parts

"""The samples at which an improvement on the random policy is first shown."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from expdesign.collection import collect
from expdesign.design import allocate
from expdesign.model import MDP, Counts, Policy
from expdesign.reporting import Table
from expdesign.studies.certificate import certify
from expdesign.studies.intervals import median_interval
from expdesign.studies.study_file import StudySettings
from expdesign.support.streams import Stream
from experiments.lab import Lab
from experiments.suite import problem

#: The data are looked at when each pair has 16·2^(k/8) samples, for k under `_LOOKS`.
_LOOKS = 192


class Settings(StudySettings):
    problems: list[str]
    replicates: int
    delta: float = 0.05


def _per_pair(look: int) -> int:
    return round(16 * 2 ** (look / 8))


def _judge(mdp: MDP, prespecified: bool, delta: float, stream: Stream) -> Callable[[int], bool]:
    """Whether one growing data set shows the improvement at a given look."""
    baseline, data = Policy.random(mdp.problem), [Counts.empty(mdp.problem)]

    @cache
    def shown(look: int) -> bool:
        while len(data) <= look + 1:
            budget = _per_pair(len(data) - 1) * mdp.problem.n_pairs - data[-1].samples
            plan = allocate(data[-1], budget, strategy="uniform", rng=stream)
            data.append(data[-1] + collect(mdp, plan, rng=stream))
        improvement = certify(
            data[look + 1], delta=delta, baseline=baseline, prespecified=prespecified
        ).improvement
        return improvement is not None and improvement.shown

    return shown


def first_shown(name: str, prespecified: bool, delta: float, replicates: int, stream: Stream) -> list[float]:
    """Samples a pair for each replicate. The first is found by bisection, and the others start from it."""
    found, look = [], None
    for replicate in range(replicates):
        shown = _judge(problem(name), prespecified, delta, stream.child(replicate))
        if look is None:
            look = min(bisect_left(range(_LOOKS), True, key=shown), _LOOKS - 1)
        while look > 0 and shown(look) and shown(look - 1):
            look -= 1
        while look < _LOOKS - 1 and not shown(look):
            look += 1
        found.append(_per_pair(look) if shown(look) else np.inf)
    return found


def measure(settings: Settings, lab: Lab) -> list[Table]:
    names = lab.available(settings.problems)
    tasks = [
        (name, prespecified, settings.delta, settings.replicates, lab.stream(name))
        for name in names
        for prespecified in (True, False)
    ]
    found = iter(lab.map(first_shown, tasks))
    rows = []
    for name in names:
        pairs, fixed, fitted = problem(name).problem.n_pairs, np.array(next(found)), np.array(next(found))
        rows.append(
            {"problem": name, "pairs": pairs}
            | median_interval(fixed).columns("samples_a_pair")
            | median_interval(pairs * fixed).columns("samples")
            | median_interval(pairs * fitted).columns("samples_if_not_prespecified")
        )
    notes = [
        f"Medians of {settings.replicates} runs of uniform sampling, with 95% intervals. "
        f"δ is {settings.delta:g}.",
        "Each run is one data set that grows by 9% at a time. The figure is a size at which the lower bound "
        "on the plug-in policy's improvement is above 0, and was not at the size before.",
        "The random policy is declared as prespecified, but for the last column, which is the default.",
    ]
    return [Table("first-shown", "Samples until an improvement is shown", pd.DataFrame(rows), notes=notes)]

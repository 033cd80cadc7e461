"""The samples until a regret is certified: by method, by what is declared, and by the number of rounds."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from expdesign.bounds.regret import regret_bound
from expdesign.collection import Collector
from expdesign.design import Strategy, StrategyLike, get_strategy
from expdesign.design.allocation import expected_counts
from expdesign.design.protocol import CHECK_GROWTH
from expdesign.model import MDP, Counts, Knowledge
from expdesign.reporting import Table
from expdesign.studies.experiment import Experiment
from expdesign.studies.intervals import geometric_mean, median_interval
from expdesign.studies.run import run
from expdesign.studies.study_file import Strict, StudySettings
from expdesign.support.limits import MAX_SAMPLES
from expdesign.support.streams import Stream
from experiments.lab import Cell, Lab
from experiments.suite import problem

_DECLARATIONS = ("returns", "rewards", "successors", "all")
_BISECTIONS = 6
_MEDIANS = "Medians, with 95% intervals where there are six runs or more. δ = 0.05."
_SHARES = "ε is a share of the gap between the optimal and the random policy's values."


class Published(Strict):
    """An instance from a paper, and the samples that the paper's method took."""

    problem: str
    epsilon: float
    delta: float
    method: str
    samples: float


class Settings(StudySettings):
    """Lists of the suite's problems for each table. `few` overrides `replicates` for slow problems."""

    shares: list[float]
    replicates: int
    few: dict[str, int]
    problems: list[str]
    others: list[str]
    published: list[Published]
    declared: list[str]
    rounds: list[int]
    batched: list[str]

    def replicates_of(self, name: str) -> int:
        return self.few.get(name, self.replicates)


def _is_certified(epsilon: float, method: Any, counts: Counts) -> bool:
    return regret_bound(counts, method=method).overall <= epsilon


def by_robust_dp(name: str, share: float, stream: Stream) -> float:
    """The samples until robust dynamic programming bounds the regret within `share` of a random policy's."""
    model = problem(name)
    done = partial(_is_certified, share * model.random_regret, "robust")
    return _until(model, _even(model, done), done, stream)


def to_width(name: str, width: float, strategy: str, declared: str, stream: Stream) -> float:
    """Until the interval for the policy's value at the start is within `width`."""
    model = _declare(problem(name), declared)

    def done(counts: Counts) -> bool:
        bound = regret_bound(counts)
        return model.problem.at_start(bound.value_high - bound.value_low) <= width

    return _until(model, dataclasses.replace(get_strategy(strategy), growth=1.1), done, stream)


def least_budget(name: str, share: float, rounds: int, near: float, stream: Stream) -> float:
    """The least budget from half of `near` to 8 times it that certifies in so many `rounds`, or inf."""
    model, low, high, found = problem(name), near / 2, 8 * near, math.inf
    for _ in range(_BISECTIONS):
        budget = round(math.sqrt(low * high))
        counts = run(model, budget, strategy="certificate", rounds=rounds, rng=stream).counts
        if regret_bound(counts).overall <= share * model.random_regret:
            high = found = budget
        else:
            low = budget
    return found


def _until(model: MDP, strategy: Strategy, done: Callable[[Counts], bool], stream: Stream) -> float:
    experiment = Experiment(model.problem, budget=MAX_SAMPLES, strategy=strategy, rng=stream)
    with Collector(model, rng=stream) as collector:
        while experiment.advance(collector.collect):
            if done(experiment.counts):
                return experiment.counts.samples
    return math.inf


def _even(model: MDP, done: Callable[[Counts], bool]) -> Strategy:
    """Uniform sampling with its usual checks. To save time, the first comes at a quarter to an eighth of what
    expected counts need.
    """
    each = 8.0
    while each < 1e12 and not done(expected_counts(model, np.full(model.problem.n_pairs, each))):
        each *= 2
    return dataclasses.replace(get_strategy("uniform"), growth=CHECK_GROWTH, pilot=each / 8)


def _declare(model: MDP, declared: str) -> MDP:
    if declared in ("returns", "all"):
        model = model.replace(return_range=(-_best_return(model, -1), _best_return(model, 1)))
    rewards, successors = declared in ("rewards", "all"), declared in ("successors", "all")
    return model.replace(knowledge=Knowledge.from_model(model, rewards=rewards, successors=successors))


def _best_return(model: MDP, sign: int) -> float:
    """The most that `sign` times the return of an episode can be, by iteration from above."""
    about, outcomes = model.problem, model.outcomes
    best = np.full(about.n_states, max(sign * end for end in about.value_range()))
    for _ in range(round(20 * about.effective_horizon)):
        gains = sign * outcomes.reward + about.gamma * np.append(best, 0.0)[outcomes.next_state]
        best = about.state_max(np.maximum.reduceat(gains, outcomes.offsets[:-1]))
    return float(best.max())


def _median(samples: list[float]) -> dict[str, float]:
    return {"runs": len(samples)} | median_interval(samples).columns("samples")


def _certified(
    settings: Settings,
    lab: Lab,
    model: MDP,
    epsilon: float,
    strategy: StrategyLike = "certificate",
    delta: float = 0.05,
) -> dict[str, float]:
    """The median of the samples in a comparison at fixed confidence."""
    runs = lab.compare(
        model,
        strategies=[strategy],
        until_certified=True,
        epsilon=epsilon,
        delta=delta,
        replicates=settings.replicates_of(model.problem.name),
    ).runs
    return _median(runs["samples"].where(runs["certified"], math.inf).tolist())


def _medians(
    settings: Settings,
    lab: Lab,
    function: Callable[..., float],
    cells: list[tuple[Any, ...]],
    keys: list[str],
) -> pd.DataFrame:
    """The median of `function` over the replicates of each cell, whose first entry names the problem."""
    found = lab.repeat(
        function, [Cell(cell, lab.stream(cell[0]), settings.replicates_of(cell[0])) for cell in cells]
    )
    return pd.DataFrame(
        dict(zip(keys, cell, strict=True)) | _median(own) for cell, own in zip(cells, found, strict=True)
    )


def _wide(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    return frame.pivot_table("samples", ["problem", "share"], column, sort=False)


def _methods(settings: Settings, lab: Lab, names: list[str]) -> pd.DataFrame:
    cells, rows = list(itertools.product(lab.available(names), settings.shares)), []
    for robust in _medians(settings, lab, by_robust_dp, cells, ["problem", "share"]).to_dict("records"):
        model, keys = problem(robust["problem"]), {key: robust[key] for key in ("problem", "share")}
        epsilon = robust["share"] * model.random_regret
        uniform = _even(model, partial(_is_certified, epsilon, "certificate"))
        rows += [
            keys | {"method": "robust DP"} | robust,
            keys | {"method": "uniform"} | _certified(settings, lab, model, epsilon, uniform),
            keys | {"method": "designed"} | _certified(settings, lab, model, epsilon),
        ]
    return pd.DataFrame(rows)


def _method_tables(frame: pd.DataFrame, name: str, title: str) -> list[Table]:
    wide = _wide(frame, "method")
    savings = pd.DataFrame(
        {
            "over_robust_dp": wide["robust DP"] / wide["designed"],
            "over_uniform": wide["uniform"] / wide["designed"],
        }
    )
    overall = savings.apply(geometric_mean).to_frame().T.assign(problem="geometric mean")
    notes = [
        _MEDIANS,
        _SHARES,
        "Robust DP samples evenly, and bounds the values on KL confidence sets.",
        "Uniform samples evenly, and uses the certificate.",
    ]
    return [
        Table(name, title, frame, notes=notes, pivot=("problem", "share", "runs", "method", "samples")),
        Table(
            f"{name}-savings",
            f"{title}: the design's saving",
            pd.concat([savings.reset_index(), overall], ignore_index=True),
            notes=["Ratios of the medians above. Under 1 is a loss."],
        ),
    ]


def _published(settings: Settings, lab: Lab) -> list[Table]:
    present = lab.available(entry.problem for entry in settings.published)
    entries = [entry for entry in settings.published if entry.problem in present]
    frame = pd.DataFrame(
        entry.model_dump(include={"problem", "epsilon", "delta"})
        | _certified(settings, lab, problem(entry.problem), entry.epsilon, delta=entry.delta)
        for entry in entries
    )
    frame = frame.assign(published=[each.samples for each in entries], by=[each.method for each in entries])
    first, kinds = entries[0], itertools.product(["uniform", "certificate"], ["nothing", "rewards"])
    cells = [(first.problem, first.epsilon, *kind) for kind in kinds]
    widths = _medians(settings, lab, to_width, cells, ["problem", "width", "strategy", "declared"])
    note = "The published figure for SixArms is for a value interval, with known rewards: see the next table."
    return [
        Table("published", "Published instances", frame, notes=["Medians, with 95% intervals.", note]),
        Table("interval", "Samples until the value's interval is that narrow", widths, notes=[_MEDIANS]),
    ]


def _declared(settings: Settings, lab: Lab, designed: pd.Series) -> Table:
    share = settings.shares[-1]
    frame = pd.DataFrame(
        {"problem": name, "share": share, "declared": declared}
        | _certified(settings, lab, _declare(problem(name), declared), share * problem(name).random_regret)
        for name, declared in itertools.product(settings.declared, _DECLARATIONS)
    )
    savings = _ratio(designed, frame)
    notes = [
        "The design's samples with nothing declared, over those with the declaration. The intervals "
        "are those of the latter alone. Under 1 is a loss.",
        "Each declaration is the tightest that is true: the range of returns, each pair's range of "
        "rewards, each pair's successors.",
    ]
    pivot = ("problem", "share", "declared", "saving")
    return Table("declarations", "What declarations save", frame.join(savings), notes=notes, pivot=pivot)


def _ratio(reference: pd.Series, frame: pd.DataFrame) -> pd.DataFrame:
    """`reference` for each row's problem and share, over the row's samples and their interval."""
    above = reference.loc[list(zip(frame["problem"], frame["share"], strict=True))].to_numpy()
    ends = {"saving": "samples", "saving_low": "samples_high", "saving_high": "samples_low"}
    return pd.DataFrame({name: above / frame[column] for name, column in ends.items()})


def _rounds(settings: Settings, lab: Lab, wide: pd.DataFrame) -> Table:
    share = settings.shares[-1]
    cells = [
        (name, share, count, wide["designed"][name, share])
        for name in settings.batched
        for count in settings.rounds
    ]
    frame = _medians(settings, lab, least_budget, cells, ["problem", "share", "rounds", "free"])
    frame = frame.join(
        _ratio(wide["designed"], frame).rename(columns=lambda name: name.replace("saving", "kept"))
    )
    frame = frame.join(_ratio(wide["uniform"], frame)).drop(columns="free")
    notes = [
        _MEDIANS,
        "Samples: the least budget at which that many rounds end certified, by bisection. A user has to "
        "choose it in advance.",
        "Kept: the samples with free rounds, over these. Saving: uniform's samples, over these.",
    ]
    return Table("rounds", "What few rounds keep of the saving", frame, notes=notes)


def measure(settings: Settings, lab: Lab) -> list[Table]:
    """Every table. The problems of `declared` and `batched` must be among `problems`."""
    suite = _methods(settings, lab, settings.problems)
    wide = _wide(suite, "method")
    return [
        *_method_tables(suite, "samples", "Samples to a guarantee"),
        *_method_tables(_methods(settings, lab, settings.others), "others", "Problems outside the suite"),
        *_published(settings, lab),
        _declared(settings, lab, wide["designed"]),
        _rounds(settings, lab, wide),
    ]

"""Whether the regret bound holds: its steps at the smallest radii, and how often its events fail."""

import numpy as np
import pandas as pd

from expdesign.bounds.confidence import SHARES, confidence_sets
from expdesign.collection import collect
from expdesign.design import allocate
from expdesign.model import UNKNOWN_ACTION, Counts
from expdesign.reporting import Table
from expdesign.studies.intervals import share_interval
from expdesign.studies.study_file import StudySettings
from expdesign.support.streams import Stream
from experiments.lab import Cell, Lab
from experiments.nasty_models import Case, nasty_case
from experiments.smallest_radius import judge, smallest_radii

_CHUNK = 100
#: The events, and the share of δ with which each may fail.
_EVENTS = {
    "means": SHARES["means"],
    "next states": SHARES["moves"],
    "outcomes": SHARES["outcomes"],
    "mean rewards": SHARES["rewards"],
}


class Settings(StudySettings):
    """`models` for the steps; `runs` of `rounds` rounds for the events, judged at each of `deltas`."""

    models: int
    runs: int
    rounds: int
    deltas: list[float]


def _kind(case: Case) -> str:
    problem = case.counts.problem
    if problem.periods is not None:
        return "a finite horizon"
    if problem.link.pooled:
        return "pools"
    if not problem.closed:
        return "a state outside the list"
    if (problem.pair_action == UNKNOWN_ACTION).any():
        return "a state with unknown actions"
    if problem.knowledge is not None:
        return "declarations by pair"
    return "discount 1" if problem.gamma == 1 else "plain"


def judged(stream: Stream) -> list[tuple[str, bool, float]]:
    """The kind and the verdict of a chunk of cases."""
    cases = (nasty_case(stream.child(index).generator(), extended=index % 3 == 0) for index in range(_CHUNK))
    return [(_kind(case), *judge(case)) for case in cases]


def _plain_case(stream: Stream) -> Case:
    cases = (nasty_case(stream.child(attempt).generator()) for attempt in range(1000))
    return next(case for case in cases if _kind(case) == "plain")


def failures(rounds: int, deltas: list[float], stream: Stream) -> np.ndarray:
    """For each δ and event, whether it ever fails while a sampler that knows the model tries to make it.

    Each round leaves alone the third of the pairs whose means are furthest off, and grows the others by half.
    """
    case = _plain_case(stream)
    model, generator = case.model, stream.generator()
    counts, failed = Counts.empty(model.problem), np.zeros((len(deltas), len(_EVENTS)), np.bool_)
    samples = np.ones(model.problem.n_pairs)
    for index in range(rounds):
        plan = allocate(counts, samples.sum(), strategy=lambda *_, samples=samples: samples, rng=0)
        counts += collect(model, plan, rng=stream.child("round", index))
        gathered = [confidence_sets(counts, delta) for delta in deltas]
        needed = smallest_radii(case._replace(counts=counts), gathered[0])
        for row, confidence in enumerate(gathered):
            spare = counts.n * (confidence.means.radius - needed[0])
            least = np.sort(spare)[: len(confidence.rebates)]
            failed[row, 0] |= (np.cumsum(least) < np.cumsum(confidence.rebates[: len(least)])).any()
            failed[row, 1:] |= [(needed[at] > confidence[at].radius).any() for at in (1, 2, 3)]
        rank = np.argsort(np.argsort(spare + 1e-9 * generator.random(len(spare))))
        samples = np.where(rank < len(spare) // 3, 0.0, np.ceil(counts.n / 2))
    return failed


def _steps_table(settings: Settings, lab: Lab) -> Table:
    chunks = lab.map(judged, [(lab.stream("models", chunk),) for chunk in range(settings.models // _CHUNK)])
    cases = pd.DataFrame([row for chunk in chunks for row in chunk], columns=["kind", "holds", "tightness"])
    rows = [
        {
            "kind": kind,
            "models": len(group),
            "violations": int((~group["holds"]).sum()),
            "nearly_met": int((group["tightness"] > 0.9).sum()),
        }
        for kind, group in [*cases.groupby("kind"), ("all", cases)]
    ]
    notes = [
        "A violation is a state whose true regret, or true value, lies outside its bound by more than "
        "1e-8 of the largest possible value.",
        "Nearly met: in some state the true regret is over 90% of a bound that is neither 0 nor trivial.",
    ]
    return Table("steps", "The bound at the smallest radii", pd.DataFrame(rows), notes=notes)


def _events_table(settings: Settings, lab: Lab) -> Table:
    [runs] = lab.repeat(
        failures, [Cell((settings.rounds, settings.deltas), lab.stream("events"), settings.runs)]
    )
    failed = np.sum(runs, axis=0)
    rows = [
        {"delta": delta, "event": event, "allowed": share * delta}
        | share_interval(int(failed[row, column]), settings.runs).columns("failure_rate")
        for row, delta in enumerate(settings.deltas)
        for column, (event, share) in enumerate(_EVENTS.items())
    ]
    notes = [
        f"{settings.runs:,} runs of {settings.rounds} rounds, each on its own model, with 95% intervals. "
        "A run fails if the event does in any round. The sampler knows the model, and stops sampling the "
        "pairs whose means are furthest off."
    ]
    return Table("events", "How often each event fails", pd.DataFrame(rows), notes=notes)


def measure(settings: Settings, lab: Lab) -> list[Table]:
    """Both tables."""
    return [_steps_table(settings, lab), _events_table(settings, lab)]

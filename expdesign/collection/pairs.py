"""A model or a simulator as the source of a `Collector`: from plans to orders, and chunks to data."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from expdesign.collection.chunks import BY_ROW, AtOnce, Chunk, Episodes, Order, Samples, as_rows, outcome_rows
from expdesign.collection.environments import GymSimulator
from expdesign.collection.findings import by_row, recorded_calls, remembered, replayed, unchecked
from expdesign.collection.points import Points
from expdesign.collection.records import counts_of, problem_record
from expdesign.collection.seeding import sequence_stream
from expdesign.collection.simulators import Simulator
from expdesign.collection.tables import sample_table
from expdesign.design import Plan
from expdesign.model import MDP, Counts
from expdesign.model.scenarios import Draws, marked_batch
from expdesign.support.display import Progress
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_STEPS, refuse_above
from expdesign.support.streams import Stream, digest


@dataclass(frozen=True)
class PairSource:
    """The `Source` whose samples are next states and rewards."""

    sampled: MDP | Simulator
    #: By batch, the details of the chunks so far. They hold the outcomes in the order of the calls.
    _details: dict[str, list[Mapping[str, Any]]] = field(default_factory=dict, init=False, repr=False)

    @property
    def name(self) -> str:
        """What messages call the source."""
        return self.sampled.problem.name

    @property
    def is_paid(self) -> bool:
        """Whether the source is a simulator."""
        return isinstance(self.sampled, Simulator)

    def settings(self) -> dict[str, Any]:
        """Ranges and terminal labels may change on resuming: a failed call can show them to be wrong."""
        source, problem = self.sampled, self.sampled.problem
        # What an older store lacks counts as None.
        run = {
            "list of pairs": problem.fingerprint,
            "list of parameters": problem.parameters and problem.parameters.fingerprint,
            "simulator": source.title if isinstance(source, Simulator) else digest(*source.outcomes),
            "discount": problem.discount,
            "number of periods": problem.periods,
            "set of pools": problem.link.fingerprint or None,
            "sense": "minimize" if problem.minimize else None,
            "start": digest(problem.origin),
            "set of costs and limits": digest(np.stack([problem.costs, problem.floors, problem.caps])),
        }
        code = source.version if isinstance(source, Simulator) else ""
        return {"run": run, "problem": problem_record(problem), "code": code}

    def collect(self, plan: Plan, collector: Any, stream: Stream | None = None) -> Counts:
        """The samples of `plan`, under `stream` or else the collector's."""
        source, problem = self.sampled, self.sampled.problem
        plan = plan.checked(problem)
        if problem.parameters and (plan.follows_trajectories or plan.draws != "independent"):
            raise InputError(
                "parameters are observed one at a time, with independent draws: leave out --draws"
            )
        stream = (stream or collector.stream).child("collect", plan.batch)
        batch = marked_batch(plan.draws, stream.batch)
        if isinstance(source, Simulator):
            order = order_of(plan, source, stream)
        elif collector.store is None and plan.draws == "independent":
            counts = Counts(
                problem, sample_table(source, plan, stream, collector.progress), frozenset([batch])
            )
            return counts.pooled(problem, counts.outcomes) if plan.follows_trajectories else counts
        else:
            draw = functools.partial(_table_chunk, source, plan, stream, collector.progress)
            order = AtOnce(stream=stream, size=plan.size, prices=plan.prices, draw=draw)
        # Making data of a chunk raises where it contradicts what was declared.
        is_declared = problem.knowledge is not None or problem.return_range is not None
        check = (lambda chunk: counts_of(problem, [chunk])) if is_declared else None
        chunks = collector.draw(plan, order, source, check)
        if isinstance(source, Simulator) and any("trace" in chunk.details for chunk in chunks):
            self._details[batch] = [chunk.details for chunk in chunks]
            self._examine(source, collector)
        return counts_of(problem, chunks, [batch], collector.violations)

    def _examine(self, simulator: Simulator, collector: Any) -> None:
        """Record what the calls so far say against the assumptions, and refuse states that cannot be set."""
        details = list(itertools.chain(*self._details.values()))
        calls = by_row(recorded_calls(details), simulator.problem)
        memory, is_from_setting = remembered(calls, simulator.problem)
        replays = replayed(calls, simulator.problem.describe_row)
        for sentence in (simulator.hidden_state, replays, memory, unchecked(details, calls)):
            # Later rounds find the same again with other figures, which come after a colon.
            if sentence and not any(
                each.startswith(sentence.partition(":")[0]) for each in collector.violations
            ):
                collector.record_violation(sentence)
        if is_from_setting:
            raise InputError(
                f"setting the state of {simulator.title} does not give the steps of real episodes. {memory} "
                "Add what it remembers to the observation, or mend set_state, and start without these samples"
            )


def _table_chunk(mdp: MDP, plan: Plan, stream: Stream, progress: Progress) -> Chunk:
    """A model's samples. A coupled one is the outcome at which the chances pass its scenario's number."""
    if plan.follows_trajectories or plan.coupling is None:
        rows = outcome_rows(sample_table(mdp, plan, stream, progress))
        return Chunk(
            0, plan.size, 0, int(rows["count"].sum()), rows, BY_ROW if plan.follows_trajectories else {}
        )
    (draws, sequence, _), outcomes = plan.coupling, mdp.outcomes
    units, scenarios = plan.coupling.calls(plan.samples)
    u = Points(sequence_stream(sequence), draws == "stratified").rows("random", 0, scenarios, slice(1))[:, 0]
    sums = np.append(0.0, np.cumsum(outcomes.weight))
    first, stop = outcomes.offsets[units], outcomes.offsets[units + 1]
    picked = (sums.searchsorted(sums[first] + u * (sums[stop] - sums[first])) - 1).clip(first, stop - 1)
    rows = as_rows(units, outcomes.next_state[picked], outcomes.reward[picked], 1, scenarios)
    return Chunk(0, plan.size, 0, plan.size, rows, {"draws": draws, "sequence": sequence})


def default_draws(source: MDP | Simulator, *, guarantee: bool) -> Draws:
    """The draws of a run that names none.

    Stratified draws save the most calls, but no proof covers them. Common ones have a proof, but reach a
    guarantee later than independent ones. A table's samples cost nothing. The posterior of parameters takes
    their observations to be independent.
    """
    is_plain = guarantee or isinstance(source, MDP) or source.problem.parameters
    return "independent" if is_plain else "stratified"


def order_of(plan: Plan, simulator: Simulator, stream: Stream) -> Order:
    """How `simulator` is called for `plan`."""
    shared: dict[str, Any] = {"stream": stream, "size": plan.size, "prices": plan.prices}
    if plan.follows_trajectories:
        length = min(plan.episode_length, max(plan.steps, 1))
        return Episodes(**shared, stride=length, budget=plan.budget, probabilities=plan.policy.probabilities)
    refuse_above(plan.size, MAX_STEPS, "samples from a simulator")
    if isinstance(simulator, GymSimulator):
        simulator.require_settable()
    stride = getattr(simulator, "batch_size", None) or 1
    return Samples(
        **shared, end=plan.size, stride=stride, samples=plan.samples.astype(np.int64), coupling=plan.coupling
    )

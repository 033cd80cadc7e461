"""A model or a simulator as the source of a `Collector`: from plans to orders, and chunks to data."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from expdesign.collection.chunks import (
    BY_ROW,
    AtOnce,
    Call,
    CallOrder,
    Chunk,
    Order,
    OutOfMoneyError,
    Task,
    as_rows,
    choose,
    failed,
    joined,
    outcome_rows,
)
from expdesign.collection.environments import GymSimulator
from expdesign.collection.findings import examined
from expdesign.collection.functions import FunctionSimulator
from expdesign.collection.points import Points
from expdesign.collection.records import counts_of, problem_record
from expdesign.collection.seeding import Scenarios, addressed, sequence_stream
from expdesign.collection.simulators import BadReturnError, Simulator
from expdesign.collection.strays import Strays, reseed
from expdesign.collection.tables import sample_table
from expdesign.design import Plan
from expdesign.model import MDP, Counts
from expdesign.model.scenarios import Coupling, Draws, marked_batch
from expdesign.support.arrays import Floats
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
            counts = Counts(problem, sample_table(source, plan, stream), frozenset([batch]))
            return counts.pooled(problem, counts.outcomes) if plan.follows_trajectories else counts
        else:
            draw = functools.partial(_table_chunk, source, plan, stream)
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
        sentences, against_setting = examined(details, simulator.problem)
        for sentence in filter(None, [simulator.hidden_state, *sentences]):
            # Later rounds find the same again with other figures, which come after a colon.
            if not any(each.startswith(sentence.partition(":")[0]) for each in collector.violations):
                collector.record_violation(sentence)
        if against_setting:
            raise InputError(
                f"setting the state of {simulator.title} does not give the steps of real episodes. "
                f"{against_setting} Add what it remembers to the observation, or mend set_state, and start "
                "without these samples"
            )


def _table_chunk(mdp: MDP, plan: Plan, stream: Stream) -> Chunk:
    """A model's samples. A coupled one is the outcome at which the chances pass its scenario's number."""
    if plan.follows_trajectories or plan.coupling is None:
        rows = outcome_rows(sample_table(mdp, plan, stream))
        details = BY_ROW if plan.follows_trajectories else {}
        return Chunk(0, plan.size, 0, int(rows["count"].sum()), rows, details)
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(CallOrder):
    """`samples` of each unit, from ``simulator.draw(unit, rng) -> (category, number)``.

    With a `coupling`, the calls run on its scenarios.
    """

    samples: np.ndarray
    coupling: Coupling | None = None

    def traced(self, *columns: Any) -> tuple[Any, ...]:
        return "independent" if self.coupling is None else self.coupling.draws, *map(joined, columns)

    def calls(self, simulator: Any, task: Task) -> Iterator[Call]:
        if getattr(simulator, "batch_size", None):
            return self._batched(simulator, task.start, task.stop, simulator.batch_size)
        return self._single(simulator, task.start, task.stop)

    def result(self, start: int, *columns: Any) -> tuple[int, np.ndarray, Mapping[str, Any]]:
        if self.coupling is None:
            return super().result(start, *columns)
        _, states, rewards = map(joined, columns)
        units, scenarios = self.coupling.calls(self.samples, start, start + len(states))
        details = {"draws": self.coupling.draws, "sequence": self.coupling.sequence}
        return len(units), as_rows(units, states, rewards + 0.0, 1, scenarios), details

    def _scenarios(self, strays: Strays | None = None) -> Scenarios:
        assert self.coupling is not None
        return Scenarios(sequence_stream(self.coupling.sequence), self.coupling.draws, strays)

    def _single(self, simulator: Simulator, start: int, stop: int) -> Iterator[Call]:
        ends, draw = np.cumsum(self.samples), simulator.draw
        # A call's address is its position, plus its unit's shift where that makes it the scenario.
        if self.coupling is None:
            generator_at, shifts = addressed(self.stream, simulator.strays), np.zeros_like(ends)
        else:
            generator_at = self._scenarios(simulator.strays).at
            shifts = self.coupling.first + self.samples - ends
        lowest, highest = ends.searchsorted([start, stop - 1], "right")
        units = lowest + np.flatnonzero(self.samples[lowest : highest + 1])
        spans = zip(units.tolist(), shifts[units].tolist(), ends[units].clip(max=stop).tolist(), strict=True)
        unit = position = 0
        try:
            for unit, shift, end in spans:
                for position in range(start, end):
                    state, reward = draw(unit, generator_at(position + shift))
                    yield unit, state, reward, position + 1, 0
                start = end
        except (Exception, SystemExit) as error:
            where = f"{simulator.problem.describe_unit(unit)} (call {position + 1:,})"
            raise failed(simulator, where, error) from error

    def _spans(self, start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
        """The positions of each batched call that has some of ``start:stop``.

        Under common draws a call has one unit only. Its rows then have different scenarios, so that a unit's
        samples are independent however the function deals its random numbers out to them.
        """
        ends = np.cumsum(self.samples)
        cuts = ends if self.coupling is not None and self.coupling.draws == "common" else ends[-1:]
        while start < stop:
            k, whole = int(cuts.searchsorted(start, "right")), start - start % size
            first, start = max(whole, int(cuts[k - 1]) if k else 0), min(whole + size, int(cuts[k]))
            yield first, start

    def _batched(self, simulator: FunctionSimulator, start: int, stop: int, size: int) -> Iterator[Call]:
        """A call always covers the same positions: one that failed halfway is made again whole."""
        ends, stream = np.cumsum(self.samples), self.stream.child("batches of", size)
        generator_at, scenarios = addressed(stream, simulator.strays), self.coupling and self._scenarios()
        for first, last in self._spans(start, stop, size):
            units, rng, good = ends.searchsorted(np.arange(first, last), "right"), generator_at(first), 0
            if self.coupling and scenarios:
                rng = scenarios.by_row(self.coupling.calls(self.samples, first, last)[1], rng)
                reseed(simulator.strays, stream.child("strays", first))
            try:
                for states, rewards in simulator.draw_many(units, rng):
                    good = len(states)
                    new = slice(max(start - first, 0), min(stop - first, good))
                    if new.start < new.stop:
                        yield units[new], states[new], rewards[new], first + new.stop, 0
            except (Exception, SystemExit) as error:
                call = f"call {first // size + 1:,}"
                if isinstance(error, BadReturnError):
                    where = f"{simulator.problem.describe_unit(units[good])} (row {good + 1:,} of {call})"
                else:
                    where = f"{call} (first row: {simulator.problem.describe_unit(units[0])})"
                raise failed(simulator, where, error) from error


@dataclass(frozen=True, eq=False, kw_only=True)
class Episodes(CallOrder):
    """Episodes of at most `stride` steps, in which each pair is taken with its entry of `probabilities`.

    Those may have a row for each period. Samples and `prices` are by row of the link, not by unit.
    """

    probabilities: Floats

    def traced(self, *columns: Any) -> tuple[Any, ...]:
        return "episodes", *map(joined, columns)

    def result(self, start: int, *columns: Any) -> tuple[int, np.ndarray, Mapping[str, Any]]:
        return *super().result(start, *columns)[:2], BY_ROW

    def calls(self, simulator: Simulator, task: Task) -> Iterator[Call]:
        problem, length = simulator.problem, self.stride
        offsets, chances = problem.state_offsets.tolist(), np.atleast_2d(self.probabilities).tolist()
        shift = problem.n_pairs * problem.link.by_period
        generator_at = addressed(self.stream, simulator.strays)
        reset_at = addressed(self.stream.child("reset"), simulator.strays)
        position, stop, state, steps, money = task
        if not simulator.can_pause:
            position -= position % length  # The episode is played again up to where it broke off.
        pair, costs = -1, self.prices.tolist()
        try:
            while position < stop and steps > 0:
                if position % length == 0:
                    pair = -1
                    state = simulator.begin(reset_at(position))
                rng = generator_at(position)
                period = position % length % len(chances)
                first, last = offsets[state], offsets[state + 1]
                pair = period * shift + choose(chances[period], first, last, rng.random())
                if is_new := position >= task.start:
                    steps, money = steps - 1, money - costs[pair]
                    if money < 0:
                        break
                state, reward, is_timed_out = simulator.advance(pair, rng)
                position += length - position % length if is_timed_out or state == problem.n_states else 1
                if is_new:
                    yield pair, state, reward, position, state
        except (Exception, SystemExit) as error:
            episode, step = divmod(position, length)
            what = "the reset" if pair < 0 else problem.describe_row(pair)
            where = f"{what} (step {step + 1:,} of episode {episode + 1:,})"
            raise failed(simulator, where, error) from error
        if money < 0:
            raise OutOfMoneyError

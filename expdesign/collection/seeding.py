"""The random numbers of a simulator's calls. Each call has an address, which alone decides them."""

import ctypes
import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random.mtrand import set_bit_generator

from expdesign.collection.inversion import Batch, Scenario, ScenarioGenerator
from expdesign.collection.points import BLOCK, WIDTH, Points
from expdesign.collection.strays import PYTHON_GLOBAL, Strays, reseed
from expdesign.model.scenarios import Draws
from expdesign.support.arrays import Ints
from expdesign.support.errors import ExpdesignError
from expdesign.support.streams import Stream

#: The steps of a rollout that get coordinates of its scenario. Later ones get a stream that is common to it.
_STRATIFIED_STEPS = 16
#: The words of a Mersenne Twister's state.
_WORDS = 624


class _CallBits(np.random.Philox):
    """A call's bits. Philox is a keyed function of a counter of four words.

    The third word is the call's position, which leaves each call 2^128 blocks of its own. The fourth counts
    jumps, since numpy's own jump would land on the next call.
    """

    _seeds: np.random.SeedSequence | None = None

    @property
    def seed_seq(self) -> np.random.SeedSequence:
        if self._seeds is None:
            state = self.state["state"]
            self._seeds = np.random.SeedSequence(
                np.append(state["key"], state["counter"][2:]).view(np.uint32)
            )
        return self._seeds

    def spawn(self, n_children: int) -> list[Any]:
        return [np.random.PCG64(seeds) for seeds in self.seed_seq.spawn(n_children)]

    def jumped(self, jumps: int = 1) -> np.random.Philox:
        bits = _CallBits(0)
        bits.state = self.state
        return bits.advance(jumps << 192)


def _movable(
    stream: Stream, strays: Strays | None, points: Points | None, generator_of: Callable[[_CallBits], Any]
) -> Callable[[int], np.random.Generator]:
    """A function that moves one generator to an address in a fraction of a microsecond, and returns it.

    It also sets the generators that the simulator holds and, if there are `points` for them, the global ones.
    """
    bits, counter = _CallBits(key=int(stream.key, 16)), [0, 0, 0, 0]
    state: Any = {**bits.state, "buffer": [0, 0, 0, 0]}  # Lists are read faster than arrays.
    state["state"] = {"counter": counter, "key": state["state"]["key"].tolist()}
    generator: np.random.Generator = generator_of(bits)
    global_generators = None if points is None else _GlobalGenerators(stream.child("globals"), points)

    def generator_at(address: int) -> np.random.Generator:
        counter[2] = address
        bits.state, bits._seeds = state, None
        if global_generators is not None:
            global_generators.set(address)
        if strays and strays.holds:
            reseed(strays, stream.child("held", address), held_only=True)
        return generator

    return generator_at


def addressed(stream: Stream, strays: Strays | None = None) -> Callable[[int], np.random.Generator]:
    """A function that gives the generator of the independent call at a position, whatever its chunk."""
    points = Points(stream.child("points"), False) if strays and strays.names_globals else None
    return _movable(stream, strays, points, np.random.Generator)


class Scenarios:
    """The random numbers of coupled calls: all calls on scenario i get the same ones.

    Parameters
    ----------
    stream
        Identifies the sequence of scenarios.
    draws
        ``"stratified"`` for the points of a scrambled Sobol sequence, ``"common"`` for independent ones.
    strays
        They and the global generators are set for each call too, so use this under `restoring`.
    length
        The most steps, where a scenario is a whole rollout. Use `at_step` then.
    """

    def __init__(self, stream: Stream, draws: Draws, strays: Strays | None = None, length: int = 1) -> None:
        points = Points(stream.child("points"), draws == "stratified")
        self._scenario, self._batch, self._length = Scenario(points), Batch(points), length
        if length > 1:  # The global generators are set for each step, and steps are not each other's strata.
            points = Points(stream.child("steps"), False)
        self._generator_at = _movable(
            stream, strays, points if strays else None, lambda bits: ScenarioGenerator(bits, self._scenario)
        )

    def at(self, scenario: int) -> np.random.Generator:
        """The generator for one call on `scenario`. It serves until the next call."""
        self._scenario.start(scenario)
        return self._generator_at(scenario)

    def at_step(self, scenario: int, step: int) -> np.random.Generator:
        """The generator for one step of a rollout. The first steps share out each source."""
        columns = slice(step, None, _STRATIFIED_STEPS) if step < _STRATIFIED_STEPS else slice(0)
        self._scenario.start(scenario, columns)
        return self._generator_at(scenario * self._length + step)

    def by_row(self, scenarios: Ints, rest: np.random.Generator) -> np.random.Generator:
        """The generator for a batched call on `scenarios`. What is not drawn by row comes from `rest`."""
        self._batch.start(scenarios)
        return ScenarioGenerator(rest.bit_generator, self._batch)


def sequence_stream(sequence: str) -> Stream:
    """The stream of a sequence of scenarios. Its id is all that a plan in a file has to carry."""
    return Stream(0, ("scenarios", sequence))


class _GlobalGenerators:
    """Sets ``random`` and ``numpy.random`` for each call.

    Both are Mersenne Twisters. From position 0, one puts out its 624 words of state in turn, each through an
    invertible "tempering". So a state of uniform words, some of them a scenario's coordinates untempered,
    gives numbers of the right law that are also stratified.

    The states are copied straight into the generators' memory. ``setstate`` and ``set_state`` take ten times
    as long, and every call pays, since there is no knowing beforehand which simulators use these generators.
    """

    def __init__(self, stream: Stream, points: Points) -> None:
        self._stream, self._points = stream, points
        self._states = functools.lru_cache(16)(self._block)
        self._bits = np.random.MT19937(0)
        # numpy keeps the words and then the position; Python keeps the position first.
        self._numpy = _memory(self._bits.ctypes.state_address)
        self._python = _memory(id(PYTHON_GLOBAL) + object.__basicsize__)
        *words, position = random.getstate()[1]
        state: Any = self._bits.state["state"]
        expected = [position, *words], [*state["key"], state["pos"]]
        if (self._python.tolist(), self._numpy.tolist()) != expected:
            raise ExpdesignError("this Python's generators cannot be coupled: give --draws independent")

    def set(self, scenario: int) -> None:
        """Put both generators at the start of `scenario`."""
        block, row = divmod(scenario, BLOCK)
        states, first = self._states(block), row * 2 * (_WORDS + 1)
        set_bit_generator(self._bits)  # Also forgets the spare normal number, as the next line does.
        PYTHON_GLOBAL.gauss_next = None
        self._python[:] = states[first : first + _WORDS + 1]
        self._numpy[:] = states[first + _WORDS + 1 : first + 2 * (_WORDS + 1)]

    def _block(self, block: int) -> memoryview:
        raw = self._stream.child(block).generator().bit_generator.random_raw((BLOCK, _WORDS + 1))
        states = raw.view(np.uint32)
        states[:, 0] = states[:, -1] = 0
        for family, first in (("python", 1), ("numpy", _WORDS + 1)):
            # A float takes two words, and its leading digits from the first.
            outputs = (self._points.block(family, 0, block) * 2.0**32).astype(np.uint32)
            states[:, first : first + 2 * WIDTH : 2] = _untempered(outputs)
        return states.reshape(-1).data.cast("B").cast("I")


def _memory(address: int) -> memoryview:
    return memoryview((ctypes.c_uint32 * (_WORDS + 1)).from_address(address)).cast("B").cast("I")


def _untempered(y: np.ndarray) -> np.ndarray:
    """The words of state that a Mersenne Twister puts out as `y`: its four steps undone, last first."""
    y = y ^ y >> 18
    y ^= y << 15 & 0xEFC60000
    x = y
    for _ in range(4):
        x = y ^ (x << 7 & 0x9D2C5680)
    return x ^ x >> 11 ^ x >> 22

"""Samples that were drawn on shared random numbers, kept one by one with their scenarios."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from expdesign.model.outcomes import Outcomes
from expdesign.support.arrays import Floats, Ints
from expdesign.support.errors import InputError
from expdesign.support.job_options import DRAWS, Draws

#: The sequence of a log whose ``draw`` column is the user's own.
OWN_SEQUENCE = "own"
#: Seeds for other programs have 31 bits: these for the scenario, and the rest for the sequence.
SEED_SCENARIO_BITS = 20
_SEED_MASK, _SEED_FACTORS = 2**31 - 1, (0x2C1B3C6D, 0x297A2D39, 0x7FEB352D)


class Coupled(NamedTuple):
    """The samples on one sequence of scenarios, sorted by unit and then by scenario.

    A scenario is one vector of random numbers, which the i-th call of every unit shares. Scenarios are
    independent of one another where `draws` is common, and points of one scrambled Sobol sequence where it is
    stratified. `sequence` identifies them: samples with different ids are independent.
    """

    draws: Draws
    sequence: str
    unit: Ints
    scenario: Ints
    next_state: Ints
    reward: Floats

    def counted(self, n_units: int) -> Outcomes:
        """How often each outcome of each unit was seen."""
        return Outcomes.gather(n_units, self.unit, self.next_state, self.reward, 1.0)

    def merged(self, *others: "Coupled") -> "Coupled":
        """These samples and `others` of the same sequence, in order. Raises where one comes twice."""
        unit, scenario, state, reward = map(
            np.concatenate, zip(*(c[2:] for c in (self, *others)), strict=True)
        )
        # Stable, so that parts which are in order already are merged in linear time.
        order = np.argsort(unit + 1j * scenario, kind="stable")
        unit, scenario = unit[order], scenario[order]
        if (again := (np.diff(unit) == 0) & (np.diff(scenario) == 0)).any():
            (label,) = draw_labels(self.draws, self.sequence, scenario[1:][again][:1])
            raise InputError(f"one pair has the draw {label} twice in the data: samples may count only once")
        return Coupled(self.draws, self.sequence, unit, scenario, state[order], reward[order])


def by_sequence(parts: Sequence[Coupled]) -> tuple[Coupled, ...]:
    """One entry for each sequence among `parts`, in an order that does not depend on theirs."""
    groups: dict[tuple[str, str], list[Coupled]] = {}
    for part in parts:
        groups.setdefault(part[:2], []).append(part)
    return tuple(Coupled.merged(*groups[key]) for key in sorted(groups))


class Coupling(NamedTuple):
    """The scenarios of a plan: unit k's calls run on ``first[k]``, ``first[k] + 1``, ... of `sequence`."""

    draws: Draws
    sequence: str
    first: Ints

    @classmethod
    def after(cls, parts: Sequence[Coupled], draws: Draws, n_units: int, new_sequence: str) -> "Coupling":
        """Go on with the longest sequence of this kind among `parts`, or else begin `new_sequence`."""
        own = [part for part in parts if part.draws == draws and part.sequence != OWN_SEQUENCE]
        sequence = max(own, key=lambda part: len(part.unit)).sequence if own else new_sequence
        return cls(draws, sequence, np.zeros(n_units, np.int64)).past(parts)

    def past(self, parts: Sequence[Coupled]) -> "Coupling":
        """The same, but with no scenario that a unit has in `parts`, under this name or as a seed."""
        first = self.first.copy()
        for part in parts:
            if part.draws == self.draws and part.sequence in (self.sequence, _seed_sequence(self.sequence)):
                np.maximum.at(first, part.unit, part.scenario + 1)
        return self._replace(first=first)

    def calls(self, samples: Ints, start: int = 0, stop: int | None = None) -> tuple[Ints, Ints]:
        """The unit and the scenario of the calls ``start:stop``, which are numbered unit by unit."""
        ends = np.cumsum(samples)
        positions = np.arange(start, ends[-1] if stop is None else stop)
        units = np.searchsorted(ends, positions, side="right")
        return units, positions + (self.first + samples - ends)[units]


def checked_draws(draws: str, epsilon: float | None = None) -> Draws:
    """`draws`, if it names a kind of draws, and one that can give a guarantee where there is an `epsilon`."""
    if draws == "stratified" and epsilon is not None:
        raise InputError("no guarantee can come from stratified draws: with --epsilon, use --draws common")
    return cast(Draws, DRAWS.checked(str(draws)))


def marked_batch(draws: str | None, batch: str) -> str:
    """The id of a batch, which names coupled draws, so that a log that has lost their column can be told."""
    return batch if draws in (None, "independent") else f"{draws}-{batch}"


def independent_part(outcomes: Outcomes, parts: Iterable[Outcomes]) -> Outcomes:
    """The counted `outcomes` without the samples that `parts` repeat."""
    for part in parts:
        outcomes = outcomes.merged(part._replace(weight=-part.weight), above=0.0)
    return outcomes


def draw_labels(draws: Draws, sequence: str, scenarios: Ints) -> np.ndarray:
    """The cells of a ``draw`` column. Each names its kind, so that no part of a log can lose that."""
    distinct, which = np.unique(scenarios, return_inverse=True)
    return np.array([f"{draws}-{sequence}-{number}" for number in distinct.tolist()], dtype=object)[which]


def _seed_sequence(sequence: str) -> str:
    """The name under which a sequence comes back from its seeds, which have room for 11 bits of it."""
    return f"seeds{int(sequence[-3:], 16) & _SEED_MASK >> SEED_SCENARIO_BITS:03x}"


def seeds_of(sequence: str, scenarios: Ints) -> Ints:
    """A seed below 2^31 for each scenario. They are mixed, since some generators treat neighbours alike."""
    seeds = (int(_seed_sequence(sequence)[-3:], 16) << SEED_SCENARIO_BITS) + scenarios + 1
    for factor in _SEED_FACTORS:
        seeds = seeds * factor & _SEED_MASK
        seeds ^= seeds >> 16
    return seeds


def scenarios_of(seeds: Ints) -> tuple[list[str], Ints]:
    """The inverse of `seeds_of`: the sequence and the scenario of each seed."""
    for factor in reversed(_SEED_FACTORS):
        seeds = (seeds ^ seeds >> 16) * pow(factor, -1, 2**31) & _SEED_MASK
    blocks, scenarios = np.divmod(seeds - 1 & _SEED_MASK, 2**SEED_SCENARIO_BITS)
    return [f"seeds{block:03x}" for block in blocks.tolist()], scenarios

"""Random reweightings of the data that vary as the data themselves do, under each kind of draw.

Independent samples get independent weights. Samples on one scenario share a weight, so that the errors which
cancel between units in the data cancel in the resamples too. Their control variates follow each resample.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from expdesign.model.control_variates import ControlVariates
from expdesign.model.counts import Counts
from expdesign.model.outcomes import Outcomes
from expdesign.model.problem import Problem
from expdesign.model.scenarios import Coupled
from expdesign.support.arrays import Floats

#: Keeps a unit from losing all its weight, as a share of its counts.
_LEAST_SHARE = 1e-12
#: The gain from stratifying is estimated from this many scenarios or more, and from at most this many values.
_FEWEST_SCENARIOS, _MOST_VALUES = 8, 200_000
#: The mean of the smaller half of the squares of standard normal numbers.
_LOWER_HALF_MEAN = 0.1426


class _Sequence:
    """The samples on one sequence of scenarios, as weights on the outcomes of `counts`."""

    def __init__(self, counts: Counts, part: Coupled, future: Floats) -> None:
        seen, width = counts.outcomes, counts.problem.n_states + 1
        # Complex numbers sort by their real parts first, as outcomes do by unit and next state.
        keys = seen.pairs() * width + seen.next_state + 1j * seen.reward
        self._rows = np.searchsorted(keys, part.unit * width + part.next_state + 1j * part.reward)
        scenarios, self._columns = np.unique(part.scenario, return_inverse=True)
        returns = part.reward + future[part.next_state]
        self._controls = ControlVariates(part, returns, counts.problem.n_units)
        # Stratifying and the control variates remove the same smooth part, so what those leave gains less.
        powers = (1 - self._controls.leverages) ** 2
        self.noise_scales = _noise_scales(counts.problem, part, returns) ** powers
        self._scales = self.noise_scales[part.unit]
        self.scenarios = len(scenarios)
        self.counts = np.bincount(self._rows, minlength=len(keys))
        self.weights = np.bincount(self._rows, self._controls.weights, len(keys))

    def response(self, changes: Floats) -> Floats:
        """How `weights` change if each scenario counts 1 + its entry of `changes` times."""
        by_sample = self._controls.response(self._scales * changes[self._columns])
        return np.bincount(self._rows, by_sample, len(self.weights)).astype(np.float64, copy=False)


class Resampler:
    """Bootstrap samples and folds of `counts`.

    `future` is γ·v for each state and the end: stratified draws are judged by how they cover R + γ·v(S′).

    Attributes
    ----------
    independent
        For each outcome of the data, how many of its samples were drawn on no shared scenario.
    noise_scales
        For each unit, the share of its standard error that stratifying is taken to leave.
    """

    def __init__(self, counts: Counts, future: Floats) -> None:
        self._seen = seen = counts.outcomes
        self._sequences = [_Sequence(counts, part, future) for part in counts.coupled]
        self.independent: Floats = seen.weight - sum(sequence.counts for sequence in self._sequences)
        self._coupled = sum(sequence.weights for sequence in self._sequences)
        scales = [np.ones(counts.problem.n_units), *(sequence.noise_scales for sequence in self._sequences)]
        self.noise_scales: Floats = np.min(scales, axis=0)

    @cached_property
    def outcomes(self) -> Outcomes:
        """The outcomes that `bootstrap` reweights. Those of independent samples are condensed, for speed."""
        return self._seen if self._sequences else condensed(self._seen)

    def bootstrap(self, generator: np.random.Generator) -> Outcomes:
        """The Bayesian bootstrap: each independent sample, and each scenario, has an exponential weight."""
        seen = self.outcomes
        if not self._sequences:
            weights = generator.standard_gamma(seen.weight)
        else:
            weights = generator.standard_gamma(self.independent) + self._coupled
            for sequence in self._sequences:
                weights += sequence.response(generator.standard_exponential(sequence.scenarios) - 1)
        return seen._replace(weight=np.maximum(weights, _LEAST_SHARE * seen.weight))

    def training_sets(self, folds: int, generator: np.random.Generator) -> Iterator[Outcomes]:
        """Deal the samples into `folds` folds, whole scenarios at a time, and give the data without each.

        Where chance puts more or fewer of a unit's samples into a fold, all of its samples make up the
        difference. So every unit keeps a distribution, and the training sets average to the data.
        """
        seen, left = self._seen, np.rint(self.independent).astype(np.int64)
        n, units, weights = seen.pair_sum(seen.weight), seen.pairs(), self.independent + self._coupled
        # Each run of `folds` scenarios has one in each fold, so that units with few samples are split evenly.
        runs = (np.tile(np.arange(folds), (each.scenarios // folds + 1, 1)) for each in self._sequences)
        deals = [generator.permuted(run, axis=1).ravel() for run in runs]
        for fold in range(folds):
            drawn = generator.binomial(left, 1 / (folds - fold))
            left -= drawn
            held = np.asarray(drawn + self._coupled / folds, np.float64)
            for sequence, deal in zip(self._sequences, deals, strict=True):
                held += sequence.response((deal[: sequence.scenarios] == fold) - 1 / folds)
            surplus = (seen.pair_sum(held) / np.maximum(n, 1.0) - 1 / folds)[units] * weights
            yield seen._replace(weight=np.maximum(weights - held + surplus, _LEAST_SHARE * weights))


def _noise_scales(problem: Problem, part: Coupled, returns: Floats) -> Floats:
    """For each unit, the standard error of its gaps over that which independent scenarios would give.

    It is measured on a unit's return less that of the most sampled other unit of its state, over 2^m
    scenarios, in two ways that both err on the large side. Consecutive blocks are stratified too, so the
    variance between their means shows what stratifying gains at their size. And where few random numbers
    matter, it removes the few large Walsh coefficients from the error, and leaves about the size of the small
    ones. A rare outcome shows no gain in either way.
    """
    scales, n = np.ones(problem.n_units), np.bincount(part.unit, minlength=problem.n_units)
    if part.draws != "stratified":
        return scales
    first = np.cumsum(n) - n
    states = problem.pair_state[problem.link.pair]
    order = np.lexsort((-n, states))
    # Samples that were lost or filtered out leave holes in the sequence, and then no gain is claimed.
    is_whole = np.append(part.scenario, -1)[first + n - 1] == n - 1
    size, scale = _FEWEST_SCENARIOS, 1.0
    while len(units := order[(n[order] >= size) & is_whole[order]]):
        table = returns[first[units, None] + np.arange(size)]
        is_rival = np.diff(states[units], prepend=-1) == 0
        if is_rival.any():
            leaders = np.maximum.accumulate(np.where(is_rival, 0, np.arange(len(units))))
            table = (table - table[leaders])[is_rival]
        table = table[:: table.size // _MOST_VALUES + 1]
        if (variance := table.var(axis=1, ddof=1).mean()) > 0:
            squares = np.sort(_walsh(table)[:, 1:] ** 2 / size, axis=1)
            small = squares[:, : size // 2].mean() / _LOWER_HALF_MEAN
            blocks = table.reshape(len(table), 4 if size < 64 else 8, -1)
            between = blocks.shape[2] * blocks.mean(axis=2).var(axis=1, ddof=1).mean()
            # A step function gains most: its variance falls as 1/n², where that of plain draws falls as 1/n.
            scale = float(np.sqrt(np.clip(min(small, between) / variance, 2 / size, 1.0)))
        scales[units] = scale
        size *= 2
    return scales


def _walsh(table: Floats) -> Floats:
    """The Walsh-Hadamard transform of each row, whose length is a power of 2."""
    rows, size = table.shape
    for bit in range(size.bit_length() - 1):
        halves = table.reshape(rows, -1, 2, 2**bit)
        table = np.stack([halves[:, :, 0] + halves[:, :, 1], halves[:, :, 0] - halves[:, :, 1]], axis=2)
    return table.reshape(rows, size)


def condensed(outcomes: Outcomes) -> Outcomes:
    """Where a pair and a next state have many rewards, two stand for them, with the same three moments.

    These are the nodes of Gauss's quadrature, so they lie within the rewards that they replace.
    """
    pairs, is_first = outcomes.pairs(), outcomes.first_of_moves()
    first, cell = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    crowded = np.bincount(cell) > 2
    if not crowded.any():
        return outcomes
    total = np.bincount(cell, outcomes.weight)
    mean = np.bincount(cell, outcomes.weight * outcomes.reward) / total
    error = outcomes.reward - mean[cell]
    spread = np.sqrt(np.bincount(cell, outcomes.weight * error**2) / total)
    scores = error / np.where(spread > 0, spread, 1.0)[cell]
    half_skew = np.bincount(cell, outcomes.weight * scores**3) / total / 2
    upper = np.exp(np.arcsinh(half_skew))  # The nodes are `upper` and −1/`upper` standard deviations out.
    kept, heads = ~crowded[cell], first[crowded]
    rows = np.concatenate([np.flatnonzero(kept), heads, heads])
    rewards = [outcomes.reward[kept], (mean + spread * upper)[crowded], (mean - spread / upper)[crowded]]
    weights = [outcomes.weight[kept], (total / (1 + upper**2))[crowded], (total / (1 + upper**-2))[crowded]]
    columns = pairs[rows], outcomes.next_state[rows], np.concatenate(rewards), np.concatenate(weights)
    return Outcomes.gather(len(outcomes.offsets) - 1, *columns)

"""Outcomes that a unit has not shown yet, for posterior samples.

How many: their total weight has mean f₁ and variance 2f₂ (Good and Turing's estimates), where f_k is the mean
number of outcomes seen k times among units with about as many samples.

Which: an outcome not yet seen is like one that was seen once. So each takes a singleton of the data as its
pattern. Among a few candidates near its own state, it is the one whose return lies about as far from its
unit's mean as the pattern's does from its own. Declared ranges play no part: bounds/extremes.py has those.
"""

import numpy as np

from expdesign.model.outcomes import Outcomes
from expdesign.model.prior import Prior, rarity
from expdesign.model.problem import Problem
from expdesign.support.arrays import Floats, Ints

_NEGLIGIBLE, _LEAST_WEIGHT = 1e-3, 1e-100


def novelty(problem: Problem, seen: Outcomes, n: Floats) -> tuple[Floats, Floats]:
    """For each unit, the mean f₁ and the scale 2f₂/f₁ of the Gamma-distributed weight of its new outcomes.

    Units whose counts have as many binary digits form a group, which is granted one more singleton than it
    shows. Within a group, each action has its own rate of singletons, with a prior of one at the group's
    rate. A unit without samples gets as many new outcomes as the others have on average.
    """
    group = np.frexp(n)[1]
    once, twice = (seen.pair_sum((np.ceil(seen.weight) == k).astype(np.float64)) for k in (1, 2))
    once[n == 0] = max(1.0, len(seen.weight) / max(int(np.count_nonzero(n)), 1))
    singletons = np.bincount(group, once)[group] + 1
    scale = np.clip(2 * np.bincount(group, twice)[group] / singletons, 1, np.maximum(n, 1))
    cell = _cells(problem, n)
    units_a_singleton = np.bincount(group)[group] / singletons
    return (np.bincount(cell, once)[cell] + 1) / (np.bincount(cell)[cell] + units_a_singleton), scale


def _cells(problem: Problem, n: Floats) -> Ints:
    """A number for each unit, shared by those of one group and one action."""
    keys = np.frexp(n)[1] * (len(problem.actions) + 1) + problem.pair_action[problem.link.pair] + 1
    return np.unique(keys, return_inverse=True)[1]


class NewOutcomes:
    """Draws the new outcomes of one posterior sample, beside the counted outcomes `seen`.

    `future` is γ·v for each state and for the end, and `mean` and `scale` are as `novelty` gives them.
    """

    def __init__(
        self, problem: Problem, seen: Outcomes, future: Floats, mean: Floats, scale: Floats, prior: Prior
    ) -> None:
        self._problem, self._seen, self._future = problem, seen, future
        slots = np.minimum(np.ceil(mean / scale), prior.new_outcomes).astype(np.int64)
        self.owners = owners = np.repeat(np.arange(problem.n_units), slots)
        self._shape, self._scale = (mean / scale)[owners] / slots[owners], scale[owners]

        # The unit of each outcome; and each unit's state, samples and mean return.
        self._units, self._states = seen.pairs(), problem.pair_state[problem.link.pair]
        n, self._is_blank = seen.pair_sum(seen.weight), np.diff(seen.offsets) == 0
        self._means = seen.moments(future[:-1], 1.0)[0]

        # A reward for ending belongs to the ending: paid on the way, it could be earned again and again.
        self._goes_on = goes_on = seen.next_state < problem.n_states
        self._rewards = seen.reweighted(seen.weight * goes_on).moments(future[:-1], 0.0)[0]
        self._range = (seen.reward[goes_on].min(), seen.reward[goes_on].max()) if goes_on.any() else (0, 0)

        # The patterns of unit k are the outcomes `_singletons[_first[k]:_last[k]]`.
        cells, singletons = _cells(problem, n), np.flatnonzero(seen.weight <= 1)
        self._singletons = singletons[np.argsort(cells[self._units[singletons]], kind="stable")]
        sorted_cells = cells[self._units[self._singletons]]
        self._first, self._last = (np.searchsorted(sorted_cells, cells + k) for k in (0, 1))
        self._running_shares = np.cumsum(seen.normalised().weight)

        # For `_surplus_share`: the spread of the rewards in each unit's state, and the unit's rarity.
        sources, size = self._states[self._units], problem.n_states
        squares = seen.weight * goes_on * (seen.reward - self._rewards[self._units]) ** 2
        samples, largest = np.maximum(np.bincount(self._states, n, size), 1.0), np.ones(size)
        self._spreads = np.sqrt(np.bincount(sources, squares, size) / samples)[self._states]
        np.maximum.at(largest, self._states, n)
        self._rarity = rarity(n, largest[self._states], prior)

        moves = np.sort(seen.next_state * size + sources)
        moves = moves[np.diff(moves, prepend=-1) > 0]  # np.unique hashes, which is far slower on millions.
        entrances = np.bincount(moves // size, minlength=size + 1)
        self._is_hub = np.append(entrances[:-1] > prior.hub_ratio * np.median(entrances[:-1]), True)

    def draw(self, generator: np.random.Generator) -> Outcomes:
        """New outcomes for each unit, with weights on the scale of its counts."""
        problem, seen = self._problem, self._seen
        weights = self._scale * generator.standard_gamma(self._shape)
        kept = (weights > _NEGLIGIBLE) | self._is_blank[self.owners]
        owners, weights = self.owners[kept], np.maximum(weights[kept], _LEAST_WEIGHT)
        if len(seen.weight):
            states, rewards = self._choose(owners, generator)
        else:
            states = generator.integers(problem.n_states, size=len(owners))
            rewards = generator.uniform(*(problem.reward_range or (0.0, 0.0)), size=len(owners))
        states, rewards = as_declared(problem, owners, states, rewards, generator)
        return Outcomes.gather(problem.n_units, owners, states, rewards, weights)

    def _choose(self, owners: Ints, generator: np.random.Generator) -> tuple[Ints, Floats]:
        """The next state and the reward of a new outcome for each of `owners`.

        The candidates are two states that lie two steps away, two outcomes of actions in the unit's state,
        and the pattern's own next state if that is a hub. Those from elsewhere get the unit's mean reward
        plus the pattern's deviation from its own. For a unit without samples, the choice is random.
        """
        seen, size = self._seen, len(owners)
        # The pattern is a singleton of the same group and action or, as if there were one more, any sample.
        picks = generator.integers(self._first[owners], self._last[owners] + 1)
        anywhere = np.searchsorted(self._running_shares, generator.random(size) * self._running_shares[-1])
        pattern = np.where(picks < self._last[owners], np.append(self._singletons, 0)[picks], anywhere)
        is_free = self._is_blank[owners]
        twice = np.tile(owners, 2)
        near = self._outcome_in(self._states[twice], twice, generator)
        further = self._outcome_in(seen.next_state[near], twice, generator).reshape(2, size)
        hub = np.where(self._is_hub[seen.next_state[pattern]], pattern, further[0])
        # Ties go to the first candidate, which is likelier to be new.
        candidates = np.vstack([further, near.reshape(2, size), hub])
        states, rewards = seen.next_state[candidates], seen.reward[candidates]
        deviation = (seen.reward[pattern] - self._rewards[self._units[pattern]]) * self._goes_on[pattern]
        surplus = deviation * self._surplus_share(owners, self._units[pattern])
        usual = self._rewards[np.where(self._is_blank[owners], self._units[near[:size]], owners)]
        is_moved = self._goes_on[candidates] & np.array([True, True, False, False, True])[:, None]
        rewards = np.where(is_moved, np.clip(usual + deviation - surplus, *self._range), rewards)
        returned = seen.reward[pattern] + self._future[seen.next_state[pattern]]
        wanted = returned - self._means[self._units[pattern]]
        misfit = np.abs(rewards + self._future[states] - self._means[owners] - wanted + surplus)
        chosen = np.where(is_free, generator.integers(4, size=size), misfit.argmin(axis=0)), np.arange(size)
        return states[chosen], rewards[chosen]

    def _surplus_share(self, owners: Ints, lenders: Ints) -> Floats:
        """The share of a reward's deviation in each of `lenders` that is too large for each of `owners`.

        Where an action is rarely tried, the many samples of its state show how much rewards vary there. So a
        pattern from a noisier state is scaled down to that. With even counts, it is taken as it is.
        """
        own, theirs = self._spreads[owners], self._spreads[lenders]
        return self._rarity[owners] * (1 - np.divide(own, theirs, out=np.ones(len(own)), where=theirs > own))

    def _outcome_in(self, states: Ints, owners: Ints, generator: np.random.Generator) -> Ints:
        """An outcome of a random action in each of `states`; failing that one of the owner's, or else any."""
        problem, offsets, link = self._problem, self._seen.offsets, self._problem.link
        states = np.where(states < problem.n_states, states, self._states[owners])
        pairs = generator.integers(problem.state_offsets[states], problem.state_offsets[states + 1])
        units = link.unit(pairs, link.period[owners])
        units = np.where(self._is_blank[units], owners, units)
        is_blank = self._is_blank[units]
        first = np.where(is_blank, 0, offsets[units])
        last = np.where(is_blank, offsets[-1], offsets[units + 1])
        return generator.integers(first, last)


def as_declared(
    problem: Problem, units: Ints, states: Ints, rewards: Floats, generator: np.random.Generator
) -> tuple[Ints, Floats]:
    """The outcomes of `units`, kept to what is declared about their rewards and successors."""
    if (knowledge := problem.knowledge) is None:
        return states, rewards
    successors, size = knowledge.successors, problem.n_states
    first, last = successors.offsets[units], successors.offsets[units + 1]
    wrong = (first < last) & ~np.isin(units * (size + 1) + states, successors.keys(size))
    states = states.copy()
    states[wrong] = successors.next_state[generator.integers(first[wrong], last[wrong])]
    return states, np.clip(rewards, knowledge.reward_low[units], knowledge.reward_high[units])

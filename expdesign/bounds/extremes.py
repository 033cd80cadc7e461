"""What one extreme outcome could do, had it been too rare to show. Stress tests for the 95% limits.

An outcome of chance p goes unseen in n samples with probability (1 − p)^n ≈ exp(−np). If the prior gives such
an outcome the probability π of existing at all, then chances up to ln(π/0.05)/n cannot be dismissed at the 5%
level. Posterior samples seldom put a rare outcome just where it matters, so here it is put there on purpose.
Several units together do no more than the worst one, since their expected counts add up. With coupled draws
they can, because one unseen scenario is missed by all of them.

| the outcome | π, with r = `Prior.rare_units`/K |
|---|---|
| as far from its unit's mean as any that was seen | r |
| the best or the worst that was seen anywhere | r² |
| a move to a state to which the data show no way | x², x the share of all values that only such states span |
| a reward at an end of the declared range | x⁴, x the share of the range up to there that was not seen |

The first two rows are the most extreme of all samples in hand, and so are known to be rare. A unit with few
samples gets them at no higher a chance than one with the mean number: what is common is the posterior's part.

For all units at once, π is taken to the fourth power. So it is for the least improvement on a baseline, which
leaves the first two rows to the posterior: a verdict should rest on what was seen, unless the problem as
declared speaks of something far beyond that. Everything here is in rewards, not costs.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.bounds.optimism import best_against, finite_values
from expdesign.model import MDP, Outcomes, Policy, Posterior
from expdesign.model.posterior import nearly_undiscounted
from expdesign.model.unseen import as_declared
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.progress import tracked

LEVEL = 0.05
#: The share of random actions in the policy whose occupancy ranks the units, so that other routes count too.
_EXPLORING = 0.2
#: A loss that leaves an action the best still counts for this share in the ranking: a detour may avoid it.
_DETOUR = 0.2
#: Stands in for the count of a unit without samples, which makes the extreme all but certain.
_NO_SAMPLES = 0.25


class UnseenOutcomes(NamedTuple):
    """One outcome for each unit, good (`side` 1) or bad (−1), and the prior probability of having it."""

    side: int
    prior: float
    next_state: Ints
    reward: Floats
    kind: Literal["seen", "closed", "declared"]


class StressTests:
    """The plug-in `model` with extreme outcomes added where they matter most.

    Parameters
    ----------
    posterior
        Of data whose problem maximises.
    model
        Their plug-in model.
    tries
        For each kind of outcome, how many of the most promising units are tried.
    """

    def __init__(self, posterior: Posterior, model: MDP, tries: int = 3) -> None:
        if model.problem.effective_horizon == math.inf:  # An extreme could make the rewards go on for ever.
            model = nearly_undiscounted(model)
        self._counts, self._model, self._tries = posterior.counts, model, tries
        self._occupancy = cache(model.occupancy)
        self._exploring = cache(lambda policy: policy.mixed(Policy.random(model.problem), _EXPLORING))
        self._future = future = posterior.future
        self._states = model.problem.pair_state[model.problem.link.pair]
        means = self._counts.shares().moments(future[:-1], 1.0)[0]
        self._means = np.where(self._counts.seen, means, future[self._states])
        self._extremes = list(self._list(posterior.prior.rare_units)) if self._counts.samples else []

    def regret(self, policy: Policy, n: Floats | None = None, *, declared: bool = False) -> float:
        """The most regret that an unseen outcome could give `policy`.

        Parameters
        ----------
        policy
            The policy.
        n
            The samples of each unit in which the outcome has not shown. By default, those in hand.
        declared
            Try only the ends of the declared range of rewards, and take them to be possible for sure.

        Returns
        -------
        float
            0 where no such outcome is to be allowed for.
        """
        model, problem, link = self._model, self._model.problem, self._model.problem.link
        returns = model.action_values(model.solve().values)
        gaps = problem.state_max(returns)[..., problem.pair_state] - returns
        gaps = gaps * link.to_pairs(self._counts.seen)  # An untried action could be the best.
        is_taken = policy.probabilities > 0
        leads = -problem.state_max(np.where(is_taken, -np.inf, -gaps))[..., problem.pair_state]
        uses = self._occupancy(policy)
        occupancy = problem.state_sum(self._occupancy(self._exploring(policy)))
        # A good outcome of the policy's own actions matters only in states that the policy avoids.
        rivals = np.maximum(occupancy[..., problem.pair_state] - 2 * uses, 0.0) * (uses < 0.5 * uses.max())
        rivals = np.where(is_taken, rivals, occupancy[..., problem.pair_state])

        def added_regret(side: int, shifts: Floats) -> Floats:
            shifts = link.to_pairs(shifts)
            if side > 0:
                return link.to_units(rivals * np.maximum(shifts - gaps, 0.0))
            return link.to_units(uses * (np.maximum(shifts - leads, 0.0) + _DETOUR * shifts))

        extremes = [one._replace(prior=1.0) for one in self._extremes if one.kind == "declared"]
        stressed = self._models(extremes if declared else self._extremes, added_regret, n, self._tries)
        regrets = (
            best_against(one, finite_values(one, policy))[1] for one in tracked("stress tests", stressed)
        )
        return max(map(problem.overall, regrets), default=0.0)

    def difference(self, policy: Policy, baseline: Policy) -> tuple[float, float]:
        """How far an unseen outcome could lower, and raise, the value of `policy` less that of `baseline`."""
        weights = self._model.problem.link.to_units(self._occupancy(policy) - self._occupancy(baseline))
        evident = [one._replace(prior=one.prior**4) for one in self._extremes if one.kind != "seen"]

        def gain(one: MDP) -> float:
            return one.value(policy) - one.value(baseline)

        def reach(sign: int, extremes: list[UnseenOutcomes]) -> float:
            stressed = self._models(extremes, lambda side, shifts: sign * side * weights * shifts, None, 1)
            return max([0.0, *(sign * (gain(one) - plain) for one in stressed)])

        plain = gain(self._model)
        return reach(-1, evident), reach(1, self._extremes)

    def resolution(self, policy: Policy) -> float:
        """5% of what one more sample could change the value of `policy` by: the finest estimate."""
        problem, seen = self._model.problem, self._counts.shares()
        span = np.ptp(seen.reward + self._future[seen.next_state]) or np.ptp(problem.reward_range or 0.0)
        uses = problem.link.to_units(self._occupancy(policy))
        return float(LEVEL * span * uses.max() / (self._counts.n.mean() + 1))

    def _models(
        self,
        extremes: list[UnseenOutcomes],
        effect: Callable[[int, Floats], Floats],
        n: Floats | None,
        tries: int,
    ) -> Iterator[MDP]:
        """Each of `extremes` at the units where the shift in the mean return has the largest `effect`."""
        n = np.maximum(self._counts.n if n is None else n, _NO_SAMPLES)
        for extreme in extremes:
            distance = extreme.side * (extreme.reward + self._future[extreme.next_state] - self._means)
            tried = np.maximum(n, n.mean()) if extreme.kind == "seen" else n
            for together in (False, True)[: 1 + bool(self._counts.coupled)]:
                prior = extreme.prior**4 if together else extreme.prior
                if prior <= LEVEL:
                    continue
                chances = -np.expm1(-math.log(prior / LEVEL) / tried) * ~self._model.problem.known_pairs
                scores = effect(extreme.side, chances * np.maximum(distance, 0.0))
                ranked = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]
                for units in [ranked] if together else ranked[:tries, None]:
                    yield self._with(extreme, units, chances[units])

    def _with(self, extreme: UnseenOutcomes, units: Ints, chances: Floats) -> MDP:
        problem, odds = self._model.problem, chances / (1 - chances)
        added = Outcomes.gather(
            problem.n_units, units, extreme.next_state[units], extreme.reward[units], odds
        )
        return MDP(problem, self._model.outcomes.merged(added).normalised())

    def _list(self, rare_units: float) -> Iterator[UnseenOutcomes]:
        """The rows of the module's table, on both sides."""
        problem, seen, future = self._counts.problem, self._counts.shares(), self._future
        everyone, returns = np.arange(problem.n_units), seen.reward + future[seen.next_state]
        rare = min(rare_units / problem.n_units, 1.0)
        order = np.argsort(returns) if rare > LEVEL else None  # Else these outcomes are dismissed.
        rewards = seen.moments(future[:-1], 0.0)[0]
        largest = np.zeros(problem.n_units)
        np.maximum.at(largest, units := seen.pairs(), seen.weight)
        modes = np.flatnonzero(seen.weight == largest[units])
        likeliest = modes[np.searchsorted(modes, seen.offsets[1:]) - 1]
        usual = np.where(self._counts.seen, seen.next_state[likeliest], self._states)
        is_reached, is_closed = self._reached()

        def outcome(kind: Any, side: int, prior: float, states: Ints, paid: Floats) -> UnseenOutcomes:
            states, paid = np.broadcast_to(states, problem.n_units), np.broadcast_to(paid, problem.n_units)
            kept = as_declared(problem, everyone, states, paid, np.random.default_rng(0))
            return UnseenOutcomes(side, prior, *kept, kind)

        for side in (1, -1):
            if order is not None:
                furthest = self._means + side * (side * (returns - self._means[units])).max()
                places = np.searchsorted(returns[order], furthest, "right" if side < 0 else "left")
                like = order.take(places - (side < 0), mode="clip")
                yield outcome("seen", side, rare, seen.next_state[like], seen.reward[like])
                last = order[[-1 if side > 0 else 0]]
                yield outcome("seen", side, rare**2, seen.next_state[last], seen.reward[last])
            if is_reached.any() and is_closed.any():
                unreached = np.flatnonzero(is_closed)[[np.argmax(side * future[is_closed])]]
                prior = _beyond(future[unreached[0]], future[is_reached], side) ** 2
                yield outcome("closed", side, prior, unreached, rewards)
            if problem.reward_range is not None:
                end = problem.reward_range[side > 0]
                prior = _beyond(end, seen.reward, side) ** 4
                yield outcome("declared", side, prior, usual, np.array(end))

    def _reached(self) -> tuple[Bools, Bools]:
        """The states, and the end, that the data reach from the start; and the others of known value."""
        problem, size = self._model.problem, self._model.problem.n_states + 1
        link, seen = problem.link, self._counts.shares()
        moves = scipy.sparse.csr_array((seen.weight, seen.next_state, seen.offsets), (problem.n_units, size))
        states = np.broadcast_to(problem.pair_state, link.index.shape).ravel()
        acts = scipy.sparse.csr_array(
            (np.ones(len(states)), (states, link.index.ravel())), (size, moves.shape[0])
        )
        graph = acts @ moves
        starts = np.flatnonzero(problem.origin)
        if len(starts) > 1:  # Starting in a state is no way to it from the other starts.
            source, target = graph[starts].nonzero()
            starts = np.unique(target[starts[source] != target])
        is_reached = np.zeros(size, np.bool_)
        if len(starts):
            is_reached = scipy.sparse.csgraph.dijkstra(graph, indices=starts, min_only=True) < np.inf
        has_value = np.append(np.diff(graph.indptr)[:-1] > 0, len(problem.terminals) > 0)
        return is_reached, has_value & ~is_reached


def _beyond(point: float, seen: Floats, side: int) -> float:
    """The share of the span of `seen` and `point` that lies beyond `seen`, on one side."""
    excess = side * point - (side * seen).max()
    return float(excess / (excess + np.ptp(seen))) if excess > 0 else 0.0

"""Posterior samples under a prior on the gaps between actions, learned from the data (empirical Bayes).

`Posterior` treats units as unrelated. Among many close actions it then always finds one that is far ahead by
chance, and so overstates what there is to learn. Here the mean returns x of a state's units have the prior

    p(x) ∝ exp(−β·w_best) · Π_{j ≠ best} g(x_best − x_j),

where g is a falling density of gaps, and w is near 1 for an action that a log avoided and near 0 otherwise.
All states share g and β. With a flat g and β = 0 this is `Posterior` again.

References
----------
Efron (2011), Tweedie's formula and selection bias. Stephens (2017), False discovery rates: a new deal.
"""

from collections.abc import Iterator

import numpy as np

from expdesign.model.endings import EndlessError
from expdesign.model.mdp import MDP
from expdesign.model.outcomes import Outcomes
from expdesign.model.posterior import Posterior
from expdesign.model.prior import rarity
from expdesign.support.arrays import Bools, Floats, Ints, falling

#: The steps of the Markov chains.
_STEPS = 24
#: g is a histogram whose bins double in width. The first is half of a standard error: data resolve no less.
_BINS, _FIRST_BIN = 12, 0.5
_WIDTHS = _FIRST_BIN * np.append(1.0, 2.0 ** np.arange(_BINS - 1))
#: The flat part of g, in gaps per standard error. It is all that is left where gaps are few.
_FLAT = 0.1
#: The values of β that are tried, and the prior number of states in which an avoided action is the best.
_BETAS, _PRIOR_UPSETS = np.linspace(0, 8, 33), 0.5
_TOLERANCE = 1e-9


def shrunk_models(
    posterior: Posterior, count: int, pool: int, generator: np.random.Generator
) -> Iterator[MDP]:
    """Models in which each unit has the outcomes of one of some posterior samples, picked by the prior.

    Parameters
    ----------
    posterior
        Of rewards, from independent samples: picking unit by unit would undo what coupled ones share.
    count, pool
        How many models, and from how many posterior samples. `pool` is at least `count`.
    generator
        The source of randomness.

    Returns
    -------
    iterator of MDP
    """
    problem = posterior.counts.problem
    samples = [posterior.draw(generator).outcomes for _ in range(pool)]
    returns = np.column_stack([each.moments(posterior.future[:-1], 1.0)[0] for each in samples])
    offsets = np.append(0, np.cumsum([np.diff(each.offsets) for each in samples]))
    stacked = Outcomes(offsets, *map(np.concatenate, zip(*(each[1:] for each in samples), strict=True)))
    del samples
    units, link = np.arange(problem.n_units), problem.link
    states = np.unique(link.period * problem.n_states + problem.pair_state[link.pair], return_inverse=True)[1]
    n, order = posterior.counts.n, np.argsort(states, kind="stable")
    is_tried = (n > 0) | problem.known_pairs
    most = np.zeros(states.max() + 1)
    np.maximum.at(most, states, n)
    avoided = rarity(n, np.maximum(most, 1.0)[states], posterior.prior)
    chains = _Chains(returns[order], states[order], is_tried[order], (avoided * ~problem.known_pairs)[order])
    picks = chains.run(count, generator)[np.argsort(order)]
    squares = n * posterior.counts.shares().moments(np.zeros(problem.n_states), 0.0)[1]
    limits = (np.bincount(states, squares) / np.maximum(np.bincount(states, n), 1.0))[states]
    limits[is_tried] = np.inf
    for k in range(count):
        model = MDP(problem, _with_variance_under(stacked.take(picks[:, k] * len(units) + units), limits))
        try:
            if problem.gamma == 1:
                model.solve()
        except EndlessError:  # Parts of different samples may close a loop.
            model = MDP(problem, stacked.take(k * len(units) + units))
        yield model


def _with_variance_under(outcomes: Outcomes, limits: Floats) -> Outcomes:
    """The same mean rewards, with each unit's variance of rewards at most its entry of `limits`.

    An untried unit's outcomes are put together from rare ones of the whole problem, so that its rewards vary
    far more than those of any action tried in its state. Simulated trials of it would teach too little.
    """
    if np.isinf(limits).all():
        return outcomes
    means, variances = outcomes.moments(np.zeros(outcomes.next_state.max()), 0.0)
    factors = np.sqrt(np.divide(limits, variances, out=np.ones(len(means)), where=variances > limits))
    units = outcomes.pairs()
    rewards = outcomes.reward + (factors - 1)[units] * (outcomes.reward - means[units])
    return Outcomes.gather(len(means), units, outcomes.next_state, rewards, outcomes.weight)


class _Chains:
    """Metropolis chains over which column of `returns` each unit takes. g and β are refitted at each step.

    The rows are units, sorted by their `states`. Gaps are measured in their state's typical standard error.
    """

    def __init__(self, returns: Floats, states: Ints, is_tried: Bools, avoided: Floats) -> None:
        self._states, self._is_tried, self._avoided = states, is_tried[:, None], avoided[:, None]
        self._sizes = np.bincount(states)
        self._first = np.cumsum(self._sizes) - self._sizes
        errors = np.sqrt(np.bincount(states, returns.var(axis=1)) / self._sizes)
        is_noisy = errors > _TOLERANCE * np.abs(returns).max()
        self._returns = returns / (_FIRST_BIN * np.where(is_noisy, errors, 1.0))[states, None]
        is_evidence = is_noisy & (np.bincount(states, is_tried) > 1)
        self._is_evidence = (is_evidence[states] & is_tried)[:, None]
        odds = np.add.reduceat(self._is_tried * np.exp(-self._avoided * _BETAS), self._first)
        self._log_totals = np.log(odds[is_evidence]).sum(axis=0)

    def run(self, count: int, generator: np.random.Generator) -> Ints:
        """The column that each unit ends with, in each of `count` chains."""
        (size, pool), first, sizes = self._returns.shape, self._first, self._sizes[:, None]
        rows, chains = np.arange(size)[:, None], np.arange(count)
        picks, x = np.tile(chains, (size, 1)), self._returns[:, :count].copy()
        for _ in range(_STEPS):
            log_g, beta = self._fit(x)
            # While they stay behind the best unit, the others are independent and can all move at once.
            proposed = generator.integers(pool, size=x.shape)
            y, gaps = self._returns[rows, proposed], self._gaps(x)
            others = gaps + x - y
            ratios = log_g[_bin(others)] - log_g[_bin(gaps)]
            moves = (gaps > 0) & (others > 0) & (ratios > -generator.standard_exponential(x.shape))
            x, picks = np.where(moves, y, x), np.where(moves, proposed, picks)
            # Then one unit of each state moves freely. Half of the time that is the best one.
            gaps = self._gaps(x)
            best = np.maximum.reduceat((gaps == 0) * rows, first)
            anyone = first[:, None] + generator.integers(sizes, size=best.shape)
            at = np.where(generator.random(best.shape) < 0.5, best, anyone), chains
            proposed, y = generator.integers(pool, size=best.shape), x.copy()
            y[at] = self._returns[at[0], proposed]
            others = self._gaps(y)
            change = log_g[_bin(others)] - log_g[_bin(gaps)]
            change -= beta * self._avoided * (1.0 * (others == 0) - (gaps == 0))
            hastings = np.log((1 + sizes * (others[at] == 0)) / (1 + sizes * (gaps[at] == 0)))
            moves = np.add.reduceat(change, first) + hastings > -generator.standard_exponential(best.shape)
            x[at], picks[at] = np.where(moves, y[at], x[at]), np.where(moves, proposed, picks[at])
        return picks

    def _gaps(self, x: Floats) -> Floats:
        return np.maximum.reduceat(x, self._first)[self._states] - x

    def _fit(self, x: Floats) -> tuple[Floats, float]:
        """Log g by bin, and β, by maximum likelihood on the tried units: a step of stochastic EM.

        The smallest gap is left out, so that one close call is not taken for evidence that it is close.
        """
        gaps, count = self._gaps(np.where(self._is_tried, x, x.min())), x.shape[1]
        found = np.bincount(_bin(gaps[self._is_evidence & (gaps > 0)]), minlength=_BINS) / count
        found = np.diff(np.maximum(np.cumsum(found) - 1, 0.0), prepend=0.0)
        density = falling(found, _WIDTHS)  # Grenander's estimate.
        upsets = (self._avoided * self._is_evidence * (gaps == 0)).sum() / count + _PRIOR_UPSETS
        return np.log(density + _FLAT), float(_BETAS[np.argmin(_BETAS * upsets + self._log_totals)])


def _bin(gaps: Floats) -> Ints:
    return np.clip(np.frexp(gaps)[1], 0, _BINS - 1)

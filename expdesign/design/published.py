"""Published designs, to compare with: Q-OCBA and KLB-TS, and along trajectories MDP-NaS and PSRL.

The first three assume one optimal action a state. Here an action that ties with the best counts as optimal.
They get the forced exploration, `exploration`·√n samples a pair where an even split would give n, at which
they did best; with `exploration` 0 they are as published.

The last two plan again after every step or episode. Here they get the rounds of the other strategies, and
their guard against untried actions that lead in a circle. Their defaults are the settings at which they did
best on the problems that ``designed-behavior`` was tuned on.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse

from expdesign.design.occupancy.behavior import InEpisodes
from expdesign.design.occupancy.model import EpisodeModel
from expdesign.design.planning import region_of
from expdesign.design.plug_in import Noise, PlugIn, even_totals, mean_total
from expdesign.design.programs import Objective, Region, solve_direct
from expdesign.design.protocol import (
    GROWTH,
    Design,
    Logging,
    Strategy,
    StrategyRefusedError,
    TooSlowError,
    even_design,
    for_rewards,
)
from expdesign.design.tuning import TUNING, Tuning
from expdesign.model import Counts, Outcomes, Policy, Problem
from expdesign.model.influence import Influence
from expdesign.model.solving import optimise
from expdesign.model.transitions import Transitions
from expdesign.support.arrays import Bools, Floats, Ints

_OCBA_ENTRIES = 20_000_000
_OCBA_STEPS = 400
_OCBA_GAP = 0.02
#: A posterior sample puts the prior's weight for each of the two rewards on this many random next states.
_ATOMS = 4


@for_rewards
class QOcba(Strategy):
    """Q-OCBA (Zhu, Dong and Lam): minimise the largest, over rival pairs j, of Σ_k w_jk²·σ_k²/(m_k·Δ_j²).

    w_j is the gradient of the gap Δ_j in the mean rewards. With `exploration`, variances are also shrunk.
    With periods or pools, a unit's terms are summed before they are squared.
    """

    name: str = "q-ocba"
    growth: float | None = GROWTH
    pilot_share: float | None = 0.3
    exploration: float = 20.0
    tuning: Tuning = TUNING

    takes_parameters = False

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Design:
        is_plain = problem.link.identity and problem.periods is None
        size = int(np.prod(problem.pair_shape))
        if size * (problem.n_states if is_plain else size) > _OCBA_ENTRIES:
            raise TooSlowError(
                f"q-ocba needs a dense matrix of gradients, with at most {_OCBA_ENTRIES:,} entries"
            )
        if not counts.n.any() or not (plug_in := PlugIn.optimal(counts)).gaps.any():
            return even_design(counts)
        pooled = float(plug_in.variances[plug_in.is_best].mean())
        noise = Noise(plug_in, pooled, self.tuning.prior_size if self.exploration else 1e-300)
        influence = Influence(plug_in.model, Policy.from_pairs(problem, plug_in.best))
        terms = (_terms_by_state if is_plain else _terms_by_unit)(plug_in, noise, influence)

        floor = np.maximum(self.exploration * np.sqrt(even_totals(counts, budget)), 1.0)
        region = region_of(counts, budget)
        region = dataclasses.replace(region, least=np.clip(floor - counts.n, region.least, region.most))
        weights = _worst_mixture(*terms, region)
        return Design(Objective.total(b=weights), floor, "a gap that is hard to tell from 0 rests on it")


def _terms_by_state(plug_in: PlugIn, noise: Noise, influence: Influence) -> tuple[Floats, Floats, Ints, Ints]:
    """The terms where units are pairs: a gap rests on its own pair and on the S best ones alone."""
    problem, best, rivals = plug_in.problem, plug_in.best, np.flatnonzero(plug_in.gaps)
    impulses = np.zeros((problem.n_pairs, problem.n_states))
    impulses[best, np.arange(problem.n_states)] = 1.0
    changes = influence.forward(impulses)
    gradients = changes[rivals] - changes[best[problem.pair_state[rivals]]]
    own = noise.variances[rivals] / plug_in.gaps[rivals] ** 2
    return own, gradients**2 * noise.variances[best] / plug_in.gaps[rivals, None] ** 2, rivals, best


def _terms_by_unit(plug_in: PlugIn, noise: Noise, influence: Influence) -> tuple[Floats, Floats, Ints, Ints]:
    """The terms where a gap may rest on any unit."""
    gaps, rivals = plug_in.gaps, np.flatnonzero(plug_in.gaps)
    leaders = plug_in.of_best(np.arange(gaps.size).reshape(gaps.shape)).ravel()[rivals]
    contrasts, columns = np.zeros((gaps.size, len(rivals))), np.arange(len(rivals))
    contrasts[rivals, columns], contrasts[leaders, columns] = 1 / gaps.flat[rivals], -1 / gaps.flat[rivals]
    shared = noise.by_unit(influence.backward(contrasts.reshape(*gaps.shape, -1))).T
    return np.zeros(len(rivals)), shared, 0 * rivals, np.arange(shared.shape[1])


def _worst_mixture(own: Floats, shared: Floats, rivals: Ints, best: Ints, region: Region) -> Floats:
    """The weights of the mixture of terms whose minimum is that of the worst term, by ascent on the dual.

    Term j is own_j/m[rivals_j] + Σ_i shared_ji/m[best_i].
    """
    mixture, weights = np.full(len(own), 1 / len(own)), np.zeros(len(region.costs))
    lowest, kept = np.inf, weights
    for _ in range(_OCBA_STEPS):
        weights = np.zeros(len(region.costs))
        weights[rivals], weights[best] = mixture * own, mixture @ shared
        totals = np.maximum(region.in_hand + solve_direct(Objective.total(b=weights), region), 1.0)
        terms = own / totals[rivals] + shared @ (1 / totals[best])
        if terms.max() < lowest:
            lowest, kept = terms.max(), weights
        if lowest <= (1 + _OCBA_GAP) * (mixture @ terms):
            break
        mixture = np.maximum(mixture * (terms / terms.max()) ** 2, 1e-30)
        mixture /= mixture.sum()
    return kept


@for_rewards
class KlbTs(Strategy):
    """KLB-TS (Al Marjani and Proutiere): track the allocation of `klb_weights`.

    At a total of t, a pair with under √t − J/2 samples comes first.
    """

    name: str = "klb-ts"
    growth: float | None = 1.2
    exploration: float = 3.0

    takes_parameters = False

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Design:
        _require_discounted(problem, self.name)
        if not counts.n.any() or not (plug_in := PlugIn.optimal(counts)).gaps.any():
            return even_design(counts)
        even = even_totals(counts, budget)
        forced = np.maximum(self.exploration * np.sqrt(even), 1.0)
        floor = np.maximum(np.sqrt(even.sum()) - problem.n_pairs / 2, forced)
        return Design(Objective.minimax(b=klb_weights(plug_in)), floor, "behind its share in KLB-TS")


def _require_discounted(problem: Problem, name: str) -> None:
    """Refuse the strategy `name` on a problem for which `klb_weights` are not defined."""
    if problem.periods or problem.link.pooled:
        raise StrategyRefusedError(f"{name} is defined for neither a finite horizon nor pools")
    if problem.gamma == 1:
        raise StrategyRefusedError(f"{name} needs a discount below 1")


def klb_weights(plug_in: PlugIn) -> Floats:
    """h_j on suboptimal pairs and √(h*·Σh)/S on optimal ones, for rewards scaled to a range of width 1.

    With M_j = max over s′ of |v(s′) − P_j·v|, V_j = Var v(S′), and a star for the largest over optimal pairs:

        h_j = 2/Δ_j² + max(16·V_j/Δ_j², 6·(M_j/Δ_j)^(4/3)),
        h* = S·(2H²/Δ_min² + min(27H³/Δ_min², max(16H²·V*/Δ_min², 6·(H·M*/Δ_min)^(4/3)))).

    With unequal costs, the two sums in the optimal pairs' weight are taken at the pairs' prices.
    """
    problem, transitions = plug_in.problem, plug_in.model.transitions
    width = np.ptp(problem.reward_range or plug_in.model.outcomes.reward) or np.abs(plug_in.means).max()
    values, rivals, horizon = plug_in.values / width, plug_in.gaps > 0, problem.effective_horizon
    gaps = plug_in.gaps[rivals] / width
    means = transitions.expect(values)
    variances = np.maximum(transitions.expect(values**2) - means**2, 0.0)
    reachable = np.append(values, 0.0) if transitions.ending.any() else values
    reach = np.maximum(reachable.max() - means, means - reachable.min())

    hardness = 2 / gaps**2 + np.maximum(
        16 * variances[rivals] / gaps**2, 6 * (reach[rivals] / gaps) ** (4 / 3)
    )
    ratio = horizon / gaps.min()
    noisy = max(
        16 * variances[plug_in.best].max() * ratio**2, 6 * (ratio * reach[plug_in.best].max()) ** (4 / 3)
    )
    optimal = 2 * ratio**2 + min(27 * horizon * ratio**2, noisy)
    prices = problem.costs[rivals] @ hardness / problem.costs[plug_in.best].sum()
    weights = np.full(problem.n_pairs, np.sqrt(optimal * prices))
    weights[rivals] = hardness
    return weights


class NavigationBound(NamedTuple):
    """MDP-NaS's bound on the sample complexity, up to a factor, at the totals m.

        U(m) = max over rivals of w_j/m_j + balance·max over optimal pairs of w_j/m_j

    With the `klb_weights` as w and their two sums' ratio as `balance`, that is max h_j/m_j + h*/(S·min m_j).
    """

    weights: Floats
    is_rival: Bools
    balance: float

    @classmethod
    def of(cls, counts: Counts) -> "NavigationBound":
        """The bound in the plug-in model. Until a gap shows, all pairs weigh the same."""
        plug_in = PlugIn.optimal(counts)
        if not (is_rival := plug_in.gaps > 0).any():
            return cls(np.ones(len(is_rival)), is_rival, 1.0)
        weights = klb_weights(plug_in)
        priced = counts.problem.costs * weights
        return cls(weights, is_rival, priced[plug_in.best].sum() / priced[is_rival].sum())

    def best_occupancy(self, model: EpisodeModel, in_hand: Floats, budget: float) -> Floats:
        """The occupancy measure n of `model` that costs `budget` and minimises U(in_hand + n).

        It is min p + balance·q, where m ≥ u·w on rivals, m ≥ v·w on optimal pairs, p·u ≥ 1 and q·v ≥ 1. That
        goes to the solver directly, since cvxpy would take several times as long to state it in each round.
        """
        import clarabel

        size, states, balance = len(model.costs), len(model.start), model.balance().tocoo()
        unit, rows, pairs = budget / model.costs.sum(), np.arange(size), np.flatnonzero(self.weights)
        weights = self.weights[pairs] / self.weights.mean() * (1 + in_hand.mean() / unit)
        episodes, u, v, p, q = size + np.arange(5)
        signs, floors, cones = states + 1, states + 1 + size, states + 1 + size + len(pairs)
        # The rows, columns and entries of A, where b − A·x must lie in the cones, and x begins with n/unit.
        blocks = [
            (balance.row, balance.col, balance.data),
            (np.arange(states), np.full(states, episodes), -model.start),
            (np.full(size, states), rows, model.costs / model.costs.sum()),
            (signs + rows, rows, -np.ones(size)),
            (np.arange(floors, cones), pairs, -np.ones(len(pairs))),
            (np.arange(floors, cones), np.where(self.is_rival[pairs], u, v), weights),
            # p·u ≥ 1 is p + u ≥ ‖(p − u, 2)‖.
            (cones + np.array([0, 0, 1, 1, 3, 3, 4, 4]), [p, u, p, u, q, v, q, v], [-1, -1, -1, 1] * 2),
        ]
        row, column, entry = (np.concatenate(part) for part in zip(*blocks, strict=True))
        b = np.concatenate([np.zeros(states), [1], np.zeros(size), in_hand[pairs] / unit, [0, 0, 2] * 2])
        prices = np.zeros(size + 5)
        prices[p] = self.is_rival[pairs].any() / (1 + self.balance)
        prices[q] = (~self.is_rival[pairs]).any() * self.balance / (1 + self.balance)
        free = np.flatnonzero(np.append(model.allowed, [True] * 5))
        settings = clarabel.DefaultSettings()
        settings.verbose = settings.iterative_refinement_enable = False
        settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = 1e-3, 1e-3, 1e-6
        kinds = [clarabel.ZeroConeT(signs), clarabel.NonnegativeConeT(cones - signs)]
        solution = clarabel.DefaultSolver(
            sparse.csc_matrix((len(free), len(free))),
            prices[free],
            sparse.csc_matrix((entry, (row, column)), shape=(len(b), size + 5))[:, free],
            b,
            [*kinds, clarabel.SecondOrderConeT(3), clarabel.SecondOrderConeT(3)],
            settings,
        ).solve()
        # Where a state is all but out of reach the solver may stop short. Its last point is still a policy.
        occupancy = np.zeros(size)
        occupancy[free[:-5]] = unit * np.nan_to_num(solution.x[:-5]).clip(min=0)
        return occupancy


@for_rewards
class MdpNas(InEpisodes):
    """MDP-NaS: the policy that minimises the `NavigationBound`, with random actions at the rate t^−`decay`.

    The paper steers the counts toward its allocation by averaging its past policies. A strategy keeps no
    state, so the bound is taken at the counts in hand plus the new ones, which makes up for the past too.

    References
    ----------
    Al Marjani, Garivier and Proutiere (2021), Navigating to the best policy in Markov decision processes.
    """

    name: str = "mdp-nas"
    exploration: float = 3.0
    decay: float = 1.0

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Logging:
        _require_discounted(problem, self.name)
        model = self.episode_model(counts, budget)
        spread, wanted = model.spread(), model.worth_sampling[:-1]
        if not (counts.samples and budget and wanted.any()):
            return Logging(spread, self.episode_length)
        bound = NavigationBound.of(counts)
        least = self.exploration * bound.weights.mean() / np.sqrt(mean_total(counts, budget))
        bound = bound._replace(weights=wanted * np.maximum(bound.weights, least))
        policy = model.hedged(model.policy(bound.best_occupancy(model, counts.n, budget)), spread)
        return Logging(policy.mixed(spread, min(counts.samples**-self.decay, 1.0)), self.episode_length)


@for_rewards
class Psrl(InEpisodes):
    """Follow the optimal policies of so many posterior `models`, each for an equal share of the round.

    A round has one policy, so this is the one whose expected occupancy measure is the mean of theirs. The
    prior is `prior_size` samples a pair that lead to any state. A share `optimism` of them pays the highest
    reward, and the rest the lowest. `Posterior` would not do: it imagines only outcomes like those seen, so
    it never looks for a first reward.

    References
    ----------
    Osband, Russo and Van Roy (2013), (More) efficient reinforcement learning via posterior sampling.
    """

    name: str = "psrl"
    prior_size: float = 0.1
    optimism: float = 1.0
    models: int = 6

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Logging:
        model = self.episode_model(counts, budget)
        if not (model.evidence.n.any() and budget):
            return Logging(model.spread(), self.episode_length)
        problem, occupancy, values = model.problem, np.zeros(len(model.costs)), None
        for _ in range(self.models):
            drawn = self._draw(model.evidence, rng)
            rewards = np.where(model.allowed[:-1], drawn.pair_sum(drawn.weight * drawn.reward), -np.inf)
            transitions = Transitions.from_outcomes(problem.state_offsets, drawn)
            slack = 1e-3 * np.abs(drawn.reward).max()
            values, pairs, _ = optimise(transitions, rewards, model.discount, tolerance=slack, guess=values)
            occupancy += model.occupancy(Policy.from_pairs(problem, pairs), budget)
        return Logging(model.hedged(model.policy(occupancy)), self.episode_length)

    def _draw(self, counts: Counts, rng: Generator) -> Outcomes:
        """Each pair's outcomes, with Dirichlet weights from their counts and the prior."""
        problem, seen = counts.problem, counts.outcomes
        low, high = problem.reward_range or (seen.reward.min(), seen.reward.max())
        shape = (problem.n_pairs, _ATOMS, 2)
        rewards = np.broadcast_to([low, high if high > low else low + (abs(low) or 1.0)], shape)
        weights = rng.standard_gamma(
            self.prior_size / _ATOMS * np.array([1 - self.optimism, self.optimism]), shape
        )
        weights[:, 0, 1] += 1e-100  # Small shapes underflow, and an untried pair must lead somewhere.
        owners = np.repeat(np.arange(problem.n_pairs), 2 * _ATOMS)
        states = rng.integers(problem.n_states, size=len(owners))
        imagined = Outcomes.gather(problem.n_pairs, owners, states, rewards.ravel(), weights.ravel())
        return seen.reweighted(rng.standard_gamma(seen.weight)).merged(imagined).normalised()

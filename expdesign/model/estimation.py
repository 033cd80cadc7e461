"""A policy from data: the best one in the estimated model, with or without pessimism."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast, get_args

import numpy as np
import pandas as pd

from expdesign.model.chains import is_far_sighted
from expdesign.model.control_variates import reweighted
from expdesign.model.counts import Counts
from expdesign.model.endings import EndlessError
from expdesign.model.mdp import MDP
from expdesign.model.parameters.beliefs import posterior_draws
from expdesign.model.parameters.ensemble import Ensemble
from expdesign.model.policy import Policy, PolicyLike, Solution
from expdesign.model.posterior import Posterior, Unseen, nearly_undiscounted, shrunk
from expdesign.model.prior import PRIOR, Prior, rarity
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError
from expdesign.support.job_options import ESTIMATOR, Estimator
from expdesign.support.streams import Stream

#: With parameters, the policy is chosen on up to 128 posterior samples, with about so many outcomes in all.
_DRAWN_OUTCOMES = 4e6


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Tabular):
    """The plug-in model of some data, and the policy that an estimator chooses.

    Attributes
    ----------
    model
        The model whose probabilities are the observed shares.
    solution
        The policy and its values in `model`. They are too good on thin data, since the policy was picked on
        the same noise: `certify` says how good it is.
    allowed
        The pairs that could be chosen.
    endless
        The states from which, at γ = 1, the estimated rewards never stop. If there are any, `model` has a
        discount just below 1.
    estimator
        The one that was applied: coupled samples get no pessimism.
    """

    model: MDP
    solution: Solution
    allowed: Bools
    endless: Ints
    estimator: Estimator

    @property
    def policy(self) -> Policy:
        """The chosen policy."""
        return self.solution.policy

    @property
    def values(self) -> Floats:
        """v̂: the policy's values in the plug-in model."""
        return self.solution.values

    def to_frame(self) -> pd.DataFrame:
        """``state, action``: the chosen policy, with a ``period`` where the horizon is finite.

        Returns
        -------
        DataFrame
        """
        return self.policy.to_frame().drop(columns="probability")

    def __repr__(self) -> str:
        return f"Estimate(a policy for {self.model.problem.n_states} states)"


def checked_estimator(estimator: object) -> Estimator:
    """`estimator`, or an error that lists the choices."""
    return cast(Estimator, ESTIMATOR.checked(str(estimator)))


def baseline_policy(counts: Counts, baseline: PolicyLike) -> Policy:
    """The policy that `counts` suggest was ``"logged"``, the ``"random"`` one, or what `Policy.of` makes."""
    if not isinstance(baseline, str):
        return Policy.of(counts.problem, baseline)
    if baseline not in ("logged", "random"):
        raise InputError(
            f"the baseline must be a Policy, 'logged' or 'random', not {baseline!r:.60}: see read_policy"
        )
    return counts.logged_policy() if baseline == "logged" else Policy.random(counts.problem)


def estimate(
    counts: Counts,
    *,
    estimator: Estimator = "pessimistic",
    unseen: Unseen = "pessimistic",
    guess: Floats | None = None,
    prior: Prior = PRIOR,
) -> Estimate:
    """Fit the model whose probabilities are the observed shares, and choose a policy in it.

    Samples on coupled draws are weighted first, so that pairs with more scenarios correct those with fewer.

    Parameters
    ----------
    counts
        The data.
    estimator
        ``"plug-in"`` takes the best policy in the fitted model, which on a log favours rarely tried actions
        that were lucky. ``"pessimistic"`` first takes up to two standard errors off an action that has far
        fewer samples than another of its state, and is the plug-in where counts are about even. ``"lecture"``
        is the plug-in with ``unseen="uniform"``.
    unseen
        What to make of a pair without samples. ``"pessimistic"``: it ends the episode with a low value, and
        is never chosen where its state has a tried action. ``"uniform"``: reward 0 and a uniform next state,
        as in the textbook analysis, with no pessimism of any kind; with negative rewards that favours untried
        actions.
    guess
        Values to start the solver from.
    prior
        The constants of the pessimism.

    Returns
    -------
    Estimate
        The plug-in model, the chosen policy and its values.

    Examples
    --------
    >>> import expdesign as xd
    >>> mdp = xd.load("garnet")
    >>> log = xd.run(mdp, 5000, behavior="egreedy:0.2", rng=0).counts
    >>> mdp.regret(xd.estimate(log).policy) < mdp.regret(xd.estimate(log, estimator="plug-in").policy)
    True
    """
    if not isinstance(counts, Counts):
        raise InputError(f"estimate needs Counts, not {type(counts).__name__}")
    problem = counts.problem
    if problem.minimize:
        flipped = None if guess is None else -guess
        fit = estimate(counts.as_rewards(), estimator=estimator, unseen=unseen, guess=flipped, prior=prior)
        model = MDP(problem.replace(discount=fit.model.problem.discount), fit.model.outcomes.negated())
        solution = replace(fit.solution, problem=problem, values=0.0 - fit.values)
        return replace(fit, model=model, solution=solution)
    if unseen not in get_args(Unseen):
        raise InputError(f"unseen must be 'pessimistic' or 'uniform', not {unseen!r}")
    if checked_estimator(estimator) == "lecture" or unseen == "uniform":
        estimator, unseen = "lecture", "uniform"
    elif counts.coupled:
        if sum(len(part.unit) for part in counts.coupled) == counts.samples:
            estimator = "plug-in"  # Luck that the actions share favours none of them.
        guess = estimate(replace(counts, coupled=()), estimator="plug-in", guess=guess).values
        counts = reweighted(counts, guess)
    model, endless = Posterior(counts).plug_in(unseen), np.zeros(0, np.int64)
    allowed, rewards = problem.link.to_pairs(counts.seen), model.rewards
    if not (is_free := allowed.all()):
        allowed = (
            allowed | (estimator == "lecture") | (problem.state_max(allowed) == 0)[..., problem.pair_state]
        )
        rewards, is_free = np.where(allowed, rewards, -np.inf), allowed.all()
    # Where it comes to the same, the model's own solution is kept for whoever asks for it next.
    is_plain = guess is None and is_free and not is_far_sighted(problem.gamma)
    try:
        solution = model.solve() if is_plain else model.optimise(rewards, guess=guess)
    except EndlessError as error:
        model, endless = nearly_undiscounted(model), error.states
        solution = model.optimise(rewards)
    if estimator == "pessimistic":
        if problem.parameters:
            solution = _best_on_average(counts, model, solution)
        elif (penalties := _penalties(counts, model, solution.values, prior)) is not None:
            solution = _cautious(model, rewards - penalties, solution)
    # Copies, since the caller may change them, and later estimates from these counts share the originals.
    solution = Solution(problem, solution.values.copy(), solution.pairs.copy(), solution.error)
    return Estimate(model, solution, allowed.copy(), endless, estimator)


def _best_on_average(counts: Counts, model: MDP, plug_in: Solution) -> Solution:
    """The plug-in policy, improved over draws of the parameters: values are not linear in those."""
    link = counts.problem.parameters
    assert link is not None
    n = 2 ** int(np.clip(np.log2(_DRAWN_OUTCOMES / link.size), 3, 7))
    models = Ensemble.at(counts.problem, posterior_draws(link.posterior(counts.outcomes), n, Stream(0)))
    pairs = models.improved(np.atleast_2d(plug_in.pairs))
    chosen = replace(plug_in, pairs=pairs.reshape(plug_in.pairs.shape))
    return replace(chosen, values=model.evaluate(chosen.policy))


def _cautious(model: MDP, rewards: Floats, plug_in: Solution) -> Solution:
    """The best policy for the lowered `rewards`, with its values for the model's own."""
    try:
        chosen = model.optimise(rewards, guess=plug_in.values)
    except EndlessError:  # The only course was a loop that paid nothing, and now it costs.
        return plug_in
    if np.array_equal(chosen.pairs, plug_in.pairs):
        return plug_in
    return replace(chosen, values=model.evaluate(chosen.policy))


def _penalties(counts: Counts, model: MDP, values: Floats, prior: Prior) -> Floats | None:
    """What to take off each reward: c·w·s/√n, with w the pair's `rarity`. None for even counts.

    Rarity is within a state, so a noisy state as a whole loses nothing. c is lower where the data often show
    a rare action to be better than the usual one.
    """
    problem, link, states = model.problem, model.problem.link, model.problem.pair_state
    if counts.n.min() == counts.n.max():
        return None
    n = link.to_pairs(counts.n)
    # A pool's many samples do not say that its action is the usual one in each of its states.
    own = np.where(link.to_pairs(link.to_units(np.ones(link.index.shape))) > 1, 0.0, n) if link.pooled else n
    most = np.maximum(problem.state_max(own), 1.0)[..., states]
    weights = np.where(n > 0, rarity(n, most, prior), 0.0)
    if weights.max() < prior.least_rarity:
        return None

    def state_mean(quantity: Floats, shares: Floats) -> Floats:
        means = problem.state_sum(shares * quantity) / np.maximum(problem.state_sum(shares), 1.0)
        return means[..., states]

    means, variances = model.moments(values)
    variances = shrunk(variances, np.maximum(n - 1, 0.0), state_mean(variances, n), prior.prior_size)
    noise, is_usual = variances / np.maximum(n, 1.0), 1.0 * (own == most)
    leads = means - state_mean(means, is_usual)
    clear = prior.clear_lead * np.sqrt(noise + state_mean(noise, is_usual)) + 1e-9 * np.abs(means).max()
    wins, losses, draws = (
        (weights * cases).sum() for cases in (leads > clear, leads < -clear, abs(leads) <= clear)
    )
    wins = max(wins - prior.clear_by_chance * draws, 0.0)
    refuted = wins / (wins + losses + means.size / n.size)
    return prior.pessimism / (1 + prior.refutation * refuted) * weights * np.sqrt(noise)

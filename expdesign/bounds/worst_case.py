"""The textbook bounds on the regret of the plug-in policy, which depend on a design through n_min alone.

They follow lectures 17 and 18 of Szepesvári's *RL Theory* notes (proofs: docs/proofs/values.md). Below, w
is `reward_width`, H = 1 + γ + γ² + … over the periods, and J counts the units. A bound is infinite where it
says nothing, as (2) and (3) do where some states, or some state's actions, are not listed.
"""

import math

import numpy as np

from expdesign.bounds.layout import lists_every_pair
from expdesign.model import MDP, Estimate, Problem
from expdesign.support.errors import InputError, fraction, number, whole


def reward_width(source: MDP | Problem) -> float:
    """The width of the range of rewards, w, which takes in 0 unless a model shows that no episode ends.

    It is infinite where no range is declared.
    """
    problem = source.problem if isinstance(source, MDP) else source
    low, high = problem.reward_range or (-math.inf, math.inf)
    if isinstance(source, MDP) and (source.outcomes.next_state < problem.n_states).all():
        return high - low
    return max(high, 0.0) - min(low, 0.0)


def sensitivity_bound(mdp: MDP, fitted: Estimate) -> float:
    """Bound (1) on the regret of a fitted policy in any state: H·ε + 2H²·(‖r − r̂‖∞ + γ·‖(P − P̂)·v‖∞).

    It takes the better of v = v* and v = v̂*. ε is the policy's largest regret in the fitted model.

    Parameters
    ----------
    mdp
        The true model.
    fitted
        The estimate, with its policy.

    Returns
    -------
    float
        Infinite at γ = 1 without a finite horizon.
    """
    problem, model = mdp.problem, fitted.model
    problem.require_same_pairs(model.problem, "the estimate")
    if fitted.solution.problem.gamma != problem.gamma:
        raise InputError("the estimate was fitted at another discount than the model's")
    if problem.effective_horizon == math.inf:
        return math.inf
    reward_errors = mdp.rewards - model.rewards
    transition_error = min(
        np.abs(mdp.action_values(values) - model.action_values(values) - reward_errors).max()
        for values in (mdp.solve().values, model.solve().values)
    )
    model_error = np.abs(reward_errors).max() + transition_error
    planning_error = model.shortfall(fitted.values).max()
    return float(problem.effective_horizon * planning_error + 2 * problem.effective_horizon**2 * model_error)


def entrywise_bound(source: MDP | Problem, n_min: int, *, delta: float = 0.05) -> float:
    """Bound (2): 2w·H²·(1 + γSH)·√(log(4SJ/δ)/(2·n_min)), for counts fixed before the data.

    Parameters
    ----------
    source, n_min, delta
        As for `worst_case_bound`.

    Returns
    -------
    float
        The most that the plug-in policy's regret can be in any state.
    """
    problem = source.problem if isinstance(source, MDP) else source
    deviation = _deviation(problem.n_states * problem.n_units, n_min, delta)
    horizon = problem.effective_horizon
    if horizon == math.inf or n_min == 0 or not _is_covered(problem):
        return math.inf
    return (
        2 * reward_width(source) * horizon**2 * (1 + problem.gamma * problem.n_states * horizon) * deviation
    )


def worst_case_bound(source: MDP | Problem, n_min: int, *, delta: float = 0.05) -> float:
    """Bound (3): 2w·H³·√(log(4JT/δ)/(2·n_min)), for counts fixed before the data. T is 1 without periods.

    Parameters
    ----------
    source
        A model, or a problem.
    n_min
        The fewest samples of any unit.
    delta
        The chance that the bound may fail.

    Returns
    -------
    float
        The most that the plug-in policy's regret can be in any state.
    """
    problem = source.problem if isinstance(source, MDP) else source
    if not _is_covered(problem):
        return math.inf
    width, periods = reward_width(source), problem.periods
    return worst_case_regret(
        n_min, pairs=problem.n_units, discount=problem.gamma, width=width, delta=delta, periods=periods
    )


def worst_case_regret(
    n_min: int,
    *,
    pairs: int,
    discount: float,
    width: float = 1.0,
    delta: float = 0.05,
    periods: int | None = None,
) -> float:
    """Bound (3) from sizes alone, which are as for `worst_case_samples`."""
    steps = None if periods is None else whole(periods, "the number of periods", 1)
    deviation = _deviation(whole(pairs, "the number of pairs", 1) * (steps or 1), n_min, delta)
    if number(discount, "the discount", 0, 1) == 1:
        horizon = float(steps or math.inf)
    else:
        horizon = (1 - discount ** (steps or math.inf)) / (1 - discount)
    if math.inf in (horizon, width) or n_min == 0:
        return math.inf
    return 2 * number(width, "the width of the reward range", 0) * horizon**3 * deviation


def worst_case_samples(
    epsilon: float,
    *,
    pairs: int,
    discount: float,
    width: float = 1.0,
    delta: float = 0.05,
    periods: int | None = None,
) -> float:
    """The fewest samples in all at which bound (3) is within `epsilon`: J·⌈2w²·H⁶·log(4JT/δ)/ε²⌉.

    Parameters
    ----------
    epsilon
        The regret to reach.
    pairs, width
        The number of units, J, and the width of the range of rewards, w.
    discount, periods
        γ, and the number of periods where the horizon is finite.
    delta
        The chance that the bound may fail.

    Returns
    -------
    float
        Not an integer, since it is often past any integer type, and infinite where H is or at ε = 0.
    """
    epsilon = number(epsilon, "epsilon", 0)
    at_one = worst_case_regret(1, pairs=pairs, discount=discount, width=width, delta=delta, periods=periods)
    if at_one <= epsilon:
        return float(pairs)
    ratio = at_one / epsilon if epsilon > 0 else math.inf
    return pairs * float(np.ceil(ratio * ratio))


def _is_covered(problem: Problem) -> bool:
    """Whether each pair is listed, and its samples are outcomes rather than observations of a parameter."""
    return lists_every_pair(problem) and problem.parameters is None


def _deviation(means: int, n_min: int, delta: float) -> float:
    """Hoeffding's radius for `means` averages of n_min numbers in [0, 1], all but with probability δ/2."""
    exponent = math.log(4 * means / fraction(delta, "delta"))
    return math.sqrt(exponent / (2 * n_min)) if whole(n_min, "n_min") else math.inf

"""The model that judges a simulator's policies: one that the user gives, or that of a reference sample."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

from expdesign.collection import Simulator, collect
from expdesign.design import Allocation, StrategyRefusedError
from expdesign.model import MDP, Counts, Knowledge, Outcomes, Policy, Problem
from expdesign.model.scenarios import Draws
from expdesign.support.arrays import Ints
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_COUPLED
from expdesign.support.streams import Stream

#: By default a reference sample has this many times the largest budget, and at least so many samples a pair.
_TIMES_THE_BUDGET, _LEAST_SIZE = 16, 1024


class Truth(NamedTuple):
    """The `model` in which regret is measured. If it is a sample's, `halves` are those of halves of it."""

    model: MDP
    halves: tuple[MDP, ...] = ()

    def error(self, policy: Policy) -> float:
        """The root mean square error that the sample's noise puts in the regret of `policy`.

        Half of a sample differs from the whole with the same variance as the whole does from the truth.
        """
        regret = self.model.regret(policy)
        if regret == math.inf:
            return math.nan
        return math.sqrt(np.mean([(half.regret(policy) - regret) ** 2 for half in self.halves]))


def matched(truth: MDP, problem: Problem) -> MDP:
    """The outcomes of `truth` on the pairs of `problem`, whose discount, start and horizon apply.

    Labels are matched by their text, in any order. `truth` may have more pairs, and may list as an end a
    state of `problem` from which nothing follows.
    """
    truth = truth.plain
    given, link, place = truth.problem, problem.link, f"the truth {truth.problem.name}"
    if given.minimize != problem.minimize:
        way = "pass --minimize" if given.minimize else "title its column cost"
        raise InputError(
            f"{place} holds {given.payoff}s, but {problem.name} gives {problem.payoff}s. If both are costs, "
            f"{way}"
        )
    if given.link.by_period and not (link.by_period and problem.periods == given.periods):
        raise InputError(
            f"{place} has outcomes for each of {given.periods} periods, and {problem.name} has not"
        )
    pairs = given.find_pairs(
        given.find_states(problem.states)[problem.pair_state],
        given.find_actions(problem.actions)[problem.pair_action],
    )
    is_end = _among(problem.states, given.terminals)[problem.pair_state]
    problem.require((pairs >= 0) | is_end, f"{place} lacks this pair")
    by_unit = pairs[link.pair]
    live, ended = np.flatnonzero(by_unit >= 0), np.flatnonzero(by_unit < 0)
    own = truth.outcomes.take(given.link.unit(by_unit[live], link.period[live]))
    following = _positions(given, problem)[own.next_state]
    if (following < 0).any():
        label = given.states[own.next_state[np.argmin(following)]]
        raise InputError(f"{place} leads to {label!r}, which is no state of {problem.name}")
    outcomes = Outcomes.gather(problem.n_units, live[own.pairs()], following, own.reward, own.weight)
    ends = Outcomes.gather(problem.n_units, ended, 0 * ended + problem.n_states, np.zeros(len(ended)), 1.0)
    return MDP(problem, outcomes.merged(ends))


def _among(labels: Sequence[object], others: Sequence[object]) -> np.ndarray:
    texts = set(map(str, others))
    return np.array([str(label) in texts for label in labels], np.bool_)


def _positions(given: Problem, problem: Problem) -> Ints:
    """Where each state of `given`, and then its end, lies in `problem`; −1 where it has no place."""
    found = np.where(
        _among(given.states, problem.terminals), problem.n_states, problem.find_states(given.states)
    )
    return np.append(found, problem.n_states)


def is_left_to_priors(model: MDP | Simulator) -> bool:
    """Whether `model` has parameters at their priors' means. As a truth, those would need no data at all."""
    if not (isinstance(model, MDP) and model.problem.parameters):
        return False
    return all(map(np.array_equal, model.outcomes, Counts.empty(model.problem).shares()))


def pair_by_pair(model: MDP) -> MDP:
    """`model` as one would sample it without its parameters and their priors.

    A pair costs what the cheapest parameter that moves it does, and one that none moves is known exactly.
    """
    problem, link, plain = model.problem, model.problem.parameters, model.plain
    assert link is not None
    prices = np.full(plain.problem.n_units, np.inf)
    for unit, prior in enumerate(link.priors):
        # Two models that differ in this parameter alone, and in all of its coordinates.
        coordinates = [np.repeat(each.mean[:, None], 2, axis=1) for each in link.priors]
        coordinates[unit] = prior.quantile(np.random.default_rng(0).uniform(0.2, 0.8, (prior.size, 2)))
        first, second = (link.by_row(link.point([each[:, k] for each in coordinates])) for k in (0, 1))
        if len(first.reward) == len(second.reward) and not np.allclose(first.reward, second.reward, 1e-12, 0):
            raise StrategyRefusedError(
                f"a sample of a pair would show a reward that depends on {link.names[unit]} without any noise"
            )
        difference = first.merged(second._replace(weight=-second.weight))
        is_moved = difference.pair_sum(np.abs(difference.weight)) > 1e-12
        prices[is_moved] = np.minimum(prices[is_moved], problem.costs[unit])
    is_known = np.isinf(prices)
    knowledge = (
        Knowledge.from_model(plain, exact=is_known.reshape(link.index.shape)) if is_known.any() else None
    )
    return plain.replace(costs=np.where(is_known, problem.costs.min(), prices), knowledge=knowledge)


def default_size(problem: Problem, budget: float) -> int:
    """The samples a pair of a reference for runs up to `budget`: a power of 2, as stratified draws prefer."""
    wanted = max(_TIMES_THE_BUDGET * budget / problem.cost_of_one_each, _LEAST_SIZE)
    return 2 ** math.ceil(math.log2(wanted))


def reference_part(simulator: Simulator, size: int, stream: Stream, store: Path | None = None) -> Counts:
    """The shares in `size` stratified samples of each pair, whatever its price and its limits."""
    free = simulator.replace(costs=1.0, floors=0.0, caps=math.inf)
    samples = size * free.problem.needs_samples.astype(np.int64)
    plan = Allocation(free.problem, samples, "reference")
    draws: Draws | None = "stratified" if plan.size <= MAX_COUPLED else None
    counts = collect(free, plan, draws=draws, rng=stream, store=store)
    return Counts(counts.problem, counts.shares().with_mean_rewards(), violations=counts.violations)


def of_reference(problem: Problem, parts: Sequence[Counts]) -> Truth:
    """The model of all `parts`, and of balanced halves: any two parts are together equally often."""

    def model(chosen: np.ndarray) -> MDP:
        total = Outcomes.empty(problem.n_units)
        for part in itertools.compress(parts, chosen):
            total = total.merged(part.outcomes)
        return MDP(problem, total.normalised().with_mean_rewards())

    whole, *halves = map(model, hadamard(len(parts)) > 0)
    return Truth(whole, tuple(halves))

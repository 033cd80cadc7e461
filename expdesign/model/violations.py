"""How data can speak against the assumptions of the guarantees. A violation is a sentence that says how."""

from typing import Literal, NamedTuple

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.model.knowledge import check_returns, is_outside
from expdesign.model.outcomes import Outcomes
from expdesign.model.problem import Problem
from expdesign.support.arrays import Floats, Ints
from expdesign.support.errors import InputError

#: Joins several reasons in a log's column ``withheld``.
REASON_JOINER = " | "
#: Stands in a violation that costs the guarantee, but does not bias the estimates.
ALLOWED_FOR = "The estimates allow for that"
REGROUPED = (
    f"Samples of a panel with drop-outs were merged with others. {ALLOWED_FOR}, but a guarantee needs the "
    "panel itself, with a unit for each pair."
)
EXPORTED = (
    f"These samples were exported from a panel in which some rows lack their next state. {ALLOWED_FOR}, but "
    "a guarantee needs the panel itself."
)
#: How the violation begins that `without_refuted_ranges` records. Declaring the range anew lifts it.
REFUTED = {
    key: f"The samples contradict the declared --{key.replace('_', '-')}"
    for key in ("reward_range", "return_range")
}
#: Samples count as copies where chance has odds below exp(−this), which takes at least so many outcomes.
_COPIED, _LEAST_DISTINCT = 30.0, 40
#: How the violation begins that `pool_violations` gives.
CONTRADICTED = "The data contradict the pool"
#: The most that the chance can be of calling a true pool contradicted.
_FALSE_ALARM = 1e-4


class Check(NamedTuple):
    """What one check of a `log` against itself found. Only a failed one withholds guarantees."""

    log: str
    name: str
    result: Literal["passed", "noted", "failed", "skipped"]
    detail: str


def copies(first: Outcomes, second: Outcomes, both: Outcomes) -> tuple[str, ...]:
    """A sentence if a unit's outcomes never repeat within `first` or `second`, and often between them.

    Of N = m + n independent samples, two equal ones lie on different sides with the chance 2mn/(N(N − 1)).
    """
    sizes = np.diff(both.offsets)
    if sizes.max(initial=0) < _LEAST_DISTINCT:
        return ()
    own, others = np.diff(first.offsets), np.diff(second.offsets)
    shared = own + others - sizes
    is_distinct = (first.pair_sum(first.weight) == own) & (second.pair_sum(second.weight) == others)
    units = np.flatnonzero((shared > 0) & is_distinct)
    m, n = own[units].astype(np.float64), others[units]
    evidence = shared[units] * np.log((m + n) * (m + n - 1) / (2 * m * n))
    if evidence.max(initial=0) < _COPIED:
        return ()
    return (
        "Some samples are exact copies of others, as when rows are in two files, or a simulator has random "
        "numbers that do not come from its rng and start afresh in each process.",
    )


def without_refuted_ranges(problem: Problem, outcomes: Outcomes) -> tuple[Problem, tuple[str, ...]]:
    """`problem` less the ranges that `outcomes` contradict, so that those can be kept; and the violations."""
    if problem.parameters:
        return problem, ()
    refuted = {}
    if problem.reward_range is not None and is_outside(outcomes.reward, *problem.reward_range).any():
        refuted["reward_range"] = problem.reward_range
    if problem.return_range is not None and problem.discount is not None:
        try:
            check_returns(problem, outcomes, problem.discount, *problem.return_range)
        except InputError:
            refuted["return_range"] = problem.return_range
    violations = tuple(f"{REFUTED[key]} [{low:g}, {high:g}]." for key, (low, high) in refuted.items())
    return problem.replace(**dict.fromkeys(refuted)) if refuted else problem, violations


def pool_violations(problem: Problem, by_row: Outcomes) -> tuple[str, ...]:
    """A sentence if some pair's samples plainly differ from the rest of its pool, from counts by row.

    The events tested are each next state, and a reward above each quartile of the pool's. If the pool is
    true, a pair's n samples are a random subset of the pool's. An event of share p in the pool then has a
    share as far off as q with a chance of at most exp(−n·KL(q, p)) (Hoeffding, 1963, theorem 4). A union
    bound covers all tests.
    """
    link, has_samples = problem.link, np.diff(by_row.offsets) > 0
    if not link.pooled or np.bincount(link.index.ravel(), has_samples).max() < 2:
        return ()
    index, rows, weight = link.index.ravel(), by_row.pairs(), by_row.weight
    n, units = by_row.pair_sum(weight), index[rows]
    totals = np.bincount(index, n).astype(np.float64)
    tests = {"next states": _state_evidence(problem, by_row, n, totals)}
    by_reward, order = np.zeros(len(n)), np.lexsort((by_row.reward, units))
    below, before = np.cumsum(weight[order]), np.cumsum(totals) - totals
    for share in (0.25, 0.5, 0.75):
        cut = by_row.reward[order[np.searchsorted(below, before + share * totals).clip(max=len(order) - 1)]]
        for event in (by_row.reward > cut[units], by_row.reward >= cut[units]):
            hits = by_row.pair_sum(weight * event)
            pooled = (np.bincount(index, hits) / np.maximum(totals, 1))[index]
            by_reward = np.maximum(by_reward, _evidence(hits, n, pooled))
    tests[problem.payoff + "s"] = by_reward
    threshold = np.log(2 * np.count_nonzero(n) * (min(problem.n_states + 1, len(rows)) + 6) / _FALSE_ALARM)
    for what, evidence in tests.items():
        if evidence[row := int(np.argmax(evidence))] > threshold:
            return (
                f"{CONTRADICTED} {link.pools[row % problem.n_pairs]!r}: the {what} of "
                f"{problem.describe_row(row)} differ from the rest of it. Take that pair out of the pool.",
            )
    return ()


def _state_evidence(problem: Problem, by_row: Outcomes, n: Floats, totals: Floats) -> Floats:
    """For each row, the strongest evidence among the next states that it has shown."""
    cells = by_row.without_rewards()
    rows: Ints = cells.pairs()
    units = problem.link.index.ravel()[rows]
    cell = np.unique(units * (problem.n_states + 1) + cells.next_state, return_inverse=True)[1]
    pooled = np.bincount(cell, cells.weight)[cell] / totals[units]
    strongest = np.zeros(len(n))
    np.maximum.at(strongest, rows, _evidence(cells.weight, n[rows], pooled))
    return strongest


def _evidence(hits: Floats, n: Floats, share: Floats) -> Floats:
    """n·KL(hits/n, share), between Bernoulli distributions."""
    return scipy.special.rel_entr(hits, n * share) + scipy.special.rel_entr(n - hits, n * (1 - share))

"""From an optimal design to a practical one: fewer sites, and whole numbers of samples within the budget.

Rounding each amount on its own, as for a table, can drop a direction that no other site covers.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components

from expdesign.linear.information import Program, Support, spanning, squared_norms
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.display import amount
from expdesign.support.errors import InputError

#: Sites whose whitened features have a cosine above one of these may merge. The lowest is tried first.
_COSINES = (0.98, 0.999, 1 - 1e-9)
#: A basis is picked by (squared distance from the span)/cost^p, for each p in turn. The last is the cheapest.
_COST_POWERS = (0.0, 1.0, 4.0, 16.0, 1e12)
#: Sums of prices such as 0.1 may exceed the budget by this share through rounding.
_ROUNDING = 4e-16
#: At under three samples a site the rounded design is far from the optimum, so the rest of the budget may go
#: to any candidate, if that takes no more arithmetic than this.
_SEARCH = 2e8


def thinned(
    program: Program, design: Support, limit: float, reweigh: Callable[[Support], Support]
) -> Support:
    """Merge neighbours as long as no leverage exceeds `limit`, and keep at most d(d + 1)/2 sites.

    On a fine grid a solver spreads each point of the optimum over its neighbours. `reweigh` gives the best
    design on the sites of a merged one.
    """
    for cosine in _COSINES:
        merged = _merged(program, design, cosine)
        if len(merged.sites) == len(design.sites):
            break
        if (
            _is_regular(program, design, merged)
            and program.leverages(merged := reweigh(merged)).max() <= limit
        ):
            design = merged
            break
    basic = _basic(program, design)
    return basic if basic is design or program.leverages(basic).max() <= limit else design


def _merged(program: Program, design: Support, cosine: float) -> Support:
    """Each group of neighbours gives its money to the candidate nearest to its centre."""
    whitening, prices = program.whitening(design), np.sqrt(program.costs)[:, None]
    used = program.points[design.sites] @ whitening / prices[design.sites]
    directions = used / np.sqrt(squared_norms(used))[:, None]
    count, groups = connected_components(np.abs(directions @ directions.T) > cosine, directed=False)
    if count == len(design.sites):
        return design
    everywhere = program.points @ whitening / prices
    sizes, money = squared_norms(everywhere), design.amounts * program.costs[design.sites]
    sites = design.sites[np.unique(groups, return_index=True)[1]]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        members, spent = used[groups == group], money[groups == group]
        centre = (np.sign(members @ members[0]) * spent) @ members / spent.sum()
        sites[group] = np.argmin(sizes - 2 * np.abs(everywhere @ centre))
    sites, merged_into = np.unique(sites, return_inverse=True)
    return Support(sites, np.bincount(merged_into[groups], money) / program.costs[sites])


def _is_regular(program: Program, design: Support, merged: Support) -> bool:
    """Whether `merged` keeps a tenth of the information of `design` in every direction."""
    whitened = program.root(merged) @ program.whitening(design)
    return bool(np.linalg.eigvalsh(whitened.T @ whitened)[0] > 0.1)


def _basic(program: Program, design: Support) -> Support:
    """The cheapest way to the same M, a vertex with no more sites than M has entries (Carathéodory)."""
    rows, columns = np.triu_indices(program.points.shape[1])
    if len(design.sites) <= len(rows):
        return design
    from scipy.optimize import linprog

    used = np.sqrt(design.amounts)[:, None] * program.points[design.sites] @ program.whitening(design)
    entries = (used[:, rows] * used[:, columns]).T / squared_norms(used).max()
    money = design.amounts * program.costs[design.sites] / program.budget
    found = linprog(money, A_eq=entries, b_eq=entries.sum(axis=1), method="highs-ds")
    if not found.success:
        return design
    return program.spending(design.sites[found.x > 0], (design.amounts * found.x)[found.x > 0])


def affordable_basis(program: Program) -> Ints:
    """Sites that complete the span of the data in hand, at one sample each within the budget."""
    for power in _COST_POWERS:
        basis = spanning(program.open_points, program.prior, power * np.log(program.costs))
        cost = float(program.costs[basis].sum())
        if cost <= program.budget * (1 + _ROUNDING):
            return basis
    raise InputError(
        f"a budget of {amount(program.budget)} cannot determine {program.points.shape[1]} independent "
        f"features: the least is {amount(cost)}"
    )


def whole_counts(program: Program, design: Support, targets: Ints) -> Ints:
    """Round down, keep one sample at each site of a basis, and spend the rest on the worst of `targets`."""
    if not len(design.sites):
        return np.zeros(len(program.points), np.int64)
    budget = program.budget * (1 + _ROUNDING)
    basis = design.sites[spanning(program.points[design.sites], program.prior, -np.log(design.amounts))]
    if program.costs[basis].sum() > budget:
        basis = affordable_basis(program)
    counts = np.zeros(len(program.points))
    # The first share keeps 4.9999999999 from becoming 4. The last always leaves the money for the basis.
    for share in (1 + 1e-9, 1 - 1e-12, max(1 - 1e-12 - program.costs[basis].sum() / budget, 0.0)):
        counts[design.sites] = np.minimum(np.floor(share * design.amounts), program.caps[design.sites])
        counts[basis] = np.maximum(counts[basis], 1)
        if program.costs @ counts <= budget:
            break
    sites = np.union1d(design.sites, basis)
    if design.amounts.sum() < 3 * len(sites) and program.points.size * len(sites) <= _SEARCH:
        sites = np.flatnonzero(program.points.any(axis=1))
    watched = np.union1d(sites, targets)
    counts[watched] = _topped_up(program, Support(watched, counts[watched]), np.isin(watched, sites), budget)
    return counts.astype(np.int64)


def _topped_up(program: Program, design: Support, may_grow: Bools, budget: float) -> Floats:
    """Buy, again and again, the sample that lowers the largest leverage most for its cost."""
    costs, counts = program.costs[design.sites], design.amounts
    caps = program.caps[design.sites]
    prices = np.where(may_grow & (counts < caps), costs, np.inf)
    whitened = program.points[design.sites] @ program.whitening(design)
    while (left := budget - costs @ counts) >= prices.min():
        leverages = squared_norms(whitened)
        # The small term decides where nothing affordable bears on the worst candidate.
        falls = ((whitened @ whitened[leverages.argmax()]) ** 2 + 1e-9 * leverages**2) / (1 + leverages)
        site = np.argmax(np.where(prices <= left, falls / costs, -1.0))
        # While much is left, buy about half of a site's even share of it at once.
        bought = max(left // (2 * np.count_nonzero(counts) * costs[site] + costs[site]), 1.0)
        bought = min(bought, caps[site] - counts[site])
        counts[site] += bought
        prices[site] = costs[site] if counts[site] < caps[site] else np.inf
        # Sherman and Morrison's update of M⁻¹, in its square root.
        shrink = (1 - 1 / np.sqrt(1 + bought * leverages[site])) / leverages[site]
        whitened -= np.outer(whitened @ whitened[site], shrink * whitened[site])
    return counts

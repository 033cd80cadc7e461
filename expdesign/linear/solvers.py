"""Solvers for the G-optimal design.

At equal costs with no data in hand it is the design that maximises log det M, and its largest leverage is d/N
for N samples (Kiefer and Wolfowitz). So a design's distance from d/N is its certificate.

Otherwise it is solved on working sets of sites (where samples may go) and targets (whose leverage counts).
Weights μ on the targets certify it. With l_i the leverages of any design M, A = M⁻¹·(Σ μ_i·φ_i·φ_iᵀ)·M⁻¹ and
h_j = φ_jᵀAφ_j, the Cauchy-Schwarz inequality gives every design within the budget B a largest leverage of at
least (Σ μ_i·l_i)² / (tr(A·M₀) + B·max_j h_j/c_j). With caps, the last term is the most of Σ n_j·h_j.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from expdesign.linear.information import Program, Support, newcomers, spanning, squared_norms, triangular
from expdesign.support.arrays import Floats, Ints, kernel
from expdesign.support.errors import ExpdesignError
from expdesign.support.limits import MAX_DESIGN_SITES, refuse_above
from expdesign.support.progress import report

_PLAIN_ROUNDS, _PLAIN_STEPS = 1000, 100_000
#: The leverage is flat around a site, so 0.1% in leverage leaves the site 1% off. So while a design has at
#: most _FEW_SITES, its first _FINE_ROUNDS aim at _FINE times the tolerance, which costs little.
_FEW_SITES, _FINE_ROUNDS, _FINE = 40, 20, 1e-3
_ROUNDS, _NEWTON_STEPS = 200, 80
#: After this many rounds the working sets only grow, so that they cannot cycle.
_PRUNING_ROUNDS = 15
#: The accuracy on the working sets, and the share of the information below which a site counts as unused.
_ACCURACY, _UNUSED = 1e-9, 1e-6
#: Caps spread a design over many sites. From this many times d², Newton's matrix is not formed.
_MANY_SITES = 2


def solve_plain(program: Program, tolerance: float) -> Support:
    """Frank-Wolfe steps on a working set, which takes in the candidates of high leverage round by round."""
    dimension = program.points.shape[1]
    pivots = linalg.qr(program.points.T, mode="r", pivoting=True, check_finite=False)[1]
    design = program.spending(pivots[:dimension].astype(np.int64), np.ones(dimension))
    least, watched = dimension / design.amounts.sum(), design.sites
    for round_ in range(_PLAIN_ROUNDS):
        aim = tolerance * (_FINE if len(design.sites) <= _FEW_SITES and round_ < _FINE_ROUNDS else 1)
        whitened = program.points @ program.whitening(design)
        ratios = squared_norms(whitened) / least
        excess = ratios.max() - 1
        if excess <= aim:
            return design
        _report_excess(excess, aim)
        kept = np.union1d(design.sites, watched[ratios[watched] > 0.9])
        watched = np.union1d(kept, newcomers(whitened, ratios, 1.0, kept))
        amounts = np.zeros(len(watched))
        amounts[np.searchsorted(watched, design.sites)] = design.amounts
        design = reweigh(program, Support(watched, amounts), max(excess / 10, 0.9 * aim))
    raise ExpdesignError(f"the design stays {excess:.2g} from the optimum: allow a larger tolerance")


def reweigh(program: Program, design: Support, tolerance: float) -> Support:
    """The best design on the sites of `design`, which is the start, without those that get no samples."""
    total = design.amounts.sum()
    whitened = program.points[design.sites] @ program.whitening(design) * np.sqrt(total)
    shares = design.amounts / total
    _frank_wolfe(
        np.ascontiguousarray(whitened.T),
        squared_norms(whitened),
        np.eye(whitened.shape[1]),
        shares,
        tolerance,
    )
    return program.spending(design.sites[shares > 0], shares[shares > 0])


@kernel
def _frank_wolfe(
    columns: Floats, leverage: Floats, inverse: Floats, shares: Floats, tolerance: float
) -> None:
    """Move weight to the point of highest leverage, or from the used point of lowest, in place.

    ρ ← (1 − α)·ρ + α·e_j, where α = (l_j − d)/(d·(l_j − 1)) maximises log det.
    """
    d, m = columns.shape
    direction, overlap = np.empty(d), np.empty(m)
    for _ in range(_PLAIN_STEPS):
        high = low = 0
        highest, lowest = -np.inf, np.inf
        for i in range(m):
            if leverage[i] > highest:
                high, highest = i, leverage[i]
            if leverage[i] < lowest and shares[i] > 0:
                low, lowest = i, leverage[i]
        if max(highest - d, d - lowest) <= tolerance * d:
            return
        j = high if highest - d > d - lowest else low
        emptying = -shares[j] / (1 - shares[j])
        alpha = max((leverage[j] - d) / (d * (leverage[j] - 1)), emptying) if leverage[j] > 1 else emptying
        beta, growth = alpha / (1 - alpha + alpha * leverage[j]), 1 / (1 - alpha)
        for i in range(m):
            overlap[i] = 0.0
        for a in range(d):
            along = 0.0
            for b in range(d):
                along += inverse[a, b] * columns[b, j]
            direction[a] = along
            for i in range(m):
                overlap[i] += along * columns[a, i]
        for a in range(d):
            for b in range(d):
                inverse[a, b] = growth * (inverse[a, b] - beta * direction[a] * direction[b])
        for i in range(m):
            leverage[i] = growth * (leverage[i] - beta * overlap[i] * overlap[i])
            shares[i] *= 1 - alpha
        shares[j] = 0.0 if alpha == emptying else shares[j] + alpha


class Saddle(NamedTuple):
    """A design, the candidates whose leverage it was made to limit, and a bound under the optimum."""

    design: Support
    targets: Ints
    least: float


def solve_general(program: Program, basis: Ints, tolerance: float) -> Saddle:
    """Grow the working sets from `basis`, which spans the candidates, until the certificate holds."""
    sites, targets, least = basis, basis, 0.0
    if program.is_capped:  # The sites must be able to take the whole budget.
        first = program.best_vertex(squared_norms(program.points) / program.costs)[0]
        sites = np.union1d(first, spanning(program.open_points, program.prior, np.zeros(len(program.costs))))
    for round_ in range(_ROUNDS):
        refuse_above(max(len(sites), len(targets)), MAX_DESIGN_SITES, "pairs in a design with costs or data")
        design, weights = solve_restricted(program, sites, targets)
        whitening = program.whitening(design)
        whitened = program.points @ whitening
        leverages = squared_norms(whitened)
        root = triangular(np.sqrt(weights)[:, None] * whitened[targets]).T
        gains = squared_norms(whitened @ root) / program.costs
        best, money = program.best_vertex(gains)
        spent = squared_norms(program.prior @ whitening @ root).sum() + money @ gains[best]
        least = max(least, (weights @ leverages[targets]) ** 2 / spent)
        if leverages.max() <= (1 + tolerance) * least:
            return Saddle(design, targets, least)
        _report_excess(leverages.max() / least - 1, tolerance)
        keep = 0.9 if round_ < _PRUNING_ROUNDS else 0.0
        if program.is_capped:
            more = np.union1d(sites[gains[sites] >= keep * gains[best[-1]]], best)
        else:
            more = _renewed(whitened, gains, sites, keep)
        sites = np.union1d(design.sites, more)
        targets = _renewed(whitened, leverages, targets, keep)
    excess = leverages.max() / least - 1
    raise ExpdesignError(f"the design stays {excess:.2g} from the optimum: allow a larger tolerance")


def _report_excess(excess: float, tolerance: float) -> None:
    """Progress is the share of the digits that are won, from an `excess` of 1 over the optimum."""
    if excess < 1 and tolerance > 0:
        report("design", 100 * np.log(excess) / np.log(tolerance), 100)


def _renewed(whitened: Floats, scores: Floats, members: Ints, keep: float) -> Ints:
    """The members within `keep` of their best score, and newcomers that beat it."""
    best = scores[members].max()
    return np.union1d(members[scores[members] >= keep * best], newcomers(whitened, scores, best, members))


def solve_restricted(program: Program, sites: Ints, targets: Ints) -> tuple[Support, Floats]:
    """The design on `sites` with the least largest leverage of `targets`, and the targets' weights μ.

    An interior-point method maximises τ subject to 1/l_i(w) ≥ τ over the shares w of the budget. Each 1/l_i
    is concave, and linear for one-hot features. Shares stay positive, so M stays regular.
    """
    units = program.budget / program.costs[sites]
    point, scale = None, 1.0
    most = program.caps[sites] / units
    shares, capped = (1 / units) / (1 / units).sum(), np.flatnonzero(most < 1)
    shares[capped] = np.minimum(shares, most / 2)[capped]
    for _ in range(_NEWTON_STEPS):
        whitening = program.whitening(Support(sites, shares * units))
        bought = np.sqrt(units)[:, None] * program.points[sites] @ whitening
        aimed = program.points[targets] @ whitening
        if point is None:
            scale = squared_norms(aimed).max()
            point = _Point.central(shares, (most - shares)[capped], scale / squared_norms(aimed))
        leverages = squared_norms(aimed) / scale
        weights = point.weights / leverages**2
        if (
            point.gap + (point.weights @ np.abs(1 / leverages - point.level - point.slacks))
            < _ACCURACY * point.level
            and abs(shares.sum() - 1) < _UNUSED
        ):
            break
        try:
            point = _newton_step(point, bought, aimed / np.sqrt(scale), capped)
        except linalg.LinAlgError:  # The limit of double precision: the certificate judges what was reached.
            break
        shares = point.shares
    information = shares * squared_norms(bought)
    used = information > _UNUSED * information.max()
    return program.spending(sites[used], (shares * units)[used]), weights / weights.sum()


class _Point(NamedTuple):
    """w, the slacks 1/l − τ and the room under the caps; their multipliers ν, μ, κ; τ; the budget's λ."""

    shares: Floats
    slacks: Floats
    room: Floats
    nu: Floats
    weights: Floats
    kappa: Floats
    level: float
    price: float

    @classmethod
    def central(cls, shares: Floats, room: Floats, precisions: Floats) -> "_Point":
        slacks = precisions - precisions.min() / 2
        product = 1 / (1 / slacks).sum()
        multipliers = product / shares, product / slacks, product / room
        return cls(shares, slacks, room, *multipliers, precisions.min() / 2, 1.0)

    @property
    def gap(self) -> float:
        return float(self.shares @ self.nu + self.slacks @ self.weights + self.room @ self.kappa)

    def moved(self, step: "_Point", caution: float) -> "_Point":
        """This point plus `step`, cut short at `caution` of the way to where something turns negative."""
        shrinking = max(
            (-change / value).max(initial=0) for value, change in zip(self[:6], step[:6], strict=True)
        )
        length = caution / max(shrinking, caution)
        fields: Iterable[tuple[Any, Any]] = zip(self, step, strict=True)
        return _Point._make(value + length * change for value, change in fields)


def _newton_step(point: _Point, bought: Floats, aimed: Floats, capped: Ints) -> _Point:
    """A predictor-corrector step on Jᵀμ + ν − κ = λ, Σμ = Σw = 1 and 1/l − τ = slack, with J = ∂(1/l)/∂w.

    `bought` and `aimed` are the sites and the targets, whitened at `point`. The sites `capped` have a κ.
    """
    shares, slacks, room, nu, weights, kappa, level, price = point
    leverages = squared_norms(aimed)
    jacobian = (aimed @ bought.T / leverages[:, None]) ** 2
    stiffness = weights / slacks
    diagonal = nu / shares
    diagonal[capped] += kappa / room
    curvature, middle = (aimed.T * (weights / leverages**2)) @ aimed, stiffness - 2 * weights * leverages
    if len(capped) and len(shares) > _MANY_SITES * bought.shape[1] ** 2:
        solve = _low_rank_solver(diagonal, bought, curvature, aimed / leverages[:, None], middle)
    else:
        matrix = 2 * (bought @ curvature @ bought.T) * (bought @ bought.T) + (jacobian.T * middle) @ jacobian
        matrix[np.diag_indices_from(matrix)] += diagonal
        solve = partial(linalg.cho_solve, linalg.cho_factor(matrix, overwrite_a=True, check_finite=False))
    border = np.column_stack([-stiffness @ jacobian, np.ones(len(shares))])
    solved = solve(border)
    corner = np.diag([stiffness.sum(), 0.0]) - border.T @ solved
    residual = 1 / leverages - level - slacks

    def direction(site_products: Floats, target_products: Floats, cap_products: Floats) -> _Point:
        pull = target_products / slacks - stiffness * residual
        push = pull @ jacobian + site_products / shares - price
        push[capped] -= cap_products / room
        free = solve(push)
        ends = np.linalg.solve(corner, [1 - pull.sum(), 1 - shares.sum()] - free @ border)
        d_shares = free - solved @ ends
        d_slacks = residual + jacobian @ d_shares - ends[0]
        d_nu = (site_products - nu * d_shares) / shares - nu
        d_weights = (target_products - weights * d_slacks) / slacks - weights
        d_kappa = (cap_products + kappa * d_shares[capped]) / room - kappa
        return _Point(d_shares, d_slacks, -d_shares[capped], d_nu, d_weights, d_kappa, *ends)

    affine = direction(np.zeros_like(shares), np.zeros_like(slacks), np.zeros_like(room))
    centring = max((point.moved(affine, 1.0).gap / point.gap) ** 2, 0.02)
    product = centring * point.gap / (len(shares) + len(slacks) + len(room))
    products = affine.shares * affine.nu, affine.slacks * affine.weights, affine.room * affine.kappa
    return point.moved(direction(*(product - each for each in products)), 0.95)


def _low_rank_solver(
    diagonal: Floats, bought: Floats, curvature: Floats, aimed: Floats, middle: Floats
) -> Callable[[Floats], Floats]:
    """Solve with Newton's matrix as D + U·W·Uᵀ, where row j of U holds the d(d + 1)/2 products in φ_j·φ_jᵀ.

    Woodbury's identity loses its digits where D is small. So it only removes the sites with a large D, which
    near the optimum are all those at 0 or at a cap, and the few others are solved densely.
    """
    scales, axes = np.linalg.eigh(curvature)
    rows, columns = np.triu_indices(len(scales))
    twice = np.where(rows < columns, 2.0, 1.0)
    sites, targets = (each[:, rows] * each[:, columns] for each in (bought @ axes, aimed @ axes))
    targets *= twice
    core = np.diag(twice * (scales[rows] + scales[columns])) + (targets.T * middle) @ targets
    values, vectors = np.linalg.eigh(core)
    sites = sites @ (vectors * np.sqrt(values.clip(min=0)))  # Now W = I.
    free = np.zeros(len(sites), np.bool_)
    free[np.argsort(diagonal / np.maximum(squared_norms(sites), 1e-300))[: 2 * len(rows)]] = True
    scaled = sites[~free] / diagonal[~free, None]
    root = linalg.cholesky(np.eye(len(rows)) + sites[~free].T @ scaled, lower=True)
    kept, removed = (linalg.solve_triangular(root, each.T, lower=True) for each in (sites[free], scaled))
    factor = linalg.cho_factor(np.diag(diagonal[free]) + kept.T @ kept)

    def solve(right: Floats) -> Floats:
        answer, pushed = np.empty_like(right), removed @ right[~free]
        answer[free] = linalg.cho_solve(factor, right[free] - kept.T @ pushed)
        answer[~free] = (right[~free].T / diagonal[~free]).T - removed.T @ (pushed + kept @ answer[free])
        return answer

    return solve

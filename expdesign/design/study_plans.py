"""Which studies of a model's parameters to run, and how large: the most EVSI for a budget, or net benefit."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expdesign.design.information import Preposterior
from expdesign.design.programs import SLACK, InfeasibleError, Objective, Region, round_samples, solve_direct
from expdesign.model import Counts
from expdesign.support.arrays import Bools, Floats, Ints
from expdesign.support.limits import MAX_SAMPLES
from expdesign.support.progress import report

#: How many of the most valuable studies are also tried alone, and together without the others.
_LEADERS = 4
_REFINEMENTS = 6


@dataclass(frozen=True, eq=False)
class Studies:
    """The G studies that can be run. A participant of one gives an observation of each of its parameters.

    Attributes
    ----------
    of_unit
        The study of each parameter.
    costs, setup_costs, least, most
        For each study, the price of a participant, the cost of running it at all, and limits on new
        participants.
    sample_sizes
        What the belief about its parameters is worth already, in observations.
    setup_cost
        The cost of collecting anything.
    """

    of_unit: Ints
    costs: Floats
    setup_costs: Floats
    least: Floats
    most: Floats
    sample_sizes: Floats
    setup_cost: float = 0.0

    @classmethod
    def of(cls, counts: Counts, setup_cost: float = 0.0) -> "Studies":
        """Those of a problem with parameters, after the observations in `counts`."""
        problem, link = counts.problem, counts.problem.parameters
        assert link is not None
        study, size = link.study, int(link.study.max()) + 1
        least, most, sizes = np.zeros(size), np.full(size, np.inf), np.full(size, np.inf)
        np.maximum.at(least, study, problem.floors - counts.n)
        np.minimum.at(most, study, (problem.caps - counts.n).clip(0))
        np.minimum.at(sizes, study, np.nan_to_num(link.sample_sizes, nan=1.0) + counts.n)
        prices, setups = (
            np.bincount(study, each).astype(np.float64) for each in (problem.costs, link.setup_costs)
        )
        return cls(study, prices, setups, least, np.maximum(most, least), sizes, setup_cost)

    def cost(self, sizes: Floats) -> float:
        """What studies of these `sizes` cost, with setting them up."""
        return float(self.costs @ sizes + self.setup_costs @ (sizes > 0) + self.setup_cost * sizes.any())

    def require_affordable(self, budget: float) -> None:
        """Raise unless `budget` pays for the fewest samples that were asked for."""
        if self.cost(self.least) > budget * (1 + 4 * SLACK):
            raise InfeasibleError(budget, self.cost(self.least))

    def sizes(self, weights: Floats, budget: float, *, whole: bool = False) -> Floats:
        """The sizes n that minimise Σ weights/(n⁰ + n) at a `cost` within `budget`.

        Set-up costs are not convex. Studies without weight are not run, and where the set-up costs of the
        others leave one of them nothing, the least promising is given up and the program solved again.
        """
        is_run: Bools = ((weights > 0) & (self.most > 0)) | (self.least > 0)
        while is_run.any():
            money = budget - self.setup_cost - float(self.setup_costs @ is_run)
            sizes = self.least
            if money >= self.costs @ self.least:
                region = self._region(money, np.where(is_run, self.most, 0.0))
                sizes = solve_direct(Objective.total(b=weights * is_run), region)
                if whole:
                    sizes = round_samples(sizes, region, np.random.default_rng(0)).astype(np.float64)
            idle = np.flatnonzero(is_run & (sizes == 0) & (self.setup_costs > 0))
            if len(idle) == 0:
                return sizes
            is_run[idle[np.argmin((weights / self.costs / self.sample_sizes**2)[idle])]] = False
        return self.least

    def rounded(self, samples: Floats, costs: Floats, budget: float, rng: np.random.Generator) -> Ints:
        """Whole samples by parameter, equal within a study, which spends about what its `samples` would."""
        sizes = (np.bincount(self.of_unit, costs * samples) / self.costs).clip(self.least, self.most)
        region = self._region(budget, self.most)
        sizes = solve_direct(Objective.minimax(b=sizes), dataclasses.replace(region, in_hand=0 * sizes))
        return round_samples(sizes, region, rng)[self.of_unit]

    def _region(self, budget: float, most: Floats) -> Region:
        no_rows = np.zeros((0, len(most))), np.zeros(0)
        return Region(budget, self.costs, self.sample_sizes, self.least, most, *no_rows)


class StudySearch:
    """Searches the plans that the convex program gives for some weights, by their approximate EVSI.

    Parameters
    ----------
    analysis
        Gives EVSI.
    studies
        What can be run.
    evppi
        For each parameter. The first weights are n⁰·EVPPI, which are right where EVSI is EVPPI·n/(n⁰ + n).
    """

    def __init__(self, analysis: Preposterior, studies: Studies, evppi: Floats) -> None:
        self._analysis, self._studies = analysis, studies
        # A parameter without value alone may have some together with others.
        gains = np.bincount(studies.of_unit, evppi + 0.02 * analysis.evpi.mean / len(evppi)) * (
            studies.most > 0
        )
        weights = gains * studies.sample_sizes
        rank = np.argsort(np.argsort(-gains / (studies.sample_sizes * studies.costs + studies.setup_costs)))
        leaders = range(min(_LEADERS, len(gains) - 1) + 1) if len(gains) > 1 else ()
        self._weights = [
            weights,
            *(weights * (rank == k) for k in leaders),
            *(weights * (rank <= k) for k in leaders if 0 < k < len(gains) - 1),
        ]

    def best_for(self, budget: float, *, refine: bool = True) -> Floats:
        """Whole sizes of the studies, with the most EVSI found for `budget`."""
        if refine and budget >= self.least_budget:
            self._refine(budget)
        plans = [self._studies.sizes(weights, budget, whole=True) for weights in self._weights]
        return max({plan.tobytes(): plan for plan in plans}.values(), key=self._evsi)

    def best_budget(self, population: float, most: float) -> float:
        """Of the budgets up to `most` that buy something, that with the most population·EVSI − cost."""
        least, most = self.least_budget, min(most, self.most_budget(population))
        if not least < most:
            return least

        def net_benefit(budget: float) -> float:
            plans = [self._studies.sizes(weights, budget) for weights in self._weights]
            return max(population * self._evsi(plan) - self._studies.cost(plan) for plan in plans)

        # Set-up costs shift the whole curve, so the grid is even in the logarithm of what is left for
        # samples.
        fixed = self.fixed_cost
        low, high = least - fixed, most - fixed
        for points in (int(np.clip(math.log(high / low), 6, 16)), 7, 5):
            grid = np.geomspace(low, high, points)
            best = int(np.argmax([net_benefit(fixed + money) for money in grid]))
            self._refine(fixed + grid[best])
            low, high = grid[max(best - 1, 0)], grid[min(best + 1, points - 1)]
        return float(fixed + grid[best])

    @cached_property
    def least_budget(self) -> float:
        """The cost of the smallest plan that collects anything. Infinite where nothing can be sampled."""
        studies = self._studies
        if studies.least.any():
            return studies.cost(studies.least)
        singles = (studies.costs + studies.setup_costs)[studies.most > 0]
        return studies.setup_cost + float(singles.min(initial=np.inf))

    @property
    def fixed_cost(self) -> float:
        """The part of `least_budget` that does not grow with a plan: all but one of the cheapest samples."""
        return self.least_budget - float(self._studies.costs.min())

    def most_budget(self, population: float) -> float:
        """No plan that costs more can pay for itself, or keep to the limits."""
        studies = self._studies
        everything = studies.cost(np.minimum(studies.most, MAX_SAMPLES / len(studies.most)))
        return min(population * self._analysis.evpi.mean, everything)

    def _evsi(self, sizes: Floats) -> float:
        return self._analysis.approximate_evsi(sizes[self._studies.of_unit])

    def _refine(self, budget: float) -> None:
        """Add weights that do better at `budget`: those under which the program has EVSI's own gradient."""
        studies = self._studies

        def score(weights: Floats) -> float:
            return self._evsi(studies.sizes(weights, budget))

        weights = max(self._weights, key=score)
        best, reach = score(weights), 1.0
        for _ in range(_REFINEMENTS):
            report("study", 0, None)
            sizes = studies.sizes(weights, budget)
            totals, matched = studies.sample_sizes + sizes, np.zeros(len(sizes))
            for study in np.flatnonzero(studies.most > 0):
                step = np.zeros(len(sizes))
                step[study] = 0.05 * sizes[study] + 0.02 * budget / len(sizes) / studies.costs[study]
                slope = (self._evsi(sizes + step) - best) / step[study]
                matched[study] = max(slope, 0.0) * totals[study] * (totals[study] + step[study])
            if not (matched.any() and weights.any()):
                break
            scale = (weights / totals**2) @ sizes / max(float((matched / totals**2) @ sizes), 1e-300)
            trials = [weights + share * (scale * matched - weights) for share in (reach, reach / 3)]
            # A study with a set-up cost must also earn that: try the plan without each of the smallest.
            paying = [k for k in np.argsort(sizes * studies.costs) if sizes[k] and studies.setup_costs[k]]
            trials += [weights * (np.arange(len(sizes)) != k) for k in paying[:_LEADERS]]
            if paying:
                trials += [trial * (sizes > 0) for trial in trials[:2]]
            scores = [score(trial) for trial in trials]
            if max(scores) <= best:
                reach /= 9
                continue
            is_settled = max(scores) < best * (1 + 1e-5)
            weights, best = trials[int(np.argmax(scores))], max(scores)
            if is_settled:
                break
        if not any(weights is known for known in self._weights):
            self._weights.append(weights)

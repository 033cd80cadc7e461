"""Forecasts from a pilot: each of many posterior samples gives its answer, and the answers give a range."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.bounds.extremes import StressTests
from expdesign.model import MDP, Counts, Posterior, estimate
from expdesign.model.prior import PRIOR
from expdesign.model.resampling import condensed
from expdesign.studies.budget.curves import Band, Curve
from expdesign.studies.budget.predicted import COARSE, rounds_of, simulate_designed
from expdesign.studies.budget.search import (
    AssumedModel,
    Runs,
    Search,
    draw_work,
    round_work,
    steps_between,
)
from expdesign.support.arrays import Floats, Ints
from expdesign.support.progress import report

#: Noise pulls near rivals apart, so posterior samples look easier than the true one, and more so the further
#: a forecast looks ahead. One of k times the data in hand is taken as k to this power.
_GROWTH_POWER = 1.15
_FEWEST_MODELS, _MOST_MODELS, _WORK = 7, 29, 3.0
#: A pair with fewer samples than this has hardly been looked at.
FEW_SAMPLES = 5
#: A search ends at this many times the data in hand, and simulates this many designed runs on each model.
_FURTHEST, _DESIGNED_RUNS = 1e6, 3
#: About how many costs a search tries.
_STEPS = 10
#: Two actions are taken to differ if the p-value of their shares is under this.
_ALIKE = 0.01
_RESAMPLES = 40
#: The gain of coupled draws is measured on few scenarios. For the middle, the low and the high end of a
#: budget's range, its factor and its growth are multiplied by these.
_MARGINS = (1.0, 1.5, 1 / 1.5)


def thinness(data: Counts) -> str:
    """Why `data` cannot tell what a budget buys; empty where they can."""
    problem, rewards = data.problem, data.outcomes.reward
    open_pairs = data.n < problem.caps
    if not data.samples:
        return "there are no samples yet"
    if few := np.count_nonzero(open_pairs & (data.n < FEW_SAMPLES)):
        return f"{few:,} of {problem.n_pairs:,} pairs have fewer than {FEW_SAMPLES} samples"
    could_vary = problem.reward_range is None or np.ptp(problem.reward_range) > 0
    lengths_matter = rewards[0] != 0 and (data.outcomes.next_state == problem.n_states).any()
    if np.ptp(rewards) == 0 and could_vary and not lengths_matter:
        return f"every reward so far was {rewards[0]:g}, so nothing tells the actions apart"
    if open_pairs.any() and (unseen := Posterior(data).unseen_mass[open_pairs].mean()) > PRIOR.thin_share:
        return f"about {unseen:.0%} of new samples would have an outcome that their pair has not shown"
    return ""


def posterior_models(search: Search) -> list[MDP]:
    """As many posterior samples as are affordable. In two of three, actions that look identical are so."""
    posterior, alike = Posterior(search.data), _first_alike(search.data)
    generator = search.stream.child("models").generator()

    def draw(tied: bool) -> MDP:
        model = posterior.draw(generator)
        outcomes = condensed(model.outcomes)
        if tied and model.problem.effective_horizon < math.inf:
            outcomes = outcomes.take(alike)
        return MDP(model.problem, outcomes)

    first = draw(False)
    count = search.afford(draw_work(first) * _runs(search) * _STEPS, _WORK, _FEWEST_MODELS, _MOST_MODELS)
    return [first, *(draw(at % 3 > 0) for at in range(1, count))]


def _first_alike(data: Counts) -> Ints:
    """For each unit, the first of its state with the same outcomes, at shares that a χ² test finds alike.

    Exact ties are common in models, as between the two ways round a hole. A posterior sample never has one,
    and telling such actions apart would seem to take many samples.
    """
    problem, seen, alike = data.problem, data.outcomes, np.arange(data.problem.n_units)
    firsts: dict[tuple[int, bytes, bytes], int] = {}
    for unit in np.flatnonzero(np.diff(seen.offsets) > 1) if problem.link.identity else ():
        rows = slice(*seen.offsets[unit : unit + 2])
        key = (problem.pair_state[unit], seen.next_state[rows].tobytes(), seen.reward[rows].tobytes())
        first = firsts.setdefault(key, int(unit))
        table = np.array([seen.weight[rows], seen.weight[slice(*seen.offsets[first : first + 2])]])
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        if scipy.special.chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum()) > _ALIKE:
            alike[unit] = first
    return alike


def unseen_extremes(search: Search) -> Curve:
    """The regret that an extreme outcome could still hide at each cost, if the samples are spread evenly."""
    data, points = search.data, []
    problem, fitted = data.problem, estimate(data, estimator="plug-in")
    stress = StressTests(Posterior(data), fitted.model)
    for cost in search.cost_grid(COARSE):
        n = np.minimum(data.n + (cost - data.cost) / (problem.n_units * problem.costs), problem.caps)
        points.append((cost, n.sum(), stress.regret(fitted.policy, np.maximum(n, data.n))))
        if points[-1][2] <= search.target:
            break
    return Curve.through(points)


def allowing_for(band: Band, extremes: Curve, target: float) -> Band:
    """`band`, with its high end raised to `extremes` until those are within `target`."""
    if extremes.regrets[0] <= target:
        return band
    costs = np.unique([*band.high.costs, *extremes.costs])
    regrets = np.maximum(band.high.regret_at(costs), extremes.regret_at(np.maximum(costs, extremes.costs[0])))
    return band._replace(high=Curve(costs, band.high.samples_at(costs), regrets))


def _runs(search: Search) -> int:
    return math.ceil(1.5 / search.delta) - 1


class UniformRuns:
    """``uniform`` on every posterior sample, at costs on both sides of the data in hand, as far as needed."""

    def __init__(self, search: Search, assumed_models: Sequence[AssumedModel]) -> None:
        self._search, self._assumed_models = search, assumed_models
        self._found: dict[float, list[Runs]] = {}
        spent = search.data.cost
        if search.budget is not None and search.bottom > spent:
            self._simulate(spent)  # Or a curve that starts at the floors is scaled past the budget.
        for cost in search.cost_grid(COARSE):
            self._simulate(cost)
            held = self._band().high.cost_of(search.target) * COARSE <= cost
            if held or (search.budget is None and cost >= _FURTHEST * spent):
                break
        cost = spent
        while search.budget is None and self._band().low.regrets[0] <= search.target:
            if (cost := cost / COARSE) < spent / search.data.n.max():
                break
            self._simulate(cost)

    @property
    def runs(self) -> int:
        """The runs at each cost, over all models."""
        return _runs(self._search) * len(self._assumed_models)

    def _simulate(self, cost: float) -> None:
        search, runs = self._search, range(_runs(self._search))
        tasks = [
            (assumed, [cost], runs, search.stream.child("uniform", at))
            for at, assumed in enumerate(self._assumed_models)
        ]
        work = draw_work(self._assumed_models[0].model) * self.runs * _STEPS
        self._found[cost] = search.map(AssumedModel.uniform, tasks, work)
        report("predicted, uniform", self._found[cost][0].samples[0], None)

    def _band(self) -> Band:
        costs, share, epsilon = sorted(self._found), 1 - self._search.delta, self._search.epsilon
        curves = [
            Curve.of_runs(
                costs, [at.samples[0] for at in own], [at.regrets[:, 0] for at in own], share, epsilon
            )
            for own in zip(*(self._found[cost] for cost in costs), strict=True)
        ]
        return Band.among(curves)

    def band(self) -> Band:
        """The range of the models' curves, scaled to undo their optimism."""
        spent, power = self._search.data.cost, _GROWTH_POWER - 1
        return Band(
            *(one.moved(one.costs * np.maximum(one.costs / spent, 1) ** power) for one in self._band())
        )

    def means(self) -> Curve:
        """The typical regret over all models and runs."""
        return Curve.through(
            [
                (cost, runs[0].samples[0], _typical(Runs.joined(runs).regrets)[0])
                for cost, runs in self._found.items()
            ]
        )


def predict_designed(
    search: Search, assumed_models: Sequence[AssumedModel], uniform: UniformRuns
) -> tuple[Band, int]:
    """The band of ``uniform``, moved to where ``variance-weighted`` has the same typical regret."""
    means, band, spent = uniform.means(), uniform.band(), search.data.cost
    rounds = min(len(rounds_of(search)), steps_between(spent, means.costs[-1], 1.2))
    work = round_work(assumed_models[0].model) * rounds * len(assumed_models)
    each = search.afford(work, _WORK, 1, _DESIGNED_RUNS)
    parts = [range(at * each, (at + 1) * each) for at in range(len(assumed_models))]
    for costs, found in simulate_designed(search, rounds_of(search), assumed_models, parts, work * each):
        designed = Curve.through(np.column_stack([costs, found.samples, _typical(found.regrets)]))
        if search.budget is None and (
            designed.regrets[-1] <= means.regrets[-1] or costs[-1] >= means.costs[-1]
        ):
            break
    known = [
        (cost, designed.cost_of(regret))
        for cost, regret in zip(means.costs, means.regrets, strict=True)
        if cost > spent and regret > 0
    ]
    old, new = np.log([(spent, spent), *(pair for pair in known if pair[1] < math.inf)]).T

    def moved(curve: Curve) -> Curve:
        costs = np.maximum.accumulate(curve.costs / np.exp(np.interp(np.log(curve.costs), old, old - new)))
        return Curve(costs, designed.samples_at(costs), curve.regrets)

    return Band(*map(moved, band)), each * len(assumed_models)


def _typical(regrets: Floats) -> Floats:
    """The mean of each column. An infinite regret counts as the largest finite one."""
    return np.minimum(regrets, regrets[np.isfinite(regrets)].max(initial=1e-300)).mean(axis=0)


class Gain(NamedTuple):
    """A sample under coupled draws is worth `factor` independent ones, in a pilot that cost `spent`.

    A posterior sample says how each unit's outcomes are distributed, but not how they move together. So the
    forecast is made for independent draws, and its costs are then divided by this gain.

    With k times the pilot's samples it is worth k^`growth` times that. Only stratified draws have a growth:
    near 0 with very many random numbers a call, and 1 with one.
    """

    factor: int
    growth: float
    spent: float

    @classmethod
    def of(cls, search: Search) -> "Gain":
        """The ratio of Σ_j d(s_j)·f_j·Var(Δ_j), where Δ_j is a gap and f_j its density at 0."""
        data = search.data
        common = dataclasses.replace(
            data, coupled=tuple(part._replace(draws="common") for part in data.coupled)
        )
        fitted, problem = estimate(data, estimator="plug-in"), data.problem
        generator = search.stream.child("gain").generator()

        def gaps(model: MDP) -> Floats:
            returns = model.action_values(model.evaluate(fitted.policy))
            return fitted.policy.average(returns)[..., problem.pair_state] - returns

        def variances(counts: Counts) -> Floats:
            draw = Posterior(counts).resampler.bootstrap
            samples = (Counts(fitted.model.problem, draw(generator)) for _ in range(_RESAMPLES))
            return np.var([gaps(Posterior(sample).plug_in()) for sample in samples], axis=0)

        shared, apart = variances(common), variances(dataclasses.replace(data, coupled=()))
        coupled = variances(data) if search.draws == "stratified" else shared
        spread = np.sqrt(np.sqrt(coupled * apart)) + 1e-9 * np.abs(fitted.values).max() + 1e-300
        occupancy = problem.state_sum(fitted.model.occupancy(fitted.policy))[..., problem.pair_state]
        # The density is Student's t, of 3 degrees.
        weights = occupancy / spread / (1 + (gaps(fitted.model) / spread) ** 2 / 3) ** 2
        if (ours := (weights * coupled).sum()) == 0:
            return cls(1, 0.0, data.cost)
        n = max(float(data.n.mean()), 2.0)
        # A few scenarios can agree by chance, so the factor is capped.
        factor = np.clip(np.rint((weights * apart).sum() / ours), 1, n**2)
        # One scenario gains nothing by stratifying, so the gain at n of them gives its power.
        growth = np.log(max((weights * shared).sum() / ours, 1.0)) / np.log(n)
        return cls(int(factor), float(np.clip(growth, 0.2 * (coupled is not shared), 1.0)), data.cost)

    def as_independent(self, search: Search) -> Search:
        """The same question about independent samples that tell as much."""
        data, problem = search.data, search.data.problem
        scaled = problem.replace(floors=self.factor * problem.floors, caps=self.factor * problem.caps)
        data = Counts(scaled, data.outcomes._replace(weight=self.factor * data.outcomes.weight))
        budget = search.budget
        if budget is not None:
            margin = _MARGINS[1]
            budget = data.cost * (margin * (1 + budget / self.spent) ** (1 + margin * self.growth) - 1)
        return dataclasses.replace(search, data=data, budget=budget, draws="independent")

    def as_coupled(self, band: Band) -> Band:
        """A band for those independent samples, at the costs of coupled ones."""
        return Band(
            *(
                curve.moved(
                    self.spent
                    * (curve.costs / (margin * self.factor * self.spent)) ** (1 / (1 + margin * self.growth))
                )
                for curve, margin in zip(band, _MARGINS, strict=True)
            )
        )

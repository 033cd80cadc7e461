"""Least-squares policy iteration as a `Loop`: from which pairs rollouts start, and how many."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from expdesign.collection import Collector
from expdesign.collection.chunks import ROW
from expdesign.collection.loop import Loop, stored_draws
from expdesign.collection.store import StoreRefusedError
from expdesign.design.strategies import GOptimal, Strategy
from expdesign.linear import Candidates, FeatureDesign
from expdesign.linear.bounds import BoundInputs
from expdesign.linear.fits import Measurements, ValueFit, least_squares
from expdesign.model.knowledge import is_outside
from expdesign.model.scenarios import Draws, checked_draws
from expdesign.sources.rollouts import Returns, RolloutPlan
from expdesign.sources.tasks import FeatureTask, LoggedPairs, LogPlan
from expdesign.support.arrays import Floats, Ints
from expdesign.support.display import amount
from expdesign.support.errors import InputError, number, whole
from expdesign.support.limits import MAX_HORIZON, MAX_ITERATIONS, MAX_ROLLOUT_CALLS, refuse_above

#: The default horizon leaves out this share of the discounted weight of the rewards.
_TRUNCATION = 1e-3
#: The share of the budget that the strategy ``behavior`` spends on its log.
LOG_SHARE = 0.05
#: By how much, as a share, sums of costs may differ through rounding.
_ROUNDING = 1e-13


def rollout_horizon(task: FeatureTask, horizon: int | None) -> int:
    """`horizon`, or by default the least T with γ^T ≤ 0.001."""
    if horizon is None:
        if task.discount == 1:
            raise InputError("at discount 1, say how many steps a rollout may take: --horizon, or horizon=")
        horizon = math.ceil(math.log(_TRUNCATION) / math.log(task.discount)) if task.discount > 0 else 1
    return whole(horizon, "the horizon", 1, MAX_HORIZON)


class Starts(NamedTuple):
    """A distribution over the rows of `pool`, in groups of rows that have the same features and cost.

    Attributes
    ----------
    groups, shares
        The group of each row, and the share of the rollouts for each group.
    planned
        The first rollouts of each group, for a design. None where rollouts are drawn independently.
    """

    pool: Candidates
    groups: Ints
    shares: Floats
    planned: Ints | None = None

    @classmethod
    def drawn(cls, pool: Candidates, frequencies: Floats) -> Starts:
        """Each rollout starts from a row drawn in proportion to `frequencies`."""
        return cls(pool, np.arange(len(frequencies)), frequencies / frequencies.sum())

    @classmethod
    def designed(cls, pool: Candidates, design: FeatureDesign) -> Starts:
        """A site's rollouts start from any row with its features and cost.

        That leaves the information matrix as it is, and measures a cell of an aggregation by all its states.
        """
        groups = pool.twins
        planned = np.bincount(groups, design.samples).astype(np.int64)
        return cls(pool, groups, np.bincount(groups, design.shares).astype(np.float64), planned)

    @property
    def chances(self) -> Floats:
        """The share of the rollouts that each row gets in the long run."""
        return (self.shares / np.bincount(self.groups))[self.groups]

    def reach(self, had: Ints) -> int:
        """The number of groups that may get a rollout, or `had` one in a run that is now extended."""
        return int(np.count_nonzero(self.shares + had + (0 if self.planned is None else self.planned)))

    def draw(self, rollouts: int, so_far: Ints, rng: np.random.Generator) -> Ints:
        """More rollouts for each row. A design gives them to the groups that are short of their share."""
        if rollouts <= 0:
            return np.zeros_like(so_far)
        if self.planned is None:
            return rng.multinomial(rollouts, self.shares)
        due = self.shares * (so_far.sum() + rollouts) - np.bincount(self.groups, so_far)
        # Systematic sampling rounds what is due to whole numbers with the right sum.
        running = np.cumsum(np.maximum(due, 0.0))
        ends = np.minimum(np.floor(running / running[-1] * rollouts + rng.random()), rollouts)
        return self.spread(np.diff(ends, prepend=0).astype(np.int64), rng)

    def spread(self, by_group: Ints, rng: np.random.Generator) -> Ints:
        """Give each group's rollouts to its rows at random."""
        counts, sizes = by_group[self.groups], np.bincount(self.groups)
        for group in np.flatnonzero((by_group > 0) & (sizes > 1)):
            counts[self.groups == group] = rng.multinomial(
                by_group[group], np.full(sizes[group], 1 / sizes[group])
            )
        return counts


class PolicyIteration(Loop[RolloutPlan | LogPlan, Returns | LoggedPairs]):
    """The log of the behaviour policy, if one is needed, and then each iteration's passes of rollouts.

    A rollout starts only if its longest and dearest path is paid for, so none is cut short. What early
    endings leave of an iteration's share buys a further pass. The arguments are those of `fit_policy`.
    """

    budget: float

    def __init__(
        self,
        task: FeatureTask,
        budget: float,
        policy: Any,
        iterations: int,
        strategy: Strategy,
        horizon: int | None,
        behavior: Any,
        draws: Draws | None,
    ) -> None:
        self.task, self.budget = task, number(budget, "the budget", 0)
        self.iterations = whole(iterations, "the iterations", 1, MAX_ITERATIONS)
        refuse_above(self.budget / task.candidates.costs.min(), MAX_ROLLOUT_CALLS, "calls in rollouts")
        self.horizon = rollout_horizon(task, horizon)
        self.policy, self.behavior = task.as_policy(policy), task.as_policy(behavior)
        is_bounded = task.model is not None or task.reward_range is not None
        self.draws = checked_draws(draws or ("independent" if is_bounded else "stratified"))
        if task.model is not None and self.draws != "independent":
            raise InputError(
                f"rollouts on a model's table are independent: --draws {draws} needs a simulator"
            )
        self.fits: list[ValueFit] = []
        self._is_designed, self._needs_log = isinstance(strategy, GOptimal), strategy.follows_trajectories
        self._reward_range, self._withheld, self._asked_draws = task.reward_range, "", draws
        #: The starts of a strategy that draws them: any candidate, until a log says otherwise.
        self._drawn = Starts.drawn(task.candidates, np.ones(len(task.candidates.costs)))
        self._passes: list[Returns] = []
        #: What was spent in all, before the first iteration, and before the present one.
        self._cost = self._setup = self._before = float(task.checking_calls)
        self._calls, self._dearest = task.checking_calls, float(task.candidates.costs.max())
        self._require_room(self.iterations)

    def _require_room(self, iterations: int) -> None:
        """Raise unless the budget pays for any log, and for the fewest rollouts of `iterations` more fits."""
        prices = self.task.prices(self.task.candidates, self.horizon)
        fewest, price = (self.task.candidates.rank, prices.min()) if self._is_designed else (1, prices.max())
        least = self._cost + iterations * fewest * float(price)
        if self._needs_log:
            least = math.ceil(max(least / (1 - LOG_SHARE), self._dearest / LOG_SHARE))
        if self.budget < least * (1 - _ROUNDING):
            raise InputError(
                f"a budget of {amount(self.budget)} is too small: {self.iterations} × {fewest} rollouts of "
                f"up to {self.horizon:,} steps need at least {amount(least)}. Raise it, or lower the "
                "horizon, the iterations or the number of features"
            )

    @property
    def spent(self) -> float:
        return self._cost

    def ask(self) -> RolloutPlan | LogPlan | None:
        if self._needs_log:
            return LogPlan(self.behavior, int(LOG_SHARE * self.budget // self._dearest), self._dearest)
        while len(self.fits) < self.iterations:
            if (counts := self._next_pass()).any():
                return self._plan(counts)
            self._fit()
        return None

    def tell(self, samples: Returns | LoggedPairs) -> None:
        self._calls, self._cost = self._calls + samples.samples, self._cost + samples.cost
        if self._reward_range is not None and is_outside(samples.rewards, *self._reward_range).any():
            self._reward_range = None  # That costs the error bound, and not the run.
        if isinstance(samples, LoggedPairs):
            self._drawn, self._needs_log = Starts.drawn(samples.pool, samples.frequencies), False
            self._setup = self._before = self._cost
        else:
            self._passes.append(samples)
            self._withheld = self._withheld or samples.withheld

    def restore(self, fields: dict[str, Any], weights: bytes) -> RolloutPlan | LogPlan:
        if "iteration" not in fields:
            return LogPlan(self.behavior, fields["steps"], self._dearest)
        if fields["iteration"] > self.iterations:
            raise StoreRefusedError(
                f"the store holds more iterations than {self.iterations}: ask for as many"
            )
        self.draws = stored_draws(fields.get("draws", "independent"), self._asked_draws)
        if fields["iteration"] > len(self.fits) + 1 and self._passes:
            self._fit()
        counts = np.zeros(len(self._starts().groups), np.int64)
        counts[fields["rows"]] = np.frombuffer(weights, "<i8")
        return self._plan(counts)

    def resumed(self, collector: Collector) -> None:
        if self._passes and (later := self.iterations - len(self.fits) - 1):
            self._require_room(later)

    def _plan(self, counts: Ints) -> RolloutPlan:
        pool, groups, _, planned = self._starts()
        return RolloutPlan(
            pool=pool,
            counts=counts,
            prices=self.task.prices(pool, self.horizon),
            policy=self.policy,
            horizon=self.horizon,
            iteration=len(self.fits) + 1,
            number=len(self._passes),
            draws=self.draws,
            # Starts that are drawn have a rollout or so each: on one scenario, no errors would cancel.
            groups=0 * groups if planned is None else groups,
            earlier=self._passes[-1].details if self._passes else (),
        )

    @property
    def _share(self) -> float:
        """An iteration's equal share of the budget."""
        return (self.budget - self._setup) / self.iterations

    def _allowance(self) -> tuple[float, float]:
        """What the present iteration can count on, and the total cost at which it ends.

        It gets its share, and what the one before it left. Where a store's earlier iterations took more than
        theirs, the later ones divide what remains.
        """
        left = self.iterations - len(self.fits)
        if (rest := (self.budget - self._before) / left) < self._share * (1 - _ROUNDING):
            return rest, self._before + rest
        return self._share, self.budget - (left - 1) * self._share

    def _starts(self, budget: float | None = None) -> Starts:
        """Where rollouts start. A design is that for `budget`, by default an iteration's share."""
        if not self._is_designed:
            return self._drawn
        return Starts.designed(self.task.candidates, self.task.design(budget or self._share, self.horizon))

    def _next_pass(self) -> Ints:
        """The rollouts from each row: a design's own at first, and else as many as the iteration has left."""
        (allowance, ceiling), passes = self._allowance(), len(self._passes)
        starts = self._starts(None if passes else allowance)
        stream = self.stream.child("iteration", len(self.fits), "starts")
        rng = (stream.child(passes) if passes else stream).generator()
        if not passes and starts.planned is not None:
            return starts.spread(starts.planned, rng)
        price = self.task.prices(starts.pool, self.horizon)[starts.chances > 0].max()
        rollouts = int((ceiling - self._cost) // price)
        return starts.draw(rollouts if passes else max(rollouts, 1), self._totals(starts, "count"), rng)

    def _totals(self, starts: Starts, column: str, passes: int | None = None) -> np.ndarray:
        """For each row of the pool, the sum of a column over the first `passes`, or all."""
        rows = np.concatenate([np.zeros(0, ROW), *(each.rows for each in self._passes[:passes])])
        return np.bincount(rows["unit"], rows[column], len(starts.groups)).astype(ROW[column])

    def _fit(self) -> None:
        """End the present iteration. Its fit is charged with every call since the last."""
        task, starts = self.task, self._starts()
        totals = self._totals(starts, "count")
        used = np.flatnonzero(totals)
        counts, sums = totals[used], self._totals(starts, "reward")[used]
        weights, leverage = least_squares(
            task.candidates, starts.pool.features[used], counts.astype(np.float64), sums / counts
        )
        # Only in the first pass does the number of a group's rollouts not depend on their returns.
        had, first = (
            np.bincount(starts.groups, each).astype(np.int64)
            for each in (totals, self._totals(starts, "count", 1))
        )
        evidence = BoundInputs(
            leverage,
            had[had > 0],
            (had - first)[had > 0],
            starts.reach(had),
            self.horizon,
            task.discount,
            self._reward_range,
            self._withheld,
        )
        calls = self._calls - sum(fit.calls for fit in self.fits)
        cost = self._cost - sum(fit.cost for fit in self.fits)
        measurements = Measurements(starts.pool, used, counts, sums)
        self.fits.append(ValueFit(self.policy, task.candidates, weights, measurements, evidence, calls, cost))
        self.policy, self._passes, self._before = task.greedy(weights), [], self._cost

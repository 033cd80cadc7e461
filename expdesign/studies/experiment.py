"""The loop of design and collection as ask and tell, and the one gate through which the budget is spent."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from expdesign.collection import Collector
from expdesign.collection.loop import Loop, stored_draws
from expdesign.collection.store import StoreRefusedError
from expdesign.design import Plan, Strategy, StrategyLike, get_strategy
from expdesign.design.planning import plan_round, region_of
from expdesign.design.plans import plan_from
from expdesign.design.programs import SLACK, checked_budget
from expdesign.design.protocol import next_of_few, next_round
from expdesign.model import Counts, Estimator, Problem, estimate
from expdesign.model.estimation import baseline_policy, checked_estimator
from expdesign.model.policy import PolicyLike
from expdesign.model.scenarios import Draws, checked_draws
from expdesign.studies.outcome import Round, RunResult, Stop
from expdesign.support.errors import InputError
from expdesign.support.job_options import DELTA, EPSILON, ROUNDS
from expdesign.support.limits import MAX_SAMPLES, MAX_STEPS, refuse_above
from expdesign.support.progress import relayed, report
from expdesign.support.streams import Seed, as_stream

#: The history keeps each round's data up to this many distinct outcomes.
_OUTCOMES_KEPT = 100_000


class Experiment(Loop[Plan, Counts]):
    """Ask for a plan, collect it in any way you like, and tell the samples, until `ask` gives None.

    Parameters
    ----------
    problem
        What is known in advance.
    budget
        What may be spent on new samples, pilots included. Without it, only `epsilon` ends the run.
    epsilon
        Stop as soon as the regret is certified to be at most this, with probability 1 − `delta`; or as soon
        as the data are such that no guarantee can come from them.
    strategy
        A name, a `Strategy` or a function; see `get_strategy`.
    data
        Samples in hand. They are credited, and not charged.
    rounds
        Spend the budget in this many batches. By default the strategy takes as many as serve it.
    draws
        How the plans choose their calls' random numbers: ``"stratified"``, ``"common"`` or ``"independent"``.
        By default, independently. `collect` follows a plan in this, and `Allocation.calls` lists its seeds.
    baseline
        A policy to improve on: a policy, ``"random"``, or ``"logged"`` for the one behind `data`. The default
        strategy also measures the improvement, and the result says whether there is one.
    estimator
        How the policy is chosen from the samples; see `estimate`.
    rng
        The seed of the designs, and of their scenarios.
    delta
        The probability with which the guarantee may fail.

    Examples
    --------
    >>> import expdesign as xd
    >>> mdp = xd.load("riverswim")
    >>> experiment = xd.Experiment(mdp.problem, budget=1000, rounds=2, rng=0)
    >>> while (plan := experiment.ask()) is not None:
    ...     experiment.tell(xd.collect(mdp, plan))
    >>> experiment.result().samples
    1000
    """

    def __init__(
        self,
        problem: Problem,
        *,
        budget: float | None = None,
        epsilon: float | None = None,
        strategy: StrategyLike | None = None,
        data: Counts | None = None,
        rounds: int | None = None,
        draws: Draws | None = None,
        baseline: PolicyLike | None = None,
        estimator: Estimator = "pessimistic",
        delta: float = 0.05,
        rng: Seed = None,
    ) -> None:
        if not isinstance(problem, Problem):
            raise InputError(
                f"an experiment needs a Problem, such as mdp.problem, not {type(problem).__name__}"
            )
        if not isinstance(data, Counts | None):
            raise InputError(f"data must be Counts, such as read_log gives, not {type(data).__name__}")
        if budget is None and epsilon is None:
            raise InputError("give a budget, an epsilon, or both: nothing else ends the run")
        if budget is None and rounds is not None:
            raise InputError("a number of rounds needs a budget to divide among them")
        self.problem = problem
        self.budget = None if budget is None else checked_budget(budget, problem.costs)
        self.epsilon: float | None = EPSILON.checked(epsilon)
        self.delta: float = DELTA.required(delta)
        self.data = Counts.empty(problem) if data is None else Counts.empty(problem) + data
        self.estimator = checked_estimator(estimator)
        self.strategy: Strategy = get_strategy(
            strategy, delta=self.delta, epsilon=self.epsilon, data=self.data, baseline=baseline
        )
        self.baseline = None if baseline is None else baseline_policy(self.data, baseline)
        self.rounds: int | None = ROUNDS.checked(rounds)
        if self.rounds is None and self.strategy.pilot_share is not None and budget is not None:
            self.rounds = 2
        self.stream = as_stream(rng)
        self._asked_draws = None if draws is None else checked_draws(draws, epsilon)
        #: Unless they were asked for, coupled draws give way on trajectories and past `MAX_COUPLED` samples.
        self.draws: Draws = self._asked_draws or "independent"
        self.counts = self.data
        self.history: tuple[Round, ...] = ()
        self._bound: float | None = None
        self._is_out_of_steps = self._has_begun = False
        problem.gamma  # noqa: B018 - asks for a missing discount before anything is spent
        if self.epsilon is not None and not self.data.violations:
            from expdesign.bounds.coverage import require_ranges

            require_ranges(self.data.problem)
        if problem.floors.any():
            region_of(self.data, self.left).cheapest()

    @property
    def spent(self) -> float:
        """The cost of the samples told so far."""
        return self.history[-1].spent if self.history else 0.0

    @property
    def left(self) -> float:
        """What may still be spent."""
        if self.budget is None:
            return max(MAX_SAMPLES * float(self.problem.costs.min()) - self.counts.cost, 0.0)
        return max(self.budget * (1 + SLACK) - self.spent, 0.0) if self.history else self.budget

    def ask(self) -> Plan | None:
        """The next plan, or None once the run is over. Asking twice without telling gives the same plan.

        Returns
        -------
        Plan | None
        """
        if self._stop() is not None:
            return None
        plan = plan_round(self.strategy, self.counts, self._next_budget(), self.stream)
        if plan.follows_trajectories and plan.size:
            plan.require_within_caps(self.counts, self.left)
            if self.epsilon is None:
                refuse_above(self.left / self.problem.costs.max(), MAX_STEPS, "steps along trajectories")
            elif self.counts.samples - self.data.samples + plan.size > MAX_STEPS:
                self._is_out_of_steps = True
                return None
        draws = self.draws if plan.can_couple(self.counts) or self._asked_draws else "independent"
        return plan.on_scenarios(draws, self.counts, self.stream) if plan.size else None

    def tell(self, samples: Counts) -> None:
        """Add new samples and charge them. They need not be those that were asked for.

        Parameters
        ----------
        samples
            The new samples alone, as from `collect` or `read_log`.
        """
        if not isinstance(samples, Counts):
            raise InputError(f"tell needs Counts, such as read_log gives, not {type(samples).__name__}")
        self.counts, self._bound = self.counts + samples, None
        spent = float(self.problem.costs @ (self.counts.n - self.data.n))
        bound = None if self.epsilon is None else self._regret_bound()
        # A new object on the same arrays, so that the history does not keep each round's solved model alive.
        is_small = len(self.counts.outcomes.weight) <= _OUTCOMES_KEPT
        kept = dataclasses.replace(self.counts) if is_small else None
        self.history += (Round(self.counts.samples, spent, self.counts.n_min, bound, kept),)

    def run(self, collector: Collector) -> None:
        """Take up the collector's store where it broke off, and go on by rounds to the end.

        Parameters
        ----------
        collector
            Draws the samples and keeps the store.
        """
        is_paid = collector.source.is_paid

        def relay(task: str, done: float, total: float | None) -> tuple[str, float, float | None] | None:
            """A simulator's time goes with what is spent, and a table's with the number of rounds."""
            if task != "budget spent":
                return (task, done, total) if task == "sampling" else None
            end = self._expected_spending()
            if is_paid:
                return (task, done, end) if end == self.budget else ("spent, against a forecast", done, end)
            if done == self.spent:  # The round has not been drawn yet.
                return None
            return "rounds", len(self.history) + 1, self._expected_rounds(done, end)

        if not is_paid:
            report("rounds", 0, 1)
        with relayed(relay):
            super().run(collector)

    def restore(self, fields: dict[str, Any], weights: bytes) -> Plan:
        """Rebuild a stored plan, and take up its draws: a run goes on with those that it began with.

        Parameters
        ----------
        fields, weights
            A plan's `record`.

        Returns
        -------
        Plan
            The plan.
        """
        plan = plan_from(self.problem, fields, weights)
        if not plan.follows_trajectories and not self._has_begun:
            if plan.draws == "stratified" and self.epsilon is not None:
                raise StoreRefusedError(
                    "the store's draws are stratified, and no guarantee can come from them: use another store"
                )
            self.draws, self._has_begun = stored_draws(plan.draws, self._asked_draws), True
        return plan

    def resumed(self, collector: Collector) -> None:
        """Prepare to go on after the stored rounds. A larger budget gets as many `rounds` again.

        Parameters
        ----------
        collector
            Draws the samples and keeps the store.
        """
        notes, done = collector.notes, len(self.history)
        earlier = notes.get("earlier rounds", 0)
        if self.rounds is not None:
            if (self.budget or 0) > (notes.get("budget") or math.inf) and done >= earlier + self.rounds:
                earlier = done
            self.rounds = max(self.rounds + earlier, done)
        collector.notes = {"budget": self.budget, "earlier rounds": earlier}

    def sweep(self, budgets: Sequence[float], collect: Callable[[Plan], Counts]) -> Iterator[Experiment]:
        """The finished experiment at each of the rising `budgets`, doing the rounds that they share once.

        Parameters
        ----------
        budgets
            In rising order.
        collect
            Takes a plan and returns its samples.

        Returns
        -------
        Iterator[Experiment]
        """
        for budget in budgets:
            self.budget = checked_budget(budget, self.problem.costs)
            while self.rounds is None and self._next_budget() < self.left and self.advance(collect):
                pass
            branch = copy.copy(self)
            while branch.advance(collect):
                pass
            yield branch

    def result(self) -> RunResult:
        """The policy and its certificate, from the samples so far.

        Returns
        -------
        RunResult
        """
        return RunResult(
            self.counts,
            strategy=self.strategy,
            history=self.history,
            stop=self._stop() or Stop.OPEN,
            budget=self.budget,
            epsilon=self.epsilon,
            delta=self.delta,
            stream=self.stream,
            baseline=self.baseline,
            in_hand=self.data.samples,
            estimator=self.estimator,
        )

    def _regret_bound(self) -> float | None:
        """The bound from the samples so far; None where the guarantee is withheld."""
        from expdesign.bounds import regret_bound, withheld

        if self._bound is None and not withheld(self.counts):
            is_default = self.estimator == "pessimistic"
            policy = None if is_default else estimate(self.counts, estimator=self.estimator).policy
            self._bound = regret_bound(self.counts, delta=self.delta, policy=policy).overall
        return self._bound

    def _expected_spending(self) -> float | None:
        """The budget, or less if the bound is on its way to `epsilon`. It serves progress reports alone.

        The bound is taken to fall as a power of the cost: that of the last round, kept between ½ and 2.
        """
        points = [(self.data.cost + each.spent, each.regret_bound) for each in self.history[-2:]]
        if not self.epsilon or len(points) < 2:
            return self.budget
        (earlier_cost, earlier), (cost, bound) = points
        if not (earlier and bound and 0 < earlier_cost < cost):
            return self.budget
        power = min(max(math.log(earlier / bound) / math.log(cost / earlier_cost), 0.5), 2.0)
        needed = cost * min(bound / self.epsilon, MAX_SAMPLES) ** (1 / power) - self.data.cost
        return min(needed, self.budget or math.inf)

    def _expected_rounds(self, spent: float, end: float | None) -> float | None:
        """The rounds in all, if the one that has just brought the spending to `spent` sets their growth."""
        if self.rounds is not None or end is None:
            return self.rounds
        before, now, last = (self.data.cost + each for each in (self.spent, spent, max(end, spent)))
        growth = max(now / before, 1.01) if before else 1.5
        if self.epsilon is not None:  # Rounds get smaller as the guarantee comes near.
            growth = min(growth, 1.5)
        return len(self.history) + 1 + math.log(last / now, growth)

    def _stop(self) -> Stop | None:
        problem, owed = self.problem, (self.counts.n < self.problem.floors).any()
        if self.epsilon is not None:
            if (bound := self._regret_bound()) is None:
                return Stop.WITHHELD
            if bound <= self.epsilon and not owed:
                return Stop.CERTIFIED
        if self._is_out_of_steps:
            return Stop.LIMIT
        if self.left < problem.costs.min():
            return Stop.LIMIT if self.budget is None else Stop.BUDGET
        open_pairs = self.counts.n < problem.caps
        if not open_pairs.any():
            return Stop.CAPS
        if self.left < problem.costs[open_pairs].min() or len(self.history) == self.rounds:
            return Stop.BUDGET
        return None

    def _next_budget(self) -> float:
        if self.rounds is not None:
            return next_of_few(self.strategy, self.counts, self.left, self.rounds - len(self.history))
        return next_round(self.strategy, self.counts, self.left, checking=self.epsilon is not None)

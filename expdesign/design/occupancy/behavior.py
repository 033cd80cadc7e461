"""The strategies for users who cannot set the state: ``behavior``, ``designed-behavior`` and ``explorer``."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from expdesign.design.best_policy import VarianceWeighted
from expdesign.design.occupancy.floor import ReturnFloor
from expdesign.design.occupancy.model import EpisodeModel, by_pair
from expdesign.design.occupancy.program import OccupancyProgram, frank_wolfe, solve_occupancy_conic
from expdesign.design.planning import EPISODE_LENGTH, episode_length_of
from expdesign.design.plug_in import PlugIn, mean_total
from expdesign.design.programs import Objective, Region, Solver, least_at, solve_direct
from expdesign.design.protocol import GROWTH, Design, Logging, Strategy, StrategyRefusedError, for_rewards
from expdesign.design.tuning import TUNING, Tuning
from expdesign.model import MDP, UNKNOWN_ACTION, Counts, Policy, Problem
from expdesign.model.estimation import baseline_policy
from expdesign.model.solving import optimise, policy_occupancy
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError, number
from expdesign.support.flags import flags_of
from expdesign.support.job_options import StrategyChoices


@for_rewards
class Behavior(Strategy):
    """Episodes of a fixed policy: a given one, ``"random"``, or ``"logged"`` as the data suggest it."""

    name: str = "behavior"
    behavior: Policy | str = "random"
    episode_length: int | None = None

    follows_trajectories = takes_features = True

    def bound_to(self, model: MDP | None, data: Counts | None) -> Self:
        policy, oracle = _behavior_policy(self.behavior, model)
        return dataclasses.replace(self, behavior=policy, oracle=oracle)

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Logging:
        if isinstance(self.behavior, Policy):
            return Logging(self.behavior, self.episode_length)
        if self.behavior == "logged" and not counts.samples:
            raise InputError(
                f"{problem.name} has no behaviour policy of its own, and no data to estimate one from"
            )
        return Logging(baseline_policy(counts, self.behavior), self.episode_length)


def _behavior_policy(name: Policy | str, model: MDP | None) -> tuple[Policy | str, bool]:
    """The policy for ``random``, ``logged`` or ``egreedy:E``, and whether that is an oracle."""
    if isinstance(name, Policy) or name == "random":
        return name, False
    if name == "logged":
        return (name if model is None or model.behavior is None else model.behavior), False
    kind, _, share = name.partition(":")
    if kind != "egreedy":
        raise InputError(f"the behaviour must be random, logged, egreedy:E or a policy, not {name!r}")
    if model is None:
        raise InputError("egreedy follows the optimal policy, so it needs a known model")
    exploring = number(share, "E in egreedy:E", 0, 1)
    return model.solve().policy.mixed(Policy.random(model.problem), exploring), True


@dataclass(frozen=True, kw_only=True)
class InEpisodes(Strategy):
    """A behaviour policy that is planned again after every few episodes."""

    growth: float | None = GROWTH
    episode_length: int | None = None
    tuning: Tuning = TUNING

    follows_trajectories = True

    def pace(self, counts: Counts) -> float:
        """The next round's budget: a share of the total so far, in whole episodes at the mean price."""
        problem, costs = counts.problem, counts.problem.costs
        endings = counts.outcomes.weight[counts.outcomes.next_state == problem.n_states].sum()
        # A generous time limit says little about how long episodes last.
        typical = max(counts.samples // (endings + 1), EPISODE_LENGTH)
        length = min(episode_length_of(problem, self.episode_length), typical)
        episode = max(length * costs.mean(), costs.max())
        visited = (problem.state_sum(counts.n_taken) > 0)[..., problem.pair_state]
        untried = (problem.link.to_units(visited * 1.0) > 0) & ~counts.seen & (problem.caps > 0)
        share = self.tuning.untried_pace if untried.any() else self.tuning.episode_pace
        # On a large problem, a round that touches a sliver of the pairs is not worth a plan of its own.
        return float(episode * max(1, round(max(share * counts.cost, costs.sum() / 20) / episode)))

    def episode_model(self, counts: Counts, budget: float) -> EpisodeModel:
        """The model in which the round is planned."""
        length = episode_length_of(counts.problem, self.episode_length)
        return EpisodeModel.of(counts, length, budget, self.tuning)


@for_rewards
class Explorer(InEpisodes):
    """Head for the least-sampled pairs: solve the optimistic model for the rewards 1/(n + 1)²."""

    name: str = "explorer"

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Logging:
        model = self.episode_model(counts, budget)
        problem, n = model.problem, by_pair(counts).n
        bonus = model.worth_sampling / np.append(problem.costs * (n + 1) ** 2, problem.costs.mean())
        rewards = np.where(model.allowed, bonus, -np.inf)
        values = optimise(model.transitions, rewards, model.survival, tolerance=1e-3 * bonus.max()).values
        action_values = (rewards + model.survival * model.transitions.expect(values))[:-1]
        best = action_values >= problem.state_max(action_values)[problem.pair_state] - 1e-9 * values.max()
        spread = model.spread()
        policy = model.hedged(Policy.from_weights(problem, best), spread)
        return Logging(policy.mixed(spread, self.tuning.wander), self.episode_length)


@for_rewards
class DesignedBehavior(InEpisodes):
    """The behaviour policy whose occupancy measure in the optimistic model is best for `goal`.

    The goal is an objective, or the generative design to take one from in each round. With a `return_floor`,
    the estimated return keeps that share of the return of `behavior`.
    """

    name: str = "designed-behavior"
    goal: Objective | Strategy = VarianceWeighted()
    return_floor: float | None = None
    behavior: Policy | str = "random"
    solver: Solver = None

    def __post_init__(self) -> None:
        share = flags_of(StrategyChoices)["return_floor"].checked(self.return_floor)
        object.__setattr__(self, "return_floor", share)

    def bound_to(self, model: MDP | None, data: Counts | None) -> Self:
        baseline, oracle = _behavior_policy(self.behavior, model)
        if baseline == "logged":
            # Fixed now. Estimated in each round, it would follow the exploration down.
            if data is None or not data.samples:
                raise InputError(
                    "a floor relative to the logged policy needs the log (--data, or data= in Python)"
                )
            baseline = data.logged_policy()
        return dataclasses.replace(self, behavior=baseline, oracle=oracle)

    def design(self, problem: Problem, counts: Counts, budget: float, rng: Generator) -> Logging:
        if self.return_floor is not None:
            return self._above_floor(counts, budget, rng, self.return_floor)
        model, tuning = self.episode_model(counts, budget), self.tuning
        if not (model.evidence.n.any() and budget):
            return Logging(model.spread(), self.episode_length)
        cover: Floats | float = tuning.cover**2
        if isinstance(self.goal, VarianceWeighted):
            cover = tuning.cover_all**2 + tuning.cover_used**2 * _likely_use(model, counts)
        program = self._program(model, counts, budget, rng, cover)
        is_worst = program.objective.worst
        if not (isinstance(self.goal, Objective) or is_worst):
            # In a few episodes a far pair gets many samples or none. At its expected count it would seem
            # served already, and the plan would settle for pairs on the way. A smaller round undoes that.
            episodes = budget / (problem.costs.mean() * min(model.episode_length, EPISODE_LENGTH))
            program = dataclasses.replace(
                program, budget=budget * episodes / (episodes + tuning.few_episodes)
            )
        if self.solver == "direct" and is_worst:
            raise InputError("under flow constraints the direct solver takes only sums: use solver='cvxpy'")
        occupancy = (
            solve_occupancy_conic(program) if self.solver == "cvxpy" or is_worst else frank_wolfe(program)
        )
        return Logging(model.hedged(model.policy(occupancy)), self.episode_length)

    def _above_floor(self, counts: Counts, budget: float, rng: Generator, share: float) -> Logging:
        from expdesign.design.programs.conic import SolverError

        problem, length = counts.problem, self.episode_length
        baseline = self.behavior if isinstance(self.behavior, Policy) else Policy.random(problem)
        problem.require_same_pairs(baseline.problem, "the baseline")
        rules = np.atleast_2d(baseline.probabilities)
        if problem.link.pooled or (rules != rules[0]).any():
            raise StrategyRefusedError(
                "a floor on the return allows neither pools nor a baseline that differs by period"
            )
        model = self.episode_model(counts, budget)
        baseline = Policy(model.problem, rules[0])
        floor = ReturnFloor(model, baseline, share)
        if not (floor.is_known and budget):
            return Logging(
                baseline, length, "This is the baseline: the data are too few to estimate its return."
            )
        try:
            program = self._program(model, counts, budget, rng, self.tuning.cover**2)
            occupancy = solve_occupancy_conic(program, floor)
        except SolverError:
            return Logging(
                baseline, length, "This is the baseline: no other policy was found to keep the floor."
            )
        policy = floor.enforced(model.hedged(model.policy(occupancy), baseline))
        return Logging(policy, length, floor.describe(policy), floor.describe(policy, as_costs=True))

    def _program(
        self, model: EpisodeModel, counts: Counts, budget: float, rng: Generator, cover: Floats | float
    ) -> OccupancyProgram:
        """Every pair is credited with one sample more than it has, so that no term is infinite.

        Each pair of a pool has the whole pool's term, which gives the right gain for the first new samples.
        """
        problem, link, goal = counts.problem, counts.problem.link, self.goal
        if isinstance(goal, Objective):
            if len(goal.a) != problem.n_units:
                raise InputError(f"the objective has {len(goal.a)} weights for {problem.n_units} pairs")
            a, b = (np.append(link.to_pairs(weights), 0.0) for weights in (goal.a, goal.b))
            objective = Objective(a, b, goal.worst)
        elif goal.name == "maximin":
            # n_min counts listed pairs alone: what is unknown would always be the worst term.
            objective = Objective.minimax(b=np.append(problem.pair_action != UNKNOWN_ACTION, False))
        else:
            wanted = self._wanted(goal, counts, budget, rng, cover)
            weights = link.to_pairs(least_at(wanted, problem.costs).b)
            objective = Objective.total(b=np.append(weights, weights.min()))
        objective = objective.only(model.worth_sampling)
        if not (objective.a.any() or objective.b.any()):
            objective = Objective.total(b=np.ones(len(model.costs)))
        return OccupancyProgram(model, objective, np.append(link.to_pairs(counts.n), 0.0) + 1, budget)

    def _wanted(
        self, generative: Strategy, counts: Counts, budget: float, rng: Generator, cover: Floats | float
    ) -> Floats:
        """The totals m that a generative model would be asked for, with m² raised by `cover`·(mean count)."""
        problem, mean = counts.problem, mean_total(counts, budget)
        totals = np.zeros(problem.n_units)
        if mean >= self.tuning.weigh_from:
            # A walk cannot be held to the floors, so its round may be smaller than they cost.
            design = generative.design(problem, counts, max(budget, counts.owed), rng)
            assert isinstance(design, Design)
            afresh = Region.of(counts.cost + budget, problem.costs, totals, problem.caps, totals)
            totals = solve_direct(design.objective, afresh)
        return np.maximum(np.sqrt(totals**2 + cover * mean), problem.floors)


def _likely_use(model: EpisodeModel, counts: Counts) -> Floats:
    """How much the best policy is likely to use each unit, discounted from the start; 1 on average.

    Each action is taken with about the odds that it is the best. A few samples say nothing of a pair's own
    variance, so all pairs share one, which also holds a part of the gaps: rewards may be random unseen.
    """
    plug_in, link = PlugIn.optimal(counts), counts.problem.link
    n = np.broadcast_to(model.evidence.n, plug_in.gaps.shape)
    noise = plug_in.variances + model.tuning.gap_noise * plug_in.gaps**2
    variance = np.average(noise, weights=plug_in.n + 1e-12)
    odds = model.tuning.odds_of_best(plug_in.gaps * np.sqrt(n / (variance or 1.0)))
    policy = Policy.from_weights(model.problem, np.atleast_2d(odds).mean(axis=0) + 1e-9)
    chances = np.append(policy.probabilities, 1.0)
    use = link.to_units(policy_occupancy(model.transitions, model.discount, chances, model.start)[:-1])
    return use / use.mean()

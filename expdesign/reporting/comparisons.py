"""A comparison of strategies in words: its answer, and what that rests on."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from expdesign.design import StrategyRefusedError
from expdesign.model import MDP
from expdesign.reporting.screen import first_few
from expdesign.reporting.text import significant
from expdesign.support.display import amount

#: What stands in the place of a problem in the rows that average over them.
MEAN_OVER_PROBLEMS = "geometric mean"
#: The default epsilon, as a share of the regret of acting at random.
EPSILON_SHARE = 0.01
#: The answer names at most this many problems, and strategies that tie.
_MOST_NAMED = 3
#: A reference sample is too small for a mean regret once its error is this share of it.
_COARSE = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class ProblemFacts:
    """One problem of a comparison.

    Attributes
    ----------
    model
        In which regret was measured; None where the problem is not tabular.
    in_hand
        The samples that every run starts from.
    repeats
        The strategies that are uniform sampling under another name, as maximin is without data or prices.
    is_truth_given
        Whether `model` is another than the source of the samples, and came from the user.
    reference, reference_error
        If `model` is that of a reference sample: its samples a pair, and about how much its best policy
        loses.
    """

    name: str
    replicates: int
    model: MDP | None = None
    assumptions: Sequence[str] = ()
    epsilon: float = math.nan
    in_hand: int = 0
    repeats: tuple[str, ...] = ()
    is_truth_given: bool = False
    reference: int = 0
    reference_error: float = math.nan

    def row(self) -> dict[str, object]:
        """Its row of the table of problems."""
        row: dict[str, object] = {"problem": self.name}
        if (model := self.model) is not None:
            problem = model.problem
            row |= {"states": problem.n_states, "pairs": problem.n_pairs, "discount": amount(problem.gamma)}
            row |= {"periods": amount(problem.periods)} if problem.periods else {}
            row |= {"optimal_cost" if problem.minimize else "optimal_value": model.solve().value}
            row |= {"random_regret": model.random_regret, "epsilon": self.epsilon}
        if self.reference:
            row |= {"reference": self.reference, "reference_error": self.reference_error}
        return row | {"replicates": self.replicates}

    def sentences(self) -> list[str]:
        """What its figures rest on."""
        found, costs = list(self.assumptions), np.ones(1) if self.model is None else self.model.problem.costs
        if self.is_truth_given:
            found.append("regret is exact in the model given as its truth, which is taken on trust.")
        if self.reference:
            found.append(
                f"regret is measured in the model of {self.reference:,} further samples a pair, charged to "
                "no strategy. An outcome that they never showed is in neither that model nor its error."
            )
        if (costs != 1).any():
            found.append(
                f"budgets are money, at {significant(costs.min())} to {significant(costs.max())} a sample."
            )
        if self.in_hand:
            found.append(f"every run starts from the same {self.in_hand:,} samples.")
        return [f"{self.name}: {sentence}" for sentence in found]


def on_parameters(is_left_to_priors: bool) -> tuple[str, ...]:
    """What a comparison on a model with parameters assumes."""
    drawn = "Each replicate draws the true parameters from their priors (--truth fixes them)."
    by_pair = (
        "Pair-by-pair samples each pair at the price of its cheapest parameter, "
        "with no priors or data in hand."
    )
    return (drawn, by_pair) if is_left_to_priors else (by_pair,)


def cost_of_calls(name: str, calls: float, reference: int, pairs: int) -> str:
    """What a simulator is about to be asked: `calls` for the runs, and a `reference` of each pair."""
    runs = f"The runs will call {name} up to {calls:,.0f} times."
    if not reference:
        return runs
    return (
        f"{runs} A reference sample to judge them takes {reference * pairs:,} calls more, or {reference:,} a "
        "pair: --reference sets its size, and --truth gives a model in its place."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings:
    """The summaries of a comparison, and the options that their wording depends on.

    `strategies` tells for each label whether it is an oracle, and `measure` is what savings are read on.
    """

    summary: pd.DataFrame
    savings: pd.DataFrame
    problems: Mapping[str, ProblemFacts]
    strategies: Mapping[str, bool]
    estimators: Collection[str]
    refusals: Mapping[tuple[str, str], StrategyRefusedError]
    baseline: str
    is_by_baseline: bool
    measure: str
    delta: float
    is_epsilon_given: bool
    behavior: object
    logged: float | None
    rounds: int | None
    notes: Sequence[str]

    @cached_property
    def labels(self) -> dict[str, str]:
        """What tables call each strategy."""
        return {
            name: f"{name} (oracle)" if is_oracle else name for name, is_oracle in self.strategies.items()
        }

    @property
    def until_certified(self) -> bool:
        """Whether runs stopped at a guarantee, and not at a budget."""
        return "certified" in self.summary

    @property
    def axis(self) -> str:
        """The column in which budgets are stated."""
        return "per_pair" if "per_pair" in self.summary else "budget"

    @property
    def unit(self) -> str:
        """What follows a budget in a sentence."""
        return " a pair" if "per_pair" in self.summary else ""

    def distinct(self, problem: str) -> pd.DataFrame:
        """The summary of one problem, less the strategies that repeat uniform sampling."""
        own = self.summary[self.summary["problem"] == problem]
        return own[~own["strategy"].isin(set(self.problems[problem].repeats) - {self.baseline})]

    def reminders(self) -> list[str]:
        """What a short answer may not leave out: the notes of the study, and the reference samples."""
        judged = [facts for facts in self.problems.values() if facts.reference]
        said = [
            f"{facts.name} is judged by a reference sample of {facts.reference:,} a pair, whose own best "
            f"policy loses about {significant(facts.reference_error, 2)}."
            for facts in judged
        ]
        return [_some([*said, *self.notes], " "), *self.repeat_notes()]

    def repeat_notes(self) -> list[str]:
        """Why maximin is left out, where it is."""
        same = [name for name, facts in self.problems.items() if facts.repeats]
        where = "" if len(same) == len(self.problems) else f" ({', '.join(same)})"
        return [f"Without data in hand or unequal costs{where}, maximin is uniform."] if same else []

    @cached_property
    def answer(self) -> str:
        """The largest saving of a strategy that is no oracle, at the largest budget where one is shown."""
        count, rows = len(self.problems), self.savings
        problem = MEAN_OVER_PROBLEMS if count > 1 else next(iter(self.problems))
        rows = rows[(rows["problem"] == problem) & ~rows["strategy"].map(self.strategies).astype(bool)]
        shown = rows[rows["saving_low"] > 1]
        if shown.empty:
            verdict = f"These runs do not establish a saving over {self.baseline}. " if len(rows) else ""
            return verdict + self._leaders() + self._reference_warning()
        best = shown.sort_values([key for key in (self.axis, "saving") if key in shown]).iloc[-1]
        saving, low, high = (significant(best[name], 2) for name in ("saving", "saving_low", "saving_high"))
        factor, name = f"{best['saving_limit']} {saving}".strip(), best["strategy"]
        counted = count if best["problems"] == count else f"{best['problems']} of {count}"
        scope = f"geometric mean over {counted} problems" if count > 1 else f"on {problem}"
        detail, spends = f"({scope}; 95% interval {low} to {high}).", f"{self.baseline} spends {factor} times"
        if self.until_certified:
            return f"For the same guarantee, {spends} what {name} does {detail}"
        budget, same = (
            f"{amount(best[self.axis])}{self.unit}",
            f"the same mean {self.measure.replace('_', ' ')}",
        )
        if self.is_by_baseline:
            finding = f"At a budget of {budget}, {spends} what {name} needs for {same} {detail}"
        else:
            finding = f"Where {name} has a budget of {budget}, {spends} as much for {same} {detail}"
        if best[self.axis] < rows[self.axis].max():
            finding += " At larger budgets, these runs do not establish a saving."
        return finding + self._reference_warning()

    def _leaders(self) -> str:
        """Where there is no saving to tell of: which strategies do best at the largest budget."""
        summary, measure, extreme = self.summary, self.measure, "lowest"
        if self.until_certified:
            summary, measure = summary[summary["certified"] == 1], "spent"
            if summary.empty:
                return "No strategy was certified in all its runs: raise the budget, or epsilon."
        elif summary[measure].isna().all() and "value" in summary:
            measure, extreme = "value", "highest"
        last = summary[summary["budget"] == summary.groupby("problem")["budget"].transform("max")]
        last = last if last["oracle"].all() else last[~last["oracle"]]
        clauses = []
        for problem, rows in last.dropna(subset=measure).groupby("problem", sort=False):
            best = rows[measure].min() if extreme == "lowest" else rows[measure].max()
            names = rows.loc[np.isclose(rows[measure], best, atol=0), "strategy"].map(self.labels)
            clauses.append(f"{significant(best)} on {problem} ({_some(list(names), ', ')})")
        what = f"At the largest budget, the {extreme} mean {measure.replace('_', ' ')}"
        what = "The least that is spent until certified, on average," if self.until_certified else what
        return f"{what} is {_some(clauses, '; ') or 'not known'}."

    def _reference_warning(self) -> str:
        if "reference_error" not in self.summary:
            return ""
        coarse = self.summary[self.summary["reference_error"] > _COARSE * self.summary["regret"]]
        if coarse.empty:
            return ""
        return (
            f"From a budget of {amount(coarse[self.axis].min())}{self.unit}, the reference sample's own "
            f"error is over {_COARSE:.0%} of some mean regrets: raise --reference before you rely on those."
        )

    def assumptions(self) -> list[str]:
        """What the figures rest on."""
        found = []
        if self.estimators:
            estimators = "that of its own entry" if len(self.estimators) > 1 else next(iter(self.estimators))
            found = [
                "Regret is taken under the start, or in the worst state where there is none, and is exact "
                "in the model that judges it. The figures guarantee nothing about other problems.",
                "Pilots are charged to the budget; data in hand are not."
                f" Every strategy's estimator is {estimators}.",
                "The intervals are those of a bootstrap over the replicates, and exact for shares. A rare, "
                "large regret that no replicate met is not in them.",
            ]
            if len(kinds := self.summary["draws"].dropna().unique()) == 1:
                found.append(f"Draws are {kinds[0]}.")
            if not self.is_epsilon_given:
                found.append(f"Epsilon is {EPSILON_SHARE:.0%} of each problem's regret under random actions.")
        policy = f"the policy {self.behavior!r}" if isinstance(self.behavior, str) else "the given policy"
        if "behavior" in self.labels:
            found.append(f"The strategy behavior follows {policy} in episodes, and cannot choose its states.")
        if self.logged is not None:
            found.append(
                f"Each replicate starts from a log of its own: {amount(self.logged)} steps{self.unit} of "
                f"{policy}."
            )
        if self.rounds is not None:
            found.append(f"Each budget is spent in at most {self.rounds} rounds.")
        return found + [sentence for facts in self.problems.values() for sentence in facts.sentences()]


def _some(parts: Sequence[str], separator: str) -> str:
    return separator.join(first_few(parts, _MOST_NAMED))

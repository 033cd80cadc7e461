"""A comparison of strategies in tables and in words."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from expdesign.design import StrategyRefusedError
from expdesign.model import MDP
from expdesign.reporting.screen import Screen, bullets, first_few, paragraph, whole_table
from expdesign.reporting.tables import Table
from expdesign.reporting.text import COMPANIONS, significant
from expdesign.support.display import amount

#: What stands in the place of a problem in the rows that average over them.
MEAN_OVER_PROBLEMS = "geometric mean"
#: The default epsilon, as a share of the regret of acting at random.
EPSILON_SHARE = 0.01
TABLES = ("problems", "regret", "measures", "bounds", "samples", "savings")

_KEYS = ["problem", "strategy", "per_pair", "budget"]
_BOUNDS = ["n_min", "coverage", "bound_1", "bound_2", "bound_3", "bounds_hold", "certificate"]
_INTERVALS = "Means over the replicates, with 95% intervals given five or more that differ."
_BLANK = "Blank: the runs bound the saving on neither side, as where a mean is 0 or ∞."
#: The answer names at most this many problems, and strategies that tie.
_MOST_NAMED = 3
#: The lines of the short answer.
_LINES = 40
#: What a screen shows of a table that is too large for it.
_FEW_BUDGETS, _FEW_ROWS = 5, 30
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
    def _axis(self) -> str:
        return "per_pair" if "per_pair" in self.summary else "budget"

    @property
    def _unit(self) -> str:
        return " a pair" if "per_pair" in self.summary else ""

    def distinct(self, problem: str) -> pd.DataFrame:
        """The summary of one problem, less the strategies that repeat uniform sampling."""
        own = self.summary[self.summary["problem"] == problem]
        return own[~own["strategy"].isin(set(self.problems[problem].repeats) - {self.baseline})]

    @cached_property
    def tables(self) -> list[Table]:
        """Those of `TABLES` that have something to show."""
        frame, notes = pd.DataFrame([facts.row() for facts in self.problems.values()]), list(self.notes)
        if "reference" in frame:
            notes.append(
                "Reference: the samples a pair in whose model regret is measured. Its error: about how much "
                "that model's best policy loses in truth, from halves of the sample."
            )
        found = [Table("problems", "Problems", frame, notes=notes)]
        found += [self._samples()] if self.until_certified else self._means()
        found += [self._bounds()] if "n_min" in self.summary else []
        return found + ([self._savings()] if len(self.savings) else [])

    def screen(self, seed: int) -> Screen:
        """As many of the main figures as fit, and the answer last."""

        def details() -> Iterator[str]:
            yield bullets("Assumptions:", self.assumptions())
            yield from map(whole_table, self.tables)

        forms = ["\n\n".join(map(whole_table, tables)) for tables in self.selections()]
        footer = [paragraph(*self.reminders(), f"Seed: {seed}.")]
        return Screen([[*forms, ""]], details(), footer=footer, ending=paragraph(self.answer), lines=_LINES)

    def selections(self) -> Iterator[list[Table]]:
        """Ever fewer of the main figures, for a screen: the first that fits is shown."""
        main = [table for table in self.tables if table.name in ("regret", "samples", "savings")]
        repeats = [(name, label) for name, facts in self.problems.items() for label in facts.repeats]
        is_repeat = pd.MultiIndex.from_frame(main[0].frame[_KEYS[:2]]).isin(repeats)
        main[0] = replace(
            main[0], frame=main[0].frame[~is_repeat | (main[0].frame["strategy"] == self.baseline)]
        )
        has_intervals = any(
            table.frame.filter(regex="^(regret|spent|saving)_low").notna().any(axis=None) for table in main
        )
        notes = ["Brackets: 95% intervals."] * has_intervals + [_BLANK] * (_BLANK in main[-1].notes)
        yield [replace(table, notes=notes if table is main[-1] else ()) for table in main]
        *first, last = [_without_intervals(table) for table in main]
        yield from ([*first, last], [last])
        frame = last.frame
        if (is_mean := frame["problem"] == MEAN_OVER_PROBLEMS).any():
            frame = frame[is_mean]
            yield [replace(last, frame=frame)]
        if self._axis in frame:
            frame = frame[frame[self._axis].isin(np.unique(frame[self._axis])[-_FEW_BUDGETS:])]
        rows = frame.groupby(["problem", "strategy"], sort=False).ngroup()
        for most in range(min(rows.max() + 1, _FEW_ROWS), 0, -1):
            yield [
                replace(last, frame=frame[rows < most], notes=[*last.notes, "This is a part of the table."])
            ]

    def reminders(self) -> list[str]:
        """What a short answer may not leave out: the notes of the study, and the reference samples."""
        judged = [facts for facts in self.problems.values() if facts.reference]
        said = [
            f"{facts.name} is judged by a reference sample of {facts.reference:,} a pair, whose own best "
            f"policy loses about {significant(facts.reference_error, 2)}."
            for facts in judged
        ]
        return [_some([*said, *self.notes], " "), *self._repeat_notes()]

    def _means(self) -> list[Table]:
        """The first measure by budget, and then the others."""
        apart = {*_KEYS, *_BOUNDS, "oracle", "draws", "replicates", *["samples"] * ("n_min" in self.summary)}
        apart = (apart - {"coverage"}) | {name + suffix for name in self.summary for suffix in COMPANIONS}
        names = [name for name in self.summary if name not in apart and self.summary[name].notna().any()]
        first, *others = names or ["regret"]
        what = "regret of the estimated policy" if first == "regret" else first.replace("_", " ")
        title, best = f"Mean {what}, by budget{self._unit}", {first: "max" if first == "value" else "min"}
        notes = [_INTERVALS, *self._strategy_notes()]
        found = [self._table("regret", title, self._chosen([first, *others]), best, notes, across=self._axis)]
        if others:
            meanings = {
                "within_epsilon": "Within epsilon: the share of runs whose regret is at most epsilon.",
                "value_error": "Value error: how far the estimated optimal value is from the true one.",
                "coverage": "Coverage: the share of the pairs that have a sample.",
                "reference_error": "Reference error: the noise that the reference sample puts in a regret.",
            }
            notes = [_INTERVALS, *(meanings[name] for name in others if name in meanings)]
            best = {"within_epsilon": "max", "value_error": "min", "deviation": "min"}
            found.append(
                self._table(
                    "measures",
                    "Other measures",
                    self._chosen(others),
                    best,
                    notes,
                    hidden=_spreads("coverage"),
                )
            )
        return found

    def _bounds(self) -> Table:
        frame = self._chosen(["regret", *_BOUNDS]).dropna(subset="n_min")
        notes = [
            "n_min: the fewest samples of any pair.",
            "Bounds are on the regret in any state, and are medians over the runs. Bound 1 (sensitivity) "
            "reads a run's actual errors in the true model, and always holds. Bounds 2 (entry by entry) "
            f"and 3 (on the optimal values alone) need only n_min, and δ = {self.delta:g}. They hold for "
            "independent samples whose counts were fixed before the data: where the table says no, they "
            "guarantee nothing.",
        ]
        if "certificate" in frame:
            notes.append("The certificate is a bound from the data alone. Stratified draws give none.")
        spreads = _spreads("regret", "n_min", "coverage")
        best = dict.fromkeys(["regret", "bound_1", "certificate"], "min") | {"n_min": "max"}
        title = "Bounds beside the mean regret"
        return self._table("bounds", title, frame, best, notes, hidden=["coverage", *spreads])

    def _samples(self) -> Table:
        frame = self._chosen(["spent", "certified", "wrong"]).drop(columns=_KEYS[2:], errors="ignore")
        is_cut = frame["certified"] < 1
        frame = frame.assign(spent_limit=np.where(is_cut, "more than", ""))
        frame.loc[is_cut & frame["spent_high"].notna(), "spent_high"] = np.inf
        notes = [
            _INTERVALS,
            "Spent: the samples, or their cost, until the regret is certified to be at most the problem's "
            f"epsilon for δ = {self.delta:g}. Certified: the share of runs that got there. Wrong: the share "
            "that did, with a larger regret.",
            *self._strategy_notes(),
        ]
        title, hidden = "Samples until the regret is certified", _spreads("certified", "wrong")
        return self._table("samples", title, frame, {"spent": "min"}, notes, hidden=hidden)

    def _savings(self) -> Table:
        savings, measure = self.savings, self.measure.replace("_", " ")
        title = f"Saving over {self.baseline}"
        if self.until_certified:
            notes = [f"What {self.baseline} spends on average until certified, over what the strategy does."]
        else:
            whose = "its" if self.is_by_baseline else "each strategy's"
            title += f", by {whose} budget{self._unit}"
            notes = [
                f"The budget of {self.baseline} over the strategy's, for the same mean {measure}. Where one "
                "lies outside those that were run, the saving is known from one side only."
            ]
        notes[0] += " Under 1 is a loss. Intervals are 95%."
        if savings["saving"].isna().any():
            notes.append(_BLANK)
        if (savings.loc[savings["problem"] == MEAN_OVER_PROBLEMS, "problems"] < len(self.problems)).any():
            notes.append("A geometric mean leaves out the problems that have no figure.")
        across = "strategy" if self.until_certified else self._axis
        return self._table("savings", title, savings, {"saving": "max"}, notes + self._repeat_notes(), across)

    def _chosen(self, measures: Sequence[str]) -> pd.DataFrame:
        return self.summary.filter(
            [*_KEYS, *(name + suffix for name in measures for suffix in ("", *COMPANIONS))]
        )

    def _table(
        self,
        name: str,
        title: str,
        frame: pd.DataFrame,
        best: Mapping[str, str],
        notes: Sequence[str],
        across: str = "",
        hidden: Sequence[str] = (),
    ) -> Table:
        """With oracles and each measure's `best` marked. `across` spreads the first one over columns."""
        first, parts = next(iter(best)), [frame]
        for (problem, strategy), refusal in self.refusals.items() if across or name == "samples" else ():
            places = frame[frame["problem"] == problem].filter(["problem", *_KEYS[2:]]).drop_duplicates()
            parts.append(places.assign(strategy=strategy, **{f"{first}_limit": refusal.verdict}))
        order = {problem: position for position, problem in enumerate([*self.problems, MEAN_OVER_PROBLEMS])}
        frame = pd.concat(parts).sort_values("problem", key=lambda column: column.map(order), kind="stable")
        frame = frame.reset_index(drop=True)
        bold = {
            column: self._is_best(frame, column, extreme)
            for column, extreme in best.items()
            if column in frame
        }
        frame = frame.assign(strategy=frame["strategy"].map(self.labels))
        hidden = [*hidden, *["budget"] * ("per_pair" in frame)]
        pivot = (*(key for key in _KEYS[:2] if key != across), across, first) if across else ()
        return Table(name, title, frame, notes=notes, pivot=pivot, bold=bold, keys=_KEYS, hidden=hidden)

    def _is_best(self, frame: pd.DataFrame, column: str, extreme: str) -> list[bool]:
        """Among the strategies that are no oracles, on each problem and budget. A saving must exceed 1."""
        limits = frame.get(f"{column}_limit", pd.Series("", frame.index))
        is_fair = ~frame["strategy"].map(self.strategies) & (
            limits != ("less than" if extreme == "max" else "more than")
        )
        values = frame[column].where(is_fair & np.isfinite(frame[column]))
        values = values.where(values > 1) if column == "saving" else values
        best = values.groupby([frame[key] for key in ("problem", self._axis) if key in frame]).transform(
            extreme
        )
        return list(np.isclose(values, best, atol=0))

    def _repeat_notes(self) -> list[str]:
        same = [name for name, facts in self.problems.items() if facts.repeats]
        where = "" if len(same) == len(self.problems) else f" ({', '.join(same)})"
        return [f"Without data in hand or unequal costs{where}, maximin is uniform."] if same else []

    def _strategy_notes(self) -> list[str]:
        notes = self._repeat_notes()
        if any(self.strategies.values()):
            notes.append("An oracle saw the true model, which no real experiment can.")
        return notes + [
            f"{name} is {why.verdict} on {problem}: {why}" for (problem, name), why in self.refusals.items()
        ]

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
        best = shown.sort_values([key for key in (self._axis, "saving") if key in shown]).iloc[-1]
        saving, low, high = (significant(best[name], 2) for name in ("saving", "saving_low", "saving_high"))
        factor, name = f"{best['saving_limit']} {saving}".strip(), best["strategy"]
        counted = count if best["problems"] == count else f"{best['problems']} of {count}"
        scope = f"geometric mean over {counted} problems" if count > 1 else f"on {problem}"
        detail, spends = f"({scope}; 95% interval {low} to {high}).", f"{self.baseline} spends {factor} times"
        if self.until_certified:
            return f"For the same guarantee, {spends} what {name} does {detail}"
        budget, same = (
            f"{amount(best[self._axis])}{self._unit}",
            f"the same mean {self.measure.replace('_', ' ')}",
        )
        if self.is_by_baseline:
            finding = f"At a budget of {budget}, {spends} what {name} needs for {same} {detail}"
        else:
            finding = f"Where {name} has a budget of {budget}, {spends} as much for {same} {detail}"
        if best[self._axis] < rows[self._axis].max():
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
            f"From a budget of {amount(coarse[self._axis].min())}{self._unit}, the reference sample's own "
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
                f"Each replicate starts from a log of its own: {amount(self.logged)} steps{self._unit} of "
                f"{policy}."
            )
        if self.rounds is not None:
            found.append(f"Each budget is spent in at most {self.rounds} rounds.")
        return found + [sentence for facts in self.problems.values() for sentence in facts.sentences()]


def _spreads(*measures: str) -> list[str]:
    return [name + end for name in measures for end in ("_low", "_high")]


def _without_intervals(table: Table) -> Table:
    """A saving keeps of its interval only whether that takes in 1."""
    frame, notes = table.frame, []
    if "saving" in frame:
        is_unclear = frame["saving"].notna() & ~((frame["saving_low"] > 1) | (frame["saving_high"] < 1))
        signs = frame["saving_limit"].replace({"more than": ">", "less than": "<"})
        frame = frame.assign(saving_limit=signs.mask(is_unclear & (signs == ""), "~"))
        notes = ["Under 1 is a loss. ~: not shown to differ from 1. > and <: known from one side."]
        notes += [_BLANK] * (_BLANK in table.notes)
    return replace(table, frame=frame, notes=notes, hidden=[*table.hidden, *_spreads(*frame)])


def _some(parts: Sequence[str], separator: str) -> str:
    return separator.join(first_few(parts, _MOST_NAMED))

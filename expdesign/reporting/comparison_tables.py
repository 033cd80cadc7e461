"""The tables of a comparison, and the part of them that fits a screen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from expdesign.reporting.comparisons import MEAN_OVER_PROBLEMS, Findings
from expdesign.reporting.screen import Screen, bullets, whole_table
from expdesign.reporting.tables import Table
from expdesign.reporting.text import COMPANIONS
from expdesign.support.display import paragraph

TABLES = ("problems", "regret", "measures", "bounds", "samples", "savings")

_KEYS = ["problem", "strategy", "per_pair", "budget"]
_BOUNDS = ["n_min", "coverage", "bound_1", "bound_2", "bound_3", "bounds_hold", "certificate"]
_INTERVALS = "Means over the replicates, with 95% intervals given five or more that differ."
_BLANK = "Blank: the runs bound the saving on neither side, as where a mean is 0 or ∞."
#: The lines of the short answer.
_LINES = 40
#: What a screen shows of a table that is too large for it.
_FEW_BUDGETS, _FEW_ROWS = 5, 30


def make_tables(found: Findings) -> list[Table]:
    """Those of `TABLES` that have something to show."""
    frame, notes = pd.DataFrame([facts.row() for facts in found.problems.values()]), list(found.notes)
    if "reference" in frame:
        notes.append(
            "Reference: the samples a pair in whose model regret is measured. Its error: about how much "
            "that model's best policy loses in truth, from halves of the sample."
        )
    made = [Table("problems", "Problems", frame, notes=notes)]
    made += [_samples(found)] if found.until_certified else _means(found)
    made += [_bounds(found)] if "n_min" in found.summary else []
    return made + ([_savings(found)] if len(found.savings) else [])


def screen(found: Findings, tables: Sequence[Table], seed: int) -> Screen:
    """As many of the main figures as fit, and the answer last."""

    def details() -> Iterator[str]:
        yield bullets("Assumptions:", found.assumptions())
        yield from map(whole_table, tables)

    forms = []
    for shown in _selections(found, tables):
        forms.append("\n\n".join(map(whole_table, shown)))
        if forms[-1].count("\n") < _LINES // 3:  # It will fit, so no shorter one is needed.
            break
    footer = [paragraph(*found.reminders(), f"Seed: {seed}.")]
    return Screen([[*forms, ""]], details(), footer=footer, ending=paragraph(found.answer), lines=_LINES)


def _selections(found: Findings, tables: Sequence[Table]) -> Iterator[list[Table]]:
    """Ever fewer of the main figures, for a screen: the first that fits is shown."""
    main = [table for table in tables if table.name in ("regret", "samples", "savings")]
    repeats = [(name, label) for name, facts in found.problems.items() for label in facts.repeats]
    is_repeat = pd.MultiIndex.from_frame(main[0].frame[_KEYS[:2]]).isin(repeats)
    main[0] = replace(
        main[0], frame=main[0].frame[~is_repeat | (main[0].frame["strategy"] == found.baseline)]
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
    if found.axis in frame:
        frame = frame[frame[found.axis].isin(np.unique(frame[found.axis])[-_FEW_BUDGETS:])]
    rows = frame.groupby(["problem", "strategy"], sort=False).ngroup()
    for most in range(min(rows.max() + 1, _FEW_ROWS), 0, -1):
        yield [replace(last, frame=frame[rows < most], notes=[*last.notes, "This is a part of the table."])]


def _means(found: Findings) -> list[Table]:
    """The first measure by budget, and then the others."""
    apart = {*_KEYS, *_BOUNDS, "oracle", "draws", "replicates", *["samples"] * ("n_min" in found.summary)}
    apart = (apart - {"coverage"}) | {name + suffix for name in found.summary for suffix in COMPANIONS}
    names = [name for name in found.summary if name not in apart and found.summary[name].notna().any()]
    first, *others = names or ["regret"]
    what = "regret of the estimated policy" if first == "regret" else first.replace("_", " ")
    title, best = f"Mean {what}, by budget{found.unit}", {first: "max" if first == "value" else "min"}
    notes = [_INTERVALS, *_strategy_notes(found)]
    made = [_table(found, "regret", title, _chosen(found, [first, *others]), best, notes, across=found.axis)]
    if others:
        meanings = {
            "within_epsilon": "Within epsilon: the share of runs whose regret is at most epsilon.",
            "value_error": "Value error: how far the estimated optimal value is from the true one.",
            "coverage": "Coverage: the share of the pairs that have a sample.",
            "reference_error": "Reference error: the noise that the reference sample puts in a regret.",
        }
        notes = [_INTERVALS, *(meanings[name] for name in others if name in meanings)]
        best = {"within_epsilon": "max", "value_error": "min", "deviation": "min"}
        frame, hidden = _chosen(found, others), _spreads("coverage")
        made.append(_table(found, "measures", "Other measures", frame, best, notes, hidden=hidden))
    return made


def _bounds(found: Findings) -> Table:
    frame = _chosen(found, ["regret", *_BOUNDS]).dropna(subset="n_min")
    notes = [
        "n_min: the fewest samples of any pair.",
        "Bounds are on the regret in any state, and are medians over the runs. Bound 1 (sensitivity) "
        "reads a run's actual errors in the true model, and always holds. Bounds 2 (entry by entry) "
        f"and 3 (on the optimal values alone) need only n_min, and δ = {found.delta:g}. They hold for "
        "independent samples whose counts were fixed before the data: where the table says no, they "
        "guarantee nothing.",
    ]
    if "certificate" in frame:
        notes.append("The certificate is a bound from the data alone. Stratified draws give none.")
    spreads = _spreads("regret", "n_min", "coverage")
    best = dict.fromkeys(["regret", "bound_1", "certificate"], "min") | {"n_min": "max"}
    title = "Bounds beside the mean regret"
    return _table(found, "bounds", title, frame, best, notes, hidden=["coverage", *spreads])


def _samples(found: Findings) -> Table:
    frame = _chosen(found, ["spent", "certified", "wrong"]).drop(columns=_KEYS[2:], errors="ignore")
    is_cut = frame["certified"] < 1
    frame = frame.assign(spent_limit=np.where(is_cut, "more than", ""))
    frame.loc[is_cut & frame["spent_high"].notna(), "spent_high"] = np.inf
    notes = [
        _INTERVALS,
        "Spent: the samples, or their cost, until the regret is certified to be at most the problem's "
        f"epsilon for δ = {found.delta:g}. Certified: the share of runs that got there. Wrong: the share "
        "that did, with a larger regret.",
        *_strategy_notes(found),
    ]
    title, hidden = "Samples until the regret is certified", _spreads("certified", "wrong")
    return _table(found, "samples", title, frame, {"spent": "min"}, notes, hidden=hidden)


def _savings(found: Findings) -> Table:
    savings, measure = found.savings, found.measure.replace("_", " ")
    title = f"Saving over {found.baseline}"
    if found.until_certified:
        notes = [f"What {found.baseline} spends on average until certified, over what the strategy does."]
    else:
        whose = "its" if found.is_by_baseline else "each strategy's"
        title += f", by {whose} budget{found.unit}"
        notes = [
            f"The budget of {found.baseline} over the strategy's, for the same mean {measure}. Where one "
            "lies outside those that were run, the saving is known from one side only."
        ]
    notes[0] += " Under 1 is a loss. Intervals are 95%."
    if savings["saving"].isna().any():
        notes.append(_BLANK)
    if (savings.loc[savings["problem"] == MEAN_OVER_PROBLEMS, "problems"] < len(found.problems)).any():
        notes.append("A geometric mean leaves out the problems that have no figure.")
    across = "strategy" if found.until_certified else found.axis
    return _table(found, "savings", title, savings, {"saving": "max"}, notes + found.repeat_notes(), across)


def _chosen(found: Findings, measures: Sequence[str]) -> pd.DataFrame:
    return found.summary.filter(
        [*_KEYS, *(name + suffix for name in measures for suffix in ("", *COMPANIONS))]
    )


def _table(
    found: Findings,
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
    for (problem, strategy), refusal in found.refusals.items() if across or name == "samples" else ():
        places = frame[frame["problem"] == problem].filter(["problem", *_KEYS[2:]]).drop_duplicates()
        parts.append(places.assign(strategy=strategy, **{f"{first}_limit": refusal.verdict}))
    order = {problem: position for position, problem in enumerate([*found.problems, MEAN_OVER_PROBLEMS])}
    frame = pd.concat(parts).sort_values("problem", key=lambda column: column.map(order), kind="stable")
    frame = frame.reset_index(drop=True)
    bold = {
        column: _is_best(found, frame, column, extreme) for column, extreme in best.items() if column in frame
    }
    frame = frame.assign(strategy=frame["strategy"].map(found.labels))
    hidden = [*hidden, *["budget"] * ("per_pair" in frame)]
    pivot = (*(key for key in _KEYS[:2] if key != across), across, first) if across else ()
    return Table(name, title, frame, notes=notes, pivot=pivot, bold=bold, keys=_KEYS, hidden=hidden)


def _is_best(found: Findings, frame: pd.DataFrame, column: str, extreme: str) -> list[bool]:
    """Among the strategies that are no oracles, on each problem and budget. A saving must exceed 1."""
    limits = frame.get(f"{column}_limit", pd.Series("", frame.index))
    is_fair = ~frame["strategy"].map(found.strategies) & (
        limits != ("less than" if extreme == "max" else "more than")
    )
    values = frame[column].where(is_fair & np.isfinite(frame[column]))
    values = values.where(values > 1) if column == "saving" else values
    best = values.groupby([frame[key] for key in ("problem", found.axis) if key in frame]).transform(extreme)
    return list(np.isclose(values, best, atol=0))


def _strategy_notes(found: Findings) -> list[str]:
    notes = found.repeat_notes()
    if any(found.strategies.values()):
        notes.append("An oracle saw the true model, which no real experiment can.")
    return notes + [
        f"{name} is {why.verdict} on {problem}: {why}" for (problem, name), why in found.refusals.items()
    ]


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

"""A plan in words: what to draw, why, what to do with the samples, and what was drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from expdesign.design import Plan, Strategy
from expdesign.model import Counts
from expdesign.reporting.screen import WRITES_ALL, Block, Screen, bullets, table, table_forms
from expdesign.reporting.text import records
from expdesign.support.display import at_a_cost, counted, paragraph

_HOW_TO_DRAW = {
    "common": "The plan's file has a row for each call: seed your program with its seed, and copy the "
    "columns seed and batch into the log.",
    "stratified": "Only expdesign collect can follow stratified draws: for another program, use --draws "
    "common.",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class PlanReport:
    """A `plan` of `strategy` on top of the samples in `counts`.

    A `pilot` rests on no data, and a plan with a `prior` on a guessed model. `assumptions` are those of the
    user's log. A plan that `is_written` needs no hint on where to find all its rows.
    """

    plan: Plan
    counts: Counts
    strategy: Strategy
    pilot: bool
    prior: bool
    assumptions: Sequence[str]
    is_written: bool

    def to_dict(self) -> dict[str, Any]:
        """The plan as JSON values."""
        plan, counts = self.plan, self.counts
        return {
            "strategy": self.strategy.name,
            "pilot": self.pilot,
            "samples": plan.size,
            "in_hand": counts.samples,
            "batch": plan.batch,
            "draws": plan.draws,
            **plan.facts(),
            "plan": records(plan.to_frame().drop(columns="batch", errors="ignore")),
            "assumptions": list(counts.problem.assumptions),
        }

    def screen(self, certified: float | None = None) -> Screen:
        """What to draw, and why. The samples in hand may have `certified` the regret that was the aim."""
        frame, title, reasons = self.plan.to_frame(), "The behaviour policy", []
        if not self.plan.follows_trajectories:
            totals = frame.groupby("reason")["samples"].agg(["sum", "size"])
            reasons = [
                f"{counted(samples, 'sample')} of {counted(units, self.counts.problem.unit_noun)}: {why}"
                for why, samples, units in totals.sort_values("sum", ascending=False).itertuples()
            ]
            frame = frame.sort_values("samples", ascending=False, kind="stable")
            frame, title = frame.drop(columns=["cost", "reason", "batch"]), "Where the samples go"
        violations, rest = self.counts.violations, "" if self.is_written else WRITES_ALL

        def blocks() -> Iterator[Block]:
            if certified is not None:
                enough = f"The samples in hand already certify a regret within {certified:g}"
                yield paragraph(f"{enough}: no more are needed.")
            yield paragraph(self._headline())
            yield table_forms(title, frame, rest=rest)
            if len(reasons) > 1 or not self.pilot:  # Or the headline has given the reason.
                yield [bullets("Why:", reasons[:count]) for count in (3, 2, 1, 0)]

        def details() -> Iterator[str]:
            yield table(title, frame, most=1000, rest=rest)
            yield bullets("Why:", reasons)
            yield bullets("Assumptions:", [*violations, *self.assumptions])

        return Screen(blocks(), details(), violations=violations, assumptions=self.assumptions)

    def _headline(self) -> str:
        plan, counts, strategy = self.plan, self.counts, self.strategy
        if not plan.size:
            return "Nothing to draw: the budget buys no sample that the limits allow."
        basis = [f"the {counted(counts.samples, 'sample')} in hand"] if counts.samples else []
        basis += ["the model, as a guess"] if self.prior else []
        basis += ["the priors"] if counts.problem.parameters and strategy.growth else []
        oracle = " (an oracle: it saw the model)" if strategy.oracle else ""
        how = f"Strategy: {strategy.name}{oracle}" + (f", from {' and '.join(basis)}." if basis else ".")
        if plan.follows_trajectories:
            steps = counted(plan.steps, "step")
            episodes = f"in episodes of at most {counted(plan.episode_length, 'step')}"
            return f"Follow this behaviour policy for {steps}, {episodes}. {how} {plan.note}"
        if self.pilot:
            how = (
                "There are no data yet, so this is an even pilot. The savings come in later rounds, so keep "
                "most of your budget for those."
            )
        units = counted((plan.samples > 0).sum(), counts.problem.unit_noun)
        return f"Draw {counted(plan.size, 'sample')} of {units}{at_a_cost(plan.cost, plan.size)}. {how}"

    def next_steps(self, collect: str | None, again: str, *, plan_file: str, samples_file: str) -> str:
        """How to go on, with the commands that `collect` the plan, if one can, and that plan `again`."""
        problem = self.counts.problem
        if not self.plan.size:
            return ""
        if collect is not None:
            first = "Next," if self.is_written else f"Next, save the plan with --output {plan_file},"
            lines = [paragraph(first, "draw the samples, and plan the next round from them:"), collect]
        else:
            verb, how = "draw the samples", _HOW_TO_DRAW.get(self.plan.draws, "")
            columns = f"state, action, {problem.payoff}, next_state and, if episodes end, terminated"
            if self.plan.follows_trajectories:
                verb = "log the steps of this policy"
            if problem.parameters:
                verb, how, columns = "make the observations", "", "parameter and observation"
            save = f"Next, {verb} and save them as {samples_file}, with the columns {columns}."
            lines = [paragraph(how, save, "Then judge them with certify, or plan the next round:")]
        return "\n".join(
            [*lines, again, *["The next round also needs --discount."] * (problem.discount is None)]
        )


def simulated_at(*, has_truth: bool) -> str:
    """For observations of parameters that are not real ones."""
    at = "the values of --truth" if has_truth else "the priors' means (--truth gives other values)"
    return paragraph(f"The observations are simulated, at {at}. --sampler draws real ones.")


def collected(drawn: Counts, plan: Plan, seed: object) -> Screen:
    """What carrying out a `plan` gave."""
    how = f"with seed {seed}" if plan.draws == "independent" else f"on the plan's {plan.draws} draws"
    return Screen(footer=[paragraph(f"Drew {_size(drawn)}, {how}.", *drawn.violations)])


def exported(store: str, held: Counts | int, *, is_damaged: bool) -> Screen:
    """What a store holds: samples, or a number of rollouts."""
    size = _size(held) if isinstance(held, Counts) else counted(held, "finished rollout")
    return Screen(footer=[paragraph(store, "is damaged, and still" * is_damaged, f"holds {size}.")])


def _size(counts: Counts) -> str:
    return f"{counted(counts.samples, 'sample')} of {counted((counts.n > 0).sum(), counts.problem.unit_noun)}"

"""Whether the proofs cover some data and declarations, and if not, why."""

import numpy as np

from expdesign.model import Counts, Problem
from expdesign.support.display import Note
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_REWARD


def withheld(counts: Counts) -> tuple[str, ...]:
    """A sentence for each reason why these data can give no guarantee, however many more are added."""
    reasons = list(counts.violations)
    if counts.draws == "stratified":
        reasons.append(
            Note(
                "The draws are stratified, which no proof covers: for a guarantee, draw with --epsilon or "
                "--draws common.",
                "Stratified draws give estimates only: for a guarantee, run with --epsilon.",
            )
        )
    if (link := counts.problem.parameters) is not None and link.events is None:
        reasons.append(
            Note(
                "A guarantee needs each state and action to depend on one parameter at most, linearly, and "
                "that parameter to be a probability (beta) or a distribution of events (Dirichlet).",
                "These are estimates: no guarantee covers formulas of this kind.",
            )
        )
    elif missing := _missing_range(counts.problem):
        has_rewards = counts.problem.reward_range is not None or link is not None
        brief = (
            f"These are estimates: a guarantee needs --{'return' if has_rewards else 'reward'}-range LO HI."
        )
        reasons.append(Note(f"{missing[0].upper()}{missing[1:]}.", brief))
    return tuple(reasons)


def _missing_range(problem: Problem) -> str:
    if problem.parameters is not None:  # The formulas show what the rewards can be.
        if problem.gamma < 1 or problem.periods or problem.return_range:
            return ""
    elif problem.reward_range is None:
        return (
            f"a guarantee needs the range that {problem.payoff}s can take, which data cannot show: "
            "declare it (--reward-range LO HI, or reward_range= in Python)"
        )
    if not np.isfinite(problem.value_range()).all():
        return (
            "at discount 1, a guarantee needs the range that the return of an episode can take: "
            "declare it (--return-range LO HI, or return_range= in Python)"
        )
    return ""


def require_ranges(problem: Problem) -> None:
    """Raise unless the declarations bound every reward and every value."""
    if missing := _missing_range(problem):
        raise InputError(missing)
    least, most = problem.value_range()
    if least > most:
        raise InputError(
            "no rewards in the declared range add up to a return in the declared range of returns"
        )
    if (size := max(map(abs, problem.reward_range or [0]))) and not 1 / MAX_REWARD <= size <= MAX_REWARD:
        raise InputError(f"rewards of size {size:g} are beyond what a guarantee can work with: rescale them")


def require_covered(counts: Counts) -> None:
    """Raise unless the proofs cover these data."""
    if not counts.violations:
        require_ranges(counts.problem)
    if reasons := withheld(counts):
        raise InputError(f"these data give no guarantee. {' '.join(reasons)}")

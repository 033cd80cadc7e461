"""Why an answer of `plan_budget` is missing."""

import math

from expdesign.model import UNKNOWN_ACTION, Counts, Problem

NOT_ASKED = "It was not asked for."
SIZES_ALONE = "It takes a model or a pilot: sizes alone cannot tell."
TOO_THIN = "The pilot is too thin to tell."
FRESH_RUN = "It is for a new run with --epsilon, since a guarantee cannot use stratified samples."
NO_REWARD_RANGE = "A guarantee needs the range that rewards can take: declare it with --reward-range."


def too_large(effort: float) -> str:
    """For a forecast that is made only at `effort`."""
    return f"This would take long to simulate: ask for it with --effort {math.ceil(effort)}."


def tie(rival: str) -> str:
    """For an epsilon of 0, where the pair `rival` is optimal too."""
    return f"Optimality is never certified, since {rival} ties with the best: give an epsilon above 0."


def out_of_reach(problem: Problem) -> str:
    """For an epsilon that no budget reaches."""
    if (problem.pair_action == UNKNOWN_ACTION).any():
        return (
            "Some states were seen only as next states, and cannot be sampled: "
            "declare the ends with --terminal, or their actions with --actions."
        )
    if (problem.caps[problem.needs_samples] < math.inf).any():
        return "It is out of reach within the most samples that the pairs may have."
    return "It is out of reach of any budget that was tried."


def no_formula(data: Counts | None, epsilon: float | None, *, is_endless: bool) -> str:
    """For a worst case that is infinite. Without `data`, only the sizes are known."""
    if is_endless:
        return "The formula needs a discount below 1, or --periods."
    if epsilon == 0:
        return "The formula never reaches 0."
    if epsilon is None:
        return "The formula needs a sample of every pair."
    return "The number is too large to write." if data is None else out_of_reach(data.problem)

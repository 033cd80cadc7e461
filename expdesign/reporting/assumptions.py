"""What a certificate assumes, in sentences, each with the few words that a short answer shows of it."""

from collections.abc import Iterator

import numpy as np

from expdesign.bounds import Assessment
from expdesign.bounds.layout import lists_every_pair
from expdesign.model import Problem
from expdesign.support.display import Note

#: With fewer samples of each pair, a random source too may well show no variation.
_SAMPLES_TO_VARY = 10


def assumptions(found: Assessment, *, is_model: bool = False) -> tuple[str, ...]:
    """The source's own assumptions, then the declarations that it did not mention, then the bounds' own."""
    problem = found.counts.problem
    said, sentences = " ".join(problem.assumptions), list(problem.assumptions)
    if problem.parameters:
        model = (
            "The model is right but for its parameters, and each observation is an independent draw for its "
            "parameter. The estimates rest on the priors too; a guarantee never does."
        )
        sentences.insert(0, Note(model, "the model's formulas and the priors are right"))
    elif "is Markov in" not in said:
        markov = (
            "The samples are Markov in their states: the state and the action alone set the chances of what "
            "comes next. None was repeated or dropped by its outcome, and a time-out is not an ending."
        )
        sentences.insert(0, Note(markov, "the state and the action alone set the chances of what follows"))
    counts = found.counts
    if not is_model and np.diff(counts.outcomes.offsets).max() == 1 and counts.n.max() >= _SAMPLES_TO_VARY:
        constant = (
            "Every sample of a pair had the same outcome, as from a deterministic source. A random simulator "
            "does that if it seeds itself alike in every call, and then these results do not hold."
        )
        brief = "the source is deterministic, and no random one that seeds itself alike in every call"
        sentences.append(Note(constant, brief))
    for option, sentence, brief in _declarations(problem):
        if option not in said:
            sentences.append(Note(f"{sentence} ({option}).", brief and f"{brief} ({option})"))
    return (*sentences, *_of_the_bounds(found))


def _declarations(problem: Problem) -> Iterator[tuple[str, str, str]]:
    yield "--discount", f"The discount is {problem.gamma:.10g}", ""
    for option, name, limits in [
        ("--reward-range", problem.payoff, problem.reward_range),
        ("--return-range", "total cost" if problem.minimize else "return", problem.return_range),
    ]:
        if limits is not None:
            yield option, "Every {} lies in [{:.10g}, {:.10g}]".format(name, *limits), ""
    if problem.closed:
        yield "--closed", f"There are no states but the {problem.n_states:,} listed", ""
    else:
        yield "--closed", "There may be states not yet seen, of any value", "states may be unseen"
    if problem.start is None:
        rule = "Without a start, regret is that of the worst state, and totals are means over the states"
        rule += "" if lists_every_pair(problem) else "; only those with known actions count"
        yield "--start", rule, "no start, so regret is the worst state's"
    else:
        yield "--start", "Regret and totals are taken at the start", ""


def _of_the_bounds(found: Assessment) -> Iterator[Note]:
    problem, has_baseline = found.counts.problem, found.improvement is not None
    if has_baseline and not found.is_given and not lists_every_pair(problem):
        yield Note("In states for which it names no action, the new policy follows the baseline.")
    if problem.start_episodes is not None:
        yield Note(
            "Episodes start independently, and future ones as the logged did. The bounds allow for the error."
        )
    if found.counts.draws == "common":
        yield Note("The draws are common. Only calls on different scenarios need be independent.")
    if problem.knowledge is not None:
        yield Note("What is declared about single pairs is true (--known).")
    if found.declared_fixed and (found.is_given or found.baseline_kind == "given"):
        yield Note("The given policies were fixed without a look at these data (--prespecified).")
    elif not found.withheld and (found.is_given or found.baseline_kind == "given"):
        yield Note(
            "The given policies may have been fitted on these data. If they were fixed beforehand, "
            "--prespecified narrows the intervals."
        )
    if found.baseline_kind == "logged":
        yield Note(
            "The baseline is the behaviour policy as estimated: each action's share of its state's samples, "
            "and all actions alike in a state without any (--baseline FILE gives the real one).",
            "the baseline acts as often as logged (--baseline)",
        )
    if found.sparse:
        yield Note("The problem is too large for the dense bound, so the looser sparse bound was used.")

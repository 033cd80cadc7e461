"""A first look at a source, in words: its size and optimal value, or a log's coverage and checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from expdesign.model import Counts
from expdesign.reporting.information import belief_table
from expdesign.reporting.screen import Screen, bullets, fields, table, whole_table
from expdesign.sources.labels import some
from expdesign.support.display import counted, paragraph

#: What `Inspection.to_dict` gives.
Facts = Mapping[str, Any]
_SHOWN = 8


def blocks(facts: Facts, counts: Counts, pairs: Callable[[], pd.DataFrame]) -> Iterator[str]:
    """The text on one source. `pairs` makes its table with a row for each pair."""
    sizes = f"{counted(facts['states'], 'state')} and {counted(facts['pairs'], 'pair')}"
    held = f"{counted(facts['samples'], 'sample')} of " if facts["kind"] == "log" else ""
    heading = paragraph(f"{facts['name']}: a {facts['kind']} with {held}{sizes}.")
    yield bullets("These data can give no guarantee:", facts["violations"])
    yield "\n".join([heading, fields(_value(facts, counts) | _coverage(facts) | _declared(facts))])
    if counts.problem.parameters:
        yield whole_table(belief_table(counts))
    elif facts.get("samples"):
        frame = pairs()
        if "period" in frame and not counts.problem.link.by_period:
            frame = frame[frame.pop("period") == 0]
        shown = ["period", "state", "action", "pool", "samples", "logged_share"]
        yield from _pair_tables(frame.filter(shown))
    yield bullets("Checks of the log against itself:", _checks(facts["checks"], facts["violations"]))
    said = {check["detail"] for check in facts["checks"]}
    yield bullets("Assumptions:", [sentence for sentence in facts["assumptions"] if sentence not in said])


def study_screen(problems: Sequence[Facts]) -> Screen:
    """A row for each problem of a study."""
    frame = pd.DataFrame(problems)[["name", "states", "pairs", "discount", "optimal_value"]]
    return Screen([table(f"A study of {len(frame)} problems", frame, most=len(frame))])


def _checks(checks: list[dict[str, str]], violations: list[str]) -> Iterator[str]:
    has_several = len({check["log"] for check in checks}) > 1
    for check in checks:
        detail = "See above." if check["detail"] in violations else check["detail"]
        where = f" ({check['log']})" if has_several else ""
        yield f"{check['name']}{where}: {check['result']}. {detail}"


def _pair_tables(frame: pd.DataFrame) -> Iterator[str]:
    if len(frame) <= 2 * _SHOWN:
        yield table("The pairs, and the behaviour policy as estimated", frame, most=len(frame))
        return
    thinnest = frame.sort_values("samples", kind="stable").drop(columns="logged_share")
    yield table("The least sampled pairs", thinnest, most=_SHOWN, rest="--output FILE lists every pair.")
    of_state = frame.groupby("state", sort=False)["samples"].transform("sum")
    busiest = frame.loc[(-of_state).sort_values(kind="stable").index].query("samples > 0")
    yield table("The behaviour policy as estimated, busiest states first", busiest, most=_SHOWN)


def _value(facts: Facts, counts: Counts) -> dict[str, str | None]:
    if "optimal_value" not in facts:
        return {}
    name = "optimal cost" if facts["minimize"] else "optimal value"
    if facts["optimal_value"] is None:
        return {name: "needs a discount (--discount)"}
    where = (
        "on average over the states (--start sets a start)"
        if counts.problem.start is None
        else "at the start"
    )
    means = ", at the priors' means" * bool(counts.problem.parameters)
    return {name: f"{facts['optimal_value']:.10g} {where}{means}"}


def _coverage(facts: Facts) -> dict[str, str | None]:
    if "pairs_seen" not in facts:
        return {}
    return {
        "samples": None if facts["kind"] == "log" else f"{facts['samples']:,}",
        "pairs unseen": f"{facts['pairs_unseen']:,} of the {facts['pairs_allowed']:,} allowed",
        "pairs thin": f"{facts['pairs_thin']:,}, with fewer than {facts['thin_below']} samples",
        "n_min": f"{facts['n_min']:,}, the fewest samples of any pair",
        "only next states": some(facts["next_only"]) or None,
        "costs seen" if facts["minimize"] else "rewards seen": _range(facts["rewards_seen"]),
    }


def _declared(facts: Facts) -> dict[str, str | None]:
    return {
        "actions": f"{facts['actions']:,}",
        "discount": None if facts["discount"] is None else f"{facts['discount']:.10g}",
        "periods": facts["periods"] and f"{facts['periods']:,}",
        "pools": some(facts["pools"]) or None,
        "cost range" if facts["minimize"] else "reward range": _range(facts["reward_range"]),
        "total cost range" if facts["minimize"] else "return range": _range(facts["return_range"]),
        "episode length": facts["episode_length"] and f"{facts['episode_length']:,}",
        "ends at": some(facts["terminals"]) or None,
    }


def _range(ends: list[float] | None) -> str | None:
    return None if ends is None else "{:.7g} to {:.7g}".format(*ends)

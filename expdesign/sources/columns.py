"""The names that people give to columns, and finding the header among a file's first rows."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd
import pyarrow as pa

from expdesign.support.arrays import Ints
from expdesign.support.errors import InputError

#: How many rows of titles and notes may stand above a header.
HEADER_ROWS = 100

#: For each field, its other usual names, without case, spaces or punctuation.
_USUAL_NAMES = {
    "state": "s st states obs observation observations currentstate fromstate statefrom stateid "
    "idstate idstatefrom",
    "action": "a at act actions decision choice actionid idaction",
    "next_state": "sp s2 sprime snext nexts st1 statenext stateprime nextstates newstate tostate stateto "
    "nextobs obsnext nextobservation nextobservations nextstateid idstateto successor",
    "reward": "r rt rew rewards",
    "probability": "p prob probabilities",
    "terminated": "terminal terminals termination terminations isterminal isterminated absorbing",
    "truncated": "truncation truncations istruncated timeout timeouts timelimittruncated",
    "done": "dones isdone ended episodedone episodeend endofepisode",
    "episode": "episodeid ep trajectory trajectoryid traj",
    "unit": "id subject patient individual",
    "time": "t period step timestep date timestamp",
    "count": "counts freq frequency occurrences",
    "n": "weight visits",
    "batch": "batchid",
    "model": "idoutcome",
    "cost": "costs price unitcost samplecost costpersample",
    "min": "minimum floor minsamples",
    "max": "maximum cap maxsamples",
    "samples": "nsamples",
    "parameter": "parameters param name parametername",
    "value": "prior distribution",
    "setup_cost": "setup fixedcost",
    "observation": "observed outcome result",
    "events": "successes",
    "mean": "average",
    "reward_min": "minreward rewardlow rmin low costmin mincost costlow",
    "reward_max": "maxreward rewardhigh rmax high costmax maxcost costhigh",
} | dict.fromkeys(
    ("period", "pool", "draw", "seed", "withheld", "study", "steps", "episode_length", "budget", "pair"), ""
)
#: Words that mark a column's numbers as something to keep low, and words that may turn that round.
_COST_WORDS = re.compile(
    r"\b(\w*costs?|cost(?:usd|eur|gbp)|loss(?:es)?|expenses?|expenditures?|penalty|penalties|spend(?:ing)?"
    r"|damages?|disutility|regret|dalys?|kosten|co[uû]ts?|cost[eo]s?|custos?)\b"
)
_GAIN_WORDS = re.compile(
    r"^\s*[-−]|\b(neg\w*|minus|less|sav\w+|avoided|averted|reduction|weight|profits?|rewards?|gains?|benefits?"
    r"|revenues?|income)\b"
)
#: The words beside a cost's name that leave it the cost of one step.
_NEUTRAL_WORDS = re.compile(
    r"\b(step|stage|immediate|period|per|in|t|usd|eur|gbp|chf|jpy|cad|aud|dollars|euros)\b"
)
_NUMBERED = re.compile(r"(?:state|obs)(?:t|year|month|week|visit)?\d+|(?:t|year|month|week|visit)\d+state")
_TITLED = "value of "
#: These matter only to panels, which say what they did without them.
_SERIES_FIELDS = ("unit", "time")


class Cells(NamedTuple):
    """The columns that were found in a table.

    Attributes
    ----------
    positions, columns
        By field, its column's place in the `header`, and its cells.
    lines, unit
        The number by which the user knows each row, and the word for it in messages.
    separator
        Empty unless the source is text.
    file_order
        Where equal lines were tallied in a column ``count``: the row of each line.
    typed
        A data frame's own columns.
    """

    name: str
    header: Sequence[str]
    positions: Mapping[str, int]
    columns: dict[str, pa.ChunkedArray]
    lines: range | Ints
    unit: str = "row"
    separator: str = ""
    file_order: Ints | None = None
    typed: Mapping[str, pd.Series] = {}


class MissingColumnError(InputError):
    """A table lacks a column that is needed."""


class AmbiguousColumnError(InputError):
    """Two columns of a table could be the same field."""


@functools.lru_cache(maxsize=4096)
def _key(name: str) -> str:
    """A column's name without case, punctuation or a unit in brackets: ``Next state (km)`` is nextstate."""
    name = re.sub(r"(?<=\w)['′’]\s*$", "prime", name.casefold())
    return re.sub(r"\s[(\[].*[)\]]\s*$|[\W_]", "", name)


def title_words(title: str) -> str:
    """A title as lower-case words between spaces: ``totalCost_EUR`` is ``total cost eur``."""
    return re.sub(r"[_\d]", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title)).casefold()


def same_title(first: str, second: str) -> bool:
    """Whether two titles are one, but for case, punctuation or a unit in brackets that one of them omits."""
    both_have_units = "(" in first and "(" in second
    return first.casefold() == second.casefold() or (_key(first) == _key(second) and not both_have_units)


def titled(title: str) -> str:
    """The field under which to ask for the column with this `title`, whatever it holds."""
    return _TITLED + title.strip()


def title_suggests(title: str) -> Literal["cost", "reward", "either"] | None:
    """What a column's title says about its numbers. ``cost_saving`` could be either."""
    words = title_words(title)
    if _COST_WORDS.search(words):
        return "either" if _GAIN_WORDS.search(words) else "cost"
    return "reward" if _key(title) in ("r", "rt", "rew") or _GAIN_WORDS.search(words) else None


def _is_step_cost(title: str) -> bool:
    """Whether a title plainly names a step's cost: ``Cost (EUR)`` does, and ``total_cost`` does not."""
    rest = _key(_NEUTRAL_WORDS.sub("", title_words(title)))
    is_compound = rest.endswith(("cost", "costs")) and rest not in ("cost", "costs")
    return title_suggests(title) == "cost" and not is_compound and _COST_WORDS.fullmatch(rest) is not None


@dataclass(frozen=True)
class Wanted:
    """What to look for in a header. The attributes are the arguments of `read_table`."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    others: bool = False
    lenient: bool = False
    tally: bool = False

    def __post_init__(self) -> None:
        if unknown := [name for name in self.names if name not in _USUAL_NAMES]:
            raise InputError(f"--column {unknown[0]}=...: the fields are {', '.join(_USUAL_NAMES)}")

    @functools.cached_property
    def _keys(self) -> set[str]:
        """The names of all that is sought. Most rows have none, and so need no closer look."""
        fields = (*self.required, *self.optional)
        usual = (name for each in fields for name in _USUAL_NAMES.get(each, "").split())
        return {
            "cost",
            *usual,
            *(_key(name.removeprefix(_TITLED)) for name in (*fields, *self.names.values())),
        }

    def _candidates(self, header: Sequence[str]) -> dict[str, list[int]]:
        """For each field, the columns that bear the user's name for it, else its own, else a usual one."""
        keys = [_key(name) for name in header]
        found = {}
        # Where no prices of samples are sought, a column of costs takes the place of the rewards.
        fields = (*self.required, *self.optional)
        takes_costs, names = "reward" in fields and "cost" not in fields, dict(self.names)
        if takes_costs and names.get("cost"):
            if names.get("reward"):
                raise InputError("--column names both the reward and the cost: a step has one or the other")
            names["reward"] = names.pop("cost")
        for name, own in names.items():
            exact = _positions([title.strip() for title in header], [own])
            # Of several logs, some may be this package's own, with the fields' names.
            found[name] = exact or _positions(keys, [_key(own)]) or _positions(keys, [own and _key(name)])
        for positions in found.values():
            keys = ["" if position in positions else key for position, key in enumerate(keys)]
        for name in (*self.required, *self.optional):
            if name.startswith(_TITLED):
                own = name.removeprefix(_TITLED)
                found[name] = _positions([title.strip() for title in header], [own])[:1] or [
                    position for position, title in enumerate(header) if same_title(title.strip(), own)
                ]
            elif name not in found:
                usual = _USUAL_NAMES.get(name, "").split()
                found[name] = _positions(keys, [_key(name)]) or _positions(keys, usual)
        if takes_costs and not found["reward"] and "reward" not in self.names and "cost" not in names:
            found["reward"] = _positions(keys, ["cost"])
            if not found["reward"] and "cost" not in self.names:
                found["reward"] = [k for k, title in enumerate(header) if keys[k] and _is_step_cost(title)]
        if "unit" in self.optional and "unit" not in self.names and not found["unit"]:
            taken = {position for positions in found.values() for position in positions}
            found["unit"] = [k for k, title in enumerate(header) if k not in taken and _is_id(title)]
        return {name: found[name] for name in (*self.required, *self.optional) if found[name]}

    def score(self, header: Sequence[str]) -> tuple[int, int, bool]:
        """How well a row serves as the header: its required fields, all its fields, and any width at all."""
        keys = {*map(_key, header)}
        found = {} if keys.isdisjoint(self._keys) else self._candidates(header)
        is_wide = sum(map(bool, header)) > 1
        if self.required or self.optional:
            return sum(name in found for name in self.required), len(found), is_wide
        # Where no field is sought, as in a matrix, the title "state" still marks the header. And a single
        # column may stand beside the rows' names, which have no title.
        return 0, int("state" in keys), is_wide or [*map(bool, header)] == [False, True]

    def best_row(self, rows: Sequence[Sequence[str]]) -> int:
        """The first of `rows` that serves best as the header."""
        best = max(range(len(rows)), key=lambda row: self.score(rows[row]))
        if self.score(rows[best])[0] < len(self.required):  # None fits: the error should show the real one.
            return next((row for row, header in enumerate(rows) if _is_wide(header)), best)
        return best

    def locate(self, header: Sequence[str], source: str) -> dict[str, int]:
        """The position of each field in `header`. Other columns that are kept go by their own titles."""
        found = self._candidates(header)
        named = [name for name in self.optional if self.names.get(name) and not self.lenient]
        if self.names.get("cost") and "reward" in self.optional and not (self.lenient or "reward" in found):
            raise missing_column(source, self.names["cost"], header, "cost")
        if "next_state" in found:
            named = [name for name in named if name not in _SERIES_FIELDS]
        for name in (*self.required, *named):
            if name not in found:
                raise missing_column(source, self.names.get(name) or name, header, name)
        for name in _SERIES_FIELDS:
            if len(found.get(name, ())) > 1:
                del found[name]
        for name, positions in found.items():
            if len(positions) > 1:
                first, second = (header[position].strip() for position in positions[:2])
                raise AmbiguousColumnError(
                    f"{source}: the columns {first!r} and {second!r} could both be the {name}. "
                    f"Rename one, or choose with --column {name}=NAME"
                )
        located = {name: positions[0] for name, positions in found.items()}
        for position, title in enumerate(header if self.others else ()):
            is_named = title.strip() or (position == 0 and not (self.required or self.optional))
            is_other = is_named and position not in located.values()
            if is_other and located.setdefault(title.strip(), position) != position:
                raise InputError(f"{source} has two columns named {title.strip()!r}")
        return located


def _positions(keys: Sequence[str], sought: Sequence[str]) -> list[int]:
    return [position for position, key in enumerate(keys) if key and key in sought]


def _is_wide(header: Sequence[str]) -> bool:
    """Whether a header has a column of states for each step."""
    return sum(_NUMBERED.fullmatch(_key(title)) is not None for title in header) > 1


def _is_id(title: str) -> bool:
    return re.search(r"(?i:[\s_.-]id)\s*$|[a-z]I[dD]\s*$", title) is not None


def missing_column(source: str, name: str, header: Sequence[str], fills: str) -> MissingColumnError:
    """The error for a table with no column `name`, which was to fill the field `fills`."""
    titles = ", ".join(repr(title.strip()[:40]) for title in header[:20] if title.strip()) or "none"
    if fills in ("state", "action") and _is_wide(header):
        return MissingColumnError(
            f"{source} is a wide table, with columns for each step ({titles}). Reshape it to one row a "
            "step, with the columns id, time, state, action and reward, as wide_to_long does in pandas"
        )
    name = name.removeprefix(_TITLED)
    bins = ". For a column of readings, give --bins NAME=N" if name == "state" else ""
    also = " or 'cost'" if name == "reward" else ""
    return MissingColumnError(
        f"{source} has no column {name!r}{also}. Its columns are: {titles}. "
        f"Add or rename one; in a log or a model, --column {fills}=NAME also names it{bins}"
    )

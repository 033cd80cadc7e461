"""The rewards or costs of a table: its own or those of a second table, and which of the two they are."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from expdesign.model import Problem
from expdesign.sources.columns import title_suggests
from expdesign.sources.labels import group_numbers, in_order
from expdesign.sources.table import InputTable, read_table
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError
from expdesign.support.options import SourceOptions

_JOIN_FIELDS = ("episode", "unit", "time", "state", "action", "next_state")


class MissingRewardsError(InputError):
    """A table has no rewards, and no second table gives them."""


class Sense(NamedTuple):
    """Whether the numbers of the table `name` are costs; None where neither it nor the user says."""

    minimize: bool | None
    name: str


def sense_of(table: InputTable, options: SourceOptions, field: str = "reward") -> Sense:
    """What the user says about the column `field`, or else its title. Raises where that is unclear."""
    title, columns = table.title(field), options.columns or {}
    if options.costs is not None:
        unread = [each.strip() for each in table.header if title_suggests(each) == "cost"]
        is_chosen = "reward" in columns or "cost" in columns
        if options.costs and title_suggests(title) == "reward" and unread and not is_chosen:
            raise InputError(
                f"{table.name} has the columns {title!r} and {unread[0]!r}: "
                "say which to minimise, with --column cost=NAME"
            )
        return Sense(options.costs, table.name)
    suggested = title_suggests(title)
    if columns.get("cost") and (suggested != "reward" or columns["cost"].casefold() == title.casefold()):
        return Sense(True, table.name)
    if suggested == "cost" and columns.get("reward"):
        values = table.numbers(field)
        if values.min(initial=0) < 0 and values.max() <= 0:  # Costs, or costs already turned into rewards?
            suggested = "either"
    if suggested == "either":
        raise InputError(
            f"{table.name}: is more of {title!r} better or worse? Give --maximize if better, or --minimize"
        )
    return Sense(suggested and suggested == "cost", table.name)


def common_sense(senses: Iterable[Sense], problem: Problem | None = None) -> bool:
    """Whether tables hold costs. Raises if they disagree with one another, or with `problem`."""
    said = {sense.minimize: sense.name for sense in senses if sense.minimize is not None}
    if problem is not None:
        said[problem.minimize] = problem.name
    if len(said) > 1:
        raise InputError(
            f"{said[True]} holds costs and {said[False]} holds rewards, which cannot be mixed. If all the "
            "numbers are costs, give --minimize; if all are rewards, --maximize; else negate one table's"
        )
    return True in said


def rewards_of(table: InputTable, options: SourceOptions) -> tuple[Floats, Sense]:
    """The table's own rewards or costs, or the second table's, joined on the columns they share."""
    if options.rewards is None:
        if table.has("reward"):
            return table.numbers("reward"), sense_of(table, options)
        raise MissingRewardsError(
            f"{table.name} has no column 'reward' or 'cost'. Name it with --column reward=NAME or cost=NAME, "
            "or give a table state, action, reward with --rewards FILE"
        )
    names = {field: own for field, own in (options.columns or {}).items() if own}
    second = read_table(options.rewards, ["reward"], _JOIN_FIELDS, names=names, lenient=True)
    # Beside a second table of rewards, a column of costs is something else, such as the price of the samples.
    is_price = [title_suggests(each.title("reward")) == "cost" for each in (table, second)] == [True, False]
    if table.has("reward") and not is_price:
        return table.numbers("reward"), sense_of(table, options)
    fields = list(filter(second.has, _JOIN_FIELDS))
    columns = [np.zeros(len(table) + len(second), np.int64)]
    for field in fields:
        known = in_order(second.labels(field, empty=True).names)
        found = (each.labels(field, empty=True).positions(known, respelled=True) for each in (table, second))
        columns.append(np.concatenate(list(found)) + 1)
    ours, theirs = np.split(group_numbers(*columns), [len(table)])

    def describe(source: InputTable, row: int) -> str:
        cells = (
            f"{field.replace('_', ' ')} {source.labels(field, empty=True).at(row)!r}" for field in fields
        )
        return ", ".join(cells) or "the reward"

    second.require_distinct(theirs, lambda row: describe(second, row))
    rows = pd.Index(theirs).get_indexer(pd.Index(ours))
    table.require(rows >= 0, lambda row: f"{second.name} gives no reward for {describe(table, row)}")
    return second.numbers("reward")[rows], sense_of(second, options)

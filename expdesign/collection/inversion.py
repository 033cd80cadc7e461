"""A numpy Generator that turns a scenario's uniform numbers into draws, by inversion.

Every draw takes a coordinate that no earlier draw of the call has taken, chosen by what happened before it.
The coordinates of one scenario are independent and uniform, so the call has exactly the law that numpy gives.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from expdesign.collection.points import BLOCK, RANKS, WIDTH, Points
from expdesign.collection.quantiles import ARRAYS, FLOATS, QUANTILES
from expdesign.support.arrays import Floats, Ints

_NUMPY, _SPARE, _caller = np.random.Generator, np.random.default_rng(0), sys._getframe
#: How many sets of valid arguments each method remembers, which spares it numpy's checks.
_REMEMBERED = 4096
#: A family of distributions, the line that asks for it, and which of the call's generators it asks.
_Site = tuple[str, int, int]


class Scenario:
    """The coordinates that the current call has left. Each line of the simulator draws from its own source.

    So arrivals keep their numbers when the number of services changes. Sources go to lines in the order of
    their first draw within the call, so two branches that each draw a demand get the same one.
    """

    def __init__(self, points: Points) -> None:
        self.points = points
        self.start(0)

    def start(self, scenario: Any, columns: slice = slice(None)) -> None:
        """Begin a call, which may take these `columns` of each source."""
        self.scenario, self.generators, self._columns = scenario, 1, columns
        self.left: dict[_Site, Iterator[float]] = {}
        self._sources: dict[str, list[Iterator[float]]] = {}

    def open(self, site: _Site) -> Iterator[float]:
        """The numbers of a line that has not drawn before."""
        sources = self._sources.setdefault(site[0], [])
        if len(sources) < RANKS:
            block, row = divmod(self.scenario, BLOCK)
            sources.append(iter(self.points.block(site[0], len(sources), block)[row, self._columns].data))
        else:
            sources.append(sources[-RANKS])
        self.left[site] = sources[-1]
        return sources[-1]

    def take(self, site: _Site, shape: tuple[int, ...]) -> Floats | None:
        """Numbers for an array, with NaN past the last coordinate. None leaves the array to numpy."""
        numbers = np.full(shape, np.nan)
        taken = list(islice(self.left.get(site) or self.open(site), numbers.size))
        numbers.flat[: len(taken)] = taken
        return numbers if taken else None


class Batch(Scenario):
    """The coordinates of a batched call, whose rows each have a scenario.

    An array is taken by row if its first axis, or else its last, is as long as the batch.
    """

    def start(self, scenario: Ints, columns: slice = slice(None)) -> None:
        super().start(scenario)
        self._ranks: dict[_Site, int] = {}
        self.used: dict[tuple[str, int], int] = {}

    def open(self, site: _Site) -> Iterator[float]:
        return iter(())

    def take(self, site: _Site, shape: tuple[int, ...]) -> Floats | None:
        family, size = site[0], len(self.scenario)
        if size not in (*shape[:1], *shape[-1:]):
            return None
        rank = self._ranks.setdefault(site, sum(other[0] == family for other in self._ranks) % RANKS)
        numbers, first = np.full(shape, np.nan), self.used.get((family, rank), 0)
        by_row = numbers.reshape(size, -1) if shape[0] == size else numbers.reshape(-1, size).T
        self.used[family, rank] = stop = min(first + by_row.shape[1], WIDTH)
        by_row[:, : stop - first] = self.points.rows(family, rank, self.scenario, slice(first, stop))
        return numbers


def _inverted(name: str) -> Any:
    """The method `name`, by inversion.

    numpy's own method checks the arguments and settles the shape and the type. It also supplies the value
    wherever there is no coordinate left or the parameters are too extreme.
    """
    native, (family, quantile) = getattr(_NUMPY, name), QUANTILES[name]
    declared = list(inspect.signature(quantile).parameters.values())[2:]
    checked: dict[Any, tuple[type, tuple[float, ...]]] = {}

    def by_name(*given: Any, **named: Any) -> tuple[Any, ...]:
        rest = (named.get(each.name, each.default) for each in declared[len(given) :])
        return *given[: len(declared)], *rest

    read: Any = _range if name == "integers" else by_name  # Finds the quantile function's parameters.

    def method(self: "ScenarioGenerator", *given: Any, **named: Any) -> Any:
        scenario, site = self._scenario, (family, _caller(1).f_lineno, self._number)
        try:
            key: Any = (given, *named.items()) if named else given
            known = checked.get(key)
        except TypeError:  # Arrays have no hash.
            key = known = None
        if known is None:
            # What `checked` holds must make no difference to the draws, so a number is tried on a spare.
            is_array = key is None or named.get("size") is not None
            drawn = native(self if is_array else _SPARE, *given, **named)
            parameters = read(*given, **named)
            if isinstance(drawn, np.ndarray):
                drawn = drawn if is_array else native(self, *given, **named)
                numbers = scenario.take(site, drawn.shape) if drawn.size else None
                return drawn if numbers is None else _overwrite(drawn, quantile, numbers, parameters)
            known = type(drawn), tuple(map(float, parameters))
            if key is not None:
                if len(checked) > _REMEMBERED:
                    checked.clear()
                checked[key] = known
        u = next(scenario.left.get(site) or scenario.open(site), None)
        if u is None:
            return native(self, *given, **named)
        try:
            value = quantile(FLOATS, u, *known[1])
        except (ArithmeticError, ValueError):  # Python raises where numpy overflows to infinity.
            value = _overwrite(np.array(np.nan), quantile, np.array(u), known[1]).item()
        return known[0](value) if value == value else native(self, *given, **named)

    method.__name__, method.__doc__ = name, native.__doc__
    return method


def _overwrite(drawn: np.ndarray, quantile: Callable[..., Any], u: Floats, parameters: Any) -> np.ndarray:
    """Put the quantiles at `u` into `drawn`, wherever they are numbers."""
    has_number = np.array(~np.isnan(u))
    values = [np.asarray(each, np.float64) for each in parameters]
    values = [np.broadcast_to(each, u.shape)[has_number] if each.ndim else each for each in values]
    with np.errstate(all="ignore"):
        found = quantile(ARRAYS, u[has_number], *values)
    if quantile is QUANTILES["random"][1] and drawn.dtype == np.float32:
        found = np.floor(found * 2**24) / 2**24  # Rounding to the nearest could give 1.
    is_found = ~np.isnan(found)
    has_number[has_number.copy()] = is_found
    drawn[has_number] = found[is_found]
    return drawn


def _range(low: Any, high: Any = None, size: Any = None, dtype: Any = None, endpoint: bool = False) -> Any:
    """The first integer and the one after the last, from the arguments of `Generator.integers`."""
    low, high = (0, low) if high is None else (low, high)
    if type(low) is not int or type(high) is not int:
        low, high = np.trunc(np.asarray(low, np.float64)), np.trunc(np.asarray(high, np.float64))
    return low, high + bool(endpoint)


class ScenarioGenerator(np.random.Generator):
    """A generator whose draws come from the coordinates of `scenario`, and otherwise from `bits`.

    Each method in `QUANTILES` is ours. ``choice``, ``multivariate_normal`` and scipy's ``rvs`` call those.
    """

    def __init__(self, bits: np.random.BitGenerator, scenario: Scenario, number: int = 0) -> None:
        super().__init__(bits)
        self._scenario, self._number = scenario, number

    @property
    def has_drawn_by_row(self) -> bool:
        """Whether this is a batched call that has taken numbers from its rows' scenarios."""
        return isinstance(self._scenario, Batch) and bool(self._scenario.used)

    @property
    def has_drawn(self) -> bool:
        """Whether the call has taken numbers from a scenario."""
        return self.has_drawn_by_row or bool(self._scenario.left)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        """Each count in turn is binomial, given those before it."""
        drawn = super().multinomial(n, pvals, size)
        chances = np.asarray(pvals, np.float64)
        if not drawn.size or drawn.shape[-1] > WIDTH:
            return drawn
        left, rest = drawn.sum(axis=-1), np.ones(chances.shape[:-1])
        for k in range(drawn.shape[-1] - 1):
            share = np.minimum(chances[..., k] / np.maximum(rest, 1e-300), 1.0)
            drawn[..., k] = self.binomial(left, share)
            left, rest = left - drawn[..., k], rest - chances[..., k]
        drawn[..., -1] = left
        return drawn

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        """Independent generators, which take their own coordinates of the same scenario."""
        scenario, children = self._scenario, self.bit_generator.spawn(n_children)
        first, scenario.generators = scenario.generators, scenario.generators + len(children)
        return [ScenarioGenerator(bits, scenario, first + k) for k, bits in enumerate(children)]


for _name in QUANTILES:
    setattr(ScenarioGenerator, _name, _inverted(_name))

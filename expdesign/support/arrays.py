"""Names for array types, and two ways to speed up work on them: compiled kernels, and threads."""

import functools
import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numpy.typing import NDArray

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")
#: Work on fewer rows than this is over before a thread has started.
_MANY_ROWS = 100_000
#: Python gets through this many array entries in a fraction of the time that compiling a kernel takes.
_FEW_ENTRIES = 60_000

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile `function` with numba on first use, and keep the result on disk where a folder is writable.

    Division follows numpy (x/0 is inf). A kernel that every run needs is handed its output arrays: making
    them inside takes several times as long to compile.
    """
    options: dict[str, Any] = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # A read-only install and no home folder.
        compiled._cache = _Cache(function)
    return cast(_Function, compiled)


def light_kernel(function: _Function) -> _Function:
    """A `kernel` that small jobs hardly use: it runs as Python until its calls add up to `_FEW_ENTRIES`.

    It is for work in proportion to the largest argument, and cannot be called from another kernel. Both ways
    must give the same bits, so keep to + − × ÷ and square roots: Python's powers round differently.
    """
    compiled: Any = kernel(function)
    entries = 0

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal entries
        if entries == 0 and isinstance(compiled._cache, _Cache) and compiled._cache.is_filled():
            entries = _FEW_ENTRIES
        if entries < _FEW_ENTRIES:
            entries += max(getattr(argument, "size", 1) for argument in arguments)
        if entries >= _FEW_ENTRIES:
            return compiled(*arguments)
        with np.errstate(all="ignore"):
            return function(*arguments)

    return cast(_Function, call)


class _Cache(FunctionCache):
    """Compiled code on disk that is never stale, and whose faults cost no more than compiling again.

    numba looks only at the time and size of a kernel's own file, although the compiled code also holds the
    kernels that it calls and the constants that it reads. Here the files are named after all of these.
    """

    def _select_version(self) -> None:
        version = hashlib.sha256(repr(_ingredients(self._py_func, set())).encode()).hexdigest()[:12]
        name = f"{self._impl.filename_base}-{version}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, version)

    def is_filled(self) -> bool:
        """Whether an earlier process has compiled this version."""
        self._select_version()
        return Path(self._cache_file._index_path).exists()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            self._select_version()
            return super().load_overload(signature, context)
        except Exception:  # An empty or damaged file.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # A full disk, for one.
            super().save_overload(signature, compiled)


def _ingredients(item: Any, seen: set[Any]) -> Any:
    """What goes into compiled code from `item`: the value of a constant, or the code of a kernel."""
    item = getattr(item, "py_func", item)
    if isinstance(item, FunctionType) and item not in seen:
        seen.add(item)
        named = [item.__globals__.get(name) for name in _names(item.__code__)]
        return _ingredients((item.__code__, item.__defaults__, *named), seen)
    if isinstance(item, CodeType):
        return item.co_code, item.co_names, _ingredients(item.co_consts, seen)
    if isinstance(item, tuple):
        return [_ingredients(part, seen) for part in item]
    if isinstance(item, np.ndarray | np.generic):
        return item.tolist()
    return item if isinstance(item, int | float | str) else getattr(item, "_fields", None)


def _names(code: CodeType) -> list[str]:
    inner = [part for part in code.co_consts if isinstance(part, CodeType)]
    return [*code.co_names, *(name for part in inner for name in _names(part))]


def on_threads(function: Callable[[_Part], _Result], parts: Iterable[_Part], rows: int) -> list[_Result]:
    """`function` of each part, on threads where there are many `rows`."""
    if rows < _MANY_ROWS:
        return list(map(function, parts))
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, parts))


def by_halves(function: Callable[[slice], _Result], rows: int) -> list[_Result]:
    """`function` of the first and of the second half of many `rows`, or of all of a few."""
    edges = [0, rows] if rows < _MANY_ROWS else [0, rows // 2, rows]
    return on_threads(function, map(slice, edges, edges[1:]), rows)


def falling(totals: Floats, widths: Floats | float = 1.0) -> Floats:
    """The least-squares fit to `totals`/`widths` that never rises along the last axis, with weights `widths`.

    Entry i is the least over s ≤ i of the most over t ≥ i of the mean on s to t. scipy's isotonic regression
    gives the same for one row, but its module takes a tenth of a plain run to import.
    """
    fit, widths = np.full(totals.shape, np.inf), np.broadcast_to(widths, totals.shape[-1])
    for first in range(len(widths)):
        means = np.cumsum(totals[..., first:], axis=-1) / np.cumsum(widths[first:])
        highest = np.maximum.accumulate(means[..., ::-1], axis=-1)[..., ::-1]
        fit[..., first:] = np.minimum(fit[..., first:], highest)
    return fit

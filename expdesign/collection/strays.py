"""The generators that a simulator may draw from in the place of its `rng`: finding them, and setting them."""

import ctypes
import dis
import functools
import gc
import random
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from expdesign.support.streams import Stream

#: The search for a simulator's own generators follows this many references, and skips larger containers.
_SEARCH_DEPTH, _SEARCH_WIDTH = 8, 1000
_SEARCH_OBJECTS = 20_000
#: It does not go through the code of these.
_LIBRARIES = {
    *sys.stdlib_module_names,
    "expdesign",
    "gymnasium",
    "numba",
    "numpy",
    "pandas",
    "scipy",
    "torch",
}
#: The instructions that read a local variable. Some read two.
_LOADS = re.compile(".*LOAD_(FAST|DEREF|CLOSURE)")
#: The objects behind the functions of the modules ``random`` and ``numpy.random``.
PYTHON_GLOBAL: Any = random.random.__self__  # type: ignore[attr-defined]
_NUMPY_GLOBAL: Any = np.random.random.__self__  # type: ignore[attr-defined]


class Strays(NamedTuple):
    """The generators that a simulator `holds`, and whether its code names a global one."""

    holds: Sequence[Any] = ()
    names_globals: bool = False

    @property
    def generators(self) -> list[Any]:
        """All of them, after the modules that stand for the two global ones."""
        return [random, np.random, *self.holds]


def stray_generators(*code: Any) -> Strays:
    """The generators that the user's function or environment can reach.

    The search goes through what objects hold, and through the modules, classes and globals that code names.
    """
    kinds = np.random.BitGenerator | np.random.RandomState | random.Random
    covered = (PYTHON_GLOBAL, _NUMPY_GLOBAL, get_bit_generator())
    # An environment's own generator is replaced before each of its steps.
    replaced = [each.unwrapped.np_random.bit_generator for each in code if hasattr(each, "unwrapped")]
    level, seen = list(code), {id(each): each for each in (*code, *covered, *replaced)}
    found, names_globals = [], False
    for _ in range(_SEARCH_DEPTH):
        held = {id(inner): inner for outer in level for inner in _held_by(outer)}
        names_globals = names_globals or id(PYTHON_GLOBAL) in held or id(_NUMPY_GLOBAL) in held
        reached = {key: inner for key, inner in held.items() if key not in seen}
        seen.update(reached)
        found += [item for item in reached.values() if isinstance(item, kinds)]
        level = [item for item in reached.values() if not isinstance(item, kinds)][:_SEARCH_OBJECTS]
    # The system's generator has no state, and one of ours is the `rng` of an earlier call.
    found = [item for item in found if not type(item).__module__.startswith("expdesign.")]
    return Strays([item for item in found if not isinstance(item, random.SystemRandom)], names_globals)


def _held_by(item: Any) -> list[Any]:
    if isinstance(item, np.random.Generator):
        return [item.bit_generator]
    if isinstance(item, FunctionType):
        named = [] if is_library(item.__module__) else _named_by(item)
        return [*named, item.__closure__, item.__defaults__, item.__kwdefaults__]
    if isinstance(item, type):
        return [] if is_library(item.__module__) else [*vars(item).values(), *item.__bases__]
    is_large = isinstance(item, list | tuple | dict | set) and len(item) > _SEARCH_WIDTH
    return [] if is_large or isinstance(item, ModuleType) else gc.get_referents(item)


def _named_by(function: FunctionType) -> list[Any]:
    """What the names in a function stand for among its globals, and in the modules that it names."""
    codes = [function.__code__]
    for code in codes:  # Comprehensions and inner functions have code of their own.
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    found = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    opened = set()
    for item in found:
        if isinstance(item, ModuleType) and item not in opened and not is_library(item.__name__):
            opened.add(item)
            found += [vars(item)[name] for name in names if name in vars(item)]
    # Of libraries, only what is spelled out, as np.random.rand is: rng.random() has the same names.
    for step in (step for code in codes for step in dis.get_instructions(code)):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(found[-1], ModuleType):
            found.append(vars(found[-1]).get(step.argval))
        else:
            found.append(function.__globals__.get(step.argval) if step.opname == "LOAD_GLOBAL" else None)
    return found


def is_library(module: str | None) -> bool:
    """Whether `module` is known to keep no generators but the global ones."""
    return str(module).partition(".")[0] in _LIBRARIES


def compiled_library(frame: FrameType, strays: Strays) -> str:
    """The name of compiled code that the user's function in `frame` names, and whose seeding is out of sight.

    That is a function of numba's that draws, since numba has generators of its own. Or it is a foreign
    library, unless the user's code has `strays`, from which it may draw on another path than this call's.
    """
    names = frame.f_code.co_names
    found: list[Any] = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    for _ in range(2):  # As far as self.engine.library.
        for item in list(found):
            with suppress(AttributeError):  # Not by getattr, which could run the user's code.
                attributes = object.__getattribute__(item, "__dict__")
                found += [attributes[name] for name in names if name in attributes]
    for item in found:
        kind = type(item)
        if kind.__name__ == "CPUDispatcher" and strays.names_globals and _names_globals(item.py_func):
            return str(item.__name__)
        if strays.names_globals or strays.holds:
            continue
        if item is ctypes or issubclass(kind, ctypes.CDLL | ctypes._CFuncPtr):  # type: ignore[attr-defined]
            return "through ctypes"
        if kind.__name__ == "fortran":
            return str(item.__name__)
        is_routine = kind in (BuiltinFunctionType, type) or kind.__name__.startswith("cython_function")
        name = item.__name__ if kind is ModuleType else (item if is_routine else kind).__module__
        file = getattr(sys.modules.get(str(name)), "__file__", None) or ""
        if file.endswith(tuple(EXTENSION_SUFFIXES)) and not is_library(name):
            return str(name)
    return ""


@functools.lru_cache(64)
def _names_globals(function: FunctionType) -> bool:
    return stray_generators(function).names_globals


def may_draw(frames: Sequence[FrameType], rng: np.random.Generator) -> bool:
    """Whether the user's code in `frames` reads `rng` on some path, if not on the one that this call took.

    The last function to be handed it decides, since those before may only pass it on.
    """
    if any("np_random" in frame.f_code.co_names for frame in frames):  # An environment's name for it.
        return True
    for frame in reversed(frames):
        if names := {name for name, value in frame.f_locals.items() if value is rng}:
            loads = (step.argval for step in dis.get_instructions(frame.f_code) if _LOADS.match(step.opname))
            return any(names.intersection(each if isinstance(each, tuple) else [each]) for each in loads)
    return False


def reseed(strays: Strays, stream: Stream, *, held_only: bool = False) -> None:
    """Give each generator a stream of its own.

    A simulator that ignores its `rng` would otherwise repeat the same draws in every worker and in every
    resumed run, and repeated samples void a certificate.
    """
    for number, generator in enumerate(strays.holds if held_only else strays.generators):
        seed = int(stream.child(number).key, 16)
        if isinstance(generator, np.random.BitGenerator):
            generator.state = type(generator)(seed).state
        elif generator is random or isinstance(generator, random.Random):
            generator.seed(seed)
        else:
            bits = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])(seed)
            generator.set_state({**bits.state, "has_gauss": 0, "gauss": 0.0})


@contextmanager
def restoring(strays: Strays) -> Iterator[None]:
    """Leave the generators of the user's own process as they were found."""
    generators, global_bits = strays.generators, get_bit_generator()
    states = [state_of(generator) for generator in generators]
    try:
        yield
    finally:
        if get_bit_generator() is not global_bits:
            set_bit_generator(global_bits)
        for generator, state in zip(generators, states, strict=True):
            if isinstance(generator, np.random.BitGenerator):
                generator.state = state
            else:
                (generator.set_state if isinstance(state, dict) else generator.setstate)(state)


def state_of(generator: Any) -> Any:
    """The state of any of the `stray_generators`."""
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.getstate()

"""How an option is declared once, for Python, the command line and study files.

The command line derives its options from these declarations, so they must load no numpy.
"""

import dataclasses
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, get_type_hints

from expdesign.support.errors import InputError, number, whole
from expdesign.support.limits import MAX_SAMPLES

#: Takes a value, or its text, and the name by which errors call it. Gives the value as the library holds it.
Checker: TypeAlias = Callable[[Any, str], Any]
_Options = TypeVar("_Options", bound=type)

COMMAS = tuple[str, ...]


@dataclass(frozen=True)
class Flag:
    """How an option is typed, explained and checked.

    Attributes
    ----------
    metavar
        What help shows for the value. A switch has none.
    help
        One line for the command line's help.
    check
        Applied to every value that is given, in Python too.
    words
        The type in which the command line gathers the value: a list may be repeated, and so may a dict's
        ``KEY=VALUE``. `COMMAS` takes several values between commas.
    group
        The section of the help page, if not that of the other options.
    name
        The flag, where it is not the field's name with hyphens.
    noun
        What Python's errors call the option, if not by its flag.
    """

    metavar: str
    help: str = dataclasses.field(repr=False)
    check: Checker | None = dataclasses.field(default=None, repr=False)
    words: Any = dataclasses.field(default=str, repr=False)
    group: str = dataclasses.field(default="", repr=False)
    name: str = dataclasses.field(default="", repr=False)
    noun: str = dataclasses.field(default="", repr=False)

    def required(self, value: Any) -> Any:
        """`value` as the library holds it."""
        return value if self.check is None else self.check(value, self.noun or self.name)

    def checked(self, value: Any) -> Any:
        """Like `required`, but None stands for an option that was not given."""
        return None if value is None else self.required(value)


@functools.cache
def flags_of(options: type) -> dict[str, Flag]:
    """The `Flag` of each field of `options` that has one, with its name filled in."""
    return {
        key: dataclasses.replace(flag, name=flag.name or "--" + key.replace("_", "-"))
        for key, hint in get_type_hints(options, include_extras=True).items()
        for flag in getattr(hint, "__metadata__", ())
        if isinstance(flag, Flag)
    }


def choice(names: Sequence[str], description: str, **settings: Any) -> Flag:
    """An option that takes one of `names`."""

    def check(value: Any, name: str) -> str:
        if not (isinstance(value, str) and value in names):
            raise InputError(f"{name} must be {', '.join(names[:-1])} or {names[-1]}, not {value!r}")
        return value

    return Flag("|".join(names), description, check, **settings)


def count(value: Any, name: str) -> int:
    """A whole number above 0, such as ``1e6``."""
    return whole(value, name, 1, MAX_SAMPLES)


def amount(value: Any, name: str) -> float:
    """A number that is not negative."""
    return number(value, name, 0)


def check_fields(options: Any, declared: type) -> None:
    """Put each field of the frozen dataclass `options` through its `Flag` in the class `declared`."""
    for key, value in vars(options).items():
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):  # Options are read many times.
            object.__setattr__(options, key, list(value))
    for key, flag in flags_of(declared).items():
        object.__setattr__(options, key, flag.checked(getattr(options, key)))


def short_signature(options: _Options) -> _Options:
    """Keep a dataclass's annotations out of its signature in `help`: with their flags they fill screens."""
    vars(options)["__init__"].__annotations__ = {}
    return options

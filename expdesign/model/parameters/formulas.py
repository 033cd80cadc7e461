"""Arithmetic formulas from a user's table. They are parsed with `ast`, and never run as code."""

import ast
import difflib
import functools
import keyword
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its parts load on first use, so that workers start sooner.

from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH, refuse_above

#: The name that stands for the period, from 0.
PERIOD = "period"

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_OF_ONE: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "ln": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "logit": lambda p: scipy.special.logit(p),
    "expit": lambda x: scipy.special.expit(x),
}
_OF_MANY: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum, "sum": np.add}
#: Python's reserved words that formulas have no use for. People call a rate ``lambda``.
_RESERVED = re.compile(rf"\b({'|'.join(sorted(set(keyword.kwlist) - {'if', 'else', 'and', 'or', 'not'}))})\b")
_SIGNS = str.maketrans({"^": "**", "−": "-", "–": "-", "×": "*"})


class Vector(NamedTuple):
    """The value of a list, or of a Dirichlet parameter: its entries, and their labels if any."""

    entries: Sequence[Any]
    labels: Sequence[str] = ()


class Dependence(NamedTuple):
    """The unknowns that a formula uses, and whether its form shows it to be affine in them."""

    unknowns: frozenset[str] = frozenset()
    affine: bool = True

    def plus(self, other: "Dependence") -> "Dependence":
        """That of a sum."""
        return Dependence(self.unknowns | other.unknowns, self.affine and other.affine)

    def times(self, other: "Dependence") -> "Dependence":
        """That of a product, which is affine only if a factor is constant."""
        both = self.plus(other)
        return both.curved() if self.unknowns and other.unknowns else both

    def curved(self) -> "Dependence":
        """That of any other function of the formula."""
        return Dependence(self.unknowns, not self.unknowns)


def identifier(name: str) -> str:
    """A name or a formula as the parser reads it: in Unicode's NFKC form, with no reserved word."""
    return _RESERVED.sub(r"\1_", unicodedata.normalize("NFKC", name))


def is_name(text: str) -> bool:
    """Whether formulas can refer to `text`: letters, digits, underscores and points, as in ``p.sick``."""
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in identifier(text).split("."))


def parse(text: str) -> ast.expr:
    """The syntax tree of `text`, in which ``^`` is a power. Nothing is evaluated."""
    refuse_above(len(text), MAX_FORMULA_LENGTH, "characters in a formula")
    plain = identifier(" ".join(text.split())).translate(_SIGNS)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(plain, mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError("it is neither a number nor a formula, such as 0.5 * (1 - p)") from None
    except (RecursionError, MemoryError):
        raise InputError(f"it is nested more than {MAX_FORMULA_DEPTH} deep") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_FORMULA_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise InputError(f"it is nested more than {MAX_FORMULA_DEPTH} deep")


class Formula:
    """Arithmetic on named values, which may be arrays.

    Parameters
    ----------
    source
        The text, or a part of what `parse` gave. It may use ``+ - * / ^ % //``, comparisons, ``and or not``,
        ``a if test else b``, lists, ``v[i]``, ``v[i:j]``, ``v[label]``, and the functions exp, log, sqrt,
        abs, floor, ceil, logit, expit, min, max and sum.

    Examples
    --------
    >>> float(Formula("max(2 * p, 0.1) ^ 2").evaluate({"p": 0.25}))
    0.25
    """

    def __init__(self, source: str | ast.expr) -> None:
        self._tree = parse(source) if isinstance(source, str) else source
        self.text = source if isinstance(source, str) else ast.unparse(source)

    def names(self, defined: Collection[str]) -> set[str]:
        """Those of the `defined` names that the formula mentions, and `PERIOD` if it does."""
        mentioned = {_dotted(node) for node in ast.walk(self._tree)}
        periods = {PERIOD for name in mentioned if name.casefold() == PERIOD}
        return {name for name in mentioned if name in defined} | periods

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The formula's value, an array or a `Vector`. An overflow or 0/0 gives inf or NaN."""
        with np.errstate(all="ignore"):
            return _value(self._tree, values)

    def number(self, values: Mapping[str, Any]) -> Any:
        """Like `evaluate`, where a list will not do."""
        with np.errstate(all="ignore"):
            return _number(self._tree, values)

    def dependence(self, of_names: Mapping[str, Dependence]) -> Dependence:
        """How the formula depends on the unknowns, given how each name does."""
        return _dependence(self._tree, of_names)


def _dotted(node: ast.AST) -> str:
    """The name that `node` spells, such as ``p.sick``, or nothing."""
    if isinstance(node, ast.Attribute):
        return f"{owner}.{node.attr}" if (owner := _dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def _number(node: ast.expr, values: Mapping[str, Any]) -> Any:
    value = _value(node, values)
    if isinstance(value, Vector):
        text = ast.unparse(node)[:60]
        raise InputError(f"{text} has {len(value.entries)} entries: say which, as in {text}[0]")
    return np.asarray(value, np.float64)


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(int() | float() as constant):
            return np.float64(constant if constant < 1e308 else np.inf)
        case ast.Name() | ast.Attribute() if _dotted(node):
            return _look_up(_dotted(node), values)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_number(left, values), _number(right, values))
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_number(operand, values))
        case ast.BoolOp(operator, parts):
            return functools.reduce(_OPERATORS[type(operator)], [_number(part, values) for part in parts])
        case ast.Compare(left, operators, rights) if all(type(each) in _OPERATORS for each in operators):
            sides = [_number(side, values) for side in (left, *rights)]
            tests = [_OPERATORS[type(each)](*sides[k : k + 2]) for k, each in enumerate(operators)]
            return functools.reduce(np.logical_and, tests)
        case ast.IfExp(test, body, otherwise):
            return np.where(_number(test, values) != 0, _number(body, values), _number(otherwise, values))
        case ast.List(entries) if entries:
            return Vector([_number(entry, values) for entry in entries])
        case ast.Subscript(owner, index):
            return _entry(owner, index, values)
        case ast.Call(ast.Name(name), arguments, []):
            return _call(name, arguments, values)
        case ast.Tuple():
            raise InputError("it has a comma outside brackets. In a formula, write decimals with a point")
    raise InputError(f"{ast.unparse(node)[:60]} is not arithmetic, and a formula may hold nothing else")


def _look_up(name: str, values: Mapping[str, Any]) -> Any:
    if name in values:
        return values[name]
    if name.casefold() == PERIOD:
        if PERIOD not in values:
            raise InputError("it uses the period: give a finite horizon with --periods")
        return values[PERIOD]
    owner, _, label = name.rpartition(".")
    if isinstance(vector := values.get(owner), Vector):
        return _labelled(vector, owner, label)
    close = difflib.get_close_matches(name, values, 1) or [
        key for key in values if key.lower() == name.lower()
    ]
    raise InputError(f"{name!r} is not a parameter" + (f". Did you mean {close[0]!r}?" if close else ""))


def _labelled(vector: Vector, name: str, label: str) -> Any:
    labels = [identifier(each) for each in vector.labels]
    if label not in labels:
        raise InputError(f"{name} has no entry {label!r}")
    return vector.entries[labels.index(label)]


def _entry(owner: ast.expr, index: ast.expr, values: Mapping[str, Any]) -> Any:
    vector, name = _value(owner, values), ast.unparse(owner)[:60]
    if not isinstance(vector, Vector):
        raise InputError(f"{name} is one number, and has no entries")
    size = len(vector.entries)

    def position(node: ast.expr, most: int) -> Any:
        places = _number(node, values)
        if not (fits := (places == np.floor(places)) & (places >= 0) & (places <= most)).all():
            raise InputError(f"{name} has the entries 0 to {size - 1}, and none at {places[~fits].flat[0]:g}")
        return places.astype(np.int64)

    match index:
        case ast.Constant(str() as label):
            return _labelled(vector, name, label)
        case ast.Name(label) if label in map(identifier, vector.labels):
            return _labelled(vector, name, label)
        case ast.Slice(lower, upper, None):
            low, high = (None if end is None else position(end, size) for end in (lower, upper))
            if any(end is not None and end.ndim for end in (low, high)):
                raise InputError(f"the ends of a range of entries of {name} must be fixed numbers")
            return Vector(vector.entries[low:high] or [np.float64(0)])
    places = position(index, size - 1)
    if places.ndim == 0:
        return vector.entries[int(places)]
    return sum(np.where(places == place, vector.entries[place], 0.0) for place in np.unique(places))


def _call(name: str, arguments: Sequence[ast.expr], values: Mapping[str, Any]) -> Any:
    key = name.casefold()
    if key in _OF_ONE:
        if len(arguments) != 1:
            raise InputError(f"{name} takes one number, not {len(arguments)}")
        return _OF_ONE[key](_number(arguments[0], values))
    if key not in _OF_MANY:
        raise InputError(f"{name!r} is not a function. The functions are {', '.join([*_OF_ONE, *_OF_MANY])}")
    if not arguments:
        raise InputError(f"{name} takes at least one number")
    given = [_value(argument, values) for argument in arguments]
    entries = [entry for each in given for entry in (each.entries if isinstance(each, Vector) else [each])]
    return functools.reduce(_OF_MANY[key], [np.asarray(entry, np.float64) for entry in entries])


def _dependence(node: ast.AST, of_names: Mapping[str, Dependence]) -> Dependence:
    def total(*parts: ast.AST) -> Dependence:
        return functools.reduce(
            Dependence.plus, [_dependence(part, of_names) for part in parts], Dependence()
        )

    match node:
        case ast.Name() | ast.Attribute() if _dotted(node) in of_names:
            return of_names[_dotted(node)]
        case ast.Attribute(owner) | ast.UnaryOp(ast.USub() | ast.UAdd(), owner):
            return total(owner)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return total(left, right)
        case ast.BinOp(left, ast.Mult(), right):
            return total(left).times(total(right))
        case ast.BinOp(left, ast.Div(), right) | ast.Subscript(left, right):
            return total(left).times(total(right).curved())
        case ast.IfExp(test, body, otherwise):
            return total(body, otherwise).plus(total(test).curved())
        case ast.List(parts):
            return total(*parts)
        case ast.Call(ast.Name(name), parts) if name.casefold() == "sum":
            return total(*parts)
        case ast.Call(_, parts):
            return total(*parts).curved()
    return total(*ast.iter_child_nodes(node)).curved()

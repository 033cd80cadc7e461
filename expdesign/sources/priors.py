"""Priors as a table of parameters spells them, such as ``beta(4, 46)`` or ``gamma(mean=2000, se=200)``."""

import ast
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from expdesign.model.parameters.beliefs import Belief, Beta, Dirichlet, Gamma, LogNormal, Normal
from expdesign.model.parameters.formulas import Formula, Vector, identifier, parse
from expdesign.support.arrays import Floats
from expdesign.support.errors import InputError, fraction, number
from expdesign.support.limits import MAX_EVENTS, refuse_above

#: Each family's arguments in their order, and the other keywords that it takes.
_ARGUMENTS = {
    "beta": (("a", "b"), ("mean", "se", "n")),
    "gamma": (("shape", "rate"), ("scale", "mean", "se", "noise", "n")),
    "normal": (("mean", "se"), ("noise", "n")),
    "lognormal": (("meanlog", "sdlog"), ("mean", "se", "noise", "n")),
    "dirichlet": ((), ()),
}
_SPELLINGS = {"sd": "se", "alpha": "a", "beta": "b", "shape1": "a", "shape2": "b"}


def is_prior(tree: ast.expr) -> bool:
    """Whether a parsed cell names a family of priors."""
    return (
        isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and tree.func.id.lower() in _ARGUMENTS
    )


def prior(text: str | ast.expr, constants: Mapping[str, Any] | None = None) -> Belief:
    """Read a prior as a table of parameters has it.

    Parameters
    ----------
    text
        ``beta(a, b)``, ``gamma(shape, rate)``, ``normal(mean, se)``, ``lognormal(meanlog, sdlog)``, or any
        of them with ``mean=`` and ``se=``; ``dirichlet(3, 5, 2)``, ``dirichlet(low=3, high=5)`` or
        ``dirichlet(mean=[0.3, 0.7], n=40)``. ``noise=`` is the standard deviation of one observation (of its
        logarithm, for a lognormal), and ``n=`` says the same as the number of observations behind the prior.
    constants
        Fixed parameters, which the arguments may use.
    """
    call: Any = parse(text) if isinstance(text, str) else text
    if not is_prior(call):
        raise InputError(f"it is not a prior. The families are {', '.join(_ARGUMENTS)}")
    family, constants = call.func.id.lower(), constants or {}
    listed = [Formula(argument).evaluate(constants) for argument in call.args]
    named = [(str(each.arg), Formula(each.value).evaluate(constants)) for each in call.keywords]
    if family == "dirichlet":
        return _dirichlet(listed, named)
    order, others = _ARGUMENTS[family]
    pairs = [
        *zip(order, listed, strict=False),
        *((_SPELLINGS.get(k.lower(), k.lower()), v) for k, v in named),
    ]
    given = {
        key: _argument(value, key, key == "meanlog" or (key, family) == ("mean", "normal"))
        for key, value in pairs
    }
    is_sound = len(given) == len(listed) + len(named) and set(given) <= {*order, *others}
    found = _family(family, given) if is_sound else None
    if found is None:
        raise InputError(f"write {family}({', '.join(order)}) or {family}(mean=..., se=...)")
    return found


def _argument(value: Any, name: str, is_signed: bool = False) -> float:
    if isinstance(value, Vector) or np.ndim(value):
        raise InputError(f"the prior's {name} must be one fixed number")
    found = number(float(value), f"the prior's {name}", -1e100, 1e100)
    if found < 1e-100 and not is_signed:
        raise InputError(f"the prior's {name} must be above 0, not {found:g}")
    return found


def _family(family: str, given: dict[str, float]) -> Belief | None:
    """The prior with these arguments, or None if they are not one of its forms."""
    noise, n = given.pop("noise", None), given.pop("n", None)
    if noise and n:
        raise InputError("give noise= or n=, not both: each follows from the other")
    match family, dict(sorted(given.items())), len(given):
        case "beta", {"a": a, "b": b}, 2 if n is None:
            return Beta(np.array([a / (a + b)]), a + b)
        case "beta", {"mean": mean}, 1 if n:
            return Beta(np.array([fraction(mean, "the prior's mean")]), n)
        case "beta", {"mean": mean, "se": se}, 2 if n is None:
            return Beta(np.array([mean]), _size_of_share(mean, se))
        case "gamma", {"shape": shape, "rate": rate}, 2:
            mean, se = shape / rate, math.sqrt(shape) / rate
        case "gamma", {"shape": shape, "scale": scale}, 2:
            mean, se = shape * scale, math.sqrt(shape) * scale
        case "lognormal", {"meanlog": mean, "sdlog": se}, 2:
            pass
        case "lognormal", {"mean": mean, "se": se}, 2:
            variance = math.log1p((se / mean) ** 2)
            mean, se = math.log(mean) - variance / 2, math.sqrt(variance)
        case "gamma" | "normal", {"mean": mean, "se": se}, 2:
            pass
        case _:
            return None
    size = (noise / se) ** 2 if noise else n
    if family == "gamma":
        return Gamma(np.array([mean]), size or mean / se**2, size * se**2 / mean if size else 1.0)
    return (Normal if family == "normal" else LogNormal)(np.array([mean]), size or math.nan, se)


def _size_of_share(mean: float, se: float) -> float:
    """The n⁰ at which a probability's variance, mean·(1 − mean)/(n⁰ + 1), is se²."""
    most = math.sqrt(fraction(mean, "the prior's mean") * (1 - mean))
    if se >= most:
        raise InputError(
            f"a probability with the mean {mean:g} has a standard error below {most:.3g}, not {se:g}"
        )
    return (most / se) ** 2 - 1


def _dirichlet(listed: list[Any], named: list[tuple[str, Any]]) -> Dirichlet:
    keywords, size = dict(named), None
    has_size = len(named) == 2 and ("n" in keywords or "se" in keywords)
    if isinstance(keywords.get("mean"), Vector) and not listed and has_size:
        listed, named = [keywords["mean"]], []
        size = keywords.get("n")
        if size is None:
            first = _argument(listed[0].entries[0], "mean")
            size = _size_of_share(first, _argument(keywords["se"], "se (that of the first event)"))
    if len(listed) == 1 and isinstance(listed[0], Vector):
        listed = list(listed[0].entries)
    if listed and named:
        raise InputError("name all the events of a Dirichlet prior, or none")
    events = named or [(str(position), weight) for position, weight in enumerate(listed)]
    weights = np.array([_argument(weight, f"weight of the event {label}") for label, weight in events])
    if size is not None and abs(weights.sum() - 1) > 1e-3:
        raise InputError(f"the prior's means sum to {weights.sum():g}, not 1")
    # The parser put an underscore after each reserved word.
    labels = [label[:-1] if identifier(label[:-1]) == label else label for label, _ in events]
    return dirichlet(labels, weights if size is None else weights / weights.sum() * _argument(size, "n"))


def dirichlet(labels: list[str], weights: Floats) -> Dirichlet:
    """The Dirichlet prior that is worth `weights` observations of the events `labels`."""
    refuse_above(len(labels), MAX_EVENTS, "events")
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise InputError("a distribution needs two or more events, each listed once")
    if weights.shape != (len(labels),) or not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(f"the prior needs a weight above 0 for each of {len(labels)} events")
    return Dirichlet(weights / weights.sum(), float(weights.sum()), tuple(labels))

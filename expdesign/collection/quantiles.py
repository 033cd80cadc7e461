"""The quantile functions of numpy's distributions, for one number or for arrays.

Each takes `f`, the elementary functions for floats or for arrays, then uniform numbers in (0, 1), then the
parameters under numpy's names, which numpy has already checked. It gives NaN where the parameters are too
extreme to invert accurately. That never depends on the uniform number, so any other exact draw may stand in.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special
from scipy.special import cython_special

_ELEMENTARY = ("exp", "expm1", "log", "log1p", "sqrt", "tan", "floor", "ceil")
_SPECIAL = ("ndtri", "gammaincinv", "pdtrc")
#: Above this, a count or a shape is left to numpy: the special functions lose digits and speed.
_LARGE = 1e6


def _count(tail: Callable[..., float], u: float, mean: float, sd: float, skew: float, *given: float) -> float:
    """The least k ≥ 0 with P(X > k) ≤ 1 − u, searched from the Cornish-Fisher approximation.

    `tail` is P(X > k) as a function of k and `given`, and `skew` is the third central moment over the second.
    """
    z, above = cython_special.ndtri(u), 1 - u
    k = start = max(0.0, (mean + sd * z + min(sd, 1.0) * skew * (z * z - 1) / 6 + 0.5) // 1)
    while tail(k, *given) > above:
        k += 1
    if k == start:
        while k > 0 and tail(k - 1, *given) <= above:
            k -= 1
    return k


def _counts(tail: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """`_count` for arrays."""
    shape = arrays[0].shape
    u, mean, sd, skew, *given = (np.broadcast_to(array, shape).ravel() for array in arrays)
    z, above = special.ndtri(u), 1 - u
    k = np.maximum(0.0, np.floor(mean + sd * z + np.minimum(sd, 1.0) * skew * (z * z - 1) / 6 + 0.5))
    is_low = tail(k, *given) > above
    rows = np.flatnonzero(is_low)
    while len(rows):
        k[rows] += 1
        rows = rows[tail(k[rows], *(each[rows] for each in given)) > above[rows]]
    rows = np.flatnonzero(~is_low & (k > 0))
    while len(rows):
        rows = rows[tail(k[rows] - 1, *(each[rows] for each in given)) <= above[rows]]
        k[rows] -= 1
        rows = rows[k[rows] > 0]
    return k.reshape(shape)


FLOATS = SimpleNamespace(
    **{name: getattr(math, name) for name in _ELEMENTARY},
    **{name: getattr(cython_special, name) for name in _SPECIAL},
    betainc=cython_special.betainc["double"],
    betaincinv=cython_special.betaincinv["double"],
    where=lambda condition, yes, no: yes if condition else no,
    count=_count,
)
ARRAYS = SimpleNamespace(
    **{name: getattr(np, name) for name in (*_ELEMENTARY, "where")},
    **{name: getattr(special, name) for name in (*_SPECIAL, "betainc", "betaincinv")},
    count=_counts,
)


def _within(f: Any, value: Any, low: float, high: float) -> Any:
    return f.where((low <= value) & (value <= high), value, math.nan)


def _integers(f: Any, u: Any, low: Any, high: Any) -> Any:
    # Up to 2^24 values, the 52 bits of u give each its chance to within a relative 2^-28.
    return _within(f, low, -(2.0**52), 2.0**52) + _within(f, high - low, 1, 2.0**24) * u // 1


def _standard_gamma(f: Any, u: Any, shape: Any) -> Any:
    return f.gammaincinv(_within(f, shape, 1e-3, _LARGE), u)


def _triangular(f: Any, u: Any, left: Any, mode: Any, right: Any) -> Any:
    width = right - left
    peak = (mode - left) / width
    return f.where(u <= peak, left + width * f.sqrt(u * peak), right - width * f.sqrt((1 - u) * (1 - peak)))


def _poisson(f: Any, u: Any, lam: Any = 1.0) -> Any:
    lam = _within(f, lam, 0.0, _LARGE)
    return f.count(f.pdtrc, u, lam, f.sqrt(lam), 1.0, lam) + 0 * lam


def _binomial(f: Any, u: Any, n: Any, p: Any) -> Any:
    def tail(k: Any, n: Any, p: Any) -> Any:
        return f.where(k < n, f.betainc(k + 1, n - k, p), 0.0)

    n = _within(f, n, 0.0, _LARGE) // 1
    return f.count(tail, u, n * p, f.sqrt(n * p * (1 - p)), 1 - 2 * p, n, p) + 0 * n


def _negative_binomial(f: Any, u: Any, n: Any, p: Any) -> Any:
    def tail(k: Any, n: Any, p: Any) -> Any:
        return f.betainc(k + 1, n, 1 - p)

    p = _within(f, p, 0.02, 1.0)  # The search takes about 1/p steps.
    mean = _within(f, n, 1e-3, 1e4) * (1 - p) / p
    return f.count(tail, u, mean, f.sqrt(mean / p), (2 - p) / p, n + 0 * mean, p) + 0 * mean


def _laplace(f: Any, u: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc + scale * f.where(u < 0.5, f.log(2 * u), -f.log(2 - 2 * u))


#: For each method of numpy's generator, the family whose coordinates it takes, and its quantile function.
QUANTILES: dict[str, tuple[str, Callable[..., Any]]] = {
    "random": ("random", lambda f, u: u),
    "uniform": ("uniform", lambda f, u, low=0.0, high=1.0: low + (high - low) * u),
    "integers": ("integers", _integers),
    "standard_normal": ("normal", lambda f, u: f.ndtri(u)),
    "normal": ("normal", lambda f, u, loc=0.0, scale=1.0: loc + scale * f.ndtri(u)),
    "lognormal": ("lognormal", lambda f, u, mean=0.0, sigma=1.0: f.exp(mean + sigma * f.ndtri(u))),
    "standard_exponential": ("exponential", lambda f, u: -f.log1p(-u)),
    "exponential": ("exponential", lambda f, u, scale=1.0: -scale * f.log1p(-u)),
    "standard_gamma": ("gamma", _standard_gamma),
    "gamma": ("gamma", lambda f, u, shape, scale=1.0: scale * _standard_gamma(f, u, shape)),
    "chisquare": ("gamma", lambda f, u, df: 2 * _standard_gamma(f, u, df / 2)),
    "poisson": ("poisson", _poisson),
    "binomial": ("binomial", _binomial),
    "negative_binomial": ("poisson", _negative_binomial),
    "geometric": ("other", lambda f, u, p: f.log1p(-u) / f.log1p(-_within(f, p, 1e-6, 1 - 1e-16)) // 1 + 1),
    "beta": ("other", lambda f, u, a, b: f.betaincinv(_within(f, a, 0.05, 1e4), _within(f, b, 0.05, 1e4), u)),
    "triangular": ("other", _triangular),
    "weibull": ("other", lambda f, u, a: (-f.log1p(-u)) ** (1 / _within(f, a, 1e-300, math.inf))),
    "pareto": ("other", lambda f, u, a: f.expm1(-f.log1p(-u) / a)),
    "power": ("other", lambda f, u, a: u ** (1 / a)),
    "rayleigh": ("other", lambda f, u, scale=1.0: scale * f.sqrt(-2 * f.log1p(-u))),
    "laplace": ("other", _laplace),
    "logistic": ("other", lambda f, u, loc=0.0, scale=1.0: loc + scale * f.log(u / (1 - u))),
    "gumbel": ("other", lambda f, u, loc=0.0, scale=1.0: loc - scale * f.log(-f.log(u))),
    "standard_cauchy": ("other", lambda f, u: f.tan(math.pi * (u - 0.5))),
}

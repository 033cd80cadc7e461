"""The statistics that the checks of a log share: e-values against one law in all groups, and effect sizes.

An e-value here is the likelihood under a Jeffreys prior in each group, over the greatest likelihood of one
chance for all groups (universal inference: Wasserman, Ramdas and Balakrishnan, PNAS 2020). Unlike a χ² test,
it stays valid where the actions, and so the counts, depend on earlier outcomes.
"""

import math

import numpy as np
import pandas as pd
from scipy import special

from expdesign.support.arrays import Bools, Floats, Ints

#: The log of the e-value that is strong evidence: a level of 1% for some 30 tests together.
STRONG = math.log(30 / 0.01)


def sums(groups: Ints, weight: Floats) -> Floats:
    """The sum of `weight` in each group."""
    return np.asarray(np.bincount(groups, weight), np.float64)


def means(groups: Ints, values: Floats, weight: Floats, size: int = 0) -> Floats:
    """The weighted mean of `values` in each group, and 0 in an empty one."""
    return np.bincount(groups, values * weight, size) / np.maximum(np.bincount(groups, weight, size), 1e-300)


def is_high(strata: Ints, values: Floats, weight: Floats) -> Bools:
    """Which `values` lie above their stratum's mean by more than rounding."""
    return values > means(strata, values, weight)[strata] + 1e-9 * np.abs(values)


def log_evidence(strata: Ints, groups: Ints, high: Bools, weight: Floats) -> Floats:
    """For each stratum, the log of an e-value against one chance of `high` in all its groups."""
    cell, owner = cells(strata, groups)
    n, k = np.bincount(cell, weight), np.bincount(cell, weight * high)
    mixture = np.bincount(owner, special.betaln(k + 0.5, n - k + 0.5) - math.log(math.pi))
    n, k = np.bincount(owner, n), np.bincount(owner, k)
    share = k / np.maximum(n, 1)
    return np.asarray(mixture - special.xlogy(k, share) - special.xlogy(n - k, 1 - share))


def effects(strata: Ints, groups: Ints, values: Floats, weight: Floats) -> Floats:
    """For each stratum, the standard deviation of its groups' mean `values`, less what noise explains."""
    cell, owner = cells(strata, groups)
    n, centres = sums(cell, weight), means(cell, values, weight)
    between = means(owner, (centres - means(owner, centres, n)[owner]) ** 2, n)
    within = means(strata, (values - centres[cell]) ** 2, weight)
    noise = within * (np.bincount(owner) - 1) / np.maximum(np.bincount(owner, n), 1)
    return np.sqrt((between - noise).clip(min=0))


def cells(strata: Ints, groups: Ints) -> tuple[Ints, Ints]:
    """Each row's (stratum, group) as a number from 0, and the stratum of each such number."""
    width = int(groups.max()) + 1
    keys = strata * width + groups
    if keys.max() > 4 * len(keys):
        cell, distinct = pd.factorize(keys)
        return cell, distinct // width
    is_used = np.bincount(keys) > 0  # A lookup table beats hashing.
    return (np.cumsum(is_used) - 1)[keys], np.flatnonzero(is_used) // width


def is_strong(evidence: Floats) -> bool:
    """Whether the log e-values of several strata are strong evidence together.

    Π (1 − w + w·e) is an e-value too, since a row changes only its own stratum's factor. A small w finds one
    stratum among many, and a large one an effect that all share.
    """
    weights = (0.5, 1 / (len(evidence) + 1))
    products = [np.logaddexp(math.log1p(-w), math.log(w) + evidence).sum() for w in weights]
    return bool(max(products) - math.log(2) >= STRONG)

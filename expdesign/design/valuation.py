"""The figures of a value-of-information analysis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from expdesign.design.plans import Allocation, batch_id
from expdesign.model import Counts, Policy
from expdesign.support.arrays import Ints
from expdesign.support.display import Tabular
from expdesign.support.errors import InputError

#: A study is near the best if it keeps this share of the best net benefit.
NEARLY = 0.95


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Valuation(Tabular):
    """What perfect information, and a study, are expected to gain.

    Attributes
    ----------
    counts
        The problem, and the data in hand.
    policy, value
        The best policy under today's belief, and its expected value.
    evpi, evppi
        The expected gain from knowing everything, and from knowing each parameter alone. Gains are positive
        for costs too.
    samples, cost, evsi
        The study by unit, its cost with setting it up, and its expected gain. None where none was asked
        about.
    population, enbs
        How many times the decision is made, and population·evsi − cost.
    near_best
        The least and the most that a study may cost and keep 95% of the best net benefit.
    curve
        ``cost, samples, evsi, evsi_error``, and ``enbs`` with a population, for studies of other sizes.
    errors
        The Monte Carlo standard errors of ``value, evpi, evppi, evsi`` and ``enbs``.
    is_optimised
        Whether the study was chosen here, and not given.
    draws, seed
        The number of Monte Carlo draws, and the seed that repeats them.
    """

    counts: Counts
    policy: Policy
    value: float
    evpi: float
    evppi: Mapping[str, float] = field(default_factory=dict)
    samples: Ints | None = None
    cost: float | None = None
    evsi: float | None = None
    population: float | None = None
    enbs: float | None = None
    near_best: tuple[float, float] | None = None
    curve: pd.DataFrame
    errors: Mapping[str, Any]
    is_optimised: bool = False
    draws: int
    seed: int

    @property
    def plan(self) -> dict[str, int] | None:
        """The new samples of each parameter by name; or of each ``"state, action"`` that gets some."""
        if self.samples is None:
            return None
        problem = self.counts.problem
        units = np.arange(problem.n_units) if problem.parameters else np.flatnonzero(self.samples)
        labels = problem.labelled_units(units).drop(columns="pool", errors="ignore").astype(str)
        return {
            ", ".join(row): n for row, n in zip(labels.to_numpy(), self.samples[units].tolist(), strict=True)
        }

    @property
    def allocation(self) -> Allocation:
        """The study as a plan, for `write_plan` and `collect`."""
        if self.samples is None:
            raise InputError("there is no plan: ask for one with a budget or a population")
        return Allocation(
            self.counts.problem, self.samples, batch_id(self.counts, self.samples), self.counts.n
        )

    @property
    def worthwhile(self) -> bool | None:
        """Whether the study is expected to gain more than it costs. None without a population or prices."""
        return None if self.enbs is None else self.enbs > 0

    def to_frame(self) -> pd.DataFrame:
        """A row for each parameter, or each pair that gets samples: its EVPPI, new samples and their cost.

        Returns
        -------
        DataFrame
        """
        problem, columns = self.counts.problem, dict[str, Any]()
        if self.evppi:
            columns |= {
                "evppi": list(self.evppi.values()),
                "evppi_error": list(self.errors["evppi"].values()),
            }
        if self.samples is not None:
            columns |= {"samples": self.samples, "cost": self.samples * problem.costs}
        frame = problem.labelled_units(np.arange(problem.n_units), **columns)
        return frame if problem.parameters or self.samples is None else frame[self.samples > 0]

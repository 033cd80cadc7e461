"""The convex programs: an objective, a region, two solvers, and rounding. They know nothing of strategies.

`conic` is left out here, since importing cvxpy takes longer than most jobs.
"""

from expdesign.design.programs.direct import solve_direct
from expdesign.design.programs.objectives import Objective, least_at
from expdesign.design.programs.region import SLACK, Constraint, InfeasibleError, Region
from expdesign.design.programs.rounding import round_samples
from expdesign.design.programs.solving import (
    ProgramSolution,
    Solver,
    checked_budget,
    solve_program,
    solve_region,
)

__all__ = [
    "SLACK",
    "Constraint",
    "InfeasibleError",
    "Objective",
    "ProgramSolution",
    "Region",
    "Solver",
    "checked_budget",
    "least_at",
    "round_samples",
    "solve_direct",
    "solve_program",
    "solve_region",
]

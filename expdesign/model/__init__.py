"""Problems, models, data and policies, and exact solving. Every other package builds on this one."""

from expdesign.model.counts import Counts
from expdesign.model.estimation import Estimate, Estimator, estimate
from expdesign.model.knowledge import Knowledge
from expdesign.model.mdp import MDP
from expdesign.model.outcomes import Outcomes
from expdesign.model.pairs import UNKNOWN_ACTION, Label
from expdesign.model.policy import Policy, Solution
from expdesign.model.posterior import Posterior
from expdesign.model.prior import Prior
from expdesign.model.problem import Problem
from expdesign.model.units import Link, Units
from expdesign.model.violations import Check

__all__ = [
    "MDP",
    "UNKNOWN_ACTION",
    "Check",
    "Counts",
    "Estimate",
    "Estimator",
    "Knowledge",
    "Label",
    "Link",
    "Outcomes",
    "Policy",
    "Posterior",
    "Prior",
    "Problem",
    "Solution",
    "Units",
    "estimate",
]

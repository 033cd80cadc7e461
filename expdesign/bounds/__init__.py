"""What the data show about a policy: guarantees, estimates, and the worst-case bounds."""

from expdesign.bounds.certificate import Assessment
from expdesign.bounds.coverage import withheld
from expdesign.bounds.guarantees import Improvement
from expdesign.bounds.likely import Likely
from expdesign.bounds.regret import RegretBound, regret_bound
from expdesign.bounds.worst_case import (
    entrywise_bound,
    reward_width,
    sensitivity_bound,
    worst_case_bound,
    worst_case_regret,
    worst_case_samples,
)

__all__ = [
    "Assessment",
    "Improvement",
    "Likely",
    "RegretBound",
    "entrywise_bound",
    "regret_bound",
    "reward_width",
    "sensitivity_bound",
    "withheld",
    "worst_case_bound",
    "worst_case_regret",
    "worst_case_samples",
]

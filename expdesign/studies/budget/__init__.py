"""Power analysis for MDPs: the budget that an epsilon needs, and the epsilon that a budget buys."""

from expdesign.reporting.budgets import BudgetPlan
from expdesign.studies.budget.planning import plan_budget

__all__ = ["BudgetPlan", "plan_budget"]

"""The mathematics of linear features: optimal design, least squares on rollouts, and its error bound."""

from expdesign.collection.store import read_returns
from expdesign.linear.bounds import LinearBound
from expdesign.linear.candidates import Candidates
from expdesign.linear.design import FeatureDesign, optimal_design
from expdesign.linear.fits import PolicyFit, ValueFit

__all__ = [
    "Candidates",
    "FeatureDesign",
    "LinearBound",
    "PolicyFit",
    "ValueFit",
    "optimal_design",
    "read_returns",
]

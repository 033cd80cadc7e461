"""Models whose units are uncertain parameters.

Each has a conjugate prior (`beliefs`). Their values give a model (`dynamics`, with a user's `formulas`), and
many such models are solved together (`ensemble`). `ParameterLink` joins the priors to the dynamics.
"""

from expdesign.model.parameters.link import ParameterLink

__all__ = ["ParameterLink"]

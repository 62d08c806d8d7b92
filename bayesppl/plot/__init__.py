"""Pictures of fits and evaluations. Each function draws on `ax`, or on a new figure, and returns the axes."""

from .curves import error_reject, risk_by_prior, roc
from .densities import class_densities
from .narrowing import posterior_narrowing
from .outcomes import calibration, confusion
from .regions import decision_regions
from .structure import network

__all__ = [
    "calibration",
    "class_densities",
    "confusion",
    "decision_regions",
    "error_reject",
    "network",
    "posterior_narrowing",
    "risk_by_prior",
    "roc",
]

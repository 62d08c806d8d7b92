"""Pictures of fits and evaluations. Each function draws on `ax`, or on a new figure, and returns the axes."""

from .check import check
from .evaluations import calibration, confusion, error_reject, risk_by_prior, roc
from .features import class_densities, decision_regions
from .histories import running
from .narrowing import posterior_narrowing
from .net_benefit import decision_curve
from .networks import network
from .periods import monitoring
from .sensitivity import sensitivity

__all__ = [
    "calibration",
    "check",
    "class_densities",
    "confusion",
    "decision_curve",
    "decision_regions",
    "error_reject",
    "monitoring",
    "network",
    "posterior_narrowing",
    "risk_by_prior",
    "roc",
    "running",
    "sensitivity",
]

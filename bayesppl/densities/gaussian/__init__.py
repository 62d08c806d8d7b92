"""Gaussian class densities in four cases, each with a conjugate prior."""

from .family import Gaussian
from .prior import GaussianPrior

__all__ = ["Gaussian", "GaussianPrior"]

"""Gaussian class densities in four cases, each with a conjugate prior."""

from .family import Gaussian, GaussianPrior

"""Gaussian class densities in four cases, each with a conjugate prior."""

from .correlated import whitener_of
from .family import Gaussian, GaussianPrior
from .learning import MeansAndCovariances, expectation_maximisation
from .mahalanobis import distances, downdated
from .statistics import Scatter, split_by_completeness

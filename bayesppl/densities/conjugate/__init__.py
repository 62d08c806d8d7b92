"""Conjugate factors, and the posterior that is their product: what `Gaussian` and `NaiveBayes` are made of."""

from .beliefs import log_dirichlet_density
from .factor import (
    EllipticalFactor,
    Factor,
    Theta,
    count_observed,
    no_leave_one_out,
    normal_log_density,
    radial_log_density,
    require_cells,
    singular,
)
from .imputation import ConjugateLearner
from .imputed import with_any_imputations
from .moments import Moments, block_rows, columns_first, grouped, nearest_whole, ratio, relabelled
from .normals import LEAST_SHARE_LEFT, IndependentNormals, SphericalNormals
from .product import FactorStatistics, ProductPosterior, unsupported_cells
from .wide_tables import flatters_leave_one_out, strength_of_means

"""The array kernels that several packages share."""

from .bayes_formula import log_mean_exp, log_of, posterior_proba
from .compiling import blocks, core_count, kernel, map_blocks, sweep, vectorised_kernel
from .lanes import LANES, any_missing, lane_exp, lane_log, lane_log1p, load_lanes, log1p_in_place, scale_by_largest
from .projection import project_out

"""The array kernels that several packages share."""

from .bayes_formula import log_mean_exp, log_odds, log_of, posterior_proba
from .compiling import callback, fused_kernel, kernel, vectorised_kernel
from .draw_lanes import DRAW_LANES, add_entries, add_products, in_lanes
from .lanes import (
    LANES,
    any_missing,
    lane_exp,
    lane_log,
    lane_log1p,
    largest,
    load_lanes,
    log1p_in_place,
    scale_by_largest,
)
from .missing_cells import complete_residuals, factorise_block, incomplete_distances
from .small_matrices import placed_points, symmetric_eigen
from .threads import BLOCK_NUMBERS, CACHED_NUMBERS, blocks, core_count, map_blocks, one_blas_thread, share_rows, sweep

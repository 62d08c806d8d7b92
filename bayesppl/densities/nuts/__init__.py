"""Sampling a PyMC model with NUTS."""

from .sampling import (
    LEAST_ESS,
    MOST_R_HAT,
    checked_sample_kwargs,
    dims_of,
    labelled_draws,
    sample_nuts,
    sample_points,
    statistics_per_draw,
    with_tree_names,
)

"""ArviZ's internals: a dimension name that it keeps for itself, and PSIS on plain arrays."""

import numpy as np
import xarray as xr

from ..notices import ignoring_warnings


def arviz_ready(group: xr.Dataset) -> xr.Dataset:
    """Rename the dimension `label` to `label_`, keeping `label` as a coordinate so that `.sel(label=...)` works.

    `az.summary` stacks all variables into a new dimension of its own called `label`, and fails if there is one already.
    """
    if "label" not in group.dims:
        return group
    renamed = group.rename(label="label_")
    return renamed.assign_coords(label=("label_", renamed["label_"].values))


def psis_log_weights(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (row, draw) log likelihoods: the smoothed log weights that leave each row out, and its Pareto k."""
    from arviz_stats.base import array_stats

    with ignoring_warnings():  # The caller judges the Pareto k values.
        return array_stats.psislw(log_likelihood)

"""ArviZ's internals: a dimension name that it keeps for itself, and PSIS on plain arrays."""

import numpy as np
import xarray as xr

from ..notices import ignoring_warnings


def tree_name(name: str) -> str:
    """A DataTree takes "/" for a path, so the division slash, which looks the same, stands in for it."""
    return name.replace("/", "∕")


def arviz_ready(group: xr.Dataset) -> xr.Dataset:
    """Rename the dimension `label` to `label_`, keeping `label` as a coordinate so that `.sel(label=...)` works.

    `az.summary` stacks all variables into a new dimension of its own called `label`, and fails if there is one already.
    """
    group = group.rename({name: tree_name(str(name)) for name in {*group.variables, *group.dims} if "/" in str(name)})
    if "label" not in group.dims:
        return group
    renamed = group.rename(label="label_")
    return renamed.assign_coords(label=("label_", renamed["label_"].values))


def with_aliases(log_likelihood: xr.Dataset, names: list[str]) -> xr.Dataset:
    """The group's one variable under further names, which share its memory.

    `az.loo_pit` looks up the log likelihood under each observed variable's name, and finds a coordinate as well.
    `az.loo` and `az.psense` read only the data variables, so they still count each row once.
    """
    (pointwise,) = log_likelihood.data_vars.values()
    return log_likelihood.assign_coords({name: pointwise.variable for name in names if name != pointwise.name})


def psis_log_weights(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (row, draw) log likelihoods: the smoothed log weights that leave each row out, and its Pareto k."""
    from arviz_stats.base import array_stats

    with ignoring_warnings():  # The caller judges the Pareto k values.
        return array_stats.psislw(log_likelihood)

"""Naming the label dimension so that ArviZ accepts it."""

import xarray as xr


def arviz_ready(group: xr.Dataset) -> xr.Dataset:
    """Rename the dimension `label` to `label_`, keeping `label` as a coordinate so that `.sel(label=...)` works.

    `az.summary` stacks all variables into a new dimension of its own called `label`, and fails if there is one already.
    """
    if "label" not in group.dims:
        return group
    renamed = group.rename(label="label_")
    return renamed.assign_coords(label=("label_", renamed["label_"].values))

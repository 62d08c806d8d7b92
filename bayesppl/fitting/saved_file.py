"""The saved fit: one netCDF file with ArviZ's groups at the top and the rest in the group `bayesppl`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..data import Layout, Rows, RowSketch
from ..densities import Density, Options, density_state, restored_density, supplying
from ..errors import InputError
from ..storage import Flattened, PathLike, replacing
from .inference_data import posterior_tree
from .record import FitRecord

FORMAT_VERSION = 1
#: Exact draws follow from the seed, so they are written only for ArviZ's sake, and only when they are this few.
_MOST_EXACT_NUMBERS = 1_000_000


def write_fit(record: FitRecord, path: PathLike) -> None:
    posterior = record.posterior
    flat = Flattened.of(
        {
            "density": density_state(record.density),
            "layout": record.layout.to_json(),
            "options": asdict(record.options),
            "label_counts": record.label_counts,
            "fixed_prior": record.fixed_prior,
            "rows": None if record.rows is None else {"values": record.rows.values, "y": record.rows.y},
            "sketch": record.sketch.smallest,
            "reading": record.reading,
            "fingerprint": record.fingerprint,
            "state": posterior.state(),
        }
    )
    places = ["" if tree is posterior.trace else f"bayesppl/tree{at}" for at, tree in enumerate(flat.trees)]
    trees = dict(zip(places, flat.trees, strict=True))
    if "" not in trees and posterior.n_draws and posterior.n_draws * posterior.parameter_count <= _MOST_EXACT_NUMBERS:
        trees[""] = posterior_tree(record)
    arrays = {f"array{at}": (f"length{at}", array.ravel()) for at, array in enumerate(flat.arrays) if array.size}
    about = {"outline": json.dumps(flat.outline), "arrays": len(flat.arrays), "trees": json.dumps(places)}
    groups = {"/": xr.Dataset(attrs={"bayesppl_format": FORMAT_VERSION}), "/bayesppl": xr.Dataset(arrays, attrs=about)}
    for place, tree in trees.items():
        groups |= {f"{place}/{name}": _storable(node.to_dataset()) for name, node in tree.children.items()}
    with replacing(path) as scratch:
        xr.DataTree.from_dict(groups).to_netcdf(scratch, engine="h5netcdf")


def _storable(group: xr.Dataset) -> xr.Dataset:
    """netCDF holds neither coordinates of mixed type nor nested attributes."""
    mixed = {name: at.values.astype(str).astype(object) for name, at in group.coords.items() if at.dtype == object}
    group = group.assign_coords(mixed)
    group.attrs = {key: value for key, value in group.attrs.items() if type(value) in (str, int, float)}
    return group


def read_fit(path: PathLike, declared: tuple[Density, ...]) -> FitRecord:
    saved = _read_state(Path(path).expanduser())
    with supplying(declared):
        density = restored_density(saved["density"])
    if len(density._declared_parts()) != len(declared):
        raise InputError(f"{path} holds a fit of {density!r}, which does not use the density given. Leave it out.")
    layout, options = Layout.from_json(saved["layout"]), Options(**saved["options"])
    rows = None if saved["rows"] is None else Rows(layout, **saved["rows"])
    return FitRecord(
        density,
        density._restore(saved["state"], layout, options, rows),
        options,
        saved["label_counts"],
        saved["fixed_prior"],
        rows,
        RowSketch(saved["sketch"]),
        saved["reading"],
        saved["fingerprint"],
    )


def _read_state(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
        version = tree.attrs.get("bayesppl_format")
        if version is None:
            raise InputError(f"{path} is a netCDF file, but not a fit saved by bayesppl.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}; this bayesppl reads up to {FORMAT_VERSION}. Upgrade bayesppl."
            )
        own = tree["bayesppl"].to_dataset()
        arrays = [own[f"array{at}"].values if f"array{at}" in own else np.empty(0) for at in range(own.attrs["arrays"])]
        trees = [
            xr.DataTree.from_dict(
                {
                    name: node.to_dataset(inherit=False)
                    for name, node in tree[place or "/"].children.items()
                    if name != "bayesppl"
                }
            )
            for place in json.loads(own.attrs["trees"])
        ]
        return Flattened(json.loads(own.attrs["outline"]), arrays, trees).restored()
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole saved fit: it is truncated, damaged or another kind of file ({error}). "
            "Copy it again, or fit and save again."
        ) from None

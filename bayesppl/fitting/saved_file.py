"""The saved fit: one netCDF file with ArviZ's groups at the top and the rest in the group `bayesppl`."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from ..data import Layout, Ranges, Rows, RowSketch, SavedDoubt, TableReading
from ..densities import (
    Density,
    Gaps,
    Options,
    Saveable,
    declared_parts,
    density_state,
    parameter_count,
    require,
    restored_density,
    restored_posterior,
    supplying,
    trace_of,
)
from ..errors import InputError
from ..storage import (
    FIT_FORMAT,
    Flattened,
    PathLike,
    dataset_checksum,
    from_state,
    is_policy_file,
    replacing,
    sealed,
    state_of,
    unsealed,
)
from ..wording import spelled
from .correction import Correction
from .inference_data import posterior_tree
from .record import FitRecord

#: Exact draws follow from the seed, so they are written only for ArviZ's sake, and only when they are this few.
_MOST_EXACT_NUMBERS = 1_000_000
#: The attribute that holds each group's checksum. Groups that are added later, as by ArviZ, need none.
_CHECKSUMS = "bayesppl_checksums"


def write_fit(record: FitRecord, path: PathLike) -> None:
    content = fit_bytes(record)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def fit_bytes(record: FitRecord) -> bytes:
    posterior = record.posterior
    flat = Flattened.of(
        {
            "density": density_state(record.density),
            "layout": record.layout.state(),
            "options": state_of(record.options),
            "label_counts": record.label_counts,
            "fixed_prior": record.fixed_prior,
            "rows": record.rows and record.rows.state(),
            "sample": record.sample and record.sample.state(),
            "correction": record.correction and state_of(record.correction),
            "table": state_of(record.reading),
            "doubts": [doubt.state() for doubt in record.doubts],
            "ranges": record.ranges and state_of(record.ranges),
            "copies": record.n_copies,
            "gaps": None if record.gaps is None else record.gaps.state(),
            "share_counts": record.share_counts,
            "population_counts": record.population_counts,
            "score_correlation": record.score_correlation,
            "sketch_total": record.sketch.total,
            "sketch": record.sketch.smallest,
            "reading": record.file_reading,
            "fingerprint": record.fingerprint,
            "state": require(posterior, Saveable).state(),
        }
    )
    places = ["" if tree is trace_of(posterior) else f"bayesppl/tree{at}" for at, tree in enumerate(flat.trees)]
    trees = dict(zip(places, flat.trees, strict=True))
    if "" not in trees and posterior.n_draws and posterior.n_draws * parameter_count(posterior) <= _MOST_EXACT_NUMBERS:
        trees[""] = posterior_tree(record)
    arrays = {f"array{at}": (f"length{at}", array.ravel()) for at, array in enumerate(flat.arrays) if array.size}
    about = {"outline": json.dumps(flat.outline), "arrays": len(flat.arrays), "trees": json.dumps(places)}
    groups = {"/": xr.Dataset(attrs={FIT_FORMAT.key: FIT_FORMAT.version}), "/bayesppl": xr.Dataset(arrays, attrs=about)}
    for place, tree in trees.items():
        groups |= {f"{place}/{name}": _storable(node.to_dataset()) for name, node in tree.children.items()}
    # HDF5 never sees the disk: after a failed write it crashes the interpreter.
    content = io.BytesIO(xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"))
    checksums = _checksums(_opened(content.getvalue()))
    with h5netcdf.File(content, "a") as file:
        file.attrs[_CHECKSUMS] = json.dumps(checksums)
    return sealed(content.getvalue())


def _opened(content: bytes) -> xr.DataTree:
    """From bytes, because given a path, xarray would reuse a handle to the file that was once there."""
    with xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as tree:
        return tree.load()


def _checksums(tree: xr.DataTree) -> dict[str, str]:
    about = tree["bayesppl"].attrs
    own = [int(tree.attrs[FIT_FORMAT.key]), int(about["arrays"]), about["outline"], about["trees"]]
    return {
        node.path: dataset_checksum(node.to_dataset(inherit=False), own if node.is_root else None)
        for node in tree.subtree
    }


def _storable(group: xr.Dataset) -> xr.Dataset:
    """netCDF holds neither coordinates of mixed type nor nested attributes."""
    mixed = {
        name: (at.dims, at.values.astype(str).astype(object)) for name, at in group.coords.items() if at.dtype == object
    }
    group = group.assign_coords(mixed)
    group.attrs = {key: value for key, value in group.attrs.items() if type(value) in (str, int, float)}
    return group


def read_fit(path: PathLike, given: Iterable[Density], content: bytes | None = None) -> FitRecord:
    """`content` is the fit's bytes, where they are only a part of the file."""
    declared = declared_parts(given)
    saved = _read_state(Path(path).expanduser(), content)
    with supplying(declared):
        density = restored_density(saved["density"])
    if len(declared_parts([density])) != len(declared):
        raise InputError(f"{path} holds a fit of {density!r}, which does not use the density given. Leave it out.")
    layout, options = Layout.restored(saved["layout"]), from_state(Options, saved["options"])
    rows, sample = (saved[key] and Rows.restored(saved[key], layout) for key in ("rows", "sample"))
    no_rows = Rows(layout, np.empty((0, len(layout.columns))), np.empty(0, np.int64))
    return FitRecord(
        density,
        restored_posterior(density, saved["state"], rows or no_rows, options),
        options,
        saved["label_counts"],
        saved["fixed_prior"],
        rows,
        RowSketch(saved["sketch"], saved["sketch_total"]),
        saved["reading"],
        saved["fingerprint"],
        reading=from_state(TableReading, saved["table"]),
        doubts=tuple(map(SavedDoubt.restored, saved["doubts"])),
        n_copies=saved["copies"],
        gaps=None if saved["gaps"] is None else Gaps.restored(saved["gaps"], options),
        share_counts=saved["share_counts"],
        score_correlation=saved["score_correlation"],
        sample=sample,
        population_counts=saved.get("population_counts"),
        ranges=from_state(Ranges, saved["ranges"]) if saved.get("ranges") else None,
        correction=saved["correction"] and from_state(Correction, saved["correction"]),
    )


def _read_state(path: Path, content: bytes | None) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if content is None and is_policy_file(path):
        remedy = spelled("Open it with bp.load_policy", "Only decide, report and monitor take one")
        raise InputError(f"{path} holds a policy, not a fit. {remedy}.")
    try:
        tree = _opened(unsealed(content or path.read_bytes()))
        version = tree.attrs.get(FIT_FORMAT.key)
        if version is None:
            raise InputError(f"{path} is a netCDF file, but not a fit saved by bayesppl.")
        FIT_FORMAT.require_readable(version, path)
        if version != 1 or _CHECKSUMS in tree.attrs:
            saved, found = json.loads(tree.attrs[_CHECKSUMS]), _checksums(tree)
            if not ("/" in saved and saved.items() <= found.items()):
                raise ValueError("its content does not match its checksum")
        own = tree["bayesppl"].to_dataset()
        arrays = [own[f"array{at}"].values if f"array{at}" in own else np.empty(0) for at in range(own.attrs["arrays"])]
        trees = [_groups_at(tree, place or "/") for place in json.loads(own.attrs["trees"])]
        return FIT_FORMAT.migrated(Flattened(json.loads(own.attrs["outline"]), arrays, trees).restored(), version)
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # A damaged file raises whatever HDF5, xarray or JSON does.
        raise InputError(
            f"{path} is not a whole saved fit: it is truncated, damaged or another kind of file ({error}). "
            "Copy it again, or fit and save again."
        ) from None


def _groups_at(tree: xr.DataTree, place: str) -> xr.DataTree:
    groups = {name: node for name, node in tree[place].children.items() if name != "bayesppl"}
    return xr.DataTree.from_dict({name: _with_labels(node.to_dataset(inherit=False)) for name, node in groups.items()})


def _with_labels(group: xr.Dataset) -> xr.Dataset:
    """Older files hold text labels under a dimension of their own, where `.sel(label=...)` would select nothing."""
    if not {"label", "label_"} <= set(group.dims):
        return group
    return group.drop_vars("label").assign_coords(label=("label_", group["label"].values))

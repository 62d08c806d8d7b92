"""xarray's internals: making an array whose coordinates need no checking or copying."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex


def indexed_array(values: np.ndarray, indexes: Mapping[str, pd.Index | np.ndarray], name: str) -> xr.DataArray:
    """As `DataArray(values, indexes, list(indexes), name)`, which would take longer than scoring a row."""
    own: dict[Any, Any] = {dim: PandasIndex(_named(index, dim), dim, _dtype(index)) for dim, index in indexes.items()}
    coords = {dim: index.create_variables()[dim] for dim, index in own.items()}
    return xr.DataArray(xr.Variable(tuple(own), values), coords, name=name, indexes=own, fastpath=True)


def _dtype(index: pd.Index | np.ndarray) -> np.dtype | None:
    return index.dtype if isinstance(index, np.ndarray) else None


def _named(index: pd.Index | np.ndarray, dim: str) -> pd.Index | np.ndarray:
    return index if isinstance(index, np.ndarray) else index.rename(dim)

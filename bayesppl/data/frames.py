"""Turning the tables that users pass into pandas frames, and finding columns in them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..errors import AbsentColumnError, InputError
from ..wording import listed

#: The dtype that pandas 3 calls "str". Under that name, pandas 2 would turn a missing cell into the text "nan".
TEXT = pd.StringDtype(na_value=np.nan)
#: From pandas 3 on, an edit never reaches a shallow copy.
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def as_frame(data: Any, *, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A frame with text column names that later edits to `data` do not reach.

    An array's columns take `names` by position, or else x0, x1, ...
    """
    library = type(data).__module__.partition(".")[0]
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=not _COPIES_ON_WRITE)
    elif library == "polars" and hasattr(data, "columns"):
        frame = _from_polars(data)
    elif isinstance(data, dict):
        frame = _from_mapping(data)
    elif isinstance(data, list) and data and isinstance(data[0], dict):
        frame = pd.DataFrame(data)
    elif isinstance(data, np.ndarray | list):
        frame = _from_array(unmasked(data), names)
    elif sparse.issparse(data):
        raise InputError(
            "A sparse matrix goes only to fit and predict, and to BayesClassifier, with bp.NaiveBayes. For anything "
            "else make it dense: data.toarray()."
        )
    else:
        hint = {
            "builtins": "Read a file with bp.read_table(path).",
            "pandas": "For one row use frame.iloc[[i]], and for one column frame[[name]].",
            "dask": "Score a Dask frame with bayesppl.distributed.decide.",
        }.get(library, "")
        raise InputError(f"Expected a pandas or Polars frame or a NumPy array, not a {type(data).__name__}. {hint}")
    frame.columns = _index_of(tuple(map(str, frame.columns.tolist()))).view()
    if frame.columns.has_duplicates:
        raise InputError(
            f"More than one column is named {listed(frame.columns[frame.columns.duplicated()])}. Rename one."
        )
    return frame


@lru_cache(maxsize=8)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    """Making one takes longer than scoring a row."""
    return pd.Index(names, dtype=object)


def _from_polars(data: Any) -> pd.DataFrame:
    table = data.collect() if hasattr(data, "collect") else data
    integers = [name for name, dtype in table.schema.items() if dtype.is_integer()]
    # A gap would make floats of these, and Arrow has no integers of 128 bits.
    exact = [name for name in integers if table[name].has_nulls() or str(table.schema[name]).endswith("128")]
    frame = table.cast(dict.fromkeys(exact, bool)).to_pandas()
    for name, dtype in table.schema.items():
        if dtype.base_type().__name__ == "Categorical":  # Only an Enum declares its levels.
            frame[name] = frame[name].astype(object)
        elif name in exact:
            frame[name] = exact_integers(table[name].to_list())
    return frame


def exact_integers(cells: Sequence[Any]) -> Any:
    """Whole numbers and None, in an array that keeps every digit."""
    whole = [None if cell is None else int(cell) for cell in cells]
    lowest, highest = (extreme(filter(None, whole), default=0) for extreme in (min, max))
    for dtype in (pd.Int64Dtype(), pd.UInt64Dtype()):
        if np.iinfo(dtype.type).min <= lowest and highest <= np.iinfo(dtype.type).max:
            values = np.array([cell or 0 for cell in whole], dtype.type)
            return pd.arrays.IntegerArray(values, np.array([cell is None for cell in whole], bool))
    return np.array(whole, object)


def _from_mapping(data: dict[Any, Any]) -> pd.DataFrame:
    data = {name: unmasked(cells) for name, cells in data.items()}
    try:
        return pd.DataFrame([data] if all(np.ndim(cell) == 0 for cell in data.values()) else data)
    except ValueError as error:
        raise InputError(f"The columns do not form a table: {error}.") from None


def _from_array(data: np.ndarray | list[Any], names: Sequence[str] | None) -> pd.DataFrame:
    array = np.array(data, dtype=object) if isinstance(data, list) else data
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim == 1 and (names is None or len(names) == 1):
        array = array[:, None]
    if array.ndim != 2:
        raise InputError(f"The array has shape {array.shape}; it must be (rows, columns). For one row use row[None].")
    if names is None:
        names = [f"x{position}" for position in range(array.shape[1])]
    if len(names) != array.shape[1]:
        raise InputError(f"The array has {array.shape[1]} columns; expected {len(names)}: {listed(names)}.")
    return pd.DataFrame(array, columns=list(names), copy=True).infer_objects()


def unmasked(values: Any) -> Any:
    """A masked array, or a list of masked rows, as a plain array with those cells missing. Anything else is kept."""
    if isinstance(values, list) and any(isinstance(row, np.ma.MaskedArray) for row in values):
        return [unmasked(row) for row in values]
    if not isinstance(values, np.ma.MaskedArray) or values.dtype.names:  # pandas reads the masks of named fields.
        return values
    if not np.ma.is_masked(values):
        return values.data[()]
    return np.where(values.mask, np.nan, values.data if values.dtype.kind == "f" else values.data.astype(object))[()]


def has_index(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | xr.DataArray)


def by_position(values: Any, rows: int | pd.Index) -> Any:
    """Values for the rows of a table that has no index: their own index must not reorder them.

    `rows` is how many there are, or the numbers that they go by.
    """
    if isinstance(values, xr.DataArray):
        return values.values
    if type(values).__module__.startswith("polars.series") and values.dtype.is_integer():
        values = _from_polars(values.to_frame("cells"))["cells"].rename(values.name)
    index = rows if isinstance(rows, pd.Index) else pd.RangeIndex(rows)
    whole = isinstance(values, pd.Series | pd.DataFrame) and len(values) == len(index)
    return values.set_axis(index) if whole else values


def find_column(columns: pd.Index, name: Any, purpose: str = "column") -> str:
    """The column called `name`, overlooking letter case and surrounding spaces if only one fits."""
    name = str(name)
    if name in columns:
        return name
    alike = [column for column in columns if column.strip().casefold() == name.strip().casefold()]
    if len(alike) > 1:
        raise InputError(f"The {purpose} {name!r} could be any of {listed(alike)}. Rename one of them.")
    if not alike:
        raise AbsentColumnError(
            f"The {purpose} {name!r} is not in the table, whose columns are {listed(columns, most=25)}.", name
        )
    return alike[0]


def column_or_index(frame: pd.DataFrame, name: Any, purpose: str) -> pd.Series:
    """The column called `name`, or else the level of the index."""
    if name not in frame.columns and isinstance(name, str) and name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name), frame.index, name=name)
    return frame[find_column(frame.columns, name, purpose)]


def alike_rows(table: np.ndarray) -> list[np.ndarray]:
    """The positions of each set of equal rows, in the order of their bytes."""
    packed = np.ascontiguousarray(table.reshape(len(table), -1))
    _, kind, sizes = np.unique(packed.view(f"V{packed[:1].nbytes}").ravel(), return_inverse=True, return_counts=True)
    return np.split(np.argsort(kind, kind="stable"), sizes.cumsum()[:-1])


def missing_patterns(missing: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Group the rows of a boolean (row, column) array: each distinct pattern, with the positions that have it."""
    if not missing.any():
        return [(np.zeros(missing.shape[1], dtype=bool), np.arange(len(missing)))] if len(missing) else []
    return [(missing[rows[0]], rows) for rows in alike_rows(np.packbits(missing, axis=1))]

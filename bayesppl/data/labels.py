"""Labels and levels: their order, how a user's value is matched to one, and class priors over them."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import InputError
from ..internals.xarray import indexed_array
from ..results import Estimate
from ..wording import listed, spelled
from .frames import unmasked

#: A target with over `MOST_LABELS` values is refused. One with over `_FEW_LABELS` is checked for being a measurement.
MOST_LABELS = 1000
_FEW_LABELS = 20
#: A whole number with a plus sign or an empty fraction. Leading zeros make a code, which stays text.
_WHOLE_NUMBER = re.compile(r"\+?(-?[1-9]\d*|0)(\.0+)?")


def plain(value: Any) -> Any:
    """A value as a Python bool, int, float or str, which a saved file can hold."""
    value = value.item() if isinstance(value, np.bool_ | np.number | np.str_) else value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, bool | int | float | str) else str(value)


def text_of(value: Any) -> str:
    """The spelling by which values are matched: 2, 2.0, "2" and "+2" are one value, and so are True and "TRUE"."""
    text = _hashed_text(value)
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def _hashed_text(value: Any) -> str:
    """Saved files hold hashes of this spelling, so it must not change."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value).strip()
    return text.capitalize() if text.casefold() in ("true", "false") else text


def hash_values(values: Iterable[Any]) -> np.ndarray:
    """A hash of each value's spelling."""
    return pd.util.hash_array(np.array([_hashed_text(value) for value in values], dtype=object))


def in_order(values: Iterable[Any]) -> tuple[Any, ...]:
    """Distinct values, sorted, numbers before text. Of several spellings of one value, the plainest stands for all."""
    spellings = sorted(
        {plain(value) for value in values}, key=lambda value: (isinstance(value, str), len(str(value)), value)
    )
    plainest = {text_of(value): value for value in reversed(spellings)}
    return tuple(sorted(plainest.values(), key=lambda value: (isinstance(value, str), value)))


def positions_of(values: Iterable[Any], known: Sequence[Any]) -> np.ndarray:
    """Each value's position in `known`, by equality or else by text; −1 where there is none."""
    exact = {value: position for position, value in enumerate(known)}
    by_text = {text_of(value): position for position, value in enumerate(known)}
    return np.array([exact.get(plain(value), by_text.get(text_of(value), -1)) for value in values], dtype=np.int64)


def label_positions(names: Iterable[Any], labels: Sequence[Any]) -> np.ndarray:
    """Where each name stands among the labels, overlooking letter case if that confuses nothing; else −1."""
    folded_names, folded_labels = ([text_of(value).casefold() for value in values] for values in (names, labels))
    if len(set(folded_labels)) < len(labels) or len(set(folded_names)) < len(folded_names):
        return positions_of(names, labels)
    exact = positions_of(names, labels)
    return np.where(exact < 0, positions_of(folded_names, folded_labels), exact)


def as_coordinate(values: Sequence[Any]) -> np.ndarray:
    """Labels or actions as an array that keeps their type."""
    kinds = {type(value) for value in values}
    return np.array(values, dtype=None if len(kinds) == 1 and kinds != {str} else object)


def label_codes(truth: pd.Series, labels: Sequence[Any], what: str = "The target") -> np.ndarray:
    codes, seen = _factorize(truth, what)
    positions = positions_of(seen, labels)
    if (positions < 0).any():
        raise InputError(f"{what} holds {listed(seen[positions < 0])}, but the labels are {listed(labels)}.")
    return positions[codes]


def distinct_labels(target: pd.Series) -> tuple[tuple[Any, ...], np.ndarray]:
    """The sorted labels of a target column, and each row's position among them."""
    codes, seen = _factorize(target, f"The target {target.name!r}")
    if len(seen) > MOST_LABELS:
        raise InputError(
            f"The target {target.name!r} has {len(seen):,} distinct values, over the limit of {MOST_LABELS:,} labels. "
            "If it is a measurement, cut it into classes first, for example with pandas.cut."
        )
    labels = in_order(seen)
    return labels, positions_of(seen, labels)[codes]


def scale_of(target: Any) -> tuple[Any, ...]:
    """The categories of an ordered Categorical, or of Arrow's ordered dictionary. Nothing for any other target."""
    dtype = getattr(target, "dtype", None)
    if isinstance(dtype, pd.ArrowDtype) and getattr(dtype.pyarrow_dtype, "ordered", False):
        dtype = pd.array(target).__arrow_array__().to_pandas().dtype
    return tuple(map(plain, dtype.categories)) if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else ()


def ordered_labels(order: Any, seen: Sequence[Any]) -> tuple[Any, ...]:
    """The argument `labels`, with each label that the rows have in the rows' own type."""
    if not pd.api.types.is_list_like(order, allow_sets=False) or not 2 <= len(order := list(order)) <= MOST_LABELS:
        raise InputError(
            f"labels is {order!r}; it must list at least two labels in order, and {MOST_LABELS:,} at most."
        )
    if len(in_order(order)) < len(order):
        raise InputError(f"labels names a label twice: {listed(order, 20)}.")
    if unlisted := [label for label, at in zip(seen, positions_of(seen, order), strict=True) if at < 0]:
        raise InputError(f"The target holds {listed(unlisted)}, which labels does not list: {listed(order, 20)}.")
    return tuple(
        plain(label) if at < 0 else seen[at] for label, at in zip(order, positions_of(order, seen), strict=True)
    )


def _factorize(target: pd.Series, what: str) -> tuple[np.ndarray, pd.Index]:
    codes, seen = pd.factorize(target)
    if len(codes) and codes.min() < 0:
        raise InputError(
            f"{what} is missing in {(codes < 0).sum():,} of {len(codes):,} rows, first at row "
            f"{listed(target.index[codes < 0][:1])}. Label those rows, or leave them out with "
            f'{spelled('unlabelled="drop"', "--unlabelled drop")}. A fit can also learn from them, with "use".'
        )
    return codes, seen


def require_classes(target: str, labels: Sequence[Any], n_rows: int, dtype: str) -> None:
    """Refuse a target that has nothing to tell apart, or is plainly a measurement or an identifier."""
    if len(labels) < 2:
        raise InputError(f"The target {target!r} has only one label, {listed(labels)}; a decision needs at least two.")
    numeric = all(isinstance(label, numbers.Real) for label in labels)
    if numeric and not np.isfinite(labels).all():
        raise InputError(f"The target {target!r} holds an infinite value. Correct those rows or leave them out.")
    many = len(labels) > _FEW_LABELS
    if dtype == "category":
        suspect = False
    elif numeric and any(label != int(label) for label in labels):
        suspect = many or len(labels) > max(3, n_rows / 2)
    else:
        gaps = numeric and labels[-1] - labels[0] + 1 > len(labels)
        suspect = many and len(labels) > n_rows * (0.25 if gaps else 0.9)
    if suspect:
        raise InputError(
            f"The target {target!r} has {len(labels):,} distinct values in {n_rows:,} rows, so it looks like a "
            "measurement or an identifier, not a label. Cut it into classes (pandas.cut), or, if these really are "
            f"the labels, declare them with {spelled('.astype("category")', '--kind COLUMN=categorical')}."
        )


def aligned(values: Any, index: pd.Index, what: str) -> Any:
    """A Series or frame with one entry per row of `index`: by index if it has one, else by position."""
    if isinstance(values, xr.DataArray):
        values = values.to_series() if values.dims == ("row",) and "row" in values.indexes else values.values
    if not isinstance(values, pd.Series | pd.DataFrame):
        if type(getattr(values, "dtype", None)).__name__ == "Enum":  # Polars' ordered Categorical.
            values = values.to_pandas().array
        if not scale_of(values):
            values = values.to_numpy() if hasattr(values, "to_numpy") else unmasked(values)
        if np.ndim(values) != 1 or len(values) != len(index):
            raise InputError(
                f"{what} has shape {np.shape(values)}; it needs one value for each of {len(index):,} rows."
            )
        return pd.Series(values, index=index)
    if values.index.equals(index):
        return values
    if values.index.has_duplicates:
        raise InputError(f"{what} has a repeated index, so its rows cannot be matched. Reset both indexes.")
    absent = ~index.isin(values.index)
    if absent.any():
        raise InputError(
            f"{what} is matched by index and lacks {absent.sum():,} rows: {listed(index[absent], 5)}. "
            "Give both the same index, or pass an array to match by position."
        )
    return values.reindex(index)


def prior_vector(class_prior: Any, labels: Sequence[Any]) -> np.ndarray:
    """A class prior given as {label: share}, a Series or a DataArray, in the order of `labels`."""
    if isinstance(class_prior, Estimate):
        class_prior = class_prior.value
    if isinstance(class_prior, xr.DataArray) and class_prior.ndim == 1:
        class_prior = class_prior.to_series()
    if is_prior_by_row(class_prior):
        raise InputError("class_prior is a table. A prior for each row goes to predict; here, give {label: share}.")
    if not isinstance(class_prior, Mapping | pd.Series):
        raise InputError(f"class_prior must map each label to its share, as in {{{labels[0]!r}: 0.9, ...}}.")
    given = dict(class_prior.items())
    positions = positions_of(given, labels)
    if unknown := [label for label, position in zip(given, positions, strict=True) if position < 0]:
        raise InputError(f"class_prior names {listed(unknown)}, but the labels are {listed(labels)}.")
    if absent := [label for position, label in enumerate(labels) if position not in positions]:
        raise InputError(f"class_prior lacks the label {listed(absent)}. Give every label a share.")
    if len(given) > len(labels):
        raise InputError(f"class_prior names a label twice: {listed(given)}.")
    for label, share in given.items():
        if not isinstance(share, numbers.Real) or not 0 <= float(share) <= 1:
            raise InputError(
                f"class_prior gives {label!r} the share {share!r}; shares lie between 0 and 1 and sum to 1."
            )
    shares = np.array(list(given.values()), dtype=float)[np.argsort(positions)]
    if abs(shares.sum() - 1) > 1e-6:
        raise InputError(f"class_prior sums to {shares.sum():.7g}, not 1. Divide each share by the sum.")
    return shares / shares.sum()


def is_prior_by_row(class_prior: Any) -> bool:
    """A frame, or a DataArray over (row, label)."""
    return hasattr(class_prior, "columns") or (isinstance(class_prior, xr.DataArray) and class_prior.ndim == 2)


def over_labels(values: np.ndarray, labels: Sequence[Any], name: str) -> xr.DataArray:
    values = np.array(values)
    values.flags.writeable = False
    return xr.DataArray(values, coords={"label": as_coordinate(labels)}, dims="label", name=name)


def over_rows(values: np.ndarray, index: pd.Index, name: str, **other_dims: Sequence[Any]) -> xr.DataArray:
    """A read-only array whose `row` dimension keeps the input's index."""
    values = values.view()
    values.flags.writeable = False
    coords = {"row": index.to_flat_index()} | {dim: as_coordinate(at) for dim, at in other_dims.items()}
    return indexed_array(values, coords, name)

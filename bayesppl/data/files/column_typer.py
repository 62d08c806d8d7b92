"""Turning a file's cells into typed columns: by their look, or as a fit typed them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..columns import Column, numeric_cells
from ..screening import unusable_columns
from .kinds import FEW_NUMBERS, holds_numbers, stray_text_error
from .levels import as_levels, one_spelling
from .numbers import PointWatch, as_floats, matches, plain_numbers
from .reading import MISSING, cleaned
from .table_file import Block, TableFile, is_text

_TRUE, _FALSE = "(?i)^true$", "(?i)^false$"


class ColumnTyper:
    """Types the blocks of one file. The frames are indexed by row number. Call `finish` after the last."""

    def __init__(self, table: TableFile) -> None:
        self._reading, self._typed = table.reading, table.typed
        settled = table.reading.states_marks or table.reading.sep in (None, ",")
        self._points = PointWatch(table.reading.sep == ";", settled)

    def by_look(self, block: Block, kinds: Mapping[str, str]) -> pd.DataFrame:
        """Type a whole file, where `kinds` overrides the guess."""
        columns = {
            name: self._guessed(name, cells, block.rows, kinds.get(name)) for name, cells in block.columns.items()
        }
        return pd.DataFrame(columns, index=block.rows)

    def as_trained(self, block: Block, columns: Mapping[str, Column]) -> pd.DataFrame:
        """Type any part of a file. `columns` maps its names to the fit's columns, whose names the frame takes."""
        typed = {
            column.name: self._trained(name, block.columns[name], block.rows, column)
            for name, column in columns.items()
        }
        return pd.DataFrame(typed, index=block.rows)

    def finish(self) -> None:
        self._points.conclude()

    def _guessed(self, name: str, cells: pa.Array, rows: np.ndarray, kind: str | None) -> pd.Series:
        if not is_text(cells):
            stored = self._stored(name, cells, rows)
            if kind == "numeric":
                return pd.Series(numeric_cells(stored, name), rows)
            return stored if kind is None else stored.astype("category" if kind == "categorical" else "str")
        cells = self._without_missing(name, cells)
        present, values = cells.is_valid().to_numpy(zero_copy_only=False), as_floats(cells, self._reading)
        if kind is None and present.any() and (matches(cells, _TRUE) | matches(cells, _FALSE))[present].all():
            truths = pd.Series(matches(cells, _TRUE), rows)
            return truths if present.all() else truths.astype("boolean").where(present)
        if kind is None and holds_numbers(cells.drop_null(), values[present]):
            stored_as_levels = self._typed and 0 < len(pc.unique(cells.drop_null())) <= FEW_NUMBERS
            kind = None if stored_as_levels else "numeric"
        if kind == "numeric":
            self._require_numbers(name, cells, values, rows, None)
            return self._narrowed(cells, values, rows)
        if kind == "categorical" and not np.isnan(values[present]).any() and not matches(cells, r"^0\d|\d{16}").any():
            whole = (values[present] % 1 == 0).all()
            levels = np.unique(values[present]).astype(np.int64 if whole else float)
            codes = np.where(present, np.searchsorted(levels, values), -1)
            return pd.Series(pd.Categorical.from_codes(codes, levels), rows)
        encoded = cells.dictionary_encode()
        spelled = pa.array(map(cleaned, encoded.dictionary.to_pylist()), pa.large_string())
        texts = pd.Series(spelled.take(encoded.indices), rows, "str", name)
        if kind == "categorical" or (kind is None and not unusable_columns(texts.to_frame())):
            texts = one_spelling(texts, self._reading.case)
        return texts.astype("category") if kind == "categorical" else texts

    def _trained(self, name: str, cells: pa.Array, rows: np.ndarray, column: Column) -> pd.Series:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if not is_text(cells):
            return self._stored(name, cells, rows)
        cells = self._without_missing(name, cells, column.levels or ())
        if column.levels is None:
            values = as_floats(cells, self._reading)
            if column.integer and np.isnan(values).any():
                values = np.where(matches(cells, _TRUE), 1.0, np.where(matches(cells, _FALSE), 0.0, values))
            self._require_numbers(name, cells, values, rows, column)
            return self._narrowed(cells, values, rows) if column.integer else pd.Series(values, rows)
        encoded = cells.dictionary_encode()
        texts, numbers = (
            list(map(cleaned, encoded.dictionary.to_pylist())),
            as_floats(encoded.dictionary, self._reading),
        )
        levels = as_levels(name, texts, numbers, column.levels, self._reading.case, self._reading.encoding)
        codes = encoded.indices.fill_null(len(levels)).to_numpy()
        return pd.Series(np.array([*levels, None], dtype=object)[codes], rows, object)

    def _without_missing(self, name: str, cells: pa.Array, levels: tuple[object, ...] = ()) -> pa.Array:
        """Null where a cell is missing. A fit made in Python may have a real level such as "NA"."""
        stated = pa.array(self._reading.missing_in(name), cells.type)
        usual = pa.array([text for text in MISSING if text not in levels], cells.type)
        missing = pc.is_in(cells, pa.concat_arrays([usual, stated])).to_numpy(zero_copy_only=False)
        if len(codes := self._missing_numbers(name)):
            missing = missing | np.isin(as_floats(cells, self._reading), codes)
        return pc.if_else(missing, None, cells)

    def _missing_numbers(self, name: str) -> np.ndarray:
        codes = as_floats(pa.array(self._reading.missing_in(name), pa.large_string()), self._reading)
        return codes[~np.isnan(codes)]

    def _stored(self, name: str, cells: pa.Array, rows: np.ndarray) -> pd.Series:
        """A Parquet column that is not plain text keeps its type."""
        cells = cells.cast(pa.float64()) if pa.types.is_decimal(cells.type) else cells
        stored = cells.to_pandas().set_axis(rows).rename(name)
        if isinstance(stored.dtype, pd.CategoricalDtype):
            return stored.cat.remove_categories(stored.cat.categories.intersection(self._reading.missing_in(name)))
        return stored.mask(stored.isin(self._missing_numbers(name))) if stored.dtype.kind in "iuf" else stored

    def _require_numbers(
        self, name: str, cells: pa.Array, values: np.ndarray, rows: np.ndarray, column: Column | None
    ) -> None:
        stray = np.isnan(values) & cells.is_valid().to_numpy(zero_copy_only=False)
        if stray.any():
            raise stray_text_error(name, cells.filter(stray), rows[stray], settled=column is not None)
        self._points.see(name, cells, rows, whole=column is not None and column.integer)

    def _narrowed(self, cells: pa.Array, values: np.ndarray, rows: np.ndarray) -> pd.Series:
        """Integers where every cell is written as one, as pandas would have it."""
        if len(values) and (np.isfinite(values) & (values == np.round(values))).all():
            plain = plain_numbers(cells, self._reading.decimal_mark, self._reading.thousands)
            if matches(plain, r"^-?\d{1,18}$").all():
                return pd.Series(plain.cast(pa.int64()).to_numpy(), rows)
        return pd.Series(values, rows)

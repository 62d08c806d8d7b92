"""Turning a file's cells into typed columns: by their look, or as a fit typed them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data import FEW_NUMBERS, Column, are_numbers, numeric_cells, text_of, unusable_columns
from ..errors import InputError
from ..notices import Notice, notify
from ..wording import listed, option, spelled
from .reading import MISSING, PointWatch, as_floats, cleaned, folded, matches, other_marks, plain_numbers
from .table_file import Block, TableFile, is_text

_TRUE, _FALSE = "(?i)^true$", "(?i)^false$"
COLUMN_KINDS = ("numeric", "categorical", "text")
_DIGITS = r"[-+]?\d[\d.,' ]*"
#: A number with a currency sign, a percent sign, or an accountant's minus.
_DECORATED = rf"^(-?[$€£¥₹] ?{_DIGITS}|{_DIGITS}[\s\x{{a0}}]?[$€£¥₹%]|\([$€£¥₹]?{_DIGITS}\)|{_DIGITS}-)$"
_WITH_UNIT = re.compile(rf"{_DIGITS}\s?([^\d\s]{{1,8}})")


@dataclass(frozen=True)
class Respelled(Notice):
    texts: tuple[str, ...]
    levels: tuple[Any, ...]

    def message(self) -> str:
        return f"Column {listed(self.columns)} holds {listed(self.texts)}, read as the fit's {listed(self.levels)}."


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
        if kind is None and _holds_numbers(cells.drop_null(), values[present], self._typed):
            kind = "numeric"
        if kind == "numeric":
            self._require_numbers(name, cells, values, rows, None)
            return self._narrowed(cells, values, rows)
        if kind == "categorical" and not np.isnan(values[present]).any() and not matches(cells, r"^0\d|\d{16}").any():
            whole = (values[present] % 1 == 0).all()
            levels = np.unique(values[present]).astype(np.int64 if whole else float)
            codes = np.where(present, np.searchsorted(levels, values), -1)
            return pd.Series(pd.Categorical.from_codes(codes, levels), rows)
        encoded = cells.dictionary_encode()
        by_text = pa.array(map(cleaned, encoded.dictionary.to_pylist()), pa.large_string())
        texts = pd.Series(by_text.take(encoded.indices), rows, "str", name)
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


def _holds_numbers(cells: pa.Array, values: np.ndarray, stored_as_text: bool) -> bool:
    """Whether the cells that are present are meant as numbers, even if some are not. `values` is NaN for those."""
    if stored_as_text and 0 < len(pc.unique(cells)) <= FEW_NUMBERS:
        return False
    if not len(words := pc.unique(cells.filter(np.isnan(values)))):
        return not _are_codes(cells)
    if other_marks(words) or matches(words, _DECORATED).mean() > 0.9 or _share_a_unit(words):
        return True
    return are_numbers(cells.filter(np.isnan(values)).to_pandas(), values[~np.isnan(values)])


def _are_codes(cells: pa.Array) -> bool:
    """Digits that a number would spoil: too many for int64, or distinct and padded with zeros to one width."""
    if len(cells) == 0 or not pc.all(pc.ascii_is_decimal(cells)).as_py():
        return False
    shortest, longest = pc.min_max(pc.utf8_length(cells)).as_py().values()
    padded = shortest == longest >= 4 and matches(cells, "^0").any()
    return longest > 18 or (bool(padded) and len(pc.unique(cells)) == len(cells) > 2)


def _share_a_unit(distinct: pa.Array) -> bool:
    found = [_WITH_UNIT.fullmatch(text) for text in distinct[:200].to_pylist()]
    return len(found) > FEW_NUMBERS and all(found) and len({match[1] for match in found if match}) == 1


def stray_text_error(name: str, texts: pa.Array, rows: np.ndarray, *, settled: bool) -> InputError:
    """`texts` are a numeric column's cells that are no numbers. A `settled` column cannot be given another kind."""
    first = texts[0].as_py()
    more = f" (and text in {len(texts) - 1:,} more)" if len(texts) > 1 and not settled else ""
    if advice := other_marks(pc.unique(texts)):
        pass
    elif matches(texts[:1], _DECORATED)[0]:
        advice = "Save it as a plain number: no currency or percent sign, and any minus in front."
    elif matches(texts[:1], r"(?i)^[-+]?(inf|infinity|∞)$")[0]:
        advice = f"An infinite value cannot be used: correct it, or make it missing with {option('na', first)}."
    else:
        advice = f"Correct the cell, or if it means missing, pass {option('na', first[:40])}."
    if not settled:
        advice += (
            f' If the column holds categories, pass --kind "{name}=categorical"{spelled(" (kinds= in Python)", "")}.'
        )
    return InputError(f"Column {name!r} holds numbers, but row {rows[0]:,} has {first[:80]!r}{more}. {advice}")


def one_spelling(cells: pd.Series, case: str | None) -> pd.Series:
    """Refuse values that differ only in case, or under "merge" give them their commonest spelling."""
    if case == "keep":
        return cells
    spellings = defaultdict(list)
    for value in cells.value_counts(sort=False).sort_values(ascending=False, kind="stable").index:
        if isinstance(value, str):
            spellings[folded(value)].append(value)
    alike = [group for group in spellings.values() if len(group) > 1]
    if alike and case is None:
        usual, rare = alike[0][:2]
        raise InputError(
            f"Column {cells.name!r} holds {usual!r} and, in row {cells.index[cells == rare][0]:,}, {rare!r}, which "
            f"differ only in letter case, letter width or a final period. Pass {option('case', 'merge')} if they mean "
            f"the same, or {option('case', 'keep')} if not."
        )
    return cells.replace({rare: group[0] for group in alike for rare in group[1:]}) if alike else cells


def as_levels(
    name: str, texts: Sequence[str], numbers: np.ndarray, levels: Sequence[Any], case: str | None, encoding: str | None
) -> list[Any]:
    """The level that each distinct text stands for; where there is none, the text, or a number among numbers."""
    exact = {cleaned(text_of(level)): level for level in levels} | {level: level for level in levels}
    alike = defaultdict(list)
    for level in levels if case != "keep" else ():
        alike[folded(text_of(level))].append(level)
    garbled = {str(level).encode().decode(encoding or "utf-8", "replace") for level in levels} if encoding else ()
    numeric = not any(isinstance(level, str) for level in levels)
    found, respelled = [], {}
    for text, number in zip(texts, numbers.tolist(), strict=True):
        by_text = text_of(text if np.isnan(number) or text in exact else number)
        if text in exact or by_text in exact:
            found.append(exact[text if text in exact else by_text])
        elif len(alike.get(folded(text), ())) == 1:
            respelled[text] = alike[folded(text)][0]
            found.append(respelled[text])
        elif text in garbled:
            raise InputError(
                f"Column {name!r} holds {text!r}: the file is not in the encoding {encoding}. "
                f"Pass {option('encoding', 'utf8')}."
            )
        elif numeric and not np.isnan(number):
            found.append(int(number) if number.is_integer() else number)
        else:
            found.append(text)
    if respelled and case is None:
        notify(Respelled(tuple(respelled), tuple(respelled.values()), columns=(name,)))
    return found

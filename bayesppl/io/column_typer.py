"""Turning a file's cells into typed columns: by their look, or as a fit typed them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data import FEW_NUMBERS, TEXT, Column, are_numbers, numeric_cells, text_of, unusable_columns
from ..errors import InputError
from ..notices import Notice, notify
from ..wording import listed, option, spelled
from .cells import (
    EXACT_FLOATS,
    MOST_DIGITS,
    as_floats,
    as_series,
    bare_numbers,
    cleaned,
    folded,
    is_among,
    is_ascii,
    is_text,
    lengths,
    likely_floats,
    looks_numeric,
    matches,
    other_marks,
    plain_numbers,
    without,
    without_signs,
)
from .missing import DOT_CODES, MISSING, SPREADSHEET_ERRORS, missing_among_numbers, missing_among_words
from .number_styles import NumberStyles
from .reading import PointWatch, Style
from .table_file import Block, TableFile

_TRUE, _FALSE = "(?i)^true$", "(?i)^false$"
COLUMN_KINDS = ("numeric", "categorical", "text")
_DIGITS = r"[-+]?\d[\d.,' ]*"
#: An accountant's minus, which might as well mark a footnote or an open range.
_ACCOUNTING = re.compile(rf"\({_DIGITS}\)|{_DIGITS}-")
_WITH_UNIT = re.compile(rf"{_DIGITS}\s?([^\d\s]{{1,8}})")
#: The distinct words that show whether they are numbers in some dress.
_SAMPLE_WORDS = 1000


@dataclass(frozen=True)
class Respelled(Notice):
    texts: tuple[str, ...]
    levels: tuple[Any, ...]

    def message(self) -> str:
        return f"Column {listed(self.columns)} holds {listed(self.texts)}, read as the fit's {listed(self.levels)}."


class ColumnTyper:
    """Types the blocks of one file. The frames are indexed by row number. Call `finish` after the last."""

    def __init__(self, table: TableFile, trained: Collection[str] = ()) -> None:
        """`trained` are the columns whose style of numbers in the training file is known."""
        self._nominal = table.nominal
        self._styles = NumberStyles(table.reading, trained)
        #: The columns of this block that were read with a decimal point for want of any other sign.
        self._plain: dict[str, pa.Array] = {}
        self._reading = table.reading
        self._typed = table.typed
        settled = table.reading.states_marks or table.reading.sep in (None, ",")
        self._points = PointWatch(table.reading.sep == ";", settled)

    def by_look(self, block: Block, kinds: Mapping[str, str]) -> pd.DataFrame:
        """Type a whole file, where `kinds` overrides the guess."""
        columns = {
            name: self._guessed(name, cells, block.rows, kinds.get(name)) for name, cells in block.columns.items()
        }
        self._doubt_points(block.rows)
        return pd.DataFrame(columns, index=block.rows)

    def as_trained(self, block: Block, columns: Mapping[str, Column]) -> pd.DataFrame:
        """Type any part of a file. `columns` maps its names to the fit's columns, whose names the frame takes."""
        typed = {
            column.name: self._trained(name, block.columns[name], block.rows, column)
            for name, column in columns.items()
        }
        self._doubt_points(block.rows)
        return pd.DataFrame(typed, index=block.rows)

    def finish(self) -> None:
        self._points.conclude()

    @property
    def styles(self) -> tuple[Style, ...]:
        return tuple(self._styles.found.values())

    def _doubt_points(self, rows: np.ndarray) -> None:
        """Beside a column with decimal commas, 1.234 is no longer taken for a fraction."""
        if not self._reading.states_marks and any(decimal == "," for _, decimal, _, _ in self.styles):
            for name, cells in self._plain.items():
                watch = PointWatch(semicolons=True, settled=False)
                watch.see(name, cells, rows, whole=True)
                watch.conclude()
        self._plain.clear()

    def _guessed(self, name: str, cells: pa.Array, rows: np.ndarray, kind: str | None) -> Any:
        """The column as an array, since a Series for each would take longer than reading a short file."""
        if kind is None and name in self._nominal:
            kind = "categorical"
        if not is_text(cells):
            as_it_is = cells.type == pa.float64() or (cells.type == pa.int64() and not cells.null_count)
            if kind is None and as_it_is and not self._reading.missing_in(name):
                return cells.to_numpy(zero_copy_only=False)
            stored = self._stored(name, cells, rows)
            if kind == "numeric":
                return numeric_cells(stored, name)
            if kind == "text":
                return stored.astype(TEXT).where(stored.notna())
            if kind is not None and pa.types.is_integer(cells.type) and stored.dtype == float:
                return pd.Categorical(stored).rename_categories(int)
            return stored if kind is None else stored.astype("category")
        if kind == "numeric" or (kind is None and _may_hold_numbers(cells)):
            numbers = self._as_numbers(name, cells, rows, declared=kind == "numeric")
            if numbers is not None:
                return numbers
        if kind == "categorical" and (categories := self._as_numbered_levels(name, cells)) is not None:
            return categories
        return self._as_words(name, cells, rows, kind)

    def _as_numbers(self, name: str, cells: pa.Array, rows: np.ndarray, *, declared: bool) -> Any:
        """None if the cells are not meant as numbers."""
        cells = self._without(missing_among_numbers(self._reading, name), name, cells)
        values = bare_numbers(cells, self._reading.decimal_mark)
        if not declared and (cells.null_count == len(cells) or self._are_few_texts(name, cells)):
            return None
        if values is not None:
            if not declared and _are_codes(cells):
                return None
            if values.dtype.kind == "f":
                self._see_plain(name, cells, rows)
                if cells.null_count and np.nanmax(np.abs(values)) >= EXACT_FLOATS and _are_integers(cells):
                    return as_series(pc.utf8_ltrim(cells, "+").cast(pa.int64())).array
            return values
        values = self._reading.floats(cells)
        if not declared and not _holds_numbers(cells, values):
            return None
        return self._narrowed(name, cells, self._all_numbers(name, cells, values, rows, None))

    def _are_few_texts(self, name: str, cells: pa.Array) -> bool:
        """A few numbers that the file stores as text are levels."""
        return name in self._typed and pc.count_distinct(cells).as_py() <= FEW_NUMBERS

    def _as_numbered_levels(self, name: str, cells: pa.Array) -> pd.Categorical | None:
        """None unless all levels are numbers, which no leading zero or great length makes codes."""
        missing = missing_among_numbers(self._reading, name).difference(self._reading.not_missing_in(name))
        cells = self._without(missing, name, cells)
        present = cells.is_valid().to_numpy(zero_copy_only=False)
        values = self._reading.floats(cells)
        if np.isnan(values[present]).any() or matches(cells, r"^0\d|\d{16}").any():
            return None
        whole = (values[present] % 1 == 0).all()
        levels = np.unique(values[present]).astype(np.int64 if whole else float)
        return pd.Categorical.from_codes(np.where(present, np.searchsorted(levels, values), -1), levels)

    def _as_words(self, name: str, cells: pa.Array, rows: np.ndarray, kind: str | None) -> Any:
        distinct = pc.unique(cells)
        missing = missing_among_words(self._reading, name)
        if kind == "categorical" and _are_numbers_and_errors(distinct, self._reading.floats(distinct), missing):
            # Such a column is refused by default, and the message offers this kind as the way to keep those cells.
            missing = missing.difference(SPREADSHEET_ERRORS).union(self._reading.missing_in(name))
        words = self._without(missing, name, _composed(distinct))
        if kind is None and words.null_count == len(words):
            return np.full(len(cells), np.nan)
        if words is not distinct:
            cells = words.take(pc.index_in(cells, distinct))
        if kind is None and _are_truths(words):
            truths = pc.equal(pc.ascii_lower(cells), "true")
            return pd.BooleanDtype().__from_arrow__(truths) if truths.null_count else np.asarray(truths)
        texts = TEXT.__from_arrow__(cells)
        if kind == "text":
            return texts
        codes = self._dot_codes(name, words)
        if codes or (self._reading.case != "keep" and _has_alike(words)):
            column = pd.Series(texts, rows, name=name)
            if kind == "categorical" or not unusable_columns(column.to_frame()):
                if codes:
                    raise _dot_code_error(name, codes, rows[(column == codes[0]).to_numpy()][0])
                texts = one_spelling(column, self._reading.case).array
        return pd.Categorical(texts) if kind == "categorical" else texts

    def _trained(self, name: str, cells: pa.Array, rows: np.ndarray, column: Column) -> Any:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if not is_text(cells):
            return self._stored(name, cells, rows)
        cells = cells.cast(pa.large_string())
        if column.levels is None:
            cells = self._without(missing_among_numbers(self._reading, name), name, cells)
            values = self._reading.floats(cells)
            if column.integer and np.isnan(values).sum() > cells.null_count:
                values = np.where(matches(cells, _TRUE), 1.0, np.where(matches(cells, _FALSE), 0.0, values))
            values = self._all_numbers(name, cells, values, rows, column)
            # A count is still a count if a later file writes it as 3.0.
            whole = column.integer and ((values == values.round()) & (np.abs(values) < 10**MOST_DIGITS)).all()
            return values.astype(np.int64) if whole else values
        missing = missing_among_words(self._reading, name, column.levels)
        if all(looks_numeric(text_of(level)) for level in column.levels):
            missing |= DOT_CODES.difference(self._reading.not_missing_in(name))
        encoded = self._without(missing, name, cells).dictionary_encode()
        if codes := [code for code in self._dot_codes(name, encoded.dictionary) if code not in column.levels]:
            raise _dot_code_error(name, codes, rows[cells.index(codes[0]).as_py()])
        texts = list(map(cleaned, encoded.dictionary.to_pylist()))
        numbers = self._reading.floats(encoded.dictionary)
        numbers = np.where(np.abs(numbers) < EXACT_FLOATS, numbers, np.nan)
        levels = as_levels(name, texts, numbers, column.levels, self._reading.case, self._reading.encoding)
        positions = encoded.indices.fill_null(len(levels)).to_numpy()
        return pd.Series(np.array([*levels, None], dtype=object)[positions], rows, object)

    def _without(self, missing: frozenset[str], name: str, cells: pa.Array) -> pa.Array:
        """Null where a cell is one of these texts, or a number that the user calls missing however it is written."""
        found = is_among(cells, missing)
        if self._reading.na and len(codes := self._missing_numbers(name)):
            found = found | np.isin(self._reading.floats(without(cells, found)), codes)
        return without(cells, found)

    def _missing_numbers(self, name: str) -> np.ndarray:
        stated = self._reading.missing_in(name)
        codes = self._reading.floats(pa.array(stated, pa.large_string())) if stated else np.zeros(0)
        return codes[~np.isnan(codes)]

    def _dot_codes(self, name: str, words: pa.Array) -> list[str]:
        found = words.filter(is_among(words, DOT_CODES)).to_pylist()
        return [code for code in found if code not in self._reading.not_missing_in(name)]

    def _stored(self, name: str, cells: pa.Array, rows: np.ndarray) -> pd.Series:
        """A column that is not plain text keeps its type, and declared levels such as "NA" stay levels."""
        if pa.types.is_integer(cells.type) and len(codes := self._missing_numbers(name)):
            cells = without(cells, np.isin(cells.to_numpy(zero_copy_only=False), codes))
        stored = as_series(cells).set_axis(rows).rename(name)
        if isinstance(stored.dtype, pd.CategoricalDtype):
            missing = missing_among_words(self._reading, name, MISSING - {"."})
            levels = stored.cat.categories
            codes = self._missing_numbers(name)
            return stored.cat.remove_categories(
                [level for level in levels if level in missing or level in codes.tolist()]
            )
        return stored.mask(stored.isin(self._missing_numbers(name))) if stored.dtype.kind == "f" else stored

    def _all_numbers(
        self, name: str, cells: pa.Array, values: np.ndarray, rows: np.ndarray, column: Column | None
    ) -> np.ndarray:
        """`values` are the cells under the file's own marks, which may leave some unread."""
        present = cells.is_valid().to_numpy(zero_copy_only=False)
        if not np.isnan(values[present]).any() and not self._styles.expects_style(name):
            self._see_plain(name, cells, rows, whole=column is not None and column.integer)
            self._styles.see_plain(name, cells)
            return values
        if (styled := self._styles.read(name, cells, rows)) is not None:
            return np.where(np.isin(styled, self._missing_numbers(name)), np.nan, styled)
        # The culprits are the cells that no marks fit, or else those that need some.
        bare = without_signs(cells)
        marks = (self._reading.decimal_mark, self._reading.thousands)
        unread = (np.isnan(likely_floats(bare, *marks)), np.isnan(as_floats(bare, *marks)), matches(bare, "[.,]"), True)
        stray = next(present & some for some in unread if (present & some).any())
        raise stray_text_error(name, cells.filter(stray), rows[stray], settled=column is not None)

    def _see_plain(self, name: str, cells: pa.Array, rows: np.ndarray, *, whole: bool = False) -> None:
        self._points.see(name, cells, rows, whole=whole)
        self._plain[name] = cells

    def _narrowed(self, name: str, cells: pa.Array, values: np.ndarray) -> np.ndarray:
        """Integers where every cell is written as one, as pandas would have it."""
        if len(values) and (values == values.round()).all():
            style = self._styles.found.get(name)
            marks = (self._reading.decimal_mark, self._reading.thousands) if style is None else style[1:3]
            if (numbers := bare_numbers(plain_numbers(without_signs(cells), *marks), ".")) is not None:
                return numbers
        return values


def _may_hold_numbers(cells: pa.Array) -> bool:
    """Whether any cell starts as a number in any dress does: with no letter of ASCII, or with those of R$ or US$."""
    return any(matches(part, r"^([^A-Za-z?]|[A-Z]{1,2}\p{Sc})").any() for part in (cells[:1], cells))


def _holds_numbers(cells: pa.Array, values: np.ndarray) -> bool:
    """Whether the cells that are present are meant as numbers, even if some are not. `values` is NaN for those."""
    numbers = values[~np.isnan(values)]
    words = cells.filter(np.isnan(values)).drop_null()
    if not len(words):
        return not _are_codes(cells)
    words = words.filter(~is_among(words, SPREADSHEET_ERRORS))
    if not len(words):
        return len(numbers) > 0
    distinct = pc.unique(words[: 20 * _SAMPLE_WORDS])[:_SAMPLE_WORDS]
    texts = distinct.to_pylist()
    if np.mean([bool(_ACCOUNTING.fullmatch(text)) for text in texts]) > 0.9 or _share_a_unit(texts):
        return True
    if matches(distinct, r"\p{Nd}").any() and other_marks(distinct):
        return True
    return len(numbers) > 0 and are_numbers(words.to_pandas(), numbers)


def _are_numbers_and_errors(distinct: pa.Array, values: np.ndarray, missing: frozenset[str]) -> bool:
    return not np.isnan(values).all() and bool(is_among(distinct, missing)[np.isnan(values)].all())


def _are_integers(cells: pa.Array) -> bool:
    return bool(matches(cells.drop_null(), rf"^[-+]?\d{{1,{MOST_DIGITS}}}$").all())


def _are_codes(cells: pa.Array) -> bool:
    """Digits that a number would spoil: too many for int64, or distinct and padded with zeros to one width."""
    cells = cells.drop_null()
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        return False
    sizes = lengths(cells)
    if sizes.max() > MOST_DIGITS:
        return True
    padded = sizes.min() == sizes.max() >= 4 and pc.any(pc.starts_with(cells, "0")).as_py()
    return padded and len(pc.unique(cells)) == len(cells) > 2


def _composed(words: pa.Array) -> pa.Array:
    """With one spelling of each accent."""
    if is_ascii(words):
        return words
    return pa.array([word and cleaned(word) for word in words.to_pylist()], pa.large_string())


def _are_truths(words: pa.Array) -> bool:
    if (words[0].as_py() or "true").lower() not in ("true", "false"):
        return False
    return all(word is None or word.lower() in ("true", "false") for word in words.to_pylist())


def _has_alike(words: pa.Array) -> bool:
    """Whether some of these words may be spellings of one."""
    if is_ascii(words):
        return len(pc.unique(pc.ascii_rtrim(pc.ascii_lower(words), "."))) < len(pc.unique(words))
    present = set(words.to_pylist()) - {None}
    return len(set(map(folded, present))) < len(present)


def _dot_code_error(name: str, codes: Sequence[str], row: int) -> InputError:
    others = f" Do the same for {listed(codes[1:], 26)}." if codes[1:] else ""
    return InputError(
        f"Column {name!r} holds {codes[0]!r} in row {row:,}, which is how Stata and SAS write a missing value. Pass "
        f"{option('na', codes[0])} if it is one, or {option('not_na', codes[0])} if it is a level.{others}"
    )


def _share_a_unit(distinct: Sequence[str]) -> bool:
    found = [_WITH_UNIT.fullmatch(text) for text in distinct[:200]]
    return len(found) > FEW_NUMBERS and all(found) and len({match[1] for match in found if match}) == 1


def stray_text_error(name: str, texts: pa.Array, rows: np.ndarray, *, settled: bool) -> InputError:
    """`texts` are a numeric column's cells that are no numbers. A `settled` column cannot be given another kind."""
    first = texts[0].as_py()
    more = f" (and text in {len(texts) - 1:,} more)" if len(texts) > 1 and not settled else ""
    if advice := other_marks(pc.unique(texts)[:_SAMPLE_WORDS]):
        pass
    elif _ACCOUNTING.fullmatch(first):
        advice = "Save it as a plain number, with any minus in front."
    elif first in SPREADSHEET_ERRORS:
        advice = f"That is an error of a spreadsheet: correct the cell, or make it missing with {option('na', first)}."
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
    found = []
    respelled = {}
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

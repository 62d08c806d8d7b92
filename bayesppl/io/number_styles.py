"""Numbers as people write them, such as 1,5 and $1,200.50 and 12%. A column is read if only one reading fits it."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..wording import listed
from .cells import MARKS, Marks, as_floats, folded, signs_of, without_signs
from .reading import Reading, Style


class NumberStyles:
    """Follows one file's columns from block to block, so that each keeps one decimal mark and one unit."""

    def __init__(self, reading: Reading, trained: Collection[str]) -> None:
        """The columns `trained` held plain numbers in the training file, unless `reading` has a style for them."""
        self._stated = (reading.decimal_mark, reading.thousands) if reading.states_marks else None
        self._saved = {folded(column): (decimal, thousands) for column, decimal, thousands, _ in reading.styles}
        self._signs: dict[str, set[str]] = defaultdict(set, {folded(column): {""} for column in trained})
        self._signs |= {folded(column): {sign} for column, _, _, sign in reading.styles}
        #: The marks that a column's cells have shown in this file.
        self._shown: dict[str, Marks] = {}
        self.found: dict[str, Style] = {}

    def expects_style(self, name: str) -> bool:
        """Whether even cells that look plain, such as 1.200, have to go through `read`."""
        return name in self.found or folded(name) in self._saved

    def see_plain(self, name: str, cells: pa.Array) -> None:
        if self._stated is None and name not in self._shown and pc.any(pc.match_substring(cells, ".")).as_py():
            self._shown[name] = (".", None)

    def read(self, name: str, cells: pa.Array, rows: np.ndarray) -> np.ndarray | None:
        """None if no marks make numbers of all the cells, or several do and the numbers differ."""
        bare = without_signs(cells)
        known = self._stated or self._shown.get(name)
        candidates = MARKS if known is None else [*(one for one in MARKS if one[0] == known[0]), known]
        # A thousands separator that no cell has adds no reading.
        candidates = [one for one in candidates if one[1] is None or pc.any(pc.match_substring(bare, one[1])).as_py()]
        readings = {marks: as_floats(bare, *marks) for marks in candidates}
        fitting = {marks: values for marks, values in readings.items() if np.isnan(values).sum() == cells.null_count}
        marks = next(iter(fitting), None)
        if marks is None:
            return None
        if not all(np.array_equal(values, fitting[marks], equal_nan=True) for values in fitting.values()):
            marks = self._saved.get(folded(name))
        elif marks[1] and self._stated and marks != self._stated:
            return None
        if marks not in fitting:
            return None
        if pc.any(pc.match_substring_regex(bare, "[.,]")).as_py():
            self._shown[name] = marks
        self.found[name] = (name, *marks, self._one_sign(name, cells, fitting[marks], rows))
        return fitting[marks]

    def _one_sign(self, name: str, cells: pa.Array, values: np.ndarray, rows: np.ndarray) -> str:
        """A bare amount is in the column's currency, but a bare 12 might be 12% or a hundred times that."""
        counted = np.flatnonzero(np.abs(values) > 0)
        signs = signs_of(cells.take(counted))
        seen = self._signs[folded(name)]
        for sign in pc.unique(signs).to_pylist():
            if others := [other for other in sorted(seen - {sign}) if "%" in (sign, other) or (sign and other)]:
                at = counted[signs.index(sign).as_py()]
                raise InputError(
                    f"Column {name!r} has {cells[at].as_py()!r} in row {rows[at]:,}, but elsewhere, or in training, "
                    f"its numbers have {listed(others) if any(others) else 'no sign'}. Write them all in one unit."
                )
            seen.add(sign)
        return max(seen, default="")

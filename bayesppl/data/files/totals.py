"""Recognising a last row that sums up the others."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from .numbers import as_floats, looks_numeric
from .reading import MISSING, Reading

TOTAL_WORD = re.compile(
    r"(grand |sub-?)?(totals?|totaal|totale|sum|summe|gesamt|average|mean|合计|总计|合計|總計|итого|합계)\s*:?", re.I
)


class Totals:
    """The running sum of each numeric column, so that a file of any length can be checked."""

    def __init__(self, head: Sequence[Sequence[str]], reading: Reading) -> None:
        self._head, self._reading = head, reading
        self._numeric = {at for row in head[:20] for at, cell in enumerate(row) if looks_numeric(cell)}
        self._sums: dict[int, float] = defaultdict(float)
        self._terms: dict[int, int] = defaultdict(int)

    def add(self, columns: Sequence[pa.Array]) -> None:
        for at in self._numeric.intersection(range(len(columns))):
            values = np.nan_to_num(as_floats(columns[at], self._reading), posinf=0, neginf=0)
            with np.errstate(over="ignore", invalid="ignore"):
                self._sums[at] += float(values.sum())
            self._terms[at] += int(np.count_nonzero(values))

    def summed_up_by(self, last: Sequence[str]) -> bool:
        """Whether the row is called a total, or else holds the sums and no text that an ordinary row has."""
        values = as_floats(pa.array(last, pa.large_string()), self._reading)
        texts = {at: cell for at, cell in enumerate(last) if cell not in MISSING and np.isnan(values[at])}
        if any(at < len(row) and row[at] == cell for at, cell in texts.items() for row in self._head):
            return False
        if any(map(TOTAL_WORD.fullmatch, texts.values())):
            return True
        filled = np.flatnonzero(~np.isnan(values)).tolist()
        sums = [
            at for at in filled if self._terms[at] > 2 and np.isclose(values[at], self._sums[at], rtol=1e-4, atol=0)
        ]
        return len(sums) == len(filled) and len(sums) >= (2 if len(last) < 3 or texts else 1)

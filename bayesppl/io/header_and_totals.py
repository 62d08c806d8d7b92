"""Telling data from the rows around it: titles, the header, units and totals."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from .reading import MISSING, Reading, as_floats, folded, looks_numeric

type RowTexts = Sequence[str]
TOTAL_WORD = re.compile(
    r"(grand |sub-?)?(totals?|totaal|totale|sum|summe|gesamt|average|mean|合计|总计|合計|總計|итого|합계)\s*:?", re.I
)


def position_by_names(rows: Sequence[RowTexts], names: Collection[str]) -> int | None:
    """The first row that holds the most of these names, if any row holds half."""
    wanted = set(map(folded, names))
    matches = [(len(wanted.intersection(map(folded, row))), sum(map(bool, row)) > 1) for row in rows]
    best = max(matches)
    return matches.index(best) if best[0] >= max(1, len(wanted) / 2) else None


def position_below_titles(rows: Sequence[RowTexts]) -> int:
    """The first row that is not a title: a row of few cells, which leaves columns of the table unnamed."""
    uses = Counter(at for row in rows for at, cell in enumerate(row) if cell)
    used = sorted(at for at, count in uses.items() if count >= len(rows) / 2)
    for position, row in enumerate(rows):
        filled = {at for at, cell in enumerate(row) if cell}
        # An index column often has no name.
        if filled.issuperset(used[1:]) or len(filled) > max(2, len(used) / 2):
            # With data right below it, a row that names most columns was the header after all.
            named_most = position > 0 and sum(map(bool, rows[position - 1])) > len(used) / 2
            return position - 1 if named_most and looks_like_data(row, rows[position + 1 :]) else position
    return 0


def looks_like_data(first: RowTexts, rest: Sequence[RowTexts]) -> bool:
    """Whether the first row resembles those below it, so that it cannot be their header."""
    numeric, texts = _against_columns(first, [row for row in rest if row != first], MISSING)
    if not all(map(looks_numeric, numeric)):
        return False
    counted = len(numeric) > 1 and all(re.fullmatch(r"\d{1,4}", cell) for cell in numeric)
    counted = counted and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(numeric))
    named_by_number = counted and (numeric[0] == "0" or len(numeric[0]) == 4)  # 0, 1, 2, ... or years.
    return texts.count(True) > 2 * texts.count(False) or (bool(numeric) and not named_by_number)


def looks_like_units(first: RowTexts, rest: Sequence[RowTexts], missing: Collection[str]) -> bool:
    """Whether the first row has words above the numbers, and nothing in common with the other columns."""
    numeric, texts = _against_columns(first, rest, missing)
    return len(numeric) >= (2 if texts else 1) and not any(map(looks_numeric, numeric)) and not any(texts)


def _against_columns(
    first: RowTexts, rest: Sequence[RowTexts], missing: Collection[str]
) -> tuple[list[str], list[bool | None]]:
    """The first row's cells above numbers; and whether each other cell recurs in its column (None if no cell does)."""
    numeric, recurs = [], []
    for at, cell in enumerate(first):
        below = [row[at] for row in rest if at < len(row) and row[at] not in missing]
        if cell in missing or not below:
            continue
        if sum(map(looks_numeric, below)) > 0.9 * len(below):
            numeric.append(cell)
        else:
            identifiers = len(set(below)) == len(below) >= 5
            recurs.append(cell in below or (None if identifiers else False))
    return numeric, recurs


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

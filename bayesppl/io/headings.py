"""Telling the rows of data from titles, the header, units and totals, by their look."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from .cells import folded, likely_floats, looks_numeric
from .missing import DOT_CODES, MISSING, SPREADSHEET_ERRORS
from .reading import Reading

type RowTexts = Sequence[str]
TOTAL_WORD = re.compile(
    r"(grand |sub-?)?(totals?|totaal|totale|sum|summe|gesamt|average|mean|合计|总计|合計|總計|итого|합계)\s*:?", re.I
)
#: Cells that show nothing of what their column holds.
NO_VALUE = MISSING | DOT_CODES | SPREADSHEET_ERRORS


class Totals:
    """The running sum of each numeric column, so that a file of any length can be checked."""

    def __init__(self, head: Sequence[RowTexts], reading: Reading) -> None:
        self._head = head
        self._marks = (reading.decimal_mark, reading.thousands)
        self._sums: dict[int, float] = defaultdict(float)
        self._terms: dict[int, int] = defaultdict(int)

    def add(self, columns: Sequence[pa.Array]) -> None:
        for at, cells in enumerate(columns):
            self._add(at, cells)

    def summed_up_by(self, last: RowTexts, columns: Sequence[pa.Array]) -> bool:
        """Whether the row is called a total, or else holds the sums and no text that an ordinary row has.

        `columns` are the rows that were not added yet, and end with it. Most files are cleared without summing them.
        """
        texts = {at: cell for at, cell in enumerate(last) if cell not in NO_VALUE and not looks_numeric(cell)}
        if any(at < len(row) and row[at] == cell for row in self._head for at, cell in texts.items()):
            return False
        if any(map(TOTAL_WORD.fullmatch, texts.values())):
            return True
        values = likely_floats(pa.array(last, pa.large_string()), *self._marks)
        filled = np.flatnonzero(~np.isnan(values)).tolist()
        for at in filled:
            self._add(at, columns[at][:-1])
            if (
                self._terms[at] <= 2
                or not abs(float(values[at]) - self._sums[at]) <= 1e-4 * abs(self._sums[at]) < np.inf
            ):
                return False
        return len(filled) >= (2 if len(last) < 3 or texts else 1)

    def _add(self, at: int, cells: pa.Array) -> None:
        if any(at < len(row) and looks_numeric(row[at]) for row in self._head[:20]):
            values = likely_floats(cells, *self._marks)
            values = values[np.isfinite(values)]
            with np.errstate(over="ignore", invalid="ignore"):
                self._sums[at] += float(values.sum())
            self._terms[at] += int(np.count_nonzero(values))


def position_by_names(rows: Sequence[RowTexts], names: Collection[str]) -> int | None:
    """The first row that holds the most of these names, if any row holds half."""
    if not names:
        return None
    wanted = set(map(folded, names))
    matches = [(len(wanted.intersection(map(folded, row))), sum(map(bool, row)) > 1) for row in rows]
    best = max(matches)
    return matches.index(best) if best[0] >= max(1, len(wanted) / 2) else None


def position_below_titles(rows: Sequence[RowTexts]) -> int:
    """The first row that is not a title: a row of few cells, which leaves columns of the table unnamed."""
    if all(rows[0]) and len(rows[0]) == max(map(len, rows)):
        return 0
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


def position_above_row_names(rows: Sequence[RowTexts], sep: str, is_quoted: Callable[[int], bool]) -> int | None:
    """The header that is one name short, as R writes it, if the rows below start with cells that could name them.

    `is_quoted` says whether the row at a position starts with a quotation mark.
    """
    [(length, _)] = Counter(map(len, reversed(rows))).most_common(1)
    start = next(at for at, row in enumerate(rows) if len(row) == length)
    if start == 0 or len(rows[start - 1]) != length - 1 or not all(rows[start - 1]):
        return None
    body = [row for row in rows[start:] if len(row) == length]
    names = [row[0] for row in body]
    if not any(row[-1] for row in body):
        return None  # A trailing separator.
    if len(set(names)) < len(names) or not all(names) or any(looks_numeric(n) and not n.isdecimal() for n in names):
        return None
    # Otherwise the short row is a title, and the header stands below it.
    first, *rest = (row[1:] for row in body)
    if is_quoted(start - 1) and is_quoted(start):
        is_data = not looks_like_units(first, rest, NO_VALUE) and (length > 2 or names[0].isdecimal())
        return start - 1 if is_data or looks_like_data(first, rest) else None
    if length == 2 or not (names[0].isdecimal() or looks_like_data(first, rest)):
        return None
    # An unquoted comma in every row, as in 1,5 or Lee, Ann, would make the rows one cell longer too.
    counted = names == [str(number) for number in range(1, len(names) + 1)]
    return start - 1 if sep != "," or (counted and not all(row[1].isdecimal() for row in body)) else None


def is_title(row: RowTexts, rest: Sequence[RowTexts], width: int) -> bool | None:
    """Whether a sparse row above a table without a header is a title, and no row of data. None if it may be either."""
    if len(row) < width:
        return not all(cell in NO_VALUE or looks_numeric(cell) for cell in row)
    cells = list(_above_columns(row, rest, NO_VALUE))
    if above_numbers := [cell for cell, _, numeric in cells if numeric]:
        return not all(map(looks_numeric, above_numbers))
    return False if all(_is_like(cell, below) for cell, below, _ in cells) else None


def _is_like(cell: str, below: Sequence[str]) -> bool:
    """Whether the cell recurs below, but for its digits: an identifier differs from the others only in those."""
    shape, *others = (re.sub(r"\d+", "0", folded(text)) for text in (cell, *below))
    return shape in others


def looks_like_data(first: RowTexts, rest: Sequence[RowTexts]) -> bool:
    """Whether the first row resembles those below it, so that it cannot be their header."""
    numbers, texts = [], []
    for cell, below, numeric in _above_columns(first, [row for row in rest if row != first], NO_VALUE):
        if not numeric:
            texts.append(_recurs(cell, below))
        elif looks_numeric(cell):
            numbers.append(cell)
        else:
            return False
    counted = len(numbers) > 1 and all(re.fullmatch(r"\d{1,4}", cell) for cell in numbers)
    counted = counted and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(numbers))
    named_by_number = counted and (numbers[0] == "0" or len(numbers[0]) == 4)  # 0, 1, 2, ... or years.
    return texts.count(True) > 2 * texts.count(False) or (bool(numbers) and not named_by_number)


def looks_like_units(first: RowTexts, rest: Sequence[RowTexts], missing: Collection[str]) -> bool:
    """Whether the first row has words above the numbers, and nothing in common with the other columns."""
    kinds = []
    for cell, below, numeric in _above_columns(first, rest, missing):
        if looks_numeric(cell) if numeric else cell in below:
            return False
        kinds.append(numeric)
    return sum(kinds) >= (1 if all(kinds) else 2)


def looks_like_heading(first: RowTexts, rest: Sequence[RowTexts], missing: Collection[str]) -> bool:
    """Whether the first row is left over from a header: it has gaps, no number, and only words that no row repeats."""
    if all(first) or any(map(looks_numeric, first)) or any(cell and cell in NO_VALUE for cell in first):
        return False
    words = list(_above_columns(first, rest, missing))
    if len(words) < sum(map(bool, first)) or any(_is_like(cell, below) for cell, below, _ in words):
        return False
    gaps = _above_columns(["" if cell else "gap" for cell in first], rest, missing)
    lacks = [numeric for _, _, numeric in gaps]
    above_levels = any(not numeric and len(set(below)) < len(below) for _, below, numeric in words)
    return above_levels and (any(lacks) or len(lacks) >= len(words))


def _above_columns(
    first: RowTexts, rest: Sequence[RowTexts], missing: Collection[str]
) -> Iterator[tuple[str, list[str], bool]]:
    """Each of the first row's values, the values below it, and whether those are numbers."""
    for at, cell in enumerate(first):
        if cell not in missing and (below := [row[at] for row in rest if at < len(row) and row[at] not in missing]):
            words = itertools.filterfalse(looks_numeric, below)
            # Numbers, unless a tenth are words. Counting stops there.
            yield cell, below, next(itertools.islice(words, (len(below) - 1) // 10, None), None) is None


def _recurs(cell: str, below: Sequence[str]) -> bool | None:
    """None among identifiers, where no cell does."""
    return cell in below or (None if len(set(below)) == len(below) >= 5 else False)

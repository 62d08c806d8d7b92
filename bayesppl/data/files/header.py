"""Finding the header among the first rows, and telling it from titles, units and data."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

from .numbers import looks_numeric
from .reading import MISSING, folded

type Cells = Sequence[str]


def position_by_names(rows: Sequence[Cells], names: Collection[str]) -> int | None:
    """The first row that holds the most of these names, if any row holds half."""
    wanted = set(map(folded, names))
    matches = [(len(wanted.intersection(map(folded, row))), sum(map(bool, row)) > 1) for row in rows]
    best = max(matches)
    return matches.index(best) if best[0] >= max(1, len(wanted) / 2) else None


def position_below_titles(rows: Sequence[Cells]) -> int:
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


def looks_like_data(first: Cells, rest: Sequence[Cells]) -> bool:
    """Whether the first row resembles those below it, so that it cannot be their header."""
    numeric, texts = _against_columns(first, [row for row in rest if row != first], MISSING)
    if not all(map(looks_numeric, numeric)):
        return False
    counted = len(numeric) > 1 and all(re.fullmatch(r"\d{1,4}", cell) for cell in numeric)
    counted = counted and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(numeric))
    named_by_number = counted and (numeric[0] == "0" or len(numeric[0]) == 4)  # 0, 1, 2, ... or years.
    return texts.count(True) > 2 * texts.count(False) or (bool(numeric) and not named_by_number)


def looks_like_units(first: Cells, rest: Sequence[Cells], missing: Collection[str]) -> bool:
    """Whether the first row has words above the numbers, and nothing in common with the other columns."""
    numeric, texts = _against_columns(first, rest, missing)
    return len(numeric) >= (2 if texts else 1) and not any(map(looks_numeric, numeric)) and not any(texts)


def _against_columns(
    first: Cells, rest: Sequence[Cells], missing: Collection[str]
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

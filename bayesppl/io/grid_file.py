"""A text file or a worksheet as a table: telling its data from titles, the header, units and totals."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..wording import listed, option
from . import sources
from .reading import MISSING, PADDING, Reading, as_floats, cleaned, folded, looks_numeric
from .sources import HEAD_ROWS, Row
from .table_file import Block, TableFile, trimmed

type RowTexts = Sequence[str]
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


class GridFile(TableFile):
    """A text file or a worksheet, where any row might be a title, the header, units or totals."""

    def __init__(
        self,
        path: Path,
        stack: ExitStack,
        reading: Reading,
        earlier: Reading,
        saved: dict[str, Any],
        expected: Sequence[str],
    ) -> None:
        self.reading, self._earlier, self.findings = reading, earlier, []
        rows = self._open_sheet(path) if path.suffix.lower() in (".xlsx", ".xlsm") else self._open_text(path, stack)
        rows = itertools.dropwhile(lambda row: row[0] <= (reading.skip_rows or 0) or not _filled(row[1]), rows)
        head = list(itertools.islice(rows, HEAD_ROWS))
        if not head:
            raise InputError("It is empty." if not reading.skip_rows else "It has no rows below those skipped.")
        filled = [(number, list(map(cleaned, cells))) for number, cells in head if _filled(cells)]
        filled = self._below_units(self._below_header(filled, saved, expected))
        self._sample = [cells for _, cells in filled]
        lengths = Counter(map(len, self._sample))
        #: A trailing separator may lengthen the header, the other rows or both, but a single longer row has shifted.
        self._lengths = {len(self.names), *(length for length, _ in lengths.most_common(1))}
        self._lengths = {length for length in self._lengths if length >= len(self.names)}
        self._rows = itertools.chain((row for row in head if row[0] > self._last_skipped), rows)
        self._require_distinct_names()

    def _open_text(self, path: Path, stack: ExitStack) -> Iterator[Row]:
        lines = stack.enter_context(closing(sources.text_lines(path, self.reading.encoding)))
        skipped = self.reading.skip_rows or 0
        head = list(itertools.islice(lines, skipped + HEAD_ROWS))
        sep = self.reading.sep or sources.separator_of(head[skipped:], self._earlier.sep)
        self._settle_dialect(sep)
        self.findings += [f"separator {sep!r}", f"encoding {self.reading.encoding or 'UTF-8'}"]
        return sources.text_rows(itertools.chain(head, lines), sep)

    def _open_sheet(self, path: Path) -> Iterator[Row]:
        self._settle_dialect(None)
        rows, name, names = sources.sheet_rows(path, self.reading, self._earlier.sheet)
        self.findings.append(f"sheet {name!r}")
        if len(names) > 1:
            self._hint = f" That is sheet {name!r} of {listed(names)}; choose one with {option('sheet', 'NAME')}."
        return iter(rows)

    def _settle_dialect(self, sep: str | None) -> None:
        """A file with another separator than the training file's is another dialect, and owes its marks nothing."""
        self.reading = replace(self.reading, sep=sep)
        if not self.reading.states_marks and sep == self._earlier.sep:
            self.reading = replace(self.reading, decimal=self._earlier.decimal, thousands=self._earlier.thousands)
        marks = {"decimal mark": self.reading.decimal, "thousands separator": self.reading.thousands}
        self.findings += [f"{name} {mark!r}" for name, mark in marks.items() if mark]

    def _below_header(self, head: list[Row], saved: dict[str, Any], expected: Sequence[str]) -> list[Row]:
        rows, stated = [cells for _, cells in head], self.reading.header
        named_at = None if stated is False else position_by_names(rows, expected)
        at = position_below_titles(rows) if named_at is None else named_at
        at = at if self.reading.skip_rows is None else 0
        number, first = head[at]
        if stated is False or (stated is None and named_at is None and self._earlier.header is False):
            self._number_columns(rows[at:], saved)
            self._header, self._last_skipped = None, number - 1
            self.findings.append("no header" + (f", from row {number}" if at else ""))
            return head[at:]
        if stated is None and named_at is None and looks_like_data(first, rows[at + 1 :]):
            raise InputError(
                f"It seems to have no header: row {number} holds {listed(first, 5)}, like the rows below. Add column "
                f"names, or pass {option('header', False)} to call them column1, column2 and so on. If that row does "
                f"hold the names, pass {option('header', True)}."
            )
        width = min(len(first), _used_width(rows[at:]))
        self._header = first[:width]
        self.names = [name or f"Unnamed: {position}" for position, name in enumerate(self._header)]
        self._last_skipped = number
        if number > 1:
            self.findings.append(f"header in row {number}")
        if len(self.names) == 1 and self.reading.sep:
            self._hint = f" If it has several columns, name their separator, as in {option('sep', ':')}."
        return head[at + 1 :]

    def _number_columns(self, rows: list[list[str]], saved: dict[str, Any]) -> None:
        """Without names only position tells columns apart, so a later file must be laid out as the first was."""
        width = _used_width(rows)
        self.names = [f"column{position}" for position in range(1, width + 1)]
        if trained := saved.get("columns"):
            unlabelled = [name for name in trained if name != saved["target"]]
            if width == len(trained) or width < len(trained) == len(rows[0]):
                self.names = trained
            elif len(unlabelled) in (width, len(rows[0])) and width <= len(unlabelled):
                self.names = unlabelled
            else:
                raise InputError(
                    f"It has no header and {width} columns, but the training file had {len(trained)}, the target "
                    "included. Give the same columns in the same order, or add a header."
                )

    def _below_units(self, body: list[Row]) -> list[Row]:
        stated = self.reading.units_row
        if not body or stated is False or self._header is None:
            return body
        missing = [*MISSING, *(text for _, text in self.reading.na)]
        number, first = body[0]
        if not stated and not looks_like_units(first, [cells for _, cells in body[1:]], missing):
            return body
        if not stated and not self._earlier.units_row:
            raise InputError(
                f"Row {number} holds {listed(filter(None, first), 5)} above columns of numbers. If it is a row of "
                f"units, pass {option('units_row', True)}; if it holds the column names, "
                f"{option('skip_rows', number - 1)}; if it is data, {option('units_row', False)}."
            )
        self._last_skipped = number
        self.findings.append(f"units in row {number} left out")
        return body[1:]

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        totals = Totals(self._sample[:-1], self.reading)
        rows = filter(self._is_data, self._rows)
        # The last row is always held back, because it may turn out to be the totals.
        held = list(itertools.islice(rows, self._block_rows + 1))
        while more := list(itertools.islice(rows, self._block_rows)):
            columns = self._columns(held[:-1])
            totals.add(columns)
            yield self._block(columns, held[:-1], names)
            held = [held[-1], *more]
        columns = self._columns(held)
        totals.add([column[:-1] for column in columns])
        if held and self._is_totals(held[-1], totals):
            columns, held = [column[:-1] for column in columns], held[:-1]
        yield self._block(columns, held, names)

    def _is_data(self, row: Row) -> bool:
        """False for an empty row or a repeat of the header. A ragged row is an error."""
        number, cells = row
        width = len(self.names)
        if not cells[0].strip(PADDING) and not _filled(cells):
            return width == 1 and cells == [""]  # How a lone missing cell is written.
        if len(cells) != width and (len(cells) not in self._lengths or _filled(cells[width:])):
            cause = (
                "A cell that holds the separator, as a decimal comma or a thousands separator may, needs quotes."
                if len(cells) > width
                else "Complete it if it is cut short, or delete it if it is a note or a totals row."
            )
            raise InputError(
                f"Row {number:,} has {len(cells)} cells ({listed(cells, 4)}), but the table has {width} columns "
                f"({listed(self.names, 4)}). {cause} If the columns are wrong, name the separator, as in "
                f"{option('sep', ';')}, or skip title rows, as in {option('skip_rows', 1)}."
            )
        return cells[:width] != self._header if self._header and cells[0] == self._header[0] else True

    def _is_totals(self, row: Row, totals: Totals) -> bool:
        stated, cells = self.reading.totals_row, list(map(cleaned, row[1][: len(self.names)]))
        if stated is False or not (stated or totals.summed_up_by(cells)):
            return False
        if not stated and not self._earlier.totals_row:
            raise InputError(
                f"The last row, {row[0]:,}, looks like a totals row: it holds {listed(filter(None, cells), 5)}. Pass "
                f"{option('totals_row', True)} to leave it out, or {option('totals_row', False)} if it is data."
            )
        self.findings.append(f"totals in row {row[0]:,} left out")
        return True

    def _columns(self, rows: list[Row]) -> list[pa.Array]:
        width = len(self.names)
        flat = list(itertools.chain.from_iterable(cells[:width] for _, cells in rows))
        cells = trimmed(pa.array(flat, pa.large_string()))
        return [cells.take(np.arange(at, len(flat), width)) for at in range(width)]

    def _block(self, columns: list[pa.Array], rows: list[Row], names: Sequence[str]) -> Block:
        named = dict(zip(self.names, columns, strict=True))
        return Block({name: named[name] for name in names}, np.array([number for number, _ in rows], dtype=np.int64))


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


def _filled(cells: list[str]) -> bool:
    return bool("".join(cells).strip(PADDING))


def _used_width(rows: list[list[str]]) -> int:
    return max(at for row in rows for at, cell in enumerate(row, 1) if cell)

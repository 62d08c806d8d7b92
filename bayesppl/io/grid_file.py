"""A text file or a worksheet as a table: its data, without titles, the header, units and totals."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..notices import Notice, notify
from ..wording import listed, option
from . import headings
from .cells import PADDING, bare_numbers, cleaned, folded, lengths, trimmed
from .reading import Reading
from .sheets import WORKBOOKS, Sheet, read_sheet
from .table_file import Block, TableFile, decoding
from .text_file import HEAD_ROWS, SPACES, Row, Stretch, TextFile

#: The rows that decide the header end early once they have this many cells, but not before the fewest rows.
_HEAD_CELLS, _FEWEST_HEAD_ROWS = 500, 40
#: What the column of R's row names is called, as in R's own data sets.
_ROW_NAMES = "rownames"


@dataclass(frozen=True)
class Expected:
    """What a fit knows of a later file."""

    #: They mark the header.
    names: Sequence[str] = ()
    #: A row that holds one of these, folded, is data.
    levels: Collection[str] = ()


@dataclass(frozen=True)
class LeftoverHeading(Notice):
    row: int
    cells: tuple[str, ...]

    def message(self) -> str:
        return (
            f"Row {self.row} holds only {listed(self.cells, 5)}, which looks like a further heading. It was left out."
        )


class GridFile(TableFile):
    """A text file or a worksheet, where any row might be a title, the header, units or totals."""

    def __init__(
        self, path: Path, stack: ExitStack, reading: Reading, saved: dict[str, Any], expected: Expected
    ) -> None:
        self.reading = reading
        self.findings = []
        self._earlier = Reading.from_json(saved)
        self._source = self._open_sheet(path) if path.suffix.lower() in WORKBOOKS else self._open_text(path, stack)
        #: The rows above the data that may recur in it, where files were joined.
        self._headings: list[list[str]] = []
        body = self._below_units(self._below_header(self._head(), saved, expected.names), expected.levels)
        self._sample = [cells for _, cells in body]
        usual = next(iter(Counter(map(len, self._sample)).most_common(1)), (0, 0))[0]
        #: A trailing separator may lengthen the header, the other rows or both, but a single longer row has shifted.
        self._usual_length = max(usual, len(self.names))
        self._require_distinct_names()
        if isinstance(self._source, Sheet):
            self.uncalculated = [name for at, name in enumerate(self.names) if self._source.uncalculated.get(at)]

    def _open_text(self, path: Path, stack: ExitStack) -> TextFile:
        encoding = self.reading.encoding
        with decoding(encoding):
            file = stack.enter_context(path.open(encoding=encoding or "utf-8", newline=""))
        text = TextFile(file, encoding, self.reading.skip_rows or 0, self.reading.sep, self._earlier.sep)
        self._settle_dialect(text.sep)
        separator = "separated by spaces" if text.sep == SPACES else f"separator {text.sep!r}"
        self.findings += [separator, f"encoding {encoding or 'UTF-8'}"]
        return text

    def _open_sheet(self, path: Path) -> Sheet:
        self._settle_dialect(None)
        sheet = read_sheet(path, self.reading, self._earlier.sheet)
        self.findings.append(f"sheet {sheet.name!r}")
        if len(sheet.names) > 1:
            self._hint = (
                f" That is sheet {sheet.name!r} of {listed(sheet.names)}; choose one with {option('sheet', 'NAME')}."
            )
        return sheet

    def _settle_dialect(self, sep: str | None) -> None:
        """A file with another separator than the training file's is another dialect, and owes its marks nothing."""
        self.reading = replace(self.reading, sep=sep)
        if sep != self._earlier.sep:
            styles = tuple((column, "", None, sign) for column, _, _, sign in self.reading.styles)
            self.reading = replace(self.reading, styles=styles)
        if not self.reading.states_marks and sep == self._earlier.sep and self._earlier.states_marks:
            self.reading = replace(self.reading, decimal=self._earlier.decimal, thousands=self._earlier.thousands)
        marks = {"decimal mark": self.reading.decimal, "thousands separator": self.reading.thousands}
        self.findings += [f"{name} {mark!r}" for name, mark in marks.items() if mark]

    def _head(self) -> list[Row]:
        """The first rows that are not empty."""
        head = []
        n_cells = 0
        # Without a header, only the rows show how many columns there are.
        enough = np.inf if False in (self.reading.header, self._earlier.header) else _HEAD_CELLS
        for number, cells in self._source.rows if isinstance(self._source, Sheet) else self._source.head():
            if number > (self.reading.skip_rows or 0) and any(cells := _cleaned(cells)):
                head.append((number, cells))
                n_cells += len(cells) - cells.count("")
                if len(head) == HEAD_ROWS or (n_cells >= enough and len(head) >= _FEWEST_HEAD_ROWS):
                    break
        if not head:
            raise InputError("It is empty." if not self.reading.skip_rows else "It has no rows below those skipped.")
        return head

    def _below_header(self, head: list[Row], saved: dict[str, Any], expected: Sequence[str]) -> list[Row]:
        rows = [cells for _, cells in head]
        stated = self.reading.header
        named_at = None if stated is False else headings.position_by_names(rows, expected)
        if stated is False or (stated is None and named_at is None and self._earlier.header is False):
            return self._without_header(head, saved)
        at = self._position_above_row_names(head)
        if at is not None and named_at in (None, at):
            rows[at] = [_ROW_NAMES, *rows[at]]
            self.index_names = [_ROW_NAMES]
            self.findings.append("row names in front")
        elif self.reading.skip_rows is not None:
            at = 0
        else:
            at = headings.position_below_titles(rows) if named_at is None else named_at
        number = head[at][0]
        first = rows[at]
        if stated is None and named_at is None and headings.looks_like_data(first, rows[at + 1 :]):
            raise InputError(
                f"It seems to have no header: row {number} holds {listed(head[at][1], 5)}, like the rows below. Add "
                f"column names, or pass {option('header', False)} to call them column1, column2 and so on. If that row "
                f"does hold the names, pass {option('header', True)}."
            )
        self._headings.append(first if first[-1] else first[: _used_width(rows[at:])])
        self.names = [name or f"Unnamed: {position}" for position, name in enumerate(self._headings[0])]
        self._last_skipped = number
        if number > 1:
            self.findings.append(f"header in row {number}")
        if len(self.names) == 1 and self.reading.sep:
            self._hint = f" If it has several columns, name their separator, as in {option('sep', ':')}."
        return head[at + 1 :]

    def _position_above_row_names(self, head: list[Row]) -> int | None:
        text = self._source
        rows = [cells for _, cells in head]
        if isinstance(text, Sheet):
            return None
        at = headings.position_above_row_names(rows, text.sep, lambda at: text.starts_with_quote(head[at][0]))
        return None if at and self.reading.skip_rows is not None else at

    def _without_header(self, head: list[Row], saved: dict[str, Any]) -> list[Row]:
        rows = [cells for _, cells in head]
        at = below = 0 if self.reading.skip_rows is not None else headings.position_below_titles(rows)
        width = _used_width(rows[below:])
        # A row of data with many gaps is as sparse as a title.
        for position, (number, cells) in enumerate(head[:below]):
            is_title = headings.is_title(cells, rows[below:], width)
            if is_title is None:
                raise InputError(
                    f"Row {number} holds only {listed(filter(None, cells), 5)}. If it is a title, pass "
                    f"{option('skip_rows', head[below][0] - 1)}; if it is data, {option('skip_rows', number - 1)}."
                )
            if not is_title:
                at = position
                break
        self._number_columns(rows[at:], saved)
        self._last_skipped = head[at][0] - 1
        self.findings.append("no header" + (f", from row {head[at][0]}" if at else ""))
        return head[at:]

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

    def _below_units(self, body: list[Row], levels: Collection[str]) -> list[Row]:
        stated = self.reading.units_row
        if not body or stated is False or not self._headings:
            return body
        missing = headings.NO_VALUE.union(text for _, text in self.reading.na)

        # Where files were joined, the header and the rows below it recur.
        joined = any(cells == self._headings[0] for _, cells in body[1:])

        def first_and_rest(rows: list[Row]) -> tuple[list[str], list[list[str]]]:
            first, *rest = (cells for _, cells in rows)
            return first, [row for row in rest if row not in (first, self._headings[0])] if joined else rest

        def is_heading(rows: list[Row]) -> bool:
            first, rest = first_and_rest(rows)
            return headings.looks_like_heading(first, rest, missing) and not any(folded(c) in levels for c in first)

        number, first = body[0]
        if headings.looks_like_units(*first_and_rest(body), missing):
            doubt = f"{listed(filter(None, first), 5)} above columns of numbers. If it is a row of units"
        elif is_heading(body):
            doubt = f"only {listed(filter(None, first), 5)}, unlike the rows below. If it is a second heading or units"
        elif stated:
            doubt = ""
        else:
            return body
        if not stated and not self._earlier.units_row:
            raise InputError(
                f"Row {number} holds {doubt}, pass {option('units_row', True)}; if it holds the column names, "
                f"{option('skip_rows', number - 1)}; if it is data, {option('units_row', False)}."
            )
        self.findings.append(f"units in row {number} left out")
        left_out, body = body[:1], body[1:]
        while body and is_heading(body):
            notify(LeftoverHeading(body[0][0], tuple(filter(None, body[0][1]))))
            left_out, body = [*left_out, body[0]], body[1:]
        self._last_skipped = left_out[-1][0]
        width = len(self.names)
        self._headings += [cells[:width] for _, cells in left_out if doubt and len(cells) >= width]
        return body

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        totals = headings.Totals(self._sample[:-1], self.reading)
        size = self._block_rows
        held = _joined([], len(self.names))
        for stretch in self._stretches():
            held = _joined([held, stretch], len(self.names))
            # The last row is always held back, because it may turn out to be the totals.
            while len(held[1]) > size + 1:
                columns, rows = _part(held, slice(size))
                totals.add(columns)
                yield self._block((columns, rows), names)
                held = _part(held, slice(size, None))
        yield self._block(self._above_totals(held, totals), names)

    def whole(self, names: Sequence[str]) -> Block:
        totals = headings.Totals(self._sample[:-1], self.reading)
        return self._block(self._above_totals(_joined(list(self._stretches()), len(self.names)), totals), names)

    def row_names(self, block: Block) -> pd.Index | None:
        if not self.index_names:
            return None
        cells = block.columns[_ROW_NAMES]
        numbers = bare_numbers(cells, ".")
        if numbers is not None and np.array_equal(numbers, np.arange(len(cells)) + 1):
            return None  # R's way to give no names.
        return pd.Index(cells.to_pandas() if numbers is None else numbers, name=_ROW_NAMES)

    def _stretches(self) -> Iterator[Stretch]:
        """The rows of data, in as many columns as the table has."""
        parts: Iterable[Stretch | list[Row]]
        if isinstance(self._source, Sheet):
            parts = [[row for row in self._source.rows if row[0] > self._last_skipped]]
        else:
            parts = self._source.stretches(self._last_skipped, self._usual_length)
        for part in parts:
            columns, rows = self._in_columns(part) if isinstance(part, list) else part
            columns = list(map(trimmed, columns))
            for beyond in columns[len(self.names) :]:
                for at in np.flatnonzero(lengths(beyond))[:1]:
                    raise self._ragged(int(rows[at]), [cells[at].as_py() for cells in columns])
            yield self._only_data((columns[: len(self.names)], rows))

    def _in_columns(self, rows: list[Row]) -> Stretch:
        width = len(self.names)
        kept = []
        for number, cells in rows:
            # A lone empty cell is how a single column writes a missing one.
            if _filled(cells) or (width == 1 and cells == [""]):
                if len(cells) != width and (len(cells) != self._usual_length or _filled(cells[width:])):
                    if cells[:width] in self._headings and not _filled(cells[width:]):
                        continue
                    raise self._ragged(number, cells)
                kept.append((number, cells))
        flat = pa.array(itertools.chain.from_iterable(cells[:width] for _, cells in kept), pa.large_string())
        numbers = np.array([number for number, _ in kept], dtype=np.int64)
        return [flat.take(np.arange(at, len(flat), width)) for at in range(width)], numbers

    def _ragged(self, number: int, cells: list[str]) -> InputError:
        width = len(self.names)
        cause = (
            "A cell that holds the separator, as a decimal comma or a thousands separator may, needs quotes."
            if len(cells) > width
            else "Complete it if it is cut short, or delete it if it is a note or a totals row."
        )
        sep = ";"
        if self.reading.sep == SPACES:
            cause = "Among spaces, a cell that holds a space needs quotes, and a missing one is written ? or NA."
        elif self.reading.sep == "\t" and "" in cells and sum(map(bool, cells)) == width:
            cause = "Several tabs in a row may stand for one."
            sep = SPACES
        return InputError(
            f"Row {number:,} has {len(cells)} cells ({listed(cells, 4)}), but the table has {width} columns "
            f"({listed(self.names, 4)}). {cause} If the columns are wrong, name the separator, as in "
            f"{option('sep', sep)}, or skip title rows, as in {option('skip_rows', 1)}."
        )

    def _only_data(self, stretch: Stretch) -> Stretch:
        """Without empty rows and repeats of the headings."""
        columns, rows = stretch
        unwanted = [*self._headings, *([[""] * len(columns)] if len(columns) > 1 else [])]
        found = [at for cells in unwanted for at in _positions_of(cells, columns)]
        if not found:
            return stretch
        kept = np.delete(np.arange(len(rows)), found)
        return [cells.take(kept) for cells in columns], rows[kept]

    def _above_totals(self, stretch: Stretch, totals: headings.Totals) -> Stretch:
        columns, rows = stretch
        stated = self.reading.totals_row
        if not len(rows) or stated is False:
            return stretch
        last = _cleaned([cells[-1].as_py() for cells in columns])
        if not (stated or totals.summed_up_by(last, columns)):
            return stretch
        if not stated and not self._earlier.totals_row:
            raise InputError(
                f"The last row, {rows[-1]:,}, looks like a totals row: it holds {listed(filter(None, last), 5)}. Pass "
                f"{option('totals_row', True)} to leave it out, or {option('totals_row', False)} if it is data."
            )
        self.findings.append(f"totals in row {rows[-1]:,} left out")
        return _part(stretch, slice(len(rows) - 1))

    def _block(self, stretch: Stretch, names: Sequence[str]) -> Block:
        columns, rows = stretch
        named = dict(zip(self.names, columns, strict=True))
        for at, numbers in self._source.uncalculated.items() if isinstance(self._source, Sheet) else ():
            if at < len(self.names) and (name := self.names[at]) in names:
                for position in np.flatnonzero(np.isin(rows, numbers))[:1]:
                    raise InputError(
                        f"In column {name!r}, row {rows[position]:,} has {named[name][position].as_py()[:80]!r}, a "
                        "formula that was never calculated. Open the workbook in a spreadsheet, recalculate it and "
                        "save it."
                    )
        return Block({name: named[name] for name in names}, rows)


def _positions_of(row: Sequence[str], columns: Sequence[pa.Array]) -> list[int]:
    """Where the columns hold this very row."""
    found = np.flatnonzero(pc.equal(columns[0], row[0]))
    for cell, cells in zip(row, columns, strict=True):
        if len(found):
            found = found[pc.equal(cells.take(found), cell).to_numpy(zero_copy_only=False)]
    return found.tolist()


def _joined(stretches: Sequence[Stretch], width: int) -> Stretch:
    stretches = [stretch for stretch in stretches if len(stretch[1])]
    if not stretches:
        return [pa.array([], pa.large_string())] * width, np.zeros(0, dtype=np.int64)
    if len(stretches) == 1:
        return stretches[0]
    columns = [pa.concat_arrays([columns[at] for columns, _ in stretches]) for at in range(width)]
    return columns, np.concatenate([rows for _, rows in stretches])


def _part(stretch: Stretch, where: slice) -> Stretch:
    return [cells[where] for cells in stretch[0]], stretch[1][where]


def _cleaned(cells: list[str]) -> list[str]:
    return [cell.strip(PADDING) for cell in cells] if "".join(cells).isascii() else list(map(cleaned, cells))


def _filled(cells: list[str]) -> bool:
    return bool("".join(cells).strip(PADDING))


def _used_width(rows: list[list[str]]) -> int:
    return max(at for row in rows for at, cell in enumerate(row, 1) if cell)

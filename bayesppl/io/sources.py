"""The rows of a text file or a worksheet, as lists of text with the row numbers that a spreadsheet would show."""

import csv
import datetime
import itertools
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from ..errors import InputError, require_memory
from ..notices import ignoring_warnings
from ..wording import listed, option
from .reading import Reading

type Row = tuple[int, list[str]]

#: How many rows at the top of a file decide its separator and header.
HEAD_ROWS = 200
#: In the order that settles a tie: a comma may be a decimal mark, and a bar may be text.
_SEPARATORS = "\t;,|"


def text_lines(path: Path, encoding: str | None) -> Generator[str]:
    try:
        with path.open(encoding=encoding or "utf-8-sig", newline="") as file:
            first = file.readline().removeprefix("\ufeff")
            if first.count("\0") > len(first) / 4:
                raise UnicodeError
            yield first
            yield from file
    except UnicodeError:
        raise InputError(
            f"It is not text in the encoding {encoding or 'UTF-8'}. Save it as UTF-8, or name its encoding, as in "
            f"{option('encoding', 'cp1252')}; others are gbk, shift_jis, utf-16 and utf-8."
        ) from None
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Common ones are utf-8, cp1252, gbk and utf-16.") from None


def separator_of(head: list[str], preferred: str | None) -> str:
    """The separator that cuts the most rows into the same number of cells."""

    def agreement(sep: str) -> int:
        try:
            widths = Counter(len(cells) for cells in csv.reader(head, delimiter=sep, skipinitialspace=True))
        except csv.Error:
            return 0
        # A trailing separator may lengthen the header alone, or every row but the header.
        return max((count + widths[width + 1] for width, count in widths.items() if width > 1), default=0)

    best = max((preferred or "") + _SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def text_rows(lines: Iterable[str], sep: str) -> Iterator[Row]:
    # Strict parsing stops an open quote from swallowing rows, but it allows no space after a closing one.
    mark = re.escape(sep)
    spaced = re.compile(rf'((?<!")"|(?<![^ {mark}])"") +(?={mark}|\s*$)')
    tidy = (spaced.sub(r"\1", line) if '" ' in line else line for line in lines)
    number = 0
    try:
        for number, cells in enumerate(csv.reader(tidy, delimiter=sep, skipinitialspace=True, strict=True), 1):
            if cells:
                yield number, cells
    except csv.Error as error:
        raise InputError(
            f"Row {number + 1:,} has a quotation mark that is left open or out of place, or a cell of over "
            f'{csv.field_size_limit():,} characters ({error}). Inside a quoted cell, write the mark twice: "".'
        ) from None


def sheet_rows(path: Path, reading: Reading, preferred: str | None) -> tuple[list[Row], str, list[str]]:
    """The rows of one worksheet, its name, and every sheet's name. By default it is the first that holds a table."""
    import openpyxl

    try:
        with (
            ignoring_warnings(),  # They concern styles and drawings.
            closing(openpyxl.load_workbook(path, read_only=True)) as book,
        ):
            names = [sheet.title for sheet in book.worksheets]
            name = reading.sheet or (preferred if preferred in names else _first_table(book.worksheets))
            if name not in names:
                raise InputError(f"It has no sheet {name!r}; its sheets are {listed(names)}.")
            rows = [[_text(cell, reading.decimal_mark) for cell in row] for row in _cells(book[name])]
            if any(text.startswith("=") for row in rows for text in row):
                with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as computed:
                    _put_results(rows, computed[name], reading.decimal_mark)
    except (InputError, OSError):
        raise
    except Exception as error:  # A damaged workbook raises whatever its zip or XML reader does.
        raise InputError(f"It is not a whole xlsx workbook ({error}). Save it again, as xlsx or CSV.") from None
    filled = [(number, row) for number, row in enumerate(rows, 1) if any(row)]
    width = max((max(at for at, text in enumerate(row, 1) if text) for _, row in filled), default=0)
    require_memory(2 * width * len(filled), "The sheet", "Delete stray cells far to the right of the table.")
    return [(number, row[:width] + [""] * (width - len(row))) for number, row in filled], str(name), names


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
    return sheet.iter_rows()


def _first_table(sheets: list[Any]) -> str:
    def holds_table(sheet: Any) -> bool:
        head = itertools.islice(_cells(sheet), HEAD_ROWS)
        return sum(sum(cell.value is not None for cell in row) > 1 for row in head) > 1

    shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    return next(filter(holds_table, shown), shown[0]).title


def _put_results(rows: list[list[str]], computed: Any, decimal: str) -> None:
    """Replace formulas by their results. One that was never computed stays as text, so it is not taken for missing."""
    for row, cells in zip(rows, _cells(computed), strict=True):
        for at, cell in enumerate(cells):
            if cell.value is not None or cell.data_type != "n":
                row[at] = _text(cell, decimal)


def _text(cell: Any, decimal: str) -> str:
    value = cell.value
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        return repr(value).replace(".", decimal)
    if isinstance(value, int | float) and not isinstance(value, bool):
        zeros = cell.number_format
        return str(int(value)).zfill(len(zeros) if not zeros.strip("0") else 0)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(getattr(value, "text", value))

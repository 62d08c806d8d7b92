"""The rows of a worksheet, as lists of text with the row numbers that a spreadsheet shows."""

import datetime
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..errors import InputError, require_memory
from ..notices import ignoring_warnings
from ..wording import listed
from .reading import Reading
from .text_file import HEAD_ROWS, Row

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
#: How xlsx writes a character that XML cannot hold: as UTF-16 code units.
_ESCAPES = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")
#: The built-in formats of dates and times in Chinese, Japanese, Korean and Thai, which openpyxl takes for numbers.
_ASIAN_DATES = frozenset([*range(27, 37), *range(50, 59), *range(71, 82)])


@dataclass(frozen=True)
class Sheet:
    name: str
    #: Those of all the workbook's sheets.
    names: list[str]
    #: The rows that are not empty, all of one length.
    rows: list[Row]
    #: For the position of a column, the numbers of the rows whose formula was never calculated.
    uncalculated: dict[int, list[int]]


def read_sheet(path: Path, reading: Reading, preferred: str | None) -> Sheet:
    """By default the sheet is `preferred`, or else the first that holds a table."""
    kind = path.suffix.lower()[1:]
    path.open("rb").close()  # Its errors tell a wrong path from a damaged file.
    try:
        with ignoring_warnings():  # They concern styles and drawings.
            # calamine reads xlsx too, but shows neither formulas nor the zeros that a format pads a code with.
            return (_read_xlsx if kind in ("xlsx", "xlsm") else _read_other)(path, reading, preferred)
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # Whatever the zip or XML reader raises; a panic in Rust is no Exception.
        raise InputError(
            f"It is not a whole {kind} workbook, so it was not read ({error}). Save it again, as xlsx or CSV."
        ) from None


def _read_other(path: Path, reading: Reading, preferred: str | None) -> Sheet:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with closing(CalamineWorkbook.from_path(str(path))) as book:

        def values(name: str, most: int | None = None) -> list[list[Any]]:
            sheet = book.get_sheet_by_name(name)
            last_row, last_column = sheet.end or (0, 0)
            _require_room(last_row + 1, last_column + 1)
            return sheet.to_python(skip_empty_area=False, nrows=most)

        shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        name = _chosen(book.sheet_names, shown, reading, preferred, lambda name: values(name, HEAD_ROWS))
        rows = [[_text(value, reading.decimal_mark) for value in row] for row in values(name)]
        return Sheet(name, book.sheet_names, _filled(rows), {})


def _read_xlsx(path: Path, reading: Reading, preferred: str | None) -> Sheet:
    book, awaits_calculation = _open_xlsx(path, results=False)
    with closing(book):
        names = [sheet.title for sheet in book.worksheets]
        shown = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        name = _chosen(names, shown, reading, preferred, lambda name: _cells(book[name], values_only=True))
        rows, formulas = [], defaultdict(list)
        for number, cells in enumerate(_cells(book[name]), 1):
            rows.append([_xlsx_text(cell, reading.decimal_mark) for cell in cells])
            for at in [at for at, cell in enumerate(cells) if cell.data_type == "f"]:
                formulas[number].append(at)
    uncalculated = _put_results(rows, formulas, path, name, awaits_calculation, reading) if formulas else {}
    return Sheet(name, names, _filled(rows), uncalculated)


def _open_xlsx(path: Path, *, results: bool) -> tuple[Any, bool]:
    """The workbook, and whether its writer left the formulas for a spreadsheet to calculate."""
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS

    class KeepingEscapes(ExcelReader):
        """openpyxl undoes the escape of an underscore alone, after which text and escapes look the same."""

        def read_strings(self) -> None:
            if (part := self.package.find(SHARED_STRINGS)) is not None:
                strings = ElementTree.fromstring(self.archive.read(part.PartName[1:]))
                self.shared_strings = [Text.from_tree(node).content for node in strings.iterfind("{*}si")]

    reader = KeepingEscapes(path, read_only=True, data_only=results)
    try:
        reader.read()
        # openpyxl would report this flag as set wherever it is absent.
        settings = ElementTree.fromstring(reader.archive.read(reader.parser.workbook_part_name)).find("{*}calcPr")
    except BaseException:
        reader.archive.close()
        raise
    return reader.wb, settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")


def _put_results(
    rows: list[list[str]], formulas: dict[int, list[int]], path: Path, name: str, awaited: bool, reading: Reading
) -> dict[int, list[int]]:
    """Replace formulas by their results. Returns those that have none, which keep their text.

    Some writers store 0 for every result and ask for a calculation on opening. That is `awaited`.
    """
    results: dict[int, dict[int, str | None]] = defaultdict(dict)
    with closing(_open_xlsx(path, results=True)[0]) as book:
        for number, cells in enumerate(_cells(book[name]), 1):
            for at in formulas.get(number, ()):
                absent = cells[at].value is None and cells[at].data_type == "n"
                results[at][number] = None if absent else _xlsx_text(cells[at], reading.decimal_mark)
    uncalculated = defaultdict(list)
    for at, column in results.items():
        stand_ins = awaited and not any(text and text.strip("0") for text in column.values())
        for number, text in column.items():
            if text is None or (stand_ins and text):
                uncalculated[at].append(number)
            else:
                rows[number - 1][at] = text
    return uncalculated


def _cells(sheet: Any, *, values_only: bool = False) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
    return sheet.iter_rows(values_only=values_only)


def _chosen(
    names: list[str],
    shown: list[str],
    reading: Reading,
    preferred: str | None,
    values_of: Callable[[str], Iterable[Sequence[Any]]],
) -> str:
    def holds_table(name: str) -> bool:
        head = itertools.islice(values_of(name), HEAD_ROWS)
        return sum(sum(value not in (None, "") for value in row) > 1 for row in head) > 1

    if reading.sheet and reading.sheet not in names:
        raise InputError(f"It has no sheet {reading.sheet!r}; its sheets are {listed(names)}.")
    if stated := reading.sheet or (preferred if preferred in names else None):
        return stated
    shown = shown or names
    return shown[0] if len(shown) == 1 else next(filter(holds_table, shown), shown[0])


def _filled(rows: list[list[str]]) -> list[Row]:
    filled = [(number, row) for number, row in enumerate(rows, 1) if any(row)]
    width = max((max(at for at, text in enumerate(row, 1) if text) for _, row in filled), default=0)
    _require_room(len(filled), width)
    return [(number, row[:width] + [""] * (width - len(row))) for number, row in filled]


def _require_room(n_rows: int, width: int) -> None:
    require_memory(2 * width * n_rows, "The sheet", "Delete stray cells far to the right of the table.")


def _xlsx_text(cell: Any, decimal: str) -> str:
    value = getattr(cell.value, "text", cell.value)  # An array formula is an object.
    if isinstance(value, str):
        return _ESCAPES.sub(_unescaped, value)
    if isinstance(value, int | float) and cell.style_array.numFmtId in _ASIAN_DATES:
        from openpyxl.utils.datetime import from_excel

        with suppress(OverflowError):  # A spreadsheet shows no date there either.
            value = from_excel(value, cell.parent.parent.epoch)
    text = _text(value, decimal)
    if text.lstrip("-").isdecimal() and not cell.number_format.strip("0"):
        return text.zfill(len(cell.number_format))
    return text


def _unescaped(found: re.Match[str]) -> str:
    return bytes.fromhex(found[0].replace("_x", "").replace("_", "")).decode("utf-16-be", "replace")


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)

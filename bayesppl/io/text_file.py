"""The rows of a text file, with the numbers that a spreadsheet would show.

Arrow parses a stretch of regular rows at a time. It would take an open quotation mark for the start of a long cell, and
cannot skip a space before one, so titles and any irregular stretch go row by row through Python's strict `csv`.
That alone would make a long file three to five times slower to read.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..errors import InputError
from .cells import lengths, looks_numeric
from .table_file import decoding

type Row = tuple[int, list[str]]
#: Columns of text, and the number of each row.
type Stretch = tuple[list[pa.Array], np.ndarray]

#: How many rows at the top of a file decide its separator and header.
HEAD_ROWS = 200
#: The separator that stands for any run of spaces and tabs.
SPACES = " "
#: In the order that settles a tie: a comma may be a decimal mark, and a bar may be text.
_SEPARATORS = "\t;,|"
#: The characters of a stretch: at least, for each column, and at most. Each column costs a few calls in each stretch.
_LEAST, _PER_COLUMN, _MOST = 2**20, 2**14, 2**24
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


class TextFile:
    def __init__(
        self, file: TextIO, encoding: str | None, skipped: int, sep: str | None, preferred: str | None
    ) -> None:
        """Without `sep` it is found from the rows below the `skipped` ones, and `preferred` settles a tie."""
        self._file = file
        self._encoding = encoding
        with decoding(encoding):
            first = file.readline().removeprefix("\ufeff")
            #: The lines that `head` may need, and how many of them end with each row.
            self._lines = [first, *itertools.islice(file, skipped + HEAD_ROWS - 1)]
        self._ends = [0]
        text = "".join(self._lines[skipped:])
        if "@" in text and re.search(r"(?im)^@relation\s", text):
            raise InputError("It is an ARFF file. End its name in .arff to have it read as one.")
        self.sep = sep or separator_of(text, preferred)

    def head(self) -> Iterator[Row]:
        """The rows from the top, for as long as they are wanted. `stretches` can go back to any of them."""
        taken = 0

        def lines() -> Iterator[str]:
            nonlocal taken
            while taken < len(self._lines) or self._read_line():
                taken += 1
                yield self._lines[taken - 1]

        for row in self._rows(lines(), 1):
            self._ends.append(taken)
            yield row

    def starts_with_quote(self, number: int) -> bool:
        return self._lines[self._ends[number - 1]].startswith('"')

    def stretches(self, after: int, width: int) -> Iterator[Stretch | list[Row]]:
        """The rows below row `after`: in columns where they are regular and have `width` cells, and else as lists."""
        text = "".join(self._lines[self._ends[after] :])
        number = after + 1
        while text := self._extended(text, min(max(_LEAST, _PER_COLUMN * width), _MOST)):
            if (columns := _parsed(text, self.sep, width)) is not None:
                n_rows = len(columns[0])
                yield columns, np.arange(number, number + n_rows)
            else:
                rows = self._one_by_one(text, number)
                n_rows = len(rows)
                yield rows
            text = ""
            number += n_rows

    def _read_line(self) -> str:
        with decoding(self._encoding):
            line = self._file.readline()
        self._lines += [line] if line else []
        return line

    def _extended(self, text: str, size: int) -> str:
        """With about `size` more characters, up to the end of a line that is likely to end a row."""
        with decoding(self._encoding):
            pieces = [text, self._file.read(size), self._file.readline()]
            at_end = not pieces[-1]
            quotes = sum(piece.count('"') for piece in pieces if '"' in piece)
            while quotes % 2 and len(pieces) < HEAD_ROWS:
                pieces.append(self._file.readline())
                quotes += pieces[-1].count('"')
        text = "".join(pieces)
        return text.rstrip("\r\n") if at_end and text.endswith(("\n\n", "\n\r\n")) else text

    def _one_by_one(self, text: str, first: int) -> list[Row]:
        """The rows that start in `text`. The last may go on in the file."""
        lines = io.StringIO(text, newline="").readlines()[::-1]
        rows = []

        def source() -> Iterator[str]:
            while lines:
                yield lines.pop()
            with decoding(self._encoding):
                yield from iter(self._file.readline, "")

        for row in self._rows(source(), first):
            rows.append(row)
            if not lines:
                break
        return rows

    def _rows(self, lines: Iterable[str], first: int) -> Iterator[Row]:
        if self.sep == SPACES:
            tidy = (_single_spaced(line) for line in lines)
        else:
            # Strict parsing stops an open quote from swallowing rows, but it allows no space after a closing one.
            mark = re.escape(self.sep)
            spaced = re.compile(rf'((?<!")"|(?<![^ {mark}])"") +(?={mark}|\s*$)')
            tidy = (spaced.sub(r"\1", line) if '" ' in line else line for line in lines)
        number = first - 1
        try:
            for number, cells in enumerate(
                csv.reader(tidy, delimiter=self.sep, skipinitialspace=True, strict=True), first
            ):
                yield number, cells
        except csv.Error as error:
            raise InputError(
                f"Row {number + 1:,} has a quotation mark that is left open or out of place, or a cell of over "
                f'{csv.field_size_limit():,} characters ({error}). Inside a quoted cell, write the mark twice: "".'
            ) from None


def _parsed(text: str, sep: str, width: int) -> list[pa.Array] | None:
    """The columns, if each row is empty or has `width` cells, and every quoted cell is in order."""
    # In a single column, Arrow cannot tell an empty row from an empty cell.
    if width == 1 or not sep.isascii():
        return None
    if sep == SPACES and '"' not in text:
        text = _single_spaced(text)
    content = text.encode(errors="replace")
    if '"' in text and not pc.match_substring_regex(pa.scalar(content, pa.large_binary()), _regular(sep)).as_py():
        return None
    named = {str(at): pa.large_string() for at in range(width)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=list(named), use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=sep, newlines_in_values='"' in text, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=named, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    return None if any(lengths(cells).max() > csv.field_size_limit() for cells in columns) else columns


def _regular(sep: str) -> str:
    """A pattern for rows in which a quotation mark that starts a cell also ends it, with no space outside."""
    mark = rf"\x{ord(sep):02x}"
    if sep == SPACES:
        cell = rf'(?:{_QUOTED}|[^" \t\r\n][^ \t\r\n]*)'
        return rf"^[\r\n]*(?:{cell}(?: {cell})*(?:[\r\n]+|$))*$"
    cell = rf'(?:{_QUOTED}| *(?:[^" {mark}\r\n][^{mark}\r\n]*)?)'
    return rf"^{cell}(?:[{mark}\r\n]{cell})*$"


def _single_spaced(text: str) -> str:
    """With one space between cells, and none at the ends of a line. `text` is one line, or has no quotes."""
    if '"' in text:
        cells = re.findall(rf"(?:{_QUOTED})?[^ \t\r\n]*", text)
        return " ".join(filter(None, cells)) + "\n"
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    for end in ("\r\n", "\n", "\r") if "\r" in text else ("\n",):
        text = text.replace(f" {end}", end).replace(f"{end} ", end)
    return text.strip(" ")


def separator_of(text: str, preferred: str | None) -> str:
    """The separator that cuts the most rows into the same number of cells."""
    if '"' in text:
        text = re.sub(r'"(?<![^\s,;|]")[^"]*(?:""[^"]*)*"', '"', text)
    lines = list(filter(str.strip, text.replace("\r", "\n").split("\n")))
    candidates = [sep for sep in dict.fromkeys((preferred or "") + _SEPARATORS) if sep != SPACES and sep in text]
    if len(candidates) > 1:
        candidates.sort(key=lambda sep: -_agreement(line.count(sep) + 1 for line in lines))
    if not candidates and preferred == SPACES:
        return SPACES
    best = candidates[0] if candidates else ","
    return SPACES if " " in text and _is_spaced(lines, best) else best


def _agreement(row_widths: Iterable[int]) -> int:
    widths = Counter(row_widths)
    # A trailing separator or row names may lengthen the header alone, or every row but the header.
    return max((count + widths[width + 1] for width, count in widths.items() if width > 1), default=0)


def _is_spaced(lines: Sequence[str], other: str) -> bool:
    """Whether spaces separate the cells, and not `other`. A quoted cell stands in the lines as a lone mark."""
    lower = lines[len(lines) // 2 :]
    if not lower or len(lower[-1].split()) < 2:
        return False
    if other == "\t" and all(re.search(r"[\d.?] {2,}[-+.\d?]", line) for line in lower):
        pass  # Numbers are lined up with spaces, and a tab stands before the last column.
    elif other == "," and not any(re.search(r"(?<!\d),|,(?!\d)", line) for line in lines):
        if all("," in line for line in lines) and len({line.count(",") for line in lines}) == 1:
            return False  # Otherwise they are decimal commas.
    elif sum(other in line for line in lower) > len(lower) / 2:
        return False
    rows = [line.split() for line in lines]
    if _agreement(map(len, rows)) <= len(rows) / 2:
        return False
    # A single column of names such as Ann Lee has spaces too.
    has_quotes = '"' in rows[-1]
    has_numbers = any(map(looks_numeric, rows[-1]))
    if len(rows[0]) == 1 and rows[0] != ['"']:
        # That word is a title only if names stand below it.
        return has_numbers and len(rows) > 2 and not any(map(looks_numeric, rows[1]))
    return has_quotes or has_numbers or len(rows[0]) == len(rows[-1]) > 2 or "  " in lines[-1].strip()

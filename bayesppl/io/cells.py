"""Columns of text as Arrow holds them, and the numbers that they spell."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..wording import option

_TEXT = pa.large_string()
#: Around a cell these mean nothing: spaces of every width, a byte-order mark, and the padding of fixed-width exports.
PADDING = " \t\r\n\xa0\u2009\u202f\u3000\u200b\ufeff\0"
_LOOSE_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?")
#: Each (decimal, thousands) pair in use.
_MARKS = [(".", None), (",", None), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'")]
#: Python goes through this many cells in the time that a call to Arrow takes.
_FEW_CELLS = 40
#: Any number of this many digits fits in an int64.
MOST_DIGITS = 18


def cleaned(cell: str) -> str:
    """A cell without padding, and with one spelling of each accent."""
    return unicodedata.normalize("NFC", cell.strip(PADDING))


def folded(text: str) -> str:
    """What spellings of one word share, whatever their letter case, letter width or final period."""
    return unicodedata.normalize("NFKC", text).strip().casefold().removesuffix(".")


def looks_numeric(cell: str) -> bool:
    return _LOOSE_NUMBER.fullmatch(cell) is not None


def is_text(cells: pa.Array) -> bool:
    return cells.type == _TEXT or cells.type in (pa.string(), pa.string_view())


def _offsets(cells: pa.Array) -> np.ndarray:
    """Where each cell of a `large_string` array starts in its one buffer of characters, and where the last ends."""
    return np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)


def lengths(cells: pa.Array) -> np.ndarray:
    """In bytes."""
    offsets = _offsets(cells)
    return offsets[1:] - offsets[:-1]


def _codes(cells: pa.Array) -> np.ndarray:
    """The bytes of all cells end to end. One look at these is many times quicker than a pattern for each cell."""
    offsets = _offsets(cells)
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def characters(cells: pa.Array) -> bytes:
    return _codes(cells).tobytes()


def initials(cells: pa.Array) -> np.ndarray:
    """Each cell's first byte, or 0 if it is empty."""
    offsets, codes = _offsets(cells), np.frombuffer(cells.buffers()[2] or b"\0", np.uint8)
    return codes.take(offsets[:-1], mode="clip") * (offsets[1:] > offsets[:-1])


def trimmed(cells: pa.Array) -> pa.Array:
    """Text as `large_string`, without padding."""
    if cells.type != _TEXT:
        cells = cells.cast(_TEXT)
    # As signed bytes, spaces, control codes and all that is not ASCII come before "!".
    may_be_padded = _codes(cells).view(np.int8).min(initial=127) <= ord(" ")
    return pc.utf8_trim(cells, PADDING) if may_be_padded else cells


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(cells, pattern)
    return (found.fill_null(False) if found.null_count else found).to_numpy(zero_copy_only=False)


def is_among(cells: pa.Array, texts: frozenset[str]) -> np.ndarray:
    """Only the cells that start as one of the texts does are looked up, and most columns have none."""
    if len(cells) <= _FEW_CELLS:
        return np.array([cell in texts for cell in cells.to_pylist()], dtype=bool)
    wanted, is_initial = _lookup(texts)
    found = is_initial.take(initials(cells))
    if len(at := np.flatnonzero(found)):
        found[at] = pc.is_in(cells.take(at), wanted).to_numpy(zero_copy_only=False)
    return found


@lru_cache(maxsize=64)
def _lookup(texts: frozenset[str]) -> tuple[pa.Array, np.ndarray]:
    wanted = pa.array(list(texts), _TEXT)
    return wanted, np.isin(np.arange(256), initials(wanted))


def without(cells: pa.Array, unwanted: np.ndarray) -> pa.Array:
    """Null in place of the unwanted cells."""
    return cells.take(pa.array(np.arange(len(cells)), mask=unwanted)) if unwanted.any() else cells


def number_type(cells: Sequence[str], decimal: str) -> pa.DataType | None:
    """The type of a column that starts with these cells, if they leave no doubt that it holds plain numbers."""
    text = " ".join(cells)
    if not cells or text.strip(" 0123456789+-eE" + decimal) or not looks_numeric(cells[0]):
        return None
    if decimal in text:
        return pa.float64()
    # Distinct digits of one width may turn out to be codes, padded with zeros.
    may_be_codes = len(cells[0]) >= 4 and len(set(map(len, cells))) == 1 and len(set(cells)) == len(cells)
    return None if may_be_codes or re.search(r"[+eE]|\d-", text) else pa.int64()


def are_ordinary(numbers: pa.Array) -> bool:
    """Whether parsed numbers are all finite, and whole ones too short to be codes."""
    values = np.asarray(numbers.drop_null() if numbers.null_count else numbers)
    limit = 10**MOST_DIGITS if values.dtype.kind == "i" else np.inf
    return bool(-limit < values.min() and values.max() < limit)


def bare_numbers(cells: pa.Array, decimal: str) -> np.ndarray | None:
    """The numbers, if all cells are null or written as programs write them. Integers stay so unless one is null."""
    if cells.null_count == len(cells):
        return None
    offsets = _offsets(cells)
    filled = offsets[1:] > offsets[:-1]
    # Arrow is slow to fail on many cells, so empty ones and dates are caught first.
    if np.count_nonzero(filled) + cells.null_count < len(cells) or not looks_numeric(cells[filled.argmax()].as_py()):
        return None
    marks = characters(cells).translate(None, b"0123456789-")
    if marks.translate(None, b"+eE" + decimal.encode()):
        return None
    whole = not marks.translate(None, b"+")
    if whole and (marks or lengths(cells).max() > MOST_DIGITS):
        return None
    try:
        pointed = cells if whole or decimal == "." else pc.replace_substring(cells, decimal, ".")
        numbers = pointed.cast(pa.int64() if whole else pa.float64())
    except pa.ArrowInvalid:
        return None
    return numbers.to_numpy(zero_copy_only=False)


def plain_numbers(cells: pa.Array, decimal: str, thousands: str | None) -> pa.Array:
    """Each number as Python would write it; null for any other cell."""
    if not characters(cells).isascii():
        # Full-width digits, narrow and no-break spaces, and the typographer's minus and apostrophe.
        cells = pc.utf8_normalize(cells, "NFKC")
        cells = pc.replace_substring(pc.replace_substring(cells, "−", "-"), "’", "'")
    # Indian grouping (12,34,567) has pairs before the last three digits.
    grouped = "" if thousands is None else rf"|[1-9]\d{{0,2}}([{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"
    pattern = rf"^[-+]?((\d+{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
    cells = without(cells, ~matches(cells, pattern))
    if thousands is not None:
        cells = pc.replace_substring(cells, thousands, "")
    return pc.utf8_ltrim(cells if decimal == "." else pc.replace_substring(cells, decimal, "."), "+")


def as_floats(cells: pa.Array, decimal: str, thousands: str | None) -> np.ndarray:
    """NaN for a cell that is no number."""
    if (numbers := bare_numbers(cells, decimal)) is not None:
        return numbers.astype(float, copy=False)
    return plain_numbers(cells, decimal, thousands).cast(pa.float64()).to_numpy(zero_copy_only=False)


def other_marks(cells: pa.Array) -> str | None:
    """If other marks would make numbers of (nearly) all these cells: the cause, and the options that say so."""
    unread = {marks: plain_numbers(cells, *marks).null_count for marks in _MARKS}
    fewest = min(unread.values())
    if fewest > len(cells) / 10:
        return None
    # A thousands mark that no cell needs is not worth a mention.
    fitting = [marks for marks in _MARKS if unread[marks] == fewest]
    fitting = [marks for marks in fitting if marks[1] is None or (marks[0], None) not in fitting]
    fitting = [marks for marks in fitting if marks != (",", " ") or (".", " ") not in fitting]
    return " ".join(_advice(*marks) for marks in fitting)


def _advice(decimal: str, thousands: str | None) -> str:
    mark = f"a decimal {'comma' if decimal == ',' else 'point'}"
    if thousands is None:
        return f"If it has {mark}, pass {option('decimal', decimal)}."
    if decimal == ".":
        return f"If it has a thousands separator, pass {option('thousands', thousands)}."
    both = f"{option('decimal', decimal)} and {option('thousands', thousands)}"
    return f"If it has {mark} and a thousands separator, pass {both}."

"""Columns of text as Arrow holds them, and the numbers that they spell."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data import exact_integers
from ..wording import option

_TEXT = pa.large_string()
#: Around a cell these mean nothing: spaces of every width, a byte-order mark, and the padding of fixed-width exports.
PADDING = " \t\r\n\xa0\u2009\u202f\u3000\u200b\ufeff\0"
#: A currency's sign, with any letters that tell whose it is, as in R$.
_CURRENCY = "[A-Z]{0,2}[$¢-¥฿₠-₿]"
_AMOUNT = r"([-+]?[\d.,' ]*\d)"
#: How a number with a sign is written, and the same without it. An accountant's brackets are a minus.
_SIGNED = {
    rf"^([-+]?) ?{_CURRENCY} ?{_AMOUNT}$": r"\1\2",
    rf"^{_AMOUNT} ?{_CURRENCY}$": r"\1",
    rf"^(?:\({_CURRENCY}|{_CURRENCY} ?\() ?{_AMOUNT}\)$": r"-\1",
    rf"^{_AMOUNT} ?%$": r"\1e-2",
}
_LOOSE_NUMBER = re.compile(rf"[-+−]?({_CURRENCY}\s?-?)?[.,]?\d[\d.,'\s]*([eE][-+]?\d+|%|{_CURRENCY})?")
#: A decimal mark and a thousands separator.
type Marks = tuple[str, str | None]
MARKS: list[Marks] = [(".", None), (",", None), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'")]
#: Any number of this many digits fits in an int64.
MOST_DIGITS = 18
#: A float holds every whole number up to this.
EXACT_FLOATS = 2**53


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


def lengths(cells: pa.Array) -> np.ndarray:
    """In bytes."""
    return pc.binary_length(cells).to_numpy()


def is_ascii(cells: pa.Array) -> bool:
    return pc.all(pc.string_is_ascii(cells), min_count=0).as_py()


def trimmed(cells: pa.Array) -> pa.Array:
    """Text as `large_string`, without padding."""
    return pc.utf8_trim(cells.cast(_TEXT), PADDING)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def is_among(cells: pa.Array, texts: frozenset[str]) -> np.ndarray:
    return pc.is_in(cells, pa.array(texts, _TEXT)).to_numpy(zero_copy_only=False)


def without(cells: pa.Array, unwanted: np.ndarray) -> pa.Array:
    """Null in place of the unwanted cells."""
    return cells.take(pa.array(np.arange(len(cells)), mask=unwanted)) if unwanted.any() else cells


def as_series(cells: pa.Array) -> pd.Series:
    """Decimals, and integers with a gap, become floats, unless they are whole and so large that floats merge them."""
    if pa.types.is_decimal(cells.type) or (pa.types.is_integer(cells.type) and cells.null_count):
        floats = cells.cast(pa.float64(), safe=False).to_pandas()
        if getattr(cells.type, "scale", 0) == 0 and (floats.abs() >= EXACT_FLOATS).any():
            return pd.Series(exact_integers(cells.to_pylist()))
        return floats
    return cells.to_pandas()


def bare_numbers(cells: pa.Array, decimal: str) -> np.ndarray | None:
    """The numbers, if all cells are null or written as programs write them. Integers stay so unless one is null."""
    if decimal != ".":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, decimal, ".")
    try:
        cells[:100].cast(pa.float64())  # Arrow goes on after a failure, which is slow on a long column of words.
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    # Arrow also takes "inf" and "nan" for numbers.
    if not pc.all(pc.is_finite(numbers)).as_py():
        return None
    values = numbers.to_numpy(zero_copy_only=False)
    if (values == values.round()).all() and matches(cells, rf"^[-+]?\d{{1,{MOST_DIGITS}}}$").all():
        return pc.utf8_ltrim(cells, "+").cast(pa.int64()).to_numpy()
    return values


def _in_ascii(cells: pa.Array) -> pa.Array:
    """Without full-width digits, narrow and no-break spaces, and the typographer's minus and apostrophe."""
    if is_ascii(cells):
        return cells
    return pc.replace_substring(pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-"), "’", "'")


def without_signs(cells: pa.Array) -> pa.Array:
    """Amounts without their currency, and percentages as hundredths."""
    cells = _in_ascii(cells)
    if not matches(cells, f"{_CURRENCY}|%").any():
        return cells
    for signed, bare in _SIGNED.items():
        cells = pc.replace_substring_regex(cells, signed, bare)
    return cells


def signs_of(cells: pa.Array) -> pa.Array:
    """Each cell's currency or percent sign, or the empty text."""
    return pc.struct_field(pc.extract_regex(_in_ascii(cells), f"(?P<sign>{_CURRENCY}|%)"), "sign").fill_null("")


def plain_numbers(cells: pa.Array, decimal: str, thousands: str | None) -> pa.Array:
    """Each number as Python would write it; null for any other cell."""
    cells = _in_ascii(cells)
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


def likely_floats(cells: pa.Array, decimal: str, thousands: str | None) -> np.ndarray:
    """As `as_floats`, before a column's style is known: a cell that these marks do not fit takes the first that do."""
    if (numbers := bare_numbers(cells, decimal)) is not None:
        return numbers.astype(float, copy=False)
    cells = without_signs(cells)
    values = np.full(len(cells), np.nan)
    unread = np.flatnonzero(matches(cells, r"\d"))
    for marks in [(decimal, thousands), *MARKS]:
        if len(unread):
            values[unread] = as_floats(cells.take(unread), *marks)
            unread = unread[np.isnan(values[unread])]
    return values


def other_marks(cells: pa.Array) -> str | None:
    """If other marks would make numbers of (nearly) all these cells: the cause, and the options that say so."""
    cells = without_signs(cells)
    unread = {marks: plain_numbers(cells, *marks).null_count for marks in MARKS}
    fewest = min(unread.values())
    if fewest > len(cells) / 10:
        return None
    # A thousands mark that no cell needs is not worth a mention.
    fitting = [marks for marks in MARKS if unread[marks] == fewest]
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

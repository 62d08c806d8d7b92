"""The choices that say how to read a file, and numbers written as text under them."""

import re
import unicodedata
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, require_choice, require_count
from ..notices import Notice, notify
from ..wording import listed, option

#: "None" and "unknown" are not here: they are real levels in many tables.
MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
#: Around a cell these mean nothing: spaces of every width, a byte-order mark, and the padding of fixed-width exports.
PADDING = " \t\r\n\xa0\u2009\u202f\u3000\u200b\ufeff\0"
_LOOSE_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?")
#: One point before three digits: a fraction in London, and a whole number in Berlin.
TWO_WAY = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
#: Each (decimal, thousands) pair in use.
_MARKS = [(".", None), (",", None), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'")]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options of `read_table`. None means that the user made no choice."""

    sep: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    sheet: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    units_row: bool | None = None
    totals_row: bool | None = None
    case: str | None = None
    #: Further spellings of a missing cell, as (column, text); a column of None stands for all.
    na: tuple[tuple[str | None, str], ...] = ()

    def __post_init__(self) -> None:
        if self.sep is not None and (not isinstance(self.sep, str) or len(self.sep) != 1 or self.sep in '"\r\n'):
            raise InputError(f"sep is {self.sep!r}; it must be the one character that stands between cells.")
        for name, choices in (("decimal", ".,"), ("thousands", ",. '"), ("case", ("merge", "keep"))):
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), list(choices))
        if self.decimal is not None and self.decimal == self.thousands:
            raise InputError(f"decimal and thousands are both {self.decimal!r}; they must differ.")
        if self.skip_rows is not None:
            require_count("skip_rows", self.skip_rows, 0)

    @property
    def decimal_mark(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")

    @property
    def states_marks(self) -> bool:
        return self.decimal is not None or self.thousands is not None

    def missing_in(self, column: str) -> list[str]:
        """The user's own spellings of a missing cell in this column."""
        return [text for name, text in self.na if name is None or folded(name) == folded(column)]

    def after(self, saved: Self) -> Self:
        """These choices, completed by those saved ones that hold whatever the file looks like."""
        return replace(
            self, encoding=self.encoding or saved.encoding, case=self.case or saved.case, na=(*saved.na, *self.na)
        )

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        known = {field.name: saved[field.name] for field in fields(cls) if field.name in saved}
        known["na"] = tuple(map(tuple, saved.get("na", ())))
        return cls(**known)


def cleaned(cell: str) -> str:
    """A cell without padding, and with one spelling of each accent."""
    return unicodedata.normalize("NFC", cell.strip(PADDING))


def folded(text: str) -> str:
    """What spellings of one word share, whatever their letter case, letter width or final period."""
    return unicodedata.normalize("NFKC", text).strip().casefold().removesuffix(".")


def looks_numeric(cell: str) -> bool:
    return _LOOSE_NUMBER.fullmatch(cell) is not None


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def plain_numbers(cells: pa.Array, decimal: str, thousands: str | None) -> pa.Array:
    """Each number as Python would write it; null for any other cell."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        # Full-width digits, narrow and no-break spaces, and the typographer's minus and apostrophe.
        cells = pc.utf8_normalize(cells, "NFKC")
        cells = pc.replace_substring(pc.replace_substring(cells, "−", "-"), "’", "'")
    # Indian grouping (12,34,567) has pairs before the last three digits.
    grouped = "" if thousands is None else rf"|[1-9]\d{{0,2}}([{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"
    pattern = rf"^[-+]?((\d+{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
    cells = pc.if_else(pc.match_substring_regex(cells, pattern), cells, None)
    if thousands is not None:
        cells = pc.replace_substring(cells, thousands, "")
    return pc.utf8_ltrim(cells if decimal == "." else pc.replace_substring(cells, decimal, "."), "+")


def as_floats(cells: pa.Array, reading: Reading) -> np.ndarray:
    """NaN for a cell that is no number."""
    plain = plain_numbers(cells, reading.decimal_mark, reading.thousands)
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)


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


@dataclass(frozen=True)
class AmbiguousPoint(Notice):
    text: str
    row: int

    def message(self, doubt: str = "which was read as a fraction, but the point may separate thousands") -> str:
        return (
            f"Column {listed(self.columns)} holds {self.text!r} in row {self.row:,}, {doubt}. "
            f"Pass {option('thousands', '.')} if it does, or {option('decimal', '.')} if not."
        )


@dataclass
class PointWatch:
    """Follows a file's numbers, to say at its end whether a point as in 1.234 might have separated thousands."""

    #: The file has semicolons, as is the custom where a point separates thousands.
    semicolons: bool
    #: Some cell, such as 0.25, shows that the point is a decimal mark.
    settled: bool
    _first: dict[str, AmbiguousPoint] = field(default_factory=dict)
    _with_whole_numbers: set[str] = field(default_factory=set)

    def see(self, name: str, cells: pa.Array, rows: np.ndarray, *, whole: bool = False) -> None:
        """`whole` says that the column held only whole numbers in training."""
        if self.settled or not (self.semicolons or whole):
            return
        pointed, two_way = matches(cells, r"\."), matches(cells, TWO_WAY)
        self.settled = bool((pointed & ~two_way).any())
        if two_way.any():
            at = int(two_way.argmax())
            self._first.setdefault(name, AmbiguousPoint(cells[at].as_py(), int(rows[at]), columns=(name,)))
        if whole or matches(cells, r"^[-+]?[1-9]\d{0,2}$").any():
            self._with_whole_numbers.add(name)

    def conclude(self) -> None:
        if self.settled or not self._first:
            return
        for name, point in self._first.items():
            if name in self._with_whole_numbers:
                raise InputError(point.message("which is ambiguous: the point may separate thousands"))
        notify(next(iter(self._first.values())))

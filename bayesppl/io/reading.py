"""The choices that say how to read a file, and the watch for a point that they leave ambiguous."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError, require_choice, require_count
from ..notices import Notice, notify
from ..wording import listed, option
from .cells import as_floats, folded, matches

#: Pairs of a column and a cell's text. A column of None stands for all.
type Spellings = tuple[tuple[str | None, str], ...]
#: A column, its decimal mark, its thousands separator, and its currency or percent sign.
type Style = tuple[str, str, str | None, str]

#: One point before three digits: a fraction in London, and a whole number in Berlin.
TWO_WAY = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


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
    #: Further spellings of a missing cell, and usual ones that are values after all.
    na: Spellings = ()
    not_na: Spellings = ()
    #: The columns that were declared numeric, so that a file's value labels give way to its codes.
    numeric: tuple[str, ...] = ()
    #: How the training file wrote the numbers that were not plain.
    styles: tuple[Style, ...] = ()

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
        for pair in self.not_na:
            if not pair[1]:
                raise InputError("An empty cell is always missing, so not_na (--not-na) cannot name it.")
            if _is_in(pair, self.na):
                raise InputError(f"{option('na', pair[1])} contradicts {option('not_na', pair[1])}. Give only one.")

    @property
    def decimal_mark(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")

    @property
    def states_marks(self) -> bool:
        return self.decimal is not None or self.thousands is not None

    def floats(self, cells: pa.Array) -> np.ndarray:
        """NaN for a cell that is no number under these marks."""
        return as_floats(cells, self.decimal_mark, self.thousands)

    def missing_in(self, column: str) -> list[str]:
        """The user's own spellings of a missing cell in this column. A choice for one column beats one for all."""
        spared = self.not_missing_in(column, by_name=True)
        return [text for name, text in self.na if name is None or folded(name) == folded(column) if text not in spared]

    def not_missing_in(self, column: str, *, by_name: bool = False) -> list[str]:
        """`by_name` leaves out what was chosen for all columns."""
        return [text for name, text in self.not_na if (not by_name if name is None else folded(name) == folded(column))]

    def numbers_not_missing_in(self, column: str) -> list[float]:
        texts = self.not_missing_in(column)
        return pd.to_numeric(pd.Series(texts), errors="coerce").dropna().tolist() if texts else []

    def after(self, saved: Self) -> Self:
        """These choices, completed by those saved ones that hold whatever the file looks like."""
        return replace(
            self,
            encoding=self.encoding or saved.encoding,
            case=self.case or saved.case,
            na=(*(pair for pair in saved.na if not _is_in(pair, self.not_na, covered=True)), *self.na),
            not_na=(*(pair for pair in saved.not_na if not _is_in(pair, self.na, covered=True)), *self.not_na),
            numeric=saved.numeric,
            styles=saved.styles,
        )

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        known = {field.name: saved[field.name] for field in fields(cls) if field.name in saved}
        known |= {name: tuple(map(tuple, saved.get(name, ()))) for name in ("na", "not_na", "styles")}
        known["numeric"] = tuple(saved.get("numeric", ()))
        return cls(**known)


def _is_in(pair: tuple[str | None, str], others: Spellings, *, covered: bool = False) -> bool:
    """Whether `others` name the same text for the same column, or with `covered` for all columns."""
    column, text = pair
    columns = {name and folded(name) for name, other in others if other == text}
    return (column and folded(column)) in columns or (covered and None in columns)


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
        if (matches(cells[:100], r"\.") & ~matches(cells[:100], TWO_WAY)).any():  # Most files settle it at once.
            self.settled = True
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

"""The choices that say how to read a file."""

import unicodedata
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from ...errors import InputError, require_choice, require_count

#: "None" and "unknown" are not here: they are real levels in many tables.
MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
#: Around a cell these mean nothing: spaces of every width, a byte-order mark, and the padding of fixed-width exports.
PADDING = " \t\r\n\xa0\u2009\u202f\u3000\u200b\ufeff\0"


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


def option(name: str, value: Any) -> str:
    """An option as both the shell and Python spell it, for a message."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        shell = f"--{'' if value else 'no-'}{flag}"
    else:
        shell = f"--{flag} {value}" if str(value).isalnum() else f'--{flag} "{value}"'
    return f"{shell} ({name}={value!r} in Python)"

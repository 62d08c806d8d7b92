"""What the library raises, and the checks of arguments that several functions share."""

import importlib
import numbers
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from .wording import listed

#: The most that one array may take: above real use, and within a laptop's memory.
MEMORY_LIMIT_BYTES = 4 * 2**30
#: The most that a count of each name may be, far above real use. Those of other names are bounded by the rows.
MOST_COUNTS = dict.fromkeys(["draws", "tune", "replicates", "bins"], 1_000_000)
MOST_COUNTS |= dict.fromkeys(["chains", "cores", "components", "steps", "digits", "max_treedepth"], 1000)
MOST_COUNTS |= dict.fromkeys(["rows", "skip_rows", "draws × chains"], 10_000_000)


class InputError(ValueError):
    """Bad input. The message names the culprit and a remedy."""


class UnsupportedError(Exception):
    """The density or prediction cannot do what was asked. The message names what would."""


class MissingCellError(InputError):
    """A missing cell that the density cannot integrate out."""


class WriteError(InputError, OSError):
    """The disk could not take a file."""


class AbsentColumnError(InputError):
    """A column that was asked for is not in the table."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class UndefinedRowError(InputError):
    """A row at which the density is undefined, known here only by its position."""

    def __init__(self, position: int) -> None:
        super().__init__(position)
        self.position = position

    def __str__(self) -> str:
        return f"The density is undefined at row number {self.position + 1}: a cell there makes a parameter invalid."


class IndexOutOfRangeError(UndefinedRowError):
    """A row whose cells compute an index that its array does not have."""

    def __init__(self, position: int, reason: str = "") -> None:
        super().__init__(position)
        #: A sentence with `{row}` where the row's name belongs.
        self.reason = reason

    def about(self, row: str) -> str:
        return self.reason.replace("{row}", row)

    def __str__(self) -> str:
        return self.about(f"row number {self.position + 1}")


def require_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}; it must be one of {listed(choices, most=20)}.")


def require_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}; it must be a whole number, at least {least}.")
    if int(value) > MOST_COUNTS.get(name, value):
        raise InputError(f"{name} is {value:,}, over the limit of {MOST_COUNTS[name]:,}. Ask for fewer.")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def require_share(name: str, value: Any, *, ends: bool = False) -> None:
    """Require a number between 0 and 1; `ends` admits 0 and 1 themselves."""
    if not is_number(value) or not (0 <= value <= 1 if ends else 0 < value < 1):
        raise InputError(f"{name} is {value!r}; it must be a number between 0 and 1, such as 0.05 for 5%.")


def require_memory(numbers_held: float, what: str, remedy: str) -> None:
    """Refuse, before allocating, a job that holds more float64 numbers than the limit allows."""
    if 8 * numbers_held > MEMORY_LIMIT_BYTES:
        raise InputError(
            f"{what} would take {8 * numbers_held / 2**30:,.1f} GiB, over the limit of "
            f"{MEMORY_LIMIT_BYTES // 2**30} GiB. {remedy}"
        )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the optional extra '{extra}' (bayesppl[{extra}]). "
            f"In the project's folder, run: pip install '.[{extra}]'"
        ) from error

"""Numbers, names and options as messages, displays and reports write them."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

#: The mean width of a letter of Matplotlib's default font, in font sizes.
_LETTER_WIDTH = 0.62
UNKNOWN = "–"
_shell_flags: ContextVar[dict[str, str] | None] = ContextVar("shell_flags", default=None)


def listed(values: Iterable[Any], most: int = 8) -> str:
    """Quote values for a message, cutting a long list short."""
    shown = [repr(value.item() if hasattr(value, "item") else value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def with_shares(labels: Iterable[Any], shares: Iterable[float]) -> str:
    return ", ".join(f"{label} {share:.3g}" for label, share in zip(labels, shares, strict=True))


def short(name: Any, most: int = 26) -> str:
    """A name on one line, about so many letters wide. A long one loses its middle: names often differ at the end."""
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in str(name)).split())
    fitting = int(most * _LETTER_WIDTH * len(text) / printed_width(text) + 1e-9) if text else 0
    return text if len(text) <= fitting else f"{text[: fitting - fitting // 3 - 1]}…{text[-(fitting // 3) :]}"


def printed_width(text: str) -> float:
    """Roughly, in font sizes."""
    return sum(
        1.0 if letter in "MWmw@" or unicodedata.east_asian_width(letter) in "WF" else _LETTER_WIDTH for letter in text
    )


def percent(share: float) -> str:
    """To a tenth, but never rounding a rare event to none or a common one to all."""
    if math.isnan(share):
        return UNKNOWN
    if share < 0:  # A difference of two shares.
        return "−" + percent(-share) if share < -1e-12 else percent(0)
    if 0 < share < 0.00095:
        return f"{100 * share:.2f}%" if share >= 0.0001 else "<0.01%"
    return ">99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{100 * round(share, 12):.1f}%"


def stated(share: float) -> str:
    """A share that the user chose, as they would write it."""
    return f"{100 * share:.6g}%"


def amount(value: float) -> str:
    """To three significant figures, or to the nearest whole number if that is finer."""
    if math.isnan(value):
        return UNKNOWN
    if value == 0 or math.isinf(value):
        text = f"{value + 0.0:g}".replace("inf", "∞")
    elif 1e-4 <= abs(value) < 1e15:
        text = f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"
    else:
        text = f"{value:.2e}"
    return text.replace("-", "−", text.startswith("-"))


def counted(count: int, noun: str = "row") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def capitalised(clause: str) -> str:
    """Unlike `str.capitalize`, this leaves the letter case of labels in the clause alone."""
    return clause[:1].upper() + clause[1:]


def name(value: Any) -> str:
    return short(value, 60)


def joined(parts: Sequence[str], most: int = 5) -> str:
    parts = list(parts) if len(parts) <= most else [*parts[: most - 1], f"{len(parts) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def cut_short(shown: int, total: int, noun: str, order: str = "first") -> str:
    return f"The {shown:,} {order} of {total:,} {noun} are shown. " if shown < total else ""


@contextmanager
def in_the_shell(**flags: str) -> Iterator[None]:
    """Within this block, remedies name the shell's options. `flags` renames some, as in encoding="loss-encoding"."""
    token = _shell_flags.set(flags)
    try:
        yield
    finally:
        _shell_flags.reset(token)


def spelled(python: str, shell: str) -> str:
    """The remedy as Python writes it, or as the shell does inside `in_the_shell`."""
    return python if _shell_flags.get() is None else shell


def option(name: str, value: Any) -> str:
    """An option for reading a file, for a message. In Python, the shell's spelling is given too."""
    flag = (_shell_flags.get() or {}).get(name, name.replace("_", "-"))
    if isinstance(value, bool):
        shell = f"--{flag}" if value else f"--no-{flag}"
    else:
        shell = f"--{flag} {value}" if str(value).isalnum() else f'--{flag} "{value}"'
    return spelled(f"{shell} ({name}={value!r} in Python)", shell)

"""Numbers and names as the report writes them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..estimate import Estimate
from ..plot.style import short
from .blocks import Cell, Tone

UNKNOWN = "–"
#: The most labels, actions, groups or features that a table lists.
MOST_LISTED = 20


def percent(share: float) -> str:
    """To a tenth, but never rounding a rare event to none or a common one to all."""
    if math.isnan(share):
        return UNKNOWN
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


def signed(value: float) -> str:
    return "+" * bool(value > 0) + amount(value)


def span(estimate: Estimate, write: Callable[[float], str] = amount) -> str:
    lower, upper = float(estimate.lower), float(estimate.upper)
    return "" if math.isnan(lower + upper) or lower == upper else f"{write(lower)} to {write(upper)}"


def bracketed(estimate: Estimate, write: Callable[[float], str]) -> str:
    return f" (90% interval {ends})" if (ends := span(estimate, write)) else ""


def with_interval(estimate: Estimate, write: Callable[[float], str] = amount, tone: Tone | None = None) -> Cell:
    return Cell(write(float(estimate.value)), span(estimate, write), tone)


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'s' * bool(count != 1)}"


def name(value: Any) -> str:
    return short(value, 60)


def joined(parts: Sequence[str], most: int = 5) -> str:
    parts = list(parts) if len(parts) <= most else [*parts[: most - 1], f"{len(parts) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def cut_short(shown: int, total: int, noun: str, order: str = "first") -> str:
    return f"The {shown:,} {order} of {total:,} {noun} are shown. " if shown < total else ""

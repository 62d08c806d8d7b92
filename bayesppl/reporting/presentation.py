"""How a report writes amounts and names rows. None of it changes a figure."""

import math
import unicodedata
from dataclasses import dataclass
from typing import Any

from ..errors import InputError, is_number
from ..wording import amount, name, spelled


@dataclass(frozen=True)
class Presentation:
    #: As `report` describes them.
    unit: str | None = None
    rows_per_period: float | None = None
    period: str | None = None
    identifiers: Any = False

    def __post_init__(self) -> None:
        for argument, text, example in (("unit", self.unit, "EUR"), ("period", self.period, "month")):
            if text is not None and not (isinstance(text, str) and text.strip()):
                raise InputError(f"{argument} is {text!r}; it must be a word, such as {example!r}.")
        rows = self.rows_per_period
        if rows is not None and not (is_number(rows) and 0 < rows < math.inf):
            raise InputError(f"rows_per_period is {rows!r}; it must be a number above 0.")
        if rows is None and self.period is not None:
            argument = spelled("rows_per_period=", "--rows-per-period")
            raise InputError(f"Totals for each {self.period} need its number of rows. Give {argument} too.")

    @property
    def per_period(self) -> str:
        return f"per {name(self.period or 'period')}"

    def money(self, value: float) -> str:
        """A currency's sign stands before the number, and any other unit after it."""
        text = amount(value)
        if self.unit is None or not math.isfinite(value):
            return text
        unit = name(self.unit)
        if unicodedata.category(unit[-1]) == "Sc":
            return f"{'−' * text.startswith('−')}{unit}{text.removeprefix('−')}"
        return f"{text} {unit}"

    def in_period(self, per_row: float) -> float:
        """To three figures, since it is scaled up from an estimate."""
        assert self.rows_per_period is not None
        return float(f"{per_row * self.rows_per_period:.3g}")

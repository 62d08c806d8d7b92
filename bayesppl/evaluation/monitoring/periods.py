"""From a column of periods or dates to each row's period, with the periods in order."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ...data import YEAR_FIRST, days_of, in_order, positions_of, text_of
from ...errors import InputError
from ...notices import Notice, notify
from ...wording import listed

#: More values are a measurement or an identifier. Three years of days fit.
_MOST_PERIODS = 1200
#: A spreadsheet that loses a date's format shows its days since 1900. These are the years 1990 to 2063.
_DAY_NUMBERS = (32_874, 60_000)


@dataclass(frozen=True)
class RowsWithoutPeriod(Notice):
    count: int
    n_rows: int

    def message(self) -> str:
        return f"Left out {self.count:,} of {self.n_rows:,} rows, in which {listed(self.columns)} is missing."


def periods_of(cells: pd.Series) -> tuple[tuple[Any, ...], np.ndarray]:
    """The periods in order, and each row's position among them; −1 where it has none. A month is named as 2024-03."""
    column = str(cells.name)
    try:
        codes, seen = pd.factorize(cells.dt.normalize() if types.is_datetime64_any_dtype(cells) else cells)
    except TypeError:
        raise InputError(f"The by column {column!r} holds lists or other objects, not periods or dates.") from None
    if not len(seen):
        raise InputError(f"The by column {column!r} is empty. Give every row a period or a date.")
    if n_missing := int((codes < 0).sum()):
        notify(RowsWithoutPeriod(n_missing, len(codes), columns=(column,)))
    if types.is_numeric_dtype(seen) and _DAY_NUMBERS[0] <= seen.min() < seen.max() < _DAY_NUMBERS[1]:
        raise InputError(
            f"The by column {column!r} holds numbers such as {listed(seen[:2])}, which may be a spreadsheet's dates. "
            f"{YEAR_FIRST} If they name periods, put a word before each."
        )
    seen = _with_final_zeros(seen, column)
    # Periods of pandas may be days or weeks, and are meant as they are.
    days = None if isinstance(seen, pd.PeriodIndex) else days_of(list(map(text_of, seen)), f"The by column {column!r}")
    months = None if days is None else days.dt.strftime("%Y-%m").tolist()
    if months is not None:
        periods = tuple(sorted(set(months)))
    elif len(seen) > _MOST_PERIODS:
        raise InputError(
            f"The by column {column!r} has {len(seen):,} distinct values, such as {listed(seen[:2])}, over the limit "
            f"of {_MOST_PERIODS:,} periods. If they are dates, they were not recognised. {YEAR_FIRST}"
        )
    elif isinstance(seen.dtype, pd.CategoricalDtype) and seen.dtype.ordered:
        periods = tuple(in_order([level])[0] for level in seen.sort_values())
    else:
        periods = _in_time_order(seen, column)
    return periods, np.append(positions_of(seen if months is None else months, periods), -1)[codes]


def _with_final_zeros(seen: pd.Index, column: str) -> pd.Index:
    """Periods such as 2024.10 or 03.2020 as they were written, if a reader took them for numbers and dropped a zero."""
    if pd.Index(np.asarray(seen)).inferred_type not in ("floating", "mixed-integer-float"):
        return seen
    texts = pd.Series(np.asarray(seen).astype(str))
    if texts.str.fullmatch(r"(?:[1-9]|1[0-2])\.(?:199|20\d)\d?").all():
        return pd.Index([f"{number:.4f}" for number in seen])
    if not texts.str.fullmatch(r"[1-9]\d*\.(?:[1-9]|0[1-9]|[1-4]\d|5[0-3])").all():  # No month or week.
        return seen
    parts = texts.str.partition(".")[2]
    if parts.str.startswith("0").any():
        return pd.Index([f"{number:.2f}" for number in seen])
    short = parts.str.len() == 1
    if (parts == "1").any() or (short.any() and not short.all()):
        text = min(texts[short])
        raise InputError(
            f"The by column {column!r} holds the number {text}, which may stand for {text} or {text}0. Write the "
            "periods with a dash, as in 2024-01 and 2024-10."
        )
    return seen


def _in_time_order(seen: pd.Index, column: str) -> tuple[Any, ...]:
    """Names such as "week 9" or "Q1 2024" go by their numbers, the year first. Others stay as they first appear."""
    distinct = in_order(int(value) if isinstance(value, float) and value.is_integer() else value for value in seen)
    if not all(isinstance(value, str) for value in distinct):
        return distinct
    if len({re.sub(r"\d+", "0", value) for value in distinct}) > 1:
        return tuple(distinct[at] for at in pd.unique(positions_of(seen, distinct)))
    numbers = {value: sorted(re.findall(r"\d+", value), key=lambda number: len(number) != 4) for value in distinct}
    ordered = sorted(distinct, key=lambda value: list(map(int, numbers[value])))
    if _order_depends_on_year([numbers[value] for value in ordered]):
        raise InputError(
            f"The by column {column!r} holds {listed(ordered, 3)}, whose order depends on which number is the year. "
            "Write the year in four digits."
        )
    return tuple(ordered)


def _order_depends_on_year(ordered: list[list[str]]) -> bool:
    """Whether periods such as 12/24 and 01/25 would change places, if either of their numbers were a short year."""
    if not all(len(numbers) == 2 and len(numbers[0]) <= len(numbers[1]) == 2 for numbers in ordered):
        return False
    since_1969 = [[(int(number) - 69) % 100 for number in numbers] for numbers in ordered]
    return since_1969 != sorted(since_1969) or since_1969 != sorted(since_1969, key=lambda pair: pair[::-1])

"""From a column of periods or dates to each row's period, with the periods in order."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ...data import in_order, positions_of, text_of
from ...errors import InputError
from ...notices import Notice, notify
from ...wording import listed

#: More values are a measurement or an identifier. Three years of days fit.
_MOST_PERIODS = 1200
_MONTH_NAMES = "january february march april may june july august september october november december"
#: Each spelling of a month, and the one that %b reads.
_MONTHS = {name[:length]: name[:3] for name in _MONTH_NAMES.split() for length in (3, None)} | {"sept": "sep"}
#: A time of day, with any zone. A date counts as it is written, in its own zone.
_TIME = re.compile(r"(?:T|,?\s+(?:at\s+)?)\d{1,2}:\d{2}.*")
#: The orders of a date's words that cannot be mistaken. %y stands for 1969 to 2068.
_ORDERS = ("%Y %m %d", "%Y %m", "%m %Y", "%Y %b %d", "%Y %b", "%b %Y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
#: A spreadsheet that loses a date's format shows its days since 1900. These are the years 1990 to 2063.
_DAY_NUMBERS = (32_874, 60_000)
_REMEDY = "Write the dates with the year first, as in 2024-03-15."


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
            f"{_REMEDY} If they name periods, put a word before each."
        )
    seen = _with_final_zeros(seen, column)
    # Periods of pandas may be days or weeks, and are meant as they are.
    months = None if isinstance(seen, pd.PeriodIndex) else _months([text_of(value) for value in seen], column)
    if months is not None:
        periods = tuple(sorted(set(months)))
    elif len(seen) > _MOST_PERIODS:
        raise InputError(
            f"The by column {column!r} has {len(seen):,} distinct values, such as {listed(seen[:2])}, over the limit "
            f"of {_MOST_PERIODS:,} periods. If they are dates, they were not recognised. {_REMEDY}"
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


def _months(texts: list[str], column: str) -> list[str] | None:
    """The month of each date. None if most of the texts are no dates."""
    days = [_TIME.sub("", text).strip() for text in texts]
    # Over each day as it is written.
    words = pd.Series({day: _words(day) for day in set(days)})
    dates = _parsed(words, _ORDERS).fillna(_with_year_last(words, column))
    # A spreadsheet writes a month as Mar-24, but "Mar 24" may be a day.
    dates = dates.fillna(_parsed(words.where(words.index.str.contains("-")), ["%b %y"]))
    months = dates.dt.strftime("%Y-%m").loc[days]
    unread = [texts[at] for at in np.flatnonzero(months.isna())]
    # Numbered weeks, as in 2024-13, look like months until the thirteenth.
    may_be_weeks = words.str.fullmatch(r"\d{4} \d+|\d+ \d{4}").all()
    if 2 * len(unread) > len(texts) or (unread and may_be_weeks):
        return None
    if unread:
        raise InputError(
            f"The by column {column!r} holds dates, but {listed(unread, 3)} cannot be read as one. Correct those "
            f"cells, or leave them empty. {_REMEDY}"
        )
    return months.tolist()


def _words(date: str) -> str:
    """A date's numbers and words, with a space between them. Beside a month's name, other words are left out."""
    if len(date) == 8 and date.isdecimal() and date.startswith(("19", "20")):
        return f"{date[:4]} {date[4:6]} {date[6:]}"
    words = re.findall(r"\d+|[^\W\d年月日]+", date.lower())
    if _MONTHS.keys() & words:
        words = [_MONTHS.get(word, word) for word in words if word in _MONTHS or word.isdecimal()]
    return " ".join(words)


def _parsed(words: pd.Series, orders: Sequence[str]) -> pd.Series:
    """Under the first order that fits each date; NaT if none does."""
    readings = [pd.to_datetime(words, format=order, errors="coerce") for order in orders]
    return functools.reduce(pd.Series.fillna, readings)


def _with_year_last(words: pd.Series, column: str) -> pd.Series:
    """Dates such as 03/04/2024. The whole column must show the order, except that dots put the day first."""
    written = words.index
    day_first = _parsed(words, ["%d %m %Y", "%d %m %y"])
    month_first = _parsed(words, ["%m %d %Y", "%m %d %y"])
    only_day_first = written[day_first.notna() & month_first.isna()]
    only_month_first = written[month_first.notna() & day_first.isna()]
    if len(short := written[written.str.fullmatch(r"\d\d?-\d\d?-\d\d")]):
        raise InputError(
            f"The by column {column!r} holds {min(short)!r}, which may start or end with the year. {_REMEDY}"
        )
    if len(only_day_first) and len(only_month_first):
        raise InputError(
            f"The by column {column!r} has the day first in {min(only_day_first)!r}, but the month first in "
            f"{min(only_month_first)!r}. {_REMEDY}"
        )
    if len(only_month_first):
        return month_first
    unsure = written[day_first.notna() & (day_first != month_first) & ~written.str.contains(".", regex=False)]
    if len(unsure) and not len(only_day_first):
        raise InputError(
            f"The by column {column!r} holds {min(unsure)!r}, and no cell shows whether the day or the month comes "
            f"first. {_REMEDY}"
        )
    return day_first

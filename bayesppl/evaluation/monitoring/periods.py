"""From a column of periods or dates to each row's period, with the periods in order."""

import datetime
import re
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
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = re.compile(
    rf"(?i)(?<![a-z])({'|'.join(_MONTHS)})(?:t|uary|ruary|ch|il|e|y|ust|tember|ober|ember)?(?![a-z])"
)
#: A time of day, with any zone. A date counts as it is written, in its own zone.
_TIME = re.compile(r"(?:T|,?\s+(?:at\s+)?)\d{1,2}:\d{2}.*")
_YEAR_FIRST = re.compile(r"(\d{4})\s*[-/.年]\s*(\d{1,2})\s*(?:[-/.月]\s*(?:(\d{1,2})\s*[日.]?)?)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)")
_MONTH_AND_YEAR = re.compile(r"(\d{1,2})[-/.](\d{4})")
#: A spreadsheet that loses a date's format shows its days since 1900. These are the years 2000 to 2063.
_DAY_NUMBERS = (36_526, 60_000)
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
    # Periods of pandas may be days or weeks, and are meant as they are.
    months = None if isinstance(seen, pd.PeriodIndex) else _months([text_of(value) for value in seen], column)
    if months is not None:
        periods = tuple(sorted(set(months)))
    elif len(seen) > _MOST_PERIODS:
        raise InputError(
            f"The by column {column!r} has {len(seen):,} distinct values, such as {listed(seen[:2])}, over the limit "
            f"of {_MOST_PERIODS:,} periods. If they are dates, they were not recognised. {_REMEDY}"
        )
    elif isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered:
        periods = tuple(in_order([level])[0] for level in seen.sort_values())
    else:
        periods = _in_time_order(seen)
    return periods, np.append(positions_of(seen if months is None else months, periods), -1)[codes]


def _in_time_order(seen: pd.Index) -> tuple[Any, ...]:
    """Names such as "week 9" or "Q1 2024" go by their numbers, the year first. Others stay as they first appear."""
    distinct = in_order(int(value) if isinstance(value, float) and value.is_integer() else value for value in seen)
    if not all(isinstance(value, str) for value in distinct):
        return distinct
    if len({re.sub(r"\d+", "0", value) for value in distinct}) == 1:
        numbers = {value: sorted(re.findall(r"\d+", value), key=lambda number: len(number) != 4) for value in distinct}
        return tuple(sorted(distinct, key=lambda value: list(map(int, numbers[value]))))
    return tuple(distinct[at] for at in pd.unique(positions_of(seen, distinct)))


def _months(texts: list[str], column: str) -> list[str] | None:
    """The month of each date. None if most of the texts are no dates."""
    dates = [_TIME.sub("", text).strip() for text in texts]
    day_first = _day_comes_first([found for date in set(dates) if (found := _YEAR_LAST.fullmatch(date))], column)
    months = {date: _month(date, day_first) for date in set(dates)}
    unread = [text for text, date in zip(texts, dates, strict=True) if months[date] is None]
    # Numbered weeks, as in 2024-13, look like months until the thirteenth.
    if 2 * len(unread) > len(texts) or (unread and all(re.fullmatch(r"\d{4}[-/.]\d+", text) for text in texts)):
        return None
    if unread:
        raise InputError(
            f"The by column {column!r} holds dates, but {listed(unread, 3)} cannot be read as one. Correct those "
            f"cells, or leave them empty. {_REMEDY}"
        )
    return [str(months[date]) for date in dates]


def _day_comes_first(dates: list[re.Match[str]], column: str) -> bool:
    """For dates such as 03/04/2024. The whole column must show the order, except that dots put the day first."""
    day_first = [date[0] for date in dates if int(date[1]) > 12]
    month_first = [date[0] for date in dates if int(date[3]) > 12]
    unsure = sorted(date[0] for date in dates if int(date[1]) != int(date[3]) and date[2] != ".")
    if short := sorted(date[0] for date in dates if date[2] == "-" and len(date[4]) == 2):
        raise InputError(
            f"The by column {column!r} holds {short[0]!r}, which may start or end with the year. {_REMEDY}"
        )
    if day_first and month_first:
        raise InputError(
            f"The by column {column!r} has the day first in {min(day_first)!r}, but the month first in "
            f"{min(month_first)!r}. {_REMEDY}"
        )
    if unsure and not day_first and not month_first:
        raise InputError(
            f"The by column {column!r} holds {unsure[0]!r}, and no cell shows whether the day or the month comes "
            f"first. {_REMEDY}"
        )
    return not month_first


def _month(date: str, day_first: bool) -> str | None:
    if found := _YEAR_FIRST.fullmatch(date) or _COMPACT.fullmatch(date):
        date = f"{found[1]}-{found[2]:0>2}-{found[3] or 1:0>2}"
    elif found := _YEAR_LAST.fullmatch(date):
        day, month = (found[1], found[3]) if day_first else (found[3], found[1])
        date = f"{found[4] if len(found[4]) == 4 else '20' + found[4]}-{month:0>2}-{day:0>2}"
    elif found := _MONTH_AND_YEAR.fullmatch(date):
        date = f"{found[2]}-{found[1]:0>2}-01"
    elif (found := _MONTH_NAME.search(date)) and (year := _year_beside_a_name(date)):
        date = f"{year}-{_MONTHS.index(found[1].lower()) + 1:02}-01"
    else:
        return None
    try:
        return datetime.date.fromisoformat(date).isoformat()[:7]
    except ValueError:
        return None


def _year_beside_a_name(date: str) -> str | None:
    """As in 15 March 2024 or 15-Mar-24. A spreadsheet writes a month as Mar-24, but "Mar 24" may be a day."""
    numbers = re.findall(r"\d+", date)
    if years := [number for number in numbers if len(number) == 4]:
        return years[0]
    short = len(numbers) == 2 or re.fullmatch(r"[A-Za-z]+-\d\d", date)
    return f"20{numbers[-1]}" if short and len(numbers[-1]) == 2 else None

"""Dates and times, however they are stored or written."""

import functools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pandas.api import types

from ..errors import InputError
from ..notices import ignoring_warnings
from ..storage import Saved
from ..wording import listed, spelled

_MONTH_NAMES = "january february march april may june july august september october november december"
#: Each spelling of a month, and the one that %b reads.
_MONTHS = {name[:length]: name[:3] for name in _MONTH_NAMES.split() for length in (3, None)} | {"sept": "sep"}
#: A time of day, with any zone. A date counts as it is written, in its own zone.
_TIME = re.compile(r"(?:T|(?<=\d{4}):|,?\s+(?:at\s+)?)\d{1,2}:\d{2}.*")
#: The day and the month, in either order, before a year. With dashes, a short year could as well come first.
_YEAR_LAST = re.compile(r"^\s*(\d\d?)[-/](\d\d?)(?:/(?=\d\d)|-(?=\d{4}))")
#: The orders of a date's words that cannot be mistaken. %y stands for 1969 to 2068.
_ORDERS = ("%Y %m %d", "%Y %m", "%m %Y", "%Y %b %d", "%Y %b", "%b %Y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
#: The seconds from 1970 to 1980 and to 2286. A count of days, 20240315 or milliseconds is over so many times off.
_DATE_SECONDS = (3e8, 1e10)
_OTHER_CLOCK = 30
YEAR_FIRST = "Write the dates with the year first, as in 2024-03-15."


@dataclass(frozen=True)
class DateOrder:
    """What a column of dates such as 03/04/2024 has shown of itself, for later rows that do not show it."""

    day_first: Annotated[bool, Saved("day_first")]

    @classmethod
    def of(cls, cells: pd.Series | None) -> Self | None:
        if cells is None or cells.dtype.kind not in "OU":
            return None
        parts = pd.Series(cells.dropna().unique()).astype(str).str.extract(_YEAR_LAST)
        day_first, month_first = (parts[[0, 1]].astype(float) > 12).any()
        return None if day_first == month_first else cls(bool(day_first))

    def applied_to(self, cells: pd.Series) -> pd.Series:
        """With the months by name, unless these cells show an order of their own."""
        if cells.dtype.kind not in "OU" or self.of(cells) is not None:
            return cells

        def named(date: re.Match[str]) -> str:
            day, month = date.group(1, 2) if self.day_first else date.group(2, 1)
            return f"{day} {_MONTH_NAMES.split()[int(month) - 1]} " if 1 <= int(month) <= 12 else date[0]

        return cells.map(lambda cell: _YEAR_LAST.sub(named, cell) if isinstance(cell, str) else cell)


def moments_of(cells: pd.Series) -> pd.Series:
    """As numbers, or as dates in UTC without a zone. Blanks stay blank."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered:
        with suppress(InputError):
            return moments_of(cells.astype(object))
        return cells.cat.codes.where(cells.notna()).astype(float)
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.start_time
    if cells.dtype.kind == "M":
        return pd.to_datetime(cells, utc=True).dt.tz_localize(None)
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds()
    if types.is_numeric_dtype(cells):
        return cells.astype(float)
    codes, seen = pd.factorize(cells.astype(str).str.strip().where(cells.notna()).replace("", None))
    return _read(pd.Series(seen, dtype=object), f"The time column {cells.name!r}").reindex(codes).set_axis(cells.index)


def times_of(cells: pd.Series) -> np.ndarray:
    """Numbers as they are, and dates as seconds since 1970. A blank is NaN."""
    if (moments := moments_of(cells)).dtype.kind == "M":
        moments = (moments.dt.as_unit("us") - pd.Timestamp(0, unit="s")).dt.total_seconds()
    return moments.to_numpy(float)


def require_one_clock(old: np.ndarray, new: np.ndarray) -> None:
    """Of two results of `times_of`. Dates and numbers, such as a spreadsheet's 45492, have no order together."""
    if not np.isfinite(old).any() or not np.isfinite(new).any():
        return
    low, high = sorted(float(np.median(np.abs(own[np.isfinite(own)]))) for own in (old, new))
    if high > _OTHER_CLOCK * low and any(_DATE_SECONDS[0] < own < _DATE_SECONDS[1] for own in (low, high)):
        raise InputError(
            "The times are dates in either the fit or these rows, and numbers in the other, so their order is unknown. "
            f"Write them as the fit's were, or pass {spelled('time=False', '--no-time')}."
        )


def _read(texts: pd.Series, column: str) -> pd.Series:
    with suppress(ValueError):
        return pd.to_numeric(texts).astype(float)
    with suppress(ValueError):
        return pd.to_datetime(texts, format="ISO8601", utc=True).dt.tz_localize(None)
    if texts.str.fullmatch(r"\d{4}[- ]?[Qq][1-4]").all():
        return pd.Series(pd.PeriodIndex(texts.str.replace(" ", ""), freq="Q").start_time)
    if (days := days_of(texts.tolist(), column)) is not None:
        clocks = texts.str.extract(f"({_TIME.pattern})")[0].str.lstrip("Tat,: ").fillna("0:00")
        with suppress(ValueError), ignoring_warnings():
            return days + (
                pd.to_datetime("2000-01-01 " + clocks, format="mixed", utc=True) - pd.Timestamp("2000", tz="UTC")
            )
    raise InputError(
        f"{column} holds {listed(texts[:3])}, which are neither numbers nor dates. {YEAR_FIRST} Or number the times."
    )


def days_of(texts: list[str], column: str) -> pd.Series | None:
    """The day of each date. None if most of the texts are no dates. `column` starts an error's message."""
    days = [_TIME.sub("", text).strip() for text in texts]
    # Over each day as it is written.
    words = pd.Series({day: _words(day) for day in set(days)})
    dates = _parsed(words, _ORDERS).fillna(_with_year_last(words, column))
    # A spreadsheet writes a month as Mar-24, but "Mar 24" may be a day.
    dates = dates.fillna(_parsed(words.where(words.index.str.contains("-")), ["%b %y"]))
    dates = dates.loc[days].reset_index(drop=True)
    unread = [texts[at] for at in np.flatnonzero(dates.isna())]
    # Numbered weeks, as in 2024-13, look like months until the thirteenth.
    may_be_weeks = words.str.fullmatch(r"\d{4} \d+|\d+ \d{4}").all()
    if 2 * len(unread) > len(texts) or (unread and may_be_weeks):
        return None
    if unread:
        raise InputError(
            f"{column} holds dates, but {listed(unread, 3)} cannot be read as one. Correct those "
            f"cells, or leave them empty. {YEAR_FIRST}"
        )
    return dates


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
        raise InputError(f"{column} holds {min(short)!r}, which may start or end with the year. {YEAR_FIRST}")
    if len(only_day_first) and len(only_month_first):
        raise InputError(
            f"{column} has the day first in {min(only_day_first)!r}, but the month first in "
            f"{min(only_month_first)!r}. {YEAR_FIRST}"
        )
    if len(only_month_first):
        return month_first
    unsure = written[day_first.notna() & (day_first != month_first) & ~written.str.contains(".", regex=False)]
    if len(unsure) and not len(only_day_first):
        raise InputError(
            f"{column} holds {min(unsure)!r}, and no cell shows whether the day or the month comes first. {YEAR_FIRST}"
        )
    return day_first


def without_words(cells: pd.Series) -> pd.Series:
    """Among dates, a cell without a digit, such as "unknown", is a blank."""
    return cells.where(cells.astype(str).str.contains(r"\d")) if cells.dtype.kind == "O" else cells

"""The dates that statistics packages hold as counts since some day, or as text in a declared pattern."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

#: From a column as it is stored to its dates. It raises ValueError for a cell that is none.
type DateReader = Callable[[pa.Array], pa.Array]

#: For each package: its day 0, and the display formats of each unit.
_COUNTS = {
    "Stata": (
        "1960-01-01",
        {"millisecond": "%-?t[cC].*", "day": "%-?(t[db]|d).*", "week": "%-?tw.*", "month": "%-?tm.*"}
        | {"quarter": "%-?tq.*", "half": "%-?th.*", "year": "%-?ty.*"},
    ),
    "SPSS": ("1582-10-14", {"second": r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*"}),
    "SAS": (
        "1960-01-01",
        {
            "second": r"(DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|NLDATM[A-Z]*|EURDFDT|(IS|[BE])8601D[NTXZ])[\d.]*",
            "day": r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]|WEEK[UVW]|MONYY|YYMON"
            r"|YEAR|QTRR?|MONTH|MONNAME|DOWNAME|WEEKDAY|DAY|JULIAN|JULDAY|MINGUO|NENGO|NLDATE[A-Z]*|EURDF[A-Z]+"
            r"|(IS|[BE])8601DA)[\d.]*",
        },
    ),
}
_MILLISECONDS = {"millisecond": 1, "second": 1000, "day": 86_400_000}
_MONTHS = {"month": 1, "quarter": 3, "half": 6}
#: The fields of Java's patterns, which ARFF uses, as `strptime` has them.
_JAVA_FIELDS = {"yyy+|y": "%Y", "yy": "%y", "MMMM+": "%B", "MMM": "%b", "MM?": "%m", "d+": "%d", "D+": "%j"}
_JAVA_FIELDS |= {"EEEE+": "%A", "E+": "%a", "H+|k+": "%H", "h+": "%I", "m+": "%M", "s+": "%S", "S+": "%f", "a+": "%p"}
_JAVA_FIELDS |= {"[XZ]+": "%z", "z+": "%Z"}


def reader_of_counts(package: str, display_format: str | None) -> DateReader | None:
    """None unless the format shows a date."""
    origin, units = _COUNTS[package]
    flags = re.NOFLAG if package == "Stata" else re.IGNORECASE
    shown = (unit for unit, formats in units.items() if re.fullmatch(formats, display_format or "", flags))
    return next((partial(_from_counts, origin, unit) for unit in shown), None)


def _from_counts(origin: str, unit: str, cells: pa.Array) -> pa.Array:
    """A period is read as its first day."""
    counts = cells.fill_null(0).to_numpy()
    if unit == "year":
        months = 12 * (counts - 1960)
        rest = 0 * counts
    elif unit == "week":  # Stata's years have 52 weeks, of which the last is longer.
        months = 12 * (counts // 52)
        rest = counts % 52 * 7 * _MILLISECONDS["day"]
    else:
        months = counts * _MONTHS.get(unit, 0)
        rest = counts * _MILLISECONDS.get(unit, 0)
    start = np.datetime64(origin, "M")
    dates = np.datetime64(origin, "ms") + ((start + months.astype(np.int64)).astype("M8[ms]") - start)
    return pa.array(dates + np.round(rest).astype("m8[ms]"), mask=np.asarray(cells.is_null()))


def reader_of_pattern(java_pattern: str | None) -> DateReader:
    """Without a pattern the dates are in ISO 8601."""

    def translated(found: re.Match[str]) -> str:
        return next(
            (code for field, code in _JAVA_FIELDS.items() if re.fullmatch(field, found[0])), found[0].strip("'")
        )

    pattern = re.sub(r"'[^']*'|([A-Za-z])\1*", translated, java_pattern) if java_pattern else "ISO8601"

    def read(cells: pa.Array) -> pa.Array:
        dates = pd.to_datetime(cells.to_pandas(), format=pattern, utc=True, errors="coerce")
        if len(unread := cells.filter(dates.isna().to_numpy()).drop_null()):
            raise ValueError(f"{unread[0].as_py()[:80]!r} does not fit {java_pattern or 'ISO 8601'}")
        return pa.array(dates.dt.tz_localize(None))

    return read

"""Spotting columns that cannot serve as evidence: identifiers, dates and free text."""

import re
import warnings

import pandas as pd
from pandas.api import types

from .columns import has_stray_text

_SAMPLE_ROWS = 5000
_FEWEST_ROWS = 20
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|no|nr|number|index|rownames?|unnamed: 0)\.?$|^id[\W_]|编号|序号)|[a-z](Id|ID)$"
)
_DATE_LIKE = r"\d{1,4}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/., ]+\d{2,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}|\d{4}年\d"


def unusable_columns(frame: pd.DataFrame) -> dict[str, str]:
    """Each column to leave out, with what it is: "an identifier", "a date", "free text" or "empty"."""
    reasons = {name: _reason(name, frame[name]) for name in frame.columns}
    return {name: reason for name, reason in reasons.items() if reason}


def _reason(name: str, cells: pd.Series) -> str | None:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    sample = cells.iloc[:: max(1, len(cells) // _SAMPLE_ROWS)].dropna()
    if sample.empty:
        return "empty" if cells.isna().all() else None
    held = types.infer_dtype(sample)
    if held in ("datetime64", "datetime", "date", "time", "period"):
        return "a date"
    if held == "floating" and (sample % 1 == 0).all():  # One empty cell turns integers into floats.
        held = "integer"
    named_as_identifier = bool(_IDENTIFIER_NAME.search(name)) and len(sample) >= 10 and held in ("integer", "string")
    if named_as_identifier and sample.is_unique:
        return "an identifier"
    if held != "string" or has_stray_text(sample):
        return None
    if _holds_dates(sample.iloc[:200].astype(str)):
        return "a date"
    if len(sample) >= _FEWEST_ROWS and sample.nunique() > 0.9 * len(sample):
        return "free text" if sample.str.contains(" ").mean() > 0.5 else "an identifier"
    wordy = sample.str.count(" ").mean() >= 4
    return "free text" if wordy and sample.nunique() > max(_FEWEST_ROWS, len(sample) / 4) else None


def _holds_dates(sample: pd.Series) -> bool:
    if sample.str.match(_DATE_LIKE).mean() < 0.9:
        return False
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(
            sample.str.replace("[年月]", "-", regex=True).str.rstrip("日"), errors="coerce", format="mixed", utc=True
        )
    return bool(dates.notna().mean() >= 0.9)

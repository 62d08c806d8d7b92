"""What a column's name, values and counts say that it is: a subject, a time, a category or an amount."""

import re

import numpy as np
import pandas as pd
from pandas.api import types

from .counters import whole_numbers
from .panels import has_one_label_each
from .screening import is_date

#: Not every "index" or "number": a UV index or a visit number repeats too, and is evidence.
_SUBJECT_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key)\.?$|^id[\W_]|编号|^[ps]id$|^(subj(ect)?|patient|participant|person|individual"
    r"|respondent|customer|client|user|student|animal|household)[\W_]?(id|code|name|no|nr|num|number)?$)|[a-z](Id|ID)$"
)
_NUMBER_NAME = re.compile(r"(?i)(id|code|[\W_](no|nr|num|number))\.?$")
_TIME_NAME = re.compile(
    r"(?i)date$|(^|[\W_])(date|time|hour|y?day|doy|dayofyear|week|month|quarter|year|yr|period|wave|age)s?($|[\W_\d])"
)
#: A subject seldom has more rows, and a table seldom fewer subjects, counted as if they were equally common.
MOST_ROWS_EACH = 200
_FEW_KINDS = 15
#: The counts of a category, or of an amount, scatter by over this share of their mean.
_UNEVEN_WORDS = 0.8
_UNEVEN_NUMBERS = 0.5
#: The share of the other features that are constant too, within the values of a subject's measurement.
_MOSTLY = 0.7
#: Serial numbers fill at least this share of their range.
_FILLED = 0.8


def reads_as_category(cells: pd.Series, y: np.ndarray) -> bool:
    """Words whose counts are very uneven, as those of makes and trades are."""
    values = pd.Series(cells.dropna().unique())
    words = types.infer_dtype(values) == "string" and values.str.contains(r"\d").mean() < 0.5
    return words and _is_uneven_evidence(cells, y, _UNEVEN_WORDS)


def is_crowded_kind(cells: pd.Series, y: np.ndarray) -> bool:
    """A few values that hold most of the rows, as species or products do, though they are coded as subjects are."""
    counts = cells.value_counts().to_numpy()
    typical = float(counts @ counts / counts.sum())  # The size of a random row's value.
    crowded = typical > max(MOST_ROWS_EACH, cells.count() / _FEW_KINDS)
    return crowded and _is_uneven_evidence(cells, y, _UNEVEN_WORDS)


def reads_as_amount(cells: pd.Series, y: np.ndarray) -> bool:
    """Fractions; or scattered numbers with uneven counts, as prices are."""
    if whole_numbers(cells) is None:
        return cells.dtype.kind == "f"
    values = cells.dropna().unique().astype(float)
    scattered = len(values) / 2 < _FILLED * np.ptp(np.quantile(values, [0.25, 0.75]))
    return scattered and not _NUMBER_NAME.search(str(cells.name)) and _is_uneven_evidence(cells, y, _UNEVEN_NUMBERS)


def _is_uneven_evidence(cells: pd.Series, y: np.ndarray, unevenness: float) -> bool:
    """A value that gives its rows' label away is taken for a subject, however uneven the counts."""
    codes = pd.factorize(cells)[0]
    counts = np.bincount(codes[codes >= 0])
    uneven = counts.std() > max(unevenness * counts.mean(), np.sqrt(counts.mean() - 1))
    return bool(uneven) and not has_one_label_each(codes[codes >= 0], y[codes >= 0])


def may_be_time(cells: pd.Series) -> bool:
    return bool(_TIME_NAME.search(str(cells.name))) or is_date(cells)


def reads_as_subject(name: str) -> bool:
    return bool(_SUBJECT_NAME.search(name.strip()))


def measures_subjects(cells: pd.Series, features: pd.DataFrame, y: np.ndarray) -> bool:
    """Of a likely one: a measurement that was copied to each of a subject's rows, as a weight at enrolment is."""
    if cells.dtype.kind != "f" or may_be_time(cells):
        return False
    values, others = cells.to_numpy(float, na_value=np.nan), features.drop(columns=cells.name, errors="ignore")
    repeated = cells.duplicated(keep=False).to_numpy()
    constant = others[repeated].groupby(values[repeated]).nunique().to_numpy() <= 1
    return bool(constant.size and constant.mean() >= _MOSTLY and has_one_label_each(values, y))

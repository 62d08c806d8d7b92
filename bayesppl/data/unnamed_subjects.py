"""Finding the column that says whose the rows are, when no groups were given.

Everything is counted on distinct records, since copies are alike for another reason. So weights change nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import special

from ..numerics import kernel
from ..wording import spelled
from .counters import distinct_numbers, whole_numbers
from .design import Design
from .doubts import Doubt
from .frames import column_or_index, find_column
from .labels import distinct_labels
from .layout import Rows
from .lookalikes import (
    MOST_ROWS_EACH,
    is_crowded_kind,
    may_be_time,
    reads_as_amount,
    reads_as_category,
    reads_as_subject,
)
from .screening import numbers_the_records


class _Demands(NamedTuple):
    #: The fewest values, counted as if they were equally common.
    values: int
    #: The least likeness, as the mean over the features, where the values have nearly equal counts and where not.
    likeness: float
    unplanned_likeness: float
    #: The least likeness in the label alone.
    label_likeness: float
    #: Only likeness that neighbouring values do not share counts.
    beyond_trend: bool = False


#: Less is asked of a column whose name already says so. All were tuned on public tables of R packages.
_OF_ANY = _Demands(15, 0.25, 0.45, 0.7, beyond_trend=True)
_OF_NAMED = _Demands(8, 0.1, 0.1, 0.2)
_OF_NAMED_WITH_MANY_ROWS = _Demands(10, 0.25, 0.25, 0.7)
#: Values with equal counts are taken for subjects, not times, if they are this many times as numerous as their rows.
_PLANNED_SUBJECTS = 25
#: Without such a name a subject has few rows: at most this multiple of the number of subjects.
_ROWS_PER_SUBJECT = 2
#: The least share of the rows that share their value with another.
_REPEATING = 0.5
#: The share of the subjects that may be namesakes, or be misnamed.
_SLIPS = 0.1
#: Fewer records are too small a batch to judge.
_FEWEST_ROWS = 30
#: A column shows likeness only if this many cells differ from its commonest value. A few would meet by chance.
_FEWEST_UNUSUAL = 8
#: The chance of a false alarm, over all the pairs of columns.
_LEVEL = 0.001
#: Budgets of time: about how many rows are compared, in how many features, for how many columns.
_SAMPLE_ROWS = 4000
_MOST_FEATURES = 16
_MOST_CANDIDATES = 50
#: In a large table each candidate has its own rows, so more candidates than this get only this many features.
_FEW_FEATURES = 8
#: Subjects with so many rows in all are thinned, by a hash of this many columns.
_MOST_ROWS = 20_000
_HASHED_COLUMNS = 4
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class LikelySubjects(Doubt):
    fault = "subjects"

    def message(self) -> str:
        name = self.columns[0]
        found = f"Rows that share a value of {name!r} are far more alike than chance"
        if self.handled:
            undo = spelled("groups=False, or naming it in features=,", "--no-groups, or naming it in --features,")
            return f"{found}, so it is taken for their subject and is no feature ({undo} undoes that)."
        remedy = spelled(f"groups={name!r}", f"--groups {name}" if name.isidentifier() else f'--groups "{name}"')
        return (
            f"{found}, so it looks like a subject. Each row counts as independent, so held-out scores may look better "
            f"than they are for a new subject. If it is one, fit with {remedy}."
        )


class ModelledSubjects(LikelySubjects):
    def message(self) -> str:
        return (
            f"Each value of {self.columns[0]!r} has its own effect and only one label, so it is taken for a subject, "
            f"which counts once in the class prior ({spelled('groups=False', '--no-groups')} undoes that)."
        )


class MeasuredSubjects(LikelySubjects):
    def message(self) -> str:
        return (
            f"Rows that share a value of {self.columns[0]!r} share their label and much else, so they are taken for "
            f"one subject's, and it stays a feature ({spelled('groups=False', '--no-groups')} undoes that)."
        )


def likely_subject(frame: pd.DataFrame, features: Sequence[str], y: np.ndarray, design: Design) -> str | None:
    """The one column or named index that looks most like a subject, if any does. `frame` lacks the target."""
    if design.groups is not None or len(frame) < _FEWEST_ROWS:
        return None
    columns = {str(name): cells for name, cells in frame.items()}
    if design.frequencies is not None:  # The weights' own column is not in the expanded table.
        columns = {name: cells for name, cells in columns.items() if not _holds(cells, design.frequencies)}
    index_names = [name for name in frame.index.names if isinstance(name, str) and name not in frame.columns]
    levels = {name: pd.Series(frame.index.get_level_values(name)) for name in index_names}
    compared = {name: cells for name, cells in columns.items() if name in features}

    def best_of(candidates: dict[str, pd.Series], *, named: bool) -> str | None:
        chosen = {name: cells for name, cells in candidates.items() if reads_as_subject(name) == named}
        return _most_alike(chosen, compared, y, named=named)

    return best_of(columns, named=True) or best_of(levels, named=True) or best_of(columns | levels, named=False)


def surely_subject(cells: pd.Series, features: pd.DataFrame, y: np.ndarray) -> bool:
    """Of a likely one. Rows are also alike that share a time, a measurement, or a category that tells the label."""
    name = str(cells.name)
    if reads_as_subject(name) and name.strip().lower() != "subject":  # Schools have subjects too.
        return not is_crowded_kind(cells, y)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = pd.Series(np.asarray(cells), name=name)
    if cells.dtype.kind in "iuf":
        return reads_as_subject(name) or not (may_be_time(cells) or reads_as_amount(cells, y))
    if may_be_time(cells) or reads_as_category(cells, y):
        return False
    compared = {str(key): own for key, own in features.items()}
    return reads_as_subject(name) or _most_alike({name: cells}, compared, y, named=False, by_label=False) is not None


def likely_subjects(frame: pd.DataFrame, rows: Rows) -> list[Doubt]:
    """In a later table, which may spell a column's name in another case."""
    roles = {find_column(frame.columns, one.name): one.role for one in rows.layout.columns if one.role != "context"}
    features = [name for name, role in roles.items() if role == "feature"]
    best = likely_subject(
        frame.drop(columns=find_column(frame.columns, rows.layout.target)), features, rows.y, rows.design
    )
    modelled = roles.get(best or "") == "covariate" or best in rows.layout.named("context")
    if best is None or modelled or allowed_for_by_time(frame, best, rows.design):
        return []
    return [LikelySubjects(columns=(best,))]


def subject_identifier(frame: pd.DataFrame, features: Sequence[str], target: pd.Series) -> str | None:
    """The feature whose name and rows both say that it identifies subjects."""
    if len(frame) < _FEWEST_ROWS or len(features) < 2 or not any(map(reads_as_subject, features)):
        return None
    named = {name: frame[name] for name in frame.columns if reads_as_subject(name)}
    y = distinct_labels(target)[1]
    best = _most_alike(named, {name: frame[name] for name in features}, y, named=True)
    return best if best in features else None


def other_names(frame: pd.DataFrame, subjects: np.ndarray) -> tuple[str, ...]:
    """The columns that name these subjects a second time, but for a few namesakes and slips."""

    def is_name(cells: pd.Series) -> bool:
        is_number = types.infer_dtype(cells) not in ("string", "categorical")
        if is_number and whole_numbers(cells) is None:
            return False
        values = _Compared.of(cells.infer_objects()).values
        pairs = pd.DataFrame({"subject": subjects, "value": values}).dropna().drop_duplicates()
        if pairs.nunique().min() < max(_OF_NAMED.values, (1 - _SLIPS) * len(pairs)):
            return False
        if not is_number or reads_as_subject(str(cells.name)):
            return True
        # A measurement, too, may differ for every subject. One row of each tells it from a number that was given out.
        once = pairs.drop_duplicates("subject").drop_duplicates("value")
        return numbers_the_records(once["value"].rename(cells.name), [once["subject"]]) is not None

    return tuple(str(name) for name, cells in frame.items() if is_name(cells))


def allowed_for_by_time(frame: pd.DataFrame, name: str, design: Design) -> bool:
    """Whether a likely subject is rather a time, of rows that are already taken to be in time."""
    return design.times is not None and may_be_time(column_or_index(frame, name, "subject"))


def _holds(cells: pd.Series, numbers: np.ndarray) -> bool:
    return cells.dtype.kind in "iuf" and np.array_equal(cells.to_numpy(dtype=float, na_value=np.nan), numbers)


def _most_alike(
    candidates: dict[str, pd.Series],
    features: dict[str, pd.Series],
    y: np.ndarray,
    *,
    named: bool,
    by_label: bool = True,
) -> str | None:
    repeating = {name: found for name, cells in candidates.items() if (found := _repeats(cells, named))}
    if not repeating:
        return None
    for name in list(repeating)[_MOST_CANDIDATES // 2 : -_MOST_CANDIDATES // 2]:
        del repeating[name]  # In a wide table, identifiers stand at either end.
    names = [name for name in features if not reads_as_subject(name)]
    crowded = len(y) > _SAMPLE_ROWS and len(repeating) > _FEW_FEATURES
    names = names[:: max(1, math.ceil(len(names) / (_FEW_FEATURES if crowded else _MOST_FEATURES)))]
    compared = [*(_Compared.of(features[name]) for name in names), _Compared(y, categorical=True)]
    all_records = _Records.of(compared, np.arange(len(y))) if len(y) <= _SAMPLE_ROWS else None
    level, merits = _LEVEL / len(candidates) / len(compared), {}
    for name, (positions, codes, sampled) in repeating.items():
        if len(positions) > _MOST_ROWS:
            kept = _thinned(codes, [column.values[positions] for column in compared[-_HASHED_COLUMNS:]])
            positions, codes = positions[kept], np.unique(codes[kept], return_inverse=True)[1]
        records = all_records or _Records.of(compared, positions)
        record = records.of_row[positions] if all_records else records.of_row
        codes, record = np.divmod(np.unique(codes * len(records.scores) + record), len(records.scores))
        scores, sizes = records.scores[record], np.bincount(codes)
        others = np.array([other != name for other in names] + [False])
        demands = _demands(sizes, sampled, named)
        if demands and _are_alike(scores, sizes, others, demands, level, by_label):
            overall = np.nanmean(_likeness(scores, sizes, by_neighbours=False)[0])
            merits[name] = (not is_crowded_kind(candidates[name], y), round(overall, 6), len(sizes))
    # A subject's attributes may be as alike as it is, so a code gives way only to an amount that is also finer.
    best = max(merits, key=merits.__getitem__, default=None)
    coded = [name for name in merits if not reads_as_amount(candidates[name], y)]
    code = max(coded, key=merits.__getitem__, default=None)
    if best is None or code is None or (merits[best][1] > merits[code][1] and merits[best][2] > merits[code][2]):
        return best
    return code


def _repeats(cells: pd.Series, named: bool) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Some rows' positions, the ranks of their values, and the share of all values that those are.

    A large table gives all the rows of a sample of its values. None if too few values repeat.
    """
    is_large, values, share = len(cells) > _SAMPLE_ROWS, _Compared.of(cells).values, 1.0
    if values.dtype.kind == "b" or (is_large and cells.dtype.kind == "f" and whole_numbers(cells) is None):
        return None
    if is_large:
        share = _SAMPLE_ROWS / len(values)
        if named:  # Its subjects may be few, with many rows each.
            share = min(1.0, max(share, 4 * _OF_NAMED.values / len(pd.unique(values))))
        with np.errstate(invalid="ignore"):  # A missing cell gets any hash, and is dropped below.
            numbers = values.astype(np.int64, copy=False)
        positions = np.flatnonzero(_has_low_hash(numbers, np.uint64(min(int(share * 2**64), 2**64 - 1))))
    else:
        positions = np.arange(len(values))
    positions = positions[~np.isnan(values[positions])]
    seen, codes = np.unique(values[positions], return_inverse=True)
    enough = _OF_NAMED.values <= len(seen) <= len(positions) * (1 - _REPEATING / 2)
    return (positions, codes, share) if enough else None


@kernel
def _has_low_hash(numbers: np.ndarray, limit: np.uint64) -> np.ndarray:
    # The offset keeps 0, which is often a crowded value, from having the lowest hash.
    low = np.empty(len(numbers), dtype=np.bool_)
    for row in range(len(numbers)):
        low[row] = np.uint64(numbers[row]) * _MIXER + np.uint64(2**63) <= limit
    return low


def _thinned(codes: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """A mask of about `_MOST_ROWS` rows, picked by their contents."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate([codes, *columns]))), index=False).to_numpy()
    return hashes <= np.partition(hashes, _MOST_ROWS)[_MOST_ROWS]


def _demands(sizes: np.ndarray, sampled: float, named: bool) -> _Demands | None:
    """What is asked of a column whose values have these numbers of rows. None if subjects would not have them."""
    n_rows = sizes.sum()
    if n_rows < _FEWEST_ROWS or sizes[sizes > 1].sum() < _REPEATING * n_rows:
        return None
    typical = sizes @ sizes / n_rows  # The size of a random row's subject.
    n_values = n_rows / typical / sampled
    few_each = typical <= min(MOST_ROWS_EACH, _ROWS_PER_SUBJECT * n_values)
    if named:
        demands = _OF_NAMED if few_each else _OF_NAMED_WITH_MANY_ROWS
    elif few_each:
        demands = _OF_ANY
    else:
        return None
    return demands if n_values >= demands.values else None


def _are_alike(
    scores: np.ndarray, sizes: np.ndarray, others: np.ndarray, demands: _Demands, level: float, by_label: bool
) -> bool:
    """Whether the rows that share a value agree in the features `others`, or in the label."""
    # A measurement's counts scatter at least as Poisson counts do, so nearly equal counts were planned. Subjects are
    # often numbered in order of their label, or of a response; but times are planned too, and bring a trend.
    dispersion = len(sizes) * sizes.var() / (sizes.mean() - 1)
    planned = dispersion < len(sizes) / 2 and special.chdtr(len(sizes) - 1, dispersion) < _LEVEL
    overall = _likeness(scores, sizes, by_neighbours=False)
    beyond_trend = _likeness(scores, sizes, by_neighbours=True) if demands.beyond_trend else overall
    likeness, chance = overall if planned and len(sizes) >= _PLANNED_SUBJECTS * sizes.mean() else beyond_trend
    label_likeness, label_chance = (figures[-1] for figures in (overall if planned else beyond_trend))
    # Uneven counts may be those of a category that tells the label.
    if (by_label or planned) and label_likeness >= demands.label_likeness and label_chance < level:
        return True
    others = others & ~np.isnan(likeness)
    least = demands.likeness if planned else demands.unplanned_likeness
    return bool(others.any() and likeness[others].mean() >= least and chance[others].min() < level)


class _Compared(NamedTuple):
    """A column as numbers. Anything else is coded in its sorted order."""

    values: np.ndarray
    categorical: bool

    @classmethod
    def of(cls, cells: pd.Series) -> "_Compared":
        if cells.dtype.kind in "iufb":
            return cls(distinct_numbers(cells), False)
        try:
            codes = pd.factorize(cells, sort=True)[0]
        except TypeError:  # Lists, or values that have no order.
            codes = np.full(len(cells), -1)
        return cls(np.where(codes < 0, np.nan, codes), True)


class _Records(NamedTuple):
    #: (record, column) ranks, with the label last. The features' are centred within each label.
    scores: np.ndarray
    of_row: np.ndarray

    @classmethod
    def of(cls, compared: Sequence[_Compared], positions: np.ndarray) -> "_Records":
        cells = [column.values[positions] for column in compared]
        ranks = np.array([np.unique(one, return_inverse=True)[1] for one in cells])
        hashes = np.zeros(len(positions), dtype=np.uint64)
        for rank in ranks.view(np.uint64):
            hashes = (hashes ^ (hashes >> np.uint64(32)) ^ rank) * _MIXER + np.uint64(1)
        _, first, of_row = np.unique(hashes, return_index=True, return_inverse=True)
        y, scores = ranks[-1, first], np.zeros((len(first), len(compared)))
        for at, (column, rank) in enumerate(zip(compared, ranks[:, first], strict=True)):
            present = ~np.isnan(cells[at][first])
            counts = np.bincount(rank[present], minlength=1)
            if counts.sum() - counts.max() < _FEWEST_UNUSUAL:
                continue
            # Levels are dealt into two halves, from the commonest down.
            halves = np.argsort(np.argsort(-counts, kind="stable")) % 2
            score = (halves if column.categorical else (counts.cumsum() - counts / 2) / counts.sum())[rank[present]]
            by = y[present] if at < len(compared) - 1 else np.zeros_like(y)
            scores[present, at] = score - (np.bincount(by, score) / np.bincount(by).clip(min=1))[by]
        return cls(scores, of_row)


def _likeness(scores: np.ndarray, sizes: np.ndarray, *, by_neighbours: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each column's share of variance between the subjects, whose rows stand together, and its p-value by an F test.

    `by_neighbours` takes the variance between subjects from the differences of successive ones (von Neumann), so that
    a trend along a measurement counts for nothing. A column that does not vary gets NaN.
    """
    n_rows, n_subjects = len(scores), len(sizes)
    means = np.add.reduceat(scores, sizes.cumsum() - sizes) / sizes[:, None]
    total = scores.var(axis=0)
    explained = sizes @ np.square(means - scores.mean(axis=0))
    within = np.maximum(n_rows * total - explained, 0) / (n_rows - n_subjects)
    if by_neighbours:
        precision = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
        between = precision @ np.square(np.diff(means, axis=0)) / (n_subjects - 1)
        size, dof = 2 * precision.mean(), 2 / 3 * (n_subjects - 1)
    else:
        between = explained / (n_subjects - 1)
        size, dof = (n_rows - sizes @ sizes / n_rows) / (n_subjects - 1), n_subjects - 1
    shared = np.maximum(between - within, 0) / size
    likeness = shared / np.where(total > 1e-12, total if by_neighbours else shared + within, np.nan)
    return np.minimum(likeness, 1), special.fdtrc(dof, n_rows - n_subjects, between / within.clip(min=1e-12))

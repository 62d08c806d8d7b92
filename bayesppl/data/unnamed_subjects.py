"""Finding the column that says whose the rows are, when no groups were given.

Everything is counted on distinct records, since copies are alike for another reason. So weights change nothing.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..wording import spelled
from .counters import whole_numbers
from .doubts import Doubt
from .layout import Rows
from .screening import IDENTIFIER_NAME

_SUBJECT_NAME = re.compile(
    r"(?i)(subj(ect)?|patient|participant|person|individual|respondent|customer|client|user|student|animal|household)"
    r"[\W_]?(id|code|name|num)?|[ps]id"
)


class _Demands(NamedTuple):
    #: The fewest values, counted as if they were equally common.
    values: int
    #: The least likeness, as the mean over the features.
    likeness: float
    #: The least likeness in the label alone.
    label_likeness: float


#: Less is asked of a column whose name already says so. Both were tuned on public tables of R packages.
_OF_ANY = _Demands(15, 0.3, 0.7)
_OF_NAMED = _Demands(8, 0.1, 0.2)
#: Without such a name a subject has few rows: at most this many, and at most this multiple of the number of subjects.
_MOST_ROWS_EACH = 200
_ROWS_PER_SUBJECT = 2
#: The least share of the rows that share their value with another.
_REPEATING = 0.5
#: Fewer records are too small a batch to judge.
_FEWEST_ROWS = 30
#: A column shows likeness only if this many cells differ from its commonest value. A few would meet by chance.
_FEWEST_UNUSUAL = 8
#: The chance of a false alarm, over all the pairs of columns.
_LEVEL = 0.001
#: Budgets of time: about how many rows are compared, in how many features.
_SAMPLE_ROWS = 4000
_MOST_FEATURES = 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class LikelySubjects(Doubt):
    role: Literal["feature", "unused", "index"]
    fault = "subjects"

    def message(self) -> str:
        name = self.columns[0]
        groups = f"data.index.get_level_values({name!r})" if self.role == "index" else repr(name)
        remedy = spelled(f"groups={groups}", f"--groups {name}" if name.isidentifier() else f'--groups "{name}"')
        use = {"feature": "It is used as a feature, and each", "unused": "It is left out, but each", "index": "Each"}
        return (
            f"{'The index' if self.role == 'index' else 'Column'} {name!r} looks like a subject: its values repeat, "
            f"and rows that share one are far more alike than chance. {use[self.role]} row counts as independent, so "
            f"probabilities and held-out scores will look better than they are for a new subject. Pass {remedy}."
        )


def likely_subjects(frame: pd.DataFrame, rows: Rows) -> list[Doubt]:
    """The one column or named index that looks most like a subject, if any does."""
    layout, frequencies = rows.layout, rows.design.frequencies
    if rows.design.groups is not None or len(rows) < _FEWEST_ROWS:
        return []
    columns = {str(name): cells for name, cells in frame.items() if name != layout.target}
    if frequencies is not None:  # The weights' own column is not in the expanded table.
        columns = {name: cells for name, cells in columns.items() if not _holds(cells, frequencies)}
    levels = [name for name in frame.index.names if isinstance(name, str) and name not in frame.columns]
    candidates = columns | {name: pd.Series(frame.index.get_level_values(name)) for name in levels}
    # Stored under the names that the frame has: `update` overlooks letter case.
    folded = {name.strip().casefold(): name for name in columns}
    roles = {
        column.name if column.name in columns else folded.get(column.name.strip().casefold()): column.role
        for column in layout.columns
    }
    features = {name: cells for name, cells in columns.items() if roles.get(name) == "feature"}
    named = {name: cells for name, cells in candidates.items() if _reads_as_subject(name)}
    others = {name: cells for name, cells in candidates.items() if name not in named}
    best = _most_alike(named, features, rows.y, named=True) or _most_alike(others, features, rows.y, named=False)
    if best is None or roles.get(best, "feature") != "feature":  # A declared density may model its subjects.
        return []
    return [LikelySubjects("index" if best in levels else "feature" if best in features else "unused", columns=(best,))]


def subject_identifier(frame: pd.DataFrame, features: Sequence[str], target: str) -> str | None:
    """The feature whose name and rows both say that it identifies subjects. `likely_subjects` will name it."""
    if len(frame) < _FEWEST_ROWS or len(features) < 2 or not any(map(_reads_as_subject, features)):
        return None
    named = {str(name): cells for name, cells in frame.items() if name != target and _reads_as_subject(str(name))}
    y = pd.factorize(frame[target], sort=True)[0]
    best = _most_alike(named, {name: frame[name] for name in features}, y, named=True)
    return best if best in features else None


def _reads_as_subject(name: str) -> bool:
    return bool(IDENTIFIER_NAME.search(name) or _SUBJECT_NAME.fullmatch(name.strip()))


def _holds(cells: pd.Series, numbers: np.ndarray) -> bool:
    return cells.dtype.kind in "iuf" and np.array_equal(cells.to_numpy(dtype=float, na_value=np.nan), numbers)


def _most_alike(
    candidates: dict[str, pd.Series], features: dict[str, pd.Series], y: np.ndarray, *, named: bool
) -> str | None:
    repeating = {name: found for name, cells in candidates.items() if (found := _repeats(cells, named))}
    if not repeating:
        return None
    names = [name for name in features if not _reads_as_subject(name)]
    names = names[:: -(-len(names) // _MOST_FEATURES) or 1]
    compared = [_Compared.of(features[name]) for name in names] + [_Compared(y, categorical=True)]
    level, merits, records = _LEVEL / len(candidates) / len(compared), {}, None
    for name, (positions, codes) in repeating.items():
        if records is None or len(y) > _SAMPLE_ROWS:
            records = _Records.of(compared, positions if len(y) > _SAMPLE_ROWS else np.arange(len(y)))
        record = records.of_row if len(y) > _SAMPLE_ROWS else records.of_row[positions]
        pairs = np.unique(codes * len(records.scores) + record)
        codes, scores = pairs // len(records.scores), records.scores[pairs % len(records.scores)]
        sizes = np.bincount(codes)
        if not _many_with_few_rows(sizes, named, len(positions) / len(y) if len(y) > _SAMPLE_ROWS else 1.0):
            continue
        measured = not named and _may_be_measured(candidates[name], sizes)
        likeness, chance = _likeness(scores, sizes, by_neighbours=measured)
        others = np.array([other != name for other in names] + [False]) & ~np.isnan(likeness)
        demands = _OF_NAMED if named else _OF_ANY
        in_features = others.any() and likeness[others].mean() >= demands.likeness and chance[others].min() < level
        if in_features or (likeness[-1] >= demands.label_likeness and chance[-1] < level):
            # A subject's attributes are as alike as it is, so a tie goes to what looks most like a code.
            overall = np.nanmean(_likeness(scores, sizes, by_neighbours=False)[0])
            cells = candidates[name]
            is_code = cells.dtype.kind != "f" or whole_numbers(cells) is not None
            merits[name] = (round(overall, 6), len(sizes), is_code, not measured)
    return max(merits, key=merits.__getitem__, default=None)


def _repeats(cells: pd.Series, named: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """Some rows' positions, and the ranks of their values. A large table gives all the rows of a sample of values."""
    is_large, values = len(cells) > _SAMPLE_ROWS, _Compared.of(cells).values
    if values.dtype.kind == "b" or (is_large and cells.dtype.kind == "f" and whole_numbers(cells) is None):
        return None
    if is_large:
        share = _SAMPLE_ROWS / len(values)
        if named:  # Its subjects may be few, with many rows each.
            share = max(share, 4 * _OF_NAMED.values / max(cells.nunique(), 1))
        bits = (
            values.view(np.uint64)
            if values.dtype == np.int64
            else np.nan_to_num(values).astype(np.int64).view(np.uint64)
        )
        positions = np.flatnonzero(bits * _MIXER <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
    else:
        positions = np.arange(len(values))
    positions = positions[~np.isnan(values[positions])]
    seen, codes = np.unique(values[positions], return_inverse=True)
    enough = (_OF_NAMED if named else _OF_ANY).values <= len(seen) <= len(positions) * (1 - _REPEATING / 2)
    return (positions, codes) if enough else None


def _many_with_few_rows(sizes: np.ndarray, named: bool, sampled: float) -> bool:
    n_rows = sizes.sum()
    typical = sizes @ sizes / n_rows  # The size of a random row's subject.
    if n_rows < _FEWEST_ROWS or sizes[sizes > 1].sum() < _REPEATING * n_rows:
        return False
    n_values = n_rows / typical / sampled
    if named:
        return bool(n_values >= _OF_NAMED.values)
    return bool(n_values >= _OF_ANY.values and typical <= min(_MOST_ROWS_EACH, _ROWS_PER_SUBJECT * n_values))


def _may_be_measured(cells: pd.Series, sizes: np.ndarray) -> bool:
    """A measurement's counts scatter at least as Poisson counts do. Very many values with equal counts are a plan."""
    planned = sizes.var() < (sizes.mean() - 1) / 4 and len(sizes) >= 5 * sizes.mean()
    return not planned


class _Compared(NamedTuple):
    """A column as numbers. Anything else is coded in its sorted order."""

    values: np.ndarray
    categorical: bool

    @classmethod
    def of(cls, cells: pd.Series) -> "_Compared":
        if cells.dtype.kind in "iufb":
            plain = isinstance(cells.dtype, np.dtype)
            return cls(cells.to_numpy() if plain else cells.to_numpy(dtype=float, na_value=np.nan), False)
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

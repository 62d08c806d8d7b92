"""How alike the rows of one subject are."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from .design import Design, subject_and_label
from .layout import Rows
from .neighbours import correlation_in_time, with_correlation_across_subjects

#: Fewer subjects in common cannot show that two tables hold the same people, and not merely the same numbers.
_FEWEST_IN_COMMON = 3
#: How many standard errors it takes to show that.
_SURE = 3.0
#: A budget of time: the columns in which the subjects are compared.
_PROFILE_COLUMNS = 200
#: A budget of time: the labels whose scores give the correlation of all.
_MOST_LABELS = 20


def with_correlation(rows: Rows) -> Rows:
    """The rows, with the correlation that discounts them: that of the feature in which a subject's rows agree most.

    A smaller one would count that feature's evidence several times over. Rows in time get that of a stretch.
    """
    if rows.design.stretches is not None:
        return replace(rows, design=replace(rows.design, correlation=correlation_in_time(rows)))
    if rows.design.groups is None:
        return rows
    each = [
        intraclass_correlation(cells, rows.y, rows.design, categorical=column.categorical)
        for cells, column in zip(rows.values.T, rows.layout.columns, strict=True)
        if column.role == "feature"
    ]
    largest = np.fmax.reduce(each, initial=np.nan)
    design = replace(rows.design, correlation=float(np.nan_to_num(largest, nan=1.0)))
    return with_correlation_across_subjects(replace(rows, design=design))


def intraclass_correlation(cells: np.ndarray, y: np.ndarray, design: Design, *, categorical: bool = False) -> float:
    """The share of a column's variance within labels that lies between subjects; NaN if the rows cannot tell.

    It is the one-way analysis of variance, of a numeric column's normal scores or a categorical one's indicators.
    """
    assert design.subjects is not None
    present = ~np.isnan(cells)
    cells, y, seen = cells[present], y[present], design.seen(len(present))[present]
    cell = subject_and_label(design.subjects[present], y)
    sizes, label_sizes = np.bincount(cell, seen), np.bincount(y, seen)
    within_dof, between_dof = np.maximum(sizes - 1, 0).sum(), len(sizes) - np.count_nonzero(label_sizes)
    if within_dof < 1 or between_dof < 1:
        return np.nan
    if categorical:
        total, within = (_indicator_squares(cells, by, seen) for by in (y, cell))
    else:
        scores = normal_scores_by_label(cells, y, seen)
        total, within = (seen @ np.square(scores - _means(scores, by, seen)[by]) for by in (y, cell))
    if total < 1e-12 * seen.sum():
        return np.nan
    typical_size = (seen.sum() - (seen * sizes[cell] / label_sizes[y]).sum()) / between_dof
    between = max((total - within) / between_dof - within / within_dof, 0.0) / typical_size
    return float(between / (between + within / within_dof))


def normal_scores_by_label(cells: np.ndarray, y: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Each cell's rank within its label, as a standard normal quantile. Units and outliers then count for nothing."""
    scores = np.empty(len(cells))
    for rows in np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1]):
        rank = np.unique_inverse(cells[rows]).inverse_indices
        counts = np.bincount(rank, seen[rows])
        scores[rows] = special.ndtri(((counts.cumsum() - counts / 2) / counts.sum()).clip(1e-15, 1 - 1e-15))[rank]
    return scores


def _means(values: np.ndarray, by: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return np.bincount(by, seen * values) / np.bincount(by, seen).clip(min=1e-300)


def _indicator_squares(levels: np.ndarray, by: np.ndarray, seen: np.ndarray) -> float:
    """The sum of squares of every level's indicator, about its mean in each part of `by`."""
    pair = subject_and_label(by, levels.astype(np.int64))
    return float(seen @ (1 - np.bincount(pair, seen)[pair] / np.bincount(by, seen)[by]))


def independent_label_counts(y: np.ndarray, n_labels: int, design: Design) -> np.ndarray:
    """How many independent rows of each label would tell as much about the label of a new subject's row.

    Where a subject has one label, that is the number of its subjects.
    """
    headcount = design.headcount(len(y))
    counts = np.bincount(y, headcount, n_labels)
    if design.stretches is not None:
        return counts / design.crowding(y == counts.argmax())
    if design.subjects is None or counts.sum() < 1.5:
        return counts
    shares, n_subjects = counts / counts.sum(), counts.sum()
    mixed = np.square(np.bincount(subject_and_label(design.subjects, y), headcount)).sum() / n_subjects
    # The variance of one row's label over that of a subject's label shares, which is at most its rows.
    gain = (1 - shares @ shares) / max(mixed - shares @ shares, 1e-12)
    n_rows = design.seen(len(y)).sum()
    gain = np.clip(gain, 1, max(1, n_rows / n_subjects))
    if (timed := design.across_subjects) is not None:
        gain = min(gain, n_rows / timed.crowding(y == counts.argmax()) / n_subjects)
    return counts * gain


def share_of_known_subjects(known: Rows, rows: Rows) -> float:
    """The share of the subjects of `rows` that are also in `known`.

    Two tables may each number their subjects from 1, so it is 0 unless rows under one name are also alike.
    """
    if known.design.groups is None or rows.design.groups is None:
        return 0.0
    theirs = np.unique(rows.design.groups)
    common = np.intersect1d(known.design.groups, theirs)
    if len(common) < _FEWEST_IN_COMMON:
        return 0.0
    before, now = (_subject_profiles(part, common) for part in (known, rows))
    products = (before * now).sum(axis=1)
    # Were the names unrelated, any pairing of the two tables' subjects would be as likely as this one.
    by_chance = np.sqrt(((before.T @ before) * (now.T @ now)).sum() / (len(common) - 1))
    return len(common) / len(theirs) if products.sum() > _SURE * by_chance else 0.0


def _subject_profiles(rows: Rows, subjects: np.ndarray) -> np.ndarray:
    """The (subject, column) mean normal scores of these sorted subjects, centred."""
    assert rows.design.groups is not None
    rows = rows.take(np.isin(rows.design.groups, subjects))
    position, profiles = np.searchsorted(subjects, rows.design.groups), []  # type: ignore[arg-type]
    for cells in rows.values.T[:_PROFILE_COLUMNS]:
        at = np.flatnonzero(~np.isnan(cells))
        scores = normal_scores_by_label(cells[at], rows.y[at], np.ones(len(at)))
        count = np.bincount(position[at], minlength=len(subjects))
        profiles.append(np.bincount(position[at], scores, len(subjects)) / np.maximum(count, 1))
    return np.transpose(profiles) - np.mean(profiles, axis=1)


def correlation_of_scores(log_density: np.ndarray, y: np.ndarray, design: Design) -> float:
    """How alike the (row, label) log likelihood ratios of one subject's rows are; NaN if the rows cannot tell."""
    finite = np.maximum(log_density, -1e100)
    ratios = (finite - finite.mean(axis=1, keepdims=True)).round(9)  # Rounding error must not pass for a difference.
    return float(pd.Series([intraclass_correlation(own, y, design) for own in ratios.T[:_MOST_LABELS]]).mean())

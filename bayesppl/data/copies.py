"""Telling copies of a record from rows that are equal by chance, as rows of a few discrete columns are."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from .design import subject_and_label
from .layout import Rows
from .sketch import NEGLIGIBLE, hash_rows, mix_column

#: Where chance would put this many rows on a pattern, repeating it is ordinary.
_CROWDED = 0.5
#: Rarer patterns are copies if they repeat so many times as often as chance explains. The slack is for columns that
#: depend on each other, and was set on discrete public tables (votes, biopsies, the ALARM network) to raise no alarm.
_SLACK = 4.0
#: A pattern that is seen so many times as often as a typical one is common.
_COMMON = 10
#: The rows, picked by hash so that copies stay together, on which a large table is first checked.
_SAMPLE_ROWS = 20_000
#: So few patterns are a contingency table, if no column has more than `_FEW_VALUES` values.
_FEW_PATTERNS = 64
_FEW_VALUES = 6
#: Two equal rows of one subject are copies if chance makes fewer than this share of such pairs equal.
_RARE_TIES = 0.05


def copy_sets(rows: Rows, hashes: np.ndarray | None = None) -> np.ndarray | None:
    """For each row, a code that its copies share, or −1 if rows equal to it are ordinary. None if copies are few.

    A frequency counts as that many equal rows. `hashes` are those of `hash_rows`, if they are at hand.
    """
    if sparse.issparse(rows.values):  # Short documents are often equal, and these tests would make them dense.
        return None
    if len(rows) > _SAMPLE_ROWS:
        hashes = hash_rows(rows) if hashes is None else hashes
        sample = rows.take(hashes < np.uint64(2**64 // len(rows) * _SAMPLE_ROWS))
        if len(sample) > _SAMPLE_ROWS / 10 and _copy_sets(sample, len(rows) / _SAMPLE_ROWS) is None:
            return None
    return _copy_sets(rows, 1.0)


def _copy_sets(rows: Rows, scale: float) -> np.ndarray | None:
    """Each of these rows' patterns stands for `scale` of the table's."""
    pattern = row_patterns(rows)
    count = np.bincount(pattern, rows.design.seen(len(rows)))

    def matter(counts: np.ndarray) -> bool:
        return bool(np.maximum(counts - 1, 0).sum() > NEGLIGIBLE * count.sum())

    if not matter(count) or _is_contingency_table(distinct := rows.take(np.unique(pattern, return_index=True)[1])):
        return None
    by_chance = _expected_equals(distinct, count, scale)
    rare = by_chance < _CROWDED
    repeated = (rare & (count > 1)).sum()
    # Copying changes no label, so cells that recur under another label show how often chance repeats them.
    twins = pd.Index(_cell_hashes(distinct.values).sum(axis=1)).duplicated(keep=False)
    expected = max(-np.expm1(-by_chance[rare]).sum(), twins[rare].sum())
    if not matter(count[rare]) or repeated < _SLACK * expected + 2 * np.sqrt(expected) + 1:
        return None
    return np.where(rare[pattern], pattern, -1)


def originals(rows: Rows, hashes: np.ndarray | None = None) -> np.ndarray | None:
    """The positions of the rows that stay when copies are dropped. None if all do, as weighted rows always do."""
    if rows.design.frequencies is not None or (sets := copy_sets(rows, hashes)) is None:
        return None
    pattern = row_patterns(rows)
    if (subjects := rows.design.subjects) is not None:
        pattern = subject_and_label(subjects, pattern)
        if pattern.max() == subject_and_label(subjects, rows.y).max():
            return None  # No feature changes within a subject, so equal rows are its visits.
    count = np.bincount(pattern)
    rank = pd.Series(pattern).groupby(pattern).cumcount().to_numpy()
    if (times := np.gcd.reduce(count)) > 1:  # The whole table was repeated, and may have had equal rows before.
        once = np.flatnonzero(rank < count[pattern] // times)
        within = originals(rows.take(once))
        return once if within is None else once[within]
    # Rows that chance repeats have been copied as often as the others, so they are thinned at the same rate.
    rate = np.mean(rank[sets >= 0] == 0)
    kept = np.flatnonzero(rank < np.where(sets >= 0, 1, np.maximum(np.round(rate * count[pattern]), 1)))
    return kept if len(kept) < len(rows) else None


def count_copies(rows: Rows, hashes: np.ndarray | None = None) -> float:
    """How many rows are copies of an earlier one, counted by their frequencies."""
    if (sets := copy_sets(rows, hashes)) is None:
        return 0.0
    return float(np.maximum(np.bincount(sets[sets >= 0], rows.design.seen(len(rows))[sets >= 0]) - 1, 0).sum())


def copies_within(subjects: np.ndarray, values: np.ndarray, trained: Rows) -> np.ndarray:
    """A mask of the new rows that copy an earlier one of their subject. The training rows tell what chance does.

    Equal rows are real if the training subjects often have some, or if several of those subjects have that very row.
    """
    hashes = _cell_hashes(values).sum(axis=1)
    repeats = pd.DataFrame({"subject": subjects, "row": hashes}).duplicated().to_numpy()
    repeats = repeats & ~np.isnan(values).all(axis=1)
    if not repeats.any():
        return repeats
    known = {"subject": trained.design.subjects, "row": _cell_hashes(trained.without_context().values).sum(axis=1)}
    counts = pd.DataFrame(known).value_counts()
    ties, pairs = (special.comb(own, 2).sum() for own in (counts, counts.groupby("subject").sum()))
    holders = counts.groupby("row").size()
    return repeats & ((ties + 1) / (pairs + 2) < _RARE_TIES) & ~np.isin(hashes, holders.index[holders > 1])


def row_patterns(rows: Rows) -> np.ndarray:
    """Codes from 0, in order of first appearance, that rows share when their labels and all their cells are equal.

    Without subjects, their times must be equal too: the same reading on another day is no copy.
    """
    hashes = _cell_hashes(rows.values).sum(axis=1) + rows.y.astype(np.uint64)
    if rows.design.times is not None and rows.design.groups is None:
        hashes += pd.util.hash_array(rows.design.times)
    return pd.factorize(hashes)[0]


def _cell_hashes(values: np.ndarray) -> np.ndarray:
    """Over (row, column). They are added up over a row, so that one column's can be taken out again."""
    # The last few bits are rounded away, which a trip through a file can change.
    bits = (np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64) + np.uint64(128)) >> np.uint64(8)
    hashes = np.tile((2 * np.arange(values.shape[1], dtype=np.uint64) + 1) * np.uint64(0xD6E8FEB86659FD93), len(values))
    for _ in range(2):
        mix_column(hashes, bits.ravel())
    return hashes.reshape(values.shape)


def _is_contingency_table(distinct: Rows) -> bool:
    most_values = min(_FEW_VALUES, len(distinct))
    return len(distinct) <= _FEW_PATTERNS and all(
        column.categorical or len(np.unique(cells)) <= most_values
        for column, cells in zip(distinct.layout.columns, distinct.values.T, strict=True)
    )


def _expected_equals(distinct: Rows, count: np.ndarray, scale: float) -> np.ndarray:
    """How many other distinct records chance would make equal to each pattern.

    It is the larger of two estimates. One takes the columns as independent within a label. The other starts from the
    patterns that differ in a single cell, which are common where columns depend on each other.
    """
    y, n_patterns = distinct.y, len(distinct)
    label_sizes = np.bincount(y)[y]
    by_cell = _cell_hashes(distinct.values)
    hashes = by_cell.sum(axis=1) + y.astype(np.uint64)
    # Zeros and gaps come in runs, as in the row of a customer who did nothing, and no other pattern need show that.
    common = count >= _COMMON * np.median(count)
    independent, from_neighbours = label_sizes * scale, np.zeros(n_patterns)
    partitions = set()
    for at, cells in enumerate(distinct.values.T):
        values, value = np.unique(cells, return_inverse=True)  # It takes all NaNs for one value.
        pair = pd.factorize(value * distinct.layout.n_labels + y)[0]
        if (partition := hash(pair.tobytes())) in partitions and pair.max() + 1 < n_patterns:
            continue  # It restates an earlier column, as a logarithm does, so their ties are one and the same.
        partitions.add(partition)
        share = np.maximum((np.bincount(pair)[pair] - 1) / np.maximum(label_sizes - 1, 1), _resolution(values))
        share[common & ~(np.abs(cells) > 0)] = 1.0
        others = pd.factorize(hashes - by_cell[:, at])[0]
        neighbours = np.bincount(others, count)[others] - count
        odds = share / np.maximum(1 - share, 1 / label_sizes)
        independent, from_neighbours = independent * share, np.maximum(from_neighbours, neighbours * odds)
    return np.maximum(independent, from_neighbours)


def _resolution(values: np.ndarray) -> float:
    """The chance of any one of these distinct values, were all as dense as their middle half and rounded alike."""
    values = values[~np.isnan(values)] / 4  # No sum below can then overflow.
    if len(values) < 2:
        return 0.5
    # Rounding to significant digits leaves a few finer gaps, so the step is the small gap that recurs most.
    gaps = np.sort(np.diff(values))
    small = gaps[: max(len(gaps) // 10, 1)]
    recurs = np.searchsorted(gaps, small * (1 + 1e-6), "right") - np.arange(len(small))
    step = small[recurs.argmax() if recurs.max() >= 3 else 0]
    return float(step / (step + 2 * np.ptp(np.quantile(values, [0.25, 0.75]))))

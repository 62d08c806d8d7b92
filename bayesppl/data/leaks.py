"""Single features that all but give the label away, as one that was recorded after the outcome does."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ..notices import ignoring_warnings
from ..wording import percent
from .columns import FEW_NUMBERS
from .design import Design
from .doubts import Doubt
from .layout import Rows
from .sketch import hash_rows
from .splits import separate_rows, stratified

#: A leak gets at most this share of held-out rows wrong. It was set just under the 4% of iris's petal width.
_MOST_ERROR = 0.035
#: And at most this share of what always naming the commonest label gets wrong, which decides when labels are rare.
_MOST_OF_GUESSING = 0.2
#: The chance that any of a table's columns does so well by luck.
_LEVEL = 0.001
_FOLDS = 10
#: Budgets of time: the rows that are judged, and the fewest that a label keeps of its own.
_SAMPLE_ROWS = 20_000
_SAMPLE_OF_LABEL = 100


@dataclass(frozen=True)
class Leak(Doubt):
    #: The held-out error rates of this column alone, and of always naming the commonest label.
    error: float
    guessing: float
    #: Whether the cell is missing is enough.
    by_absence: bool
    fault = "leak"

    def message(self) -> str:
        what = f"Whether {self.columns[0]!r} is missing" if self.by_absence else f"Column {self.columns[0]!r}"
        return (
            f"{what} all but gives the label away: alone it gets {percent(self.error)} of held-out rows wrong, where "
            f"always naming the commonest label gets {percent(self.guessing)} wrong. Check that it is known before the "
            "label is, and leave it out if not."
        )


def leaking_columns(rows: Rows) -> list[Doubt]:
    """The features that alone predict the label of held-out subjects almost without error, the best first."""
    if np.count_nonzero(rows.times_seen) < 2:
        return []
    rows, scale = _sample(rows)
    positions, design = separate_rows(rows, 2 * _SAMPLE_ROWS)
    y = rows.y[positions]
    weights = design.headcount(len(y)) * scale[y]
    weights = weights / weights.sum()
    shares = np.bincount(y, weights)
    features = rows.layout.named("feature")
    guessing = float(1 - shares.max())
    most_error = min(_MOST_ERROR, _MOST_OF_GUESSING * guessing)
    n_units = min(len(y) if design.units is None else design.units.max() + 1, design.seen(len(y)).sum())
    leaks = []
    for column, all_cells in zip(rows.layout.columns, rows.values.T, strict=True):
        if column.role != "feature":
            continue
        cells = all_cells[positions]
        for by_absence in (True, False) if np.isnan(cells).any() else (False,):
            values = np.isnan(cells) * 1.0 if by_absence else cells
            error = _held_out_error(values, y, weights, design, column.categorical, most_error)
            # Of all the ways to place the rarer labels among the units, only those with so few errors do as well.
            luck = _log_ways(n_units, error) - _log_ways(n_units, min(guessing, 0.5)) + np.log(2 * len(features))
            if error <= most_error and luck < np.log(_LEVEL):
                leaks.append(Leak(round(error, 12), round(guessing, 12), by_absence, columns=(column.name,)))
                break
    return [*sorted(leaks, key=lambda leak: leak.error)]


def _sample(rows: Rows) -> tuple[Rows, np.ndarray]:
    """Rows picked by hash, sparing rare labels, and how many rows of each label one of them stands for."""
    n_labels = rows.layout.n_labels
    if len(rows) <= _SAMPLE_ROWS:
        return rows, np.ones(n_labels)
    rate = max(_SAMPLE_ROWS / n_labels, _SAMPLE_OF_LABEL) / np.bincount(rows.y, minlength=n_labels).clip(min=1)
    hashes = hash_rows(rows)
    # Equal rows are kept or lost together, which would distort a table of a few common patterns.
    pattern = pd.factorize(hashes)[0]
    common = np.bincount(pattern)[pattern] * rate[rows.y] >= 1
    if common.mean() > _MOST_ERROR:
        return rows, np.ones(n_labels)
    sample = rows.take(hashes / 2.0**64 < rate[rows.y])
    return sample, rows.times_seen / sample.times_seen.clip(min=1e-300)


def _log_ways(n_units: float, share: float) -> float:
    """The log of the number of ways to choose that share of the units."""
    return float(-np.log1p(n_units) - special.betaln(n_units * share + 1, n_units * (1 - share) + 1))


def _held_out_error(
    cells: np.ndarray, y: np.ndarray, weights: np.ndarray, design: Design, categorical: bool, most: float
) -> float:
    """The error of the best label for each level or interval. It is 1 if even the training error is over `most`."""
    values, rank = np.unique(cells, return_inverse=True)  # It takes all NaNs for one value, the last.
    n_labels = int(y.max()) + 1
    by_level = categorical or len(values) <= FEW_NUMBERS
    if not by_level and _least_error(rank, y, weights, n_labels + 1) > most:
        return 1.0

    def wrong(training: np.ndarray, test: np.ndarray) -> float:
        pairs = rank[training] * n_labels + y[training]
        counts = np.bincount(pairs, weights[training], len(values) * n_labels).reshape(-1, n_labels)
        part = np.arange(len(values)) if by_level else _intervals(values, counts)
        pooled = np.zeros_like(counts)
        np.add.at(pooled, part, counts)
        # A tie, as in a level that training lacks, goes to the commoner label.
        best = (pooled + 1e-9 * counts.sum(axis=0)).round(12).argmax(axis=1)
        return float(weights[test] @ (best[part[rank[test]]] != y[test]))

    if wrong(np.arange(len(y)), np.arange(len(y))) > most:
        return 1.0
    # Folds are dealt in an order that the rows' contents fix.
    unit = np.arange(len(y)) if design.units is None else design.units
    owner = np.bincount(unit, weights)[unit].round(12) if design.groups is None else design.groups
    order = np.lexsort([owner, rank, y])
    folds = stratified(y[order], _FOLDS, unit[order], seed=0)
    return sum(wrong(order[training], order[test]) for training, test in folds)


def _least_error(rank: np.ndarray, y: np.ndarray, weights: np.ndarray, n_cuts: int) -> float:
    """A quick bound: two neighbours with different labels hold an error, unless a cut parts them."""
    left, right = np.argsort(rank)[: len(y) // 2 * 2].reshape(-1, 2).T
    costs = np.minimum(weights[left], weights[right])[y[left] != y[right]]
    return float(np.sort(costs)[:-n_cuts].sum())


def _intervals(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each value's leaf in a tree grown on (value, label) counts. One cut for each label is too few to memorise."""
    from sklearn.tree import DecisionTreeClassifier  # It is slow to import, and only a report gets here.

    held, labels = np.nonzero(counts * ~np.isnan(values)[:, None])
    cuts = np.zeros(0)
    if len(held):
        # The tree gets ranks, since it would round the values to 32 bits.
        tree = DecisionTreeClassifier(max_leaf_nodes=counts.shape[1] + 1, random_state=0)
        with ignoring_warnings(UserWarning, "The number of unique classes"):
            tree.fit(held[:, None], labels, counts[held, labels])
        steps = np.flatnonzero(np.diff(tree.apply(held[:, None])))
        # Not quite half way, where rounded data often lie and a change of units could tip them.
        cuts = 0.503 * values[held[steps]] + 0.497 * values[held[steps + 1]]
    return np.where(np.isnan(values), len(values) - 1, np.searchsorted(cuts, values))

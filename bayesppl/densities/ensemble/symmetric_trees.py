"""Growing and scoring gradient-boosted symmetric trees on binned columns.

All the nodes at one depth of such a tree make the same cut, so a tree is a `column` and a `mask` of bins for each
depth, and a table over its leaves. Bit d of a leaf's number says whether its rows are in the mask at depth d. A leaf
holds its `mass`, the training rows in it, and its `steps`: what it adds to the scores of the labels.

With two labels there is one score, the log odds of the second. The kernels keep to plain loops, which compile fast.
"""

import numpy as np

from ...numerics import kernel, vectorised_kernel
from .polya_trees import MOST_BINS, in_mask

#: These five were tuned with `Auto`'s other settings. The ridge is in units of curvature, a quarter for an unsure row.
_DEPTH = 6
_LEARNING_RATE = 0.08
_RIDGE = 3.0
#: The share of the rows that a tree sees, and the noise in a cut's gain, against what it would gain by chance.
_SEEN = 0.7
_JITTER = 2.0
#: The rows that are scored together, whose leaves then stay in the cache.
_BATCH = 512


def boost(
    bins: np.ndarray,
    sizes: np.ndarray,
    unordered: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    n_trees: int,
    n_tried: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Grow more trees on (column, row) `bins`, and add them to the (row, score) `scores`, even where the weight is 0.

    A cut tries `n_tried` columns. Returns the columns, masks, masses and steps.
    """
    width, learned = scores.shape[1], np.flatnonzero(weights).astype(np.uint32)
    column, mask = np.empty((n_trees, _DEPTH), np.int32), np.empty((n_trees, _DEPTH), np.uint64)
    mass, steps = np.zeros((n_trees, 1 << _DEPTH), np.float32), np.zeros((n_trees, 1 << _DEPTH, width), np.float32)
    for at in range(n_trees):
        rows, tree = learned[rng.random(len(learned)) < _SEEN], slice(at, at + 1)
        slopes, curvatures = np.zeros((len(rows), width + 1), np.float32), np.empty((len(rows), width))
        chance, leaf = _gradients(scores, y, weights, rows, slopes, curvatures), np.zeros(len(rows), np.uint8)
        tried = rng.random((_DEPTH, len(bins))).argsort(axis=1)[:, :n_tried].copy()
        _grow(bins, sizes, unordered, tried, rows, slopes, _JITTER * chance, rng, leaf, column[at], mask[at])
        _newton_steps(leaf, weights[rows], slopes, curvatures, mass[at], steps[at])
        add_steps(bins, column[tree], mask[tree], mass[tree], steps[tree], scores)
    return column, mask, mass, steps


@kernel
def _gradients(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray, rows: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray
) -> float:
    """Of the log likelihood of `rows`: the slopes, with the mean curvature in a last column, and the curvatures.

    Returns about what a cut gains by chance alone.
    """
    width, squares, curvature = scores.shape[1], 0.0, _RIDGE
    for i in range(len(rows)):
        row = rows[i]
        top = 0.0 if width == 1 else -np.inf
        for k in range(width):
            top = max(top, scores[row, k])
        total = np.exp(-top) if width == 1 else 0.0
        for k in range(width):
            curvatures[i, k] = np.exp(scores[row, k] - top)
            total += curvatures[i, k]
        for k in range(width):
            proba = curvatures[i, k] / total
            slopes[i, k] = weights[row] * ((y[row] == k + (width == 1)) - proba)
            curvatures[i, k] = weights[row] * proba * (1 - proba)
            slopes[i, width] += curvatures[i, k] / width
            squares += slopes[i, k] * slopes[i, k]
        curvature += slopes[i, width]
    return squares / curvature


@kernel
def _grow(
    bins: np.ndarray,
    sizes: np.ndarray,
    unordered: np.ndarray,
    tried: np.ndarray,
    rows: np.ndarray,
    slopes: np.ndarray,
    jitter: float,
    rng: np.random.Generator,
    leaf: np.ndarray,
    column: np.ndarray,
    mask: np.ndarray,
) -> None:
    """At each depth, take the cut among the `tried` columns that gains most in all the leaves together."""
    order, gains = np.empty(MOST_BINS, np.int64), np.empty(MOST_BINS)
    for depth in range(_DEPTH):
        best, column[depth], mask[depth] = -np.inf, 0, 0
        for at in tried[depth]:
            table = np.zeros((sizes[at], slopes.shape[1], 1 << depth), np.float32)
            _tally(bins[at], rows, leaf, slopes, table)
            _order_bins(table, int(rng.random() * (slopes.shape[1] - 1)) if unordered[at] else -1, order)
            _gains(table, order, gains)
            inside = np.uint64(0)
            for slot in range(len(table) - 1):
                inside |= np.uint64(1) << np.uint64(order[slot])
                gain = gains[slot] - gains[len(table) - 1]
                jittered = gain + jitter * (rng.random() + rng.random() - 1)
                if jittered > best and gain != 0:
                    best, column[depth], mask[depth] = jittered, at, inside
        _deepen(bins[column[depth]], rows, mask[depth], depth, leaf, rng)


@kernel
def _tally(cells: np.ndarray, rows: np.ndarray, leaf: np.ndarray, slopes: np.ndarray, table: np.ndarray) -> None:
    """Add each row's slopes to the (bin, slope, leaf) `table`. A missing cell is left out, so a gap gains nothing."""
    width = slopes.shape[1]
    for i in range(len(rows)):
        cell = cells[rows[i]]
        if cell >= 0:
            table[np.uint64(cell), 0, leaf[i]] += slopes[i, 0]
            table[np.uint64(cell), 1, leaf[i]] += slopes[i, 1]
            for k in range(2, width):
                table[np.uint64(cell), k, leaf[i]] += slopes[i, k]


@kernel
def _order_bins(table: np.ndarray, score: int, order: np.ndarray) -> None:
    """By the step that each asks of one score, which suits a categorical column; with −1, as they are."""
    keys = np.empty(len(table))
    for cell in range(len(table)):
        slope, curvature = 0.0, _RIDGE
        for leaf in range(table.shape[2] if score >= 0 else 0):
            slope += table[cell, score, leaf]
            curvature += table[cell, -1, leaf]
        slot = cell
        while slot > 0 and keys[slot - 1] > slope / curvature:
            keys[slot], order[slot] = keys[slot - 1], order[slot - 1]
            slot -= 1
        keys[slot], order[slot] = slope / curvature, cell


@vectorised_kernel
def _gains(table: np.ndarray, order: np.ndarray, gains: np.ndarray) -> None:
    """Twice the log likelihood that Newton's step gains with a cut after each bin of `order`. The last cuts nothing."""
    width, n_leaves, ridge = table.shape[1] - 1, table.shape[2], np.float32(_RIDGE)
    sums = np.zeros((4, width + 1, n_leaves), np.float32)
    whole, left, left_share, right_share = sums[0], sums[1], sums[2, 0], sums[3, 0]
    for slot in range(len(table)):
        for k in range(width + 1):
            for leaf in range(n_leaves):
                whole[k, leaf] += table[np.uint64(order[slot]), k, leaf]
    for slot in range(len(table)):
        own, gain = table[order[slot]], np.float32(0)
        for leaf in range(n_leaves):
            left[width, leaf] += own[width, leaf]
            left_share[leaf] = np.float32(1) / (left[width, leaf] + ridge)
            right_share[leaf] = np.float32(1) / (whole[width, leaf] - left[width, leaf] + ridge)
        for k in range(width):
            for leaf in range(n_leaves):
                left[k, leaf] += own[k, leaf]
                right = whole[k, leaf] - left[k, leaf]
                gain += left[k, leaf] * left[k, leaf] * left_share[leaf] + right * right * right_share[leaf]
        gains[slot] = gain


@kernel
def _deepen(
    cells: np.ndarray, rows: np.ndarray, mask: np.uint64, depth: int, leaf: np.ndarray, rng: np.random.Generator
) -> None:
    """Set one more bit of each row's leaf. A missing cell takes a side at random, as the others in its leaf do."""
    seen, inside = np.zeros(1 << depth), np.zeros(1 << depth)
    for i in range(len(rows)):
        if cells[rows[i]] >= 0:
            seen[leaf[i]] += 1
            inside[leaf[i]] += in_mask(mask, cells[rows[i]])
    for i in range(len(rows)):
        cell = cells[rows[i]]
        leaf[i] |= (in_mask(mask, cell) if cell >= 0 else rng.random() * seen[leaf[i]] < inside[leaf[i]]) << depth


@kernel
def _newton_steps(
    leaf: np.ndarray,
    weights: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    mass: np.ndarray,
    steps: np.ndarray,
) -> None:
    totals = np.zeros(steps.shape)
    for i in range(len(leaf)):
        mass[leaf[i]] += weights[i]
        for k in range(steps.shape[1]):
            steps[leaf[i], k] += slopes[i, k]
            totals[leaf[i], k] += curvatures[i, k]
    for at in range(len(steps)):
        for k in range(steps.shape[1]):
            steps[at, k] *= _LEARNING_RATE / (totals[at, k] + _RIDGE)


@kernel
def _add_mean_step(leaf: int, unknown: int, mass: np.ndarray, steps: np.ndarray, scores: np.ndarray) -> None:
    """Integrate out the `unknown` bits of a leaf, over the training rows that have its other bits."""
    for k in range(len(scores)):
        total, step, bits = 1e-30, 0.0, unknown
        while True:
            total += mass[leaf | bits]
            step += mass[leaf | bits] * steps[leaf | bits, k]
            if bits == 0:
                break
            bits = (bits - 1) & unknown
        scores[k] += step / total


@kernel
def add_steps(
    bins: np.ndarray, column: np.ndarray, mask: np.ndarray, mass: np.ndarray, steps: np.ndarray, scores: np.ndarray
) -> None:
    """Add the trees' steps to the (row, score) `scores` of (column, row) `bins`."""
    leaf, unknown = np.empty(_BATCH, np.uint8), np.empty(_BATCH, np.uint8)
    for start in range(0, len(scores), _BATCH):
        own = scores[start : start + _BATCH]
        for tree in range(len(column)):
            for i in range(len(own)):
                leaf[i] = unknown[i] = 0
            for depth in range(column.shape[1]):
                cells, inside = bins[column[tree, depth]][start:], mask[tree, depth]
                for i in range(len(own)):
                    leaf[i] |= in_mask(inside, cells[i] & (MOST_BINS - 1)) << depth
                    unknown[i] |= (cells[i] < 0) << depth
            for i in range(len(own)):
                if unknown[i]:
                    bits = np.int64(unknown[i])
                    _add_mean_step(np.int64(leaf[i]) & ~bits, bits, mass[tree], steps[tree], own[i])
                else:
                    for k in range(own.shape[1]):
                        own[i, k] += steps[tree, leaf[i], k]

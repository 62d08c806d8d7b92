"""Mahalanobis distances: from a Gaussian, and from one that has had some rows taken out.

A whitener W is the inverse of a covariance's lower Cholesky factor, so the distance is ‖W(x − μ)‖² and the precision
is WᵀW.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from ...numerics import LANES, add_products, any_missing, incomplete_distances, load_lanes, vectorised_kernel
from ..conjugate import LEAST_SHARE_LEFT

#: The columns that the inner loop is unrolled for.
_TILE = 4
#: The rows whose quadratic terms are held at once, to stay in the cache.
_QUADRATIC_ROWS = 16


def distances(cells: np.ndarray, means: np.ndarray, whiteners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances and log determinants over each row's observed cells.

    `cells` is (column, row), `means` (group, member, column) and `whiteners` (group, column, column). Distances are
    (group, member, row); log determinants are (group, 1, row), or (group, 1, 1) when no cell is missing.
    """
    means, whiteners = np.ascontiguousarray(means), np.ascontiguousarray(whiteners)
    squared = np.empty((*means.shape[:2], cells.shape[1]))
    log_det = -2 * np.log(np.einsum("gii->gi", whiteners)).sum(axis=1)[:, None, None]
    incomplete = np.flatnonzero(np.isnan(cells).any(axis=0) if any_missing(cells) else [])
    if len(incomplete) < cells.shape[1]:
        tiled, spare = whiteners, -len(cells) % _TILE
        if spare:
            tiled = np.zeros((len(whiteners), len(cells) + spare, len(cells) + spare))
            tiled[:, :-spare, :-spare] = whiteners
        _complete_distances(cells, means, tiled, (means - means[:, :1]) @ tiled[..., : len(cells)].mT, squared)
    if len(incomplete):
        log_det = np.repeat(log_det, cells.shape[1], axis=2)
        rows = np.array(cells.T[incomplete], order="C")
        incomplete_distances(rows, incomplete, means, whiteners, whiteners.mT @ whiteners, squared, log_det)
    return squared, log_det


@vectorised_kernel
def _complete_distances(
    cells: np.ndarray, means: np.ndarray, whiteners: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    """Each group whitens once, about its first member; `offsets` are its members' whitened means."""
    size = whiteners.shape[1]
    lanes, centred, white = np.zeros(size * LANES), np.zeros(size * LANES), np.zeros(size * LANES)
    total = np.empty(LANES)
    for start in range(0, cells.shape[1], LANES):
        width = load_lanes(cells, start, lanes)
        for group in range(len(means)):
            for column in range(len(cells)):
                mean = means[group, 0, column]
                for lane in range(LANES):
                    at = np.uint64(column * LANES + lane)
                    centred[at] = lanes[at] - mean
            w = whiteners[group]
            # Tiles of two rows by four columns, because storing a sum costs more than the arithmetic.
            for i in range(0, size, 2):
                target = white[i * LANES :]
                for j in range(0, i + 1, _TILE):
                    source = centred[j * LANES :]
                    a0, a1, a2, a3 = w[i, j], w[i, j + 1], w[i, j + 2], w[i, j + 3]
                    b0, b1, b2, b3 = w[i + 1, j], w[i + 1, j + 1], w[i + 1, j + 2], w[i + 1, j + 3]
                    for lane in range(LANES):
                        x0, x1 = source[lane], source[lane + LANES]
                        x2, x3 = source[lane + 2 * LANES], source[lane + 3 * LANES]
                        a, b = (target[lane], target[lane + LANES]) if j else (0.0, 0.0)
                        target[lane] = a + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                        target[lane + LANES] = b + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
            for member in range(means.shape[1]):
                total[:] = 0.0
                o = offsets[group, member]
                for j in range(0, size, _TILE):
                    source = white[j * LANES :]
                    o0, o1, o2, o3 = o[j], o[j + 1], o[j + 2], o[j + 3]
                    for lane in range(LANES):
                        x0, x1 = source[lane] - o0, source[lane + LANES] - o1
                        x2, x3 = source[lane + 2 * LANES] - o2, source[lane + 3 * LANES] - o3
                        total[lane] += x0 * x0 + x1 * x1 + x2 * x2 + x3 * x3
                target = out[group, member, start:]
                for lane in range(width):
                    target[lane] = total[lane]


@vectorised_kernel
def add_quadratics(
    rows: np.ndarray, means: np.ndarray, whiteners: np.ndarray, lanes: np.ndarray, start: int, out: np.ndarray
) -> None:
    """`add_products` for each label, with the terms 1, z and z_i z_j (i ≤ j) of each complete row's whitened z."""
    width = rows.shape[1]
    terms, residual = np.ones((_QUADRATIC_ROWS, (width + 1) * (width + 2) // 2)), np.empty(width)
    for label in range(len(means)):
        whitener = whiteners[label % len(whiteners)]
        for first in range(0, len(rows), _QUADRATIC_ROWS):
            height = min(_QUADRATIC_ROWS, len(rows) - first)
            for row in range(height):
                for i in range(width):
                    residual[i] = rows[first + row, i] - means[label, i]
                white, at = terms[row, 1:], 1 + width
                for i in range(width):
                    total = 0.0
                    for j in range(i + 1):
                        total += whitener[i, j] * residual[j]
                    white[i] = total
                for i in range(width):
                    own, later, target = white[i], white[i:], terms[row, at:]
                    for j in range(width - i):
                        target[j] = own * later[j]
                    at += width - i
            add_products(terms[:height], lanes, label, start, out[first:])


def downdated(removed: Sequence[np.ndarray], target: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Leave rows out of a whitened scatter matrix by Sherman and Morrison's formula, so that I becomes I − Σ u uᵀ.

    The vectors `removed` and `target` broadcast over (..., column). Returns the target's squared distance, the log
    determinant, and whether every matrix kept its rank.
    """
    vectors, log_det, full_rank = [*removed, target], np.zeros(()), True
    pairs = list(itertools.combinations_with_replacement(range(len(vectors)), 2))
    gram = {(i, j): np.einsum("...c,...c->...", vectors[i], vectors[j]) for i, j in pairs}
    for out in range(len(removed)):
        full_rank &= bool((1 - gram[out, out] >= LEAST_SHARE_LEFT).all())
        left = np.maximum(1 - gram[out, out], LEAST_SHARE_LEFT)
        gram |= {(i, j): gram[i, j] + gram[out, i] * gram[out, j] / left for i, j in pairs if i > out}
        log_det = log_det + np.log(left)
    return gram[pairs[-1]], log_det, full_rank


def inverted(lower: np.ndarray) -> np.ndarray:
    """The inverses of a stack of lower triangular matrices. SciPy takes them one at a time, too slowly for draws."""
    inverse = np.zeros(lower.shape)
    flat = (-1, *lower.shape[-2:])
    _invert(np.array(lower, order="C").reshape(flat), inverse.reshape(flat))
    return inverse


@vectorised_kernel
def _invert(lower: np.ndarray, inverse: np.ndarray) -> None:
    for matrix in range(len(lower)):
        for i in range(lower.shape[1]):
            inverse[matrix, i, i] = 1 / lower[matrix, i, i]
            for k in range(i):
                factor = lower[matrix, i, k] * inverse[matrix, i, i]
                for j in range(k + 1):
                    inverse[matrix, i, j] -= factor * inverse[matrix, k, j]

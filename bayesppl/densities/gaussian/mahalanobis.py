"""Mahalanobis distances, with and without missing cells.

A whitener W is the inverse of a covariance's lower Cholesky factor, so the distance is ‖W(x − μ)‖² and the precision
is P = WᵀW. Given the observed cells O, the missing residuals have mean −P_MM⁻¹ P_MO r_O and covariance P_MM⁻¹. The
completed residual has the distance of r_O under Σ_OO, and |Σ_OO| = |Σ| |P_MM|, so only a small block is factorised.
"""

import numpy as np

from ...numerics import LANES, any_missing, kernel, load_lanes, vectorised_kernel

_TILE = 4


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
        spare = -len(cells) % _TILE
        tiled = np.pad(whiteners, ((0, 0), (0, spare), (0, spare))) if spare else whiteners
        _complete_distances(cells, means, tiled, (means - means[:, :1]) @ tiled[..., : len(cells)].mT, squared)
    if len(incomplete):
        log_det = np.repeat(log_det, cells.shape[1], axis=2)
        rows = np.array(cells.T[incomplete], order="C")
        _incomplete_distances(rows, incomplete, means, whiteners, whiteners.mT @ whiteners, squared, log_det)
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
def _incomplete_distances(
    rows: np.ndarray,
    places: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
    precisions: np.ndarray,
    out: np.ndarray,
    log_det: np.ndarray,
) -> None:
    size = rows.shape[1]
    gaps, root, residual, work = np.empty(size, np.int64), np.empty((size, size)), np.empty(size), np.empty(size)
    for group in range(len(means)):
        precision, count, extra = precisions[group], -1, 0.0
        for row in range(len(rows)):
            count, changed = _find_gaps(rows, row, gaps, count)
            if changed:
                extra = _factorise_gaps(precision, gaps, count, root)
            log_det[group, 0, places[row]] += extra
            for member in range(means.shape[1]):
                for i in range(size):
                    residual[i] = rows[row, i] - means[group, member, i]
                _fill_gaps(precision, gaps, count, root, residual, work)
                total = 0.0
                for i in range(size):
                    white = 0.0
                    for j in range(i + 1):
                        white += whiteners[group, i, j] * residual[j]
                    total += white * white
                out[group, member, places[row]] = total


@vectorised_kernel
def complete_residuals(residuals: np.ndarray, counts: np.ndarray, precision: np.ndarray, unseen: np.ndarray) -> None:
    """The E step: fill the NaNs of (row, column) residuals, and add count × their covariance to `unseen`."""
    size = residuals.shape[1]
    gaps, root, work = np.empty(size, np.int64), np.empty((size, size)), np.empty(size)
    count = -1
    for row in range(len(residuals)):
        count, changed = _find_gaps(residuals, row, gaps, count)
        if changed:
            _factorise_gaps(precision, gaps, count, root)
        _fill_gaps(precision, gaps, count, root, residuals[row], work)
        for a in range(count if counts[row] else 0):
            for b in range(count):
                work[b] = counts[row] * (a == b)
            _solve(root, count, work)
            for b in range(count):
                unseen[gaps[a], gaps[b]] += work[b]


@kernel
def _find_gaps(rows: np.ndarray, row: int, gaps: np.ndarray, before: int) -> tuple[int, bool]:
    """List the row's missing columns; say how many, and whether they differ from the `before` listed last time."""
    count, changed = 0, False
    for column in range(rows.shape[1]):
        if np.isnan(rows[row, column]):
            changed |= count >= before or gaps[count] != column
            gaps[count] = column
            count += 1
    return count, changed or count != before


@vectorised_kernel
def _factorise_gaps(precision: np.ndarray, gaps: np.ndarray, count: int, root: np.ndarray) -> float:
    """Put the Cholesky factor of P_MM in `root`, and return log |P_MM|."""
    log_det = 0.0
    for a in range(count):
        for b in range(a + 1):
            rest = precision[gaps[a], gaps[b]]
            for c in range(b):
                rest -= root[a, c] * root[b, c]
            if b < a:
                root[a, b] = rest / root[b, b]
            else:
                root[a, a] = np.sqrt(rest)
                log_det += np.log(rest)
    return log_det


@vectorised_kernel
def _fill_gaps(
    precision: np.ndarray, gaps: np.ndarray, count: int, root: np.ndarray, residual: np.ndarray, work: np.ndarray
) -> None:
    for a in range(count):
        residual[gaps[a]] = 0.0
    for a in range(count):
        pull = 0.0
        for column in range(len(residual)):
            pull -= precision[gaps[a], column] * residual[column]
        work[a] = pull
    _solve(root, count, work)
    for a in range(count):
        residual[gaps[a]] = work[a]


@vectorised_kernel
def _solve(root: np.ndarray, count: int, work: np.ndarray) -> None:
    """Replace `work` by P_MM⁻¹ work."""
    for a in range(count):
        rest = work[a]
        for b in range(a):
            rest -= root[a, b] * work[b]
        work[a] = rest / root[a, a]
    for a in range(count - 1, -1, -1):
        solved = work[a] / root[a, a]
        work[a] = solved
        for b in range(a):
            work[b] -= root[a, b] * solved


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

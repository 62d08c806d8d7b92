"""Integrating missing cells out of a Gaussian, for every family that is built on one.

With covariance Σ and precision P, and given the observed cells O, the missing residuals have mean −P_MM⁻¹ P_MO r_O and
covariance P_MM⁻¹. The completed residual has the distance of r_O under Σ_OO, and |Σ_OO| = |Σ| |P_MM|. So a pattern of
missing cells takes one Cholesky factor: of P_MM, or of Σ_OO where only the covariance is at hand.
"""

import math

import numpy as np

from .compiling import kernel, vectorised_kernel


@kernel
def factorise_block(matrix: np.ndarray, columns: np.ndarray, root: np.ndarray) -> float:
    """Put the Cholesky factor of these rows and columns in the corner of `root`, and return its log determinant."""
    log_determinant = 0.0
    for i in range(len(columns)):
        for j in range(i + 1):
            rest = matrix[columns[i], columns[j]]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            root[i, j] = math.sqrt(rest) if i == j else rest / root[j, j]
        log_determinant += math.log(root[i, i])
    return log_determinant


@vectorised_kernel
def incomplete_distances(
    rows: np.ndarray,
    places: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
    precisions: np.ndarray,
    out: np.ndarray,
    log_det: np.ndarray,
) -> None:
    """For incomplete (row, column) `rows`, which stand at `places`: put their squared distances in `out`, as (group,
    member, row), and add log |P_MM| to `log_det`.
    """
    size = rows.shape[1]
    gaps, root, residual, work = np.empty(size, np.int64), np.empty((size, size)), np.empty(size), np.empty(size)
    for group in range(len(means)):
        precision, count, extra = precisions[group], -1, 0.0
        for row in range(len(rows)):
            count, changed = _find_gaps(rows, row, gaps, count)
            if changed:
                extra = 2 * factorise_block(precision, gaps[:count], root)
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
def complete_residuals(
    residuals: np.ndarray, counts: np.ndarray, precision: np.ndarray, unseen: np.ndarray
) -> np.ndarray:
    """Fill the NaNs of (row, column) residuals, add count × their covariance to `unseen`, and return log |P_MM|."""
    size = residuals.shape[1]
    gaps, root, work = np.empty(size, np.int64), np.empty((size, size)), np.empty(size)
    count, extra, log_dets = -1, 0.0, np.empty(len(residuals))
    for row in range(len(residuals)):
        count, changed = _find_gaps(residuals, row, gaps, count)
        if changed:
            extra = 2 * factorise_block(precision, gaps[:count], root)
        log_dets[row] = extra
        _fill_gaps(precision, gaps, count, root, residuals[row], work)
        for a in range(count if counts[row] else 0):
            for b in range(count):
                work[b] = counts[row] * (a == b)
            _solve(root, count, work)
            for b in range(count):
                unseen[gaps[a], gaps[b]] += work[b]
    return log_dets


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

"""Integrating missing coordinates out of whitened Gaussian residuals."""

import numpy as np

from .compiling import vectorised_kernel


@vectorised_kernel
def project_out(white: np.ndarray, whitener: np.ndarray, missing: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Remove from (row, vector, coordinate) `white` all that each row's `missing` coordinates could explain.

    With white = residual @ whitener, what is left has the inner products of the observed coordinates' own marginal.
    Returns what each row adds to the covariance's log determinant. If `hidden` is not empty, the conditional
    covariances of the missing coordinates are added to it.
    """
    size = len(whitener)
    log_determinants = np.zeros(len(white))
    # Gram-Schmidt: `basis` is orthonormal, and equals `recipe` @ the whitener's missing rows.
    basis, recipe = np.empty((size, size)), np.zeros((len(hidden), len(hidden)))
    absent, log_lengths = np.empty(size, np.int64), np.zeros(size + 1)
    ready = 0
    for row in range(len(white)):
        count = 0
        for at in range(size):
            if not missing[row, at]:
                continue
            if count >= ready or absent[count] != at:  # Otherwise the row before has made this vector.
                absent[count], ready = at, count + 1
                new = basis[count]
                for j in range(size):
                    new[j] = whitener[at, j]
                for j in range(count + 1 if len(hidden) else 0):
                    recipe[count, j] = j == count
                for earlier in range(count):
                    along = _remove(new, basis[earlier])
                    for j in range(earlier + 1 if len(hidden) else 0):
                        recipe[count, j] -= along * recipe[earlier, j]
                square = 0.0
                for j in range(size):
                    square += new[j] * new[j]
                for j in range(size):
                    new[j] /= np.sqrt(square)
                for j in range(count + 1 if len(hidden) else 0):
                    recipe[count, j] /= np.sqrt(square)
                log_lengths[count + 1] = log_lengths[count] + np.log(square)
            for vector in range(white.shape[1]):
                _remove(white[row, vector], basis[count])
            for i in range(count + 1 if len(hidden) else 0):
                for j in range(count + 1):
                    hidden[absent[i], absent[j]] += recipe[count, i] * recipe[count, j]
            count += 1
        log_determinants[row] = log_lengths[count]
    return log_determinants


@vectorised_kernel
def _remove(vector: np.ndarray, unit: np.ndarray) -> float:
    along = 0.0
    for j in range(len(unit)):
        along += vector[j] * unit[j]
    for j in range(len(unit)):
        vector[j] -= along * unit[j]
    return along

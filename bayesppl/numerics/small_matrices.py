"""Very many very small matrices, where a call of LAPACK for each would take twenty times as long as its arithmetic."""

import numpy as np

from .compiling import kernel

_MOST_SWEEPS = 30


@kernel
def symmetric_eigen(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each matrix's eigenvalues, in no order, and its eigenvectors as rows. It is Jacobi's method."""
    n, d = matrices.shape[:2]
    values, vectors, a = np.empty((n, d)), np.zeros((n, d, d)), np.empty((d, d))
    for at in range(n):
        v = vectors[at]
        for i in range(d):
            v[i, i] = 1.0
            for j in range(d):
                a[i, j] = matrices[at, i, j]
        for _ in range(_MOST_SWEEPS):
            turned = False
            for i in range(d):
                for j in range(i):
                    if abs(a[i, j]) > 1e-17 * np.sqrt(abs(a[i, i] * a[j, j])):
                        _rotate(a, v, i, j)
                        turned = True
            if not turned:
                break
        for i in range(d):
            values[at, i] = a[i, i]
    return values, vectors


@kernel
def _rotate(a: np.ndarray, v: np.ndarray, i: int, j: int) -> None:
    """Turn axes i and j, by the smaller angle that makes a[i, j] zero."""
    cotangent = (a[j, j] - a[i, i]) / (2 * a[i, j])  # Of twice that angle.
    tangent = np.copysign(1.0, cotangent) / (abs(cotangent) + np.hypot(cotangent, 1.0))
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    sine = tangent * cosine
    for k in range(len(a)):
        a[k, i], a[k, j] = cosine * a[k, i] - sine * a[k, j], sine * a[k, i] + cosine * a[k, j]
    for k in range(len(a)):
        a[i, k], a[j, k] = cosine * a[i, k] - sine * a[j, k], sine * a[i, k] + cosine * a[j, k]
        v[i, k], v[j, k] = cosine * v[i, k] - sine * v[j, k], sine * v[i, k] + cosine * v[j, k]
    a[i, j] = a[j, i] = 0.0


@kernel
def placed_points(origins: np.ndarray, steps: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """`origins[:, None] + steps @ axes`, where `steps` is (problem or 1, point, axis)."""
    n, d = origins.shape
    points = np.empty((n, steps.shape[1], d))
    for at in range(n):
        own = steps[at % len(steps)]
        for point in range(len(own)):
            for j in range(d):
                total = origins[at, j]
                for k in range(d):
                    total += own[point, k] * axes[at, k, j]
                points[at, point, j] = total
    return points

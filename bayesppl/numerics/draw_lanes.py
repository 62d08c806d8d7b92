"""Scoring rows under a chunk of draws that lie side by side, for densities that are linear in some terms of a row."""

import numpy as np

from .compiling import fused_kernel

#: The draws in a chunk. The width is fixed so that the compiler can keep a tile's sums in step without checks.
DRAW_LANES = 256
#: A tile is so many rows by so many terms, because storing a sum costs more than the arithmetic.
_TILE = 4


def in_lanes(coefficients: np.ndarray) -> np.ndarray:
    """At most `DRAW_LANES` draws over (draw, label, term), as the padded (label, term, lane) that the kernels read."""
    n_draws, n_labels, n_terms = coefficients.shape
    lanes = np.zeros((n_labels, n_terms + -n_terms % _TILE, DRAW_LANES), coefficients.dtype)
    lanes[:, :n_terms, :n_draws] = coefficients.transpose(1, 2, 0)
    return lanes


@fused_kernel
def add_products(terms: np.ndarray, lanes: np.ndarray, label: int, start: int, out: np.ndarray) -> None:
    """Add one label's (row, term) `terms` times its `lanes` to the (row, label, draw) `out`, from the draw `start`.

    Terms that are left off the end count as 0. BLAS is no quicker, and would let a row's last bits depend on
    its neighbours.
    """
    flat, width = lanes[label].reshape(-1), min(DRAW_LANES, out.shape[2] - start)
    tile, sums = np.zeros((_TILE, lanes.shape[1]), lanes.dtype), np.empty(_TILE * DRAW_LANES, lanes.dtype)
    for first in range(0, len(terms), _TILE):
        height = min(_TILE, len(terms) - first)
        for row in range(height):
            source, target = terms[first + row], tile[row]
            for term in range(len(source)):
                target[term] = source[term]
        for lane in range(len(sums)):
            sums[lane] = 0.0
        for t in range(0, terms.shape[1], _TILE):
            source = flat[t * DRAW_LANES :]
            a0, a1, a2, a3 = tile[0, t], tile[0, t + 1], tile[0, t + 2], tile[0, t + 3]
            b0, b1, b2, b3 = tile[1, t], tile[1, t + 1], tile[1, t + 2], tile[1, t + 3]
            c0, c1, c2, c3 = tile[2, t], tile[2, t + 1], tile[2, t + 2], tile[2, t + 3]
            d0, d1, d2, d3 = tile[3, t], tile[3, t + 1], tile[3, t + 2], tile[3, t + 3]
            for a in range(DRAW_LANES):
                b, c, d = a + DRAW_LANES, a + 2 * DRAW_LANES, a + 3 * DRAW_LANES
                x0, x1, x2, x3 = source[a], source[b], source[c], source[d]
                sums[a] = sums[a] + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                sums[b] = sums[b] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
                sums[c] = sums[c] + c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
                sums[d] = sums[d] + d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3
        for row in range(height):
            source, target = sums[row * DRAW_LANES :], out[first + row, label, start:]
            for lane in range(width):
                target[lane] += source[lane]


@fused_kernel
def add_entries(places: np.ndarray, lanes: np.ndarray, start: int, out: np.ndarray) -> None:
    """As `add_products` for every label, where a row's terms are 1 at its (row, column) `places` and 0 elsewhere."""
    width, n_columns = min(DRAW_LANES, out.shape[2] - start), places.shape[1]
    for label in range(len(lanes)):
        table = lanes[label]
        for row in range(len(places)):
            own, target = places[row], out[row, label, start:]
            for at in range(0, n_columns - _TILE + 1, _TILE):
                a, b, c, d = table[own[at]], table[own[at + 1]], table[own[at + 2]], table[own[at + 3]]
                for lane in range(width):
                    target[lane] += (a[lane] + b[lane]) + (c[lane] + d[lane])
            for at in range(n_columns - n_columns % _TILE, n_columns):
                a = table[own[at]]
                for lane in range(width):
                    target[lane] += a[lane]

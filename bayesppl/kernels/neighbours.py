"""Every query against every training point. Differences are taken directly: |x|² − 2x·t + |t|² would cancel."""

import numpy as np

from .compiling import kernel, vectorised_kernel
from .lanes import lane_log

GAUSSIAN, BOX, EPANECHNIKOV = range(3)
_TILE = 1024


@vectorised_kernel
def log_windows(
    queries: np.ndarray, points: np.ndarray, shape: int, bandwidth: float, slack: np.ndarray, absent: np.ndarray
) -> np.ndarray:
    """The log of a product window of height 1, as (query, point). `points` is (column, point).

    A query's missing cell adds nothing; a point's adds `absent[query, column]`. A box reaches `slack[column]` further.
    """
    terms = np.empty((len(queries), points.shape[1]))
    inverse = 1 / bandwidth
    for start in range(0, points.shape[1], _TILE):
        for query in range(len(queries)):
            total = terms[query, start : start + _TILE]
            total[:] = 0.0
            for column in range(len(points)):
                x, cells, other = queries[query, column], points[column, start : start + _TILE], absent[query, column]
                if np.isnan(x):
                    continue
                if shape == GAUSSIAN:
                    for i in range(len(total)):
                        u = (x - cells[i]) * inverse
                        total[i] += other if np.isnan(u) else -0.5 * u * u
                elif shape == BOX:
                    reach = bandwidth + slack[column]
                    for i in range(len(total)):
                        gap = abs(x - cells[i])
                        total[i] += other if np.isnan(gap) else 0.0 if gap <= reach else -np.inf
                else:
                    reach = bandwidth - slack[column]
                    for i in range(len(total)):
                        gap = abs(x - cells[i])
                        inside = lane_log(1 - (gap * inverse) ** 2)
                        total[i] += other if np.isnan(gap) else inside if gap < reach else -np.inf
    return terms


@vectorised_kernel
def squared_distances(queries: np.ndarray, points: np.ndarray, factor: float) -> np.ndarray:
    """Over each query's observed columns, times `factor`, as (query, point). `points` is a complete (column, point)."""
    squares, seen = np.empty((len(queries), points.shape[1])), np.empty(len(points), np.int64)
    for start in range(0, points.shape[1], _TILE):
        stop = start + _TILE
        for query in range(len(queries)):
            x, total, count = queries[query], squares[query, start:stop], 0
            for column in range(len(points)):
                seen[count] = column
                count += not np.isnan(x[column])
            for i in range(len(total)):
                total[i] = 0.0
            for at in range(0, count - 3, 4):  # Four columns to a pass, because storing the sums is the slow part.
                a, b, c, d = seen[at], seen[at + 1], seen[at + 2], seen[at + 3]
                xa, xb, xc, xd = x[a], x[b], x[c], x[d]
                ta, tb = points[a, start:stop], points[b, start:stop]
                tc, td = points[c, start:stop], points[d, start:stop]
                for i in range(len(total)):
                    total[i] += factor * ((xa - ta[i]) ** 2 + (xb - tb[i]) ** 2 + (xc - tc[i]) ** 2 + (xd - td[i]) ** 2)
            for at in range(count - count % 4, count):
                xa, ta = x[seen[at]], points[seen[at], start:stop]
                for i in range(len(total)):
                    total[i] += factor * (xa - ta[i]) ** 2
    return squares


@kernel
def count_votes(
    squares: np.ndarray,
    bound: np.ndarray,
    weight: np.ndarray,
    party: np.ndarray,
    n_parties: int,
    ks: np.ndarray,
    slacks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The votes (query, k, party) and radius (query, k) of the ball that holds weight k, for ascending `ks`.

    Points within `slacks[query]` of the radius are tied and share what is left of k. No ball passes the squared
    distance `bound[query]`, and a point at infinity never votes.
    """
    votes, radii = np.zeros((len(squares), len(ks), n_parties)), np.ones((len(squares), len(ks)))
    for query in range(len(squares)):
        row, slack = squares[query], slacks[query]
        near = np.flatnonzero(row <= min((np.sqrt(bound[query]) * (1 + 1e-14) + slack) ** 2, 1e308))
        if len(near) == 0:
            continue
        near = near[np.argsort(row[near], kind="mergesort")]
        distance, held = np.sqrt(row[near]), np.cumsum(weight[near])
        for at in range(len(ks)):
            k = min(ks[at], held[-1])
            radius = distance[np.searchsorted(held, k)]
            first = np.searchsorted(distance, radius * (1 - 1e-14) - slack)
            last = np.searchsorted(distance, radius * (1 + 1e-14) + slack, side="right")
            inside = held[first - 1] if first else 0.0
            share = (k - inside) / (held[last - 1] - inside)
            for i in range(last):
                votes[query, at, party[near[i]]] += weight[near[i]] * (1.0 if i < first else share)
            radii[query, at] = radius if radius > slack else _half_way_to_next(row, slack)
    return votes, radii


@kernel
def _half_way_to_next(squares: np.ndarray, slack: float) -> float:
    """A radius for a ball of duplicates, which would otherwise have no volume."""
    nearest = np.inf
    for square in squares:
        if slack * slack < square < nearest:
            nearest = square
    return np.sqrt(nearest) / 2 if nearest < np.inf else 1.0

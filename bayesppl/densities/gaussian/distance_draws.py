"""Draws of one row's log density under correlated normals, made without drawing a covariance matrix.

Whitened by the posterior's scale, the precision's Wishart distribution is the same in every direction. So turn the axes
until a row of p observed cells lies along the last, at the distance r. Bartlett's decomposition then leaves

    2 log p(x | θ) = Σⱼ log χ²(ν − j) − (r χ(ν) − ε / √κ)² − χ²(p − 1) / κ − log |2π scale|,   j = 0 … p − 1,

where the first term shares its χ(ν) with the second. That holds for each row alone, and not for several together.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from ...numerics import kernel
from ...prediction import DrawScorer
from ..conjugate import count_observed
from ..draw_cache import DrawCache

#: From so many degrees of freedom on, the log χ² add up to a normal: the log density's third cumulant is under 0.005.
_NORMAL_DOF = 100
_KEPT_NUMBERS = 20_000_000


class DistanceDraws:
    def __init__(
        self,
        distances: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        tail_dof: np.ndarray,
        mean_count: np.ndarray,
        width: int,
        n_draws: int,
        seed: int,
    ) -> None:
        """`distances` and the (label, 1) `tail_dof` are the predictive's. `mean_count` is κ as (label, 1)."""
        self._distances = distances
        self._tail_dof = tail_dof
        self._mean_count = mean_count
        self._width = width
        self._shape = (len(tail_dof), n_draws)
        self._seed = seed
        self._tables = DrawCache[np.ndarray](_KEPT_NUMBERS)
        # Each label gets the same quantiles of χ(ν), which carries most of the spread. All rows meet these draws, so a
        # label that was lucky in its farthest one would otherwise gain in every row.
        quantiles = 2 * special.gammaincinv((tail_dof + width - 1) / 2, (np.arange(n_draws) + 0.5) / n_draws)
        self._leading = self._stream(0).permuted(quantiles, axis=1)

    def __call__(self, cells: np.ndarray) -> DrawScorer:
        squared, log_det = self._distances(cells)
        sizes = np.broadcast_to(count_observed(cells), cells.shape[1])
        multiple = 1 + 1 / self._mean_count  # The predictive's scatter is the scale times this.
        radius = np.sqrt(squared * multiple).T
        constant = (sizes * np.log(multiple / (2 * np.pi)) - log_det).T / 2

        def score(rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
            out = np.zeros((len(rows), self._shape[0], len(draws)))
            for size in np.setdiff1d(sizes[rows], 0).tolist():
                table = self._tables.get(size, partial(self._table, size), np.size).take(draws, axis=2)
                _score(radius[rows], constant[rows], table, np.flatnonzero(sizes[rows] == size), out)
            return out.transpose(2, 0, 1)

        return DrawScorer(score, cheap_calls=True)

    def _stream(self, size: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(0xD157, size)))

    def _table(self, size: int) -> np.ndarray:
        """For rows of so many observed cells: χ(ν), ε / √κ and the other random terms, each as (label, draw)."""
        rng = self._stream(size)
        leading = self._leading
        if size < self._width:  # A beta share of a χ² is a χ² of fewer degrees of freedom.
            leading = leading * rng.beta((self._tail_dof + size - 1) / 2, (self._width - size) / 2, self._shape)
        rest = np.array(
            [_summed_log_chi_squares(rng, dof + np.arange(size - 1), self._shape[1]) for dof in self._tail_dof]
        )
        rest -= rng.gamma((size - 1) / 2, 2, self._shape) / self._mean_count
        shift = rng.standard_normal(self._shape) / np.sqrt(self._mean_count)
        return np.array([np.sqrt(leading), shift, (np.log(leading.clip(min=1e-100)) + rest) / 2])


def _summed_log_chi_squares(rng: np.random.Generator, dofs: np.ndarray, n_draws: int) -> np.ndarray:
    halves = dofs[dofs >= _NORMAL_DOF] / 2
    total = rng.normal(
        (special.digamma(halves) + np.log(2)).sum(), np.sqrt(special.polygamma(1, halves).sum()), n_draws
    )
    for dof in dofs[dofs < _NORMAL_DOF]:
        total += np.log(rng.chisquare(dof, n_draws).clip(min=1e-100))
    return total


@kernel
def _score(radius: np.ndarray, constant: np.ndarray, table: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for row in rows:
        for label in range(out.shape[1]):
            leading, shift, rest = table[0, label], table[1, label], table[2, label]
            own, base, target = radius[row, label], constant[row, label], out[row, label]
            for draw in range(len(target)):
                step = own * leading[draw] - shift[draw]
                target[draw] = base + rest[draw] - 0.5 * step * step

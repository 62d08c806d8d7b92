"""The draws of a product of factors, which are made when they are first needed."""

import math
from functools import partial

import numpy as np
import xarray as xr

from ..draw_cache import DrawCache
from .factor import Factor, Theta

# These two decide which random numbers a position gets, so saved fits depend on them.
_BATCH_NUMBERS = 250_000
_LARGEST_BATCH = 250

#: Draws past this many numbers (320 MB) are made again from their seeds whenever they are needed.
_KEPT_NUMBERS = 40_000_000


class FactorDraws:
    """Every factor's parameters by position, in batches of consecutive ones: from NUTS's trace, or else exact."""

    def __init__(self, factors: list[Factor], n_draws: int, seed: int, trace: xr.DataTree | None = None) -> None:
        self._factors, self._n_draws, self._seed = factors, n_draws, seed
        drawn = {} if trace is None else trace["posterior"].data_vars
        self._sampled = {name: drawn[name].values.reshape(n_draws, *drawn[name].shape[2:]) for name in drawn}
        size = max(1, sum(factor.size for factor in factors))
        self._batch_size = min(max(1, _BATCH_NUMBERS // size), _LARGEST_BATCH)
        self._batch_numbers, self._cache = size * self._batch_size, DrawCache[list[Theta]](_KEPT_NUMBERS)
        self._lanes = DrawCache[list[np.ndarray]](_KEPT_NUMBERS)

    def _make(self, batch: int) -> list[Theta]:
        if self._sampled:
            span = slice(batch * self._batch_size, (batch + 1) * self._batch_size)
            return [one.unpublished({name: self._sampled[name][span] for name in one.dims}) for one in self._factors]
        # Each batch has its own random stream, so it is the same every time.
        rng = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(0xD7A3, batch)))
        return [factor.draw(rng, min(self._batch_size, self._n_draws)) for factor in self._factors]

    def batches(self, draws: np.ndarray) -> list[np.ndarray]:
        """The places in `draws`, split wherever they pass to another batch."""
        return np.split(np.arange(len(draws)), np.flatnonzero(np.diff(draws // self._batch_size)) + 1)

    def take(self, draws: np.ndarray, *, keep: bool = True) -> list[Theta]:
        """Each factor's parameters at these positions."""
        parts, numbers = [], self._batch_numbers if keep else math.inf
        for places in self.batches(draws):
            batch, within = np.divmod(draws[places], self._batch_size)
            thetas = self._cache.get(int(batch[0]), partial(self._make, int(batch[0])), numbers)
            run = slice(within[0], within[-1] + 1) if (np.diff(within) == 1).all() else within  # A run needs no copy.
            parts.append([{name: drawn[run] for name, drawn in theta.items()} for theta in thetas])
        if len(parts) == 1:
            return parts[0]
        return [
            {name: np.concatenate([theta[name] for theta in thetas]) for name in thetas[0]}
            for thetas in zip(*parts, strict=True)
        ]

    def in_lanes(self, draws: np.ndarray) -> list[np.ndarray]:
        """Each factor's `in_lanes` for a chunk of positions."""

        def make() -> list[np.ndarray]:
            thetas = self.take(draws, keep=False)
            return [factor.in_lanes(theta) for factor, theta in zip(self._factors, thetas, strict=True)]

        return self._lanes.get(draws.tobytes(), make, lambda made: sum(lanes.size for lanes in made))

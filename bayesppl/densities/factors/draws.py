"""Draws of every factor's parameters, by position."""

from abc import ABC, abstractmethod

import numpy as np
import xarray as xr

from .factor import Factor, Theta

# These two decide which random numbers a position gets, so saved fits depend on them.
_BATCH_NUMBERS = 250_000
_LARGEST_BATCH = 250

_KEPT_NUMBERS = 40_000_000


class Draws(ABC):
    """Draws come in batches of consecutive positions, and as many are kept as a memory budget allows."""

    def __init__(self, factors: list[Factor], n_draws: int) -> None:
        self._factors, self._n_draws = factors, n_draws
        size = max(1, sum(factor.size for factor in factors))
        self._batch_size = min(max(1, _BATCH_NUMBERS // size), _LARGEST_BATCH)
        self._room = _KEPT_NUMBERS // (size * self._batch_size)
        self._kept: dict[int, list[Theta]] = {}
        self._latest: tuple[int, list[Theta]] = (-1, [])

    @abstractmethod
    def _make(self, batch: int) -> list[Theta]: ...

    def _batch(self, batch: int) -> list[Theta]:
        # Keeping the first batches, not the most recent, is what helps a caller that sweeps all draws again and again.
        latest = self._latest
        thetas = self._kept.get(batch) or (latest[1] if latest[0] == batch else self._make(batch))
        if len(self._kept) < self._room:
            self._kept[batch] = thetas
        self._latest = (batch, thetas)
        return thetas

    def batches(self, draws: np.ndarray) -> list[np.ndarray]:
        """The places in `draws`, split wherever they pass to another batch."""
        return np.split(np.arange(len(draws)), np.flatnonzero(np.diff(draws // self._batch_size)) + 1)

    def take(self, draws: np.ndarray) -> list[Theta]:
        """Each factor's parameters at these positions."""
        parts = []
        for places in self.batches(draws):
            batch, within = np.divmod(draws[places], self._batch_size)
            parts.append([{name: all_[within] for name, all_ in theta.items()} for theta in self._batch(int(batch[0]))])
        if len(parts) == 1:
            return parts[0]
        return [
            {name: np.concatenate([theta[name] for theta in thetas]) for name in thetas[0]}
            for thetas in zip(*parts, strict=True)
        ]


class ExactDraws(Draws):
    """Independent draws, made when asked for. Each batch has its own random stream, so it is the same every time."""

    def __init__(self, factors: list[Factor], n_draws: int, seed: int) -> None:
        super().__init__(factors, n_draws)
        self._seed = seed

    def _make(self, batch: int) -> list[Theta]:
        rng = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(0xD7A3, batch)))
        return [factor.draw(rng, min(self._batch_size, self._n_draws)) for factor in self._factors]


class SampledDraws(Draws):
    def __init__(self, factors: list[Factor], n_draws: int, trace: xr.DataTree) -> None:
        super().__init__(factors, n_draws)
        drawn = trace["posterior"].data_vars
        self._parameters = {name: drawn[name].values.reshape(n_draws, *drawn[name].shape[2:]) for name in drawn}

    def _make(self, batch: int) -> list[Theta]:
        span = slice(batch * self._batch_size, (batch + 1) * self._batch_size)
        return [
            factor.unpublished({name: self._parameters[name][span] for name in factor.dims}) for factor in self._factors
        ]

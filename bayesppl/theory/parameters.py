"""A fit's parameters in one of the two forms that have formulas, a chunk of draws at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from ..errors import InputError, UnsupportedError, require_count
from ..fitting import Fit, FitRecord
from ..numerics import blocks
from ..progress import track
from .pairs import DiscretePair, GaussianPair, Pair

_CHUNK_NUMBERS = 4_000_000


@dataclass(frozen=True, eq=False)
class GaussianParameters:
    #: (draw, label, column), and (draw, label, column, column).
    means: np.ndarray
    covariances: np.ndarray

    @property
    def size(self) -> int:
        return self.covariances[0].size

    def pair(self, first: int, second: int) -> GaussianPair:
        return GaussianPair.of(self.means, self.covariances, first, second)


@dataclass(frozen=True, eq=False)
class LevelTables:
    #: For each independent column, (draw, label, value).
    tables: list[np.ndarray]

    @property
    def size(self) -> int:
        return 10 * sum(table[0].size for table in self.tables)

    def pair(self, first: int, second: int) -> Pair:
        return DiscretePair.of(self.tables, first, second)


@dataclass(frozen=True, eq=False)
class ChosenDraws:
    """The values of θ that a per-draw figure is worked out for. A plug-in estimate counts as one."""

    record: FitRecord
    #: Positions as (chain, draw).
    positions: np.ndarray

    @classmethod
    def of(cls, fit: Any, most: int | None = None) -> Self:
        """`most` thins each chain to so many draws."""
        record = require_fit(fit)._record
        chains, draws = record.posterior.draw_shape or (1, 1)
        if most is not None:
            require_count("draws", most)
        kept = np.linspace(0, draws, min(most or draws, draws), endpoint=False).astype(np.int64)
        return cls(record, np.arange(chains)[:, None] * draws + kept)

    @cached_property
    def prior(self) -> np.ndarray:
        """The class shares as (draw, label)."""
        shares = self.record.shares
        if shares.draws is None or not self.record.posterior.n_draws:
            return np.broadcast_to(shares.mean, (self.positions.size, len(shares.mean)))
        return shares.draws()[self.positions.ravel()]

    @cached_property
    def at_mean(self) -> GaussianParameters | LevelTables | None:
        """The known or posterior-mean parameters, as one draw; None for a density of neither form."""
        try:
            return self._gaussians(None)
        except UnsupportedError:
            try:
                return LevelTables(self.record.posterior.level_probabilities(None))
            except UnsupportedError:
                return None

    def require_form(self, what: str, otherwise: str) -> GaussianParameters | LevelTables:
        if self.at_mean is None:
            raise UnsupportedError(
                f"{what} needs Gaussian densities (bp.Gaussian, or bp.known with normal distributions) or independent "
                f"discrete features (bp.NaiveBayes on categorical columns), and this fit has neither. {otherwise}"
            )
        return self.at_mean

    def chunks(
        self, description: str, numbers: int = 0
    ) -> Iterator[tuple[GaussianParameters | LevelTables, np.ndarray]]:
        """The parameters and class shares of a few draws at a time, each of which takes `numbers` to work on."""
        assert self.at_mean is not None
        posterior, positions = self.record.posterior, self.positions.ravel()
        parts = blocks(len(positions), _CHUNK_NUMBERS // max(numbers, self.at_mean.size, 1))
        for part in track(parts, description, show=self.record.options.progress):
            if not posterior.n_draws:
                yield self.at_mean, self.prior
            elif isinstance(self.at_mean, GaussianParameters):
                yield self._gaussians(positions[part]), self.prior[part]
            else:
                yield LevelTables(posterior.level_probabilities(positions[part])), self.prior[part]

    def labelled(self, values: np.ndarray, name: str, **attrs: Any) -> xr.DataArray:
        coords = {"chain": np.arange(len(self.positions)), "draw": self.positions[0]}
        return xr.DataArray(values.reshape(self.positions.shape), coords, list(coords), name, attrs)

    def _gaussians(self, draws: np.ndarray | None) -> GaussianParameters:
        return GaussianParameters(*self.record.posterior.gaussians(draws))


def require_fit(fit: Any) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(f"Expected a Fit from bp.fit, bp.known or bp.load, not a {type(fit).__name__}.")
    return fit

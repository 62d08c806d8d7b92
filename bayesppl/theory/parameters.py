"""A fit's parameters in the two forms that have formulas, and two labels' densities reduced to what those need.

Each pair offers K(s) = log ∫ p(x | first)ˢ p(x | second)¹⁻ˢ dx, the cumulant generating function of the log likelihood
ratio under the second label, and its first two derivatives. `s` has one value for each draw.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import special

from ..densities import DiscreteForm, GaussianForm, require
from ..errors import UnsupportedError, require_count
from ..fitting import FitRecord, record_of, say_if_contradicted
from ..numerics import BLOCK_NUMBERS, blocks, log_of
from ..progress import track

#: This many bisections find Chernoff's exponent s to within 1e-12.
_BISECTIONS = 40
#: A contour need only pass near its saddle point, and a simulation's own error is larger than that of its s.
_ROUGH_BISECTIONS = 16


@dataclass(frozen=True, eq=False)
class GaussianPair:
    """Coordinates in which the second label is N(0, I) and the first N(shift, diag(ratio)); both (draw, direction)."""

    shift: np.ndarray
    ratio: np.ndarray

    @classmethod
    def of(cls, means: np.ndarray, covariances: np.ndarray, first: int, second: int) -> Self:
        gap, own, other = means[:, first] - means[:, second], covariances[:, first], covariances[:, second]
        variances = np.diagonal(own, axis1=1, axis2=2), np.diagonal(other, axis1=1, axis2=2)
        if np.count_nonzero(own) == np.count_nonzero(other) == gap.size:
            return cls(gap / np.sqrt(variances[1]), variances[0] / variances[1])
        # In units of each column's spread, so that pivoting is not misled by the data's units.
        scale = np.sqrt(variances[1])
        root = np.linalg.cholesky(other) / scale[:, :, None]
        if np.array_equal(own, other):
            return cls(np.linalg.solve(root, (gap / scale)[..., None])[..., 0], np.ones(gap.shape))
        whitened = np.linalg.solve(root, np.dstack([gap, np.linalg.cholesky(own)]) / scale[:, :, None])
        axes, spreads, _ = np.linalg.svd(whitened[..., 1:])
        return cls(np.einsum("dji,dj->di", axes, whitened[..., 0]), spreads**2)

    def take(self, draws: np.ndarray) -> Self:
        return type(self)(self.shift[draws], self.ratio[draws])

    def cumulant(self, s: np.ndarray) -> np.ndarray:
        """`s` may be complex."""
        blend = s[:, None] + (1 - s[:, None]) * self.ratio
        log_blend = np.log(np.abs(blend)).sum(axis=1)
        if np.iscomplexobj(blend):  # NumPy's complex logarithm is several times slower than its two parts.
            log_blend = log_blend + 1j * np.angle(blend).sum(axis=1)
        return ((1 - s) * (np.log(self.ratio).sum(axis=1) - s * (self.shift**2 / blend).sum(axis=1)) - log_blend) / 2

    def derivatives(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        s, ratio = s[:, None], self.ratio
        blend = s + (1 - s) * ratio
        distance, change = (self.shift / blend) ** 2, (1 - ratio) / blend
        slope = distance * (s**2 - (1 - s) ** 2 * ratio) - np.log(ratio) - change
        curvature = 2 * distance * ratio / blend + change**2
        return slope.sum(axis=1) / 2, curvature.sum(axis=1) / 2


@dataclass(frozen=True, eq=False)
class DiscretePair:
    """For each independent column, both labels' probabilities as (draw, value)."""

    first: list[np.ndarray]
    second: list[np.ndarray]

    @classmethod
    def of(cls, tables: list[np.ndarray], first: int, second: int) -> Self:
        return cls([table[:, first] for table in tables], [table[:, second] for table in tables])

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """log P(value | second) and the log ratio as (value, draw), and where each column starts.

        A value that either label rules out causes no error, and gets no weight.
        """
        first, second = (log_of(np.hstack(tables).T.copy()) for tables in (self.first, self.second))
        shared = np.isfinite(first) & np.isfinite(second)
        log_ratio = np.subtract(first, second, out=np.zeros(first.shape), where=shared)
        starts = np.cumsum([0, *(table.shape[1] for table in self.first[:-1])])
        return np.where(shared, second, -np.inf), log_ratio, starts

    def cumulant(self, s: np.ndarray) -> np.ndarray:
        log_second, log_ratio, starts = self._terms
        return log_of(np.add.reduceat(np.exp(log_second + s * log_ratio), starts)).sum(axis=0)

    def derivatives(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_second, log_ratio, starts = self._terms
        tilted = np.exp(log_second + s * log_ratio)
        total = np.add.reduceat(tilted, starts).clip(min=np.finfo(float).tiny)
        mean, square = (np.add.reduceat(tilted * log_ratio**power, starts) / total for power in (1, 2))
        return mean.sum(axis=0), (square - mean**2).clip(min=0).sum(axis=0)


@dataclass(frozen=True, eq=False)
class SimulatedPair:
    """Rows from the even mixture q of two labels. Weighted by 1 / q, no row's term exceeds 2, whatever the tails."""

    #: log p(x | second) − log q(x), and the log likelihood ratio, as (pair, row).
    log_second: np.ndarray
    log_ratio: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> Self:
        """From both labels' log densities. A row that either rules out causes no error, and gets no weight."""
        shared = np.isfinite(first) & np.isfinite(second)
        log_ratio = np.subtract(first, second, out=np.zeros(first.shape), where=shared)
        return cls(np.where(shared, np.log(2) + special.log_expit(-log_ratio), -np.inf), log_ratio)

    def terms(self, s: np.ndarray) -> np.ndarray:
        """Their mean over rows is exp K(s)."""
        return np.exp(self.log_second + s[:, None] * self.log_ratio)

    def derivatives(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tilted = self.terms(s)
        total, moment = tilted.sum(axis=1).clip(min=np.finfo(float).tiny), tilted * self.log_ratio
        mean = moment.sum(axis=1) / total
        return mean, np.vecdot(moment, self.log_ratio) / total - mean**2


type Pair = GaussianPair | DiscretePair


def lowest_point(pair: Pair | SimulatedPair, log_odds: np.ndarray, *, poles: bool = False) -> np.ndarray:
    """The s in [0, 1] that minimises the convex K(s) + s·log_odds, less log s(1 − s) with `poles`."""
    s = np.full(len(log_odds), 0.5)
    for step in range(2, (_ROUGH_BISECTIONS if poles or isinstance(pair, SimulatedPair) else _BISECTIONS) + 2):
        slope = pair.derivatives(s)[0] + log_odds + (1 / (1 - s) - 1 / s if poles else 0)
        s -= np.sign(slope) / 2**step
    return s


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
        record = record_of(fit)
        if record.gaps is not None:
            raise UnsupportedError(
                "This figure is about complete rows, but the fit takes missing cells as evidence too. Fit it with "
                'missing="ignorable", or use bp.evaluate on held-out rows.'
            )
        chains, draws = record.posterior.draw_shape or (1, 1)
        if most is not None:
            require_count("draws", most)
        say_if_contradicted(record)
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
                return self._tables(None)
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
        form = self._gaussians if isinstance(self.at_mean, GaussianParameters) else self._tables
        parts = blocks(len(positions), BLOCK_NUMBERS // max(numbers, self.at_mean.size, 1))
        for part in track(parts, description, show=self.record.options.progress):
            if posterior.n_draws:
                yield form(positions[part]), self.prior[part]
            else:
                yield self.at_mean, self.prior

    def labelled(self, values: np.ndarray, name: str, **attrs: Any) -> xr.DataArray:
        coords = {"chain": np.arange(len(self.positions)), "draw": self.positions[0]}
        attrs |= {} if self.record.correction is None else {"contradicted": "by held-out rows; see fit.check()"}
        return xr.DataArray(values.reshape(self.positions.shape), coords, list(coords), name, attrs)

    def _gaussians(self, draws: np.ndarray | None) -> GaussianParameters:
        return GaussianParameters(*require(self.record.posterior, GaussianForm).gaussians(draws))

    def _tables(self, draws: np.ndarray | None) -> LevelTables:
        return LevelTables(require(self.record.posterior, DiscreteForm).level_probabilities(draws))

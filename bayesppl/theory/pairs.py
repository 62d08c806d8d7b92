"""Two labels' densities under some draws, reduced to what error formulas need.

Each pair offers K(s) = log ∫ p(x | first)ˢ p(x | second)¹⁻ˢ dx, the cumulant generating function of the log likelihood
ratio under the second label, and its first two derivatives. `s` has one value for each draw.

For 0 < Re s < 1, min(a, b) = ∫ aˢ b¹⁻ˢ / (s (1 − s)) ds / 2πi. So the error is one contour integral of exp K(s). The
contour crosses the real axis at the saddle point, which keeps the relative accuracy of tiny errors, and is bent to one
side, which turns the slow oscillation of one or two dimensions into fast decay. All singularities are real.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..numerics import log_of

_BISECTIONS = 40
#: A contour need only pass near its saddle point.
_ROUGH_BISECTIONS = 16
#: tan 22.5°: midway between the vertical, and 45° where a direction of equal variances would stop decaying.
_BEND = 0.414
_REACH = 32.0
_NEGLIGIBLE = 1e-12
#: Halving the step about squares the error, so steps that agree this well leave much less than this.
_AGREEMENT = 1e-6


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


type Pair = GaussianPair | DiscretePair


def lowest_point(pair: Pair, log_odds: np.ndarray, *, poles: bool = False) -> np.ndarray:
    """The s in [0, 1] that minimises the convex K(s) + s·log_odds, less log s(1 − s) with `poles`."""
    s = np.full(len(log_odds), 0.5)
    for step in range(2, (_ROUGH_BISECTIONS if poles else _BISECTIONS) + 2):
        slope = pair.derivatives(s)[0] + log_odds + (1 / (1 - s) - 1 / s if poles else 0)
        s -= np.sign(slope) / 2**step
    return s


def quadratic_form_error(pair: GaussianPair, log_prior: np.ndarray) -> np.ndarray:
    """The Bayes error under each draw. `log_prior` is (draw, 2), and finite."""
    log_odds = log_prior[:, 0] - log_prior[:, 1]
    saddle = lowest_point(pair, log_odds, poles=True)
    # Far out, K(s) is nearly linear, and decays on the side that its slope tells.
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.where(np.abs(pair.ratio - 1) > 1e-9, pair.shift**2 / (1 - pair.ratio) - np.log(pair.ratio), 0.0)
    likely_bend = np.where(slopes.sum(axis=1) / 2 + log_odds > 0, -_BEND, _BEND)
    integral, doubt = np.full(len(saddle), np.nan), np.full(len(saddle), np.inf)
    # A direction of nearly equal variances can make that the wrong side, so try the other, then finer steps.
    for step, side in ((0.1, 1), (0.1, -1), (0.025, 1), (0.025, -1), (0.005, 0)):
        draws = np.flatnonzero(doubt > _AGREEMENT)
        if not len(draws):
            break
        found, new_doubt = _integrate(pair.take(draws), log_odds[draws], saddle[draws], side * likely_bend[draws], step)
        better = new_doubt < doubt[draws]
        integral[draws[better]], doubt[draws[better]] = found[better], new_doubt[better]
    return np.exp(log_prior[:, 1] + saddle * log_odds + pair.cumulant(saddle)) * integral


def _integrate(
    pair: GaussianPair, log_odds: np.ndarray, saddle: np.ndarray, bend: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule along a hyperbola, relative to the saddle's height; and its gap from twice the step."""
    width = (pair.derivatives(saddle)[1] + saddle**-2 + (1 - saddle) ** -2) ** -0.5
    height, first = pair.cumulant(saddle), width / (saddle * (1 - saddle))
    even_and_odd = np.stack([first / 2, np.zeros(len(first))])
    live = np.arange(len(first))
    for node in range(1, int(_REACH / step)):
        sinh, cosh = np.sinh(node * step), np.cosh(node * step)
        away = width[live] * (1j * sinh + bend[live] * (cosh - 1))
        s = saddle[live] + away
        exponent = pair.take(live).cumulant(s) - height[live] + away * log_odds[live]
        grown = exponent.real > 10
        term = np.exp(np.where(grown, 0, exponent)) * width[live] * (1j * cosh + bend[live] * sinh) / (s * (1 - s))
        even_and_odd[node % 2, live] += np.where(grown, np.nan, term.imag)
        live = live[~grown & (np.abs(term) > _NEGLIGIBLE * first[live])]
        if not len(live):
            break
    total = even_and_odd.sum(axis=0)
    return total * step / np.pi, np.abs((even_and_odd[0] - even_and_odd[1]) / total)

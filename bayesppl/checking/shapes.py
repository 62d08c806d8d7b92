"""The distributions that a numeric column might have in each label: quick fits, and the PyMC that declares each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from ..data import FEW_NUMBERS

#: The log probability of cells under labels, which broadcast.
type LogMass = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: Each label's fit also sees all labels' cells, as so many rows, so that none is degenerate.
_PRIOR_ROWS = 0.1
_EM_STEPS = 20


@dataclass(frozen=True, eq=False)
class Cells:
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    n_labels: int
    #: The width of a cell, which turns a density into a probability that compares with a count's.
    step: float

    def mean(self, values: np.ndarray, share: np.ndarray | float = 1.0) -> np.ndarray:
        """In each label, with each row counted for a share of its weight."""
        weight = self.weight * share
        totals, sizes = (np.bincount(self.y, part, self.n_labels) for part in (weight * values, weight))
        return (totals + _PRIOR_ROWS * totals.sum() / max(sizes.sum(), 1e-300)) / (sizes + _PRIOR_ROWS)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean = self.mean(self.x)
        return mean, self.spread(np.square(self.x - mean[self.y]))

    def spread(self, squares: np.ndarray) -> np.ndarray:
        return np.sqrt(self.mean(squares) + self.step**2 / 12)

    def skewness(self) -> np.ndarray:
        mean, sd = self.moments()
        return self.mean(((self.x - mean[self.y]) / sd[self.y]) ** 3)

    def log_mass(self, distribution: stats.rv_continuous, *parameters: np.ndarray) -> LogMass:
        return lambda x, y: distribution.logpdf(x, *(one[y] for one in parameters)) + np.log(self.step)


def _normal(cells: Cells) -> LogMass:
    return cells.log_mass(stats.norm, *cells.moments())


def _log_normal(cells: Cells) -> LogMass:
    mean, sd = replace(cells, x=np.log(cells.x), step=cells.step / cells.x.max()).moments()
    return cells.log_mass(stats.lognorm, sd, 0 * sd, np.exp(mean))


def _gamma(cells: Cells) -> LogMass:
    mean = cells.mean(cells.x)
    gap = (np.log(mean) - cells.mean(np.log(cells.x))).clip(min=1e-6)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)  # Within 1.5% of the maximum likelihood.
    return cells.log_mass(stats.gamma, shape, 0 * shape, mean / shape)


def _skew_normal(cells: Cells) -> LogMass:
    mean, sd = cells.moments()
    shift = np.cbrt(2 * cells.skewness().clip(-0.9, 0.9) / (4 - np.pi))
    delta = shift * np.sqrt(np.pi / 2 / (1 + shift**2))
    return cells.log_mass(stats.skewnorm, delta / np.sqrt(1 - delta**2), mean - shift * sd, sd * np.hypot(1, shift))


def _ex_gaussian(cells: Cells) -> LogMass:
    mean, sd = cells.moments()
    tail = sd * np.cbrt(cells.skewness().clip(0.01, 1.8) / 2)
    sigma = np.sqrt(sd**2 - tail**2)
    return cells.log_mass(stats.exponnorm, tail / sigma, mean - tail, sigma)


def _student(cells: Cells) -> LogMass:
    fits = []
    mean, sd = cells.moments()
    for nu in (16, 8, 5, 3, 2):
        for _ in range(_EM_STEPS // 2):
            trust = (nu + 1) / (nu + np.square((cells.x - mean[cells.y]) / sd[cells.y]))
            mean = cells.mean(cells.x, trust)
            sd = cells.spread(trust * np.square(cells.x - mean[cells.y]))
        fits.append(cells.log_mass(stats.t, np.full(cells.n_labels, nu), mean, sd))
    return max(fits, key=lambda fit: cells.weight @ fit(cells.x, cells.y))


def _humps(count: int, cells: Cells) -> LogMass:
    """Normals of one width, which cannot pass heavy tails off as humps."""
    mean, sd = cells.moments()
    centres = mean[:, None] + sd[:, None] * np.linspace(-1, 1, count)
    shares = np.full(centres.shape, 1 / count)
    sd = sd / count

    def parts(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        width = sd[y][..., None]
        return np.log(shares[y] / width) - np.square((x[..., None] - centres[y]) / width) / 2

    for _ in range(_EM_STEPS):
        member = special.softmax(parts(cells.x, cells.y), axis=1).T + 1e-12
        shares = np.transpose([cells.mean(own) for own in member])
        centres = np.transpose([cells.mean(cells.x, own) for own in member])
        sd = cells.spread((member * np.square(cells.x - centres[cells.y].T)).sum(axis=0))
    return lambda x, y: special.logsumexp(parts(x, y), axis=-1) + np.log(cells.step / np.sqrt(2 * np.pi))


def _poisson(cells: Cells) -> LogMass:
    mean = cells.mean(cells.x) + 1e-9
    return lambda x, y: stats.poisson.logpmf(x, mean[y])


def _negative_binomial(cells: Cells) -> LogMass:
    mean = cells.mean(cells.x) + 1e-9
    alpha = mean**2 / np.maximum(cells.mean(np.square(cells.x - mean[cells.y])) - mean, 1e-4 * mean)
    return lambda x, y: stats.nbinom.logpmf(x, alpha[y], (alpha / (alpha + mean))[y])


def _zero_inflated(count: Callable[[Cells], LogMass], cells: Cells) -> LogMass:
    extra = 0.9 * (cells.x == 0)
    for _ in range(_EM_STEPS):
        share = cells.mean(extra).clip(1e-6, 1 - 1e-6)
        rest = count(replace(cells, weight=cells.weight * (1 - extra)))
        at_zero = np.exp(rest(np.zeros(1), np.arange(cells.n_labels)))
        extra = (cells.x == 0) * (share / (share + (1 - share) * at_zero))[cells.y]
    return lambda x, y: np.logaddexp(np.where(x == 0, np.log(share[y]), -np.inf), np.log1p(-share[y]) + rest(x, y))


def _hurdle(amount: Callable[[Cells], LogMass], cells: Cells) -> LogMass:
    zero = cells.x == 0
    share = cells.mean(zero).clip(1e-6, 1 - 1e-6)
    rest = amount(replace(cells, x=np.where(zero, cells.x.max() or cells.step, cells.x), weight=cells.weight * ~zero))
    return lambda x, y: np.where(x == 0, np.log(share[y]), np.log1p(-share[y]) + rest(np.where(x == 0, 1, x), y))


def categorical(cells: Cells) -> LogMass:
    levels = np.unique(cells.x)
    counts = np.full((cells.n_labels, len(levels) + 1), 0.5)  # The last is for any value that was not seen.
    np.add.at(counts, (cells.y, levels.searchsorted(cells.x)), cells.weight)
    table = np.log(counts / counts.sum(axis=1, keepdims=True))
    return lambda x, y: table[y, np.where(np.isin(x, levels), levels.searchsorted(x), -1)]


def _positive(x: np.ndarray) -> bool:
    return bool(x.min() > 0)


def _counts(x: np.ndarray) -> bool:
    return bool(x.min() >= 0 and (x == np.round(x)).all())


def _counts_with_zeros(x: np.ndarray) -> bool:
    return _counts(x) and x.min() == 0


def _amounts_with_zeros(x: np.ndarray) -> bool:
    return bool(x.min() == 0 < x.max())


def _zeros_and_losses(x: np.ndarray) -> bool:
    return bool(x.min() < 0 and (x == 0).any())


class Shape(NamedTuple):
    #: Its key in `mends`.
    name: str
    fit: Callable[[Cells], LogMass]
    #: In each label.
    n_parameters: int
    #: The kinds of finding that it mends, the most particular first.
    mends: tuple[str, ...] = ()
    suits: Callable[[np.ndarray], bool] = lambda x: True


_SPIKED = ("spike at zero", "skew")
_SHAPES = (
    Shape("Normal", _normal, 2),
    Shape("LogNormal", _log_normal, 2, ("skew",), _positive),
    Shape("Gamma", _gamma, 2, ("skew",), _positive),
    Shape("SkewNormal", _skew_normal, 3, ("skew",)),
    Shape("ExGaussian", _ex_gaussian, 3, ("skew",)),
    Shape("StudentT", _student, 3, ("heavy tails",)),
    Shape("two humps", partial(_humps, 2), 4, ("several humps",)),
    Shape("three humps", partial(_humps, 3), 6, ("several humps",)),
    Shape("Poisson", _poisson, 1, ("skew",), _counts),
    Shape("NegativeBinomial", _negative_binomial, 2, ("overdispersion", "skew"), _counts),
    Shape("ZeroInflatedPoisson", partial(_zero_inflated, _poisson), 2, _SPIKED, _counts_with_zeros),
    Shape("ZeroInflatedNegativeBinomial", partial(_zero_inflated, _negative_binomial), 3, _SPIKED, _counts_with_zeros),
    Shape("HurdleLogNormal", partial(_hurdle, _log_normal), 3, _SPIKED, _amounts_with_zeros),
    Shape("HurdleGamma", partial(_hurdle, _gamma), 3, _SPIKED, _amounts_with_zeros),
    Shape("spiked normal", partial(_hurdle, _normal), 3, _SPIKED, _zeros_and_losses),
)


def ranked_shapes(cells: Cells, support: np.ndarray) -> list[Shape]:
    """Those that can produce every value in `support`, the best first by the Bayesian information criterion."""
    shapes = [shape for shape in _SHAPES if shape.suits(support)]
    if (n_values := len(np.unique(support))) <= FEW_NUMBERS:
        # A density that is a cell wide could otherwise give one value a probability above 1.
        shapes = [shape for shape in shapes if n_values > 3 or "Poisson" in shape.name]
        shapes.insert(0, Shape("Categorical", categorical, n_values - 1, ("few values",)))
    charge = cells.n_labels * np.log(max(cells.weight.sum() / cells.n_labels, 2)) / 2
    return sorted(
        shapes, key=lambda shape: charge * shape.n_parameters - cells.weight @ shape.fit(cells)(cells.x, cells.y)
    )


def best_shape(cells: Cells, *, given_parent: bool) -> str:
    """Humps are taken for the parent's doing, and only a column that is categorical already can follow one as such."""
    barred = ("two humps", "three humps", "Categorical") if given_parent else ()
    return next((shape.name for shape in ranked_shapes(cells, cells.x) if shape.name not in barred), "Normal")


def cells_of(x: np.ndarray, y: np.ndarray, weight: np.ndarray, n_labels: int) -> Cells:
    """With the least gap between two values as the width of a cell."""
    gaps = np.diff(np.unique(x))
    return Cells(x, y, weight, n_labels, max(gaps.min(), 1e-9 * gaps.sum()) if len(gaps) else abs(x[0]) * 1e-6 or 1.0)

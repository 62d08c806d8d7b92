"""Columns of counts: each a Poisson with a gamma rate, or all together one multinomial with Dirichlet shares."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse, special

from ...numerics import add_products, in_lanes, log_of
from ...storage import Saved
from ..capabilities import lacks
from ..conjugate import Factor, Moments, Theta, no_leave_one_out, ratio
from .categoricals import log_dirichlet, require_proper, sparse_products

COUNT_SUPPORT = "a whole number, 0 or more"
WORD_SUPPORT = "0 or more"


def not_counts(cells: np.ndarray) -> np.ndarray:
    return (cells < 0) | (cells > np.floor(cells))


def _log_ways(shape: np.ndarray, count: np.ndarray) -> np.ndarray:
    """log Γ(shape + count) − log Γ(shape) − log count!, through the beta function, which keeps its digits."""
    some = np.where(count > 0, count, 1)
    return np.where(count > 0, -np.log(some) - special.betaln(shape, some), 0.0)


def _sum_of_ways(shapes: np.ndarray, counts: Any) -> np.ndarray:
    """`_log_ways` summed over columns, for (label, column) shapes and (column, row) counts. Zeros cost nothing."""
    stored = sparse.coo_array(counts)
    columns, rows = stored.coords
    values, which = np.unique(stored.data, return_inverse=True)
    pairs, pair = np.unique(columns.astype(np.int64) * len(values) + which, return_inverse=True)
    column, value = np.divmod(pairs, max(len(values), 1))
    terms = (_log_ways(own[column], values[value]) for own in shapes)
    return np.array([np.bincount(rows, each[pair], counts.shape[1]) for each in terms], dtype=float)


def _log_powers(log_base: np.ndarray, counts: Any) -> np.ndarray:
    """Σ count × log base − log count! over columns, where 0 × log 0 is 0."""
    if sparse.issparse(counts):
        log_factorials = np.bincount(counts.tocoo().coords[1], special.gammaln(counts.data + 1), counts.shape[1])
        return sparse_products(log_base, counts) - log_factorials
    impossible = np.isneginf(log_base)
    result = np.where(impossible, 0.0, log_base) @ counts - special.gammaln(counts + 1).sum(axis=0)
    return np.where(impossible @ (counts > 0), -np.inf, result) if impossible.any() else result


def _counts_and_mass(cells: Any, shares: np.ndarray) -> tuple[Any, np.ndarray]:
    """The cells with 0 where they are missing, and the sum of the (..., column) shares over each row's other cells."""
    if sparse.issparse(cells):
        return cells, shares.sum(axis=-1, keepdims=True)
    return np.nan_to_num(cells), shares @ ~np.isnan(cells)


@dataclass(frozen=True, eq=False)
class Poissons(Factor):
    """rate ~ Gamma(events, exposure), whose predictive is negative binomial. A plug-in's rate is their ratio."""

    #: (label, column).
    events: Annotated[np.ndarray, Saved("events")]
    exposure: Annotated[np.ndarray, Saved("exposure")]

    name = "count"

    @property
    def support(self) -> str:
        return COUNT_SUPPORT

    def outside(self, cells: np.ndarray) -> np.ndarray:
        return not_counts(cells)

    @classmethod
    def default_prior(cls, columns: np.ndarray, moments: Moments) -> Self:
        """An exponential, whose mean is the rate over all labels."""
        return cls(columns, False, np.ones(moments.mean.shape), np.full(moments.mean.shape, 1 / moments.centre))

    def updated(self, moments: Moments) -> Self:
        return replace(self, events=self.events + moments.sums, exposure=self.exposure + moments.count)

    @classmethod
    def estimated(cls, columns: np.ndarray, moments: Moments) -> Self:
        # A label without rows has no share, and borrows the others' rate.
        empty = moments.count == 0
        return cls(columns, True, empty * moments.centre, empty * 1.0).updated(moments)

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        if self.plug_in:
            return self.log_density_given(cells, {"rate": self.events / self.exposure})
        counts, log_zero = np.nan_to_num(cells), -self.events * np.log1p(1 / self.exposure)
        return _sum_of_ways(self.events, counts) + log_zero @ ~np.isnan(cells) - np.log1p(self.exposure) @ counts

    def log_density_given(self, cells: np.ndarray, theta: Theta) -> np.ndarray:
        return _log_powers(log_of(theta["rate"]), np.nan_to_num(cells)) - theta["rate"] @ ~np.isnan(cells)

    def in_lanes(self, theta: Theta) -> np.ndarray:
        return in_lanes(np.concatenate([np.log(theta["rate"]), -theta["rate"]], axis=2))

    def add_draws(self, cells: np.ndarray, lanes: np.ndarray, start: int, out: np.ndarray) -> None:
        terms = np.ascontiguousarray(np.vstack([np.nan_to_num(cells), ~np.isnan(cells)]).T)
        for label in range(len(lanes)):
            add_products(terms, lanes, label, start, out)

    def leave_one_out(self, cells: np.ndarray, y: np.ndarray, prior: Factor | None) -> np.ndarray:
        result, counts, observed = self.log_density(cells), np.nan_to_num(cells.T), ~np.isnan(cells.T)
        events, exposure = self.events[y] - counts, self.exposure[y] - observed
        if (exposure <= 0).any():
            raise no_leave_one_out("a label's estimate rests on one row")
        if self.plug_in:
            terms = special.xlogy(counts, events / exposure) - events / exposure - special.gammaln(counts + 1)
        else:
            terms = _log_ways(events, counts) - events * np.log1p(1 / exposure) - counts * np.log1p(exposure)
        result[y, np.arange(len(y))] = (terms * observed).sum(axis=1)
        return result

    def draw(self, rng: np.random.Generator, n_draws: int) -> Theta:
        return {"rate": rng.standard_gamma(self.events, (n_draws, *self.events.shape)) / self.exposure}

    def simulate(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson((self.events[y] if self.plug_in else rng.standard_gamma(self.events[y])) / self.exposure[y])

    def simulate_given(self, y: np.ndarray, rng: np.random.Generator, theta: Theta) -> np.ndarray:
        return rng.poisson(theta["rate"][0, y])

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"rate": ("label", "count_feature")}

    @property
    def size(self) -> int:
        return self.events.size

    def declare(self, summary: Moments) -> None:
        import pymc as pm

        rate = pm.Gamma("rate", self.events, self.exposure, dims=self.dims["rate"])
        pm.Potential("count_likelihood", (summary.count * (summary.mean * pm.math.log(rate) - rate)).sum())


@dataclass(frozen=True, eq=False)
class Multinomial(Factor):
    """One multinomial, given each row's total over its observed columns. The predictive is Dirichlet-multinomial.

    A fraction, as in tf-idf, counts as that part of a word: the word's probability is raised to that power.
    """

    #: (label, column). A plug-in holds counts, raw unless it is smoothed.
    concentration: Annotated[np.ndarray, Saved("concentration")]
    #: The mean and variance of the totals, over all labels, for simulation.
    length: Annotated[float, Saved("length")]
    length_variance: Annotated[float, Saved("length_variance")]
    #: No training row lacked only some of the cells.
    exact: Annotated[bool, Saved("exact")]
    #: Some training cell was a fraction.
    fractional: Annotated[bool, Saved("fractional")] = False

    name = "multinomial"
    given_total = True

    @property
    def support(self) -> str:
        return WORD_SUPPORT

    def outside(self, cells: np.ndarray) -> np.ndarray:
        return cells < 0

    def takes_sparse(self, cells: sparse.csc_array) -> bool:
        return bool((cells.data > 0).all())

    def suits_lanes(self, cells: np.ndarray) -> np.ndarray:
        return np.zeros(cells.shape[1], dtype=bool)

    @staticmethod
    def totals(moments: Moments) -> np.ndarray:
        """Each label's counts. With missing cells, the shares are those of the columns' means, and the sum is kept."""
        sums = moments.sums
        if (moments.count == moments.count[:, :1]).all():
            return sums
        means = np.where(moments.count > 0, moments.mean, moments.centre)
        return ratio(means, means.sum(axis=1, keepdims=True)) * sums.sum(axis=1, keepdims=True)

    @classmethod
    def prior(cls, columns: np.ndarray, moments: Moments, lengths: Moments, smoothing: float, plug_in: bool) -> Self:
        variance = (lengths.squares + lengths.count * lengths.offset**2).sum() / lengths.count.sum()
        exact = bool((moments.count == moments.count[:, :1]).all())
        return cls(columns, plug_in, np.full(moments.mean.shape, smoothing), moments.centre.sum(), variance, exact)

    def updated(self, moments: Moments) -> Self:
        concentration = self.concentration + self.totals(moments)
        # Without smoothing, a label that has no word takes all as equally likely.
        return replace(self, concentration=np.where(concentration.any(axis=1, keepdims=True), concentration, 1.0))

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        if self.plug_in:
            return self.log_density_given(cells, {"log_p": log_of(self.concentration)})
        counts, mass = _counts_and_mass(cells, self.concentration)
        return _sum_of_ways(self.concentration, counts) - _log_ways(np.where(mass > 0, mass, 1.0), counts.sum(axis=0))

    def log_density_given(self, cells: np.ndarray, theta: Theta) -> np.ndarray:
        counts, mass = _counts_and_mass(cells, np.exp(theta["log_p"]))
        length = counts.sum(axis=0)
        normaliser = special.gammaln(length + 1) - length * np.log(np.where(mass > 0, mass, 1.0))
        return _log_powers(theta["log_p"], counts) + normaliser

    def leave_one_out(self, cells: np.ndarray, y: np.ndarray, prior: Factor | None) -> np.ndarray:
        counts, mass = _counts_and_mass(cells, np.ones((1, len(self.columns))))
        stored = sparse.coo_array(counts)
        (columns, rows), length = stored.coords, counts.sum(axis=0)
        if not self.exact or ((mass[0] < len(self.columns)) & (length > 0)).any():
            raise no_leave_one_out("some training rows lack word counts")
        left, total = self.concentration[y[rows], columns] - stored.data, self.concentration.sum(axis=1)[y] - length
        if (total <= 1e-12 * length).any():
            raise no_leave_one_out("a label's estimate rests on one row")
        if self.plug_in:
            terms = special.xlogy(stored.data, left / total[rows]) - special.gammaln(stored.data + 1)
            of_length = special.gammaln(length + 1)
        else:
            terms, of_length = _log_ways(left, stored.data), -_log_ways(total, length)
        result = self.log_density(cells)
        result[y, np.arange(len(y))] = np.bincount(rows, terms, len(y)) + of_length
        return result

    def draw(self, rng: np.random.Generator, n_draws: int) -> Theta:
        concentration = np.broadcast_to(self.concentration, (n_draws, *self.concentration.shape))
        return {"log_p": log_dirichlet(rng, concentration, np.array([0]))}

    def simulate(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        own = self.concentration[y]
        return self._documents(own if self.plug_in else np.exp(log_dirichlet(rng, own, np.array([0]))), rng)

    def simulate_given(self, y: np.ndarray, rng: np.random.Generator, theta: Theta) -> np.ndarray:
        return self._documents(np.exp(theta["log_p"][0])[y], rng)

    def _documents(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Lengths are negative binomial, alike in every label, with the training rows' mean and variance."""
        if self.fractional:
            raise lacks("learned from fractions of words, and could simulate only whole ones. Use held-out rows.")
        scale = max(self.length_variance / self.length - 1, 1e-9)
        lengths = rng.poisson(rng.gamma(self.length / scale, scale, len(weights)))
        return rng.multinomial(lengths, weights / weights.sum(axis=1, keepdims=True))

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"word_p": ("label", "word")}

    @property
    def size(self) -> int:
        return self.concentration.size

    def published(self, theta: Theta) -> Theta:
        return {"word_p": np.exp(theta["log_p"])}

    def unpublished(self, parameters: Theta) -> Theta:
        return {"log_p": log_of(parameters["word_p"])}

    def declare(self, summary: np.ndarray) -> None:
        import pymc as pm

        require_proper(self.concentration)
        p = pm.Dirichlet("word_p", self.concentration, dims=self.dims["word_p"])
        pm.Potential("word_likelihood", (summary * pm.math.log(p)).sum())

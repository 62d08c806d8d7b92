"""Posterior intervals for the population mean of a per-row figure.

The rows get Dirichlet weights (the Bayesian bootstrap). The prior adds one row, which is equally likely to be the best
or the worst that could have happened, so seeing no error does not prove there is none. For a plain rate, it adds half a
row at each end instead, which gives Jeffreys' interval. For a loss, that would let a disaster that was never seen raise
the lower end too.

Where rows come in groups, the groups' means take the place of the rows, and the prior adds a whole group. That keeps an
interval wide when the groups are too few to show how much they differ. Where the groups are stretches of time, the rows
stay, and count for as much less as the stretches' means show. Subjects that share a time get both allowances.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ..data import crossed_interval, crowding_of, subject_and_label
from ..results import UNDEFINED, Estimate


@dataclass(frozen=True, eq=False)
class StratifiedSample:
    """Rows drawn from strata whose shares in the population are known. Without a class prior there is one stratum."""

    stratum: np.ndarray
    #: How many rows, or how much of a subject, each entry counts for.
    count: np.ndarray
    shares: np.ndarray
    #: The rows drawn from each stratum, including any that a subset has left out.
    sizes: np.ndarray
    #: Codes of the groups whose rows may be alike.
    groups: np.ndarray | None = None
    #: If they are stretches of time, a score that shows how long errors would run where a figure never varies.
    scores: np.ndarray | None = None
    #: Where rows had unequal chances of being labelled, the factor in `count` that makes up for that.
    stands_for: np.ndarray | None = None
    #: As in `Outcome`. A row's entries then share a group.
    unmixing: np.ndarray | None = None
    #: Where the groups are subjects that share a time: the sample by its stretches, and by each subject's stretches.
    crossed: tuple[Self, Self] | None = None

    @property
    def in_time(self) -> bool:
        return self.scores is not None

    @property
    def weight(self) -> np.ndarray:
        """The share of the population that each entry stands for."""
        return self.count * self.shares[self.stratum] / self.sizes[self.stratum]

    def mean(self, values: np.ndarray, best: np.ndarray | float, worst: np.ndarray | float, prob: float) -> Estimate:
        """The mean where `values` is not NaN. `best` and `worst` are the prior's row, perhaps by stratum."""
        if self.crossed is not None:
            each = (own.mean(values, best, worst, prob) for own in (replace(self, crossed=None), *self.crossed))
            ends = _with_ends(values, best, worst)
            return Estimate(*np.clip(crossed_interval(*each), ends.min(), ends.max()).tolist())
        found = self._mean(values, best, worst, prob)
        if self.unmixing is None or not np.isfinite(found.value):
            return found
        ends = _with_ends(values, best, worst)
        value, reach = self._unmixed(values, prob)
        if not np.isfinite(value):  # Wrong labels could explain every row of some label.
            return Estimate(found.value, float(ends.min()), float(ends.max()))
        value = np.clip(value, ends.min(), ends.max())
        below, above = max(reach, found.value - found.lower), max(reach, found.upper - found.value)
        return Estimate(*np.clip([value, value - below, value + above], ends.min(), ends.max()).tolist())

    def _unmixed(self, values: np.ndarray, prob: float) -> tuple[float, float]:
        """The mean under the true labels, and half of its interval, from the groups' and the rates' variances."""
        assert self.unmixing is not None
        assert self.groups is not None
        among = ~np.isnan(values) & (self.weight > 0)
        values, weight, stratum = values[among].astype(float), self.weight[among], self.stratum[among]
        means, influences = [], []
        for signed in self.unmixing[among].T * weight:
            if ((totals := np.bincount(stratum, signed)[stratum]) <= 0).any():
                return np.nan, np.nan
            signed *= np.bincount(stratum, weight)[stratum] / weight.sum() / totals
            own = np.bincount(stratum, signed * values)[stratum] / np.bincount(stratum, signed)[stratum]
            means.append(signed @ values)
            influences.append(signed * (values - own))
        by_group = np.bincount(np.unique_inverse(self.groups[among]).inverse_indices, influences[0])
        variance = by_group @ by_group + np.square(np.subtract(means, means[0])).sum()
        return means[0], special.stdtrit(max(len(by_group) - 1, 1), (1 + prob) / 2) * np.sqrt(variance)

    def _mean(self, values: np.ndarray, best: np.ndarray | float, worst: np.ndarray | float, prob: float) -> Estimate:
        weight = self.weight
        among = ~np.isnan(values) & (weight > 0)
        if not among.any():
            return UNDEFINED
        values, stratum, count = values[among].astype(float), self.stratum[among], self.count[among]
        value = float(np.average(values, weights=weight[among]))
        if not np.isfinite(value):
            return Estimate(value, value, value)
        crowding = 1.0
        if self.groups is not None and self.scores is not None:
            varying = values / np.ptp(values) if np.ptp(values) else self.scores[among]
            means = np.bincount(stratum, count * varying)[stratum] / np.bincount(stratum, count)[stratum]
            influence = (varying - means) * weight[among] / count * count.sum()
            crowding = crowding_of(influence, count, self.groups[among], (1 - prob) / 2)
        elif self.groups is not None:
            cells, values = self._group_means(values, among)
            stratum, count, crowding = cells.stratum, cells.count, cells._design_effect(values)
        if self.stands_for is not None and (self.groups is None or self.in_time):
            crowding = max(crowding, self._weighting_effect(values, among))
        # The prior's one row is shared out as the variance is, so that many small strata are not swamped by it.
        strata = np.flatnonzero((self.shares > 0) & (self.sizes > 0))
        prior = self.shares[strata] ** 2 / self.sizes[strata]
        prior /= prior.sum()
        ends = [np.broadcast_to(end, self.shares.shape)[strata] for end in (best, worst)]
        low, high = (float(end(np.concatenate([values, *ends]))) for end in (np.min, np.max))
        if low == high:
            return Estimate(low, low, low)
        scaled, best, worst = ((part - low) / (high - low) for part in (values, *ends))
        count, tails = count / crowding, np.array([1 - prob, 1 + prob]) / 2
        if len(strata) == 1 and np.isin(scaled, (0, 1)).all() and (best, worst) == (0, 1):
            bounds = special.betaincinv(count @ scaled + 0.5, count @ (1 - scaled) + 0.5, tails)
        else:
            powers = np.arange(4)[:, None]
            seen = np.array([np.bincount(stratum, row, len(self.shares))[strata] for row in count * scaled**powers])
            sums = np.stack([seen + prior * end**powers for end in (best, worst)], axis=1)
            sizes = sums[0, 0] if len(strata) == 1 else self.sizes[strata] / crowding + prior
            bounds = np.array([_ratio_quantile(sums, sizes, self.shares[strata], tail) for tail in tails])
        lower, upper = low + (high - low) * bounds
        return Estimate(value, min(float(lower), value), max(float(upper), value))

    def _weighting_effect(self, values: np.ndarray, among: np.ndarray) -> float:
        """The count that is worth one draw: the mean of `stands_for` (Kish), or its mean where the values vary."""
        assert self.stands_for is not None
        stands_for, count = self.stands_for[among], self.count[among]
        squares = count * np.square(values - np.average(values, weights=count))
        return float(max(np.average(stands_for, weights=own) for own in (count, squares) if own.any()))

    def _group_means(self, values: np.ndarray, among: np.ndarray) -> tuple[Self, np.ndarray]:
        """One entry for each group in each stratum, and its mean. `values` are those of the entries `among`."""
        assert self.groups is not None
        groups, stratum, count = self.groups[among], self.stratum[among], self.count[among]
        cell = subject_and_label(groups, stratum)
        first, totals = np.unique(cell, return_index=True)[1], np.bincount(cell, count)
        cells = type(self)(stratum[first], totals, self.shares, self.sizes, groups[first])
        return cells, np.bincount(cell, count * values) / totals

    def _design_effect(self, means: np.ndarray) -> float:
        """The count that is worth one independent draw: more where groups weigh unequally, or span several strata."""
        assert self.groups is not None
        stratum, weight, group = self.stratum, self.weight, np.unique_inverse(self.groups).inverse_indices
        variance = weight**2 / self.count
        residual = means - np.bincount(stratum, weight * means)[stratum] / np.bincount(stratum, weight)[stratum]
        if np.abs(residual).max() <= 1e-12 * np.abs(means).max():
            # With nothing to go by, assume that a group's strata are all alike.
            return float(np.square(np.bincount(group, weight)).sum() / variance.sum())
        observed = np.square(np.bincount(group, weight * residual)).sum() / (variance @ residual**2)
        return float(max(observed, weight @ weight / variance.sum()))  # The second is Kish's, from the weights alone.


def _with_ends(values: np.ndarray, best: np.ndarray | float, worst: np.ndarray | float) -> np.ndarray:
    return np.concatenate([values[~np.isnan(values)], np.ravel(best), np.ravel(worst)])


def _ratio_quantile(sums: np.ndarray, sizes: np.ndarray, shares: np.ndarray, tail: float) -> float:
    """A quantile of Σ wᵢ vᵢ / Σ wᵢ over the counted rows, for v in [0, 1] with power sums (power, prior, stratum).

    The ratio is below t when Σ wᵢ (vᵢ − t) is below 0. Under each of the two priors, that sum's first three cumulants
    are exact, and a shifted gamma distribution is matched to them.
    """
    from scipy.optimize import brentq

    s0, s1, s2, s3 = sums / sizes

    def excess(t: float) -> float:
        m1, m2, m3 = s1 - t * s0, s2 - 2 * t * s1 + t**2 * s0, s3 - 3 * t * s2 + 3 * t**2 * s1 - t**3 * s0
        variance = (m2 - m1**2) @ (shares**2 / (sizes + 1))
        third = (m3 - 3 * m1 * m2 + 2 * m1**3) @ (2 * shares**3 / ((sizes + 1) * (sizes + 2)))
        return sum(map(_chance_below_zero, m1 @ shares, variance, third)) / 2 - tail

    if excess(0) >= 0:
        return 0.0
    return 1.0 if excess(1) <= 0 else brentq(excess, 0, 1, xtol=1e-12)


def _chance_below_zero(mean: float, variance: float, third: float) -> float:
    if variance < 1e-30:
        return float(mean <= 0)
    z, skew = -mean / variance**0.5, third / variance**1.5
    if abs(skew) < 1e-4:
        return special.ndtr(z)
    shape = 4 / skew**2
    return (special.gammainc if skew > 0 else special.gammaincc)(shape, max(0.0, shape + 2 * z / skew))


def rate_interval(rate: np.ndarray, size: np.ndarray, prob: float) -> tuple[np.ndarray, np.ndarray]:
    """Jeffreys' intervals for rates seen in so many rows, stretched to reach a rate of 0 or 1."""
    hits, misses = rate * size + 0.5, (1 - rate) * size + 0.5
    lower, upper = (special.betaincinv(hits, misses, tail) for tail in ((1 - prob) / 2, (1 + prob) / 2))
    return np.minimum(lower, rate), np.maximum(upper, rate)

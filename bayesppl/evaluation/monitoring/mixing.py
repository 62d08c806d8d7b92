"""A period's rows as a mixture of the reference's labels, and how far any mean of theirs strays from that.

If only the class prior π has changed, the mean of any function f of a row is Σ πₖ μₖ, where μₖ is its mean among the
reference rows of label k. Applied to the model's probabilities s, that gives π. The model serves only to tell the
labels apart, so a wrong density costs precision and causes no bias (black-box shift estimation). Applied to any other
f, it is a test. π̂ is linear in the mean of s, so the gap f̄ − Σ π̂ₖ μₖ is a difference between the two samples' means
of one function, f less a multiple of s, and its variance follows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ...numerics import log_of, posterior_proba
from ...results import Estimate
from .samples import ReferenceSample, WeightedRows

#: The probability inside every interval, as in the report.
PROB = 0.9
#: A difference below this share of a figure's size is rounding.
_ROUNDING = 1e-9


class MeanGaps(NamedTuple):
    """Each is over the functions that were compared."""

    observed: np.ndarray
    expected: np.ndarray
    #: The gap in standard errors.
    z: np.ndarray

    def surprise(self, weights: np.ndarray | None = None) -> float:
        """−log of one p-value for them all, in which each gets a part of the level by its weight (Bonferroni)."""
        weights = np.ones(len(self.z)) if weights is None else weights
        each = np.log(weights / weights.sum() / 2) - special.log_ndtr(-np.abs(self.z))
        return float(each.max(initial=0.0))


class NoisyMean(NamedTuple):
    value: float
    variance: float
    #: The degrees of freedom behind the variance.
    dof: float


@dataclass(frozen=True, eq=False)
class LabelMix:
    period: WeightedRows
    reference: ReferenceSample
    #: The scores s of the period's rows and the reference's, as (row, label).
    new_scores: np.ndarray
    old_scores: np.ndarray
    #: π̂. They sum to 1, but may be negative unless they are from `best`.
    shares: np.ndarray
    #: How π̂ moves with the mean scores, as (label, score).
    gain: np.ndarray
    #: The covariance of the part of π that the scores do not reveal.
    unseen: np.ndarray

    @classmethod
    def among(
        cls, present: np.ndarray, period: WeightedRows, reference: ReferenceSample, new: np.ndarray, old: np.ndarray
    ) -> Self:
        """With only the labels in the mask `present`.

        It is the posterior mean under a normal prior far wider than any shares can range. Where the scores tell labels
        apart, that just solves the equations. Where they cannot, it stays put, and `unseen` owns up to that.
        """
        centre = reference.shares * present / (reference.shares @ present)
        prior = np.diag(present) - np.outer(present, present) / present.sum()
        means, deviations = reference.label_means(old), old - reference.sample.weight @ old
        noise = (deviations.T * reference.sample.weight) @ deviations * (period.noise + reference.sample.noise)
        # Probabilities sum to 1, so their covariance is singular. Adding 1 mends that, and leaves the gain as it is.
        precision = np.linalg.inv(1 + means.T @ prior @ means + noise + 1e-12 * np.eye(old.shape[1]))
        gain = prior @ means @ precision
        missed = np.eye(len(centre)) - gain @ means.T
        shares = centre + gain @ (period.weight @ new - centre @ means)
        return cls(period, reference, new, old, shares, gain, missed @ prior @ missed.T)

    @classmethod
    def best(cls, period: WeightedRows, reference: ReferenceSample, new: np.ndarray, old: np.ndarray) -> Self:
        """With no share below 0. What a negative share would have explained then shows as a gap."""
        present = np.ones(reference.n_labels, dtype=bool)
        while (mix := cls.among(present, period, reference, new, old)).shares.min() < 0:
            present[mix.shares.argmin()] = False
        return mix

    def unconstrained(self) -> Self:
        """The mixture to take intervals from. A share that `best` has set to 0 would seem to be known."""
        everyone = np.ones(self.reference.n_labels, dtype=bool)
        return self.among(everyone, self.period, self.reference, self.new_scores, self.old_scores)

    def fixed_at(self, shares: np.ndarray, noise: float) -> Self:
        """Under stated shares, which were themselves counted among 1 / `noise` rows."""
        unseen = noise * (np.diag(shares) - np.outer(shares, shares))
        parts = (self.period, self.reference, self.new_scores, self.old_scores)
        return type(self)(*parts, shares, np.zeros_like(self.gain), unseen)

    @cached_property
    def class_prior(self) -> np.ndarray:
        """The shares as a prior to score under, in which every label has at least half a row."""
        shares = self.shares.clip(min=min(self.period.noise, self.reference.sample.noise) / 2)
        return shares / shares.sum()

    @cached_property
    def expected_rows(self) -> WeightedRows:
        """The reference rows, weighted to these shares."""
        return self.reference.under(self.shares.clip(min=0) / self.shares.clip(min=0).sum())

    def gaps(self, new: np.ndarray, old: np.ndarray, thinning: np.ndarray | float = 0.0) -> MeanGaps:
        """Test the means of some functions, given as (row, function) for the period and the reference.

        `thinning` is the variance that a row of the period has and one of the reference lacks.

        The variance is the larger of two. Welch's would take a rare event's absence from the smaller sample for proof,
        and the pooled one its presence.
        """
        observed, expected, own, others, unseen = self._deviations(new, old)
        gap, rows = observed - expected, self.expected_rows
        of_mean, of_draw = self.period.variances(own)
        of_old_mean, of_old_within = rows.variances(self.reference.within_labels(others))
        of_old_draw = np.maximum(rows.variances(others)[1], of_old_within) + thinning
        welch = of_mean + self.period.noise * gap**2 + of_old_mean
        # The labels of the reference are given, so only what varies within a label adds to its noise.
        within = np.divide(of_old_within, of_old_draw, out=np.ones_like(gap), where=of_old_draw > 1e-20)
        pooled = of_old_draw * self.period.noise + gap**2 / (1 / self.period.noise + 1 / rows.noise)
        # What the period shows and the reference does not may all belong to the label whose rows are scarcest.
        excess = (of_draw - of_old_draw).clip(min=0)
        pooled += within * ((of_draw - excess) * rows.noise + excess * rows.heaviest)
        rounding = _ROUNDING * np.maximum(np.abs(old).max(axis=0), np.abs(observed))
        error = np.sqrt(np.maximum(welch, pooled) + unseen) + rounding
        return MeanGaps(observed, expected, np.divide(gap, error, out=np.zeros_like(gap), where=error > 0))

    def difference(self, new: np.ndarray, old: np.ndarray) -> NoisyMean:
        """The period's mean of one function, less the mean of another over the reference under these shares."""
        observed, expected, own, others, unseen = self._deviations(new[:, None], old[:, None])
        rows, dof = self.expected_rows, max(1 / self.period.noise - 1, 1e-9)
        of_period = self.period.variances(own)[0][0] * (1 + 1 / dof)
        of_reference = rows.variances(self.reference.within_labels(others))[0][0]
        variance = of_period + of_reference + unseen[0]
        # Satterthwaite. The reference's noise comes mostly from the label whose rows weigh most.
        unsteadiness = of_period**2 / dof + of_reference**2 / max(rows.noise / rows.heaviest**2 - 1, 1)
        dof = 0.0 if dof < 0.5 else variance**2 / unsteadiness if unsteadiness > 0 else dof
        return NoisyMean(float(observed[0] - expected[0]), float(variance), float(dof))

    def _deviations(self, new: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, ...]:
        """The observed and expected means; each sample's centred influence on their gap; the variance from `unseen`."""
        means = self.reference.label_means(old)
        slope = self.gain.T @ means
        # Transposed, so that each function's values stay side by side in memory.
        own, others = (new.T - slope.T @ self.new_scores.T).T, (old.T - slope.T @ self.old_scores.T).T
        own -= self.period.weight @ own
        others -= self.expected_rows.weight @ others
        unseen = np.einsum("kf,kf->f", means, self.unseen @ means).clip(min=0)
        return self.period.weight @ new, self.shares @ means, own, others, unseen


def bounded_interval(value: float, mean: NoisyMean, noise: float, low: float = 0.0, high: float = 1.0) -> Estimate:
    """An interval around `mean`, within its bounds and stretched to reach `value`.

    As in Wilson's, the part of the variance that comes from counting among 1 / `noise` rows is taken at the interval's
    end, so that seeing none of something does not prove that there is none.
    """
    value = float(np.clip(value, low, high))
    if low == high or mean.dof < 0.5:
        return Estimate(value, low, high)
    # Chance may put the mean past a bound. An interval around it would then shrink to nothing, and seem sure.
    share = float(np.clip((mean.value - low) / (high - low), 0, 1))
    variance, counting = mean.variance / (high - low) ** 2, share * (1 - share)
    noise = min(noise, variance / counting) if counting > _ROUNDING else noise
    rest, z2 = variance - noise * counting, special.stdtrit(mean.dof, (1 + PROB) / 2) ** 2
    # The roots of (share − p)² = z² (noise · p (1 − p) + rest).
    centre = (share + z2 * noise / 2) / (1 + z2 * noise)
    half = np.sqrt(max(centre**2 - (share**2 - z2 * rest) / (1 + z2 * noise), 0.0))
    lower, upper = low + (high - low) * np.clip([centre - half, centre + half], 0, 1)
    return Estimate(value, min(float(lower), value), max(float(upper), value))


def share_estimates(mix: LabelMix) -> np.ndarray:
    """The class prior with its interval, as (3, label)."""
    free, nothing = mix.unconstrained(), np.zeros(len(mix.new_scores))
    means = [free.difference(nothing, -1.0 * (mix.reference.y == at)) for at in range(len(mix.shares))]
    each = [bounded_interval(value, mean, mix.period.noise) for value, mean in zip(mix.class_prior, means, strict=True)]
    return np.transpose(each)


def probabilities(log_density: np.ndarray, class_prior: np.ndarray) -> np.ndarray:
    """A row that every label rules out gets the class prior."""
    proba = posterior_proba(log_density, log_of(class_prior))
    return np.where(np.isnan(proba), class_prior, proba) if np.isnan(proba[:, 0]).any() else proba

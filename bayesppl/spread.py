"""How a row's class probabilities vary over the posterior, one block of rows at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_FEW_DRAWS = 100


@dataclass(frozen=True, eq=False)
class DrawBlock:
    rows: slice
    #: log p(x | label, θ) as (draw, row, label).
    log_density: np.ndarray
    #: (draw, label), or (1, label) where the shares are fixed.
    log_prior: np.ndarray

    @cached_property
    def _normalised(self) -> tuple[np.ndarray, np.ndarray]:
        joint = np.moveaxis(self.log_density + self.log_prior[:, None, :], 2, 0).copy()
        top = joint.max(axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            joint = np.exp(joint - top)
            total = joint.sum(axis=0)
            log_evidence = np.where(np.isneginf(top), -np.inf, top + np.log(total))
            weight = np.exp(log_evidence - log_evidence.max(axis=0))
            return np.moveaxis(joint / total, 0, 2), weight / weight.sum(axis=0)

    @property
    def proba(self) -> np.ndarray:
        """P(label | x, θ) as (draw, row, label); NaN under a draw that rules the row out."""
        return self._normalised[0]

    @property
    def weight(self) -> np.ndarray:
        """p(x | θ) as (draw, row), normalised: seeing the row is itself evidence about θ."""
        return self._normalised[1]

    @cached_property
    def even_weight(self) -> np.ndarray:
        possible = ~np.isnan(self.proba[..., 0])
        with np.errstate(invalid="ignore"):
            return possible / possible.sum(axis=0)

    @cached_property
    def ess(self) -> np.ndarray:
        return 1 / np.square(self.weight).sum(axis=0)

    @cached_property
    def few_draws(self) -> np.ndarray:
        """The rows whose weighted figures rest on too few draws to stand alone."""
        return self.ess < min(_FEW_DRAWS, len(self.weight) / 10)

    def cautious_mean(self, per_draw: np.ndarray, pick: np.ufunc) -> np.ndarray:
        """The weighted mean of a (draw, row) figure; where few draws carry a row, `pick` of it and the plain mean."""
        per_draw = np.where(self.even_weight > 0, per_draw, 0.0)
        weighted = (self.weight * per_draw).sum(axis=0)
        return np.where(self.few_draws, pick(weighted, (self.even_weight * per_draw).sum(axis=0)), weighted)

    def interval(self, prob: float) -> np.ndarray:
        """Equal-tailed intervals of the class probabilities, as (row, label, bound)."""
        proba = np.ascontiguousarray(np.moveaxis(self.proba, 0, 2))
        order = np.argsort(proba, axis=2)
        ranked = np.take_along_axis(proba, order, axis=2)
        bounds = _quantiles(ranked, order, self.weight, prob)
        few = self.few_draws
        even = _quantiles(ranked[few], order[few], self.even_weight[:, few], prob)
        bounds[few, :, 0] = np.minimum(bounds[few, :, 0], even[..., 0])
        bounds[few, :, 1] = np.maximum(bounds[few, :, 1], even[..., 1])
        return bounds


def _quantiles(ranked: np.ndarray, order: np.ndarray, weight: np.ndarray, prob: float) -> np.ndarray:
    mass = np.take_along_axis(weight.T[:, None, :], order, axis=2).cumsum(axis=2)
    # The slack keeps rounding in the running sum from moving a quantile that falls exactly on a draw.
    lower = (mass < (1 - prob) / 2 - 1e-12).sum(axis=2)
    upper = (mass < (1 + prob) / 2 - 1e-12).sum(axis=2)
    return np.take_along_axis(ranked, np.stack([lower, upper], axis=2).clip(max=ranked.shape[2] - 1), axis=2)

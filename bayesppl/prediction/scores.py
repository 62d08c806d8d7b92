"""The arrays behind a prediction, and how its probabilities vary over the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

_FEW_DRAWS = 100


@dataclass(frozen=True, eq=False)
class LabelShares:
    """The class prior behind a prediction."""

    mean: np.ndarray
    #: Gives (draw, label) shares where they were learned.
    draws: Callable[[], np.ndarray] | None = None
    #: The user stated them, so error rates are reweighted to them.
    fixed: bool = False
    #: False for another classifier's probabilities whose prior was not stated; `mean` is then a uniform stand-in.
    known: bool = True


class DrawSource(Protocol):
    """The rows of a prediction, ready to be scored again under each posterior draw."""

    @property
    def fingerprint(self) -> str:
        """Identifies the fit, across saving and loading."""

    @property
    def n_draws(self) -> int:
        """Zero for a plug-in estimate."""

    @property
    def show_progress(self) -> bool: ...

    def log_density_draws(self, rows: slice) -> np.ndarray:
        """log p(x | label, θ) as (draw, row, label)."""

    def typicality(self) -> np.ndarray: ...

    def share_trained_on(self, y: np.ndarray) -> float:
        """The share of the rows, with these labels, that the fit trained on; 0 if the repeats are few or by chance."""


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

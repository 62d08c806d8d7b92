"""The member of `Auto` that bends smoothly in every direction: a discriminant on a Gaussian kernel.

Each label's indicator is regressed on bumps around a few hundred rows (Nyström's approximation of kernel ridge
regression). Scaled by its held-out error, the prediction is the log likelihood ratio of a linear discriminant.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import linalg, special

from ...data import FEWEST_TO_SHARE
from ...storage import Saved
from ..gaussian import whitener_of
from .coarse_grid import CoarseGrid
from .grid import Embedding, GriddedRows, unskewed
from .member import FoldedMember, Trained
from .training_rows import TrainingRows

_FOLDS = 5
#: Budgets of time.
_MOST_CENTRES = 400
_MOST_COLUMNS = 200
#: The kernel is exp(−distance²), in coordinates whose variances add up to `_TOTAL_VARIANCE`. A column's share of that
#: is as the square root of its evidence, against a mean of 1, plus `_LEAST_EVIDENCE`. Both were tuned with `Auto`.
_TOTAL_VARIANCE = 0.15
_LEAST_EVIDENCE = 0.05
#: The held-out rows choose among these.
_RIDGES = (0.01, 0.1, 1.0, 10.0)
#: Budgets of time for a policy's copy: its centres, and the rows on which it is made to match.
_NEW_CENTRES = 600
_MOST_MATCHED = 2000
#: Smooth bumps are all but collinear, and this keeps their equations within double precision.
_JITTER = 1e-6


@dataclass(frozen=True, eq=False)
class Bumps:
    embedding: Annotated[Embedding, Saved("embedding", Embedding)]
    #: (centre, coordinate).
    centres: Annotated[np.ndarray, Saved("centres")]
    #: (coordinate, knot): the share of the training rows at each knot of its column.
    shares: Annotated[np.ndarray, Saved("shares")]

    def __call__(self, cells: GriddedRows) -> np.ndarray:
        """(row, centre). A bump is a product over the columns, so a missing one leaves the mean of its factor."""
        return self.at(self.embedding(cells))

    def at(self, points: np.ndarray) -> np.ndarray:
        missing = np.isnan(points)
        points[missing] = 0.0
        doubled, squares = self._centre_terms
        exponent = points @ doubled
        exponent -= np.vecdot(points, points)[:, None]
        exponent -= squares
        if len(gappy := np.flatnonzero(missing.any(axis=1))):
            exponent[gappy] += missing[gappy] @ self._when_missing
        return np.exp(np.maximum(exponent, -100.0, out=exponent), out=exponent)

    @cached_property
    def _centre_terms(self) -> tuple[np.ndarray, np.ndarray]:
        return 2 * self.centres.T, np.vecdot(self.centres, self.centres)

    @cached_property
    def _when_missing(self) -> np.ndarray:
        """(coordinate, centre): what turns the exponent at a coordinate of 0 into that of the mean over its column."""
        change = np.square(self.centres.T)
        for slot, first in zip(*np.unique(self.embedding.source, return_index=True), strict=True):
            own = self.embedding.source == slot
            squares = np.square(self.centres[:, own, None] - self.embedding.heights[own]).sum(axis=1)
            change[first] += special.logsumexp(-squares, axis=1, b=self.shares[first])
        return change


@dataclass(eq=False)
class KernelMember(FoldedMember):
    bumps: Annotated[Bumps, Saved("bumps", Bumps)]
    #: (centre, fold, label) and (fold, label).
    heights: Annotated[np.ndarray, Saved("heights")]
    intercepts: Annotated[np.ndarray, Saved("intercepts")]

    @classmethod
    def trained(cls, training: TrainingRows, seed: list[int]) -> Trained:
        judged, n_labels = training.judged, training.n_labels
        bumps, y, weights = _bumps(training), training.y[judged], training.weights[judged]
        squares = np.vecdot(bumps.centres, bumps.centres)
        among = np.exp(2 * bumps.centres @ bumps.centres.T - squares - squares[:, None])
        # After this change of basis, the kernel's own penalty is a plain ridge.
        basis = whitener_of(among + 1e-6 * np.eye(len(among))).T
        features = bumps(training.cells.take(judged))
        centre = weights @ features / weights.sum()
        features = (features - centre) @ basis
        shares = (np.bincount(y, weights, n_labels) + 0.5) / (weights.sum() + 0.5 * n_labels)
        targets = np.eye(n_labels)[y] - special.softmax(np.log(shares) + training.gap_scores[judged], axis=1)
        folds = [(learned[judged] & ~tested, tested) for learned, tested in training.folds(_FOLDS)]
        slopes, held_out = _ridge_by_fold(features, targets, weights, folds)
        # Each label against the rest: the midpoint of the two mean predictions, and 1 / the residual variance.
        inside = (np.eye(n_labels)[y] * held_out).T @ weights / (shares * weights.sum())
        midpoint = inside * (1 - shares / (1 - shares)) / 2
        scale = (1 - 1 / n_labels) * weights.sum() / (weights @ np.square(targets - held_out) + 1)
        heights = np.tensordot(basis, slopes, 1) * scale
        intercepts = -np.tensordot(centre, heights, 1) - midpoint * scale
        columns = training.cells.grid.columns[np.unique(bumps.embedding.source)]
        return cls("Gaussian kernel", columns, seed, bumps, heights, intercepts), (held_out - midpoint) * scale

    def without_rows(self, coarse: CoarseGrid) -> "KernelMember":
        """The centres are training rows, so the same function is fitted again on bumps around random points."""
        training, rng = coarse.training, np.random.default_rng(0)
        cells = training.cells.take(rng.permutation(len(training.y))[:_MOST_MATCHED])
        embedding, points = coarse.embedding(self.bumps.embedding), np.nan_to_num(self.bumps.embedding(cells))
        _, kind, sizes = np.unique(
            np.vstack([points, self.bumps.centres]), axis=0, return_inverse=True, return_counts=True
        )
        as_centres = np.bincount(kind[len(points) :], minlength=len(sizes))
        if (sizes - as_centres)[as_centres > 0].min() >= FEWEST_TO_SHARE:  # They are patterns, and no one's rows.
            return replace(self, bumps=replace(self.bumps, embedding=embedding))
        mean, covariance = points.mean(axis=0), np.atleast_2d(np.cov(points.T))
        centres, around = (
            rng.multivariate_normal(mean, covariance, size, check_valid="ignore")
            for size in (_NEW_CENTRES, _MOST_MATCHED)
        )
        bumps = Bumps(embedding, centres, self.bumps.shares)
        # Beside the rows stand the points that new rows may reach.
        points = np.vstack([points, points + (around[: len(points)] - mean) / 2, around])
        features, wanted = bumps.at(points), self.bumps.at(points) @ self.heights.reshape(len(self.heights), -1)
        heights = linalg.solve(
            features.T @ features + _JITTER * np.eye(len(centres)), features.T @ wanted, assume_a="pos"
        )
        return replace(self, bumps=bumps, heights=heights.reshape(len(centres), *self.heights.shape[1:]))

    def scores_by_fold(self, cells: GriddedRows) -> np.ndarray:
        summed = self.bumps(cells) @ self.heights.reshape(len(self.heights), -1)
        return (summed.reshape(len(cells), *self.intercepts.shape) + self.intercepts).transpose(1, 0, 2)


def _bumps(training: TrainingRows) -> Bumps:
    counts, evidence = training.bin_counts.sum(axis=2), training.clear_evidence
    slots = np.sort(np.argsort(-evidence.round(9), kind="stable")[:_MOST_COLUMNS])
    embedding = Embedding.of(training.cells, training.bin_counts, unskewed, slots)
    shares = (counts / counts.sum(axis=1, keepdims=True))[embedding.source]
    stretch = np.sqrt(evidence / (evidence.mean() or 1.0) + _LEAST_EVIDENCE)[embedding.source]
    stretch *= _TOTAL_VARIANCE / (stretch @ np.vecdot(shares, np.square(embedding.heights)))
    embedding = replace(embedding, heights=embedding.heights * np.sqrt(stretch)[:, None])
    # A fixed seed: like an exact family's, these probabilities do not depend on the fit's seed.
    rows = np.random.default_rng(0).permutation(training.judged)[:_MOST_CENTRES]
    return Bumps(embedding, np.nan_to_num(embedding(training.cells.take(rows))), shares)


def _ridge_by_fold(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray, folds: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The (feature, fold, label) slopes without each fold, and their predictions for it, under the best ridge."""
    rooted = np.hstack([features, targets]) * np.sqrt(weights)[:, None]
    width, whole = features.shape[1], rooted.T @ rooted
    slopes = np.empty((len(_RIDGES), width, len(folds), targets.shape[1]))
    held_out = np.empty((len(_RIDGES), *targets.shape))
    for fold, (learned, tested) in enumerate(folds):
        own = rooted[~learned]
        gram, moments = np.split((whole - own.T @ own)[:width], [width], axis=1)
        for at, ridge in enumerate(_RIDGES):
            slopes[at, :, fold] = linalg.cho_solve(linalg.cho_factor(gram + ridge * np.eye(width)), moments)
        held_out[:, tested] = features[tested] @ slopes[:, :, fold]
    best = np.argmin((np.square(held_out - targets).sum(axis=2) @ weights).round(6))
    return slopes[best], held_out[best]

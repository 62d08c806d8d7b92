"""The member of `Auto` that gives each label a mixture of Gaussians, fitted by EM on its most telling columns."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy import special

from ...data import label_capped
from ...numerics import BLOCK_NUMBERS, blocks, complete_residuals
from ...storage import Saved
from ..gaussian import whitener_of
from .coarse_grid import CoarseGrid
from .elliptical_member import Ellipses, Shrinkage
from .grid import Embedding, GriddedRows, unskewed
from .member import FoldedMember, Trained
from .training_rows import Clusters, TrainingRows

_FOLDS = 5
#: Full covariances in more coordinates than this did no better on the tuning tables, and cost more.
_MOST_COORDINATES = 16
#: A label has at most so many components, and at least `_ROWS_PER_COORDINATE` rows for each coordinate of each.
_MOST_COMPONENTS = 6
_ROWS_PER_COORDINATE = 2
#: Budgets of time: the rows that EM sees, and those of a label that choose its number of components.
_MOST_ROWS = 12_000
_CHOOSING_ROWS = 1500
#: EM stops after so many steps, or when a step gains under `_SETTLED` nats times the square root of the rows.
_MOST_STEPS = 15
_SETTLED = 0.003
#: A component starts at the best of so many rows, as in greedy k-means++.
_CANDIDATES = 3


class Mixtures(NamedTuple):
    """Several mixtures for one label, over (mixture, component, ...)."""

    counts: np.ndarray
    log_shares: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


@dataclass(eq=False)
class MixtureMember(FoldedMember):
    embedding: Annotated[Embedding, Saved("embedding", Embedding)]
    #: Fold by fold, and within a fold label by label.
    components: Annotated[Ellipses, Saved("components", Ellipses)]
    #: (fold, component).
    log_shares: Annotated[np.ndarray, Saved("log_shares")]
    #: How many components each label has.
    sizes: Annotated[np.ndarray, Saved("sizes")]

    @classmethod
    def trained(cls, training: TrainingRows, seed: list[int]) -> Trained:
        # Fixed seeds: like an exact family's, these probabilities do not depend on the fit's seed.
        cells, rng = training.cells, np.random.default_rng(0)
        embedding, kept = _telling_coordinates(training), label_capped(training.y, _MOST_ROWS)
        points, y, weights = embedding(cells.take(kept)), training.y[kept], training.weights[kept]
        pooled = Ellipses.of(points, y, weights, training.n_labels, Shrinkage(None, ridge=1.0, floor=0.01))
        points, covariance = _imputed(points, y, pooled, rng), pooled.roots[0].T @ pooled.roots[0]
        folds = list(training.folds(_FOLDS))
        by_fold = np.array([learned[kept] for learned, _ in folds]) * weights
        fitted = []
        for label in range(training.n_labels):
            own = y == label
            rng = np.random.default_rng(1)  # The same for each label, whatever its position.
            size = _best_size(points[own], weights[own], covariance, rng)
            fitted.append(_fitted(points[own], by_fold[:, own], np.full(len(folds), size), covariance, rng)[0])
        counts, log_shares, means, covariances = (np.concatenate(part, axis=1) for part in zip(*fitted, strict=True))
        whiteners = np.ascontiguousarray(whitener_of(np.concatenate(covariances)).mT)
        components = Ellipses(np.concatenate(means), counts.ravel(), whiteners, counts.ravel(), 0.0)
        sizes = np.array([own.counts.shape[1] for own in fitted])
        columns = cells.grid.columns[np.unique(embedding.source)]
        member = cls("Gaussian mixtures", columns, seed, embedding, components, log_shares, sizes)
        return member, member.held_out_scores(training, folds)

    def without_rows(self, coarse: CoarseGrid) -> "MixtureMember":
        return replace(self, embedding=coarse.embedding(self.embedding))

    def _joint(self, cells: GriddedRows) -> np.ndarray:
        """log p(x, component | its label) as (fold, component, row)."""
        # A Gaussian's posterior predictive has about as many degrees of freedom as it has rows.
        scores = self.components.log_density(
            self.embedding(cells), self.components.counts.sum() / self.log_shares.size + 4
        )
        return scores.T.reshape(*self.log_shares.shape, len(cells)) + self.log_shares[..., None]

    def scores_by_fold(self, cells: GriddedRows) -> np.ndarray:
        return np.logaddexp.reduceat(self._joint(cells), np.cumsum(self.sizes) - self.sizes, axis=1).mT

    def clusters(self, training: TrainingRows) -> Clusters | None:
        """By the first fold's model. A row's cluster is drawn, since the likeliest would cut off each one's tails."""
        if self.sizes.max() == 1:
            return None
        labels, rng = np.repeat(np.arange(len(self.sizes)), self.sizes), np.random.default_rng(0)
        cluster = np.empty(len(training.y), np.int64)
        for rows in blocks(len(cluster), BLOCK_NUMBERS // self.log_shares.size):
            joint = np.where(labels == training.y[rows, None], self._joint(training.cells.take(rows))[0].T, -np.inf)
            cluster[rows] = (joint + rng.gumbel(size=joint.shape)).argmax(axis=1)
        return Clusters.of(training, cluster, labels)


def _telling_coordinates(training: TrainingRows) -> Embedding:
    """Of the columns with the most evidence for each coordinate that they take."""
    grid, counts = training.cells.grid, training.bin_counts.sum(axis=2)
    n_seen = np.count_nonzero(counts, axis=1)
    widths = np.where(grid.unordered & (n_seen > 2), n_seen, 1)
    order = np.lexsort([widths, -(training.clear_evidence / widths).round(9), widths > _MOST_COORDINATES])
    n_columns = max(1, np.count_nonzero(np.cumsum(widths[order]) <= _MOST_COORDINATES))
    whole = Embedding.of(training.cells, training.bin_counts, unskewed, np.sort(order[:n_columns]))
    return Embedding(whole.source[:_MOST_COORDINATES], whole.heights[:_MOST_COORDINATES])


def _imputed(points: np.ndarray, y: np.ndarray, pooled: Ellipses, rng: np.random.Generator) -> np.ndarray:
    """For training alone, each missing coordinate is a draw from its label's Gaussian, given the rest of the row."""
    if not np.isnan(points).any():
        return points
    drawn = pooled.means[y] + rng.standard_normal(points.shape) @ pooled.roots[0]
    residuals = np.ascontiguousarray(points - drawn)
    complete_residuals(residuals, np.zeros(len(y)), pooled.precisions[0], np.empty((0, 0)))
    return drawn + residuals


def _best_size(points: np.ndarray, weights: np.ndarray, covariance: np.ndarray, rng: np.random.Generator) -> int:
    """The number of components with the best AIC."""
    width, some = points.shape[1], rng.permutation(len(points))[:_CHOOSING_ROWS]
    sizes = np.arange(1, min(weights.sum() // (_ROWS_PER_COORDINATE * (width + 1)), _MOST_COMPONENTS) + 1).astype(int)
    if len(sizes) < 2:
        return 1
    log_likelihood = _fitted(points[some], np.tile(weights[some], (len(sizes), 1)), sizes, covariance, rng)[1]
    return int(sizes[np.argmax(log_likelihood - sizes * (width + 1) * (width + 2) / 2)])


def _fitted(
    points: np.ndarray, weights: np.ndarray, sizes: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
) -> tuple[Mixtures, np.ndarray]:
    """A mixture for each of the (mixture, row) `weights`, with `sizes` components, and their log likelihoods.

    A Gaussian's log density is linear in (1, x, x xᵀ), so each half of a step is one matrix product for all of them.
    """
    width, used = points.shape[1], np.arange(sizes.max()) < sizes[:, None]
    left, right = np.triu_indices(width)
    powers = np.hstack([np.ones((len(points), 1)), points, points[:, left] * points[:, right]])
    memberships, log_likelihood = _first_memberships(points, weights, used, rng), np.full(len(sizes), -np.inf)
    for _ in range(_MOST_STEPS):
        sums = (memberships.reshape(used.size, len(points)) @ powers).reshape(*used.shape, -1)
        mixtures = _maximised(sums, used, covariance)
        precisions = np.linalg.inv(mixtures.covariances)
        linear = np.matvec(precisions, mixtures.means)
        constant = mixtures.log_shares + (np.linalg.slogdet(precisions)[1] - np.vecdot(linear, mixtures.means)) / 2
        quadratic = -precisions[..., left, right] * np.where(left == right, 0.5, 1.0)
        joint = (np.dstack([constant, linear, quadratic]).reshape(used.size, -1) @ powers.T).reshape(memberships.shape)
        top = joint.max(axis=1, keepdims=True)
        memberships = np.exp(np.maximum(joint - top, -100.0))
        total = memberships.sum(axis=1, keepdims=True)
        memberships *= weights[:, None] / total
        before, log_likelihood = log_likelihood, np.vecdot((top + np.log(total))[:, 0], weights)
        if sizes.max() == 1 or np.abs(log_likelihood - before).max() < _SETTLED * np.sqrt(len(points)):
            break
    return mixtures, log_likelihood


def _maximised(sums: np.ndarray, used: np.ndarray, covariance: np.ndarray) -> Mixtures:
    """A component's covariance shrinks to its mixture's mean one, and that to `covariance`, which all labels share."""
    width = len(covariance)
    left, right = np.triu_indices(width)
    counts, strength = sums[..., 0] + 1e-9, width + 2
    means, scatter = sums[..., 1 : width + 1] / counts[..., None], np.empty((*used.shape, width, width))
    scatter[..., left, right] = scatter[..., right, left] = sums[..., width + 1 :]
    scatter -= counts[..., None, None] * means[..., :, None] * means[..., None, :]
    target = (scatter.sum(axis=1) + strength * covariance) / (counts.sum(axis=1) + strength)[:, None, None]
    covariances = (scatter + strength * target[:, None]) / (counts + strength)[..., None, None]
    log_shares = special.log_softmax(np.where(used, np.log(counts + 0.5), -1e9), axis=1)
    return Mixtures(counts, log_shares, means, covariances)


def _first_memberships(
    points: np.ndarray, weights: np.ndarray, used: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(mixture, component, row), around centres that lie far apart."""
    if used.shape[1] == 1:
        return weights[:, None]
    squares, nearest = np.vecdot(points, points), np.full(weights.shape, 1e9)
    distances, mixtures = np.empty((*used.shape, len(points))), np.arange(len(used))
    for component in range(used.shape[1]):
        mass = np.cumsum((weights + 1e-9) * (nearest + 1e-6), axis=1)
        picks = (mass[:, None] < (rng.random((len(used), _CANDIDATES)) * mass[:, -1:])[..., None]).sum(axis=2)
        rivals = (squares + squares[picks, None] - 2 * points[picks] @ points.T).clip(min=0)
        # Rounding must not choose between equally good centres.
        best = np.matvec(np.minimum(rivals, nearest[:, None]), weights).round(5).argmin(axis=1)
        distances[:, component] = rivals[mixtures, best]
        nearest = np.minimum(nearest, distances[:, component])
    return special.softmax(np.where(used[..., None], -distances / 2, -np.inf), axis=1) * weights[:, None]

"""Correlated normal columns: Σ ~ inverse Wishart(dof, scale) and μ | Σ ~ N(mean, Σ / mean_count)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...kernels.mahalanobis import distances, inverted
from ..factors.elliptical import Elliptical, count_observed, normal_log_density, radial_log_density
from ..factors.factor import Theta, no_leave_one_out
from ..factors.normals import LEAST_SHARE_LEFT
from .statistics import Fragments, Scatter, outer_sums


def whitener_of(covariance: np.ndarray) -> np.ndarray:
    return inverted(np.linalg.cholesky(covariance))


def _coloured(noise: np.ndarray, y: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Give each row of white noise its label's covariance, from a Cholesky factor for each label or one for all."""
    if len(roots) == 1:
        return noise @ roots[0].T
    for label in np.unique(y):
        noise[y == label] = noise[y == label] @ roots[label].T
    return noise


@dataclass(frozen=True, eq=False)
class CorrelatedNormals(Elliptical):
    """A group is the labels that share a covariance: each alone, or all together. A plug-in's is scale / dof."""

    #: (label, column). The counts of a label differ only after incomplete rows.
    mean: np.ndarray
    mean_count: np.ndarray
    #: (group, column, column) and (group,).
    scale: np.ndarray
    dof: np.ndarray
    #: A default prior's scale holds the labels' own pooled scatter, with each column times this (group, column) factor.
    borrowed: np.ndarray | None = None
    #: No training row was incomplete.
    exact: bool = True

    name = "correlated"
    normal = True

    @classmethod
    def prior(
        cls, columns: np.ndarray, like: Scatter, mean: np.ndarray, mean_count: float, scale: np.ndarray, dof: float
    ) -> Self:
        """A prior shaped `like` the rows' moments."""
        means, counts = (np.full(like.mean.shape, part, dtype=float) for part in (mean, mean_count))
        scales, dofs = np.full(like.scatter.shape, scale, dtype=float), np.full(len(like.scatter), float(dof))
        return cls(columns, False, means, counts, scales, dofs)

    def updated(self, rows: Scatter) -> Self:
        """The posterior after complete rows."""
        count, step = self.mean_count + rows.count[:, None], rows.mean - self.mean
        share = rows.count[:, None] / count
        scale = self.scale + rows.scatter + outer_sums(np.sqrt(self.mean_count * share) * step, len(rows.scatter))
        dof = self.dof + rows.by_group(rows.count)
        return type(self)(self.columns, False, self.mean + share * step, count, scale, dof)

    @cached_property
    def _root(self) -> np.ndarray:
        return np.linalg.cholesky(self.scale)

    @cached_property
    def _whitener(self) -> np.ndarray:
        return inverted(self._root)

    @cached_property
    def _mean_map(self) -> np.ndarray | None:
        """After incomplete rows, each label's M in μ | Σ ~ N(mean, M Σ Mᵀ); None where M is just 1 / √κ.

        Columns go from the best observed to the worst, and what each adds to those before it is known to 1 / √κ.
        """
        if self.plug_in or (self.mean_count == self.mean_count[:, :1]).all():
            return None
        maps = np.empty((*self.mean.shape, len(self.columns)))
        for label, count in enumerate(self.mean_count):
            order = np.argsort(-count, kind="stable")
            root = np.linalg.cholesky(self.scale[label % len(self.scale)][np.ix_(order, order)])
            maps[label][np.ix_(order, order)] = (root / np.sqrt(count[order])) @ inverted(root)
        return maps

    @cached_property
    def _predictive(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Cholesky factor of the predictive scatter and its inverse, up to a (label, 1) multiple of the scatter."""
        ones = np.ones((len(self.mean), 1))
        if self._mean_map is None:
            return self._root, self._whitener, ones if self.plug_in else 1 + 1 / self.mean_count[:, :1]
        root = np.linalg.cholesky(self.scale + self._mean_map @ self.scale @ self._mean_map.mT)
        return root, inverted(root), ones

    @property
    def _tail_dof(self) -> np.ndarray:
        return self.dof[:, None] - (0 if self.plug_in else len(self.columns) - 1)

    def _distances(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, whitener, multiple = self._predictive
        squared, log_det = distances(cells, self.mean.reshape(len(whitener), -1, len(cells)), whitener)
        return squared.reshape(len(self.mean), -1) / multiple, log_det[:, 0] + count_observed(cells) * np.log(multiple)

    def simulate(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        root, _, multiple = self._predictive
        noise = rng.standard_normal((len(y), len(self.columns))) * (self._radii(y, rng) * np.sqrt(multiple)[y])
        return self.mean[y] + _coloured(noise, y, root)

    def leave_one_out(self, cells: np.ndarray, y: np.ndarray, prior: Self | None) -> np.ndarray:
        """Rank-one downdates. A default prior gives back what it borrowed from the row, or the figure would flatter."""
        count, rows = self.mean_count[y, :1], cells.T
        if not self.exact:
            raise no_leave_one_out("some training rows are incomplete")
        if (count <= 1).any():
            raise no_leave_one_out("a label's estimate rests on one row")
        informative = ~np.isnan(cells).any(axis=0)  # The rest are wholly missing.
        residual, stretch = np.nan_to_num(rows - self.mean[y]), count / (count - 1)
        loan, borrowed = np.zeros(rows.shape), np.zeros(self.mean.shape)
        if prior is not None and prior.borrowed is not None:
            n = np.round(count - prior.mean_count[y, :1])
            about_sample_mean = residual - (self.mean - prior.mean)[y] * (count - n) / np.maximum(n, 1)
            loan, borrowed = about_sample_mean * np.sqrt(n * (n > 1) / np.maximum(n - 1, 1)), prior.borrowed
        result = np.empty((len(self.mean), len(y)))
        for label, mean in enumerate(self.mean):
            group, own = label % len(self.scale), (y == label)[:, None]
            inside = own | (len(self.scale) == 1)
            target = np.where(own, stretch * residual, rows - mean)
            vectors = [loan * borrowed[label], inside * np.sqrt(stretch) * residual, target]
            squared, log_det = self._downdated(np.nan_to_num(vectors) @ self._whitener[group].T)
            log_det += 2 * np.log(np.diag(self._root[group])).sum()
            multiple = 1.0 if self.plug_in else 1 + 1 / (self.mean_count[label, 0] - own[:, 0])
            result[label] = radial_log_density(
                (squared / multiple)[None],
                (log_det + len(cells) * np.log(multiple))[None],
                np.array([len(cells)]),
                self._tail_dof[group] - inside.T,
                self.plug_in,
            )[0]
        return result * informative

    def _downdated(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over (vector, row, column): the last one's distance under the others' I − Σ u uᵀ, and its log determinant."""
        gram, log_det = np.einsum("arc,brc->abr", vectors, vectors), np.zeros(vectors.shape[1])
        while len(gram) > 1:  # Sherman and Morrison's formula.
            left = 1 - gram[0, 0]
            if (left < LEAST_SHARE_LEFT).any():
                raise no_leave_one_out("a covariance rests on one row")
            gram, log_det = gram[1:, 1:] + gram[1:, :1] * gram[:1, 1:] / left, log_det + np.log(left)
        return gram[0, 0], log_det

    def draw(self, rng: np.random.Generator, n_draws: int) -> Theta:
        """Bartlett's decomposition, arranged so that the precision is WᵀW with W lower triangular."""
        n_groups, width = self.scale.shape[:2]
        steps, (below, beside) = np.arange(width), np.tril_indices(width, -1)
        bartlett = np.zeros((n_draws, n_groups, width, width))
        bartlett[..., below, beside] = rng.standard_normal((n_draws, n_groups, len(below)))
        chi_square = rng.chisquare(self._tail_dof + steps, (n_draws, n_groups, width))
        bartlett[..., steps, steps] = np.sqrt(np.maximum(chi_square, 1e-100))
        whitener = bartlett @ self._whitener
        noise = inverted(whitener) @ rng.standard_normal((n_draws, *self.mean.shape, 1))
        if self._mean_map is None:
            return {"mu": self.mean + noise[..., 0] / np.sqrt(self.mean_count), "whitener": whitener}
        return {"mu": self.mean + (self._mean_map @ noise)[..., 0], "whitener": whitener}

    def log_density_given(self, cells: np.ndarray, theta: Theta) -> np.ndarray:
        whiteners = theta["whitener"].reshape(-1, len(cells), len(cells))
        squared, log_det = distances(cells, theta["mu"].reshape(len(whiteners), -1, len(cells)), whiteners)
        return normal_log_density(squared, log_det, count_observed(cells)).reshape(*theta["mu"].shape[:2], -1)

    def simulate_given(self, y: np.ndarray, rng: np.random.Generator, theta: Theta) -> np.ndarray:
        noise = rng.standard_normal((len(y), len(self.columns)))
        return theta["mu"][0, y] + _coloured(noise, y, inverted(theta["whitener"][0]))

    def gaussians(self, theta: Theta | None) -> tuple[np.ndarray, np.ndarray]:
        if theta is not None:
            root = inverted(theta["whitener"])
            return theta["mu"], root @ root.mT
        # With too few degrees of freedom Σ has no mean, and the inverse of the mean precision stands in.
        spare = self.dof - len(self.columns) - 1
        divisor = self.dof if self.plug_in else np.where(spare > 0, spare, self.dof)
        return self.mean[None], self.scale[None] / divisor[:, None, None]

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        by_label = ("label",) * (len(self.scale) > 1)
        return {"mu": ("label", "feature"), "covariance": (*by_label, "feature", "other_feature")}

    @property
    def size(self) -> int:
        return self.mean.size + self.scale.size

    def published(self, theta: Theta) -> Theta:
        mu, covariance = self.gaussians(theta)
        return {"mu": mu, "covariance": covariance if len(self.scale) > 1 else covariance[:, 0]}

    def unpublished(self, parameters: Theta) -> Theta:
        return {
            "mu": parameters["mu"],
            "whitener": whitener_of(parameters["covariance"].reshape(-1, *self.scale.shape)),
        }

    def declare(self, summary: tuple[Scatter, Fragments]) -> None:
        from .model import declare_correlated

        declare_correlated(self, *summary)

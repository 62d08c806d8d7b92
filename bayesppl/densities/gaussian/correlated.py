"""Correlated normal columns: Σ ~ inverse Wishart(dof, scale) and μ | Σ ~ N(mean, Σ / mean_count)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from ...errors import require_memory
from ...numerics import in_lanes
from ...storage import Saved
from ..conjugate import (
    EllipticalFactor,
    Theta,
    count_observed,
    no_leave_one_out,
    normal_log_density,
    radial_log_density,
)
from .distance_draws import DistanceDraws
from .mahalanobis import add_quadratics, distances, downdated, inverted
from .statistics import IncompleteRows, Scatter, outer_sums

#: Up to this many parameters, 4,000 whole draws take under half a second.
_FEW_PARAMETERS = 5000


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
class CorrelatedNormals(EllipticalFactor):
    """A group is the labels that share a covariance: each alone, or all together. A plug-in's is scale / dof."""

    #: (label, column). The counts of a label differ only after incomplete rows.
    mean: Annotated[np.ndarray, Saved("mean")]
    mean_count: Annotated[np.ndarray, Saved("mean_count")]
    #: (group, column, column) and (group,).
    scale: Annotated[np.ndarray, Saved("scale")]
    dof: Annotated[np.ndarray, Saved("dof")]
    #: A default prior's scale holds the other labels' scatter, with each column times this (group, column) factor.
    borrowed: Annotated[np.ndarray | None, Saved("borrowed")] = None
    #: No training row was incomplete.
    exact: Annotated[bool, Saved("exact")] = True

    name = "correlated"
    normal = True

    @classmethod
    def prior(
        cls,
        columns: np.ndarray,
        like: Scatter,
        mean: np.ndarray,
        mean_count: float,
        scale: np.ndarray,
        dof: np.ndarray | float,
    ) -> Self:
        """A prior shaped `like` the rows' moments."""
        means, counts = (np.full(like.mean.shape, part, dtype=float) for part in (mean, mean_count))
        scales, dofs = np.full(like.scatter.shape, scale, dtype=float), np.full(len(like.scatter), dof, dtype=float)
        return cls(columns, False, means, counts, scales, dofs)

    def updated(self, rows: Scatter) -> Self:
        """The posterior after complete rows."""
        count, step = self.mean_count + rows.count[:, None], rows.mean - self.mean
        share = rows.count[:, None] / count
        scale = self.scale + rows.scatter + outer_sums(np.sqrt(self.mean_count * share) * step, len(rows.scatter))
        dof = self.dof + rows.by_group(rows.count)
        return type(self)(self.columns, False, self.mean + share * step, count, scale, dof)

    @cached_property
    def root(self) -> np.ndarray:
        return np.linalg.cholesky(self.scale)

    @cached_property
    def inverse_root(self) -> np.ndarray:
        return inverted(self.root)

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
            return self.root, self.inverse_root, ones if self.plug_in else 1 + 1 / self.mean_count[:, :1]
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
            vectors = [~own * loan * borrowed[label], inside * np.sqrt(stretch) * residual, target]
            *removed, white = np.nan_to_num(vectors) @ self.inverse_root[group].T
            squared, log_det, full_rank = downdated(removed, white)
            if not full_rank:
                raise no_leave_one_out("a covariance rests on one row")
            log_det += 2 * np.log(np.diag(self.root[group])).sum()
            multiple = 1.0 if self.plug_in else 1 + 1 / (self.mean_count[label, 0] - own[:, 0])
            shape = (squared / multiple)[None], (log_det + len(cells) * np.log(multiple))[None], np.array([len(cells)])
            result[label] = radial_log_density(*shape, self._tail_dof[group] - inside.T, self.plug_in)[0]
        return result * informative

    def draw(self, rng: np.random.Generator, n_draws: int) -> Theta:
        """Bartlett's decomposition, arranged so that the precision is WᵀW with W lower triangular."""
        n_groups, width = self.scale.shape[:2]
        steps, (below, beside) = np.arange(width), np.tril_indices(width, -1)
        bartlett = np.zeros((n_draws, n_groups, width, width))
        bartlett[..., below, beside] = rng.standard_normal((n_draws, n_groups, len(below)))
        chi_square = rng.chisquare(self._tail_dof + steps, (n_draws, n_groups, width))
        bartlett[..., steps, steps] = np.sqrt(np.maximum(chi_square, 1e-100))
        whitener = bartlett @ self.inverse_root
        noise = inverted(whitener) @ rng.standard_normal((n_draws, *self.mean.shape, 1))
        if self._mean_map is None:
            return {"mu": self.mean + noise[..., 0] / np.sqrt(self.mean_count), "whitener": whitener}
        return {"mu": self.mean + (self._mean_map @ noise)[..., 0], "whitener": whitener}

    def log_density_given(self, cells: np.ndarray, theta: Theta) -> np.ndarray:
        whiteners = theta["whitener"].reshape(-1, len(cells), len(cells))
        squared, log_det = distances(cells, theta["mu"].reshape(len(whiteners), -1, len(cells)), whiteners)
        return normal_log_density(squared, log_det, count_observed(cells)).reshape(*theta["mu"].shape[:2], -1)

    def marginal_draws(self, n_draws: int, seed: int) -> DistanceDraws | None:
        """After incomplete rows κ differs by column. Within a factor of 2, its harmonic mean stands for all."""
        alike = (self.mean_count.max(axis=1) <= 2 * self.mean_count.min(axis=1)).all()
        if self.size <= _FEW_PARAMETERS or len(self.scale) == 1 or not alike:
            return None
        mean_count = 1 / (1 / self.mean_count).mean(axis=1, keepdims=True)
        return DistanceDraws(self._distances, self._tail_dof, mean_count, len(self.columns), n_draws, seed)

    def suits_lanes(self, cells: np.ndarray) -> np.ndarray:
        return ~np.isnan(cells).any(axis=0)

    def in_lanes(self, theta: Theta) -> np.ndarray:
        """The coefficients of the terms of `add_quadratics`. In white coordinates they lose no digits to each other."""
        relative, width = theta["whitener"] @ self.root, len(self.columns)
        precision, shift = relative.mT @ relative, np.matvec(self.inverse_root, theta["mu"] - self.mean)
        linear, (left, right) = np.matvec(precision, shift), np.triu_indices(width)
        log_scale = np.log(np.einsum("...ii->...i", theta["whitener"])).sum(axis=2) - width / 2 * np.log(2 * np.pi)
        pairs = precision[..., left, right] * np.where(left == right, -0.5, -1.0)
        pairs = np.broadcast_to(pairs, (*shift.shape[:2], len(left)))
        return in_lanes(np.dstack([log_scale - np.vecdot(linear, shift) / 2, linear, pairs]))

    def add_draws(self, cells: np.ndarray, lanes: np.ndarray, start: int, out: np.ndarray) -> None:
        add_quadratics(
            np.ascontiguousarray(cells.T), np.array(self.mean, order="C"), self.inverse_root, lanes, start, out
        )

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

    def declare(self, summary: tuple[Scatter, IncompleteRows]) -> None:
        declare_correlated(self, *summary)


def declare_correlated(prior: CorrelatedNormals, complete: Scatter, incomplete: IncompleteRows) -> None:
    """The free variables are whitened by the prior's covariance, which suits NUTS whatever the data's units are."""
    import pymc as pm
    import pytensor.tensor as pt

    n_groups, width = prior.scale.shape[:2]
    dof = prior.dof[:, None]
    unit = prior.root / np.sqrt(dof[..., None])
    per_unit = prior.inverse_root * np.sqrt(dof[..., None])

    # pm.Wishart rounds its degrees of freedom down, so the precision WᵀW is built from Bartlett's decomposition.
    chi_square = pm.ChiSquared("bartlett_diagonal", dof - width + 1 + np.arange(width), shape=(n_groups, width))
    whitener = pt.sqrt(chi_square)[:, :, None] * np.eye(width)
    if width > 1:
        below, beside = np.tril_indices(width, -1)
        whitener = whitener[:, below, beside].set(pm.Normal("bartlett_below", shape=(n_groups, len(below))))
    whitener = whitener / np.sqrt(dof[..., None])
    root = pt.linalg.solve_triangular(whitener, np.eye(width), lower=True, b_ndim=2)
    by_label = whitener if n_groups > 1 else pt.broadcast_to(whitener, (len(prior.mean), width, width))
    # pm.MvNormal would put the triangular inverse into the gradient, which is slow to compile and to run.
    mu = pm.CustomDist(
        "standard_mu",
        by_label * np.sqrt(prior.mean_count[0, 0]),
        logp=_whitened_logp,
        random=_whitened_random,
        signature="(d,d)->(d)",
        shape=prior.mean.shape,
    )
    shift, covariance = (unit * mu[:, None, :]).sum(axis=2), (unit @ root) @ (unit @ root).mT
    pm.Deterministic("mu", prior.mean + shift, dims=prior.dims["mu"])
    pm.Deterministic("covariance", covariance if n_groups > 1 else covariance[0], dims=prior.dims["covariance"])

    step = np.matvec(per_unit, complete.mean - prior.mean) - mu
    between = (complete.count[:, None] * (whitener * step[:, None, :]).sum(axis=2) ** 2).sum()
    within = ((whitener @ (per_unit @ complete.scatter @ per_unit.mT)) * whitener).sum()
    log_det = np.log(2 * np.pi * np.einsum("gii->gi", unit) ** 2).sum(axis=1) - pt.log(chi_square / dof).sum(axis=1)
    pm.Potential("likelihood", -(between + within + (complete.by_group(complete.count) * log_det).sum()) / 2)
    if len(incomplete.y):
        pm.Potential("incomplete_likelihood", _marginal_likelihood(prior, incomplete, shift, covariance))


def _whitened_logp(value: Any, whitener: Any) -> Any:
    import pytensor.tensor as pt

    white, diagonal = (whitener * value[..., None, :]).sum(axis=-1), pt.diagonal(whitener, axis1=-2, axis2=-1)
    return (pt.log(diagonal) - (white**2 + np.log(2 * np.pi)) / 2).sum(axis=-1)


def _whitened_random(whitener: np.ndarray, rng: np.random.Generator, size: Any = None) -> np.ndarray:
    noise = rng.standard_normal((*(size or whitener.shape[:-2]), whitener.shape[-1], 1))
    return np.linalg.solve(whitener, noise)[..., 0]


def _marginal_likelihood(prior: CorrelatedNormals, incomplete: IncompleteRows, shift: Any, covariance: Any) -> Any:
    import pytensor.tensor as pt

    groups, width = incomplete.groups(), len(prior.columns)
    require_memory(
        20.0 * len(groups) * width**2, f"A model of {len(groups):,} patterns of missing cells", 'Use sampler="auto".'
    )
    y = incomplete.y[[rows[0] for rows in groups]]
    counts, means, vectors = zip(*map(incomplete.moments, groups), strict=True)
    count, observed, sd = np.array(counts), ~np.isnan(means), np.sqrt(np.diag(prior.scale[0]) / prior.dof[0])
    scatter = np.nan_to_num([(part / sd).T @ (part / sd) for part in vectors])
    # An identity in the missing block leaves the observed block's determinant and inverse, at one shape for all.
    mask = observed[:, :, None] * observed[:, None, :] / np.outer(sd, sd)
    root = pt.linalg.cholesky(covariance[y % len(prior.scale)] * mask + np.eye(width) * ~observed[:, None, :])
    whitener = pt.linalg.solve_triangular(root, np.eye(width), lower=True, b_ndim=2)
    step = (np.nan_to_num(np.array(means) - prior.mean[y]) - shift[y]) * (observed / sd)
    log_det = 2 * pt.log((root * np.eye(width)).sum(axis=2)).sum(axis=1) + observed @ np.log(2 * np.pi * sd**2)
    between = ((whitener * step[:, None, :]).sum(axis=2) ** 2).sum(axis=1)
    return -((count * (between + log_det)).sum() + ((whitener @ scatter) * whitener).sum()) / 2

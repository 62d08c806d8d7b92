"""The normal-inverse-Wishart model in PyMC, with the exact likelihood of complete and incomplete rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...errors import require_memory
from .statistics import Fragments, Scatter

if TYPE_CHECKING:
    from .correlated import CorrelatedNormals


def declare_correlated(prior: "CorrelatedNormals", complete: Scatter, fragments: Fragments) -> None:
    """The free variables are whitened by the prior's covariance, which suits NUTS whatever the data's units are."""
    n_groups, width = prior.scale.shape[:2]
    dof = prior.dof[0]
    unit = prior._root / np.sqrt(dof)
    per_unit = prior._whitener * np.sqrt(dof)

    # pm.Wishart rounds its degrees of freedom down, so the precision WᵀW is built from Bartlett's decomposition.
    chi_square = pm.ChiSquared("bartlett_diagonal", dof - width + 1 + np.arange(width), shape=(n_groups, width))
    whitener = pt.sqrt(chi_square)[:, :, None] * np.eye(width)
    if width > 1:
        below, beside = np.tril_indices(width, -1)
        whitener = whitener[:, below, beside].set(pm.Normal("bartlett_below", shape=(n_groups, len(below))))
    whitener = whitener / np.sqrt(dof)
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
    if len(fragments.y):
        pm.Potential("incomplete_likelihood", _marginal_likelihood(prior, fragments, shift, covariance))


def _whitened_logp(value: Any, whitener: Any) -> Any:
    white, diagonal = (whitener * value[..., None, :]).sum(axis=-1), pt.diagonal(whitener, axis1=-2, axis2=-1)
    return (pt.log(diagonal) - (white**2 + np.log(2 * np.pi)) / 2).sum(axis=-1)


def _whitened_random(whitener: np.ndarray, rng: np.random.Generator, size: Any = None) -> np.ndarray:
    noise = rng.standard_normal((*(size or whitener.shape[:-2]), whitener.shape[-1], 1))
    return np.linalg.solve(whitener, noise)[..., 0]


def _marginal_likelihood(prior: "CorrelatedNormals", fragments: Fragments, shift: Any, covariance: Any) -> Any:
    groups, width = fragments.groups(), len(prior.columns)
    require_memory(
        20.0 * len(groups) * width**2, f"A model of {len(groups):,} patterns of missing cells", 'Use sampler="auto".'
    )
    y = fragments.y[[rows[0] for rows in groups]]
    counts, means, vectors = zip(*map(fragments.moments, groups), strict=True)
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

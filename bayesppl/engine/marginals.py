"""Integrating missing cells out of a multivariate normal or Student-t."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .tracing import Variable


def has_marginals(rv: Variable) -> bool:
    return isinstance(rv.owner.op, pm.MvNormal | pm.MvStudentT)


def marginal_logp(rv: Variable, value: Variable, present: Variable) -> Variable:
    """The log density of the cells where `present` is true; that is (row or 1, column).

    Missing cells get unit variance, no correlation and no deviation, which leaves the determinant and the Mahalanobis
    distance of the present cells alone.
    """
    *tails, mean, scale = rv.owner.op.dist_params(rv.owner)
    both = present[:, :, None] & present[:, None, :]
    factor = pt.linalg.cholesky(pt.switch(both, scale, np.eye(value.type.shape[1])))
    whitened = pt.linalg.solve_triangular(factor, pt.switch(present, value - mean, 0.0), lower=True, b_ndim=1)
    distance, size = pt.square(whitened).sum(axis=-1), present.sum(axis=-1)
    half_log_det = pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
    if not tails:
        return -0.5 * (size * np.log(2 * np.pi) + distance) - half_log_det
    (nu,) = tails
    constant = pt.gammaln((nu + size) / 2) - pt.gammaln(nu / 2) - size / 2 * pt.log(nu * np.pi)
    return constant - half_log_det - (nu + size) / 2 * pt.log1p(distance / nu)

"""Draws of every label's components, in standardised units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from ...kernels.elliptical import score_full, score_independent
from .form import Form
from .prior import Prior


@dataclass(frozen=True, eq=False)
class Components:
    """Arrays over (label, draw, component, ...)."""

    weight: np.ndarray
    mu: np.ndarray
    sigma: np.ndarray
    #: For a Student-t, its scale matrix. None where the columns are independent.
    covariance: np.ndarray | None
    #: (label, draw); infinite for normal components.
    nu: np.ndarray

    @classmethod
    def of(cls, free: xr.Dataset, prior: Prior, form: Form) -> Self:
        """From the sampled variables, as `kernels.elliptical_gradient` defines them."""
        n_labels, width = prior.centre.shape
        shape = (free.sizes["chain"] * free.sizes["draw"], n_labels, form.parts)

        def by_label(name: str) -> np.ndarray:
            return np.ascontiguousarray(free[name].values.reshape(*shape, -1).swapaxes(0, 1))

        shift, diagonal = by_label("shift"), np.sqrt(by_label("chi_square"))
        mass = by_label("mass")[..., 0] if form.parts > 1 else np.ones(shift.shape[:-1])
        weight = mass / mass.sum(axis=-1, keepdims=True)
        nu = 1 + by_label("extra_nu")[..., 0, 0] if form.components is None else np.full(shift.shape[:2], np.inf)
        centre, root = prior.centre[:, None, None], prior.root[:, None, None]
        if form.diagonal:
            return cls(weight, centre + root * shift, root / diagonal, None, nu)
        triangle = diagonal[..., None] * np.eye(width)
        if width > 1:
            triangle[..., *np.tril_indices(width, -1)] = by_label("lower")
        transposed = np.linalg.solve(triangle, root.mT)
        sigma = np.sqrt(np.square(transposed).sum(axis=-2))
        return cls(weight, centre + np.matvec(root, shift), sigma, transposed.mT @ transposed, nu)

    def score(self, label: int, cells: np.ndarray, columns: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Log densities as (draw, row), of rows given as (observed column, row)."""
        mu, nu = self.mu[label], self.nu[label]
        if self.covariance is None:
            return score_independent(cells, columns, draws, mu[:, 0], self.sigma[label, :, 0], nu)
        return score_full(cells, columns, draws, mu, self.covariance[label], self.weight[label], nu)

    def simulate(self, y: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row for each label and draw."""
        part = (rng.random((len(y), 1)) > self.weight[y, draws, :-1].cumsum(axis=1)).sum(axis=1)
        at, nu = (y, draws, part), self.nu[y, draws, None]
        if self.covariance is None:
            return self.mu[at] + self.sigma[at] * rng.standard_t(nu, (len(y), self.mu.shape[-1]))
        noise = np.matvec(np.linalg.cholesky(self.covariance[at]), rng.standard_normal((len(y), self.mu.shape[-1])))
        return self.mu[at] + (noise if np.isinf(nu).any() else noise * np.sqrt(nu / rng.chisquare(nu)))

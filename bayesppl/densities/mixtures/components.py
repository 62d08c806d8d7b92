"""Draws of every label's components: their log densities, and their summaries for people and for ArviZ.

In the kernels, rows come as `cells`, (observed column, row). A covariance is L·Lᵀ,
and an infinite `nu` stands for the normal.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # It loads scipy.optimize, which is slow to import, only once that is used.
import xarray as xr

from ...data import Rows
from ...numerics import factorise_block, kernel, lane_exp, lane_log, vectorised_kernel
from ..scaling import Scaling
from .model import MixtureForm, MixturePrior

#: The rows of each label at which a mixture's log density is checked for convergence.
_PROBES = 5
#: Squared distances stop here, short of overflow.
_LARGEST = 1e300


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
    def of(cls, free: xr.Dataset, prior: MixturePrior, form: MixtureForm) -> Self:
        """From the sampled variables, as the module `sampling` defines them."""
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


def in_units(free: xr.Dataset, components: Components, scaling: Scaling, form: MixtureForm) -> xr.Dataset:
    """The sampled variables, after `mu`, `sigma`, `correlation`, and `nu` or `weight`, in the data's units."""
    found = {
        "mu": _over_draws(scaling.centre + scaling.spread * components.mu, free, *form.dims, "feature"),
        "sigma": _over_draws(scaling.spread * components.sigma, free, *form.dims, "feature"),
    }
    if components.covariance is not None:
        correlation = components.covariance / (components.sigma[..., None] * components.sigma[..., None, :])
        found["correlation"] = _over_draws(correlation, free, *form.dims, "feature", "other_feature")
    if form.components is None:
        found["nu"] = _over_draws(components.nu, free, "label")
    if form.parts > 1:
        found["weight"] = _over_draws(components.weight, free, *form.dims)
    return xr.Dataset(found).merge(free)


def aligned_components(drawn: xr.Dataset) -> xr.Dataset:
    """Components swap places between draws, so a plain mean would blend them. Match each draw's to the first draw's."""
    mu, sigma = drawn["mu"].values, drawn["sigma"].values
    order = np.empty(mu.shape[:4], dtype=np.int64)
    for at in np.ndindex(mu.shape[:3]):
        centre, spread = mu[0, 0, at[2], :, None], sigma[0, 0, at[2], :, None]
        # The Kullback–Leibler divergence between the marginal normals, less what every matching shares.
        cost = ((mu[at] - centre) ** 2 + sigma[at] ** 2) / spread**2
        order[at] = scipy.optimize.linear_sum_assignment(cost.sum(axis=2))[1]
    places = xr.DataArray(order, dims=drawn["mu"].dims[:4])
    return drawn.drop_vars("component").isel(component=places).assign_coords(component=drawn["component"].values)


def to_judge(
    posterior: xr.Dataset, components: Components, rows: Rows, scaling: Scaling, form: MixtureForm
) -> xr.Dataset:
    """For a mixture, only what stays the same when its components swap places."""
    if form.parts == 1:
        judged = posterior[[name for name in ("mu", "sigma", "nu") if name in posterior]]
        if "lower" not in posterior:
            return judged
        first, second = np.triu_indices(len(scaling.used), 1)
        names, pairs = posterior["feature"].values, posterior["correlation"].values[..., first, second]
        coords = {"pair": [f"{names[i]} ~ {names[j]}" for i, j in zip(first, second, strict=True)]}
        return judged.assign(correlation=((*judged["mu"].dims[:-1], "pair"), pairs)).assign_coords(coords)
    weight = components.weight[..., None]
    mean = (weight * components.mu).sum(axis=2)
    variance = (weight * (components.sigma**2 + (components.mu - mean[:, :, None]) ** 2)).sum(axis=2)
    found = {
        "overall_mean": _over_draws(scaling.centre + scaling.spread * mean, posterior, "label_", "feature"),
        "overall_sd": _over_draws(scaling.spread * np.sqrt(variance), posterior, "label_", "feature"),
        "log_density": _over_draws(_at_probes(components, rows, scaling), posterior, "label_", "probe"),
    }
    return xr.Dataset(found, posterior["mu"].isel(component=0, drop=True).coords)


def _at_probes(components: Components, rows: Rows, scaling: Scaling) -> np.ndarray:
    """Each label's log density at a few of its rows (at the centre if it has none), as (label, draw, probe)."""
    n_labels, n_draws = components.nu.shape
    scores = np.empty((n_labels, n_draws, _PROBES))
    for label in range(n_labels):
        own = scaling.standardised(rows.values[rows.y == label])
        own = own[~np.isnan(own).all(axis=1)]
        own = own if len(own) else np.zeros((1, len(scaling.used)))
        for slot, probe in enumerate(own[np.linspace(0, len(own) - 1, _PROBES).astype(np.int64)]):
            columns = np.flatnonzero(~np.isnan(probe))
            score = components.score(label, probe[columns].reshape(-1, 1), columns, np.arange(n_draws))
            scores[label, :, slot] = score[:, 0] + scaling.log_jacobian(probe[None])
    return scores


def _over_draws(by_label: np.ndarray, like: xr.Dataset, *dims: str) -> xr.Variable:
    """From (label, draw, ...) to (chain, draw, *dims). A Student-t's only component loses its axis."""
    rest = by_label.shape[by_label.ndim - len(dims) + 1 :]
    shape = (like.sizes["chain"], like.sizes["draw"], len(by_label), *rest)
    return xr.Variable(("chain", "draw", *dims), by_label.swapaxes(0, 1).reshape(shape))


@kernel
def log_constant(nu: float, width: int) -> float:
    """The log density at the centre, for a unit scale matrix."""
    if nu == np.inf:
        return -width / 2 * math.log(2 * math.pi)
    return math.lgamma((nu + width) / 2) - math.lgamma(nu / 2) - width / 2 * math.log(nu * math.pi)


@vectorised_kernel
def whiten(
    cells: np.ndarray, columns: np.ndarray, mu: np.ndarray, factor: np.ndarray, white: np.ndarray, squares: np.ndarray
) -> None:
    """Put L⁻¹(x − μ) in `white`, and its squared length in `squares`."""
    n_rows = cells.shape[1]
    for row in range(n_rows):
        squares[row] = 0.0
    for i in range(len(columns)):
        own, given, centre = white[i], cells[i], mu[columns[i]]
        for row in range(n_rows):
            own[row] = given[row] - centre
        for j in range(i):
            earlier, slope = white[j], factor[i, j]
            for row in range(n_rows):
                own[row] -= slope * earlier[row]
        inverse = 1 / factor[i, i]
        for row in range(n_rows):
            own[row] *= inverse
            squares[row] += own[row] * own[row]


@vectorised_kernel
def log_profile(squares: np.ndarray, nu: float, width: int, constant: float, out: np.ndarray) -> None:
    """From squared distances to log densities."""
    if nu == np.inf:
        for row in range(len(out)):
            out[row] = constant - 0.5 * min(squares[row], _LARGEST)
    else:
        for row in range(len(out)):
            out[row] = constant - (nu + width) / 2 * lane_log(1 + min(squares[row], _LARGEST) / nu)


@vectorised_kernel
def log_sum(terms: np.ndarray, out: np.ndarray) -> None:
    """log Σ exp over the first axis of finite terms."""
    total = np.zeros(len(out))
    for row in range(len(out)):
        out[row] = terms[0, row]
    for term in terms[1:]:
        for row in range(len(out)):
            out[row] = term[row] if term[row] > out[row] else out[row]
    for term in terms:
        for row in range(len(out)):
            total[row] += lane_exp(term[row] - out[row])
    for row in range(len(out)):
        out[row] += lane_log(total[row])


@kernel
def score_full(
    cells: np.ndarray,
    columns: np.ndarray,
    draws: np.ndarray,
    mu: np.ndarray,
    covariance: np.ndarray,
    weight: np.ndarray,
    nu: np.ndarray,
) -> np.ndarray:
    """One label's mixture as (draw, row). Parameters are over (draw, component, ...), and `nu` over draws."""
    width, n_rows = cells.shape
    scores, terms = np.empty((len(draws), n_rows)), np.empty((mu.shape[1], n_rows))
    factor, white, squares = np.empty((width, width)), np.empty((width, n_rows)), np.empty(n_rows)
    for at, draw in enumerate(draws):
        peak = log_constant(nu[draw], width)
        for part in range(len(terms)):
            constant = peak + math.log(weight[draw, part]) - factorise_block(covariance[draw, part], columns, factor)
            whiten(cells, columns, mu[draw, part], factor, white, squares)
            log_profile(squares, nu[draw], width, constant, terms[part] if len(terms) > 1 else scores[at])
        if len(terms) > 1:
            log_sum(terms, scores[at])
    return scores


@vectorised_kernel
def score_independent(
    cells: np.ndarray, columns: np.ndarray, draws: np.ndarray, mu: np.ndarray, sigma: np.ndarray, nu: np.ndarray
) -> np.ndarray:
    """One label's product of univariate t densities as (draw, row). `mu` and `sigma` are (draw, column)."""
    width, n_rows = cells.shape
    scores, product = np.empty((len(draws), n_rows)), np.empty(n_rows)
    for at, draw in enumerate(draws):
        # The columns share nu, so one logarithm serves their whole product.
        constant, power, out = width * log_constant(nu[draw], 1), -(nu[draw] + 1) / 2, scores[at]
        for row in range(n_rows):
            product[row] = 1.0
        for i, column in enumerate(columns):
            given, centre, inverse = cells[i], mu[draw, column], 1 / (sigma[draw, column] * math.sqrt(nu[draw]))
            constant -= math.log(sigma[draw, column])
            for row in range(n_rows):
                product[row] *= 1 + ((given[row] - centre) * inverse) ** 2
        for row in range(n_rows):
            out[row] = constant + power * lane_log(product[row])
        for row in range(n_rows):
            if product[row] > _LARGEST:
                out[row] = constant
                for i, column in enumerate(columns):
                    gap = (cells[i, row] - mu[draw, column]) / sigma[draw, column]
                    out[row] += power * math.log1p(min(gap * gap, _LARGEST) / nu[draw])
    return scores

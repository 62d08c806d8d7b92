"""Normal columns without correlation: σ² ~ scale / χ²(dof) and μ | σ² ~ N(mean, σ² / mean_count).

A plug-in has the variance scale / dof. Every column learns from its own observed cells, so missing ones are exact.

In the kernels, `cells` is (column, row), parameters are (component, column) and `out` is (component, row). A component
is a label, or a label under one draw. Rows go through in lanes of a fixed width, so each meets the same arithmetic.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy import special

from ...data import Layout
from ...numerics import LANES, add_products, any_missing, in_lanes, kernel, lane_log1p, load_lanes, vectorised_kernel
from ...storage import Saved
from .factor import (
    EllipticalFactor,
    Factor,
    Theta,
    count_observed,
    no_leave_one_out,
    radial_log_density,
    singular,
    student_constant,
)
from .moments import Moments, ratio
from .wide_tables import flatters_leave_one_out, strength_of_means, strength_of_variances

#: The default prior's pooled variance counts as this many rows.
_STRENGTH = 2.0
#: What is left of a sum of squares, once a row is taken out, must be this share of it to be more than rounding.
LEAST_SHARE_LEFT = 1e-9
#: How many columns share one logarithm. More would overflow more often, and fall back on the slow path.
_LONGEST_PRODUCT = 32


def _quadratic(cells: np.ndarray, *parameters: np.ndarray | float) -> np.ndarray:
    """Σ constant + weight (x − mean)² for (mean, weight, constant) over (..., column), as (..., row)."""
    spread = np.broadcast_arrays(*parameters)
    flat = [np.array(part, dtype=float, order="C").reshape(-1, len(cells)) for part in spread]
    out = np.empty((len(flat[0]), cells.shape[1]))
    quadratic_sums(cells, *flat, out)
    return out.reshape(*spread[0].shape[:-1], -1)


def _normal(cells: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return _quadratic(cells, mean, -0.5 / variance, -0.5 * np.log(2 * np.pi * variance))


@dataclass(frozen=True, eq=False)
class IndependentNormals(Factor):
    """A variance for each label and column. The predictive is a product of univariate t densities."""

    #: All are (label, column).
    mean: Annotated[np.ndarray, Saved("mean")]
    mean_count: Annotated[np.ndarray, Saved("mean_count")]
    scale: Annotated[np.ndarray, Saved("scale")]
    dof: Annotated[np.ndarray, Saved("dof")]

    name = "normal"
    normal = True
    _prefix: ClassVar[str] = ""

    @classmethod
    def prior(cls, columns: np.ndarray, n_labels: int, *parameters: np.ndarray | float) -> Self:
        """From a mean, mean count, scale and dof that broadcast."""
        mean, mean_count, scale, dof = (np.full((n_labels, len(columns)), part, dtype=float) for part in parameters)
        return cls(columns, False, mean, mean_count, scale, dof)

    @classmethod
    def default_prior(cls, columns: np.ndarray, moments: Moments) -> Self:
        target = moments.pooled_variance() * moments.narrowing()
        squared_offsets = moments.offset**2 / target
        of_means, of_variances = strength_of_means(moments, squared_offsets), strength_of_variances(moments)
        # Wide enough to reach the farthest label, so that the mean's prior adds under one row's worth of variance.
        mean_count = 1 / (1 + squared_offsets.max(axis=0)) + of_means
        scale = target * (_STRENGTH * np.average(moments.heaviness(), axis=0, weights=moments.count) + of_variances)
        prior = cls.prior(columns, len(moments.mean), moments.centre, mean_count, scale, _STRENGTH + of_variances + 2)
        return replace(prior, tuned_on_labels=flatters_leave_one_out(moments, of_means, of_variances))

    def updated(self, moments: Moments) -> Self:
        count, step = self.mean_count + moments.count, moments.mean - self.mean
        share = moments.count / count
        gain = moments.squares + self.mean_count * share * step**2
        scale, dof = self.scale + self._pooled(gain), self.dof + self._pooled(moments.count)
        return replace(self, mean=self.mean + share * step, mean_count=count, scale=scale, dof=dof)

    @classmethod
    def estimated(cls, columns: np.ndarray, moments: Moments, layout: Layout, estimate: str) -> Self:
        seen = moments.count > 0
        scale, dof = cls._pooled(moments.squares), cls._pooled(moments.count - seen * (estimate == "unbiased"))
        flat = cls._pooled(seen) * ((scale <= cls._pooled(moments.count * np.spacing(moments.mean) ** 2)) | (dof <= 0))
        if flat.any():
            label, place = np.argwhere(flat)[0]
            labels = list(layout.labels) if len(flat) < layout.n_labels else [layout.labels[label]]
            count = moments.count[label, place]
            raise singular(labels, f"column {layout.names[columns[place]]!r} does not vary in its {count:,.0f} rows")
        # A label without rows has no share, and borrows the others' figures.
        scale, dof = np.where(dof > 0, scale, scale.sum(axis=0)), np.where(dof > 0, dof, dof.sum(axis=0))
        return cls(columns, True, np.where(seen, moments.mean, moments.centre), moments.count, scale, dof)

    @staticmethod
    def _pooled(by_label_and_column: np.ndarray) -> np.ndarray:
        """Add up what belongs to one variance."""
        return by_label_and_column

    @cached_property
    def _scatter(self) -> np.ndarray:
        """The predictive's squared scale times its degrees of freedom."""
        return self.scale * (np.ones(self.mean.shape) if self.plug_in else 1 + 1 / self.mean_count)

    @cached_property
    def _student(self) -> tuple[np.ndarray, ...]:
        constant = student_constant(self.dof, 1) - np.log(self._scatter) / 2
        return tuple(np.array(part, order="C") for part in (self.mean, 1 / self._scatter, constant, (self.dof + 1) / 2))

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        if self.plug_in:
            return _normal(cells, self.mean, self.scale / self.dof)
        out = np.empty((len(self.mean), cells.shape[1]))
        student_sums(cells, *self._student, out)
        return out

    def typicality(self, cells: np.ndarray) -> np.ndarray | None:
        if not self.plug_in and len(cells) > 1:
            return None
        squared, size = _quadratic(cells, self.mean, self.dof / self._scatter, 0), np.maximum(count_observed(cells), 1)
        return special.chdtrc(size, squared) if self.plug_in else special.fdtrc(1, self.dof, squared)

    def simulate(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((len(y), len(self.columns))) if self.plug_in else rng.standard_t(self.dof[y])
        return self.mean[y] + np.sqrt(self._scatter / self.dof)[y] * noise

    def _without(self, cells: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over (row, column): what the cell added to the scale, and κ / (κ − 1); 0 and 1 if it is missing."""
        observed, count = ~np.isnan(cells.T), self.mean_count[y]
        if (observed & (count <= 1)).any():
            raise no_leave_one_out("a label's estimate rests on one row")
        stretch = np.where(observed, ratio(count, count - 1), 1.0)
        return np.where(observed, stretch * (cells.T - self.mean[y]) ** 2, 0.0), stretch

    def _scale_left(self, scale: np.ndarray, gain: np.ndarray, least: np.ndarray | None) -> np.ndarray:
        if least is not None:
            return np.maximum(scale - gain, least)
        if (scale - gain < LEAST_SHARE_LEFT * scale).any():
            raise no_leave_one_out("a variance rests on one row")
        return scale - gain

    def leave_one_out(self, cells: np.ndarray, y: np.ndarray, prior: Self | None) -> np.ndarray:
        result, observed = IndependentNormals.log_density(self, cells), ~np.isnan(cells.T)
        gain, stretch = self._without(cells, y)
        scale = self._scale_left(self.scale[y], gain, None if prior is None else prior.scale[y])
        scatter = scale if self.plug_in else scale * stretch
        terms = radial_log_density(
            stretch * gain / scatter, np.log(scatter), np.array([1]), self.dof[y] - observed, self.plug_in
        )
        result[y, np.arange(len(y))] = (terms * observed).sum(axis=1)
        return result

    def draw(self, rng: np.random.Generator, n_draws: int) -> Theta:
        chi_square = np.maximum(rng.chisquare(self.dof, (n_draws, *self.dof.shape)), 1e-100)
        sigma = np.sqrt(self.scale / chi_square)
        mu = self.mean + sigma / np.sqrt(self.mean_count) * rng.standard_normal((n_draws, *self.mean.shape))
        return {"mu": mu, "sigma": sigma}

    def log_density_given(self, cells: np.ndarray, theta: Theta) -> np.ndarray:
        return _normal(cells, theta["mu"], theta["sigma"] ** 2)

    def in_lanes(self, theta: Theta) -> np.ndarray:
        """The coefficients of 1, z and z², where z is a cell less the posterior mean; then of its being missing."""
        precision, shift = np.broadcast_arrays(theta["sigma"] ** -2, theta["mu"] - self.mean)
        constant = (np.log(precision / (2 * np.pi)) - precision * shift**2) / 2
        return in_lanes(np.dstack([constant.sum(axis=2), precision * shift, -precision / 2, -constant]))

    def add_draws(self, cells: np.ndarray, lanes: np.ndarray, start: int, out: np.ndarray) -> None:
        mean = np.array(self.mean, order="C")
        _add_normals(np.ascontiguousarray(cells.T), mean, any_missing(cells), lanes, start, out)

    def simulate_given(self, y: np.ndarray, rng: np.random.Generator, theta: Theta) -> np.ndarray:
        sigma = np.broadcast_to(theta["sigma"][0], self.mean.shape)
        return theta["mu"][0, y] + sigma[y] * rng.standard_normal((len(y), len(self.columns)))

    def gaussians(self, theta: Theta | None) -> tuple[np.ndarray, np.ndarray]:
        if theta is None:
            # Up to two degrees of freedom the variance has no mean, and its harmonic mean stands in.
            divisor = self.dof if self.plug_in else np.where(self.dof > 2, self.dof - 2, self.dof)
            theta = {"mu": self.mean[None], "sigma": np.sqrt(self.scale / divisor)[None]}
        return theta["mu"], theta["sigma"][..., None] ** 2 * np.eye(len(self.columns))

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {self._prefix + name: ("label", f"{self._prefix}feature") for name in ("mu", "sigma")}

    @property
    def size(self) -> int:
        return self.mean.size + self.scale.size

    def published(self, theta: Theta) -> Theta:
        return {self._prefix + name: draws for name, draws in theta.items()}

    def unpublished(self, parameters: Theta) -> Theta:
        mu, sigma = (parameters[self._prefix + name] for name in ("mu", "sigma"))
        return {"mu": mu, "sigma": sigma.reshape(-1, *self.scale.shape)}

    def declare(self, summary: Moments) -> None:
        import pymc as pm

        (mu_name, mu_dims), (sigma_name, sigma_dims) = self.dims.items()
        dof, unit = (part if sigma_dims else part.item() for part in (self.dof, np.sqrt(self.scale / self.dof)))
        # The free variables are in the prior's own units, which suits NUTS whatever the data's are.
        variance = pm.InverseGamma(f"{self._prefix}standard_variance", dof / 2, dof / 2, dims=sigma_dims)
        mu = pm.Normal(f"{self._prefix}standard_mu", 0, pm.math.sqrt(variance / self.mean_count), dims=mu_dims)
        pm.Deterministic(mu_name, self.mean + unit * mu, dims=mu_dims)
        pm.Deterministic(sigma_name, unit * pm.math.sqrt(variance), dims=sigma_dims)
        squares = summary.squares / unit**2 + summary.count * ((summary.mean - self.mean) / unit - mu) ** 2
        terms = squares / variance + summary.count * (pm.math.log(variance) + np.log(2 * np.pi * unit**2))
        pm.Potential(f"{self._prefix}likelihood", -terms.sum() / 2)


@dataclass(frozen=True, eq=False)
class SphericalNormals(EllipticalFactor, IndependentNormals):
    """One variance for all labels and columns: `scale` and `dof` are (1, 1), and the predictive is a multivariate t."""

    name = "spherical"

    @classmethod
    def prior(cls, columns: np.ndarray, n_labels: int, *parameters: np.ndarray | float) -> Self:
        apart = super().prior(columns, n_labels, *parameters)
        return replace(apart, scale=apart.scale.mean(keepdims=True), dof=apart.dof[:1, :1])

    @classmethod
    def default_prior(cls, columns: np.ndarray, moments: Moments) -> Self:
        variance = moments.pooled_variance().mean()
        of_means = strength_of_means(moments, moments.offset**2 / variance)
        mean_count = 1 / (1 + (moments.offset**2).max() / variance) + of_means
        prior = cls.prior(columns, len(moments.mean), moments.centre, mean_count, _STRENGTH * variance, _STRENGTH + 2)
        return replace(prior, tuned_on_labels=flatters_leave_one_out(moments, of_means))

    @staticmethod
    def _pooled(by_label_and_column: np.ndarray) -> np.ndarray:
        return by_label_and_column.sum(keepdims=True)

    def _distances(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = np.log(self._scatter)
        log_det = _quadratic(cells, self.mean, 0, logs) if np.isnan(cells).any() else logs.sum(axis=1, keepdims=True)
        return _quadratic(cells, self.mean, 1 / self._scatter, 0), log_det

    @property
    def _tail_dof(self) -> np.ndarray:
        return self.dof

    def simulate(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((len(y), len(self.columns))) * self._radii(y, rng)
        return self.mean[y] + np.sqrt(self._scatter)[y] * noise

    def leave_one_out(self, cells: np.ndarray, y: np.ndarray, prior: Self | None) -> np.ndarray:
        size, own = (~np.isnan(cells)).sum(axis=0), (y, np.arange(len(y)))
        gain, stretch = self._without(cells, y)
        left = self._scale_left(self.scale, gain.sum(axis=1), None if prior is None else prior.scale)
        squared, log_det = self._distances(cells)
        squared, log_det = squared * self.scale / left, log_det + size * np.log(left / self.scale)
        squared[own] = (gain * stretch if self.plug_in else gain).sum(axis=1) / left[0]
        log_det[own] = size * np.log(left[0]) + (0 if self.plug_in else np.log(stretch).sum(axis=1))
        return radial_log_density(squared, log_det, size, self.dof - size, self.plug_in)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"mu": ("label", "feature"), "sigma": ()}

    def published(self, theta: Theta) -> Theta:
        return {"mu": theta["mu"], "sigma": theta["sigma"][:, 0, 0]}


@kernel
def _add_normals(
    rows: np.ndarray, mean: np.ndarray, gaps: bool, lanes: np.ndarray, start: int, out: np.ndarray
) -> None:
    width = rows.shape[1]
    terms = np.ones((len(rows), 1 + (2 + gaps) * width))
    for label in range(len(mean)):
        for row in range(len(rows)):
            for column in range(width):
                step = rows[row, column] - mean[label, column]
                if gaps:
                    terms[row, 1 + 2 * width + column], step = (0.0, step) if step == step else (1.0, 0.0)
                terms[row, 1 + column], terms[row, 1 + width + column] = step, step * step
        add_products(terms, lanes, label, start, out)


@vectorised_kernel
def quadratic_sums(
    cells: np.ndarray, mean: np.ndarray, weight: np.ndarray, constant: np.ndarray, out: np.ndarray
) -> None:
    """Σ constant + weight (x − mean)²."""
    lanes, total = np.zeros(len(cells) * LANES), np.empty(LANES)
    for start in range(0, cells.shape[1], LANES):
        width = load_lanes(cells, start, lanes)
        for component in range(len(mean)):
            total[:] = 0.0
            for column in range(len(cells)):
                m, w, c = mean[component, column], weight[component, column], constant[component, column]
                for lane in range(LANES):
                    step = lanes[np.uint64(column * LANES + lane)] - m
                    total[lane] += c + w * step * step if step == step else 0.0
            target = out[component, start:]
            for lane in range(width):
                target[lane] = total[lane]


@vectorised_kernel
def student_sums(
    cells: np.ndarray, mean: np.ndarray, weight: np.ndarray, constant: np.ndarray, power: np.ndarray, out: np.ndarray
) -> None:
    """Σ constant − power log(1 + weight (x − mean)²). Neighbouring columns of equal power share one logarithm."""
    lanes, total, excess = np.zeros(len(cells) * LANES), np.empty(LANES), np.zeros(LANES)
    for start in range(0, cells.shape[1], LANES):
        width = load_lanes(cells, start, lanes)
        for component in range(len(mean)):
            total[:] = 0.0
            first = 0
            for column in range(len(cells)):
                m, w, c = mean[component, column], weight[component, column], constant[component, column]
                for lane in range(LANES):
                    step = lanes[np.uint64(column * LANES + lane)] - m
                    term = w * step * step if step == step else 0.0
                    total[lane] += c if step == step else 0.0
                    excess[lane] += term + term * excess[lane]  # The product less one, which keeps small terms' digits.
                after, p = column + 1, power[component, column]
                if after < len(cells) and after - first < _LONGEST_PRODUCT and power[component, after] == p:
                    continue
                overflows = 0
                for lane in range(LANES):
                    logarithm = lane_log1p(excess[lane])
                    total[lane] -= p * logarithm if excess[lane] < np.inf else 0.0
                    overflows += not excess[lane] < np.inf
                for lane in range(width if overflows else 0):
                    for each in range(after if excess[lane] < np.inf else first, after):
                        step = lanes[each * LANES + lane] - mean[component, each]
                        if step == step:
                            total[lane] -= p * np.log1p(weight[component, each] * step * step)
                excess[:] = 0.0
                first = after
            target = out[component, start:]
            for lane in range(width):
                target[lane] = total[lane]

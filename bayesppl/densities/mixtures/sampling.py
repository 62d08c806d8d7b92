"""NUTS on the model's log density, computed by a kernel of our own.

PyTensor's version has a term for every label and pattern of missing cells, and compiles anew for every table, which
takes far longer than the sampling. The tests hold the two to the same value and gradient.

A unit (a label) has components with μ = centre + A·shift and Σ = A·(B·Bᵀ)⁻¹·Aᵀ, where A is the unit's `root` and the
lower triangle B holds √chi_square on its diagonal and `lower` beneath it.

The rows' weights are called `powers` in the kernels, where `weight` is a component's. Numba compiles a version of its
own for None, so rows without weights pay nothing for them.
"""

import math

import numpy as np
import xarray as xr

from ...data import missing_patterns
from ...internals.nutpie import model_of
from ...numerics import blocks, factorise_block, kernel, lane_exp, lane_log, vectorised_kernel
from ..base import Options
from ..nuts import sample_points
from ..scaling import weights_at
from .components import log_constant, log_profile, log_sum, whiten
from .model import MixtureForm, MixturePrior, free_variables

#: Enough rows to outweigh factorising a covariance, and few enough to stay in the cache.
_GROUP_ROWS = 1024


class LogPosterior:
    """The log posterior, up to a constant, over one vector of all the variables, the Gamma ones as logarithms."""

    def __init__(
        self,
        values: np.ndarray,
        y: np.ndarray,
        prior: MixturePrior,
        form: MixtureForm,
        weights: np.ndarray | None = None,
    ) -> None:
        self.variables, self.prior = free_variables(prior, form), prior
        self.alpha = np.concatenate([variable.alpha.ravel() for variable in self.variables.values()])
        self.scale = np.concatenate([variable.scale.ravel() for variable in self.variables.values()])
        #: Where each variable's entries stand in the vector.
        self.positions, start = {}, 0
        for name, variable in self.variables.items():
            self.positions[name] = start + np.arange(variable.alpha.size).reshape(variable.alpha.shape)
            start += variable.alpha.size
        centre, root = prior.centre, prior.root
        by_unit = [values[y == label] for label in range(len(centre))]
        unit_weights = [weights_at(weights, y == label) for label in range(len(centre))]
        if form.diagonal:  # Every column of every label is a unit of one dimension.
            unit_weights = [own for own in unit_weights for _ in values.T]
            by_unit = [column[:, None] for rows in by_unit for column in rows.T]
            centre, root = centre.reshape(-1, 1), root.reshape(-1, 1, 1)
        dense = map(np.ascontiguousarray, (centre, root))
        grouped = _grouped(by_unit, unit_weights)
        self._arguments = (self.alpha, self.scale, self._sources(len(centre), form), *grouped, *dense)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        return log_posterior(point, *self._arguments)

    def _sources(self, n_units: int, form: MixtureForm) -> np.ndarray:
        """The vector's position for each entry of the kernel's `theta`, or −1 where the form has no such variable."""
        each = {name: at.reshape(n_units, form.parts, -1) for name, at in self.positions.items() if name != "extra_nu"}
        mass = each.get("mass", np.full((n_units, form.parts, 1), -1))
        components = np.dstack([mass, *(each[name] for name in ("shift", "chi_square", "lower") if name in each)])
        nu = self.positions.get("extra_nu", np.full(1, -1))
        return np.column_stack([nu.repeat(n_units // len(nu)), components.reshape(n_units, -1)])

    def start(self, seed: int) -> np.ndarray:
        """Scattered around the pilot estimate."""
        gamma = self.alpha > 0
        point = np.log(np.where(gamma, self.alpha * self.scale, 1.0))
        point[self.positions["shift"].ravel()] = self.prior.first_shift.ravel()
        return point + np.random.default_rng(seed).uniform(-1, 1, len(point)) * np.minimum(self.scale, 1) / 2

    def named(self, points: np.ndarray) -> xr.Dataset:
        """From (chain, draw, position) to the variables."""
        points = np.exp(points, out=np.array(points), where=self.alpha > 0)
        dims = {name: ("chain", "draw", *variable.dims) for name, variable in self.variables.items()}
        return xr.Dataset({name: (dims[name], points[..., at]) for name, at in self.positions.items()})


def _grouped(
    by_unit: list[np.ndarray], unit_weights: list[np.ndarray | None]
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """The kernel's `cells`, `powers` and `groups`."""
    cells, powers, groups = [], [], []
    for unit, (rows, weights) in enumerate(zip(by_unit, unit_weights, strict=True)):
        for missing, at in missing_patterns(np.isnan(rows)):
            columns = np.flatnonzero(~missing)
            for part in blocks(len(at) if len(columns) else 0, _GROUP_ROWS):
                cells.append(rows[at[part]][:, columns].T.ravel())
                groups.append([unit, len(at[part]), len(columns), *columns, *[0] * missing.sum()])
                if weights is not None:
                    powers.append(weights[at[part]])
    return np.concatenate(cells), np.concatenate(powers) if powers else None, np.array(groups, dtype=np.int64)


def sample_log_posterior(target: LogPosterior, form: MixtureForm, options: Options) -> tuple[xr.Dataset, xr.Dataset]:
    """The free variables' draws, and the sampler's statistics."""
    seed = int(np.random.SeedSequence(options.seed).generate_state(1)[0])
    model = model_of(target, len(target.alpha), target.start)
    points, stats = sample_points(model, options, seed, target_accept=0.8 if form.parts == 1 else 0.9)
    kept = ["diverging", "energy", "logp", "depth", "maxdepth_reached", "n_steps", "step_size", "mean_tree_accept"]
    return target.named(points).assign_coords(stats[kept].coords), stats[kept].drop_attrs()


@kernel
def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix product without BLAS, whose overhead and threads cost more than these small matrices."""
    out = np.zeros((left.shape[0], right.shape[1]))
    for i in range(left.shape[0]):
        for k in range(left.shape[1]):
            for j in range(right.shape[1]):
                out[i, j] += left[i, k] * right[k, j]
    return out


@kernel
def _transposed(matrix: np.ndarray) -> np.ndarray:
    out = np.empty((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            out[j, i] = matrix[i, j]
    return out


@kernel
def _inverse_transposed(triangle: np.ndarray, width: int) -> np.ndarray:
    """L⁻ᵀ, for the lower triangle L in the corner."""
    out = np.zeros((width, width))
    for j in range(width):
        for i in range(j, width):
            rest = 1.0 if i == j else 0.0
            for k in range(j, i):
                rest -= triangle[i, k] * out[j, k]
            out[j, i] = rest / triangle[i, i]
    return out


@vectorised_kernel
def _moments(white: np.ndarray, pull: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Σ pull·z and Σ pull·z·zᵀ over the rows."""
    for i in range(len(first)):
        own, total = white[i], 0.0
        for row in range(len(pull)):
            total += pull[row] * own[row]
        first[i] = total
        for j in range(i + 1):
            other, total = white[j], 0.0
            for row in range(len(pull)):
                total += pull[row] * own[row] * other[row]
            second[i, j] = second[j, i] = total


@kernel
def _power(powers: np.ndarray | None, row: int) -> float:
    return 1.0 if powers is None else powers[row]


@vectorised_kernel
def _pulls(
    term: np.ndarray,
    scores: np.ndarray,
    squares: np.ndarray,
    powers: np.ndarray | None,
    nu: float,
    width: int,
    pull: np.ndarray,
) -> tuple[float, float]:
    """Put each row's weight in the moments in `pull`. Returns the component's share of the rows, and d/d nu."""
    held, slope = 0.0, 0.0
    if nu == np.inf:
        for row in range(len(pull)):
            pull[row] = _power(powers, row) * lane_exp(term[row] - scores[row])
            held += pull[row]
        return held, slope
    for row in range(len(pull)):  # A t has one component, which holds every row.
        pull[row] = (nu + width) / (nu + squares[row])
        slope += _power(powers, row) * (pull[row] * squares[row] / nu - lane_log(1 + squares[row] / nu))
        pull[row] *= _power(powers, row)
    held = float(len(pull)) if powers is None else powers.sum()
    step = 1e-4 * nu  # Numba has no digamma.
    peak_slope = (log_constant(nu + step, width) - log_constant(nu - step, width)) / (2 * step)
    return held, slope / 2 + held * peak_slope


@kernel
def _add_group(
    cells: np.ndarray,
    powers: np.ndarray | None,
    columns: np.ndarray,
    mu: np.ndarray,
    covariance: np.ndarray,
    weight: np.ndarray,
    nu: float,
    by_mu: np.ndarray,
    by_covariance: np.ndarray,
    by_weight: np.ndarray,
) -> tuple[float, float]:
    """Add to one unit's gradients those of rows that observe the same columns. Returns log likelihood and d/d nu."""
    parts, (width, n_rows) = len(weight), cells.shape
    factor, white = np.empty((parts, width, width)), np.empty((parts, width, n_rows))
    squares, terms, pull = np.empty((parts, n_rows)), np.empty((parts, n_rows)), np.empty(n_rows)
    for part in range(parts):
        constant = (
            log_constant(nu, width) + math.log(weight[part]) - factorise_block(covariance[part], columns, factor[part])
        )
        whiten(cells, columns, mu[part], factor[part], white[part], squares[part])
        log_profile(squares[part], nu, width, constant, terms[part])
    scores = terms[0]
    if parts > 1:
        scores = np.empty(n_rows)
        log_sum(terms, scores)
    first, second, by_nu, total = np.empty(width), np.empty((width, width)), 0.0, 0.0
    for part in range(parts):
        held, by_nu = _pulls(terms[part], scores, squares[part], powers, nu, width, pull)
        by_weight[part] += held / weight[part]
        _moments(white[part], pull, first, second)
        # d/dμ = L⁻ᵀ·first, and d/dΣ = ½ L⁻ᵀ·(second − held·I)·L⁻¹.
        back = _inverse_transposed(factor[part], width)
        for i in range(width):
            second[i, i] -= held
        half = _product(_product(back, second), _transposed(back))
        for i in range(width):
            total += 0.0 * back[i, i]  # A failed factorisation must show as NaN, which lane_exp would swallow.
            for j in range(width):
                by_mu[part, columns[i]] += back[i, j] * first[j]
                by_covariance[part, columns[i], columns[j]] += half[i, j] / 2
    for row in range(n_rows):
        total += _power(powers, row) * scores[row]
    return total, by_nu


@kernel
def _log_likelihood(
    theta: np.ndarray,
    cells: np.ndarray,
    powers: np.ndarray | None,
    groups: np.ndarray,
    centre: np.ndarray,
    root: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The log likelihood and its gradient in `theta`.

    `theta` has a row per unit: nu, then for each component its mass, shift, chi_square and lower. A row of `groups`
    is (unit, rows, observed columns' count, those columns..., padding), sorted by unit; `cells` holds each group's
    (observed column, row) block in turn, and `powers` its rows' weights.
    """
    width = centre.shape[1]
    size = 1 + 2 * width + width * (width - 1) // 2
    parts = (theta.shape[1] - 1) // size
    gradient, total, group, start, first_row = np.zeros(theta.shape), 0.0, 0, 0, 0
    weight, mu, covariance = np.empty(parts), np.empty((parts, width)), np.empty((parts, width, width))
    for unit in range(len(theta)):
        backs, factors, mass = [], [], 0.0
        for part in range(parts):
            mass += theta[unit, 1 + part * size]
        for part in range(parts):
            own, triangle = theta[unit, 1 + part * size :], np.empty((width, width))
            weight[part] = own[0] / mass
            for i in range(width):
                mu[part, i], triangle[i, i] = centre[unit, i], math.sqrt(own[1 + width + i])
                for j in range(width):
                    mu[part, i] += root[unit, i, j] * own[1 + j]
                for j in range(i):
                    triangle[i, j] = own[1 + 2 * width + i * (i - 1) // 2 + j]
            backs.append(_inverse_transposed(triangle, width))
            factors.append(_product(root[unit], backs[part]))
            square = _product(factors[part], _transposed(factors[part]))
            for i in range(width):
                for j in range(width):
                    covariance[part, i, j] = square[i, j]
        by_weight, by_mu, by_covariance = np.zeros(parts), np.zeros((parts, width)), np.zeros((parts, width, width))
        while group < len(groups) and groups[group, 0] == unit:
            n_rows, observed = groups[group, 1], groups[group, 2]
            block, columns = cells[start : start + n_rows * observed], groups[group, 3 : 3 + observed]
            block_powers = None if powers is None else powers[first_row : first_row + n_rows]
            score, by_nu = _add_group(
                block.reshape(observed, n_rows), block_powers, columns, mu, covariance, weight, theta[unit, 0],
                by_mu, by_covariance, by_weight,
            )  # fmt: skip
            gradient[unit, 0] += by_nu
            total, group, start, first_row = total + score, group + 1, start + len(block), first_row + n_rows
        for part in range(parts):
            # With Σ = F·Fᵀ and F = A·B⁻ᵀ, d/dB = −2 B⁻ᵀ·Fᵀ·(d/dΣ)·F.
            inner = _product(_transposed(factors[part]), _product(by_covariance[part], factors[part]))
            slope, own = _product(backs[part], inner), gradient[unit, 1 + part * size :]
            for other in range(parts):
                own[0] += ((other == part) - weight[other]) * by_weight[other] / mass
            for i in range(width):
                own[1 + width + i] = -slope[i, i] * backs[part][i, i]
                for j in range(width):
                    own[1 + j] += root[unit, i, j] * by_mu[part, i]
                for j in range(i):
                    own[1 + 2 * width + i * (i - 1) // 2 + j] = -2 * slope[i, j]
    return total, gradient


@kernel
def log_posterior(
    point: np.ndarray,
    alpha: np.ndarray,
    scale: np.ndarray,
    sources: np.ndarray,
    cells: np.ndarray,
    powers: np.ndarray | None,
    groups: np.ndarray,
    centre: np.ndarray,
    root: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The log posterior, up to a constant, and its gradient.

    An entry of `point` is Normal(0, scale) or, where alpha is positive, the logarithm of a Gamma(alpha, scale).
    `sources` says which entry fills each place in `theta`; with −1, nu is infinite and a mass is 1.
    """
    value, theta = np.empty(len(point)), np.empty(sources.shape)
    for i in range(len(point)):
        value[i] = math.exp(point[i]) if alpha[i] > 0 else point[i]
    for unit in range(len(sources)):
        theta[unit, 0] = 1 + value[sources[unit, 0]] if sources[unit, 0] >= 0 else np.inf
        for slot in range(1, sources.shape[1]):
            theta[unit, slot] = value[sources[unit, slot]] if sources[unit, slot] >= 0 else 1.0
    total, by_theta = _log_likelihood(theta, cells, powers, groups, centre, root)
    gradient = np.zeros(len(point))
    for unit in range(len(sources)):
        for slot in range(sources.shape[1]):
            if sources[unit, slot] >= 0:
                gradient[sources[unit, slot]] += by_theta[unit, slot]
    for i in range(len(point)):
        if alpha[i] > 0:
            total += alpha[i] * point[i] - value[i] / scale[i]
            gradient[i] = (gradient[i] - 1 / scale[i]) * value[i] + alpha[i]
        else:
            total -= 0.5 * (value[i] / scale[i]) ** 2
            gradient[i] -= value[i] / scale[i] ** 2
    return total, gradient

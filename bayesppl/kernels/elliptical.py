"""Normal and Student-t log densities under many draws. Rows come as `cells`, (observed column, row).

A covariance is L·Lᵀ, and an infinite `nu` stands for the normal.
"""

import math

import numpy as np

from .compiling import kernel, vectorised_kernel
from .lanes import lane_exp, lane_log

_LARGEST = 1e300


@kernel
def factorise(covariance: np.ndarray, columns: np.ndarray, factor: np.ndarray) -> float:
    """Put the Cholesky factor of the marginal over `columns` in the corner of `factor`; return its log determinant."""
    log_determinant = 0.0
    for i in range(len(columns)):
        for j in range(i + 1):
            rest = covariance[columns[i], columns[j]]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(rest) if i == j else rest / factor[j, j]
        log_determinant += math.log(factor[i, i])
    return log_determinant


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
            constant = peak + math.log(weight[draw, part]) - factorise(covariance[draw, part], columns, factor)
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

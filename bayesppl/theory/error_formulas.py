"""Formulas for the Bayes error, under many draws at once.

No prior here need sum to 1, so each label's share may carry the cost of missing it.
"""

import math
from functools import reduce

import numpy as np
from scipy import special

from ..numerics import log_of
from .parameters import GaussianPair, Pair, lowest_point

#: Sorting a cell costs about this many times as much as multiplying one out.
_SORTING = 20

#: The slope of the contour in `quadratic_form_error`: tan 22.5°, midway between the vertical and 45°, where the
#: integrand of a direction with equal variances would stop decaying.
_BEND = 0.414
#: The contour is followed to sinh(this) widths from the saddle, or until a term is this small beside the first.
_REACH = 32.0
_NEGLIGIBLE = 1e-12
#: Halving the step about squares the error, so steps that agree this well leave much less than this.
_AGREEMENT = 1e-6


def normal_error(pair: Pair, log_prior: np.ndarray) -> np.ndarray:
    """The error if the log likelihood ratio is normal under each label, where it is finite."""
    log_odds, error = log_prior[:, 0] - log_prior[:, 1], np.zeros(len(log_prior))
    for label, sign in ((0, -1), (1, 1)):
        s = np.full(len(log_prior), 1.0 - label)
        mean, variance = pair.derivatives(s)
        with np.errstate(divide="ignore", invalid="ignore"):
            z = sign * (mean + log_odds) / np.sqrt(variance)
        error += np.exp(log_prior[:, label] + pair.cumulant(s)) * special.ndtr(np.where(np.isnan(z), 0.0, z))
    return error


def enumeration_cost(tables: list[np.ndarray]) -> int:
    """Roughly how many numbers one draw takes."""
    if tables[0].shape[1] == 2:
        return _SORTING * sum(_cells(half) for half in _halves(tables))
    return tables[0].shape[1] * _cells(tables)


def enumerated_error(tables: list[np.ndarray], prior: np.ndarray) -> np.ndarray:
    """Σ over all rows of the joint probabilities but the largest, from (draw, label, value) and (draw, label)."""
    if prior.shape[1] == 2:
        left, right = _halves(tables)
        return _two_label_error(_joint(left, prior), _joint(right, np.ones(prior.shape)))
    best, *others = np.moveaxis(_joint(tables, prior), 1, 0)
    error = np.zeros(len(prior))
    for joint in others:  # Summing the losers keeps the digits that 1 − Σ max would cancel.
        error += np.minimum(best, joint).sum(axis=1)
        best = np.maximum(best, joint)
    return error


def enumerated_risk(tables: list[np.ndarray], prior: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Σ over all rows of the least that an action costs there, for (action, label) losses."""
    joint = _joint(tables, prior)
    return reduce(np.minimum, (action @ joint for action in losses)).sum(axis=1)


def _two_label_error(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Meet in the middle: in order of likelihood ratio, each left half of a row splits the right halves in two."""
    with np.errstate(invalid="ignore"):
        ratios = np.hstack([log_of(left[:, 1]) - log_of(left[:, 0]), log_of(right[:, 0]) - log_of(right[:, 1])])
    order = np.argsort(ratios, axis=1)[:, None]
    left, right = (
        np.take_along_axis(np.dstack(padded), order, axis=2)
        for padded in ([left, np.zeros(right.shape)], [np.zeros(left.shape), right])
    )
    # With the right halves before it, a left half goes to the second label; with those after it, to the first.
    before, after = right[:, 0].cumsum(axis=1), right[:, 1, ::-1].cumsum(axis=1)[:, ::-1]
    return (left[:, 0] * before + left[:, 1] * after).sum(axis=1)


def _joint(tables: list[np.ndarray], prior: np.ndarray) -> np.ndarray:
    joint = prior[:, :, None]
    for table in tables:
        joint = (table[..., None] * joint[:, :, None]).reshape(*prior.shape, -1)
    return joint


def _halves(tables: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    halves: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])
    for table in sorted(tables, key=lambda table: -table.shape[2]):
        min(halves, key=_cells).append(table)
    return halves


def _cells(tables: list[np.ndarray]) -> int:
    return math.prod(table.shape[2] for table in tables)


def quadratic_form_error(pair: GaussianPair, log_prior: np.ndarray) -> np.ndarray:
    """The error of two Gaussians under each draw, by inverting the transform of their log likelihood ratio.

    For 0 < Re s < 1, min(a, b) = ∫ aˢ b¹⁻ˢ / (s (1 − s)) ds / 2πi. So the error is one contour integral of exp K(s).
    The contour crosses the real axis at the saddle point, which keeps the relative accuracy of tiny errors, and is
    bent to one side, which turns the slow oscillation of one or two dimensions into fast decay. All singularities are
    real. `log_prior` is (draw, 2), and finite.
    """
    log_odds = log_prior[:, 0] - log_prior[:, 1]
    saddle = lowest_point(pair, log_odds, poles=True)
    # Far out, K(s) is nearly linear, and decays on the side that its slope tells.
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.where(np.abs(pair.ratio - 1) > 1e-9, pair.shift**2 / (1 - pair.ratio) - np.log(pair.ratio), 0.0)
    likely_bend = np.where(slopes.sum(axis=1) / 2 + log_odds > 0, -_BEND, _BEND)
    integral, doubt = np.full(len(saddle), np.nan), np.full(len(saddle), np.inf)
    # A direction of nearly equal variances can make that the wrong side, so try the other, then finer steps.
    for step, side in ((0.1, 1), (0.1, -1), (0.025, 1), (0.025, -1), (0.005, 0)):
        draws = np.flatnonzero(doubt > _AGREEMENT)
        if not len(draws):
            break
        found, new_doubt = _integrate(pair.take(draws), log_odds[draws], saddle[draws], side * likely_bend[draws], step)
        better = new_doubt < doubt[draws]
        integral[draws[better]], doubt[draws[better]] = found[better], new_doubt[better]
    return np.exp(log_prior[:, 1] + saddle * log_odds + pair.cumulant(saddle)) * integral


def _integrate(
    pair: GaussianPair, log_odds: np.ndarray, saddle: np.ndarray, bend: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule along a hyperbola, relative to the saddle's height; and its gap from twice the step."""
    width = (pair.derivatives(saddle)[1] + saddle**-2 + (1 - saddle) ** -2) ** -0.5
    height, first = pair.cumulant(saddle), width / (saddle * (1 - saddle))
    even_and_odd = np.stack([first / 2, np.zeros(len(first))])
    live = np.arange(len(first))
    for node in range(1, int(_REACH / step)):
        sinh, cosh = np.sinh(node * step), np.cosh(node * step)
        away = width[live] * (1j * sinh + bend[live] * (cosh - 1))
        s = saddle[live] + away
        exponent = pair.take(live).cumulant(s) - height[live] + away * log_odds[live]
        grown = exponent.real > 10
        term = np.exp(np.where(grown, 0, exponent)) * width[live] * (1j * cosh + bend[live] * sinh) / (s * (1 - s))
        even_and_odd[node % 2, live] += np.where(grown, np.nan, term.imag)
        live = live[~grown & (np.abs(term) > _NEGLIGIBLE * first[live])]
        if not len(live):
            break
    total = even_and_odd.sum(axis=0)
    return total * step / np.pi, np.abs((even_and_odd[0] - even_and_odd[1]) / total)

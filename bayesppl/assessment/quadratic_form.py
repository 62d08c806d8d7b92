"""The exact error of two Gaussians, by inverting the transform of their log likelihood ratio, a quadratic form.

For 0 < Re s < 1, min(a, b) = ∫ aˢ b¹⁻ˢ / (s (1 − s)) ds / 2πi. So the error is one contour integral of exp K(s). The
contour crosses the real axis at the saddle point, which keeps the relative accuracy of tiny errors, and is bent to one
side, which turns the slow oscillation of one or two dimensions into fast decay. All singularities are real.
"""

import numpy as np

from .pairs import GaussianPair, lowest_point

#: tan 22.5°: midway between the vertical, and 45° where a direction of equal variances would stop decaying.
_BEND = 0.414
_REACH = 32.0
_NEGLIGIBLE = 1e-12
#: Halving the step about squares the error, so steps that agree this well leave much less than this.
_AGREEMENT = 1e-6


def quadratic_form_error(pair: GaussianPair, log_prior: np.ndarray) -> np.ndarray:
    """The Bayes error under each draw. `log_prior` is (draw, 2), and finite."""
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

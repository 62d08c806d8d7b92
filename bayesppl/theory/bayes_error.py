"""The error of someone who knows θ, under each posterior draw."""

import math

import numpy as np
import xarray as xr
from scipy import special

from ..densities import ScoresDraws, Simulates, require
from ..errors import UnsupportedError, require_choice, require_count
from ..fitting import Fit
from ..numerics import BLOCK_NUMBERS, blocks, log_of, posterior_proba
from ..progress import track
from .parameters import ChosenDraws, GaussianPair, GaussianParameters, LevelTables, Pair, lowest_point

#: Budgets for enumeration, in numbers: memory for one draw, and time for all of them.
_MOST_ENUMERATED_AT_ONCE = 50_000_000
_MOST_ENUMERATED = 2_000_000_000
#: By default, at least this many rows are simulated under each draw, however many draws there are.
_FEWEST_SIMULATED = 200
_OTHERWISE = 'method="simulation" serves any density that can simulate.'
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


def bayes_error(
    fit: Fit, *, method: str = "auto", draws: int | None = None, rows: int | None = None, seed: int = 0
) -> xr.DataArray:
    """The least error that any rule could have if the model were true and θ known, under each draw of θ.

    The fitted rule's own error is higher, and comes from `evaluate` or `cross_validate`.

    Parameters
    ----------
    fit : Fit
    method : {"auto", "exact", "normal", "simulation"}
        "exact" serves two Gaussians, and independent discrete features that can be enumerated. "auto" is exact where it
        can be, and otherwise simulates. "normal" treats the log likelihood ratio of two labels as normal, which suits
        many independent features.
    draws : int, optional
        Thin each chain to so many draws.
    rows : int, optional
        How many rows to simulate under each draw.
    seed : int
        Of the simulation.

    Returns
    -------
    DataArray (chain, draw)
        1 × 1 for known parameters or a plug-in estimate. `attrs["method"]` is "Mahalanobis distance", "quadratic form
        inversion", "enumeration", "normal approximation" or "simulation". A simulation adds `attrs["standard_error"]`,
        that of one draw's figure (its root mean square over draws), and `attrs["rows"]`.

    Raises
    ------
    InputError
        If an argument is invalid.
    UnsupportedError
        If the method does not suit the density.

    Examples
    --------
    >>> rows = pd.DataFrame({"x": [-1.0, 1.0, 1.0, 3.0], "label": ["a", "a", "b", "b"]})
    >>> round(bp.bayes_error(bp.fit(bp.Gaussian(), rows, "label", estimate="mle")).item(), 4)
    0.1587
    """
    require_choice("method", method, ("auto", "exact", "normal", "simulation"))
    require_count("seed", seed, 0)
    if rows is not None:
        require_count("rows", rows, 2)
    chosen = ChosenDraws.of(fit, draws)
    if method == "normal":
        return _by_normal_approximation(chosen)
    if method != "simulation":
        try:
            return _exactly(chosen)
        except UnsupportedError:
            if method == "exact":
                raise
    try:
        return _by_simulation(chosen, rows, seed)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"The Bayes error cannot be simulated. {error} bp.cross_validate measures the error of any density."
        ) from None


def _exactly(chosen: ChosenDraws) -> xr.DataArray:
    form, errors = chosen.require_form("An exact Bayes error", _OTHERWISE), []
    if isinstance(form, LevelTables):
        cost = enumeration_cost(form.tables)
        if cost > _MOST_ENUMERATED_AT_ONCE or cost * chosen.positions.size > _MOST_ENUMERATED:
            raise UnsupportedError(
                f"{len(form.tables):,} columns have too many combinations to enumerate under "
                f'{chosen.positions.size:,} draws. Use method="simulation" or "normal", or fewer draws.'
            )
        for tables, prior in chosen.chunks("Bayes error", cost):
            assert isinstance(tables, LevelTables)
            errors.append(enumerated_error(tables.tables, prior))
        return chosen.labelled(np.concatenate(errors), "bayes_error", method="enumeration")
    _require_two_labels(chosen, "The exact error of Gaussians")
    method = "Mahalanobis distance"
    for gaussians, prior in chosen.chunks("Bayes error"):
        assert isinstance(gaussians, GaussianParameters)
        pair, both = gaussians.pair(0, 1), prior.all(axis=1)
        log_prior = np.log(np.where(both[:, None], prior, 0.5))
        if _equal_covariances(pair):  # Then the log likelihood ratio is exactly normal.
            errors.append(both * _normal_error(pair, log_prior))
        else:
            method = "quadratic form inversion"
            errors.append(both * quadratic_form_error(pair, log_prior))
    return chosen.labelled(np.concatenate(errors), "bayes_error", method=method)


def _equal_covariances(pair: GaussianPair) -> bool:
    return bool(np.abs(pair.ratio - 1).max(initial=0) < 1e-13)


def _by_normal_approximation(chosen: ChosenDraws) -> xr.DataArray:
    chosen.require_form("The normal approximation", _OTHERWISE)
    _require_two_labels(chosen, "The normal approximation")
    errors = [_normal_error(form.pair(0, 1), log_of(prior)) for form, prior in chosen.chunks("Bayes error")]
    return chosen.labelled(np.concatenate(errors), "bayes_error", method="normal approximation")


def _normal_error(pair: Pair, log_prior: np.ndarray) -> np.ndarray:
    """The error if the log likelihood ratio is normal under each label, where it is finite."""
    log_odds, error = log_prior[:, 0] - log_prior[:, 1], np.zeros(len(log_prior))
    for label, sign in ((0, -1), (1, 1)):
        s = np.full(len(log_prior), 1.0 - label)
        mean, variance = pair.derivatives(s)
        with np.errstate(divide="ignore", invalid="ignore"):
            z = sign * (mean + log_odds) / np.sqrt(variance)
        error += np.exp(log_prior[:, label] + pair.cumulant(s)) * special.ndtr(np.where(np.isnan(z), 0.0, z))
    return error


def _require_two_labels(chosen: ChosenDraws, what: str) -> None:
    if (n_labels := chosen.record.layout.n_labels) != 2:
        raise UnsupportedError(
            f'{what} takes two labels, not {n_labels}. Use method="simulation", or bp.chernoff_bound.'
        )


def _by_simulation(chosen: ChosenDraws, rows: int | None, seed: int) -> xr.DataArray:
    """Average 1 − max P(label | x, θ), which varies less than a count of errors, over as many rows of each label."""
    posterior, layout, rng = chosen.record.posterior, chosen.record.layout, np.random.default_rng(seed)
    simulate = require(posterior, Simulates).simulate
    positions, n_labels = chosen.positions.ravel(), layout.n_labels
    if rows is None:
        rows = max(_FEWEST_SIMULATED, 10 * posterior.affordable_rows // max(len(positions), 2), 20 * n_labels)
    each = max(2, -(-rows // n_labels))
    parts = blocks(each, BLOCK_NUMBERS // (n_labels * (len(layout.columns) + n_labels)))
    sums = np.zeros((2, len(positions), n_labels))
    steps = [(at, part.stop - part.start) for at in range(len(positions)) for part in parts]
    for at, size in track(steps, "Simulating the Bayes error", show=chosen.record.options.progress):
        y = np.repeat(np.arange(n_labels), size)
        if posterior.n_draws:
            values = simulate(y, rng, int(positions[at]))
            log_density = require(posterior, ScoresDraws).log_density_draws(values, positions[at : at + 1])[0]
        else:
            log_density = posterior.log_density(simulate(y, rng))
        proba = posterior_proba(log_density, log_of(chosen.prior[at]))
        # Rows of a label with no share may be impossible; they carry no weight.
        missed = np.where(chosen.prior[at][y] > 0, 1 - proba.max(axis=1), 0.0).reshape(n_labels, size)
        sums[:, at] += missed.sum(axis=1), np.square(missed).sum(axis=1)
    mean, square = sums / each
    variance = (chosen.prior**2 * (square - mean**2).clip(min=0)).sum(axis=1) / (each - 1)
    attrs = {"method": "simulation", "standard_error": float(np.sqrt(variance.mean())), "rows": each * n_labels}
    return chosen.labelled((chosen.prior * mean).sum(axis=1), "bayes_error", **attrs)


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

"""Upper bounds on the Bayes error, from min(a, b) ≤ aˢ b¹⁻ˢ."""

from itertools import combinations

import numpy as np
import xarray as xr

from ..fitting import Fit
from .parameters import ChosenDraws, Pair, lowest_point


def chernoff_bound(fit: Fit, *, draws: int | None = None) -> xr.DataArray:
    """The least of P(a)ˢ P(b)¹⁻ˢ ∫ p(x | a)ˢ p(x | b)¹⁻ˢ dx over s, summed over pairs of labels a < b.

    Parameters
    ----------
    fit : Fit
    draws : int, optional
        Thin each chain to so many draws.

    Returns
    -------
    DataArray (chain, draw)
        `attrs["s"]` is the optimal s, averaged over draws: a number for two labels, or else one for each pair in the
        order of `itertools.combinations(fit.labels, 2)`. For two labels the coordinate `s` has each draw's own.

    Raises
    ------
    UnsupportedError
        Unless the densities are Gaussian, or of independent discrete features.
    """
    chosen = ChosenDraws.of(fit, draws)
    bound, s = _summed_over_pairs(chosen, "Chernoff", optimise=True)
    if len(s) > 1:
        return chosen.labelled(bound, "chernoff_bound", method="Chernoff, summed over pairs", s=s.mean(axis=1))
    result = chosen.labelled(bound, "chernoff_bound", method="Chernoff", s=float(s.mean()))
    return result.assign_coords(s=(result.dims, s.reshape(result.shape)))


def bhattacharyya_bound(fit: Fit, *, draws: int | None = None) -> xr.DataArray:
    """√(P(a) P(b)) ∫ √(p(x | a) p(x | b)) dx, summed over pairs of labels: `chernoff_bound` at s = 1/2.

    Parameters
    ----------
    fit : Fit
    draws : int, optional
        Thin each chain to so many draws.

    Returns
    -------
    DataArray (chain, draw)

    Raises
    ------
    UnsupportedError
        Unless the densities are Gaussian, or of independent discrete features.
    """
    chosen = ChosenDraws.of(fit, draws)
    bound, s = _summed_over_pairs(chosen, "Bhattacharyya", optimise=False)
    method = "Bhattacharyya, summed over pairs" if len(s) > 1 else "Bhattacharyya"
    return chosen.labelled(bound, "bhattacharyya_bound", method=method)


def _summed_over_pairs(chosen: ChosenDraws, name: str, *, optimise: bool) -> tuple[np.ndarray, np.ndarray]:
    """The bound under each draw, and s as (pair, draw)."""
    chosen.require_form(f"The {name} bound", "bp.bayes_error can simulate the error, and bp.cross_validate measure it.")
    pairs = list(combinations(range(chosen.record.layout.n_labels), 2))
    bounds, exponents = [], []
    for parameters, prior in chosen.chunks(f"{name} bound"):
        found = np.array([_bound(parameters.pair(*pair), prior[:, pair], optimise) for pair in pairs])
        bounds.append(found[:, 0].sum(axis=0))
        exponents.append(found[:, 1])
    return np.concatenate(bounds), np.hstack(exponents)


def _bound(pair: Pair, prior: np.ndarray, optimise: bool) -> tuple[np.ndarray, np.ndarray]:
    both = prior.all(axis=1)  # A label with no share is never confused with another.
    first, second = np.log(np.where(both[:, None], prior, 1.0)).T
    s = lowest_point(pair, first - second) if optimise else np.full(len(prior), 0.5)
    return both * np.exp(s * first + (1 - s) * second + pair.cumulant(s)), s

"""Upper bounds on the Bayes error, from min(a, b) ≤ aˢ b¹⁻ˢ."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from ..errors import UnsupportedError, require_choice
from ..fitting import Fit
from .parameters import ChosenDraws, Pair, SimulatedPair, lowest_point
from .simulation import OR_SIMULATE, require_simulation_options, simulated_integral


def chernoff_bound(
    fit: Fit, *, method: str = "auto", draws: int | None = None, rows: int | None = None, seed: int = 0
) -> xr.DataArray:
    """The least of P(a)ˢ P(b)¹⁻ˢ ∫ p(x | a)ˢ p(x | b)¹⁻ˢ dx over s, summed over pairs of labels a < b.

    Parameters
    ----------
    fit : Fit
    method : {"auto", "exact", "simulation"}
        "exact" serves Gaussians, and independent discrete features. "auto" is exact where it can be, and otherwise
        simulates.
    draws : int, optional
        Thin each chain to so many draws.
    rows : int, optional
        How many rows to simulate under each draw.
    seed : int
        Of the simulation.

    Returns
    -------
    DataArray (chain, draw)
        `attrs["s"]` is the optimal s, averaged over draws: a number for two labels, or else one for each pair in the
        order of `itertools.combinations(fit.labels, 2)`. For two labels the coordinate `s` has each draw's own. A
        simulation has `attrs["method"] == "simulation"`, with `standard_error` and `rows` as for `bayes_error`.

    Raises
    ------
    InputError
        If an argument is invalid.
    UnsupportedError
        If the method does not suit the density.
    """
    chosen = ChosenDraws.of(fit, draws)
    bound, s, attrs = PairwiseBound(chosen, "Chernoff", optimise=True).by(method, rows, seed)
    if len(s) > 1:
        return chosen.labelled(bound, "chernoff_bound", **attrs, s=s.mean(axis=1))
    result = chosen.labelled(bound, "chernoff_bound", **attrs, s=float(s.mean()))
    return result.assign_coords(s=(result.dims, s.reshape(result.shape)))


def bhattacharyya_bound(
    fit: Fit, *, method: str = "auto", draws: int | None = None, rows: int | None = None, seed: int = 0
) -> xr.DataArray:
    """√(P(a) P(b)) ∫ √(p(x | a) p(x | b)) dx, summed over pairs of labels: `chernoff_bound` at s = 1/2.

    Parameters
    ----------
    fit : Fit
    method, draws, rows, seed
        As for `chernoff_bound`.

    Returns
    -------
    DataArray (chain, draw)
        A simulation has `attrs["method"] == "simulation"`, with `standard_error` and `rows` as for `bayes_error`.

    Raises
    ------
    InputError
        If an argument is invalid.
    UnsupportedError
        If the method does not suit the density.

    Examples
    --------
    >>> import pymc as pm
    >>> waits = bp.known({"slow": pm.Exponential.dist(1), "quick": pm.Exponential.dist(3)}, ["wait"])
    >>> round(bp.bhattacharyya_bound(waits).item(), 3)
    0.433
    """
    chosen = ChosenDraws.of(fit, draws)
    bound, _, attrs = PairwiseBound(chosen, "Bhattacharyya", optimise=False).by(method, rows, seed)
    return chosen.labelled(bound, "bhattacharyya_bound", **attrs)


#: The bound under each draw, s as (pair, draw), and the attributes of the result.
type Bounds = tuple[np.ndarray, np.ndarray, dict[str, Any]]


@dataclass(frozen=True, eq=False)
class PairwiseBound:
    chosen: ChosenDraws
    name: str
    optimise: bool

    def by(self, method: str, rows: int | None, seed: int) -> Bounds:
        require_choice("method", method, ("auto", "exact", "simulation"))
        require_simulation_options(rows, seed)
        pairs = list(combinations(range(self.chosen.record.layout.n_labels), 2))
        if method == "exact" or (method == "auto" and self.chosen.at_mean is not None):
            return self._exactly(pairs)
        try:
            return self._by_simulation(np.array(pairs), rows, seed)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"The {self.name} bound cannot be simulated. {error} bp.cross_validate measures the error of any "
                "density."
            ) from None

    def _exactly(self, pairs: list[tuple[int, int]]) -> Bounds:
        self.chosen.require_form(f"An exact {self.name} bound", OR_SIMULATE)
        bounds, exponents = [], []
        for parameters, prior in self.chosen.chunks(f"{self.name} bound"):
            found = np.array([self._of_pair(parameters.pair(*pair), prior[:, pair]) for pair in pairs])
            bounds.append(found[:, 0].sum(axis=0))
            exponents.append(found[:, 1])
        method = f"{self.name}, summed over pairs" if len(pairs) > 1 else self.name
        return np.concatenate(bounds), np.hstack(exponents), {"method": method}

    def _of_pair(self, pair: Pair, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        s = self._exponent(pair, prior)
        return _blended(prior, s) * np.exp(pair.cumulant(s)), s

    def _exponent(self, pair: Pair | SimulatedPair, prior: np.ndarray) -> np.ndarray:
        if not self.optimise:
            return np.full(len(prior), 0.5)
        first, second = np.log(np.where(prior.all(axis=1, keepdims=True), prior, 1.0)).T
        return lowest_point(pair, first - second)

    def _by_simulation(self, pairs: np.ndarray, rows: int | None, seed: int) -> Bounds:
        prior, n_labels = self.chosen.prior, self.chosen.record.layout.n_labels
        exponents: dict[int, np.ndarray] = {}

        def terms(draw: int, _: np.ndarray, log_density: np.ndarray) -> np.ndarray:
            # As (label simulated, row, label scored). Each pair takes the rows of its own two labels.
            scores, shares = log_density.reshape(n_labels, -1, n_labels), prior[draw][pairs]
            mixed = SimulatedPair.of(*(scores[pairs, :, label[:, None]].reshape(len(pairs), -1) for label in pairs.T))
            if draw not in exponents:  # Any s gives a bound, so the first block of rows may choose it for all.
                exponents[draw] = self._exponent(mixed, shares)
            halves = _blended(shares, exponents[draw])[:, None] * mixed.terms(exponents[draw]) / 2
            by_label = np.zeros(scores.shape[:2])
            np.add.at(by_label, pairs.ravel(), halves.reshape(pairs.size, -1))
            return by_label

        bound, attrs = simulated_integral(self.chosen, terms, f"{self.name} bound", rows, seed)
        s = np.column_stack(list(exponents.values()))
        # Where labels barely overlap, no row may land between them, and the rows' own spread would claim a precision
        # that they lack. So allow for one more row for each pair, at which both densities are equal.
        unseen = _blended(prior[:, pairs], s.T) / (2 * attrs["rows"] / n_labels)
        error = math.hypot(attrs["standard_error"], np.sqrt(np.square(unseen).sum(axis=1).mean()))
        return bound, s, attrs | {"standard_error": error}


def _blended(prior: np.ndarray, s: np.ndarray) -> np.ndarray:
    """P(a)ˢ P(b)¹⁻ˢ from (..., 2) shares. As s is never quite 0 or 1, a label with no share gives 0."""
    return prior[..., 0] ** s * prior[..., 1] ** (1 - s)

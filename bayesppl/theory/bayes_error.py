"""The error and the risk of someone who knows θ, under each posterior draw."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data import UserTable, find_column
from ..decisions import LabelLosses, as_loss, conditional_risk
from ..errors import AbsentColumnError, InputError, UnsupportedError, require_choice
from ..fitting import Fit, record_of
from ..numerics import log_of, posterior_proba
from ..wording import listed
from .error_formulas import enumerated_error, enumerated_risk, enumeration_cost, normal_error, quadratic_form_error
from .parameters import ChosenDraws, GaussianPair, GaussianParameters, LevelTables, Pair
from .simulation import OR_SIMULATE, require_simulation_options, simulated_integral

#: Budgets for enumeration, in numbers: memory for one draw, and time for all of them.
_MOST_ENUMERATED_AT_ONCE = 50_000_000
_MOST_ENUMERATED = 2_000_000_000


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
    return LeastRisk(ChosenDraws.of(fit, draws), None).by(method, rows, seed)


def bayes_risk(
    fit: Fit, loss: Any, *, method: str = "auto", draws: int | None = None, rows: int | None = None, seed: int = 0
) -> xr.DataArray:
    """The least mean loss that any rule could have if the model were true and θ known, under each draw of θ.

    It is the mean over x of the least conditional risk. `bayes_error` is the case where each wrong label costs 1.

    Parameters
    ----------
    fit : Fit
    loss : Loss, mapping or DataFrame
        With any number of actions. It may depend on the fit's own features and covariates, and is then simulated.
    method, draws, rows, seed
        As for `bayes_error`.

    Returns
    -------
    DataArray (chain, draw)
        With the attributes that `bayes_error` gives.

    Raises
    ------
    InputError
        If an argument is invalid, the loss does not match the labels, or it depends on a column that the fit lacks.
    UnsupportedError
        If the method does not suit the density or the loss.

    Examples
    --------
    >>> rows = pd.DataFrame({"x": [-1.0, 1.0, 1.0, 3.0], "label": ["a", "a", "b", "b"]})
    >>> loss = {"wait": {"a": 0, "b": 5}, "treat": {"a": 1, "b": 0}}
    >>> round(bp.bayes_risk(bp.fit(bp.Gaussian(), rows, "label", estimate="mle"), loss).item(), 4)
    0.3002
    """
    layout = record_of(fit).layout
    losses, modelled = LabelLosses(as_loss(loss), layout.labels), pd.Index(layout.named("feature", "covariate"))
    for name in losses.columns:
        try:
            find_column(modelled, name)
        except AbsentColumnError:
            raise InputError(
                f"The loss depends on the column {name!r}, which the fit does not model; it has {listed(modelled)}. "
                "Make it a feature, or measure the risk on held-out rows with bp.evaluate."
            ) from None
    return LeastRisk(ChosenDraws.of(fit, draws), losses).by(method, rows, seed)


@dataclass(frozen=True, eq=False)
class LeastRisk:
    """The ways to work out a Bayes risk."""

    chosen: ChosenDraws
    #: None for the error, which needs no table of labels by labels.
    losses: LabelLosses | None

    def by(self, method: str, rows: int | None, seed: int) -> xr.DataArray:
        require_choice("method", method, ("auto", "exact", "normal", "simulation"))
        require_simulation_options(rows, seed)
        if method == "normal":
            return self._by_normal_approximation()
        if method != "simulation":
            try:
                return self._exactly()
            except UnsupportedError:
                if method == "exact":
                    raise
        try:
            risks, attrs = simulated_integral(self.chosen, self._least_risks, self._title, rows, seed)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"The {self._title} cannot be simulated. {error} bp.cross_validate measures the {self._figure} of any "
                "density."
            ) from None
        return self._labelled([risks], **attrs)

    @property
    def _figure(self) -> str:
        return "error" if self.losses is None else "risk"

    @property
    def _title(self) -> str:
        return f"Bayes {self._figure}"

    def _labelled(self, parts: list[np.ndarray], **attrs: Any) -> xr.DataArray:
        return self.chosen.labelled(np.concatenate(parts), f"bayes_{self._figure}", **attrs)

    @cached_property
    def _table(self) -> np.ndarray:
        """The losses as (action, label)."""
        losses = self.losses or LabelLosses(None, self.chosen.record.layout.labels)
        if losses.columns:
            raise UnsupportedError(
                f"The loss depends on the column {listed(losses.columns)}, so its risk has no formula. {OR_SIMULATE}"
            )
        return losses.table()[0]

    def _exactly(self) -> xr.DataArray:
        form = self.chosen.require_form(f"An exact {self._title}", OR_SIMULATE)
        if isinstance(form, LevelTables):
            return self._by_enumeration(form)
        self._require_two_labels(f"The exact {self._figure} of Gaussians")
        method, risks = "Mahalanobis distance", []
        for gaussians, prior in self.chosen.chunks(self._title):
            assert isinstance(gaussians, GaussianParameters)
            pair = gaussians.pair(0, 1)
            method = method if _equal_covariances(pair) else "quadratic form inversion"
            risks.append(two_label_risk(self._table, prior, partial(_gaussian_error, pair)))
        return self._labelled(risks, method=method)

    def _by_enumeration(self, form: LevelTables) -> xr.DataArray:
        cost, n_draws, risks = enumeration_cost(form.tables), self.chosen.positions.size, []
        if cost > _MOST_ENUMERATED_AT_ONCE or cost * n_draws > _MOST_ENUMERATED:
            raise UnsupportedError(
                f"{len(form.tables):,} columns have too many combinations to enumerate under {n_draws:,} draws. "
                'Use method="simulation" or "normal", or fewer draws.'
            )
        for levels, prior in self.chosen.chunks(self._title, cost):
            assert isinstance(levels, LevelTables)
            if self.losses is None:
                risks.append(enumerated_error(levels.tables, prior))
            elif prior.shape[1] == 2:
                risks.append(two_label_risk(self._table, prior, partial(enumerated_error, levels.tables)))
            else:
                risks.append(enumerated_risk(levels.tables, prior, self._table))
        return self._labelled(risks, method="enumeration")

    def _by_normal_approximation(self) -> xr.DataArray:
        self.chosen.require_form("The normal approximation", OR_SIMULATE)
        self._require_two_labels("The normal approximation")
        risks = [
            two_label_risk(self._table, prior, partial(_approximate_error, form.pair(0, 1)))
            for form, prior in self.chosen.chunks(self._title)
        ]
        return self._labelled(risks, method="normal approximation")

    def _require_two_labels(self, what: str) -> None:
        if (n_labels := self.chosen.record.layout.n_labels) != 2:
            bound = ", or bp.chernoff_bound" if self.losses is None else ""
            raise UnsupportedError(f'{what} takes two labels, not {n_labels}. Use method="simulation"{bound}.')

    def _least_risks(self, draw: int, values: np.ndarray, log_density: np.ndarray) -> np.ndarray:
        """Each row's least conditional risk, which varies less than the loss that it meets, times its label's share."""
        prior = self.chosen.prior[draw]
        proba = posterior_proba(log_density, log_of(prior))
        if self.losses is None:
            least = 1 - proba.max(axis=1)
        else:
            rows = UserTable(self.chosen.record.layout.decode(values)) if self.losses.columns else None
            least = conditional_risk(proba, self.losses.table(rows)).min(axis=1)
        # Rows of a label with no share may be impossible; they carry no weight.
        return np.where(prior[:, None] > 0, prior[:, None] * least.reshape(len(prior), -1), 0.0)


def two_label_risk(losses: np.ndarray, prior: np.ndarray, error: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The risk under (action, 2) losses, from the Bayes `error` of (draw, 2) shares that need not sum to 1.

    As the odds of the second label rise, the best action moves along the lower convex hull of the losses. Each move
    costs α more under the first label and β less under the second. So, for joint densities u and v, the least
    conditional loss is each label's own least loss, plus min(α u, β v) for each move.
    """
    risk, current = prior @ losses.min(axis=0), losses[np.lexsort(losses.T[::-1])[0]]
    while len(ahead := losses[losses[:, 1] < current[1]]):
        moves = np.abs(ahead - current)
        at = np.argmin(moves[:, 0] / moves[:, 1])
        risk, current = risk + error(prior * moves[at]), ahead[at]
    return risk


def _equal_covariances(pair: GaussianPair) -> bool:
    return bool(np.abs(pair.ratio - 1).max(initial=0) < 1e-13)


def _gaussian_error(pair: GaussianPair, prior: np.ndarray) -> np.ndarray:
    both = prior.all(axis=1)
    # With equal covariances the log likelihood ratio is exactly normal.
    formula = normal_error if _equal_covariances(pair) else quadratic_form_error
    return both * formula(pair, np.log(np.where(both[:, None], prior, 0.5)))


def _approximate_error(pair: Pair, prior: np.ndarray) -> np.ndarray:
    return normal_error(pair, log_of(prior))

"""The minimax rule, for when the class prior is unknown."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..data import over_labels
from ..errors import InputError
from ..numerics import posterior_proba
from ..wording import listed
from .calibration import CalibrationRows
from .loss import Loss, as_loss
from .rule import Rule


class Minimax(Rule):
    """The Bayes rule whose worst label has the least risk, for when the class prior is unknown. Calibrate it first.

    Parameters
    ----------
    loss : Loss, optional
        By default an error costs 1.
    """

    _name = "minimax"
    loss: Loss | None

    def __init__(self, loss: Loss | Mapping[Any, Any] | None = None) -> None:
        self._set(loss=None if loss is None else as_loss(loss))

    @property
    def max_risk(self) -> float:
        """This rule's risk under its worst label, on the calibration rows."""
        return max(self._calibrated().figures["label_risks"])

    @property
    def lower_bound(self) -> float:
        """The Bayes risk at the least favourable prior. With discrete features only randomising would reach it."""
        return min(self._calibrated().figures["lower_bound"], self.max_risk)

    @property
    def least_favorable_prior(self) -> xr.DataArray:
        """The class prior with the greatest Bayes risk."""
        calibration = self._calibrated()
        return over_labels(calibration.figures["least_favorable_prior"], calibration.labels, "least_favorable_prior")

    @property
    def label_risks(self) -> xr.DataArray:
        """This rule's risk under each label, on the calibration rows."""
        return over_labels(self._calibrated().figures["label_risks"], self._calibrated().labels, "label_risks")

    @property
    def _needs_calibration(self) -> bool:
        return True

    def _arguments(self) -> dict[str, Any]:
        return {"loss": self.loss}

    def _policy(self) -> str:
        return "Keep the risk of the worst-off label as low as possible, whatever the class prior."

    def _findings(self) -> list[str]:
        prior = zip(self._calibrated().labels, self.least_favorable_prior.values, strict=True)
        return [
            f"The worst label's risk is {self.max_risk:.4g}, against a lower bound of {self.lower_bound:.4g}.",
            f"Least favourable prior: {', '.join(f'{label} {share:.3g}' for label, share in prior)}.",
        ]

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        self._loss(labels)._terms_for(labels)

    def _choose(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        log_prior = np.array(self._calibrated().figures["deciding_log_prior"])
        guarded = posterior_proba(log_density.reshape(-1, len(log_prior)), log_prior).reshape(log_density.shape)
        return super()._choose(guarded, log_density, table)

    def _figures(self, cases: CalibrationRows) -> dict[str, Any]:
        from .minimax_search import MinimaxGame

        y = cases.truth("Minimax")
        if absent := [label for at, label in enumerate(cases.labels) if not (y == at).any()]:
            raise InputError(f"Minimax needs calibration rows of every label, and there are none of {listed(absent)}.")
        table = self._loss(cases.labels)._table(cases.labels, cases.data, cases.index)
        solution = MinimaxGame(cases.log_density, y, cases.within_label, table).solve()
        return {
            "deciding_log_prior": solution.deciding_log_prior.tolist(),
            "label_risks": solution.risks.tolist(),
            "least_favorable_prior": solution.least_favorable_prior.tolist(),
            "lower_bound": solution.lower_bound,
        }

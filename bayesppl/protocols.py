"""What predictions and rules need from a fit, so that they can use one without knowing any density."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr


class DrawSource(Protocol):
    """The rows of a prediction, ready to be scored again under each posterior draw."""

    @property
    def fingerprint(self) -> str:
        """Identifies the fit, across saving and loading."""

    @property
    def n_draws(self) -> int:
        """Zero for a plug-in estimate."""

    @property
    def show_progress(self) -> bool: ...

    def log_density_draws(self, rows: slice) -> np.ndarray:
        """log p(x | label, θ) as (draw, row, label)."""

    def typicality(self) -> np.ndarray: ...

    def share_trained_on(self, y: np.ndarray) -> float:
        """The share of the rows, with these labels, that the fit trained on; 0 if the repeats are few or by chance."""


@dataclass(frozen=True, eq=False)
class Simulated:
    """Rows from each label's posterior predictive, scored by the fit."""

    frame: pd.DataFrame
    log_density: np.ndarray
    y: np.ndarray
    #: The probability that a row stands for, given its label; each label's weights sum to 1.
    weight: np.ndarray


class Simulator(Protocol):
    """A model that rules calibrate from."""

    @property
    def labels(self) -> tuple[Any, ...]: ...

    @property
    def class_prior(self) -> xr.DataArray: ...

    @property
    def _fingerprint(self) -> str: ...

    def _simulate_scored(self, seed: int, at_least: int = 0) -> Simulated:
        """At least so many rows of each label."""

    def _simulate_by_draw(self, label: int, n_draws: int, at_least: int, seed: int) -> np.ndarray:
        """Rows of one label under each of about `n_draws` values of θ, scored by the fit: (draw, row, label)."""

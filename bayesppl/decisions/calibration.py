"""The rows that a rule calibrates on, and the record of which fit and rows those were."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data import RowSketch, hash_scores
from ..errors import InputError
from ..prediction import Prediction
from ..wording import listed


@dataclass(frozen=True, eq=False)
class SimulatedRows:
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

    def _simulate_scored(self, seed: int, at_least: int = 0) -> SimulatedRows:
        """At least so many rows of each label."""

    def _simulate_by_draw(self, label: int, n_draws: int, at_least: int, seed: int) -> np.ndarray:
        """Rows of one label under each of about `n_draws` values of θ, scored by the fit: (draw, row, label)."""


@dataclass(frozen=True, eq=False)
class CalibrationRows:
    """Held-out or simulated rows."""

    labels: tuple[Any, ...]
    index: pd.Index
    log_density: np.ndarray
    class_prior: np.ndarray
    #: True label positions; None if the rule does not need them.
    y: np.ndarray | None
    #: A row's probability within its label; each label's weights sum to 1.
    within_label: np.ndarray
    #: A row's probability in the population; these sum to 1.
    overall: np.ndarray
    #: The columns that a loss may depend on.
    data: Any
    simulated: bool

    def truth(self, rule: str) -> np.ndarray:
        if self.y is None:
            raise InputError(f"{rule} needs the true labels: rule.calibrate(prediction, truth).")
        return self.y


@dataclass(frozen=True, eq=False)
class Calibration:
    source: Literal["model", "held-out"]
    fingerprint: str
    labels: tuple[Any, ...]
    n_rows: int
    sketch: RowSketch
    #: What the rule found: numbers, and lists of numbers.
    figures: dict[str, Any]

    @classmethod
    def of(cls, cases: CalibrationRows, fingerprint: str, figures: dict[str, Any]) -> Self:
        hashes = np.empty(0, np.uint64) if cases.simulated else hash_scores(cases.log_density)
        source: Literal["model", "held-out"] = "model" if cases.simulated else "held-out"
        return cls(source, fingerprint, cases.labels, len(cases.index), RowSketch.of(hashes), figures)

    def require_own(self, prediction: Prediction) -> None:
        if {prediction._fingerprint, self.fingerprint} == {"likelihoods", "probabilities without a prior"}:
            raise InputError(
                "class_prior was given either in calibration or now, but not both, so the scores are on different "
                "scales. Call Prediction.from_proba the same way each time."
            )
        if prediction._fingerprint != self.fingerprint:
            raise InputError(
                "This rule was calibrated for another fit, so its promise does not hold for these predictions. "
                "Calibrate it again with this fit."
            )
        if prediction.labels != self.labels:
            raise InputError(
                f"This rule was calibrated for the labels {listed(self.labels)}, not {listed(prediction.labels)}."
            )

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "fit": self.fingerprint,
            "labels": self.labels,
            "rows": self.n_rows,
            "figures": {name: _spelled(figure) for name, figure in self.figures.items()},
            "row_hashes": self.sketch.smallest.astype(">u8").tobytes().hex(),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        sketch = RowSketch(np.frombuffer(bytes.fromhex(saved["row_hashes"]), ">u8").astype(np.uint64))
        figures = {name: np.array(figure, dtype=float).tolist() for name, figure in saved["figures"].items()}
        return cls(saved["source"], saved["fit"], tuple(saved["labels"]), saved["rows"], sketch, figures)


def _spelled(figure: Any) -> Any:
    """JSON has no infinity or NaN, so those are written as text."""
    if isinstance(figure, list):
        return [_spelled(item) for item in figure]
    return figure if np.isfinite(figure) else str(figure)

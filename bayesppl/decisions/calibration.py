"""The rows that a rule calibrates on, and the record of which fit and rows those were."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from ..data import RowSketch, hash_scores
from ..errors import InputError
from ..prediction import BARE_PROBABILITIES, JOINED, LIKELIHOODS, Scores
from ..storage import State
from ..wording import listed, spelled
from .loss import LabelLosses, Loss


@dataclass(frozen=True, eq=False)
class SimulatedRows:
    """Rows from each label's posterior predictive, scored by the fit."""

    frame: pd.DataFrame
    log_density: np.ndarray
    y: np.ndarray
    #: The probability that a row stands for, given its label; each label's weights sum to 1.
    weight: np.ndarray


class Simulation(Protocol):
    @property
    def labels(self) -> tuple[Any, ...]: ...

    @property
    def class_prior(self) -> np.ndarray: ...

    @property
    def fingerprint(self) -> str: ...

    def rows(self, at_least: int, seed: int) -> SimulatedRows:
        """At least so many rows of each label."""

    def rows_by_draw(self, label: int, n_draws: int, at_least: int, seed: int) -> np.ndarray:
        """Rows of one label under each of about `n_draws` values of θ, scored by the fit: (draw, row, label)."""


@runtime_checkable
class Simulator(Protocol):
    """A model that rules calibrate from: a `Fit`, which this package does not know."""

    def _simulation(self) -> Simulation: ...


@dataclass(frozen=True, eq=False)
class CalibrationRows:
    """Held-out or simulated rows."""

    labels: tuple[Any, ...]
    index: pd.Index
    log_density: np.ndarray
    class_prior: np.ndarray
    #: True label positions; all −1 if they were not given, which only a rule that does not need them allows.
    y: np.ndarray
    #: A row's probability within its label; each label's weights sum to 1.
    within_label: np.ndarray
    #: A row's probability in the population; these sum to 1.
    overall: np.ndarray
    #: The columns that a loss may depend on.
    data: Any
    simulated: bool

    @classmethod
    def held_out(cls, scores: Scores, y: np.ndarray | None, data: Any) -> Self:
        size, prior = len(scores.index), scores.shares.mean
        within = overall = np.full(size, 1 / size)
        if y is not None:
            counts = np.bincount(y, minlength=len(scores.labels))
            within = 1 / counts[y]
            if scores.shares.fixed and counts.all():
                overall = within * prior[y]
        y, data = np.full(size, -1) if y is None else y, scores.by_row(data)
        return cls(scores.labels, scores.index, scores.log_density, prior, y, within, overall, data, False)

    @classmethod
    def from_model(cls, model: Simulation, rows: SimulatedRows) -> Self:
        prior, frame = model.class_prior, rows.frame
        overall = rows.weight * prior[rows.y]
        return cls(model.labels, frame.index, rows.log_density, prior, rows.y, rows.weight, overall, frame, True)

    def losses(self, loss: Loss | None) -> np.ndarray:
        """As (row or 1, action, label)."""
        return LabelLosses(loss, self.labels).table(self.data, self.index)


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
    def of(cls, rows: CalibrationRows, fingerprint: str, figures: dict[str, Any]) -> Self:
        hashes = np.empty(0, np.uint64) if rows.simulated else hash_scores(rows.log_density)
        source: Literal["model", "held-out"] = "model" if rows.simulated else "held-out"
        return cls(source, fingerprint, rows.labels, len(rows.index), RowSketch.of(hashes), figures)

    def require_own(self, scores: Scores) -> None:
        if {scores.fingerprint, self.fingerprint} == {LIKELIHOODS, BARE_PROBABILITIES}:
            raise InputError(
                "class_prior was given either in calibration or now, but not both, so the scores are on different "
                "scales. Call Prediction.from_proba the same way each time."
            )
        if scores.fingerprint != self.fingerprint and JOINED in (
            scores.fingerprint.removeprefix(self.fingerprint),
            self.fingerprint.removeprefix(scores.fingerprint),
        ):
            raise InputError(
                f"The rows were joined with {spelled('per=', '--per')} either in calibration or now, but not both, so "
                "the scores are on different scales. Calibrate on held-out rows, joined as these are."
            )
        if scores.fingerprint != self.fingerprint:
            raise InputError(
                "This rule was calibrated for another fit, so its promise does not hold for these predictions. "
                "Calibrate it again with this fit."
            )
        if scores.labels != self.labels:
            raise InputError(
                f"This rule was calibrated for the labels {listed(self.labels)}, not {listed(scores.labels)}."
            )

    def state(self) -> State:
        return {
            "source": self.source,
            "fit": self.fingerprint,
            "labels": self.labels,
            "rows": self.n_rows,
            "figures": {name: _json_number(figure) for name, figure in self.figures.items()},
            "row_hashes": self.sketch.smallest.astype(">u8").tobytes().hex(),
            "row_total": self.sketch.total,
        }

    @classmethod
    def restored(cls, saved: State) -> Self:
        sketch = RowSketch(
            np.frombuffer(bytes.fromhex(saved["row_hashes"]), ">u8").astype(np.uint64), saved["row_total"]
        )
        figures = {name: np.array(figure, dtype=float).tolist() for name, figure in saved["figures"].items()}
        return cls(saved["source"], saved["fit"], tuple(saved["labels"]), saved["rows"], sketch, figures)


def _json_number(figure: Any) -> Any:
    """JSON has no infinity or NaN, so those are written as text."""
    if isinstance(figure, list):
        return [_json_number(item) for item in figure]
    return figure if np.isfinite(figure) else str(figure)

"""Scoring rows with a fit: the averaged log density at once, and the draws behind it on demand."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.layout import Rows
from ..errors import InputError, UndefinedRowError, listed
from ..kernels.compiling import blocks
from ..prediction import Prediction, Shares
from ..progress import track
from .overlap import training_overlap
from .record import Record

#: Real tables hold a few duplicated records, which say nothing about how the rows were split.
_TELLING_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The `DrawSource` of a fit's prediction."""

    record: Record
    values: np.ndarray
    #: `values` may be a view of this frame. While it lives, pandas copies before the user's next edit.
    frame: pd.DataFrame | None

    @property
    def fingerprint(self) -> str:
        return self.record.fingerprint

    @property
    def n_draws(self) -> int:
        return self.record.posterior.n_draws

    @property
    def show_progress(self) -> bool:
        return self.record.options.progress

    def log_density_draws(self, rows: slice) -> np.ndarray:
        return self.record.posterior.log_density_draws(self.values[rows], np.arange(self.n_draws))

    def typicality(self) -> np.ndarray:
        posterior, typicality = self.record.posterior, np.empty(len(self.values))
        for rows in track(blocks(len(typicality), posterior.affordable_rows), "Typicality", show=self.show_progress):
            typicality[rows] = posterior.typicality(self.values[rows]).max(axis=1)
        return typicality

    def share_trained_on(self, y: np.ndarray) -> float:
        overlap = training_overlap(self.record, Rows(self.record.layout, self.values, y))
        return overlap.share if overlap is not None and overlap.reused and overlap.share >= _TELLING_SHARE else 0.0


def predict(
    record: Record,
    values: np.ndarray,
    index: pd.Index,
    shares: Shares,
    frame: pd.DataFrame | None = None,
    indexed: bool = True,
) -> Prediction:
    scores = log_density(record, values, index)
    return Prediction(index, record.layout.labels, scores, shares, ScoredRows(record, values, frame), indexed)


def log_density(record: Record, values: np.ndarray, index: pd.Index | None = None) -> np.ndarray:
    """The posterior's log densities, refused if any is NaN or +inf."""
    if len(values) == 0:
        return np.empty((0, record.layout.n_labels))
    try:
        scores = record.posterior.log_density(values)
    except UndefinedRowError as error:
        bad = error.position
    else:
        if scores.max() < np.inf:
            return scores
        bad = int((scores < np.inf).all(axis=1).argmin())
    cells = record.layout.decode(values[[bad]]).iloc[0][
        list(record.layout.named("covariate") + record.layout.named("feature"))
    ]
    shown = ", ".join(f"{name} = {cell}" for name, cell in cells.iloc[:12].items())
    where = "a simulated row" if index is None else f"row {listed(index[[bad]])}"
    raise InputError(
        f"The density is undefined or infinite at {where} ({shown}). A cell there makes a parameter invalid, such as "
        "a negative rate, or lies on a pole. Correct the row or leave it out."
    )

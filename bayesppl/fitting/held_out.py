"""Scores for a fit's own training rows as if they were new, which a capacity can be calibrated on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import Overlap, Rows, RowSketch, hash_rows, hash_scores
from ..densities import KeepsHeldOutScores, LeavesOneOut, lacks
from ..errors import UnsupportedError
from ..notices import CalibrationWarning, Notice, notify
from .record import TELLING_SHARE, FitRecord


@dataclass(frozen=True)
class NoHeldOutScores(Notice):
    share: float
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"{self.share:.0%} of the calibration rows are training rows that the fit scores too surely, and it has no "
            "held-out scores for them. New rows may take the action more or less often than max_share says. Calibrate "
            "on new rows, which need no labels."
        )


def scores_as_if_new(record: FitRecord, values: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """`log_density`, with held-out scores in place of those of the rows that the fit trained on."""
    if sparse.issparse(values) or not isinstance(record.posterior, KeepsHeldOutScores | LeavesOneOut):
        return log_density
    training = _training_rows(record, values)
    if not len(training):
        return log_density
    hashes, trained = _cell_hashes(record, values), _cell_hashes(record, training.values)
    n_originals = max(len(training) - record.n_copies, 1)
    if not Overlap.of("training", RowSketch.of(trained), n_originals, hashes).reused:
        return log_density
    flattered = np.isin(hashes, trained) & ~_tied(log_density, hashes if record.n_copies else np.arange(len(hashes)))
    try:
        held_out, scores = _held_out_scores(record, training)
    except UnsupportedError:
        held_out, scores = values[:0], log_density[:0]
    known, first = np.unique(_cell_hashes(record, held_out), return_index=True)
    found = flattered & np.isin(hashes, known)
    # Sufficient statistics cannot learn a row by heart.
    if record.rows is not None and (share := float(np.mean(flattered & ~found))) >= TELLING_SHARE:
        notify(NoHeldOutScores(share))
    as_if_new = np.array(log_density)
    as_if_new[found] = scores[first[known.searchsorted(hashes[found])]]
    if record.gaps is not None:
        as_if_new[found] += record.gaps.log_density(values[found])
    return as_if_new


def _tied(log_density: np.ndarray, records: np.ndarray) -> np.ndarray:
    """The rows that score just as another record does, as those in one bin do. New rows will get that very score."""
    ratios = log_density - np.nan_to_num(log_density.max(axis=1, keepdims=True), neginf=0.0)
    return pd.Series(records).groupby(hash_scores(ratios)).transform("nunique").to_numpy() > 1


def _training_rows(record: FitRecord, values: np.ndarray) -> Rows:
    """Those that the fit keeps. Else those among `values` that its sketch knows, if that holds every row once."""
    if record.rows is not None:
        return record.rows
    y = np.full(len(values), -1)
    if len(record.sketch.smallest) == record.n_rows:
        for label in range(record.layout.n_labels):
            y[np.isin(hash_rows(Rows(record.layout, values, np.full(len(y), label))), record.sketch.smallest)] = label
    return Rows(record.layout, values[y >= 0], y[y >= 0])


def _held_out_scores(record: FitRecord, training: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A bandwidth or an edge that the labels chose moves a share far less than it flatters an error rate."""
    if isinstance(record.posterior, KeepsHeldOutScores):
        return record.posterior.held_out_scores()
    if not isinstance(record.posterior, LeavesOneOut) or not training.design.plain:
        raise lacks(LeavesOneOut)
    return training.values, record.posterior.leave_one_out(training)


def _cell_hashes(record: FitRecord, values: np.ndarray) -> np.ndarray:
    """Rows to calibrate a capacity on need have no labels."""
    return hash_rows(Rows(record.layout, values, np.zeros(len(values), np.int64)).without_context())

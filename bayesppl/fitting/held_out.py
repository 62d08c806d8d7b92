"""Scores for a fit's own training rows as if they were new, which a correction, a check and a capacity rest on."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import Overlap, Rows, RowSketch, as_if_drawn_at_random, bounded_sample, hash_rows, hash_scores
from ..densities import (
    HeldOut,
    KeepsHeldOutScores,
    held_out_labels,
    held_out_sample,
    label_learner,
    learned_posterior,
    trace_of,
    true_label_proba,
)
from ..errors import InputError, UnsupportedError
from ..notices import CalibrationWarning, Notice, notify, noting
from ..numerics import log_of
from .imperfect_labels import drawn_labels, proba_given_recorded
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


def held_out_of(record: FitRecord, training: Rows | None = None, hidden: np.ndarray | None = None) -> HeldOut:
    """A bounded sample of the training rows, which a fit that keeps none must be given.

    The columns in the mask `hidden` are integrated out. It raises `UnsupportedError` if they cannot be held out.
    """
    if record.held_out is not None:
        return record.held_out
    with noting(hold=Notice):  # Fitting has warned of these rows already.
        found = _of_density(record, training, hidden)
    if record.gaps is not None:
        found = replace(found, log_density=found.log_density + record.gaps.log_density(found.rows.values))
    return replace(found, rows=with_true_labels(record, found.rows, found.log_density))


def with_true_labels(record: FitRecord, rows: Rows, log_density: np.ndarray) -> Rows:
    """Where the fit takes a row's label for unknown, `y` is drawn, given these scores and what was recorded."""
    if not record.sums_out_labels:
        return rows
    if rows.design.recording is not None:
        proba = true_label_proba(record.posterior, rows, log_density)
    elif record.mislabelling is not None:
        proba = proba_given_recorded(log_density + log_of(record.shares.mean), rows.y, record.mislabelling)
    else:
        return rows
    return replace(rows, y=drawn_labels(proba, record.options.seed))


def _of_density(record: FitRecord, training: Rows | None, hidden: np.ndarray | None) -> HeldOut:
    if hidden is None and isinstance(record.posterior, KeepsHeldOutScores):
        return HeldOut(*record.posterior.held_out_scores(), "each member's own method")
    rows = next((own for own in (record.rows, record.sample, training) if own is not None), None)
    if rows is None or not len(rows):
        raise UnsupportedError("This fit does not keep all its rows.")
    if record.sums_out_labels:
        learner = None if trace_of(record.posterior) else label_learner(record.density, rows, record.options)
        return held_out_labels(learner, rows, record.posterior, hidden)
    counts = record.label_counts if record.reading.unmixing is None else rows.times_seen
    sample = as_if_drawn_at_random(bounded_sample(rows), counts)
    # Where exact draws exist, they are as good as those of NUTS.
    options = replace(record.options, sampler="auto", progress=False)
    train = None if record.options.sampler == "given" else partial(learned_posterior, record.density, options=options)
    try:
        return held_out_sample(record.posterior, sample, train, hidden)
    except InputError as error:
        raise UnsupportedError(f"The density cannot be fitted without some of its rows. {error}") from None


def held_out_matches(record: FitRecord, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of these rows the fit trained on, and their held-out (row, label) log densities; NaN where it has none."""
    trained_on, scores = (
        np.zeros(values.shape[0], dtype=bool),
        np.full((values.shape[0], record.layout.n_labels), np.nan),
    )
    training = _training_rows(record, values)
    if not len(training):
        return trained_on, scores
    hashes, trained = _cell_hashes(record, values), _cell_hashes(record, training.values)
    if not Overlap.of("training", RowSketch.of(trained), max(len(training) - record.n_copies, 1), hashes).reused:
        return trained_on, scores
    trained_on = np.isin(hashes, trained)
    try:
        held_out = held_out_of(record, training)
    except UnsupportedError:
        return trained_on, scores
    known, first = np.unique(_cell_hashes(record, held_out.rows.values), return_index=True)
    found = np.isin(hashes, known)
    scores[found] = held_out.log_density[first[known.searchsorted(hashes[found])]]
    return trained_on, scores


def scores_as_if_new(record: FitRecord, values: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """The model's `log_density`, with held-out scores in place of those of the rows that the fit trained on."""
    trained_on, held_out = held_out_matches(record, values)
    if not trained_on.any():
        return log_density
    records = _cell_hashes(record, values) if record.n_copies else np.arange(len(log_density))
    flattered = trained_on & ~_tied(log_density, records)
    found = flattered & ~np.isnan(held_out[:, 0])
    if not found.any() and (share := float(flattered.mean())) >= TELLING_SHARE:
        notify(NoHeldOutScores(share))
    as_if_new = np.where(found[:, None], held_out, log_density)
    # Past the bounded sample, a row takes the held-out score of the one that the fit scores most alike.
    if found.any() and (others := flattered & ~found).any():
        as_if_new[others] = held_out[found][_most_alike(log_density[others], log_density[found])]
    return as_if_new


def _most_alike(log_density: np.ndarray, among: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    own, theirs = (np.arcsinh(_ratios(scores).clip(min=-1e6)) for scores in (log_density, among))
    return KDTree(theirs).query(own, eps=1.0)[1]


def _ratios(log_density: np.ndarray) -> np.ndarray:
    return log_density - np.nan_to_num(log_density.max(axis=1, keepdims=True), neginf=0.0)


def _tied(log_density: np.ndarray, records: np.ndarray) -> np.ndarray:
    """The rows that score just as another record does, as those in one bin do. New rows will get that very score."""
    return pd.Series(records).groupby(hash_scores(_ratios(log_density))).transform("nunique").to_numpy() > 1


def _training_rows(record: FitRecord, values: np.ndarray) -> Rows:
    """Those that the fit keeps. Else those among `values` that its sketch knows, if that holds every row once."""
    if record.rows is not None:
        return record.rows
    if record.sample is not None:
        return record.sample
    y = np.full(values.shape[0], -1)
    if len(record.sketch.smallest) == record.n_rows:
        for label in range(record.layout.n_labels):
            y[np.isin(hash_rows(Rows(record.layout, values, np.full(len(y), label))), record.sketch.smallest)] = label
    return Rows(record.layout, values[y >= 0], y[y >= 0])


def _cell_hashes(record: FitRecord, values: np.ndarray) -> np.ndarray:
    """Rows to calibrate a capacity on need have no labels."""
    rows = Rows(record.layout, values, np.zeros(values.shape[0], np.int64))
    return hash_rows(rows if sparse.issparse(values) else rows.without_context())

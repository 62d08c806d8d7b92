"""Scoring rows with a fit: log densities, the draws behind them, and each feature's weight of evidence."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data import Rows
from ..densities import Posterior
from ..errors import InputError, MissingCellError, UndefinedRowError, warn
from ..numerics import blocks, log_of
from ..prediction import LabelShares, Prediction
from ..progress import track
from ..wording import listed
from .overlap import training_overlap
from .record import FitRecord

#: Real tables hold a few duplicated records, which say nothing about how the rows were split.
_TELLING_SHARE = 0.2
#: Draws × parameters that can be made in a second or so.
_MOST_PARAMETERS_DRAWN = 10_000_000
_FEWEST_DRAWS = 50


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The `DrawSource` of a fit's prediction."""

    record: FitRecord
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


def predict_encoded(
    record: FitRecord,
    values: np.ndarray,
    index: pd.Index,
    shares: LabelShares,
    frame: pd.DataFrame | None = None,
    indexed: bool = True,
) -> Prediction:
    scores = checked_log_density(record, values, index)
    return Prediction(index, record.layout.labels, scores, shares, ScoredRows(record, values, frame), indexed)


def checked_log_density(record: FitRecord, values: np.ndarray, index: pd.Index | None = None) -> np.ndarray:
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


@dataclass(frozen=True, eq=False)
class _SomeDraws(ScoredRows):
    draws: np.ndarray

    @property
    def n_draws(self) -> int:
        return len(self.draws)

    @property
    def show_progress(self) -> bool:
        return False

    def log_density_draws(self, rows: slice) -> np.ndarray:
        return self.record.posterior.log_density_draws(self.values[rows], self.draws)


def affordable_draws(posterior: Posterior, most: int) -> np.ndarray:
    """The positions of at most so many draws, and fewer where each holds very many parameters."""
    return posterior.spaced_draws(
        min(most, max(_FEWEST_DRAWS, _MOST_PARAMETERS_DRAWN // (posterior.parameter_count + 1)))
    )


def thinned(record: FitRecord, values: np.ndarray, prediction: Prediction, draws: np.ndarray) -> Prediction:
    """The prediction of these values, with the same probabilities but only these draws behind it."""
    every = prediction._shares.draws
    shares = prediction._shares if every is None else replace(prediction._shares, draws=lambda: every()[draws])
    source = _SomeDraws(record, values, None, draws)
    return Prediction(prediction._index, prediction.labels, prediction._log_density, shares, source)


def weights_of_evidence(
    record: FitRecord, values: np.ndarray, log_density_of_all: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """log odds(label | x) − log odds(label | x without the feature), as (row, feature, label)."""
    features = [at for at, column in enumerate(record.layout.columns) if column.role == "feature"]
    with_all = _log_odds(log_density_of_all, prior)
    weights = np.full((len(values), len(features), len(prior)), np.nan)
    hidden, needed = np.array(values), []
    for slot, at in track(list(enumerate(features)), "Weighing evidence", show=record.options.progress):
        hidden[:, at] = np.nan
        try:
            without = _log_odds(checked_log_density(record, hidden), prior)
        except MissingCellError:
            needed.append(record.layout.names[at])
        else:
            # A label ruled out with and without the feature owes nothing to it.
            with np.errstate(invalid="ignore"):
                weights[:, slot] = np.where(with_all == without, 0.0, with_all - without)
        hidden[:, at] = values[:, at]
        weights[np.isnan(values[:, at]), slot] = 0.0
    if needed:
        warn(f"The density cannot integrate out {listed(needed)}, so the weight of evidence there is NaN.")
    return weights


def _log_odds(log_density: np.ndarray, prior: np.ndarray) -> np.ndarray:
    joint = log_density + log_of(prior)
    nothing = np.full((len(joint), 1), -np.inf)
    before = np.logaddexp.accumulate(np.hstack([nothing, joint[:, :-1]]), axis=1)
    after = np.logaddexp.accumulate(np.hstack([nothing, joint[:, :0:-1]]), axis=1)[:, ::-1]
    with np.errstate(invalid="ignore"):
        return joint - np.logaddexp(before, after)

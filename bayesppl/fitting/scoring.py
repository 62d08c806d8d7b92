"""Scoring rows with a fit: log densities, the draws behind them, and each feature's weight of evidence."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ..data import Design, Rows, TableReading, UserTable, share_of_known_subjects
from ..densities import (
    Posterior,
    PreparesDraws,
    RanksTypicality,
    ReadsCells,
    ScoresDraws,
    parameter_count,
    require,
    spread_order,
    unprepared,
)
from ..errors import IndexOutOfRangeError, InputError, MissingCellError, UndefinedRowError
from ..notices import ApproximationWarning, Notice, notify
from ..numerics import blocks, log_odds, log_of
from ..prediction import DrawScorer, LabelShares, Prediction
from ..progress import track
from ..wording import listed
from .correction import corrected_scorer, corrected_scores
from .held_out import scores_as_if_new
from .record import TELLING_SHARE, FitRecord, training_overlap

#: Draws × parameters that can be made in a second or so.
_MOST_PARAMETERS_DRAWN = 10_000_000
_FEWEST_DRAWS = 50


@dataclass(frozen=True)
class CannotIntegrateOut(Notice):
    category = ApproximationWarning

    def message(self) -> str:
        return f"The density cannot integrate out {listed(self.columns)}, so the weight of evidence there is NaN."


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The `DrawSource` of a fit's prediction."""

    record: FitRecord
    values: np.ndarray
    #: The positions of the draws to use, if not all.
    some_draws: np.ndarray | None = None
    #: The cells that a picture hides. They are NaN, but unlike a gap they are no evidence.
    unknown: np.ndarray | None = None
    #: The model's own scores of these rows, if this is the source of a corrected prediction.
    model_log_density: np.ndarray | None = None

    @property
    def fingerprint(self) -> str:
        return self.record.fingerprint

    @property
    def n_draws(self) -> int:
        return self.record.posterior.n_draws if self.some_draws is None else len(self.some_draws)

    @property
    def show_progress(self) -> bool:
        return self.record.options.progress and self.some_draws is None

    @property
    def affordable_rows(self) -> int:
        return self.record.posterior.affordable_rows

    @property
    def draw_order(self) -> np.ndarray:
        return self.record.posterior.draw_order if self.some_draws is None else spread_order(self.n_draws)

    def scorer(self, rows: slice, *, own_draws: bool) -> DrawScorer:
        posterior, gaps, values = self.record.posterior, self.record.gaps, self.values[rows]
        if isinstance(posterior, PreparesDraws):
            own = posterior.prepared(values) if own_draws else posterior.prepared_marginally(values)
        else:
            own = unprepared(posterior, values)

        def score(some: np.ndarray, draws: np.ndarray) -> np.ndarray:
            draws = draws if self.some_draws is None else self.some_draws[draws]
            if gaps is None:
                return own.score(some, draws)
            unknown = None if self.unknown is None else self.unknown[rows][some]
            return own.score(some, draws) + gaps.log_density_draws(values[some], draws, unknown)

        return self._as_acted_on(DrawScorer(score, own.cheap_calls), rows)

    def plain_scorer(self) -> DrawScorer:
        """For any rows under a few draws, where `scorer` would prepare for hundreds."""

        def score(some: np.ndarray, draws: np.ndarray) -> np.ndarray:
            return log_density_draws(self.record, self.values[some], draws)

        return self._as_acted_on(DrawScorer(score), slice(None))

    def _as_acted_on(self, model: DrawScorer, rows: slice) -> DrawScorer:
        if (correction := self.record.correction) is None or self.model_log_density is None:
            return model
        drawn = self.record.drawn_curves
        return corrected_scorer(correction, drawn, model, self.model_log_density[rows], self.draw_order)

    def corrected(self, log_density: np.ndarray) -> tuple[Self, np.ndarray] | None:
        if self.record.correction is None:
            return None
        return replace(self, model_log_density=log_density), corrected_scores(self.record.correction, log_density)

    def take(self, positions: np.ndarray) -> Self:
        unknown = None if self.unknown is None else self.unknown[positions]
        own = None if self.model_log_density is None else self.model_log_density[positions]
        return replace(self, values=self.values[positions], unknown=unknown, model_log_density=own)

    def typicality(self) -> np.ndarray:
        posterior, typicality = self.record.posterior, np.empty(self.values.shape[0])
        for rows in track(blocks(len(typicality), posterior.affordable_rows), "Typicality", show=self.show_progress):
            typicality[rows] = require(posterior, RanksTypicality).typicality(self.values[rows]).max(axis=1)
        return typicality

    def as_if_new(self, positions: np.ndarray, log_density: np.ndarray) -> np.ndarray:
        record, values = self.record, self.values[positions]
        if record.correction is None or self.model_log_density is None:
            return scores_as_if_new(record, values, log_density)
        return corrected_scores(record.correction, scores_as_if_new(record, values, self.model_log_density[positions]))

    def share_trained_on(self, positions: np.ndarray, y: np.ndarray, design: Design) -> float:
        overlap = training_overlap(self.record, Rows(self.record.layout, self.values[positions], y, design))
        return overlap.share if overlap is not None and overlap.reused and overlap.share >= TELLING_SHARE else 0.0

    def share_of_training_subjects(self, positions: np.ndarray, y: np.ndarray, design: Design) -> float:
        if self.record.rows is None or design.groups is None:
            return 0.0
        return share_of_known_subjects(self.record.rows, Rows(self.record.layout, self.values[positions], y, design))


def log_density_draws(
    record: FitRecord, values: np.ndarray, draws: np.ndarray, unknown: np.ndarray | None = None
) -> np.ndarray:
    """As (draw, row, label), with any evidence of the gaps."""
    scores = require(record.posterior, ScoresDraws).log_density_draws(values, draws)
    return scores if record.gaps is None else scores + record.gaps.log_density_draws(values, draws, unknown)


def checked_log_density(
    record: FitRecord,
    values: np.ndarray,
    index: pd.Index | None = None,
    unknown: np.ndarray | None = None,
    *,
    frame: pd.DataFrame | None = None,
) -> np.ndarray:
    """The posterior's log densities with any evidence of the gaps, refused if any is NaN or +inf.

    `frame` holds the rows as they were written, if they are a user's.
    """
    if values.shape[0] == 0:
        return np.empty((0, record.layout.n_labels))
    try:
        if record.reads_cells and isinstance(record.posterior, ReadsCells):
            scores = record.posterior.log_density_of_cells(values, frame)
        else:
            scores = record.posterior.log_density(values)
    except IndexOutOfRangeError as error:
        raise InputError(error.about(_row_name(index, error.position))) from None
    except UndefinedRowError as error:
        bad = error.position
    else:
        if scores.max() < np.inf:
            return scores if record.gaps is None else scores + record.gaps.log_density(values, unknown)
        bad = int((scores < np.inf).all(axis=1).argmin())
    cells = record.layout.decode(values[[bad]]).iloc[0][
        list(record.layout.named("covariate") + record.layout.named("feature"))
    ]
    shown = ", ".join(f"{name} = {cell}" for name, cell in cells.iloc[:12].items())
    where = _row_name(index, bad)
    raise InputError(
        f"The density is undefined or infinite at {where} ({shown}). A cell there makes a parameter invalid, such as "
        "a negative rate, or lies on a pole. Correct the row or leave it out."
    )


def _row_name(index: pd.Index | None, position: int) -> str:
    return "a simulated row" if index is None else f"row {listed(index[[position]])}"


def affordable_draws(posterior: Posterior, most: int) -> np.ndarray:
    """The positions of at most so many draws, and fewer where each holds very many parameters."""
    return posterior.spaced_draws(
        min(most, max(_FEWEST_DRAWS, _MOST_PARAMETERS_DRAWN // (parameter_count(posterior) + 1)))
    )


def scored(
    record: FitRecord,
    values: np.ndarray,
    index: pd.Index,
    log_density: np.ndarray | None = None,
    most_draws: int | None = None,
    unknown: np.ndarray | None = None,
    shares: LabelShares | None = None,
) -> Prediction:
    """The prediction of encoded rows, whose `log_density` by the model may be known. A picture needs only few draws."""
    log_density = checked_log_density(record, values, index, unknown) if log_density is None else log_density
    shares = shares or record.shares
    draws = None if most_draws is None else affordable_draws(record.posterior, most_draws)
    if draws is not None and (every := shares.draws) is not None:
        shares = replace(shares, draws=lambda: every()[draws])
    return Prediction(
        UserTable.without_columns(index),
        record.layout.labels,
        log_density,
        shares,
        ScoredRows(record, values, draws, unknown),
    )


def scored_frame(record: FitRecord, frame: pd.DataFrame, values: np.ndarray) -> Prediction:
    """The prediction of a table that has been read and encoded already."""
    log_density = checked_log_density(record, values, frame.index, frame=frame)
    table = UserTable(frame, reading=TableReading(scale=record.reading.scale))
    return Prediction(table, record.layout.labels, log_density, record.shares_of(table), ScoredRows(record, values))


def unhideable_features(record: FitRecord) -> list[str]:
    """Those in which a classifier has learned what a gap says, and would take a hidden cell for one."""
    if (ranges := record.ranges) is None:
        return []
    columns = zip(record.layout.columns, ranges.present, strict=True)
    return [column.name for column, present in columns if column.read_by_classifier and 0 < present < ranges.n_rows]


def weights_of_evidence(
    record: FitRecord, values: np.ndarray, log_density_of_all: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """log odds(label | x) − log odds(label | x without the feature), as (row, feature, label)."""
    features = [at for at, column in enumerate(record.layout.columns) if column.role == "feature"]
    log_prior = log_of(prior)
    with_all = log_odds(log_density_of_all, log_prior)
    weights = np.full((len(values), len(features), record.layout.n_labels), np.nan)
    hidden, needed = np.array(values), unhideable_features(record)
    for slot, at in track(list(enumerate(features)), "Weighing evidence", show=record.options.progress):
        if record.layout.names[at] in needed:
            continue
        hidden[:, at] = np.nan
        try:
            without = log_odds(checked_log_density(record, hidden, None, np.arange(hidden.shape[1]) == at), log_prior)
        except MissingCellError:
            needed.append(record.layout.names[at])
        else:
            # A label ruled out with and without the feature owes nothing to it.
            with np.errstate(invalid="ignore"):
                weights[:, slot] = np.where(with_all == without, 0.0, with_all - without)
        hidden[:, at] = values[:, at]
        if record.layout.names[at] not in record.reading.informative:
            weights[np.isnan(values[:, at]), slot] = 0.0
    if needed:
        notify(CannotIntegrateOut(columns=tuple(needed)))
    return weights

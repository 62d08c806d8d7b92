"""The rows that a fit gives rules to calibrate from: simulated ones, unless the model is contradicted."""

from dataclasses import replace

import numpy as np

from ..data import Design
from ..decisions import ModelRows, shares_within_label
from ..densities import Simulates, require
from ..errors import UnsupportedError
from ..numerics import log_of
from .correction import corrected_scores
from .held_out import held_out_of, with_true_labels
from .imperfect_labels import drawn_labels, proba_given_recorded
from .record import FitRecord
from .scoring import checked_log_density
from .selected_labels import SelectedInTraining

#: The simulated numbers that are held at once (160 MB), and the rows a label in a trial for a small discrete problem.
_MOST_NUMBERS = 20_000_000
_TRIAL_ROWS = 5000


class FitSimulation:
    """A fit as the `Simulation` that rules ask for."""

    def __init__(self, record: FitRecord) -> None:
        self._record, self.labels, self.class_prior = record, record.layout.labels, record.shares.mean
        self.fingerprint = record.fingerprint
        by_subject = record.n_subjects is not None and not record.shares.fixed
        self.row_shares = record.label_counts / record.label_counts.sum() if by_subject else self.class_prior
        self.has_populations = record.reading.class_prior_by is not None
        self.labels_were_selected = any(doubt.fault == SelectedInTraining.fault for doubt in record.doubts)

    def held_out_rows(self) -> ModelRows | None:
        record = self._record
        if record.correction is None:
            return None
        held_out = held_out_of(record)
        rows, scores = held_out.rows, corrected_scores(record.correction, held_out.log_density)
        rows = with_true_labels(record, rows, scores)
        if (unmixing := record.reading.unmixing) is not None:  # Those are still the recorded ones.
            proba = proba_given_recorded(scores + log_of(record.shares.mean), rows.y, unmixing)
            rows = replace(rows, y=drawn_labels(proba, record.options.seed))
        design = Design(rows.design.groups, rows.design.frequencies, times=rows.design.times)
        return ModelRows(record.layout.decode(rows.values), scores, rows.y, shares_within_label(rows.y, design), design)

    def rows(self, at_least: int, seed: int) -> ModelRows:
        record, layout = self._record, self._record.layout
        most, rng = _rows_per_label(record, at_least), np.random.default_rng(seed)
        # A small discrete problem shows all its rows in a short trial.
        for size in [_TRIAL_ROWS, most] if most > 10 * _TRIAL_ROWS else [most]:
            y = np.repeat(np.arange(layout.n_labels), size)
            values = simulated(record, y, rng)
            if (exact := _enumerated(record, values)) is not None:
                return exact
        return ModelRows(layout.decode(values), checked_log_density(record, values), y, np.full(len(y), 1 / size))

    def rows_by_draw(self, label: int, n_draws: int, at_least: int, seed: int) -> np.ndarray:
        record, posterior, rng = self._record, self._record.posterior, np.random.default_rng(seed)
        if not posterior.n_draws:
            raise UnsupportedError(
                'A posterior probability needs draws, which a plug-in estimate lacks. Fit with estimate="posterior", '
                "or calibrate on held-out rows."
            )
        draws = posterior.spaced_draws(n_draws)
        size = max(at_least, 2 * _rows_per_label(record, 0) // len(draws))
        chunks = np.array_split(
            draws, min(len(draws), 1 + len(draws) * size * len(record.layout.columns) // _MOST_NUMBERS)
        )
        y = np.full(size, label)
        scores = [
            checked_log_density(record, np.vstack([simulated(record, y, rng, int(draw)) for draw in some]))
            for some in chunks
        ]
        return np.concatenate(scores).reshape(len(draws), size, -1)


def simulated(record: FitRecord, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
    """A row for each label position. Where gaps are evidence, it has them."""
    values = require(record.posterior, Simulates).simulate(y, rng, draw)
    return values if record.gaps is None else record.gaps.punched(values, y, rng, draw)


def _rows_per_label(record: FitRecord, at_least: int) -> int:
    layout = record.layout
    room = _MOST_NUMBERS // (layout.n_labels * (len(layout.columns) + layout.n_labels))
    return max(at_least, 100, min(record.posterior.affordable_rows, room))


def _enumerated(record: FitRecord, values: np.ndarray) -> ModelRows | None:
    """Where the simulation met practically every possible row, weigh each by its exact probability instead."""
    head = values[:2000]
    if record.layout.named("covariate") or len(np.unique(head, axis=0)) > 0.9 * len(head):
        return None
    distinct = values[record.layout.decode(values).drop_duplicates().index]
    scores = checked_log_density(record, distinct)
    mass = np.exp(scores)
    if not np.allclose(mass.sum(axis=0), 1, rtol=0, atol=1e-5):
        return None
    y, row = np.nonzero(mass.T)
    return ModelRows(record.layout.decode(distinct[row]), scores[row], y, (mass / mass.sum(axis=0))[row, y])

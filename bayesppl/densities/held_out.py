"""Scoring training rows as if each had been held out with its unit: by formula, PSIS or folds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from ..data import (
    Rows,
    correlation_of_scores,
    inner_folds,
    sample_size,
    separated,
    subject_and_label,
    with_correlation,
    with_pieces_joined,
)
from ..errors import UnsupportedError
from ..internals.arviz import psis_log_weights
from ..numerics import BLOCK_NUMBERS, log_odds
from .base import Posterior
from .capabilities import LeavesOneOut, PoolsGroups, ScoresDraws, SumsOutLabels, left_out_scores, require, trace_of
from .ordering import ContentOrder

#: The refits of a density that has no cheaper held-out scores.
_FOLDS = 5
#: PSIS fits a Pareto tail to a fifth of the draws at most, so with fewer it has under 40 points to go by.
_FEWEST_DRAWS = 200
#: A budget of time: the draws that PSIS reweights.
_MOST_DRAWS = 1000
#: The share of a fit's rows that may have a Pareto k past ArviZ's limit. A wrong density always has a few, whose
#: scores are flattered a little, and that is not worth sampling five more times.
_MOST_UNRELIABLE = 0.25

type Trainer = Callable[[Rows], Posterior]
#: Log densities over (row, label), and the name of the way in which they were held out.
type HeldOutScores = tuple[np.ndarray, str]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Labelled rows, with the log densities that a fit gives them when it has not seen them."""

    #: Their `weights` are what each is worth as evidence, and the `units` of their design belong together.
    rows: Rows
    log_density: np.ndarray
    method: str

    @classmethod
    def of(cls, rows: Rows, log_density: np.ndarray, method: str) -> Self:
        """From separated rows, whose copies and subjects are yet to be discounted."""
        design = rows.design
        if design.groups is not None:
            of_scores = np.nan_to_num(correlation_of_scores(log_density, rows.y, design), nan=1.0)
            design = replace(design, correlation=max(design.correlation, float(of_scores)))
        elif not design.plain and design.stretches is None:
            # The pieces of a very heavy row are no more independent of their folds than copies are.
            seen = design.seen(len(rows))
            together = seen if design.units is None else np.bincount(design.units, seen)
            design = replace(design, frequencies=seen * share_worth(together))
        return cls(replace(rows, design=design), log_density, method)


def share_worth(copies: np.ndarray) -> float:
    """Records with so many copies each bring the evidence of this share of their rows: Kish's Σw / Σw², at most 1."""
    return min(1.0, copies.sum() / (copies @ copies))


def held_out_sample(
    posterior: Posterior, sample: Rows, train: Trainer | None, hidden: np.ndarray | None = None
) -> HeldOut:
    """Of some or all of the rows that the posterior learned from. `train` is None if it cannot be fitted again.

    The columns in the mask `hidden` are learned from, but are integrated out of the scores.
    """
    rows = separated(with_subjects(posterior, sample), sample_size(sample.layout))
    every_row = np.arange(len(rows))
    # With so few draws the fit is known to be rough, and refits would be no better.
    refits = train is not None and not (trace_of(posterior) is not None and posterior.n_draws < _FEWEST_DRAWS)
    if hidden is None:
        found = scores_without_refits(posterior, rows, every_row, _MOST_UNRELIABLE if refits else 1.0)
    elif trace_of(posterior) is not None:  # Nobody expects a prediction to sample again.
        found = psis_scores(posterior, masked(rows, hidden))[0], "PSIS-LOO"
    else:
        found = None
    if found is None:
        if train is None:
            raise UnsupportedError("This fit's rows cannot be held out, because it cannot be fitted again.")
        rows = rows.take(_canonical_order(posterior, rows))
        found = scores_by_refits(rows, every_row, lambda part: train(with_pieces_joined(part)), hidden)
    return HeldOut.of(masked(rows, hidden), *found)


def masked(rows: Rows, hidden: np.ndarray | None) -> Rows:
    return rows if hidden is None else replace(rows, values=np.where(hidden, np.nan, rows.values))


def scores_without_refits(
    posterior: Posterior, rows: Rows, judged: np.ndarray, most_unreliable: float
) -> HeldOutScores | None:
    """For the `judged` positions among separated rows: by formula, or by PSIS unless too many rows fail its test."""
    with suppress(UnsupportedError):
        return left_out_scores(posterior, rows)[judged], "leave-one-out"
    # Bins or edges that the labels chose have seen every row, which reweighting the draws would not undo.
    tuned = isinstance(posterior, LeavesOneOut) and posterior.tuned_on_labels
    if tuned or trace_of(posterior) is None or (posterior.n_draws < _FEWEST_DRAWS and most_unreliable < 1):
        return None
    scores, reliable = psis_scores(posterior, rows.take(judged))
    return (scores, "PSIS-LOO") if np.mean(~reliable) <= most_unreliable else None


def scores_by_refits(rows: Rows, judged: np.ndarray, train: Trainer, hidden: np.ndarray | None = None) -> HeldOutScores:
    def refitted(learned: np.ndarray, tested: np.ndarray) -> np.ndarray:
        return train(rows.take(learned)).log_density(masked(rows.take(tested), hidden).values)

    return scores_by_fold(rows, judged, _FOLDS, refitted), "folds"


def folds_of(rows: Rows, judged: np.ndarray, n_folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each fold, a mask of the rows to learn from, and one over the judged rows of those to score."""
    # Labels are numbered as they appear, so that their names decide no fold.
    for learned, tested in inner_folds(pd.factorize(rows.y)[0], n_folds, rows.design, 0):
        if tested[judged].any():
            # With a single subject nothing can be held out, and `can_judge` rules these scores out.
            yield learned if learned.any() else np.ones(len(rows), dtype=bool), tested[judged]


def scores_by_fold(
    rows: Rows, judged: np.ndarray, n_folds: int, score: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Over (judged row, ...). `score` learns from the rows of a mask, and scores those at some positions."""
    folds = list(folds_of(rows, judged, n_folds))
    scores = np.concatenate([score(learned, judged[tested]) for learned, tested in folds])
    return scores[np.argsort(np.concatenate([np.flatnonzero(tested) for _, tested in folds]))]


def can_judge(y: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """Without its only row or subject a label has no density, so those rows' held-out scores say nothing."""
    if units is None:
        return np.bincount(y)[y] > 1
    return np.bincount(np.unique(np.column_stack([y, units]), axis=0)[:, 0])[y] > 1


def with_subjects(posterior: Posterior, rows: Rows) -> Rows:
    """A density that gives each subject an effect has subjects, whether or not the fit was given `groups`."""
    if (column := _subject_column(posterior, rows)) is None:
        return rows
    named = rows.design.groups
    groups = pd.util.hash_array(rows.values[:, column]) if named is None else named
    return with_correlation(replace(rows, design=replace(rows.design, groups=groups)))


def _subject_column(posterior: Posterior, rows: Rows) -> int | None:
    """A column with pooled effects that holds the groups, or whose levels each have one label and so can learn it."""
    if not isinstance(posterior, PoolsGroups):
        return None
    owner = pd.Series(rows.y if rows.design.subjects is None else rows.design.subjects)
    for at, column in enumerate(rows.layout.columns):
        if (
            column.role == "covariate"
            and owner.groupby(rows.values[:, at]).nunique().max() == 1
            and posterior.pools(at)
        ):
            return at
    return None


def psis_scores(posterior: Posterior, rows: Rows, power: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Weighting each draw by 1 / p(a unit's rows | θ) takes them out of θ. Also whether each Pareto k is sound.

    `power` is that on each row's likelihood, if it is not the row's weight.
    """
    draws, values = posterior.spaced_draws(_MOST_DRAWS), rows.values
    # No weights could take a subject out of its own effect, so it is scored as a new one.
    if (column := _subject_column(posterior, rows)) is not None:
        values = np.where(np.arange(values.shape[1]) == column, np.nan, values)
    weights = next(own for own in (power, rows.weights, np.ones(len(rows))) if own is not None)
    units = np.arange(len(rows)) if rows.design.units is None else rows.design.units
    scores, pareto_k = np.empty((len(rows), rows.layout.n_labels)), np.zeros(len(rows))
    parts = _whole_units(units, BLOCK_NUMBERS // (len(draws) * rows.layout.n_labels))

    def scored(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (draw, row, label) log densities, and the (row, draw) terms of the likelihood."""
        per_draw = require(posterior, ScoresDraws).log_density_draws(values[part], draws)
        return per_draw, (log_likelihood_of(posterior, rows.take(part), per_draw, draws) * weights[part]).T

    stretches = rows.design.shared_stretches if rows.design.alike_both_ways else None
    if stretches is not None:
        by_stretch = np.zeros((stretches.max() + 1, len(draws)))
        for part in parts:
            np.add.at(by_stretch, stretches[part], scored(part)[1])
    for part in parts:
        per_draw, terms = scored(part)
        _, starts, unit = np.unique(units[part], return_index=True, return_inverse=True)
        own = np.add.reduceat(terms, starts)
        if stretches is not None:  # A row's stretch goes out too, and what that shares with its unit only once.
            cell = subject_and_label(unit, stretches[part])
            first = np.unique(cell, return_index=True)[1]
            in_both = pd.DataFrame(terms).groupby(cell).sum().to_numpy()
            own, unit = own[unit[first]] + by_stretch[stretches[part][first]] - in_both, cell
        # A unit that every draw scores alike, such as an empty row, has no tail to smooth.
        varies = np.ptp(own, axis=1) > 1e-9
        log_weights, shapes = -own, np.zeros(len(own))
        if varies.any() and len(draws) >= _FEWEST_DRAWS:
            log_weights[varies], shapes[varies] = psis_log_weights(own[varies])
        scores[part] = special.logsumexp(per_draw + special.log_softmax(log_weights, axis=1)[unit].T[..., None], axis=0)
        pareto_k[part] = shapes[unit]
    return scores, pareto_k <= min(1 - 1 / np.log10(max(len(draws), _FEWEST_DRAWS)), 0.7)


def log_likelihood_of(posterior: Posterior, rows: Rows, per_draw: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Of training rows over (draw, row), from (draw, row, label) log densities. Unknown labels are summed out."""
    if (recording := rows.design.recording) is None or not isinstance(posterior, SumsOutLabels):
        return per_draw[:, np.arange(len(rows)), rows.y]
    shares, rates = posterior.label_draws()
    return special.logsumexp(per_draw + recording.log_weights(shares[draws], rates[draws]), axis=2)


def _whole_units(units: np.ndarray, size: int) -> list[np.ndarray]:
    """Blocks of about so many positions, in the order of the units, which divide none."""
    order = np.argsort(units, kind="stable")
    block = units[order].searchsorted(units[order]) // max(size, 1)
    return np.split(order, np.flatnonzero(np.diff(block)) + 1)


def _canonical_order(posterior: Posterior, rows: Rows) -> np.ndarray:
    """So that no order or name of rows and columns, and no unit, decides the folds."""
    odds = log_odds(posterior.log_density(rows.values), np.zeros(1))[np.arange(len(rows)), rows.y].round(6)
    ties = [own for own in (rows.design.groups, rows.design.frequencies) if own is not None]
    if not sparse.issparse(rows.values):
        ties = [np.argsort(ContentOrder.of(rows).rows)]
    return np.lexsort([*ties, odds])

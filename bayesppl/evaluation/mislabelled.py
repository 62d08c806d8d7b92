"""Judging rows by their true labels, when the recorded ones may be wrong.

Each row becomes one entry for each label that it may truly have. A mean weighs those by the inverse of the confusion
table, which is unbiased whatever the model (Natarajan and others, 2013). Such weights can be negative, so all else,
such as a picture, weighs them by their probabilities, recalibrated on these very rows.
"""

from dataclasses import replace

import numpy as np

from ..data import Mislabelling
from ..fitting import recalibrated_given_recorded
from .outcome import Outcome

#: No entry's probability is less, so that it can carry any weight in a mean.
_LEAST = 1e-9


def by_true_labels(outcome: Outcome, mislabelling: Mislabelling | None) -> Outcome:
    if mislabelling is None or not len(outcome):
        return outcome
    n_rows, n_labels = outcome.proba.shape
    proba = recalibrated_given_recorded(outcome.log_proba, outcome.y, outcome.count, mislabelling).clip(min=_LEAST)
    proba /= proba.sum(axis=1, keepdims=True)
    # A row's recorded label comes first, which is the entry that a list of rows shows.
    row = np.arange(n_rows).repeat(n_labels)
    true = (outcome.y[row] + np.tile(np.arange(n_labels), n_rows)) % n_labels
    share, entries = proba[row, true], outcome.take(row)
    design = replace(entries.design, frequencies=entries.design.seen(len(row)) * share)
    return replace(
        entries,
        y=true,
        seen=entries.seen * share,
        design=design.with_units_of(row),
        unmixing=mislabelling.inverses()[:, outcome.y[row], true].T / share[:, None],
        mislabelling=mislabelling,
    ).recounted()

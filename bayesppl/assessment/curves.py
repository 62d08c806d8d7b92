"""Calibration and ROC data."""

import numpy as np
import xarray as xr
from scipy import special

from ..data.labels import as_coordinate
from .intervals import rate_interval
from .outcome import Outcome

_BINS = 10


def reliability(outcome: Outcome, claimed: np.ndarray, happened: np.ndarray, prob: float) -> xr.Dataset:
    """How often an event happened, in ten equal bins of the probability claimed for it."""
    kept = outcome.possible
    claimed, happened, weight, count = claimed[kept], happened[kept], outcome.weight[kept], outcome.count[kept]
    bins = np.minimum((claimed * _BINS).astype(np.int64), _BINS - 1)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(bins, values, _BINS)

    mass = total(weight)
    with np.errstate(invalid="ignore"):
        predicted, observed = total(weight * claimed) / mass, total(weight * happened) / mass
        lower, upper = rate_interval(observed, mass**2 / total(weight**2 / count), prob)  # Kish's effective size.
        share = mass / mass.sum()
    columns = {"predicted": predicted, "observed": observed, "lower": lower, "upper": upper}
    columns |= {"share": share, "rows": total(count)}
    centres = (np.arange(_BINS) + 0.5) / _BINS
    return xr.Dataset({name: ("bin", values) for name, values in columns.items()}, {"bin": centres})


def label_reliability(outcome: Outcome, prob: float) -> xr.Dataset:
    each = [reliability(outcome, outcome.proba[:, at], outcome.y == at, prob) for at in range(len(outcome.labels))]
    return xr.concat(each, "label").assign_coords(label=as_coordinate(outcome.labels))


def overall_reliability(outcome: Outcome, prob: float) -> xr.Dataset:
    """Of the second label where there are two; otherwise of each row's most probable label."""
    if len(outcome.labels) == 2:
        return reliability(outcome, outcome.proba[:, 1], outcome.y == 1, prob)
    return reliability(outcome, outcome.proba.max(axis=1), outcome.proba.argmax(axis=1) == outcome.y, prob)


def roc_curve(outcome: Outcome, label: int) -> xr.Dataset:
    """One label against the rest, ranked by log odds, which still differ where probabilities have rounded to 1."""
    from sklearn import metrics

    kept = outcome.possible & (outcome.weight > 0)
    log_proba, positive = outcome.log_proba[kept], outcome.y[kept] == label
    false = true = log_odds = np.empty(0)
    if positive.any() and not positive.all():
        score = log_proba[:, label] - np.logaddexp.reduce(np.delete(log_proba, label, axis=1), axis=1)
        distinct, rank = np.unique(score, return_inverse=True)  # scikit-learn refuses infinite scores.
        false, true, cuts = metrics.roc_curve(positive, rank, sample_weight=outcome.weight[kept])
        log_odds = np.append(np.inf, distinct[cuts[1:].astype(np.int64)])
    return xr.Dataset(
        {"false_positive_rate": ("point", false), "true_positive_rate": ("point", true)},
        {"threshold": ("point", special.expit(log_odds)), "log_odds": ("point", log_odds)},
        {"auc": float(np.trapezoid(true, false)) if len(true) else np.nan},
    )

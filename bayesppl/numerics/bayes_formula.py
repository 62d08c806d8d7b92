"""Bayes' formula in log space."""

import numpy as np

from .compiling import kernel
from .lanes import lane_exp
from .threads import map_blocks

#: The rows in one thread's task, and those that are turned on their side together so that the loops vectorise.
_BLOCK_ROWS = 65536
_LANES = 256


def posterior_proba(log_density: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Normalise prior × density over the labels of a (row, label) array; NaN where every label is ruled out.

    `log_prior` is over labels, or over (row or 1, label).
    """
    if log_prior.size != log_density.shape[1]:
        top = np.nan_to_num(log_density.max(axis=1, keepdims=True), neginf=0.0)
        log_density, log_prior = log_density - top + log_prior, np.zeros(log_density.shape[1])
    proba, log_prior = np.empty(log_density.shape), np.array(log_prior, dtype=float).ravel()

    def normalise(rows: slice) -> None:
        proba[rows] = log_density[rows]
        _normalise(proba[rows], log_prior)

    map_blocks(normalise, len(proba), _BLOCK_ROWS)
    return proba


@kernel
def _normalise(scores: np.ndarray, log_prior: np.ndarray) -> None:
    joint, top, total = np.zeros((len(log_prior), _LANES)), np.empty(_LANES), np.empty(_LANES)
    for start in range(0, len(scores), _LANES):
        rows = scores[start : start + _LANES]
        for row in range(len(rows)):
            for label in range(len(joint)):
                joint[label, row] = rows[row, label]
        # Centre before adding the prior, which a log density of −1e17 would swallow, and again after.
        for with_prior in (True, False):
            top[:] = -np.inf
            for label in range(len(joint)):
                for row in range(_LANES):
                    top[row] = joint[label, row] if joint[label, row] > top[row] else top[row]
            for label in range(len(joint)):
                prior = log_prior[label] if with_prior else 0.0
                for row in range(_LANES):
                    joint[label, row] = (joint[label, row] - top[row]) + prior
        total[:] = 0.0
        for label in range(len(joint)):
            for row in range(_LANES):
                joint[label, row] = lane_exp(joint[label, row]) if joint[label, row] <= 0 else np.nan
                total[row] += joint[label, row]
        for label in range(len(joint)):
            for row in range(_LANES):
                joint[label, row] /= total[row]
        for row in range(len(rows)):
            for label in range(len(joint)):
                rows[row, label] = joint[label, row]


def log_odds(log_density: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Each label against all the others, over the last axis; NaN where every label is ruled out.

    Unlike probabilities, these keep their digits however sure a row is.
    """
    joint = np.ascontiguousarray(log_density + log_prior)
    _against_the_rest(joint.reshape(-1, joint.shape[-1]))
    return joint


@kernel
def _against_the_rest(joint: np.ndarray) -> None:
    share = np.empty(joint.shape[1])
    for row in joint:
        first, second = row.argmax(), -np.inf
        for label in range(len(row)):
            second = row[label] if label != first and row[label] > second else second
        top, others = row[first], 0.0
        for label in range(len(row)):  # As multiples of the runner-up, which the top may dwarf.
            share[label] = np.exp(row[label] - second) if label != first and second > -np.inf else 0.0
            others += share[label]
        scale = np.exp(second - top)
        for label in range(len(row)):
            row[label] = row[label] - top - np.log1p(scale * (others - share[label]))
        row[first] = top - second - np.log(max(others, 1.0))


def log_of(probability: np.ndarray) -> np.ndarray:
    """The logarithm, with −inf for zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probability)


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """Over the first axis."""
    top = values.max(axis=0, keepdims=True)
    top[~np.isfinite(top)] = 0.0
    return log_of(np.exp(values - top).mean(axis=0)) + top[0]

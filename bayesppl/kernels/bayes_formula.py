"""Bayes' formula in log space."""

import numpy as np

from .compiling import map_blocks

_BLOCK_ROWS = 8192


def posterior_proba(log_density: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Normalise prior × density over the labels of a (row, label) array; NaN where every label is ruled out."""
    proba = np.empty(log_density.shape)

    def normalise(rows: slice) -> None:
        # Labels first: NumPy reduces a short last axis slowly.
        joint = log_density[rows].T.copy()
        with np.errstate(invalid="ignore"):
            # Centre before adding the prior, which a log density of −1e17 would swallow.
            joint -= joint.max(axis=0)
            joint += log_prior[:, None]
            joint -= joint.max(axis=0)
        np.exp(joint, out=joint)
        joint /= sum(joint)
        proba[rows] = joint.T

    map_blocks(normalise, len(proba), _BLOCK_ROWS)
    return proba


def log_of(probability: np.ndarray) -> np.ndarray:
    """The logarithm, with −inf for zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probability)


def log_mean_exp(values: np.ndarray, axis: int = 0) -> np.ndarray:
    top = values.max(axis=axis, keepdims=True)
    top[~np.isfinite(top)] = 0.0
    return log_of(np.exp(values - top).mean(axis=axis)) + top.squeeze(axis)

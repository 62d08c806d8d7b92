"""The exact error for independent discrete columns."""

import math

import numpy as np

from ..kernels.bayes_formula import log_of

#: Sorting a cell costs about this many times as much as multiplying one out.
_SORTING = 20


def enumeration_cost(tables: list[np.ndarray]) -> int:
    """Roughly how many numbers one draw takes."""
    if tables[0].shape[1] == 2:
        return _SORTING * sum(_cells(half) for half in _halves(tables))
    return tables[0].shape[1] * _cells(tables)


def enumerated_error(tables: list[np.ndarray], prior: np.ndarray) -> np.ndarray:
    """Σ over all rows of the joint probabilities but the largest, from (draw, label, value) and (draw, label)."""
    if prior.shape[1] == 2:
        left, right = _halves(tables)
        return _two_label_error(_joint(left, prior), _joint(right, np.ones(prior.shape)))
    best, *others = np.moveaxis(_joint(tables, prior), 1, 0)
    error = np.zeros(len(prior))
    for joint in others:  # Summing the losers keeps the digits that 1 − Σ max would cancel.
        error += np.minimum(best, joint).sum(axis=1)
        best = np.maximum(best, joint)
    return error


def _two_label_error(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Meet in the middle: in order of likelihood ratio, each left half of a row splits the right halves in two."""
    with np.errstate(invalid="ignore"):
        ratios = np.hstack([log_of(left[:, 1]) - log_of(left[:, 0]), log_of(right[:, 0]) - log_of(right[:, 1])])
    order = np.argsort(ratios, axis=1)[:, None]
    left, right = (
        np.take_along_axis(np.dstack(padded), order, axis=2)
        for padded in ([left, np.zeros(right.shape)], [np.zeros(left.shape), right])
    )
    # With the right halves before it, a left half goes to the second label; with those after it, to the first.
    before, after = right[:, 0].cumsum(axis=1), right[:, 1, ::-1].cumsum(axis=1)[:, ::-1]
    return (left[:, 0] * before + left[:, 1] * after).sum(axis=1)


def _joint(tables: list[np.ndarray], prior: np.ndarray) -> np.ndarray:
    joint = prior[:, :, None]
    for table in tables:
        joint = (table[..., None] * joint[:, :, None]).reshape(*prior.shape, -1)
    return joint


def _halves(tables: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    halves: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])
    for table in sorted(tables, key=lambda table: -table.shape[2]):
        min(halves, key=_cells).append(table)
    return halves


def _cells(tables: list[np.ndarray]) -> int:
    return math.prod(table.shape[2] for table in tables)

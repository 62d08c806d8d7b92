"""Adaptive quadrature over one cell of many rows at once."""

from collections.abc import Callable

import numpy as np

from ..kernels.bayes_formula import log_of

#: Candidate values (row, node) → log p(the row with that value | label) as (row, node, label).
type Scorer = Callable[[np.ndarray], np.ndarray]
#: The probability of each node within each label (row, node, label) → the loss saved there, and the action taken.
type Saving = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_ROUNDS = 18
_SPLITS = 8
#: How much of the gap between the trapezoid and Simpson's rule is taken as the latter's error in a smooth cell.
_SMOOTH = 0.05


def node_count(edges: np.ndarray) -> int:
    return 3 * (len(edges) + _ROUNDS * _SPLITS) if len(edges) else 0


def integrated(score: Scorer, saving: Saving, n_rows: int, edges: np.ndarray) -> np.ndarray:
    """Log masses (row, node, label) by Simpson's rule, starting from the cells between `edges`.

    Each round halves the few cells of each row that are least accurate, for the densities or for the saving. That finds
    a narrow peak, a far one, and the kink where the action changes. Every row gets the same work, whatever its batch.
    """
    row = np.arange(n_rows)[:, None]
    points = np.insert(edges, range(1, len(edges)), (edges[:-1] + edges[1:]) / 2)
    thirds = 2 * np.arange(len(edges) - 1)[:, None] + np.arange(3)
    # Each cell's start, middle and end, and the log densities there: (row, cell, 3) and (row, cell, 3, label).
    at = np.tile(points[thirds], (n_rows, 1, 1))
    logs = score(np.tile(points, (n_rows, 1)))[:, thirds]
    for _ in range(_ROUNDS):
        worst = np.argsort(-_inaccuracy(at, logs, saving), axis=1, kind="stable")[:, :_SPLITS]
        old_at, old_logs = at[row, worst], logs[row, worst]
        new_at = (old_at[:, :, :-1] + old_at[:, :, 1:]) / 2
        new_logs = score(new_at.reshape(n_rows, -1)).reshape(*new_at.shape, -1)
        five_at, five_logs = np.dstack([old_at, new_at]), np.dstack([old_logs, new_logs])
        at[row, worst], logs[row, worst] = five_at[:, :, [0, 3, 1]], five_logs[:, :, [0, 3, 1]]
        at, logs = np.hstack([at, five_at[:, :, [1, 4, 2]]]), np.hstack([logs, five_logs[:, :, [1, 4, 2]]])
    weight = (at[:, :, 2:] - at[:, :, :1]) * np.array([1, 4, 1]) / 6
    return (logs + log_of(weight)[..., None]).reshape(n_rows, -1, logs.shape[-1])


def _inaccuracy(at: np.ndarray, logs: np.ndarray, saving: Saving) -> np.ndarray:
    tiny = np.finfo(float).tiny
    top = logs.max(axis=(1, 2), keepdims=True)
    mass = np.exp(logs - np.where(np.isfinite(top), top, 0.0)) * (at[:, :, 2] - at[:, :, 0])[:, :, None, None]
    mass /= mass.sum(axis=(1, 2), keepdims=True).clip(min=tiny) / 3
    saved, action = (figure.reshape(at.shape) for figure in saving(mass.reshape(len(at), -1, mass.shape[-1])))
    saved /= saved.sum(axis=(1, 2), keepdims=True).clip(min=tiny) / 3
    bend = np.abs(mass[:, :, 0] - 2 * mass[:, :, 1] + mass[:, :, 2]).mean(axis=2)
    bend += np.abs(saved[:, :, 0] - 2 * saved[:, :, 1] + saved[:, :, 2])
    return bend * np.where((action[:, :, 0] == action[:, :, 1]) & (action[:, :, 1] == action[:, :, 2]), _SMOOTH, 1.0)

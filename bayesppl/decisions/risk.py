"""The expected loss of each action, and which is the least."""

import numpy as np

#: Risks this close, relative to their size, are tied: rounding must not decide between equal actions.
TIE = 1e-12


def conditional_risk(proba: np.ndarray, table: np.ndarray) -> np.ndarray:
    """R(action | x) = Σ loss(action, label) P(label | x), from (..., row, label) and (row or 1, action, label)."""
    risk = _expected(proba, table)
    if (table < 0).any():  # Gains and losses that cancel leave only rounding, which must not break a tie at zero.
        risk[np.abs(risk) <= TIE * _expected(proba, np.abs(table))] = 0.0
    return risk


def _expected(proba: np.ndarray, table: np.ndarray) -> np.ndarray:
    # einsum sums each row in a fixed order; BLAS would let the last bits depend on the batch.
    return np.einsum("...rk,rak->...ra", proba, np.broadcast_to(table, (proba.shape[-2], *table.shape[1:])))


def least_risky(risk: np.ndarray) -> np.ndarray:
    """The first action whose risk is the least."""
    least = risk.min(axis=-1, keepdims=True)
    return (risk <= least + TIE * np.abs(least)).argmax(axis=-1)


def of_action(risk: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(risk, np.broadcast_to(action, risk.shape[:-1])[..., None], axis=-1)[..., 0]


def rows_of(table: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    return table if len(table) == 1 else table[rows]


def with_flat_action(table: np.ndarray, cost: float | None) -> np.ndarray:
    """The losses with one more action, which costs the same under every label; NaN if no cost is stated."""
    return np.concatenate([table, np.full((len(table), 1, table.shape[2]), np.nan if cost is None else cost)], axis=1)

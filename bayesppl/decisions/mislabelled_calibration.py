"""Calibrating a promise about the true labels on rows whose recorded ones may be wrong."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..data import Design, Mislabelling
from ..errors import InputError
from ..numerics import log_odds
from .calibration import CalibrationRows

#: The share of a label's rows at which their worth is measured, if the rule has no bound on its misses.
_USUAL_TAIL = 0.1


def by_true_labels(rows: CalibrationRows, mislabelling: Mislabelling, limits: Mapping[int, float]) -> CalibrationRows:
    """Each true label's rows, as many as they are worth for a threshold that misses the share in `limits`.

    The inverse of the confusion table gives an unbiased count of a label's rows below each score. Its running maximum
    never falls, and errs towards more misses. No probability of the model's enters, only their order.
    """
    count, inverses = rows.overall * rows.size, mislabelling.inverses()
    odds = np.nan_to_num(log_odds(rows.log_density, rows.fixed_log_prior), nan=np.inf, neginf=-np.inf)
    units = rows.design.clusters
    positions, shares, totals, worth = [], [], [], []
    for label in range(len(rows.labels)):
        order = np.argsort(odds[:, label], kind="stable")
        signed = count[order] * inverses[:, rows.y[order], label]
        if (total := signed.sum(axis=1)).min() <= 0:
            raise InputError(
                f"So few rows are recorded as {rows.labels[label]!r} that wrong labels could explain them all. "
                "Add rows."
            )
        # Rows that tie count together, so that their order does not matter.
        ends = odds[order, label].searchsorted(odds[order, label], side="right") - 1
        every = signed.cumsum(axis=1)[:, ends] / total[:, None]
        below = np.maximum.accumulate(every[0]).clip(0, 1)
        tail = limits.get(label, _USUAL_TAIL)
        cut = ends[below.searchsorted(tail)]
        influence = signed[0] * ((np.arange(len(order)) <= cut) - tail) / total[0]
        squares = influence**2 / count[order] if units is None else np.bincount(units[order], influence) ** 2
        if (stretches := rows.design.shared_stretches) is not None:
            squares = np.append(squares, np.bincount(stretches[order], influence) ** 2)
        variance = squares.sum() + np.square(every[1:, cut] - every[0, cut]).sum()
        steps = np.diff(below, prepend=0)
        positions.append(order[steps > 0])
        shares.append(steps[steps > 0] / steps.sum())
        totals.append(total[0])
        worth.append(min(tail * (1 - tail) / variance, total[0]))
    taken, within = np.concatenate(positions), np.concatenate(shares)
    y = np.arange(len(rows.labels)).repeat(list(map(len, positions)))
    return replace(
        rows,
        table=rows.table.take(taken),
        log_density=rows.log_density[taken],
        y=y,
        within_label=within,
        overall=within * np.array(totals)[y] / sum(totals),
        design=Design(frequencies=within * np.array(worth)[y]),
        prior_by_row=None if rows.prior_by_row is None else rows.prior_by_row[taken],
    )

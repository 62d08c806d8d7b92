"""Whether any mixture of the labels explains some unlabelled rows, judged without reference rows.

It compares each column's mean and variance, or its levels' frequencies. A density that is wrong in its shape, or in how
the columns go together, still has these about right, so an imperfect one raises no warning.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ..data import Column, Design, Rows
from ..errors import UnsupportedError
from ..notices import Notice, notify
from ..wording import listed, spelled
from .record import FitRecord, independent_training_rows
from .simulation import simulated

#: The chance of a warning about rows in which only the shares have changed. It is shared among all the moments.
_FALSE_ALARMS = 0.05
#: A gap passes, however sure, below this share of its function's standard deviation. That leaves room for a density
#: whose moments are not quite those of its training rows.
_SLACK = 0.1
#: Simulated rows in all, and the fewest of each label.
_SIMULATED_ROWS = 20_000
_FEWEST_SIMULATED = 500
#: With fewer cells, a standard error is itself too uncertain.
_FEWEST_CELLS = 30
#: The commonest levels of a column that are compared.
_MOST_LEVELS = 10


@dataclass(frozen=True)
class NoMixtureExplains(Notice):
    def message(self) -> str:
        return (
            f"No mixture of the labels explains these rows, above all in {listed(self.columns)}. More has changed than "
            "the labels' shares, so the estimate and its interval may be far off. To see what has changed, compare the "
            f"rows with labelled ones: {spelled('bp.monitor', 'bayesppl monitor')}."
        )


class _ColumnGaps(NamedTuple):
    #: As (function, label): each label's mean less that of the new rows, in standard deviations.
    gaps: np.ndarray
    #: Over functions: the standard error of a mixture's gap, in the same unit.
    errors: np.ndarray


def check_mixture(record: FitRecord, values: np.ndarray, design: Design, shares: np.ndarray) -> None:
    """Warn unless some shares bring every gap within chance. `shares` only weigh the noise of each label's rows.

    Features may rightly move with their covariates, so a fit that has any is not checked.
    """
    from scipy.optimize import linprog

    if sparse.issparse(values) or record.layout.named("covariate") or (known := _known_rows(record)) is None:
        return
    count = design.headcount(len(values))
    found = {
        column.name: moments
        for at, column in enumerate(record.layout.columns)
        if column.role == "feature" and (moments := _moments(column, values[:, at], count, at, *known, shares))
    }
    if not found:
        return
    gaps, errors = (np.concatenate(parts) for parts in zip(*found.values(), strict=True))
    allowed = np.maximum(-special.ndtri(_FALSE_ALARMS / 2 / len(errors)) * errors, _SLACK)
    # The least t for which some shares π have |gaps · π| ≤ t · allowed.
    scaled, n_labels = np.vstack([gaps, -gaps]) / np.tile(allowed, 2)[:, None], len(shares)
    only_t = np.eye(n_labels + 1)[-1]
    best = linprog(only_t, np.c_[scaled, -np.ones(len(scaled))], np.zeros(len(scaled)), [1 - only_t], [1])
    if best.success and best.fun > 1:
        names = np.repeat(list(found), [len(moments.errors) for moments in found.values()])
        binding = np.abs(gaps @ best.x[:-1]) / allowed >= best.fun * (1 - 1e-6)
        notify(NoMixtureExplains(columns=tuple(dict.fromkeys(names[binding].tolist()))))


def _known_rows(record: FitRecord) -> tuple[Rows, np.ndarray] | None:
    """The training rows, or else simulated ones; and for each label, 1 / the training rows that those stand in for."""
    n_labels = record.layout.n_labels
    if record.rows is not None and len(record.rows):
        return record.rows, np.zeros(n_labels)
    size = min(max(_SIMULATED_ROWS // max(n_labels, len(record.layout.columns) // 10), _FEWEST_SIMULATED), 10_000)
    y = np.arange(n_labels).repeat(size)
    try:
        rows = Rows(record.layout, simulated(record, y, np.random.default_rng(record.options.seed)), y)
    except UnsupportedError:
        return None
    if not record.n_rows:
        return rows, np.zeros(n_labels)
    return rows, 1 / np.maximum(independent_training_rows(record) * record.label_counts / record.n_rows, 1)


def _moments(
    column: Column, cells: np.ndarray, count: np.ndarray, at: int, known: Rows, noise: np.ndarray, shares: np.ndarray
) -> _ColumnGaps | None:
    """Of the observed cells. Each subject counts as one draw."""
    present, old_present = ~np.isnan(cells), ~np.isnan(known.values[:, at])
    old_cells, old_y = known.values[old_present, at], known.y[old_present]
    count, old_count = count[present], known.design.take(old_present).headcount(len(old_y))
    sizes = np.bincount(old_y, old_count, len(shares))
    if count.sum() < _FEWEST_CELLS or (sizes < 2).any():
        return None
    both = np.concatenate([cells[present], old_cells])
    if column.categorical:
        functions = both[:, None] == np.argsort(-np.bincount(both.astype(np.int64)), kind="stable")[:_MOST_LEVELS]
    else:
        deviations = both - np.average(cells[present], weights=count)
        deviations /= np.abs(deviations).max() or 1.0
        functions = np.column_stack([deviations, deviations**2])
    new, others = np.split(functions.astype(float), [present.sum()])
    mean = np.average(new, axis=0, weights=count)
    averaging = (old_y == np.arange(len(shares))[:, None]) * old_count / sizes[:, None]
    means = averaging @ others
    within = averaging @ np.square(others - means[old_y])
    of_new = np.average(np.square(new - mean), axis=0, weights=count)
    # Either sample may lack the rare cells that make up most of a variance.
    variance = np.maximum(of_new, shares @ (within + np.square(means - shares @ means)))
    of_label = np.maximum(within, of_new - shares @ np.square(means - shares @ means))
    errors = np.sqrt(variance / count.sum() + (shares**2 * (noise + 1 / sizes)) @ of_label)
    if not (varies := variance > 1e-18).any():
        return None
    spread = np.sqrt(variance[varies])
    return _ColumnGaps(((means - mean)[:, varies] / spread).T, errors[varies] / spread)

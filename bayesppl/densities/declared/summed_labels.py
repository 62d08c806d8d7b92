"""A declared model with each training row's true label summed out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from ...data import Recording, Rows
from ...internals.pytensor import Variable
from ...numerics import log_of
from .likelihood import RowTerms, add_potential

#: The names that the model gives the label shares, and the rates of mislabelling that are learned.
SHARES, RATES = "class_prior", "mislabelled"
#: It stands for log 0, whose gradient would be NaN.
_IMPOSSIBLE = -1e30


def with_each_possible_label(rows: Rows, recording: Recording) -> tuple[np.ndarray, Rows]:
    """Each row once for each label that it may have, and the position of each among the rows."""
    even = np.ones((recording.n_populations, recording.n_labels))
    positions, y = np.nonzero(np.isfinite(recording.log_weights(even, recording.mislabelling.rates)))
    return positions, Rows(rows.layout, rows.values[positions], y)


@dataclass(frozen=True, eq=False)
class LabelSum:
    """What the rows say of their labels is held in shared variables, so one compiled model serves for any of it."""

    learned: np.ndarray
    #: Over (row, label): the part of log P(recorded | true) that no learned rate enters. Then, over the labels whose
    #: rates are learned, whether the recorded label would be right, and whether wrong. Last, each row's power.
    data: list[Variable]

    @classmethod
    def added_to(
        cls, model: pm.Model, recording: Recording, power: np.ndarray, pairs: np.ndarray, terms: RowTerms
    ) -> Self:
        """`terms` score the entries of `pairs`, which are places in the flattened (row, label) table."""
        shape, learned = (len(power), recording.n_labels), recording.mislabelling.learned
        data = [pytensor.shared(values) for values in _data(recording, power, learned)]
        log_joint, right, wrong, row_power = data
        scores = pt.zeros(shape[0] * shape[1])
        for positions, logp in terms:
            scores = pt.inc_subtensor(scores[pairs[positions]], pt.maximum(logp, _IMPOSSIBLE))
        with model:
            model.add_coord("population", range(recording.n_populations))
            shares = pm.Dirichlet(SHARES, np.ones((recording.n_populations, shape[1])), dims=("population", "label"))
            log_joint = log_joint + scores.reshape(shape) + pt.log(shares)[recording.populations]
            if learned.any():
                rates = pm.Beta(RATES, *recording.mislabelling.counts[learned].T)
                log_joint += (right * pt.log1p(-rates) + wrong * pt.log(rates)) @ np.eye(shape[1])[learned]
        add_potential(model, "rows", (row_power * pt.logsumexp(log_joint, axis=1)).sum())
        return cls(learned, data)

    def set(self, recording: Recording, power: np.ndarray) -> None:
        """No row may get a label that was impossible at first."""
        for variable, values in zip(self.data, _data(recording, power, self.learned), strict=True):
            variable.set_value(values)


def _data(recording: Recording, power: np.ndarray, learned: np.ndarray) -> list[np.ndarray]:
    mislabelling, labelled = recording.mislabelling, recording.labelled[:, None]
    chances = np.where(mislabelling.learned[:, None], mislabelling.mistakes + np.eye(len(learned)), mislabelling.table)
    fixed = np.where(labelled, log_of(chances.T[recording.labels]), 0.0).clip(min=_IMPOSSIBLE)
    agrees, counted = recording.labels[:, None] == np.arange(len(learned)), labelled & mislabelling.learned
    return [fixed, 1.0 * (counted & agrees)[:, learned], 1.0 * (counted & ~agrees)[:, learned], power.astype(float)]

"""Each feature's weight of evidence."""

import numpy as np

from ..errors import MissingCellError, listed, warn
from ..kernels.bayes_formula import log_of
from ..progress import track
from .record import Record
from .scoring import log_density


def weights_of_evidence(
    record: Record, values: np.ndarray, log_density_of_all: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """log odds(label | x) − log odds(label | x without the feature), as (row, feature, label)."""
    features = [at for at, column in enumerate(record.layout.columns) if column.role == "feature"]
    with_all = _log_odds(log_density_of_all, prior)
    weights = np.full((len(values), len(features), len(prior)), np.nan)
    hidden, needed = np.array(values), []
    for slot, at in track(list(enumerate(features)), "Weighing evidence", show=record.options.progress):
        hidden[:, at] = np.nan
        try:
            without = _log_odds(log_density(record, hidden), prior)
        except MissingCellError:
            needed.append(record.layout.names[at])
        else:
            # A label ruled out with and without the feature owes nothing to it.
            with np.errstate(invalid="ignore"):
                weights[:, slot] = np.where(with_all == without, 0.0, with_all - without)
        hidden[:, at] = values[:, at]
        weights[np.isnan(values[:, at]), slot] = 0.0
    if needed:
        warn(f"The density cannot integrate out {listed(needed)}, so the weight of evidence there is NaN.")
    return weights


def _log_odds(log_density: np.ndarray, prior: np.ndarray) -> np.ndarray:
    joint = log_density + log_of(prior)
    nothing = np.full((len(joint), 1), -np.inf)
    before = np.logaddexp.accumulate(np.hstack([nothing, joint[:, :-1]]), axis=1)
    after = np.logaddexp.accumulate(np.hstack([nothing, joint[:, :0:-1]]), axis=1)[:, ::-1]
    with np.errstate(invalid="ignore"):
        return joint - np.logaddexp(before, after)

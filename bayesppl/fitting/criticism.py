"""What a check needs to know of a fit, for `Fit.check` and the report alike."""

import pandas as pd

from ..checking import REPLICATES, Check, check_density
from ..densities import HeldOut
from .record import FitRecord, independent_training_rows
from .scoring import affordable_draws


def checked(record: FitRecord, held_out: HeldOut, other_columns: pd.DataFrame, error_rate: float, seed: int) -> Check:
    return check_density(
        record.posterior,
        held_out,
        other_columns,
        record.shares.mean,
        draws=affordable_draws(record.posterior, REPLICATES),
        unadmitted=_unadmitted_variance(record),
        error_rate=error_rate,
        seed=seed,
    )


def _unadmitted_variance(record: FitRecord) -> float:
    """A plug-in estimate admits none of its own variance, and a posterior that took copies for evidence too little."""
    if not record.n_rows or (record.posterior.n_draws and record.n_subjects is not None):
        return 0.0
    admitted = 1 / record.n_rows if record.posterior.n_draws else 0.0
    return max(0.0, 1 / independent_training_rows(record) - admitted)

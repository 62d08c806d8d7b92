"""The .632+ bootstrap estimate of the error rate."""

from typing import Any

import numpy as np
import xarray as xr

from ..decisions import MinError
from ..densities import Density
from ..errors import InputError, require_count
from ..notices import Notice, first_of_each_topic, notify, noting
from ..progress import track
from .cross_validation import Experiment
from .evaluation import reweighted
from .outcome import Outcome


def bootstrap_error(
    density: Density, data: Any, target: Any, *, replicates: int = 100, **fit_options: Any
) -> xr.DataArray:
    """Estimate the minimum-error rule's error by the .632+ bootstrap.

    It blends the error on the training rows, which is too low, with the error on the rows that each resample missed,
    which is too high. The more the density overfits, the more weight the second gets.

    Parameters
    ----------
    density, data, target
        As for `fit`.
    replicates : int
        How many resamples to fit.
    **fit_options
        Passed to `fit`. `seed` also draws the resamples, and is 0 by default. Rates are reweighted to `class_prior`.

    Returns
    -------
    DataArray
        One number. Its `attrs` hold the `apparent`, `out_of_bag` and `no_information` errors, and the `weight` of the
        second.

    Raises
    ------
    InputError
        If a resample cannot be fitted, or none leaves a row out.
    """
    require_count("replicates", replicates)
    with noting(hold=Notice) as notices:
        experiment = Experiment.of(density, data, target, None, fit_options)
        n, rng = len(experiment.y), np.random.default_rng(experiment.options.seed)
        whole, _ = experiment.run((np.arange(n), np.arange(n)), MinError(), None)
        wrong, judged = np.zeros((2, n))
        for _ in track(range(replicates), "Bootstrapping", show=experiment.options.progress):
            resample = rng.integers(n, size=n)
            missed = np.setdiff1d(np.arange(n), resample)
            if len(missed):
                outcome, _ = experiment.run((resample, missed), MinError(), None)
                wrong[missed] += outcome.assigned != outcome.y
                judged[missed] += 1
    notify(*first_of_each_topic(notices))
    if not judged.any():
        raise InputError(f"None of the {replicates:,} resamples left a row out. Use more replicates.")
    whole = reweighted(whole, experiment.class_prior)
    seen = judged > 0
    out_of_bag = float(np.average(wrong[seen] / judged[seen], weights=whole.weight[seen]))
    apparent, no_information = float(whole.weight @ (whole.assigned != whole.y)), _no_information_error(whole)
    capped = min(out_of_bag, no_information)
    overfitting = (capped - apparent) / (no_information - apparent) if capped > apparent else 0.0
    weight = 0.632 / (1 - 0.368 * overfitting)
    attrs = {"apparent": apparent, "out_of_bag": out_of_bag, "no_information": no_information, "weight": weight}
    error = (1 - weight) * apparent + weight * capped
    return xr.DataArray(error, name="bootstrap_error", attrs={"method": ".632+ bootstrap", **attrs})


def _no_information_error(outcome: Outcome) -> float:
    """The error if the answers were shuffled among the rows."""
    size = len(outcome.labels) + 1
    true, given = (np.bincount(codes + 1, outcome.weight, size) for codes in (outcome.y, outcome.assigned))
    return float(1 - true @ given)

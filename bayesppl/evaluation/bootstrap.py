"""The .632+ bootstrap estimate of the error rate."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..data import kept_rows, with_correlation
from ..decisions import MinError
from ..errors import InputError, require_count
from ..notices import Notice, first_of_each_topic, notify, noting
from ..prediction import LabelledSample
from ..progress import track
from .evaluation import reweighted
from .experiment import Experiment
from .folds import members_of
from .outcome import Outcome


def bootstrap_error(
    density: Any,
    data: Any,
    target: Any,
    *,
    replicates: int = 100,
    **fit_options: Any,
) -> xr.DataArray:
    """Estimate the minimum-error rule's error by the .632+ bootstrap.

    It blends the error on the training rows, which is too low, with the error on the rows that each resample missed,
    which is too high. The more the density overfits, the more weight the second gets.

    Parameters
    ----------
    density, data, target
        As for `fit`.
    replicates : int
        How many resamples to fit. A row and its copies are drawn as one.
    **fit_options
        Passed to `fit`. With `groups`, whole subjects are drawn, and each counts once in the error; with `time`,
        whole stretches are. Rows that are alike in both ways are refused. `seed` also draws the resamples, and is
        0 by default. Rates are reweighted to `class_prior`.

    Returns
    -------
    DataArray
        One number. Its `attrs` hold the `apparent`, `out_of_bag` and `no_information` errors, and the `weight` of the
        second.

    Raises
    ------
    InputError
        If a resample cannot be fitted, none leaves a row out, or the labels were selected or may be wrong.
    """
    require_count("replicates", replicates)
    with noting(hold=Notice) as notices:
        experiment = Experiment.of(density, data, target, **fit_options)
        if experiment.table.reading.mislabelling is not None:
            raise InputError("The bootstrap takes labels at their word. Use bp.cross_validate with mislabelled.")
        if experiment.selection is not None:
            raise InputError(
                f"Having a label depends on {experiment.selection.cause}, so the labelled rows' error is not that of "
                "all rows. Use bp.cross_validate, which allows for the others."
            )
        if with_correlation(experiment.table.rows).design.alike_both_ways:
            raise InputError(
                "The rows are alike both within a subject and within a stretch of time, and the bootstrap can leave "
                "out only one kind. Use bp.cross_validate, or pass groups=False or time=False."
            )
        # The repeats of a resample are meant, so the table's own copies are found beforehand.
        table = experiment.table
        distinct = _without_copies(experiment)
        experiment = replace(experiment, table=replace(table, reading=replace(table.reading, drops_copies=False)))
        entries, rng = experiment.entries, np.random.default_rng(experiment.options.seed)
        unit_of = entries if experiment.design.units is None else experiment.design.units
        n_units, position_of = unit_of.max() + 1, experiment.table.positions[experiment.owners]
        if n_units < 2:
            raise InputError("All rows are in one group, so none can be held out. Check groups.")
        whole = _judged(experiment, experiment.sample(distinct), entries)
        wrong, judged = np.zeros((2, len(entries)))
        for _ in track(range(replicates), "Bootstrapping", show=experiment.options.progress):
            drawn = rng.integers(n_units, size=n_units)
            missed = np.flatnonzero(np.bincount(drawn, minlength=n_units)[unit_of] == 0)
            if len(missed):
                outcome = _judged(experiment, _resample(experiment, distinct, unit_of[distinct], drawn), missed)
                wrong[missed] += (outcome.assigned != outcome.y)[outcome.positions.searchsorted(position_of[missed])]
                judged[missed] += 1
    notify(*first_of_each_topic(notices))
    if not judged.any():
        raise InputError(f"None of the {replicates:,} resamples left a row out. Use more replicates.")
    whole = reweighted(whole, experiment.class_prior)
    seen = judged > 0
    # The entries of one row are equal parts of it.
    shares = np.bincount(whole.positions, whole.weight)[position_of] / np.bincount(position_of)[position_of]
    out_of_bag = float(np.average(wrong[seen] / judged[seen], weights=shares[seen]))
    apparent, no_information = float(whole.weight @ (whole.assigned != whole.y)), _no_information_error(whole)
    capped = min(out_of_bag, no_information)
    overfitting = (capped - apparent) / (no_information - apparent) if capped > apparent else 0.0
    weight = 0.632 / (1 - 0.368 * overfitting)
    attrs = {"apparent": apparent, "out_of_bag": out_of_bag, "no_information": no_information, "weight": weight}
    error = (1 - weight) * apparent + weight * capped
    return xr.DataArray(error, name="bootstrap_error", attrs={"method": ".632+ bootstrap", **attrs})


def _judged(experiment: Experiment, training: LabelledSample, test: np.ndarray) -> Outcome:
    return experiment.judge(experiment.fit(experiment.rows(training)), MinError(), test)


def _without_copies(experiment: Experiment) -> np.ndarray:
    """The entries that a fit would learn from."""
    kept = kept_rows(experiment.table.rows, experiment.table.reading)
    return experiment.entries if kept is None else kept


def _resample(experiment: Experiment, entries: np.ndarray, unit_of: np.ndarray, drawn: np.ndarray) -> LabelledSample:
    """The rows of the units that were drawn. A subject that was drawn twice counts as two."""
    sample = experiment.sample(entries[members_of(unit_of, drawn)])
    if sample.design.groups is None:
        return sample
    draw = np.arange(len(drawn), dtype=np.uint64).repeat(np.bincount(unit_of)[drawn])
    return LabelledSample(sample.positions, sample.y, replace(sample.design, groups=sample.design.groups + draw))


def _no_information_error(outcome: Outcome) -> float:
    """The error if the answers were shuffled among the rows."""
    size = len(outcome.labels) + 1
    true, given = (np.bincount(codes + 1, outcome.weight, size) for codes in (outcome.y, outcome.assigned))
    return float(1 - true @ given)

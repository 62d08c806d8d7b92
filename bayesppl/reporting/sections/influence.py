"""Which features drive the decisions."""

from contextlib import suppress

import numpy as np
import pandas as pd

from ... import plot
from ...errors import InputError, UnsupportedError
from ...fitting.evidence import weights_of_evidence
from ..blocks import Picture, Section
from ..charts import bar_chart
from ..judged import Judged, Part
from ..svg import svg_of
from ..wording import cut_short, joined, name

_MOST_BARS = 12
_MOST_CURVES = 12
#: In nats. One row that a feature settles outright would otherwise swamp the mean.
_CAP = 10.0
#: Rows × labels × features.
_MOST_WEIGHTS = 5_000_000


def influence(judged: Judged) -> Section:
    section, fit = Section("Each feature's influence"), judged.fit
    most = min(judged.affordable_rows, _MOST_WEIGHTS / len(fit.labels)) / len(fit.features)
    sample = judged.sample(np.clip(most, 30, 1000))
    weights = pd.concat([weights_of(part) for part in judged.parts(sample)])
    weights = weights[judged.outcome.possible[weights.index]]
    strength = weights.abs().clip(upper=_CAP).mean().dropna().sort_values(ascending=False, kind="stable")
    if strength.empty:
        return section
    shown = strength.head(_MOST_BARS)
    note = (
        f"{cut_short(len(shown), len(strength), 'features', 'strongest')}{judged.sample_note(len(sample))}"
        "The weight is how far the log odds of a row's most probable label move when the feature is integrated out, "
        f"counted up to {_CAP:g}. Features that say the same thing can each weigh little."
    )
    if needed := [name(feature) for feature in fit.features if feature not in strength]:
        note += f" The density cannot integrate out {joined(needed)}, so that has no weight here."
    chart = bar_chart(list(shown.index), shown.to_numpy(), "mean size of the weight, in nats")
    section.blocks.append(Picture("Weight of evidence", chart, note))
    if len(fit.labels) > _MOST_CURVES:
        return section
    with suppress(UnsupportedError, InputError):  # The density may be undefined along a line that no real row is on.
        section.blocks.append(_strongest(judged, shown.index[0]))
    return section


def _strongest(judged: Judged, feature: str) -> Picture:
    # Under cross-validation, only the folds' rules are calibrated.
    own = judged.folds[0] if judged.rule._needs_calibration else judged
    data = judged.frame.iloc[judged.sample(5000)]
    chart = svg_of(lambda ax: plot.class_densities(own.fit, feature, rule=own.rule, data=data, ax=ax))
    note = "In italics, the action for a row of which nothing else is known."
    note += " This is the first fold's fit." * (own.fit is not judged.fit)
    return Picture(f"{name(feature)} under each label", chart, note)


def weights_of(part: Part) -> pd.DataFrame:
    """Each feature's weight of evidence for the row's most probable label, under the row's position."""
    record, prediction = part.fit._record, part.prediction
    weights = weights_of_evidence(record, part.values, prediction._log_density, record.shares.mean)
    top = weights[np.arange(len(weights)), :, prediction._proba.argmax(axis=1)]
    # A missing cell weighs 0 even in a column that otherwise cannot be weighed, which must not pass for no influence.
    top[:, np.isnan(top[~np.isnan(prediction._proba[:, 0])]).any(axis=0)] = np.nan
    return pd.DataFrame(top, part.positions, list(part.fit.features))

"""Each subject's probability as its rows come in."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..data import positions_of
from ..decisions import DecidedRows, Rule
from ..errors import InputError
from ..prediction import Prediction, as_it_came, scores_of
from ..wording import cut_short, listed, short
from .style import GREY, INK, axes_or_new, finish, in_percent, line_style

#: Up to so many subjects each get a colour and a name, and up to so many are drawn at all.
_MOST_NAMED = 10
_MOST_DRAWN = 200


def running(prediction: Prediction, rule: Rule | None = None, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """Each subject's probability of a label over time, with the thresholds at which a rule changes its action.

    Parameters
    ----------
    prediction : Prediction
        From `fit.predict(rows, per=..., running=True)`. A fit's correction is applied, as it is in deciding.
    rule : a rule, optional
        It has thresholds if there are two labels, and if the losses and the class prior are the same in every row.
    label : optional
        By default the second of two.
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If the prediction is not a running one, or `label` is not one of its labels.
    """
    scores = scores_of(prediction).corrected()
    if (histories := scores.histories) is None or not len(prediction):
        raise InputError('Expected answers at each visit. Pass fit.predict(rows, per="patient", running=True).')
    labels = scores.labels
    at = 1 if label is None and len(labels) == 2 else int(positions_of([label], labels)[0])
    if at < 0:
        raise InputError(f"label is {label!r}; it must be one of the labels {listed(labels)}.")
    ax, keys = axes_or_new(ax, (8, 4)), []
    visits = pd.DataFrame({"time": histories.times[histories.rows], "proba": scores.proba[:, at]})
    subjects = visits.sort_values("time").groupby(pd.Series(histories.codes[histories.rows]))
    named = len(subjects) <= _MOST_NAMED
    for position, (code, own) in zip(range(_MOST_DRAWN), subjects, strict=False):
        style = line_style(position) if named else {"color": GREY, "linewidth": 0.8, "alpha": 0.6}
        # An answer holds until the next visit.
        (line,) = ax.plot(own["time"], own["proba"], drawstyle="steps-post", marker=".", **style)
        keys += [(line, histories.index[code])] if named else []
    thresholds = [] if rule is None else DecidedRows.of(rule, as_it_came(prediction)).thresholds(at)
    for proba, action in thresholds:
        ax.axhline(proba, color=INK, linestyle="--", linewidth=1)
        text = f"{short(action)} above {100 * proba:.3g}%"
        ax.text(1, proba, text, ha="right", va="bottom", transform=ax.get_yaxis_transform(), fontsize="small")
    ax.set_ylim(-0.02, 1.02)
    in_percent(ax, "y")
    if np.issubdtype(histories.times.dtype, np.datetime64):
        ax.tick_params("x", labelrotation=30)
    note = cut_short(_MOST_DRAWN, len(subjects), "subjects", "first")
    return finish(ax, "time", f"probability of {short(labels[at])}", keys, note=note)

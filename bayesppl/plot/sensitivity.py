"""How many decisions change as each assumption moves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..errors import InputError
from ..evaluation import PARAMETER_PRIORS, Sensitivity
from ..wording import cut_short
from .style import GREY, INK, axes_or_new, finish, in_percent, line_style

_MOST_CURVES = 9


def sensitivity(result: Sensitivity, *, ax: Axes | None = None) -> Axes:
    """The share of rows whose action has changed, against the factor on each label's odds and on each cost.

    Parameters
    ----------
    result : Sensitivity
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `result` is not a `Sensitivity`, or has no rows.
    """
    if not isinstance(result, Sensitivity) or not len(result.action):
        raise InputError("Expected the Sensitivity of some rows. Pass bp.sensitivity(fit, rule, rows).")
    ax, keys = axes_or_new(ax, (8, 4)), []
    ups = np.geomspace(1, result.factor**3, 200)
    changed = pd.DataFrame(result.changes.mean("row").to_pandas())
    shown = changed.drop(PARAMETER_PRIORS, errors="ignore").sum(axis=1)
    for at, name in enumerate(shown.nlargest(_MOST_CURVES).index):
        down, up = result.break_even_factor.sel(assumption=name).values.T
        lower, higher = (np.sort(side).searchsorted(ups, "right") / len(side) for side in (1 / down, up))
        (line,) = ax.plot(np.r_[1 / ups[::-1], ups], np.r_[lower[::-1], higher], **line_style(at))
        keys.append((line, name))
    ends = [1 / result.factor, result.factor]
    if PARAMETER_PRIORS in changed.index:
        (points,) = ax.plot(ends, changed.loc[PARAMETER_PRIORS], "o", color=INK, clip_on=False)
        keys.append((points, PARAMETER_PRIORS))
    ax.axvspan(*ends, color=GREY, alpha=0.12, linewidth=0)
    ax.set(xscale="log", xlim=(1 / ups[-1], ups[-1]), ylim=(0, max(ax.get_ylim()[1], 0.01)))
    ticks = result.factor ** np.arange(-3, 4)
    ax.set_xticks(ticks, [f"÷{1 / tick:.3g}" if tick < 1 else f"×{tick:.3g}" for tick in ticks])
    ax.minorticks_off()
    in_percent(ax, "y")
    note = cut_short(_MOST_CURVES, len(shown), "assumptions", "most telling")
    return finish(ax, "factor on a label's odds, a cost or the priors' power", "actions changed", keys, note=note)

"""What was predicted and decided, against what was true."""

import numpy as np
from matplotlib.axes import Axes

from ..assessment.curves import overall_reliability
from ..assessment.evaluation import Evaluation
from .style import GREY, INK, axes_or_new, colour, finish, in_percent, name_ticks, outcome_of, short

_MOST_NUMBERED = 20


def calibration(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """How often a label came true against the probability given to it, in ten bins, with intervals.

    It shows the second of two labels, or else each row's most probable label.

    Parameters
    ----------
    evaluation : Evaluation
    ax : Axes, optional
    """
    outcome = outcome_of(evaluation)
    bins = overall_reliability(outcome, evaluation.prob).dropna("bin")
    predicted, observed, share = (bins[name].values for name in ("predicted", "observed", "share"))
    ax = axes_or_new(ax)
    (ideal,) = ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    bars = ax.bar(bins["bin"].values, 0.25 * share / share.max(initial=1e-9), 0.094, color=GREY, alpha=0.25)
    ax.vlines(predicted, bins["lower"].values, bins["upper"].values, color=colour(0), linewidth=1.1)
    (points,) = ax.plot(predicted, observed, "o", color=colour(0), markeredgecolor="white", clip_on=False, zorder=3)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    in_percent(ax)
    keys = [(points, f"observed, {100 * evaluation.prob:.4g}% interval"), (ideal, "perfect")]
    keys += [(bar, "number of rows") for bar in bars[:1]]
    if len(outcome.labels) > 2:
        return finish(ax, "probability of the most probable label", "share that had it", keys, loc="above")
    label = short(outcome.labels[1])
    return finish(ax, f"probability of {label}", f"share that were {label}", keys, loc="above")


def confusion(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The number of rows of each true label that got each action, shaded by their share of that label.

    Parameters
    ----------
    evaluation : Evaluation
    ax : Axes, optional
    """
    outcome, counts = outcome_of(evaluation), evaluation.confusion.values
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax, longest = axes_or_new(ax), max(counts.shape)
    numbered = longest <= _MOST_NUMBERED
    edges = [np.arange(size + 1) - 0.5 for size in counts.shape[::-1]]
    gaps = {"edgecolors": "white", "linewidth": 1.5} if numbered else {"rasterized": True}
    mesh = ax.pcolormesh(*edges, shares, cmap="Blues", vmin=0, vmax=1, **gaps)
    if numbered:
        size = min(10, max(4, 330 / (counts.shape[1] * (1 + len(f"{counts.max():,}")))))
        for (label, action), count in np.ndenumerate(counts):
            text = f"{count:,}" + (f"\n{shares[label, action]:.1%}" if longest <= 5 else "")
            ink = "white" if shares[label, action] > 0.6 else INK if count else GREY
            ax.text(action, label, text, ha="center", va="center", color=ink, size=size)
    else:
        ax.figure.colorbar(mesh, ax=ax, label="share of the label's rows")
    name_ticks(ax, "x", outcome.actions)
    name_ticks(ax, "y", outcome.labels)
    ax.set_ylim(counts.shape[0] - 0.5, -0.5)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return finish(ax, "action", "true label")

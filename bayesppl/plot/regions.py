"""Where in the plane of two features a rule takes each action."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import ndimage

from ..data.labels import positions_of
from ..decisions.decision import Decision
from ..decisions.rule import Rule
from ..errors import require_share
from ..fitting.result import Fit
from .section import Section
from .style import GREY, INK, axes_or_new, colour, finish, marker, short

_DRAWS = 100
_MOST_POINTS = 1500
_TINT = 0.3
_MOST_TOLD_BY_TINT = 4


def decision_regions(
    fit: Fit,
    features: Sequence[str] | None = None,
    *,
    rule: Rule | None = None,
    data: Any = None,
    prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The action that a rule takes over two features, with the other features integrated out.

    The reject region is hatched. The boundary may lie anywhere in the shaded band.

    Parameters
    ----------
    fit : Fit
    features : two column names, optional
        By default the first two.
    rule : a rule, default `MinError()`
    data : DataFrame, optional
        Rows to draw as points. They also set the range, and supply the columns of a loss that depends on the row.
    prob : float
        The band is where `stability` is below (1 + prob) / 2. A fit without draws has none.
    ax : Axes, optional
    """
    require_share("prob", prob)
    section, posterior = Section(fit, rule, features, 2, data), fit._record.posterior
    # Rejecting by stability scores every point under every draw.
    most = 200 if getattr(section.rule, "min_stability", None) is None else 100
    side = int(np.clip(np.sqrt(2 * posterior.affordable_rows), 60, most))
    x, y = (span.positions(side) for span in section.spans)
    (across, column), (up, row) = (
        np.unique(span.values(positions), return_inverse=True)
        for span, positions in zip(section.spans, (x, y), strict=True)
    )
    values = section.rows(np.tile(across, len(up)), np.repeat(up, len(across)))
    cell = row[:, None] * len(across) + column
    decision = section.decide(values)

    ax = axes_or_new(ax)
    keys = _fill_regions(ax, x, y, decision, cell)
    if posterior.n_draws > 1:
        stability = np.nan_to_num(section.stability(decision, values, _DRAWS), nan=1.0)[cell]
        if (stability < (1 + prob) / 2).any():
            ax.contourf(x, y, stability, [-1, (1 + prob) / 2 - 1e-9], colors=[INK], alpha=0.13)
            keys["band",] = (Patch(facecolor=INK, alpha=0.2), f"boundary, {100 * prob:.4g}% band")
    if section.y is not None:
        for label, points in _scatter(ax, section).items():
            name = "rows" if label < 0 else fit.labels[label]
            keys[label] = ((keys[label][0], points), name) if label in keys else (points, name)
    section.spans[0].mark(ax, "x")
    section.spans[1].mark(ax, "y")
    names = [short(span.column.name, 60) for span in section.spans]
    return finish(ax, names[0], names[1], list(keys.values()), note=section.note)


def _fill_regions(ax: Axes, x: np.ndarray, y: np.ndarray, decision: Decision, cell: np.ndarray) -> dict[Any, Any]:
    """Legend entries by colour position: an action that is a label has that label's colour."""
    labels, keys = decision.prediction.labels, dict[Any, Any]()
    positions = positions_of(decision.actions, labels)
    positions[positions < 0] = len(labels) + np.arange((positions < 0).sum())
    # The reject action may also be one that the inner rule takes, so regions go by reason first.
    aside = (decision._reasons > 0) & (decision._codes >= 0)
    for code in np.unique(decision._codes[~aside & (decision._codes >= 0)]):
        inside, tint = ((decision._codes == code) & ~aside)[cell], to_rgba(colour(positions[code]), _TINT)
        ax.contourf(x, y, inside, [0.5, 1.5], colors=[tint])
        if not inside.all():
            ax.contour(x, y, inside, [0.5], colors=[INK], linewidths=0.6)
        if len(decision.actions) > _MOST_TOLD_BY_TINT:
            _name_region(ax, x, y, inside, decision.actions[code])
        keys[positions[code]] = (Patch(facecolor=tint), decision.actions[code])
    if aside.any():
        ax.contourf(x, y, aside[cell], [0.5, 1.5], colors="none", hatches=["////"]).set_hatchcolor(GREY)
        name = decision.actions[decision._codes[aside][0]]
        keys["aside",] = (Patch(facecolor="none", edgecolor=GREY, hatch="////"), name)
    return keys


def _name_region(ax: Axes, x: np.ndarray, y: np.ndarray, inside: np.ndarray, action: Any) -> None:
    """Write the action where its region is widest, if there is room."""
    room = ndimage.distance_transform_edt(np.pad(inside, 1), sampling=(2, 1))[1:-1, 1:-1]
    if room.max() > 0.03 * len(x):
        up, across = np.unravel_index(room.argmax(), room.shape)
        backing = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.75, "linewidth": 0}
        ax.text(x[across], y[up], short(action, 14), ha="center", va="center", fontsize="small", bbox=backing)


def _scatter(ax: Axes, section: Section) -> dict[int, Artist]:
    assert section.y is not None
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(section.y))[:_MOST_POINTS]
    points = section.known[shown][:, [span.at for span in section.spans]]
    few_values = [span.whole and span.high - span.low < 25 for span in section.spans]
    points = points + rng.uniform(-0.3, 0.3, points.shape) * few_values
    artists: dict[int, Artist] = {}
    for label in np.unique(section.y[shown]):
        look: dict[str, Any] = {
            "marker": marker(label),
            "color": GREY if label < 0 else colour(label),
            "linestyle": "none",
        }
        look |= {"markersize": 4.5, "markeredgecolor": INK, "markeredgewidth": 0.3}
        ax.plot(*points[section.y[shown] == label].T, **look)
        artists[label] = Line2D([], [], **look)
    return artists

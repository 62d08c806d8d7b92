"""Pictures over the features: each label's density along one, and a rule's regions over two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import ndimage

from ..data import positions_of
from ..decisions import Decision, Rule, describe, taken_actions
from ..densities import require_density
from ..errors import require_share
from ..fitting import Fit, affordable_draws, log_density_draws, record_of
from ..prediction import scores_of
from ..wording import short
from .feature_slice import FeatureSlice
from .style import GREY, INK, axes_or_new, colour, finish, line_style, marker

#: Chosen by eye. For curves: their points, the draws behind a band, and the most thresholds that are marked.
_POINTS = 301
_BAND_DRAWS = 400
_MOST_THRESHOLDS = 20
#: For regions: the draws behind the band, the rows shown, the fill's opacity, and the most actions left unnamed.
_REGION_DRAWS = 100
_MOST_POINTS = 1500
_TINT = 0.3
_MOST_TOLD_BY_TINT = 4


def class_densities(
    fit: Fit,
    feature: str | None = None,
    *,
    rule: Rule | None = None,
    data: Any = None,
    prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Each label's density along one feature, with posterior bands and the rule's thresholds.

    The thresholds are where the action changes for a row of which only this feature is known. Where its gaps are
    evidence, each curve's area is the chance that the cell is present.

    Parameters
    ----------
    fit : Fit
    feature : str, optional
        By default the first.
    rule : a rule, default `MinError()`
    data : DataFrame, optional
        Rows that set the range, and supply the columns of a loss that depends on the row.
    prob : float
        The probability inside the bands. A fit without draws has none.
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If the feature is unknown, or `data` is needed and not given.
    UnsupportedError
        If the fit declares only P(label | x).
    """
    require_share("prob", prob)
    require_density(record_of(fit).posterior, "this picture")
    view = FeatureSlice(fit, rule, None if feature is None else [feature], 1, data)
    (span,) = view.spans
    posterior, levels = view.record.posterior, span.column.levels
    x = np.unique(span.values(span.positions(max(_POINTS, 2 * span.column.n_levels))))
    values = view.rows(x)
    decision = view.decide(values)
    density, band, codes = np.exp(scores_of(decision.prediction).model_log_density), None, taken_actions(decision).codes
    if posterior.n_draws > 1:
        draws = affordable_draws(posterior, _BAND_DRAWS)
        drawn = np.exp(log_density_draws(view.record, values, draws, np.isnan(values)))
        band = np.quantile(drawn, [(1 - prob) / 2, (1 + prob) / 2], axis=0)

    ax = axes_or_new(ax)
    artists = _curves(ax, x, density, band) if levels is None else _bars(ax, x, density, band)
    keys: list[tuple[Artist, Any]] = list(zip(artists, fit.labels, strict=True))
    changes = np.flatnonzero(np.diff(codes))
    if len(changes) <= _MOST_THRESHOLDS:
        cuts = _thresholds(view, x[changes], x[changes + 1], codes[changes])
        lines = [ax.axvline(cut, color=INK, linestyle=(0, (4, 3)), linewidth=0.9) for cut in cuts]
        if lines:
            keys.append((lines[0], f"threshold {cuts[0]:.4g}" if len(cuts) == 1 and levels is None else "thresholds"))
        actions = [decision.action.values[at] for at in (0, *(changes + 1))]
        _name_stretches(ax, (np.array([span.low, *cuts, span.high]) - span.low) / (span.high - span.low), actions)
    span.mark(ax, "x")
    ax.set_ylim(0, (1.3 if any(text.get_rotation() for text in ax.texts) else 1.1) * ax.get_ylim()[1])
    ylabel = "density" if levels is None else "probability"
    return finish(ax, short(span.column.name, 60), f"{ylabel} given {short(fit.target)}", keys, note=view.note)


def _curves(ax: Axes, x: np.ndarray, density: np.ndarray, band: np.ndarray | None) -> list[Artist]:
    if band is not None:
        for label in range(density.shape[1]):
            ax.fill_between(x, band[0, :, label], band[1, :, label], color=colour(label), alpha=0.2, linewidth=0)
    dots: dict[str, Any] = {"marker": "o", "markersize": 3} if len(x) < 30 else {}
    return [ax.plot(x, curve, **line_style(label), **dots)[0] for label, curve in enumerate(density.T)]


def _bars(ax: Axes, x: np.ndarray, density: np.ndarray, band: np.ndarray | None) -> list[Artist]:
    width, artists = 0.8 / density.shape[1], []
    for label, heights in enumerate(density.T):
        centres = x - 0.4 + (label + 0.5) * width
        artists.append(ax.bar(centres, heights, width, color=colour(label))[0])
        if band is not None:
            ax.vlines(centres, band[0, :, label], band[1, :, label], color=INK, linewidth=0.9)
    return artists


def _thresholds(view: FeatureSlice, below: np.ndarray, above: np.ndarray, action_below: np.ndarray) -> np.ndarray:
    """Bisect each change of action."""
    (span,) = view.spans
    for _ in range(10 if len(below) else 0):
        middle = (below + above) / 2
        same = taken_actions(view.decide(view.rows(span.values(middle)))).codes == action_below
        below, above = np.where(same, middle, below), np.where(same, above, middle)
    return (below + above) / 2


def _name_stretches(ax: Axes, edges: np.ndarray, actions: list[Any]) -> None:
    """Write each action above its stretch, on end where the stretch is narrow."""
    for start, end, action in zip(edges[:-1], edges[1:], actions, strict=True):
        name = "no action" if action is None else short(action, 18)
        if end - start > 0.035:
            upright = end - start > 0.018 * len(name)
            place: dict[str, Any] = {"ha": "center", "va": "top", "rotation": 0 if upright else 90}
            ax.text((start + end) / 2, 0.99, name, transform=ax.transAxes, fontsize="small", style="italic", **place)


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

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If the features are not two of the fit's, or `data` is needed and not given.
    """
    require_share("prob", prob)
    view, posterior = FeatureSlice(fit, rule, features, 2, data), record_of(fit).posterior
    # Rejecting by stability scores every point under every draw.
    most = 100 if describe(view.rule).uses_stability else 200
    side = int(np.clip(np.sqrt(2 * posterior.affordable_rows), 60, most))
    x, y = (span.positions(side) for span in view.spans)
    (across, column), (up, row) = (
        np.unique(span.values(positions), return_inverse=True)
        for span, positions in zip(view.spans, (x, y), strict=True)
    )
    values = view.rows(np.tile(across, len(up)), np.repeat(up, len(across)))
    cell = row[:, None] * len(across) + column
    decision = view.decide(values)

    ax = axes_or_new(ax)
    keys = _fill_regions(ax, x, y, decision, cell)
    if posterior.n_draws > 1:
        stability = np.nan_to_num(view.stability(decision, values, _REGION_DRAWS), nan=1.0)[cell]
        if (stability < (1 + prob) / 2).any():
            ax.contourf(x, y, stability, [-1, (1 + prob) / 2 - 1e-9], colors=[INK], alpha=0.13)
            keys["band",] = (Patch(facecolor=INK, alpha=0.2), f"boundary, {100 * prob:.4g}% band")
    if view.y is not None:
        for label, points in _scatter(ax, view).items():
            name = "rows" if label < 0 else fit.labels[label]
            keys[label] = ((keys[label][0], points), name) if label in keys else (points, name)
    view.spans[0].mark(ax, "x")
    view.spans[1].mark(ax, "y")
    names = [short(span.column.name, 60) for span in view.spans]
    return finish(ax, names[0], names[1], list(keys.values()), note=view.note)


def _fill_regions(ax: Axes, x: np.ndarray, y: np.ndarray, decision: Decision, cell: np.ndarray) -> dict[Any, Any]:
    """Legend entries by colour position: an action that is a label has that label's colour."""
    labels, keys = decision.prediction.labels, dict[Any, Any]()
    positions = positions_of(decision.actions, labels)
    positions[positions < 0] = len(labels) + np.arange((positions < 0).sum())
    # The reject action may also be one that the inner rule takes, so regions go by reason first.
    codes = taken_actions(decision).codes
    aside = (taken_actions(decision).reasons > 0) & (codes >= 0)
    for code in np.unique(codes[~aside & (codes >= 0)]):
        inside, tint = ((codes == code) & ~aside)[cell], to_rgba(colour(positions[code]), _TINT)
        ax.contourf(x, y, inside, [0.5, 1.5], colors=[tint])
        if not inside.all():
            ax.contour(x, y, inside, [0.5], colors=[INK], linewidths=0.6)
        if len(decision.actions) > _MOST_TOLD_BY_TINT:
            _name_region(ax, x, y, inside, decision.actions[code])
        keys[positions[code]] = (Patch(facecolor=tint), decision.actions[code])
    if aside.any():
        hatched = ax.contourf(x, y, aside[cell], [0.5, 1.5], colors="none", hatches=["////"])
        hatched.set(edgecolor=GREY, linewidth=0)  # Hatches take the colour of the edge.
        name = decision.actions[codes[aside][0]]
        keys["aside",] = (Patch(facecolor="none", edgecolor=GREY, hatch="////"), name)
    return keys


def _name_region(ax: Axes, x: np.ndarray, y: np.ndarray, inside: np.ndarray, action: Any) -> None:
    """Write the action where its region is widest, if there is room."""
    room = ndimage.distance_transform_edt(np.pad(inside, 1), sampling=(2, 1))[1:-1, 1:-1]
    if room.max() > 0.03 * len(x):
        up, across = np.unravel_index(room.argmax(), room.shape)
        backing = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.75, "linewidth": 0}
        ax.text(x[across], y[up], short(action, 14), ha="center", va="center", fontsize="small", bbox=backing)


def _scatter(ax: Axes, view: FeatureSlice) -> dict[int, Artist]:
    assert view.y is not None
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(view.y))[:_MOST_POINTS]
    points = view.known[shown][:, [span.at for span in view.spans]]
    few_values = [span.whole and span.high - span.low < 25 for span in view.spans]
    points = points + rng.uniform(-0.3, 0.3, points.shape) * few_values
    artists: dict[int, Artist] = {}
    for label in np.unique(view.y[shown]):
        look: dict[str, Any] = {
            "marker": marker(label),
            "color": GREY if label < 0 else colour(label),
            "linestyle": "none",
        }
        look |= {"markersize": 4.5, "markeredgecolor": INK, "markeredgewidth": 0.3}
        ax.plot(*points[view.y[shown] == label].T, **look)
        artists[label] = Line2D([], [], **look)
    return artists

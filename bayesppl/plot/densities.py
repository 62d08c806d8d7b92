"""Each label's density along one feature."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ..decisions.rule import Rule
from ..errors import require_share
from ..fitting.result import Fit
from .section import Section
from .style import INK, axes_or_new, colour, finish, line_style, short
from .thinning import affordable_draws

_POINTS = 301
_DRAWS = 400
_MOST_THRESHOLDS = 20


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

    The thresholds are where the action changes for a row of which only this feature is known.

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
    """
    require_share("prob", prob)
    section = Section(fit, rule, None if feature is None else [feature], 1, data)
    (span,) = section.spans
    posterior, levels = fit._record.posterior, span.column.levels
    x = np.unique(span.values(span.positions(max(_POINTS, 2 * span.column.n_levels))))
    values = section.rows(x)
    decision = section.decide(values)
    density, band = np.exp(decision.prediction._log_density), None
    if posterior.n_draws > 1:
        drawn = np.exp(posterior.log_density_draws(values, affordable_draws(posterior, _DRAWS)))
        band = np.quantile(drawn, [(1 - prob) / 2, (1 + prob) / 2], axis=0)

    ax = axes_or_new(ax)
    artists = _curves(ax, x, density, band) if levels is None else _bars(ax, x, density, band)
    keys: list[tuple[Artist, Any]] = list(zip(artists, fit.labels, strict=True))
    changes = np.flatnonzero(np.diff(decision._codes))
    if len(changes) <= _MOST_THRESHOLDS:
        cuts = _thresholds(section, x[changes], x[changes + 1], decision._codes[changes])
        lines = [ax.axvline(cut, color=INK, linestyle=(0, (4, 3)), linewidth=0.9) for cut in cuts]
        if lines:
            keys.append((lines[0], f"threshold {cuts[0]:.4g}" if len(cuts) == 1 and levels is None else "thresholds"))
        actions = [decision.action.values[at] for at in (0, *(changes + 1))]
        _name_stretches(ax, (np.array([span.low, *cuts, span.high]) - span.low) / (span.high - span.low), actions)
    span.mark(ax, "x")
    ax.set_ylim(0, (1.3 if any(text.get_rotation() for text in ax.texts) else 1.1) * ax.get_ylim()[1])
    ylabel = "density" if levels is None else "probability"
    return finish(ax, short(span.column.name, 60), f"{ylabel} given {short(fit.target)}", keys, note=section.note)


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


def _thresholds(section: Section, below: np.ndarray, above: np.ndarray, action_below: np.ndarray) -> np.ndarray:
    """Bisect each change of action."""
    (span,) = section.spans
    for _ in range(10 if len(below) else 0):
        middle = (below + above) / 2
        same = section.decide(section.rows(span.values(middle)))._codes == action_below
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

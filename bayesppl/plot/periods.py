"""Pictures of a monitored policy, period by period."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ..errors import require_choice
from ..evaluation.monitoring import Monitoring, MonitoringRecord, monitoring_record
from ..wording import cut_short
from .style import GREY, INK, SLANTED, axes_or_new, colour, finish, in_percent, line_style, marker, name_ticks

type Keys = list[tuple[Artist, Any]]

#: Pale, so that lines stay legible on them. They differ in lightness too, for print and for colour blindness.
_SHADES = {"class prior": "#fdf0c8", "features": "#f7cfc4", "outcomes": "#c9bde0"}
_BASELINE: dict[str, Any] = {"linestyle": ":", "linewidth": 1.0}
#: More lines, or more names along an axis, could not be told apart.
_MOST_LINES = 6
_MOST_FEATURES = 20
_MOST_TICKS = 12


def monitoring(result: Monitoring, *, show: str = "class_prior", ax: Axes | None = None) -> Axes:
    """One figure of a monitored policy over the periods. A period that needs attention is shaded by its finding.

    Parameters
    ----------
    result : Monitoring
    show : {"class_prior", "risk", "action_share", "drifted"}
        "risk" gives both the expected risk and the real one. Bars are 90% intervals. A dotted line is the class prior
        that the periods are compared with, or the reference's own figure.
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `show` is none of these.
    """
    record = monitoring_record(result)
    pictures = {"class_prior": _class_prior, "risk": _risk, "action_share": _action_share, "drifted": _drifted}
    require_choice("show", show, list(pictures))
    ax = axes_or_new(ax, (7.2, 3.6))
    ylabel, keys, note = pictures[show](result, record, ax)
    for finding, shade in _SHADES.items():
        flagged = np.flatnonzero((result.finding.values == finding) & result.needs_attention.values)
        spans = [ax.axvspan(at - 0.5, at + 0.5, color=shade, linewidth=0, zorder=0) for at in flagged]
        keys += [(span, f"finding: {finding}") for span in spans[:1]]
    _name_periods(ax, result.periods)
    return finish(ax, "", ylabel, keys, note=note)


def _class_prior(result: Monitoring, record: MonitoringRecord, ax: Axes) -> tuple[str, Keys, str]:
    figures = np.array(result.class_prior)
    keys: Keys = []
    if len(record.labels) == 2:
        shown, note = np.array([1 - record.baseline[::-1].argmin()]), ""
    else:
        shown, note = _most_moved(figures[0], record.baseline, "labels")
    for line, at in enumerate(shown):
        ax.axhline(record.baseline[at], color=colour(line), **_BASELINE)
        keys.append((_with_bars(ax, figures[:, :, at], line, len(shown)), record.labels[at]))
    keys.append((ax.plot([], [], color=GREY, **_BASELINE)[0], "the policy's" if record.follows_prior else "reference"))
    ax.set_ylim(0, min(1.02, ax.get_ylim()[1]))
    in_percent(ax, "y")
    return "class prior", keys, note


def _risk(result: Monitoring, record: MonitoringRecord, ax: Axes) -> tuple[str, Keys, str]:
    both = {"expected": np.array(result.expected_risk), "real": np.array(result.risk)}
    known = {title: figures for title, figures in both.items() if not np.isnan(figures).all()}
    keys: Keys = [(_with_bars(ax, known[title], line, len(known)), title) for line, title in enumerate(known)]
    if not np.isnan(record.reference_risk.value):
        keys.append((ax.axhline(record.reference_risk.value, color=GREY, **_BASELINE), "reference"))
    if not record.counts_errors:
        return "loss per row", keys, ""
    ax.set_ylim(bottom=0)
    in_percent(ax, "y")
    return "error rate", keys, ""


def _action_share(result: Monitoring, record: MonitoringRecord, ax: Axes) -> tuple[str, Keys, str]:
    shares = result.action_share.values
    keys: Keys = []
    shown, note = _most_moved(shares, record.reference_action_share, "actions")
    for line, at in enumerate(shown):
        ax.axhline(record.reference_action_share[at], color=colour(line), **_BASELINE)
        keys.append(
            (ax.plot(shares[:, at], marker=marker(line), markersize=4, **line_style(line))[0], record.actions[at])
        )
    keys.append((ax.plot([], [], color=GREY, **_BASELINE)[0], "reference"))
    ax.set_ylim(-0.02, 1.02)
    in_percent(ax, "y")
    return "share of rows", keys, note


def _drifted(result: Monitoring, record: MonitoringRecord, ax: Axes) -> tuple[str, Keys, str]:
    drifted = result.drifted.values
    shown = np.sort(np.argsort(-drifted.sum(axis=0), kind="stable")[:_MOST_FEATURES])
    ax.plot(*np.nonzero(~drifted[:, shown]), ".", color=GREY, markersize=2)
    (marks,) = ax.plot(*np.nonzero(drifted[:, shown]), "s", color=INK, markersize=6)
    name_ticks(ax, "y", [record.features[at] for at in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    return "", [(marks, "drifted")], cut_short(len(shown), len(record.features), "columns", "most often changed")


def _with_bars(ax: Axes, figures: np.ndarray, line: int, n_lines: int) -> Artist:
    """From (3, period) figures. Lines stand a little apart, so that their bars do not hide each other."""
    x = np.arange(figures.shape[1]) + (line - (n_lines - 1) / 2) * min(0.16, 0.6 / n_lines)
    ax.vlines(x, figures[1], figures[2], color=colour(line), linewidth=1.2)
    return ax.plot(x, figures[0], color=colour(line), marker=marker(line), markersize=5, linewidth=1.0)[0]


def _most_moved(shares: np.ndarray, baseline: np.ndarray, noun: str) -> tuple[np.ndarray, str]:
    moved = np.nan_to_num(np.abs(shares - baseline)).max(axis=0)
    shown = np.sort(np.argsort(-moved, kind="stable")[:_MOST_LINES])
    return shown, cut_short(len(shown), len(baseline), noun, "most changed")


def _name_periods(ax: Axes, periods: tuple[Any, ...]) -> None:
    """The latest period always has its name."""
    ticks = np.arange(len(periods))[::-1][:: -(-len(periods) // _MOST_TICKS)][::-1]
    name_ticks(ax, "x", [periods[at] for at in ticks])
    ax.set_xticks(ticks, [text.get_text() for text in ax.get_xticklabels()], **SLANTED)
    ax.set_xlim(-0.5, len(periods) - 0.5)

"""The report's pictures, as inline SVG. Text stays text, so the browser supplies the glyphs for any script."""

import io
import re
import threading
from collections.abc import Callable, Sequence
from functools import partial

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from ..notices import ignoring_warnings
from ..plot.style import GREY, INK, colour, finish, in_percent, name_ticks
from ..results import Estimate
from ..wording import amount
from .blocks import Drawing

_LOOK = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesppl",
    "font.size": 9.5,
    # Measured with matplotlib's own font, which is wider than any that the style sheet picks, so nothing is cut off.
    "font.sans-serif": ["DejaVu Sans"],
    "axes.edgecolor": GREY,
    "text.color": INK,
    "axes.labelcolor": INK,
    **{f"{axis}tick.{name}": value for axis in "xy" for name, value in (("color", GREY), ("labelcolor", INK))},
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
#: In inches: half the width of the page.
HALF_PAGE = (4.7, 3.3)
#: Matplotlib's settings belong to the process.
_restyling = threading.Lock()


def drawing(draw: Callable[[Axes], object], size: tuple[float, float] = HALF_PAGE) -> Drawing:
    return partial(svg_of, draw, size)


def svg_of(draw: Callable[[Axes], object], size: tuple[float, float] = HALF_PAGE) -> Markup:
    """Call `draw` on new axes of a figure so many inches wide and high."""
    written = io.StringIO()
    with _restyling, matplotlib.style.context(["default", _LOOK]):
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        with ignoring_warnings(UserWarning, "Glyph .* missing from font"):
            figure.savefig(written, format="svg", metadata=_NO_METADATA)
    # Matplotlib escapes "<" in text, so these patterns meet only its own tags.
    opening = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', written.getvalue())
    assert opening is not None
    body = re.sub(r'<g id="[^"]*"', "<g", written.getvalue()[opening.end() :])
    body = re.sub(r"(?s)<defs>\s*<style.*?</defs>", "", body, count=1)
    return Markup(f"<svg {opening[1]}>" + re.sub(r"\n\s*", " ", body))


def interval_chart(
    estimates: Sequence[tuple[str, Estimate]], xlabel: str, *, stressed: int, mark: float, percent: bool
) -> Drawing:
    """Figures with their intervals, one to a line, the first `stressed` in colour, and a line at `mark`."""

    def draw(ax: Axes) -> None:
        ax.axvline(mark, color=GREY, linestyle=":", linewidth=0.9)
        for line, (_, (value, lower, upper)) in enumerate(estimates):
            ink = colour(0) if line < stressed else GREY
            ax.plot([lower, upper], [line, line], color=ink, linewidth=2, solid_capstyle="round")
            ax.plot(value, line, "o", color=ink, markeredgecolor="white", markersize=8)
        _name_lines(ax, [name for name, _ in estimates])
        ax.locator_params(axis="x", nbins=5)
        if percent:
            in_percent(ax, "x")
        finish(ax, xlabel, "")

    return drawing(draw, (4.7, 0.9 + 0.3 * len(estimates)))


def time_chart(
    edges: np.ndarray, realised: np.ndarray, expected: np.ndarray, labels: tuple[str, str], *, percent: bool
) -> Drawing:
    """The (period, 3) figures with their intervals, as steps between the periods' `edges`."""

    def draw(ax: Axes) -> None:
        value, lower, upper = realised.T
        band = ax.stairs(upper, edges, baseline=lower, fill=True, color=colour(0), alpha=0.2, linewidth=0)
        real = ax.stairs(value, edges, baseline=None, color=colour(0), linewidth=2)
        claimed = ax.stairs(expected, edges, baseline=None, color=INK, linestyle=":", linewidth=1.2)
        if edges.dtype.kind == "M":
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        ax.use_sticky_edges = False
        if percent:
            in_percent(ax, "y")
        finish(ax, *labels, [(real, "realised"), (band, "90% interval"), (claimed, "expected")])

    return drawing(draw, (9.4, 2.9))


def bar_chart(names: Sequence[str], values: np.ndarray, xlabel: str) -> Drawing:
    def draw(ax: Axes) -> None:
        bars = ax.barh(np.arange(len(names)), values, 0.7, color=colour(0))
        ax.bar_label(bars, [amount(round(value, 3)) for value in values], padding=3, fontsize="small")
        ax.margins(x=0.15)
        _name_lines(ax, names)
        finish(ax, xlabel, "")

    return drawing(draw, (4.7, 0.9 + 0.23 * len(names)))


def replicate_chart(name: str, edges: np.ndarray, shares: np.ndarray, levels: Sequence[object] | None) -> Drawing:
    """A histogram of the real rows, `shares[0]`, on the band that 90% of the simulated tables fall in."""

    def draw(ax: Axes) -> None:
        lower, upper = np.quantile(shares[1:], [0.05, 0.95], axis=0)
        band = ax.stairs(upper, edges, baseline=lower, fill=True, color=colour(0), alpha=0.35, linewidth=0)
        (real,) = ax.plot((edges[1:] + edges[:-1]) / 2, shares[0], "o", color=INK, markersize=4, clip_on=False)
        if levels is not None:
            name_ticks(ax, "x", levels)
        else:
            ax.locator_params(axis="x", nbins=6)
        ax.set_ylim(0, min(1.05, 1.25 * ax.get_ylim()[1]))
        in_percent(ax, "y")
        finish(ax, name, "share of rows", [(real, "real"), (band, "simulated, 90% band")], loc="best")

    return drawing(draw, (4.7, 2.5))


def _name_lines(ax: Axes, names: Sequence[str]) -> None:
    name_ticks(ax, "y", names, longest=26)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)

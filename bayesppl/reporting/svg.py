"""Pictures as inline SVG. Text stays text, so the reader's browser supplies the glyphs for any script."""

import io
import re
import warnings
from collections.abc import Callable

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..plot.style import GREY, INK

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


def svg_of(draw: Callable[[Axes], object], size: tuple[float, float] = (4.7, 3.3)) -> Markup:
    """Call `draw` on new axes of a figure so many inches wide and high."""
    written = io.StringIO()
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        figure.savefig(written, format="svg", metadata=_NO_METADATA)
    # Matplotlib escapes "<" in text, so these patterns meet only its own tags.
    opening = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', written.getvalue())
    assert opening is not None
    body = re.sub(r'<g id="[^"]*"', "<g", written.getvalue()[opening.end() :])
    body = re.sub(r"(?s)<defs>\s*<style.*?</defs>", "", body, count=1)
    return Markup(f"<svg {opening[1]}>" + re.sub(r"\n\s*", " ", body))

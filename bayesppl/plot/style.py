"""The look that the pictures share, and how the data's own names are written on them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

from ..wording import printed_width, short

INK = "#22282e"
GREY = "#8a929a"
SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
# Petroff's ten colours stay apart under every common colour blindness. Dashes and markers say the same again.
_COLOURS = mpl.color_sequences["petroff10"]
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv<>PX*p"
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans SC",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Noto Sans CJK JP",
    "Arial Unicode MS",
    "Droid Sans Fallback",
)
#: More entries would overrun a figure of the default height.
_MOST_IN_LEGEND = 24


def colour(position: int) -> Any:
    return _COLOURS[position % len(_COLOURS)]


def marker(position: int) -> str:
    return _MARKERS[position % len(_MARKERS)]


def line_style(position: int) -> dict[str, Any]:
    return {"color": colour(position), "linestyle": _DASHES[(position // 3) % len(_DASHES)], "linewidth": 1.7}


def axes_or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def name_ticks(ax: Axes, axis: str, names: Sequence[Any], longest: int = 18) -> None:
    """Put names at 0, 1, 2, ... on the "x" or "y" axis, leaving some out if they cannot all fit."""
    positions = range(0, len(names), 1 + len(names) // 30)
    texts = [short(names[at], longest) for at in positions]
    crowded = axis == "x" and len(texts) * max(map(printed_width, texts)) > 24
    getattr(ax, f"set_{axis}ticks")(positions, texts, **(SLANTED if crowded else {}))
    for text in getattr(ax, f"get_{axis}ticklabels")():
        _keep_literal(text)


def in_percent(ax: Axes, axes: str = "xy") -> None:
    for axis in axes:
        getattr(ax, f"{axis}axis").set_major_formatter(lambda share, _: f"{100 * round(share, 9):g}%")


def finish(
    ax: Axes,
    xlabel: str,
    ylabel: str,
    keys: Sequence[tuple[Artist, Any]] = (),
    *,
    loc: Any = None,
    note: str = "",
) -> Axes:
    """Name the axes and add the legend: at `loc` (which may be "above") if it is short, else beside the picture."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    texts = [ax.xaxis.label, ax.yaxis.label, *ax.texts]
    if note:
        texts.append(ax.set_title(note, loc="left", fontsize="small", wrap=True))
    if keys:
        keys = keys if len(keys) <= _MOST_IN_LEGEND else [*keys[: _MOST_IN_LEGEND - 4], *keys[-4:]]
        inside = loc is not None and len(keys) <= 5
        place: dict[str, Any] = {"loc": loc} if inside else {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
        if loc == "above":
            n_columns = len(keys) if len(keys) <= 3 else 2  # More would be wider than the picture.
            place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": n_columns, "borderaxespad": 0.3}
            place |= {"columnspacing": 1.2, "handlelength": 1.4}
        legend = ax.legend([key for key, _ in keys], [" "] * len(keys), frameon=False, fontsize="small", **place)
        # Named afterwards, because a legend drops names that start with an underscore.
        for text, (_, name) in zip(legend.get_texts(), keys, strict=True):
            text.set_text(short(name, 40 if inside else 30))
        texts += legend.get_texts()
    for text in texts:
        _keep_literal(text)
    return ax


def _keep_literal(text: Text) -> None:
    text.set(parse_math=False, usetex=False)
    if not text.get_text().isascii():
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *_cjk_fallback()])))


@cache
def _cjk_fallback() -> tuple[str, ...]:
    installed = set(fontManager.get_font_names())
    return tuple(name for name in _CJK_FONTS if name in installed)[:1]

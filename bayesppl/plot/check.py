"""What each finding of a check costs."""

from matplotlib.axes import Axes

from ..checking import Check
from ..errors import InputError
from ..wording import cut_short, joined, short
from .style import GREY, axes_or_new, colour, finish, name_ticks

_MOST_BARS = 12


def check(check: Check, *, ax: Axes | None = None) -> Axes:
    """The findings of `Fit.check`, each with the log loss that mending it would save.

    Parameters
    ----------
    check : Check
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `check` is not a `Check`.
    """
    if not isinstance(check, Check):
        raise InputError(f"Expected a Check, not a {type(check).__name__}. Pass fit.check().")
    shown = check.findings[:_MOST_BARS]
    ax = axes_or_new(ax, (7, 1.3 + 0.32 * max(len(shown), 2)))
    if shown:
        costs = [finding.cost for finding in shown]
        bars = ax.barh(range(len(shown)), costs, 0.7, color=colour(0))
        ax.bar_label(bars, [f"{cost:.3f}" for cost in costs], padding=3, fontsize="small")
        names = [f"{one.kind}: {joined([short(column, 18) for column in one.columns], 3)}" for one in shown]
        name_ticks(ax, "y", names, longest=56)
        ax.set(xlim=(0, 1.15 * max(*costs, 0.01)), ylim=(len(shown) - 0.4, -0.6))
        ax.locator_params(axis="x", nbins=5)
    else:
        words = "No findings" if check.looked_for else "Nothing could be checked"
        ax.text(0.5, 0.5, words, ha="center", va="center", color=GREY, transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
    ax.tick_params(axis="y", length=0)
    note = cut_short(len(shown), len(check.findings), "findings", "costliest")
    note += f"The log loss is {check.log_loss:.3f} in all." if shown else ""
    return finish(ax, "log loss that a mend would save", "", note=note)

"""How a parameter's posterior narrows as rows arrive."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from ..data import RowOptions, positions_of, without_copies
from ..densities import parameters_of
from ..errors import InputError, UnsupportedError, require_choice, require_count, require_share
from ..fitting import Diagnostics, Fit, later_table, record_of, require_design, train, with_training_design
from ..notices import Notice, SamplingWarning, notify
from ..progress import track
from ..wording import listed, short
from .style import axes_or_new, colour, finish, line_style

_LABEL_DIMS = ("label", "label_")


@dataclass(frozen=True)
class UnsoundSteps(Notice):
    sizes: tuple[int, ...]
    category = SamplingWarning

    def message(self) -> str:
        return f"The sampling had problems with {listed(self.sizes)} rows, so the bands there may be wrong."


def posterior_narrowing(
    fit: Fit,
    data: Any,
    parameter: str | None = None,
    *,
    coords: Mapping[str, Any] | None = None,
    steps: int = 8,
    prob: float = 0.9,
    ax: Axes | None = None,
    **row_options: Unpack[RowOptions],
) -> Axes:
    """A parameter's posterior median and interval for each label, after more and more of the rows.

    Parameters
    ----------
    fit : Fit
        Gives the density and its options. It is fitted afresh at every step.
    data : DataFrame
        Labelled rows, in their order of arrival.
    parameter : str, optional
        A variable of `fit.idata["posterior"]`; by default the first that differs by label.
    coords : mapping, optional
        Which element, as in `{"feature": "age"}`. By default the first along each dimension.
    steps : int
        How many fits to make.
    prob : float
        The probability inside the bands.
    ax : Axes, optional
    **row_options
        As for `Fit.update`. With groups, the bands narrow as subjects arrive, and hardly with more rows of one subject.

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If the parameter or its element is unknown, there are fewer than four rows, or the fit has groups and
        those of the rows are unknown.
    UnsupportedError
        If the fit has no draws of parameters.
    """
    record = record_of(fit)
    require_count("steps", steps, 2)
    require_share("prob", prob)
    if record.posterior.n_draws < 2 or not (parameters := parameters_of(record.posterior)):
        raise UnsupportedError(
            'This fit has no parameter draws. Use a family such as bp.Gaussian, with estimate="posterior".'
        )
    name = _parameter_name(parameters, parameter)
    element = _element(parameters[name], coords or {})
    table = with_training_design(record, later_table(record, data, row_options, training=True))
    require_design(record, table)
    rows = without_copies(table.rows, record.reading)[0]
    if len(rows) < 4:
        raise InputError(f"data has {len(rows)} rows; at least 4 are needed to show a change.")
    first = min(2 * len(fit.labels), len(rows) // 2)
    sizes = np.unique(np.geomspace(first, len(rows), steps).round().astype(int))
    by_label = any(dim in _LABEL_DIMS for dim in parameters[name].dims)
    figures, unsound = np.full((len(sizes), 3, len(fit.labels) if by_label else 1), np.nan), []
    # Gaps change no parameter of the density.
    options, reading = (
        replace(record.options, progress=False),
        replace(record.reading, informative=(), finds_gaps=False),
    )
    for step in track(range(len(sizes)), "Fitting more and more rows", show=record.options.progress):
        seen = train(record.density, rows.take(slice(sizes[step])), options, None, reading)
        unsound += [] if Diagnostics(seen).ok else [sizes[step]]
        drawn = parameters_of(seen.posterior)
        # A family may leave a column out, or model it otherwise, while it has seen few rows.
        if name in drawn and all(value in drawn[dim].values for dim, value in element.items()):
            draws = drawn[name].sel(element).values.reshape(seen.posterior.n_draws, -1)
            figures[step] = np.quantile(draws, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=0)
        if by_label:
            figures[step][:, seen.label_counts == 0] = np.nan
    if unsound:
        notify(UnsoundSteps(tuple(unsound)))

    ax, keys, arrived = axes_or_new(ax), [], rows.design.seen(len(rows)).cumsum()[sizes - 1]
    for label, (median, lower, upper) in enumerate(figures.transpose(2, 1, 0)):
        ax.fill_between(arrived, lower, upper, color=colour(label), alpha=0.2, linewidth=0)
        (line,) = ax.plot(arrived, median, marker="o", markersize=3, **line_style(label))
        keys += [(line, fit.labels[label])] if by_label else []
    ax.set_xscale("log")
    ax.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5) if arrived[-1] < 5000 else (1,)), minor_formatter=NullFormatter()
    )
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    which = f" [{', '.join(short(value) for value in element.values())}]" if element else ""
    return finish(ax, "rows seen", short(name) + which, keys, note=f"Posterior median and {100 * prob:.4g}% interval")


def _parameter_name(parameters: xr.Dataset, wanted: str | None) -> str:
    names = [str(name) for name in parameters.data_vars]
    if wanted is None:
        return max(names, key=lambda name: any(dim in _LABEL_DIMS for dim in parameters[name].dims))
    require_choice("parameter", wanted, names)
    return wanted


def _element(draws: xr.DataArray, coords: Mapping[str, Any]) -> dict[str, Any]:
    dims = [str(dim) for dim in draws.dims if dim not in ("chain", "draw", *_LABEL_DIMS)]
    element = {dim: draws[dim].values[0] for dim in dims}
    for dim, value in coords.items():
        if dim not in dims:
            raise InputError(f"coords names {dim!r}, but {draws.name!r} varies only over {listed(['label', *dims])}.")
        (at,) = positions_of([value], list(draws[dim].values))
        if at < 0:
            raise InputError(f"coords gives {dim!r} the value {value!r}; it has {listed(draws[dim].values)}.")
        element[dim] = draws[dim].values[at]
    return element

"""A fit as ArviZ's groups."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ..data import Layout, Rows, as_coordinate
from ..densities import ScoresDraws, SimulatesPrior, lacks, parameter_count, parameters_of, replicate, require, trace_of
from ..errors import require_memory
from ..internals.arviz import arviz_ready
from ..notices import ApproximationWarning, Notice, notify
from ..numerics import BLOCK_NUMBERS, blocks
from ..progress import track
from .record import FitRecord

#: As in `pm.sample_prior_predictive`.
_PRIOR_DRAWS = 500


@dataclass(frozen=True)
class RowsTakenAsIndependent(Notice):
    category = ApproximationWarning

    def message(self) -> str:
        return (
            "This fit has groups or weights, but ArviZ takes each row of the log likelihood for one independent "
            "observation, so az.loo and az.compare will mislead. Use bp.compare, with groups= or weights=."
        )


def posterior_tree(record: FitRecord) -> xr.DataTree:
    posterior = record.posterior
    if posterior.draw_shape is None:
        raise lacks(ScoresDraws)
    if (trace := trace_of(posterior)) is not None:
        return trace.copy()
    chains, draws = posterior.draw_shape
    require_memory(chains * draws * parameter_count(posterior), "The draws", "Fit with fewer draws or chains.")
    parameters = parameters_of(posterior)
    if not parameters:  # A free-form density has nothing to show but the label shares.
        shares = record.shares
        drawn = np.tile(shares.mean, (chains * draws, 1)) if shares.draws is None else shares.draws()
        parameters = xr.Dataset(
            {"class_prior": (("chain", "draw", "label"), drawn.reshape(chains, draws, -1))},
            {"label": as_coordinate(record.layout.labels)},
        )
    parameters = parameters.assign_coords(chain=range(chains), draw=range(draws))
    return xr.DataTree.from_dict({"posterior": arviz_ready(parameters)})


def tree_with_rows(
    record: FitRecord,
    rows: Rows,
    log_likelihood: bool,
    posterior_predictive: bool,
    prior_predictive: bool,
    rng: np.random.Generator,
) -> xr.DataTree:
    posterior, tree = record.posterior, posterior_tree(record)
    shape = (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"])
    width = log_likelihood + posterior_predictive * len(rows.layout.columns)
    require_memory(
        posterior.n_draws * len(rows) * width, "A value for every draw and row", "Pass a sample of the rows."
    )
    tree["observed_data"] = _by_feature(rows.layout, rows.values, ("row",))
    if log_likelihood:
        if record.n_subjects is not None or record.settings.weights is not None or not rows.design.plain:
            notify(RowsTakenAsIndependent())
        pointwise = _own_label_log_density(record, rows).reshape(*shape, -1)
        tree["log_likelihood"] = _numbered(xr.Dataset({"features": (("chain", "draw", "row"), pointwise)}))
    if posterior_predictive:
        steps = track(range(posterior.n_draws), "Posterior predictive", show=record.options.progress)
        values = np.stack([replicate(posterior, rows, rng, draw) for draw in steps])
        tree["posterior_predictive"] = _by_feature(
            rows.layout, values.reshape(*shape, *rows.values.shape), ("chain", "draw", "row")
        )
    if prior_predictive:
        require_memory(_PRIOR_DRAWS * rows.values.size, "The prior predictive", "Pass a sample of the rows.")
        prior, values = require(posterior, SimulatesPrior).replicate_from_prior(rows, rng, _PRIOR_DRAWS)
        tree["prior"] = arviz_ready(_numbered(prior))
        tree["prior_predictive"] = _by_feature(rows.layout, values[None], ("chain", "draw", "row"))
    return tree


def _own_label_log_density(record: FitRecord, rows: Rows) -> np.ndarray:
    draws = np.arange(record.posterior.n_draws)
    pointwise = np.empty((len(draws), len(rows)))
    parts = blocks(len(rows), BLOCK_NUMBERS // (len(draws) * rows.layout.n_labels))
    for part in track(parts, "Log likelihood", show=record.options.progress):
        every_label = require(record.posterior, ScoresDraws).log_density_draws(rows.values[part], draws)
        pointwise[:, part] = np.take_along_axis(every_label, rows.y[None, part, None], axis=2)[..., 0]
    return pointwise


def _by_feature(layout: Layout, values: np.ndarray, dims: tuple[str, ...]) -> xr.Dataset:
    variables = {}
    for at, column in enumerate(layout.columns):
        cells = values[..., at]
        if column.role == "feature":
            # ArviZ picks discrete plots by dtype. A DataTree takes "/" for a path and keeps its dimensions' names.
            whole = (column.categorical or column.integer) and (cells == np.round(cells)).all()
            name = f"{column.name}_" if column.name in ("chain", "draw", "row") else column.name.replace("/", "∕")
            variables[name] = (dims, cells.astype(np.int64) if whole else cells)
    return _numbered(xr.Dataset(variables))


def _numbered(group: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: np.arange(size) for dim, size in group.sizes.items() if dim not in group.coords})

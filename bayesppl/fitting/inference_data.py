"""A fit as ArviZ's groups."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import special

from ..data import Layout, Rows, as_coordinate
from ..densities import (
    HasLogPrior,
    ScoresDraws,
    SimulatesPrior,
    SumsOutLabels,
    lacks,
    log_likelihood_of,
    parameter_count,
    parameters_of,
    replicate,
    require,
    trace_of,
)
from ..errors import InputError, require_memory
from ..internals.arviz import arviz_ready, tree_name, with_aliases
from ..notices import ApproximationWarning, Notice, notify
from ..numerics import BLOCK_NUMBERS, blocks, log_of
from ..progress import track
from .record import FitRecord
from .scoring import log_density_draws

#: As in `pm.sample_prior_predictive`.
_PRIOR_DRAWS = 500


@dataclass(frozen=True)
class RowsTakenAsIndependent(Notice):
    category = ApproximationWarning

    def message(self) -> str:
        return (
            "This fit has groups, weights or times, but ArviZ takes each row of the log likelihood for one independent "
            "observation, so az.loo and az.compare will mislead. Use bp.compare, which takes the same arguments."
        )


@dataclass(frozen=True)
class DrawsOnlyApproximate(Notice):
    category = ApproximationWarning

    def message(self) -> str:
        return (
            "A stack's draws only approximate a posterior, and reweighting them does not take a row out of its "
            "members, so az.loo and az.compare may flatter it. Use bp.compare."
        )


def by_name(parameters: xr.Dataset) -> dict[str, xr.DataArray]:
    """Copies, with the labels' dimension under its own name."""
    if "label_" in parameters.dims:
        parameters = parameters.drop_vars("label").rename(label_="label")
    return {str(name): values.copy() for name, values in parameters.data_vars.items()}


def posterior_tree(record: FitRecord) -> xr.DataTree:
    posterior = record.posterior
    if posterior.draw_shape is None:
        raise lacks(ScoresDraws)
    if (trace := trace_of(posterior)) is not None:
        return _with_label_parameters(record, trace.copy())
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
    return _with_label_parameters(record, xr.DataTree.from_dict({"posterior": arviz_ready(parameters)}))


def label_parameters(record: FitRecord) -> xr.Dataset:
    """The label shares by population and the learned rates of mislabelling, over `draw`, if the fit has them."""
    if record.population_counts is None:
        return xr.Dataset()
    drawn = xr.Dataset(
        {"class_prior": (("draw", "population", "label"), record.population_draws)},
        {"label": as_coordinate(record.layout.labels), "population": as_coordinate(record.reading.populations or [0])},
    )
    mislabelling = record.reading.mislabelling
    if mislabelling is not None and mislabelling.learned.any() and record.reading.unmixing is None:
        drawn["mislabelled"] = ("draw", "label"), require(record.posterior, SumsOutLabels).label_draws().rates
    return drawn.squeeze("population", drop=True) if record.reading.class_prior_by is None else drawn


def _with_label_parameters(record: FitRecord, tree: xr.DataTree) -> xr.DataTree:
    if not (drawn := label_parameters(record)):
        return tree
    own = tree["posterior"].to_dataset().drop_vars([*drawn, "population", "mislabelled_dim_0"], errors="ignore")
    shape = own.sizes["chain"], own.sizes["draw"]
    by_chain = {name: (("chain", *one.dims), one.values.reshape(*shape, *one.shape[1:])) for name, one in drawn.items()}
    tree["posterior"] = own.merge(arviz_ready(xr.Dataset(by_chain, drawn.coords)), compat="override", join="override")
    return tree


def tree_with_rows(
    record: FitRecord,
    rows: Rows,
    log_likelihood: bool | str,
    posterior_predictive: bool,
    prior_predictive: bool,
    rng: np.random.Generator,
) -> xr.DataTree:
    if isinstance(log_likelihood, str) and log_likelihood != "label":
        raise InputError(f'log_likelihood is {log_likelihood!r}; it must be True, False or "label".')
    posterior, tree = record.posterior, posterior_tree(record)
    of_label = log_likelihood == "label" or not posterior.has_density
    if record.sums_out_labels and (of_label or posterior_predictive or prior_predictive):
        raise lacks("was learned without the true labels, which those groups would keep. Use fit.check().")
    shape = (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"])
    width = bool(log_likelihood) + posterior_predictive * (1 if of_label else len(rows.layout.columns))
    require_memory(
        posterior.n_draws * len(rows) * width, "A value for every draw and row", "Pass a sample of the rows."
    )
    observed = _numbered(xr.Dataset({"label": ("row", rows.y)})) if of_label else xr.Dataset()
    if prior_predictive or not of_label:
        observed = observed.merge(_by_feature(rows.layout, rows.values, ("row",)), compat="override")
    tree["observed_data"] = observed
    if log_likelihood:
        _check_reweighting(record, rows)
        every_draw = np.arange(posterior.n_draws)
        own = _per_draw(
            record, rows, of_label, lambda scores, part: log_likelihood_of(posterior, part, scores, every_draw)
        )
        pointwise = _pointwise("label" if of_label else "features", own, shape)
        # A row is left out whole, so its weights serve each of its features.
        aliases = list(map(str, observed.data_vars)) if posterior_predictive and not of_label else []
        tree["log_likelihood"] = with_aliases(pointwise, aliases)
        if isinstance(posterior, HasLogPrior) and (log_prior := posterior.log_prior()):
            tree["log_prior"] = _numbered(log_prior)
    if posterior_predictive and of_label:
        # The largest of the log probabilities plus Gumbel noise is a draw from them.
        labels = _per_draw(
            record, rows, True, lambda scores, _: (scores + rng.gumbel(size=scores.shape)).argmax(axis=2)
        )
        tree["posterior_predictive"] = _pointwise("label", labels.astype(np.int64), shape)
    elif posterior_predictive:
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


def _check_reweighting(record: FitRecord, rows: Rows) -> None:
    """ArviZ leaves a row out by weighting each draw with 1 / its likelihood."""
    if record.posterior.kind_of_draws == "bootstrap":
        raise lacks(
            "has bootstrap draws, which are no posterior, so az.loo and az.compare would flatter it. Use bp.compare or "
            "bp.cross_validate. For the other groups, pass log_likelihood=False."
        )
    if record.posterior.kind_of_draws == "approximate":
        notify(DrawsOnlyApproximate())
    if record.n_subjects is not None or record.reading.weights is not None or not rows.design.plain:
        notify(RowsTakenAsIndependent())


def _per_draw(
    record: FitRecord, rows: Rows, of_label: bool, figure: Callable[[np.ndarray, Rows], np.ndarray]
) -> np.ndarray:
    """A (draw, row) figure of the rows and their (draw, row, label) log P(label | x, θ) or log densities."""
    draws, shares = np.arange(record.posterior.n_draws), record.shares
    log_shares = log_of(shares.mean[None] if shares.draws is None else shares.draws())[:, None]
    figures = np.empty((len(draws), len(rows)))
    parts = blocks(len(rows), BLOCK_NUMBERS // (len(draws) * rows.layout.n_labels))
    for part in track(parts, "Scoring under each draw", show=record.options.progress):
        if of_label:
            with np.errstate(invalid="ignore"):
                scores = special.log_softmax(log_density_draws(record, rows.values[part], draws) + log_shares, axis=2)
        else:
            scores = require(record.posterior, ScoresDraws).log_density_draws(rows.values[part], draws)
        figures[:, part] = figure(scores, rows.take(part))
    return figures


def _pointwise(name: str, figures: np.ndarray, shape: tuple[int, int]) -> xr.Dataset:
    return _numbered(xr.Dataset({name: (("chain", "draw", "row"), figures.reshape(*shape, -1))}))


def _by_feature(layout: Layout, values: np.ndarray, dims: tuple[str, ...]) -> xr.Dataset:
    variables = {}
    for at, column in enumerate(layout.columns):
        cells = values[..., at]
        if column.role == "feature":
            # ArviZ picks discrete plots by dtype. A DataTree keeps its dimensions' names.
            whole = (column.categorical or column.integer) and (cells == np.round(cells)).all()
            name = f"{column.name}_" if column.name in ("chain", "draw", "row") else tree_name(column.name)
            variables[name] = (dims, cells.astype(np.int64) if whole else cells)
    return _numbered(xr.Dataset(variables))


def _numbered(group: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: np.arange(size) for dim, size in group.sizes.items() if dim not in group.coords})

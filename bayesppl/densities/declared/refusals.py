"""Functions that run but would give wrong probabilities, each refused with how to write it instead."""

import graphlib
from collections import Counter

import numpy as np
import pymc as pm

from ...data import Rows
from ...errors import InputError
from ...internals.pymc import (
    default_transform,
    distribution_parameters,
    is_censored,
    may_have_point_masses,
    mixture_components,
    without_inflation,
)
from ...internals.pytensor import Variable, is_row_sum, recasts
from ...wording import counted, listed
from .tracing import TracedModel, names_of, value_ancestors

CENSORED_BY_FLAG = (
    '    upper = pm.math.switch(x["censored"], x["time"], np.inf)\n'
    '    pm.Censored("time", pm.Exponential.dist(rate[y]), lower=None, upper=upper, observed=x["time"])'
)
_SPLINE = (
    '    grid = np.linspace(x.train["h"].min(), x.train["h"].max(), 200)\n'
    "    basis = scipy.interpolate.BSpline.design_matrix(grid, knots, 3).toarray()\n"
    '    curve = pytensor.tensor.interp(x["h"], grid, basis @ weights)'
)


def row_axes(traced: TracedModel, one_row_more: TracedModel) -> dict[str, int]:
    """The variables that grow with the table, and along which axis. `one_row_more` is traced on a longer one."""
    n_rows, axes = len(traced.y.get_value()), {}
    for rv in traced.model.free_RVs:
        shape, other = traced.shapes[rv.name], one_row_more.shapes.get(rv.name, ())
        if shape != other:
            grown = [axis for axis, sizes in enumerate(zip(shape, other, strict=False)) if sizes[0] != sizes[1]]
            if len(grown) != 1 or shape[grown[0]] != n_rows or grown[0] >= rv.ndim - rv.owner.op.ndim_supp:
                raise InputError(
                    f"The latent variable {rv.name!r} ties the rows together, so a new row would have no value for it. "
                    "Give each row an independent one, and make a trend a function of a column:\n"
                    '    z = pm.Normal("z", 0, 1, dims="row")\n'
                    '    f = pm.gp.HSGP(m=[20], c=1.5, cov_func=cov).prior("f", X=x[["time"]])  # not pm.gp.Latent'
                )
            axes[rv.name] = grown[0]
    return axes


def check_structure(traced: TracedModel) -> None:
    _check_potentials(traced)
    _check_observations(traced)
    _check_parameters(traced)
    _check_latents(traced)
    _check_columns(traced)
    reads_y = traced.y in value_ancestors(traced.model.observed_RVs, traced.parameters)
    if traced.layout.n_labels > 1 and not reads_y:
        raise InputError(
            "The density ignores y, so every label would get the same one. Give a parameter a value per label and "
            'index it:\n    mu = pm.Normal("mu", 0, 10, dims="label")\n    pm.Normal("a", mu[y], 1, observed=x["a"])'
        )


def _check_potentials(traced: TracedModel) -> None:
    if touching := [potential for potential in traced.model.potentials if traced.touches_rows(potential)]:
        raise InputError(
            f"The Potential {names_of(touching)} depends on the data, so it could not score new rows. Write it "
            'as an observed variable:\n    pm.CustomDist("a", mu[y], logp=my_logp, observed=x["a"])\n'
            f"or, for censored rows:\n{CENSORED_BY_FLAG}"
        )


def _check_observations(traced: TracedModel) -> None:
    if not traced.model.observed_RVs:
        raise InputError('The density observes no column. Add one:\n    pm.Normal("a", mu[y], 1, observed=x["a"])')


def _check_parameters(traced: TracedModel) -> None:
    if not traced.parameters:
        raise InputError("The density has no unknown parameter. Give one a prior, or use bp.known for known ones.")
    if discrete := [rv for rv in traced.parameters if not rv.dtype.startswith("float")]:
        raise InputError(
            f"{names_of(discrete)} is a discrete parameter, which NUTS cannot sample. Give each row its own, which is "
            'summed out, or make it continuous:\n    regime = pm.Bernoulli("regime", share[y], dims="row")\n'
            '    share = pm.Beta("share", 1, 1, dims="site_level")  # in place of a Bernoulli for each site'
        )
    of_rows = {*traced.model.observed_RVs, *traced.latents}
    if downstream := [rv for rv in traced.parameters if of_rows & value_ancestors([rv])]:
        raise InputError(
            f"The prior of {names_of(downstream)} depends on an observed variable, or on a row's latent one. Scale it "
            "with x.train."
        )


def _check_latents(traced: TracedModel) -> None:
    for rv in traced.latents:
        if why := why_not_integrable(rv, traced.model):
            raise InputError(
                f"The latent variable {rv.name!r} cannot be integrated out of a new row, because {why}. Build it from "
                'a plain one:\n    z = pm.Normal("z", 0, 1, dims="row")\n    frailty = pm.math.exp(tau * z)'
            )


def why_not_integrable(rv: Variable, model: pm.Model) -> str | None:
    """What keeps quadrature or enumeration from covering its distribution, if anything does."""
    op, continuous, transform = rv.owner.op, rv.dtype.startswith("float"), model.rvs_to_transforms.get(rv)
    if isinstance(op, pm.Flat | pm.HalfFlat):
        return "its prior is improper"
    if continuous and may_have_point_masses(rv):
        return "it is censored, a hurdle or a CustomDist, and so may put mass on single values"
    if not continuous and (mixture_components(bulk := without_inflation(rv)) or may_have_point_masses(bulk)):
        return "it is a count that may have peaks far apart, such as a mixture or a CustomDist"
    if op.ndim_supp > continuous:
        return "it is a matrix, or a vector of counts"
    if transform is not None and type(transform) is not type(default_transform(rv)):
        return "its transform changes its distribution"
    return None


def _check_columns(traced: TracedModel) -> None:
    """Each column is observed once and none explains itself; otherwise the product is no density."""
    names, observed = traced.layout.names, traced.model.observed_RVs
    counts = Counter(at for rv in observed for at in _own_columns(traced, rv))
    if twice := [names[at] for at, count in counts.items() if count > 1]:
        raise InputError(f"Column {listed(twice)} is observed twice, which counts its evidence twice. Observe it once.")
    parents = {at: parent_columns(traced, rv) for rv in observed for at in _own_columns(traced, rv)}
    for rv in observed:
        if modelled := [names[at] for at in censoring_flags(traced, rv) if at in counts]:
            raise InputError(
                f"Column {listed(modelled)} says which rows of {rv.name!r} are censored, so observing it as well "
                f"counts its evidence twice. Only read it:\n{CENSORED_BY_FLAG}"
            )
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        raise InputError(
            f"Column {listed(names[at] for at in error.args[1][1:])} appears in its own distribution, directly or "
            "through another column, so this is not a density. Let each column depend only on earlier ones, and take "
            "summaries across rows from the training frame:\n"
            '    pm.Normal("a", mu[y] + x.train["a"].mean(), 1, observed=x["a"])  # not x["a"].mean()\n'
            "Only a Multinomial or a DirichletMultinomial may read its own columns, and only as its total:\n"
            '    pm.Multinomial("counts", n=x[columns].sum(axis=1), p=p[y], observed=x[columns])'
        ) from None


def parent_columns(traced: TracedModel, rv: Variable) -> set[int]:
    """The columns that the distribution of `rv` is conditioned on, directly or through a row's latent variables."""
    if is_given_its_total(traced, rv):
        return _columns_behind(traced, distribution_parameters(rv)[1:])
    if not flagged_bounds(traced, rv):
        return _columns_behind(traced, rv.owner.inputs)
    distribution, *bounds = rv.owner.inputs
    return _columns_behind(traced, [distribution]) | (_columns_behind(traced, bounds) - {*_own_columns(traced, rv)})


def is_given_its_total(traced: TracedModel, rv: Variable) -> bool:
    """Whether it shares out the sum of its own cells among them, and so is conditioned on that sum."""
    if rv not in traced.observed or not isinstance(rv.owner.op, pm.Multinomial | pm.DirichletMultinomial):
        return False
    total = recasts(distribution_parameters(rv)[0])[-1]
    summed = recasts(total.owner.inputs[0])[-1] if is_row_sum(total) else None
    own = sorted(_own_columns(traced, rv))
    return any(cells is summed and sorted(source.columns) == own for source, cells in traced.sources.items())


def flagged_bounds(traced: TracedModel, rv: Variable) -> list[int]:
    """The places among its inputs of the bounds that are a row's own cell where another column flags it as censored."""
    if rv not in traced.model.observed_RVs or not is_censored(rv) or len(own := {*_own_columns(traced, rv)}) > 1:
        return []
    return [at for at in (1, 2) if own < _columns_behind(traced, [rv.owner.inputs[at]])]


def censoring_flags(traced: TracedModel, rv: Variable) -> set[int]:
    bounds = [rv.owner.inputs[at] for at in flagged_bounds(traced, rv)]
    return _columns_behind(traced, bounds) - {*_own_columns(traced, rv)}


def _columns_behind(traced: TracedModel, variables: list[Variable]) -> set[int]:
    observed = traced.model.observed_RVs
    stop = [*traced.parameters, *observed]
    found = value_ancestors(variables, stop)
    through_others = {at for other in observed if other in found for at in _own_columns(traced, other)}
    return traced.columns_behind(variables, stop) | through_others


def _own_columns(traced: TracedModel, rv: Variable) -> tuple[int, ...]:
    return traced.observed[rv].columns


def check_training_cells(traced: TracedModel, rows: Rows) -> None:
    missing, names = np.isnan(rows.values), rows.layout.names
    if holed := [names[at] for at in traced.columns_behind(traced.parameters) if missing[:, at].any()]:
        raise InputError(
            f"A prior reads column {listed(holed)}, which has missing cells. Use x.train[{holed[0]!r}], whose "
            "summaries skip them."
        )


def outside_domain(name: str, column: str, cells: np.ndarray) -> InputError:
    return InputError(
        f"Column {column!r} holds {listed(np.unique(cells), 3)} in {counted(len(cells), 'training row')}, where the "
        f"map that {name!r} observes is undefined or not invertible. A log, a root and an even power need positive "
        "numbers, and a logit those between 0 and 1. Correct those cells, or write a model that allows them:\n"
        f'    pm.Normal("a", mu[y], sigma[y], observed=pm.math.log(x["{column}"] + 1))  # zeros too\n'
        f'    pm.Normal("a", mu[y], sigma[y], observed=pm.math.arcsinh(x["{column}"]))  # any sign\n'
        f'    pm.HurdleLogNormal("a", psi[y], mu[y], sigma[y], observed=x["{column}"])  # many zeros'
    )


def across_rows(name: str, detail: str = "") -> InputError:
    return InputError(
        f"The distribution of {name} works across rows{detail}, so a row's answer would depend on the other rows in "
        "the call. Take summaries from the training frame, which is fixed, and columns from x:\n"
        '    centre = x.train["h"].mean()  # not x["h"].mean()\n'
        '    pm.Normal("a", mu[y] + slope * (x["h"] - centre), 1, observed=x["a"])\n'
        "An exact Gaussian process, or a basis computed from x.train, holds only the training rows. Use pm.gp.HSGP, or "
        f"for a spline:\n{_SPLINE}"
    )


def no_levels(error: KeyError) -> InputError:
    return InputError(
        f"The density fails with KeyError: {error}. Only a column of categories has a coordinate of levels. If its "
        'levels are numbers, declare them:\n    table["site"] = table["site"].astype("category")'
    )


def fails_on_symbols(error: Exception) -> InputError:
    return InputError(
        f"The density fails with {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}\nx[...] and y are "
        "symbolic, so NumPy, SciPy, pandas and patsy cannot read them. Use pm.math or pytensor.tensor on them, and "
        f"x.train for fixed summaries. Index with whole numbers. For a spline, write:\n{_SPLINE}"
    )

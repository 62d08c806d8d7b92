"""Functions that run but would give wrong probabilities, each refused with how to write it instead."""

import graphlib
from collections import Counter

import numpy as np

from ...data import Rows
from ...errors import InputError
from ...internals.pytensor import Variable
from ...wording import listed
from .tracing import TracedModel, names_of, value_ancestors


def check_structure(traced: TracedModel, one_row_more: TracedModel) -> None:
    """`one_row_more` is the same function traced on a table one row longer."""
    _check_potentials(traced)
    _check_observations(traced)
    _check_parameters(traced, one_row_more)
    _check_columns(traced)
    reads_y = traced.y in value_ancestors(traced.model.observed_RVs, traced.model.free_RVs)
    if traced.layout.n_labels > 1 and not reads_y:
        raise InputError(
            "The density ignores y, so every label would get the same one. Give a parameter a value per label and "
            'index it:\n    mu = pm.Normal("mu", 0, 10, dims="label")\n    pm.Normal("a", mu[y], 1, observed=x["a"])'
        )


def _check_potentials(traced: TracedModel) -> None:
    if touching := [potential for potential in traced.model.potentials if traced.touches_rows(potential)]:
        raise InputError(
            f"The Potential {names_of(touching)} depends on the data, so it could not score new rows. Write it "
            'as an observed variable:\n    pm.CustomDist("a", mu[y], logp=my_logp, observed=x["a"])'
        )


def _check_observations(traced: TracedModel) -> None:
    if not traced.model.observed_RVs:
        raise InputError('The density observes no column. Add one:\n    pm.Normal("a", mu[y], 1, observed=x["a"])')
    for rv in traced.model.observed_RVs:
        if traced.observed_source(rv) is None:
            raise InputError(
                f"{rv.name!r} observes something other than a bare column: a transformed column, a subset of rows, or "
                'x.train. Write observed=x["a"] or observed=x[["a", "b"]], and move the rest into the distribution '
                "or the table:\n"
                '    pm.LogNormal("a", mu[y], sigma[y], observed=x["a"])  # not observed=pm.math.log(x["a"])\n'
                '    pm.Normal("a", mu[y], sigma[y], observed=x["a"])  # not observed=x["a"][pm.math.eq(y, 0)]'
            )


def _check_parameters(traced: TracedModel, one_row_more: TracedModel) -> None:
    model = traced.model
    if not model.free_RVs:
        raise InputError("The density has no unknown parameter. Give one a prior, or use bp.known for known ones.")
    shapes, longer = model.eval_rv_shapes(), one_row_more.model.eval_rv_shapes()
    if per_row := [rv for rv in model.free_RVs if shapes[rv.name] != longer.get(rv.name)]:
        raise InputError(
            f"{names_of(per_row)} is a latent variable per row, and a new row would have no value for it. Integrate it "
            "out with a distribution that includes it:\n"
            '    pm.NormalMixture("a", w[y], mu[y], sigma[y], observed=x["a"])  # for a component per row\n'
            '    pm.StudentT("a", nu=4, mu=mu[y], sigma=sigma[y], observed=x["a"])  # for a scale per row\n'
            '    pm.NegativeBinomial("n", mu[y], alpha, observed=x["n"])  # for a rate per row'
        )
    if discrete := [rv for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise InputError(
            f"{names_of(discrete)} is a discrete parameter, which NUTS cannot sample. Sum it out with pm.Mixture."
        )
    observed = set(model.observed_RVs)
    if downstream := [rv for rv in model.free_RVs if observed & value_ancestors([rv])]:
        raise InputError(f"The prior of {names_of(downstream)} depends on an observed variable. Scale it with x.train.")


def _check_columns(traced: TracedModel) -> None:
    """Each column is observed once and none explains itself; otherwise the product is no density."""
    names, observed = traced.layout.names, traced.model.observed_RVs
    counts = Counter(at for rv in observed for at in _own_columns(traced, rv))
    if twice := [names[at] for at, count in counts.items() if count > 1]:
        raise InputError(f"Column {listed(twice)} is observed twice, which counts its evidence twice. Observe it once.")
    parents = {at: parent_columns(traced, rv) for rv in observed for at in _own_columns(traced, rv)}
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        raise InputError(
            f"Column {listed(names[at] for at in error.args[1][1:])} appears in its own distribution, directly or "
            "through another column, so this is not a density. Let each column depend only on earlier ones, and take "
            "summaries across rows from the training frame:\n"
            '    pm.Normal("a", mu[y] + x.train["a"].mean(), 1, observed=x["a"])  # not x["a"].mean()'
        ) from None


def parent_columns(traced: TracedModel, rv: Variable) -> set[int]:
    """The columns that the distribution of `rv` is conditioned on."""
    model = traced.model
    stop = [*model.free_RVs, *model.observed_RVs]
    found = value_ancestors(rv.owner.inputs, stop)
    through_others = {at for other in model.observed_RVs if other in found for at in _own_columns(traced, other)}
    return traced.columns_behind(rv.owner.inputs, stop) | through_others


def _own_columns(traced: TracedModel, rv: Variable) -> tuple[int, ...]:
    source = traced.observed_source(rv)
    assert source is not None
    return source.columns


def check_training_cells(traced: TracedModel, rows: Rows) -> None:
    missing, names = np.isnan(rows.values), rows.layout.names
    if holed := [names[at] for at in traced.columns_behind(traced.model.free_RVs) if missing[:, at].any()]:
        raise InputError(
            f"A prior reads column {listed(holed)}, which has missing cells. Use x.train[{holed[0]!r}], whose "
            "summaries skip them."
        )


def across_rows(name: str, detail: str = "") -> InputError:
    return InputError(
        f"The distribution of {name} works across rows{detail}, so a row's answer would depend on the other rows in "
        "the call. Take summaries from the training frame, which is fixed, and columns from x:\n"
        '    centre = x.train["h"].mean()  # not x["h"].mean()\n'
        '    pm.Normal("a", mu[y] + slope * (x["h"] - centre), 1, observed=x["a"])'
    )

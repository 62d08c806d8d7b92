"""The model that NUTS samples: the user's priors, with the likelihood rebuilt where that is faster or needed."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..data.layout import Rows
from .row_graph import Factor, RowGraph, substitute
from .tracing import Traced, Variable, filled, typical_cells

#: Each label's own copy of the graph adds compile time.
_MOST_LABELS_APART = 12
_MANY_ROWS = 5000


def for_sampling(traced: Traced, graph: RowGraph, one_label_graph: RowGraph | None, rows: Rows) -> pm.Model:
    """Take over `traced.model`, and return it ready to sample.

    `chol[y]` costs rows × d³ in every gradient; summing the one-label graph over each label's rows costs labels × d³.
    """
    model, missing = traced.model, np.isnan(rows.values)
    for variable in [variable for variable in model.deterministics if traced.touches_rows(variable)]:
        _forget(model, variable, model.deterministics)  # A value per row and draw would swamp the trace.
    if rows.layout.n_labels > _MOST_LABELS_APART:
        one_label_graph = None
    apart = [one_label_graph is not None and (factor.joint or len(rows) >= _MANY_ROWS) for factor in graph.factors]
    if not missing.any() and not any(apart):
        return model
    cells = filled(rows.values, typical_cells(rows.values))

    def summed(used: RowGraph, factor: Factor, chosen: np.ndarray, y: np.ndarray, marginal: bool = False) -> Variable:
        present = ~missing[np.ix_(chosen, factor.source.columns)] if marginal else factor.present(missing[chosen])
        replacements = {parameter: model[name] for name, parameter in used.parameters.items()}
        replacements[used.y] = pt.constant(y)
        replacements |= {variable: pt.constant(source.take(cells[chosen])) for source, variable in used.cells.items()}
        logp = used.row_logp(factor, pt.constant(present), marginal=marginal).sum()
        return substitute(logp, replacements)

    for at, factor in enumerate(graph.factors):
        partly = factor.partly_missing(missing)
        plain = ~partly & ~missing[:, list(factor.source.columns)].all(axis=1)
        parts = [summed(graph, factor, partly, rows.y[partly], marginal=True)] if partly.any() else []
        if apart[at]:
            assert one_label_graph is not None
            for label in np.unique(rows.y[plain]):
                parts.append(
                    summed(one_label_graph, one_label_graph.factors[at], plain & (rows.y == label), label[None])
                )
        elif plain.any():
            parts.append(summed(graph, factor, plain, rows.y[plain]))
        _forget(model, model[factor.name], model.observed_RVs)
        total = pt.sum(parts) if parts else pt.constant(0.0)
        # An invalid parameter is NaN in the row graph; to the sampler it is a point of no density.
        pm.Potential(factor.name, pt.switch(pt.isnan(total), -np.inf, total), model=model)
    return model


def _forget(model: pm.Model, variable: Variable, among: list[Variable]) -> None:
    among.remove(variable)
    del model.named_vars[variable.name]
    model.named_vars_to_dims.pop(variable.name, None)
    model.rvs_to_transforms.pop(variable, None)
    model.values_to_rvs.pop(model.rvs_to_values.pop(variable, None), None)

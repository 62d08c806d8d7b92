"""What a period's labels say: whether P(label | x) still holds, and what the policy really cost.

Labels may be in for only some rows. Which rows may depend on their action, as when only approved loans can default, but
on nothing else.
"""

from collections.abc import Iterator

import numpy as np

from ...results import UNDEFINED, Estimate
from ...wording import name, percent
from ..evaluation import Evaluation
from ..intervals import StratifiedSample
from . import budget
from .mixing import PROB, LabelMix, MeanGaps, bounded_interval, probabilities
from .reference import Reference
from .rows import WatchedRows

#: A gap of so many standard errors is worth naming, once the labels have been found to differ.
_PLAIN = 2.5


def changed_labels(reference: Reference, period: WatchedRows, mix: LabelMix) -> str:
    """In words, how the labels stray from their probabilities, beyond what they did in the reference; else empty.

    The residual, 1 for a row's label less its probability, is a function of the row like any other. So are its products
    with the row's action, its probability, and each column, which show where it has changed.
    """
    tables, weight = (period, reference.table), period.sample.weight
    labelled_share = period.by_action(weight * period.labelled) / period.by_action(weight).clip(min=1e-300)
    # A reference row counts by the chance that it would have had a label in this period.
    chance = labelled_share[reference.table.actions][:, None]
    # Of two labels, one says it all.
    tested = np.argsort(reference.sample.shares)[: 1 if reference.sample.n_labels == 2 else None]
    proba = [probabilities(table.log_density, mix.class_prior)[:, tested] for table in tables]
    new, old = ((table.rows.y[:, None] == tested) - own for table, own in zip(tables, proba, strict=True))

    def gaps(new_factor: np.ndarray | float, old_factor: np.ndarray | float) -> MeanGaps:
        own = old * old_factor
        thinning = mix.expected_rows.weight @ (chance * (1 - chance) * own**2)
        return mix.gaps(new * new_factor * period.labelled[:, None], own * chance, thinning)

    overall = gaps(1.0, 1.0)
    places = {where: gaps(*factors).surprise() for where, *factors in _places(reference, period, *proba)}
    # Half of the level goes to the labels' overall frequency.
    where = max(places, key=lambda where: places[where])
    if max(overall.surprise(), places[where] - np.log(len(places))) <= np.log(2 / budget.LABELS):
        return ""
    if abs(overall.z[at := np.abs(overall.z).round(6).argmax()]) < _PLAIN:
        return f"The labels no longer follow the probabilities as they did in the reference, {where}."
    share = weight @ (period.rows.y == tested[at]) / (weight @ period.labelled)
    expected = np.clip(share - (overall.observed - overall.expected)[at] / (weight @ period.labelled), 0, 1)
    return (
        f"Of the labelled rows, {percent(share)} are {name(reference.record.layout.labels[tested[at]])}, where their "
        f"features suggest {percent(expected)}."
    )


def _places(
    reference: Reference, period: WatchedRows, new: np.ndarray, old: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Where the labels may have changed: in words, and as a factor on the period's and the reference's residuals.

    `new` and `old` are those rows' probabilities.
    """
    centre = period.sample.weight @ new
    yield "in how steeply they rise with them", new - centre, old - centre
    for at, action in enumerate(period.decision.actions):
        if (period.labelled & (period.actions == at)).any():
            new, old = ((table.actions == at)[:, None] for table in (period, reference.table))
            yield f"among the rows that got the action {name(action)}", new, old
    for at, summary in reference.thinned.columns.items():
        new, old = (summary.score(cells)[:, None] for cells in (period.cells(at), reference.cells[at]))
        yield f"in how they depend on {name(reference.table.columns[at].name)}", new, old


def expected_losses(table: WatchedRows, class_prior: np.ndarray) -> np.ndarray:
    """Of each row's action, by the model. NaN for a row that has no loss."""
    return np.vecdot(probabilities(table.log_density, class_prior), table.losses)


def expected_risk(reference: Reference, period: WatchedRows, mix: LabelMix) -> Estimate:
    """What the model expects the period's actions to cost, less the amount by which it erred on the reference.

    Under a new class prior alone, that is right for any density. It also follows the amounts in a loss.
    """
    priced = ~np.isnan(period.losses[:, 0])
    if not (priced_share := period.sample.weight @ priced):
        return UNDEFINED
    old, free = reference.table, mix.unconstrained()
    new_risk, old_risk = (np.nan_to_num(expected_losses(table, mix.class_prior)) for table in (period, old))
    excess = old_risk - np.nan_to_num(old.losses[np.arange(len(old.rows)), old.rows.y])
    value = mix.difference(new_risk, excess).value / priced_share
    # The mean over the priced rows is a ratio, and this is its linear part.
    mean = free.difference((new_risk - value * priced) / priced_share + value, excess / priced_share)
    noise = max(mix.period.noise, mix.expected_rows.noise) / priced_share
    return bounded_interval(value, mean, noise, np.nanmin(period.losses), np.nanmax(period.losses))


def real_risk(period: WatchedRows) -> Estimate:
    """The mean loss, in which an action's labelled rows stand for all of its rows. Undefined if they cannot."""
    if period.labelled.all():
        return Evaluation(period.outcome, PROB).risk
    losses, design = period.losses, period.rows.design
    priced = ~np.isnan(losses[:, 0])
    # Where an action costs the same under every label, no label is needed.
    needs_labels = period.by_action(np.ptp(losses, axis=1) > 0)[period.actions] > 0
    known, count = priced & (period.labelled | ~needs_labels), design.headcount(len(losses))
    sizes, totals = period.by_action(count * known), period.by_action(count * priced)
    if not period.labelled.any() or period.selected_by or not priced.any() or (sizes[totals > 0] == 0).any():
        return UNDEFINED
    units = None if period.sample.units is None else period.sample.units[known]
    rows = StratifiedSample(period.actions[known], count[known], totals / totals.sum(), sizes, units)
    loss = losses[np.arange(len(losses)), period.rows.y.clip(min=0)]
    # The prior's row is a typical one of its action, at its best and at its worst.
    best, worst = (period.by_action(count * np.nan_to_num(end(losses, axis=1))) for end in (np.min, np.max))
    return rows.mean(loss[known], best / totals.clip(min=1e-300), worst / totals.clip(min=1e-300), PROB)

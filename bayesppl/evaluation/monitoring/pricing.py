"""What a change does to the actions, and what it may cost.

Rows without labels cannot say why a column has changed, so it is priced both ways. If the population moved, the
probabilities still hold, and give the period's loss. If the measurement broke, the truth is as it was in the reference:
its rows are then decided with the column distorted, and judged by the probabilities that they had before.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ...decisions import Decision, taken_actions
from ...errors import InputError, UnsupportedError
from ...fitting import scored
from ...notices import Notice, noting
from ...prediction import scores_of
from ...results import UNDEFINED, Estimate
from .distortion import distorted_levels, distorted_numbers
from .mixing import PROB, LabelMix, probabilities
from .outcomes import expected_losses
from .reference import Reference
from .rows import WatchedRows, losses_of

#: Budgets of time: the reference rows that are decided again, and the columns that are priced one by one.
_MOST_PRICED = 1000
_MOST_COLUMNS = 20
#: The share of a period's rows that must lie in bins that the reference has, for those to tell their loss.
_KNOWN_BINS = 0.95
#: Multiples of these, less their whole parts, fill the unit square evenly. They are powers of the plastic number.
_STRIDES = np.array([[0.7548776662466927], [0.5698402909980532]])


class Effect(NamedTuple):
    """Of deciding the same rows in another way."""

    #: The share of the rows whose action differs.
    actions_changed: float
    #: The rise in the loss per row, among the rows that have a loss either way.
    cost: float
    #: The share of the rows that have a loss only one way, as when they are referred.
    unpriced: float = 0.0
    #: The most that any one label's loss rises, as a share of what it was.
    rise_for_a_label: float = 0.0

    @classmethod
    def of(cls, right: Decision, taken: Decision, proba: np.ndarray, weight: np.ndarray) -> Self:
        """`proba` is the truth about the rows."""
        before, after = losses_of(right), losses_of(taken, priced_as=right)
        priced, still_priced = ~np.isnan(before[:, 0]), ~np.isnan(after[:, 0])
        mass = proba * (weight * (priced & still_priced))[:, None]
        old, rise = ((mass * np.nan_to_num(losses)).sum(axis=0) for losses in (before, after - before))
        changed = weight @ (taken_actions(right).codes != taken_actions(taken).codes)
        worst = (rise / np.abs(old).clip(min=1e-300)).max()
        cost = rise.sum() / mass.sum() if mass.any() else np.nan
        return cls(float(changed), float(cost), float(weight @ (priced != still_priced)), float(worst))


UNKNOWN_EFFECT = Effect(np.nan, np.nan)


class ColumnPrice(NamedTuple):
    actions_changed: float
    if_moved: float
    if_broken: float

    @property
    def most(self) -> float:
        """One that cannot be priced may cost anything."""
        return np.inf if np.isnan(self.if_broken) else float(np.fmax(self.if_moved, self.if_broken))


@dataclass(frozen=True, eq=False)
class Pricing:
    reference: Reference
    #: The share of the reference's loss that a change may cost.
    tolerance: float

    @property
    def allowed(self) -> float:
        return self.tolerance * abs(self.reference.loss)

    def is_harmless(self, effect: Effect) -> bool:
        """A rule that makes a promise about labels may break it while the mean loss falls."""
        guards_labels = not self.reference.policy.minimises_risk
        shares = max(effect.unpriced, effect.rise_for_a_label if guards_labels else 0.0)
        return effect.cost <= self.allowed and shares <= self.tolerance

    def if_moved(self, period: WatchedRows, mix: LabelMix) -> Estimate:
        """The loss that the model expects of the period, less that of the reference under the same class prior."""
        new, old = (expected_losses(table, mix.class_prior) for table in (period, self.reference.thinned.table))
        weights = period.sample.weight, mix.expected_rows.weight
        if not all(weight @ ~np.isnan(own) > 0 for weight, own in zip(weights, (new, old), strict=True)):
            return UNDEFINED
        mean = mix.difference(_among_priced(new, weights[0]), _among_priced(old, weights[1]))
        half = np.inf if mean.dof < 0.5 else special.stdtrit(mean.dof, (1 + PROB) / 2) * np.sqrt(mean.variance)
        return Estimate(mean.value, mean.value - half, mean.value + half)

    def if_broken(
        self, period: WatchedRows, columns: list[int], mix: LabelMix
    ) -> tuple[Effect, dict[int, ColumnPrice]]:
        """Of the columns together, and of each."""
        rows, stands_for = self._sample
        weight = stands_for * mix.class_prior[rows.rows.y]
        weight /= weight.sum()
        cells = {at: self._distorted(period, at, mix) for at in columns}
        sets = [columns, *([at] for at in columns[: _MOST_COLUMNS if len(columns) > 1 else 0])]
        proba = probabilities(rows.log_density, mix.class_prior)
        effects = [
            Effect.of(rows.decision, one, proba, weight) if one is not None else UNKNOWN_EFFECT
            for one in self._decided(sets, cells)
        ]
        each = dict(zip(columns, effects[1:] or effects, strict=False))
        return effects[0], {
            at: ColumnPrice(own.actions_changed, self._moved_by(period, at, mix), own.cost)
            for at in columns
            for own in [each.get(at, UNKNOWN_EFFECT)]
        }

    def _moved_by(self, period: WatchedRows, at: int, mix: LabelMix) -> float:
        """As if only this column's bins had become commoner or rarer, each with its loss in the reference."""
        reference = self.reference.thinned
        evidence, risks = reference.column_scores.columns[at], expected_losses(reference.table, mix.class_prior)
        weight, size = mix.expected_rows.weight * ~np.isnan(risks), evidence.summary.n_bins
        before, risks = np.bincount(evidence.bins, weight, size), np.nan_to_num(risks)
        after = np.bincount(evidence.summary.bins(period.cells(at)), period.sample.weight, size) * (before > 0)
        if after.sum() < _KNOWN_BINS:
            return np.nan
        by_bin = np.bincount(evidence.bins, weight * risks, size) / before.clip(min=1e-300)
        return float(by_bin @ (after / after.sum() - before / before.sum()))

    def _distorted(self, period: WatchedRows, at: int, mix: LabelMix) -> np.ndarray:
        """The sampled rows' cells."""
        table = self.reference.thinned.table
        both = table.encoded(at), mix.expected_rows.weight, period.encoded(at), period.sample.weight
        if table.columns[at].categorical:
            cells = distorted_levels(*both, self._chance, period.sample.noise + mix.expected_rows.noise)
        else:
            cells = distorted_numbers(*both, self._chance)
        return cells[self._positions[0]]

    def _decided(self, sets: list[list[int]], cells: dict[int, np.ndarray]) -> list[Decision | None]:
        """The sampled rows, with each set of columns distorted. None where such rows cannot be scored."""
        rows = self._sample[0]
        prediction = rows.decision.prediction
        if scores_of(prediction).subjects is not None:  # A subject's last row does not give its decision.
            return [None] * len(sets)
        shares = scores_of(prediction).shares
        decisions: list[Decision | None] = []
        amounts = {rows.spelling(name) for name in self.reference.policy.columns}
        for columns in sets:
            values, frame = np.array(rows.rows.values), rows.frame.copy(deep=False)
            for at in columns:
                if at < values.shape[1]:
                    values[:, at] = cells[at]
                if not rows.columns[at].categorical and (name := rows.spelling(rows.columns[at].name)) in amounts:
                    frame[name] = cells[at]
            try:
                with noting(hold=Notice):
                    anew = scored(self.reference.record, values, rows.frame.index)
                    if shares.fixed or shares.by_row is not None:
                        anew = anew.with_class_prior(prediction.class_prior)
                    decisions.append(rows.rule.decide(anew, frame))
            except (InputError, UnsupportedError):
                decisions.append(None)
        return decisions

    @cached_property
    def _order(self) -> np.ndarray:
        table = self.reference.thinned.table
        return np.lexsort([table.ranking, table.rows.y])

    @cached_property
    def _chance(self) -> np.ndarray:
        """Spread evenly among rows of like scores, which is steadier than random numbers."""
        return (np.argsort(self._order) + 0.5) * _STRIDES % 1

    @cached_property
    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        """A systematic sample that favours rows in doubt, and the share of its label that each stands for."""
        reference = self.reference.thinned
        sample, prior = reference.sample, reference.baseline[0]
        within = sample.sample.weight / sample.shares[sample.y]
        if len(within) <= _MOST_PRICED:
            return np.arange(len(within)), within
        weight = sample.under(prior).weight
        doubt = np.sqrt(1 - probabilities(reference.table.log_density, prior).max(axis=1).clip(max=1)) * weight
        favour = weight + within / sample.n_labels + 2 * doubt / max(doubt.sum(), 1e-300)
        running = favour[self._order].cumsum()
        drawn = self._order[running.searchsorted((np.arange(_MOST_PRICED) + 0.5) / _MOST_PRICED * running[-1])]
        positions, times = np.unique(drawn, return_counts=True)
        return positions, times * within[positions] / favour[positions]

    @cached_property
    def _sample(self) -> tuple[WatchedRows, np.ndarray]:
        positions, stands_for = self._positions
        return self.reference.thinned.table.take(positions), stands_for


def _among_priced(risks: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The mean over the priced rows is a ratio, and this is its linear part."""
    priced = ~np.isnan(risks)
    mean = weight[priced] @ risks[priced] / weight[priced].sum()
    return np.where(priced, risks - mean, 0.0) / weight[priced].sum() + mean

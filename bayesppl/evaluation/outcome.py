"""What happened to each judged row: the one record that evaluations, pictures and reports are built from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import Design, Mislabelling, SharedTime, positions_of, subject_and_label
from ..decisions import NO_ACTION, Decision, Rule, conditional_risk, of_action, rows_of, taken_actions
from ..fitting import Fit
from ..numerics import posterior_proba
from ..prediction import LabelledSample, scores_of
from ..results import Estimate
from .intervals import StratifiedSample

_PER_ROW = ("positions", "y", "log_density", "model_log_density", "proba", "codes", "reasons", "seen", "count")
_PER_ROW_OR_SHARED = ("log_prior", "table")


@dataclass(frozen=True, eq=False)
class Fold:
    #: Positions in the table. The observations of a weighted row may be shared out among several folds.
    test: np.ndarray
    fit: Fit
    #: Calibrated for `fit`, if it needs that.
    rule: Rule


@dataclass(frozen=True, eq=False)
class Outcome:
    """One entry for each time that a row was judged, in the table's order."""

    labels: tuple[Any, ...]
    actions: tuple[Any, ...]
    #: In a cross-validation, the rule as it was given; each fold has its own calibration.
    rule: Rule
    index: pd.Index
    #: Where each row stands in the table as it was passed. Rows may be skipped, and several folds may test one.
    positions: np.ndarray
    #: The true label's position.
    y: np.ndarray
    #: What the rule acted on, and what the model itself said. They differ under a correction.
    log_density: np.ndarray
    model_log_density: np.ndarray
    #: The log class prior behind `proba`, as (row or 1, label).
    log_prior: np.ndarray
    proba: np.ndarray
    #: Positions in `actions`, or NO_ACTION.
    codes: np.ndarray
    #: Positions in `decision.REASONS`.
    reasons: np.ndarray
    #: The losses as (row or 1, action, label); NaN for a reject action without a cost.
    table: np.ndarray
    #: The rows that each entry stands for: its frequency, over the number of times that it was judged.
    seen: np.ndarray
    #: What it counts for in a figure: `seen`, or with groups its share of its subject.
    count: np.ndarray
    #: The sum of each label's `count`, before any subset was taken.
    label_sizes: np.ndarray
    #: The label shares that rates are reweighted to.
    class_prior: np.ndarray | None = None
    #: The entries' groups, frequencies and units.
    design: Design = field(default_factory=Design)
    #: Where there are `folds`, the position of the one that judged each entry.
    fold_of: np.ndarray | None = None
    #: Empty for held-out rows, for leave-one-out, and where the folds are too many to keep their fits.
    folds: tuple[Fold, ...] = ()
    #: How the rows were held out, in a few words; empty for rows that were given.
    method: str = ""
    #: How the rule was calibrated inside the folds: "held-out", "model" or None.
    calibration: str | None = None
    #: Over (row, label), if the rule answers with sets.
    sets: np.ndarray | None = None
    #: The categories of an ordered target.
    scale: tuple[Any, ...] = ()
    #: Where the chances of being labelled are known, how many rows each of an entry's stands for. `count` includes it.
    stands_for: np.ndarray | None = None
    #: Where recorded labels may be wrong: how, and the factors on `count` that make a mean unbiased for the true ones.
    #: Those are over (entry, 1 + learned rate), as `Mislabelling.inverses` are.
    mislabelling: Mislabelling | None = None
    unmixing: np.ndarray | None = None

    @classmethod
    def of(cls, rule: Rule, decision: Decision, sample: LabelledSample) -> Self:
        """Of the decision's rows that are in `sample`."""
        scores, taken, (positions, y, design) = scores_of(decision.prediction), taken_actions(decision), sample
        rows = slice(None) if np.array_equal(positions, np.arange(len(scores.index))) else positions
        count = design.headcount(len(y))
        return cls(
            labels=scores.labels,
            actions=decision.actions,
            rule=rule,
            index=scores.index[rows],
            positions=positions,
            y=y,
            log_density=scores.log_density[rows],
            model_log_density=scores.model_log_density[rows],
            log_prior=rows_of(scores.shares.log_prior, rows),
            proba=scores.proba[rows],
            codes=taken.codes[rows],
            reasons=taken.reasons[rows],
            table=rows_of(taken.table, rows),
            seen=design.seen(len(y)),
            count=count,
            label_sizes=np.bincount(y, count, len(scores.labels)),
            design=design,
            sets=None if taken.choice.sets is None else taken.choice.sets[rows],
            scale=scores.table.reading.scale,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self], frequencies: np.ndarray) -> Self:
        """The folds' outcomes as one, in which a row counts once however often it was judged.

        `frequencies` are those of the table's rows, by position. Each is shared out among that row's entries.
        """
        first = parts[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first._per_row
        }
        for name in _PER_ROW_OR_SHARED:
            held = [getattr(part, name) for part in parts]
            shared = all(len(array) == 1 and np.array_equal(array, held[0], equal_nan=True) for array in held)
            spread = (np.broadcast_to(a, (len(part), *a.shape[1:])) for a, part in zip(held, parts, strict=True))
            arrays[name] = held[0] if shared else np.concatenate(list(spread))
        positions = arrays["positions"]
        arrays["seen"] = arrays["seen"] * frequencies[positions] / np.bincount(positions, arrays["seen"])[positions]
        arrays["design"] = _joined_designs(parts)
        arrays["fold_of"] = np.arange(len(parts)).repeat([len(part) for part in parts])
        index = first.index.append([part.index for part in parts[1:]])
        return replace(first, index=index, **arrays).recounted().take(np.argsort(positions, kind="stable"))

    def take(self, rows: np.ndarray) -> Self:
        """Some entries, by position or mask. They keep their weights: a subset has label shares of its own."""
        arrays: dict[str, Any] = {name: getattr(self, name)[rows] for name in self._per_row}
        arrays |= {name: rows_of(getattr(self, name), rows) for name in _PER_ROW_OR_SHARED}
        fold_of = None if self.fold_of is None else self.fold_of[rows]
        return replace(self, index=self.index[rows], design=self.design.take(rows), fold_of=fold_of, **arrays)

    def with_pieces_joined(self) -> Self:
        """For a list of the rows: one entry for each, with the frequency of all its pieces."""
        _, first, row = np.unique(self.positions, return_index=True, return_inverse=True)
        if len(first) == len(self):
            return self
        frequencies = np.bincount(row, self.seen)
        frequencies = frequencies if self.unmixing is None else frequencies.round(9)
        return replace(self.take(first), design=Design(frequencies=frequencies))

    def among(self, labels: np.ndarray) -> Self:
        """The entries whose label is in this mask. Each subject that has one counts once, as in a rule's promise."""
        own = self.take(labels[self.y])
        own = own if own.design.groups is None else own.recounted()
        if labels.sum() == 1:
            return replace(own, class_prior=labels.astype(float))
        if self.class_prior is None:
            return own
        return replace(own, class_prior=self.class_prior * labels / (self.class_prior @ labels or 1))

    def recounted(self) -> Self:
        """These entries as a sample of their own, in which each of their subjects counts once."""
        count = replace(self.design, frequencies=self.seen).headcount(len(self))
        count = count if self.stands_for is None else count * self.stands_for
        return replace(self, count=count, label_sizes=np.bincount(self.y, count, len(self.labels)))

    def counting_rows(self) -> Self:
        """For a workload or a sum, in which a subject counts by its rows."""
        return self if self.design.groups is None else replace(self, design=self.design.counting_rows()).recounted()

    def __len__(self) -> int:
        return len(self.y)

    def rows_in(self, entries: np.ndarray | slice) -> int:
        """How many rows these entries stand for, by their weights. Any at all are at least one."""
        seen = self.seen[entries]
        return max(round(seen.sum()), min(len(seen), 1))

    @property
    def _per_row(self) -> tuple[str, ...]:
        return (*_PER_ROW, *(name for name in ("sets", "stands_for", "unmixing") if getattr(self, name) is not None))

    def as_counted(self) -> Self:
        """Reweighted neither to a class prior nor by the chances of being labelled."""
        plain = replace(self, class_prior=None, stands_for=None)
        return plain if self.stands_for is None else plain.recounted()

    @property
    def draws(self) -> np.ndarray:
        """How many observations stand behind each entry's `count`."""
        return self.count if self.stands_for is None else self.as_counted().count

    @cached_property
    def sample(self) -> StratifiedSample:
        design, in_time = self.design, self.design.stretches is not None
        groups = design.stretches if in_time else design.subjects if design.units is None else design.units
        scores = np.nan_to_num(self.brier) if in_time else None
        if self.class_prior is None:
            strata, shares, sizes = np.zeros(len(self), dtype=np.int64), np.ones(1), self.count.sum()[None]
        else:
            strata, shares, sizes = self.y, self.class_prior, self.label_sizes
        sample = StratifiedSample(strata, self.count, shares, sizes, groups, scores, self.stands_for, self.unmixing)
        if groups is None or (stretches := design.shared_stretches) is None:
            return sample
        each = self.seen.sum() / self.draws.sum()  # In time it is the rows that count, and not their subjects.
        by_stretch = replace(
            sample, count=self.count * each, sizes=sizes * each, groups=stretches, scores=np.nan_to_num(self.brier)
        )
        return replace(sample, crossed=(by_stretch, replace(sample, groups=subject_and_label(groups, stretches))))

    @cached_property
    def weight(self) -> np.ndarray:
        """Each entry's share of the population that these rows stand for; they sum to 1, unless all are 0."""
        weight = self.sample.weight
        return weight / (weight.sum() or 1)

    @property
    def unbiased_weight(self) -> np.ndarray:
        """For a test. It is `weight` unless recorded labels may be wrong, and may then be negative."""
        return self.weight if self.unmixing is None else self.weight * self.unmixing[:, 0]

    @property
    def as_recorded(self) -> np.ndarray:
        """Which entries have their row's recorded label."""
        return ~pd.Index(self.positions).duplicated() | (self.unmixing is None)

    def rate(self, happened: np.ndarray, prob: float) -> Estimate:
        """The population share of a per-entry event; NaN entries are left out."""
        return self.sample.mean(happened, 0.0, 1.0, prob)

    @property
    def true_rate(self) -> Callable[[np.ndarray, int, float], Estimate] | None:
        """For `JudgedRows`."""

        def rate(happened: np.ndarray, label: int, tail: float) -> Estimate:
            return self.among(np.arange(len(self.labels)) == label).rate(happened[self.y == label], 1 - 2 * tail)

        return None if self.unmixing is None else rate

    @cached_property
    def action_labels(self) -> np.ndarray:
        """Each action's position among the labels; −1 for one that is no label."""
        return positions_of(self.actions, self.labels)

    def action_for(self, label: int) -> int | None:
        """The action of a label's name, or else the one that is cheapest for it and for no other label."""
        if label in self.action_labels:
            return self.action_labels.tolist().index(label)
        cheapest = np.nanargmin(self.table.mean(axis=0), axis=0)
        return int(cheapest[label]) if (cheapest == cheapest[label]).sum() == 1 else None

    @cached_property
    def assigned(self) -> np.ndarray:
        """The position of the label that each row was given; −1 where it was given none."""
        return np.append(self.action_labels, -1)[self.codes]

    @cached_property
    def corrected(self) -> bool:
        return not np.array_equal(self.log_density, self.model_log_density)

    def by_the_model(self) -> Self:
        """With the model's own probabilities, beside the actions that were taken."""
        own = self.model_log_density
        return replace(self, log_density=own, proba=posterior_proba(own, self.log_prior))

    @property
    def possible(self) -> np.ndarray:
        return ~np.isnan(self.proba[:, 0])

    @property
    def wrong(self) -> np.ndarray:
        """1 for a wrong label, 0 for the right one, NaN for none."""
        return np.where(self.assigned < 0, np.nan, self.assigned != self.y)

    @property
    def missed(self) -> np.ndarray:
        """Whether a row's set lacks its label, or else it got another action. One set aside unlabelled is no miss."""
        if self.sets is not None:
            return ~self.sets[np.arange(len(self)), self.y]
        return (self.assigned != self.y) & ((self.reasons == 0) | (self.assigned >= 0))

    @property
    def covered(self) -> np.ndarray:
        """Whether a row was given a label, or its set holds the true one."""
        return self.assigned >= 0 if self.sets is None else ~self.missed

    @cached_property
    def loss(self) -> np.ndarray:
        """What each row cost; NaN without an action, or for a reject action without a cost."""
        row = np.arange(len(self)) if len(self.table) > 1 else 0
        return np.where(self.codes == NO_ACTION, np.nan, self.table[row, self.codes, self.y])

    @property
    def expected_loss(self) -> np.ndarray:
        """What the model expected each row to cost; NaN where `loss` is."""
        expected = of_action(conditional_risk(self.proba, self.table), self.codes)
        return np.where(self.possible, expected, self.loss)  # Setting an impossible row aside has its known cost.

    @cached_property
    def log_proba(self) -> np.ndarray:
        """Finite even where `proba` has underflowed to 0."""
        with np.errstate(invalid="ignore"):
            joint = self.log_density - self.log_density.max(axis=1, keepdims=True) + self.log_prior
            return joint - np.logaddexp.reduce(joint, axis=1, keepdims=True)

    @property
    def log_loss(self) -> np.ndarray:
        return 0.0 - self.log_proba[np.arange(len(self)), self.y]

    @property
    def brier(self) -> np.ndarray:
        return np.square(self.proba - (self.y[:, None] == np.arange(len(self.labels)))).sum(axis=1)

    @property
    def ranked_probability_score(self) -> np.ndarray:
        """The Brier score of "at most this label", as a mean over the cuts of the scale. NaN without a scale."""
        if ((ranks := positions_of(self.labels, self.scale)) < 0).any():
            return np.full(len(self), np.nan)
        errors = (self.proba - (self.y[:, None] == np.arange(len(self.labels))))[:, np.argsort(ranks)]
        return np.square(errors.cumsum(axis=1)[:, :-1]).mean(axis=1)

    @property
    def loss_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that the actions in use cost a typical row, for each stratum of `sample`."""
        weighted = len(self.table) > 1 and not self.design.plain
        typical = np.average(self.table, axis=0, weights=self.count if weighted else None)
        # A loss that all rows share is taken as it is, or rounding would decide whether a figure is a plain rate.
        typical = np.where((self.table == self.table[:1]).all(axis=0), self.table[0], typical)
        priced = ~np.isnan(typical[:, 0])
        used = typical[priced & np.isin(np.arange(len(typical)), self.codes)]
        if not used.size or np.ptp(used, axis=None if self.class_prior is None else 0).max() == 0:
            used = typical[priced]
        return (used.min(), used.max()) if self.class_prior is None else (used.min(axis=0), used.max(axis=0))


def _joined_designs(parts: Sequence[Outcome]) -> Design:
    """The parts come from one table, so each has the arrays that the first has."""
    names = [name for name in ("groups", "frequencies", "units", "times") if getattr(parts[0].design, name) is not None]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part.design, name) for part in parts]) for name in names}
    if shared := [part.design.shared.times for part in parts if part.design.shared is not None]:
        arrays["shared"] = SharedTime(np.concatenate(shared))
    return Design(**arrays)

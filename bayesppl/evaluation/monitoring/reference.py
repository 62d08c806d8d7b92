"""The reference rows, and what is worked out from them once for all periods."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ...decisions import Description
from ...errors import InputError, UnsupportedError
from ...fitting import FitRecord, independent_training_rows, scored
from ...notices import CalibrationWarning, Notice, noting
from ...numerics import log_odds, log_of, posterior_proba
from ...prediction import LabelledSample, scores_of
from ...wording import listed
from .rows import WatchedRows
from .samples import ReferenceSample
from .summaries import LevelSummary, NumberSummary

#: With fewer independent rows of a label, not even their variance is known. It was set by judgement.
_FEWEST_OF_A_LABEL = 5
#: Log densities are cut off here, within single precision, so that an infinite one is ranked like any other.
_HUGE = 1e30

type HiddenColumns = frozenset[int]


@dataclass(frozen=True)
class ReferenceTrainedOn(Notice):
    share: float
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"{self.share:.0%} of the reference rows repeat training rows, which the fit scores too well. Sound "
            "periods may be flagged, and the expected risk is too low. Use rows that were held out from the fit."
        )


@dataclass(frozen=True, eq=False)
class Reference:
    record: FitRecord
    policy: Description
    table: WatchedRows
    _scored: dict[tuple[HiddenColumns, bool], np.ndarray] = field(default_factory=dict)

    @cached_property
    def sample(self) -> ReferenceSample:
        labels = self.record.layout.labels
        sample = ReferenceSample(self.table.sample, self.table.rows.y, len(labels))
        if len(few := np.flatnonzero(sample.sizes < _FEWEST_OF_A_LABEL - 1e-9)):
            kind = "independent rows" if self.table.rows.design.groups is None else "subjects"
            raise InputError(
                f"The reference has too few {kind} of {listed(labels[at] for at in few)} to show what that label looks "
                f"like: {listed(round(sample.sizes[at]) for at in few)}. It needs at least {_FEWEST_OF_A_LABEL} of "
                "every label, and 50 or more serve well. Add labelled rows that the fit has not seen."
            )
        return sample

    def doubts(self) -> tuple[Notice, ...]:
        """Whether the fit has seen these rows, or their subjects."""
        scores, rows = scores_of(self.table.decision.prediction), self.table.rows
        sample = LabelledSample(np.arange(len(rows)), rows.y, rows.design)
        assert scores.source is not None
        share = scores.source.share_trained_on(*sample)
        return (ReferenceTrainedOn(share),) if share else scores.known_subjects(sample)

    @cached_property
    def columns(self) -> dict[int, NumberSummary | LevelSummary]:
        """The watched columns by their positions. Subjects are meant to be new, so their column is left out."""
        weight, found = self.table.sample.weight, dict[int, NumberSummary | LevelSummary]()
        for at, column in enumerate(self.record.layout.columns):
            if column.role != "context" and column.name != self.record.reading.groups:
                cells, levels = self.cells[at], column.levels
                found[at] = (
                    NumberSummary.of(cells, weight) if levels is None else LevelSummary.of(cells, weight, levels)
                )
        return found

    @cached_property
    def cells(self) -> dict[int, np.ndarray]:
        columns = self.record.layout.columns
        return {at: self.table.cells(at) for at, column in enumerate(columns) if column.role != "context"}

    @cached_property
    def follows_prior(self) -> bool:
        """Whether the policy has a class prior of its own. Setting rows aside may go by it where the rule does not."""
        stated = scores_of(self.table.decision.prediction).shares.fixed
        return stated or self.policy.uses_class_prior or self.policy.sets_aside

    @cached_property
    def baseline(self) -> tuple[np.ndarray, float]:
        """The shares that a period's are compared with, and 1 / the number of rows that they were counted among."""
        if not self.follows_prior:
            return self.sample.shares, self.table.sample.noise
        shares = scores_of(self.table.decision.prediction).shares
        learned = not shares.fixed and self.record.n_rows > 0
        return shares.mean, 1 / independent_training_rows(self.record) if learned else 0.0

    def log_densities(self, period: WatchedRows, hidden: HiddenColumns) -> tuple[np.ndarray, np.ndarray]:
        """Those of the period's rows and of the reference's, without the evidence of some columns."""
        if not hidden:
            return period.log_density, self.table.log_density
        if len(hidden) < len(self.columns):
            for held in (False, True):
                try:
                    if (key := (hidden, held)) not in self._scored:
                        self._scored[key] = self._without(self.table, hidden, held)
                    return self._without(period, hidden, held), self._scored[key]
                except (InputError, UnsupportedError):
                    continue
        return np.zeros_like(period.log_density), np.zeros_like(self.table.log_density)

    def _without(self, table: WatchedRows, hidden: HiddenColumns, held: bool) -> np.ndarray:
        """The columns are integrated out, or where the density cannot do that, `held` at a typical value.

        Either way the scores depend on the other columns alone, which is all that the mixture asks of them.
        """
        values, unknown = np.array(table.rows.values), np.isin(np.arange(table.rows.values.shape[1]), list(hidden))
        for at in hidden:
            cells = np.sort(self.table.rows.values[:, at])
            values[:, at] = cells[np.count_nonzero(~np.isnan(cells)) // 2] if held else np.nan
        with noting(hold=Notice):
            prediction = scored(self.record, values, pd.RangeIndex(len(values)), unknown=unknown)
            return scores_of(prediction.corrected).log_density

    @cached_property
    def scoring_prior(self) -> np.ndarray:
        """Any would serve. The estimate is sharpest under the period's own, which is likely to be near these two."""
        return (self.sample.shares + self.baseline[0]) / 2

    def score_columns(self, log_density: np.ndarray) -> np.ndarray:
        """Each label's log odds, and the log density of the likeliest label, which falls when columns part ways."""
        odds = log_odds(log_density, np.log(self.scoring_prior))
        scores = np.column_stack([odds[:, 1:] if odds.shape[1] == 2 else odds, log_density.max(axis=1)])
        # Rounded, so that equal rows tie whichever batch they were scored in.
        return scores.clip(-_HUGE, _HUGE).round(7).astype(np.float32).astype(float)


def probabilities(log_density: np.ndarray, class_prior: np.ndarray) -> np.ndarray:
    """A row that every label rules out gets the class prior."""
    proba = posterior_proba(log_density, log_of(class_prior))
    return np.where(np.isnan(proba), class_prior, proba)

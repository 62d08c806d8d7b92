"""The reference rows, and what is worked out from them once for all periods."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ...decisions import Description
from ...errors import InputError
from ...fitting import FitRecord, independent_training_rows
from ...notices import CalibrationWarning, Notice
from ...numerics import log_odds
from ...prediction import LabelledSample, scores_of
from ...wording import listed
from .column_scores import ColumnEvidence, ColumnScores
from .mixing import LabelMix, probabilities
from .rows import WatchedRows
from .samples import ReferenceSample
from .summaries import LevelSummary, NumberSummary

#: With fewer independent rows of a label, not even their variance is known. It was set by judgement.
_FEWEST_OF_A_LABEL = 5
#: Log densities are cut off here, within single precision, so that an infinite one is ranked like any other.
_HUGE = 1e30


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
    #: What this one was thinned from, if it was.
    whole: "Reference | None" = None
    _functions: dict[int, np.ndarray] = field(default_factory=dict)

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
        for at, column in enumerate(self.table.columns):
            if column.role != "context" and column.name != self.record.reading.groups:
                cells, levels, draws = self.cells[at], column.levels, weight / self.table.sample.noise
                found[at] = NumberSummary.of(cells, weight) if levels is None else LevelSummary.of(cells, draws, levels)
        return found

    @cached_property
    def cells(self) -> dict[int, np.ndarray]:
        return {at: self.table.cells(at) for at, column in enumerate(self.table.columns) if column.role != "context"}

    @cached_property
    def follows_prior(self) -> bool:
        """Whether the policy has a class prior of its own. Setting rows aside may go by it where the rule does not."""
        stated = scores_of(self.table.decision.prediction).shares.fixed
        return stated or self.policy.uses_class_prior or self.policy.sets_aside

    @cached_property
    def baseline(self) -> tuple[np.ndarray, float]:
        """The shares that a period's are compared with, and 1 / the number of rows that they were counted among."""
        if self.whole is not None:
            return self.whole.baseline
        if not self.follows_prior:
            return self.sample.shares, self.table.sample.noise
        shares = scores_of(self.table.decision.prediction).shares
        learned = not shares.fixed and self.record.n_rows > 0
        return shares.mean, 1 / independent_training_rows(self.record) if learned else 0.0

    @cached_property
    def thinned(self) -> "Reference":
        """For the tests of the columns. Each label keeps its own share of the rows, so a rare one loses none."""
        table = self.table.thinned(by_label=True)
        return self if table is self.table else Reference(self.record, self.policy, table, self)

    def functions(self, at: int) -> np.ndarray:
        if at not in self._functions:
            self._functions[at] = self.columns[at].functions(self.cells[at])
        return self._functions[at]

    @cached_property
    def column_scores(self) -> ColumnScores:
        columns = {at: ColumnEvidence.of(summary, self.cells[at], self.sample) for at, summary in self.columns.items()}
        return ColumnScores(columns, self.sample)

    def mix(self, period: WatchedRows, new: np.ndarray, old: np.ndarray) -> LabelMix:
        """From the log densities of the period and of the reference."""
        scores = (probabilities(own, self.scoring_prior) for own in (new, old))
        return LabelMix.best(period.sample, self.sample, *scores)

    @cached_property
    def loss(self) -> float:
        """Per priced row, under the class prior that the periods are compared with."""
        own = self.table.losses[np.arange(len(self.sample.y)), self.sample.y]
        weight = self.sample.under(self.baseline[0]).weight * ~np.isnan(own)
        return float(weight @ np.nan_to_num(own) / weight.sum()) if weight.any() else np.nan

    @cached_property
    def score_summaries(self) -> list[tuple[NumberSummary, np.ndarray]]:
        """For each of `score_columns`, with its functions."""
        columns = self.score_columns(self.table.log_density).T
        summaries = [NumberSummary.of(cells, self.table.sample.weight) for cells in columns]
        return [(summary, summary.functions(cells)) for summary, cells in zip(summaries, columns, strict=True)]

    @cached_property
    def scoring_prior(self) -> np.ndarray:
        """Any would serve. The estimate is sharpest under the period's own, which is likely to be near these two."""
        if self.whole is not None:
            return self.whole.scoring_prior
        return (self.sample.shares + self.baseline[0]) / 2

    def score_columns(self, log_density: np.ndarray) -> np.ndarray:
        """Each label's log odds, and the log density of the likeliest label, which falls when columns part ways."""
        odds = log_odds(log_density, np.log(self.scoring_prior))
        scores = np.column_stack([odds[:, 1:] if odds.shape[1] == 2 else odds, log_density.max(axis=1)])
        # Rounded, so that equal rows tie whichever batch they were scored in.
        return scores.clip(-_HUGE, _HUGE).round(7).astype(np.float32).astype(float)

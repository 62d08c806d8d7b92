"""One answer for each subject, from all of its rows.

If a subject's m rows have log likelihood ratios with correlation ρ, their sum over 1 + ρ (m − 1) is the log likelihood
ratio of their mean. That is exact for normal scores, and an approximation for others. A declared density with
an effect for each subject needs no such rule: it gives the joint density of a subject's rows itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from ..data import Copies, Design, UserTable, copies_within, frequencies_of, hash_values, subject_codes
from ..densities import JoinsRows, SharesEffects, require
from ..errors import IndexOutOfRangeError, InputError, UndefinedRowError, UnsupportedError
from ..notices import notify
from ..numerics import BLOCK_NUMBERS, blocks, log_mean_exp
from ..prediction import JOINED, DrawScorer, Histories, Subjects
from ..progress import track
from ..wording import spelled
from .correction import corrected_scores
from .held_out import NoHeldOutScores
from .record import TELLING_SHARE, FitRecord
from .scoring import ScoredRows, checked_log_density, log_density_draws

#: A budget of time: the draws of θ that a subject's answer is averaged over.
_AVERAGED_DRAWS = 256
#: Another: how often a declared density scores one weighted row.
_MOST_REPEATS = 10_000


@dataclass(frozen=True, eq=False)
class JoinedRows:
    """The `DrawSource` of a prediction with `per=`. Its rows are the subjects, or their histories."""

    record: FitRecord
    #: The single rows, encoded, and how many times each was seen, which may be 0.
    cells: np.ndarray
    frequencies: np.ndarray
    subjects: Subjects

    @classmethod
    def of(cls, record: FitRecord, values: np.ndarray, table: UserTable, per: Any, times: np.ndarray | None) -> Self:
        """With `times`, each row gets an answer from its subject's rows so far."""
        if not isinstance(record.posterior, SharesEffects):
            require(record.posterior, JoinsRows)
        if not isinstance(record.posterior, SharesEffects) and record.score_correlation is None:
            raise UnsupportedError(
                "This fit has not learned how alike one subject's rows are, so it cannot join them. Fit it with "
                f"{spelled('groups=', '--groups')}, on subjects that have several rows."
            )
        cells = table.cells(per, "per")
        codes, seen = subject_codes(cells, "per")
        weights = table.option("weights")
        frequencies = _once_each(record, values, codes, times) if weights is None else frequencies_of(weights)
        if isinstance(record.posterior, SharesEffects):
            _require_repeatable(frequencies)
            groups = None if record.n_subjects is None else record.reading.groups or "subject"
            record.posterior.check_subjects(values, codes, groups)
        index = pd.Index(seen.to_numpy(), name=cells.name).infer_objects()
        subjects = Subjects(index, codes, table.index)
        return cls(record, values, frequencies, subjects if times is None else Histories.of(subjects, times))

    @property
    def fingerprint(self) -> str:
        return self.record.fingerprint + JOINED + (" so far" if isinstance(self.subjects, Histories) else "")

    @property
    def values(self) -> np.ndarray:
        return self.cells[self.subjects.scored_rows]

    @cached_property
    def of_rows(self) -> np.ndarray:
        """The model's own log densities of the single rows."""
        return checked_log_density(self.record, self.cells, self.subjects.row_index)

    @property
    def n_draws(self) -> int:
        return self.record.posterior.n_draws

    @property
    def show_progress(self) -> bool:
        return self.record.options.progress

    def log_density(self) -> np.ndarray:
        """Over (subject, label). The rows share θ, so they are joined under each draw."""
        if isinstance(posterior := self.record.posterior, SharesEffects):
            return self._joint_log_density(posterior)
        joined = self._tempered_sum(self.of_rows)
        for some, draws in self._averaged_parts():
            joined[some] += log_mean_exp(self._sums(some, draws, centred=True))
        return joined

    def corrected(self, log_density: np.ndarray) -> "tuple[CorrectedSubjects, np.ndarray] | None":
        if self.record.correction is None:
            return None
        source = self._of_some_rows(CorrectedSubjects, slice(None), self.subjects)
        return source, source.log_density()

    @property
    def affordable_rows(self) -> int:
        return self.record.posterior.affordable_rows

    @property
    def draw_order(self) -> np.ndarray:
        return self.record.posterior.draw_order

    def scorer(self, rows: slice, *, own_draws: bool) -> DrawScorer:
        def score(some: np.ndarray, draws: np.ndarray) -> np.ndarray:
            if isinstance(self.record.posterior, SharesEffects):
                return self._as_modelled(self.record.posterior, rows.start + some, draws)
            return self._sums(rows.start + some, draws, centred=False)

        return DrawScorer(score)

    def take(self, positions: np.ndarray) -> Self:
        return self._of_some_rows(type(self), self.subjects.rows_kept_for(positions), self.subjects.take(positions))

    def _of_some_rows[T: JoinedRows](self, kind: type[T], rows: np.ndarray | slice, subjects: Subjects) -> T:
        source = kind(self.record, self.cells[rows], self.frequencies[rows], subjects)
        if "of_rows" in vars(self):
            vars(source)["of_rows"] = self.of_rows[rows]
        return source

    def typicality(self) -> np.ndarray:
        raise UnsupportedError("Typicality ranks single rows, so a prediction with per= has none. Leave per out.")

    def as_if_new(self, positions: np.ndarray, log_density: np.ndarray) -> np.ndarray:
        """No fit holds joined scores of its training subjects, so this can only warn of them."""
        share = self.share_of_training_subjects(positions, np.zeros(len(positions), np.int64), Design())
        if share >= TELLING_SHARE:
            notify(NoHeldOutScores(share))
        return log_density

    def share_trained_on(self, positions: np.ndarray, y: np.ndarray, design: Design) -> float:
        return self._as_rows(positions, y, ScoredRows.share_trained_on)

    def share_of_training_subjects(self, positions: np.ndarray, y: np.ndarray, design: Design) -> float:
        return self._as_rows(positions, y, ScoredRows.share_of_training_subjects)

    def _as_rows(self, subjects: np.ndarray, y: np.ndarray, ask: Callable[..., float]) -> float:
        """Put a question about some labelled subjects to their rows."""
        rows, first = np.unique(self.subjects.rows_of(subjects), return_index=True)
        design = Design(hash_values(self.subjects.index)[self.subjects.codes[rows]])
        return ask(ScoredRows(self.record, self.cells), rows, y.repeat(self.subjects.sizes[subjects])[first], design)

    @cached_property
    def _several(self) -> np.ndarray:
        """The subjects that are other than one row, seen once."""
        return np.flatnonzero((self.subjects.sizes > 1) | (self.subjects.sums(1.0 * (self.frequencies != 1)) > 0))

    @cached_property
    def _tempering(self) -> np.ndarray:
        """A row with nothing observed adds no evidence, so it does not dilute the others'."""
        observed = ~np.isnan(self.cells).all(axis=1) | (self.record.gaps is not None)
        informative = self.subjects.sums(observed * self.frequencies)
        return 1 / (1 + self._correlation * np.maximum(informative - 1, 0))

    @property
    def _correlation(self) -> float:
        return self.record.score_correlation or 0.0

    def _tempered_sum(self, of_rows: np.ndarray) -> np.ndarray:
        return self.subjects.sums(_repeated(of_rows, self.frequencies)) * self._tempering[:, None]

    def _averaged_parts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The subjects with several rows, a few at a time, and the draws that their answers are averaged over."""
        draws, several = self.record.posterior.spaced_draws(_AVERAGED_DRAWS), self._several
        size = BLOCK_NUMBERS // (_AVERAGED_DRAWS * self.record.layout.n_labels)
        for part in track(blocks(len(several) if len(draws) > 1 else 0, size), "Joining rows", show=self.show_progress):
            yield several[part], draws

    def _row_draws(self, rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return log_density_draws(self.record, self.cells[rows], draws)

    def _joint_log_density(self, posterior: SharesEffects) -> np.ndarray:
        joined = np.empty((len(self.subjects.sizes), self.record.layout.n_labels))
        single = np.setdiff1d(np.arange(len(joined)), self._several)
        rows = self.subjects.rows_of(single)
        joined[single] = checked_log_density(self.record, self.cells[rows], self.subjects.row_index[rows])
        try:
            joined[self._several] = self._as_modelled(posterior, self._several, None)[0]
        except (IndexOutOfRangeError, UndefinedRowError):
            joined[self._several] = np.nan
        if not (joined < np.inf).all():
            checked_log_density(self.record, self.cells, self.subjects.row_index)  # It names the row at fault.
            raise InputError("The density is undefined for the joined rows of a subject. Leave per out.")
        return joined

    def _as_modelled(self, posterior: SharesEffects, subjects: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        """The model says nothing of how alike a subject's gaps are, so they count as those of one row."""
        rows = self.subjects.rows_of(subjects)
        times = self.frequencies[rows].astype(np.int64)
        owner = np.arange(len(subjects)).repeat(self.subjects.sizes[subjects]).repeat(times)
        seen, starts, owner, sizes = np.unique(owner, return_index=True, return_inverse=True, return_counts=True)
        scores = np.zeros((1 if draws is None else len(draws), len(subjects), self.record.layout.n_labels))
        if not len(seen):
            return scores
        values = self.cells[rows.repeat(times)]
        scores[:, seen] = posterior.log_density_joined(values, owner, draws)
        if (gaps := self.record.gaps) is not None:
            evidence = gaps.log_density(values)[None] if draws is None else gaps.log_density_draws(values, draws)
            scores[:, seen] += np.add.reduceat(evidence, starts, axis=1) / sizes[:, None]
        return scores

    def _sums(self, subjects: np.ndarray, draws: np.ndarray, *, centred: bool) -> np.ndarray:
        """The tempered sums over (draw, subject, label). If `centred`, each row's density is taken over its mean."""
        rows = self.subjects.rows_of(subjects)
        owner = np.arange(len(subjects)).repeat(self.subjects.sizes[subjects])
        sums = np.zeros((len(draws), len(subjects), self.record.layout.n_labels))
        for part in blocks(len(rows), BLOCK_NUMBERS // sums[:, 0].size):
            distinct, place = np.unique(rows[part], return_inverse=True)  # Histories share their rows.
            scores = self._row_draws(distinct, draws)[:, place]
            if centred:
                scores = scores - np.nan_to_num(log_mean_exp(scores), neginf=0.0)
            owners, starts = np.unique(owner[part], return_index=True)
            sums[:, owners] += np.add.reduceat(_repeated(scores, self.frequencies[rows[part]]), starts, axis=1)
        return sums * self._tempering[subjects, None]


class CorrectedSubjects(JoinedRows):
    """Single rows are what the correction was learned from, so each is corrected, and then they are added up."""

    def log_density(self) -> np.ndarray:
        assert self.record.correction is not None
        joined = self._tempered_sum(corrected_scores(self.record.correction, self.of_rows))
        for some, draws in self._averaged_parts():
            with np.errstate(invalid="ignore"):
                averaged = log_mean_exp(special.log_softmax(self._sums(some, draws, centred=False), axis=2))
            joined[some] = np.where(np.isneginf(joined[some]), -np.inf, averaged)
        return joined

    def scorer(self, rows: slice, *, own_draws: bool) -> DrawScorer:
        return DrawScorer(lambda some, draws: self._sums(rows.start + some, draws, centred=False))

    @property
    def _correlation(self) -> float:
        assert self.record.correction is not None
        return max(super()._correlation, self.record.correction._correlation)

    def _row_draws(self, rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
        source = ScoredRows(self.record, self.cells[rows], model_log_density=self.of_rows[rows])
        return source.plain_scorer().score(np.arange(len(rows)), draws)


def _once_each(record: FitRecord, values: np.ndarray, subjects: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """The frequencies of rows without weights: 0 for a copy. Fits of releases that kept no ranges count every row."""
    frequencies = np.ones(len(values))
    if record.rows is None or record.n_subjects is None or record.ranges is None or not record.reading.drops_copies:
        return frequencies
    order = np.arange(len(values)) if times is None else np.argsort(times, kind="stable")
    if len(copies := order[copies_within(subjects[order], values[order], record.rows)]):
        frequencies[copies] = 0
        notify(Copies(len(copies), len(values), handled=True))
    return frequencies


def _repeated(log_density: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Over (..., row, label). A row that was never seen rules out no label."""
    return np.where(frequencies[:, None] > 0, log_density, 0.0) * frequencies[:, None]


def _require_repeatable(frequencies: np.ndarray) -> None:
    if (frequencies % 1).any() or frequencies.max(initial=0) > _MOST_REPEATS:
        raise InputError(
            f"A declared density joins a subject's rows one by one, so its weights must be whole numbers up to "
            f"{_MOST_REPEATS:,}. To count each row once, pass weights=False."
        )

"""The arrays behind a prediction, and how its probabilities vary over the posterior."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from ..data import (
    Design,
    Layout,
    Rows,
    aligned,
    as_frame,
    by_position,
    column_or_index,
    count_copies,
    label_codes,
    rows_that_count,
)
from ..errors import AbsentColumnError, InputError, UnsupportedError
from ..notices import ApproximationWarning, CalibrationWarning, Notice, notify, noting
from ..numerics import log_of, posterior_proba
from ..wording import listed
from .draw_weights import fewest_effective
from .spread import Draws, EffectiveSizes, RunningTally, Stages, WholeTally
from .subjects import Subjects

#: What a calibration is tied to where there is no fit. Saved rules hold these words, so they must not change.
LIKELIHOODS, BARE_PROBABILITIES = "likelihoods", "probabilities without a prior"
#: What follows the fingerprint of a fit whose rows were joined by `per=`.
JOINED = ", joined"


@dataclass(frozen=True)
class FarRows(Notice):
    count: int
    n_rows: int
    #: The index of the first such row. It may be `pd.NA`, which cannot be compared.
    first: Any = field(compare=False)
    category = ApproximationWarning

    def message(self) -> str:
        return (
            f"{self.count:,} of {self.n_rows:,} rows lie far from the training data, so their intervals and stability "
            f"rest on few draws and are rough. The first is row {listed([self.first])}."
        )


@dataclass(frozen=True)
class KnownSubjects(Notice):
    share: float
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"The fit trained on {self.share:.0%} of these rows' subjects, so it scores them too well. An error rate "
            "or a promise from them does not hold for a new subject. Hold out whole subjects."
        )


@dataclass(frozen=True, eq=False)
class LabelShares:
    """The class prior behind a prediction."""

    mean: np.ndarray
    #: Gives (draw, label) shares where they were learned.
    draws: Callable[[], np.ndarray] | None = None
    #: The user stated them, so error rates are reweighted to them.
    fixed: bool = False
    #: False for another classifier's probabilities whose prior was not stated; `mean` is then a uniform stand-in.
    known: bool = True
    #: The (row, label) shares where each row has its own; `mean` is then their average.
    by_row: np.ndarray | None = None

    @property
    def log_prior(self) -> np.ndarray:
        """As (row or 1, label)."""
        return log_of(self.mean[None] if self.by_row is None else self.by_row)

    def take(self, positions: np.ndarray) -> Self:
        if self.by_row is None:
            return self
        by_row = self.by_row[positions]
        return replace(self, mean=by_row.mean(axis=0) if len(by_row) else self.mean, by_row=by_row)


class LabelledSample(NamedTuple):
    """The rows of a prediction that count towards a figure or a calibration."""

    positions: np.ndarray
    #: Their true labels' positions; all −1 if they were not given.
    y: np.ndarray
    design: Design


class Modelled(Protocol):
    """How much of a row its fit models, as `Posterior` says it."""

    has_density: bool
    weighs_draws: bool


class Training(Protocol):
    """What a prediction knows of its fit and that fit's rows."""

    @property
    def posterior(self) -> Modelled: ...

    @property
    def layout(self) -> Layout: ...

    @property
    def n_subjects(self) -> int | None:
        """None without groups."""


class DrawSource(Draws, Protocol):
    """The rows of a prediction, ready to be scored again under each posterior draw."""

    @property
    def fingerprint(self) -> str:
        """Identifies the fit, across saving and loading."""

    @property
    def n_draws(self) -> int:
        """Zero for a plug-in estimate."""

    @property
    def frame(self) -> pd.DataFrame | None:
        """The table that was scored, with all its columns."""

    @property
    def record(self) -> Training: ...

    @property
    def values(self) -> np.ndarray:
        """The rows of that table, encoded."""

    @property
    def groups_column(self) -> str | None:
        """The column that told the fit's subjects apart."""

    def take(self, positions: np.ndarray) -> Self: ...

    def typicality(self) -> np.ndarray: ...

    def corrected(self, log_density: np.ndarray) -> "tuple[DrawSource, np.ndarray] | None":
        """From the model's own `log_density`, the source and the scores under the fit's correction, if it has one."""

    def as_if_new(self, positions: np.ndarray, log_density: np.ndarray) -> np.ndarray:
        """The `log_density` of these rows, with held-out scores for any that the fit trained on, where it has them."""

    def share_trained_on(self, positions: np.ndarray, y: np.ndarray, design: Design) -> float:
        """The share of these rows, with these labels, that the fit trained on; 0 if repeats are few or by chance."""

    def share_of_training_subjects(self, positions: np.ndarray, y: np.ndarray, design: Design) -> float:
        """The share of these rows' subjects that the fit trained on."""


@dataclass(frozen=True, eq=False)
class Scores:
    """A prediction as plain arrays, for the other packages."""

    index: pd.Index
    labels: tuple[Any, ...]
    log_density: np.ndarray
    shares: LabelShares
    source: DrawSource | None
    #: False if the rows came without an index, so that `index` only numbers them.
    indexed: bool
    #: Where `per=` joined the rows, so that `index` holds subjects.
    subjects: Subjects | None = None
    #: No row stops before the last draw.
    all_draws: bool = False
    #: They came from another classifier's probabilities, so `log_density` lacks a constant for each row.
    relative: bool = False
    #: The model's own, where `log_density` is corrected.
    uncorrected: np.ndarray | None = None

    @property
    def model_log_density(self) -> np.ndarray:
        return self.log_density if self.uncorrected is None else self.uncorrected

    def corrected(self) -> Self:
        found = None if self.source is None or self.uncorrected is not None else self.source.corrected(self.log_density)
        if found is None:
            return self
        return replace(self, source=found[0], log_density=found[1], uncorrected=self.log_density)

    @cached_property
    def proba(self) -> np.ndarray:
        return posterior_proba(self.log_density, self.shares.log_prior)

    def positions(self, rows: Any) -> np.ndarray:
        """From what a user put in square brackets."""
        every = np.arange(len(self.index))
        if isinstance(rows, slice):
            key: Any = rows
        elif isinstance(rows, pd.Series) and pd.api.types.is_bool_dtype(rows):
            key = aligned(self.by_row(rows), self.index, "The mask").to_numpy(bool, na_value=False)
        else:
            key = np.atleast_1d(rows) if np.size(rows) else every[:0]
        with suppress(IndexError, TypeError, ValueError):
            if not isinstance(rows, tuple) and (chosen := every[key]).ndim == 1:
                return chosen
        raise InputError(
            f"Rows are chosen by a slice, by positions from 0 to {len(every) - 1:,}, or by a mask of {len(every):,} "
            "truth values. To choose by index, use a mask such as rows.index.isin([...])."
        )

    def take(self, positions: np.ndarray) -> Self:
        taken = replace(
            self,
            index=self.index[positions],
            log_density=self.log_density[positions],
            uncorrected=None if self.uncorrected is None else self.uncorrected[positions],
            shares=self.shares.take(positions),
            source=None if self.source is None else self.source.take(positions),
            subjects=None if self.subjects is None else self.subjects.take(positions),
        )
        vars(taken).update({name: vars(self)[name][positions] for name in ("proba", "ess") if name in vars(self)})
        return taken

    @property
    def fingerprint(self) -> str:
        """What a calibration is tied to. Without their prior, probabilities are on another scale than likelihoods."""
        if self.source is not None:
            return self.source.fingerprint
        return LIKELIHOODS if self.shares.known else BARE_PROBABILITIES

    @property
    def modelled(self) -> Modelled | None:
        """None if no fit is behind the scores."""
        record: Training | None = getattr(self.source, "record", None)
        return None if record is None else record.posterior

    @property
    def has_draws(self) -> bool:
        return self.source is not None and self.source.n_draws > 0

    def by_row(self, values: Any, columns: Sequence[str] | None = None) -> Any:
        """A user's values or table, ready to be aligned with `index`. `columns` are those needed of a table."""
        if self.subjects is not None:
            return self.subjects.collapsed(values, columns)
        return values if self.indexed else by_position(values, self.index)

    def known_subjects(self, sample: LabelledSample) -> tuple[KnownSubjects, ...]:
        """The notice that the fit trained on these rows' subjects, if it did."""
        share = 0.0 if self.source is None else self.source.share_of_training_subjects(*sample)
        return (KnownSubjects(share),) if share else ()

    def copies(self, sample: LabelledSample) -> int:
        """How many of these rows are copies of others. Scores cannot tell, since different rows may share one."""
        if self.source is None or self.subjects is not None:
            return 0
        return round(count_copies(Rows(self.source.record.layout, self.source.values[sample.positions], sample.y)))

    @property
    def expects_groups(self) -> bool:
        """The fit had groups, and these rows were not joined, so several may be of one subject."""
        return self.source is not None and self.subjects is None and self.source.record.n_subjects is not None

    def sample(
        self, truth: Any, groups: Any = None, weights: Any = None, data: Any = None, unlabelled: str = "error"
    ) -> LabelledSample:
        """From the arguments of `evaluate` and `calibrate`. Without `groups`, the fit's own column is followed."""
        given = truth is not None
        truth = aligned(self.by_row(truth), self.index, "truth") if given else pd.Series(0, self.index)
        if isinstance(truth, pd.DataFrame):
            raise InputError("truth is a table; pass its target column alone.")
        if groups is None and self.source is not None and self.source.groups_column is not None:
            with suppress(AbsentColumnError):
                groups = self._column(self.source.groups_column, data, "groups")
        groups, weights = (
            self.by_row(self._column(values, data, name) if values is not None and np.ndim(values) == 0 else values)
            for name, values in (("groups", groups), ("weights", weights))
        )
        positions, design = rows_that_count(truth, groups, weights, None, unlabelled)
        y = label_codes(truth.iloc[positions], self.labels, "truth") if given else np.full(len(positions), -1)
        return LabelledSample(positions, y, design)

    def _column(self, name: Any, data: Any, argument: str) -> Any:
        """From `data`, or else from the table that was scored."""
        scored = None if self.source is None else self.source.frame
        if data is not None:
            frame = as_frame(data)
            with suppress(*(() if scored is None else (AbsentColumnError,))):
                cells = column_or_index(frame, name, f"{argument} column")
                return cells if isinstance(data, pd.DataFrame) else cells.to_numpy()
        if scored is None:
            raise AbsentColumnError(f"{argument} names the column {name!r}, so pass the rows too: data=...", name)
        return column_or_index(scored, name, f"{argument} column")

    @cached_property
    def ess(self) -> np.ndarray:
        return self._through_draws(lambda: self._stages("Effective draws", True).added_up(EffectiveSizes()))

    @property
    def far_rows(self) -> tuple[FarRows, ...]:
        """The notice of rows that few draws carry, if a pass over the draws has found any."""
        return tuple(vars(self).get("_far_rows", ()))

    def add_up_draws(self, tally: RunningTally, description: str, *, all_draws: bool = False) -> None:
        self._through_draws(lambda: self._stages(description, all_draws or self.all_draws).added_up(tally))

    def gather_draws(self, tally: WholeTally, description: str) -> None:
        self._through_draws(lambda: self._stages(description, self.all_draws).afresh(tally))

    def _stages(self, description: str, all_draws: bool) -> Stages:
        source, shares = self.source, self.shares
        if source is None or not source.n_draws:
            raise UnsupportedError(
                "Intervals, stability and regret need posterior draws, which plug-in estimates and other classifiers' "
                'probabilities lack. Use bp.fit with estimate="posterior", and a family that has draws.'
            )
        stated = shares.mean[None] if shares.by_row is None else shares.by_row
        prior = stated[..., None] if shares.draws is None else shares.draws().T[None]
        weighted = self.uncorrected is None and (self.modelled is None or self.modelled.weighs_draws)
        return Stages(source, len(self.index), prior, weighted, all_draws, description)

    def _through_draws(self, run: Callable[[], np.ndarray]) -> np.ndarray:
        """A row that few draws carry goes on to the last draw, so any pass finds `far_rows`. The first warns."""
        with noting(hold=Notice):  # Scoring has warned of these rows already, and every stage would again.
            ess = run()
        assert self.source is not None
        far = self.index[ess < fewest_effective(self.source.n_draws)]
        found = [FarRows(len(far), len(self.index), far[0])] if len(far) else []
        if vars(self).setdefault("_far_rows", found) is found:
            notify(*found)
        return ess

"""The arrays behind a prediction, and how its probabilities vary over the posterior."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import (
    FEWEST_FEED_ROWS,
    Copies,
    Design,
    Feed,
    Layout,
    Mislabelling,
    Ranges,
    RowOptions,
    Rows,
    UserTable,
    aligned,
    label_codes,
    originals,
    separate_rows,
    with_shared_time,
)
from ..errors import InputError, UnsupportedError
from ..notices import ApproximationWarning, CalibrationWarning, Notice, notify, noting
from ..numerics import log_of, posterior_proba
from ..wording import listed
from .draw_weights import fewest_effective
from .spread import Draws, EffectiveSizes, RunningTally, Stages, WholeTally
from .subjects import Histories, Subjects, SubjectTable

#: What a calibration is tied to where there is no fit. Saved rules hold these words, so they must not change.
LIKELIHOODS, BARE_PROBABILITIES = "likelihoods", "probabilities without a prior"
#: What follows the fingerprint of a fit whose rows were joined by `per=`.
JOINED = ", joined"
#: What follows that of a fit whose rows were scored `without=` some features, before their names.
WITHOUT = ", without "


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
    #: Where those are learned by population: each row's position in `draws`, which are over (draw, population, label).
    populations: np.ndarray | None = None

    @property
    def log_prior(self) -> np.ndarray:
        """As (row or 1, label)."""
        return log_of(self.mean[None] if self.by_row is None else self.by_row)

    def take(self, positions: np.ndarray) -> Self:
        if self.by_row is None:
            return self
        by_row = self.by_row[positions]
        populations = None if self.populations is None else self.populations[positions]
        return replace(
            self, mean=by_row.mean(axis=0) if len(by_row) else self.mean, by_row=by_row, populations=populations
        )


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

    @property
    def design(self) -> Design | None: ...

    @property
    def shares_time(self) -> bool: ...

    @property
    def ranges(self) -> Ranges | None: ...

    @property
    def mislabelling(self) -> Mislabelling | None: ...


class DrawSource(Draws, Protocol):
    """The rows of a prediction, ready to be scored again under each posterior draw."""

    @property
    def fingerprint(self) -> str:
        """Identifies the fit, across saving and loading."""

    @property
    def n_draws(self) -> int:
        """Zero for a plug-in estimate."""

    @property
    def record(self) -> Training: ...

    @property
    def values(self) -> np.ndarray:
        """The rows that were scored, encoded."""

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

    #: What was scored, with all its columns. The source's `values` may be a view of it.
    table: UserTable
    labels: tuple[Any, ...]
    log_density: np.ndarray
    shares: LabelShares
    source: DrawSource | None
    #: No row stops before the last draw.
    all_draws: bool = False
    #: They came from another classifier's probabilities, so `log_density` lacks a constant for each row.
    relative: bool = False
    #: The model's own, where `log_density` is corrected.
    uncorrected: np.ndarray | None = None
    #: Rules refuse the rows if they look like a broken feed.
    check_feed: bool = False

    @property
    def index(self) -> pd.Index:
        return self.table.index

    @property
    def subjects(self) -> Subjects | None:
        """Where `per=` joined the rows, so that `index` holds subjects."""
        return self.table.subjects if isinstance(self.table, SubjectTable) else None

    @property
    def histories(self) -> Histories | None:
        """Where each row is answered from its subject's rows so far."""
        joined = getattr(self.source, "subjects", None)
        return joined if isinstance(joined, Histories) else None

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
            key = aligned(self.table.by_row(rows), self.index, "The mask").to_numpy(bool, na_value=False)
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
            table=self.table.take(positions),
            log_density=self.log_density[positions],
            uncorrected=None if self.uncorrected is None else self.uncorrected[positions],
            shares=self.shares.take(positions),
            source=None if self.source is None else self.source.take(positions),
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

    def known_subjects(self, sample: LabelledSample) -> tuple[KnownSubjects, ...]:
        """The notice that the fit trained on these rows' subjects, if it did."""
        share = 0.0 if self.source is None else self.source.share_of_training_subjects(*sample)
        return (KnownSubjects(share),) if share else ()

    def feed(self) -> Feed | None:
        """None where the training ranges are not known."""
        if self.source is None or (ranges := self.source.record.ranges) is None or sparse.issparse(self.source.values):
            return None
        return Feed.of(self.source.record.layout, ranges, self.source.values)

    def require_sound_feed(self) -> None:
        many = self.source is not None and self.check_feed and self.source.values.shape[0] >= FEWEST_FEED_ROWS
        if many and (feed := self.feed()) is not None:
            feed.require_sound()

    def without_copies(self, sample: LabelledSample) -> LabelledSample:
        """Scores cannot tell a copy, since different rows may share one. So it takes a fit's rows."""
        if self.source is None or self.subjects is not None or not self.table.reading.drops_copies:
            return sample
        positions, y, design = sample
        if (kept := originals(Rows(self.source.record.layout, self.source.values[positions], y, design))) is None:
            return sample
        notify(Copies(len(y) - len(kept), len(y), handled=True))
        return LabelledSample(positions[kept], y[kept], design.take(kept))

    @property
    def expects_groups(self) -> bool:
        """The fit had groups, and these rows were not joined, so several may be of one subject."""
        return self.source is not None and self.subjects is None and self.source.record.n_subjects is not None

    @property
    def expects_shared_time(self) -> bool:
        return self.source is not None and self.source.record.shares_time

    def sample(self, truth: Any, options: RowOptions, data: Any = None) -> LabelledSample:
        """From the arguments of `evaluate` and `calibrate`."""
        table = self.table.told(options, data)
        truth = None if truth is None else table.cells(truth, "truth")
        positions, design = table.counted(truth)
        if truth is not None and self.subjects is None:
            notify(*table.reading.lost_in(design, options, self.expects_shared_time))
        y = np.full(len(positions), -1) if truth is None else label_codes(truth.iloc[positions], self.labels, "truth")
        trained = None if self.source is None else self.source.record.design
        return LabelledSample(positions, y, with_shared_time(design, y, trained))

    def mislabelling(self, options: RowOptions) -> Mislabelling | None:
        """How the rows' labels may be wrong: as the options say, or else as the fit has learned."""
        if options.get("mislabelled") is None and self.source is not None:
            return self.source.record.mislabelling
        return self.table.told(options).mislabelling(self.labels)

    def with_units(self, sample: LabelledSample) -> LabelledSample:
        """As `separate_rows` lists them, if some rows belong together. Copies are no new evidence."""
        if self.source is None or self.subjects is not None:
            return sample
        values = self.source.values if len(sample.y) == len(self.index) else self.source.values[sample.positions]
        entries, design = separate_rows(Rows(self.source.record.layout, values, sample.y, sample.design))
        return sample if design.units is None else LabelledSample(sample.positions[entries], sample.y[entries], design)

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
        prior, places = stated[..., None], None
        if shares.draws is not None:
            prior = np.moveaxis(shares.draws(), 0, -1).reshape(-1, len(self.labels), source.n_draws)
            places = shares.populations
        weighted = self.uncorrected is None and (self.modelled is None or self.modelled.weighs_draws)
        return Stages(source, len(self.index), prior, weighted, all_draws, description, places)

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

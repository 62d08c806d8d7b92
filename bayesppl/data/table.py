"""A user's table and what its columns mean. Every entry point reads its rows here, so that all read them alike."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self, TypedDict, cast

import numpy as np
import pandas as pd

from ..errors import AbsentColumnError, InputError, require_choice
from ..notices import CalibrationWarning, Notice, notify
from ..storage import Saved
from ..wording import listed, spelled
from .columns import without_codes
from .dates import DateOrder, times_of, without_words
from .design import Design, frequencies_of, subject_codes
from .feed import FEWEST_FEED_ROWS
from .frames import as_frame, by_position, column_or_index, find_column, has_index
from .labels import aligned, hash_values, positions_of
from .mislabelling import Mislabelling
from .screening import is_date

#: What an index of dates is called if it has no name.
INDEX = "index"


class RowOptions(TypedDict, total=False):
    """What a user may say about rows, as `fit` describes it. None follows the fit, and False turns its column off."""

    groups: Any
    weights: Any
    time: Any
    unlabelled: str | None
    mislabelled: Any


@dataclass(frozen=True)
class UnlabelledRows(Notice):
    count: int
    n_rows: int

    def message(self) -> str:
        return f"Left out {self.count:,} of {self.n_rows:,} rows, which have no label."


@dataclass(frozen=True)
class UnreadTimes(Notice):
    cause: str

    def message(self) -> str:
        return f"The times are left out. {self.cause}"


@dataclass(frozen=True)
class TakenAsIndependent(Notice):
    option: str
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"The fit took {listed(self.columns)} for its {self.option}, which these rows lack. So each counts as "
            "independent, and an interval, a promise or an alarm may be too sure. Give them in "
            f"{spelled(f'{self.option}=', f'--{self.option}')}."
        )


def _pairs(saved: list[list[Any]]) -> tuple[tuple[Any, ...], ...]:
    return tuple(map(tuple, saved))


@dataclass(frozen=True)
class TableReading:
    """What a table's columns mean, beside the features and the target of a `Layout`. A fit keeps its own."""

    #: The columns that held the groups and the weights, if they were columns.
    groups: Annotated[str | None, Saved("groups")] = None
    weights: Annotated[str | None, Saved("weights")] = None
    unlabelled: Annotated[str, Saved("unlabelled")] = "error"
    #: The features whose gaps are evidence.
    informative: Annotated[tuple[str, ...], Saved("informative", tuple)] = ()
    #: The features in their places among groups, weights and counters, for an array that still has those.
    array_columns: Annotated[tuple[str, ...], Saved("array_columns", tuple)] = ()
    #: Pairs of a column and a number that stands for a missing cell there.
    codes: Annotated[tuple[tuple[str, float], ...], Saved("codes", _pairs)] = ()
    #: Numbers that the user says are no such codes, in one column or (None) in all.
    not_na: Annotated[tuple[tuple[str | None, float], ...], Saved("not_na", _pairs)] = ()
    #: A check found the groups' column, which may therefore have blanks.
    found_groups: Annotated[bool, Saved("found_groups")] = False
    #: What the user left to the checks.
    finds_gaps: Annotated[bool, Saved("finds_gaps")] = False
    drops_copies: Annotated[bool, Saved("drops_copies")] = True
    #: The categories of an ordered target, whether or not a row has them.
    scale: Annotated[tuple[Any, ...], Saved("scale", tuple)] = ()
    #: The column that held the times, and whether a check found it, so that it may have blanks.
    time: Annotated[str | None, Saved("time")] = None
    found_time: Annotated[bool, Saved("found_time")] = False
    date_order: Annotated[DateOrder | None, Saved("date_order", DateOrder)] = None
    #: How labels may be wrong, as the user said it.
    mislabelling: Annotated[Mislabelling | None, Saved("mislabelling", Mislabelling)] = None
    #: The same, if the density was learned from the labels as recorded, so that only shares and a correction undo that.
    unmixing: Annotated[Mislabelling | None, Saved("unmixing", Mislabelling)] = None
    #: The column whose values have label shares of their own, and those values. None among them is a blank cell.
    class_prior_by: Annotated[str | None, Saved("class_prior_by")] = None
    populations: Annotated[tuple[Any, ...], Saved("populations", tuple)] = ()

    @property
    def design_columns(self) -> tuple[str, ...]:
        """Those that say how the rows were sampled."""
        return tuple(name for name in (self.groups, self.weights, self.time, self.class_prior_by) if name is not None)

    @property
    def needs_recording(self) -> bool:
        """Whether training rows carry a `Recording`."""
        return self.unlabelled == "use" or self.mislabelling is not None or self.class_prior_by is not None

    def with_codes_missing(self, frame: pd.DataFrame) -> pd.DataFrame:
        for column, code in self.codes:
            with suppress(AbsentColumnError):
                name = find_column(frame.columns, column)
                frame = frame.copy(deep=False)
                frame[name] = without_codes(frame[name], code)
        return frame

    def lost_in(self, design: Design, options: RowOptions, shared_time: bool) -> list[TakenAsIndependent]:
        """The notice that later rows have lost the times, or the subjects that a check found, without a word.

        Beside subjects, the times matter only if those of training had a `shared_time`.
        """
        grouped = design.groups is not None or options.get("groups") is not None
        if self.groups is not None and not grouped:
            return [TakenAsIndependent("groups", columns=(self.groups,))] if self.found_groups else []
        undated = design.times is None and options.get("time") is None
        if self.time is not None and undated and (shared_time or not grouped):
            return [TakenAsIndependent("time", columns=(self.time,))]
        return []

    def along_scale(self, labels: tuple[Any, ...]) -> tuple[Any, ...]:
        """In the order of an ordered target, if it has them all."""
        ranks = positions_of(labels, self.scale)
        return labels if (ranks < 0).any() else tuple(labels[at] for at in np.argsort(ranks))


@dataclass(frozen=True, eq=False)
class UserTable:
    #: It has no columns where only the rows' index is known.
    frame: pd.DataFrame
    #: False if the rows came without an index, so that the frame's only numbers them.
    indexed: bool = True
    #: The fit's, which holds wherever `options` are silent.
    reading: TableReading = field(default_factory=TableReading)
    options: RowOptions = field(default_factory=RowOptions)
    #: The argument `data`: more columns of the same rows, which are looked in first.
    further: Any = None

    @classmethod
    def of(cls, data: Any, reading: TableReading | None = None, features: tuple[str, ...] | None = None) -> Self:
        """An array's columns are the `features` in order, with or without the others that the fit's table had."""
        reading = reading or TableReading()
        if features is not None and isinstance(data, np.ndarray | list):
            as_trained = np.asarray(data[:1], dtype=object).shape == (1, len(reading.array_columns))
            features = reading.array_columns if as_trained else features
        return cls(reading.with_codes_missing(as_frame(data, names=features)), has_index(data), reading)

    @classmethod
    def without_columns(cls, index: pd.Index, indexed: bool = True, reading: TableReading | None = None) -> Self:
        return cls(pd.DataFrame(index=index), indexed, reading or TableReading())

    def told(self, options: RowOptions, data: Any = None) -> Self:
        """With the arguments of one call."""
        for name in options:
            require_choice("An option for rows", name, list(RowOptions.__annotations__))
        return replace(self, options=options, further=data)

    @property
    def index(self) -> pd.Index:
        return self.frame.index

    def take(self, positions: np.ndarray) -> Self:
        return replace(self, frame=self.frame.iloc[positions])

    def by_row(self, values: Any) -> Any:
        """A user's values or table, ready to be aligned with `index`."""
        return values if self.indexed else by_position(values, self.index)

    def column(self, name: Any, purpose: str) -> pd.Series:
        """A column or a level of the index, in `further` or else in the table itself."""
        if name == INDEX and name not in (*self.frame.columns, *self.index.names) and is_date(self.index.to_series()):
            return self.index.to_series(name=INDEX)
        own = len(self.frame.columns) > 0 or name in self.frame.index.names
        if self.further is not None:
            with suppress(*([AbsentColumnError] if own else [])):
                cells = column_or_index(self._further_frame, name, purpose)
                matched = cells if isinstance(self.further, pd.DataFrame) else cells.to_numpy()
                return aligned(self.by_row(matched), self.index, "data").rename(cells.name)
        if not own:
            raise AbsentColumnError(f"The {purpose} {name!r} is needed, so pass the rows too: data=...", name)
        return self._own_column(name, purpose)

    def cells(self, values: Any, argument: str) -> pd.Series:
        """An argument that names a column, or gives a value for each row."""
        if np.ndim(values) == 0:
            return self.column(values, f"{argument} column")
        cells = aligned(self.by_row(values), self.index, argument)
        if cells.ndim != 1:
            raise InputError(f"{argument} is a table; pass one column, or its name.")
        return cells

    def option(self, name: str) -> pd.Series | None:
        """The cells of "groups", "weights" or "time": those given, or else the fit's own column, if it is here."""
        cells, order = self._as_written(name), self.reading.date_order
        if cells is not None and order is not None and name == "time" and cells.name == self.reading.time:
            return order.applied_to(cells)
        return cells

    def _as_written(self, name: str) -> pd.Series | None:
        given, own = self.options.get(name), getattr(self.reading, name)
        if given is not None:
            return None if given is False else self.cells(given, name)
        try:
            cells = None if own is None else self.cells(own, name)
        except AbsentColumnError:
            return None
        if cells is None or not self._follows_found(name):
            return cells
        if name == "time":
            cells = without_words(cells)
        elif cells.dtype.kind == "O":
            cells = cells.mask(cells.astype(str).str.strip() == "")
        # A found column that has stopped arriving is absent, and no proof that the rows are independent.
        return None if len(cells) >= FEWEST_FEED_ROWS and cells.isna().all() else cells

    def _follows_found(self, name: str) -> bool:
        """Nobody asked for a column that a check found, so its faults stop no call."""
        found = {"groups": self.reading.found_groups, "time": self.reading.found_time}
        return found.get(name, False) and self.options.get(name) is None

    @property
    def unlabelled(self) -> str:
        choice = self.options.get("unlabelled")
        choice = self.reading.unlabelled if choice is None else choice
        require_choice("unlabelled", choice, ("error", "drop", "use"))
        return choice

    def mislabelling(self, labels: tuple[Any, ...]) -> Mislabelling | None:
        """How these rows' labels may be wrong: as was given, or else as the fit's own were."""
        if (given := self.options.get("mislabelled")) is None:
            return self.reading.mislabelling
        return None if given is False or not (found := Mislabelling.of(given, labels)).rates.any() else found

    def counted(self, truth: pd.Series | None = None, *, or_none: bool = False) -> tuple[np.ndarray, Design]:
        """The positions of the rows that have a weight above 0, and a label if `truth` is given; and their design."""
        n_rows, frequencies = len(self.index), None
        positions = np.arange(n_rows)
        if self.unlabelled != "error" and truth is not None and truth.hasnans:
            positions = np.flatnonzero(truth.notna())
            notify(UnlabelledRows(n_rows - len(positions), n_rows))
        if (weights := self.option("weights")) is not None:
            frequencies = frequencies_of(weights.iloc[positions])
            positions, frequencies = positions[frequencies > 0], frequencies[frequencies > 0]
        if n_rows and not len(positions) and not or_none:
            raise InputError(f"None of the {n_rows:,} rows counts: each has no label, or a weight of zero.")
        times = self.times(positions)
        if (groups := self.option("groups")) is None:
            return positions, Design(None, frequencies, times=times)
        if self._follows_found("groups") and groups.hasnans:
            # A row without a name is a subject of its own.
            own = pd.util.hash_pandas_object(self.frame.astype(str), index=False).astype(str)
            groups = groups.astype(object).where(groups.notna(), own.to_numpy())
        codes, seen = subject_codes(groups.iloc[positions], "groups")
        return positions, Design(hash_values(seen)[codes], frequencies, times=times)

    def times(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray | None:
        """A blank that is let through counts as the latest time, so no earlier row is judged by a fit that saw it."""
        if (cells := self.option("time")) is None:
            return None
        try:
            times = times_of(cells := cells.iloc[positions])
        except InputError as error:
            if not self._follows_found("time"):
                raise
            notify(UnreadTimes(str(error), columns=(str(cells.name),)))
            return None
        if (blank := np.isnan(times)).any() and not self._follows_found("time"):
            raise InputError(
                f"time is missing in {blank.sum():,} of {len(blank):,} rows, first at row "
                f"{listed(cells.index[blank][:1])}. Fill it in, or pass {spelled('time=False', '--no-time')}."
            )
        return np.where(blank, np.inf, times)

    def reading_in_force(self, target: str) -> TableReading:
        """The fit's reading, amended by the options."""
        groups, weights, time = (self._column_behind(name, target) for name in ("groups", "weights", "time"))
        return replace(self.reading, groups=groups, weights=weights, time=time, unlabelled=self.unlabelled)

    def _column_behind(self, option: str, target: str) -> str | None:
        """Passing a column itself comes to the same as naming it."""
        if (cells := self._as_written(option)) is None:
            return None
        name, given = str(cells.name), cast(Any, self.options.get(option))
        if np.ndim(given) > 0 and not (name in self.frame and self.frame[name].equals(cells)):
            if option == "time" and isinstance(given, pd.Index) and given.equals(self.index):
                return self.index.name if isinstance(self.index.name, str) else INDEX
            # An amount may serve as a weight and as a feature, but a subject's name or a time is no evidence.
            others = self.frame.drop(columns=target, errors="ignore")
            return None if option == "weights" else _column_holding(cells, others)
        if name == target:
            raise InputError(f"{option} is the target {target!r}. Name another column.")
        return name

    def _own_column(self, name: Any, purpose: str) -> pd.Series:
        return column_or_index(self.frame, name, purpose)

    @cached_property
    def _further_frame(self) -> pd.DataFrame:
        return as_frame(self.further)


def options_repeating(design: Design, reading: TableReading | None = None) -> RowOptions:
    """Those that give the same rows this design again: by the columns of `reading`, or else by their values."""

    def option(column: str | None, values: np.ndarray | None) -> Any:
        return False if values is None else column or values

    reading = reading or TableReading()
    named = None if reading.found_groups else reading.groups
    return RowOptions(
        groups=option(named, design.groups),
        weights=option(reading.weights, design.frequencies),
        time=option(None if reading.found_time else reading.time, design.times),
    )


def _column_holding(groups: pd.Series, frame: pd.DataFrame) -> str | None:
    if frame.empty or pd.isna(wanted := np.asarray(groups, dtype=object)).any():
        return None
    alike = (name for name, cell in frame.iloc[:1].astype(object).iloc[0].dropna().items() if cell == wanted[0])
    return next((str(name) for name in alike if list(frame[name].dropna()) == list(wanted)), None)

"""The shape of a problem (its columns and labels), and labelled rows encoded to that shape."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import InputError
from ..storage import Saved, State, from_state, state_of
from ..wording import listed
from .columns import Column, numeric_cells
from .design import Design
from .frames import find_column
from .labels import as_coordinate, distinct_labels, in_order, label_codes, positions_of

#: Up to this many rows are quicker to encode cell by cell.
_FEW_ROWS = 8


@dataclass(frozen=True)
class Layout:
    columns: tuple[Column, ...]
    target: Annotated[str, Saved("target")]
    labels: Annotated[tuple[Any, ...], Saved("labels", tuple)]
    #: The name of the target's pandas dtype, so that labels come back as they went in.
    label_dtype: Annotated[str, Saved("label_dtype")] = "object"
    #: Columns that were left out because training had no value in them.
    empty: Annotated[tuple[str, ...], Saved("empty", tuple)] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def n_labels(self) -> int:
        return len(self.labels)

    def named(self, *roles: str) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.role in roles)

    def encode(self, frame: pd.DataFrame, *, training: bool = False) -> np.ndarray:
        """A float64 (row, column) array in either memory order. It may be a read-only view of the frame."""
        if len(frame) <= _FEW_ROWS and not training and (values := self._encode_plain(frame)) is not None:
            return values
        wanted = self.columns if training else [column for column in self.columns if column.role != "context"]
        found = {column.name: find_column(frame.columns, column.name) for column in wanted}
        if len(set(found.values())) < len(found):
            absent = [name for name in found if name not in frame.columns]
            raise InputError(f"The column {listed(absent)} is not in the table.")
        chosen = frame[list(found.values())]
        numeric = len(wanted) == len(self.columns) and not any(column.categorical for column in wanted)
        if numeric and (chosen.dtypes == np.float64).all():
            values = chosen.to_numpy()
            for infinite in np.flatnonzero(np.isinf(values).any(axis=0)):
                numeric_cells(chosen.iloc[:, infinite], self.names[infinite])  # Raises, naming the cell.
            return values
        values = np.empty((len(frame), len(self.columns)), order="F")
        for position, column in enumerate(self.columns):
            values[:, position] = column.encode(frame[found[column.name]]) if column.name in found else np.nan
        return values

    def _encode_plain(self, frame: pd.DataFrame) -> np.ndarray | None:
        """For a few rows, where each call of pandas costs more than scoring. None unless names and cells are exact."""
        places, rows = {name: at for at, name in enumerate(frame.columns.tolist())}, frame.to_numpy(object).tolist()
        values = np.full((len(rows), len(self.columns)), np.nan)
        for position, column in enumerate(self.columns):
            if column.role == "context":
                continue
            if (place := places.get(column.name)) is None:
                return None
            for at, row in enumerate(rows):
                if (code := column.encode_plain(row[place])) is None:
                    return None
                values[at, position] = code
        return values if rows else None

    def decode(self, values: np.ndarray, y: np.ndarray | None = None) -> pd.DataFrame:
        frame = pd.DataFrame({column.name: column.decode(values[:, at]) for at, column in enumerate(self.columns)})
        if y is not None:
            frame[self.target] = self.label_column(y)
        return frame

    def label_column(self, y: np.ndarray) -> pd.Series:
        labels = pd.Series(as_coordinate(self.labels), dtype=self.label_dtype)
        return labels.reindex(y).reset_index(drop=True)  # NO_LABEL becomes a missing cell.

    def rows(self, frame: pd.DataFrame, design: Design | None = None, *, training: bool = True) -> "Rows":
        """Encode a frame that has the target."""
        target = frame[find_column(frame.columns, self.target, "target")]
        y = label_codes(target, self.labels, f"The target {self.target!r}")
        return Rows(self, self.encode(frame, training=training), y, design or Design())

    def widened_by(self, frame: pd.DataFrame) -> Self:
        """This layout with the labels and levels that `frame` adds."""
        columns = tuple(
            Column.of(frame[find_column(frame.columns, column.name)], categorical=column.categorical)
            for column in self.columns
        )
        labels, _ = distinct_labels(frame[find_column(frame.columns, self.target, "target")])
        return self.union(replace(self, columns=columns, labels=labels))

    def union(self, other: Self) -> Self:
        new = [label for label, at in zip(other.labels, positions_of(other.labels, self.labels), strict=True) if at < 0]
        columns = tuple(mine.union(theirs) for mine, theirs in zip(self.columns, other.columns, strict=True))
        same_type = {type(label) for label in new} <= {type(label) for label in self.labels}
        dtype = self.label_dtype if same_type else "object"
        # Labels that the user put in another order keep it.
        labels = in_order([*self.labels, *new]) if in_order(self.labels) == self.labels else (*self.labels, *new)
        return replace(self, columns=columns, labels=labels, label_dtype=dtype)

    def label_positions(self, wider: Self) -> np.ndarray:
        """Where each label stands in a wider layout."""
        return positions_of(self.labels, wider.labels)

    def level_positions(self, wider: Self, column: int) -> np.ndarray:
        """Where each level of a categorical column stands in a wider layout."""
        return positions_of(self.columns[column].levels or (), wider.columns[column].levels or ())

    def state(self) -> State:
        return {"columns": list(map(state_of, self.columns))} | state_of(self)

    @classmethod
    def restored(cls, state: State) -> Self:
        return from_state(cls, state, columns=tuple(from_state(Column, column) for column in state["columns"]))


@dataclass(frozen=True, eq=False)
class Rows:
    layout: Layout
    #: (row, column) float64; categorical cells are codes, and missing cells NaN. It is a `csr_array` only for a family
    #: that takes sparse matrices.
    values: np.ndarray
    #: Each row's position in `layout.labels`.
    y: np.ndarray
    design: Design = field(default_factory=Design)

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def weights(self) -> np.ndarray | None:
        """The power on each row's likelihood, from its frequency and its subject. None if it is 1 for all."""
        return self.design.evidence(self.y)

    @property
    def label_counts(self) -> np.ndarray:
        """The sum of each label's `weights`."""
        return np.bincount(self.y, self.weights, self.layout.n_labels)

    @property
    def times_seen(self) -> np.ndarray:
        """The rows of each label, counted by their frequencies."""
        counts = np.bincount(self.y, self.design.frequencies, self.layout.n_labels)
        return counts if (counts % 1).any() else counts.astype(np.int64)

    def take(self, positions: np.ndarray | slice) -> Self:
        return replace(self, values=self.values[positions], y=self.y[positions], design=self.design.take(positions))

    def shared_out(self, counts: np.ndarray) -> Self:
        """Each row once for each label that has a part of it, with its (row, label) count as its frequency."""
        positions, y = np.nonzero(counts > 1e-12)
        return type(self)(self.layout, self.values[positions], y, Design(frequencies=counts[positions, y]))

    def as_recorded(self) -> Self:
        """With the recorded labels, and "none" as one more. So the checks of a table see no guess."""
        if (recording := self.design.recording) is None:
            return self
        layout = replace(self.layout, labels=(*self.layout.labels, "(no label)"))
        return replace(self, layout=self.layout if recording.labelled.all() else layout, y=recording.codes)

    def state(self) -> State:
        values: Any = self.values
        if sparse.issparse(values):
            values = {"cells": values.data, "columns": values.indices, "starts": values.indptr}
        return {"values": values, "y": self.y, "design": state_of(self.design)}

    @classmethod
    def restored(cls, state: State, layout: Layout) -> Self:
        values, y = state["values"], state["y"]
        if isinstance(values, dict):
            parts = values["cells"], values["columns"], values["starts"]
            values = sparse.csr_array(parts, shape=(len(y), len(layout.columns)))
        return cls(layout, values, y, from_state(Design, state["design"]))

    def without_context(self) -> Self:
        """As new rows are encoded: with gaps in the columns that serve only in training."""
        context = [column.role == "context" for column in self.layout.columns]
        return replace(self, values=np.where(context, np.nan, self.values))

    def followed_by(self, later: Self) -> Self:
        """These rows and then `later`, whose layout is at least as wide. Both have groups, or neither has."""
        values = self.values.copy()
        for at, column in enumerate(self.layout.columns):
            if column.categorical:
                present = ~np.isnan(values[:, at])
                values[present, at] = self.layout.level_positions(later.layout, at)[values[present, at].astype(int)]
        positions, first, second = self.layout.label_positions(later.layout), self.design, later.design
        design, y = first.followed_by(len(self), second, len(later)), positions[self.y]
        if second.recording is not None:
            # A fit's own `y` may be a draw of the true labels, which must not pass for what was recorded.
            recorded = y if first.recording is None else positions[first.recording.stand_ins]
            design = replace(design, recording=second.recording.after(first.recording, recorded))
        parts = [values, later.values]
        values = sparse.vstack(parts, "csr") if any(map(sparse.issparse, parts)) else np.concatenate(parts)
        return replace(later, values=values, y=np.concatenate([y, later.y]), design=design)

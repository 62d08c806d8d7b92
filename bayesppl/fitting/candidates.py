"""How a fit settles which columns of a table are evidence, and which name its subjects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ..data import (
    Design,
    Doubt,
    LeftOutCounter,
    LikelySubjects,
    MeasuredSubjects,
    ModelledSubjects,
    TableReading,
    Unusable,
    column_or_index,
    find_column,
    likely_subject,
    measures_subjects,
    other_names,
    surely_subject,
)
from ..densities import (
    Density,
    declared_parts,
    named_columns,
    picks_its_columns,
    screened_out,
    typed_columns,
)
from ..errors import InputError
from ..notices import Notice, notify
from ..wording import spelled
from .table_arguments import TableArguments


@dataclass(frozen=True)
class LeftOutColumns(Notice):
    reasons: tuple[Unusable, ...]

    def but(self, column: str | None) -> Self | None:
        others = {name: why for name, why in zip(self.columns, self.reasons, strict=True) if name != column}
        return replace(self, reasons=tuple(others.values()), columns=tuple(others)) if others else None

    def message(self) -> str:
        each = "; ".join(f"{name!r} ({why.value})" for name, why in zip(self.columns, self.reasons, strict=True))
        return f"Left out: {each}. To use such a column, name it in {spelled('features', '--features')}."


@dataclass(frozen=True)
class Screening:
    #: The columns to offer the density.
    candidates: tuple[str, ...]
    #: The columns that are left out for being empty.
    empty: tuple[str, ...] = ()
    #: The counters that were left out. A warning has named them, so they are only to be saved.
    doubts: tuple[Doubt, ...] = ()
    #: The counters and subjects, which are numbers like any other in an array.
    numbering: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        density: Density,
        frame: pd.DataFrame,
        target: str,
        given: TableArguments,
        reading: TableReading,
    ) -> Self:
        named = named_columns(density) - {target, *given.no_features}
        asked_for = [name for name in frame.columns if name in named]
        if (features := given.features) is not None:
            wanted = [features] if isinstance(features, str) else features
            names = tuple(dict.fromkeys(find_column(frame.columns, name, "feature") for name in wanted))
            if target in names:
                raise InputError(f"features includes the target {target!r}. Take it out.")
            return cls(_some(tuple(dict.fromkeys([*names, *asked_for])), target, ""))
        # A declared density picks its own columns, and may give each subject an effect or read the time.
        modelled = {reading.groups, reading.time, reading.class_prior_by} if picks_its_columns(density) else set()
        reserved = ({target, *reading.design_columns} - modelled) | set(given.no_features)
        others = [name for name in frame.columns if name not in reserved and name not in asked_for]
        left_out = screened_out(density, frame[others], frame[target], grouped=given.rows.get("groups") is not False)
        left_out = {name: why for name, why in left_out.items() if not (why is Unusable.EMPTY and given.keep_empty)}
        notice = LeftOutColumns(tuple(left_out.values()), columns=tuple(left_out))
        offered = {*others, *asked_for} - left_out.keys()
        names = _some(
            tuple(name for name in frame.columns if name in offered), target, f" {notice}" if left_out else ""
        )
        if left_out:
            notify(notice)
        return cls(
            names,
            tuple(name for name, reason in left_out.items() if reason is Unusable.EMPTY),
            tuple(LeftOutCounter(columns=(name,)) for name, reason in left_out.items() if reason is Unusable.COUNTER),
            tuple(name for name, reason in left_out.items() if reason in (Unusable.COUNTER, Unusable.SUBJECT)),
        )


def unnamed_subject(
    density: Density,
    frame: pd.DataFrame,
    target: str,
    candidates: tuple[str, ...],
    given: TableArguments,
    y: np.ndarray,
    design: Design,
) -> LikelySubjects | None:
    """The column that the density models as a subject, or else one that looks like it and has no other use."""
    if given.rows.get("groups") is not None:
        return None
    features = candidates
    wanted = {*named_columns(density), *(candidates if given.features is not None or len(candidates) == 1 else ())}
    if declared_parts([density]):
        columns = typed_columns(density, frame[list(candidates)], frame[target])
        if modelled := sorted(column.name for column in columns if column.names_subjects):
            coarsest = min(modelled, key=lambda name: frame[name].nunique())
            return ModelledSubjects(columns=(coarsest,), handled=True)
        features = tuple(column.name for column in columns if column.role == "feature")
        wanted |= {column.name for column in columns if column.role != "feature" or picks_its_columns(density)}
    if (name := likely_subject(frame.drop(columns=target), features, y, design)) is None or name in wanted:
        return None
    found = column_or_index(frame, name, "subject"), frame[list(features)], y
    sure = surely_subject(*found)
    if not sure and measures_subjects(*found):
        return MeasuredSubjects(columns=(name,), handled=True)
    return LikelySubjects(columns=(name,), handled=sure)


def subjects_other_names(
    density: Density, frame: pd.DataFrame, candidates: tuple[str, ...], given: TableArguments, design: Design
) -> tuple[str, ...]:
    """The candidates that are left out along with the subject, since they only name it again."""
    if design.subjects is None or given.features is not None or declared_parts([density]):
        return ()
    asked_for = named_columns(density)
    names = other_names(frame[[name for name in candidates if name not in asked_for]], design.subjects)
    if not 0 < len(names) < len(candidates):  # With nothing else to learn from, they must be meant.
        return ()
    notify(LeftOutColumns((Unusable.SUBJECT,) * len(names), columns=names))
    return names


def _some(names: tuple[str, ...], target: str, why: str) -> tuple[str, ...]:
    if not names:
        raise InputError(f"There is no column to learn from besides the target {target!r}.{why}")
    return names

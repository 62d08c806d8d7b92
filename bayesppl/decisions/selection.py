"""Rows whose labels were selected: which of them the labelled rows can speak for, and which are unseen."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import (
    Design,
    Layout,
    RowOptions,
    Rows,
    UnlabelledRows,
    UserTable,
    copy_sets,
    numeric_cells,
    separate_rows,
    text_of,
)
from ..errors import InputError
from ..io import folded
from ..notices import CalibrationWarning, Notice, notify
from ..numerics import log_odds
from ..prediction import LabelledSample, Scores
from ..wording import listed, percent, spelled
from .dependence import FALSE_ALARMS, Trait, clearest_dependence

#: The standard errors by which the number of labels may stray from what the stated chances lead one to expect.
_CHANCE_ERRORS = 5
#: A budget of time: the labels whose probabilities are tested.
_MOST_LABELS = 10


@dataclass(frozen=True)
class SelectedLabels(Notice):
    cause: str
    n_unseen: int
    n_rows: int
    chances_given: bool
    category = CalibrationWarning

    @property
    def finding(self) -> str:
        return (
            f"The labels were selected: having one depends on {self.cause}, so the labelled rows cannot speak for "
            f"{self.n_unseen:,} of the {self.n_rows:,} rows, which have none."
        )

    @property
    def remedy(self) -> str:
        if self.chances_given:
            return "Give every row some chance of being labelled."
        argument = spelled("label_chance=", "--label-chance")
        return f"If some rows were labelled at random, give each row's chance of that with {argument}."

    def message(self) -> str:
        return f"{self.finding} No figure or guarantee rests on a guess about them. {self.remedy}"


class RowTraits(NamedTuple):
    """What is known of every row of a table, with a label or without."""

    layout: Layout | None = None
    #: Encoded by `layout`.
    values: np.ndarray | None = None
    log_density: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Selection:
    """Each array is over the rows that have a weight, with a label or without."""

    #: What having a label depends on, in words.
    cause: str
    positions: np.ndarray
    design: Design
    labelled: np.ndarray
    #: How many rows each stands for. An unlabelled row has 0 if labelled ones speak for it, and else 1.
    stands_for: np.ndarray
    chances_given: bool

    @property
    def unseen(self) -> np.ndarray:
        return ~self.labelled & (self.stands_for > 0)

    @property
    def notices(self) -> tuple[SelectedLabels, ...]:
        seen = self.design.seen(len(self.positions))
        n_unseen = int(np.ceil(seen[self.unseen].sum()))
        return (SelectedLabels(self.cause, n_unseen, round(seen.sum()), self.chances_given),) if n_unseen else ()

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Where these rows of the table stand in its arrays."""
        return self.positions.searchsorted(positions)

    @property
    def unlabelled(self) -> LabelledSample:
        """Those rows, with the first label as a stand-in."""
        own = ~self.labelled
        return LabelledSample(self.positions[own], np.zeros(own.sum(), np.int64), self.design.take(own))


def letting_in(options: RowOptions, label_chance: Any) -> RowOptions:
    """Chances of being labelled say that some rows are not."""
    unsaid = label_chance is not None and options.get("unlabelled") is None
    return options | RowOptions(unlabelled="drop") if unsaid else options


def tell_of_unlabelled(held: Iterable[Notice], selection: Selection | None) -> None:
    """That they were left out, which `held` may say; or else that they were not."""
    notify(*(one for one in held if isinstance(one, UnlabelledRows)) if selection is None else selection.notices)


def selection_in(
    scores: Scores, table: UserTable, labelled: np.ndarray, amounts: Sequence[str], against: Any, label_chance: Any
) -> Selection | None:
    """`selection_of` for the rows of a prediction."""

    def traits() -> RowTraits:
        if scores.source is None or scores.subjects is not None or sparse.issparse(scores.source.values):
            return RowTraits(log_density=scores.log_density)
        return RowTraits(scores.source.record.layout, scores.source.values, scores.log_density)

    return selection_of(table, labelled, traits, amounts, against, label_chance)


def selection_of(
    table: UserTable,
    labelled: np.ndarray,
    traits: Callable[[], RowTraits],
    amounts: Sequence[str],
    against: Any,
    label_chance: Any,
) -> Selection | None:
    """None if the rows at the positions `labelled` are as good as a random sample of the table.

    `amounts` are the columns that a rule reads, which set the stakes whether or not they are features.
    """
    has_label = np.zeros(len(table.index), dtype=bool)
    has_label[labelled] = True
    if has_label.all() and label_chance is None:
        return None
    positions, design = _with_gaps_filled(table, has_label).counted()
    if has_label[positions].all() and label_chance is None:
        return None
    layout, values, log_density = traits()
    if values is not None:  # A row with nothing in it is no case.
        filled = has_label[positions] | ~np.isnan(values[positions]).all(axis=1)
        positions, design = positions[filled], design.take(filled)
    has_label = has_label[positions]
    rows = None if layout is None or values is None else Rows(layout, values[positions], 1 * has_label, design)
    design = replace(design, units=_units(rows, design))
    if label_chance is not None:
        chances = _chances(table.cells(label_chance, "label_chance").iloc[positions], has_label)
        stands_for = _stands_for(chances, has_label, design)
        return Selection("the stated chances", positions, design, has_label, stands_for, chances_given=True)
    seen, cause = design.seen(len(positions)), None
    error_rate = FALSE_ALARMS if against is None else FALSE_ALARMS / 2
    if against is not None:
        actions = table.cells(against, "against").iloc[positions]
        known = actions.notna().to_numpy()
        trait, units = _of_actions(actions[known]), design.take(known).units
        cause = clearest_dependence(has_label[known], [trait], seen[known], units, error_rate)
    tested = _of_features(rows) + _of_scores(None if log_density is None else log_density[positions])
    for name in amounts:
        if layout is None or name not in layout.names:
            cells = pd.to_numeric(table.column(name, "loss's column"), errors="coerce").iloc[positions]
            tested.append(Trait(repr(name), cells.to_numpy(float, na_value=np.nan)))
    cause = cause or clearest_dependence(has_label, tested, seen, design.units, error_rate)
    if cause is not None:
        return Selection(cause, positions, design, has_label, np.ones(len(positions)), chances_given=False)
    return None


def _with_gaps_filled(table: UserTable, has_label: np.ndarray) -> UserTable:
    """An unlabelled row need not have its weight, group or time. It then counts once, as a subject of its own."""
    options = RowOptions(**table.options)
    if (weights := table.option("weights")) is not None and weights.hasnans:
        options["weights"] = weights.astype(object).where(weights.notna(), 1.0 * ~has_label).to_numpy()
    if (groups := table.option("groups")) is not None and groups.hasnans:
        own = [f"\0row {at}" for at in range(len(groups))]
        options["groups"] = groups.astype(object).where(groups.notna(), own).to_numpy()
    if (times := table.option("time")) is not None and times.hasnans:
        options["time"] = False
    return replace(table, options=options)


def _units(rows: Rows | None, design: Design) -> np.ndarray | None:
    """Codes of the rows that may be alike: a subject's, a stretch's, or a record's copies."""
    if design.clusters is not None:
        return design.clusters
    if rows is None or copy_sets(rows) is None:
        return None
    entries, separated = separate_rows(rows, len(rows))
    assert separated.units is not None
    return pd.factorize(separated.units[entries.searchsorted(np.arange(len(rows)))])[0]


def _of_features(rows: Rows | None) -> list[Trait]:
    if rows is None:
        return []
    columns = zip(rows.layout.columns, rows.values.T, strict=True)
    return [Trait(repr(one.name), cells, one.categorical) for one, cells in columns if one.role != "context"]


def _of_scores(log_density: np.ndarray | None) -> list[Trait]:
    """A policy that weighs many features may show in none of them alone."""
    if log_density is None:
        return []
    n_labels = log_density.shape[1]
    odds = log_odds(log_density, np.zeros(n_labels)).clip(-1e300, 1e300)
    return [Trait("the features", own) for own in odds.T[: 1 if n_labels == 2 else _MOST_LABELS]]


def _of_actions(actions: pd.Series) -> Trait:
    codes, seen = pd.factorize(actions)
    merged = pd.factorize(np.array([folded(text_of(action)) for action in seen], dtype=object))[0]
    return Trait("the current action", merged[codes].astype(float), categorical=True)


def _chances(cells: pd.Series, has_label: np.ndarray) -> np.ndarray:
    chances = np.array(numeric_cells(cells, str(cells.name or "label_chance")))
    faults = {
        "missing": np.isnan(chances),
        "outside 0 to 1": (chances < 0) | (chances > 1),
        "0 although there is a label": (chances == 0) & has_label,
    }
    for fault, bad in faults.items():
        if bad.any():
            raise InputError(
                f"label_chance is {fault} in {bad.sum():,} of {len(bad):,} rows, first at row "
                f"{listed(cells.index[bad][:1])}. Give each row the chance that it had of being labelled: 1 if that "
                "was certain, and 0 if it had none."
            )
    return chances


def _stands_for(chances: np.ndarray, has_label: np.ndarray, design: Design) -> np.ndarray:
    """One over the chance, scaled so that each band of like chances keeps its size (Hájek's estimator in each).

    A row is unseen if it had no chance, if its band has no label, or if it lacks a label that was certain.
    """
    stands_for, count = np.ones(len(chances)), design.headcount(len(chances))
    drawn = (chances > 0) & (chances < 1)
    bands = np.where(drawn, np.floor(np.log2(np.where(drawn, chances, 1))), 0)
    for band in np.unique(bands[drawn]):
        own = bands == band
        _require_as_stated(chances[own], has_label[own], count[own], design.take(own).units)
        if (inverse := has_label[own] / chances[own]).any():
            stands_for[own] = inverse * count[own].sum() / (count[own] @ inverse)
    return stands_for


def _require_as_stated(chances: np.ndarray, has_label: np.ndarray, count: np.ndarray, units: np.ndarray | None) -> None:
    """The variance is the most that it can be: that of each unit's rows being drawn together."""
    spread = count * np.sqrt(chances * (1 - chances))
    spread = spread if units is None else np.bincount(units, spread)
    allowed = _CHANCE_ERRORS * (np.sqrt(spread @ spread) + count.max())
    if abs(count @ (has_label - chances)) > allowed:
        stated, found = (percent(np.average(share, weights=count)) for share in (chances, has_label))
        raise InputError(
            f"label_chance gives {len(chances):,} rows a chance of about {stated}, but {found} of them have a label. "
            "Pass the unlabelled rows too, and give each row the chance that it really had."
        )

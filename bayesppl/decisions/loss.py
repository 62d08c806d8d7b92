"""What each action costs under each label."""

import json
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    UserTable,
    as_coordinate,
    as_frame,
    find_column,
    label_positions,
    numeric_cells,
    plain,
    positions_of,
    text_of,
)
from ..errors import InputError, require_memory
from ..results import Result
from ..storage import PathLike
from ..wording import listed

#: {column: coefficient}, where the key "constant" stands for 1, and "amount * rate" for a product of columns.
type Terms = dict[str, float]

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
#: A signed number, perhaps times columns whose names run up to the next signed number.
_TERM = re.compile(rf"\s*([-+]?)\s*({_NUMBER})(?:\s*[*×]\s*(.+?))?\s*(?=[-+]\s*[\d.]|$)")
_TIMES = " * "


class Loss(Result):
    """The cost of each action under each label. Actions need not be labels, and a gain is a negative loss.

    Parameters
    ----------
    table : mapping or DataFrame
        `{action: {label: loss}}`, or `{action: loss}` for an action that costs the same under every label. A loss is a
        number, or `{column: coefficient}` with an optional `"constant"` where it depends on the row. A key such as
        `"amount * rate"` is a product of columns. A frame has a column `action` and one column per label; there such a
        loss is written `0.6 * amount * rate + 10`.

    Attributes
    ----------
    actions : tuple
        In the order declared, which settles ties.

    Raises
    ------
    InputError
        If there are fewer than two actions, one is listed twice, or a loss is no finite number.

    Examples
    --------
    >>> bp.Loss({"approve": {"good": 0, "bad": {"amount": 0.6}}, "refuse": {"good": 50, "bad": 0}, "refer": 20}).actions
    ('approve', 'refuse', 'refer')
    """

    actions: tuple[Any, ...]
    #: For each action, {label: terms}, or {None: terms} when the label does not matter.
    _entries: tuple[dict[Any, Terms], ...]

    def __init__(self, table: Any) -> None:
        pairs = list(table.items()) if isinstance(table, Mapping) else _frame_pairs(table)
        actions = tuple(plain(action) for action, _ in pairs)
        if len(actions) < 2:
            raise InputError(f"A loss needs at least two actions to choose between; this has {len(actions)}.")
        if len(set(map(text_of, actions))) < len(actions):
            raise InputError(f"The loss lists an action twice: {listed(actions, most=20)}. Keep one row for each.")
        entries = tuple(
            {plain(label): _terms(cell, f"action {action!r} under label {label!r}") for label, cell in entry.items()}
            if isinstance(entry, Mapping)
            else {None: _terms(entry, f"action {action!r}")}
            for action, entry in pairs
        )
        self._set(actions=actions, _entries=entries)

    @classmethod
    def read(cls, path: PathLike, *, encoding: str = "utf-8") -> Self:
        """Read a loss from a file.

        Parameters
        ----------
        path : str or Path
            A table with a column `action` and one column per label, or the mapping as a `.json` file.
        encoding : str
            Of a text table.

        Returns
        -------
        Loss

        Raises
        ------
        InputError
            If the file cannot be read, or holds no valid loss.
        """
        if Path(path).suffix.lower() != ".json":
            from ..io import read_cells

            table = read_cells(path, encoding=encoding, header_holds="action")
        else:
            try:
                table = json.loads(Path(path).read_bytes())
            except (OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
                raise InputError(f"Cannot read the loss {path}: {error}.") from None
        try:
            return cls(table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the loss depends on."""
        names = (name for entry in self._entries for terms in entry.values() for name in terms)
        return tuple(dict.fromkeys(column for name in names for column in factors_of(name)))

    def to_pandas(self) -> pd.DataFrame:
        """The loss as a table.

        Returns
        -------
        DataFrame
            A row for each action, in the form that `Loss` and `Loss.read` accept.
        """
        labels = labels_named_in(self) or ["loss"]
        cells = [[_cell(entry.get(label, entry.get(None))) for label in labels] for entry in self._entries]
        return pd.DataFrame(cells, pd.Index(as_coordinate(self.actions), name="action"), labels).reset_index()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loss) and (self.actions, self._entries) == (other.actions, other._entries)

    def __hash__(self) -> int:
        return hash(self.actions)

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        return "Loss of each action under each label", [], self.to_pandas().set_index("action")


class LabelLosses:
    """A loss matched to some labels. Without one, each label is an action that costs 1 when it is wrong."""

    def __init__(self, loss: Loss | None, labels: tuple[Any, ...], columns: tuple[str, ...] = ()) -> None:
        self.labels = self.actions = labels
        #: Those that the losses depend on; or all that a rule reads, if they are given.
        self.columns = columns or (() if loss is None else loss.columns)
        self._stated: list[list[Terms]] | None = None
        if loss is not None:
            self._stated = [_by_label(*pair, labels) for pair in zip(loss.actions, loss._entries, strict=True)]
            # An action that spells a label is that label, in its own type.
            places = zip(loss.actions, positions_of(loss.actions, labels), strict=True)
            self.actions = tuple(action if at < 0 else labels[at] for action, at in places)

    def terms(self) -> list[list[Terms]]:
        """For each action, its loss under each label."""
        return self._stated or [[{"constant": float(one != other)} for other in self.labels] for one in self.labels]

    def table(self, rows: UserTable | None = None) -> np.ndarray:
        """The losses as (row, action, label), with a single row unless they depend on it."""
        if self._stated is None:
            return 1 - np.eye(len(self.labels))[None]

        def coefficients(name: str) -> np.ndarray:
            return np.array([[cell.get(name, 0.0) for cell in action] for action in self.terms()])

        table = coefficients("constant")[None]
        products = dict.fromkeys(
            name for action in self._stated for cell in action for name in cell if factors_of(name)
        )
        if products:
            assert rows is not None
            require_memory(len(rows.index) * table.size, "The losses of every row", "Decide the rows in batches.")
            for product in products:
                amounts = math.prod(amounts_in(rows, column, "loss") for column in factors_of(product))
                table = table + np.reshape(amounts, (-1, 1, 1)) * coefficients(product)
        return table

    def cells(self, rows: UserTable) -> pd.DataFrame:
        """The columns that the losses depend on, from which some rows can be taken."""
        return pd.DataFrame({name: rows.column(name, "loss's column").array for name in self.columns}, rows.index)


def factors_of(term: str) -> list[str]:
    """The columns whose product a key of `Terms` stands for."""
    return [] if term == "constant" else term.split(_TIMES)


def labels_named_in(loss: Loss) -> list[Any]:
    return list(dict.fromkeys(label for entry in loss._entries for label in entry if label is not None))


def loss_state(loss: Loss) -> list[Any]:
    """As a saved rule holds it: [action, [[label or None, terms], ...]] for each action."""
    return [[action, list(entry.items())] for action, entry in zip(loss.actions, loss._entries, strict=True)]


def restored_loss(saved: list[Any]) -> Loss:
    entries = {action: dict(cells) for action, cells in saved}
    return Loss({action: _cell(entry[None]) if None in entry else entry for action, entry in entries.items()})


def as_loss(loss: Any) -> Loss:
    return loss if isinstance(loss, Loss) else Loss(loss)


def _by_label(action: Any, entry: dict[Any, Terms], labels: Sequence[Any]) -> list[Terms]:
    if None in entry:
        return [entry[None]] * len(labels)
    positions = label_positions(entry, labels)
    if absent := [label for at, label in enumerate(labels) if at not in positions]:
        raise InputError(
            f"The loss of action {action!r} lacks the label {listed(absent)}; it has {listed(entry)}. "
            "Give a loss for every label, spelled as in the data."
        )
    if len(entry) > len(labels):
        extra = [label for label, at in zip(entry, positions, strict=True) if at < 0] or list(entry)
        raise InputError(f"The loss of action {action!r} names {listed(extra)}, but the labels are {listed(labels)}.")
    cells = list(entry.values())
    return [cells[at] for at in np.argsort(positions)]


def _frame_pairs(table: Any) -> list[tuple[Any, Any]]:
    if not hasattr(table, "columns"):
        raise InputError(
            f"A loss is a mapping {{action: {{label: loss}}}} or a frame, not a {type(table).__name__}. "
            "Read a file with bp.Loss.read(path)."
        )
    frame = as_frame(table.reset_index() if getattr(getattr(table, "index", None), "name", None) == "action" else table)
    key = find_column(frame.columns, "action", "loss table's column")
    if frame[key].isna().any() or (frame[key] == "").any():
        raise InputError("A row of the loss table has no action. Name it or remove the row.")
    if list(frame.columns.drop(key)) == ["loss"]:
        return list(zip(frame[key], frame["loss"], strict=True))
    return list(zip(frame[key], frame.drop(columns=key).to_dict("records"), strict=True))


def _terms(cell: Any, where: str) -> Terms:
    terms = _parse(cell) if isinstance(cell, str) else cell if isinstance(cell, Mapping) else {"constant": cell}
    if not terms or not all(isinstance(value, numbers.Real) and math.isfinite(value) for value in terms.values()):
        raise InputError(
            f"The loss of {where} is {cell!r}. It must be a finite number (with a decimal point, and no thousands "
            "separator or currency sign), or depend on the row, as in 0.6 * amount + 10, "
            "1 * amount * rate or {'amount': 0.6}."
        )
    return {
        _TIMES.join(map(str, name)) if isinstance(name, tuple) else str(name): float(value)
        for name, value in terms.items()
    }


def _parse(text: str) -> Terms:
    """A sum of numbers and multiples of columns or their products; empty if it is anything else."""
    terms: Terms = {}
    position, text = 0, text.strip().replace("−", "-")
    while position < len(text):
        found = _TERM.match(text, position)
        if found is None:
            return {}
        columns = [column.strip() for column in re.split(r"\*| × ", found[3] or "constant")]
        if len(columns) > 1 and not all(column and not re.fullmatch(_NUMBER, column) for column in columns):
            return {}
        name = _TIMES.join(columns)
        terms[name] = terms.get(name, 0.0) + float(found[1] + found[2])
        position = found.end()
    return terms


def _cell(terms: Terms | None) -> float | str | None:
    if terms is None or list(terms) == ["constant"]:
        return None if terms is None else terms["constant"]
    parts = [f"{value:.15g}" + ("" if name == "constant" else f" * {name}") for name, value in terms.items()]
    return " + ".join(parts).replace("+ -", "- ")


def amounts_in(rows: UserTable, name: str, user: str) -> np.ndarray:
    amounts = numeric_cells(rows.column(name, f"{user}'s column"), name)
    missing = np.isnan(amounts)
    if missing.any():
        raise InputError(
            f"The {user} depends on column {name!r}, which is missing in {missing.sum():,} of {len(missing):,} rows, "
            f"first at row {listed(rows.index[missing][:1])}. Fill it in, or decide those rows separately."
        )
    return amounts

"""The saved formats: their versions and migrations, the names of their fields, and their layout for netCDF.

To change a format, add a function to its `migrations` that takes the last version's content to the new one. That raises
the version. Then write a new folder of tests/saved, and leave the older ones as they are.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from ..errors import InputError
from .atomic import PathLike

#: Its values are numeric or boolean arrays, nested states, ArviZ DataTrees, or anything that JSON can hold.
type State = dict[str, Any]


@dataclass(frozen=True)
class Format:
    #: Where a file holds its version.
    key: str
    #: The first takes version 1 to version 2, and so on.
    migrations: tuple[Callable[[State], State], ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def require_readable(self, version: int, path: PathLike) -> None:
        if version > self.version:
            raise InputError(
                f"{path} has format version {version}, and this bayesppl reads up to {self.version}. Upgrade bayesppl."
            )

    def migrated(self, state: State, version: int) -> State:
        for migrate in self.migrations[int(version) - 1 :]:
            state = migrate(state)
        return state


def _fit_with_design(fit: State) -> State:
    """Version 2 has checksums, and knows of groups, weights, informative gaps and the table's faults."""
    rows = fit["rows"] and fit["rows"] | {"design": {}}
    learned = dict.fromkeys(["share_counts", "score_correlation", "gaps", "sketch_total"])
    return fit | learned | {"rows": rows, "table": {}, "doubts": [], "copies": 0}


def _fit_with_correction(fit: State) -> State:
    """Version 3 may have a correction, and a sample of the rows for it. An earlier fit is never corrected."""
    gaps = fit["gaps"] and [table | {"unknown_level_is_gap": True} for table in fit["gaps"]]
    return fit | {"options": fit["options"] | {"correct": False}, "sample": None, "correction": None, "gaps": gaps}


def _rule_with_row_total(rule: State) -> State:
    """Version 2 has a checksum, and adds up the calibration rows' hashes. A `Reject` holds its rule as an argument."""
    inner = {name: _rule_with_row_total(value) for name, value in rule["arguments"].items() if name == "rule"}
    calibration = rule["calibration"] and rule["calibration"] | {"row_total": None}
    return rule | {"arguments": rule["arguments"] | inner, "calibration": calibration}


FIT_FORMAT = Format("bayesppl_format", (_fit_with_design, _fit_with_correction))
RULE_FORMAT = Format("bayesppl_rule_format", (_rule_with_row_total,))
POLICY_FORMAT = Format("bayesppl_policy_format")


@dataclass(frozen=True)
class Saved:
    """Marks a dataclass's field as part of the format: `mean: Annotated[np.ndarray, Saved("mean")]`.

    The field can be renamed freely. `key` is its name in files, and changing that takes a migration.
    """

    key: str
    #: The dataclass that the value is, or else what turns a list from JSON back into the value's type.
    kind: Any = None


def _saved_fields(cls: type) -> list[tuple[str, Saved]]:
    return [(one.name, mark) for one in fields(cls) for mark in getattr(one.type, "__metadata__", ())]


def state_of(part: Any) -> State:
    """A dataclass's saved fields. One that holds a dataclass is left out if it is None."""
    values = [(mark, getattr(part, name)) for name, mark in _saved_fields(type(part))]
    return {
        mark.key: state_of(value) if is_dataclass(mark.kind) else value
        for mark, value in values
        if value is not None or not is_dataclass(mark.kind)
    }


def from_state[T](cls: type[T], state: State, /, **unsaved: Any) -> T:
    """Undo `state_of`. `unsaved` gives the dataclass's other fields. One that an older file lacks takes its default."""

    def value(mark: Saved) -> Any:
        if is_dataclass(mark.kind):
            return from_state(mark.kind, state[mark.key])  # type: ignore[arg-type]
        return state[mark.key] if mark.kind is None or state[mark.key] is None else mark.kind(state[mark.key])

    return cls(**{name: value(mark) for name, mark in _saved_fields(cls) if mark.key in state}, **unsaved)


def import_submodules(package: str) -> None:
    """Families and rules register the names under which they are saved when they are defined."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


@dataclass
class Flattened:
    outline: Any = None
    arrays: list[np.ndarray] = field(default_factory=list)
    trees: list[xr.DataTree] = field(default_factory=list)

    @classmethod
    def of(cls, state: Any) -> Self:
        flat = cls()
        flat.outline = flat._pack(state)
        return flat

    def restored(self) -> Any:
        """The state again, with lists for tuples."""
        return self._unpack(self.outline)

    def _pack(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1, "shape": value.shape, "dtype": value.dtype.name}
        if isinstance(value, xr.DataTree):
            self.trees.append(value)
            return {"tree": len(self.trees) - 1}
        if isinstance(value, dict):
            return {"pairs": [[self._pack(key), self._pack(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return [self._pack(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    def _unpack(self, outline: Any) -> Any:
        if isinstance(outline, list):
            return [self._unpack(item) for item in outline]
        if not isinstance(outline, dict):
            return outline
        if "array" in outline:
            return np.array(self.arrays[outline["array"]], dtype=outline["dtype"]).reshape(outline["shape"])
        if "tree" in outline:
            return self.trees[outline["tree"]]
        return {key: self._unpack(item) for key, item in outline["pairs"]}

"""Splitting nested state into a JSON outline and the arrays and trees that netCDF holds."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr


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

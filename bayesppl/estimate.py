"""A figure with its interval."""

from typing import Any, NamedTuple


class Estimate(NamedTuple):
    """A figure and the ends of its equal-tailed interval: three numbers, or three arrays over `label`."""

    value: Any
    lower: Any
    upper: Any

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if getattr(self.value, "ndim", 0) == 0:
            return f"{float(self.value):.4g} ({float(self.lower):.4g} to {float(self.upper):.4g})"
        names = self.value[self.value.dims[0]].values
        return "\n".join(f"{name}: {Estimate(*figures)!r}" for name, *figures in zip(names, *self, strict=True))

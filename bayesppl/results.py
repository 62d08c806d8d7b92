"""What every result shares: it is immutable, it shows itself, and its figures come with intervals."""

import html
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .wording import amount

#: The rows of a table that a result shows.
_MOST_ROWS = 12


class Estimate(NamedTuple):
    """A figure and the ends of its equal-tailed interval: three numbers, or three arrays of one shape.

    Parameters
    ----------
    value, lower, upper : float or DataArray
    """

    value: Any
    lower: Any
    upper: Any

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if getattr(self.value, "ndim", 0) == 0:
            return f"{float(self.value):.4g} ({float(self.lower):.4g} to {float(self.upper):.4g})"
        names = map(", ".join, itertools.product(*(map(str, self.value[dim].values) for dim in self.value.dims)))
        figures = zip(*map(np.ravel, self), strict=True)
        return "\n".join(f"{name}: {Estimate(*own)!r}" for name, own in zip(names, figures, strict=True))


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


class Result(ABC):
    """An immutable result that shows itself as a title, some sentences and a table."""

    @abstractmethod
    def _display(self) -> tuple[str, list[str], pd.DataFrame | None]: ...

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed; its methods return new objects.")

    def __repr__(self) -> str:
        title, sentences, table = self._display()
        body = [] if table is None else [table.to_string(max_rows=_MOST_ROWS, float_format="{:.4g}".format)]
        return "\n".join([title, *sentences, *body])

    def _repr_html_(self) -> str:
        title, sentences, table = self._display()
        text = "<br>".join([f"<strong>{html.escape(title)}</strong>", *map(html.escape, sentences)])
        body = "" if table is None else table.to_html(max_rows=_MOST_ROWS, float_format="{:.4g}".format, border=0)
        # The two classes stop notebooks from typesetting a label that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{text}</p>{body}</div>'


def span(estimate: Estimate, write: Callable[[float], str] = amount) -> str:
    lower, upper = float(estimate.lower), float(estimate.upper)
    return "" if math.isnan(lower + upper) or lower == upper else f"{write(lower)} to {write(upper)}"


def bracketed(estimate: Estimate, write: Callable[[float], str]) -> str:
    return f" (90% interval {ends})" if (ends := span(estimate, write)) else ""

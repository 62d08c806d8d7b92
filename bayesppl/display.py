"""Text and notebook displays of results, from one description."""

import html
from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

_MOST_ROWS = 12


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

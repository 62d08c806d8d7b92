"""An open table of any format and length: its column names, and its cells a block at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data import find_column
from ..errors import InputError
from ..numerics import CACHED_NUMBERS
from ..wording import listed, option
from .cells import cleaned, is_text, trimmed
from .reading import Reading

#: The rows that are read at a time: enough to outweigh a call of `predict`, and few enough to keep memory flat.
BLOCK_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Block:
    #: Text is `large_string`, without padding. Other types are those that the file records.
    columns: dict[str, pa.Array]
    #: Row numbers as a spreadsheet shows them.
    rows: np.ndarray


class TableFile(ABC):
    names: list[str]
    #: The choices in force, with the separator that was found.
    reading: Reading
    #: What was found out about the file, in phrases for people.
    findings: list[str]
    #: The columns whose type the file records, so that their text is text on purpose.
    typed: Collection[str] = ()
    #: Those of `names` that only name the rows, as a pandas index does. They are no evidence unless asked for.
    index_names: Sequence[str] = ()
    #: Those of `names` that the file declares to be categories, though they may hold numbers.
    nominal: Collection[str] = ()
    #: The one of `index_names` that holds the rows' weights, if the format has a place for them.
    weights: str | None = None
    #: Those of `names` that hold a formula without a result, and so cannot be read.
    uncalculated: Collection[str] = ()
    _hint = ""
    _most_rows = BLOCK_ROWS

    @abstractmethod
    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        """At least one block, even of no rows. A file can be gone through once."""

    def whole(self, names: Sequence[str]) -> Block:
        blocks = list(self.blocks(names))
        columns = {name: pa.chunked_array([b.columns[name] for b in blocks]).combine_chunks() for name in names}
        return Block(columns, np.concatenate([block.rows for block in blocks]))

    def row_names(self, block: Block) -> pd.Index | None:
        """The index of a frame of these rows, if the file gives them names that are worth keeping."""
        return None

    def find(self, name: str, purpose: str = "column") -> str:
        try:
            return find_column(self._index, cleaned(name), purpose)
        except InputError as error:
            raise InputError(f"{error}{self._hint}") from None

    def has(self, name: str) -> bool:
        return cleaned(name).casefold() in map(str.casefold, self.names)

    def expect(self, name: str, levels: Collection[object]) -> None:  # noqa: B027
        """A fit or an option has settled that this column holds numbers or levels, which include these."""

    def limit_blocks(self, rows: int) -> None:
        self._most_rows = rows

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.names)

    @property
    def _block_rows(self) -> int:
        return max(1, min(BLOCK_ROWS, self._most_rows, CACHED_NUMBERS // len(self.names)))

    def _require_distinct_names(self) -> None:
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            above = "" if self.typed else f" If the names are in a lower row, pass {option('skip_rows', 1)}."
            raise InputError(f"More than one column is named {listed(twice)}. Rename one.{above}")


def stored_block(columns: Mapping[str, pa.Array], rows: np.ndarray, encoding: str | None) -> Block:
    """A block of a format that records types, with its bytes as text and its text without padding."""

    def tidied(cells: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(cells.type) and _is_bytes(cells.dictionary):
            return tidied(cells.dictionary_decode()).dictionary_encode()
        if _is_bytes(cells):
            cells = _decoded(cells, encoding or "UTF-8")
        return trimmed(cells) if is_text(cells) else cells

    return Block({name: tidied(cells) for name, cells in columns.items()}, rows)


def _is_bytes(cells: pa.Array) -> bool:
    return cells.type in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(cells.type)


def _decoded(cells: pa.Array, encoding: str) -> pa.Array:
    """Bytes that are no text, such as those of a hash, stay distinct as escapes."""
    encoded = cells.cast(pa.large_binary()).dictionary_encode()
    with decoding(encoding):
        texts = [cell.decode(encoding, "backslashreplace") for cell in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.large_string()).take(encoded.indices)


@contextmanager
def decoding(encoding: str | None) -> Iterator[None]:
    """Around the call that turns a file's bytes into text."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"It is not text in the encoding {encoding or 'UTF-8'}. Save it as UTF-8, or name its encoding, as in "
            f"{option('encoding', 'cp1252')}; others are gbk, shift_jis, utf-16 and utf-8."
        ) from None
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Common ones are utf-8, cp1252, gbk and utf-16.") from None

"""An open table of any format and length: its column names, and its cells a block at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data import find_column
from ..errors import InputError
from ..numerics import CACHED_NUMBERS
from ..wording import listed, option
from .reading import PADDING, Reading, cleaned

#: The rows that are read at a time: enough to outweigh a call of `predict`, and few enough to keep memory flat.
BLOCK_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Block:
    #: Text without padding; only Parquet has other types.
    columns: dict[str, pa.Array]
    #: Row numbers as a spreadsheet shows them.
    rows: np.ndarray


class TableFile(ABC):
    names: list[str]
    #: The choices in force, with the separator that was found.
    reading: Reading
    #: What was found out about the file, in phrases for people.
    findings: list[str]
    #: The format records each column's type, so text is text on purpose.
    typed = False
    _hint = ""
    _most_rows = BLOCK_ROWS

    @abstractmethod
    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        """At least one block, even of no rows. A file can be gone through once."""

    def whole(self, names: Sequence[str]) -> Block:
        blocks = list(self.blocks(names))
        columns = {name: pa.chunked_array([b.columns[name] for b in blocks]).combine_chunks() for name in names}
        return Block(columns, np.concatenate([block.rows for block in blocks]))

    def find(self, name: str, purpose: str = "column") -> str:
        try:
            return find_column(self._index, cleaned(name), purpose)
        except InputError as error:
            raise InputError(f"{error}{self._hint}") from None

    def has(self, name: str) -> bool:
        return cleaned(name).casefold() in map(str.casefold, self.names)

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


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells.cast(pa.large_string()), PADDING) if is_text(cells) else cells


class ParquetFile(TableFile):
    typed = True

    def __init__(self, file: Any, reading: Reading) -> None:
        import pyarrow.parquet as pq

        with _whole_parquet():
            # With a buffer, even a file of one huge row group is read a page at a time.
            self._file = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        stored = [name for name in self._file.schema_arrow.names if not name.startswith("__index_level_")]
        if not stored:
            raise InputError("It has no columns.")
        self.names, self.reading, self.findings = list(map(cleaned, stored)), reading, ["Parquet"]
        self._stored = dict(zip(self.names, stored, strict=True))
        self._require_distinct_names()

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        stored, done = [self._stored[name] for name in names], 0
        with _whole_parquet():
            batches = self._file.iter_batches(self._block_rows, columns=stored, use_threads=False)
            if not self._file.metadata.num_rows:
                batches = [pa.RecordBatch.from_pylist([], self._file.schema_arrow)]
            for batch in batches:
                columns = {name: trimmed(batch.column(self._stored[name])) for name in names}
                yield Block(columns, np.arange(done, done + len(batch)) + 1)
                done += len(batch)


@contextmanager
def _whole_parquet() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"It is not a whole Parquet file ({error}). Export it again.") from None

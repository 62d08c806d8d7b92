"""A Parquet file as a table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError
from .reading import Reading, cleaned
from .table_file import Block, TableFile, trimmed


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

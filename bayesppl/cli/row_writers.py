"""Writing a table block by block, as delimited text or Parquet."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import InputError
from ..io import PARQUET
from ..numerics import core_count
from ..storage import replacing
from .outputs import SEPARATORS, csv_destination, format_of

#: A spreadsheet takes a cell that starts like this for a formula, unless it is a number or a bare sign.
_FORMULA = re.compile(r"\s*(?![-+][\d.,]*$|[-+][\d.]+[eE][-+]?\d+$)[=+\-@]|[\t\r]")
#: Every such cell matches this, which Arrow's expressions can tell quickly.
_MAY_BE_FORMULA = r"^[^[:alnum:]]"
#: Other programs would not take text under these endings, though this one would.
_OTHER_FORMATS = {".json", ".jsonl", ".ndjson", ".xml", ".html", ".pdf", ".feather", ".arrow", ".orc", ".avro", ".nc"}
_OTHER_FORMATS |= {".h5", ".hdf5", ".pkl", ".pickle", ".npy", ".npz", ".rds", ".rdata", ".db", ".sqlite", ".numbers"}


def is_parquet(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in PARQUET


@contextmanager
def row_writer(output: Path | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Its rows reach `output`, or standard output, only if the block succeeds. Each column must keep its type."""
    with ExitStack() as stack:
        write: Callable[[pd.DataFrame], None]
        if output is not None and is_parquet(output):
            write = _ParquetWriter(stack.enter_context(replacing(output)), stack.enter_context(ExitStack()))
        else:
            ending = ".csv" if output is None else format_of(output)
            if ending in _OTHER_FORMATS:
                raise InputError(f"Cannot write {ending} files. End the name in .csv, .tsv or .parquet.")
            write = _CsvWriter(stack.enter_context(csv_destination(output)), SEPARATORS.get(ending, ","))
        # One block is written while the next is read, which keeps only one core busy.
        thread = stack.enter_context(ThreadPoolExecutor(1))
        pending = thread.submit(lambda: None)

        def write_behind(rows: pd.DataFrame) -> None:
            nonlocal pending
            pending.result()
            pending = thread.submit(write, rows)

        yield write_behind if core_count() > 1 else write
        pending.result()


class _ParquetWriter:
    def __init__(self, path: Path, closing: ExitStack) -> None:
        self._path, self._closing = path, closing
        self._writer: pq.ParquetWriter | None = None

    def __call__(self, rows: pd.DataFrame) -> None:
        table = pa.table({name: pa.array(rows[name]) for name in rows})
        if self._writer is None:
            self._writer = self._closing.enter_context(pq.ParquetWriter(self._path, table.schema))
        self._writer.write_table(table)


class _CsvWriter:
    """pandas would take longer to write the numbers than the rows take to decide."""

    def __init__(self, file: TextIO, sep: str) -> None:
        self._file = file
        self._sep = sep
        self._started = False

    def __call__(self, rows: pd.DataFrame) -> None:
        if not self._started:
            self._started = True
            self._write([_text_cells(pa.array([name], pa.string()), self._sep) for name in rows])
        self._write([_cells(rows[name], self._sep) for name in rows])

    def _write(self, columns: list[pa.Array]) -> None:
        lines = pc.binary_join_element_wise(*columns, self._sep, null_handling="replace").to_pylist()
        self._file.write("\n".join([*lines, ""]))


def _cells(column: pd.Series, sep: str) -> pa.Array:
    if not pd.api.types.is_float_dtype(column):
        typed = pd.api.types.is_string_dtype(column) and column.dtype != object
        return _text_cells(pa.array(column if typed else column.astype(object).map(str, "ignore"), pa.string()), sep)
    numbers = column.to_numpy(float, na_value=np.nan)
    texts = pa.array(numbers, from_pandas=True).cast(pa.string())
    # Without its point, a column of whole numbers would be read back as integers.
    whole = pc.and_(numbers == np.round(numbers), np.abs(numbers) < 1e10)
    return pc.replace_with_mask(texts, whole, pc.binary_join_element_wise(texts.filter(whole), ".0", ""))


def _text_cells(texts: pa.Array | pa.ChunkedArray, sep: str) -> pa.Array:
    texts = (texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts).cast(pa.string()).fill_null("")
    doubtful = pc.match_substring_regex(texts, _MAY_BE_FORMULA)
    # An apostrophe in front keeps text from becoming a formula.
    inert = [f"'{cell}" if _FORMULA.match(cell) else cell for cell in texts.filter(doubtful).to_pylist()]
    texts = pc.replace_with_mask(texts, doubtful, pa.array(inert, pa.string()))
    special = pc.match_substring_regex(texts, f'["{sep}\r\n]')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts.filter(special), '"', '""'), '"', "")
    return pc.replace_with_mask(texts, special, quoted)

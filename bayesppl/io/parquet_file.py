"""A Parquet file, or a folder of them whose subfolders such as `year=2024` add columns."""

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from ..wording import counted, listed
from .cells import as_series, cleaned
from .reading import Reading
from .table_file import Block, TableFile, stored_block

PARQUET = (".parquet", ".parq", ".pq")
#: How pandas and Dask store an index that has no name, or the name of a column.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetFile(TableFile):
    def __init__(self, path: Path, reading: Reading) -> None:
        parts = _parts_of(path) if path.is_dir() else [path]
        self._path, self._parts, self.reading = path, parts, reading
        self.findings = ["Parquet", counted(len(parts), "file")] if path.is_dir() else ["Parquet"]
        schemas = []
        for part in parts:
            with self._opened(part) as file:
                schemas.append(file.schema_arrow)
        self._schema = self._shared(schemas)
        stored = self._columns_of(parts[0], self._schema)
        if all(map(_UNNAMED_INDEX.fullmatch, stored)):
            raise InputError("It has no columns.")
        self.names = list(map(cleaned, stored))
        unnamed = [at for at, name in enumerate(stored) if _UNNAMED_INDEX.fullmatch(name)]
        for level, at in enumerate(unnamed):
            # The names that `reset_index` would give.
            free = [name for name in ("index", f"level_{level}") if not self.has(name)]
            self.names[at] = free[0 if len(unnamed) == 1 else -1] if free else stored[at]
        self._require_distinct_names()
        self._stored = dict(zip(self.names, stored, strict=True))
        self.typed = {name for name in self.names if self._schema.get_field_index(self._stored[name]) >= 0}
        levels = [level for level in _index_levels(self._schema) if level in stored] or list(_ranges(self._schema))
        self._named_index = [cleaned(level) for level in levels if not _UNNAMED_INDEX.fullmatch(level)]
        self.index_names = [*self._named_index, *(self.names[at] for at in unnamed)]

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        done = 0
        for part in self._parts:
            with self._opened(part) as file:
                wanted = [self._stored[name] for name in names if name in self.typed]
                batches = file.iter_batches(self._block_rows, columns=wanted, use_threads=False)
                if not file.metadata.num_rows:
                    all_are_empty = part == self._parts[-1] and not done
                    batches = [pa.RecordBatch.from_pylist([], file.schema_arrow)] if all_are_empty else []
                keys, ranges, start = self._partition_keys(part), _ranges(file.schema_arrow), 0
                for batch in batches:
                    positions = np.arange(start, start + len(batch))
                    columns = {name: self._cells(self._stored[name], batch, positions, keys, ranges) for name in names}
                    yield stored_block(columns, done + positions + 1, self.reading.encoding)
                    start += len(batch)
                done += start

    def row_names(self, block: Block) -> pd.Index | None:
        levels = [pd.Index(as_series(block.columns[name]), name=name) for name in self._named_index]
        return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else next(iter(levels), None)

    def _cells(
        self, name: str, batch: pa.RecordBatch, positions: np.ndarray, keys: dict[str, Any], ranges: dict[str, Any]
    ) -> pa.Array:
        if self._schema.get_field_index(name) >= 0:
            return batch.column(name).cast(self._schema.field(name).type)
        if name in keys:
            return pa.repeat(pa.scalar(keys[name], pa.large_string()), len(positions))
        return pa.array(ranges[name]["start"] + ranges[name]["step"] * positions)

    def _partition_keys(self, part: Path) -> dict[str, str | None]:
        """As text, to be typed like any other: Arrow's own guess would make 7 of the code 007."""
        pairs = (folder.split("=", 1) for folder in part.relative_to(self._path).parts[:-1] if "=" in folder)
        return {unquote(name): None if value == _NULL_PARTITION else unquote(value) for name, value in pairs}

    def _columns_of(self, part: Path, schema: pa.Schema) -> list[str]:
        unstored = dict.fromkeys([*self._partition_keys(part), *_ranges(schema)])
        return [*schema.names, *(name for name in unstored if name not in schema.names)]

    def _shared(self, schemas: Sequence[pa.Schema]) -> pa.Schema:
        """The parts' one schema. A column may be whole numbers in one part and fractions in another."""
        if len(schemas) == 1:
            return schemas[0]
        columns = [
            {name for name in self._columns_of(part, schema) if not _UNNAMED_INDEX.fullmatch(name)}
            for part, schema in zip(self._parts, schemas, strict=True)
        ]
        for part, own in zip(self._parts, columns, strict=True):
            if differing := sorted(own ^ columns[0]):
                raise InputError(
                    f"Only one of its files {listed(self._short(one) for one in (self._parts[0], part))} has the "
                    f"column {listed(differing)}. Keep the files of one table in a folder of their own."
                )
        try:
            shared = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"Its files differ in the type of a column ({error}). Export them alike.") from None
        # pandas stores an unnamed index only where it is not a range, so some parts may lack it.
        in_all = set.intersection(*(set(schema.names) for schema in schemas))
        return pa.schema([field for field in shared if field.name in in_all], shared.metadata)

    def _short(self, part: Path) -> str:
        return part.relative_to(self._path).as_posix()

    @contextmanager
    def _opened(self, part: Path) -> Iterator[pq.ParquetFile]:
        with part.open("rb") as source:
            try:
                # With a buffer, even a file of one huge row group is read a page at a time.
                # In nanoseconds, Spark's and Hive's dates would wrap round after the year 2262.
                yield pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us")
            except (pa.ArrowException, OSError) as error:
                subject = "It" if part == self._path else f"Its part {self._short(part)!r}"
                raise InputError(f"{subject} is not a whole Parquet file ({error}). Export it again.") from None


def _index_levels(schema: pa.Schema) -> list[Any]:
    """Each level of a pandas index: the name of a stored column, or the description of a range."""
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _ranges(schema: pa.Schema) -> dict[str, Any]:
    """A named index that is a range, which the file describes and does not store."""
    ranges = (level for level in _index_levels(schema) if isinstance(level, dict) and level["name"] is not None)
    return {str(level["name"]): level for level in ranges if str(level["name"]) not in schema.names}


def _parts_of(folder: Path) -> list[Path]:
    """A folder's Parquet files, with part 2 before part 10. Writers mark their own files with a leading _ or point."""
    if (folder / "_delta_log").exists():
        raise InputError("It is a Delta table, whose files include deleted rows. Export it as plain Parquet.")
    found = [
        part
        for part in folder.rglob("*")
        if part.suffix.lower() in (*PARQUET, "") and part.is_file()
        if not any(name.startswith(("_", ".")) and "=" not in name for name in part.relative_to(folder).parts)
    ]
    if not found:
        raise IsADirectoryError(errno.EISDIR, "It is a folder without Parquet files")
    return sorted(found, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.as_posix()))

"""Opening a table by its file name."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..atomic import PathLike
from .grid_file import GridFile
from .parquet_file import ParquetFile
from .reading import Reading
from .table_file import TableFile


@contextmanager
def open_table(
    path: PathLike, reading: Reading, *, saved: dict[str, Any] | None = None, expected: Sequence[str] = ()
) -> Iterator[TableFile]:
    """Open a table. `saved` is how a fit's training file was read, and `expected` are names that mark the header.

    Any `InputError` inside the block gets the file's name in front.
    """
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    earlier = Reading.from_json(saved or {})
    try:
        with ExitStack() as stack:
            if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".gz", ".zip"):
                raise InputError(f"{suffix} files are not read. Save or unpack it as CSV, TSV, xlsx or Parquet.")
            if suffix in (".parquet", ".pq"):
                yield ParquetFile(stack.enter_context(file.open("rb")), reading.after(earlier))
            else:
                yield GridFile(file, stack, reading.after(earlier), earlier, saved or {}, expected)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None

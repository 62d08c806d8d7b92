"""Opening a table by its file name, and reading all of it into a frame."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError, require_choice
from ..storage import PathLike
from .column_typer import COLUMN_KINDS, ColumnTyper
from .grid_file import TOTAL_WORD, GridFile
from .reading import TWO_WAY, Reading, cleaned
from .table_file import ParquetFile, TableFile


def read_table(
    path: PathLike,
    *,
    sep: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    units_row: bool | None = None,
    totals_row: bool | None = None,
    case: str | None = None,
    na: Any = None,
    kinds: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file. What could be read in two ways is an error that names the option to set.

    Title rows, empty rows, trailing separators and spaces round cells are left out.

    Parameters
    ----------
    path : path
        Anything but `.xlsx`, `.xlsm`, `.parquet` and `.pq` is read as text.
    sep : str, optional
        By default whichever of tab, semicolon, comma and bar fits the file.
    encoding : str, default UTF-8 with or without a byte-order mark
    decimal, thousands : str, optional
        The marks inside numbers: by default a decimal point and no thousands separator.
    sheet : str, optional
        By default the first worksheet that holds a table.
    header : bool, optional
        False names the columns column1, column2, ... True takes the first row for names even if it looks like data.
    skip_rows : int, optional
        How many rows stand above the header.
    units_row, totals_row : bool, optional
        True leaves out the row below the header, or the last row. False keeps it whatever it looks like.
    case : {"merge", "keep"}, optional
        Whether values that differ only in letter case are one level.
    na : value, list, or mapping from a column to either, optional
        What means missing, besides an empty cell, `?`, `NA`, `N/A`, `NaN` and `NULL`.
    kinds : mapping, optional
        `{column: "numeric" | "categorical" | "text"}`, where the cells would suggest otherwise.

    Returns
    -------
    DataFrame
        With typed columns, and rows numbered from 0.

    Raises
    ------
    InputError
        If the file cannot be read, or could be read in two ways.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pumps.csv")
    ...     _ = path.write_text("heat;state\\n71,5;healthy\\n?;worn\\n")
    ...     bp.read_table(path, decimal=",")["heat"].tolist()
    [71.5, nan]
    """
    by_column = na if isinstance(na, Mapping) else {None: () if na is None else na}
    spellings = tuple(
        (name if name is None else str(name), cleaned(str(text)))
        for name, texts in by_column.items()
        for text in (texts if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts])
    )
    reading = Reading(
        sep=sep,
        encoding=encoding,
        decimal=decimal,
        thousands=thousands,
        sheet=sheet,
        header=header,
        skip_rows=skip_rows,
        units_row=units_row,
        totals_row=totals_row,
        case=case,
        na=spellings,
    )
    with open_table(path, reading) as table:
        return typed_by_look(table, table.names, kinds or {}).reset_index(drop=True)


def typed_by_look(table: TableFile, names: Sequence[str], kinds: Mapping[str, str]) -> pd.DataFrame:
    """These columns of the whole file, indexed by row number."""
    for name, kind in kinds.items():
        require_choice(f"The kind of {name!r}", kind, COLUMN_KINDS)
    for column, _ in table.reading.na:
        if column is not None:
            table.find(column, "column given a missing code")
    kinds = {table.find(str(name), "column given a kind"): kind for name, kind in kinds.items()}
    typer = ColumnTyper(table)
    frame = typer.by_look(table.whole(names), kinds)
    typer.finish()
    return frame.drop(columns=[name for name in names if name.startswith("Unnamed: ") and frame[name].isna().all()])


def read_cells(path: PathLike, *, encoding: str = "utf-8", header_holds: str = "action") -> pd.DataFrame:
    """A small table of names and amounts, with every cell as text. A column of remarks, with no digit, is left out.

    The header is the first row that holds the word `header_holds`, which heads the names.
    """
    reading = Reading(encoding=encoding, header=True, units_row=False, totals_row=False)
    with open_table(path, reading, expected=[header_holds]) as table:
        key, block = table.find(header_holds), table.whole(table.names)
        texts = {
            name: ["" if cell is None else cleaned(str(cell)) for cell in cells.to_pylist()]
            for name, cells in block.columns.items()
        }
        if texts[key] and TOTAL_WORD.fullmatch(texts[key][-1]):
            raise InputError(f"The last row, {texts[key][-1]!r}, looks like a totals row. Delete it, or rename it.")
        amounts = {name: cells for name, cells in texts.items() if name != key and re.search(r"\d", "".join(cells))}
        if table.reading.sep == ";":
            amounts = _with_decimal_points(amounts)
        return pd.DataFrame({key: texts[key]} | amounts, dtype="str")


def _with_decimal_points(amounts: dict[str, list[str]]) -> dict[str, list[str]]:
    """Among semicolons, 2,5 can only be a fraction, but 2.500 might be a whole number."""
    pointed = [cell for cells in amounts.values() for cell in cells if "." in cell]
    if pointed and all(re.match(TWO_WAY, cell) for cell in pointed):
        raise InputError(
            f"{pointed[0]!r} is ambiguous: the point may separate thousands. "
            f"Write {pointed[0].replace('.', '')} if it does, or {pointed[0]}0 if not."
        )
    return {name: [re.sub(r"(?<=\d),(?=\d\d?\b)", ".", cell) for cell in cells] for name, cells in amounts.items()}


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

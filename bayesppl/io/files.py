"""Opening a table by its file name, and reading all of it into a frame."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..data import TEXT, plain
from ..errors import InputError, require_choice
from ..notices import Notice, notify
from ..storage import PathLike
from .cells import cleaned
from .column_typer import COLUMN_KINDS, ColumnTyper
from .grid_file import Expected, GridFile
from .headings import TOTAL_WORD
from .parquet_file import PARQUET, ParquetFile
from .reading import TWO_WAY, Reading, Spellings
from .sheets import WORKBOOKS
from .statistical_file import PACKAGES, StatisticalFile
from .table_file import Block, TableFile

#: The endings of the files that are not read as delimited text.
NOT_TEXT = (*WORKBOOKS, *PARQUET, *PACKAGES, ".arff")
#: The endings of compressed files and archives.
PACKED = (".gz", ".bz2", ".xz", ".zip", ".zst", ".lz4", ".7z", ".rar", ".tar", ".tgz")


@dataclass(frozen=True)
class WeightsInIndex(Notice):
    def message(self) -> str:
        return (
            f"The file gives its rows weights, which are in the index. To use them, pass weights={self.columns[0]!r}."
        )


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
    not_na: Any = None,
    kinds: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read a table from a file. What could be read in two ways is an error that names the option to set.

    Title rows, empty rows, trailing separators and spaces round cells are left out.

    Parameters
    ----------
    path : path
        A workbook (`.xlsx`, `.xlsm`, `.xls`, `.xlsb`, `.ods`), Parquet (`.parquet`, `.parq`, `.pq`, or a folder of
        them) or `.arff`; or with the extra "stats", a file of SPSS (`.sav`, `.zsav`, `.por`), Stata (`.dta`) or SAS
        (`.sas7bdat`, `.xpt`). Anything else is read as text.
    sep : str, optional
        By default whichever of tab, semicolon, comma, bar and space fits the file. A space stands for any run of
        spaces and tabs.
    encoding : str, default UTF-8 with or without a byte-order mark
    decimal, thousands : str, optional
        The marks inside numbers. By default each column takes the only ones that fit it.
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
        What means missing, besides an empty cell, `?`, `.`, `NA`, `N/A`, `NaN` and `NULL`.
    not_na : value, list, or mapping from a column to either, optional
        Which of the usual spellings of a missing cell are values, as `"NA"` is for Namibia.
    kinds : mapping, optional
        `{column: "numeric" | "categorical" | "text"}`, where the cells would suggest otherwise. An index that is
        given a kind becomes a column.

    Returns
    -------
    DataFrame
        With typed columns, and rows numbered from 0, unless the file has a named pandas index, R's row names or
        ARFF's weights.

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
    ...     bp.read_table(path)["heat"].tolist()
    [71.5, nan]
    """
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
        na=_spellings(na),
        not_na=_spellings(not_na),
    )
    with open_table(path, reading) as table:
        kinds = _settled_kinds(table, kinds or {})
        names = [name for name in table.names if name not in table.index_names or name in kinds]
        block = table.whole(table.names)
        frame = _typed(table, block, names, kinds)
        index = None if kinds.keys() & set(table.index_names) else table.row_names(block)
        frame.index = pd.RangeIndex(len(frame)) if index is None else index
        if table.weights is not None:
            notify(WeightsInIndex(columns=(table.weights,)))
        return frame


def _spellings(given: Any) -> Spellings:
    by_column = given if isinstance(given, Mapping) else {None: () if given is None else given}
    return tuple(
        (name if name is None else str(name), cleaned(str(plain(text))))
        for name, texts in by_column.items()
        for text in (texts if isinstance(texts, Iterable) and not isinstance(texts, str | bytes) else [texts])
    )


def typed_by_look(table: TableFile, names: Sequence[str], kinds: Mapping[str, str]) -> pd.DataFrame:
    """These columns of the whole file, indexed by row number."""
    kinds = _settled_kinds(table, kinds)
    return _typed(table, table.whole(names), names, kinds)


def _settled_kinds(table: TableFile, kinds: Mapping[str, str]) -> dict[str, str]:
    """The kinds by the file's own names, once every column that an option names is known to be there."""
    for name, kind in kinds.items():
        require_choice(f"The kind of {name!r}", kind, COLUMN_KINDS)
    for column, _ in (*table.reading.na, *table.reading.not_na):
        if column is not None:
            table.find(column, "column given a missing code")
    kinds = {table.find(str(name), "column given a kind"): kind for name, kind in kinds.items()}
    for name in kinds:
        table.expect(name, ())
    if numeric := tuple(name for name, kind in kinds.items() if kind == "numeric"):
        table.reading = replace(table.reading, numeric=numeric)
    return kinds


def _typed(table: TableFile, block: Block, names: Sequence[str], kinds: Mapping[str, str]) -> pd.DataFrame:
    typer = ColumnTyper(table)
    frame = typer.by_look(Block({name: block.columns[name] for name in names}, block.rows), kinds)
    typer.finish()
    table.reading = replace(table.reading, styles=typer.styles)
    empty = [name for name in names if name.startswith("Unnamed: ") and frame[name].isna().all()]
    return frame.drop(columns=empty) if empty else frame


def read_cells(path: PathLike, *, encoding: str = "utf-8", header_holds: str = "action") -> pd.DataFrame:
    """A small table of names and amounts, with every cell as text. A column of remarks, with no digit, is left out.

    The header is the first row that holds the word `header_holds`, which heads the names.
    """
    reading = Reading(encoding=encoding, header=True, units_row=False, totals_row=False)
    with open_table(path, reading, expected=Expected([header_holds])) as table:
        key = table.find(header_holds)
        block = table.whole(table.names)
        texts = {
            name: ["" if cell is None else cleaned(str(cell)) for cell in cells.to_pylist()]
            for name, cells in block.columns.items()
        }
        if texts[key] and TOTAL_WORD.fullmatch(texts[key][-1]):
            raise InputError(f"The last row, {texts[key][-1]!r}, looks like a totals row. Delete it, or rename it.")
        amounts = {name: cells for name, cells in texts.items() if name != key and re.search(r"\d", "".join(cells))}
        amounts = {name: cells for name, cells in amounts.items() if name not in table.index_names}
        if table.reading.sep == ";":
            amounts = _with_decimal_points(amounts)
        return pd.DataFrame({key: texts[key]} | amounts, dtype=TEXT)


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
    path: PathLike, reading: Reading, *, saved: dict[str, Any] | None = None, expected: Expected | None = None
) -> Iterator[TableFile]:
    """Open a table. `saved` is how a fit's training file was read.

    Any `InputError` inside the block gets the file's name in front.
    """
    try:
        with ExitStack() as stack:
            yield _opened(Path(path).expanduser(), stack, reading, saved or {}, expected or Expected())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _opened(path: Path, stack: ExitStack, stated: Reading, saved: dict[str, Any], expected: Expected) -> TableFile:
    suffix = path.suffix.lower()
    reading = stated.after(Reading.from_json(saved)) if saved else stated
    if suffix in (".numbers", *PACKED):
        raise InputError(f"{suffix} files are not read. Save or unpack it as CSV, TSV, xlsx or Parquet.")
    if suffix in PARQUET or path.is_dir():
        return ParquetFile(path, reading)
    if suffix == ".arff":
        return StatisticalFile.of_arff(path, reading)
    if suffix in PACKAGES:
        return StatisticalFile.of_package(path, reading, stated.encoding)
    return GridFile(path, stack, reading, saved, expected)

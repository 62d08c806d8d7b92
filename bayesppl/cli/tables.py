"""Reading a later file as a fit's training file was read, and saying how each column was read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ..data import TEXT, Column, text_of
from ..errors import InputError
from ..fitting import Fit, record_of
from ..io import Block, ColumnTyper, Expected, TableFile, folded, one_spelling, open_table
from ..wording import listed
from .arguments import reading_of
from .messages import say
from .options import FileOptions, RowFlags

#: The columns that are described one by one: about a screen.
_MOST_LINES = 60


class LaterTable:
    """A file whose columns are typed as a fit typed them, whichever rows a block happens to hold."""

    def __init__(self, path: Path, file: TableFile, fit: Fit) -> None:
        self.file, self._path, self._fit = file, path, fit
        #: By their names in the file.
        self.columns: dict[str, Column] = {}
        self._typer = ColumnTyper(file, fit.features if record_of(fit).file_reading else ())
        self._missing: Counter[str] = Counter()
        self._n_rows = 0

    def use(self, column: Column, purpose: str = "column") -> None:
        name = self.file.find(column.name, purpose)
        self.columns.setdefault(name, column)
        self.file.expect(name, self.columns[name].levels or ())

    def use_target(self) -> None:
        self.use(Column(self._fit.target, self._fit.labels), "target")

    def use_amounts(self, names: Sequence[str], purpose: str = "loss's column") -> None:
        for name in names:
            self.use(Column(name), purpose)

    def design_columns(self, rows: RowFlags) -> list[str]:
        """The columns that the options name, and those of the fit's own design that the file has."""
        followed = filter(self.file.has, record_of(self._fit).reading.design_columns)
        return [*named_columns(rows, self.file).values(), *map(self.file.find, followed)]

    def blocks(self, also: Sequence[str] = ()) -> Iterator[tuple[Block, pd.DataFrame]]:
        """Each block as it is written, with the columns `also`, and typed."""
        for block in self.file.blocks(list(dict.fromkeys([*self.columns, *also]))):
            yield block, self._typed(block)
        self._typer.finish()

    def whole(self, also: Sequence[str] = ()) -> pd.DataFrame:
        """All rows. The columns `also`, which the fit does not know, are typed by their look."""
        return self.whole_block(also)[1]

    def whole_block(self, also: Sequence[str], written: Sequence[str] = ()) -> tuple[Block, pd.DataFrame]:
        """All rows as they are written, with the further columns `written`; and typed, as `whole` gives them."""
        also = [name for name in dict.fromkeys(also) if name not in self.columns]
        block = self.file.whole(list(dict.fromkeys([*self.columns, *also, *written])))
        frame = self._typed(block)
        for column in self.columns.values():
            if column.categorical:  # New levels need one spelling too; the fit's own are settled.
                new = frame[column.name][~frame[column.name].isin(column.levels)]
                frame.loc[new.index, column.name] = one_spelling(new, self.file.reading.case)
        others = self._typer.by_look(Block({name: block.columns[name] for name in also}, block.rows), {})
        self._typer.finish()
        return block, frame.join(others)

    def describe(self) -> None:
        roles = roles_of(self.columns, self._fit)
        missing = {name: self._missing[column.name] for name, column in self.columns.items()}
        describe_reading(self._path, self.file, self._n_rows, roles, missing)

    def _typed(self, block: Block) -> pd.DataFrame:
        frame = self._typer.as_trained(block, self.columns)
        self._n_rows += len(frame)
        self._missing.update(frame.isna().sum().to_dict())
        return frame


@contextmanager
def later_table(
    path: Path, fit: Fit, options: FileOptions, *, learning: bool = False, without: Sequence[str] = ()
) -> Iterator[LaterTable]:
    """Open a file for a fit. Only `learning` needs the columns that serve in training alone."""
    columns = [column for column in record_of(fit).layout.columns if learning or column.role != "context"]
    columns = [column for column in columns if folded(column.name) not in map(folded, without)]
    reading, names = reading_of(options), [column.name for column in columns]
    levels = {folded(text_of(level)) for level in chain(fit.labels, *(column.levels or () for column in columns))}
    with open_table(path, reading, saved=record_of(fit).file_reading, expected=Expected(names, levels)) as file:
        for flag, spellings in (("--na", reading.na), ("--not-na", reading.not_na)):
            for name in filter(None, dict(spellings)):
                file.find(name, f"{flag} column")
        for name, code in record_of(fit).reading.codes:
            if code in reading.numbers_not_missing_in(name):
                raise InputError(
                    f"The fit learned with {code:.10g} as a missing cell of {name!r}, so it knows nothing of that "
                    "value. Leave out --not-na, or fit again with it."
                )
        table = LaterTable(path, file, fit)
        for column in columns:
            table.use(column)
        if (by := record_of(fit).reading.class_prior_by) is not None and file.has(by):
            table.use(Column(by, record_of(fit).reading.populations))
        found = {column.name for column in table.columns.values()}
        if absent := [name for name in names if name not in found]:
            raise InputError(f"The column {listed(absent)} is not in the table.")
        yield table


def as_written(block: Block, name: str) -> pd.Series:
    cells = block.columns[name]
    try:
        texts = cells.cast(pa.large_string())
    except pa.ArrowException:  # Parquet's lists and structures.
        texts = pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.large_string())
    return pd.Series(texts, block.rows, TEXT)


def named_columns(rows: RowFlags, file: TableFile) -> dict[str, str]:
    """The columns of --groups, --weights and --time, by the argument's name. A file may have weights of its own."""
    named = {"groups": rows.groups, "weights": rows.weights or file.weights, "time": rows.time}
    return {argument: file.find(name, f"--{argument} column") for argument, name in named.items() if name is not None}


def roles_of(columns: dict[str, Column], fit: Fit) -> dict[str, str]:
    """What each column is to the fit, in words."""
    kinds = fit.details.get("kinds", {})

    def role(column: Column) -> str:
        levels = listed(column.levels or (), 5)
        if column.name == fit.target:
            return f"the target: {levels}"
        finer = f" ({kinds[column.name]})" if column.name in kinds else ""
        kind = f"categorical: {levels}" if column.categorical else f"numeric{finer}"
        return kind + ("; a covariate" if column.role == "covariate" else "")

    return {name: role(column) for name, column in columns.items()}


def describe_reading(path: Path, file: TableFile, n_rows: int, roles: dict[str, str], missing: dict[str, int]) -> None:
    """Say how the file and each column were read. A column without a role was not used."""
    width = min(30, max(map(len, roles), default=0))
    lines = [
        f"  {name:{width}}  {roles[name]}" + (f"; {missing[name]:,} missing" if missing.get(name) else "")
        for name in file.names
        if name in roles
    ]
    if len(lines) > _MOST_LINES:
        rest = Counter(roles[name].partition(":")[0] for name in [n for n in file.names if n in roles][_MOST_LINES:])
        lines[_MOST_LINES:] = ["  and more: " + ", ".join(f"{count:,} {role}" for role, count in rest.items())]
    if unused := [name for name in file.names if name not in roles]:
        lines.append(f"  Not used as evidence: {listed(unused, 20)}")
    say("\n".join([f"Read {n_rows:,} rows of {path} ({'; '.join(file.findings)}):", *lines]))

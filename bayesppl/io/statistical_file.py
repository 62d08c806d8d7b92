"""ARFF and the files of SPSS, Stata and SAS, which declare each column's type. They are read whole."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ..data import text_of
from ..errors import InputError, import_extra
from ..notices import ignoring_warnings
from .cells import cleaned
from .reading import Reading
from .table_file import Block, TableFile, decoding, stored_block

#: For each ending, the package and pyreadstat's function.
PACKAGES = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LEVEL = rf"""\s*(?:{_QUOTED}|[^\s,'"{{}}]+)\s*"""
_ATTRIBUTE = re.compile(
    rf"\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:(\{{{_LEVEL}(?:,{_LEVEL})*\}})|(numeric|real|integer)\b|string|date)",
    re.IGNORECASE,
)


class StatisticalFile(TableFile):
    def __init__(
        self,
        columns: Sequence[tuple[str, pa.Array]],
        value_labels: Mapping[str, Mapping[Any, str]],
        reading: Reading,
        package: str,
    ) -> None:
        self.names, self.reading, self.findings = [cleaned(name) for name, _ in columns], reading, [package]
        if not self.names:
            raise InputError("It has no columns.")
        self._labels = {cleaned(name): labels for name, labels in value_labels.items()}
        self._columns = {cleaned(name): _narrowed(cells) for name, cells in columns}
        # Where only some codes have labels, the column may still be numbers, as in a text file.
        self.typed = {name for name in self.names if name not in self._labels}
        self._require_distinct_names()

    @classmethod
    def of_package(cls, path: Path, reading: Reading, encoding: str | None) -> Self:
        """The file names its own encoding, so only `encoding` overrides that, and no saved choice does."""
        package, function = PACKAGES[path.suffix.lower()]
        read = getattr(import_extra("pyreadstat", "stats", f"Reading a file of {package}"), function)
        path.open("rb").close()  # Its errors tell a wrong path from a damaged file.
        if function == "read_xport" and path.stat().st_size % 80:  # It has no count of rows, only records of 80 bytes.
            raise InputError("It is not a whole SAS file: it ends in the middle of a record. Export it again.")
        try:
            with ignoring_warnings():
                # Declared missing values, and .a to .z, arrive as missing.
                cells, about = read(str(path), output_format="dict", **({"encoding": encoding} if encoding else {}))
        except Exception as error:  # pyreadstat's errors share no base.
            raise InputError(f"It is not a whole {package} file ({error}). Export it again.") from None
        columns = [(name, pa.array(values, from_pandas=True)) for name, values in cells.items()]
        return cls(columns, about.variable_value_labels, reading, package)

    @classmethod
    def of_arff(cls, path: Path, reading: Reading) -> Self:
        import arff

        with decoding(reading.encoding):
            lines = path.read_text(encoding=reading.encoding or "utf-8-sig").split("\n")
        names: list[str] = []
        try:
            content = arff.load(_plain_declarations(lines, names))
        except (arff.ArffException, ValueError) as error:
            raise InputError(f"It is not valid ARFF. {_arff_problem(error)}") from None
        by_column = list(zip(*content["data"], strict=True)) or [()] * len(names)
        columns = [_arff_column(cells, kind) for cells, (_, kind) in zip(by_column, content["attributes"], strict=True)]
        return cls(list(zip(names, columns, strict=True)), {}, reading, "ARFF")

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        columns = {name: self._labelled(name) for name in names}
        n_rows, size = len(self._columns[self.names[0]]), self._block_rows
        for start in range(0, max(n_rows, 1), size):
            rows = np.arange(start, min(start + size, n_rows)) + 1
            yield stored_block({name: cells[start : start + size] for name, cells in columns.items()}, rows, None)

    def _labelled(self, name: str) -> pa.Array:
        """Each code that has a label as that label. A code that the user calls missing is so whatever its label."""
        cells, labels = self._columns[name], self._labels.get(name)
        if not labels or name in self.reading.numeric:
            return cells
        encoded, missing = cells.dictionary_encode(), set(map(text_of, self.reading.missing_in(name)))
        codes = encoded.dictionary.to_pylist()
        if not any(code in labels for code in codes):
            return cells

        def spelled(code: Any) -> str:
            return code if isinstance(code, str) else text_of(code).replace(".", self.reading.decimal_mark)

        texts = [None if text_of(code) in missing else labels.get(code) or spelled(code) for code in codes]
        return pa.array(texts, pa.large_string()).take(encoded.indices)


def _narrowed(cells: pa.Array) -> pa.Array:
    """These formats hold whole numbers as floats. A text file of them would give integers."""
    if pa.types.is_null(cells.type):
        return cells.cast(pa.float64())
    if pa.types.is_floating(cells.type):
        values = cells.drop_null().to_numpy()
        if ((np.abs(values) <= 2**53) & (values == np.round(values))).all():
            return cells.cast(pa.int64())
    return cells


def _plain_declarations(lines: Sequence[str], names: list[str]) -> Iterator[str]:
    """The lines, with each declaration in the one form that liac-arff reads as Weka does. It adds to `names`.

    That library knows no dates, cuts the fraction off an `integer`, and trips over tabs and some quoted names.
    """
    for number, line in enumerate(lines, 1):
        word = line.lstrip()[:10].lower()
        if word.startswith("@relation"):
            yield "@relation table"
        elif word != "@attribute":
            yield line.strip()
        elif found := _ATTRIBUTE.match(line):
            name, levels, numeric = found.groups()
            names.append(re.sub(r"\\(.)", r"\1", name[1:-1]) if name[0] in "'\"" else name)
            yield f"@attribute column{len(names)} {levels or ('numeric' if numeric else 'string')}"
        else:
            raise ValueError(
                f"Line {number:,} is {line.strip()[:80]!r}. An attribute is numeric, string, date or a list of levels "
                "such as {a, 'b c'}."
            )


def _arff_problem(error: Exception) -> str:
    """liac-arff fills in the line's number with %, which fails if the line itself has that sign."""
    template = getattr(error, "message", None)
    return str(error) if template is None else template.replace("%d", str(vars(error).get("line")), 1)


def _arff_column(cells: Sequence[Any], kind: str | list[str]) -> pa.Array:
    if isinstance(kind, str):
        return pa.array(cells, pa.float64() if kind == "NUMERIC" else pa.large_string(), from_pandas=True)
    levels = list(dict.fromkeys(cleaned(level) for level in kind if level is not None))
    position = {level: levels.index(cleaned(level)) for level in kind if level is not None}
    codes = pa.array([position.get(cell) for cell in cells], pa.int32())
    return pa.DictionaryArray.from_arrays(codes, pa.array(levels, pa.large_string()))

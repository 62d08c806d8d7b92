"""ARFF and the files of SPSS, Stata and SAS, which declare each column's type. They are read whole."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data import FEW_NUMBERS, text_of
from ..errors import InputError, import_extra
from ..notices import ignoring_warnings
from .cells import EXACT_FLOATS, cleaned, folded
from .dates import DateReader, reader_of_counts, reader_of_pattern
from .missing import missing_among_words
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
    rf"\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:(\{{{_LEVEL}(?:,{_LEVEL})*\}})|(numeric|real|integer)\b|string"
    rf"|(date)\s*({_QUOTED}|[^\s%]*))",
    re.IGNORECASE,
)
#: A row of data, and the weight in braces that may follow it.
_WEIGHTED = re.compile(r"(.*[^\s,])[\s,]*\{\s*([^\s{}'\"]+)\s*\}")


class StatisticalFile(TableFile):
    def __init__(
        self,
        columns: Sequence[tuple[str, pa.Array]],
        value_labels: Mapping[str, Mapping[Any, str]],
        dates: Mapping[str, DateReader | None],
        reading: Reading,
        package: str,
    ) -> None:
        self.names, self.reading, self.findings = [cleaned(name) for name, _ in columns], reading, [package]
        if not self.names:
            raise InputError("It has no columns.")
        self._labels = {cleaned(name): labels for name, labels in value_labels.items()}
        self._columns = {cleaned(name): _narrowed(cells) for name, cells in columns}
        self._dates = {cleaned(name): read for name, read in dates.items() if read is not None}
        self._expected: dict[str, Collection[object]] = {}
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
        # pyreadstat knows only some formats of dates, and leaves the others as numbers.
        numeric = [name for name, values in columns if values.type in (pa.float64(), pa.int64())]
        dates = {name: reader_of_counts(package, about.original_variable_types.get(name)) for name in numeric}
        file = cls(columns, about.variable_value_labels, dates, reading, package)
        marked = [cleaned(name) for name, measure in about.variable_measure.items() if measure == "nominal"]
        file.nominal = {name for name in marked if name not in file._dates and _are_codes(file._columns[name])}
        return file

    @classmethod
    def of_arff(cls, path: Path, reading: Reading) -> Self:
        import arff

        with decoding(reading.encoding):
            lines = path.read_text(encoding=reading.encoding or "utf-8-sig").split("\n")
        declared = _ArffDeclarations()
        try:
            content = arff.load(_plain_lines(lines, declared))
        except (arff.ArffException, ValueError) as error:
            raise InputError(f"It is not valid ARFF. {_arff_problem(error)}") from None
        by_column = list(zip(*content["data"], strict=True)) or [()] * len(declared.names)
        columns = [_arff_column(cells, kind) for cells, (_, kind) in zip(by_column, content["attributes"], strict=True)]
        named = list(zip(declared.names, columns, strict=True))
        if set(declared.weights) <= {1.0}:
            return cls(named, {}, declared.dates, reading, "ARFF")
        name = "weight"
        while name in map(folded, declared.names):
            name = f"row_{name}"
        file = cls([*named, (name, pa.array(declared.weights))], {}, declared.dates, reading, "ARFF")
        file.weights = name
        file.index_names = [name]
        return file

    def row_names(self, block: Block) -> pd.Index | None:
        return None if self.weights is None else pd.Index(block.columns[self.weights].to_numpy(), name=self.weights)

    def expect(self, name: str, levels: Collection[object]) -> None:
        self._expected[name] = levels

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        columns = {name: self._shown(name) for name in names}
        n_rows, size = len(self._columns[self.names[0]]), self._block_rows
        for start in range(0, max(n_rows, 1), size):
            rows = np.arange(start, min(start + size, n_rows)) + 1
            yield stored_block({name: cells[start : start + size] for name, cells in columns.items()}, rows, None)

    def _shown(self, name: str) -> pa.Array:
        if name not in self._dates or name in self._expected:
            return self._labelled(name)
        try:
            return self._dates[name](self._columns[name])
        except ValueError as error:
            raise InputError(f"Column {name!r} is declared as dates, but {error}. Correct one or the other.") from None

    def _labelled(self, name: str) -> pa.Array:
        """Each code that has a label as that label. A code that the user calls missing is so whatever its label."""
        cells, labels = self._columns[name], self._labels.get(name)
        if not labels or name in self.reading.numeric:
            return cells
        encoded, missing = cells.dictionary_encode(), set(map(text_of, self.reading.missing_in(name)))
        codes = encoded.dictionary.to_pylist()
        if not any(code in labels for code in codes):
            return cells

        # Codes that share a label stay apart, unless it means missing or a fit has it as one level.
        shared = {label for label, count in Counter(map(cleaned, labels.values())).items() if count > 1}
        shared -= missing_among_words(self.reading, name).union(self._expected.get(name, ()))

        def spelled(code: Any) -> str:
            text = code if isinstance(code, str) else text_of(code).replace(".", self.reading.decimal_mark)
            label = cleaned(labels.get(code, ""))
            return f"{label} ({text})" if label in shared else label or text

        texts = [None if text_of(code) in missing else spelled(code) for code in codes]
        return pa.array(texts, pa.large_string()).take(encoded.indices)


def _are_codes(cells: pa.Array) -> bool:
    """SPSS also marks identifiers as nominal, and measurements that nobody described. Those seldom recur."""
    return pa.types.is_integer(cells.type) and pc.count_distinct(cells).as_py() <= max(FEW_NUMBERS, len(cells) / 2)


def _narrowed(cells: pa.Array) -> pa.Array:
    """These formats hold whole numbers as floats. A text file of them would give integers."""
    if pa.types.is_null(cells.type):
        return cells.cast(pa.float64())
    if pa.types.is_floating(cells.type):
        values = cells.drop_null().to_numpy()
        if ((np.abs(values) <= EXACT_FLOATS) & (values == np.round(values))).all():
            return cells.cast(pa.int64())
    return cells


@dataclass
class _ArffDeclarations:
    """What an ARFF file says that liac-arff would lose."""

    names: list[str] = field(default_factory=list)
    dates: dict[str, DateReader] = field(default_factory=dict)
    weights: list[float] = field(default_factory=list)


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith(("'", '"')) else text


def _plain_lines(lines: Sequence[str], declared: _ArffDeclarations) -> Iterator[str]:
    """The lines, in the one form that liac-arff reads as Weka does. It adds to `declared`.

    That library knows no dates or weights, cuts the fraction off an `integer`, and trips over tabs and quoted names.
    """
    for number, line in enumerate(map(str.strip, lines), 1):
        word = line[:10].lower()
        if word.startswith("@relation"):
            yield "@relation table"
        elif not line or word.startswith(("%", "@data")):
            yield line
        elif word != "@attribute":
            weighted = _WEIGHTED.fullmatch(line) if line.endswith("}") else None
            declared.weights.append(float(weighted[2]) if weighted else 1.0)
            yield weighted[1] if weighted else line
        elif found := _ATTRIBUTE.match(line):
            name, levels, numeric, date, pattern = found.groups()
            declared.names.append(_unquoted(name))
            if date:
                declared.dates[_unquoted(name)] = reader_of_pattern(_unquoted(pattern))
            yield f"@attribute column{len(declared.names)} {levels or ('numeric' if numeric else 'string')}"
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

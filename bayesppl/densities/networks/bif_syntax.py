"""The text of a BIF file: each variable's levels, and each one's table given its parents."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from ...errors import InputError, require_memory
from ...wording import counted, listed
from .graphs import parents_first

#: Spaces and comments. Inside a name, as in a//b, slashes start no comment.
_GAP = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
#: A name is quoted, or has none of the format's own marks. Square brackets are those only after `discrete`.
_TOKEN = re.compile(r'"[^"\n]*"|[{}()|,;]|[^\s{}()|,;"]+')
_PROPERTY = re.compile(r'(?:"[^"\n]*"|[^;])*;')
_DISCRETE = re.compile(r"discrete\s*\[\s*(\d{1,9})\s*\]")
_NUMBERS = re.compile(r"[-+.,\deE\s]*")
#: As in `Graphs`, which holds about this many numbers for each cell and would refuse the network later.
_COPIES = 8
_MARKS = frozenset("{}()|,;")


@dataclass(frozen=True, eq=False)
class Node:
    levels: tuple[str, ...]
    parents: tuple[str, ...]
    #: Over (parents..., level).
    table: np.ndarray


def read_nodes(path: Path) -> dict[str, Node]:
    """The nodes in the order declared. A distribution that the file does not give is all zeros."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        return _BifParser(path.read_text(encoding="utf-8-sig", errors="surrogateescape")).nodes()
    except InputError as error:
        raise InputError(f"{path} could not be read as a network in BIF. {error}") from None


class _BifParser:
    def __init__(self, text: str) -> None:
        self._text = text
        #: Where the last token started, and where it ended.
        self._start = self._end = 0
        self._levels: dict[str, tuple[str, ...]] = {}
        self._parents: dict[str, tuple[str, ...]] = {}
        self._tables: dict[str, np.ndarray] = {}
        self._n_cells = 0

    def nodes(self) -> dict[str, Node]:
        self._expect("network")
        self._names(until="{")
        self._entry("}")
        while self._peek():
            if self._expect("variable", "probability") == "variable":
                self._variable()
            else:
                self._probability()
        parents_first(self._parents)  # Refuses a cycle.
        return {
            name: Node(levels, self._parents.get(name, ()), self._tables.get(name, np.zeros(len(levels))))
            for name, levels in self._levels.items()
        }

    def _variable(self) -> None:
        name = self._name()
        if name in self._levels:
            self._refuse(f"The variable {name!r} is declared twice")
        self._expect("{")
        self._entry("type")
        self._peek()
        if (discrete := _DISCRETE.match(self._text, self._start)) is None:
            self._refuse(f"The type of {name!r} must be written as in discrete [2]")
        self._end = discrete.end()
        self._expect("{")
        levels = self._names(until="}")
        if len(levels) != int(discrete[1]) or len(set(levels)) < len(levels) or not levels:
            self._refuse(
                f"{name!r} must have {counted(int(discrete[1]), 'distinct level')}, but lists "
                f"{listed(levels) or 'none'}. A level with a space or a comma needs quotes"
            )
        self._expect(";")
        self._entry("}")
        self._levels[name] = levels

    def _probability(self) -> None:
        self._expect("(")
        family = self._names(until=")")
        if unknown := [name for name in family if name not in self._levels]:
            self._refuse(f"The variable {listed(unknown)} was not found among those declared above")
        if not family or len(set(family)) < len(family) or family[0] in self._tables:
            self._refuse("A variable must have one table, which names it first and then each of its parents once")
        name, parents = family[0], family[1:]
        shape = tuple(len(self._levels[one]) for one in (*parents, name))
        self._require_room(name, parents, shape)
        self._expect("{")
        self._parents[name], self._tables[name] = parents, self._table(name, parents, shape)

    def _require_room(self, name: str, parents: tuple[str, ...], shape: tuple[int, ...]) -> None:
        """Before a table is read, since one line of `default` can stand for any number of cells."""
        if len(shape) > 60:  # An array has at most 64 axes.
            self._refuse(f"{name!r} has {len(parents):,} parents, over the limit of 59")
        n_cells = math.prod(shape)
        self._n_cells += n_cells
        require_memory(
            _COPIES * float(self._n_cells),
            f"The table of {name!r} given {listed(parents)} has {n_cells:,} cells. With those above, it",
            "Use a network with fewer parents or levels.",
        )

    def _table(self, name: str, parents: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
        table, given, default = np.zeros(shape), np.zeros(shape[:-1], dtype=bool), None
        positions = [{level: at for at, level in enumerate(self._levels[parent])} for parent in parents]
        while (entry := self._entry("(", "table", "default", "}")) != "}":
            if entry == "default":
                default = self._numbers(name, shape[-1])
                continue
            where = () if entry == "table" else self._configuration(parents, positions)
            if given[where].any():
                self._refuse(f"A distribution of {name!r} is given twice")
            # In a whole table the node's own level changes slowest, and then its parents' in their order.
            numbers = self._numbers(name, table[where].size)
            table[where] = numbers.reshape(shape[-1], -1).T.reshape(table[where].shape)
            given[where] = True
        if default is not None:
            np.copyto(table, default, where=~given[..., None])
        return table

    def _configuration(self, parents: tuple[str, ...], positions: list[dict[str, int]]) -> tuple[int, ...]:
        levels = self._names(until=")")
        if len(levels) != len(parents):
            self._refuse(f"The line needs one level for each of the parents, {listed(parents) or 'which are none'}")
        for parent, level, known in zip(parents, levels, positions, strict=True):
            if level not in known:
                self._refuse(f"The level {level!r} was not found among those of {parent!r}: {listed(known)}")
        return tuple(known[level] for level, known in zip(levels, positions, strict=True))

    def _numbers(self, name: str, count: int) -> np.ndarray:
        texts: list[str] = []
        # A run of numbers is taken whole, because a table may have millions. Comments may stand between runs.
        while self._peek() and (run := _NUMBERS.match(self._text, self._start)) and run[0]:
            texts += run[0].replace(",", " ").split()
            self._end = run.end()
        self._expect(";")
        if len(texts) != count:
            self._refuse(f"The table of {name!r} needs {counted(count, 'number')} here, but has {len(texts):,}")
        try:
            return np.array(texts, dtype=float)
        except ValueError as error:
            self._refuse(f"The table of {name!r} must hold numbers ({error})")

    def _entry(self, *wanted: str) -> str:
        """The next token that does not belong to a property, which is a remark."""
        while self._peek() == "property" and (remark := _PROPERTY.match(self._text, self._start)):
            self._end = remark.end()
        return self._expect(*wanted)

    def _names(self, until: str) -> tuple[str, ...]:
        """Commas and a bar may stand between them, or only spaces."""
        names = []
        while (token := self._peek()) != until:
            if token in (",", "|"):
                self._expect(token)
            else:
                names.append(self._name())
        self._expect(until)
        return tuple(names)

    def _name(self) -> str:
        token = self._peek()
        if not token.strip('"') or token in _MARKS:
            self._refuse_token("a name")
        if re.search("[\udc80-\udcff]", token):  # Other encodings do no harm in comments and properties.
            self._refuse("A name is not text in the encoding UTF-8. Save the file as UTF-8")
        return self._expect(token).strip('"')

    def _expect(self, *wanted: str) -> str:
        token = self._peek()
        if token not in wanted:
            self._refuse_token(" or ".join(map(repr, wanted)))
        self._end = self._start + len(token)
        return token

    def _peek(self) -> str:
        """The next token, which is empty at the end of the text."""
        gap = _GAP.match(self._text, self._end)
        self._start = gap.end() if gap else self._end
        token = _TOKEN.match(self._text, self._start)
        return token[0] if token else self._text[self._start : self._start + 1]

    def _refuse_token(self, wanted: str) -> NoReturn:
        token = self._peek()
        self._refuse(f"Expected {wanted}, but found {repr(token[:40]) if token else 'the end of the file'}")

    def _refuse(self, problem: str) -> NoReturn:
        start = self._text.rfind("\n", 0, self._start) + 1
        line = self._text[start : start + 100].partition("\n")[0].strip()
        raise InputError(f"{problem}. See line {self._text.count('\n', 0, start) + 1:,}: {line!r}")

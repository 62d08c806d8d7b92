"""Codes such as 999999 that stand for a missing cell, but would be read as a measurement."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..wording import listed, spelled
from .doubts import Doubt
from .feed import Ranges
from .labels import text_of
from .layout import Layout, Rows
from .table import TableReading

#: The codes of surveys and instruments: 99, −999.9, 9998, 7777, −1 to −9, and the limits of binary types.
_CODE = re.compile(
    r"-?(9{2,}(\.9+)?|9\.9{2,}|9+[678]|9{2,}5|8{2,}|7{2,}|6{3,}|999\.25|3276[78]|65535|214748364[78]|4294967295)|-[1-9]"
)
#: The rows that must show what is usual in a column.
_FEWEST_ROWS = 20
#: The rows that show the shape of its lower tail.
_ROWS_FOR_TAIL = 100
#: How many times the range of the other cells a code must lie beyond them, and a repeated value that is no known code.
_FAR = 2.0
_VERY_FAR = 20.0
#: The cells that make a value repeated, as a multiple of those that a typical value has.
_REPEATED = 3
#: The distinct values that show a column to be a measurement, and how closely its lowest values follow each other.
_MANY_VALUES = 10
#: How many such steps a negative code must lie below a column that is otherwise never negative.
_STEPS_BELOW = 5.0
#: From here down it needs no such distance.
_SURELY_CODED = -99
#: A shorter code, such as 99, is also met on the way to a far value. In new rows it needs a precedent or more distance.
_UNMISTAKABLE = 999
#: The codes that may stand together at one end, as 995 to 999 do, and the other far values that may be among them.
_MOST_CODES = 5
_MOST_STRAYS = 3
#: A top code's labels differ from the blanks' and the other cells' at this level, and by so many nats a row.
_LEVEL = 0.001
_TELLING = 0.005
#: A budget of time: the first rows, which clear most columns.
_FIRST_ROWS = 256


@dataclass(frozen=True)
class Sentinel(Doubt):
    value: float
    #: The cells that hold it, in all of the columns.
    count: float
    fault = "sentinel"

    @property
    def topic(self) -> Hashable:
        return self.fault, self.columns, self.value

    def message(self) -> str:
        code, first = _spelling(self.value), self.columns[0]
        holds = "Column {} holds" if len(self.columns) == 1 else "Columns {} hold"
        cells = "1 cell" if self.count == 1 else f"{self.count:,.10g} cells"
        found = f"{holds.format(listed(self.columns))} {code} in {cells}, far from the other values"
        if self.handled:
            named, flag = (f"{{{first!r}: {code}}}", f"{first}={code}") if len(self.columns) == 1 else (code, code)
            undo = spelled(f"not_na={named}", f'--not-na "{flag}"')
            return f"{found}, so it counts as missing, in new rows too ({undo} undoes that)."
        remedy = spelled(f"replace it: data.replace({{{first!r}: {code}}}, np.nan)", f'pass --na "{first}={code}"')
        return f"{found}, and it is taken for a measurement. If it means missing, {remedy}."


class NewSentinel(Sentinel):
    """In rows to score, and a column that never held it in training."""

    def message(self) -> str:
        code, name = _spelling(self.value), self.columns[0]
        undo = spelled(f"not_na={{{name!r}: {code}}}", f'--not-na "{name}={code}"')
        return (
            f"Column {name!r} holds {code}, a usual code that lies far outside its training range, so those cells "
            f"count as missing (fitting with {undo} undoes that)."
        )


class StrayCells(Sentinel):
    """Beside a code. They are single rows' cells, which a page or a policy must not quote."""

    def message(self) -> str:
        return (
            f"Beside a code, {listed(self.columns)} has a far value that is no known code, and it is taken for a "
            "measurement. If it is a slip, correct it or leave it empty."
        )


def sentinels_in(rows: Rows, reading: TableReading, *, handle: bool = False) -> list[Sentinel]:
    """One doubt for each code, with all the columns that hold it. Only a feature's missing cells can be handled."""
    lowest, highest = np.fmin.reduce(rows.values, initial=np.nan), np.fmax.reduce(rows.values, initial=np.nan)
    found: dict[tuple[float, bool], dict[str, float]] = defaultdict(dict)
    strays = {}
    for column, cells, low, high in zip(rows.layout.columns, rows.values.T, lowest, highest, strict=True):
        two_valued = column.integer and high == low + 1
        if column.categorical or column.role == "context" or two_valued or not low < high:
            continue
        if _may_hold_one(cells[:_FIRST_ROWS], float(low), float(high)) and ((cells > low) & (cells < high)).any():
            for value, count in _sentinels(*_tally(cells, rows.design.frequencies)).items():
                if _is_meant(value, column.name, reading):
                    continue
                if count < _REPEATED and not _is_code(value):
                    strays[column.name] = StrayCells(0.0, count, columns=(column.name,))
                else:
                    handled = handle and column.role == "feature" and not _is_top_code(value, cells, rows)
                    found[value, handled][column.name] = count
    codes = [
        Sentinel(value, sum(counts.values()), columns=tuple(counts), handled=handled)
        for (value, handled), counts in found.items()
    ]
    return [*codes, *strays.values()]


def new_sentinels(values: np.ndarray, layout: Layout, trained: Ranges, reading: TableReading) -> list[NewSentinel]:
    """In the features of encoded rows. Each cell is judged by the training range alone."""
    outside, found = (values < trained.lowest) | (values > trained.highest), []
    for at in np.flatnonzero(outside.any(axis=0) & trained.known) if outside.any() else ():
        column, cells = layout.columns[at], values[outside[:, at], at]
        if column.categorical or column.role != "feature" or column.read_by_classifier:
            continue
        lowest, highest = float(trained.lowest[at]), float(trained.highest[at])
        reach = _FAR * (highest - lowest)
        far = (cells <= lowest - reach) | (cells >= highest + reach) | ((cells <= _SURELY_CODED) & (lowest >= 0))
        for value, count in zip(*(part.tolist() for part in _tally(cells[far], None)), strict=True):
            very_far = max(lowest - value, value - highest) >= _VERY_FAR * (highest - lowest) > 0
            usual = abs(value) >= (-_SURELY_CODED if very_far else _UNMISTAKABLE)
            usual = usual or any(value == code for _, code in reading.codes)
            if usual and _is_code(value) and not _is_meant(value, column.name, reading):
                found.append(NewSentinel(value, count, columns=(column.name,), handled=True))
    return found


def _is_meant(value: float, column: str, reading: TableReading) -> bool:
    meant = [own for name, own in reading.not_na if name in (None, column)]
    return bool(np.isclose(meant, value, rtol=1e-7, atol=0).any())


def with_codes(reading: TableReading, sentinels: Sequence[Sentinel]) -> TableReading:
    codes = [(name, one.value) for one in sentinels if one.handled for name in one.columns]
    return replace(reading, codes=(*reading.codes, *codes))


def _is_top_code(value: float, cells: np.ndarray, rows: Rows) -> bool:
    """Whether it may be the top of the scale, and tells something of the label that would be lost among the blanks."""
    coded, blank, body = cells == value, np.isnan(cells), cells < value
    if not blank.any() or not body.any() or value < np.nanmax(cells):
        return False
    if value - cells[body].max() >= _VERY_FAR * np.ptp(cells[body]):
        return False
    seen, n_labels = rows.design.seen(len(rows)), rows.layout.n_labels
    needed = max(special.chdtri(n_labels - 1, _LEVEL), 2 * _TELLING * seen.sum())
    counts = [np.bincount(rows.y[own], seen[own], n_labels) for own in (coded, blank, body)]
    return all(_g_statistic(np.array([counts[0], others])) > needed for others in counts[1:])


def _g_statistic(counts: np.ndarray) -> float:
    return float(2 * special.rel_entr(counts, np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()).sum())


def _may_hold_one(some: np.ndarray, lowest: float, highest: float) -> bool:
    """Whether these cells leave room for a sentinel. More cells could only leave less, so any of them will do."""
    if _is_code(lowest) or _is_code(highest):
        return True
    body, outer = np.unique(some[(some > lowest) & (some < highest)]), _MOST_CODES + _MOST_STRAYS
    body = body[outer:-outer] if len(body) > 4 * outer else body
    if not len(body):
        return True
    span = float(body[-1]) - float(body[0])
    return max(float(body[0]) - lowest, highest - float(body[-1])) >= _FAR * span


def _spelling(value: float) -> str:
    return text_of(value) if abs(value) < 1e15 else repr(float(value))


def _is_code(value: float) -> bool:
    # Single precision stores 999.9 as 999.90002.
    return bool(_CODE.fullmatch(text_of(value) if value % 1 == 0 else f"{value:.7g}"))


def _tally(cells: np.ndarray, frequencies: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    present = ~np.isnan(cells)
    if frequencies is None:
        return np.unique(cells[present], return_counts=True)
    values, which = np.unique(cells[present], return_inverse=True)
    return values, np.bincount(which, frequencies[present])


def _sentinels(values: np.ndarray, counts: np.ndarray) -> dict[float, float]:
    """The sentinels among a column's sorted distinct values, with their counts."""
    n_low, n_high = (
        next((at for at, value in enumerate(end[:_MOST_CODES]) if not _is_code(value)), min(_MOST_CODES, len(end)))
        for end in (values, values[::-1])
    )
    # Codes at both ends would hide each other, so they are set aside together; the most first.
    ends = [(low, high) for low in range(max(n_low, 1), -1, -1) for high in range(max(n_high, 1), -1, -1)]
    for low, high in ends[:-1]:
        body = slice(low, len(values) - high)
        if len(values) - low - high < 2 or counts[body].sum() < _FEWEST_ROWS:
            continue
        outer = [*range(low), *range(len(values) - high, len(values))]
        if all(_stands_apart(values[at], counts[at], values[body], counts[body]) for at in outer):
            return {float(values[at]): float(counts[at]) for at in outer}
    return _among_strays(values, counts) or _among_strays(values[::-1], counts[::-1])


def _among_strays(values: np.ndarray, counts: np.ndarray) -> dict[float, float]:
    """A repeated code that a few other far cells would hide, and those cells. The values start from their end."""
    for n_outer in range(2, min(_MOST_CODES + _MOST_STRAYS, len(values) - _MANY_VALUES) + 1):
        coded, count = np.array([_is_code(value) for value in values[:n_outer]]), counts[:n_outer]
        far = abs(values[n_outer - 1] - values[n_outer]) >= _FAR * abs(values[n_outer] - values[-1])
        few = (~coded).sum() <= _MOST_STRAYS and count[~coded].sum() < count[coded].sum() < counts[n_outer:].sum()
        if far and few and count[coded].max() >= _REPEATED and counts[n_outer:].sum() >= _FEWEST_ROWS:
            return dict(zip(map(float, values[:n_outer]), map(float, count), strict=True))
    return {}


def _stands_apart(value: float, count: float, body: np.ndarray, body_counts: np.ndarray) -> bool:
    lowest, highest, value = float(body[0]), float(body[-1]), float(value)
    gap, span = max(lowest - value, value - highest), highest - lowest
    measured = len(body) >= _MANY_VALUES
    if not _is_code(value):
        far = value != 0 and measured and gap >= _VERY_FAR * span
        return bool(far and _REPEATED * np.median(body_counts) <= count < body_counts.sum())
    # A real cap that so many cells reach would have others close below it.
    heaped = measured and abs(value) >= _UNMISTAKABLE and count >= 2 * _REPEATED * np.median(body_counts)
    if gap >= (1 / _FAR if heaped else _FAR) * span:
        return True
    if not (value < 0 <= lowest and measured):
        return False
    if value <= _SURELY_CODED:
        return True
    if count >= _REPEATED:
        return bool(gap >= _STEPS_BELOW * (body[_MANY_VALUES - 1] - lowest) / (_MANY_VALUES - 1))
    # A lone −1 may be the column's own tail, unless that ends abruptly, as ages do at 18.
    quartile = body[np.searchsorted(body_counts.cumsum(), body_counts.sum() / 4)]
    abrupt = body_counts.sum() >= _ROWS_FOR_TAIL and gap >= max(quartile - lowest, span / 5)
    return bool(abrupt or gap >= span)

"""Categories written as text: one spelling for each, and the match to the levels of a fit."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError, listed, warn
from ..labels import text_of
from .reading import cleaned, folded, option


def one_spelling(cells: pd.Series, case: str | None) -> pd.Series:
    """Refuse values that differ only in case, or under "merge" give them their commonest spelling."""
    if case == "keep":
        return cells
    spellings = defaultdict(list)
    for value in cells.value_counts(sort=False).sort_values(ascending=False, kind="stable").index:
        if isinstance(value, str):
            spellings[folded(value)].append(value)
    alike = [group for group in spellings.values() if len(group) > 1]
    if alike and case is None:
        usual, rare = alike[0][:2]
        raise InputError(
            f"Column {cells.name!r} holds {usual!r} and, in row {cells.index[cells == rare][0]:,}, {rare!r}, which "
            f"differ only in letter case, letter width or a final period. Pass {option('case', 'merge')} if they mean "
            f"the same, or {option('case', 'keep')} if not."
        )
    return cells.replace({rare: group[0] for group in alike for rare in group[1:]}) if alike else cells


def as_levels(
    name: str, texts: Sequence[str], numbers: np.ndarray, levels: Sequence[Any], case: str | None, encoding: str | None
) -> list[Any]:
    """The level that each distinct text stands for; where there is none, the text, or a number among numbers."""
    exact = {cleaned(text_of(level)): level for level in levels} | {level: level for level in levels}
    alike = defaultdict(list)
    for level in levels if case != "keep" else ():
        alike[folded(text_of(level))].append(level)
    garbled = {str(level).encode().decode(encoding or "utf-8", "replace") for level in levels} if encoding else ()
    numeric = not any(isinstance(level, str) for level in levels)
    found, respelled = [], {}
    for text, number in zip(texts, numbers.tolist(), strict=True):
        spelled = text_of(text if np.isnan(number) or text in exact else number)
        if text in exact or spelled in exact:
            found.append(exact[text if text in exact else spelled])
        elif len(alike.get(folded(text), ())) == 1:
            respelled[text] = alike[folded(text)][0]
            found.append(respelled[text])
        elif text in garbled:
            raise InputError(
                f"Column {name!r} holds {text!r}: the file is not in the encoding {encoding}. "
                f"Pass {option('encoding', 'utf8')}."
            )
        elif numeric and not np.isnan(number):
            found.append(int(number) if number.is_integer() else number)
        else:
            found.append(text)
    if respelled and case is None:
        warn(f"Column {name!r} holds {listed(respelled)}, read as the fit's {listed(respelled.values())}.")
    return found

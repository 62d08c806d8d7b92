"""Whether a column of text holds numbers or categories."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from .numbers import matches, other_marks
from .reading import option

KINDS = ("numeric", "categorical", "text")
#: Up to this many distinct whole numbers may be levels, as in 2, 3, 4, 5more.
FEW_NUMBERS = 12
_DIGITS = r"[-+]?\d[\d.,' ]*"
#: A number with a currency sign, a percent sign, or an accountant's minus.
_DECORATED = rf"^(-?[$€£¥₹] ?{_DIGITS}|{_DIGITS}[\s\x{{a0}}]?[$€£¥₹%]|\([$€£¥₹]?{_DIGITS}\)|{_DIGITS}-)$"
_WITH_UNIT = re.compile(rf"{_DIGITS}\s?([^\d\s]{{1,8}})")


def holds_numbers(cells: pa.Array, values: np.ndarray) -> bool:
    """Whether the cells that are present are meant as numbers, even if some are not. `values` is NaN for those."""
    is_text = np.isnan(values)
    if not is_text.any():
        return not _are_codes(cells)
    texts, numbers = cells.filter(is_text), values[~is_text]
    distinct, n_numbers = pc.unique(texts), len(np.unique(numbers))
    if other_marks(distinct) or matches(distinct, _DECORATED).mean() > 0.9 or _share_a_unit(distinct):
        return True
    if len(texts) >= len(numbers) and len(distinct) >= n_numbers:
        return False
    if len(texts) > len(cells) / 10 and len(distinct) > max(20, n_numbers / 10):
        return False  # Codes, some of which have no letter.
    few_levels = n_numbers <= min(FEW_NUMBERS, len(numbers) / 2) and (numbers == np.round(numbers)).all()
    # A level is a word that recurs; a dash or a spreadsheet's #VALUE! stands for a missing number.
    common = len(texts) >= max(2 * len(distinct), len(cells) / 20)
    return not (few_levels and common and matches(distinct, r"^[^#]*[\pL\d]").all())


def _are_codes(cells: pa.Array) -> bool:
    """Digits that a number would spoil: too many for int64, or distinct and padded with zeros to one width."""
    if len(cells) == 0 or not pc.all(pc.ascii_is_decimal(cells)).as_py():
        return False
    shortest, longest = pc.min_max(pc.utf8_length(cells)).as_py().values()
    padded = shortest == longest >= 4 and matches(cells, "^0").any()
    return longest > 18 or (bool(padded) and len(pc.unique(cells)) == len(cells) > 2)


def _share_a_unit(distinct: pa.Array) -> bool:
    found = [_WITH_UNIT.fullmatch(text) for text in distinct[:200].to_pylist()]
    return len(found) > FEW_NUMBERS and all(found) and len({match[1] for match in found if match}) == 1


def stray_text_error(name: str, texts: pa.Array, rows: np.ndarray, *, settled: bool) -> InputError:
    """`texts` are a numeric column's cells that are no numbers. A `settled` column cannot be given another kind."""
    first = texts[0].as_py()
    more = f" (and text in {len(texts) - 1:,} more)" if len(texts) > 1 and not settled else ""
    if advice := other_marks(pc.unique(texts)):
        pass
    elif matches(texts[:1], _DECORATED)[0]:
        advice = "Save it as a plain number: no currency or percent sign, and any minus in front."
    elif matches(texts[:1], r"(?i)^[-+]?(inf|infinity|∞)$")[0]:
        advice = f"An infinite value cannot be used: correct it, or make it missing with {option('na', first)}."
    else:
        advice = f"Correct the cell, or if it means missing, pass {option('na', first[:40])}."
    if not settled:
        advice += f' If the column holds categories, pass --kind "{name}=categorical" (kinds= in Python).'
    return InputError(f"Column {name!r} holds numbers, but row {rows[0]:,} has {first[:80]!r}{more}. {advice}")

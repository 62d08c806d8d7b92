"""Rounding a column's extremes, each of which is one row's cell, before they are handed to others."""

import numpy as np

#: A value that so many rows share is no one row's own. It is the usual least size of a cell in a published table.
FEWEST_TO_SHARE = 5


def rounded_outwards(lowest: np.ndarray, highest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """To the second digit of the width between them. A positive `lowest` stays positive. NaN where they are equal."""
    with np.errstate(all="ignore"):
        step = leading_place(highest / 10 - lowest / 10)
        low_step = np.where((lowest > 0) & (lowest < step), leading_place(lowest), step)
        return np.floor(lowest / low_step) * low_step, np.ceil(highest / step) * step


def leading_place(size: np.ndarray) -> np.ndarray:
    """The power of ten at a positive number's first digit."""
    return 10.0 ** np.floor(np.log10(size))

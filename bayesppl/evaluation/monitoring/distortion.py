"""The least change to a column of the reference that gives it a period's distribution, as a broken instrument might."""

import numpy as np

#: A level's share is taken to have changed if it is so many standard errors off. Otherwise the noise of very many
#: levels would add up to a change.
_PLAIN = 2.0


def distorted_numbers(
    cells: np.ndarray, weight: np.ndarray, new: np.ndarray, new_weight: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    """Each cell becomes the period's of the same rank, and some go missing if more do there.

    `chance` holds two uniform numbers for each cell, as (2, cell).
    """
    seen, arrived = ~np.isnan(cells), ~np.isnan(new)
    distorted = np.full(len(cells), np.nan)
    if not seen.any() or not arrived.any():
        return distorted
    order = np.flatnonzero(seen)[np.lexsort([chance[0, seen], cells[seen]])]
    ranks = (weight[order].cumsum() - weight[order] / 2) / weight[order].sum()
    distorted[order] = _quantiles(new[arrived], new_weight[arrived], ranks)
    return np.where(chance[1] * (weight @ seen) < new_weight @ arrived, distorted, np.nan)


def distorted_levels(
    cells: np.ndarray, weight: np.ndarray, new: np.ndarray, new_weight: np.ndarray, chance: np.ndarray, noise: float
) -> np.ndarray:
    """Levels that have become rarer give up cells to those that have become commoner. A missing cell is a level.

    `noise` is the variance of a difference between the two tables' shares, over that of one row.
    """
    levels, codes = np.unique(np.concatenate([cells, new]), return_inverse=True)
    own, theirs = np.split(codes, [len(cells)])
    before, after = np.bincount(own, weight, len(levels)), np.bincount(theirs, new_weight, len(levels))
    mean = (before + after) / 2
    changed = np.square(after - before) > _PLAIN**2 * noise * mean * (1 - mean)
    if (unchanged := before[~changed].sum()) > 0:
        after = np.where(changed, after, before * after[~changed].sum() / unchanged)
    gains = (after - before).clip(min=0)
    if not gains.any():
        return cells
    return np.where(
        chance[1] * before[own] <= after[own], cells, levels[_quantiles(np.arange(len(levels)), gains, chance[0])]
    )


def _quantiles(cells: np.ndarray, weight: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    order = np.argsort(cells)
    below = weight[order].cumsum()
    return cells[order][below.searchsorted(ranks * below[-1] * (1 - 1e-9)).clip(max=len(cells) - 1)]

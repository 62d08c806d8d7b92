"""Whether having a label depends on what is known of a row.

Each column is turned into yes-or-no questions: its levels, whether it is missing, and whether it lies below, or
between, some of its deciles. Fisher's exact test asks of each whether the unlabelled rows answer it more or less often
than the others, and the questions share one error rate (Bonferroni).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..data import crowding_of

#: The most that labels which are missing at random are taken for selected. A current action has half of it to itself.
FALSE_ALARMS = 0.005
_CUTS = np.array([0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98])
#: A budget of time: the commonest levels of a column that are asked about.
_MOST_LEVELS = 50
#: And the rows, with a label and without. Thinning either kind at random leaves Fisher's test exact.
_MOST_ROWS = 50_000


class Trait(NamedTuple):
    #: As a message names it.
    name: str
    #: Numbers, or the codes of levels; NaN where missing.
    cells: np.ndarray
    categorical: bool = False


def clearest_dependence(
    labelled: np.ndarray, traits: Sequence[Trait], seen: np.ndarray, units: np.ndarray | None, error_rate: float
) -> str | None:
    """The name of the trait on which having a label most surely depends, if that is beyond chance.

    `seen` is each row's frequency. The rows of one of the `units` may be alike, and may lose their labels together.
    """
    if max(labelled.sum(), (~labelled).sum()) > _MOST_ROWS:
        order = np.random.default_rng(0).permutation(len(labelled))
        kept = np.sort(np.concatenate([order[labelled[order] == kind][:_MOST_ROWS] for kind in (True, False)]))
        traits = [trait._replace(cells=trait.cells[kept]) for trait in traits]
        labelled, seen, units = labelled[kept], seen[kept], None if units is None else units[kept]
    by_trait = [[_counts(labelled, answers, seen) for answers in _questions(trait, seen)] for trait in traits]
    questions = [(trait, at) for trait, own in zip(traits, by_trait, strict=True) for at in range(len(own))]
    if not questions:
        return None
    level = error_rate / len(questions)
    tables = np.array([table for own in by_trait for table in own])
    chances = _fisher(tables)
    for at in np.argsort(chances, kind="stable")[: (chances < level).sum()]:
        trait, number = questions[at]
        if units is None:
            return trait.name
        answers = list(_questions(trait, seen))[number]
        products = (labelled - np.average(labelled, weights=seen)) * (answers - np.average(answers, weights=seen))
        crowding = crowding_of(products - np.average(products, weights=seen), seen, units, 0.05)
        if _fisher(tables[at : at + 1] / crowding)[0] < level:
            return trait.name
    return None


def _questions(trait: Trait, seen: np.ndarray) -> Iterator[np.ndarray]:
    cells, known = trait.cells, ~np.isnan(trait.cells)
    if not known.any():
        return
    if not known.all():
        yield known
    if trait.categorical:
        sizes = np.bincount(cells[known].astype(np.int64), seen[known])
        n_levels = np.count_nonzero(sizes)
        # Of two levels, one says it all.
        commonest = np.argsort(-sizes, kind="stable")[: n_levels - 1 if n_levels <= 2 else min(n_levels, _MOST_LEVELS)]
        yield from (cells == level for level in commonest)
        return
    cuts = np.unique(np.quantile(cells[known], _CUTS, weights=seen[known], method="inverted_cdf"))
    cuts = cuts[cuts < cells[known].max()]
    yield from (cells <= cut for cut in cuts)
    yield from ((cells > cuts[at]) & (cells <= cuts[-1 - at]) for at in range(1, len(cuts) // 2))


def _counts(labelled: np.ndarray, answers: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return np.bincount(2 * labelled + answers, seen, 4)


def _fisher(tables: np.ndarray) -> np.ndarray:
    """Twice the lesser tail, for each row of four counts."""
    from scipy.stats import hypergeom  # It is slow to import, and only a table with unlabelled rows gets here.

    # Its time grows with the counts, and a million rows show any dependence that could move a figure.
    tables = tables * np.minimum(1, 1e6 / tables.sum(axis=1, keepdims=True))
    unlabelled_no, unlabelled_yes, labelled_no, labelled_yes = tables.round().T
    total = unlabelled_no + unlabelled_yes + labelled_no + labelled_yes
    margins = total, unlabelled_yes + labelled_yes, unlabelled_no + unlabelled_yes
    return 2 * np.minimum(hypergeom.cdf(unlabelled_yes, *margins), hypergeom.sf(unlabelled_yes - 1, *margins))

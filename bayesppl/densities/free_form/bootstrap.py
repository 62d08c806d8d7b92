"""The Bayesian bootstrap of one label's rows, in bounded memory."""

import numpy as np

from ...errors import require_memory

_MOST_GROUPS = 1024
_FEWEST_GROUPS = 64
_MOST_WEIGHTS = 16_000_000


def group_count(n_draws: int, n_labels: int) -> int:
    """How many weights each label may have in one draw."""
    return int(np.clip(_MOST_WEIGHTS // (n_draws * n_labels), _FEWEST_GROUPS, _MOST_GROUPS))


class Bootstrap:
    """Dirichlet(1) weights on rows that are in random order.

    Past `most_groups` rows, each run of consecutive rows shares one weight. Runs are random groups, so a weighted mean
    keeps its expectation and, on average, its variance.
    """

    def __init__(self, n_rows: int, most_groups: int, n_draws: int, rng: np.random.Generator) -> None:
        n_groups = min(n_rows, most_groups)
        require_memory(n_groups * n_draws, "The bootstrap weights", "Fit with fewer draws or chains.")
        self.group_of_row = np.arange(n_rows) * n_groups // n_rows
        sizes = np.bincount(self.group_of_row)
        self.starts = np.cumsum(sizes) - sizes
        #: The weight of each row in a group, as (draw, group). A draw's weights sum to 1 over the rows.
        self.weights = rng.dirichlet(sizes / sizes.mean(), n_draws) / sizes

    def weighted_means(self, group_sums: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """From (query, group) sums over rows to (draw, query) means."""
        every_draw = np.array_equal(draws, np.arange(len(self.weights)))
        return (self.weights if every_draw else self.weights[draws]) @ group_sums.T

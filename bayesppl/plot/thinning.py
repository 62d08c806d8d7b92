"""Spread from a few of the posterior draws, which is all that a picture or a summary can show."""

from dataclasses import dataclass, replace

import numpy as np

from ..densities.contract import Posterior
from ..fitting.record import Record
from ..fitting.scoring import ScoredRows
from ..prediction import Prediction

#: Draws × parameters that can be made in a second or so.
_MOST_PARAMETERS_DRAWN = 10_000_000
_FEWEST_DRAWS = 50


@dataclass(frozen=True, eq=False)
class _SomeDraws(ScoredRows):
    draws: np.ndarray

    @property
    def n_draws(self) -> int:
        return len(self.draws)

    @property
    def show_progress(self) -> bool:
        return False

    def log_density_draws(self, rows: slice) -> np.ndarray:
        return self.record.posterior.log_density_draws(self.values[rows], self.draws)


def affordable_draws(posterior: Posterior, most: int) -> np.ndarray:
    """The positions of at most so many draws, and fewer where each holds very many parameters."""
    return posterior.spaced_draws(
        min(most, max(_FEWEST_DRAWS, _MOST_PARAMETERS_DRAWN // (posterior.parameter_count + 1)))
    )


def thinned(record: Record, values: np.ndarray, prediction: Prediction, draws: np.ndarray) -> Prediction:
    """The prediction of these values, with the same probabilities but only these draws behind it."""
    every = prediction._shares.draws
    shares = prediction._shares if every is None else replace(prediction._shares, draws=lambda: every()[draws])
    source = _SomeDraws(record, values, None, draws)
    return Prediction(prediction._index, prediction.labels, prediction._log_density, shares, source)

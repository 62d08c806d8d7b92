"""The part of the held-out log densities that some columns bring, which is what a mend of them replaces."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..densities import Posterior, ScoresDraws, require, trace_of
from ..errors import InputError
from ..notices import Notice, noting
from ..numerics import log_mean_exp
from .sample import Sample, without_impossible

#: How far the approximation in `Marginals.of` may fall short, as it does for a row that holds much of the variance.
_FALL_MARGIN = 3.0


@dataclass(frozen=True, eq=False)
class Marginals:
    posterior: Posterior
    sample: Sample
    #: A sampled posterior is averaged over these alone, to save time.
    draws: np.ndarray

    def of(self, names: list[str]) -> np.ndarray | None:
        """As (row, label). None if the density cannot integrate the other features out."""
        layout = self.sample.rows.layout
        others = np.array([column.role == "feature" and column.name not in names for column in layout.columns])
        try:
            own = self._log_density(np.where(others, np.nan, self.sample.rows.values))
            whole = self._whole
        except InputError:
            return None
        # Holding one of n rows out of a normal fit lowers its log density by about its surprise² / n. So the fall is
        # shared by the squares, and what goes far beyond that, as in a kernel estimate, is no fault of these columns.
        sample = self.sample
        mine = np.square(self._surprise(own, ~others))[:, None] + 1e-12
        theirs = np.square(self._surprise(whole - own, others))[:, None]
        most = _FALL_MARGIN * mine / np.bincount(sample.y, sample.weight)[sample.y, None]
        return own + np.clip((sample.log_density - whole) * mine / (mine + theirs), -most, most)

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._log_density(self.sample.rows.values)

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        with noting(hold=Notice):  # These rows were scored before.
            if trace_of(self.posterior) is None:
                scores = self.posterior.log_density(values)
            else:
                scores = log_mean_exp(require(self.posterior, ScoresDraws).log_density_draws(values, self.draws))
        return without_impossible(scores[:, self.sample.kept])

    def _surprise(self, log_density: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Against the rows with the same label and gaps, whose densities are in the same units."""
        y = self.sample.y
        gaps = np.unique(np.packbits(np.isnan(self.sample.rows.values) & columns, axis=1), axis=0, return_inverse=True)[
            1
        ]
        own = pd.Series(log_density[np.arange(len(y)), y])
        return (own.groupby([y, gaps]).transform("median") - own).clip(lower=0).to_numpy()

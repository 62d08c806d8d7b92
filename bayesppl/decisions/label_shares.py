"""Unlabelled calibration rows whose label shares are not those of the class prior, as in a balanced sample."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ..numerics import log_of, posterior_proba
from .calibration import CalibrationRows

#: The chance that rows which do follow the class prior are taken to have other shares.
_FALSE_ALARMS = 0.001
#: The factor in an action's use from which other shares matter. The fit's own error alone can show as 1.25.
MATTERS = 1.5
#: EM stops when no share moves by more, or after so many steps.
_TOLERANCE = 1e-7
_MOST_STEPS = 2000


class OwnShares(NamedTuple):
    """The label shares that make the rows likeliest, and whether they differ from the prior's beyond chance."""

    shares: np.ndarray
    differ: bool
    #: The rows, each weighted by how much likelier it is under the class prior than under those shares.
    reweighted: CalibrationRows

    @classmethod
    def of(cls, rows: CalibrationRows) -> Self:
        possible = np.isfinite(rows.log_density.max(axis=1))
        log_density, weight = rows.log_density[possible], rows.overall[possible] / rows.overall[possible].sum()
        shares = np.full(len(rows.labels), 1 / len(rows.labels))
        for _ in range(_MOST_STEPS):
            before, shares = shares, weight @ posterior_proba(log_density, log_of(shares[None]))
            if np.abs(shares - before).max() < _TOLERANCE:
                break
        centred = log_density - log_density.max(axis=1, keepdims=True)
        stated, own = (special.logsumexp(centred + log_of(one), axis=1) for one in (rows.class_prior, shares))
        # Twice the log likelihood ratio is χ² (Wilks).
        chance = special.chdtrc(len(shares) - 1, max(2 * rows.size * weight @ (own - stated), 0.0))
        overall = np.zeros(len(rows.y))
        overall[possible] = weight * np.exp(stated - own)
        return cls(shares, bool(chance < _FALSE_ALARMS), replace(rows, overall=overall / overall.sum()))

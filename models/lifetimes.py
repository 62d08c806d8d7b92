"""Censored lifetimes: a part still working when the test ended has lasted at least that long.

Columns: limit (how long the part could be watched) and lifetime (equal to limit if it did not fail).

    bayesppl fit parts.csv --target batch --model models/lifetimes.py:lifetimes -o parts.nc
"""

import numpy as np
import pymc as pm

import bayesppl as bp


@bp.density
def lifetimes(x, y):
    # A shape below 1 means early failures; above 1, wearing out.
    shape = pm.LogNormal("shape", 0, 0.5, dims="label")
    scale = pm.LogNormal("scale", np.log(x.train["lifetime"].median()), 1, dims="label")
    uncensored = pm.Weibull.dist(shape[y], scale[y])
    pm.Censored("lifetime", uncensored, lower=None, upper=x["limit"], observed=x["lifetime"])

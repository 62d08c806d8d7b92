"""Correlated features with an LKJ prior: the labels share their correlations, and each has its own mean and size.

Columns: every numeric one. Missing cells are integrated out.

    bayesppl fit wine.csv --target cultivar --model models/correlated.py:correlated -o wine.nc
"""

import pymc as pm

import bayesppl as bp


@bp.density
def correlated(x, y):
    # The target is the last column of x.train.
    numbers = x.train.iloc[:, :-1].select_dtypes("number")
    pm.modelcontext(None).add_coord("feature", list(numbers))
    centre, spread = numbers.mean().to_numpy(), numbers.std().to_numpy()

    mu = pm.Normal("mu", centre, 2 * spread, dims=("label", "feature"))
    # eta=2 mildly doubts strong correlations. Sampling in standard units keeps the prior free of the data's units.
    factor, _, _ = pm.LKJCholeskyCov(
        "factor", n=len(centre), eta=2, sd_dist=pm.HalfNormal.dist(1), store_in_trace=False
    )
    size = pm.LogNormal("size", 0, 0.3, dims="label")
    chol = size[:, None, None] * spread[:, None] * factor
    pm.MvNormal("features", mu[y], chol=chol[y], observed=x[list(numbers)])

"""Partial pooling across many rare labels: one with three rows borrows its spread from the others.

Columns: every numeric one.

    bayesppl fit faults.csv --target fault --model models/rare_labels.py:rare_labels -o faults.nc
"""

import pymc as pm

import bayesppl as bp


@bp.density
def rare_labels(x, y):
    # The target is the last column of x.train.
    numbers = x.train.iloc[:, :-1].select_dtypes("number")
    pm.modelcontext(None).add_coord("feature", list(numbers))
    centre, spread = numbers.mean().to_numpy(), numbers.std().to_numpy()

    # How far the labels lie apart is learned, so a rare label is drawn towards the rest by the right amount.
    between = pm.HalfNormal("between", spread, dims="feature")
    mu = pm.Normal("mu", centre, between, dims=("label", "feature"))

    # The labels' spreads differ little, so these are non-centred: that spares NUTS a funnel.
    within = pm.HalfNormal("within", spread, dims="feature")
    variation = pm.HalfNormal("variation", 0.3)
    offset = pm.Normal("offset", dims=("label", "feature"))
    sigma = within * pm.math.exp(variation * offset)
    pm.Normal("features", mu[y], sigma[y], observed=x[list(numbers)])

"""Zero-inflated amounts: whether anything was spent, and if so how much, are separate evidence.

Columns: amount (0, or positive and skewed) and orders (a count with extra zeros).

    bayesppl fit customers.csv --target outcome --model models/amounts.py:amounts -o customers.nc
"""

import numpy as np
import pymc as pm

import bayesppl as bp


@bp.density
def amounts(x, y):
    logs = np.log(x.train["amount"][x.train["amount"] > 0])
    spends = pm.Beta("spends", 1, 1, dims="label")
    mu = pm.Normal("mu", logs.mean(), 2 * logs.std(), dims="label")
    sigma = pm.HalfNormal("sigma", 2 * logs.std(), dims="label")
    pm.HurdleLogNormal("amount", psi=spends[y], mu=mu[y], sigma=sigma[y], observed=x["amount"])

    active = pm.Beta("active", 2, 2, dims="label")
    rate = pm.Exponential("rate", scale=2 * x.train["orders"].mean() + 1, dims="label")
    pm.ZeroInflatedPoisson("orders", psi=active[y], mu=rate[y], observed=x["orders"])

"""Robust sensors, with counts and exposure.

Columns: temperature and vibration (readings with the odd wild value), alarms (a count), hours (the time it covers).

    bayesppl fit pumps.csv --target state --model models/sensors.py:sensors -o pumps.nc
"""

import pymc as pm

import bayesppl as bp

READINGS = ["temperature", "vibration"]


@bp.density
def sensors(x, y):
    pm.modelcontext(None).add_coord("reading", READINGS)
    centre, spread = x.train[READINGS].median().to_numpy(), x.train[READINGS].std().to_numpy()
    mu = pm.Normal("mu", centre, 2 * spread, dims=("label", "reading"))
    sigma = pm.HalfNormal("sigma", spread, dims=("label", "reading"))
    # Student-t tails keep one wild reading from outvoting all the other evidence.
    nu = pm.Gamma("nu", 2, 0.1)
    pm.StudentT("readings", nu=nu, mu=mu[y], sigma=sigma[y], observed=x[READINGS])

    # hours is read but not observed, so it is a covariate: a long watch is no evidence by itself.
    rate = pm.Exponential("rate", scale=(x.train["alarms"].sum() + 1) / x.train["hours"].sum(), dims="label")
    pm.Poisson("alarms", rate[y] * x["hours"], observed=x["alarms"])

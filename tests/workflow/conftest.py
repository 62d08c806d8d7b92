import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special


@pytest.fixture(scope="session")
def as_idata():
    """Draws as ADVI returns them: one chain, and no statistics. Each variable is (draws, its dimensions' names)."""

    def build(coords=None, **variables):
        posterior = {name: (("chain", "draw", *dims), draws[None]) for name, (draws, *dims) in variables.items()}
        return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior, coords)})

    return build


@pytest.fixture(scope="session")
def alarms():
    rng = np.random.default_rng(0)
    worn = rng.random(120) < 0.4
    return pd.DataFrame({"alarms": rng.poisson(2 + 3 * worn), "state": np.where(worn, "worn", "fine")})


@pytest.fixture(scope="session")
def patients():
    def build(n, seed):
        rng = np.random.default_rng(seed)
        u, v = rng.normal(size=(2, n))
        ill = rng.random(n) < special.expit(-1 + 1.5 * u - 0.5 * v)
        return pd.DataFrame({"u": u, "v": v, "state": np.where(ill, "sick", "healthy")})

    return build

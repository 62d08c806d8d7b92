import numpy as np
import pandas as pd
import pytest

import bayesppl as bp


@pytest.fixture(scope="session")
def patients():
    """Four unit normal columns that illness shifts by (1.5, 1, 0, 0)."""

    def build(seed, n=1000, prevalence=0.3):
        rng = np.random.default_rng(seed)
        ill = rng.random(n) < prevalence
        cells = rng.normal(size=(n, 4)) + np.outer(ill, [1.5, 1, 0, 0])
        return pd.DataFrame(cells, columns=list("abcd")).assign(state=np.where(ill, "ill", "well"))

    return build


@pytest.fixture(scope="session")
def fit(patients):
    return bp.fit(bp.Gaussian(), patients(0, 2000), "state", seed=0, draws=25, progress=False)


@pytest.fixture(scope="session")
def reference(patients):
    return patients(1)


@pytest.fixture(scope="session")
def watch(fit, reference):
    """Monitors some tables as periods, which are named by their positions. By default their labels are withheld."""

    def run(*tables, rule=None, labelled=False, fit=fit, reference=reference, **options):
        data = pd.concat([table.assign(when=at) for at, table in enumerate(tables)], ignore_index=True)
        data = data if labelled else data.drop(columns=fit.target, errors="ignore")
        return bp.monitor(fit, rule, data, reference=reference, by="when", **options)

    return run

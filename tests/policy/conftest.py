import numpy as np
import pandas as pd
import pytest

import bayesppl as bp


@pytest.fixture(scope="session")
def loans():
    """Two measures of one history of payments, an income that is independent of them, and an amount at stake."""

    def build(n, seed, share=0.3):
        rng = np.random.default_rng(seed)
        bad = rng.random(n) < share
        history = rng.normal(1.5 * bad)
        cells = {"late": history + rng.normal(0, 0.3, n), "missed": history + rng.normal(0, 0.3, n)}
        cells |= {"income": rng.normal(50 - 8 * bad, 10), "amount": rng.uniform(1, 9, n)}
        return pd.DataFrame(cells).assign(outcome=np.where(bad, "default", "repaid"))

    return build


@pytest.fixture(scope="session")
def fit(loans):
    return bp.fit(bp.Gaussian(), loans(2000, 0), "outcome", features=["late", "missed", "income"], draws=50, seed=1)


@pytest.fixture(scope="session")
def rule():
    return bp.MinRisk({"decline": 1, "accept": {"default": 4, "repaid": 0}})

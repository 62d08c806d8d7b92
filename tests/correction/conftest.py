import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesppl as bp

LABELS = np.array(["fine", "worn"])


@pytest.fixture(scope="session")
def echoes():
    """Five sensors that repeat one reading, N(0, 1) against N(1.5, 1), so independent normals count it five times."""

    def build(n, seed, worn=0.3):
        rng = np.random.default_rng(seed)
        y = (rng.random(n) < worn).astype(int)
        reading = rng.normal(1.5 * y)
        return pd.DataFrame(reading[:, None] + rng.normal(0, 0.05, (n, 5)), columns=list("abcde")).assign(y=LABELS[y])

    return build


@pytest.fixture(scope="session")
def truth():
    """P(worn | the row)."""
    return lambda rows, worn=0.3: special.expit(1.5 * (rows[list("abcde")].mean(axis=1) - 0.75) + special.logit(worn))


@pytest.fixture(scope="session")
def corrected_fit():
    def learn(rows, density=None, **options):
        with pytest.warns(bp.ModelWarning, match=r"fit\.check\(\)"):
            return bp.fit(density or bp.Gaussian(covariance="diagonal"), rows, "y", seed=1, progress=False, **options)

    return learn


@pytest.fixture(scope="session")
def train(echoes):
    return echoes(3000, 0)


@pytest.fixture(scope="session")
def new(echoes):
    return echoes(4000, 1)


@pytest.fixture(scope="session")
def fit(corrected_fit, train):
    return corrected_fit(train)


@pytest.fixture(scope="session")
def rule():
    return bp.MinRisk({"run": {"fine": 0, "worn": 10}, "stop": {"fine": 1, "worn": 0}})

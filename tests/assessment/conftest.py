import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import bayesppl as bp


@pytest.fixture(scope="session")
def wine():
    return load_wine(as_frame=True).frame


@pytest.fixture(scope="session")
def two_clouds():
    """N((0, 0), I) against N((1.5, 0.5), I), with a column for a loss to depend on."""
    rng = np.random.default_rng(0)
    ill = rng.random(300) < 0.4
    frame = pd.DataFrame(rng.normal(size=(300, 2)) + np.outer(ill, [1.5, 0.5]), columns=["u", "v"])
    return frame.assign(state=np.where(ill, "ill", "well")).set_axis(np.arange(300)[::-1] * 2)


@pytest.fixture(scope="session")
def known_gaussians():
    import pymc as pm

    def make(*moments, **options):
        pairs = zip("abc", moments, strict=False)
        parts = {label: pm.MvNormal.dist(np.array(mean, float), np.array(cov, float)) for label, (mean, cov) in pairs}
        return bp.known(parts, [f"x{at + 1}" for at in range(len(moments[0][0]))], **options)

    return make


@pytest.fixture(scope="session")
def parabola(known_gaussians):
    return known_gaussians(([3, 6], np.diag([0.5, 2])), ([3, -2], 2 * np.eye(2)))


@pytest.fixture(scope="session")
def three_binary():
    import pymc as pm

    parts = {"a": pm.Bernoulli.dist(np.full(3, 0.8)), "b": pm.Bernoulli.dist(np.full(3, 0.5))}
    return bp.known(parts, ["x1", "x2", "x3"])


@pytest.fixture(scope="session")
def survey():
    """Three labels, and categorical columns of two, three and four levels."""
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=240)
    columns = {
        f"q{size}": np.array(list("wxyz"))[np.where(rng.random(240) < 0.5, y % size, rng.integers(size, size=240))]
        for size in (2, 3, 4)
    }
    return pd.DataFrame(columns).assign(label=y)

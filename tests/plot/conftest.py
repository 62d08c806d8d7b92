import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesppl as bp


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="session")
def textbook():
    """Rows of N(0, 1) and N(2, 1) at evenly spaced quantiles, with a second feature that says nothing."""
    from scipy.stats import norm

    x = norm.ppf((np.arange(4000) + 0.5) / 4000)
    noise = np.random.default_rng(0).permutation(x)
    return pd.DataFrame({"x": np.r_[x, x + 2], "z": np.r_[noise, noise], "label": np.repeat(["a", "b"], 4000)})


@pytest.fixture(scope="session")
def textbook_fit(textbook):
    return bp.fit(bp.Gaussian(covariance="diagonal"), textbook, "label", estimate="mle")

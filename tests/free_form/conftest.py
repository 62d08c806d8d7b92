import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    """Turns an array, and labels if given, into a frame with the columns x0, x1, ... and y."""

    def build(values, y=None):
        frame = pd.DataFrame(np.reshape(values, (len(values), -1)).astype(float)).add_prefix("x")
        return frame if y is None else frame.assign(y=y)

    return build


@pytest.fixture(scope="session")
def blobs(table):
    """Two labels of unit normal rows, 1.5 apart in every column, with a share of the cells missing."""

    def build(n, width, seed, holes=0.0):
        rng, y = np.random.default_rng(seed), np.arange(n) % 2
        values = rng.normal(size=(n, width)) + 1.5 * y[:, None]
        return table(np.where(rng.random(values.shape) < holes, np.nan, values), y)

    return build

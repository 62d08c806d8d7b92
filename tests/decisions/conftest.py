import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesppl as bp


@pytest.fixture(scope="session")
def two_normals():
    return bp.known({"first": pm.Normal.dist(0, 1), "second": pm.Normal.dist(2, 1)}, ["x"])


@pytest.fixture(scope="session")
def from_scores():
    """A prediction whose log likelihood ratio of "other" to "null" is `scores`."""

    def predict(scores):
        likelihood = pd.DataFrame({"null": 1.0, "other": np.exp(scores)})
        return bp.Prediction.from_likelihood(likelihood, {"null": 0.5, "other": 0.5})

    return predict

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


@pytest.fixture(scope="session")
def three_normals():
    return bp.known({label: pm.Normal.dist(mean, 1) for label, mean in zip("ABC", (-2, 0, 2), strict=True)}, ["x"])


@pytest.fixture(scope="session")
def on_a_line():
    """A prediction for x under equally likely unit normals with these means, whose labels are A, B, C, ..."""

    def predict(x, means=(-2, 0, 2)):
        likelihood = np.exp(-0.5 * (np.asarray(x)[:, None] - means) ** 2)
        labels = list("ABCDEF"[: len(means)])
        return bp.Prediction.from_likelihood(
            pd.DataFrame(likelihood, columns=labels), dict.fromkeys(labels, 1 / len(means))
        )

    return predict

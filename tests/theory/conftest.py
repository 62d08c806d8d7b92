import numpy as np
import pytest

import bayesppl as bp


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

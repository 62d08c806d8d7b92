import gc
import os
from types import SimpleNamespace

# The suite runs a process on each core, where idle BLAS threads would only spin. This must precede NumPy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_wine

matplotlib.use("agg")
# Compiling makes millions of objects, and collecting after every 700 takes a tenth of its time.
gc.set_threshold(200_000)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

#: These take longest, mostly compiling. Starting with them lets both processes finish together.
SLOW_FILES = ["test_models.py", "test_family_contract.py", "test_docs.py", "test_notebooks.py", "test_sampled.py"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: SLOW_FILES.index(item.path.name) if item.path.name in SLOW_FILES else len(SLOW_FILES))


@pytest.fixture(scope="session", autouse=True)
def _fixed_default_seed():
    """A fit without a seed takes a random one, which would let its test fail now and then."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bayesppl.fitting.training.secrets", SimpleNamespace(randbits=lambda _: 1))
        yield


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
def survey():
    """Three labels, and categorical columns of two, three and four levels."""
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=240)
    columns = {
        f"q{size}": np.array(list("wxyz"))[np.where(rng.random(240) < 0.5, y % size, rng.integers(size, size=240))]
        for size in (2, 3, 4)
    }
    return pd.DataFrame(columns).assign(label=y)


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


@pytest.fixture(scope="session")
def subjects():
    """Subjects with one of two labels, and four unit normal columns that are (1.5, 0.75, 0, 0) apart.

    A share `between` of the variance is the subject's own. `truth` is P(label 1) given one row.
    """

    def build(n_subjects, sizes, seed, between=0.8):
        rng, shift = np.random.default_rng(seed), np.array([1.5, 0.75, 0, 0])
        subject = np.arange(n_subjects).repeat(sizes)
        own, noise = rng.normal(size=(n_subjects, 4))[subject], rng.normal(size=(len(subject), 4))
        values = np.outer(subject % 2, shift) + np.sqrt(between) * own + np.sqrt(1 - between) * noise
        frame = pd.DataFrame(values, columns=list("abcd")).assign(subject=subject, y=subject % 2)
        return frame, 1 / (1 + np.exp(shift @ shift / 2 - values @ shift))

    return build

"""A feature that gives the label away on held-out rows is named, and one that is merely memorised is not."""

import numpy as np
import pandas as pd
import pytest

from bayesppl.data import leaking_columns


@pytest.fixture(scope="module")
def leaks(read):
    return lambda *table, **given: [one.columns[0] for one in leaking_columns(read(*table, **given).rows)]


@pytest.mark.parametrize(("n", "prevalence"), [(60, 0.5), (600, 0.3), (2000, 0.01), (50_000, 0.001)])
@pytest.mark.parametrize(
    "leak",
    [
        lambda y, rng: rng.normal(12 * y),
        lambda y, rng: rng.normal(12 * y) * rng.choice([-1, 1], len(y)),
        lambda y, rng: (3 * y + rng.integers(3, size=len(y))).astype(str),
        lambda y, rng: np.where(y, rng.normal(size=len(y)), np.nan),
    ],
)
def test_a_leak_is_named(sound, leaks, n, prevalence, leak):
    rng = np.random.default_rng(0)
    rows = sound(n, rng, prevalence)
    assert leaks(rows.assign(after=leak(rows.y.to_numpy(), rng))) == ["after"]


def test_a_leak_with_a_few_slips_and_one_of_many_labels_are_named(sound, leaks):
    rng = np.random.default_rng(0)
    rows, y = sound(600, rng, 0.3), rng.integers(20, size=600)
    assert leaks(rows.assign(after=rows.y ^ (rng.random(600) < 0.02))) == ["after"]
    assert leaks(rows.assign(y=y, after=y + rng.random(600) / 2)) == ["after"]


def test_good_features_and_lucky_ones_are_not(public, sound, leaks):
    rng = np.random.default_rng(0)
    assert leaks(public("datasets/iris"), "Species") == []
    assert leaks(sound(2000, rng, 0.005)) == []
    assert leaks(pd.DataFrame(rng.normal(size=(10, 200))).assign(y=[0, 1] * 5)) == []


def test_memorising_subjects_or_copies_is_no_leak(panel, sound, leaks):
    rng = np.random.default_rng(0)
    rows = panel(40, 10, rng)
    rows = rows.assign(ward=[f"W{one}" for one in rows.s], height=rng.normal(size=40)[rows.s])
    assert leaks(rows, groups="s") == []
    assert leaks(rows.assign(after=rows.y), groups="s") == ["after"]
    copied = pd.concat([sound(100, rng).assign(code=[f"C{at}" for at in range(100)])] * 5)
    assert leaks(copied, features=["u", "v", "code"]) == []

"""No check depends on the order of the rows, and each counts weights as the expanded table would."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesppl.data import doubts_about, leaking_columns, unusable_columns

FAULTS = st.sets(st.sampled_from(["counter", "subjects", "sentinel", "gaps", "leak"]))


@pytest.fixture(scope="module")
def faulty(panel):
    """Each fault is of a size that may or may not be found."""

    def build(faults, n_subjects, rng):
        rows = panel(n_subjects, 1 + rng.poisson(2, n_subjects), rng).round(1)
        n = len(rows)
        rows["s"] = rows.s if "subjects" in faults else rng.permutation(rows.s)
        if "counter" in faults:
            rows["q"] = rng.choice(n * rng.integers(1, 20), n, replace=False)
        if "sentinel" in faults:
            rows.loc[rng.choice(n, 2), "c"] = rng.choice([-9, 25, 999])
        if "gaps" in faults:
            rows["d"] = rows.d.mask(rng.random(n) < 0.1 + 0.4 * rng.random() * rows.y)
        if "leak" in faults:
            rows["after"] = rng.normal(rng.uniform(3, 6) * rows.y).round(1)
        return rows

    return build


@pytest.fixture(scope="module")
def findings(read):
    def find(frame, **arguments):
        table = read(frame, **arguments)
        rows, reading = table.rows, replace(table.reading, drops_copies=False)
        found = (*table.doubts, *doubts_about(table.frame, rows, reading), *leaking_columns(rows))
        return table.candidates, [str(one) for one in found]

    return find


@pytest.mark.slow
@settings(max_examples=25)
@given(FAULTS, st.sampled_from([12, 40, 120, 1600]), st.sampled_from([None, "s"]), st.integers(0, 999))
def test_the_order_of_the_rows_changes_nothing(faulty, findings, faults, n_subjects, groups, seed):
    rows = faulty(faults, n_subjects, np.random.default_rng(seed))
    assert findings(rows.sample(frac=1, random_state=seed), groups=groups) == findings(rows, groups=groups)


@pytest.mark.slow
@settings(max_examples=20)
@given(FAULTS, st.sampled_from([20, 120]), st.integers(0, 999))
def test_weights_equal_the_expanded_table(faulty, findings, faults, n_subjects, seed):
    rng = np.random.default_rng(seed)
    rows = faulty(faults, n_subjects, rng)
    counts = rng.integers(4, size=len(rows))
    assert findings(rows.assign(n=counts), weights="n") == findings(rows.loc[rows.index.repeat(counts)])


def test_units_change_nothing(faulty, findings):
    rows = faulty({"subjects", "gaps", "leak"}, 120, np.random.default_rng(0))
    for factor in (1e-150, 7.3, 1e150):
        assert findings(rows.assign(**{name: factor * rows[name] for name in [*"abcd", "after"]})) == findings(rows)


@pytest.mark.parametrize("n", [60, 4500])
def test_columns_of_any_type_may_stand_beside_the_features(sound, findings, n):
    at = np.arange(n) // 3
    odd = {
        "lists": [[one] for one in at],
        "mixed": [one if one % 2 else str(one) for one in at],
        "infinite": np.where(at % 2, np.inf, at),
        "huge": at * 1e300,
        "waits": pd.to_timedelta(at, "D"),
        "days": pd.to_datetime(at, unit="D", utc=True),
        "complex": at * 1j,
        "levels": pd.Categorical(at),
        "flags": pd.array([None, *(at[1:] > 4)], "boolean"),
        "arrow": pd.array([None, *at[1:]], "int64[pyarrow]"),
        "sparse": pd.arrays.SparseArray(at),
        "decimal": [Decimal(int(one)) for one in at],
        "nothing": None,
    }
    rows = sound(n, np.random.default_rng(0)).assign(**odd, **{f"{name}_id": cells for name, cells in odd.items()})
    assert findings(rows, features=["u", "v"]) == (("u", "v"), [])
    assert not {"u", "v"} & set(unusable_columns(rows))
    assert not {"u", "v"} & set(unusable_columns(pd.concat([rows.assign(q=range(n)), rows[:9].assign(q=range(9))])))

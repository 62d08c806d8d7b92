import polars as pl
import pytest

import bayesppl as bp
from bayesppl.data import as_frame, by_position


@pytest.mark.parametrize(("dtype", "first"), [(pl.UInt64, 2**63), (pl.Int128, 2**100), (pl.Int128, -5)])
def test_polars_integers_keep_every_digit(dtype, first):
    numbers = [first, first + 1, first + 2]
    whole = pl.Series(numbers, dtype=dtype)
    assert as_frame(whole.to_frame("x"))["x"].tolist() == by_position(whole, 3).tolist() == numbers
    gapped = as_frame(pl.DataFrame({"x": pl.Series([*numbers, None], dtype=dtype)}))["x"]
    assert (gapped[:3].tolist(), gapped.isna().sum()) == (numbers, 1)


def test_the_estimator_takes_polars_longest_integers_for_labels():
    labels = pl.Series([0, 1] * 10, dtype=pl.Int128)
    model = bp.BayesClassifier(bp.Gaussian()).fit([[at % 2 + at / 99] for at in range(20)], labels)
    assert model.predict([[0.1], [1.1]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "counts", [{"draws": 10**9}, {"tune": 10**9}, {"chains": 10**9}, {"draws": 10**6, "chains": 99}]
)
def test_a_count_past_its_limit_is_refused(counts):
    with pytest.raises(bp.InputError, match="over the limit"):
        bp.fit(bp.Gaussian(), {"x": [1, 2, 4, 7], "y": list("abab")}, "y", **counts)

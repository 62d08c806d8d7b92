"""`missing="informative"` makes a cell's absence evidence."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesppl as bp

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning", "ignore::bayesppl.DataWarning")
QUICK = {"seed": 1, "draws": 200, "chains": 2, "progress": False}
EVEN = {"healthy": 0.5, "ill": 0.5}


def clinic(n, seed=0):
    """The test is missing in exactly 60% of the healthy and 10% of the ill."""
    rng, ill = np.random.default_rng(seed), np.arange(n) % 2 == 1
    skipped = np.arange(n) // 2 % 10 < np.where(ill, 1, 6)
    test = np.where(skipped, np.nan, rng.normal(ill * 1.0))
    return pd.DataFrame({"test": test, "age": rng.normal(50, 10, n), "state": np.where(ill, "ill", "healthy")})


def healthy(fit, rows, **options):
    return fit.predict(rows, **options).proba.sel(label="healthy").values


@pytest.fixture(scope="module")
def fit():
    return bp.fit(bp.Gaussian(), clinic(4000), "state", missing="informative", **QUICK)


@pytest.mark.slow
@pytest.mark.parametrize(
    "density",
    [
        bp.Gaussian(),
        bp.NaiveBayes(),
        bp.TAN(),
        *(pytest.param(one, marks=pytest.mark.slow) for one in (bp.KNN(), bp.Auto())),
    ],
    ids=repr,
)
def test_a_skipped_test_speaks_for_health(density):
    table, row = clinic(2000)[["test", "state"]], {"test": [np.nan]}
    assert healthy(bp.fit(density, table, "state", missing="ignorable", correct=False, **QUICK), row) == pytest.approx(
        0.5
    )
    for missing in ("informative", ["TEST"]):
        # The prior adds about one gap to each label.
        assert healthy(bp.fit(density, table, "state", missing=missing, **QUICK), row) == pytest.approx(6 / 7, abs=2e-3)


@pytest.mark.slow
def test_a_test_that_was_taken_speaks_for_illness(fit):
    new = pd.DataFrame({"test": [0.5, 2.0], "age": np.nan})
    ignoring = bp.fit(bp.Gaussian(), clinic(4000), "state", missing=["age"], **QUICK)
    gain = fit.predict(new).log_likelihood_ratio - ignoring.predict(new).log_likelihood_ratio
    np.testing.assert_allclose(gain, np.log(0.9 / 0.4), atol=2e-3)


def test_the_interval_is_that_of_two_beta_rates():
    fit = bp.fit(
        bp.Gaussian(), clinic(100)[["test", "state"]], "state", missing="informative", class_prior=EVEN, seed=1
    )
    rng, prior = np.random.default_rng(0), 65.5 / 35.5
    skipped = [stats.beta(gaps + 1, 50 - gaps + prior).rvs(100_000, rng) for gaps in (30, 5)]
    exact = np.quantile(skipped[0] / sum(skipped), [0.05, 0.95], weights=sum(skipped), method="inverted_cdf")
    np.testing.assert_allclose(
        fit.predict({"test": [np.nan]}, all_draws=True).interval().values[0, 0], exact, atol=0.008
    )


def test_tests_that_are_ordered_together_count_once():
    table, rng = clinic(2000), np.random.default_rng(1)
    panel = table.assign(**{f"test{at}": table["test"] * 0 + rng.normal(size=2000) for at in range(8)})
    fit = bp.fit(bp.NaiveBayes(), panel.drop(columns="age"), "state", missing="informative")
    assert healthy(fit, panel[:1]) == pytest.approx(6 / 7, abs=0.01)


def test_a_gap_that_another_feature_explains_does_not_repeat_its_evidence():
    rng = np.random.default_rng(0)
    ill = np.arange(8000) % 2 == 1
    old = rng.random(8000) < np.where(ill, 0.8, 0.2)
    test = np.where(rng.random(8000) < np.where(old, 0.1, 0.9), np.nan, rng.normal(size=8000))
    table = pd.DataFrame({"test": test, "old": old, "state": np.where(ill, "ill", "healthy")})
    fit = bp.fit(bp.NaiveBayes(), table, "state", missing="informative")
    # Taken as independent, the gap would make it 0.92. The standard error is 0.006.
    assert healthy(fit, {"test": [np.nan], "old": [False]}) == pytest.approx(0.8, abs=0.02)


def test_a_single_gap_is_little_evidence(blobs):
    table = blobs(400, 1, 0)
    table.loc[0, "x0"] = np.nan
    fit = bp.fit(bp.Gaussian(), table, "y", missing="informative")
    assert fit.predict(table[:1]).proba.sel(label=0).item() == pytest.approx(2 / 3, abs=0.01)


def test_a_gap_has_a_weight_of_evidence(fit):
    weights = fit.explain({"test": [np.nan], "age": [50.0]}).sel(label="healthy")
    assert weights.sel(feature="test").item() == pytest.approx(np.log(6), abs=0.02)


def test_simulated_rows_have_gaps_so_a_rule_from_the_model_keeps_its_promise(fit):
    rates = fit.simulate(20_000, seed=0).groupby("state")["test"].apply(lambda cells: cells.isna().mean())
    np.testing.assert_allclose(rates, [0.6, 0.1], atol=0.02)
    new, rule = clinic(10_000, 1), bp.NeymanPearson("ill", alpha=0.05).calibrate_from_model(fit)
    assert bp.evaluate(fit.predict(new), new["state"], rule).label_error.value[1] == pytest.approx(0.05, abs=0.015)


def test_the_value_of_a_test_starts_from_what_its_absence_says(fit):
    loss, row = (
        {"treat": {"healthy": 1, "ill": 0}, "wait": {"healthy": 0, "ill": 4}},
        {"test": [np.nan], "age": [np.nan]},
    )
    ignoring, believed = bp.fit(bp.Gaussian(), clinic(4000), "state", missing="ignorable"), healthy(fit, row).item()
    expected = bp.value_of_information(ignoring, row, loss, class_prior={"healthy": believed, "ill": 1 - believed})
    np.testing.assert_allclose(bp.value_of_information(fit, row, loss), expected, atol=1e-9)
    with pytest.raises(bp.UnsupportedError, match="about complete rows"):
        bp.bayes_error(fit)


@pytest.mark.slow
def test_saving_and_update_keep_it(fit, tmp_path):
    table = clinic(4000)
    complete = table["test"].notna()
    bp.fit(bp.Gaussian(), table[complete], "state", missing="informative", **QUICK).save(tmp_path / "first.nc")
    bp.load(tmp_path / "first.nc").update(table[~complete]).save(tmp_path / "second.nc")
    found, expected = (one.predict(table[:20]) for one in (bp.load(tmp_path / "second.nc"), fit))
    np.testing.assert_allclose(found.proba, expected.proba, atol=1e-9)
    np.testing.assert_allclose(found.interval(), expected.interval(), atol=1e-9)


def test_an_unknown_column_or_word_is_refused():
    with pytest.raises(bp.InputError, match=r"missing names 'informativ'.*'test', 'age'"):
        bp.fit(bp.Gaussian(), clinic(40), "state", missing="informativ")

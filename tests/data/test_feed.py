"""A broken feed stops a decision, and `without=` leaves its columns out."""

import dask.dataframe as dd
import numpy as np
import pytest
from scipy import special

import bayesppl as bp
from bayesppl.distributed import decide

BREAKS = [lambda u: u * 100, lambda u: u / 100, lambda u: u * np.nan, lambda u: u * 0 - 1000]


@pytest.fixture(scope="module")
def rows(sound):
    rows = sound(400, np.random.default_rng(0))
    return rows.assign(u=rows.u + 10)


@pytest.fixture(scope="module")
def fit(rows):
    return bp.fit(bp.Gaussian(), rows[:300], "y")


@pytest.mark.parametrize("broken", BREAKS)
def test_deciding_stops_and_both_ways_on_work(fit, rows, broken):
    new = rows[300:].assign(u=broken(rows.u))
    lowest = f"{rows.u[:300].min():.6g}"
    for rule in (bp.MinError(), bp.Reject(min_proba=0.6)):
        with pytest.raises(bp.InputError, match=rf"'u' .* from {lowest} to .*without=\['u'\].*check_feed=False"):
            rule.decide(fit.predict(new))
    assert len(rule.decide(fit.predict(new, check_feed=False))) == 100
    assert len(rule.decide(fit.predict(new[:19]))) == 19
    assert len(bp.evaluate(fit.predict(new), "y")) == 100
    expected = fit.predict(new.assign(u=np.nan)).proba
    for table in (new, new.drop(columns="u")):
        np.testing.assert_array_equal(rule.decide(fit.predict(table, without=["u"])).prediction.proba, expected)


def test_a_shift_a_few_far_rows_and_a_column_that_was_often_blank_pass(fit, rows):
    for u in (rows.u + 3, rows.u.mask(rows.index % 3 == 0, 1e4), rows.u.where(rows.index == 0)):
        assert len(bp.MinError().decide(fit.predict(rows.assign(u=u)))) == 400
    sparse = bp.fit(bp.Gaussian(), rows.assign(u=rows.u.mask(rows.index % 4 == 0)), "y")
    assert len(bp.MinError().decide(sparse.predict(rows.assign(u=np.nan)))) == 400


def test_every_way_to_fit_and_to_decide_knows_the_ranges(fit, rows, tmp_path):
    cents = rows.assign(u=rows.u * 100)
    fit.save(tmp_path / "fit.nc")
    updated = bp.fit(bp.Gaussian(), rows[:10], "y", correct=False).update(rows[10:])
    for own in (bp.load(tmp_path / "fit.nc"), updated, bp.fit(bp.Gaussian(), dd.from_pandas(rows, 3), "y")):
        with pytest.raises(bp.InputError, match="broken feed"):
            decide(own, bp.MinError(), dd.from_pandas(cents, 2), spread=False).compute()
    assert len(decide(fit, bp.MinError(), dd.from_pandas(cents, 2), spread=False, without=["u"]).compute()) == 400
    classifier = bp.BayesClassifier(bp.Gaussian()).fit(rows[["u", "v"]], rows.y)
    with pytest.raises(bp.InputError, match="broken feed"):
        classifier.predict(cents[["u", "v"]])
    given = classifier.set_params(check_feed=False).predict(cents[["u", "v"]])
    assert classifier.set_params(check_feed=True).score(cents[["u", "v"]], rows.y) == np.mean(given == rows.y)


def test_a_correction_is_learned_again_without_the_columns_that_it_was_for(sound):
    rng = np.random.default_rng(0)
    rows = sound(2000, rng)
    echoes = {f"echo{at}": rows.u + rng.normal(0, 0.05, 2000) for at in range(4)}
    fit = bp.fit(bp.NaiveBayes(), rows.assign(**echoes), "y")
    assert fit.correction is not None
    found = fit.predict({"u": [-1, 2], "v": [0, 0]}, without=list(echoes)).corrected.proba[:, 1]
    # A log odds so far out has a standard error of about 0.1, and the slope of the probability is 0.15.
    np.testing.assert_allclose(found, special.expit([-1.5, 1.5]), atol=3 * 0.015)


def test_a_promise_holds_only_for_the_columns_that_it_was_calibrated_with(fit, rows):
    rule, narrow = bp.NeymanPearson(0, alpha=0.2), fit.predict(rows[300:], without="v")
    with pytest.raises(bp.InputError, match="same without="):
        rule.calibrate(fit.predict(rows[300:]), "y").decide(narrow)
    assert len(rule.calibrate(narrow, "y").decide(narrow)) == 100
    with pytest.raises(bp.InputError, match="without names 'w', but the features are 'u', 'v'"):
        fit.predict(rows, without=["w"])

"""Every entry point reads a later table as the fit read its own. The oracle is the table written out in full."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp

COUNTS = pd.DataFrame({"k": list("uvuv"), "y": list("aabb"), "n": [890, 10, 10, 90]})


def repeated(rows):
    return rows.loc[rows.index.repeat(rows["n"])].drop(columns="n").reset_index(drop=True)


def visits(seed, n_subjects=120):
    rng, subject = np.random.default_rng(seed), np.arange(n_subjects).repeat(5)
    level = 2 * (subject % 2) + rng.normal(size=n_subjects)[subject] + rng.normal(0, 0.5, len(subject))
    return pd.DataFrame({"id": subject + 1000 * seed, "level": level, "y": np.where(subject % 2, "b", "a")})


@pytest.fixture(scope="module")
def counted():
    return bp.fit(bp.NaiveBayes(), COUNTS, "y", weights="n")


def test_evaluate_follows_the_fits_weights(counted):
    prediction = counted.predict(COUNTS)
    found = bp.evaluate(prediction, "y")
    assert found.error.value == pytest.approx(0.02)
    pd.testing.assert_frame_equal(found.summary, bp.evaluate(counted.predict(repeated(COUNTS)), "y").summary)
    assert bp.evaluate(prediction, "y", weights=False).error.value == 0.5


def test_calibrate_follows_them(counted):
    rows, rule = COUNTS.assign(n=[700, 30, 20, 250]), bp.NeymanPearson({"b": 0.1})
    weighted, in_full = (rule.calibrate(counted.predict(own), "y") for own in (rows, repeated(rows)))
    for own in (weighted, in_full):
        assert own.decide(counted.predict({"k": ["u", "v"]})).action.values.tolist() == ["a", "b"]


def test_the_class_prior_is_estimated_from_weighted_rows(counted):
    with_an_unseen_row = pd.concat([COUNTS, pd.DataFrame({"k": ["v"], "y": ["b"], "n": [0]})], ignore_index=True)
    found = counted.estimate_class_prior(with_an_unseen_row).value
    np.testing.assert_allclose(found, counted.estimate_class_prior(repeated(COUNTS)).value)
    assert found.sel(label="a") == pytest.approx(0.9, abs=0.01)


@pytest.fixture(scope="module")
def tested():
    rng, subject = np.random.default_rng(0), np.arange(200).repeat(10)
    positive = rng.random(2000) < np.where(subject % 2, 0.7, 0.3)
    rows = pd.DataFrame({"id": subject, "test": np.where(positive, "+", "-"), "y": subject % 2})
    return bp.fit(bp.NaiveBayes(), rows.value_counts().rename("n").reset_index(), "y", groups="id", weights="n")


def test_counted_rows_of_a_subject_join_as_repeated_ones_do(tested):
    rows = pd.DataFrame({"id": [-1, -1, -2, -3, -3], "test": list("+--+-"), "n": [9, 1, 4, 1, 0]})
    found, expected = (tested.predict(own, per="id") for own in (rows, repeated(rows)))
    np.testing.assert_allclose(found.proba, expected.proba)
    np.testing.assert_allclose(found.interval(), expected.interval(), atol=1e-6)
    assert found.proba[0, 1] > 0.99
    # The weights are used up, so each subject counts once.
    assert bp.evaluate(found, [1, 1, 1]).error.value == pytest.approx(1 / 3)
    given = tested.predict(rows.drop(columns="n"), per="id", weights=rows["n"].to_numpy())
    np.testing.assert_allclose(given.proba, expected.proba)


def test_copies_do_not_narrow_an_evaluation(two_clouds):
    fit, new = bp.fit(bp.Gaussian(), two_clouds[:150], "state"), two_clouds[150:]
    copied = pd.concat([new] * 5, ignore_index=True)
    once, five_times = (bp.evaluate(fit.predict(rows), "state") for rows in (new, copied))
    np.testing.assert_allclose(five_times.error, once.error, rtol=0.02)
    assert len(five_times.to_pandas()) == len(five_times) == 750


def test_a_loss_reads_the_scored_table_unless_it_is_given_another(two_clouds):
    fit, rows = bp.fit(bp.Gaussian(), two_clouds, "state"), two_clouds.assign(cost=np.linspace(0.1, 9, 300))
    rule = bp.MinRisk({"treat": 1, "wait": {"well": 0, "ill": {"cost": 1}}})
    prediction = fit.predict(rows)
    expected = np.where(prediction.proba.values[:, 0] * rows["cost"] >= 1, "treat", "wait")
    assert rule.decide(prediction).action.values.tolist() == expected.tolist()
    assert rule.decide(prediction[::-2]).action.values.tolist() == expected[::-2].tolist()
    assert set(rule.decide(prediction, rows.assign(cost=0.0)).action.values) == {"wait"}
    with pytest.raises(bp.InputError, match="'cost' is not in the table"):
        rule.decide(fit.predict(two_clouds))


def test_monitor_takes_groups_as_values():
    fit, reference, new = bp.fit(bp.Gaussian(), visits(1), "y", groups="id"), visits(2), visits(3)
    expected = bp.monitor(fit, None, new, reference=reference).to_pandas()
    anonymous, unnamed = new.drop(columns="id"), reference.drop(columns="id")
    both = pd.concat([new, reference], ignore_index=True)
    for data, known, groups in [
        (new, reference, new["id"].to_numpy()),
        (anonymous, reference, new["id"].tolist()),
        (anonymous, unnamed, (new["id"].to_numpy(), reference["id"].to_numpy())),
        (anonymous, both[600:].drop(columns="id"), both["id"]),
    ]:
        pd.testing.assert_frame_equal(bp.monitor(fit, None, data, reference=known, groups=groups).to_pandas(), expected)
    with pytest.warns(bp.CalibrationWarning, match="subjects of the reference are unknown"):
        bp.monitor(fit, None, anonymous, reference=unnamed, groups=new["id"].to_numpy())


@pytest.mark.parametrize(("before", "after"), [(-np.nan, np.nan), (np.nan, -np.nan), (-0.0, 0.0)])
def test_training_rows_are_recognised_whatever_the_sign_of_a_gap_or_a_zero(two_clouds, before, after):
    trained, reread = (two_clouds.assign(ratio=[0.5, *[cell] * 299]) for cell in (before, after))
    assert np.signbit(trained["ratio"].iloc[1]) != np.signbit(reread["ratio"].iloc[1])
    fit = bp.fit(bp.Gaussian(covariance="diagonal"), trained, "state", features=["u", "v", "ratio"])
    with pytest.warns(bp.CalibrationWarning, match="100% of the calibration rows repeat training rows"):
        bp.NeymanPearson({"ill": 0.1}).calibrate(fit.predict(reread), "state")


def test_an_unknown_option_lists_the_valid_ones(counted):
    with pytest.raises(bp.InputError, match=r"'weight'.*'groups', 'weights'"):
        bp.evaluate(counted.predict(COUNTS), "y", weight="n")

"""A capacity that is calibrated on the training rows must hold for new ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification

import bayesppl as bp

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning", "ignore::bayesppl.ModelWarning")

RULE = bp.MinRisk({"pass": {0: 0, 1: 1}, "inspect": {0: 1, 1: 0}}, max_share={"inspect": 0.1})


def table(n_rows, width=12, seed=0):
    values, y = make_classification(n_rows + 4000, width, n_informative=6, flip_y=0.3, random_state=seed)
    rows = pd.DataFrame(values).add_prefix("x").assign(y=y)
    return rows[:n_rows], rows[n_rows:]


def fitted(density, rows, **options):
    return bp.fit(density, rows, "y", seed=1, draws=10, progress=False, **options)


def share_inspected(rule, prediction):
    return (rule.decide(prediction).action == "inspect").mean().item()


@pytest.mark.slow
@pytest.mark.parametrize(("density", "width"), [(bp.Auto(), 12), (bp.Parzen(), 12), (bp.Gaussian(), 60)], ids=repr)
def test_new_rows_take_the_action_as_often_as_asked(density, width):
    shares = []
    for seed in range(4):
        train, new = table(600, width, seed)
        fit = fitted(density, train)
        shares.append(share_inspected(RULE.calibrate(fit.predict(train.drop(columns="y"))), fit.predict(new)))
    assert np.mean(shares) == pytest.approx(0.1, abs=3.5 * np.sqrt(0.1 * 0.9 / (4 * 600)))


@pytest.fixture(scope="module")
def auto():
    train, new = table(300)
    return fitted(bp.Auto(), train), train, new


@pytest.mark.slow
def test_neither_saving_nor_the_order_of_rows_moves_the_surcharge(auto, tmp_path):
    fit, train, _ = auto
    fit.save(tmp_path / "fit.nc")
    again = RULE.calibrate(bp.load(tmp_path / "fit.nc").predict(train[::-1]))
    np.testing.assert_allclose(again.surcharge, RULE.calibrate(fit.predict(train)).surcharge)


def test_new_rows_keep_their_own_scores(auto):
    fit, _, new = auto
    prediction = fit.predict(new[:1000])
    # With k rows above it a new row passes the threshold with probability (k + 1) / 1001, so k is 99.
    assert share_inspected(RULE.calibrate(prediction), prediction) == pytest.approx(0.099)


def test_rows_that_share_a_pattern_keep_the_score_that_new_rows_will_get():
    train, new = (rows[["x0", "x1", "x2", "y"]].gt(0).astype({"y": int}) for rows in table(600))
    fit = fitted(bp.TAN(), train)
    on_new = RULE.calibrate(fit.predict(new))
    assert share_inspected(RULE.calibrate(fit.predict(train)), fit.predict(new)) == share_inspected(
        on_new, fit.predict(new)
    )


@pytest.mark.parametrize("correct", [True, False])
def test_a_family_without_a_formula_is_held_out_by_subject(correct):
    shares = []
    for seed in range(4):
        train, new = table(300, seed=seed)
        visits = train.loc[train.index.repeat(2)].reset_index(names="subject")
        visits.iloc[:, 1:-1] += np.random.default_rng(seed).normal(0, 0.01, (600, 12))
        fit = fitted(bp.Parzen(bandwidth=0.3), visits, groups="subject", correct=correct)
        shares.append(share_inspected(RULE.calibrate(fit.predict(visits)), fit.predict(new)))
    assert np.mean(shares) == pytest.approx(0.1, abs=3.5 * np.sqrt(0.1 * 0.9 / (4 * 300)))


def test_rows_past_the_bounded_sample_borrow_the_held_out_scores_of_those_in_it(monkeypatch):
    monkeypatch.setattr("bayesppl.data.sample._MOST_ROWS", 1500)
    train, new = table(3000)
    fit = fitted(bp.Parzen(bandwidth=0.3), train)
    share = share_inspected(RULE.calibrate(fit.predict(train)), fit.predict(new))
    assert share == pytest.approx(0.1, abs=3.5 * np.sqrt(0.1 * 0.9 * (1 / 1500 + 1 / 4000)))


def test_joined_training_subjects_have_no_held_out_scores_and_say_so(subjects):
    train, _ = subjects(40, 3, 0)
    fit = fitted(bp.Gaussian(), train, groups="subject")
    with pytest.warns(bp.CalibrationWarning, match="no held-out scores"):
        RULE.calibrate(fit.predict(train, per="subject"))

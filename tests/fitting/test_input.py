"""Bad input names its cause, and every kind of table gives the same answers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_diabetes

import bayesppl as bp

rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"u": rng.normal(size=40), "v": rng.normal(size=40), "y": ["a", "b"] * 20})


def fit(data=ROWS, target="y", density=None, **options):
    return bp.fit(density or bp.Gaussian(), data, target, seed=0, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": ROWS.iloc[:0]}, "no rows"),
        ({"data": ROWS.assign(y="a")}, "only one label"),
        ({"target": "label"}, "'label' is not in the table.*'u', 'v', 'y'"),
        ({"data": ROWS.assign(y=[None, *ROWS.y[1:]])}, "missing in 1 of 40 rows, first at row 0"),
        ({"target": "u"}, "looks like a measurement"),
        ({"data": load_diabetes(as_frame=True).frame, "target": "target"}, "looks like a measurement"),
        ({"data": ROWS.assign(v=[np.inf, *ROWS.v[1:]])}, "'v' is infinite in 1 of 40"),
        ({"data": ROWS.assign(v=[*ROWS.v[:-1], "n/a"])}, "row 39 holds 'n/a'"),
        ({"data": ROWS.assign(v=["x", "z"] * 20)}, "'v' hold categories"),
        ({"data": ROWS[["u", "u", "y"]]}, "More than one column is named 'u'"),
        ({"data": ROWS[["y"]]}, "no column to learn from"),
        ({"data": "rows.csv"}, "read_table"),
        ({"features": ["w"]}, "'w' is not in the table"),
        ({"features": ["u", "y"]}, "includes the target"),
        ({"class_prior": {"a": 0.5, "b": 0.6}}, "sums to 1.1"),
        ({"class_prior": {"a": 1.0}}, "lacks the label 'b'"),
        ({"class_prior": {"a": 0.5, "c": 0.5}}, "names 'c'"),
        ({"class_prior": {"a": 1.5, "b": -0.5}}, "between 0 and 1"),
        ({"estimate": "median"}, "'posterior', 'mle'"),
        ({"draws": 0}, "draws is 0"),
        ({"density": bp.Gaussian}, r"bp.Gaussian\(\)"),
        ({"density": lambda x, y: None}, "@bp.density"),
    ],
)
def test_bad_training_input(arguments, message):
    with pytest.raises(bp.InputError, match=message):
        fit(**arguments)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[["u"]], "'v' is not in the table"),
        (ROWS.assign(u=-np.inf), "'u' is infinite"),
        (ROWS.assign(u="high"), "row 0 holds 'high'"),
        (np.zeros((2, 3)), "3 columns; expected 2"),
        (ROWS.iloc[0], r"iloc\[\[i\]\]"),
    ],
)
def test_bad_rows_to_score(rows, message):
    with pytest.raises(bp.InputError, match=message):
        fit().predict(rows)


def test_every_kind_of_table_gives_the_same_answers():
    expected, array = fit().predict(ROWS).proba.values, ROWS[["u", "v"]].to_numpy()
    for rows in (
        array,
        array.tolist(),
        pl.from_pandas(ROWS),
        ROWS.convert_dtypes(),
        ROWS.rename(columns=str.upper).iloc[:, ::-1],
    ):
        np.testing.assert_allclose(fit().predict(rows).proba, expected, rtol=1e-12)
    np.testing.assert_allclose(fit(pl.from_pandas(ROWS)).predict(ROWS).proba, expected, rtol=1e-12)
    np.testing.assert_allclose(fit(array, ROWS["y"].to_numpy()).predict(array).proba, expected, rtol=1e-12)


def test_identifiers_dates_and_free_text_are_left_out_with_a_notice():
    extra = {
        "customer_id": range(100, 140),
        "code": [f"C{i}" for i in range(40)],
        "opened": ["3 Jan 2021", "14/02/2021"] * 20,
        "note": [f"called about order {i}" for i in range(40)],
        "age": range(20, 60),
    }
    with pytest.warns(
        bp.DataWarning, match="'customer_id' .an identifier.*'code'.*'opened' .a date.*'note' .free text"
    ):
        assert fit(ROWS.assign(**extra)).features == ("u", "v", "age")


def test_later_edits_to_a_table_do_not_reach_a_prediction():
    frame, array = ROWS[["u", "v"]].copy(), ROWS[["u", "v"]].to_numpy(copy=True)
    predictions = [fit().predict(frame), fit().predict(array)]
    frame.iloc[:] = array[:] = 0.0
    for prediction in predictions:
        np.testing.assert_allclose(prediction.interval(), fit().predict(ROWS).interval())


def test_the_index_is_kept_whatever_it_is():
    for index in (
        pd.MultiIndex.from_product([range(20), ["a", "b"]]),
        pd.Index([7] * 40),
        pd.date_range("2020", periods=40),
    ):
        assert bp.MinError().decide(fit().predict(ROWS.set_axis(index))).to_pandas().index.equals(index)


def test_a_new_label_needs_a_new_fixed_prior():
    fixed, later = fit(class_prior={"a": 0.9, "b": 0.1}), ROWS.assign(y="c")
    with pytest.raises(bp.InputError, match="add the label 'c'"):
        fixed.update(later)
    assert list(fixed.update(later, class_prior={"a": 0.8, "b": 0.1, "c": 0.1}).class_prior.values) == [0.8, 0.1, 0.1]


def test_a_table_without_an_index_takes_a_series_by_position():
    shuffled = ROWS.assign(u=ROWS.u + 9 * (ROWS.y == "b")).sample(frac=1, random_state=0)
    for table in (shuffled[["u", "v"]].to_numpy(), pl.from_pandas(shuffled[["u", "v"]])):
        prediction = fit(table, shuffled["y"]).predict(table)
        assert bp.evaluate(prediction, shuffled["y"]).error.value == 0
        assert bp.cross_validate(bp.Gaussian(), table, shuffled["y"]).error.value == 0
        risk = bp.MinRisk({"go": "1 * v", "stop": 0}).decide(prediction, shuffled).risk
        np.testing.assert_allclose(risk.sel(action="go"), shuffled["v"])
    assert bp.evaluate(fit(shuffled).predict(shuffled), shuffled["y"].sort_index()).error.value == 0


def test_separate_labels_overwrite_no_feature():
    assert fit(ROWS[["u", "v"]].rename(columns={"v": "label"}), ROWS["y"].to_numpy()).features == ("u", "label")
    assert fit(ROWS, ROWS["y"]).features == ("u", "v")


@pytest.mark.parametrize("numbers", [np.arange(40) // 2, ROWS["v"]])
def test_numbers_read_as_text_because_of_one_cell_are_not_categories(numbers):
    with pytest.raises(bp.InputError, match=r"row 39 holds '\?'"):
        fit(ROWS.assign(v=[*map(str, numbers[:39]), "?"]), density=bp.NaiveBayes())
    assert (
        fit(ROWS.assign(v=["2", "3", "4", "5more"] * 10), density=bp.NaiveBayes()).details["kinds"]["v"]
        == "categorical"
    )


def test_polars_integers_with_nulls_stay_integers():
    counts = ROWS.assign(v=pd.array([None, *np.random.default_rng(1).poisson(1.5, 39)], "Int64"))
    from_pandas, from_polars = (fit(table, density=bp.NaiveBayes()) for table in (counts, pl.from_pandas(counts)))
    assert from_polars._record.layout.columns == from_pandas._record.layout.columns


@pytest.mark.filterwarnings("ignore:.*rows are copies")
def test_update_equals_fit_when_a_level_has_stray_spaces_or_says_why_not():
    rows = ROWS.assign(v=["p", "q", "q", "p"] * 5 + ["p ", "q", " q", "q"] * 5)
    updated, whole = fit(rows[:20], density=bp.NaiveBayes()).update(rows[20:]), fit(rows, density=bp.NaiveBayes())
    np.testing.assert_allclose(updated.predict(rows).proba, whole.predict(rows).proba)
    with pytest.warns(bp.DataWarning, match="'v' .empty"):
        without = fit(ROWS.assign(v=np.nan))
    with pytest.warns(bp.DataWarning, match="'v' was empty in training"):
        without.update(ROWS)

"""Cross-validation and the bootstrap on tables with groups, weights, copies, gaps and unlabelled rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import model_selection

import bayesppl as bp

COUNTS = pd.DataFrame({"k": list("uvwuvw"), "y": list("aaabbb"), "n": [40, 12, 0, 5, 21, 30]})
EXPANDED = COUNTS.loc[COUNTS.index.repeat(COUNTS["n"]), ["k", "y"]].reset_index(drop=True)


def noise(n, seed=0, visits=1):
    """The labels have nothing to do with the columns, so only a leak can give an error far below a half."""
    rng, who = np.random.default_rng(seed), np.arange(n).repeat(visits)
    x = rng.normal(size=(n, 3))[who] + 0.01 * rng.normal(size=(len(who), 3))
    return pd.DataFrame(x, columns=list("abc")).assign(y=who % 2), who


@pytest.mark.parametrize("rule", [None, bp.NeymanPearson("a", alpha=0.3)], ids=["min-error", "calibrated"])
def test_a_weighted_table_is_split_as_its_expansion_is(rule):
    weighted = bp.cross_validate(bp.NaiveBayes(), COUNTS, "y", rule, weights="n")
    expanded = bp.cross_validate(bp.NaiveBayes(), EXPANDED, "y", rule)
    pd.testing.assert_frame_equal(weighted.summary, expanded.summary)
    xr.testing.assert_identical(weighted.confusion, expanded.confusion)
    assert set(weighted._outcome.positions) == {0, 1, 3, 4, 5}


@pytest.mark.parametrize("rule", [None, bp.Reject(min_typicality=0.0)], ids=["closed form", "refits"])
def test_leave_one_out_leaves_out_one_observation_of_a_weighted_row(rule):
    weighted = bp.cross_validate(bp.NaiveBayes(), COUNTS, "y", rule, weights="n", folds="loo")
    expanded = bp.cross_validate(bp.NaiveBayes(), EXPANDED, "y", folds="loo")
    pd.testing.assert_frame_equal(weighted.summary.loc[["error", "brier"]], expanded.summary.loc[["error", "brier"]])
    assert weighted.confusion.values[:, :2].tolist() == expanded.confusion.values.tolist()


def test_the_bootstrap_and_a_comparison_take_weights():
    both = ((COUNTS, {"weights": "n"}), (EXPANDED, {}))
    weighted, expanded = (bp.bootstrap_error(bp.NaiveBayes(), rows, "y", replicates=8, **given) for rows, given in both)
    assert weighted.attrs == pytest.approx(expanded.attrs)
    densities = {"usual": bp.NaiveBayes(), "smooth": bp.NaiveBayes(smoothing=30)}
    pd.testing.assert_frame_equal(
        *(bp.compare(densities, rows, "y", folds=3, **given).to_pandas() for rows, given in both)
    )


def test_each_fold_is_fitted_and_calibrated_as_a_user_would():
    rows, who = noise(60, visits=3)
    rows = rows.assign(who=who, n=1 + np.arange(180) % 4, a=rows["a"].mask((rows["y"] == 1) & (who % 3 > 0)))
    options = {"groups": "who", "weights": "n", "labels": [1, 0], "missing": "informative", "seed": 0}
    result = bp.cross_validate(bp.Gaussian(), rows, "y", folds=2, **options)
    test = result._outcome.folds[0].test
    alone = bp.fit(bp.Gaussian(), rows.drop(index=test), "y", **options).predict(rows.iloc[test])
    pd.testing.assert_frame_equal(result.to_pandas().iloc[test].filter(like="p_"), alone.to_pandas())
    assert result.labels == (1, 0)
    screened = bp.cross_validate(bp.Gaussian(), rows, "y", bp.NeymanPearson(0, alpha=0.2), folds=2, **options)
    assert "from 5 held-out subjects" in screened._outcome.folds[0].rule.guarantee
    with pytest.raises(bp.InputError, match="19 subjects of 0"):
        bp.cross_validate(bp.Gaussian(), rows, "y", bp.NeymanPearson(0, alpha=0.05), calibration="held-out", **options)


@pytest.mark.slow
def test_informative_gaps_have_no_closed_form():
    rows = noise(16)[0]
    rows.loc[[1, 3, 5, 6], "a"] = np.nan
    asked, refitted = (
        bp.cross_validate(bp.NaiveBayes(), rows, "y", folds=folds, missing="informative")
        for folds in ("loo", model_selection.LeaveOneOut())
    )
    pd.testing.assert_frame_equal(asked.to_pandas(), refitted.to_pandas())


@pytest.mark.slow
@pytest.mark.parametrize("folds", [4, "loo", model_selection.KFold(4, shuffle=True, random_state=0)], ids=str)
def test_copies_stay_on_one_side_and_are_named_once(folds):
    thrice = pd.concat([noise(60)[0]] * 3, ignore_index=True)
    with pytest.warns(bp.DataWarning) as caught:
        result = bp.cross_validate(bp.KNN(k=1), thrice, "y", folds=folds, correct=False)
    assert result.error.value > 0.3
    assert result.error.upper - result.error.lower > 0.15  # 180 independent rows would give 0.12.
    said = [type(warning.message.notice).__name__ for warning in caught]
    assert said == ["Copies", "DividedCopies"][: 1 if isinstance(folds, int | str) else 2]
    assert "Other folds" not in str(caught[0].message)


def test_leave_one_out_refits_only_the_rows_that_have_copies():
    rows = noise(30)[0].iloc[[*range(30), 3, 3, 7, 8, 20]]
    with pytest.warns(bp.DataWarning, match="copies"):
        result = bp.cross_validate(bp.Gaussian(), rows, "y", folds="loo", estimate="mle")
    for row in (0, 3, 20, 29):
        with bp.notices.noting(hold=bp.notices.Notice):
            alone = bp.fit(bp.Gaussian(), rows.drop(index=row), "y", estimate="mle").predict(rows.loc[[row]])
        pd.testing.assert_frame_equal(result.to_pandas().loc[[row]].filter(like="p_"), alone.to_pandas())


@pytest.mark.slow
def test_the_bootstrap_draws_whole_subjects_and_copies():
    rows, who = noise(60, visits=4)
    assert bp.bootstrap_error(bp.KNN(k=1), rows, "y", groups=who, replicates=10).attrs["out_of_bag"] > 0.35
    with pytest.warns(bp.DataWarning, match="copies"):
        assert bp.bootstrap_error(bp.KNN(k=1), rows.iloc[4 * who], "y", replicates=10).attrs["out_of_bag"] > 0.35


def test_a_split_in_time_may_divide_subjects_but_says_so():
    rows, who = noise(30, visits=4)
    order = np.argsort(np.arange(120) % 4, kind="stable")
    with pytest.warns(bp.DataWarning, match="3 of the 3 given splits train on subjects"):
        result = bp.cross_validate(
            bp.Gaussian(), rows.iloc[order], "y", folds=model_selection.TimeSeriesSplit(3), groups=who[order]
        )
    assert [fold.fit._record.n_rows for fold in result._outcome.folds] == [30, 60, 90]


@pytest.mark.parametrize("splitter", [False, True])
def test_given_positions_are_those_of_the_table_as_passed(splitter):
    rows = noise(60)[0].assign(n=(np.arange(60) != 50).astype(int))
    rows["y"] = rows["y"].mask(rows.index < 10)
    folds = (
        model_selection.PredefinedSplit([0] * 10 + [-1] * 30 + [1] * 20) if splitter else [(range(40), range(40, 60))]
    )
    with pytest.warns(bp.DataWarning, match="10 of 60 rows"):
        result = bp.cross_validate(bp.Gaussian(), rows, "y", folds=folds, weights="n", unlabelled="drop")
    (fold,) = result._outcome.folds
    assert list(fold.test) == list(result.to_pandas().index) == [*range(40, 50), *range(51, 60)]
    assert fold.fit._record.n_rows == 30

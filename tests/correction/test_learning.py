"""When a fit is corrected, and that every way to the same rows gives the same correction."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse, stats
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app

NAIVE = bp.Gaussian(covariance="diagonal")


def acted_on(fit, rows):
    assert fit.correction is not None
    return fit.predict(rows).corrected.proba.values


@pytest.mark.slow
@pytest.mark.parametrize("n", [60, 300, 3000])
def test_a_right_model_is_left_alone(n):
    rng, corrected = np.random.default_rng(n), 0
    for run in range(100):
        y = (rng.random(n) < 0.35).astype(int)
        values = rng.normal(size=(n, 4)) + np.outer(y, [1.2, 0.6, 0.3, 0])
        corrected += bp.fit([NAIVE, bp.Gaussian()][run % 2], values, y, seed=1).correction is not None
    assert corrected <= 3


@pytest.mark.parametrize("scale", [1, 1000, 1e7])
def test_a_table_of_counts_that_the_model_fits_is_left_alone(scale):
    cells = pd.MultiIndex.from_product([list("ab"), list("uv"), list("st")], names=["y", "k", "m"]).to_frame(
        index=False
    )
    counts = np.einsum("yk,ym->ykm", [[8, 2], [3, 7]], [[6, 4], [1, 9]]).ravel() * scale
    assert bp.fit(bp.NaiveBayes(), cells, "y", weights=counts).correction is None


def test_point_estimates_are_never_corrected_and_the_option_is_checked(train):
    assert bp.fit(NAIVE, train, "y", estimate="mle").correction is None
    with pytest.raises(bp.InputError, match="correct is 'no'"):
        bp.fit(NAIVE, train, "y", correct="no")


@pytest.mark.parametrize("n", [3000, 25_000])
def test_an_update_dask_and_a_saved_file_give_the_correction_of_one_fit(echoes, new, n, tmp_path):
    rows = echoes(n, 0)
    whole = bp.fit(NAIVE, rows, "y", seed=1)
    bp.fit(NAIVE, rows[: n // 3], "y", seed=1).save(tmp_path / "first.nc")
    updated = bp.load(tmp_path / "first.nc").update(rows[n // 3 :])
    backwards = bp.fit(NAIVE, rows.iloc[::-1, ::-1], "y")
    for other in (updated, backwards, bp.fit(NAIVE, dd.from_pandas(rows, npartitions=7), "y")):
        np.testing.assert_allclose(acted_on(other, new), acted_on(whole, new), atol=1e-8)
    assert whole.correction.n_rows == min(n, 10_000)


def test_a_saved_fit_decides_and_calibrates_as_it_did(fit, new, rule, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, promise = bp.load(tmp_path / "fit.nc"), bp.NeymanPearson("worn", alpha=0.05)
    pd.testing.assert_frame_equal(*(rule.decide(one.predict(new[:50])).to_pandas() for one in (fit, loaded)))
    assert promise.calibrate_from_model(loaded).log_threshold == promise.calibrate_from_model(fit).log_threshold
    assert len(promise.calibrate_from_model(fit).decide(loaded.predict(new[:5]))) == 5


def test_a_rule_calibrated_on_corrected_scores_refuses_the_uncorrected_fit(fit, train, new):
    promise = bp.NeymanPearson("worn", alpha=0.05).calibrate(fit.predict(new), new["y"])
    with pytest.raises(bp.InputError, match="another fit"):
        promise.decide(bp.fit(NAIVE, train, "y", seed=1, correct=False).predict(new))


def test_without_a_correction_a_fit_of_statistics_holds_no_rows(train, tmp_path):
    bp.fit(NAIVE, train, "y", correct=False).save(tmp_path / "fit.nc")
    assert train.loc[7, "a"].tobytes() not in (tmp_path / "fit.nc").read_bytes()


@pytest.mark.slow
def test_the_estimator_and_the_shell_act_on_the_same_probabilities(fit, train, new, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train.to_csv("train.csv", index=False)
    new[:40].to_csv("new.csv", index=False)
    expected = {True: acted_on(fit, new[:40]), False: fit.predict(new[:40]).proba.values}
    for correct, flags in ((True, []), (False, ["--no-correction"])):
        estimator = bp.BayesClassifier(NAIVE, correct=correct).fit(train.drop(columns="y"), train["y"])
        np.testing.assert_allclose(estimator.predict_proba(new[:40].drop(columns="y")), expected[correct])
        line = "fit train.csv --target y --model gaussian --set covariance=diagonal -o fit.nc"
        said = CliRunner().invoke(app, [*line.split(), *flags], catch_exceptions=False).stderr
        assert ("--no-correction undoes that" in said) == correct
        decided = pd.read_csv(io.StringIO(CliRunner().invoke(app, ["decide", "fit.nc", "new.csv"]).stdout))
        np.testing.assert_allclose(decided[["p_fine", "p_worn"]], expected[correct], atol=1e-9)
        assert ("model_p_worn" in decided) == correct


def test_folds_depend_on_no_order_name_or_unit(corrected_fit, echoes, new):
    def scaled(rows):
        return (rows[list("edcba")] * [1, -1e3, 1e-3, 7, 1] + 5).add_prefix("new ").assign(y=rows["y"])

    rows, parzen = echoes(300, 0), bp.Parzen(bandwidth=0.03)
    rows["subject"] = rows.index // 2
    first = corrected_fit(rows, parzen, groups="subject")
    again = corrected_fit(scaled(rows).assign(subject=rows["subject"])[::-1], parzen, groups="subject")
    assert first.correction.method == "folds"
    np.testing.assert_allclose(acted_on(again, scaled(new[:50])), acted_on(first, new[:50]), atol=1e-6)


@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
@pytest.mark.parametrize("groups", [None, "subject"])
def test_copies_and_subjects_are_held_out_together(corrected_fit, echoes, new, truth, groups):
    """Left in, they would bear out a window that knows each row by heart."""
    rows = pd.concat([echoes(300, 0).assign(subject=range(300))] * 3)
    if groups:
        rows[list("abcde")] += np.random.default_rng(0).normal(0, 1e-4, (900, 5))
    fit = corrected_fit(rows, bp.Parzen(bandwidth=0.01), features=list("abcde"), groups=groups)
    judged = bp.evaluate(fit.predict(new), new["y"])
    assert judged.expected_risk.value == pytest.approx(judged.risk.value, abs=3 * np.sqrt(0.25 * 0.75 / 300))


@pytest.mark.slow
@pytest.mark.parametrize("kinds", ["multinomial", "binary"])
def test_a_sparse_matrix_is_corrected_as_its_dense_table_is(kinds, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1500)
    # Each word brings three others with it, which passes for four pieces of evidence.
    counts = np.tile(rng.poisson(rng.gamma(8, 0.02, (2, 60))[y]), 4).clip(max=1 if kinds == "binary" else None)
    words = bp.NaiveBayes(kinds=kinds)
    bp.fit(words, sparse.csr_array(counts), y).save(tmp_path / "fit.nc")
    found = acted_on(bp.load(tmp_path / "fit.nc"), sparse.csr_array(counts[:50]))
    np.testing.assert_allclose(found, acted_on(bp.fit(words, counts, y), counts[:50]), atol=1e-8)


def test_a_pattern_that_fills_a_large_table_is_sampled_in_proportion():
    """Were it kept for one label and lost for the other, the rows would seem to contradict a right model."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200_000)
    rare = rng.random((200_000, 40)) < np.where(y, 0.05, 0.03)[:, None]
    assert bp.fit(bp.NaiveBayes(), rare.astype(float), y).correction is None


@bp.density
def own_effects(x, y):
    shift = pm.Normal("shift", 0, 2)
    effect = pm.HalfNormal("tau", 2) * pm.Normal("z", dims="subject_level")
    pm.Normal("a", shift * y + effect[x["subject"]], pm.HalfNormal("sigma", 1), observed=x["a"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")
def test_a_subject_with_an_effect_of_its_own_is_held_out_as_a_new_one(subjects):
    rows = subjects(60, 4, 0, between=0.95)[0].astype({"subject": str})
    fit = bp.fit(own_effects, rows, "y", groups=False, seed=1, draws=300, tune=300, chains=2, progress=False)
    held_out = fit._record.held_out
    ratios = np.diff(held_out.log_density)[:, 0]
    assert fit.correction is None
    # A new subject's ratio is linear in its cell. A known one's would give its label away.
    assert stats.pearsonr(ratios, held_out.rows.values[:, 0]).statistic > 0.97
    assert len(np.unique(held_out.rows.design.units)) == 60

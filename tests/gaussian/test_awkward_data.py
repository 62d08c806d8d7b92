"""The default prior, incomplete rows, singular plug-ins and limits."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.datasets import load_digits, load_wine
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.metrics import log_loss

import bayesppl as bp
from bayesppl.densities.base import Options
from bayesppl.densities.conjugate.moments import Moments

CASES = ["full", "shared", "diagonal", "spherical"]
LINE = pd.DataFrame({"u": [0, 1, 2, 3, 5, 6, 5, 7], "v": [0, 2, 4, 6, 1, 0, 2, 2], "y": list("AAAABBBB")})


def frame(values, y):
    return pd.DataFrame(values).add_prefix("x").assign(y=y)


def correlated(n, rng, width=2):
    y = np.arange(n) % 2
    return frame(0.6 * rng.normal(size=(n, width)) + 0.8 * rng.normal(size=(n, 1)) + y[:, None], y)


def test_moments_merge_and_keep_their_digits_far_from_zero():
    rng = np.random.default_rng(0)
    values, y = rng.integers(0, 1000, (500, 2)) ** 2 / 2**16, rng.integers(2, size=500)
    parts = [
        Moments.of(values[rows] + 2**30, y[rows], 2) for rows in (slice(0), slice(1), slice(1, 90), slice(90, 500))
    ]
    merged = parts[0].merged(parts[1]).merged(parts[2]).merged(parts[3])
    for power, found in [(2, merged.squares), (3, merged.cubes), (4, merged.fourths)]:
        np.testing.assert_allclose(found[1], stats.moment(values[y == 1], power) * y.sum(), rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_collinear_rows_are_fine_under_the_prior(case):
    proba = bp.fit(bp.Gaussian(covariance=case), LINE, "y").predict({"u": [1.5, 1.5, 6], "v": [3, 3.3, 1]}).proba
    assert (proba.values[[0, 1, 2], [0, 0, 1]] > 0.9).all()


@pytest.mark.parametrize(
    ("case", "rows", "message"),
    [
        ("full", LINE, "label 'A' is singular.*'u', 'v' are collinear"),
        ("full", LINE.assign(v=LINE.v + 1e9), "label 'A' is singular"),
        ("full", LINE.iloc[2:], "label 'A' is singular: 2 rows are too few for 2 columns"),
        ("shared", LINE.assign(v=3 * LINE.u), "labels 'A', 'B' is singular"),
        ("diagonal", LINE.assign(v=[1, 2, 3, 4, 0.1, 0.1, 0.1, 0.1]), "label 'B' is singular: column 'v'"),
        ("diagonal", LINE.iloc[:5], "label 'B' is singular"),
        ("spherical", LINE.iloc[3:5], "labels 'A', 'B' is singular"),
        ("full", LINE.assign(v=LINE.v.where(LINE.y == "A")), "Label 'B' has no value in column 'v'"),
    ],
)
@pytest.mark.parametrize("estimate", ["mle", "unbiased"])
def test_a_singular_plug_in_names_the_label(case, rows, message, estimate):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(bp.Gaussian(covariance=case), rows, "y", estimate=estimate)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("estimate", ["posterior", "unbiased"])
def test_constant_and_empty_columns_and_a_label_without_rows_change_nothing(case, estimate):
    rows, density = correlated(40, np.random.default_rng(1)), bp.Gaussian(covariance=case)
    expected = bp.fit(density, rows, "y", estimate=estimate).predict(rows).log_density.values
    padded = rows.assign(c=np.where(rows.index % 3, 0.3, np.nan), e=np.nan)
    fit = bp.fit(density, padded, "y", features=["c", "x0", "e", "x1"], estimate=estimate)
    np.testing.assert_allclose(fit.predict(rows.assign(c=9.0, e=1.0)).log_density, expected, rtol=1e-7)
    means, covariances = fit._record.posterior.gaussians(None)
    assert means[0, :, 0].tolist() == [0.3, 0.3]
    assert covariances[0, :, 0].tolist() == [[1, 0, 0, 0]] * 2

    fold = fit._record.layout.widened_by(padded.assign(y=2)).rows(padded)
    found = density._posterior(fold, Options(estimate)).log_density(fold.values)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[:, :2], expected, rtol=1e-7)


def test_nothing_but_constants_gives_the_class_prior():
    fit = bp.fit(bp.Gaussian(), LINE.iloc[1:].assign(u=1, v=2), "y")
    np.testing.assert_allclose(fit.predict(LINE).proba[0], [4 / 9, 5 / 9])
    assert (fit.predict(LINE).interval()[..., 1] < 1).all()


def test_the_strength_follows_how_alike_the_labels_are():
    rng = np.random.default_rng(2)
    alike = correlated(600, rng, 5)
    unlike = alike.assign(x0=alike.x0 * np.where(alike.y, -1, 1))
    strengths = [bp.fit(bp.Gaussian(), rows, "y").details["shrinkage_to_pooled"] for rows in (alike, unlike)]
    assert strengths[0] > 300
    assert strengths[1] < 20


@pytest.mark.parametrize("case", ["full", "diagonal"])
def test_the_prior_does_not_swamp_a_tight_label_or_stretch_distant_ones(case):
    rng, y = np.random.default_rng(3), np.arange(400) % 2
    values = rng.normal(size=(400, 2)) * np.where(y[:, None], [1000, 1], 1) + np.outer(y, [0, 1e5])
    covariance = bp.fit(bp.Gaussian(covariance=case), frame(values, y), "y")._record.posterior.gaussians(None)[1]
    np.testing.assert_allclose(np.diag(covariance[0, 0]), values[y == 0].var(axis=0), rtol=0.15)


@pytest.mark.slow  # The peer needs scikit-learn 1.8, which `make lowest` lacks.
def test_fewer_rows_than_columns_beats_shrinkage_qda():
    values, y = load_digits(return_X_y=True)
    proba = bp.fit(bp.Gaussian(), values[:300], y[:300]).predict(values[300:900]).proba
    peer = QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.3).fit(values[:300], y[:300])
    assert log_loss(y[300:900], proba) < log_loss(y[300:900], peer.predict_proba(values[300:900]))


def test_leave_one_out_under_the_default_prior_does_not_flatter():
    """With more columns than rows, a pooled target that kept the row would classify noise almost perfectly."""
    rng = np.random.default_rng(4)
    rows = frame(rng.normal(size=(40, 8)) @ rng.normal(size=(8, 60)) + rng.normal(size=(40, 60)), np.arange(40) % 2)
    posterior = bp.fit(bp.Gaussian(), rows, "y")._record.posterior
    right = (posterior.leave_one_out(posterior.layout.rows(rows)).argmax(axis=1) == rows.y).mean()
    assert right < 0.5 + 2.5 * np.sqrt(0.25 / 40)


@pytest.mark.filterwarnings("ignore:A gap counts as evidence")
def test_em_finds_the_closed_form_estimate_for_a_monotone_pattern():
    """Anderson's factorisation: the first column from all rows, and the regression on it from the complete ones."""
    rows = correlated(200, np.random.default_rng(5))
    rows.loc[rows.x0 > 0.7, "x1"] = np.nan
    means, covariances = bp.fit(bp.Gaussian(), rows, "y", estimate="mle")._record.posterior.gaussians(None)
    own = rows.query("y == 0")
    slope, intercept = np.polyfit(own.dropna().x0, own.dropna().x1, 1)
    variance, noise = own.x0.var(ddof=0), (own.x1 - slope * own.x0).var(ddof=0)
    np.testing.assert_allclose(means[0, 0], [own.x0.mean(), intercept + slope * own.x0.mean()], atol=1e-8)
    expected = variance * np.outer([1, slope], [1, slope]) + np.diag([0, noise])
    np.testing.assert_allclose(covariances[0, 0], expected, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["full", "shared"])
def test_intervals_after_incomplete_rows_cover(case):
    """Under a weak fixed prior, so that what is judged is the treatment of the missing cells."""
    density = bp.Gaussian(covariance=case, parameter_prior=bp.GaussianPrior(0, 0.01, 0.3, 3))
    rng, covered = np.random.default_rng(6), []
    for _ in range(60):
        rows = correlated(120, rng, 3)
        rows.iloc[:, :3] = rows.iloc[:, :3].mask(rng.random((120, 3)) < [0.1, 0.3, 0.6])
        posterior = bp.fit(density, rows, "y", draws=250, chains=1, seed=0, correct=False)._record.posterior
        means, covariances = posterior.gaussians(np.arange(250))
        drawn = np.concatenate([means - [[0], [1]], covariances[:, :, 2] - [0.64, 0.64, 1]], axis=2)
        lower, upper = np.quantile(drawn, [0.05, 0.95], axis=0)
        covered.append((lower < 0) & (upper > 0))
    assert np.mean(covered, axis=(0, 1)).min() > 0.9 - 3 * np.sqrt(0.09 / 60)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_column_that_one_label_never_shows_leaves_its_others_alone(case):
    rows, density = correlated(400, np.random.default_rng(7)), bp.Gaussian(covariance=case)
    holed, query = rows.assign(x1=rows.x1.where(rows.y == 0)), rows.iloc[:20]
    fit = bp.fit(density, holed, "y", missing="ignorable", seed=0)
    expected = bp.fit(density, rows, "y").predict(query.assign(x1=np.nan)).proba
    np.testing.assert_allclose(fit.predict(query.assign(x1=np.nan)).proba, expected, atol=0.05)
    by_draw = fit._record.posterior.log_density_draws(query.values[:, :2], np.arange(4000))
    np.testing.assert_allclose(special.logsumexp(by_draw, 0) - np.log(4000), fit.predict(query).log_density, atol=0.15)
    if case != "spherical":
        moved = bp.fit(density, holed.assign(x0=holed.x0 + 1e9, x1=holed.x1 * 1e-6), "y", missing="ignorable")
        found = moved.predict(query.assign(x0=query.x0 + 1e9, x1=query.x1 * 1e-6)).proba
        np.testing.assert_allclose(found, fit.predict(query).proba, atol=1e-5)


def test_statistics_of_incomplete_rows_stop_growing():
    rng = np.random.default_rng(8)
    rows = correlated(3000, rng, 3)
    rows.iloc[:, :3] = rows.iloc[:, :3].mask(rng.random((3000, 3)) < 0.3)
    first = bp.fit(bp.Gaussian(), rows, "y")
    more = rows.assign(**(rows.iloc[:, :3] + 0.1))
    sizes = [len(fit._record.posterior.statistics.incomplete.y) for fit in (first, first.update(more))]
    assert max(sizes) <= 2 * 7 * 3  # Labels × patterns × columns.
    with pytest.raises(bp.UnsupportedError, match="incomplete"):
        first._record.posterior.leave_one_out(first._record.layout.rows(rows))


def test_draws_beyond_the_memory_budget_are_made_again_alike(monkeypatch):
    wine = load_wine(as_frame=True).frame
    expected = bp.fit(bp.Gaussian(), wine, "target", seed=3).idata["posterior"]["covariance"]
    monkeypatch.setattr("bayesppl.densities.conjugate.draws._KEPT_NUMBERS", 0)
    posterior = bp.fit(bp.Gaussian(), wine, "target", seed=3)._record.posterior
    np.testing.assert_array_equal(posterior.gaussians(np.array([3999, 0, 3999]))[1][2], expected[-1, -1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("density", "rows", "message"),
    [
        (bp.Gaussian, frame(np.eye(4, 6000), [0, 1, 0, 1]), "6,000 columns.*limit of 4 GiB.*diagonal"),
        (bp.Gaussian, LINE.assign(u=LINE.u * 1e200), "'u' runs from 0 to 7e.200"),
        (bp.Gaussian, LINE.assign(u=list("abababab")), "'u' hold categories"),
        (lambda: bp.Gaussian(covariance="tied"), LINE, "'full', 'shared'"),
        (lambda: bp.Gaussian(covariance=np.eye(2)), LINE, "GaussianPrior"),
        (lambda: bp.Gaussian(parameter_prior=(0, 1, 1, 5)), LINE, "is a tuple"),
    ],
)
def test_bad_input_is_refused(density, rows, message):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(density(), rows, "y")


@pytest.mark.slow
def test_exact_families_never_import_pymc(tmp_path):
    script = """
import sys, numpy as np, bayesppl as bp
values = np.random.default_rng(0).normal(size=(20, 2))
for density in (bp.Gaussian(), bp.NaiveBayes()):
    bp.fit(density, values, np.arange(20) % 2).save("fit.nc")
    bp.load("fit.nc").predict(values[:1]).interval()
assert not {"pymc", "pytensor"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.Gaussian(), bp.NaiveBayes()], ids=["gaussian", "naive_bayes"])
def test_a_shifted_prevalence_is_covered(density, monkeypatch):
    monkeypatch.setattr("bayesppl.fitting.prevalence._REPLICATES", 60)
    rng, found = np.random.default_rng(9), []
    for _ in range(40):
        y, later = np.arange(80) % 2, rng.random(300) < 0.2
        train, unlabelled = (rng.normal(size=(len(at), 2)) + 1.5 * at[:, None] for at in (y, later))
        shares = bp.fit(density, train, y, seed=0, progress=False).estimate_class_prior(unlabelled)
        found.append([part.values[1] for part in (shares.value, shares.lower, shares.upper)])
    value, lower, upper = np.transpose(found)
    assert abs(value.mean() - 0.2) < 4 * value.std() / np.sqrt(40)
    assert ((lower < 0.2) & (upper > 0.2)).mean() > 0.9 - 3 * np.sqrt(0.09 / 40)
    assert (upper - lower).mean() < 1.5 * 3.29 * value.std()

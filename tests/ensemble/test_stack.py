"""`Stack` through the public calls."""

import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier

import bayesppl as bp
from bayesppl.densities.ensemble.training_rows import TrainingRows
from bayesppl.densities.held_out import scores_without_refits
from bayesppl.fitting import LabelledTable, TableArguments

COPIES = [f"x{at}" for at in range(6)]


def echoes(n, seed):
    """Six near copies of one measurement, which naive Bayes counts six times. The log odds are 1.5 x."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < 0.3).astype(int)
    x = rng.normal(1.5 * y - 0.75)
    return pd.DataFrame(x[:, None] + 0.01 * rng.normal(size=(n, 6)), columns=COPIES).assign(state=y)


def fit(densities, data, **options):
    return bp.fit(bp.Stack(densities), data, "state", **{"seed": 1, "draws": 250, "progress": False} | options)


@pytest.fixture(scope="module")
def recalibrated():
    return fit([bp.NaiveBayes()], echoes(4000, 0))


def test_a_stack_of_one_counts_copies_once(recalibrated):
    member = recalibrated.details["members"].iloc[0]
    # A logistic slope has the variance 1 / Σ p (1 − p) s², as a share of itself.
    odds = 1.5 * echoes(4000, 0)["x0"]
    proba = special.expit(odds + special.logit(0.3))
    assert member["weight"] == pytest.approx(1 / 6, rel=4 / np.sqrt(np.sum(proba * (1 - proba) * odds**2)))
    assert member["lower"] < member["weight"] < member["upper"]
    assert member["held_out"] == "leave-one-out"


@pytest.mark.parametrize("observed", [6, 3, 1])
@pytest.mark.parametrize("share", [0.3, 0.05])
def test_probabilities_are_right_under_any_prior_and_with_copies_missing(recalibrated, share, observed):
    rows = echoes(500, 1).assign(**dict.fromkeys(COPIES[observed:], np.nan))
    found = recalibrated.predict(rows, class_prior={0: 1 - share, 1: share}).proba.values[:, 1]
    assert np.abs(found - special.expit(1.5 * rows["x0"] + special.logit(share))).mean() < 0.04


def test_the_class_densities_integrate_to_one():
    model, grid = fit([bp.Gaussian()], echoes(2000, 2)[["x0", "state"]]), np.linspace(-12, 12, 4001)
    density = np.exp(model.predict(pd.DataFrame({"x0": grid})).log_density.values)
    np.testing.assert_allclose(np.trapezoid(density, grid, axis=0), 1, atol=0.03)


def test_simulated_rows_agree_with_the_probabilities(recalibrated):
    rows = recalibrated.simulate(8000, seed=0)
    proba = recalibrated.predict(rows).proba.values[:, 1]
    for part in np.array_split(np.argsort(proba), 4):
        assert rows["state"].iloc[part].mean() == pytest.approx(proba[part].mean(), abs=4 * 0.5 / np.sqrt(len(part)))


@pytest.mark.slow
def test_a_threshold_from_the_model_holds_on_fresh_rows(recalibrated):
    null = echoes(6000, 3).query("state == 0")
    for delta, least in ((None, 0.07), (0.1, 0.05)):
        rule = bp.NeymanPearson(0, alpha=0.1, delta=delta).calibrate_from_model(recalibrated)
        assert least < (rule.decide(recalibrated.predict(null)).action == 1).mean() < 0.13


def test_the_draws_average_exactly_and_keep_their_size_in_any_units():
    rows = echoes(200, 4)
    rows[COPIES] *= 1e-30
    model = fit([bp.Gaussian(), bp.NaiveBayes()], rows)
    posterior, values = model._record.posterior, rows[COPIES].to_numpy()[:20]
    drawn = posterior.log_density_draws(values, np.arange(1000))
    np.testing.assert_allclose(special.logsumexp(drawn, axis=0) - np.log(1000), posterior.log_density(values))
    np.testing.assert_allclose(posterior.log_density_draws(values[3:5], np.array([17]))[0], drawn[17, 3:5])
    assert model.predict(rows).ess.min() > 900
    assert model.idata["posterior"]["weight"].shape == (4, 250, 2)


@pytest.mark.slow
def test_each_member_takes_the_columns_that_it_can(tmp_path):
    rng = np.random.default_rng(50)
    rows = echoes(600, 5)[["x0", "state"]]
    rows["shade"] = np.where(rng.random(600) < 0.2 + 0.6 * rows["state"], "dark", "pale")
    rows["flag"], rows["grade"] = rng.random(600) < 0.5, rng.integers(1, 4, 600)
    members = [bp.Gaussian(), bp.Gaussian(), bp.NaiveBayes(kinds={"grade": "categorical"}), bp.TAN(), bp.KNN(k=30)]
    model = fit(members, rows)
    assert model.features == ("x0", "shade", "flag", "grade")
    assert model.details["members"].index.is_unique
    assert model.details["members"]["held_out"].iloc[3] == "folds"
    truth = special.expit(1.5 * rows["x0"] + np.where(rows["shade"] == "dark", 1, -1) * np.log(4) + special.logit(0.3))
    assert np.abs(model.predict(rows).proba.values[:, 1] - truth).mean() < 0.06
    model.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(bp.load(tmp_path / "fit.nc").predict(rows).interval(), model.predict(rows).interval())


def test_psis_matches_the_closed_form_and_gives_way_to_folds_when_it_fails():
    def gaussian_without_shortcut(frame):
        training = TrainingRows.of(LabelledTable.of(bp.Gaussian(), frame, "state", TableArguments()).rows)
        rows = training.rows
        record = bp.fit(bp.Gaussian(), frame, "state", seed=0, progress=False)._record
        posterior, exact = record.posterior, record.posterior.leave_one_out(rows)
        drawn = {name: getattr(posterior, name) for name in ("n_draws", "spaced_draws", "log_density_draws")}
        found = scores_without_refits(SimpleNamespace(**drawn, trace="as if by NUTS"), rows, training.judged, 0.02)
        if found is None:
            return None
        own = (np.arange(len(rows)), rows.y)
        return np.abs(found[0] - exact)[own], np.abs(posterior.log_density(rows.values) - exact)[own], found[1]

    error, in_sample_error, how = gaussian_without_shortcut(echoes(80, 6)[["x0", "state"]])
    assert how == "PSIS-LOO"
    assert error.mean() < in_sample_error.mean() / 2
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(16, 40))).assign(state=np.arange(16) % 2)
    assert gaussian_without_shortcut(wide) is None


@bp.density
def alarms(x, y):
    import pymc as pm

    rate = pm.Gamma("rate", 2, 1, dims="label")
    pm.Poisson("alarms", rate[y] * x["hours"], observed=x["alarms"])


@pytest.mark.slow
def test_a_declared_member_keeps_its_covariate_its_diagnostics_and_its_check_on_loading(tmp_path):
    rng = np.random.default_rng(7)
    rows = pd.DataFrame({"state": rng.integers(2, size=300), "hours": rng.uniform(1, 4, 300), "unread": 1.5})
    rows["alarms"] = rng.poisson((1 + rows["state"]) * rows["hours"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The sampling has problems")
        model = fit([alarms], rows, chains=2, tune=250)
        model.save(tmp_path / "fit.nc")
        loaded = bp.load(tmp_path / "fit.nc", density=alarms)
    assert (model.features, model.covariates) == (("alarms",), ("hours",))
    assert list(model.details["members"]["held_out"]) == ["PSIS-LOO"]
    assert all(name.startswith("alarms: rate") for name in model.diagnostics.summary.index)
    proba = model.predict(rows).proba.values
    assert np.abs(proba[:, 1] - special.expit(rows["alarms"] * np.log(2) - rows["hours"])).mean() < 0.06
    np.testing.assert_array_equal(loaded.predict(rows).proba, proba)
    np.testing.assert_allclose(model.predict(rows[:1].assign(alarms=np.nan)).proba[0], model.class_prior)
    simulated = model.simulate(500, seed=0)
    assert simulated["alarms"].dtype == np.int64
    assert (simulated["alarms"] >= 0).all()
    assert (simulated["hours"] > 0).all()
    with pytest.raises(bp.InputError, match="Pass it again"):
        bp.load(tmp_path / "fit.nc")


def test_a_member_that_rules_labels_out_gives_no_nan_unless_all_members_do():
    rng = np.random.default_rng(8)
    rows = pd.DataFrame({"state": np.arange(200) % 2}).assign(x=lambda rows: rng.random(200) + rows["state"] / 2)
    window, query = bp.Parzen(kernel="box", bandwidth=0.1, scale=False), pd.DataFrame({"x": [0.1, 0.75, 9.0]})
    alone, helped = fit([window], rows).predict(query), fit([window, bp.Gaussian()], rows).predict(query)
    assert alone.proba.values[0].tolist() == [1, 0]
    assert np.isnan(alone.proba.values[2]).all()
    # Only the first label reaches 0.1, and both are equally dense at 0.75.
    np.testing.assert_allclose(helped.proba[:2, 0], [1, 0.5], atol=0.1)
    np.testing.assert_allclose(helped.proba.sum("label"), 1)
    bounds = helped.interval().values
    assert ((bounds[..., 0] >= 0) & (bounds[..., 0] <= bounds[..., 1]) & (bounds[..., 1] <= 1)).all()
    assert bounds[1, 0, 0] < 0.5 < bounds[1, 0, 1]


@pytest.mark.parametrize(
    ("densities", "message"),
    [([], "one or more"), (bp.Gaussian(), "must be a list"), ([bp.Gaussian(), bp.TAN], "Member 2")],
)
def test_bad_members_are_named(densities, message):
    with pytest.raises(bp.InputError, match=message):
        bp.Stack(densities)


def test_a_member_with_no_column_is_named():
    with pytest.raises(bp.InputError, match=r"Gaussian.*none of the columns 'shade'"):
        fit([bp.Gaussian(), bp.NaiveBayes()], pd.DataFrame({"shade": list("aabb"), "state": [0, 1, 0, 1]}))


@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
def test_a_classifier_takes_neither_a_hidden_cell_nor_an_unknown_level_for_a_gap():
    rng = np.random.default_rng(0)
    ill = rng.random(600) < 0.4
    test = np.where(~ill & (rng.random(600) < 0.6), None, rng.choice(["u", "v"], 600))
    rows = pd.DataFrame({"x": rng.normal(ill * 0.5), "test": pd.Categorical(test), "ill": ill})
    fit = bp.fit(bp.Stack([HistGradientBoostingClassifier(max_iter=30, max_depth=2)]), rows, "ill", seed=1)
    u, v, unknown, gap = fit.predict({"x": 0.25, "test": ["u", "v", "w", None]}).proba.values[:, 1]
    assert gap < 0.1
    assert unknown == pytest.approx((u + v) / 2, abs=0.05)  # The pool trusts a row less if it lacks a cell.
    with pytest.raises(bp.UnsupportedError, match="a gap in 'test'"):
        fit.predict(rows, without=["test"])
    with pytest.warns(bp.ApproximationWarning, match="cannot integrate out 'test'"):
        weights = fit.explain(rows[:3])
    assert weights.isnull().all(["row", "label"]).values.tolist() == [False, True]
    with pytest.raises(bp.InputError, match="Mend them or go on"):
        bp.MinError().decide(fit.predict(rows.assign(x=1e4)))

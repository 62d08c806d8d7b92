"""What every built-in family promises, on ordinary and on awkward data."""

import contextlib
import pickle
import subprocess
import sys
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesppl as bp

EXACT = {
    "gaussian": lambda: bp.Gaussian(),
    "gaussian_shared": lambda: bp.Gaussian(covariance="shared"),
    "gaussian_diagonal": lambda: bp.Gaussian(covariance="diagonal"),
    "gaussian_spherical": lambda: bp.Gaussian(covariance="spherical"),
    "naive_bayes": lambda: bp.NaiveBayes(),
    "spode": lambda: bp.SPODE(),
    "tan": lambda: bp.TAN(),
    "aode": lambda: bp.AODE(),
    "bayes_net": lambda: bp.BayesNet(),
    "parzen": lambda: bp.Parzen(),
    "knn": lambda: bp.KNN(),
    "stack": lambda: bp.Stack([bp.Gaussian(), bp.NaiveBayes()]),
    "auto": lambda: bp.Auto(),
}
SAMPLED = {"student_t": lambda: bp.StudentT(), "mixture": lambda: bp.Mixture(components=2)}
FAMILIES = EXACT | SAMPLED
CANNOT_SIMULATE = {"knn"}
FEATURES = ["u", "v", "w"]

every_family = pytest.mark.parametrize("name", FAMILIES)
exact_family = pytest.mark.parametrize("name", EXACT)
sampled_family = pytest.mark.parametrize("name", SAMPLED)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")]


def table(n, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    values = rng.normal(size=(n, 3)) @ [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 1]] + np.outer(y, [2, 1.5, 0])
    return pd.DataFrame(values, columns=FEATURES).assign(state=np.array(["fine", "worn"])[y])


def with_holes(frame, seed):
    holes = np.random.default_rng(seed).random((len(frame), 3)) < 0.15
    return frame.assign(**frame[FEATURES].mask(holes))


TRAIN, TEST = table(160, 0), table(200, 1)
QUERY = with_holes(TEST.iloc[:30], 2).set_axis([f"row {i}" for i in range(30)])


@contextlib.contextmanager
def short_chains():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The sampling has problems")
        yield


def fit(name, data, **options):
    with short_chains():
        return bp.fit(FAMILIES[name](), data, "state", seed=1, draws=250, tune=250, chains=2, progress=False, **options)


@cache
def fitted(name):
    return fit(name, TRAIN)


def proba(fit, rows):
    return fit.predict(rows).proba.values


def assert_probabilities(values):
    assert np.isfinite(values).all()
    np.testing.assert_allclose(values.sum(axis=1), 1)


@every_family
def test_it_learns(name):
    # The Bayes error is 0.147; 200 rows give a standard error of 0.025.
    assert bp.evaluate(fitted(name).predict(TEST), TEST["state"]).error.value < 0.25


@every_family
def test_a_row_does_not_depend_on_the_others(name):
    def answers(rows):
        prediction = fitted(name).predict(rows)
        figures = bp.MinError().decide(prediction).to_pandas().drop(columns=["action", "reason"])
        with contextlib.suppress(bp.UnsupportedError):
            figures["typicality"] = prediction.typicality.values
        return figures.assign(lower=prediction.interval().values[:, 0, 0])

    together = answers(QUERY)
    assert list(together.index) == list(QUERY.index)
    for rows in (QUERY.iloc[[7]], QUERY.iloc[:11:-1]):
        pd.testing.assert_frame_equal(answers(rows), together.loc[rows.index], rtol=1e-7, atol=1e-9)


@every_family
def test_nothing_observed_gives_the_prior(name):
    nothing = pd.DataFrame(np.nan, index=[0], columns=FEATURES)
    np.testing.assert_allclose(proba(fitted(name), nothing)[0], fitted(name).class_prior)
    shifted = fitted(name).predict(nothing, class_prior={"fine": 0.9, "worn": 0.1})
    np.testing.assert_allclose(shifted.proba[0], [0.9, 0.1])


@every_family
def test_no_rows_give_no_answers(name):
    assert bp.MinError().decide(fitted(name).predict(QUERY.iloc[:0])).to_pandas().empty


@every_family
def test_the_draws_average_to_the_prediction(name):
    record = fitted(name)._record
    values = record.layout.encode(QUERY)
    per_draw = np.exp(record.posterior.log_density_draws(values, np.arange(500)))
    error = per_draw.std(axis=0) / np.sqrt(500)
    assert (np.abs(per_draw.mean(axis=0) - np.exp(record.posterior.log_density(values))) <= 5 * error + 1e-9).all()


@every_family
def test_intervals_narrow_as_asked(name):
    prediction = fitted(name).predict(TEST.iloc[:30])
    wide, narrow = prediction.interval(0.99).values, prediction.interval(0.5).values
    assert (wide[..., 0] <= narrow[..., 0]).all()
    assert (narrow[..., 1] <= wide[..., 1]).all()
    assert np.median(wide[..., 1] - wide[..., 0]) > 0.01
    assert ((wide[..., 0] <= prediction.proba.values + 1e-9) & (prediction.proba.values <= wide[..., 1] + 1e-9)).all()


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in CANNOT_SIMULATE])
def test_typicality_keeps_its_guarantee_and_flags_a_far_row(name):
    simulated = fitted(name).simulate(1500, seed=3)
    assert list(simulated.columns) == [*FEATURES, "state"]
    below = (fitted(name).predict(simulated).typicality.values < 0.1).mean()
    assert below < 0.1 + 4 * np.sqrt(0.09 / 1500 + 0.09 / 1000)
    assert fitted(name).predict(TEST.iloc[:1].assign(u=1000.0)).typicality.item() < 0.01


@every_family
def test_a_far_row_has_finite_probabilities(name):
    assert_probabilities(proba(fitted(name), TEST.iloc[:2].assign(u=[1e3, -1e3], v=1e3)))


@every_family
def test_every_rule_decides(name):
    model, held_out = fitted(name), table(300, 4)
    loss = bp.Loss(
        {"run": {"fine": 0, "worn": 9}, "replace": {"fine": 3, "worn": 0}, "inspect": {"fine": 1, "worn": 4}}
    )
    rules = [
        bp.MinRisk(loss, max_share={"inspect": 0.1}),
        bp.Reject(min_stability=0.9),
        bp.NeymanPearson("worn", alpha=0.1),
        bp.Minimax(loss),
    ]
    for rule in rules:
        decision = rule.calibrate(model.predict(held_out), held_out["state"]).decide(model.predict(TEST))
        assert 1 < len(set(decision.action.values)) <= len(decision.actions)
    if name in CANNOT_SIMULATE:
        with pytest.raises(bp.UnsupportedError, match="held-out"):
            rules[2].calibrate_from_model(fit(name, TRAIN, correct=False))
        return
    rule, simulated = rules[2].calibrate_from_model(model), model.simulate(4000, seed=5).query("state == 'worn'")
    missed = (rule.decide(model.predict(simulated)).action == "fine").mean().item()
    assert missed < 0.1 + 4 * np.sqrt(2 * 0.09 / len(simulated))


@every_family
def test_pickling_keeps_the_answers(name):
    np.testing.assert_array_equal(proba(pickle.loads(pickle.dumps(fitted(name))), QUERY), proba(fitted(name), QUERY))


def test_saved_fits_give_identical_answers_in_a_new_process_without_pymc(tmp_path):
    QUERY.to_parquet(tmp_path / "rows.parquet")
    for name in FAMILIES:
        with short_chains():
            fitted(name).save(tmp_path / f"{name}.nc")
    script = """
import pathlib, sys, pandas as pd, bayesppl as bp
rows = pd.read_parquet("rows.parquet")
for path in pathlib.Path().glob("*.nc"):
    bp.MinError().decide(bp.load(path).predict(rows)).to_pandas().to_parquet(path.with_suffix(".answers"))
assert "pymc" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], cwd=tmp_path, check=True)
    for name in FAMILIES:
        expected = bp.MinError().decide(fitted(name).predict(QUERY)).to_pandas()
        found, summed = pd.read_parquet(tmp_path / f"{name}.answers"), ["stability", "regret"]
        pd.testing.assert_frame_equal(found.drop(columns=summed), expected.drop(columns=summed), check_exact=True)
        # A kernel from the cache may add up the 500 draws in another order than one that was just compiled.
        np.testing.assert_allclose(found[summed], expected[summed], rtol=500 * np.finfo(float).eps)


@every_family
def test_a_saved_fit_opens_in_arviz_and_serves_its_rule(name, tmp_path):
    import arviz as az

    fitted(name).save(tmp_path / "fit.nc")
    with warnings.catch_warnings(action="ignore"):
        assert len(az.summary(xr.load_datatree(tmp_path / "fit.nc"), kind="stats"))
    rule = bp.NeymanPearson("worn", alpha=0.1).calibrate(fitted(name).predict(TEST), TEST["state"])
    with short_chains():
        loaded = bp.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(rule.decide(loaded.predict(QUERY)).action, rule.decide(fitted(name).predict(QUERY)).action)


@exact_family
def test_any_column_name_saves(name, tmp_path):
    names = {"u": "own/rent", "v": "label", "w": "比率: ", "state": "a/b"}
    fit = bp.fit(EXACT[name](), table(60, 0).rename(columns=names), "a/b", draws=20, seed=0)
    fit.save(tmp_path / "fit.nc")
    rows = QUERY.rename(columns=names)
    np.testing.assert_array_equal(proba(bp.load(tmp_path / "fit.nc"), rows), proba(fit, rows))


@exact_family
def test_update_equals_one_fit(name, tmp_path):
    later = with_holes(pd.concat([table(20, 5), table(15, 6).assign(state="broken", w=lambda rows: rows.w + 3)]), 7)
    only_new = table(10, 8).assign(state="absent")
    fitted(name).save(tmp_path / "fit.nc")
    updated = bp.load(tmp_path / "fit.nc").update(later).update(only_new)
    whole = fit(name, pd.concat([TRAIN, later, only_new]))
    assert updated.labels == ("absent", "broken", "fine", "worn")
    np.testing.assert_allclose(proba(updated, QUERY), proba(whole, QUERY), atol=1e-6)


@pytest.mark.parametrize("name", [name for name in EXACT if name != "gaussian_spherical"])
def test_units_change_nothing(name):
    def converted(rows):
        return rows.assign(u=rows.u * 1e6, v=rows.v * 1e-6, w=rows.w + 1e9)

    # Adding 1e9 rounds a cell by 1e-7.
    np.testing.assert_allclose(
        proba(fit(name, converted(TRAIN)), converted(QUERY)), proba(fitted(name), QUERY), atol=1e-4
    )


@exact_family
def test_a_constant_column_has_no_influence(name):
    unbalanced = TRAIN.drop(TRAIN.index[TRAIN["state"] == "worn"][:50])
    model, expected = fit(name, unbalanced.assign(c=0.1)), proba(fit(name, unbalanced), QUERY)
    for value in (0.1, 7.0, np.nan):
        np.testing.assert_allclose(proba(model, QUERY.assign(c=value)), expected, atol=1e-8)


@exact_family
def test_collinear_columns_give_sensible_probabilities(name):
    steps = np.arange(12.0)
    rows = pd.DataFrame({"u": [*steps, *steps + 20], "v": [*2 * steps, *60 - steps], "state": ["a"] * 12 + ["b"] * 12})
    found = proba(fit(name, rows), pd.DataFrame({"u": [5.5, 25.5, 5.0], "v": [11.0, 54.5, 11.0]}))
    assert_probabilities(found)
    assert list(found.argmax(axis=1)) == [0, 1, 0]


@exact_family
@pytest.mark.parametrize("labels", [pd.array([False, True], "bool"), pd.array([-1, 7], "Int64")], ids=["bool", "Int64"])
def test_labels_come_back_as_they_went_in(name, labels):
    model = fit(name, TRAIN.iloc[:40].assign(state=labels[np.arange(40) % 2]))
    assert [(type(label), label) for label in model.labels] == [
        (type(label), label) for label in pd.Series(labels).tolist()
    ]
    assert bp.MinError().decide(model.predict(QUERY)).action.dtype.kind == labels.dtype.kind


@exact_family
def test_a_label_with_one_row_works(name):
    lone = pd.DataFrame({"u": [9.0], "v": [9.0], "w": [9.0], "state": ["lone"]})
    assert_probabilities(proba(fit(name, pd.concat([TRAIN, lone])), pd.concat([QUERY, lone])))


@exact_family
def test_incomplete_training_rows_are_used(name):
    halves = pd.concat([table(150, 9).assign(w=np.nan), table(150, 10).assign(v=np.nan)])
    assert bp.evaluate(fit(name, halves).predict(TEST), TEST["state"]).error.value < 0.27


@sampled_family
def test_sampled_families_take_all_the_awkward_data_at_once(name):
    """Every NUTS fit compiles, so one update carries holes, odd units, a constant, collinearity and a lone row."""

    def awkward(rows):
        return rows.assign(u=rows.u * 1e6, v=rows.v + 1e9, w=(2 * rows.u) * 1e-6, c=0.1)

    first = awkward(with_holes(TRAIN.iloc[:80], 11))
    model = fit(name, first)
    with short_chains():
        model = model.update(awkward(pd.DataFrame({"u": [9.0], "v": [9.0], "state": ["lone"]})))
    assert model.labels == ("fine", "lone", "worn")
    found = proba(model, awkward(TEST))
    assert_probabilities(found)
    np.testing.assert_allclose(proba(model, awkward(TEST).assign(c=7.0)), found, atol=1e-12)
    assert bp.evaluate(model.predict(awkward(TEST)), TEST["state"]).error.value < 0.27

"""Draws, the PyMC model, plug-ins, leave-one-out and saving."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesppl as bp
from bayesppl.densities.networks import learned

EDGES = [("wind/speed", "y"), ("y", "label"), ("wind/speed", "label")]


@pytest.fixture(scope="module")
def awkward():
    rng = np.random.default_rng(0)
    wind = rng.normal(size=50)
    y = wind + rng.normal(size=50) > 0
    label = pd.Series(np.where(y ^ (rng.random(50) < 0.2), "a/b", rng.choice(["c", "d"], 50)))
    return pd.DataFrame({"wind/speed": wind, "label": label.mask(label.index % 9 == 0), "y": y})


@pytest.mark.parametrize("smoothing", [1, 0.01])
def test_draws_are_dirichlet(smoothing):
    rows = pd.DataFrame({"x": pd.Categorical(list("aaabb"), list("abc")), "y": [0, 0, 0, 0, 1]})
    draws = bp.fit(bp.TAN(smoothing=smoothing), rows, "y", seed=0).idata["posterior"]["P(x)"]
    for label, level, own, others in [(0, "a", 3, 1), (0, "c", 0, 4), (1, "a", 0, 1)]:
        exact = stats.beta(own + smoothing, others + 2 * smoothing)
        found = np.sort(draws.sel(label_=label, x_level=level).values.ravel())
        at = np.array([1e-60, 1e-10, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9])
        assert np.abs(np.searchsorted(found, at) / 4000 - exact.cdf(at)).max() < stats.kstwo.isf(1e-3, 4000)


@pytest.mark.slow
def test_nuts_agrees_with_the_exact_posterior(awkward, tmp_path):
    density = bp.BayesNet(edges=EDGES, bins=2, smoothing=2)
    exact, sampled = (bp.fit(density, awkward, "y", sampler=how, seed=1, progress=False) for how in ("auto", "nuts"))
    assert sampled.diagnostics.sampled
    ess = sampled.diagnostics.summary["ess_bulk"].min()
    for name, draws in exact.idata["posterior"].data_vars.items():
        mean, sd = draws.mean(["chain", "draw"]), draws.std(["chain", "draw"])
        error = np.abs(sampled.idata["posterior"][name].mean(["chain", "draw"]) - mean) / sd
        assert error.size == mean.size
        assert error.max() < 4.5 * np.sqrt(1 / ess + 1 / 4000)
    np.testing.assert_allclose(sampled.predict(awkward).proba, exact.predict(awkward).proba, atol=0.02)
    np.testing.assert_allclose(sampled.predict(awkward).interval(), exact.predict(awkward).interval(), atol=0.04)
    sampled.save(tmp_path / "fit.nc")
    xr.testing.assert_equal(
        bp.load(tmp_path / "fit.nc").predict(awkward).interval(), sampled.predict(awkward).interval()
    )


def test_the_declared_model_has_the_exact_posterior(awkward):
    from pymc.model.transform.conditioning import remove_value_transforms

    fit = bp.fit(bp.BayesNet(edges=EDGES, bins=2, smoothing=2), awkward, "y", draws=3, chains=1)
    log_joint = remove_value_transforms(fit.model).compile_logp(mode="FAST_COMPILE")
    wind = pd.Series(awkward["wind/speed"] > awkward["wind/speed"].median(), name="wind")
    coded = pd.concat([wind, awkward[["y", "label"]]], axis=1).astype("category")
    families = {"P(wind∕speed)": ["wind"], "P(y)": ["wind", "y"], "P(label)": ["wind", "y", "label"]}
    gaps = []
    for draw in range(3):
        point = {name: fit.idata["posterior"][name].values[0, draw] for name in families}
        exact = 0.0
        for name, family in families.items():
            counts = coded.groupby(family, observed=False).size().to_numpy().reshape(point[name].shape)
            exact += sum(
                stats.dirichlet.logpdf(point[name][at], counts[at] + 2) for at in np.ndindex(counts.shape[:-1])
            )
        gaps.append(log_joint(point) - exact)
    np.testing.assert_allclose(gaps, gaps[0])


@pytest.mark.slow
@pytest.mark.parametrize("estimate", ["posterior", "mle"])
@pytest.mark.parametrize("family", ["tan", "aode", "given"])
def test_leave_one_out_equals_refitting_the_same_structure(oracle, family, estimate):
    rows = oracle.random(2, 5).sample(24, 0, missing=0.15, keep=["n0"])
    given = bp.BayesNet(edges=[("n0", "n1"), ("n2", "n1"), ("n2", "n3"), ("n1", "n4")], smoothing=0.5)
    density = {"tan": bp.TAN(smoothing=0.5), "aode": bp.AODE(smoothing=0.5), "given": given}[family]
    fit = bp.fit(density, rows, "n0", estimate=estimate)
    same = replace(given, edges=fit.details["edges"]) if family == "tan" else density
    expected = [
        bp.fit(same, rows.drop(at), "n0", estimate=estimate).predict(rows.loc[[at]]).log_density.values[0]
        for at in rows.index
    ]
    np.testing.assert_allclose(fit._record.posterior.leave_one_out(fit._record.rows), expected, rtol=1e-10)
    assert fit._record.posterior.tuned_on_labels == (family == "tan")


def test_leave_one_out_says_what_it_cannot_do(awkward):
    assert bp.fit(bp.AODE(), awkward, "y")._record.posterior.tuned_on_labels
    record = bp.fit(bp.BayesNet(edges=EDGES), awkward, "y")._record
    with pytest.raises(bp.UnsupportedError, match="target has parents"):
        record.posterior.leave_one_out(record.rows)


@pytest.mark.parametrize("estimate", ["posterior", "mle"])
@pytest.mark.parametrize("density", [bp.TAN(), bp.AODE(), bp.BayesNet(), bp.BayesNet(edges=EDGES)], ids=repr)
def test_a_label_may_have_no_rows(awkward, density, estimate):
    record = bp.fit(density, awkward, "y", estimate=estimate)._record
    rows = replace(record.rows, layout=replace(record.layout, labels=(False, True, "absent")))
    posterior = density._posterior(rows, record.options)
    assert np.isfinite(posterior.log_density(rows.values)[np.arange(len(rows)), rows.y]).all()
    if not isinstance(density, bp.BayesNet):  # There the number of labels enters the search, and the target's table.
        np.testing.assert_allclose(posterior.log_density(rows.values)[:, :2], record.posterior.log_density(rows.values))
    assert (posterior.log_density(rows.values) < np.inf).all()
    assert (posterior.log_density(np.full((1, 2), np.nan)) == 0).all()
    assert np.isfinite(posterior.simulate(np.arange(3), np.random.default_rng(0))).all()


def test_a_plug_in_has_raw_frequencies_and_no_draws():
    rows = pd.DataFrame({"u": list("aabbb"), "v": list("xxyyx"), "y": [0, 0, 1, 1, 1]})
    prediction = bp.fit(bp.TAN(), rows, "y", estimate="mle").predict(pd.DataFrame({"u": ["b", "a"], "v": ["y", "y"]}))
    np.testing.assert_allclose(np.exp(prediction.log_density), [[0, 2 / 3], [0, 0]])
    with pytest.raises(bp.UnsupportedError):
        prediction.interval()


@pytest.mark.parametrize("density", [bp.AODE(), bp.BayesNet(edges=EDGES)], ids=repr)
def test_draws_are_the_same_kept_remade_or_loaded(awkward, density, tmp_path, monkeypatch):
    fit = bp.fit(density, awkward, "y", draws=100)
    expected = fit.predict(awkward).interval()
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(learned, "_MOST_KEPT", 0)
    loaded = bp.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded.predict(awkward).interval(), expected)
    pd.testing.assert_frame_equal(loaded.simulate(50, seed=1), fit.simulate(50, seed=1))
    assert loaded.details == fit.details
    assert loaded._record.density == density


def test_the_prior_predictive_knows_nothing_of_the_labels(awkward):
    fit = bp.fit(bp.TAN(), awkward, "y", draws=5, chains=1)
    tree = fit.to_arviz(prior_predictive=True, posterior_predictive=True, seed=0)
    share = (tree["prior_predictive"]["label"].values[0][:, awkward["y"]] == 0).mean(axis=1)
    assert abs(share.mean() - 1 / 3) < 4 * share.std() / np.sqrt(len(share))

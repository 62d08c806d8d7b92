"""All kinds together: draws, simulation, leave-one-out, updates, saving and NUTS."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesppl as bp

WORDS = ["w0", "w1", "w2"]
KINDS = {"size": "lognormal", "calls": "count"} | dict.fromkeys(WORDS, "multinomial")
DENSITY = bp.NaiveBayes(kinds=KINDS, smoothing=0.5)


def table(n, seed):
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    rows = pd.DataFrame(
        {
            "heat": rng.normal(50 + 5 * y, 5),
            "colour": np.array(["red", "green", "blue"])[rng.binomial(2, 0.35 + 0.3 * y)],
            "size": rng.lognormal(y / 2),
            "calls": rng.poisson(2 + y),
            "flag": 1.0 + (rng.random(n) < 0.3 + 0.4 * y),
        }
    )
    words = pd.DataFrame(rng.poisson(np.array([[2, 1, 1], [1, 1, 2]])[y]), columns=WORDS)
    return rows.mask(rng.random(rows.shape) < 0.1).assign(**words, y=y)


TRAIN, QUERY = table(40, 0), table(12, 1).assign(w1=[np.nan, 1] * 6)


def test_the_draws_average_to_the_closed_form():
    posterior = bp.fit(DENSITY, TRAIN, "y", seed=0)._record.posterior
    values = posterior.layout.encode(QUERY)
    ratios = np.exp(posterior.log_density_draws(values, np.arange(4000)) - posterior.log_density(values))
    assert (np.abs(ratios.mean(axis=0) - 1) < 4 * ratios.std(axis=0) / np.sqrt(4000)).all()


@pytest.mark.parametrize(("estimate", "draw"), [("posterior", None), ("posterior", 7), ("mle", None)])
def test_simulated_rows_follow_the_density(estimate, draw):
    """Rows drawn from the densities that score them are calibrated: label less probability averages 0 anywhere."""
    posterior = bp.fit(DENSITY, TRAIN, "y", seed=0, estimate=estimate)._record.posterior
    y = np.arange(60_000) % 2
    values = posterior.simulate(y, np.random.default_rng(0), draw)
    scores = posterior.log_density(values) if draw is None else posterior.log_density_draws(values, np.array([draw]))[0]
    proba = np.exp(scores[:, 1] - np.logaddexp(*scores.T))
    for weight in (np.ones(len(y)), proba, *(values > np.median(values, axis=0)).T):
        errors = (y - proba) * weight
        assert abs(errors.mean()) <= 4 * errors.std() / np.sqrt(len(y))


@pytest.mark.parametrize("estimate", ["posterior", "mle", "unbiased"])
def test_leave_one_out_equals_refitting_under_the_same_prior(estimate):
    posterior = bp.fit(DENSITY, TRAIN, "y", estimate=estimate)._record.posterior
    rows = posterior.layout.rows(TRAIN)
    found = posterior.leave_one_out(rows)
    for at in range(10):
        rest = DENSITY._statistics(rows.take(np.arange(len(rows)) != at))
        refit = DENSITY._posterior_from(rest, rows.layout, posterior.options)
        for place, prior in enumerate(posterior.priors):
            if prior.name in ("normal", "lognormal", "count"):  # Their default priors follow the rows.
                refit.factors[place] = prior.updated(rest.moments.take(prior.columns))
        np.testing.assert_allclose(found[at], refit.log_density(rows.values[[at]])[0], rtol=1e-9)


@pytest.mark.slow
@settings(max_examples=15)
@given(cut=st.integers(2, 59), seed=st.integers(0, 100))
def test_an_update_equals_one_fit_though_it_brings_labels_levels_and_other_kinds(cut, seed):
    later = table(20, seed).assign(y=-1, colour="amber", flag=[1.0, 3.0] * 10)
    rows = pd.concat([table(40, seed), later]).astype({"colour": "str"})
    features = list(rows.columns.drop("y"))
    whole = bp.fit(DENSITY, rows, "y")
    updated = bp.fit(DENSITY, rows.iloc[:cut], "y", features=features).update(rows.iloc[cut:])
    assert updated.details == whole.details
    np.testing.assert_allclose(updated.predict(QUERY).log_density, whole.predict(QUERY).log_density, rtol=1e-9)


@pytest.mark.slow
def test_a_saved_fit_gives_the_same_draws_and_goes_on_learning(tmp_path):
    fit = bp.fit(DENSITY, TRAIN, "y", seed=2, draws=50)
    fit.save(tmp_path / "fit.nc")
    loaded = bp.load(tmp_path / "fit.nc")
    assert loaded.idata["posterior"].equals(fit.idata["posterior"])
    assert list(fit.idata["posterior"]["level"].values[-3:]) == ["colour=red", "flag=1", "flag=2"]
    np.testing.assert_array_equal(loaded.update(QUERY).predict(TRAIN).proba, fit.update(QUERY).predict(TRAIN).proba)
    prior = loaded.to_arviz(TRAIN, prior_predictive=True, seed=0)["prior"]
    assert prior["rate"].mean() == pytest.approx(TRAIN["calls"].mean(), rel=4 / np.sqrt(1000))


def test_the_model_holds_every_kinds_likelihood():
    from pytensor import function

    fit = bp.fit(DENSITY, TRAIN, "y")
    model, factors, rng = fit.model, fit._record.posterior.factors, np.random.default_rng(0)
    names = [name for factor in factors for name in factor.dims]
    evaluate = function(model.free_RVs, [sum(model.potentials), *map(model.__getitem__, names)], mode="FAST_COMPILE")
    shapes = {free.name: free.shape.eval(mode="FAST_COMPILE") for free in model.free_RVs}
    cells, gaps = fit._record.layout.encode(TRAIN).T, []
    for _ in range(2):
        point = [rng.uniform(0.5, 2, shapes[free.name]) for free in model.free_RVs]
        shares = [free.name.startswith(("p_", "word_p")) for free in model.free_RVs]
        found, *drawn = evaluate(
            *(x / x.sum(-1, keepdims=True) if s else x for x, s in zip(point, shares, strict=True))
        )
        theta = {name: value[None] for name, value in zip(names, drawn, strict=True)}
        scores = sum(each.log_density_given(cells[each.columns], each.unpublished(theta))[0] for each in factors)
        gaps.append(found - scores[TRAIN["y"], np.arange(len(TRAIN))].sum())
    assert gaps[0] == pytest.approx(gaps[1])  # They differ by terms without parameters.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")
def test_nuts_agrees_with_exact_draws():
    """Two columns, because every kind adds to the compilation."""
    import arviz as az

    density, options = bp.NaiveBayes(smoothing=0.5), {"features": ["heat", "colour"], "seed": 1, "progress": False}
    exact = bp.fit(density, TRAIN, "y", draws=5000, **options)
    sampled = bp.fit(density, TRAIN, "y", sampler="nuts", draws=2000, tune=400, chains=2, **options)
    errors = [az.mcse(fit.idata) for fit in (exact, sampled)]
    assert set(sampled.idata["posterior"].data_vars) == {"mu", "sigma", "p"}
    for name, draws in sampled.idata["posterior"].data_vars.items():
        gap = draws.mean(["chain", "draw"]) - exact.idata["posterior"][name].mean(["chain", "draw"])
        assert (abs(gap) < 4 * np.hypot(errors[0][name], errors[1][name])).all()
    np.testing.assert_allclose(sampled.predict(QUERY).proba, exact.predict(QUERY).proba, atol=0.03)

"""Break-evens against hand calculation and deciding again; powers of the priors against closed forms and refits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesppl as bp
from bayesppl.densities import with_prior_power
from bayesppl.fitting import record_of
from bayesppl.notices import Notice, noting

PRIORS = "parameters' priors"
LOSS = {
    "a": {"a": 0, "b": 4, "c": {"size": 3}},
    "b": {"a": 2, "b": -1, "c": 3},
    "c": {"a": 5, "b": 1, "c": 0},
    "ask": 1,
}


def clouds(n, seed, labels="abc"):
    rng, y = np.random.default_rng(seed), np.arange(n) % len(labels)
    rows = pd.DataFrame(rng.normal(size=(n, 2)) + 1.2 * np.c_[np.cos(2 * y), np.sin(2 * y)], columns=["u", "v"])
    return rows.assign(state=np.array(list(labels))[y], size=rng.uniform(0.5, 2, n))


def fitted(density, rows, **options):
    return bp.fit(density, rows, "state", **{"features": ["u", "v"], "seed": 1, "correct": False} | options)


@pytest.fixture(scope="module")
def fit():
    return fitted(bp.Gaussian(), clouds(30, 0))


def test_break_evens_by_hand():
    """A likelihood ratio of 3 at even odds gives 3/4 for ill. Waiting risks 8 × 3/4, treating 2 × 1/4, testing 1."""
    days = pd.DataFrame({"spot": ["yes", "yes", "no", "no"], "state": ["ill", "ill", "well", "well"]})
    rule = bp.MinRisk({"wait": {"ill": 8, "well": 0}, "treat": {"ill": 0, "well": 2}, "test": 1})
    result = bp.sensitivity(bp.fit(bp.NaiveBayes(), days, "state"), rule, {"spot": ["yes"]}, factor=2.5)
    table = result.to_pandas().loc[0].drop(PRIORS)
    assert list(table.index) == [
        "share of ill",
        "share of well",
        "loss of wait if ill",
        "loss of treat if well",
        "loss of test",
    ]
    np.testing.assert_allclose(table["stated"], [0.5, 0.5, 8, 2, 1])
    np.testing.assert_allclose(table["down"], [0.25, np.nan, 2 / 3, np.nan, 0.5])
    np.testing.assert_allclose(table["up"], [np.nan, 0.75, np.nan, 4, np.nan])
    assert list(table["action_down"].fillna(table["action_up"])) == ["test", "test", "wait", "test", "test"]
    assert list(table["changes"]) == [False, False, False, True, True]
    assert "changes in 1 row" in repr(result)
    with pytest.raises(AttributeError):
        result.factor = 3


RULES = {
    "risk": lambda loss, cost: bp.MinRisk(loss),
    "capacity": lambda loss, cost: bp.MinRisk(loss, max_share={"ask": 0.2, "c": 0}),
    "minimax": lambda loss, cost: bp.Minimax(loss),
    "bounded": lambda loss, cost: bp.NeymanPearson({"a": 0.2}, loss),
    "reject": lambda loss, cost: bp.Reject(bp.MinRisk(loss), cost=cost, min_proba=0.55),
}


@pytest.mark.parametrize("kind", RULES)
def test_the_action_holds_up_to_each_break_even_and_changes_just_past_it(fit, kind):
    held, rows = clouds(90, 1), clouds(3, 5)
    rule = RULES[kind](LOSS, 0.8).calibrate(fit.predict(held), held["state"])
    result, prediction = bp.sensitivity(fit, rule, rows), fit.predict(rows)

    def decided(row, name, factor):
        odds, loss = fit.class_prior.to_series(), {a: dict(c) if a != "ask" else c for a, c in LOSS.items()}
        match name.split():
            case ["share", "of", label]:
                odds = odds * np.where(odds.index == label, factor, 1)
            case ["loss", "of", "a", "if", "c"]:
                loss["a"]["c"] = {"size": 3 * factor}
            case ["loss", "of", action, "if", label]:
                loss[action][label] *= factor
            case ["loss", "of", "ask"]:
                loss["ask"] = factor
        other = RULES[kind](loss, 0.8 * factor if name == "loss of reject" else 0.8)
        with noting(hold=Notice):
            changed = prediction.with_class_prior((odds / odds.sum()).to_dict())
            return other._with(_calibration=rule._calibration).decide(changed).action.values[row]

    found = result.break_even_factor.drop_sel(assumption=PRIORS).to_series()
    assert found.notna().sum() > 10
    for (row, name, direction), factor in found.items():
        nudge, action = 1 + (1e-6 if direction == "up" else -1e-6), result.action.values[row]
        if np.isnan(factor):
            assert decided(row, name, 1e5 if direction == "up" else 1e-5) == action
        else:
            assert decided(row, name, factor / nudge) == decided(row, name, factor**0.5) == action
            new = result.new_action.sel(row=row, assumption=name, direction=direction).item()
            assert decided(row, name, factor * nudge) == new != action


def test_a_search_finds_what_the_closed_form_does_and_no_row_depends_on_another(fit):
    rows = clouds(30, 2)
    rows.loc[3, ["u", "v"]] = np.nan  # The labels are then tied.
    exact = bp.sensitivity(fit, bp.MinError(), rows)
    searched = bp.sensitivity(fit, bp.Reject(min_proba=0.0), rows)
    np.testing.assert_allclose(searched.break_even, exact.break_even, rtol=1e-8)
    np.testing.assert_array_equal(searched.new_action, exact.new_action)
    pd.testing.assert_frame_equal(bp.sensitivity(fit, bp.MinError(), rows[7:8]).to_pandas(), exact.to_pandas().loc[[7]])
    assert bp.sensitivity(fit, bp.MinError(), rows[:0]).to_pandas().empty


def with_strength(case, power):
    if case in ("full", "shared", "diagonal", "spherical"):
        dof = 1 + 3 * power if case in ("full", "shared") else 4 * power
        return bp.Gaussian(covariance=case, parameter_prior=bp.GaussianPrior(1, 3 * power, 8 * power / dof, dof))
    return {"levels": bp.NaiveBayes, "network": bp.AODE}[case](smoothing=2 * power)


@pytest.mark.parametrize("case", ["full", "shared", "diagonal", "spherical", "levels", "network"])
def test_a_conjugate_prior_to_a_power_is_a_refit_with_so_many_prior_rows(case):
    train, rows, rule = clouds(24, 0), clouds(200, 1), bp.MinRisk(LOSS)
    if case in ("levels", "network"):
        for table in (train, rows):
            table[["u", "v"]] = np.where(table[["u", "v"]] > 0, "high", "low")
    train.loc[:2, "u"], train["times"] = np.nan, np.arange(24) % 4 + 1
    fit = fitted(with_strength(case, 1), train, weights="times")
    result = bp.sensitivity(fit, rule, rows, factor=4).to_pandas().xs(PRIORS, level="assumption")
    assert result["changes"].any()
    for direction, power in (("down", 1 / 4), ("up", 4)):
        expected = fitted(with_strength(case, power), train, weights="times").predict(rows)
        raised = with_prior_power(record_of(fit).posterior, power, refit=False).posterior
        np.testing.assert_allclose(raised.log_density(record_of(fit).encode(rows)), expected.log_density)
        assert list(result[f"action_{direction}"].fillna(result["action"])) == list(rule.decide(expected).action.values)


def test_subjects_are_joined_under_the_other_priors_too():
    train, rows = (clouds(n, n).assign(id=np.arange(n) % (n // 3)) for n in (36, 270))
    fits = [fitted(with_strength("full", power), train, groups="id", draws=64) for power in (1, 4)]
    result = bp.sensitivity(fits[0], bp.MinError(), rows, per="id", factor=4)
    before, after = (bp.MinError().decide(fit.predict(rows, per="id")).action for fit in fits)
    assert (before != after).any()
    np.testing.assert_array_equal(result.changes.sel(assumption=PRIORS, direction="up"), before != after)


def test_a_corrected_fit_breaks_even_where_its_corrected_probabilities_do():
    train, rows = (clouds(n, n, "ab").assign(v=lambda rows: rows["u"]) for n in (600, 40))
    with pytest.warns(bp.ModelWarning):
        fit = fitted(bp.NaiveBayes(), train, correct=True)
    shares = pd.DataFrame({"a": np.linspace(0.1, 0.9, 40), "b": np.linspace(0.9, 0.1, 40)})
    result = bp.sensitivity(fit, bp.MinError(), rows, class_prior=shares, factor=1.0001)
    found = result.break_even.sel(assumption="share of b")
    expected = 1 / (1 + fit.predict(rows).corrected.likelihood_ratio)
    np.testing.assert_allclose(found.max("direction"), expected)
    assert not result.changes.any()


def test_what_cannot_be_varied_is_left_out_with_its_reason(fit):
    rows = clouds(90, 1)
    for other, why in [
        (fitted(bp.Gaussian(), rows, estimate="mle"), "point estimate"),
        (fitted(bp.KNN(), rows), "cannot vary"),
    ]:
        result = bp.sensitivity(other, bp.MinError(), rows[:3])
        assert PRIORS not in result.changes["assumption"]
        assert why in result.notes[0]
    sets = bp.sensitivity(fit, bp.LabelSets(0.9).calibrate(fit.predict(rows), "state"), rows)
    assert list(sets.changes["assumption"].values) == [PRIORS]
    assert "class prior" in sets.notes[1]
    with pytest.raises(bp.InputError, match="above 1"):
        bp.sensitivity(fit, bp.MinError(), rows, factor=0.5)


def test_the_picture_counts_the_rows_that_have_changed(fit):
    from matplotlib.figure import Figure

    result = bp.sensitivity(fit, bp.MinError(), clouds(60, 1))
    ax = bp.plot.sensitivity(result, ax=Figure().subplots())
    for line, name in zip(ax.lines, ax.get_legend().get_texts(), strict=True):
        expected = result.changes.sel(assumption=name.get_text()).mean("row")
        np.testing.assert_allclose(np.interp([0.5, 2], *line.get_data()), expected, atol=1 / 60)


@pytest.mark.slow
def test_a_declared_prior_to_a_power_gives_the_closed_form_by_weights_and_by_refitting():
    import pymc as pm

    @bp.density
    def means(x, y):
        pm.Normal("u", pm.Normal("mu", 0, 0.7, dims="label")[y], 1, observed=x["u"])

    train, grid = clouds(12, 0, "ab"), pd.DataFrame({"u": np.linspace(-2, 2, 81)})
    fit = bp.fit(means, train, "state", seed=1, correct=False, progress=False)

    def exact(power):
        variance = 1 / (6 + power / 0.7**2)
        centre = variance * train.groupby("state")["u"].sum().to_numpy()
        return stats.norm(centre, np.sqrt(1 + variance)).logpdf(grid.to_numpy())

    for power, refitted in ((0.5, False), (2, False), (30, True)):
        raised = with_prior_power(record_of(fit).posterior, power, refit=True)
        assert raised.refitted == refitted
        # A draw's density varies by under its mean, and over 1,500 are effective: four errors are under 0.1.
        error = np.abs(raised.posterior.log_density(grid.to_numpy()) - exact(power)).mean()
        assert error < min(0.1, np.abs(exact(1) - exact(power)).mean() / 3)
    with pytest.raises(bp.UnsupportedError, match="To refit"):
        with_prior_power(record_of(fit).posterior, 30, refit=False)
    result = bp.sensitivity(fit, bp.MinRisk({"a": {"a": 0, "b": 2}, "b": {"a": 1, "b": 0}}), grid, factor=30)
    says_a = [np.diff(exact(power))[:, 0] < -np.log(2) for power in (1, 30)]
    assert (says_a[0] != says_a[1]).sum() > 10
    assert (result.changes.sel(assumption=PRIORS, direction="up") != (says_a[0] != says_a[1])).sum() <= 1


@pytest.mark.slow
def test_of_a_hierarchical_prior_only_the_top_is_raised():
    import pymc as pm

    from bayesppl.densities.declared.inference import Inference
    from bayesppl.densities.declared.prior_power import top_level_priors
    from bayesppl.fitting import LabelledTable, TableArguments

    @bp.density
    def sites(x, y):
        tau = pm.HalfNormal("tau", 1)
        centred = pm.Normal("centred", pm.Normal("centre", 0, 1), 1, dims="label")
        by_label = pm.HalfNormal("spread", 1, dims="label") * pm.Normal("by_label", 0, 1, dims="label")
        by_site = (
            tau * pm.Normal("z", 0, 1, dims="site_level")[x["site"]] + pm.Normal("fixed", dims="site_level")[x["site"]]
        )
        slope = pm.Normal("slope", 0, 1, dims="label")[y] * (x["v"] - pm.Normal("knot", 0, 1))
        pm.Potential("penalty", -tau)
        pm.Normal("u", (centred + by_label)[y] + by_site + slope, 1, observed=x["u"])

    rows = clouds(24, 0).assign(site=list("pqrs") * 6)
    declaration = Inference.of(sites, LabelledTable.of(sites, rows, "state", TableArguments()).rows).declaration
    assert set(top_level_priors(declaration)) == {"tau", "centre", "spread", "fixed", "slope", "knot", "penalty"}

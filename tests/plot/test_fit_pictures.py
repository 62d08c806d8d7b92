import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.contour import ContourSet
from scipy import stats

import bayesppl as bp
from bayesppl import plot

MISSING_B_COSTS_5 = {"a": {"a": 0, "b": 5}, "b": {"a": 1, "b": 0}}


def thresholds(ax):
    return [line.get_xdata()[0] for line in ax.lines if len(line.get_xdata()) == 2]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def filled(ax):
    return [artist for artist in ax.collections if isinstance(artist, ContourSet) and artist.filled]


def extent(region):
    return region.get_paths()[0].get_extents()


def test_densities_are_the_marginals_and_cross_at_the_threshold(textbook_fit, ax):
    plot.class_densities(textbook_fit, "x", ax=ax)
    for line, mean in zip(ax.lines, (0, 2), strict=False):
        np.testing.assert_allclose(line.get_ydata(), stats.norm.pdf(line.get_xdata(), mean), atol=1e-3)
    assert thresholds(ax) == pytest.approx([1.0], abs=1e-3)
    assert [text.get_text() for text in ax.texts] == ["a", "b"]
    assert not ax.collections, "a plug-in has no band"


def test_threshold_follows_the_rule(textbook, textbook_fit, ax):
    with pytest.warns(bp.CalibrationWarning, match="repeat training rows"):
        rule = bp.NeymanPearson("a", alpha=0.05).calibrate(textbook_fit.predict(textbook), textbook["label"])
    assert thresholds(plot.class_densities(textbook_fit, rule=rule, ax=ax)) == pytest.approx([1.6449], abs=5e-3)


def test_a_loss_that_depends_on_the_row_takes_the_median(textbook, textbook_fit, ax):
    rule = bp.MinRisk({"a": {"a": 0, "b": {"amount": 0.5}}, "b": {"a": 1, "b": 0}})
    with pytest.raises(bp.InputError, match="'amount'"):
        plot.class_densities(textbook_fit, rule=rule, ax=ax)
    plot.class_densities(textbook_fit, rule=rule, data=textbook.assign(amount=10.0), ax=ax)
    assert thresholds(ax) == pytest.approx([1 - np.log(5) / 2], abs=2e-3)
    assert "amount = 10" in ax.get_title(loc="left")


def test_level_bars_have_their_beta_intervals(ax):
    rows = pd.DataFrame({"coin": list("hhhhhhtt" + "hhtttttt"), "label": ["a"] * 8 + ["b"] * 8})
    plot.class_densities(bp.fit(bp.NaiveBayes(), rows, "label", seed=1), ax=ax)
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([0.7, 0.3, 0.3, 0.7])
    heads_given_a = ax.collections[0].get_segments()[0][:, 1]
    # The 5% quantile of 400 draws has a standard error of 0.017.
    np.testing.assert_allclose(heads_given_a, stats.beta(7, 3).ppf([0.05, 0.95]), atol=0.06)


def test_regions_end_where_the_risks_are_equal(textbook_fit, ax):
    plot.decision_regions(textbook_fit, rule=bp.MinRisk(MISSING_B_COSTS_5), ax=ax)
    first, second = map(extent, filled(ax))
    assert [first.x1, second.x0] == pytest.approx([1 - np.log(5) / 2] * 2, abs=0.05)
    assert legend(ax) == ["a", "b"]


def test_reject_region_is_hatched_between_its_two_thresholds(textbook_fit, ax):
    plot.decision_regions(textbook_fit, ["z", "x"], rule=bp.Reject(min_proba=0.8, action="refer"), ax=ax)
    (hatched,) = [region for region in filled(ax) if region.hatches[0]]
    assert extent(hatched).intervaly == pytest.approx(1 + np.log(4) / 2 * np.array([-1, 1]), abs=0.05)
    assert "refer" in legend(ax)


@pytest.mark.slow
def test_boundary_band_narrows_with_more_rows(textbook):
    def width(n_rows):
        fit = bp.fit(bp.Gaussian(covariance="shared"), textbook.sample(n_rows, random_state=1), "label", seed=1)
        band = extent(filled(plot.decision_regions(fit, data=textbook))[-1])
        assert band.x0 < 1 < band.x1
        return band.width

    assert width(2000) < width(40) / 3


def test_posterior_narrows_as_the_root_of_the_rows(textbook, ax):
    rows = textbook.sample(frac=1, random_state=0)
    fit = bp.fit(bp.Gaussian(covariance="diagonal"), rows, "label", seed=1, chains=2)
    plot.posterior_narrowing(fit, rows, coords={"feature": "x"}, steps=4, ax=ax)
    assert [line.get_ydata()[-1] for line in ax.lines] == pytest.approx([0, 2], abs=0.01)
    band = next(artist for artist in ax.collections if isinstance(artist, PolyCollection)).get_paths()[-1].vertices
    assert np.ptp(band[band[:, 0] == len(rows), 1]) == pytest.approx(2 * 1.645 / np.sqrt(4000), rel=0.1)
    with pytest.raises(bp.InputError, match="'height'"):
        plot.posterior_narrowing(fit, rows, coords={"feature": "height"})


def test_network_has_an_arrow_for_each_edge(ax):
    rows = pd.DataFrame(np.random.default_rng(0).choice(["u", "v"], (40, 4)), columns=["a", "b", "c", "y"])
    edges = {("y", "a"), ("a", "b"), ("c", "b"), ("y", "b")}
    plot.network(bp.fit(bp.BayesNet(edges=sorted(edges)), rows, "y"), ax=ax)
    name_at = {text.get_position(): text.get_text() for text in ax.texts if text.get_text()}
    assert {(name_at[arrow.xyann], name_at[arrow.xy]) for arrow in ax.texts if not arrow.get_text()} == edges


def test_what_a_fit_lacks_is_refused(textbook, textbook_fit):
    with pytest.raises(bp.UnsupportedError, match="TAN"):
        plot.network(textbook_fit)
    with pytest.raises(bp.UnsupportedError, match="draws"):
        plot.posterior_narrowing(textbook_fit, textbook)
    with pytest.raises(bp.InputError, match="'w'"):
        plot.class_densities(textbook_fit, "w")
    with pytest.raises(bp.InputError, match="2 different features"):
        plot.decision_regions(textbook_fit, ["x", "x"])
    with pytest.raises(bp.InputError, match="Evaluation"):
        plot.roc(textbook_fit)


def last_band(ax):
    band = next(artist for artist in ax.collections if isinstance(artist, PolyCollection)).get_paths()[-1].vertices
    return band[:, 0].max(), np.ptp(band[band[:, 0] == band[:, 0].max(), 1])


@pytest.mark.parametrize("as_array", [False, True])
def test_posterior_narrows_with_subjects_and_not_with_their_rows(textbook, ax, as_array):
    rows = textbook.sample(400, random_state=0).assign(patient=range(400))
    rows = rows.loc[rows.index.repeat(9)].reset_index(drop=True)
    groups = rows["patient"].to_numpy() if as_array else "patient"
    fit = bp.fit(bp.Gaussian(), rows, "label", features=["x", "z"], groups=groups, seed=1, chains=2)
    plot.posterior_narrowing(fit, rows, coords={"feature": "x"}, steps=2, ax=ax)
    assert last_band(ax) == pytest.approx((3600, 2 * 1.645 / np.sqrt(200)), rel=0.2)
    with pytest.raises(bp.InputError, match=r"groups|patient"):
        plot.posterior_narrowing(fit, rows[:100].drop(columns="patient"))


def test_posterior_narrows_with_weights(textbook, ax):
    rows = textbook.sample(400, random_state=0).assign(n=9)
    fit = bp.fit(bp.Gaussian(), rows, "label", weights="n", seed=1, chains=2)
    plot.posterior_narrowing(fit, rows, coords={"feature": "x"}, steps=2, ax=ax)
    assert last_band(ax) == pytest.approx((3600, 2 * 1.645 / np.sqrt(1800)), rel=0.2)


def test_with_informative_gaps_a_band_holds_its_curve(textbook, ax):
    rows = textbook.sample(600, random_state=0)
    rows["x"] = rows["x"].mask((rows["label"] == "a") & (np.arange(600) % 2 == 0))
    plot.class_densities(bp.fit(bp.Gaussian(), rows, "label", missing=["x"], seed=1, draws=50), "x", ax=ax)
    x, curve = ax.lines[0].get_data()
    band = ax.collections[0].get_paths()[0].vertices
    assert np.trapezoid(curve, x) == pytest.approx(rows.loc[rows["label"] == "a", "x"].notna().mean(), abs=0.02)
    assert curve.max() < band[:, 1].max() < 1.3 * curve.max()

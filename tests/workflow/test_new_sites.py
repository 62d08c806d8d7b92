"""A site that training did not have, in what is built on a prediction."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesppl as bp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")]


@bp.density
def sites(x, y):
    effect = pm.HalfNormal("tau", 1) * pm.Normal("z", dims="site_level")
    pm.Normal("marker", pm.Normal("mu", 0, 3, dims="label")[y] + effect[x["site"]], 1, observed=x["marker"])


def visits(n, site_numbers, seed):
    rng = np.random.default_rng(seed)
    site, ill = rng.choice(site_numbers, n), rng.random(n) < 0.4
    marker = rng.normal(2 * ill + np.sin(site))
    return pd.DataFrame({"site": [f"s{at}" for at in site], "marker": marker, "age": rng.normal(size=n), "ill": ill})


@pytest.fixture(scope="module")
def stack():
    density = bp.Stack([sites, bp.Gaussian()])
    return bp.fit(density, visits(200, range(8), 0), "ill", draws=200, tune=300, chains=2, seed=0, progress=False)


def test_every_new_site_is_scored_alike_and_a_known_one_is_not(stack):
    rows = {"site": ["north", "south", "s2", "s5"], "marker": [1.0] * 4, "age": [0.0] * 4}
    proba = stack.predict(rows).proba.values[:, 1]
    assert proba[0] == pytest.approx(proba[1], abs=1e-12)
    assert proba[2] < proba[0] < proba[3]  # Site 2 runs high, and site 5 low.


def test_new_sites_are_evaluated_calibrated_on_and_reported(stack, tmp_path):
    rows = visits(150, range(6, 12), 1)
    prediction = stack.predict(rows)
    called = prediction.proba.argmax("label").values
    assert bp.evaluate(prediction, rows["ill"]).error.value == pytest.approx(np.mean(called != rows["ill"]))
    rule = bp.NeymanPearson(False, alpha=0.2).calibrate(prediction, rows["ill"])
    assert rule.decide(prediction).action.values[~rows["ill"]].mean() <= 0.2
    assert "s11" in bp.report(stack, None, rows, tmp_path / "report.html", by="site").read_text()


def test_typicality_warns_only_of_the_users_own_rows(stack):
    with pytest.warns(bp.DataWarning) as caught:
        stack.predict({"site": [None, None], "marker": [1.0, 0.0], "age": [0.0, 0.0]}).typicality  # noqa: B018
    assert {str(one.message) for one in caught} == {
        "Column 'site' is missing in 2 rows, so each is scored as a new group."
    }

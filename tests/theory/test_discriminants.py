import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesppl as bp


def values_of(found, x):
    quadratic, linear, constant = (found[name].values for name in ("quadratic", "linear", "constant"))
    return np.einsum("ri,kij,rj->rk", x, quadratic, x) + x @ linear.T + constant


def test_the_parabola(parabola):
    assert bp.decision_surface(parabola) == "x2 = 3.5142132 - 1.125 x1 + 0.1875 x1²"
    assert bp.decision_surface(parabola, "b", "a", digits=3) == "x2 = 3.51 - 1.12 x1 + 0.188 x1²"


def test_binary_features(three_binary):
    found = bp.discriminants(three_binary)
    gap = found.sel(label="a") - found.sel(label="b")
    assert gap["linear"].values == pytest.approx([1.386294] * 3, abs=5e-7)
    assert gap["constant"].item() == pytest.approx(-2.748872, abs=5e-7)
    assert not found["quadratic"].any()
    assert bp.decision_surface(three_binary, digits=4) == "x3 = 1.983 - x1 - x2"


@pytest.mark.parametrize("covariance", ["full", "shared", "diagonal", "spherical"])
def test_softmax_gives_the_plug_in_probabilities(wine, covariance):
    rows = wine.assign(proline=wine["proline"] * 1e6, hue=wine["hue"] * 1e-6, steady=1e9)
    prior = {0: 0.7, 1: 0.2, 2: 0.1}
    fit = bp.fit(bp.Gaussian(covariance=covariance), rows, "target", estimate="unbiased", class_prior=prior)
    g = values_of(bp.discriminants(fit), rows[list(fit.features)].to_numpy())
    prediction = fit.predict(rows)
    assert special.softmax(g, axis=1) == pytest.approx(prediction.proba.values, abs=1e-9)
    assert g == pytest.approx(prediction.log_density.values + np.log([0.7, 0.2, 0.1]))


def test_binary_levels_are_in_the_units_of_the_data():
    rng = np.random.default_rng(0)
    y = rng.random(80) < 0.4
    bits = rng.random((80, 4)) < np.where(y, 0.7, 0.3)[:, None]
    rows = pd.DataFrame(
        {"flag": bits[:, 0], "vote": np.where(bits[:, 1], "y", "n"), "size": pd.Categorical(5 - 3 * bits[:, 2], [5, 2])}
    )
    rows = rows.assign(sign=bits[:, 3] * 1.0, same=1e9)
    fit = bp.fit(bp.NaiveBayes(kinds={"sign": "binary"}), rows, y, seed=0)
    found = bp.discriminants(fit)
    x = np.column_stack([bits[:, :2], 5 - 3 * bits[:, 2], rows[["sign", "same"]]]).astype(float)
    assert special.softmax(values_of(found, x), axis=1) == pytest.approx(fit.predict(rows).proba.values)
    assert found["term"].values.tolist() == ["flag", "[vote = y]", "size", "sign", "same"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (([0], [[1]]), ([0], [[4]]), "x1 = -1.3596 or x1 = 1.3596"),
        (([1e9], [[1]]), ([1e9 + 3], [[1]]), "x1 = 1000000001.5"),
        (([1e9, 0], np.eye(2)), ([1e9 + 1, 1], np.eye(2)), "x2 = 1 - (x1 - 1000000000)"),
        (([0, 0], [[2, 1], [1, 2]]), ([3, 0], [[2, 1], [1, 2]]), "x2 = -3 + 2 x1"),
        (([0, 0], np.eye(2)), ([0, 0], 2 * np.eye(2)), "0.69315 - 0.25 x1² - 0.25 x2² = 0"),
        (([0, 0], [[2, 1], [1, 2]]), ([0, 0], [[2, -1], [-1, 2]]), "0.66667 x1·x2 = 0"),
        (([0], [[1]]), ([0], [[1]]), "There is no surface: the two labels are equally probable everywhere."),
    ],
)
def test_surfaces(known_gaussians, a, b, expected):
    assert bp.decision_surface(known_gaussians(a, b), digits=5) == expected


@pytest.mark.parametrize("variance", [1, 0.9])
def test_a_label_may_win_everywhere(known_gaussians, variance):
    fit = known_gaussians(([0], [[variance]]), ([0], [[1]]), class_prior={"a": 0.1, "b": 0.9})
    assert bp.decision_surface(fit) == "There is no surface: b is the more probable everywhere."


def test_what_has_no_discriminant_is_named(survey, parabola):
    with pytest.raises(bp.UnsupportedError, match="'q3' takes 3 values"):
        bp.discriminants(bp.fit(bp.NaiveBayes(), survey, "label"))
    with pytest.raises(bp.InputError, match="two different labels"):
        bp.decision_surface(parabola, "a", "z")

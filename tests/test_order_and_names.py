"""No order of rows, columns or labels, and no name, changes a probability."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.densities.mixtures.model import MixtureForm, MixturePrior

NUMERIC = ["u", "v", "w", "rating"]
RENAMED = {"a": "z", "b": "x", "c": "y", "p": "s", "q": "r", "r": "q", "s": "p"}


def awkward(n_rows, n_labels):
    """Labels and levels of equal counts, tied cells, gaps, two clusters, and an interaction."""
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_labels
    u, v, w = rng.normal(size=(3, n_rows))
    rows = pd.DataFrame(
        {
            "u": u + y + 4 * (rng.random(n_rows) < 0.5),
            "v": np.exp(v + u / 2).round(1),
            "w": np.where(rng.random(n_rows) < 0.1, np.nan, w + np.sign(v) * y),
            "rating": np.digitize(u + w, [-1, 0, 1]),
            "kind": np.array(list("pqrs"))[np.argsort(np.argsort(v + y)) * 4 // n_rows],
        }
    )
    return rows.assign(label=np.array(list("abc"))[y])


def assert_nothing_changes(density, rows):
    """All the changes are made at once. Returns the first fit."""

    def answers(table, labels):
        fit = bp.fit(density, table, "label", labels=labels, draws=20, progress=False)
        prediction = fit.predict(table.sort_index()[:100].replace(np.nan, 0.3))
        return fit, [own.proba.values for own in (prediction, prediction.corrected)]

    labels = sorted(set(rows["label"]))
    other = rows.iloc[::-1, ::-1].replace(RENAMED).rename(columns={"u": "x", "w": "a"})
    fit, expected = answers(rows, labels)
    _, found = answers(other, [RENAMED[label] for label in labels[::-1]])
    np.testing.assert_allclose(np.flip(found, axis=-1), expected, atol=1e-8)
    return fit


@pytest.mark.slow
@pytest.mark.parametrize(
    "density",
    [
        bp.Auto(),
        bp.Stack([bp.TAN(), bp.KNN(), bp.Gaussian()]),
        bp.NaiveBayes(),
        bp.TAN(),
        bp.SPODE(),
        bp.AODE(),
        bp.BayesNet(),
    ],
    ids=lambda density: density.name,
)
def test_on_mixed_columns(density):
    assert_nothing_changes(density, awkward(240, 3))


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.Gaussian(), bp.KNN(), bp.Parzen()], ids=lambda density: density.name)
def test_on_more_numeric_rows_than_tuning_leaves_out(density):
    assert_nothing_changes(density, awkward(1200, 3)[[*NUMERIC, "label"]])


@pytest.mark.slow
@pytest.mark.parametrize("n_labels", [2, 3])
def test_with_boosted_corrections(n_labels):
    fit = assert_nothing_changes(bp.Auto(), awkward(2400, n_labels))
    assert "boosted corrections" in fit.details["members"].index


@pytest.mark.parametrize("components", [None, 3])
def test_a_sampled_family_has_the_same_prior(components):
    """So its probabilities differ only by Monte Carlo error."""

    def covariances(values, y):
        prior = MixturePrior.of(values, y, 3, MixtureForm(components), None)
        of_centres = prior.root * prior.shift_sd[:, None]
        return np.array([prior.root @ prior.root.mT, of_centres @ of_centres.mT])

    values, y = awkward(240, 3)[NUMERIC].to_numpy(), np.arange(240) % 3
    found = covariances(values[::-1, ::-1], 2 - y[::-1])
    np.testing.assert_allclose(np.flip(found, axis=(1, 2, 3)), covariances(values, y), atol=1e-10)

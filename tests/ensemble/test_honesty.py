"""Auto's intervals, regret and class densities, against truths that are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesppl as bp

SHIFT, CORRELATED, TIGHT = np.array([1.5, 1, 0.5, 0]), (np.eye(4) + 1) / 2, 0.6 * np.eye(4)
#: For each label, its components as (share, mean, covariance).
NORMALS = [[(1, np.zeros(4), np.eye(4))], [(1, SHIFT, np.eye(4))]]
MIXTURES = [
    [(0.7, np.zeros(4), CORRELATED), (0.3, np.array([3, 3, 0, 0]), TIGHT)],
    [(0.6, np.array([1.8, 0, 0.8, 0]), CORRELATED), (0.4, np.array([0, 2.5, 1.5, 1]), TIGHT)],
]


def sample(truth, n, rng):
    y = np.arange(n) % 2
    # The default method gives other rows under another LAPACK.
    each = np.array([[rng.multivariate_normal(*shape, n, method="cholesky") for _, *shape in own] for own in truth])
    second = rng.random(n) > np.array([label[0][0] for label in truth])[y]
    return pd.DataFrame(each[y, second.astype(int), np.arange(n)], columns=list("abcd")), y


def true_proba(truth, rows):
    first, second = (sum(share * stats.multivariate_normal(*shape).pdf(rows) for share, *shape in own) for own in truth)
    return second / (first + second)


def fit(rows, y, density=None, missing="auto"):
    return bp.fit(density or bp.Auto(), rows, y, missing=missing, seed=1, draws=100, progress=False)


def trials(truth, n_rows, runs):
    figures = []
    for run in range(runs):
        rng = np.random.default_rng([run, n_rows, 3])
        model, (new, _) = fit(*sample(truth, n_rows, rng)), sample(truth, 2000, rng)
        prediction, true = model.predict(new), true_proba(truth, new)
        (lower, upper), decision = prediction.interval().values[:, 1].T, bp.MinError().decide(prediction)
        covered, alarm = (lower <= true) & (true <= upper), prediction.proba.values[:, 1] > 1 / 101
        figures.append(
            {
                "covered": covered.mean(),
                "tails": covered[np.abs(true - 0.5) > 0.49].mean(),
                "width": np.mean(upper - lower),
                "excess": np.mean(np.abs(2 * true - 1) * (decision.action.values != (true > 0.5))),
                "regret": decision.regret.values.mean(),
                "risk": np.where(alarm, 1 - true, 100 * true).mean() / np.minimum(1 - true, 100 * true).mean(),
            }
        )
    return pd.DataFrame(figures)


@pytest.mark.slow
def test_intervals_hold_a_normal_truth_in_its_tails_too_and_narrow():
    few, many = trials(NORMALS, 100, 8), trials(NORMALS, 1000, 8)
    for runs in (few, many):
        assert runs["covered"].mean() > 0.9 - 3 * runs["covered"].sem()
        assert runs["tails"].mean() > 0.8 - 2 * runs["tails"].sem()
    assert many["width"].mean() < few["width"].mean() / 2


@pytest.mark.slow
def test_under_mixtures_intervals_cover_regret_is_real_and_costly_decisions_are_near_the_best():
    runs = trials(MIXTURES, 1000, 8)
    assert runs["covered"].mean() > 0.9 - 3 * runs["covered"].sem()
    assert 0.5 < runs["excess"].mean() / runs["regret"].mean() < 2
    assert runs["risk"].mean() < 1.1


def test_the_value_of_a_useless_column_is_no_evidence_though_one_label_often_lacks_it():
    rng = np.random.default_rng(0)
    rows, y = sample(NORMALS, 4000, rng)
    gappy = fit(rows.assign(d=rows["d"].mask((y == 1) & (rng.random(4000) < 0.8))), y, missing="ignorable")
    even = pd.DataFrame([SHIFT / 2] * 9, columns=rows.columns).assign(d=np.linspace(-2, 2, 9))
    # A mean from 400 rows errs by 0.05, so two standard deviations out a probability of 0.5 errs by 0.025.
    np.testing.assert_allclose(gappy.predict(even).proba, 0.5, atol=3 * 0.025)


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.Auto(), bp.TAN(), bp.AODE()], ids=repr)
@pytest.mark.parametrize(
    ("exact", "rounded", "others"), [(0.3, 0.1 + 0.2, 0), (0.3, 0.1 + 0.2, 0.2), (0.0, 0.1 + 0.2 - 0.3, 0.2)]
)
def test_rounding_is_no_evidence_even_among_other_values(density, exact, rounded, others):
    rng = np.random.default_rng(1)
    rows, y = sample(NORMALS, 300, rng)
    plain = rows[["a"]].assign(total=np.where(rng.random(300) < others, rng.integers(1, 4, 300), exact))
    noisy = plain.assign(total=plain["total"].mask((plain["total"] == exact) & (y == 1), rounded))
    expected, model = fit(plain, y, density).predict(plain.assign(total=exact)).proba, fit(noisy, y, density)
    for total in (exact, rounded):
        np.testing.assert_allclose(model.predict(plain.assign(total=total)).proba, expected, atol=1e-6)


@pytest.mark.slow
def test_the_value_of_information_is_that_of_the_true_model():
    rng = np.random.default_rng(2)
    rows, y = sample(NORMALS, 3000, rng)
    waiting, loss = rows[:200].assign(a=np.nan), {"pass": {0: 0, 1: 1}, "alarm": {0: 1, 1: 0}}
    log_odds = waiting[["b", "c"]].to_numpy() @ SHIFT[1:3] - SHIFT[1:3] @ SHIFT[1:3] / 2
    proba, cut = special.expit(log_odds), SHIFT[0] / 2 - log_odds / SHIFT[0]
    afterwards = (1 - proba) * stats.norm.sf(cut) + proba * stats.norm.cdf(cut - SHIFT[0])
    found = bp.value_of_information(fit(rows, y), waiting, loss).sel(feature="a")
    # The column's shift is learned with an error of 2 / √n, and the value grows about as its 1.5th power.
    # The tolerance holds 99% of such errors.
    error = 1.5 * 2 / np.sqrt(3000) / SHIFT[0]
    assert found.mean().item() == pytest.approx(np.mean(np.minimum(proba, 1 - proba) - afterwards), rel=2.58 * error)


@pytest.fixture(scope="module")
def on_grids():
    """Fits to two columns of the mixtures, each with its (a, b, label) densities times the area of a cell."""
    axis, fits = np.linspace(-6, 8, 71), []
    grid = pd.MultiIndex.from_product([axis, axis], names=["a", "b"]).to_frame(index=False)
    for run in range(6):
        rows, y = sample(MIXTURES, 2000, np.random.default_rng([run, 3]))
        model = fit(rows[["a", "b"]], y)
        fits.append((model, np.exp(model.predict(grid).log_density.values).reshape(71, 71, 2) * 0.2**2))
    return axis, fits


@pytest.mark.slow
def test_each_class_density_integrates_to_one(on_grids):
    # They are balanced on 3,000 proposals, whose probabilities have a standard deviation of under 0.5 about 0.5.
    np.testing.assert_allclose([mass.sum(axis=(0, 1)) for _, mass in on_grids[1]], 1, atol=3 / np.sqrt(3000))


def test_a_missing_cell_gives_nearly_the_marginal_of_the_whole_pool(on_grids):
    (axis, fits), gaps = on_grids, []
    for model, mass in fits:
        marginal, total = mass.sum(axis=1)[:, 1], mass.sum(axis=(1, 2))
        found = model.predict(pd.DataFrame({"a": axis, "b": np.nan})).proba.values[:, 1]
        gaps.append(np.average(np.abs(found - marginal / total), weights=total))
    # No more than the sampling error of the marginal itself: ten parameters from 2,000 rows.
    assert np.mean(gaps) < 0.5 * np.sqrt(10 / 2000) + 2 * stats.sem(gaps)


def test_a_rating_is_simulated_with_the_shares_that_it_has():
    rng, shares = np.random.default_rng(4), np.array([[0.2, 0.35, 0.1, 0.35], [0.05, 0.25, 0.1, 0.6]])
    rows, y = sample(NORMALS, 2000, rng)
    ratings = np.choose(y, [rng.choice([0, 1, 2, 7], 2000, p=own) for own in shares])
    simulated = fit(rows.assign(site=rng.choice(list("pq"), 2000), rating=ratings), y).simulate(4000, seed=0)
    found = simulated["rating"].value_counts(normalize=True).sort_index()
    assert list(found.index) == [0, 1, 2, 7]
    np.testing.assert_allclose(found, shares.mean(axis=0), atol=3 * 0.5 * np.sqrt(1 / 2000 + 2 / 4000))

"""Large tables are drawn a cell at a time, and are still Dirichlet."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesppl as bp
from bayesppl.densities.networks import learned
from bayesppl.densities.networks.cell_draws import CellDraws
from bayesppl.fitting import record_of

WEIGHTS, DISTRIBUTIONS = np.array([0.2, 1, 3, 1, 900, 0.5, 2e4, 7]), np.array([0, 1, 0, 1, 0, 1, 0, 7])


def test_cells_and_their_sums_have_the_betas_of_a_dirichlet():
    cells = CellDraws(WEIGHTS, DISTRIBUTIONS, 1)(np.ones(8, dtype=bool), np.arange(20_000))
    for first in (0, 1, 7):
        np.testing.assert_allclose(cells[first == DISTRIBUTIONS].sum(axis=0), 1)
    for some in ([0], [1], [2], [3], [4], [5], [6], [0, 4], [1, 5]):
        own, total = WEIGHTS[some].sum(), WEIGHTS[DISTRIBUTIONS[some[0]] == DISTRIBUTIONS].sum()
        assert stats.kstest(cells[some].sum(axis=0), stats.beta(own, total - own).cdf).pvalue > 1e-3
    assert abs(stats.spearmanr(cells[0], cells[1]).statistic) < 4 / np.sqrt(20_000)
    assert abs(stats.spearmanr(cells[1, 1:], cells[1, :-1]).statistic) < 4 / np.sqrt(20_000)


def test_a_cell_is_the_same_whichever_are_drawn_with_it():
    draw, some = CellDraws(WEIGHTS, DISTRIBUTIONS, 1), np.arange(8) % 3 == 1
    np.testing.assert_array_equal(
        draw(some, np.array([70, 3])), draw(np.ones(8, bool), np.arange(99))[some][:, [70, 3]]
    )


@pytest.mark.parametrize("density", [bp.TAN(), bp.AODE(), bp.BayesNet(edges=[("a", "y"), ("y", "b"), ("b", "c")])])
def test_the_cells_that_rows_read_give_the_scores_of_the_whole_tables(density, monkeypatch):
    monkeypatch.setattr(learned, "_MOST_WHOLE", 0)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(5, size=(300, 4)).astype(str), columns=list("abcy"))
    record, draws = record_of(bp.fit(density, rows, "y", draws=10)), np.arange(40)
    values = record.layout.encode(rows.mask(rng.random(rows.shape) < 0.3))
    whole = record.posterior.log_density_draws(values, draws)
    for row in range(30):
        np.testing.assert_array_equal(record.posterior.log_density_draws(values[[row]], draws)[:, 0], whole[:, row])


def test_an_interval_under_500_levels_is_that_of_the_exact_betas():
    rng = np.random.default_rng(0)
    y, code = np.arange(20_000) % 2, rng.integers(500, size=20_000)
    rows = pd.DataFrame({"y": y, "code": code, "branch": (code + rng.integers(2 + y)) % 500}).astype(str)
    fit = bp.fit(bp.TAN(), rows, "y", class_prior={"0": 0.5, "1": 0.5}, seed=1)
    ((parent, child),) = [edge for edge in fit.details["edges"] if "y" not in edge]
    alike, joint = rows[["code", "branch"]] == rows.loc[0, ["code", "branch"]], []
    for label in (0, 1):
        n, n_parent, n_both = (
            (own & (y == label)).sum() for own in (True, alike[parent], alike[parent] & alike[child])
        )
        joint.append(
            rng.beta(n_parent + 1, n - n_parent + 499, 10**5) * rng.beta(n_both + 1, n_parent - n_both + 499, 10**5)
        )
    proba, weight = joint[0] / sum(joint), sum(joint)
    prediction = fit.predict(rows[:1], all_draws=True)
    below = [weight[proba <= end].sum() / weight.sum() for end in prediction.interval().values[0, 0]]
    np.testing.assert_allclose(below, [0.05, 0.95], atol=4 * np.sqrt(0.05 * 0.95 / prediction.ess.item()))

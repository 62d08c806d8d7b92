"""The bounded sample of the training rows, and their held-out scores."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesppl as bp
from bayesppl.data import Column, Design, Layout, Rows, as_if_drawn_at_random, bounded_sample, sample, separated
from bayesppl.densities.held_out import scores_without_refits


def rows_of(values, y, frequencies=None):
    layout = Layout(tuple(Column(f"x{at}") for at in range(values.shape[1])), "y", tuple(range(y.max() + 1)))
    return Rows(layout, values, y, Design(frequencies=frequencies))


@given(st.integers(0, 1000), st.lists(st.integers(1, 599), max_size=4))
def test_a_sample_of_parts_is_the_sample_of_the_whole(seed, cuts):
    rng = np.random.default_rng(seed)
    rows = rows_of(rng.normal(size=(600, 3)), rng.choice(3, 600, p=[0.8, 0.17, 0.03]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample, "sample_size", lambda _: 100)
        whole, merged = bounded_sample(rows), rows.take(slice(0))
        for part in np.split(rng.permutation(600), sorted(cuts)):
            merged = bounded_sample(merged.followed_by(bounded_sample(rows.take(part))))
    assert 98 <= len(whole) <= 100
    assert (whole.y == 2).sum() == min((rows.y == 2).sum(), 33)
    np.testing.assert_array_equal(np.sort(merged.values, axis=0), np.sort(whole.values, axis=0))


def test_a_common_row_keeps_its_share_of_each_label():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=100_000)
    values = rng.normal(size=(100_000, 2)) * (rng.random(100_000) > np.where(y, 0.5, 0.2))[:, None]
    kept = as_if_drawn_at_random(bounded_sample(rows_of(values, y)), np.bincount(y))
    shares = np.bincount(kept.y, kept.design.frequencies * ~kept.values.any(axis=1)) / kept.times_seen
    np.testing.assert_allclose(shares, [0.2, 0.5], atol=3 * 0.25 / np.sqrt(5000))


def test_psis_takes_a_whole_subject_out_as_a_refit_does(subjects):
    frame = subjects(120, 3, 0)[0][["a", "subject", "y"]]
    record = bp.fit(bp.Gaussian(), frame, "y", groups="subject", seed=0)._record
    rows, posterior = separated(record.rows), record.posterior
    drawn = {name: getattr(posterior, name) for name in ("n_draws", "spaced_draws", "log_density_draws")}
    found, how = scores_without_refits(SimpleNamespace(**drawn, trace="as if by NUTS"), rows, np.arange(360), 0.02)
    exact = np.empty(found.shape)
    for unit in range(120):
        own = rows.design.units == unit
        others = replace(rows.take(~own), design=Design(frequencies=rows.weights[~own]))
        exact[own] = record.density._posterior(others, record.options).log_density(rows.values[own])
    at = (np.arange(360), rows.y)
    assert how == "PSIS-LOO"
    assert np.abs(found - exact)[at].mean() < np.abs(posterior.log_density(rows.values) - exact)[at].mean() / 2

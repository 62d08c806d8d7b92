import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from bayesppl.numerics.lanes import lane_exp, lane_log, scale_by_largest


@given(st.floats(-699, 700))
def test_exp(x):
    np.testing.assert_allclose(lane_exp(x), np.exp(x), rtol=2e-13)


@given(st.floats(1e-300, 1e308))
def test_log(x):
    np.testing.assert_allclose(lane_log(x), np.log(x), rtol=1e-14)


@given(st.lists(st.floats(-1e6, 1e3) | st.just(-np.inf), min_size=1, max_size=40))
def test_scaled_terms_give_the_log_of_the_sum(terms):
    scaled = np.array([terms])
    assert scale_by_largest(scaled)[0] == max(terms)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(max(terms) + np.log(scaled.sum()), logsumexp(terms), atol=1e-12)

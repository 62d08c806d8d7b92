from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
import xarray as xr

from bayesppl.fitting.diagnostics import Diagnostics

NOISE = np.random.default_rng(0).normal(size=(4, 1000))


def diagnose(mu=NOISE, energy=NOISE, diverging=NOISE > 99):
    dims = ("chain", "draw")
    posterior = xr.Dataset({"mu": (dims, mu), "fixed": (dims, np.ones_like(mu))})
    stats = xr.Dataset({"energy": (dims, energy), "diverging": (dims, diverging)})
    trace = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})
    return Diagnostics(SimpleNamespace(posterior=SimpleNamespace(traces_to_judge=lambda: {"": trace})))


def test_independent_draws_and_a_constant_pass():
    assert diagnose().ok
    assert diagnose().summary.loc["mu", "ess_tail"] > 3000


def test_tail_ess_is_that_of_the_5_and_95_percent_quantiles():
    sticky = NOISE.copy()
    sticky[0, :150] -= 9  # One long visit fills most of the lowest 5%.
    expected = min(az.ess(sticky, method="quantile", prob=share) for share in (0.05, 0.95))
    assert diagnose(sticky).summary.loc["mu", "ess_tail"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"mu": NOISE + np.arange(4)[:, None]}, "R-hat reaches"),
        ({"mu": np.repeat(NOISE[:, :20], 50, axis=1)}, "bulk ESS"),
        ({"mu": np.repeat(NOISE[:, :20], 50, axis=1)}, "tail ESS"),
        ({"mu": 0 * NOISE}, "never moved"),
        ({"mu": NOISE[:1]}, "two chains"),
        ({"diverging": NOISE > 3}, f"{(NOISE > 3).sum()} divergences"),
        ({"diverging": NOISE > 3}, 'sample_kwargs={"target_accept": 0.95}'),
        ({"energy": NOISE.cumsum(axis=1)}, "BFMI"),
    ],
)
def test_each_fault_is_put_in_words(fault, words):
    diagnostics = diagnose(**fault)
    assert not diagnostics.ok
    assert any(words in problem for problem in diagnostics.problems)

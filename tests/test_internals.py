"""Each internal of another library that we use still is where it was, and does what it did.

A failure here after an upgrade means that the function of the same name in bayesppl/internals needs mending.
"""

import importlib

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats


def internals(library):
    try:
        return importlib.import_module(f"bayesppl.internals.{library}")
    except ImportError as error:
        pytest.fail(f"An internal of {library} has moved. Mend bayesppl/internals/{library}.py: {error}")


def test_pytensor_operations_are_recognised():
    ours, x, y = internals("pytensor"), pt.dmatrix("x"), pt.lvector("y")
    assert ours.is_shape(x.shape)
    assert [ours.is_recast(v) for v in (x.astype("int64"), pt.specify_shape(x, (2, 2)), -x, x)] == [1, 1, 0, 0]
    assert [ours.is_product(v) for v in (x * 2, x @ x, x + 1, x)] == [1, 1, 0, 0]
    indexed = (x[y], x[:, y], x[y, y], x[x > 0], x + 1, x)
    assert [ours.indexed_axes(v) for v in indexed] == [{1: 0}, {1: 1}, {1: 0, 2: 1}, {}, {}, {}]
    assert ours.recasts(pt.specify_shape(x, (2, 2)).astype("int64"))[2:] == [x]
    assert [ours.elementwise_name(v) for v in (pt.log(x), x / 2, x.sum(), x)] == ["Log", "TrueDiv", "", ""]
    assert [ours.axis_order(v) for v in (x.T, y[:, None], x)] == [(1, 0), (0, "x"), ()]
    assert [ours.joined_axis(v) for v in (pt.stack([y, y]), pt.concatenate([x, x], -1), x)] == [0, 1, None]
    assert [ours.is_row_sum(v) for v in (x.sum(axis=-1), x.sum(axis=0), x.sum(), x.max(axis=1))] == [1, 0, 0, 0]
    assert {x, y} <= set(ours.ancestors([x[y]]))
    with pm.Model():
        data = pm.Data("data", [1.0])
    assert isinstance(data, ours.TensorSharedVariable)
    assert [ours.is_shared_tensor(v) for v in (data, x)] == [True, False]


def test_pytensor_with_op_replaced_reaches_pymcs_parameter_checks():
    ours, sigma = internals("pytensor"), pt.dscalar("sigma")
    logp = pm.logp(pm.Normal.dist(0, sigma), 1.0)
    marked = ours.with_op_replaced(logp, internals("pymc").CheckParameterValue, lambda logp, *_: logp + 100)
    assert marked.eval({sigma: 2}, mode="FAST_COMPILE") == pytest.approx(stats.norm(0, 2).logpdf(1) + 100)


def test_pytensor_conjuncts_undo_pymcs_parameter_checks():
    sigma = pt.dvector("sigma")
    check = pm.logp(pm.Normal.dist(0, sigma), np.zeros(2)).owner
    (condition,) = internals("pytensor").conjuncts(check.inputs[1])
    assert condition.eval({sigma: [1, -1]}, mode="FAST_COMPILE").tolist() == [True, False]


def test_pytensor_rebuilt_takes_an_input_of_another_length():
    three, any_length = pt.tensor(shape=(3,)), pt.dvector()
    (twice,) = internals("pytensor").rebuilt([2 * three], {three: any_length})
    assert twice.eval({any_length: [1, 2]}, mode="FAST_COMPILE").tolist() == [2, 4]


def test_pymc_distributions_are_recognised():
    ours, normal, gamma = internals("pymc"), pm.Normal.dist(), pm.Gamma.dist(2, 4)
    censored, mixture = pm.Censored.dist(normal, None, 1), pm.Mixture.dist([0.5, 0.5], [normal, gamma])
    kinds = (normal, censored, mixture, pm.HurdleGamma.dist(0.5, 2, 1), pm.Mixture.dist([0.5, 0.5], [normal, censored]))
    assert [ours.may_have_point_masses(rv) for rv in kinds] == [0, 1, 0, 1, 1]
    assert [ours.is_censored(rv) for rv in kinds] == [0, 1, 0, 0, 0]
    assert [len(ours.mixture_components(rv)) for rv in (normal, mixture)] == [0, 2]
    assert (ours.default_transform(normal), ours.default_transform(gamma).name) == (None, "log")
    assert isinstance(ours.without_inflation(pm.ZeroInflatedPoisson.dist(0.5, 3)).owner.op, pm.Poisson)
    assert ours.without_inflation(mixture) is mixture
    assert ours.support_point(gamma).eval(mode="FAST_COMPILE") == 0.5


def run_compiled(x, output, values, recipe):
    from bayesppl.densities.declared.scorer import score_draws

    call = internals("compiled").CompiledGraph([], [x], output, recipe).given(values)
    return score_draws(call, np.empty((1, 0)), values.size)[0]


@pytest.mark.slow
def test_a_compiled_graph_is_called_by_address_and_its_errors_pass_on():
    def as_written(output, _):
        return [output], internals("pytensor").scoring_mode({})

    x = pt.dvector("x")
    found = run_compiled(x, pt.log(1 + x), np.array([1.0, 1e-20]), as_written)
    assert found.tolist() == [np.log(2), 0.0]  # log1p would keep the 1e-20.
    one = pt.tensor(shape=(1,))
    assert run_compiled(one, (one + 1).squeeze(), np.array([2.0]), as_written).tolist() == [3]
    for other_length in (x[1:], pt.concatenate([x, x])):
        with pytest.raises(ValueError, match="another length"):
            run_compiled(x, other_length, np.ones(2), as_written)


def test_the_degree_of_a_graph_is_never_understated():
    from bayesppl.densities.declared.row_graph import logp_or_nan

    u, a, at = pt.dmatrix("u"), pt.dmatrix("a"), pt.lvector("at")
    expected = {
        0: [a, pt.exp(a), a * u.shape[0], pt.zeros_like(u)],
        1: [u[at] / a - 2, (a @ u.T).sum(axis=0), pt.switch(a > 0, u, 0), pt.stack([u, a]).ravel()],
        2: [u * u, u @ u, logp_or_nan(pm.Normal.dist(a * u, 2), a), logp_or_nan(pm.MvNormal.dist(u, a), a)],
        4: [logp_or_nan(pm.Normal.dist(u**2, 2), a)],
        np.inf: [a / u, pt.abs(u), pt.switch(u > 0, u, 0), u.astype("int64"), u**a, u.max(), pt.clip(u, -9, 9)],
    }
    expected[np.inf] += [
        logp_or_nan(pm.Normal.dist(0, u), a),
        a[u[0].astype("int64")],
        pt.linalg.solve_triangular(u, a),
    ]
    for degree, graphs in expected.items():
        assert internals("polynomials").degrees(graphs, u) == [degree] * len(graphs)


def test_pymc_distribution_undoes_distribution_parameters():
    ours, gamma = internals("pymc"), pm.Gamma.dist(alpha=2, beta=4)
    assert [ours.is_distribution(v) for v in (gamma, pm.Truncated.dist(gamma, upper=1), gamma + 1, 1)] == [1, 1, 0, 0]
    again = ours.distribution(ours.distribution_name(gamma), ours.distribution_parameters(gamma), None)
    assert pm.logp(again, 0.3).eval(mode="FAST_COMPILE") == pytest.approx(stats.gamma(2, scale=1 / 4).logpdf(0.3))
    assert ours.rvs_in_graph(gamma + 1)
    assert not ours.rvs_in_graph(pm.logp(gamma, 0.3))


def test_pymc_random_function_draws_afresh_and_can_be_seeded():
    ours, n = internals("pymc"), pt.lscalar()
    draw, seed = ours.random_function([n], ours.change_dist_size(pm.Normal.dist(), (n,), expand=True), "FAST_COMPILE")
    seed(1)
    first, second = draw(3).tolist(), draw(3).tolist()
    seed(1)
    assert draw(3).tolist() == first != second
    assert len(first) == 3


def test_pymc_forget_takes_a_variable_out_of_the_model():
    ours = internals("pymc")
    with pm.Model() as model:
        mu = pm.Normal("mu")
        twice, x = pm.Deterministic("twice", 2 * mu), pm.Normal("x", mu, observed=[5.0])
    assert ours.observed_value(model, x).data.tolist() == [5]
    ours.forget(model, x)
    ours.forget(model, twice)
    assert (list(model.named_vars), model.deterministics) == (["mu"], [])
    assert model.compile_logp(mode="FAST_COMPILE")({"mu": 0.0}) == pytest.approx(stats.norm.logpdf(0))


def test_arviz_ready_lets_arviz_summarise_over_labels():
    draws = np.random.default_rng(0).normal([0, 5], size=(2, 200, 2))
    group = internals("arviz").arviz_ready(xr.Dataset({"mu": (("chain", "draw", "label"), draws)}, {"label": [*"ab"]}))
    summary = az.summary(xr.DataTree.from_dict({"posterior": group}), round_to="none")
    np.testing.assert_allclose(summary["mean"], draws.mean(axis=(0, 1)))
    assert group["mu"].sel(label="b").mean() == pytest.approx(draws[..., 1].mean())


def test_arviz_psis_log_weights_leave_a_row_out():
    """Twenty unit normal rows of mean 0, one of them at 2: without it, the mean's posterior is centred on -2 / 19."""
    mu = np.random.default_rng(0).normal(0, 20**-0.5, 20_000)
    log_weights, pareto_k = internals("arviz").psis_log_weights(stats.norm.logpdf(2, mu)[None])
    assert special.softmax(log_weights[0]) @ mu == pytest.approx(-2 / 19, abs=0.008)
    assert pareto_k[0] < 0.5


def test_nutpie_model_of_samples_a_python_function():
    import nutpie

    model = internals("nutpie").model_of(lambda x: (-0.5 * (x - 3) @ (x - 3), 3 - x), 2, lambda seed: np.zeros(2))
    points = nutpie.sample(model, draws=500, tune=200, chains=1, seed=1, progress_bar=False)["posterior"]["point"]
    np.testing.assert_allclose(points.mean(("chain", "draw")), 3, atol=0.25)


@pytest.mark.slow
def test_kernels_stand_in_for_pytensors_functions_on_every_kind_of_number():
    from bayesppl.densities.declared.quick_functions import QUICK_FUNCTIONS
    from bayesppl.densities.declared.scorer import with_quick_functions

    def with_log_for_exp(output, _):
        return [output], internals("pytensor").scoring_mode({"exp": QUICK_FUNCTIONS["log"]})

    x, usual = pt.dmatrix("x"), np.random.default_rng(0).lognormal(0, 2, 25).repeat(2)
    unusual = [0, -0.5, -1, -3, 1e-320, 1e-10, 705, -720, 1e308, np.inf, -np.inf, np.nan]
    values = np.append(usual, unusual).reshape(-1, 2)
    for name in ("exp", "log", "log1p"):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(values.T).ravel()
        found = run_compiled(x, getattr(pt, name)(x.T), values, with_quick_functions)
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    positive = np.append(usual, [0, 0, 1e-10, np.inf, np.nan])
    found = run_compiled(x, pt.gammaln(x), positive[None], with_quick_functions)
    np.testing.assert_allclose(found, special.gammaln(positive), rtol=1e-12)
    np.testing.assert_allclose(run_compiled(x, pt.exp(x), usual[None], with_log_for_exp), np.log(usual))


@pytest.mark.parametrize("rows", [pd.RangeIndex(2), pd.Index(["a", "a"]), pd.date_range("2026", periods=2, tz="UTC")])
@pytest.mark.parametrize("labels", [np.array([True, False]), np.array([3, 1]), np.array(["x", 1], dtype=object)])
def test_an_indexed_array_is_what_xarray_would_make(rows, labels):
    found = internals("xarray").indexed_array(np.eye(2), {"row": rows, "label": labels}, "name")
    expected = xr.DataArray(np.eye(2), {"row": rows, "label": labels}, ["row", "label"], "name")
    xr.testing.assert_identical(found, expected)
    assert [found[dim].dtype for dim in found.dims] == [expected[dim].dtype for dim in found.dims]
    assert found.sel(label=labels[1]).values.tolist() == [0, 1]

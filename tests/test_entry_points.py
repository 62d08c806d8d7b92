"""Python, the shell, the estimator and Dask share one reading of labels and cells."""

import io

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app
from bayesppl.distributed import decide

LABELS = {
    "text": lambda y: np.array(["dry", "rain", "snow"])[y],
    "padded": lambda y: np.where(
        np.arange(len(y)) % 4, np.array(["dry", "rain", "snow"])[y], np.array(["dry ", " rain", "snow"])[y]
    ),
    "integers": lambda y: np.array([-1, 2, 10])[y],
    "Int64": lambda y: pd.array(y * 5, "Int64"),
    "boolean": lambda y: pd.array(y == 1, "boolean"),
    "category": lambda y: pd.Categorical.from_codes(y, ["c", "a", "b"]),
}


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def weather(seed, labels="text", n=60):
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    columns = {
        "heat": np.where(rng.random(n) < 0.1, np.nan, rng.normal(y, 1)),
        "gusts": rng.poisson(1 + y),
        "sky": np.array(["blue", "grey", "grey ", "white", None])[(y + rng.integers(3, size=n)) % 5],
        "windy": rng.random(n) < 0.3 + 0.2 * y,
    }
    return pd.DataFrame(columns).assign(day=LABELS[labels](y)).sample(frac=1, random_state=rng, ignore_index=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(list(LABELS)), st.integers(1, 4), st.booleans())
def test_one_table_gives_the_same_probabilities_everywhere(tmp_path_factory, seed, labels, n_partitions, parquet):
    table, density, folder = weather(seed, labels), bp.NaiveBayes(), tmp_path_factory.mktemp("table")
    expected = bp.fit(density, table, "day").predict(table).to_pandas()

    X = table.drop(columns="day")
    np.testing.assert_allclose(bp.BayesClassifier(density).fit(X, table["day"]).predict_proba(X), expected, atol=1e-9)

    partitioned = dd.from_pandas(table, n_partitions)
    ignoring = bp.fit(density, partitioned, "day", missing="ignorable")  # Dask refuses gaps that depend on the label.
    found = decide(ignoring, bp.MinError(), partitioned, spread=False).compute()
    in_memory = bp.fit(density, table, "day", missing="ignorable").predict(table).to_pandas()
    np.testing.assert_allclose(found[expected.columns], in_memory, atol=1e-9)

    file, fit = str(folder / ("days.parquet" if parquet else "days.csv")), str(folder / "fit.nc")
    (table.to_parquet if parquet else table.to_csv)(file, index=False)
    run = CliRunner().invoke(app, ["fit", file, "--target", "day", "--model", "naive-bayes", "--draws", "5", "-o", fit])
    assert run.exit_code == 0, run.output
    printed = CliRunner().invoke(app, ["decide", fit, file, "--no-spread"], catch_exceptions=False).stdout
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed))[expected.columns], expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [object, str, bytes, "category"])
def test_the_estimator_takes_the_spellings_of_a_label_as_one(dtype):
    x = np.array([0, 1, 2, 3, 10, 11, 12, 20, 21, 22])[:, None]
    y = ["dry", "dry", "dry ", "dry ", *["rain"] * 3, *["snow"] * 3]
    y = pd.Categorical(y) if dtype == "category" else np.array(y, dtype)
    model = bp.BayesClassifier(bp.Gaussian()).fit(x, y)
    assert list(model.classes_) == ["dry", "rain", "snow"]
    assert list(model.predict([[11], [21]])) == ["rain", "snow"]
    assert model.score(x, y) == 1
    later = bp.BayesClassifier(bp.Gaussian()).partial_fit(x[2:4], y[2:4], classes=["dry", "rain", "snow"])
    later.partial_fit(np.delete(x, [2, 3], axis=0), np.delete(np.asarray(y), [2, 3]), classes=np.unique(y))
    np.testing.assert_allclose(later.predict_proba(x), model.predict_proba(x), atol=1e-9)


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize(("labels", "kind"), [("Int64", "i"), ("boolean", "b")])
@pytest.mark.filterwarnings("ignore:Left out 1 of")
def test_nullable_labels_keep_their_type(labels, kind, gap):
    table = weather(0, labels)
    y = table["day"].mask((table.index == 0) & gap)
    model = bp.BayesClassifier(bp.Gaussian(), unlabelled="drop").fit(table[["heat"]], y)
    assert model.classes_.dtype.kind == model.predict(table[["heat"]]).dtype.kind == kind
    assert model.score(table[["heat"]], y) == (model.predict(table[["heat"]]) == y).mean()


@pytest.mark.parametrize("dtype", [float, int])
def test_masked_cells_are_missing(dtype):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    cells = rng.normal(100 + 10 * y[:, None], 10, (60, 2)).round()
    cells[rng.random((60, 2)) < 0.1] = np.nan
    masked = np.ma.masked_equal(np.nan_to_num(cells, nan=-999).astype(dtype), -999)
    expected = bp.fit(bp.Gaussian(), cells, y).predict(cells).proba
    np.testing.assert_allclose(bp.BayesClassifier(bp.Gaussian()).fit(masked, y).predict_proba(masked), expected)
    fit = bp.fit(bp.Gaussian(), masked, y)
    for rows in (masked, list(masked), {"x0": masked[:, 0], "x1": masked[:, 1]}):
        np.testing.assert_allclose(fit.predict(rows).proba, expected)
    np.testing.assert_allclose(fit.predict({"x0": np.ma.masked, "x1": np.ma.masked}).proba, 0.5)


@pytest.mark.parametrize("argument", ["y", "sample_weight", "groups"])
def test_a_masked_label_weight_or_group_is_missing(argument):
    given = {"y": np.arange(20) % 2, argument: np.ma.masked_equal([-999, *np.arange(19) % 2 + 1], -999)}
    with pytest.raises(bp.InputError, match=r"in 1 (of 20 )?rows"):
        bp.BayesClassifier(bp.Gaussian()).fit(np.random.default_rng(0).normal(size=(20, 1)), **given)


def test_categories_that_dask_does_not_know_stay_categories():
    table = weather(1, "integers").sort_values("gusts", ignore_index=True)
    kinds = {"gusts": "category", "day": "category"}
    found = bp.fit(bp.NaiveBayes(), dd.from_pandas(table, 4).astype(kinds), "day")
    expected = bp.fit(bp.NaiveBayes(), table.astype(kinds), "day")
    assert found.details["kinds"]["gusts"] == "categorical"
    np.testing.assert_allclose(found.predict(table).proba, expected.predict(table).proba, atol=1e-9)


@pytest.mark.filterwarnings("ignore:A gap counts as evidence")
@pytest.mark.parametrize("labels", ["integers", "boolean"])
def test_actions_of_mixed_types_reach_parquet_as_text(tmp_path, labels):
    table, rule = weather(2, labels), bp.Reject(min_proba=0.7)
    fit = bp.fit(bp.NaiveBayes(), table, "day")
    decide(fit, rule, dd.from_pandas(table, 3), spread=False).to_parquet(tmp_path)
    expected = list(map(str, rule.decide(fit.predict(table)).action.values))
    assert list(pd.read_parquet(tmp_path)["action"]) == expected
    assert "reject" in expected


def test_a_later_edit_of_the_table_changes_no_result():
    table = weather(3)[["heat", "day"]].dropna().copy()
    fit = bp.fit(bp.Gaussian(), table, "day", draws=50)
    expected, prediction = fit.predict(table).interval(), fit.predict(table)
    table.loc[:, "heat"] = 0.0
    np.testing.assert_array_equal(prediction.interval(), expected)

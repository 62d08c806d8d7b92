"""A family or a rule can be added in one place, and the packages keep to each other's interfaces."""

import ast
import importlib
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesppl as bp
from bayesppl.densities.base import FAMILIES

ROOT = Path(__file__).parents[1]
SOURCE = {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted((ROOT / "bayesppl").rglob("*.py"))}


@pytest.fixture(scope="module")
def toys():
    """The family and the rule as docs/architecture.md writes them."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    defined = {"__name__": "__main__"}
    with mock.patch.dict(FAMILIES):
        exec("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page)[:2]), defined)
    return SimpleNamespace(**defined)


def pumps(n, seed):
    rng = np.random.default_rng(seed)
    worn = rng.random(n) < 0.3
    states, sites = np.where(worn, "worn", "fine"), rng.choice(["east", "west"], n)
    return pd.DataFrame({"hours": rng.exponential(np.where(worn, 20, 200)), "state": states, "site": sites})


@pytest.fixture(scope="module")
def fit(toys):
    return bp.fit(toys.Exponential(), pumps(300, 0), "state", features=["hours"])


@pytest.fixture(scope="module")
def rule(toys, fit):
    held = pumps(3000, 1)
    return toys.Screen("worn", 0.05).calibrate(fit.predict(held), held["state"])


def test_the_toy_family_gives_its_posterior_predictive(fit):
    rows = pumps(300, 0)
    worn = rows["hours"][rows["state"] == "worn"]
    rate = stats.gamma(1 + len(worn), scale=1 / (rows["hours"].mean() + worn.sum()))
    expected = integrate.quad(lambda r: r * np.exp(-30 * r) * rate.pdf(r), 0, 0.2)[0]
    prediction = fit.predict({"hours": [30, np.nan]})
    assert np.exp(prediction.log_density[0, 1]) == pytest.approx(expected)
    np.testing.assert_allclose(prediction.proba[1], fit.class_prior)


def test_what_the_toy_family_lacks_is_refused_by_name(fit, rule, tmp_path):
    prediction = fit.predict({"hours": [30]})
    for ask, why in [
        (prediction.interval, "need posterior draws"),
        (lambda: prediction.typicality, "how typical"),
        (lambda: fit.simulate(1), "cannot simulate"),
        (lambda: rule.calibrate_from_model(fit), "cannot simulate"),
        (lambda: bp.bayes_error(fit), "cannot be simulated"),
        (lambda: fit.save(tmp_path / "fit.nc"), "cannot be saved"),
    ]:
        with pytest.raises(bp.UnsupportedError, match=why):
            ask()
    assert list(tmp_path.iterdir()) == []
    assert "plug-in" not in repr(fit)


def test_the_toys_decide_and_keep_their_promise_in_evaluation_and_cross_validation(toys, fit, rule):
    """A miss rate from about 900 rows, with a cut from as many or a third as many, has an error of under 0.015."""
    new = pumps(3000, 2)
    decided = rule.decide(fit.predict(new)).to_pandas()
    assert (decided["action"][new["hours"] < 50] == "worn").all()
    assert (decided["action"][new["hours"] > 75] == "fine").all()
    evaluation = bp.evaluate(fit.predict(new), new["state"], rule)
    folds = bp.cross_validate(toys.Exponential(), new, "state", toys.Screen("worn", 0.05), features=["hours"])
    for result in (evaluation, folds):
        assert result.label_error.value.sel(label="worn") == pytest.approx(0.05, abs=0.03)


def test_the_toy_rule_is_saved_and_wrapped_like_any_other(fit, rule, tmp_path):
    prediction = fit.predict(pumps(200, 2))
    bp.Reject(rule, min_proba=0.7).save(tmp_path / "rule.json")
    found = bp.load_rule(tmp_path / "rule.json").decide(prediction).action
    expected = np.where(prediction.proba.max("label") < 0.7, "reject", rule.decide(prediction).action)
    assert list(found.values) == list(expected)


@pytest.mark.slow
@pytest.mark.parametrize("folds", [None, 3])
def test_the_report_speaks_of_the_toys_in_their_own_words(fit, rule, folds, tmp_path):
    rows = pumps(300, 0) if folds else pumps(600, 2).assign(hours=lambda rows: 3 * rows["hours"])
    page = bp.report(fit, rule, rows, tmp_path / "report.html", by="site", folds=folds).read_text(encoding="utf-8")
    for words in ("Exponential, fitted to 300 rows · screening rule", "Miss at most 5% of worn", "The screen missed"):
        assert words in page
    assert ("Do not rely on it" in page) == ("the miss rate is above 5%" in page) == (folds is None)


def nodes(kind):
    return [(path, node) for path, tree in SOURCE.items() for node in ast.walk(tree) if isinstance(node, kind)]


def test_a_package_takes_from_another_only_what_that_one_offers():
    """Imports that bypass an `__init__` are those that must stay lazy, and the plots' shared style."""
    direct = (
        "bayesppl.internals.",
        "bayesppl.densities.declared.",
        "bayesppl.densities.nuts.compiled_model",
        "bayesppl.plot.style",
        "bayesppl.reporting.sections.",
    )
    for path, node in nodes(ast.ImportFrom):
        if node.level:
            package = ".".join(path.relative_to(ROOT).parent.parts)
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            is_package = (ROOT / module.replace(".", "/")).is_dir()
            own = f"{package}.".startswith(f"{module.rpartition('.')[0]}.")
            assert is_package or own or module.startswith(direct), (path, module)
            assert not any(re.match(r"_[^_]", name.name) for name in node.names), (path, module)


@pytest.mark.slow
def test_private_attributes_stay_within_their_package():
    def top(path):
        return path.relative_to(ROOT).parts[1]

    def is_own(node):
        return ast.unparse(node.value) in ("self", "cls", "super()")

    private = [(path, node) for path, node in nodes(ast.Attribute) if re.match(r"_[^_]", node.attr)]
    defined = {(top(path), node.attr) for path, node in private if is_own(node)}
    defined |= {(top(path), node.name) for path, node in nodes(ast.FunctionDef)}
    defined |= {(top(path), ast.unparse(node.target)) for path, node in nodes(ast.AnnAssign)}
    borrowed = [(top(path), node.attr) for path, node in private if not is_own(node)]
    assert set(borrowed) - defined == {("distributed.py", "_meta")}  # Dask's documented name for a frame's schema.
    assert len(borrowed) <= 80


def test_no_code_asks_which_rule_or_family_it_holds():
    homes = {name: getattr(bp, name).__module__.split(".")[1] for name in bp.__all__ if name[0].isupper()}
    for path, node in nodes(ast.Call):
        if ast.unparse(node.func) == "isinstance":
            asked = set(re.findall(r"\w+", ast.unparse(node.args[1]))) - {"Loss", "Decision"}
            assert {homes.get(name) for name in asked} & {"decisions", "densities"} <= set(path.parts), path


def test_no_two_classes_share_a_name():
    names = Counter(node.name.lstrip("_") for _, node in nodes(ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []

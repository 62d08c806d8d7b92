"""Known networks from BIF files."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesppl as bp

HEAD = "network n {}\nvariable x { type discrete [2] {a, b}; }\nvariable y { type discrete [2] {a, b}; }\n"
X = "probability (x) { table 0.5, 0.5; }\n"


@pytest.fixture(scope="module")
def asia(oracle, tmp_path_factory):
    """The chest clinic of Lauritzen and Spiegelhalter (1988)."""
    true = {
        "asia": ([], 0.01),
        "smoke": ([], 0.5),
        "tub": (["asia"], [0.05, 0.01]),
        "lung": (["smoke"], [0.1, 0.01]),
        "bronc": (["smoke"], [0.6, 0.3]),
        "either": (["lung", "tub"], [[1, 1], [1, 0]]),
        "xray": (["either"], [0.98, 0.05]),
        "dysp": (["bronc", "either"], [[0.9, 0.8], [0.7, 0.1]]),
    }
    network = oracle(
        {name: ["TRUE", "FALSE"] for name in true},
        {name: parents for name, (parents, _) in true.items()},
        {name: np.stack([p, 1 - np.array(p)], axis=-1) for name, (_, p) in true.items()},
    )
    return network.write(tmp_path_factory.mktemp("bif") / "asia.bif")


def seen(fit, **cells):
    return pd.DataFrame([cells]).reindex(columns=fit.features)


@pytest.mark.parametrize(("target", "expected"), [("tub", 0.0877510), ("lung", 0.0995251), ("bronc", 0.8114021)])
@pytest.mark.parametrize("yes", ["TRUE", True])
def test_asia(asia, target, expected, yes):
    fit = bp.read_bif(asia, target)
    found = fit.predict(seen(fit, asia=yes, dysp=yes)).proba.sel(label="TRUE").item()
    assert found == pytest.approx(expected, abs=5e-8)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 7))
def test_any_node_of_a_random_network_equals_enumeration(oracle, tmp_path, seed, n_nodes):
    truth = oracle.random(seed, n_nodes, zeros=True)
    rng = np.random.default_rng(seed)
    queries = pd.DataFrame({name: rng.choice([*levels, None, None], 40) for name, levels in truth.levels.items()})
    joint = truth.with_label(queries, "n0")
    with np.errstate(invalid="ignore"):
        expected = joint / joint.sum(axis=1, keepdims=True)  # NaN for an impossible row.
    found = bp.read_bif(truth.write(tmp_path / "random.bif"), "n0").predict(queries).proba
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_a_known_network_is_one_exact_draw(asia):
    fit = bp.read_bif(asia, "either")
    assert fit.class_prior.sel(label="TRUE") == pytest.approx(1 - (1 - 0.055) * (1 - 0.0104), rel=1e-12)
    assert ("lung", "either") in fit.details["edges"]
    prediction = fit.predict(seen(fit, xray=True))
    np.testing.assert_allclose(prediction.interval()[..., 0], prediction.proba)
    assert fit.idata["posterior"]["P(either)"].shape == (1, 1, 2, 2, 2)
    rows = fit.simulate(2000, seed=0) == "TRUE"
    assert rows["either"].equals(rows["lung"] | rows["tub"])
    with pytest.raises(bp.UnsupportedError, match="nothing to learn"):
        fit.update(fit.simulate(5))


def test_a_class_prior_replaces_the_marginal(asia):
    fit = bp.read_bif(asia, "either", class_prior={True: 0.5, False: 0.5})
    assert fit.predict(seen(fit, xray=True)).proba.sel(label="TRUE").item() == pytest.approx(0.98 / 1.03, rel=1e-12)


@pytest.mark.slow
def test_a_saved_network_does_not_need_pymc(asia, tmp_path):
    fit = bp.read_bif(asia, "lung")
    fit.save(tmp_path / "fit.nc")
    script = """
import sys
sys.modules["pymc"] = None
import bayesppl as bp
fit = bp.load("fit.nc")
print(fit.predict(dict.fromkeys(fit.features) | {"dysp": True}).proba.values[0, 1])
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True).stdout
    assert float(printed) == fit.predict(seen(fit, dysp=True)).proba.values[0, 1]


def read(tmp_path, text, target="y", encoding="utf-8"):
    (tmp_path / "net.bif").write_text(text, encoding=encoding)
    return bp.read_bif(tmp_path / "net.bif", target)


@pytest.mark.parametrize(
    "levels",
    [("<5", "5-12"), ("12+", ">=7.5"), ("Asy/Patchy", "Transp."), ("0.5", "1e3"), ("[0", "5]"), ("ü", "table")],
    ids=str,
)
def test_levels_as_published_networks_write_them(tmp_path, levels):
    low, high = levels
    fit = read(
        tmp_path,
        f"network n {{}} variable x.1 {{ type discrete [ 2 ] {{ {low}, {high} }}; }}"
        "variable y { type discrete [2] {a, b}; } probability (x.1) { table 0.25, 0.75; }"
        f"probability (y | x.1) {{ ({high}) 0.123456789012, 0.876543210988; ({low}) 0.9, 0.1; }}",
    )
    found = fit.predict({"x.1": [low, high]}).proba.sel(label="a")
    np.testing.assert_allclose(found, [0.9, 0.123456789012], rtol=1e-12)


@pytest.mark.parametrize(
    "entries",
    [
        'table 0.1 0.2 0.3 0.4 0.5 0.6 /* for b: */ 0.9 0.8 0.7 0.6 0.5 0.4; property "at (1; 2)";',
        'default 0.6, 0.4; (a, c) .1, .9; (a, d) 2e-1, 8e-1; (a, "e f") 0.3, 0.7; (b, c) 0.4, 0.6; (b d) 0.5 0.5;',
    ],
    ids=["whole", "by line"],
)
def test_the_other_ways_to_write_a_table(tmp_path, entries):
    text = f'// café\n{HEAD}variable "z" {{ type discrete[3] {{ "c" "d" "e f" }}; property position = (1, 2); }}\n{X}'
    text += f'probability ("z") {{ table 0.2 0.3 0.5 ; }} probability ( "y" "x" "z" ) {{ {entries} }}'
    found = read(tmp_path, text, encoding="cp1252").predict({"x": list("aaabbb"), "z": ["c", "d", "e f"] * 2})
    np.testing.assert_allclose(found.proba.sel(label="a"), np.arange(1, 7) / 10)


def test_a_table_past_the_limit_is_refused_before_it_is_built(tmp_path):
    parents = [f"p{at}" for at in range(40)]
    text = HEAD + "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in parents)
    with pytest.raises(bp.InputError, match=r"'y' given 'p0'.*2,199,023,255,552 cells.*over the limit"):
        read(tmp_path, text + f"probability (y | {', '.join(parents)}) {{ default 0.5, 0.5; }}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", r"not be read as a network in BIF(?s:.*)a,b"),
        (HEAD + X, "of 'y' are 0.0, 0.0"),
        (HEAD + X + "probability (y | x) { (a) 0.5, 0.5; (b) 0.5, 0.7; }", "of 'y' given x = b are 0.5, 0.7"),
        (HEAD + X + "probability (y | z) { (a) 0.5, 0.5; }", r"not found(?s:.*)y \| z"),
        (HEAD + "probability (x | y) { table 1, 1, 0, 0; }\nprobability (y | x) { table 1, 1, 0, 0; }", "cycle"),
        (HEAD.replace("variable y", "variable z") + X, "node 'y'.*'x', 'z'"),
        (None, "There is no file"),
        (HEAD + X + "probability (y | x) { (a) 0.5, 0.5; (a) 0.1, 0.9; }", "given twice. See line 5"),
        (HEAD + X + "probability (y | x) { (c) 0.5, 0.5; }", "level 'c' was not found"),
        (HEAD + X + "probability (y) { table 0.5, 0.25, 0.25; }", "needs 2 numbers here, but has 3"),
        (HEAD + X + "probability (y) { table 0.5,", "the end of the file"),
        (HEAD.replace("[2]", "[3]"), "must have 3 distinct levels"),
        (HEAD.replace("a, b", "1, +1"), "spell one value"),
    ],
    ids=[
        "csv",
        "no table",
        "bad sum",
        "unknown parent",
        "cycle",
        "unknown target",
        "no file",
        "line twice",
        "unknown level",
        "long line",
        "cut short",
        "miscounted",
        "one value",
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    if text is not None:
        (tmp_path / "bad.bif").write_text(text)
    with pytest.raises(bp.InputError, match=message):
        bp.read_bif(tmp_path / "bad.bif", "y")

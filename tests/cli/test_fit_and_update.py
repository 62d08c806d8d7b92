import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.densities.families import shell_families

BAYES = "--model naive-bayes --draws 50 --seed 1"


def proba(shell, line):
    return shell.table(f"decide {line} --no-spread")["p_yes"]


@pytest.mark.slow
def test_fit_equals_the_library_and_says_how_it_read(shell, history, month):
    history.assign(score=history["score"].mask(history.index < 4)).to_csv("gaps.csv", index=False, sep=";")
    result = shell.ok(f"fit gaps.csv --target BOUGHT {BAYES} -o gaps.nc")
    for told in ("300 rows", "separator ';'", r"score +numeric.*4 missing", "region +categorical: 'nörth', 'south'"):
        assert re.search(told, result.stderr)
    assert "'id' (an identifier)" in result.stderr
    expected = bp.fit(bp.NaiveBayes(), history.drop(columns="id"), "bought").predict(month).to_pandas()["p_yes"]
    np.testing.assert_allclose(proba(shell, "fit.nc month.csv"), expected)


def test_options_reach_the_fit(shell, history, month):
    shell.ok(
        "fit history.csv --target bought --model gaussian --set covariance=shared --estimate mle "
        "--features Score,amount --class-prior yes=0.1,no=0.9 -o lda.nc"
    )
    options = {"features": ["score", "amount"], "estimate": "mle", "class_prior": {"yes": 0.1, "no": 0.9}}
    expected = bp.fit(bp.Gaussian(covariance="shared"), history, "bought", **options).predict(month)
    np.testing.assert_allclose(proba(shell, "lda.nc month.csv"), expected.to_pandas()["p_yes"])


def test_dropped_column_is_not_even_read(shell, history):
    history.assign(amount=[*history["amount"][1:], "oops"]).to_csv("stray.csv", index=False)
    assert "row 301 has 'oops'" in shell.error(f"fit stray.csv --target bought {BAYES} -o new.nc")
    shell.ok(f"fit stray.csv --target bought {BAYES} --drop id,amount -o new.nc")
    assert bp.load("new.nc").features == ("score", "region")


@pytest.mark.slow
def test_kinds(shell, history):
    history.assign(branch=history.index % 3 * 10).to_csv("coded.csv", index=False)
    shell.ok(f"fit coded.csv --target bought {BAYES} --kind amount=count --kind branch=categorical -o nb.nc")
    assert bp.load("nb.nc").details["kinds"].items() >= {"amount": "count", "branch": "categorical"}.items()
    told = shell.ok("fit coded.csv --target bought --model tan --kind branch=categorical -o tan.nc").stderr
    assert re.search("branch +categorical: 0, 10, 20", told)
    Path("one.csv").write_text("score,amount,region,branch\n1,500,south,10\n1,500,south,10.0\n1,500,south,\n")
    plain, pointed, absent = proba(shell, "tan.nc one.csv")
    assert plain == pytest.approx(pointed, rel=1e-12)
    assert plain != pytest.approx(absent, rel=1e-6)


def test_update_equals_fit_on_all_rows(shell, history, month):
    later = month.assign(region=["east", "EAST", "east", *month["region"][3:]], bought=["maybe", *month["bought"][1:]])
    later.rename(columns=str.upper).to_csv("later.csv", sep="\t", index=False)
    assert "letter case" in shell.error("update fit.nc later.csv -o new.nc")
    assert "New in 'bought': 'maybe'" in shell.ok("update fit.nc later.csv --case merge -o new.nc").stderr
    both = pd.concat([history, later.replace("EAST", "east")]).drop(columns="id")
    expected = bp.fit(bp.NaiveBayes(), both, "bought").predict(month).proba
    np.testing.assert_allclose(bp.load("new.nc").predict(month).proba, expected)


@pytest.mark.slow
def test_reading_choices_are_saved_and_later_dialects_are_right_or_refused(shell, history, month):
    def save(rows, name, encoding="cp1252", **options):
        rows.to_csv(name, index=False, encoding=encoding, **options)

    def german(rows):
        return rows.assign(amount=[f"{amount:,}".replace(",", ".") for amount in rows["amount"]])

    save(german(history), "de.csv", sep=";", decimal=",")
    shell.ok(f"fit de.csv --target bought {BAYES} --encoding cp1252 --decimal , --thousands . --na score=-99 -o de.nc")
    expected = proba(shell, "fit.nc month.csv")
    save(german(month), "same.csv", sep=";", decimal=",")
    np.testing.assert_allclose(proba(shell, "de.nc same.csv"), expected)
    save(month, "commas.csv", float_format="%.3f")
    np.testing.assert_allclose(proba(shell, "de.nc commas.csv"), expected)
    save(month, "points.csv", sep=";")
    assert '--decimal "."' in shell.error("decide de.nc points.csv")
    np.testing.assert_allclose(proba(shell, "de.nc points.csv --decimal ."), expected)
    assert "--encoding utf8" in shell.error("decide de.nc month.csv")
    np.testing.assert_allclose(proba(shell, "de.nc month.csv --encoding utf8"), expected)
    shell.ok("update de.nc same.csv -o updated.nc")
    Path("coded.csv").write_text("score,amount,region\n-99,500,south\n,500,south\n")
    assert np.ptp(proba(shell, "updated.nc coded.csv")) < 1e-12


def test_whole_number_column_with_thousands_points_is_refused(shell):
    Path("month.csv").write_text("score;amount;region\n1;1.250;south\n")
    assert "ambiguous" in shell.error("decide fit.nc month.csv")


def test_later_levels_may_differ_in_case(shell, month):
    expected = proba(shell, "fit.nc month.csv")
    month.assign(region=month["region"].str.upper()).iloc[:, ::-1].to_csv("upper.csv")
    np.testing.assert_allclose(proba(shell, "fit.nc upper.csv"), expected)


@pytest.mark.slow
def test_saved_choices_never_drop_a_row_of_data(shell):
    header, *rows = Path("history.csv").read_text().splitlines()
    Path("framed.csv").write_text("\n".join(["a,b,c,d,e", header, ",points,EUR,,", *rows, "Total,1,2,,"]))
    shell.ok(f"fit framed.csv --target bought {BAYES} --skip-rows 1 --units-row --totals-row -o framed.nc")
    for name in ("framed.csv", "history.csv"):
        np.testing.assert_allclose(proba(shell, f"framed.nc {name}"), proba(shell, "fit.nc history.csv"))


def test_files_without_a_header_are_matched_by_position(shell, history, month):
    order = ["bought", "score", "amount", "region"]
    history[order].to_csv("bare.csv", header=False, index=False)
    assert "--no-header" in shell.error(f"fit bare.csv --target column1 {BAYES} -o bare.nc")
    shell.ok(f"fit bare.csv --no-header --target column1 {BAYES} -o bare.nc")
    for columns in (order, order[1:]):
        month[columns].to_csv("later.csv", header=False, index=False)
        np.testing.assert_allclose(proba(shell, "bare.nc later.csv"), proba(shell, "fit.nc month.csv"))
    month.to_csv("later.csv", header=False, index=False)
    assert "5 columns" in shell.error("decide bare.nc later.csv")


def test_fit_made_in_python_keeps_its_own_levels_and_types(shell):
    rows = pd.DataFrame({"area": ["NA", "EU"] * 10, "new": [True, True, False, True] * 5, "y": [1, 2] * 10})
    fit = bp.fit(bp.NaiveBayes(), rows, "y")
    fit.save("python.nc")
    rows.to_csv("rows.csv")
    table = shell.table("decide python.nc rows.csv --no-spread")
    np.testing.assert_allclose(table[["p_1", "p_2"]], fit.predict(rows).proba)
    assert table["action"].tolist() == [1, 2] * 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target outcome", "'outcome' is not in the table"),
        ("--target bought --drop hue", "--drop column 'hue'"),
        ("--target bought --features bought", "cannot be in --features"),
        ("--target bought --model forest", "'naive-bayes'"),
        ("--target bought --model gaussian", "--model naive-bayes"),
        ("--target bought --model gaussian --set shape=1", "takes 'covariance'"),
        ("--target bought --model knn --kind amount=count", "only numeric from categorical"),
        ("--target bought --model knn --estimate mle", "no 'mle' estimate"),
        ("--target bought --model tan --kind amount", "write it as in"),
        ("--target bought --model tan --class-prior yes=half", "a share is a number"),
    ],
)
def test_bad_options(shell, options, message):
    assert message in shell.error(f"fit history.csv {options} -o new.nc")
    assert not Path("new.nc").exists()


def test_help_lists_every_family(shell):
    told = "".join(shell.ok("fit --help").stdout.split())
    assert all(name in told for name in shell_families())

"""Later files of numbers in some style or of declared columns, and what an output's name asks for."""

from pathlib import Path

import pandas as pd
import pyreadstat
import pytest

import bayesppl as bp
from bayesppl.io import table_file

FIT = "--target bought --model naive-bayes --draws 50 --seed 1"


@pytest.mark.parametrize(
    ("name", "sep"), [("a.tsv", "\t"), ("a.csv.gz", ","), ("a.TSV.bz2", "\t"), ("a.psv.xz", "|"), ("a.out", ",")]
)
def test_the_output_is_what_its_name_says(shell, month, name, sep):
    month.assign(note="a\tb|c,d").to_csv("month.csv", index=False)
    shell.ok(f"decide fit.nc month.csv --keep note -o {name}")
    pd.testing.assert_frame_equal(pd.read_csv(name, sep=sep), shell.table("decide fit.nc month.csv --keep note"))


@pytest.mark.parametrize("name", ["a.json", "a.csv.zip", "a.parquet.gz", "a.feather"])
def test_a_format_that_is_not_written_is_refused(shell, name):
    assert "Cannot write" in shell.error(f"decide fit.nc month.csv -o {name}")
    assert not Path(name).exists()


def test_a_later_file_keeps_the_marks_and_the_unit_of_training(shell, history):
    styled = history.assign(
        amount=[f"${amount:,}.00" for amount in history["amount"]],
        score=[f"{100 * score:.0f}%" for score in history["score"]],
    )
    styled.to_csv("styled.csv", index=False)
    shell.ok(f"fit styled.csv {FIT} -o styled.nc")
    Path("one.csv").write_text('score,amount,region\n50%,"$1,200",south\n')
    expected = bp.load("styled.nc").predict({"score": 0.5, "amount": 1200, "region": "south"}).proba.values[0, 1]
    assert shell.table("decide styled.nc one.csv")["p_yes"][0] == pytest.approx(expected)
    for fit, row in [("styled", "50,$5"), ("styled", "50%,€5"), ("fit", "50%,5")]:
        Path("one.csv").write_text(f"score,amount,region\n{row},south\n", "utf-8")
        assert "one unit" in shell.error(f"decide {fit}.nc one.csv")


@pytest.mark.parametrize("cells", [["1.200"] * 4 + ["1,5"] * 4, ["1,5"] * 4 + ["0.5"] * 4])
def test_a_column_keeps_one_decimal_mark_from_block_to_block(shell, monkeypatch, cells):
    monkeypatch.setattr(table_file, "BLOCK_ROWS", 4)
    Path("mixed.csv").write_text("score,amount,region\n" + "".join(f'"{cell}",5,south\n' for cell in cells))
    assert "row 6" in shell.error("decide fit.nc mixed.csv")


def test_a_fit_that_took_a_date_for_a_number_and_a_label_for_a_level_reads_them_so(shell, history):
    rows = history[["amount", "bought"]].assign(rating=history.index % 3)
    labels = {0: "low", 1: "-", 2: "-"}
    declared = {"variable_format": {"amount": "%tm"}, "variable_value_labels": {"rating": labels}}
    pyreadstat.write_dta(rows, "a.dta", **declared)
    rows["rating"] = rows["rating"].map(labels)
    fit = bp.fit(bp.NaiveBayes(), rows, "bought", correct=False)
    fit.save("a.nc")
    found = shell.table("decide a.nc a.dta --no-spread")["p_yes"]
    assert found.tolist() == pytest.approx(fit.predict(rows).proba.values[:, 1])


def test_the_weights_in_arff_count(shell):
    rows = "1,no,{9}\n2,no\n3,yes\n4,yes,{2}\n"
    Path("a.arff").write_text(f"@relation r\n@attribute x real\n@attribute bought {{no,yes}}\n@data\n{rows}")
    shell.ok(f"fit a.arff {FIT} -o a.nc")
    same = pd.DataFrame({"x": [1, 2, 3, 4], "bought": ["no", "no", "yes", "yes"], "w": [9, 1, 1, 2]})
    expected = bp.fit(bp.NaiveBayes(), same, "bought", weights="w").predict(same).proba.values[:, 1]
    assert shell.table("decide a.nc a.arff")["p_yes"].tolist() == pytest.approx(expected)

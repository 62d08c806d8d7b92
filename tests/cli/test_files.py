"""Every command reads the other formats, and keeps the choices of the training file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesppl as bp
from bayesppl.io import table_file

BAYES = "--model naive-bayes --draws 50 --seed 1"


def proba(shell, line):
    return shell.table(f"decide {line} --no-spread")["p_yes"]


def write_arff(rows, name):
    kinds = {"score": "real", "amount": "integer", "region": "{nörth,south}", "bought": "{no,yes}"}
    head = "".join(f"@attribute {column} {kind}\n" for column, kind in kinds.items())
    Path(name).write_text(f"@relation r\n{head}@data\n{rows.to_csv(header=False, index=False)}", encoding="utf-8")


WRITERS = {
    "t.arff": write_arff,
    "t.ods": lambda rows, name: rows.to_excel(name, index=False),
    "t.sav": pyreadstat.write_sav,
    "t.dta": lambda rows, name: rows.astype({"bought": "category"}).to_stata(name, write_index=False, version=118),
    "t.txt": lambda rows, name: rows.to_csv(name, sep=" ", index_label=False),
    "bytes.parquet": lambda rows, name: rows.map(lambda c: c.encode() if isinstance(c, str) else c).to_parquet(name),
    "folder": lambda rows, name: rows.rename_axis("visit").to_parquet(name, partition_cols=["bought"], index=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_changes_no_probability(shell, history, monkeypatch, name):
    rows = history.drop(columns="id").sort_values("bought", ignore_index=True)
    rows.to_csv("t.csv", index=False)
    WRITERS[name](rows, name)
    shell.ok(f"fit {name} --target bought {BAYES} -o new.nc")
    monkeypatch.setattr(table_file, "BLOCK_ROWS", 130)
    np.testing.assert_allclose(proba(shell, f"new.nc {name}"), proba(shell, "fit.nc t.csv"), rtol=1e-9)


@pytest.mark.slow
def test_index_is_no_feature_but_serves_the_options(shell, history):
    rows = history.drop(columns="id").set_axis(pd.Index(history.index // 2 * 7 % 101, name="visit"))
    rows.to_parquet("t.parquet")
    for options, more in (("", ()), ("--groups visit", ()), ("--features score,amount,region,visit", ("visit",))):
        shell.ok(f"fit t.parquet --target bought {BAYES} {options} -o new.nc")
        assert bp.load("new.nc").features == ("score", "amount", "region", *more)
    assert shell.table("decide new.nc t.parquet --keep visit --no-spread")["visit"].tolist() == rows.index.tolist()
    rows.rename_axis(None).to_parquet("t.parquet")
    assert shell.table("decide fit.nc t.parquet --keep index --no-spread")["index"].tolist() == rows.index.tolist()


@pytest.mark.slow
def test_not_na_is_saved_and_a_later_na_overrides_it(shell, history, month):
    history.replace("nörth", "NA").to_csv("t.csv", index=False)
    month.replace("nörth", "NA").to_csv("later.csv", index=False)
    month.replace("nörth", "").to_csv("gaps.csv", index=False)
    shell.ok(f"fit t.csv --target bought {BAYES} --not-na region=NA --not-na null -o new.nc")
    np.testing.assert_allclose(proba(shell, "new.nc later.csv"), proba(shell, "fit.nc month.csv"))
    np.testing.assert_allclose(proba(shell, "new.nc later.csv --na NA"), proba(shell, "fit.nc gaps.csv"))
    month.replace("nörth", "null").to_csv("later.csv", index=False)
    assert "New in 'region': 'null'" in shell.ok("update new.nc later.csv -o updated.nc").stderr


@pytest.mark.slow
def test_counts_stay_counts_when_a_later_file_writes_them_with_a_point(shell, history):
    rows = history.assign(visits=np.random.default_rng(0).poisson(3, len(history)))
    rows[::2].to_csv("t.csv", index=False)
    rows[1::2].astype({"visits": float}).to_csv("later.csv", index=False)
    shell.ok(f"fit t.csv --target bought {BAYES} -o new.nc")
    shell.ok("update new.nc later.csv -o updated.nc")
    assert bp.load("updated.nc").details["kinds"]["visits"] == "count"


def test_later_marks_of_a_missing_cell_are_no_new_levels(shell):
    Path("later.csv").write_text("score,amount,region,bought\n.a,500,#REF!,no\n1,.,.,yes\n")
    assert "New in" not in shell.ok("update fit.nc later.csv -o new.nc").stderr
    Path("later.csv").write_text("score,amount,region\n1,500,south\n1,500,.b\n")
    assert "'.b' in row 3" in shell.error("decide fit.nc later.csv")


def test_first_row_with_only_a_known_level_is_data(shell):
    Path("later.csv").write_text("score,amount,region\n,,nörth\n1,500,south\n2,600,south\n", encoding="utf-8")
    assert len(proba(shell, "fit.nc later.csv")) == 3


def test_codes_asked_for_in_training_are_read_later_too(shell, history):
    pyreadstat.write_sav(history, "t.sav", variable_value_labels={"amount": {int(history["amount"][0]): "top"}})
    shell.ok(f"fit t.sav --target bought {BAYES} --kind amount=numeric -o new.nc")
    np.testing.assert_allclose(proba(shell, "new.nc t.sav"), proba(shell, "fit.nc history.csv"))


@pytest.mark.slow
@pytest.mark.parametrize(("one", "other"), [("+1", "-1"), ("1.0", "-1.0")])
def test_options_name_a_label_however_the_number_is_written(shell, history, one, other):
    history.assign(bought=history["bought"].map({"yes": "+1", "no": "-1"}), share=0.2).to_csv("t.csv", index=False)
    shell.ok(f"fit t.csv --target bought {BAYES} --drop share --labels {one},{other} -o new.nc")
    assert bp.load("new.nc").labels == (1, -1)
    Path("signs.csv").write_text(f"action,{other},{one}\n+1,2,-8\nskip,0,0\n")
    expected = shell.table("decide fit.nc history.csv --no-spread --loss loss.csv --class-prior yes=0.2,no=0.8")
    for prior in (f"{one}=0.2,{other}=0.8", f"{one}=share"):
        found = shell.table(f"decide new.nc t.csv --no-spread --loss signs.csv --class-prior {prior}")
        np.testing.assert_allclose(found[["p_1", "risk"]], expected[["p_yes", "risk"]])
    shell.ok(f"rule new.nc --null {one} --alpha 0.2 --calibrate t.csv -o rule.json")
    shell.ok(f"rule new.nc --loss signs.csv --max-share {one}=0.2 --calibrate t.csv -o rule.json")


def test_formula_in_a_dropped_column_does_no_harm(shell, history):
    history.assign(twice="=B2*2").to_excel("t.xlsx", index=False, engine="xlsxwriter")
    assert "never calculated" in shell.error(f"fit t.xlsx --target bought {BAYES} -o new.nc")
    shell.ok(f"fit t.xlsx --target bought {BAYES} --drop twice -o new.nc")
    shell.ok(f"fit t.xlsx --target bought {BAYES} --features amount -o new.nc")

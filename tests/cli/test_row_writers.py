import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesppl as bp
from bayesppl.cli.row_writers import row_writer


@pytest.mark.slow
@given(st.lists(st.tuples(st.floats(), st.text('a1 ,"\n\r=é-@', min_size=1)), min_size=1))
def test_csv_gives_back_every_number_and_no_formula(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("written") / "out.csv"
    with row_writer(path) as write:
        write(pd.DataFrame(rows, columns=["number", "a,b"]))
    with path.open(newline="", encoding="utf-8") as file:
        header, *found = csv.reader(file)
    assert header == ["number", "a,b"]
    np.testing.assert_array_equal([float(number or "nan") for number, _ in found], [number for number, _ in rows])
    assert not any(number.lstrip("-").isdigit() for number, _ in found)
    assert [text.removeprefix("'") for _, text in found] == [text for _, text in rows]
    assert not any(text.lstrip().startswith(("=", "@")) for _, text in found)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failure_leaves_no_file(tmp_path, name):
    def fail_midway():
        with row_writer(tmp_path / name) as write:
            write(pd.DataFrame({"a": [1.0], "b": ["x"]}))
            raise bp.InputError("A later block is bad.")

    with pytest.raises(bp.InputError):
        fail_midway()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("options", "every"), [("", False), ("--all-draws", True)])
def test_parquet_holds_pythons_decisions_and_keeps_types(shell, history, month, monkeypatch, options, every):
    monkeypatch.setattr("bayesppl.cli.decide._MOST_NUMBERS", 50)
    fit = bp.fit(bp.NaiveBayes(), history.drop(columns="id").assign(bought=(history["bought"] == "yes") * 1), "bought")
    fit.save("numbers.nc")
    month = month.assign(note="=1+1", day=pd.Timestamp("2026-01-31"))
    month.to_parquet("new.parquet")
    shell.ok(f"decide numbers.nc new.parquet --keep amount,note,day -o list.parquet {options}")
    expected = bp.MinError().decide(fit.predict(month, all_draws=every)).to_pandas()
    expected = pd.concat([month[["amount", "note", "day"]], expected], axis=1)
    found = pd.read_parquet("list.parquet")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-12)
    assert [found[name].dtype.kind for name in ("amount", "day", "action")] == ["i", "M", "i"]

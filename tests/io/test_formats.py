"""Workbooks and Parquet."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesppl as bp

TABLE = pd.DataFrame(
    {
        "real": [1.234, np.nan, 1e-30],
        "whole": [1, 2, 3],
        "text": ["好", "None", "a, b"],
        "flag": [True, False, True],
    }
)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("options", [{}, {"decimal": ",", "thousands": "."}])
def test_stored_numbers_owe_nothing_to_marks(tmp_path, options):
    TABLE.to_excel(tmp_path / "t.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    TABLE.iloc[[0, 1, 2]].set_axis([7, 3, 9]).to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(bp.read_table(tmp_path / "t.XLSX", **options), TABLE)
    pd.testing.assert_frame_equal(bp.read_table(tmp_path / "t.parquet", **options), TABLE)


def test_sheet_is_the_first_table_or_the_one_named(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], May=[["a", "b"], [1, 2]], June=[["a", "b"], [3, 4]])
    assert bp.read_table(path).values.tolist() == [[1, 2]]
    assert bp.read_table(path, sheet="June").values.tolist() == [[3, 4]]
    with pytest.raises(bp.InputError, match="'Notes', 'May', 'June'"):
        bp.read_table(path, sheet="July")


def test_formula_without_a_result_is_not_a_missing_cell(tmp_path):
    path = workbook(tmp_path / "t.xlsx", S=[["a", "b"], [1, 2], [2, 5], [3, "=A4*2"], [4, 1]])
    with pytest.raises(bp.InputError, match=r"row 4 has '=A4\*2'"):
        bp.read_table(path)


def test_workbook_dates_and_numbers_stored_as_text(tmp_path):
    path = workbook(tmp_path / "t.xlsx", S=[["day", "x"], [datetime.date(2024, 1, 31), " 1.5"], [None, 2]])
    table = bp.read_table(path)
    assert (table["day"][0], table["x"].tolist()) == ("2024-01-31", [1.5, 2])


def test_parquet_keeps_declared_levels_and_text(tmp_path):
    sizes = pd.Categorical(["small", "large", "small"], ["small", "medium", "large"])
    pd.DataFrame({"size": sizes, " code": ["1", " 2", "?"], "days": [-1, 4, 5]}).to_parquet(tmp_path / "t.parquet")
    table = bp.read_table(tmp_path / "t.parquet", na={"days": -1})
    assert table["size"].cat.categories.tolist() == ["small", "medium", "large"]
    assert table["code"].fillna("").tolist() == ["1", "2", ""]
    np.testing.assert_array_equal(table["days"], [np.nan, 4, 5])


def test_parquet_text_column_of_numbers_with_a_stray_cell(tmp_path):
    pd.DataFrame({"x": [*map(str, range(30)), "oops"]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(bp.InputError, match="row 31 has 'oops'"):
        bp.read_table(tmp_path / "t.parquet")

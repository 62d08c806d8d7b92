"""Workbooks and Parquet."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt

import bayesppl as bp
from bayesppl.data import TEXT

TABLE = pd.DataFrame(
    {
        "real": [1.234, np.nan, 1e-30],
        "whole": [1, 2, 3],
        "text": ["好", "None", "a, b"],
        "flag": [True, False, True],
    }
).astype({"text": TEXT})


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


def test_xls_and_ods(tmp_path):
    book = xlwt.Workbook()
    book.add_sheet("Notes").write(0, 0, "Read me")
    sheet = book.add_sheet("Rows")
    for row, cells in enumerate([list(TABLE), *TABLE.astype(object).values.tolist()], 2):
        for at, cell in enumerate(cells, 1):
            sheet.write(row, at, None if pd.isna(cell) else cell)
    book.save(tmp_path / "t.xls")
    with pd.ExcelWriter(tmp_path / "t.ods", engine="odf") as writer:
        pd.DataFrame(["Read me"]).to_excel(writer, sheet_name="Notes", index=False)
        TABLE.to_excel(writer, sheet_name="Rows", index=False, startrow=2, startcol=1)
    for path in (tmp_path / "t.xls", tmp_path / "t.ods"):
        pd.testing.assert_frame_equal(bp.read_table(path), TABLE)
        with pytest.raises(bp.InputError, match="row 4 has '好'"):
            bp.read_table(path, kinds={"text": "numeric"})
        with pytest.raises(bp.InputError, match="'Notes', 'Rows'"):
            bp.read_table(path, sheet="July")


@pytest.mark.parametrize("inline", [False, True])
def test_escapes_in_a_workbook_are_undone_once(tmp_path, inline):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"constant_memory": inline}) as book:
        sheet = book.add_worksheet()
        for row, text in enumerate(["word\r", "a\r", "a", "b\x0bc", "_x0041_", "=A1"]):
            sheet.write_string(row, 0, text)
            sheet.write(row, 1, row or "x")
    assert bp.read_table(tmp_path / "t.xlsx")["word"].tolist() == ["a", "a", "b\x0bc", "_x0041_", "=A1"]


def test_escapes_of_any_character(tmp_path):
    path = workbook(tmp_path / "t.xlsx", S=[["a", "b"], ["_x597d__x0020__xD83D__xDE00_", 1]])
    assert bp.read_table(path)["a"].tolist() == ["好 😀"]


def with_formulas(path, results):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 0, row)
            sheet.write_formula(row, 1, f"=A{row + 1}-1", None, result)
    return path


def test_zeros_that_stand_in_for_results_are_refused(tmp_path):
    with pytest.raises(bp.InputError, match=r"column 'b', row 2 has '=A2-1', a formula that was never calculated"):
        bp.read_table(with_formulas(tmp_path / "t.xlsx", [0, 0, 0]))
    assert bp.read_table(with_formulas(tmp_path / "t.xlsx", [0, 1, 2]))["b"].tolist() == [0, 1, 2]


def test_zeros_that_were_calculated_are_read(tmp_path):
    with (
        zipfile.ZipFile(with_formulas(tmp_path / "t.xlsx", [0, 0, 0])) as written,
        zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as saved,
    ):
        for name in written.namelist():
            saved.writestr(name, written.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert bp.read_table(tmp_path / "saved.xlsx")["b"].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 3, 9], name="visit"),
        pd.RangeIndex(10, 16, 2, name="visit"),
        pd.Index(["b", "B", "NA"], name="visit"),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["patient", "visit"]),
    ],
    ids=["numbers", "range", "text", "two levels"],
)
def test_pandas_index_in_parquet_is_the_index(tmp_path, index):
    TABLE.set_axis(index).to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(bp.read_table(tmp_path / "t.parquet"), TABLE.set_axis(index))


def test_index_that_is_also_a_column_stays_one(tmp_path):
    for keys in (TABLE["whole"], TABLE["text"]):
        TABLE.set_index(keys).to_parquet(tmp_path / "t.parquet")
        pd.testing.assert_frame_equal(bp.read_table(tmp_path / "t.parquet"), TABLE)


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(2), pa.dictionary(pa.int8(), pa.binary())])
def test_bytes_are_text(tmp_path, kind):
    pq.write_table(pa.table({"x": pa.array([b"ab", "é".encode(), None], kind)}), tmp_path / "t.parquet")
    assert bp.read_table(tmp_path / "t.parquet")["x"].dropna().tolist() == ["ab", "é"]


def test_bytes_in_another_encoding(tmp_path):
    pd.DataFrame({"x": [b"a", b"caf\xe9"]}).to_parquet(tmp_path / "t.parquet")
    assert bp.read_table(tmp_path / "t.parquet")["x"].tolist() == ["a", r"caf\xe9"]
    assert bp.read_table(tmp_path / "t.parquet", encoding="cp1252")["x"].tolist() == ["a", "café"]


def test_folder_with_partitions(tmp_path):
    rows = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5], "year": [9, 9, 10, 11], "town": ["a/b", "é f", None, "a/b"]})
    rows = rows.astype({"town": TEXT})
    rows.to_parquet(tmp_path / "rows.parquet", partition_cols=["year", "town"])
    (tmp_path / "rows.parquet" / "_SUCCESS").touch()
    pd.testing.assert_frame_equal(bp.read_table(tmp_path / "rows.parquet").sort_values("x", ignore_index=True), rows)


def test_parts_are_read_in_order_and_their_types_joined(tmp_path):
    for part in range(12):
        cells = {"x": [part if part % 2 else float(part)], "word": [None if part == 0 else "a"]}
        pd.DataFrame(cells, pd.RangeIndex(part, part + 1, name="visit")).to_parquet(tmp_path / f"part.{part}.parquet")
    table = bp.read_table(tmp_path)
    assert table["x"].tolist() == table.index.tolist() == list(range(12))
    assert table["word"].fillna("").tolist() == ["", *"a" * 11]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"x": [1], "z": [2]}, "'b.parquet' has the column 'z'"),
        ({"x": ["a"]}, "differ in the type"),
        (None, "'b.parquet'"),
    ],
)
def test_parts_of_another_table_are_refused(tmp_path, other, message):
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_bytes(b"cut" if other is None else pd.DataFrame(other).to_parquet())
    with pytest.raises(bp.InputError, match=message):
        bp.read_table(tmp_path)

"""The spellings of a missing cell, and the way to keep one as a value."""

import string

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp

COUNTRIES = "country,code,x\nNA,NA,1.5\nZA,a,NA\nNA,b,2.5\n,a,3.5\n"


@pytest.fixture(params=["csv", "parquet", "xlsx"])
def column(request, tmp_path):
    def read(cells, **options):
        path, frame = tmp_path / f"t.{request.param}", pd.DataFrame({"x": cells, "label": "a"})
        getattr(frame, f"to_{request.param.replace('xlsx', 'excel')}")(path, index=False)
        return bp.read_table(path, **options)["x"]

    return read


def test_point_and_spreadsheet_errors_among_words_are_missing(column):
    marks = [".", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#BEZUG!", "Err:502", "#####"]
    for kinds in ({}, {"x": "categorical"}):
        read = column(["red", "#1", *marks], kinds=kinds)
        assert (read.dropna().tolist(), len(read)) == (["red", "#1"], 2 + len(marks))
    assert column(["red", ".", "#REF!"], not_na=[".", "#REF!"]).tolist() == ["red", ".", "#REF!"]


def test_codes_of_stata_and_sas_among_numbers_are_missing(column):
    codes = [".", *(f".{letter}" for letter in string.ascii_letters + "_")]
    numbers = np.arange(15) / 2
    np.testing.assert_array_equal(column([*codes, *map(str, numbers)]), [*[np.nan] * len(codes), *numbers])
    assert column(["1", "2", ".a", "1"], kinds={"x": "categorical"}).cat.codes.tolist() == [0, 1, -1, 0]


def test_such_a_code_among_words_may_be_a_level(column):
    with pytest.raises(bp.InputError, match=r"holds '\.c' in row [23].*--na.*--not-na.*'\.h'"):
        column([".py", ".c", ".h"])
    assert column([".py", ".c", ".h"], na=".h", not_na=".c").dropna().tolist() == [".py", ".c"]


def test_failed_formula_among_numbers_is_named(column):
    with pytest.raises(bp.InputError, match=r"row 2[12] has '#DIV/0!'.*error of a spreadsheet"):
        column([*map(str, range(20)), *["#DIV/0!"] * 30])


def test_failed_formula_is_no_declared_level(tmp_path):
    pd.DataFrame({"x": pd.Categorical(["NA", "#REF!", "."])}).to_parquet(tmp_path / "t.parquet")
    assert bp.read_table(tmp_path / "t.parquet")["x"].cat.categories.tolist() == ["NA"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"not_na": "NA"}, "NA"),
        ({"not_na": ["NA", "null"]}, "NA"),
        ({"not_na": {"Country": "NA"}}, ""),
        ({"not_na": "NA", "na": {"code": "NA"}}, ""),
        ({"not_na": {"country": ["NA"]}, "na": "NA"}, ""),
    ],
)
def test_namibia(write, options, code):
    table = bp.read_table(write(COUNTRIES), **options)
    assert table["country"].fillna("").tolist() == ["NA", "ZA", "NA", ""]
    assert table["code"].fillna("")[0] == code
    np.testing.assert_array_equal(table["x"], [1.5, np.nan, 2.5, 3.5])


def test_column_of_nothing_but_namibia(write):
    assert bp.read_table(write("country,x\nNA,1\nNA,2\n"), not_na="NA")["country"].tolist() == ["NA", "NA"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"not_na": "NA", "na": "NA"}, "contradicts"),
        ({"not_na": ""}, "always missing"),
        ({"not_na": {"land": "NA"}}, "'land' is not in the table"),
    ],
)
def test_bad_not_na(write, options, message):
    with pytest.raises(bp.InputError, match=message):
        bp.read_table(write(COUNTRIES), **options)

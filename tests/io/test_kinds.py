"""Numbers, categories and codes."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp


@pytest.fixture
def column(write):
    def read(cells, **options):
        lines = [f"{cell};{'ab'[at % 2]}" for at, cell in enumerate(cells)]
        return bp.read_table(write("\n".join(["x;label", *lines])), **options)["x"]

    return read


@pytest.mark.parametrize(
    ("numbers", "stray"),
    [
        (np.arange(40) / 4, ["n.a."]),
        (np.arange(40) % 3, ["three"]),
        (np.arange(40) % 3, ["-"] * 20),
        (np.arange(40) % 3, ["#VALUE!"] * 20),
        (np.arange(40), ["missing"] * 100),
        (np.arange(40), ["inf"]),
        (np.arange(40), ["0x10"]),
        (np.arange(40), ["(300)"] * 5),
    ],
)
def test_stray_text_is_an_error_naming_the_cell(column, numbers, stray):
    with pytest.raises(bp.InputError, match="Column 'x' holds numbers, but row 42 has") as raised:
        column([*numbers, *stray])
    assert repr(stray[0]) in str(raised.value)
    assert "--kind" in str(raised.value)
    np.testing.assert_array_equal(column([*numbers, *stray], na=stray[0]), [*numbers, *[np.nan] * len(stray)])
    assert column([*numbers, *stray], kinds={"X": "categorical"}).iloc[-1] == stray[0]


@pytest.mark.parametrize("pattern", ["{} kg", "{},000", "${},000", "({})", "{}-"])
def test_column_of_dressed_numbers_is_not_categories(column, pattern):
    with pytest.raises(bp.InputError, match="holds numbers"):
        column([pattern.format(number) for number in range(1, 30)])


@pytest.mark.parametrize(
    "levels", [["2", "3", "4", "5more"], ["2", "4", "more"], ["None", "unknown", "1"], ["36 months", "60 months"]]
)
def test_levels_that_include_numbers_are_categories(column, levels):
    assert column(levels * 10).tolist() == levels * 10


def test_comma_before_three_digits_offers_both_readings(column):
    with pytest.raises(bp.InputError, match=r"--decimal.*--thousands"):
        column(["1,234", "5"])
    assert column(["1,234", "5"], decimal=",").tolist() == [1.234, 5]
    assert column(["1,234", "12,34,567"], thousands=",").tolist() == [1234, 1234567]
    with pytest.raises(bp.InputError, match="'1,23'"):
        column(["1,234", "1,23"], thousands=",")


def test_point_before_three_digits_is_never_misread_in_silence(column):
    with pytest.raises(bp.InputError, match=r"'1.234' in row 2.*ambiguous"):
        column(["1.234", "950"])
    with pytest.warns(bp.DataWarning, match="may separate thousands"):
        assert column(["1.234", "9.500"]).tolist() == [1.234, 9.5]
    assert column(["1.234", "950", "0.125"]).tolist() == [1.234, 950, 0.125]
    assert column(["1.234", "950"], decimal=".").tolist() == [1.234, 950]
    assert column(["1.234", "950", "2,5"], thousands=".").tolist() == [1234, 950, 2.5]
    with pytest.raises(bp.InputError, match="--thousands"):
        column(["1.234", "2,5"], decimal=",")


def test_codes_keep_every_digit(column):
    assert column(["00123", "00456", "10789"]).tolist() == ["00123", "00456", "10789"]
    assert column(["12345678901234567891", "5"]).tolist() == ["12345678901234567891", "5"]
    assert column(["9007199254740993", "5"]).tolist() == [9007199254740993, 5]
    assert column(["00202", "00043", "00202"]).tolist() == [202, 43, 202]
    assert column(["01", "1", "02"], kinds={"x": "text"}).tolist() == ["01", "1", "02"]


def test_numbers_can_be_declared_categories(column):
    read = column(["3", "1.0", "?", "3"], kinds={"x": "categorical"})
    assert (read.cat.categories.tolist(), read.cat.codes.tolist()) == ([1, 3], [1, 0, -1, 1])


def test_missing_code_can_belong_to_one_column(write):
    table = bp.read_table(write("days,balance\n-1,-1\n-1.0,5\n7,2\n"), na={"Days": -1})
    np.testing.assert_array_equal(table, [[np.nan, -1], [np.nan, 5], [7, 2]])


def test_truth_values(column):
    assert column(["TRUE", "false"]).tolist() == [True, False]
    assert column(["True", "", "False"]).tolist() == [True, pd.NA, False]


def test_spellings_of_a_level(column):
    assert column(["cafe\u0301", "café"]).tolist() == ["café", "café"]
    assert column(["Aa", "aa", "aa", "AA"], case="keep").tolist() == ["Aa", "aa", "aa", "AA"]
    assert column(["Yes.", "yes", "yes", "ｙｅｓ"], case="merge").tolist() == ["yes"] * 4


def test_identifiers_dates_and_free_text_are_left_out_of_a_fit(write):
    lines = [f"{at:05},2024-01-{at % 28 + 1:02},Call number {at} was ok,{at % 7}.5,{at % 2}" for at in range(40)]
    table = bp.read_table(write("\n".join(["customer,day,note,x,label", *lines])))
    with pytest.warns(bp.DataWarning, match=r"identifier.*date.*free text"):
        assert bp.fit(bp.Gaussian(), table, "label").features == ("x",)

"""Decimal commas, thousands separators, currencies, percentages, and integers too long for a float."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesppl as bp


def table(cells):
    return "x;y\n" + "".join(f"{cell};u\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2,25", "NA"], [1.5, 2.25, np.nan]),
        (["1,200", "0,125"], [1.2, 0.125]),
        (["1,200", "1,200,000"], [1200, 1_200_000]),
        (["1.200", "980,10"], [1200, 980.1]),
        (["$1,200.50", "-$3", "$-4", "($5.25)", "7"], [1200.5, -3, -4, -5.25, 7]),
        (["980,10 €", "1\u202f200\xa0€"], [980.1, 1200]),
        (["R$ 1.200,5", "R$ 3"], [1200.5, 3]),
        (["￥１２", "¥5"], [12, 5]),
        (["12%", "-0,7 %", "0"], [0.12, -0.007, 0]),
    ],
)
def test_the_only_reading_is_taken(write, cells, expected):
    np.testing.assert_array_equal(bp.read_table(write(table(cells)))["x"], expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,200", "950"], "decimal comma.*thousands separator"),
        (["$1,200", "$950"], "decimal comma.*thousands separator"),
        (["1.200 €", "950 €"], "decimal point.*thousands separator"),
        (["0.5", "2.25", "1,5"], "row 4 has '1,5'"),
        (["$5", "6 €"], "'6 €' in row 3.*one unit"),
        (["12%", "15"], "'15' in row 3.*one unit"),
        ([*(f"{at},5" for at in range(20)), "oops"], "row 22 has 'oops'"),
    ],
)
def test_two_readings_or_none_are_refused(write, cells, message):
    with pytest.raises(bp.InputError, match=message):
        bp.read_table(write(table(cells)))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=5),
    st.sampled_from([(".", ","), (",", "."), (",", " "), (",", ""), (".", "'")]),
    st.sampled_from(["{}", "${}", "{} €"]),
)
def test_cents_come_back_however_they_are_written(tmp_path_factory, cents, marks, dress):
    swap = str.maketrans({".": marks[0], ",": marks[1]})
    path = tmp_path_factory.mktemp("styles") / "amounts.csv"
    path.write_text(table(dress.format(f"{cent / 100:,.2f}".translate(swap)) for cent in cents), "utf-8")
    assert bp.read_table(path)["x"].tolist() == [cent / 100 for cent in cents]


def test_a_point_is_doubted_beside_decimal_commas(write):
    with pytest.raises(bp.InputError, match=r"'b' holds '1\.234'"):
        bp.read_table(write("b\ta\n1.234\t1,5\n2.345\t2,5\n"))


def test_missing_codes_and_totals_are_found_in_any_style(write):
    assert bp.read_table(write(table(["1,5", "-99,0"])), na=-99)["x"].isna().tolist() == [False, True]
    with pytest.raises(bp.InputError, match="totals row"):
        bp.read_table(write("a;b;y\n1,5;$1;u\n2,5;$2;v\n3,5;$3;u\n7,5;$6;\n"))


@pytest.mark.parametrize("stored", [pa.int64(), pa.uint64(), pa.decimal128(20, 0), "text"])
def test_long_integers_with_a_gap_keep_every_digit(tmp_path, write, stored):
    numbers = [2**59 + at for at in range(5)]
    path = tmp_path / "long.parquet"
    if stored == "text":
        path = write(table([*numbers, ""]))
    else:
        cells = list(map(Decimal, numbers)) if pa.types.is_decimal(stored) else numbers
        pq.write_table(pa.table({"x": pa.array([*cells, None], stored)}), path)
    assert bp.read_table(path)["x"].tolist() == [*numbers, pd.NA]
    assert bp.read_table(path, kinds={"x": "categorical"})["x"].nunique() == 5

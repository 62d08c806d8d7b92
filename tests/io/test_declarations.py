"""What a file declares of its columns: dates, value labels, levels of measurement and weights."""

import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import bayesppl as bp

DAY = datetime.date(2021, 7, 1)
SINCE_1960 = (DAY - datetime.date(1960, 1, 1)).days
SPSS_SECONDS = (DAY - datetime.date(1582, 10, 14)).days * 86_400
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


@pytest.mark.parametrize(
    ("ending", "shown", "count", "expected"),
    [
        ("dta", "%tm", 61 * 12 + 6, DAY),
        ("dta", "%tq", 61 * 4 + 2, DAY),
        ("dta", "%th", 61 * 2 + 1, DAY),
        ("dta", "%tw", 61 * 52 + 26, "2021-07-02"),
        ("dta", "%tw", -1, "1959-12-24"),
        ("dta", "%ty", 2021, "2021-01-01"),
        ("dta", "%tdDD/NN/CCYY", SINCE_1960, DAY),
        ("dta", "%tcCCYY.NN.DD_HH", (SINCE_1960 * 24 + 3) * 3_600_000, "2021-07-01 03:00"),
        *(("sav", shown, SPSS_SECONDS, DAY) for shown in ("MOYR8", "QYR8", "WKYR10")),
        *(("xpt", shown, SINCE_1960, DAY) for shown in ("MONYY7.", "YYQ6.", "WORDDATE18.")),
        ("xpt", "DTMONYY7.", SINCE_1960 * 86_400, DAY),
    ],
)
def test_a_count_that_is_shown_as_a_date_is_one(tmp_path, ending, shown, count, expected):
    path = tmp_path / f"dates.{ending}"
    WRITERS[ending](pd.DataFrame({"at": [count, None], "x": [1.5, 2]}), str(path), variable_format={"at": shown})
    read = bp.read_table(path)
    assert (read["at"].tolist(), read["x"].tolist()) == ([pd.Timestamp(expected), pd.NaT], [1.5, 2])
    assert bp.read_table(path, kinds={"at": "numeric"})["at"][0] == count


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [
        ("yyyyMMdd", "20210701"),
        ("yyyyMMddkk", "2021070100"),
        ("", "2021-07-01T00:00:00"),
        ("\"d MMM yy 'at' HH\"", "'1 Jul 21 at 00'"),
    ],
)
def test_arff_dates(write, pattern, cell):
    head = f"@relation r\n@attribute at date {pattern}\n@attribute x real\n@data\n"
    assert bp.read_table(write(f"{head}{cell},1\n?,2\n", "a.arff"))["at"].tolist() == [pd.Timestamp(DAY), pd.NaT]
    with pytest.raises(bp.InputError, match="'soon' does not fit"):
        bp.read_table(write(f"{head}soon,1\n", "a.arff"))


@pytest.mark.parametrize("number_format", [27, 31, 36, 50, 58])
def test_east_asian_dates_in_xlsx(tmp_path, number_format):
    book = openpyxl.Workbook()
    book.active.append(["at", "x"])
    book.active.append([44378, 44378])
    book.active["A2"].number_format = "0.00"
    book.active["A2"]._style.numFmtId = number_format
    book.save(tmp_path / "a.xlsx")
    assert bp.read_table(tmp_path / "a.xlsx").iloc[0].tolist() == ["2021-07-01", 44378]


def test_a_far_date_in_int96(tmp_path):
    end = datetime.datetime(9999, 12, 31)
    pq.write_table(pa.table({"until": [end]}), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert bp.read_table(tmp_path / "a.parquet")["until"][0] == end


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_codes_that_share_a_label_stay_apart(tmp_path, ending):
    path = tmp_path / f"scale.{ending}"
    labels = {1: "low", 2: "-", 3: "-", 4: "high", 8: "refused", 9: "refused"}
    WRITERS[ending](pd.DataFrame({"x": list(labels)}), str(path), variable_value_labels={"x": labels})
    read = bp.read_table(path, na="refused")["x"].fillna("").tolist()
    assert read == ["low", "- (2)", "- (3)", "high", "", ""]


def test_nominal_codes_are_categories_and_identifiers_are_not(tmp_path):
    rows = pd.DataFrame({"region": [10, 20, 30, None] * 10, "job": [1, 2] * 20, "id": range(40), "size": [1, 2] * 20})
    measures = {"region": "nominal", "job": "nominal", "id": "nominal", "size": "scale"}
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(rows, str(path), variable_measure=measures, variable_value_labels={"job": {1: "cook"}})
    read = bp.read_table(path)
    assert list(map(repr, read["region"].cat.categories.tolist())) == ["10", "20", "30"]
    assert read["job"].cat.categories.tolist() == ["2", "cook"]
    assert read["id"].dtype == read["size"].dtype == "int64"


def test_arff_weights_are_an_index_that_a_fit_takes(write):
    head = "@relation r\n@attribute weight real\n@attribute y {a,b}\n@data\n"
    with pytest.warns(bp.BayesWarning, match="weights='row_weight'"):
        rows = bp.read_table(write(head + "1,a,{5}\n% No row.\n2,a\n{0 3, 1 b}, {0.5}\n{0 4, 1 b}\n", "a.arff"))
    assert rows.index.tolist() == [5, 1, 0.5, 1]
    assert rows.to_dict("list") == {"weight": [1, 2, 3, 4], "y": list("aabb")}
    given = (rows, rows.reset_index())
    by_index, by_column = (bp.fit(bp.Gaussian(), own, "y", weights="row_weight").predict(rows).proba for own in given)
    assert by_index.values.tolist() == by_column.values.tolist()

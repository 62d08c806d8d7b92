"""ARFF, SPSS, Stata and SAS."""

import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesppl as bp
from bayesppl.data import TEXT


def frame(columns):
    table = pd.DataFrame(columns)
    return table.astype({name: TEXT for name in table if table[name].dtype == object})


ARFF = r"""% A comment
@RELATION 'the weather, 100%'

@ATTRIBUTE	'wind speed'	INTEGER [0, 9]
@attribute count real
@attribute 'sky' { 'clear, blue', "it's grey", NA }  % A comment
@attribute day date "yyyy-MM-dd"
@attribute note string
@attribute play{1,0}
@data
1.5, 3, 'clear, blue', 2024-01-31, 'a \'b\'', 1
% A comment
?,4,"it's grey",?,é,0
{1 5, 2 NA, 3 ?, 4 ?}
"""


def test_arff(write):
    expected = {
        "wind speed": [1.5, np.nan, 0],
        "count": [3, 4, 5],
        "sky": pd.Categorical.from_codes([0, 1, 2], ["clear, blue", "it's grey", "NA"]),
        "day": pd.to_datetime(["2024-01-31", None, None]),
        "note": ["a 'b'", "é", None],
        "play": pd.Categorical(["1", "0", "1"], ["1", "0"]),
    }
    for text in (ARFF, "\ufeff" + ARFF.replace("\n", "\r\n")):
        pd.testing.assert_frame_equal(bp.read_table(write(text, "t.arff")), frame(expected))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("é,0", "é,2%", "'?2%'?.* line 13"),
        ("é,0", "50%", "line 13"),
        ("?,4", "?,four", "line 13"),
        ("note string", "note relational", "Line 8"),
        ("@data", "", "line"),
    ],
)
def test_broken_arff_is_refused_by_line(write, old, new, message):
    with pytest.raises(bp.InputError, match=f"t.arff: It is not valid ARFF.*{message}"):
        bp.read_table(write(ARFF.replace(old, new), "t.arff"))


def test_arff_under_another_name(write):
    with pytest.raises(bp.InputError, match=r"End its name in \.arff"):
        bp.read_table(write(ARFF))


ROWS = frame({"X": [1.5, np.nan, 0], "N": [1, 0, 3], "WORD": ["a", None, "b c"]})


@pytest.mark.parametrize(("suffix", "writer"), [("sav", "sav"), ("por", "por"), ("dta", "dta"), ("xpt", "xport")])
def test_each_package_gives_the_table_of_a_text_file(tmp_path, suffix, writer):
    path = tmp_path / f"t.{suffix}"
    getattr(pyreadstat, f"write_{writer}")(ROWS, str(path))
    pd.testing.assert_frame_equal(bp.read_table(path), ROWS)
    path.write_bytes(path.read_bytes()[:301])
    with pytest.raises(bp.InputError, match="not a whole"):
        bp.read_table(path)
    with pytest.raises(bp.InputError, match="Cannot read"):
        bp.read_table(path.with_stem("absent"))


def test_value_labels_and_declared_missing_values_of_spss(tmp_path):
    rows = pd.DataFrame({"sex": [1, 2, 9, 1], "age": [30, 999, 41.5, 97], "town": ["a", "x", "b", "a"]})
    pyreadstat.write_sav(
        rows,
        str(tmp_path / "t.sav"),
        variable_value_labels={
            "sex": {1: "man", 2: "woman", 9: "refused"},
            "age": {999: "unknown"},
            "town": {"a": "Ayr"},
        },
        missing_ranges={"sex": [9], "age": [{"lo": 97, "hi": 999}], "town": ["x"]},
    )
    expected = {"sex": ["man", "woman", None, "man"], "age": [30, None, 41.5, None], "town": ["Ayr", None, "b", "Ayr"]}
    pd.testing.assert_frame_equal(bp.read_table(tmp_path / "t.sav"), frame(expected))


def test_label_among_numbers_is_never_taken_for_its_code_unasked(tmp_path):
    path, ages = tmp_path / "t.sav", [*np.arange(20, 50) + 0.5, 99]
    pyreadstat.write_sav(pd.DataFrame({"age": ages}), str(path), variable_value_labels={"age": {99: "refused"}})
    with pytest.raises(bp.InputError, match="row 31 has 'refused'"):
        bp.read_table(path)
    for na in (99, "refused"):
        np.testing.assert_array_equal(bp.read_table(path, na=na)["age"], [*ages[:-1], np.nan])
    assert bp.read_table(path, kinds={"age": "numeric"})["age"].tolist() == ages


def test_extended_missing_values_and_labels_of_stata(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"x": [1.5, "a", "z"], "vote": [1, 0, "a"]}),
        str(tmp_path / "t.dta"),
        variable_value_labels={"vote": {0: "no", 1: "yes", "a": "absent"}},
        missing_user_values={"x": ["a", "z"], "vote": ["a"]},
    )
    expected = frame({"x": [1.5, None, None], "vote": ["yes", "no", None]})
    pd.testing.assert_frame_equal(bp.read_table(tmp_path / "t.dta"), expected)


def test_a_missing_library_names_the_extra(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ImportError, match=r"bayesppl\[stats\]"):
        bp.read_table(write("", "t.sas7bdat"))

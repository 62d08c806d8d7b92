"""The same table, laid out as people and their programs save it."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesppl as bp
from bayesppl.data import TEXT
from bayesppl.io import table_file, text_file
from bayesppl.io.files import read_cells

LINES = [
    "length,weight,colour,label",
    "1.5,1200,red,yes",
    "2.5,-3400,dark blue,no",
    "3.25,12,red,yes",
    ",15,None,no",
    "0.5,7,unknown,no",
]
CLEAN = "\n".join(LINES) + "\n"
TABLE = pd.DataFrame(
    {
        "length": [1.5, 2.5, 3.25, np.nan, 0.5],
        "weight": [1200, -3400, 12, 15, 7],
        "colour": ["red", "dark blue", "red", "None", "unknown"],
        "label": ["yes", "no", "yes", "no", "no"],
    }
).astype({"colour": TEXT, "label": TEXT})
SPACED = [[f'"{cell}"' if " " in cell else cell or "?" for cell in line.split(",")] for line in LINES]


def as_r_writes(sep):
    header, *rows = TABLE.set_axis(list("12345")).to_csv(sep=sep, quoting=csv.QUOTE_NONNUMERIC).splitlines()
    return "\n".join([header[3:], *rows]).replace('""', "NA")


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("yes\n", "yes\n\n  \n,,,\n") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "trailing separator below the header": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",\n",
    "spaces": CLEAN.replace(",", " ,\xa0 "),
    "quotes and spaces": "\n".join(" , ".join(f'"{cell}"' for cell in line.split(",")) + " " for line in LINES),
    "question mark": CLEAN.replace("\n,", "\n?,"),
    "NA": CLEAN.replace("\n,", "\n NA ,"),
    "title": "Sales, by month\n\n" + CLEAN,
    "padded title": "Sales;;;\nExported;2024-01-01;;\n;;;\n" + CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names above": "Size,,Looks,\n" + CLEAN,
    "header repeated": "\n".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "runs of spaces": "\n".join("  " + "   ".join(line) + " " for line in SPACED),
    "single spaces": "\r\n".join(" ".join(line) for line in SPACED),
    "spaces and then a tab": "\n".join("   ".join(line[:3]) + "\t" + line[3] for line in SPACED),
    "title above spaces": "Sales, monthly\n\n" + "\n".join(" ".join(line) for line in SPACED),
    "point for missing": CLEAN.replace("\n,", "\n.,"),
    "Stata's code": CLEAN.replace("\n,", "\n.z,"),
    "SAS's code": CLEAN.replace("\n,", "\n._,"),
    **{f"R with {sep!r}": as_r_writes(sep) for sep in " \t,;"},
    "R without quotes and with commas": as_r_writes(",").replace('"', ""),
    "R without quotes": as_r_writes("\t").replace('"', ""),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "thousands space": CLEAN.replace("1200", "1\u202f200"),
    "typographic digits": CLEAN.replace("-3400", "−３４００"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_layout_does_not_change_the_table(write, text):
    pd.testing.assert_frame_equal(bp.read_table(write(text)), TABLE)


SEMICOLONS = CLEAN.replace(",", ";")
MENDED = {
    "thousands comma": (CLEAN.replace("1200", '"1,200"'), "thousands separator", {"thousands": ","}),
    "units": ("\n".join([LINES[0], "cm,kg,,", *LINES[1:]]), "row of units", {"units_row": True}),
    "dashes for units": ("\n".join([LINES[0], "-,kg,-,-", *LINES[1:]]), "row of units", {"units_row": True}),
    "leftover heading": ("\n".join([LINES[0], ",,,Kind", *LINES[1:]]), "Row 2 holds only 'Kind'", {"units_row": True}),
    "named totals": (CLEAN + "Total,-2166,,\n", "totals row", {"totals_row": True}),
    "bare totals": (CLEAN + "7.75,-2166,,\n", "totals row", {"totals_row": True}),
    "full row above": ("a,b,c,d\n" + CLEAN, "column names", {"skip_rows": 1}),
    "letter case": (CLEAN.replace("3.25,12,red,yes", "3.25,12,red,YES"), "letter case", {"case": "merge"}),
    "missing code": (CLEAN.replace("\n,", "\n-,"), "row 5 has '-'", {"na": "-"}),
}


@pytest.mark.parametrize(("text", "cause", "options"), MENDED.values(), ids=MENDED)
def test_message_names_the_cause_and_the_option_that_mends_it(write, text, cause, options):
    with pytest.raises(bp.InputError, match=cause) as raised:
        bp.read_table(write(text))
    [(name, value)] = options.items()
    assert f"{name}={value!r}" in str(raised.value)
    assert f"--{name.replace('_', '-')}" in str(raised.value)
    pd.testing.assert_frame_equal(bp.read_table(write(text), **options), TABLE)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_not_guessed(write, encoding):
    path = write("colour,好瓜\n青绿,是\n乌黑,否\n", encoding=encoding)
    with pytest.raises(bp.InputError, match="--encoding"):
        bp.read_table(path)
    assert bp.read_table(path, encoding=encoding)["好瓜"].tolist() == ["是", "否"]


@pytest.mark.parametrize(
    "lines", [LINES[1:], ["y,n,left", "n,y,right", "y,y,left", "n,n,right"], [f"id{at},{at % 2}a" for at in range(8)]]
)
def test_first_row_of_data_is_not_taken_for_names(write, lines):
    path = write("\n".join(lines))
    with pytest.raises(bp.InputError, match=r"no header.*--no-header"):
        bp.read_table(path)
    table = bp.read_table(path, header=False)
    assert (len(table), table.columns[0]) == (len(lines), "column1")
    assert bp.read_table(path, header=True).columns.tolist() == lines[0].split(",")


@pytest.mark.parametrize("names", ["0,1,2", "2019,2020,label", ",a,b", "a,,c"])
def test_odd_names_are_still_a_header(write, names):
    assert bp.read_table(write(f"{names}\n7,2.5,4\n3,1.5,9\n")).values.tolist() == [[7, 2.5, 4], [3, 1.5, 9]]


def test_names_that_are_also_levels_are_a_header(write):
    assert bp.read_table(write("a,b,label\nb,a,x\na,b,y\nb,a,x\n")).columns.tolist() == ["a", "b", "label"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.replace("1200", "1,200"), "Row 2 has 5 cells"),
        (CLEAN.replace("1.5,1200,red,yes", "1.5,1,200,red,"), "Row 2 has 5 cells"),
        (CLEAN.replace(",red,yes", ",red", 1), "Row 2 has 3 cells"),
        (CLEAN.replace("weight", "length "), "More than one column is named 'length'"),
        (CLEAN.replace("red,yes", 'red,"yes', 1), "Row 2 has a quotation mark"),
        (CLEAN.replace("red,yes", 'red,"yes'), "Row 2 has a quotation mark"),
    ],
)
def test_broken_file_is_refused_with_its_name(write, text, message):
    with pytest.raises(bp.InputError, match=f"table.csv: .*{message}"):
        bp.read_table(write(text))


def test_unreadable_paths_and_options(write, tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path / "absent.xlsx", tmp_path / "absent.parquet", tmp_path):
        with pytest.raises(bp.InputError, match="Cannot read"):
            bp.read_table(path)
    for name, message in (("a.xlsx", "whole xlsx"), ("a.parquet", "whole Parquet"), ("a.xls", "not read")):
        with pytest.raises(bp.InputError, match=message):
            bp.read_table(write(CLEAN, name))
    for options in ({"encoding": "klingon"}, {"sep": ";;"}, {"kinds": {"hue": "text"}}, {"na": {"hue": 1}}):
        with pytest.raises(bp.InputError, match=r"klingon|';;'|'hue'"):
            bp.read_table(write(CLEAN), **options)


def test_last_row_that_only_resembles_totals_is_kept(write):
    assert len(bp.read_table(write("damage,cost\ntotal,9\nminor,1\ntotal,7\n"))) == 3
    assert len(bp.read_table(write("a,b,label\n1,1,x\n2,2,y\n3,3,x\n6,6,y\n"))) == 4
    assert len(bp.read_table(write(CLEAN + "1,2,Total,no\n"), totals_row=False)) == 6


@pytest.mark.parametrize("size", [1, 2, 5, 6])
def test_blocks_do_not_change_the_table(write, monkeypatch, size):
    monkeypatch.setattr(table_file, "BLOCK_ROWS", size)
    pd.testing.assert_frame_equal(bp.read_table(write(CLEAN)), TABLE)
    with pytest.raises(bp.InputError, match="totals row"):
        bp.read_table(write(CLEAN + "7.75,-2166,,\n"))


@pytest.mark.slow
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.integers(-(10**17), 10**17),
            st.text('ab ,;\t"\n好', max_size=6).map(lambda text: f"<{text}>"),
        ),
        min_size=1,
        max_size=8,
    ),
    sep=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_written_rows_come_back_exactly(tmp_path, rows, sep, line_end):
    text = io.StringIO()
    csv.writer(text, delimiter=sep, lineterminator=line_end).writerows([("real", "whole", "text"), *rows])
    (tmp_path / "t.csv").write_bytes(text.getvalue().encode())
    assert list(bp.read_table(tmp_path / "t.csv", decimal=".").itertuples(index=False, name=None)) == rows


@pytest.mark.parametrize("first", ["4.1,,,", ",7,,", ",,red,", "4.1,,,rare", "?,,,", "4.1,,,\n,,,no"])
def test_sparse_first_row_without_a_header_is_data(write, first):
    table = bp.read_table(write("\n".join(["Sales,,,", first, *LINES[1:]])), header=False)
    expected = pd.read_csv(io.StringIO("\n".join([first, *LINES[1:]])), header=None, na_values="?")
    np.testing.assert_array_equal(table.iloc[:, :2], expected.iloc[:, :2])


def test_sparse_first_row_that_may_be_a_title_is_refused(write):
    rows = "".join(f"id{at},{at}.5,yes\n" for at in range(8))
    assert len(bp.read_table(write("id99,,\n" + rows), header=False)) == 9
    with pytest.raises(bp.InputError, match=r"Row 1 holds only 'Sales'.*--skip-rows 1.*--skip-rows 0"):
        bp.read_table(write("Sales,,\n" + rows), header=False)
    assert len(bp.read_table(write("Sales,,\n" + rows), header=False, skip_rows=0)) == 9


@pytest.mark.parametrize("first", [",,,yes", ",,,YES", "NA,NA,NA,rare", ",3,,rare"])
def test_sparse_first_row_below_the_header_is_data(write, first):
    assert len(bp.read_table(write("\n".join([LINES[0], first, *LINES[1:]])), case="merge")) == 6


def test_first_row_with_only_an_identifier_is_data(write):
    assert len(bp.read_table(write("patient,x\nP9,\nP10,1.5\nP10,2\nP11,3\n"))) == 4


def test_heading_below_the_units_is_left_out_with_a_notice_and_wherever_it_recurs(write):
    top = [LINES[0], "cm,kg,,", ",,,Kind"]
    with pytest.warns(bp.DataWarning, match="Row 3 holds only 'Kind'"):
        table = bp.read_table(write("\n".join([*top, *LINES[1:3], *top, *LINES[3:]])), units_row=True)
    pd.testing.assert_frame_equal(table, TABLE)


def test_row_names_of_r_are_the_index(write):
    table = bp.read_table(write('"mpg" "make"\n"Mazda RX4" 21 "a, b"\n"Valiant" 18.1 "c"\n'))
    assert table.to_dict("index") == {"Mazda RX4": {"mpg": 21, "make": "a, b"}, "Valiant": {"mpg": 18.1, "make": "c"}}


def test_row_names_of_r_beside_a_single_column_or_only_words(write):
    assert bp.read_table(write('"x"\n"1" 5\n"2" 6\n')).to_dict("list") == {"x": [5, 6]}
    words = bp.read_table(write('"a" "b"\n"r1" "u" "x"\n"r2" "v" "y"\n'))
    assert words.to_dict("list") == {"a": ["u", "v"], "b": ["x", "y"]}
    assert bp.read_table(write('"Sales"\n"a","b"\n"u","x"\n"v","y"\n')).to_dict("list") == words.to_dict("list")


@pytest.mark.parametrize("pattern", ["{},5,a", "Lee{},Ann,a"])
def test_a_stray_comma_in_every_row_is_no_row_name(write, pattern):
    with pytest.raises(bp.InputError):
        bp.read_table(write("\n".join(["x,label", *map(pattern.format, range(1, 30))])))


@pytest.mark.parametrize(
    "text",
    [
        "name\nAnn Lee\nBo Li\nCy Wu",
        "full name\nAnn Lee\nBo Li",
        "street\n1 Elm St\n2 Oak St\n3 Ash St",
        "a b,c\nd e,f\ng h,i",
    ],
)
def test_spaces_inside_cells_separate_nothing(write, text):
    assert bp.read_table(write(text)).to_csv(index=False, lineterminator="\n") == text + "\n"


def test_spaces_with_decimal_commas_and_without_a_header(write):
    table = bp.read_table(write(" 1,5  2 a\n 3  4,25 b\n 5,5 6,5 a\n"), header=False, decimal=",")
    assert table.values.tolist() == [[1.5, 2, "a"], [3, 4.25, "b"], [5.5, 6.5, "a"]]


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(text_file, "_MOST", 50)


LONG = ["x,n,word", *(f"{at}.5,{at % 7},w{at % 3}" for at in range(400))]


@pytest.mark.usefixtures("short_stretches")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1.5,2", "Row 303 has 2 cells"),
        ('1.5,2,"w1', "Row 303 has a quotation mark"),
        ("1.5,2," + "w" * 200_000, "Row 303 .* over 131,072 characters"),
        ("inf,2,w1", "row 303 has 'inf'"),
        ("1.5,0x10,w1", "row 303 has '0x10'"),
    ],
    ids=["short", "quote", "long", "infinite", "hexadecimal"],
)
def test_late_fault_is_named_by_its_row(write, line, message):
    with pytest.raises(bp.InputError, match=message):
        bp.read_table(write("\n".join([*LONG[:300], "", '1.5,2,"two\nlines"', line, *LONG[300:]])))


@pytest.mark.slow
@pytest.mark.usefixtures("short_stretches")
@given(
    st.lists(
        st.tuples(
            st.integers(1, 400),
            st.sampled_from(
                [
                    "",
                    ",,",
                    " ",
                    LONG[0],
                    "NA,NA,NA",
                    ".a,.,w1",
                    "1,2.5,w1",
                    "+1,+2, w1 ",
                    '1, "2" ,"a\n\n,b"',
                    '1,2,5" w',
                ]
            ),
        ),
        max_size=3,
    )
)
def test_parsing_in_bulk_equals_parsing_row_by_row(tmp_path, insertions):
    lines = LONG.copy()
    for at, line in insertions:
        lines.insert(at + 1, line)
    (tmp_path / "t.csv").write_text("\n".join(lines))
    found = bp.read_table(tmp_path / "t.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "_parsed", lambda *_: None)
        pd.testing.assert_frame_equal(found, bp.read_table(tmp_path / "t.csv"), check_exact=True)
    assert len(found) == 400 + sum(line.strip(" ,") not in ("", LONG[0]) for _, line in insertions)


def test_table_can_be_edited(write):
    table = bp.read_table(write(CLEAN))
    table.loc[0] = [0.5, 1, "green", "no"]
    assert table.loc[0].tolist() == [0.5, 1, "green", "no"]


def test_loss_cells_stay_text(write):
    path = write("Costs;;\n\n Action ;NA;None\nNA; 0 ;0.6 * amount\nwait;;?\n")
    with pytest.raises(bp.InputError, match="'verb' is not in the table"):
        read_cells(path, header_holds="verb")
    assert read_cells(path).to_dict("list") == {
        "Action": ["NA", "wait"],
        "NA": ["0", ""],
        "None": ["0.6 * amount", "?"],
    }


def test_loss_file_with_decimal_commas_and_remarks(write):
    loss = bp.Loss.read(write("action;why;a;b\ngo;cheap;2,5;0,75 * amount\nstop;;1;0\n"))
    assert loss == bp.Loss({"go": {"a": 2.5, "b": {"amount": 0.75}}, "stop": {"a": 1, "b": 0}})


@pytest.mark.parametrize("labels", [(1, -1), (1.0, -1.0), ("+1", "-1"), ("1", "-1.0")], ids=str)
@pytest.mark.parametrize("headings", ["+1,-1", "1.0,-1.0", "1,-1"])
def test_loss_headings_match_labels_however_the_number_is_written(write, labels, headings):
    fit = bp.fit(bp.Gaussian(), pd.DataFrame({"x": np.arange(8.0), "y": labels * 4}), "y", draws=5)
    prediction = fit.predict({"x": [np.nan]})
    decision = bp.MinRisk(bp.Loss.read(write(f"action,{headings}\n+1,0,1\n-1,9,0\n"))).decide(prediction)
    assert decision.action.values.tolist() == [labels[0]]
    assert decision.to_pandas()["risk"][0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action;a;b\ngo;0;1,500\nstop;9;0\n", "'1,500'"),
        ("action;1;2\ngo;0;5.000\nstop;900;0\n", "ambiguous"),
        ("action,a,b\ngo,0,5\nstop,1,0\nTotal,1,5\n", "totals"),
    ],
)
def test_loss_file_is_never_misread(write, text, message):
    with pytest.raises(bp.InputError, match=message):
        bp.Loss.read(write(text))

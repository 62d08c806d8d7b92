import datetime
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesppl as bp
from bayesppl.evaluation.monitoring.periods import periods_of

DAYS = pd.to_datetime(["2024-02-03 23:30", "2023-12-25 00:10", "2024-02-29 08:00", "2024-01-01 00:00"])
SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S+09:00", "%Y%m%d", "%Y年%m月%d日", "%Y-%m", "%m/%Y"),
    *("%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%m/%d/%y", "%d-%m-%Y"),
    *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%b-%y", "%B %Y", "%a, %d %b %Y %H:%M:%S GMT"),
    *("%Y.%m", "%m.%Y", "%Y. %m. %d.", "%d. %m. %y", "%dth of %B, %Y", "%Y-%b", "%d%b%Y"),
]


@pytest.mark.parametrize(
    "cells",
    [
        DAYS,
        DAYS.tz_localize("Asia/Tokyo"),
        [datetime.date(day.year, day.month, day.day) for day in DAYS],
        DAYS.to_period("M"),
        DAYS.strftime("%Y%m%d").astype(int),
        pd.Categorical(DAYS.strftime("%b %Y")),
        *(DAYS.strftime(spelling) for spelling in SPELLINGS),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_dates_are_cut_into_months(cells):
    periods, codes = periods_of(pd.Series(cells, name="day"))
    assert (periods, list(codes)) == (("2023-12", "2024-01", "2024-02"), [2, 0, 2, 1])


@pytest.mark.parametrize("spelling", ["%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%b-%y", "%B %d, %y"])
def test_a_year_of_two_digits_may_lie_in_either_century(spelling):
    cells = pd.to_datetime(["2000-01-31", "1999-12-31", "2024-03-15"]).strftime(spelling)
    periods, codes = periods_of(pd.Series(cells, name="day"))
    assert (periods, list(codes)) == (("1999-12", "2000-01", "2024-03"), [1, 0, 2])


@pytest.mark.parametrize(
    "read",
    [
        bp.read_table,
        pd.read_csv,
        *(partial(pd.read_csv, dtype={"month": kind}) for kind in (str, "float32", "Float64")),
        lambda path: pd.read_csv(path).astype("category"),
        lambda path: pd.read_csv(path).astype(object),
    ],
)
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["2024.10", "2024.01", "2024.02"], ["2024-10", "2024-01", "2024-02"]),
        (["01.2021", "10.2020", "01.2020"], ["2021-01", "2020-10", "2020-01"]),
        (["2024.20", "2024.02", "2024.19"], ["2024.20", "2024.02", "2024.19"]),
        (["24.10", "24.01", "24.02"], ["24.10", "24.01", "24.02"]),
    ],
)
def test_periods_that_look_like_fractions_keep_their_final_zero(tmp_path, read, written, expected):
    (tmp_path / "rows.csv").write_text("\n".join(["month", *written]))
    periods, codes = periods_of(read(tmp_path / "rows.csv")["month"])
    assert list(periods) == sorted(expected)
    assert [periods[code] for code in codes] == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([2024.75, 2024.0, 2024.5], (2024, 2024.5, 2024.75)),
        (["2024.10", "2024.1", "2024.13"], ("2024.1", "2024.10", "2024.13")),
        (["FY25 Q1", "FY24 Q4"], ("FY24 Q4", "FY25 Q1")),
        (["Q4 24", "Q1 24"], ("Q1 24", "Q4 24")),
        (["market 2025", "market 2024"], ("market 2024", "market 2025")),
        ([202411, 202410], (202410, 202411)),
        ([10.0, 9.0, 10.0], (9, 10)),
        (["week 10", "week 9"], ("week 9", "week 10")),
        (["Q1 2025", "Q4 2024"], ("Q4 2024", "Q1 2025")),
        (["2024-13", "2024-11", "2024-12"], ("2024-11", "2024-12", "2024-13")),
        (["May", "June", "May"], ("May", "June")),
        (pd.Categorical(["late", "early"], ["early", "never", "late"], ordered=True), ("early", "late")),
        (pd.period_range("2024-01-01", periods=2, freq="D")[::-1], ("2024-01-01", "2024-01-02")),
    ],
)
def test_named_periods_are_put_in_order(cells, expected):
    periods, codes = periods_of(pd.Series(cells, name="when"))
    assert periods == expected
    assert [str(periods[code]).removesuffix(".0") for code in codes] == [str(cell).removesuffix(".0") for cell in cells]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["01/02/2024", "01/03/2024"], "whether the day or the month"),
        (["13/02/2024", "02/14/2024"], "day first in '13/02/2024'"),
        ([2024.1, 2024.2, 2024.3], "may stand for 2024.1 or 2024.10"),
        ([2024.1, 2024.11, 2024.12], "may stand for 2024.1 or 2024.10"),
        ([2024.9, 2024.11], "may stand for 2024.9 or 2024.90"),
        (["12/99", "01/00", "02/00"], "which number is the year"),
        (["Q4 24", "Q1 25"], "which number is the year"),
        (["24-03-15"], "start or end with the year"),
        (["2024-02-01", "2024-02-02", "2024-02-30"], "'2024-02-30' cannot be read"),
        (["2024-02-01", "2024-02-02", "soon"], "'soon' cannot be read"),
        (np.arange(2000) / 7, "2,000 distinct values"),
        ([46023, 46024, 46060], "may be a spreadsheet's dates"),
        ([36525, 36540], "may be a spreadsheet's dates"),
        ([None, None], "is empty"),
    ],
)
def test_periods_that_cannot_be_read_are_refused(cells, words):
    with pytest.raises(bp.InputError, match=words):
        periods_of(pd.Series(cells, name="when"))


def test_rows_without_a_period_and_months_without_rows_are_left_out(fit, reference, patients):
    rows = patients(2, 300).assign(day=np.repeat(["2024-01-05", None, "2024-04-05"], 100))
    with pytest.warns(bp.DataWarning, match="Left out 100 of 300 rows"):
        result = bp.monitor(fit, None, rows, reference=reference, by="Day")
    assert result.to_pandas()["rows"].to_dict() == {"2024-01": 100, "2024-04": 100}
    assert len(result.notices) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: {"reference": rows.drop(columns="state")}, "In the reference: The target 'state' is not"),
        (lambda rows: {"reference": rows.drop(columns="a")}, "In the reference: The column 'a'"),
        (lambda rows: {"reference": rows.assign(state=rows["state"][5:])}, 'missing in 5 of .* unlabelled="drop"'),
        (lambda rows: {"reference": rows.query("state == 'well'")}, "too few independent rows of 'ill'"),
        (lambda rows: {"reference": rows[:0]}, "In the reference: The table has no rows"),
        (lambda rows: {"data": rows[:0]}, "no new rows"),
        (lambda rows: {"data": rows.assign(state="pending")}, "'pending'.* Leave a cell empty"),
        (lambda rows: {"by": "month"}, "by column 'month' is not in the table"),
        (lambda rows: {"by": ["May", "June"]}, "by has shape"),
        (lambda rows: {"groups": "patient"}, "groups column 'patient'"),
        (lambda rows: {"class_prior": {"ill": 0.2}}, "lacks the label 'well'"),
        (lambda rows: {"rule": bp.Minimax()}, "^This Minimax is not calibrated"),
    ],
)
def test_bad_input(fit, reference, change, words):
    with pytest.raises(bp.InputError, match=words):
        bp.monitor(fit, **{"rule": None, "data": reference, "reference": reference} | change(reference))


def test_a_reference_that_the_fit_has_seen(watch, patients, subjects):
    with pytest.warns(bp.CalibrationWarning, match="100% of the reference rows repeat training rows"):
        watch(patients(2), reference=patients(0, 2000))
    rows, _ = subjects(80, 6, 0)
    fit = bp.fit(bp.Gaussian(), rows[::2], "y", groups="subject", draws=10, progress=False)
    with pytest.warns(bp.CalibrationWarning, match="trained on 100% of these rows' subjects"):
        watch(subjects(80, 3, 1)[0], fit=fit, reference=rows[1::2])


def test_polars_and_a_reference_with_unlabelled_rows(fit, reference, patients):
    padded = pd.concat([reference, patients(9, 7).assign(state=None)])
    with pytest.warns(bp.DataWarning, match="Left out 7 of 1,007"):
        result = bp.monitor(fit, None, pl.from_pandas(patients(2)), reference=padded, unlabelled="drop")
    pd.testing.assert_frame_equal(
        result.to_pandas(), bp.monitor(fit, None, patients(2), reference=reference).to_pandas()
    )


def test_the_result(watch, patients, fit):
    rows = patients(2)
    result = watch(rows, rows.assign(a=rows["a"] + 1), labelled=True)
    assert (result.drifted.dims, result.class_prior.lower.dims) == (("period", "feature"), ("period", "label"))
    table = result.to_pandas()
    assert list(table["drifted"]) == ["", "a"]
    assert table["class_prior_ill"][0] == pytest.approx((rows["state"] == "ill").mean())
    np.testing.assert_array_equal(table["expected_risk_upper"], result.expected_risk.upper)
    fit.predict(rows, class_prior=result.class_prior.value.sel(period=0))
    for shown in (repr(result), result._repr_html_(), repr(pickle.loads(pickle.dumps(result)))):
        assert "1 of 2 periods needs attention" in shown
    with pytest.raises(AttributeError):
        result.periods = ()
    with pytest.raises(ValueError, match="read-only"):
        result.drifted.values[0, 0] = True

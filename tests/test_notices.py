"""Notices are values on the result. Their wording decides nothing, and one thread's are not another's."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app
from bayesppl.data.columns import UnknownLevels
from bayesppl.notices import Notice, first_of_each_topic, ignoring_warnings, noting
from bayesppl.prediction import FarRows


@pytest.fixture(scope="module")
def sensors():
    """Each sensor has two levels that occur once, so the folds that test them have not seen them."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice(["on", "off"], 60) for name in ("sensor 1", "sensor 2")})
    rows.loc[[0, 1, 2], "sensor 1"] = rows.loc[[3, 4, 5], "sensor 2"] = ["hot", "cold", "wet"]
    return rows.assign(state=np.arange(60) % 2)


@pytest.fixture(params=["as written", "all alike"])
def wording(request, monkeypatch):
    if request.param == "all alike":
        for kind in Notice.__subclasses__():
            monkeypatch.setattr(kind, "message", lambda *_: "Reworded.")


def test_cross_validation_warns_once_of_each_column(sensors, wording):
    with pytest.warns(bp.DataWarning) as caught:
        result = bp.cross_validate(bp.NaiveBayes(), sensors, "state")
    assert [warning.message.notice for warning in caught] == list(result.notices)
    assert sorted(notice.columns for notice in result.notices) == [("sensor 1",), ("sensor 2",)]
    assert all(str(notice).endswith("Other folds gave similar warnings.") for notice in result.notices)
    assert caught[0].message.args == (str(result.notices[0]),)
    assert {warning.filename for warning in caught} == {__file__}


def test_a_comparison_warns_once_and_gives_each_evaluation_its_own(sensors):
    with pytest.warns(bp.DataWarning) as caught:
        result = bp.compare([bp.NaiveBayes(), bp.TAN()], sensors, "state")
    assert [len(caught), *(len(each.notices) for each in result.evaluations.values())] == [2, 2, 2]


@pytest.mark.slow
def test_the_shell_shows_one_notice_for_each_column(sensors, wording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bayesppl.io.table_file.BLOCK_ROWS", 2)
    bp.fit(bp.NaiveBayes(), sensors[6:], "state", draws=10).save("fit.nc")
    sensors[:8].to_csv("new.csv", index=False)
    said = CliRunner().invoke(app, ["decide", "fit.nc", "new.csv", "--no-spread"]).stderr
    assert (said.count("Notice: "), said.count("Notice: other parts")) == (3, 1)


def test_results_carry_what_they_warned_of(sensors):
    with warnings.catch_warnings(action="ignore"):
        fit = bp.fit(bp.NaiveBayes(), sensors[6:].assign(empty=np.nan), "state")
        prediction = fit.predict(sensors[:2])
    assert [notice.columns for notice in pickle.loads(pickle.dumps(fit)).notices] == [("empty",)]
    assert prediction.notices == (UnknownLevels(("hot", "cold"), ("off", "on"), columns=("sensor 1",)),)
    assert bp.MinError().decide(prediction).notices == bp.evaluate(prediction, [0, 1]).notices == prediction.notices
    assert fit.predict(sensors[6:]).notices == ()


@pytest.fixture(scope="module")
def clouds(two_clouds):
    return bp.fit(bp.Gaussian(), two_clouds[:30], "state", seed=1, draws=100)


def test_far_rows_join_a_predictions_notices_once(clouds):
    prediction = clouds.predict(pd.DataFrame({"u": [0, 60], "v": 0}, index=["near", "far"]))
    with pytest.warns(bp.ApproximationWarning, match="1 of 2 rows.*The first is row 'far'"):
        prediction.interval()
    assert bp.MinError().decide(prediction).stability[0] > 0.9  # A second warning would be an error.
    assert prediction.notices == (FarRows(1, 2, "far"),)


@pytest.mark.slow
def test_pictures_and_reports_hold_back_the_notices_that_they_provoke(clouds, two_clouds, wording, tmp_path):
    from matplotlib.figure import Figure

    held = two_clouds[30:]
    capacity = bp.MinRisk({"treat": 1, "wait": {"ill": 9, "well": 0}}, max_share={"treat": 0.5})
    with noting() as notices:
        bp.plot.decision_regions(clouds, data=held.assign(u=20 * held["u"]), ax=Figure().subplots())
        page = bp.report(clouds, capacity.calibrate(clouds.predict(held)), held, tmp_path / "report.html").read_text()
    assert notices == []
    assert "Decisions under another class prior" in page
    assert "Reworded" not in page


def test_what_one_thread_holds_back_does_not_touch_another(sensors):
    fit, inside, leave = bp.fit(bp.NaiveBayes(), sensors[6:], "state"), threading.Event(), threading.Event()

    class PausedFolds:
        def split(self, *_):
            inside.set()
            leave.wait(60)
            return [(np.arange(6, 30), np.arange(30, 60))]

    filters = list(warnings.filters)
    with ThreadPoolExecutor(1) as pool:
        folds = pool.submit(bp.cross_validate, bp.NaiveBayes(), sensors, "state", folds=PausedFolds())
        inside.wait(60)
        try:
            with pytest.raises(bp.DataWarning, match="'hot'"):  # Warnings are errors in these tests.
                fit.predict(sensors[:1])
        finally:
            leave.set()
    assert folds.result().notices == ()
    assert warnings.filters == filters


def test_silencing_another_library_neither_swallows_nor_delays_a_notice(sensors):
    fit, filters = bp.fit(bp.NaiveBayes(), sensors[6:], "state"), list(warnings.filters)
    with ThreadPoolExecutor(1) as pool, ignoring_warnings():
        warnings.warn("From another library.", UserWarning, stacklevel=1)
        assert isinstance(pool.submit(fit.predict, sensors[:1]).exception(30), bp.DataWarning)
    assert warnings.filters == filters


def test_blocks_that_silence_warnings_may_end_in_any_order():
    first, second, filters = ignoring_warnings(FutureWarning), ignoring_warnings(RuntimeWarning), list(warnings.filters)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    warnings.warn("Still silent.", RuntimeWarning, stacklevel=1)
    with pytest.raises(FutureWarning):
        warnings.warn("Heard again.", FutureWarning, stacklevel=1)
    second.__exit__(None, None, None)
    assert warnings.filters == filters


def test_notices_of_different_edges_or_of_an_unnamed_row_can_be_told_apart():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.choice(["u", "v"], (80, 3)), columns=[*"abc"]).assign(y=np.arange(80) % 2)
    rows.loc[8:, "a"] = None
    with noting(hold=Notice) as notices:
        for child in "bc":
            bp.fit(bp.BayesNet(edges=[("a", child), ("y", child)]), rows, "y")
    assert [notice.columns for notice in first_of_each_topic(notices)] == [("a", "b"), ("a", "c")]
    assert len(first_of_each_topic([FarRows(1, 5, pd.NA), FarRows(1, 5, 3)])) == 1

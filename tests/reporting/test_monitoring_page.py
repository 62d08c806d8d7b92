import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesppl as bp
from bayesppl.wording import percent


@pytest.fixture(scope="module")
def months(loans):
    commoner = loans(2000, 3)
    commoner = pd.concat([commoner.query("state == 'bad'")[:500], commoner.query("state == 'good'")[:500]])
    moved = loans(1000, 4).assign(noise=lambda rows: rows["noise"] + 1)
    return pd.concat({"2027-01": loans(1000, 2), "2027-02": commoner, "2027-03": moved}, names=["month"])


@pytest.fixture(scope="module")
def result(fit, loans, months):
    return bp.monitor(fit, None, months, reference=loans(1000, 1), by="month")


def test_the_page_opens_with_what_to_do_and_holds_the_figures(monitored, result, months):
    page = monitored(result)
    assert "1 of 3 periods needs attention: 2027-02." in page.top
    assert "Pass class_prior={'bad': 0.5, 'good': 0.5}" in page.top
    assert [row[1] for row in page.tables["What each period shows"][1:]] == [
        f"{finding} 1,000 rows" for finding in ("Stable", "Class prior", "Features")
    ]
    counted = (months["state"] == "bad").groupby("month").mean()
    assert [row[1].split()[0] for row in page.tables["Share of each state"][-3:]] == [f"{one:.1%}" for one in counted]
    assert [row[:2] for row in page.tables["How they have changed"][1:]] == [["2027-03", "noise"]]
    assert page.tables["How they have changed"][1][3] == percent(result.actions_changed[2].item())


def test_one_sound_period_has_no_pictures_and_no_alarm(monitored, fit, loans):
    page = monitored(bp.monitor(fit, None, loans(1000, 2).drop(columns="state"), reference=loans(1000, 1)))
    assert "These rows need no attention." in page.top
    assert "svg" not in {tag for tag, _ in page.tags}


def test_the_pictures_show_the_results_figures(result):
    def drawn(show):
        return bp.plot.monitoring(result, show=show, ax=Figure().subplots())

    ax = drawn("class_prior")
    value, lower, upper = (part.sel(label="bad").values for part in result.class_prior)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), value)
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], np.c_[lower, upper])
    assert [patch.get_x() + 0.5 for patch in ax.patches] == [1]
    np.testing.assert_allclose(
        [line.get_ydata() for line in drawn("risk").lines[:2]], [result.expected_risk.value, result.risk.value]
    )
    np.testing.assert_allclose([line.get_ydata() for line in drawn("action_share").lines[1:4:2]], result.action_share.T)
    assert drawn("drifted").lines[1].get_xydata().tolist() == [[2, 1]]


def test_what_is_no_result_or_no_picture_is_refused(result, fit, tmp_path):
    with pytest.raises(bp.InputError, match="Expected a Monitoring"):
        bp.monitoring_report(fit, tmp_path / "page.html")
    with pytest.raises(bp.InputError, match="show"):
        bp.plot.monitoring(result, show="prior")

import re

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.plot import style
from bayesppl.reporting import verdict
from bayesppl.reporting.charts import svg_of

LOSS = {"approve": {"good": 0, "bad": {"amount": 0.6}}, "refuse": {"good": 100, "bad": 0}, "refer": 60}


def number(cell):
    return float(cell.split()[0].replace(",", "").rstrip("%"))


@pytest.fixture(scope="module")
def credit(fit, loans, written):
    rows, rule = loans(500, 1), bp.MinRisk(LOSS)
    page = written(fit, rule, rows, by="branch", title="Loans")
    rows["action"] = rule.decide(fit.predict(rows), rows).action.values
    bad = rows["state"] == "bad"
    rows["approve"], rows["refuse"], rows["refer"] = 0.6 * rows["amount"] * bad, 100.0 * ~bad, 60.0
    rows["loss"] = [row[row["action"]] for _, row in rows.iterrows()]
    return page, rows


@pytest.mark.slow
def test_it_opens_with_policy_cost_and_trust(credit):
    page, rows = credit
    assert page.top.startswith("Policy The thresholds depend on amount. For a typical row")
    assert f"the loss per row was {rows['loss'].mean():.1f}" in page.top
    assert "These checks found no reason for doubt" in page.top


def test_losses_and_baselines_are_those_of_the_rows(credit):
    page, rows = credit
    figures = {row[0]: number(row[1]) for row in page.tables["Realised, expected and baselines"][1:]}
    assert figures["This policy, realised"] == pytest.approx(rows["loss"].mean(), abs=0.05)
    for action in LOSS:
        assert figures[f"Always {action}"] == pytest.approx(rows[action].mean(), rel=0.005)
    assert page.tables["Loss of each action, by the true state"][1] == ["approve", "0.6 × amount", "0"]
    assert {row[0]: number(row[1]) for row in page.tables["Share of each action"][1:]} == dict(
        rows["action"].value_counts()
    )


def test_groups_have_their_own_rates(credit):
    page, rows = credit
    for row, (branch, own) in zip(page.tables["Each group"][1:], rows.groupby("branch"), strict=True):
        assert row[:2] == [branch, str(len(own))]
        assert number(row[2]) == pytest.approx(own["loss"].mean(), abs=0.05)
        assert number(row[4]) == pytest.approx(100 * (own["action"] == "approve").mean(), abs=0.051)


def test_sensitivity_is_deciding_again(credit, fit):
    page, rows = credit
    dearer = bp.MinRisk(LOSS | {"refer": 120}).decide(fit.predict(rows), rows).action.values
    changed = {row[0]: row[1] for row in page.tables["Decisions under other losses"]}
    assert changed["Loss of refer, doubled"] == f"{(dearer != rows['action']).mean():.1%}"
    odds = 4 * fit.class_prior.values[0] / fit.class_prior.values[1]
    prior = {"bad": odds / (1 + odds), "good": 1 / (1 + odds)}
    riskier = bp.MinRisk(LOSS).decide(fit.predict(rows, class_prior=prior), rows).action.values
    assert page.tables["Decisions under another class prior"][-1][1] == f"{(riskier != rows['action']).mean():.1%}"


def test_the_parameters_priors_are_varied_as_sensitivity_does(credit, fit):
    page, rows = credit
    changes = bp.sensitivity(fit, bp.MinRisk(LOSS), rows).changes.sel(assumption="parameters' priors")
    shown = [row[1] for row in page.tables["Decisions under other priors on the parameters"][-2:]]
    assert shown == [f"{share:.1%}" for share in changes.mean("row").values]


def test_close_cases_come_with_their_reasons(credit, fit):
    page, rows = credit
    margin = bp.MinRisk(LOSS).decide(fit.predict(rows), rows).margin.to_series()
    for row in page.tables["The rows closest to another action"][1:]:
        case = rows.loc[[int(row[0])]]
        assert margin[case.index[0]] < margin.quantile(0.1)
        weight = fit.explain(case).sel(feature="debt", label=row[3].split(":")[0]).item()
        assert f"debt = {case['debt'].item():.6g} ({weight:+.2f})".replace("(-", "(−") in row[-1]
    assert "debt under each label" in page.tables


def test_the_page_stands_alone(credit):
    page, _ = credit
    assert not {"script", "link", "iframe", "img"} & {tag for tag, _ in page.tags}
    assert "http:" not in page.source
    assert "https:" not in page.source
    assert set(re.findall(r'(?:url\(|href=")(.)', page.source)) == {"#"}
    assert re.search(rf"Data hash [0-9a-f]{{64}} .* 1 for the fit, 0 for this report .*{bp.__version__}", page.text)


@pytest.mark.slow
def test_names_stay_text(awkward):
    assert not {"script", "img", "iframe", "hr", "em", "i", "u"} & {tag for tag, _ in awkward.tags}
    assert all(attributes.get("id") != "x" for _, attributes in awkward.tags)
    drawn = re.findall(r"<text [^>]*>([^<]*)</text>", awkward.source)
    assert {r"$\a$", "_好瓜", "{{ 7*7 }}", "&lt;/svg&gt;&lt;img src=x&gt;"} <= set(drawn)
    assert "<script>alert(1)</script>" in awkward.text


def test_pictures_need_no_chinese_font_and_ignore_the_users_style(monkeypatch):
    monkeypatch.setattr(style, "_cjk_fallback", tuple)
    plain = svg_of(lambda ax: style.finish(ax, "含糖率", ""))
    assert ">含糖率</text>" in plain
    with mpl.rc_context({"axes.facecolor": "black"}):
        assert svg_of(lambda ax: style.finish(ax, "含糖率", "")) == plain
        assert mpl.rcParams["svg.fonttype"] == "path"


@pytest.mark.slow
def test_cross_validation_judges_out_of_fold(fit, loans, written):
    rows, rule = loans(600, 0), bp.NeymanPearson("bad", alpha=0.2)
    page = written(fit, rule, rows, folds=3, seed=4)
    same = bp.cross_validate(bp.Gaussian(), rows, "state", rule, features=fit.features, folds=3, seed=4, draws=100)
    missed, found = same.confusion.sel(label="bad").values[::-1]
    assert f"({missed} of {missed + found} rows" in page.top
    assert "3-fold cross-validation" in page.text
    assert "Judged on training rows" not in page.text


@pytest.mark.slow
def test_what_a_family_cannot_do_is_left_out(loans, written):
    fit = bp.fit(bp.KNN(k=15), loans(200, 0), "state", features=["debt", "noise"], progress=False)
    page = written(fit, None, loans(100, 1))
    assert "Posterior predictive" not in page.text
    assert "simulated" not in page.text
    assert "Confusion" in page.tables


@pytest.mark.slow
def test_warnings_reach_the_top(loans, written):
    fit = bp.fit(bp.NaiveBayes(), loans(200, 0), "state", estimate="mle", progress=False)
    rows = loans(100, 1)
    rows.loc[:6, "branch"] = "east"
    page = written(fit, None, rows)
    assert page.top.count("Column 'branch' holds 'east'") == 1
    assert page.tables["Missing cells"][1] == ["branch", "7", "7.0%"]
    assert "stability" not in page.text.lower(), "a plug-in has no draws"


@pytest.mark.slow
def test_a_large_table_gives_a_bounded_page(written):
    rng = np.random.default_rng(0)

    def table(n):
        y = rng.integers(40, size=n)
        return pd.DataFrame(rng.normal(y[:, None] / 10, size=(n, 25))).assign(
            y=y, shop=rng.integers(900, size=n).astype(str)
        )

    fit = bp.fit(
        bp.Gaussian(covariance="diagonal"), table(2000).drop(columns="shop"), "y", estimate="mle", progress=False
    )
    rows = table(25_000)
    page = written(fit, None, rows, by="shop")
    assert len(page.source) < 500_000
    assert max(map(len, page.tables.values())) <= 22
    assert (
        f"On the 25,000 rows, its error rate was {bp.evaluate(fit.predict(rows), rows['y']).error.value:.1%}"
        in page.top
    )
    assert "From a random sample of" in page.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: {"data": rows.drop(columns="state")}, "'state'.*needs labelled rows"),
        (lambda rows: {"data": rows[:0]}, "no rows"),
        (lambda rows: {"data": rows.assign(state="late")}, "'late'"),
        (lambda rows: {"by": "region"}, "'region'"),
        (lambda rows: {"folds": 1}, "folds"),
        (lambda rows: {"folds": 26}, "at most 25"),
        (lambda rows: {"rule": bp.Minimax()}, "not calibrated"),
        (lambda rows: {"rule": bp.Loss(LOSS)}, "not a rule"),
        (lambda rows: {"fit": bp.Gaussian()}, "Fit"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(fit, loans, tmp_path, change, message):
    rows = loans(60, 1)
    with pytest.raises(bp.InputError, match=message):
        bp.report(**{"fit": fit, "rule": None, "data": rows, "path": tmp_path / "r.html"} | change(rows))
    assert not list(tmp_path.iterdir())


def test_an_interrupted_report_leaves_the_old_one(fit, loans, tmp_path, monkeypatch):
    def interrupt(judged):
        raise KeyboardInterrupt

    monkeypatch.setattr(verdict, "costs", interrupt)
    (path := tmp_path / "r.html").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        bp.report(fit, None, loans(60, 1), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]

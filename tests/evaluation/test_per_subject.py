"""A policy that decides about subjects is judged, compared, reported and watched subject by subject."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app
from bayesppl.decisions import DecidedRows
from bayesppl.evaluation import outcome_of
from bayesppl.reporting.context import ReportContext

RULE = bp.MinRisk({"treat": {0: 1, 1: 0}, "wait": {0: 0, 1: 3}})
FEW = {"seed": 0, "draws": 50, "chains": 1, "correct": False}


@pytest.fixture(scope="module")
def tables(subjects):
    """Subjects of one to five rows, in no order, and with other names in each table."""

    def table(seed):
        rows = subjects(100, 1 + np.arange(100) % 5, seed, between=0.3)[0]
        rows = rows.assign(subject=rows["subject"] + 1000 * seed)
        return rows.sample(frac=1, random_state=0).reset_index(drop=True)

    return [table(seed) for seed in range(3)]


@pytest.fixture(scope="module")
def fit(tables):
    return bp.fit(bp.Gaussian(), tables[0], "y", groups="subject", **FEW)


def losses_by_hand(fit, rows):
    """Of each subject."""
    treated = fit.predict(rows, per="subject").proba.sel(label=1).to_pandas() > 0.25
    ill = rows.groupby("subject")["y"].first().loc[treated.index] == 1
    return 1.0 * (treated & ~ill) + 3 * (~treated & ill)


def test_cross_validation_judges_each_subject_once_by_a_fit_that_never_saw_it(tables):
    rows = tables[0]
    result = bp.cross_validate(bp.Gaussian(), rows, "y", RULE, per="subject", folds=3, **FEW)
    losses = []
    for fold in outcome_of(result).folds:
        held = rows["subject"].isin(rows["subject"].iloc[fold.test])
        losses.append(losses_by_hand(bp.fit(bp.Gaussian(), rows[~held], "y", groups="subject", **FEW), rows[held]))
    assert sorted(pd.concat(losses).index) == sorted(outcome_of(result).index) == list(range(100))
    assert result.risk.value == pytest.approx(pd.concat(losses).mean())
    both = bp.compare([bp.Gaussian(), bp.NaiveBayes()], rows, "y", RULE, per="subject", folds=3, **FEW)
    assert both.evaluations["gaussian"].risk == result.risk


def test_a_rule_is_calibrated_on_held_out_subjects(tables):
    rule = bp.NeymanPearson(null=1, alpha=0.2)
    outcome = outcome_of(bp.cross_validate(bp.Gaussian(), tables[0], "y", rule, per="subject", folds=2, **FEW))
    assert (outcome.calibration, len(outcome)) == ("held-out", 100)
    with pytest.raises(bp.UnsupportedError, match="whole subjects"):
        bp.cross_validate(bp.Gaussian(), tables[0], "y", rule, per="subject", calibration="model")


def test_weights_repeat_a_subjects_rows(tables):
    rows = tables[0].assign(n=1 + np.arange(300) % 2)
    repeated = rows.loc[rows.index.repeat(rows["n"])].assign(n=1)
    weighted, plain = (
        bp.cross_validate(bp.Gaussian(), table, "y", per="subject", weights="n", folds=2, **FEW)
        for table in (rows, repeated)
    )
    assert weighted.log_loss == pytest.approx(plain.log_loss)


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [({"y": np.arange(300) % 2}, {}, "label changes within"), ({}, {"groups": np.arange(300) % 7}, "not in one group")],
)
def test_a_subject_that_is_not_whole_is_refused(tables, changes, options, words):
    with pytest.raises(bp.InputError, match=words):
        bp.cross_validate(bp.Gaussian(), tables[0].assign(**changes), "y", per="subject", **options)


def test_fits_are_compared_and_monitored_by_subject(fit, tables):
    expected = losses_by_hand(fit, tables[1]).mean()
    other = bp.fit(bp.NaiveBayes(), tables[0], "y", groups="subject", **FEW)
    compared = bp.compare({"one": fit, "other": other}, tables[1], rule=RULE, per="subject")
    assert compared.evaluations["one"].risk.value == pytest.approx(expected)
    watched = bp.monitor(fit, RULE, tables[1], reference=tables[2], per="subject")
    assert watched.to_pandas().loc["all", ["rows", "risk"]].tolist() == pytest.approx([100, expected])


@pytest.mark.slow
@pytest.mark.parametrize("folds", [None, 3])
def test_the_report_gives_the_loss_per_subject(fit, tables, folds, tmp_path):
    rows = tables[0 if folds else 1].assign(today="wait", side=lambda rows: rows["subject"] % 3)
    context = ReportContext.of(fit, RULE, rows, folds, 0, per="subject")
    if folds is None:
        assert context.evaluation.risk.value == pytest.approx(losses_by_hand(fit, rows).mean())
    assert (len(context), len(context.single_rows)) == (100, 300)
    for part in context.parts(context.sample(30)):
        np.testing.assert_allclose(part.prediction.proba, context.outcome.proba[part.positions])
    path = bp.report(fit, RULE, rows, tmp_path / "report.html", per="subject", folds=folds, by="side", against="today")
    assert f"On the 100 subjects, the loss per subject was {context.evaluation.risk.value:.3g}" in path.read_text()


@pytest.mark.slow
def test_the_shell_reports_and_monitors_by_subject(fit, tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc")
    for name, rows in zip("abc", tables, strict=True):
        rows.to_csv(f"{name}.csv", index=False)
    for command, words in {
        "report b.csv --fit fit.nc": "On the 100 subjects",
        "report a.csv --target y --model gaussian": "On the 100 subjects",
        "monitor fit.nc b.csv --reference c.csv": "100",
    }.items():
        result = CliRunner().invoke(app, [*command.split(), "--per", "subject", "-o", "page.html"])
        assert result.exit_code == 0, result.output
        assert words in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("correct", [False, True])
def test_a_running_answer_is_that_of_the_rows_so_far(tables, correct):
    # Naive Bayes counts a column and its near copies several times over, which a correction undoes.
    train, rows = (
        table.assign(**{f"a{at}": table["a"] + 0.1 * at * table["c"] for at in range(5)}) for table in tables[:2]
    )
    fit = bp.fit(bp.NaiveBayes(), train, "y", groups="subject", **(FEW | {"correct": correct}))
    assert (fit.correction is not None) == correct
    rows = rows[rows["subject"] < 1010].assign(day=lambda rows: np.arange(len(rows)) % 4)
    running = fit.predict(rows, per="subject", running=True, time="day")
    assert list(running.proba["row"]) == list(rows.index)
    for at, visit in enumerate(rows.itertuples()):
        so_far = fit.predict(rows[(rows["subject"] == visit.subject) & (rows["day"] <= visit.day)], per="subject")
        np.testing.assert_allclose(running.corrected.proba[at], so_far.corrected.proba[0])
        np.testing.assert_allclose(running.corrected[[at]].interval()[0], so_far.corrected.interval()[0])
    assert len(outcome_of(bp.evaluate(running[5:], "y"))) == len(rows) - 5


def test_running_needs_subjects_and_their_order(fit, tables):
    with pytest.raises(bp.InputError, match="only with per"):
        fit.predict(tables[1], running=True)
    with pytest.raises(bp.InputError, match="time="):
        fit.predict(tables[1], per="subject", running=True)
    joined = bp.NeymanPearson(null=1, alpha=0.2).calibrate(fit.predict(tables[1], per="subject"), "y")
    with pytest.raises(bp.InputError, match=r"joined .* differently"):
        joined.decide(fit.predict(tables[2], per="subject", running=True, time=np.arange(300)))


def test_thresholds_are_those_worked_out_by_hand(fit, tables):
    prediction = fit.predict(tables[1])
    assert DecidedRows.of(RULE, prediction).thresholds(1) == [(pytest.approx(0.25), "treat")]
    assert DecidedRows.of(RULE, prediction).thresholds(0) == [(pytest.approx(0.75), "wait")]
    found = DecidedRows.of(bp.Reject(RULE, cost=0.3), prediction).thresholds(1)
    assert found == [(pytest.approx(0.1), "reject"), (pytest.approx(0.7), "treat")]
    bounded = bp.NeymanPearson(null=1, alpha=0.2).calibrate(prediction, "y")
    ((cut, action),) = DecidedRows.of(bounded, prediction).thresholds(1)
    assert list(prediction.proba[:, 1] > cut - 1e-9) == list(bounded.decide(prediction).action == action)


@pytest.mark.filterwarnings("ignore:.* rows are copies")
def test_copies_of_a_subjects_rows_add_no_evidence(tables):
    train, new = tables[:2]
    target = train.columns[-1]
    once, thrice = (
        bp.cross_validate(bp.Gaussian(), pd.concat([train] * n, ignore_index=True), target, per="subject", **FEW)
        for n in (1, 3)
    )
    assert thrice.log_loss.value == pytest.approx(once.log_loss.value)
    fit = bp.fit(bp.Gaussian(), train, target, groups="subject", **FEW)
    twice = pd.concat([new, new], ignore_index=True)
    with pytest.warns(bp.DataWarning, match="300 of 600 rows are copies"):
        np.testing.assert_allclose(fit.predict(twice, per="subject").proba, fit.predict(new, per="subject").proba)
    np.testing.assert_allclose(
        fit.predict(twice, per="subject", weights=np.ones(600)).proba,
        fit.predict(new, per="subject", weights=np.full(300, 2)).proba,
    )
    # The earliest of the copies is the one that counts.
    running = fit.predict(new.iloc[[0, 0]].reset_index(drop=True), per="subject", running=True, time=[2, 1])
    np.testing.assert_allclose(running.proba, fit.predict(new.iloc[[0, 0]]).proba)


@pytest.mark.parametrize("reading", [lambda x: x > 0.5, lambda x: x.round(1)], ids=["test", "rounded"])
def test_results_that_chance_repeats_count_in_full(reading):
    subject = np.arange(200).repeat(3)
    train = pd.DataFrame({"x": reading(np.random.default_rng(0).normal(subject % 2)), "y": subject % 2})
    fit = bp.fit(bp.NaiveBayes(), train, "y", groups=subject, **FEW)
    nine = pd.DataFrame({"x": reading(np.ones(9)), "who": 0})
    np.testing.assert_allclose(fit.predict(nine, per="who").proba, fit.predict(nine[:1], per="who", weights=[9]).proba)

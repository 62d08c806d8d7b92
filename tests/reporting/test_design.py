"""The report follows the fit's groups, weights, unlabelled rows, label order and informative gaps."""

import numpy as np
import pytest

import bayesppl as bp
from bayesppl.notices import Notice, noting
from bayesppl.reporting.blocks import Table
from bayesppl.reporting.context import ReportContext
from bayesppl.reporting.sections.evidence import least_certain
from bayesppl.reporting.sections.policy import promise
from bayesppl.reporting.sections.tables import tables
from bayesppl.reporting.sections.unusual import unusual
from bayesppl.reporting.verdict import section_makers, verdict_on
from benchmarks import verdict as matrix


def fitted(table, density=None, **options):
    with noting(hold=Notice):
        return bp.fit(density or bp.Gaussian(), table, "state", seed=1, draws=25, progress=False, **options)


def judged(fit, table, folds=None, rule=None, **options):
    with noting(hold=Notice):
        return ReportContext.of(fit, rule or bp.MinError(), table, folds, 0, **options)


def faults(context):
    return {concern.fault: concern for concern in verdict_on(context).concerns}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(1)
    training = matrix.uneven_subjects(rng)
    return fitted(training, groups="patient"), training, matrix.uneven_subjects(rng)


@pytest.mark.slow
def test_each_subject_counts_once_on_the_page(patients, written):
    fit, _, rows = patients
    page = written(fit, None, rows)
    wrong = bp.MinError().decide(fit.predict(rows)).action.values != rows["state"]
    assert (
        f"from 100 subjects counted once each, its error rate was {wrong.groupby(rows['patient']).mean().mean():.1%}"
        in page.top
    )
    n_ill = rows.loc[rows["state"] == "ill", "patient"].nunique()
    assert page.tables["Class prior"][1][2] == f"{n_ill} ({n_ill / 100:.1%})"
    assert "Groups: 100 in patient." in page.text
    assert "None of the judged subjects was in training." in page.text


def test_unknown_subjects_are_a_doubt_until_they_are_given(patients):
    fit, _, rows = patients
    nameless = rows.drop(columns="patient")
    assert "the table lacks patient" in faults(judged(fit, nameless))["subjects"].text
    assert "subjects" not in faults(judged(fit, nameless, groups=rows["patient"].to_numpy()))


def test_new_rows_of_training_subjects_are_an_alarm_and_prove_no_promise(rng):
    rows = matrix.subjects(rng, 4, 300)
    fit = fitted(rows[::2], groups="patient")
    with noting(hold=Notice):
        rule = bp.NeymanPearson("ill", alpha=0.5).calibrate(
            fit.predict(shifted := matrix.subjects(rng)), shifted["state"]
        )
    assert faults(judged(fit, rows[1::2]))["known subjects"].tone == "alarm"
    assert not promise(judged(fit, rows[1::2], rule=rule)).passed


def test_many_rows_of_few_subjects_are_thin_evidence(patients, rng):
    verdict = verdict_on(judged(patients[0], matrix.subjects(rng, 80, 8)))
    assert next(concern.text for concern in verdict.concerns if concern.fault == "few rows").startswith(
        "With only 640 rows of 8 subjects to judge"
    )
    assert not {concern.fault for concern in verdict.concerns} & {"misfit", "tails", "prevalence", "calibration"}
    assert not any("miscalibration" in clause or "tails" in clause for clause in verdict.passed)


def test_arrays_are_found_again_for_the_training_table_and_else_asked_for(patients):
    _, training, _ = patients
    rows, weights = training.drop(columns="patient"), 1 + np.arange(len(training)) % 3
    fit = fitted(rows, groups=training["patient"].to_numpy(), weights=weights)
    context = judged(fit, rows, 3)
    assert (context.n_subjects, context.n_rows) == (100, weights.sum())
    assert (
        (training["patient"].to_frame().assign(fold=context.outcome.fold_of).groupby("patient").nunique() == 1)
        .all()
        .item()
    )
    with pytest.raises(bp.InputError, match=r"The fit has groups.*groups="):
        judged(fit, rows[::-1], 3)
    assert "weights=" in faults(judged(fitted(rows, weights=weights), rows, 3))["other table"].text


@pytest.mark.slow
@pytest.mark.parametrize("make", [matrix.counts, matrix.weighted])
def test_weights_give_the_tables_of_the_expanded_rows(make, rng):
    fit, rows = fitted(make(rng), bp.NaiveBayes(), weights="n"), make(rng)
    rows["ward"] = np.arange(len(rows)) % 3 + np.arange(len(rows)) / 1000
    expanded = rows.loc[rows.index.repeat(rows["n"])].drop(columns="n")

    def figures(table):
        context = judged(fit, table)
        with noting(hold=Notice):
            sections = [make(context) for make in section_makers(["ward"])[:6]]
        return [block.rows for section in sections for block in section.blocks if isinstance(block, Table)]

    assert figures(rows) == figures(expanded)
    closest = least_certain(judged(fit, rows)).blocks[-1].rows
    assert len({line[0] for line in closest}) == len(closest) == 8


def test_rows_that_do_not_count_are_told_of_but_are_no_doubt(rng):
    rows = matrix.plain(rng).assign(n=[0] * 10 + [1] * 590)
    rows["state"] = rows["state"].mask(rows.index >= 580)
    fit = fitted(rows, unlabelled="drop", weights="n", labels=["well", "ill"])
    context = judged(fit, rows, 3)
    assert context.evaluation.labels == ("well", "ill")
    assert "570 rows." in tables(context).blocks[0].pairs[1][1]
    assert "Left out 20 of 600 rows" in tables(context).blocks[0].pairs[1][1]
    assert not faults(context)
    assert "warning" not in faults(judged(fit, matrix.plain(rng)))
    with pytest.raises(bp.InputError, match="unlabelled"):
        judged(fit, rows, unlabelled="error")


@pytest.mark.slow
def test_an_informative_gap_is_a_reason(rng):
    rows = matrix.plain(rng)
    rows["c"] = rows["c"].mask(rng.random(600) < np.where(rows["state"] == "ill", 0.1, 0.6))
    assert "gaps" in [found.fault for found in verdict_on(judged(fitted(rows), rows, 3)).statements]
    context = judged(fitted(rows, missing=["c"]), rows, 3)
    assert "gaps" not in faults(context)
    assert "In c, that a cell is missing is itself evidence" in unusual(context).blocks[0].text
    gappy = rows[rows["c"].isna()]
    for line in least_certain(judged(context.fit, gappy)).blocks[-1].rows:
        weight = context.fit.explain(gappy.iloc[[int(line[0])]]).sel(feature="c", label=line[3].text.split(":")[0])
        assert f"c is missing ({weight.item():+.2f})".replace("-", "−") in line[-1]

"""A column that says whose the rows are is named, and an ordinary feature is not."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.fitting import record_of
from bayesppl.notices import Notice, noting
from bayesppl.wording import in_the_shell


@pytest.mark.parametrize(
    ("table", "target", "subject"),
    [
        ("geepack/dietox", "Evit", "Pig"),
        ("nlme/Orthodont", "Sex", "Subject"),
        ("datasets/ChickWeight", "Diet", "Chick"),
        ("geepack/ohio", "resp", "id"),
        ("geepack/respiratory", "outcome", "id"),
        ("MASS/bacteria", "y", "ID"),
        ("lme4/sleepstudy", "Days", "Subject"),
    ],
)
def test_real_subjects_are_named_under_any_name(public, doubted, table, target, subject):
    rows = public(table)
    assert doubted("subjects", rows, target) == [subject]
    assert doubted("subjects", rows.rename(columns={subject: "q"}), target) == ["q"]
    assert doubted("subjects", rows, target, groups=subject) == []


@pytest.mark.parametrize(
    ("table", "target"),
    [("ggplot2/diamonds", "cut"), ("ISLR/Wage", "health_ins"), ("MASS/Pima.tr", "type"), ("datasets/iris", "Species")],
)
def test_real_measurements_and_categories_are_not(public, doubted, table, target):
    assert doubted("subjects", public(table), target) == []


def test_simulated_subjects_are_found(panel, doubted):
    rng = np.random.default_rng(0)
    for _ in range(6):
        for rows in (panel(30, 10, rng), panel(60, 1 + rng.poisson(3, 60), rng), panel(50, 2, rng)):
            assert doubted("subjects", rows) == ["s"]
            assert doubted("subjects", rows.assign(y=rng.integers(2, size=len(rows)))) == ["s"]
    assert doubted("subjects", panel(5000, 6, rng)) == ["s"]


@pytest.mark.slow
def test_ordinary_features_raise_no_alarm(doubted):
    rng, alarms = np.random.default_rng(0), 0
    for n in np.geomspace(40, 6000, 24).astype(int):
        age, month, state = rng.integers(18, 90, n), rng.integers(12, size=n), rng.integers(50, size=n)
        columns = {
            "age": age,
            "born": 2020 - age,
            "pressure": np.round(age + rng.normal(80, 8, n)),
            "uv_index": np.round(6 + 4 * np.sin(month / 2) + rng.normal(size=n)),
            "month": month.astype(str),
            "state": [f"S{one}" for one in state],
            "region": (state % 4).astype(str),
        }
        alarms += len(doubted("subjects", pd.DataFrame(columns).assign(y=age + rng.normal(0, 5, n) > 60)))
    assert alarms == 0


def test_copies_and_weights_are_no_subjects(sound, doubted):
    rows = sound(100, np.random.default_rng(0)).round(2)
    assert doubted("subjects", pd.concat([rows] * 4)) == doubted("subjects", rows, weights=np.full(100, 4)) == []


@pytest.mark.parametrize(("name", "stays"), [("s", True), ("patient_id", False)])
def test_a_subject_is_used_as_the_groups_unless_that_is_undone(panel, name, stays):
    rows = panel(30, 10, np.random.default_rng(0)).rename(columns={"s": name})
    with pytest.warns(bp.DataWarning, match="groups=False") as warned:
        found = bp.fit(bp.Gaussian(), rows, "y", correct=False)
    told = bp.fit(bp.Gaussian(), rows, "y", groups=name, correct=False)
    np.testing.assert_array_equal(found.predict(rows, per=name).proba, told.predict(rows, per=name).proba)
    assert len(warned) == 1
    with in_the_shell():
        assert "--no-groups" in warned[0].message.notice.message()
    assert "Groups" not in repr(bp.fit(bp.Gaussian(), rows, "y", features=["a", name]))
    with noting(hold=Notice):
        undone = bp.fit(bp.Gaussian(), rows, "y", groups=False)
    assert "Groups" not in repr(undone)
    assert (name in undone.features) == stays


def test_folds_keep_a_found_subject_whole_though_it_is_text_with_a_blank(panel):
    rows = panel(30, 10, np.random.default_rng(0))
    rows["s"] = rows.s.map("pig {}".format).mask(rows.index == 5)
    with pytest.warns(bp.DataWarning, match="groups=False"):
        found = bp.cross_validate(bp.Gaussian(), rows, "y", correct=False)
    told = bp.cross_validate(bp.Gaussian(), rows.fillna("its own"), "y", groups="s", correct=False)
    assert found.log_loss == told.log_loss


@pytest.mark.parametrize(
    "change", [lambda rows: rows.assign(s=rows.s / 7), lambda rows: rows.rename(columns={"s": "day"})]
)
def test_a_shared_measurement_or_time_stays_a_feature(panel, change):
    with pytest.warns(bp.DataWarning, match="If it is one, fit with groups="):
        assert len(bp.fit(bp.Gaussian(), change(panel(30, 10, np.random.default_rng(0))), "y").features) == 5


def test_a_name_alone_leaves_nothing_out(sound):
    rng = np.random.default_rng(0)
    assert "shop_id" in bp.fit(bp.Gaussian(), sound(300, rng).assign(shop_id=rng.integers(30, size=300)), "y").features


def test_the_subject_is_named_and_not_its_attributes(panel, doubted):
    rng = np.random.default_rng(0)
    rows = panel(40, 6, rng)
    rows = pd.DataFrame({"height": rng.normal(size=40)[rows.s], "family": rows.s // 2}).join(rows)
    assert doubted("subjects", rows) == doubted("subjects", rows, features=["a", "b"]) == ["s"]


def test_a_named_index_is_used_too(panel):
    with pytest.warns(bp.DataWarning, match="groups=False"):
        fit = bp.fit(bp.Gaussian(), panel(30, 10, np.random.default_rng(0)).set_index("s"), "y")
    assert "Groups: 30 in s." in repr(fit)


def test_a_few_named_subjects_with_very_many_rows_are_found(panel, doubted):
    assert doubted("subjects", panel(20, 1500, np.random.default_rng(0)).rename(columns={"s": "id"})) == ["id"]


def test_a_word_that_only_tells_the_label_stays_a_feature(sound):
    rng = np.random.default_rng(0)
    rows = sound(600, rng)
    rows["town"] = [
        chr(97 + at % 26) + "aeiou"[at // 26] for at in rng.permutation(120)[2 * rng.integers(60, size=600) + rows.y]
    ]
    with pytest.warns(bp.DataWarning, match="If it is one, fit with groups="):
        assert "town" in bp.fit(bp.NaiveBayes(), rows, "y").features


@pytest.mark.parametrize(
    "store", [lambda pig: pig, lambda pig: pig.astype("category"), lambda pig: "p" + pig.astype(str)]
)
def test_a_subject_is_used_however_its_name_is_stored(public, store):
    rows = public("geepack/dietox")[["Evit", "Pig", "Weight", "Feed", "Time", "Start", "Litter"]]
    with pytest.warns(bp.DataWarning, match="'Pig' .* taken for their subject"):
        fit = bp.fit(bp.NaiveBayes(), rows.assign(Pig=store(rows["Pig"])), "Evit", correct=False)
    assert "Pig" not in fit.features


@pytest.mark.parametrize("dtype", ["int64", "Int64", "UInt64", "int64[pyarrow]"])
def test_long_identifiers_are_subjects_however_they_are_stored(panel, read, dtype):
    rows = panel(100, 5, np.random.default_rng(0))
    long = (rows["s"] + 2**60).astype(dtype)
    np.testing.assert_array_equal(read(rows.assign(s=long)).design.subjects, rows["s"])
    if dtype != "int64":
        assert read(rows.assign(s=long.mask(rows.index == 0))).design.subjects.max() == 100


@pytest.mark.filterwarnings("ignore:Rows that share")
@pytest.mark.parametrize("groups", [None, "patient"])
def test_a_second_name_of_the_subjects_is_left_out_and_their_measurements_are_not(panel, read, groups):
    rng = np.random.default_rng(0)
    rows = panel(60, 6, rng).rename(columns={"s": "patient"})
    each = rows["patient"].to_numpy()
    rows = rows.assign(height=rng.normal(170, 9, 60)[each], income=rng.integers(20_000, 90_000, 60)[each])
    rows["ward"] = np.array(list("uvw"))[each % 3]
    # Two patients are namesakes.
    named = rows.assign(name=[f"Surname{max(one, 1)}" for one in each], file=5000 + rng.permutation(60)[each])
    with pytest.warns(bp.DataWarning, match="Left out: 'name' .a subject.; 'file' .a subject."):
        fit = bp.fit(bp.NaiveBayes(), named, "y", groups=groups, seed=1)
    expected = bp.fit(bp.NaiveBayes(), rows, "y", groups="patient", seed=1)
    assert fit.features == expected.features == (*"abcd", "height", "income", "ward")
    np.testing.assert_allclose(fit.predict(named).proba, expected.predict(rows).proba)
    assert read(named, groups="patient", features=["a", "name"]).layout.names == ("a", "name")


@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
@pytest.mark.parametrize(
    ("table", "target", "feature", "subject"),
    [
        ("Ecdat/Computers", "premium", "price", None),
        ("openintro/ucla_f18", "special_topic", "subject", None),
        ("wooldridge/school93_98", "y98", "found", "schid"),
    ],
)
def test_a_price_or_a_category_with_uneven_counts_stays_a_feature(public, table, target, feature, subject):
    record = record_of(bp.fit(bp.NaiveBayes(), public(table), target, correct=False))
    assert feature in record.layout.named("feature")
    assert record.reading.groups == subject


@pytest.mark.parametrize("family", [bp.Gaussian, bp.TAN, bp.NaiveBayes])
def test_copies_that_differ_in_a_batch_number_add_no_evidence_and_cost_no_feature(public, family):
    once, test = public("MASS/Pima.tr")[:60], public("MASS/Pima.te").assign(batch=2)
    batches = pd.concat([once.assign(batch=at) for at in range(5)], ignore_index=True)
    with pytest.warns(bp.DataWarning, match="stays a feature"):
        fit = bp.fit(family(), batches, "type", correct=False, seed=1)
    assert set(fit.features) == set(batches) - {"type"}
    plain = bp.fit(family(), once, "type", correct=False, seed=1)
    found, expected = (bp.evaluate(own.predict(test), "type", groups=False).log_loss.value for own in (fit, plain))
    assert found == pytest.approx(expected, rel=0.05)

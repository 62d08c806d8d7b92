"""A quick run of `benchmarks.verdict`, and what the verdict says of each fault."""

import numpy as np
import pytest

import bayesppl as bp
from bayesppl.notices import Notice, noting
from bayesppl.reporting import charts
from bayesppl.reporting.verdict import verdict_on
from benchmarks import verdict as matrix


def fitted(table, density=None, **options):
    with noting(hold=Notice):
        return bp.fit(density or bp.Gaussian(), table, "state", seed=1, draws=25, progress=False, **options)


def texts(verdict, fault):
    return [concern.text for concern in (*verdict.concerns, *verdict.statements) if concern.fault == fault]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.slow
@pytest.mark.parametrize("fault", matrix.FAULTS)
def test_a_planted_fault_is_named_once_wherever_it_is(fault):
    for place in matrix.FAULTS[fault].places:
        assert matrix.hit_rate(fault, "Gaussian", place, [500]) == 1, place


@pytest.mark.slow
def test_sound_tables_are_seldom_doubted():
    runs = [
        matrix.false_alarms(kind, case.families[0], place, [500 + at])[0]
        for at, (kind, case) in enumerate(matrix.SOUND.items())
        for place in ("both", "folds")
    ]
    assert sum(map(bool, runs)) <= 4  # Of 26, at a rate of 5%, five or more have a probability of 0.009.


@pytest.mark.slow
def test_two_sites_are_named_with_the_remedy(rng, written):
    fit, rows = fitted(matrix.sites(rng), features=list("abcd")), matrix.sites(rng)
    rows["site"] = rows["site"].replace("site 1", "<i>north</i>")
    page = written(fit, None, rows, by="site")
    assert "Use it with care. The probabilities are off by site: 2 groups are miscalibrated." in page.top
    assert "predict(class_prior=frame)" in page.top
    assert "What was checked" not in page.top
    assert "i" not in {tag for tag, _ in page.tags}
    ill = fit.predict(rows).proba.sel(label="ill").values
    for line, (site, own) in zip(page.tables["Probabilities in each group"][1:], rows.groupby("site"), strict=True):
        assert line == [site, "ill", f"{ill[own.index].mean():.1%}", f"{(own['state'] == 'ill').mean():.1%}"]
        assert f"Where it is {site}, the model put “ill” at {line[2]}" in page.top


def test_a_group_whose_features_say_nothing_is_named_without_the_prior(rng, judge):
    rows = matrix.sites(rng, (0.5, 0.5))
    fit, broken = fitted(matrix.plain(rng, 0.5)), rows["site"] == "site 2"
    rows.loc[broken, "state"] = rng.permutation(rows.loc[broken, "state"])
    (text,) = texts(verdict_on(judge(fit, None, rows), ["site"]), "group")
    assert "Where it is site 2, the model put the most probable label" in text
    assert "site 1" not in text
    assert "class_prior" not in text


def test_a_shift_in_all_groups_is_blamed_on_none(rng, judge):
    verdict = verdict_on(judge(fitted(matrix.plain(rng)), None, matrix.sites(rng, (0.75, 0.75))), ["site", "a"])
    assert texts(verdict, "prevalence")
    assert not texts(verdict, "group")
    assert not any("site" in clause for clause in verdict.passed)


def test_a_rare_label_that_triples_is_a_shift(rng, judge):
    fit = fitted(matrix.plain(rng, 0.02, 2000))
    assert "ill makes up" in texts(verdict_on(judge(fit, None, matrix.plain(rng, 0.06, 2000))), "prevalence")[0]


def test_a_sentinel_is_not_also_called_a_misfit(rng, judge):
    verdict = verdict_on(judge(fitted(matrix.sentinel(rng)), None, matrix.sentinel(rng)))
    assert texts(verdict, "sentinel")[0].startswith("A sentinel in the training table: Column 'b' holds 999999")
    assert not texts(verdict, "tails") + texts(verdict, "misfit")
    assert not any("sentinel" in clause for clause in verdict.passed)


def test_an_identifier_is_a_counter_only_where_it_can_do_harm(rng, judge):
    fit, rows = fitted(matrix.plain(rng)), matrix.plain(rng)
    assert not texts(verdict_on(judge(fit, None, rows.assign(id=range(600)))), "counter")
    in_order = rows.sort_values("state").assign(id=range(600))
    assert "'id' is a counter" in texts(verdict_on(judge(fit, None, in_order)), "counter")[0]
    asked = fitted(in_order, features=["a", "id"])
    assert "yet it is a feature" in texts(verdict_on(judge(asked, None, rows.assign(id=range(600)))), "counter")[0]


def test_only_checks_that_ran_on_enough_rows_are_listed(rng, judge, monkeypatch):
    monkeypatch.setattr(charts, "svg_of", lambda *_: pytest.fail("A verdict draws nothing."))
    training, rows = matrix.plain(rng), matrix.plain(rng)
    fit = fitted(training)
    listed = " ".join(verdict_on(judge(fit, None, rows)).passed)
    few = " ".join(verdict_on(judge(fit, None, rows[:60])).passed)
    for word in ("subject", "copies", "counter", "sentinel", "label away", "prevalence", "miscalibration", "tails"):
        assert word in listed
        assert word not in few
    assert "prevalence" not in " ".join(verdict_on(judge(fit, None, training, 3)).passed)
    assert "tails" not in " ".join(verdict_on(judge(fitted(training, bp.KNN(k=15)), None, rows)).passed)

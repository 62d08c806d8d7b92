"""A policy of a fit with imperfect labels, and of a rule with a budget."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesppl as bp

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")
QUICK = {"seed": 1, "draws": 40, "chains": 2, "tune": 100, "progress": False}


def patients(n, seed):
    rng = np.random.default_rng(seed)
    site = rng.choice(["clinic", "ward"], n)
    ill = rng.random(n) < np.where(site == "ward", 0.6, 0.1)
    state = np.where(ill, "ill", "well")
    return pd.DataFrame({"u": rng.normal(3 * ill), "site": site, "cost": rng.uniform(1, 9, n), "state": state})


TRAIN, NEW = patients(400, 0), patients(1000, 1)
FEW_LABELS = TRAIN.assign(state=TRAIN["state"].mask(TRAIN.index >= 100))


@bp.density
def normals(x, y):
    pm.Normal("u", pm.Normal("mu", 0, 5, dims="label")[y], 1, observed=x["u"])


@pytest.mark.filterwarnings("ignore:.*label:bayesppl.DataWarning")
@pytest.mark.parametrize(
    ("density", "rows", "options"),
    [
        (bp.Gaussian(), TRAIN, {"class_prior_by": "site"}),
        (bp.Gaussian(), FEW_LABELS, {"unlabelled": "use", "class_prior_by": "site"}),
        (bp.NaiveBayes(), TRAIN, {"mislabelled": {"ill": (2, 18)}}),
        pytest.param(
            normals, TRAIN, {"mislabelled": {"ill": (2, 18)}, "class_prior_by": "site"}, marks=pytest.mark.slow
        ),
    ],
    ids=["populations", "unlabelled", "mislabelled", "declared"],
)
def test_imperfect_labels_leave_the_answers_and_no_row(density, rows, options, tmp_path):
    fit = bp.fit(density, rows, "state", features=["u"], **options, **QUICK)
    (policy := bp.Policy(fit, None)).save(path := tmp_path / "policy")
    loaded = bp.load_policy(path, density if density is normals else None)
    expected = bp.MinError().decide(fit.predict(NEW[:50])).to_pandas()
    pd.testing.assert_frame_equal(loaded.decide(NEW[:50]).to_pandas().drop(columns="policy"), expected, atol=1e-9)
    assert loaded.id == policy.id
    content = path.read_bytes()
    assert not any(cell.tobytes() in content for cell in rows["u"].to_numpy())
    errors = [bp.evaluate(one, NEW["state"]).error.value for one in (loaded.decide(NEW).prediction, fit.predict(NEW))]
    assert errors[0] == pytest.approx(errors[1])


@pytest.fixture(scope="module")
def by_site():
    return bp.fit(bp.Gaussian(), TRAIN, "state", features=["u"], class_prior_by="site", **QUICK)


def test_one_class_prior_cannot_replace_those_of_the_populations(by_site):
    with pytest.raises(bp.InputError, match="a class prior for each value of 'site'"):
        bp.Policy(by_site, None, class_prior={"ill": 0.1, "well": 0.9})


def test_populations_are_monitored_with_their_own_priors(by_site):
    policy, later = bp.Policy(by_site, None), patients(1000, 2)
    with pytest.raises(bp.InputError, match="Monitor each value apart"):
        policy.monitor(later, reference=NEW)
    later = later.query("site == 'ward'")
    found = policy.monitor(later, reference=NEW.query("site == 'ward'"))
    assert not found.needs_attention.any()
    counted = np.mean(policy.decide(later).action.values != later["state"])
    assert found.to_pandas()["risk"].item() == pytest.approx(counted)


def test_monitoring_takes_only_labels_that_were_verified():
    fit = bp.fit(bp.Gaussian(), TRAIN, "state", features=["u"], mislabelled=0.05, **QUICK)
    with pytest.raises(bp.UnsupportedError, match="mislabelled=False"):
        bp.monitor(fit, None, patients(500, 2), reference=NEW)
    assert len(bp.monitor(fit, None, patients(500, 2), reference=NEW, mislabelled=False).to_pandas()) == 1


def test_a_budget_holds_in_a_policy_and_stands_on_its_report(tmp_path):
    fit = bp.fit(bp.Gaussian(), TRAIN, "state", features=["u"], **QUICK)
    loss = {"treat": 1, "wait": {"ill": 20, "well": 0}}
    rule = bp.MinRisk(loss, budget={"treat": {"cost": 1000}}, budget_rows=1000).calibrate(fit.predict(NEW), "state")
    bp.Policy(fit, rule, required=["cost"]).save(tmp_path / "policy")
    policy, later = bp.load_policy(tmp_path / "policy"), patients(1000, 2)
    assert np.array_equal(policy.decide(later).action, rule.decide(fit.predict(later)).action)
    later.loc[0, "cost"] = np.nan
    assert policy.decide(later).reason.values[0] == "required"
    page = policy.report(later, tmp_path / "report.html", unit="EUR").read_text(encoding="utf-8")
    assert policy.id in page
    assert "EUR" in page


@pytest.mark.slow
def test_sound_sampling_of_the_labels_is_no_caution(tmp_path):
    fit = bp.fit(bp.Gaussian(), TRAIN, "state", features=["u"], mislabelled=0.01, seed=1, progress=False)
    page = bp.Policy(fit, None).report(NEW, tmp_path / "report.html", mislabelled=False).read_text(encoding="utf-8")
    assert "the sampling passed" in page.lower()
    assert "These checks found no reason for doubt" in page


def test_no_one_threshold_is_stated_where_each_population_has_its_own(by_site, tmp_path):
    def page(rule):
        bp.Policy(by_site, rule).report(patients(300, 2), tmp_path / "page.html")
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    assert "when the chance of" not in page(bp.NeymanPearson({"ill": 0.1}).calibrate(by_site.predict(NEW), "state"))
    assert "when the chance of ill is over 20%" in page(bp.MinRisk({"treat": 1, "wait": {"ill": 5, "well": 0}}))


def test_the_population_may_be_required_and_is_watched(by_site):
    policy = bp.Policy(by_site, None, required=["site"])
    assert list(policy.decide({"u": [3, 3], "site": ["ward", None]}).action.values) == ["ill", "refer"]
    reference = NEW.query("site == 'clinic'")
    outbreak = patients(1000, 3).query("site == 'ward'").assign(site="clinic").drop(columns="state")
    watch = policy.monitor(outbreak, reference=reference)
    assert (watch.finding.item(), watch.advice.item()) == ("class prior", "fit again")


def test_a_capacity_is_refused_under_another_class_prior(by_site):
    fit, rare = bp.fit(bp.Gaussian(), TRAIN, "state", features=["u"], **QUICK), {"ill": 0.01, "well": 0.99}
    rule = bp.MinRisk({"treat": 1, "wait": {"ill": 500, "well": 0}}, max_share={"treat": 0.1})
    for calibrated, stated in ((rare, None), (None, rare)):
        with pytest.raises(bp.InputError, match="would miss its mark"):
            bp.Policy(fit, rule.calibrate(fit.predict(NEW, class_prior=calibrated), "state"), class_prior=stated)
    with pytest.raises(bp.UnsupportedError, match="class prior for each population"):
        rule.calibrate_from_model(by_site)


@pytest.mark.parametrize("kind", [object, "category"])
def test_names_that_seldom_repeat_reach_no_policy(kind, tmp_path):
    emails = [f"person{at}@mail.test" for at in np.random.default_rng(0).integers(1500, size=400)]
    rows = TRAIN[["u", "state"]].assign(email=pd.Series(emails, dtype=kind))
    with pytest.warns(bp.DataWarning, match="Left out: 'email'"):
        bp.Policy(bp.fit(bp.NaiveBayes(), rows, "state", **QUICK), None).save(tmp_path / "a.policy")
    assert b"@mail.test" not in (tmp_path / "a.policy").read_bytes()
    with pytest.raises((bp.InputError, bp.UnsupportedError), match="would name single rows"):
        bp.Policy(bp.fit(bp.NaiveBayes(), rows, "state", features=["u", "email"], **QUICK), None)


def test_populations_that_are_single_rows_are_not_shipped():
    fit = bp.fit(bp.Gaussian(), TRAIN.assign(who=TRAIN.index), "state", features=["u"], class_prior_by="who", **QUICK)
    with pytest.raises(bp.InputError, match="400 values of 'who' in 400 rows would name single rows"):
        bp.Policy(fit, None)


def test_a_referral_may_not_break_the_rules_promise():
    fit = bp.fit(bp.Gaussian(), TRAIN, "state", features=["u"], **QUICK)
    bounded = bp.NeymanPearson("ill", alpha=0.1).calibrate(fit.predict(NEW), NEW["state"])
    limited = bp.MinRisk({"treat": 1, "wait": {"ill": 5, "well": 0}}, max_share={"treat": 0.1})
    limited = limited.calibrate(fit.predict(NEW))
    for rule, harmful, harmless in ((bounded, "well", "ill"), (limited, "treat", "wait")):
        with pytest.raises(bp.InputError, match="promise would not hold"):
            bp.Policy(fit, rule, required=["u"], refer=harmful)
        assert bp.Policy(fit, rule, required=["u"], refer=harmless).decide({"u": np.nan}).action.item() == harmless

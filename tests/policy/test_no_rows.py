"""The bytes of a policy's file hold no training cell, and it still answers as its fit did."""

import json
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesppl as bp
from bayesppl.data import hash_rows, hash_values
from bayesppl.fitting import record_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning", "ignore:.*far from the training data")
QUICK = {"seed": 1, "draws": 20, "chains": 2, "tune": 50, "progress": False}


def patients(n, seed):
    """An odd number of rows, so that a median is a cell."""
    rng, subject = np.random.default_rng(seed), np.arange(n) // 3
    ill = subject % 2
    cells = {"u": rng.normal(ill + rng.normal(size=n)[subject] / 2), "v": rng.lognormal(ill / 2)}
    rows = pd.DataFrame(cells | {"hours": rng.uniform(1, 9, n), "site": rng.choice(["north", "south"], n)})
    rows["v"] = rows["v"].mask(np.arange(n) % 60 == 7)
    return rows.assign(patient=[f"patient-{seed}-{at}" for at in subject], state=np.array(["well", "ill"])[ill])


TRAIN, NEW = patients(301, 0), patients(61, 1)


def leaks(path, fit):
    """The training cells, row hashes and subjects that the file holds, as numbers or as text."""
    content, record = path.read_bytes(), record_of(fit)
    cells = TRAIN[["u", "v", "hours"]].stack().dropna().to_numpy()
    wanted = {cell: [np.nextafter(cell, side).tobytes() for side in (-np.inf, cell, np.inf)] for cell in cells}
    wanted |= {f"{cell:.14f}"[:11]: [f"{cell:.14f}"[:11].encode()] for cell in cells}
    names = TRAIN["patient"].unique()
    hashes = [*hash_values(names), *record.sketch.smallest, *(() if record.rows is None else hash_rows(record.rows))]
    wanted |= {one: [one.tobytes()] for one in hashes} | {name: [name.encode()] for name in names}
    starts = {content[at : at + 8] for at in range(len(content))} if len(content) < 3e6 else None
    return [
        what
        for what, spellings in wanted.items()
        if any((starts is None or one[:8] in starts) and one in content for one in spellings)
    ]


def saved_and_loaded(policy, path, density=None):
    policy.save(path)
    loaded = bp.load_policy(path, density)
    assert loaded.id == policy.id
    return loaded


NUMBERS, MIXED = {"features": ["u", "v"]}, {"features": ["u", "v", "site"]}
FAMILIES = {
    "gaussian": (bp.Gaussian(), NUMBERS),
    "complete": (bp.Gaussian(covariance="shared"), {"features": ["u", "hours"], "groups": "patient"}),
    "gaps": (bp.Gaussian(covariance="diagonal"), NUMBERS | {"missing": "informative", "time": "hours"}),
    "naive-bayes": (bp.NaiveBayes(kinds={"v": "lognormal"}), MIXED),
    "tan": (bp.TAN(), MIXED),
    "grouped-net": (bp.BayesNet(edges=[("site", "state"), ("state", "u")]), MIXED | {"groups": "patient"}),
    "stack": (bp.Stack([bp.Gaussian(), bp.NaiveBayes()]), MIXED),
    "student-t": pytest.param((bp.StudentT(), NUMBERS), marks=pytest.mark.slow),
    "mixture": pytest.param((bp.Mixture(), NUMBERS), marks=pytest.mark.slow),
}


@pytest.mark.parametrize("case", FAMILIES.values(), ids=FAMILIES)
def test_a_family_keeps_its_answers_and_none_of_its_rows(case, tmp_path):
    fit = bp.fit(case[0], TRAIN, "state", **{"groups": False} | case[1], **QUICK)
    policy = saved_and_loaded(bp.Policy(fit, None), tmp_path / "policy")
    expected = bp.MinError().decide(fit.predict(NEW)).to_pandas()
    pd.testing.assert_frame_equal(policy.decide(NEW).to_pandas().drop(columns="policy"), expected, atol=1e-9)
    assert leaks(tmp_path / "policy", fit) == []


@pytest.fixture(scope="module")
def gaussian():
    return bp.fit(bp.Gaussian(), TRAIN, "state", groups=False, **NUMBERS, **QUICK)


def test_the_search_finds_the_rows_in_a_saved_fit(gaussian, tmp_path):
    gaussian.save(tmp_path / "fit.nc")
    assert len(leaks(tmp_path / "fit.nc", gaussian)) > 2 * len(TRAIN)


@pytest.mark.filterwarnings("ignore:Auto's knots")
@pytest.mark.parametrize("groups", [False, "patient"])
def test_auto_has_stand_ins_for_its_rows_and_says_how_much_they_matter(groups, tmp_path):
    fit = bp.fit(bp.Auto(), TRAIN, "state", groups=groups, **MIXED, **QUICK)
    with pytest.warns(bp.ApproximationWarning, match="Auto's knots"):
        policy = bp.Policy(fit, None)
    loaded = saved_and_loaded(policy, tmp_path / "policy")
    pd.testing.assert_frame_equal(loaded.decide(NEW).to_pandas(), policy.decide(NEW).to_pandas())
    assert leaks(tmp_path / "policy", fit) == []
    moved = np.abs(loaded.decide(TRAIN).prediction.proba - fit.predict(TRAIN).corrected.proba)
    assert policy.notices[0].most == pytest.approx(moved.max().item())
    prediction = fit.predict(NEW).corrected
    width = prediction.interval().diff("ci_bound").squeeze(drop=True)
    assert (np.abs(loaded.decide(NEW).prediction.proba - prediction.proba) < width / 5).all()

    def centres(own):
        (kernel,) = (member for member in own.posterior.members if member.name == "Gaussian kernel")
        return kernel.bumps.centres

    distances = np.abs(centres(record_of(fit))[:, None] - centres(loaded._parts.record)).max(axis=2)
    assert distances.min() > 1e-4
    exact = saved_and_loaded(bp.Policy(fit, None, keep_rows=True), tmp_path / "exact")
    np.testing.assert_array_equal(exact.decide(NEW).prediction.proba, prediction.proba)


@pytest.mark.parametrize("density", [bp.Parzen(), bp.KNN(), bp.Stack([bp.Gaussian(), bp.KNN()])], ids=repr)
def test_a_density_that_is_its_rows_is_refused_unless_they_may_be_kept(density, tmp_path):
    fit = bp.fit(density, TRAIN, "state", groups="patient", **NUMBERS, **QUICK)
    with pytest.raises(bp.InputError, match=r"is its rows.*keep_rows=True"):
        bp.Policy(fit, None)
    policy = saved_and_loaded(bp.Policy(fit, None, keep_rows=True), tmp_path / "policy")
    np.testing.assert_allclose(policy.decide(NEW).prediction.proba, fit.predict(NEW).corrected.proba, atol=1e-12)
    assert "may hold training rows" in repr(policy)


@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
def test_so_few_rows_that_the_density_gives_them_away_are_refused():
    rare = TRAIN.assign(state=TRAIN["state"].mask(TRAIN.index < 2, "rare"))
    with pytest.raises(bp.InputError, match="'rare' would give away its 2 rows"):
        bp.Policy(bp.fit(bp.Gaussian(), rare, "state", **NUMBERS, **QUICK), None)
    with pytest.raises(bp.InputError, match=r"only 50 rows.*most of that column"):
        bp.Policy(bp.fit(bp.Auto(), TRAIN[:50], "state", **NUMBERS, **QUICK), None)


@pytest.mark.filterwarnings("ignore::bayesppl.BayesWarning")
def test_a_threshold_on_a_heap_of_equal_scores_keeps_its_actions_under_auto():
    def answers(seed):
        rng, y = np.random.default_rng(seed), np.arange(600) % 2
        return pd.DataFrame(rng.random((600, 2)) < 0.3 + 0.4 * y[:, None], columns=["a", "b"]).assign(y=y)

    fit, held = bp.fit(bp.Auto(), answers(0), "y", **QUICK), answers(1)
    for rule in (bp.NeymanPearson(0, alpha=0.2), bp.NeymanPearson(1, alpha=0.2), bp.LabelSets(0.8), bp.Minimax()):
        rule = rule.calibrate(fit.predict(held), "y")
        found, expected = (
            own.to_pandas(spread=False) for own in (bp.Policy(fit, rule).decide(held), rule.decide(fit.predict(held)))
        )
        assert list(found["action"]) == list(expected["action"])
    # Rare patterns need stand-ins, which move a heap across its threshold as often as not. That is refused.
    odd = answers(0).assign(c=np.arange(600) % 200 == 0)
    fit, held = bp.fit(bp.Auto(), odd, "y", **QUICK), held.assign(c=False)
    for label in (0, 1):
        rule = bp.NeymanPearson(label, alpha=0.2).calibrate(fit.predict(held), "y")
        with suppress(bp.InputError):
            np.testing.assert_array_equal(
                bp.Policy(fit, rule).decide(held).action, rule.decide(fit.predict(held)).action
            )


def test_a_calibrated_rule_loses_its_hashes_and_keeps_its_actions(gaussian, tmp_path):
    held = patients(300, 2)
    rule = bp.Reject(bp.NeymanPearson("ill", alpha=0.1).calibrate(gaussian.predict(held), "state"), min_proba=0.55)
    policy = saved_and_loaded(bp.Policy(gaussian, rule), tmp_path / "policy")
    np.testing.assert_array_equal(policy.decide(NEW).action, rule.decide(gaussian.predict(NEW)).action)
    with zipfile.ZipFile(tmp_path / "policy") as archive:
        calibration = json.loads(archive.read("rule.json"))["arguments"]["rule"]["calibration"]
    assert (calibration["row_hashes"], calibration["row_total"]) == ("", None)


def test_a_damaged_edited_or_mistaken_file_is_refused(gaussian, tmp_path):
    path = tmp_path / "policy"
    bp.Policy(gaussian, None).save(path)
    content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with pytest.raises(bp.InputError, match="holds a policy, not a fit"):
        bp.load(path)
    for damaged in (content[:-100], content[:5000] + b"\xff\x01" + content[5002:]):
        path.write_bytes(damaged)
        with pytest.raises(bp.InputError, match="truncated, damaged or edited"):
            bp.load_policy(path)
    for old, new, words in [(b': "refer"', b': "ask"', "edited"), (b'format": 1', b'format": 2', "Upgrade")]:
        with zipfile.ZipFile(path, "w") as archive:
            for name, own in members.items():
                archive.writestr(name, own.replace(old, new) if name == "policy.json" else own)
        with pytest.raises(bp.InputError, match=words):
            bp.load_policy(path)
    gaussian.save(path)
    with pytest.raises(bp.InputError, match="not a saved policy"):
        bp.load_policy(path)
    with pytest.raises(bp.InputError, match="Cannot read"):
        bp.load_policy(tmp_path / "absent")


def scaled(tail=5, centre="mean"):
    """Its prior reads a median and a maximum, which are cells, and its likelihood reads the covariate's moments."""

    @bp.density
    def wear(x, y):
        hours = (x["hours"] - getattr(x.train["hours"], centre)()) / x.train["hours"].std()
        mu = pm.Normal("mu", x.train["u"].median(), x.train["u"].max(), dims="label")
        pm.StudentT("u", nu=tail, mu=mu[y] + pm.Normal("slope") * hours, sigma=1, observed=x["u"])

    return wear


def with_draws(density, **draws):
    variables = {name: (("chain", "draw", *[f"{name}_dim"] * (own.ndim - 2)), own) for name, own in draws.items()}
    return bp.fit(
        density,
        TRAIN,
        "state",
        idata=xr.DataTree.from_dict({"posterior": xr.Dataset(variables)}),
        correct=False,
        groups=False,
    )


@pytest.mark.slow
def test_a_declared_density_runs_without_its_rows_and_an_edit_is_still_noticed(tmp_path):
    rng = np.random.default_rng(0)
    draws = {"mu": rng.normal([1, 0], 0.1, (2, 20, 2)), "slope": rng.normal(0.5, 0.1, (2, 20))}
    fit = with_draws(scaled(), **draws)
    policy = saved_and_loaded(bp.Policy(fit, None, required=["hours"]), tmp_path / "policy", scaled())
    np.testing.assert_allclose(policy.decide(NEW).prediction.proba, fit.predict(NEW).proba, atol=1e-12)
    assert leaks(tmp_path / "policy", fit) == []
    assert list(policy.decide({"u": [0.0, 1.0], "hours": [None, 2.0]}).reason.values) == ["required", "rule"]
    for density, words in [(scaled(tail=6), "differs in 'u'"), (None, "Pass it again")]:
        with pytest.raises(bp.InputError, match=words):
            bp.load_policy(tmp_path / "policy", density)
    with pytest.raises(bp.InputError, match="min_typicality"):
        bp.Policy(fit, bp.Reject(min_typicality=0.01))
    with pytest.raises(bp.InputError, match=r"more of x.train"):
        bp.Policy(with_draws(scaled(centre="median"), **draws), None)


@bp.density
def by_patient(x, y):
    effect = pm.Normal("effect", 0, pm.HalfNormal("between"), dims="patient_level")
    pm.Normal("u", pm.Normal("mu", dims="label")[y] + effect[x["patient"]], 1, observed=x["u"])


@bp.density
def regression(x, y):
    effect = pm.Normal("effect", 0, pm.HalfNormal("between"), dims="patient_level")
    u = (x["u"] - x.train["u"].mean()) / x.train["u"].std()
    pm.Bernoulli("well", logit_p=pm.Normal("mu", shape=2)[0] * u + effect[x["patient"]], observed=y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
@pytest.mark.parametrize("density", [by_patient, regression], ids=repr)
def test_the_subjects_and_their_effects_are_forgotten(density, tmp_path):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(2, 20, 101))
    fit = with_draws(
        density, mu=rng.normal([1, 0], 0.1, (2, 20, 2)), between=rng.uniform(0.4, 0.6, (2, 20)), effect=effects
    )
    with pytest.warns(bp.ApproximationWarning, match="every subject in 'patient' for a new one"):
        policy = saved_and_loaded(bp.Policy(fit, None), tmp_path / "policy", density)
    assert leaks(tmp_path / "policy", fit) == []
    content = (tmp_path / "policy").read_bytes()
    assert not any(effect.tobytes() in content for effect in effects[0, 0])
    returning = NEW.assign(patient=TRAIN["patient"][: len(NEW)])
    np.testing.assert_allclose(policy.decide(returning).prediction.proba, fit.predict(NEW).proba, atol=1e-9)

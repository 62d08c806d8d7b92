"""Write one saved file of each kind, with its answers, into a folder for the current format version.

Run it once after raising a format version: `python tests/saved/write_files.py`. Never rewrite an older folder.
"""

import warnings
from contextlib import chdir, suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app
from bayesppl.densities.families import family, shell_families
from bayesppl.storage.formats import FIT_FORMAT, RULE_FORMAT

OPTIONS = {"seed": 1, "draws": 10, "chains": 2, "tune": 100, "progress": False}
NETWORK = """
network small {}
variable state { type discrete [2] { fine, worn }; }
variable site { type discrete [2] { north, south }; }
probability (site) { table 0.3, 0.7; }
probability (state | site) { (north) 0.2, 0.8; (south) 0.6, 0.4; }
"""


@bp.density
def declared(x, y):
    pm.Normal("u", pm.Normal("mu", 0, 2, dims="label")[y], 1, observed=x["u"])


@bp.density
def regression(x, y):
    """It observes the label, and has a latent variable in each row."""
    noise = pm.Normal("noise", dims="row")
    pm.Bernoulli("worn", logit_p=pm.Normal("slope") * x["u"] + noise, observed=y)


def table(n):
    rng, worn = np.random.default_rng(0), np.arange(n) % 2
    rows = pd.DataFrame(rng.normal(size=(n, 2)).round(2) + worn[:, None], columns=["u", "v"])
    rows["v"] = rows["v"].mask(rows.index % 7 == 3)
    return rows.assign(site=rng.choice(["north", "south"], n), state=np.array(["fine", "worn"])[worn])


def wide_table(n):
    """A column of every kind: counts, words, a positive one, few values, a constant and very many levels."""
    rows, rng = table(n), np.random.default_rng(1)
    worn = (rows["state"] == "worn").to_numpy()
    counts = {name: rng.poisson(2 + step * worn) for name, step in (("alarms", 2), ("oil", 1), ("rust", -1))}
    others = {
        "cost": rng.lognormal(worn).round(2),
        "grade": rng.integers(3, size=n) + worn,
        "flag": rng.random(n) < 0.5,
    }
    return rows.assign(**counts, **others, unit=1.0, part=[f"p{at % 70}" for at in range(n)])


def known_normals():
    return bp.known({"fine": pm.Normal.dist(0, 1), "worn": pm.Normal.dist(1, 2)}, "u", target="state")


def write(folder):
    folder.mkdir()
    rows, options = table(40), OPTIONS
    densities = {name: family(name)() for name in shell_families()}
    densities |= {"declared": declared, "stack": bp.Stack([bp.Gaussian(covariance="shared"), bp.NaiveBayes()])}
    fits = {
        name: bp.fit(density, rows, "state", features=["u", "v"] if density._numeric_only else None, **options)
        for name, density in densities.items()
    }
    fits["known"] = bp.known({"fine": pm.Normal.dist(0, 1), "worn": pm.StudentT.dist(4, mu=1)}, "u", target="state")
    (folder / "network.bif").write_text(NETWORK)
    fits["known-network"] = bp.read_bif(folder / "network.bif", "state")
    (folder / "network.bif").unlink()
    loss = bp.Loss({"run": {"fine": 0, "worn": {"u": 1, "constant": 9}}, "stop": 4, "inspect": {"fine": 1, "worn": 5}})
    rules = {
        "min-error": bp.MinError(),
        "capacity": bp.MinRisk(loss, max_share={"inspect": 0.2}),
        "neyman-pearson": bp.NeymanPearson("worn", alpha=0.2, delta=0.2),
        "reject-minimax": bp.Reject(bp.Minimax(loss), min_proba=0.6),
    }
    held_out = rows.assign(u=rows["u"] + 0.01)
    answers, prediction = rows.copy(), fits["gaussian"].predict(rows)
    for name, fit in fits.items():
        fit.save(folder / f"{name}.nc")
        answers[f"{name}.nc"] = fit.predict(rows).proba.values[:, 1]
    for name, rule in rules.items():
        rule = rule.calibrate(fits["gaussian"].predict(held_out), held_out["state"], data=held_out)
        rule.save(folder / f"{name}.json")
        answers[f"{name}.json"] = rule.decide(prediction, rows).action.values
    answers.to_csv(folder / "answers.csv", index=False)


def write_variants(folder):
    """The settings that change what a file holds, which the default of each family and rule does not reach."""
    folder.mkdir()
    rows, numeric = wide_table(160), {"features": ["u", "v", "unit"]}
    kinds = {"alarms": "count", "oil": "multinomial", "rust": "multinomial", "cost": "lognormal"}
    prior = bp.GaussianPrior({"u": 0, "v": 1, "unit": 1}, 2, [1, 2, 3], 5)
    wrong = {"mislabelled": {"worn": (2, 18)}, "class_prior_by": "site"}
    settings = {
        "gaussian": (bp.Gaussian(covariance="diagonal"), numeric),
        "spherical": (bp.Gaussian(covariance="spherical"), numeric | {"class_prior": {"fine": 0.8, "worn": 0.2}}),
        "given-prior": (bp.Gaussian(covariance="shared", parameter_prior=prior), numeric),
        "plug-in": (bp.Gaussian(), numeric | {"estimate": "mle"}),
        "gaussian-nuts": (bp.Gaussian(covariance="diagonal"), numeric | {"sampler": "nuts"}),
        "kinds": (bp.NaiveBayes(smoothing=0.5, kinds=kinds), {}),
        "smoothed": (bp.NaiveBayes(smooth_plug_ins=True), {"features": ["u", "site"], "estimate": "mle"}),
        "diagonal-t": (bp.StudentT(covariance="diagonal"), numeric),
        "tan": (bp.TAN(bins=3), {"features": ["u", "grade", "unit", "alarms", "site", "flag"]}),
        "label-parents": (bp.BayesNet(edges=[("site", "state"), ("state", "u")]), {"features": ["u", "site"]}),
        "box": (bp.Parzen(bandwidth=2, kernel="box", scale=False), numeric),
        "auto": (bp.Auto(), {"features": ["v", "flag", "part", "unit"]}),
        "grouped": (bp.Gaussian(), numeric | {"groups": "part", "missing": "informative", "labels": ["worn", "fine"]}),
        "grouped-auto": (bp.Auto(), {"features": ["v", "flag"], "groups": "part", "unlabelled": "drop"}),
        "grouped-knn": (bp.KNN(), numeric | {"groups": "part"}),
        "weighted-parzen": (bp.Parzen(), numeric | {"weights": "grade"}),
        "regression": (regression, {"sample_kwargs": {"target_accept": 0.9}}),
        "weighted-tan": (bp.TAN(), {"features": ["u", "site"], "weights": "cost"}),
        "mislabelled": (bp.Gaussian(covariance="shared"), {"features": ["u"]} | wrong),
        "declared": (declared, wrong),
        "populations": (bp.NaiveBayes(), {"features": ["u"], "class_prior_by": "site"}),
    }
    fits = {name: bp.fit(density, rows, "state", **OPTIONS, **own) for name, (density, own) in settings.items()}
    fits["known"] = known_normals()
    echoes = rows.assign(alarms=rows["u"] + rows["alarms"] / 50, oil=rows["u"] + rows["oil"] / 50)
    echoes = echoes.assign(rust=rows["u"] + rows["rust"] / 50)
    features = ["u", "alarms", "oil", "rust"]
    fits["corrected"] = bp.fit(bp.Gaussian(covariance="diagonal"), echoes, "state", features=features, **OPTIONS)
    for name, fit in fits.items():
        fit.save(folder / f"{name}.nc")

    rules = {
        "reject-cost": bp.Reject(bp.MinRisk({"run": {"fine": 0, "worn": 9}, "stop": 4}), cost=3, action="ask"),
        "reject-unsure": bp.Reject(min_stability=0.95, min_typicality=0.2),
        "from-model": bp.NeymanPearson("fine", alpha=0.1),
        "minimax": bp.Minimax(),
        "prior-range": bp.Minimax(class_prior_range={"worn": (0.1, 0.3)}),
        "miss-bounds": bp.NeymanPearson({"fine": 0.2, "worn": 0.6}, {"fine": {"fine": 0, "worn": 9}, "worn": 4}),
        "label-sets": bp.LabelSets({"fine": 0.8, "worn": 0.9}),
    }
    for name, rule in rules.items():
        rule.calibrate_from_model(fits["gaussian"]).save(folder / f"{name}.json")
    later = rows.assign(u=rows["u"] + 0.01)
    by_subject = bp.NeymanPearson("fine", alpha=0.2, delta=0.2)
    by_subject.calibrate(fits["gaussian"].predict(later), later["state"], groups="part").save(folder / "subjects.json")
    bp.NeymanPearson("fine", alpha=0.1).calibrate_from_model(fits["known"]).save(folder / "for-known.rule")

    with chdir(folder):  # The shell saves how it read the file: no header, decimal commas, and a code for missing.
        rows[["u", "v", "state"]].to_csv("shell.txt", sep=";", decimal=",", header=False, index=False, na_rep="-99")
        line = "fit shell.txt --no-header --decimal , --na -99 --target column3 --model gaussian --seed 1 --draws 10"
        CliRunner().invoke(app, [*line.split(), "-o", "shell.fit"], catch_exceptions=False)
        CliRunner().invoke(app, ["decide", "shell.fit", "shell.txt", "-o", "shell.csv"], catch_exceptions=False)
    rows.head(40).to_csv(folder / "answers.csv", index=False)


@cache
def load_fit(path):
    """Several tests ask about each file, and a fit never changes."""
    return bp.load(path, {"declared": declared, "regression": regression}.get(path.stem))


def figures_of(path):
    """Every figure that a saved fit or rule gives for the rows beside it. A rule decides for the folder's Gaussian."""
    rows = pd.read_csv(path.with_name("answers.csv"))
    is_rule = path.suffix == ".json"
    prediction = load_fit(path.with_name("gaussian.nc") if is_rule else path).predict(rows)
    figures = (bp.load_rule(path) if is_rule else bp.MinError()).decide(prediction, rows).to_pandas()
    figures = figures.astype(dict.fromkeys(figures.select_dtypes(bool), float))  # Other files leave these empty.
    if path.stem in ("grouped", "grouped-auto"):
        joined = load_fit(path).predict(rows, per="site").log_likelihood_ratio
        figures["joined"] = rows["site"].map(joined.to_series())
    if not is_rule:
        with suppress(bp.UnsupportedError):
            figures["log_density"] = prediction.log_density.sel(label="worn")
        with suppress(bp.UnsupportedError):
            figures[["lower", "upper"]] = prediction.interval().sel(label="worn").values
        with suppress(bp.UnsupportedError):
            figures["typicality"] = prediction.typicality
    return figures


def write_figures(folder):
    paths = sorted(path for path in folder.iterdir() if path.suffix in (".nc", ".json"))
    figures = pd.concat({path.name: figures_of(path) for path in paths}, names=["file", "row"])
    figures.to_csv(folder / "figures.csv", float_format="%.10g")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bp.BayesWarning)
    folder = Path(__file__).with_name(f"fit{FIT_FORMAT.version}-rule{RULE_FORMAT.version}")
    write(folder)
    write_variants(folder / "variants")
    write_figures(folder)
    write_figures(folder / "variants")

"""Write one saved file of each kind, with its answers, into a folder for the current format version.

Run it once after raising a format version: `python tests/saved/write_files.py`. Never rewrite an older folder.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bayesppl as bp
from bayesppl.decisions.rule import FORMAT_VERSION as RULE_VERSION
from bayesppl.densities.families import FAMILIES, family
from bayesppl.fitting.saved_file import FORMAT_VERSION as FIT_VERSION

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


def table(n):
    rng, worn = np.random.default_rng(0), np.arange(n) % 2
    rows = pd.DataFrame(rng.normal(size=(n, 2)).round(2) + worn[:, None], columns=["u", "v"])
    rows["v"] = rows["v"].mask(rows.index % 7 == 3)
    return rows.assign(site=rng.choice(["north", "south"], n), state=np.array(["fine", "worn"])[worn])


def write(folder):
    folder.mkdir()
    rows, options = table(40), {"seed": 1, "draws": 10, "chains": 2, "tune": 100, "progress": False}
    densities = {name: family(name)() for name in FAMILIES}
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


if __name__ == "__main__":
    warnings.simplefilter("ignore", bp.BayesWarning)
    write(Path(__file__).with_name(f"fit{FIT_VERSION}-rule{RULE_VERSION}"))

"""Write a policy of each kind, with its answers, into a folder for the current version of the policy's format.

Run it once after raising that version: `python tests/saved/write_policies.py`. Never rewrite an older folder.
"""

import warnings
from pathlib import Path

import pandas as pd

import bayesppl as bp
from bayesppl.storage import POLICY_FORMAT

if __package__:
    from .write_files import OPTIONS, declared, table
else:
    from write_files import OPTIONS, declared, table

CURRENT = f"policy{POLICY_FORMAT.version}"


def load(path):
    return bp.load_policy(path, declared if path.stem == "declared" else None)


def write(folder):
    folder.mkdir()
    rows, numeric = table(140), {"features": ["u", "v"]}
    new = table(170)[140:].reset_index(drop=True)
    new.loc[0, "u"] = 99
    fits = {
        "gaussian": bp.fit(bp.Gaussian(), rows, "state", **numeric, **OPTIONS),
        "naive-bayes": bp.fit(bp.NaiveBayes(), rows, "state", **OPTIONS),
        "student-t": bp.fit(bp.StudentT(), rows, "state", **numeric, **OPTIONS),
        "tan": bp.fit(bp.TAN(), rows, "state", **OPTIONS),
        "auto": bp.fit(bp.Auto(), rows, "state", features=["u", "site"], **OPTIONS),
        "knn": bp.fit(bp.KNN(), rows, "state", **numeric, **OPTIONS),
        "declared": bp.fit(declared, rows, "state", **OPTIONS),
    }
    policies = {name: bp.Policy(fit, None, keep_rows=name == "knn") for name, fit in fits.items()}
    rule = bp.NeymanPearson("worn", alpha=0.2).calibrate(fits["gaussian"].predict(new), "state")
    prior = {"fine": 0.7, "worn": 0.3}
    policies["gaussian"] = bp.Policy(
        fits["gaussian"], bp.Reject(rule, min_proba=0.6), class_prior=prior, required=["v"]
    )
    new.to_csv(folder / "rows.csv", index=False)
    for name, policy in policies.items():
        policy.save(folder / f"{name}.policy")
    answers = {name: policy.decide(new).to_pandas(spread=False) for name, policy in policies.items()}
    pd.concat(answers, names=["file", "row"])[["action", "reason", "p_worn", "policy"]].to_csv(folder / "answers.csv")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bp.BayesWarning)
    write(Path(__file__).with_name(CURRENT))
